"""Each family's posterior, written once for NumPyro and PyMC.

The likelihoods are written by hand, without constants and with the rows split by kind, which is quicker
than either library's distributions.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .posterior import Group, Posterior

Positive = Callable[[str], Any]  # a positive parameter, by name


class Backend(NamedTuple):
    """A peer's random variables, by name and parameters, and its functions."""

    normal: Any  # (name, means, sd)
    exponential: Any  # (name, means)
    uniform: Any  # (name, low, high)
    exp: Any
    log: Any
    softplus: Any
    gammaln: Any
    ndtr: Any
    logaddexp: Any


def log_likelihood(p: Posterior, m: Backend, centred: bool) -> Any:
    """After declaring the priors to the backend. It includes any factor that completes a prior."""
    sampled, eta = {}, {}
    for k, (prefix, predictor) in enumerate(p.predictors.items()):
        means = predictor.centre * np.eye(1, len(predictor.design.names))[0]
        sampled[f"beta{k}"] = m.normal(f"beta{k}", means, 2.5 * predictor.scale)
        eta[prefix] = predictor.design.matrix @ p.coefficients(sampled, k)
    for group in p.groups:
        eta[""] += _group_effects(m, group, p.main.scale, centred)

    def positive(name: str) -> Any:
        if f"{name}_" in eta:
            return m.exp(eta[f"{name}_"])
        if name == "sigma":
            return m.exponential(name, p.main.scale)
        return m.exponential(f"root_{name}", 1.0) ** -2

    if p.family == "categorical":
        chosen = sum(each[p.y == k].sum() for k, each in enumerate(eta.values(), 1))
        return chosen - m.log(1 + sum(map(m.exp, eta.values()))).sum()
    if p.family == "ordinal":
        return _ordinal(p, m, eta[""], sampled["beta0"][0])
    if p.family.startswith(("zero_inflated", "hurdle")):
        return _with_zeros(p, m, eta, positive)
    return _of_one_part(p, m, eta[""], positive).sum()


def _group_effects(m: Backend, group: Group, scale: float, centred: bool) -> Any:
    terms, zeros = len(group.design.names), np.zeros(group.codes.max() + 1)
    sd = m.exponential(f"sd_{group.name}", np.full(terms, scale))

    def effects(name: str, means: Any, sd: Any) -> Any:
        return m.normal(name, means, sd) if centred else means + sd * m.normal(name, zeros, 1.0)

    intercepts = effects(f"intercepts_{group.name}", zeros, sd[0])
    if terms == 1:
        return intercepts[group.codes]
    cor = m.uniform(f"cor_{group.name}", -1.0, 1.0)  # LKJ(1) in two dimensions
    slopes = effects(f"slopes_{group.name}", cor * sd[1] / sd[0] * intercepts, sd[1] * (1 - cor**2) ** 0.5)
    return intercepts[group.codes] + slopes[group.codes] * group.design.matrix[:, 1]


def _of_one_part(p: Posterior, m: Backend, eta: Any, positive: Positive) -> Any:
    y, seen = p.y, p.side == 0
    match p.family:
        case "bernoulli" if p.link == "probit":
            return m.log(m.ndtr((2.0 * y - 1) * eta))
        case "bernoulli":
            return -m.softplus((1.0 - 2 * y) * eta)
        case "binomial":
            return y * eta - p.trials * m.softplus(eta)
        case "poisson" | "negative_binomial":
            return _counts(m, y, eta, None if p.family == "poisson" else positive("shape"))
        case "beta" | "beta_binomial":
            phi = positive("phi")
            a, b = phi / (1 + m.exp(-eta)), phi / (1 + m.exp(eta))
            constant = m.gammaln(phi) - m.gammaln(a) - m.gammaln(b)
            if p.trials is None:
                return constant + a * np.log(y) + b * np.log1p(-y)
            return constant + m.gammaln(a + y) + m.gammaln(b + p.trials - y) - m.gammaln(phi + p.trials)
        case "gamma":
            shape = positive("shape")
            return shape * (m.log(shape) + np.log(y) - eta - y * m.exp(-eta)) - m.gammaln(shape)
        case "weibull":
            shape = positive("shape")
            z = shape * (np.log(y) - eta)
            return seen * (m.log(shape) + z) - m.exp(z)
        case "student_t":
            # The factor df turns this exponential prior into Gamma(2, 0.1), cut off at 1.
            sigma, df = positive("sigma"), 1 + m.exponential("df_above_one", 10.0)
            constant = m.gammaln((df + 1) / 2) - m.gammaln(df / 2) - m.log(df) / 2 - m.log(sigma)
            misfit = m.log(1 + ((y - eta) / sigma) ** 2 / df).sum()
            return m.log(df) + len(y) * constant - (df + 1) / 2 * misfit
    sigma = positive("sigma") if p.error is None else p.error
    z = ((y if p.family == "gaussian" else np.log(y)) - eta) / sigma
    density = (seen * (-m.log(sigma) - z**2 / 2)).sum()
    return density if seen.all() else density + m.log(m.ndtr(-p.side[~seen] * z[~seen])).sum()


def _counts(m: Backend, y: np.ndarray, eta: Any, shape: Any) -> Any:
    """Poisson if there is no shape. The gamma function is taken once for each distinct count."""
    if shape is None:
        return (y * eta - m.exp(eta)).sum()
    counts, repeats = np.unique(y, return_counts=True)
    gammas, log_odds = (repeats * (m.gammaln(counts + shape) - m.gammaln(shape))).sum(), eta - m.log(shape)
    return gammas + (y * log_odds - (y + shape) * m.softplus(log_odds)).sum()


def _ordinal(p: Posterior, m: Backend, eta: Any, intercept: Any) -> Any:
    """The first cut point is minus the intercept. The gaps' priors are corrected to the true one."""
    gaps, total, cut = m.exponential("gaps", np.ones(len(p.levels) - 2)), 0.0, 0.0
    for k in range(len(p.levels) - 1):
        if k:
            cut = cut + gaps[k - 1]
            total += gaps[k - 1] - ((cut - intercept) / 2.5) ** 2 / 2
            total += (p.y == k).sum() * m.log(1 - m.exp(-gaps[k - 1]))
        total -= m.softplus(eta[p.y == k] - cut).sum() + m.softplus(cut - eta[p.y == k + 1]).sum()
    return total


def _with_zeros(p: Posterior, m: Backend, eta: dict[str, Any], positive: Positive) -> Any:
    zero, y, hurdle = p.y == 0, p.y[p.y > 0], p.family.startswith("hurdle")
    log_odds, main = eta["hu_" if hurdle else "zi_"], eta[""][~zero]
    if p.family.endswith("lognormal"):
        sigma = positive("sigma")
        density = -m.log(sigma) - ((np.log(y) - main) / sigma) ** 2 / 2
        return density.sum() + log_odds[zero].sum() - m.softplus(log_odds).sum()
    shape = None if p.family.endswith("poisson") else positive("shape")
    at_zero = eta[""][zero ^ hurdle]  # the rows whose chance of a zero count matters
    at_zero = -m.exp(at_zero) if shape is None else -shape * m.softplus(at_zero - m.log(shape))
    if hurdle:
        zeros = log_odds[zero].sum() - m.log(1 - m.exp(at_zero)).sum()
    else:
        zeros = m.logaddexp(log_odds[zero], at_zero).sum()
    return _counts(m, y, main, shape) + zeros - m.softplus(log_odds).sum()
