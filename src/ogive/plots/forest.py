"""Forest plots: a row for each estimate, with its interval as a line and as text."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ogive.errors import OgiveError
from ogive.numerics.intervals import CredibleInterval
from ogive.plots import labels
from ogive.plots.canvas import COLOURS, GREY, create_panels, finalise_figure
from ogive.plots.marks import get_marker
from ogive.results.labelled_table import LabelledTable
from ogive.results.point_estimates import join_bounds
from ogive.text import format_list

MAX_FOREST_ROWS = 80  # two pages
LONG_CAPTION_LENGTH = 250  # characters; a longer caption takes more than three lines


def plot_tables(tables: Mapping[str, LabelledTable], ax: Axes | None = None, caption: bool = True) -> Figure:
    """Draw a forest plot of `tables`, with a colour for each table."""
    first, *others = tables.values()
    if len(scales := dict.fromkeys(table.scale for table in tables.values())) > 1:
        raise OgiveError(f"One axis cannot show both {format_list(scales)}. Plot each on its own.")
    distinct_rows = {row.identity: row for table in tables.values() for row in table.rows}
    if len(distinct_rows) * len(tables) > MAX_FOREST_ROWS or len(tables) > len(COLOURS):
        raise OgiveError(
            f"At most {MAX_FOREST_ROWS} estimates, from {len(COLOURS)} tables, fit a figure. Select some."
        )
    sentences = list(dict.fromkeys(table.caption for table in tables.values()))
    if len(sentences) > 1:  # the captions would be long and mostly identical
        sentences = [
            f"Each line is a {format_list(dict.fromkeys(x.interval.name for x in tables.values()))}."
        ]
    headings = {row.heading for row in distinct_rows.values()}
    shared_heading = headings.pop() if len(headings) == 1 else ""  # labels the y axis, instead of every row
    row_labels = [row.label if shared_heading else row.name for row in distinct_rows.values()]
    axes = create_forest_axes(ax, row_labels, sentences * caption, len(tables))
    positions: list[float] = []
    entries: dict[str, Artist] = {}
    for series, (name, table) in enumerate(tables.items()):
        shift = 0.75 * (series - (len(tables) - 1) / 2) / len(tables)
        positions += (
            table_positions := [list(distinct_rows).index(row.identity) + shift for row in table.rows]
        )
        entries[name] = draw_intervals(axes, table_positions, [row.estimate for row in table.rows], series)
    rows = [row for table in tables.values() for row in table.rows]
    suffixes = [f", P(best) {row.extras['p_best']}" if "p_best" in row.extras else "" for row in rows]
    write_estimates(axes, positions, [row.marked_text for row in rows], suffixes)
    scale_axis(axes, first.is_ratio, first.is_signed)
    if len({table.interval.describe_rope() for table in tables.values()}) == 1:
        sentences += draw_rope(axes, first.interval)
    labels.set_axis_labels(axes, first.heading + " (log axis)" * first.is_ratio, shared_heading)
    if caption:
        labels.add_caption(axes, sentences, whole_figure=ax is None)
    if others:
        labels.add_legend(axes, entries)
    return finalise_figure(axes)


def create_forest_axes(
    ax: Axes | None, row_labels: Sequence[str], sentences: Sequence[str], series: int = 1
) -> Axes:
    """Return axes with enough height for `row_labels`, `series` intervals per row, and the caption."""
    max_length, has_multiple_series = max(map(len, row_labels)), series > 1
    row_height = 0.46 if max_length > 44 else 0.32 if max_length > 26 or len(row_labels) < 12 else 0.17
    margins = (
        1.1
        + 0.4 * bool(sentences)
        + 0.4 * (len(" ".join(sentences)) > LONG_CAPTION_LENGTH)
        + 0.4 * has_multiple_series
    )
    [axes] = create_panels(
        ax, margins + max(row_height, 0.17 * series + 0.15 * (series > 2)) * len(row_labels)
    )
    axes.grid(axis="y", color="#EEEEEE")
    axes.set_axisbelow(True)
    labels.set_row_labels(axes, row_labels, lines=3)
    return axes


def draw_intervals(
    axes: Axes, positions: Sequence[float], estimates: Sequence[Sequence[float]], series: int = 0
) -> Artist:
    """Each item of `estimates` is (centre, lower, upper)."""
    (centre, lower, upper), colour = np.transpose(estimates), COLOURS[series]
    axes.hlines(positions, lower, upper, color=colour, lw=1.8, gid="interval")
    return axes.plot(centre, positions, get_marker(series), color=colour, ms=4.5, gid="median")[0]


def draw_rope(axes: Axes, interval: CredibleInterval) -> list[str]:
    """Shade any region of practical equivalence, and return a sentence on it. Call it after `scale_axis`."""
    if interval.rope is None:
        return []
    is_log = axes.get_xscale() == "log"
    limits = [x for x in interval.rope if np.isfinite(x) and (x > 0 or not is_log)]
    axes.update_datalim([(x, 0) for x in limits], updatey=False)
    axes.autoscale_view(scaley=False)
    low, high = axes.set_xlim(axes.get_xlim())  # an open end reaches the edge, and no further
    axes.axvspan(*np.clip(interval.rope, low, high), color=GREY, alpha=0.15, lw=0, zorder=0, gid="rope")
    return [f"The shaded region is that of practical equivalence, {interval.describe_rope()}."]


def write_estimates(
    axes: Axes,
    positions: Sequence[float],
    texts: Sequence[tuple[str, str, str]],
    suffixes: Sequence[str] = (),
) -> None:
    """Write `texts` on the right, as slopes that differ a thousandfold cannot all be read from one axis."""
    right_axis = axes.secondary_yaxis("right")
    pairs = zip(texts, suffixes or [""] * len(texts), strict=True)
    right_axis.set_yticks(
        positions, [f"{centre} ({join_bounds(*bounds)}){end}" for (centre, *bounds), end in pairs]
    )
    right_axis.tick_params(length=0, labelsize=labels.SMALL_FONT_SIZE, labelcolor=GREY)
    right_axis.spines["right"].set_visible(False)


def scale_axis(axes: Axes, ratio: bool, signed: bool = True) -> None:
    """Use a log scale if `ratio`. If `signed`, draw a reference line at the null value."""
    if signed:
        axes.axvline(int(ratio), color=GREY, lw=0.8, ls="--", zorder=1)
    if not ratio:
        axes.locator_params(axis="x", nbins=5)
        return
    axes.set_xscale("log")
    labels.set_ratio_ticks(axes.xaxis, *axes.get_xlim())
