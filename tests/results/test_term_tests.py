"""Joint tests of terms, against the F test and against Bayes factors between separate fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import fit_simulated

import ogive
from ogive.checking.tail_probability import compute_joint_tail_probability

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
# An inverse gamma prior of nearly zero shape and scale makes the tail probability that of the F test.
REFERENCE_PRIORS = {"Intercept": "flat()", "slopes": "flat()", "sigma": "inverse_gamma(0.001, 0.001)"}


@pytest.fixture(scope="module")
def table():
    """An unbalanced design, in which the three types of sums of squares differ."""
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"a": rng.choice(list("pqr"), 70, p=[0.5, 0.3, 0.2]), "x": rng.uniform(5, 8, 70)})
    table["b"] = np.where(rng.random(70) < 0.3 + 0.4 * (table.a == "q"), "u", "v")
    return table.assign(y=0.9 * (table.a == "q") * (table.b == "u") + rng.normal(size=70))


def compute_residual_squares(table, terms):
    columns = [pd.get_dummies(table[term].astype(str).sum(axis=1)) for term in terms]
    design = np.hstack(columns).astype(float)
    residuals = table.y - design @ np.linalg.lstsq(design, table.y)[0]
    return residuals @ residuals


@pytest.mark.parametrize("formula", ["y ~ a * b", "y ~ C(a, Sum) * C(b, Helmert)"])
def test_tail_probabilities_are_those_of_a_type_two_anova(table, formula):
    actual = ogive.fit(formula, table, priors=REFERENCE_PRIORS, draws=40_000, seed=1).test_terms(
        bayes_factors=False
    )
    full, additive, only_a, only_b = (
        compute_residual_squares(table, terms) for terms in ([["a", "b"]], [["a"], ["b"]], [["a"]], [["b"]])
    )
    counts = np.array([2, 1, 2])
    statistics = np.array([only_b - additive, only_a - additive, additive - full]) / counts / (full / 64)
    np.testing.assert_array_equal(actual["df"], counts)
    np.testing.assert_allclose(actual["p_tail"], stats.f.sf(statistics, counts, 64), rtol=0.05, atol=0.003)


def test_main_effect_does_not_depend_on_the_origin_of_a_number(table):
    first, second = (
        ogive.fit(f"y ~ a * {x}", table, seed=1).test_terms().to_numpy() for x in ("x", "I(x - 6)")
    )
    np.testing.assert_allclose(first, second, atol=0.05)


def test_bayes_factors_are_those_between_separate_fits(table):
    priors = {"a": "normal(0, 0.5)", "b": "normal(0, 1)", "a:b": "normal(0, 2)"}

    def compute_log_evidence(*terms):
        fit = ogive.fit(f"y ~ {' + '.join(terms)}", table, priors={x: priors[x] for x in terms}, seed=1)
        return fit.evidence().log

    full, additive, only_a, only_b = (compute_log_evidence(*x) for x in (priors, "ab", "a", "b"))
    actual = ogive.fit("y ~ a * b", table, priors=priors, seed=1).test_terms()["log_bayes_factor"]
    np.testing.assert_allclose(actual, [additive - only_b, additive - only_a, full - additive], atol=0.03)


@pytest.mark.parametrize(
    ("family", "full", "reduced", "term"),
    [
        ("categorical", "y ~ x + f", "y ~ x", "f"),
        ("ordinal", "y ~ f", "y ~ 1", "f"),
        ("gaussian", "y ~ x; sigma ~ x + f", "y ~ x; sigma ~ x", "sigma_f"),
        ("gaussian", "y ~ s(x) + f + (1 | g)", "y ~ f + (1 | g)", "s(x)"),
    ],
)
def test_term_is_dropped_from_every_predictor_that_shares_it(family, full, reduced, term):
    _, table = fit_simulated(family, "identity" if family == "gaussian" else "logit", rows=80, draws=40)
    first, second = (ogive.fit(formula, table, family, seed=1) for formula in (full, reduced))
    expected = ogive.bayes_factor(first, second)
    actual = first.test_terms().loc[term, "log_bayes_factor"]
    assert actual == pytest.approx(expected.log, abs=0.02 + 6 * expected.se)


def test_results_that_the_priors_rule_out_are_missing_with_a_reason(table):
    fit = ogive.fit("y ~ a + x", table, priors={"a": "flat()", "x": "normal(0, 1, lower=0)"}, seed=1)
    with pytest.warns(ogive.OgiveWarning, match="(?s)'x' has no p_tail.*flat prior on a"):
        actual = fit.test_terms()
    assert actual.isna().to_numpy().tolist() == [[False, False, True], [False, True, True]]


def test_empty_cells_add_no_dimension(table):
    table = table.assign(batch=table.a + table.b)
    nested, crossed = (
        ogive.fit(formula, table, seed=1).test_terms(bayes_factors=False)
        for formula in ("y ~ a/batch", "y ~ a/b")
    )
    np.testing.assert_allclose(nested, crossed, atol=0.03)
    assert nested["df"].tolist() == [2, 3]


def test_term_whose_columns_have_different_factors_has_one_row(table):
    actual = ogive.fit("y ~ a:b + x", table, seed=1).test_terms(bayes_factors=False)
    assert actual["df"].to_dict() == {"x": 1, "a:b": 5}


def test_level_without_events_does_not_hide_a_main_effect():
    rng = np.random.default_rng(0)
    a, x = np.repeat(list("pqr"), 100), rng.normal(size=300)
    fit = ogive.fit("y ~ a * x", {"a": a, "x": x, "y": (x + rng.logistic(size=300) > 0) & (a != "r")}, seed=1)
    assert fit.test_terms(bayes_factors=False).loc["x", "p_tail"] < 0.002


def test_straight_smooth_is_tested_in_few_dimensions():
    rng = np.random.default_rng(0)
    x = rng.normal(size=200)
    actual = ogive.fit("y ~ s(x)", {"x": x, "y": 0.4 * x + rng.normal(size=200)}, seed=1).test_terms(
        bayes_factors=False
    )
    assert actual["df"].item() <= 4 and actual["p_tail"].item() < 0.005


def test_tests_become_a_table_for_a_paper(table, tmp_path):
    tests = ogive.fit("y ~ C(a, Sum) * x", table, seed=1).test_terms()
    ogive.table(tests).save(tmp_path / "tests.md")
    row = next(line for line in (tmp_path / "tests.md").read_text().splitlines() if "x " in line)
    assert "a × x" in (text := str(ogive.table(tests))) and "Sum" not in text
    assert f"{tests.loc['x', 'p_tail']:.3f}" in row and f"{tests.loc['x', 'log_bayes_factor']:.2f}" in row


def test_skewed_posterior_that_excludes_zero_has_a_small_tail_probability():
    """As under separation, where an ellipse about the mean would give 0.2."""
    rng = np.random.default_rng(0)
    draws = 1 + rng.gamma(2, 2, 4000) + rng.normal(0, 0.2, (2, 4000))
    assert compute_joint_tail_probability(draws) < 0.005


@pytest.mark.parametrize("dimension", [1, 3, 12])
def test_tail_probability_of_a_student_t_is_that_of_the_f_distribution(dimension):
    rng = np.random.default_rng(dimension)
    centre = np.eye(dimension)[0] * np.sqrt(dimension * stats.f.isf(0.05, dimension, 10))
    draws = stats.multivariate_t(centre, np.eye(dimension), 10).rvs(40_000, rng).reshape(40_000, -1)
    actual = compute_joint_tail_probability(rng.normal(size=(dimension, dimension)) @ draws.T)
    assert actual == pytest.approx(0.05, abs=0.008)
