"""Widen the default priors that the data contradict."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ogive.inference.modes.mode import DIFFERENCE_STEP_SDS, Mode, ModeOptimiser
from ogive.inference.validation.identifiability import has_collapsed
from ogive.inference.validation.separation import LikelihoodMaximum
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.model.normalising_constant import compute_log_prior_constant
from ogive.model.predictors import list_prior_keys

# The gain in log evidence that marks a conflict. Ordinary data, near separation too, gain at most 1.7.
CONFLICT_THRESHOLD = 2.0
# A smaller gain still marks one if the default moves the mode by this many standard errors. Ordinary data
# with such a gain are moved by at most 1.1.
MIN_EVIDENCE_GAIN, MAX_PRIOR_SHIFT = 0.5, 1.25
MIN_HIDDEN_DISTANCE = 5.0  # sds: the default priors do not hide a nearer mode
MAX_HIDDEN_LOG_ODDS = 3.0  # against a hidden mode, which then has a twentieth of the mass
MIN_MODE_SHIFT = 0.25  # sds: a prior that moves the mode by less is kept, however unlikely the mode
WIDTH_TOLERANCE = 1.15  # a width within this factor of its optimum is not worth another optimisation
WIDTH_MARGIN = 2.0  # a prior of optimal width still shrinks the mode; twice as wide, a quarter as much
MAX_ITERATIONS = 12  # each multiplies a width by 2 or more in a real conflict


class Widening(NamedTuple):
    model: Model
    mode: Mode
    log_evidence: float


def widen_defaults(
    model: Model,
    best: Mode,
    candidates: list[Parameters],
    maximum: LikelihoodMaximum,
    optimise: ModeOptimiser,
) -> Widening | None:
    """Return the model with wider default priors, if the data contradict them. `best` has the most mass.

    The `candidates` fit the data, but the defaults may allow no mode there. Where the likelihood has no
    `maximum`, it cannot contradict a prior.
    """
    search = _WidthSearch(model, maximum, optimise)
    starts = [start for start in candidates if search.propose_widths(model, start)]
    has_one_maximum = model.family.has_unimodal_likelihood and not model.terms
    if not (starts and has_one_maximum) and search.would_shift_mode(best):
        starts.append(best.centre)
    optima = [optimum for start in starts if (optimum := search.maximize_evidence(start))]
    for optimum in sorted(optima, key=lambda each: -each.log_evidence):
        gain = optimum.log_evidence - best.log_mass - compute_log_prior_constant(model)
        is_conflict = gain > CONFLICT_THRESHOLD or (
            not has_one_maximum and _was_hidden(optimum, best, optimise)
        )
        if not (is_conflict or gain > MIN_EVIDENCE_GAIN):
            continue
        widths = {key: WIDTH_MARGIN * width for key, width in optimum.model.choices.widths.items()}
        if wider := search.optimise_with_widths(widths, optimum.mode.centre):
            shift = np.linalg.norm(wider.mode.top_level.to_standard(best.top_level.centre[None]))
            if shift > (MIN_MODE_SHIFT if is_conflict else MAX_PRIOR_SHIFT):
                return wider
    return None


def _was_hidden(widening: Widening, best: Mode, optimise: ModeOptimiser) -> bool:
    """Whether the defaults hid a mode that, under the wider priors, has mass comparable to that of `best`."""
    if widening.mode.compute_distance(best) < MIN_HIDDEN_DISTANCE:
        return False
    other = optimise(widening.model, best.centre)
    return bool(
        other
        and not other.is_degenerate
        and other.compute_distance(widening.mode) > MIN_HIDDEN_DISTANCE
        and widening.mode.log_mass > other.log_mass - MAX_HIDDEN_LOG_ODDS
    )


@dataclass(frozen=True)
class _WidthSearch:
    original: Model
    maximum: LikelihoodMaximum
    optimise: ModeOptimiser

    def propose_widths(self, model: Model, point: Parameters) -> dict[str, float]:
        """MacKay's (1992) update, from "Bayesian interpolation". Only widths above 1 are listed."""
        factors = _compute_width_factors(model, self._remove_unbounded_part(point))
        if self.maximum.has_unbounded_auxiliary:
            factors |= {each.prior_key or name: 0 for name, each in model.family.scalar_parameters.items()}
        widths = {key: model.choices.widths.get(key, 1) * factor for key, factor in factors.items()}
        return {key: width for key, width in widths.items() if WIDTH_TOLERANCE < width < np.inf}

    def would_shift_mode(self, mode: Mode) -> bool:
        """Whether wider priors would shift `mode` by more than `MIN_MODE_SHIFT`."""
        if not (widths := self.propose_widths(self.original, mode.centre)):
            return False
        wider = self.original.widen_defaults(
            {key: WIDTH_MARGIN * x for key, x in widths.items()}, self.maximum.unbounded_directions
        )
        nearby = mode.difference_points
        change = wider.compute_log_prior(nearby) - self.original.compute_log_prior(nearby)
        return bool(np.linalg.norm(change[1:] - change[0]) / DIFFERENCE_STEP_SDS > MIN_MODE_SHIFT)

    def maximize_evidence(self, point: Parameters) -> Widening | None:
        model, visited = self.original, []
        for _ in range(MAX_ITERATIONS):
            before, widths = model.choices.widths, self.propose_widths(model, point)
            ratios = [widths.get(key, 1) / before.get(key, 1) for key in {*widths, *before}]
            if not widths or all(1 / WIDTH_TOLERANCE < ratio < WIDTH_TOLERANCE for ratio in ratios):
                break
            if (widening := self.optimise_with_widths(widths, point)) is None:
                break
            visited.append(widening)
            model, point = widening.model, widening.mode.centre
        return max(visited, key=lambda widening: widening.log_evidence, default=None)

    def optimise_with_widths(self, widths: dict[str, float], start: Parameters) -> Widening | None:
        model = self.original.widen_defaults(widths, self.maximum.unbounded_directions)
        mode = self.optimise(model, start)
        if mode is None or mode.is_degenerate or has_collapsed(model, mode.centre):
            return None
        return Widening(model, mode, mode.log_mass + compute_log_prior_constant(model))

    def _remove_unbounded_part(self, point: Parameters) -> Parameters:
        """Move the point along the unbounded directions, to where the original defaults are highest."""
        if not self.maximum.unbounded_directions:
            return point
        prior, population = self.original.prior, point.population.copy()
        rows, target = (
            prior.normal_rows[len(prior.user_indices) :],
            prior.normal_means[len(prior.user_indices) :],
        )
        directions = self.original.coordinates.solve_theta(np.array(self.maximum.unbounded_directions))
        span = prior.standardise_directions(directions)
        excess = span @ (span.T @ (rows @ population[0, : prior.size] - target))
        population[0, : prior.size] -= np.linalg.lstsq(rows, excess)[0]
        return point._replace(population=population)


def _compute_width_factors(model: Model, point: Parameters) -> dict[str, float]:
    """For each default prior, about the factor by which to widen it so that it best predicts the point."""
    family, choices, theta = (
        model.family,
        model.choices,
        model.to_links(point.population[0])[model.layout.theta],
    )
    values: dict[str, list[Any]] = {}
    for predictor, span in zip(model.predictors, model.theta_slices, strict=True):
        key = list_prior_keys(family, predictor.name, "Intercept")[-1]
        values.setdefault(key, []).append(predictor.coordinates.anchor @ theta[span])
    auxiliary = model.prior.auxiliary.bijector.forward(point.population[:, model.layout.auxiliary])[0]
    for (name, each), value in zip(family.scalar_parameters.items(), auxiliary, strict=True):
        if choices.assigned[name] is choices.defaults.get(each.prior_key or name):
            values.setdefault(each.prior_key or name, []).append(value)
    values |= {name: [sd] for name, sd in zip(model.names.groups, np.exp(point.scales[0]), strict=True)}
    factors = {key: prior.estimate_widening(np.array(values[key])) for key, prior in choices.defaults.items()}
    coefficients = model.coordinates.basis @ theta
    for indices, slopes in model.default_slopes:
        for key, factor in slopes.estimate_widenings(coefficients[indices]).items():
            factors[key] = max(factor, factors.get(key, 0))
    return factors
