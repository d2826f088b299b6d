"""What follows a fit under a link that is not the family's default."""

import numpy as np
import pandas as pd
import pytest
from support import assert_distributed

import ogive

DOSES = pd.DataFrame({"x": [0, 1, 2, 3], "s": [0, 4, 9, 12], "n": 12})


@pytest.mark.parametrize("link", ["identity", "log"])
def test_a_probability_beyond_a_limit_is_clipped_with_a_warning(link):
    table = pd.concat([DOSES.assign(z=0), DOSES.iloc[:2].assign(z=1, s=[6, 10])])
    fit = ogive.fit("s | trials(n) ~ x + z", table, link=link, draws=400, seed=1)
    assert not fit.predict().attrs["notes"]
    with pytest.warns(ogive.OgiveWarning, match="set to 0 or 1"):
        prediction = fit.predict({"x": [3], "z": [1], "n": [12]}).iloc[0]
    assert 11 < prediction["mean"] <= prediction["mean_upper"] == prediction["outcome_upper"] == 12
    with pytest.warns(ogive.OgiveWarning, match="set to 0 or 1"):
        means = fit.means("z", draws=True)
    eta = fit.predict_draws(table.assign(z=1), "link")
    expected = (eta if link == "identity" else np.exp(eta)).clip(0, 1).mean(axis=1)
    np.testing.assert_allclose(means.iloc[:, -1], expected)


def test_prior_draws_give_every_row_a_valid_probability():
    priors = {"Intercept": "normal(0, 1000)", "x": "normal(0, 1000)"}
    fit = ogive.prior_predictive("s | trials(n) ~ x", DOSES, link="identity", priors=priors, seed=1)
    eta = fit.predict_draws(scale="link")
    assert eta.min() >= 0 and eta.max() <= 1
    assert_distributed(eta[:, 3].reshape(4, -1), lambda x: x)


def test_the_icc_under_a_log_link_is_at_the_average_outcome():
    rng, group = np.random.default_rng(0), np.arange(120) % 20
    table = pd.DataFrame({"x": np.linspace(-3, 1, 120), "g": group})
    table["y"] = 100 * np.exp(table["x"] + 0.1 * rng.normal(size=20)[group]) + 6 * rng.normal(size=120)
    fit = ogive.fit("y ~ x + (1 | g)", table, link="log", draws=400, seed=1)
    between, within = fit.draws["sd(Intercept | g)"] ** 2, (fit.draws["sigma"] / table["y"].mean()) ** 2
    assert fit.icc()["mean"].item() == pytest.approx(np.mean(between / (between + within)), abs=0.01)


def test_known_errors_under_a_log_link_are_not_pooled_on_the_log_scale():
    fit = ogive.fit("y | se(s) ~ 1", {"y": [9, 10, 11], "s": [0.1] * 3}, link="log", seed=1)
    assert fit.means()["mean"].item() == pytest.approx(10, abs=0.01)
    with pytest.raises(ogive.OgiveError, match=r"use means\(\)"):
        fit.pooled()


def test_power_refuses_true_values_that_give_an_invalid_probability():
    with pytest.raises(ogive.OgiveError, match="needs a probability from 0 to 1"):
        ogive.simulate_power(
            "y ~ x",
            {"x": [0, 1] * 10},
            {"Intercept": 0.6, "x": 0.6},
            "x > 0",
            family="bernoulli",
            link="identity",
        )
