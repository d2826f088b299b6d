"""Posterior predictive check plots: the observed data against replicates."""

from collections.abc import Callable
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ogive.checking.replicates import Replicates
from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.plots import labels
from ogive.plots.binning import assign_quantile_bins, estimate_bandwidth, estimate_density
from ogive.plots.canvas import BLUE, LIGHT_GREY, NEAR_BLACK, create_panels, finalise_figure
from ogive.plots.survival import plot_survival
from ogive.results.marginal_survival import compute_kaplan_meier
from ogive.results.result import Result

REPLICATE_COUNT = 200
STATISTIC_REPLICATE_COUNT = 500  # estimates a tail probability to within 0.02
OVERLAY_COUNT = 40
MAX_BAR_COUNT = 40
GRID_SIZE = 400


def zeros(y: Array) -> float:
    return float(np.sum(y == 0))


STATISTICS: dict[str, Callable[[Array], float]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": np.std,
    "min": np.min,
    "max": np.max,
    "zeros": zeros,
}


def plot_check(
    result: Result,
    interval: CredibleInterval = DEFAULT_INTERVAL,
    ax: Axes | None = None,
    stat: Callable[[Array], float] | None = None,
    caption: bool = True,
) -> Figure:
    family = result.family
    if stat is None and family.has_baseline_hazard and (family.causes or family.limits.truncated):
        # A simulated row would have to be followed beyond the time for which its predictors are known.
        return plot_survival(result, None, interval, ax, caption)
    replicates = Replicates.from_result(
        result, REPLICATE_COUNT if stat is None else STATISTIC_REPLICATE_COUNT
    )
    values = None if stat is None else _evaluate_statistic(stat, replicates)
    [axes] = create_panels(ax, 4.6)
    as_survival = (
        values is None and bool(result.design.formula.left.event) and not result.family.limits.truncated
    )
    if as_survival:
        entries = _draw_survival_curves(axes, result, replicates)
    elif values is None:
        entries = _DRAW_FUNCTIONS[result.family.kind.plot_type](axes, result, replicates, interval)
    else:
        entries, name = _draw_statistic(axes, values[0], values[1:]), getattr(stat, "__name__", "<")
        subject = "the position among the levels of {outcome}" if result.family.kind.by_level else "{outcome}"
        labels.set_axis_labels(
            axes,
            f"{'Statistic' if '<' in name else name} of {result.format_template(subject)}",
            "Simulations",
        )
    sentences = [
        "Simulated from the priors alone, so the simulations should cover the data, not match them."
        if result.record.prior_only
        else "If the model fits, the data look like the new outcomes simulated from it.",
        "Each censored outcome is completed by a draw from its interval."
        * (result.family.limits.censored and not as_survival),
        "Simulations keep within the bounds." * result.family.limits.truncated,
        f"Uses a random sample of {len(replicates.distribution.mean):,} of the {result.record.rows:,} rows."
        * bool(replicates.is_subsample),
        "Rows are drawn by their weights, and simulated as independent, so the data may vary more."
        * bool(result.sampling_design),
    ]
    if caption:
        labels.add_caption(axes, sentences)
    labels.add_legend(axes, entries)
    return finalise_figure(axes)


def _evaluate_statistic(stat: Callable[[Array], float], replicates: Replicates) -> Array:
    """Return `stat` of the observed outcomes, followed by `stat` of each replicate."""
    if not callable(stat):
        raise OgiveError("stat= takes a function of the outcomes, such as np.max.")
    values = [stat(y.copy()) for y in (replicates.observed, *replicates.simulated.T)]
    if np.ndim(values[0]) or np.asarray(values[0]).dtype.kind not in "biuf" or not np.isfinite(values[0]):
        raise OgiveError("stat= must give one finite number for the outcomes, as np.max does.")
    return np.array(values, float)


def _draw_statistic(axes: Axes, observed: float, simulated: Array) -> dict[str, Artist]:
    finite = np.append(simulated[np.isfinite(simulated)], observed)
    # A heavy tail would put most values in one bin, so outliers are clipped into the outer bins.
    low, high = np.quantile(finite, [0.01, 0.99], method="nearest")
    is_integer = not (finite % 1).any() and high - low < MAX_BAR_COUNT
    edges = np.arange(low - 0.5, high + 1) if is_integer else np.histogram_bin_edges([low, high], 30)
    counts = np.histogram(np.clip(simulated[~np.isnan(simulated)], low, high), edges)[0]
    bars = axes.stairs(counts, edges, fill=True, color=BLUE, alpha=0.4, gid="simulated")
    line = axes.axvline(observed, color=NEAR_BLACK, lw=2, gid="data")
    above, below = np.mean(simulated >= observed), np.mean(simulated <= observed)
    return {"Data": line, f"Simulations: {above:.0%} are as large, {below:.0%} as small": bars}


def _draw_replicate_intervals(
    axes: Axes, x: Array, draws: Array, interval: CredibleInterval, width: float, alpha: float
) -> dict[str, Artist]:
    # An empty bin's proportion is NaN.
    lower, upper = np.nanquantile(draws, interval.central_probabilities, axis=1)
    lines = axes.vlines(x, lower, upper, color=BLUE, lw=width, alpha=alpha, gid="interval")
    return {f"{interval.prefix} of simulations": lines}


def _draw_bars(
    axes: Axes, observed: Array, simulated: Array, interval: CredibleInterval
) -> dict[str, Artist]:
    x = np.arange(len(observed), dtype=float)
    bars = axes.bar(x, observed, 0.85, color=LIGHT_GREY)
    [markers] = axes.plot(x, simulated.mean(axis=1), "o", color=BLUE, ms=3.5, gid="expected")
    return {"Data": bars[0], "Expected": markers} | _draw_replicate_intervals(
        axes, x, simulated, interval, 1.5, 1
    )


def _draw_level_counts(
    axes: Axes, result: Result, replicates: Replicates, interval: CredibleInterval
) -> dict[str, Artist]:
    entries = _draw_bars(
        axes, *replicates.compute_histograms(np.arange(len(result.family.levels) + 1.0)), interval
    )
    labels.set_column_labels(axes, result.outcome_levels)
    labels.set_axis_labels(axes, result.format_template("{outcome}"), "Observations")
    return entries


def _draw_rootogram(
    axes: Axes, result: Result, replicates: Replicates, interval: CredibleInterval
) -> dict[str, Artist]:
    """Draw a standing rootogram (Kleiber and Zeileis, 2016), so each bar is comparable with its interval."""
    low, high = np.quantile(replicates.observed, [0.005, 0.98], method="nearest")
    low, high = (0 if low < high / 4 else low), high + 2
    width = np.ceil((high - low) / MAX_BAR_COUNT)
    # The first bin ends at `low`, so zeros always have their own bin. The last bin is unbounded.
    starts = np.arange(low + 1, high + width, width)
    entries = _draw_bars(axes, *replicates.compute_histograms(np.array([-np.inf, *starts, np.inf])), interval)
    names = [f"{'≤' * bool(low)}{low:,.0f}"]
    names += [f"{start:,.0f}" + (f"–{start + width - 1:,.0f}" if width > 1 else "") for start in starts[:-1]]
    names.append(f"≥{starts[-1]:,.0f}")
    step = int(np.ceil(len(names) * (max(map(len, names)) + 2) / 60))
    ticks = [*range(0, len(names) - step, step), len(names) - 1]
    axes.set_xticks(ticks, [names[tick] for tick in ticks])
    top = 1.1 * axes.dataLim.y1
    axes.set_yscale("function", functions=(lambda y: np.sqrt(np.maximum(y, 0)), np.square))
    axes.set_yticks(np.square(MaxNLocator(6, integer=True, steps=[1, 2, 5, 10]).tick_values(0, top**0.5)))
    axes.set_ylim(0, top)
    labels.set_axis_labels(axes, result.outcome, "Observations (square-root axis)")
    return entries


def _draw_calibration(
    axes: Axes, result: Result, replicates: Replicates, interval: CredibleInterval
) -> dict[str, Artist]:
    block = replicates.block
    y, trials = block.response.value[:, None], block.response.trials[:, None]
    # Group effects were fitted to these same rows, so their posterior means would sort the rows by outcome.
    # With groups, each replicate therefore bins the rows by its own draw's probabilities.
    means = (
        replicates.distribution.mean
        if block.groups
        else replicates.distribution.mean.mean(axis=1, keepdims=True)
    )
    bin_count = choose_calibration_bin_count(trials.sum())
    bins = assign_quantile_bins(
        (means / trials).ravel(), np.repeat(trials, means.shape[1]), bin_count
    ).reshape(means.shape)
    draw_count = replicates.simulated.shape[1]
    cells = bins * draw_count + np.arange(draw_count)

    def sum_by_bin(values: Array) -> np.ndarray:
        weights = np.broadcast_to(values, cells.shape).ravel()
        return np.bincount(cells.ravel(), weights, (bins.max() + 1) * draw_count).reshape(-1, draw_count)

    trial_counts = sum_by_bin(trials)
    fitted, observed = (sum_by_bin(values).sum(axis=1) / trial_counts.sum(axis=1) for values in (means, y))
    entries = _draw_replicate_intervals(
        axes, fitted, sum_by_bin(replicates.simulated) / trial_counts, interval, 6, 0.4
    )
    dots = draw_calibration_points(axes, fitted, observed)
    labels.set_axis_labels(
        axes, f"Fitted {result.family.kind.mean_name} of {result.outcome}", "Observed share"
    )
    return {"Data, binned by fitted probability": dots, **entries, **draw_diagonal(axes, fitted[0])}


def choose_calibration_bin_count(trial_count: float) -> int:
    return int(np.clip(trial_count // 25, 4, 15))


def draw_calibration_points(
    axes: Axes, predicted: Array, observed: Array, colour: Any = NEAR_BLACK, marker: str = "o"
) -> Artist:
    return axes.plot(predicted, observed, marker, color=colour, ms=4.5, gid="data")[0]


def draw_diagonal(
    axes: Axes, value: float, label: str = "Perfect calibration", colour: str = BLUE
) -> dict[str, Artist]:
    """The axis limits grow to include the point (`value`, `value`)."""
    return {label: axes.axline((value, value), slope=1, color=colour, lw=0.9, ls="--")}


def _draw_densities(
    axes: Axes, result: Result, replicates: Replicates, interval: CredibleInterval
) -> dict[str, Artist]:
    y, simulated = replicates.observed, replicates.simulated[:, :: REPLICATE_COUNT // OVERLAY_COUNT]
    legend_labels = ["Data", f"{simulated.shape[1]} simulated data sets"]
    if result.family.main_part_label:  # the point mass at zero would dominate the density
        legend_labels = [
            f"{label}, without their {np.mean(outcomes == 0):.0%} of zeros"
            for label, outcomes in zip(legend_labels, [y, simulated], strict=True)
        ]
        y, simulated = y[y > 0], np.where(simulated > 0, simulated, np.nan)
    # Limit the x range, as a vague prior or a heavy tail simulates values far outside the observed range.
    low, high = np.quantile(y, [0.005, 0.995])
    max_extension = 1.5 * (high - low) or np.inf
    ends = np.append(
        np.clip(np.nanquantile(simulated, [0.005, 0.995]), low - max_extension, high + max_extension),
        [low, high],
    )
    margin = 0.1 * np.ptp(ends)
    is_non_negative = min(y.min(), np.nanmin(simulated)) >= 0
    edges = np.linspace(
        max(ends.min() - margin, 0 if is_non_negative else -np.inf), ends.max() + margin, GRID_SIZE + 1
    )
    centres, kernel_sd = (edges[1:] + edges[:-1]) / 2, estimate_bandwidth(y)
    observed, *replicated = (
        estimate_density(values, edges, kernel_sd, len(y)) for values in (y, *simulated.T)
    )
    lines = axes.plot(centres, np.transpose(replicated), color=BLUE, lw=0.6, alpha=0.3)
    [line] = axes.plot(centres, observed, color=NEAR_BLACK, lw=2, gid="data")
    axes.margins(x=0)
    axes.set_ylim(bottom=0)
    labels.set_axis_labels(axes, result.outcome, "Density")
    return dict(zip(legend_labels, [line, lines[0]], strict=True))


def _draw_survival_curves(axes: Axes, result: Result, replicates: Replicates) -> dict[str, Artist]:
    """Draw the curves up to the end of follow-up, beyond which all observed times are imputed."""
    response, simulated = (
        replicates.block.response,
        replicates.simulated[:, :: REPLICATE_COUNT // OVERLAY_COUNT],
    )
    times = np.linspace(min(response.value.min(), 0), response.value.max(), GRID_SIZE)
    event_counts = np.transpose([np.searchsorted(np.sort(y), times, side="right") for y in simulated.T])
    lines = axes.plot(times, 1 - event_counts / len(simulated), color=BLUE, lw=0.6, alpha=0.3)
    steps, [surviving, _] = compute_kaplan_meier(
        response, replicates.block.weight, np.full(len(simulated), -np.inf)
    )
    [line] = axes.step([times[0], *steps], [1, *surviving], where="post", color=NEAR_BLACK, lw=2, gid="data")
    axes.margins(x=0)
    axes.set_ylim(0, 1.02)
    labels.set_axis_labels(axes, result.outcome, "Probability of survival")
    return {"Data: Kaplan-Meier estimate": line, f"{simulated.shape[1]} simulated data sets": lines[0]}


_DRAW_FUNCTIONS = {
    "bars": _draw_level_counts,
    "calibration": _draw_calibration,
    "rootogram": _draw_rootogram,
    "densities": _draw_densities,
}
