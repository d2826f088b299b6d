"""A caterpillar plot: each group's effect, in order of size."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ogive.errors import OgiveError
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.plots import labels
from ogive.plots.canvas import BLUE, GREY, NEAR_BLACK, create_panels, finalise_figure
from ogive.results.result import Result
from ogive.results.settings import validate_choices
from ogive.results.summary import summarise_group_effects
from ogive.text import format_list

MAX_LABELLED_GROUPS = 55  # one page, and enough for the states of the US
MAX_PANEL_COUNT = 12


def plot_groups(
    result: Result,
    grouping: str | Sequence[str] | None = None,
    term: str | Sequence[str] | None = None,
    interval: CredibleInterval = DEFAULT_INTERVAL,
    ax: Axes | None = None,
    caption: bool = True,
) -> Figure:
    table = summarise_group_effects(result, interval)
    for kind, selection in ("grouping", grouping), ("term", term):
        names = table.index.get_level_values(kind)
        if requested := validate_choices(kind, selection, list(names.unique())):
            table = table[names.isin(requested)]
    term_tables = dict(list(table.groupby(level=["grouping", "term"], sort=False)))
    if ax is not None and len(term_tables) > 1:
        choices = format_list(f"{column} | {name}" for name, column in term_tables)
        raise OgiveError(f"With ax=, one panel is drawn: use grouping= and term= to choose among {choices}.")
    plotted_terms = list(term_tables.items())[:MAX_PANEL_COUNT]
    height = max(
        0.16 * len(term_table) if len(term_table) <= MAX_LABELLED_GROUPS else 3
        for _, term_table in plotted_terms
    )
    panel_axes = create_panels(ax, height + 0.8 + 0.8 / math.ceil(len(plotted_terms) / 2), len(plotted_terms))
    term_labels = {
        (g.name, c.name): (
            result.labeller.format_group_term(g),
            result.labeller.format_column(c),
            result.term_scales[c.predictor],
        )
        for g in result.design.groupings
        for c in g.columns
    }
    for axes, ((name, column), term_table) in zip(panel_axes, plotted_terms, strict=True):
        ordered = term_table.sort_values("mean", ascending=False)
        has_labels = len(ordered) <= MAX_LABELLED_GROUPS
        labelled = ordered.index.get_level_values("group") if has_labels else []
        groups = [result.labeller.format_level(name, group) for group in labelled]
        _draw_group_effects(axes, ordered, groups, width=26 if len(panel_axes) == 1 else 16)
        name, column, scale = term_labels[name, column]
        y_label = name if has_labels else f"{name}, by rank among {len(term_table):,}"
        labels.set_axis_labels(axes, f"Difference in {column} ({labels.format_link_units(scale)})", y_label)
    sentences = [
        labels.describe_prior_only(result),
        f"How each group differs from a typical one: means, with {interval.name}s.",
        f"Shows the first {len(plotted_terms)} of {len(term_tables)} terms."
        if len(plotted_terms) < len(term_tables)
        else "",
    ]
    if caption:
        labels.add_caption(panel_axes[0], sentences, whole_figure=ax is None)
    return finalise_figure(panel_axes[0])


def _draw_group_effects(axes: Axes, table: pd.DataFrame, names: list[str], width: int) -> None:
    group_count = len(table)
    has_labels = group_count <= MAX_LABELLED_GROUPS
    rows = np.arange(group_count) + (not has_labels)
    style: dict[str, Any] = {
        "lw": np.clip(100 / group_count, 0.3, 1.6),
        "alpha": np.clip(300 / group_count, 0.15, 0.9),
    }
    axes.hlines(
        rows, table["lower"], table["upper"], BLUE, gid="interval", rasterized=group_count > 500, **style
    )
    colour, size = (BLUE, 4) if has_labels else (NEAR_BLACK, 1.5)
    axes.plot(table["mean"], rows, "o", color=colour, ms=size, gid="mean", rasterized=group_count > 500)
    axes.axvline(0, color=GREY, lw=0.8, ls="--")
    if has_labels:
        labels.set_row_labels(axes, [labels.shorten_text(name, width) for name in names], width)
    else:
        axes.set_ylim(1.02 * group_count + 1, -0.02 * group_count)
        axes.set_yticks(np.linspace(1, group_count, 5).round())
        labels.set_decimal_ticks(axes.yaxis)
