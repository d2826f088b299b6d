"""Parse an expression in the parameters once, and evaluate it for any draws."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.formula.expression import Categorical, Expression, StatefulCall
from ogive.formula.parser import ExpressionParser
from ogive.formula.tokens import tokenize_formula
from ogive.numerics import Array
from ogive.tables import Table
from ogive.tables.cases import Cases
from ogive.text import format_count, quote_value


def escape_name(name: str) -> str:
    """Return the label of the parameter's variable, which has to fit between backticks."""
    return name.replace("`", "ˋ")  # noqa: RUF001


def parse_parameter_expression(text: str, names: Sequence[str]) -> Expression:
    # Names such as g[T.b] or sd(x | g) need no backticks: they are recognised whole, longest first.
    choices = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"(?<![\w.])({choices})(?![\w.(\[])|`({choices})`|`[^`]*`"
    quoted = re.sub(
        pattern, lambda match: f"`{escape_name(name)}`" if (name := match[1] or match[2]) else match[0], text
    )
    parser = ExpressionParser(list(map(escape_name, names)), "parameter")
    expression = parser.parse_expression(tokenize_formula(quoted))
    for node in expression.walk_nodes():
        if isinstance(node, StatefulCall | Categorical):
            raise OgiveError(
                f"{quote_value(node.label)} is for a formula's columns, and has no value in one draw."
            )
    return expression


def evaluate_in_draws(expression: Expression, text: str, names: Sequence[str], draws: Array) -> np.ndarray:
    """Return the value of `expression`, which was written as `text`, for (parameter, draw) `draws`."""
    columns: dict = dict(zip(map(escape_name, names), draws, strict=True))
    count = draws.shape[1]
    cases = Cases(columns, np.ones(count), Table(pd.RangeIndex(count)))
    values = np.broadcast_to(expression.evaluate(cases, {}), count)
    if undefined := int((~np.isfinite(values)).sum()):
        raise OgiveError(
            f"{quote_value(text)} is undefined in {format_count(undefined, 'draw')}, as log(-1) is."
        )
    return values
