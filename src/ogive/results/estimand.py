"""What predictions report and means and effects average: a `Quantity`, and the words for it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np

from ogive.errors import OgiveError, create_unknown_name_error, emit_warning
from ogive.formula.expression import Expression
from ogive.results.inverse import invert_expression
from ogive.results.labels import Labeller
from ogive.results.observed import NO_LIMITS, ObservedMedian, choose_observed_quantity
from ogive.results.quantities import (
    CumulativeIncidence,
    ExpectedScore,
    LinearPredictor,
    Quantity,
    RestrictedMean,
    SurvivalProbability,
)
from ogive.results.result import Result
from ogive.results.settings import as_list
from ogive.results.tails import compute_tail_indices, has_light_tailed_mean
from ogive.results.transformations import is_transformed
from ogive.tables.columns import as_number, format_label
from ogive.tables.table import match_level
from ogive.text import format_list, quote_value

OutcomeChoice = str | Mapping[Any, float]
Times = float | Sequence[float] | None
MAX_TIME_COUNT = 200  # in one table or curve; each is a pass over the rows
INTEGRATION_COST = 200  # of a pass over the pieces of a baseline hazard, in evaluations of an inverse link
FOLLOW_UP_MARGIN = 1.05  # the end of follow-up is rounded down by at most this factor
MAX_UNOBSERVED_FRACTION = 0.2  # of a period, at either end of a stratum's follow-up, without a note
OUTCOME_CHOICES = ("modelled", "observed", "score")  # besides a dict, and the internal "link"
MAX_LISTED_SCORE_COUNT = 12  # in a caption; enough for a scale from 0 to 10


@dataclass(frozen=True)
class Estimand:
    name: str  # as in 'the probability of ...'
    subject: str  # the words that follow 'of'
    heading: str  # of a table of its values
    comparison_name: str  # as in 'change in ...'
    is_probability: bool = False
    remark: str = ""  # a sentence for the caption, with a leading space
    quantity: Quantity | None = None  # None for the mean
    by_level: bool = False  # whether each level of the outcome has a curve
    is_modelled_mean: bool = False  # whether it is the default estimand
    is_bounded: bool = False
    hint: str = ""  # as `remark`, but on another option, so a table for publication omits it
    # If it has several curves: by each index that they add to a table, its values' headings and labels.
    curve_labels: dict[str, dict[Any, tuple[str, str]]] = field(default_factory=dict)

    def has_moments(self, result: Result) -> bool:
        """Whether its posterior is known to have a mean and an sd."""
        if isinstance(self.quantity, LinearPredictor):
            return bool((compute_tail_indices(result) > 2).all())
        return self.is_bounded or (self.is_modelled_mean and has_light_tailed_mean(result))

    @classmethod
    def from_result(
        cls,
        result: Result,
        outcome: OutcomeChoice = "modelled",
        **times: Times,
    ) -> Estimand:
        """`times` may have one of the options `survival_at`, `restricted_to` and `incidence_at`."""
        choice = "score" if isinstance(outcome, Mapping) else outcome
        if not isinstance(choice, str) or choice not in (*OUTCOME_CHOICES, "link"):
            raise create_unknown_name_error("choice of outcome", outcome, OUTCOME_CHOICES)
        if given := [name for name, value in times.items() if value is not None]:
            if choice != "modelled":
                option = "scale='link'" if choice == "link" else "outcome="
                raise OgiveError(f"{option} cannot be combined with {given[0]}=.")
            if given[1:]:
                raise OgiveError(f"Give {given[0]}= or {given[1]}=, not both.")
            return build_time_estimand(result, given[0], times[given[0]])
        if result.family.has_baseline_hazard and choice in ("modelled", "observed"):
            hint = " For other times, use restricted_to=, survival_at= or incidence_at= in means or effects."
            return replace(build_time_estimand(result, "restricted_to", result.family.horizon), hint=hint)
        if choice == "score":
            return _build_score_estimand(result, _resolve_scores(result, outcome))
        if choice == "observed":
            return _build_observed_estimand(result)
        return _build_link_estimand(result) if choice == "link" else _build_mean_estimand(result)


def require_times(result: Result) -> None:
    if not result.family.has_tails() or result.family.has_known_errors:
        raise OgiveError(
            "Survival curves need an outcome that could be a time, as under family='weibull' or 'lognormal'."
        )


def _build_mean_estimand(result: Result) -> Estimand:
    kind = result.family.kind
    heading = kind.mean_name if kind.is_probability else result.format_template(kind.prediction_heading)
    words = kind.mean_name, describe_mean_subject(result), heading, kind.mean_name
    hint = ""
    if result.family.is_conditional:
        hint = " It is no absolute risk. The cases are counted in the table; a set with no outcome has one."
    if not (kind.discrete or result.is_meta_analysis):
        recorded, inverse = invert_expression(result.design.formula.outcome, result.design.states)
        if inverse.steps and not is_transformed(recorded):
            hint = f" For {_format_expression(result, recorded)} itself, use outcome='observed' (--outcome)."
    return Estimand(
        *words,
        kind.is_probability,
        result.caveat,
        by_level=kind.by_level,
        is_modelled_mean=True,
        hint=hint,
        curve_labels=_label_levels(result) if kind.by_level else {},
    )


def _build_observed_estimand(result: Result) -> Estimand:
    family, outcome = result.family, result.design.formula.outcome
    if family.kind.is_probability:
        return _build_mean_estimand(result)
    recorded, inverse = invert_expression(outcome, result.design.states)
    if is_transformed(recorded):
        raise OgiveError(
            f"outcome='observed' needs the inverse of {quote_value(recorded.label)}, and ogive knows none. "
            "It inverts logs, roots, reciprocals, log(y / (1 - y)), exp, asin, asinh, scale, and arithmetic "
            "with constants."
        )
    if not (inverse.steps or any(family.limits)):
        return _build_mean_estimand(result)
    quantity, subject = choose_observed_quantity(result, inverse), _format_expression(result, recorded)
    name, heading, remark = family.kind.mean_name, subject, ""
    if isinstance(quantity, ObservedMedian):
        name, heading = "median", f"median {subject}"
        remark = f" Under this model {subject} has no mean, so each row's median is used."
        remark += " It is the median over all groups, unless the row has its own." * bool(
            result.design.groupings
        )
    limits = inverse.apply(np.array([x for x in quantity.censoring_limits if x not in NO_LIMITS]))
    conditions = [f"censored at {format_list(f'{x:g}' for x in np.sort(limits))}"] * bool(len(limits))
    conditions += ["within the bounds of its truncation"] * quantity.is_truncated
    if conditions:
        remark += f" Results are for {subject} as it is recorded: {', and '.join(conditions)}."
    remark += result.caveat * family.has_known_errors
    subject += " (zeros included)" * bool(family.main_part_label)
    return Estimand(name, subject, heading, name, False, remark, quantity, is_bounded=quantity.is_bounded)


def _format_expression(result: Result, expression: Expression) -> str:
    return Labeller(result.record.labels).format_factor(expression)


def _build_link_estimand(result: Result) -> Estimand:
    family, scale = result.family, result.scales[0]
    name, subject = scale.link, result.outcome if family.kind.unordered else scale.subject
    if family.link_name == "identity":
        name, heading = family.kind.mean_name, _build_mean_estimand(result).heading
    else:
        heading = name
    labels = _label_levels(result) if family.kind.unordered else _label_causes(result)
    if family.causes:
        subject = "each cause"
    remark = result.caveat + " It is relative to the baseline hazard." * family.has_baseline_hazard
    return Estimand(
        name,
        subject,
        heading,
        name,
        False,
        remark,
        LinearPredictor(),
        family.kind.unordered,
        curve_labels=labels,
    )


def _label_levels(result: Result) -> dict[str, dict[Any, tuple[str, str]]]:
    levels, heading = (
        zip(result.family.levels, result.outcome_levels, strict=True),
        result.format_template("{outcome}"),
    )
    return {"outcome": {f"p[{level}]": (heading, label) for level, label in levels}}


def _label_causes(result: Result) -> dict[str, dict[Any, tuple[str, str]]]:
    labels = {cause: ("Event", label) for cause, label in result.cause_labels.items()}
    return {"cause": labels} if labels else {}


def _resolve_scores(result: Result, outcome: OutcomeChoice) -> tuple[float, ...]:
    """Return the score of each level of the outcome."""
    family, levels = result.family, result.family.levels
    name = quote_value(result.design.formula.outcome.label)
    if not levels:
        raise OgiveError(
            f"Scores are for an ordinal, categorical or binary outcome, but {name} has no levels under "
            f"family={family.name!r}. Leave out outcome=."
        )
    if not isinstance(outcome, Mapping):
        numbers = [x for x in map(as_number, levels) if x is not None and math.isfinite(x)]
        if len(numbers) == len(levels):
            return tuple(numbers)
        if family.kind.unordered:
            raise OgiveError(
                f"The levels of {name} have no order, so give each one's score in a dict, such as "
                f"outcome={dict.fromkeys(levels, 0) | {levels[-1]: 1}}."
            )
        return tuple(map(float, range(1, len(levels) + 1)))
    scores: dict[str, float] = {}
    for key, score in outcome.items():
        if (level := match_level(format_label(key), levels)) not in levels:
            raise create_unknown_name_error(f"level of {name}", key, levels)
        if level in scores:
            raise OgiveError(f"outcome= gives the score of {quote_value(level)} twice.")
        if not (isinstance(score, Real | np.bool) and math.isfinite(score)):
            raise OgiveError(f"The score of {quote_value(level)} must be a finite number, not {score!r}.")
        scores[level] = float(score)
    if missing := [quote_value(level) for level in levels if level not in scores]:
        raise OgiveError(f"outcome= needs a score for every level, but has none for {format_list(missing)}.")
    if len(set(scores.values())) == 1:
        raise OgiveError("outcome= gives every level the same score, so the expected score is constant.")
    return tuple(scores[level] for level in levels)


def _build_score_estimand(result: Result, scores: tuple[float, ...]) -> Estimand:
    outcome, quantity = result.format_template("{outcome}"), ExpectedScore(scores)
    labelled = list(zip(result.outcome_levels, scores, strict=True))
    if set(scores) == {0, 1}:
        name, subject = "probability", f"{outcome} = {' or '.join(level for level, x in labelled if x)}"
        return Estimand(name, subject, name, name, True, quantity=quantity, is_bounded=True)
    if all(as_number(level) == score for level, score in zip(result.family.levels, scores, strict=True)):
        remark = " Each level's score is its own value."
    else:
        pairs = (f"{score:g} for {level}" for level, score in labelled)
        remark = f" The scores are {format_list(pairs, MAX_LISTED_SCORE_COUNT)}."
    name = "expected score"
    return Estimand(name, outcome, name, name, False, remark, quantity, is_bounded=True)


def build_time_estimand(result: Result, option: str, value: Times) -> Estimand:
    """`option` is "survival_at", "restricted_to" or "incidence_at", and `value` is its times."""
    require_times(result)
    result.require_absolute_scale()
    family, outcome, values = result.family, result.outcome, as_list(value)
    is_valid = all(isinstance(x, Real) and 0 < float(x) < math.inf for x in values)
    if not (is_valid and 0 < len(values) <= MAX_TIME_COUNT):
        raise OgiveError(
            f"{option}= takes one number above 0, in the outcome's units, or a list of up to "
            f"{MAX_TIME_COUNT}, not {quote_value(value)}."
        )
    is_single, times = isinstance(value, Real), tuple(dict.fromkeys(map(float, values)))
    labels = {} if is_single else {"time": {time: ("Time", f"{time:g}") for time in times}}
    when, where = (f"{times[0]:g}", f"{outcome} = {times[0]:g}") if is_single else ("each time", "each time")
    emit_warning(notes := list_follow_up_notes(result, times))
    remark = "".join(f" {note}" for note in notes) + describe_entry(result)
    cost, event_free = INTEGRATION_COST * family.has_baseline_hazard, "event-free " * bool(family.causes)
    quantity: Quantity
    if option == "survival_at":
        name, quantity = "probability", SurvivalProbability(times)
        heading, subject = (
            f"{event_free}survival" + f" at {when}" * is_single,
            f"{event_free}survival at {where}",
        )
    elif option == "incidence_at":
        name, quantity = "probability", CumulativeIncidence(times, cost * bool(family.causes))
        heading, labels = "cumulative incidence" + f" at {when}" * is_single, labels | _label_causes(result)
        subject = f"{'an event of each cause' if family.causes else 'the event'} by {where}"
    elif family.kind.discrete or family.get_support()[0] < 0:
        raise OgiveError("A restricted mean needs a positive, continuous time, as under family='weibull'.")
    else:
        name, quantity = "restricted mean", RestrictedMean(times, cost)
        heading, subject = name + f" to {when}" * is_single, f"{event_free}{outcome} up to {when}"
    is_probability = name == "probability"
    return Estimand(
        name,
        subject,
        heading,
        heading,
        is_probability,
        remark,
        quantity,
        is_bounded=True,
        curve_labels=labels,
    )


def list_follow_up_notes(result: Result, times: Iterable[float]) -> list[str]:
    horizon = result.family.horizon
    note = (
        f"Follow-up ends at about {result.outcome} = {horizon:g}. Later results assume that the hazard then "
        "stays constant."
    )
    notes = [note] if max(times) > FOLLOW_UP_MARGIN * horizon else []
    return notes + _list_strata_notes(result, min(max(times), horizon))


def _list_strata_notes(result: Result, time: float) -> list[str]:
    """Name the strata whose follow-up misses much of the period up to `time`."""
    periods, label = result.family.strata_periods, result.design.formula.strata_label
    origin = min((start for start, _ in periods.values()), default=0)
    margin = MAX_UNOBSERVED_FRACTION * max(time - origin, 0)
    spans = [
        f"{quote_value(level)} from {start:g} to {end:g}"
        for level, (start, end) in periods.items()
        if start - origin > margin or time - end > margin
    ]
    note = (
        f"Follow-up in {label} covers only {format_list(spans, max_items=4)}. A stratum's hazard is taken as "
        "0 before that and constant after it, so compare strata only within a period that they share."
    )
    return [note] if spans else []


def describe_entry(result: Result) -> str:
    """Return sentences, with a leading space, on what a survival curve means if rows enter late."""
    if not (result.family.has_baseline_hazard and result.family.limits.truncated):
        return ""
    return (
        " Each row's predictors are held fixed from the earliest entry, on which survival is conditional. If "
        "a subject has several rows, give one row for each."
    )


def describe_mean_subject(result: Result) -> str:
    """Return the words that follow 'the mean of'."""
    if result.family.kind.by_level:
        return result.format_template("each level of {outcome}")
    return result.outcome + " (zeros included)" * bool(result.family.main_part_label)


def describe_curves(result: Result) -> dict[int, str]:
    """Return the words for each of the family's curves, by index."""
    kind = result.family.kind
    if not kind.by_level:
        return {-1: f"the {kind.mean_name} of {describe_mean_subject(result)}"}
    return {
        code: result.format_template("the probability of {outcome} = {level}", level=level)
        for code, level in enumerate(result.outcome_levels)
    }
