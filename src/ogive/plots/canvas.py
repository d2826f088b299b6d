"""Creation and saving of figures, and the shared colours."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
lazy from matplotlib import pyplot

from ogive.errors import OgiveError
from ogive.output import IMAGE_SUFFIXES, PathLike, validate_suffix, write_atomically
from ogive.plots.svg import create_svg_figure, render_svg

FIGURE_WIDTH_INCHES = 7.0  # inches: the text width of a page
# Okabe and Ito's (2008) palette for colour-blind readers, without its faint yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
BLUE = COLOURS[0]
NEAR_BLACK, GREY, LIGHT_GREY = "#222222", "#5F5F5F", "#D4D4D4"
DPI = 300  # the resolution that journals require

_on_screen = ContextVar("on_screen", default=True)
_figure_lock = threading.Lock()  # pyplot could give two threads the same figure number


@contextmanager
def render_off_screen() -> Iterator[None]:
    """Create figures without registering them with pyplot, so they open no window and need no closing."""
    token = _on_screen.set(False)
    try:
        yield
    finally:
        _on_screen.reset(token)


def save_figure(figure: Figure, path: PathLike) -> None:
    """Save `figure`, which must have been created within `render_off_screen`."""
    with write_atomically(path) as temporary_path:
        if (suffix := validate_suffix(path, IMAGE_SUFFIXES)) == ".svg":
            temporary_path.write_text(render_svg(figure), encoding="utf-8")
        else:
            figure.savefig(temporary_path, format=suffix[1:], dpi=DPI)


def create_panels(ax: Axes | None, height: float, panel_count: int = 1, column_count: int = 2) -> list[Axes]:
    """Return `[ax]`, or the axes of a new figure whose rows are each `height` inches high."""
    if ax is not None:
        if not isinstance(ax, Axes):
            raise OgiveError(f"ax= takes one Matplotlib Axes, but this is a {type(ax).__name__}.")
        return [ax]
    column_count = min(column_count, panel_count)
    row_count = math.ceil(panel_count / column_count)
    options: dict[str, Any] = {"figsize": (FIGURE_WIDTH_INCHES, row_count * height), "layout": "constrained"}
    with _figure_lock:
        figure = pyplot.figure(**options) if _on_screen.get() else create_svg_figure(**options)
    grid = figure.add_gridspec(row_count, column_count)
    panel_axes = [figure.add_subplot(grid[position]) for position in range(panel_count)]
    for axes in panel_axes:
        axes.spines[["top", "right"]].set_visible(False)
        axes.tick_params(labelsize=9)
    return panel_axes


def get_root_figure(axes: Axes) -> Figure:
    """Return the top-level figure, even if `axes` is in a subfigure."""
    return axes.figure.figure


def finalise_figure(axes: Axes) -> Figure:
    """Return the figure of `axes`, with a display hook so that a notebook shows it only once."""
    figure = get_root_figure(axes)
    vars(figure).setdefault("_repr_mimebundle_", partial(_close_inline_figure, figure))
    return figure


def _close_inline_figure(figure: Figure, **_: Any) -> dict[str, Any]:
    # A notebook shows a cell's value, and then again every figure that pyplot still holds.
    if "inline" in matplotlib.get_backend():
        pyplot.close(figure)
    return {}


def select_colours(count: int, ordered: bool) -> list[Any]:
    """Return `count` colours: sequential from dark to light if `ordered`, and otherwise qualitative."""
    if ordered and count > 2:
        return list(matplotlib.colormaps["viridis"](np.linspace(0.05, 0.8, count)))
    return list(COLOURS[:count])
