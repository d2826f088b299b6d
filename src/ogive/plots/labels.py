"""Labels, captions and legends. User text is rendered literally, and wrapped to fit the figure."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import ScaledTranslation

from ogive.design.design import Profile
from ogive.families.scales import Scale
from ogive.plots.canvas import GREY, get_root_figure
from ogive.results.result import Result
from ogive.tables.columns import as_number
from ogive.tables.dates import parse_days
from ogive.text import escape_controls

SMALL_FONT_SIZE = 8.5  # points
CHARACTERS_PER_INCH = 15  # at SMALL_FONT_SIZE


def shorten_text(text: object, max_length: int = 40) -> str:
    """Elide the middle of `text` to fit `max_length`, as long names mostly differ at their ends."""
    full_text = escape_controls(text)
    return (
        full_text
        if len(full_text) <= max_length
        else f"{full_text[: max_length // 2]}…{full_text[-((max_length - 1) // 2) :]}"
    )


def wrap_and_escape(text: object, width: float = 60, lines: int = 3) -> str:
    """Wrap `text` to `width` characters, and escape `$` so that it is not parsed as mathtext."""
    line_length = max(int(width), 10)
    wrapped = textwrap.fill(shorten_text(text, line_length * lines), line_length, break_on_hyphens=False)
    return wrapped.replace("$", r"\$")


def describe_prior_only(result: Result) -> str:
    """Return the caption sentence for a prior-only fit, or an empty string."""
    return "From the priors alone." if result.record.prior_only else ""


def format_link_units(*scales: Scale) -> str:
    return " or ".join(dict.fromkeys(scale.link or f"units of {scale.subject}" for scale in scales))


def set_axis_labels(axes: Axes, x: str = "", y: str = "") -> None:
    height = axes.bbox.height / axes.figure.dpi
    axes.set_xlabel(wrap_and_escape(x, 12 * _estimate_width(axes)), fontsize=10)
    axes.set_ylabel(wrap_and_escape(y, 10 * height), fontsize=10)


def set_predictor_ticks(axis: Axis, profile: Profile) -> None:
    """Put the ticks of `axis` at dates, or at whole numbers if the predictor takes no others."""
    if profile.date:  # its values are days since 1970, which is also Matplotlib's epoch
        axis.set_major_locator(locator := AutoDateLocator(tz="UTC", minticks=3, maxticks=7))
        axis.set_major_formatter(ConciseDateFormatter(locator, tz="UTC"))
    elif profile.is_integer:
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 2.5, 5, 10], integer=True))


def sort_axis_levels(levels: Sequence[str]) -> list[str]:
    """Return `levels`, with a reference level that was moved out of ascending numbers or dates put back."""
    values = np.array([parse_days(x) if (number := as_number(x)) is None else number for x in levels])
    if len(levels) < 3 or np.isnan(values).any() or not (np.diff(values[1:]) > 0).all():
        return list(levels)
    return [levels[k] for k in np.argsort(values)]


def set_row_labels(axes: Axes, names: Sequence[str], width: int = 26, lines: int = 2) -> None:
    """Label the y ticks with `names`, from top to bottom."""

    def wrap_label(name: str) -> str:
        name = shorten_text(name, lines * (width - 4))
        for separator in " × ", ", ", ": ":  # between two variables, or else between a factor and its levels
            first, _, second = name.partition(separator)
            if width < len(name) and max(len(first + separator.rstrip()), len(second)) <= width:
                return f"{wrap_and_escape(first + separator, width)}\n{wrap_and_escape(second, width)}"
        return wrap_and_escape(name, width)

    axes.set_yticks(range(len(names)), list(map(wrap_label, names)))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0, labelsize=SMALL_FONT_SIZE)


def set_column_labels(axes: Axes, names: Sequence[str]) -> None:
    max_length = 12 * _estimate_width(axes) / len(names)
    if max_length >= 10 or max(map(len, names)) <= max_length:
        axes.set_xticks(range(len(names)), [wrap_and_escape(name, max_length) for name in names])
    else:
        rotated_labels = [wrap_and_escape(name, 20, lines=1) for name in names]
        axes.set_xticks(range(len(names)), rotated_labels, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_xlim(-0.6, len(names) - 0.4)


def set_decimal_ticks(axis: Axis) -> None:
    """Format ticks as 0.5 and 1,000, instead of a log axis's powers of ten."""
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.6g}"))


def set_ratio_ticks(axis: Axis, low: float, high: float) -> None:
    """Set round ticks on a log `axis` from `low` to `high`."""
    decades = np.log10(high) - np.log10(low)
    ticks = (1, 2, 3, 5, 7) if decades < 1.3 else (1, 2, 5) if decades < 2.6 else (1,)
    linear_locator = MaxNLocator(5, steps=[1, 2, 2.5, 5, 10])
    axis.set_major_locator(linear_locator if decades < 0.7 else LogLocator(subs=ticks, numticks=6))
    axis.set_minor_locator(NullLocator())
    set_decimal_ticks(axis)


def add_caption(axes: Axes, sentences: Iterable[str], whole_figure: bool = False) -> None:
    """Add `sentences` above the plot. Call this after the axis labels are set."""
    figure, text = get_root_figure(axes), " ".join(filter(None, sentences))
    if whole_figure:
        text = wrap_and_escape(text, CHARACTERS_PER_INCH * figure.get_figwidth(), lines=8)
        figure.suptitle(text, x=0.01, ha="left", fontsize=SMALL_FONT_SIZE, color=GREY)
    else:
        text = wrap_and_escape(text, CHARACTERS_PER_INCH * _estimate_width(axes), lines=12)
        axes.set_title(text, loc="left", fontsize=SMALL_FONT_SIZE, color=GREY)


def add_legend(axes: Axes, entries: Mapping[str, Artist], whole_figure: bool = False, gap: float = 0) -> None:
    """Add a legend below `axes`, offset by `gap` inches. Call this after the axis labels are set."""
    figure = get_root_figure(axes)
    width = figure.get_figwidth() if whole_figure else _estimate_width(axes)
    column_count = 2 if width > 4.5 else 1
    handles = list(entries.values())
    texts = [wrap_and_escape(label, CHARACTERS_PER_INCH * (width / column_count - 0.25)) for label in entries]
    style = {"ncols": column_count, "frameon": False, "fontsize": SMALL_FONT_SIZE, "borderaxespad": 0}
    if whole_figure:
        figure.legend(handles, texts, loc="outside lower center", **style)
    else:
        offset = 0.14 + gap + _measure_labels(axes.xaxis)[1]
        transform = axes.transAxes + ScaledTranslation(0, -offset, figure.dpi_scale_trans)
        axes.legend(
            handles, texts, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=transform, **style
        )


def _measure_labels(axis: Axis) -> tuple[float, float]:
    """Return the width and height of the labels of `axis`, in inches."""
    box = axis.get_tightbbox()
    return (box.width / axis.figure.dpi, box.height / axis.figure.dpi) if box else (0, 0)


def _estimate_width(axes: Axes) -> float:
    """Estimate the width of `axes` after layout, in inches."""
    dpi, spec = axes.figure.dpi, axes.get_subplotspec()
    width_fraction = len(spec.colspan) / spec.get_gridspec().ncols if spec else 1
    return min(
        axes.bbox.width / dpi,
        width_fraction * axes.figure.bbox.width / dpi - _measure_labels(axes.yaxis)[0] - 0.15,
    )
