"""Score tests for a model of matched sets, from the residuals within each set."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ogive.checking.directions import Direction
from ogive.checking.omitted_terms import NUMERIC_BINS, BinnedScores, Binning, DirectionScores, thin_for_scores
from ogive.checking.score_statistics import ScoreMoments, ScoreTest, combine_tests, run_score_test
from ogive.design.design import Block
from ogive.families import Distribution
from ogive.families.matched import require_sets
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.bins import build_indicator
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.settings import get_numeric_values

# The reciprocal of a bound on the excess kurtosis of a set's score, above which the score is near normal.
# A 2 by 2 table needs about five expected rows in its smallest cell.
MIN_EFFECTIVE_SIZE = 5.0
MAX_TESTED_SETS, MAX_TESTED_COLUMNS = 200, 20  # the largest sets, and the first columns


@dataclass(frozen=True)
class SetResiduals:
    """`curvature` and `squares` are each row's weighted posterior means."""

    result: Result
    predictor: Predictor
    block: Block
    curvature: Array  # as in `RowDerivatives`
    squares: Array  # of the residuals

    @classmethod
    def from_result(cls, result: Result) -> SetResiduals:
        predictor, [block] = thin_for_scores(result), result.build_blocks().collect(lambda block: block)

        def average_tile(distribution: Distribution, rows: slice) -> Array:
            _, residuals, curvature = require_sets(distribution).evaluate_sets(2)
            return np.array([curvature.mean(axis=1), (residuals**2).mean(axis=1) / block.weight[rows]])

        return cls(result, predictor, block, *np.hstack(predictor.map_tiles(block, average_tile)))

    def compute_binned_scores(self) -> DirectionScores:
        """Bin the rows by their fitted log-odds within the set, and by each predictor that is a number."""
        design, block = self.result.design, self.block
        assert block.cases is not None
        # Group effects were fitted to these same rows, so they would sort the rows by their outcomes.
        typical = self.predictor.average_draws().build_distribution(replace(block, groups=[]))
        names = [name for name in self.result.compared_predictors if design.profiles[name].levels is None]
        variables = [require_sets(typical).marginal.eta[:, 0].round(9)]
        variables += [get_numeric_values(design, block.cases, name) for name in names]
        binnings = [Binning.from_values(values, block.weight, NUMERIC_BINS) for values in variables]
        indicators = [
            _build_indicator(binning.edges.searchsorted(values), len(binning.centres))
            for binning, values in zip(binnings, variables, strict=True)
        ]
        binned = []
        for binning, indicator, scores in zip(
            binnings, indicators, self._sum_scores(indicators), strict=True
        ):
            columns = block.sets.subtract_means(indicator.T.toarray(), self.curvature)
            squares, information = (columns.T * each @ columns for each in (self.squares, self.curvature))
            binned.append(
                BinnedScores(ScoreMoments.from_draws(scores), squares, information, binning.centres, 0)
            )
        direction = Direction("location", lambda distribution, _: distribution, eta_slope=1.0)
        return DirectionScores(direction, binned[0], dict(zip(names, binned[1:], strict=True)))

    def test_common_slopes(self) -> dict[str, ScoreTest]:
        """Test, by predictor, whether its slopes differ between the sets that are large enough to show it.

        For a binary predictor it is like the test of Breslow and Day.
        """
        design, sets = self.result.design, self.block.sets
        varying = set(list_variables(p.factor for x in design.groupings for c in x.columns for p in c.parts))
        candidates = [
            (names[0], values)
            for column, values in zip(design.columns, self.block.matrix, strict=False)
            if len(names := list_variables(part.factor for part in column.parts)) == 1
            if names[0] not in varying
        ]
        tests: dict[str, list[ScoreTest]] = {}
        for name, values in candidates[:MAX_TESTED_COLUMNS]:
            centred = sets.subtract_means(values[:, None], self.curvature)[:, 0]
            information, fourth = (sets.sum_rows(self.curvature * centred**power) for power in (2, 4))
            large = np.flatnonzero(information**2 > MIN_EFFECTIVE_SIZE * fourth)
            if len(large := large[np.argsort(-information[large])[:MAX_TESTED_SETS]]) > 1:
                by_set = _build_indicator(sets.codes, len(sets.sizes))[large] * centred
                scores = ScoreMoments.from_draws(self._sum_scores([by_set])[0])
                tests.setdefault(name, []).append(run_score_test(scores, np.diag(information[large])))
        return {name: combine_tests(each) for name, each in tests.items()}

    def _sum_scores(self, matrices: list[sparse.csc_array]) -> list[Array]:
        """Return the product of each (score, row) matrix with the (row, draw) weighted residuals."""
        stacked = sparse.vstack(matrices, format="csc")

        def sum_tile(distribution: Distribution, rows: slice) -> Array:
            return stacked[:, rows] @ require_sets(distribution).evaluate_sets(1)[1]

        sizes = [matrix.shape[0] for matrix in matrices]
        return np.split(self.predictor.sum_tiles(self.block, sum_tile), np.cumsum(sizes)[:-1])


def _build_indicator(bins: np.ndarray, bin_count: int) -> sparse.csc_array:
    return build_indicator(bins[:, None], np.ones(len(bins)), bin_count)
