"""An injected fault in each sampler and each change of variables, and the test that must detect it."""

import inspect
import pkgutil
import runpy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import support
from scipy import special, stats
from support import assert_distributed, assert_matches_grid, fit_with_method, simulate_dataset

from ogive import bijectors
from ogive.bijectors.base import Bijector, ComposedBijector, DirectionalBijector
from ogive.bijectors.constraints import (
    BoundedOrdered,
    Correlation,
    Ordered,
    Positive,
    Real,
    StackedConstraint,
    UnitInterval,
)
from ogive.bijectors.interval import SoftClip
from ogive.bijectors.monotonic import MonotonicSteps
from ogive.bijectors.quantile import QuantileMap
from ogive.bijectors.tails import LowerCompression, Sinh, SoftBoxCox
from ogive.families import Family
from ogive.inference import latent_probit, planning, reparameterisation
from ogive.inference.collapsed_layout import CollapsedLayout
from ogive.inference.horseshoe.sampler import HorseshoeSampler
from ogive.inference.laplace.conditional_gaussian import ConditionalGaussian
from ogive.inference.laplace.hierarchical import HierarchicalPosterior, ScaleInflation
from ogive.inference.modes.mixture import ModeMixture
from ogive.inference.planning import Tuning
from ogive.priors import Exponential, ScalarPrior
from ogive.samplers import adaptation, blocked, hamiltonian, independence, linear
from ogive.samplers.collapsed.priors import SIGN
from ogive.samplers.pilot import Pilot
from ogive.samplers.proposal import Proposal

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
SAMPLERS, GROUPS, SKEWNESS, CONTRACT, BLOCKED, SERIES, MONOTONIC = (
    runpy.run_path(str(Path(__file__).with_name(f"test_{name}.py")))
    for name in ("samplers", "groups", "skewness", "family_contract", "blocked", "series", "monotonic")
)
# An incorrect sampler may never converge, so its run must not be extended.
NO_RETRIES = Tuning(max_retuning_count=0, extension_work=0)
fit_once = partial(fit_with_method, draws=20_000, seed=1, tuning=NO_RETRIES)


@pytest.mark.parametrize("sampler", ["independence", "hamiltonian"])
def test_metropolis_corrects_a_poor_proposal(sampler):
    def run_wide_pilot(target, affine, rng):
        wide = affine.compose_with(np.zeros(affine.dense_count), 2.5 * np.eye(affine.dense_count))
        return Pilot.from_proposal(target, Proposal(wide, 10, target.describe_geometry(affine)), rng)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reparameterisation, "run_first_pilot", run_wide_pilot)
        patch.setattr(Pilot, "tune_proposal", lambda self, *_: self)
        patch.setattr(adaptation.StepSize, "adapt_size", lambda self, *_, **__: setattr(self, "size", 2.0))
        priors = {"Intercept": "flat()"}
        tuning = replace(NO_RETRIES, max_thin=1 if sampler == "hamiltonian" else None)
        fit = fit_once(sampler, "y ~ 1", {"y": [0, 1, 0, 0]}, "bernoulli", priors=priors, tuning=tuning)
    assert_distributed(special.expit(fit.draws["Intercept"]), stats.beta(1, 3).cdf)
    assert fit._result.sampled.statistics.acceptance_rate < 0.95


def test_metropolis_corrects_a_poor_grid():
    tuning = replace(NO_RETRIES, sampler_options={"min_cell_count": 1, "escape_probability": 0.3})
    priors = dict.fromkeys(["Intercept", "sigma"], "flat()")
    fit = fit_once("direct", "y ~ 1", {"y": [-2.0, -1, 0, 1, 2]}, priors=priors, tuning=tuning)
    assert_distributed(fit.draws["sigma"] ** 2, stats.invgamma(1.5, scale=5).cdf)


def test_a_bounded_sigma_of_five_rows_matches_its_cdf():
    priors = {"Intercept": "flat()", "sigma": "uniform(1, 4)"}
    fit = fit_once("independence", "y ~ 1", {"y": [-2.0, -1, 0, 1, 2]}, priors=priors)
    cdf = stats.invgamma(1.5, scale=5).cdf
    assert_distributed(fit.draws["sigma"] ** 2, lambda x: (cdf(x) - cdf(1)) / (cdf(16) - cdf(1)))


def test_a_hurdle_probability_beside_a_shape_has_a_beta_posterior():
    priors = {"Intercept": "normal(0, 1)", "shape": "gamma(6, 2)", "hu": "beta(2, 2)"}
    fit = fit_once("independence", "y ~ 1", {"y": [0, 0.5, 1, 1.5, 2, 3]}, "hurdle_gamma", priors=priors)
    assert_distributed(fit.draws["hu"], stats.beta(3, 7).cdf)


@pytest.mark.parametrize("limit", [None, 1])
def test_close_cut_points_match_quadrature(limit):
    prior = f"normal(0, 1, lower={-limit}, upper={limit})" if limit else "normal(0, 1)"
    table = {"y": np.repeat([0, 1, 2], [4, 1, 4])}
    draws = fit_once("independence", "y ~ 1", table, "ordinal", "probit", priors={"cuts": prior}).draws
    edges = np.linspace(-(limit or 3), limit or 3, 601)
    cuts = (edges[1:] + edges[:-1]) / 2
    normal_cdf, prior_density = special.ndtr(cuts), stats.norm.pdf(cuts)
    mass = np.outer(normal_cdf**4 * prior_density, (1 - normal_cdf) ** 4 * prior_density)
    mass *= np.maximum(normal_cdf - normal_cdf[:, None], 0)
    for name, axis in ("0|1", 1), ("1|2", 0):
        cdf = np.append(0, mass.sum(axis=axis).cumsum() / mass.sum())
        assert_distributed(draws[name], partial(np.interp, xp=edges, fp=cdf))


def test_a_group_sd_with_a_vague_prior_matches_quadrature():
    y = np.array([-1.5, -1, 0, 0.5, 1, 2])
    priors = {"Intercept": "normal(0, 1)", "sd": "lognormal(-3, 4)"}
    fit = fit_once("independence", "y | se(s) ~ (1 | g)", {"y": y, "s": 1.0, "g": range(6)}, priors=priors)
    log_sd = np.linspace(-25, 4, 2000)
    variance = 1 + np.exp(2 * log_sd)
    grid = stats.norm.logpdf(y.mean(), 0, np.sqrt(1 + variance / 6)) + stats.norm.logpdf(log_sd, -3, 4)
    grid -= 2.5 * np.log(variance) + 3 * y.var() / variance
    assert_matches_grid(np.log(fit.draws["sd(Intercept | g)"]), log_sd, grid)


def test_scale_inflation_leaves_the_posterior_unchanged():
    """The engine selects a `ScaleInflation` from random draws, so the test sets one."""
    refine, inflations = reparameterisation.refine_approximation, []

    def refine_with_inflation(mode, rng):
        target = refine(mode, rng).target
        inflations.append(
            ScaleInflation(target.loadings * target.conditional.mean_curvature, np.zeros(1), 0.8)
        )
        return replace(mode, target=replace(target, inflation=inflations[-1]))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(reparameterisation, "refine_approximation", refine_with_inflation)
        check_weakly_informed_groups([0, 1, 1, 1, 1] * 10, [1] * 50, "logit", "hamiltonian")
    assert inflations


@pytest.mark.parametrize("terms", ["", " + (1 | g)"])
def test_precise_slopes_under_the_horseshoe_have_the_posterior_of_least_squares(terms):
    """The columns are orthogonal to each other and to the groups, and the prior is flat over 1/1000."""
    a, b, g = np.tile([-1.0, 1], 8), np.tile([-1.0, -1, 1, 1], 4), np.arange(16) // 4
    priors = {"slopes": "horseshoe()", "sigma": "lognormal(-5, 0.001)", "Intercept": "normal(0, 1)"}
    y = a - b / 2 + np.exp(-5) * np.random.default_rng(0).normal(size=16)
    fit = fit_once("auto", f"y ~ a + b{terms}", {"a": a, "b": b, "g": g, "y": y}, priors=priors, draws=1000)
    expected = "Metropolis within Gibbs" + ", with Hamiltonian Monte Carlo" * bool(terms)
    assert fit._result.sampled.sampler == expected
    for name, column in ("a", a), ("b", b):
        assert_distributed(fit.draws[name], stats.norm(column @ y / 16, np.exp(-5) / 4).cdf)


@pytest.mark.parametrize("group_sd", [0, 0.5])
@pytest.mark.parametrize(("family", "link"), [("student_t", "identity"), ("ordinal", "logit")])
def test_the_posterior_gradient_matches_finite_differences(family, link, group_sd):
    modes, make_unimodal = [], planning.make_unimodal
    formula, table = simulate_dataset(family, link, rows=60, group_sd=group_sd)
    formula, priors = formula.replace("(1 |", "(1 + x |"), {"x": "laplace(0, 1)", "f": "cauchy(0, 0.4)"}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            planning, "make_unimodal", lambda *arguments: modes.append(make_unimodal(*arguments)) or modes[-1]
        )
        fit_once("hamiltonian", formula, table, family, link, priors=priors, draws=40)
    target, point = (
        modes[0].target,
        modes[0].affine.to_points(np.full((1, len(modes[0].affine.centre)), 0.3)),
    )
    steps = 1e-5 * np.eye(point.shape[1])
    differences = (
        target.compute_log_density(point + steps) - target.compute_log_density(point - steps)
    ) / 2e-5
    np.testing.assert_allclose(target.compute_gradient(point)[1][0], differences, rtol=1e-3, atol=1e-3)


class Fault(NamedTuple):
    owner: object  # a class or a module
    attribute: str
    replacement: Callable  # it receives the original function, and then that function's arguments
    test: Callable[[], None]  # it asserts which sampler ran


def build_jacobian_fault(bijector_class, factor, test):
    """Multiply the log Jacobian by `factor`: 0, or more where 0 is improper or changes too little."""

    def transform(original, self, free):
        values, log_jacobian = original(self, free)
        return values, factor * log_jacobian

    return Fault(bijector_class, "transform", transform, test)


def double_log_transform_jacobian(original, self, log_value):
    return original(self, log_value) + log_value


def drop_affine_jacobian(original, self, index, points):
    return original(self, index, points) - self.modes[index].affine.log_volume


def scale_standardisation_jacobian(original, *arguments):
    result = original(*arguments)
    return result._replace(log_jacobian=1.2 * result.log_jacobian)


def report_without_inflation(original, self, points):
    """Any `ScaleInflation.compute_factors` is exact, so the fault makes the reported values disagree with the
    density.
    """
    return original(replace(self, inflation=None), points)


def accept_all(original, rng, log_weight, *_):
    return np.tile(np.arange(1, log_weight.shape[1]), (len(log_weight), 1))


def divide_collapsed_weights(original, self, rows):
    return original(self, rows._replace(weight=rows.weight / 4))


def divide_horseshoe_weights(original, self, model, rows, *arguments):
    original(self, model, rows._replace(weight=rows.weight / 16), *arguments)


def temper_scale_priors(original, self):
    priors = original(self)
    priors.scales[:, SIGN] /= 2
    return priors


def keep_every_fourth_row(original, rows):
    rows = original(rows)
    return rows.select_rows(np.arange(0, len(rows.y), 4))


check_shape = partial(
    SAMPLERS["test_a_shape_under_its_default_prior_matches_quadrature"], "gamma", "independence"
)
check_gaussian_groups = GROUPS["test_gaussian_scales_match_their_marginal"]
check_weakly_informed_groups = GROUPS["test_weakly_informed_groups_match_quadrature"]
check_skewed_levels = partial(
    SKEWNESS["test_many_skewed_levels_match_quadrature"], "bernoulli", "logit", "independence"
)
check_horseshoe = test_precise_slopes_under_the_horseshoe_have_the_posterior_of_least_squares
check_poor_proposal = test_metropolis_corrects_a_poor_proposal
check_bounded_sigma = test_a_bounded_sigma_of_five_rows_matches_its_cdf
check_hurdle = test_a_hurdle_probability_beside_a_shape_has_a_beta_posterior

# The No-U-Turn sampler's fault is in test_nuts.py.
FAULTS = {
    "direct: no Hastings term": Fault(
        linear.DirectLinearSampler,
        "_compute_log_proposal",
        lambda _, self, x, cells: 0 * x,
        test_metropolis_corrects_a_poor_grid,
    ),
    "direct: accepts all": Fault(linear, "select_states", accept_all, test_metropolis_corrects_a_poor_grid),
    "independence: no Hastings term": Fault(
        Proposal, "compute_log_density", lambda _, self, x: np.zeros(len(x)), check_shape
    ),
    "independence: accepts all": Fault(
        independence, "select_states", accept_all, partial(check_poor_proposal, "independence")
    ),
    "hamiltonian: accepts all": Fault(
        hamiltonian,
        "draw_rejections",
        lambda _, rng, errors, *__: errors > 20,
        partial(check_poor_proposal, "hamiltonian"),
    ),
    "collapsed Gaussian: weights": Fault(
        CollapsedLayout,
        "build_problem",
        divide_collapsed_weights,
        partial(check_gaussian_groups, "collapsed", 2.0),
    ),
    "collapsed binomial: weights": Fault(
        CollapsedLayout,
        "build_problem",
        divide_collapsed_weights,
        partial(check_weakly_informed_groups, *GROUPS["RARE_CASE"]),
    ),
    "collapsed: prior table": Fault(
        CollapsedLayout,
        "_build_priors",
        temper_scale_priors,
        partial(check_gaussian_groups, "collapsed", 0.0),
    ),
    "blocked: no Hastings term": Fault(
        blocked.BlockedSampler,
        "_propose_hypers",
        lambda original, self, position, rng: (original(self, position, rng)[0], np.zeros(len(position))),
        partial(BLOCKED["test_an_animal_model_matches_quadrature"], 0.0, True),
    ),
    "blocked: Box-Cox Jacobian": build_jacobian_fault(
        SoftBoxCox,
        0,
        partial(BLOCKED["test_a_binary_series_matches_the_forward_algorithm"], [3, 1, 5, 4, 1, 2]),
    ),
    "Albert-Chib: rows": Fault(
        latent_probit,
        "repeat_by_weight",
        keep_every_fourth_row,
        partial(
            SAMPLERS["test_two_coefficients_match_quadrature"],
            "bernoulli",
            "probit",
            "gibbs",
            "normal(0.5, 2)",
            stats.norm(0.5, 2),
        ),
    ),
    "Albert-Chib with groups: rows": Fault(
        latent_probit,
        "repeat_by_weight",
        keep_every_fourth_row,
        partial(check_weakly_informed_groups, *GROUPS["LATENT_CASE"]),
    ),
    "joint horseshoe: weights": Fault(
        HorseshoeSampler, "__init__", divide_horseshoe_weights, partial(check_horseshoe, "")
    ),
    "alternating horseshoe: weights": Fault(
        HorseshoeSampler, "__init__", divide_horseshoe_weights, partial(check_horseshoe, " + (1 | g)")
    ),
    "Positive": build_jacobian_fault(Positive, 0, check_bounded_sigma),
    "SoftClip": build_jacobian_fault(SoftClip, 2, check_bounded_sigma),
    "ComposedBijector": build_jacobian_fault(ComposedBijector, 2, check_bounded_sigma),
    "UnitInterval": build_jacobian_fault(UnitInterval, 0, check_hurdle),
    "Correlation": build_jacobian_fault(
        Correlation, 4, partial(SERIES["test_the_correlation_matches_quadrature"], "ar(t, gr=id) + (1 | id)")
    ),
    "MonotonicSteps": build_jacobian_fault(
        MonotonicSteps,
        4,
        partial(MONOTONIC["test_posterior_and_evidence_match_quadrature"], [0] * 4, [40] * 4),
    ),
    "StackedConstraint": build_jacobian_fault(StackedConstraint, 0, check_hurdle),
    "Ordered": build_jacobian_fault(Ordered, 2, partial(test_close_cut_points_match_quadrature, None)),
    "BoundedOrdered": build_jacobian_fault(
        BoundedOrdered, 2, partial(test_close_cut_points_match_quadrature, 1)
    ),
    "QuantileMap": build_jacobian_fault(QuantileMap, 0, check_skewed_levels),
    "DirectionalBijector": build_jacobian_fault(DirectionalBijector, 0, check_skewed_levels),
    "SoftBoxCox": build_jacobian_fault(SoftBoxCox, 0, partial(check_gaussian_groups, "independence", 0.0)),
    "Sinh": build_jacobian_fault(
        Sinh, 0, partial(SAMPLERS["test_a_cauchy_tail_under_separation_matches_quadrature"], "independence")
    ),
    "LowerCompression": build_jacobian_fault(
        LowerCompression, 0, test_a_group_sd_with_a_vague_prior_matches_quadrature
    ),
    "log of sigma": Fault(
        ScalarPrior,
        "compute_log_density_of_log",
        double_log_transform_jacobian,
        SAMPLERS["test_direct_draws_match_the_closed_form_under_flat_priors"],
    ),
    "log of a group sd": Fault(
        ScalarPrior,
        "compute_log_density_of_log",
        double_log_transform_jacobian,
        partial(check_gaussian_groups, "independence", 2.0),
    ),
    "mixture of modes": Fault(
        ModeMixture,
        "_compute_log_factor",
        drop_affine_jacobian,
        partial(SAMPLERS["test_both_modes_are_sampled_when_prior_and_data_conflict"], "independence"),
    ),
    "hierarchical standardisation": Fault(
        ConditionalGaussian,
        "from_standard",
        scale_standardisation_jacobian,
        partial(check_gaussian_groups, "independence", 2.0),
    ),
    "ScaleInflation": Fault(
        HierarchicalPosterior,
        "to_parameters",
        report_without_inflation,
        test_scale_inflation_leaves_the_posterior_unchanged,
    ),
    "sign of a likelihood's gradient": Fault(
        Family,
        "pull_back",
        lambda _, self, free, x: -x.T,
        partial(CONTRACT["test_gradient_and_curvature_are_the_derivatives"], "gamma", "log"),
    ),
    "sign of a prior's gradient": Fault(
        Exponential,
        "compute_log_density",
        lambda _, self, x: (-self.rate * x, 0 * x + self.rate),
        partial(test_the_posterior_gradient_matches_finite_differences, "student_t", "identity", 0),
    ),
}


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.slow
def test_a_fault_is_detected_at_twice_the_tolerance(monkeypatch, name):
    owner, attribute, replacement, test = FAULTS[name]
    original, call_count = getattr(owner, attribute), 0

    def call_replacement(*arguments):
        nonlocal call_count
        call_count += 1
        return replacement(original, *arguments)

    monkeypatch.setattr(owner, attribute, call_replacement)
    monkeypatch.setattr(support, "Z_TOLERANCE", 2 * support.Z_TOLERANCE)
    # The pattern excludes the assertion of which sampler ran, so that one must pass.
    with pytest.raises(AssertionError, match=r"Arrays are not strictly ordered|Not equal to tolerance"):
        test()
    assert call_count > 0


def test_every_bijector_with_a_jacobian_has_a_fault():
    modules = (
        pkgutil.resolve_name(x.name) for x in pkgutil.iter_modules(bijectors.__path__, "ogive.bijectors.")
    )
    classes = {each for module in modules for _, each in inspect.getmembers(module, inspect.isclass)}
    concrete = {each for each in classes if issubclass(each, Bijector) and not inspect.isabstract(each)}
    assert concrete - {fault.owner for fault in FAULTS.values()} == {Real}
