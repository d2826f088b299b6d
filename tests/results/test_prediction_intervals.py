"""Highest-density intervals and regions of practical equivalence in predictions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import simulate_dataset

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


def fit_family(family, link, draws=400):
    formula, table = simulate_dataset(family, link)
    return ogive.fit(formula, table, family, draws=draws, seed=1), table[:5]


@pytest.mark.parametrize("level", [0.3, 0.9])
@pytest.mark.parametrize("family", ["lognormal", "poisson", "hurdle_negative_binomial"])
@pytest.mark.slow
def test_a_highest_density_prediction_interval_is_short_and_covers_its_level(family, level):
    fit, new = fit_family(family, "log", 4000)
    table = fit.predict(new, level, interval="hdi")
    outcomes = np.sort(np.vstack([fit.predict_draws(new, "outcome", seed=k) for k in range(5)]), axis=0)
    lower, upper = table.outcome_lower.to_numpy(), table.outcome_upper.to_numpy()
    assert (((outcomes >= lower) & (outcomes <= upper)).mean(axis=0) > level - 0.03).all()
    span = int((level + 0.03) * len(outcomes))
    assert (upper - lower <= (outcomes[span:] - outcomes[:-span]).min(axis=0)).all()


@pytest.mark.parametrize("family", ["bernoulli", "ordinal"])
def test_the_rope_of_a_prediction_is_for_the_fitted_curve(family):
    fit, new = fit_family(family, "logit")
    draws, table = fit.predict_draws(new), fit.predict(new, rope=(0.3, 0.5))
    expected = ((draws >= 0.3) & (draws <= 0.5)).mean(axis=0).reshape(len(new), -1)
    assert_allclose(table.filter(like="p_in_rope"), expected)
    assert "between 0.3 and 0.5" in table.attrs["caption"]
    assert_allclose(table.iloc[:, : -expected.shape[1]], fit.predict(new))


def test_the_rope_of_a_survival_probability():
    fit, new = fit_family("weibull", "log")
    survival = np.exp(-np.exp(-fit.predict_draws(new, "link") * fit.predict_draws(new, "shape")))
    assert_allclose(fit.survival(new, 1, rope=(0.5, 1))["p_in_rope"], (survival >= 0.5).mean(axis=0))
