"""Which posterior moments of each parameter exist, from its prior and from the likelihood."""

import re

import numpy as np

from ogive.model.monotonic import find_curves
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.numerics.quantiles import compute_row_quantiles
from ogive.results.point_estimates import Estimates
from ogive.results.restrictions import parse_recorded_prior
from ogive.results.result import Result

# The distance from the median to the 99.5% point, over that to the upper quartile, above which a tail is
# too heavy for a variance. It is 3.8 for a normal, 10 for a half-t with 3 df, 17 for one with 2 df, and 89
# for a half-Cauchy.
MIN_POLYNOMIAL_TAIL_RATIO = 13.0
# The openings of the notes in `validation.separation_notes`. Elsewhere, the word may be a column's name.
_SEPARATION_NOTE = re.compile(r"There is separation |The outcome '.*' is the same in every row, an extreme")


def estimate_parameters(result: Result, interval: CredibleInterval) -> Estimates:
    """Return the summaries in the order of `result.names.all`."""
    return Estimates.from_draws(result.parameter_draws, interval, compute_tail_indices(result))


def compute_tail_indices(result: Result) -> Array:
    """Return each parameter's `tail_index`, for `Estimates.from_draws`.

    A posterior has every moment that its prior has. It lacks the others if the likelihood tends to a positive
    constant, as it does in the shape of a negative binomial, and in a coefficient under separation.
    """
    names, elements = result.names.all, result.family.scalar_parameters
    # Joint slope priors have all low moments.
    indices = np.array([getattr(parse_recorded_prior(result, name), "tail_index", np.inf) for name in names])
    for average, levels in find_curves([column for column, _ in result.coefficients_by_name.values()]):
        indices[levels] = indices[average]
    # An intercept or a cut point is reported at 0, so it inherits the tails of the slopes.
    inheriting = [name for name, (column, _) in result.coefficients_by_name.items() if not column.parts]
    inheriting += [name for name, each in elements.items() if each.element_names]
    inherits = np.isin(names, inheriting)
    min_tail_index = indices[: len(result.names.coefficients)].min(initial=np.inf)
    indices[inherits] = np.minimum(indices[inherits], min_tail_index)

    has_flat_tail = np.isin(names, [name for name, each in elements.items() if each.is_flat_at_infinity])
    if result.record.prior_only:
        has_flat_tail |= ~inherits
    if result.record.prior_only or any(map(_SEPARATION_NOTE.match, result.record.notes)):
        has_flat_tail |= _has_polynomial_tail(result.parameter_draws)
    # Under an improper prior, whose index is 0, the tail is that of the likelihood.
    return np.where(indices > 2, np.inf, np.where(has_flat_tail & (indices > 0), indices, np.nan))


def has_light_tailed_mean(result: Result) -> bool:
    """Whether the mean outcome is bounded or is linear in parameters with finite posterior variance."""
    if result.family.kind.is_probability:
        return True
    return result.family.has_linear_mean and bool((compute_tail_indices(result) > 2).all())


def _has_polynomial_tail(draws: Array) -> np.ndarray:
    lowest, low, median, high, highest = compute_row_quantiles(
        draws, np.array([0.005, 0.25, 0.5, 0.75, 0.995])
    )
    ratio = np.maximum((highest - median) / (high - median), (median - lowest) / (median - low))
    return ratio > MIN_POLYNOMIAL_TAIL_RATIO
