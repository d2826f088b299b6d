"""Recognise a logarithm, or another non-linear transformation, in an expression of a formula."""

import ast
import math
from typing import NamedTuple

from ogive.formula.expression import Call, Constant, Expression, StatefulCall
from ogive.formula.functions import FUNCTIONS, OPERATORS

_BASES = {
    FUNCTIONS[name]: base for name, base in [("log", math.e), ("log1p", math.e), ("log2", 2), ("log10", 10)]
}
# Arithmetic and limits leave a quantity that has units and a meaningful zero, as y / n does.
_UNIT_PRESERVING = {
    None,
    *(OPERATORS[each] for each in (ast.Add, ast.Sub, ast.Mult, ast.Div, ast.USub, ast.UAdd)),
    *(FUNCTIONS[name] for name in ("abs", "minimum", "maximum", "clip", "where")),
}


class Logarithm(NamedTuple):
    base: float
    argument: Expression
    adds_one: bool  # as log1p does


def find_logarithm(expression: Expression) -> Logarithm | None:
    """Return the outermost function if it is a logarithm with a constant base, otherwise None."""
    if not isinstance(expression, Call):
        return None
    if expression.function is None:
        return find_logarithm(expression.parts[0])
    if expression.function not in _BASES:
        return None
    match expression.parts:
        case [argument]:
            return Logarithm(_BASES[expression.function], argument, expression.function is FUNCTIONS["log1p"])
        case [argument, Constant(value=base)]:
            return Logarithm(base, argument, False)
    return None


def is_transformed(expression: Expression) -> bool:
    """Whether `expression` is more than arithmetic, step functions and clipping, like sqrt(y) or scale(y)."""
    return any(
        isinstance(node, StatefulCall)
        or (isinstance(node, Call) and not (node.function in _UNIT_PRESERVING or node.is_step_function))
        for node in expression.walk_nodes()
    )
