"""Each family's log density, tails and mean, from SciPy's special functions.

`scipy.stats` checks its arguments on every call, which would take most of the reference's time. A test
compares the two. `values` maps "eta", "trials" and the auxiliary parameters to arrays that broadcast to
(row, point), and `y` has shape (row, 1).
"""

from itertools import pairwise

import numpy as np
from reference import INVERSE_LINKS, WITH_ZEROS
from scipy import special

DISPERSIONS = dict.fromkeys(["gaussian", "student_t", "lognormal"], "sigma")
DISPERSIONS |= dict.fromkeys(["gamma", "weibull", "negative_binomial"], "shape")
DISPERSIONS |= dict.fromkeys(["beta", "beta_binomial"], "phi")
DISPERSIONS |= {name: DISPERSIONS[base] for name, base in WITH_ZEROS.items() if base in DISPERSIONS}
# Above this, differences of log gamma functions are rounding error and the distribution equals its limit.
MAX_PRECISION = 1e9
MIN_LOG_PROBABILITY = -1e9  # of the truncation bounds, below which subtracting it leaves only rounding error
LOG_ROOT_TWO_PI = np.log(2 * np.pi) / 2


def get_auxiliary_names(family):
    names = [DISPERSIONS[family]] if family in DISPERSIONS else []
    if family in WITH_ZEROS:
        names.append("hu" if family.startswith("hurdle") else "zi")
    return names + ["df"] * (family == "student_t")


def compute_log_complement(log_probability):
    return np.log(-np.expm1(log_probability))


def compute_log_curve(link, eta, upper):
    """Return the log of the inverse link at `eta`, or of its complement if `upper`."""
    if link == "cloglog":
        return -np.exp(eta) if upper else np.where(eta < -30, eta, compute_log_complement(-np.exp(eta)))
    eta = -eta if upper else eta
    return special.log_ndtr(eta) if link == "probit" else np.minimum(eta, 0) - np.log1p(np.exp(-np.abs(eta)))


def compute_log_binomial_coefficient(trials, y):
    return -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)


class Family:
    """`compute_log_tail` is log P(outcome > y) if `upper`, and otherwise log P(outcome <= y)."""

    is_discrete = False

    def __init__(self, link):
        self.link = link

    def compute_mean(self, values):
        return INVERSE_LINKS[self.link](values["eta"])


class Gaussian(Family):
    def compute_log_density(self, y, values):
        return -0.5 * ((y - values["eta"]) / values["sigma"]) ** 2 - (
            np.log(values["sigma"]) + LOG_ROOT_TWO_PI
        )

    def compute_log_tail(self, y, values, upper):
        return special.log_ndtr((values["eta"] - y if upper else y - values["eta"]) / values["sigma"])


class Lognormal(Gaussian):
    def compute_log_density(self, y, values):
        return super().compute_log_density(np.log(y), values) - np.log(y)

    def compute_log_tail(self, y, values, upper):
        return super().compute_log_tail(np.log(y), values, upper)

    def compute_mean(self, values):
        return np.exp(values["eta"] + values["sigma"] ** 2 / 2)


class StudentT(Family):
    def compute_log_density(self, y, values):
        df, sigma = values["df"], values["sigma"]
        constant = special.betaln(df / 2, 0.5) + np.log(df) / 2 + np.log(sigma)
        return -(df + 1) / 2 * np.log1p(((y - values["eta"]) / sigma) ** 2 / df) - constant

    def compute_log_tail(self, y, values, upper):
        z = (y - values["eta"]) / values["sigma"]
        return np.log(special.stdtr(values["df"], -z if upper else z))


class Gamma(Family):
    def compute_log_density(self, y, values):
        shape, log_ratio = values["shape"], np.log(y) - values["eta"]
        constant = shape * np.log(shape) - special.gammaln(shape)
        return shape * (log_ratio - np.exp(log_ratio)) + constant - np.log(y)

    def compute_log_tail(self, y, values, upper):
        integrate = special.gammaincc if upper else special.gammainc
        return np.log(integrate(values["shape"], values["shape"] * y * np.exp(-values["eta"])))


class Weibull(Family):
    def compute_log_density(self, y, values):
        log_hazard = values["shape"] * (np.log(y) - values["eta"])
        return log_hazard - np.exp(log_hazard) + np.log(values["shape"]) - np.log(y)

    def compute_log_tail(self, y, values, upper):
        return compute_log_curve("cloglog", values["shape"] * (np.log(y) - values["eta"]), upper)

    def compute_mean(self, values):
        return np.exp(values["eta"] + special.gammaln(1 + 1 / values["shape"]))


class Beta(Family):
    def compute_shapes(self, values):
        phi = np.minimum(values["phi"], MAX_PRECISION)
        return phi / (1 + np.exp(-values["eta"])), phi / (1 + np.exp(values["eta"])), phi

    def compute_log_density(self, y, values):
        a, b, phi = self.compute_shapes(values)
        constant = special.gammaln(phi) - special.gammaln(a) - special.gammaln(b)
        return (a - 1) * np.log(y) + (b - 1) * np.log1p(-y) + constant

    def compute_log_tail(self, y, values, upper):
        a, b, _ = self.compute_shapes(values)
        return np.log(special.betainc(b, a, 1 - y) if upper else special.betainc(a, b, y))


class BetaBinomial(Beta):
    is_discrete = True

    def compute_log_density(self, y, values):
        (a, b, phi), trials = self.compute_shapes(values), values["trials"]
        total = compute_log_binomial_coefficient(trials, y)
        # A count of zero contributes nothing, even where its shape has underflowed.
        for sign, shape, count in (1, a, y), (1, b, trials - y), (-1, phi, trials):
            total = total + sign * np.where(
                count > 0, special.gammaln(shape + count) - special.gammaln(shape), 0
            )
        return total


class Binomial(Family):
    is_discrete = True

    def compute_log_density(self, y, values):
        trials = values.get("trials", 1)
        total = compute_log_binomial_coefficient(trials, y)
        for count, upper in (y, False), (trials - y, True):
            total = total + np.where(count > 0, count * compute_log_curve(self.link, values["eta"], upper), 0)
        return total


class Poisson(Family):
    is_discrete = True

    def compute_log_density(self, y, values):
        return y * values["eta"] - np.exp(values["eta"]) - special.gammaln(y + 1)

    def compute_log_tail(self, y, values, upper):
        return np.log((special.gammainc if upper else special.gammaincc)(y + 1, np.exp(values["eta"])))


class NegativeBinomial(Family):
    is_discrete = True

    def compute_log_density(self, y, values):
        shape = np.minimum(values["shape"], MAX_PRECISION)
        log_odds = values["eta"] - np.log(shape)
        constant = special.gammaln(y + shape) - special.gammaln(shape) - special.gammaln(y + 1)
        return constant + y * log_odds + (y + shape) * compute_log_curve("logit", log_odds, upper=True)

    def compute_log_tail(self, y, values, upper):
        shape = np.minimum(values["shape"], MAX_PRECISION)
        log_odds = values["eta"] - np.log(shape)
        if upper:
            return np.log(special.betainc(y + 1, shape, special.expit(log_odds)))
        return np.log(special.betainc(shape, y + 1, special.expit(-log_odds)))


class ZeroInflated:
    def __init__(self, base):
        self.base, self.is_discrete = base, base.is_discrete

    def compute_log_density(self, y, values):
        log_count = self.compute_log_factor(values) + self.base.compute_log_density(y, values)
        return np.where(y > 0, log_count, np.log(values["zi"] + np.exp(log_count)))

    def compute_log_factor(self, values):
        """Return the log of the factor that multiplies the base density of a positive outcome."""
        return np.log1p(-values["zi"])

    def compute_log_tail(self, y, values, upper):
        above = self.compute_log_factor(values) + self.base.compute_log_tail(y, values, upper=True)
        return above if upper else compute_log_complement(above)

    def compute_mean(self, values):
        return np.exp(self.compute_log_factor(values)) * self.base.compute_mean(values)


class Hurdle(ZeroInflated):
    def compute_log_factor(self, values):
        if not self.is_discrete:
            return np.log1p(-values["hu"])
        return np.log1p(-values["hu"]) - compute_log_complement(self.base.compute_log_density(0, values))

    def compute_log_density(self, y, values):
        log_base = self.base.compute_log_density(np.where(y > 0, y, 1), values)
        return np.where(y > 0, log_base + self.compute_log_factor(values), np.log(values["hu"]))


class Ordinal(Family):
    """`values["cuts"]` has shape (cut point, 1, point). The mean has a leading axis for the levels."""

    is_discrete = True

    def compute_log_density(self, y, values):
        cuts = np.pad(values["cuts"][:, 0], ((1, 1), (0, 0)), constant_values=(-np.inf, np.inf))
        low, high = cuts[y[:, 0]] - values["eta"], cuts[y[:, 0] + 1] - values["eta"]
        # Both links are symmetric, so use the tail in which the difference does not cancel.
        near = compute_log_curve(self.link, np.minimum(high, -low), upper=False)
        far = compute_log_curve(self.link, np.minimum(low, -high), upper=False)
        return np.where(low < high, near + compute_log_complement(far - near), -np.inf)

    def compute_mean(self, values):
        cumulative = [INVERSE_LINKS[self.link](cut - values["eta"]) for cut in values["cuts"]]
        return np.diff(cumulative, axis=0, prepend=0, append=1)


class Categorical(Family):
    """`values["eta"]` has a leading axis for the levels after the first, and the mean one for all levels."""

    is_discrete = True

    def compute_log_density(self, y, values):
        eta = values["eta"]
        largest = np.maximum(eta.max(axis=0), 0)
        observed = sum((y == index) * log_odds for index, log_odds in enumerate(eta, 1))
        return observed - largest - np.log(np.exp(-largest) + np.exp(eta - largest).sum(axis=0))

    def compute_mean(self, values):
        return special.softmax(np.insert(values["eta"], 0, 0, axis=0), axis=0)


FAMILY_CLASSES = {
    "gaussian": Gaussian,
    "student_t": StudentT,
    "lognormal": Lognormal,
    "gamma": Gamma,
    "weibull": Weibull,
    "beta": Beta,
    "beta_binomial": BetaBinomial,
    "bernoulli": Binomial,
    "binomial": Binomial,
    "poisson": Poisson,
    "negative_binomial": NegativeBinomial,
    "ordinal": Ordinal,
    "categorical": Categorical,
}


def build_family(name, link):
    if name in WITH_ZEROS:
        return (Hurdle if name.startswith("hurdle") else ZeroInflated)(build_family(WITH_ZEROS[name], link))
    return FAMILY_CLASSES[name](link)


def assemble_values(model, table, predictors, parameters):
    """Return a family's `values`, from the linear predictors by prefix and the other parameters by name."""
    if model.family == "categorical":
        return {"eta": np.array(list(predictors.values()))}
    values = {"eta": predictors[""]}
    if model.family == "ordinal":
        values["cuts"] = np.array([parameters[name] for name in get_cut_names(model)])[:, None]
    if "n" in table:
        values["trials"] = table["n"].to_numpy(float)[:, None]
    if "s" in table:
        return values | {"sigma": table["s"].to_numpy()[:, None]}
    for name in get_auxiliary_names(model.family):
        if name in model.auxiliary:
            values[name] = (special.expit if name in ("zi", "hu") else np.exp)(predictors[f"{name}_"])
        else:
            values[name] = parameters[name][None]
    return values


def get_cut_names(model):
    return [f"{low}|{high}" for low, high in pairwise(model.levels)]


def get_censoring_intervals(model):
    """Return each row's inclusive lower and upper limits, which are equal if it is not censored."""
    y, kind = model.outcome, np.asarray(model.table.get("c", "none"))
    upper = np.asarray(model.table.get("u", y))
    return np.where(kind == "left", -np.inf, y), np.where(kind == "right", np.inf, upper)


class Likelihood:
    """The log-likelihood of each row of a model, with its censoring and truncation."""

    def __init__(self, model):
        self.family, self.y = build_family(model.family, model.link), model.outcome[:, None]
        self.bounds = model.truncation.get("lower", -np.inf), model.truncation.get("upper", np.inf)
        intervals = np.column_stack(get_censoring_intervals(model))
        self.is_exact = intervals[:, 0] == intervals[:, 1]
        self.censored_rows = [
            (np.clip(interval, *self.bounds), (intervals == interval).all(axis=1))
            for interval in np.unique(intervals[~self.is_exact], axis=0)
        ]

    def compute_log_probability(self, low, high, values):
        """Return log P(low <= outcome <= high), for scalar limits."""
        compute_log_tail = self.family.compute_log_tail
        if self.family.is_discrete:
            low = low - 1 if low > 0 else -np.inf
        if low == -np.inf:
            return compute_log_tail(high, values, upper=False) if high < np.inf else 0.0
        above = compute_log_tail(low, values, upper=True)
        if high == np.inf:
            return above
        below = compute_log_tail(high, values, upper=False)
        # P = P(above low) + P(below high) - 1, which cancels unless it is taken from the smaller tail.
        from_above = above + compute_log_complement(compute_log_tail(high, values, upper=True) - above)
        from_below = below + compute_log_complement(compute_log_tail(low, values, upper=False) - below)
        return np.where(above < below, from_above, from_below)

    def compute_pointwise(self, values):
        """Return an array of shape (row, point). It is -inf wherever a probability has underflowed."""
        pointwise = self.family.compute_log_density(self.y, values)
        for interval, rows in self.censored_rows:
            selected = {name: value[rows] if len(value) > 1 else value for name, value in values.items()}
            pointwise[rows] = self.compute_log_probability(*interval, selected)
        if np.isfinite(self.bounds).any():
            log_probability = self.compute_log_probability(*self.bounds, values)
            pointwise = np.where(log_probability > MIN_LOG_PROBABILITY, pointwise - log_probability, -np.inf)
        return np.where(pointwise < np.inf, pointwise, -np.inf)
