"""The loops that every family shares. Only the innermost are compiled for each row function that is used.

A row function `row(parameters, response)` takes two tuples of numbers. The parameters are each on its link's
scale, the linear predictor first. It returns one row's log-likelihood, a tuple with its gradient in the
parameters, and its curvature (minus the second derivative) in the first. The compiler drops the outputs that
a loop does not use, and hoists out of the loop whatever depends only on constant parameters.

If the rows of a set are dependent, a set function takes the place of the row function:
`sum_set(eta, response, constants, weight, derivatives, value, constant_gradient, curvature, scratch)`. It
evaluates one set at several parameter vectors, which are the last axis of every array but the (part, row)
`response`. It adds `weight` times the log-likelihood to `value`. With `derivatives`, it does likewise for
`constant_gradient`, and overwrites the (row, vector) `eta` with its weighted gradient. With 2, it also fills
`curvature`. A set's rows are contiguous and share one weight, and the last part of their response is
`RowSets.countdown`.
"""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numba import uintp

from ogive.numerics import Array, Integers
from ogive.numerics.jit import FunctionPointer, compile_kernel
from ogive.numerics.matrices import multiply_matrices, view_as_matrix
from ogive.numerics.tiles import MATRIX, READ_MATRIX, TILE_POINTER, call_tile
from ogive.numerics.tuples import accumulate_tuple, add_scaled, gather_elements, load_tuple, store_tuple

FloatTuple = tuple[float, ...]
RowValues = tuple[float, FloatTuple, float]

TILE_ROWS, TILE_VECTORS = 256, 128  # a tile of predictors fits the second-level cache
MIN_TILE_VECTORS = 32  # of a tile that a large set has lengthened: half as many cost up to 25% more
SCRATCH_ROWS = 8  # that a set function may use, besides one for each row of the set

_BY_DRAW = FunctionPointer(READ_MATRIX, READ_MATRIX, READ_MATRIX, MATRIX)
_call_by_draw = _BY_DRAW.call


class RowKernel(NamedTuple):
    """A row function, and the source of each of its parameters."""

    row_function: Any
    # For each parameter: whether it has a linear predictor, or is a constant.
    predictor_mask: tuple[bool, ...]
    response_size: int = 1
    # The number of leading response parts that are indices into the constants, as an ordinal outcome is into
    # its cut points. Each starts an equal part of the row's constants. With none, all rows share them.
    index_count: int = 0
    by_set: bool = False  # whether `row_function` is a set function, which has one linear predictor

    def build_template_globals(self) -> dict[str, Any]:
        predicted = tuple(k for k, has_predictor in enumerate(self.predictor_mask) if has_predictor)
        constant = tuple(k for k, has_predictor in enumerate(self.predictor_mask) if not has_predictor)
        return {
            "ROW": self.row_function,
            "INDICES": (0.0,) * self.index_count,
            "PREDICTED": predicted,
            "CONSTANT": constant,
            "ORDER": tuple(np.argsort(predicted + constant).tolist()),
            "ZEROS": (0.0,) * len(self.predictor_mask),
            "RESPONSE": (0.0,) * self.response_size,
        }


# Placeholders for the globals that specialise a template.
ROW: Any = None
FUNCTION: Any = None
PREDICTED = CONSTANT = ORDER = (0,)  # parameter indices, and the inverse permutation of both joined
ZEROS = RESPONSE = INDICES = (0.0,)
DERIVATIVES = 0
GROUPED = BY_SET = False


def _sum_tile(
    eta: Array,
    offsets: Array,
    response: Array,
    weight: Array,
    first: int,
    constants: Array,
    value: Array,
    constant_gradient: Array,
    curvature: Array,
) -> None:
    """Sum the rows from index `first`. Overwrite `eta` with their weighted gradients, and fill `curvature`.

    `eta` is (vector and predictor, row), and `constants` is (constant, vector).
    """
    start, size, shift = 0, eta.shape[1], uintp(first)
    while start < size:
        indices, stop = load_tuple(response, 0, first + start, INDICES), start + 1 if len(INDICES) else size
        while stop < size and load_tuple(response, 0, first + stop, INDICES) == indices:
            stop += 1
        for k in range(len(value)):
            fixed, eta_index = load_tuple(constants, indices, k, CONSTANT), k * len(PREDICTED)
            total, gradients = 0.0, ZEROS
            for i in range(uintp(start), uintp(stop)):
                predictors = add_scaled(
                    load_tuple(eta, eta_index, i, PREDICTED),
                    1.0,
                    load_tuple(offsets, 0, shift + i, PREDICTED),
                )
                term, gradient, row_curvature = ROW(
                    gather_elements(predictors, fixed, ORDER), load_tuple(response, 0, shift + i, RESPONSE)
                )
                count = weight[shift + i]
                total += count * term
                if DERIVATIVES > 0:
                    gradients = add_scaled(gradients, count, gradient)
                    store_tuple(
                        eta, eta_index, i, gather_elements(add_scaled(ZEROS, count, gradient), (), PREDICTED)
                    )
                if DERIVATIVES > 1:
                    curvature[k, i] = count * row_curvature
            value[k] += total
            if DERIVATIVES > 0:
                accumulate_tuple(constant_gradient, indices, k, gather_elements(gradients, (), CONSTANT))
        start = stop


@compile_kernel
def _find_max_set_size(response: Array, first: int, last: int) -> int:
    size = 0.0
    for i in range(first, last):
        size = max(size, response[-1, i])
    return int(size)


def _sum_set_tile(
    eta: Array,
    offsets: Array,
    response: Array,
    weight: Array,
    first: int,
    constants: Array,
    value: Array,
    constant_gradient: Array,
    curvature: Array,
) -> None:
    """As `_sum_tile`, for whole sets. Whatever their shapes, `eta` and `curvature` hold (row, vector)."""
    size = _find_max_set_size(response, first, first + eta.size // len(value))
    scratch = np.empty((size + SCRATCH_ROWS, len(value)))
    FUNCTION(eta, offsets, response, weight, first, constants, value, constant_gradient, curvature, scratch)


def _sum_sets(
    eta_buffer: Array,
    offsets: Array,
    response: Array,
    weight: Array,
    first: int,
    constants: Array,
    value: Array,
    constant_gradient: Array,
    curvature_buffer: Array,
    scratch: Array,
) -> None:
    start, row_count = 0, eta_buffer.size // len(value)
    eta = view_as_matrix(eta_buffer, row_count, len(value))
    curvature = view_as_matrix(curvature_buffer, row_count, len(value))
    for i in range(row_count):
        offset = offsets[0, first + i]
        for k in range(len(value) if offset else 0):
            eta[i, k] += offset
    while start < row_count:
        stop = start + int(response[-1, first + start])
        ROW(
            eta[start:stop],
            response[:, first + start : first + stop],
            constants,
            weight[first + start],
            DERIVATIVES,
            value,
            constant_gradient,
            curvature[start:stop],
            scratch,
        )
        start = stop


def _sum_tiles(
    eta_buffer: Array,
    product_buffer: Array,
    tile_vectors: int,
    tile: int,
    design: Array,
    offsets: Array,
    response: Array,
    weight: Array,
    effect_index: Integers,
    effect_value: Array,
    effect_predictor: Integers,
    first: int,
    last: int,
    coefficients: Array,
    effects: Array,
    constants: Array,
    value: Array,
    gradient: Array,
    effect_gradient: Array,
    constant_gradient: Array,
) -> None:
    """Add the log-likelihood of each parameter vector, and its gradient, over rows in cache-sized tiles.

    `coefficients` and `gradient` are (vector and predictor, column).
    """
    predictors, width, stop = len(offsets), design.shape[1], first
    while stop < last:
        start, stop = stop, min(stop + TILE_ROWS, last)
        if BY_SET:
            stop += int(response[-1, stop - 1]) - 1
        x = design[start:stop]
        for low in range(0, len(value), tile_vectors):
            high = min(low + tile_vectors, len(value))
            if BY_SET:  # a set has too few rows to vectorise over
                stored = view_as_matrix(eta_buffer, len(x), high - low)
                multiply_matrices(x, coefficients[low:high].T, stored)
                eta = stored.T
            else:
                eta = stored = view_as_matrix(eta_buffer, (high - low) * predictors, len(x))
                multiply_matrices(coefficients[low * predictors : high * predictors], x.T, eta)
            if GROUPED:
                for column in range(len(effect_index)):
                    for k in range(high - low):
                        eta_index = uintp(k * predictors + effect_predictor[column])
                        for i in range(len(x)):
                            row = uintp(start + i)
                            effect = effects[uintp(low + k), uintp(effect_index[column, row])]
                            eta[eta_index, i] += effect_value[column, row] * effect
            fixed, d_fixed = constants[:, low:high], constant_gradient[:, low:high]
            call_tile(
                tile, (stored, offsets, response, weight, start, fixed, value[low:high], d_fixed, stored)
            )
            if DERIVATIVES > 0:
                product = view_as_matrix(product_buffer, len(eta), width)
                multiply_matrices(eta, x, product)
                for k in range(len(eta)):
                    for j in range(width):
                        gradient[uintp(low * predictors + k), j] += product[k, j]
            if DERIVATIVES > 0 and GROUPED:
                for column in range(len(effect_index)):
                    for i in range(len(x)):
                        row = uintp(start + i)
                        for k in range(high - low):
                            d_eta = eta[uintp(k * predictors + effect_predictor[column]), i]
                            effect_gradient[uintp(low + k), uintp(effect_index[column, row])] += (
                                effect_value[column, row] * d_eta
                            )


def _sum_rows(tile: int, design: Array, offsets: Array, response: Array, *arguments: Any) -> None:
    """Allocate the buffers of `_sum_tiles`, which then needs no reference counts."""
    value, tile_rows, tile_vectors = arguments[-4], TILE_ROWS, TILE_VECTORS
    if BY_SET:
        tile_rows += _find_max_set_size(response, arguments[-9], arguments[-8])
        tile_vectors = max(TILE_VECTORS // (tile_rows // TILE_ROWS) // MIN_TILE_VECTORS, 1) * MIN_TILE_VECTORS
    max_height = min(tile_vectors, len(value)) * len(offsets)
    eta_buffer, product_buffer = np.empty(max_height * tile_rows), np.empty(max_height * design.shape[1])
    FUNCTION(eta_buffer, product_buffer, tile_vectors, tile, design, offsets, response, *arguments)


def _evaluate_by_draw(eta: Array, response: Array, constants: Array, out: Array) -> None:
    """The log-likelihood of each (row, draw). `eta` is (row and predictor, draw)."""
    for i in range(len(out)):
        indices, observed = load_tuple(response, 0, i, INDICES), load_tuple(response, 0, i, RESPONSE)
        for k in range(out.shape[1]):
            predictors = load_tuple(eta, i * len(PREDICTED), k, PREDICTED)
            out[i, k] = ROW(
                gather_elements(predictors, load_tuple(constants, indices, k, CONSTANT), ORDER), observed
            )[0]


def _apply_elementwise(values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = FUNCTION(values[i])


@cache
def get_tile_address(row: RowKernel, derivatives: int) -> int:
    """Return the address of the compiled `_sum_tile` or `_sum_set_tile`, for `call_tile`."""
    if row.by_set:
        loop = compile_kernel(_sum_sets, ROW=row.row_function, DERIVATIVES=derivatives)
        return TILE_POINTER.compile_to_address(_sum_set_tile, FUNCTION=loop)
    return TILE_POINTER.compile_to_address(_sum_tile, DERIVATIVES=derivatives, **row.build_template_globals())


@cache
def get_generic_sum_kernel(derivatives: int, grouped: bool, by_set: bool) -> Any:
    """Return `_sum_rows` compiled for all families. Its first argument comes from `get_tile_address`."""
    loop = compile_kernel(_sum_tiles, DERIVATIVES=derivatives, GROUPED=grouped, BY_SET=by_set)
    return compile_kernel(_sum_rows, FUNCTION=loop, BY_SET=by_set)


@compile_kernel
def _dispatch_tile(address: int, *arguments: Any) -> None:
    call_tile(address, arguments)


@compile_kernel
def _dispatch_by_draw(address: int, *arguments: Any) -> None:
    _call_by_draw(address, arguments)


@compile_kernel
def _dispatch_by_set(
    address: int, eta: Array, curvature: Array, value: Array, constants: Array, *rows: Array
) -> None:
    start = 0
    for index in range(len(value)):
        stop = start + int(rows[1][-1, start])
        call_tile(
            address,
            (eta[start:stop], *rows, start, constants, value[index], constants, curvature[start:stop]),
        )
        start = stop


def evaluate_sets(
    row: RowKernel, derivatives: int, eta: Array, response: Array
) -> tuple[Array, Array, Array]:
    """Return the (set, draw) log-likelihood, and the (row, draw) gradient and curvature of `derivatives`.

    `eta` is (row, draw), and the set function has no constants.
    """
    gradient, curvature = np.array(eta, order="C"), np.empty(eta.shape)
    value = np.zeros((np.count_nonzero(response[-1] == 1), eta.shape[1]))
    rows = np.zeros((1, len(eta))), response, np.ones(len(eta))
    _dispatch_by_set(get_tile_address(row, derivatives), gradient, curvature, value, value[:0], *rows)
    return value, gradient, curvature


@cache
def get_tile_kernel(row: RowKernel, derivatives: int) -> Any:
    return partial(_dispatch_tile, get_tile_address(row, derivatives))


@cache
def get_sum_kernel(row: RowKernel, derivatives: int, grouped: bool) -> Any:
    return partial(
        get_generic_sum_kernel(derivatives, grouped, row.by_set), get_tile_address(row, derivatives)
    )


@cache
def get_by_draw_kernel(row: RowKernel) -> Any:
    return partial(
        _dispatch_by_draw, _BY_DRAW.compile_to_address(_evaluate_by_draw, **row.build_template_globals())
    )


@cache
def _get_elementwise_kernel(function: Any) -> Any:
    return compile_kernel(_apply_elementwise, FUNCTION=function)


def apply_function(function: Any, values: Array) -> Array:
    """Apply a compiled scalar `function` to each element."""
    out = np.empty(values.shape)
    _get_elementwise_kernel(function)(np.ravel(values), out.reshape(-1))
    return out
