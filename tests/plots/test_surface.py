"""The figure of a surface, its command and its section of the report."""

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import ogive
from ogive.cli.process import run_command
from ogive.plots import surface

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(RNG.random((150, 2)), columns=["a", "b"]).query("a + b < 1")  # a corner has no rows
TABLE = TABLE.assign(y=RNG.normal(TABLE.a - 2 * TABLE.b, 0.3), g=RNG.choice(["u", "v"], len(TABLE)))


@pytest.fixture(scope="module")
def fit():
    return ogive.fit("y ~ a * b + g", TABLE, draws=400, seed=1)


@pytest.fixture
def panels(monkeypatch):
    """The mesh and the values of each panel that is drawn."""
    drawn = []
    monkeypatch.setattr(surface, "_draw_panel", lambda axes, mesh, values, *_: drawn.append((mesh, values)))
    return drawn


def test_panels_hold_median_and_width_and_are_blank_far_from_data(fit, panels):
    fit.plot_surface("b", "a", at={"g": "v"}, level=0.8)
    (mesh, medians), (_, widths) = panels
    b, a = mesh[:, 5, 10]
    lower, median, upper = np.quantile(
        fit.predict_draws({"a": [a], "b": [b], "g": ["v"]}, "mean"), [0.1, 0.5, 0.9]
    )
    np.testing.assert_allclose([medians[5, 10], widths[5, 10]], [median, upper - lower])
    assert np.isnan(medians[mesh.sum(axis=0) > 1.2]).all()
    assert np.isnan(widths[mesh.sum(axis=0) < 0.8]).mean() < 0.1


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        (["a"], {}, "two different numeric predictors, among a and b"),
        (["a", "g"], {}, "'g' has only levels"),
        (["a", "c"], {}, "predictor"),
        ([], {"at": {"a": [5, 6]}}, "whole surface would be blank"),
    ],
)
def test_bad_axes_are_refused(fit, names, options, message):
    with pytest.raises(ogive.OgiveError, match=message):
        fit.plot_surface(*names, **options)


@pytest.mark.slow
def test_matched_sets_give_log_odds_ratios(panels):
    table = TABLE.assign(case=TABLE.y > TABLE.y.median(), block=np.arange(len(TABLE)) // 8)
    fit = ogive.fit("case ~ a + b + strata(block)", table, "bernoulli", draws=400, seed=1)
    fit.plot_surface()
    (mesh, medians), _ = panels
    slope = (medians[8, 20] - medians[8, 0]) / (mesh[0, 8, 20] - mesh[0, 8, 0])
    assert slope == pytest.approx(np.median(fit.draws["a"]), abs=0.3 * fit.draws["a"].std())


@pytest.mark.slow
def test_pair_of_axes_is_drawn_on(fit):
    figure, axes = pyplot.subplots(1, 2)
    assert fit.plot_surface(ax=axes) is figure
    with pytest.raises(ogive.OgiveError, match="takes 2 Axes"):
        fit.plot_surface(ax=axes[0])


def test_command_draws_saved_fit_without_data(fit, tmp_path):
    fit.save(path := tmp_path / "fit.ogive")
    assert run_command(["plot", str(path), "surface", "a", "b", "--output", str(tmp_path / "out.svg")]) == 0
    assert (tmp_path / "out.svg").stat().st_size > 1000


@pytest.mark.slow
def test_report_shows_surface(tmp_path):
    ogive.fit("y ~ s(a, b)", TABLE, draws=400, seed=1).report(tmp_path / "report.html")
    text = (tmp_path / "report.html").read_text()
    assert "The fit over a and b" in text and "could not be drawn" not in text
