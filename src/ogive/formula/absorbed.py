"""The arguments of absorb(), which gives each level of a factor an intercept with a flat prior."""

from collections.abc import Sequence

from ogive.errors import OgiveError
from ogive.formula.terms import Term, TermParser, format_term_label, split_summands
from ogive.formula.tokens import Tokens, format_tokens, split_tokens
from ogive.text import quote_value

MAX_ABSORBED_COUNT = 2  # for more factors, no fast algorithm gives the exact degrees of freedom


def parse_absorbed_factors(arguments: Sequence[Tokens], term_parser: TermParser) -> list[Term]:
    for argument in arguments:
        if not argument or len(split_tokens(argument, "^", "|", "*", "=", "-")) > 1:
            raise OgiveError(
                f"absorb() takes factors, as in absorb(firm, year), not "
                f"{quote_value(format_tokens(argument))}. For an intercept in each combination of two, write "
                "absorb(state:year)."
            )
    return [term for argument in arguments for term in term_parser.parse_terms(split_summands(argument))]


def select_absorbed_factors(factors: Sequence[Term]) -> list[Term]:
    """Return the `factors` that no other spans, as state:year spans year."""
    distinct = {frozenset(term): term for term in factors}
    selected = [term for key, term in distinct.items() if not any(key < other for other in distinct)]
    if len(selected) > MAX_ABSORBED_COUNT:
        raise OgiveError(
            f"At most {MAX_ABSORBED_COUNT} factors can be absorbed, but the formula has "
            f"{', '.join(map(format_term_label, selected))}. Absorb those with the most levels, and write "
            "each other one as dummies, as in C(year)."
        )
    return selected
