"""Decide whether a fit's draws follow the posterior that the reference samples."""

from functools import partial

import numpy as np

from random_models import sampler
from random_models.cache import compute_cache_key, load_or_compute
from random_models.comparison import find_discrepancy
from random_models.null_moves import move_along_null_directions
from random_models.posterior import Posterior
from random_models.specification import SMOOTH

PARTICLE_COUNT = 1000  # in each of two tempered runs, which take about 2 seconds together
SCREENING_SCORE = 3.75  # about one correct model in 50 exceeds this, which only costs a longer run
FAULT_SCORE = 5.0  # 500 models make about 40,000 comparisons, and a normal exceeds this once in 2 million
LONG_PARTICLE_COUNT = 2000  # in each of two long runs, so that their error is below that of 4,000 draws
LONG_SWEEP_COUNT = 3  # between refits of the proposals
LONG_ROUND_COUNTS = [2, 3, 8]  # refits before each verdict. Only an undecided model runs them all
MIN_SCORE_RATIO = 0.8  # between verdicts. Below it, the long runs are still moving toward the fit
MINORITY_FRACTION = 0.15  # of a long run's particles, that start from the other sampler's draws
COMPLETION_STEP_COUNT = 40  # about 13 of each order of magnitude of step size
ROW_COUNT = 4  # rows whose linear predictors are compared, which covers the group effects and smooths


def build_posterior(model, fit):
    """Take from `fit` the two parts of the model's definition that the manual does not fix."""
    result, basis = fit._result, None
    if any(side.has_smooth for side in model.predictors.values()):
        columns = zip(result.design.all_columns, result.build_blocks().partition.matrix, strict=True)
        # Every predictor that has the smooth repeats the same columns.
        penalized = {column.name.partition(SMOOTH)[2]: x for column, x in columns if SMOOTH in column.name}
        basis = np.column_stack(list(penalized.values()))
    posterior = Posterior(model, result.record.widths, basis)
    if unused := set(result.record.widths) - posterior.used_width_keys:
        raise ValueError(f"The reference has no default prior for the widened {sorted(unused)}.")
    return posterior


def collect_draws(model, fit):
    """Return the draws of the parameters and of the main linear predictor in some rows, as (chain, draw)."""
    draws = dict(fit.draws)
    shape = next(iter(draws.values())).shape
    for row, eta in enumerate(np.moveaxis(fit.predict_draws(model.table.head(ROW_COUNT), "link"), 1, 0)):
        draws[f"eta[{row}]"] = eta.reshape(*shape, -1)[..., -1]  # a categorical model's is its last level's
    return draws


def compute_quantities(posterior, standard):
    """Return the reference's values of what `collect_draws` returns."""
    natural = posterior.transform(standard)[0]
    eta = posterior.compute_predictors(natural)[posterior.main_prefixes[-1]][:ROW_COUNT]
    parameters = posterior.compute_parameters(natural)
    for name, index in list(posterior.cut_indices.items())[:1]:  # ogive's predictor is not centred
        eta = eta + parameters[name] - natural[index]
    return parameters | {f"eta[{row}]": each for row, each in enumerate(eta)}


def run_tempering(posterior, seed):
    """Return two independent runs, each of which is also offered the mode near the true parameters."""
    rng = np.random.default_rng(seed)
    parameters = dict.fromkeys(posterior.coefficients, 0.0) | posterior.model.true_values
    indices, coordinates = posterior.locate_parameters(parameters)
    # These coordinates are standard, and infinite for a true value that a uniform prior excludes.
    auxiliary = slice(len(posterior.coefficients), None)
    coordinates[auxiliary] = coordinates[auxiliary].clip(-4, 4)
    explored = sampler.explore_mode(posterior, indices, coordinates, rng)
    sources = [] if explored is None else [explored]
    return np.array(
        [sampler.sample_posterior(posterior, PARTICLE_COUNT, each, sources) for each in rng.spawn(2)]
    )


def check_draws(posterior, draws, seed, cache_directory=None):
    """Return a category, which is "correct", "wrong sampling" or "undecided", and the evidence for it.

    If two tempered runs do not confirm `draws`, either sampler may have missed a mode. Two long Metropolis
    runs then weigh the modes, with proposals that cover both samplers' points. One starts mostly from each
    sampler's points, so that they agree only if the start no longer matters.
    """

    def compare(runs):
        first, second = (compute_quantities(posterior, run) for run in runs)
        replication = find_discrepancy({name: first[name] for name in draws}, second)
        return find_discrepancy(draws, compute_quantities(posterior, np.hstack(runs))), replication

    key = compute_cache_key(posterior, seed, PARTICLE_COUNT, posterior.model.true_values)
    tempered = load_or_compute(cache_directory, key, partial(run_tempering, posterior, seed))
    discrepancy, replication = compare(list(tempered))
    if max(discrepancy.score, replication.score) < SCREENING_SCORE:
        return "correct", ""

    rng = np.random.default_rng(seed)
    selected = rng.choice(next(iter(draws.values())).size, PARTICLE_COUNT // 2)
    known = posterior.locate_parameters({name: values.ravel()[selected] for name, values in draws.items()})
    fitted = posterior.invert(sampler.complete_points(posterior, *known, COMPLETION_STEP_COUNT, rng))
    if fitted.shape[1] < len(selected) / 2:
        # The Student-t, gamma and beta tails underflow far beyond a truncation bound, so either may be right.
        return "undecided", f"the reference's density is zero at most draws; {discrepancy}"
    runs = [
        start_long_run(posterior, majority, minority, rng)
        for majority, minority in [(fitted, np.hstack(tempered)), (np.hstack(tempered), fitted)]
    ]
    for stage, round_count in enumerate(LONG_ROUND_COUNTS):
        for run in runs * round_count:
            run.standard = move_along_null_directions(posterior, run.standard, rng)
            run.run_sweeps(1, LONG_SWEEP_COUNT, sources=[fitted, *tempered[:, :, ::4]])
        previous_score = discrepancy.score
        discrepancy, replication = compare([run.standard for run in runs])
        is_replicated = replication.score < SCREENING_SCORE
        if is_replicated and discrepancy.score < (FAULT_SCORE if stage else SCREENING_SCORE):
            return "correct", ""
        is_converged = is_replicated and discrepancy.score > MIN_SCORE_RATIO * previous_score
        if is_converged and stage and discrepancy.score > 2 * FAULT_SCORE:
            break
    if not is_converged:
        return "undecided", f"between the reference's runs, {replication}; in the fit, {discrepancy}"
    return "wrong sampling", str(discrepancy)


def start_long_run(posterior, majority, minority, rng):
    """Return particles drawn from two arrays of points. Copies of a point stay in one half."""
    halves = []
    for first, second in zip(
        np.array_split(majority, 2, axis=1), np.array_split(minority, 2, axis=1), strict=True
    ):
        for points, fraction in (first, 1 - MINORITY_FRACTION), (second, MINORITY_FRACTION):
            halves.append(rng.choice(points, round(fraction * LONG_PARTICLE_COUNT / 2), axis=1))
    return sampler.Particles(posterior, np.hstack(halves), rng)
