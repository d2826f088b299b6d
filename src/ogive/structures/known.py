"""Group effects whose covariance is a known matrix times their variance: (1 | gr(g, cov=A))."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.csgraph import connected_components

from ogive.numerics import Array, Integers
from ogive.numerics.threads import split_range
from ogive.numerics.weighted_matrix import WeightedMatrix
from ogive.structures.base import Structure
from ogive.structures.pedigree import build_contrasts, compute_pedigree_variances, recover_parents
from ogive.structures.phylogeny import compute_depths, contract_branches, recover_tree
from ogive.tables.matrices import MAX_DENSE_LABELS
from ogive.tables.relations import LabelledMatrix, MatrixError, Pedigree, Relation, Tree
from ogive.text import quote_value

MAX_INVERTED_LABELS = 3000  # in a connected block that is neither a tree's nor a pedigree's
MAX_SMALL_BLOCK = 8  # labels: a dense inverse of this size is as cheap as a sparse one
MIN_ROUNDING_ERROR = 1e-7  # relative to the largest entry: that of single precision
MAX_ROUNDING_ERROR = 0.006  # that of two decimals. Entries that are shorter still are taken to be exact.
MAX_RELATIVE_ERROR = 0.02  # of the smallest variance, whose covariances a larger tolerance would ignore
MAX_ASYMMETRY = 0.0011  # relative: a tie that was rounded both ways, at three decimals
MAX_UNROUNDED_LABELS = 40  # up to which a dense inverse is cheap, so that the entries are used as given
MIN_CONDITIONAL_VARIANCE = 1e-10  # of a label given the others, relative to its variance
NEGLIGIBLE_CORRELATION = 1e-9  # a partial correlation that is rounding error
INVERSE_TOLERANCE = 1e-5  # relative: the rounding error of seven digits, as inversion amplifies it
CHUNK_ROWS = 256  # so that no temporary array has the size of a large matrix


@dataclass(frozen=True, eq=False)
class Relatedness:
    """A covariance matrix, held as a sparse inverse."""

    labels: tuple[str, ...]
    inverse: sparse.csr_array  # the precision of the labelled items and the hidden ones
    diagonal: Array  # of the covariance of the labelled items
    log_determinant: float  # of `inverse`
    is_pedigree: bool = False
    basis: Array | None = None  # if `inverse` is that of other coordinates, it converts them to the items

    @property
    def reference_variance(self) -> float:
        """That of a founder, for whom heritability is defined, or else of an average label."""
        return float(self.diagonal.min() if self.is_pedigree else self.diagonal.mean())

    @classmethod
    def from_relation(cls, relation: Relation) -> Relatedness:
        if isinstance(relation, Pedigree):
            variances, conditional = compute_pedigree_variances(relation)
            contrasts = build_contrasts(relation.parents, 0.5)
            return replace(
                cls._from_contrasts(relation.labels, contrasts, conditional, variances), is_pedigree=True
            )
        if isinstance(relation, Tree):
            tree = contract_branches(relation)
            contrasts, depths = build_contrasts(tree.parents[:, None], 1), compute_depths(tree)
            return cls._from_contrasts(tree.labels, contrasts, tree.lengths, depths[: len(tree.labels)])
        if relation.is_pair_list:
            raise MatrixError("has two columns, but cov= takes a square table, a pedigree or a tree.")
        return _invert_matrix(relation)

    @classmethod
    def _from_contrasts(
        cls, labels: tuple[str, ...], contrasts: sparse.csr_array, conditional: Array, variances: Array
    ) -> Relatedness:
        """The `contrasts` are independent, with `conditional` variances, as in Henderson's rules."""
        inverse = sparse.csr_array((contrasts.T / conditional) @ contrasts)
        return cls(labels, inverse, variances, -float(np.log(conditional).sum()))


@dataclass(frozen=True, eq=False)
class KnownCovariance(Structure):
    relatedness: Relatedness

    @classmethod
    def from_relatedness(cls, relatedness: Relatedness) -> KnownCovariance:
        return cls(relatedness.labels, WeightedMatrix.from_matrices([relatedness.inverse]), (), relatedness)

    @property
    def variance(self) -> float:
        return self.relatedness.reference_variance

    def report_items(self, items: Array) -> Array:
        if (basis := self.relatedness.basis) is None:
            return super().report_items(items)
        return np.tensordot(items, basis[: len(self.labels)], (1, 1)).mT

    def compute_weights(self, values: Array) -> tuple[Array, Array]:
        return np.ones((len(values), 1)), np.full(len(values), self.relatedness.log_determinant / 2)


def require_symmetry(matrix: LabelledMatrix, tolerance: float, advice: str = "") -> None:
    values, labels = matrix.values, matrix.labels
    for rows in split_range(len(labels), len(labels) if sparse.issparse(values) else CHUNK_ROWS):
        differences = abs(values[rows] - values[:, rows].T)
        if differences.max() > tolerance:
            row, column = divmod(rows.start * len(labels) + int(differences.argmax()), len(labels))
            first, second = (quote_value(labels[k]) for k in (row, column))
            raise MatrixError(
                f"is not symmetric: it has {values[row, column]:.6g} in row {first}, column {second}, but "
                f"{values[column, row]:.6g} in row {second}, column {first}.{advice}"
            )


def _estimate_rounding_error(values: Any) -> float:
    """Return half the last decimal place of the large entries, which have the fewest decimals.

    If a small entry has more significant digits than they have, they are round numbers, but not rounded.
    """
    scale, sample = values.diagonal().max(), values[:: -(-values.shape[0] // CHUNK_ROWS)]
    sample = np.unique(np.append(sample.data if sparse.issparse(sample) else sample, values.diagonal()))
    units = 10.0 ** (np.floor(np.log10(scale)) - np.arange(8))
    sample = np.abs(sample[np.abs(sample) > MIN_ROUNDING_ERROR * scale])
    sample *= 10.0 ** np.maximum(np.floor(np.log10(scale)) - 1 - np.floor(np.log10(sample)), 0)
    unit = next((x for x in units if np.allclose(sample / x, np.rint(sample / x), rtol=0, atol=1e-6)), 0)
    return MIN_ROUNDING_ERROR * scale + unit / 2 * (unit / 2 <= MAX_ROUNDING_ERROR * scale)


def _invert_matrix(matrix: LabelledMatrix) -> Relatedness:
    labels, values, diagonal = matrix.labels, matrix.values, matrix.values.diagonal().copy()
    if diagonal.min() <= 0:
        raise MatrixError(
            f"is not positive definite: its diagonal has {diagonal.min():g} for "
            f"{quote_value(labels[diagonal.argmin()])}. cov= takes covariances, not distances or neighbours."
        )
    tolerance = _estimate_rounding_error(values)
    require_symmetry(matrix, min(2 * tolerance, MAX_ASYMMETRY * diagonal.max()))
    if len(labels) <= MAX_UNROUNDED_LABELS:
        tolerance = MIN_ROUNDING_ERROR * diagonal.max()
    tolerance = min(tolerance, MAX_RELATIVE_ERROR * diagonal.min())
    if not sparse.issparse(values):
        if recognised := _recognise_block(labels, values.T if np.isfortran(values) else values, tolerance):
            return recognised
        _check_block_size(int(np.count_nonzero(values, axis=1).max()))
        values = sparse.csr_array(values)
    codes = connected_components(values, directed=False)[1]
    order, blocks = np.argsort(codes, kind="stable"), []
    values = values[order][:, order] if codes.any() else values
    for indices in np.split(np.arange(len(order)), np.cumsum(np.bincount(codes))[:-1]):
        _check_block_size(len(indices), MAX_DENSE_LABELS)
        span, names = slice(indices[0], indices[-1] + 1), tuple(labels[k] for k in order[indices])
        block = (values[span, span] if codes.any() else values).toarray()
        recognised = _recognise_block(names, block, tolerance) if len(names) > MAX_SMALL_BLOCK else None
        blocks.append(recognised or _invert_block(names, block))
    is_hidden = np.concatenate([np.arange(x.inverse.shape[0]) >= len(x.labels) for x in blocks])
    items: Integers = np.append(np.flatnonzero(~is_hidden)[np.argsort(order)], np.flatnonzero(is_hidden))
    inverse = sparse.block_diag([x.inverse for x in blocks], "csr")[items][:, items]
    is_pedigree = max(blocks, key=lambda x: len(x.labels)).is_pedigree
    return Relatedness(labels, inverse, diagonal, sum(x.log_determinant for x in blocks), is_pedigree)


def _recognise_block(labels: tuple[str, ...], block: Array, tolerance: float) -> Relatedness | None:
    """Return the covariance of a tree or pedigree that equals `block` up to its rounding, if there is one."""
    if tree := recover_tree(labels, block, tolerance):
        return Relatedness.from_relation(tree)
    if (parents := recover_parents(block, tolerance)) is None:
        return None
    exact, scale = Relatedness.from_relation(Pedigree(labels, parents)), block.diagonal().min()
    if np.abs(scale * exact.diagonal - block.diagonal()).max() > 2 * tolerance:
        return None
    log_determinant = exact.log_determinant - len(labels) * np.log(scale)
    return Relatedness(labels, exact.inverse / scale, scale * exact.diagonal, log_determinant, True)


def _check_block_size(size: int, limit: int = MAX_INVERTED_LABELS) -> None:
    if size > limit:
        raise MatrixError(
            f"relates {size:,} labels to one another; the limit for such a matrix is {limit:,}. Give the "
            "pedigree or tree that it comes from, or keep only the labels that are in the data."
        )


def _reject_precision_matrix(labels: tuple[str, ...], inverse: Array) -> None:
    """MCMCglmm and ASReml take the inverse. That of a star tree may be a covariance, as of proportions."""
    recognised = _recognise_block(labels, inverse, INVERSE_TOLERANCE * inverse.diagonal().min())
    if recognised and np.ptp(inverse[np.tril_indices(len(labels), -1)]) > 0.1 * inverse.diagonal().min():
        raise MatrixError(
            f"is the inverse of the matrix of a {'pedigree' if recognised.is_pedigree else 'tree'}, but cov= "
            "takes covariances. Give the pedigree or tree, or its covariance matrix."
        )


def _invert_block(labels: tuple[str, ...], block: Array) -> Relatedness:
    _check_block_size(len(labels))
    block = (block + block.T) / 2
    factor, status = linalg.lapack.dpotrf(block, lower=True)
    inverse = np.tril(linalg.lapack.dpotri(factor, lower=True)[0])
    if status or (inverse.diagonal() * block.diagonal()).max() > 1 / MIN_CONDITIONAL_VARIANCE:
        scale = block.diagonal().mean()
        smallest = scale * round(linalg.eigvalsh(block / scale, subset_by_index=[0, 0])[0], 9) + 0
        advice = f" It is singular, or was rounded: add {0.01 * scale - smallest:.2g} to its diagonal."
        raise MatrixError(
            f"is not positive definite: its smallest eigenvalue is {smallest:.3g}."
            f"{advice if smallest > -0.05 * scale else ''}"
        )
    inverse += np.tril(inverse, -1).T
    if len(labels) > MAX_SMALL_BLOCK and block.min() < 0:
        _reject_precision_matrix(labels, inverse)
    scales = np.sqrt(inverse.diagonal())
    pruned = sparse.csr_array(inverse * (np.abs(inverse) > NEGLIGIBLE_CORRELATION * np.outer(scales, scales)))
    is_sparse = pruned.nnz < inverse.size / 4
    if not (is_sparse and np.allclose(pruned @ block, np.eye(len(block)), atol=MIN_ROUNDING_ERROR)):
        pruned = sparse.csr_array(inverse)
    return Relatedness(labels, pruned, block.diagonal(), -2 * float(np.log(factor.diagonal()).sum()))
