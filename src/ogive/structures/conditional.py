"""The distribution of each labelled item given the others, with hidden items integrated out."""

import numpy as np
from scipy import sparse

from ogive.numerics import Array
from ogive.numerics.selected_inverse import SelectedInverse
from ogive.numerics.threads import map_parallel, split_range
from ogive.structures.base import Structure

BATCH_ELEMENTS = 2_000_000  # draws times entries of the precision or its factor


def compute_conditionals(structure: Structure, values: Array, effects: Array) -> tuple[Array, Array]:
    """Return the (label, column, draw) deviations from the conditional means, and (label, draw) variances.

    `values` are the (draw, parameter) parameters, and `effects` is (label, column, draw).
    """
    precision, (count, width, draw_count) = structure.precision, effects.shape
    low, high = np.sort([precision.rows, precision.columns], axis=0)
    diagonal, cross, hidden = map(
        np.flatnonzero, ((low == high) & (high < count), (low < count) & (high >= count), low >= count)
    )
    # Each ordered pair of a label's links to hidden items selects an entry of their inverse precision.
    owners = sparse.csr_array((np.ones(len(cross)), (low[cross], np.arange(len(cross)))), (count, len(cross)))
    first, second = (cross[indices] for indices in (owners.T @ owners).nonzero())
    rows, columns = np.append(low[hidden], high[first]) - count, np.append(high[hidden], high[second]) - count
    inverse = SelectedInverse.from_entries(rows, columns, precision.size - count) if len(hidden) else None

    def condition_batch(draws: slice) -> tuple[Array, Array]:
        weights = structure.compute_weights(values[draws])[0].repeat(width, axis=0)
        items = np.pad(effects[:, :, draws].T.reshape(-1, count), [(0, 0), (0, precision.size - count)])

        def compute_entries(indices: np.ndarray) -> Array:
            return weights[:, precision.weight_indices[indices]] * precision.values[indices]

        precisions = np.zeros((count, len(weights)))
        np.add.at(precisions, low[diagonal], compute_entries(diagonal).T)
        if inverse:
            entries, items[:, count:] = inverse.invert_matrices(
                np.pad(compute_entries(hidden), [(0, 0), (0, len(first))]),
                -precision.multiply_vectors(weights, items)[:, count:],
            )
            products = compute_entries(first) * entries[:, len(hidden) :] * compute_entries(second)
            np.subtract.at(precisions, low[first], products.T)
        deviations = precision.multiply_vectors(weights, items)[:, :count].T / precisions
        return deviations.reshape(count, -1, width).mT, 1 / precisions[:, ::width]

    size = len(inverse.pattern.rows) if inverse else precision.size
    parts = map_parallel(condition_batch, split_range(draw_count, max(BATCH_ELEMENTS // size // width, 8)))
    deviations, variances = (np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))
    return deviations, variances
