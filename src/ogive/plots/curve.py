"""The fitted curve along one predictor, with the data, a credible band and a prediction band."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from scipy.special import ndtri

from ogive.errors import OgiveError
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.plots import labels
from ogive.plots.canvas import COLOURS, GREY, create_panels, finalise_figure, select_colours
from ogive.plots.grid import Curve, CurveGrid
from ogive.plots.marks import LegendLabels, Painter, get_marker
from ogive.plots.points import Points
from ogive.results.estimand import OutcomeChoice, describe_mean_subject
from ogive.results.group_scope import Groups
from ogive.results.result import Result
from ogive.text import format_percent

MAX_LEGEND_LEVELS = 12
# Ratio of the largest plotted value to a typical one, above which the y axis is logarithmic.
LOG_AXIS_THRESHOLD = 40


def plot_curve(
    result: Result,
    x: str | None = None,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    interval: CredibleInterval = DEFAULT_INTERVAL,
    ax: Axes | None = None,
    *,
    groups: Groups = False,
    outcome: OutcomeChoice = "modelled",
    ratios: bool = False,
    with_points: bool = True,
    with_bands: bool = True,
    with_caption: bool = True,
) -> Figure:
    grid = CurveGrid.from_result(result, x, by, at, groups, outcome, ratios)
    with_points &= grid.estimand.is_modelled_mean  # they are adjusted on the modelled scale
    names = (
        [f"{result.labeller(grid.by.name)} = {label}" for label in grid.by.format_labels(result.labeller)]
        if grid.by
        else [""]
    )
    curves, sentences = grid.compute_curves(interval), grid.list_caption_sentences()
    if grid.is_ratio:  # a ratio is summarised by its median
        curves = [
            [replace(curve, mean=curve.median, lacks_mean=False) for curve in series] for series in curves
        ]
    if lacks_mean := any(curve.lacks_mean for series in curves for curve in series):
        curves = [[replace(curve, mean=curve.median) for curve in series] for series in curves]
    points = Points.from_grid(grid, curves) if with_points else Points.create_empty()
    legend_labels = _build_legend_labels(grid, points, interval, with_bands)
    sentences += points.sentences
    if legend_labels.mean and lacks_mean:
        legend_labels = replace(legend_labels, mean=f"{legend_labels.mean} (median of the draws)")
        sentences.append("The fit is the median of the draws, which are too heavy-tailed to have a mean.")
    if grid.is_ratio:
        sentences.append(
            "Matched sets give odds ratios, but no absolute risk." * result.family.is_conditional
        )
    elif (result.family.levels or not grid.estimand.is_modelled_mean) and with_bands:
        sentences.append(f"Bands are for the {grid.estimand.name}, not for a new outcome.")
    if grid.by and not grid.by.is_categorical and len(points) and not result.family.kind.by_level:
        values = getattr(result.design.profiles[grid.by.name], "values", ())
        sentences.append("Points take the colour of the nearest value." * (list(values) != grid.by.values))
    draw_panels = _draw_levels if grid.estimand.by_level else _draw_series
    panel_axes, entries = draw_panels(grid, dict(zip(names, curves, strict=True)), points, legend_labels, ax)
    if with_caption:
        labels.add_caption(panel_axes[0], sentences, whole_figure=len(panel_axes) > 1)
    labels.add_legend(panel_axes[0], entries, whole_figure=len(panel_axes) > 1)
    return finalise_figure(panel_axes[0])


def _draw_series(
    grid: CurveGrid,
    curves: dict[str, list[Curve]],
    points: Points,
    legend_labels: LegendLabels,
    ax: Axes | None,
) -> tuple[list[Axes], dict[str, Artist]]:
    """Draw one panel, with a colour for each value of `by`."""
    is_binary, series_count = bool(grid.result.family.levels), len(curves)
    [axes] = create_panels(ax, 5 + 0.12 * series_count)
    palette = select_colours(series_count, ordered=bool(grid.by and not grid.by.is_categorical))
    painter = Painter(axes, grid.x, series_count, legend_labels, GREY if grid.by else palette[0])
    for series, ([curve], colour) in enumerate(zip(curves.values(), palette, strict=True)):
        if len(series_points := points.select_rows(points.series == series)):
            painter.draw_points(points, series, colour if grid.by else GREY, is_binary)
            if grid.result.family.kind.is_probability:
                painter.draw_proportions(
                    *series_points.compute_binned_proportions(grid, [curve], 0, legend_labels.z),
                    series,
                    colour,
                )
        painter.draw_curve(curve, series, colour)
    _format_axes(axes, grid, [curve for [curve] in curves.values()], points)
    return [axes], (_build_colour_legend(list(curves), palette) if grid.by else {}) | painter.legend_entries


def _draw_levels(
    grid: CurveGrid,
    curves: dict[str, list[Curve]],
    points: Points,
    legend_labels: LegendLabels,
    ax: Axes | None,
) -> tuple[list[Axes], dict[str, Artist]]:
    """Draw one panel for each value of `by`, with a colour for each level of the outcome."""
    if ax is not None and len(curves) > 1:
        raise OgiveError(
            "For an outcome with levels, by= draws several panels. With ax=, use at= for one value."
        )
    levels, outcome = grid.result.outcome_levels, grid.result.format_template("{outcome}")
    panel_axes = create_panels(ax, 5.4 if len(curves) <= 2 else 3.4, len(curves))
    palette = select_colours(
        len(levels), ordered=not grid.result.family.kind.unordered or len(levels) > len(COLOURS)
    )
    for series, (axes, (name, by_level)) in enumerate(zip(panel_axes, curves.items(), strict=True)):
        painter = Painter(axes, grid.x, len(levels), legend_labels, GREY)
        series_points = points.select_rows(points.series == series)
        for code, (curve, colour) in enumerate(zip(by_level, palette, strict=True)):
            if len(series_points):
                painter.draw_proportions(
                    *series_points.compute_binned_proportions(grid, by_level, code, legend_labels.z),
                    code,
                    colour,
                )
            painter.draw_curve(curve, code, colour)
        _format_axes(axes, grid, by_level, series_points)
        if len(panel_axes) > 1:
            axes.set_title(labels.wrap_and_escape(name, 36), loc="left", fontsize=10)
    legend_entries = list(_build_colour_legend([f"{outcome} = {level}" for level in levels], palette).items())
    legend_indices = np.unique(np.linspace(0, len(legend_entries) - 1, MAX_LEGEND_LEVELS).round().astype(int))
    return panel_axes, dict(legend_entries[code] for code in legend_indices) | painter.legend_entries


def _build_colour_legend(names: list[str], palette: list[Any]) -> dict[str, Artist]:
    return {
        name: Line2D([], [], color=colour, lw=2, marker=get_marker(series), ms=5)
        for series, (name, colour) in enumerate(zip(names, palette, strict=True))
    }


def _build_legend_labels(
    grid: CurveGrid, points: Points, interval: CredibleInterval, with_bands: bool
) -> LegendLabels:
    family = grid.result.family
    name = f"{grid.result.scales[0].ratio_name} (median)" if grid.is_ratio else grid.estimand.name
    is_weighted = len(points) and np.ptp(points.weight) > 0
    size_suffix = ", sized by trials" if grid.result.design.formula.trials else ", sized by weight"
    size_suffix = ", sized by precision" if grid.result.is_meta_analysis else size_suffix
    return LegendLabels(
        points="Data" + (size_suffix if is_weighted else " (0 or 1, jittered)" if family.levels else ""),
        # Under a vague prior a few extreme draws dominate the mean, which can then be outside its interval.
        mean="" if grid.result.record.prior_only and with_bands else f"Fitted {name}",
        band=f"{interval.name} of the {'fit' if grid.x.is_categorical else 'curve'}" * with_bands,
        outcome_band=f"{interval.prefix} interval for a new outcome",
        proportions=(
            f"{'Observed' if grid.x.is_categorical else 'Binned'} proportion, with "
            f"{format_percent(interval.level)} interval"
        ),
        z=float(ndtri((1 + interval.level) / 2)),
    )


def _format_axes(axes: Axes, grid: CurveGrid, curves: list[Curve], points: Points) -> None:
    """Set the scales, limits and labels of `axes`."""
    result, family = grid.result, grid.result.family
    name = result.format_template("{outcome}")
    if grid.is_ratio:
        scale = result.scales[0]
        name = f"{scale.ratio_name.capitalize()} of {scale.subject} against {grid.reference_label} (log axis)"
        axes.set_yscale("log")
        axes.axhline(1, color=GREY, lw=0.8, ls="--", zorder=0)
        labels.set_ratio_ticks(axes.yaxis, *axes.get_ylim())
    elif not (estimand := grid.estimand).is_modelled_mean:
        name = f"{estimand.name.capitalize()} of {estimand.subject}"
    elif family.kind.is_probability:
        name = f"Probability of {describe_mean_subject(result)}"
        margin = 0.08 if family.levels and not family.kind.by_level and len(points) else 0.02
        axes.set_ylim(-margin, 1 + margin)
        axes.set_yticks(np.linspace(0, 1, 5))
    elif not (family.has_linear_mean or family.has_log_location) and _needs_log_axis(
        curves, points, bool(family.main_part_label)
    ):
        name += " (log axis)"
        if family.kind.discrete:
            axes.set_yscale("symlog", linthresh=1, linscale=0.4)
            axes.locator_params(axis="y", numticks=8)
            axes.set_ylim(-0.2, 1.5 * axes.dataLim.y1)
        elif family.main_part_label:  # a hurdle outcome includes zeros
            axes.set_yscale(
                "symlog", linthresh=10 ** np.floor(np.log10(curves[0].mean.min() / 10)), linscale=0.4
            )
            axes.set_ylim(bottom=0)
        else:
            axes.set_yscale("log")
        labels.set_decimal_ticks(axes.yaxis)
    if grid.x.is_categorical:
        labels.set_column_labels(axes, grid.x.format_labels(result.labeller))
    else:
        axes.margins(x=0.015)
        labels.set_predictor_ticks(axes.xaxis, result.design.profiles[grid.x.name])
    labels.set_axis_labels(axes, result.labeller(grid.x.name), name)


def _needs_log_axis(curves: list[Curve], points: Points, with_points: bool) -> bool:
    highest = max(np.max(c.band if c.outcome_band is None else c.outcome_band) for c in curves)
    highest = points.y.max(initial=highest) if with_points else highest
    typical = points.y.mean() if len(points) else np.median([curve.draws for curve in curves])
    return bool(highest > LOG_AXIS_THRESHOLD * max(typical, np.finfo(float).tiny) and highest > 20)
