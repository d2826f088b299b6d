"""The No-U-Turn sampler against closed forms of non-normal targets."""

import numpy as np
import pytest
import support
from scipy import stats
from support import ClosedFormTarget, assert_distributed, compute_ess

from ogive.samplers import nuts
from ogive.samplers.base import CHAIN_COUNT, AffineTransform
from ogive.samplers.nuts import NoUTurnSampler

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def evaluate_banana(x, y):
    residual = y - x**2 / 2
    return -(x**2 + residual**2) / 2, x * (residual - 1), -residual


def evaluate_log_gamma(x):
    return 2 * x - np.exp(x), 2 - np.exp(x)


def evaluate_funnel(log_sd, x, scale):
    square = x**2 * np.exp(-2 * log_sd)
    value = -((log_sd / scale) ** 2 + square) / 2 - log_sd
    return value, square - 1 - log_sd / scale**2, -x * np.exp(-2 * log_sd)


def build_sampler(function, size=1, dense=None, seed=0, **options):
    affine = AffineTransform(np.full(size, 0.5), np.eye(dense or size))
    return NoUTurnSampler(ClosedFormTarget(function), affine, np.random.default_rng(seed), **options)


def assert_log_gamma_is_sampled(function=evaluate_log_gamma, **options):
    draws = build_sampler(function, chain_count=256, **options).run_chains(10_000, 1)
    assert_distributed(draws[..., 0], stats.loggamma(2).cdf)


def test_log_gamma_matches_its_cdf():
    assert_log_gamma_is_sampled()


def test_inexact_gradient_adds_no_bias():
    assert_log_gamma_is_sampled(lambda x: (evaluate_log_gamma(x)[0], 1 - 1.5 * x))


def test_uniform_selection_along_the_trajectory_is_detected(monkeypatch):
    options = {
        "windows": (),
        "final_window": 0,
        "step_factors": (2,),
    }  # a fixed step with large energy errors
    assert_log_gamma_is_sampled(**options)
    compute_log_weight = nuts._compute_log_weight

    def compute_uniform_log_weight(*arguments):
        return np.where(compute_log_weight(*arguments) > -nuts.MAX_ENERGY_ERROR, 0, -np.inf)

    monkeypatch.setattr(nuts, "_compute_log_weight", compute_uniform_log_weight)
    monkeypatch.setattr(support, "Z_TOLERANCE", 2 * support.Z_TOLERANCE)
    with pytest.raises(AssertionError, match="Arrays are not strictly ordered"):
        assert_log_gamma_is_sampled(**options)


@pytest.mark.parametrize("dense", [1, 2])
def test_banana_matches_its_cdf(dense):
    sampler = build_sampler(evaluate_banana, 2, dense, chain_count=128)
    x, y = sampler.run_chains(4000, 1).transpose(2, 0, 1)
    assert min(compute_ess(x), compute_ess(y)) > 2000
    assert_distributed(x, stats.norm.cdf)
    assert_distributed(y - x**2 / 2, stats.norm.cdf)


@pytest.mark.parametrize("outside", [-np.inf, np.nan])
def test_hard_boundary_of_a_wide_target_needs_no_retuning(outside):
    def evaluate_half_normal(x):
        return np.where(x > 0, -((x / 1e6) ** 2) / 2, outside), np.where(x > 0, -x / 1e12, outside)

    sampler = build_sampler(evaluate_half_normal, chain_count=128)
    draws = sampler.run_chains(2000, 2)
    assert compute_ess(draws[..., 0]) > 1000
    assert_distributed(draws[..., 0], stats.halfnorm(0, 1e6).cdf)
    assert not sampler.harmful_divergences and not sampler.retune_proposals(draws)


def test_mild_funnel_matches_its_cdf():
    sampler = build_sampler(lambda log_sd, x: evaluate_funnel(log_sd, x, 1), 2, chain_count=128)
    assert_distributed(sampler.run_chains(4000, 1)[..., 0], stats.norm.cdf)


def test_severe_funnel_reports_divergences_and_reduces_the_step_size():
    sampler = build_sampler(lambda log_sd, x: evaluate_funnel(log_sd, x, 3), 2, chain_count=128, max_depth=5)
    draws, before = sampler.run_chains(2000, 1), sampler.statistics
    assert before.divergences > 0 and sampler.retune_proposals(draws)
    assert sampler.statistics.step_size < before.step_size


def test_seed_determines_the_draws_and_a_run_does_not_adapt():
    first, second = (build_sampler(evaluate_banana, 2, windows=(4,)) for _ in range(2))
    affine, step_size = first.affine, first.statistics.step_size
    draws = first.run_chains(21, 2)
    assert draws.shape == (CHAIN_COUNT, 21, 2)
    np.testing.assert_array_equal(draws, second.run_chains(21, 2))
    assert first.affine is affine and first.statistics.step_size == step_size


def test_max_depth_bounds_the_gradient_count():
    sampler = build_sampler(lambda x: (0 * x, 0 * x), windows=(), max_depth=3)
    sampler.run_chains(80, 1)
    assert sampler.evaluation_cost == pytest.approx(2 * (2**3 - 1), abs=0.25)
