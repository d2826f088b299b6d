"""Shortest intervals and regions of practical equivalence."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats
from support import fit_simulated

import ogive
from ogive.numerics.intervals import CredibleInterval

SHORTEST = CredibleInterval(0.9, "hdi")


@given(st.lists(st.integers(-50, 50), min_size=2, max_size=40), st.floats(0.05, 0.99))
def test_no_interval_with_as_many_draws_is_shorter(values, level):
    draws = np.array(values, float)
    [lower], [upper] = CredibleInterval(level, "hdi").compute_bounds(draws[None])
    assert ((draws >= lower) & (draws <= upper)).mean() >= level
    for start in draws:
        assert ((draws >= start) & (draws < start + upper - lower)).sum() < level * len(draws) + 1


def test_shortest_interval_of_a_gamma_distribution():
    gamma = stats.gamma(3)
    tail = optimize.minimize_scalar(lambda x: gamma.ppf(x + 0.9) - gamma.ppf(x), bounds=(0, 0.1)).x
    expected = gamma.ppf([[tail], [tail + 0.9]])
    np.testing.assert_allclose(
        SHORTEST.compute_bounds(gamma.ppf(np.arange(0.5, 4000)[None] / 4000)), expected, atol=0.01
    )
    np.testing.assert_allclose(
        SHORTEST.compute_bounds_from_quantiles(lambda p: gamma.ppf(p)[:, None]), expected, atol=0.04
    )


@pytest.mark.parametrize("method", ["summary", "ratios", "group_effects", "r2", "icc", "means", "effects"])
def test_every_table_takes_a_shortest_interval_and_a_region(method):
    compute_table = getattr(fit_simulated("poisson", "log", group_sd=0.5, draws=400)[0], method)
    central = compute_table(level=0.9)
    shortest = compute_table(level=0.9, interval="hdi", rope=(central["lower"].iloc[0], np.inf))
    assert shortest["p_in_rope"].iloc[0] == pytest.approx(0.95, abs=0.003)
    assert (shortest["upper"] - shortest["lower"]).sum() < (central["upper"] - central["lower"]).sum()
    assert "90% highest-density credible interval" in shortest.attrs["caption"]


@pytest.mark.parametrize("rope", [0.1, (0.1, -0.1), (0, np.nan), "01", (1, 2, 3)])
def test_invalid_region_is_rejected(rope):
    with pytest.raises(ogive.OgiveError, match="lower and a higher limit"):
        CredibleInterval(rope=rope)
