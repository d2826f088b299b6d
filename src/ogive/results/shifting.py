"""Distributions with a shifted linear predictor."""

from dataclasses import replace

import numpy as np

from ogive.design.design import Block
from ogive.families import Distribution, Response
from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel
from ogive.numerics.threads import map_parallel, split_range
from ogive.results.predictor import TILE_SIZE, Predictor

MAX_ITERATIONS = 8  # more iterations make no visible difference in a plot
MAX_ETA = 700.0  # bound on the linear predictor, above which exp overflows
NODE_SPACING = 0.125  # on the link scale; any inverse link is then interpolated to about 1e-7


def shift_to_mean(distribution: Distribution, mean: Array) -> Distribution:
    """Return `distribution` with the linear predictor at which one trial has this `mean`."""
    if distribution.family.has_linear_mean:
        return replace(distribution, eta=distribution.eta + (mean - distribution.mean))
    if distribution.family.link.is_multiplicative:
        # One step is exact, except for a hurdle count, whose mean has a lower bound that may exceed `mean`.
        for _ in range(MAX_ITERATIONS):
            distribution = replace(distribution, eta=distribution.eta + np.log(mean / distribution.mean))
            if np.allclose(distribution.mean, mean, 1e-3, 0):
                break
        return distribution
    eta, step = np.zeros(distribution.eta.shape), MAX_ETA / 2
    while step > 1e-8:
        eta += np.copysign(step, mean - replace(distribution, eta=eta).compute_curves()[-1])
        step /= 2
    return replace(distribution, eta=eta)


def compute_shifted_sums(predictor: Predictor, block: Block, shifts: Array) -> Array:
    """Return weighted (shift, curve, draw) sums over the rows, with (shift, draw) `shifts` added to eta.

    The row weights are binned on a grid once, so the cost of a shift depends on the node count only.
    """
    used = np.count_nonzero(block.matrix, axis=1) > 0  # a factor that is set leaves its columns at 0
    kept = used[predictor.family.coefficient_columns]
    predictor = replace(
        predictor,
        coefficients=predictor.coefficients[kept],
        column_predictors=predictor.column_predictors[kept],
    )
    block = replace(block, matrix=block.matrix[used])

    def sum_draws(draws: slice) -> Array:
        distribution = predictor.select_draws(draws).build_distribution(block)
        eta, weight = distribution.eta, np.broadcast_to(block.weight[:, None], distribution.eta.shape)
        low = eta.min(axis=0) - 2 * NODE_SPACING
        if (node_count := (eta.max(axis=0) - low).max() / NODE_SPACING + 5) < len(eta):
            eta, weight = (
                low + NODE_SPACING * np.arange(int(node_count))[:, None],
                np.zeros((int(node_count), len(low))),
            )
            _distribute_weights(distribution.eta, block.weight, low, weight)
        sums = []
        for batch in split_range(len(shifts), TILE_SIZE // eta.size):
            shifted = shifts[batch, None, draws] + eta
            flat = shifted.reshape(-1, len(low))
            curves = replace(
                distribution, eta=flat, response=Response(np.empty(0), np.ones(len(flat)))
            ).compute_curves()
            sums.append([np.einsum("nd,snd->sd", weight, curve.reshape(shifted.shape)) for curve in curves])
        return np.concatenate(sums, axis=1).swapaxes(0, 1)

    return np.concatenate(
        map_parallel(sum_draws, split_range(predictor.draw_count, 4 * TILE_SIZE // len(block.weight))), axis=2
    )


@compile_kernel
def _distribute_weights(eta: Array, weight: Array, low: Array, nodes: Array) -> None:
    """Distribute each row's `weight` over its six nearest `nodes`, with Lagrange interpolation weights."""
    for row in range(len(eta)):
        for k in range(len(low)):
            position = max((eta[row, k] - low[k]) * (1 / NODE_SPACING), 2.0)
            first = int(position) - 2
            t = position - first
            a, b, c = t * (t - 1), (t - 2) * (t - 3), (t - 4) * (t - 5)
            bc, ac, ab = weight[row] * b * c, weight[row] * a * c, weight[row] * a * b
            nodes[first, k] -= (t - 1) * bc * (1 / 120)
            nodes[first + 1, k] += t * bc * (1 / 24)
            nodes[first + 2, k] -= (t - 3) * ac * (1 / 12)
            nodes[first + 3, k] += (t - 2) * ac * (1 / 12)
            nodes[first + 4, k] -= (t - 5) * ab * (1 / 24)
            nodes[first + 5, k] += (t - 4) * ab * (1 / 120)
