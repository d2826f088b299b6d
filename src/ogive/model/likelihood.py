"""The log-likelihood and its derivatives, each a sum over blocks of rows."""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from ogive.families import Family
from ogive.families.kernels import RowKernel, get_sum_kernel, get_tile_kernel
from ogive.model.layout import build_slices
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.newton import FINITE_DIFFERENCE_STEP, QuadraticExpansion, build_difference_points
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.numerics.rising_factorial import count_factors, sum_log_rising_factorials
from ogive.numerics.threads import split_range, sum_by_point, sum_parallel

ROWS_PER_FACTOR = 4  # with fewer rows than this times the largest count, summing by factor saves little
MIN_ROWS_PER_EFFECT = 8  # in a task, which allocates and sums its own gradient in all the effects
COLUMNS_PER_NANOSECOND = 40  # in a matrix product. A row function or an effect takes about one nanosecond


class Evaluation(NamedTuple):
    """For each point: the log-likelihood, and its gradient in each kind of unconstrained parameter."""

    value: Array
    theta: Array
    effects: Array
    auxiliary: Array


class RowDerivatives(NamedTuple):
    """Each point's log-likelihood and auxiliary gradient, and the weighted derivatives of each row."""

    value: Array
    auxiliary: Array
    gradient: Array  # (point, predictor, row)
    # (point, row), in the first predictor. For a conditional family, it applies to the deviations of that
    # predictor from its mean within each set, weighted by this curvature.
    curvature: Array


def compute_row_derivatives(family: Family, rows: Rows, eta: Array, free: Array) -> RowDerivatives:
    """`eta` is (point, predictor, row) without the offsets, and is overwritten."""
    constants, curvature = family.row_constants(free), np.empty(eta[:, 0].shape)
    value, by_constants = np.zeros(len(eta)), np.zeros(constants.shape)
    flat = np.ascontiguousarray(eta).reshape(eta.shape[0] * eta.shape[1], -1)
    if (kernel := family.row_kernel).by_set:
        flat, curvature = flat.T.copy(), curvature.reshape(flat.shape[::-1])
    get_tile_kernel(kernel, 2)(
        flat, rows.offsets, rows.response, rows.weight, 0, constants, value, by_constants, curvature
    )
    if kernel.by_set:
        flat, curvature = flat.T, curvature.T
    return RowDerivatives(value, family.pull_back(free, by_constants), flat.reshape(eta.shape), curvature)


def compute_row_curvatures(
    family: Family, rows: Rows, points: Array, derivatives: RowDerivatives, effects: Array | None = None
) -> Array:
    """Return (predictor, predictor, row) means over `points`, which come first in `derivatives`."""
    count, predictors, size = len(points), len(rows.offsets), rows.design.shape[1]
    weights = np.empty((predictors, predictors, len(rows.weight)))
    weights[0, 0] = derivatives.curvature[:count].sum(axis=0) / count
    for k in range(1, predictors):
        eta = rows.compute_eta(points[:, :size], effects)
        eta[:, k] += FINITE_DIFFERENCE_STEP
        perturbed = compute_row_derivatives(family, rows, eta, points[:, size:]).gradient
        weights[k] = weights[:, k] = (derivatives.gradient[:count] - perturbed).mean(
            axis=0
        ) / FINITE_DIFFERENCE_STEP
    return weights


@dataclass(frozen=True)
class Likelihood:
    """A point is theta, of length `size`, then the unconstrained auxiliary parameters."""

    family: Family
    rows: Partitions[Rows]
    size: int
    row_count: int

    @classmethod
    def from_rows(cls, family: Family, rows: Rows) -> Likelihood:
        return cls(family, InMemoryPartition(rows), rows.design.shape[1], len(rows.y))

    @property
    def is_in_memory(self) -> bool:
        return isinstance(self.rows, InMemoryPartition)

    def collect_rows(self) -> Rows:
        """Load all the rows into memory."""
        parts = self.rows.collect(lambda rows: rows)
        return parts[0] if len(parts) == 1 else Rows.from_parts(parts)

    @cached_property
    def with_smooths_in_design(self) -> Likelihood | None:
        """This likelihood with the smooths in the design's matrix product, or None if it has none."""
        if not (isinstance(self.rows, InMemoryPartition) and self.rows.partition.smooth_size):
            return None
        return Likelihood.from_rows(self.family, self.rows.partition.move_smooths_to_design())

    @cached_property
    def _split_kernel(self) -> tuple[RowKernel, Array]:
        """The row kernel, and the factor counts of any rising factorials that are summed outside it."""
        if (kernel := self.family.reduced_row_kernel) and self.is_in_memory:
            rows = self.collect_rows()
            if ROWS_PER_FACTOR * rows.y.max(initial=0) < self.row_count:
                return kernel, count_factors(rows.y, rows.weight)
        return self.family.row_kernel, np.empty(0)

    def evaluate_points(self, points: Array, derivatives: int, effects: Array | None = None) -> Evaluation:
        """If `derivatives` is 0, the gradients are empty."""
        theta, free = points[:, : self.size], points[:, self.size :]
        if effects is not None and (dense := self.with_smooths_in_design):
            grouped, smooth = np.hsplit(effects, [self.size - dense.size])
            result = dense.evaluate_points(np.hstack([theta, smooth, free]), derivatives, grouped.copy())
            by_theta, by_smooth = np.hsplit(result.theta, [self.size])
            return result._replace(theta=by_theta, effects=np.hstack([result.effects, by_smooth]))
        effects = np.empty((len(points), 0)) if effects is None else effects
        constants = self.family.row_constants(free)
        kernel, frequencies = self._split_kernel
        evaluate = partial(_evaluate_partition, kernel, theta, effects, constants, derivatives)
        total = Evaluation(*self.rows.sum_results(evaluate))
        if len(frequencies):
            value, slope = sum_log_rising_factorials(frequencies, constants[0])
            total.value[:] += value
            total.auxiliary[:, :1] += slope[:, None]
        if not derivatives:
            return total
        return total._replace(auxiliary=self.family.pull_back(free, total.auxiliary.T))

    def expand_quadratic(self, points: Array) -> QuadraticExpansion:
        """Average over `points`. The auxiliary curvature is from finite differences at their mean."""
        return QuadraticExpansion(
            *self.rows.sum_results(partial(_expand_partition, self.family, self.size, points))
        )


def _evaluate_partition(
    row: RowKernel, theta: Array, effects: Array, constants: Array, derivatives: int, rows: Rows
) -> tuple[Array, ...]:
    kernel, masks = get_sum_kernel(row, derivatives, len(rows.effect_index) > 0), rows.masks
    row_count, size = rows.design.shape
    row_work = len(masks) + len(rows.effect_index) + len(masks) * size / COLUMNS_PER_NANOSECOND

    def evaluate_batch(batch: slice, segment: slice) -> tuple[Array, ...]:
        segment = rows.align_to_sets(segment) if row.by_set else segment
        point_count, fixed = batch.stop - batch.start, constants[:, batch].copy()
        masked = theta[batch] if len(masks) == 1 else theta[batch, None] * masks
        coefficients = np.array(masked, order="C").reshape(point_count * len(masks), size)
        value, by_constants = np.zeros(point_count), np.zeros((len(fixed) * derivatives, point_count))
        by_theta, by_effects = (
            np.zeros((len(x), x.shape[1] * derivatives)) for x in (coefficients, effects[batch])
        )
        kernel(
            *rows[:-1],
            rows.predictors[size:],
            segment.start,
            segment.stop,
            coefficients,
            effects[batch],
            fixed,
            value,
            by_theta,
            by_effects,
            by_constants,
        )
        if len(masks) > 1 and derivatives:
            by_theta = (by_theta.reshape(point_count, len(masks), size) * masks).sum(axis=1)
        return value, by_theta[:point_count], by_effects, by_constants.T

    min_rows = MIN_ROWS_PER_EFFECT * derivatives * effects.shape[1]
    return sum_by_point(evaluate_batch, len(theta), row_count, (1 + derivatives) * row_work, min_rows)


def _expand_partition(family: Family, size: int, points: Array, rows: Rows) -> tuple[Array, Array, Array]:
    count, auxiliary = len(points), points.shape[1] - size
    if auxiliary:
        centre = points.mean(axis=0)
        perturbed = np.column_stack(
            [np.tile(centre[:size], (auxiliary + 1, 1)), build_difference_points(centre[size:])]
        )
        points = np.vstack([points, perturbed])
    blocks = build_slices(np.bincount(rows.predictors[:size]).tolist())

    def expand_rows(span: slice) -> tuple[float, Array, Array]:
        subset = rows if span.stop - span.start == len(rows.y) else rows.select_rows(span)
        derivatives = compute_row_derivatives(
            family, subset, subset.compute_eta(points[:, :size]), points[:, size:]
        )
        gradients = np.concatenate([subset.pull_back(derivatives.gradient), derivatives.auxiliary], axis=1)
        precision = np.empty((size + auxiliary, size + auxiliary))
        weights = compute_row_curvatures(family, subset, points[:count], derivatives)
        design = subset.design
        if family.is_conditional:
            design = subset.sets.subtract_means(design, weights[0, 0])
        for (a, left), (b, right) in combinations_with_replacement(enumerate(blocks), 2):
            precision[left, right] = (design[:, left].T * weights[a, b]) @ design[:, right]
            if a != b:
                precision[right, left] = precision[left, right].T
        if auxiliary:
            precision[size:] = (gradients[count] - gradients[count + 1 :]) / FINITE_DIFFERENCE_STEP
            precision[:size, size:] = precision[size:, :size].T
        return derivatives.value[:count].sum() / count, gradients[:count].sum(axis=0) / count, precision

    # A span's arrays stay in the cache, and a batch of precisions within 80 MB.
    span = max(200_000 // (size + 2 * len(points)), 1024)
    spans = split_range(len(rows.y), span)
    if family.row_kernel.by_set:
        spans = [each for each in map(rows.align_to_sets, spans) if each.start < each.stop]
    return sum_parallel(expand_rows, spans, batch=max(2, 10_000_000 // max(size + auxiliary, 1) ** 2))
