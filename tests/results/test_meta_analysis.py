import numpy as np
import pandas as pd
import pytest
from plots.figure_helpers import find_artists, get_endpoints, get_figure_text
from scipy import stats

import ogive
from ogive.plots.canvas import render_off_screen


@pytest.fixture(scope="module")
def studies():
    rng = np.random.default_rng(0)
    studies = pd.DataFrame(
        {"study": np.arange(1, 14), "s": rng.uniform(0.1, 0.4, 13), "x": rng.normal(size=13)}
    )
    return studies.assign(y=rng.normal(-0.5, np.hypot(0.5, studies["s"])))


@pytest.fixture(scope="module")
def fit(studies):
    return ogive.fit("y | se(s) ~ 1 + (1 | study)", studies, labels={"y": "Log odds ratio"}, seed=1)


def test_the_prediction_and_heterogeneity_follow_their_definitions(fit, studies, tmp_path):
    mean, tau = (draws.ravel() for draws in fit.draws.values())
    fit.save(tmp_path / "fit.ogive")
    saved, w = ogive.load(tmp_path / "fit.ogive"), studies["s"] ** -2
    for bound, probability in ("lower", 0.025), ("upper", 0.975):
        covered = stats.norm.cdf(saved.pooled().loc["new study", bound], mean, tau).mean()
        assert covered == pytest.approx(probability, abs=3 * np.sqrt(0.025 * 0.975 / len(mean)))
    typical = 12 * w.sum() / (w.sum() ** 2 - (w**2).sum())
    expected = [tau.mean(), np.mean(100 * tau**2 / (tau**2 + typical))]
    assert saved.heterogeneity()["mean"].tolist() == pytest.approx(expected)
    assert saved.pooled(ratios=True)["median"].iloc[0] == pytest.approx(np.median(np.exp(mean)))


def test_the_sentences_table_and_forest_plot_agree(fit, studies):
    pooled = "{:.2f} ({:.2f} to {:.2f})".format(*fit.pooled(ratios=True).iloc[0])
    assert f"The pooled odds ratio is {pooled[:4]}" in fit.explain(ratios=True)
    assert pooled in str(ogive.table(fit, ratios=True))
    assert ogive.explain(fit.pooled(ratios=True)).splitlines()[1].count("95% prediction interval") == 1
    with render_off_screen():
        figure = fit.plot_studies(ratios=True)
    [reported] = find_artists(figure, "reported interval")
    assert np.log(get_endpoints(reported, 0)[:, 1]) == pytest.approx(
        studies["y"] + stats.norm.ppf(0.975) * studies["s"]
    )
    assert pooled in get_figure_text(figure) and "Odds ratio" in get_figure_text(figure)


def test_a_moderator_plot_shows_the_unadjusted_study_effects(studies):
    fit = ogive.fit("y | se(s) ~ x + (1 | study)", studies, draws=400, seed=1)
    with render_off_screen():
        [points] = find_artists(fit.plot_curve(), "data")
    assert np.sort(points.get_offsets()[:, 1].data) == pytest.approx(np.sort(studies["y"]))


def test_a_fixed_effect_has_no_prediction_or_heterogeneity(studies):
    fit = ogive.fit("y | se(s) ~ 1", studies, draws=400, seed=1)
    assert list(fit.pooled().index) == ["pooled effect"] and fit.explain().startswith("Fixed-effect")
    with render_off_screen():
        assert not find_artists(fit.plot_studies(), "prediction")
    with pytest.raises(ogive.OgiveError, match="no heterogeneity"):
        fit.heterogeneity()
