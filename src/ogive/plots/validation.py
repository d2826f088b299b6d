"""ROC curves and calibration plots, of fitted or held-out rows."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ogive.checking.classification import Classification
from ogive.checking.predicted_rows import PredictedRows
from ogive.checking.prediction_scores import estimate_coverage
from ogive.checking.score_intervals import Score
from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL
from ogive.plots import labels
from ogive.plots.binning import assign_quantile_bins
from ogive.plots.canvas import BLUE, COLOURS, GREY, NEAR_BLACK, create_panels, finalise_figure, select_colours
from ogive.plots.check import choose_calibration_bin_count, draw_calibration_points, draw_diagonal
from ogive.plots.marks import get_marker

HEIGHT_INCHES = 5.6
NOMINAL_LEVELS = np.append(np.arange(1, 10) / 10, 0.95)
MAX_BINS_PER_LEVEL = 6  # with more, the intervals of several levels hide each other
MIN_MERGED_COUNT = 20  # observations, of which one changes a proportion by at most 0.05


def plot_roc(rows: PredictedRows, ax: Axes | None, caption: bool) -> Figure:
    cells = Classification.from_rows(rows)
    aucs = {k: auc for k in cells.scored_levels if not np.isnan((auc := cells.estimate_auc(k)).value)}
    if not aucs:
        raise OgiveError("A ROC curve needs rows with the event and rows without it.")
    [axes] = create_panels(ax, HEIGHT_INCHES)
    entries: dict[str, Artist] = {}
    is_coloured, has_levels = len(aucs) <= len(COLOURS), len(cells.scored_levels) > 1
    for (level, auc), colour in zip(aucs.items(), _select_level_colours(rows, len(aucs)), strict=True):
        [line] = axes.plot(
            *cells.compute_roc_curve(level), color=colour, lw=2 if is_coloured else 0.8, gid="roc"
        )
        if is_coloured:
            name = f"{labels.shorten_text(cells.level_names[level])}: " * has_levels
            interval = f"{DEFAULT_INTERVAL.prefix} interval {auc.lower:.2f} to {auc.upper:.2f}"
            entries[f"{name}AUC {auc.value:.2f} ({interval})"] = line
    if not is_coloured:
        values = [auc.value for auc in aucs.values()]
        entries[f"{len(aucs)} levels, with AUCs from {min(values):.2f} to {max(values):.2f}"] = line
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    labels.set_axis_labels(axes, "False positive rate (1 − specificity)", "Sensitivity")
    subject = "each level of {outcome} against the rest" if has_levels else _get_event_template(rows)
    sentence = f"Predicting {rows.result.format_template(subject)}, at every threshold."
    return _finalise_plot(
        axes, entries | draw_diagonal(axes, 0.5, "Chance", GREY), [sentence, rows.caption] * caption
    )


def plot_calibration(rows: PredictedRows, ax: Axes | None, caption: bool) -> Figure:
    draw = _draw_probabilities if rows.result.family.kind.is_probability else _draw_coverage
    [axes] = create_panels(ax, HEIGHT_INCHES)
    entries = draw(axes, rows)
    sentence = f"Each bar is a {DEFAULT_INTERVAL.prefix} interval for the observed proportion."
    return _finalise_plot(axes, entries, [rows.caption, sentence] * caption)


def _draw_probabilities(axes: Axes, rows: PredictedRows) -> dict[str, Artist]:
    cells = Classification.from_rows(rows)
    levels, names = cells.scored_levels, cells.level_names
    if len(levels) == 1:
        series = {"Data, binned by predicted probability": list(levels)}
    elif len(levels) <= len(COLOURS):
        series = {names[k]: [k] for k in levels}
    else:
        series = {f"All {len(levels)} levels, binned by predicted probability": list(levels)}
    colours = [NEAR_BLACK] if len(series) == 1 else _select_level_colours(rows, len(series))
    bin_count = choose_calibration_bin_count(cells.counts.sum())
    bin_count, entries = bin_count if len(series) == 1 else min(bin_count, MAX_BINS_PER_LEVEL), {}
    for number, (name, members) in enumerate(series.items()):
        p, is_event = cells.probabilities[members].ravel(), np.equal.outer(members, cells.observed).ravel()
        counts, indices = np.tile(cells.counts, len(members)), np.tile(cells.row_indices, len(members))
        clusters = None if cells.clusters is None else np.tile(cells.clusters, len(members))
        bins = assign_quantile_bins(
            _merge_ties(p, counts, rows.tie_groups[indices], len(members)), counts, bin_count
        )
        masks = [bins == k for k in range(bins.max() + 1)]
        predicted = np.array([np.average(p[mask], weights=counts[mask]) for mask in masks])
        scores = [Score.from_fractions(is_event, counts * mask, clusters) for mask in masks]
        entries[name] = _draw_proportions(axes, predicted, scores, colours[number], get_marker(number))
    subject = "each level of {outcome}" if len(levels) > 1 else _get_event_template(rows)
    name = f"Predicted {rows.result.family.kind.mean_name} of {rows.result.format_template(subject)}"
    labels.set_axis_labels(axes, name, "Observed proportion")
    return entries | draw_diagonal(axes, predicted[0], colour=BLUE if len(series) == 1 else GREY)


def _merge_ties(p: Array, counts: Array, tie_groups: Array, level_count: int) -> Array:
    """Return `p`, with one value for each large set of rows that have the same predictors.

    Their held-out predictions are lower where the event occurred, so a bin's edge inside the set would sort
    them by outcome. A small set keeps its values, as their mean depends too much on its own outcomes.
    """
    groups = np.unique(tie_groups, return_inverse=True)[1] * level_count + np.arange(
        len(p)
    ) * level_count // len(p)
    totals = np.bincount(groups, counts)[groups]
    return np.where(totals >= MIN_MERGED_COUNT, np.bincount(groups, counts * p)[groups] / totals, p)


def _draw_coverage(axes: Axes, rows: PredictedRows) -> dict[str, Artist]:
    points = _draw_proportions(
        axes, NOMINAL_LEVELS, [estimate_coverage(rows, x) for x in NOMINAL_LEVELS], NEAR_BLACK, "o"
    )
    axes.set(xlim=(0, 1.01), ylim=(0, 1.01))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(PercentFormatter(1))
    labels.set_axis_labels(
        axes,
        f"Level of the central prediction interval for {rows.result.outcome}",
        "Outcomes inside their interval",
    )
    return {"Observed coverage": points} | draw_diagonal(axes, 0.5)


def _draw_proportions(axes: Axes, expected: Array, scores: list[Score], colour: Any, marker: str) -> Artist:
    observed, lower, upper = np.transpose(scores)
    axes.vlines(expected, lower, upper, color=colour, lw=1, alpha=0.7, gid="interval")
    return draw_calibration_points(axes, expected, observed, colour, marker)


def _select_level_colours(rows: PredictedRows, count: int) -> list[Any]:
    return (
        select_colours(count, not rows.result.family.kind.unordered)
        if count <= len(COLOURS)
        else [BLUE] * count
    )


def _get_event_template(rows: PredictedRows) -> str:
    return "{event}" if rows.result.family.levels else rows.result.family.kind.subject


def _finalise_plot(axes: Axes, entries: dict[str, Artist], sentences: list[str]) -> Figure:
    if sentences:
        labels.add_caption(axes, sentences)
    labels.add_legend(axes, entries)
    return finalise_figure(axes)
