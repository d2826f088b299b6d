"""An error names its cause: missing values, weights that are not counts, or an unsupported feature."""

import numpy as np
import pytest

import ogive
from design.design_helpers import build_design, make_table
from ogive import OgiveError

DATA = make_table().assign(is_u=lambda d: (d.b == "u") * 1, pool=lambda d: d.z.where(d.b == "u"))


@pytest.mark.parametrize("partitioned", [False, True])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ b + pool",
        "y ~ is_u:pool",
        "y ~ scale(is_u) + pool",
        "y ~ I(is_u > 0) + pool",
        "y ~ C(is_u) + pool",
        "y ~ pool + (1 | b)",
        "y ~ pool + (1 | b:is_u)",
        "pool ~ b",
        "is_u ~ pool",
        "b ~ pool",
    ],
)
def test_a_constant_caused_by_missing_values_reports_them(formula, partitioned):
    with pytest.raises(OgiveError, match=r"^Left out 30 rows .* 30 in 'pool'.* varies in the table"):
        build_design(formula, [DATA[:25], DATA[25:]] if partitioned else DATA)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ one + pool", "'one' is constant"),
        ("y ~ I(b == 'v') + pool", "no value of 'b' called 'v'"),
        ("y ~ C(b, levels=['u', 'v']) + pool", "no level of 'b' called 'v'"),
    ],
)
def test_other_errors_about_the_remaining_rows_count_the_missing_values(formula, cause):
    with pytest.raises(OgiveError, match=f"{cause}.*30 in 'pool'"):
        build_design(formula, DATA.assign(one=1))


def test_fractional_weights_are_not_to_be_rounded():
    with pytest.raises(OgiveError, match=r"Survey weights are not counts.*round.*far too narrow"):
        build_design("y ~ z", DATA, weights="x")
    with pytest.raises(OgiveError, match=r"in row 0 \(and wrong in 59 more\).$"):
        build_design("y ~ z", DATA.assign(w=-np.ones(60)), weights="w")


@pytest.mark.parametrize(
    ("formula", "options", "feature"),
    [
        ("y ~ ti(x, z)", {}, "that kind of tensor product"),
        ("y ~ me(x, z)", {}, "measurement error"),
        ("y | mi() ~ x", {}, "imputation"),
        ("y ~ x + ma(q=1)", {}, "moving averages"),
        ("mvbind(y, z) ~ x", {}, "models of several outcomes"),
        ("y ~ (1 | mm(a, b))", {}, "multiple membership"),
        ("nlf(y ~ a * x)", {}, "non-linear formulas"),
        ("k ~ x", {"family": "zero_inflated_beta"}, "zero-inflated beta"),
        ("k ~ x", {"family": "inverse.gaussian"}, "the distribution"),
        ("y ~ x", {"priors": {"slopes": "lasso"}}, "shrinkage priors"),
        ("y ~ x", {"priors": {"slopes": "R2D2(mean_R2=0.5)"}}, "shrinkage priors"),
        ("y ~ x", {"priors": {"slopes": "multi_normal(mu, Sigma)"}}, "the prior distribution"),
    ],
)
def test_an_unsupported_feature_is_named(formula, options, feature):
    with pytest.raises(OgiveError, match=f"^ogive does not have {feature}") as raised:
        ogive.fit(formula, DATA, **options)
    assert "Did you mean" not in str(raised.value)


def test_a_model_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("ogive.fitting.get_memory_limit", lambda: 1e9)
    tall = {"y": np.arange(500_000.0), "g": np.arange(500_000) % 1000}
    with pytest.raises(OgiveError, match=r"500,000 rows by 1,000 columns need about 5\.6 GB.* 1\.0 GB"):
        ogive.fit("y ~ C(g)", tall)


def test_printed_tables_spell_out_terminal_escapes():
    fit = ogive.fit("y ~ a + (1 | a)", DATA.assign(a=DATA.a + "\x1b[2J"), draws=40, seed=1)
    for frame in fit.summary().round(2), fit.effects(), fit.group_effects():
        assert "\x1b" not in repr(frame) and r"\x1b[2J" in repr(frame)
    assert "a[T.q\x1b[2J]" in fit.summary().index


@pytest.mark.parametrize(
    ("family", "advice"), [("bernoulli", r"I\(`k 1` == \.\.\.\)"), ("binomial", r"'`k 1` \| trials")]
)
def test_advice_spells_the_outcome_as_a_formula_must(family, advice):
    with pytest.raises(OgiveError, match=advice):
        ogive.fit("`k 1` ~ 1", {"k 1": [0, 1, 2]}, family)
