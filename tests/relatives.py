"""Simulated pedigrees, trees and maps, with their covariance matrices computed by definition."""

import numpy as np
import pandas as pd


def simulate_pedigree(size, rng, founder_count=8, window=20):
    """Generations overlap, so there is inbreeding, and a tenth of the parents are unknown."""
    parents = np.array([rng.integers(max(k - window, 0), max(k, 1), 2) for k in range(size)])
    parents[(rng.random((size, 2)) < 0.1) | (np.arange(size) < founder_count)[:, None]] = -1
    labels = np.array([*(f"a{k}" for k in range(size)), None])
    return pd.DataFrame({"id": labels[:-1], "sire": labels[parents[:, 0]], "dam": labels[parents[:, 1]]})


def tabulate_relationships(pedigree):
    """Return the additive relationships by the tabular method. Parents must precede their offspring."""
    labels, size = pd.Index(pedigree.id), len(pedigree)
    matrix = np.zeros((size + 1, size + 1))
    for k, (sire, dam) in enumerate(np.transpose([labels.get_indexer(pedigree[x]) for x in ("sire", "dam")])):
        matrix[k, :k] = matrix[:k, k] = (matrix[sire, :k] + matrix[dam, :k]) / 2
        matrix[k, k] = 1 + matrix[sire, dam] / 2
    return pd.DataFrame(matrix[:size, :size], list(labels), list(labels))


def simulate_tree(size, rng, is_ultrametric=True):
    """Return a random tree as Newick text, and its covariance matrix."""
    labels, matrix = [f"s{k}" for k in range(size)], np.zeros((size, size))

    def split_clade(tips, depth):
        length = 1 - depth if len(tips) == 1 and is_ultrametric else (1 - depth) * rng.uniform(0.02, 0.4)
        length *= len(tips) < size
        matrix[np.ix_(tips, tips)] += length
        if len(tips) == 1:
            return f"{labels[tips[0]]}:{length}"
        clades = (split_clade(x, depth + length) for x in np.split(tips, [rng.integers(1, len(tips))]))
        return f"({','.join(clades)}):{length}"

    return split_clade(rng.permutation(size), 0.0) + ";", pd.DataFrame(matrix, labels, labels)


def simulate_genomic_matrix(size, rng):
    markers = rng.normal(size=(size, 8)) @ rng.normal(size=(8, size)) / 3 + rng.normal(size=(size, size))
    labels = [f"g{k}" for k in range(size)]
    return pd.DataFrame(np.corrcoef(markers) + 0.01 * np.eye(size), labels, labels)


def build_grid(row_count, column_count):
    row, column = np.divmod(np.arange(row_count * column_count), column_count)
    return 1.0 * (abs(np.subtract.outer(row, row)) + abs(np.subtract.outer(column, column)) == 1)


def compute_spatial_covariance(adjacency):
    """Return each component's pseudo-inverse, scaled to a unit geometric mean. An island has variance 1."""
    adjacency, covariance = np.asarray(adjacency, float), np.eye(len(adjacency))
    is_connected = np.linalg.matrix_power(adjacency + np.eye(len(adjacency)) > 0, len(adjacency))
    for mask in np.unique(is_connected, axis=0):
        if mask.sum() > 1:
            block = adjacency[np.ix_(mask, mask)]
            inverse = np.linalg.pinv(np.diag(block.sum(axis=1)) - block, 1e-10, hermitian=True)
            covariance[np.ix_(mask, mask)] = inverse / np.exp(np.log(inverse.diagonal()).mean())
    return covariance


def build_matrix(kind, size=24):
    """Return the value for matrices=, and the covariance."""
    rng = np.random.default_rng(0)
    if kind == "pedigree":
        return (pedigree := simulate_pedigree(size, rng)), tabulate_relationships(pedigree)
    if kind == "map":
        labels, weights = [f"m{k}" for k in range(size)], build_grid(size // 4, 4)
        weights[0] = weights[:, 0] = 0
        return (weights, labels), pd.DataFrame(compute_spatial_covariance(weights), labels, labels)
    covariance = 4 * simulate_tree(size, rng)[1] if kind == "tree" else simulate_genomic_matrix(size, rng)
    return covariance, covariance
