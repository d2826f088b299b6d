"""The advice for each way of specifying matched sets gives the conditional logistic regression posterior."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logsumexp, softmax

from advice.advice_helpers import assert_same_estimate, extract_formula, fit_model, get_error, get_message


def simulate_sets(set_size, set_count=40):
    """Return the rows, and the mean and sd of the conditional posterior of the slope under a flat prior."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(set_count, set_size)) + 2 * rng.normal(size=(set_count, 1))
    is_case = np.arange(set_size) == (x + rng.gumbel(size=x.shape)).argmax(axis=1, keepdims=True)
    slopes = np.linspace(-2, 5, 701)
    mass = softmax(slopes * x[is_case].sum() - logsumexp(slopes[:, None, None] * x, axis=2).sum(axis=1))
    columns = {"set": np.arange(x.size) // set_size, "x": x.ravel(), "case": 1 * is_case.ravel(), "one": 1}
    return pd.DataFrame(columns), (mass @ slopes, np.sqrt(mass @ slopes**2 - (mass @ slopes) ** 2))


SETS, ESTIMATE = simulate_sets(3)


@pytest.fixture(scope="module")
def poisson():
    return fit_model("case ~ x + C(set)", SETS, "poisson")


def test_poisson_with_dummies_is_conditional_logistic_regression(poisson):
    assert_same_estimate(poisson, "x", *ESTIMATE)
    assert not poisson.notes and poisson.check().ok


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("clogit(case ~ x + strata(set))", None),
        ("Surv(rep(1, 120), case) ~ x + strata(set)", None),
        ("Surv(one, case) ~ x + strata(set)", "cox"),
    ],
)
def test_error_advises_strata(formula, family):
    advised = extract_formula(get_error(formula, SETS, family))
    assert_same_estimate(fit_model(advised, SETS, "bernoulli"), "x", *ESTIMATE)


def test_family_of_another_package_advises_strata():
    assert "family='bernoulli', with strata(set)" in get_error("case ~ x", SETS, "clogit")


@pytest.mark.parametrize(
    ("term", "family"), [("C(set)", None), ("(1 | set)", None), ("(1 | set)", "poisson")]
)
def test_note_and_check_advise_strata(term, family):
    fit = fit_model(f"case ~ x + {term}", SETS, family)
    [note] = fit.notes
    assert f"replace {term} with strata(set)" in note and ("family='bernoulli'" in note) == bool(family)
    check = fit.check()
    assert check.verdict.startswith(note) and np.isnan(check.table.p_value["matched sets"])


def test_too_many_pairs_are_advised_strata():
    assert "replace C(set) with strata(set)." in get_error("case ~ x + C(set)", simulate_sets(2, 2001)[0])


def test_sets_with_two_cases_are_advised_strata():
    message = get_message("I(1 - case) ~ x + (1 | set)", SETS)
    assert "exactly 2 cases" in message and "strata(set)" in message and "mean(" not in message


def test_clustered_outcomes_are_not_called_matched():
    shuffled = SETS.assign(case=np.random.default_rng(0).permutation(SETS.case))
    assert "matched" not in get_message("case ~ x + (1 | set)", shuffled)
