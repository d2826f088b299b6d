"""Scores of predictions: RMSE, MAE, AUC, accuracy, the Brier score and the coverage of intervals."""

import numpy as np
import pandas as pd

from ogive.checking.classification import Classification
from ogive.checking.predicted_rows import PredictedRows
from ogive.checking.score_intervals import Score, build_score_series

COVERAGE_LEVELS = {"coverage_50": 0.5, "coverage_95": 0.95}


def compute_scores(rows: PredictedRows) -> pd.Series:
    # The distance from the mean is unknown for a censored outcome, and biased for a truncated one.
    scores = {} if any(rows.result.family.limits) else _score_means(rows)
    scores |= {name: estimate_coverage(rows, level) for name, level in COVERAGE_LEVELS.items()}
    caption = (
        f"{rows.caption} coverage_50 and coverage_95 are the proportions of outcomes inside their central "
        "50% and 95% prediction intervals."
    )
    return build_score_series(scores, caption, rows.clusters is not None)


def _score_means(rows: PredictedRows) -> dict[str, Score]:
    kind = rows.result.family.kind
    if kind.unordered or (kind.is_probability and not kind.by_level):
        cells = Classification.from_rows(rows)
        if not kind.unordered:
            return {"auc": cells.estimate_auc(1), "brier": cells.estimate_brier_score(range(1, 2))}
        accuracy = Score.from_fractions(
            cells.probabilities.argmax(axis=0) == cells.observed, cells.counts, cells.clusters
        )
        return {"accuracy": accuracy, "brier": cells.estimate_brier_score(range(len(cells.probabilities)))}
    value, _, weight = rows.observations
    errors = value - (np.arange(len(rows.curves)) @ rows.curves if kind.by_level else rows.curves[0])
    return {
        "rmse": Score(*np.sqrt(Score.from_losses(errors**2, weight, rows.clusters)).tolist()),
        "mae": Score.from_losses(np.abs(errors), weight, rows.clusters),
    }


def estimate_coverage(rows: PredictedRows, level: float) -> Score:
    """Return the proportion of outcomes in their central prediction intervals.

    A discrete or censored outcome spans a range of the predictive CDF, and counts by the fraction of that
    range inside the interval, so the expected coverage is exactly `level`. Czado, Gneiting and Held (2009),
    "Predictive model assessment for count data".
    """
    (below, at_or_below), (_, trials, weight) = rows.cdf_ranges - 0.5, rows.observations
    overlap = np.clip(at_or_below, -level / 2, level / 2) - np.clip(below, -level / 2, level / 2)
    width = at_or_below - below
    fractions = np.where(width > 1e-12, overlap / np.maximum(width, 1e-12), np.abs(below) <= level / 2)
    return Score.from_fractions(fractions, weight * (trials > 0), rows.clusters)
