"""Find every mode with non-negligible mass.

All chains start from the modes that are found here, so R-hat cannot see one that is missed. A log-concave
posterior has only one. Otherwise each part that is not log-concave supplies starts: the likelihood through
`multistart`, a term through its scales, and a prior through its conflict with the data.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from ogive.errors import OgiveError
from ogive.inference.laplace.approximation import generate_scale_starts, optimise_hierarchical
from ogive.inference.laplace.conditional_gaussian import Sparsity
from ogive.inference.modes.mode import Mode, ModeOptimiser
from ogive.inference.modes.monotonic import StepFactors, approximate_step_priors, generate_step_starts
from ogive.inference.modes.multistart import find_likelihood_maxima
from ogive.inference.modes.optimisation import build_mode, compute_residual_df, find_mode, optimise_ungrouped
from ogive.inference.modes.outliers import check_exact_majority, check_ties_within_groups, generate_row_starts
from ogive.inference.modes.prior_conflicts import (
    build_sinh_transform,
    find_data_mode,
    generate_conflict_starts,
)
from ogive.inference.modes.widening import Widening, widen_defaults
from ogive.inference.posterior import Posterior
from ogive.inference.smoothness import generate_smoothness_starts
from ogive.inference.transformed import Reparameterisation
from ogive.inference.validation import identifiability
from ogive.inference.validation.separation import (
    PRIOR_HAS_NO_EFFECT,
    LikelihoodMaximum,
    is_separable_by_smooths,
    is_separated_at_mode,
    maximize_likelihood,
)
from ogive.inference.validation.separation_notes import CURVE_SEPARATION_NOTE
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.summary import OVERFLOW_MESSAGE, DataSummary
from ogive.numerics import Array
lazy from ogive.inference.modes.autoregression import generate_autoregression_starts

MAX_LOG_MASS_GAP = 10.0  # a mode whose `log_mass` is this far below the best has a fifth of one draw in 4,000
FAILURE_LOG_MASS_GAP = 1e6  # a larger one indicates a failed optimisation, with a singular covariance
MIN_MODE_DISTANCE = 1.5  # sds: an optimisation stops within about 1 of its mode
MIN_BARRIER_DEPTH = 1.0  # in log density: any sampler crosses a smaller dip
MAX_FUNNEL_SLOPES = 8  # with 30 Cauchy slopes on 20 rows, a reparameterisation costs over 20 times more
MAX_START_COUNT = 48
MAX_MODE_COUNT = 16  # each costs an evaluation of the posterior for every proposal


class PooledFit(NamedTuple):
    """The model without its group terms and smooths."""

    # None with few residual degrees of freedom: sigma and the coefficients then form a funnel.
    mode: Mode | None
    maximum: LikelihoodMaximum


def fit_pooled(
    model: Model, likelihood: Likelihood, summary: DataSummary, start: Array, expand: bool
) -> PooledFit:
    """With `expand`, tall data may get a Taylor expansion."""
    if model.group_terms:
        identifiability.check_constant_groups(model, likelihood.collect_rows())
    if model.family.location_scale and compute_residual_df(model, summary) < max(3, model.prior.size / 2):
        return PooledFit(None, PRIOR_HAS_NO_EFFECT)
    posterior, optimum = find_mode(model, likelihood, start, expand)
    mode = build_mode(posterior, optimum)
    identifiability.check_noise_collapse(model, mode.centre)
    identifiability.check_dispersion_bounded(model, likelihood, mode.centre)
    return PooledFit(mode, maximize_likelihood(model, posterior, optimum))


def find_modes(
    model: Model, likelihood: Likelihood, pooled: PooledFit, start: Array, expand: bool, may_widen: bool
) -> ModeSearch:
    optimise: ModeOptimiser = partial(optimise_ungrouped, likelihood, expand)
    first, is_hierarchical = pooled.mode, pooled.mode is None or bool(model.terms)
    if first is None or is_hierarchical:
        likelihood = Likelihood.from_rows(model.family, rows := likelihood.collect_rows())
        if model.family.heavy_tailed and not model.family.limits.censored:
            check_ties_within_groups(model, rows)
        optimise = partial(optimise_hierarchical, likelihood, Sparsity.from_rows(model, rows))
        if (
            first := optimise(model, model.build_initial_values(first.affine.centre if first else start))
        ) is None:
            raise OgiveError(OVERFLOW_MESSAGE)
        identifiability.check_noise_collapse(model, first.centre)
    search = ModeSearch(model, likelihood, optimise, is_hierarchical, [first])
    search.explore_starts(find_likelihood_starts(model, likelihood, first.centre))
    if not may_widen:
        return search
    wider = _find_wider_priors(search, pooled.maximum)
    if is_separated_at_mode(model, likelihood, search.modes[0].centre) or (
        wider and is_separable_by_smooths(model, likelihood, wider.mode.centre)
    ):
        return replace(search, notes=[CURVE_SEPARATION_NOTE])
    if wider is None:
        return search
    starts = [mode.centre for mode in search.modes] + search.starts
    search = ModeSearch(wider.model, likelihood, optimise, is_hierarchical, [wider.mode])
    search.explore_starts(starts)
    return search


def _find_wider_priors(search: ModeSearch, maximum: LikelihoodMaximum) -> Widening | None:
    model, likelihood, best = search.model, search.likelihood, search.modes[0]
    candidates = []
    if search.starts:
        population, _, effects = map(np.concatenate, zip(best.centre, *search.starts, strict=True))
        known, *log_densities = likelihood.evaluate_points(
            model.prior.constrain_theta(population), 0, effects
        ).value
        candidates = list(compress(search.starts, np.array(log_densities) > known - MAX_LOG_MASS_GAP))
    if maximum.point is not None:
        candidates.append(best.centre._replace(population=maximum.point[None]))
    wider = widen_defaults(model, best, candidates, maximum, search.optimise)
    if wider is None or model.family.has_unimodal_likelihood:
        return wider
    # Beyond another mode, the likelihood can be unbounded in other directions.
    posterior, optimum = find_mode(wider.model, likelihood, wider.mode.centre.population[0], expand=False)
    directions = maximize_likelihood(wider.model, posterior, optimum).unbounded_directions
    return None if len(directions) > len(maximum.unbounded_directions) else wider


def find_likelihood_starts(model: Model, likelihood: Likelihood, known: Parameters) -> list[Parameters]:
    """Return the likelihood's maxima other than the `known` mode, unless its family rules them out."""
    family = model.family
    if family.has_unimodal_likelihood:
        return []
    starts = find_likelihood_maxima(model, likelihood, known)
    if family.heavy_tailed and not family.limits.censored:
        log_sigma = model.compute_typical_auxiliary(known.population[0])[0]
        for start in starts:
            if model.compute_typical_auxiliary(start.population[0])[0] < log_sigma - np.log(2):
                check_exact_majority(model, likelihood, start)
    return starts[:MAX_MODE_COUNT]


@dataclass
class ModeSearch:
    """`modes` is sorted by decreasing `log_mass`."""

    model: Model
    likelihood: Likelihood
    optimise: ModeOptimiser
    is_hierarchical: bool  # whether the modes' target is a `HierarchicalPosterior` or a `Posterior`
    modes: list[Mode]
    starts: list[Parameters] = field(default_factory=list)
    data_mode: Mode | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def significant_modes(self) -> list[Mode]:
        if len(self.modes) == 1:
            return self.modes
        return [
            mode
            for mode in self.modes[:MAX_MODE_COUNT]
            if mode.log_mass > self.modes[0].log_mass - MAX_LOG_MASS_GAP
        ]

    def build_reparameterisation(self, mode: Mode) -> Reparameterisation | None:
        # With few residual degrees of freedom the slopes lie on a narrow ridge, which a bijector would bend.
        if self.data_mode is None or (self._is_funnel and self.model.prior.size > MAX_FUNNEL_SLOPES):
            return None
        return build_sinh_transform(self.model, mode, self.data_mode)

    def approximate_step_priors(self) -> list[StepFactors] | None:
        """Return normal factors for each monotonic curve, or None if any may be flat or have either sign."""
        if not self.model.prior.steps:
            return []
        return approximate_step_priors(self.model, self.modes[0], self.data_mode) if self.data_mode else None

    @property
    def _is_funnel(self) -> bool:
        return self.is_hierarchical and not self.model.terms

    def explore_starts(self, starts: list[Parameters]) -> None:
        """Optimise from `starts`, then from the starts that each significant mode generates, by mass."""
        for start in starts:
            self.add_mode_from(start)
        explored: list[Mode] = []
        while pending := [
            mode for mode in self.significant_modes if not any(mode is each for each in explored)
        ]:
            explored.append(pending[0])
            for start in islice(self._generate_starts(pending[0]), MAX_START_COUNT - len(self.starts)):
                self.starts.append(start)
                self.add_mode_from(start)
        self.starts += starts

    def add_mode_from(self, start: Parameters) -> None:
        mode = self.optimise(self.model, start)
        if mode is None or mode.is_degenerate or identifiability.has_collapsed(self.model, mode.centre):
            return
        if all(self._are_distinct(mode, known) for known in self.modes):
            self.modes = sorted([*self.modes, mode], key=lambda each: -each.log_mass)

    def _are_distinct(self, one: Mode, other: Mode) -> bool:
        """An optimisation can stall: in a funnel on a flat part of a heavy tail, and with terms on a flat
        ridge of the coefficients, at equal scales. There, distinct modes need a local minimum in between."""
        if abs(one.log_mass - other.log_mass) > FAILURE_LOG_MASS_GAP:
            return True
        if one.compute_distance(other) <= MIN_MODE_DISTANCE or not self.is_hierarchical:
            return one.compute_distance(other) > MIN_MODE_DISTANCE
        line = Parameters(
            *(np.linspace(a[0], b[0], 17) for a, b in zip(one.centre, other.centre, strict=True))
        )
        if self._is_funnel:
            log_densities = Posterior(self.likelihood, self.model.prior).compute_log_density(line.population)
        elif np.linalg.norm(one.affine.to_standard(other.affine.centre[None])) < MIN_MODE_DISTANCE / 3:
            log_densities = one.target.compute_log_joint(
                line._replace(scales=np.tile(one.centre.scales, (17, 1)))
            )
        else:
            return True
        return bool(log_densities.min() < min(log_densities[0], log_densities[-1]) - MIN_BARRIER_DEPTH)

    def _generate_starts(self, mode: Mode) -> Iterator[Parameters]:
        model, prior = self.model, self.model.prior
        if model.family.heavy_tailed:
            yield from generate_row_starts(model, self.likelihood, mode)
        if model.terms:
            yield from generate_scale_starts(mode)
            yield from generate_smoothness_starts(mode)
        if model.design.all_series:
            yield from generate_autoregression_starts(mode)
        if prior.steps:
            self.data_mode = self.data_mode or find_data_mode(model, mode, self.optimise)
            yield from generate_step_starts(model, mode, self.data_mode)
        has_scales = model.terms or (model.names.auxiliary and model.family.has_intercept)
        if any(each.has_heavy_tail for each in prior.non_normal_priors) or (
            has_scales and (prior.user_indices or prior.non_normal_priors)
        ):
            self.data_mode = self.data_mode or find_data_mode(model, mode, self.optimise)
            yield from generate_conflict_starts(model, mode, self.data_mode, self.optimise)
