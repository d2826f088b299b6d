"""Results as DataFrames, with captions and labels in their `attrs`."""

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.numerics.quantiles import compute_sorted_quantiles
from ogive.results.design_based.wording import list_design_sentences
from ogive.results.imputation import describe_imputation
from ogive.results.point_estimates import Estimates, format_median_note, get_tail_index
from ogive.results.restrictions import describe_restrictions, list_constant_parameters
from ogive.results.result import Result
from ogive.results.settings import as_list
from ogive.tables.columns import format_label
from ogive.text import escape_controls, format_list, format_number, format_probability, quote_value

# Maps an index level's name and one of its values to that row's (heading, label).
RowLabels = Mapping[str, Mapping[str, tuple[str, str]]]
ROPE_REMARK = " p_in_rope is the probability of a value"
NEW_GROUP_REMARK = (
    "For a new group, the mean is over the population of groups, and the interval includes the variation "
    "between groups."
)
_FORMATTERS: dict[str, Callable[[Any], str]] = {
    "count": "{:,.0f}".format,
    "log": "{:,.2f}".format,
    "number": format_number,
    "probability": format_probability,
    "proportion": "{:.3f}".format,
}


class _EscapedDataFrame(pd.DataFrame):
    """A table whose labels contain control characters, which are escaped when it is printed."""

    @property
    def _constructor(self) -> type:
        return _EscapedDataFrame

    def to_string(self, *arguments: Any, **options: Any) -> Any:
        escaped = pd.DataFrame(self).rename(index=escape_controls, columns=escape_controls)
        names = [[name and escape_controls(name) for name in axis.names] for axis in escaped.axes]
        return escaped.rename_axis(index=names[0], columns=names[1]).to_string(*arguments, **options)


def add_caption(
    table: pd.DataFrame, scale: str, caption: str, interval: CredibleInterval | None = None
) -> pd.DataFrame:
    """Store the arguments in `table.attrs`. `scale` is also printed beside the column headings."""
    levels = getattr(table.index, "levels", [table.index])
    label_lists = [
        [scale],
        table.index.names,
        table.columns,
        *(each for each in levels if each.dtype.kind == "O"),
    ]
    if escape_controls(text := "".join(str(label) for each in label_lists for label in list(each))) != text:
        table = _EscapedDataFrame(table).__finalize__(table)
    table.columns.name = f"({scale})"
    table.attrs |= {"scale": scale, "caption": caption}
    if interval:
        table.attrs |= {"level": interval.level, "interval": interval.kind, "rope": interval.rope}
        if "p_in_rope" in table:
            table.attrs["caption"] += f"{ROPE_REMARK} {interval.describe_rope()}."
    return table


def add_column_formats(table: pd.DataFrame, formats: Mapping[str, str], heading: str = "{}") -> pd.DataFrame:
    """Store each column's key in `_FORMATTERS`, and a template for its heading, for `format_statistics`."""
    table.attrs |= {"formats": dict(formats), "column_heading": heading}
    return table


def format_statistics(table: pd.DataFrame) -> list[tuple[str, list[str]]]:
    """Return the heading and the cells of each column."""
    return [
        (
            table.attrs["column_heading"].format(name),
            [
                "none" if pd.isna(x) else _FORMATTERS[table.attrs["formats"].get(name, "number")](x)
                for x in column
            ],
        )
        for name, column in table.items()
    ]


def remove_rope_remark(caption: str) -> str:
    """Return the caption for a display whose own heading states the region."""
    return re.sub(rf"{ROPE_REMARK}.*?\.(?= |$)", "", caption)


def get_interval(table: pd.DataFrame) -> CredibleInterval:
    """Return the interval that `add_caption` stored."""
    return CredibleInterval(table.attrs["level"], table.attrs["interval"], table.attrs["rope"])


def add_display_attrs(
    table: pd.DataFrame, labels: RowLabels, footnotes: Sequence[str], has_constants: bool
) -> pd.DataFrame:
    """Add the `attrs` that `ogive.table`, `ogive.plot` and `ogive.explain` need.

    `footnotes` restate the caption in sentences that the tables of several models can share.
    """
    scale = table.attrs["scale"]
    table.attrs |= {
        "footnotes": [note.strip() for note in footnotes if note],
        "has_constants": has_constants,
        "labels": labels,
        "heading": scale[:1].upper() + scale[1:],
        "ratio": "p_above_one" in table,
    }
    return table


def add_publication_attrs(
    table: pd.DataFrame, result: Result, labels: RowLabels, footnotes: Sequence[str] = ()
) -> pd.DataFrame:
    """As `add_display_attrs`, with the facts about the fit. By default, the footnote is the caption."""
    footnotes = footnotes or [remove_rope_remark(table.attrs["caption"])]
    if "p_positive" in table or "p_above_one" in table:
        restrictions = describe_restrictions(result, slopes_only=True)
        table.attrs["caption"] = " ".join([table.attrs["caption"], *restrictions])
        footnotes = [*footnotes, *restrictions]
    design_sentences = list_design_sentences(result)
    table.attrs["caption"] = " ".join([table.attrs["caption"], *design_sentences])
    footnotes = [*footnotes, *design_sentences, *describe_imputation(result)]
    # The formula can also fix a value, such as the effect on the mean of a predictor of sigma alone.
    has_constants = list_constant_parameters(result) or ("sd" in table and (table["sd"] == 0).any())
    has_constants = has_constants or (
        "p_above_one" in table and (table[["lower", "upper"]] == 1).all(axis=1).any()
    )
    add_display_attrs(table, labels, footnotes, bool(has_constants))
    table.attrs |= {
        "rows": result.record.rows,
        "groups": count_groups(result),
        "inputs": result.input_paths,
        "prior_only": result.record.prior_only,
    }
    if table.attrs["scale"] == result.outcome:  # a user-supplied name, such as pH, keeps its case
        table.attrs["heading"] = result.outcome
    return table


def count_groups(result: Result) -> list[tuple[str, str, int]]:
    """Return the name, label and number of groups of each grouping, except a meta-analysis's studies."""
    design, nouns = result.design, ("Groups", "Fixed effects")
    return (
        [(design.formula.strata_label, "Matched sets", design.set_count)] * bool(design.set_count)
        + [
            (
                grouping.name,
                f"{nouns[grouping.is_absorbed]} ({result.labeller.format_grouping(grouping)})",
                design.count_observed_groups(grouping),
            )
            for grouping in result.design.groupings
            if not (
                grouping.series
                or (result.is_meta_analysis and design.count_observed_groups(grouping) == result.record.rows)
            )
        ]
        + [
            (
                series.spec.label,
                f"Series ({':'.join(map(result.labeller.format_factor, by))})",
                len(series.series_levels),
            )
            for series in design.all_series
            if (by := series.spec.by)
        ]
    )


def build_estimates_table(
    draws: Array,
    index: pd.Index,
    interval: CredibleInterval,
    has_moments: bool,
    conditional_means: Array | None = None,
    signed: bool = False,
) -> tuple[pd.DataFrame, str]:
    """Return a summary of (row, draw) `draws` and a caption suffix. A missing mean adds a `median` column.

    `conditional_means` are the same draws with the effects of new groups integrated out. If `signed`, the
    table has the probability that each estimate is positive.
    """
    estimates, remark = (
        Estimates.from_draws(draws, interval, get_tail_index(has_moments)),
        "",
    )
    if conditional_means is not None:
        estimates, remark = (
            estimates.replace_mean(conditional_means, get_tail_index(has_moments)),
            f" {NEW_GROUP_REMARK}",
        )
    table = pd.DataFrame(estimates._asdict(), index)[["mean", "sd", "lower", "upper"]]
    if signed:
        table["p_positive"] = (draws > 0).mean(axis=1)
    table = table.assign(**interval.compute_rope_columns(draws))
    if estimates.lacks_mean.any():
        keys = [
            ", ".join(map(format_label, as_list(key)))
            for key in itertools.compress(index, estimates.lacks_mean)
        ]
        table["median"] = estimates.median
        remark += f" {format_median_note(format_list(map(quote_value, keys), max_items=5))}"
    return table, remark


def get_point_estimates(table: pd.DataFrame) -> pd.Series:
    """Return each row's point estimate: the median for a ratio or a missing mean, otherwise the mean."""
    if "median" not in table:
        return table["mean"]
    return (
        table["median"]
        if "p_above_one" in table
        else table["mean"].where(table["mean"].notna(), table["median"])
    )


def build_ratios_table(log_ratios: Array, index: pd.Index, interval: CredibleInterval) -> pd.DataFrame:
    """Summarise the ratios whose logs are the (row, draw) `log_ratios`."""
    interval.check_ratio_rope()
    ratios = np.sort(np.exp(log_ratios), axis=1)
    (lower, upper), [median] = (
        interval.compute_sorted_bounds(ratios),
        compute_sorted_quantiles(ratios, np.array([0.5])),
    )
    columns = {"median": median, "lower": lower, "upper": upper, "p_above_one": (log_ratios > 0).mean(axis=1)}
    return pd.DataFrame(columns | interval.compute_rope_columns(ratios), index)


def build_draws_table(
    draws: Array, index: pd.Index, scale: str, caption: str, notes: list[str]
) -> pd.DataFrame:
    table = pd.DataFrame(draws.T, pd.RangeIndex(draws.shape[1], name="draw"), index)
    table.attrs |= {"scale": scale, "caption": f"{caption}, in each draw.", "notes": notes}
    return table
