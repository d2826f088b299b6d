"""`check` has a low false positive rate and detects clear misspecification."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from check_power import SCENARIOS, SERIES_SCENARIOS, measure_scenario
from matplotlib import pyplot
from plots.figure_helpers import find_artists
from reference import EXTENDED_FAMILY_LINK_PAIRS, FAMILY_LINK_PAIRS, simulate_reference
from scipy import stats
from scipy.special import expit
from support import fit_simulated, simulate_dataset

import ogive
from ogive.checking import discrepancies

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
ROW_COUNT = 500


def simulate_truncated_poisson(rng, mean):
    return stats.poisson.ppf(rng.uniform(np.exp(-mean), 1), mean)


# By family and fault: a simulator of the outcome from a standard normal x, and a substring of the remedy.
FAULTS = {
    ("poisson", "overdispersion"): (
        lambda r, x: r.poisson(r.gamma(2, np.exp(1 + x / 2) / 2)),
        "negative_binomial",
    ),
    ("poisson", "underdispersion"): (lambda r, x: r.binomial(10, expit(x / 3)), "binomial"),
    ("poisson", "excess zeros"): (
        lambda r, x: r.poisson(np.exp(1 + x / 2)) * (r.random(ROW_COUNT) > 0.25),
        "zeros",
    ),
    ("poisson", "too few zeros"): (
        lambda r, x: simulate_truncated_poisson(r, np.exp(x / 3)),
        "trunc(lower=1)",
    ),
    ("poisson", "curve in x"): (lambda r, x: r.poisson(np.exp(1.5 - 0.3 * x**2)), "poly(x, 2)"),
    ("negative_binomial", "excess zeros"): (
        lambda r, x: r.poisson(np.exp(2.5 + x / 4)) * (r.random(ROW_COUNT) > 0.25),
        "zero_inflated",
    ),
    ("binomial", "overdispersion"): (
        lambda r, x: r.binomial(10, expit(x / 2 + r.normal(size=ROW_COUNT))),
        "beta_binomial",
    ),
    ("bernoulli", "calibration"): (lambda r, x: r.random(ROW_COUNT) < np.where(x > 0, 0.9, 0.1), "link"),
    ("bernoulli", "curve in x"): (lambda r, x: r.random(ROW_COUNT) < expit(x**2 - 1), "poly(x, 2)"),
    ("gaussian", "spread"): (lambda r, x: r.gamma(8, np.exp(x / 2)), "gamma"),
    ("gaussian", "heavy tails"): (lambda r, x: x + r.standard_t(3, ROW_COUNT), "student_t"),
    ("gaussian", "skew"): (lambda r, x: 5 + x + r.gamma(3, size=ROW_COUNT), "log"),
    ("gaussian", "curve in x"): (lambda r, x: x + 0.4 * x**2 + r.normal(size=ROW_COUNT), "poly(x, 2)"),
    ("gaussian", "minimum"): (lambda r, x: r.exponential(size=ROW_COUNT), "smallest outcome"),
    ("poisson", "maximum"): (
        lambda r, x: r.poisson(np.where(np.arange(ROW_COUNT), 3, 30)),
        "largest outcome",
    ),
    ("student_t", "spread"): (lambda r, x: x + np.exp(x / 2) * r.standard_t(5, ROW_COUNT), "; sigma ~ x"),
    ("student_t", "skew"): (lambda r, x: 5 + x + r.exponential(size=ROW_COUNT), "log"),
    ("gamma", "spread"): (lambda r, x: np.exp(3 + x / 2) + r.normal(size=ROW_COUNT), "; shape ~ x"),
    ("gamma", "heavy tails"): (lambda r, x: np.exp(x + 0.2 * r.standard_t(3, ROW_COUNT)), "student_t"),
    ("ordinal", "curve in x"): (
        lambda r, x: np.digitize(x**2 + r.logistic(size=ROW_COUNT), [0, 2]),
        "poly(x, 2)",
    ),
    ("ordinal", "spread"): (
        lambda r, x: np.digitize(x + np.exp(x) * r.logistic(size=ROW_COUNT), [-1, 0, 1, 2]),
        "each cut",
    ),
}


@pytest.mark.parametrize(("family", "fault"), FAULTS)
@pytest.mark.rates
def test_a_plain_fault_is_found_nine_times_in_ten(family, fault):
    (outcome, remedy), detection_count = FAULTS[family, fault], 0
    for seed in range(20):
        rng = np.random.default_rng(seed)
        table = {"x": (x := rng.normal(size=ROW_COUNT)), "y": outcome(rng, x), "n": 10}
        formula = "y | trials(n) ~ x" if family == "binomial" else "y ~ x"
        check = ogive.fit(formula, table, family, draws=400, seed=seed).check()
        detection_count += not check.ok and not check.table.loc[fault, "ok"] and remedy in check.verdict
    assert detection_count >= 18


def assert_rate_at_most(outcomes, rate):
    """Fail only if the number of true `outcomes` has a tail probability under 1e-4 at this `rate`."""
    assert sum(outcomes) <= stats.binom.isf(1e-4, len(outcomes), rate)


@pytest.mark.parametrize("rows", [25, 150])
@pytest.mark.rates
def test_false_alarms_are_at_most_one_in_twenty(rows):
    cases = enumerate(FAMILY_LINK_PAIRS * 25 + EXTENDED_FAMILY_LINK_PAIRS * 4)
    checks = [fit_simulated(*pair, rows=rows, seed=seed, draws=600)[0].check() for seed, pair in cases]
    assert np.mean([not check.ok for check in checks]) <= 0.05  # over 4 standard errors above the true rate
    assert np.mean(["No fault found" in str(check) for check in checks]) >= 0.7


@pytest.mark.parametrize("scenario", SCENARIOS + SERIES_SCENARIOS, ids=lambda scenario: scenario.description)
@pytest.mark.rates
def test_each_check_has_power_and_a_remedy_that_passes(scenario):
    """Each limit is a binomial tail of about 1e-3 or less, at the rates in docs/checking.md."""
    rates = measure_scenario(scenario, replications=8)
    assert rates.power >= 3 / 8 and rates.false_alarms <= 3 / 8 and rates.remedy_passes != 0


def test_a_group_slope_is_found_in_a_long_table_of_small_groups():
    rng, g, x = np.random.default_rng(0), np.repeat(np.arange(10_000), 4), np.tile(np.arange(4), 10_000)
    y = rng.normal(size=10_000)[g] + rng.normal(0, 0.2, 10_000)[g] * (x - 1.5) + rng.normal(size=len(g))
    check = ogive.fit("y ~ x + (1 | g)", {"x": x, "y": y, "g": g}, draws=400, seed=1).check()
    assert "try (1 + x | g)" in check.verdict and not check.table.loc["slope of x by g", "ok"]


def test_a_group_slope_remedy_keeps_the_other_slopes_and_the_transformation():
    rng, g = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    x, z, noise = rng.normal(size=(3, 600))
    table = {"x": np.exp(x), "z": z, "g": g, "y": rng.normal(size=30)[g] * x + noise}
    check = ogive.fit("y ~ log(x) + z + (1 + z | g)", table, draws=400, seed=1).check()
    assert "try (1 + z + log(x) | g)" in check.verdict


def test_the_survival_curve_uses_every_event_of_a_long_table():
    """Only 0.2% of the rows have an event, and all the events are early."""
    rng = np.random.default_rng(0)
    time = np.where(rng.random(100_000) < 0.002, 0.2 * rng.weibull(2, 100_000), np.inf)
    table = {"t": np.minimum(time, 1), "died": time < 1}
    check = ogive.fit("Surv(t, died) ~ 1", table, "weibull", draws=400, seed=1).check()
    assert not check.table.loc["survival curve", "ok"]


def test_a_spread_that_is_curved_in_a_predictor_gets_a_smooth():
    x, noise = np.random.default_rng(0).normal(size=(2, 800))
    check = ogive.fit("y ~ x", {"x": x, "y": noise * (0.4 + np.abs(x))}, draws=400, seed=1).check()
    assert "; sigma ~ s(x)" in check.verdict


def test_memory_is_under_a_megabyte_for_each_predictor():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1000, 151))).add_prefix("x")
    fit = ogive.fit("x0 ~ .", table, seed=1)
    tracemalloc.start()
    try:
        fit.check()
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()


def test_weighted_rows_are_replicated_as_often_as_they_count():
    rng = np.random.default_rng(0)
    for counts, ok in (rng.poisson(3, 4000), True), (rng.negative_binomial(12, 0.8, 4000), False):
        values, weight = np.unique(counts, return_counts=True)
        assert ogive.fit("y ~ 1", {"y": values, "w": weight}, "poisson", weights="w", seed=1).check().ok == ok


def test_weighted_rows_are_binned_as_their_repeats_are():
    formula, table = simulate_dataset("gaussian", "identity")
    table["w"] = np.where(table["x"] > 0.5, 6, 1)
    weighted = ogive.fit(formula, table, weights="w", draws=400, seed=1)
    repeated = ogive.fit(formula, table.loc[table.index.repeat(table["w"])], draws=400, seed=1)
    observed = [fit.check().table.loc["curve in x", "observed"] for fit in (weighted, repeated)]
    assert observed[0] == pytest.approx(observed[1], rel=0.01)


def test_a_prior_only_fit_has_nothing_to_check():
    with pytest.raises(ogive.OgiveError, match="priors alone"):
        ogive.prior_predictive("y ~ 1", {"y": [1.0, 2, 4]}).check()


def test_a_spread_that_differs_by_level_is_named():
    rng, group = np.random.default_rng(0), np.resize(["a", "b"], 600)
    table = {"x": rng.normal(size=600), "g": group, "y": rng.normal(size=600) * np.where(group == "a", 1, 4)}
    assert ogive.fit("y ~ g + x", table, seed=1).check().verdict.startswith("The spread changes with g:")


# The group count, the rows per group, the sd of the slopes, and the correct group term.
GROUP_DESIGNS = {
    "small": (100, 3, 0.0, "(1 | g)"),
    "big": (6, 50, 0.0, "(1 | g)"),
    "slopes": (20, 12, 0.5, "(1 + x | g)"),
}
FAMILIES = dict(reversed(FAMILY_LINK_PAIRS))  # each with its default link


def fit_grouped_model(family, seed, groups, size, slope_sd, term, curve=0.0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(groups), size)
    x = rng.normal(size=len(g))
    eta = rng.normal(0.3, 1, groups)[g] + rng.normal(0.5, slope_sd, groups)[g] * x + curve * x**2
    table = {"x": x, "g": g, "n": 6, "y": simulate_reference(rng, family, FAMILIES[family], eta, trials=6)}
    outcome = "y | trials(n)" if family == "binomial" else "y"
    return ogive.fit(f"{outcome} ~ x + {term}", table, family, draws=400, seed=seed)


@pytest.mark.rates
def test_false_alarms_are_at_most_one_in_twenty_with_groups():
    cases = [(family, design) for family in FAMILIES for design in GROUP_DESIGNS.values()] * 2
    false_positives = [
        not fit_grouped_model(f, seed, *design).check().ok for seed, (f, design) in enumerate(cases)
    ]
    assert_rate_at_most(false_positives, 0.03)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_missing_group_slope_is_named(family):
    verdict = fit_grouped_model(family, 0, 30, 25, 1.0, "(1 | g)").check().verdict
    assert "try (1 + x | g)" in verdict and "family=" not in verdict


def test_a_curve_is_found_among_small_groups():
    assert "curve in x" in fit_grouped_model("bernoulli", 0, 200, 5, 0, "(1 | g)", curve=-0.7).check().verdict


def test_the_calibration_plot_of_a_true_model_with_small_groups_follows_the_diagonal():
    figure = fit_grouped_model("bernoulli", 0, 400, 4, 0, "(1 | g)").plot_check()
    fitted, observed = find_artists(figure, "data")[0].get_data()
    pyplot.close(figure)
    assert np.ptp(fitted) > 0.6 and np.abs(fitted - observed).max() < 0.06


def test_the_p_value_of_the_skew_is_that_of_simulations():
    rng = np.random.default_rng(3)
    y = rng.gamma(80, size=500)
    as_skewed = np.mean(np.abs(stats.skew(rng.normal(size=(4000, 500)), axis=1)) >= abs(stats.skew(y)))
    row = ogive.fit("y ~ 1", {"y": y}, seed=1).check().table.loc["skew"]
    assert row["observed"] == pytest.approx(stats.skew(y), abs=0.02)
    assert row["p_value"] == pytest.approx(as_skewed, abs=4.5 * np.sqrt(2 * as_skewed / 1000))


@pytest.mark.parametrize(("shift", "sign", "gamma"), [(1, 1, True), (-1, 1, False), (50, -1, False)])
def test_a_gamma_is_advised_only_for_positive_outcomes_with_a_long_upper_tail(shift, sign, gamma):
    y = shift + sign * np.random.default_rng(0).gamma(2, size=500)
    check = ogive.fit("y ~ 1", {"y": y}, seed=1).check()
    assert not check.table.loc["skew", "ok"] and ("gamma" in check.verdict) == gamma


def test_a_near_miss_is_not_called_a_clean_pass():
    y = np.repeat([*range(9), 12], [10, 30, 45, 45, 34, 20, 10, 4, 1, 1])
    check = ogive.fit("y ~ 1", {"y": y}, "poisson", seed=1).check()
    assert check.ok and check.table.loc["maximum", "near_miss"]
    assert "near miss" in check.verdict and "No fault found" not in check.verdict


@pytest.mark.parametrize("cured", [0, 0.4])
def test_a_survival_curve_that_levels_off_is_a_fault(cured):
    rng = np.random.default_rng(0)
    time = np.where(rng.random(ROW_COUNT) < cured, np.inf, rng.weibull(1.5, ROW_COUNT))
    end = rng.uniform(0.5, 3, ROW_COUNT)
    data = {"t": np.minimum(time, end), "died": time < end}
    check = ogive.fit("Surv(t, died) ~ 1", data, "weibull", labels={"t": "Years"}, draws=400, seed=1).check()
    assert check.table["ok"]["survival curve"] == (not cured)
    assert ("Years departs from the Kaplan-Meier curve" in check.verdict) == bool(cured)
    assert not (cured and "maximum" in check.table.index)  # the maximum is censored


def test_a_verdict_has_labels_and_its_remedy_has_names():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    fit = ogive.fit("y ~ x", {"x": x, "y": x**2 + noise}, labels={"x": "Dose"}, draws=400, seed=1)
    assert "a curve in Dose: try s(x)" in fit.check().verdict


def test_a_curve_in_a_predictor_with_a_wide_positive_range_suggests_its_log():
    log_x, noise = np.random.default_rng(0).normal(size=(2, 300))
    fit = ogive.fit("y ~ x", {"x": np.exp(log_x), "y": 2 * log_x + noise}, draws=400, seed=1)
    assert "s(log(x))" in fit.check().verdict


@pytest.mark.parametrize(("gap", "expected"), [(0, [250]), (2, [250, 1000]), (10, [250])])
def test_only_a_borderline_p_value_takes_all_the_replicates(monkeypatch, gap, expected):
    """`gap` is the distance of each observed statistic from its replicates, in their sds."""
    draw_counts = []

    def simulate_discrepancies(_, draw_count):
        draw_counts.append(draw_count)
        replicated = stats.norm.ppf((np.arange(draw_count) + 0.5) / draw_count)
        statistic = np.array([np.full(draw_count, gap), replicated])
        return discrepancies.Discrepancies(statistic, 1.0, *[statistic] * 5)

    monkeypatch.setattr(discrepancies, "MIN_SCREENED_ROWS", 0)
    monkeypatch.setattr("ogive.checking.checks.compute_discrepancies", simulate_discrepancies)
    check = fit_simulated("gaussian", "identity", draws=100)[0].check()
    assert draw_counts == expected
    assert check.table.loc["heavy tails", "p_value"] == pytest.approx(stats.norm.sf(gap), abs=0.002)
