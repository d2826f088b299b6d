"""A likelihood with heavy tails has a narrow mode at single outlying rows, and can fit most rows exactly."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from ogive.inference.modes.mode import Mode
from ogive.inference.modes.multistart import compute_sample_fraction, sample_rows
from ogive.inference.validation import identifiability
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, compute_squared_norms

MIN_OUTLIER_DISTANCE = 4.0  # in sigmas: two modes disagree by at least this much about some row
MIN_LEVERAGE = 0.1  # the rest of the data then say less about a row than ten rows like it would
MAX_ROW_STARTS = 5  # from one mode
REFIT_COUNT = 5  # of the closest half of the rows, which is enough from a start that is nearly exact
EXACT_FIT_TOLERANCE = 1e-9  # a residual that is this small relative to the outcomes is rounding error


def generate_row_starts(model: Model, likelihood: Likelihood, mode: Mode) -> Iterator[Parameters]:
    """Fits through single outliers that few other rows contradict, as in a small level of a factor."""
    size, links = model.predictors[0].size, model.to_links(mode.centre.population[0])
    centre = mode.centre._replace(population=links[None])
    root, sigma = (
        mode.top_level.covariance_root[:, :size],
        np.exp(model.compute_typical_auxiliary(mode.centre.population[0])[0]),
    )

    def find_moves(rows: Rows) -> Array:
        """Return a row for each outlier: its leverage, then the change in theta that fits it."""
        residuals, sigmas = _compute_residuals(model, centre, rows), np.full(len(rows.y), sigma)
        if model.family.has_log_location:  # on the scale of eta, at the fitted mean
            sigmas /= rows.y * np.exp(-residuals)
            is_outlier = np.abs(np.expm1(residuals)) > MIN_OUTLIER_DISTANCE * sigmas
        else:
            is_outlier = np.abs(residuals) > MIN_OUTLIER_DISTANCE * sigmas
        loadings = rows.design[is_outlier, :size] @ root.T
        variances = compute_squared_norms(loadings)
        leverages = variances / sigmas[is_outlier] ** 2
        order = np.argsort(-leverages)[:MAX_ROW_STARTS]
        moves = loadings[order] @ root * (residuals[is_outlier] / variances)[order, None]
        return np.column_stack([leverages[order], moves])

    moves = np.concatenate(likelihood.rows.collect(find_moves))
    for leverage, *move in moves[np.argsort(-moves[:, 0])[:MAX_ROW_STARTS]]:
        if leverage > MIN_LEVERAGE:
            yield centre._replace(
                population=model.from_links(links + np.pad(move, (0, len(links) - size)))[None]
            )


def _compute_exact_eta(model: Model, rows: Rows) -> Array:
    """Return the eta, less its offset, that fits each row exactly. It is NaN if the link allows none."""
    y = np.log(np.where(rows.y > 0, rows.y, np.nan)) if model.family.has_log_location else rows.y
    return y - rows.offset


def _compute_residuals(model: Model, point: Parameters, rows: Rows) -> Array:
    return (
        _compute_exact_eta(model, rows)
        - rows.compute_eta(point.population[:, : rows.design.shape[1]], point.effects)[0, 0]
    )


def check_exact_majority(model: Model, likelihood: Likelihood, point: Parameters) -> None:
    """Raise an error if a fit near `point` is exact for enough rows to make the posterior improper.

    If p parameters fit k of n rows exactly, the density goes as sigma^(p - k + (n - k) df) near zero.
    """
    size = model.predictors[0].size
    sample = Rows.from_parts(
        likelihood.rows.collect(partial(sample_rows, compute_sample_fraction(likelihood, size)))
    )
    design, change = sample.design[:, :size], np.zeros(size)
    residuals = _compute_residuals(model, point, sample)
    for _ in range(REFIT_COUNT):
        order = np.argsort(np.abs(residuals - design @ change))
        half = order[: max(np.searchsorted(sample.weight[order].cumsum(), sample.weight.sum() / 2) + 1, size)]
        if np.isnan(residuals[half]).any():
            return
        change += np.linalg.lstsq(design[half], (residuals - design @ change)[half])[0]
    magnitude = 1 if model.family.has_log_location else np.abs(sample.y[half]).max()
    rounding = EXACT_FIT_TOLERANCE * magnitude + 1e-14 * model.predictors[0].scale

    def count_exact_rows(rows: Rows) -> Array:
        is_exact = np.abs(_compute_residuals(model, point, rows) - rows.design[:, :size] @ change) <= rounding
        return np.array([rows.weight @ is_exact, rows.weight.sum()])

    exact_count, row_count = likelihood.rows.sum_results(count_exact_rows)
    if exact_count - size > row_count - exact_count:
        identifiability.reject_exact_fit(model)


def check_ties_within_groups(model: Model, rows: Rows) -> None:
    """Raise an error if fitting the commonest outcome, by group or overall, makes the posterior improper."""
    first_columns = np.cumsum([0, *(term.width for term in model.group_terms)])[:-1]
    groupings = [rows.effect_index[k] for k in first_columns if np.ptp(rows.effect_value[k]) == 0]
    for group in [np.zeros(len(rows.y)), *groupings]:
        keys = [group, _compute_exact_eta(model, rows)]
        tied = pd.Series(rows.weight).groupby(keys).sum().groupby(level=0).max()
        if tied.sum() - len(tied) > rows.weight.sum() - tied.sum():
            identifiability.reject_exact_fit(model)
