"""Score tests for a term that a model omits, from the posterior of the model without it.

The term's score in the marginal likelihood is the posterior mean of its score given the parameters. Its
information is the mean information given the parameters, less the posterior variance of that score: Louis
(1982), "Finding the observed information matrix when using the EM algorithm". So the reference distribution
allows for all that was fitted, including group effects and smooths, and needs no replicates.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, gammainc, ndtr

from ogive.numerics import Array

# The difference between two nearly equal variances is mostly Monte Carlo error, so it has a lower limit.
MIN_INFORMATION_FRACTION = 0.15


class ScoreTest(NamedTuple):
    """A statistic that is chi-square with `degrees` of freedom under a correct model."""

    statistic: float
    degrees: float
    p_value: float


NO_EVIDENCE = ScoreTest(0.0, 0.0, 1.0)


def compute_remaining_fraction(fitted_fraction: Array, draw_count: int, relative_error: float = 0) -> Array:
    """Return the fraction of the information that is not lost to the fit.

    `fitted_fraction` is first reduced by its Monte Carlo error and any further `relative_error`.
    """
    reduction = min(np.sqrt(2 / draw_count) + relative_error, 1)
    return np.maximum(1 - fitted_fraction * (1 - reduction), MIN_INFORMATION_FRACTION)


class ScoreMoments(NamedTuple):
    """The posterior mean and covariance matrix of some scores, which are all that a test needs of them."""

    mean: Array
    covariance: Array
    draw_count: int

    @classmethod
    def from_draws(cls, scores: Array) -> ScoreMoments:
        """`scores` is (coefficient, draw)."""
        return cls(scores.mean(axis=1), np.atleast_2d(np.cov(scores)), scores.shape[1])

    def apply_matrix(self, matrix: Array) -> ScoreMoments:
        """Return the moments of `matrix @ scores`."""
        return ScoreMoments(matrix @ self.mean, matrix @ self.covariance @ matrix.T, self.draw_count)


def run_score_test(scores: ScoreMoments, information: Array, relative_error: float = 0) -> ScoreTest:
    """Test `scores`, given their covariance matrix at known parameters.

    `relative_error` bounds the posterior coefficient of variation of the scores' common scale.
    """
    values, vectors = np.linalg.eigh(information)
    if not (usable := values > 1e-9 * values.max(initial=0)).any():
        return NO_EVIDENCE
    mean, covariance, draw_count = scores.apply_matrix((vectors[:, usable] / np.sqrt(values[usable])).T)
    # A factor that all the scores share, such as 1 / sigma², adds variance without removing information.
    fitted_fractions, axes = np.linalg.eigh(covariance - relative_error**2 * np.outer(mean, mean))
    remaining = compute_remaining_fraction(fitted_fractions.clip(0), draw_count, relative_error)
    statistic = float(((axes.T @ mean) ** 2 / remaining).sum())
    return ScoreTest(statistic, len(remaining), float(chdtrc(len(remaining), statistic)))


def compute_count_p_value(observed: Array, expected: Array, variance: float, side: int) -> float:
    """Return a one-sided p-value for a count of rows, from each draw's count and its expectation.

    `variance` is that at known parameters. The upper tail is a Poisson's, which is right for a rare outcome.
    """
    if not variance > 0:
        return 1.0
    excess = observed - expected
    variance *= float(compute_remaining_fraction(np.array(excess.var() / variance), len(excess)))
    if side < 0:
        return float(ndtr((excess.mean() + 0.5) / np.sqrt(variance)))
    return float(gammainc(max(variance + excess.mean(), 1e-9), variance))


def combine_tests(tests: list[ScoreTest]) -> ScoreTest:
    """Return the most significant test, with its p-value adjusted for their number."""
    if not (tests := [test for test in tests if test.degrees]):
        return NO_EVIDENCE
    best = min(tests, key=lambda test: (test.p_value, -test.statistic))
    return best._replace(p_value=adjust_p_value(best.p_value, len(tests)))


def adjust_p_value(p_value: float, test_count: int) -> float:
    """Šidák's adjustment, which is conservative for correlated chi-square tests."""
    return float(-np.expm1(test_count * np.log1p(-min(p_value, 1 - 1e-16))))
