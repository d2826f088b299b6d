"""A random walk in a block's scales, with its effects integrated out of the log-likelihood's quadratic."""

import math

from ogive.numerics import Integers
from ogive.numerics.jit import compile_routine
from ogive.numerics.simd import (
    Lanes,
    broadcast_scalar,
    draw_uniform,
    exp,
    load_lanes,
    select_if_positive,
    store_lanes,
)
from ogive.samplers.collapsed.algebra import SUM, factorise_block
from ogive.samplers.collapsed.chain_state import set_precision
from ogive.samplers.collapsed.priors import compute_log_prior
from ogive.samplers.collapsed.state import Blocks, ChainState, Priors, Quadratic, Workspace
from ogive.samplers.collapsed.variates import draw_exponential, draw_normals

# A bimodal step avoids proposals near the current value, and is optimal at 30% acceptance: Yang and
# Rodríguez (2013), "Searching for efficient Markov chain Monte Carlo proposal kernels".
MODE_OFFSET, STEP_ACCEPTANCE = 0.95, 0.3
MAX_STEP_SIZE = 3.0  # in a log sd: 2.3 times the sd of that log where the data only bound it above


@compile_routine
def walk_scales(
    stream: Integers,
    blocks: Blocks,
    priors: Priors,
    quadratic: Quadratic,
    chains: ChainState,
    work: Workspace,
    block: int,
    has_sigma: bool,
    rate: float,
) -> Lanes:
    """Update the scales that have a step size, in order and then in reverse, which makes the move reversible.

    `work` must be prepared for the block. Return old sigma² / new sigma², which is 1 unless `has_sigma`.
    """
    point, scales, previous = chains.point, chains.scales, load_lanes(chains.precisions, 0)
    first, last = 0 if has_sigma else blocks.first_scale[block], blocks.first_scale[block + 1]
    ratio = current = broadcast_scalar(1.0)
    squares = broadcast_scalar(quadratic.squares)
    for i in range(len(point) if has_sigma else 0):
        change = load_lanes(point, i) - quadratic.point[i]
        squares -= change * (load_lanes(chains.gradient, i) + quadratic.gradient[i])
    for scan in range(-1, 2 * (last - first)):  # -1 evaluates the current density
        scale = first + max(min(scan, 2 * (last - first) - 1 - scan), 0)
        if scan >= 0 and chains.steps[scale, 0] == 0:
            continue
        old, step = load_lanes(scales, scale), load_lanes(chains.steps, scale)
        draw_normals(stream, 1, broadcast_scalar(math.sqrt(1 - MODE_OFFSET**2)), work.variates)
        offset = select_if_positive(draw_uniform(stream) - 0.5, MODE_OFFSET, -MODE_OFFSET)
        new = old + step * (offset + load_lanes(work.variates, 0)) if scan >= 0 else old
        store_lanes(scales, scale, new)
        density = set_precision(blocks, priors, scales, work.factor, block, work.precision)
        if has_sigma:
            ratio = exp(-2 * load_lanes(scales, 0)) / previous
            density -= quadratic.observation_count * load_lanes(scales, 0) + 0.5 * ratio * previous * squares
        gain, penalty, log_root = factorise_block(
            blocks, block, point, work.precision, ratio, ratio, SUM, work
        )
        density += gain - penalty - log_root
        if scan < 0:
            current = density
            continue
        margin = density - current + draw_exponential(stream)
        margin += compute_log_prior(priors.scales, scale, new, work.variates)
        margin -= compute_log_prior(priors.scales, scale, old, work.variates)
        current = select_if_positive(margin, density, current)
        store_lanes(scales, scale, select_if_positive(margin, new, old))
        step *= select_if_positive(
            margin, math.exp(rate * (1 - STEP_ACCEPTANCE)), math.exp(-rate * STEP_ACCEPTANCE)
        )
        store_lanes(chains.steps, scale, select_if_positive(step - MAX_STEP_SIZE, MAX_STEP_SIZE, step))
    set_precision(
        blocks, priors, scales, work.factor, block, chains.precisions[blocks.first_precision[block] :]
    )
    if has_sigma:
        store_lanes(chains.precisions, 0, exp(-2 * load_lanes(scales, 0)))
    return load_lanes(chains.precisions, 0) / previous
