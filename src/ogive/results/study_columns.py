"""Find the columns that hold the study and the treatment in a meta-analysis of counts."""

import re
from collections.abc import Sequence

import numpy as np

from ogive.design.design import Design, Grouping
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.families.kinds import BINARY, COUNT, SUCCESSES
from ogive.formula.expression import Variable, compute_group_labels
from ogive.formula.formula import list_variables
from ogive.formula.tokens import format_column_name
from ogive.results.result import Result
from ogive.tables.cases import Cases
from ogive.tables.columns import Labels, get_column_values
from ogive.tables.table import fold_case
from ogive.text import escape_controls, format_list, quote_value

STUDY_NAME_PATTERN = re.compile(r"(study|trial|author)s?[ _.]?(id|no|name|label|year)?|studlab", re.I)
USAGE_MESSAGE = (
    "This is for a meta-analysis, such as 'effect | se(error) ~ 1 + (1 | study)' or "
    "'events | trials(n) ~ arm + C(study) + (0 + arm | study)'."
)

type StudyKey = tuple[str, ...]  # the columns that together identify a study; none if each row is one


def has_study_name(result: Result, key: Sequence[str]) -> bool:
    """Whether the name or label of a column in `key` says that it holds studies."""
    return any(STUDY_NAME_PATTERN.fullmatch(text) for name in key for text in (name, result.labeller(name)))


def has_pooled_summary(result: Result) -> bool:
    """Whether sentences, tables and reports show a pooled effect.

    Other multilevel models of counts have the same form, so this goes by the column's name. The trials of an
    experiment are crossed with its subjects, and are no studies.
    """
    key = tuple(result.record.study_columns or ())
    return result.is_meta_analysis or (
        has_study_name(result, key)
        and (is_aggregated(result, key) or all(_is_nested(each, key) for each in result.design.groupings))
    )


def list_shown_predictors(result: Result) -> list[str]:
    """Return the predictors whose effects a report shows: not the studies of a meta-analysis."""
    studies = (result.record.study_columns or ()) if has_pooled_summary(result) else ()
    return [name for name in result.compared_predictors if name not in studies]


def is_likely_meta_analysis(result: Result) -> bool:
    """Whether the design alone suggests a meta-analysis of counts."""
    try:
        require_count_family(result)
        key = find_study_key(result, None)
    except OgiveError:
        return False
    return has_study_name(result, key) or is_aggregated(result, key)


def require_count_family(result: Result) -> None:
    family = result.family
    if family.has_known_errors:
        raise OgiveError(f"{USAGE_MESSAGE} It needs the identity link. Under this one, use means().")
    if family.is_conditional:
        raise OgiveError(
            f"{USAGE_MESSAGE} A model of matched sets has no baselines. Replace strata() with C()."
        )
    if not any(family.kind is kind for kind in (BINARY, COUNT, SUCCESSES)):
        raise OgiveError(USAGE_MESSAGE)
    if result.sampling_design:
        raise OgiveError(
            f"{USAGE_MESSAGE} Under a sampling design, counts do not determine a study's sampling variance. "
            "Estimate each study's effect with its design, and pool those estimates with se()."
        )
    if family.auxiliary or any(family.limits):
        raise OgiveError(
            f"{USAGE_MESSAGE} Counts must be binomial, bernoulli or poisson, and neither censored nor "
            "truncated. Otherwise they do not determine a study's observed effect and sampling variance."
        )


def find_study_key(result: Result, study: str | None) -> StudyKey:
    """Return the grouping or factor that has the column `study`, or else the only one that could be meant."""
    design = result.design
    groupings, factors = _list_grouping_keys(result), _list_factor_keys(design)
    keys = sorted(dict.fromkeys([*groupings, *factors]), key=len)
    if study is not None:
        requested = set(map(fold_case, str(study).split(":")))
        if matches := [key for key in keys if requested <= set(map(fold_case, key))]:
            return matches[0]
        raise create_unknown_name_error("grouping or factor", study, [":".join(key) for key in keys])
    if not (design.groupings or result.predictors) and (design.formula.trials or design.formula.offsets):
        return ()
    named = [key for key in keys if has_study_name(result, key)]
    candidates = named[:1] or groupings or [key for key in factors if is_aggregated(result, key)]
    if len(candidates) != 1:
        choices = format_list(quote_value(":".join(key)) for key in candidates or keys)
        advice = f" If the studies are among {choices}, name their column with study= (--study)."
        raise OgiveError(USAGE_MESSAGE + advice * bool(keys))
    return candidates[0]


def is_aggregated(result: Result, key: StudyKey) -> bool:
    """Whether the table has at most two rows for each level of `key`, on average."""
    design = result.design
    sizes = [len(each.levels) for each in design.groupings if _is_nested(each, key)]
    sizes += [len(design.profiles[name].levels or ()) for name in key]
    has_totals = bool(design.formula.trials or design.formula.offsets)
    return has_totals and result.record.rows <= 2 * max(sizes, default=0)


def find_treatment(result: Result, key: StudyKey, treatment: str | None, cases: Cases) -> str:
    """Return the column of the arms, or an empty string if all the predictors describe whole studies."""
    design, codes = result.design, compute_study_labels(key, cases).codes
    first_rows = np.unique(codes, return_index=True)[1][codes]
    varying = [
        name
        for name in result.predictors
        if ((values := get_column_values(cases.columns[name])) != values[first_rows]).any()
    ]
    candidates = [name for name in varying if _has_two_values(design, name)]
    if treatment is not None:
        names = {fold_case(name): name for name in result.predictors}
        if (name := names.get(fold_case(str(treatment)))) is None:
            raise create_unknown_name_error("predictor", treatment, result.predictors)
        if name not in candidates:
            raise OgiveError(
                f"treatment={quote_value(name)} must have two values, which both occur within a study."
            )
        return name
    if not varying:
        if key and not any(_is_nested(each, key) for each in design.groupings):
            raise OgiveError(f"{USAGE_MESSAGE} To pool one arm, write (1 | {_format_key(key)}).")
        return ""
    preferred = (
        [name for name in candidates if name in result.record.randomised]
        or [name for name in candidates if any(_has_variable(each, name) for each in design.groupings)]
        or candidates * (has_study_name(result, key) or is_aggregated(result, key))
    )
    if len(preferred) == 1:
        return preferred[0]
    if candidates:
        raise OgiveError(
            f"{USAGE_MESSAGE} If the arms are among {format_list(map(quote_value, candidates))}, name their "
            "column with treatment= (--treatment)."
        )
    raise OgiveError(
        f"{USAGE_MESSAGE} No predictor that varies within {quote_value(':'.join(key))} has two values, as a "
        "treatment and its control do. For more arms or a dose, use effects()."
    )


def validate_comparison(result: Result, key: StudyKey, treatment: str) -> None:
    """Raise unless the model compares the arms within each study, and its heterogeneity can be identified."""
    design, study = result.design, _format_key(key)
    has_baselines = key in _list_factor_keys(design) or any(
        set(list_variables(each.by)) == set(key)
        and all(part.weights is not None for part in each.columns[0].parts)  # an intercept, or all levels
        for each in design.groupings
    )
    if not has_baselines:
        raise OgiveError(
            "The model gives the studies no baselines of their own, so differences between studies would "
            f"bias the comparison of the arms. Add {f'C({study})' if len(key) == 1 else f'(1 | {study})'}."
        )
    for grouping in design.groupings:
        if len(grouping.levels) == result.record.rows and not _has_variable(grouping, treatment):
            raise OgiveError(
                f"{quote_value(grouping.name)} has a group for each row, so it acts on the difference "
                f"between the arms. Replace its term with (1 | {study}:{_format_key([treatment])})."
            )


def format_heterogeneity_term(result: Result, by: str = "") -> str:
    """Return the group term that lets the true effect vary by study, with an sd for each level of `by`."""
    study, treatment = _format_key(result.record.study_columns or ["study"]), result.record.treatment
    factors = [f"C({_format_key([by])})"] * bool(by)
    if treatment and result.design.profiles[treatment].levels:  # its dummies would give each arm a column
        study += f":{_format_key([treatment])}"
    elif treatment:
        factors.insert(0, _format_key([treatment]))
    return f"(0 + {':'.join(factors)} {'||' if by else '|'} {study})" if factors else f"(1 | {study})"


def list_effect_groupings(result: Result) -> list[int]:
    """Return the indices of the group terms that change a true effect. The others cancel between the arms."""
    treatment = result.record.treatment
    return [
        k for k, each in enumerate(result.design.groupings) if not treatment or _has_variable(each, treatment)
    ]


def _has_variable(grouping: Grouping, name: str) -> bool:
    """Whether `name` is in a column of the group term, or defines its groups."""
    factors = [part.factor for column in grouping.columns for part in column.parts]
    return name in list_variables([*factors, *grouping.by])


def compute_study_labels(key: Sequence[str], cases: Cases) -> Labels:
    """Return each row's study, with the studies in the order of their first rows."""
    if not key:
        return Labels(np.arange(len(cases)), tuple(map(str, cases.index)))
    labels = compute_group_labels(list(map(Variable, key)), cases, {})
    present, first_rows, codes = np.unique(labels.codes, return_index=True, return_inverse=True)
    order = np.argsort(first_rows)
    return Labels(np.argsort(order)[codes], tuple(labels.names[code] for code in present[order]))


def _is_nested(grouping: Grouping, key: StudyKey) -> bool:
    return set(key) <= set(list_variables(grouping.by))


def _format_key(key: Sequence[str]) -> str:
    return escape_controls(":".join(map(format_column_name, key)))


def _has_two_values(design: Design, name: str) -> bool:
    profile = design.profiles[name]
    return len(profile.levels) == 2 if profile.levels else profile.two_valued


def _list_grouping_keys(result: Result) -> list[StudyKey]:
    """A predictor with two values in a grouping, as in study:arm, divides the studies and is left out.

    The times of a latent series are no studies.
    """
    keys = [tuple(list_variables(grouping.by)) for grouping in result.design.groupings if not grouping.series]
    arms = {
        name
        for name in result.predictors
        if _has_two_values(result.design, name) and (name,) not in keys and not has_study_name(result, [name])
    }
    return list(dict.fromkeys(tuple(name for name in key if name not in arms) or key for key in keys))


def _list_factor_keys(design: Design) -> list[StudyKey]:
    terms = design.formula.right_sides[""].terms
    return [
        tuple(list_variables(term)) for term in terms if len(term) == 1 and term[0].label in design.levels
    ]
