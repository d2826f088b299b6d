"""The directions in which a row's distribution can depart from the model, and each row's score in them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from ogive.families import Distribution, Family
from ogive.numerics import Array

# Central difference step, in link units or residual sds; it balances bias and rounding.
FINITE_DIFFERENCE_STEP = 1e-3
MAX_GAP_PATTERNS = 3  # of the gaps between cut points: a common factor, a trend and a curve

type Aspect = Literal["location", "spread", "zero probability"]


@dataclass(frozen=True)
class Direction:
    aspect: Aspect
    perturb: Callable[[Distribution, float], Distribution]
    parameter: str = ""  # the auxiliary parameter that it perturbs, if that can have a formula
    level: int | None = None  # the unordered level whose odds it perturbs
    eta_slope: float = 0.0  # the change in eta per unit step

    def compute_derivatives(self, distribution: Distribution, log_likelihood: Array) -> tuple[Array, Array]:
        """Return each (row, draw) score and curvature. They are 0 where the likelihood underflows."""
        low, high = (
            self._apply_step(distribution, step).compute_log_likelihood()
            for step in (-FINITE_DIFFERENCE_STEP, FINITE_DIFFERENCE_STEP)
        )
        score, curvature = (
            (high - low) / (2 * FINITE_DIFFERENCE_STEP),
            (2 * log_likelihood - low - high) / FINITE_DIFFERENCE_STEP**2,
        )
        if not np.isfinite(curvature.sum()):
            score, curvature = (np.where(np.isfinite(curvature), values, 0) for values in (score, curvature))
        return score, curvature

    def _apply_step(self, distribution: Distribution, step: float) -> Distribution:
        return self.perturb(distribution, step).shift_predictor(0, step * self.eta_slope)


def list_location_directions(at_mean: Distribution) -> list[Direction]:
    """Return one direction for eta, or for each level or cause. `at_mean` is at the posterior mean."""
    family = at_mean.family
    if family.kind.unordered:
        levels = range(len(family.levels))
        return [Direction("location", partial(_shift_level, level), level=level) for level in levels]
    if family.causes:
        return [Direction("location", partial(_shift_level, k + 1)) for k in range(len(family.causes))]
    unit = (
        float(np.sqrt(np.median(family.compute_robust_variance(at_mean)))) if family.has_linear_mean else 1.0
    )
    if family.link.is_bounded:  # a step must be small beside a rare outcome's probability
        unit = float(
            np.median(np.abs(at_mean.eta[..., None] - family.link.domain).min(axis=-1)).clip(1e-9, 1)
        )
    return [Direction("location", lambda distribution, _: distribution, eta_slope=unit)]


def list_auxiliary_directions(at_mean: Distribution, weight: Array) -> Iterator[Direction]:
    """Yield the directions other than the location, each orthogonalised against eta over these rows.

    Under heavy censoring the score for a shape is almost that for eta, whose slopes were fitted.
    """
    log_likelihood = at_mean.compute_log_likelihood()
    for direction in _list_unadjusted_directions(at_mean.family, bool(len(at_mean.response.error))):
        [location] = list_location_directions(at_mean)
        eta_score, score = (
            axis.compute_derivatives(at_mean, log_likelihood)[0][:, 0] for axis in (location, direction)
        )
        slope = -location.eta_slope * (weight @ (eta_score * score)) / (weight @ eta_score**2)
        yield replace(direction, eta_slope=float(slope) if np.isfinite(slope) else 0.0)


def _list_unadjusted_directions(family: Family, has_errors: bool) -> Iterator[Direction]:
    if has_errors:
        yield Direction("spread", _scale_errors)
    for index, auxiliary in enumerate(() if family.has_baseline_hazard else family.auxiliary):
        if auxiliary.element_names:
            gap_count = len(auxiliary.element_names) - 1
            for frequency in range(min(gap_count, MAX_GAP_PATTERNS)):
                pattern = np.cos(np.pi * frequency * (np.arange(gap_count) + 0.5) / gap_count)
                yield Direction("spread", partial(_scale_gaps, pattern))
        elif auxiliary.constraint.support == "unit":
            yield Direction("zero probability", partial(_shift_auxiliary, index), auxiliary.name)
        elif auxiliary.constraint.support == "positive" and index == 0:  # later parameters control the tails
            yield Direction("spread", partial(_shift_auxiliary, index), auxiliary.name)


def _shift_level(level: int, distribution: Distribution, step: float) -> Distribution:
    if level:
        return distribution.shift_predictor(level - 1, step)
    return replace(
        distribution,
        eta=distribution.eta - step,
        auxiliary=tuple(values - step for values in distribution.auxiliary),
    )


def _shift_auxiliary(index: int, distribution: Distribution, step: float) -> Distribution:
    family = distribution.family
    if (name := family.auxiliary[index].name) in family.predictor_names:
        return distribution.shift_predictor(family.predictor_names.index(name), step)
    auxiliary, constraint = list(distribution.auxiliary), family.auxiliary[index].constraint
    auxiliary[index] = constraint.forward(constraint.inverse(auxiliary[index]) + step)
    return replace(distribution, auxiliary=tuple(auxiliary))


def _scale_errors(distribution: Distribution, step: float) -> Distribution:
    return replace(
        distribution,
        response=distribution.response._replace(error=distribution.response.error * np.exp(step)),
    )


def _scale_gaps(pattern: Array, distribution: Distribution, step: float) -> Distribution:
    cuts = np.array(distribution.auxiliary)
    cuts[1:] += np.cumsum(np.diff(cuts, axis=0) * step * pattern[:, None], axis=0)
    return replace(distribution, auxiliary=tuple(cuts))
