"""The interface of a prior distribution for one parameter."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np

from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.numerics.quantiles import NORMAL_IQR

MIN_SMOOTH_SHAPE = 0.5  # of a gamma or beta distribution without a spike: that of the Jeffreys prior
_EXACT_ARGUMENTS = ("lower", "upper", "value")
_SIGNED_ARGUMENTS = ("mean", "loc", "log_mean", *_EXACT_ARGUMENTS)
MIN_LOG_MASS = -14.0  # of a truncated range, below which a difference of probabilities loses too many digits
# Distances from a limit, in units of the density's rate of decay there: out to a polynomial tail's end.
_TAIL_NODES = 0.1 * np.sinh(np.linspace(0, 30, 30_001))


@dataclass(frozen=True, repr=False)
class Prior:
    """A prior for one parameter.

    `lower` and `upper` truncate it. `autoscale=True` multiplies its scale by c / sd(column).
    """

    lower: float = field(default=-math.inf, kw_only=True)
    upper: float = field(default=math.inf, kw_only=True)
    autoscale: bool = field(default=False, kw_only=True)
    name: ClassVar[str]
    support: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    is_proper: ClassVar[bool] = True

    def __post_init__(self) -> None:
        for argument, value in (self.arguments | self._truncation).items():
            is_signed = argument in _SIGNED_ARGUMENTS
            # Within these limits, squares and their inverses stay finite.
            if not (isinstance(value, Real) and abs(value) < 1e100 and (is_signed or float(value) > 1e-100)):
                expected = "a finite number" if is_signed else "a finite number above zero"
                raise OgiveError(f"The {argument} of a {self.name} prior must be {expected}, not {value!r}.")
        if not self.lower < self.upper:
            raise OgiveError(f"The lower limit of {self} must be below the upper.")
        if not max(self.lower, self.support[0]) < min(self.upper, self.support[1]):
            raise OgiveError(f"The limits of {self} exclude every value of a {self.name} distribution.")

    @property
    def arguments(self) -> dict[str, float]:
        return {each.name: getattr(self, each.name) for each in fields(self) if not each.kw_only}

    @property
    def _truncation(self) -> dict[str, float]:
        pairs = ("lower", -math.inf), ("upper", math.inf)
        return {
            key: x
            for key, end in pairs
            if not np.array_equal(x := getattr(self, key), end) and key not in self.arguments
        }

    def __repr__(self) -> str:
        return type(self).__name__ + self.to_text("g").removeprefix(self.name)

    def __str__(self) -> str:
        return self.to_text(".4g")

    def to_text(self, precision: str = ".17g") -> str:
        def format_value(key: str, value: float) -> str:
            """Limits get at least 12 digits, as two may differ only in the last ones."""
            return format(
                value + 0.0, ".12g" if key in _EXACT_ARGUMENTS and precision != ".17g" else precision
            )

        parts = [format_value(key, value) for key, value in self.arguments.items()]
        parts += [f"{key}={format_value(key, value)}" for key, value in self._truncation.items()]
        return f"{self.name}({', '.join(parts)}{', autoscale=True' if self.autoscale and parts else ''})"

    def apply_autoscale(self, factor: float) -> Self:
        """Return the prior with `autoscale` applied. Truncation limits are not scaled."""
        if not self.autoscale:
            return self
        powers = {"sd": 1, "scale": 1, "rate": -1, "lower": 1, "upper": 1, "value": 1}
        changes: dict[str, Any] = {
            key: value * factor ** powers[key] for key, value in self.arguments.items() if key in powers
        }
        return replace(self, autoscale=False, **changes)

    @property
    def limits(self) -> tuple[float, float]:
        """The range of its values, after truncation."""
        return max(self.lower, self.support[0]), min(self.upper, self.support[1])

    @property
    def has_limits(self) -> bool:
        return self.limits != (-math.inf, math.inf)

    @property
    def is_constant(self) -> bool:
        return self.limits[0] == self.limits[1]


class ScalarPrior(Prior, ABC):
    """A prior with a density for one number. The methods ignore truncation unless they say otherwise."""

    # (x, *kernel_arguments) -> the log density less `log_constant`, and its derivative. It must work on
    # arrays in NumPy and on numbers in Numba, because the collapsed sampler compiles it.
    log_kernel: ClassVar[Callable[..., tuple[Any, Any]]]
    vanishes_at_zero: ClassVar[bool] = False
    has_heavy_tail: ClassVar[bool] = False  # whether a conflict with the data can create a second mode
    has_width: ClassVar[bool] = True  # whether `widen_scale` changes it

    @property
    def kernel_arguments(self) -> tuple[float, ...]:
        return tuple(self.arguments.values())

    def compute_log_density(self, x: Array) -> tuple[Array, Array]:
        return type(self).log_kernel(x, *self.kernel_arguments)

    def compute_log_density_of_log(self, log_x: Array) -> Array:
        """Return the log density of log x. A prior that is vague on that scale must not let x underflow."""
        return self.compute_log_density(np.exp(log_x))[0] + log_x

    @property
    @abstractmethod
    def log_constant(self) -> float:
        """The log normalising constant of `compute_log_density`. Zero if the prior is improper."""

    @abstractmethod
    def compute_log_survival(self, x: float) -> float:
        """Return the log probability above `x`, which lies inside the `support`."""

    @abstractmethod
    def compute_quantiles(self, probabilities: Array) -> Array: ...

    def compute_log_mass(self, low: float, high: float) -> float:
        """Return the log probability of the part of (`low`, `high`) that truncation leaves."""
        if not self.is_proper:
            return 0.0
        log_start, log_end = self._compute_log_tails(low, high)
        log_mass = log_start + float(np.log(-np.expm1(log_end - log_start)))
        return log_mass if log_mass > MIN_LOG_MASS else self._integrate_tail(low, high)[2]

    def compute_truncated_quantile(self, probabilities: Array, low: float, high: float) -> Array:
        """Return quantiles of the prior after truncation, both its own and to (`low`, `high`)."""
        start, end = -np.expm1(self._compute_log_tails(low, high))
        if end - start > math.exp(MIN_LOG_MASS):
            return self.compute_quantiles(start + probabilities * (end - start))
        nodes, cdf, _ = self._integrate_tail(low, high)
        return np.interp(probabilities, cdf, nodes)

    def _integrate_tail(self, low: float, high: float) -> tuple[Array, Array, float]:
        """Return nodes, the truncated CDF at them and the log mass, for a range that has little mass."""
        low, high = max(low, self.limits[0]), min(high, self.limits[1])
        first, sign = (high, -1) if high <= self.centre else (low, 1)
        scale = min(1 / np.abs(self.compute_log_density(np.array([first]))[1][0]), high - low)
        nodes = np.unique(np.clip(first + sign * scale * _TAIL_NODES, low, high))
        logs = np.nan_to_num(self.compute_log_density(nodes)[0], nan=-np.inf, posinf=-np.inf)
        densities = np.exp(logs - logs.max())
        masses = np.append(0, np.cumsum(np.diff(nodes) * (densities[1:] + densities[:-1]) / 2))
        return nodes, masses / masses[-1], float(np.log(masses[-1]) + logs.max() + self.log_constant)

    def _compute_log_tails(self, low: float, high: float) -> tuple[float, float]:
        low, high = max(low, self.limits[0]), min(high, self.limits[1])
        return (
            self.compute_log_survival(low) if low > self._untruncated_limits[0] else 0.0,
            self.compute_log_survival(high) if high < self._untruncated_limits[1] else -math.inf,
        )

    @property
    def _untruncated_limits(self) -> tuple[float, float]:
        return self.support

    @property
    def centre(self) -> float:
        return float(np.nan_to_num(self.compute_quantiles(np.array(0.5))))

    @property
    def width(self) -> float:
        """Its approximate standard deviation. It is infinite for a flat prior or a constant."""
        spread = float(np.ptp(self.compute_quantiles(np.array([0.25, 0.75])))) / NORMAL_IQR
        return spread if spread > 0 else math.inf

    def estimate_precision(self, x: Array) -> Array:
        """Return a positive substitute for the curvature at `x`."""
        return 1 / (self.width**2 + self.has_heavy_tail * (x - self.centre) ** 2)

    @property
    def tail_index(self) -> float:
        """The order of its lowest moment that is infinite."""
        return math.inf

    @property
    def has_spike(self) -> bool:
        """Whether its density is so steeply infinite at a limit that it acts as a point mass there."""
        return False

    @property
    def excludes_zero(self) -> bool:
        """Whether its density vanishes at zero faster than any power."""
        return self.vanishes_at_zero or self.limits[0] > 0

    def to_log_odds(self) -> ScalarPrior:
        """Return the prior that this one denotes for an intercept on the log-odds scale."""
        return self

    def widen_scale(self, factor: float) -> Self:
        """Return the prior with its scale multiplied by `factor`."""
        return (
            replace(self, autoscale=True).apply_autoscale(factor) if factor != 1 and self.has_width else self
        )

    def scale_spread(self, factor: float) -> Self:
        """Multiply the spread by about `factor`. Unlike `widen_scale`, this does not move a peak."""
        return self.widen_scale(factor)

    def estimate_widening(self, x: Array) -> float:
        """Return the factor by which to widen the prior so that it best predicts `x`; 0 for no widening."""
        return 0.0
