"""Priors written as text, such as 'normal(0, 2.5, autoscale=True)'."""

import ast
import re
from dataclasses import fields
from typing import Any

from ogive.errors import OgiveError, create_unknown_name_error, create_unsupported_error
from ogive.priors import correlation, horseshoe, interval, positive, real
from ogive.priors.base import Prior
from ogive.text import BOOLEANS_BY_TEXT, format_list, quote_value

MAX_PRIOR_TEXT_LENGTH = 200  # characters: no prior needs more, and deep nesting would exhaust Python's parser
_PRIOR_CLASSES: dict[str, Any] = {
    kind.name: kind
    for module in (real, positive, interval, correlation, horseshoe)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Prior) and "name" in vars(kind)
}
# Priors of other packages, by a pattern for their names without underscores.
_UNSUPPORTED_PRIORS = {
    "hsplus|r2(d2)?|lasso|spike(and)?slab|productnormal": "shrinkage priors",
    "dirichlet|weibull|logistic|skewnormal|pareto"
    "|(inv|inverse)?wishart|decov|multinormal": "the prior distribution",
}


def to_prior(source: object) -> Prior:
    if isinstance(source, Prior):
        return source
    if not isinstance(source, str) or len(source) > MAX_PRIOR_TEXT_LENGTH:
        raise _create_parse_error(source)
    name = source.partition("(")[0].strip().lower()
    if re.fullmatch("regulari[sz]ed_?horseshoe|hs", name):
        raise OgiveError(f"In place of {quote_value(source)}, write horseshoe() or horseshoe(expected=5).")
    if half := re.fullmatch("half_?(normal|cauchy)", name):
        raise OgiveError(f"In place of {quote_value(source)}, write {half[1]}(0, scale, lower=0).")
    for pattern, feature in _UNSUPPORTED_PRIORS.items():
        if name not in _PRIOR_CLASSES and re.fullmatch(pattern, name.replace("_", "")):
            raise create_unsupported_error(
                feature, source, f"Its priors are {format_list(sorted(_PRIOR_CLASSES), max_items=40)}."
            )
    try:
        call = ast.parse(source.strip(), mode="eval").body
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise _create_parse_error(source)
        arguments = [_evaluate_constant(argument) for argument in call.args]
        keywords = {str(keyword.arg): _evaluate_constant(keyword.value) for keyword in call.keywords}
    except SyntaxError, ValueError, TypeError, ArithmeticError:
        raise _create_parse_error(source) from None
    if (prior_class := _PRIOR_CLASSES.get(call.func.id.lower())) is None:
        raise create_unknown_name_error("prior distribution", call.func.id, sorted(_PRIOR_CLASSES))
    try:
        return prior_class(*arguments, **keywords)
    except TypeError:
        names = ", ".join(field.name for field in fields(prior_class) if not field.kw_only)
        raise _create_parse_error(
            source, f"as {prior_class.name}({names}), with any limits as lower= and upper="
        ) from None


def _create_parse_error(source: object, example: str = "like 'normal(0, 2.5)'") -> OgiveError:
    return OgiveError(f"Cannot read the prior {quote_value(source)}. Write it {example}.")


def _evaluate_constant(node: ast.expr) -> float | bool:
    if isinstance(node, ast.Name) and node.id.lower() in BOOLEANS_BY_TEXT:
        return BOOLEANS_BY_TEXT[node.id.lower()]
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return _evaluate_constant(node.left) / _evaluate_constant(node.right)
    value = ast.literal_eval(node)
    return value if isinstance(value, bool) else float(value)
