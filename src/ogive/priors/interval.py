"""Priors between two limits."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.priors.base import MIN_SMOOTH_SHAPE, ScalarPrior


@dataclass(frozen=True, repr=False)
class Beta(ScalarPrior):
    """For a value from 0 to 1, or for the probability that an intercept on the log-odds scale stands for."""

    a: float
    b: float
    name = "beta"
    support = (0.0, 1.0)

    @property
    def has_spike(self) -> bool:
        pairs = zip((self.a, self.b), self.limits, self.support, strict=True)
        return any(shape < MIN_SMOOTH_SHAPE and limit == end for shape, limit, end in pairs)

    def to_log_odds(self) -> ScalarPrior:
        return LogitBeta(self.a, self.b, lower=self.lower, upper=self.upper)

    def widen_scale(self, factor: float) -> Self:
        return replace(self, a=self.a / factor**2, b=self.b / factor**2)

    @staticmethod
    def log_kernel(x: Any, a: float, b: float) -> tuple[Any, Any]:
        x = np.minimum(np.maximum(x, 1e-300), 1 - 2.0**-53)
        return (a - 1) * np.log(x) + (b - 1) * np.log1p(-x), (a - 1) / x - (b - 1) / (1 - x)

    @property
    def log_constant(self) -> float:
        return -float(special.betaln(self.a, self.b))

    def compute_log_survival(self, x: float) -> float:
        return float(np.log(special.betaincc(self.a, self.b, x)))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return special.betaincinv(self.a, self.b, probabilities)


@dataclass(frozen=True, repr=False)
class LogitBeta(Beta):
    """The log odds of a probability that has a beta distribution. `lower` and `upper` are probabilities."""

    @property
    def limits(self) -> tuple[float, float]:
        low, high = special.logit(super().limits)
        return float(low), float(high)

    @property
    def _untruncated_limits(self) -> tuple[float, float]:
        return -math.inf, math.inf

    @property
    def centre(self) -> float:
        return math.log(self.a / self.b)

    @property
    def width(self) -> float:
        return math.sqrt(special.polygamma(1, [self.a, self.b]).sum())

    @staticmethod
    def log_kernel(x: Any, a: float, b: float) -> tuple[Any, Any]:
        log_probability = -np.logaddexp(0.0, -x)
        return a * log_probability - b * np.logaddexp(0.0, x), a - (a + b) * np.exp(log_probability)

    def estimate_precision(self, x: Array) -> Array:
        return (self.a + self.b) * special.expit(x) * special.expit(-x)

    def compute_log_survival(self, x: float) -> float:
        return super().compute_log_survival(special.expit(x))

    def compute_quantiles(self, probabilities: Array) -> Array:
        complement = special.betaincinv(self.b, self.a, 1 - probabilities)  # a subtraction would lose digits
        return np.log(super().compute_quantiles(probabilities) / complement)


@dataclass(frozen=True, repr=False)
class Uniform(ScalarPrior):
    """Every value between the limits equally likely."""

    lower: float = field()
    upper: float = field()
    name = "uniform"
    has_width = False

    @property
    def _untruncated_limits(self) -> tuple[float, float]:
        return self.limits

    def to_log_odds(self) -> ScalarPrior:
        if not 0 <= self.lower < self.upper <= 1:
            return self
        return LogitBeta(
            1, 1, lower=self.lower or -math.inf, upper=self.upper if self.upper < 1 else math.inf
        )

    @staticmethod
    def log_kernel(x: Any, lower: float, upper: float) -> tuple[Any, Any]:
        return 0 * x, 0 * x

    @property
    def log_constant(self) -> float:
        return -math.log(self.upper - self.lower)

    def compute_log_survival(self, x: float) -> float:
        return math.log((self.upper - x) / (self.upper - self.lower))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.lower + probabilities * (self.upper - self.lower)


@dataclass(frozen=True, repr=False)
class Constant(ScalarPrior):
    """The parameter is fixed at `value`."""

    value: float
    name = "constant"
    has_width = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self._truncation:
            raise OgiveError("A constant prior takes no lower= or upper=.")

    @property
    def limits(self) -> tuple[float, float]:
        return self.value, self.value

    @property
    def _untruncated_limits(self) -> tuple[float, float]:
        return self.limits

    @staticmethod
    def log_kernel(x: Any, value: float) -> tuple[Any, Any]:
        return 0 * x, 0 * x

    @property
    def log_constant(self) -> float:
        return 0.0

    def compute_log_survival(self, x: float) -> float:
        return 0.0 if x < self.value else -math.inf

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.value + 0 * probabilities
