import numpy as np
import pandas as pd
import pytest
from plots.figure_helpers import find_artists
from scipy.special import gamma, gammainc

import ogive
from ogive.plots.canvas import render_off_screen


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    arm, x = rng.integers(2, size=200), rng.integers(4, size=200)
    time = np.exp(1 + 0.5 * arm - 0.2 * x) * rng.weibull(0.7, 200)
    return pd.DataFrame({"arm": arm, "x": x, "time": time.clip(max=6), "died": time < 6})


@pytest.fixture(scope="module")
def fit(trial):
    return ogive.fit("Surv(time, died) ~ arm + x", trial, "weibull", draws=400, seed=1)


def test_survival_and_restricted_means_match_the_weibulls_closed_forms(fit, trial):
    intercept, arm, slope, shape = (draws.ravel() for draws in fit.draws.values())
    scale = np.exp(intercept + arm + slope * trial[["x"]].to_numpy())
    hazard = (4 / scale) ** shape
    restricted = scale * gamma(1 + 1 / shape) * gammainc(1 / shape, hazard)
    assert fit.means("arm", survival_at=4, draws=True)[1].to_numpy() == pytest.approx(
        np.exp(-hazard).mean(axis=0)
    )
    assert fit.means("arm", restricted_to=4, draws=True)[1].to_numpy() == pytest.approx(
        restricted.mean(axis=0), 1e-4
    )
    per_unit = fit.effects("x", at={"arm": 1}, survival_at=4, draws=True).iloc[:, 0].to_numpy()
    assert per_unit == pytest.approx((np.exp(-hazard) * hazard * shape * slope).mean(axis=0), 1e-3)


def test_a_report_takes_ratios_and_per(fit, tmp_path):
    fit.save(tmp_path / "fit.ogive")  # without its data, the report is quick
    ogive.load(tmp_path / "fit.ogive").report(tmp_path / "fit.html", per={"x": 2}, ratios="hazard")
    page, ratio = (tmp_path / "fit.html").read_text(), fit.ratios({"x": 2}, hazard=True)["median"]["x"]
    assert f"hazard ratio per increase of 2 in x is {ratio:.2f}" in page
    assert f"x, per 2</th><td>{ratio:.2f}" in page


def test_hazard_ratios_are_the_same_everywhere(fit):
    expected = np.median(np.exp(-fit.draws["shape"] * fit.draws["arm"]))
    assert fit.ratios(hazard=True).loc["arm", "median"] == pytest.approx(expected)
    assert f"the hazard ratio is {expected:.2f}" in fit.explain()
    assert f"The hazard ratio for arm (1 vs 0) is {expected:.2f}" in fit.explain(ratios="hazard")
    assert ogive.table(fit, "hazard").layout.rows[0].cells[0].text == f"{expected:.2f}"


@pytest.mark.parametrize("end", [50, 1e4, 1e9])
def test_a_restricted_mean_holds_far_beyond_the_times(fit, end):
    draws = {name: values.ravel() for name, values in fit.draws.items()}
    scale, inverse = np.exp(draws["Intercept"] + draws["arm"]), 1 / draws["shape"]
    expected = scale * gamma(1 + inverse) * gammainc(inverse, (end / scale) ** draws["shape"])
    actual = fit.means(at={"arm": 1, "x": 0}, restricted_to=end, draws=True)
    assert actual.iloc[:, 0].to_numpy() == pytest.approx(expected, rel=1e-4)


def test_plots_count_rows_at_risk_and_end_with_the_follow_up(fit, trial):
    with render_off_screen():
        counts, check = find_artists(fit.plot_survival(), "at risk")[1:], fit.plot_check()
    assert [int(x.get_text()) for x in counts] == [(trial["time"] >= x.xy[0]).sum() for x in counts]
    assert check.axes[0].get_xlim()[1] == 6


@pytest.mark.parametrize(
    "options", [{"survival_at": -1}, {"survival_at": []}, {"survival_at": 1, "restricted_to": 1}]
)
def test_wrong_times_are_refused(fit, options):
    with pytest.raises(ogive.OgiveError, match=r"one number above 0|not both"):
        fit.means("arm", **options)
