"""Starts for the horseshoe's chains: fits without shrinkage, from which the weak slopes are then removed.

From zero, a chain adds one slope at a time. It would miss slopes that matter only together, and any other
maximum of the likelihood.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ogive.families import Family
from ogive.inference.modes.multistart import WIDE_PRIOR_FACTOR
from ogive.inference.modes.search import find_likelihood_starts
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood, compute_row_derivatives
from ogive.model.model import Model
from ogive.model.prior import JointPrior
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers, compute_squared_norms
from ogive.numerics.newton import QuadraticExpansion, maximize_by_newton
from ogive.numerics.threads import map_parallel, split_range

# All the columns are fitted together if they are at most this many, and this fraction of the rows.
MAX_UNSCREENED_COLUMNS, MAX_UNSCREENED_FRACTION = 300, 0.8
MAX_SCREENED_COLUMNS, MAX_SCREENED_FRACTION = 60, 0.3  # otherwise, those that are likeliest to matter
SCREENING_ROUNDS = 2  # the second finds columns that large slopes masked in the first
TAIL_EXPONENT = 2.0  # the horseshoe's density falls as this power of a slope, up to the slab's scale
MIN_SQUARED_Z = 4 * TAIL_EXPONENT  # below this, a slope under that density has no mode away from zero
MIN_SHRINKAGE = 0.05  # of its square in one round: a slope that falls further is converging to zero
MAX_PRUNING_ROUNDS = 12  # most slopes are removed in the first three
GAIN_TOLERANCE = 0.5  # a start need only be within a standard error of its mode
MAX_COLUMN_PAIRS, MIN_CORRELATION = 3, 0.5  # below it, a swap is seldom accepted
MAX_PRUNED_STARTS = 6  # of the likelihood's maxima


@dataclass(frozen=True)
class ColumnSubset:
    """The posterior of (theta, some standardised slopes, auxiliary parameters), without the horseshoe."""

    likelihood: Likelihood
    prior: JointPrior
    order: Integers  # of those coordinates in the likelihood, which needs each predictor's together

    @classmethod
    def from_rows(cls, family: Family, prior: JointPrior, rows: Rows, indices: Integers) -> ColumnSubset:
        dense, order = select_columns(rows, indices).move_smooths_to_design().sort_columns()
        auxiliary = len(order) + np.arange(len(prior.auxiliary))
        return cls(Likelihood.from_rows(family, dense), prior, np.append(order, auxiliary))

    @property
    def slope_slice(self) -> slice:
        return slice(self.prior.size, self.likelihood.size)

    def compute_log_density(self, points: Array) -> Array:
        log_prior = self.prior.compute_log_density(np.delete(points, self.slope_slice, axis=1))
        return self.likelihood.evaluate_points(points[:, self.order], 0).value + log_prior

    def expand_quadratic(self, points: Array, slope_precision: Array) -> QuadraticExpansion:
        """Expand the log density, with independent normal priors of this precision on the slopes.

        `points` is one point, or several to average over.
        """
        points = np.atleast_2d(points)
        value, gradient, precision = self.likelihood.expand_quadratic(points[:, self.order])
        inverse, others = np.argsort(self.order), np.delete(np.arange(len(self.order)), self.slope_slice)
        gradient, precision = gradient[inverse], precision[np.ix_(inverse, inverse)]
        prior, slopes = (
            self.prior.expand_quadratic(points[:, others]),
            points[:, self.slope_slice].mean(axis=0),
        )
        gradient[others] += prior.gradient
        gradient[self.slope_slice] -= slope_precision * slopes
        precision[np.ix_(others, others)] += prior.precision
        precision[self.slope_slice, self.slope_slice] += np.diag(slope_precision)
        return QuadraticExpansion(
            value + prior.value - float(slope_precision @ slopes**2) / 2, gradient, precision
        )


def select_columns(rows: Rows, indices: Integers) -> Rows:
    """Keep only the shrunk columns at these indices."""
    predictors = np.append(
        rows.predictors[: rows.design.shape[1]], rows.predictors[rows.design.shape[1] + indices]
    )
    return rows._replace(effect_value=rows.effect_value[indices], predictors=predictors)


def find_sparse_fits(model: Model, rows: Rows, start: Array, pairs: Integers) -> list[Parameters]:
    """Return distinct fits, the best first. Their effects are the standardised slopes.

    `start` is a point without slopes, and `pairs` lists the correlated columns. The fits ignore other
    terms and any limits on theta.
    """
    column_count, row_count = len(rows.effect_value), rows.weight.sum()
    population = model.prior.constrain_theta(start[None])
    prior = model.prior.drop_non_normal() if model.prior.bounds else model.prior
    model = replace(model, terms=[], prior=prior)
    search = _SparseSearch(model, prior.widen_defaults(WIDE_PRIOR_FACTOR), rows)
    fit = Parameters(population, np.empty((1, 0)), np.zeros((1, column_count)))
    fits_all = column_count <= min(MAX_UNSCREENED_COLUMNS, MAX_UNSCREENED_FRACTION * row_count)
    for _ in range(1 if fits_all else SCREENING_ROUNDS):
        indices = np.arange(column_count) if fits_all else search.screen_columns(fit, pairs)
        log_mass, fit = search.prune_slopes(fit, indices)
    scored = [(log_mass, fit)]
    if not model.family.has_unimodal_likelihood:
        indices = search.screen_columns(fit, pairs)
        likelihood = Likelihood.from_rows(model.family, select_columns(rows, indices))
        known = fit._replace(effects=fit.effects[:, indices])
        for maximum in find_likelihood_starts(model, likelihood, known)[:MAX_PRUNED_STARTS]:
            slopes = np.zeros((1, column_count))
            slopes[:, indices] = maximum.effects
            log_mass, fit = search.prune_slopes(maximum._replace(effects=slopes), indices)
            if not any(_are_close(fit, other) for _, other in scored):
                scored.append((log_mass, fit))
    return [fit for log_mass, fit in sorted(scored, key=lambda pair: -pair[0]) if np.isfinite(log_mass)]


def find_correlated_columns(rows: Rows) -> Integers:
    """Return (index, index, correlation sign) rows that pair each column with its most correlated ones."""
    columns, predictors = rows.effect_value * np.sqrt(rows.weight), rows.predictors[rows.design.shape[1] :]
    norms = np.maximum(np.linalg.norm(columns, axis=1, keepdims=True), 1e-300)
    units = (columns / norms).astype(np.float32)  # twice as fast, and they affect only proposals

    def find_pairs(batch: slice) -> list[tuple[int, int, int]]:
        correlation, pairs = units[batch] @ units.T, []
        np.fill_diagonal(correlation[:, batch], 0)
        for a, row in enumerate(correlation, batch.start):
            correlated = np.flatnonzero(np.abs(row) > MIN_CORRELATION)
            correlated = correlated[predictors[correlated] == predictors[a]]
            for b in correlated[np.argsort(-np.abs(row[correlated]))[:MAX_COLUMN_PAIRS]]:
                pairs.append((min(a, b), max(a, b), int(np.sign(row[b]))))
        return pairs

    parts = map_parallel(find_pairs, split_range(len(units), 1_000_000 // len(units)))
    return np.array(sorted({pair for part in parts for pair in part}), int).reshape(-1, 3)


def _are_close(fit: Parameters, other: Parameters) -> bool:
    """Whether they agree within a tenth of a unit, which for all but theta is the scale of a prior."""
    pairs = (fit.effects, other.effects), (fit.population, other.population)
    return all(np.allclose(left, right, rtol=0.1, atol=0.1) for left, right in pairs)


@dataclass(frozen=True)
class _SparseSearch:
    model: Model
    prior: JointPrior
    rows: Rows

    def screen_columns(self, fit: Parameters, pairs: Integers) -> Integers:
        """Return the columns in `fit`, and those that alone or in a pair best match its residuals."""
        model, rows, size = self.model, self.rows, self.prior.size
        used = np.flatnonzero(fit.effects[0])
        dense = select_columns(rows, used).move_smooths_to_design()
        eta = dense.compute_eta(np.hstack([fit.population[:, :size], fit.effects[:, used]]))
        gradients = compute_row_derivatives(model.family, rows, eta, fit.population[:, size:]).gradient[0]
        gradients /= np.sqrt(gradients**2 @ (1 / np.maximum(rows.weight, 1e-300)))[:, None] + 1e-300

        def score(columns: Array, predictors: Integers) -> Array:
            products = (columns @ gradients.T)[np.arange(len(columns)), predictors]
            return products**2 / (columns**2 @ rows.weight + 1e-300)

        columns, predictors = rows.effect_value, rows.predictors[size:]
        scores = score(columns, predictors)
        if not model.family.is_least_squares:  # a few outlying values can hide a column, but not its signs
            scores = np.maximum(scores, score(np.sign(columns - np.median(columns, 1)[:, None]), predictors))
        first, second, sign = pairs.T
        pair_scores = score(columns[first] - sign[:, None] * columns[second], predictors[first])
        np.maximum.at(scores, pairs[:, :2], pair_scores[:, None])
        scores[used] = np.inf
        count = min(MAX_SCREENED_COLUMNS, max(int(MAX_SCREENED_FRACTION * rows.weight.sum()), 1))
        return np.sort(np.argsort(-np.nan_to_num(scores), kind="stable")[: max(count, len(used))])

    def prune_slopes(self, start: Parameters, indices: Integers) -> tuple[float, Parameters]:
        """Fit the columns at `indices`, then reweight iteratively to a mode under the horseshoe's tail.

        Return a rough log mass, and the mode.
        """
        size, log_mass = self.prior.size, -np.inf
        population, slopes = start.population[0], start.effects[0, indices]
        precision = np.full(len(indices), WIDE_PRIOR_FACTOR**-2)
        for round_index in range(MAX_PRUNING_ROUNDS):
            subset = ColumnSubset.from_rows(self.model.family, self.prior, self.rows, indices)
            point = np.insert(population, size, slopes)
            optimum = maximize_by_newton(
                partial(subset.expand_quadratic, slope_precision=precision), point, GAIN_TOLERANCE
            )
            if optimum is None:
                break
            population, slopes = (
                np.delete(optimum.target, subset.slope_slice),
                optimum.target[subset.slope_slice],
            )
            squared_z = slopes**2 / compute_squared_norms(optimum.covariance_root[:, subset.slope_slice].T)
            log_mass = optimum.value - np.log(MIN_SQUARED_Z + squared_z).sum() * TAIL_EXPONENT
            if round_index and (squared_z > MIN_SQUARED_Z).all():
                break
            # Collinear columns all have small z, so remove a slope only after reweighting shrinks it.
            is_kept = precision * slopes**2 > (TAIL_EXPONENT * MIN_SHRINKAGE if round_index else 0)
            indices, slopes = indices[is_kept], slopes[is_kept]
            precision = TAIL_EXPONENT / slopes**2
        effects = np.zeros(start.effects.shape)
        effects[0, indices] = slopes
        return log_mass, Parameters(population[None], start.scales, effects)
