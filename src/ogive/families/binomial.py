"""Regression for successes out of a known number of trials."""

from typing import Any

import numpy as np
from scipy.special import betaln

from ogive.errors import OgiveError
from ogive.families.base import Family
from ogive.families.bernoulli import Bernoulli
from ogive.families.counts import CountFamily
from ogive.families.distribution import Distribution
from ogive.families.kinds import SUCCESSES
from ogive.families.outcome import Outcome, Response, ValidationRule
from ogive.numerics import Array


class SuccessCountFamily(CountFamily):
    """Counts out of a known number of trials, with a link for the success probability."""

    kind = SUCCESSES

    @classmethod
    def get_levels(cls, outcome: Outcome) -> tuple[str, ...]:
        if not outcome.has_trials:
            raise OgiveError(
                f"The {cls.name} family needs the number of trials: write '{outcome.source} | trials(n) ~ "
                "...'. For one yes/no outcome per row, use family='bernoulli', and for a proportion "
                "without its trials, family='beta'."
            )
        outcome.require_numbers(cls.name)
        return ()

    def evaluate_rules(self, response: Response) -> list[ValidationRule]:
        return [
            *super().evaluate_rules(response),
            ValidationRule(response.value > response.trials, "cannot exceed its trials"),
        ]

    def compute_log_constant(self, response: Response) -> Array:
        """The log of the binomial coefficient."""
        return -np.log1p(response.trials) - betaln(response.value + 1, response.trials - response.value + 1)

    def compute_mean(self, distribution: Distribution) -> Array:
        return distribution.response.trials[:, None] * self.link.apply_inverse(distribution.eta)

    def compute_curves(self, distribution: Distribution) -> list[Array]:
        return [self.link.apply_inverse(distribution.eta)]


class Binomial(SuccessCountFamily, Bernoulli):
    """Its row function is that of one trial."""

    name = "binomial"
    noun_phrase = "a binomial"

    @classmethod
    def from_outcome(cls, outcome: Outcome, link: str | None) -> Family:
        """As in R, a yes/no outcome needs no trials."""
        if not outcome.has_trials and len(outcome.values or ()) == 2:
            return Bernoulli.from_outcome(outcome, link)
        return super().from_outcome(outcome, link)

    def with_strata(self, levels: tuple[str, ...]) -> Family:
        raise OgiveError(
            "strata() takes one yes/no outcome in each row, not counts with trials. For stratified tables, "
            "make one row for each cell's successes and one for its failures, and give family='bernoulli' "
            "with their counts in frequency_weights= (--frequency-weights)."
        )

    def build_observations(self, response: Response) -> tuple[Any, Array, Array | float]:
        """Split each row into a weighted success and a weighted failure."""
        y = response.value
        counts = np.concatenate([y, response.trials - y])
        indices = np.flatnonzero(counts)
        return indices % len(y), (indices < len(y)).astype(float)[None], counts[indices]

    def compute_log_likelihood(self, distribution: Distribution) -> Array:
        y, trials = distribution.response.value, distribution.response.trials
        values = np.zeros(distribution.eta.shape) + self.compute_log_constant(distribution.response)[:, None]
        for outcome, count in (1, y), (0, trials - y):
            if count.any():
                log_probability = self.evaluate_row_function(distribution.with_outcome(outcome))
                log_probability[count == 0] = 0  # it is -inf where the other outcome is certain
                values += count[:, None] * log_probability
        return values

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return rng.binomial(
            distribution.response.trials[:, None].astype(np.int64), distribution.compute_curves()[0]
        ).astype(float)

    def compute_panjer_coefficients(self, distribution: Distribution) -> tuple[Array, Array]:
        odds = np.exp(
            self.evaluate_row_function(distribution.with_outcome(1))
            - self.evaluate_row_function(distribution.with_outcome(0))
        )
        return -odds, (distribution.response.trials[:, None] + 1) * odds
