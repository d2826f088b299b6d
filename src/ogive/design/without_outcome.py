"""Designs for a table that has no outcome yet, as when a study is planned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ogive.design.design import Block, Design
from ogive.design.limits import apply_limits, compute_truncation_bounds
from ogive.design.outcome import parse_level_order
from ogive.errors import OgiveError
from ogive.families import Family, Outcome, get_family_class
from ogive.formula.arguments import CONSTANTS
from ogive.formula.expression import Constant
from ogive.formula.formula import Formula
from ogive.formula.left_side import LeftSide
from ogive.formula.tokens import Token, parse_call_arguments, split_tokens, tokenize_formula, walk_tokens
from ogive.tables.cases import Cases
from ogive.tables.columns import format_label
from ogive.tables.table import fold_case
from ogive.text import escape_controls, escape_surrogates, quote_value
lazy from ogive.design.matched_sets import assign_one_case, select_informative_sets


@dataclass(frozen=True)
class DesignWithoutOutcome(Design):
    @classmethod
    def from_design(cls, design: Design, formula: Formula) -> DesignWithoutOutcome:
        return replace(cls(**design.__getstate__()), formula=formula)

    def build_observed_block(self, cases: Cases, family: Family) -> Block:
        label = quote_value(self.formula.outcome.label)
        raise OgiveError(
            f"This needs observed values, but the table that the fit was drawn for has no outcome {label}."
        )

    def build_placeholder_block(self, cases: Cases, family: Family, scale: float = 0.1) -> Block:
        """Return a block whose outcomes are `scale` and 2 * `scale`. Rows with zero exposure are dropped."""
        block, left = self.build_predictor_block(cases, family), self.formula.left
        if family.is_conditional:
            return select_informative_sets(assign_one_case(block))
        if (is_unexposed := block.offset == -np.inf).any():
            return self.build_placeholder_block(cases.select_rows(~is_unexposed), family, scale)
        response = block.response._replace(value=scale * (1.0 + np.arange(len(cases)) % 2))
        response = apply_limits(
            LeftSide(left.outcome, error=left.error), response, cases, self.states, family
        )
        if family.limits.truncated:
            lower, upper = compute_truncation_bounds(left, cases, self.states)
            cases.reject_rows(~(lower < upper), "lower", lower, "must be below the upper bound of trunc()")
            response = response._replace(lower_bound=lower, upper_bound=upper)
        return replace(block, response=response)


def list_absent_columns(formula: object, columns: Sequence[str]) -> list[str]:
    """Return the variables on the left side of the text `formula` that are not among the `columns`."""
    if not isinstance(formula, str):
        return []
    tokens = tokenize_formula(escape_surrogates(formula))
    left = split_tokens(next(iter(parse_call_arguments(tokens, "bf")), tokens), "~")[0]
    known = set(map(fold_case, columns))
    names = (
        token.text
        for token, following in pairwise([*walk_tokens(left), Token("symbol", "~")])
        if token.kind == "backticked"
        or (token.kind == "name" and not following.is_symbol("(", "=") and token.text not in CONSTANTS)
    )
    return list(dict.fromkeys(name for name in names if fold_case(name) not in known))


def remove_outcome(formula: Formula) -> Formula:
    """Return a formula that reads only what is known before the outcome and its censoring are observed."""
    outcome = Constant(formula.outcome.label, value=0.0)
    left = formula.left._replace(outcome=outcome, censoring=None, event=None, interval_end=None, cause=None)
    if formula.trials and set(formula.trials.variables) & set(formula.outcome.variables):
        raise OgiveError("Without outcomes, cbind() gives no number of trials. Write successes | trials(n).")
    return replace(formula, left=left)


def is_outcome_absent(formula: Formula, columns: Sequence[str]) -> bool:
    variables = set(formula.outcome.variables).intersection(formula.table_variables)  # not a group mean
    return not set(map(fold_case, variables)) <= set(map(fold_case, columns))


def describe_planned_outcome(
    formula: Formula, family_name: str | None, event: object, order: Sequence[object] | None
) -> Outcome:
    """Describe an outcome from the options alone. A binary one is 0 or 1, unless `event` names a value."""
    kind = get_family_class(family_name or "gaussian").kind
    event_label = None if event is None else format_label(event)
    if order is not None:
        levels = parse_level_order(order, ())
    elif kind.by_level:
        raise OgiveError(
            f"Without outcomes, family={family_name!r} needs their levels in order=[...] (--order)."
        )
    elif event_label is not None:
        levels = (event_label,)
    else:
        levels = ("0", "1") if family_name else ()
    return Outcome(
        name=formula.outcome.label,
        source=escape_controls(formula.outcome.source),
        values=levels,
        numeric=True,
        ordered=True,
        has_trials=formula.trials is not None,
        event=event_label,
        locate_value=lambda _: "order=",
    )
