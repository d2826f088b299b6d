import io

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from numpy.testing import assert_allclose
from plots.figure_helpers import PLOTTED_FAMILIES, find_artists, fit_example, get_endpoints, get_figure_text
from scipy import stats
from support import simulate_dataset

import ogive


def test_forest_plot_shows_ratios_where_they_apply():
    fit, _ = fit_example("bernoulli")
    figure = fit.plot_coefficients(per={"x": 2}, level=0.9)
    assert_allclose(
        get_endpoints(find_artists(figure, "interval")[0], 0), fit.ratios({"x": 2}, 0.9)[["lower", "upper"]]
    )
    assert figure.axes[0].get_xscale() == "log"
    assert (
        "Odds ratio" in get_figure_text(figure)
        and "x, per 2" in get_figure_text(figure)
        and "held fixed" in get_figure_text(figure)
    )


@pytest.mark.filterwarnings("ignore:exp.slope")
def test_forest_plot_omits_basis_columns_and_labels_its_scale():
    _, table = simulate_dataset("bernoulli", "logit")
    fit = ogive.fit("y ~ poly(x, 2) + f", table, draws=400, seed=1)
    figure = fit.plot_coefficients()
    assert_allclose(get_endpoints(find_artists(figure, "interval")[0], 0), fit.ratios()[["lower", "upper"]])
    assert "For the curve in x" in get_figure_text(figure) and "poly" not in get_figure_text(figure)
    figure = fit.plot_coefficients(ratios=False)
    assert_allclose(
        get_endpoints(find_artists(figure, "interval")[0], 0), fit.summary()[["lower", "upper"]][3:]
    )
    assert "Coefficient (log-odds)" in get_figure_text(figure)
    with pytest.raises(ogive.OgiveError, match="not an odds or rate ratio"):
        fit_example("gaussian")[0].plot_coefficients(ratios=True)


def test_a_trace_shows_each_chain():
    fit, _ = fit_example("gaussian")
    assert len(fit.plot_trace().axes) == len(fit.draws)
    assert_allclose([line.get_ydata() for line in fit.plot_trace("sigma").axes[0].lines], fit.draws["sigma"])
    with pytest.raises(ogive.OgiveError, match="Did you mean 'sigma'"):
        fit.plot_trace("sigm")


def test_group_effects_are_sorted_and_labelled():
    fit, _ = fit_example("gaussian", 1.0)
    figure, expected = fit.plot_groups(), fit.group_effects().sort_values("mean", ascending=False)
    assert_allclose(get_endpoints(find_artists(figure, "interval")[0], 0), expected[["lower", "upper"]])
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()] == [
        key[1] for key in expected.index
    ]
    with pytest.raises(ogive.OgiveError, match="no group terms"):
        fit_example("gaussian")[0].plot_groups()


@pytest.mark.parametrize("family", PLOTTED_FAMILIES)
def test_the_check_suits_the_family(family):
    fit, table = fit_example(family)
    figure = fit.plot_check()
    if family in ("bernoulli", "binomial", "beta_binomial"):
        fitted, observed = find_artists(figure, "data")[0].get_data()
        assert "Perfect calibration" in get_figure_text(figure) and np.abs(fitted - observed).mean() < 0.12
    elif family in ("poisson", "negative_binomial", "zero_inflated_poisson", "ordinal", "categorical"):
        heights = [bar.get_height() for bar in figure.axes[0].patches]
        assert heights[0] == (table["y"] == table["y"].min()).sum() and sum(heights) == len(table)
        assert find_artists(figure, "expected")[0].get_ydata().sum() == pytest.approx(len(table))
    else:
        x, density = find_artists(figure, "data")[0].get_data()
        assert np.trapezoid(density, x) == pytest.approx(1, abs=0.02)


def test_the_check_repeats_weighted_rows():
    table = pd.DataFrame({"y": [0, 1, 2, 3], "w": [40, 30, 20, 10]})
    figure = ogive.fit("y ~ 1", table, "poisson", weights="w", draws=400, seed=1).plot_check()
    assert [bar.get_height() for bar in figure.axes[0].patches][:4] == [40, 30, 20, 10]


def test_a_statistic_is_shown_among_those_of_the_simulations():
    fit, table = fit_example("poisson")
    figure = fit.plot_check(stat=np.max)
    assert find_artists(figure, "data")[0].get_xdata()[0] == table[
        "y"
    ].max() and "max of y" in get_figure_text(figure)
    assert find_artists(figure, "simulated")[0].get_data().values.sum() == 400
    for invalid_stat in "max", np.sort:
        with pytest.raises(ogive.OgiveError, match="stat="):
            fit.plot_check(stat=invalid_stat)


@pytest.mark.parametrize("family", PLOTTED_FAMILIES)
def test_the_residuals_drawn_are_the_fit_s(family):
    fit, _ = fit_example(family)
    assert_allclose(find_artists(fit.plot_residuals(), "quantiles")[0].get_ydata(), np.sort(fit.residuals()))
    assert len(find_artists(fit.plot_residuals("f"), "quartiles")[0].get_xdata()) == 2
    assert len(fit.plot_prior().axes) == len(fit.draws)


def test_the_prior_drawn_is_the_one_given():
    formula, table = simulate_dataset("gaussian", "identity")
    figure = ogive.fit(formula, table, priors={"x": "normal(1, 0.2)"}, seed=1).plot_prior("x")
    x, density = find_artists(figure, "prior")[0].get_data()
    assert_allclose(density, stats.norm.pdf(x, 1, 0.2), atol=0.2)


def test_plots_draw_on_the_axes_given():
    fit, _ = fit_example("gaussian", 1.0)
    figure, axes = pyplot.subplots(5)
    calls = [
        (fit.plot_curve, "x"),
        (fit.plot_trace, "x"),
        (fit.plot_coefficients,),
        (fit.plot_check,),
        (fit.plot_groups,),
    ]
    for (plot, *arguments), ax in zip(calls, axes, strict=True):
        assert plot(*arguments, ax=ax) is figure and ax.has_data()
    assert pyplot.get_fignums() == [figure.number]


def test_pyplot_holds_a_figure_until_a_notebook_has_shown_it(monkeypatch):
    figure = fit_example("gaussian")[0].plot_check()
    figure._repr_mimebundle_()
    assert pyplot.get_fignums() == [figure.number]
    monkeypatch.setattr(matplotlib, "get_backend", lambda: "module://matplotlib_inline.backend_inline")
    figure._repr_mimebundle_()
    assert not pyplot.get_fignums()


def test_user_text_is_rendered_literally():
    _, table = simulate_dataset("gaussian", "identity")
    table = table.assign(_f=table["f"].map({"a": r"$\oops$", "b": "\x1b[0m"}), **{"$y$": table["y"]})
    fit = ogive.fit("`$y$` ~ x + _f", table, draws=400, seed=1)
    for figure, texts in [
        (fit.plot_curve("x", "_f"), [r">_f = $\oops$<", r">_f = \x1b[0m<", ">$y$<"]),
        (fit.plot_coefficients(), [r">_f: $\oops$ vs \x1b[0m<"]),
        (fit.plot_trace(), [r">_f: $\oops$ vs \x1b[0m<"]),
    ]:
        with matplotlib.rc_context({"svg.fonttype": "none"}):
            figure.savefig(svg_buffer := io.StringIO(), format="svg")
        assert all(text in svg_buffer.getvalue() for text in texts)
