"""Dunn and Smyth (1996), "Randomized quantile residuals": standard normal under a correct model."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri_exp

from ogive.checking.censoring import compute_range_tails
from ogive.checking.imputation import refit_first_table
from ogive.checking.loo_predictive import LeftOutRows, estimate_left_out
from ogive.checking.row_locations import locate_rows
from ogive.design.design import Block
from ogive.diagnostics.psis import log_sum_exp
from ogive.errors import emit_warning
from ogive.families import Distribution
from ogive.numerics import Array, Integers
from ogive.results.predictor import Predictor
from ogive.results.result import Result
lazy from ogive.checking.absorbed import LeftOutPanel

# A tail probability is slow to compute, so a long table gets few draws. Its coefficients then have little
# uncertainty, unlike its group effects.
ROW_DRAW_BUDGET = 400_000
MIN_DRAWS, MIN_DRAWS_WITH_GROUPS = 25, 100


def compute_residuals(result: Result, refits: int | None = None) -> pd.Series:
    result.require_posterior("residuals")
    result = refit_first_table(result)
    if result.sampling_design:
        [block] = result.build_blocks().collect(lambda block: block)
        assert block.cases is not None
        residuals = compute_sample_residuals(result, block, np.arange(len(block.weight)))
        return pd.Series(residuals, block.cases.index, name="quantile residual")
    rows = _estimate_tails(result, refits, result.data.row_count)
    residuals, index = _compute_randomised_residuals(result, rows.expectations), rows.index
    if result.family.is_conditional:  # its fitted rows are sorted by set
        [(labels, positions, _)] = locate_rows(result)
        residuals, index = residuals[np.argsort(positions)], labels[np.sort(positions)]
    return pd.Series(residuals, index, name="quantile residual")


def compute_sample_residuals(result: Result, block: Block, indices: Integers) -> Array:
    """Return a residual for each of `indices` into `block`. A weighted row's index may repeat."""
    distinct, inverse = np.unique(indices, return_inverse=True)
    if not result.sampling_design:
        tails = _estimate_tails(result, None, len(distinct), (block, distinct)).expectations
    elif result.design.absorbed:  # a row's own outcome would shrink its residual through its intercepts
        panel = LeftOutPanel.from_result(result, _thin_draws(result, len(block.weight)))
        tails = panel.map_tiles(block, _average_unweighted_tails)[:, distinct]
    else:  # importance sampling cannot leave a row out of rescaled draws
        predictor = _thin_draws(result, len(distinct))
        tails = np.hstack(predictor.map_tiles(block.select_rows(distinct), _average_unweighted_tails))
    return _compute_randomised_residuals(result, tails[:, inverse])


def _thin_draws(result: Result, row_count: int) -> Predictor:
    min_draws = MIN_DRAWS_WITH_GROUPS if result.design.groupings else MIN_DRAWS
    return Predictor.from_result(result).thin_draws(max(ROW_DRAW_BUDGET // row_count, min_draws))


def _estimate_tails(
    result: Result, refits: int | None, row_count: int, subset: tuple[Block, Integers] | None = None
) -> LeftOutRows:
    rows = estimate_left_out(result, _thin_draws(result, row_count), refits, average_tails, subset)
    emit_warning(rows.describe_unreliable("The residual is unreliable, and probably too near zero,"))
    return rows


def average_tails(distribution: Distribution, log_weights: Array) -> Array:
    """Return the (end and tail, row) log tails of `_compute_end_tails`, averaged over the draws."""
    tails = _compute_end_tails(distribution).reshape(-1, *log_weights.shape)
    # A tail may be undefined at a quadrature node whose weight is negligible.
    return np.array([log_sum_exp(np.fmax(tail + log_weights, -np.inf)) for tail in tails])


def _average_unweighted_tails(distribution: Distribution, _: slice) -> Array:
    return average_tails(distribution, np.full(distribution.eta.shape, -np.log(distribution.eta.shape[1])))


def _compute_randomised_residuals(result: Result, tails: Array) -> Array:
    row_count = int(tails.shape[1])
    uniform = np.random.default_rng([result.derive_seed(), row_count]).random(row_count)
    return compute_normal_score(*_interpolate_tails(tails.reshape(-1, 2, row_count), uniform))


def _compute_end_tails(distribution: Distribution) -> Array:
    """Return the (end, tail, row, draw) log tails at each outcome: two ends if it has a probability mass."""
    distribution = replace(distribution, response=distribution.family.widen_ties(distribution.response))
    if distribution.response.is_limited or distribution.family.main_part_label:
        return compute_range_tails(distribution)
    below, above = distribution.compute_log_tails()
    if not distribution.family.kind.discrete:
        return np.array([[below, above]])
    mass = distribution.compute_log_likelihood()
    strictly_below = below + np.log1p(-np.exp(np.fmin(mass - below, 0)))
    return np.array([[strictly_below, np.logaddexp(above, mass)], [below, above]])


def _interpolate_tails(ends: Array, uniform: Array) -> Array:
    if len(ends) == 1:
        return ends[0]
    return np.logaddexp(np.log(uniform) + ends[0], np.log1p(-uniform) + ends[1])


def compute_randomised_tails(distribution: Distribution, uniform: Array) -> Array:
    """Return the two log tails, with the fraction `uniform` of the outcome's own mass in the upper one."""
    return _interpolate_tails(_compute_end_tails(distribution), uniform)


def compute_normal_score(below: Array, above: Array) -> Array:
    """Return the normal quantile from the smaller of two log tails, which has the higher precision."""
    return np.copysign(ndtri_exp(np.minimum(below, above)), below - above)
