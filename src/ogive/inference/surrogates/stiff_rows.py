"""Stiff rows, which cause a steep drop in the log density, such as those of a level with no events."""

from functools import cache
from typing import Any

import numpy as np

from ogive.families import Family, kernels
from ogive.inference.surrogates import single_precision
from ogive.model.likelihood import Likelihood, compute_row_derivatives
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel
from ogive.samplers.base import AffineTransform, Force

MIN_STIFFNESS = 0.15  # a row's curvature within 3 sds of the mode, relative to the posterior's
MIN_PREDICTOR_SD = 0.5  # the sd of a row's predictor, below which its log-likelihood is nearly quadratic

SUM_ROWS: Any = None


def _compute_theta_root(family: Family, affine: AffineTransform, size: int) -> Array:
    """Return theta's covariance root given the auxiliary parameters, which the stiff force holds fixed."""
    theta, auxiliary = np.hsplit(affine.covariance_root, [size])
    if not family.has_intercept:  # cut points replace it
        return theta
    return theta - auxiliary @ np.linalg.lstsq(auxiliary, theta)[0]


def find_stiff_rows(family: Family, rows: Rows, affine: AffineTransform) -> Integers:
    """Return the indices of at most an eighth of the rows, or 100, so that they are cheap to evaluate."""
    size = rows.design.shape[1]
    root = np.linalg.qr(_compute_theta_root(family, affine, size)).R
    parts = np.array_split(rows.design, 1 + rows.design.size // 10**6)
    sd = np.concatenate([np.linalg.norm(part @ root.T, axis=1) for part in parts])
    candidates = np.flatnonzero(sd > MIN_PREDICTOR_SD)
    subset, sd = rows.select_rows(candidates), sd[candidates]
    etas = (subset.design @ affine.centre[:size] + np.outer([-3, 3], sd))[:, None]
    low, high = compute_row_derivatives(family, subset, etas, np.tile(affine.centre[size:], (2, 1))).gradient[
        :, 0
    ]
    stiffness = np.fmin(np.abs(low - high) * sd / 6, np.inf)
    stiffest = np.argsort(-stiffness)[: min((stiffness > MIN_STIFFNESS).sum(), max(len(rows.y) // 8, 100))]
    return np.sort(candidates[stiffest])


def build_stiff_force(family: Family, rows: Rows, affine: AffineTransform) -> Force:
    """Return the rows' log-likelihood in standard coordinates, at the centre's auxiliary parameters."""
    if single_precision.supports_float32(Likelihood.from_rows(family, rows)):
        cdf = family.link.single_precision_inverse
        sum_rows = single_precision.get_sum_kernel(cdf, True)
        return Force(
            _specialise_kernel(_add_float32, sum_rows), single_precision.build_signed_rows(rows, affine, cdf)
        )
    size = rows.design.shape[1]
    offsets = rows.offsets + rows.design @ affine.centre[:size]
    rows = rows._replace(design=rows.design @ _compute_theta_root(family, affine, size).T, offsets=offsets)
    constants = family.row_constants(affine.centre[None, size:])
    data = kernels.get_tile_address(family.row_kernel, 1), tuple(rows), constants
    return Force(_specialise_kernel(_add_float64, kernels.get_generic_sum_kernel(1, False, False)), data)


@cache
def _specialise_kernel(template: Any, sum_rows: Any) -> Any:
    return compile_kernel(template, SUM_ROWS=sum_rows)


def _add_float32(rows: Any, points: Array, value: Array, gradient: Array) -> None:
    SUM_ROWS(rows, 0, len(rows.weight), points, value, np.zeros(len(value)), gradient)


def _add_float64(data: Any, points: Array, value: Array, gradient: Array) -> None:
    tile, rows, constants = data
    fixed, null = np.empty((len(constants), len(points))), np.empty((len(points), 0))
    for k in range(len(fixed)):
        fixed[k] = constants[k, 0]
    SUM_ROWS(tile, *rows, 0, len(rows[0]), points, null, fixed, value, gradient, null, np.zeros(fixed.shape))
