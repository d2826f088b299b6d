"""The order of the moves."""

import math
from functools import cache
from typing import Any

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel
from ogive.samplers.horseshoe.block import move_block
from ogive.samplers.horseshoe.local import (
    SMALL_SCALE,
    refresh_columns,
    resize_large,
    swap_correlated,
    update_columns,
)
from ogive.samplers.horseshoe.shared import move_auxiliary, move_global, move_slab
from ogive.samplers.horseshoe.state import (
    GLOBAL_STEP,
    THRESHOLD_FACTORS,
    Chain,
    Lattice,
    Regression,
    Workspace,
    accept_trial,
    add_columns,
    choose_direction,
    compute_gain,
    copy_matrix,
)

# The first moves are those of the global scale, one for each of `THRESHOLD_FACTORS`.
AUXILIARY, SLAB, PRIORITY, SCAN, REFRESH, REFRESH_TINY, RESIZE, BLOCK, SWAP = range(
    len(THRESHOLD_FACTORS), len(THRESHOLD_FACTORS) + 9
)
# The cheap moves alternate, because each limits the mixing of the others.
SWEEP = (
    *(AUXILIARY, REFRESH, 0, RESIZE, BLOCK, AUXILIARY, 0, PRIORITY, 2, SLAB),
    *(AUXILIARY, REFRESH, 1, BLOCK, AUXILIARY, 0, 2, SWAP),
)
# These moves read many columns and barely change the likelihood, so they follow only every second sweep.
COSTLY_MOVES, COSTLY_INTERVAL = (REFRESH_TINY, SCAN), 2
TINY_FACTOR = 0.3  # times `threshold`: smaller scales say little about the global one
# Of a batch's log acceptance ratio. The first accepts about 65%. The second accepts 95%, as its move is rare.
BATCH_VARIANCE, TINY_BATCH_VARIANCE = 1.0, 0.03
MIN_SCAN_SIZE, SCAN_FRACTION = 100, 0.125  # of the columns; a scan finds those whose score has changed


@cache
def build_schedule(sweep_count: int) -> Integers:
    """Return the moves of `sweep_count` sweeps."""
    return np.array(
        [move for k in range(sweep_count) for move in SWEEP + COSTLY_MOVES * (k % COSTLY_INTERVAL == 0)]
    )


@compile_kernel
def evaluate_trial(regression: Regression, work: Workspace) -> float:
    """Return the log density at `work.trial`, without the horseshoe, and fill `work.trial_gradient`."""
    compute_gain(regression, work)
    return work.trial_value[0]


@compile_kernel
def run_sweeps(
    regression: Regression,
    chain: Chain,
    rng: Any,
    work: Workspace,
    lattice: Lattice,
    index: int,
    precision: Array,
    shift: Array,
    schedule: Integers,
    rate: float,
    draws: Array,
) -> Integers:
    """Write the scales and coefficients to the end of each row of `draws`. Return each draw's lattice index.

    The leading coefficients have prior `precision`, and `shift` is that times their mean. Step sizes
    adapt at `rate`. The `schedule` of moves from one draw to the next is reversible as a whole.
    """
    copy_matrix(lattice.constants[index], work.constants)
    work.trial.fill(0)
    columns = np.arange(len(chain.local))
    add_columns(regression, columns, chain.coefficients, work.trial)  # recomputed, to discard rounding errors
    compute_gain(regression, work)
    accept_trial(chain, work)
    shrunk, curvature = (
        columns[regression.first_shrunk :],
        regression.curvature[regression.first_shrunk :].mean(),
    )
    part_count = math.ceil(min(len(shrunk) / MIN_SCAN_SIZE, 1 / SCAN_FRACTION))
    indices = np.empty(len(draws), np.int64)
    for draw_index in range(len(draws)):
        for position in choose_direction(len(schedule), rng):
            move, ratio = schedule[position], lattice.curvature_ratio[index]
            threshold = SMALL_SCALE / math.sqrt(ratio * curvature + 1 / regression.slab_scale**2)
            if move < len(THRESHOLD_FACTORS):
                move_global(
                    regression,
                    chain,
                    work,
                    rng,
                    THRESHOLD_FACTORS[move] * threshold,
                    ratio,
                    GLOBAL_STEP + move,
                    rate,
                )
            elif move == AUXILIARY and len(lattice.curvature_ratio) > 1:
                index = move_auxiliary(regression, chain, work, rng, lattice, index, rate)
            elif move == SLAB:
                move_slab(regression, chain, rng)
            elif move == PRIORITY:
                update_columns(regression, chain, work, rng, regression.priority_columns, threshold, ratio)
            elif move == SCAN:
                part = int(part_count * rng.random())
                scanned = shrunk[len(shrunk) * part // part_count : len(shrunk) * (part + 1) // part_count]
                update_columns(regression, chain, work, rng, scanned, threshold, ratio)
            elif move == REFRESH:
                refresh_columns(
                    regression, chain, work, rng, TINY_FACTOR * threshold, math.inf, ratio, BATCH_VARIANCE
                )
            elif move == REFRESH_TINY:
                refresh_columns(
                    regression, chain, work, rng, 0.0, TINY_FACTOR * threshold, ratio, TINY_BATCH_VARIANCE
                )
            elif move == RESIZE:
                resize_large(regression, chain, rng, threshold)
            elif move == BLOCK:
                move_block(regression, chain, work, rng, precision, shift, threshold, ratio, rate)
            elif move == SWAP:
                swap_correlated(regression, chain, work, rng, threshold)
        indices[draw_index], draw = index, draws[draw_index, -len(chain.local) - 2 :]
        draw[0], draw[1] = chain.scales[0], chain.scales[1]
        for j, coefficient in enumerate(chain.coefficients):
            draw[2 + j] = coefficient
    return indices
