"""A sweep for a non-Gaussian outcome: a quadratic proposes each move, and the likelihood corrects it."""

import math
from typing import Any

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel, compile_routine
from ogive.numerics.newton import make_semidefinite
from ogive.numerics.simd import (
    LANE_COUNT,
    add_to_lanes,
    broadcast_scalar,
    load_lanes,
    select_if_positive,
    sqrt,
    store_lanes,
)
from ogive.numerics.threads import map_parallel, sum_parts
from ogive.samplers.collapsed.algebra import (
    DRAW,
    WHITEN,
    factorise_block,
    multiply_sparse,
    project_gradient,
    shift_point,
    sum_non_normal_priors,
)
from ogive.samplers.collapsed.chain_batch import (
    ChainBatch,
    allocate_evaluation,
    allocate_tile,
    allocate_workspace,
)
from ogive.samplers.collapsed.chain_state import (
    apply_move,
    copy_lanes,
    count_sweeps,
    record_draw,
    restore_lanes,
)
from ogive.samplers.collapsed.newton_steps import (
    compute_hastings_term,
    draw_damping,
    tune_damping,
)
from ogive.samplers.collapsed.recentring import recentre_blocks
from ogive.samplers.collapsed.rows import add_derivatives, evaluate_rows
from ogive.samplers.collapsed.sampler import MIN_BATCH_COUNT, CollapsedSampler
from ogive.samplers.collapsed.scale_move import update_scales
from ogive.samplers.collapsed.scale_proposal import ScaleProposal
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
from ogive.samplers.collapsed.surrogate_move import update_weak_scales
from ogive.samplers.collapsed.variates import draw_event, draw_exponential, draw_normals

# Of a group block's moves. Independent proposals cross a skewed conditional in one step, and Newton steps
# still work where the quadratic is poor.
INDEPENDENT_FRACTION = 2 / 3
EXCESS_VARIANCE = 0.5  # of an independent proposal for one effect; with 0.1, its tails mix half as fast
UNCOUPLED_FRACTION = 0.2  # of the sweeps. The others move the sd away from zero, where that move is needed
MIN_WEAK_SPREAD = 0.2  # a scale with a larger posterior sd is too far from normal for Newton steps alone
MIN_CURVATURE_RATIO = 0.25  # to the clipped curvature, whose negative part may be only noise


class CorrectedSampler(CollapsedSampler):
    max_sweeps_per_call = 128  # rescaling amplifies the rounding error in the quadratic's gradient
    only_rescales = False  # whether the joint move leaves the scales' other updates to a subclass

    def _choose_options(self) -> SweepOptions:
        self.proposal = ScaleProposal(
            self.problem, self.stack_field("scales"), self.batches[0].chains.point, self.only_rescales
        )
        return (
            super()
            ._choose_options()
            ._replace(scale_root=self.proposal.root, transforms=self.proposal.transforms)
        )

    def retune_proposals(self, draws: Array) -> bool:
        spreads = self.select_scales(draws).std(axis=(0, 1))
        spreads[: self.problem.blocks.first_scale[0]] = 0  # the quadratic does not depend on these
        for batch in self.batches:
            batch.chains.steps[: len(spreads)] = np.where(spreads > MIN_WEAK_SPREAD, 2 * spreads, 0)[:, None]
        self.options = self.options._replace(has_weak_scales=bool(spreads.max() > MIN_WEAK_SPREAD))
        return super().retune_proposals(draws)

    def _run_window(self, sweep_count: int, rate: float, is_optimising: bool = False) -> Array:
        draws = super()._run_window(sweep_count, rate, is_optimising)
        secants = np.concatenate([np.concatenate(trace.secants.mT) for trace in self.traces])
        self.proposal.refit_curvature(np.concatenate(self.select_scales(draws)), secants)
        self.options = self.options._replace(scale_root=self.proposal.root)
        return draws

    def _estimate_sweep_cost(self) -> int:
        blocks, rows = self.problem.blocks, self.problem.rows
        factors = blocks.group_count * (30 + blocks.width**3 // 3) @ (6 + 2 * np.diff(blocks.first_scale))
        evaluation_count = rows.offsets.size + rows.response[1:].size  # limits add parts, and tail functions
        pass_cost = 30 * evaluation_count + 2 * rows.effect.size + rows.design.size
        return int(factors + 2 * len(blocks.width) * pass_cost)

    def _fit_quadratic(self, centre: Array) -> None:
        blocks, rows, batches = self.problem.blocks, self.problem.rows, self.batches[:MIN_BATCH_COUNT]

        def sum_derivatives(batch: ChainBatch) -> Array:
            out, tile = np.zeros((1 + len(rows.offsets), *rows.offsets.shape)), allocate_tile(self.problem)
            add_derivatives(blocks, rows, batch.chains.point, batch.chains.scales, tile, tile.copy(), out)
            return out

        derivatives = sum_parts(map_parallel(sum_derivatives, batches)) / (len(batches) * LANE_COUNT)
        weights = (derivatives[1:] + derivatives[1:].swapaxes(0, 1)) / 2
        self.curvature = self.design.compute_curvature(
            weights if self.problem.is_concave else _clip_curvatures(weights)
        )
        gradient = self.design.multiply_transposed(derivatives[0]) + self.curvature.multiply_vectors(centre)
        self.quadratic = Quadratic(0 * centre, gradient)

    def _allocate_buffers(self) -> tuple:
        return allocate_workspace(self.problem.blocks), allocate_evaluation(self.problem)

    def _advance_batch(self, batch: ChainBatch, *arguments: Any) -> None:
        self._compute_gradients(batch)
        _run_sweeps(self.problem, self.directions, self.uncoupled, self.quadratic, *batch, *arguments)


def _clip_curvatures(weights: Array) -> Array:
    """Make each row's curvature semidefinite, and scale each predictor's to restore its total."""
    clipped = make_semidefinite(weights)
    factors = np.sqrt(
        np.fmax(weights.sum(axis=2).diagonal() / clipped.sum(axis=2).diagonal(), MIN_CURVATURE_RATIO)
    )
    return clipped * np.outer(factors, factors)[..., None]


@compile_routine
def update_block(
    stream: Integers,
    problem: CollapsedProblem,
    directions: Directions,
    chains: ChainState,
    work: Workspace,
    exact: Evaluation,
    block: int,
    rate: float,
    is_optimising: bool,
) -> None:
    """Update all groups by Metropolis, each from its own Newton step or from the quadratic's conditional.

    `exact` must be evaluated at the point, and for the last block it stays so. If `is_optimising`, a large
    increase is accepted regardless of the reverse proposal's density.
    """
    blocks, priors, point, one = problem.blocks, problem.priors, chains.point, broadcast_scalar(1.0)
    groups, width, is_last = blocks.group_count[block], blocks.width[block], block == len(blocks.width) - 1
    precision, step_index = chains.precisions[blocks.first_precision[block] :], len(chains.scales) + block
    is_independent = not (is_last or is_optimising) and draw_event(
        stream, work.variates, INDEPENDENT_FRACTION
    )
    variance, gradient, gains = 1 + EXCESS_VARIANCE / math.sqrt(width), exact.gradient, exact.backup
    damping = draw_damping(stream, load_lanes(chains.steps, step_index))
    noise_variance = damping * (2 - damping)
    if is_independent:
        damping, noise_variance, gradient = one, variance * one, chains.gradient
    draw_normals(stream, groups * width, sqrt(noise_variance), work.noise)
    multiply_sparse(directions.curvatures, block, chains.precisions, False, work.curvature)
    if is_last:
        copy_lanes(exact.values, exact.backup, copy_lanes(exact.gradient, exact.backup, 1))
    for is_proposed in range(2):
        position, stage = (work.trial, WHITEN) if is_proposed else (point, DRAW)
        if is_proposed:
            copy_lanes(work.newton[: groups * width], exact.saved, 0)
            shift_point(blocks, directions, block, work.move, point, position)
            evaluate_rows(problem, chains.scales, position, block, exact)
        project_gradient(blocks, priors, directions, block, position, gradient, chains, work)
        if is_last:
            add_to_lanes(work.log_priors, 0, sum_non_normal_priors(blocks, priors, position, work))
        factorise_block(blocks, block, position, precision, one, damping, stage, work)
        for group in range(groups):
            density = load_lanes(work.log_priors, group) - load_lanes(work.penalties, group)
            density += load_lanes(exact.values, 0 if is_last else 1 + group * width)
            store_lanes(gains, group, density - load_lanes(gains, group) if is_proposed else density)

    accepted = margin = broadcast_scalar(0.0)
    for group in range(groups):
        gain, first = load_lanes(gains, group), group * width
        margin = gain + draw_exponential(stream)
        if is_independent:
            for i in range(first, first + width):
                noise, newton = load_lanes(work.noise, i), load_lanes(exact.saved, i)
                margin += (noise * noise - newton * newton) * (0.5 / variance)
        else:
            margin += compute_hastings_term(
                work.noise, exact.saved, work.newton, damping, first, first + width
            )
        if is_optimising:
            margin = select_if_positive(gain - (width + 2), 1.0, margin)
        for i in range(first, first + width):
            store_lanes(work.move, i, select_if_positive(margin, load_lanes(work.move, i), 0.0))
        accepted += select_if_positive(margin, 1.0, 0.0)
    if is_last:
        offset = restore_lanes(margin, exact.gradient, exact.backup, 1)
        restore_lanes(margin, exact.values, exact.backup, offset)
    apply_move(blocks, directions, chains, block, work.move)
    tune_damping(chains.steps, step_index, accepted / groups, 0.0 if is_independent else rate)


@compile_kernel
def _run_sweeps(
    problem: CollapsedProblem,
    directions: Directions,
    uncoupled: Directions,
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
    """Make draws `start` to `stop`. A sweep makes two passes over the rows for each block."""
    last, rate, is_optimising = len(problem.blocks.width) - 1, options.adaptation_rate, options.is_optimising
    for draw in range(start, stop):
        secant = trace.secants[min(draw, len(trace.secants) - 1)]
        for _ in range(count_sweeps(trace, draw)):
            evaluate_rows(problem, chains.scales, chains.point, last, exact)
            if options.has_uncoupled_move and draw_event(stream, work.variates, UNCOUPLED_FRACTION):
                update_block(stream, problem, uncoupled, chains, work, exact, last, 0.0, is_optimising)
            elif options.has_weak_scales:
                update_weak_scales(stream, problem, directions, quadratic, chains, work, exact, rate)
            update_block(stream, problem, directions, chains, work, exact, last, rate, is_optimising)
            update_scales(stream, problem, directions, quadratic, chains, work, exact, options, secant)
            for block in range(last):
                if block:
                    evaluate_rows(problem, chains.scales, chains.point, block, exact)
                update_block(stream, problem, directions, chains, work, exact, block, rate, is_optimising)
            recentre_blocks(stream, problem.blocks, problem.priors, options.mean_shifts, chains, work)
        record_draw(chains, trace, draw)
