"""The tree that a phylogenetic covariance matrix implies, whose internal nodes make its inverse sparse.

Hadfield and Nakagawa (2010), "General quantitative genetic methods for comparative biology".
"""

import numpy as np

from ogive.numerics import Array
from ogive.tables.relations import MatrixError, Tree
from ogive.text import quote_value

MIN_BRANCH_FRACTION = 1e-10  # of the greatest variance or branch length; a shorter branch is rounding error
MIN_ROUNDED_NODES = 10  # a matrix with fewer distinct depths is taken to be exact


def recover_tree(labels: tuple[str, ...], matrix: Array, tolerance: float) -> Tree | None:
    """Return the tree in which each covariance is the depth of the last common ancestor, or None.

    Prim's algorithm orders the tips so that this is the least covariance of consecutive tips between the two.
    """
    size, diagonal = len(matrix), matrix.diagonal()
    order, links, expected = np.zeros(size, int), np.zeros(size), np.full(size, np.inf)
    closest, is_visited = matrix[0].copy(), np.arange(size) == 0
    for k in range(1, size):
        closest[is_visited] = -np.inf
        tip = order[k] = closest.argmax()
        links[k], is_visited[tip] = closest[tip], True
        np.minimum(expected[:k], links[k], out=expected[:k])
        if links[k] < -tolerance or np.abs(matrix[tip, order[:k]] - expected[:k]).max() > 2 * tolerance:
            return None
        np.maximum(closest, matrix[tip], out=closest)

    # `path` holds the internal nodes from the root to the latest tip.
    resolution, parents, depths, path = (
        MIN_BRANCH_FRACTION * diagonal.max(),
        [-1] * size,
        [*diagonal, 0],
        [size],
    )
    parents.append(-1)
    for node, link in zip(order.tolist(), np.append(links[1:], 0).clip(0).tolist(), strict=True):
        while depths[path[-1]] > link + resolution:
            parents[node] = path[-1]
            node = path.pop()
        if depths[path[-1]] < link - resolution:
            path.append(len(depths))
            depths.append(link)
            parents.append(-1)
        parents[node] = path[-1]
    lengths = np.array(depths) - np.append(depths, 0)[parents]
    if lengths.min() < -resolution:
        return None
    if len(set(depths)) >= MIN_ROUNDED_NODES and tolerance > 1e4 * resolution:
        lengths[:size] = lengths[:size].clip(tolerance / 2)  # a short terminal branch was rounded to zero
    return Tree(labels, np.array(parents), lengths)


def contract_branches(tree: Tree) -> Tree:
    """Return the tree without its branches of zero length. A root's branch then starts at a fixed zero."""
    count, is_zero = len(tree.labels), tree.lengths <= MIN_BRANCH_FRACTION * tree.lengths.max()
    # The highest node that each one is equal to. The appended entry is the fixed zero, at index -1.
    tops = np.append(np.where(is_zero, tree.parents, np.arange(len(is_zero))), -1)
    while (tops != tops[tops]).any():
        tops = tops[tops]
    first_tips: dict[int, int] = {}
    for tip, top in enumerate(tops[:count].tolist()):
        if top < 0 or first_tips.setdefault(top, tip) != tip:
            twin = "the root" if top < 0 else quote_value(tree.labels[first_tips[top]])
            raise MatrixError(
                f"is not positive definite: {quote_value(tree.labels[tip])} is identical to {twin}. Give "
                "them one label, or give each a branch of positive length."
            )
    kept = np.append(tops[:count], np.setdiff1d(np.flatnonzero(~is_zero), tops[:count]))
    indices = np.full(len(tops), -1)
    indices[kept] = np.arange(len(kept))
    return Tree(tree.labels, indices[tops[tree.parents[kept]]], tree.lengths[kept])


def compute_depths(tree: Tree) -> Array:
    """Return each node's distance from the root, by pointer jumping."""
    depths, ancestors = np.append(tree.lengths, 0), np.append(tree.parents, -1)
    while (ancestors >= 0).any():
        depths, ancestors = depths + depths[ancestors], ancestors[ancestors]
    return depths[:-1]
