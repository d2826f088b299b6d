"""The BYM2 model for areas: car(W, gr=area).

Riebler, Sørbye, Simpson and Rue (2016), "An intuitive Bayesian spatial model for disease mapping that
accounts for scaling"; Freni-Sterrantino, Ventrucci and Rue (2018), "A note on intrinsic conditional
autoregressive models for disconnected graphs".
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ogive.bijectors.constraints import UnitInterval
from ogive.numerics import Array, Integers
from ogive.numerics.ordering import order_by_minimum_degree
from ogive.numerics.selected_inverse import SelectedInverse, factorise_symmetric
from ogive.numerics.sparse import SparsityPattern
from ogive.numerics.weighted_matrix import WeightedMatrix
from ogive.structures.base import Structure, StructureParameter
from ogive.structures.known import MIN_ROUNDING_ERROR, require_symmetry
from ogive.tables.relations import LabelledMatrix, MatrixError, Relation

MEAN_SD = 1e-3  # of a component's mean spatial effect, which adds 1e-6 to a unit variance
SUMMAND_COUNT = 6  # in each partial sum: more would fill in the factor, and fewer would add items
MIN_INDEPENDENT_FRACTION = 1e-10  # of the variance, 1 - rho: the precision's entries are its inverse
MAX_MEAN_NEIGHBOUR_COUNT = 1000  # the factor of the precision is then dense, and a fit takes minutes
PIVOT_COUNT = 50  # rows against which the triangle inequality is tested
DISTANCE_ADVICE = "Put 1 for adjacent areas and 0 elsewhere, or use gp(x, y) with their coordinates."


@dataclass(frozen=True, eq=False)
class Adjacency:
    labels: tuple[str, ...]
    weights: sparse.csr_array  # symmetric, with an empty diagonal

    @classmethod
    def from_relation(cls, relation: Relation) -> Adjacency:
        if not isinstance(relation, LabelledMatrix):
            raise MatrixError("is a pedigree or a tree, but car() takes a square table or pairs.")
        size, values = len(relation.labels), relation.values
        count = values.nnz if sparse.issparse(values) else np.count_nonzero(values)
        if count > MAX_MEAN_NEIGHBOUR_COUNT * size:
            raise MatrixError(
                f"gives an area {count // size:,} neighbours on average; the limit is "
                f"{MAX_MEAN_NEIGHBOUR_COUNT:,}. {DISTANCE_ADVICE}"
            )
        weights = sparse.csr_array(values)
        if weights.min() < 0 or (weights.diagonal().any() and (weights.data != 1).any()):
            raise MatrixError(
                "is not an adjacency matrix, which has a positive weight for neighbours, and 0 elsewhere "
                "and on its diagonal. For a covariance matrix, use (1 | gr(area, cov=A))."
            )
        advice = " If its rows were scaled, or it lists nearest neighbours, put 1 wherever either is above 0."
        require_symmetry(LabelledMatrix(relation.labels, weights), MIN_ROUNDING_ERROR * weights.max(), advice)
        if count == size * (size - 1) and size > 3 and _is_distance_matrix(weights.toarray()):
            raise MatrixError(f"appears to hold distances, not weights of neighbours. {DISTANCE_ADVICE}")
        lower = sparse.tril(weights, -1, "csr")
        if not lower.nnz:
            raise MatrixError("has no pair of neighbours. For independent areas, use (1 | area).")
        return cls(relation.labels, (lower + lower.T) / lower.max())

    @cached_property
    def components(self) -> Integers:
        return connected_components(self.weights, directed=False)[1]

    @cached_property
    def spatial_precision(self) -> sparse.csr_array:
        """The precision of the spatial effects, and then of the partial sums that centre each component's."""
        components, sizes = self.components, np.bincount(self.components)
        laplacian = sparse.diags_array(self.weights.sum(axis=1)) - self.weights
        is_island, roots = sizes[components] == 1, np.unique(components, return_index=True)[1]
        variances = _compute_intrinsic_variances(laplacian, components, roots)
        scales = np.exp(np.bincount(components, np.log(np.where(is_island, 1, variances))) / sizes)
        precision = laplacian * scales[components] + sparse.diags_array(1.0 * is_island)
        sums, owners = _build_partial_sums(laplacian, components)
        precision = sparse.csr_array(precision)
        precision.resize((sums.shape[1],) * 2)
        # The errors of a component's sums add up to its total effect.
        penalties = np.bincount(owners)[owners] / (MEAN_SD * sizes[owners]) ** 2
        return sparse.csr_array(precision + (sums.T * penalties) @ sums)

    @cached_property
    def log_determinant(self) -> float:
        """Of `spatial_precision`."""
        return float(np.log(factorise_symmetric(self.spatial_precision).U.diagonal()).sum())


@dataclass(frozen=True, eq=False)
class Bym2(Structure):
    """An area's effect is sqrt(rho) times a hidden spatial effect, plus noise of variance 1 - rho."""

    adjacency: Adjacency

    @classmethod
    def from_adjacency(cls, adjacency: Adjacency, name: str) -> Bym2:
        """`name` is the term's, such as car(area)."""
        count, spatial = len(adjacency.labels), adjacency.spatial_precision
        size = count + spatial.shape[0]
        total, hidden = sparse.eye_array(count, size), sparse.eye_array(size - count, size, k=count).tocsr()
        area, cross = hidden[:count], total.T @ hidden[:count]
        parts = [total.T @ total, cross + cross.T, area.T @ area, hidden.T @ spatial @ hidden]
        rho = StructureParameter(
            f"rho({name})", "Spatial share of the variance", UnitInterval(), "uniform(0, 1)", "rho", 0.5
        )
        return cls(adjacency.labels, WeightedMatrix.from_matrices(parts), (rho,), adjacency)

    def compute_weights(self, values: Array) -> tuple[Array, Array]:
        rho = values[:, 0]
        noise = np.maximum(1 - rho, MIN_INDEPENDENT_FRACTION)
        weights = np.column_stack([1 / noise, -np.sqrt(rho) / noise, rho / noise, np.ones(len(rho))])
        return weights, (self.adjacency.log_determinant - len(self.labels) * np.log(noise)) / 2


def _is_distance_matrix(values: Array) -> bool:
    """Distances satisfy the triangle inequality, and nearly with equality for some three areas."""
    pivots = values[:: -(-len(values) // PIVOT_COUNT)]
    ratios = [(values / (np.add.outer(row, row) + 1e-300))[np.ix_(row > 0, row > 0)].max() for row in pivots]
    return bool(0.9 < max(ratios) < 1.1)  # which allows for rounding


def _compute_intrinsic_variances(laplacian: Any, components: Integers, roots: Integers) -> Array:
    """Return the diagonal of the pseudo-inverse: the centred inverse with each root anchored."""
    size, sizes = len(components), np.bincount(components)[components]
    lower = sparse.tril(
        laplacian + sparse.diags_array(1.0 * np.bincount(roots, minlength=size)), format="coo"
    )
    inverse = SelectedInverse.from_entries(lower.row, lower.col, size)
    [entries], [row_means] = inverse.invert_matrices(lower.data[None], 1 / sizes[None])
    diagonal = np.bincount(lower.row, entries * (lower.row == lower.col))
    return diagonal - 2 * row_means + np.bincount(components, row_means)[components] / sizes


def _build_partial_sums(laplacian: Any, components: Integers) -> tuple[Any, Integers]:
    """Return sparse linear forms that all vanish only if each component sums to zero, and their components.

    A form is a few areas or earlier sums, minus a new item for their total, which at the root is zero. Sums
    accumulate up the elimination tree, so that each separator of the map gains only one of them.
    """
    size, links = len(components), np.array(laplacian.nonzero())
    positions = order_by_minimum_degree(links, size)
    low, high = np.sort(positions[links], axis=0)
    pattern = SparsityPattern.from_entries(high, low, size, 0, np.inf)
    order, first_below = np.argsort(positions), pattern.rows.take(pattern.starts[:-1] + 1, mode="clip")
    parents = np.where(np.diff(pattern.starts) > 1, first_below, size)
    has_neighbours = laplacian.diagonal()[order] > 0
    areas, parents = order[has_neighbours], np.append(order, size)[parents[has_neighbours]]
    pending, forms = [[area] for area in range(size)], list[tuple[int, list[int], list[int]]]()
    item_count = size
    for area, parent in zip(areas.tolist(), parents.tolist(), strict=True):
        if parent == size:
            forms.append((components[area], pending[area], []))
            continue
        pending[parent] += pending[area]
        if len(pending[parent]) >= SUMMAND_COUNT:
            forms.append((components[area], pending[parent], [item_count]))
            pending[parent], item_count = [item_count], item_count + 1
    entries = [
        (row, item, sign)
        for row, (_, summands, total) in enumerate(forms)
        for items, sign in ((summands, 1), (total, -1))
        for item in items
    ]
    rows, columns, signs = np.transpose(entries)
    return sparse.csr_array((1.0 * signs, (rows, columns)), (len(forms), item_count)), np.array(
        [form[0] for form in forms]
    )
