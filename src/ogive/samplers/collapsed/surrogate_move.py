"""A move of the weakly identified scales for a non-Gaussian outcome, where Newton steps mix slowly.

A random walk under the quadratic proposes, the effects keep their standardised values, and one pass over the
rows corrects it. This is the surrogate transition of Liu (2001), "Monte Carlo strategies in scientific
computing", section 9.4.3.
"""

from ogive.numerics import Integers
from ogive.numerics.jit import compile_routine
from ogive.numerics.simd import Lanes, broadcast_scalar, load_lanes
from ogive.samplers.collapsed.algebra import DRAW, factorise_block, sum_non_normal_priors
from ogive.samplers.collapsed.chain_state import apply_move, restore_state, save_state, standardise_block
from ogive.samplers.collapsed.random_walk import walk_scales
from ogive.samplers.collapsed.rows import evaluate_rows
from ogive.samplers.collapsed.state import (
    ChainState,
    CollapsedProblem,
    Directions,
    Evaluation,
    Quadratic,
    Workspace,
)
from ogive.samplers.collapsed.variates import draw_event, draw_exponential

WALK_COUNT = 2  # makes a nearly independent proposal, for a fraction of the cost of its correction


@compile_routine
def _compute_log_weight(
    problem: CollapsedProblem, quadratic: Quadratic, chains: ChainState, work: Workspace, exact: Evaluation
) -> Lanes:
    """Return the log ratio of the posterior to its surrogate."""
    total = load_lanes(exact.values, 0) + sum_non_normal_priors(
        problem.blocks, problem.priors, chains.point, work
    )
    for i in range(len(chains.point)):
        total -= 0.5 * load_lanes(chains.point, i) * (quadratic.gradient[i] + load_lanes(chains.gradient, i))
    return total


@compile_routine
def update_weak_scales(
    stream: Integers,
    problem: CollapsedProblem,
    directions: Directions,
    quadratic: Quadratic,
    chains: ChainState,
    work: Workspace,
    exact: Evaluation,
    rate: float,
) -> None:
    """Update the scales that have a step size. `exact` must be evaluated for the last block, and stays so."""
    blocks, priors, one = problem.blocks, problem.priors, broadcast_scalar(1.0)
    last, is_reversed = len(blocks.width) - 1, draw_event(stream, work.variates, 0.5)
    margin = draw_exponential(stream) - _compute_log_weight(problem, quadratic, chains, work, exact)
    save_state(chains, exact)
    for step in range(last + 1):
        block, has_steps = last - step if is_reversed else step, False
        for scale in range(blocks.first_scale[block], blocks.first_scale[block + 1]):
            has_steps |= chains.steps[scale, 0] > 0
        if has_steps:
            standardise_block(blocks, priors, directions, chains, work, block)
            for _ in range(WALK_COUNT):
                walk_scales(stream, blocks, priors, quadratic, chains, work, block, False, rate)
            precision = chains.precisions[blocks.first_precision[block] :]
            factorise_block(blocks, block, chains.point, precision, one, one, DRAW, work)
            apply_move(blocks, directions, chains, block, work.move)
    evaluate_rows(problem, chains.scales, chains.point, last, exact)
    restore_state(margin + _compute_log_weight(problem, quadratic, chains, work, exact), chains, exact)
