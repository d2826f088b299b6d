"""Predictions, means and effects of the outcome as it is recorded."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import AUXILIARY_VALUES, WITH_ZEROS, build_scipy_distribution
from scipy import special, stats

import ogive
from ogive.families import FAMILIES, Distribution, Response
from ogive.results import averaging
from ogive.results.inverse import Inverse, Step, invert_expression
from ogive.results.marginal import Marginal
from ogive.results.observed import NO_LIMITS, ObservedMean

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning", "ignore::RuntimeWarning")
LIMITED_FAMILIES = [
    *("gaussian", "student_t", "lognormal", "gamma", "weibull", "beta", "poisson", "negative_binomial"),
    *WITH_ZEROS,
]
NEW = pd.DataFrame({"x": [-1.0, 0.5], "g": [0, 1], "entry": [-0.5, 1.0]})
PROBABILITIES = np.array([0.1, 0.5, 0.9])


@cache
def simulate_table():
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=300), np.arange(300) % 15
    latent = 0.4 + 0.8 * x + 0.6 * rng.normal(size=15)[g] + 0.7 * rng.normal(size=300)
    table = pd.DataFrame(
        {"x": x, "g": g, "latent": latent, "y": np.exp(latent), "share": special.expit(latent)}
    )
    return table.assign(
        floored=latent.clip(0), side=-1 * (latent <= 0), entry=latent - rng.exponential(size=300), n=g + 1.0
    )


@cache
def fit_formula(formula, family="gaussian"):
    return ogive.fit(formula, simulate_table(), family, draws=400, seed=1)


def get_draws(fit, *names):
    return [np.ravel(fit.draws[name])[:, None] for name in names]


def build_distribution(family, eta, bounds=None, draw_count=1):
    parameters = tuple(np.full(draw_count, x, float) for x in AUXILIARY_VALUES.get(family, []))
    response = Response(np.empty(0), np.ones(1))
    if bounds:
        response = response._replace(lower_bound=np.array(bounds[:1]), upper_bound=np.array(bounds[1:]))
    instance = FAMILIES[family](FAMILIES[family].links[0].name)
    return Distribution(instance, np.full((1, draw_count), eta, float), parameters, response)


def tabulate_reference(family, eta, limits, bounds):
    """Return the censored values of narrow cells, and their probabilities under truncation."""
    link, (lower, upper) = FAMILIES[family].links[0].name, bounds or NO_LIMITS
    kind, arguments = build_scipy_distribution(family, link, eta, AUXILIARY_VALUES.get(family, []), 1)
    if FAMILIES[family].kind.discrete:
        values = np.arange(max(lower, 0), min(upper, 300) + 1)
        edges = np.append(values[0] - 1, values)
    else:
        edges = np.append(
            0.1 * np.sinh(np.linspace(-12, 12, 40_001)), [-1e-12, 0, *limits, lower - 1e-12, upper]
        )
        edges = np.unique(edges[np.isfinite(edges) & (edges >= lower - 1e-12) & (edges <= upper)])
        values = (edges[1:] + edges[:-1]) / 2
    mass = np.diff(kind.cdf(edges, *arguments))
    return values.clip(*limits)[mass > 0], mass[mass > 0] / mass.sum()


@pytest.mark.parametrize("family", LIMITED_FAMILIES)
def test_moments_and_quantiles_under_limits_match_the_reference(family):
    unit, inverse = 0.15 if family == "beta" else 1.0, Inverse((Step("multiply", -2.0), Step("add", 1.0)))
    for limits, bounds in [
        ((unit, np.inf), None),
        ((-np.inf, 3 * unit), None),
        (NO_LIMITS, (unit, np.inf)),
        (NO_LIMITS, (0.0, 4 * unit)),
        ((2 * unit, 4 * unit), (unit, 6 * unit)),
    ]:
        values, mass = tabulate_reference(family, 0.4, limits, bounds)
        values, mass = inverse.apply(values)[::-1], mass[::-1]
        quantity, mean = ObservedMean(inverse, limits, bool(bounds)), mass @ values
        distribution = build_distribution(family, 0.4, bounds)
        assert_allclose(quantity.compute_mean(distribution), mean, rtol=1e-5, atol=1e-6)
        assert_allclose(quantity.compute_variance(distribution), mass @ (values - mean) ** 2, rtol=1e-4)
        quantiles = quantity.compute_quantiles(build_distribution(family, 0.4, bounds, 4000), PROBABILITIES)
        assert ((values < quantiles - 1e-9) @ mass < PROBABILITIES + 0.03).all()
        assert ((values <= quantiles + 1e-9) @ mass > PROBABILITIES - 0.03).all()


@pytest.mark.parametrize(
    ("family", "steps", "limits", "bounds"),
    [
        ("gaussian", [("multiply", np.log(10)), ("exp",), ("add", -1)], (0, np.inf), (-1.0, 2.0)),
        ("gaussian", [("multiply", 2), ("add", 1), ("sinh",)], NO_LIMITS, None),
        ("gaussian", [("power", 2)], (0, np.inf), None),
        ("gaussian", [("power", 3)], NO_LIMITS, (0.0, np.inf)),
        ("gaussian", [("multiply", 3), ("expit",)], NO_LIMITS, None),
        ("student_t", [("exp",)], (-np.inf, 1), None),
        ("hurdle_gamma", [("power", 2)], NO_LIMITS, None),
        ("lognormal", [("power", 2.5)], (1, np.inf), None),
    ],
)
def test_moments_of_a_nonlinear_inverse_match_the_reference(family, steps, limits, bounds):
    inverse = Inverse(tuple(Step(*step) for step in steps))
    values, mass = tabulate_reference(family, 0.4, limits, bounds)
    quantity, distribution = (
        ObservedMean(inverse, limits, bool(bounds)),
        build_distribution(family, 0.4, bounds),
    )
    mean = mass @ inverse.apply(values)
    assert_allclose(quantity.compute_mean(distribution), mean, rtol=1e-4)
    assert_allclose(
        quantity.compute_variance(distribution), mass @ (inverse.apply(values) - mean) ** 2, rtol=2e-3
    )


@given(st.floats(-60, 60), st.floats(0.01, 20))
def test_a_truncated_normal_mean_is_accurate_far_into_the_tails(lower, width):
    quantity = ObservedMean(Inverse(), is_truncated=True)
    for upper in lower + width, np.inf:
        expected = stats.truncnorm.mean(lower / 0.7, upper / 0.7, scale=0.7)
        actual = quantity.compute_mean(build_distribution("gaussian", 0, (lower, upper)))
        assert_allclose(actual, expected, rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("family", ["gaussian", "student_t", "weibull", "zero_inflated_negative_binomial"])
@pytest.mark.parametrize("bounds", [None, (1.0, np.inf)])
def test_integration_over_groups_matches_a_fine_grid(family, bounds):
    quantity, z = ObservedMean(Inverse(), (-np.inf, 4.0), bool(bounds)), np.linspace(-7, 7, 561)
    distribution = build_distribution(family, 0.4, bounds, len(z)).shift_predictor(0, 1.3 * z)
    expected = np.average(quantity.compute_mean(distribution)[0], weights=stats.norm.pdf(z))
    marginal = Marginal(build_distribution(family, 0.4, bounds), np.full((1, 1, 1, 1), 1.3**2))
    assert_allclose(marginal.compute_curves(quantity), expected, rtol=3e-5)


@pytest.mark.parametrize(
    "outcome",
    [
        *("log(y)", "log2(y)", "log10(y + 3)", "log1p(y)", "log(y, 3)", "sqrt(y)", "cbrt(y)", "asinh(y)"),
        *("I(y / 1000)", "I(5 - 2 * y)", "scale(log(y))", "center(y)", "I((y - mean(y)) / (2 * sd(y)))"),
        *("I(-1 / y)", "I((y ** 0.3 - 1) / 0.3)", "I(y ** -0.5)", "exp(share)", "asin(sqrt(share))"),
        "log(share / (1 - share))",
    ],
)
def test_the_inverse_restores_the_column(outcome):
    result = fit_formula(f"{outcome} ~ 1")._result
    recorded, inverse = invert_expression(result.design.formula.outcome, result.design.states)
    [modelled] = result.build_blocks().collect(lambda block: block.response.value)
    assert_allclose(inverse.apply(modelled), simulate_table()[recorded.label], rtol=1e-9)


def test_a_logged_outcome_has_the_lognormal_mean_and_slope():
    fit, x = fit_formula("log(y) ~ x; sigma ~ x"), simulate_table().x.to_numpy()
    a, b, c, d = get_draws(fit, "Intercept", "x", "sigma_Intercept", "sigma_x")
    variance = np.exp(2 * (c + d * x))
    mean = np.exp(a + b * x + variance / 2)
    assert_allclose(fit.predict_draws(outcome="observed"), mean)
    assert_allclose(fit.means(outcome="observed", draws=True).iloc[:, 0], mean.mean(axis=1))
    slopes = fit.effects(outcome="observed", draws=True).iloc[:, 0]
    assert_allclose(slopes, (mean * (b + d * variance)).mean(axis=1), rtol=1e-4)
    table = fit.predict(outcome="observed")
    assert_allclose(table.outcome_sd**2, (mean**2 * np.expm1(variance)).mean(axis=0) + mean.var(axis=0))
    assert_allclose(table.outcome_upper, np.exp(fit.predict().outcome_upper), rtol=1e-2)
    assert table.attrs["scale"] == "y" and "mean of y." in table.attrs["caption"]
    assert "For y itself, use outcome='observed'" in fit.predict().attrs["caption"]


def test_a_logged_outcome_is_averaged_over_the_population_of_groups():
    fit = fit_formula("log10(y) ~ x + (1 | g)")
    a, b, sigma, sd = (
        np.log(10) * each for each in get_draws(fit, "Intercept", "x", "sigma", "sd(Intercept | g)")
    )
    expected = np.exp(a + b * NEW.x.to_numpy() + (sigma**2 + sd**2) / 2)
    assert_allclose(fit.means("x", at={"x": NEW.x.tolist()}, outcome="observed", draws=True), expected)
    assert_allclose(fit.predict(NEW.assign(g=99), outcome="observed")["mean"], expected.mean(axis=0))


@pytest.mark.parametrize("unit", [1e-7, 1, 1e9])
def test_a_tobit_slope_is_the_coefficient_times_the_probability_of_no_censoring(unit):
    table = simulate_table().assign(floored=lambda rows: rows.floored * unit)
    fit = ogive.fit("floored | cens(side) ~ x", table, draws=400, seed=1)
    a, b, sigma = get_draws(fit, "Intercept", "x", "sigma")
    z = (a + b * table.x.to_numpy()) / sigma
    assert_allclose(fit.predict_draws(outcome="observed"), sigma * (z * special.ndtr(z) + stats.norm.pdf(z)))
    slopes = fit.effects(outcome="observed", draws=True).iloc[:, 0]
    assert_allclose(slopes, (b * special.ndtr(z)).mean(axis=1), rtol=1e-5)
    prediction = fit.predict(NEW, outcome="observed")
    assert prediction.outcome_lower[0] == 0 and "censored at 0." in prediction.attrs["caption"]


def test_truncation_bounds_come_from_each_row():
    fit, table = fit_formula("latent | trunc(lower=entry) ~ x"), simulate_table()
    a, b, sigma = get_draws(fit, "Intercept", "x", "sigma")

    def compute_mean_and_slope(rows):
        location = a + b * rows.x.to_numpy()
        z = (rows.entry.to_numpy() - location) / sigma
        hazard = stats.norm.pdf(z) / stats.norm.sf(z)
        return location + sigma * hazard, b * (1 - hazard * (hazard - z))

    assert_allclose(fit.predict_draws(NEW, outcome="observed"), compute_mean_and_slope(NEW)[0])
    for data, rows in (None, table), (NEW, NEW):
        means = fit.means("x", at={"x": 1}, data=data, outcome="observed", draws=True).iloc[:, 0]
        assert_allclose(means, compute_mean_and_slope(rows.assign(x=1))[0].mean(axis=1))
        slopes = fit.effects(data=data, outcome="observed", draws=True).iloc[:, 0]
        assert_allclose(slopes, compute_mean_and_slope(rows)[1].mean(axis=1), rtol=1e-5)
    assert (fit.predict_draws(NEW, "outcome", outcome="observed") >= NEW.entry.to_numpy()).all()
    with pytest.raises(ogive.OgiveError, match=r"lack a column.*'entry'"):
        fit.predict(NEW[["x"]], outcome="observed")


def test_a_sample_of_rows_estimates_an_observed_slope(monkeypatch):
    fit = fit_formula("latent | trunc(lower=entry) ~ x")
    exact = fit.effects(outcome="observed", draws=True)
    monkeypatch.setattr(averaging, "MAX_EXACT_EVALUATIONS", 0)
    error = (fit.effects(outcome="observed", draws=True) - exact).to_numpy()
    assert 0 < np.sqrt(np.mean(error**2)) < 2 * averaging.MAX_SAMPLE_ERROR * exact.to_numpy().std()


def test_a_rescaled_outcome_has_rescaled_results():
    fit = fit_formula("I(5 - y / 1000) ~ x")
    modelled, observed = (fit.predict(NEW, outcome=choice) for choice in ("modelled", "observed"))
    expected = 1000 * (5 - modelled[["mean", "mean_upper", "outcome_upper"]].to_numpy())
    assert_allclose(observed[["mean", "mean_lower", "outcome_lower"]], expected)
    assert_allclose(observed.outcome_sd, 1000 * modelled.outcome_sd)
    assert_allclose(fit.effects(outcome="observed")["mean"], -1000 * fit.effects()["mean"])


@pytest.mark.parametrize(
    ("outcome", "family", "invert"),
    [("log(y)", "student_t", np.exp), ("I(1 / y)", "gaussian", np.reciprocal)],
)
def test_the_median_replaces_a_mean_that_does_not_exist(outcome, family, invert):
    fit = fit_formula(f"{outcome} ~ x", family)
    with pytest.warns(ogive.OgiveWarning, match="has no mean"):
        assert_allclose(fit.predict_draws(NEW, outcome="observed"), invert(fit.predict_draws(NEW)))
    for table in fit.predict(NEW, outcome="observed"), fit.means(outcome="observed"):
        assert table.attrs["scale"] == "median y" and "y has no mean" in table.attrs["caption"]


def test_an_untransformed_outcome_is_observed_as_it_is_modelled():
    for fit in fit_formula("y ~ x", "gamma"), fit_formula("I(y > 1) ~ x", "bernoulli"):
        pd.testing.assert_frame_equal(fit.predict(NEW, outcome="observed"), fit.predict(NEW))
        assert "observed" not in fit.predict(NEW).attrs["caption"]
    assert fit_formula("log(y / n) ~ x").predict(NEW, outcome="observed").attrs["scale"] == "y / n"


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("I(y ** 2) ~ x", "gaussian", "needs the inverse"),
        ("Surv(y, g > 3) ~ x", "lognormal", "share no common limit.*restricted_to="),
        ("floored | cens(-1 * (y < 1.5)) ~ x", "gaussian", "share no common limit"),
        ("log1p(y) ~ x", "gamma", "need not have a mean"),
    ],
)
def test_an_outcome_that_cannot_be_restored_is_rejected(formula, family, message):
    with pytest.raises(ogive.OgiveError, match=message):
        fit_formula(formula, family).predict(NEW, outcome="observed")


def test_a_saved_fit_keeps_its_censoring_limit(tmp_path):
    fit = fit_formula("floored | cens(side) ~ x")
    fit.save(tmp_path / "fit.ogive")
    loaded = ogive.load(tmp_path / "fit.ogive")
    assert_allclose(loaded.predict(NEW, outcome="observed"), fit.predict(NEW, outcome="observed"))


def test_a_logged_outcome_keeps_the_sigma_of_a_typical_group():
    fit = fit_formula("log(y) ~ x; sigma ~ (1 | g)")
    with pytest.warns(ogive.OgiveWarning, match="sigma is that of a typical"):
        assert_allclose(fit.means(outcome="observed"), fit.means(outcome="observed", groups=False))
    for table in fit.means(), fit.effects():
        assert "outcome='observed'" in table.attrs["caption"]
        assert "observed" not in str(ogive.table(table))
