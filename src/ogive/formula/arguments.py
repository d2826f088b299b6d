"""Parse the settings in a function call, which must be literals and are never evaluated."""

import ast
import inspect
import math
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula.transforms import TRANSFORMS
from ogive.tables.columns import format_label
from ogive.text import BOOLEANS_BY_TEXT, quote_value

CONSTANTS = {
    **{
        name: truth
        for word, truth in BOOLEANS_BY_TEXT.items()
        for name in (word.title(), word.upper(), word[0].upper())
    },
    **dict.fromkeys(("pi", "np.pi"), math.pi),
}
_CONTRASTS = ("treatment", "sum", "helmert", "diff", "poly", "sas")


def parse_literal(node: ast.expr) -> Any:
    match node:
        case ast.Name(id="None" | "NULL"):
            return None
        case ast.Name(id=name) if name in CONSTANTS:
            return CONSTANTS[name]
        case ast.List(items) | ast.Tuple(items) | ast.Call(ast.Name(id="c"), items, []):
            return [parse_literal(item) for item in items]
        case ast.Constant(str() as text):
            return text
        case ast.Constant(int() | float() as value):
            # A long identifier keeps its digits; a number too long for a float becomes infinite.
            return value if abs(value) < 1e300 else math.inf
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as operand):
            return -parse_literal(operand)
    raise OgiveError(
        f"{quote_value(ast.unparse(node))} must be a plain number, text in quotes or a list of them."
    )


def parse_literal_labels(node: ast.expr) -> tuple[str, ...]:
    """Return a literal, or a list of literals, as distinct labels."""
    values = parse_literal(node)
    return tuple(dict.fromkeys(map(format_label, values if isinstance(values, list) else [values])))


def create_signature_error(label: str, name: str, parameters: Sequence[str]) -> OgiveError:
    hint = f" For the {name}imum of two values, use p{name}(a, b)." if name in ("min", "max") else ""
    return OgiveError(f"{quote_value(label)} does not match {name}({', '.join(parameters)}).{hint}")


def bind_arguments(
    label: str,
    name: str,
    parameters: Sequence[str],
    positional: Sequence[ast.expr],
    keywords: Mapping[str, ast.expr],
) -> dict[str, ast.expr]:
    """Return the arguments by parameter name, except the first, which is the column."""
    bound = dict(zip(parameters, positional[1:], strict=False))
    if len(positional) != 1 + len(bound) or not set(keywords) <= set(parameters) - set(bound):
        raise create_signature_error(label, name, ["x", *parameters])
    return bound | dict(keywords)


@cache
def list_transform_parameters(name: str) -> list[str]:
    return list(inspect.signature(TRANSFORMS[name].learn).parameters)[1:]


def parse_factor_settings(
    contrasts: ast.expr | None = None, levels: ast.expr | None = None
) -> dict[str, Any]:
    """Return the keyword arguments for a `Categorical`."""
    settings: dict[str, Any] = {} if levels is None else {"levels": parse_literal_labels(levels)}
    if contrasts is None:
        return settings
    call = contrasts if isinstance(contrasts, ast.Call) else ast.Call(contrasts, [], [])
    contrast = ast.unparse(call.func).removeprefix("contr.").lower()
    if contrast not in _CONTRASTS:
        raise create_unknown_name_error(
            "contrast", ast.unparse(call.func), [f"contr.{name}" for name in _CONTRASTS]
        )
    positional = [*call.args, *(keyword.value for keyword in call.keywords)]
    if positional:
        sets_base = all(keyword.arg in ("base", "reference") for keyword in call.keywords)
        if contrast != "treatment" or len(positional) > 1 or not sets_base:
            raise OgiveError(
                f"Cannot use {quote_value(ast.unparse(call))}. The one setting of a contrast is the "
                "reference level, as in contr.treatment(base='level')."
            )
        settings["base"] = format_label(parse_literal(positional[0]))
    return settings | {"contrast": contrast}
