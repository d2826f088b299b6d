"""Survival probabilities for the rows of a table."""

from itertools import batched
from typing import Any

import numpy as np
import pandas as pd

from ogive.errors import OgiveError, emit_warning
from ogive.families import Distribution
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.estimand import list_follow_up_notes, require_times
from ogive.results.frames import NEW_GROUP_REMARK, add_caption
from ogive.results.prediction import TablePredictor, list_prediction_notes, open_new_data
from ogive.results.predictor import Predictor
from ogive.results.quantities import CumulativeIncidence, SurvivalProbability
from ogive.results.result import Result
from ogive.results.settings import as_list
from ogive.tables.partitioned import PartitionedSource

TIMES_PER_PASS = 16  # whose curves for a tile of rows are in memory together
MAX_CELL_COUNT = 1_000_000  # rows multiplied by time points; this many take some minutes


def predict_survival(
    result: Result, new_data: Any, times: Any, interval: CredibleInterval, groups: bool, incidence: bool
) -> pd.DataFrame:
    require_times(result)
    result.require_absolute_scale()
    grid = _validate_times(times)
    table_predictor = TablePredictor(
        result.design, Predictor.from_result(result).given_series(result), interval, groups
    )
    source, table_predictor = open_new_data(result, new_data, table_predictor)
    if isinstance(source, PartitionedSource):
        raise OgiveError("survival needs a table in memory. Pass the rows that you want curves for.")
    rows = table_predictor.read_columns(source)
    if len(rows.index) * len(grid) > MAX_CELL_COUNT:
        raise OgiveError(
            f"{len(rows.index):,} rows by {len(grid):,} times are beyond the limit of {MAX_CELL_COUNT:,}."
        )

    columns = ["mean", "lower", "upper", *["p_in_rope"] * (interval.rope is not None)]
    causes, quantity_type = (
        (result.family.causes, CumulativeIncidence) if incidence else ((), SurvivalProbability)
    )
    cases, block = table_predictor.build_block(rows)
    values = np.full((len(rows.index), len(grid) * (len(causes) or 1), len(columns)), np.nan)
    merged, restored = block.merge_duplicates() if len(cases) else (block, slice(None))

    def summarise_tile(distribution: Distribution, tile: slice) -> Array:
        marginal, summaries = table_predictor.build_marginal(merged, tile), []
        for quantity in map(quantity_type, batched(grid.tolist(), TIMES_PER_PASS, strict=False)):
            curves = quantity.evaluate(distribution)
            for draws, means in zip(
                curves, marginal.compute_curves(quantity) if marginal else curves, strict=True
            ):
                in_rope = interval.compute_rope_columns(draws).values()
                summaries.append([means.mean(axis=1), *interval.compute_bounds(draws), *in_rope])
        return np.transpose(summaries, (2, 0, 1))

    if len(cases):
        values[cases.table_positions] = np.vstack(
            table_predictor.predictor.map_tiles(merged, summarise_tile)
        )[restored]
    levels = {"row": rows.index.to_flat_index(), "time": grid} | ({"cause": causes} if causes else {})
    positions = np.indices(list(map(len, levels.values()))).reshape(len(levels), -1)
    labels = [pd.Index(each)[k] for each, k in zip(levels.values(), positions, strict=True)]
    index = pd.MultiIndex.from_arrays(labels, names=list(levels))
    table = pd.DataFrame(values.reshape(-1, len(columns)), index, columns)
    table.attrs["notes"] = list_prediction_notes(result.design, cases, block) + list_follow_up_notes(
        result, grid
    )
    emit_warning(table.attrs["notes"])
    typical = " in a typical group" if result.design.groupings and not groups else ""
    subject = f"that {result.outcome} exceeds each time" + ", with no event" * bool(result.family.causes)
    if incidence:
        subject = f"of {'an event of each cause' if causes else 'the event'} by each time"
    caption = (
        f"The probability {subject}{typical}, and the fitted curve's {interval.name}.{result.caveat}"
    ) + f" {NEW_GROUP_REMARK}" * table_predictor.predictor.has_new_groups(block)
    return add_caption(
        table, "cumulative incidence" if incidence else "probability of survival", caption, interval
    )


def _validate_times(times: Any) -> Array:
    try:
        grid = np.array(as_list(times), float)
    except TypeError, ValueError:
        grid = np.empty(0)
    if grid.ndim != 1 or not len(grid) or not np.isfinite(grid).all():
        raise OgiveError("times takes one or more numbers, in the outcome's units, such as [365, 730].")
    return grid
