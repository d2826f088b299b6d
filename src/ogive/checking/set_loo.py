"""Leave out one matched set at a time, by importance sampling or else by a refit."""

from dataclasses import replace

import numpy as np

from ogive import progress
from ogive.checking.loo_predictive import (
    Expectation,
    LeftOutRows,
    compute_max_k,
    estimate_by_psis,
    find_high_k_rows,
    select_refits,
)
from ogive.checking.refitting import MIN_BRIDGE_OVERLAP, refit_model
from ogive.design.design import Block
from ogive.diagnostics.psis import compute_truncated_log_weights
from ogive.errors import OgiveError
from ogive.families import Distribution
from ogive.families.matched import require_sets
from ogive.model.model import Model
from ogive.numerics import Array, Integers
from ogive.numerics.bridge_sampling import estimate_bridge_log_ratio
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.matched_sets import build_set_index
from ogive.results.predictor import Predictor
from ogive.results.result import Result


def estimate_left_out_sets(
    result: Result,
    predictor: Predictor,
    refits: int | None,
    expectation: Expectation | None,
    selected_rows: Integers | slice,
) -> LeftOutRows:
    """Return an entry for each set, except that the `expectations` are those of the `selected_rows`."""
    [block] = result.build_blocks().collect(lambda block: block)

    def sample_tile(distribution: Distribution, _: slice) -> tuple[Array, Array]:
        distribution = require_sets(distribution)
        log_likelihood, expectations = distribution.set_log_likelihood, np.empty((0, len(distribution.eta)))
        if expectation:
            log_weights = distribution.sets.repeat_values(compute_truncated_log_weights(log_likelihood))
            expectations = expectation(distribution.marginal, log_weights)
        return np.array(estimate_by_psis(log_likelihood)), expectations

    (in_sample, left_out, pareto_k), expectations = map(
        np.hstack, zip(*predictor.map_tiles(block, sample_tile), strict=True)
    )
    pending = find_high_k_rows(pareto_k, compute_max_k(predictor.draw_count))
    selected, sets, refitted = select_refits(result, block, pending, refits), block.sets, []
    model = result.rebuild_model(InMemoryPartition(block))[0] if len(selected) else None
    for number, index in enumerate(selected, 1):
        rows = slice(sets.starts[index], sets.starts[index] + sets.sizes[index])
        with progress.exclusive_stage(f"Refitting without set {number} of {len(selected)}"):
            if model and (refit := _refit_without_set(result, model, block, rows)):
                left_out[index], marginal = refit
                if expectation:
                    uniform = np.full(marginal.eta.shape, -np.log(marginal.eta.shape[1]))
                    expectations[:, rows] = expectation(marginal, uniform)
                refitted.append(index)
    return LeftOutRows(
        build_set_index(result.design, block),
        np.ones(len(pareto_k)),
        in_sample,
        left_out,
        pareto_k,
        expectations[:, selected_rows],
        np.sort(np.array(refitted, np.intp)),
        np.setdiff1d(pending, refitted),
        "Use cross_validate() instead." * (len(selected) == len(pending)),
        "set",
    )


def _refit_without_set(
    result: Result, model: Model, block: Block, rows: slice
) -> tuple[float, Distribution] | None:
    """Return the log probability of the set's cases given the other sets, and its rows' distributions.

    It is None if the refit fails, or has too little overlap with the fit to be bridged to it.
    """
    weight, rng = block.weight.copy(), np.random.default_rng([result.derive_seed(), rows.start])
    weight[rows] = 0
    if not weight.any():
        return None
    try:
        refit = refit_model(model, block, weight, result.draw_count, rng)
    except OgiveError:
        return None
    without_set, with_set = (
        require_sets(Predictor.from_result(each).build_distribution(block, rows))
        for each in (replace(result, sampled=refit.sampled), result)
    )
    log_density, overlap = estimate_bridge_log_ratio(
        without_set.set_log_likelihood[0], with_set.set_log_likelihood[0]
    )
    is_reliable = overlap >= MIN_BRIDGE_OVERLAP and not refit.convergence_notes
    return (log_density, without_set.marginal) if is_reliable else None
