"""Summaries estimate what their headings name: means, ratios, pooled effects and restricted means."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plots.figure_helpers import find_artists, get_figure_text
from reference import WITH_ZEROS, build_scipy_distribution
from scipy import integrate, special, stats
from support import Z_TOLERANCE, simulate_dataset

import ogive
from ogive.families import FAMILIES, Distribution, Response
from ogive.numerics.intervals import DEFAULT_INTERVAL
from ogive.plots.canvas import render_off_screen
from ogive.results.point_estimates import Estimates
from ogive.results.quantities import RestrictedMean

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


@pytest.mark.parametrize(
    ("prior", "expected"),
    [(None, [True, True]), ("inverse_gamma(1.5, 1)", [False, True]), ("gamma(2, 0.1)", [False, False])],
)
def test_the_moments_of_a_shape_follow_from_its_prior(prior, expected, tmp_path):
    formula, table = simulate_dataset("negative_binomial", "log")
    fit = ogive.fit(formula, table, "negative_binomial", priors=prior and {"shape": prior}, draws=400, seed=1)
    fit.save(tmp_path / "fit.ogive")
    for summary in fit.summary(), ogive.load(tmp_path / "fit.ogive").summary(), fit.estimate("shape"):
        assert summary.loc["shape", ["mean", "sd"]].isna().tolist() == expected
        assert summary.loc["shape", "median"] == pytest.approx(np.median(fit.draws["shape"]))
    assert fit.summary().drop("shape").notna().all(axis=None)
    for text in str(fit), str(ogive.table(fit)):
        assert ("median" in text) == expected[0] and "nan" not in text


def test_a_shape_that_the_likelihood_bounds_has_a_mean():
    assert (
        ogive.fit(*simulate_dataset("gamma", "log"), "gamma", draws=400, seed=1)
        .summary()
        .notna()
        .all(axis=None)
    )


def test_a_cauchy_prior_leaves_no_mean_only_under_separation():
    formula, table = "y ~ 0 + f + x", simulate_dataset("bernoulli", "logit")[1]
    priors = {"slopes": "cauchy(0, 2.5)"}
    assert ogive.fit(formula, table, priors=priors, seed=1).summary().notna().all(axis=None)
    fit = ogive.fit(formula, table.assign(y=table.y * (table.f == "a")), priors=priors, seed=1)
    assert fit.summary()["mean"].isna()[["x", "f[b]"]].tolist() == [False, True]


def test_an_effect_that_is_linear_in_a_shrunk_slope_has_a_mean():
    formula, table = simulate_dataset("gaussian", "identity")
    fit = ogive.fit(formula, table, draws=400, seed=1)
    slope = fit._result.parameter_draws[1]
    slope[:] = np.where(np.arange(400) % 200, 1e-6 * slope, slope)  # all but two draws are in a spike
    assert fit.effects("x")["mean"].item() == pytest.approx(slope.mean())


def test_the_draws_show_a_heavy_tail_but_not_in_a_spike_and_slab():
    points = (np.arange(4000) + 0.5) / 4000
    spike_and_slab = stats.norm.ppf(points) * np.where(np.arange(4000) % 20, 0.001, 1)
    draws = np.array([stats.cauchy.ppf(points), stats.lognorm.ppf(points, 1.5), spike_and_slab])
    assert Estimates.from_draws(draws, DEFAULT_INTERVAL).lacks_mean.tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("outcome", "base"),
    [
        ("log(y)", np.e),
        ("log2(y)", 2),
        ("log10(y)", 10),
        ("log(y, 3)", 3),
        ("log(y / n)", np.e),
        ("log1p(y)", np.e),
    ],
)
def test_a_log_outcome_has_ratios_of_geometric_means(outcome, base):
    fit = ogive.fit(
        f"{outcome} ~ x + f; sigma ~ x", simulate_dataset("lognormal", "log")[1], draws=400, seed=1
    )
    expected = [np.median(base ** fit.draws[name]) for name in ("x", "f[T.b]")]
    effects, ratios = fit.effects(scale="ratio"), fit.ratios()
    assert_allclose(effects["median"], expected, rtol=1e-6)
    assert_allclose(ratios["median"], [*expected, np.median(np.exp(fit.draws["sigma_x"]))])
    assert (
        effects.attrs["scale"] == "ratio of geometric means"
        and "geometric mean of" in ratios.attrs["caption"]
    )
    assert f"{expected[0]:.2f}" in str(ogive.table(fit, ratios=True))
    assert f"{fit.draws['x'].mean():.2f}"[:-1] in str(ogive.table(fit))


@pytest.mark.parametrize(
    ("outcome", "message"),
    [("sqrt(y)", "transformed"), ("I(y ** 2)", "transformed"), ("I(y - 0.5)", "negative")],
)
def test_a_ratio_without_a_meaning_is_refused(outcome, message):
    fit = ogive.fit(f"{outcome} ~ f", simulate_dataset("lognormal", "log")[1], draws=400, seed=1)
    with pytest.raises(ogive.OgiveError, match=message):
        fit.effects(scale="ratio")


def test_a_ratio_of_risk_ratios_is_named_so():
    fit = ogive.fit("y ~ x * f", simulate_dataset("bernoulli", "logit")[1], draws=400, seed=1)
    interaction = fit.effects("x", at={"f": ["a", "b"]}, scale="ratio", interaction=True)
    assert interaction.attrs["scale"] == "ratio of risk ratios"
    assert "(ratio of ratios)" in str(ogive.table(fit.ratios()))


@pytest.fixture(scope="module")
def meta_regression():
    y = np.repeat([0.0, 1.0], [9, 3]) + 0.1 * np.random.default_rng(0).normal(size=12)
    table = pd.DataFrame({"y": y, "s": 0.1, "era": np.repeat(["early", "late"], [9, 3]), "study": range(12)})
    return ogive.fit("y | se(s) ~ era + (1 | study)", table, labels={"y": "Log risk ratio"}, seed=1)


def test_the_pooled_effect_averages_over_the_studies(meta_regression, tmp_path):
    fit = meta_regression
    early, difference, tau = (draws.ravel() for draws in fit.draws.values())
    pooled = fit.pooled(level=0.8)
    assert_allclose(pooled["mean"], np.mean(early + difference / 4))
    assert_allclose(pooled.iloc[0][["lower", "upper"]], np.quantile(early + difference / 4, [0.1, 0.9]))
    below = stats.norm.cdf(pooled.loc["new study", "upper"], [early, early + difference], tau).mean(axis=1)
    assert below @ [0.75, 0.25] == pytest.approx(0.9, abs=Z_TOLERANCE * np.sqrt(0.09 / len(tau)))
    assert_allclose(
        fit.pooled(by="era").loc["pooled effect", "mean"], [early.mean(), np.mean(early + difference)]
    )
    assert "For era (late), the pooled" in ogive.explain(fit.pooled(by="era"))

    fit.save(tmp_path / "fit.ogive")
    loaded = ogive.load(tmp_path / "fit.ogive")
    assert "commonest levels" in loaded.explain() and "commonest levels" in str(ogive.table(loaded))
    with pytest.raises(ogive.OgiveError, match="data="):
        loaded.pooled()


def test_a_forest_plot_has_a_diamond_for_each_subgroup(meta_regression):
    with render_off_screen():
        figure = meta_regression.plot_studies(by="era")
    expected = [*meta_regression.pooled(by="era")["mean"][:2], meta_regression.pooled()["mean"].iloc[0]]
    assert_allclose([diamond.get_xy()[1, 0] for diamond in find_artists(figure, "pooled")], expected)
    assert "era = late" in get_figure_text(figure)


def test_a_moderator_of_log_ratios_has_a_ratio_of_ratios(meta_regression):
    fit = meta_regression
    for table in fit.ratios(), fit.effects(scale="ratio"):
        assert table.attrs["scale"] == "ratio of risk ratios"
        assert table["median"].item() == pytest.approx(np.median(np.exp(fit.draws["era[T.late]"])))
    assert fit.pooled(ratios=True).attrs["scale"] == "risk ratio"
    assert "Risk ratio" not in str(ogive.table(fit, ratios=True))


@pytest.mark.parametrize("term", ["z", "z + (1 | g)", "x:z + z"])
def test_the_sentence_about_a_smooth_agrees_with_effects(term):
    """A strong second predictor makes the average change about half that of a typical row."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": rng.random(1500), "z": rng.normal(size=1500), "g": rng.integers(15, size=1500)}
    )
    eta = 3 * np.sin(np.pi * table.x) - 2 + 4 * table.z + rng.normal(size=15)[table.g]
    fit = ogive.fit(
        f"y ~ s(x) + {term}", table.assign(y=rng.random(1500) < special.expit(eta)), draws=400, seed=1
    )
    pattern = r"rises by (\S+) percentage points \(.*? (\S+) to (\S+)\) between (\S+) and ([\d.]+\d)"
    *quoted, start, end = map(float, re.search(pattern, fit.explain()).groups())
    expected = 100 * fit.effects("x", values=[start, end])[["mean", "lower", "upper"]].iloc[0]
    assert_allclose(quoted, expected, atol=0.5)  # rounding error


@pytest.mark.parametrize("limit", [1e-3, 0.45, 0.6, 3, 1e9])
@pytest.mark.parametrize(
    ("family", "auxiliary"),
    [
        *(("weibull", [shape]) for shape in (0.004, 0.3, 2, 80)),
        *(("gamma", [shape]) for shape in (0.1, 3, 5000)),
        *(("lognormal", [sigma]) for sigma in (0.01, 1, 6)),
        *(("beta", [phi]) for phi in (0.5, 2000)),
        ("hurdle_gamma", [3, 0.3]),
        ("hurdle_lognormal", [0.02, 0.3]),
    ],
)
def test_the_restricted_mean_is_the_area_under_the_survival_curve(family, auxiliary, limit):
    link, eta = FAMILIES[family].links[0].name, -0.5
    kind, arguments = build_scipy_distribution(WITH_ZEROS.get(family, family), link, eta, auxiliary, 1)
    weight = 1 - auxiliary[-1] if family in WITH_ZEROS else 1
    parameters = tuple(np.array([x], float) for x in auxiliary)
    actual_distribution = Distribution(
        FAMILIES[family](link), np.array([[eta]]), parameters, Response(np.empty(0), np.ones(1))
    )
    with np.errstate(all="ignore"):
        quantiles = np.log(kind.ppf([1e-9, 0.01, 0.5, 0.99, 1 - 1e-9], *arguments))
        points = [x for x in quantiles if -40 < x < np.log(limit)]
        expected, _ = integrate.quad(
            lambda u: np.exp(u) * kind.sf(np.exp(u), *arguments),
            -40,
            np.log(limit),
            points=points or None,
            limit=200,
        )
        assert RestrictedMean((limit,)).evaluate(actual_distribution)[0].item() == pytest.approx(
            weight * expected, rel=1e-6
        )


def test_simulations_from_different_fits_are_independent_and_survive_saving(tmp_path):
    new_row = {"x": [0.0], "f": ["a"], "g": ["new"]}

    def simulate_noise(fit, seed):
        typical, mean, outcome = (
            fit.predict_draws(new_row, scale, groups=groups, seed=seed)[:, 0]
            for scale, groups in [("mean", False), ("mean", True), ("outcome", True)]
        )
        return np.array(
            [mean - typical, outcome - mean, fit.means(data=new_row, draws=True)["all"] - typical]
        )

    first, second = (
        ogive.fit(*simulate_dataset("gaussian", "identity", seed=k, group_sd=1), seed=1) for k in (1, 2)
    )
    for a, b in zip(simulate_noise(first, 5), simulate_noise(second, 5), strict=True):
        assert abs(np.mean(np.sign(a * b))) < Z_TOLERANCE / np.sqrt(len(a))
    first.save(tmp_path / "fit.ogive")
    assert np.array_equal(simulate_noise(ogive.load(tmp_path / "fit.ogive"), 5), simulate_noise(first, 5))
