"""Monotonic effects: their bijector, their posterior against quadrature, and what is reported of them."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from calibration import compute_moment_p_value, compute_uniformity_p_value
from hypothesis import given, settings
from hypothesis import strategies as st
from monotonic_calibration import CASES, compute_ranks
from scipy import integrate, special, stats
from support import Z_TOLERANCE, assert_distributed, assert_same_posterior, fit_with_method

import ogive
from ogive.bijectors.monotonic import MonotonicSteps

LEVELS = ["none", "mild", "moderate", "severe"]
CURVE = np.array([0, 0.8, 0.9, 1.6])


@pytest.fixture(scope="module")
def table():
    rng, rows = np.random.default_rng(0), np.arange(240)
    x, z = rows % 4, rng.normal(size=len(rows))
    eta = CURVE[x] + 0.4 * z
    columns = {"x": x, "z": z, "g": np.array(["a", "b"])[rows // 4 % 2], "id": rows // 12, "w": 1 + rows % 3}
    columns |= {"pain": pd.Categorical.from_codes(x, LEVELS, ordered=True), "text": np.array(LEVELS)[x]}
    columns |= {"y": rng.normal(eta), "event": rng.binomial(1, special.expit(eta - 1))}
    return pd.DataFrame(
        columns | {"count": rng.poisson(np.exp(eta / 2)), "dose": np.array([0, 2.5, 10, 50])[x]}
    )


@pytest.fixture(scope="module")
def fit(table):
    return ogive.fit("y ~ mo(pain) + z", table, seed=1)


def assert_monotonic(draws):
    """`draws` has shape (draw, level)."""
    steps = np.diff(draws)
    assert ((steps >= 0).all(axis=1) | (steps <= 0).all(axis=1)).all()


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 7), min_size=1, max_size=3), st.floats(-3, 4), st.integers(0, 1000))
def test_bijector_has_an_inverse_and_exact_derivatives(sizes, log_ratio, seed):
    rng = np.random.default_rng(seed)
    bijector = MonotonicSteps(np.array(sizes), rng.lognormal(size=len(sizes)))
    noise = rng.normal(size=(2, sum(sizes)))
    free = bijector.step_widths * (2 * noise[:1] + 10**log_ratio * bijector.compute_means(noise[1:]))
    steps, weights = bijector.forward(free), rng.normal(size=free.shape)
    assert (steps * bijector.compute_means(free) > 0).all()
    np.testing.assert_allclose(bijector.compute_means(steps), bijector.compute_means(free), atol=1e-12)
    np.testing.assert_allclose(bijector.inverse(steps), free, rtol=1e-9, atol=1e-7)

    def evaluate(points):
        values, log_jacobian = bijector.transform(points)
        return values @ weights[0] + log_jacobian

    offsets = 1e-4 * np.diag(bijector.step_widths)
    differences = (evaluate(free + offsets) - evaluate(free - offsets)) / (2 * offsets.diagonal())
    np.testing.assert_allclose(bijector.pull_back(free, weights, True)[0], differences, rtol=1e-5, atol=1e-5)


def integrate_posterior(x, y):
    """Integrate the default model over a grid of (fractions, sigma). The coefficients are then normal.

    Return the log evidence, and at each node its probability, the average step's mean and sd, and the levels'
    effects per unit of that step.
    """
    step_count, counts, scale = x.max(), np.bincount(x), y.std(ddof=1)
    nodes, weights = special.roots_sh_legendre(40)
    grid = np.indices([len(nodes)] * (step_count - 1)).reshape(step_count - 1, -1).T
    # Sorted uniforms are the cumulative fractions of a flat Dirichlet distribution.
    fractions = np.cumprod(nodes[grid], axis=1)[:, ::-1]
    powers = np.arange(step_count - 1, 0, -1)
    log_weights = np.log(weights[grid] * powers * nodes[grid] ** (powers - 1)).sum(axis=1)
    shapes = step_count * np.pad(fractions, ((0, 0), (1, 1)), constant_values=(0, 1))
    centred, residuals = shapes - (shapes @ counts / len(x))[:, None], y - y.mean()
    sigma, step_sd = np.linspace(0.5, 1.6, 45)[:, None], 2.5 * scale / x.std(ddof=1)
    precision = centred**2 @ counts / sigma**2 + step_sd**-2
    mean = centred @ np.bincount(x, residuals) / sigma**2 / precision
    logs = log_weights + stats.norm.logpdf(residuals, 0, sigma).sum(axis=1, keepdims=True)
    logs += (
        mean**2 * precision / 2
        - np.log(precision * step_sd**2 * (1 + len(x) * (2.5 * scale / sigma) ** 2)) / 2
    )
    logs += stats.expon.logpdf(sigma, scale=scale) + np.log(sigma[1] - sigma[0])
    return special.logsumexp(logs), special.softmax(logs), mean, precision**-0.5, shapes


@pytest.mark.parametrize(
    ("curve", "counts"),
    [
        ([0, 0, 0, 0], [40] * 4),
        ([0, 1, 1, 2], [40] * 4),
        ([1.3, 0, 1.3], [100] * 3),  # a mode on each side of zero
        ([0, 0, 0, 2.6], [60, 60, 60, 3]),  # one mode near zero, and one that follows the rare level
    ],
    ids=["null", "strong", "u-shaped", "rare"],
)
def test_posterior_and_evidence_match_quadrature(curve, counts):
    x = np.repeat(np.arange(len(curve)), counts)
    noise = np.random.default_rng(0).normal(size=len(x))
    y = np.array(curve)[x] + noise - (np.bincount(x, noise) / counts)[x]
    fit = ogive.fit("y ~ mo(x)", {"x": x, "y": y}, seed=1)
    log_evidence, mass, mean, sd, shapes = integrate_posterior(x, y)
    for name, factor in [("mo(x)", 1), ("mo(x)[T.1]", shapes[:, 1])]:
        assert_distributed(
            fit.draws[name],
            lambda q, factor=factor: np.array(
                [np.vdot(mass, special.ndtr((v / factor - mean) / sd)) for v in q]
            ),
        )
    evidence = fit.evidence()
    assert abs(evidence.log - log_evidence) < Z_TOLERANCE * evidence.se + 1e-3
    assert_monotonic(fit.predict_draws({"x": range(len(curve))}, "mean"))


@pytest.mark.parametrize("lower", ["", ", lower=0"])
def test_prior_draws_have_flat_dirichlet_fractions(table, lower):
    priors = {"mo(x)": f"normal(0, 2{lower})", "z": "uniform(1, 2)"}
    draws = ogive.prior_predictive("y ~ mo(x) + z", table, priors=priors, seed=1).draws
    assert_distributed(draws["mo(x)"], (stats.halfnorm if lower else stats.norm)(0, 2).cdf)
    assert_distributed(draws["z"], stats.uniform(1, 1).cdf)
    for k in 1, 2:
        assert_distributed(draws[f"mo(x)[T.{k}]"] / (3 * draws["mo(x)"]), stats.beta(k, 3 - k).cdf)


def test_limits_that_do_not_bind_change_only_the_evidence(table):
    free, bounded = (
        ogive.fit("y ~ mo(x) + z", table, priors=dict.fromkeys(["mo(x)", "z"], prior), seed=1)
        for prior in ("normal(0, 1)", "normal(0, 1, lower=0)")
    )
    for name in free.draws:
        assert_same_posterior(free.draws[name], bounded.draws[name])
    first, second = free.evidence(), bounded.evidence()
    assert abs(second.log - first.log - np.log(4)) < Z_TOLERANCE * np.hypot(first.se, second.se)


def test_two_levels_give_an_ordinary_slope(table):
    rows = table[table["x"] < 2]
    monotonic, linear = (ogive.fit(f"y ~ {term} + z", rows, seed=1) for term in ("mo(x)", "x"))
    assert_same_posterior(monotonic.draws["mo(x)"], linear.draws["x"])


@pytest.mark.parametrize(("name", "setting"), [("x", ""), ("dose", ""), ("text", f", levels={LEVELS}")])
def test_only_the_order_of_the_levels_matters(table, fit, name, setting):
    other = ogive.fit(f"y ~ mo({name}{setting}) + z", table, seed=1)
    assert_same_posterior(other.draws[f"mo({name})"], fit.draws["mo(pain)"])
    assert other.means(name)["mean"].is_monotonic_increasing


def test_a_listed_level_without_rows_lies_between_its_neighbours(table):
    with pytest.warns(ogive.OgiveWarning, match=r"No row informs mo\(x\)\[T.1\]"):
        fit = ogive.fit("y ~ mo(x, levels=[0, 1, 2, 3])", table[table["x"] != 1], seed=1)
    assert_distributed(fit.draws["mo(x)[T.1]"] / fit.draws["mo(x)[T.2]"], stats.uniform.cdf)
    assert len(fit.means("x")) == 4


def test_each_level_of_an_interaction_has_its_own_curve(table):
    rows = table.assign(y=table["y"] * np.where(table["g"] == "a", 1, -1))
    fit = ogive.fit("y ~ mo(x) * g", rows, priors={"mo(x)": "normal(0, 1)"}, draws=1000, seed=1)
    assert fit.probability("mo(x):g[a] > 0 & mo(x):g[b] < 0") == 1
    assert "mo(x):g[b] ~ normal(0, 1)" in str(fit)
    for level in "ab":
        assert_monotonic(fit.predict_draws({"x": range(4), "g": [level] * 4}, "mean"))


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("event ~ mo(x) + z", {}),
        ("count ~ mo(x) + mo(w) + z", {"family": "poisson"}),
        ("y ~ mo(x) + s(z) + (1 | id)", {}),
        ("y ~ 0 + g + mo(x) + z", {"frequency_weights": "w"}),
        pytest.param("y ~ mo(x) + z; sigma ~ mo(x)", {}, marks=pytest.mark.slow),
        pytest.param("count ~ mo(x) + z", {"family": "ordinal"}, marks=pytest.mark.slow),
        pytest.param("y ~ mo(x) + z + w + g", {"priors": {"slopes": "horseshoe()"}}, marks=pytest.mark.slow),
    ],
)
def test_every_draw_is_monotonic_beside_other_features(table, formula, options):
    fit = ogive.fit(formula, table, draws=400, seed=1, **options)
    levels = np.column_stack([fit.draws[f"mo(x)[T.{k}]"].ravel() for k in (1, 2, 3)])
    assert_monotonic(np.pad(levels, ((0, 0), (1, 0))))
    np.testing.assert_allclose(levels[:, -1], 3 * fit.draws["mo(x)"].ravel())
    assert fit.probability("mo(x) > 0") > 0.99


@pytest.mark.parametrize(
    ("family", "terms", "priors"),
    [
        ("gaussian", "", {}),
        pytest.param("poisson", "", {"mo(x)": "student_t(3, 0, 1, upper=0)"}, marks=pytest.mark.slow),
        pytest.param("gaussian", "+ s(z)", {}, marks=pytest.mark.slow),
        pytest.param("ordinal", "", {}, marks=pytest.mark.slow),
    ],
)
def test_the_collapsed_sampler_agrees_where_the_direction_is_clear(family, terms, priors):
    rng, rows = np.random.default_rng(0), np.arange(400)
    x, group = rng.integers(4, size=len(rows)), rows % 6
    eta = 2 - np.array([0, 1, 0.9, 2])[x] + rng.normal(0, 0.4, 6)[group]  # the middle step is at its limit
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.normal(eta)
    data = {"x": x, "g": group, "z": rng.normal(size=len(rows))}
    data["y"] = np.digitize(y, [0, 1, 2]) if family == "ordinal" else y
    collapsed, general = (
        fit_with_method(method, f"y ~ mo(x) + (1 | g) {terms}", data, family, priors=priors, seed=1).draws
        for method in ("collapsed", "mixture")
    )
    assert_same_posterior(collapsed["mo(x)"], general["mo(x)"])
    assert_same_posterior(*(each["mo(x)[T.2]"] - each["mo(x)[T.1]"] for each in (collapsed, general)))


def test_separation_needs_a_direction_that_keeps_the_order(table):
    def fit_without_events(mask, **options):
        rows = table.assign(event=table["event"] * ~mask)
        return ogive.fit("event ~ mo(x) + g", rows, draws=400, seed=1, **options)

    assert not any("separation" in note for note in fit_without_events(table["x"] == 1).notes)
    for mask in table["x"] == 0, table["g"] == "a":
        with pytest.warns(ogive.OgiveWarning, match="separation"):
            fit_without_events(mask)
    with pytest.raises(ogive.OgiveError, match="improper"):
        ogive.fit("event ~ mo(x)", table.assign(event=table["x"] > 1), priors={"mo(x)": "flat()"})


def test_an_exact_fit_is_rejected_only_if_it_is_monotonic(table):
    with pytest.raises(ogive.OgiveError, match="exactly"):
        ogive.fit("y ~ mo(x)", table.assign(y=np.array([0, 1, 1, 3.5])[table["x"]]))
    with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
        fit = ogive.fit("y ~ mo(x)", table.assign(y=np.array([0, 2, 1, 3.5])[table["x"]]), draws=400, seed=1)
    assert fit.draws["sigma"].mean() == pytest.approx(0.125**0.5, abs=0.02)  # the middle levels are pooled


@pytest.mark.slow
def test_counts_of_very_different_sizes_match_quadrature():
    """The bijector is rescaled here. The counts fix the last step, and the first is at its limit."""
    counts = np.array([3, 2, 900, 20_000])
    priors = {"Intercept": "flat()", "mo(x)": "flat()"}
    fit = ogive.fit("y ~ mo(x)", {"x": range(4), "y": counts}, "poisson", priors=priors, draws=1000, seed=1)
    assert not fit.notes
    first, second = np.linspace(0, 5, 500)[:, None], np.linspace(3, 11, 200)
    last = np.log(counts[3] / counts[2])
    log_density = counts[1] * first + counts[2:].sum() * (first + second) - 2 * np.log(first + second + last)
    log_density -= counts.sum() * np.log(1 + np.exp(first) * (1 + np.exp(second) * (1 + np.exp(last))))
    cdf = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()).sum(axis=1), initial=0)
    assert_distributed(fit.draws["mo(x)[T.1]"], lambda x: np.interp(x, first[:, 0], cdf / cdf[-1]))


def test_results_give_each_level_and_the_assumption(fit):
    assert list(fit.means("pain").index) == LEVELS
    np.testing.assert_allclose(
        fit.effects("pain").loc["pain[severe - none]", "mean"], 3 * fit.draws["mo(pain)"].mean()
    )
    assert "Compared with pain = none" in fit.explain()
    assert "pain: average step" in str(ogive.table(fit))
    for text in fit, fit.explain(), ogive.table(fit):
        assert "pain is assumed monotonic" in " ".join(str(text).split())


def test_a_joint_test_is_of_the_average_step(table):
    fit = ogive.fit("y ~ mo(w)", table, seed=1)
    row, positive = fit.test_terms().loc["mo(w)"], fit.probability("mo(w) > 0")
    assert row["df"] == 1
    assert row["p_tail"] == pytest.approx(2 * min(positive, 1 - positive), abs=0.01)
    assert row["log_bayes_factor"] == pytest.approx(
        fit.evidence().log - ogive.fit("y ~ 1", table, seed=1).evidence().log, abs=0.05
    )


def test_a_saved_fit_predicts_alike_and_rejects_an_unknown_level(table, tmp_path):
    fit = ogive.fit(f"y ~ mo(text, levels={LEVELS})", table, draws=400, seed=1)
    fit.save(tmp_path / "fit.ogive")
    for copy in ogive.load(tmp_path / "fit.ogive"), pickle.loads(pickle.dumps(fit)):
        np.testing.assert_array_equal(*(x.predict_draws({"text": LEVELS}, "mean") for x in (copy, fit)))
        with pytest.raises(ogive.OgiveError, match=r"none, mild, moderate and severe.*'extreme'"):
            copy.predict({"text": ["extreme"]})


def test_a_simulated_study_takes_the_average_step_or_the_levels(table):
    def simulate_power(values):
        parameters = {"Intercept": 0, "sigma": 1} | values
        return ogive.simulate_power(
            "y ~ mo(x)", table[["x"]], parameters, "mo(x) > 0", replications=10, seed=1
        )

    levels = {f"mo(x)[T.{k}]": 0.5 * k for k in (1, 2, 3)}
    pd.testing.assert_frame_equal(simulate_power({"mo(x)": 0.5}), simulate_power(levels))
    with pytest.raises(ogive.OgiveError, match="either the average step alone"):
        simulate_power(levels | {"mo(x)": 0.1})


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ mo(text)", {}, r"does not declare.*mo\(text, levels="),
        ("y ~ mo(C(text))", {}, "does not declare"),
        ("y ~ mo(text, levels=['none', 'mild'])", {}, "must be one of the levels given"),
        ("y ~ mo(z)", {}, r"the limit for mo\(\) is 50"),
        ("y ~ mo(x > 9)", {}, "is constant"),
        ("y ~ mo(x, 3, 4)", {}, "does not match mo"),
        ("y ~ mo(x) * z", {}, r"mo\(x\) \* C\(z\)"),
        ("y ~ mo(x):mo(w)", {}, r"mo\(x\) \* C\(w\)"),
        ("y ~ mo(x) * (g + C(w))", {}, "two interactions"),
        ("y ~ (mo(x) | id)", {}, "a term of its own"),
        ("y ~ s(z, by=mo(x))", {}, "a term of its own"),
        ("y ~ log(mo(w))", {}, "a term of its own"),
        ("y ~ mo(w); sigma ~ mo(w, levels=[2, 1, 3])", {}, "the same levels="),
        ("y ~ mo(x)", {"reference": {"x": 2}}, "takes no reference="),
        ("y ~ mo(x)", {"priors": {"mo(x)": "constant(0)"}}, "no constant prior"),
        ("y ~ mo(w) + (1 | id)", {"method": "collapsed"}, "may be near zero"),
        *(
            ("y ~ mo(x > 0) + (1 | id)", {"method": "collapsed", "priors": {"slopes": prior}}, "near zero")
            for prior in ("normal(0, 0.001)", "normal(0, 1, upper=0)")
        ),
        ("y ~ mo(x)", {"clusters": "id"}, r"sampling design.*C\(x\)"),
        ("event ~ mo(x)", {"link": "log"}, "link='logit'"),
    ],
)
def test_unsupported_uses_are_rejected_with_advice(table, formula, options, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit(formula, table, **options)


def test_an_unordered_categorical_is_not_sorted(table):
    with pytest.raises(ogive.OgiveError, match="does not declare"):
        ogive.fit("y ~ mo(text)", table.astype({"text": "category"}))


@pytest.mark.rates
@pytest.mark.parametrize("case", CASES, ids=str)
def test_ranks_are_uniform(case):
    ranks = compute_ranks(case, 100)
    assert 2 * min(compute_uniformity_p_value(ranks), compute_moment_p_value(ranks)) > 0.01 / len(CASES)


def test_a_monotonic_predictor_that_is_absorbed_can_only_change_a_slope():
    unit, year = np.divmod(np.arange(160), 4)
    panel = pd.DataFrame({"unit": unit, "year": year, "dose": unit % 4, "post": 1 * (year > 1)})
    effects, rng = np.array([0, 1, 1.5, 3]), np.random.default_rng(0)
    panel["y"] = rng.normal(np.sin(unit) + year + effects[panel.dose] * panel.post, 0.1)
    with pytest.warns(ogive.OgiveWarning, match="keeps only the interactions"):
        fit = ogive.fit("y ~ post + mo(dose):post + absorb(unit, year)", panel, draws=400, seed=1)
    assert fit.summary()["mean"].filter(like="[T.").to_numpy() == pytest.approx(effects[1:], abs=0.15)
    panel["is_case"] = year == unit % 3
    for formula in "y ~ mo(dose) * C(post) + absorb(unit)", "is_case ~ mo(dose) * C(post) + strata(unit)":
        with pytest.raises(ogive.OgiveError, match=r"differences between the curves.*C\(dose\)"):
            ogive.fit(formula, panel)
