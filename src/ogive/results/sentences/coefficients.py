"""Describe a predictor by its coefficients, if each is interpretable."""

import math
from collections.abc import Iterator

import numpy as np

from ogive.design.coding import DesignColumn
from ogive.families.scales import Scale
from ogive.formula.expression import StatefulCall, Variable
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.results.counts import find_indicator_values
from ogive.results.labels import (
    get_log_base,
    has_variable_argument,
    is_plain_variable,
    is_shifted_variable,
    is_standardised,
)
from ogive.results.sentences.formatter import (
    Increment,
    Measure,
    SentenceFormatter,
    describe_effect,
    describe_increase,
    list_column_variables,
)
from ogive.results.slopes import is_risk_difference
from ogive.results.steps import is_doubling


def describe_coefficients(formatter: SentenceFormatter, name: str, predictor: int) -> Iterator[str]:
    """Yield nothing unless every coefficient of `name` in the linear `predictor` is interpretable."""
    result, design = formatter.result, formatter.result.design
    scale, offsets = result.scales[predictor], list_variables(design.right_sides[predictor].offsets)
    columns = {
        key: column
        for key, (column, _) in result.coefficients_by_name.items()
        if column.predictor == predictor
        and name in list_column_variables(column)
        and not column.is_average_step
    }
    if len({column.term for column in columns.values()}) != 1 or name in offsets:
        return
    increments = {
        key: _list_increments(formatter, name, x, formatter.steps.get(key)) for key, x in columns.items()
    }
    has_steps = any(
        name in factor.step_variables and not is_plain_variable(factor) for factor in design.formula.factors
    )
    is_readable = scale.ratio_of or not scale.link or is_risk_difference(result, predictor)
    if not (all(increments.values()) and (is_readable or has_steps)):
        return
    context, measures = formatter.describe_coefficient_scope(predictor), list_measures(formatter, predictor)
    draws = {key: result.coefficients_by_name[key][1] for key in columns}
    shown = [key for key in columns if key in formatter.shown_parameters]
    if (part := next(iter(columns.values())).parts[0]).reference is not None and shown:
        effects: dict[object, Array] = {columns[key].parts[0].level: draws[key] for key in shown}
        yield from formatter.describe_levels(context, measures, part.factor, part.reference, effects)
        return
    for key in shown:
        for phrase, size in increments[key]:
            yield describe_effect(context, measures, phrase, size * draws[key])


def _list_increments(
    formatter: SentenceFormatter, name: str, column: DesignColumn, step: float | None
) -> list[Increment]:
    """Return changes in the variable that move this column alone. Tables and figures show the first."""
    (part, *others), design, label = column.parts, formatter.result.design, formatter.result.labeller
    factor, profile = part.factor, design.profiles[name]
    if others or len(factor.variables) > 1:
        return []
    if part.reference is not None:
        return [Increment(formatter.describe_contrast(factor, part.reference, part.level), 1.0)]
    if part.weights is not None or part.suffix is not None:
        return []
    if isinstance(factor, Variable) and profile.low is not None:
        if profile.two_valued and step is None:  # whose values are one unit apart
            return [Increment(formatter.describe_contrast(name, profile.low, profile.high), 1.0)]
        return [formatter.describe_step(name, step or 1)]
    if is_shifted_variable(factor):
        return [formatter.describe_step(name, step or 1)]
    if is_doubling(column, step or 1):
        return [Increment(f"per doubling of {label(name)}", step or 1)]
    per_column, state = (
        describe_increase(label.format_factor(factor), step or 1),
        design.states.get(factor.label, {}),
    )
    if (
        step is None
        and isinstance(factor, StatefulCall)
        and "shift" in state
        and has_variable_argument(factor)
    ):
        # A second sentence restates the slope in the variable's own units.
        phrase, size = formatter.describe_step(name, formatter.variable_steps.get(name, 1))
        per_sd = Increment(f"per SD of {label(name)}", 1) if is_standardised(factor) else per_column
        return [per_sd, Increment(phrase, size / state["divisor"])]
    if step is None and (base := get_log_base(factor)):
        return [per_column, Increment(f"per doubling of {label(name)}", math.log(2, base))]
    if step is None and find_indicator_values(design, factor):
        return [Increment(f"for {label.format_factor(factor)} (yes vs no)", 1.0)]
    return [per_column]


def list_measures(formatter: SentenceFormatter, predictor: int) -> list[Measure]:
    """Return the measures of a shift in the linear `predictor`."""
    result, scale = formatter.result, formatter.result.scales[predictor]
    if scale.ratio_of:
        ratio = Measure(
            f"the {_describe_ratio(scale)}",
            lambda draws: formatter.format_ratio(np.exp(result.to_log_ratio(draws, predictor))),
        )
        if (factor := result.hazard_factor) is None or result.ratio_of:
            return [ratio]
        return [ratio, Measure("the hazard ratio", lambda x: formatter.format_ratio(np.exp(factor * x)))]
    if scale.link and not is_risk_difference(result, predictor):
        return [Measure(f"the difference {scale.units}", formatter.format_estimate)]
    format_draws = formatter.format_change if result.family.kind.is_probability else formatter.format_estimate
    return [
        Measure(f"the difference in the {result.family.kind.mean_name} of {result.outcome}", format_draws)
    ]


def _describe_ratio(scale: Scale) -> str:
    """Return a phrase such as 'odds ratio of death', or 'ratio of sigma' if the ratio has no special name."""
    is_named = scale.ratio_of in ("odds", "rate") or (scale.ratio_of == "hazard" and scale.heading)
    if is_named and scale.ratio_subject.endswith(scale.subject):
        return f"{scale.ratio_of} ratio of {scale.subject}"
    if scale.ratio_of in ("time", "hazard"):
        return f"{scale.ratio_of} ratio"
    if scale.ratio_of == "geometric mean":
        return scale.ratio_subject.replace("the geometric mean", scale.ratio_name, 1)
    return scale.ratio_heading or f"ratio of {scale.ratio_subject}"
