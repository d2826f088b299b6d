"""Fitted curves of survival or cumulative incidence, over the rows' own estimates or adjusted."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.formula.expression import Variable
from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.numerics.partitions import InMemoryPartition
from ogive.plots import labels
from ogive.plots.binning import assign_quantile_bins
from ogive.plots.canvas import COLOURS, GREY, NEAR_BLACK, create_panels, finalise_figure
from ogive.results.estimand import describe_entry, require_times
from ogive.results.marginal_survival import (
    compute_average_survival,
    compute_kaplan_meier,
    compute_risk_set_curves,
    get_entry_times,
)
from ogive.results.means import Means, choose_values
from ogive.results.population import AveragingOptions, find_subgroup_levels, read_fitted_rows
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.tables.cases import Cases
from ogive.text import format_value, quote_value

MAX_EXCERPT_ROWS = 100_000
# A curve needs one tail probability per time, draw and row. Larger counts make no visible difference.
TIME_GRID_SIZE, DRAW_COUNT = 60, 250
RISK_TABLE_OFFSET, RISK_TABLE_LINE_HEIGHT = 44, 12  # points


class _Series(NamedTuple):
    """The curves of one colour. They are the survival, or else each competing cause's incidence."""

    times: Array
    draws: Array  # (curve, time, draw)
    steps: tuple[Array, Array] | None = None  # the times and (curve, time) values of the rows' own estimate


def plot_survival(
    result: Result,
    by: str | None = None,
    interval: CredibleInterval = DEFAULT_INTERVAL,
    ax: Axes | None = None,
    caption: bool = True,
    adjusted: bool = False,
) -> Figure:
    require_times(result)
    if not isinstance(by, str | None):
        raise OgiveError("by= takes the name of one column.")
    if ax is not None and result.family.causes:
        raise OgiveError("With competing risks each cause has a panel, so plot_survival takes no ax=.")
    block = result.design.build_observed_block(
        read_fitted_rows(result, [by] if by else []).sample_rows(MAX_EXCERPT_ROWS), result.family
    )
    assert block.cases is not None
    response, causes = block.response, list(result.cause_labels.values())
    has_steps = not (adjusted or np.isfinite(response.upper_bound).any())
    if len(response.interval_upper):
        has_steps &= bool((response.interval_upper[response.censored] == np.inf).all())
    subgroups = {} if adjusted else _build_subgroup_masks(result, block.cases, by)
    if adjusted:
        series, sentences = _compute_adjusted_series(result, block, by)
    else:
        series = {
            name: _compute_series(result, block.select_rows(np.flatnonzero(mask)), has_steps)
            for name, mask in subgroups.items()
        }
        sentences = _describe_series(result, block, by, has_steps)

    panels = create_panels(ax, (3.6 if causes else 5) + 0.35 * len(subgroups), len(causes) or 1)
    entries = {}
    for index, axes in enumerate(panels):
        entries = _draw_panel(axes, series, index, interval)
        name = f"Cumulative incidence of {causes[index]}" if causes else "Probability of survival"
        labels.set_axis_labels(axes, result.outcome, name)
    top = max(axes.get_ylim()[1] for axes in panels) if causes else 1.02
    for axes in panels:
        axes.set_ylim(0, top)
        axes.set_xlim(left=_build_time_grid(result, block, response.value.max())[0])
    entries[f"{interval.name} of the curve"] = Patch(color=GREY, alpha=0.3, lw=0)
    if has_steps:
        entries[f"{'Aalen-Johansen' if causes else 'Kaplan-Meier'} estimate"] = Line2D(
            [], [], color=GREY, lw=0.9
        )
    if caption:
        labels.add_caption(
            panels[0], [labels.describe_prior_only(result), *sentences], whole_figure=bool(causes)
        )
    has_risk_table = has_steps and result.data.row_count <= MAX_EXCERPT_ROWS
    gap = _draw_risk_table(panels[0], result, block, subgroups) if has_risk_table else 0
    labels.add_legend(panels[0], entries, gap=gap * (not causes), whole_figure=bool(causes))
    return finalise_figure(panels[0])


def _draw_panel(
    axes: Axes, series: dict[str, _Series], index: int, interval: CredibleInterval
) -> dict[str, Artist]:
    """Draw the curve at `index` of each series, and return the legend's entries."""
    entries = dict[str, Artist]()
    for (name, (times, draws, steps)), colour in zip(series.items(), COLOURS, strict=False):
        bounds = interval.compute_bounds(draws[index])
        axes.fill_between(times, *bounds, color=colour, alpha=0.2, lw=0, gid="band")
        [entries[name]] = axes.plot(times, draws[index].mean(axis=1), color=colour, lw=2, gid="mean")
        if steps:
            axes.step(steps[0], steps[1][index], where="post", color=colour, lw=0.9, gid="data")
    axes.margins(x=0)
    return entries


def _build_time_grid(result: Result, block: Block, end: float) -> Array:
    """Return times that are denser at the start."""
    start = max(get_entry_times(result, block).min(), min(block.response.value.min(), 0))
    times = start + (end - start) * np.linspace(0, 1, TIME_GRID_SIZE) ** 1.5
    return np.unique(np.floor(times)) if result.family.kind.discrete else times


def _compute_series(result: Result, block: Block, has_steps: bool) -> _Series:
    predictor, causes = Predictor.from_result(result).thin_draws(DRAW_COUNT), result.family.causes
    entry, times = get_entry_times(result, block), _build_time_grid(result, block, block.response.value.max())
    shown = slice(1, None) if causes else slice(1)
    if causes or result.design.formula.left.start:
        draws = compute_risk_set_curves(predictor, block, entry, times)[shown]
    else:
        draws = compute_average_survival(predictor, block, entry, times)[None]
    if not has_steps:
        return _Series(times, draws)
    steps, curves = compute_kaplan_meier(block.response, block.weight, entry, len(causes))
    return _Series(
        times, draws, (np.append(times[0], steps), np.insert(curves[shown], 0, not causes, axis=1))
    )


def _describe_series(result: Result, block: Block, by: str | None, has_steps: bool) -> list[str]:
    return [
        "Each fitted curve is averaged over its own rows, with no adjustment for other predictors."
        if by
        else "The fitted curve is averaged over the rows.",
        "Curves include the fitted effect of each group." * bool(result.design.groupings),
        "Survival is conditional on reaching the earliest entry time."
        * bool(np.isfinite(block.response.lower_bound).any() and block.response.lower_bound.min() != 0),
        "Kaplan-Meier needs censoring on the right alone, and no upper bound." * (not has_steps),
        "The data shown include one imputation of the missing values." * bool(result.imputation and by),
        f"Uses a random sample of {len(block.weight):,} rows." * (result.data.row_count > MAX_EXCERPT_ROWS),
    ]


def _compute_adjusted_series(
    result: Result, block: Block, by: str | None
) -> tuple[dict[str, _Series], list[str]]:
    """Return the curves of `Fit.means`, and sentences for the caption."""
    causes = result.family.causes
    times = _build_time_grid(result, block, min(block.response.value.max(), result.family.horizon))
    times = times[times > 0]
    if by and len(choose_values(result.design, by, [{}], True)) > len(COLOURS):
        raise OgiveError(f"{quote_value(by)} has too many levels; at most {len(COLOURS)} can be told apart.")
    grid = times.tolist()
    options = AveragingOptions([], incidence_at=grid) if causes else AveragingOptions([], survival_at=grid)
    means = Means.from_result(result, by, None, options)
    names = [result.labeller.format_equality(by, x) for x in means.values[by]] if by else ["Fitted curve"]
    draws = means.draws.reshape(len(names), len(times), len(causes) or 1, -1).swapaxes(1, 2)
    setting = f", with every row set to each value of {result.labeller(by)}" if by else ""
    sentences = [f"Adjusted curves, {means.population.description}{setting}.", describe_entry(result).strip()]
    return {name: _Series(times, each) for name, each in zip(names, draws, strict=True)}, sentences


def _draw_risk_table(axes: Axes, result: Result, block: Block, subgroups: dict[str, np.ndarray]) -> float:
    """Write the numbers at risk below the x ticks, by subgroup. Return the table's height in inches."""
    low, high = axes.get_xlim()
    times, entry = [time for time in axes.get_xticks() if low <= time <= high], get_entry_times(result, block)

    is_counted = not (result.sampling_design and result.sampling_design.weights)

    def write_text(text: str, x: float, row: float, align: str, colour: str) -> None:
        coordinates: dict[str, Any] = {"xycoords": ("data", "axes fraction"), "textcoords": "offset points"}
        style: dict[str, Any] = {
            "ha": align,
            "color": colour,
            "fontsize": labels.SMALL_FONT_SIZE,
            "gid": "at risk",
        }
        axes.annotate(
            text,
            (x, 0),
            (0, -RISK_TABLE_OFFSET - row * RISK_TABLE_LINE_HEIGHT),
            annotation_clip=False,
            **coordinates,
            **style,
        )

    for k, ((name, mask), colour) in enumerate(zip(subgroups.items(), COLOURS, strict=False)):
        heading = "Number at risk" if len(subgroups) == 1 else f"Number at risk, {name}"
        write_text(labels.wrap_and_escape(heading, lines=1), low, 2 * k, "left", NEAR_BLACK)
        for time in times:
            # A subject whose rows are split at `time` counts once.
            has_entered = entry < time if time > entry.min() else entry <= time
            at_risk = mask & has_entered & (block.response.value >= time)
            write_text(
                f"{(block.weight if is_counted else np.ones(len(mask))) @ at_risk:,.0f}",
                time,
                2 * k + 1,
                "center",
                colour,
            )
    return (2 * len(subgroups) + 1) * RISK_TABLE_LINE_HEIGHT / 72


def _build_subgroup_masks(result: Result, cases: Cases, by: str | None) -> dict[str, np.ndarray]:
    """Return a row mask for each subgroup label. A numeric `by` with many values is split into terciles."""
    if by is None:
        return {"Fitted curve": np.ones(len(cases), bool)}
    name, profile = result.labeller(by), result.design.profiles.get(by)
    if (
        profile
        and profile.low is not None
        and len(np.unique(x := cases.to_numbers(cases.columns[by], by))) > len(COLOURS)
    ):
        bins = assign_quantile_bins(x, cases.weight, 3)
        format_end = profile.convert_number if profile.date else partial(format_value, digits=6)
        tercile_masks = (bins == k for k in range(bins.max() + 1))
        return {
            f"{name} from {format_end(x[mask].min())} to {format_end(x[mask].max())}": mask
            for mask in tercile_masks
        }
    levels = find_subgroup_levels(result, InMemoryPartition(cases), [by])[by]
    if len(levels) > len(COLOURS):
        raise OgiveError(
            f"{quote_value(by)} has {len(levels):,} levels; at most {len(COLOURS)} can be told apart."
        )
    codes = Variable(by).evaluate_labels(cases, {}).recode(levels).codes
    return {
        result.labeller.format_equality(by, level): codes == k
        for k, level in enumerate(levels)
        if (codes == k).any()
    }
