"""Regression for unordered levels. Each after the first has a predictor: its log odds against the first."""

from functools import cache
from typing import Any

import numpy as np

from ogive.bijectors.constraints import Real
from ogive.errors import OgiveError
from ogive.families.base import AuxiliaryParameter, Family
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowKernel, RowValues
from ogive.families.kinds import UNORDERED
from ogive.families.links import LOG_MEAN, LOGIT
from ogive.families.outcome import Outcome
from ogive.families.scales import Scale
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import exp, log_with_excess
from ogive.numerics.threads import split_range
from ogive.numerics.tuples import add_scaled
from ogive.text import quote_value

MAX_OUTCOME_LEVEL_COUNT = 20  # each adds a copy of every coefficient, and the curvature has their square
MAX_FACTORED_SHIFT = 150.0  # in log odds; beyond it, a product of two exponentials could underflow
NODE_BATCH_SIZE = 32_768  # (draw, row, node) values: few enough to stay in the cache
UNIT_VECTORS: Any = ((1.0,),)
HAS_REFERENCE_PREDICTOR = False


def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    largest, chosen = parameters[0] if HAS_REFERENCE_PREDICTOR else 0.0, 0.0
    level = len(parameters) if HAS_REFERENCE_PREDICTOR and response[0] == 0 else response[0]
    for k in range(len(parameters)):
        largest = parameters[k] if parameters[k] > largest else largest
        chosen = parameters[k] if level == k + 1 else chosen
    total = 0.0 if HAS_REFERENCE_PREDICTOR else exp(-largest)
    zeros = add_scaled(UNIT_VECTORS[0], -1.0, UNIT_VECTORS[0])
    odds, observed = zeros, zeros
    for k in range(len(parameters)):
        term = exp(parameters[k] - largest)
        total, odds = total + term, add_scaled(odds, term, UNIT_VECTORS[k])
        observed = add_scaled(observed, 1.0 if level == k + 1 else 0.0, UNIT_VECTORS[k])
    value, first = chosen - largest - log_with_excess(total, total - 1), odds[0] / total
    return value, add_scaled(observed, -1 / total, odds), first * (1 - first)


@cache
def _compile_row(predictor_count: int, has_reference_predictor: bool) -> Any:
    unit_vectors = tuple(map(tuple, np.eye(predictor_count).tolist()))
    return compile_scalar(
        _evaluate_row, UNIT_VECTORS=unit_vectors, HAS_REFERENCE_PREDICTOR=has_reference_predictor
    )


def _compute_relative_odds(distribution: Distribution) -> Array:
    """Return the (level, row, draw) odds against the most probable level."""
    log_odds = np.array(np.broadcast_arrays(0.0, distribution.eta, *distribution.auxiliary))
    log_odds -= log_odds.max(axis=0)
    return LOG_MEAN.apply_inverse(log_odds)


class Categorical(Family):
    name = "categorical"
    title_template = "Categorical regression"
    links = (LOGIT,)
    kind = UNORDERED
    log_concave = True

    @classmethod
    def get_levels(cls, outcome: Outcome) -> tuple[str, ...]:
        if outcome.event is not None:
            raise OgiveError("event= belongs to family='bernoulli'. For the first level, give order=.")
        if outcome.values is None or not 2 <= len(outcome.values) <= MAX_OUTCOME_LEVEL_COUNT:
            raise OgiveError(
                f"A categorical outcome needs from 2 to {MAX_OUTCOME_LEVEL_COUNT} levels, which "
                f"{quote_value(outcome.name)} does not have."
            )
        return outcome.values

    @property
    def row_kernel(self) -> RowKernel:
        count = len(self.predictor_names) + self.has_reference_predictor
        return RowKernel(_compile_row(count, self.has_reference_predictor), (True,) * count)

    @property
    def auxiliary(self) -> tuple[AuxiliaryParameter, ...]:
        return tuple(
            AuxiliaryParameter(level, "", constraint=Real(), affects_mean=True) for level in self.levels[2:]
        )

    @property
    def predictor_names(self) -> tuple[str, ...]:
        return self.levels[1:]

    @property
    def predictor_scales(self) -> list[Scale]:
        scale = Scale.from_subject(
            "log-odds", "{outcome} = {level} against {first}", "odds", "{level} vs {first}"
        )
        return [scale] * len(self.predictor_names)

    def compute_curves(self, distribution: Distribution) -> list[Array]:
        odds = _compute_relative_odds(distribution)
        odds /= odds.sum(axis=0)
        return list(odds)

    def integrate_curves(
        self, distribution: Distribution, root: Array, nodes: Array, weights: Array
    ) -> Array | None:
        """If rows share `root`, the odds are a row's factor times a node's, and sums are matrix products."""
        shifts = root[:, :, 0].transpose(2, 0, 1) @ nodes.T  # (draw, predictor, node)
        if root.shape[2] > 1 or not np.abs(shifts).max() < MAX_FACTORED_SHIFT:
            return None
        odds = np.ascontiguousarray(_compute_relative_odds(distribution).T)
        draw_count, row_count, level_count = odds.shape
        factors = np.ones((draw_count, level_count, len(weights)))
        factors[:, 1:] = LOG_MEAN.apply_inverse(shifts)
        weighted = (factors * weights).mT
        for draws in split_range(draw_count, NODE_BATCH_SIZE // (row_count * len(weights))):
            for rows in split_range(row_count, NODE_BATCH_SIZE // len(weights)):
                totals = odds[draws, rows] @ factors[draws]
                odds[draws, rows] *= np.divide(1.0, totals, out=totals) @ weighted[draws]
        return odds.T

    def compute_mean(self, distribution: Distribution) -> Array:
        return np.tensordot(np.arange(len(self.levels)), distribution.compute_curves(), 1)

    def compute_variance(self, distribution: Distribution) -> Array:
        return (
            np.tensordot(np.arange(len(self.levels)) ** 2, distribution.compute_curves(), 1)
            - distribution.mean**2
        )

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        return (
            rng.random(distribution.eta.shape) > np.cumsum(distribution.compute_curves()[:-1], axis=0)
        ).sum(axis=0, dtype=float)

    def compute_log_tails(self, distribution: Distribution) -> tuple[Array, Array]:
        """In the order of the levels, which is arbitrary."""
        curves = np.array(distribution.compute_curves())
        above = (np.arange(len(self.levels))[:, None] > distribution.response.value)[..., None]
        return np.log((curves * ~above).sum(axis=0)), np.log((curves * above).sum(axis=0))
