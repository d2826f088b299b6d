"""Statements and expressions in the parameters."""

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics.intervals import CredibleInterval
from ogive.results.captions import describe_units
from ogive.results.frames import add_caption, add_publication_attrs
from ogive.results.parameter_expressions import evaluate_in_draws, parse_parameter_expression
from ogive.results.point_estimates import Estimates, format_median_note, get_tail_index
from ogive.results.result import Result
from ogive.results.tails import compute_tail_indices
from ogive.text import quote_value


def compute_probability(result: Result, statement: str) -> float:
    if not isinstance(statement, str) or not {"<", ">"}.intersection(statement):
        raise OgiveError("A statement is a comparison with < or >, as text, such as 'x > 0'.")
    if (truth := _evaluate_statement(result, statement)).dtype != bool:
        raise OgiveError(
            f"{quote_value(statement)} is not true or false in every draw. Write a comparison, such as 'x > "
            "0'."
        )
    return float(truth.mean())


def estimate_expression(result: Result, expression: str, interval: CredibleInterval) -> pd.DataFrame:
    if not isinstance(expression, str):
        raise OgiveError("An expression is text, such as 'exp(a + b)'.")
    values = _evaluate_statement(result, expression)
    draws = values.astype(float)
    tail_index = get_tail_index(has_moments=bool(np.isin(draws, [0, 1]).all()))
    if (name := expression.strip(" `")) in result.names.all:
        tail_index = compute_tail_indices(result)[result.names.all.index(name)]
    estimates = Estimates.from_draws(draws[None], interval, tail_index)
    columns = estimates._asdict() | {"p_positive": (draws > 0).mean(keepdims=True)}
    columns |= interval.compute_rope_columns(draws[None])
    caption = f"The expression's value, and its {interval.name}. {describe_units(result)}"
    caption += f" {format_median_note(quote_value(expression))}" * bool(estimates.lacks_mean[0])
    table = add_caption(
        pd.DataFrame(columns, pd.Index([expression], name="expression")), "estimate", caption, interval
    )
    table = add_publication_attrs(table, result, {"expression": {expression.strip(): ("", expression)}})
    table.attrs["has_constants"] &= values.dtype != bool  # a comparison can hold in every draw by chance
    return table


def _evaluate_statement(result: Result, statement: str) -> np.ndarray:
    """Return the value of `statement` in each draw."""
    expression = parse_parameter_expression(statement, result.names.all)
    return evaluate_in_draws(expression, statement, result.names.all, result.parameter_draws)
