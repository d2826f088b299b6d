"""The kernels of `numerics.sparse`. A batch is an (element, lane) array, with one matrix per lane."""

import math

from numba import uintp

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel, compile_scalar
from ogive.numerics.simd import (
    LANE_COUNT,
    absolute,
    add_to_lanes,
    broadcast_scalar,
    get_exponent,
    get_mantissa,
    load_lanes,
    log,
    select_if_positive,
    sqrt,
    store_lanes,
)

PANEL_WIDTH = 4  # columns with the same rows that update another together: their multipliers fit in registers


@compile_kernel
def trace_fill_in(
    rows: Integers, columns: Integers, dense_count: int, limit: float, work: Integers, out: Integers
) -> int:
    """Return the count of a complete factor's entries below the diagonal, or -1 if it costs over `limit`.

    The given entries are sorted by row. `work` is zeros with shape (3, order), and `out` is empty or
    receives column * order + row for each entry. Liu (1990), "The role of elimination trees in sparse
    factorization".
    """
    parents, last_rows, lengths, count = work[0], work[1], work[2], 0
    for k in range(len(rows)):
        row, column = rows[k], columns[k]
        while column < row and last_rows[column] != row:
            if lengths[column] == 0:
                parents[column] = row
                limit -= dense_count**2 / 2
            last_rows[column] = row
            lengths[column] += 1
            limit -= lengths[column] + dense_count
            if len(out):
                out[count] = column * len(parents) + row
            column, count = parents[column], count + 1
        if limit < 0:
            return -1
    return count


@compile_kernel
def copy_to_batches(vectors: Array, positions: Integers, batches: Array) -> None:
    """Copy element k of each vector to `positions[k]`, or to k. Unused lanes repeat the last vector."""
    for batch in range(len(batches)):
        for k in range(vectors.shape[1]):
            position = uintp(positions[k] if len(positions) else k)
            for lane in range(LANE_COUNT):
                point = uintp(min(batch * LANE_COUNT + lane, len(vectors) - 1))
                batches[batch, position, lane] = vectors[point, k]


@compile_kernel
def copy_from_batches(vectors: Array, positions: Integers, batches: Array) -> None:
    """The inverse of `copy_to_batches`, for a multiple of `LANE_COUNT` vectors."""
    for batch in range(len(batches)):
        for k in range(vectors.shape[1]):
            position = uintp(positions[k] if len(positions) else k)
            for lane in range(LANE_COUNT):
                vectors[uintp(batch * LANE_COUNT + lane), k] = batches[batch, position, lane]


@compile_kernel
def copy_lanes(masks: Array, sources: Array, targets: Array) -> None:
    """Copy the lanes of each batch in which its row of `masks` is positive."""
    for batch in range(len(targets)):
        mask, source, target = load_lanes(masks, batch), sources[batch], targets[batch]
        for k in range(len(target)):
            store_lanes(target, k, select_if_positive(mask, load_lanes(source, k), load_lanes(target, k)))


@compile_kernel
def subtract_products(
    rows: Integers,
    columns: Integers,
    weight_indices: Integers,
    coefficients: Array,
    weights: Array,
    vectors: Array,
    results: Array,
    forms: Array,
) -> None:
    """For symmetric matrices Q, subtract Q x from `results`, and store x' Q x in `forms`."""
    for batch in range(len(vectors)):
        weight, vector, result, form = weights[batch], vectors[batch], results[batch], broadcast_scalar(0)
        for k in range(len(rows)):
            row, column = rows[k], columns[k]
            value = (0 - coefficients[k]) * load_lanes(weight, weight_indices[k])
            product = value * load_lanes(vector, column)
            add_to_lanes(result, row, product)
            product *= load_lanes(vector, row)
            if row != column:
                add_to_lanes(result, column, value * load_lanes(vector, row))
                product += product
            form -= product
        store_lanes(forms, batch, form)


@compile_scalar
def _apply_update(
    starts: Integers,
    rows: Integers,
    values: Array,
    column: int,
    entry: int,
    index: int,
    out: Array,
    base: int,
) -> None:
    """Subtract `entry` times the rest of its `column` from the elements `base` + row of `out`.

    `index` is the column's index in its panel, or -1. Below a panel, its last column updates for all of them.
    """
    stop, multiplier = starts[uintp(column + 1)], 0 - load_lanes(values, entry)
    if index == PANEL_WIDTH - 1:
        a, b, c = starts[column] - stop, starts[column - 1] - stop, starts[column - 2] - stop
        first, second = load_lanes(values, entry + a), load_lanes(values, entry + b)
        third = load_lanes(values, entry + c)
        for source in range(entry, stop):
            change = multiplier * load_lanes(values, source) - first * load_lanes(values, source + a)
            change = change - second * load_lanes(values, source + b) - third * load_lanes(values, source + c)
            add_to_lanes(out, base + rows[uintp(source)], change)
    elif index < 0 or rows[uintp(entry)] < column + PANEL_WIDTH - index:
        for source in range(entry, stop):
            add_to_lanes(out, base + rows[uintp(source)], multiplier * load_lanes(values, source))


@compile_kernel
def factorize_batches(
    starts: Integers,
    rows: Integers,
    dense_count: int,
    panel_indices: Integers,
    row_starts: Integers,
    row_entries: Integers,
    row_columns: Integers,
    entries: Integers,
    weight_indices: Integers,
    coefficients: Array,
    weights: Array,
    work: Array,
    factors: Array,
) -> None:
    """A sparse column collects its updates in `work`, and a full one receives them in place.

    So no update searches for its entry, and those outside an incomplete pattern are never read.
    """
    for batch in range(len(factors)):
        values, weight = factors[batch], weights[batch]
        for k in range(len(entries)):
            add_to_lanes(values, entries[k], coefficients[k] * load_lanes(weight, weight_indices[k]))
        for column in range(len(starts) - 1):
            diagonal, stop = starts[column], starts[column + 1]
            if row_starts[column] < row_starts[column + 1]:
                for entry in range(diagonal, stop):
                    store_lanes(work, rows[uintp(entry)], load_lanes(values, entry))
                for k in range(row_starts[column], row_starts[column + 1]):
                    source, entry = row_columns[uintp(k)], row_entries[uintp(k)]
                    _apply_update(starts, rows, values, source, entry, panel_indices[uintp(source)], work, 0)
                for entry in range(diagonal, stop):
                    store_lanes(values, entry, load_lanes(work, rows[uintp(entry)]))
            # Any pivot but zero gives a valid factor; an incomplete one can meet a negative pivot.
            pivot = load_lanes(values, diagonal)
            inverse = sqrt(absolute(pivot)) / pivot
            store_lanes(values, diagonal, pivot * absolute(inverse))
            for entry in range(diagonal + 1, stop):
                store_lanes(values, entry, load_lanes(values, entry) * inverse)
            for entry in range(max(diagonal + 1, stop - dense_count), stop):
                base = starts[uintp(rows[uintp(entry)])] - rows[uintp(entry)]
                _apply_update(starts, rows, values, column, entry, panel_indices[column], values, base)


@compile_kernel
def sum_log_pivots(starts: Integers, factors: Array, out: Array) -> None:
    """A running product needs one logarithm in place of one for each pivot."""
    for batch in range(len(factors)):
        values, product, exponent = factors[batch], broadcast_scalar(1), broadcast_scalar(0)
        for column in range(len(starts) - 1):
            product *= absolute(load_lanes(values, starts[column]))
            exponent += get_exponent(product) + 0 * product  # which is NaN unless the product is finite
            product = get_mantissa(product)
        store_lanes(out, batch, log(product) + math.log(2) * exponent)


@compile_kernel
def solve_batches(starts: Integers, rows: Integers, factors: Array, vectors: Array, transposed: bool) -> None:
    size = len(starts) - 1
    for batch in range(len(factors)):
        values, vector = factors[batch], vectors[batch]
        for step in range(size):
            column = size - 1 - step if transposed else step
            diagonal, stop, current = starts[column], starts[column + 1], load_lanes(vector, column)
            if transposed:
                for entry in range(diagonal + 1, stop):
                    current -= load_lanes(values, entry) * load_lanes(vector, rows[uintp(entry)])
            current /= load_lanes(values, diagonal)
            store_lanes(vector, column, current)
            if not transposed:
                for entry in range(diagonal + 1, stop):
                    add_to_lanes(vector, rows[uintp(entry)], 0 - load_lanes(values, entry) * current)


@compile_kernel
def pull_back_batches(
    starts: Integers,
    rows: Integers,
    dense_count: int,
    entries: Integers,
    weight_indices: Integers,
    coefficients: Array,
    factors: Array,
    a: Array,
    b: Array,
    c: Array,
    d: Array,
    d_entries: Array,
    d_weights: Array,
) -> None:
    """Reverse-mode `factorize_batches`: convert each column's gradient in L to that in the matrix."""
    for batch in range(len(factors)):
        values, left, right, d_weight = factors[batch], a[batch], c[batch], d_weights[batch]
        for column in range(len(starts) - 2, -1, -1):
            diagonal, stop = starts[column], starts[column + 1]
            first, second = load_lanes(b[batch], column), load_lanes(d[batch], column)
            for entry in range(diagonal, stop):
                row = rows[uintp(entry)]
                store_lanes(d_entries, entry, load_lanes(left, row) * first + load_lanes(right, row) * second)
            inverse = 1 / load_lanes(values, diagonal)
            d_pivot = load_lanes(d_entries, diagonal) + inverse
            for entry in range(diagonal + 1, stop):
                multiplier, target = 0 - load_lanes(values, entry), starts[uintp(rows[entry])]
                shift, total = starts[uintp(rows[entry] + 1)] - stop, broadcast_scalar(0)
                for source in range(entry, stop - dense_count):
                    while rows[uintp(target)] < rows[uintp(source)] and target < stop + shift - 1:
                        target += 1
                    if rows[uintp(target)] == rows[uintp(source)]:
                        total += load_lanes(d_entries, target) * load_lanes(values, source)
                        add_to_lanes(d_entries, source, load_lanes(d_entries, target) * multiplier)
                for source in range(max(entry, stop - dense_count), stop):
                    total += load_lanes(d_entries, source + shift) * load_lanes(values, source)
                    add_to_lanes(d_entries, source, load_lanes(d_entries, source + shift) * multiplier)
                store_lanes(d_entries, entry, (load_lanes(d_entries, entry) - total) * inverse)
                d_pivot += load_lanes(d_entries, entry) * multiplier
            store_lanes(d_entries, diagonal, d_pivot * absolute(inverse) / 2)
        for k in range(len(entries)):
            add_to_lanes(d_weight, weight_indices[k], coefficients[k] * load_lanes(d_entries, entries[k]))
