"""The probit link by Albert and Chib's latent values. Given those, it is the Gaussian model."""

from typing import Any

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel
from ogive.numerics.simd import (
    LANE_COUNT,
    add_to_lanes,
    broadcast_scalar,
    draw_uniform,
    load_lanes,
    select_if_positive,
    store_lanes,
)
from ogive.numerics.truncated_normal import compute_truncated_normal_quantiles
from ogive.samplers.collapsed.basis import Basis
from ogive.samplers.collapsed.chain_batch import ChainBatch
from ogive.samplers.collapsed.chain_state import count_sweeps, record_draw
from ogive.samplers.collapsed.corrected import CorrectedSampler, update_block
from ogive.samplers.collapsed.linear import update_linear_block
from ogive.samplers.collapsed.recentring import recentre_blocks
from ogive.samplers.collapsed.rows import OUTER_CUT, TILE_SIZE, evaluate_rows, fill_tile
from ogive.samplers.collapsed.sampler import STEPS_PER_SWEEP, CollapsedSampler
from ogive.samplers.collapsed.scale_move import update_scales
from ogive.samplers.collapsed.state import (
    ChainState,
    CollapsedProblem,
    Directions,
    Evaluation,
    Quadratic,
    SweepOptions,
    Trace,
    Workspace,
)


class LatentProbitSampler(CorrectedSampler):
    """Every row but the padding must have a weight of 1."""

    name = "Albert and Chib's Gibbs sampler, with the group effects collapsed"
    max_thin = 256 * STEPS_PER_SWEEP
    only_rescales = (
        True  # the other moves would read `ChainState.gradient`, which depends on the latent values
    )

    def retune_proposals(self, draws: Array) -> bool:
        return CollapsedSampler.retune_proposals(self, draws)  # every scale keeps its random walk

    def _refit_basis(self) -> None:
        super()._refit_basis()
        rows = self.problem.rows
        weights = np.zeros((len(rows.offsets), *rows.offsets.shape))
        weights[0, 0] = rows.weight
        curvature = self.design.compute_curvature(weights)
        self.latent_directions = Basis(
            self.problem.blocks, self.parents, curvature, self.basis.precisions
        ).directions

    def _advance_batch(self, batch: ChainBatch, *arguments: Any) -> None:
        _run_sweeps(self.problem, self.directions, self.latent_directions, self.quadratic, *batch, *arguments)


@compile_kernel
def _draw_latents(stream: Integers, problem: CollapsedProblem, chains: ChainState, tile: Array) -> None:
    """Draw the latent values, and store only the gradient from their residuals in `chains.gradient`."""
    blocks, rows = problem.blocks, problem.rows
    first, has_cuts = blocks.first[-2], len(rows.offsets) > 1
    buffers = np.empty((5, TILE_SIZE, LANE_COUNT))
    low, high, side, uniforms, z = buffers[0], buffers[1], buffers[2], buffers[3], buffers[4]
    for i in range(len(chains.gradient)):
        store_lanes(chains.gradient, i, 0.0)
    for start in range(0, len(rows.weight), TILE_SIZE):
        count = min(TILE_SIZE, len(rows.weight) - start)
        inputs = fill_tile(blocks, rows, chains.scales, chains.point, start, count, tile)
        for r in range(count):
            event, eta = rows.response[0, start + r] > 0, load_lanes(tile, inputs + r)
            below = broadcast_scalar(0.0 if event else -OUTER_CUT) - eta
            above = broadcast_scalar(OUTER_CUT if event else 0.0) - eta
            if has_cuts:
                below = load_lanes(tile, inputs + TILE_SIZE + r) - eta
                above = load_lanes(tile, inputs + 2 * TILE_SIZE + r) - eta
            # An interval above the mean is mirrored, so that the lower tail serves both sides.
            store_lanes(side, r, select_if_positive(below + above, -1.0, 1.0))
            store_lanes(low, r, select_if_positive(below + above, -1 * above, below))
            store_lanes(high, r, select_if_positive(below + above, -1 * below, above))
            store_lanes(uniforms, r, draw_uniform(stream))
        compute_truncated_normal_quantiles(
            low.ravel(), high.ravel(), uniforms.ravel(), has_cuts, z.ravel()[: count * LANE_COUNT]
        )
        for r in range(count):
            i, residual = start + r, rows.weight[start + r] * load_lanes(side, r) * load_lanes(z, r)
            for j in range(blocks.first_column[-2]):
                add_to_lanes(chains.gradient, rows.effect[i, j], rows.value[i, j] * residual)
            for j in range(rows.design.shape[1]):
                add_to_lanes(chains.gradient, first + j, rows.design[i, j] * residual)


@compile_kernel
def _run_sweeps(
    problem: CollapsedProblem,
    directions: Directions,
    latent_directions: Directions,
    quadratic: Quadratic,
    stream: Integers,
    chains: ChainState,
    work: Workspace,
    exact: Evaluation,
    options: SweepOptions,
    trace: Trace,
    start: int,
    stop: int,
) -> None:
    """The cut points and the common scale move with the latent values integrated out (Cowles, 1996)."""
    blocks, priors, rate = problem.blocks, problem.priors, options.adaptation_rate
    last, has_cuts = len(blocks.width) - 1, len(problem.rows.offsets) > 1
    for draw in range(start, stop):
        for _ in range(count_sweeps(trace, draw)):
            evaluate_rows(problem, chains.scales, chains.point, last, exact)
            if has_cuts:
                update_block(
                    stream, problem, directions, chains, work, exact, last, rate, options.is_optimising
                )
            secant = trace.secants[min(draw, len(trace.secants) - 1)]
            update_scales(stream, problem, directions, quadratic, chains, work, exact, options, secant)
            _draw_latents(stream, problem, chains, exact.tile)
            for block in range(last + 1 - has_cuts):
                update_linear_block(
                    stream, blocks, priors, latent_directions, quadratic, chains, work, block, True, rate
                )
            recentre_blocks(stream, blocks, priors, options.mean_shifts, chains, work)
        record_draw(chains, trace, draw)
