"""The expression tree of a formula. It is interpreted here, and never executed as Python."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np

from ogive.errors import OgiveError
from ogive.formula.functions import Function
from ogive.formula.tokens import format_column_name
from ogive.formula.transforms import TRANSFORMS, State, translate_transform_errors
from ogive.numerics import Array
from ogive.tables.cases import Cases
from ogive.tables.columns import Column, Labels, as_labels, as_number, format_cell
from ogive.tables.dates import parse_days
from ogive.tables.table import ReadAs
from ogive.text import format_list, quote_value

States = dict[str, State]  # by the label of the expression that learnt it
MAX_MAGNITUDE = 1e150  # sums of squares of larger ones overflow


@dataclass(frozen=True, eq=False)
class Expression(ABC):
    """`label` is the expression as formulaic would spell it in a column's name."""

    label: str
    parts: tuple[Expression, ...] = ()

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.label == self.label

    def __hash__(self) -> int:
        return hash(self.label)

    @abstractmethod
    def evaluate(self, cases: Cases, states: States) -> Any:
        """Return a column, or a basis of several columns."""

    def evaluate_column(self, cases: Cases, states: States) -> Column:
        value = self.evaluate(cases, states)
        if isinstance(value, dict):
            raise OgiveError(
                f"{quote_value(self.label)} makes several columns, so it can only be a term of its own."
            )
        return value

    def evaluate_numbers(self, cases: Cases, states: States) -> Array:
        return cases.to_numbers(self.evaluate_column(cases, states), self.label, dates=False)

    evaluate_hours = evaluate_numbers  # the reader converts durations

    def evaluate_finite_numbers(self, cases: Cases, states: States) -> Array:
        return self.check_finite(cases, self.evaluate_numbers(cases, states))

    def restore_open_ends(self, values: Array, cases: Cases, infinity: float) -> Array:
        """An interval's blank end is read as `infinity`, which log() and the like negate or make NaN."""
        columns = (cases.columns[name] for name in self.variables)
        is_open = np.any([column == infinity for column in columns if isinstance(column, np.ndarray)], axis=0)
        return np.where(is_open & ~np.isfinite(values), infinity, values) if is_open.any() else values

    def evaluate_labels(self, cases: Cases, states: States) -> Labels:
        column = self.evaluate_column(cases, states)
        return (
            column if isinstance(column, Labels) else as_labels(self.check_finite(cases, column), self.label)
        )

    def evaluate_dates(self, cases: Cases, states: States) -> Array:
        """Return days since 1970. A table's dates are read as labels, so any numbers are days already."""
        column = self.evaluate_column(cases, states)
        if isinstance(self, Variable) and not isinstance(column, Labels):
            return column
        labels = self.evaluate_labels(cases, states)
        days = np.array([parse_days(name) for name in labels.names])[labels.codes]
        cases.reject_rows(np.isnan(days), self.label, labels, "must be a date, such as 2024-01-31")
        return days

    def check_finite(self, cases: Cases, values: Array) -> Array:
        """Return `values`, or raise if any is infinite, NaN or at least `MAX_MAGNITUDE` in size."""
        # Fast path: one dot product validates nearly all data.
        if values.dtype == bool or np.vdot(values, values) < MAX_MAGNITUDE**2:
            return values
        is_invalid = ~(np.abs(values) < MAX_MAGNITUDE)
        row = int(np.argmax(is_invalid))
        inputs = [
            f"{quote_value(name)} is {format_cell(cases.columns[name], row)}"
            for name in self.variables
            if name != self.label
        ]
        requirement = (
            f"be below {MAX_MAGNITUDE} in size" if np.isfinite(values[row]) else "be a finite number"
        )
        cases.reject_rows(
            is_invalid,
            self.label,
            values,
            f"must {requirement}",
            f" There {format_list(inputs)}." if inputs else "",
        )
        return values

    def walk_nodes(self) -> Iterator[Expression]:
        """Yield every node in post-order."""
        for part in self.parts:
            yield from part.walk_nodes()
        yield self

    @cached_property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(node.label for node in self.walk_nodes() if isinstance(node, Variable)))

    @property
    def source(self) -> str:
        """The expression as the user would write it in a formula."""
        return self.label

    @property
    def input_kind(self) -> ReadAs:
        """The type that this node evaluates its `parts` as."""
        return "numbers"

    @property
    def is_step_function(self) -> bool:
        return False

    @property
    def step_variables(self) -> set[str]:
        """The variables in which the expression is a step function."""
        return {name for node in self.walk_nodes() if node.is_step_function for name in node.variables}


class Variable(Expression):
    def evaluate(self, cases: Cases, states: States) -> Column:
        return cases.columns[self.label]

    @property
    def source(self) -> str:
        return format_column_name(self.label)


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupMean(Variable):
    """mean(argument, by=...). It is a variable of its own, whose column `design.group_means` adds."""

    argument: Expression
    by: tuple[Expression, ...]

    @property
    def source(self) -> str:
        return self.label


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Expression):
    value: float

    def evaluate(self, cases: Cases, states: States) -> Array:
        return np.broadcast_to(self.value, len(cases))


@dataclass(frozen=True, eq=False, kw_only=True)
class Call(Expression):
    """A call of a function or operator, or I(...) if `function` is None."""

    function: Function | None = None

    def evaluate(self, cases: Cases, states: States) -> Column:
        if self.function is None:
            return self.parts[0].evaluate_column(cases, states)
        arguments = [
            getattr(part, f"evaluate_{self.function.input_kind}")(cases, states) for part in self.parts
        ]
        with np.errstate(all="ignore"):  # `check_finite` reports an invalid value, with its row
            return self.function.compute(*arguments)

    @property
    def input_kind(self) -> ReadAs:
        return self.function.input_kind if self.function else None

    @property
    def is_step_function(self) -> bool:
        return self.function is not None and self.function.is_step_function


@dataclass(frozen=True, eq=False, kw_only=True)
class Match(Expression):
    """A comparison with text, or with a list of values."""

    values: tuple[str, ...]
    expected: bool
    is_textual: bool  # whether the values are text, in which 1.1 and 1.10 differ
    is_step_function = True

    @property
    def input_kind(self) -> ReadAs:
        return "labels" if self.is_textual else "numbers"

    def evaluate(self, cases: Cases, states: States) -> Column:
        column = self.parts[0].evaluate_column(cases, states)
        if isinstance(column, Labels):
            is_match = column.recode(self.values, by_value=not self.is_textual).codes < len(self.values)
        else:
            numbers = np.array([as_number(value) for value in self.values], dtype=float)
            is_match = np.isin(self.parts[0].check_finite(cases, column), numbers)
        return is_match == self.expected


@dataclass(frozen=True, eq=False, kw_only=True)
class StatefulCall(Expression):
    """A transform that depends on the whole of the fitted table."""

    transform: str
    settings: dict[str, Any]

    def evaluate(self, cases: Cases, states: States) -> Any:
        return self.apply_transform(self.evaluate_arguments(cases, states), states)

    def evaluate_arguments(self, cases: Cases, states: States) -> Array:
        """Return the values of its one argument, or the (argument, row) values of several."""
        first, *others = (part.evaluate_finite_numbers(cases, states) for part in self.parts)
        return np.array([first, *others], dtype=float) if others else first

    def apply_transform(self, values: Array, states: States) -> Any:
        with translate_transform_errors(self.label):
            return TRANSFORMS[self.transform].apply(values, states[self.label])

    @property
    def spans_intercept(self) -> bool:
        """Whether it is a basis whose columns sum to 1, as a factor's dummies do."""
        return TRANSFORMS[self.transform].spans_intercept(self.settings)


@dataclass(frozen=True, eq=False, kw_only=True)
class Smooth(StatefulCall):
    """The penalised columns of s(x), s(x, y), te(x, y) or gp(x)."""

    by: Expression | None = None

    @property
    def is_process(self) -> bool:
        return self.transform == "gp"

    @property
    def is_tensor(self) -> bool:
        return self.transform == "te"

    @property
    def cyclic_parts(self) -> list[Expression]:
        period = self.settings.get("period")
        periods = period if isinstance(period, list) else [period]
        return [part for part, each in zip(self.parts, periods, strict=False) if each is not None]

    @property
    def linear_parts(self) -> set[Expression]:
        """The arguments whose slopes are only a component of the smooth."""
        return set() if self.is_process else set(self.parts)

    @property
    def unpenalised_terms(self) -> list[tuple[Expression, ...]]:
        """The products of its arguments that have no roughness, and so are ordinary terms."""
        linear = [] if self.is_process else [part for part in self.parts if part not in self.cyclic_parts]
        return [*combinations(linear, 1), *(combinations(linear, 2) if self.is_tensor else ())]


@dataclass(frozen=True, eq=False, kw_only=True)
class Categorical(Expression):
    """C(...), with the name of one of formulaic's contrasts."""

    contrast: str = "treatment"
    base: str | None = None
    levels: tuple[str, ...] | None = None
    input_kind, is_step_function = "labels", True

    def evaluate(self, cases: Cases, states: States) -> Labels:
        labels = self.parts[0].evaluate_labels(cases, states)
        if self.levels is None:
            return labels
        labels = cases.encode_labels(labels, self.parts[0].label, self.levels, "levels given")
        return replace(labels, declared=True, ordered=True)


class Combination(Expression):
    """The interaction of the grouping factors in `parts`."""

    def evaluate(self, cases: Cases, states: States) -> Labels:
        return compute_group_labels(self.parts, cases, states)


def compute_group_labels(by: Sequence[Expression], cases: Cases, states: States) -> Labels:
    """Return a label for each combination of `by` that occurs, such as 'school 1:class 2'."""
    if len(by) == 1:
        return by[0].evaluate_labels(cases, states)
    outer, *others = (_escape_colons(factor.evaluate_labels(cases, states)) for factor in by)
    for inner in others:
        level_count = len(inner.names)
        pairs, codes = np.unique(outer.codes * level_count + inner.codes, return_inverse=True)
        names = (
            f"{outer.names[pair // level_count]}:{inner.names[pair % level_count]}" for pair in pairs.tolist()
        )
        outer = Labels(codes, tuple(names))
    return outer


def _escape_colons(labels: Labels) -> Labels:
    """Escape colons, so that ('a:b', 'c') and ('a', 'b:c') stay distinct."""
    return Labels(
        labels.codes, tuple(name.replace("\\", "\\\\").replace(":", "\\:") for name in labels.names)
    )
