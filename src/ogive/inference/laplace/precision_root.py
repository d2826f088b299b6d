"""Coordinates in which the posterior of an unstructured covariance is nearly normal.

They are the lower triangle of U, where U'U is the precision matrix. The log-likelihood of complete data is
quadratic in U apart from the logs of its diagonal, as in Bartlett's decomposition.
"""

from dataclasses import dataclass

import numpy as np

from ogive.model.model import Model
from ogive.numerics import Array, Integers
from ogive.priors.correlation import list_index_pairs
from ogive.structures.unstructured import Unstructured
from ogive.terms.group import apply_partial_correlations


@dataclass(frozen=True)
class PrecisionRoot:
    """It changes the hyperparameters at `indices`: the log sds, then the partial correlations' z."""

    indices: Integers
    visit_count: int

    @classmethod
    def from_model(cls, model: Model) -> PrecisionRoot | None:
        term = model.residuals
        if not (term and isinstance(term.covariance, Unstructured) and term.covariance.has_sds):
            return None
        if any(block.is_restricted for block in (model.prior.auxiliary, *term.blocks)):
            return None
        scales = np.arange(len(model.names.groups))[term.scale_slice]
        return cls(np.append(0, 1 + scales), len(term.covariance.visits))

    def from_hypers(self, hypers: Array) -> Array:
        count, points = self.visit_count, hypers.copy()
        log_sds, z = np.hsplit(hypers[:, self.indices], [count])
        root = np.exp(log_sds)[:, None] * np.eye(count)
        apply_partial_correlations(root, list_index_pairs(count), z)
        points[:, self.indices] = np.linalg.inv(root)[:, *np.tril_indices(count)]
        return points

    def to_hypers(self, points: Array) -> tuple[Array, Array]:
        """Also return the log Jacobian determinant, which is NaN unless the diagonal is positive."""
        count, hypers = self.visit_count, points.copy()
        inverse = np.zeros((count, count, len(points)))
        inverse[np.tril_indices(count)] = points.T[self.indices]
        root = np.eye(count)[:, :, None] * np.ones(len(points))
        for row in range(count):
            root[row] -= np.einsum("kp,kcp->cp", inverse[row, :row], root[:row])
            root[row] /= inverse[row, row]
        # The norm of each row from each column on.
        norms = np.sqrt(np.cumsum(root[:, ::-1] ** 2, axis=1)[:, ::-1])
        rows, columns = np.tril_indices(count, -1)
        z = np.arcsinh(root[rows, columns] / norms[rows, columns + 1])
        hypers[:, self.indices] = np.vstack([np.log(norms[:, 0]), z]).T
        # Inversion has the determinant of the root to the power count + 1, and each row that of its norms.
        by_inversion = (count + 1) * np.log(root.diagonal()).sum(axis=1)
        return hypers, by_inversion - np.log(norms[np.tril_indices(count)]).sum(axis=0)
