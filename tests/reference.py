"""Every family as SciPy defines it, as a reference for the tests."""

import numpy as np
from scipy import special, stats

INVERSE_LINKS = {
    "identity": lambda eta: eta,
    "log": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
    "cloglog": lambda eta: -np.expm1(-np.exp(eta)),
}
AUXILIARY_VALUES = {
    "gaussian": [0.7],
    "student_t": [0.7, 4.5],
    "gamma": [2.5],
    "lognormal": [0.6],
    "negative_binomial": [1.8],
    "ordinal": [-0.6, 0.9],
    "weibull": [1.7],
    "beta": [9.0],
    "beta_binomial": [4.0],
    "categorical": [0.3],  # the log odds of the third level, as eta is of the second
}
WITH_ZEROS = {
    **{f"zero_inflated_{base}": base for base in ("poisson", "negative_binomial")},
    **{f"hurdle_{base}": base for base in ("poisson", "negative_binomial", "gamma", "lognormal")},
}
AUXILIARY_VALUES |= {name: [*AUXILIARY_VALUES.get(base, []), 0.25] for name, base in WITH_ZEROS.items()}
FAMILY_LINK_PAIRS = [
    *((family, link) for family in ("bernoulli", "binomial") for link in ("logit", "probit", "cloglog")),
    *((family, "identity") for family in ("gaussian", "student_t")),
    *((family, "log") for family in ("poisson", "negative_binomial", "gamma", "lognormal")),
    *(("ordinal", link) for link in ("logit", "probit")),
]
EXTENDED_FAMILY_LINK_PAIRS = [
    *((family, "log") for family in (*WITH_ZEROS, "weibull")),
    *((family, "logit") for family in ("beta", "beta_binomial", "categorical")),
]
# Links that are not a family's default, and that the tests of each summary need not repeat.
BOUNDED_FAMILY_LINK_PAIRS = [
    (family, link) for family in ("bernoulli", "binomial") for link in ("identity", "log")
]
ALTERNATIVE_FAMILY_LINK_PAIRS = [("gaussian", "log"), ("student_t", "log"), *BOUNDED_FAMILY_LINK_PAIRS]


class ExcessZeroDistribution:
    def __init__(self, base, hurdle):
        self.base, self.discrete = base, hasattr(base, "pmf")
        self.is_zero_truncated = hurdle and self.discrete

    def compute_weight_and_truncated_mass(self, probability, arguments):
        truncated_mass = self.base.cdf(0, *arguments) * self.is_zero_truncated
        return (1 - probability) / (1 - truncated_mass), truncated_mass

    def cdf(self, y, probability, *arguments):
        return np.where(
            y < 0,
            0,
            1
            - self.compute_weight_and_truncated_mass(probability, arguments)[0] * self.base.sf(y, *arguments),
        )

    def logpdf(self, y, probability, *arguments):
        density = (self.base.logpmf if self.discrete else self.base.logpdf)(np.where(y > 0, y, 1), *arguments)
        return np.where(
            y > 0,
            np.log(self.compute_weight_and_truncated_mass(probability, arguments)[0]) + density,
            np.log(self.cdf(0, probability, *arguments)),
        )

    def rvs(self, probability, *arguments, random_state):
        truncated_mass = self.compute_weight_and_truncated_mass(probability, arguments)[1]
        values = self.base.ppf(random_state.uniform(truncated_mass, 1), *arguments)
        return values * (random_state.random(values.shape) > probability)


class Softmax:
    def compute_probabilities(self, *log_odds):
        return special.softmax(np.broadcast_arrays(0, *log_odds), axis=0)

    def cdf(self, y, *log_odds):
        return sum(
            probability * (k <= y) for k, probability in enumerate(self.compute_probabilities(*log_odds))
        )

    def logpdf(self, y, *log_odds):
        return np.log(
            sum(probability * (k == y) for k, probability in enumerate(self.compute_probabilities(*log_odds)))
        )

    def rvs(self, *log_odds, random_state):
        probabilities = self.compute_probabilities(*log_odds)
        return (random_state.random(probabilities[0].shape) > probabilities.cumsum(axis=0)).sum(axis=0)


def build_scipy_distribution(family, link, eta, auxiliary, trials):
    if family in WITH_ZEROS:
        base, arguments = build_scipy_distribution(WITH_ZEROS[family], link, eta, auxiliary, trials)
        return ExcessZeroDistribution(base, family.startswith("hurdle")), (auxiliary[-1], *arguments)
    mean = INVERSE_LINKS[link](eta)
    return {
        "gaussian": lambda: (stats.norm, (mean, auxiliary[0])),
        "student_t": lambda: (stats.t, (auxiliary[1], mean, auxiliary[0])),
        "gamma": lambda: (stats.gamma, (auxiliary[0], 0, mean / auxiliary[0])),
        "lognormal": lambda: (stats.lognorm, (auxiliary[0], 0, mean)),
        "poisson": lambda: (stats.poisson, (mean,)),
        "negative_binomial": lambda: (stats.nbinom, (auxiliary[0], auxiliary[0] / (auxiliary[0] + mean))),
        "bernoulli": lambda: (stats.binom, (1, mean)),
        "binomial": lambda: (stats.binom, (trials, mean)),
        "weibull": lambda: (stats.weibull_min, (auxiliary[0], 0, mean)),
        "beta": lambda: (stats.beta, (mean * auxiliary[0], (1 - mean) * auxiliary[0])),
        "beta_binomial": lambda: (stats.betabinom, (trials, mean * auxiliary[0], (1 - mean) * auxiliary[0])),
        "categorical": lambda: (Softmax(), (eta, *auxiliary)),
    }[family]()


def simulate_reference(rng, family, link, eta, auxiliary=None, trials=1):
    auxiliary = AUXILIARY_VALUES.get(family) if auxiliary is None else auxiliary
    if family == "cox":
        return rng.exponential(np.exp(-eta))
    if family == "ordinal":
        return np.digitize(eta + (rng.logistic if link == "logit" else rng.normal)(size=eta.shape), auxiliary)
    scipy_family, arguments = build_scipy_distribution(family, link, eta, auxiliary, trials)
    return scipy_family.rvs(*arguments, random_state=rng)


def compute_reference_log_density(family, link, y, eta, auxiliary, trials=1):
    if family == "ordinal":
        below = [0 * eta, *(INVERSE_LINKS[link](cut - eta) for cut in auxiliary), 1 + 0 * eta]
        return np.log(sum((y == k) * (below[k + 1] - below[k]) for k in range(len(auxiliary) + 1)))
    scipy_family, arguments = build_scipy_distribution(family, link, eta, auxiliary, trials)
    return (
        scipy_family.logpmf(y, *arguments)
        if hasattr(scipy_family, "logpmf")
        else scipy_family.logpdf(y, *arguments)
    )
