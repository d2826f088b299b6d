"""The mean, sd, median and interval of a set of draws. A mean or sd that does not exist is NaN."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.numerics.quantiles import compute_sorted_quantiles
from ogive.text import format_aligned_estimates, format_number

# Outlying draws dominate the mean if both limits are exceeded. The first is on the sd, in widths of the
# central 80% interval: 0.4 for a normal, about 10 for 4,000 Cauchy draws, and 3 for a lognormal whose log has
# an sd of 2. The second is on one draw's fraction of the sum of squares, which is small for a spike and slab.
MAX_RELATIVE_SD, MAX_SQUARE_FRACTION = 3.0, 0.1
NEGLIGIBLE_RELATIVE_SD = 0.1  # relative to the median; outliers that add less cannot dominate the mean
CONSTANT_TOLERANCE = 1e-14  # relative; values that differ by less differ only by rounding


class Estimates(NamedTuple):
    """Posterior summaries. Each field has one entry for each set of draws."""

    mean: Array
    sd: Array
    median: Array
    lower: Array
    upper: Array

    @classmethod
    def from_draws(
        cls, draws: Array, interval: CredibleInterval, tail_index: Array | float = np.nan
    ) -> Estimates:
        """Summarise (set, draw) `draws`. Moments of order `tail_index` and above do not exist.

        `tail_index` is infinite for a bounded quantity such as a probability. Where it is NaN, the existence
        of the moments is inferred from `draws`.
        """
        mean = draws.mean(axis=1)
        deviations = draws - mean[:, None]
        sd = np.sqrt(np.einsum("rd,rd->r", deviations, deviations) / (draws.shape[1] - 1))
        ordered = np.sort(draws, axis=1)
        lower, upper = interval.compute_sorted_bounds(ordered)
        lowest, low, median, high, highest = compute_sorted_quantiles(
            ordered, np.array([0, 0.1, 0.5, 0.9, 1])
        )
        mean, sd = np.where(lowest == highest, lowest, mean), np.where(lowest == highest, 0, sd)
        largest_square = np.maximum(highest - mean, mean - lowest) ** 2
        is_stable = sd <= MAX_RELATIVE_SD * (high - low) + NEGLIGIBLE_RELATIVE_SD * np.abs(median)
        is_stable |= largest_square <= MAX_SQUARE_FRACTION * draws.shape[1] * sd**2
        is_stable &= np.isfinite(sd)
        index = np.where(np.isnan(tail_index), np.where(is_stable, np.inf, 0), tail_index)
        return cls(np.where(index > 1, mean, np.nan), np.where(index > 2, sd, np.nan), median, lower, upper)

    def replace_mean(self, conditional_means: Array, tail_index: float) -> Estimates:
        """Replace the mean with that of `conditional_means`, which integrate out a simulated quantity."""
        mean = Estimates.from_draws(conditional_means, DEFAULT_INTERVAL, tail_index).mean
        return self._replace(mean=mean, sd=np.where(np.isnan(mean), np.nan, self.sd))

    @property
    def lacks_mean(self) -> np.ndarray:
        return np.isnan(self.mean)

    @property
    def point_estimate(self) -> Array:
        """The mean, or else the median, which the caller must label as such."""
        return np.where(self.lacks_mean, self.median, self.mean)


def get_tail_index(has_moments: bool) -> float:
    """Return the `tail_index` for `Estimates.from_draws`: infinite if `has_moments`, otherwise NaN."""
    return np.inf if has_moments else np.nan


def is_zero_width(lower: float, upper: float) -> bool:
    return bool(upper - lower <= CONSTANT_TOLERANCE * abs(lower) < np.inf)


def format_estimate_rows(
    estimates: Sequence[Sequence[float]], ratio: bool, has_constants: bool
) -> list[tuple[str, str, str]]:
    """As `format_aligned_estimates`. If `has_constants`, a row of zero width is fixed: its bounds are ''."""
    is_fixed = [has_constants and is_zero_width(lower, upper) for _, lower, upper in estimates]
    varying = [row for row, fixed in zip(estimates, is_fixed, strict=True) if not fixed]
    texts = iter(format_aligned_estimates(varying, ratio) if varying else [])
    return [
        (format_number(row[0]), "", "") if fixed else next(texts)
        for row, fixed in zip(estimates, is_fixed, strict=True)
    ]


def join_bounds(lower: str, upper: str) -> str:
    """Join the bounds of a row of `format_estimate_rows`."""
    return f"{lower} to {upper}" if lower else "fixed"


def format_median_note(subject: str) -> str:
    return f"For {subject}, the posterior is too heavy-tailed to have a mean, so the estimate is the median."
