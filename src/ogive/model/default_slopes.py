"""The default prior of a predictor's slopes: jointly normal, with the inverse of the columns' covariance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import blas, orth

from ogive.design.coding import DesignColumn
from ogive.model.coordinates import PrincipalAxes
from ogive.model.predictors import LinearPredictor
from ogive.numerics import Array, compute_squared_norms
from ogive.numerics.moments import compute_qr_factor

DEFAULT_PRIOR_SD = 2.5  # of the default priors, in units of c, as in rstanarm


def group_by_shared_variables(columns: Sequence[DesignColumn]) -> list[list[int]]:
    """Return the indices of each block of `columns` that shared variables connect, without an intercept."""
    components: list[tuple[set[str], list[int]]] = []
    for k, column in enumerate(columns):
        variables, members = {name for part in column.parts for name in part.factor.variables}, [k]
        for overlapping in [block for block in components if block[0] & variables]:
            components.remove(overlapping)
            variables, members = variables | overlapping[0], members + overlapping[1]
        if variables:
            components.append((variables, members))
    return [members for _, members in components]


@dataclass(frozen=True)
class DefaultSlopes:
    """Unless it is widened, `axes.whitening @ coefficients[indices] / width` is standard normal.

    The columns that share a variable form a block. Widening one adds variance in the directions that it
    spans, so predictions still do not depend on units, origins or contrasts.
    """

    indices: list[int]  # in the predictor's columns. Any intercept is first, but this prior excludes it
    columns: Sequence[DesignColumn]
    axes: PrincipalAxes
    width: float
    widths: Mapping[str, float]  # the factor for each block that is widened

    @classmethod
    def from_predictor(
        cls, predictor: LinearPredictor, slopes: list[int], widths: Mapping[str, float]
    ) -> DefaultSlopes:
        indices, axes = [0, *slopes] if predictor.has_intercept else slopes, predictor.axes
        if len(indices) < len(predictor.columns):
            # If the other columns alone span the constant, these are centred as if there were an intercept.
            is_centred = (
                axes.constant is not None and np.abs(axes.constant * axes.scale)[indices].max() < 1e-9
            )
            axes = PrincipalAxes.from_moments(
                predictor.moments.select_columns(indices), predictor.has_intercept, centred=bool(is_centred)
            )
        return cls(
            indices, [predictor.columns[k] for k in indices], axes, DEFAULT_PRIOR_SD * predictor.scale, widths
        )

    @cached_property
    def blocks(self) -> dict[str, Array]:
        """An orthonormal basis of each block's directions, keyed by the block's first term."""
        whitening = self.axes.whitening
        unit = whitening / np.maximum(np.linalg.norm(whitening, axis=0), 1e-300)
        spanning = {
            f"slopes of {self.columns[min(members)].term}": unit[:, members]
            for members in group_by_shared_variables(self.columns)
        }
        return {key: x if x.shape[1] == 1 and x.any() else orth(x) for key, x in spanning.items()}

    @cached_property
    def root(self) -> Array | None:
        """The lower Cholesky factor of the whitened slopes' covariance; None if nothing is widened."""
        widened = [key for key in self.widths if key in self.blocks]
        if not widened:
            return None
        extra = np.hstack([np.sqrt(self.widths[key] ** 2 - 1) * self.blocks[key] for key in widened])
        return compute_qr_factor(np.concatenate([np.eye(len(extra)), extra.T])).T

    @property
    def sds(self) -> Array:
        """The prior sd of each column's coefficient."""
        covariance_root = self.axes.unwhitening if self.root is None else self.axes.unwhitening @ self.root
        return self.width * np.sqrt(compute_squared_norms(covariance_root))

    def to_standard(self, coefficients: Array) -> Array:
        """Map the predictor's `coefficients`, along axis 0, to values that are standard normal a priori."""
        return self._solve_root(self.axes.whitening @ coefficients[self.indices] / self.width)

    def estimate_widenings(self, coefficients: Array) -> dict[str, float]:
        """Return each block's approximate widening factor that maximises the density of `coefficients`."""
        standardised = self.to_standard(coefficients)
        if not self.widths and standardised @ standardised < 1:
            return {}
        bases = {key: self._solve_root(basis) for key, basis in self.blocks.items() if basis.size}
        return {key: float(np.linalg.norm(standardised @ x) / np.linalg.norm(x)) for key, x in bases.items()}

    def _solve_root(self, whitened: Array) -> Array:
        if self.root is None:
            return whitened
        columns = whitened.reshape(len(whitened), -1)
        return blas.dtrsm(1.0, self.root, columns, lower=True).reshape(whitened.shape)
