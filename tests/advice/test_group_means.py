"""mean(x, by=g) follows the group that a row is set to, and names its groups as a group term does."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import ogive
from advice.advice_helpers import fit_model
from ogive.errors import collect_notes
from ogive.numerics.intervals import DEFAULT_INTERVAL
from ogive.plots.grid import CurveGrid

FORMULA = "y ~ x + mean(x, by=g) + (1 | g)"


def simulate_groups(row_count=240):
    rng, g = np.random.default_rng(0), np.arange(row_count) % 11
    u = rng.normal(size=11)[g]
    x = rng.normal(size=row_count) + u
    y = 0.5 * x + 1.5 * u + rng.normal(size=row_count)
    columns = {"g": [f"g{k}" for k in g], "index": g, "h": rng.choice(["a", "b"], row_count)}
    return pd.DataFrame(columns | {"x": x, "y": y, "positive": 1 * (y > 0)})


DATA = simulate_groups()


def widen_some_labels(data):
    return data.assign(g=data.g.where(data.index % 5 > 0, data.g.str.replace("g", "\uff47")))


def predict_means(fit, data):
    with collect_notes():
        return fit.predict(data)["mean"].to_numpy()


@pytest.fixture(scope="module")
def fit():
    return fit_model(FORMULA, DATA)


@pytest.mark.parametrize(
    "formula",
    [
        FORMULA,
        "y ~ x * mean(x, by=g) + (1 | g)",
        "y ~ x + mean(x, by=[g, h]) + (1 | g)",
        "positive ~ x + mean(x, by=[g, h]) + (1 | g)",
        "positive ~ mean(x, by=g) + (1 | g)",
        "y ~ x + g + mean(x, by=[g, h])",
    ],
)
def test_means_by_set_group_equal_average_predictions(formula):
    fit = fit_model(formula, DATA)
    actual = fit.means("g", groups=True)["mean"]
    expected = [fit.predict_draws(DATA.assign(g=group), scale="mean").mean() for group in actual.index]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_slope_in_set_group_uses_that_groups_mean():
    fit = fit_model("y ~ x * mean(x, by=g) + (1 | g)", DATA)
    with collect_notes() as notes:
        actual = fit.effects("x", at={"g": ["g1", "g9"]})["mean"]
        fit.effects("x", by="g")
    expected = [np.diff(predict_means(fit, {"g": [g, g], "x": [0, 1]}))[0] for g in ("g1", "g9")]
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    assert not notes


def test_mean_that_is_set_overrides_its_group(fit):
    means = fit.means(at={"g": "g9", "x": 0, "mean(x, by=g)": [0, 1]})["mean"]
    assert np.diff(means)[0] == pytest.approx(fit.draws["mean(x, by=g)"].mean(), abs=1e-5)


def test_set_group_needs_no_column_in_given_rows(fit):
    actual = fit.means(at={"g": "g9"}, data=DATA[["x"]])
    assert actual["mean"].item() == pytest.approx(predict_means(fit, DATA.assign(g="g9")).mean(), abs=1e-5)
    assert not actual.attrs["notes"]


def test_missing_numeric_grouping_column_gives_overall_mean():
    """The mean of the column, 5, is also the name of a group."""
    data = DATA[:220]
    fit = fit_model("y ~ mean(x, by=index) + (1 | index)", data)
    with collect_notes():
        actual, expected = fit.means(data=data[["x"]]), fit.means(at={"mean(x, by=index)": data.x.mean()})
    assert actual["mean"].item() == pytest.approx(expected["mean"].item())


@pytest.mark.parametrize(("by", "at"), [(None, {"g": "g9"}), ("g", {"g": ["g9", "g1"]})])
def test_curve_of_named_group_equals_predictions(fit, by, at):
    grid = CurveGrid.from_result(fit._result, "x", by, at, "population")
    [curve], *_ = grid.compute_curves(DEFAULT_INTERVAL)
    expected = predict_means(fit, pd.DataFrame({"g": "g9", "x": grid.x.values}))
    np.testing.assert_allclose(curve.mean, expected, atol=1e-5)
    assert "mean(x" not in " ".join(grid.list_caption_sentences())


def test_labels_that_differ_in_width_share_a_mean(fit):
    widened = fit_model(FORMULA, widen_some_labels(DATA))
    # R-hat ranks distances from the median, where rounding error breaks a tie between the middle draws.
    np.testing.assert_allclose(*(x.summary().drop(columns="r_hat") for x in (widened, fit)), atol=1e-6)
    for name, expected in fit.draws.items():
        np.testing.assert_allclose(widened.draws[name], expected, atol=1e-6)


def test_yes_and_no_share_a_mean_in_any_case():
    data = DATA.assign(g=np.where(DATA.x > 0, "yes", "no"))
    mixed = data.assign(g=data.g.where(data.index % 5 > 0, data.g.str.upper()))
    actual, expected = (fit_model("y ~ mean(x, by=g)", table) for table in (mixed, data))
    np.testing.assert_allclose(actual.summary(), expected.summary(), atol=1e-6)
    means = predict_means(expected, {"g": ["yes", "YES", "maybe"], "x": [0, np.nan, 0]})
    assert means[0] == pytest.approx(means[1])


@pytest.mark.parametrize("partition_count", [0, 24])
def test_spellings_of_new_group_share_a_mean(partition_count):
    fit, rows = fit_model("y ~ mean(x, by=g)", DATA[DATA.g != "g2"]), DATA[DATA.g == "g2"]
    new = widen_some_labels(rows)
    actual = fit.predict(dd.from_pandas(new, npartitions=partition_count) if partition_count else new)
    actual = actual.compute(scheduler="sync") if partition_count else actual
    np.testing.assert_allclose(actual["mean"], predict_means(fit, rows))


@pytest.mark.parametrize("method", ["predict", "predict_draws", "means"])
@pytest.mark.parametrize("columns", [{}, {"x": [np.nan, np.nan, np.nan]}, {"x": [1, np.nan, np.nan]}])
def test_note_counts_rows_of_new_groups_without_values(method, columns):
    fit, new = fit_model("y ~ mean(x, by=g)", DATA), pd.DataFrame({"g": ["g1", "new", "new"], **columns})
    with pytest.warns(ogive.OgiveWarning, match="2 rows whose group is new and has no value of 'x'"):
        fit.means(data=new) if method == "means" else getattr(fit, method)(new)
