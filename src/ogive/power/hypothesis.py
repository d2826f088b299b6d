"""The statement that a study is to show, and the quantity whose interval is measured."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from ogive.errors import OgiveError
from ogive.formula.expression import Expression
from ogive.numerics import Array
from ogive.results.parameter_expressions import escape_name, evaluate_in_draws, parse_parameter_expression
from ogive.text import quote_value

TWO_SIDED_ADVICE = (
    "For a difference in either direction, give one direction and two_sided=True (--two-sided)."
)
# The number of values of each parameter that test for a tautology, and the range of their base-10 logs.
PROBE_COUNT, PROBE_EXPONENTS = 1000, (-12, 2)


@dataclass(frozen=True)
class Hypothesis:
    text: str
    statement: Expression
    operands: Sequence[Expression]  # the estimand is the first, less the second if there are two

    @classmethod
    def from_text(cls, text: object, estimand: object, names: Sequence[str]) -> Hypothesis:
        """Without an `estimand`, use the sides of the first comparison that contain parameters."""
        error = OgiveError(
            f"hypothesis must compare parameters with < or >, as in 'arm > 0', not {quote_value(text)}. "
            f"{TWO_SIDED_ADVICE}"
        )
        if not isinstance(text, str) or not {"<", ">"}.intersection(text):
            raise error
        statement = parse_parameter_expression(text, names)
        comparisons = [
            node
            for node in statement.walk_nodes()
            if evaluate_in_draws(node, text, names, np.empty((len(names), 0))).dtype == bool
            and node.variables
        ]
        if not comparisons or comparisons[-1] is not statement:
            raise error
        if _is_always_true(statement, text, names):
            raise OgiveError(
                f"{quote_value(text)} is true in every draw, as no parameter is ever exactly 0. "
                f"{TWO_SIDED_ADVICE}"
            )
        if estimand is None:
            return cls(text, statement, [part for part in comparisons[0].parts if part.variables][:2])
        if not isinstance(estimand, str):
            raise OgiveError("estimand takes an expression in the parameters, such as 'exp(arm)'.")
        return cls(text, statement, [parse_parameter_expression(estimand, names)])

    @property
    def estimand(self) -> str:
        first, *others = self.operands
        labels = [first.label, *(f"({x.label})" if x.parts else x.label for x in others)]
        return " - ".join(labels).replace("`", "")

    def evaluate_draws(self, names: Sequence[str], draws: Array) -> tuple[np.ndarray, Array]:
        """Return the statement's truth and the estimand's value in the (parameter, draw) `draws`."""
        expressions, available = [self.statement, *self.operands], set(map(escape_name, names))
        if missing := [name for each in expressions for name in each.variables if name not in available]:
            raise OgiveError(
                f"A level of the outcome has no rows, so the model lacks {quote_value(missing[0])}."
            )
        truth = evaluate_in_draws(self.statement, self.text, names, draws)
        first, *others = (evaluate_in_draws(x, x.label, names, draws).astype(float) for x in self.operands)
        return truth, first - sum(others)


def _is_always_true(statement: Expression, text: str, names: Sequence[str]) -> bool:
    rng, shape = np.random.default_rng(0), (len(names), PROBE_COUNT)
    values = rng.choice([-1, 1], shape) * 10 ** rng.uniform(*PROBE_EXPONENTS, shape)
    with suppress(OgiveError):  # it is undefined for some values
        is_true = evaluate_in_draws(statement, text, names, values)
        # A statement such as 'x < 1000' fails only for large values.
        return bool(is_true.all() and evaluate_in_draws(statement, text, names, 1e12 * values).all())
    return False
