"""Priors with limits, and constants, against closed forms and quadrature."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, special, stats
from support import (
    Z_TOLERANCE,
    assert_distributed,
    assert_matches_grid,
    assert_same_posterior,
    fit_with_method,
)

import ogive
from ogive.priors import to_prior

ROW_COUNT, GROUP_COUNT = 100, 10
STANDARD_ERROR = ROW_COUNT**-0.5  # of the slope in `build_linear_table`, if sigma is 1
NORMAL_PRIOR = "normal(0, 1)"
UNIT_SIGMA = {"sigma": "constant(1)"}
SEPARATED_TABLE = pd.DataFrame({"x": np.linspace(-1, 1, 30), "y": np.repeat([0, 1], 15)})


def build_linear_table(slope):
    """Least squares gives exactly `slope`. Both x and the residuals have mean 0 and mean square 1."""
    noise = np.random.default_rng(0).normal(size=(ROW_COUNT, 2))
    _, x, residuals = np.linalg.qr(np.column_stack([np.ones(ROW_COUNT), noise])).Q.T * ROW_COUNT**0.5
    return pd.DataFrame({"x": x, "y": slope * x + residuals})


@pytest.fixture(scope="module")
def table():
    """The predictors are centred, so the priors of intercepts and cut points apply to the reported values."""
    rng = np.random.default_rng(1)
    x, noise = stats.zscore(rng.normal(size=(2, ROW_COUNT)), axis=1)
    w, g = 0.7 * x + noise, np.arange(ROW_COUNT) % GROUP_COUNT
    eta = 0.4 * x + 0.3 * w + 0.6 * rng.normal(size=GROUP_COUNT)[g]
    latent = eta + rng.logistic(size=ROW_COUNT)
    outcomes = {
        "y": eta + rng.normal(size=ROW_COUNT),
        "event": (latent > 0).astype(int),
        "rating": np.digitize(latent, [-0.7, 0.7]),
    }
    return pd.DataFrame({"x": x, "w": w, "g": g, "known": 0.4 * x, **outcomes})


def fit_slope(data, prior, method="independence", others=UNIT_SIGMA):
    return fit_with_method(method, "y ~ x", data, priors={"x": prior, **others}, seed=1).draws["x"]


def assert_matches_density(draws, grid, log_density):
    """As `assert_matches_grid`, for a density that the limits at the ends of `grid` truncate."""
    mass = np.exp(log_density - log_density.max()).reshape(len(grid), -1).sum(axis=1)
    cumulative = integrate.cumulative_trapezoid(mass, grid, initial=0)
    assert grid[0] <= draws.min() and draws.max() <= grid[-1]
    assert_distributed(draws, lambda x: np.interp(x, grid, cumulative / cumulative[-1]))


def assert_log_evidence(fit, expected, expected_error=0.0):
    evidence = fit.evidence()
    assert evidence.se < 0.05
    assert evidence.log == pytest.approx(expected, abs=Z_TOLERANCE * np.hypot(evidence.se, expected_error))


@pytest.mark.parametrize(
    ("method", "distance"),
    [*(("independence", each) for each in (-50, 0, 5, 50, 1000)), ("hamiltonian", 5), ("nuts", 0)],
)
def test_a_lower_limit_truncates_a_normal_posterior(method, distance):
    draws = fit_slope(build_linear_table(0.5), ogive.Flat(lower=0.5 + distance * STANDARD_ERROR), method)
    assert_distributed(draws, stats.truncnorm(distance, np.inf, 0.5, STANDARD_ERROR).cdf)


@pytest.mark.parametrize("limits", [(0.5, 0.5 + 1e-9), (100, 100.0001), (-1e4 - 1, -1e4), (-1e12, 1e12)])
def test_narrow_distant_and_wide_intervals(limits):
    draws = fit_slope(build_linear_table(0.5), ogive.Uniform(*limits))
    distances = (np.array(limits) - 0.5) / STANDARD_ERROR
    assert_distributed(draws, stats.truncnorm(*distances, 0.5, STANDARD_ERROR).cdf)


@pytest.mark.parametrize("unit", [1e-8, 1e8])
def test_a_limit_does_not_depend_on_the_units_of_its_column(unit):
    data = build_linear_table(0.5)
    draws = fit_slope(data.assign(x=data.x * unit), ogive.Flat(upper=0.4 / unit))
    assert_distributed(draws * unit, stats.truncnorm(-np.inf, -1, 0.5, STANDARD_ERROR).cdf)


def test_sigma_absorbs_the_misfit_of_a_contradicted_limit():
    flat = {"Intercept": "flat()", "sigma": "flat()"}
    draws, grid = fit_slope(build_linear_table(0), "flat(lower=5)", others=flat), np.linspace(5, 7, 4001)
    assert_matches_density(draws, grid, -(ROW_COUNT - 2) / 2 * np.log1p(grid**2))


@pytest.mark.parametrize(
    ("prior", "distribution", "slope"),
    [
        ("gamma(0.5, 1)", stats.gamma(0.5), 0.25),
        ("beta(0.5, 0.5)", stats.beta(0.5, 0.5), -0.5),
        ("lognormal(0, 1)", stats.lognorm(1), 0.0),
        ("lognormal(-5, 1)", stats.lognorm(1, scale=np.exp(-5)), 0.5),  # two modes
        ("inverse_gamma(3, 0.01)", stats.invgamma(3, scale=0.01), 0.5),  # two modes
        ("cauchy(0, 0.001, lower=0)", stats.halfcauchy(0, 0.001), 0.4),  # two modes
    ],
)
def test_priors_of_positive_parameters_on_a_slope(prior, distribution, slope):
    draws, logs = fit_slope(build_linear_table(slope), prior), np.linspace(-40, 0.5, 8001)
    log_likelihood = stats.norm(slope, STANDARD_ERROR).logpdf(np.exp(logs))
    assert_matches_grid(np.log(draws), logs, log_likelihood + distribution.logpdf(np.exp(logs)) + logs)


@pytest.mark.parametrize("prior", ["gamma(0.1, 1)", "gamma(0.01, 0.01)", "beta(2, 0.1)"])
def test_a_slope_prior_with_a_singularity_at_a_limit_is_refused(prior):
    with pytest.raises(ogive.OgiveError, match="'x'"):
        fit_slope(build_linear_table(0.35), prior)


@pytest.mark.filterwarnings("ignore:There is separation")
@pytest.mark.parametrize(
    ("method", "prior", "distribution"),
    [
        ("independence", "cauchy(0, 2.5, lower=0)", stats.halfcauchy(0, 2.5)),
        ("independence", "uniform(0, 1000)", stats.uniform(0, 1000)),
        ("auto", "lognormal(0, 3)", stats.lognorm(3)),
        ("hamiltonian", "inverse_gamma(1, 1)", stats.invgamma(1)),
    ],
)
def test_the_prior_sets_the_upper_tail_under_separation(method, prior, distribution):
    priors = {"x": prior, "Intercept": "constant(0)"}
    fit = fit_with_method(method, "y ~ x", SEPARATED_TABLE, priors=priors, seed=1)
    logs = np.linspace(-5, 25, 12001)
    log_likelihood = special.log_expit(np.outer(np.exp(logs), SEPARATED_TABLE.x.abs())).sum(axis=1)
    assert_matches_grid(
        np.log(fit.draws["x"]), logs, log_likelihood + distribution.logpdf(np.exp(logs)) + logs
    )


@pytest.mark.parametrize("priors", [{"Intercept": "constant(0)"}, {"x": "uniform(0, 1000)"}], ids=str)
def test_separation_is_reported_beside_limits_and_constants(priors):
    with pytest.warns(ogive.OgiveWarning, match="separation in x"):
        ogive.fit("y ~ x", SEPARATED_TABLE, priors=priors, seed=1)


def test_a_flat_prior_is_improper_under_separation_unless_its_limit_bounds_the_slope():
    with pytest.raises(ogive.OgiveError, match="improper"):
        ogive.fit("y ~ x", SEPARATED_TABLE, priors={"x": "flat(lower=0)"})
    priors, grid = {"x": "flat(upper=0)", "Intercept": "constant(0)"}, np.linspace(-3, 0, 3001)
    with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
        draws = fit_with_method("independence", "y ~ x", SEPARATED_TABLE, priors=priors, seed=1).draws["x"]
    assert_matches_density(
        draws, grid, special.log_expit(np.outer(grid, SEPARATED_TABLE.x.abs())).sum(axis=1)
    )


def test_correlated_slopes_with_lower_limits_need_no_gradient_sampler():
    rng = np.random.default_rng(0)
    design = 0.9**0.5 * rng.normal(size=(300, 1)) + 0.1**0.5 * rng.normal(size=(300, 4))
    data = pd.DataFrame(design).add_prefix("x").assign(y=design @ [0.5, 0.2, 0.5, 0.2] + rng.normal(size=300))
    formula = "y ~ x0 + x1 + x2 + x3"
    fit = fit_with_method("independence", formula, data, priors={"slopes": "normal(0, 1, lower=0)"}, seed=1)
    unbounded = fit_with_method("direct", formula, data, priors={"slopes": NORMAL_PRIOR}, seed=2).draws
    is_accepted = np.all([unbounded[f"x{k}"] > 0 for k in range(4)], axis=0)
    for name, draws in unbounded.items():
        accepted = draws[is_accepted]
        assert_same_posterior(fit.draws[name], accepted[: len(accepted) // 4 * 4].reshape(4, -1))


def test_limits_on_two_correlated_slopes(table):
    priors = {"x": "uniform(0.5, 1)", "w": "normal(0, 1, upper=0.1)", **UNIT_SIGMA}
    fit = fit_with_method("independence", "y ~ 0 + x + w", table, priors=priors, seed=1)
    x, w = np.linspace(0.5, 1, 201), np.linspace(-0.9, 0.1, 201)
    points, design = np.stack(np.meshgrid(x, w, indexing="ij"), -1), table[["x", "w"]].to_numpy()
    log_density = points @ (table.y @ design) - (np.vecdot(points @ (design.T @ design), points) + w**2) / 2
    assert_matches_density(fit.draws["x"], x, log_density)
    assert_matches_density(fit.draws["w"], w, log_density.T)


def test_a_limit_reweights_the_modes_of_a_student_t_likelihood():
    x = np.tile(np.linspace(-1, 1, 20), 2)
    y = np.repeat([2, -2], 20) * x + 0.1 * np.random.default_rng(2).normal(size=40)
    priors = {"x": "uniform(-3, 1.95)", "sigma": "constant(0.1)", "df": "constant(2)"}
    fit = fit_with_method("independence", "y ~ 0 + x", {"x": x, "y": y}, "student_t", priors=priors, seed=1)
    grid = np.linspace(-3, 1.95, 20001)
    assert_matches_density(
        fit.draws["x"], grid, stats.t(2, scale=0.1).logpdf(y - np.outer(grid, x)).sum(axis=1)
    )


@pytest.mark.parametrize("method", ["collapsed", "independence"])
def test_limits_on_a_slope_and_a_group_sd(table, method):
    priors = {"x": "uniform(0.7, 2)", "sd": "normal(0, 1, lower=0.3, upper=0.8)", **UNIT_SIGMA}
    fit = fit_with_method(method, "y ~ 0 + x + (1 | g)", table, priors=priors, seed=1)
    slopes, sds = np.linspace(0.7, 2, 801), np.linspace(0.3, 0.8, 201)
    residuals = table.y.to_numpy() - np.outer(slopes, table.x)
    group_sums = residuals.reshape(len(slopes), -1, GROUP_COUNT).sum(axis=1)
    inflation = 1 + ROW_COUNT / GROUP_COUNT * sds**2
    squares = (residuals**2).sum(axis=1)[:, None] - np.outer((group_sums**2).sum(axis=1), sds**2 / inflation)
    log_density = -(squares + GROUP_COUNT * np.log(inflation) + sds**2) / 2
    assert_matches_density(fit.draws["x"], slopes, log_density)
    assert_matches_density(fit.draws["sd(Intercept | g)"], sds, log_density.T)


def test_a_limit_and_a_constant_on_cut_points(table):
    priors = {"0|1": "normal(0, 1, lower=-0.6)", "1|2": "constant(0.5)", "x": "constant(0.4)"}
    fit = fit_with_method("independence", "rating ~ x", table, "ordinal", priors=priors, seed=1)
    grid = np.linspace(-0.6, 0.499, 2001)
    first, second = special.expit(grid[:, None] - table.known.to_numpy()), special.expit(0.5 - table.known)
    probabilities = np.choose(
        table.rating.to_numpy(), [first, second.to_numpy() - first, 1 - second.to_numpy()]
    )
    log_joint = np.log(probabilities).sum(axis=1) + stats.truncnorm(-0.6, 0.5).logpdf(grid)
    assert_matches_density(fit.draws["0|1"], grid, log_joint)
    assert_log_evidence(fit, np.log(integrate.trapezoid(np.exp(log_joint), grid)))


@pytest.mark.parametrize(
    ("method", "outcome", "family", "terms"),
    [("independence", "event", "bernoulli", ""), ("collapsed", "y", "gaussian", " + (1 | g)")],
)
def test_a_constant_slope_equals_an_offset(table, method, outcome, family, terms):
    priors = {"Intercept": NORMAL_PRIOR, "w": NORMAL_PRIOR} | (
        {"sigma": NORMAL_PRIOR, "sd": NORMAL_PRIOR} if terms else {}
    )
    formula = f"{outcome} ~ w{terms} + "
    offset = fit_with_method(method, formula + "offset(known)", table, family, priors=priors, seed=1)
    fit = fit_with_method(
        method, formula + "x", table, family, priors=priors | {"x": "constant(0.4)"}, seed=2
    )
    np.testing.assert_array_equal(fit.draws["x"], 0.4)
    for name, draws in offset.draws.items():
        assert_same_posterior(fit.draws[name], draws)
    expected = offset.evidence()
    assert_log_evidence(fit, expected.log, expected.se)


@pytest.mark.parametrize(
    ("family", "auxiliary", "noise"),
    [
        ("gaussian", {"sigma": "constant(2)"}, stats.norm(scale=2)),
        ("student_t", {"sigma": "constant(2)", "df": "constant(4)"}, stats.t(4, scale=2)),
    ],
)
def test_with_every_parameter_constant_the_evidence_is_the_likelihood(table, family, auxiliary, noise):
    priors = {"Intercept": "constant(0.1)", "x": "constant(0.4)", **auxiliary}
    fit = ogive.fit("y ~ x", table, family, priors=priors, seed=1)
    assert_log_evidence(fit, noise.logpdf(table.y - 0.1 - table.known).sum())


@pytest.mark.parametrize("limits", [(0, np.inf), (-np.inf, -0.2), (10, np.inf), (-np.inf, -40)])
def test_the_evidence_includes_the_mass_that_truncation_leaves(limits):
    data, prior = build_linear_table(0.1), ogive.Normal(0, 1, lower=limits[0], upper=limits[1])
    fit = ogive.fit("y ~ 0 + x", data, priors={"x": prior, **UNIT_SIGMA}, seed=1)
    # The evidence is the likelihood times the prior over the posterior, at any slope.
    slope, sd = np.clip(0.1, *limits), (ROW_COUNT + 1) ** -0.5
    mean = 0.1 * ROW_COUNT * sd**2
    posterior = stats.truncnorm(*(np.array(limits) - mean) / sd, mean, sd)
    log_joint = stats.norm(slope * data.x).logpdf(data.y).sum() + stats.truncnorm(*limits).logpdf(slope)
    assert_log_evidence(fit, log_joint - posterior.logpdf(slope))


def test_the_evidence_of_a_gamma_prior_that_is_singular_at_twice_the_width():
    data, grid = build_linear_table(0.5), np.linspace(0, 1.5, 3001)
    fit = ogive.fit("y ~ 0 + x", data, priors={"x": "gamma(1.5, 1)", **UNIT_SIGMA}, seed=1)
    log_likelihood = stats.norm.logpdf(data.y.to_numpy() - np.outer(grid, data.x)).sum(axis=1)
    joint = np.exp(log_likelihood) * stats.gamma(1.5).pdf(grid)
    assert_log_evidence(fit, np.log(integrate.trapezoid(joint, grid)))


def test_a_constant_slope_that_leaves_residuals_is_not_an_exact_fit():
    data = build_linear_table(0).assign(y=lambda rows: 2 * rows.x)
    priors = {"x": "constant(1)", "sigma": "flat()"}
    fit = fit_with_method("independence", "y ~ 0 + x", data, priors=priors, seed=1)
    assert_distributed(fit.draws["sigma"] ** 2, stats.invgamma((ROW_COUNT - 1) / 2, scale=ROW_COUNT / 2).cdf)


def test_a_constant_of_zero_among_laplace_slopes_equals_omitting_the_column():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(ROW_COUNT, 10))).add_prefix("x")
    formula = "y ~ " + " + ".join(data.columns[:-1])
    data["y"] = data.x0 + rng.normal(size=ROW_COUNT)
    priors = {"slopes": "laplace(0, 0.1)", "Intercept": NORMAL_PRIOR, "sigma": NORMAL_PRIOR}
    expected = fit_with_method("independence", formula, data, priors=priors, seed=2)
    priors["x9"] = "constant(0)"
    fit = fit_with_method("independence", formula + " + x9", data, priors=priors, seed=1)
    for name in ("x0", "x1", "sigma"):
        assert_same_posterior(fit.draws[name], expected.draws[name])


@pytest.mark.parametrize(
    ("name", "prior", "distribution"),
    [
        ("x", "normal(0, 1, lower=8)", stats.truncnorm(8, np.inf)),
        ("x", "normal(0, 1, upper=-40)", stats.truncnorm(-np.inf, -40)),
        ("x", "exponential(1, lower=50)", stats.expon(50)),
        ("x", "lognormal(0, 20)", stats.lognorm(20)),
        ("sigma", "normal(0, 1, lower=1, upper=2)", stats.truncnorm(1, 2)),
        ("sigma", "flat(upper=3)", stats.uniform(0, 3)),
    ],
)
def test_prior_draws_follow_the_truncated_distribution(table, name, prior, distribution):
    draws = ogive.prior_predictive("y ~ x + w", table, priors={name: prior}, seed=1).draws[name]
    assert stats.kstest(draws.ravel(), distribution.cdf).pvalue > 1e-5


def test_prior_draws_that_underflow_are_not_nan(table):
    priors = {"sigma": "gamma(0.001, 0.001, upper=5)"}
    draws = ogive.prior_predictive("y ~ x", table, priors=priors, seed=1).draws["sigma"]
    assert ((draws >= 0) & (draws <= 5)).all()


def test_prior_draws_of_many_cut_points_with_one_constant(table):
    data = table.assign(rating=pd.qcut(table.y, 10, labels=False))
    priors = {"cuts": NORMAL_PRIOR, "4|5": "constant(0)"}
    fit = ogive.prior_predictive("rating ~ x", data, "ordinal", priors=priors, seed=1)
    assert_distributed(fit.draws["8|9"], lambda x: stats.halfnorm.cdf(x) ** 4)  # the maximum of four


@pytest.mark.parametrize(
    "prior",
    [
        ogive.Normal(0, 1, lower=0),
        ogive.StudentT(3, 0, 1, lower=0.1, upper=2, autoscale=True),
        ogive.Flat(upper=0),
        ogive.LKJ(2, lower=0),
        ogive.Uniform(1000.125, 1000.25),
        ogive.Constant(2.54321),
    ],
    ids=repr,
)
def test_limits_and_constants_round_trip_through_text_repr_and_pickle(prior):
    copies = to_prior(prior.to_text()), to_prior(str(prior)), eval(repr(prior), vars(ogive))
    assert {*copies, pickle.loads(pickle.dumps(prior))} == {prior}


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"x": "normal(0, 1, lower=1, upper=1)"}, "must be below the upper"),
        ({"x": "gamma(1, 1, upper=-1)"}, "exclude every value"),
        ({"x": "flat(lower=0, upper=1)"}, r"write uniform\(0, 1\)"),
        ({"x": "constant(1, lower=0)"}, "takes no lower= or upper="),
        ({"x": "normal(0, 1, lb=0)"}, "lower="),
        ({"sigma": "constant(0)"}, "does not suit 'sigma'"),
        ({"cor": "constant(-0.6)"}, "must be above -0.5"),
        ({"cor": "lkj(1, lower=0)"}, "three or more columns"),
    ],
)
def test_invalid_limits_and_constants_are_refused(table, priors, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit("y ~ x + (1 + x + w | g)", table, priors=priors)
