"""A DataFrame of estimates, converted to display labels and rounded numbers."""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.results.frames import get_interval, get_point_estimates, remove_rope_remark
from ogive.results.point_estimates import format_estimate_rows
from ogive.results.settings import as_list
from ogive.results.user_draws import reject_possible_data, summarise_user_draws
from ogive.tables.columns import format_label
from ogive.text import escape_controls, format_estimate, format_percent, format_probability, join_estimate

POINTS, NO_BENEFIT = "percentage points", "no benefit"


class LabelledRow(NamedTuple):
    key: tuple[tuple[str, str], ...]  # (name, value) of each index level, as labels need not be unique
    parts: list[tuple[str, str]]  # (heading, label) of each index level; the heading may be empty
    estimate: list[float]  # point estimate, lower bound and upper bound
    text: tuple[str, str, str]  # `estimate`, rounded. The bounds of a fixed value are empty
    lacks_mean: bool  # whether the point estimate is a median in a table of means
    extras: dict[str, str]  # the text of each of `LabelledTable.extra_headings`

    @property
    def identity(self) -> Hashable:
        """A key that matches rows across tables. It includes the labels, which name any step size."""
        return self.key, tuple(self.parts)

    @property
    def marked_text(self) -> tuple[str, str, str]:
        """`text`, with the prefix 'median' if the row lacks a mean."""
        return "median " * self.lacks_mean + self.text[0], *self.text[1:]

    @property
    def heading(self) -> str:
        """The heading that the row shares with adjacent rows."""
        return _join_labels(self.parts[:-1]) or self.parts[0][0]

    @property
    def label(self) -> str:
        return _join_labels(self.parts[-1:]) if len(self.parts) > 1 else self.parts[0][1]

    @property
    def name(self) -> str:
        return _join_labels(self.parts)


@dataclass(frozen=True)
class LabelledTable:
    rows: list[LabelledRow]
    scale: str
    heading: str  # `scale`, capitalised for use as a heading
    caption: str  # of the estimates alone, as in a figure
    footnotes: list[str]
    interval: CredibleInterval
    is_ratio: bool
    is_signed: bool  # whether an estimate's position relative to 0, or to 1 for a ratio, is meaningful
    observation_count: int | None
    group_counts: list[tuple[str, str, int]]  # from `count_groups`
    input_paths: tuple[str, ...]
    unit: str  # of the estimates and of the interval's `rope`, if it is not that of `scale`
    extra_headings: dict[str, str]  # of the columns beside the estimates, by name

    @classmethod
    def from_frame(cls, table: Any, interval: CredibleInterval | None = None) -> LabelledTable:
        """`table` has estimates, whose rows the user may have sorted or filtered, or draws for `interval`."""
        if not (isinstance(table, pd.DataFrame) and "labels" in table.attrs):
            reject_possible_data(table)
            table = summarise_user_draws(table, interval or DEFAULT_INTERVAL)
        elif interval:
            raise OgiveError(
                "level=, interval= and rope= go with fits or draws. A table of estimates is shown as it is."
            )
        attrs, ratio, interval = table.attrs, table.attrs["ratio"], get_interval(table)
        columns = ["median" if ratio else "mean", "lower", "upper"]
        if table.empty or not set(columns) <= set(table):
            raise OgiveError(f"The table needs at least one row, and its columns {', '.join(columns)}.")
        rows, names = [], [str(name or "") for name in table.index.names]
        # The user may have multiplied the table by 100 already.
        is_probability = attrs.get("is_probability") and table[columns].abs().max(axis=None) <= 1
        factor, unit = (100, POINTS) if is_probability and "p_positive" in table else (1, "")
        interval = interval.to_percentage_points() if unit else interval
        estimates = (
            factor * np.column_stack([get_point_estimates(table), table["lower"], table["upper"]])
        ).tolist()
        lacks_mean = table[columns[0]].isna().tolist()
        texts = format_estimate_rows(estimates, ratio, attrs["has_constants"])
        if unit:  # one decimal, unless the interval is too narrow for it
            pairs = zip(estimates, texts, strict=True)
            texts = [
                format_estimate(a, b, c, min_decimals=1) if text[1] else text for (a, b, c), text in pairs
            ]
        extras = format_extra_columns(table, interval)
        for index, (cell, text) in enumerate(zip(table.index, texts, strict=True)):
            key = tuple(zip(names, map(format_label, as_list(cell)), strict=True))
            parts = (attrs["labels"].get(name, {}).get(x, (name, x)) for name, x in key)
            labels = [(escape_controls(a), escape_controls(b)) for a, b in parts]
            cells = {name: column[index] for name, (_, column) in extras.items()}
            rows.append(LabelledRow(key, labels, estimates[index], text, lacks_mean[index], cells))
        prior = ["From the priors alone."] * attrs.get("prior_only", False)
        caption = remove_rope_remark(attrs["caption"]).replace(attrs.get("column_remark", ""), "")
        return cls(
            rows,
            escape_controls(attrs["scale"]),
            escape_controls(attrs["heading"]) + f", {unit}" * bool(unit),
            escape_controls(" ".join([*prior, caption])),
            [*prior, *attrs["footnotes"]],
            interval,
            ratio,
            ratio or "p_positive" in table,
            attrs.get("rows"),
            attrs.get("groups", []),
            tuple(attrs.get("inputs", ())),
            unit,
            {name: heading for name, (heading, _) in extras.items()},
        )


def format_extra_columns(table: pd.DataFrame, interval: CredibleInterval) -> dict[str, tuple[str, list[str]]]:
    """Return the heading and the cells of each column that is shown beside the estimates, by its name."""
    columns = {}
    if "p_in_rope" in table:
        columns["p_in_rope"] = (
            f"P({interval.describe_rope()})",
            list(map(format_probability, table["p_in_rope"])),
        )
    if "p_best" in table:
        columns["p_best"] = "P(best)", list(map(format_probability, table["p_best"]))
    if "expected_loss" in table:
        factor, unit = (100, f", {POINTS}") if table.attrs["is_probability"] else (1, "")
        losses = factor * table["expected_loss"]
        # Three significant digits of the widest interval, as the best level's loss is far smaller.
        width = factor * (table["upper"] - table["lower"]).max()
        decimals = max(0, 2 - math.floor(math.log10(width))) if 0 < width < math.inf else 3
        columns["expected_loss"] = f"Expected loss{unit}", [f"{loss:,.{decimals}f}" for loss in losses]
    if {*(names := ["nnt", "nnt_lower", "nnt_upper"])} <= set(table):
        heading = f"NNT ({format_percent(interval.level)} {interval.abbreviation})"
        columns["nnt"] = heading, list(itertools.starmap(_format_number_needed, table[names].to_numpy()))
    return columns


def _format_number_needed(*numbers: float) -> str:
    if math.isnan(numbers[0]):  # the reference level
        return ""
    if math.isinf(numbers[1]):
        return NO_BENEFIT
    return join_estimate(*("∞" if math.isinf(x) else f"{x:,.{int(x < 9.95)}f}" for x in numbers))


def _join_labels(parts: list[tuple[str, str]]) -> str:
    return ", ".join(f"{heading}: {label}" if heading else label for heading, label in parts)
