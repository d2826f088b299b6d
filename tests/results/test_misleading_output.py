"""Sentences, checks, notes and axes for models whose default summaries could mislead."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.dates import ConciseDateFormatter

import ogive


def fit_quickly(formula, table, **options):
    return ogive.fit(formula, table, seed=1, draws=400, **options)


def build_panel():
    table = pd.DataFrame({"id": np.arange(120) // 6, "period": np.arange(120) % 6 + 1})
    table = table.assign(treat=table["id"] % 2, post=(table["period"] > 3) * 1)
    return table.assign(y=5 * table["treat"] * table["post"] + np.random.default_rng(0).normal(size=120))


def build_dose_table(means, seed=0):
    dose = np.arange(20 * len(means)) % len(means)
    y = np.take(means, dose) + np.random.default_rng(seed).normal(0, 4, len(dose))
    return pd.DataFrame({"dose": dose, "y": y})


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize("formula", ["z ~ s(x, y, k=12)", "z ~ poly(x, 2) * poly(y, 2)"])
def test_explain_finds_an_interaction_whose_average_slopes_cancel(formula):
    x, y = np.reshape(np.meshgrid(*[np.linspace(-1, 1, 11)] * 2), (2, -1))
    z = 3 * np.exp(-4 * (x**2 + y**2)) + np.random.default_rng(0).normal(0, 0.2, len(x))
    text = fit_quickly(formula, {"x": x, "y": y, "z": z}).explain()
    assert "x × y interaction is clearly different from zero" in text


def test_check_rejects_a_monotonic_effect_that_rises_and_falls():
    check = fit_quickly("y ~ mo(dose)", build_dose_table([10.6, 19.7, 10.1])).check()
    assert not check.table.loc["order of dose", "ok"]
    assert "replace mo(dose) with C(dose)" in check.verdict


def test_check_accepts_monotonic_curves_of_opposite_directions():
    tables = {"a": build_dose_table([0, 0, 0, 20]), "b": build_dose_table([30, 0, 0, 0], seed=1)}
    table = pd.concat([each.assign(g=name) for name, each in tables.items()], ignore_index=True)
    assert fit_quickly("y ~ mo(dose) * g", table).check().table.loc["order of dose", "p_value"] > 0.05


@pytest.mark.filterwarnings("ignore:The intercepts of absorb")
def test_setting_a_factor_that_determines_a_predictor_has_a_note():
    fit = fit_quickly("y ~ treat * post + absorb(id, period)", build_panel())
    with pytest.warns(ogive.OgiveWarning, match="'period' determines 'post'"):
        fit.means("period", by="treat")
    with pytest.warns(ogive.OgiveWarning, match="'period' determines 'post'"):
        fit.effects("treat", at={"period": 1})
    assert not fit.means("period", by="treat", at={"post": 0}).attrs["notes"]
    advised = fit.means(by=["period", "treat"])["mean"].to_numpy().reshape(6, 2)
    assert np.diff(advised)[:, 0] == pytest.approx([0, 0, 0, 5, 5, 5], abs=0.8)


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
def test_output_explains_the_scale_of_a_matrix_and_a_large_p_eff():
    rng, labels = np.random.default_rng(0), [f"s{k}" for k in range(20)]
    covariance = 25 * 0.8 ** np.abs(np.subtract.outer(range(20), range(20)))
    table = {"species": labels, "y": rng.multivariate_normal(np.zeros(20), covariance)}
    options = {"matrices": {"A": (covariance, labels)}, "priors": {"sigma": "constant(0.2)"}}
    fit = fit_quickly("y ~ (1 | gr(species, cov=A))", table, **options)
    for output in fit, ogive.table(fit):
        assert "multiply it by 5.00 for a typical effect's SD" in " ".join(str(output).split())
    assert "exceeds the number of rows" in str(fit.loo(refits=0))


def test_axes_keep_numeric_levels_in_order_with_any_reference():
    fit = fit_quickly("y ~ C(period)", build_panel().query("period < 4 or treat"), reference={"period": 5})
    for figure in fit.plot_curve("period"), fit.plot_residuals("period"):
        assert [x.get_text() for x in figure.axes[-1].get_xticklabels()] == list("123456")
    positions = np.round(figure.axes[-1].collections[0].get_offsets()[:, 0]).astype(int)
    assert np.bincount(positions).tolist() == [20, 20, 20, 10, 10, 10]


def test_a_date_with_a_season_has_a_trend_and_a_date_axis():
    dates = pd.date_range("2010-01-01", periods=60, freq="MS")
    y = 12 * (dates.month == 12) - np.arange(60) / 5 + np.random.default_rng(0).normal(0, 0.01, 60)
    fit = fit_quickly("y ~ days(date) + C(month(date))", {"date": dates.strftime("%Y-%m-%d"), "y": y})
    assert "(2014-01-01 vs 2010-01-01) is -9." in fit.explain()
    assert isinstance(fit.plot_residuals("date").axes[-1].xaxis.get_major_formatter(), ConciseDateFormatter)
