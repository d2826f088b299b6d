"""`0 + Intercept`, whose prior applies with the predictors at zero."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import assert_distributed

import ogive

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(10, 12, 30), "z": RNG.normal(size=30), "f": list("abc") * 10})
TABLE["y"] = 3 + TABLE["x"] + RNG.normal(size=30)


def test_the_prior_applies_at_zero_and_factors_keep_their_contrasts():
    priors = {"Intercept": "normal(1, 0.5)", "slopes": "normal(0, 2)", "sigma": "constant(1)"}
    fit = ogive.fit("y ~ 0 + Intercept + x + f", TABLE, priors=priors, seed=1)
    design = np.column_stack([np.ones(30), TABLE["x"], TABLE["f"] == "b", TABLE["f"] == "c"])
    covariance = np.linalg.inv(design.T @ design + np.diag([4, 0.25, 0.25, 0.25]))
    means = covariance @ (design.T @ TABLE["y"] + [4, 0, 0, 0])
    for k, name in enumerate(["Intercept", "x", "f[T.b]", "f[T.c]"]):
        assert_distributed(fit.draws[name], stats.norm(means[k], covariance[k, k] ** 0.5).cdf)
    assert "Intercept ~ normal(1, 0.5), for predictors at zero" in str(fit)


@pytest.mark.parametrize("priors", [{}, {"slopes": "normal(0, 1)"}])
def test_without_a_prior_of_its_own_it_is_the_usual_intercept(priors):
    named, usual = (
        ogive.fit(f"y ~ {start} + x + f", TABLE, priors=priors, seed=1) for start in ("0 + Intercept", "1")
    )
    assert named.summary().equals(usual.summary()) and named.explain() == usual.explain()


@pytest.mark.parametrize(
    ("formula", "family", "name", "others"),
    [
        ("y ~ x; sigma ~ 0 + Intercept + x", None, "sigma_Intercept", {}),
        ("y ~ Intercept + x + z - 1", None, "Intercept", {"slopes": "horseshoe()"}),
        ("y ~ 0 + Intercept + s(x, k=4) + (0 + Intercept | f)", None, "Intercept", {}),
        ("f ~ 0 + Intercept + x", "categorical", "c_Intercept", {}),
    ],
)
def test_a_constant_prior_fixes_the_reported_intercept(formula, family, name, others):
    fit = ogive.prior_predictive(formula, TABLE, family, priors={name: "constant(0.5)"} | others, seed=1)
    assert (fit.draws[name] == 0.5).all()


def test_a_column_called_intercept_remains_a_predictor():
    table = TABLE.rename(columns={"z": "Intercept"})
    fit = ogive.fit("y ~ 0 + Intercept + f", table, seed=1)
    assert {"f[a]", "Intercept"} <= set(fit.draws) and "Intercept" in fit.effects().index


def test_a_saved_fit_keeps_the_meaning(tmp_path):
    fit = ogive.fit("y ~ 0 + Intercept + x", TABLE, priors={"Intercept": "normal(0, 1)"}, seed=1)
    fit.save(tmp_path / "fit.ogive")
    loaded = ogive.load(tmp_path / "fit.ogive", data=TABLE)
    assert loaded.predict(TABLE.assign(Intercept=5)).equals(fit.predict(TABLE))
    assert loaded.evidence().log == pytest.approx(fit.evidence().log, abs=0.05)


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("y ~ Intercept + x", None, r"write 0 \+ Intercept"),
        ("f ~ 0 + Intercept + x", "ordinal", "cut points"),
    ],
)
def test_a_second_intercept_is_refused(formula, family, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit(formula, TABLE, family, order=list("abc") if family else None)
