"""The marks of a curve plot, each with its entry in the legend."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ogive.numerics import Array
from ogive.plots.canvas import GREY
from ogive.plots.grid import Curve, VariedValues
from ogive.plots.points import MAX_POINT_COUNT, Points

MARKERS = "os^DvP"  # so that series differ in more than colour
DASHES = (0, (4, 2))


@dataclass(frozen=True)
class LegendLabels:
    points: str
    mean: str  # empty to omit the mean
    band: str  # empty to omit both bands and the curves of individual draws
    outcome_band: str
    proportions: str
    z: float  # the normal quantile for a proportion's interval


@dataclass
class Painter:
    """Draws `series_count` series on one panel."""

    axes: Axes
    x: VariedValues
    series_count: int
    legend_labels: LegendLabels
    legend_colour: Any
    legend_entries: dict[str, Artist] = field(default_factory=dict)

    def draw_curve(self, curve: Curve, series: int, colour: Any) -> None:
        (self._draw_intervals if self.x.is_categorical else self._draw_bands)(curve, series, colour)

    def draw_points(self, points: Points, series: int, colour: Any, is_binary: bool) -> None:
        points = points.select_rows(slice(MAX_POINT_COUNT))
        rng, series_points = np.random.default_rng(series), points.select_rows(points.series == series)
        x, y, point_count = series_points.x, series_points.y, len(points)
        if self.x.is_categorical:
            x = x + self._compute_offset(series) + rng.uniform(-0.25, 0.25, len(x)) / self.series_count
        if is_binary:  # jitter outside [0, 1], so that points do not overlap the curve
            y = y + (2 * y - 1) * rng.uniform(0.01, 0.06, len(y))
        area = np.clip(3000 / point_count, 5, 18) * np.clip(
            series_points.weight / np.median(points.weight), 0.3, 8
        )
        style: dict[str, Any] = {
            "color": colour,
            "marker": get_marker(series),
            "alpha": float(np.clip(12 / point_count**0.5, 0.3, 0.7)),
        }
        style |= {"zorder": 1.5, "rasterized": len(x) > 500}
        uncensored, censored = ~series_points.censored, series_points.censored
        self.axes.scatter(x[uncensored], y[uncensored], area[uncensored], lw=0, gid="data", **style)
        if censored.any():
            style["marker"] = "+"
            self.axes.scatter(x[censored], y[censored], 2 * area[censored], lw=0.6, gid="censored", **style)
            self._add_legend_entry("Censored, at the recorded value", marker="+", ls="", ms=5, mec=GREY)
        self._add_legend_entry(self.legend_labels.points, marker="o", ls="", ms=4, mew=0, mfc=GREY, alpha=0.7)

    def draw_proportions(self, x: Array, proportions: Array, bounds: Array, series: int, colour: Any) -> None:
        style: dict[str, Any] = {"ls": "", "mfc": "white", "ms": 5, "mew": 1.1}
        if self.x.is_categorical:
            x = x + self._compute_offset(series) + 0.2 / max(self.series_count, 2)
        self.axes.plot(
            x, proportions, color=colour, marker=get_marker(series), zorder=4, gid="shares", **style
        )
        self.axes.vlines(x, *bounds, color=colour, lw=0.8, alpha=0.7, zorder=3.5, gid="share intervals")
        self._add_legend_entry(self.legend_labels.proportions, marker="o", **style)

    def _draw_bands(self, curve: Curve, series: int, colour: Any) -> None:
        axes, x, legend_colour = self.axes, self.x.positions, self.legend_colour
        if self.legend_labels.mean:
            axes.plot(x, curve.mean, color=colour, lw=2, zorder=3, gid="mean")
            self._add_legend_entry(self.legend_labels.mean, lw=2)
        if not self.legend_labels.band:
            return
        lines = [np.column_stack([x, draw]) for draw in curve.draws.T[:: self.series_count]]
        # Excluded from the axis limits, which one extreme draw would expand.
        axes.add_collection(LineCollection(lines, colors=[colour], lw=0.5, alpha=0.3, gid="bundle"), False)
        self._add_legend_entry("Some plausible curves", lw=0.6, alpha=0.5)
        axes.fill_between(x, *curve.band, color=colour, alpha=0.25, lw=0, gid="band")
        self.legend_entries[self.legend_labels.band] = Patch(color=legend_colour, alpha=0.3, lw=0)
        if curve.outcome_band is None:
            return
        # More than two overlapping fills are indistinguishable.
        fill_alpha = 0.08 if self.series_count <= 2 else 0
        axes.fill_between(x, *curve.outcome_band, color=colour, alpha=fill_alpha, lw=0, gid="outcome band")
        axes.plot(x, curve.outcome_band.T, color=colour, lw=0.9, ls=DASHES)
        self.legend_entries[self.legend_labels.outcome_band] = Patch(
            fc=to_rgba(legend_colour, fill_alpha), ec=legend_colour, lw=0.9, ls=DASHES
        )

    def _draw_intervals(self, curve: Curve, series: int, colour: Any) -> None:
        axes, x = self.axes, self.x.positions + self._compute_offset(series)
        thickness = float(np.clip(120 / (len(x) * self.series_count), 2.5, 7))
        style: dict[str, Any] = {"ls": "", "mec": "black", "mew": 0.8, "ms": min(thickness + 1, 5.5)}
        if self.legend_labels.mean:
            axes.plot(x, curve.mean, color=colour, marker=get_marker(series), zorder=5, gid="mean", **style)
            self._add_legend_entry(self.legend_labels.mean, marker="o", **style)
        if not self.legend_labels.band:
            return
        axes.vlines(x, *curve.band, color=colour, lw=thickness, zorder=3, gid="band")
        self._add_legend_entry(self.legend_labels.band, lw=5, solid_capstyle="butt")
        if curve.outcome_band is not None:
            axes.vlines(x, *curve.outcome_band, color=colour, lw=1.1, zorder=3, gid="outcome band")
            axes.plot(x, curve.outcome_band.T, "_", color=colour, ms=thickness + 2)
            self._add_legend_entry(self.legend_labels.outcome_band, lw=1.1)

    def _compute_offset(self, series: int) -> float:
        return 0.66 * (series - (self.series_count - 1) / 2) / self.series_count

    def _add_legend_entry(self, label: str, **style: Any) -> None:
        self.legend_entries[label] = Line2D([], [], color=self.legend_colour, **style)


def get_marker(series: int) -> str:
    return MARKERS[series % len(MARKERS)]
