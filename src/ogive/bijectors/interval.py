"""The limits that a prior sets."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit

from ogive.bijectors.base import ElementwiseBijector
from ogive.numerics import Array

INVERSE_MARGIN = 0.01  # in widths: how far inside its limits `inverse` puts a value that is not inside them


@dataclass(frozen=True)
class SoftClip(ElementwiseBijector):
    """The identity far inside (`low`, `high`), and exponential within about `width` of either limit.

    A limit may be infinite. Where the two are equal the value is a constant. Its coordinate is then kept as
    an independent normal variable, whose density replaces the Jacobian, so that no array changes shape.
    """

    low: Array
    high: Array
    width: Array | float

    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        above, below = self._compute_margins(free)
        # Measuring from the nearer limit keeps the digits of a value that is very close to it.
        from_low = self.low + self.width * (log_expit(below) - log_expit(-above))
        from_high = self.high - self.width * (log_expit(above) - log_expit(-below))
        inside = free + self.width * (log_expit(below) - log_expit(above))
        values = np.where(above < 0, from_low, np.where(below < 0, from_high, inside))
        log_normal = -0.5 * above**2 - np.log(self.width * math.sqrt(2 * math.pi))
        is_constant = self.low == self.high
        log_derivatives = np.where(is_constant, log_normal, self._compute_log_derivatives(above, below))
        return np.clip(values, self.low, self.high), log_derivatives

    def differentiate_elements(self, free: Array) -> tuple[Array, Array]:
        above, below = self._compute_margins(free)
        slopes = np.where(self.low == self.high, -above, expit(-above) - expit(-below)) / self.width
        return np.exp(self._compute_log_derivatives(above, below)), slopes

    def inverse(self, values: Array) -> Array:
        margin = INVERSE_MARGIN * np.minimum(self.width, self.high - self.low)
        values = values.clip(-1e300, 1e300)  # the log of a value that has underflowed is -inf
        values = np.where(values > self.low, values, self.low + margin)
        values = np.where(values < self.high, values, self.high - margin)
        above, below = self._compute_margins(values)
        free = values + self.width * np.log(np.expm1(-above) / np.expm1(-below))
        return np.where(self.low == self.high, self.low, free)

    def _compute_margins(self, points: Array) -> tuple[Array, Array]:
        return (points - self.low) / self.width, (self.high - points) / self.width

    def _compute_log_derivatives(self, above: Array, below: Array) -> Array:
        return log_expit(above) + log_expit(below) + np.log(-np.expm1((self.low - self.high) / self.width))
