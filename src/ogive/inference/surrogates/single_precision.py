"""The log-likelihood of binary rows in single precision, with a rigorous bound on its error.

It costs about a sixth of the exact one, which is then needed only for undecided Metropolis tests.
Rounding a sum of p products moves a row's predictor by at most about p roundings of |u| |δ|, for the row u
and the point δ standardised at the mode: Higham (2002), "Accuracy and Stability of Numerical Algorithms".
"""

from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
from numba import uintp

from ogive.model.likelihood import Likelihood
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers, compute_squared_norms
from ogive.numerics.float32_math import (
    LOG_ERROR_OFFSET,
    MAX_ERROR_ROUNDOFFS,
    SLOPE_BOUND_OFFSETS,
    UNIT_ROUNDOFF,
    log,
)
from ogive.numerics.jit import compile_kernel
from ogive.numerics.matrices import multiply_matrices, view_as_matrix
from ogive.numerics.partitions import InMemoryPartition
from ogive.numerics.threads import sum_by_point
from ogive.samplers.base import AffineTransform
from ogive.samplers.hamiltonian import PARALLEL_CHAIN_COUNT

BATCH_ROWS = 8  # rows of equal weight that share one log, which costs as much as the rest of a row
TILE_SIZE = 8192  # predictors, which fit the first-level cache
MAX_PADDING_RATIO = 4  # padded rows per row. With more distinct weights, double precision is as fast
MAX_DESIGN_SIZE = 20_000_000  # in the copy of the design
PADDING_ETA = 1e4  # the predictor of a padding row, whose probability is then 1
TYPICAL_ROUNDINGS = 18  # in the bound for one row, whose log-likelihood is about -0.6

CDF: Any = None
SUM_TILES: Any = None
WITH_GRADIENT = False
TILE_WIDTH = 0  # the points in a tile, which the compiler must know


class SignedRows(NamedTuple):
    """The predictor is negated in rows whose outcome is 0, so all rows have the same likelihood function."""

    design: Array
    offset: Array
    weight: Array  # by batch: the weight that its rows share
    relative_error: Array  # at the typical distance, a batch's error is at most this times |value|...
    absolute_error: Array  # ...plus this


@dataclass(frozen=True)
class SinglePrecision:
    affine: AffineTransform
    rows: SignedRows
    cdf: Any

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood, affine: AffineTransform) -> SinglePrecision | None:
        """Return None if single precision does not apply."""
        fits_in_memory = 0 < likelihood.row_count * likelihood.size <= MAX_DESIGN_SIZE
        if not (
            fits_in_memory and isinstance(likelihood.rows, InMemoryPartition) and supports_float32(likelihood)
        ):
            return None
        cdf = likelihood.family.link.single_precision_inverse
        rows = build_signed_rows(likelihood.rows.partition, affine, cdf)
        if len(rows.offset) > MAX_PADDING_RATIO * likelihood.row_count + 8 * BATCH_ROWS:
            return None
        return cls(affine, rows, cdf)

    def estimate_log_likelihood(self, points: Array) -> tuple[Array, Array]:
        """Return the log-likelihood, and a bound on its error."""
        return self._evaluate_points(points, False)[:2]

    def estimate_with_gradient(self, points: Array) -> tuple[Array, Array, Array]:
        value, error_bound, gradient = self._evaluate_points(points, True)
        return value, error_bound, gradient @ self.affine.inverse_root.T

    def _evaluate_points(self, points: Array, with_gradient: bool) -> tuple[Array, Array, Array]:
        standardised, kernel = self.affine.to_standard(points), get_sum_kernel(self.cdf, with_gradient)
        count, size = len(self.rows.weight), standardised.shape[1]

        def sum_segment(batch: slice, segment: slice) -> tuple[Array, ...]:
            batch_points = standardised[batch]
            value, error = np.zeros((2, len(batch_points)))
            gradient = np.zeros((len(batch_points), size * with_gradient))
            kernel(self.rows, segment.start, segment.stop, batch_points, value, error, gradient)
            return value, error, gradient

        nanoseconds = BATCH_ROWS * (0.15 + size / 120) * (1 + with_gradient)
        value, error, gradient = sum_by_point(sum_segment, len(points), count, nanoseconds)
        error *= np.sqrt(np.maximum(compute_squared_norms(standardised) / size, 1))
        return value, np.fmin(error, np.inf), gradient


def supports_float32(likelihood: Likelihood) -> bool:
    family = likelihood.family
    return family.is_basic_glm and family.is_single_trial and family.link.single_precision_inverse is not None


def estimate_typical_error(likelihood: Likelihood) -> float:
    """Return the typical error bound near the mode, or infinity if single precision does not apply."""
    if not (isinstance(likelihood.rows, InMemoryPartition) and supports_float32(likelihood)):
        return np.inf
    return TYPICAL_ROUNDINGS * UNIT_ROUNDOFF * likelihood.rows.partition.weight.sum()


def build_signed_rows(rows: Rows, affine: AffineTransform, cdf: Any) -> SignedRows:
    sign, size = 2 * rows.y - 1, affine.dense_count
    design, offset = (
        rows.design @ affine.covariance_root.T,
        sign * (rows.offset + rows.design @ affine.centre),
    )
    design *= sign[:, None]
    # The predictor's error bound, in unit roundoffs.
    roundings = 2 * np.abs(offset) + (size + 3) * np.sqrt(size * compute_squared_norms(design))
    indices, weight = _assign_batches(rows.weight, roundings)

    def pad_rows(values: Array, fill_value: float) -> np.ndarray:
        out = np.full((BATCH_ROWS * len(weight), *values.shape[1:]), fill_value, np.float32)
        out[indices] = values
        return out

    max_roundings = reduce(np.maximum, pad_rows(roundings, 0).reshape(-1, BATCH_ROWS).T)
    # Each row adds a rounding to the product, and one to the sum of the exponents.
    relative, absolute = (
        MAX_ERROR_ROUNDOFFS + BATCH_ROWS + max_roundings,
        BATCH_ROWS * (MAX_ERROR_ROUNDOFFS * LOG_ERROR_OFFSET + 1 + SLOPE_BOUND_OFFSETS[cdf] * max_roundings),
    )
    bounds = UNIT_ROUNDOFF * weight * relative, UNIT_ROUNDOFF * weight * absolute
    return SignedRows(pad_rows(design, 0), pad_rows(offset, PADDING_ETA), weight, *bounds)


def _assign_batches(weight: Array, roundings: Array) -> tuple[Integers | slice, Array]:
    """Return row indices and batch weights. A batch has its worst row's error, so rows are sorted by it."""
    if roundings.max() > 2 * MAX_ERROR_ROUNDOFFS:
        order = roundings.argsort()
        order = order[weight[order].argsort(kind="stable")]
    elif weight.min() < weight.max():
        order = weight.argsort()
    else:
        return slice(len(weight)), weight[::BATCH_ROWS].copy()
    ordered, positions = weight[order], np.arange(len(weight))
    within = (positions - ordered.searchsorted(ordered)) % BATCH_ROWS
    positions[order] = BATCH_ROWS * ((within == 0).cumsum() - 1) + within
    return positions, ordered[within == 0]


def _sum_rows(
    rows: SignedRows, first: int, last: int, points: Array, value: Array, error: Array, gradient: Array
) -> None:
    """Add batches `first` to `last` to each point's `value`, `error` and `gradient`, in double precision."""
    # Allocating here lets `_sum_tiles` compile without reference counts.
    shape = points.shape[1], TILE_WIDTH
    tile, part = np.empty(shape, np.float32), np.empty(shape, np.float32)
    buffers = np.empty((2, TILE_SIZE), np.float32), np.empty((2, TILE_WIDTH)), tile, part
    SUM_TILES(rows, first, last, points, value, error, gradient, buffers)


def _sum_tiles(
    rows: SignedRows,
    first: int,
    last: int,
    points: Array,
    value: Array,
    error: Array,
    gradient: Array,
    buffers: Any,
) -> None:
    size, one, batches = points.shape[1], np.float32(1), TILE_SIZE // TILE_WIDTH // BATCH_ROWS
    row_buffers, sums, tile, part = buffers
    eta, terms, values, errors = row_buffers[0], row_buffers[1], sums[0], sums[1]
    for low in range(0, len(points), TILE_WIDTH):
        count = min(TILE_WIDTH, len(points) - low)
        for k in range(TILE_WIDTH):
            values[k] = errors[k] = 0.0
            for j in range(size):
                tile[j, k] = points[uintp(low + k), j] if k < count else 0.0
        for start in range(first, last, batches):
            stop = min(start + batches, last)
            design = rows.design[BATCH_ROWS * start : BATCH_ROWS * stop]
            eta_matrix = view_as_matrix(eta, len(design), TILE_WIDTH)
            multiply_matrices(design, tile, eta_matrix)
            for i in range(len(design)):
                offset = rows.offset[BATCH_ROWS * start + i]
                for k in range(TILE_WIDTH):
                    eta[uintp(i * TILE_WIDTH + k)] += offset
            for batch in range(stop - start):
                repeats, batch_eta = (
                    np.float32(rows.weight[start + batch]),
                    eta[batch * BATCH_ROWS * TILE_WIDTH :],
                )
                for k in range(TILE_WIDTH):
                    upper, lower, total = one, one, np.float32(0)
                    for member in range(BATCH_ROWS):
                        numerator, denominator, term, slope = CDF(batch_eta[uintp(member * TILE_WIDTH + k)])
                        upper, lower, total = (upper * numerator, lower * denominator, total + term)
                        if WITH_GRADIENT:
                            batch_eta[uintp(member * TILE_WIDTH + k)] = repeats * slope
                    terms[uintp(batch * TILE_WIDTH + k)] = log(upper / lower) - total
            for batch in range(stop - start):
                index = start + batch
                weight, relative, absolute = (
                    rows.weight[index],
                    rows.relative_error[index],
                    rows.absolute_error[index],
                )
                for k in range(TILE_WIDTH):
                    values[k] += weight * terms[uintp(batch * TILE_WIDTH + k)]
                    errors[k] += absolute - relative * terms[uintp(batch * TILE_WIDTH + k)]
            if WITH_GRADIENT:
                multiply_matrices(design.T, eta_matrix, part)
                for k in range(count):
                    for j in range(size):
                        gradient[uintp(low + k), j] += part[j, k]
        for k in range(count):
            value[low + k] += values[k]
            error[low + k] += errors[k]


@cache
def get_sum_kernel(cdf: Any, with_gradient: bool) -> Any:
    # Gradients are for the chains of Hamiltonian Monte Carlo, and values for thousands of proposals.
    width = PARALLEL_CHAIN_COUNT if with_gradient else 128
    sum_tiles = compile_kernel(_sum_tiles, CDF=cdf, WITH_GRADIENT=with_gradient, TILE_WIDTH=width)
    return compile_kernel(_sum_rows, SUM_TILES=sum_tiles, TILE_WIDTH=width)
