"""Estimate sums over many rows from a weighted sample of them, with a bound on the error."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ogive.design.design import Block
from ogive.families import Distribution
from ogive.numerics import Array, Integers
from ogive.results.draw_regression import DrawRegression
from ogive.results.predictor import Predictor
from ogive.results.quantities import Quantity
from ogive.tables.cases import Cases

MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 16, 8192  # in rows
IMPORTANCE_DRAW_COUNT = 8  # they give the spread of a row's predictions to within a factor of two
STRATUM_RATIO = 4.0  # between sampling rates. Rows up to twice the average importance share the lowest


def estimate_sums(
    predictor: Predictor,
    regression: DrawRegression,
    pilot_sums: Array,
    draw_sample: Callable[[int], Cases],
    sum_sample: Callable[[Predictor, Cases], Array],
    max_size: int,
    max_error: float,
) -> Array | None:
    """Return (scenario, curve, draw) sums, or None if `max_size` rows do not reach `max_error` posterior sds.

    A sample is evaluated in every draw. It is corrected by its error in the draws of `regression.pilot`, in
    which `pilot_sums` are those of every row.
    """
    size, tolerance = MIN_SAMPLE_SIZE, max_error * _append_contrasts(pilot_sums).std(axis=-1)
    while size <= max_size:
        sample = draw_sample(size)
        difference = pilot_sums - sum_sample(regression.pilot, sample)
        if (regression.estimate_error(_append_contrasts(difference)) <= tolerance).all():
            return sum_sample(predictor, sample) + regression.predict_all_draws(difference)
        size *= 2
    return None


def sort_rows(predictor: Predictor, block: Block) -> Integers:
    """Return the row indices in the order of their predictions."""
    return np.argsort(predictor.average_draws().build_distribution(block).location[:, 0])


def build_sampler(
    predictor: Predictor, quantity: Quantity, predictor_count: int, cases: Cases, block: Block
) -> Callable[[int], Cases]:
    """Return a function from a size to a sample that favours the rows that are least linear in the draws.

    Those have the most uncertain predictions, as at the outlying values of a skewed predictor. `quantity`
    depends on the first `predictor_count` linear predictors.
    """
    thinned = predictor.thin_draws(IMPORTANCE_DRAW_COUNT)

    def measure_tile(distribution: Distribution, rows: slice) -> Array:
        others = (thinned.compute_eta(block, rows, k) for k in range(1, predictor_count))
        eta_variance, curve_variance = (
            sum(each.var(axis=1) for each in parts)
            for parts in ([distribution.eta, *others], quantity.evaluate(distribution))
        )
        return np.array([eta_variance, np.sqrt(eta_variance * curve_variance)])

    measures = np.hstack(thinned.map_tiles(block, measure_tile))
    measures[~np.isfinite(measures)] = 0
    relative = measures / np.average(measures, 1, cases.weight, keepdims=True).clip(1e-300)
    # Within a stratum of equal importance, the order of the predictions keeps the sample balanced.
    order, strata = sort_rows(predictor, block), np.log(relative.sum(axis=0).clip(1)) // np.log(STRATUM_RATIO)
    order = order[np.argsort(strata[order], kind="stable")]
    return partial(sample_rows, cases, order, STRATUM_RATIO**strata)


def draw_systematic_sample(order: Integers, weight: Array, count: int) -> Integers:
    """Return `count` row indices, at equal intervals of the cumulative `weight` along `order`."""
    cumulative_weight = np.cumsum(weight[order])
    return order[np.searchsorted(cumulative_weight, (np.arange(count) + 0.5) / count * cumulative_weight[-1])]


def _append_contrasts(sums: Array) -> Array:
    """Append each scenario's difference from the first, which can have a far smaller posterior sd."""
    return np.concatenate([sums, sums[1:] - sums[0]])


def sample_rows(cases: Cases, order: Integers, importance: Array, count: int) -> Cases:
    """Return a weighted systematic sample of about `count` rows, in proportion to weight times `importance`.

    A row that is certain to be drawn is included once, with its own weight.
    """
    sizes = cases.weight * importance
    is_certain = sizes[order] >= sizes.sum() / count
    rows, others = order[is_certain], order[~is_certain]
    weight = cases.weight[rows]
    if total := sizes[others].sum():
        drawn = draw_systematic_sample(others, sizes, max(count - len(rows), 1))
        rows, weight = np.append(rows, drawn), np.append(weight, total / len(drawn) / importance[drawn])
    return replace(cases.select_rows(rows), weight=weight)
