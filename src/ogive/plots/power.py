"""Power curves."""

from collections.abc import Mapping
from numbers import Real

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ogive.errors import OgiveError
from ogive.plots import labels
from ogive.plots.canvas import COLOURS, GREY, create_panels, finalise_figure
from ogive.text import format_percent

MAX_SIZE_TICKS = 8  # with more sizes, their labels could overlap
MIN_TICK_GAP = 0.07  # as a fraction of the axis, likewise


def plot_power_curves(
    tables: Mapping[str, pd.DataFrame], target: float | None, caption: bool, ax: Axes | None
) -> Figure:
    columns = {"power", "power_lower", "power_upper"}
    if not 0 < len(tables) <= len(COLOURS) or not all(
        isinstance(table, pd.DataFrame)
        and columns <= set(table)
        and "criterion" in table.attrs
        and len(table)
        for table in tables.values()
    ):
        raise OgiveError(f"plot_power takes a table from simulate_power, or a dict of up to {len(COLOURS)}.")
    if target is not None and not (isinstance(target, Real) and 0 < target < 1):
        raise OgiveError(f"target must lie between 0 and 1, such as 0.8, but it is {target!r}.")
    [axes], entries = create_panels(ax, 4.2), {}
    for (name, unsorted), colour in zip(tables.items(), COLOURS, strict=False):
        table = unsorted.sort_index()
        axes.vlines(table.index, table["power_lower"], table["power_upper"], color=colour, lw=1.2)
        [entries[str(name)]] = axes.plot(table.index, table["power"], "o-", color=colour, ms=4.5, lw=1.5)
    if target is not None:
        axes.axhline(target, color=GREY, lw=0.8, ls="--", zorder=1)
    sizes = pd.Series(sorted({size for table in tables.values() for size in table.index}))
    if len(sizes) <= MAX_SIZE_TICKS and not (sizes.diff() < MIN_TICK_GAP * (sizes.max() - sizes.min())).any():
        axes.set_xticks(sizes)
    else:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    labels.set_decimal_ticks(axes.xaxis)
    axes.set_ylim(-0.02, 1.02)
    axes.yaxis.set_major_formatter(PercentFormatter(1))

    def join_attribute(key: str) -> str:
        return " or ".join(dict.fromkeys(table.attrs[key] for table in tables.values()))

    labels.set_axis_labels(axes, "Rows in the study", join_attribute("measure").capitalize())
    if caption:
        sentences = [
            f"The share of simulated studies in which {join_attribute('criterion')}.",
            "Bars are 95% Monte Carlo intervals.",
            "" if target is None else f"The dashed line marks {format_percent(target)}.",
        ]
        labels.add_caption(axes, sentences)
    if len(entries) > 1:
        labels.add_legend(axes, entries)
    return finalise_figure(axes)
