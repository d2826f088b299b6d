"""A meta-analysis's forest plot."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.plots import labels
from ogive.plots.canvas import BLUE, GREY, NEAR_BLACK, finalise_figure, get_root_figure
from ogive.plots.forest import MAX_FOREST_ROWS, create_forest_axes, scale_axis, write_estimates
from ogive.results import meta_analysis
from ogive.results.changes import list_changes
from ogive.results.labelled_table import LabelledRow, LabelledTable
from ogive.results.point_estimates import format_estimate_rows
from ogive.results.predictor import Predictor
from ogive.results.restrictions import list_constant_parameters
from ogive.results.result import Result
from ogive.results.studies import CountedStudies, Studies, StudyEffects
from ogive.results.study_counts import CONTINUITY_CORRECTION
from ogive.tables.columns import as_number
from ogive.text import format_percent

TRUE_EFFECT_OFFSET = 0.3  # vertical offset of a study's true effect, as a fraction of the row height
COMPACT_LAYOUT_THRESHOLD = 24  # with more studies, the row height is reduced to fit a page
DIGIT_WIDTH, COLUMN_GAP = 0.62 * labels.SMALL_FONT_SIZE, 8  # points
MAX_HEADING_LENGTH = 14  # characters, of a column of counts


def plot_studies(
    result: Result,
    interval: CredibleInterval = DEFAULT_INTERVAL,
    ax: Axes | None = None,
    caption: bool = True,
    by: Sequence[str] = (),
    ratios: bool | None = None,
) -> Figure:
    """If `ratios` is None, use a ratio if there is one."""
    result = meta_analysis.identify_studies(result)
    scale = meta_analysis.EffectScale.from_result(result, ratios is not False)
    subgroups = list(meta_analysis.split_studies(result, by).values())
    if (study_count := sum(len(each.weight) for each in subgroups)) > MAX_FOREST_ROWS:
        raise OgiveError(
            f"At most {MAX_FOREST_ROWS} studies fit a figure. plot_groups() draws any number by rank."
        )

    def pool_studies(columns: Sequence[str]) -> LabelledTable:
        return LabelledTable.from_frame(
            meta_analysis.compute_pooled_effect(result, interval, columns, ratios or scale.is_ratio)
        )

    pooled = pool_studies(())
    names, positions, summaries = _arrange_rows(subgroups, pool_studies(by).rows if by else [], pooled.rows)

    def to_axis(values: Array) -> Array:
        return (
            np.exp(scale.convert(values))
            if scale.is_ratio
            else scale.convert(values) * (100 if pooled.unit else 1)
        )

    _, variance, is_corrected = map(
        np.hstack, zip(*(each.compute_observed() for each in subgroups), strict=True)
    )
    reported = to_axis(np.hstack([_compute_intervals(each, interval) for each in subgroups]))
    moderators = meta_analysis.describe_moderators(result)
    sentences = [
        labels.describe_prior_only(result),
        *_describe_observed(result, scale, (is_corrected & ~np.isnan(variance)).any()),
        f"A pooled effect is {moderators}." * bool(moderators),
        *(
            f"The model has the same pooled effect for each {result.labeller(name)}, which is no moderator."
            for name in by
            if name not in result.predictors
        ),
    ]
    axes = create_forest_axes(
        ax, names, sentences * caption, series=2 if study_count <= COMPACT_LAYOUT_THRESHOLD else 1
    )
    is_estimable, rows = ~np.isnan(variance), np.array(positions)
    axes.hlines(
        rows[is_estimable], *reported[1:, is_estimable], color=NEAR_BLACK, lw=1, gid="reported interval"
    )
    axes.scatter(
        reported[0, is_estimable],
        rows[is_estimable],
        10 + 60 * variance[is_estimable].min(initial=np.inf) / variance[is_estimable],
        np.where(is_corrected[is_estimable], "white", NEAR_BLACK).tolist(),
        marker="s",
        edgecolors=NEAR_BLACK,
        lw=0.7,
        zorder=3,
        gid="reported",
    )
    source = "As reported" if result.is_meta_analysis else "Observed"
    entries = {
        f"{source}, with {format_percent(interval.level)} confidence interval": _build_legend_handle(
            NEAR_BLACK, "s"
        )
    }
    if len(pooled.rows) > 1:  # the true effects vary
        predictor = Predictor.from_result(result)
        draws = to_axis(
            np.vstack([StudyEffects.from_studies(x).compute_true_effects(predictor) for x in subgroups])
        )
        axes.hlines(
            rows + TRUE_EFFECT_OFFSET, *interval.compute_bounds(draws), color=BLUE, lw=1, gid="true interval"
        )
        axes.plot(
            np.median(draws, axis=1), rows + TRUE_EFFECT_OFFSET, "o", color=BLUE, ms=3, zorder=4, gid="true"
        )
        entries[f"True effect, with {interval.name}"] = _build_legend_handle(BLUE, "o")
    for position, row in summaries.items():
        _draw_summary(axes, position, row)
    overall_position = len(names) - len(pooled.rows)
    for position in {overall_position, *(k + 1 for k in list(summaries)[: len(subgroups) * bool(by)])}:
        axes.axhline(position - 0.45, color=GREY, lw=0.6)

    estimates = dict(zip(rows[is_estimable].tolist(), reported.T[is_estimable], strict=True))
    estimates |= {position: row.estimate for position, row in summaries.items()}
    estimates = dict(sorted(estimates.items()))
    texts = format_estimate_rows(
        list(estimates.values()), scale.is_ratio, bool(list_constant_parameters(result))
    )
    write_estimates(axes, list(estimates), texts)
    for position in rows[~is_estimable]:
        _write_cell(axes, "Not estimable", 1, position, offset=3.5)
    if counts := [each.counts.format_counts() for each in subgroups if isinstance(each, CountedStudies)]:
        width = _write_counts(axes, positions, _name_arms(result), np.hstack(counts)[::-1].tolist())
        if ax is None:
            get_root_figure(axes).set_figwidth(get_root_figure(axes).get_figwidth() + width / 72)
    scale_axis(axes, scale.is_ratio, scale.is_signed)
    labels.set_axis_labels(axes, pooled.heading + " (log axis)" * scale.is_ratio)
    if caption:
        labels.add_caption(axes, sentences, whole_figure=ax is None)
    labels.add_legend(axes, entries, whole_figure=ax is None)
    return finalise_figure(axes)


def _arrange_rows(
    subgroups: Sequence[Studies], subgroup_rows: Sequence[LabelledRow], overall_rows: Sequence[LabelledRow]
) -> tuple[list[str], list[int], dict[int, LabelledRow]]:
    """Return the name of each row, the positions of the studies, and the other rows by position.

    Each subgroup's studies are followed by its pooled effect. Then come the contrasts and the overall rows.
    """
    names: list[str] = []
    positions: list[int] = []
    summaries: dict[int, LabelledRow] = {}
    for index, studies in enumerate(subgroups):
        positions += range(len(names), len(names) + len(studies.weight))
        names += studies.list_names()
        if subgroup_rows:
            summaries[len(names)] = subgroup_rows[index]
            names.append(
                ", ".join(f"{heading} = {label}" for heading, label in subgroup_rows[index].parts[1:])
            )
    contrasts = [
        row for row in subgroup_rows if row.key[0][1] not in (meta_analysis.POOLED, meta_analysis.NEW_STUDY)
    ]
    summaries |= dict(enumerate([*contrasts, *overall_rows], len(names)))
    names += [f"{row.parts[0][1]}: {', '.join(label for _, label in row.parts[1:])}" for row in contrasts]
    return names + [row.label for row in overall_rows], positions, summaries


def _compute_intervals(studies: Studies, interval: CredibleInterval) -> Array:
    source = studies.counts if isinstance(studies, CountedStudies) else studies.compute_observed()
    return source.compute_intervals(interval.central_probabilities)


def _describe_observed(result: Result, scale: meta_analysis.EffectScale, has_corrections: bool) -> list[str]:
    squares = "A square's area grows with the study's precision."
    if result.is_meta_analysis:
        return [squares, "Each study's estimate is as reported."]
    total = "total" if result.family.kind.is_probability else "exposure"
    return [
        f"The {scale.name} {meta_analysis.describe_subject(result)}. Counts are events/{total}.",
        squares,
        f"An open square adds {CONTINUITY_CORRECTION} to each cell, as one is empty. The model does not."
        * bool(has_corrections),
    ]


def _name_arms(result: Result) -> list[str]:
    """Return the heading of each column of counts, with the treated arm first."""
    if not (treatment := result.record.treatment):
        return ["Counts"]
    [change], label = list_changes(result.design, treatment), result.labeller
    return [
        text
        if as_number(text := label.format_level(treatment, value)) is None
        else label.format_equality(treatment, value)
        for value in (change.end, change.start)
    ]


def _write_counts(
    axes: Axes, positions: Sequence[int], headings: Sequence[str], columns: Sequence[Sequence[str]]
) -> float:
    """Write `columns` between the studies' names and the plot, and return their width in points."""
    width = 0.0
    for heading, cells in zip(headings[::-1], columns[::-1], strict=True):
        heading = labels.shorten_text(heading, MAX_HEADING_LENGTH)
        width += COLUMN_GAP
        for position, text in zip([-1, *positions], [heading, *cells], strict=True):
            _write_cell(axes, text, 0, position, -width)
        width += DIGIT_WIDTH * max(map(len, [heading, *cells]))
    axes.tick_params(axis="y", pad=width + COLUMN_GAP)
    return width


def _write_cell(axes: Axes, text: str, side: int, position: float, offset: float) -> None:
    """Write `text` at `offset` points from the left (0) or right (1) `side` of the plot."""
    axes.annotate(
        labels.wrap_and_escape(text),
        (side, position),
        (offset, 0),
        xycoords=axes.get_yaxis_transform(),
        textcoords="offset points",
        ha="left" if side else "right",
        va="center",
        fontsize=labels.SMALL_FONT_SIZE,
        color=GREY,
        annotation_clip=False,
    )


def _draw_summary(axes: Axes, position: int, row: LabelledRow) -> None:
    """Draw a pooled effect as a diamond, and a prediction interval as a bar. A contrast has another scale."""
    (centre, lower, upper), (_, quantity) = row.estimate, row.key[0]
    if quantity == meta_analysis.NEW_STUDY:
        axes.hlines(position, lower, upper, color=BLUE, lw=5, alpha=0.45, gid="prediction")
    elif quantity == meta_analysis.POOLED:
        heights = position + np.array([0, -0.3, 0, 0.3])
        axes.fill([lower, centre, upper, centre], heights, color=BLUE, lw=0, gid="pooled")


def _build_legend_handle(colour: str, marker: str) -> Line2D:
    return Line2D([], [], color=colour, marker=marker, lw=1, ms=4)
