"""Regression for ordered levels: P(y <= k) = F(cut k - eta). McCullagh (1980)."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.special import log_expit, log_ndtr

from ogive.bijectors.constraints import Ordered
from ogive.errors import OgiveError
from ogive.families.base import AuxiliaryParameter, Family
from ogive.families.distribution import Distribution
from ogive.families.kernels import FloatTuple, RowKernel, RowValues
from ogive.families.kinds import ORDERED
from ogive.families.links import LOGIT, PROBIT
from ogive.families.outcome import Outcome
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import exp, log_with_excess
from ogive.text import format_list, quote_value

LOG_TAIL: Any = None


def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    eta, lower, upper = parameters
    # Both links are symmetric, so use the smaller tail to avoid cancellation.
    flip = (upper - eta) + (lower - eta) > 0
    near, near_gradient, near_curvature = LOG_TAIL(eta - lower if flip else upper - eta, 1.0)
    far, far_gradient, far_curvature = LOG_TAIL(eta - upper if flip else lower - eta, 1.0)
    ratio = exp(far - near)
    factor = 1 / (1 - ratio)
    d_near, d_far = near_gradient * factor, -far_gradient * ratio * factor
    second = factor * (near_gradient**2 - near_curvature - ratio * (far_gradient**2 - far_curvature))
    d_lower, d_upper = -d_near if flip else d_far, -d_far if flip else d_near
    value = near + log_with_excess(1 - ratio, -ratio) if ratio < 1 else -np.inf
    return value, (-d_lower - d_upper, d_lower, d_upper), (d_near + d_far) ** 2 - second


class Ordinal(Family):
    name = "ordinal"
    title_template = "Ordinal {link} regression"
    links = (LOGIT, PROBIT)
    kind = ORDERED
    log_concave = True

    @classmethod
    def get_levels(cls, outcome: Outcome) -> tuple[str, ...]:
        name = quote_value(outcome.name)
        if outcome.event is not None:
            raise OgiveError("event= belongs to family='bernoulli'. For ordinal levels, give order=.")
        if outcome.values is None or len(outcome.values) < 2:
            raise OgiveError(f"An ordinal outcome needs from 2 to 100 levels, which {name} does not have.")
        if not outcome.ordered:
            raise OgiveError(
                f"The order of the levels of {name} is not known: {format_list(outcome.values)}. Give them "
                "from lowest to highest with order=[...] (--order), or make the column an ordered "
                "categorical. If they have no order, use family='categorical'."
            )
        return outcome.values

    @property
    def row_function(self) -> Any:
        return compile_scalar(_evaluate_row, LOG_TAIL=self.link.log_tail)

    def get_latent_thresholds(self, auxiliary: Array) -> Array | None:
        return np.array([-np.inf, *auxiliary, np.inf]) if self.link is PROBIT else None

    @property
    def auxiliary(self) -> tuple[AuxiliaryParameter]:
        names = tuple(f"{low}|{high}" for low, high in itertools.pairwise(self.levels))
        prior = "normal({baseline}, 2.5)"
        return (
            AuxiliaryParameter(
                "cut points", prior, None, constraint=Ordered(), element_names=names, prior_key="cuts"
            ),
        )

    @property
    def row_kernel(self) -> RowKernel:
        return RowKernel(self.row_function, (True, False, False), index_count=1)

    def compute_baseline_terms(self, y: Array, trials: Array, offset: Array) -> tuple[Array, Array | float]:
        return offset, 1.0

    def get_initial_values(self, residual_sd: float) -> Array:
        """Return evenly spaced cut points, from about -2 to 2."""
        return np.array([0.0] + [np.log(np.expm1(4 / len(self.levels)))] * (len(self.levels) - 2))

    def apply_links(self, values: Sequence[Array]) -> list[Array]:
        """Pad the cut points with -1e30 and 1e30, so that every level has a lower and an upper one."""
        sentinel = np.full(values[0].shape, 1e30)
        return [-sentinel, *values, sentinel]

    def row_constants(self, free: Array) -> Array:
        return np.array(self.apply_links(list((self.restricted_bijector or self.constraint).forward(free).T)))

    def pull_back(self, free: Array, gradient: Array) -> Array:
        return (self.restricted_bijector or self.constraint).pull_back(free, gradient[1:-1].T)

    def compute_curves(self, distribution: Distribution) -> list[Array]:
        return self._compute_probabilities([distribution.eta - cut for cut in distribution.auxiliary])

    def compute_marginal_curves(self, distribution: Distribution, variance: Array) -> list[Array]:
        scale = np.sqrt(1 + variance)
        return self._compute_probabilities(
            [(distribution.eta - cut) / scale for cut in distribution.auxiliary]
        )

    def _compute_probabilities(self, distances: list[Array]) -> list[Array]:
        """Return each level's probability from eta minus each cut point. Both tails avoid cancellation."""
        above, below = ([self.link.apply_inverse(sign * each) for each in distances] for sign in (1, -1))
        inner = (above[k] * below[k + 1] - above[k + 1] * below[k] for k in range(len(distances) - 1))
        return [below[0], *inner, above[-1]]

    def _compute_exceedance_probabilities(self, distribution: Distribution) -> Iterator[Array]:
        """Return the probability of exceeding each cut point."""
        return (self.link.apply_inverse(distribution.eta - cut) for cut in distribution.auxiliary)

    def compute_mean(self, distribution: Distribution) -> Array:
        return sum(self._compute_exceedance_probabilities(distribution), np.zeros(distribution.eta.shape))

    def compute_variance(self, distribution: Distribution) -> Array:
        return (
            sum((2 * k + 1) * p for k, p in enumerate(self._compute_exceedance_probabilities(distribution)))
            - distribution.mean**2
        )

    def simulate_outcomes(self, distribution: Distribution, rng: np.random.Generator) -> Array:
        uniform = rng.random(distribution.eta.shape)
        return np.sum(
            [uniform < p for p in self._compute_exceedance_probabilities(distribution)], axis=0, dtype=float
        )

    def compute_log_tails(self, distribution: Distribution) -> tuple[Array, Array]:
        levels = distribution.response.value[:, None]
        cut = np.select(
            [levels == k for k in range(len(distribution.auxiliary))], distribution.auxiliary, np.inf
        )
        log_cdf = log_expit if self.link is LOGIT else log_ndtr
        return log_cdf(cut - distribution.eta), log_cdf(distribution.eta - cut)
