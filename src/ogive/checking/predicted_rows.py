"""Predictions beside the observed outcomes: the input of scores, confusion matrices and their plots."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ogive.checking.residuals import ROW_DRAW_BUDGET, average_tails
from ogive.checking.row_locations import list_fitted_clusters
from ogive.design.design import Block
from ogive.diagnostics.psis import log_sum_exp
from ogive.families import Distribution, Family
from ogive.numerics import Array, Integers
from ogive.numerics.intervals import DEFAULT_INTERVAL
from ogive.numerics.sets import RowSets
from ogive.results.marginal import Marginal
from ogive.results.point_estimates import Estimates
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.tails import has_light_tailed_mean

MIN_TAIL_DRAWS = 200  # effective draws for a tail probability, which is slow to compute


class Observations(NamedTuple):
    value: Array
    trials: Array
    weight: Array

    @classmethod
    def from_block(cls, block: Block) -> Observations:
        return cls(block.response.value, block.response.trials, block.weight)


class PredictedRows(ABC):
    """Arrays end with the row axis. A row that was held out in several folds occurs once for each."""

    result: Result

    @property
    @abstractmethod
    def caption(self) -> str:
        """A sentence that says whether the rows were held out, and how."""

    @property
    def clusters(self) -> Integers | None:
        """Each row's group, if rows are not independent."""
        if self.result.sampling_design:
            return list_fitted_clusters(self.result)
        return self.sets.codes if self.sets else None

    @cached_property
    def sets(self) -> RowSets | None:
        if not self.result.family.is_conditional:
            return None
        return RowSets.from_codes(self.collect_fitted_rows(lambda block: block.response.stratum))

    @cached_property
    def observations(self) -> Observations:
        return Observations(*self.collect_fitted_rows(lambda block: np.array(Observations.from_block(block))))

    @property
    @abstractmethod
    def curves(self) -> Array:
        """The (curve, row) predictions: the mean of one trial, or each level's probability."""

    @abstractmethod
    def estimate_cdf_ranges(self) -> Array:
        """Return the result of `compute_cdf_ranges`, for an outcome without levels."""

    @cached_property
    def cdf_ranges(self) -> Array:
        """The (2, row) predictive probabilities below each outcome, and at or below it."""
        if not (family := self.result.family).levels:
            return self.estimate_cdf_ranges()
        probabilities = self.curves if family.kind.by_level else np.vstack([1 - self.curves, self.curves])
        return _compute_level_ranges(family, probabilities, self.observations.value)

    @cached_property
    def tie_groups(self) -> Array:
        """Values that are equal for rows whose predictions differ only in which rows were left out."""
        typical = self.get_tie_predictor().average_draws()
        fitted = self.collect_fitted_rows(
            lambda block: np.array(typical.build_distribution(block).compute_curves())[..., 0]
        )
        # The irrational factors keep different sets of probabilities apart.
        return np.round(np.sqrt(np.pi + np.arange(len(fitted))) @ np.log(np.maximum(fitted, 1e-300)), 10)

    def get_tie_predictor(self) -> Predictor:
        return Predictor.from_result(self.result).given_series(self.result)

    def collect_fitted_rows(self, function: Callable[[Block], Array]) -> Array:
        """Return the (quantity, row) values of `function` for blocks that have the fit's own design."""
        return np.hstack(self.result.build_blocks().collect(function))


@dataclass(frozen=True)
class DirectPredictions(PredictedRows):
    """Predictions from unweighted draws. Unless a subclass overrides `map_blocks`, they are the fit's own."""

    result: Result

    @property
    def caption(self) -> str:
        return (
            "These rows were fitted, so the results are optimistic. Cross-validation shows how well new rows "
            "are predicted."
        )

    @cached_property
    def predictor(self) -> Predictor:
        return Predictor.from_result(self.result, self.result.derive_seed()).given_series(self.result)

    def map_blocks(self, function: Callable[[Predictor, Block], Array]) -> Array:
        return self.collect_fitted_rows(partial(function, self.predictor))

    @cached_property
    def curves(self) -> Array:
        has_moments = has_light_tailed_mean(self.result)

        def predict_block(predictor: Predictor, block: Block) -> Array:
            predictor, (block, inverse_indices) = predictor.integrate_new_groups(), block.merge_duplicates()

            def predict_tile(distribution: Distribution, rows: slice) -> Array:
                curves = Marginal(distribution, predictor.compute_covariance(block, rows)).compute_curves()
                if has_moments:
                    return np.array([draws.mean(axis=1) for draws in curves])
                return Estimates.from_draws(curves[0], DEFAULT_INTERVAL).point_estimate[None]

            return np.hstack(predictor.map_tiles(block, predict_tile))[:, inverse_indices]

        return self.map_blocks(predict_block)

    def estimate_cdf_ranges(self) -> Array:
        # Enough draws that a small table's results have little Monte Carlo error.
        draw_count = max(MIN_TAIL_DRAWS, ROW_DRAW_BUDGET // len(self.observations.weight))

        def evaluate_tile(distribution: Distribution, _: slice) -> Array:
            shape = distribution.eta.shape
            return compute_cdf_ranges(distribution, np.full(shape, -np.log(shape[1])))

        return self.map_blocks(
            lambda predictor, block: np.hstack(
                predictor.thin_draws(draw_count).map_tiles(block, evaluate_tile)
            )
        )


def compute_cdf_ranges(distribution: Distribution, log_weights: Array) -> Array:
    """Return the (2, row) predictive probabilities below each outcome, and at or below it.

    They differ if the outcome is discrete or censored. `log_weights` are (row, draw) and normalised.
    """
    return np.exp(average_tails(distribution, log_weights)[[0, -2]])


def thin_weighted_draws(distribution: Distribution, log_weights: Array) -> tuple[Distribution, Array]:
    """Keep evenly spaced draws, with an effective number of at least `MIN_TAIL_DRAWS` in every row."""
    effective_count = 1 / np.nan_to_num(np.exp(2 * log_weights).sum(axis=1), nan=1).max()
    draws = slice(None, None, max(int(effective_count // MIN_TAIL_DRAWS), 1))
    auxiliary = tuple(np.ascontiguousarray(each[..., draws]) for each in distribution.auxiliary)
    thinned = replace(distribution, eta=np.ascontiguousarray(distribution.eta[:, draws]), auxiliary=auxiliary)
    return thinned, log_weights[:, draws] - log_sum_exp(log_weights[:, draws])[:, None]


def _compute_level_ranges(family: Family, probabilities: Array, value: Array) -> Array:
    """As `compute_cdf_ranges`, from the (level, row) `probabilities`.

    Unordered levels are ranked outwards from the most probable, so a central interval is the smallest set.
    """
    levels = np.arange(len(probabilities))[:, None]
    own = probabilities[value.astype(np.intp), np.arange(len(value))]
    precedes = levels < value
    if family.kind.unordered:
        precedes = (probabilities > own) | ((probabilities == own) & precedes)
    ranges = (probabilities * precedes).sum(axis=0) + np.outer([0, 1], own)
    return (1 + ranges) / 2 if family.kind.unordered else ranges
