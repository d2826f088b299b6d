"""Priors for positive parameters."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import special

from ogive.numerics import Array
from ogive.priors.base import MIN_SMOOTH_SHAPE, ScalarPrior


@dataclass(frozen=True, repr=False)
class Exponential(ScalarPrior):
    """The exponential distribution, with mean 1 / rate, for a positive parameter."""

    rate: float
    name = "exponential"
    support = (0.0, math.inf)

    @staticmethod
    def log_kernel(x: Any, rate: float) -> tuple[Any, Any]:
        return -rate * x, 0 * x - rate

    def estimate_widening(self, x: Array) -> float:
        return float(self.rate * np.mean(x))

    @property
    def log_constant(self) -> float:
        return math.log(self.rate)

    def compute_log_survival(self, x: float) -> float:
        return -self.rate * x

    def compute_quantiles(self, probabilities: Array) -> Array:
        return -np.log1p(-probabilities) / self.rate


@dataclass(frozen=True, repr=False)
class Gamma(ScalarPrior):
    """The gamma distribution, with mean shape / rate, for a positive parameter."""

    shape: float
    rate: float
    name = "gamma"
    support = (0.0, math.inf)

    @property
    def has_spike(self) -> bool:
        return self.shape < MIN_SMOOTH_SHAPE and self.limits[0] == 0

    def scale_spread(self, factor: float) -> Self:
        return replace(self, shape=self.shape / factor**2, rate=self.rate / factor**2)

    @staticmethod
    def log_kernel(x: Any, shape: float, rate: float) -> tuple[Any, Any]:
        return (shape - 1) * np.log(x) - rate * x, (shape - 1) / x - rate

    def compute_log_density_of_log(self, log_x: Array) -> Array:
        return self.shape * log_x - self.rate * np.exp(log_x)

    @property
    def log_constant(self) -> float:
        return self.shape * math.log(self.rate) - math.lgamma(self.shape)

    def compute_log_survival(self, x: float) -> float:
        return float(np.log(special.gammaincc(self.shape, self.rate * x)))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return special.gammaincinv(self.shape, probabilities) / self.rate


@dataclass(frozen=True, repr=False)
class InverseGamma(ScalarPrior):
    """The distribution of scale / x, where x has a gamma distribution with rate 1."""

    shape: float
    scale: float
    name = "inverse_gamma"
    support = (0.0, math.inf)
    vanishes_at_zero = has_heavy_tail = True

    @property
    def tail_index(self) -> float:
        return self.shape if self.upper == math.inf else math.inf

    def scale_spread(self, factor: float) -> Self:
        return replace(self, shape=self.shape / factor**2, scale=self.scale / factor**2)

    @staticmethod
    def log_kernel(x: Any, shape: float, scale: float) -> tuple[Any, Any]:
        return -(shape + 1) * np.log(x) - scale / x, (scale / x - shape - 1) / x

    @property
    def log_constant(self) -> float:
        return self.shape * math.log(self.scale) - math.lgamma(self.shape)

    def compute_log_survival(self, x: float) -> float:
        return float(np.log(special.gammainc(self.shape, self.scale / x)))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.scale / special.gammainccinv(self.shape, probabilities)


@dataclass(frozen=True, repr=False)
class LogNormal(ScalarPrior):
    """A normal distribution for the log of a positive parameter."""

    log_mean: float
    log_sd: float
    name = "lognormal"
    support = (0.0, math.inf)
    vanishes_at_zero = has_heavy_tail = True

    def apply_autoscale(self, factor: float) -> Self:
        return replace(self, autoscale=False, log_mean=self.log_mean + self.autoscale * math.log(factor))

    def scale_spread(self, factor: float) -> Self:
        return replace(self, log_sd=self.log_sd * factor)

    @staticmethod
    def log_kernel(x: Any, log_mean: float, log_sd: float) -> tuple[Any, Any]:
        z = (np.log(x) - log_mean) / log_sd
        return -0.5 * z * z - np.log(x), -(z / log_sd + 1) / x

    def compute_log_density_of_log(self, log_x: Array) -> Array:
        return -0.5 * ((log_x - self.log_mean) / self.log_sd) ** 2

    @property
    def log_constant(self) -> float:
        return -math.log(self.log_sd * math.sqrt(2 * math.pi))

    def compute_log_survival(self, x: float) -> float:
        return float(special.log_ndtr((self.log_mean - math.log(x)) / self.log_sd))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return np.exp(self.log_mean + self.log_sd * special.ndtri(probabilities))


@dataclass(frozen=True, repr=False)
class InverseRootExponential(ScalarPrior):
    """An exponential distribution for 1 / sqrt(x): the default for a `shape`."""

    rate: float
    name = "inverse_root_exponential"
    has_heavy_tail = True
    support = (0.0, math.inf)

    @property
    def tail_index(self) -> float:
        return 0.5 if self.upper == math.inf else math.inf

    def apply_autoscale(self, factor: float) -> Self:
        return replace(self, autoscale=False, rate=self.rate * math.sqrt(factor)) if self.autoscale else self

    def widen_scale(self, factor: float) -> Self:
        """Widen the exponential distribution of 1 / sqrt(x)."""
        return replace(self, rate=self.rate / factor)

    @staticmethod
    def log_kernel(x: Any, rate: float) -> tuple[Any, Any]:
        exponent = rate / np.sqrt(x)
        return -exponent - 1.5 * np.log(x), (0.5 * exponent - 1.5) / x

    def estimate_widening(self, x: Array) -> float:
        return float(self.rate * np.mean(x**-0.5))

    @property
    def log_constant(self) -> float:
        return math.log(self.rate / 2)

    def compute_log_survival(self, x: float) -> float:
        return math.log(-math.expm1(-self.rate / math.sqrt(x)))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return (self.rate / np.log(probabilities)) ** 2
