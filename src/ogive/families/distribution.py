"""The outcome's distribution in some rows, under each draw."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ogive.bijectors.constraints import Constraint
from ogive.families.kernels import RowKernel, get_by_draw_kernel
from ogive.families.links import LOGIT
from ogive.families.outcome import Response, to_half_open
from ogive.numerics import Array
lazy from ogive.families.base import Family

MAX_REJECTION_ROUNDS = 6  # then bisection is used, which costs a hundred times as much


def invert_link(constraint: Constraint, values: Array) -> Array:
    """Return `constraint.forward(values)`. For a probability, the compiled loop is five times as fast."""
    return LOGIT.apply_inverse(values) if constraint.support == "unit" else constraint.forward(values)


@dataclass(frozen=True)
class Distribution:
    """All results broadcast to (row, draw). A level is represented by its zero-based index."""

    family: Family
    eta: Array  # (row, draw): the linear predictor
    auxiliary: tuple[Array, ...]  # each on its own scale: (row, draw), or (draw,) if all rows share it
    response: Response

    def select_rows(self, rows: Any) -> Distribution:
        auxiliary = tuple(each[rows] if each.ndim > 1 else each for each in self.auxiliary)
        return Distribution(self.family, self.eta[rows], auxiliary, self.response.select_rows(rows))

    def with_outcome(self, value: Array | float) -> Distribution:
        """Return a copy whose outcome is `value`, neither censored nor truncated."""
        response = self.response.drop_limits()._replace(value=np.full(len(self.eta), value, float))
        return Distribution(self.family, self.eta, self.auxiliary, response)

    @cached_property
    def linked_auxiliary(self) -> list[Array]:
        """The auxiliary parameters on their link scales."""
        return self.family.apply_links(self.auxiliary)

    def shift_predictor(self, predictor: int, step: Array | float) -> Distribution:
        """Return a copy with `step` added to the linear predictor at index `predictor`.

        The copy inherits `linked_auxiliary`, as a link function costs more than a likelihood.
        """
        if predictor:
            auxiliary, linked = list(self.auxiliary), list(self.linked_auxiliary)
            k = np.flatnonzero(self.family.predictor_mask)[predictor - 1]
            linked[k] = linked[k] + step
            auxiliary[k] = invert_link(self.family.auxiliary[k].constraint, linked[k])
            shifted = Distribution(self.family, self.eta, tuple(auxiliary), self.response)
            vars(shifted)["linked_auxiliary"] = linked
            return shifted
        shifted = Distribution(self.family, self.eta + step, self.auxiliary, self.response)
        if "linked_auxiliary" in vars(self):
            vars(shifted)["linked_auxiliary"] = self.linked_auxiliary
        return shifted

    def evaluate_kernel(self, kernel: RowKernel, response: Array) -> Array:
        """Return the (row, draw) values of `kernel`, for a `response` of shape (part, row)."""
        values, linked, eta = np.empty(self.eta.shape), self.linked_auxiliary, self.eta
        predictors = [eta, *(each for each in linked if each.ndim > 1)]
        constants = np.reshape([each for each in linked if each.ndim == 1], (-1, eta.shape[1]))
        if not kernel.index_count:
            kernel = kernel._replace(predictor_mask=(True, *(each.ndim > 1 for each in linked)))
        if len(predictors) > 1:
            eta = np.stack(predictors, axis=1).reshape(-1, eta.shape[1])
        get_by_draw_kernel(kernel)(
            *(np.ascontiguousarray(x, float) for x in (eta, response, constants)), values
        )
        return values

    @cached_property
    def mean(self) -> Array:
        return self.family.compute_mean(self)

    @property
    def location(self) -> Array:
        """A sort key for rows, which increases with the mean of one trial."""
        return self.eta if self.family.is_mean_function_of_eta else self.compute_curves()[-1]

    def compute_variance(self) -> Array:
        return self.family.compute_variance(self)

    def compute_curves(self) -> list[Array]:
        """Return the basis of means and effects: the mean of one trial, or each level's probability."""
        return self.family.compute_curves(self)

    def simulate_outcomes(self, rng: np.random.Generator) -> Array:
        return self.family.simulate_outcomes(self, rng)

    def simulate_with_shared_noise(self) -> Array:
        """Simulate every row from the same seed, for families whose inverse CDF is too slow."""
        return np.vstack(
            [self.select_rows([k]).simulate_outcomes(np.random.default_rng(0)) for k in range(len(self.eta))]
        )

    def to_half_open_interval(self, minimum: Array, maximum: Array) -> tuple[Array, Array]:
        return to_half_open(minimum, maximum, self.family.kind.discrete)

    def simulate_truncated(self, rng: np.random.Generator) -> Array:
        """Simulate outcomes within the truncation bounds, if there are any."""
        if not len(self.response.lower_bound):
            return self.simulate_outcomes(rng)
        return self.simulate_between(
            rng, *self.to_half_open_interval(self.response.lower_bound, self.response.upper_bound)
        )

    def simulate_between(self, rng: np.random.Generator, low: Array, high: Array, mask: Any = True) -> Array:
        """Simulate outcomes in each row's (`low`, `high`]. Those where `mask` is false may lie outside it."""
        if self.family.simulate_between:
            return self.family.simulate_between(self, rng, low, high)
        values = self.simulate_outcomes(rng)
        rows, draws = np.nonzero(mask & ~((values > low[:, None]) & (values <= high[:, None])))
        for _ in range(MAX_REJECTION_ROUNDS):
            if len(rows):
                values[rows, draws] = redrawn = self._select_elements(rows, draws).simulate_outcomes(rng)[
                    :, 0
                ]
                outside = ~((redrawn > low[rows]) & (redrawn <= high[rows]))
                rows, draws = rows[outside], draws[outside]
        if len(rows):
            values[rows, draws] = self._select_elements(rows, draws)._simulate_by_inversion(
                rng, low[rows], high[rows]
            )
        return values

    def _select_elements(self, rows: Any, draws: Any) -> Distribution:
        """Return a one-draw distribution with a row for each pair in zip(`rows`, `draws`)."""
        eta, *auxiliary = (
            np.broadcast_to(x, self.eta.shape)[rows, draws, None] for x in (self.eta, *self.auxiliary)
        )
        return Distribution(self.family, eta, tuple(auxiliary), self.response.select_rows(rows))

    def _simulate_by_inversion(self, rng: np.random.Generator, low: Array, high: Array) -> Array:
        """Invert the smaller tail by bisection, as rejection fails where that is tiny. Requires one draw."""
        (below_low, above_low), (below_high, above_high) = (
            np.array(self.with_outcome(end).compute_log_tails())[..., 0] for end in (low, high)
        )
        upper, uniform, is_discrete = above_low < below_high, rng.random(len(low)), self.family.kind.discrete
        larger, smaller = np.where(upper, above_low, below_high), np.where(upper, above_high, below_low)
        target = np.logaddexp(larger + np.log(uniform), smaller + np.log1p(-uniform))
        low, high, active = low.copy(), high.copy(), np.arange(len(low))
        # Toward an infinite end, the steps start small and double.
        step_sizes = (
            np.ones(len(low)) if is_discrete else 1e-3 * np.abs(np.where(np.isfinite(low), low, high)) + 1e-9
        )
        while len(active):
            a, b, step = low[active], high[active], step_sizes[active]
            middle = np.where(b == np.inf, a + step, np.where(a == -np.inf, b - step, (a + b) / 2))
            middle = np.floor(middle) if is_discrete else middle
            left, right = np.array(self.select_rows(active).with_outcome(middle).compute_log_tails())[..., 0]
            is_above = np.where(upper[active], right > target[active], left < target[active])
            low[active], high[active] = np.where(is_above, middle, a), np.where(is_above, b, middle)
            step_sizes[active] *= 2
            active = active[(a < middle) & (middle < b) & ~(b - a < 1e-9 * np.abs(middle))]
        return high

    def compute_log_likelihood(self) -> Array:
        return self.family.compute_log_likelihood(self)

    def compute_log_tails(self) -> tuple[Array, Array]:
        """log P(outcome <= value) and log P(outcome > value)."""
        return self.family.compute_log_tails(self)

    def compute_cumulative_hazards(self) -> Array:
        return self.family.compute_cumulative_hazards(self)

    def compute_log_survival(self, time: Array | float) -> Array:
        return self.with_outcome(np.floor(time) if self.family.kind.discrete else time).compute_log_tails()[1]

    def compute_quantiles(self, probabilities: Array) -> Array:
        """Return the (probability, row) quantiles of a new outcome, mixed over all draws."""
        ascending, restored = np.unique(probabilities, return_inverse=True)  # counts are found in one pass
        return self.family.compute_quantiles(self, ascending)[restored]
