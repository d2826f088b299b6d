"""Errors of a fit's methods and options. The advised call must give the quantity that was asked for."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ogive
from advice.advice_helpers import assert_recovers, fit_model, get_error
from ogive.errors import collect_notes


def simulate_rows(row_count=400):
    rng = np.random.default_rng(0)
    x, arm, noise = rng.uniform(0, 4, row_count), np.arange(row_count) % 2, rng.normal(size=row_count)
    columns = {
        "y": 10 + 2 * np.floor(x) + arm * x + noise,
        "count": rng.poisson(np.exp(1 + 0.5 * arm)),
        "yes": 1 * (rng.random(row_count) < 0.3 + 0.3 * arm),
        "share": expit(0.5 * arm + 0.3 * rng.standard_t(2, row_count)),
        "cost": np.exp(0.5 * arm + 0.3 * rng.standard_t(2, row_count)),
        "spend": rng.gamma(4, np.exp(0.5 * arm)) * (rng.random(row_count) < 0.7),
        "level": np.where(np.arange(row_count) == 0, "lone", np.where(arm, "a", "b")),
    }
    return pd.DataFrame({"x": x, "arm": arm, "noise": noise, **columns})


DATA = simulate_rows()


@pytest.mark.parametrize(
    ("formula", "family", "variable", "refused", "advice", "advised", "truth"),
    [
        ("y ~ floor(x) + arm:x", None, "x", {}, "values=(low, high)", {"values": (0.5, 1.5)}, 2.5),
        ("y ~ floor(x) + arm:x + sqrt(x)", None, "arm", {"by": "x"}, "use at=", {"at": {"x": 3}}, 3),
        (
            "count ~ arm",
            "poisson",
            "arm",
            {"scale": "odds_ratio"},
            "'ratio'",
            {"scale": "ratio"},
            np.exp(0.5),
        ),
        ("I(y - 15) ~ floor(x) + arm:x", None, "arm", {"scale": "ratio"}, "Use differences", {}, 2),
    ],
)
def test_advised_effect_is_true_effect(formula, family, variable, refused, advice, advised, truth):
    fit = fit_model(formula, DATA, family)
    with pytest.raises(ogive.OgiveError, match=re.escape(advice)):
        fit.effects(variable, **refused)
    assert_interval_covers(fit.effects(variable, **advised), truth)


def assert_interval_covers(table, truth):
    """Twice the 95% interval is about 4 sds to each side."""
    [(lower, upper)] = table[["lower", "upper"]].to_numpy()
    assert abs((lower + upper) / 2 - truth) < upper - lower < truth


@pytest.mark.parametrize(("link", "scale", "truth"), [("identity", "difference", 0.3), ("log", "ratio", 2)])
def test_logit_and_effects_replace_other_links_with_the_horseshoe(link, scale, truth):
    error = get_error("yes ~ arm", DATA, link=link, priors={"slopes": "horseshoe()"})
    assert "Use link='logit'. Then effects()" in error
    assert_interval_covers(fit_model("yes ~ arm", DATA).effects(scale=scale), truth)


def test_advised_interaction_shows_effect_in_each_subgroup():
    with pytest.warns(ogive.OgiveWarning, match="add the interaction"):
        fit_model("y ~ x + arm", DATA).effects("arm", at={"x": [1, 3]}, interaction=True)
    fit = fit_model("y ~ floor(x) + x * arm", DATA)
    with collect_notes() as notes:
        assert_interval_covers(fit.effects("arm", at={"x": [1, 3]}, interaction=True), 2)
    assert not notes


@pytest.mark.parametrize(
    ("outcome", "family", "advice", "advised_outcome"),
    [
        ("share", "beta", "model the log-odds with family='student_t'", "log(share / (1 - share))"),
        ("cost", "lognormal", "model its log with family='student_t'", "log(cost)"),
    ],
)
def test_heavy_tails_are_advised_transformed_student_t(outcome, family, advice, advised_outcome):
    assert advice in fit_model(f"{outcome} ~ arm", DATA, family).check().verdict
    assert_recovers(fit_model(f"{advised_outcome} ~ arm", DATA, "student_t"), {"arm": 0.5, "sigma": 0.3})


def test_zeros_in_gamma_model_are_advised_hurdle():
    family = re.search(r"family='(\w+)'", get_error("spend ~ arm", DATA, "gamma"))[1]
    assert_recovers(fit_model("spend ~ arm", DATA, family), {"arm": 0.5, "hu": 0.3})


def test_level_with_one_row_is_advised_pooled_sigma():
    assert "'sigma ~ (1 | g)'" in get_error("I(noise + x) ~ x; sigma ~ level", DATA)
    assert_recovers(fit_model("I(noise + x) ~ x; sigma ~ (1 | level)", DATA), {"x": 1})
