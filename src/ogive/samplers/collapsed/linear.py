"""A sweep for a Gaussian outcome, whose effects can be integrated out and drawn exactly."""

from typing import Any

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel, compile_routine
from ogive.numerics.simd import Lanes, broadcast_scalar, load_lanes, select_if_positive, store_lanes
from ogive.numerics.threads import map_parallel
from ogive.samplers.collapsed.algebra import DRAW, factorise_block, shift_point, sum_non_normal_priors
from ogive.samplers.collapsed.chain_batch import ChainBatch, allocate_workspace
from ogive.samplers.collapsed.chain_state import (
    apply_move,
    count_sweeps,
    prepare_block,
    record_draw,
)
from ogive.samplers.collapsed.random_walk import walk_scales
from ogive.samplers.collapsed.recentring import recentre_blocks
from ogive.samplers.collapsed.sampler import CollapsedSampler
from ogive.samplers.collapsed.state import (
    Blocks,
    ChainState,
    Directions,
    Priors,
    Quadratic,
    SweepOptions,
    Trace,
    Workspace,
)
from ogive.samplers.collapsed.variates import draw_exponential, draw_normals


class LinearSampler(CollapsedSampler):
    def _estimate_sweep_cost(self) -> int:
        blocks = self.problem.blocks
        factors = blocks.group_count * (30 + blocks.width**3 // 3) @ (3 + np.diff(blocks.first_scale))
        return int(factors + 3 * blocks.first[-1] * blocks.width[-1] + self.problem.rows.effect.size)

    def _fit_quadratic(self, centre: Array) -> None:
        if self.basis is None:
            self.curvature = self.design.compute_curvature(self.problem.rows.weight[None, None])
        self.quadratic = self.design.expand_squares(centre)
        map_parallel(self._compute_gradients, self.batches)

    def _allocate_buffers(self) -> tuple:
        return (allocate_workspace(self.problem.blocks),)

    def _advance_batch(self, batch: ChainBatch, *arguments: Any) -> None:
        _run_sweeps(*self.problem[:2], self.directions, self.uncoupled, self.quadratic, *batch, *arguments)


@compile_routine
def _draw_block(
    stream: Integers,
    blocks: Blocks,
    priors: Priors,
    directions: Directions,
    chains: ChainState,
    work: Workspace,
    block: int,
    ratio: Lanes,
) -> None:
    """Draw from the block's conditional. Only a non-normal prior can cause a rejection."""
    point, one = chains.point, broadcast_scalar(1.0)
    size = blocks.group_count[block] * blocks.width[block]
    draw_normals(stream, size, one, work.noise)
    factorise_block(
        blocks, block, point, chains.precisions[blocks.first_precision[block] :], ratio, one, DRAW, work
    )
    if block == len(blocks.group_count) - 1 and len(priors.non_normal):
        shift_point(blocks, directions, block, work.move, point, work.trial)
        margin = (
            sum_non_normal_priors(blocks, priors, work.trial, work)
            - sum_non_normal_priors(blocks, priors, point, work)
            + draw_exponential(stream)
        )
        for i in range(size):
            store_lanes(work.move, i, select_if_positive(margin, load_lanes(work.move, i), 0.0))
    apply_move(blocks, directions, chains, block, work.move)


@compile_routine
def update_linear_block(
    stream: Integers,
    blocks: Blocks,
    priors: Priors,
    directions: Directions,
    quadratic: Quadratic,
    chains: ChainState,
    work: Workspace,
    block: int,
    has_scale_moves: bool,
    rate: float,
) -> None:
    prepare_block(blocks, priors, directions, chains, work, block)
    ratio = broadcast_scalar(1.0)
    if has_scale_moves and blocks.first_scale[block] < blocks.first_scale[block + 1]:
        has_sigma = block == 0 and blocks.first_scale[0] > 0
        ratio = walk_scales(stream, blocks, priors, quadratic, chains, work, block, has_sigma, rate)
    _draw_block(stream, blocks, priors, directions, chains, work, block, ratio)


@compile_kernel
def _run_sweeps(
    blocks: Blocks,
    priors: Priors,
    directions: Directions,
    uncoupled: Directions,
    quadratic: Quadratic,
    stream: Integers,
    chains: ChainState,
    work: Workspace,
    options: SweepOptions,
    trace: Trace,
    start: int,
    stop: int,
) -> None:
    """Make draws `start` to `stop` for a Gaussian outcome."""
    count, rate = len(blocks.width), options.adaptation_rate
    for draw in range(start, stop):
        for _ in range(count_sweeps(trace, draw)):
            for step in range(count + options.has_uncoupled_move):
                block, basis = (step, directions) if step < count else (count - 1, uncoupled)
                update_linear_block(
                    stream, blocks, priors, basis, quadratic, chains, work, block, step < count, rate
                )
            recentre_blocks(stream, blocks, priors, options.mean_shifts, chains, work)
        record_draw(chains, trace, draw)
