"""Find coordinates in which the posterior is unimodal and light-tailed, for the general samplers."""

from dataclasses import replace
from typing import Any

import numpy as np

from ogive import progress
from ogive.errors import OgiveError
from ogive.inference.laplace.approximation import refine_approximation
from ogive.inference.laplace.conditional_gaussian import ThetaFirstGaussian
from ogive.inference.laplace.hierarchical import HierarchicalPosterior
from ogive.inference.modes.mixture import ModeMixture
from ogive.inference.modes.mode import Mode
from ogive.inference.modes.multimodal_levels import merge_level_modes
from ogive.inference.modes.search import ModeSearch
from ogive.inference.skewness import normalise_skewed_directions
from ogive.inference.transformed import TransformedTarget, shorten_tails
from ogive.samplers.adaptation import draw_starts
from ogive.samplers.base import AffineTransform, Target
from ogive.samplers.hamiltonian import HamiltonianSampler
from ogive.samplers.mixture_hamiltonian import MixtureHamiltonianSampler
from ogive.samplers.pilot import Pilot

MAX_STEPS_PER_DRAW = 10  # of independence Metropolis, beyond which Hamiltonian Monte Carlo is cheaper
SKEW_SEARCH_THRESHOLD = 3  # steps per draw before any refit, above which skewed directions are sought
MAX_DENSE_DIMENSION = 120  # up to it, a warm-up has enough draws to estimate every correlation
MAX_CONNECTED_BARRIER = 3.0  # in log density: a typical momentum crosses it once in about 70 trajectories
MAX_GENERAL_EFFECT_COUNT = 250_000  # the general samplers hold a thousand or more points at a time: 2 GB


def make_unimodal(search: ModeSearch, rng: np.random.Generator) -> Mode:
    if (size := search.model.layout.effect_count) > MAX_GENERAL_EFFECT_COUNT:
        raise OgiveError(
            f"This model's {size:,} group effects are beyond the limit of {MAX_GENERAL_EFFECT_COUNT:,} for a "
            "posterior that collapsed Gibbs sampling cannot take, as with several modes or very heavy tails."
        )
    if search.model.family.heavy_tailed and len(search.modes) > 1 and not search.is_hierarchical:
        merged = merge_level_modes(search.model, search.significant_modes)
        if (
            merged
            and run_first_pilot(merged.target, merged.affine, rng).tune_proposal(rng).steps_per_draw
            < MAX_STEPS_PER_DRAW
        ):
            return merged
    modes = []
    for mode in search.significant_modes:
        change = search.build_reparameterisation(mode)
        if search.is_hierarchical:
            target = replace(refine_approximation(mode, rng).target, change=change)
        else:
            target = TransformedTarget(mode.target, change) if change else mode.target
        modes.append(Mode(target, mode.affine, change))
    if len(modes) == 1:
        return modes[0]
    mixture = ModeMixture(modes, rng)
    return Mode(mixture, mixture.affine)


def prepare_trajectories(mode: Mode) -> tuple[Target, AffineTransform]:
    """Return a target and transform for Hamiltonian dynamics. Only that target can convert its points."""
    target, is_small = mode.target.load_into_memory(), len(mode.affine.centre) <= MAX_DENSE_DIMENSION
    if is_small and isinstance(target, HierarchicalPosterior) and target.model.smooths:
        target = replace(target, conditional=ThetaFirstGaussian.from_conditional(target.conditional))
    return shorten_tails(target, mode.affine), mode.affine.to_dense() if is_small else mode.affine


def tune_hamiltonian(mode: Mode, rng: np.random.Generator) -> HamiltonianSampler:
    return HamiltonianSampler.create_tuned(*prepare_trajectories(mode), rng)


def tune_mixture(mode: Mode, chain_count: int, rng: np.random.Generator) -> MixtureHamiltonianSampler:
    """Connected modes share the first one's coordinates, which costs one evaluation in place of one each."""
    first, *others = mode.target.modes if isinstance(mode.target, ModeMixture) else [mode]
    if not all(_are_connected(first, other) for other in others):
        first, others = mode, []
    target: Any
    target, affine = prepare_trajectories(first)
    starts = draw_starts(target, affine, chain_count, rng)
    for index, other in enumerate(others, 1):
        chains = starts[index :: len(others) + 1]
        points = draw_starts(other.target, other.affine, len(chains), rng)
        chains[:] = target.to_points(other.target.to_parameters(points))
    return MixtureHamiltonianSampler(target, affine, starts, rng)


def _are_connected(first: Mode, other: Mode) -> bool:
    """Whether a trajectory can cross between the modes, in the coordinates of `first`."""
    if first.change or other.change:
        return False
    line = np.linspace(first.affine.centre, first.target.to_points(other.centre)[0], 17)
    log_densities = first.target.compute_log_density(line)
    return bool(log_densities.min() > log_densities[[0, -1]].min() - MAX_CONNECTED_BARRIER)


def run_first_pilot(target: Target, affine: AffineTransform, rng: np.random.Generator) -> Pilot:
    return Pilot.from_affine(shorten_tails(target, affine, is_for_proposals=True), affine, rng)


def run_pilot(search: ModeSearch, mode: Mode, rng: np.random.Generator) -> Pilot:
    """Fit a proposal to the unimodal `mode.target`, with its skewed directions made normal if that helps."""
    progress.set_stage("Running a pilot")
    pilot = run_first_pilot(mode.target, mode.affine, rng)
    is_plain = mode.target is search.modes[0].target and not search.is_hierarchical
    # Toward a limit there can be a long tail that even a good pilot misses, so that search is always made.
    is_bounded = len(search.model.prior.bounded_rows) > 0
    may_be_skewed = is_plain and (is_bounded or pilot.steps_per_draw > SKEW_SEARCH_THRESHOLD)
    if may_be_skewed and (change := normalise_skewed_directions(mode.target, mode.affine)):
        other = run_first_pilot(TransformedTarget(mode.target, change), mode.affine, rng)
        is_adequate = is_bounded and other.steps_per_draw <= SKEW_SEARCH_THRESHOLD
        pilot = other if is_adequate else min(pilot, other, key=lambda each: (each.steps_per_draw, -each.ess))
    # Each refit reads partitioned data again, whereas more steps share one pass.
    return pilot.tune_proposal(rng, 0 if search.likelihood.is_in_memory else MAX_STEPS_PER_DRAW)
