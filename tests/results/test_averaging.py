"""Effects, sentences and point estimates, compared with direct computations from the draws."""

import html
import re
from collections import defaultdict
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from plots.figure_helpers import find_artists, get_figure_text
from support import fit_simulated, simulate_dataset

import ogive
from ogive.results import averaging, row_sampling

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
ESTIMATE_PATTERN = (
    r"(-?[\d.]+)(?: percentage points)? \((?:95% credible interval )?(-?[\d.]+) to (-?[\d.]+)\)"
)


def summarise_draws(draws):
    return [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975]), (draws > 0).mean()]


def parse_estimates(text):
    return np.array(re.findall(ESTIMATE_PATTERN, text), float)


def assert_text_has_estimate(text, draws):
    assert (
        np.abs(parse_estimates(text) - np.take(summarise_draws(draws), [0, 2, 3])).max(axis=1)
        < 0.25 * draws.std()
    ).any()


@pytest.mark.parametrize(("family", "link"), [("gaussian", "identity"), ("poisson", "log")])
def test_setting_a_variable_leaves_each_row_in_its_group(family, link):
    _, table = simulate_dataset(family, link, group_sd=0.5)
    table = table.assign(year=table["g"])
    fit = ogive.fit("y ~ year + f * x + (1 | year/f)", table, family, draws=400, seed=1)
    draws, inverse = {k: v.ravel() for k, v in fit.draws.items()}, np.exp if link == "log" else np.positive
    eta = fit.predict_draws(scale="link").T
    difference = draws["f[T.b]"] + np.outer(table["x"], draws["f[T.b]:x"])
    in_a = eta - difference * (table[["f"]] == "b").to_numpy()
    slope = (np.exp(eta) if link == "log" else np.ones_like(eta)).mean(axis=0) * draws["year"]
    np.testing.assert_allclose(fit.effects("year", groups=True).iloc[0], summarise_draws(slope), rtol=1e-5)
    contrast = (inverse(in_a + difference) - inverse(in_a)).mean(axis=0)
    np.testing.assert_allclose(fit.effects("f", groups=True).iloc[0], summarise_draws(contrast))
    assert_text_has_estimate(fit.explain(groups=True), contrast)
    in_a = in_a + np.outer(3 - table["year"], draws["year"])
    contrast = (inverse(in_a + difference) - inverse(in_a)).mean(axis=0)
    np.testing.assert_allclose(
        fit.effects("f", at={"year": 3}, groups=True).iloc[0], summarise_draws(contrast)
    )


def test_the_linear_fast_paths_agree_with_predicting_every_row():
    _, table = simulate_dataset("gaussian", "identity", rows=400, group_sd=1)
    fit = ogive.fit("y ~ x * f + n + offset(x * n / 9) + (1 + x | g)", table, "gaussian", draws=400, seed=1)

    def compute_average(**setting):
        return fit.predict_draws(table.assign(**setting)).mean(axis=1)

    for actual, expected in [
        (fit.effects("x", groups=True), compute_average(x=1) - compute_average(x=0)),
        (fit.effects("x", values=[0, 2], at={"g": 3}), compute_average(x=2, g=3) - compute_average(x=0, g=3)),
        (
            fit.effects("f", at={"n": 2}, groups=True),
            compute_average(f="b", n=2) - compute_average(f="a", n=2),
        ),
    ]:
        np.testing.assert_allclose(actual.iloc[0], summarise_draws(expected), rtol=1e-6)


def test_binomial_rows_count_by_their_trials():
    fit, table = fit_simulated("binomial", "logit", draws=400)
    counts = [fit.predict_draws(table.assign(f=level)).sum(axis=1) for level in "ab"]
    np.testing.assert_allclose(
        fit.effects("f").iloc[0], summarise_draws((counts[1] - counts[0]) / table["n"].sum())
    )


def test_subgroups_that_may_differ_get_no_note():
    _, table = simulate_dataset("gaussian", "identity", group_sd=1)
    fit = ogive.fit("y ~ x * f + (1 + x | g)", table, draws=400, seed=1)
    assert not fit.effects("x", by=["f", "g"]).attrs["notes"]
    assert "'x' with 'g'" in fit.effects("x", by="g", groups=False).attrs["notes"][0]


def test_each_call_draws_anew_and_a_seeded_script_repeats():
    def run_script():
        fit, _ = fit_simulated("gaussian", "identity", group_sd=1, draws=400)
        return [fit.predict_draws({"x": [x], "f": "a", "g": "new"}, "outcome")[:, 0] for x in (0, 1)]

    assert np.array_equal(run_script(), run_script()) and np.corrcoef(run_script())[0, 1] < 0.3


def test_a_mean_that_does_not_exist_is_nan_beside_a_labelled_median():
    rng, g = np.random.default_rng(1), np.arange(60) % 3
    table = pd.DataFrame({"x": rng.normal(size=60), "g": g, "y": rng.poisson(np.exp(2.0 * g))})
    fit = ogive.fit("y ~ x + (1 | g)", table, "poisson", seed=1)
    actual = fit.predict({"x": 0.0, "g": ["1", "p", "q"]})
    assert actual.iloc[1].equals(actual.iloc[2].rename(1))
    assert "row 1 and row 2, the posterior is too heavy-tailed" in actual.attrs["caption"]
    draws = fit.predict_draws({"x": 0.0, "g": ["1", "p"]})
    assert actual["mean"].iloc[0] == pytest.approx(draws[:, 0].mean())
    assert np.isnan(actual["mean_sd"].iloc[1]) and actual["mean"].iloc[1] == actual["median"].iloc[1]
    effects = fit.effects("x")
    assert effects[["mean", "sd"]].isna().all(axis=None)
    assert effects["median"].item() == pytest.approx(fit.effects("x", draws=True).median().item())
    for text in ogive.explain(effects), str(ogive.table(effects)), fit.explain():
        assert "median" in text and "nan" not in text

    figure = fit.plot_curve("x", at={"g": 0, "x": [0, 60]})
    pyplot.close(figure)
    last = np.median(fit.predict_draws({"x": [60], "g": 0}))
    assert find_artists(figure, "mean")[0].get_ydata()[-1] == pytest.approx(
        last
    ) and "median" in get_figure_text(figure)


def test_sentences_give_each_subgroup_and_the_difference():
    _, table = simulate_dataset("gaussian", "identity")
    fit = ogive.fit("y ~ x * f", table, seed=1)
    text, x, extra = fit.explain(), fit.draws["x"], fit.draws["x:f[T.b]"]
    for draws in x + extra * (table["f"] == "b").mean(), x, x + extra, extra:
        assert_text_has_estimate(text, draws)
    assert "depends on" not in text and "where f = b, an interaction of" in text


def test_nothing_is_held_fixed_in_a_model_of_one_predictor():
    fit = ogive.fit("y ~ x", simulate_dataset("bernoulli", "logit")[1], seed=1)
    assert "held" not in fit.explain() + "".join(
        each.attrs["caption"] for each in (fit.effects(), fit.ratios(), fit.summary())
    )


def test_an_oscillating_curve_is_described_between_turning_points():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 2 * np.pi, 1000)
    text = ogive.fit("y ~ bs(x, df=7)", {"x": x, "y": rng.normal(np.sin(x), 0.2)}, seed=1).explain()
    np.testing.assert_allclose(parse_estimates(text)[:3, 0], [1, -2, 1], atol=0.2)
    assert "rate" not in text


def test_a_small_sample_of_rows_gives_the_effects_of_a_skewed_predictor(monkeypatch):
    rng = np.random.default_rng(0)
    t, x = rng.integers(0, 2, 3000), rng.lognormal(0, 1.5, 3000)
    table = {"t": t, "x": x, "y": rng.poisson(x ** (0.5 + 0.3 * t))}
    fit = ogive.fit("y ~ t * log(x)", table, "poisson", draws=1000, seed=1)
    monkeypatch.setattr(averaging, "MAX_EXACT_EVALUATIONS", np.inf)
    exact = fit.effects(draws=True)
    monkeypatch.setattr(averaging, "MAX_EXACT_EVALUATIONS", 0)
    with mock.patch.object(row_sampling, "sample_rows", wraps=row_sampling.sample_rows) as sample_rows:
        error = fit.effects(draws=True) - exact
    assert 0 < max(call.args[-1] for call in sample_rows.call_args_list) <= 256
    assert (np.sqrt((error**2).mean()) < 2 * averaging.MAX_SAMPLE_ERROR * exact.std()).all()
    assert (error.mean().abs() < 0.5 * averaging.MAX_SAMPLE_ERROR * exact.std()).all()


def test_sentences_and_the_report_average_each_effect_once(monkeypatch, tmp_path):
    formula, table = simulate_dataset("bernoulli", "logit", group_sd=1)
    fit = ogive.fit(formula + " + n", table, draws=100, seed=1)
    monkeypatch.setattr("ogive.report.images.render_images", lambda *_, **__: defaultdict(list))
    method = averaging.Averager.compute_averages
    with mock.patch.object(averaging.Averager, method.__name__, autospec=True, side_effect=method) as average:
        text = fit.explain(per={"x": 2})
        assert average.call_count == 2  # both slopes, and the factor
        fit.report(tmp_path / "report.html", per={"x": 2})
        assert average.call_count == 3
    sentences = [
        line for line in text.splitlines() if "population of groups" in line or "percentage point" in line
    ]
    page = html.unescape((tmp_path / "report.html").read_text(encoding="utf-8"))
    assert len(sentences) == 4 and "population of groups" in sentences[0]
    assert all(line in page for line in sentences)
