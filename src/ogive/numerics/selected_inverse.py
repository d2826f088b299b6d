"""Some entries of the inverses of sparse positive definite matrices, and their solutions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from ogive.numerics import Array, Integers
from ogive.numerics.sparse import CholeskyFactors, SparsityPattern, Summands


def factorise_symmetric(matrix: Any) -> Any:
    return splu(sparse.csc_array(matrix), "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})


@dataclass(frozen=True)
class SelectedInverse:
    """For matrices whose entries, in one triangle, add up at given positions."""

    pattern: SparsityPattern
    summands: Summands
    order: Integers  # each row's index in the factor
    multiplicities: Array  # of each entry in the whole matrix

    @classmethod
    def from_entries(cls, rows: Integers, columns: Integers, size: int) -> SelectedInverse:
        links = sparse.csr_array((np.ones(len(rows)), (rows, columns)), (size, size))
        order = factorise_symmetric(links + links.T + 2 * len(rows) * sparse.eye_array(size)).perm_c
        low, high = np.sort(order[np.array([rows, columns])].astype(np.int64), axis=0)
        pattern = SparsityPattern.from_entries(high, low, size, 0, np.inf)
        summands = Summands(pattern.find_entry_indices(high, low), np.arange(len(rows)), np.ones(len(rows)))
        return cls(pattern, summands, order, 1.0 + (rows != columns))

    def invert_matrices(self, values: Array, vectors: Array) -> tuple[Array, Array]:
        """Given (matrix, entry) `values`, return the same entries of the inverses, and those times `vectors`.

        The entries are the gradient of the log determinant, which costs about two factorisations.
        """
        factors = CholeskyFactors.from_weights(self.pattern, self.summands, values)
        whitened = factors.solve_triangular(vectors[:, np.argsort(self.order)])
        entries = 2 * factors.pull_back(*np.zeros((4, *vectors.shape))) / self.multiplicities
        return entries, factors.solve_triangular(whitened, transposed=True)[:, self.order]
