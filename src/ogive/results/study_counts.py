"""The counts in each arm of each study, and the effects that they give without a model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv, gammaincinv, logit, ndtri

from ogive.families import Family
from ogive.numerics import Array

CONTINUITY_CORRECTION = 0.5  # added to every cell of a study that has an empty one
MAX_LINK_VALUE = 700.0  # stands for infinity: its exponential is still finite

# By name: a link function, and the derivative of the mean with respect to it, as functions of the mean.
_LINKS: dict[str, tuple[Callable[[Array], Array], Callable[[Array], Array]]] = {
    "identity": (np.positive, np.ones_like),
    "log": (np.log, np.positive),
    "logit": (logit, lambda p: p * (1 - p)),
    "probit": (ndtri, lambda p: np.exp(-(ndtri(p) ** 2) / 2) / np.sqrt(2 * np.pi)),
    "cloglog": (lambda p: np.log(-np.log1p(-p)), lambda p: (p - 1) * np.log1p(-p)),
}


class ObservedEffects(NamedTuple):
    """Each study's own estimate, on the link scale."""

    estimate: Array
    variance: Array  # NaN if the study's counts do not estimate the effect
    is_corrected: np.ndarray  # whether `estimate` has a continuity correction

    def compute_intervals(self, probabilities: Array) -> Array:
        """Return the (3, study) estimates and Wald limits."""
        return self.estimate + np.outer([0, *ndtri(probabilities)], np.sqrt(self.variance))


@dataclass(frozen=True)
class ArmCounts:
    """Arrays of shape (arm, study). Of two arms, the control is the first."""

    family: Family
    events: Array
    totals: Array  # trials, or exposure
    offsets: Array  # the mean over the trials. An exposure is in `totals` instead

    def compute_effects(self) -> ObservedEffects:
        """Use the delta method, and the usual corrections for empty cells."""
        is_binomial, derivative = self.family.kind.is_probability, _LINKS[self.family.link_name][1]
        has_no_events, has_only_events = self.events == 0, (self.events == self.totals) & is_binomial
        has_empty_cell = (has_no_events | has_only_events).any(axis=0)
        totals = self.totals + 2 * CONTINUITY_CORRECTION * has_empty_cell * is_binomial
        mean = (self.events + CONTINUITY_CORRECTION * has_empty_cell) / totals
        variance = (mean * (1 - mean * is_binomial) / totals / derivative(mean) ** 2).sum(axis=0)
        is_corrected = has_empty_cell & (len(mean) == 2 and self.family.link_name != "identity")
        variance[is_corrected & (has_no_events.all(axis=0) | has_only_events.all(axis=0))] = np.nan
        values = self._apply_link(np.where(is_corrected, mean, self.events / self.totals))
        return ObservedEffects(
            values[1] - values[0] if len(values) == 2 else values[0], variance, is_corrected
        )

    def compute_intervals(self, probabilities: Array) -> Array:
        """Return the (3, study) estimates and confidence limits on the link scale, exact for one arm."""
        if len(self.events) == 2:
            return self.compute_effects().compute_intervals(probabilities)
        [events], [totals], (low, high) = self.events, self.totals, probabilities
        if self.family.kind.is_probability:  # Clopper and Pearson's
            lower = betaincinv(events, totals - events + 1, low)
            upper = np.where(events < totals, betaincinv(events + 1, totals - events, high), 1)
        else:  # Garwood's
            lower, upper = gammaincinv(events, low) / totals, gammaincinv(events + 1, high) / totals
        return self._apply_link(np.array([events / totals, np.where(events > 0, lower, 0), upper]))

    def format_counts(self) -> list[list[str]]:
        """Return text such as '4/123' for each arm and study."""
        return [
            [f"{x:,.0f}/{n:,.0f}" if n >= 1000 else f"{x:,.0f}/{n:.4g}" for x, n in zip(*arm, strict=True)]
            for arm in zip(self.events, self.totals, strict=True)
        ]

    def _apply_link(self, mean: Array) -> Array:
        with np.errstate(divide="ignore"):
            values = _LINKS[self.family.link_name][0](mean)
        return np.clip(values, -MAX_LINK_VALUE, MAX_LINK_VALUE) - self.offsets
