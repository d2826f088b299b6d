"""Conditional logistic regression: a yes/no outcome in matched sets, given each set's number of cases."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from ogive.errors import OgiveError
from ogive.families.bernoulli import Bernoulli
from ogive.families.conditional_logit import sum_conditional_logit
from ogive.families.distribution import Distribution
from ogive.families.kernels import RowKernel, evaluate_sets
from ogive.families.kinds import BINARY
from ogive.families.links import LOGIT
from ogive.families.outcome import Response
from ogive.numerics import Array
from ogive.numerics.sets import RowSets

NO_ABSOLUTE_RISK_MESSAGE = (
    "A model of matched sets compares the rows within a set, so it gives no absolute risk. Use ratios(), "
    "effects() or plot_curve() for odds ratios, or predict() for each row's probability within its set."
)
MAX_SET_VALUES = 50_000_000  # rows of one set times draws, of which a prediction holds five copies: 2 GB
_KERNEL = RowKernel(sum_conditional_logit, (True,), 3, by_set=True)


class ConditionalBernoulli(Bernoulli):
    """A row has a distribution only together with the rest of its set, in a `SetDistribution`."""

    title_template = "conditional logistic regression"
    links = (LOGIT,)
    kind = replace(
        BINARY,
        mean_name="within-set probability",
        prediction_label="probability that the row is a case ({event}), given its set's number of cases",
        prediction_heading="within-set probability",
    )
    is_conditional = accepts_new_strata = True
    is_single_trial = False

    @property
    def has_intercept(self) -> bool:
        return False

    @property
    def is_basic_glm(self) -> bool:
        return False

    @property
    def row_kernel(self) -> RowKernel:
        return _KERNEL

    def build_row_response(self, response: Response) -> Array:
        return np.array([response.value, response.trials])

    def compute_mean(self, distribution: Distribution) -> NoReturn:
        raise OgiveError(NO_ABSOLUTE_RISK_MESSAGE)

    def integrate_curves(
        self, distribution: Distribution, root: Array, nodes: Array, weights: Array
    ) -> NoReturn:
        raise OgiveError(NO_ABSOLUTE_RISK_MESSAGE)

    def evaluate_row_function(self, distribution: Distribution) -> NoReturn:
        raise OgiveError("The rows of a matched set are dependent, so one row has no likelihood of its own.")


@dataclass(frozen=True)
class SetDistribution(Distribution):
    """The outcomes of whole sets of contiguous rows, given the weighted total of `response.value` in each.

    `eta` is centred within each set.
    """

    weight: Array  # the number of identical rows of its set that each row represents
    sets: RowSets

    @classmethod
    def from_rows(cls, rows: Distribution, weight: Array) -> SetDistribution:
        sets = RowSets.from_codes(rows.response.stratum)
        return cls(rows.family, sets.subtract_means(rows.eta, weight), (), rows.response, weight, sets)

    @property
    def set_log_likelihood(self) -> Array:
        return self.evaluate_sets(0)[0]

    def evaluate_sets(self, derivatives: int) -> tuple[Array, Array, Array]:
        """Return the (set, draw) log-likelihood, and each (row, draw) weighted gradient and curvature."""
        response = np.array([self.weight * self.response.value, self.weight, self.sets.countdown])
        return evaluate_sets(_KERNEL, derivatives, self.eta, response)

    @cached_property
    def mean(self) -> Array:
        gradient = self.evaluate_sets(1)[1]
        return np.clip(self.response.value[:, None] - gradient / self.weight[:, None], 0, 1)

    @property
    def marginal(self) -> Distribution:
        """The distribution of each row alone."""
        p = self.mean.clip(1e-300, 1 - 1e-16)
        return Distribution(Bernoulli("logit", self.family.levels), np.log(p / (1 - p)), (), self.response)

    def compute_log_likelihood(self) -> Array:
        """Each observation has an equal part of its set's, so only sums over whole sets have a meaning."""
        return split_set_totals(self.sets, self.weight, self.set_log_likelihood)

    def simulate_outcomes(self, rng: np.random.Generator) -> Array:
        """Simulate each set's rows independently, until they have its number of cases."""
        sets, draw_count, is_weighted = self.sets, self.eta.shape[1], (self.weight != 1).any()
        case_counts = np.rint(sets.sum_rows(self.weight * self.response.value))
        p = self._compute_tilted_probabilities(case_counts).T.ravel()
        trials, targets = np.tile(self.weight, draw_count), np.tile(case_counts, draw_count)
        sizes = np.tile(sets.sizes, draw_count)
        counts, pending = np.empty(len(p)), np.arange(len(p))
        while len(pending):
            if is_weighted:
                counts[pending] = rng.binomial(trials[pending].astype(np.int64), p[pending])
            else:
                counts[pending] = rng.random(len(pending)) < p[pending]
            is_rejected = RowSets(sizes).sum_rows(counts[pending]) != targets
            pending, sizes, targets = (
                pending[is_rejected.repeat(sizes)],
                sizes[is_rejected],
                targets[is_rejected],
            )
        if is_weighted:  # the outcome is that of one of the row's repeats
            counts[:] = rng.random(len(p)) * trials < counts
        return counts.reshape(draw_count, -1).T

    def _compute_tilted_probabilities(self, case_counts: Array) -> Array:
        """Shift each set's `eta`, by bisection, until its expected number of cases is within half of one."""
        sets, counts, weight = self.sets, case_counts[:, None], self.weight[:, None]
        log_odds = np.log(counts) - np.log(sets.sum_rows(weight) - counts)
        low, high = (
            log_odds - extreme.reduceat(self.eta, sets.starts) for extreme in (np.maximum, np.minimum)
        )
        while True:
            shift = (low + high) / 2
            p = LOGIT.apply_inverse(self.eta + sets.repeat_values(shift))
            excess = sets.sum_rows(weight * p) - counts
            if not ((np.abs(excess) > 0.5) & (low < shift) & (shift < high)).any():
                return p
            low, high = np.where(excess < 0.5, shift, low), np.where(excess > -0.5, shift, high)


def require_sets(distribution: Distribution) -> SetDistribution:
    assert isinstance(distribution, SetDistribution)
    return distribution


def split_set_totals(sets: RowSets, weight: Array, totals: Array) -> Array:
    """Give each observation an equal part of its set's entry in `totals`."""
    return sets.repeat_values((totals.T / sets.sum_rows(weight)).T)


def align_tiles(sets: RowSets, tiles: list[slice], draw_count: int) -> list[slice]:
    """Return consecutive `tiles` of rows, extended to whole sets."""
    if (size := sets.sizes.max(initial=0)) * draw_count > MAX_SET_VALUES:
        raise OgiveError(
            f"A set of {size:,} distinct rows is beyond the limit of {MAX_SET_VALUES // draw_count:,} for "
            f"predictions from {draw_count:,} draws. Fit with fewer draws, or replace strata(g) with C(g), "
            "which in sets so large gives the same odds ratios."
        )
    return sets.align_slices(tiles)
