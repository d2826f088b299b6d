"""Simulation-based calibration of every family, link and sampler.

Talts, Betancourt, Simpson, Vehtari and Gelman (2018), "Validating Bayesian inference algorithms with
simulation-based calibration". Parameters are drawn from fixed priors and data from them, by SciPy and not
by ogive. If the posterior is correct, each true value's rank among the draws is uniform. The log-likelihood
is ranked too, which detects a sampler that ignores the data.

    python tests/calibration.py --replications 1000
"""

import argparse
import itertools
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from reference import (
    ALTERNATIVE_FAMILY_LINK_PAIRS,
    BOUNDED_FAMILY_LINK_PAIRS,
    EXTENDED_FAMILY_LINK_PAIRS,
    INVERSE_LINKS,
    WITH_ZEROS,
    build_scipy_distribution,
    compute_reference_log_density,
    simulate_reference,
)
from scipy import special, stats
from support import fit_with_method

import ogive

DRAW_COUNT, THIN = 1000, 10
AUXILIARY_PRIORS = {
    "gaussian": {"sigma": ("lognormal(0, 0.5)", stats.lognorm(0.5))},
    "student_t": {
        "sigma": ("gamma(4, 4)", stats.gamma(4, scale=1 / 4)),
        "df": ("lognormal(2, 0.4)", stats.lognorm(0.4, scale=np.e**2)),
    },
    "lognormal": {"sigma": ("lognormal(0, 0.5)", stats.lognorm(0.5))},
    "gamma": {"shape": ("gamma(4, 1)", stats.gamma(4))},
    "negative_binomial": {"shape": ("lognormal(1, 0.7)", stats.lognorm(0.7, scale=np.e))},
}
AUXILIARY_PRIORS |= {"weibull": AUXILIARY_PRIORS["gamma"], "beta": {"phi": ("gamma(12, 1)", stats.gamma(12))}}
AUXILIARY_PRIORS["beta_binomial"] = {"phi": AUXILIARY_PRIORS["gamma"]["shape"]}
for _name, _base in WITH_ZEROS.items():
    AUXILIARY_PRIORS[_name] = AUXILIARY_PRIORS.get(_base, {}) | {
        "hu" if "hurdle" in _name else "zi": ("beta(2, 5)", stats.beta(2, 5))
    }
SLOPE_PRIORS = {
    "normal": ("normal(0.2, 0.7)", stats.norm(0.2, 0.7)),
    "t": ("student_t(3, 0.1, 0.15)", stats.t(3, 0.1, 0.15)),
    "laplace": ("laplace(0, 0.4)", stats.laplace(0, 0.4)),
    "wide": ("normal(0, 6)", stats.norm(0, 6)),
}
INTERCEPT_PRIOR = "normal(0.3, 0.8)", stats.norm(0.3, 0.8)
SD_PRIOR = "exponential(2)", stats.expon(scale=0.5)
# By a link that bounds the probability: the mean of the intercept, and the sd of every coefficient. About a
# tenth of their draws are valid, so most posteriors are near a limit.
BOUNDED_PRIOR_MOMENTS = {"identity": (0.3, 0.15), "log": (-0.5, 0.3)}

# There are 8 groups of g; 4 of h, crossed with g; 3 of p, which hold those of g; and one of r for each row.
GROUP_TERMS = {"": [], "intercepts": ["1 | g"], "slopes": ["1 + a | g"], "crossed": ["1 | g", "1 | h"]}
GROUP_TERMS |= {"nested": ["1 | p", "1 | g"], "three": ["1 | p"], "single": ["1 | r"], "rare": ["1 | g"]}


@dataclass(frozen=True)
class Case:
    family: str
    link: str
    sampler: str  # the `method` of `ogive.fit`
    row_count: int = 30
    slope_prior: str = "normal"
    groups: str = ""  # a key of GROUP_TERMS
    feature: str = ""  # censored, truncated, errors, or a formula for the last auxiliary parameter

    def __str__(self):
        return "-".join(filter(None, map(str, vars(self).values())))


BINOMIAL_PAIRS = [
    (family, link) for family in ("bernoulli", "binomial") for link in ("logit", "probit", "cloglog")
]
OTHER_PAIRS = [("poisson", "log"), ("negative_binomial", "log"), ("student_t", "identity"), ("gamma", "log")]
ORDINAL_PAIRS = [("ordinal", "logit"), ("ordinal", "probit")]
GENERAL_SAMPLERS = ("independence", "hamiltonian")
CASES = [
    Case("gaussian", "identity", "direct", row_count=8),
    Case("lognormal", "log", "direct", row_count=8),
    *(
        Case("gaussian", "identity", sampler, slope_prior=slopes)
        for sampler in GENERAL_SAMPLERS
        for slopes in ("t", "laplace")
    ),
    *(
        Case(*pair, sampler)
        for pair in BINOMIAL_PAIRS + OTHER_PAIRS + ORDINAL_PAIRS
        for sampler in GENERAL_SAMPLERS
    ),
    *(Case(family, "probit", "gibbs") for family in ("bernoulli", "binomial", "ordinal")),
    *(Case("bernoulli", "probit", "gibbs", slope_prior=slopes) for slopes in ("t", "laplace")),
    # 1500 rows enable the Taylor expansion, and the wide priors produce stiff rows.
    *(Case(*pair, "independence", row_count=1500) for pair in [*BINOMIAL_PAIRS[:3], OTHER_PAIRS[0]]),
    *(Case("bernoulli", "logit", sampler, slope_prior="wide") for sampler in (*GENERAL_SAMPLERS, "nuts")),
    Case("gaussian", "identity", "mixture", feature="formula"),
    Case("zero_inflated_poisson", "log", "mixture", feature="formula"),
    *(
        Case(*pair, "auto", feature="formula" * (pair[0] == "categorical"))
        for pair in EXTENDED_FAMILY_LINK_PAIRS
    ),
    Case("gaussian", "identity", "hamiltonian", feature="formula"),
    Case("zero_inflated_poisson", "log", "auto", row_count=48, groups="intercepts", feature="formula"),
    *(Case(*pair, "auto") for pair in ALTERNATIVE_FAMILY_LINK_PAIRS),
    Case("gaussian", "log", "auto", row_count=48, groups="intercepts", feature="censored"),
    Case("binomial", "identity", "auto", row_count=48, groups="intercepts"),
    Case("bernoulli", "log", "auto", row_count=48, groups="slopes"),
    Case("weibull", "log", "auto", feature="censored"),
    Case("poisson", "log", "auto", feature="truncated"),
    *(
        Case(family, link, "collapsed", row_count=48, groups="intercepts", feature=feature)
        for family, link, feature in [
            ("gaussian", "identity", "errors"),
            ("gaussian", "identity", "formula"),
            ("weibull", "log", "censored"),
        ]
    ),
    *(
        Case(family, link, sampler, row_count=48, groups=groups)
        for family, link, groups in [
            ("gaussian", "identity", "slopes"),
            ("bernoulli", "logit", "intercepts"),
        ]
        for sampler in GENERAL_SAMPLERS
    ),
    Case("poisson", "log", "hamiltonian", row_count=48, groups="crossed"),
    # Independence Metropolis needs 10 rows for each of the 12 effects.
    Case("poisson", "log", "independence", row_count=120, groups="crossed"),
    *(
        Case(family, link, "collapsed", row_count=48, slope_prior=slopes, groups=groups)
        for family, link, slopes, groups in [
            ("gaussian", "identity", "normal", "slopes"),
            ("gaussian", "identity", "laplace", "crossed"),
            ("gaussian", "identity", "normal", "nested"),
            ("gaussian", "identity", "normal", "three"),
            ("bernoulli", "logit", "normal", "single"),
            ("bernoulli", "logit", "normal", "rare"),
            ("binomial", "cloglog", "laplace", "slopes"),
            ("poisson", "log", "normal", "nested"),
            ("poisson", "log", "normal", "three"),
            ("negative_binomial", "log", "normal", "crossed"),
            ("gamma", "log", "normal", "intercepts"),
            ("student_t", "identity", "normal", "intercepts"),
            ("ordinal", "logit", "normal", "slopes"),
        ]
    ),
    Case("bernoulli", "probit", "gibbs", row_count=48, groups="crossed"),
    Case("ordinal", "probit", "gibbs", row_count=48, groups="slopes"),
]


def simulate_replication(case, seed):
    """Return a formula, a table, priors, the true parameters, and the log-likelihood function.

    Return None if a probability is invalid, which truncates the priors as the model does.
    """
    rng, rows = np.random.default_rng(seed), case.row_count
    x = rng.normal(size=(2, rows))
    x[1] = 0.5 * x[0] + (np.arange(rows) < rows / 5)
    x -= x.mean(axis=1, keepdims=True)  # so that the intercept and its prior are on one scale
    table = {"a": x[0], "b": x[1], "o": rng.normal(0, 0.3, rows), "n": rng.integers(1, 6, rows)}
    row = np.arange(rows)
    table |= {"g": row % 8, "h": 4 * row // len(row), "p": row % 8 // 3, "r": row}
    table["o"] -= 3.5 * (case.groups == "rare")
    distributions = dict.fromkeys("ab", SLOPE_PRIORS[case.slope_prior]) | AUXILIARY_PRIORS.get(
        case.family, {}
    )
    if case.family != "ordinal":
        distributions["Intercept"] = INTERCEPT_PRIOR
    terms = GROUP_TERMS[case.groups]
    sds = [f"sd({name} | {term[-1]})" for term in terms for name in ["Intercept", "a"][: 1 + ("a" in term)]]
    distributions |= dict.fromkeys(sds, SD_PRIOR)
    if is_bounded := (case.family, case.link) in BOUNDED_FAMILY_LINK_PAIRS:
        mean, sd = BOUNDED_PRIOR_MOMENTS[case.link]
        table["o"] *= sd / 3
        distributions = dict.fromkeys("ab", (f"normal(0, {sd})", stats.norm(0, sd)))
        distributions["Intercept"] = f"normal({mean}, {sd})", stats.norm(mean, sd)
        distributions |= dict.fromkeys(sds, (f"exponential({1 / sd})", stats.expon(scale=sd)))
    priors = {name: text for name, (text, _) in distributions.items()}
    truth = {name: prior.rvs(random_state=rng) for name, (_, prior) in distributions.items()}
    auxiliary_names = list(AUXILIARY_PRIORS.get(case.family, {}))
    if case.family == "ordinal":
        auxiliary_names, priors["cuts"] = ["0|1", "1|2"], "normal(0, 1)"
        truth |= dict(zip(auxiliary_names, np.sort(rng.normal(size=2)), strict=True))

    main_prefix, offset = "", table["o"]
    if case.family == "categorical":
        main_prefix, offset, auxiliary_names = "1_", 0, ["2"]
        priors, truth = (
            {main_prefix + name: value for name, value in each.items()} for each in (priors, truth)
        )
    for name in ("Intercept", "a", "b") if case.feature == "formula" else ():
        priors[f"{auxiliary_names[-1]}_{name}"], truth[f"{auxiliary_names[-1]}_{name}"] = (
            "normal(0, 0.5)",
            rng.normal(0, 0.5),
        )
        priors.pop(auxiliary_names[-1], None), truth.pop(auxiliary_names[-1], None)

    def compute_linear_predictor(values, prefix):
        return values.get(f"{prefix}Intercept", 0) + values[f"{prefix}a"] * x[0] + values[f"{prefix}b"] * x[1]

    def compute_eta(values):
        return compute_linear_predictor(values, main_prefix) + offset

    def compute_auxiliary(values):
        inverse = {"sigma": np.exp, "zi": special.expit, "2": np.positive}
        return [
            values[name] if name in values else inverse[name](compute_linear_predictor(values, f"{name}_"))
            for name in auxiliary_names
        ]

    group_effects = 0
    for term in terms:
        group = table[term[-1]]
        first, second = rng.normal(size=(2, max(8, group.max() + 1)))
        group_effects += truth[f"sd(Intercept | {term[-1]})"] * first[group]
        if "a" in term:
            correlation = truth["cor(Intercept, a | g)"] = rng.uniform(-1, 1)
            group_effects += (
                truth["sd(a | g)"]
                * (correlation * first + np.sqrt(1 - correlation**2) * second)[group]
                * x[0]
            )
    if (
        is_bounded
        and (np.abs(INVERSE_LINKS[case.link](compute_eta(truth) + group_effects) - 0.5) > 0.5).any()
    ):
        return None
    trials = table["n"]
    if case.feature == "errors":
        table["s"], auxiliary_names = 1 / trials, []
        del priors["sigma"], truth["sigma"]
    known_errors = [1 / trials] if case.feature == "errors" else []
    y = simulate_reference(
        rng,
        case.family,
        case.link,
        compute_eta(truth) + group_effects,
        compute_auxiliary(truth) + known_errors,
        trials,
    )
    if case.feature == "truncated":
        distribution, arguments = build_scipy_distribution(
            case.family, case.link, compute_eta(truth), compute_auxiliary(truth), trials
        )
        y = distribution.ppf(rng.uniform(distribution.cdf(0, *arguments), 1), *arguments)
    table["c"] = (y > trials / 2) & (case.feature == "censored")
    table["y"] = y = np.where(table["c"], trials / 2, y)

    def compute_log_likelihood(values):
        """Any function of the data and parameters has uniform ranks, so this ignores groups and limits."""
        eta = compute_eta(values)
        if is_bounded:  # without the groups' effects, a probability can be invalid
            eta = eta.clip(1e-9, 1 - 1e-9) if case.link == "identity" else np.minimum(eta, -1e-9)
        return compute_reference_log_density(
            case.family, case.link, y, eta, compute_auxiliary(values) + known_errors, trials
        ).sum(axis=-1)

    additions = {"censored": "y | cens(c)", "truncated": "y | trunc(lower=1)", "errors": "y | se(s)"}
    outcome = (
        "y | trials(n)" if case.family in ("binomial", "beta_binomial") else additions.get(case.feature, "y")
    )
    formula = " + ".join(
        [f"{outcome} ~ a + b{'' if main_prefix else ' + offset(o)'}", *(f"({term})" for term in terms)]
    )
    formula += f"; {auxiliary_names[-1]} ~ a + b" if case.feature == "formula" and not main_prefix else ""
    return formula, pd.DataFrame(table), priors, truth, compute_log_likelihood


def compute_ranks(case, replications, fit=fit_with_method):
    """Return, by replication and quantity, the fraction of the draws below the truth, made continuous.

    Each case has its own seeds, so the ranks of different cases are independent and can be pooled.
    """
    seeds = itertools.count(zlib.crc32(str(case).encode()) // 2)
    ranks, rejection_count, rng = [], 0, np.random.default_rng(next(seeds))
    while len(ranks) < replications:
        if (replication := simulate_replication(case, seed := next(seeds))) is None:
            continue
        formula, table, priors, truth, compute_log_likelihood = replication
        has_missing_level = case.family in ("ordinal", "categorical") and table["y"].nunique() < 3
        has_boundary_value = case.family == "beta" and table["y"].isin([0, 1]).any()
        if has_missing_level or has_boundary_value or table["c"].all():
            continue  # a filter that depends only on the data leaves the ranks uniform
        try:
            with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
                fitted = fit(
                    case.sampler,
                    formula,
                    table,
                    case.family,
                    case.link,
                    priors=priors,
                    draws=DRAW_COUNT,
                    seed=seed,
                )
        except ogive.OgiveError as error:
            # A sampler rejects a posterior without reading the truth, which also leaves the ranks uniform.
            rejection_count += 1
            if "does not suit this model" not in str(error) or rejection_count > replications:
                raise
            continue
        draws = {name: values.reshape(-1, 1)[::THIN] for name, values in fitted.draws.items()}
        counts_below = {name: (draws[name] < value).sum() for name, value in truth.items()}
        with np.errstate(all="ignore"):
            counts_below["log-likelihood"] = (
                compute_log_likelihood(draws) < compute_log_likelihood(truth)
            ).sum()
        ranks.append(
            {name: (count + rng.random()) / (DRAW_COUNT / THIN + 1) for name, count in counts_below.items()}
        )
    return pd.DataFrame(ranks)


def compute_uniformity_p_value(ranks):
    """Test each quantity's ranks and folded ranks for uniformity, with Bonferroni's correction."""
    p_values = [
        stats.kstest(x, "uniform").pvalue
        for name in ranks
        for x in (ranks[name], np.abs(2 * ranks[name] - 1))
    ]
    return min(min(p_values) * len(p_values), 1.0)


def compute_moment_p_value(ranks):
    """Test the mean and the variance of each quantity's normal scores, with Bonferroni's correction.

    The rows are independent, so both tests are exact, and the correction allows any dependence between
    quantities. A quantity is NaN in the rows of a case that lacks it.
    """
    scores = special.ndtri(ranks)
    counts, squares = scores.count(), (scores**2).sum()
    tails = np.concatenate(
        [
            special.ndtr(-scores.sum().abs() / np.sqrt(counts)),
            np.minimum(special.chdtr(counts, squares), special.chdtrc(counts, squares)),
        ]
    )
    return min(2 * tails.min() * len(tails), 1.0)


def rank_true_values(draws, truth, rng):
    """Return by name the fraction of the thinned draws below the true value, made continuous."""
    counts = {name: (draws[name].ravel()[::THIN] < value).sum() for name, value in truth.items()}
    return {name: (count + rng.random()) / (DRAW_COUNT / THIN + 1) for name, count in counts.items()}


def compute_simulated_ranks(simulate_replication, case, replications):
    """`simulate_replication(case, rng)` returns a formula, a table, priors and the true parameters."""
    rng, ranks = np.random.default_rng(zlib.crc32(str(case).encode())), []
    for seed in range(replications):
        formula, table, priors, truth = simulate_replication(case, rng)
        with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
            draws = ogive.fit(formula, table, case.family, priors=priors, draws=DRAW_COUNT, seed=seed).draws
        ranks.append(rank_true_values(draws, truth, rng))
    return pd.DataFrame(ranks)


def run_command(description, all_cases, compute_ranks, default_replications):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--replications", type=int, default=default_replications)
    parser.add_argument("--only", default="", help="a substring of the names of the cases to run")
    options = parser.parse_args()
    cases = [case for case in all_cases if options.only in str(case)]
    print("| Case | p for uniform ranks | p for their moments | Coverage of 90% intervals |")
    print("| --- | ---: | ---: | ---: |")
    with ProcessPoolExecutor() as pool:
        for case, ranks in zip(
            cases, pool.map(partial(compute_ranks, replications=options.replications), cases), strict=True
        ):
            parameter_ranks = ranks.drop(columns="log-likelihood", errors="ignore").to_numpy()
            coverage = (np.abs(parameter_ranks - 0.5) < 0.45).mean()
            p_values = f"{compute_uniformity_p_value(ranks):.3f} | {compute_moment_p_value(ranks):.3f}"
            print(f"| {case} | {p_values} | {coverage:.3f} |", flush=True)


if __name__ == "__main__":
    run_command(__doc__, CASES, compute_ranks, 1000)
