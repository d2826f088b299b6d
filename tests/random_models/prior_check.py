"""Detect a default prior that decides the answer, by comparing the posterior with maximum likelihood.

It applies to models without group terms or smooths, whose likelihood needs no integration.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from random_models.posterior import Posterior

WIDE_FACTOR = 1e4  # makes the defaults flat for practical purposes, yet keeps a mode under separation
MAX_SHIFT = 1.5  # in standard errors. docs/methods.md promises about 1
MIN_SIGNIFICANCE = 4  # in standard errors from zero, for a coefficient to count as well identified
MIN_LOG_MASS_LEAD = 5  # over any other maximum, which a reasonable prior could otherwise prefer
MAX_CURVATURE_RATIO = 2  # within which the log-likelihood counts as quadratic at `MAX_SHIFT`
STEP = 1e-3  # of finite differences, in coordinates whose sd is about 1


class Maximum(NamedTuple):
    log_mass: float
    point: np.ndarray
    root: np.ndarray  # of the covariance

    def is_near(self, other):
        return np.linalg.norm(np.linalg.solve(self.root, other.point - self.point)) < 1


class WidePosterior(Posterior):
    """With every default prior widened by `factor`."""

    def __init__(self, model, factor):
        self.factor = factor
        super().__init__(model, {})

    def get_width(self, *keys):
        return self.factor

    def compute_log_density(self, natural):
        standard = self.invert(natural)
        return self.compute_log_likelihood(natural) - 0.5 * (standard**2).sum(axis=0)


def find_maximum(compute_log_density, start, root):
    """Return the local `Maximum` from `start`, or None. `root` is a guess at that of its covariance."""
    steps = STEP * np.hstack([np.eye(len(start)), -np.eye(len(start))])

    def compute_loss(point):
        values = compute_log_density(
            start[:, None] + root @ (point[:, None] + np.pad(steps, ((0, 0), (1, 0))))
        )
        forward, backward = values[1:].reshape(2, -1)
        return np.nan_to_num(-values[0], nan=np.inf), np.nan_to_num((backward - forward) / (2 * STEP))

    # The second pass repeats the first in coordinates that its curvature has standardised.
    for _ in range(2):
        result = optimize.minimize(compute_loss, 0 * start, jac=True, options={"gtol": 1e-3, "maxiter": 100})
        gradients = np.array([compute_loss(result.x + step)[1] for step in steps.T])
        hessian = np.subtract(*np.split(gradients, 2)) / (2 * STEP)
        if not (np.isfinite(result.fun) and np.isfinite(hessian).all()):
            return None
        curvatures, axes = np.linalg.eigh(hessian + hessian.T)
        if curvatures.min() <= 0:
            return None
        start, root = start + root @ result.x, root @ axes / np.sqrt(curvatures / 2)
    return Maximum(np.linalg.slogdet(root)[1] - result.fun, start, root)


def check_default_priors(model, draws):
    """Return a description of each well-identified coefficient that lies far from its estimate."""
    if model.priors or any(side.group_terms or side.has_smooth for side in model.predictors.values()):
        return []
    posterior = WidePosterior(model, WIDE_FACTOR)
    values = {name: each.ravel() for name, each in draws.items()}
    medians = {name: np.median(each) for name, each in values.items()}

    def locate(parameters, owner=posterior):
        indices, coordinates = owner.locate_parameters(parameters)
        return coordinates[np.argsort(indices)]

    points = locate(values)
    starts = [locate(medians), locate(medians | model.true_values), *points[:, :: points.shape[1] // 2].T]
    maxima = [
        find_maximum(posterior.compute_log_density, start, np.diag(points.std(axis=1))) for start in starts
    ]
    maxima = sorted(filter(None, maxima), key=lambda each: -each.log_mass)
    if not maxima:
        return []
    best = maxima[0]
    if any(
        other.log_mass > best.log_mass - MIN_LOG_MASS_LEAD and not best.is_near(other) for other in maxima
    ):
        return []
    # Where the likelihood has no maximum, it is the wide prior that has one, and that moves with its width.
    wider = WidePosterior(model, 100 * WIDE_FACTOR)
    start = locate(posterior.compute_parameters(best.point[:, None]), wider)[:, 0]
    if not (moved := find_maximum(wider.compute_log_density, start, best.root)):
        return []
    if not best.is_near(moved._replace(point=locate(wider.compute_parameters(moved.point[:, None]))[:, 0])):
        return []

    faults = []
    for name, entries in posterior.coefficients.items():
        combination = posterior.expand_entries(entries)
        estimate, loadings = combination @ best.point, combination @ best.root
        error = np.linalg.norm(loadings)
        shifts = np.outer(best.root @ loadings / error, [0, -MAX_SHIFT, MAX_SHIFT])
        peak, *sides = posterior.compute_log_density(best.point[:, None] + shifts)
        is_quadratic = np.all(peak - np.array(sides) > MAX_SHIFT**2 / 2 / MAX_CURVATURE_RATIO)
        is_identified = is_quadratic and abs(estimate) > MIN_SIGNIFICANCE * error
        if is_identified and abs(medians[name] - estimate) > MAX_SHIFT * error:
            faults.append(
                f"{name} has median {medians[name]:.3g}, against {estimate:.3g} with se {error:.2g}"
            )
    return faults
