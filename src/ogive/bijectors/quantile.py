"""A change of variables from standard normal scores to the quantiles of a tabulated distribution."""

from dataclasses import dataclass

import numpy as np

from ogive.bijectors.base import ElementwiseBijector
from ogive.numerics import Array


@dataclass(frozen=True)
class QuantileMap(ElementwiseBijector):
    """It is linear between the scores, and beyond them."""

    scores: Array  # evenly spaced
    quantiles: Array  # (coordinate, score)

    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        spacing = self.scores[1] - self.scores[0]
        position = (free - self.scores[0]) / spacing
        cell = position.clip(0, len(self.scores) - 2).astype(np.intp)
        position -= cell
        cell += len(self.scores) * np.arange(len(self.quantiles))
        low = self.quantiles.take(cell.T, mode="clip").T
        width = self.quantiles.take(cell.T + 1, mode="clip").T - low
        return low + width * position, np.log(width / spacing)

    def differentiate_elements(self, free: Array) -> tuple[float, Array]:
        """The true gradient jumps at every score, so this makes it that of a standard normal density."""
        return 0.0, -free

    def inverse(self, values: Array) -> Array:
        pairs = zip(self.quantiles, values.T, strict=True)
        cell = np.column_stack([quantiles[1:-1].searchsorted(x) for quantiles, x in pairs])
        low, high = (np.take_along_axis(self.quantiles.T, cell + k, axis=0) for k in (0, 1))
        return self.scores[cell] + (values - low) / (high - low) * (self.scores[1] - self.scores[0])
