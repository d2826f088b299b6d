"""Metropolis moves along the directions in which the likelihood is constant.

With few groups, a large sd needs the intercept and all the group effects to move in opposite directions.
Proposals from a mixture reach that tail of the posterior only slowly.
"""

import numpy as np
from scipy import linalg

STEP_COUNT = 12  # in each direction, which is four for each order of magnitude of the step size


def find_null_directions(posterior):
    """Return the (direction, coordinate) changes to natural coordinates that preserve the likelihood."""
    identity = np.eye(posterior.dimension)
    cuts = [identity[index] for index in posterior.cut_indices.values()] or [0]
    constraints = np.vstack(
        [design - cut for design in posterior.designs.values() for cut in cuts]
        + [identity[index] for index, *_ in posterior.auxiliary.values()]
    )
    is_used = constraints.any(axis=0)  # the others are scales, each of which gets its own direction
    return np.vstack([identity[~is_used], linalg.null_space(constraints[:, is_used]).T @ identity[is_used]])


def move_along_null_directions(posterior, standard, rng):
    """Return updated standard points, whose likelihoods are unchanged."""
    natural, log_determinant = posterior.transform(standard)
    log_prior, count = -0.5 * (standard**2).sum(axis=0) - log_determinant, standard.shape[1]
    for direction in np.tile(find_null_directions(posterior), (STEP_COUNT, 1)):
        proposal = natural + np.outer(direction, 10 ** rng.uniform(-2, 1, count) * rng.standard_normal(count))
        inverted = posterior.invert(proposal)
        proposal_log_prior = -0.5 * (inverted**2).sum(axis=0) - posterior.transform(inverted)[1]
        accepted = (rng.exponential(size=count) > log_prior - proposal_log_prior) & (
            proposal_log_prior < np.inf
        )
        natural, standard = np.where(accepted, proposal, natural), np.where(accepted, inverted, standard)
        log_prior = np.where(accepted, proposal_log_prior, log_prior)
    return standard
