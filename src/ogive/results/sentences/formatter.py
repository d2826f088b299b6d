"""Format estimates and predictor changes for sentences."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ogive.design.coding import DesignColumn
from ogive.formula.expression import Expression
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.estimand import Estimand
from ogive.results.group_scope import GroupScope
from ogive.results.point_estimates import Estimates, get_tail_index, is_zero_width
from ogive.results.result import Result
from ogive.results.selection import TermSelection
from ogive.results.tails import compute_tail_indices
from ogive.tables.columns import as_number
from ogive.text import format_estimate, format_list, format_number

MEDIANS_NOTE = " Ratios are posterior medians."
PERCENTAGE_POINTS = " percentage points"
MAX_LISTED_ESTIMATES = 6  # in one sentence; more are easier to read in a table


class Increment(NamedTuple):
    """A change in a variable, such as 'per unit of age', and its size in the units of a column or slope."""

    description: str
    size: float


class Measure(NamedTuple):
    """A way to report an effect, such as 'the odds ratio of death', and the formatter of its draws."""

    subject: str
    format_draws: Callable[[Array], str]


@dataclass
class SentenceFormatter:
    result: Result
    interval: CredibleInterval
    steps: Mapping[str, float]  # by coefficient, as in every table
    variable_steps: Mapping[str, float]  # by variable, for average effects
    scope: GroupScope
    selection: TermSelection
    has_ratios: bool = False

    @cached_property
    def estimand(self) -> Estimand:
        """What an average effect changes. The levels of a rating shift together, so it has one score."""
        kind = self.result.family.kind
        if not self.result.has_absolute_scale:
            return Estimand.from_result(self.result, outcome="link")
        is_rating = kind.by_level and not kind.unordered
        return Estimand.from_result(self.result, "score" if is_rating else "modelled")

    @cached_property
    def shown_parameters(self) -> set[str]:
        return self.selection.select_parameters(self.result)

    def format_estimate(
        self, draws: Array, unit: str = "", has_moments: bool = False, kind: str = "credible"
    ) -> str:
        """Format the mean and interval of `draws`, as in the tables of parameters and effects."""
        return self.format_draws(draws, get_tail_index(has_moments), unit, kind)

    def format_parameter(self, name: str) -> str:
        """Format the parameter `name` as in the summary table."""
        index = self.result.names.all.index(name)
        return self.format_draws(
            self.result.parameter_draws[index], self._tail_indices[index], "", "credible"
        )

    @cached_property
    def _tail_indices(self) -> Array:
        return compute_tail_indices(self.result)

    def format_draws(self, draws: Array, tail_index: float, unit: str, kind: str) -> str:
        if is_zero_width(draws.min(), draws.max()):
            return format_with_interval((format_number(draws[0]), "", ""), "", unit)
        estimates = Estimates.from_draws(draws[None], self.interval, tail_index)
        name = "the median; " * bool(estimates.lacks_mean[0]) + f"{self.interval.prefix} {kind} interval"
        return format_with_interval(
            format_estimate(estimates.point_estimate[0], estimates.lower[0], estimates.upper[0]), name, unit
        )

    def format_ratio(self, draws: Array, kind: str = "credible") -> str:
        """Format the median and interval of `draws`, as in the table of ratios."""
        if draws[0] and is_zero_width(draws.min(), draws.max()):  # a ratio of 0 is an underflow
            return self.format_estimate(draws)
        self.has_ratios = True
        estimates = Estimates.from_draws(draws[None], self.interval)
        numbers = format_estimate(estimates.median[0], estimates.lower[0], estimates.upper[0], ratio=True)
        return format_with_interval(numbers, f"{self.interval.prefix} {kind} interval")

    def format_change(self, draws: Array) -> str:
        """Format `draws` of a change in the mean outcome."""
        if self.estimand.is_probability:
            return self.format_estimate(100 * draws, PERCENTAGE_POINTS, has_moments=True)
        return self.format_estimate(draws, has_moments=self.estimand.has_moments(self.result))

    def describe_coefficient_scope(self, predictor: int) -> str:
        """Name the groups that a coefficient describes. Under a linear mean, it holds for the population."""
        result = self.result
        is_linear = result.family.has_linear_mean and not predictor and "population" in self.scope.sources
        return "in a typical group" * bool(
            result.design.pooled_groupings and not (result.is_meta_analysis or is_linear)
        )

    def abbreviate_estimates(self, texts: Iterable[str]) -> list[str]:
        """Return `texts`, of which only the first names its interval and unit."""
        first, *others = texts
        return [
            first,
            *(re.sub(rf"{PERCENTAGE_POINTS}?|{re.escape(self.interval.name)} ", "", x) for x in others),
        ]

    def describe_levels(
        self,
        context: str,
        measures: Sequence[Measure],
        variable: str | Expression,
        reference: object,
        effects: Mapping[object, Array],
    ) -> Iterator[str]:
        """Describe the `effects` of levels against the `reference`, or only the extremes of many."""
        label = self.result.labeller
        if len(effects) == 1:
            [(level, draws)] = effects.items()
            yield describe_effect(
                context, measures, self.describe_contrast(variable, reference, level), draws
            )
        elif len(effects) <= MAX_LISTED_ESTIMATES:
            clauses = []
            for subject, format_draws in measures:
                texts = zip(
                    self.abbreviate_estimates(map(format_draws, effects.values())), effects, strict=True
                )
                listed = format_list(f"{text} for {self._name_level(variable, x)}" for text, x in texts)
                clauses.append(f"{subject} is {listed}")
            baseline = f"compared with {label.format_equality(variable, reference)}"
            yield build_sentence(" and ".join(filter(None, [context, baseline])), "; ".join(clauses))
        else:
            effects = {reference: np.zeros(1), **effects}
            lowest, *_, highest = sorted(effects, key=lambda level: float(np.median(effects[level])))
            phrase = self.describe_contrast(variable, lowest, highest)
            yield describe_effect(context, measures, phrase, effects[highest] - effects[lowest]) + (
                f" These are the extremes of {len(effects):,} levels, so selection overstates the contrast; "
                "effects() gives the others."
            )

    def _name_level(self, variable: str | Expression, level: object) -> str:
        """A level that is a bare number needs its variable's name."""
        label = self.result.labeller
        text = label.format_level(variable, level)
        return text if as_number(text) is None else label.format_equality(variable, level)

    def describe_contrast(self, variable: str | Expression, start: object, end: object) -> str:
        label = self.result.labeller
        name = label(variable) if isinstance(variable, str) else label.format_factor(variable)
        return f"for {name} ({label.format_level(variable, end)} vs {label.format_level(variable, start)})"

    def describe_step(self, name: str, step: float) -> Increment:
        """Describe an increase of `step` in the variable `name`."""
        is_date, label = self.result.design.profiles[name].date, self.result.labeller(name)
        if is_date:
            return Increment(
                f"per day of {label}" if step == 1 else f"per increase of {step:,.12g} days in {label}", step
            )
        return describe_increase(label, step)


def describe_effect(context: str, measures: Sequence[Measure], phrase: str, draws: Array) -> str:
    """Return a sentence on the effect `draws` of the change that `phrase` names."""
    first, *others = measures
    clauses = [f"{first.subject} {phrase} is {first.format_draws(draws)}"]
    clauses += [f"{each.subject} is {each.format_draws(draws)}" for each in others]
    return build_sentence(context, ", and ".join(clauses))


def describe_increase(label: str, step: float) -> Increment:
    return Increment(
        f"per unit of {label}" if step == 1 else f"per increase of {step:,.12g} in {label}", step
    )


def format_with_interval(numbers: tuple[str, str, str], interval_name: str, unit: str = "") -> str:
    centre, lower, upper = numbers
    interval = f"{interval_name} {lower} to {upper}" if lower else "fixed by the model"
    return f"{centre}{unit.removesuffix('s') if centre in ('1', '-1') else unit} ({interval})"


def build_sentence(context: str, statement: str) -> str:
    text = ", ".join(filter(None, [context, statement]))
    return f"{text[0].upper()}{text[1:]}."


def list_column_variables(column: DesignColumn) -> list[str]:
    return list_variables(part.factor for part in column.parts)
