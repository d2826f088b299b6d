"""Elimination orders for a sparse symmetric matrix, each given as the position of every unknown."""

import numpy as np
from scipy import sparse
lazy from scipy.sparse.linalg import spilu

from ogive.numerics import Integers

HUB_FACTOR = 10.0  # times the root of the order: minimum degree takes quadratic time over a longer row
CANCELLATION_TOLERANCE = 1e-7  # relative to the diagonal, for a precision that came from an inversion
MAX_PRUNING_ROUND_COUNT = 500  # a few for each generation of a pedigree


def order_by_minimum_degree(entries: Integers, size: int) -> Integers:
    """Return an order with little fill-in, for a (2, entry) array of indices in either triangle."""
    links = sparse.csr_array((np.ones(entries.shape[1]), tuple(entries)), (size, size))
    links = links + links.T
    is_hub = np.diff(links.indptr) > HUB_FACTOR * np.sqrt(size)
    keys, links = np.full(size, size), links[~is_hub][:, ~is_hub]
    if links.nnz:
        # SuperLU orders a matrix only to factorise it, which costs little if it drops every entry.
        dominant = sparse.csc_array(links + sparse.diags_array(1 + 4 * links.sum(axis=0)))
        options = {"permc_spec": "MMD_AT_PLUS_A", "diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        keys[~is_hub] = spilu(dominant, drop_tol=1, fill_factor=1, **options).perm_c
    else:
        keys[~is_hub] = 0
    return np.argsort(np.argsort(keys, kind="stable"))


def order_by_pruning(matrix: sparse.csr_array) -> tuple[Integers, Integers] | None:
    """Eliminate unknowns with at most two neighbours, whose fill-in may cancel. Return None if some remain.

    Also return the (2, entry) links that the factor needs. In a pedigree's precision, eliminating their
    offspring cancels the link between two parents.
    """
    scales = sparse.diags_array(matrix.diagonal() ** -0.5)
    matrix, remaining, eliminated, entries = scales @ matrix @ scales, np.arange(matrix.shape[0]), [], []
    priorities = np.random.default_rng(0).permutation(len(remaining)) + 1.0
    for _ in range(MAX_PRUNING_ROUND_COUNT):
        matrix = sparse.csr_array(matrix)
        matrix.data[np.abs(matrix.data) < CANCELLATION_TOLERANCE] = 0
        matrix.eliminate_zeros()
        if not (scores := priorities[remaining] * (np.diff(matrix.indptr) <= 3)).any():
            break
        # No two that are eliminated together may be neighbours.
        mask = (scores > 0) & (scores == ((matrix != 0) * scores).max(axis=1).toarray())
        links = matrix[mask][:, ~mask]
        matrix = matrix[~mask][:, ~mask] - links.T @ sparse.diags_array(1 / matrix.diagonal()[mask]) @ links
        eliminated.append(remaining[mask])
        entries.append(
            [remaining[side][indices] for side, indices in zip((mask, ~mask), links.nonzero(), strict=True)]
        )
        if not len(remaining := remaining[~mask]):
            return np.argsort(np.concatenate(eliminated)), np.hstack(entries)
    return None
