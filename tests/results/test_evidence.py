import warnings
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from evidence_cases import (
    CASES,
    CENTRED,
    TABLE,
    K,
    N,
    Y,
    build_normal_logpdf,
    build_positive_grid,
    build_real_grid,
    compute_log_integral,
)
from scipy import special, stats
from support import Z_TOLERANCE, assert_sampler_ran

import ogive
from ogive.inference import marginal_likelihood
from ogive.inference.marginal_likelihood import Integrator
from ogive.inference.surrogates.taylor_expansion import TaylorExpansion


@pytest.fixture(autouse=True)
def ignore_warnings():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ogive.OgiveWarning)
        yield


@pytest.fixture
def bridged(monkeypatch):
    monkeypatch.setattr(Integrator, "_sample_importance", lambda *_: None)


def assert_close(actual, expected):
    assert actual.se < 0.05 and abs(actual.log - expected) < Z_TOLERANCE * actual.se


@pytest.mark.parametrize("name", CASES)
def test_the_evidence_at_each_width_matches_quadrature(name):
    tables = [CASES[name].fit_model(seed).evidence().by_width for seed in range(3)]
    for width, factor in ("as fitted", 1), ("halved", 0.5), ("doubled", 2):
        logs, errors = np.transpose([table.loc[width, ["log", "se"]] for table in tables])
        pooled = SimpleNamespace(log=logs.mean(), se=np.linalg.norm(errors) / len(tables))
        assert_close(pooled, CASES[name].compute_expected(factor))


@pytest.mark.parametrize("name", ["two modes", "separated", "ordinal", "grouped yes/no", "correlated"])
def test_the_bridge_matches_quadrature(name, bridged):
    assert_close(CASES[name].fit_model().evidence(), CASES[name].compute_expected(1))


@pytest.mark.parametrize("prior", ["exponential(1)", "student_t(3, 0, 0.05)"])
def test_the_bridge_matches_importance_sampling_with_groups_and_a_non_normal_prior(prior, request):
    rng = np.random.default_rng(0)
    groups, x = np.arange(60) % 6, rng.normal(size=60)
    table = {"y": rng.poisson(np.exp(0.1 * x + rng.normal(0, 0.5, 6)[groups])), "x": x, "g": groups}
    fit = ogive.fit("y ~ x + (1 | g)", table, "poisson", priors={"x": prior}, seed=1)
    expected = fit.evidence()
    request.getfixturevalue("bridged")
    actual = ogive.fit("y ~ x + (1 | g)", table, "poisson", priors={"x": prior}, seed=2).evidence()
    assert_close(SimpleNamespace(log=actual.log, se=np.hypot(actual.se, expected.se)), expected.log)


@pytest.mark.parametrize(
    "name, sampler",
    [(name, each) for name in ("probit", "grouped counts") for each in ("independence", "hamiltonian")]
    + [("probit", "gibbs")],
)
def test_it_does_not_matter_which_sampler_made_the_fit(name, sampler):
    fit = CASES[name].fit_model(draws=400, method=sampler)
    assert_sampler_ran(fit, sampler)
    assert_close(fit.evidence(), CASES[name].compute_expected(1))


def assert_calibrated(name, count):
    result = CASES[name].fit_model()._result
    fits = (ogive.Fit(replace(result, record=replace(result.record, seed=seed))) for seed in range(count))
    errors = np.array(
        [
            (actual.log - CASES[name].compute_expected(1)) / actual.se
            for actual in map(ogive.Fit.evidence, fits)
        ]
    )
    assert 0.001 < stats.chi2.cdf(errors @ errors, count) < 0.999


@pytest.mark.parametrize("name", ["linear", "binomial", "grouped counts"])
@pytest.mark.rates
def test_the_error_is_calibrated_over_seeds(name):
    assert_calibrated(name, 50)


@pytest.mark.rates
def test_the_error_of_the_bridge_is_calibrated_over_seeds(bridged):
    assert_calibrated("negative binomial", 40)


def test_bridges_through_tempered_densities_match_quadrature(bridged, monkeypatch):
    monkeypatch.setattr("ogive.inference.marginal_likelihood.MAX_BRIDGE_SD", 0.2)
    with mock.patch.object(
        marginal_likelihood,
        "estimate_chained_log_ratio",
        wraps=marginal_likelihood.estimate_chained_log_ratio,
    ) as chain:
        assert_close(
            CASES["grouped yes/no"].fit_model().evidence(), CASES["grouped yes/no"].compute_expected(1)
        )
    assert len(chain.call_args_list[0].args[0]) > 2


def test_the_taylor_expansion_does_not_replace_the_likelihood(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    y = rng.poisson(np.exp(0.5 * x))
    priors = {"Intercept": "normal(0, 1)", "x": "normal(0, 1)"}
    fit = ogive.fit("y ~ x", {"x": x, "y": y}, "poisson", priors=priors, seed=1)
    estimate, calls = TaylorExpansion.estimate_log_likelihood, []

    def overestimate(self, points):
        values, bound = estimate(self, points)
        return calls.append(1) or (values + 1, bound + 1)

    monkeypatch.setattr(TaylorExpansion, "estimate_log_likelihood", overestimate)
    expected = compute_log_integral(
        lambda a, b: stats.poisson.logpmf(y, np.exp(a + b * (x - x.mean()))),
        [build_normal_logpdf(1), build_normal_logpdf(1)],
        build_real_grid(0, 0.05, 25, 2),
        build_real_grid(0.5, 0.05, 25, 2),
    )
    assert_close(fit.evidence(), expected)
    assert calls


def test_a_lognormal_outcome_has_the_jacobian_of_its_log():
    logged = ogive.fit("y ~ x", TABLE, weights="n", seed=1).evidence()
    actual = ogive.fit("size ~ x", TABLE, "lognormal", weights="n", seed=1).evidence()
    assert actual.log == pytest.approx(logged.log - N @ Y, abs=3 * np.hypot(actual.se, logged.se))


def test_widened_defaults_are_used_and_named():
    rng = np.random.default_rng(0)
    x = rng.normal(size=600)
    y = (20 * x + rng.logistic(size=600) > 0).astype(int)
    fit = ogive.fit("y ~ x", {"x": x, "y": y}, priors={"Intercept": "normal(0, 1)"}, seed=1)
    actual, sd = fit.evidence(), 2.5 * fit._result.record.widths["slopes of x"] / x.std(ddof=1)
    expected = compute_log_integral(
        lambda a, b: special.log_expit((2 * y - 1) * (a + b * (x - x.mean()))),
        [build_normal_logpdf(1), build_normal_logpdf(sd)],
        build_real_grid(0, 0.3, 41, 3),
        build_positive_grid(20, 0.2),
    )
    assert_close(actual, expected)
    assert "fitted to the data" in str(actual)
    assert "fitted to the data" not in str(CASES["linear"].fit_model().evidence())


def test_a_bayes_factor_varies_only_the_priors_that_differ():
    slope_fit = ogive.fit(
        "k ~ x", TABLE, "poisson", priors={"Intercept": "normal(0, 1)", "x": "normal(0, 0.5)"}, seed=1
    )
    null_fit = ogive.fit("k ~ 1", TABLE, "poisson", priors={"Intercept": "normal(0, 1)"}, seed=1)
    denominator = compute_log_integral(
        lambda a: stats.poisson.logpmf(K, np.exp(a)), [build_normal_logpdf(1)], build_real_grid(1.2, 0.1)
    )
    actual = ogive.bayes_factor(slope_fit, null_fit)
    for (_, row), sd in zip(actual.by_width.iterrows(), (0.25, 0.5, 1), strict=True):
        numerator = compute_log_integral(
            lambda a, b: stats.poisson.logpmf(K, np.exp(a + b * CENTRED)),
            [build_normal_logpdf(1), build_normal_logpdf(sd)],
            build_real_grid(1.2, 0.1),
            build_real_grid(0.3, 0.1),
        )
        assert_close(row, numerator - denominator)
    assert actual.log == pytest.approx(slope_fit.evidence().log - null_fit.evidence().log)
    assert "priors that differ (x)" in str(actual) and "Default priors" not in str(actual)
    assert "evidence for the first" in str(actual)
    assert "evidence for the second" in str(ogive.bayes_factor(null_fit, slope_fit))


def test_default_slopes_are_varied_without_the_default_intercept_that_both_share():
    slope_fit, null_fit = (ogive.fit(f"y ~ {terms}", TABLE, seed=1) for terms in ("x", "1"))
    actual, c = ogive.bayes_factor(slope_fit, null_fit), Y.std(ddof=1)
    for (_, row), width in zip(actual.by_width.iterrows(), (1.25, 2.5, 5), strict=True):
        numerator = compute_log_integral(
            lambda a, b, sigma: stats.norm.logpdf(Y, a + b * CENTRED, sigma),
            [
                build_normal_logpdf(2.5 * c, Y.mean()),
                build_normal_logpdf(width * c / CENTRED.std(ddof=1)),
                stats.expon(0, c).logpdf,
            ],
            build_real_grid(Y.mean(), 0.3, 31, 3),
            build_real_grid(0.6, 0.3, 31, 3),
            build_positive_grid(1.2, 0.1),
        )
        assert_close(row, numerator - null_fit.evidence().log)
    assert "differ (the slopes)" in str(actual) and "Default priors were used for the slopes." in str(actual)


def test_models_with_the_same_priors_have_all_of_them_varied():
    logit, probit = (
        ogive.fit("yes ~ 1", TABLE, link=link, priors={"Intercept": "normal(0, 1)"}, seed=1)
        for link in ("logit", "probit")
    )
    actual = ogive.bayes_factor(logit, probit)
    assert "as none with a width differs" in str(actual)
    np.testing.assert_allclose(
        actual.by_width.log, (logit.evidence().by_width - probit.evidence().by_width).log
    )


def test_a_saved_fit_and_a_partitioned_table_give_the_same_evidence(tmp_path):
    case = CASES["binomial"]
    case.fit_model().save(tmp_path / "fit.ogive")
    assert_close(ogive.load(tmp_path / "fit.ogive", TABLE[::-1]).evidence(), case.compute_expected(1))
    with pytest.raises(ogive.OgiveError, match="needs the fitted data"):
        ogive.load(tmp_path / "fit.ogive").evidence()
    for k in range(2):
        TABLE[k::2].to_parquet(tmp_path / f"{k}.parquet")
    for name in "linear", "binomial", "grouped counts":
        assert_close(
            CASES[name].fit_model(table=str(tmp_path / "*.parquet")).evidence(),
            CASES[name].compute_expected(1),
        )


def test_an_error_too_large_to_trust_is_said_to_be(bridged, monkeypatch):
    monkeypatch.setattr("ogive.inference.marginal_likelihood.MAX_R_HAT", 0)
    with pytest.warns(ogive.OgiveWarning, match="too large to trust"):
        actual = CASES["gamma"].fit_model().evidence()
    assert actual.se == np.inf and "error unknown" in str(actual) and "too large to trust" in str(actual)


def test_what_has_no_bayes_factor_is_refused():
    baseline = ogive.fit("y ~ x", TABLE, seed=1)
    for other, reason in [
        (
            ogive.fit("y ~ x", TABLE, priors={"sigma": "flat()"}, seed=1),
            "second fit has a flat prior on sigma",
        ),
        (ogive.fit("y ~ x", TABLE[1:], seed=1), "different rows"),
        (ogive.fit("size ~ x", TABLE, seed=1), "different outcomes"),
        (CASES["censored"].fit_model(), "censored or truncated differently"),
        (ogive.prior_predictive("y ~ x", TABLE, seed=1), "needs a posterior"),
        ("y ~ 1", "takes two fits"),
    ]:
        with pytest.raises(ogive.OgiveError, match=reason):
            ogive.bayes_factor(baseline, other)
