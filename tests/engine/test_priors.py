"""The priors are the documented ones."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from support import Z_TOLERANCE, assert_distributed, assert_same_posterior, simulate_dataset

import ogive
from ogive.priors import to_prior

SCIPY_DISTRIBUTIONS = {
    "normal(1, 2)": stats.norm(1, 2),
    "student_t(4, 1, 2)": stats.t(4, 1, 2),
    "cauchy(1, 2)": stats.cauchy(1, 2),
    "laplace(1, 2)": stats.laplace(1, 2),
    "exponential(1/4)": stats.expon(scale=4),
    "gamma(3, 2)": stats.gamma(3, scale=0.5),
    "inverse_gamma(3, 2)": stats.invgamma(3, scale=2),
    "lognormal(1, 2)": stats.lognorm(2, scale=np.e),
    "inverse_root_exponential(2)": stats.invweibull(0.5, scale=4),
}
_, TABLE = simulate_dataset("gaussian", "identity")
TABLE["z"] = 100 + 10 * TABLE["x"] + TABLE["n"]


def draw_from_prior(formula, family=None, table=TABLE, **priors):
    return ogive.prior_predictive(formula, table, family, priors=priors, draws=8000, seed=1).draws


@pytest.mark.parametrize("text", SCIPY_DISTRIBUTIONS)
def test_distributions_match_scipy(text):
    prior, reference, x = to_prior(text), SCIPY_DISTRIBUTIONS[text], np.array([0.3, 0.7, 1.9, 12.0])
    value, slope = prior.compute_log_density(x)
    np.testing.assert_allclose(np.diff(value), np.diff(reference.logpdf(x)))
    np.testing.assert_allclose(
        slope, (reference.logpdf(x + 1e-6) - reference.logpdf(x - 1e-6)) / 2e-6, atol=1e-7
    )
    np.testing.assert_allclose(prior.compute_quantiles(reference.cdf(x)), x, rtol=1e-6)
    assert to_prior(prior.to_text()) == prior


@given(
    st.text(alphabet="normalfTue_()=,.-/019 '[*", max_size=25)
    | st.from_regex(r"normal\([-\w.,=/ ]{0,20}\)", fullmatch=True)
)
def test_any_text_is_a_prior_or_a_clear_error(text):
    try:
        assert to_prior(text).name in text.lower()
    except ogive.OgiveError as error:
        assert "prior" in str(error)


def test_default_priors():
    draws, columns, c = draw_from_prior("y ~ x + z"), TABLE[["x", "z"]], TABLE["y"].std()
    slopes = np.stack([draws["x"], draws["z"]], axis=-1)
    assert_distributed(
        draws["Intercept"] + slopes @ columns.mean().to_numpy(), stats.norm(TABLE["y"].mean(), 2.5 * c).cdf
    )
    assert_distributed(
        ((slopes @ columns.cov().to_numpy()) * slopes).sum(axis=-1) / (2.5 * c) ** 2, stats.chi2(2).cdf
    )
    assert_distributed(draws["sigma"], stats.expon(scale=c).cdf)


def test_default_priors_of_a_group_term():
    draws, c = (
        draw_from_prior("y ~ 1 + (1 + x | g)", table=TABLE.assign(x=TABLE["x"] - TABLE["x"].mean())),
        TABLE["y"].std(),
    )
    assert_distributed(draws["sd(Intercept | g)"], stats.expon(scale=c).cdf)
    assert_distributed(draws["sd(x | g)"], stats.expon(scale=c / TABLE["x"].std()).cdf)
    assert_distributed(draws["cor(Intercept, x | g)"], stats.uniform(-1, 2).cdf)


def test_every_correlation_has_the_lkj_marginal_in_the_sampler_too():
    table = TABLE.assign(x=TABLE["x"] - TABLE["x"].mean(), n=TABLE["n"] - TABLE["n"].mean())
    priors = {"cor": "lkj(2)", "sd": "lognormal(-12, 0.5)"}  # too small for the data to inform cor
    for call in ogive.fit, ogive.prior_predictive:
        draws = call("y ~ 1 + (1 + x + n | g)", table, priors=priors, seed=1).draws
        for name in "cor(Intercept, x | g)", "cor(x, n | g)":
            assert_distributed(draws[name], stats.beta(2.5, 2.5, -1, 2).cdf)


def test_prior_precedence_is_coefficient_then_term_then_slopes():
    table = TABLE.assign(k=TABLE["n"] % 3)
    priors = {"slopes": "normal(1, 0.1)", "C(k)": "normal(2, 0.1)", "C(k)[T.2]": ogive.Normal(3, 0.1)}
    draws = draw_from_prior("y ~ x + C(k)", table=table, **priors)
    for name, mean in {"x": 1, "C(k)[T.1]": 2, "C(k)[T.2]": 3}.items():
        assert_distributed(draws[name], stats.norm(mean, 0.1).cdf)


def test_autoscale_and_truncation_at_zero():
    draws, c = (
        draw_from_prior("y ~ z", z="normal(0, 2, autoscale=True)", sigma="normal(0, 3)"),
        TABLE["y"].std(),
    )
    assert_distributed(draws["z"], stats.norm(0, 2 * c / TABLE["z"].std()).cdf)
    assert_distributed(draws["sigma"], stats.halfnorm(scale=3).cdf)


def test_a_prior_on_sigma_is_not_one_on_a_column_called_sigma():
    draws = draw_from_prior("y ~ sigma", table=TABLE.assign(sigma=TABLE["x"]), sigma="normal(5, 0.1)")
    assert (
        abs(draws["sigma"].mean() - 5) < 0.01
        and abs(draws["`sigma`"].mean()) < Z_TOLERANCE * draws["`sigma`"].std() / 89
    )


def test_without_an_intercept_the_default_is_about_zero():
    width = 2.5 * np.sqrt((TABLE["y"] ** 2).mean() / (TABLE["z"] ** 2).mean())
    assert_distributed(draw_from_prior("y ~ 0 + z")["z"], stats.norm(0, width).cdf)


@pytest.mark.parametrize("other", ["I(y > 0) ~ 0 + f + x", "I(y > 0) ~ C(f, contr.sum) + I(1e9 * x + 7)"])
def test_predictions_do_not_depend_on_units_origins_or_coding(other):
    table = TABLE.head(15)
    a, b = (
        ogive.fit(formula, table, seed=1).predict_draws(table.head(1), "link")
        for formula in ("I(y > 0) ~ f + x", other)
    )
    assert_same_posterior(a.reshape(4, -1), b.reshape(4, -1))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"xx": "normal(0, 1)"}, r"Did you mean 'x'\? Choose from: Intercept, x, slopes and sigma"),
        ({"x": "normal(0, -1)"}, "sd of a normal prior must be a finite number above zero"),
        ({"x": "normal(0)"}, r"Write it as normal\(mean, sd\)"),
        ({"x": "norml(0, 1)"}, "Did you mean 'normal'"),
        ({"sigma": "normal(0, 1, upper=0)"}, "does not suit 'sigma'"),
        ({"x": "__import__('os').getcwd()"}, "Cannot read the prior"),
        ({"x": 3}, "Cannot read the prior"),
    ],
)
def test_bad_priors_are_named(priors, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit("y ~ x", TABLE, priors=priors)


def test_a_flat_prior_cannot_be_drawn_from():
    with pytest.raises(ogive.OgiveError, match="proper one for x"):
        draw_from_prior("y ~ x", x="flat()")


@pytest.mark.parametrize("text", SCIPY_DISTRIBUTIONS)
def test_autoscale_multiplies_the_parameter(text):
    prior, probabilities = (
        to_prior(text.replace("(1, 2", "(0, 2").replace("4, 1,", "4, 0,")),
        np.array([0.1, 0.8]),
    )
    scaled = replace(prior, autoscale=True).apply_autoscale(100)
    np.testing.assert_allclose(
        scaled.compute_quantiles(probabilities), 100 * prior.compute_quantiles(probabilities)
    )


def test_a_prior_on_df_is_reported_as_truncated_at_one_only():
    fit = ogive.prior_predictive("y ~ 1", TABLE, "student_t", priors={"df": "normal(5, 2)"}, draws=40, seed=1)
    assert "normal(5, 2), above 1" in str(fit) and "cut off at zero" not in str(fit)
