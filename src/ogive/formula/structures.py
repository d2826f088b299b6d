"""The terms that declare a correlation: ar(), unstr(), car() and gr(cov=)."""

from dataclasses import dataclass
from typing import Literal

from ogive.errors import OgiveError
from ogive.formula.expression import Expression
from ogive.formula.parser import ExpressionParser
from ogive.formula.terms import Term, TermParser, format_term_label, split_summands
from ogive.formula.tokens import Token, Tokens, format_tokens, parse_call_arguments, split_tokens
from ogive.tables.columns import as_number
from ogive.text import quote_value

MAX_AR_ORDER = 12  # a year of months
# Each function's parameters, in order. The first has no default.
_SIGNATURES = {
    "ar": ("time", "gr", "p", "step", "latent", "cov"),
    "unstr": ("time", "gr"),
    "car": ("M", "gr", "type"),
    "gr": ("group", "cov"),
}
_EXAMPLES = {
    "ar": "ar(time), or ar(time, gr=id, p=2)",
    "unstr": "unstr(visit, gr=id)",
    "car": "car(W, gr=area)",
    "gr": "(1 | gr(species, cov=A))",
}


@dataclass(frozen=True)
class StructureSpec:
    """`by` holds the factors whose levels are correlated or, with a `time`, those that identify a series."""

    kind: Literal["ar", "unstr", "car", "gr"]
    by: Term
    time: Expression | None = None
    matrix: str = ""  # a key of `matrices=`
    order: int = 1
    step: float | None = None
    is_latent: bool = False  # whether the user asked for that
    formula: str = ""  # the parameter whose formula it is in

    @property
    def factors(self) -> Term:
        return (*self.by, self.time) if self.time else self.by

    @property
    def key(self) -> str:
        """Of its state in a design. `formula` makes it differ between the parts of one model."""
        return f"{self.formula}~{self.label}"

    @property
    def label(self) -> str:
        """The term as parameters' names show it, such as ar(time) or car(area)."""
        subject = self.time.label if self.time else format_term_label(self.by)
        return f"{self.kind}({subject}{f', cov={self.matrix}' * (self.kind == 'gr')})"


def parse_structure(tokens: Tokens, parser: ExpressionParser, kinds: tuple[str, ...]) -> StructureSpec | None:
    """Return None unless `tokens` are a call of one of `kinds`."""
    if not (kind := next((name for name in kinds if parse_call_arguments(tokens, name)), "")):
        return None
    call = quote_value(format_tokens(tokens))
    error = OgiveError(f"Cannot use {call}. Write it like {_EXAMPLES[kind]}.")
    arguments: dict[str, Tokens] = {}
    for index, argument in enumerate(parse_call_arguments(tokens, kind)):
        *keyword, value = split_tokens(argument, "=")
        name = "".join(map(format_tokens, keyword) if keyword else _SIGNATURES[kind][index : index + 1])
        if not value or name not in _SIGNATURES[kind] or name in arguments:
            raise error
        arguments[name] = value

    def parse_factors(name: str) -> Term:
        terms = (
            TermParser(parser).parse_terms(split_summands(arguments[name])) if name in arguments else ((),)
        )
        if not terms or not all(set(term) <= set(terms[-1]) for term in terms):
            raise error
        return terms[-1]  # the innermost, if they are nested as in school/pupil

    def parse_number(name: str, default: float | None) -> float | None:
        number = as_number(format_tokens(arguments[name])) if name in arguments else default
        if number is None and name in arguments:
            raise error
        return number

    def parse_matrix_name(name: str) -> str:
        match arguments.get(name):
            case [Token("name" | "backticked", text)]:
                return text
        raise error

    if _SIGNATURES[kind][0] not in arguments or (kind in ("unstr", "car") and "gr" not in arguments):
        raise error
    if kind == "gr":
        return StructureSpec("gr", parse_factors("group"), matrix=parse_matrix_name("cov"))
    if kind == "car":
        if "type" in arguments and format_tokens(arguments["type"])[1:-1] != "bym2":
            raise OgiveError(
                f"Leave type= out of {call}: the model is BYM2, which includes the others' cases."
            )
        return StructureSpec("car", parse_factors("gr"), matrix=parse_matrix_name("M"))
    time, by = parser.parse_expression(arguments["time"]), parse_factors("gr")
    if time in by:
        raise error
    if kind == "unstr":
        return StructureSpec("unstr", by, time)
    order, step = parse_number("p", 1), parse_number("step", None)
    if order is None or order not in range(1, MAX_AR_ORDER + 1):
        raise OgiveError(f"In {call}, p must be a whole number from 1 to {MAX_AR_ORDER}.")
    if step is not None and not 0 < step < 1e100:
        raise OgiveError(f"In {call}, step must be a number above zero.")
    if not parse_number("cov", True):
        raise OgiveError(
            f"Leave cov= out of {call}: the process is always stationary, as with brms's cov=TRUE."
        )
    return StructureSpec("ar", by, time, "", int(order), step, bool(parse_number("latent", False)))
