"""The elementwise functions that a formula may call."""

import ast
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from ogive.errors import create_unsupported_error
from ogive.numerics import Array
from ogive.tables.columns import Labels, fold_label


class Function(NamedTuple):
    compute: Callable[..., Any]
    argument_count: int = 1
    optional_parameter: str | None = None  # the name of an optional second parameter
    is_step_function: bool = False  # if so, no slope is reported
    input_kind: Literal["numbers", "labels", "dates", "hours"] = "numbers"


def _create_date_function(unit: str, extract_component: Callable[[Any], Any]) -> Function:
    """Return a function that applies `extract_component` to a date's count of `unit`s since 1970."""

    def compute(days: Array) -> Array:
        dates = np.floor(days).astype(np.int64).astype("datetime64[D]")
        return extract_component(dates.astype(f"datetime64[{unit}]").astype(np.int64)).astype(float)

    return Function(compute, is_step_function=True, input_kind="dates")


def _create_predicate(predicate: Callable[..., Any]) -> Function:
    """Wrap `predicate` so that it propagates NaN, such as the result of log(-1)."""

    def compute(*values: Array) -> Any:
        is_undefined = reduce(np.logical_or, map(np.isnan, values))
        return (
            np.where(is_undefined, np.nan, predicate(*values)) if is_undefined.any() else predicate(*values)
        )

    return Function(compute, is_step_function=True)


def create_comparison(operators: Sequence[np.ufunc]) -> Function:
    """Return the function for a chained comparison, such as a < b <= c."""

    def evaluate_chain(*operands: Array) -> Any:
        return reduce(
            np.logical_and,
            (compare(*pair) for compare, pair in zip(operators, pairwise(operands), strict=True)),
        )

    return _create_predicate(evaluate_chain)


def _compute_log(x: Array, base: Array | None = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _round_values(x: Array, digits: Array | float = 0.0) -> Array:
    scale = np.power(10.0, digits)
    return np.rint(x * scale) / scale


def _select_where(condition: Array, if_true: Array, if_false: Array) -> Array:
    return np.where(np.isnan(condition), np.nan, np.where(condition, if_true, if_false))


def _lowercase_labels(labels: Labels) -> Labels:
    return labels.rename_levels([fold_label(name) for name in labels.names])


_NUMPY_FUNCTION_NAMES = "log1p log2 log10 exp expm1 exp2 sqrt cbrt square abs sin cos tan tanh"
FUNCTIONS: dict[str, Function] = {
    **{name: Function(getattr(np, name)) for name in _NUMPY_FUNCTION_NAMES.split()},
    **{
        prefix + name: Function(getattr(np, f"arc{name}"))
        for name in ("sin", "cos", "tan", "sinh")
        for prefix in ("a", "arc")
    },
    **{name: Function(getattr(np, name), is_step_function=True) for name in ("floor", "sign")},
    **dict.fromkeys(("ceil", "ceiling"), Function(np.ceil, is_step_function=True)),
    **dict.fromkeys(("minimum", "pmin"), Function(np.minimum, 2)),
    **dict.fromkeys(("maximum", "pmax"), Function(np.maximum, 2)),
    **dict.fromkeys(("where", "ifelse"), Function(_select_where, 3)),
    **dict.fromkeys(
        ("lower", "tolower"), Function(_lowercase_labels, is_step_function=True, input_kind="labels")
    ),
    "log": Function(_compute_log, optional_parameter="base"),
    "exp10": Function(lambda x: np.power(10.0, x)),
    "power": Function(np.power, 2),
    "clip": Function(np.clip, 3),
    "round": Function(_round_values, optional_parameter="digits", is_step_function=True),
    "days": Function(np.positive, input_kind="dates"),
    "hours": Function(np.positive, input_kind="hours"),
    "year": _create_date_function("Y", lambda years: years + 1970),
    "month": _create_date_function("M", lambda months: months % 12 + 1),
    "weekday": _create_date_function("D", lambda days: (days + 3) % 7 + 1),  # 1970 began on a Thursday
}

OPERATORS: dict[type, Function] = {
    ast.Add: Function(np.add),
    ast.Sub: Function(np.subtract),
    ast.Mult: Function(np.multiply),
    ast.Div: Function(np.divide),
    ast.Pow: Function(np.power),
    ast.Mod: Function(np.mod, is_step_function=True),
    ast.USub: Function(np.negative),
    ast.UAdd: Function(np.positive),
    ast.And: _create_predicate(lambda *values: reduce(np.logical_and, values)),
    ast.Or: _create_predicate(lambda *values: reduce(np.logical_or, values)),
    ast.Not: _create_predicate(np.logical_not),
}

COMPARISONS: dict[type, np.ufunc] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}

# Functions of R and other packages, and what to write in their place.
FUNCTION_REPLACEMENTS = {
    "relevel": "g, and give reference={'g': 'level'} (--reference)",
    "ordered": "C(g, contr.poly), or for an outcome order=[...] (--order)",
    "interaction": "a:b",
    "ns": "cr(x, df=4, constraints='center')",
    "rcs": "cr(x, df=4, constraints='center')",
    **dict.fromkeys(("p", "prop", "proportion"), "successes | trials(n) ~ ..."),
    **dict.fromkeys(("pspline", "lo"), "s(x)"),
    "hsgp": "gp(x)",
    "ln": "log(x)",
    "as.numeric": "I(1 * x), or make a factor's codes a column",
    "as.integer": "floor(x)",
    "as.character": "C(x)",
    "as.Date": "days(x)",
    "is.na": "a column that marks the missing rows, as rows with a missing value are left out",
    "cut": "I(x > 10), or make the bands a column",
    "lag": "the lagged values as a column of their own",
    "Q": "the name in backticks, as in `body mass`",
    "offset": "offset(...) as a term of its own, joined by +",
    "strata": "strata(g) as a term of its own, joined by +. For a slope in each stratum, add x:C(g)",
    **dict.fromkeys(("ar", "ar1", "corAR1", "corCAR1"), "ar(time, gr=id) as a term of its own, joined by +"),
    **dict.fromkeys(("unstr", "us", "corSymm"), "unstr(visit, gr=id) as a term of its own, joined by +"),
    **dict.fromkeys(("cosy", "corCompSymm"), "(1 | id), which makes the rows of an id equally correlated"),
    "car": "car(W, gr=area) as a term of its own, joined by +",
    "gr": "(1 | gr(species, cov=A)), with nothing else after the |",
    "absorb": "absorb(g) as a term of its own, joined by +. For a slope in each level, add x:C(g)",
    "trials": "successes | trials(n) ~ ...",
    "cbind": "cbind(successes, failures) ~ ..., alone before the ~",
    "Surv": "Surv(time, event) ~ ..., before the ~",
    **dict.fromkeys(("cens", "censored"), "y | cens(c) ~ ..."),
    **dict.fromkeys(("trunc", "truncated"), "y | trunc(lower=0) ~ ..., or floor(x) to round a number down"),
    "se": "y | se(s) ~ ...",
    "weights": "weights='column' (--weights) if they count repeated rows, or else sampling_weights='column'",
}

MATCHED_SET_ADVICE = (
    "For conditional logistic regression, write 'case ~ x + strata(set)' with family='bernoulli'."
)

# Unsupported functions of brms, mgcv and survival: the feature's name, and the closest alternative.
UNSUPPORTED_FUNCTIONS = {
    name: (feature, alternative)
    for names, feature, alternative in [
        ("ti t2", "that kind of tensor product", "For main effects and their interaction, write te(x, z)."),
        ("me", "measurement error in predictors", ""),
        ("mi", "imputation by mi()", "For missing predictors, remove it and give impute=True (--impute)."),
        ("ma arma", "moving averages", "A longer autoregression, as in ar(time, p=2), is similar."),
        ("sar", "simultaneous autoregression", "For areas, write car(W, gr=area)."),
        ("fcor", "a known covariance of residuals", "For one of effects, write (1 | gr(g, cov=A))."),
        ("frailty", "frailty() in a formula", "For a lognormal frailty, write (1 | g)."),
        ("cluster", "cluster() in a formula", "For clustered intervals, give clusters='g' (--clusters)."),
        (
            "tt",
            "tt() in a formula",
            "Split each row at a time t, as the manual shows, and add x:I(start >= t).",
        ),
        ("mvbind mvbf", "models of several outcomes", "Fit each outcome by itself."),
        ("mm mmc", "multiple membership", ""),
        ("nlf", "non-linear formulas", ""),
        ("thres", "cut points that differ by group", ""),
    ]
    for name in names.split()
}


def reject_unsupported_function(name: str, call: str) -> None:
    if entry := UNSUPPORTED_FUNCTIONS.get(name.lower().removeprefix("resp_")):
        feature, alternative = entry
        raise create_unsupported_error(feature, call, alternative)
