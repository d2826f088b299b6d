"""Names, functions, R syntax and group terms."""

import re

import numpy as np
import pandas as pd
import pytest

import ogive
from design.design_helpers import build_design, make_table
from ogive import OgiveError

DATA = make_table()
X, Z = DATA.x, DATA.z


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(x^2)", X**2),
        ("I(-x^2)", -(X**2)),
        ("I(2^-x)", 2**-X),
        ("log(x, 2)", np.log2(X)),
        ("log(x, base=10)", np.log10(X)),
        ("exp10(z)", 10**Z),
        ("round(x, digits=1)", X.round(1)),
        ("ceiling(x)", np.ceil(X)),
        ("pmin(x, 3)", np.minimum(X, 3)),
        ("sin(2 * pi * x)", np.sin(2 * np.pi * X)),
        ("ifelse(z > 0, log(z), 0)", np.log(Z.where(Z > 0, 1))),
        ("I(x > 2 & z < 0 | !flag)", (X > 2) & (Z < 0) | ~DATA.flag),
        ("I(2 < x <= 3)", (X > 2) & (X <= 3)),
        ("I(k % 2)", DATA.k % 2),
        ("I(a %in% c('p', 'r'))", DATA.a != "q"),
        ("I(k not in [1, 10, 99])", DATA.k.isin([2, 3])),
        ('I("p" == a)', DATA.a == "p"),
        ("I(flag %in% c(1))", DATA.flag),
        ("I(flag == T)", DATA.flag),
        ("I(flag == FALSE)", ~DATA.flag),
        ("I(x - x.mean())", X - X.mean()),
        ("scale(x, scale=F)", X - X.mean()),
        ("scale(x, center=FALSE)", X / np.sqrt((X**2).sum() / 59)),
        ("scale(x, center=1, scale=2)", (X - 1) / 2),
        ("poly(x, 2, raw=TRUE)", X**2),
        ("poly(x, degree=2, raw=T)", X**2),
        ("as.factor(k)", DATA.k == 10),
        ("factor(k, levels=c(10, 3, 2, 1))", DATA.k == 1),
        (f"I({' + '.join(['x'] * 100)})", 100 * X),
    ],
)
def test_the_last_column(term, expected):
    np.testing.assert_allclose(
        build_design(f"y ~ {term}").matrix[:, -1], np.asarray(expected, float), atol=1e-12
    )


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("y ~ .", "Intercept x z a[T.q] a[T.r] b[T.v] k flag"),
        ("y ~ . - a - k - 1", "x z b[u] b[v] flag"),
        ("log(x) ~ . - a + offset(z) + (1 | b)", "Intercept y k flag"),
        ("y ~ x %in% b", "Intercept b[u]:x b[v]:x"),
        ("y ~ (1 | a) - 1 + x", "x"),
        ("y ~ x +\n  z", "Intercept x z"),
    ],
)
def test_terms(formula, names):
    assert build_design(formula).names == names.split()


def test_the_dot_leaves_out_the_weights():
    assert build_design("y ~ .", DATA[["y", "x", "k"]], weights="k").names == ["Intercept", "x"]


def test_a_subtracted_column_drops_no_rows():
    assert len(build_design("y ~ . - z", DATA.assign(z=np.nan)).y) == 60


@pytest.mark.parametrize("outcome", ["cbind(k, n - k)", "k | trials(n)"])
def test_successes_and_trials(outcome):
    (block,) = build_design(f"{outcome} ~ x", DATA.assign(n=DATA.k + 2), "binomial").blocks
    np.testing.assert_array_equal(block.response[:2], [DATA.k, DATA.k + 2])


def test_offsets_add_up_and_a_repeated_one_counts_once():
    (block,) = build_design("k ~ offset(log(x)) + offset(z) + offset(z)", family="poisson").blocks
    np.testing.assert_allclose(block.offset, np.log(X) + Z)


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ x^2", "I(x^2)"),
        ("y ~ log(x + 1)^2", "I(log(x + 1)^2)"),
        ("y ~ x**0.5", "I(x^0.5)"),
        ("y ~ x / 100", "inside I()"),
        ("y ~ x > 2", "inside I()"),
        ("y ~ x z", "backticks"),
        ("y ~ d$x", "without its table"),
        ("y ~ I(k %% 2)", "I(x % 2)"),
        ("y ~ I(flag && flag)", "single &"),
        ("y ~ relevel(a, ref='q')", "reference="),
        ("y ~ ns(x, 3)", "cr(x"),
        ("y ~ min(x, 3)", "pmin(a, b)"),
        ("y ~ bs(x, intercept=TRUE)", "include_intercept"),
        ("y ~ poly(x, z, degree=2)", "poly(x, degree, raw)"),
        ("y ~ poly(x, 2, raw='no')", "True or False"),
        ("y ~ poly(k, 4)", "number of distinct values"),
        ("y ~ poly(flag, 2)", "number of distinct values"),
        ("y ~ bs(x, knots=[9])", "between its bounds"),
        ("y ~ log(poly(x, 2))", "a term of its own"),
        ("y ~ np.std(x)", "sd(...)"),
        ("y ~ lgo(x)", "Did you mean 'log'"),
        ("y ~ flg", "Did you mean 'flag'"),
        ("y ~ C(a, contr.treatment(base='Q'))", "Did you mean 'q'"),
        ("y ~ C(a, contr.sum(2))", "reference level"),
        ("y ~ C(a, levels=['p', 'q'])", "but it is 'r' in row"),
        ("y ~ C(b, levels=['u', 'v', 'w'])", "no level of 'b' called 'w'"),
        ("y ~ I(a == 'P')", "Did you mean 'p'"),
        ("y ~ x * offset(z)", "a term of its own"),
        ("y ~ x + 1 | a", "(1 | group)"),
        ("y ~ x * (1 | a)", "(1 | group)"),
        ("y ~ (0 | a)", "(1 + x | group)"),
        ("y ~ x +", "nothing on one side"),
        ("y ~ x:", "nothing on one side"),
        ("y ~ (x", "never closed"),
        ("y ~ I(x == 'p')", "no value of 'x' called 'p'"),
        ("y + z ~ x", "I(y + z)"),
        ("y | weights(k) ~ x", "weights="),
        ("cbind(k) ~ x", "cbind(successes, failures)"),
        ("y ~ x + (y | a)", "also among the predictors"),
        ("~ x", "'y ~ x'"),
        (DATA, "formula comes first"),
    ],
)
def test_a_mistake_says_what_to_write(formula, advice):
    with pytest.raises(OgiveError, match=re.escape(advice)):
        build_design(formula)


@pytest.mark.parametrize(
    "name",
    [
        "a b",
        "größe",
        "体重",
        "a.b",
        "class",
        "in",
        "C",
        "scale",
        "log",
        "T",
        "pi",
        "None",
        "2020",
        "_0",
        "x:z",
    ],
)
def test_any_column_name(name):
    data = DATA.rename(columns={"x": name})
    spellings = [f"`{name}`", name] if name.replace(".", "").isidentifier() else [f"`{name}`"]
    for spelling in spellings:
        built = build_design(f"y ~ {spelling} + scale(log({spelling})) + C(k)", data)
        assert built.names[1] == name
        np.testing.assert_array_equal(built.matrix, build_design("y ~ x + scale(log(x)) + C(k)").matrix)


def test_similar_names_learn_their_own_transforms():
    built = build_design("y ~ scale(`a b`) + scale(a.b)", DATA.rename(columns={"x": "a b", "z": "a.b"}))
    np.testing.assert_array_equal(built.matrix, build_design("y ~ scale(x) + scale(z)").matrix)


def test_an_accent_matches_however_it_is_stored():
    assert build_design("y ~ caf\u00e9", DATA.rename(columns={"x": "cafe\u0301"})).names[1] == "cafe\u0301"


def test_columns_named_like_parameters():
    fit = ogive.fit("y ~ sigma + Intercept", DATA.rename(columns={"x": "sigma", "z": "Intercept"}), seed=1)
    assert list(fit.draws) == ["Intercept", "`sigma`", "`Intercept`", "sigma"]


@pytest.mark.parametrize(
    ("term", "sds", "correlations"),
    [
        ("(x | a)", ["sd(Intercept | a)", "sd(x | a)"], ["cor(Intercept, x | a)"]),
        ("(1 + x || a)", ["sd(Intercept | a)", "sd(x | a)"], []),
        ("(0 + x | a) + (1 | a) + (1 | a)", ["sd(x | a)", "sd(Intercept | a)"], []),
        ("(1 | a/b)", ["sd(Intercept | a)", "sd(Intercept | a:b)"], []),
        ("(0 + b | a:k)", ["sd(b[u] | a:k)", "sd(b[v] | a:k)"], ["cor(b[u], b[v] | a:k)"]),
    ],
)
def test_group_terms(term, sds, correlations):
    groupings = build_design(f"y ~ {term}").design.groupings
    assert [name for grouping in groupings for name in grouping.sd_names] == sds
    assert [name for grouping in groupings for name in grouping.correlation_names] == correlations


def test_numbers_as_group_labels():
    built = build_design("y ~ (1 | g)", DATA.assign(g=pd.Series([308, "308.0", " 9", 9.0, 1000] * 12)))
    assert built.design.group_levels == {"g": ("9", "308", "1000")}
    assert built.blocks[0].groups[0][0].codes[:5].tolist() == [1, 1, 0, 0, 2]


def test_long_identifiers_stay_apart():
    data = DATA.assign(g=2**60 + DATA.k)
    assert len(build_design("y ~ (1 | g)", data).design.group_levels["g"]) == 4
    np.testing.assert_array_equal(build_design(f"y ~ I(g in [{2**60 + 1}])", data).matrix[:, 1], DATA.k == 1)


def test_colons_in_nested_labels_do_not_merge_groups():
    data = DATA.assign(a=["s:t", "s", "s:t\\", "s"] * 15, b=["u", "t:u", "u", "t\\:u"] * 15)
    assert len(build_design("y ~ (1 | a:b)", data).design.group_levels["a:b"]) == 4


def test_a_group_term_needs_two_groups():
    with pytest.raises(OgiveError, match="'a' has one level, 'p'"):
        build_design("y ~ (1 | a)", DATA.assign(a="p"))


def test_a_name_in_another_letter_case():
    data = DATA[["y", "x", "k"]].rename(columns=str.upper)
    built = build_design("y ~ x + .", data, weights="k")
    assert built.names == ["Intercept", "x"] and built.blocks[0].weight.sum() == DATA.k.sum()
    np.testing.assert_array_equal(built.matrix[:, 1], X)
    with pytest.raises(OgiveError, match="no column 'aB'"):
        build_design("y ~ aB", DATA.assign(ab=X, AB=Z))


def test_a_function_with_its_r_package():
    assert build_design("y ~ splines::bs(x, df=4)").names == build_design("y ~ bs(x, df=4)").names


def test_new_rows_need_no_successes():
    assert build_design("cbind(k, n + 1 - k) ~ x", DATA.assign(n=12), "binomial").code_rows(
        {"x": 2, "n": 5}
    ).shape == (
        1,
        2,
    )


@pytest.mark.parametrize(
    "term", ["I(x^2)", "I( x>2&flag )", 'I(a=="p")', "log(x,base=2):z", "splines::bs(x,df=4)"]
)
def test_a_prior_under_the_formulas_own_spelling(term):
    fit = ogive.fit(f"y ~ {term}", DATA, priors={term: "normal(7, 0.0001)"}, draws=40, seed=1)
    assert fit.summary()["mean"].iloc[1] == pytest.approx(7, abs=0.01)
