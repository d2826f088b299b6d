"""A log link for a family whose row and tail functions take the location itself."""

from typing import Any

from ogive.families.kernels import FloatTuple, RowValues
from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import exp

FUNCTION: Any = None  # `compile_scalar` replaces it


@compile_scalar
def _apply_chain_rule(values: RowValues, location: float) -> RowValues:
    value, gradient, curvature = values
    slope = gradient[0] * location
    return value, (slope,) + gradient[1:], curvature * location * location - slope  # noqa: RUF005


def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    location = exp(parameters[0])
    return _apply_chain_rule(FUNCTION((location,) + parameters[1:], response), location)  # noqa: RUF005


def _evaluate_tail(parameters: FloatTuple, y: float, upper: bool) -> RowValues:
    location = exp(parameters[0])
    return _apply_chain_rule(FUNCTION((location,) + parameters[1:], y, upper), location)  # noqa: RUF005


def apply_log_link(row_function: Any, tail_function: Any) -> tuple[Any, Any]:
    """Return the two functions with the log of the location as their first parameter."""
    return (
        compile_scalar(_evaluate_row, FUNCTION=row_function),
        compile_scalar(_evaluate_tail, FUNCTION=tail_function),
    )
