"""The values that a parameter can take, whatever its prior."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, logit

from ogive.bijectors.base import Bijector, ComposedBijector, ElementwiseBijector
from ogive.bijectors.interval import SoftClip
from ogive.numerics import Array

DIFFERENCE_STEP = 1e-5  # balances the rounding and truncation errors of a central difference


class Constraint(Bijector):
    """Its values lie between `lower` and `upper`. `support` names that range in messages and results."""

    support = "real"
    lower, upper = -np.inf, np.inf
    is_ordered = False

    def restrict_range(self, low: Array, high: Array, clip_width: Array | float) -> Bijector:
        """Return a bijector onto the values between `low` and `high`, which have one element per column."""
        if not ((low > self.lower) | (high < self.upper)).any():
            return self
        low_free = np.where(low > self.lower, self.inverse(low[None])[0], -np.inf)
        high_free = np.where(high < self.upper, self.inverse(high[None])[0], np.inf)
        return ComposedBijector(SoftClip(low_free, high_free, clip_width), self)


@dataclass(frozen=True)
class Real(ElementwiseBijector, Constraint):
    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        return free, np.zeros(free.shape)

    def differentiate_elements(self, free: Array) -> tuple[float, float]:
        return 1.0, 0.0

    def forward(self, free: Array) -> Array:
        return free

    def inverse(self, values: Array) -> Array:
        return values


@dataclass(frozen=True)
class UnitInterval(ElementwiseBijector, Constraint):
    """A probability, from its log odds."""

    support = "unit"
    lower, upper = 0.0, 1.0

    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        return self.forward(free), log_expit(free) + log_expit(-free)

    def differentiate_elements(self, free: Array) -> tuple[Array, Array]:
        return expit(free) * expit(-free), 1 - 2 * expit(free)

    def forward(self, free: Array) -> Array:
        return expit(free)

    def inverse(self, values: Array) -> Array:
        return logit(np.clip(values, 1e-300, 1 - 2**-53))


@dataclass(frozen=True)
class Correlation(ElementwiseBijector, Constraint):
    support = "correlation"
    lower, upper = -1.0, 1.0

    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        return np.tanh(free), np.log(4) + log_expit(2 * free) + log_expit(-2 * free)

    def differentiate_elements(self, free: Array) -> tuple[Array, Array]:
        return np.cosh(free) ** -2, -2 * np.tanh(free)

    def forward(self, free: Array) -> Array:
        return np.tanh(free)

    def inverse(self, values: Array) -> Array:
        return np.arctanh(np.clip(values, 2**-53 - 1, 1 - 2**-53))


@dataclass(frozen=True)
class Positive(ElementwiseBijector, Constraint):
    lower: float = 0.0
    support = "positive"

    def evaluate_elements(self, free: Array) -> tuple[Array, Array]:
        return self.forward(free), free

    def differentiate_elements(self, free: Array) -> tuple[Array, float]:
        return np.exp(free), 1.0

    def forward(self, free: Array) -> Array:
        return np.exp(free) + self.lower

    def inverse(self, values: Array) -> Array:
        return np.log(values - self.lower)


class StackedConstraint(Constraint):
    """One elementwise constraint for each column."""

    def __init__(self, parts: tuple[Constraint, ...]) -> None:
        self.parts = parts
        self.lower, self.upper = np.array([(part.lower, part.upper) for part in parts]).T

    def transform(self, free: Array) -> tuple[Array, Array]:
        values, logs = zip(*(part.transform(free[:, [k]]) for k, part in enumerate(self.parts)), strict=True)
        return np.hstack(values), np.sum(logs, axis=0)

    def inverse(self, values: Array) -> Array:
        return np.hstack([part.inverse(values[:, [k]]) for k, part in enumerate(self.parts)])

    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        return np.hstack(
            [
                part.pull_back(free[:, [k]], gradient[:, [k]], with_jacobian)
                for k, part in enumerate(self.parts)
            ]
        )


@dataclass(frozen=True)
class Ordered(Constraint):
    """Increasing values, from their mean and then the inverse softplus of each gap.

    Unlike a log, that leaves straight the ridge along which wide gaps grow with the slopes.
    """

    is_ordered = True

    def transform(self, free: Array) -> tuple[Array, Array]:
        return self.forward(free), log_expit(free[:, 1:]).sum(axis=1)

    def forward(self, free: Array) -> Array:
        gaps = np.logaddexp(0, free)
        gaps[:, 0] = 0
        values = np.cumsum(gaps, axis=1)
        return values - values.mean(axis=1, keepdims=True) + free[:, :1]

    def inverse(self, values: Array) -> Array:
        gaps = np.diff(values, axis=1)
        return np.column_stack([values.mean(axis=1), gaps + np.log(-np.expm1(-gaps))])

    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        centred = gradient - gradient.mean(axis=1, keepdims=True)
        result = np.cumsum(centred[:, ::-1], axis=1)[:, ::-1] * expit(free) + with_jacobian * expit(-free)
        result[:, 0] = gradient.sum(axis=1)
        return result

    def restrict_range(self, low: Array, high: Array, clip_width: Array | float) -> Bijector:
        if not np.isfinite([low, high]).any():
            return self
        return BoundedOrdered(low, np.minimum.accumulate(high[::-1])[::-1])


@dataclass(frozen=True)
class BoundedOrdered(Bijector):
    """Increasing values with limits. Each is a step from the last, clipped to lie above that one too."""

    low: Array
    high: Array

    def transform(self, free: Array) -> tuple[Array, Array]:
        values, log_jacobian = np.empty(free.shape), np.zeros(len(free))
        for k in range(free.shape[1]):
            step = free[:, k] + (values[:, k - 1] if k else 0)
            values[:, k], log_derivative = self._build_clip(values, k).evaluate_elements(step)
            log_jacobian += log_derivative
        return values, log_jacobian

    def inverse(self, values: Array) -> Array:
        free, values = np.empty(values.shape), values.copy()
        for k in range(free.shape[1]):
            step = (clip := self._build_clip(values, k)).inverse(values[:, k])
            free[:, k], values[:, k] = step - (values[:, k - 1] if k else 0), clip.evaluate_elements(step)[0]
        return free

    def pull_back(self, free: Array, gradient: Array, with_jacobian: bool = False) -> Array:
        size = free.shape[1]
        perturbed = free + DIFFERENCE_STEP * np.array([np.eye(size), -np.eye(size)])[:, :, None]
        values, log_jacobian = self.transform(perturbed.reshape(-1, size))
        up, down = np.vecdot(
            values.reshape(perturbed.shape), gradient
        ) + with_jacobian * log_jacobian.reshape(2, size, -1)
        return (up - down).T / (2 * DIFFERENCE_STEP)

    def _build_clip(self, values: Array, k: int) -> SoftClip:
        return SoftClip(np.maximum(self.low[k], values[:, k - 1] if k else -np.inf), self.high[k], 1.0)
