"""Notes and remedies of fitted models."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ogive
from advice.advice_helpers import assert_recovers, fit_model, get_message
from ogive.errors import collect_notes

HORSESHOE = {"slopes": "horseshoe()"}


def simulate_outcomes(row_count=400):
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, row_count))
    count, time = rng.poisson(np.exp(1 + 0.4 * x)), rng.weibull(0.4, row_count)
    outcomes = {
        "count": count,
        "rare": rng.poisson(np.exp(-2.5 + 0.4 * x)),
        "inflated": count * (rng.random(row_count) > expit(z - 1)),
        "yes": 1 * (rng.random(row_count) < expit(x)),
        "event": 1 * (time < 3),
        "time": np.minimum(time, 3),
        "curved": x**2 + noise,
        "fanned": x + np.exp(0.5 * z) * noise,
        "skewed": np.exp(1 + 0.4 * x + 0.6 * np.exp(0.3 * z) * noise),
        "successes": rng.binomial(20, expit(0.4 * x + noise)),
        "bound": rng.integers(1, 5, row_count),
    }
    return pd.DataFrame({"x": x, "z": z, "n": 20, "g": np.arange(row_count) % 5, **outcomes})


DATA = simulate_outcomes()
POSITIVE = DATA[DATA["count"] > 0]


def get_verdict(*arguments, **options):
    return fit_model(*arguments, **options).check().verdict


def test_binary_outcome_is_not_overdispersed():
    fit = fit_model("event ~ x + offset(log(time))", DATA, "poisson")
    assert not fit.notes and "slopes are valid" in fit.check().verdict


def test_binary_outcome_in_poisson_model_is_advised_bernoulli():
    assert re.findall(r"family='(\w+)'", get_verdict("yes ~ x", DATA, "poisson")) == ["bernoulli"]
    assert_recovers(fit_model("yes ~ x", DATA, "bernoulli"), {"x": 1})


@pytest.mark.parametrize(
    ("formula", "data", "family", "pattern"),
    [
        ("rare ~ x", DATA, "zero_inflated_poisson", r"rest largely on the prior.*credible interval"),
        ("count ~ x; zi ~ z", DATA, "zero_inflated_poisson", "say little about zi_z"),
        ("inflated ~ x; zi ~ z", DATA, "zero_inflated_poisson", r"\A\Z"),
        ("count ~ x", DATA, "zero_inflated_poisson", r"\A\Z"),
        ("count | trunc(lower=1) ~ x", POSITIVE, "hurdle_poisson", "nothing about hu.*family='poisson'"),
        (
            "bound | trunc(lower=bound) ~ 1",
            DATA,
            "poisson",
            "^The values of 'bound' are concentrated at a bound",
        ),
    ],
)
def test_note_names_what_data_do_not_identify(formula, data, family, pattern):
    assert re.search(pattern, get_message(formula, data, family))


def test_unrecorded_zeros_are_advised_truncation_without_zero_part():
    verdict = get_verdict("count ~ x", POSITIVE, "zero_inflated_poisson")
    addition, family = re.search(r"add '(.*?)' to the outcome, and use family='(\w+)'", verdict).groups()
    assert_recovers(fit_model(f"count {addition} ~ x", POSITIVE, family), {"Intercept": 1, "x": 0.4})


@pytest.mark.parametrize(
    ("formula", "options", "condition"),
    [
        ("skewed ~ x; sigma ~ z", {}, "for gamma, remove the formula for sigma"),
        ("successes | trials(n) ~ x", {"link": "probit"}, "for beta_binomial, remove link='probit'"),
    ],
)
def test_advised_family_comes_with_what_it_refuses(formula, options, condition):
    assert condition in get_verdict(formula, DATA, **options)


def test_spread_remedy_does_not_advise_fitted_family():
    data = DATA.assign(y=np.exp(DATA.x + np.exp(0.4 * DATA.x) * DATA.z))
    verdict = get_verdict("y ~ x", data, "lognormal")
    assert "; sigma ~ x" in verdict and "'lognormal'" not in verdict


def test_spread_remedy_fits_inside_bf():
    addition = re.search(r"add '(.*?)' inside bf", get_verdict("bf(fanned ~ x + z)", DATA))[1]
    assert_recovers(fit_model(f"bf(fanned ~ x + z{addition})", DATA), {"sigma_z": 0.5})


def test_curve_remedy_avoids_smooth_for_partitioned_data():
    data = dd.from_pandas(DATA, npartitions=2)
    term = re.search(r"curve in x: try (.*)\.", get_verdict("curved ~ x + z", data))[1]
    assert_recovers(fit_model(f"curved ~ {term} + z", data), {"sigma": 1})


@pytest.mark.slow
def test_curve_remedy_offers_smooth_beside_horseshoe():
    term = re.search(r"curve in x: try (\S+)", get_verdict("curved ~ x + z", DATA, priors=HORSESHOE))[1]
    fit = fit_model(f"curved ~ {term} + z", DATA, priors=HORSESHOE, draws=200)
    assert term == "s(x)"
    assert_recovers(fit, {"sigma": 1})


def simulate_wide(row_count=30):
    x = np.random.default_rng(0).normal(size=(row_count, 25))
    data = pd.DataFrame(x[:, 1:]).add_prefix("x").assign(y=3 * x[:, 1] + x[:, 0], g=np.arange(row_count) % 3)
    return data.assign(y=data.y + 8 * (data.index == 0))


def test_horseshoe_is_advised_only_where_it_is_accepted():
    assert "horseshoe()" in get_message("y ~ . - g", simulate_wide())
    assert "horseshoe()" in get_message("y ~ . + (1 | g)", simulate_wide())
    partitioned = dd.from_pandas(simulate_wide(), npartitions=2)
    assert "follow noise. Remove terms" in get_message("y ~ . - g", partitioned)


@pytest.mark.slow
def test_horseshoe_cross_validation_refits_unreliable_rows():
    fit = fit_model("y ~ . - g", simulate_wide(), priors=HORSESHOE)
    with collect_notes() as notes:
        without_refits, with_refits = fit.loo(refits=0), fit.loo()
    assert "refits" in notes[0] and "Refitted exactly" in str(with_refits)
    assert len(with_refits.unreliable) < len(without_refits.unreliable)


def test_failed_refits_are_not_to_be_raised(monkeypatch):
    monkeypatch.setattr("ogive.checking.refitting.Refitter.leave_out", lambda self, row: None)
    with pytest.warns(ogive.OgiveWarning, match=r"Their refits did not converge\.$"):
        fit_model("y ~ x0", simulate_wide().assign(x0=np.arange(30) == 0)).loo(refits=30)
