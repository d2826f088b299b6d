"""Regression for successes whose probability has a beta distribution across rows."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from ogive.families.beta import PHI, Beta, assemble_beta_row, compute_beta_shapes, draw_proportions
from ogive.families.binomial import SuccessCountFamily
from ogive.families.counts import MAX_SUMMED_TERM_COUNT, MIN_INITIAL_PROBABILITY
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowKernel, RowValues
from ogive.families.outcome import Response
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import exp, log, log_rising_factorial, softplus, trigamma


@compile_scalar
def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    a, b, _ = compute_beta_shapes(parameters)
    y, trials = response
    failures = trials - y  # computed first, because `b + trials` would lose a tiny `b` to rounding
    rising_a, rising_b, rising_sum = (
        log_rising_factorial(a, y),
        log_rising_factorial(b, failures),
        log_rising_factorial(exp(parameters[1]), trials),
    )
    curvatures = trigamma(a) - trigamma(a + y), trigamma(b) - trigamma(b + failures)
    return assemble_beta_row(
        parameters,
        rising_a[0] + rising_b[0] - rising_sum[0],
        (rising_a[1], rising_b[1], -rising_sum[1]),
        curvatures,
    )


@compile_scalar
def _compute_log_cdf(parameters: FloatTuple, response: FloatTuple) -> tuple[float]:
    """log P(successes <= y), summed term by term."""
    a, b, _ = compute_beta_shapes(parameters)
    y, trials = response
    total = term = log_rising_factorial(b, trials)[0] - log_rising_factorial(a + b, trials)[0]
    for k in range(int(y)):
        term += log((trials - k) * (a + k) / ((k + 1) * (b + (trials - k - 1))))
        total += softplus(term - total)[0]
    return (total if y >= 0 else -np.inf,)


class BetaBinomial(SuccessCountFamily):
    name = "beta_binomial"
    title_template = "Beta-binomial regression"
    links = Beta.links
    row_function = staticmethod(_evaluate_row)
    response_size = 2
    auxiliary = (PHI._replace(is_flat_at_infinity=True),)
    noun_phrase = "a beta-binomial"
    remedies: ClassVar = {
        "spread": "the overdispersion changes with {where}: {formula}",
        "overdispersion": "some counts are too far out even for a beta-binomial: "
        "look for errors in the data, or a missing predictor",
    }

    def build_row_response(self, response: Response) -> Array:
        return np.array([response.value, response.trials])

    def compute_variance(self, distribution: Distribution) -> Array:
        trials, [phi] = distribution.response.trials[:, None], distribution.auxiliary
        return distribution.mean * self.link.apply_inverse(-distribution.eta) * (phi + trials) / (phi + 1)

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        trials = distribution.response.trials[:, None].astype(np.int64)
        return rng.binomial(trials, draw_proportions(distribution, rng)).astype(float)

    def compute_log_tails(self, distribution: Distribution) -> tuple[Array, Array]:
        """The upper tail is computed as the lower tail of the failure count."""
        y, trials = distribution.response.value, distribution.response.trials
        kernel, failures = RowKernel(_compute_log_cdf, (), 2), replace(distribution, eta=-distribution.eta)
        below = distribution.evaluate_kernel(kernel, np.array([y, trials]))
        return below, failures.evaluate_kernel(kernel, np.array([trials - y - 1, trials]))

    def compute_quantiles(self, distribution: Distribution, probabilities: Array) -> Array:
        trials, [phi] = distribution.response.trials[:, None], distribution.auxiliary
        a, b = (
            phi * self.link.apply_inverse(distribution.eta),
            phi * self.link.apply_inverse(-distribution.eta),
        )
        quantiles, probability = (
            np.full((len(trials), len(probabilities)), np.nan),
            np.exp(distribution.with_outcome(0).compute_log_likelihood()),
        )
        summable = (trials < MAX_SUMMED_TERM_COUNT) & (probability > MIN_INITIAL_PROBABILITY).all(
            axis=1, keepdims=True
        )
        total = np.zeros((len(trials), 1))
        for k in range(int((trials * summable).max(initial=0)) + 1):
            total += probability.mean(axis=1, keepdims=True)
            quantiles[np.isnan(quantiles) & summable & ((total >= probabilities) | (k == trials))] = k
            probability *= (trials - k) * (a + k) / ((k + 1) * (b + (trials - k - 1)))
        return self.fill_missing_quantiles(distribution, probabilities, quantiles)
