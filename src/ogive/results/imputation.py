"""What a fit records about its imputed values, and the words and tables that report it."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.text import format_count, format_list
lazy from ogive.results.frames import add_caption, add_column_formats
lazy from ogive.results.result import Result

IMPUTED_ROW_REMARK = "A fitted row with a missing predictor is averaged over its imputed values."
IMPUTED_GROUP_REMARK = "Where a whole group lacks a predictor, its intervals can be too wide."
INFORMATION_CAPTION = "the fraction of a coefficient's posterior variance that is due to the imputed values"


@dataclass(frozen=True)
class ImputationRecord:
    """In JSON types. It holds no imputed value."""

    counts: dict[str, int]  # of imputed values by column; for a list of tables, of those that differ
    row_count: int  # with any such value
    missing_information: list[float]  # by coefficient
    table_count: int = 0  # of a list of tables; 0 if the missing values were sampled with the parameters
    chain_length: int = 0  # of the pooled draws, which determines each one's table
    models: dict[str, str] = field(default_factory=dict)  # by column, in the order of the regressions
    auxiliary: list[str] = field(default_factory=list)  # the columns that only the imputation model has


def describe_imputation(result: Result) -> list[str]:
    """Return a sentence for a paper, if any values were imputed."""
    if not (record := result.imputation):
        return []
    if record.table_count:
        return [
            f"The draws are pooled over {record.table_count:,} imputed tables, which assumes that values are "
            "missing at random, unless the imputation assumed otherwise."
        ]
    columns, auxiliary = (format_list(map(result.labeller, x)) for x in (record.counts, record.auxiliary))
    return [
        f"Missing values of {columns}, in {format_count(record.row_count, 'row')}, were imputed jointly with "
        f"the model{f' and with {auxiliary}' * bool(record.auxiliary)}, assuming that they are missing at "
        "random."
    ]


def collect_imputation_facts(result: Result) -> dict[str, str]:
    """Return the printout's header lines, by label."""
    if not (record := result.imputation):
        return {}
    models = {name: f" ({model})" for name, model in record.models.items()}
    counts = (f"{count:,} of {name}{models.get(name, '')}" for name, count in record.counts.items())
    values = f"{format_list(counts, max_items=12)}, in {format_count(record.row_count, 'row')}"
    if record.table_count:
        differences = f"these values differ: {values}" if record.counts else "the model's columns are equal"
        return {"Imputed": f"{record.table_count:,} tables are pooled, in which {differences}"}
    return {
        "Imputed": f"{values}, assuming that they are missing at random",
        "Auxiliary": ", ".join(f"{name}{models[name]}" for name in record.auxiliary),
    }


def get_information_by_name(result: Result) -> dict[str, float]:
    fractions = result.imputation.missing_information if result.imputation else []
    return dict(zip(result.names.coefficients, fractions, strict=False))


def _require_record(result: Result) -> ImputationRecord:
    if not (record := result.imputation):
        raise OgiveError("This fit has no imputed values. They need impute=True, or a list of tables.")
    return record


def tabulate_missing_information(result: Result) -> pd.DataFrame:
    _require_record(result)
    fractions = get_information_by_name(result)
    values = np.array(list(fractions.values()))
    table = pd.DataFrame(
        {"fraction": values, "sd_ratio": (1 - values) ** -0.5}, pd.Index(list(fractions), name="coefficient")
    )
    caption = (
        f"fraction is {INFORMATION_CAPTION}. sd_ratio is its posterior sd over that with no value missing. "
        f"{describe_imputation(result)[0]}"
    )
    formats = {"fraction": "proportion", "sd_ratio": "proportion"}
    return add_column_formats(add_caption(table, "missing information", caption), formats)


def tabulate_imputed_counts(result: Result) -> pd.DataFrame:
    record = _require_record(result)
    counts = np.array(list(record.counts.values()), int)
    table = pd.DataFrame(
        {"count": counts, "fraction": counts / result.record.rows},
        pd.Index(list(record.counts), name="column"),
    )
    subject = "values that differ between the tables" if record.table_count else "imputed values"
    caption = (
        f"The number of {subject} in each column, and their fraction of the {result.record.rows:,} rows."
    )
    formats = {"count": "count", "fraction": "proportion"}
    return add_column_formats(add_caption(table, "imputed values", caption), formats)
