"""The hand-written special functions against SciPy, over their whole range."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from ogive.families.kernels import apply_function
from ogive.numerics import special as ours
from ogive.numerics.jit import compile_kernel
from ogive.numerics.truncated_normal import compute_truncated_normal_quantiles, log_cdf

POSITIVE = np.concatenate([np.geomspace(1e-300, 1e300, 5001), np.linspace(0, 40, 5001)[1:]])
REAL = np.concatenate([-POSITIVE, [0], POSITIVE, np.linspace(-707, 708, 5001)])
NON_FINITE = np.array([-np.inf, np.inf, np.nan])


def apply_elementwise(function, x):
    return apply_function(function, np.asarray(x, float))


@pytest.mark.parametrize(
    ("function", "reference", "x", "rtol"),
    [
        (ours.exp, np.exp, np.append(REAL, NON_FINITE), 3e-14),
        (ours.log, np.log, np.append(POSITIVE, [0, np.inf, np.nan, 1 + 1e-12]), 3e-15),
        (
            ours.log1p,
            np.log1p,
            np.concatenate([POSITIVE, -POSITIVE[POSITIVE < 1], [-1, np.inf, np.nan]]),
            3e-15,
        ),
        (ours.one_minus_exp, lambda x: -np.expm1(-x), np.append(POSITIVE, [0, np.inf]), 1e-13),
        (
            ours.scaled_normal_tail,
            lambda x: special.erfcx(x / np.sqrt(2)) / 2,
            np.append(POSITIVE, [0, np.inf]),
            1e-13,
        ),
        (ours.normal_cdf, special.ndtr, np.append(REAL, NON_FINITE), 1e-12),
        (log_cdf, special.log_ndtr, REAL[np.abs(REAL) < 1e150], 1e-12),
    ],
    ids=["exp", "log", "log1p", "one_minus_exp", "scaled_normal_tail", "normal_cdf", "log_cdf"],
)
def test_against_scipy(function, reference, x, rtol):
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(apply_elementwise(function, x), reference(x), rtol=rtol, atol=1e-305)


@compile_kernel
def call_log_rising_factorial(x, steps):
    return ours.log_rising_factorial(x, steps)


@given(st.floats(1e-6, 1e15), st.integers(0, 60))
def test_log_rising_is_the_sum_of_its_logs(x, steps):
    terms = x + np.arange(steps)
    assert call_log_rising_factorial(x, float(steps)) == pytest.approx(
        (np.log(terms).sum(), (1 / terms).sum()), rel=1e-11, abs=1e-12
    )


@given(st.floats(1e-3, 1e3), st.floats(0, 1e9))
def test_log_rising_is_a_difference_of_log_gammas(x, steps):
    expected = (
        special.gammaln(x + steps) - special.gammaln(x),
        special.digamma(x + steps) - special.digamma(x),
    )
    assert call_log_rising_factorial(x, steps) == pytest.approx(expected, rel=1e-11, abs=1e-11)


@pytest.mark.parametrize("width", [np.inf, 3.0, 0.01])
def test_truncated_normals_are_accurate_in_extreme_tails(width):
    upper = np.concatenate([np.linspace(-45, min(width / 2, 12), 2000), [-1000.0]])
    uniforms, out = np.random.default_rng(0).random(len(upper)), np.empty(len(upper))
    compute_truncated_normal_quantiles(upper - width, upper, uniforms.copy(), np.isfinite(width), out)
    np.testing.assert_allclose(
        out, stats.truncnorm.ppf(uniforms, upper - width, upper), rtol=1e-10, atol=1e-10
    )
