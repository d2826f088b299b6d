"""The uncertainty of a score that comes from the sample of rows, given the predictions."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

from ogive.numerics import Array, Integers
from ogive.numerics.intervals import DEFAULT_INTERVAL

INTERVAL_REMARK = (
    f"The {DEFAULT_INTERVAL.prefix} intervals are approximate, and describe the sampling of the "
)


def compute_standard_error(pointwise: Array, weight: Array, clusters: Integers | None = None) -> float:
    """Return the standard error of the weighted sum of `pointwise`. Rows in a cluster are dependent."""
    deviations = pointwise - weight @ pointwise / weight.sum()
    if clusters is None:
        return float(np.sqrt(weight @ deviations**2))
    totals = np.bincount(clusters, weight * deviations)
    return float(np.sqrt(totals @ totals * len(totals) / max(len(totals) - 1, 1)))


def compute_interval_error(pointwise: Array, weight: Array, clusters: Integers | None) -> float:
    """As `compute_standard_error`, enlarged so that a normal interval is the clusters' Student-t one."""
    se, probability = (
        compute_standard_error(pointwise, weight, clusters),
        DEFAULT_INTERVAL.central_probabilities[1],
    )
    if clusters is None:
        return se
    cluster_count = np.count_nonzero(np.bincount(clusters, weight))
    return se * float(stdtrit(max(cluster_count - 1, 1), probability) / ndtri(probability))


class Score(NamedTuple):
    value: float
    lower: float
    upper: float

    @classmethod
    def from_proportion(cls, value: float, se: float, count: float) -> Score:
        """Use the Jeffreys interval, for the sample size that gives `se`, or for `count` if that is 0.

        Korn and Graubard (1998), "Confidence intervals for proportions with small expected number of positive
        counts estimated from survey data".
        """
        variance = value * (1 - value)
        size = variance / se**2 if variance > 1e-12 and se > 1e-12 else count
        lower, upper = betaincinv(
            value * size + 0.5, (1 - value) * size + 0.5, DEFAULT_INTERVAL.central_probabilities
        )
        return cls(float(value), float(np.minimum(lower, value)), float(np.maximum(upper, value)))

    @classmethod
    def from_fractions(cls, fractions: Array, weight: Array, clusters: Integers | None) -> Score:
        """Return the mean of `fractions`, which lie in [0, 1]."""
        count = weight.sum()
        se = compute_interval_error(fractions, weight, clusters) / count
        return cls.from_proportion(min(float(weight @ fractions / count), 1), se, count)

    @classmethod
    def from_losses(cls, losses: Array, weight: Array, clusters: Integers | None) -> Score:
        """Return the mean of `losses`, which are not negative, with an interval on the log scale."""
        total = weight @ losses
        relative_error = compute_interval_error(losses, weight, clusters) / (total or 1)
        factors = np.exp(relative_error * ndtri(np.append(0.5, DEFAULT_INTERVAL.central_probabilities)))
        return cls(*(total / weight.sum() * factors).tolist())


def build_score_series(scores: Mapping[str, Score], caption: str, has_clusters: bool) -> pd.Series:
    """The limits of the intervals are in `attrs`, as dicts."""
    series = pd.Series({name: score.value for name, score in scores.items()}, name="score")
    series.attrs = {
        "caption": f"{caption} {INTERVAL_REMARK}{'groups' if has_clusters else 'rows'}.",
        "lower": {name: score.lower for name, score in scores.items()},
        "upper": {name: score.upper for name, score in scores.items()},
    }
    return series
