"""Notes on the predictors that stay fixed when a factor that determines them is set."""

from collections.abc import Collection, Iterator

import numpy as np

from ogive.results.absorbed import list_absorbed_columns
from ogive.results.result import Result
from ogive.tables.columns import Column, Labels
from ogive.text import format_list, quote_value

MAX_COMPARED_ROWS = 20_000  # a predictor that varies within levels almost surely does so in this many rows
MIN_ROWS_PER_LEVEL = 2  # on average; a factor with one row in each level determines every column


def list_determined_notes(
    result: Result, set_names: Collection[str], by: Collection[str] = ()
) -> Iterator[str]:
    """Yield a note for each factor in `set_names` that determines predictors outside `set_names` and `by`."""
    design, absorbed = result.design, list_absorbed_columns(result.design)
    factors = [
        x for x in set_names if x in absorbed or (x in result.predictors and design.profiles[x].levels)
    ]
    excluded = {*set_names, *by, *(mean.label for mean in design.formula.group_means)}
    others = [name for name in result.predictors if name not in excluded]
    if not (factors and others) or result.fitted_data is None:
        return
    columns = result.data.sample_rows(MAX_COMPARED_ROWS).columns
    for name in factors:
        _, first_rows, codes = np.unique(_get_codes(columns[name]), return_index=True, return_inverse=True)
        determined = [
            quote_value(other)
            for other in others
            if ((values := _get_codes(columns[other])) == values[first_rows[codes]]).all()
            and (values != values[0]).any()
        ]
        if determined and len(codes) >= MIN_ROWS_PER_LEVEL * len(first_rows):
            listed = format_list(determined, max_items=4)
            yield (
                f"In the fitted rows, {quote_value(name)} determines {listed}. Setting {quote_value(name)} "
                f"leaves each row's {listed} unchanged, so these results average over combinations that "
                f"never occur. Give {listed} in at= too, or put {quote_value(name)} in the by= of means() or "
                "effects() to use each level's own rows."
            )


def _get_codes(column: Column) -> np.ndarray:
    return column.codes if isinstance(column, Labels) else column
