"""R², the ICC, residuals and leave-one-out scores, against their definitions."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import FAMILY_LINK_PAIRS
from scipy import stats
from support import fit_simulated, simulate_dataset

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


def summarise_draws(draws):
    return [draws.mean(), *np.quantile(draws, [0.025, 0.975])]


@pytest.mark.parametrize(
    ("family", "link", "variance"),
    [("gaussian", "identity", None), ("bernoulli", "probit", lambda p: p * (1 - p)), ("poisson", "log", abs)],
)
def test_r2_is_the_fraction_of_variance_in_the_means(family, link, variance):
    fit, _ = fit_simulated(family, link, group_sd=0.7, draws=400)
    means = fit.predict_draws()
    total = means.var(axis=1) + (
        variance(means).mean(axis=1) if variance else fit.draws["sigma"].ravel() ** 2
    )
    expected = [
        summarise_draws(each.var(axis=1) / total) for each in (means, fit.predict_draws(groups=False))
    ]
    assert_allclose(fit.r2(), expected)


def test_successes_measure_as_their_single_trials_do():
    fit, table = fit_simulated("binomial", "logit", seed=1)
    long = pd.concat([table.assign(w=table.y, y=1), table.assign(w=table.n - table.y, y=0)])
    single = ogive.fit("y ~ x + f", long, weights="w", seed=1)
    assert_allclose(fit.r2(), single.r2(), atol=0.005)
    assert_allclose(*(each.loo().scores[["auc", "brier"]] for each in (fit, single)), atol=0.005)


def test_r2_of_single_trials_does_not_count_their_correlation_as_noise():
    fit, table = fit_simulated("beta_binomial", "logit", draws=400)
    trials = table["n"].to_numpy()
    probabilities = fit.predict_draws() / trials
    overall = np.average(probabilities, axis=1, weights=trials)
    explained = np.average((probabilities - overall[:, None]) ** 2, axis=1, weights=trials)
    assert_allclose(fit.r2().loc["all"], summarise_draws(explained / (overall * (1 - overall))))


def test_r2_handles_a_large_offset_and_an_infinite_variance():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 500))
    assert 0.4 < ogive.fit("y ~ x", {"x": x, "y": 1e9 + x + noise}, seed=1).r2()["mean"].item() < 0.6
    actual = ogive.fit("y ~ x", {"x": x, "y": 5 * x + rng.standard_t(2, 500)}, "student_t", seed=1).r2()
    assert actual["lower"].item() > 0.5 and "the data's" in actual.attrs["caption"]


@pytest.mark.parametrize(
    ("family", "link", "within"),
    [
        ("gaussian", "identity", lambda fit: fit.draws["sigma"].ravel() ** 2),
        ("binomial", "logit", lambda fit: np.pi**2 / 3),
        ("ordinal", "probit", lambda fit: 1),
        ("bernoulli", "cloglog", lambda fit: np.pi**2 / 6),
        ("poisson", "log", lambda fit: np.log1p(1 / fit.predict_draws().mean(axis=1))),
        ("gamma", "log", lambda fit: stats.loggamma.var(fit.draws["shape"].ravel())),
        ("weibull", "log", lambda fit: stats.gumbel_l.var(scale=1 / fit.draws["shape"].ravel())),
        ("lognormal", "log", lambda fit: fit.draws["sigma"].ravel() ** 2),
        (
            "negative_binomial",
            "log",
            lambda fit: np.log1p(1 / fit.predict_draws().mean(axis=1) + 1 / fit.draws["shape"].ravel()),
        ),
    ],
)
def test_the_icc_is_on_the_linear_predictor_s_scale(family, link, within):
    fit, _ = fit_simulated(family, link, group_sd=0.7, draws=400)
    between = fit.draws["sd(Intercept | g)"].ravel() ** 2
    assert_allclose(fit.icc().loc["g"], summarise_draws(between / (between + within(fit))), rtol=1e-4)


def test_a_varying_slope_s_variance_is_averaged_over_the_rows():
    _, table = simulate_dataset("gaussian", "identity", group_sd=1)
    fit = ogive.fit("y ~ n + (1 + n | g)", table, draws=400, seed=1)
    sigma, a, b, correlation = (draws.ravel() for draws in list(fit.draws.values())[2:])
    between = a**2 + 2 * correlation * a * b * table.n.mean() + b**2 * (table.n**2).mean()
    assert_allclose(fit.icc().loc["g"], summarise_draws(between / (between + sigma**2)))
    with pytest.raises(ogive.OgiveError, match="no group terms"):
        ogive.fit("y ~ n", table).icc()


@pytest.mark.parametrize(("family", "link"), FAMILY_LINK_PAIRS)
def test_a_right_model_s_residuals_are_standard_normal(family, link):
    fit, table = fit_simulated(family, link, rows=1500, draws=400)
    actual = fit.residuals()
    assert actual.index.equals(table.index) and actual.equals(fit.residuals())
    assert stats.kstest(actual, "norm").pvalue > 1e-3 and abs(actual.corr(table.x)) < 0.1


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("hurdle ~ x", "hurdle_gamma"),
        ("time | cens(late) ~ x", "gamma"),
        ("seen | trunc(lower=1) ~ x", "poisson"),
    ],
)
@pytest.mark.filterwarnings("ignore:Left out")
def test_residuals_respect_hurdles_censoring_and_truncation(formula, family):
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    y, end, count = rng.gamma(2, np.exp(0.4 * x)), rng.uniform(0, 5, 1500), rng.poisson(np.exp(0.4 * x))
    table = {"x": x, "hurdle": y * (end > 2), "time": np.minimum(y, end), "late": y > end}
    fit = ogive.fit(formula, table | {"seen": np.where(count > 0, count, np.nan)}, family, draws=400, seed=1)
    assert stats.kstest(fit.residuals(), "norm").pvalue > 1e-3


def test_small_groups_do_not_shrink_residuals_and_an_outlier_keeps_its_size():
    rng, g = np.random.default_rng(0), np.arange(900) // 3
    fit = ogive.fit("y ~ (1 | g)", {"g": g, "y": rng.normal(size=300)[g] + rng.normal(size=900)}, seed=1)
    assert fit.residuals().std() == pytest.approx(1, abs=0.06)
    counts = np.append(rng.poisson(3, 5000), 900)
    assert 80 < ogive.fit("y ~ 1", {"y": counts}, "poisson", seed=1).residuals().iloc[-1] < 100


def test_leave_one_out_errors_are_those_of_least_squares():
    fit, table = fit_simulated("gaussian", "identity", rows=60)
    x = np.column_stack([np.ones(60), table.x, table.f == "b"])
    hat = x @ np.linalg.pinv(x)
    errors = (table.y - hat @ table.y) / (1 - np.diag(hat))
    assert_allclose(
        fit.loo().scores[["rmse", "mae"]], [np.sqrt(np.mean(errors**2)), errors.abs().mean()], 0.01
    )


def test_rows_with_the_same_predictors_tie_in_the_auc():
    _, table = simulate_dataset("bernoulli", "logit", rows=2000)
    assert ogive.fit("y ~ 1", table, seed=1).loo().scores["auc"] == 0.5
    events, others = ((table.f == "a")[table.y == y].mean() for y in (1, 0))
    assert ogive.fit("y ~ f", table, seed=1).loo().scores["auc"] == pytest.approx((1 + events - others) / 2)
