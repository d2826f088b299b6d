import numpy as np
import pandas as pd
import pytest
from reference import (
    AUXILIARY_VALUES,
    FAMILY_LINK_PAIRS,
    INVERSE_LINKS,
    build_scipy_distribution,
    simulate_reference,
)
from scipy import stats
from support import Z_TOLERANCE, fit_simulated, simulate_dataset

import ogive

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the range")
PAIRS_WITH_MEANS = [pair for pair in FAMILY_LINK_PAIRS if pair[0] != "ordinal"]


def compute_reference_parameters(fit, table):
    """Return the (draw, row) linear predictor and the auxiliary parameters, each of shape (draw, 1)."""
    draws = {name: values.reshape(-1, 1) for name, values in fit.draws.items()}
    eta = draws.pop("Intercept", 0) + draws.pop("x") * table["x"].to_numpy()
    return eta + draws.pop("f[T.b]") * (table["f"] == "b").to_numpy(), list(draws.values())


@pytest.mark.parametrize(("family", "link"), PAIRS_WITH_MEANS)
def test_the_table_describes_the_mixture_over_draws(family, link):
    fit, table = fit_simulated(family, link, rows=60)
    new, trials = table.head(12), table["n"].to_numpy()[:12]
    eta, auxiliary = compute_reference_parameters(fit, new)
    kind, arguments = build_scipy_distribution(family, link, eta, auxiliary, trials)
    means, actual = kind.mean(*arguments), fit.predict(new, level=0.9)
    np.testing.assert_allclose(fit.predict_draws(new, "link"), eta, atol=1e-12)
    np.testing.assert_allclose(fit.predict_draws(new), means, atol=1e-11)
    expected = [means.mean(axis=0), means.std(axis=0, ddof=1), *np.quantile(means, [0.05, 0.95], axis=0)]
    np.testing.assert_allclose(actual.iloc[:, :4].T, expected, atol=1e-10)
    np.testing.assert_allclose(
        actual["outcome_sd"] ** 2, kind.var(*arguments).mean(axis=0) + means.var(axis=0)
    )
    for end, probability in ("outcome_lower", 0.05), ("outcome_upper", 0.95):
        ends = actual[end].to_numpy()
        below = kind.cdf(ends, *arguments).mean(axis=0)
        if hasattr(kind, "pmf"):
            assert (ends % 1 == 0).all() and (below >= probability).all()
            assert (kind.cdf(ends - 1, *arguments).mean(axis=0) < probability).all()
        else:
            assert np.abs(below - probability).max() < Z_TOLERANCE * np.sqrt(0.05 * 0.95 / 4000)


@pytest.mark.parametrize(("family", "link"), FAMILY_LINK_PAIRS)
@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.rates
def test_both_kinds_of_interval_cover_as_stated(family, link):
    rng, curve, outcome, runs = np.random.default_rng(0), [], [], 200
    for seed in range(runs):
        fit, _ = fit_simulated(family, link, rows=120, seed=seed, draws=1000)
        x = rng.normal(size=1)
        eta, row = 0.3 + 0.6 * x, fit.predict({"x": x, "f": "a", "n": 6}, level=0.8).iloc[0]
        if family == "ordinal":
            curve.append(row["p[0]_lower"] <= INVERSE_LINKS[link](-0.6 - eta[0]) <= row["p[0]_upper"])
            continue
        kind, arguments = build_scipy_distribution(family, link, eta[0], AUXILIARY_VALUES.get(family), 6)
        mean, y = kind.mean(*arguments), simulate_reference(rng, family, link, eta, trials=6)
        curve.append(row["mean_lower"] <= mean <= row["mean_upper"])
        outcome.append(row["outcome_lower"] <= np.ravel(y)[0] <= row["outcome_upper"])
    tolerance = 3.5 * np.sqrt(0.8 * 0.2 / runs)
    assert abs(np.mean(curve) - 0.8) < tolerance
    if outcome:
        discrete = family not in ("gaussian", "student_t", "gamma", "lognormal")
        assert 0.8 - tolerance < np.mean(outcome) <= (1 if discrete else 0.8 + tolerance)


@pytest.mark.parametrize(("family", "link"), FAMILY_LINK_PAIRS)
def test_a_row_predicts_the_same_alone_and_on_every_call(family, link):
    fit, table = fit_simulated(family, link, group_sd=0.5, draws=400)
    pd.testing.assert_frame_equal(fit.predict(table.iloc[[150, 3]]), fit.predict().iloc[[150, 3]], rtol=1e-12)
    assert fit.predict(table).equals(fit.predict(table)) and fit.predict(table.head(0)).shape[0] == 0


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("exposure", [0, 150, 1e4, 1e8])
def test_count_intervals_at_any_exposure(family, exposure):
    formula, table = simulate_dataset(family, "log")
    fit = ogive.fit(f"{formula} + offset(log(t))", table.assign(t=1), family, seed=1)
    new = pd.DataFrame({"x": [0.0, 0.0], "f": "a", "t": [exposure, 3]})
    (eta, auxiliary), row = compute_reference_parameters(fit, new.head(1)), fit.predict(new).iloc[0]
    assert row.equals(fit.predict(new.head(1)).iloc[0]) or row.to_numpy() == pytest.approx(
        fit.predict(new.head(1)).iloc[0]
    )
    if exposure == 0:
        assert (row == 0).all()
        return
    kind, arguments = build_scipy_distribution(family, "log", eta + np.log(exposure), auxiliary, 1)
    assert row["outcome_upper"] % 1 == 0
    assert abs(kind.cdf(row["outcome_upper"], *arguments).mean() - 0.975) < Z_TOLERANCE * np.sqrt(
        0.975 * 0.025 / 4000
    )


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_ordinal_probabilities(link):
    fit, table = fit_simulated("ordinal", link)
    eta, (low, high) = compute_reference_parameters(fit, table.head(5))
    middle = INVERSE_LINKS[link](high - eta) - INVERSE_LINKS[link](low - eta)
    actual, draws = fit.predict(table.head(5)), fit.predict_draws(table.head(5))
    np.testing.assert_allclose(draws[..., 1], middle)
    np.testing.assert_allclose(draws.sum(axis=2), 1)
    np.testing.assert_allclose(
        actual[["p[1]", "p[1]_upper"]].T, [middle.mean(axis=0), np.quantile(middle, 0.975, axis=0)]
    )


def test_outcome_draws_have_independent_noise_in_every_row():
    fit, table = fit_simulated("gaussian", "identity")
    noise = (fit.predict_draws(table, "outcome") - fit.predict_draws(table)) / fit.draws["sigma"].reshape(
        -1, 1
    )
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    assert np.abs(np.corrcoef(noise.T) - np.eye(200)).max() < 6 / np.sqrt(4000)
    assert not np.array_equal(
        fit.predict_draws(table, "outcome", seed=5), fit.predict_draws(table, "outcome")
    )


def test_missing_and_extreme_rows_keep_their_index_with_a_note():
    fit, _ = fit_simulated("poisson", "log")
    new = pd.DataFrame({"x": [0.0, np.nan, 9.0, 1.0], "f": ["a", "a", "b", None]}, index=list("kkzq"))
    with pytest.warns(
        ogive.OgiveWarning, match=r"(?s)'x' is outside the range.* 1 row.*no prediction for 2 rows"
    ):
        actual = fit.predict(new)
    assert list(actual.index) == list("kkzq") and list(actual["mean"].isna()) == [False, True, False, True]
    assert actual.columns.name == "(expected count)" and "one new outcome" in actual.attrs["caption"]


@pytest.mark.parametrize(
    ("new", "options", "message"),
    [
        ({"x": [0], "f": ["c"], "n": [1]}, {}, "'f' must be one of the fitted levels.*'c' in row 0"),
        ({"x": [0], "f": ["a"]}, {}, "no column 'n'"),
        ({"x": ["many"], "f": ["a"], "n": [1]}, {}, "'x' must be a number.*'many'"),
        ({"x": [0], "f": ["a"], "n": [1.5]}, {}, "whole number of trials"),
        ({"x": [0], "f": ["a"], "n": [1]}, {"level": 95}, "between 0 and 1"),
    ],
)
def test_bad_new_data_is_named(new, options, message):
    with pytest.raises(ogive.OgiveError, match=message):
        fit_simulated("binomial", "logit", draws=400)[0].predict(new, **options)


def test_too_many_draws_are_refused_before_they_are_made():
    with pytest.raises(ogive.OgiveError, match="beyond the limit"):
        fit_simulated("gaussian", "identity")[0].predict_draws({"x": np.zeros(70_000), "f": "a"})


def test_equal_rows_computed_once_get_the_results_of_each_alone(monkeypatch):
    formula, table = simulate_dataset("binomial", "logit", rows=2000, group_sd=0.5)
    table = table.assign(x=table["x"] > 0, g=table["g"] % 3)
    fit = ogive.fit(formula, table, draws=400, seed=1)
    merged = fit.predict(), fit.loo().pointwise, fit.sensitivity()["likelihood"]
    monkeypatch.setattr("ogive.design.design.Block.merge_duplicates", lambda self: (self, slice(None)))
    for once, each in zip(
        merged, (fit.predict(), fit.loo().pointwise, fit.sensitivity()["likelihood"]), strict=True
    ):
        np.testing.assert_allclose(once, each, rtol=1e-6)
