"""A few random models, and evidence that the reference is right and that the checks detect faults."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
import reference
from random_models.comparison import find_discrepancy
from random_models.generator import generate_model
from random_models.likelihood import Likelihood, assemble_values, get_auxiliary_names, get_cut_names
from random_models.posterior import Posterior
from random_models.prior_check import check_default_priors
from random_models.sampling_check import FAULT_SCORE, check_draws, compute_quantities, run_tempering
from random_models.specification import GroupTerm, RightSide, Specification
from random_models.summary_check import check_summaries
from random_models.verdict import check_seed
from random_models.worker import Worker
from scipy import special, stats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
CHAIN_SHAPE = 4, 1000
# Patterns with several modes or a misleading scale, in families whose kernels other tests also compile.
CI_CASES = [
    ("v_shape", "gaussian"),
    ("disagreeing_laboratories", "gaussian"),
    ("leverage_outliers", "student_t"),
    ("near_collinearity", "gaussian"),
    ("opposite_slopes", "gaussian"),
    ("few_studies", "gaussian"),
    ("heavy_censoring", "lognormal"),
    ("separation", "bernoulli"),
    ("rare_events", "binomial"),
]


@pytest.fixture(scope="module")
def models():
    return [generate_model(seed) for seed in range(500)]


@pytest.mark.parametrize(("pattern", "family"), CI_CASES)
@pytest.mark.slow
def test_random_model_is_correct(models, pattern, family):
    """The model with the shortest description has the fewest features, and so is the quickest."""
    seeds = [seed for seed, model in enumerate(models) if (model.pattern, model.family) == (pattern, family)]
    seed = min(seeds, key=lambda seed: len(str(models[seed])))
    assert check_seed(seed) == {}, f"seed {seed}: {models[seed]}"


def test_generator_covers_every_family_and_feature(models):
    assert {(model.family, model.link) for model in models} == {
        *reference.FAMILY_LINK_PAIRS,
        *reference.EXTENDED_FAMILY_LINK_PAIRS,
    }
    text = "".join(map(str, models)).replace(" ", "")
    features = ["cens(c)", "cens(c,u)", "trunc(", "se(s)", "offset(", "weighted", "s(x", "||", "zi~"]
    assert [name for name in [*features, "horseshoe", "uniform", "lkj"] if name not in text] == []
    pd.testing.assert_frame_equal(generate_model(0).table, models[0].table)


def build_scipy_case(family, link):
    """Return a model of simulated rows, the reference's `values` for it, and the arguments for SciPy."""
    rng, parameters = np.random.default_rng(0), reference.AUXILIARY_VALUES.get(family, [])
    eta, trials = rng.normal(0.3, 0.5, 60), 1 if family == "bernoulli" else 7
    table = pd.DataFrame(
        {"y": reference.simulate_reference(rng, family, link, eta, trials=trials), "n": trials}
    )
    model = Specification("", family, link, table, RightSide())
    names = get_cut_names(model) if family == "ordinal" else get_auxiliary_names(family)
    predictors = {"": eta[:, None]}
    if family == "categorical":
        predictors["2_"] = np.full((len(eta), 1), parameters[0])
    values = assemble_values(model, table, predictors, dict(zip(names, np.c_[parameters], strict=False)))
    return model, values, (eta, parameters, trials)


@pytest.mark.parametrize(
    ("family", "link"), reference.FAMILY_LINK_PAIRS + reference.EXTENDED_FAMILY_LINK_PAIRS
)
def test_log_likelihood_matches_scipy(family, link):
    model, values, arguments = build_scipy_case(family, link)
    expected = reference.compute_reference_log_density(family, link, model.outcome, *arguments)
    np.testing.assert_allclose(Likelihood(model).compute_pointwise(values)[:, 0], expected, rtol=1e-8)


@pytest.mark.parametrize(
    ("family", "link"),
    [
        pair
        for pair in reference.FAMILY_LINK_PAIRS + reference.EXTENDED_FAMILY_LINK_PAIRS
        if pair[1] in ("identity", "log")
    ]
    + [("beta", "logit")],
)
def test_interval_probability_matches_scipy(family, link):
    model, values, arguments = build_scipy_case(family, link)
    likelihood, (distribution, arguments) = (
        Likelihood(model),
        reference.build_scipy_distribution(family, link, *arguments),
    )
    low, high = (1, 3) if likelihood.family.is_discrete else (0.2, 0.7)
    expected = distribution.cdf(high, *arguments) - distribution.cdf(
        low - likelihood.family.is_discrete, *arguments
    )
    np.testing.assert_allclose(
        np.exp(likelihood.compute_log_probability(low, high, values))[:, 0], expected, rtol=1e-6
    )


def sample_grid(grid, log_density, seed=0):
    """Return independent draws from a density on a fine, even grid."""
    probabilities = special.softmax(log_density)
    uniforms = np.random.default_rng(seed).random(CHAIN_SHAPE)
    return np.interp(uniforms, probabilities.cumsum() - probabilities / 2, grid)


def assert_reference_matches(model, expected):
    posterior = Posterior(model, {})
    actual = compute_quantities(posterior, np.hstack(run_tempering(posterior, seed=0)))
    discrepancy = find_discrepancy(expected, actual)
    assert discrepancy.score < FAULT_SCORE, str(discrepancy)


def test_reference_matches_the_closed_form_of_a_linear_model():
    rng = np.random.default_rng(0)
    design = np.column_stack([np.ones(8), stats.zscore(rng.normal(size=8))])
    table = pd.DataFrame({"x": design[:, 1], "y": design @ [1, 2] + rng.normal(size=8), "s": 1.0})
    priors = dict.fromkeys(["Intercept", "x"], "normal(0, 0.5)")
    covariance = np.linalg.inv(design.T @ design + np.eye(2) / 0.5**2)
    draws = rng.multivariate_normal(covariance @ design.T @ table["y"], covariance, CHAIN_SHAPE)
    model = Specification("", "gaussian", "identity", table, RightSide(["x"]), priors=priors)
    assert_reference_matches(model, {"Intercept": draws[..., 0], "x": draws[..., 1]})


def test_reference_matches_quadrature_for_a_group_sd():
    """Given the sd, the estimates are jointly normal, and the intercept's prior adds to every covariance."""
    y, sds = np.random.default_rng(0).normal(size=8), np.linspace(0, 8, 2000)
    log_density = [stats.multivariate_normal.logpdf(y, cov=(sd**2 + 0.25) * np.eye(8) + 4) - sd for sd in sds]
    table = pd.DataFrame({"y": y, "s": 0.5, "g": range(8)})
    priors = {"Intercept": "normal(0, 2)", "sd": "exponential(1)"}
    model = Specification("", "gaussian", "identity", table, RightSide([], [GroupTerm("g")]), priors=priors)
    assert_reference_matches(model, {"sd(Intercept | g)": sample_grid(sds, log_density)})


@pytest.fixture
def bimodal():
    """Return a model whose intercept has one mode at its prior and one at its data, and exact draws."""
    table, grid = pd.DataFrame({"y": [5.0, 5.0], "s": np.sqrt(2)}), np.linspace(-3, 10, 26001)
    priors = {"Intercept": "student_t(3, 0, 0.06)"}
    model = Specification("", "gaussian", "identity", table, RightSide(), priors=priors)
    draws = sample_grid(grid, stats.t.logpdf(grid, 3, 0, 0.06) + stats.norm.logpdf(grid, 5))
    assert 0.2 < (draws > 2).mean() < 0.8
    return model, draws


def test_reference_weighs_two_modes(bimodal):
    model, draws = bimodal
    assert_reference_matches(model, {"Intercept": draws})


@pytest.mark.parametrize(
    ("distort", "expected"),
    [
        (lambda draws: draws, "correct"),
        (lambda draws: np.where(draws > 2, draws + 0.6, draws), "wrong sampling"),
        (lambda draws: np.resize(draws[draws < np.quantile(draws, 0.95)], CHAIN_SHAPE), "wrong sampling"),
        (lambda draws: np.resize(draws[draws < 2], CHAIN_SHAPE), "wrong sampling"),
    ],
    ids=["exact", "shifted", "truncated", "missing a mode"],
)
@pytest.mark.slow
def test_distorted_draws_are_detected(bimodal, distort, expected):
    model, draws = bimodal
    assert check_draws(Posterior(model, {}), {"Intercept": distort(draws)}, seed=0)[0] == expected


def test_a_mode_that_tempering_misses_is_not_reported_as_a_fault(bimodal):
    model, draws = bimodal
    posterior = Posterior(model, {})
    one_mode = np.resize(posterior.invert(draws[draws < 2][None]), (2, 1, 1000))
    with mock.patch("random_models.sampling_check.run_tempering", return_value=one_mode):
        assert check_draws(posterior, {"Intercept": draws}, seed=0) == ("correct", "")


def test_cache_is_shared_only_by_equal_posteriors(bimodal, tmp_path):
    model, draws = bimodal
    for prior, expected_count in [(model.priors["Intercept"], 1)] * 2 + [("normal(0, 1)", 2)]:
        model.priors["Intercept"] = prior
        check_draws(Posterior(model, {}), {"Intercept": draws}, 0, tmp_path)
        assert len(list(tmp_path.iterdir())) == expected_count


@pytest.fixture(scope="module")
def regression():
    """Return a linear model with a well-identified slope, and its fit."""
    x, noise = np.random.default_rng(0).normal(size=(2, 50))
    model = Specification(
        "", "gaussian", "identity", pd.DataFrame({"x": x, "y": 2 * x + noise}), RightSide(["x"])
    )
    return model, model.fit_model(seed=0)


def test_shrunken_slope_is_detected(regression):
    model, fit = regression
    assert check_default_priors(model, fit.draws) == []
    [fault] = check_default_priors(model, fit.draws | {"x": fit.draws["x"] - 2.5 * fit.draws["x"].std()})
    assert fault.startswith("x has median")


@pytest.mark.parametrize("method", ["summary", "predict", "means", "effects"])
def test_wrong_summary_is_detected(regression, method):
    model, fit = regression
    compute = getattr(fit, method)
    with mock.patch.object(fit, method, lambda *arguments, **options: compute(*arguments, **options) + 0.1):
        [fault] = check_summaries(model, fit)
    assert method in fault


def test_worker_is_replaced_after_a_timeout():
    worker = Worker()
    try:
        with pytest.raises(TimeoutError):
            worker.call(check_seed, 0, None, 1e-4)
        assert worker.call(abs, -1) == 1
    finally:
        worker.stop()
