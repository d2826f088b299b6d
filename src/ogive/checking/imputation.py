"""What checks and cross-validation need from a fit with imputed values."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ogive.checking.refitting import refit_model
from ogive.families import Distribution
from ogive.families.links import LOG_MEAN
from ogive.numerics import Array, Integers
from ogive.numerics.threads import map_parallel
from ogive.results.completion import impute_without_outcome
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.tables.incomplete import select_first_table

ONE_TABLE_REMARK = "This uses one imputation of the missing values, which makes a fault harder to find."
# The draws that are paired with every table: fewer for many rows, where each row moves the posterior less.
MIN_DRAWS, MAX_DRAWS, ROW_DRAW_BUDGET = 100, 400, 50_000


def refit_first_table(result: Result) -> Result:
    """Return an ordinary fit to one completed table, or `result` itself if nothing is imputed.

    Under a right model that table is distributed as complete data are, so tests keep their error rates.
    Gelman and others (2005), "Multiple imputation for model checking".
    """
    if not result.imputation:
        return result
    data = replace(result.data, cases=result.data.cases.map(select_first_table))
    plain = replace(result, record=replace(result.record, imputation={}), fitted_data=data)
    blocks, rng = plain.build_blocks(), np.random.default_rng(result.derive_seed())
    [block] = blocks.collect(lambda block: block)
    refit = refit_model(plain.rebuild_model(blocks)[0], block, block.weight, result.draw_count, rng)
    return replace(plain, sampled=refit.sampled)


def integrate_missing_values(
    result: Result, summarise_draws: Callable[[Array, Distribution], Array]
) -> tuple[Integers, Array]:
    """Return the incomplete rows, and `summarise_draws` of their likelihood and distribution in each draw.

    The likelihood is averaged over imputations that ignore the outcome, of which the distribution has one in
    each draw.
    """
    [block] = impute_without_outcome(result).build_blocks().collect(lambda block: block)
    assert block.imputed
    rows, table_count = np.flatnonzero(block.imputed.value_indices >= 0), block.imputed.values.shape[2]
    block = replace(block, imputed=replace(block.imputed, draw_tables=np.arange(table_count))).select_rows(
        rows
    )
    predictor = Predictor.from_result(result).thin_draws(
        int(np.clip(ROW_DRAW_BUDGET // len(rows), MIN_DRAWS, MAX_DRAWS))
    )
    # With evenly spaced tables, the draws of one distribution cover all the rounds of imputation.
    first_tables = np.arange(predictor.draw_count) * table_count // predictor.draw_count

    def summarise_tile(tile: slice) -> Array:
        total, peak = np.zeros(1), np.full((1, 1), -1e300)
        for shift in range(table_count):
            distribution = replace(predictor, draw_indices=first_tables + shift).build_distribution(
                block, tile
            )
            values = distribution.compute_log_likelihood()
            previous, peak = peak, np.fmax(peak, values.max(axis=1, keepdims=True))
            total = total * np.exp(previous - peak) + LOG_MEAN.apply_inverse(values - peak)
        return summarise_draws(np.log(total / table_count) + peak, distribution)

    return rows, np.hstack(map_parallel(summarise_tile, predictor.split_tiles(block)))
