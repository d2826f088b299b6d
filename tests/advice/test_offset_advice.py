"""An exposure that lacks its logarithm is named, and one that has it is not."""

import re

import numpy as np
import pandas as pd
import pytest

from advice.advice_helpers import assert_recovers, fit_model, get_message


def simulate_exposures(low, high, row_count=200):
    rng = np.random.default_rng(0)
    t, x, g = rng.uniform(low, high, row_count), rng.normal(size=row_count), np.arange(row_count) % 20
    mean = 4 * t / t.mean() * np.exp(0.4 * x)
    outcomes = {
        "count": rng.poisson(mean),
        "dispersed": rng.poisson(mean * rng.gamma(2, 0.5, row_count)),
        "grouped": rng.poisson(mean * np.exp(rng.normal(size=20)[g])),
        "cost": rng.gamma(3, mean),
        "noisy": 0.4 * x + t / t.mean() * rng.normal(size=row_count),
    }
    return pd.DataFrame({"t": t, "x": x, "g": g, "v": np.log(t), **outcomes})


@pytest.mark.parametrize("span", [(0.5, 5), (30, 365), (1e3, 1e6)])
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("count ~ x + offset(t)", "poisson"),
        ("dispersed ~ x + offset(t)", "negative_binomial"),
        ("cost ~ x + offset(t)", "gamma"),
        ("noisy ~ x; sigma ~ offset(t)", "gaussian"),
    ],
)
def test_advised_offset_recovers_slope(formula, family, span):
    data = simulate_exposures(*span)
    message = get_message(formula, data, family)
    assert "overdispersion" not in message
    advised = fit_model(
        formula.replace("offset(t)", re.search(r"write (offset\S+)\.", message)[1]), data, family
    )
    assert not advised.notes
    assert_recovers(advised, {"x": 0.4})


@pytest.mark.parametrize("span", [(1, 3), (30, 365)])
@pytest.mark.parametrize("formula", ["count ~ x", "dispersed ~ x", "grouped ~ x + (1 | g)"])
def test_logged_column_has_no_offset_note(formula, span):
    assert "offset" not in get_message(f"{formula} + offset(v)", simulate_exposures(*span), "poisson")


def test_check_reports_offset_in_place_of_its_symptoms():
    check = fit_model("count ~ x + offset(t)", simulate_exposures(1, 12), "poisson").check()
    assert not check.ok and not check.table.ok["overdispersion"]
    assert "offset(log(t))" in check.verdict and "negative_binomial" not in check.verdict


def test_whole_numbers_are_reported_even_with_zero_exposure():
    data = {"y": [0, 1, 3, 2, 2, 4], "years": [0, 1, 2, 1, 2, 2]}
    assert "offset(log(years))" in get_message("y ~ offset(years)", data, "poisson")
    assert "offset" not in get_message("y ~ offset(years)", data | {"y": [1, 1, 3, 2, 2, 4]}, "poisson")


def test_correct_whole_number_offset_passes_and_hides_no_note():
    rng = np.random.default_rng(0)
    k = rng.integers(1, 4, 400)
    data = {"k": k, "y": rng.negative_binomial(1, 1 / (1 + np.exp(k)))}
    fit = fit_model("y ~ offset(k)", data, "negative_binomial")
    assert not fit.notes and fit.check().ok
    message = get_message("y ~ offset(k)", data, "poisson")
    assert "overdispersion" in message and "offset" not in message


@pytest.mark.parametrize(
    ("outcome", "family"), [("count", "poisson"), ("dispersed", "negative_binomial"), ("cost", "gamma")]
)
def test_whole_number_exposure_fails_with_its_p_value(outcome, family):
    data = simulate_exposures(1, 10).round({"t": 0})
    row = fit_model(f"{outcome} ~ x + offset(t)", data, family).check().table.loc["offset(t)"]
    assert not row.ok and 0 < row.p_value < 0.001 and row.observed == pytest.approx(1, abs=0.2)


def test_whole_numbers_without_evidence_have_a_note_but_no_fault():
    fit = fit_model("dispersed ~ x + offset(t)", simulate_exposures(1, 10).assign(t=2), "poisson")
    assert "offset(log(t))" in fit.notes[0] and "overdispersion" in fit.notes[1]
    assert "offset(t)" not in fit.check().table.index


def test_implausible_offset_has_no_p_value():
    check = fit_model("count ~ x + offset(t)", simulate_exposures(41, 42), "poisson").check()
    assert not check.table.ok["offset(t)"] and np.isnan(check.table.p_value["offset(t)"])
    assert check.formatted.loc["offset(t)"].tolist() == ["", "", "", "FAULT"]
