"""Confusion matrices, classification scores and ROC curves, for outcomes that are levels or successes."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Real

import numpy as np
import pandas as pd

from ogive.checking.predicted_rows import PredictedRows
from ogive.checking.score_intervals import Score, build_score_series, compute_interval_error
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.numerics import Array, Integers
from ogive.results.frames import add_caption, add_column_formats
from ogive.text import quote_value

DEFAULT_THRESHOLD = 0.5


def validate_classification(family: Family, threshold: float) -> None:
    if not family.kind.is_probability:
        raise OgiveError(
            "Classification needs a binary, binomial, ordinal or categorical outcome, but the family is "
            f"{family.name}. Cross-validation has scores and a calibration plot for every family."
        )
    if not (isinstance(threshold, Real) and 0 <= threshold <= 1):
        raise OgiveError(
            f"threshold must be a probability from 0 to 1, not {quote_value(threshold)}."
            + " To score other rows, use validate(new)." * (not isinstance(threshold, Real))
        )
    if len(family.levels) > 2 and threshold != DEFAULT_THRESHOLD:
        raise OgiveError(
            f"threshold applies to two levels. With {len(family.levels)}, the most probable one is "
            "predicted, so leave it out."
        )


@dataclass(frozen=True)
class Classification:
    """Each cell holds the trials of one row that have one level. With two levels, the second is the event."""

    rows: PredictedRows
    row_indices: Integers
    observed: Integers
    counts: Array
    probabilities: Array  # (level, cell)
    clusters: Integers | None
    threshold: float

    @classmethod
    def from_rows(cls, rows: PredictedRows, threshold: float = DEFAULT_THRESHOLD) -> Classification:
        validate_classification(family := rows.result.family, threshold)
        (value, trials, weight), curves, clusters = rows.observations, rows.curves, rows.clusters
        if family.kind.by_level:
            return cls(
                rows, np.arange(len(value)), value.astype(np.intp), weight, curves, clusters, threshold
            )
        counts = np.array([trials - value, value]) * weight
        observed, indices = np.nonzero(counts)
        if clusters is None and family.auxiliary:  # overdispersion: a row's trials are correlated
            clusters = np.arange(len(value))
        probabilities = np.array([1 - curves[0], curves[0]])[:, indices]
        return cls(
            rows,
            indices,
            observed,
            counts[observed, indices],
            probabilities,
            None if clusters is None else clusters[indices],
            threshold,
        )

    @property
    def level_names(self) -> list[str]:
        return self.rows.result.outcome_levels or ["failure", "success"]

    @property
    def scored_levels(self) -> range:
        """The levels that are each compared with the rest: only the event, if there are two."""
        return range(len(self.probabilities) == 2, len(self.probabilities))

    def predict_levels(self) -> tuple[Integers, str]:
        """Return each cell's predicted level, and a sentence that states the rule."""
        if len(self.probabilities) == 2:
            result = self.rows.result
            event = result.format_template("{event}" if result.family.levels else "success in a trial")
            name = result.family.kind.mean_name
            rule = f"The prediction is {event} where its {name} is at least {self.threshold:g}."
            return (self.probabilities[1] >= self.threshold).astype(np.intp), rule
        return self.probabilities.argmax(axis=0), "The prediction is the most probable level."

    def estimate_mean_ratio(self, masks: Iterable[tuple[np.ndarray, np.ndarray]]) -> Score:
        """Return the mean, over (successes, population) `masks`, of the proportion of successes.

        An empty population is skipped.
        """
        values, influence, count = [], np.zeros(len(self.counts)), 0.0
        for is_success, is_member in masks:
            if size := self.counts[is_member].sum():
                values.append(self.counts[is_success & is_member].sum() / size)
                influence, count = influence + is_member * (is_success - values[-1]) / size, count + size
        if not values:
            return Score(np.nan, np.nan, np.nan)
        se = compute_interval_error(influence / len(values), self.counts, self.clusters)
        return Score.from_proportion(float(np.mean(values)), se, min(count, self.counts.sum()))

    def estimate_brier_score(self, levels: range) -> Score:
        errors = (self.probabilities[k] - (self.observed == k) for k in levels)
        return Score.from_losses(
            sum((x**2 for x in errors), np.zeros(len(self.counts))), self.counts, self.clusters
        )

    def estimate_auc(self, level: int) -> Score:
        """The standard error is that of DeLong, DeLong and Clarke-Pearson (1988), "Comparing the areas under
        two or more correlated receiver operating characteristic curves"."""
        p, is_event = self.probabilities[level], self.observed == level
        counts = np.array([~is_event, is_event]) * self.counts
        if not (totals := counts.sum(axis=1)).all():
            return Score(np.nan, np.nan, np.nan)
        # Leaving out an event lowers its prediction, which would put it below every other row with the same
        # predictors. Such pairs are ties.
        tie_groups = self.rows.tie_groups[self.row_indices]
        balance = _count_rank_balance(p, counts, np.zeros(len(p))) - _count_rank_balance(
            p, counts, tie_groups
        )
        concordance = (1 + np.where(is_event, balance[0] / totals[0], -balance[1] / totals[1])) / 2
        auc = float(np.clip(counts[1] @ concordance / totals[1], 0, 1))
        se = compute_interval_error(
            (concordance - auc) / totals[is_event.astype(np.intp)], self.counts, self.clusters
        )
        return Score.from_proportion(auc, se, totals.min())

    def compute_roc_curve(self, level: int) -> Array:
        """Return the (2, point) false and true positive rates. Adjacent ties form one segment."""
        order = np.argsort(-self.probabilities[level], kind="stable")
        p, tie_groups = self.probabilities[level, order], self.rows.tie_groups[self.row_indices[order]]
        is_event = self.observed[order] == level
        totals = np.cumsum(np.array([~is_event, is_event]) * self.counts[order], axis=1)
        is_vertex = np.append((np.diff(p) != 0) & (np.diff(tie_groups) != 0), True)
        return np.pad(totals[:, is_vertex] / totals[:, -1:], ((0, 0), (1, 0)))


def _count_rank_balance(p: Array, counts: Array, strata: Array) -> Array:
    """For each cell: the `counts` in its stratum that have a lower `p`, minus those with a higher `p`."""
    order = np.lexsort((p, strata))
    starts_stratum = np.append(True, np.diff(strata[order]) != 0)
    cumulative, balance = (
        np.pad(np.cumsum(counts[:, order], axis=1), ((0, 0), (1, 0))),
        np.empty(counts.shape),
    )

    def sum_run_ends(starts_run: np.ndarray) -> Array:
        edges = cumulative[:, np.flatnonzero(np.append(starts_run, True))]
        return (edges[:, :-1] + edges[:, 1:])[:, np.cumsum(starts_run) - 1]

    balance[:, order] = sum_run_ends(starts_stratum | np.append(True, np.diff(p[order]) != 0)) - sum_run_ends(
        starts_stratum
    )
    return balance


def compute_confusion_matrix(rows: PredictedRows, threshold: float) -> pd.DataFrame:
    cells = Classification.from_rows(rows, threshold)
    (predicted, rule), names = cells.predict_levels(), cells.level_names
    counts = np.bincount(cells.observed * len(names) + predicted, cells.counts, len(names) ** 2)
    table = pd.DataFrame(
        np.rint(counts).reshape(len(names), -1).astype(np.int64), pd.Index(names, name="observed"), names
    )
    unit = "observations" if rows.result.family.levels else "trials"
    caption = f"Counts of {unit}, with a row for each observed level and a column for each predicted one."
    if (sampling := rows.result.sampling_design) and sampling.weights is not None:
        caption += " They are rounded sums of sampling weights, whose mean is 1."
    table = add_caption(table, "predicted", f"{caption} {rule} {rows.caption}")
    return add_column_formats(table, dict.fromkeys(names, "count"), "predicted {}")


def score_classification(rows: PredictedRows, threshold: float) -> pd.Series:
    cells = Classification.from_rows(rows, threshold)
    (predicted, rule), observed, levels = cells.predict_levels(), cells.observed, cells.scored_levels
    scores = {
        "accuracy": cells.estimate_mean_ratio([(predicted == observed, observed >= 0)]),
        "sensitivity": cells.estimate_mean_ratio((predicted == k, observed == k) for k in levels),
        "specificity": cells.estimate_mean_ratio((predicted != k, observed != k) for k in levels),
        "precision": cells.estimate_mean_ratio((observed == k, predicted == k) for k in levels),
    }
    if len(levels) > 1:
        rule += " All but accuracy compare each level with the rest, and are averaged over the levels."
    if not np.isin(levels, predicted).all():
        rule += " A level that is never predicted has no precision."
    return build_score_series(scores, f"{rule} {rows.caption}", rows.clusters is not None)
