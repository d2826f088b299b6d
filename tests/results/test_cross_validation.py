"""K-fold and grouped cross-validation, held-out predictions, and the log-likelihood of rows."""

import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from support import fit_simulated, simulate_dataset

import ogive
from ogive.checking import cross_validation
from ogive.checking.fold_design import relearn_design
from ogive.checking.folds import _split_counts
from ogive.checking.score_intervals import Score

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
KNOWN_SIGMA = {"sigma": "constant(1)", "Intercept": "normal(0, 3)"}


def simulate_groups(group_sd, group_count=12, size=5, seed=0):
    rng, g = np.random.default_rng(seed), np.repeat(np.arange(group_count), size)
    x = rng.normal(size=len(g))
    y = rng.normal(0, group_sd, group_count)[g] + rng.normal(size=len(g))
    return pd.DataFrame({"y": y, "x": x, "g": g, "region": g // 4}, index=100 + np.arange(len(g)))


def compute_normal_conditionals(y, covariance, folds):
    """Return each held-out row's exact mean and sd, given the other folds."""
    means, sds = np.empty((2, len(y)))
    for rows in folds:
        training = np.setdiff1d(np.arange(len(y)), rows)
        gain = np.linalg.solve(covariance[np.ix_(training, training)], covariance[np.ix_(training, rows)])
        means[rows] = y[training] @ gain
        sds[rows] = np.sqrt(
            np.diag(covariance[np.ix_(rows, rows)] - covariance[np.ix_(rows, training)] @ gain)
        )
    return means, sds


def assert_matches_normal_predictions(validation, y, means, sds, tolerance):
    table = validation.predictions
    assert_allclose(validation.pointwise, stats.norm.logpdf(y, means, sds), atol=tolerance)
    assert_allclose((table["mean"] - means) / sds, 0, atol=tolerance)
    assert_allclose(table["outcome_sd"], sds, rtol=tolerance)
    assert_allclose((table["outcome_upper"] - means) / sds, 1.96, atol=3 * tolerance)
    assert validation.scores["rmse"] == pytest.approx(np.sqrt(np.mean((y - table["mean"]) ** 2)))
    # An outcome within Monte Carlo error of a limit may be on either side of it.
    lower, upper = (np.mean(np.abs(y - means) / sds < 0.6745 + x) for x in (-tolerance, tolerance))
    assert lower <= validation.scores["coverage_50"] <= upper


@pytest.mark.parametrize("seed", range(5))
def test_counts_are_split_as_their_repeated_rows_are(seed):
    rng = np.random.default_rng(seed)
    counts, fold_count = rng.geometric(0.1, 30), int(rng.integers(2, 15))
    split = np.array(list(_split_counts(counts, fold_count, seed)))
    repeated = np.array(list(_split_counts(np.ones(counts.sum(), int), fold_count, seed)))
    assert_array_equal(split, np.add.reduceat(repeated, np.cumsum(counts) - counts, axis=1))
    assert (repeated.sum(axis=0) == 1).all() and np.ptp(split.sum(axis=1)) <= 1
    assert sum(_split_counts(counts * 10**12, fold_count, seed)).tolist() == (counts * 10**12).tolist()


def test_folds_and_leave_one_out_match_the_closed_form_of_a_linear_model():
    table = simulate_groups(0, size=3)
    fit = ogive.fit("y ~ x", table, priors=KNOWN_SIGMA | {"x": "normal(0, 0.2)"}, seed=1)
    x, y = (table.x - table.x.mean()).to_numpy(), table.y.to_numpy()
    covariance = 9 + 0.04 * np.outer(x, x) + np.eye(len(y))
    folds, loo = fit.cross_validate(3), fit.loo()
    for validation, held_out in (folds, folds._rows.folds.rows), (loo, np.arange(len(y))[:, None]):
        assert_matches_normal_predictions(
            validation, y, *compute_normal_conditionals(y, covariance, held_out), 0.06
        )
        assert validation.predictions.index.equals(table.index)
        assert validation.predictions.columns.equals(fit.predict().columns)
        assert validation.predictions.attrs["caption"].startswith(fit.predict().attrs["caption"])
    assert folds.elpd == fit.cross_validate(3).elpd != fit.cross_validate(3, seed=1).elpd


@pytest.mark.parametrize(("group_sd", "by", "fold_count"), [(2, None, 3), (300, "g", 3), (2, "region", 10)])
def test_grouped_model_matches_its_closed_form(group_sd, by, fold_count):
    """With a group sd of 300, simulated effects alone would seldom reach a held-out outcome."""
    table = simulate_groups(group_sd)
    fit = ogive.fit("y ~ 1 + (1 | g)", table, priors=KNOWN_SIGMA | {"sd": f"constant({group_sd})"}, seed=1)
    validation, y, g = fit.cross_validate(fold_count, by), table.y.to_numpy(), table.g.to_numpy()
    folds = validation._rows.folds.rows
    covariance = 9 + group_sd**2 * np.equal.outer(g, g) + np.eye(len(y))
    assert_matches_normal_predictions(validation, y, *compute_normal_conditionals(y, covariance, folds), 0.12)
    if by:
        assert (
            validation.folds == 3
            and sum(table[by].iloc[rows].nunique() for rows in folds) == table[by].nunique()
        )
        totals = validation.pointwise.groupby(table[by]).sum()
        assert validation.se == pytest.approx(totals.std() * np.sqrt(len(totals)))


def test_frequency_weights_equal_repeated_rows():
    table = simulate_dataset("bernoulli", "logit", rows=40)[1].assign(w=np.arange(40) % 7)
    repeated = table.loc[table.index.repeat(table.w)]
    weighted = ogive.fit("y ~ scale(x)", table, frequency_weights="w", seed=1)
    actual, expected = (
        weighted.cross_validate(4),
        ogive.fit("y ~ scale(x)", repeated, seed=2).cross_validate(4),
    )
    assert [actual.elpd, actual.se] == pytest.approx([expected.elpd, expected.se], abs=0.3)
    assert_allclose(actual.scores, expected.scores, atol=0.01)
    assert actual.predictions.index.equals(weighted.predict().index)
    assert_allclose(
        actual.predictions["mean"], expected.predictions["mean"].groupby(level=0).mean(), atol=0.01
    )


@pytest.mark.parametrize("count", [100, 10**9])
def test_table_of_counts_is_penalised_for_overfitting(count):
    """Each of 40 parameters costs about one unit of elpd, against the fitted rows' own log density."""
    table = pd.DataFrame({"y": [0, 1] * 40, "f": np.repeat(np.arange(40), 2), "w": count})
    fit = ogive.fit("y ~ C(f)", table, frequency_weights="w", seed=1)
    assert 25 < 80 * count * np.log(0.5) - fit.cross_validate(5).elpd < 70


def test_transformations_are_learnt_from_the_training_rows():
    table = simulate_groups(1).assign(z=lambda rows: rows.x**3, u=lambda rows: np.sin(5 * rows.x))
    formula = "y ~ scale(x) + poly(z, 2) + bs(center(u), df=4) + s(u) + mean(x, by=g) + mean(y, by=g)"
    is_training = ((table.g > 1) & (table.x < 1)).to_numpy()
    result, expected = (
        ogive.prior_predictive(formula, x, draws=40)._result for x in (table, table[is_training])
    )
    design, block = relearn_design(result, result.build_blocks().partition, is_training.astype(float))
    assert_allclose(block.matrix[:, is_training], expected.build_blocks().partition.matrix, atol=1e-9)
    means = block.cases.columns
    assert_allclose(means["mean(x, by=g)"][:5], table.x[:5].mean())
    assert_allclose(means["mean(y, by=g)"][:5], table.y[is_training].mean())
    assert design.states != result.design.states


def test_group_means_of_the_outcome_do_not_leak():
    table = simulate_groups(3, size=2, group_count=20)
    fit = ogive.fit("y ~ mean(y, by=g)", table, seed=1)
    assert fit.cross_validate(4, by="g").scores["rmse"] > 0.95 * table.y.std()


def test_level_that_a_fold_lacks_rests_on_the_prior():
    table = simulate_groups(0).assign(f=["a", *"bc" * 29, "b"])
    with pytest.warns(ogive.OgiveWarning, match="do not determine f"):
        sds = ogive.fit("y ~ f", table, seed=1).cross_validate(3).predictions["mean_sd"]
    assert sds.iloc[0] > 10 * sds.iloc[1:].max()
    with pytest.raises(ogive.OgiveError, match=r"without fold \d\. The posterior is improper"):
        ogive.fit("y ~ f", table, priors={"slopes": "flat()"}, seed=1).cross_validate(3)


@pytest.mark.parametrize(
    ("family", "y"),
    [
        ("bernoulli", [0] * 14 + [1, 0] + [1] * 14),  # separated without one row
        ("bernoulli", [0] * 29 + [1]),
        ("ordinal", [0, 2] * 14 + [1, 3]),
        ("categorical", [1, 2] * 14 + [0, 3]),
    ],
)
def test_fold_may_be_separated_or_lack_an_outcome_level(family, y):
    validation = ogive.fit("y ~ x", {"y": y, "x": np.arange(30)}, family, draws=400, seed=1).cross_validate(3)
    assert np.isfinite(validation.pointwise).all() and np.isfinite(validation.predictions).all(axis=None)
    assert validation.compute_confusion_matrix().sum(axis=1).tolist() == np.bincount(y).tolist()


def test_separated_fold_with_flat_priors_is_rejected():
    table, priors = (
        {"y": [0] * 14 + [1, 0] + [1] * 14, "x": range(30)},
        {"Intercept": "flat()", "x": "flat()"},
    )
    with pytest.raises(ogive.OgiveError, match=r"without fold \d+\. .*improper"):
        ogive.fit("y ~ x", table, priors=priors, seed=1).cross_validate()


def test_unconverged_refit_is_reported(monkeypatch):
    refit_model = cross_validation.refit_model
    monkeypatch.setattr(
        cross_validation, "refit_model", lambda *x: refit_model(*x)._replace(convergence_notes=["R-hat"])
    )
    with pytest.warns(ogive.OgiveWarning, match="did not converge well in 2 refits of 2"):
        assert "did not converge" in repr(ogive.fit("y ~ x", simulate_groups(0), seed=1).cross_validate(2))


@pytest.mark.parametrize("family", ["poisson", "ordinal", "categorical", "binomial"])
def test_coverage_is_calibrated_for_discrete_outcomes(family):
    fit, _ = fit_simulated(family, "log" if family == "poisson" else "logit", rows=1500, draws=200)
    for validation in fit.cross_validate(2), fit.loo():
        assert validation.scores["coverage_50"] == pytest.approx(0.5, abs=0.035)
        assert validation.scores["coverage_95"] == pytest.approx(0.95, abs=0.015)


def test_censored_outcome_has_calibrated_coverage_and_no_other_score():
    y = np.random.default_rng(0).normal(size=1000)
    fit = ogive.fit("y | cens(c) ~ 1", {"y": np.minimum(y, 0.3), "c": y > 0.3}, draws=200, seed=1)
    assert fit.loo().scores.to_dict() == pytest.approx({"coverage_50": 0.5, "coverage_95": 0.95}, abs=0.03)


def test_meta_analysis_predicts_true_effects_as_predict_does():
    table = simulate_groups(0).assign(s=5.0)
    fit = ogive.fit("y | se(s) ~ 1", table, seed=1)
    for validation in fit.loo(), fit.cross_validate():
        assert_allclose(validation.predictions["outcome_sd"], fit.predict()["outcome_sd"], rtol=0.15)
        assert validation.scores["coverage_50"] > 0.9  # the outcomes vary less than their errors imply


def test_rows_that_were_not_fitted_have_no_prediction():
    table = simulate_groups(1)
    table.loc[101, "y"] = table.loc[105, "x"] = np.nan
    fit = ogive.fit("y ~ x", table, seed=1)
    for validation in fit.loo(), fit.cross_validate(by="REGION"):
        assert validation.predictions.index[validation.predictions["mean"].isna()].tolist() == [101, 105]
        assert validation.pointwise.index.equals(table.dropna().index)
    assert fit.compute_log_likelihood().shape == (4000, 58)
    assert np.flatnonzero(np.isnan(fit.compute_log_likelihood(table)[0])).tolist() == [1, 5]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"folds": 1}, "folds must be a whole number"),
        ({"folds": 2.5}, "folds must be a whole number"),
        ({"by": "regoin"}, "Did you mean 'region'"),
        ({"by": ["g"]}, "name of one column"),
        ({"by": "constant"}, "'constant' has one value"),
        ({"by": "incomplete"}, "missing in 5 fitted rows"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    table = simulate_groups(0).assign(constant="a", incomplete=lambda rows: rows.g.where(rows.g > 0))
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit("y ~ x", table, seed=1).cross_validate(**options)


def test_unpickled_fit_has_only_the_columns_of_its_model():
    fit = ogive.fit("y ~ x + region", simulate_groups(0), seed=1)
    copy = pickle.loads(pickle.dumps(fit))
    assert copy.cross_validate(by="region").elpd == fit.cross_validate(by="region").elpd
    with pytest.raises(ogive.OgiveError, match="holds only the model's columns"):
        copy.cross_validate(by="g")


def test_log_likelihood_has_its_normalising_constants():
    table = pd.DataFrame({"y": [0, 3, 7, 2], "t": [0, 1, 2, 1.5], "w": [1, 2, 3, 1]})
    fit = ogive.fit("y ~ offset(log(t))", table, "poisson", frequency_weights="w", draws=200, seed=1)
    expected = stats.poisson.logpmf(table.y, np.outer(np.exp(fit.draws["Intercept"]), table.t))
    without_data = ogive.Fit(replace(fit._result, fitted_data=None))
    assert_allclose(without_data.compute_log_likelihood(table[["y", "t"]]), expected, atol=1e-9)
    assert_allclose(fit.compute_log_likelihood(), expected[:, 1:], atol=1e-9)
    with pytest.raises(ogive.OgiveError, match="no column 'y'"):
        fit.compute_log_likelihood(table[["t"]])


def test_comparison_uses_the_same_folds_for_every_model():
    table = simulate_groups(1).assign(y=lambda rows: rows.y + 2 * rows.x)
    fits = {"x": ogive.fit("y ~ x", table, seed=1), "none": ogive.fit("y ~ 1", table, seed=2)}
    comparison = ogive.compare(fits, folds=4, by="g")
    with_x, without_x = (fit.cross_validate(4, "g").pointwise for fit in fits.values())
    totals = (without_x - with_x).groupby(table.g).sum()
    assert_allclose(comparison.loc["none", ["elpd_diff", "se_diff"]], [totals.sum(), totals.std() * 12**0.5])
    assert "predicts new groups better" in comparison.verdict and "4-fold" in comparison.verdict
    with pytest.raises(ogive.OgiveError, match="refits= belongs to leave-one-out"):
        ogive.compare(fits, 3, folds=4)


def test_test_set_is_scored_by_the_predictions_of_the_fit():
    table = simulate_groups(1.0, 16).assign(w=np.tile([1, 2], 40))
    training, test = table[:60], table[50:].assign(x=lambda rows: rows.x.mask(rows.index == 152))
    fit = ogive.fit("y ~ x + (1 | g)", training, frequency_weights="w", seed=1, draws=1000)
    validation, expected = fit.validate(test), fit.predict(test)
    assert_allclose(validation.predictions["mean"], expected["mean"])
    squares = ((test.y - expected["mean"]) ** 2).dropna()
    assert validation.scores["rmse"] == pytest.approx(
        np.average(squares, weights=test.w[squares.index]) ** 0.5
    )
    assert fit.validate(test.drop(columns="w")).scores["rmse"] == pytest.approx(squares.mean() ** 0.5)
    log_densities = np.log(np.exp(fit.compute_log_likelihood(test)).mean(axis=0))
    assert_allclose(validation.pointwise, log_densities[~np.isnan(log_densities)], atol=0.2)
    assert "rmse" in str(ogive.table(validation.scores))


def test_test_set_is_classified():
    formula, table = simulate_dataset("bernoulli", "logit", rows=120)
    fit = ogive.fit(formula, table[:80], seed=1, draws=400)
    matrix = fit.validate(table[80:]).compute_confusion_matrix()
    assert_array_equal(matrix, pd.crosstab(table.y[80:], fit.predict(table[80:])["mean"] >= 0.5))
    assert "predicted 1" in str(ogive.table(matrix))


def test_held_out_row_keeps_its_limit_under_a_bounded_link():
    rng = np.random.default_rng(0)
    x = np.append(rng.random(99), 4)
    fit = ogive.fit(
        "y ~ x", {"x": x, "y": rng.random(100) < 0.8 * x * (x < 1)}, link="log", seed=1, draws=400
    )
    assert np.isfinite(fit.cross_validate(3).elpd)


def test_transformation_that_a_held_out_row_would_break_is_kept():
    fit = ogive.fit("y ~ sqrt(x - min(x))", simulate_groups(0), seed=1, draws=400)
    assert fit.cross_validate().elpd == pytest.approx(fit.loo().elpd, abs=3)


def test_interval_of_a_score_allows_for_few_groups():
    losses, weight = np.array([1.0, 2, 4]), np.ones(3)
    score = Score.from_losses(losses, weight, np.arange(3))
    half_width = stats.t.ppf(0.975, 2) * stats.sem(losses) / losses.mean()
    assert np.log(score.upper / score.value) == pytest.approx(half_width)
