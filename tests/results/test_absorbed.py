"""Absorbed intercepts, against least squares with a dummy for each level."""

import pickle
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse, stats
from support import assert_distributed, assert_same_posterior

import ogive
from ogive.numerics import indicators
from ogive.numerics.indicators import IndicatorSystem, sum_by_level

FLAT = {"Intercept": "flat()", "slopes": "flat()", "sigma": "flat()"}
TWO_WAY = "y ~ x + absorb(unit, year)"


def simulate_panel(unit_count=30, seed=0, effect_sd=3.0):
    """Return an unbalanced panel with two disconnected sets of units and years, and one singleton."""
    rng = np.random.default_rng(seed)
    unit, year = np.indices((unit_count, 5)).reshape(2, -1)
    year = year + 5 * (unit % 2)
    effects = effect_sd * rng.normal(size=unit_count)[unit] + rng.normal(size=10)[year]
    x = effects / effect_sd + rng.normal(size=len(unit))
    table = pd.DataFrame(
        {"unit": unit, "year": year, "x": x, "y": 0.5 * x + effects + rng.normal(size=len(x))}
    )
    is_kept = np.where(unit == 0, year == 0, (rng.random(len(x)) < 0.8) | (year % 5 < 2))
    table = table[is_kept].reset_index(drop=True)
    return table.assign(n=rng.integers(1, 4, len(table)), z=table.unit % 3, state=table.unit // 2)


PANEL = simulate_panel()


def build_dummies(table, factors):
    return np.hstack([table[["x"]], *(pd.get_dummies(table[name]) for name in factors)]).astype(float)


def solve_least_squares(matrix, y):
    """Return the estimate, its scale matrix and the df of the t posterior, for a flat prior on sigma."""
    estimate, degrees = np.linalg.pinv(matrix) @ y, len(y) - np.linalg.matrix_rank(matrix) - 1
    return (
        estimate,
        np.linalg.pinv(matrix.T @ matrix) * np.sum((y - matrix @ estimate) ** 2) / degrees,
        degrees,
    )


def assert_t_distributed(draws, row, solution):
    estimate, scale, degrees = solution
    assert_distributed(
        np.reshape(draws, (4, -1)), stats.t(degrees, row @ estimate, np.sqrt(row @ scale @ row)).cdf
    )


@pytest.fixture(scope="module")
def two_way():
    return ogive.fit(TWO_WAY, PANEL, priors=FLAT, seed=1)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 4), st.integers(1, 3)), min_size=1, max_size=20))
def test_indicator_system_matches_pseudo_inverse(cells):
    major, minor, weight = np.array(cells).T
    major, minor = (np.unique(codes, return_inverse=True)[1] for codes in (major, minor))
    system = IndicatorSystem(sparse.csr_array((1.0 * weight, (major, minor))))
    dummies = np.hstack([np.eye(codes.max() + 1)[codes] for codes in (major, minor)])
    hat = dummies @ np.linalg.pinv(dummies.T * weight @ dummies, 1e-10) @ dummies.T
    y = np.sin(np.arange(len(weight)))
    first, second = system.solve_effects(*(sum_by_level(k, weight, [y], k.max() + 1) for k in (major, minor)))
    assert system.rank == np.linalg.matrix_rank(dummies)
    fitted = first[major, 0] + second[minor, 0] + np.average(y, weights=weight)
    np.testing.assert_allclose(fitted, hat @ (weight * y), atol=1e-10)
    np.testing.assert_allclose(system.compute_leverages()[major, minor], hat.diagonal(), atol=1e-10)


@pytest.mark.parametrize("max_iterations", [0, 2000])
def test_iterative_and_sparse_solutions_match_dense_one(monkeypatch, max_iterations):
    codes, weight = [PANEL.unit.to_numpy(), PANEL.year.to_numpy()], 1.0 * PANEL.n.to_numpy()
    system = IndicatorSystem(sparse.csr_array((weight, tuple(codes))))
    sums = [sum_by_level(k, weight, [PANEL.y], k.max() + 1) for k in codes]
    expected, errors = system.solve_effects(*sums), system.draw_errors(20_000, np.random.default_rng(0))
    for name, value in ("MAX_DIRECT_LEVELS", 0), ("MAX_DENSE_LEVELS", 0), ("MAX_ITERATIONS", max_iterations):
        monkeypatch.setattr(indicators, name, value)
    np.testing.assert_allclose(np.vstack(system.solve_effects(*sums)), np.vstack(expected), atol=1e-10)
    sds = np.vstack(system.draw_errors(400, np.random.default_rng(1))).std(axis=1)
    np.testing.assert_allclose(sds, np.vstack(errors).std(axis=1), rtol=0.15)


def test_two_factors_match_dummies(two_way, tmp_path):
    matrix = build_dummies(PANEL, ["unit", "year"])
    solution = solve_least_squares(matrix, PANEL.y.to_numpy())
    assert_t_distributed(two_way.draws["x"], np.eye(matrix.shape[1])[0], solution)
    assert_t_distributed(two_way.draws["Intercept"], np.append(0, matrix[:, 1:].mean(axis=0)), solution)
    squares = np.sum((PANEL.y - matrix @ solution[0]) ** 2)
    assert_distributed(
        squares / np.reshape(two_way.draws["sigma"], (4, -1)) ** 2, stats.chi2(solution[2]).cdf
    )
    draws = two_way.predict_draws(PANEL.iloc[[0, 5, 50]], "mean")
    for column, row in zip(draws.T, matrix[[0, 5, 50]], strict=True):
        assert_t_distributed(column, row, solution)
    two_way.save(tmp_path / "fit.ogive")
    for restored in ogive.load(tmp_path / "fit.ogive"), pickle.loads(pickle.dumps(two_way)):
        np.testing.assert_array_equal(restored.predict_draws(PANEL.iloc[[0, 5, 50]], "mean"), draws)
        assert "30 of unit (1 with one row), 10 of year, in 2 disconnected sets" in str(restored)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ 0 + x + absorb(year) + absorb(unit)",
        "y ~ 0 + Intercept + x + absorb(unit, year)",
        "y ~ . - n - z - state + absorb(unit + year, year)",
    ],
)
def test_spellings_give_same_posterior(two_way, formula):
    pd.testing.assert_frame_equal(ogive.fit(formula, PANEL, priors=FLAT, seed=1).summary(), two_way.summary())


def test_weights_offsets_and_lognormal_match_repeated_rows():
    table = PANEL.assign(positive=np.exp(PANEL.y + np.sin(PANEL.x)), cell=PANEL.z * 10 + PANEL.year)
    formula = "positive ~ x + offset(sin(x)) + absorb(z:year)"
    fit = ogive.fit(formula, table, "lognormal", priors=FLAT, frequency_weights="n", seed=1)
    repeated = table.loc[table.index.repeat(table.n)]
    matrix = build_dummies(repeated, ["cell"])
    solution = solve_least_squares(matrix, repeated.y.to_numpy())
    assert_t_distributed(fit.draws["x"], np.eye(matrix.shape[1])[0], solution)
    assert_t_distributed(fit.predict_draws(table[:1], "link") - np.sin(table.x[0]), matrix[0], solution)


def test_default_priors_ignore_size_of_effects():
    table = simulate_panel(effect_sd=1e7)
    fit = ogive.fit(TWO_WAY, table, seed=1)
    reference = ogive.fit(TWO_WAY, table, priors=FLAT, seed=2)
    assert_same_posterior(*(np.reshape(each.draws["x"], (4, -1)) for each in (fit, reference)))


@pytest.mark.parametrize(
    ("terms", "priors"),
    [("s(x, k=5)", {"smooths": "exponential(1)"}), ("x", {"x": "student_t(3, 0, 0.1)"})],
)
def test_smooths_and_other_priors_match_dummies(terms, priors):
    priors = FLAT | priors | {"sigma": "exponential(1)"}
    fits = [ogive.fit(f"y ~ {terms} + {f}(year)", PANEL, priors=priors, seed=1) for f in ("absorb", "C")]
    assert_same_posterior(*(np.reshape(fit.draws["sigma"], (4, -1)) for fit in fits))
    assert_same_posterior(*(fit.predict_draws(PANEL[:1], "mean").reshape(4, -1) for fit in fits))


@pytest.mark.parametrize(
    ("term", "factors", "priors"),
    [
        ("(0 + x | z)", ["unit", "year"], {"sd": "exponential(1)"}),
        pytest.param("ar(year, gr=unit)", ["unit"], {}, marks=pytest.mark.slow),
    ],
)
def test_group_terms_and_autoregression_match_dummies(term, factors, priors):
    table, priors = PANEL[PANEL.unit % 2 == 1], FLAT | priors | {"sigma": "exponential(1)"}
    formulas = (f"y ~ x + {term}" + "".join(f" + {f}({x})" for x in factors) for f in ("absorb", "C"))
    with warnings.catch_warnings(action="ignore"):
        fit, reference = (
            ogive.fit(formula, table, priors=priors, draws=2000, seed=1) for formula in formulas
        )
    for name in list(fit.summary().index)[1:]:
        assert_same_posterior(*(np.reshape(each.draws[name], (4, -1)) for each in (fit, reference)))
    assert_same_posterior(*(x.predict_draws(table[:1], "mean").reshape(4, -1) for x in (fit, reference)))
    if len(factors) == 2:
        at_zero = reference.predict_draws(table.assign(x=0), "mean").mean(axis=1)
        assert_same_posterior(np.reshape(fit.draws["Intercept"], (4, -1)), at_zero.reshape(4, -1))


def test_serial_correlation_within_units_is_noted():
    unit, year = np.indices((60, 10)).reshape(2, -1)
    x, noise = np.random.default_rng(0).normal(size=(2, 60, 10)).cumsum(axis=2).reshape(2, -1)
    table = {"unit": unit, "year": year, "x": x, "y": x + noise + year**2}
    with pytest.warns(ogive.OgiveWarning, match="adjacent values of year within unit"):
        ogive.fit(TWO_WAY, table, draws=400, seed=1)
    assert ogive.fit(TWO_WAY, table, clusters="unit", draws=400, seed=1).check().ok


def test_power_is_that_of_within_estimator():
    truth = {"Intercept": 0, "x": 0.2, "sigma": 1}
    matrix = build_dummies(PANEL, ["unit"])
    error = np.sqrt(np.linalg.pinv(matrix.T @ matrix)[0, 0])
    table = ogive.simulate_power("y ~ x + absorb(unit)", PANEL, truth, "x > 0", replications=20, seed=1)
    assert table["mean_interval_width"].item() == pytest.approx(2 * 1.99 * error, rel=0.06)


def test_partitions_give_same_posterior(two_way):
    fit = ogive.fit(TWO_WAY, dd.from_pandas(PANEL, 3), priors=FLAT, seed=1)
    assert_same_posterior(*(x.predict_draws(PANEL[:1], "mean").reshape(4, -1) for x in (fit, two_way)))


def test_loo_matches_refits(two_way):
    matrix, y, loo = build_dummies(PANEL, ["unit", "year"]), PANEL.y.to_numpy(), two_way.loo()
    residuals = two_way.residuals()
    for index in 1, 20, 77:
        estimate, scale, degrees = solve_least_squares(np.delete(matrix, index, 0), np.delete(y, index))
        row, squares = matrix[index], np.sum(np.delete(y - matrix @ estimate, index) ** 2)
        predictive = stats.t(degrees, row @ estimate, np.sqrt(row @ scale @ row + squares / degrees))
        assert loo.pointwise[index] == pytest.approx(predictive.logpdf(y[index]), abs=0.02)
        assert residuals[index] == pytest.approx(stats.norm.ppf(predictive.cdf(y[index])), abs=0.02)
        assert loo.predictions.mean_sd[index] == pytest.approx(np.sqrt(row @ scale @ row), rel=0.05)
    assert loo.predictions.outcome_sd[0] > 2 * loo.predictions.outcome_sd[1]  # the singleton is a new unit


def test_cross_validation_predicts_fitted_and_new_units():
    fit = ogive.fit(TWO_WAY, PANEL, draws=400, seed=1)
    loo = fit.loo()
    assert fit.cross_validate().elpd == pytest.approx(loo.elpd, abs=1.5 * loo.se)
    assert fit.cross_validate(5, by="unit").scores["coverage_95"] > 0.85


def test_predictions_note_new_and_disconnected_levels(two_way):
    with pytest.warns(ogive.OgiveWarning, match="not seen 'unit' '99'. A flat prior"):
        new, fitted = two_way.predict({"x": [0, 0], "unit": [99, 2], "year": [0, 0]}).mean_sd
    assert new > 2 > 1 > fitted
    with pytest.warns(ogive.OgiveWarning, match="In 1 row, .* disconnected"):
        two_way.predict({"x": [0, 0], "unit": [1, 2], "year": [0, 0]})


def test_results_describe_fitted_units(two_way):
    np.testing.assert_allclose(two_way.means(by="z")["mean"], PANEL.groupby("z").y.mean(), atol=0.02)
    assert two_way.group_effects().shape[0] == 40
    assert "Fixed effects (unit)" in str(ogive.table(two_way))
    assert "compare rows within levels" in two_way.explain()
    assert two_way.check().ok
    matrix = build_dummies(PANEL, ["unit", "year"])
    full, reduced = (PANEL.y - x @ np.linalg.pinv(x) @ PANEL.y for x in (matrix, matrix[:, 1:]))
    variances = [full @ full / (len(full) - 39), reduced @ reduced / (len(full) - 38), PANEL.y.var()]
    np.testing.assert_allclose(two_way.r2()["mean"], 1 - variances[0] / np.array(variances[:0:-1]), atol=0.02)
    with pytest.raises(ogive.OgiveError, match="no marginal likelihood"):
        two_way.evidence()
    with pytest.raises(ogive.OgiveError, match="cannot be drawn from"):
        ogive.prior_predictive(TWO_WAY, PANEL)


@pytest.mark.parametrize(("clusters", "lost_count"), [("state", 9), ("row", 398)])
@pytest.mark.parametrize("weights", [None, "n"])
def test_clusters_match_sandwich_without_nested_levels(clusters, lost_count, weights):
    table = simulate_panel(390).assign(row=lambda table: table.index, y=lambda t: t.y + t.x * np.sin(t.unit))
    root = np.sqrt(table[weights].to_numpy()) if weights else 1
    dummies = np.hstack([pd.get_dummies(table[name]) for name in ("unit", "year")]) * np.reshape(
        root, (-1, 1)
    )
    columns = table[["x", "y"]].to_numpy() * np.reshape(root, (-1, 1))
    x, y = (columns - dummies @ np.linalg.lstsq(dummies.T @ dummies, dummies.T @ columns, 1e-10)[0]).T
    scores = np.bincount(table[clusters], x * (y - x * (slope := x @ y / (x @ x))))
    error = np.sqrt(scores @ scores * len(x) / (len(x) - lost_count)) / (x @ x)
    fit = ogive.fit(TWO_WAY, table, clusters=clusters, sampling_weights=weights, seed=1)
    draws = fit.draws["x"]
    assert fit.residuals().std() == pytest.approx(1, abs=0.05)
    assert draws.mean() == pytest.approx(slope, abs=0.1 * error)
    assert draws.std() == pytest.approx(error, rel=0.05)


def test_interaction_drops_absorbed_main_effects():
    table = PANEL.assign(treated=np.where(PANEL.z, "yes", "no"), post=np.where(PANEL.year % 5 > 2, "b", "a"))
    with pytest.warns(ogive.OgiveWarning, match="include the effect of 'treated' and 'post'"):
        fit = ogive.fit("y ~ treated * post + absorb(unit, year)", table, priors=FLAT, seed=1)
    name = "treated[T.yes]:post[T.b]"
    assert list(fit.summary().index) == ["Intercept", name, "sigma"]
    matrix = build_dummies(table.assign(x=(table.treated == "yes") & (table.post == "b")), ["unit", "year"])
    assert_t_distributed(
        fit.draws[name], np.eye(matrix.shape[1])[0], solve_least_squares(matrix, table.y.to_numpy())
    )
    with pytest.warns(ogive.OgiveWarning, match="effect of 'treated' itself is part of"):
        fit.effects("treated")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + z + absorb(unit)", {}, "no variation in 'z'"),
        ("y ~ I(z + year / 7) + absorb(unit, year)", {}, r"no variation in 'I\(z"),
        ("z ~ x + absorb(unit)", {"family": "gaussian"}, "'z' does not vary"),
        ("y ~ x + absorb(unit:year)", {}, "an intercept for each of the"),
        ("y ~ x + absorb(unit, year, n)", {}, "At most 2 factors"),
        ("y ~ x + absorb(z^year)", {}, r"absorb\(state:year\)"),
        ("y ~ x:absorb(unit)", {}, "a term of its own"),
        ("I(y > 0) ~ x + absorb(unit)", {}, r"write strata\(unit\)"),
        ("n ~ x + absorb(unit)", {"family": "poisson"}, r"C\(unit\) with family='poisson'"),
        ("y ~ x + absorb(unit) + (1 | state)", {}, "include those of the term for 'state'"),
        ("y ~ x + absorb(unit) + unstr(year, gr=unit)", {}, "leave unidentified"),
        ("y ~ x + absorb(unit) + (1 | n)", {"priors": {"Intercept": "normal(0, 1)"}}, "Remove its prior"),
        ("y ~ x + absorb(unit); sigma ~ x", {}, "unequal variances"),
    ],
)
def test_invalid_models_are_refused(formula, options, message):
    with pytest.raises(ogive.OgiveError, match=message), warnings.catch_warnings(action="ignore"):
        ogive.fit(formula, PANEL, **options)
