"""Test whether the effects of each mo() are in order.

One Newton step from the posterior mean estimates the steps without the restriction. The statistic is their
squared distance from the nearest steps of one sign. The true steps lie on a line through the origin whose
points all have steps of one sign, so a chi-square with one degree fewer than the steps bounds that distance.
"""

import numpy as np
from scipy.optimize import nnls
from scipy.special import chdtrc

from ogive.checking.directions import list_location_directions
from ogive.checking.omitted_terms import thin_for_scores
from ogive.checking.score_statistics import ScoreTest, combine_tests
from ogive.design.design import Block
from ogive.formula.monotonic import Monotonic
from ogive.model.monotonic import find_curves
from ogive.numerics import Array
from ogive.numerics.threads import sum_parallel
from ogive.results.result import Result

UNIT_ROW_COUNT = 1000  # rows for the size of the finite difference, which need not be precise


def run_order_tests(result: Result) -> dict[Monotonic, ScoreTest]:
    """Return a test for each mo() in the main formula, if the outcome has one location."""
    columns, predictor = result.design.columns, thin_for_scores(result)
    curves = [x for x in find_curves(columns) if len(x.levels) > 1 and not columns[x.average].predictor]
    typical = predictor.average_draws().build_distribution(result.sample_block(UNIT_ROW_COUNT))
    direction, *other_directions = list_location_directions(typical)
    if other_directions or not curves:
        return {}
    factor_sets = [{part.factor for part in x.parts} for x in columns]
    # The margins of a curve's term set its height, so they are estimated again with it.
    indices = [
        k
        for k, factors in enumerate(factor_sets)
        if not columns[k].predictor and any(factors <= factor_sets[x.average] for x in curves)
    ]

    def sum_block(block: Block) -> tuple[Array, Array, Array]:
        def sum_tile(rows: slice) -> tuple[Array, Array, Array]:
            distribution, weight = predictor.build_distribution(block, rows), block.weight[rows]
            score, curvature = direction.compute_derivatives(
                distribution, distribution.compute_log_likelihood()
            )
            matrix = np.vstack([block.matrix[indices, rows], np.ones(len(weight))]) / direction.eta_slope
            row_information = weight * curvature.mean(axis=1)
            return (
                matrix @ (weight * score.mean(axis=1)),
                (matrix * row_information.clip(0)) @ matrix.T,
                np.array([weight @ (score**2).mean(axis=1), row_information.clip(0).sum()]),
            )

        return sum_parallel(sum_tile, predictor.split_tiles(block))

    scores, information, (square_sum, curvature_sum) = result.build_blocks().sum_results(sum_block)
    dispersion = max(square_sum / curvature_sum, 1)  # so that overdispersion cannot imitate a reversal
    means = {column.name: draws.mean() for column, draws in result.coefficients_by_name.values()}
    tests: dict[Monotonic, list[ScoreTest]] = {}
    for curve in curves:
        part = columns[curve.average].monotonic_part
        assert part and isinstance(part.factor, Monotonic)
        steps = np.diff([means[columns[k].name] for k in curve.levels], prepend=0)
        level_indices = [indices.index(k) for k in curve.levels]
        tests.setdefault(part.factor, []).append(
            _test_steps(steps, level_indices, scores / dispersion, information / dispersion)
        )
    return {factor: combine_tests(each) for factor, each in tests.items()}


def _test_steps(steps: Array, level_indices: list[int], scores: Array, information: Array) -> ScoreTest:
    """Test the fitted `steps`. The coefficients that are not in `level_indices` are unrestricted."""
    scale = np.sqrt(np.where(information.diagonal() > 0, information.diagonal(), 1))
    values, vectors = np.linalg.eigh(information / np.outer(scale, scale))
    is_identified = values > 1e-10 * values.max()
    roots, vectors = np.sqrt(values[is_identified]), vectors[:, is_identified]
    # A least-squares problem with the same quadratic form as the log-likelihood.
    matrix, residuals = (vectors * roots).T * scale, vectors.T @ (scores / scale) / roots
    step_matrix = matrix[:, level_indices] @ np.tri(len(steps))
    free_matrix = np.delete(matrix / scale, level_indices, axis=1)
    projection = np.eye(len(matrix)) - free_matrix @ np.linalg.pinv(free_matrix, 1e-7)
    target = projection @ (step_matrix @ steps + residuals)
    distance = min(nnls(sign * projection @ step_matrix, target)[1] for sign in (1, -1))
    statistic = round(distance**2, 12)  # so that steps of one sign give 0, and not rounding error
    return ScoreTest(statistic, len(steps) - 1, float(chdtrc(len(steps) - 1, statistic)))
