"""The normalising constant that a model's log prior omits."""

import math
from collections.abc import Sequence

import numpy as np

from ogive.model.model import Model
from ogive.numerics.moments import compute_qr_factor
from ogive.priors import ScalarPrior

# Offsets from a prior's median, in its widths: 0.005 apart at first, and far enough out for a Cauchy.
_GRID_OFFSETS = np.sinh(np.linspace(-20, 20, 8001))


def compute_log_prior_constant(model: Model) -> float:
    """Return the log normalising constant of the prior of the unconstrained parameters and group effects.

    A flat prior adds nothing.
    """
    prior = model.prior
    # Each row is a linear function of theta with a prior of its own, so their volume is the Jacobian.
    root = compute_qr_factor(prior.stacked_rows.copy().T)
    total = np.log(np.abs(root.diagonal())).sum() - 0.5 * len(prior.normal_rows) * math.log(2 * math.pi)
    total += prior.coefficients.log_constant + prior.auxiliary.log_constant
    total += sum(term.log_constant for term in model.terms)
    return float(
        total
        - _compute_log_order_probability(prior.auxiliary.priors if model.family.constraint.is_ordered else [])
    )


def _compute_log_order_probability(priors: Sequence[ScalarPrior]) -> float:
    """Return the log probability that independent draws from `priors` are in increasing order."""
    if len(set(priors)) < 2 or not all(prior.is_proper for prior in priors):
        return -math.lgamma(len(priors) + 1)
    quartiles = [prior.compute_quantiles(np.array([0.5, 0.75])) for prior in set(priors)]
    limits = [x for prior in priors for x in prior.limits if math.isfinite(x)]
    # A node on each side of a limit makes the density's step there exact.
    grid = np.unique([median + (upper - median) * _GRID_OFFSETS for median, upper in quartiles])
    grid = np.unique([*grid, *limits, *np.nextafter(limits, -np.inf), *np.nextafter(limits, np.inf)])
    log_half_widths = np.log(np.diff(grid) / 2)
    log_cdf = np.zeros(len(grid))  # log P(the draws so far are ordered and below each node)
    for prior in priors:
        low, high = prior.limits
        if prior.is_constant:
            log_cdf = np.where(grid >= low, log_cdf[grid.searchsorted(low) - 1], -np.inf)
            continue
        log_densities = (
            log_cdf
            + prior.compute_log_density(grid)[0]
            + prior.log_constant
            - prior.compute_log_mass(low, high)
        )
        log_densities[(grid <= low) | (grid >= high)] = -np.inf
        cells = np.logaddexp(log_densities[:-1], log_densities[1:]) + log_half_widths
        log_cdf = np.append(-np.inf, np.logaddexp.accumulate(cells))
    return float(log_cdf[-1])
