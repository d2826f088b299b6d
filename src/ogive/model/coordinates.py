"""Coordinates for the coefficients in which the design is orthonormal, whatever its units and origins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ogive.numerics import Array
from ogive.numerics.moments import Moments
from ogive.numerics.threads import map_parallel, split_range

NEARLY_COLLINEAR_SD = 1e-6  # the sd along an axis of standardised columns: a variance inflated by 1e12
COLLINEAR_SD = 1e-11  # an sd along an axis that rounding error alone could produce
BATCH_ELEMENT_COUNT = 100_000  # converted at a time, so that their centred copy stays in the cache


@dataclass(frozen=True)
class PrincipalAxes:
    """The principal axes of standardised columns: about their means if `is_centred`, or else about zero."""

    scale: Array  # of each column
    directions: Array  # (axis, column), orthonormal
    lengths: Array  # the sd along each axis; 0 where the data do not determine it
    constant: Array | None  # the coefficients whose prediction is 1 in every row, if there are any
    is_centred: bool

    @classmethod
    def from_moments(cls, moments: Moments, has_intercept: bool, centred: bool = False) -> PrincipalAxes:
        """If `has_intercept`, it is the first column. Other columns that span a constant are centred too."""
        size = len(moments.mean)
        if has_intercept:
            rest = cls._from_svd(moments.select_columns(slice(1, None)), centred=True)
            directions = np.concatenate([np.zeros((size - 1, 1)), rest.directions], axis=1)
            scale = np.concatenate([[1.0], rest.scale])
            return cls(scale, directions, rest.lengths, np.eye(1, size)[0], True)
        axes = cls._from_svd(moments, centred=True)
        # An axis with zero variance and a nonzero mean is a constant combination of the columns.
        null_axes, means = axes.directions[axes.lengths == 0], moments.mean / axes.scale
        null_means = null_axes @ means
        if np.linalg.norm(null_means) > 1e-7 * np.linalg.norm(means):
            others = np.linalg.svd(null_means[None])[2][1:] @ null_axes
            directions = np.concatenate([axes.directions[axes.lengths > 0], others])
            constant = null_means @ null_axes / (null_means @ null_means) / axes.scale
            return cls(axes.scale, directions, axes.lengths[:-1], constant, True)
        return axes if centred else cls._from_svd(moments, centred=False)

    @classmethod
    def _from_svd(cls, moments: Moments, centred: bool) -> PrincipalAxes:
        size = len(moments.mean)
        if centred:
            root = moments.root / np.sqrt(max(moments.free_count - 1, 1))
        else:
            root = np.concatenate([moments.root / np.sqrt(moments.count), moments.mean[None]])
        scale = np.sqrt((root * root).sum(axis=0))
        is_constant = scale <= 1e-14 * np.abs(moments.mean)
        scale[is_constant] = 1
        _, values, directions = np.linalg.svd(root / scale * ~is_constant, full_matrices=len(root) < size)
        lengths = np.concatenate([values, np.zeros(size - len(values))])
        # Rounding in a column is relative to its values, which may lie far from their mean.
        rounding = 2e-15 * np.abs(directions) @ (np.abs(moments.mean) / scale * ~is_constant)
        lengths[lengths < np.maximum(COLLINEAR_SD, rounding)] = 0
        order = (-lengths).argsort(kind="stable")
        return cls(scale, directions[order], lengths[order], None, centred)

    @cached_property
    def _nonzero_lengths(self) -> Array:
        return np.where(self.lengths > 0, self.lengths, 1.0)

    @cached_property
    def whitening(self) -> Array:
        """W, for which W'W is the columns' covariance, or a standardised ridge where that is singular."""
        return self._nonzero_lengths[:, None] * self.directions * self.scale

    @cached_property
    def unwhitening(self) -> Array:
        return (self.directions / self.scale).T / self._nonzero_lengths

    @property
    def collinear_mask(self) -> np.ndarray:
        """The columns that are collinear, or nearly."""
        return np.abs(self.directions[self.lengths < NEARLY_COLLINEAR_SD]).max(axis=0, initial=0) > 1e-4


@dataclass(frozen=True)
class Coordinates:
    """The coefficients are `basis @ theta`, and the predictor is `((x - centre) @ slopes + anchor) @ theta`.

    The norm of `metric @ theta` is the root mean square of the predictor over the rows.
    """

    centre: Array
    slopes: Array
    anchor: Array
    basis: Array
    metric: Array

    @classmethod
    def from_axes(cls, axes: PrincipalAxes, mean: Array, free_constant: bool) -> Coordinates:
        """Unless `free_constant`, the predictor has mean zero."""
        slopes, determined = axes.unwhitening, (axes.lengths > 0).astype(float)
        if axes.constant is None:
            return cls(np.zeros(len(mean)), slopes, np.zeros(len(determined)), slopes, np.diag(determined))
        basis = slopes - np.outer(axes.constant, mean @ slopes)
        if not free_constant:
            return cls(mean, slopes, np.zeros(len(determined)), basis, np.diag(determined))
        slopes = np.column_stack([np.zeros(len(mean)), slopes])
        basis = np.column_stack([axes.constant, basis])
        return cls(mean, slopes, np.eye(1, len(determined) + 1)[0], basis, np.diag(np.append(1, determined)))

    @classmethod
    def from_parts(cls, parts: Sequence[Coordinates]) -> Coordinates:
        """Combine the coordinates of several predictors block-diagonally."""
        if len(parts) == 1:
            return parts[0]
        centre, slopes, anchor, basis, metric = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(
            np.concatenate(centre),
            block_diag(*slopes),
            np.concatenate(anchor),
            block_diag(*basis),
            block_diag(*metric),
        )

    def change_basis(self, change: Array) -> Coordinates:
        """Return coordinates in which `change @ theta` is the current theta."""
        names = ("slopes", "anchor", "basis", "metric")
        return replace(self, **{name: getattr(self, name) @ change for name in names})

    def solve_theta(self, coefficients: Array) -> Array:
        """Return the theta of each row of coefficients."""
        scales = np.maximum(np.linalg.norm(self.basis, axis=1), 1e-300)
        return np.linalg.lstsq(self.basis / scales[:, None], (coefficients / scales).T, 1e-15)[0].T

    def build_design(self, matrix: Array) -> Array:
        """Return the (row, coordinate) design for the (column, row) `matrix`."""
        out = np.empty((matrix.shape[1], len(self.anchor)))

        def convert_rows(rows: slice) -> None:
            np.matmul((matrix[:, rows] - self.centre[:, None]).T, self.slopes, out=out[rows])
            out[rows] += self.anchor

        map_parallel(
            convert_rows, split_range(len(out), max(BATCH_ELEMENT_COUNT // max(len(matrix), 1), 256))
        )
        return out

    def compress_design(self, moments: Moments) -> Array:
        """Return a few rows with the cross-products of the design and, in the last column, the outcome."""
        size = len(self.centre)
        means = np.append((moments.mean[:size] - self.centre) @ self.slopes + self.anchor, moments.mean[-1])
        centred_root = np.column_stack([moments.root[:, :size] @ self.slopes, moments.root[:, -1]])
        return np.concatenate([np.sqrt(moments.count) * means[None], centred_root])
