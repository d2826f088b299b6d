"""Compare two samples of one distribution, with a tolerance from the Monte Carlo errors of both."""

from typing import NamedTuple

import numpy as np

PROBABILITIES = np.array([0.01, 0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975, 0.99])
BATCHES_PER_CHAIN = 10  # 100 draws each by default, which is far longer than a converged chain's correlation
PARTICLES_PER_EFFECTIVE_DRAW = 1.5  # particles that share an ancestor remain slightly correlated


class Discrepancy(NamedTuple):
    """The largest difference between two CDFs, in standard errors."""

    score: float
    name: str
    threshold: float
    actual: float
    expected: float

    def __str__(self):
        return (
            f"P({self.name} < {self.threshold:.3g}) is {self.actual:.3f}, expected {self.expected:.3f} "
            f"({self.score:.0f} standard errors)"
        )


def estimate_ess(indicators):
    """Return the effective size for each threshold, from booleans of shape (threshold, [chain,] draw)."""
    count = indicators[0].size
    if indicators.ndim == 2:
        return np.full(len(indicators), count / PARTICLES_PER_EFFECTIVE_DRAW)
    length = indicators.shape[2] // BATCHES_PER_CHAIN
    batches = indicators[..., : length * BATCHES_PER_CHAIN].reshape(len(indicators), -1, length).mean(axis=2)
    probability = batches.mean(axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        ess = np.fmin(count, probability * (1 - probability) * batches.shape[1] / batches.var(axis=1, ddof=1))
    # A tail with few draws says little about its own autocorrelation, so it gets at most the typical size.
    return np.minimum(ess, np.median(ess))


def stabilize_variance(probability, ess):
    """Return a transformed binomial proportion whose variance is 1 / `ess` (Anscombe, 1948)."""
    return 2 * np.arcsin(np.sqrt((probability * ess + 3 / 8) / (ess + 3 / 4)))


def find_discrepancy(actual, expected):
    """Return the largest `Discrepancy` between two dicts of draws, over the names in `actual`.

    Draws of shape (chain, draw) are Markov chains, and those with one axis are particles.
    """
    discrepancies = []
    for name, draws in actual.items():
        thresholds = np.quantile(expected[name], PROBABILITIES)
        indicators = [np.greater.outer(thresholds, sample) for sample in (draws, expected[name])]
        first, second = (each.reshape(len(thresholds), -1).mean(axis=1) for each in indicators)
        first_ess, second_ess = map(estimate_ess, indicators)
        difference = stabilize_variance(first, first_ess) - stabilize_variance(second, second_ess)
        scores = np.abs(difference) / np.sqrt(1 / first_ess + 1 / second_ess)
        index = scores.argmax()
        discrepancies.append(Discrepancy(scores[index], name, thresholds[index], first[index], second[index]))
    return max(discrepancies)
