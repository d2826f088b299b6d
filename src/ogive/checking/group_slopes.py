"""A score test for between-group variance in a slope that the model treats as constant.

Lin (1997), "Variance component testing in generalised linear models with random effects".
"""

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from ogive.checking.directions import list_location_directions
from ogive.checking.omitted_terms import thin_for_scores
from ogive.checking.replicates import load_all_rows
from ogive.checking.score_statistics import NO_EVIDENCE, ScoreTest, combine_tests, compute_remaining_fraction
from ogive.design.design import Design
from ogive.formula.formula import list_variables
from ogive.numerics import Array, Integers
from ogive.numerics.bins import build_indicator
from ogive.numerics.threads import map_parallel, split_range
from ogive.results.predictor import TILE_SIZE
from ogive.results.result import Result

MAX_COLUMNS = 12  # per predictor, as each column costs a pass over the scores
MIN_BATCH_DRAWS = 4  # a group's rows are needed together, so the work is divided by draws


def run_slope_tests(result: Result) -> dict[tuple[str, int], ScoreTest]:
    """Return the tests by predictor name and grouping index, where the predictor varies within groups."""
    if not (candidates := _find_common_slopes(result.design)) or not (block := load_all_rows(result)):
        return {}
    predictor, weight, columns = thin_for_scores(result), block.weight, {}
    directions = list_location_directions(predictor.average_draws().build_distribution(block))
    for (name, k), indices in candidates.items():
        codes = block.groups[k][0].codes
        standardised = (_standardise_within(codes, block.matrix[index], weight) for index in indices)
        if varying := [x for x in standardised if len(np.unique(codes[x != 0])) > 1]:
            columns[name, k] = varying
    if not columns:
        return {}
    group_codes = {k: block.groups[k][0].codes for _, k in columns}
    indicators = {k: build_indicator(x[:, None], weight, x.max() + 1) for k, x in group_codes.items()}

    def sum_draws(draws: slice) -> Array:
        distribution = predictor.select_draws(draws).build_distribution(block)
        log_likelihood, sums = distribution.compute_log_likelihood(), []
        for direction in directions:
            score, curvature = direction.compute_derivatives(distribution, log_likelihood)
            score /= np.sqrt(weight @ np.abs(curvature) / weight.sum())  # so that it does not vary with sigma
            sums.append(
                [
                    sum(sum_group_products(indicators[k], weight, x[:, None] * score) for x in varying)
                    for (_, k), varying in columns.items()
                ]
            )
        return np.array(sums)

    batches = split_range(predictor.draw_count, max(TILE_SIZE // len(weight), MIN_BATCH_DRAWS))
    sums = np.concatenate(map_parallel(sum_draws, batches), axis=-1)  # (direction, candidate, sum, draw)
    return {
        key: combine_tests([run_variance_test(*direction_sums) for direction_sums in by_direction])
        for key, by_direction in zip(columns, sums.swapaxes(0, 1), strict=True)
    }


def sum_group_products(indicator: sparse.csc_array, weight: Array, scores: Array) -> Array:
    """Return three sums for each draw: of the products of two rows' scores in one group, which have a mean
    of zero; of the squared scores; and an estimate of the variance of the first."""
    squares = scores * scores
    totals, variances = indicator @ scores, indicator @ squares
    total_variance = variances.sum(axis=0)
    product_variance = 2 * ((variances**2).sum(axis=0) - weight @ (squares * squares))
    return np.array([(totals**2).sum(axis=0) - total_variance, total_variance, product_variance])


def run_variance_test(products: Array, squares: Array, product_variance: Array) -> ScoreTest:
    """The reference is the chi-square with the same mean and variance as the groups' squared scores."""
    if not (variance := product_variance.mean()) > 0:
        return NO_EVIDENCE
    # A large statistic varies between draws in proportion to its size, which is no loss of information.
    fitted_fraction = np.array(products.var() / variance / max(1 + products.mean() / squares.mean(), 1))
    z = products.mean() / np.sqrt(variance * compute_remaining_fraction(fitted_fraction, len(products)))
    degrees = 2 * squares.mean() ** 2 / variance
    statistic = max(degrees + z * np.sqrt(2 * degrees), 0)
    return ScoreTest(float(statistic), float(degrees), float(chdtrc(degrees, statistic)))


def _find_common_slopes(design: Design) -> dict[tuple[str, int], list[int]]:
    """Return a predictor's own columns, by its name and each grouping in which its slope does not vary."""
    columns: dict[str, list[int]] = {}
    for index, column in enumerate(design.columns):
        if len(names := list_variables(part.factor for part in column.parts)) == 1 and not column.predictor:
            columns.setdefault(names[0], []).append(index)
    candidates: dict[tuple[str, int], list[int]] = {}
    main_groupings = [grouping for grouping in design.groupings if not grouping.predictor]
    for k, grouping in enumerate(main_groupings):
        if grouping.series or grouping.by in (other.by for other in main_groupings[:k]):
            continue
        # As (1 | g) + (1 | g:f) gives each group its own contrasts of f, finer groupings count too.
        nested_groupings = [x for x in main_groupings if set(grouping.by) <= set(x.by) and not x.series]
        varying = list_variables(
            part.factor for other in nested_groupings for c in other.columns for part in c.parts
        )
        varying += list_variables(factor for other in nested_groupings for factor in other.by)
        candidates |= {
            (name, k): indices[:MAX_COLUMNS] for name, indices in columns.items() if name not in varying
        }
    return candidates


def _standardise_within(codes: Integers, x: Array, weight: Array) -> Array:
    """Return x centred in each group, and scaled so that large groups do not dominate the statistic."""
    _, first, groups = np.unique(codes, return_index=True, return_inverse=True)
    x = x - x[first][groups]  # exactly 0 in a group where it is constant
    x -= (np.bincount(groups, weight * x) / np.bincount(groups, weight))[groups]
    return x / np.sqrt(np.bincount(groups, weight * x * x)).clip(1e-300)[groups]
