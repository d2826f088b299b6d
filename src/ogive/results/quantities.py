"""The functions of a row's distribution that predictions report, and that means and effects average."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ogive.design.design import Block, Design
from ogive.families import Distribution, Family
from ogive.numerics import Array
from ogive.tables.cases import Cases


class Quantity:
    """The family's own curves: the mean of one trial, or each level's probability.

    A subclass either combines those curves linearly, or replaces them and sets `uses_family_curves` to false.
    """

    uses_family_curves = True  # whether the family's fast sums and integrals of its curves apply
    ignores_group_variance = False  # whether its value over all groups is that of a typical group
    is_truncated = False  # whether it is conditional on the row's truncation bounds

    @property
    def relative_cost(self) -> int:
        """The time of `evaluate`, in evaluations of an inverse link. It decides when rows are sampled."""
        return 1

    def list_variables(self, design: Design) -> list[str]:
        """Return the variables that it needs besides the predictors."""
        return []

    def add_bounds(self, design: Design, cases: Cases, block: Block) -> Block:
        """Return `block` with the truncation bounds of its `cases`, if `is_truncated`."""
        return block

    def evaluate(self, distribution: Distribution, variance: Array | None = None) -> list[Array]:
        """Return the (row, draw) curves. `variance`, of normal noise in eta, requires `has_closed_form`."""
        if variance is None:
            return distribution.compute_curves()
        return distribution.family.compute_marginal_curves(distribution, variance)

    def combine_curves(self, curves: Sequence[Array], is_slope: bool = False) -> Sequence[Array]:
        """Return the reported curves. The map is affine, so it may follow any averaging of `evaluate`."""
        return curves

    def is_linear_predictor(self, family: Family) -> bool:
        """Whether `evaluate` returns eta."""
        return self.uses_family_curves and family.has_linear_mean

    def has_closed_form(self, family: Family) -> bool:
        """Whether `evaluate` can integrate over normal noise in eta."""
        return self.uses_family_curves and family.has_marginal_curves

    def depends_on(self, family: Family, parameter: str) -> bool:
        """Whether `evaluate` depends on the auxiliary `parameter`."""
        return not self.uses_family_curves or family.affects_mean(parameter)

    def list_divergent_parameters(self, family: Family) -> list[str]:
        """Return the auxiliary parameters whose normal group effects make the expected value infinite."""
        return [each.name for each in family.auxiliary if each.mean_diverges and self.uses_family_curves]

    def compute_width(self, distribution: Distribution) -> Array | float:
        """Return the shortest distance in eta over which the curves change shape."""
        return distribution.family.curve_width

    def get_growth_rate(self, family: Family) -> float:
        """Return c if the curves can grow as exp(c eta), and otherwise 0."""
        return float(family.link.is_multiplicative)

    # One new outcome, on the scale of the reported curve

    def compute_mean(self, distribution: Distribution) -> Array:
        """The family's own mean is that of all the row's trials."""
        return distribution.mean if self is MEAN else self.combine_curves(self.evaluate(distribution))[0]

    def compute_variance(self, distribution: Distribution) -> Array:
        return distribution.compute_variance()

    def compute_quantiles(self, distribution: Distribution, probabilities: Array) -> Array:
        return distribution.compute_quantiles(probabilities)

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return distribution.simulate_outcomes(rng)


MEAN = Quantity()


class LinearPredictor(Quantity):
    """The main linear predictor, or one for each cause, or each level's log odds against the first."""

    uses_family_curves, ignores_group_variance = False, True

    def evaluate(self, distribution: Distribution, variance: Array | None = None) -> list[Array]:
        eta = distribution.eta
        curves = [eta]
        if distribution.family.kind.unordered:
            curves = [np.zeros(eta.shape), eta, *distribution.auxiliary]
        curves += distribution.auxiliary[: len(distribution.family.causes[1:])]
        return [curve.copy() for curve in curves]  # a caller may overwrite them

    def is_linear_predictor(self, family: Family) -> bool:
        return not family.shares_formula

    def depends_on(self, family: Family, parameter: str) -> bool:
        return family.shares_formula


@dataclass(frozen=True)
class ExpectedScore(Quantity):
    scores: tuple[float, ...]  # of each level

    def combine_curves(self, curves: Sequence[Array], is_slope: bool = False) -> Sequence[Array]:
        if len(curves) > 1:
            return [np.tensordot(self.scores, curves, 1)]
        first, second = self.scores  # a binary outcome has only the second level's curve
        return [(second - first) * curves[0] + (0 if is_slope else first)]

    def _compute_level_probabilities(self, distribution: Distribution) -> Array:
        curves = distribution.compute_curves()
        return np.array(curves if len(curves) > 1 else [1 - curves[0], curves[0]])

    def compute_variance(self, distribution: Distribution) -> Array:
        probabilities = self._compute_level_probabilities(distribution)
        deviations = np.subtract(self.scores, np.mean(self.scores))
        mean, mean_square = (np.tensordot(deviations**order, probabilities, 1) for order in (1, 2))
        return np.maximum(mean_square - mean**2, 0)

    def compute_quantiles(self, distribution: Distribution, probabilities: Array) -> Array:
        order = np.argsort(self.scores)
        cumulative = self._compute_level_probabilities(distribution).mean(axis=2)[order].cumsum(axis=0)
        return np.sort(self.scores)[(cumulative[:-1] < probabilities[:, None, None]).sum(axis=1)]

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return np.take(self.scores, distribution.simulate_outcomes(rng).astype(int))


@dataclass(frozen=True)
class SurvivalProbability(Quantity):
    """It has a curve for each of the `times`."""

    times: tuple[float, ...]
    integration_cost: int = 0  # of a pass over time, if the family has no closed form
    uses_family_curves = False

    @property
    def relative_cost(self) -> int:
        return len(self.times) + self.integration_cost

    def evaluate(self, distribution: Distribution, variance: Array | None = None) -> list[Array]:
        return distribution.family.compute_survivals(distribution, self.times)

    def compute_width(self, distribution: Distribution) -> Array | float:
        return reduce(
            np.minimum, (distribution.family.compute_tail_width(distribution, x) for x in self.times)
        )


class CumulativeIncidence(SurvivalProbability):
    """The probability of an event by each time, from each cause in turn."""

    def evaluate(self, distribution: Distribution, variance: Array | None = None) -> list[Array]:
        return distribution.family.compute_incidences(distribution, self.times)


class RestrictedMean(SurvivalProbability):
    """The mean of min(outcome, time): the area under the survival curve (Royston and Parmar, 2013)."""

    def evaluate(self, distribution: Distribution, variance: Array | None = None) -> list[Array]:
        return distribution.family.compute_restricted_means(distribution, self.times)

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return np.minimum(distribution.simulate_outcomes(rng), self.times[0])
