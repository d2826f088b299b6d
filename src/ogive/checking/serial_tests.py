"""Score tests for correlation between the rows of a timeline.

At the true parameters the rows' scores are independent, so their products have a mean of zero. Averaged over
the posterior they still do, although fitted effects make the residuals negatively correlated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from ogive.checking.directions import list_location_directions
from ogive.checking.group_slopes import MIN_BATCH_DRAWS, run_variance_test, sum_group_products
from ogive.checking.score_statistics import ScoreMoments, ScoreTest, run_score_test
from ogive.checking.timelines import Timeline
from ogive.design.design import Block
from ogive.numerics import Array, Integers
from ogive.numerics.bins import build_indicator
from ogive.numerics.threads import map_parallel, split_range
from ogive.results.predictor import TILE_SIZE, GroupDraws, Predictor

NEGATIVE_TAIL_SHARE = 0.2  # of the false alarms; a negative correlation is rare, and widens no interval
MIN_CENTRED_SERIES = 4  # at one time; centring fewer would lose over a quarter of the information


class RowScores(NamedTuple):
    scores: Array  # (row, draw)
    information: Array
    predictor: Predictor  # with those draws


class Statistic(Protocol):
    def sum_scores(self, rows: RowScores) -> Array:
        """Return a (sum, draw) array."""

    def run_test(self, sums: Array) -> ScoreTest: ...


def _build_indicator(codes: Integers, weight: Array) -> sparse.csc_array:
    return build_indicator(codes[:, None], weight, codes.max() + 1)


@dataclass(frozen=True)
class CellScores:
    """Sums the rows' scores in each cell, and removes what the series share at each time.

    A shock or a missed curve that is common to all the series then cannot pass for an autoregression.
    """

    timeline: Timeline
    weight: Array
    # A group term with an intercept for each cell takes up its scores, so those intercepts are used instead.
    effects: tuple[int, Integers] | None = None  # the term's index, and each cell's group

    @cached_property
    def _indicators(self) -> tuple[sparse.csc_array, sparse.csc_array]:
        codes, weight = self.timeline.cell_codes, self.weight
        return _build_indicator(codes, weight), _build_indicator(codes, weight**2 / self.timeline.counts)

    @cached_property
    def _times(self) -> tuple[Integers, Array]:
        """Each cell's index among the times, and its weight in that time's mean."""
        _, codes, counts = np.unique(self.timeline.cell_times, return_inverse=True, return_counts=True)
        return codes, ((counts >= MIN_CENTRED_SERIES) / counts)[codes]

    @property
    def is_centred(self) -> bool:
        """Whether most cells are, so that the scores no longer show a curve or season in time."""
        return bool(np.mean(self._times[1] > 0) > 0.5)

    def compute_scores(self, rows: RowScores) -> tuple[Array, Array]:
        """Return the (cell, draw) scores and their variances, both scaled to a mean square of 1."""
        if self.effects is None:
            scores, information = self._indicators[0] @ rows.scores, self._indicators[1] @ rows.information
        else:
            scores = _compute_innovations(rows.predictor.groups[self.effects[0]])[self.effects[1]]
            information = np.ones(scores.shape)
        codes, weight = self._times
        if weight.any():
            scores -= (_build_indicator(codes, weight) @ scores)[codes]
            information *= 1 - weight[:, None]
        scale = np.sqrt((scores * scores).mean(axis=0)).clip(1e-150)
        return scores / scale, information / np.abs(information.mean(axis=0)).clip(1e-300)


def _compute_innovations(term: GroupDraws) -> Array:
    """Return the (level, draw) intercepts, each standardised given the earlier ones of any series."""
    effects = term.effects[:, 0]
    if not term.grouping.series:
        return effects
    effects = effects + (term.reference.effects[:, 0] if term.reference else 0)
    windows = term.grouping.series.structure.windows
    means, variances = windows.predict_targets(
        windows.compute_covariances(term.scales[1:].T), effects[windows.neighbours]
    )
    return (effects - means) / np.sqrt(variances)


@dataclass(frozen=True)
class LagStatistic:
    """The products of the scores of cells that are `lags` apart."""

    cells: CellScores
    lags: Sequence[int] = (1,)
    has_negative_tail: bool = False
    clusters: Integers | None = None  # of each cell; only pairs from different ones count

    def find_pairs(self, lag: int) -> Integers:
        later = self.cells.timeline.find_pairs(lag)
        return later if self.clusters is None else later[self.clusters[later] != self.clusters[later - lag]]

    def sum_scores(self, rows: RowScores) -> Array:
        (scores, information), sums = self.cells.compute_scores(rows), []
        for lag in self.lags:
            later = self.find_pairs(lag)
            first, second = scores[later - lag], scores[later]
            products, squares = first * second, (first * first + second * second) / 2
            correlation = products.sum(axis=0) / squares.sum(axis=0).clip(1e-300)
            errors = products - correlation * squares
            if self.clusters is not None:
                errors = _build_indicator(self.clusters[later], np.ones(len(later))) @ errors
            fitted_variance = (information[later - lag] * information[later]).sum(axis=0)
            sums += [products.sum(axis=0), fitted_variance, (errors * errors).sum(axis=0), correlation]
        return np.array(sums)

    def run_test(self, sums: Array) -> ScoreTest:
        """The variance is the larger of two estimates, so that outliers cannot imitate a pattern."""
        variances = np.maximum(sums[1::4].mean(axis=1), sums[2::4].mean(axis=1))
        test = run_score_test(ScoreMoments.from_draws(sums[::4]), np.diag(variances))
        if len(self.lags) > 1 or not test.degrees:
            return test
        z = np.copysign(np.sqrt(test.statistic), sums[0].mean())
        if not self.has_negative_tail:
            return test._replace(p_value=float(ndtr(-z)))
        p_value = min(ndtr(-z) / (1 - NEGATIVE_TAIL_SHARE), ndtr(z) / NEGATIVE_TAIL_SHARE, 1)
        return test._replace(p_value=float(p_value))


@dataclass(frozen=True)
class GroupStatistic:
    """The products of the scores of rows that have the same code, as for an omitted group term."""

    codes: Integers
    weight: Array
    cells: CellScores | None = None  # if the codes are those of cells

    def sum_scores(self, rows: RowScores) -> Array:
        scores = self.cells.compute_scores(rows)[0] if self.cells else rows.scores
        scores = scores / np.sqrt(self.weight @ scores**2 / self.weight.sum()).clip(1e-150)
        return sum_group_products(_build_indicator(self.codes, self.weight), self.weight, scores)

    def run_test(self, sums: Array) -> ScoreTest:
        return run_variance_test(*sums)


class ScoreSums(NamedTuple):
    """For one direction of the location: each statistic's sums, and each row's means over the draws."""

    by_statistic: list[Array]
    scores: Array
    information: Array


def sum_statistics(predictor: Predictor, block: Block, statistics: Sequence[Statistic]) -> list[ScoreSums]:
    directions = list_location_directions(predictor.average_draws().build_distribution(block))

    def sum_draws(draws: slice) -> list[ScoreSums]:
        selected, sums = predictor.select_draws(draws), []
        distribution = selected.build_distribution(block)
        log_likelihood = distribution.compute_log_likelihood()
        for direction in directions:
            rows = RowScores(*direction.compute_derivatives(distribution, log_likelihood), selected)
            means = (values.sum(axis=1) / predictor.draw_count for values in rows[:2])
            sums.append(ScoreSums([statistic.sum_scores(rows) for statistic in statistics], *means))
        return sums

    def join_batches(batches: Sequence[ScoreSums]) -> ScoreSums:
        by_statistic, scores, information = zip(*batches, strict=True)
        joined = [np.hstack(parts) for parts in zip(*by_statistic, strict=True)]
        return ScoreSums(joined, np.sum(scores, axis=0), np.sum(information, axis=0))

    batches = split_range(predictor.draw_count, max(TILE_SIZE // len(block.weight), MIN_BATCH_DRAWS))
    return list(map(join_batches, zip(*map_parallel(sum_draws, batches), strict=True)))
