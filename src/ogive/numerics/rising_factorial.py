"""A sum of log rising factorials as a power series, with a rigorous bound on the truncation error.

With t = (r - s) / (r + s), each factor r + k is (s + k)(1 + ct) / (1 - t), for c = (s - k) / (s + k).
Neither |t| nor |c| exceeds 1, so the series of the logs converges for every r.
"""

from dataclasses import dataclass

import numpy as np

from ogive.numerics import Array

SERIES_TERM_COUNT = 14  # the truncation error is below 1e-7 per factor, if r is within a factor of 2 of s


def count_factors(counts: Array, weight: Array) -> Array:
    """Return, for each k, the total weight of the `counts` whose rising factorial has the factor r + k."""
    return np.bincount(counts.astype(np.intp), weight)[:0:-1].cumsum()[::-1].copy()


def sum_log_rising_factorials(frequencies: Array, log_r: Array) -> tuple[Array, Array]:
    """Return the exact sum for `count_factors`' `frequencies`, and its derivative in `log_r`."""
    factors = (r := np.exp(log_r))[:, None] + np.arange(len(frequencies))
    return np.log(factors) @ frequencies, r * ((1 / factors) @ frequencies)


@dataclass(frozen=True)
class LogRisingFactorialSum:
    """The weighted sum of log(r (r + 1) ... (r + y - 1)) over counts y, for r near s."""

    centre: float  # log s
    coefficients: Array  # of the powers of t
    factor_count: float  # the weighted number of factors r + k

    @classmethod
    def from_counts(cls, counts: Array, weight: Array, centre: float) -> LogRisingFactorialSum:
        frequencies = count_factors(counts, weight)
        s, k, powers = np.exp(centre), np.arange(len(frequencies)), np.arange(1, SERIES_TERM_COUNT + 1)
        series = frequencies @ (
            1 - np.vander((k - s) / (k + s), SERIES_TERM_COUNT + 1, increasing=True)[:, 1:]
        )
        return cls(centre, np.append(frequencies @ np.log(s + k), series / powers), frequencies.sum())

    def estimate_sum(self, log_r: Array) -> tuple[Array, Array]:
        """Return the sum at `log_r`, and a bound on its absolute error."""
        t = np.tanh((log_r - self.centre) / 2)
        value = np.asarray(np.polyval(self.coefficients[::-1], t), float)
        remainder = (
            2
            * self.factor_count
            * np.abs(t) ** (SERIES_TERM_COUNT + 1)
            / (SERIES_TERM_COUNT + 1)
            / (1 - np.abs(t))
        )
        return value, remainder + 1e-14 * np.abs(value)
