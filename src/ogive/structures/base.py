"""The interface of a correlation between the levels of a grouping."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ogive.bijectors.constraints import Constraint
from ogive.numerics import Array
from ogive.numerics.weighted_matrix import WeightedMatrix
lazy from ogive.numerics.selected_inverse import factorise_symmetric


class StructureParameter(NamedTuple):
    name: str
    label: str  # in tables for a paper
    constraint: Constraint
    prior: str  # the default
    prior_key: str  # the key of a prior on all the parameters of its kind
    initial_value: float
    prior_remark: str = ""  # if the prior is not on the reported value


@dataclass(frozen=True, eq=False)
class Structure(ABC):
    """A normal distribution with a sparse precision matrix, which a term multiplies by its sd.

    Its items are the `labels`, followed by any hidden items that make the precision sparse.
    Arrays of parameter values have shape (point, parameter).
    """

    labels: tuple[str, ...]
    precision: WeightedMatrix
    parameters: tuple[StructureParameter, ...]

    @abstractmethod
    def compute_weights(self, values: Array) -> tuple[Array, Array]:
        """Return the (point, k) weights of `precision`, and half its log determinant, at reported values."""

    def report_values(self, values: Array) -> Array:
        """Convert the `values` that the priors apply to into those that are reported."""
        return values

    def report_items(self, items: Array) -> Array:
        """Convert (point, item, column) effects to those of the labels."""
        return items[:, : len(self.labels)]

    @property
    def variance(self) -> float:
        """The variance of a typical labelled item."""
        return 1.0

    def draw_items(self, values: Array, noise: Array) -> Array:
        """Convert (item, column) standard normal `noise` to draws, at one point's values."""
        factor = factorise_symmetric(self.precision.to_sparse(self.compute_weights(values[None])[0][0]))
        whitened = factor.L @ (np.sqrt(factor.U.diagonal())[:, None] * noise)
        return factor.solve(whitened[factor.perm_r])
