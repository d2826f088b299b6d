"""Posteriors with several modes. Each expected mass is from symmetry or from quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from support import Z_TOLERANCE, assert_matches_grid, compute_ess

import ogive
from ogive.families import FAMILIES

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
HORSESHOE = {"slopes": "horseshoe()"}


def assert_probability(indicator, draws, expected):
    assert abs(indicator.mean() - expected) < Z_TOLERANCE * np.sqrt(
        expected * (1 - expected) / compute_ess(draws)
    )


def mirror_rows(table):
    """Add each row again with x negated, so that the slope of x is positive with probability 1/2."""
    return pd.concat([table, table.assign(x=-table.x)], ignore_index=True)


@pytest.mark.parametrize(
    ("formula", "family", "row_count"),
    [
        ("y ~ x; sigma ~ x", "gaussian", 80),
        ("y ~ x; sigma ~ x", "gaussian", 2000),
        ("I(y + g) ~ x + (1 | g); sigma ~ x", "gaussian", 120),
        ("exp(y) ~ x; shape ~ x", "gamma", 80),
        ("exp(y) ~ x; shape ~ x", "weibull", 80),
        ("I(exp(y) * (g > 0)) ~ x; sigma ~ x", "hurdle_lognormal", 120),
    ],
)
def test_both_arms_of_a_v_shape_are_sampled(formula, family, row_count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, row_count)
    table = pd.DataFrame({"x": x, "y": x + 0.03 * rng.normal(size=row_count), "g": np.arange(row_count) % 5})
    slopes = ogive.fit(formula, mirror_rows(table), family, seed=1).draws["x"]
    assert np.median(np.abs(slopes)) > 0.5
    assert_probability(slopes > 0, slopes, 0.5)


@pytest.mark.parametrize("seed", range(4))
def test_common_mean_of_laboratories_that_disagree_matches_quadrature(seed):
    rng = np.random.default_rng(seed)
    y = rng.normal(0, 2, (6, 1)) + rng.uniform(0.15, 0.25, (6, 1)) * rng.normal(size=(6, 8))
    table = {"y": y.ravel(), "laboratory": np.repeat(list("abcdef"), 8)}
    priors = {"Intercept": "normal(0, 5)", "sigma_slopes": "normal(0, 2)"}
    fit = ogive.fit("y ~ 1; sigma ~ 0 + laboratory", table, priors=priors, seed=1)
    means, log_sigmas = np.linspace(-7, 7, 2801), np.linspace(-5, 5, 201)
    squares = ((y[..., None] - means) ** 2).sum(axis=1)[..., None]
    terms = -8 * log_sigmas - squares / (2 * np.exp(2 * log_sigmas)) + stats.norm.logpdf(log_sigmas, 0, 2)
    log_density = special.logsumexp(terms, axis=2).sum(axis=0) + stats.norm.logpdf(means, 0, 5)
    assert_matches_grid(fit.draws["Intercept"], means, log_density)


@pytest.mark.parametrize(
    ("row_count", "outlier_count", "code"), [(80, 4, 999), (300, 9, 1e5), (20_000, 40, 999)]
)
def test_student_t_ignores_a_missing_value_code_in_a_predictor(row_count, outlier_count, code):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(row_count, 4)), columns=list("xuvw"))
    table["y"] = 5 * table.x + rng.normal(size=row_count)
    table.loc[: outlier_count - 1, "x"] = code
    slopes = ogive.fit("y ~ .", table, "student_t", seed=1).draws["x"]
    assert abs(slopes.mean() - 5) < Z_TOLERANCE * slopes.std() < 1


@pytest.mark.parametrize("priors", [None, HORSESHOE])
@pytest.mark.slow
def test_student_t_samples_two_crossing_lines(priors):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    table = pd.DataFrame({"x": x, "y": 2 * x + 0.05 * rng.normal(size=60)})
    table = table.join(pd.DataFrame(rng.normal(size=(60, 3))).add_prefix("z"))
    # Rows near the crossing are on both lines, so that each line holds most of the rows.
    table = pd.concat([table, table.assign(x=0.01 * x, y=0.05 * rng.normal(size=60))])
    slopes = ogive.fit("y ~ .", mirror_rows(table), "student_t", priors=priors, seed=1).draws["x"]
    assert np.median(np.abs(slopes)) > 1.5
    assert_probability(slopes > 0, slopes, 0.5)


def compute_large_slope_probability(columns, y):
    """Return P(first slope > 3) for two standardised columns and a standardised outcome, by quadrature over
    the horseshoe's scales and sigma, with the slopes integrated in closed form."""
    row_count, logs = len(y), np.linspace(-9, 9, 37)
    half_cauchy = 1 / np.cosh(logs[:, None] - logs)
    local_mass = (half_cauchy / np.cosh(logs + np.log(row_count) / 2)) @ half_cauchy.T
    slabs, sigmas = np.geomspace(0.3, 100, 40), np.geomspace(0.3, 1.5, 40)
    first, second, slab, sigma = np.ix_(np.exp(logs), np.exp(logs), slabs, sigmas)
    priors = first**-2 + slab**-2, second**-2 + slab**-2
    gram, (u, v) = columns.T @ columns, (each / sigma**2 for each in y @ columns)
    a, b, c = gram[0, 0] / sigma**2 + priors[0], gram[0, 1] / sigma**2, gram[1, 1] / sigma**2 + priors[1]
    determinant = a * c - b * b
    log_mass = (c * u * u - 2 * b * u * v + a * v * v) / (2 * determinant) - y @ y / (2 * sigma**2)
    log_mass += np.log(priors[0] * priors[1] / determinant) / 2 + np.log(local_mass)[..., None, None]
    log_mass += -(row_count - 2) * np.log(sigma) - sigma - 8 * np.log(slab) - 4 / slab**2
    z = ((c * u - b * v) / determinant - 3) / np.sqrt(c / determinant)
    return (special.softmax(log_mass) * special.ndtr(z)).sum()


@pytest.mark.parametrize("expected", [0.3, 0.8])
@pytest.mark.slow
def test_horseshoe_weighs_two_slopes_that_matter_only_together(expected):
    base, difference, noise = np.random.default_rng(0).normal(size=(3, 100))
    columns = stats.zscore(np.column_stack([base + 0.03 * difference, base]), ddof=1)

    def build_outcome(signal):
        return stats.zscore(signal * difference + noise, ddof=1)

    signal = optimize.brentq(
        lambda x: compute_large_slope_probability(columns, build_outcome(x)) - expected, 0.3, 2, xtol=1e-4
    )
    table = {"x": columns[:, 0], "w": columns[:, 1], "y": build_outcome(signal)}
    fit = ogive.fit("y ~ x + w", table, priors=HORSESHOE, seed=1)
    assert not fit.notes
    assert_probability(fit.draws["x"] > 3, fit.draws["x"], expected)


@pytest.mark.parametrize(
    ("family", "column_count", "member_count"),
    [("gaussian", 20, 4), ("gaussian", 200, 1), ("poisson", 10, 1)],
)
def test_horseshoe_finds_a_strong_contrast_of_correlated_columns(family, column_count, member_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(100, column_count))).add_prefix("z")
    difference = rng.normal(size=100)
    table["x"] = table.iloc[:, :member_count].sum(axis=1) + 0.05 * difference
    y = (
        rng.poisson(np.exp(3 + difference))
        if family == "poisson"
        else difference + 0.1 * rng.normal(size=100)
    )
    slopes = ogive.fit("y ~ .", table.assign(y=y), family, priors=HORSESHOE, draws=1000, seed=1).draws["x"]
    assert abs(slopes.mean() - 20) < Z_TOLERANCE * slopes.std() < 3


@pytest.mark.parametrize(("terms", "row_count"), [("1", 25), ("1", 70), ("s(x, k=4)", 25)])
def test_upper_tail_of_a_weakly_identified_shape_is_sampled(terms, row_count):
    """The smooth's sd and slope are held near zero, so both models have the same posterior."""
    y = np.random.default_rng(0).negative_binomial(6, 0.6, row_count)
    priors = {"Intercept": "normal(1, 1)"}
    priors |= {"smooths": "lognormal(-9, 0.1)", "x": "normal(0, 1e-6)"} if terms != "1" else {}
    fit = ogive.fit(
        f"y ~ {terms}", {"y": y, "x": np.arange(row_count)}, "negative_binomial", priors=priors, seed=1
    )
    log_shape, intercept = np.linspace(-3, 26, 1200), np.linspace(0, 3, 120)
    shape = np.exp(log_shape)[:, None]
    log_density = sum(stats.nbinom.logpmf(each, shape, shape / (shape + np.exp(intercept))) for each in y)
    log_density += stats.norm.logpdf(intercept, 1) - shape**-0.5 - np.log(shape) / 2
    assert_matches_grid(np.log(fit.draws["shape"]), log_shape, log_density)


def test_only_families_with_one_maximum_skip_the_search():
    skipping = {name for name, kind in FAMILIES.items() if kind(kind.links[0].name).has_unimodal_likelihood}
    searching = {"student_t", "beta", "beta_binomial", "negative_binomial", "hurdle_negative_binomial"}
    searching |= {"zero_inflated_poisson", "zero_inflated_negative_binomial"}
    assert skipping == set(FAMILIES) - searching
