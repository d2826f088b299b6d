"""The regression of one column on those before it, with an intercept for each group, in many chains.

A unit is a row, or a group in which the column is constant. The units with any missing value come first.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import logit

from ogive.families.kernels import apply_function
from ogive.families.links import LOGIT
from ogive.numerics import Array, Integers, special
from ogive.numerics.newton import (
    FINITE_DIFFERENCE_STEP,
    QuadraticExpansion,
    build_difference_points,
    maximize_by_newton,
)
from ogive.numerics.threads import split_range
from ogive.samplers.base import AffineTransform, Target
from ogive.samplers.hamiltonian import HamiltonianSampler

# The sds of normal priors, for standardised features. A standardised slope is seldom beyond 1, and a logit
# slope is about 1.7 times as large. Each sd has an exponential prior with a mean of 1.
INTERCEPT_SD, LINEAR_SLOPE_SD, LOGIT_SLOPE_SD = 5.0, 1.0, 2.0
MIN_SD = 1e-4  # of a standardised column that the others determine, below which rounding error dominates
LOGISTIC_SCALE = 0.62  # of the logistic distribution that best covers a standard normal
MAX_FRACTION = 1 - 1e-9  # of a discrete state, so that rounding cannot change its level
RANDOM_WALK_SCALE = 2.0  # in conditional sds, for one coordinate
MAX_STEP_SIZE = 1.2  # the Gaussian part alone would allow 2, at which chains stick in a tail

# The compiled loops are about five times as fast as NumPy's.
_exp, _log = (partial(apply_function, function) for function in (special.exp, special.log))
_expit = LOGIT.apply_inverse


@dataclass(frozen=True)
class Covariates:
    """A (unit, feature) matrix. In the first units, its last features differ between chains."""

    fixed: Array  # zero where `varying` applies
    varying: Array  # (chain, feature, unit)

    @property
    def varying_slice(self) -> slice:
        return slice(self.fixed.shape[1] - self.varying.shape[1], None)

    def multiply(self, coefficients: Array) -> Array:
        """Return the (chain, predictor, unit) products with (chain, predictor, feature) `coefficients`."""
        flat = coefficients.reshape(-1, self.fixed.shape[1]) @ self.fixed.T
        eta = flat.reshape(*coefficients.shape[:2], -1)
        if self.varying.size:
            eta[:, :, : self.varying.shape[2]] += coefficients[:, :, self.varying_slice] @ self.varying
        return eta

    def pull_back(self, by_eta: Array) -> Array:
        """The transpose of `multiply`."""
        gradient = (by_eta.reshape(-1, len(self.fixed)) @ self.fixed).reshape(*by_eta.shape[:2], -1)
        gradient[:, :, self.varying_slice] += by_eta[:, :, : self.varying.shape[2]] @ self.varying.mT
        return gradient

    def compute_varying_products(self) -> Array:
        """Return what `varying` adds to each chain's cross-products. Its units have a weight of 1."""
        (chain_count, width, unit_count), size = self.varying.shape, self.fixed.shape[1]
        products = np.zeros((chain_count, size, size))
        if width:
            products[:, self.varying_slice] = self.varying @ self.fixed[:unit_count]
            products += products.mT.copy()
            products[:, self.varying_slice, self.varying_slice] += self.varying @ self.varying.mT
        return products


class GroupIntercepts:
    def __init__(self, codes: Integers, weight: Array, shape: tuple[int, int]) -> None:
        """`shape` is (chain, predictor)."""
        self.codes, self.sizes = codes, np.bincount(codes, weight)
        self.summation = sparse.csr_array((weight, (codes, np.arange(len(codes)))))
        self.effects, self.sd = np.zeros((*shape, len(self.sizes))), np.full(shape, 0.5)

    def sum_units(self, values: Array) -> Array:
        """Return the weighted (chain, group) sums of (chain, unit) `values`."""
        return np.asarray((self.summation @ values.T).T)


def update_sd(sd: Array, sum_of_squares: Array, count: float, rng: np.random.Generator) -> Array:
    """Propose from the posterior under a flat prior, and accept by the exponential prior."""
    proposal = np.sqrt(sum_of_squares / rng.chisquare(count - 1, sd.shape))
    return np.where((rng.standard_exponential(sd.shape) > proposal - sd) & (proposal > MIN_SD), proposal, sd)


class QuantileMap(NamedTuple):
    """A distribution near that of some cells, given their covariates alone.

    A log ratio is that of their density to this distribution's, up to a constant for each cell.
    """

    probabilities: Array  # the CDF at the current states
    log_ratios: Array
    invert: Callable[[Array], tuple[Array, Array]]  # from probabilities to states and their log ratios


class Regression(ABC):
    """`states` and the parameters are per chain. `eta` is kept equal to the linear predictors."""

    slope_sd: float

    def __init__(
        self, states: Array, weight: Array, groupings: list[Integers], shape: tuple[int, int]
    ) -> None:
        """`shape` is (predictor, feature). The first feature is the intercept's."""
        self.states, self.weight = states, weight
        self.coefficients = np.zeros((len(states), *shape))
        self.groups = [GroupIntercepts(codes, weight, (len(states), shape[0])) for codes in groupings]
        self.prior_precision = np.append(INTERCEPT_SD, np.full(shape[1] - 1, self.slope_sd)) ** -2
        self.eta = np.empty(0)

    def update_parameters(self, covariates: Covariates, rng: np.random.Generator, is_tuning: bool) -> None:
        offsets = self._sum_effects()
        self._update_coefficients(covariates, offsets, rng, is_tuning)
        self.eta = covariates.multiply(self.coefficients)
        self.eta += offsets
        for group in self.groups:
            effects = self._draw_effects(group, rng)
            self.eta += (effects - group.effects).take(group.codes, axis=2)
            group.effects = effects
            group.sd = update_sd(group.sd, np.vecdot(effects, effects), len(group.sizes), rng)
        self._update_noise(rng)

    def _sum_effects(self) -> Any:
        return sum(group.effects.take(group.codes, axis=2) for group in self.groups)

    def refit_proposal(self) -> None:  # noqa: B027 (exact draws need none)
        """Have the next update fit its proposal anew."""

    def _update_noise(self, rng: np.random.Generator) -> None:  # noqa: B027 (a logit has none)
        """Update the residual sd."""

    @abstractmethod
    def _update_coefficients(
        self, covariates: Covariates, offsets: Any, rng: np.random.Generator, is_tuning: bool
    ) -> None: ...

    @abstractmethod
    def _draw_effects(self, group: GroupIntercepts, rng: np.random.Generator) -> Array: ...

    @abstractmethod
    def compute_log_likelihood(self, eta: Array, states: Array) -> Array:
        """Return the (chain, unit) log-likelihood, without the terms that are free of `eta`."""

    @abstractmethod
    def build_quantile_map(self, units: Integers) -> QuantileMap: ...


class NormalRegression(Regression):
    slope_sd = LINEAR_SLOPE_SD

    def __init__(self, states: Array, weight: Array, groupings: list[Integers], fixed: Array) -> None:
        super().__init__(states, weight, groupings, (1, fixed.shape[1]))
        self.sd, self.fixed_products = np.ones((len(states), 1)), (fixed.T * weight) @ fixed

    def _update_coefficients(
        self, covariates: Covariates, offsets: Any, rng: np.random.Generator, is_tuning: bool
    ) -> None:
        variance = self.sd[:, :, None] ** 2
        precision = (self.fixed_products + covariates.compute_varying_products()) / variance
        precision += np.diag(self.prior_precision)
        gradient = covariates.pull_back((self.states[:, None] - offsets) * self.weight).mT / variance
        noise = np.linalg.cholesky(precision) @ rng.standard_normal(gradient.shape)
        self.coefficients = np.linalg.solve(precision, gradient + noise).mT

    def _draw_effects(self, group: GroupIntercepts, rng: np.random.Generator) -> Array:
        totals = group.sum_units(self.states - self.eta[:, 0]) + group.sizes * group.effects[:, 0]
        precision = group.sizes / self.sd**2 + group.sd**-2
        noise = np.sqrt(precision) * rng.standard_normal(totals.shape)
        return np.asarray((totals / self.sd**2 + noise) / precision)[:, None]

    def _update_noise(self, rng: np.random.Generator) -> None:
        squares = (self.states - self.eta[:, 0]) ** 2 @ self.weight
        self.sd = update_sd(self.sd, squares[:, None], self.weight.sum(), rng)

    def compute_log_likelihood(self, eta: Array, states: Array) -> Array:
        return (states - eta[:, 0]) ** 2 * (-0.5 / self.sd**2)

    def build_quantile_map(self, units: Integers) -> QuantileMap:
        """It is logistic, as its tails are then heavier than the normal's."""
        mean, scale = self.eta[:, 0].take(units, axis=1), LOGISTIC_SCALE * self.sd

        def invert(probabilities: Array) -> tuple[Array, Array]:
            log_below, log_above = _log(probabilities), _log(1 - probabilities)
            z = log_below - log_above
            return mean + scale * z, -(LOGISTIC_SCALE**2) / 2 * z * z - log_below - log_above

        z = (self.states.take(units, axis=1) - mean) / scale
        distance = np.abs(z)
        log_ratios = distance * (1 - LOGISTIC_SCALE**2 / 2 * distance) + 2 * _log(1 + _exp(-distance))
        return QuantileMap(_expit(z), log_ratios, invert)


class LogitRegression(Regression):
    """Its coefficients and `extra` parameters make one Hamiltonian transition in each update."""

    slope_sd = LOGIT_SLOPE_SD
    extra: Array  # (chain, parameter), each with a normal prior

    def __init__(
        self, states: Array, weight: Array, groupings: list[Integers], shape: tuple[int, int], extra: Array
    ) -> None:
        super().__init__(states, weight, groupings, shape)
        self.extra, self.needs_refit = np.tile(extra, (len(states), 1)), True
        self.sampler: HamiltonianSampler | None = None

    @abstractmethod
    def evaluate_units(self, eta: Array, extra: Array, levels: Integers) -> tuple[Array, Array, Array]:
        """Return each chain's weighted log-likelihood, and its gradients in `eta` and in `extra`."""

    @abstractmethod
    def compute_probabilities(self, eta: Array) -> Array:
        """Return the (chain, level, unit) probabilities."""

    def refit_proposal(self) -> None:
        self.needs_refit = True

    def split_points(self, points: Array) -> tuple[Array, Array]:
        coefficients, extra = np.hsplit(points, [self.coefficients[0].size])
        return coefficients.reshape(-1, *self.coefficients.shape[1:]), extra

    def _update_coefficients(
        self, covariates: Covariates, offsets: Any, rng: np.random.Generator, is_tuning: bool
    ) -> None:
        target = _LogitPosterior(self, covariates, offsets, self.states.astype(np.intp))
        points = np.hstack([self.coefficients.reshape(len(self.extra), -1), self.extra])
        if self.sampler is None or self.needs_refit:
            affine = target.approximate_first_chain(points[0], len(points))
            if self.sampler is None:
                self.sampler = HamiltonianSampler(target, affine, rng, retries_failures=False)
                points = affine.to_points(0.5 * rng.standard_normal(points.shape))
            self.sampler.target, self.sampler.affine, self.needs_refit = target, affine, False
            self.sampler.set_points(points)
        sampler = self.sampler
        sampler.target, sampler.outer.size = target, min(sampler.outer.size, MAX_STEP_SIZE)
        points = sampler.affine.to_points(sampler.advance_after_change(is_tuning).position)
        self.coefficients, self.extra = self.split_points(points)

    def _draw_effects(self, group: GroupIntercepts, rng: np.random.Generator) -> Array:
        """Make a random-walk Metropolis step in each group. A unit's curvature is at most a quarter."""
        sd, effects = group.sd[:, :, None], group.effects
        scale = RANDOM_WALK_SCALE / np.sqrt(effects.shape[1] * (group.sizes / 4 + sd**-2))
        step = scale * rng.standard_normal(effects.shape)
        changes = self.compute_log_likelihood(self.eta + step.take(group.codes, axis=2), self.states)
        changes -= self.compute_log_likelihood(self.eta, self.states)
        log_ratios = group.sum_units(changes) - (step * (effects + step / 2) / sd**2).sum(axis=1)
        return np.asarray(
            effects + step * (log_ratios > -rng.standard_exponential(log_ratios.shape))[:, None]
        )

    def build_quantile_map(self, units: Integers) -> QuantileMap:
        """It has the square roots of the probabilities, so that a rare level is proposed often enough."""
        widths = np.sqrt(self.compute_probabilities(self.eta.take(units, axis=2)))
        widths /= widths.sum(axis=1, keepdims=True)
        starts = np.zeros(widths.shape)
        for level in range(1, widths.shape[1]):  # `cumsum` is slow along a short axis
            starts[:, level] = starts[:, level - 1] + widths[:, level - 1]
        first_cells = np.arange(len(widths))[:, None] * widths[0].size + np.arange(len(units))

        def get_intervals(levels: Integers) -> tuple[Array, Array]:
            cells = first_cells + levels * len(units)
            return starts.take(cells), widths.take(cells)

        def invert(probabilities: Array) -> tuple[Array, Array]:
            levels = (probabilities[:, None] >= starts[:, 1:]).sum(axis=1)
            start, width = get_intervals(levels)
            return np.fmin((probabilities - start) / width, MAX_FRACTION) + levels, _log(width)

        states = self.states.take(units, axis=1)
        start, width = get_intervals(levels := states.astype(np.intp))
        return QuantileMap(start + width * (states - levels), _log(width), invert)


class CategoricalRegression(LogitRegression):
    """Each level after the first has a predictor: its log odds against the first."""

    def __init__(
        self, states: Array, weight: Array, groupings: list[Integers], width: int, level_count: int
    ) -> None:
        super().__init__(states, weight, groupings, (level_count - 1, width), np.empty(0))

    def _evaluate(self, eta: Array, levels: Integers) -> tuple[Array, Array]:
        """Return each unit's log-likelihood, and its gradient in `eta`."""
        is_level = levels[:, None] == np.arange(1, eta.shape[1] + 1)[:, None]
        odds = _exp(eta)  # an overflow gives NaN or -inf, which is rejected
        total = sum(odds.swapaxes(0, 1), np.ones(1))
        odds /= total[:, None]
        return np.einsum("cpu,cpu->cu", eta, is_level) - _log(total), np.subtract(is_level, odds, out=odds)

    def compute_log_likelihood(self, eta: Array, states: Array) -> Array:
        return self._evaluate(eta, states.astype(np.intp))[0]

    def evaluate_units(self, eta: Array, extra: Array, levels: Integers) -> tuple[Array, Array, Array]:
        values, by_eta = self._evaluate(eta, levels)
        by_eta *= self.weight
        return values @ self.weight, by_eta, extra

    def compute_probabilities(self, eta: Array) -> Array:
        odds = np.concatenate([np.ones_like(eta[:, :1]), _exp(eta)], axis=1)
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))


class OrdinalRegression(LogitRegression):
    """Proportional odds. The first cut point is 0, and `extra` holds the logs of the gaps after it."""

    def __init__(
        self, states: Array, weight: Array, groupings: list[Integers], width: int, level_count: int
    ) -> None:
        fractions = np.bincount(states[0].astype(np.intp), weight, level_count).cumsum() / weight.sum()
        super().__init__(states, weight, groupings, (1, width), np.log(np.diff(logit(fractions[:-1]))))

    @staticmethod
    def _build_cuts(extra: Array) -> Array:
        """Return the (chain, level + 1) ends of the levels' intervals."""
        ends = np.tile([-np.inf, 0, np.inf], (len(extra), 1))
        return np.hstack([ends[:, :2], np.exp(extra).cumsum(axis=1), ends[:, 2:]])

    def _evaluate(self, eta: Array, extra: Array, levels: Integers) -> tuple[Array, Array, Array, Integers]:
        """Return the log-likelihood, the probabilities of a lower and of a higher level, and flat indices.

        A level's probability is the product of the complements of those two, and of a function of its gap.
        """
        cuts = self._build_cuts(extra)
        cells = levels + cuts.shape[1] * np.arange(len(cuts))[:, None]
        not_below = _expit(eta[:, 0] - cuts.take(cells))
        not_above = _expit(cuts.take(cells + 1) - eta[:, 0])
        factors = -np.expm1(-np.diff(cuts, append=np.nan))
        return _log(not_below * not_above * factors.take(cells)), 1 - not_below, 1 - not_above, cells

    def compute_log_likelihood(self, eta: Array, states: Array) -> Array:
        return self._evaluate(eta, self.extra, states.astype(np.intp))[0]

    def evaluate_units(self, eta: Array, extra: Array, levels: Integers) -> tuple[Array, Array, Array]:
        values, below, above, cells = self._evaluate(eta, extra, levels)
        below *= self.weight
        above *= self.weight
        lower, upper, counts = (
            np.bincount(cells.ravel(), x.ravel(), len(extra) * (extra.shape[1] + 3)).reshape(len(extra), -1)
            for x in (below, above, np.broadcast_to(self.weight, cells.shape))
        )
        by_cut, gaps = upper[:, 1:-2] - lower[:, 2:-1], np.exp(extra)
        by_gap = by_cut[:, ::-1].cumsum(axis=1)[:, ::-1] + counts[:, 1:-2] / np.expm1(gaps)
        return values @ self.weight, (below - above)[:, None], by_gap * gaps

    def compute_probabilities(self, eta: Array) -> Array:
        cuts = self._build_cuts(self.extra)[:, :, None]
        return np.asarray(
            _expit(eta - cuts[:, :-1]) * _expit(cuts[:, 1:] - eta) * -np.expm1(-np.diff(cuts, axis=1))
        )


@dataclass(frozen=True)
class _LogitPosterior(Target):
    """There is one point for each chain, unless the other fields are those of one chain."""

    regression: LogitRegression
    covariates: Covariates
    offsets: Any
    levels: Integers

    @cached_property
    def prior_precision(self) -> Array:
        regression = self.regression
        slopes = np.tile(regression.prior_precision, regression.coefficients.shape[1])
        return np.append(slopes, np.full(regression.extra.shape[1], INTERCEPT_SD**-2))

    def compute_log_density(self, points: Array) -> Array:
        return self.compute_gradient(points)[0]

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        coefficients, extra = self.regression.split_points(points)
        eta = self.covariates.multiply(coefficients)
        if self.regression.groups:
            eta += self.offsets
        value, by_eta, by_extra = self.regression.evaluate_units(eta, extra, self.levels)
        gradient = np.hstack([self.covariates.pull_back(by_eta).reshape(len(points), -1), by_extra])
        return value - 0.5 * points**2 @ self.prior_precision, gradient - points * self.prior_precision

    def approximate_first_chain(self, start: Array, batch_size: int) -> AffineTransform:
        """Return Laplace's approximation, given the first chain's data."""
        covariates = replace(self.covariates, varying=self.covariates.varying[:1])
        offsets = self.offsets[:1] if self.regression.groups else 0
        first = _LogitPosterior(self.regression, covariates, offsets, self.levels[:1])

        def expand_quadratic(point: Array) -> QuadraticExpansion:
            points = build_difference_points(point)
            parts = [first.compute_gradient(points[rows]) for rows in split_range(len(points), batch_size)]
            values, gradients = map(np.concatenate, zip(*parts, strict=True))
            precision = (gradients[0] - gradients[1:]) / FINITE_DIFFERENCE_STEP
            return QuadraticExpansion(values[0], gradients[0], (precision + precision.T) / 2)

        optimum = maximize_by_newton(expand_quadratic, start, tolerance=1.0)
        assert optimum is not None
        return AffineTransform(optimum.target, optimum.covariance_root)
