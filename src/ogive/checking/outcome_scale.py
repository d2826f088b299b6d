"""Put the densities of differently transformed outcomes, such as log(y) and y, on one scale."""

import ast
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.formula.expression import Call, Expression, GroupMean, StatefulCall, Variable
from ogive.formula.formula import list_variables
from ogive.formula.functions import FUNCTIONS, OPERATORS, Function
from ogive.numerics import Array
from ogive.results.result import Result
from ogive.tables.cases import Cases
from ogive.text import quote_value

_ANALYTIC_NAMES = "log log1p log2 log10 exp expm1 exp2 exp10 sqrt square power tanh"
_ANALYTIC_FUNCTIONS: dict[Function | None, Callable[..., Any]] = {
    **{FUNCTIONS[name]: FUNCTIONS[name].compute for name in _ANALYTIC_NAMES.split()},
    **{
        FUNCTIONS[prefix + name]: FUNCTIONS[prefix + name].compute
        for prefix in ("a", "arc")
        for name in ("sin", "tan", "sinh")
    },
    **{
        OPERATORS[x]: OPERATORS[x].compute
        for x in (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.USub, ast.UAdd)
    },
    FUNCTIONS["cbrt"]: lambda z: np.cbrt(z.real) * (1 + 1j * z.imag / (3 * z.real)),  # NumPy's is real only
    None: np.positive,
}
# Both are far below the rounding error of any value, so their results differ only at a singularity.
COMPLEX_STEPS = (1e-100, 1e-120)


def find_common_variable(results: Sequence[Result]) -> str | None:
    """Return the column of which the outcomes are different continuous transformations, if there is one."""
    formulas = [result.design.formula for result in results]
    if any(x.family.kind.discrete for x in results) or len({formula.outcome for formula in formulas}) == 1:
        return None
    first, *others = (
        np.concatenate(x.build_blocks().collect(lambda block: block.response.value)) for x in results
    )
    if all(np.array_equal(first, values) for values in others):
        return None
    inputs = list_variables(x for formula in formulas for x in formula.list_inputs())
    shared = (
        x for x in formulas[0].outcome.variables if all(x in each.outcome.variables for each in formulas)
    )
    return next((name for name in shared if name not in inputs), None)


def transform_variable(result: Result, cases: Cases, variable: str, values: Any) -> Any:
    """Return the outcome of `cases` if their column `variable` held `values`, which may be complex."""
    outcome, states = result.design.formula.outcome, result.design.states

    def evaluate_node(node: Expression) -> Any:
        if isinstance(node, GroupMean) and variable in node.argument.variables:
            raise _create_error(result, variable)
        if isinstance(node, Variable) and node.label == variable:
            return values
        if not node.parts:
            return node.evaluate_numbers(cases, states)
        if isinstance(node, Call) and node.function in _ANALYTIC_FUNCTIONS:
            return _ANALYTIC_FUNCTIONS[node.function](*map(evaluate_node, node.parts))
        if isinstance(node, StatefulCall):
            return node.apply_transform(evaluate_node(node.parts[0]), states)
        if variable in node.variables:
            raise _create_error(result, variable)
        return node.evaluate_numbers(cases, states)

    return evaluate_node(outcome)


def compute_derivatives(result: Result, cases: Cases, variable: str) -> Array:
    """Return the outcome's derivative in `variable`, which is NaN where it does not exist.

    Squire and Trapp (1998), "Using complex variables to estimate derivatives of real functions".
    """
    values = cases.to_numbers(cases.columns[variable], variable)
    first, second = (
        np.imag(transform_variable(result, cases, variable, values + 1j * step)) / step
        for step in COMPLEX_STEPS
    )
    return np.where(np.isclose(first, second, 1e-6, 0), first, np.nan)


def compute_log_jacobian(result: Result, variable: str) -> Array:
    """Return what each fitted row's log density gains on the scale of `variable`. A probability gains 0."""
    has_zero_mass = bool(result.family.main_part_label)

    def differentiate_block(block: Block) -> Array:
        assert block.cases is not None
        is_density = ~(block.response.censored | (has_zero_mass & (block.response.value == 0)))
        derivatives = compute_derivatives(result, block.cases, variable)
        block.cases.reject_rows(
            is_density & ~(np.isfinite(derivatives) & (derivatives != 0)),
            variable,
            block.cases.columns[variable],
            f"must be where {quote_value(result.design.formula.outcome.label)} has a finite, nonzero "
            "derivative, for its density to be compared",
        )
        return np.where(is_density, derivatives, np.nan)

    derivatives = np.concatenate(result.build_blocks().collect(differentiate_block))
    # A decreasing transformation would exchange the two sides of censoring and truncation.
    if (derivatives < 0).any() and ((derivatives > 0).any() or any(result.family.limits)):
        raise _create_error(result, variable)
    return np.where(np.isnan(derivatives), 0, np.log(np.abs(derivatives)))


def describe_scale(variable: str) -> str:
    return (
        f"Each density is on the scale of {quote_value(variable)}, with the Jacobian of any transformation."
    )


def _create_error(result: Result, variable: str) -> OgiveError:
    kind = "increasing" if any(result.family.limits) else "one-to-one"
    return OgiveError(
        f"{quote_value(result.design.formula.outcome.label)} is not a smooth, {kind} function of "
        f"{quote_value(variable)}, so its model does not compare with one of another outcome."
    )
