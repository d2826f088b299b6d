"""The pass over the rows that corrects a proposal, for an outcome that is not Gaussian.

A tile holds `TILE_SIZE` rows of each of these: the log-likelihood; its gradient in each parameter; the
parameters, predictors before constants; and the parts of the response.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import carray, float64, intp, types

from ogive.numerics import Array
from ogive.numerics.jit import FunctionPointer, compile_kernel, compile_routine
from ogive.numerics.simd import (
    LANE_COUNT,
    add_to_lanes,
    broadcast_scalar,
    load_lanes,
    store_lanes,
    sum_lanes,
)
from ogive.numerics.tuples import add_scaled, gather_elements, load_tuple, store_tuple
from ogive.samplers.collapsed.state import Blocks, CollapsedProblem, Evaluation, Observations

TILE_SIZE = 24  # rows: a tile fits the first-level cache, and a power of two would make its parts collide
ROW_BLOCK_SIZE = 4  # rows that share each load of a coefficient
FINITE_DIFFERENCE_STEP = 1e-5  # for second derivatives, which affect only proposals
OUTER_CUT = 1e30  # represents the infinite cut points of the outer levels
# Unsigned indices need no test for wraparound.
_ONE, _TWO, _THREE = np.arange(1, 4, dtype=np.uintp)

_TILES = FunctionPointer(types.CPointer(float64), intp)
_call_tile = _TILES.call

# Placeholders for the globals that specialise the template.
ROW: Any = None
SUBTRAHEND: Any = None
ORDER = INVERSE_ORDER = (0,)
RESPONSE = (0.0,)


def _evaluate_tile(pointer: Any, count: int) -> None:
    tile = carray(pointer, (1 + 2 * len(ORDER) + len(RESPONSE), TILE_SIZE * LANE_COUNT))
    for i in range(count * LANE_COUNT):
        parameters = gather_elements(load_tuple(tile, 1 + len(ORDER), i, ORDER), (), INVERSE_ORDER)
        response = load_tuple(tile, 1 + 2 * len(ORDER), i, RESPONSE)
        value, gradient, _ = ROW(parameters, response)
        if SUBTRAHEND is not None:
            other = SUBTRAHEND(parameters, response)
            value, gradient = value - other[0], add_scaled(gradient, -1.0, other[1])
        tile[0, i] = value
        store_tuple(tile, 1, i, gather_elements(gradient, (), ORDER))


@cache
def compile_row_function(
    predictor_mask: tuple[bool, ...], response_size: int, row: Any, subtrahend: Any = None
) -> int:
    """Return the address of a loop over a tile, which evaluates `row` less any `subtrahend`."""
    order = np.argsort(~np.array(predictor_mask), kind="stable")
    return _TILES.compile_to_address(
        _evaluate_tile,
        ROW=row,
        SUBTRAHEND=subtrahend,
        ORDER=tuple(order.tolist()),
        INVERSE_ORDER=tuple(np.argsort(order).tolist()),
        RESPONSE=(0.0,) * response_size,
    )


@compile_routine
def fill_tile(
    blocks: Blocks, rows: Observations, scales: Array, point: Array, start: int, count: int, tile: Array
) -> int:
    """Write the inputs of `count` rows from `start`. Return the index in `tile` of the first predictor."""
    design, offsets, response, first = rows.design, rows.offsets, rows.response, blocks.first[-2]
    inputs = TILE_SIZE * (1 + len(offsets) + blocks.first_scale[0])
    index = inputs
    for k in range(len(offsets)):
        for r in range(count):
            store_lanes(tile, index + r, offsets[k, start + r])
        index += TILE_SIZE
    for k in range(blocks.first_scale[0]):
        for r in range(0 if start else count):
            store_lanes(tile, index + r, load_lanes(scales, k))
        index += TILE_SIZE
    for k in range(len(response)):
        for r in range(count):
            store_lanes(tile, index + r, response[k, start + r])
        index += TILE_SIZE
    for span in range(len(rows.spans)):
        index = inputs + TILE_SIZE * rows.spans[span, 0]
        for r in range(0, count, ROW_BLOCK_SIZE):
            i = np.uintp(start + r)
            a, b = load_lanes(tile, index + r), load_lanes(tile, index + r + 1)
            c, d = load_lanes(tile, index + r + 2), load_lanes(tile, index + r + 3)
            for j in range(np.uintp(rows.spans[span, 1]), np.uintp(rows.spans[span, 2])):
                coefficient = load_lanes(point, first + np.intp(j))
                a += design[i, j] * coefficient
                b += design[i + _ONE, j] * coefficient
                c += design[i + _TWO, j] * coefficient
                d += design[i + _THREE, j] * coefficient
            store_lanes(tile, index + r, a)
            store_lanes(tile, index + r + 1, b)
            store_lanes(tile, index + r + 2, c)
            store_lanes(tile, index + r + 3, d)
    for j in range(len(rows.predictors)):
        index = inputs + TILE_SIZE * rows.predictors[j]
        for r in range(count):
            i = np.uintp(start + r)
            add_to_lanes(tile, index + r, rows.value[i, j] * load_lanes(point, rows.effect[i, j]))
    return inputs


@compile_routine
def _add_rows(
    blocks: Blocks, rows: Observations, scales: Array, point: Array, block: int, out: Evaluation
) -> None:
    design, index, factor, weight, predictors = (
        rows.design,
        rows.effect,
        rows.value,
        rows.weight,
        rows.predictors,
    )
    tile, gradient, first = out.tile, out.gradient, blocks.first[-2]
    is_last = block == len(blocks.group_count) - 1
    column_count = min(blocks.first_column[block + 1], len(predictors))
    column, shift = (0, 1) if is_last else (blocks.first_column[block], 1 - blocks.first[block])
    for start in range(0, len(weight), TILE_SIZE):
        count = min(TILE_SIZE, len(weight) - start)
        fill_tile(blocks, rows, scales, point, start, count, tile)
        _call_tile(rows.address, (tile.ctypes, count))
        total = broadcast_scalar(0.0)
        for r in range(count):
            i = np.uintp(start + r)
            value = weight[i] * load_lanes(tile, r)
            total += value
            if column_count:
                add_to_lanes(out.values, index[i, column] + shift, value)
            for j in range(column_count):
                derivative = load_lanes(tile, TILE_SIZE * (1 + predictors[j]) + r)
                add_to_lanes(gradient, index[i, j], weight[i] * factor[i, j] * derivative)
        add_to_lanes(out.values, 0, total)
        for span in range(len(rows.spans) if is_last else 0):
            source = TILE_SIZE * (1 + rows.spans[span, 0])
            for r in range(0, count, ROW_BLOCK_SIZE):
                i = np.uintp(start + r)
                a, b = (
                    weight[i] * load_lanes(tile, source + r),
                    weight[i + _ONE] * load_lanes(tile, source + r + 1),
                )
                c = weight[i + _TWO] * load_lanes(tile, source + r + 2)
                d = weight[i + _THREE] * load_lanes(tile, source + r + 3)
                for j in range(np.uintp(rows.spans[span, 1]), np.uintp(rows.spans[span, 2])):
                    total = design[i, j] * a + design[i + _ONE, j] * b + design[i + _TWO, j] * c
                    add_to_lanes(gradient, first + np.intp(j), total + design[i + _THREE, j] * d)
        for k in range(blocks.first_scale[0] if is_last else 0):
            total, source = broadcast_scalar(0.0), TILE_SIZE * (1 + len(rows.offsets) + k)
            for r in range(count):
                total += weight[start + r] * load_lanes(tile, source + r)
            add_to_lanes(gradient, len(point) + k, total)


@compile_routine
def evaluate_rows(
    problem: CollapsedProblem, scales: Array, point: Array, block: int, out: Evaluation
) -> None:
    """Evaluate each group of `block`, and the gradient in the blocks up to it.

    The last block gets the total, the whole gradient, and the groups of the first block.
    """
    blocks = problem.blocks
    is_last = block == len(blocks.group_count) - 1
    for i in range(len(out.gradient) if is_last else blocks.first[block + 1]):
        store_lanes(out.gradient, i, 0.0)
    for i in range(1 + (blocks.first[1] if is_last else blocks.first[block + 1] - blocks.first[block])):
        store_lanes(out.values, i, 0.0)
    _add_rows(blocks, problem.rows, scales, point, block, out)
    if is_last:
        _add_rows(blocks, problem.outcomes, scales, point, block, out)


@compile_kernel
def add_derivatives(
    blocks: Blocks, rows: Observations, point: Array, scales: Array, tile: Array, baseline: Array, out: Array
) -> None:
    """Add each row's weighted derivatives, summed over the lanes, to a (1 + predictor, predictor, row) array.

    They are the gradient, and then its negative derivative in each predictor.
    """
    for start in range(0, len(rows.weight), TILE_SIZE):
        count = min(TILE_SIZE, len(rows.weight) - start)
        for stage in range(len(out)):
            inputs = fill_tile(blocks, rows, scales, point, start, count, tile)
            for r in range(count if stage else 0):
                add_to_lanes(tile, inputs + TILE_SIZE * (stage - 1) + r, FINITE_DIFFERENCE_STEP)
            _call_tile(rows.address, (tile.ctypes, count))
            for k in range(out.shape[1]):
                for r in range(count):
                    index = TILE_SIZE * (1 + k) + r
                    value = load_lanes(tile, index)
                    if stage:
                        value = (load_lanes(baseline, index) - value) / FINITE_DIFFERENCE_STEP
                    else:
                        store_lanes(baseline, index, value)
                    out[stage, k, start + r] += rows.weight[start + r] * sum_lanes(value)
