"""Eight chains in SIMD lanes, and the buffers that a thread needs to advance them."""

from typing import NamedTuple

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.simd import LANE_COUNT, allocate_lanes
from ogive.samplers.collapsed.chain_state import set_precisions
from ogive.samplers.collapsed.priors import HIGH, LOW
from ogive.samplers.collapsed.rows import TILE_SIZE
from ogive.samplers.collapsed.state import Blocks, ChainState, CollapsedProblem, Evaluation, Workspace
from ogive.samplers.collapsed.variates import create_stream

INITIAL_STEP = 0.3  # in a log scale; the chains also start about this far apart


class ChainBatch(NamedTuple):
    stream: Integers
    chains: ChainState

    @classmethod
    def from_start(
        cls, problem: CollapsedProblem, point: Array, scales: Array, rng: np.random.Generator
    ) -> ChainBatch:
        limits = problem.priors.scales[:, [LOW]], problem.priors.scales[:, [HIGH]]
        starts = scales[:, None] + INITIAL_STEP * rng.uniform(-1, 1, (len(scales), LANE_COUNT))
        precisions = np.ones((problem.blocks.first_precision[-1], 1))
        steps = np.repeat([[INITIAL_STEP], [1]], [len(scales), len(problem.blocks.width) + 1], axis=0)
        fields = point[:, None], np.zeros((len(point), 1)), starts.clip(*limits), precisions, steps
        blocks, chains = problem.blocks, ChainState(*map(_copy_to_lanes, fields))
        root = allocate_lanes(blocks.width.max() ** 2)
        set_precisions(blocks, problem.priors, chains.scales, root, chains.precisions)
        if problem.is_linear and blocks.first_scale[0]:
            chains.precisions[0] = np.exp(-2 * chains.scales[0])
        return cls(create_stream(rng), chains)

    def fork_chains(self, rng: np.random.Generator) -> ChainBatch:
        """Return a copy with its own random stream."""
        return ChainBatch(create_stream(rng), ChainState(*map(_copy_to_lanes, self.chains)))


def _copy_to_lanes(values: Array) -> Array:
    out = allocate_lanes(len(values))
    out[:] = values
    return out


def allocate_workspace(blocks: Blocks) -> Workspace:
    sizes, width = np.diff(blocks.first), blocks.width.max()
    return Workspace(
        trial=allocate_lanes(blocks.first[-1]),
        curvature=allocate_lanes((sizes * (blocks.width + 1) // 2).max()),
        **{name: allocate_lanes(sizes.max()) for name in ("gradient", "newton", "noise", "move")},
        **{name: allocate_lanes(blocks.group_count.max()) for name in ("log_priors", "penalties")},
        factor=allocate_lanes(width**2),
        precision=allocate_lanes(width**2),
        variates=allocate_lanes(1),
    )


def allocate_tile(problem: CollapsedProblem) -> Array:
    parameter_count = len(problem.rows.offsets) + problem.blocks.first_scale[0]
    return allocate_lanes(TILE_SIZE * (1 + 2 * parameter_count + len(problem.rows.response)))


def allocate_evaluation(problem: CollapsedProblem) -> Evaluation:
    blocks = problem.blocks
    size, block_size, constant_count = blocks.first[-1], np.diff(blocks.first).max(), blocks.first_scale[0]
    state_size = 2 * size + blocks.first_scale[-1] + blocks.first_precision[-1]
    return Evaluation(
        gradient=allocate_lanes(size + constant_count),
        values=allocate_lanes(1 + block_size),
        tile=allocate_tile(problem),
        backup=allocate_lanes(state_size + size + constant_count + 1 + block_size),
        saved=allocate_lanes(block_size),
        scale_vectors=allocate_lanes(4 * (blocks.first_scale[-1] + 1)),
    )
