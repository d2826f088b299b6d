import numpy as np
import pytest
from scipy import integrate, stats

from ogive.model.normalising_constant import _compute_log_order_probability
from ogive.priors import to_prior

REAL_PRIORS = ["normal(-1, 2)", "student_t(3, 0.5, 2)", "cauchy(2, 0.3)", "laplace(0.5, 2)"]
POSITIVE_PRIORS = [
    "exponential(0.3)",
    "gamma(2, 0.1)",
    "inverse_gamma(3, 2)",
    "lognormal(0.4, 0.7)",
    "inverse_root_exponential(1.5)",
]


@pytest.mark.parametrize("text", REAL_PRIORS + POSITIVE_PRIORS)
def test_a_prior_integrates_to_one_under_any_truncation(text):
    prior = to_prior(text)
    for lower in [-np.inf] * (text in REAL_PRIORS) + [0, 1]:
        mass = integrate.quad(
            lambda x: np.exp(prior.compute_log_density(np.array([x]))[0][0]), lower, np.inf
        )[0]
        log_constant = prior.log_constant - prior.compute_log_mass(lower, np.inf)
        assert np.log(mass) + log_constant == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("gap", [-12, -1, 0.5, 40])
def test_the_probability_that_two_cut_points_are_ordered(gap):
    priors = [to_prior("normal(3, 2)"), to_prior(f"normal({3 + gap}, 0.1)")]
    assert _compute_log_order_probability(priors) == pytest.approx(
        stats.norm.logcdf(gap / np.hypot(2, 0.1)), abs=1e-3
    )


def test_the_probability_that_many_cut_points_are_ordered():
    priors = [to_prior(f"cauchy({k * 1e-9}, 1)") for k in range(5)]
    assert _compute_log_order_probability(priors) == pytest.approx(-np.log(120), abs=1e-3)
