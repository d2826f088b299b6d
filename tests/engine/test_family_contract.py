"""The contract of every family and link. To test a new family, add it to `reference`."""

import pickle
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from reference import (
    ALTERNATIVE_FAMILY_LINK_PAIRS,
    AUXILIARY_VALUES,
    BOUNDED_FAMILY_LINK_PAIRS,
    EXTENDED_FAMILY_LINK_PAIRS,
    FAMILY_LINK_PAIRS,
    INVERSE_LINKS,
    WITH_ZEROS,
    build_scipy_distribution,
    compute_reference_log_density,
    simulate_reference,
)
from scipy import integrate, special
from support import Z_TOLERANCE, assert_same_posterior, fit_simulated, simulate_dataset

import ogive
from ogive.families import FAMILIES, Distribution, Limits, Response
from ogive.model.likelihood import Likelihood, compute_row_derivatives
from ogive.model.rows import Rows
from ogive.numerics.jit import compile_kernel

ALL_PAIRS = FAMILY_LINK_PAIRS + EXTENDED_FAMILY_LINK_PAIRS + ALTERNATIVE_FAMILY_LINK_PAIRS
pytestmark = pytest.mark.parametrize(("name", "link"), ALL_PAIRS)
MAX_OUTCOMES = {"bernoulli": 1, "binomial": 6, "beta_binomial": 6, "ordinal": 2, "categorical": 2}


def build_case(name, link, rows=300):
    """Return a family, its auxiliary parameters, and the linear predictor, outcome and trials by row."""
    rng, family = (
        np.random.default_rng(0),
        FAMILIES[name](link, ("0", "1", "2") if MAX_OUTCOMES.get(name) == 2 else ()),
    )
    eta, trials = rng.normal(0, 1, rows), rng.integers(1, 9, rows).astype(float)
    if (name, link) in BOUNDED_FAMILY_LINK_PAIRS:  # valid for the predictors of `assert_derivatives` too
        eta = rng.uniform(*((0.05, 0.9) if link == "identity" else (-3, -0.4)), rows)
    y = simulate_reference(rng, name, link, eta, trials=trials.astype(int)).astype(float)
    return family, np.array([AUXILIARY_VALUES.get(name, [])]), eta, y, trials


def build_distribution(family, eta, auxiliary, y, trials):
    """`eta` has shape (row, draw)."""
    shared = tuple(np.full(eta.shape[1], value) for value in auxiliary[0])
    return Distribution(
        family, eta, shared, Response(y, trials if MAX_OUTCOMES.get(family.name) == 6 else trials**0)
    )


def build_rows(family, eta, response):
    """The design has two columns for the main predictor, and one near 1 for each auxiliary predictor."""
    with np.errstate(divide="ignore"):
        source, parts, repeats = family.build_observations(response)
    auxiliary_predictor_count = len(family.predictor_names) - 1
    design = np.column_stack([eta, np.cos(eta), *[1 + 0.1 * np.sin(3 * eta)] * auxiliary_predictor_count])[
        source
    ]
    rows = Rows.from_arrays(design, parts[0], repeats * np.arange(1.0, parts.shape[1] + 1) % 3 + 1)
    offsets, predictors = (
        0.1 * design.T[: auxiliary_predictor_count + 1].copy(),
        np.append(0, np.arange(auxiliary_predictor_count + 1)),
    )
    return rows._replace(response=np.array(parts), offsets=offsets, predictors=predictors)


def unconstrain_auxiliary(family, auxiliary):
    """Return the unconstrained auxiliary parameters, with those that have a predictor first."""
    if not family.has_intercept:
        return family.constraint.inverse(auxiliary)[0]
    return np.ravel(family.apply_links(auxiliary.T))[np.argsort(~family.predictor_mask, kind="stable")]


def add_limits(family, y, trials):
    """Return a family and a response with every kind of censoring, and truncation on both sides."""
    kinds, step = (
        np.arange(len(y)) % 4,
        1 if family.kind.discrete else y * (1 - y) / 2 if family.name == "beta" else 0.5,
    )
    minimum, maximum = np.where(kinds == 1, -np.inf, y), np.choose(kinds, [y, y, np.inf, y + step])
    lower, upper = np.minimum(y, np.quantile(y, 0.3, method="lower")), np.maximum(y + step, y.max())
    return replace(family, limits=Limits(True, True, True)), Response(
        y, trials**0, minimum, maximum, lower, upper
    )


TAIL = None


def call_tail(parameters, y, upper):
    return TAIL(parameters, y, upper)


@cache
def compile_tail(tail):
    return compile_kernel(call_tail, TAIL=tail)


def assert_derivatives(family, auxiliary, eta, response, step=1e-5, rtol=1e-4):
    likelihood = Likelihood.from_rows(family, build_rows(family, eta, response))
    point = np.append([0.8, 0.2], unconstrain_auxiliary(family, auxiliary))
    steps = step * np.eye(len(point))
    up, down = likelihood.evaluate_points(point + steps, 1), likelihood.evaluate_points(point - steps, 1)
    expansion = likelihood.expand_quadratic(point[None])
    assert likelihood.evaluate_points(point[None], 0).value == pytest.approx(expansion.value, rel=1e-12)
    np.testing.assert_allclose(
        expansion.gradient, (up.value - down.value) / (2 * step), rtol=rtol / 100, atol=rtol / 10
    )
    differences = np.hstack([down.theta - up.theta, down.auxiliary - up.auxiliary]) / (2 * step)
    np.testing.assert_allclose(expansion.precision, differences, rtol=rtol, atol=100 * rtol)


def test_the_reference_covers_every_family_and_link(name, link):
    assert {(family.name, each.name) for family in FAMILIES.values() for each in family.links} == {
        *ALL_PAIRS,
        ("cox", "log"),
    }  # hazard_reference has the last


def test_the_log_likelihood_keeps_all_its_constants(name, link):
    family, auxiliary, eta, y, trials = build_case(name, link)
    expected = compute_reference_log_density(name, link, y, eta, auxiliary[0], trials)
    np.testing.assert_allclose(
        build_distribution(family, eta[:, None], auxiliary, y, trials).compute_log_likelihood()[:, 0],
        expected,
        rtol=1e-9,
        atol=1e-11,
    )


def test_gradient_and_curvature_are_the_derivatives(name, link):
    family, auxiliary, eta, y, trials = build_case(name, link)
    assert_derivatives(family, auxiliary, eta, Response(y, trials))


@pytest.mark.slow
def test_each_auxiliary_parameter_can_have_a_predictor(name, link):
    family, auxiliary, eta, y, trials = build_case(name, link)
    if not (family.scalar_parameters and family.has_intercept):
        pytest.skip("the family has no auxiliary parameter that can have a predictor")
    assert_derivatives(
        replace(family, predicted_parameters=tuple(family.scalar_parameters)),
        auxiliary,
        eta,
        Response(y, trials),
    )


@pytest.mark.slow
def test_censored_and_truncated_rows_have_the_probability_of_their_interval(name, link):
    family, auxiliary, eta, y, trials = build_case(name, link)
    if family.tail_function is None:
        pytest.skip("the outcome is neither continuous nor a count")
    family, response = add_limits(family, y, trials)
    distribution, arguments = build_scipy_distribution(name, link, eta, auxiliary[0], trials)

    def compute_log_probability(minimum, maximum):
        excluded_maximum = minimum - 1 if family.kind.discrete else np.nextafter(minimum, -np.inf)
        return np.log(distribution.cdf(maximum, *arguments) - distribution.cdf(excluded_maximum, *arguments))

    bounds = response.lower_bound, response.upper_bound
    with np.errstate(all="ignore"):
        log_interval_probability = compute_log_probability(
            np.maximum(response.interval_lower, bounds[0]), np.minimum(response.interval_upper, bounds[1])
        )
        actual = Distribution(family, eta[:, None], tuple(auxiliary.T), response).compute_log_likelihood()[
            :, 0
        ]
    expected = np.where(
        response.censored,
        log_interval_probability,
        compute_reference_log_density(name, link, y, eta, auxiliary[0]),
    ) - compute_log_probability(*bounds)
    is_usable = family.kind.discrete | (
        response.interval_upper > bounds[0]
    )  # otherwise the interval is a point
    assert is_usable.sum() > 200
    np.testing.assert_allclose(actual[is_usable], expected[is_usable], rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("upper", [False, True])
def test_a_tail_has_its_derivatives(name, link, upper):
    family, auxiliary, eta, y, _ = build_case(name, link)
    if family.tail_function is None:
        pytest.skip("the outcome is neither continuous nor a count")
    tail, steps = compile_tail(family.linked_functions[1]), 1e-5 * np.eye(1 + auxiliary.shape[1])
    for each, end in zip(eta[:40], family.transform_outcome(y[y > 0]), strict=False):
        point = np.append(each, family.apply_links(auxiliary.T))
        _, gradient, curvature = tail(tuple(point), end, upper)
        up, down = ([tail(tuple(x), end, upper) for x in point + sign * steps] for sign in (1, -1))
        differences = [(a[0] - b[0]) / 2e-5 for a, b in zip(up, down, strict=True)]
        assert gradient == pytest.approx(differences, rel=1e-6, abs=1e-7)
        assert curvature == pytest.approx((down[0][1][0] - up[0][1][0]) / 2e-5, rel=1e-4, abs=1e-6)


def test_the_jacobian_is_that_of_the_constraint(name, link):
    family, auxiliary, *_ = build_case(name, link)
    auxiliary = auxiliary[:, : len(family.scalar_parameters)]
    free = family.constraint.inverse(auxiliary)
    np.testing.assert_allclose(family.constraint.forward(free), auxiliary)
    jacobian = (family.constraint.forward(free + 1e-7 * np.eye(auxiliary.shape[1])) - auxiliary) / 1e-7
    assert family.constraint.transform(free)[1][0] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)


def test_extreme_predictors_give_monotonic_values_and_finite_derivatives(name, link):
    if (name, link) in ALTERNATIVE_FAMILY_LINK_PAIRS:
        pytest.skip("the likelihood is zero or constant at an extreme")
    family, auxiliary, _, y, trials = build_case(name, link)
    rows, auxiliary_predictor_count = (
        build_rows(family, np.zeros(len(y)), Response(y, trials)),
        len(family.predictor_names) - 1,
    )
    eta = np.outer([-400.0, -200, -40, 0, 40, 200, 400], np.ones(len(rows.y)))[:, None]
    free = np.tile(unconstrain_auxiliary(family, auxiliary)[auxiliary_predictor_count:], (7, 1))
    terms = compute_row_derivatives(
        family, rows, np.pad(eta, [(0, 0), (0, auxiliary_predictor_count), (0, 0)]), free
    )
    assert np.isfinite([terms.gradient[:, 0], terms.curvature]).all()
    assert (np.diff(terms.value[:4]) > 0).all() and (np.diff(terms.value[3:]) < 0).all()


def test_simulation_mean_and_variance_agree_with_the_likelihood(name, link):
    family, auxiliary, *_ = build_case(name, link)
    location = -0.4 if (name, link) in BOUNDED_FAMILY_LINK_PAIRS and link == "log" else 0.4
    eta, trials, count = np.array([[location]]), np.array([6.0]), 100_000
    max_outcome, is_positive = MAX_OUTCOMES.get(name, 200), name not in ("gaussian", "student_t")
    grid = (
        np.arange(max_outcome + 1.0)
        if family.kind.discrete
        else np.sinh(
            np.linspace(1e-9 if is_positive else -12, np.arcsinh(1 - 1e-9) if name == "beta" else 12, 100_001)
        )
    )
    density = np.exp(
        build_distribution(
            family, np.full((len(grid), 1), location), auxiliary, grid, np.full(len(grid), 6.0)
        ).compute_log_likelihood()
    )[:, 0]
    total, first, second = (
        (density * grid**power).sum()
        if family.kind.discrete
        else integrate.trapezoid(density * grid**power, grid)
        for power in range(3)
    )
    total += auxiliary[0, -1] if name in WITH_ZEROS and not family.kind.discrete else 0
    single_row = build_distribution(family, eta, auxiliary, np.empty(0), trials)
    mean, variance = single_row.mean, single_row.compute_variance()
    assert (total, mean.item(), variance.item()) == pytest.approx((1, first, second - first**2), rel=1e-4)
    draws = build_distribution(
        family, eta.repeat(count, axis=1), auxiliary, np.empty(0), trials
    ).simulate_outcomes(np.random.default_rng(0))
    assert abs(draws.mean() - first) < Z_TOLERANCE * draws.std() / np.sqrt(count)
    assert abs(draws.var() - variance.item()) < Z_TOLERANCE * ((draws - first) ** 2).std() / np.sqrt(count)


def test_tail_probabilities_match_the_reference(name, link):
    family, auxiliary, eta, y, trials = build_case(name, link)
    if name == "ordinal":
        cdf = INVERSE_LINKS[link](np.append(auxiliary[0], np.inf)[y.astype(int)] - eta)
    else:
        distribution, arguments = build_scipy_distribution(name, link, eta, auxiliary[0], trials)
        cdf = distribution.cdf(y, *arguments)
    with np.errstate(all="ignore"):
        actual = np.exp(build_distribution(family, eta[:, None], auxiliary, y, trials).compute_log_tails())[
            ..., 0
        ]
    np.testing.assert_allclose(actual, [cdf, 1 - cdf], atol=1e-10)


def test_log_tails_are_accurate_where_probabilities_underflow(name, link):
    family, auxiliary, *_ = build_case(name, link)
    if name == "beta":
        pytest.skip("its tail is that of the binomial, and of Student's t")
    max_outcome = 900 if MAX_OUTCOMES.get(name) == 6 else MAX_OUTCOMES.get(name, 4000)
    y, eta = (1e3, -1.0) if max_outcome == 4000 else (max_outcome // 3, -40.0)
    grid = (
        np.arange(y + 1, max_outcome + 1.0) if family.kind.discrete else y + np.geomspace(1e-9, 1e9, 200_001)
    )
    ones = np.ones(len(grid))
    with np.errstate(all="ignore"):
        rows = build_distribution(family, eta * ones[:, None], auxiliary, grid, 900 * ones)
        actual, density = (
            rows.select_rows([0]).with_outcome(y).compute_log_tails()[1].item(),
            rows.compute_log_likelihood()[:, 0],
        )
    widths = ones if family.kind.discrete else np.gradient(grid)
    assert actual == pytest.approx(special.logsumexp(density, b=widths), abs=0.002)


def test_auxiliary_parameters_may_differ_by_row(name, link):
    if name == "ordinal":
        pytest.skip("all rows share the cut points")
    family, auxiliary, eta, y, trials = build_case(name, link, rows=5)
    eta, factors = np.outer(eta, [1, 0.9, 1.1]), np.linspace(1, 2, 5)
    single_rows = [
        build_distribution(family, eta, auxiliary * k, y, trials).select_rows([row])
        for row, k in enumerate(factors)
    ]
    by_row = tuple(np.outer(factors, np.full(3, value)) for value in auxiliary[0])
    all_rows = Distribution(
        family, eta, by_row, build_distribution(family, eta, auxiliary, y, trials).response
    )
    calls = [
        Distribution.compute_log_likelihood,
        Distribution.compute_variance,
        lambda each: each.compute_log_tails()[0],
    ]
    if not (family.kind.by_level or name.endswith("gamma")):  # whose quantiles are then simulated
        calls.append(lambda each: each.compute_quantiles(np.array([0.2, 0.8])).T)
    for call in calls:
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(call(all_rows), np.vstack([call(each) for each in single_rows]))


def skip_bounded_links(name, link):
    if (name, link) in BOUNDED_FAMILY_LINK_PAIRS:
        pytest.skip("the simulated predictor gives invalid probabilities; test_links.py fits these links")


def test_weights_equal_repeated_rows(name, link):
    skip_bounded_links(name, link)
    formula, table = simulate_dataset(name, link, rows=60)
    table["w"] = np.where(table["x"] > 0.5, 5, np.arange(60) % 2)
    weighted = ogive.fit(formula, table, name, link, weights="w", seed=1)
    repeated = ogive.fit(formula, table.loc[table.index.repeat(table["w"])], name, link, seed=2)
    for parameter, draws in weighted.draws.items():
        assert_same_posterior(draws, repeated.draws[parameter])


def test_an_offset_equals_a_coefficient_fixed_at_one(name, link):
    skip_bounded_links(name, link)
    if name == "categorical":
        pytest.skip("the categorical family accepts no offset")
    formula, table = simulate_dataset(name, link)
    table["o"] = np.random.default_rng(1).normal(0, 0.3, len(table))
    table["o"] -= table["o"][(table["y"] > 0) | (name not in ("hurdle_gamma", "hurdle_lognormal"))].mean()
    auxiliary = ["sigma"] if "sigma" in build_case(name, link)[0].scalar_parameters else []
    priors = {"slopes": "normal(0, 1)", "cuts" if name == "ordinal" else "Intercept": "normal(0, 2)"}
    priors |= dict.fromkeys(auxiliary, "exponential(1)")
    offset = ogive.fit(f"{formula} + offset(o)", table, name, link, priors=priors, seed=1)
    fixed = ogive.fit(f"{formula} + o", table, name, link, priors=priors | {"o": "normal(1, 1e-9)"}, seed=2)
    for parameter, draws in offset.draws.items():
        assert_same_posterior(draws, fixed.draws[parameter])


@pytest.mark.parametrize("group_sd", [0, 0.7])
def test_a_default_fit_converges_and_recovers_the_parameters_without_notes(name, link, group_sd):
    skip_bounded_links(name, link)
    fit, _ = fit_simulated(name, link, rows=600, group_sd=group_sd)
    summary = fit.summary()
    assert not fit.notes
    assert summary[["ess_bulk", "ess_tail"]].min().min() >= 1000 and summary["r_hat"].max() < 1.01
    level = "1_" * (name == "categorical")
    truth = {f"{level}x": 0.6, f"{level}f[T.b]": -0.5} | (
        {f"sd({level}Intercept | g)": group_sd} if group_sd else {}
    )
    for parameter, value in truth.items():
        assert abs(summary.loc[parameter, "mean"] - value) < Z_TOLERANCE * summary.loc[parameter, "sd"]


@pytest.mark.filterwarnings("ignore:The estimate is unreliable")
@pytest.mark.parametrize("group_sd", [0, 0.7])
@pytest.mark.slow
def test_a_pickled_fit_gives_the_same_results(name, link, group_sd):
    skip_bounded_links(name, link)
    fit, table = fit_simulated(name, link, rows=150, group_sd=group_sd, draws=400)
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy) == str(fit) and copy.explain() == fit.explain() and copy.loo(0).elpd == fit.loo(0).elpd
    for call in (
        lambda f: f.predict(table),
        lambda f: f.effects(),
        lambda f: f.check().table,
        lambda f: f.sensitivity(),
    ):
        expected = call(fit)
        assert call(copy).equals(expected) and expected.notna().all().all()
