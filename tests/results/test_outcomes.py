"""Post-fit results for several linear predictors, unordered levels, and censored or truncated outcomes."""

from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plots.figure_helpers import find_artists
from reference import EXTENDED_FAMILY_LINK_PAIRS, simulate_reference
from scipy import special, stats
from support import Z_TOLERANCE, fit_simulated, simulate_dataset

import ogive
from ogive.cli.process import run_command
from ogive.plots.canvas import render_off_screen


def simulate_table(rows=500):
    rng = np.random.default_rng(0)
    x, z = rng.uniform(-1, 1, (2, rows))
    time, end, normal = np.exp(1 + x) * rng.weibull(1.5, rows), rng.uniform(1, 6, rows), rng.normal(size=rows)
    votes = (np.outer(x, [0, 1, -1]) + rng.gumbel(size=(rows, 3))).argmax(axis=1)
    columns = {
        "x": x,
        "z": z,
        "g": rng.choice(["a", "b"], rows),
        "count": rng.poisson(np.exp(1.5 + 0.4 * x)) * (rng.random(rows) > special.expit(-1 + x + z)),
        "cost": np.exp(x + normal) * (rng.random(rows) > special.expit(z - 1)),
        "uneven": x + np.exp(z) * normal,
        "vote": np.array(["a{0}", "b $c$", "d<e"])[votes],
        "time": np.minimum(time, end),
        "event": (time <= end).astype(int),
        "low": np.floor(2 * x + normal),
        "high": np.floor(2 * x + normal) + 1,
        "kind": "interval",
        "sum": rng.poisson(np.exp(0.5 * x)),
        "error": np.exp(z),
    }
    return pd.DataFrame(columns)


TABLE = simulate_table()
MODELS = {
    "inflated": ("count ~ x; zi ~ x + z", "zero_inflated_poisson"),
    "hurdle": ("cost ~ x; hu ~ z", "hurdle_lognormal"),
    "uneven": ("uneven ~ x; sigma ~ z", "gaussian"),
    "vote": ("vote ~ x", "categorical"),
    "time": ("Surv(time, event) ~ x + g", "weibull"),
    "interval": ("low | cens(kind, high) ~ x", "gaussian"),
    "truncated": ("sum | trunc(lower=1) ~ x", "poisson"),
    "known": ("uneven | se(error) ~ x", "gaussian"),
}


def get_model_rows(name):
    return TABLE[TABLE["sum"] > 0] if name == "truncated" else TABLE


@cache
def fit_model(name):
    return ogive.fit(MODELS[name][0], get_model_rows(name), MODELS[name][1], draws=1000, seed=1)


def flatten_draws(fit, *names):
    return [np.ravel(fit.draws[name]) for name in names]


@pytest.mark.parametrize(
    ("family", "link"), [pair for pair in EXTENDED_FAMILY_LINK_PAIRS if pair[0] != "categorical"]
)
@pytest.mark.filterwarnings("ignore:.*extrapolation")
def test_outcome_intervals_cover_as_stated(family, link):
    fit, _ = fit_simulated(family, link, rows=1000, draws=1000)
    new = simulate_dataset(family, link, rows=1500, seed=1)[1]
    actual, y = fit.predict(new, level=0.8), new["y"]
    error = Z_TOLERANCE * np.sqrt(0.09 * (1 / 1500 + 1 / 1000))
    # With a point mass at a bound, the tail probabilities excluding and including it bracket 0.1.
    assert (y < actual["outcome_lower"]).mean() - error < 0.1 < (y <= actual["outcome_lower"]).mean() + error
    assert (y > actual["outcome_upper"]).mean() - error < 0.1 < (y >= actual["outcome_upper"]).mean() + error
    assert (((y - actual["mean"]) / actual["outcome_sd"]) ** 2).mean() == pytest.approx(1, abs=0.3)


def test_a_slope_follows_its_variable_through_both_predictors():
    fit, x, z = fit_model("inflated"), TABLE[["x"]].to_numpy(), TABLE[["z"]].to_numpy()
    a, b, c, d, e = flatten_draws(fit, "Intercept", "x", "zi_Intercept", "zi_x", "zi_z")
    zi = special.expit(c + d * x + e * z)
    mean = (1 - zi) * np.exp(a + b * x)
    expected = [(mean * (b - zi * d)).mean(axis=0), (-mean * zi * e).mean(axis=0)]
    assert_allclose(fit.effects(draws=True).T, expected, atol=1e-4)
    assert_allclose(fit.predict_draws(TABLE, "zi"), zi.T)


def test_the_slopes_and_links_of_unordered_levels():
    fit, x = fit_model("vote"), TABLE[["x"]].to_numpy()
    a, b = (
        np.array([np.zeros(1000), *flatten_draws(fit, f"b $c$_{n}", f"d<e_{n}")])[:, None]
        for n in ("Intercept", "x")
    )
    p = special.softmax(a + b * x, axis=0)
    assert_allclose(fit.effects(draws=True).T, (p * (b - (p * b).sum(axis=0))).mean(axis=1), atol=1e-5)
    assert_allclose(fit.predict_draws(TABLE, "link"), (a + b * x).T)
    assert fit.loo().scores["accuracy"] > 0.4


def test_a_variable_of_sigma_alone_moves_no_mean():
    actual = fit_model("uneven").effects()
    assert actual.loc["x", "mean"] == pytest.approx(fit_model("uneven").draws["x"].mean())
    assert actual.loc["z", "mean"] == 0 and "but not its mean" in actual.attrs["caption"]
    fit = ogive.fit("cost ~ 1; shape ~ z", TABLE, "hurdle_gamma", draws=400, seed=1)
    assert "ratio of shape" in fit.explain() and "changes at a rate" not in fit.explain()


@pytest.mark.parametrize(
    ("name", "phrases"),
    [
        (
            "inflated",
            ["rate ratio of count in the count part", "odds ratio of an extra zero", "(zeros included)"],
        ),
        ("hurdle", ["mean of cost where it is above zero", "odds ratio of a zero"]),
        ("uneven", ["ratio of sigma per", "those of sigma are on the log scale"]),
        ("vote", ["odds ratio of vote = d<e against a{0}", "a{0}, b $c$, d<e"]),
        ("time", ["The time ratio", f"{(TABLE['event'] == 0).sum()} rows on the right"]),
        ("interval", ["500 rows to an interval", "without censoring"]),
        ("truncated", ["sum is at least 1", "without truncation"]),
        ("known", ["known, from the standard errors in error", "true effects"]),
    ],
)
def test_each_part_names_its_scale_and_survives_saving(name, phrases, tmp_path):
    fit_model(name).save(tmp_path / "a.ogive")
    fit = ogive.load(tmp_path / "a.ogive", get_model_rows(name))
    text = " ".join(f"{fit} {fit.explain()}".split())
    assert [phrase for phrase in phrases if phrase not in text] == []
    assert fit.loo().elpd == fit_model(name).loo().elpd


def test_a_table_keeps_the_predictors_apart():
    lines = str(ogive.table(fit_model("inflated"), ratios=True)).splitlines()
    assert [line.split("  ")[0] for line in lines if line.startswith("x")] == [
        "x",
        "x (odds of an extra zero)",
    ]


@pytest.mark.parametrize("name", MODELS)
def test_a_right_model_passes_and_has_normal_residuals(name):
    assert fit_model(name).check().ok
    assert stats.kstest(fit_model(name).residuals(), "norm").pvalue > 0.001


@pytest.mark.parametrize(
    ("formula", "family", "remedy"),
    [
        ("count ~ x", "poisson", "zero_inflated_poisson"),
        ("count ~ x + z", "zero_inflated_poisson", "'; zi ~ z + x'"),
        ("uneven ~ x + z", "gaussian", "'; sigma ~ z'"),
        ("vote ~ I(x**2)", "categorical", "curve in x"),
        ("Surv(time, event) ~ I(x**2)", "weibull", "curve in x"),
    ],
)
@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
def test_check_names_the_remedy(formula, family, remedy):
    actual = ogive.fit(formula, simulate_table(1500), family, draws=400, seed=1).check()
    assert not actual.ok and remedy in actual.verdict


def test_what_has_no_meaning_is_refused():
    uncensored = ogive.fit("time ~ x", TABLE, "weibull", draws=400, seed=1)
    normal = ogive.fit("cost ~ x", TABLE, draws=400, seed=1)
    grouped = ogive.fit("cost ~ (1 | g)", TABLE, "hurdle_lognormal", draws=400, seed=1)
    for call, reason in [
        (fit_model("vote").r2, "no variance"),
        (grouped.icc, "no ICC"),
        (
            lambda: ogive.compare({"a": fit_model("time"), "b": uncensored}),
            "censored or truncated differently",
        ),
        (lambda: ogive.compare({"a": fit_model("hurdle"), "b": normal}), "gives a zero a probability"),
        (lambda: fit_model("vote").survival(TABLE, 1), "could be a time"),
        (lambda: fit_model("time").survival(TABLE, ["soon"]), "one or more numbers"),
    ]:
        with pytest.raises(ogive.OgiveError, match=reason):
            call()


def test_survival_is_the_weibull_s_here_and_in_the_command(tmp_path, capsys):
    fit, new = fit_model("time"), pd.DataFrame({"x": [0.5, -0.5], "g": "a"})
    a, b, shape = flatten_draws(fit, "Intercept", "x", "shape")
    expected = [np.exp(-((t / np.exp(a + b * x)) ** shape)).mean() for x in new["x"] for t in (0, 2)]
    assert_allclose(fit.survival(new, [0, 2])["mean"], expected)
    saved, rows, fitted_rows = (str(tmp_path / name) for name in ("a.ogive", "new.csv", "all.csv"))
    fit.save(saved), new.to_csv(rows, index=False), TABLE.to_csv(fitted_rows, index=False)
    assert run_command(["survival", saved, rows, "--times", "0,2", "--format", "csv"]) == 0
    assert_allclose([float(line.split(",")[2]) for line in capsys.readouterr().out.split()[1:]], expected)
    plot_options = ["--data", fitted_rows, "--by", "g", "--output", str(tmp_path / "a.png")]
    assert (
        run_command(["plot", saved, "survival", *plot_options])
        == run_command(["show", saved, fitted_rows, "--loo"])
        == 0
    )


def test_kaplan_meier_counts_weights_as_scipy_counts_repeats():
    rows = TABLE.assign(time=TABLE["time"].round(1) + 0.1, n=np.arange(500) % 3 + 1)
    with render_off_screen():
        fit = ogive.fit("Surv(time, event) ~ x", rows, "weibull", weights="n", draws=400, seed=1)
        figures = fit.plot_survival(), fit.plot_check()
    repeated = rows.loc[rows.index.repeat(rows["n"])]
    expected = stats.ecdf(stats.CensoredData.right_censored(repeated["time"], repeated["event"] == 0)).sf
    for figure in figures:
        times, surviving = find_artists(figure, "data")[0].get_data()
        assert_allclose(surviving, expected.evaluate(times))


def test_both_survival_curves_allow_for_late_entry():
    rng = np.random.default_rng(0)
    x, entry = rng.normal(size=8000), rng.uniform(-0.5, 3, 8000).clip(0)
    population = pd.DataFrame({"x": x, "entry": entry, "t": simulate_reference(rng, "weibull", "log", x)})
    fit = ogive.fit("t | trunc(lower=entry) ~ x", population.query("t > entry"), "weibull", draws=400, seed=1)
    with render_off_screen():
        figure = fit.plot_survival()
        for line in find_artists(figure, "data") + find_artists(figure, "mean"):
            assert_allclose(
                np.interp([1, 3], *line.get_data()), [(population["t"] > t).mean() for t in (1, 3)], atol=0.04
            )


def test_arviz_gets_simulations_within_the_bounds():
    actual = fit_model("truncated").to_arviz()
    assert (
        actual["posterior_predictive"]["sum"].min() == actual["constant_data"]["sum lower_bound"].min() == 1
    )


@pytest.mark.parametrize("name", ["inflated", "vote", "time"])
def test_partitions_give_the_same_answers(name, tmp_path):
    fit_model(name).save(tmp_path / "a.ogive")
    fit = ogive.load(tmp_path / "a.ogive", parts := dd.from_pandas(TABLE, npartitions=3))
    assert_allclose(fit.effects(), fit_model(name).effects(), atol=1e-6)
    assert_allclose(fit.predict(parts).compute(), fit_model(name).predict(TABLE))
    assert fit.check().ok
