"""Any text gives a result or an OgiveError, runs no code, and is refused before it allocates much."""

import contextlib
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ogive
from design.design_helpers import build_design, make_table
from ogive import OgiveError
from ogive.formula.functions import FUNCTIONS
from ogive.formula.transforms import TRANSFORMS

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
DATA = make_table()
NAMES = "x z a k flag sigma `x` . T None pi contr.sum contr.treatment('q')"
VALUES = "0 1 2 3 -1 0.5 1e308 1e999 'p' '' [] [2,3] [[1]] c('p','q') " + "9" * 400
LEAVES = [*NAMES.split(), *VALUES.split()]
OPERATORS = [*"+-*/:^|&<%,", "**", "%in%", "||", "==", "!=", ">=", "and", "in"]
KEYWORDS = [
    *("df", "knots", "degree", "raw", "levels", "base", "center", "scale", "ddof"),
    *("lower_bound", "constraints", "extrapolation"),
]
FUNCTION_NAMES = [
    *FUNCTIONS,
    *TRANSFORMS,
    *["I", "C", "bs", "cr", "poly", "scale", "offset", "x.mean", ""] * 4,
]


def extend_expression(children):
    settings = st.tuples(st.sampled_from(KEYWORDS), st.sampled_from(LEAVES)).map("=".join)
    arguments = st.tuples(children, st.lists(children | settings, max_size=2)).map(
        lambda a: ", ".join([a[0], *a[1]])
    )
    calls = st.builds("{}({})".format, st.sampled_from(FUNCTION_NAMES), arguments)
    return calls | st.tuples(children, st.sampled_from(OPERATORS), children).map(" ".join)


NEARLY_VALID = st.recursive(
    st.sampled_from(["x", "z", "k", "a"]) | st.sampled_from(LEAVES), extend_expression, max_leaves=5
)
RANDOM_TOKENS = st.lists(st.sampled_from([*LEAVES, *OPERATORS, *"()()[]{}~!=`'\\ ", "I(", "C("]), max_size=10)
TEXT = NEARLY_VALID | RANDOM_TOKENS.map("".join) | st.text(max_size=12)
fuzz = settings(max_examples=600, derandomize=True, deadline=None, database=None)


@fuzz
@given(TEXT, st.sampled_from(["y ~ {}", "y ~ I({})", "{} ~ x", "y ~ (x | {})", "y ~ ({} | b)"]))
def test_any_formula(text, form):
    with contextlib.suppress(OgiveError):
        assert np.isfinite(build_design(form.format(text), DATA).matrix).all()


@pytest.fixture(scope="module")
def fit():
    return ogive.fit("y ~ x + z + k + a", DATA, seed=1)


@fuzz
@given(text=TEXT, form=st.sampled_from(["{}", "{} > 0"]))
def test_any_statement(fit, text, form):
    with contextlib.suppress(OgiveError):
        assert 0 <= fit.probability(form.format(text)) <= 1


def test_a_statement_is_about_numbers(fit):
    assert fit.probability("x > 0 & abs(z) < 0.1") == np.mean(
        (fit.draws["x"] > 0) & (abs(fit.draws["z"]) < 0.1)
    )
    with pytest.raises(OgiveError, match="a parameter is a number"):
        fit.probability("days(x) > 0")


@pytest.mark.parametrize(
    "code",
    [
        "open('made', 'w')",
        "__import__('os').mkdir('made')",
        "x.tofile('made')",
        "np.save('made', x)",
        "(lambda: open('made', 'w'))()",
        "[open('made', 'w') for k in x]",
        "bs(x, df=open('made', 'w'))",
        "C(a, contr.treatment(open('made', 'w')))",
        'f\'{open("made", "w")}\'',
        "x.__class__",
    ],
)
def test_code_is_never_run(code, fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for formula in (f"y ~ {code}", f"y ~ I({code})", f"y ~ {{{code}}}", f"{code} ~ x"):
        with pytest.raises(OgiveError):
            build_design(formula)
    with pytest.raises(OgiveError):
        fit.probability(f"{code} > 0")
    assert not list(tmp_path.iterdir())


WIDE = pd.DataFrame(np.random.default_rng(0).normal(size=(5, 150))).add_prefix("v").assign(y=range(5))
TALL = make_table(5000).assign(g=np.arange(5000) % 2500, h=np.arange(5000) % 100)
OVER_LIMIT_CASES = {
    "length": ("y ~ " + "x + " * 20_000 + "x", DATA),
    "nesting": ("y ~ " + "(" * 21 + "x" + ")" * 21, DATA),
    "tokens": ("y ~ I(" + "x + " * 300 + "x)", DATA),
    "depth": ("y ~ I(" + "-" * 400 + "x)", DATA),
    "all tokens": ("y ~ " + "+".join(f"I({'x+' * 100}{k})" for k in range(60)), DATA),
    "bases": ("y ~ " + "+".join(f"bs(x + {k}, df=200)" for k in range(1000)), DATA),
    "labels": ("y ~ (1 | y2)", {"y": np.arange(200_001.0), "y2": np.arange(200_001.0)}),
    "pairs": ("y ~ .^2", WIDE),
    "powers": ("y ~ ((.^8)^8)^8", WIDE),
    "crossing": ("y ~ " + "*".join(f"v{k}" for k in range(40)), WIDE),
    "repeats": ("y ~ " + "+".join("." * 2000), WIDE),
    "order": ("y ~ " + ":".join(f"v{k}" for k in range(9)), WIDE),
    "group terms": ("y ~ " + "+".join(f"(1 | v{k})" for k in range(51)), WIDE),
    "levels": ("y ~ C(g)", TALL),
    "cells": ("y ~ C(h):bs(x, df=30)", TALL),
    "varying": ("y ~ (C(h) | a)", TALL),
    "contrast": ("y ~ C(h, contr.poly)", TALL),
    "knots": ("y ~ bs(x, df=1e9)", DATA),
    "degree": ("y ~ poly(x, 1e9)", DATA),
}


@pytest.mark.parametrize(("formula", "data"), OVER_LIMIT_CASES.values(), ids=OVER_LIMIT_CASES)
def test_limits_refuse_before_allocating(formula, data):
    build_design("y ~ bs(x)")  # so that imports are not counted
    tracemalloc.start()
    try:
        with pytest.raises(OgiveError, match=r"limit|from \d+ to \d+"):
            build_design(formula, data)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


def test_nested_chains_of_comparisons_do_not_double_the_work():
    term = "x > 2"
    for _ in range(19):
        term = f"0 < ({term}) < 2"
    built = build_design(f"y ~ I({term})")
    assert len(list(built.design.formula.factors[0].walk_nodes())) < 100
    np.testing.assert_array_equal(built.matrix[:, 1], DATA.x > 2)
