"""Any covariance between a few visits."""

from dataclasses import dataclass

import numpy as np

from ogive.numerics import Array, Integers
from ogive.priors.correlation import list_index_pairs
from ogive.structures.series import SeriesCovariance


@dataclass(frozen=True)
class Unstructured(SeriesCovariance):
    """A time is the index of a visit. The family's sigma is the first visit's sd.

    Its parameters are the other visits' sds, unless sigma has a formula, and then the correlations.
    """

    name: str  # of the visits' variable
    visits: tuple[str, ...]
    has_sds: bool
    invalidity = "do not form a covariance matrix"

    @property
    def sd_names(self) -> list[str]:
        """The names of all the visits' sds, including the first."""
        return [f"sigma[{visit}]" for visit in self.visits if self.has_sds]

    @property
    def pairs(self) -> list[tuple[int, int]]:
        return list_index_pairs(len(self.visits))

    @property
    def correlation_names(self) -> list[str]:
        return [f"cor({self.visits[a]}, {self.visits[b]} | {self.name})" for a, b in self.pairs]

    def find_invalid_values(self, values: Array) -> np.ndarray:
        count = len(self.visits)
        keys = self.compute_pair_keys(*np.indices((count, count), float)).ravel()
        matrices = self.compute_covariances(values, np.ones(len(values)), keys).T.reshape(-1, count, count)
        return np.linalg.eigvalsh(matrices)[:, 0] <= 0

    def find_window_starts(self, is_first: np.ndarray, gaps: Array) -> Integers:
        return np.maximum.accumulate(np.arange(len(gaps)) * is_first)

    def compute_pair_keys(self, first: Array, second: Array) -> Array:
        return np.maximum(first, second) * len(self.visits) + np.minimum(first, second)

    def stack_sds(self, values: Array, sigma: Array) -> Array:
        """Return the (visit, point) sds."""
        count = len(self.visits)
        return np.vstack([sigma, values.T[: count - 1]]) if self.has_sds else np.tile(sigma, (count, 1))

    def compute_covariances(self, values: Array, sigma: Array, keys: Array) -> Array:
        sds, (late, early) = self.stack_sds(values, sigma), np.divmod(keys.astype(int), len(self.visits))
        covariances, is_pair = sds[late] * sds[early], late > early
        indices = (len(self.visits) - 1) * self.has_sds + late * (late - 1) // 2 + early
        covariances[is_pair] *= values.T[indices[is_pair]]
        return covariances
