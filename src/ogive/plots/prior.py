"""Plots of each parameter's prior and posterior densities."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ogive.checking.priors import draw_prior_values
from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.plots import labels
from ogive.plots.binning import estimate_bandwidth, estimate_density
from ogive.plots.canvas import BLUE, COLOURS, create_panels, finalise_figure
from ogive.results.captions import describe_units
from ogive.results.restrictions import describe_restrictions, find_fixed_parameters
from ogive.results.result import Result
from ogive.results.settings import validate_choices
from ogive.results.slopes import is_basis
from ogive.text import format_list

DEFAULT_PANEL_COUNT, MAX_PANEL_COUNT = 12, 60
GRID_SIZE = 1000
MAX_AXIS_EXTENSION = 2  # posterior widths by which the x axis may extend on each side, to show the prior


def plot_prior(
    result: Result, parameters: str | Sequence[str] | None = None, ax: Axes | None = None
) -> Figure:
    result.require_posterior("plot_prior")
    result.require_parameters("plot_prior")
    names, bases = (
        result.names.all,
        {name for name, (c, _) in result.coefficients_by_name.items() if is_basis(c)},
    )
    fixed_names = list(itertools.compress(names, find_fixed_parameters(result)))
    estimated_names = [name for name in names if name not in fixed_names]
    default_names = [name for name in estimated_names if name not in bases] or estimated_names or names
    plotted_names = validate_choices("parameter", parameters, names) or default_names[:DEFAULT_PANEL_COUNT]
    if requested_fixed_names := [name for name in plotted_names if name in fixed_names]:
        raise OgiveError(
            f"The prior fixes {format_list(requested_fixed_names)}, so there is no density to plot."
        )
    if len(plotted_names) > (MAX_PANEL_COUNT if ax is None else 1):
        limit = (
            f"At most {MAX_PANEL_COUNT} parameters fit a figure" if ax is None else "With ax=, one is drawn"
        )
        raise OgiveError(f"{limit}: choose with parameters=.")
    priors = draw_prior_values(result)
    panel_axes = create_panels(ax, 1.45 + 1.0 / math.ceil(len(plotted_names) / 2), len(plotted_names))
    for axes, name in zip(panel_axes, plotted_names, strict=True):
        prior, posterior = priors[names.index(name)], result.parameter_draws[names.index(name)]
        area = axes.fill_between(
            *_compute_density_curve(posterior), color=BLUE, alpha=0.45, lw=0, gid="posterior"
        )
        [line] = axes.plot(*_compute_density_curve(prior), color=COLOURS[1], lw=1.6, gid="prior")
        low, high = np.quantile(posterior, [0.001, 0.999])
        max_extension = MAX_AXIS_EXTENSION * (high - low)
        ends = np.clip(np.quantile(prior, [0.005, 0.995]), low - max_extension, high + max_extension)
        axes.set(xlim=(min(low, ends[0]), max(high, ends[1])), ylim=(0, None), yticks=[])
        axes.spines["left"].set_visible(False)
        axes.set_title(
            labels.wrap_and_escape(result.parameter_labels[name], 40, lines=2),
            loc="left",
            fontsize=labels.SMALL_FONT_SIZE,
        )
    labels.add_legend(panel_axes[0], {"Prior": line, "Posterior": area}, whole_figure=ax is None)
    if ax is None:
        sentences = [
            "Densities. Where the prior is low and flat, the data decide.",
            describe_units(result),
            *describe_restrictions(result),
            f"Shows the first {len(plotted_names)} of {len(default_names):,}."
            * (parameters is None and len(plotted_names) < len(default_names)),
        ]
        labels.add_caption(panel_axes[0], sentences, whole_figure=True)
    return finalise_figure(panel_axes[0])


def _compute_density_curve(draws: Array) -> tuple[Array, Array]:
    lower, upper = np.quantile(draws, [0.25, 0.75])
    max_extension = 20 * (upper - lower)  # truncates a heavy tail
    edges = np.linspace(
        max(draws.min(), lower - max_extension), min(draws.max(), upper + max_extension), GRID_SIZE + 1
    )
    return (edges[1:] + edges[:-1]) / 2, estimate_density(draws, edges, estimate_bandwidth(draws), len(draws))
