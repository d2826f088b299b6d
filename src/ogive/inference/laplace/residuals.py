"""The likelihood of correlated normal residuals: quadratic forms, with weights that the scales determine.

Unless sigma has a formula, the forms are projected onto the design once, so no evaluation reads the rows.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ogive.errors import OgiveError
from ogive.model.layout import Parameters
from ogive.model.likelihood import Evaluation
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.special import LOG_ROOT_TWO_PI
from ogive.numerics.weighted_matrix import WeightedMatrix
from ogive.structures.series import Windows
from ogive.terms.residual import ResidualTerm

MAX_PROJECTED_ENTRIES = 20_000_000  # about 2 GB at the peak of a projection


class _Residuals(NamedTuple):
    """Under a formula for sigma. Arrays are (point, row)."""

    standardised: Array  # by sigma
    slopes: Array  # of minus `standardised`, in the main predictor
    log_sigma: Array


@dataclass(frozen=True)
class ResidualLikelihood:
    """Its unknowns are the constrained theta, then the effects."""

    model: Model
    term: ResidualTerm
    rows: Rows
    windows: Windows
    design: sparse.csr_array  # (predictor and row, unknown)
    origin: Array | None  # the unknowns from which `matrix` takes differences; None if it is over the rows
    matrix: WeightedMatrix  # if over those differences, it has a last element for the constant 1

    @classmethod
    def from_rows(cls, model: Model, term: ResidualTerm, rows: Rows) -> ResidualLikelihood:
        windows = Windows.from_items(term.covariance, rows.series)
        matrix, design, origin = windows.precision, rows.to_sparse(model.layout.effect_count), None
        if matrix.weight_count * len(rows.predictors) ** 2 > 2 * MAX_PROJECTED_ENTRIES:
            raise OgiveError(
                f"{term.name} has too many distinct gaps or patterns of visits for a model with "
                f"{len(rows.predictors):,} columns. Round the times, or use fewer columns."
            )
        if model.family.has_one_predictor:
            theta = np.linalg.lstsq(rows.design, rows.y - rows.offset)[0]
            residuals = rows.y - rows.offset - rows.design @ theta
            origin = np.pad(theta, (0, model.layout.effect_count))
            matrix = matrix.project_onto(sparse.hstack([-design, residuals[:, None]], "csr"))
        return cls(model, term, rows, windows, design, origin, matrix)

    def compute_covariances(self, auxiliary: Array, scales: Array) -> Array:
        sigma = self.model.prior.auxiliary.bijector.forward(auxiliary)[:, 0] if auxiliary.size else None
        return self.windows.compute_covariances(
            self.term.report_parameters(scales[:, self.term.scale_slice]), sigma
        )

    def compute_weights(self, auxiliary: Array, scales: Array) -> tuple[Array, Array]:
        """Return the (point, k) weights, and the log normalising constant."""
        weights, log_determinant = self.windows.compute_weights(self.compute_covariances(auxiliary, scales))
        return weights, log_determinant - len(self.rows.y) * LOG_ROOT_TWO_PI

    def evaluate_points(
        self, values: Parameters, weights: Array, derivatives: int
    ) -> tuple[Evaluation, Array]:
        """Return the log-likelihood less its constant, and its gradient in the weights."""
        size = self.model.prior.size
        unknowns = np.hstack([self.model.prior.constrain_theta(values.population)[:, :size], values.effects])
        if self.origin is None:
            vectors, slopes, log_sigma = self._compute_residuals(unknowns)
        else:
            vectors, log_sigma = (
                np.hstack([unknowns - self.origin, np.ones((len(unknowns), 1))]),
                unknowns[:, :0],
            )
        by_weights, gradient = -0.5 * self.matrix.compute_forms(vectors), unknowns[:, :0]
        if derivatives:
            product = self.matrix.multiply_vectors(weights, vectors)
            if self.origin is None:
                by_sigma = product * vectors - 1
                gradient = np.hstack([product * slopes, by_sigma]) @ self.design
            else:
                gradient = -product[:, :-1]
        value = np.vecdot(weights, by_weights) - log_sigma.sum(axis=1)
        return Evaluation(value, gradient[:, :size], gradient[:, size:], gradient[:, :0]), by_weights

    def _compute_residuals(self, unknowns: Array) -> _Residuals:
        count = len(self.rows.y)
        eta = unknowns @ self.design.T + self.rows.offsets.ravel()
        location, log_sigma = eta[:, :count], eta[:, count:]
        inverse = np.exp(-log_sigma)
        return _Residuals((self.rows.y - location) * inverse, inverse, log_sigma)

    def expand_quadratic(self, points: Array, centre: Array, jacobian: sparse.csr_array) -> WeightedMatrix:
        """Return Gauss-Newton forms in (u, 1), for the unknowns `centre + jacobian @ u`.

        They are averaged over the unknowns in `points`. A last weight, of 1, is for the log of sigma.
        """
        if self.origin is not None:
            basis = sparse.block_array(
                [[jacobian, (centre - self.origin)[:, None]], [None, [[1.0]]]], format="csr"
            )
            return replace(self.matrix.project_onto(basis), weight_count=self.matrix.weight_count + 1)
        count, matrix, parts = len(self.rows.y), self.matrix, []
        by_location, by_sigma = self.design[:count], self.design[count:]
        for point, residuals, slopes, _ in zip(points, *self._compute_residuals(points), strict=True):
            derivatives = -by_location * slopes[:, None] - by_sigma * residuals[:, None]
            # The form of 1 plus the change in log sigma has the gradient of log sigma, and its curvature.
            both = sparse.vstack([derivatives, by_sigma], "csr")
            constant = np.append(residuals, np.ones(count)) + both @ (centre - point)
            parts.append(sparse.hstack([both @ jacobian, constant[:, None]], "csr"))
        extended = matrix.append_identity(count).repeat_diagonally(len(parts))
        return extended.project_onto(sparse.vstack(parts, "csr") / np.sqrt(len(parts)))
