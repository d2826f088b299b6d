"""The base class of the count families."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from ogive.families.base import Family
from ogive.families.distribution import Distribution
from ogive.families.kinds import COUNT
from ogive.families.outcome import Response, ValidationRule
from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel

MAX_SUMMED_TERM_COUNT = 400  # for larger counts, simulation is faster and as accurate
MIN_INITIAL_PROBABILITY = 1e-290  # a smaller P(0) would underflow in the recursion


class CountFamily(Family):
    """A family whose probabilities follow Panjer's (1981) recursion, P(k) = (a + b / k) P(k - 1)."""

    kind = COUNT
    # (distribution) -> a and b for each (row, draw). A family without it overrides `compute_quantiles`.
    compute_panjer_coefficients: ClassVar[Callable[..., tuple[Array, Array]]]

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        y = response.value
        return [
            ValidationRule(y < 0, "cannot be negative"),
            ValidationRule(y != np.floor(y), "must be a whole number"),
        ]

    def compute_quantiles(self, distribution: Distribution, probabilities: Array) -> Array:
        return self.compute_mixture_quantiles(distribution, distribution, np.ones(1), probabilities)

    def compute_mixture_quantiles(
        self, mixture: Distribution, component: Distribution, weight: Array, probabilities: Array
    ) -> Array:
        """Return quantiles of `mixture`: `component` times `weight`, with the remaining probability at zero.

        They are exact for small counts, and simulated for large ones.
        """
        quantiles = np.full((len(component.eta), len(probabilities)), np.nan)
        zero_probability = weight * np.exp(component.with_outcome(0).compute_log_likelihood())
        excess = np.broadcast_to(1 - weight, zero_probability.shape).mean(axis=1)
        _sum_probabilities(
            zero_probability,
            *self.compute_panjer_coefficients(component),
            component.mean.mean(axis=1),
            probabilities - excess[:, None],
            quantiles,
        )
        return self.fill_missing_quantiles(mixture, probabilities, quantiles)

    @staticmethod
    def fill_missing_quantiles(distribution: Distribution, probabilities: Array, quantiles: Array) -> Array:
        """Replace the NaN rows of `quantiles` with estimates from one simulated count for each draw."""
        ranks = np.ceil(probabilities * distribution.eta.shape[1]).astype(int) - 1
        for row in np.flatnonzero(np.isnan(quantiles[:, -1])):
            quantiles[row] = np.sort(
                distribution.select_rows([row]).simulate_outcomes(np.random.default_rng(0))[0]
            )[ranks]
        return quantiles.T


@compile_kernel
def _sum_probabilities(
    zero_probability: Array, a: Array, b: Array, mean: Array, targets: Array, quantiles: Array
) -> None:
    """Write each row's `quantiles`, skipping rows whose counts are large or whose P(0) underflows."""
    draw_count = zero_probability.shape[1]
    for row in range(len(zero_probability)):
        probability, total, underflow_count, index = zero_probability[row], 0.0, 0, 0
        for k in range(draw_count):
            total += probability[k]
            underflow_count += not probability[k] > MIN_INITIAL_PROBABILITY
        if underflow_count or mean[row] > MAX_SUMMED_TERM_COUNT / 2:
            continue
        for count in range(MAX_SUMMED_TERM_COUNT):
            while index < quantiles.shape[1] and total >= targets[row, index] * draw_count:
                quantiles[row, index] = count
                index += 1
            if index == quantiles.shape[1]:
                break
            inverse = 1 / (count + 1)
            for k in range(draw_count):
                probability[k] *= a[row, k] + b[row, k] * inverse
                total += probability[k]
