"""Tune and run the chains of the collapsed Gibbs sampler, whatever their sweep."""

import math
from abc import abstractmethod
from functools import partial
from typing import Any

import numpy as np

from ogive import progress
from ogive.numerics import Array
from ogive.numerics.simd import LANE_COUNT, allocate_lanes
from ogive.numerics.threads import DEFAULT_TASK_COUNT, map_parallel, split_range
from ogive.samplers.base import CHAIN_COUNT, Sampler, compute_thinned_indices
from ogive.samplers.collapsed.basis import Basis, build_uncoupled_directions, find_parents
from ogive.samplers.collapsed.chain_batch import ChainBatch
from ogive.samplers.collapsed.curvature import Curvature, SparseDesign
from ogive.samplers.collapsed.recentring import find_mean_shifts
from ogive.samplers.collapsed.state import CollapsedProblem, Quadratic, SweepOptions, Trace

STEPS_PER_SWEEP = 8  # the unit of `thin`, so that a draw can take a fractional number of sweeps
MIN_BATCH_COUNT = 2  # and the count in the warm-up, which each further batch would have to repeat
MIN_BATCH_COST = 500_000_000  # multiplications, about 0.3 s: a shorter task does not repay its fork
MIN_BATCH_LENGTH = 30  # draws per chain, so that those discarded after a fork are few in comparison
FORK_DISCARD_COUNT = 2  # draws, after which forked chains' correlation costs under 2% of the ESS
MAX_MONITORED_EFFECTS = 24  # per block: diagnosing thousands would cost more than sampling them
WARMUP_WINDOWS, FINAL_WINDOW = (4, 8, 16), 12  # sweeps between refits of the directions
ADAPTATION_RATES = 0.7, 0.25  # of the step sizes: fast at first, and precise in the last window
MIN_SWEEP_COUNT = 300  # after the warm-up of a default fit, for the progress estimate
SMALL_SD_SPREAD = 0.4  # an sd of a log sd above this means that the sd could be near zero
MAX_COST_PER_CALL = 1_000_000_000  # multiplications: under a second, so that Ctrl-C is prompt
NEGLIGIBLE_COST = 70_000  # multiplications per kept draw, up to which extra sweeps barely slow a fit
MAX_EFFECT_ELEMENTS = 100_000_000  # 800 MB


def compute_effect_stride(draw_count: int, effect_count: int, max_elements: int = MAX_EFFECT_ELEMENTS) -> int:
    """Return the interval between the draws that keep their effects."""
    return next((stride for stride in (1, 2, 5) if draw_count * effect_count <= stride * max_elements), 10)


class CollapsedSampler(Sampler):
    """A draw holds theta, any cut points, the scales, and then the monitored effects."""

    name = "collapsed Gibbs sampling"
    max_thin = 64 * STEPS_PER_SWEEP
    max_sweeps_per_call = math.inf
    curvature: Curvature
    quadratic: Quadratic
    options: SweepOptions

    def __init__(
        self,
        problem: CollapsedProblem,
        point: Array,
        scales: Array,
        rng: np.random.Generator,
        max_effect_numbers: int = MAX_EFFECT_ELEMENTS,
        work_per_call: int = MAX_COST_PER_CALL,
        min_batch_cost: int = MIN_BATCH_COST,
    ) -> None:
        blocks = problem.blocks
        self.problem, self.rng, self.stride = problem, rng, 1
        self.max_effect_numbers, self.work_per_call = max_effect_numbers, work_per_call
        self.min_batch_cost, self.sweep_cost = min_batch_cost, self._estimate_sweep_cost()
        self.design, self.parents = SparseDesign(problem), find_parents(blocks, problem.rows)
        spacings = blocks.width * -(-blocks.group_count // MAX_MONITORED_EFFECTS)
        # In a block of several terms, each group in turn supplies another column.
        monitored = [
            np.arange(blocks.first[k + 1] - 1, blocks.first[k] - 1, -spacing - (spacing > 1))
            for k, spacing in enumerate(spacings[:-1])
        ]
        self.monitored = np.concatenate([*monitored, np.arange(blocks.first[-2], blocks.first[-1])])
        self.thin = STEPS_PER_SWEEP * int(np.clip(NEGLIGIBLE_COST // self.sweep_cost, 1, 3))
        self.basis: Any = None
        self.buffers: list[tuple] = []  # that no thread is using
        self.batches = [ChainBatch.from_start(problem, point, scales, rng) for _ in range(MIN_BATCH_COUNT)]
        self.options = self._choose_options()
        for sweep_count in WARMUP_WINDOWS:
            self._refit_basis()
            pilot = self._run_window(sweep_count, ADAPTATION_RATES[0], is_optimising=True)
        self.retune_proposals(pilot[:, sweep_count // 4 :])

    def _choose_options(self) -> SweepOptions:
        return SweepOptions(find_mean_shifts(self.problem))

    @abstractmethod
    def _estimate_sweep_cost(self) -> int:
        """Estimate the multiplications in a sweep. A random draw, or a row's likelihood, counts as 30."""

    @abstractmethod
    def _fit_quadratic(self, centre: Array) -> None:
        """Set `quadratic` and `curvature`, near the chains' mean point."""

    @abstractmethod
    def _allocate_buffers(self) -> tuple: ...

    @abstractmethod
    def _advance_batch(self, batch: ChainBatch, *arguments: Any) -> None:
        """Call the sweep kernel. The `arguments` are the buffers, options, trace, first draw and end draw."""

    @property
    def evaluation_cost(self) -> float:
        return super().evaluation_cost / STEPS_PER_SWEEP

    def retune_proposals(self, draws: Array) -> bool:
        spreads = self.select_scales(draws).std(axis=(0, 1))[self.problem.blocks.sd_indices]
        self.options = self.options._replace(has_uncoupled_move=bool(spreads.max() > SMALL_SD_SPREAD))
        self._refit_basis()
        self._run_window(FINAL_WINDOW, ADAPTATION_RATES[1])
        shared = np.exp(np.log(self.stack_field("steps")).mean(axis=1, keepdims=True))
        for batch in self.batches:
            batch.chains.steps[:] = shared
        return True

    def select_scales(self, draws: Array) -> Array:
        blocks = self.problem.blocks
        return draws[..., blocks.first[-1] - self.problem.effect_count :][..., : blocks.first_scale[-1]]

    def stack_field(self, field: str) -> Array:
        """Return a `field` of `ChainState` for all batches, with shape (row, chain)."""
        return np.hstack([getattr(batch.chains, field) for batch in self.batches])

    def run_pilot(self, sweep_count: int) -> Array:
        """Run `sweep_count` sweeps, and return draws with shape (chain, sweep, coordinate)."""
        self._run_sweeps(traces := self._allocate_traces(sweep_count, STEPS_PER_SWEEP), self.options)
        return self._collect_points(traces)

    def run_chains(self, length: int, thin: int) -> Array:
        draw_count, effect_count = length * CHAIN_COUNT, self.problem.effect_count
        self.stride = compute_effect_stride(draw_count, effect_count, self.max_effect_numbers)
        self._fork_batches(draw_count, thin)
        slots = math.ceil(draw_count / (len(self.batches) * LANE_COUNT * self.stride))
        self.effect_draws = allocate_lanes(effect_count, len(self.batches), slots)
        self.traces = self._allocate_traces(slots * self.stride, thin, self.effect_draws)
        self._run_sweeps(self.traces, self.options)
        return self._collect_chains(length)

    def extend_run(self, draws: Array, thin: int, new_thin: int) -> Array:
        slots = compute_thinned_indices(self.effect_draws.shape[2], thin, new_thin)
        gaps = np.diff(slots, append=self.effect_draws.shape[2])
        indices = (self.stride * slots[:, None] + np.outer(gaps, range(self.stride))).ravel()
        for trace in self.traces:
            trace.draws[: len(indices)] = trace.draws[indices]

        def thin_chunk(chunk: slice) -> None:
            self.effect_draws[chunk, :, : len(slots)] = self.effect_draws[chunk, :, slots]

        map_parallel(thin_chunk, self._split_effects())
        self.traces = [trace._replace(thin=new_thin / STEPS_PER_SWEEP) for trace in self.traces]
        self._run_sweeps(self.traces, self.options, first_draw=len(indices))
        return self._collect_chains(draws.shape[1])

    def pop_effects(self, length: int) -> Array:
        """Return (effect, draw) for every `stride`th draw of the last run, overwriting `effect_draws`."""
        draws, self.traces = self.effect_draws, []
        out = draws.reshape(len(draws), len(self.batches), LANE_COUNT, -1)

        def transpose_chunk(chunk: slice) -> None:
            out[chunk] = draws[chunk].copy().transpose(0, 1, 3, 2)

        map_parallel(transpose_chunk, self._split_effects())
        return out.reshape(len(out), CHAIN_COUNT, -1)[:, :, : length // self.stride].reshape(len(out), -1)

    def _split_effects(self) -> list[slice]:
        """Return chunks of `effect_draws` whose copies stay in the cache."""
        return split_range(len(self.effect_draws), 30_000 // self.effect_draws[0].size)

    def _fork_batches(self, draw_count: int, thin: int) -> None:
        """Give a costly run more chains, so that it can use more threads. The copies start in equilibrium."""
        length = draw_count // LANE_COUNT
        max_count = min(
            DEFAULT_TASK_COUNT, length * thin / STEPS_PER_SWEEP * self.sweep_cost / self.min_batch_cost
        )
        copy_count = min(max_count, length / max(MIN_BATCH_LENGTH, 10 * self.stride)) // len(self.batches)
        if copy_count > 1:
            copy_count = 2 ** int(math.log2(copy_count))
            self.batches = [batch.fork_chains(self.rng) for batch in self.batches for _ in range(copy_count)]
            self._run_sweeps(self._allocate_traces(FORK_DISCARD_COUNT, thin), self.options)

    def _allocate_traces(self, draw_count: int, thin: int, effects: Array | None = None) -> list[Trace]:
        scale_count = self.problem.blocks.first_scale[-1]
        effects = np.empty((0, len(self.batches), 0, LANE_COUNT)) if effects is None else effects
        return [
            Trace(
                thin / STEPS_PER_SWEEP,
                self.monitored,
                allocate_lanes(draw_count, len(self.monitored) + scale_count),
                self.stride,
                effects,
                k,
                allocate_lanes(min(draw_count, WARMUP_WINDOWS[-1]), 2 * (scale_count + 1)),
            )
            for k in range(len(self.batches))
        ]

    def _collect_points(self, traces: list[Trace]) -> Array:
        draws = np.concatenate([trace.draws.transpose(2, 0, 1) for trace in traces])
        return np.roll(draws, -np.count_nonzero(self.monitored < self.problem.effect_count), axis=2)

    def _collect_chains(self, length: int) -> Array:
        points = self._collect_points(self.traces)
        return points.reshape(CHAIN_COUNT, -1, points.shape[2])[:, :length]

    def _run_window(self, sweep_count: int, rate: float, is_optimising: bool = False) -> Array:
        """Run sweeps that adapt the steps at `rate`, and return their draws."""
        self.traces = self._allocate_traces(sweep_count, STEPS_PER_SWEEP)
        self._run_sweeps(
            self.traces, self.options._replace(adaptation_rate=rate, is_optimising=is_optimising)
        )
        return self._collect_points(self.traces)

    def _run_sweeps(self, traces: list[Trace], options: SweepOptions, first_draw: int = 0) -> None:
        count, thin = len(traces[0].draws) - first_draw, traces[0].thin
        max_sweep_count = self.work_per_call * MIN_BATCH_COUNT / len(traces) / self.sweep_cost
        parts = split_range(count, int(min(max_sweep_count, self.max_sweeps_per_call) / thin))
        remaining = 0 if traces[0].effects.size else MIN_SWEEP_COUNT * len(parts) / max(count, 1)

        def advance_batch(part: slice, k: int) -> None:
            try:
                buffers = self.buffers.pop()
            except IndexError:
                buffers = self._allocate_buffers()
            draws = first_draw + part.start, first_draw + part.stop
            self._advance_batch(self.batches[k], *buffers, options, traces[k], *draws)
            self.buffers.append(buffers)

        for part in progress.track_steps(parts, remaining):
            map_parallel(partial(advance_batch, part), range(len(traces)))

    def _refit_basis(self) -> None:
        """Fit the quadratic and the directions at the chains' current states."""
        centre, precisions = self.stack_field("point").mean(axis=1), self._average_precisions()
        if not np.isfinite(centre.sum() + precisions.sum()):
            raise np.linalg.LinAlgError("The chains have left the range of floating point.")
        self._fit_quadratic(centre)
        if self.basis is None or self.basis.is_stale(self.curvature, precisions):
            self.basis = Basis(self.problem.blocks, self.parents, self.curvature, precisions, self.basis)
            self.directions = self.basis.directions
        self.uncoupled = (
            build_uncoupled_directions(self.parents, self.curvature)
            if self.options.has_uncoupled_move
            else self.directions
        )

    def _compute_gradients(self, batch: ChainBatch) -> None:
        """Set the gradient of the quadratic at the points of `batch`."""
        changes = batch.chains.point - self.quadratic.point[:, None]
        batch.chains.gradient[:] = self.quadratic.gradient[:, None] - self.curvature.multiply_vectors(changes)

    def _average_precisions(self) -> Array:
        """Return the inverses of the chains' mean covariances, which an sd near zero cannot dominate."""
        blocks, precisions = self.problem.blocks, self.stack_field("precisions")
        typical = precisions.mean(axis=1)
        for first, width in zip(blocks.first_precision[:-2], blocks.width, strict=False):
            covariances = np.linalg.inv(precisions[first : first + width**2].T.reshape(-1, width, width))
            typical[first : first + width**2] = np.linalg.inv(covariances.mean(axis=0)).ravel()
        return typical
