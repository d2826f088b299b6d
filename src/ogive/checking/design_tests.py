"""Tests whose reference distributions allow for a sampling design."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import fdtrc, stdtr

from ogive.checking.proportionality import ProportionalityTest
from ogive.checking.score_statistics import NO_EVIDENCE, ScoreTest, combine_tests
from ogive.checking.tail_probability import RANK_TOLERANCE, whiten_draws
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.results.design_based.coordinates import FreeCoordinates, RowScores
from ogive.results.design_based.leverage import Leverage, WorkingModel, compute_t_variances
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.settings import get_numeric_values
from ogive.tables.sampling import SamplingUnits

CURVE_POWERS = 2, 3
CLIP_PROBABILITIES = 0.02, 0.98  # of a variable, so that no outlier dominates its powers
MIN_ADDED_NORM = 1e-3  # relative to a column's own; with less, the model's columns already span it


def compute_wald_probability(draws: Array, degrees: float, max_degrees: float) -> float:
    """Return the p-value that (dimension, draw) `draws` are 0, or NaN if the df are too few.

    `degrees` is the typical df of one dimension, and `max_degrees` stands for that of a covariance. The test
    is Hotelling's, as in Pustejovsky and Tipton (2018), "Small-sample methods for cluster-robust variance
    estimation and hypothesis testing in fixed effects models".
    """
    count, transform = len(draws), whiten_draws(draws)[0]
    wishart_degrees = (count + 1) / (2 / degrees + (count - 1) / max_degrees)
    if (denominator := wishart_degrees - count + 1) < 1 or len(transform) < count:
        return np.nan
    squares = np.square(transform @ draws.mean(axis=1)).sum() * draws.shape[1]
    squares *= compute_t_variances(np.array([degrees]))[0]
    return float(fdtrc(count, denominator, squares * denominator / (wishart_degrees * count)))


@dataclass(frozen=True)
class _ColumnTester:
    """Score tests of columns that one linear predictor omits."""

    columns: Array  # (row, column): those that it has
    scores: Array
    root: Array  # of each row's weighted curvature
    working: WorkingModel

    @classmethod
    def from_scores(
        cls, units: SamplingUnits, weight: Array, columns: Array, scores: Array, curvatures: Array
    ) -> _ColumnTester:
        working = WorkingModel.from_scores(units, weight, scores, curvatures)
        return cls(columns, scores, np.sqrt(weight * curvatures), working)

    @cached_property
    def _basis(self) -> tuple[Array, Array]:
        """The (row, column) span of `columns`, and the same times `root`, which is orthonormal."""
        weighted, lengths, axes = np.linalg.svd(self.columns * self.root[:, None], full_matrices=False)
        is_spanned = lengths > RANK_TOLERANCE * lengths.max(initial=0)
        return self.columns @ (axes[is_spanned].T / lengths[is_spanned]), weighted[:, is_spanned]

    def test_column(self, values: Array) -> ScoreTest:
        (basis, weighted), working = self._basis, self.working
        added = values - basis @ (self.root * values @ weighted)
        if not (norm := np.linalg.norm(self.root * added)) > MIN_ADDED_NORM * np.linalg.norm(
            self.root * values
        ):
            return NO_EVIDENCE
        leverage = Leverage.from_columns(np.column_stack([weighted, self.root * added / norm]), working)
        fractions, scores = leverage.axes[-1] ** 2, self.scores * added
        variance = np.square(working.units.compute_deviations(scores[:, None], working.weight)).sum()
        if not variance > 0 or fractions @ (leverage.missing_variances > 0) > 0.5:
            return NO_EVIDENCE
        statistic = (working.weight @ scores) ** 2 / (variance * (fractions @ leverage.variance_factors))
        p_value = 2 * stdtr(1 / (fractions @ (1 / leverage.degrees)), -np.sqrt(statistic))
        return ScoreTest(float(statistic), 1.0, float(p_value))


def _differentiate_rows(coordinates: FreeCoordinates) -> RowScores:
    draws = coordinates.draws
    return coordinates.differentiate_rows(draws.mean(axis=0), np.atleast_2d(np.cov(draws.T)))


def run_curve_tests(result: Result, names: list[str]) -> tuple[ScoreTest, list[ScoreTest]]:
    """Return score tests for a curve in the linear predictor itself, and in each variable of `names`."""
    if not result.names.coefficients:
        return NO_EVIDENCE, [NO_EVIDENCE] * len(names)
    coordinates, design = FreeCoordinates.from_result(result), result.design
    block, scores = coordinates.block, _differentiate_rows(coordinates)
    assert block.cases is not None
    tests: list[list[ScoreTest]] = [[] for _ in range(1 + len(names))]
    for index, name in enumerate(result.family.predictor_names):
        if index and name in design.formula.right_sides:  # an auxiliary parameter's own formula
            continue
        columns = scores.design[:, coordinates.predictors == index]
        if not result.family.has_intercept:
            columns = np.column_stack([columns, np.ones(len(columns))])
        derivatives = scores.by_eta[index], scores.curvatures[index]
        tester = _ColumnTester.from_scores(coordinates.units, block.weight, columns, *derivatives)
        eta = (
            Predictor.from_result(coordinates.result)
            .average_draws()
            .compute_eta(block, predictor=index)[:, 0]
        )
        variables = [eta - block.offsets[index], *(get_numeric_values(design, block.cases, x) for x in names)]
        for variable_tests, values in zip(tests, variables, strict=True):
            low, high = np.quantile(values, CLIP_PROBABILITIES)
            if high - low > RANK_TOLERANCE * abs(high):
                scaled = (values.clip(low, high) - np.median(values)) / (high - low)
                variable_tests += [tester.test_column(scaled**power) for power in CURVE_POWERS]
    calibration, *curves = map(combine_tests, tests)
    return calibration, curves


def run_hazard_change_tests(result: Result) -> dict[tuple[str, int], ProportionalityTest]:
    """Test whether each predictor's hazard ratio, for each cause, changes at the median time of an event."""
    censored = result.record.censored
    if not (result.family.has_baseline_hazard and result.design.formula.left.event):
        return {}
    if censored.get("on the left") or censored.get("to an interval"):
        return {}
    coordinates = FreeCoordinates.from_result(result)
    block, response = coordinates.block, coordinates.block.response
    time = np.median(response.value[~response.censored])
    entry = response.lower_bound if len(response.lower_bound) else -np.inf
    ends = np.minimum(response.value, np.maximum(entry, time))
    upper = np.where(ends < response.value, np.inf, response.interval_upper)
    shortened = replace(
        block, response=response._replace(value=ends, interval_lower=ends, interval_upper=upper)
    )
    whole, early = (
        _differentiate_rows(coordinates),
        _differentiate_rows(replace(coordinates, block=shortened)),
    )
    # Each row is split in two, at that time.
    rows, is_late = np.tile(np.arange(len(ends)), 2), np.repeat([0.0, 1.0], len(ends))
    codes = response.stratum if len(response.stratum) else np.zeros(len(ends))
    strata, tests = np.equal.outer(codes, np.unique(codes)), dict[tuple[str, int], ProportionalityTest]()
    for cause in range(len(result.family.predictor_names)):
        columns = np.hstack([whole.design[:, coordinates.predictors == cause], strata])[rows]
        scores, curvatures = (
            np.append(part[cause], total[cause] - part[cause])
            for part, total in [(early.by_eta, whole.by_eta), (early.curvatures, whole.curvatures)]
        )
        columns = np.hstack([columns, strata[rows] * is_late[:, None]])
        tester = _ColumnTester.from_scores(
            coordinates.units[rows], block.weight[rows], columns, scores, curvatures.clip(0)
        )
        by_name: dict[str, list[ScoreTest]] = {}
        for column, values in zip(result.design.columns, block.matrix, strict=False):
            names = list_variables(part.factor for part in column.parts)
            if column.predictor == cause and len(names) == 1 and names[0] in result.compared_predictors:
                test = tester.test_column((values - values.mean())[rows] * is_late)
                by_name.setdefault(names[0], []).append(test)
        tests |= {(name, cause): ProportionalityTest(combine_tests(x), 0.0) for name, x in by_name.items()}
    return tests
