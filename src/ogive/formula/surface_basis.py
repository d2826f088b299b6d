"""The penalised columns of s(x, y) and te(x, y), which are orthogonal to their unpenalised terms.

Wood (2017), "Generalized additive models", sections 5.5 and 5.6.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ogive.formula.sites import Sites, compute_squared_distances
from ogive.formula.smooth_basis import evaluate_splines
from ogive.numerics import Array

PLANE_SIZE = 3  # the unpenalised functions of a thin-plate spline: 1, x and y
EXTRA_KNOT_COUNT = 100  # beyond twice k; with fewer, the leading eigenfunctions depend on the knots
RANK_TOLERANCE = 1e-7  # relative to the largest singular value


def learn_thin_plate(sites: Sites, size: int) -> dict[str, Any]:
    """Return the state of the `size` functions that have the most prior variance over the `sites`.

    Their roughness is the sum of their coefficients' squares, and their mean squares sum to 1.
    """
    centre, width = np.average(sites.points, axis=1, weights=sites.weight), sites.diameter
    sites = sites._replace(points=(sites.points - centre[:, None]) / width)
    spreads = np.linalg.svd(sites.points, compute_uv=False)
    if len(sites.weight) <= PLANE_SIZE or spreads[1] < RANK_TOLERANCE * spreads[0]:
        raise ValueError("a surface needs at least 4 distinct points that are not on one line")
    centroids = sites.merge_neighbours(2 * size + EXTRA_KNOT_COUNT)
    knots = centroids.round_points(centroids.spacing / 8)
    plane, radial = np.split(_evaluate_thin_plate(knots, knots), [PLANE_SIZE])
    contrasts = np.linalg.svd(plane)[2][PLANE_SIZE:]
    roughness, axes = np.linalg.eigh(contrasts @ radial @ contrasts.T)
    is_resolved = roughness > RANK_TOLERANCE**2 * roughness[-1]
    weights = (axes[:, is_resolved] / np.sqrt(roughness[is_resolved])).T @ contrasts

    root_weight = np.sqrt(sites.weight / sites.weight.sum())
    plane, radial = np.split(_evaluate_thin_plate(knots, sites.points) * root_weight, [PLANE_SIZE])
    slopes = np.linalg.lstsq(plane.T, (curves := weights @ radial).T)[0].T
    curves -= slopes @ plane
    variances, axes = np.linalg.eigh(curves @ curves.T)
    kept = np.flatnonzero(variances > RANK_TOLERANCE**2 * variances[-1])[::-1][: size - PLANE_SIZE]
    values = axes[:, kept].T @ np.hstack([-slopes, weights]) / np.sqrt(variances[kept].sum())
    values *= np.where(values[:, :1] < 0, -1, 1)  # the eigenvectors' signs are arbitrary
    return {
        "centre": centre.tolist(),
        "width": width,
        "knots": knots.tolist(),
        "values": values.tolist(),
        "saturated": len(sites.weight) <= size,
    }


def evaluate_thin_plate(points: Array, state: dict[str, Any]) -> Array:
    knots = np.array(state["knots"], dtype=float).reshape(2, -1)
    values = np.array(state["values"], dtype=float).reshape(-1, PLANE_SIZE + knots.shape[1])
    scaled = (points - np.array(state["centre"], dtype=float).reshape(2, 1)) / float(state["width"])
    return np.hstack([values @ _evaluate_thin_plate(knots, part) for part in split_points(scaled)])


def split_points(points: Array) -> list[Array]:
    """Split (coordinate, point) values into parts whose distances to the knots stay in the cache."""
    return np.array_split(points, 1 + points.shape[1] // 512, axis=1)


def _evaluate_thin_plate(knots: Array, points: Array) -> Array:
    """Return the values of 1, x, y, and each knot's r² log r²."""
    squares = compute_squared_distances(knots, points)
    return np.vstack([np.ones(points.shape[1]), points, squares * np.log(squares + 1e-300)])


def learn_tensor(sites: Sites, margins: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """`margins` are the states of s(x) and s(y). Each gains a matrix that makes its functions orthonormal.

    `roughness` then holds the diagonal of each margin's penalty.
    """
    weight, roughness = sites.weight / sites.weight.sum(), []
    for x, margin in zip(sites.points, margins, strict=True):
        margin["centre"] = float(x @ weight)
        margin["norms"] = np.sqrt(_evaluate_margin(x, margin) ** 2 @ weight).tolist()
        roughness.append(np.array(margin["norms"]) ** -2)
        roughness[-1][: 1 if margin["period"] else 2] = 0
    penalties = np.reshape(np.meshgrid(*roughness, indexing="ij"), (2, -1))
    products = _evaluate_products(sites.points, margins) * np.sqrt(weight)
    is_penalised = penalties.any(axis=0)
    slopes = np.linalg.lstsq(products[~is_penalised].T, products[is_penalised].T)[0].T
    return {
        "margins": list(margins),
        "unpenalised": np.flatnonzero(~is_penalised).tolist(),
        "slopes": slopes.tolist(),
        "roughness": penalties[:, is_penalised].tolist(),
        "saturated": all(margin["saturated"] for margin in margins),
    }


def evaluate_tensor(points: Array, state: dict[str, Any]) -> Array:
    products, indices = _evaluate_products(points, state["margins"]), np.array(state["unpenalised"], int)
    return np.delete(products, indices, axis=0) - np.array(state["slopes"], dtype=float) @ products[indices]


def _evaluate_products(points: Array, margins: Sequence[dict[str, Any]]) -> Array:
    factors = (
        _evaluate_margin(x, margin) / np.array(margin["norms"], dtype=float).reshape(-1, 1)
        for x, margin in zip(points, margins, strict=True)
    )
    return reduce(lambda a, b: np.concatenate(a[:, None] * b), factors)


def _evaluate_margin(x: Array, margin: dict[str, Any]) -> Array:
    """Return the constant, the linear function unless the margin is cyclic, and the penalised splines."""
    knots, values = (np.array(margin[key], dtype=float) for key in ("knots", "values"))
    linear = [] if margin["period"] else [x - float(margin["centre"])]
    return np.vstack([np.ones(len(x)), *linear, evaluate_splines(x, knots, values, margin["period"])])
