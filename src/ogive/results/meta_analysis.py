"""Meta-analysis results: the pooled effect, the effect in a new study, and heterogeneity."""

import itertools
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ogive.design.design import Block
from ogive.errors import OgiveError, emit_warning
from ogive.formula.expression import Variable
from ogive.formula.formula import list_variables
from ogive.formula.terms import Term
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.results import study_columns
from ogive.results.averaging import Subgroup, split_by_subgroup
from ogive.results.changes import list_changes
from ogive.results.frames import (
    add_caption,
    add_publication_attrs,
    build_estimates_table,
    build_ratios_table,
)
from ogive.results.point_estimates import format_median_note
from ogive.results.population import find_subgroup_levels, read_fitted_rows
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.slopes import has_interactions, is_risk_difference
from ogive.results.studies import CountedStudies, ReportedStudies, Studies, StudyEffects
from ogive.results.table_rows import build_level_labels, build_table_index
from ogive.results.transformations import find_logarithm
from ogive.tables.cases import Cases
from ogive.text import format_list, quote_value

POOLED, NEW_STUDY, TAU, I_SQUARED = "pooled effect", "new study", "tau", "I²"
DIFFERENCE, RATIO_OF_RATIOS = "difference", "ratio of ratios"
LABELS = {
    POOLED: "Pooled effect",
    NEW_STUDY: "Prediction for a new study",
    DIFFERENCE: "Difference",
    RATIO_OF_RATIOS: "Ratio of ratios",
    TAU: "Between-study SD (τ)",
    I_SQUARED: "I² (%)",
}
QUANTITY = "quantity"  # the name of a table's index
# The sentence subject for each row of a table. The placeholder is for the table's scale.
SUBJECTS = {
    (QUANTITY, POOLED): "pooled {}",
    (QUANTITY, NEW_STUDY): "predicted {} in a new study",
    (QUANTITY, DIFFERENCE): "difference in the pooled {}",
    (QUANTITY, RATIO_OF_RATIOS): "ratio of the pooled {}s",
    (QUANTITY, TAU): "between-study SD (τ)",
    (QUANTITY, I_SQUARED): "percentage I²",
}
MAX_STUDY_COUNT = 100_000  # estimates held in memory; a larger table is sampled down to this size
MAX_COUNTED_ROWS = 10_000_000  # rows of counts, which are all held in memory
MAX_RECORDED_ROWS = 1_000_000  # a larger table may be partitioned to save memory, and is read only on request
MAX_PAIRED_SUBGROUPS = 5  # ten pairs; with more subgroups, each is compared with the first only


def compute_typical_sampling_variance(blocks: Partitions[Block]) -> float:
    return _average_variances(blocks.sum_results(lambda x: _sum_precisions(x.response.error**2, x.weight)))


def _sum_precisions(variance: Array, weight: Array) -> Array:
    return variance ** -np.array([[0.0], [1], [2]]) @ weight


def _average_variances(precision_sums: Array) -> float:
    """Higgins and Thompson (2002), "Quantifying heterogeneity in a meta-analysis", equation 9."""
    count, total, squares = precision_sums.tolist()
    return float(
        (count - 1) * total / (total**2 - squares) if total**2 > squares and count > 1 else 1 / total
    )


def _compute_sampling_variance(studies: Studies) -> float | None:
    variance = studies.compute_observed().variance
    if not (is_estimable := ~np.isnan(variance)).any():
        return None
    return _average_variances(_sum_precisions(variance[is_estimable], studies.weight[is_estimable]))


def identify_studies(result: Result, study: str | None = None, treatment: str | None = None) -> Result:
    """Return a `result` whose record describes its studies, or raise if it is no meta-analysis."""
    is_inferred = study is None and treatment is None
    if result.is_meta_analysis and not is_inferred:
        raise OgiveError("study= and treatment= are for counts. With se(), each row is a study's effect.")
    if result.is_meta_analysis or (is_inferred and result.record.study_columns is not None):
        return result
    study_columns.require_count_family(result)
    key, cases = study_columns.find_study_key(result, study), _read_rows(result, ())
    treatment = study_columns.find_treatment(result, key, treatment, cases)
    if treatment:
        study_columns.validate_comparison(result, key, treatment)
    result = replace(result, record=replace(result.record, study_columns=list(key), treatment=treatment))
    variance = _compute_sampling_variance(CountedStudies.from_rows(result, cases))
    return replace(result, record=replace(result.record, sampling_variance=variance))


def record_studies(result: Result) -> Result:
    """Identify the studies of a new fit if that is possible, so that it can be pooled without its data."""
    with suppress(OgiveError):
        return identify_studies(result) if result.data.row_count <= MAX_RECORDED_ROWS else result
    return result


def suggest_random_effects(result: Result) -> str:
    """Return the remedy for overdispersion if `result` is a fixed-effect meta-analysis of arms' totals."""
    result = record_studies(result) if study_columns.is_likely_meta_analysis(result) else result
    key, treatment = tuple(result.record.study_columns or ()), result.record.treatment
    if not (treatment and study_columns.is_aggregated(result, key)) or study_columns.list_effect_groupings(
        result
    ):
        return ""
    return (
        f"the effect of {quote_value(treatment)} differs between the levels of {quote_value(':'.join(key))}: "
        f"add {study_columns.format_heterogeneity_term(result)}"
    )


def _read_rows(result: Result, by: Sequence[str]) -> Cases:
    data = read_fitted_rows(result, by)
    if not result.is_meta_analysis and data.row_count > MAX_COUNTED_ROWS:
        raise OgiveError(
            f"At most {MAX_COUNTED_ROWS:,} rows of counts can be pooled. Sum them by study and arm."
        )
    return data.sample_rows(MAX_STUDY_COUNT if result.is_meta_analysis else MAX_COUNTED_ROWS)


def split_studies(result: Result, by: Sequence[str]) -> dict[Subgroup, Studies]:
    """Return the studies of each non-empty subgroup. A column of participants divides each study."""
    if result.record.treatment in by:
        raise OgiveError(f"by= cannot be the treatment, {quote_value(result.record.treatment)}. Use means().")
    cases = _read_rows(result, by)
    create_studies = ReportedStudies if result.is_meta_analysis else CountedStudies.from_rows
    subgroups = {
        subgroup: studies
        for subgroup, rows in split_by_subgroup(
            cases, find_subgroup_levels(result, InMemoryPartition(cases), by)
        )
        if len(rows) and len((studies := create_studies(result, rows)).weight)
    }
    if not subgroups:
        raise OgiveError("No study has participants in both arms" + " of one subgroup" * bool(by) + ".")
    return subgroups


class EffectScale(NamedTuple):
    """How true effects are shown."""

    name: str  # such as 'odds ratio'
    link_units: str  # of the linear predictor, and so of τ
    convert: Callable[[Array], Array] = np.asarray  # from the link scale; to the log of a ratio
    is_ratio: bool = False
    is_signed: bool = True  # False for a proportion or rate
    is_rate: bool = False

    @classmethod
    def from_result(cls, result: Result, ratios: bool) -> EffectScale:
        """With `ratios`, use a ratio if there is one. For se(), `Result.as_ratios` has decided that."""
        link, units = result.family.link, f"in units of {result.outcome}"
        if result.is_meta_analysis and result.ratio_of:
            return cls(f"{result.ratio_of} ratio", units, result.to_log_ratio, True)
        if result.is_meta_analysis:
            return cls(result.outcome, units)
        if not result.record.treatment:
            is_rate, units = not result.family.kind.is_probability, f"on the {link.scale} scale"
            return cls(
                "rate" if is_rate else "proportion",
                units,
                link.apply_inverse,
                is_signed=False,
                is_rate=is_rate,
            )
        name = "risk difference" if is_risk_difference(result, 0) else f"difference in {link.scale}"
        name = f"log {link.ratio_of} ratio" if link.ratio_of else name
        scale = cls(name, f"on the scale of the {name}")
        return (
            scale._replace(name=f"{link.ratio_of} ratio", is_ratio=True)
            if ratios and link.ratio_of
            else scale
        )

    def get_tail_index(self, quantity: str) -> float:
        """A new study's rate is lognormal with an uncertain τ, so it has no mean."""
        return 0 if self.is_rate and quantity == NEW_STUDY else np.inf


@dataclass(frozen=True)
class MetaAnalysis:
    """Draws on the link scale, by quantity name. A fixed-effect model has only the pooled effect."""

    effects: dict[str, Array]
    heterogeneity: dict[str, Array]

    @classmethod
    def from_result(cls, result: Result) -> MetaAnalysis:
        """Average over the moderators of all the studies, or take typical ones if there are no data."""
        has_rows = result.fitted_data is not None and (
            not result.is_meta_analysis or result.design.formula.list_inputs(groups=False)
        )
        effects = (
            StudyEffects.from_studies(split_studies(result, ())[()])
            if has_rows
            else StudyEffects.from_typical_study(result)
        )
        return cls.from_effects(result, effects, result.record.sampling_variance)

    @classmethod
    def from_effects(
        cls, result: Result, effects: StudyEffects, sampling_variance: float | None = None
    ) -> MetaAnalysis:
        pooled, variance, new_study = effects.compute_population(Predictor.from_result(result))
        if not effects.loadings:
            return cls({POOLED: pooled}, {})
        heterogeneity = {TAU: np.sqrt(variance)}
        if sampling_variance:
            heterogeneity[I_SQUARED] = 100 * variance / (variance + sampling_variance)
        return cls({POOLED: pooled, NEW_STUDY: new_study}, heterogeneity)


def _list_moderators(result: Result, terms: Sequence[Term]) -> list[str]:
    """Return the variables of `terms` that an effect depends on."""
    treatment, variables = result.record.treatment, map(list_variables, terms)
    names = (name for each in variables if not treatment or treatment in each for name in each)
    return [name for name in dict.fromkeys(names) if name != treatment]


def _list_mean_moderators(result: Result) -> list[str]:
    formula = result.design.formula
    return _list_moderators(
        result, [*formula.terms, *((x,) for x in formula.offsets if result.is_meta_analysis)]
    )


def _list_variance_moderators(result: Result) -> list[str]:
    treatment = result.record.treatment
    terms = [
        (*term, *(factor for factor in group.by if treatment in factor.variables))
        for group in result.design.formula.groups
        for term in group.terms
    ]
    return _list_moderators(result, terms)


def describe_moderators(result: Result) -> str:
    """Describe how `MetaAnalysis.from_result` treats the moderators. The text is empty if there are none."""
    if not set(result.predictors) & {*_list_mean_moderators(result), *_list_variance_moderators(result)}:
        return ""
    if result.fitted_data is None:
        return "at the moderators' means" + " or commonest levels" * (not _is_linear_in_moderators(result))
    return "averaged over the studies' moderators"


def describe_effect(result: Result, scale: EffectScale) -> str:
    return f"A study's effect is the {scale.name} {describe_subject(result)}."


def describe_subject(result: Result) -> str:
    """Return what an effect from counts is of, such as 'of death for arm (drug vs placebo)'."""
    label, formula = result.labeller, result.design.formula
    subject = "of " + result.format_template("{event}" if result.family.levels else "{outcome}")
    if not (treatment := result.record.treatment):
        if len(formula.offsets) == 1 and (log := find_logarithm(formula.offsets[0])) and log.base == math.e:
            return f"{subject} per unit of {label.format_factor(log.argument)}"
        return subject + " at an offset of 0" * bool(formula.offsets)
    [change] = list_changes(result.design, treatment)
    treated, control = (label.format_level(treatment, value) for value in (change.end, change.start))
    return f"{subject} for {label(treatment)} ({treated} vs {control})"


def _is_linear_in_moderators(result: Result) -> bool:
    """Whether the effect at the moderators' means is the average over the studies."""
    design = result.design
    if not result.is_meta_analysis:  # the saved means are over rows, of which a study can have any number
        return not (_list_mean_moderators(result) or _list_variance_moderators(result))
    inputs = design.formula.list_inputs(groups=False)
    are_numbers = all(isinstance(each, Variable) and each.label not in design.levels for each in inputs)
    return are_numbers and not has_interactions(result)


def _analyse_subgroups(result: Result, by: Sequence[str]) -> tuple[dict[Subgroup, MetaAnalysis], list[str]]:
    """Return the analysis of each subgroup, and notes on the studies."""
    if not by and (result.is_meta_analysis or result.fitted_data is None):
        return {(): MetaAnalysis.from_result(result)}, []
    subgroups = split_studies(result, by)
    analyses = {
        key: MetaAnalysis.from_effects(result, StudyEffects.from_studies(x), _compute_sampling_variance(x))
        for key, x in subgroups.items()
    }
    merged = [
        x for each in subgroups.values() if isinstance(each, CountedStudies) for x in each.list_merged_names()
    ]
    note = (
        f"The rows of {format_list(map(quote_value, merged), max_items=5)} are summed, as they share a "
        "label. If they are separate studies, give each its own label, and fit the model again."
    )
    return analyses, [note] * bool(merged)


def _require_data(result: Result, subject: str) -> None:
    if result.fitted_data is None:
        raise OgiveError(
            f"{subject} is averaged over the studies' moderators, which a saved fit does not hold: "
            "use ogive.load(path, data=...), or give the command its table."
        )


def compute_pooled_effect(
    result: Result, interval: CredibleInterval, by: Sequence[str] = (), ratios: bool = False
) -> pd.DataFrame:
    result = identify_studies(result)
    scale = EffectScale.from_result(result, ratios)
    if ratios and not scale.is_ratio:
        raise OgiveError(f"The pooled {scale.name} is no ratio. Leave out ratios=True (--ratios).")
    imputed = result.imputation.counts.keys() if result.imputation else set()
    if not by and (imputed & {*_list_mean_moderators(result)} or not _is_linear_in_moderators(result)):
        _require_data(result, "The pooled effect")
    analyses, notes = _analyse_subgroups(result, by)
    names, moderators = list(next(iter(analyses.values())).effects), _list_mean_moderators(result)
    draws = {(name, *key): scale.convert(x.effects[name]) for name in names for key, x in analyses.items()}
    # Between subgroups that the formula does not distinguish, the model fixes or confounds the difference.
    pairs = _list_pairs(list(analyses)) if set(by) <= set(moderators) else []
    contrast, sign = (RATIO_OF_RATIOS, "/") if scale.is_ratio else (DIFFERENCE, "-")
    for first, second in pairs:
        key = (b if a == b else f"{b} {sign} {a}" for a, b in zip(first, second, strict=True))
        draws[contrast, *key] = draws[POOLED, *second] - draws[POOLED, *first]
    values, index = np.array(list(draws.values())), build_table_index(result, [QUANTITY, *by], list(draws))
    caption = _describe_pooled_table(result, scale, interval, by, NEW_STUDY in names)
    caption += f" A {contrast} compares the pooled effects of two subgroups." * bool(pairs)
    if scale.is_ratio:
        table = build_ratios_table(values, index, interval)
    else:
        table = build_estimates_table(
            values, index, interval, has_moments=True, signed=scale.is_signed or bool(pairs)
        )[0]
        is_new = index.get_level_values(0) == NEW_STUDY
        if is_new.any() and scale.is_signed:  # a new study's own effect is integrated out of its mean
            table.loc[is_new, "mean"] = table["mean"].to_numpy()[: len(analyses)]
        elif is_new.any() and not scale.get_tail_index(NEW_STUDY):
            table.loc[is_new, ["mean", "sd"]], table["median"] = np.nan, np.median(values, axis=1)
            caption += f" {format_median_note(quote_value(NEW_STUDY))}"
    treatment = result.record.treatment
    term = f"its interaction with {quote_value(treatment)}" if treatment else "it"
    notes += [
        f"{quote_value(name)} is not a moderator, so the subgroups cannot show whether the effect depends "
        f"on it. Add {term} to the formula."
        for name in by
        if name not in moderators
    ]
    table = _annotate_table(
        add_caption(table, scale.name, caption, interval), result, list(analyses), notes, sign
    )
    table.attrs["is_probability"] = scale.is_signed and is_risk_difference(result, 0)
    return table


def _list_pairs(subgroups: list[Subgroup]) -> list[tuple[Subgroup, Subgroup]]:
    if len(subgroups) <= MAX_PAIRED_SUBGROUPS:
        return list(itertools.combinations(subgroups, 2))
    return [(subgroups[0], other) for other in subgroups[1:]]


def _describe_pooled_table(
    result: Result, scale: EffectScale, interval: CredibleInterval, by: Sequence[str], has_prediction: bool
) -> str:
    moderators = describe_moderators(result)
    caption = "The mean of the studies' true effects" + f" by {format_list(map(result.labeller, by))}" * bool(
        by
    )
    caption += f", {moderators}" * bool(moderators) + f", and its {interval.name}."
    if not result.is_meta_analysis:
        caption += f" {describe_effect(result, scale)}"
        caption += f" The mean is taken {scale.link_units}." * (not scale.is_signed)
    if has_prediction:
        caption += " The interval of a new study's true effect is the prediction interval."
        if moderators and result.fitted_data is not None:
            caption += " It has the moderators of a random one of these studies."
    return caption


def compute_heterogeneity(result: Result, interval: CredibleInterval, by: Sequence[str] = ()) -> pd.DataFrame:
    result = identify_studies(result)
    if moderators := _list_variance_moderators(result):
        _require_data(result, "τ")
    analyses, notes = _analyse_subgroups(result, by)
    draws = {
        (name, *key): each.heterogeneity[name]
        for name in (TAU, I_SQUARED)
        for key, each in analyses.items()
        if name in each.heterogeneity
    }
    if not draws:
        term = study_columns.format_heterogeneity_term(result)
        raise OgiveError(f"A fixed-effect meta-analysis assumes no heterogeneity. Add {term}.")
    notes += [
        f"τ does not depend on {quote_value(name)} in this model. For a separate τ in each subgroup, use the "
        f"group term {study_columns.format_heterogeneity_term(result, name)}."
        for name in by
        if name not in moderators
    ]
    index = build_table_index(result, [QUANTITY, *by], list(draws))
    table = build_estimates_table(np.array(list(draws.values())), index, interval, has_moments=True)[0]
    caption = " ".join([*describe_heterogeneity(result), f"Each has its {interval.name}."])
    return _annotate_table(add_caption(table, "estimate", caption, interval), result, list(analyses), notes)


def describe_heterogeneity(result: Result) -> list[str]:
    units = EffectScale.from_result(result, ratios=False).link_units
    return [
        f"τ is the SD of the true effects about the model's mean, {units}.",
        "I² is the share of a typical study's variance that is due to τ and not to sampling error.",
    ]


def _annotate_table(
    table: pd.DataFrame, result: Result, subgroups: list[Subgroup], notes: list[str], sign: str = ""
) -> pd.DataFrame:
    labels = {QUANTITY: {name: ("", label) for name, label in LABELS.items()}}
    for name, levels in zip(table.index.names[1:], zip(*subgroups, strict=True), strict=True):
        for ordered in levels, levels[::-1]:  # with several columns, a pair can be in either order
            labels[name] = labels.get(name, {}) | build_level_labels(result, name, ordered, sign)
    table.attrs["notes"] = notes
    emit_warning(notes)
    return add_publication_attrs(table, result, labels)
