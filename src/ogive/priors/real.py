"""Priors for any parameter. On a positive one they are truncated at zero."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.priors.base import ScalarPrior


@dataclass(frozen=True, repr=False)
class Flat(ScalarPrior):
    """Every value equally likely. It is improper, so the data must bound the parameter."""

    name = "flat"
    is_proper = False
    has_width = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if math.isfinite(self.upper - self.lower):
            raise OgiveError(f"In place of {self}, write uniform({self.lower:g}, {self.upper:g}).")

    @staticmethod
    def log_kernel(x: Any) -> tuple[Any, Any]:
        return 0 * x, 0 * x

    @property
    def log_constant(self) -> float:
        return 0.0

    @property
    def tail_index(self) -> float:
        return 0.0

    def compute_log_survival(self, x: float) -> float:
        return 0.0

    def compute_quantiles(self, probabilities: Array) -> Array:
        return probabilities * np.nan


class NormalMixture(ScalarPrior):
    """A normal distribution about `centre` whose precision is itself uncertain."""

    @property
    def centre(self) -> float:
        return float(self.arguments.get("loc", self.arguments.get("mean", 0.0)))

    @property
    def width(self) -> float:
        return float(self.arguments.get("scale", self.arguments.get("sd", 1.0)))

    @abstractmethod
    def draw_precision(self, rng: np.random.Generator, x: float) -> float:
        """Draw the precision, given `x`."""


@dataclass(frozen=True, repr=False)
class Normal(NormalMixture):
    """The normal distribution."""

    mean: float
    sd: float
    name = "normal"

    @staticmethod
    def log_kernel(x: Any, mean: float, sd: float) -> tuple[Any, Any]:
        z = (x - mean) / sd
        return -0.5 * z * z, -z / sd

    @property
    def log_constant(self) -> float:
        return -math.log(self.sd * math.sqrt(2 * math.pi))

    def compute_log_survival(self, x: float) -> float:
        return float(special.log_ndtr((self.mean - x) / self.sd))

    def draw_precision(self, rng: np.random.Generator, x: float) -> float:
        return self.sd**-2

    def estimate_widening(self, x: Array) -> float:
        return float(np.sqrt(np.mean((x - self.mean) ** 2)) / self.sd)

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.mean + self.sd * special.ndtri(probabilities)


class StudentTBase(NormalMixture):
    """Student's t, with `df` degrees of freedom."""

    df: float
    has_heavy_tail = True

    @property
    def tail_index(self) -> float:
        return math.inf if math.isfinite(self.upper - self.lower) else self.df

    @property
    def kernel_arguments(self) -> tuple[float, ...]:
        return self.df, self.centre, self.width

    @staticmethod
    def log_kernel(x: Any, df: float, loc: float, scale: float) -> tuple[Any, Any]:
        z = (x - loc) / scale
        return -0.5 * (df + 1) * np.log1p(z * z / df), -(df + 1) * z / (scale * (df + z * z))

    @property
    def log_constant(self) -> float:
        return float(-math.log(self.width * math.sqrt(self.df)) - special.betaln(self.df / 2, 0.5))

    def compute_log_survival(self, x: float) -> float:
        return float(np.log(special.stdtr(self.df, (self.centre - x) / self.width)))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.centre + self.width * special.stdtrit(self.df, probabilities)

    def estimate_precision(self, x: Array) -> Array:
        return (self.df + 1) / (self.df * self.width**2 + (x - self.centre) ** 2)

    def draw_precision(self, rng: np.random.Generator, x: float) -> float:
        return rng.chisquare(self.df + 1) / (self.df * self.width**2 + (x - self.centre) ** 2)


@dataclass(frozen=True, repr=False)
class StudentT(StudentTBase):
    """Student's t distribution: like a normal, but it gives way to data that disagree."""

    df: float
    loc: float
    scale: float
    name = "student_t"


@dataclass(frozen=True, repr=False)
class Cauchy(StudentTBase):
    """Student's t with one degree of freedom."""

    loc: float
    scale: float
    name = "cauchy"
    df = 1.0


@dataclass(frozen=True, repr=False)
class Logistic(ScalarPrior):
    """The logistic distribution: like a normal, but with exponential tails."""

    loc: float
    scale: float
    name = "logistic"

    @staticmethod
    def log_kernel(x: Any, loc: float, scale: float) -> tuple[Any, Any]:
        z = (x - loc) / scale
        small = np.exp(-np.abs(z))
        return -np.abs(z) - 2 * np.log1p(small), np.sign(z) * (small - 1) / ((small + 1) * scale)

    @property
    def log_constant(self) -> float:
        return -math.log(self.scale)

    def compute_log_survival(self, x: float) -> float:
        return float(special.log_expit((self.loc - x) / self.scale))

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.loc + self.scale * special.logit(probabilities)


@dataclass(frozen=True, repr=False)
class Laplace(NormalMixture):
    """The double exponential distribution, as in the Bayesian lasso."""

    loc: float
    scale: float
    name = "laplace"

    @staticmethod
    def log_kernel(x: Any, loc: float, scale: float) -> tuple[Any, Any]:
        return -np.abs(x - loc) / scale, np.sign(loc - x) / scale

    @property
    def log_constant(self) -> float:
        return -math.log(2 * self.scale)

    def compute_log_survival(self, x: float) -> float:
        z = (x - self.loc) / self.scale
        return -z - math.log(2) if z > 0 else math.log1p(-math.exp(z) / 2)

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.loc + self.scale * np.sign(0.5 - probabilities) * np.log(
            2 * np.minimum(probabilities, 1 - probabilities)
        )

    def estimate_precision(self, x: Array) -> Array:
        return 1 / (self.scale * (self.scale + np.abs(x - self.loc)))

    def draw_precision(self, rng: np.random.Generator, x: float) -> float:
        """Park and Casella (2008), "The Bayesian lasso"."""
        return rng.wald(1 / max(abs(x - self.loc) / self.scale, 1e-12), 1.0) / self.scale**2
