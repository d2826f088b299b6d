"""Which interval to report, and its limits for sets of draws or for a proportion."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from ogive.errors import OgiveError, create_unknown_name_error
from ogive.numerics import Array
from ogive.numerics.quantiles import compute_sorted_quantiles
from ogive.text import format_percent

INTERVAL_KINDS = ("central", "hdi")
# Ways to divide the excluded probability between the tails. It is odd, so that one is the central interval.
TAIL_SPLIT_COUNT = 101


@dataclass(frozen=True)
class CredibleInterval:
    """The user's `level=`, `interval=` and `rope=`."""

    level: float = 0.95
    kind: str = "central"
    rope: Sequence[float] | None = None  # the limits of a region of practical equivalence

    def __post_init__(self) -> None:
        if not (isinstance(self.level, float | np.floating) and 0 < self.level < 1):
            raise OgiveError(f"level must lie between 0 and 1, such as 0.95, but it is {self.level!r}.")
        if self.kind not in INTERVAL_KINDS:
            raise create_unknown_name_error("kind of interval", self.kind, INTERVAL_KINDS)
        if self.rope is not None:
            limits: Any = list(self.rope) if np.iterable(self.rope) else []
            if not (len(limits) == 2 and all(isinstance(x, Real) for x in limits) and limits[0] < limits[1]):
                raise OgiveError(
                    f"rope takes a lower and a higher limit, such as (-0.1, 0.1), not {self.rope!r}."
                )
            object.__setattr__(self, "rope", tuple(map(float, limits)))

    @property
    def central_probabilities(self) -> Array:
        return np.array([(1 - self.level) / 2, (1 + self.level) / 2])

    @property
    def prefix(self) -> str:
        """The words before 'credible interval' or 'prediction interval'."""
        return format_percent(self.level) + " highest-density" * (self.kind == "hdi")

    @property
    def name(self) -> str:
        return f"{self.prefix} credible interval"

    @property
    def abbreviation(self) -> str:
        return "HDI" if self.kind == "hdi" else "CrI"

    def describe_rope(self) -> str:
        """Return a phrase such as 'between -0.1 and 0.1', or an empty string."""
        if self.rope is None:
            return ""
        lower, upper = self.rope
        if math.isinf(lower) or math.isinf(upper):
            return f"below {upper:g}" if math.isinf(lower) else f"above {lower:g}"
        return f"between {lower:g} and {upper:g}"

    def check_ratio_rope(self) -> None:
        """Reject a region that was meant for the log scale."""
        if self.rope and any(-math.inf < limit < 0 for limit in self.rope):
            raise OgiveError(
                "rope= is on the scale that is shown, and a ratio is never negative. Give limits such as "
                "(0.9, 1.1), or show coefficients or differences."
            )

    def check_probability_rope(self) -> None:
        """Reject a region that was meant in percentage points."""
        if self.rope and (self.rope == (-1, 1) or any(1 < abs(limit) < math.inf for limit in self.rope)):
            raise OgiveError("rope= is on the scale of a probability. For 5 percentage points, give 0.05.")

    def to_percentage_points(self) -> CredibleInterval:
        """Convert a `rope` that was given for a difference in probability."""
        self.check_probability_rope()
        return replace(self, rope=self.rope and [100 * limit for limit in self.rope])

    def compute_bounds(self, draws: Array) -> Array:
        """Return the (2, set) limits for (set, draw) `draws`."""
        return self.compute_sorted_bounds(np.sort(draws, axis=1))

    def compute_sorted_bounds(self, ordered: Array) -> Array:
        """The shortest interval is that of Chen and Shao (1999), "Monte Carlo estimation of Bayesian credible
        and HPD intervals"."""
        if self.kind == "central":
            return compute_sorted_quantiles(ordered, self.central_probabilities)
        span = min(math.ceil(self.level * ordered.shape[1]), ordered.shape[1] - 1)
        return _select_shortest(ordered[:, : ordered.shape[1] - span].T, ordered[:, span:].T)

    def compute_bounds_from_quantiles(self, compute_quantiles: Callable[[Array], Array]) -> Array:
        """Return the (2, set) limits, given a function from probabilities to (probability, set) quantiles."""
        if self.kind == "central":
            return compute_quantiles(self.central_probabilities)
        tails = (1 - self.level) * (np.arange(TAIL_SPLIT_COUNT) + 0.5) / TAIL_SPLIT_COUNT
        return _select_shortest(*np.split(compute_quantiles(np.append(tails, tails + self.level)), 2))

    def compute_rope_columns(self, draws: Array) -> dict[str, Array]:
        """Return the column `p_in_rope` for (set, draw) `draws`, or no column if there is no `rope`."""
        if self.rope is None:
            return {}
        return {"p_in_rope": ((draws >= self.rope[0]) & (draws <= self.rope[1])).mean(axis=1)}


DEFAULT_INTERVAL = CredibleInterval()


def compute_wilson_bounds(proportion: Array | float, count: Array | float, z: float) -> Array:
    """Return the two limits of Wilson's (1927) interval, which keeps a width at a `proportion` of 0 or 1."""
    half_width = z * np.sqrt(count * proportion * (1 - proportion) + z**2 / 4)
    return (count * proportion + z**2 / 2 + np.array([-half_width, half_width])) / (count + z**2)


def _select_shortest(lower: Array, upper: Array) -> Array:
    """Return the (2, set) limits of the shortest of (candidate, set) intervals. A tie goes to the middle."""
    order = np.argsort(np.abs(np.arange(len(lower)) - (len(lower) - 1) / 2), kind="stable")
    widths = np.where(lower == upper, 0, upper - lower)  # both limits can be infinite
    shortest, columns = order[widths[order].argmin(axis=0)], np.arange(lower.shape[1])
    return np.array([lower[shortest, columns], upper[shortest, columns]])
