"""Errors for the formula syntax of other packages, which would otherwise be reported as a typo."""

from itertools import pairwise

from ogive.errors import OgiveError
from ogive.formula.functions import MATCHED_SET_ADVICE
from ogive.formula.tokens import Token, Tokens, format_tokens, parse_call_arguments, split_tokens, walk_tokens
from ogive.text import quote_value

_GROUP_TERM_HINT = "For a group term, use brackets, as in y ~ x + (1 | group)."


def reject_conditional_logit(tokens: Tokens) -> None:
    """Reject clogit(...), and the Surv(rep(1, n), case) by which a Cox model fits the same likelihood."""
    for name, bracket in pairwise(walk_tokens(tokens)):
        if name.kind != "name" or not bracket.is_symbol("("):
            continue
        time = split_tokens(split_tokens(bracket.children, ",")[0], "=")[-1]
        is_constant = parse_call_arguments(time, "rep") or [token.kind for token in time] == ["number"]
        if name.text.lower() in ("clogit", "clogistic") or (name.text.lower() == "surv" and is_constant):
            raise OgiveError(
                f"{quote_value(format_tokens([name, bracket]))} is for matched sets. {MATCHED_SET_ADVICE}"
            )


def reject_two_part_formula(tokens: Tokens, zero_parameter: str) -> None:
    """Reject a | outside brackets after the ~. `zero_parameter` is 'zi' or 'hu' if the family has one."""
    left, *right_sides = split_tokens(tokens, "~")
    if not right_sides or len(parts := split_tokens(right_sides[0], "|")) == 1:
        return
    problem = "A formula's right side cannot have a | outside brackets."
    if parts[0][-1:] == [Token("number", "1")] and parts[0][1:]:  # as in x + 1 | g
        raise OgiveError(f"{problem} {_GROUP_TERM_HINT}")
    is_simple = len(parts) == 2 and all(parts) and len(right_sides) == 1
    outcome, first, second = map(format_tokens, [left, *parts]) if is_simple else ("y", "x", "z")
    formula = f"{outcome} ~ {first}; {zero_parameter or 'zi'} ~ {second}"
    if zero_parameter:
        # pscl's hurdle part predicts a count above zero.
        sign_note = " hu is the probability of a zero, so its signs are opposite to those of pscl's hurdle()."
        raise OgiveError(
            f"{problem} To predict the zeros, write {formula!r}.{sign_note * (zero_parameter == 'hu')}"
        )
    raise OgiveError(
        f"{problem} If {quote_value(second)} predicts zeros, as in pscl, write {formula!r} with a "
        "zero-inflated family, or hu in place of zi with a hurdle family. If it predicts a precision, as in "
        "betareg, write phi in place of zi. If it names fixed effects, as in fixest, add absorb(g) for "
        "each factor g, as a group term would give other slopes. If it names instruments, ogive cannot fit "
        f"the model. {_GROUP_TERM_HINT}"
    )
