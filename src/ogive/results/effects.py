"""Average marginal effects and level contrasts, on the outcome's scale."""

import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ogive import progress
from ogive.errors import OgiveError, emit_warning
from ogive.families.scales import Scale
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.absorbed import list_margin_notes
from ogive.results.averaging import Averager, find_interacting_variables
from ogive.results.changes import Change, compute_effect_draws
from ogive.results.comparisons import Comparisons, EffectOptions
from ogive.results.determined import list_determined_notes
from ogive.results.estimand import Estimand, OutcomeChoice
from ogive.results.frames import (
    add_caption,
    add_publication_attrs,
    build_draws_table,
    build_estimates_table,
    build_ratios_table,
)
from ogive.results.planned_contrasts import PlannedContrast
from ogive.results.population import AveragingOptions, Population
from ogive.results.result import Result
from ogive.results.settings import build_settings_grid, note_unseen_settings
from ogive.results.table_rows import (
    build_level_labels,
    build_outcome_labels,
    build_table_index,
    check_table_size,
)
from ogive.results.transformations import is_transformed
from ogive.tables.cases import Cases
from ogive.tables.columns import format_label
from ogive.text import format_list, quote_value
lazy from ogive.results.matched_sets import require_identified


def compute_effects(
    result: Result,
    variables: str | Sequence[str] | None,
    at: Mapping[str, Any] | None,
    averaging: AveragingOptions,
    interval: CredibleInterval,
    *,
    draws: bool = False,
    known_effects: dict[Change, Array] | None = None,
    **keywords: Any,
) -> pd.DataFrame:
    """`known_effects` receives each change's (curve, draw) effects per unit, in the table's first cell."""
    options, grid = EffectOptions(**keywords), build_settings_grid(result.design, at)
    is_conditional = result.family.is_conditional
    has_times = any(
        x is not None for x in (averaging.survival_at, averaging.restricted_to, averaging.incidence_at)
    )
    if (options.scale == "ratio" and is_conditional) or averaging.outcome != "modelled" or has_times:
        result.require_absolute_scale()
    if options.scale == "link" or not result.has_absolute_scale:
        if averaging.outcome != "modelled":
            raise OgiveError("scale='link' is the linear predictor, so it takes no outcome=.")
        averaging = replace(averaging, outcome="link")
    comparisons = (
        Comparisons.from_changes(result, variables, grid[0], options)
        if options.contrasts is None
        else Comparisons.from_contrasts(result, variables, grid[0], options)
    )
    changes, changed, sign = comparisons.changes, comparisons.variables, options.sign
    if not result.has_absolute_scale:
        require_identified(result.design, (change.weights for change in changes))
    population = Population.from_result(result, averaging, grid[0] | comparisons.shared_setting)
    estimand, by_levels, interaction = population.estimand, population.subgroups, options.interaction
    if options.scale == "odds_ratio" and not (estimand.is_probability or is_conditional):
        raise OgiveError(f"Only a probability has odds. For the {estimand.name}, use scale='ratio'.")
    if estimand.is_probability and not options.is_ratio:
        interval.check_probability_rope()
    cell_count = len(grid) * math.prod(map(len, by_levels.values()))
    check_table_size(
        result, len(changes) * (math.comb(cell_count, 2) if interaction else cell_count), estimand
    )

    log_scale = _get_log_scale(result, estimand) if options.is_ratio else None
    if options.is_ratio and not log_scale:
        _require_ratio_scale(result, estimand, averaging.outcome)

    def compute_draws(averager: Averager) -> tuple[Array, pd.Index]:
        scale = options.scale if options.is_ratio and not log_scale else "difference"
        subgroups, effect_values = compute_effect_draws(
            averager, population.cases, changes, grid, by_levels, scale
        )
        if known_effects is not None:
            pairs = zip(changes, effect_values[:, 0, 0].copy(), strict=True)
            known_effects.update((change, x) for change, x in pairs if isinstance(change, Change))
        effect_values *= np.reshape(comparisons.steps, (-1, 1, 1, 1, 1))
        settings = [tuple(setting.values()) for setting in grid]
        if interaction and by_levels:
            subgroups, effect_values = _contrast_cells(subgroups, effect_values, 2, sign)
        elif interaction:
            settings, effect_values = _contrast_cells(settings, effect_values, 1, sign)
        keys = [(c.format_label(sign), *b, *a) for c, a, b in itertools.product(changes, settings, subgroups)]
        index = build_table_index(result, ["effect", *by_levels, *grid[0]], keys, estimand)
        effect_values = result.to_log_ratio(effect_values) if log_scale else effect_values
        return effect_values.reshape(len(index), -1), index

    progress.set_stage("Averaging effects")
    effect_values, index = compute_draws(population.averager)

    cells = [dict(cell) for change in changes for cell in change.weights if cell[0][1] is not None]
    compared = by_levels or [name for name in grid[0] if interaction and len({s[name] for s in grid}) > 1]
    notes = [*note_unseen_settings(result.design, grid + cells), *population.notes]
    notes += list_margin_notes(result.design, changed)
    notes += list_determined_notes(result, grid[0], [*changed, *by_levels])
    notes += _note_missing_interactions(result, changed, compared, bool(averaging.groups))
    if any(isinstance(each, PlannedContrast) and each.is_interaction for each in changes):
        notes += _note_missing_interactions(result, changed[:1], changed[1:], bool(averaging.groups))
    emit_warning(notes)
    heading, description = _describe_effects(estimand, comparisons, options, log_scale)
    fixed = (
        ", with the other predictors held fixed"
        * bool(set(result.predictors) - set(comparisons.shared_setting))
        * (len(result.predictors) > 1)
    )
    caption, remarks = f"{description}{fixed}, {population.description}", comparisons.remark + estimand.remark
    if draws:
        effect_values = np.exp(effect_values) if options.is_ratio else effect_values
        return build_draws_table(effect_values, index, heading, caption, notes)
    spread_variables = set(result.predictors) - find_mean_variables(result)
    if estimand.is_modelled_mean and (
        spread_only := [result.labeller(x) for x in changed if x in spread_variables]
    ):
        remarks += (
            f" The model lets {format_list(spread_only)} change the outcome's spread, but not its mean."
        )
    if options.is_ratio:
        table = build_ratios_table(effect_values, index, interval)
    else:
        averager = population.build_mean_averager(grid + cells)
        integrated = compute_draws(averager)[0] if averager else None
        table, remark = build_estimates_table(
            effect_values, index, interval, estimand.has_moments(result), integrated, signed=True
        )
        remarks += remark
    caption += f", and its {interval.name}.{remarks}{estimand.hint}"
    footnotes = [f"{description}.", *population.footnotes, remarks]
    footnotes.append("The other predictors are held fixed." * bool(fixed))
    table.attrs |= {"notes": notes, "is_probability": estimand.is_probability and not options.is_ratio}
    varied = {name: [setting[name] for setting in grid] for name in grid[0]} | by_levels
    labels = {
        name: build_level_labels(result, name, each, sign * interaction) for name, each in varied.items()
    }
    labels["effect"] = dict(zip((x.format_label(sign) for x in changes), comparisons.labels, strict=True))
    return add_publication_attrs(
        add_caption(table, heading, caption, interval),
        result,
        {**build_outcome_labels(estimand), **labels},
        footnotes,
    )


def _get_log_scale(result: Result, estimand: Estimand) -> Scale | None:
    """Return the ratio scale of a logged outcome, whose ratios are exponentiated differences, or None."""
    scale = result.as_ratios(True).scales[0]
    if not result.has_absolute_scale:  # its effects are differences in the log odds or hazard
        return scale
    return scale if scale.ratio_of and result.family.has_linear_mean and estimand.is_modelled_mean else None


def _require_ratio_scale(result: Result, estimand: Estimand, choice: OutcomeChoice) -> None:
    """Raise an error unless a ratio of two values of `estimand` has a meaning."""
    design, outcome = result.design, result.design.formula.outcome
    if choice == "link":
        raise OgiveError("A linear predictor has no true zero, so it has no ratios. Use differences.")
    if result.family.kind.discrete or not estimand.is_modelled_mean:
        return
    if is_transformed(outcome):
        raise OgiveError(
            f"{quote_value(outcome.label)} is transformed, so a ratio of its means has no meaning. Use "
            "differences, or outcome='observed' for the means of the column itself."
        )

    def has_negative(cases: Cases) -> bool:
        values = design.formula.outcome.evaluate_numbers(cases, design.states)
        return bool(((values < 0) & np.isfinite(values)).any())  # -inf is an interval's open end

    if result.fitted_data is not None and any(result.data.cases.collect(has_negative)):
        raise OgiveError(
            f"A ratio needs an outcome with a true zero and means above 0, but {quote_value(outcome.label)} "
            "has negative values. Use differences."
        )


def find_mean_variables(result: Result) -> set[str]:
    """Return the variables that can change the mean outcome."""
    family, (main, *auxiliary) = result.family, result.design.right_sides
    sides = [main, *itertools.compress(auxiliary, map(family.affects_mean, family.predictor_names[1:]))]
    return set(list_variables(x for side in sides for x in (*side.factors, *side.offsets, *side.strata)))


def _contrast_cells(cells: list[Any], draws: Array, axis: int, sign: str) -> tuple[list[Any], Array]:
    """Return later-minus-earlier contrasts along `axis`, for pairs of `cells` differing in one column."""
    pairs = [
        (a, b)
        for a, b in itertools.combinations(range(len(cells)), 2)
        if sum(x != y for x, y in zip(cells[a], cells[b], strict=True)) == 1
    ]
    if not pairs:
        raise OgiveError(
            "interaction=True compares an effect between two or more subgroups of by=, or values of at=."
        )
    names = [
        tuple(
            format_label(x) if x == y else f"{format_label(y)} {sign} {format_label(x)}"
            for x, y in zip(cells[a], cells[b], strict=True)
        )
        for a, b in pairs
    ]
    earlier, later = zip(*pairs, strict=True)
    return names, np.take(draws, list(later), axis) - np.take(draws, list(earlier), axis)


def _describe_effects(
    estimand: Estimand, comparisons: Comparisons, options: EffectOptions, log_scale: Scale | None
) -> tuple[str, str]:
    """Return the table's heading and the start of its caption."""
    scale, interaction = options.scale, options.interaction
    quantity = "odds" if scale == "odds_ratio" else estimand.name
    if not options.is_ratio:
        comparison, contrast = comparisons.kind, "difference in"
        heading = f"{comparison} {estimand.comparison_name}"
    else:
        comparison = contrast = "ratio of"
        heading = f"{'risk' if quantity == 'probability' else quantity} ratio"
        if log_scale:
            heading = log_scale.ratio_name
        elif not estimand.is_modelled_mean:
            name = estimand.comparison_name
            heading = (
                f"{'odds ' * (scale == 'odds_ratio')}ratio of {name}{'s' * (name in ('mean', 'median'))}"
            )
    prefix = f"Between subgroups or settings, the {contrast} the" if interaction else "The"
    subject = log_scale.ratio_subject if log_scale else f"the {quantity} of {estimand.subject}"
    caption = f"{prefix} {comparison} {subject} {comparisons.phrase}"
    if interaction:
        heading = f"{contrast} " + re.sub(r"\bratio\b", "ratios", heading, count=1)
    return heading, caption


def _note_missing_interactions(
    result: Result, names: list[str], by: Iterable[str], groups: bool
) -> Iterator[str]:
    scale = f"the {result.link_scale} scale" if result.family.has_one_predictor else "each linear predictor"
    for column in by:
        if forced := [
            name for name in names if column not in find_interacting_variables(result.design, [name], groups)
        ]:
            yield (
                f"The model has no interaction of {format_list(map(quote_value, forced))} with "
                f"{quote_value(column)}, so it forces the same effect, on {scale}, on rows that differ only "
                f"in {quote_value(column)}. The subgroups cannot show whether it differs: add the "
                "interaction."
            )
