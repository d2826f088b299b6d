"""R-hat, ESS, MCSE and PSIS against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, special

from ogive.diagnostics.convergence import diagnose_convergence
from ogive.diagnostics.psis import compute_psis_loo, compute_smoothed_weights


def simulate_chains(kind):
    rng = np.random.default_rng(1)
    noise = rng.normal(size=(4, 1000))
    return {
        "independent": noise,
        "sticky": signal.lfilter([1], [1, -0.95], noise),
        "antithetic": signal.lfilter([1], [1, 0.6], noise),
        "apart": noise + np.arange(4)[:, None],
        "unequal spread": noise * [[1], [1], [1], [4]],
        "heavy": rng.standard_cauchy((4, 1000)),
        "repeated": np.repeat(noise[:, :250], 4, axis=1),
        "far from zero": noise + 1e6,
        "short": noise[:, :12],
    }[kind]


@pytest.mark.parametrize(
    "kind",
    [
        "independent",
        "sticky",
        "antithetic",
        "apart",
        "unequal spread",
        "heavy",
        "repeated",
        "far from zero",
        "short",
    ],
)
def test_convergence(kind):
    draws = simulate_chains(kind)
    tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
    expected = array_stats.mcse(draws), array_stats.ess(draws), tail, array_stats.rhat(draws)
    np.testing.assert_allclose(np.ravel(diagnose_convergence(draws[None])), expected, rtol=1e-7)


@pytest.mark.parametrize("spread", [0.2, 1.0, 3.0])
def test_pareto_smoothing(spread):
    # With 3,600 draws the tail is exactly 180 long, so that no rounding rule matters.
    log_likelihood = -((np.random.default_rng(2).normal(size=(5, 3600)) * spread + 1) ** 2) / 2
    log_weights, shapes = array_stats.psislw(log_likelihood.copy(), r_eff=1, axis=-1)
    loo_density, in_sample_density, actual_shapes = compute_psis_loo(log_likelihood.copy())
    np.testing.assert_allclose(actual_shapes, shapes, atol=1e-6)
    np.testing.assert_allclose(
        loo_density, special.logsumexp(log_weights + log_likelihood, axis=1), rtol=1e-6
    )
    np.testing.assert_allclose(in_sample_density, special.logsumexp(log_likelihood, axis=1) - np.log(3600))
    np.testing.assert_allclose(
        compute_smoothed_weights(-log_likelihood[0])[0], np.exp(log_weights[0]), rtol=1e-5
    )


def test_ranks_are_exact_where_draws_differ_only_in_their_last_bits():
    steps = np.random.default_rng(1).integers(-3000, 3000, (2, 4, 1000)).astype(float)
    close, apart = diagnose_convergence(1 + steps * 2.0**-52), diagnose_convergence(steps)
    np.testing.assert_allclose([close.ess_bulk, close.ess_tail], [apart.ess_bulk, apart.ess_tail])
