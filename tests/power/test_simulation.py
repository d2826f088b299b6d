"""Power by simulation, against closed forms and against `ogive.fit`."""

import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import ogive
from ogive.api import power as power_api
from ogive.families import FAMILIES
from ogive.numerics.processes import map_in_processes
from ogive.numerics.threads import configure_numerics
from ogive.power import study as study_module
from ogive.power.simulation import build_studies

ARMS = {"arm": np.repeat([0, 1], 20)}
NORMAL = {"Intercept": 0, "arm": 0.5, "sigma": 1}
SLOPE = {"Intercept": 0.5, "arm": 0.5}


def assert_power(table, expected):
    row, count = table.iloc[0], table.attrs["replications"]
    assert row["power"] == pytest.approx(expected, abs=4 * np.sqrt(expected * (1 - expected) / count))
    assert row["power_lower"] <= row["power"] <= row["power_upper"] and not row["failed"]


@pytest.fixture
def build_study(monkeypatch):
    """Return the `Study` that `simulate_power` would run for its arguments."""
    monkeypatch.setattr(power_api, "run_simulation", lambda *arguments: build_studies(*arguments)[0][0])
    with configure_numerics():
        yield ogive.simulate_power


def simulate_response(study, rng):
    return study.simulate_response(
        study.truth.build_predictor(study.truth.draw_parameters(1, rng)[:, 0], rng), rng
    )


@pytest.mark.parametrize("effect", [0, 0.8])
def test_two_arms_match_the_noncentral_t(effect):
    table = ogive.simulate_power(
        "y ~ arm", ARMS, NORMAL | {"arm": effect}, "arm > 0", replications=300, seed=1
    )
    critical, se = stats.t.ppf(0.975, 38), np.sqrt(2 / 20)
    assert_power(table, stats.nct.sf(critical, 38, effect / se))
    assert table["mean_interval_width"].iloc[0] == pytest.approx(2 * critical * se, rel=0.035)


def test_assurance_with_known_errors_is_normal():
    design, parameters = {"s": [1.0] * 4}, {"Intercept": "normal(1, 1.5)"}
    table = ogive.simulate_power(
        "y | se(s) ~ 1", design, parameters, "Intercept > 0", 0.9, 200, priors={"Intercept": "flat()"}, seed=1
    )
    assert_power(table, stats.norm.sf(0.5 * stats.norm.ppf(0.9), 1, np.hypot(1.5, 0.5)))
    assert "assurance" in table.attrs["caption"]


def test_two_sided_power_is_the_sum_of_both_sides():
    def compute_power(hypothesis, **options):
        return ogive.simulate_power(
            "y ~ arm", ARMS, NORMAL | {"arm": 0}, hypothesis, 0.8, 40, seed=1, **options
        )["power"].item()

    above, below = compute_power("arm > 0"), compute_power("arm < 0")
    assert min(above, below) > 0 and compute_power("arm > 0", two_sided=True) == pytest.approx(
        above + below, abs=0.03
    )


def test_result_is_independent_of_the_process_count(monkeypatch):
    tables = []
    for count in "1", "3":
        monkeypatch.setenv("NUMBA_NUM_THREADS", count)
        tables.append(ogive.simulate_power("y ~ arm", ARMS, NORMAL, "arm > 0", replications=25, seed=2))
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def test_tasks_of_a_worker_that_exits_are_recomputed(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    parent_id = os.getpid()

    def square_index(index):
        if index > 6 and os.getpid() != parent_id:
            os._exit(1)
        return index**2

    assert list(map_in_processes(square_index, 20, 2)) == [index**2 for index in range(20)]


@pytest.mark.parametrize("name", sorted(FAMILIES.keys() - {"cox"}))
def test_every_family_simulates_valid_outcomes(name, build_study):
    kind = FAMILIES[name].kind
    formula = "y | trials(n) ~ arm" if name.endswith("binomial") and "negative" not in name else "y ~ arm"
    options = {"family": name, "order": ["a", "b", "c"] if kind.by_level else None}
    with pytest.raises(ogive.OgiveError, match="Give a value or a prior") as error:
        build_study(formula, ARMS | {"n": [5] * 40}, {}, "arm > 0", **options)
    names = str(error.value).split("model are ")[1].rstrip(".").replace(" and ", ", ").split(", ")
    parameters = {key: {"df": 5, "b|c": 1}.get(key, 0.5) for key in names}
    study = build_study(formula, ARMS | {"n": [5] * 40}, parameters, f"{names[0]} > 0", **options)
    assert np.ptp(simulate_response(study, np.random.default_rng(0)).value) > 0


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize(
    ("formula", "parameters", "options"),
    [
        ("y ~ arm", NORMAL, {}),
        ("y ~ arm + offset(log(t))", SLOPE, {"family": "poisson"}),
        ("Surv(y, event) ~ arm", SLOPE | {"shape": 1.5}, {"family": "weibull", "censor_above": "t"}),
        (
            "y ~ arm",
            {"arm": 1, "0|1": 0, "1|2": 1e-6, "2|3": 1},
            {"family": "ordinal", "order": [0, 1, 2, 3]},
        ),
    ],
)
def test_replication_has_the_posterior_of_a_fit(formula, parameters, options, build_study, monkeypatch):
    design, rng, runs = ARMS | {"t": np.tile([1.0, 3], 20)}, np.random.default_rng(0), []
    study = build_study(formula, design, parameters, "arm > 0", **options)
    response, run_plan = simulate_response(study, rng), study_module.run_plan
    monkeypatch.setattr(study_module, "run_plan", lambda *x: runs.append(run_plan(*x)) or runs[-1])
    study = replace(study, request=replace(study.request, draws=4000))
    study._analyse_block(*study._drop_absent_levels(response), rng)
    observed = design | {"y": response.value, "event": ~response.censored}
    fit, (plan, sampled, _) = ogive.fit(formula, observed, options.get("family"), seed=1), runs[-1]
    assert plan.model.prior_descriptions == fit._result.record.priors
    summary = fit.summary()
    assert (np.abs(sampled.parameters.mean(axis=(1, 2)) - summary["mean"]) < 0.15 * summary["sd"]).all()


def test_group_effects_have_the_given_covariance(build_study):
    parameters = NORMAL | {"sd(Intercept | g)": 2, "sd(arm | g)": 0.5, "cor(Intercept, arm | g)": -0.6}
    design = {"arm": [0, 1, 0, 1], "g": [1, 1, 2, 2]}
    truth = build_study("y ~ arm + (arm | g)", design, parameters, "arm > 0", rows=8000).truth
    rng = np.random.default_rng(0)
    first, second = (truth.build_predictor(truth.draw_parameters(1, rng)[:, 0], rng) for _ in range(2))
    np.testing.assert_allclose(
        np.cov(first.groups[0].effects[..., 0].T), [[4, -0.6], [-0.6, 0.25]], rtol=0.12
    )
    assert not np.allclose(first.groups[0].effects, second.groups[0].effects)


def test_lkj_correlations_have_beta_marginals(build_study):
    columns = ["Intercept", "arm", "x"]
    pairs = [f"cor({a}, {b} | g)" for k, b in enumerate(columns) for a in columns[:k]]
    parameters = NORMAL | {f"sd({x} | g)": 1 for x in columns} | dict.fromkeys(pairs, "lkj(2)")
    design = ARMS | {"x": np.arange(40.0), "g": np.arange(40) % 5}
    truth = build_study("y ~ arm + (arm + x | g)", design, parameters, "arm > 0").truth
    for draws in truth.draw_parameters(3000, np.random.default_rng(0))[-3:]:
        assert stats.kstest(draws, stats.beta(2.5, 2.5, -1, 2).cdf).pvalue > 1e-4
    truth = replace(truth, parameters=parameters | dict.fromkeys(pairs, -0.9))
    with pytest.raises(ogive.OgiveError, match="do not form a covariance matrix"):
        truth.draw_parameters(1, np.random.default_rng(0))


def test_censoring_and_truncation_follow_the_limits(build_study):
    formula, options = "y | cens(c) + trunc(lower=-1) ~ arm", {"censor_below": 0, "censor_above": 1}
    study = build_study(formula, ARMS, NORMAL | {"arm": 0}, "arm > 0", rows=20_000, **options)
    response = simulate_response(study, np.random.default_rng(0))
    shares = np.isinf([response.interval_lower, response.interval_upper]).mean(axis=1)
    np.testing.assert_allclose(shares, np.array([0.3413, 0.1587]) / 0.8413, atol=0.015)
    assert (response.value.min(), response.value.max()) == (0, 1)


def test_failed_replications_are_counted_and_reported():
    options = {"replications": 12, "censor_above": -2, "seed": 1}
    with pytest.warns(ogive.OgiveWarning, match="could not be fitted.*Every row is censored"):
        table = ogive.simulate_power("y | cens(c) ~ arm", ARMS, NORMAL, "sigma > 0", **options)
    assert 0 < table["failed"].iloc[0] == round(12 * (1 - table["power"].iloc[0])) < 12
    with pytest.raises(ogive.OgiveError, match="No replication could be fitted"):
        ogive.simulate_power("y | cens(c) ~ arm", ARMS, NORMAL, "arm > 0", **options | {"censor_above": -9})


@pytest.mark.parametrize(
    ("hypothesis", "estimand", "expected"),
    [
        ("0 < arm", None, "arm"),
        ("-0.2 < arm < 0.2", None, "arm"),
        ("arm > 2 * sigma & sigma < 1", None, "arm - (2 * sigma)"),
        ("arm > 0", "exp(arm)", "exp(arm)"),
    ],
)
def test_estimand(hypothesis, estimand, expected, build_study):
    assert build_study("y ~ arm", ARMS, NORMAL, hypothesis, estimand=estimand).hypothesis.estimand == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {"arm": 1}}, "for 'Intercept' and 'sigma'"),
        ({"parameters": NORMAL | {"sigm": 1}}, "Did you mean 'sigma'"),
        ({"parameters": NORMAL | {"sigma": 0}}, "cannot be 0"),
        ({"parameters": NORMAL | {"arm": "flat()"}}, "cannot be drawn"),
        ({"hypothesis": "arm"}, "must compare"),
        ({"hypothesis": "dose > 0"}, "no parameter 'dose'"),
        ({"threshold": 97.5}, "threshold must"),
        ({"threshold": 0.05}, "corresponds to 0.975"),
        ({"hypothesis": "arm > 0 or arm < 0"}, "two_sided=True"),
        ({"hypothesis": "abs(arm) > 0"}, "true in every draw"),
        ({"rows": []}, "rows must"),
        ({"replications": 0}, "replications must"),
        ({"priors": {"dose": "normal(0, 1)"}}, "'dose'"),
        ({"family": "ordinal"}, "order="),
        ({"formula": "y | cens(c) ~ arm"}, "censor_above="),
        ({"formula": "y | trials(n) ~ arm"}, "no column 'n'"),
        ({"formula": "scale(y) ~ arm"}, "depends on all the outcomes"),
        ({"parameters": pd.Series({"arm": 1, "sigma": 1})}, "for 'Intercept'"),
        ({"formula": "cbind(s, f) ~ arm"}, "trials"),
    ],
)
def test_invalid_input(changes, message):
    arguments = {"formula": "y ~ arm", "design": ARMS, "parameters": NORMAL, "hypothesis": "arm > 0"}
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.simulate_power(**arguments | changes)
