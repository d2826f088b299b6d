"""Smooths, tested through the public interface."""

import re

import numpy as np
import pandas as pd
import pytest
from reference import FAMILY_LINK_PAIRS, simulate_reference

import ogive
from ogive import OgiveError

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
GRID = np.linspace(0.05, 0.95, 19)


def compute_true_curve(x):
    return np.sin(np.pi * x**1.5)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(800), "z": rng.random(800), "f": rng.choice(["a", "b"], 800)})
    table["g"] = rng.integers(10, size=800)
    return table.assign(y=compute_true_curve(table.x) + rng.normal(0, 0.3, 800), n=4)


@pytest.fixture(scope="module")
def fit(table):
    return ogive.fit("y ~ s(x) + s(z) + (1 | g)", table, draws=1000, seed=1)


@pytest.mark.parametrize(("family", "link"), dict(reversed(FAMILY_LINK_PAIRS)).items())
def test_every_family_finds_the_curve(table, family, link):
    y = simulate_reference(
        np.random.default_rng(1), family, link, 2 * compute_true_curve(table.x.to_numpy()) - 1, trials=4
    )
    formula = "y | trials(n) ~ s(x)" if family == "binomial" else "y ~ s(x)"
    fitted = ogive.fit(formula, table.assign(y=y), family, link, draws=400, seed=1)
    draws = fitted.predict_draws({"x": GRID, "n": 4 + 0 * GRID}, "link")
    errors = draws - 2 * compute_true_curve(GRID)
    errors -= errors.mean(axis=1, keepdims=True)
    assert np.abs(errors.mean(axis=0) / errors.std(axis=0)).max() < 4.5 and errors.std() < 0.3
    assert "peaks near x" in fitted.explain()


def test_a_smooth_is_no_group(table):
    smooth_fit = ogive.fit("y ~ s(x)", table, draws=400, seed=1)
    assert list(smooth_fit.summary().index) == ["Intercept", "x", "sigma", "sd(s(x))"]
    assert "group" not in f"{smooth_fit}{smooth_fit.explain()}{smooth_fit.check()}".lower()
    with pytest.raises(OgiveError, match="no group terms"):
        smooth_fit.group_effects()


def test_predictions_effects_and_saved_fits_follow_the_curve(fit, tmp_path):
    assert set(fit.group_effects().index.get_level_values("grouping")) == {"g"}
    new = {"x": GRID, "z": 0 * GRID + 0.5}
    np.testing.assert_allclose(fit.predict(new, groups=False)["mean"], compute_true_curve(GRID), atol=0.12)
    assert fit.effects("x", values=(0.05, 0.6)).iloc[0, 0] == pytest.approx(
        compute_true_curve(0.6) - compute_true_curve(0.05), abs=0.15
    )
    assert fit.effects("x", at={"x": 0.9}).iloc[0, 0] == pytest.approx(-4, abs=1.2)
    fit.save(tmp_path / "fit.ogive")
    loaded = ogive.load(tmp_path / "fit.ogive")
    pd.testing.assert_frame_equal(loaded.predict(new, groups=False), fit.predict(new, groups=False))
    assert str(loaded) == str(fit) and "effective degrees of freedom" in str(fit)


def test_the_sentences_claim_the_peak_and_nothing_of_a_flat_curve(fit):
    text = fit.explain()
    low, high = map(float, re.search(r"peaks near x = .*? interval (\S+) to (\S+)\)", text).groups())
    assert low <= 0.5 ** (2 / 3) <= high and "bottoms out" not in text
    assert re.search("curve in z, .* shows no clear rise or fall", text)


def test_everything_after_a_fit_runs(fit, tmp_path):
    fit.report(tmp_path / "report.html")
    assert "effective degrees of freedom" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [label.get_text() for label in fit.plot_coefficients().axes[0].get_yticklabels()] == ["Intercept"]
    assert "Included" in str(ogive.table(fit))


def test_each_level_has_its_intercept_and_its_curve(table):
    y = np.where(table.f == "a", table.y, 3 - table.y)
    fitted = ogive.fit("y ~ s(x, by=f)", table.assign(y=y), draws=400, seed=1)
    for level, expected in ("a", compute_true_curve(GRID)), ("b", 3 - compute_true_curve(GRID)):
        np.testing.assert_allclose(
            fitted.predict({"x": GRID, "f": [level] * 19})["mean"], expected, atol=0.15
        )
    assert re.search("(?s)f = a.*peaks.*f = b.*bottoms out", fitted.explain())


def test_a_categorical_outcome_is_described_level_by_level(table):
    y = np.array(["low", "middle", "top"])[np.digitize(table.y, [0.3, 0.8])]
    text = ogive.fit("y ~ s(x)", table.assign(y=y), "categorical", draws=400, seed=1).explain()
    assert re.search("(?s)y = low falls.*bottoms out.*y = top rises.*peaks", text) and "ratio" not in text


def test_one_far_value_does_not_flatten_the_curve(table):
    with_outlier = table.assign(x=np.where(table.index == 0, 1e4, table.x))
    actual = ogive.fit("y ~ s(x)", with_outlier, draws=400, seed=1).predict({"x": GRID})["mean"]
    np.testing.assert_allclose(actual, compute_true_curve(GRID), atol=0.12)


def test_extrapolation_is_linear_or_periodic(table, recwarn):
    cyclic = ogive.fit("y ~ s(x, period=1)", table, draws=400, seed=1)
    recwarn.clear()
    assert np.ptp(cyclic.predict({"x": [-2.7, 0.3, 5.3]})["mean"]) < 1e-9 and not recwarn
    with pytest.warns(ogive.OgiveWarning, match="extrapolation"):
        extrapolated = ogive.fit("y ~ s(x)", table, draws=400, seed=1).predict({"x": [1, 2, 3]})["mean"]
    assert np.diff(extrapolated, 2) == pytest.approx(0, abs=1e-9)


def test_too_few_columns_get_a_note_and_a_missed_curve_a_remedy(table):
    with pytest.warns(ogive.OgiveWarning, match="k may be too small"):
        ogive.fit("y ~ s(x, k=5)", table.assign(y=table.y + 3 * np.sin(11 * table.x)), draws=400, seed=1)
    coarse_table = table.assign(x=table.g % 4, y=table.y + 9 * (table.g % 2))
    assert "k may be" not in str(ogive.fit("y ~ s(x)", coarse_table, draws=400, seed=1))
    assert "try s(x)" in str(ogive.fit("y ~ x", table, draws=400, seed=1).check())


def test_units_origins_and_weights_change_nothing(table):
    counted = table[:100].assign(w=1 + table.g % 3)
    repeated = counted.loc[counted.index.repeat(counted.w)]
    one = ogive.fit("y ~ s(x)", counted, weights="w", seed=1).predict({"x": GRID})
    other = ogive.fit("y ~ s(x)", repeated.assign(x=2e9 + 1e3 * repeated.x, y=1e-6 * repeated.y), seed=2)
    np.testing.assert_allclose(1e6 * other.predict({"x": 2e9 + 1e3 * GRID})["mean"], one["mean"], atol=0.01)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("s(x):f", "a term of its own"),
        ("(s(x) | g)", "a term of its own"),
        ("log(s(x))", "a term of its own"),
        ("s(x, by=g)", r"by=C\(g\)"),
        ("s(x, k=2)", "k must be"),
        ("s(x, period=0)", "period must be"),
        ("s(x, period=1, knots=[0, 0.5, 1])", "span less than"),
        ("s(g > 4)", "3 distinct values"),
        ("s(x, bs='cc')", "period="),
        ("s(x, k=40, by=C(g))", "limits are"),
    ],
)
def test_a_misuse_is_named(table, term, message):
    with pytest.raises(OgiveError, match=message):
        ogive.fit(f"y ~ {term}", table)
