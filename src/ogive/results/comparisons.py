"""The comparisons that a table of effects makes, and their wording."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ogive.errors import OgiveError, create_unknown_name_error
from ogive.results.changes import Change, list_changes, list_pairwise_changes
from ogive.results.means import choose_values
from ogive.results.planned_contrasts import PlannedContrast, describe_contrasts, parse_contrasts
from ogive.results.result import Result
from ogive.results.settings import as_list, find_group_columns, parse_column_names, parse_value
from ogive.results.steps import check_step_size, format_step
from ogive.results.table_rows import check_table_size
from ogive.text import format_list, quote_value

SCALES = ("difference", "ratio", "odds_ratio", "link")
PAIRS = ("reference", "all")
MAX_NAMED_VARIABLES = 4  # in a caption; the rows name all of them


@dataclass(frozen=True)
class EffectOptions:
    """The options of `Fit.effects` that choose what is compared, and how."""

    values: Sequence[Any] | None = None
    scale: str = "difference"
    pairs: str = "reference"
    interaction: bool = False
    contrasts: Mapping[str, Any] | None = None
    steps: Mapping[str, float] = field(default_factory=dict)  # by variable; a slope is otherwise per unit

    def __post_init__(self) -> None:
        if self.scale not in SCALES:
            raise create_unknown_name_error("scale", self.scale, SCALES)
        if self.pairs not in PAIRS:
            raise create_unknown_name_error("choice of pairs", self.pairs, PAIRS)
        if self.contrasts is not None and (self.pairs == "all" or self.steps):
            raise OgiveError("contrasts= gives the comparisons, so it takes no pairs= or per=.")
        if self.values is not None and self.steps:
            raise OgiveError("per= is the step of a slope, but values= compares values in place of a slope.")

    @property
    def is_ratio(self) -> bool:
        return self.scale in ("ratio", "odds_ratio")

    @property
    def sign(self) -> str:
        return "/" if self.is_ratio else "-"


@dataclass(frozen=True)
class Comparisons:
    changes: Sequence[Change | PlannedContrast]
    variables: list[str]
    shared_setting: dict[str, Any]  # a value of each variable that every comparison sets
    steps: list[float]  # the factor for each of `changes`
    labels: list[tuple[str, str]]  # the (heading, label) of each
    phrase: str  # such as 'per unit of age'
    kind: str = "change in"
    remark: str = ""

    @classmethod
    def from_changes(
        cls, result: Result, variables: Any, setting: Mapping[str, Any], options: EffectOptions
    ) -> Comparisons:
        """Each variable's slope, or the differences between its values."""
        changes, label = _resolve_changes(result, variables, setting, options), result.labeller
        names = list(dict.fromkeys(change.variable for change in changes))
        steps = [options.steps.get(change.variable, 1) if change.start is None else 1 for change in changes]
        labels = [_label_change(result, change, step) for change, step in zip(changes, steps, strict=True)]
        names_by_phrase: dict[str, dict[str, None]] = {}
        for change, step in zip(changes, steps, strict=True):
            profile = result.design.profiles[change.variable]
            unit = "day" if profile.date else "unit"
            phrase = f"per {unit} of" if step == 1 else f"per {step:.12g} {unit}s of"
            if change.start is not None:
                phrase = f"between {'levels' if profile.levels else 'values'} of"
            names_by_phrase.setdefault(phrase, {})[label(change.variable)] = None
        phrases = [f"{x} {format_list(each, MAX_NAMED_VARIABLES)}" for x, each in names_by_phrase.items()]
        shared = {names[0]: changes[0].start} if len(names) == 1 and changes[0].start is not None else {}
        return cls(changes, names, shared, steps, labels, ", or ".join(phrases))

    @classmethod
    def from_contrasts(
        cls, result: Result, variables: Any, setting: Mapping[str, Any], options: EffectOptions
    ) -> Comparisons:
        design, names = result.design, parse_column_names(variables) or result.predictors[:2]
        if not names or (len(names) > 1 and (not variables or options.values is not None)):
            raise OgiveError("Name the variable whose levels contrasts= weights, as in effects('arm', ...).")
        values = {}
        for name in names:
            _reject_held_variable(name, setting)
            values[name] = choose_values(design, name, [{}], groups=True)
            profile = design.profiles[name]
            if options.values is not None:
                values[name] = [parse_value(design, name, value) for value in as_list(options.values)]
                if not len(set(values[name])) == len(values[name]) > 0:
                    raise OgiveError("With contrasts=, values= takes distinct values: one for each weight.")
            elif not (profile.levels or profile.two_valued or name in find_group_columns(design)):
                raise OgiveError(
                    f"{quote_value(name)} is a number, so give the values to weight with values= (--values)."
                )
        contrasts = parse_contrasts(design, values, options.contrasts)
        sums = [each.name for each in contrasts if not each.sums_to_zero]
        if sums and options.is_ratio:
            raise OgiveError(
                f"For a ratio, the weights of {quote_value(sums[0])} must sum to 0. Write a third as 1/3."
            )
        heading = " × ".join(map(result.labeller, names))
        return cls(
            contrasts,
            names,
            {name: each[0] for name, each in values.items()},
            [1] * len(contrasts),
            [(heading, each.name) for each in contrasts],
            f"for each planned contrast of {heading}",
            "weighted sum of" if sums else "change in",
            describe_contrasts(result, contrasts, options.is_ratio),
        )


def validate_steps(result: Result, per: Mapping[str, float] | None) -> Mapping[str, float]:
    """Return `per`, each of whose keys must be a predictor that has a slope."""
    if not isinstance(per, Mapping | None):
        raise OgiveError("per= takes a dict, such as {'distance': 100}.")
    for name, step in (per or {}).items():
        if list_changes(result.design, name)[0].start is not None:
            raise OgiveError(
                f"{quote_value(name)} compares two levels, so it has no units for per= to count."
            )
        check_step_size(name, step)
    return per or {}


def _resolve_changes(
    result: Result, variables: Any, setting: Mapping[str, Any], options: EffectOptions
) -> list[Change]:
    names = parse_column_names(variables) or result.compared_predictors or result.design.absorbed_variables
    values = options.values
    if not names or (values is not None and len(names) > 1):
        raise OgiveError("values= goes with one predictor." if names else "The model has no predictors.")
    changes = []
    for name in names:
        contrasts = list_changes(result.design, name, values)
        if contrasts[0].start is not None and name in setting:
            if variables:
                _reject_held_variable(name, setting)
        elif options.pairs == "all":
            check_table_size(result, math.comb(len(contrasts) + 1, 2))
            changes += list_pairwise_changes(result.design, contrasts, in_given_order=values is not None)
        else:
            changes += contrasts
    if not changes:
        raise OgiveError("There is no effect to show: at= holds every predictor.")
    return changes


def _reject_held_variable(name: str, setting: Mapping[str, Any]) -> None:
    if name in setting:
        raise OgiveError(
            f"{quote_value(name)} cannot be both compared between its values and held at one with at=."
        )


def _label_change(result: Result, change: Change, step: float) -> tuple[str, str]:
    name, label = change.variable, result.labeller
    if change.start is None:
        return "", label(name) + format_step(step)
    return label(name), f"{label.format_level(name, change.end)} vs {label.format_level(name, change.start)}"
