import importlib
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from ogive import OgiveError
from ogive.sklearn import BayesianClassifier, BayesianRegressor


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@parametrize_with_checks([BayesianRegressor(draws=400), BayesianClassifier(draws=400)])
def test_estimator_checks(estimator, check):
    check(estimator)


def test_the_regressor_agrees_with_least_squares_whatever_the_names(rng):
    X = pd.DataFrame(rng.normal(size=(2000, 4)), columns=["y", "log", "a `b`", "Intercept"])
    y = 5 + X @ [1, 2, 3, 4] + rng.normal(size=2000)
    model = BayesianRegressor(random_state=0).fit(X, y)
    expected = np.linalg.lstsq(np.column_stack([np.ones(2000), X]), y)[0]
    error = 4 * model.fit_.summary()["mcse"].max()
    np.testing.assert_allclose([model.intercept_, *model.coef_], expected, atol=error)
    np.testing.assert_allclose(model.predict(X), model.intercept_ + X @ model.coef_, atol=1e-9)


def test_both_intervals(rng):
    X = pd.DataFrame({"x": rng.uniform(size=2000)}, index=np.arange(2000) + 10)
    y = X.x + rng.normal(size=2000)
    table = BayesianRegressor(random_state=0).fit(X, y).predict_interval(X, level=0.8)
    covered = y.between(table.outcome_lower, table.outcome_upper).mean()
    assert covered == pytest.approx(0.8, abs=4 * np.sqrt(0.8 * 0.2 / 2000))
    assert (table.mean_upper - table.mean_lower).min() == pytest.approx(2 * 1.2816 / np.sqrt(2000), rel=0.1)


@pytest.mark.filterwarnings("ignore:The sampler did not converge")  # the draws differ only by rounding
@pytest.mark.parametrize("rows", [5, 50, 5000])
@pytest.mark.parametrize("slope", [2, 0])
def test_an_exact_fit(rows, slope):
    X = np.arange(rows, dtype=float)[:, None]
    model = BayesianRegressor(random_state=0).fit(X, 1 + slope * X[:, 0])
    assert model.predict([[3]]) == pytest.approx(1 + 3 * slope, abs=1e-3)


def test_constant_features_get_no_slope(rng):
    X = np.column_stack([np.ones(100), rng.normal(size=100)])
    y, priors = 2 * X[:, 1] + rng.normal(size=100), {"x0": "normal(0, 1)", "x1": "normal(9, 1e-4)"}
    assert BayesianRegressor(priors=priors).fit(X, y).coef_ == pytest.approx([0, 9], abs=1e-3)
    model = BayesianRegressor(random_state=0).fit(X[:, :1], y)
    assert model.predict([[1]]) == pytest.approx(y.mean(), abs=4 * model.fit_.summary()["mcse"].max())


def test_more_features_than_a_formula_could_name(rng):
    X = rng.normal(size=(900, 300))
    assert BayesianRegressor(draws=400).fit(X, X[:, 7] + 0.1 * rng.normal(size=900)).coef_.argmax() == 7


def test_the_classifier_in_a_pipeline(rng):
    X = np.column_stack([rng.normal(size=1000), np.zeros(1000)])
    y = np.where(2 * X[:, 0] + rng.normal(size=1000) > 0, "tails", "heads")
    pipeline = make_pipeline(StandardScaler(), BayesianClassifier("probit", random_state=0))
    bayes_accuracy = 0.5 + np.arctan(2) / np.pi
    assert cross_val_score(pipeline, X, y).mean() == pytest.approx(
        bayes_accuracy, abs=4 * np.sqrt(0.13 / 1000)
    )
    row = pipeline.fit(X, y)[-1].predict_interval(pipeline[:-1].transform([[0.5, 0]])).iloc[0]
    assert row["mean"] == pytest.approx(0.8413, abs=4 * row.mean_sd)
    assert row["mean"] == pipeline.predict_proba([[0.5, 0]])[0, 1]


def test_without_scikit_learn(monkeypatch):
    monkeypatch.delitem(sys.modules, "ogive.sklearn")
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[sklearn\]"'):
        importlib.import_module("ogive.sklearn")


def test_predicting_silences_its_notes_without_a_warning_filter(monkeypatch):
    x = np.random.default_rng(0).normal(size=(50, 2))
    model, observed_filters = BayesianRegressor(draws=400, random_state=1).fit(x[:, :1], x.sum(axis=1)), []
    predict = model.fit_.predict
    monkeypatch.setattr(
        model.fit_, "predict", lambda *a: observed_filters.append(list(warnings.filters)) or predict(*a)
    )
    with warnings.catch_warnings(action="error"):
        model.predict([[99.0]])
        assert observed_filters == [warnings.filters]


def test_three_classes_get_a_probability_and_a_row_of_slopes_each(rng):
    X = rng.normal(size=(1500, 2))
    slopes = np.array([[0, 0], [1.0, 0], [0, -1.0]])
    y = np.array(["a", "b", "c"])[(X @ slopes.T + rng.gumbel(size=(1500, 3))).argmax(axis=1)]
    model = BayesianClassifier(draws=400, random_state=0).fit(X, y)
    np.testing.assert_allclose(model.coef_, slopes, atol=0.3)
    np.testing.assert_allclose(model.predict_proba(X[:5]).sum(axis=1), 1)
    assert list(model.predict([[4, 0], [0, -4], [-4, 4]])) == ["b", "c", "a"]


SPECIAL_FEATURE_NAMES = [
    ["", "x0", " ", "b "],
    ["a", "A", "\u00e9", "e\u0301"],
    ["y", "Y_", "sigma", "Intercept"],
    ["rownames", "Unnamed: 0", "`sigma`", "slopes"],
    [".", "1", "T", "a + b"],
    ["a\nb", "a:b", "s(x)", "in"],
]


@pytest.mark.parametrize("names", SPECIAL_FEATURE_NAMES)
@pytest.mark.parametrize("estimator", [BayesianRegressor, BayesianClassifier])
def test_feature_names_do_not_affect_coefficients(estimator, names, rng):
    X = rng.normal(size=(200, 4))
    y = np.digitize(X @ [0.2, 0.4, -0.6, 0.8] + rng.normal(size=200), [-0.5, 0.5])
    expected = estimator(draws=400, random_state=0).fit(X, y)
    actual = estimator(draws=400, random_state=0).fit(frame := pd.DataFrame(X, columns=names), y)
    np.testing.assert_allclose(actual.coef_, expected.coef_, atol=1e-9)
    np.testing.assert_allclose(actual.predict(frame), expected.predict(X), atol=1e-9)


def test_priors_follow_renamed_features(rng):
    X = pd.DataFrame(rng.normal(size=(50, 4)), columns=["", "b ", "sigma", "Intercept"]).assign(Intercept=1.0)
    means = {"": 1, "b ": 2, "`sigma`": 3, "`Intercept`": 4, "Intercept": 5}
    priors = {name: f"normal({mean}, 1e-5)" for name, mean in means.items()}
    model = BayesianRegressor(priors=priors, draws=400, random_state=0).fit(X, rng.normal(size=50))
    assert model.coef_ == pytest.approx([1, 2, 3, 0], abs=1e-3)
    assert model.predict(X).mean() == pytest.approx(5, abs=1e-3)


def test_feature_names_beyond_the_formula_length_limit(rng):
    names = ["rownames", *(letter * 20_000 for letter in "abc")]
    X = pd.DataFrame(rng.normal(size=(50, 4)), columns=names)
    model = BayesianRegressor(draws=400, random_state=0).fit(X, X @ [1, 2, 3, 4] + rng.normal(0, 0.01, 50))
    assert model.coef_ == pytest.approx([1, 2, 3, 4], abs=0.02)


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
def test_sparse_input_equals_dense_input(sparse_format, rng):
    X = rng.normal(size=(60, 3)) * (rng.random((60, 3)) < 0.5)
    y = X @ [1, 2, 3] + rng.normal(size=60)
    expected = BayesianRegressor(draws=400, random_state=0).fit(X, y).predict(X)
    for suffix in "array", "matrix":
        features = getattr(sparse, f"{sparse_format}_{suffix}")(X)
        actual = BayesianRegressor(draws=400, random_state=0).fit(features, y).predict(features)
        np.testing.assert_allclose(actual, expected, atol=1e-9)


def test_sparse_input_beyond_memory_is_refused():
    X = sparse.coo_array(([1.0], ([0], [0])), shape=(100_000, 10**9))
    with pytest.raises(OgiveError, match=r"dense form.*100,000 rows by 1,000,000,000 features"):
        BayesianRegressor().fit(X, np.arange(100_000.0))


def test_return_std_is_the_sd_of_a_new_outcome():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 1))
    model = BayesianRegressor(random_state=0).fit(X, X[:, 0] + rng.normal(size=30))
    means, sds = model.predict([[0.0], [9.0]], return_std=True)
    draws = {name: values.ravel() for name, values in model.fit_.draws.items()}
    curves = draws["Intercept"] + np.outer([0, 9], draws["x0"])
    np.testing.assert_allclose(means, curves.mean(axis=1))
    np.testing.assert_allclose(sds**2, curves.var(axis=1) + np.mean(draws["sigma"] ** 2), rtol=1e-3)
