"""A test of whether a slope differs within and between groups, by adding its predictor's group means.

Mundlak (1978), "On the pooling of time series and cross section data".
"""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri, stdtr, stdtrit

from ogive.checking.linearised import (
    LOG_VARIANCE_TOLERANCE,
    LinearisedModel,
    NormalEquations,
    QuadraticExpansion,
    Solution,
    build_typical_predictor,
)
from ogive.checking.remedies import suggest_terms
from ogive.checking.score_statistics import ScoreTest, adjust_p_value
from ogive.design.design import Block, Design
from ogive.design.many_levels import MAX_MEAN_COLUMNS, format_group_mean, varies_within_and_between
from ogive.numerics import Array
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.text import format_estimate, join_estimate

# Adjusted. A difference inflates the fitted variance between groups, which weakens the first test, so below
# this value that variance is estimated again.
MAX_SCREENING_P_VALUE = 0.1
# With few groups it is also estimated again above this statistic per group, as the first cannot exceed 1.
MAX_SCREENED_STATISTIC_PER_GROUP = 0.2
MAX_FURTHER_P_VALUE = 0.01  # adjusted, for each group mean after the first
MAX_ADDED_MEANS = 6  # in one remedy; fitting it finds any others
MIN_INFORMATION_FRACTION = 1e-6  # a group mean with less is already in the span of the design
MAX_VARIANCE_INFLATION = 1e9  # beyond it a column is collinear with others, and has no slope of its own
MAX_NEWTON_STEPS = 15  # a refit usually converges in five
MAX_LINK_STEP = 3.0  # in one row's linear predictor, beyond which a step under a non-linear link overshoots
STEP_TOLERANCE = 0.1  # in standard errors
UPPER_PROBABILITY = 0.975  # for the ends of a 95% interval


class Interval(NamedTuple):
    centre: float
    lower: float
    upper: float


class SlopePair(NamedTuple):
    column_index: int
    term: str  # the formula term for the group mean
    within: Interval
    between: Interval

    @property
    def relative_difference(self) -> float:
        within, between = self.within.centre, self.between.centre
        return abs(between - within) / max(abs(within), abs(between))


@dataclass(frozen=True)
class SlopeComparison:
    grouping_name: str
    test: ScoreTest  # of the largest difference, adjusted for the number of slopes
    pairs: list[SlopePair]  # empty if the test is far from significant

    def format_advice(self, result: Result) -> str:
        """Return a sentence without its capital or its full stop."""
        columns, clauses = result.design.columns, []
        for pair in self.pairs:
            within, between = (
                join_estimate(*format_estimate(*interval)) for interval in (pair.within, pair.between)
            )
            name = result.labeller.format_column(columns[pair.column_index])
            clauses.append(f"that of {name} is {within} within groups and {between} between them")
        return (
            f"slopes differ within and between groups of {result.labeller(self.grouping_name)}, and this "
            f"model mixes the two: on the {result.scales[0].name} scale, with approximate 95% credible "
            f"intervals, {'; '.join(clauses)}. To separate them, "
            f"{suggest_terms(result, [x.term for x in self.pairs])}. A predictor's own slope is then that "
            "within groups, and that of its mean is between minus within"
        )


class _Candidates(NamedTuple):
    """The columns that vary both within and between the groups of one term."""

    term_index: int
    column_indices: list[int]
    terms: list[str]
    means: Array  # (column, row)


def compare_slopes(result: Result, block: Block) -> SlopeComparison | None:
    """Return the comparison for the group term with the largest difference, or None if none applies."""
    design = result.design
    if design.absorbed:  # the refit has no flat effects
        return None
    if result.family.link.is_bounded:  # the Newton steps of the refit would cross its limits
        return None
    if result.family.shares_formula or not (candidates := _find_candidates(design, block)):
        return None
    predictor, test_count = (
        Predictor.from_result(result),
        sum(len(candidate.terms) for candidate in candidates),
    )
    indices = np.flatnonzero([not column.predictor for column in design.all_columns])
    typical, screened = build_typical_predictor(predictor), []
    expansion = QuadraticExpansion.from_predictor(predictor, typical, block)
    for candidate in candidates:
        columns = np.vstack([block.matrix[indices], candidate.means]).T
        if not design.columns[0].parts:  # with an intercept, centring changes no slope and limits rounding
            columns[:, 1:] -= columns[:, 1:].mean(axis=0)
        model = LinearisedModel.from_expansion(expansion, typical, block, candidate.term_index)
        equations = model.build_equations(columns)
        solution = equations.solve()
        selected, statistic = _select_means(solution, len(indices), test_count)
        if selected:
            screened.append((statistic, candidate, selected, model, columns, equations, solution))
    if not screened:
        return None
    statistic, best, selected, model, columns, equations, solution = max(
        screened, key=lambda candidate: candidate[0]
    )
    grouping, p_value = design.groupings[best.term_index], adjust_p_value(chdtrc(1, statistic), test_count)
    if p_value > MAX_SCREENING_P_VALUE and statistic < MAX_SCREENED_STATISTIC_PER_GROUP * len(
        grouping.levels
    ):
        return SlopeComparison(grouping.name, ScoreTest(statistic, 1, p_value), [])

    kept_columns = [*range(len(indices)), *(len(indices) + k for k in selected)]
    columns = columns[:, kept_columns]
    changes, precision = _refit_linearised_model(
        model, columns, equations.select_columns(kept_columns), solution.select_columns(kept_columns)
    )
    covariance = np.linalg.inv(precision)
    variance_inflation = covariance.diagonal() * precision.diagonal()
    if (
        variance_inflation[np.searchsorted(indices, best.column_indices)[selected]].max()
        > MAX_VARIANCE_INFLATION
    ):
        return None
    codes = block.groups[best.term_index][0].codes
    representatives = np.empty(len(grouping.levels), int)
    representatives[codes] = np.arange(len(codes))
    group_level_count = (columns == columns[representatives[codes]]).all(axis=0).sum()
    degrees, pairs = max(len(grouping.levels) - group_level_count, 1), []
    for position, k in enumerate(selected, len(indices)):
        index = best.column_indices[k]
        pair_indices = [int(np.searchsorted(indices, index)), position]
        slope = predictor.coefficients[index - result.family.coefficient_columns.start].mean()
        within, between = slope + changes[pair_indices[0]], slope + changes[pair_indices].sum()
        within_margin = ndtri(UPPER_PROBABILITY) * np.sqrt(covariance[pair_indices[0], pair_indices[0]])
        between_margin = stdtrit(degrees, UPPER_PROBABILITY) * np.sqrt(
            covariance[np.ix_(pair_indices, pair_indices)].sum()
        )
        intervals = (
            Interval(x, x - e, x + e) for x, e in [(within, within_margin), (between, between_margin)]
        )
        pairs.append(SlopePair(index, best.terms[k], *intervals))
    statistic = float(np.max((changes**2 / covariance.diagonal())[len(indices) :]))
    p_value = adjust_p_value(2 * stdtr(degrees, -np.sqrt(statistic)), test_count)
    return SlopeComparison(grouping.name, ScoreTest(statistic, 1, p_value), pairs)


def _find_candidates(design: Design, block: Block) -> list[_Candidates]:
    widths = Counter(column.term for column in design.columns)
    parts = {
        index: column.parts[0]
        for index, column in enumerate(design.columns)
        if not column.predictor and len(column.parts) == 1 and widths[column.term] <= MAX_MEAN_COLUMNS
    }
    candidates = []
    for term_index, grouping in enumerate(design.groupings):
        if grouping.predictor or grouping.structure or grouping.columns[0].parts:
            continue
        codes, weight, varying = block.groups[term_index][0].codes, block.weight, []
        group_weights = np.bincount(codes, weight).clip(1e-300)
        for index, part in parts.items():
            x = block.matrix[index] - block.matrix[index, 0]  # a large mean would cancel the sum of squares
            sums = np.bincount(codes, weighted := weight * x)
            is_varying = varies_within_and_between(group_weights, sums, weighted @ x)
            if is_varying and (term := format_group_mean(part, grouping.by)):
                means = (sums / group_weights + block.matrix[index, 0])[codes]
                varying.append((index, term, means))
        if varying:
            indices, terms, all_means = zip(*varying, strict=True)
            candidates.append(_Candidates(term_index, list(indices), list(terms), np.array(all_means)))
    return candidates


def _select_means(solution: Solution, fitted_count: int, test_count: int) -> tuple[list[int], float]:
    """Select from the columns after the first `fitted_count`, by forward selection.

    Return their indices among those columns, and the chi-square statistic of the first.
    """
    fitted, added = slice(fitted_count), slice(fitted_count, None)
    system = np.column_stack([solution.precision[:, added], solution.gradient])
    minimum = MIN_INFORMATION_FRACTION * solution.precision.diagonal()[added]
    projection = np.linalg.solve(solution.precision[fitted, fitted], system[fitted])
    system = system[added] - solution.precision[added, fitted] @ projection
    selected: list[int] = []
    first_statistic = 0.0
    while len(selected) < MAX_ADDED_MEANS and (usable := system.diagonal() > minimum).any():
        scores = np.divide(
            system[:, -1] ** 2, system.diagonal(), out=np.full(len(usable), -1.0), where=usable
        )
        k = int(scores.argmax())
        if selected and adjust_p_value(chdtrc(1, scores[k]), test_count) > MAX_FURTHER_P_VALUE:
            break
        selected.append(k)
        first_statistic = first_statistic or float(scores[k])
        system = system - np.outer(system[:, k], system[k] / system[k, k])
    return selected, first_statistic


def _refit_linearised_model(
    model: LinearisedModel, columns: Array, equations: NormalEquations, solution: Solution
) -> tuple[Array, Array]:
    """Return the changes in the coefficients of `columns`, and their precision matrix.

    `equations` are those of `model` and `columns`, and `solution` solves them at the fitted variance.
    """
    total_change, family = np.zeros(columns.shape[1]), model.expansion.distribution.family
    max_step = np.inf if family.has_linear_mean else MAX_LINK_STEP
    for _ in range(MAX_NEWTON_STEPS):
        log_factor = equations.estimate_log_variance_factor(solution)
        has_converged = abs(log_factor - solution.log_variance_factor) < LOG_VARIANCE_TOLERANCE
        solution = equations.solve(log_factor, solution.effects)
        has_converged = has_converged or not equations.is_iterative
        if family.is_least_squares:  # the equations do not depend on the point of expansion
            total_change = solution.changes
            if has_converged:
                break
            continue
        model, changes = model.apply_newton_step(columns, solution, max_step)
        total_change += changes
        if has_converged and solution.changes @ solution.gradient < STEP_TOLERANCE**2:
            break
        equations = model.build_equations(columns)
        solution = equations.solve(solution.log_variance_factor, solution.effects)
    return total_change, solution.precision
