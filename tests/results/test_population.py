"""Means and effects over the population of groups, against quadrature on the draws."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from plots.figure_helpers import find_artists, get_figure_text
from reference import EXTENDED_FAMILY_LINK_PAIRS, FAMILY_LINK_PAIRS, INVERSE_LINKS, build_scipy_distribution
from scipy import special, stats
from support import Z_TOLERANCE, simulate_dataset

import ogive
from ogive.families import FAMILIES, Distribution, Response
from ogive.families.categorical import Categorical
from ogive.plots.canvas import render_off_screen
from ogive.results import averaging
from ogive.results.marginal import Marginal

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
DRAW_COUNT = 100


def get_draws(fit):
    return {name: values.ravel() for name, values in fit.draws.items()}


def integrate_normal(function, dimension=1, node_count=401):
    """The expectation of function(*z) for standard normal z, by a dense Riemann sum."""
    axis = np.linspace(-12, 12, node_count)
    weights = special.softmax(-(axis**2) / 2)
    points = itertools.product(zip(axis, weights, strict=True), repeat=dimension)
    pairs = (zip(*point, strict=True) for point in points)
    return sum(np.prod(weight) * function(*z) for z, weight in pairs if np.prod(weight) > 1e-22)


def compute_curves(family, link, eta, auxiliary):
    """Return the (curve, row, draw) reference means, from SciPy."""
    if family == "ordinal":
        return np.diff([0 * eta, *(INVERSE_LINKS[link](cut - eta) for cut in auxiliary), 1 + 0 * eta], axis=0)
    if family in ("bernoulli", "binomial", "beta", "beta_binomial"):
        return INVERSE_LINKS[link](eta)[None]
    if family in ("hurdle_poisson", "hurdle_negative_binomial"):
        rate = np.exp(eta)
        log_zero = -rate if family == "hurdle_poisson" else -auxiliary[0] * np.log1p(rate / auxiliary[0])
        return ((1 - auxiliary[-1]) * rate / -np.expm1(log_zero))[None]
    if base := family.partition("hurdle_")[2] or family.partition("inflated_")[2]:
        return (1 - auxiliary[-1]) * compute_curves(base, link, eta, auxiliary[:-1])
    kind, arguments = build_scipy_distribution(family, link, eta, auxiliary, 1)
    return kind.mean(*arguments)[None]


@pytest.mark.parametrize(
    ("family", "link"), [x for x in FAMILY_LINK_PAIRS + EXTENDED_FAMILY_LINK_PAIRS if x[0] != "categorical"]
)
@pytest.mark.slow
def test_means_and_effects_integrate_crossed_intercepts_and_slopes(family, link):
    formula, table = simulate_dataset(family, link, rows=120, group_sd=0.8)
    table = table.assign(x=np.round(table.x), h=np.arange(120) % 7)
    formula = formula.replace("(1 | g)", "(1 + x | g) + (1 | h)")
    fit = ogive.fit(formula, table, family, link, priors={"sd": "uniform(0, 1.5)"}, draws=DRAW_COUNT, seed=1)
    draws = get_draws(fit)
    auxiliary = [draws[name] for name in fit._result.names.auxiliary]
    weights = (table.n if "trials" in formula else 0 * table.n + 1).groupby([table.x, table.f]).sum()
    xs, fs = (weights.index.get_level_values(name).to_numpy()[:, None] for name in "xf")

    def average(x, f):
        a, b, h = (draws[f"sd({name})"] for name in ("Intercept | g", "x | g", "Intercept | h"))
        sd = np.sqrt(a**2 + 2 * draws["cor(Intercept, x | g)"] * a * b * x + (b * x) ** 2 + h**2)
        eta = draws.get("Intercept", 0) + draws["x"] * x + draws["f[T.b]"] * (f == "b")
        curves = integrate_normal(lambda z: compute_curves(family, link, eta + sd * z, auxiliary))
        return np.average(curves, axis=1, weights=weights).T

    assert_allclose(fit.means(draws=True), average(xs, fs), rtol=1e-4, atol=1e-5)
    assert_allclose(fit.effects("f", draws=True), average(xs, "b") - average(xs, "a"), rtol=1e-4, atol=1e-5)
    slope = (average(xs + 1e-4, fs) - average(xs - 1e-4, fs)) / 2e-4
    assert_allclose(fit.effects("x", draws=True), slope, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
@pytest.mark.parametrize("sd", [0.1, 0.35, 0.53, 0.7, 1, 8, 40])
def test_quadrature_is_accurate_for_any_sd(link, sd):
    eta = np.linspace(-3, 3, 13)[:, None] * max(sd, 3)
    conditional = Distribution(FAMILIES["bernoulli"](link), eta, (), Response(np.empty(0), np.ones(13)))
    with np.errstate(all="ignore"):
        [actual] = Marginal(conditional, np.full((1, 1, 1, 1), sd**2.0)).compute_curves()
        expected = integrate_normal(lambda z: INVERSE_LINKS[link](eta + sd * z), node_count=4001)
    assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("level_count", "sd", "tolerance"), [(3, 1.5, 1e-4), (4, 1.5, 1e-3), (6, 1.5, 5e-3), (4, 0.5, 1e-5)]
)
def test_correlated_predictors_are_integrated_jointly(level_count, sd, tolerance):
    """Each level has an independent effect, so the log odds against the first have correlation 0.5.

    The probabilities are then those of the largest of independent sums of a normal and a Gumbel.
    """
    utilities, grid = np.linspace(0, 2, level_count), np.linspace(-15, 25, 401)
    cdfs = integrate_normal(lambda z: stats.gumbel_r.cdf(grid - utilities[:, None] - sd * z))
    densities = integrate_normal(lambda z: stats.gumbel_r.pdf(grid - utilities[:, None] - sd * z))
    expected = [np.trapezoid(x * np.delete(cdfs, k, 0).prod(axis=0), grid) for k, x in enumerate(densities)]

    eta, *others = np.repeat(utilities[1:, None, None], 2, axis=1)
    family = Categorical("logit", tuple("abcdef"[:level_count]))
    conditional = Distribution(family, eta, tuple(others), Response(np.empty(0), np.ones(2)))
    covariance = sd**2 * (1 + np.eye(level_count - 1))[..., None, None]
    for row_count in 1, 2:  # a covariance that the rows share is integrated by matrix products
        curves = Marginal(conditional, np.repeat(covariance, row_count, axis=2)).compute_curves()
        assert_allclose(np.array(curves)[:, 1, 0], expected, atol=tolerance)


def test_categories_share_the_first_levels_effect_in_simulation_and_integration():
    formula, table = simulate_dataset("categorical", "logit", group_sd=1.5)
    fit = ogive.fit(formula, table, "categorical", draws=DRAW_COUNT, seed=1)
    row = {"x": [0.0], "f": ["a"]}
    first, second, shared = (x for name, x in get_draws(fit).items() if "sd(" in name)
    eta = fit.predict_draws(row, "link", groups=False)[:, 0]
    correlation = shared**2 / (first * second)

    def compute_probabilities(z, w):
        effects = [0 * first, first * z, second * (correlation * z + np.sqrt(1 - correlation**2) * w)]
        return special.softmax(eta + np.transpose(effects), axis=1)

    assert_allclose(
        fit.means(data=row, draws=True), integrate_normal(compute_probabilities, 2, 81), atol=1e-3
    )
    new_groups = {"x": 0.0, "f": "a", "g": [f"new {k}" for k in range(50)]}
    effects = fit.predict_draws(new_groups, "link", seed=1) - eta[:, None]
    products = effects[..., 1] * effects[..., 2] / (first * second)[:, None]
    assert abs(products.mean() - correlation.mean()) < 4.5 * products.std() / np.sqrt(products.size)


@pytest.mark.parametrize(("family", "part"), [("zero_inflated_poisson", "zi"), ("hurdle_poisson", "hu")])
def test_groups_in_the_formula_for_zeros(family, part):
    formula, table = simulate_dataset(family, "log", group_sd=0.8)
    fit = ogive.fit(f"{formula}; {part} ~ x + (1 | g)", table, family, draws=DRAW_COUNT, seed=1)
    draws = get_draws(fit)

    def compute_mean(x):
        def compute_conditional(z, w):
            eta = draws["Intercept"] + draws["x"] * x + draws["sd(Intercept | g)"] * z
            log_odds = draws[f"{part}_Intercept"] + draws[f"{part}_x"] * x
            zero = special.expit(log_odds + draws[f"sd({part}_Intercept | g)"] * w)
            return compute_curves(family, "log", eta, [zero])[0]

        return integrate_normal(compute_conditional, 2, 81)

    row = {"x": [1.0], "f": ["a"]}
    assert_allclose(fit.means(data=row, draws=True)["all"], compute_mean(1), rtol=1e-4)
    slope = (compute_mean(1 + 1e-4) - compute_mean(1 - 1e-4)) / 2e-4
    assert_allclose(fit.effects("x", data=row, draws=True)["x"], slope, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("sigma", [0.03, 1.0])
def test_survival_and_restricted_means_of_the_population(sigma):
    """With a small sigma, survival is nearly a step function of the group effect."""
    rng, group = np.random.default_rng(0), np.repeat(np.arange(20), 10)
    times = np.exp(rng.normal(size=20)[group] + sigma * rng.normal(size=200))
    table = {"t": np.minimum(times, 5), "event": times < 5, "g": group}
    fit = ogive.fit("Surv(t, event) ~ 1 + (1 | g)", table, "lognormal", draws=DRAW_COUNT, seed=1)
    mean, within, between = get_draws(fit).values()
    population = stats.lognorm(np.hypot(within, between), scale=np.exp(mean))
    assert_allclose(fit.means(survival_at=2, draws=True)["all"], population.sf(2), atol=1e-5)
    grid = np.linspace(0, 2, 4001)
    area = np.trapezoid(population.sf(grid[:, None]), grid, axis=0)
    assert_allclose(fit.means(restricted_to=2, draws=True)["all"], area, atol=1e-5)
    assert fit.survival({"g": ["new"]}, 2)["mean"].item() == pytest.approx(population.sf(2).mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("family", "link", "time"),
    [
        *((family, "identity", 0.5) for family in ("gaussian", "student_t")),
        *(
            (family, "log", 2)
            for family in ("poisson", "negative_binomial", "gamma", "weibull", "hurdle_gamma")
        ),
        ("zero_inflated_poisson", "log", 12),
        ("beta", "logit", 0.6),
    ],
)
def test_survival_of_the_population_in_each_family(family, link, time):
    formula, table = simulate_dataset(family, link, group_sd=1.5)
    fit = ogive.fit(formula, table, family, draws=DRAW_COUNT, seed=1)
    intercept, _, _, *auxiliary, sd = get_draws(fit).values()

    def compute_survival(z):
        kind, arguments = build_scipy_distribution(
            family, link, np.clip(intercept + sd * z, -30, 30), auxiliary, 1
        )
        return 1 - kind.cdf(time, *arguments)

    actual = fit.means(data={"x": [0.0], "f": ["a"]}, survival_at=time, draws=True)["all"]
    assert_allclose(actual, integrate_normal(compute_survival, node_count=601), atol=1e-5)


def test_survival_with_groups_in_the_formula_for_the_shape():
    formula, table = simulate_dataset("weibull", "log", group_sd=0.7)
    fit = ogive.fit(f"{formula}; shape ~ (1 | g)", table, "weibull", draws=DRAW_COUNT, seed=1)
    draws = get_draws(fit)

    def compute_survival(z, w):
        shape = np.exp(draws["shape_Intercept"] + draws["sd(shape_Intercept | g)"] * w)
        return np.exp(-((2 / np.exp(draws["Intercept"] + draws["sd(Intercept | g)"] * z)) ** shape))

    actual = fit.means(data={"x": [0.0], "f": ["a"]}, survival_at=2, draws=True)["all"]
    assert_allclose(actual, integrate_normal(compute_survival, 2, 161), atol=1e-4)


def test_a_mean_that_is_infinite_over_the_population_of_sigmas():
    formula, table = simulate_dataset("lognormal", "log", group_sd=0.5)
    fit = ogive.fit(f"{formula}; sigma ~ (1 | g)", table, "lognormal", draws=DRAW_COUNT, seed=1)
    draws, means = get_draws(fit), fit.means(at={"x": 0, "f": "a"}, draws=True)
    variance = draws["sd(Intercept | g)"] ** 2 + np.exp(2 * draws["sigma_Intercept"])
    assert_allclose(means.iloc[:, 0], np.exp(draws["Intercept"] + variance / 2))
    assert "sigma is that of a typical 'g'" in means.attrs["notes"][0]
    assert not fit.means(survival_at=1).attrs["notes"]
    predictions = fit.predict({"x": 0.0, "f": "a", "g": ["1", "new"]})
    assert predictions["mean"].isna().tolist() == [False, True] and (predictions["median"] > 0).all()


@pytest.fixture(scope="module")
def crossed():
    table = simulate_dataset("poisson", "log", group_sd=0.7)[1].assign(h=np.arange(200) % 8)
    return ogive.fit("y ~ x + (1 | g) + (1 | h)", table, "poisson", draws=400, seed=1), table


def test_a_grouping_that_is_named_or_in_the_data_keeps_its_effects(crossed):
    fit, table = crossed
    draws, group_effects = get_draws(fit), fit._result.sampled.effects[0][:, 0]
    eta = draws["Intercept"] + np.outer(table.x, draws["x"]) + draws["sd(Intercept | h)"] ** 2 / 2
    in_own_group = np.exp(eta + group_effects[table.g])
    assert_allclose(fit.means(by="g", draws=True)["3"], in_own_group[table.g == 3].mean(axis=0))
    assert_allclose(fit.means("g", draws=True)["3"], np.exp(eta + group_effects[3]).mean(axis=0))
    assert_allclose(
        fit.means(at={"g": 3}, draws=True).iloc[:, 0], np.exp(eta + group_effects[3]).mean(axis=0)
    )
    assert_allclose(fit.means(data=table[["x", "g"]], draws=True)["all"], in_own_group.mean(axis=0))
    assert_allclose(fit.means(data=table[["x"]]), fit.means())
    assert_allclose(fit.means(data=table), fit.means(groups=True))
    assert "groups (h), within the observed groups (g)" in fit.means(by="g").attrs["caption"]


def test_naming_an_inner_grouping_names_the_outer_one(crossed):
    fit = ogive.fit("y ~ x + (1 | h/g)", crossed[1], "poisson", draws=DRAW_COUNT, seed=1)
    assert_allclose(fit.means(by="g"), fit.means(by="g", groups=True))
    assert "groups (h:g), within the observed groups (h)" in fit.means(by="h").attrs["caption"]


@pytest.mark.parametrize(
    ("groups", "phrase"),
    [("population", "population of groups"), (True, "their groups"), (False, "typical group")],
)
def test_captions_and_sentences_say_which_groups(groups, phrase):
    fit = ogive.fit(
        "y ~ x * f + (1 | g)",
        simulate_dataset("poisson", "log", group_sd=0.7)[1],
        "poisson",
        draws=400,
        seed=1,
    )
    for text in fit.effects(groups=groups).attrs["caption"], fit.explain(groups=groups):
        assert phrase in text and ("population of groups" in text) == (groups == "population")
    with pytest.raises(ogive.OgiveError, match="groups= takes 'population'"):
        fit.means(groups="all")


def test_the_curve_of_the_population_is_that_of_means(crossed):

    with render_off_screen():
        figure = crossed[0].plot_curve("x", at={"x": [0, 1]}, groups="population")
    expected = crossed[0].means("x", at={"x": [0, 1]})["mean"]
    assert_allclose(find_artists(figure, "mean")[0].get_ydata()[[0, -1]], expected)
    assert "population of groups" in get_figure_text(figure)


def test_the_mean_of_a_new_group_is_integrated_and_its_interval_is_simulated(crossed):
    fit, _ = crossed
    draws, row = get_draws(fit), {"x": [0.0], "g": ["new"], "h": ["new"]}
    sd = np.hypot(draws["sd(Intercept | g)"], draws["sd(Intercept | h)"])
    expected = np.exp(draws["Intercept"] + sd**2 / 2).mean()
    predictions, means = fit.predict(row), fit.means(data=row)
    assert [predictions["mean"].item(), means["mean"].item()] == pytest.approx([expected] * 2)
    assert fit.effects("x", data=row)["mean"].item() == pytest.approx(
        np.mean(draws["x"] * np.exp(draws["Intercept"] + sd**2 / 2)), rel=1e-5
    )
    for upper in predictions["mean_upper"].item(), means["upper"].item():
        probability = stats.norm.cdf(np.log(upper), draws["Intercept"], sd).mean()
        assert probability == pytest.approx(0.975, abs=Z_TOLERANCE * np.sqrt(0.975 * 0.025 / 400))
    assert "variation between groups" in predictions.attrs["caption"]


def test_a_sample_of_rows_is_within_its_stated_error(monkeypatch):
    formula, table = simulate_dataset("bernoulli", "logit", rows=1500, group_sd=1)
    fit = ogive.fit(formula.replace("(1 | g)", "n + (1 + x | g)"), table, draws=1000, seed=1)
    monkeypatch.setattr(averaging, "MAX_EXACT_EVALUATIONS", 0)
    estimated = fit.effects(draws=True)
    monkeypatch.setattr(averaging, "MAX_EXACT_EVALUATIONS", np.inf)
    exact = fit.effects(draws=True)
    assert not estimated.equals(exact)
    # The error is measured on about 80 draws, and few groups give it a heavy tail.
    assert ((estimated - exact).abs().quantile(0.9) < 2 * averaging.MAX_SAMPLE_ERROR * exact.std()).all()


@pytest.mark.filterwarnings("ignore:The fit has not seen")
def test_new_group_without_a_posterior_mean_gets_the_median_of_its_expected_count():
    table = {"y": np.repeat([1, 5, 40], 8) + np.arange(24) % 3, "g": np.repeat(list("abc"), 8)}
    fit = ogive.fit("y ~ (1 | g)", table, "poisson", seed=1)
    with pytest.warns(ogive.OgiveWarning, match="the estimate is the median"):
        predicted = fit.predict({"g": ["a", "new"]})
    expected = np.median(np.exp(fit.draws["Intercept"] + fit.draws["sd(Intercept | g)"] ** 2 / 2))
    assert predicted["mean"].iloc[1] == pytest.approx(expected)
    assert predicted["mean_sd"].isna().tolist() == [False, True]
