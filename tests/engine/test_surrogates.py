"""Each likelihood surrogate gives the same accept/reject decisions as the exact computation."""

from dataclasses import replace
from unittest import mock

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_expit, log_ndtr
from support import simulate_dataset

import ogive
from ogive.families import FAMILIES
from ogive.inference import strategies
from ogive.inference.modes import optimisation as mode
from ogive.inference.modes import search
from ogive.inference.posterior import Posterior
from ogive.inference.surrogates.single_precision import SinglePrecision, build_signed_rows
from ogive.model import rows
from ogive.model.likelihood import compute_row_derivatives
from ogive.numerics import float32_math
from ogive.numerics.duplicates import UniqueRows
from ogive.numerics.rising_factorial import LogRisingFactorialSum
from ogive.samplers.base import AffineTransform, Target
from ogive.samplers.metropolis import draw_rejections, select_states

TAYLOR_PAIRS = [
    ("bernoulli", "logit"),
    ("bernoulli", "probit"),
    ("bernoulli", "cloglog"),
    ("binomial", "logit"),
    ("poisson", "log"),
]


def capture_posterior(monkeypatch, formula, table, family, link):
    modes, find_mode = [], mode.find_mode
    monkeypatch.setattr(
        search, "find_mode", lambda *arguments: modes.append(find_mode(*arguments)) or modes[-1]
    )
    ogive.fit(formula, table, family, link, draws=400, seed=1)
    return modes[0]


@pytest.mark.parametrize(("name", "link"), TAYLOR_PAIRS)
@pytest.mark.parametrize("y", [0.0, 1.0])
@pytest.mark.parametrize("reach", [0.0, 0.7, 4.0])
def test_third_derivatives_match_finite_differences_and_fourth_ones_are_bounded(name, link, y, reach):
    family, eta, step = FAMILIES[name](link), np.linspace(-14, 12, 2601), 0.01
    unit = rows.Rows.from_arrays(np.empty((len(eta), 0)), np.full(len(eta), y), np.ones(len(eta)))
    terms = compute_row_derivatives(
        family, unit, (eta + np.array([[0], [-step], [step]]))[:, None], np.empty((3, 0))
    )
    middle, low, high = terms.curvature
    third, bound = family.higher_derivatives(
        eta, unit.y, terms.gradient[0, 0], middle, np.full(len(eta), reach)
    )
    np.testing.assert_allclose(third, (low - high) / (2 * step), rtol=0.01, atol=1e-4)
    fourth, width = np.abs(low + high - 2 * middle) / step**2, round(reach / step)
    nearby = np.lib.stride_tricks.sliding_window_view(np.pad(fourth, width), 2 * width + 1).max(axis=1)
    assert (nearby <= 1.003 * bound + 1e-6).all()


@pytest.mark.parametrize(("family", "link"), TAYLOR_PAIRS)
def test_the_taylor_expansion_is_within_its_error_bound(monkeypatch, family, link):
    formula, table = simulate_dataset(family, link, rows=5000)
    table["rare"] = table.index < 40
    posterior, optimum = capture_posterior(monkeypatch, f"{formula} + rare", table, family, link)
    points = optimum.target + np.random.default_rng(0).standard_t(4, (3000, 4)) @ optimum.covariance_root
    estimate, error_bound = posterior.estimate_log_density(points)
    assert (
        0 < posterior.expansion.exact.row_count < 500
        and np.median(error_bound) < 0.02
        and np.isinf(error_bound).any()
    )
    assert (np.abs(estimate - posterior.compute_log_density(points)) <= error_bound).all()


@given(st.integers(0, 10**6), st.floats(0, 3))
def test_bounded_weights_make_the_decisions_of_exact_ones(seed, max_error):
    rng = np.random.default_rng(seed)
    exact, error_bound = rng.normal(size=(2, 200)), max_error * rng.random((2, 200))
    estimate = exact + error_bound * rng.uniform(-1, 1, exact.shape)
    error_bound[:, ::17], exact[:, 17::34] = np.inf, -np.inf
    expected = select_states(np.random.default_rng(seed), exact.copy(), np.zeros(exact.shape))

    def refine_estimates(mask):
        error_bound[mask] = np.where(error_bound[mask] > 0.1, 0.1, 0)
        estimate[mask] = exact[mask] + error_bound[mask] * rng.uniform(-1, 1, mask.sum())

    np.testing.assert_array_equal(
        select_states(np.random.default_rng(seed), estimate, error_bound, refine_estimates), expected
    )


@given(st.integers(0, 10**6), st.floats(0, 3))
def test_bounded_losses_make_the_decisions_of_exact_ones(seed, max_error):
    rng = np.random.default_rng(seed)
    exact, error_bound = rng.normal(size=200), max_error * rng.random(200)
    estimate = exact + error_bound * rng.uniform(-1, 1, 200)
    np.testing.assert_array_equal(
        draw_rejections(np.random.default_rng(seed), estimate, error_bound, exact.__getitem__),
        draw_rejections(np.random.default_rng(seed), exact, np.zeros(200), None),
    )


@pytest.mark.parametrize(
    ("curve", "exact"),
    [(float32_math.factor_logistic, log_expit), (float32_math.factor_normal_cdf, log_ndtr)],
)
def test_single_precision_log_cdfs_are_within_their_error_bounds(curve, exact):
    far = np.geomspace(1e-9, 1e15, 10_000)
    x = np.concatenate([np.linspace(-25, 25, 500_001), far, -far]).astype(np.float32)
    parts = numba.njit(lambda x: [curve(each) for each in x])(x)
    numerator, denominator, decrement, slope = np.array(parts, np.float32).T.copy()
    value = (
        numba.njit(lambda x: np.array([float32_math.log(each) for each in x]))(numerator / denominator)
        - decrement
    )
    truth, near = exact(x.astype(float)), np.abs(x) < 25
    assert (
        np.abs(value - truth)
        <= float32_math.MAX_ERROR_ROUNDOFFS
        * float32_math.UNIT_ROUNDOFF
        * (float32_math.LOG_ERROR_OFFSET - truth)
    ).all()
    assert (slope <= (float32_math.SLOPE_BOUND_OFFSETS[curve] - truth) * (1 + 1e-5) + 1e-13).all()
    difference = (exact(x[near].astype(float) + 1e-6) - exact(x[near].astype(float) - 1e-6)) / 2e-6
    np.testing.assert_allclose(slope[near], difference, rtol=1e-5, atol=1e-6)


SINGLE_PRECISION_PAIRS = [*TAYLOR_PAIRS[:2], TAYLOR_PAIRS[3], ("negative_binomial", "log")]


@pytest.mark.parametrize(("family", "link"), SINGLE_PRECISION_PAIRS)
@pytest.mark.parametrize("count", [300, 4000])
def test_every_estimate_is_within_its_error_bound(monkeypatch, family, link, count):
    formula, table = simulate_dataset(family, link, rows=count)
    table["rare"], table["shift"] = table.index < 9, np.linspace(-1, 1, count)
    posterior, optimum = capture_posterior(
        monkeypatch, f"{formula} + rare + offset(shift)", table, family, link
    )
    posterior, rng = (
        replace(posterior, surrogate_affine=AffineTransform(optimum.target, optimum.covariance_root)),
        np.random.default_rng(0),
    )
    points = optimum.target + rng.standard_t(2, (2000, len(optimum.target))) @ optimum.covariance_root
    with np.errstate(all="ignore"):
        exact, gradient = posterior.compute_gradient(points)
        *approximate, approximate_gradient = posterior.estimate_with_gradient(points)
        estimates = [
            posterior.estimate_log_density(points),
            posterior.estimate_log_density(points, is_refinement=True),
            approximate,
        ]
    assert 0 < np.median(estimates[0][1]) < 0.1
    for estimate, error_bound in estimates:
        assert not (np.abs(estimate - exact) > error_bound + 1e-11 * np.abs(exact)).any()
    np.testing.assert_allclose(
        approximate_gradient @ optimum.covariance_root.T,
        gradient @ optimum.covariance_root.T,
        rtol=1e-3,
        atol=1e-3,
    )


@pytest.mark.parametrize(
    ("family", "link", "term"),
    [
        ("gamma", "log", "x"),
        *((*pair, "s(x, k=5)") for pair in [("gamma", "log"), *SINGLE_PRECISION_PAIRS[::3]]),
    ],
)
def test_gamma_and_smooth_estimates_are_within_their_error_bounds(family, link, term):
    table = simulate_dataset(family, link, rows=1500)[1].assign(shift=np.linspace(-1, 1, 1500))
    patch = mock.patch.object(strategies, "IndependenceSampler", side_effect=InterruptedError)
    with patch as constructor, pytest.raises(InterruptedError):
        ogive.fit(f"y ~ {term} + f + offset(shift)", table, family, link, weights="n", seed=1)
    pilot = constructor.call_args.args[0]
    affine = pilot.trial.affine
    points = affine.to_points(np.random.default_rng(0).standard_t(3, (500, len(affine.centre))))
    with np.errstate(all="ignore"):
        exact = pilot.target.compute_log_density(points)
        estimate, error_bound = pilot.target.estimate_log_density(points)
    assert 0 < np.median(error_bound) < 0.2
    assert not (np.abs(estimate - exact) > error_bound + 1e-11 * np.abs(exact)).any()


@given(st.integers(0, 10**6), st.integers(1, 300), st.integers(1, 40), st.sampled_from([0.1, 3, 300]))
def test_single_precision_is_within_its_error_bound_for_any_weights(seed, row_count, weight_count, scale):
    rng = np.random.default_rng(seed)
    design, y, weight = (
        rng.normal(size=(row_count, 3)),
        rng.integers(2, size=row_count),
        rng.integers(weight_count, size=row_count),
    )
    all_rows, affine = (
        rows.Rows.from_arrays(design, 1.0 * y, 1.0 + weight),
        AffineTransform(rng.normal(size=3), np.eye(3)),
    )
    points = scale * rng.normal(size=(150, 3))
    for log_cdf, exact in (
        (float32_math.factor_logistic, log_expit),
        (float32_math.factor_normal_cdf, log_ndtr),
    ):
        estimate, error_bound = SinglePrecision(
            affine, build_signed_rows(all_rows, affine, log_cdf), log_cdf
        ).estimate_log_likelihood(points)
        assert (
            np.abs(estimate - exact(points @ design.T * (2 * y - 1)) @ all_rows.weight) <= error_bound
        ).all()


@given(st.integers(0, 10**6), st.floats(-6, 12), st.sampled_from([2, 30, 5000]))
def test_the_series_for_rising_factorials_is_within_its_error_bound(seed, centre, largest):
    rng = np.random.default_rng(seed)
    counts, weight = np.append(rng.integers(largest, size=30), 1.0), rng.random(31)
    log_r = centre + np.linspace(-5, 5, 41)
    estimate, error_bound = LogRisingFactorialSum.from_counts(counts, weight, centre).estimate_sum(log_r)
    logs = np.log(np.exp(log_r)[:, None] + np.arange(largest))
    exact = logs @ (weight @ (counts[:, None] > np.arange(largest)))
    assert (np.abs(estimate - exact) <= error_bound + 1e-12 * (1 + np.abs(exact))).all()
    assert error_bound[19:22].max() < 1e-6


@pytest.mark.parametrize(("family", "link"), [*TAYLOR_PAIRS, SINGLE_PRECISION_PAIRS[-1]])
@pytest.mark.parametrize("count", [600, 3000])
def test_a_fit_is_the_same_when_every_proposal_is_evaluated_exactly(monkeypatch, family, link, count):
    monkeypatch.setattr("ogive.samplers.proposal.MAX_GUIDING_ERROR", np.inf)  # gives equal proposals
    formula, table = simulate_dataset(family, link, rows=count)
    surrogate_fit, estimate = ogive.fit(formula, table, family, link, seed=1), Posterior.estimate_log_density

    def estimate_without_bound(self, points, is_refinement=False):
        if is_refinement:
            return Target.estimate_log_density(self, points)
        return estimate(self, points)[0], np.full(len(points), np.inf)

    monkeypatch.setattr(Posterior, "estimate_log_density", estimate_without_bound)
    np.testing.assert_array_equal(
        ogive.fit(formula, table, family, link, seed=1).draws["x"], surrogate_fit.draws["x"]
    )


@pytest.mark.parametrize(("family", "link"), [*TAYLOR_PAIRS[3:], ("ordinal", "logit")])
def test_merging_equal_rows_leaves_the_likelihood_unchanged(monkeypatch, family, link):
    formula, table = simulate_dataset(family, link, rows=3000)
    table["x"] = table["x"].round(1)
    table.loc[7, "x"] = np.nextafter(table.loc[7, "x"], 9)  # its key collides, but the row differs
    merged, optimum = capture_posterior(monkeypatch, formula, table, family, link)
    monkeypatch.setattr(rows, "find_unique_rows", lambda columns: UniqueRows(slice(None), slice(None)))
    unmerged, _ = capture_posterior(monkeypatch, formula, table, family, link)
    points = (
        optimum.target
        + np.random.default_rng(0).normal(size=(50, len(optimum.target))) @ optimum.covariance_root
    )
    assert merged.likelihood.row_count < unmerged.likelihood.row_count / 3
    np.testing.assert_allclose(
        merged.compute_log_density(points), unmerged.compute_log_density(points), rtol=1e-12
    )
