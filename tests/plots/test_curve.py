import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from plots.figure_helpers import (
    PLOTTED_FAMILIES,
    find_artists,
    fit_example,
    get_band_bounds,
    get_endpoints,
    get_figure_text,
)
from reference import simulate_reference
from scipy import stats
from support import Z_TOLERANCE, simulate_dataset

import ogive
from ogive.families import FAMILIES


@pytest.mark.parametrize(
    "family", [name for name in PLOTTED_FAMILIES if not FAMILIES[name].kind.by_level and name != "cox"]
)
@pytest.mark.slow
def test_bands_are_those_of_predict(family):
    fit, table = fit_example(family)
    trials = 7 if family in ("binomial", "beta_binomial") else 1
    figure = fit.plot_curve("x", "f", at={"n": 7} if trials > 1 else None, level=0.8)
    for series, level in enumerate("ab"):
        x, *band = get_band_bounds(find_artists(figure, "band")[series])
        expected = fit.predict(pd.DataFrame({"x": x, "f": level, "n": 7}), 0.8) / trials
        assert_allclose(band, expected[["mean_lower", "mean_upper"]].T)
        assert_allclose(find_artists(figure, "mean")[series].get_ydata(), expected["mean"])
        if family != "bernoulli":
            outcome = get_band_bounds(find_artists(figure, "outcome band")[series])[1:]
            assert_allclose(outcome, expected[["outcome_lower", "outcome_upper"]].T)
        points = find_artists(figure, "data")[series].get_offsets()
        assert_allclose(np.sort(points[:, 0]), np.sort(table["x"][table["f"] == level]))
    assert "80% credible interval of the curve" in get_figure_text(figure)
    assert ("80% interval for a new outcome" in get_figure_text(figure)) == (family != "bernoulli")


def test_an_ordinal_fit_has_a_band_for_each_level_and_a_panel_for_each_series():
    fit, _ = fit_example("ordinal")
    panel = fit.plot_curve("x", "f").axes[1]
    bands = [get_band_bounds(band) for band in find_artists(panel, "band")]
    expected = fit.predict(pd.DataFrame({"x": bands[0][0], "f": "b"}))
    assert_allclose([band[1] for band in bands], expected.filter(like="_lower").T)
    assert_allclose(sum(line.get_ydata() for line in find_artists(panel, "shares")), 1)


def test_a_linear_model_s_average_is_its_average_row():
    fit, table = fit_example("gaussian")
    figure = fit.plot_curve("f")
    expected = fit.predict(pd.DataFrame({"f": ["a", "b"], "x": table["x"].mean()}))
    assert_allclose(get_endpoints(find_artists(figure, "band")[0], 1), expected[["mean_lower", "mean_upper"]])
    assert_allclose(
        get_endpoints(find_artists(figure, "outcome band")[0], 1),
        expected[["outcome_lower", "outcome_upper"]],
    )
    assert "Averaged over the observed x" in get_figure_text(figure)


def test_groups_are_averaged_over_or_typical_or_named():
    fit, table = fit_example("gaussian", 1.0)
    typical, named = (
        fit.plot_curve("x", at={"f": "b"}, groups=False),
        fit.plot_curve("x", "g", at={"f": "b", "g": [3, 7]}),
    )
    new = pd.DataFrame({"x": find_artists(typical, "mean")[0].get_xdata(), "f": "b", "g": 7})
    assert_allclose(find_artists(typical, "mean")[0].get_ydata(), fit.predict(new, groups=False)["mean"])
    assert_allclose(find_artists(named, "mean")[1].get_ydata(), fit.predict(new)["mean"])
    assert len(find_artists(named, "data")[1].get_offsets()) == (table["g"] == 7).sum()
    assert "typical group (g)" in get_figure_text(typical) and "typical" not in get_figure_text(named)
    averaged = find_artists(fit.plot_curve("f", groups=True), "mean")[0].get_ydata()
    assert_allclose(averaged, fit.means("f", groups=True)["mean"])
    assert "6 of the 12 levels of g" in get_figure_text(fit.plot_curve("x", "g"))


def fit_confounded(family, row_count=2000):
    """z is correlated with x and has a larger slope, so raw outcomes are far from the adjusted curve."""
    rng = np.random.default_rng(0)
    x, n = rng.normal(size=row_count), rng.integers(5, 30, row_count)
    z = x + rng.normal(size=row_count)
    y = simulate_reference(rng, family, FAMILIES[family].links[0].name, 1.5 - 0.3 * x + 0.8 * z, trials=n)
    formula = "y | trials(n) ~ x + z" if family == "binomial" else "y ~ x + z"
    return ogive.fit(formula, {"x": x, "z": z, "y": y, "n": n}, family, draws=400, seed=1)


@pytest.mark.parametrize("family", ["gaussian", "student_t", "gamma", "poisson", "negative_binomial"])
def test_points_of_correct_model_have_nominal_band_coverage(family):
    figure = fit_confounded(family).plot_curve("x", level=0.8)
    x, y = find_artists(figure, "data")[0].get_offsets().T
    grid, lower, upper = get_band_bounds(find_artists(figure, "outcome band")[0])
    for mask in x < 0, x > 0:
        for exceedance in np.interp(x, grid, lower) - y, y - np.interp(x, grid, upper):
            assert (exceedance[mask] > 1e-9).mean() < 0.14 and (exceedance[mask] > -1e-9).mean() > 0.06


@pytest.mark.parametrize("family", ["bernoulli", "binomial", "ordinal"])
def test_binned_proportions_of_correct_model_match_curve(family):
    fit = fit_confounded(family)
    figure = fit.plot_curve("x", level=1 - 2 * stats.norm.sf(Z_TOLERANCE))
    for curve, bars in zip(
        find_artists(figure, "mean"), find_artists(figure, "share intervals"), strict=True
    ):
        expected, (lower, upper) = (
            np.interp(get_endpoints(bars, 0)[:, 0], *curve.get_data()),
            get_endpoints(bars, 1).T,
        )
        assert ((lower < expected) & (expected < upper)).all()
    x, last_curve = find_artists(figure, "mean")[-1].get_data()
    assert last_curve[50] == pytest.approx(fit.means(at={"x": x[50]})["mean"].iloc[-1])


def test_a_curve_under_an_interaction_is_close_to_the_mean_over_all_rows():
    _, table = simulate_dataset("bernoulli", "logit", rows=1500)
    fit = ogive.fit("y ~ x * z", table.assign(z=np.sin(np.arange(1500))), draws=400, seed=1)
    x, curve = find_artists(fit.plot_curve("x"), "mean")[0].get_data()
    assert_allclose(curve[::50], fit.means(at={"x": x[::50]})["mean"], atol=0.002)


def test_tiny_bins_are_merged():
    x = np.repeat([0.0, 1, 2, 3, 4, 9], [100, 100, 100, 100, 3, 1])
    figure = ogive.fit("y ~ x", {"x": x, "y": np.arange(404) % 2}, draws=400, seed=1).plot_curve()
    assert_allclose(find_artists(figure, "shares")[0].get_xdata(), [0, 1, 2, x[300:].mean()])


def test_points_bands_and_caption_can_be_dropped():
    fit = fit_example("poisson")[0]
    figure = fit.plot_curve("x", points=False, bands=False, caption=False)
    assert find_artists(figure, "mean") and not figure.axes[0].get_title("left")
    assert not any(find_artists(figure, name) for name in ("data", "band", "outcome band", "bundle"))


def test_observed_proportions_use_weights():
    table = pd.DataFrame({"f": [*"aabb"], "y": [0, 1, 0, 1], "w": [30, 10, 5, 45]})
    figure = ogive.fit("y ~ f", table, weights="w", draws=400, seed=1).plot_curve()
    assert_allclose(find_artists(figure, "shares")[0].get_ydata(), [0.25, 0.9])


def test_large_table_is_sampled_and_caption_reports_it():
    _, table = simulate_dataset("gaussian", "identity", rows=5000)
    figure = ogive.fit("y ~ x", table, draws=400, seed=1).plot_curve()
    assert len(find_artists(figure, "data")[0].get_offsets()) == 2000
    assert "random sample of 2,000 of the 5,000 rows" in get_figure_text(figure)


def test_a_saved_fit_draws_the_curve_of_a_typical_row_without_points(tmp_path):
    fit, _ = fit_example("poisson")
    fit.save(tmp_path / "fit.ogive")
    figure = ogive.load(tmp_path / "fit.ogive").plot_curve("x")
    assert "Held at f = b" in get_figure_text(figure)
    assert_allclose(
        get_band_bounds(find_artists(figure, "band")[0]),
        get_band_bounds(find_artists(fit.plot_curve("x", at={"f": "b"}), "band")[0]),
    )
    assert not find_artists(figure, "data")


def test_prior_only_fit_is_captioned_as_such():
    figure = ogive.prior_predictive(
        *simulate_dataset("poisson", "log"), "poisson", draws=400, seed=1
    ).plot_curve("x")
    assert "priors alone" in get_figure_text(figure) and figure.axes[0].get_yscale() == "symlog"


def test_a_wider_axis_warns_of_extrapolation():
    with pytest.warns(ogive.OgiveWarning, match="extrapolation"):
        figure = fit_example("gaussian")[0].plot_curve("x", at={"x": [0, 50]})
    assert find_artists(figure, "mean")[0].get_xdata()[[0, -1]].tolist() == [0, 50]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Name the predictor.*x and f"),
        ({"x": "X"}, "Did you mean 'x'"),
        ({"x": "x", "by": "x"}, "cannot be both"),
        ({"x": "x", "at": {"f": "z"}}, "no level of 'f'"),
        ({"x": "x", "at": {"g": 99}}, "no group of 'g'"),
        ({"x": "x", "at": {"f": ["a", "b"]}}, "pass it as by="),
        ({"x": "x", "at": {"x": 1}}, "two ends"),
        ({"x": "f", "at": {"x": np.nan}}, "finite"),
        ({"x": "x", "at": "f"}, "takes a dict"),
        ({"x": "x", "level": 95}, "between 0 and 1"),
        ({"x": "x", "ax": [1]}, "one Matplotlib Axes"),
    ],
)
def test_bad_input_names_its_cause(options, message):
    with pytest.raises(ogive.OgiveError, match=message):
        fit_example("gaussian", 1.0)[0].plot_curve(**options)


@pytest.mark.parametrize(
    ("left", "family", "outcome"), [("log(y)", None, "observed"), ("rating", "ordinal", "score")]
)
def test_curve_of_another_estimand_is_that_of_means(left, family, outcome):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"x": np.linspace(0, 1, 80), "y": rng.lognormal(size=80), "rating": rng.integers(4, size=80)}
    )
    fit = ogive.fit(f"{left} ~ x", table, family, seed=1, draws=400)
    [line] = find_artists(fit.plot_curve(outcome=outcome, ax=Figure().add_subplot()), "mean")
    expected = fit.means(at={"x": [0, 1]}, outcome=outcome)["mean"]
    np.testing.assert_allclose(line.get_ydata()[[0, -1]], expected, rtol=1e-6)
