"""The inverse of a transformed outcome, such as exp for log(y)."""

import ast
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from ogive.formula.expression import Call, Constant, Expression, StatefulCall, States
from ogive.formula.functions import FUNCTIONS, OPERATORS
from ogive.formula.transforms import TRANSFORMS
from ogive.numerics import Array
from ogive.results.transformations import find_logarithm

_OPERATIONS: dict[str, Callable[[Array, float], Array]] = {
    "add": np.add,
    "multiply": np.multiply,
    "power": lambda x, exponent: (np.maximum(x, 0) if exponent % 1 else x) ** exponent,
    "exp": lambda x, _: np.exp(x),
    "log": lambda x, _: np.log(np.maximum(x, 0)),
    "sinh": lambda x, _: np.sinh(x),
    "sin": lambda x, _: np.sin(np.clip(x, -np.pi / 2, np.pi / 2)),
    "expit": lambda x, _: expit(x),
}


class Step(NamedTuple):
    operation: str  # a key of `_OPERATIONS`
    constant: float = 0.0


_NEGATION = Step("multiply", -1.0)
# The inverse of each function of one argument, other than the logarithms.
_INVERSE_STEPS: dict[Any, list[Step]] = {
    None: [],
    OPERATORS[ast.UAdd]: [],
    OPERATORS[ast.USub]: [_NEGATION],
    FUNCTIONS["sqrt"]: [Step("power", 2.0)],
    FUNCTIONS["cbrt"]: [Step("power", 3.0)],
    FUNCTIONS["exp"]: [Step("log")],
    FUNCTIONS["asinh"]: [Step("sinh")],
    FUNCTIONS["asin"]: [Step("sin")],
}


class Expansion(NamedTuple):
    """A function of x as a sum of coefficients times x ** exponent, or times exp(exponent x)."""

    terms: dict[float, float]  # coefficients by exponent
    is_exponential: bool = False

    def raise_to(self, order: int) -> Expansion:
        terms: dict[float, float] = defaultdict(float)
        for factors in product(self.terms.items(), repeat=order):
            terms[sum(exponent for exponent, _ in factors)] += math.prod(value for _, value in factors)
        return self._replace(terms={exponent: value for exponent, value in terms.items() if value})


MAX_EXPANDED_POWER = 4  # a higher power has too many terms, and no closed form would use them


@dataclass(frozen=True)
class Inverse:
    """A function from the modelled outcome to the recorded one."""

    steps: tuple[Step, ...] = ()

    def apply(self, values: Array) -> Array:
        return reduce(lambda x, step: _OPERATIONS[step.operation](x, step.constant), self.steps, values)

    @property
    def _nonlinear_operations(self) -> list[str]:
        return [step.operation for step in self.steps if step.operation not in ("add", "multiply")]

    @property
    def slope(self) -> float | None:
        """The slope, if the function is affine."""
        if self._nonlinear_operations:
            return None
        return math.prod(step.constant for step in self.steps if step.operation == "multiply")

    @property
    def is_singular(self) -> bool:
        """Whether it can be infinite at a finite value."""
        return any(
            step.operation == "log" or (step.operation == "power" and step.constant < 0)
            for step in self.steps
        )

    @property
    def has_polynomial_growth(self) -> bool:
        return not {"exp", "sinh"}.intersection(self._nonlinear_operations)

    @cached_property
    def expansion(self) -> Expansion | None:
        expansion = Expansion({1.0: 1.0})
        for operation, constant in self.steps:
            terms = expansion.terms
            if operation == "add":
                expansion = expansion._replace(terms=terms | {0.0: terms.get(0, 0) + constant})
            elif operation == "multiply":
                expansion = expansion._replace(terms={k: value * constant for k, value in terms.items()})
            elif operation == "power" and constant in range(1, MAX_EXPANDED_POWER + 1):
                expansion = expansion.raise_to(int(constant))
            elif operation in ("exp", "sinh") and not expansion.is_exponential and terms.keys() <= {0, 1}:
                rate, factor = terms[1], float(np.exp(terms.get(0, 0)))
                terms = {rate: factor} if operation == "exp" else {rate: factor / 2, -rate: -0.5 / factor}
                expansion = Expansion(terms, is_exponential=True)
            else:
                return None
        return expansion


def invert_expression(expression: Expression, states: States) -> tuple[Expression, Inverse]:
    """Remove the invertible functions around `expression`. Return what remains, and their inverse."""
    steps: list[Step] = []
    while inverted := _invert_outermost(expression, states):
        expression, further_steps = inverted
        steps += further_steps
    return expression, Inverse(tuple(steps))


def _invert_outermost(expression: Expression, states: States) -> tuple[Expression, list[Step]] | None:
    if isinstance(expression, StatefulCall) and expression.transform in ("scale", "standardize", "center"):
        state = states[expression.label]
        return expression.parts[0], [Step("multiply", state["divisor"]), Step("add", state["shift"])]
    if not isinstance(expression, Call):
        return None
    if logarithm := find_logarithm(expression):
        to_natural = Step("multiply", math.log(logarithm.base))
        if not logarithm.adds_one and (proportion := _match_odds(logarithm.argument, states)):
            return proportion[0], [to_natural, Step("expit"), Step("multiply", proportion[1])]
        return logarithm.argument, [to_natural, Step("exp"), *[Step("add", -1.0)] * logarithm.adds_one]
    if expression.function in _INVERSE_STEPS:
        return expression.parts[0], _INVERSE_STEPS[expression.function]
    if len(expression.parts) != 2:
        return None
    left, right = (_evaluate_constant(part, states) for part in expression.parts)
    if right is not None:
        steps = {OPERATORS[ast.Add]: [Step("add", -right)], OPERATORS[ast.Sub]: [Step("add", right)]}
        if right:
            steps[OPERATORS[ast.Mult]] = [Step("multiply", 1 / right)]
            steps[OPERATORS[ast.Div]] = [Step("multiply", right)]
            if right % 1 or abs(right) == 1:  # another whole power may have lost the sign
                steps[OPERATORS[ast.Pow]] = [Step("power", round(1 / right, 12))]
    elif left is not None:
        steps = {OPERATORS[ast.Add]: [Step("add", -left)], OPERATORS[ast.Sub]: [_NEGATION, Step("add", left)]}
        if left:
            steps[OPERATORS[ast.Mult]] = [Step("multiply", 1 / left)]
            steps[OPERATORS[ast.Div]] = [Step("power", -1.0), Step("multiply", left)]
    else:
        return None
    return (
        (expression.parts[right is None], steps[expression.function])
        if expression.function in steps
        else None
    )


def _match_odds(expression: Expression, states: States) -> tuple[Expression, float] | None:
    """Return y and the total if `expression` is y / (total - y)."""
    match expression:
        case Call(function=divide, parts=[part, Call(function=subtract, parts=[total, subtrahend])]):
            is_odds = (divide, subtract, part) == (OPERATORS[ast.Div], OPERATORS[ast.Sub], subtrahend)
            if is_odds and (constant := _evaluate_constant(total, states)):
                return part, constant
    return None


def _evaluate_constant(expression: Expression, states: States) -> float | None:
    """Return the value of an expression that is the same in every row, such as sd(y), or else None."""
    match expression:
        case Constant(value=value):
            return value
        case StatefulCall(transform=name) if TRANSFORMS[name].output_kind == "constant":
            return float(expression.apply_transform(np.zeros(1), states)[0])
        case Call(function=function, parts=parts):
            values = [_evaluate_constant(part, states) for part in parts]
            if None not in values:
                return float(function.compute(*values)) if function else values[0]
    return None
