"""Changes of variables that shorten a long tail."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, log_expit, wrightomega

from ogive.bijectors.base import ElementwiseBijector
from ogive.numerics import Array


@dataclass(frozen=True)
class SoftBoxCox(ElementwiseBijector):
    """Logs, from their Box-Cox transformations. A softplus continues past the end of that curve's range."""

    powers: Array
    bend: float  # the softplus's argument at zero. With more, it follows the curve further

    @cached_property
    def _softplus_at_zero(self) -> float:
        return float(np.logaddexp(0, self.bend))

    @cached_property
    def _rates(self) -> Array:
        """They give a derivative of 1 at zero."""
        return self.powers * self._softplus_at_zero / expit(self.bend)

    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        x = self.bend + self._rates * free
        softplus = np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))
        logs = np.log(softplus / self._softplus_at_zero)
        return logs / self.powers, x - softplus - logs - log_expit(self.bend)

    def differentiate_elements(self, free: Array) -> tuple[Array, Array]:
        x = self.bend + self._rates * free
        ratio = -expit(x) / log_expit(-x)
        return self._rates / self.powers * ratio, self._rates * (expit(-x) - ratio)

    def inverse(self, values: Array) -> Array:
        softplus = self._softplus_at_zero * np.exp(self.powers * values)
        return (softplus + np.log(-np.expm1(-softplus)) - self.bend) / (self._rates)


@dataclass(frozen=True)
class Sinh(ElementwiseBijector):
    """Shortens both tails and widens the peak. At `anchor` it is the identity to first order."""

    anchor: Array

    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        values = np.sinh(self._compute_argument(free))
        return values, np.log(np.hypot(1, values) / np.hypot(1, self.anchor))

    def differentiate_elements(self, free: Array) -> tuple[Array, Array]:
        x, scale = self._compute_argument(free), np.hypot(1, self.anchor)
        return np.cosh(x) / scale, np.tanh(x) / scale

    def inverse(self, values: Array) -> Array:
        return self.anchor + (np.arcsinh(values) - np.arcsinh(self.anchor)) * np.hypot(1, self.anchor)

    def _compute_argument(self, free: Array) -> Array:
        return np.arcsinh(self.anchor) + (free - self.anchor) / np.hypot(1, self.anchor)


@dataclass(frozen=True)
class LowerCompression(ElementwiseBijector):
    """The identity above `thresholds`, and exponential below, so that a long flat tail becomes a mode."""

    thresholds: Array  # -inf for no compression

    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        excess = np.exp(self.thresholds - free)
        return free - excess, np.log1p(excess)

    def differentiate_elements(self, free: Array) -> tuple[Array, Array]:
        return 1 + np.exp(self.thresholds - free), -expit(self.thresholds - free)

    def inverse(self, values: Array) -> Array:
        return values + wrightomega(self.thresholds - values)
