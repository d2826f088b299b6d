"""Confusion matrices, classification scores, and ROC and calibration plots."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from support import fit_simulated

import ogive
from ogive.plots.canvas import render_off_screen


def get_points(plot, gid):
    with render_off_screen():
        return [line.get_xydata().T for line in plot().axes[0].lines if line.get_gid() == gid]


@pytest.mark.parametrize("kind", ["fit", "loo", "cross_validate"])
def test_binary_results_follow_from_the_predictions(kind):
    fit, table = fit_simulated("bernoulli", "logit", draws=400)
    subject = fit if kind == "fit" else getattr(fit, kind)()
    p, y = (fit.predict() if kind == "fit" else subject.predictions)["mean"], table.y == 1
    matrix, scores = subject.compute_confusion_matrix(0.4), subject.score_classification(0.4)
    assert_array_equal(matrix, metrics.confusion_matrix(y, p >= 0.4))
    (true_negatives, false_positives), (false_negatives, true_positives) = matrix.to_numpy()
    sensitivity = stats.beta(true_positives + 0.5, false_negatives + 0.5)
    assert_allclose([scores.attrs[x]["sensitivity"] for x in ("lower", "upper")], sensitivity.interval(0.95))
    assert scores["specificity"] == pytest.approx(true_negatives / (true_negatives + false_positives))
    assert scores["precision"] == pytest.approx(metrics.precision_score(y, p >= 0.4))
    assert (
        ("optimistic" in matrix.attrs["caption"])
        == ("optimistic" in scores.attrs["caption"])
        == (kind == "fit")
    )
    [(false_rates, true_rates)] = get_points(subject.plot_roc, "roc")
    assert np.trapezoid(true_rates, false_rates) == pytest.approx(metrics.roc_auc_score(y, p))
    [(predicted, observed)] = get_points(subject.plot_calibration, "data")
    bins = pd.qcut(p, 8)
    assert_allclose([predicted, observed], [p.groupby(bins).mean(), y.groupby(bins).mean()])


def test_interval_of_the_auc_has_the_standard_error_of_delong():
    fit, table = fit_simulated("bernoulli", "logit", rows=400, draws=200)
    validation = fit.cross_validate(2)
    p, scores = validation.predictions["mean"].to_numpy(), validation.scores
    is_concordant = np.greater.outer(p[table.y == 1], p[table.y == 0])
    se = np.hypot(*(stats.sem(is_concordant.mean(axis=axis)) for axis in (0, 1)))
    assert scores["auc"] == pytest.approx(is_concordant.mean())
    assert scores.attrs["upper"]["auc"] - scores.attrs["lower"]["auc"] == pytest.approx(3.92 * se, rel=0.02)


def test_rows_with_the_same_predictors_are_not_sorted_by_their_outcomes():
    y, f = np.arange(120) % 5 < np.repeat([1, 3], 60), np.repeat(["a", "b"], 60)
    fit = ogive.fit("y ~ f", {"y": y, "f": f}, seed=1)
    for validation in fit.loo(), fit.cross_validate():
        [(false_rates, true_rates)] = get_points(validation.plot_roc, "roc")
        assert_allclose([false_rates, true_rates], [[0, 1 / 3, 1], [0, 0.75, 1]])
        assert validation.scores["auc"] == pytest.approx(np.trapezoid(true_rates, false_rates))
        assert_allclose(get_points(validation.plot_calibration, "data")[0][1], [0.2, 0.6])


def test_successes_are_classified_as_their_trials_are():
    fit, table = fit_simulated("binomial", "logit", draws=400)
    is_predicted = fit.predict()["mean"] / table.n >= 0.5
    expected = [counts.groupby(is_predicted).sum() for counts in (table.n - table.y, table.y)]
    assert_array_equal(fit.compute_confusion_matrix(), expected)


@pytest.mark.parametrize("family", ["ordinal", "categorical"])
def test_most_probable_level_is_predicted(family):
    fit, table = fit_simulated(family, "logit", draws=400)
    validation = fit.cross_validate(2)
    predicted = validation.predictions.iloc[:, ::3].to_numpy().argmax(axis=1)
    assert_array_equal(validation.compute_confusion_matrix(), metrics.confusion_matrix(table.y, predicted))
    expected = metrics.precision_recall_fscore_support(
        table.y, predicted, average="macro", zero_division=np.nan
    )
    assert_allclose(validation.score_classification()[["precision", "sensitivity"]], expected[:2])
    assert len(get_points(validation.plot_roc, "roc")) == table.y.nunique()
    with pytest.raises(ogive.OgiveError, match="threshold applies to two levels"):
        fit.score_classification(0.3)


def test_event_that_is_never_predicted_has_no_precision():
    fit, _ = fit_simulated("bernoulli", "logit", draws=200)
    assert np.isnan(fit.score_classification(1)["precision"])
    with pytest.raises(ogive.OgiveError, match="threshold must be a probability"):
        fit.compute_confusion_matrix(50)


def test_other_outcomes_are_calibrated_by_coverage_and_not_classified():
    loo = fit_simulated("gaussian", "identity", draws=400)[0].loo()
    [(levels, coverage)] = get_points(loo.plot_calibration, "data")
    assert_allclose(coverage[np.isin(levels, [0.5, 0.95])], loo.scores[["coverage_50", "coverage_95"]])
    with pytest.raises(ogive.OgiveError, match="Classification needs"):
        loo.plot_roc()
