"""Trace plots of each chain's draws."""

import math
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ogive.errors import OgiveError
from ogive.plots import labels
from ogive.plots.canvas import COLOURS, create_panels, finalise_figure
from ogive.results.captions import describe_scale
from ogive.results.restrictions import find_fixed_parameters
from ogive.results.result import Result
from ogive.results.settings import validate_choices

MAX_PANEL_COUNT = 60
MAX_POINTS_PER_CHAIN = 1000  # per chain


def plot_trace(
    result: Result,
    parameters: str | Sequence[str] | None = None,
    ax: Axes | None = None,
    max_traces: int = 12,
) -> Figure:
    result.require_parameters("plot_trace")
    names, diagnostics = result.names.all, result.sampled.convergence
    requested = [names.index(name) for name in validate_choices("parameter", parameters, names)]
    is_fixed = find_fixed_parameters(result)
    indices = requested or sorted(np.argsort(np.where(is_fixed, np.inf, diagnostics.ess))[:max_traces])
    if len(indices) > (MAX_PANEL_COUNT if ax is None else 1):
        limit = (
            f"At most {MAX_PANEL_COUNT} traces fit a figure" if ax is None else "With ax=, one trace is drawn"
        )
        raise OgiveError(f"{limit}: choose with parameters=.")
    draw_count, row_count = result.sampled.parameters.shape[2], math.ceil(len(indices) / 2)
    step = math.ceil(draw_count / MAX_POINTS_PER_CHAIN)
    panel_axes = create_panels(ax, 1.45 + 1.2 / row_count, len(indices))
    for position, (axes, k) in enumerate(zip(panel_axes, indices, strict=True)):
        for chain, colour in zip(result.sampled.parameters[k, :, ::step], COLOURS, strict=False):
            axes.plot(range(1, draw_count + 1, step), chain, color=colour, lw=0.4, alpha=0.7, rasterized=True)
        name, diagnostic_text = (
            labels.wrap_and_escape(result.parameter_labels[names[k]], 40, 1),
            "Fixed by the prior"
            if is_fixed[k]
            else f"ESS {diagnostics.ess[k]:,.0f}, R-hat {diagnostics.r_hat[k]:.3f}",
        )
        axes.set_title(f"{name}\n{diagnostic_text}", loc="left", fontsize=labels.SMALL_FONT_SIZE)
        axes.margins(x=0)
        if position >= len(indices) - 2:
            labels.set_axis_labels(axes, "Draw")
    chains = range(result.sampled.parameters.shape[1])
    legend_entries = {f"Chain {chain + 1}": Line2D([], [], color=COLOURS[chain], lw=2) for chain in chains}
    labels.add_legend(panel_axes[0], legend_entries, whole_figure=ax is None)
    if ax is None:
        sentences = [
            "Healthy chains overlap, and do not drift.",
            describe_scale(result),
            f"Shows the {len(indices)} of {len(names):,} parameters with the lowest ESS."
            * (not requested and len(indices) < len(names)),
            f"Shows one draw in {step}." if step > 1 else "",
        ]
        labels.add_caption(panel_axes[0], sentences, whole_figure=True)
    return finalise_figure(panel_axes[0])
