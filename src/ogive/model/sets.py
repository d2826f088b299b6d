"""Prepare the rows of a likelihood that sums over sets. The rows of each set are contiguous."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ogive.design.design import Block, Design
from ogive.model.default_slopes import group_by_shared_variables
from ogive.numerics import Array
from ogive.numerics.duplicates import find_unique_rows
from ogive.numerics.sets import RowSets


def merge_sets(sets: RowSets, columns: Sequence[np.ndarray]) -> tuple[list[np.ndarray], Array]:
    """Return the (column, row) arrays of the distinct sets, and for each row its set's number of copies."""
    rows, copy_counts = [], []
    for size in np.unique(sets.sizes):
        members = sets.starts[sets.sizes == size] + np.arange(size)[:, None]
        distinct = find_unique_rows([part[:, members].reshape(-1, members.shape[1]) for part in columns])
        rows.append(members[:, distinct.unique_indices].T.ravel())
        copy_counts.append(distinct.sum_weights(np.ones(members.shape[1])).repeat(size))
    return [part.take(np.concatenate(rows), axis=1) for part in columns], np.concatenate(copy_counts)


def condense_matched_sets(block: Block) -> Block:
    """Centre the columns within each set, and merge its equal rows into counts of cases and of trials."""
    sets, response = block.sets, block.response

    def centre_columns(matrix: Array) -> Array:
        return sets.subtract_means(matrix.T, block.weight).T

    # Centring a column changes nothing only if the whole set shares its effect.
    groups = [
        (
            labels,
            np.where(sets.repeat_values(sets.find_varying(labels.codes)), matrix, centre_columns(matrix)),
        )
        for labels, matrix in block.groups
    ]
    centred = replace(
        block,
        matrix=centre_columns(block.matrix),
        offsets=centre_columns(block.offsets),
        response=response._replace(value=np.empty(0)),
        groups=groups,
    )
    merged, inverse_indices = centred.merge_duplicates()
    case_counts = block.weight * response.value
    if not isinstance(inverse_indices, slice):
        case_counts = np.bincount(inverse_indices, case_counts)
    counts = merged.response._replace(value=case_counts, trials=merged.weight)
    return replace(merged, response=counts, weight=np.ones(len(case_counts)))


def build_scaling_block(block: Block, design: Design) -> Block:
    """Return a block whose columns have the covariance by which to scale the priors of matched sets.

    It is that within the sets in which the columns vary. Differences between sets are no part of the model,
    and concordant sets would widen the prior of a slope just when few sets inform it.
    """
    sets = block.sets
    degrees, total = sets.sum_rows(block.weight) - 1, block.weight.sum() - 1

    def scale_columns(matrix: Array) -> Array:
        varying_degrees = degrees @ sets.find_varying(matrix.T).any(axis=1)
        return sets.subtract_means(matrix.T, block.weight).T * np.sqrt(total / max(varying_degrees, 1))

    matrix = np.zeros(block.matrix.shape)
    for indices in group_by_shared_variables(design.columns):
        matrix[indices] = scale_columns(block.matrix[indices])
    return replace(block, matrix=matrix, groups=[(labels, scale_columns(x)) for labels, x in block.groups])
