"""The sampler for missing predictors, against quadrature, finite differences and simulation."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from calibration import compute_moment_p_value
from hypothesis import given
from hypothesis import strategies as st
from imputation_calibration import CASES, compute_ranks
from scipy import special, stats
from support import assert_matches_grid

import ogive
from ogive.inference.imputation.encodings import DiscreteEncoding, choose_encoding
from ogive.inference.imputation.imputer import Imputer
from ogive.inference.imputation.information import estimate_missing_information
from ogive.inference.imputation.parameters import ParameterSampler
from ogive.inference.imputation.regressions import (
    CategoricalRegression,
    Covariates,
    OrdinalRegression,
    _LogitPosterior,
)
from ogive.inference.planning import Problem
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.rows import Rows
from ogive.model.specification import specify_model

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


def test_numeric_predictor_matches_quadrature():
    """With x integrated out, an outcome is normal. The grid is over the slope, and x's mean and sd."""
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, 24)
    y = 1.5 * x + rng.normal(size=24)
    is_missing = np.arange(24) >= 10
    observed = x[~is_missing]
    grid = np.linspace(0, 3.5, 141)
    slope, mean, sd = np.meshgrid(
        grid, np.linspace(-1, 3, 50), np.linspace(0.1, 3, 50), indexing="ij", sparse=True
    )
    log_density = stats.norm.logpdf(slope, 0, 2) - sd / observed.std()
    log_density = log_density + stats.norm.logpdf(mean, observed.mean(), 5 * observed.std())
    log_density += sum(stats.norm.logpdf(value, mean, sd) for value in observed)
    log_density += sum(
        stats.norm.logpdf(outcome, slope * value) for value, outcome in zip(x[:10], y[:10], strict=True)
    )
    incomplete, variance = y[is_missing], 1 + (slope * sd) ** 2
    log_density -= (
        14 / 2 * (np.log(variance) + (incomplete.var() + (incomplete.mean() - slope * mean) ** 2) / variance)
    )
    table, priors = (
        {"y": y, "x": np.where(is_missing, np.nan, x)},
        {"x": "normal(0, 2)", "sigma": "constant(1)"},
    )
    fit = ogive.fit("y ~ 0 + x", table, priors=priors, impute=True, draws=1000, seed=1)
    assert fit._result.imputation.models == {"x": "normal"}
    assert_matches_grid(fit.draws["x"], grid, log_density)


def test_binary_predictor_matches_quadrature():
    """An incomplete row's count is a mixture. The grid is over the slope, the intercept and x's log odds."""
    rng = np.random.default_rng(0)
    x = 1.0 * (rng.random(40) < 0.4)
    y = rng.poisson(np.exp(0.3 + x))
    is_missing = rng.random(40) < special.expit(y - 2.5)
    grid = np.linspace(-1.5, 3, 121)
    slope, intercept, odds = np.meshgrid(
        grid, np.linspace(-2, 2, 50), np.linspace(-5, 4, 40), indexing="ij", sparse=True
    )
    log_density = stats.norm.logpdf(slope) + stats.norm.logpdf(intercept) + stats.norm.logpdf(odds, 0, 5)
    for (value, outcome), count in Counter(zip(np.where(is_missing, -1, x), y, strict=True)).items():
        terms = [
            outcome * (intercept + k * slope)
            - np.exp(intercept + k * slope)
            + special.log_expit((2 * k - 1) * odds)
            for k in (0, 1)
        ]
        log_density += count * (np.logaddexp(*terms) if value < 0 else terms[int(value)])
    table, priors = (
        {"y": y, "x": np.where(is_missing, np.nan, x)},
        dict.fromkeys(["Intercept", "x"], "normal(0, 1)"),
    )
    fit = ogive.fit("y ~ 0 + Intercept + x", table, "poisson", priors=priors, impute=True, draws=1000, seed=1)
    assert_matches_grid(fit.draws["x"], grid, log_density)


def test_group_level_predictor_matches_quadrature():
    """Given the sds, a group's mean outcome is normal. The groups are large, so their intercepts absorb x."""
    rng, g = np.random.default_rng(0), np.arange(140) % 14
    x, is_missing = rng.normal(size=14), np.arange(14) >= 8
    y = (1.5 * x + rng.normal(size=14))[g] + 0.5 * rng.normal(size=140)
    means, observed, grid = np.bincount(g, y) / 10, x[:8], np.linspace(-3, 6, 181)
    slope, mean, sd = np.meshgrid(
        grid, np.linspace(-2, 2, 40), np.linspace(0.1, 3, 40), indexing="ij", sparse=True
    )
    log_density = stats.norm.logpdf(slope, 0, 2) + stats.norm.logpdf(
        mean, observed.mean(), 5 * observed.std()
    )
    log_density = (
        log_density + sum(stats.norm.logpdf(value, mean, sd) for value in observed) - sd / observed.std()
    )
    log_density += sum(stats.norm.logpdf(means[k], slope * x[k], np.sqrt(1.025)) for k in range(8))
    log_density += sum(
        stats.norm.logpdf(each, slope * mean, np.sqrt(1.025 + (slope * sd) ** 2)) for each in means[8:]
    )
    priors = {"x": "normal(0, 2)", "sigma": "constant(0.5)", "sd(Intercept | g)": "constant(1)"}
    table = {"y": y, "x": np.where(is_missing, np.nan, x)[g], "g": g}
    fit = ogive.fit("y ~ 0 + x + (1 | g)", table, priors=priors, impute=True, draws=1000, seed=1)
    assert fit._result.imputation.models == {"x": "normal, by group"}
    assert_matches_grid(fit.draws["x"], grid, log_density)
    assert fit._result.sampled.statistics.step_size > 0.4


def simulate_table(row_count=60, seed=0):
    rng = np.random.default_rng(seed)
    g, x = np.arange(row_count) % 10, rng.normal(size=row_count)
    table = pd.DataFrame({"x": x, "w": rng.normal(size=10)[g], "f": rng.choice(["a", "b", "c"], row_count)})
    table = table.mask(rng.random(table.shape) < 0.25).assign(g=g, y=x + rng.normal(size=row_count))
    return table.assign(
        w=table.w.mask(g < 2), level=np.digitize(table.y, [-0.5, 0.5]), z=rng.normal(size=row_count)
    )


@np.errstate(all="ignore")
@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x, k=4) + w * f + (1 + x | g)", "gaussian"),
        ("y ~ 0 + f + poly(x, 2):z; sigma ~ x", "gaussian"),
        ("level ~ I(x * w) + f", "ordinal"),
    ],
)
def test_each_chain_has_the_likelihood_of_its_own_table(formula, family):
    """Both forms of the likelihood equal those of an ordinary fit, whose design is rebuilt from the table."""
    rng, table = np.random.default_rng(0), simulate_table()
    request = ogive.fitting.Request(formula, family, None, None, None, None, None, None, 40, 1, impute=[])
    source = ogive.read(table)
    parsed = ogive.fitting.parse_request(request, source, False)[0]
    data = ogive.fitting._read_rows(request, parsed, source)
    _, design, family, _ = ogive.fitting.build_design(request, parsed, data.cases, True)
    blocks = data.cases.map(lambda cases: design.build_observed_block(cases, family))
    model, summary = specify_model(design, family, blocks, {}, len(table))
    mode, imputer = (
        Problem(model, blocks, summary, rng).search.modes[0],
        Imputer(design, family, data.cases.partition, 3, rng),
    )
    values = mode.to_parameters(rng.normal(size=(3, len(mode.affine.centre))))
    draws = imputer.incomplete.read_draws(*model.report_draws(values))
    for _ in range(2):
        imputer.update_regressions(True)
        imputer.update_values(draws, True)
    sampler = ParameterSampler(model, mode, imputer.complete_block, imputer.incomplete, rng)
    actual = sampler.build_likelihood(imputer.incomplete.values).evaluate_points(
        values.population, 1, values.effects
    )
    update = next(each for each in imputer.updates if each.column.data.name == "x")
    update.outcome.set_other_variables(
        imputer.read_columns(update.outcome.other_variables, update.outcome.rows)
    )
    matrix = update.outcome.build_matrix(imputer.read_columns(["x"], update.outcome.rows)["x"])
    by_row = update.outcome.build_log_likelihood(draws)(update.outcome.compute_contributions(draws, matrix))
    for chain in range(3):
        block = design.build_observed_block(imputer.copy_tables().build_table(chain), family)
        point = Parameters(*(field[[chain]] for field in values))

        def evaluate_rows(rows, block=block, point=point):
            likelihood = Likelihood.from_rows(model.family, Rows.from_block(block.select_rows(rows), model))
            return likelihood.evaluate_points(point.population, 1, point.effects)

        for part, expected in zip(actual, evaluate_rows(slice(None)), strict=True):
            np.testing.assert_allclose(part[chain], expected[0], atol=1e-8)
        assert by_row[chain].sum() == pytest.approx(evaluate_rows(np.flatnonzero(table.x.isna())).value[0])


@pytest.mark.parametrize("regression_class", [CategoricalRegression, OrdinalRegression])
def test_logit_regressions_have_consistent_probabilities_and_gradients(regression_class):
    rng = np.random.default_rng(0)
    states, weight = np.tile(np.arange(12) % 4 + 0.5, (2, 1)), rng.integers(1, 4, 12).astype(float)
    regression = regression_class(states, weight, [], 3, 4)
    covariates = Covariates(rng.normal(size=(12, 3)), rng.normal(size=(2, 1, 5)))
    target = _LogitPosterior(regression, covariates, 0, states.astype(int))
    points = rng.normal(size=(2, len(target.prior_precision)))
    value, gradient = target.compute_gradient(points)
    differences = [
        target.compute_log_density(points + step) - value for step in 1e-6 * np.eye(points.shape[1])
    ]
    np.testing.assert_allclose(np.transpose(differences) / 1e-6, gradient, atol=1e-3)
    coefficients, regression.extra = regression.split_points(points)
    probabilities = regression.compute_probabilities(eta := covariates.multiply(coefficients))
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    own = np.take_along_axis(probabilities, states.astype(int)[:, None], 1)[:, 0]
    np.testing.assert_allclose(np.log(own), regression.compute_log_likelihood(eta, states))


@given(st.lists(st.integers(0, 40), min_size=2, max_size=300).filter(lambda x: len(set(x)) > 1))
def test_discrete_encoding_restores_every_value_and_invents_none(values):
    observed = np.array(values, float)
    encoding = DiscreteEncoding.from_values("x", observed)
    assert encoding.level_count >= 2
    np.testing.assert_array_equal(encoding.to_column(encoding.to_states(observed)), observed)
    assert set(encoding.to_column(np.linspace(0, encoding.level_count, 500, endpoint=False))) <= set(observed)


@pytest.mark.parametrize(
    ("simulate", "must_be_positive", "expected"),
    [
        (lambda rng: rng.normal(50, 5, 300), False, "normal"),
        (lambda rng: rng.normal(50, 5, 300), True, "lognormal"),
        (lambda rng: rng.lognormal(size=300), False, "lognormal"),
        (lambda rng: special.expit(2 * rng.normal(size=300)), False, "logit-normal"),
        (lambda rng: rng.choice([1.0, 2.0], 300), False, "logistic"),
        (lambda rng: rng.choice([1.0, 2, 3, 4, 5], 300), False, "ordinal"),
        (lambda rng: rng.normal(size=300).clip(0), False, "ordinal"),
    ],
)
def test_model_suits_the_column(simulate, must_be_positive, expected):
    observed = simulate(np.random.default_rng(0))
    assert choose_encoding("x", observed, np.ones((300, 1)), must_be_positive).description == expected


def test_missing_information_of_normal_draws():
    rng, fractions = np.random.default_rng(0), np.array([0, 0.3, 0.8])[:, None, None]
    draws = np.sqrt(fractions) * rng.normal(size=(3, 4000, 1)) + np.sqrt(1 - fractions) * rng.normal(
        size=(3, 4000, 9)
    )
    np.testing.assert_allclose(estimate_missing_information(draws), fractions.ravel(), atol=0.03)


def test_auxiliary_column_removes_a_bias_that_it_causes():
    """`proxy` determines what is missing, and is related to `x`, and to `y` given `x`."""
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 800))
    proxy = x + noise + 0.3 * rng.normal(size=800)
    table = pd.DataFrame({"y": 0.2 * x + noise, "x": x, "proxy": proxy})
    expected = np.polyfit(x, table.y, 1)[0]
    table["x"] = table.x.mask(proxy > 0)
    plain, helped = (
        ogive.fit("y ~ x", table, impute=impute, draws=320, seed=1).draws["x"] for impute in (True, ["proxy"])
    )
    assert abs(plain.mean() - expected) > 0.3
    assert abs(helped.mean() - expected) < 2 * helped.std() < 0.1


def test_ranks_are_uniform():
    assert compute_moment_p_value(compute_ranks("interaction", 2)) > 0.005


@pytest.mark.rates
@pytest.mark.parametrize("case", CASES)
def test_ranks_are_uniform_in_many_replications(case):
    assert compute_moment_p_value(compute_ranks(case, 100)) > 0.003


@pytest.mark.rates
def test_complete_rows_alone_fail_the_calibration():
    assert compute_moment_p_value(compute_ranks("interaction", 100, impute=False)) < 1e-6
