"""Terms, expanded by the operators of Wilkinson and Rogers (1973), in formulaic's order."""

from collections.abc import Iterable, Sequence
from itertools import chain

from ogive.errors import OgiveError
from ogive.formula.expression import Expression
from ogive.formula.parser import ExpressionParser
from ogive.formula.tokens import BACKTICK_HINT, Token, Tokens, format_tokens, split_tokens
from ogive.text import quote_value

MAX_DESIGN_COLUMNS = 2000  # a fit factorises square matrices of this size, in cubic time
MAX_HORSESHOE_COLUMNS = 10_000  # the horseshoe factorises no such matrix
MAX_INTERACTION_ORDER = 8  # each factor doubles the number of margins to code
_MAX_PRODUCT_COUNT = 10 * MAX_DESIGN_COLUMNS  # intermediate products, including duplicates and removed terms

Term = tuple[Expression, ...]  # a product of factors; the intercept is the empty one
SignedOperand = tuple[bool, Tokens]  # whether an operand of a sum is added (or subtracted), and its tokens
_Terms = dict[frozenset[Expression], Term]  # by their factors, so that a:b and b:a are one


def format_term_label(term: Term) -> str:
    return ":".join(factor.label for factor in term) or "Intercept"


def split_summands(tokens: Tokens) -> list[SignedOperand]:
    operands: list[SignedOperand] = []
    for segment in split_tokens(tokens, "+"):
        added, *removed = split_tokens(segment, "-")
        if not segment or not all(removed):
            raise OgiveError(
                f"{quote_value(format_tokens(tokens))} has a + or - with nothing on one side of it."
            )
        if added:
            operands.append((True, added))
        operands += [(False, operand) for operand in removed]
    return operands


class TermParser:
    """A recursive descent parser for terms. Its methods are in order of increasing operator precedence."""

    def __init__(self, parser: ExpressionParser) -> None:
        self.parser = parser
        self.dot_columns: Sequence[str] = ()  # the columns that a . stands for
        self._product_count = 0

    def parse_with_intercept(self, operands: Iterable[SignedOperand]) -> tuple[Term, ...]:
        """Return the terms, preceded by an intercept unless a 0 or a -1 removes it and none is named."""
        has_intercept, is_named, others = True, False, []
        for is_added, tokens in operands:
            if len(tokens) == 1 and str(tokens[0]) in ("0", "1"):
                has_intercept = is_added == (tokens[0].text == "1")
            elif is_added and self.is_intercept_name(tokens):
                is_named = True
            else:
                others.append((is_added, tokens))
        if is_named and has_intercept:
            raise OgiveError(
                "There is no column 'Intercept', and the formula has an intercept already. Remove the term, "
                "or write 0 + Intercept for an intercept whose prior applies with the predictors at zero."
            )
        terms = self.parse_terms(others)
        return ((), *terms) if has_intercept or is_named else terms

    def is_intercept_name(self, tokens: Tokens) -> bool:
        """Whether `tokens` are the word Intercept, and no column has that name."""
        return len(tokens) == 1 and str(tokens[0]) == "Intercept" and not self.parser.has_column("Intercept")

    def parse_terms(self, operands: Iterable[SignedOperand]) -> tuple[Term, ...]:
        """Return the terms sorted by interaction order, with main effects first."""
        terms = sorted(self._parse_sum(operands).values(), key=len)
        if terms and len(terms[-1]) > MAX_INTERACTION_ORDER:
            raise OgiveError(f"An interaction is beyond the limit of {MAX_INTERACTION_ORDER} factors.")
        return tuple(terms)

    def _parse_sum(self, operands: Iterable[SignedOperand]) -> _Terms:
        total: _Terms = {}
        for is_added, tokens in operands:
            for factors, term in self._parse_crossing(tokens).items():
                if is_added:
                    total.setdefault(factors, term)
                else:
                    total.pop(factors, None)
        return total

    def _parse_crossing(self, tokens: Tokens) -> _Terms:
        operators = [token.text for token in tokens if token.is_symbol("*", "/")]
        left, *others = map(self._parse_nesting, _split_operands(tokens, "*", "/"))
        for operator, right in zip(operators, others, strict=True):
            parts = (
                [right, self._multiply_terms(left, right)]
                if operator == "*"
                else [self._nest_terms(left, right)]
            )
            left = self._deduplicate_terms(term for part in [left, *parts] for term in part.values())
        return left

    def _parse_nesting(self, tokens: Tokens) -> _Terms:
        inner, *outers = map(self._parse_interaction, _split_operands(tokens, "%in%"))
        for outer in outers:
            inner = {key: term for key, term in self._nest_terms(outer, inner).items() if key not in outer}
        return inner

    def _parse_interaction(self, tokens: Tokens) -> _Terms:
        left, *others = map(self._parse_power, _split_operands(tokens, ":"))
        for right in others:
            left = self._multiply_terms(left, right)
        return left

    def _parse_power(self, tokens: Tokens) -> _Terms:
        base, *exponents = split_tokens(tokens, "^", "**")
        if not exponents:
            return self._parse_operand(base)
        terms, order = self._parse_operand(base) if base else {}, "^".join(map(format_tokens, exponents))
        is_order = order in map(str, range(1, MAX_INTERACTION_ORDER + 1))
        if not is_order or not (len(terms) > 1 or _has_term_operator(base)):
            power = f"{format_tokens(base)}^{order}"
            raise OgiveError(
                f"In a formula {quote_value(power)} is not a power. Write {quote_value(f'I({power})')}."
            )
        expanded = terms
        for _ in range(int(order) - 1):
            expanded = self._multiply_terms(expanded, terms)
        return expanded

    def _parse_operand(self, tokens: Tokens) -> _Terms:
        match tokens:
            case [Token("name", ".")]:
                if not 0 < len(self.dot_columns) <= MAX_HORSESHOE_COLUMNS:
                    raise OgiveError(
                        f"The . stands for {len(self.dot_columns):,} columns, not 1 to "
                        f"{MAX_HORSESHOE_COLUMNS:,}."
                    )
                return self._deduplicate_terms(
                    (self.parser.resolve_variable(name),) for name in self.dot_columns
                )
            case [Token("bracket", "(", inside)] if len(split_tokens(inside, "|", "||")) == 1:
                if any(is_added for is_added, _ in split_summands(inside)):
                    return self._parse_sum(split_summands(inside))
            case (
                [Token("name" | "backticked")]
                | [Token("bracket", "{")]
                | [Token("name"), Token("bracket", "(")]
            ):
                return self._deduplicate_terms([(self.parser.parse_expression(tokens),)])
        raise _create_invalid_term_error(tokens)

    def _multiply_terms(self, left: _Terms, right: _Terms) -> _Terms:
        return self._deduplicate_terms(a + b for a in left.values() for b in right.values())

    def _nest_terms(self, outer: _Terms, inner: _Terms) -> _Terms:
        return self._deduplicate_terms((*chain(*outer.values()), *term) for term in inner.values())

    def _deduplicate_terms(self, products: Iterable[Term]) -> _Terms:
        terms: _Terms = {}
        for product in products:
            self._product_count += 1
            if self._product_count > _MAX_PRODUCT_COUNT:
                raise create_term_limit_error()
            terms.setdefault(frozenset(product), tuple(dict.fromkeys(product)))
        return terms


def create_term_limit_error() -> OgiveError:
    return OgiveError(
        f"The formula expands beyond the limit of {MAX_DESIGN_COLUMNS:,} columns, "
        f"or {MAX_HORSESHOE_COLUMNS:,} with the horseshoe."
    )


def _split_operands(tokens: Tokens, *operators: str) -> list[list[Token]]:
    operands = split_tokens(tokens, *operators)
    if not all(operands):
        raise OgiveError(
            f"{quote_value(format_tokens(tokens))} has an operator with nothing on one side of it."
        )
    return operands


def _has_term_operator(tokens: Tokens) -> bool:
    """Whether `tokens` have an operator that can give several terms, outside the arguments of calls."""
    pairs = zip([Token("symbol", ""), *tokens], tokens, strict=False)
    brackets = [
        token.children for previous, token in pairs if token.is_symbol("(") and previous.kind != "name"
    ]
    return len(split_tokens(tokens, "+", "-", "*", "/", "%in%")) > 1 or any(map(_has_term_operator, brackets))


def _create_invalid_term_error(tokens: Tokens) -> OgiveError:
    source = quote_value(format_tokens(tokens))
    if any(token.is_symbol("|", "||") for token in [*tokens, *tokens[0].children]):
        advice = "Write a group term in brackets and join it with +, as in y ~ x + (1 | group)."
    elif len(tokens) > 1 and not any(token.kind == "symbol" for token in tokens):
        advice = f"Join terms with an operator such as +. {BACKTICK_HINT}"
    else:
        advice = f"Put arithmetic and comparisons inside I(), as in I(x / 100). {BACKTICK_HINT}"
    return OgiveError(f"{source} is not a term. {advice}")
