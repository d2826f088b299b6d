"""Fitted models, as the columns of a table."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from ogive.design.coding import DesignColumn
from ogive.design.design import Design
from ogive.errors import OgiveError
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.publication.layout import Cell, Entry, ModelColumn, TableLayout, TableSection
from ogive.results import meta_analysis
from ogive.results.absorbed import list_absorbed_sentences
from ogive.results.captions import describe_main_units
from ogive.results.contrasts import describe_codings, describe_interactions
from ogive.results.counts import LevelCount, LevelCounts, find_indicator_values
from ogive.results.design_based.wording import list_design_sentences
from ogive.results.frames import count_groups
from ogive.results.imputation import describe_imputation
from ogive.results.labels import get_contrast_level, is_plain_variable, join_factors
from ogive.results.point_estimates import Estimates, format_estimate_rows, format_median_note, is_zero_width
from ogive.results.ratios import describe_multiplicand, get_ratio_name
from ogive.results.restrictions import describe_restrictions
from ogive.results.result import Result
from ogive.results.selection import Names, TermSelection, describe_hidden_terms
from ogive.results.slopes import (
    find_non_ratio_slopes,
    find_smooth_linear_slopes,
    is_basis,
    is_risk_difference,
)
from ogive.results.steps import format_step, resolve_steps
from ogive.results.study_columns import has_pooled_summary, list_effect_groupings
from ogive.results.tails import compute_tail_indices, estimate_parameters
from ogive.text import format_list, format_percent, format_probability, quote_value
lazy from ogive.results.matrix_wording import list_sd_scale_sentences
lazy from ogive.results.series_wording import describe_series


def build_models_layout(
    results: Mapping[str, Result],
    ratios: bool | str,
    per: Mapping[str, float] | None,
    interval: CredibleInterval,
    keep: Names = None,
    drop: Names = None,
) -> TableLayout:
    steps = resolve_steps(list(results.values()), per)
    selection = TermSelection.from_results(results.values(), keep, drop)
    if ratios:
        interval.check_ratio_rope()
    results = {name: _share_labels(x, results.values()).as_ratios(ratios) for name, x in results.items()}
    ratios, suffix = bool(ratios), f"({format_percent(interval.level)} {interval.abbreviation})"
    if unsupported := [name for name, each in results.items() if ratios and not each.scales[0].ratio_of]:
        raise OgiveError(
            f"In {format_list(map(quote_value, unsupported))}, exp(slope) is not an odds or rate ratio. "
            "Leave out ratios=True (--ratios)."
        )
    columns, shown_columns = {}, []
    for name, result in results.items():
        shown = selection.select_parameters(result)
        coefficients = {x: column for x, (column, _) in result.coefficients_by_name.items() if x in shown}
        shown_columns += [(result.design, column) for column in coefficients.values()]
        factors = dict.fromkeys(x.parts[0].factor for x in coefficients.values() if len(x.parts) == 1)
        counts = LevelCounts.from_result(result, list(factors))
        tail_indices = {
            x: k for x, k in zip(result.names.all, compute_tail_indices(result), strict=True) if x in shown
        }
        entries = [
            *_list_coefficients(result, ratios, steps, interval, tail_indices, counts),
            *_list_other_parameters(result, interval, tail_indices),
            *_list_counts(result, counts),
        ]
        if has_pooled_summary(result):
            entries = [*_list_pooled_effects(result, ratios, interval), *entries]
        footnotes = [*_describe_model(result, ratios, shown), *describe_hidden_terms(result, shown)]
        footnotes += [
            *_describe_rows(result, ratios, coefficients),
            *_describe_counts(result, counts, entries),
        ]
        footnotes += [*_note_medians(result, ratios, interval, shown), *describe_restrictions(result)]
        scale = _name_ratios(result).capitalize() if ratios else "Coefficient"
        scale += ", percentage points" * (is_percentage := is_risk_difference(result, 0))
        shown_interval = interval.to_percentage_points() if is_percentage else interval
        columns[name] = ModelColumn(
            f"{scale} {suffix}",
            entries,
            footnotes,
            f"Estimate {suffix}" * (ratios or is_percentage),
            _name_counts(result, counts),
            [f"P({shown_interval.describe_rope()})"] if interval.rope else [],
        )
    footnotes = list(_describe_table(list(results.values()), ratios, interval, shown_columns))
    return TableLayout.from_columns(columns, footnotes)


def _share_labels(result: Result, results: Iterable[Result]) -> Result:
    """Label an unlabelled predictor as the other models do, if they agree and have the same values of it."""
    candidates: dict[str, set[str]] = {}
    for other in results:
        for key, label in other.record.labels.items():
            if key not in result.record.labels and _has_same_values(result.design, other.design, key):
                candidates.setdefault(key, set()).add(label)
    return result.with_labels({key: labels.pop() for key, labels in candidates.items() if len(labels) == 1})


def _has_same_values(first: Design, second: Design, key: str) -> bool:
    """Whether the variables behind a key of labels= have the same range and mean, or the same levels."""

    def summarise_variable(design: Design, name: str) -> object:
        if profile := design.profiles.get(name):
            levels = profile.levels or design.group_levels.get(name, ())
            return profile.low, profile.high, profile.typical, set(levels)
        return None

    variables = {name: (name,) for name in first.profiles} | {
        x.label: x.variables for x in first.formula.factors
    }
    names = variables.get(key) or next((x for name, x in variables.items() if key.startswith(f"{name}[")), ())
    return bool(names) and all(summarise_variable(first, x) == summarise_variable(second, x) for x in names)


def _name_ratios(result: Result) -> str:
    """The column of a meta-regression holds both the pooled ratio and the moderators' ratios of ratios."""
    if not result.is_meta_analysis:
        return get_ratio_name(result.scales)
    return "ratio" if result.predictors else f"{result.ratio_of} ratio"


def _format_cell(
    draws: Array, interval: CredibleInterval, ratio: bool = False, tail_index: float = np.inf
) -> Cell:
    """A ratio is a median, and anything else a mean if it has one. A ratio's draws are its logs."""
    estimates = Estimates.from_draws((np.exp(draws) if ratio else draws)[None], interval, tail_index)
    centre = estimates.median if ratio else estimates.point_estimate
    row, is_constant = (
        (centre[0], estimates.lower[0], estimates.upper[0]),
        is_zero_width(draws.min(), draws.max()),
    )
    return Cell.from_estimate(*format_estimate_rows([row], ratio, is_constant)[0])


def _note_medians(result: Result, ratios: bool, interval: CredibleInterval, shown: set[str]) -> Iterator[str]:
    names = itertools.compress(result.names.all, estimate_parameters(result, interval).lacks_mean)
    if labels := [
        result.parameter_labels[x]
        for x in names
        if x in shown and not (ratios and x in result.coefficients_by_name)
    ]:
        yield format_median_note(format_list(labels))


def _list_coefficients(
    result: Result,
    ratios: bool,
    steps: Mapping[str, float],
    interval: CredibleInterval,
    tail_indices: Mapping[str, float],
    counts: LevelCounts | None,
) -> Iterator[Entry]:
    """`tail_indices` has the parameters to show."""
    smooth_linear_names = find_smooth_linear_slopes(result)
    names_without_ratios = find_non_ratio_slopes(result) if ratios else ()
    # A surface, or a curve without a straight part, has an entry of its own.
    smooths = [x for x in result.design.smooths if x.factor.parts[1:] or not x.factor.unpenalised_terms]
    straight_parts = {
        (smooth.predictor, frozenset([*term, *(part.factor for part in smooth.columns[0].parts[1:])]))
        for smooth in smooths
        for term in smooth.factor.unpenalised_terms
    }
    for name, (column, draws) in result.coefficients_by_name.items():
        key = column.predictor, frozenset(part.factor for part in column.parts)
        if name not in tail_indices or key in straight_parts:
            continue
        values = result.to_log_ratio(draws, column.predictor) if ratios else draws
        values = values * steps.get(name, 1)
        cell = _format_cell(
            values * (100 if is_risk_difference(result, column.predictor) else 1),
            interval,
            ratios,
            tail_indices[name],
        )
        if name in smooth_linear_names or is_basis(column):  # basis coefficients are not interpretable
            entries = [_build_curve_entry(result, column)]
        elif column.parts:
            cell = Cell("Included") if name in names_without_ratios else cell
            entries = list(_list_slope_entries(result, column, cell, format_step(steps.get(name)), counts))
            if interval.rope and name not in names_without_ratios:
                [[probability]] = interval.compute_rope_columns(
                    (np.exp(values) if ratios else values)[None]
                ).values()
                entries[-1] = entries[-1]._replace(extras=[format_probability(probability)])
        elif ratios or (result.is_meta_analysis and not result.predictors):  # there it is the pooled effect
            continue
        else:
            entries = [Entry.from_cell(TableSection.INTERCEPT, name, "Intercept", cell)]
        yield from (_mark_predictor(result, column, entry) for entry in entries)
    for smooth in smooths:
        if smooth.scale_names[0] in tail_indices and smooth.predictor < len(result.scales):
            shape = "surface" if smooth.factor.parts[1:] else "curve"
            yield _mark_predictor(
                result, smooth.columns[0], _build_curve_entry(result, smooth.columns[0], shape)
            )


def _mark_predictor(result: Result, column: DesignColumn, entry: Entry) -> Entry:
    """Move the entry of a named predictor, such as sigma, to its own section, and append its heading."""
    if not result.family.predictor_names[column.predictor]:
        return entry
    heading = result.labeller.format_heading(column) or f" ({result.scales[0].heading})"
    entry = entry._replace(section=TableSection.NAMED_PREDICTORS, term=(entry.term, heading))
    return (
        entry._replace(heading=entry.heading + heading)
        if entry.heading
        else entry._replace(label=entry.label + heading)
    )


def _build_curve_entry(result: Result, column: DesignColumn, shape: str = "curve") -> Entry:
    names = [format_list(map(result.labeller, part.factor.variables)) for part in column.parts]
    term = frozenset(zip((part.factor.variables for part in column.parts), names, strict=True))
    return Entry(TableSection.SLOPES, term, "curve", "", f"{' × '.join(names)} ({shape})", Cell("Included"))


def _list_slope_entries(
    result: Result, column: DesignColumn, cell: Cell, step: str, counts: LevelCounts | None
) -> Iterator[Entry]:
    """Yield the slope's entry, after that of any reference level."""
    label, (first, *others) = result.labeller, column.parts
    # Two columns may share a label, so the names count too. C(g) is g.
    names = [x.factor.variables if is_plain_variable(x.factor) else x.factor.label for x in column.parts]
    headings = [
        label.format_part(x) if x.weights is None or x.is_average_step else label.format_factor(x.factor)
        for x in column.parts
    ]
    references = [
        x.reference and (x.reference, label.format_level(x.factor, x.reference)) for x in column.parts
    ]
    term, heading = (
        frozenset(zip(names, headings, references, strict=True)),
        join_factors(column.parts, headings),
    )
    levels = {
        name: (part.level or part.name, label.format_contrast(part))
        for name, part in zip(names, column.parts, strict=True)
        if part.weights is not None and not part.is_average_step
    }
    level_counts = (
        counts.by_factor.get(first.factor, []) if counts and not (others or first.is_average_step) else []
    )
    if not levels:
        yield Entry(TableSection.SLOPES, term, step, "", heading + step, cell, level_counts[::-1])
        return

    def get_counts(level: str | None) -> list[LevelCount]:
        pairs = (
            zip(result.design.levels[first.factor.label], level_counts, strict=False) if level_counts else ()
        )
        return [count for each, count in pairs if each == level]

    if first.reference and not others:
        reference = label.format_level(first.factor, first.reference)
        yield Entry(
            TableSection.SLOPES,
            term,
            None,
            heading,
            reference,
            Cell("Reference"),
            get_counts(first.reference),
        )
    row_label, key = " × ".join(text for _, text in levels.values()) + step, (frozenset(levels.items()), step)
    yield Entry(
        TableSection.SLOPES, term, key, heading, row_label, cell, get_counts(get_contrast_level(first))
    )


def _list_pooled_effects(result: Result, ratios: bool, interval: CredibleInterval) -> Iterator[Entry]:
    analysis, scale = (
        meta_analysis.MetaAnalysis.from_result(result),
        meta_analysis.EffectScale.from_result(result, ratios),
    )
    for name, draws in analysis.effects.items():
        values = scale.convert(draws) * (100 if is_risk_difference(result, 0) else 1)
        cell = _format_cell(values, interval, scale.is_ratio, scale.get_tail_index(name))
        label = meta_analysis.LABELS[name].replace("effect", "effect" if scale.is_signed else scale.name)
        label += " (median)" * (not scale.get_tail_index(name))
        yield Entry.from_cell(TableSection.INTERCEPT, name, label, cell)
    for name, draws in analysis.heterogeneity.items():
        yield Entry.from_cell(
            TableSection.GROUPS, name, meta_analysis.LABELS[name], _format_cell(draws, interval)
        )


def _list_other_parameters(
    result: Result, interval: CredibleInterval, tail_indices: Mapping[str, float]
) -> Iterator[Entry]:
    residuals = result.design.residuals
    hidden = {*result.coefficients_by_name, *(name for x in result.design.smooths for name in x.scale_names)}
    if result.is_meta_analysis and len(result.names.groups) == 1:  # which is τ
        hidden.update(result.names.groups)
    for name, draws in zip(result.names.all, result.parameter_draws, strict=True):
        if name in hidden or name not in tail_indices:
            continue
        label, auxiliary = result.parameter_labels[name], result.family.scalar_parameters
        cell = _format_cell(draws, interval, tail_index=tail_indices[name])
        if name in auxiliary and auxiliary[name].element_names:
            heading = auxiliary[name].name.capitalize()
            yield Entry(TableSection.AUXILIARY, heading, (name, label), heading, label, cell)
        else:
            is_auxiliary = name in auxiliary or (residuals and name in residuals.scale_names)
            yield Entry.from_cell(
                TableSection.AUXILIARY if is_auxiliary else TableSection.GROUPS, name, label, cell
            )


def _list_counts(result: Result, counts: LevelCounts | None) -> Iterator[Entry]:
    yield Entry.from_count("Estimates" if result.is_meta_analysis else "Rows used", result.record.rows)
    if counts and result.design.weights:
        yield Entry.from_count("Rows before weighting", result.data.count_table_rows())
    if counts and result.design.formula.trials:
        yield Entry.from_count("Trials", counts.overall.total)
    if result.event_count is not None:
        yield Entry.from_count("Events", result.event_count)
    for cause, count in result.record.causes.items():
        yield Entry.from_count(f"Events ({result.cause_labels[cause]})", count)
    if (sampling := result.sampling_design) and sampling.clusters is not None:
        yield Entry.from_count("Clusters", sampling.cluster_count)
    for name, label, count in count_groups(result):
        yield Entry.from_count(label, count, name)


def _name_counts(result: Result, counts: LevelCounts | None) -> str:
    if counts is None:
        return ""
    heading = "Events/total" if result.event_count is not None else "n"
    has_groups = any(each[0].groups is not None for each in counts.by_factor.values())
    return heading + " (groups)" * has_groups


def _describe_counts(result: Result, counts: LevelCounts | None, entries: list[Entry]) -> Iterator[str]:
    if weights := result.design.weights:
        yield f"Each row counts as many times as its {result.labeller(weights)}."
    if (sampling := result.sampling_design) and sampling.weights is not None:
        yield "Counts are unweighted."
    cells = [entry.counts for entry in entries if entry.counts]
    if result.design.formula.left.start and cells:
        yield "Totals count rows, of which a subject may have several."
    if result.imputation and cells:
        yield "Counts by level leave out the imputed values."
    if counts and counts.grouping and any(each[0].groups is not None for each in cells):
        yield f"Counts in parentheses are groups ({result.labeller.format_grouping(counts.grouping)})."
    if any(len(each) > 1 for each in cells):
        yield "A row with two counts compares a predictor's higher value with its lower."


def _describe_model(result: Result, ratios: bool, shown: set[str]) -> Iterator[str]:
    """Yield footnotes that name the model and the scale of each row."""
    family, groupings = result.family, result.design.groupings
    yield f"{result.title}{', from the priors alone' * result.record.prior_only}."
    yield from list_design_sentences(result)
    yield from describe_imputation(result)
    yield from (f"The model has {describe_series(x, result.labeller)}." for x in result.design.all_series)
    yield from list_absorbed_sentences(result)
    units = list(_describe_units(result, ratios, shown))
    if not ratios:
        yield from units
        for scale in result.scales[1:] if not family.shares_formula else ():
            yield f"Those marked '{scale.heading}' are {scale.units}."
    elif result.predictors and result.is_meta_analysis:
        yield f"The pooled effect is the {result.ratio_of} ratio."
        yield f"Each moderator's row is a {get_ratio_name(result.scales)}."
    elif result.predictors:
        yield f"Ratios multiply {describe_multiplicand(result, result.scales)}."
    if has_pooled_summary(result):
        if not result.is_meta_analysis:
            yield meta_analysis.describe_effect(result, meta_analysis.EffectScale.from_result(result, ratios))
        if moderators := meta_analysis.describe_moderators(result):
            yield f"The pooled effect is {moderators}."
        yield from meta_analysis.describe_heterogeneity(result) if list_effect_groupings(result) else ()
    elif groupings and ratios:
        yield "Ratios compare rows within a group."
    yield from units * ratios
    if strata := list_variables(result.design.formula.strata * family.has_baseline_hazard):
        yield f"The baseline hazard is stratified by {format_list(map(result.labeller, strata))}."
    if limits := ["censoring"] * family.limits.censored + ["truncation"] * family.limits.truncated:
        yield f"Estimates allow for {format_list(limits)}."


def _describe_units(result: Result, ratios: bool, shown: set[str]) -> Iterator[str]:
    """Yield a sentence for each scale of the parameters `shown` that are not ratios."""
    family = result.family
    subjects_by_units: dict[str, list[str]] = {}
    if not (ratios or is_risk_difference(result, 0)):
        subjects_by_units[describe_main_units(result)] = ["coefficients"]
    for grouping in result.design.pooled_groupings if not result.is_meta_analysis else ():
        if shown.intersection(grouping.sd_names):
            scale = result.term_scales[grouping.predictor]
            units = (
                describe_main_units(result)
                if scale == result.scales[0] or family.shares_formula
                else scale.units
            )
            subjects_by_units.setdefault(units, []).append("group SDs")
    for name, parameter in family.scalar_parameters.items():
        if name in shown and parameter.scale != "":
            units = parameter.scale or describe_main_units(result)
            subjects_by_units.setdefault(units, []).append(parameter.name)
    for units, subjects in subjects_by_units.items():
        text = format_list(subjects := list(dict.fromkeys(subjects)))
        if len(subjects) == 1 and text in family.scalar_parameters:
            yield f"The parameter {text} is {units}."
        else:
            yield f"The {text} are {units}."
    if result.design.matrices:
        yield from list_sd_scale_sentences(result.design, shown)


def _describe_rows(result: Result, ratios: bool, columns: Mapping[str, DesignColumn]) -> Iterator[str]:
    """Yield what the coefficients compare, where their labels do not say."""
    hidden = find_non_ratio_slopes(result).intersection(columns) if ratios else ()
    yield from describe_codings(result, (column for name, column in columns.items() if name not in hidden))
    yield from describe_interactions(result, ratios, columns)
    if hidden:
        yield "'Included' marks a term that is in the model but has no single ratio."


def _describe_table(
    results: list[Result],
    ratios: bool,
    interval: CredibleInterval,
    columns: list[tuple[Design, DesignColumn]],
) -> Iterator[str]:
    centres = "Ratios are posterior medians" if ratios else "Estimates are posterior means"
    if ratios and any(
        set(each.names.auxiliary) - set(each.baseline_names) or each.design.groupings for each in results
    ):
        centres += " and other estimates are means"
    sentences = [f"{centres}, with {interval.name}s ({interval.abbreviation})."]
    if any(len(each.predictors) > 1 for each in results):
        sentences.append("Each comparison is made with the model's other predictors held fixed.")
    if any(
        part.weights is None and part.suffix is None and not find_indicator_values(design, part.factor)
        for design, column in columns
        for part in column.parts
    ):
        sentences.append("Slopes are per unit unless a step is stated.")
    if interval.rope:
        sentences.append(
            f"P, posterior probability of a {'ratio' if ratios else 'coefficient'} in that range."
        )
    yield " ".join(sentences)
    if len({each.record.rows for each in results}) > 1:
        yield "The models use different numbers of rows."
