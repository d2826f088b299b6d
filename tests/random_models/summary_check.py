"""Compare a fit's summaries with brute force on its own draws, so that only quadrature needs a tolerance."""

from functools import cached_property, partial
from itertools import islice

import numpy as np
from scipy import special

import ogive
from random_models.likelihood import Likelihood, assemble_values, build_family
from random_models.posterior import get_correlation_name, get_sd_names
from random_models.specification import build_group_columns

INTERVAL = [0.025, 0.975]
# Of a posterior sd. docs/methods.md allows interpolation this much error.
TOLERANCE = 0.05
# The trapezoidal rule on these standard normal nodes is accurate to 1e-3 for sds up to `MAX_GROUP_SD`.
NODES, MAX_GROUP_SD = np.linspace(-8, 8, 49), 3.5
AVERAGED_DRAW_COUNT = 25  # on which averages over rows and nodes are compared, draw by draw
MIN_LOO_ESS = 400  # of every row's importance weights, for plain importance sampling to be a reference
LATENT_VARIANCES = {"logit": np.pi**2 / 3, "probit": 1, "cloglog": np.pi**2 / 6}


class BruteForce:
    """Quantities for each draw of `fit`. Arrays end with the axes (row, draw)."""

    def __init__(self, model, fit):
        self.model, self.fit, self.family = model, fit, build_family(model.family, model.link)
        self.draws = {name: values.ravel() for name, values in fit.draws.items()}
        self.draw_count = len(next(iter(self.draws.values())))
        self.has_groups = any(side.group_terms for side in model.predictors.values())
        self.is_bounded = model.link not in ("identity", "log")
        # Whether predictions certainly have a posterior mean.
        self.has_mean = self.is_bounded or (model.link == "identity" and not model.priors)

    @cached_property
    def exported(self):
        return self.fit.to_arviz(pointwise=False).posterior

    def compute_fixed_part(self, prefix, side, table):
        if side.has_smooth:  # its coefficients are not public, and `check_draws` covers these predictions
            name = prefix[:-1] if prefix[:-1] in self.model.auxiliary else "link"
            values = self.fit.predict_draws(table, name, groups=False).T
            if self.model.family == "categorical":
                return values[self.model.levels.index(prefix[:-1]) - len(self.model.levels)]
            return values if name == "link" else (special.logit if name in ("zi", "hu") else np.log)(values)
        eta = np.zeros((len(table), self.draw_count)) + self.draws.get(f"{prefix}Intercept", 0)
        for name, column in self.model.build_columns(side, table).items():
            eta += np.outer(column, self.draws[prefix + name])
        return eta + (table["o"].to_numpy()[:, None] if side.has_offset else 0)

    def compute_predictors(self, table, with_effects):
        predictors = {}
        for prefix, side in self.model.predictors.items():
            predictors[prefix] = self.compute_fixed_part(prefix, side, table)
            for term in side.group_terms * with_effects:
                for name, column in zip(term.columns, build_group_columns(term, table).T, strict=True):
                    effects = self.exported[f"{prefix}{name} | {term.grouping}"]
                    effects = effects.sel({effects.dims[-1]: table[term.grouping].astype(str).tolist()})
                    predictors[prefix] = (
                        predictors[prefix] + (column * effects.values).reshape(-1, len(table)).T
                    )
        return predictors

    def compute_term_variance(self, prefix, term, table):
        """Return the variance that a new group's effects add to each row's linear predictor."""
        parts = build_group_columns(term, table).T[..., None] * [
            [self.draws[name]] for name in get_sd_names(prefix, term)
        ]
        covariance = (
            parts.prod(axis=0) * self.draws[get_correlation_name(prefix, term)] if term.correlated else 0
        )
        return (parts**2).sum(axis=0) + 2 * covariance

    def compute_group_shifts(self, table, selected):
        """Return, by prefix, the loadings of a new group's effects on up to two standard normal variables."""
        variances = {
            prefix: sum(
                self.compute_term_variance(prefix, term, table)[:, selected] for term in side.group_terms
            )
            for prefix, side in self.model.predictors.items()
            if side.group_terms
        }
        if len(variances) == 1:
            return {prefix: np.sqrt(variance)[None] for prefix, variance in variances.items()}
        # Both differences in a categorical model contain the first level's own effect.
        (first, first_variance), (second, second_variance) = variances.items()
        shared = self.compute_term_variance(f"{self.model.levels[0]}_", self.model.main.group_terms[0], table)
        loading = shared[:, selected] / np.sqrt(first_variance)
        return {
            first: np.array([np.sqrt(first_variance), 0 * loading]),
            second: np.array([loading, np.sqrt(np.maximum(second_variance - loading**2, 0))]),
        }

    def compute_values(self, table, groups=True):
        return assemble_values(self.model, table, self.compute_predictors(table, groups), self.draws)

    def compute_means(self, table, groups, selected=slice(None), compute_mean=None):
        """Return each row's mean (for one trial), with a leading axis for any levels."""
        compute_mean = compute_mean or self.family.compute_mean
        predictors = {
            k: eta[:, selected] for k, eta in self.compute_predictors(table, groups is True).items()
        }
        parameters = {name: values[selected] for name, values in self.draws.items()}
        if groups != "population" or not self.has_groups:
            return compute_mean(assemble_values(self.model, table, predictors, parameters))
        shifts = self.compute_group_shifts(table, selected)
        rank = len(next(iter(shifts.values())))
        nodes = np.array(np.meshgrid(*[NODES] * rank)).reshape(rank, -1).T
        nodes = nodes[np.linalg.norm(nodes, axis=1) <= (NODES[-1] if rank == 1 else 4.5)]  # a bounded mean
        total = 0
        for node, weight in zip(nodes, special.softmax(-0.5 * (nodes**2).sum(axis=1)), strict=True):
            shifted = predictors | {
                k: predictors[k] + np.tensordot(node, shift, 1) for k, shift in shifts.items()
            }
            total = total + weight * compute_mean(assemble_values(self.model, table, shifted, parameters))
        return total

    def compute_average(self, table, groups, selected, compute_mean=None):
        """Return the average over the rows, as (draw, level)."""
        weights = self.model.weights * np.asarray(table.get("n", 1))
        means = self.compute_means(table, groups, selected, compute_mean)
        return np.atleast_2d(np.average(means, axis=-2, weights=weights)).T

    def find_integrable_draws(self, table):
        """Return the indices of the draws for which `NODES` integrate a new group's mean accurately."""
        if not self.has_groups or self.model.link == "identity":
            return np.arange(self.draw_count)
        shifts = self.compute_group_shifts(table, slice(None))
        if ("sigma_" in shifts and "lognormal" in self.model.family) or (
            "shape_" in shifts and self.model.family == "weibull"
        ):
            return np.arange(0)  # the mean grows so fast with the effect that its integral is infinite
        sds = np.max([np.linalg.norm(shift, axis=0).max(axis=0) for shift in shifts.values()], axis=0)
        return np.flatnonzero(sds < MAX_GROUP_SD)


def compare_values(label, actual, expected, scale):
    """Yield a description of the largest difference, if it exceeds `TOLERANCE` times `scale`."""
    actual, expected, scale = (np.ravel(each) for each in np.broadcast_arrays(actual, expected, scale))
    # Values that have overflowed are not compared, and those that barely vary only to rounding error.
    excess = np.abs(actual - expected) / (TOLERANCE * scale + 1e-5 * np.abs(expected) + 1e-12)
    excess = np.where(np.abs(expected) < 1e100, np.nan_to_num(excess, nan=np.inf), 0)
    if excess.size and excess[index := excess.argmax()] > 1:
        yield f"{label} is {actual[index]:.4g}, expected {expected[index]:.4g}"


def compute_spread(draws):
    """Return the sd along the last axis that a normal distribution with the same 68% interval has."""
    return np.subtract(*np.quantile(draws, [0.84, 0.16], axis=-1)) / 2


def compare_table(label, table, draws, has_mean=True):
    """Compare the columns of `table` with `draws`, of shape (row, draw).

    Unless the mean is known to exist, it may be NaN, but never another statistic.
    """
    draws, probabilities = np.asarray(draws), {"lower": INTERVAL[0], "median": 0.5, "upper": INTERVAL[1]}
    spread = compute_spread(draws)
    for column in table.columns.intersection(list(probabilities)):
        # Definitions of a sample quantile differ by up to one order statistic.
        low, high = np.quantile(draws, probabilities[column] + np.array([-1, 1]) / draws.shape[1], axis=1)
        yield from compare_values(
            f"{label} {column}", table[column], table[column].clip(low, high).fillna(np.median(draws)), spread
        )
    if "mean" in table:
        checked = table["mean"].notna().to_numpy() | has_mean
        expected, scale = draws.mean(axis=1), np.fmax(draws.std(axis=1), spread)
        yield from compare_values(f"{label} mean", table["mean"][checked], expected[checked], scale[checked])


def check_summary(brute_force):
    model, table = brute_force.model, brute_force.fit.summary()
    has_no_mean = {"negative_binomial": "shape", "beta_binomial": "phi"}
    for suffix, name in has_no_mean.items():
        # The likelihood levels off as these grow, so their posterior has the tail of the default prior.
        has_default_tail = model.family.endswith(suffix) and name not in model.priors
        if has_default_tail and np.isfinite(table["mean"].get(name, np.nan)):
            yield f"summary() gives {name} a mean, which does not exist"
    has_mean = np.array([not model.priors and name not in ("shape", "phi") for name in table.index])
    yield from compare_table("summary()", table, [brute_force.draws[name] for name in table.index], has_mean)


def check_ratios(brute_force):
    model = brute_force.model
    if model.link in ("log", "logit") and "x" in model.main.variables and not model.main.has_smooth:
        table = brute_force.fit.ratios()
        yield from compare_table("ratios()", table, np.exp([brute_force.draws[name] for name in table.index]))


def compare_predictions(label, brute_force, rows, table, means):
    model = brute_force.model
    has_mean = brute_force.has_mean
    if not model.levels:
        table = table.rename(columns={"mean_lower": "lower", "mean_upper": "upper"})
        yield from compare_table(label, table, means * np.reshape(rows.get("n", 1), (-1, 1)), has_mean)
    for level, probabilities in zip(model.levels, means, strict=False):
        columns = {f"p[{level}]": "mean", f"p[{level}]_lower": "lower", f"p[{level}]_upper": "upper"}
        yield from compare_table(f"{label} p[{level}]", table.rename(columns=columns), probabilities)


def check_predictions(brute_force):
    model, rows = brute_force.model, brute_force.model.table.head(3)
    for groups in [True, False][: 1 + brute_force.has_groups]:
        table, label = brute_force.fit.predict(rows, groups=groups), f"predict(groups={groups})"
        yield from compare_predictions(
            label, brute_force, rows, table, brute_force.compute_means(rows, groups)
        )
        if model.family in ("gaussian", "student_t", "lognormal", "gamma", "weibull") and "s" not in rows:
            values = brute_force.compute_values(rows, groups)
            for column, probability in zip(["outcome_lower", "outcome_upper"], INTERVAL, strict=True):
                limits = table[column].to_numpy()[:, None]
                below = np.exp(brute_force.family.compute_log_tail(limits, values, upper=False)).mean(axis=1)
                # The limits may come from simulation, so allow 5 binomial errors.
                error = 5 * np.sqrt(INTERVAL[0] / brute_force.draw_count) / TOLERANCE
                usable = (np.abs(np.log(np.abs(limits[:, 0]))) < 200) | np.isnan(limits[:, 0])
                yield from compare_values(f"{label} CDF at {column}", below[usable], probability, error)


def check_new_group(brute_force):
    row = brute_force.model.table.head(1).assign(g=-1, h=-1)
    if not brute_force.has_groups:
        return
    # Draws with a larger sd are integrated inaccurately, which moves only a bounded mean negligibly.
    fraction = len(brute_force.find_integrable_draws(row)) / brute_force.draw_count
    if fraction >= (0.9 if brute_force.is_bounded else 1):
        table = brute_force.fit.predict(row)
        table = table.drop(columns=table.filter(regex="_lower|_upper").columns)  # these are for one group
        if "median" in table:  # the mean does not exist, so that column repeats the median
            table = table.drop(columns="mean")
        means = brute_force.compute_means(row, "population")
        yield from compare_predictions("predict(new group)", brute_force, row, table, means)


def compare_averages(label, brute_force, call, compute_expected, tables):
    """Compare the draws of `call` with `compute_expected` for each value of groups=, and then its table."""
    for groups in ["population", True, False][: 3 if brute_force.has_groups else 1]:
        options = {} if groups == "population" else {"groups": groups}
        selected = np.arange(brute_force.draw_count)
        for table in tables * (groups == "population"):
            selected = np.intersect1d(selected, brute_force.find_integrable_draws(table))
        if len(selected) < AVERAGED_DRAW_COUNT:
            continue
        selected = selected[:: len(selected) // AVERAGED_DRAW_COUNT]
        draws, name = call(draws=True, **options).to_numpy(), f"{label}(groups={groups!r})"
        expected = compute_expected(groups, selected)
        scale = np.fmax(compute_spread(expected.T), 0.1 * np.abs(expected))
        yield from compare_values(f"a draw of {name}", draws[selected], expected, scale)
        if np.isfinite(draws).all():
            yield from compare_table(name, call(**options), draws.T, brute_force.has_mean)


def check_means(brute_force):
    table = brute_force.model.table
    yield from compare_averages(
        "means", brute_force, brute_force.fit.means, partial(brute_force.compute_average, table), [table]
    )


def check_effects(brute_force):
    if "x" not in brute_force.model.main.variables:
        return
    table = brute_force.model.table
    step = 1e-5 * np.subtract(*table["x"].quantile([0.75, 0.25]))
    tables = [table.assign(x=table["x"] + sign * step) for sign in (1, -1)]

    def compute_slope(groups, selected):
        return np.subtract(*(brute_force.compute_average(each, groups, selected) for each in tables)) / (
            2 * step
        )

    yield from compare_averages(
        "effects", brute_force, partial(brute_force.fit.effects, "x"), compute_slope, [table]
    )


def check_restricted_mean(brute_force):
    model = brute_force.model
    if model.family not in ("weibull", "lognormal"):
        return
    limit = 2 * model.table["y"].max()

    def compute_mean(values):
        """Return E[min(outcome, limit)], as limit * P(outcome > limit) + E[outcome; outcome <= limit]."""
        excess = np.log(limit) - values["eta"]
        if model.family == "weibull":
            power = 1 + 1 / values["shape"]
            log_partial = special.gammaln(power) + np.log(
                special.gammainc(power, np.exp(values["shape"] * excess))
            )
        else:
            log_partial = values["sigma"] ** 2 / 2 + special.log_ndtr(
                excess / values["sigma"] - values["sigma"]
            )
        survival = np.exp(brute_force.family.compute_log_tail(limit, values, upper=True))
        return limit * survival + np.exp(values["eta"] + log_partial)

    call = partial(brute_force.fit.means, restricted_to=limit)
    compute_expected = partial(brute_force.compute_average, model.table, compute_mean=compute_mean)
    yield from compare_averages("restricted means", brute_force, call, compute_expected, [model.table])


def check_icc(brute_force):
    """The variance within groups is that of the outcome, its log or its latent variable."""
    model, draws = brute_force.model, brute_force.draws
    if not model.main.group_terms or model.auxiliary or "s" in model.table:
        return
    match model.family:
        case "gaussian" | "lognormal":
            within = draws["sigma"] ** 2
        case "weibull":
            within = np.pi**2 / 6 / draws["shape"] ** 2
        case "gamma":
            within = special.polygamma(1, draws["shape"])
        case "bernoulli" | "binomial" | "ordinal":
            within = LATENT_VARIANCES[model.link]
        case _:
            return
    weights = model.weights * np.asarray(model.table.get("n", 1))
    between = [
        np.average(brute_force.compute_term_variance("", term, model.table), 0, weights)
        for term in model.main.group_terms
    ]
    yield from compare_table("icc()", brute_force.fit.icc(), between / (np.sum(between, axis=0) + within))


def check_pooled(brute_force):
    if "s" in (table := brute_force.model.table):
        expected = brute_force.compute_means(table, groups=False).mean(axis=0)
        yield from compare_table(
            "pooled()", brute_force.fit.pooled().loc[["pooled effect"]], [expected], has_mean=False
        )


def check_loo(brute_force):
    """Against plain importance sampling, with any study's own effect integrated out."""
    model, table = brute_force.model, brute_force.model.table
    values = brute_force.compute_values(table, groups="s" not in table)
    if "s" in table and brute_force.has_groups:
        values["sigma"] = np.hypot(values["sigma"], brute_force.draws["sd(Intercept | g)"])
    log_likelihood = Likelihood(model).compute_pointwise(values)
    weights = special.softmax(-log_likelihood, axis=1)
    ess = 1 / (weights**2).sum(axis=1)
    if not ess.min() > MIN_LOO_ESS:
        return
    loo = brute_force.fit.loo(refits=0)
    if "unreliable" in str(loo):  # it asks for refits, which are too slow here
        return
    elpd = model.weights @ special.logsumexp(log_likelihood, b=weights, axis=1)
    # Smoothing the weights changes each row's term by less than its Monte Carlo error, perhaps all one way.
    error = model.weights @ np.sqrt(np.abs(1 / ess - 1 / brute_force.draw_count))
    yield from compare_values("loo().elpd", loo.elpd, elpd, error / TOLERANCE)
    if model.link == "identity" and not model.truncation and "c" not in table:
        errors = model.outcome - (weights * values["eta"]).sum(axis=1)
        rmse = np.sqrt(np.average(errors**2, weights=model.weights))
        yield from compare_values(
            "loo() rmse", loo.scores["rmse"], rmse, 2 * max(rmse, values["eta"].std(axis=1).mean())
        )


CHECKS = [check_summary, check_ratios, check_predictions, check_new_group, check_means, check_effects]
CHECKS += [check_restricted_mean, check_icc, check_pooled, check_loo]


def check_summaries(model, fit):
    """Return a description of the first difference that each check finds."""
    brute_force, faults = BruteForce(model, fit), []
    for check in CHECKS:
        try:
            faults += islice(check(brute_force), 1)
        except ogive.OgiveError as error:
            faults.append(f"{check.__name__} was refused: {error}")
    return faults
