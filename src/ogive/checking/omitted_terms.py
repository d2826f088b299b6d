"""Score tests for each predictor and the fitted value, in each direction, from sums over the rows."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from ogive.checking.directions import Direction, list_auxiliary_directions, list_location_directions
from ogive.checking.score_statistics import NO_EVIDENCE, ScoreMoments, ScoreTest, run_score_test
from ogive.design.design import Block, Design
from ogive.families import Distribution
from ogive.numerics import Array, Integers
from ogive.numerics.bins import build_indicator
from ogive.numerics.threads import sum_parallel
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.row_sampling import draw_systematic_sample
from ogive.results.settings import get_numeric_values

NUMERIC_BINS = 9  # they retain 85% of the information about a quadratic in a normal predictor
OUTER_EDGE = 1.75  # as a normal score. The outer bins are small, as a curve departs most from a line there
MAX_FACTOR_BINS = 30  # the levels of a larger factor are pooled
EXCERPT_ROWS = 20_000  # rows for estimating the bin edges; the bins' fractions then have errors under 0.01
# The draws only estimate means and variances. With many rows, the variances are a small correction.
ROW_DRAW_BUDGET, MIN_DRAWS, MAX_DRAWS = 2_000_000, 64, 500
PREDICTORS_PER_PASS = 100  # a pass holds up to 0.7 MB for each, so this bounds the memory of a wide model


def thin_for_checks(result: Result, draw_count: int) -> Predictor:
    """Each row is conditional on the earlier ones of its series, which makes the residuals independent."""
    return Predictor.from_result(result).thin_draws(draw_count).given_series(result, has_later=False)


def thin_for_scores(result: Result) -> Predictor:
    return thin_for_checks(
        result, int(np.clip(ROW_DRAW_BUDGET // result.data.row_count, MIN_DRAWS, MAX_DRAWS))
    )


@dataclass(frozen=True)
class Binning:
    edges: Array  # interior edges only
    centres: Array

    @classmethod
    def from_values(cls, values: Array, weight: Array, bin_count: int) -> Binning:
        """The edges are quantiles, unless there are few enough values for one bin each."""
        distinct, probabilities = np.unique(values), ndtr(np.linspace(-OUTER_EDGE, OUTER_EDGE, bin_count - 1))
        if len(distinct) <= bin_count:
            return cls((distinct[1:] + distinct[:-1]) / 2, distinct)
        sample = values[
            draw_systematic_sample(np.argsort(values), weight, int(min(weight.sum(), EXCERPT_ROWS)))
        ]
        edges = np.unique(np.quantile(sample, probabilities))
        if len(edges) < bin_count / 2:  # most rows have the same value
            edges = np.unique([*edges, *np.quantile(distinct, probabilities)])
        bins, size = np.searchsorted(edges, values), len(edges) + 1
        return cls(edges, np.bincount(bins, weight * values, size) / np.bincount(bins, weight, size).clip(1))


@dataclass(frozen=True)
class BinnedScores:
    """The scores in one direction, summed in each bin of one variable."""

    moments: ScoreMoments
    # Both are vectors, or matrices if the bins' scores are correlated.
    squares: Array  # the sum of the squared scores, which estimates their variance under any model
    information: Array  # their variance under the fitted model, scaled for any overall overdispersion
    centres: Array
    relative_error: float  # as `run_score_test` takes it

    def test_contrasts(self, min_degree: int, max_degree: int | None = None) -> ScoreTest:
        """Test the polynomials of these degrees in the bins' centres, or every contrast from `min_degree`.

        The variance is the larger of the two estimates, so that neither overdispersion nor a few improbable
        outcomes can imitate a pattern.
        """
        matrices = [np.diag(each) if each.ndim == 1 else each for each in (self.squares, self.information)]
        variance = np.maximum(*map(np.diagonal, matrices))
        used = variance > 1e-12 * variance.max()
        if used.sum() <= min_degree:
            return NO_EVIDENCE
        x, root = self.centres[used], np.sqrt(variance[used])[:, None]
        powers = np.vander((x - x.mean()) / (np.ptp(x) or 1), (max_degree or min_degree) + 1, increasing=True)
        basis = np.linalg.qr(root * powers, "complete").Q / root
        contrasts = basis[:, min_degree : max_degree and max_degree + 1]
        robust, fitted = (contrasts.T @ matrix[np.ix_(used, used)] @ contrasts for matrix in matrices)
        excess, axes = np.linalg.eigh(robust - fitted)
        covariance = fitted + (axes * excess.clip(0)) @ axes.T
        # The contrasts have unit scale. In matched pairs, symmetry leaves an even one only rounding error.
        covariance[np.abs(covariance) < 1e-9] = 0
        scores = self.moments.apply_matrix(contrasts.T @ np.eye(len(used))[used])
        return run_score_test(scores, covariance, self.relative_error)


@dataclass(frozen=True)
class DirectionScores:
    direction: Direction
    by_fitted_value: BinnedScores
    by_predictor: dict[str, BinnedScores]


def compute_binned_scores(result: Result) -> list[DirectionScores]:
    design, excerpt, predictor = result.design, result.sample_block(EXCERPT_ROWS), thin_for_scores(result)
    assert excerpt.cases is not None
    typical, binnings = predictor.average_draws().build_distribution(excerpt), {}
    for name in result.predictors:
        bin_count = NUMERIC_BINS if design.profiles[name].levels is None else MAX_FACTOR_BINS
        values = get_numeric_values(design, excerpt.cases, name)
        binnings[name] = Binning.from_values(values, excerpt.weight, bin_count)
    directions = [*list_location_directions(typical), *list_auxiliary_directions(typical, excerpt.weight)]
    fitted_binnings = [
        Binning.from_values(_compute_fitted_values(typical, entry)[:, 0], excerpt.weight, NUMERIC_BINS)
        for entry in directions
    ]
    blocks, scores = result.build_blocks(), list[DirectionScores]()
    for names in list(itertools.batched(binnings, PREDICTORS_PER_PASS, strict=False)) or [()]:
        batch = {name: binnings[name] for name in names}
        accumulator = _Accumulator(design, predictor, directions, fitted_binnings, batch)
        sums = zip(directions, fitted_binnings, blocks.sum_results(accumulator.sum_block), strict=True)
        batch_scores = [_split_sums(direction, fitted, batch, *entry) for direction, fitted, entry in sums]
        for earlier, later in zip(scores, batch_scores, strict=False):
            earlier.by_predictor.update(later.by_predictor)
        scores = scores or batch_scores
    return scores


def _compute_fitted_values(distribution: Distribution, direction: Direction) -> Array:
    """Return the fitted value by which rows are binned."""
    if direction.level is None:
        return distribution.location
    probability = distribution.compute_curves()[direction.level].clip(1e-12, 1 - 1e-12)
    return np.log(probability / (1 - probability))


def _split_sums(
    direction: Direction,
    fitted_binning: Binning,
    binnings: dict[str, Binning],
    scores: Array,
    moments: Array,
    totals: Array,
) -> DirectionScores:
    (squares, curvatures), (scale, products) = moments.T, totals
    total_squares, total_curvature = moments[: len(fitted_binning.centres)].sum(axis=0)
    # The observed curvature of a scale parameter rises with its score. Removing a third of that dependence
    # makes the statistic match the likelihood ratio to second order, which is accurate in small samples.
    information = curvatures - products.mean() / (total_squares or 1) * scores.mean(axis=1) / 3
    # Heavy tails or overdispersion raise the variance in every bin, even one that has no outlier.
    if 0 < total_curvature < total_squares:
        information *= total_squares / total_curvature
    # The total curvature measures the scores' scale. The factor of 2 allows for its being only a proxy.
    relative_error = float(np.fmin(2 * scale.std() / scale.mean(), 1))
    if direction.aspect != "location":
        # Its contrasts are already near orthogonal to the fitted parameters, and for a weakly identified
        # parameter the scores' posterior variance is almost all due to their scale. So none is subtracted.
        relative_error = 1.0
    all_binnings = [fitted_binning, *binnings.values()]
    starts = np.cumsum([len(entry.centres) for entry in all_binnings])[:-1]
    parts = zip(
        *(np.split(entry, starts) for entry in (scores, squares, information)), all_binnings, strict=True
    )
    first, *others = (
        BinnedScores(
            ScoreMoments.from_draws(bin_scores), bin_squares, bin_information, binning.centres, relative_error
        )
        for bin_scores, bin_squares, bin_information, binning in parts
    )
    return DirectionScores(direction, first, dict(zip(binnings, others, strict=True)))


@dataclass(frozen=True)
class _Accumulator:
    """The state that a worker needs to sum the scores of a block."""

    design: Design
    predictor: Predictor
    directions: list[Direction]
    fitted_binnings: list[Binning]  # for each direction
    binnings: dict[str, Binning]

    def sum_block(self, block: Block) -> tuple[tuple[Array, Array, Array], ...]:
        """Return the sums for each direction, whose bins are the fitted value's and then each predictor's."""
        assert block.cases is not None
        bins, bin_count = np.empty((len(block.weight), len(self.binnings)), np.int32), 0
        for column, (name, binning) in zip(bins.T, self.binnings.items(), strict=True):
            column[:] = bin_count + binning.edges.searchsorted(
                get_numeric_values(self.design, block.cases, name)
            )
            bin_count += len(binning.centres)
        typical = self.predictor.average_draws().build_distribution(block)
        return sum_parallel(
            lambda rows: self._sum_tile(block, rows, typical.select_rows(rows), bins[rows], bin_count),
            self.predictor.split_tiles(block),
            batch=8,  # a tile's sums take about 70 kB for each predictor
        )

    def _sum_tile(
        self, block: Block, rows: slice, typical: Distribution, bins: Integers, bin_count: int
    ) -> tuple[tuple[Array, Array, Array], ...]:
        distribution, weight, sums = self.predictor.build_distribution(block, rows), block.weight[rows], []
        log_likelihood, by_predictor = (
            distribution.compute_log_likelihood(),
            build_indicator(bins, weight, bin_count),
        )
        # The posterior mean of an absorbed intercept is independent of the residuals, unlike its draws.
        is_pooled = bool(self.design.pooled_groupings)
        for direction, binning in zip(self.directions, self.fitted_binnings, strict=True):
            score, curvature = direction.compute_derivatives(distribution, log_likelihood)
            # A group's effect was fitted to these same rows, so bins of its posterior mean would sort the
            # rows by their outcomes. Given a draw's own value, the scores have a mean of zero.
            fitted_bins = binning.edges.searchsorted(
                _compute_fitted_values(distribution if is_pooled else typical, direction)
            )
            moments = np.column_stack([np.einsum("rd,rd->r", score, score), curvature.sum(axis=1)])
            moments /= score.shape[1]
            if is_pooled:
                fitted_scores, *fitted_sums = (
                    _sum_by_draw(fitted_bins, weight[:, None] * values, len(binning.centres))
                    for values in (score, score * score, curvature)
                )
                fitted_moments = np.mean(fitted_sums, axis=2).T
            else:
                by_fitted = build_indicator(fitted_bins, weight, len(binning.centres))
                fitted_scores, fitted_moments = by_fitted @ score, by_fitted @ moments
            sums.append(
                (
                    np.vstack([fitted_scores, by_predictor @ score]),
                    np.vstack([fitted_moments, by_predictor @ moments]),
                    np.array([weight @ np.abs(curvature), weight @ (curvature * score)]),
                )
            )
        return tuple(sums)


def _sum_by_draw(bins: Integers, values: Array, bin_count: int) -> Array:
    """Return the (bin, draw) sums of (row, draw) `values`, whose `bins` differ between draws."""
    draw_count = bins.shape[1]
    cells = (bins * draw_count + np.arange(draw_count)).ravel()
    return np.bincount(cells, values.ravel(), bin_count * draw_count).reshape(bin_count, draw_count)
