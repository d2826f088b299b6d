"""A formula's left side: the outcome, and its trials, censoring, truncation and standard error."""

from typing import NamedTuple

from ogive.errors import OgiveError
from ogive.formula.arguments import CONSTANTS
from ogive.formula.expression import Constant, Expression
from ogive.formula.functions import reject_unsupported_function
from ogive.formula.parser import ExpressionParser
from ogive.formula.tokens import Token, Tokens, format_tokens, parse_call_arguments, split_tokens
from ogive.text import quote_value

# The calls allowed after the outcome's |: for each argument, its field in `LeftSide` and its keywords.
_ADDITIONS: dict[str, dict[str, tuple[str, ...]]] = {
    "trials": {"trials": ()},
    "cens": {"censoring": (), "interval_end": ("upper", "y2")},
    "trunc": {"lower_bound": ("lower", "lb"), "upper_bound": ("upper", "ub")},
    "se": {"error": (), "sigma": ("sigma",)},
}
CENSORING_CODES = {"none": 0, "left": -1, "right": 1, "interval": 2}  # as in brms
_USAGE = "trials(n), cens(c), cens(c, upper), trunc(lower=0, upper=10) or se(s)"


class LeftSide(NamedTuple):
    outcome: Expression
    trials: Expression | None = None
    censoring: Expression | None = None
    event: Expression | None = None  # of Surv(time, event)
    interval_end: Expression | None = None
    lower_bound: Expression | None = None
    upper_bound: Expression | None = None
    error: Expression | None = None
    start: Expression | None = None  # of Surv(start, stop, event), which is also the `lower_bound`
    cause: Expression | None = None  # of Surv(time, cause, censored=...), whose `event` compares it with that

    @property
    def observed_expressions(self) -> list[Expression]:
        """The expressions that a fit needs and a prediction does not."""
        return [self.outcome, *filter(None, self[2:])]


def parse_left_side(tokens: Tokens, parser: ExpressionParser) -> LeftSide:
    outcome, *rest = split_tokens(tokens, "|")
    if len(rest) > 1:
        raise OgiveError(
            "The outcome takes one |. Join what follows it with +, unlike "
            f"{quote_value(format_tokens(tokens))}."
        )
    parts = _parse_outcome(outcome)
    for addition in split_tokens(rest[0], "+") if rest else ():
        addition_parts = _parse_addition(addition)
        if parts.keys() & addition_parts.keys() or ("event" in parts and "censoring" in addition_parts):
            raise OgiveError(
                f"{quote_value(format_tokens(addition))} repeats what the formula already says of the "
                "outcome."
            )
        parts |= addition_parts
    return LeftSide(**{name: _parse_part(name, part, parser) for name, part in parts.items()})


def _parse_part(field: str, tokens: Tokens, parser: ExpressionParser) -> Expression:
    source = format_tokens(tokens)
    if field in ("censoring", "event") and source in CONSTANTS and source not in parser.columns:
        return Constant(source, value=float(CONSTANTS[source]))
    if field != "censoring" or (text := _get_string(tokens)) is None:
        return parser.parse_expression(tokens)
    if (code := CENSORING_CODES.get(text.strip().casefold())) is None:
        raise OgiveError(
            f"A string in cens() must be 'none', 'left', 'right' or 'interval', not {quote_value(text)}. "
            "Write the name of a column without quotes."
        )
    return Constant(source, value=float(code))


def _get_string(tokens: Tokens) -> str | None:
    """Return the text between the quotes, if the tokens are one string literal."""
    return tokens[0].text[1:-1] if len(tokens) == 1 and tokens[0].kind == "string" else None


def _parse_outcome(tokens: Tokens) -> dict[str, Tokens]:
    if pair := parse_call_arguments(tokens, "cbind"):
        if len(pair) != 2:
            raise OgiveError(f"Write cbind(successes, failures), not {quote_value(format_tokens(tokens))}.")
        # In cbind(s, n - s) the trials are just n, so that new rows need no s.
        total, *subtrahends = split_tokens(pair[1], "-")
        if total and subtrahends == [pair[0]] and len(split_tokens(pair[0], "+")) == 1:
            return {"outcome": pair[0], "trials": total}
        successes, failures = (Token("bracket", "(", tuple(side)) for side in pair)
        return {"outcome": pair[0], "trials": [successes, Token("symbol", "+"), failures]}
    if arguments := parse_call_arguments(tokens, "Surv") or parse_call_arguments(tokens, "surv"):
        return _parse_surv(arguments, format_tokens(tokens))
    if len(split_tokens(tokens, "+")) > 1:
        raise OgiveError(
            f"A model has one outcome. For a sum, write {quote_value(f'I({format_tokens(tokens)})')}."
        )
    return {"outcome": tokens}


def _parse_surv(arguments: list[list[Token]], source: str) -> dict[str, Tokens]:
    options = {"type": ("type",), "censored": ("censored",)}
    keywords = [x for x in arguments if x[1:] and x[0].text in options and x[1].is_symbol("=")]
    times: dict[str, tuple[str, ...]] = {"outcome": ("time",), "event": ("event", "time2")}
    if len(arguments) - len(keywords) == 3 and _get_string(arguments[2]) is None:
        times = {"start": ("time", "start"), "outcome": ("time2", "stop"), "event": ("event",)}
    parts = _bind_arguments(arguments, times | options)
    censoring_type = _get_string(parts.pop("type")) if "type" in parts else None
    if "censored" in parts and "event" in parts:
        parts["cause"], operand = parts["event"], Token("bracket", "(", tuple(parts["event"]))
        operands = parts["event"] if len(parts["event"]) == 1 else [operand]
        parts["event"] = [*operands, Token("symbol", "!="), *parts.pop("censored")]
    is_complete = "outcome" in parts and "censored" not in parts and len(arguments) - len(keywords) <= 3
    if is_complete and censoring_type in (None, "counting" if "start" in parts else "right"):
        return parts | ({"lower_bound": parts["start"]} if "start" in parts else {})
    if censoring_type == "interval2" and parts.keys() == {"outcome", "event"}:
        interval = [Token("string", "'interval'")]
        return {"outcome": parts["outcome"], "censoring": interval, "interval_end": parts["event"]}
    raise OgiveError(
        "Write Surv(time, event), Surv(start, stop, event), Surv(time, cause, censored='none') or "
        f"Surv(lower, upper, type='interval2'), not {quote_value(source)}. For other censoring, write "
        "time | cens(kind, upper)."
    )


def _check_sigma_argument(value: Tokens, error: Tokens) -> None:
    """Accept sigma=FALSE in se(), which is the default in brms."""
    boolean = CONSTANTS.get(format_tokens(value))
    if boolean is True:
        raise OgiveError(
            f"For sigma=TRUE, write se({format_tokens(error)}) and add a group term with a level for each "
            "row, such as (1 | study). The model is the same, and the sd of that term is sigma."
        )
    if boolean is not False:
        raise OgiveError(f"In se(), sigma= must be TRUE or FALSE, not {quote_value(format_tokens(value))}.")


def _parse_addition(tokens: Tokens) -> dict[str, Tokens]:
    name = tokens[0].text if tokens else ""
    parts = _bind_arguments(
        parse_call_arguments(tokens, name), _ADDITIONS.get(name.removeprefix("resp_"), {})
    )
    if not parts or list(parts) in (["interval_end"], ["sigma"]):
        reject_unsupported_function(name, format_tokens(tokens))
        raise OgiveError(
            f"Only {_USAGE} may follow the outcome's |, not {quote_value(format_tokens(tokens))}. "
            "For counts of repeated rows, use weights='column' (--weights)."
        )
    if "sigma" in parts:
        _check_sigma_argument(parts.pop("sigma"), parts["error"])
    return parts


def _bind_arguments(
    arguments: list[list[Token]], parameters: dict[str, tuple[str, ...]]
) -> dict[str, Tokens]:
    """Return the `arguments` by parameter name, or an empty dict if they do not match `parameters`."""
    parts: dict[str, Tokens] = {}
    for position, argument in zip(parameters, arguments, strict=False):
        *keyword, value = split_tokens(argument, "=")
        names = [
            name
            for name, spellings in parameters.items()
            if keyword and format_tokens(keyword[0]) in spellings
        ]
        if value and len(keyword) == len(names):
            parts[names[0] if names else position] = value
    return parts if len(parts) == len(arguments) else {}
