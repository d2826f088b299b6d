"""The log-likelihood of given rows in each draw, and their log predictive density."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import logit, ndtri, softmax

from ogive.design.design import Block, infer_label_use
from ogive.design.group_means import GroupMeans
from ogive.errors import OgiveError, emit_warning
from ogive.families import Distribution
from ogive.inference.runner import MAX_STORED_VALUES
from ogive.numerics import Array
from ogive.numerics.quantiles import get_stratified_uniforms
from ogive.results.data import FittedData
from ogive.results.model_rows import read_model_rows
from ogive.results.prediction import list_prediction_notes
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.tables.partitioned import PartitionedSource, open_data
from ogive.tables.table import fold_case
lazy from ogive.design.matched_sets import require_in_memory
lazy from ogive.families.matched import require_sets, split_set_totals

# A row's Monte Carlo variance is that of its log-likelihood over the draw count, and the former sums to about
# p_eff. Most rows of a long table thus need few draws: 100 add less than a tenth to the variance that the
# choice of ten folds causes. A row with a larger variance gets all the draws.
MIN_DRAWS, MAX_THINNED_VARIANCE = 100, 0.05
THINNING_THRESHOLD = 10_000  # rows times draws, below which Python's overhead dominates
# Likewise for new groups, whose draws are also the points of an integral.
MIN_NEW_GROUP_DRAWS, NEW_GROUP_THINNING_THRESHOLD = 250, 50_000
PEAK_GRID = np.linspace(-8, 8, 33)  # in sds of the integrand
MAX_ZOOM, MAX_ZOOM_COUNT = 4.0, 16  # the grid's spacing locates a peak to within a quarter of an sd


def compute_log_likelihood(result: Result, new_data: Any) -> Array:
    """Return the (draw, row) log-likelihood of one observation of each row, or of each matched set."""
    predictor = Predictor.from_result(result, result.derive_seed()).given_series(result)

    def evaluate_block(block: Block) -> Array:
        values = np.empty((predictor.draw_count, len(block.weight)))

        def fill_tile(distribution: Distribution, rows: slice) -> None:
            values[:, rows] = distribution.compute_log_likelihood().T

        predictor.map_tiles(block, fill_tile)
        return values

    cases = (
        None
        if new_data is None
        else read_observed_rows(result, new_data, result.family.is_conditional)[0].cases.collect(
            lambda cases: cases
        )[0]
    )
    row_count = result.data.row_count if cases is None else len(cases.table.index)
    if predictor.draw_count * row_count > MAX_STORED_VALUES:
        raise OgiveError(
            f"{predictor.draw_count:,} draws for {row_count:,} rows are beyond the limit of "
            f"{MAX_STORED_VALUES:,} numbers. Pass fewer rows at a time."
        )
    if result.family.is_conditional:
        cases = require_in_memory(result.data.cases) if cases is None else cases
        block = result.design.build_observed_block(cases, result.family)
        return block.sets.sum_rows((evaluate_block(block) * block.weight).T).T
    if cases is None:
        return np.hstack(result.build_blocks().collect(evaluate_block))
    block = result.design.build_observed_block(cases, result.family)
    assert block.cases is not None
    values = np.full((predictor.draw_count, row_count), np.nan)
    values[:, cases.table_positions] = 0  # a row with zero exposure is absent from `block`
    if len(block.weight):
        values[:, block.cases.table_positions] = evaluate_block(block)
    emit_warning(list_prediction_notes(result.design, cases, block))
    return values


def read_observed_rows(
    result: Result, new_data: Any, use_weights: bool = False
) -> tuple[FittedData, str | None]:
    """Return the complete rows of the predictors and the outcome, and any column of weights that was read."""
    design, formula, source = result.design, result.design.formula, open_data(new_data)
    if isinstance(source, PartitionedSource):
        raise OgiveError("The new rows must be in memory. Pass a part of the table.")
    has_weights = use_weights and fold_case(design.weights or "") in map(fold_case, source.columns)
    weights = design.weights if has_weights else None
    uses = design.get_uses(formula.table_variables)
    if result.family.levels and formula.outcome.label in uses:
        uses[formula.outcome.label] = infer_label_use(result.family.levels)
    if formula.left.interval_end:  # a blank is an open end
        data = read_model_rows(source, formula, result.family.name, weights, (), uses)
    else:
        data = FittedData.from_source(source, uses, weights)
    return replace(data, cases=data.cases.map(GroupMeans.from_new_data(design, source).add_columns)), weights


def estimate_log_density(predictor: Predictor, block: Block, seed: int) -> Array:
    """Return each row's log predictive density. The effects of a new group are integrated out."""
    if predictor.family.is_conditional:
        return _estimate_sets(predictor, block)
    estimates, is_new = np.empty(len(block.weight)), np.zeros(len(block.weight), bool)
    for term, (labels, _) in zip(predictor.groups, block.groups, strict=True):
        is_new |= term.find_new_groups(labels)
    if not is_new.any():
        return _estimate_fitted_groups(predictor, block)
    estimates[is_new] = _estimate_new_groups(predictor, block.select_rows(np.flatnonzero(is_new)), seed)
    if not is_new.all():
        estimates[~is_new] = _estimate_fitted_groups(predictor, block.select_rows(np.flatnonzero(~is_new)))
    return estimates


def _estimate_sets(predictor: Predictor, block: Block) -> Array:
    """Each observation has an equal part of its set's density. New groups' effects are simulated."""

    def estimate_tile(distribution: Distribution, _: slice) -> Array:
        return _summarise_log_likelihood(require_sets(distribution).set_log_likelihood)[0]

    return split_set_totals(
        block.sets, block.weight, np.concatenate(predictor.map_tiles(block, estimate_tile))
    )


def _estimate_fitted_groups(predictor: Predictor, block: Block) -> Array:
    def summarise_tile(distribution: Distribution, _: slice) -> Array:
        return _summarise_log_likelihood(distribution.compute_log_likelihood())

    block, inverse_indices = block.merge_duplicates()
    thinned = predictor.thin_draws(max(MIN_DRAWS, THINNING_THRESHOLD // len(block.weight)))
    estimates, variances = np.hstack(thinned.map_tiles(block, summarise_tile))
    rows = np.flatnonzero(~(variances < MAX_THINNED_VARIANCE))
    if len(rows) and thinned.draw_count < predictor.draw_count:
        estimates[rows] = np.hstack(predictor.map_tiles(block.select_rows(rows), summarise_tile))[0]
    return estimates[inverse_indices]


def _estimate_new_groups(predictor: Predictor, block: Block, seed: int) -> Array:
    """Effects on an auxiliary parameter or on unordered levels are simulated, as they make no narrow peak."""
    is_unordered = predictor.family.shares_formula
    is_simulated = [is_unordered or term.grouping.predictor > 0 for term in predictor.groups]
    predictor = predictor.with_sources(["own" if each else "fitted" for each in is_simulated])
    if not any(is_simulated):
        draw_count = max(MIN_NEW_GROUP_DRAWS, NEW_GROUP_THINNING_THRESHOLD // len(block.weight))
        predictor = predictor.thin_draws(draw_count)

    def estimate_tile(distribution: Distribution, rows: slice) -> Array:
        values = distribution.compute_log_likelihood()
        if (covariance := predictor.compute_covariance(block, rows)) is not None:
            sds = np.broadcast_to(np.sqrt(covariance[0, 0]), values.shape)
            if (mask := (sds > 0).all(axis=1)).any():
                rng = np.random.default_rng([seed, rows.start])
                values[mask] = _integrate_normal_term(distribution.select_rows(mask), sds[mask], rng)
        return _summarise_log_likelihood(values)[0]

    return np.concatenate(predictor.map_tiles(block, estimate_tile))


def _summarise_log_likelihood(values: Array) -> Array:
    """Return the log of each row's mean likelihood, and the likelihood's squared coefficient of variation."""
    maximum = np.maximum(values.max(axis=1), -1e300)
    values -= maximum[:, None]
    mean = np.exp(values, out=values).mean(axis=1)
    return np.array(
        [maximum + np.log(mean), np.einsum("rd,rd->r", values, values) / values.shape[1] / mean**2 - 1]
    )


def _integrate_normal_term(distribution: Distribution, sds: Array, rng: np.random.Generator) -> Array:
    """Return (row, draw) logs of estimates of the likelihood, if eta gains normal noise with `sds`.

    Each uses one point from that normal and one near the integrand's peak, which the normal alone would
    seldom reach if the peak is narrow. Hesterberg (1995), "Weighted average importance sampling and defensive
    mixture distributions".
    """
    eta, (centre, width) = distribution.eta, _locate_peak(distribution, sds)

    def weigh_points(points: Array) -> Array:
        distance = np.abs(points - centre) / width
        log_logistic = -distance - 2 * np.log1p(np.exp(-distance)) - np.log(width)
        log_normal = -0.5 * ((points - eta) / sds) ** 2 - np.log(np.sqrt(2 * np.pi) * sds)
        log_likelihood = np.fmax(replace(distribution, eta=points).compute_log_likelihood(), -np.inf)
        return log_likelihood - np.logaddexp(0, log_logistic - log_normal)

    def draw_stratified(inverse_cdf: Callable[[Array], Array]) -> Array:
        """Each row has the same evenly spaced quantiles, paired with the draws by a random rotation."""
        quantiles = np.tile(inverse_cdf(get_stratified_uniforms(eta.shape[1])), 2)
        return sliding_window_view(quantiles, eta.shape[1])[rng.integers(eta.shape[1], size=len(eta))]

    return np.logaddexp(
        weigh_points(eta + sds * draw_stratified(ndtri)),
        weigh_points(centre + width * draw_stratified(logit)),
    )


def _locate_peak(distribution: Distribution, sds: Array) -> tuple[Array, Array]:
    """Return the (row, 1) mean and sd of eta given each row's outcome, for typical values of the rest."""
    prior_mean = centre = distribution.eta.mean(axis=1, keepdims=True)
    prior_sd = width = np.sqrt(
        (sds**2).mean(axis=1, keepdims=True) + distribution.eta.var(axis=1, keepdims=True)
    )
    medians = (np.median(draws, axis=-1, keepdims=True) for draws in distribution.auxiliary)
    auxiliary = tuple(np.repeat(median, len(PEAK_GRID), axis=-1) for median in medians)
    for _ in range(MAX_ZOOM_COUNT):
        grid = centre + width * PEAK_GRID
        log_likelihood = np.fmax(
            replace(distribution, eta=grid, auxiliary=auxiliary).compute_log_likelihood(), -1e200
        )
        mass = softmax(log_likelihood - 0.5 * ((grid - prior_mean) / prior_sd) ** 2, axis=1)
        centre = (mass * grid).sum(axis=1, keepdims=True)
        sd = np.sqrt((mass * (grid - centre) ** 2).sum(axis=1, keepdims=True))
        is_at_edge = mass[:, :1] + mass[:, -1:] > 0.5
        is_resolved = (sd > width / MAX_ZOOM) & ~is_at_edge
        width = np.where(is_at_edge, width, np.maximum(sd, width / MAX_ZOOM))
        if is_resolved.all():
            break
    return centre, width
