"""The fitted surface over two numeric predictors, beside the width of its credible interval."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.spatial import KDTree

from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.plots import labels
from ogive.plots.canvas import NEAR_BLACK, create_panels, finalise_figure, get_root_figure
from ogive.plots.grid import COARSE_DRAW_COUNT, CurveGrid, VariedValues
from ogive.results.estimand import OutcomeChoice
from ogive.results.group_scope import Groups
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.text import format_list, quote_value

AXIS_SIZE = 36  # grid points along each axis
MAX_DISTANCE = 0.1  # from the nearest row, with each axis scaled to the data's range, as in mgcv's plots
MAX_SURFACE_ROWS = 100  # to average over at every grid point
MAX_MASK_ROWS, MAX_DRAWN_ROWS = 50_000, 1500
MAX_LEVEL_COUNT = 6  # of an outcome, each with a row of panels


def list_surfaces(result: Result) -> list[tuple[str, str]]:
    """Return the pairs of variables that share a smooth."""
    pairs = (smooth.factor.variables for smooth in result.design.smooths)
    return list(dict.fromkeys((pair[0], pair[1]) for pair in pairs if len(pair) == 2))


def plot_surface(
    result: Result,
    x: str | None = None,
    y: str | None = None,
    at: Mapping[str, Any] | None = None,
    interval: CredibleInterval = DEFAULT_INTERVAL,
    ax: Any = None,
    *,
    groups: Groups = False,
    outcome: OutcomeChoice = "modelled",
    with_points: bool = True,
    with_caption: bool = True,
) -> Figure:
    grid, y_reference = _build_grid(result, x, y, at, groups, outcome)
    assert grid.by is not None
    names, points = [grid.x.name, grid.by.name], np.empty((2, 0))
    mesh, is_shown = (
        np.array(np.meshgrid(grid.x.values, grid.by.values)),
        np.ones((AXIS_SIZE, AXIS_SIZE), bool),
    )
    if result.fitted_data is not None:
        rows = result.data.sample_rows(MAX_MASK_ROWS)
        points = np.array([rows.to_numbers(rows.columns[name], name) for name in names], dtype=float)
        spans = np.ptp(points, axis=1)
        is_shown = KDTree(points.T / spans).query(mesh.transpose(1, 2, 0) / spans)[0] <= MAX_DISTANCE
        if not is_shown.any():
            raise OgiveError("No fitted row is near the ranges in at=, so the whole surface would be blank.")
    estimates, widths = _summarise_surfaces(grid, y_reference, mesh, is_shown, interval)
    subjects = [f"{grid.estimand.name.capitalize()} of {grid.estimand.subject}"]
    if grid.is_ratio:
        reference = f"{grid.reference_label}, {result.labeller.format_equality(names[1], y_reference)}"
        subjects = [f"Log {result.scales[0].ratio_name} against {reference}"]
    elif grid.estimand.by_level:
        subjects = [
            f"Probability of {result.format_template('{outcome}')} = {x}" for x in result.outcome_levels
        ]
    panels = _get_panels(ax, len(subjects))
    width_title = f"Width of its {interval.name}"
    for index, subject in enumerate(subjects):
        pair = (estimates[index], subject, "viridis"), (widths[index], width_title, "YlOrBr")
        for axes, (values, title, colours) in zip(panels[2 * index :], pair, strict=False):
            _draw_panel(axes, mesh, values, title, colours)
            if with_points:
                drawn = points[:, :: 1 + points.shape[1] // MAX_DRAWN_ROWS]
                axes.scatter(drawn[0], drawn[1], s=2, color=NEAR_BLACK, alpha=0.4, linewidths=0)
            axes.set(xlim=mesh[0, 0, [0, -1]], ylim=mesh[1, [0, -1], 0])
            for name, axis in zip(names, (axes.xaxis, axes.yaxis), strict=True):
                labels.set_predictor_ticks(axis, result.design.profiles[name])
            labels.set_axis_labels(axes, *map(result.labeller, names))
    if with_caption and ax is None:
        sentences = [
            "The fitted surface is the posterior median. Its interval is not that of a new outcome.",
            *grid.list_caption_sentences(with_outcome_band=False),
            "Dots are the fitted rows." * bool(with_points and points.size),
            "Blank regions are far from the data." * (not is_shown.all()),
            "Without the data, regions far from them cannot be left blank." * (not points.size),
        ]
        labels.add_caption(panels[0], sentences, whole_figure=True)
    return finalise_figure(panels[0])


def _build_grid(
    result: Result,
    x: str | None,
    y: str | None,
    at: Mapping[str, Any] | None,
    groups: Groups,
    outcome: OutcomeChoice,
) -> tuple[CurveGrid, Any]:
    """Return a grid whose `by` is the y axis, and for a ratio the value of `y` that it is relative to."""
    profiles = result.design.profiles
    numeric = [name for name in result.compared_predictors if profiles[name].low is not None]
    pairs = list_surfaces(result) or [*combinations(numeric, 2)]
    if x is None and y is None and len(pairs) == 1:
        [(x, y)] = pairs
    if x is None or y is None or x == y:
        choices = f"among {format_list(numeric, max_items=40)}" if numeric[1:] else "which this model lacks"
        raise OgiveError(f"A surface needs two different numeric predictors, {choices}.")
    grid, other = (
        CurveGrid.from_result(result, name, None, _omit_key(at, omitted), groups, outcome)
        for name, omitted in [(x, y), (y, x)]
    )
    for each in grid.x, other.x:
        if each.is_categorical:
            raise OgiveError(
                f"{quote_value(each.name)} has only levels or two values, so it cannot be an axis of a "
                "surface. Give it as by= in plot_curve()."
            )
    first, second = (
        VariedValues(each.name, np.linspace(each.values[0], each.values[-1], AXIS_SIZE).tolist(), False)
        for each in (grid.x, other.x)
    )
    return replace(grid, x=first, by=second), other.reference


def _omit_key(at: Mapping[str, Any] | None, key: str) -> Any:
    return {name: value for name, value in at.items() if name != key} if isinstance(at, Mapping) else at


def _summarise_surfaces(
    grid: CurveGrid, y_reference: Any, mesh: Array, is_shown: np.ndarray, interval: CredibleInterval
) -> Array:
    """Return the (curve, y, x) medians and interval widths, which are NaN where they are not shown."""
    assert grid.by is not None
    pairs = [*mesh[:, is_shown].T.tolist(), *[(grid.reference, y_reference)] * grid.is_ratio]
    settings = [grid.at | {grid.x.name: x, grid.by.name: y} for x, y in pairs]
    predictor = Predictor.from_result(grid.result).thin_draws(COARSE_DRAW_COUNT)
    draws = grid.compute_averages(predictor, settings, MAX_SURFACE_ROWS).swapaxes(0, 1)
    draws = draws[:, :-1] - draws[:, -1:] if grid.is_ratio else draws
    summaries = np.full((2, len(draws), *is_shown.shape), np.nan)
    for index, curve in enumerate(draws):
        lower, upper = interval.compute_bounds(curve)
        summaries[:, index, is_shown] = np.median(curve, axis=1), upper - lower
    return summaries


def _get_panels(ax: Any, row_count: int) -> list[Axes]:
    if row_count > MAX_LEVEL_COUNT:
        raise OgiveError(
            f"The outcome has {row_count} levels, but at most {MAX_LEVEL_COUNT} surfaces can be drawn."
        )
    if ax is None:
        return create_panels(None, 2.9 + 1.3 / row_count, 2 * row_count)
    panels = [each for axes in np.ravel(ax) for each in create_panels(axes, 0)]
    if len(panels) != 2 * row_count:
        raise OgiveError(
            f"ax= takes {2 * row_count} Axes here: each surface is drawn beside its uncertainty."
        )
    return panels


def _draw_panel(axes: Axes, mesh: Array, values: Array, title: str, colours: str) -> None:
    contours = axes.contourf(*mesh, np.ma.masked_invalid(values), levels=12, cmap=colours)
    bar = get_root_figure(axes).colorbar(contours, ax=axes, location="bottom", aspect=25)
    bar.set_label(labels.wrap_and_escape(title, 42), fontsize=9)
    bar.ax.tick_params(labelsize=8)
    bar.ax.locator_params(nbins=6)
