"""Quantile residuals, against the normal distribution and along the fitted mean or a predictor."""

from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.special import betaincinv, ndtri

from ogive.checking.imputation import ONE_TABLE_REMARK, refit_first_table
from ogive.checking.replicates import MAX_SAMPLE_ROWS, load_all_rows, sample_observations, select_observations
from ogive.checking.residuals import compute_sample_residuals
from ogive.errors import create_unknown_name_error
from ogive.numerics import Array
from ogive.plots import labels
from ogive.plots.binning import assign_quantile_bins
from ogive.plots.canvas import BLUE, COLOURS, GREY, create_panels, finalise_figure
from ogive.plots.points import MAX_POINT_COUNT
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.settings import get_numeric_values
from ogive.tables.columns import Labels

ROWS_PER_BIN = 60  # so that a quartile's standard error is under 0.2


def plot_residuals(
    result: Result, x: str | None = None, ax: Axes | None = None, caption: bool = True
) -> Figure:
    result.require_posterior("plot_residuals")
    if x is not None and x not in result.predictors:
        raise create_unknown_name_error("predictor", x, result.predictors)
    remarks, result = [ONE_TABLE_REMARK] * bool(result.imputation), refit_first_table(result)
    rows = load_all_rows(result) or result.sample_block(MAX_SAMPLE_ROWS)
    indices = sample_observations(rows, result.family, np.random.default_rng(result.derive_seed()))
    block, residuals = select_observations(rows, indices), compute_sample_residuals(result, rows, indices)
    panel_axes = create_panels(ax, 3.9, 2)
    sentences = ["If the model is correct, quantile residuals follow a standard normal distribution."]
    sentences += [
        "The residual of a censored row is drawn from its interval."
    ] * result.family.limits.censored
    if ax is None or x is None:
        _draw_qq_plot(panel_axes[0], residuals)
        sentences.append("The band holds 95% of samples at each point.")
    if ax is None or x is not None:
        assert block.cases is not None
        levels = result.design.profiles[x].levels if x else None
        if x is None:  # without the group effects, which were fitted to these same residuals
            distribution = (
                Predictor.from_result(result).average_draws().build_distribution(replace(block, groups=[]))
            )
            values = distribution.mean[:, 0] / block.response.trials
            mean = "mean position" if result.family.kind.by_level else result.family.kind.mean_name
            if result.family.kind.unordered:
                values, mean = (
                    distribution.compute_curves()[-1][:, 0],
                    result.format_template("probability of {outcome} = {last}"),
                )
            name = f"Fitted {mean}" + " in a typical group" * bool(block.groups)
        else:
            values, name = get_numeric_values(result.design, block.cases, x), result.labeller(x)
        if levels:
            ordered = labels.sort_axis_levels(levels)
            values = Labels(values.astype(int), levels).recode(ordered).codes.astype(float)
        _draw_residual_scatter(panel_axes[-1], values, residuals, jitter=0.25 * bool(levels))
        if levels:
            labels.set_column_labels(
                panel_axes[-1], [result.labeller.format_level(str(x), level) for level in ordered]
            )
        elif x:
            labels.set_predictor_ticks(panel_axes[-1].xaxis, result.design.profiles[x])
        labels.set_axis_labels(panel_axes[-1], name, "Quantile residual")
        sentences.append("The orange quartiles should follow the dashed lines.")
    if MAX_SAMPLE_ROWS <= len(residuals) < result.record.rows:
        sentences.append(f"Uses a random sample of {len(residuals):,} of the {result.record.rows:,} rows.")
    if caption:
        labels.add_caption(panel_axes[0], sentences + remarks, whole_figure=ax is None)
    return finalise_figure(panel_axes[0])


def _draw_qq_plot(axes: Axes, residuals: Array) -> None:
    count = len(residuals)
    # Plot every rank in the tails, and a subset near the median, where the points overlap.
    log_spaced_ranks = np.geomspace(1, (count + 1) / 2, 300).round()
    ranks = (
        np.unique([log_spaced_ranks, count + 1 - log_spaced_ranks]).astype(int)
        if count > 500
        else np.arange(1, count + 1)
    )
    expected, lower, upper = (ndtri(betaincinv(ranks, count + 1 - ranks, p)) for p in (0.5, 0.025, 0.975))
    axes.fill_between(expected, lower, upper, color=BLUE, alpha=0.2, lw=0)
    axes.plot(expected, expected, color=BLUE, lw=0.9)
    axes.plot(expected, np.sort(residuals)[ranks - 1], "o", color=GREY, ms=2.5, gid="quantiles")
    labels.set_axis_labels(axes, "Normal quantile", "Quantile residual")


def _draw_residual_scatter(axes: Axes, x: Array, residuals: Array, jitter: float) -> None:
    rng = np.random.default_rng(0)
    indices = rng.permutation(len(x))[:MAX_POINT_COUNT]
    jittered_x = x[indices] + rng.uniform(-jitter, jitter, len(indices))
    axes.scatter(
        jittered_x, residuals[indices], 7, GREY, alpha=0.4, lw=0, rasterized=len(indices) > 500, gid="data"
    )
    bins = assign_quantile_bins(
        x, np.ones(len(x)), len(x) if jitter else int(np.clip(len(x) // ROWS_PER_BIN, 2, 10))
    )
    bin_masks = [bins == k for k in range(bins.max() + 1)]
    quartiles = [np.quantile(residuals[mask], [0.25, 0.5, 0.75]) for mask in bin_masks]
    axes.plot(
        [x[mask].mean() for mask in bin_masks],
        quartiles,
        "o-",
        color=COLOURS[1],
        ms=3,
        lw=1.3,
        gid="quartiles",
    )
    for quartile in ndtri([0.25, 0.5, 0.75]):
        axes.axhline(quartile, color=BLUE, lw=0.8, ls="--")
