"""A cubic Taylor expansion of the log-likelihood, with a rigorous bound on its remainder.

It decides most Metropolis tests without reading the data, as in Cornish, Vanetti, Bouchard-Côté,
Deligiannidis and Doucet (2019), "Scalable Metropolis-Hastings for exact Bayesian inference with large
datasets", though here nothing is subsampled: an undecided test is evaluated on all the rows.

In coordinates δ where the posterior is near a standard normal, row u's predictor changes by u·δ. Its
remainder is at most M (u·δ)⁴ / 24 <= M |u|² |δ|² (u·δ)² / 24, with M a bound on the fourth derivative.
Summed over rows, that is |δ|² times one quadratic form. Rows that would loosen it most are kept exact.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from numba import uintp

from ogive.families import Family
from ogive.inference.surrogates.single_precision import SinglePrecision, supports_float32
from ogive.model.likelihood import Likelihood, compute_row_derivatives
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel
from ogive.numerics.newton import QuadraticExpansion
from ogive.numerics.simd import LANE_COUNT, broadcast_scalar, load_lanes, store_lanes
from ogive.numerics.threads import map_parallel, split_range, sum_parts
from ogive.samplers.base import AffineTransform

TILE_ROWS = 256  # rows
TERMS_PER_TASK = 2_000_000  # about a fifth of a millisecond
MAX_DIMENSION = 80
MAX_EXACT_SIZE = 20_000_000


def should_expand(likelihood: Likelihood) -> bool:
    size = likelihood.size
    is_supported = (
        likelihood.family.is_basic_glm
        and likelihood.family.higher_derivatives is not None
        and size <= MAX_DIMENSION
    )
    # With fewer rows, a pass over them costs no more than the polynomial and its undecided tests.
    return is_supported and likelihood.row_count > max(
        1000 if supports_float32(likelihood) else 300, size**3 / 2
    )


@dataclass(frozen=True)
class TaylorExpansion:
    affine: AffineTransform
    radius: float  # within which the bound holds
    polynomial: QuadraticExpansion
    cubic: Array  # cubic[i, j, k] multiplies those three coordinates, for i <= j <= k
    remainder: Array
    typical_error: float
    exact: Likelihood
    float32: SinglePrecision | None  # for the exact rows

    @classmethod
    def from_likelihood(cls, likelihood: Likelihood, affine: AffineTransform) -> TaylorExpansion | None:
        """Expand in one pass over the rows. Return None if too many would have to stay exact."""
        size = likelihood.size
        radius, cap = (1.3 * np.sqrt(size) + 5, min(0.5, MAX_EXACT_SIZE / (size * likelihood.row_count)))
        parts = likelihood.rows.collect(
            partial(_expand_rows, likelihood.family, affine, radius, likelihood.row_count, cap)
        )
        value, gradient, precision, cubic, remainder = sum_parts([sums for sums, _ in parts])
        exact = Rows.from_parts([rows for _, rows in parts])
        typical_error = size * remainder.trace()  # as a typical |δ|² is `size`
        if not typical_error < 0.2:  # most Metropolis tests would be undecided
            return None
        polynomial, exact_part = (
            QuadraticExpansion(value, gradient, precision),
            Likelihood.from_rows(likelihood.family, exact),
        )
        return cls(
            affine,
            radius,
            polynomial,
            cubic / 6,
            remainder,
            typical_error,
            exact_part,
            SinglePrecision.from_likelihood(exact_part, affine),
        )

    def estimate_log_likelihood(self, points: Array) -> tuple[Array, Array]:
        """Return the log-likelihood, and a bound on its error."""
        deltas = np.zeros((points.shape[1], -(-len(points) // LANE_COUNT) * LANE_COUNT))
        deltas[:, : len(points)] = self.affine.inverse_root.T @ (points - self.affine.centre).T
        terms = (*self.polynomial[1:], self.cubic, self.remainder)
        out = np.empty((3, deltas.shape[1]))
        map_parallel(
            lambda span: _evaluate_blocks(
                *terms, deltas.reshape(-1, LANE_COUNT), span.start, span.stop, out.reshape(-1, LANE_COUNT)
            ),
            split_range(deltas.shape[1] // LANE_COUNT, TERMS_PER_TASK // points.shape[1] ** 3),
        )
        values, squares, form = out[:, : len(points)]
        error_bound = np.where(squares <= self.radius**2, squares * form + 1e-300, np.inf)
        if self.float32:
            values, error_bound = sum_parts(
                [(values, error_bound), self.float32.estimate_log_likelihood(points)]
            )
        elif self.exact.row_count:
            values += self.exact.evaluate_points(points, 0).value
        return values + self.polynomial.value, error_bound + 1e-14 * abs(self.polynomial.value)

    def expand_quadratic(self, points: Array) -> QuadraticExpansion:
        """Expand at one point without the cubic terms, which suffices for the last Newton steps."""
        (value, gradient, precision), inverse = self.polynomial, self.affine.inverse_root
        delta = (points[0] - self.affine.centre) @ inverse
        value += delta @ (gradient - 0.5 * precision @ delta)
        taylor = QuadraticExpansion(
            value, inverse @ (gradient - precision @ delta), inverse @ precision @ inverse.T
        )
        return QuadraticExpansion(*sum_parts([taylor, self.exact.expand_quadratic(points)]))


def _expand_rows(
    family: Family, affine: AffineTransform, radius: float, count: int, max_fraction: float, rows: Rows
) -> tuple[tuple[Array, ...], Rows]:
    size, derivatives = affine.dense_count, family.higher_derivatives
    assert derivatives is not None

    def expand_batch(span: slice) -> tuple[tuple[Array, ...], Array]:
        batch = rows.select_rows(span)
        standardised, eta = affine.covariance_root @ batch.design.T, batch.design @ affine.centre
        squares, free = np.einsum("ji,ji->i", standardised, standardised), np.empty((1, 0))
        unit = compute_row_derivatives(
            family, batch._replace(weight=np.ones(len(eta))), eta[None, None].copy(), free
        )
        third, fourth = derivatives(
            eta + batch.offset, batch.y, unit.gradient[0, 0], unit.curvature[0], radius * np.sqrt(squares)
        )
        error_scale = batch.weight * fourth * squares / 24
        # An exact row costs 1 / count of a pass per proposal; an error e leaves about 4 e tests undecided.
        exact = np.flatnonzero(~(error_scale * squares * size < 0.25 / count))
        exact = exact[np.argsort(-(error_scale * squares)[exact])[: int(max_fraction * len(eta)) + 20]]
        weight = batch.weight.copy()
        weight[exact] = error_scale[exact] = third[exact] = 0
        terms, third = (
            compute_row_derivatives(family, batch._replace(weight=weight), eta[None, None], free),
            third * weight,
        )
        (precision, remainder), cubic = np.zeros((2, size, size)), np.zeros((size, size, size))
        _add_products(
            standardised,
            terms.curvature[0],
            error_scale,
            third,
            np.empty(TILE_ROWS),
            precision,
            remainder,
            cubic,
        )
        return (
            terms.value[0],
            standardised @ terms.gradient[0, 0],
            precision,
            cubic,
            remainder,
        ), span.start + exact

    total: list[tuple[Array, ...]] = []
    exact: list[Array] = []
    spans = split_range(len(rows.y), max(60_000 // size, 1024))
    for start in range(0, len(spans), 32):
        sums, indices = zip(*map_parallel(expand_batch, spans[start : start + 32]), strict=True)
        total, exact = [sum_parts([*total, *sums])], [*exact, *indices]
    return total[0], rows.select_rows(np.concatenate(exact))


@compile_kernel
def _add_products(
    x: Array,
    curvature: Array,
    error_scale: Array,
    third: Array,
    pair: Array,
    precision: Array,
    remainder: Array,
    cubic: Array,
) -> None:
    """Sum the weighted products of two and of three coordinates. `x` is (coordinate, row)."""
    for start in range(0, x.shape[1], TILE_ROWS):
        first, count = uintp(start), uintp(min(TILE_ROWS, x.shape[1] - start))
        for i in range(len(x)):
            for j in range(i, len(x)):
                curvature_sum = error_sum = 0.0
                for r in range(count):
                    product = x[i, first + r] * x[j, first + r]
                    curvature_sum += product * curvature[first + r]
                    error_sum += product * error_scale[first + r]
                    pair[r] = product * third[first + r]
                precision[i, j] = precision[j, i] = precision[i, j] + curvature_sum
                remainder[i, j] = remainder[j, i] = remainder[i, j] + error_sum
                for k in range(j, len(x)):
                    total = 0.0
                    for r in range(count):
                        total += pair[r] * x[k, first + r]
                    # How often the term occurs in the full, symmetric tensor.
                    cubic[i, j, k] += total * (1 if i == k else 3 if i == j or j == k else 6)


@compile_kernel
def _evaluate_blocks(
    gradient: Array,
    precision: Array,
    cubic: Array,
    remainder: Array,
    x: Array,
    first: int,
    last: int,
    out: Array,
) -> None:
    """For blocks `first` to `last`, compute the polynomial less its constant, |δ|², and the remainder form.

    `x` is (coordinate and block, lane), and `out` is (those three and block, lane).
    """
    size, blocks = len(gradient), len(out) // 3
    delta = np.empty((size, LANE_COUNT))
    for block in range(first, last):
        value = squares = form = broadcast_scalar(0.0)
        for i in range(size):
            store_lanes(delta, i, load_lanes(x, i * blocks + block))
        for i in range(size):
            linear, bound = broadcast_scalar(gradient[i]), broadcast_scalar(0.0)
            for j in range(uintp(i), uintp(size)):
                multiplicity = 1.0 if i == j else 2.0
                quadratic = broadcast_scalar(-0.5 * multiplicity * precision[i, j])
                for k in range(j, uintp(size)):
                    quadratic += cubic[i, j, k] * load_lanes(delta, k)
                linear += quadratic * load_lanes(delta, j)
                bound += multiplicity * remainder[i, j] * load_lanes(delta, j)
            value += linear * load_lanes(delta, i)
            squares += load_lanes(delta, i) * load_lanes(delta, i)
            form += bound * load_lanes(delta, i)
        store_lanes(out, block, value)
        store_lanes(out, blocks + block, squares)
        store_lanes(out, 2 * blocks + block, form)
