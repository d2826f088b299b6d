"""The inverse of a pedigree's additive relationship matrix, and the pedigree that such a matrix implies."""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ogive.numerics import Array, Integers
from ogive.tables.relations import MatrixError, Pedigree
from ogive.text import quote_value

SOLVE_BATCH_SIZE = 64  # right-hand sides, which then stay in the cache
MAX_GENERATION_COUNT = 3000  # each takes a pass over the pedigree; real ones have a few hundred at most
MIN_MENDELIAN_VARIANCE = 1e-10  # given the parents, which selfing halves in each generation


def build_contrasts(parents: Integers, share: float) -> sparse.csr_array:
    """Return the matrix that subtracts from each item `share` of each of its (item, k) `parents`."""
    children, sides = np.nonzero(parents >= 0)
    shape = (len(parents),) * 2
    shares = sparse.csr_array((np.full(len(children), share), (children, parents[children, sides])), shape)
    return sparse.eye_array(len(parents), format="csr") - shares


def compute_pedigree_variances(pedigree: Pedigree) -> tuple[Array, Array]:
    """Return each individual's variance, 1 + its inbreeding, and its variance given its parents.

    Colleau (2002), "An indirect approach to the extensive calculation of relationship coefficients".
    """
    generations = _number_generations(pedigree)
    order = np.argsort(generations, kind="stable")
    ranks = np.append(np.argsort(order), -1)
    parents = ranks[pedigree.parents[order]]
    contrasts, conditional = build_contrasts(parents, 0.5), np.ones(len(parents))
    variances = np.append(np.ones(len(parents)), 0)  # an unknown parent's index selects the last
    for start, stop in pairwise(np.cumsum(np.bincount(generations))):
        conditional[start:stop] = 1 - variances[parents[start:stop]].sum(axis=1) / 4
        if conditional[start:stop].min() < MIN_MENDELIAN_VARIANCE:
            label = pedigree.labels[order[start + conditional[start:stop].argmin()]]
            raise MatrixError(
                f"is not positive definite: the parents of {quote_value(label)} are completely inbred, so "
                "they determine its effect. Give the members of an inbred line one label."
            )
        if not len(children := start + np.flatnonzero((parents[start:stop] >= 0).all(axis=1))):
            continue
        sires, indices = np.unique(parents[children, 0], return_inverse=True)
        factor = splu(contrasts[:start, :start].tocsc(), "NATURAL", diag_pivot_thresh=0)
        for first in range(0, len(sires), SOLVE_BATCH_SIZE):
            is_sire = np.arange(start)[:, None] == sires[first : first + SOLVE_BATCH_SIZE]
            relationships = factor.solve(conditional[:start, None] * factor.solve(1.0 * is_sire, "T"))
            in_batch = indices // SOLVE_BATCH_SIZE == first // SOLVE_BATCH_SIZE
            selected = children[in_batch]
            variances[selected] += relationships[parents[selected, 1], indices[in_batch] - first] / 2
    return variances[ranks[:-1]], conditional[ranks[:-1]]


def _number_generations(pedigree: Pedigree) -> Integers:
    """Return the length of each individual's longest line of known ancestors."""
    parents, generation = pedigree.parents, 0
    generations, pending = np.append(np.full(len(parents), -1), 0), np.arange(len(parents))
    while len(pending):
        if not (is_ready := (generations[parents[pending]] >= 0).all(axis=1)).any():
            individual = pending[0]
            for _ in pending:  # this many steps end inside a cycle
                individual = parents[individual, generations[parents[individual]].argmin()]
            raise MatrixError(f"makes {quote_value(pedigree.labels[individual])} its own ancestor.")
        if generation == MAX_GENERATION_COUNT:
            raise MatrixError(f"is a pedigree beyond the limit of {MAX_GENERATION_COUNT:,} generations.")
        generations[pending[is_ready]] = generation
        pending, generation = pending[~is_ready], generation + 1
    return generations[:-1]


def recover_parents(matrix: Array, tolerance: float) -> Integers | None:
    """Return the parents in the pedigree that has this matrix, up to a factor, or None if there is none.

    An individual without descendants is related to every other by the mean of its parents' relationships.
    Such individuals are removed until none remain. No inverse is needed, so rounding is not amplified.
    """
    size, diagonal = len(matrix), matrix.diagonal().copy()
    # An individual's inbreeding is half the relationship between its parents, and is also the excess of its
    # relationship with each parent over half that parent's variance.
    inbreeding = diagonal - diagonal.min()
    parents, is_remaining = np.full((size, 2), -1), np.ones(size, bool)

    def remove_childless(individual: int) -> bool:
        row, is_remaining[individual] = matrix[individual], False
        excess = row - diagonal / 2 - inbreeding[individual]
        candidates = np.flatnonzero((np.abs(excess) <= 4 * tolerance) & is_remaining)
        is_pair = np.abs(matrix[np.ix_(candidates, candidates)] - 2 * inbreeding[individual]) <= 5 * tolerance
        options = candidates[np.argwhere(np.triu(is_pair))].tolist()
        if not options and inbreeding[individual] <= 2 * tolerance:
            options = [[], *candidates[:, None].tolist()]
        for option in options:
            if not (is_remaining & (np.abs(row - matrix[option].sum(axis=0) / 2) > 2 * tolerance)).any():
                parents[individual, : len(option)] = option
                return True
        is_remaining[individual] = True
        return False

    while is_remaining.any():
        # Most matrices list parents before their offspring, and then need one pass.
        if not sum(map(remove_childless, np.flatnonzero(is_remaining)[::-1])):
            return None
    return parents
