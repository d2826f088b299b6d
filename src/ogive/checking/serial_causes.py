"""Whether an omitted term explains a correlation between adjacent residuals.

A missed curve, season, or intercept or slope of each series makes adjacent residuals correlated, and an
autoregression imitates each of those. So their restricted likelihoods are compared, alone and together, in
a normal model of the residuals that gives the term's coefficients a normal prior.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander

from ogive.checking.timelines import Timeline
from ogive.numerics import Array, Integers

CORRELATIONS = (0, 0.1, 0.2, 0.3, 0.45, 0.6, 0.7, 0.8, 0.9, 0.96, 0.99)
VARIANCE_RATIOS = np.geomspace(0.01, 1e10, 60)  # of the best determined coefficient's prior to its error
MIN_GAIN = 3.0  # in log likelihood, for a term to be needed: a one-sided p-value of 0.007
CURVE_DEGREE, CURVE_DECAY = 12, 1.5  # the prior sd of a polynomial falls as this power of its degree
MAX_CELLS, RUN_LENGTH = 20_000, 500  # a longer table is sampled in runs, for speed
MIN_RELATIVE_INFORMATION = 0.25  # an outlier's curvature can be negative, so it is raised to this


class OmittedTerm(NamedTuple):
    kind: Literal["curve", "season", "intercept", "slope"]
    name: str  # of the variable or, for a season, of the term
    values: np.ndarray  # of each cell


class Explanation(NamedTuple):
    terms: list[OmittedTerm]  # those that are needed even with an autoregression, the strongest first
    rejected: list[OmittedTerm]
    serial_gain: float  # the least that an autoregression adds to the log likelihood with any one of those
    min_serial_gain: float  # the same, over all the terms that would be needed without an autoregression

    @property
    def is_serial(self) -> bool:
        return self.serial_gain > MIN_GAIN

    @property
    def is_curve(self) -> bool:
        """Whether a missed curve is the whole cause."""
        return not self.is_serial and {term.kind for term in self.terms} == {"curve"}


def explain_correlation(
    timeline: Timeline, scores: Array, information: Array, candidates: list[OmittedTerm]
) -> Explanation:
    """`scores` and `information` are those of each cell, averaged over the draws."""
    cells = np.arange(len(scores))
    cells = cells[cells // RUN_LENGTH % -(-len(cells) // MAX_CELLS) == 0]
    series = np.unique(timeline.cell_series[cells], return_inverse=True)[1]
    is_first = (np.diff(series, prepend=-1) > 0) | (np.diff(cells, prepend=0) > 1)
    roots = np.sqrt(information.clip(MIN_RELATIVE_INFORMATION * information.mean()))[cells]
    model, needed = _ResidualModel(scores[cells] / roots, roots, series, is_first), []
    has_intercepts = timeline.series.has_intercepts
    alone = np.array(list(model.profile_correlation(None, has_intercepts)))
    serial_gains, all_gains = [], []
    for term in candidates:
        profile = model.profile_correlation(term._replace(values=term.values[cells]), has_intercepts)
        if (independent := next(profile)) < alone[0] + MIN_GAIN:
            continue
        all_gains.append((both := max(independent, *profile)) - independent)
        if both > alone.max() + MIN_GAIN:
            needed.append((both - alone.max(), term))
            serial_gains.append(both - independent)
            if term.kind == "intercept":  # it comes first, as the others would imitate it
                has_intercepts, alone = True, np.array(list(model.profile_correlation(None, True)))
    needed.sort(key=lambda pair: -pair[0])
    gain = float(alone.max() - alone[0])
    terms = [term for _, term in needed]
    rejected = [term for term in candidates if not any(term is other for other in terms)]
    return Explanation(terms, rejected, min([gain, *serial_gains]), min([gain, *all_gains]))


@dataclass(frozen=True)
class _ResidualModel:
    residuals: Array
    roots: Array  # of the information
    series: Integers
    is_first: np.ndarray

    def profile_correlation(self, term: OmittedTerm | None, has_intercepts: bool) -> Iterator[float]:
        """Yield the log likelihood at each of `CORRELATIONS`, at the best variance for `term`."""
        columns = _build_columns(term) if term else np.empty((len(self.roots), 0))
        matrix = np.column_stack([self.roots, self.residuals, self.roots[:, None] * columns])
        previous, starts = np.roll(matrix, 1, axis=0), np.flatnonzero(np.diff(self.series, prepend=-1))
        count = len(matrix) - has_intercepts * len(starts)
        for correlation in CORRELATIONS:
            whitened = matrix - correlation * previous
            whitened[self.is_first] = matrix[self.is_first] * np.sqrt(1 - correlation**2)
            log_determinant = -self.is_first.sum() * np.log1p(-(correlation**2))
            if has_intercepts:
                sums = np.add.reduceat(whitened[:, :1] * whitened, starts)
                whitened -= whitened[:, :1] * (sums / sums[:, :1])[self.series]
                log_determinant += np.log(sums[:, 0]).sum()
            y, x, fraction, penalty = whitened[:, 1], whitened[:, 2:], np.zeros(1), np.zeros(1)
            if term:
                if term.kind in ("intercept", "slope"):
                    precisions, products = (np.add.reduceat(x[:, 0] * z, starts) for z in (x[:, 0], y))
                else:
                    precisions, axes = np.linalg.eigh(x.T @ x)
                    products = y @ x @ axes
                variances = VARIANCE_RATIOS[:, None] / precisions.max().clip(1e-300)
                factors = 1 + variances * precisions.clip(0)
                fraction, penalty = (variances / factors) @ products**2 / (y @ y), np.log(factors).sum(axis=1)
            losses = count * np.log(y @ y * (1 - fraction).clip(1e-12)) + penalty
            yield float(-(losses.min() + log_determinant) / 2)


def _build_columns(term: OmittedTerm) -> Array:
    if term.kind == "season":
        return (term.values[:, None] == np.unique(term.values)).astype(float)
    if term.kind != "curve":
        return term.values[:, None]
    distinct, ranks = np.unique(term.values, return_inverse=True)
    # Halfway to the ranks, the polynomials follow a curve in a skewed predictor too.
    x = (term.values - distinct[0]) / (np.ptp(distinct) or 1) + ranks / max(len(distinct) - 1, 1) - 1
    return legvander(x, CURVE_DEGREE)[:, 1:] / np.arange(1, CURVE_DEGREE + 1) ** CURVE_DECAY
