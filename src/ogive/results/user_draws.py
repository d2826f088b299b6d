"""Draws that a user has computed, as a table of estimates."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.frames import add_caption, add_display_attrs, build_estimates_table, build_ratios_table
from ogive.results.settings import as_list
from ogive.results.table_rows import MAX_TABLE_VALUE_COUNT, OVERALL_LABEL
from ogive.tables.columns import format_label
from ogive.text import format_count, quote_value

MIN_DRAW_COUNT = 40  # with fewer, no draw lies beyond a limit of a 95% interval
MIN_UNDECLARED_DRAW_COUNT = 1000  # a quarter of the default
DEFAULT_SCALE = "value"


def summarise_user_draws(
    draws: object, interval: CredibleInterval, scale: str = DEFAULT_SCALE, ratio: bool = False
) -> pd.DataFrame:
    """The `attrs` of `draws` are ignored, as pandas keeps them through arithmetic that changes the scale."""
    if not (isinstance(scale, str) and scale.strip()):
        raise OgiveError(
            f"scale takes the words for what the draws measure, such as 'risk ratio', not {scale!r}."
        )
    values, index = _read_draws(draws)
    if not ratio:
        table, remark = build_estimates_table(values, index, interval, has_moments=False, signed=True)
    elif (values > 0).all():
        table, remark = build_ratios_table(np.log(values), index, interval), ""
    else:
        raise OgiveError("ratio=True needs draws above 0. For draws of a log ratio, pass their exponential.")
    description = f"The {scale}, computed from {format_count(values.shape[1], 'draw')}"
    table = add_caption(table, scale, f"{description}, and its {interval.name}.{remark}", interval)
    # Rows that the user has named need no heading.
    names = [str(name or "") for name in index.names]
    labels = {names[0]: {format_label(x): ("", format_label(x)) for x in index}} if len(names) == 1 else {}
    return add_display_attrs(
        table, labels, [f"{description}.", remark], has_constants=bool((np.ptp(values, axis=1) == 0).any())
    )


def reject_possible_data(table: object) -> None:
    """Reject a short table that `draws=True` did not index, as it may hold data in place of draws."""
    if (
        isinstance(table, pd.DataFrame | pd.Series)
        and table.index.name != "draw"
        and MIN_DRAW_COUNT <= len(table) < MIN_UNDECLARED_DRAW_COUNT
    ):
        raise OgiveError(
            "This table may hold data, and not posterior draws. Give a fit, a table from means, effects and "
            "the like or, if these are draws, the result of ogive.summarise_draws."
        )


def _read_draws(draws: object) -> tuple[Array, pd.Index]:
    """Return the (quantity, draw) values and the quantities' names."""
    if isinstance(draws, Mapping) and draws:  # as `Fit.draws`, whose arrays have a row for each chain
        columns = {name: np.ravel(each) for name, each in draws.items()}
        if len({len(each) for each in columns.values()}) > 1:
            raise OgiveError("Each quantity must have the same number of draws.")
        draws = pd.DataFrame(columns)
    elif isinstance(draws, pd.Series):
        draws = draws.to_frame(OVERALL_LABEL if draws.name is None else draws.name)
    if not isinstance(draws, pd.DataFrame) or not draws.shape[1]:
        raise OgiveError(
            "Give a table from means, effects, ratios and the like, or draws: a DataFrame with a row for "
            "each draw and a column for each quantity, a Series, or a dict of arrays by name."
        )
    if (
        any({f"{x}lower", f"{x}upper"} <= set(draws.columns) for x in ("", "mean_"))
        or {"level", "formats", "lower"} & draws.attrs.keys()
    ):
        raise OgiveError(
            "This table holds summaries, not draws. Give a table from means, effects, ratios, estimate, r2, "
            "icc, pooled, heterogeneity or rank_levels as it was returned, or draws, as from draws=True."
        )
    if not MIN_DRAW_COUNT <= len(draws) <= MAX_TABLE_VALUE_COUNT / draws.shape[1]:
        raise OgiveError(
            f"The table has {format_count(len(draws), 'row')} and {format_count(draws.shape[1], 'column')}. "
            f"It needs a row for each of at least {MIN_DRAW_COUNT} draws, and at most "
            f"{MAX_TABLE_VALUE_COUNT:,} values."
        )
    if draws.columns.has_duplicates:
        name = draws.columns[draws.columns.duplicated()][0]
        raise OgiveError(f"Two columns of draws are both called {_quote_key(name)}.")
    for name, dtype in draws.dtypes.items():
        if dtype.kind == "b":
            raise OgiveError(
                f"{_quote_key(name)} is true or false in each draw. Its mean() is its probability."
            )
        if dtype.kind not in "iuf":
            raise OgiveError(f"The draws of {_quote_key(name)} must be numbers, not {dtype}.")
    values = np.ascontiguousarray(draws.to_numpy(float, na_value=np.nan).T)
    if (counts := (~np.isfinite(values)).sum(axis=1)).any():
        raise OgiveError(
            f"{_quote_key(draws.columns[counts.argmax()])} is missing or infinite in "
            f"{format_count(counts.max(), 'draw')}."
        )
    is_named = any(draws.columns.names) or draws.columns.nlevels > 1
    return values, draws.columns if is_named else draws.columns.rename("quantity")


def _quote_key(key: object) -> str:
    return quote_value(", ".join(map(format_label, as_list(key))))
