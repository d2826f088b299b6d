"""A fit in plain sentences."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ogive.errors import OgiveError
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.absorbed import list_absorbed_columns, list_absorbed_sentences
from ogive.results.averaging import build_typical_rows
from ogive.results.changes import Change
from ogive.results.counts import LevelCounts
from ogive.results.design_based.wording import list_design_sentences
from ogive.results.effects import find_mean_variables
from ogive.results.group_scope import Groups, GroupScope, get_available_groups
from ogive.results.imputation import describe_imputation
from ogive.results.restrictions import describe_restrictions
from ogive.results.result import Result
from ogive.results.selection import Names, TermSelection, describe_hidden_terms
from ogive.results.sentences.averages import AverageEffects
from ogive.results.sentences.coefficients import describe_coefficients
from ogive.results.sentences.formatter import (
    MEDIANS_NOTE,
    SentenceFormatter,
    list_column_variables,
)
from ogive.results.sentences.interactions import describe_interactions, list_interactions
from ogive.results.sentences.pooled import describe_pooled_effect
from ogive.results.sentences.smooths import SmoothShape, find_smooths
from ogive.results.slopes import is_risk_difference
from ogive.results.steps import resolve_steps, resolve_variable_steps
from ogive.results.study_columns import has_pooled_summary
from ogive.text import DisplayText, escape_controls, format_count, format_list
lazy from ogive.results.matrix_wording import list_matrix_sentences
lazy from ogive.results.series_wording import describe_series, list_series_sentences

MAX_GROUPED_ROWS = 1_000_000  # held in memory for the mean over the fitted groups
CAUSALITY_CAVEAT = "associations in the data; the model alone does not show that one thing leads to another."


def explain_result(
    result: Result,
    interval: CredibleInterval,
    per: Mapping[str, float] | None = None,
    groups: Groups = "population",
    known_effects: Mapping[Change, Array] | None = None,
    keep: Names = None,
    drop: Names = None,
) -> DisplayText:
    """`known_effects` are those that `compute_effects` has recorded for the same `groups`."""
    formatter = SentenceFormatter(
        result,
        interval,
        resolve_steps([result], per),
        resolve_variable_steps(result, per),
        GroupScope.from_option(
            result,
            get_available_groups(result, groups),
            list_absorbed_columns(result.design) if result.fitted_data else (),
        ),
        TermSelection.from_results([result], keep, drop),
    )
    negligible = _find_negligible_predictors(result, interval)
    names = [name for name in result.predictors if name not in negligible]
    names.sort(key=lambda name: name not in result.record.randomised)
    averages = AverageEffects(
        formatter, names, dict(known_effects or {}) if formatter.estimand.is_modelled_mean else {}
    )
    shown = [x for x in names if x in result.compared_predictors and _is_predictor_shown(formatter, x)]
    sentences = list(
        describe_pooled_effect(formatter) if has_pooled_summary(result) else _describe_overall_mean(formatter)
    )
    sentences += [x for name in shown for x in _describe_predictor(formatter, averages, name)]
    interactions = list_interactions(averages)
    sentences += describe_interactions(averages, interactions)
    if negligible := {name for name in negligible if _is_predictor_shown(formatter, name)}:
        sentences.append(
            f"The horseshoe finds no clear slope for {format_count(len(negligible), 'predictor')}: each "
            f"{interval.name} includes zero. Correlated predictors may still "
            "share an effect."
        )
    sentences += [*_describe_group_sds(formatter), *_describe_auxiliary_parameters(formatter)]
    for series in result.design.all_series:
        sentences += list_series_sentences(
            series, result.labeller, formatter.shown_parameters, formatter.format_parameter
        )
    sentences += [*formatter.scope.notes, *describe_restrictions(result), *list_design_sentences(result)]
    sentences += describe_hidden_terms(result, formatter.shown_parameters)
    sentences += [f"Note: {x}" for x in result.record.notes]
    sentences += _describe_causality(result, {*shown, *negligible}.union(*interactions))
    return DisplayText("\n".join(map(escape_controls, [_describe_model(averages), *sentences])))


def _is_predictor_shown(formatter: SentenceFormatter, name: str) -> bool:
    """Whether the selection has one of the predictor's own coefficients, or its name if there are none."""
    if formatter.selection.is_complete:
        return True
    coefficients = formatter.result.coefficients_by_name.items()
    own = [key for key, (column, _) in coefficients if list_column_variables(column) == [name]]
    return bool(formatter.shown_parameters.intersection(own)) if own else formatter.selection.includes([name])


def _describe_causality(result: Result, described: set[str]) -> Iterator[str]:
    """Yield the caveat about association for the `described` predictors that were not randomised."""
    if not described or result.record.prior_only:
        return
    if not (randomised := result.record.randomised):
        yield f"These are {CAUSALITY_CAVEAT}"
        return
    text = f"Allocation to {format_list(map(result.labeller, randomised))} was randomised."
    if others := [result.labeller(x) for x in result.predictors if x in described and x not in randomised]:
        text += f" The results for {format_list(others)} are {CAUSALITY_CAVEAT}"
    yield text


def _describe_model(averages: AverageEffects) -> str:
    """Call this last: `has_ratios` and `is_used` are set while the other sentences are built."""
    formatter, result = averages.formatter, averages.formatter.result
    return (
        f"{result.title} of {result.format_template('{outcome}')}, from "
        f"{'the priors alone' if result.record.prior_only else _describe_sample(result)}.{result.caveat}"
        + "".join(f" {sentence}" for sentence in describe_imputation(result))
        + " Each comparison is made with the other predictors held fixed." * (len(result.predictors) > 1)
        + " Rows are compared within a set, so there is no absolute risk." * result.family.is_conditional
        + averages.describe_average()
        + MEDIANS_NOTE * formatter.has_ratios
    )


def _describe_sample(result: Result) -> str:
    """Return a phrase such as '280 rows in 97 groups (patient), with 12 events'."""
    design, row_count = result.design, result.record.rows
    text = format_count(
        row_count, "estimate" if result.is_meta_analysis else "observation" if design.weights else "row"
    )
    text += f" in {format_count(design.set_count, 'matched set')}" * bool(design.set_count)
    if groups := dict.fromkeys(
        f"{format_count(design.count_observed_groups(x), 'group')} ({result.labeller.format_grouping(x)})"
        for x in design.groupings
        if design.count_observed_groups(x) < row_count and not x.series
    ):
        text += f" {'and' if design.set_count else 'in'} {format_list(groups)}"
    if result.event_count is not None:
        text += f"{',' * bool(groups or design.set_count)} with {format_count(result.event_count, 'event')}"
    censored = [f"{count:,} censored {kind}" for kind, count in result.record.censored.items() if count]
    if censored and not design.formula.left.event:
        text += f", with {format_list(censored)}"
    if causes := [
        f"{count:,} of {result.cause_labels[cause]}" for cause, count in result.record.causes.items()
    ]:
        text += f" ({format_list(causes)})"
    if strata := list_variables(design.formula.strata * result.family.has_baseline_hazard):
        text += f", stratified by {format_list(map(result.labeller, strata))}"
    text += "".join(f", with {describe_series(series, result.labeller)}" for series in design.all_series)
    if design.formula.trials and (counts := LevelCounts.from_result(result)):
        text += f" in {format_count(counts.overall.total, 'trial')}"
    return text


def _describe_overall_mean(formatter: SentenceFormatter) -> Iterator[str]:
    """Yield a sentence on the mean outcome if it depends on no predictor."""
    result, family, offsets = (
        formatter.result,
        formatter.result.family,
        formatter.result.design.formula.offsets,
    )
    has_predictors = find_mean_variables(result).intersection(result.predictors)
    if family.kind.by_level or not result.has_absolute_scale or has_predictors:
        return
    scope, rows = formatter.scope, build_typical_rows(result.design, 1)
    if "own" in scope.sources:
        rows = result.data.sample_rows(MAX_GROUPED_ROWS)
    block, predictor = result.design.build_predictor_block(rows, family), scope.build_averager().predictor
    block = replace(block, offsets=np.zeros_like(block.offsets)).merge_duplicates()[0]
    weight = block.weight * block.response.trials
    total = predictor.sum_marginals(block, lambda marginal, tile: weight[tile] @ marginal.compute_curves()[0])
    estimate = formatter.format_estimate(total / weight.sum(), has_moments=family.kind.is_probability)
    clauses = [f"The {formatter.estimand.name} of {formatter.estimand.subject} is {estimate}"]
    clauses += [
        f"where {format_list(offset.label for offset in offsets)} is 0" * bool(offsets),
        scope.describe_groups(),
    ]
    yield ", ".join(filter(None, clauses)) + "."


def _describe_predictor(formatter: SentenceFormatter, averages: AverageEffects, name: str) -> Iterator[str]:
    """Describe `name` by its coefficients if each is interpretable, otherwise by its average effect."""
    result, family, label = formatter.result, formatter.result.family, formatter.result.labeller(name)
    columns = [*result.design.columns, *(c for each in result.design.groupings for c in each.columns)]
    predictor_indices = {column.predictor for column in columns if name in list_column_variables(column)}
    predictor_indices |= {
        k for k, side in enumerate(result.design.right_sides) if name in list_variables(side.offsets)
    }
    if not predictor_indices and (name in result.record.randomised or result.predictors == [name]):
        predictor_indices = {0}  # it only defines strata
    # A group slope of a categorical outcome's first level has no coefficient.
    predictor_indices &= set(range(len(result.scales)))
    by_predictor: dict[int, list[str]] = {k: [] for k in sorted(predictor_indices)}
    for smooth in (smooths := find_smooths(result, name)):
        by_predictor.setdefault(smooth.predictor, []).extend(
            SmoothShape(averages, smooth, name).describe_shape()
        )
    if by_predictor.get(0):  # these sentences describe the whole outcome
        yield from itertools.chain(*by_predictor.values())
        return
    visibility = {
        (column.predictor, key in formatter.shown_parameters)
        for key, (column, _) in result.coefficients_by_name.items()
        if name in list_column_variables(column)
    }
    hidden = {k for k, _ in visibility if (k, True) not in visibility}
    by_predictor = {
        k: sentences or list(describe_coefficients(formatter, name, k))
        for k, sentences in by_predictor.items()
        if k not in hidden
    }
    yield from itertools.chain(*by_predictor.values())
    mean_predictors = {k for k in by_predictor if not k or family.affects_mean(family.predictor_names[k])}
    for parameter in (
        family.predictor_names[k] for k in by_predictor if not (k in mean_predictors or by_predictor[k])
    ):
        yield f"For how {parameter} changes with {label}, use predict_draws(scale={parameter!r})."
    is_partial = bool(family.main_part_label or mean_predictors - {0}) and not family.shares_formula
    # Under a non-linear link, a coefficient describes one group and not their population.
    is_conditional = "population" in formatter.scope.sources and not family.has_linear_mean
    # A trial reports the absolute effect on a probability as well as the relative one.
    is_absolute_missing = name in result.record.randomised and (
        family.has_baseline_hazard or (family.kind.is_probability and not is_risk_difference(result, 0))
    )
    needs_average = (is_partial or is_conditional or is_absolute_missing) and result.has_absolute_scale
    if all(by_predictor[k] for k in mean_predictors) and not (
        mean_predictors and needs_average and not smooths
    ):
        return
    try:
        yield from list(averages.describe_predictor(name))
    except OgiveError:  # a step function, or an infinite slope
        yield f"{label} has no average slope in this model: compare two of its values with effects()."


def _describe_group_sds(formatter: SentenceFormatter) -> Iterator[str]:
    result = formatter.result
    if result.is_meta_analysis and len(result.names.groups) == 1:  # that sd is τ
        return
    yield from list_absorbed_sentences(result)
    for grouping in result.design.pooled_groupings:
        scale = result.term_scales[grouping.predictor]
        units = scale.units if scale.heading or not scale.link else f"on the {scale.name} scale"
        for column, name in zip(grouping.columns, grouping.sd_names, strict=True):
            if name not in formatter.shown_parameters:
                continue
            term = f"slope of {result.labeller.format_term(column)}" if column.parts else "intercept"
            sd = formatter.format_parameter(name)
            yield (
                f"The {term} varies by {result.labeller.format_grouping(grouping)}, with an SD of {sd} "
                f"{units}."
            )
        if grouping.has_matrix:
            yield from list_matrix_sentences(
                result.design, grouping, formatter.shown_parameters, formatter.format_parameter
            )


def _describe_auxiliary_parameters(formatter: SentenceFormatter) -> Iterator[str]:
    result, family = formatter.result, formatter.result.family
    for each in family.auxiliary:
        if each.description and each.name in formatter.shown_parameters.intersection(result.names.auxiliary):
            text = result.format_template(each.description, estimate=formatter.format_parameter(each.name))
            # The last is that of the zeros.
            if family.main_part_label and each.name != family.auxiliary[-1].name:
                text = f"{family.main_part_label.capitalize()}, {text[0].lower()}{text[1:]}"
            yield text


def _find_negligible_predictors(result: Result, interval: CredibleInterval) -> set[str]:
    """Return the predictors whose slopes all have the horseshoe prior and an interval that includes 0.

    A predictor that is also in a smooth, a group slope or an offset can matter whatever its slopes are.
    """
    shrunk, design = set(result.record.shrunk), result.design
    if not shrunk:
        return set()
    columns = [column for grouping in design.groupings for column in grouping.columns]
    columns += [smooth.columns[0] for smooth in design.smooths]
    nonzero = {name for column in columns for name in list_column_variables(column)}
    nonzero.update(*(list_variables(side.offsets) for side in design.right_sides))
    for name, (column, draws) in result.coefficients_by_name.items():
        if name not in shrunk or abs(np.sign(draws).mean()) > interval.level:
            nonzero.update(list_column_variables(column))
    return set(result.predictors) - nonzero
