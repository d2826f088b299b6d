"""A change of variables for levels whose rows lie much further apart than a Student-t's scale.

The posterior of such a level's location has a mode at each of its rows, and a few such levels make more
modes than could be listed. Each location is written as the quantile of a normal variable, under its
conditional distribution at the mode, which merges its modes into one Gaussian.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import ndtri
lazy from scipy.interpolate import make_interp_spline

from ogive.bijectors.base import DirectionalBijector
from ogive.bijectors.quantile import QuantileMap
from ogive.inference.modes.mode import Mode
from ogive.inference.transformed import Reparameterisation, TransformedTarget
from ogive.model.model import Model
from ogive.numerics import Array, compute_squared_norms

MIN_OUTLIER_DISTANCE = 4.0  # scales from the fit, beyond which a row could have its own mode
MIN_LEVERAGE = 0.01  # a location that a hundred rows determine is unimodal
MAX_ATTEMPTS = 64  # rows from which to look for a level
REWEIGHTING_COUNT = 8  # each about doubles the digits to which the other rows are unchanged
MAX_LEVEL_MODES = 200  # evaluated per level, the nearest first
MAX_LOG_DENSITY_GAP = 12.0  # a mode that is this far below the highest has no draw in 100,000
# Knots around a mode, in its widths: dense at its centre, then in a ratio of 1.5 up to a million.
KNOTS = np.sinh(np.linspace(-14.4, 14.4, 73))
MIN_MULTIMODAL_WIDTH = 5.0  # times the width of one mode: an interval so wide spans several
TAIL_PROBABILITY = 1e-9  # of each tail, which the outermost segment extrapolates
# The gap between two modes falls in one grid cell, which has a probability below 1 in 5,000.
NORMAL_SCORES = np.linspace(-6, 6, 2**15 + 1)
MULTIMODAL_NOTE = (
    "The posterior has several peaks: in some levels the rows lie much further apart than sigma, so a "
    "level's estimate may follow any one of them. Model the outcome on another scale, such as its log, or "
    "give sigma a formula."
)


def merge_level_modes(model: Model, modes: list[Mode]) -> Mode | None:
    """Return `modes[0]` with each level's modes merged, or None unless that covers all of `modes`."""
    posterior, affine = modes[0].target, modes[0].affine
    if not posterior.likelihood.is_in_memory:
        return None
    if not (levels := list(_find_multimodal_levels(model, modes[0]))):
        return None
    moves, tables = np.array([move for move, _ in levels]), [table for _, table in levels]
    standardised = affine.to_standard(affine.centre + moves)
    dual = np.linalg.pinv(standardised)
    others = affine.to_standard(np.array([mode.affine.centre for mode in modes]))
    if compute_squared_norms(others - others @ dual @ standardised).max() > len(affine.centre):
        return None
    rows, quantiles = (affine.inverse_root @ dual).T, QuantileMap(NORMAL_SCORES, np.array(tables))
    widths = np.ptp(quantiles.forward(np.array([[-2.0], [2.0]]).repeat(len(rows), axis=1)), axis=0) / 4
    notes = [MULTIMODAL_NOTE] if widths.max() >= MIN_MULTIMODAL_WIDTH else []
    change = Reparameterisation(
        DirectionalBijector(quantiles, rows, moves, rows @ affine.centre), (), len(rows), notes
    )
    return Mode(TransformedTarget(posterior, change), affine, change)


def _find_multimodal_levels(model: Model, mode: Mode) -> Iterator[tuple[Array, Array]]:
    """For disjoint sets of rows that can shift independently, yield a move of 1 sd and its quantiles."""
    rows, affine, main = mode.target.likelihood.collect_rows(), mode.affine, model.theta_slices[0]
    design, sigma = rows.design[:, main], np.exp(model.compute_typical_auxiliary(affine.centre)[0])
    residuals = rows.y - rows.offset - design @ affine.centre[main]
    root = affine.covariance_root[:, main]
    leverage = compute_squared_norms(design @ root.T) / sigma**2
    pending, assigned = (
        (np.abs(residuals) > MIN_OUTLIER_DISTANCE * sigma) & (leverage > MIN_LEVERAGE),
        np.zeros(len(design), bool),
    )
    for _ in range(MAX_ATTEMPTS):
        if not pending.any():
            return
        row = int(np.argmax(leverage * pending))
        move = np.zeros(len(affine.centre))
        move[main] = _find_sparse_move(design, row, root.T @ (root @ design[row]))
        moved = np.abs(design @ move[main]) > 1e-8
        pending[row] = False
        if moved.mean() < 0.5 and not (moved & assigned).any():
            pending, assigned = pending & ~moved, assigned | moved
            move /= np.linalg.norm(affine.to_standard(affine.centre + move[None]))
            change = design[moved] @ move[main]
            yield move, _tabulate_quantiles(mode, move, residuals[moved] / change, sigma / np.abs(change))


def _find_sparse_move(design: Array, row: int, move: Array) -> Array:
    """Refine `move` into a change of coefficients that raises row `row` by 1 and affects few others."""
    for _ in range(REWEIGHTING_COUNT):
        weights = 1 / ((design @ move / (design[row] @ move)) ** 2 + 1e-12)
        move = np.linalg.lstsq((design.T * weights) @ design, design[row], 1e-16)[0]
    return move / (design[row] @ move)


def _tabulate_quantiles(mode: Mode, move: Array, centres: Array, widths: Array) -> Array:
    """Return the quantiles at `NORMAL_SCORES` along `move` from the mode, by the trapezoid rule."""

    def compute_log_density(distances: Array) -> Array:
        return np.fmax(
            mode.target.compute_log_density(mode.affine.centre + np.outer(distances, move)), -np.inf
        )

    nearest = np.argsort(np.abs(centres))[:MAX_LEVEL_MODES]
    centres, widths = np.append(0, centres[nearest]), np.append(1, widths[nearest])
    maxima = compute_log_density(centres)
    centres, widths = (each[maxima > maxima.max() - MAX_LOG_DENSITY_GAP] for each in (centres, widths))
    knots = centres[:, None] + widths[:, None] * KNOTS
    # Each mode keeps the knots that are nearer to it than to any other.
    knots = np.unique(
        knots[np.abs(knots[..., None] - centres).argmin(axis=2) == np.arange(len(centres))[:, None]]
    )
    density = np.exp(compute_log_density(knots) - maxima.max())
    cdf = np.append(0, np.cumsum(np.diff(knots) * (density[1:] + density[:-1])))
    cdf /= cdf[-1]
    # An interval with negligible mass becomes one segment.
    kept = (np.minimum(cdf, 1 - cdf) > TAIL_PROBABILITY) & (np.diff(cdf, prepend=0) > TAIL_PROBABILITY / 1000)
    return make_interp_spline(ndtri(cdf[kept]), knots[kept], k=1)(NORMAL_SCORES)
