"""Slopes that differ within and between groups, and the group means that separate them."""

import re

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import ogive
from advice.advice_helpers import (
    assert_recovers,
    assert_same_estimate,
    extract_formula,
    fit_model,
    get_error,
    get_message,
)
from ogive.errors import collect_notes

WITHIN, BETWEEN = 0.65, 2.15
INTERVAL = r"(\S+) \((\S+) to (\S+)\)"


def simulate_panel(group_count=80, between=BETWEEN, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(group_count), 4)
    x, z = rng.normal(size=group_count)[g] + rng.normal(size=len(g)), rng.normal(size=len(g))
    m = np.bincount(g, x)[g] / 4
    eta = WITHIN * (x - m) + between * m + rng.normal(size=group_count)[g]
    outcomes = {"y": eta + rng.normal(size=len(g)), "yes": 1 * (rng.random(len(g)) < expit(eta))}
    return pd.DataFrame({"g": g, "x": x, "m": m, "z": z, "wave": np.arange(len(g)) % 4, **outcomes})


PANEL = simulate_panel()


def compute_within_estimate(data, name):
    """Return the least-squares slope beside a dummy for each group, and its standard error."""
    x, y = (data[column] - data.groupby("g")[column].transform("mean") for column in (name, "y"))
    slope = x @ y / (x @ x)
    return slope, np.sqrt(((y - slope * x) ** 2).sum() / (len(data) - data.g.nunique() - 1) / (x @ x))


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + z + (1 | g)",
        "y ~ x + (1 + x | g) + (1 | wave)",
        "y ~ x + (1 | g); sigma ~ z",
        "yes ~ x + (1 | g)",
    ],
)
def test_note_gives_both_slopes_of_advised_formula(formula):
    [note] = fit_model(formula, PANEL).notes
    advised = fit_model(extract_formula(note), PANEL)
    assert not advised.notes
    assert_recovers(advised, {"x": WITHIN, "mean(x, by=g)": BETWEEN - WITHIN})
    match = re.search(f"{INTERVAL} within groups and {INTERVAL} between", note)
    exact = advised.draws["x"], advised.draws["x"] + advised.draws["mean(x, by=g)"]
    for reported, draws in zip(np.reshape(np.array(match.groups(), float), (2, 3)), exact, strict=True):
        np.testing.assert_allclose(reported, np.quantile(draws, [0.5, 0.025, 0.975]), atol=draws.std())


@pytest.mark.parametrize("term", ["scale(`x (kg)`)", "level"])
def test_advised_formula_equals_dummies_for_transformed_or_categorical_predictor(term):
    data = PANEL.assign(**{"x (kg)": PANEL.x}, level=np.where(PANEL.x > 0, "high", "below"))
    advised = fit_model(extract_formula(get_message(f"y ~ {term} + (1 | g)", data)), data)
    column = 1.0 * (data.x > 0) if term == "level" else data.x / data.x.std()
    estimate = compute_within_estimate(data.assign(column=column), "column")
    assert_same_estimate(advised, advised.summary().index[1], *estimate)


def test_check_reports_difference_and_passes_after_remedy():
    check = fit_model("y ~ x + (1 | g)", PANEL).check()
    assert not check.table.ok["within and between groups"]
    assert fit_model(extract_formula(check.verdict), PANEL).check().ok


def test_equal_slopes_seldom_have_a_note():
    """At the nominal rate of 0.5%, three notes in twenty fits have a probability of 0.0001."""
    messages = [get_message("y ~ x + z + (1 | g)", simulate_panel(25, WITHIN, seed)) for seed in range(20)]
    assert sum("within" in message for message in messages) <= 2


def test_collinear_columns_have_no_slopes_to_compare():
    assert "within" not in get_message("y ~ x + I(2 * x) + (1 | g)", PANEL)


def test_advice_for_too_many_dummies_keeps_within_estimate():
    data, formula = simulate_panel(2001), "y ~ x + C(wave) + C(g)"
    assert "Replace C(g) with absorb(g)" in get_error(formula, data)
    old, new = re.search(r"Replace (\S+) with (.*\| g\))", get_error(formula, data, "student_t")).groups()
    advised = fit_model(formula.replace(old, new), data)
    assert_same_estimate(advised, "x", *compute_within_estimate(data, "x"))


def test_dummies_in_logistic_regression_are_replaced_and_not_shrunk():
    data, formula = simulate_panel(30), "yes ~ x + C(g)"
    message = get_message(formula, data, draws=40)
    assert "horseshoe" not in message and "biased away from zero" in message
    old, new = re.search(r"Replace (\S+) with (.*\| g\))", message).groups()
    assert_recovers(fit_model(formula.replace(old, new), PANEL), {"x": WITHIN})


@pytest.fixture(scope="module")
def fits():
    """A model with mean(x, by=g), and the same with a column of the means."""
    return [fit_model(f"y ~ x + {term} + (1 | g)", PANEL) for term in ("mean(x, by=g)", "m")]


NEW = pd.DataFrame({"g": [0, 0, 99, 99], "x": [1.0, 2.0, -1.0, 2.0], "m": [PANEL.m[0], PANEL.m[0], 0.5, 0.5]})


@pytest.mark.parametrize("partition_count", [0, 4])
def test_fitted_group_keeps_its_mean_and_new_group_gets_its_own(fits, partition_count):
    with collect_notes():
        new = NEW[["g", "x"]]
        predicted = fits[0].predict(
            dd.from_pandas(new, npartitions=partition_count) if partition_count else new
        )
        actual = predicted.compute(scheduler="sync") if partition_count else predicted
        expected = fits[1].predict(NEW)
    np.testing.assert_allclose(actual["mean"], expected["mean"], atol=0.35 * expected["mean_sd"].min())


def test_table_without_groups_gets_overall_mean(fits):
    with pytest.warns(ogive.OgiveWarning, match="no column 'g'"):
        actual = fits[0].means(data=NEW[["x"]])
    expected = fits[1].means(data=NEW[["x"]].assign(m=PANEL.x.mean()))
    np.testing.assert_allclose(actual["mean"], expected["mean"], atol=0.35 * expected["sd"].min())


def test_loaded_fit_gives_effect_within_groups(fits, tmp_path):
    fits[0].save(tmp_path / "panel.ogive")
    with collect_notes():
        effects = ogive.load(tmp_path / "panel.ogive", PANEL).effects("x", by="wave")
    np.testing.assert_allclose(effects["mean"], fits[0].summary().loc["x", "mean"], rtol=1e-5)


def test_group_mean_counts_weights_and_joins_partitions():
    data = PANEL.assign(w=1 + PANEL.wave).sample(frac=1, random_state=0)
    repeated = data.loc[data.index.repeat(data.w)]
    expected = fit_model("y ~ m", repeated.assign(m=repeated.groupby("g").x.transform("mean").to_numpy()))
    partitioned = dd.from_pandas(data, npartitions=3, sort=False)
    actual = fit_model("y ~ mean(x, by=g)", partitioned, frequency_weights="w")
    assert_same_estimate(actual, "mean(x, by=g)", *expected.summary().loc["m", ["mean", "sd"]])


def test_equal_group_means_are_refused_as_constant():
    assert "is constant" in get_error("y ~ mean(wave / 10 + x - x, by=g)", PANEL)
