"""The cost of sampling, in evaluations of one row's likelihood.

A time limit would be simpler, but then a seed would not determine the draws.
"""

from dataclasses import dataclass
from math import inf

from ogive.model.model import Model
from ogive.samplers.base import Sampler

DEFAULT_WORK_LIMIT = 400_000_000  # a few seconds, at about 8 ns per row
# The other costs of one evaluation of the posterior, in the same units.
COLUMN_COST = 0.05  # a coefficient's product with one row
TERM_COST = 200.0  # a term's precision and prior
EFFECT_COST = 3.0  # transforming one group effect
FACTOR_ENTRY_COST = 0.3  # an entry in the dense factor of the smooths
OVERHEAD_COST = 250.0  # the priors, and Python


@dataclass
class Budget:
    """The cost that is `remaining` for fits of a table with `row_count` rows."""

    row_count: float
    remaining: float = inf

    def estimate_cost(self, model: Model, sampler: Sampler, transitions: int) -> float:
        likelihood = self.row_count * (len(model.predictors) + COLUMN_COST * model.prior.size)
        factor = FACTOR_ENTRY_COST * sum(term.group_count for term in model.smooths) ** 2
        terms = TERM_COST * len(model.terms) + EFFECT_COST * model.layout.effect_count + factor
        return transitions * sampler.evaluation_cost * (likelihood + terms + OVERHEAD_COST)
