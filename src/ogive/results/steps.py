"""The change in a numeric predictor that a slope describes, for every table, figure and sentence."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

from ogive.design.coding import ColumnPart, DesignColumn
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula.expression import Variable
from ogive.results.labels import get_log_base
from ogive.results.result import Result
from ogive.text import quote_value


def is_doubling(column: DesignColumn, step: float | None) -> bool:
    """Whether the column is the log of a variable, which `step` doubles."""
    base = get_log_base(column.parts[0].factor) if len(column.parts) == 1 else None
    return base is not None and step == math.log(2, base)


def label_slope(result: Result, name: str, steps: Mapping[str, float]) -> str:
    """Return the label of the parameter `name`, with any step."""
    column, label = result.coefficients_by_name.get(name, [None])[0], result.labeller
    if column and is_doubling(column, steps.get(name)):
        return f"{label(column.parts[0].factor.variables[0])}{label.format_heading(column)}, per doubling"
    return result.parameter_labels[name] + format_step(steps.get(name))


def resolve_steps(results: Sequence[Result], per: Mapping[str, float] | None) -> dict[str, float]:
    """Return the steps by coefficient name. Any other slope is per unit.

    A key of `per` names a coefficient, or a variable in every formula and interaction that has it.
    """
    if not isinstance(per, Mapping | None):
        raise OgiveError(
            "per= takes a dict, such as {'distance': 100}. For an interval's probability, use level=."
        )
    per, steps = per or {}, dict[str, float]()
    slopes = [
        (x, name, column)
        for x in results
        for name, (column, _) in x.coefficients_by_name.items()
        if column.parts
    ]
    for key, step in per.items():
        _check_step(key, step, {name: column for _, name, column in slopes})
    for result, name, column in slopes:
        direct_steps = [per[key] for key in (name, _join_parts(column)) if key in per]
        by_part = [[per[key] for key in _list_keys(column, part) if key in per] for part in column.parts]
        if direct_steps or any(by_part):
            steps[name] = (
                direct_steps[0]
                if direct_steps
                else math.prod(part_steps[0] for part_steps in by_part if part_steps)
            )
        elif _has_two_distant_values(result, column):
            steps.setdefault(name, 1)  # without the unit, it would be mistaken for their contrast
    return steps


def resolve_variable_steps(result: Result, per: Mapping[str, float] | None) -> dict[str, float]:
    """Return the steps by variable, for average effects."""
    resolve_steps([result], per)  # raises an error for a wrong key or step
    keys = {key: name for name in result.predictors for key in (f"`{name}`", name)}
    return {keys[key]: step for key, step in (per or {}).items() if key in keys}


def format_step(step: float | None) -> str:
    """Return the suffix of a slope's label."""
    return "" if step is None else ", per unit" if step == 1 else f", per {step:,.12g}"


def _check_step(key: str, step: object, columns: Mapping[str, DesignColumn]) -> None:
    named = [column for name, column in columns.items() if key in (name, _join_parts(column))]
    if not named and not any(key in _list_keys(x, part) for x in columns.values() for part in x.parts):
        raise create_unknown_name_error("slope", key, dict.fromkeys(map(_join_parts, columns.values())))
    if named and all(part.weights is not None for part in named[0].parts):
        raise OgiveError(f"{quote_value(key)} compares two levels, so it has no units for per= to count.")
    check_step_size(key, step)


def check_step_size(key: str, step: object) -> None:
    if not (isinstance(step, Real) and math.isfinite(step) and step):
        raise OgiveError(f"per[{quote_value(key)}] must be a number other than zero, not {step!r}.")


def _join_parts(column: DesignColumn) -> str:
    """Return the column's name without its predictor's prefix."""
    return ":".join(part.name for part in column.parts)


def _list_keys(column: DesignColumn, part: ColumnPart) -> list[str]:
    """Return the keys of `per` that scale this part, the most specific first."""
    if part.weights is not None:
        return []
    prefix = column.name.removesuffix(_join_parts(column))
    return [prefix + part.name, part.name, *part.factor.variables * isinstance(part.factor, Variable)]


def _has_two_distant_values(result: Result, column: DesignColumn) -> bool:
    """Whether the column is a variable with two values that are not one unit apart."""
    (part, *others), profiles = column.parts, result.design.profiles
    if others or not isinstance(part.factor, Variable):
        return False
    profile = profiles[part.factor.variables[0]]
    return profile.two_valued and profile.low is not None and profile.high != profile.low + 1
