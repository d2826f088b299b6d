"""A sampling design: the names of its columns, and each row's cluster and weight."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
lazy from scipy import sparse

from ogive.errors import OgiveError
from ogive.numerics import Array, Integers


@dataclass(frozen=True)
class SamplingDesign:
    """The user's options, and then the counts that a fit records. It holds no value of any row."""

    weights: str | None = None
    clusters: str | None = None
    strata: str | None = None
    cluster_count: int = 0  # without `clusters`, each row of the table is one
    stratum_count: int = 0
    degrees_of_freedom: int = 0  # the clusters that have fitted rows, less their strata
    coefficient_degrees: list[float] = field(default_factory=list)  # the effective df of each coefficient

    @classmethod
    def from_options(
        cls, weights: str | None, clusters: str | None, strata: str | None
    ) -> SamplingDesign | None:
        design = cls(weights, clusters, strata)
        for option, name in design.columns.items():
            if not isinstance(name, str):
                raise OgiveError(f"{option}= takes the name of one column, not a {type(name).__name__}.")
        return design if design.columns else None

    @property
    def columns(self) -> dict[str, str]:
        """The column of each option that was given."""
        names = {"sampling_weights": self.weights, "clusters": self.clusters, "strata": self.strata}
        return {option: name for option, name in names.items() if name is not None}


@dataclass(frozen=True)
class SamplingUnits:
    """The clusters of a whole table, numbered stratum by stratum. A selection of rows keeps them all."""

    clusters: Integers  # of each row
    stratum_sizes: Integers  # in clusters
    weights: Array | None  # of each row, with a mean of 1 over the fitted rows

    def __getitem__(self, rows: Any) -> SamplingUnits:
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, clusters=self.clusters[rows], weights=weights)

    @property
    def cluster_count(self) -> int:
        return int(self.stratum_sizes.sum())

    @property
    def cluster_strata(self) -> Integers:
        return np.repeat(np.arange(len(self.stratum_sizes)), self.stratum_sizes)

    @property
    def variance_factors(self) -> Array:
        """n / (n - 1) for each stratum of n clusters. One with a single cluster has no fitted row."""
        return self.stratum_sizes / np.maximum(self.stratum_sizes - 1, 1)

    def sum_by_cluster(self, values: Array, factors: Array | None = None) -> Array:
        """Return the (cluster, column) sums of the (row, column) `values`, each row times its factor."""
        row_count = len(self.clusters)
        entries = np.ones(row_count) if factors is None else factors, self.clusters, np.arange(row_count + 1)
        return sparse.csc_array(entries, (self.cluster_count, row_count)) @ values

    def sum_by_stratum(self, totals: Array) -> Array:
        """Return the (stratum, column) sums of the (cluster, column) `totals`."""
        return np.add.reduceat(totals, np.cumsum(self.stratum_sizes) - self.stratum_sizes)

    def compute_deviations(self, values: Array, factors: Array | None = None) -> Array:
        """Return a (cluster, column) matrix whose cross-product is the design-based covariance of a total.

        The total is that of `sum_by_cluster`, and the clusters are taken as drawn with replacement.
        """
        totals, sizes = self.sum_by_cluster(values, factors), self.stratum_sizes
        totals -= np.repeat(self.sum_by_stratum(totals) / sizes[:, None], sizes, axis=0)
        totals *= np.repeat(np.sqrt(self.variance_factors), sizes)[:, None]
        return totals
