"""The formula tokenizer."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ogive.errors import OgiveError
from ogive.text import quote_value

MAX_FORMULA_LENGTH = 50_000  # characters: enough to name the maximum number of columns
MAX_BRACKET_DEPTH = 20  # the parsers recurse several calls deep for each bracket
BACKTICK_HINT = "Put a column name that has spaces or symbols in backticks, as in `body mass`."

R_PACKAGE_PATTERN = r"[A-Za-z][\w.]*::(?=[\w.]+\()"  # as in R's splines::bs(x)
_NAME_CHARACTER = r"[^\s!-\-/:-@\[-^`{-~]"  # all but spaces and ASCII punctuation other than . and _
_TOKEN_PATTERN = re.compile(
    rf"""\s*(?: `(?P<backticked>[^`]*)`
    | (?P<string>"[^"]*"|'[^']*')
    | (?P<number>(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?!{_NAME_CHARACTER}))
    | (?:{R_PACKAGE_PATTERN})?(?P<name>{_NAME_CHARACTER}+)
    | (?P<symbol>\*\*|\|\||%in%|%%|%/%|&&|[<>=!]=|[-+*/:^~|&()\[\]{{}},;<>=%!])
    | (?P<stray>\S))""",
    re.VERBOSE,
)
_CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
_R_SYMBOL_HINTS = {
    "%%": "For a remainder, write I(x % 2).",
    "%/%": "For a whole quotient, write floor(x / 2).",
    "&&": "Write a single &.",
    "$": f"Name a column without its table. {BACKTICK_HINT}",
}


class Token(NamedTuple):
    """A name, literal or symbol, or a bracket: `text` opens it, and `children` are its contents."""

    kind: str
    text: str
    children: tuple[Token, ...] = ()

    def is_symbol(self, *texts: str) -> bool:
        return self.kind in ("symbol", "bracket") and self.text in texts

    def __str__(self) -> str:
        if self.kind == "bracket":
            return self.text + format_tokens(self.children) + _CLOSING_BRACKETS[self.text]
        return f"`{self.text}`" if self.kind == "backticked" else self.text


Tokens = Sequence[Token]


def format_column_name(column: str) -> str:
    """Return the column's name, in backticks if a formula requires them."""
    match = _TOKEN_PATTERN.fullmatch(column)
    return column if match and match["name"] == column else f"`{column}`"


def format_tokens(tokens: Tokens) -> str:
    """Return source text that tokenizes to `tokens`. Text inside backticks or quotes is unchanged."""
    text = ""
    for token in tokens:
        is_attached = token.is_symbol(",") or (token.is_symbol("(") and re.match(r"\w", text[-1:]))
        text += str(token) if is_attached or not text else f" {token}"
    return text


def tokenize_formula(formula: str) -> tuple[Token, ...]:
    if len(formula) > MAX_FORMULA_LENGTH:
        raise OgiveError(f"The formula has {len(formula):,} characters; the limit is {MAX_FORMULA_LENGTH:,}.")
    open_brackets: list[tuple[str, list[Token]]] = [("", [])]
    for match in _TOKEN_PATTERN.finditer(formula.strip()):
        kind = str(match.lastgroup)
        token = Token(kind, match[kind])
        if kind == "stray" or token.is_symbol(*_R_SYMBOL_HINTS):
            hint = _R_SYMBOL_HINTS.get(token.text, BACKTICK_HINT)
            raise OgiveError(f"The formula cannot hold {quote_value(token.text)} there. {hint}")
        if token.is_symbol(*_CLOSING_BRACKETS):
            open_brackets.append((token.text, []))
            if len(open_brackets) > MAX_BRACKET_DEPTH + 1:
                raise OgiveError(f"The formula nests brackets beyond the limit of {MAX_BRACKET_DEPTH}.")
            continue
        if token.is_symbol(*_CLOSING_BRACKETS.values()):
            opening_bracket, children = open_brackets.pop()
            if _CLOSING_BRACKETS.get(opening_bracket) != token.text:
                raise OgiveError(f"The formula has a {quote_value(token.text)} that closes nothing.")
            token = Token("bracket", opening_bracket, tuple(children))
        open_brackets[-1][1].append(token)
    if len(open_brackets) > 1:
        raise OgiveError(f"The formula has a {quote_value(open_brackets[-1][0])} that is never closed.")
    return tuple(open_brackets[0][1])


def split_tokens(tokens: Tokens, *symbols: str) -> list[list[Token]]:
    """Split `tokens` at each of the `symbols` that is outside brackets."""
    segments: list[list[Token]] = [[]]
    for token in tokens:
        if token.is_symbol(*symbols):
            segments.append([])
        else:
            segments[-1].append(token)
    return segments


def walk_tokens(tokens: Tokens) -> Iterator[Token]:
    for token in tokens:
        yield token
        yield from walk_tokens(token.children)


def parse_call_arguments(tokens: Tokens, function: str) -> list[list[Token]]:
    """Return the arguments if `tokens` are a single call of `function`, or else an empty list."""
    if len(tokens) == 2 and tokens[0] == Token("name", function) and tokens[1].is_symbol("("):
        return split_tokens(tokens[1].children, ",")
    return []
