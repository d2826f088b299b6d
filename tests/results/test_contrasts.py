"""Planned contrasts, steps, the link scale, and decisions between levels."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special
from support import fit_simulated

import ogive


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"arm": np.repeat(["low", "high", "placebo"], 120), "sex": np.tile(["f", "m"], 180)})
    table["age"] = rng.uniform(20, 80, 360)
    eta = table.arm.map({"placebo": 0.5, "low": 0.3, "high": -0.8}) + (table.age - 50) / 40
    return table.assign(y=10 + eta + rng.normal(size=360), died=eta + rng.logistic(size=360) > 0)


@pytest.fixture(scope="module")
def linear(table):
    return ogive.fit("y ~ arm * sex + age", table, seed=1, draws=1000)


@pytest.fixture(scope="module")
def logistic(table):
    return ogive.fit("died ~ arm + log(age)", table, reference={"arm": "placebo"}, seed=1, draws=1000)


@given(st.lists(st.integers(-3, 3), min_size=6, max_size=6).filter(any))
def test_contrast_of_cells_is_the_weighted_sum_of_their_means(linear, weights):
    actual = linear.effects(["arm", "sex"], contrasts={"c": weights}, draws=True)["c"]
    np.testing.assert_allclose(
        actual, linear.means(["arm", "sex"], draws=True) @ np.array(weights), atol=1e-9
    )


def test_list_of_weights_follows_the_order_of_means(logistic):
    order = list(logistic.means("arm").index)
    weights = {"placebo": -1, "low": 0.25, "high": 0.75}
    contrasts = {"dict": weights, "list": [weights[x] for x in order], "series": pd.Series(weights)}
    actual = logistic.effects("arm", contrasts=contrasts)
    np.testing.assert_allclose(actual, np.tile(actual.iloc[0], (3, 1)))
    assert "-1 for placebo, 0.75 for high and 0.25 for low" in actual.attrs["caption"]


def test_ratio_contrast_weights_the_log_means(logistic):
    means = logistic.means("arm", draws=True)
    contrasts = {"c": {"placebo": -1, "low": 0.5, "high": 0.5}}
    actual = logistic.effects("arm", contrasts=contrasts, scale="ratio", draws=True)["c"]
    np.testing.assert_allclose(actual, np.sqrt(means["low"] * means["high"]) / means["placebo"])


def test_contrast_of_a_number_weights_its_values(logistic):
    actual = logistic.effects("age", values=[30, 50, 70], contrasts={"bend": [1, -2, 1]}, scale="link")
    assert actual["mean"].item() == pytest.approx(np.log(30 * 70 / 50**2) * logistic.draws["log(age)"].mean())


def test_contrast_is_compared_between_subgroups(linear):
    contrasts = {"c": {"high": -1, "low": 1}}
    actual = linear.effects("arm", by="sex", contrasts=contrasts, interaction=True, draws=True)
    np.testing.assert_allclose(actual.iloc[:, 0], linear.draws["arm[T.low]:sex[T.m]"].ravel(), atol=1e-9)


@pytest.mark.parametrize("scale", ["difference", "link"])
def test_interaction_that_the_model_lacks_is_exactly_zero(table, scale):
    fit = ogive.fit("y ~ arm + sex + age", table, seed=1, draws=100)
    with pytest.warns(ogive.OgiveWarning, match="no interaction of 'arm' with 'sex'"):
        actual = fit.effects(["arm", "sex"], contrasts={"c": [1, -1, -1, 1, 0, 0]}, scale=scale)
    assert not actual.to_numpy().any() and "fixed by the model" in ogive.explain(actual)


def test_region_on_the_wrong_scale_is_rejected(logistic):
    with pytest.raises(ogive.OgiveError, match=r"give 0\.05"):
        logistic.effects("arm", rope=(-5, 5))
    with pytest.raises(ogive.OgiveError, match="never negative"):
        logistic.effects("arm", scale="ratio", rope=(-0.1, 0.1))


def test_table_that_is_already_in_percentage_points_is_not_scaled_again(logistic):
    effects = logistic.effects("arm")
    assert f"is {100 * effects['mean'].iloc[0]:.0f} (" in ogive.explain(100 * effects)


def test_data_are_not_taken_for_draws(table):
    with pytest.raises(ogive.OgiveError, match="may hold data"):
        ogive.table(table[["y", "age"]])


def test_weights_that_do_not_sum_to_zero_are_not_called_a_change(linear):
    actual = linear.effects("arm", contrasts={"treated": {"low": 0.5, "high": 0.5}})
    assert actual.attrs["scale"] == "weighted sum of mean" and "do not sum to 0" in actual.attrs["caption"]


@pytest.mark.parametrize(
    ("variable", "options", "message"),
    [
        ("arm", {"contrasts": [-1, 0, 1]}, "dict of weights"),
        ("arm", {"contrasts": {"c": [-1, 1]}}, "one for each of high, low and placebo"),
        ("arm", {"contrasts": {"c": {"hihg": 1}}}, "Did you mean 'high'"),
        ("arm", {"contrasts": {"c": [0, 0, 0]}}, "other than 0"),
        ("arm", {"contrasts": {"c": [1, np.nan, 0]}}, "not a finite number"),
        ("arm", {"contrasts": {"c": [1, 1, 0]}, "scale": "ratio"}, "must sum to 0"),
        ("arm", {"contrasts": {"c": [1, -1, 0]}, "at": {"arm": "low"}}, "held at one"),
        ("age", {"contrasts": {"c": [1, -2, 1]}}, "values="),
        (None, {"contrasts": {"c": [1, -1, 0]}}, "Name the variable"),
        (["arm", "sex"], {"contrasts": {"c": {"low": 1}}}, "for each of arm and sex"),
        ("arm", {"per": {"arm": 2}}, "two levels"),
        ("age", {"per": {"age": 0}}, "other than zero"),
        ("age", {"per": {"aeg": 10}}, "no predictor"),
        ("age", {"per": {"age": 10}, "values": [30, 40]}, "in place of a slope"),
        ("age", {"scale": "link", "outcome": "observed"}, "linear predictor"),
    ],
)
def test_invalid_comparison_is_rejected(linear, variable, options, message):
    with pytest.raises(ogive.OgiveError, match=message):
        linear.effects(variable, **options)


def test_step_scales_a_slope_and_is_named(logistic):
    for scale, convert in ("difference", lambda x: 10 * x), ("ratio", lambda x: x**10):
        per_unit = logistic.effects("age", scale=scale, draws=True)
        np.testing.assert_allclose(
            logistic.effects("age", scale=scale, per={"age": 10}, draws=True), convert(per_unit)
        )
    caption = logistic.effects(per={"age": 10}).attrs["caption"]
    assert "between levels of arm, or per 10 units of age" in caption


@pytest.mark.parametrize(
    ("family", "link"), [("poisson", "log"), ("ordinal", "logit"), ("binomial", "logit")]
)
def test_effect_on_the_link_scale_is_the_coefficient(family, link):
    fit, _ = fit_simulated(family, link, draws=400)
    expected = np.column_stack([fit.draws["x"].ravel(), fit.draws["f[T.b]"].ravel()])
    np.testing.assert_allclose(fit.effects(scale="link", draws=True), expected, rtol=1e-6)


def test_risk_difference_is_presented_in_percentage_points(logistic):
    effects = logistic.effects("arm", rope=(-0.05, 0.05))
    number = f"{100 * effects['mean'].iloc[0]:.1f}"
    assert f"is {number} percentage points" in ogive.explain(effects)
    assert "between -5 and 5 percentage points" in ogive.explain(effects)
    assert "percentage points" in str(ogive.table(effects)) and number.lstrip("-") in str(
        ogive.table(effects)
    )
    assert "percentage points" not in ogive.explain(logistic.effects("arm", scale="ratio"))


def test_levels_are_ranked_within_each_subgroup(linear):
    ranking = linear.rank_levels("arm", True, by="sex")
    draws = linear.means("arm", by="sex", draws=True).xs("m", axis=1, level="sex")
    actual = ranking.xs("m", level="sex")
    np.testing.assert_allclose(actual["p_best"], draws.eq(draws.min(axis=1), axis=0).mean())
    np.testing.assert_allclose(actual["expected_loss"], draws.sub(draws.min(axis=1), axis=0).mean())
    assert "nnt" not in ranking and ranking.index[:3].tolist() == [("f", x) for x in draws.columns]


def test_tied_levels_share_the_probability_of_being_best(table):
    fit = ogive.fit("y ~ arm", table, priors={"arm": "constant(0)"}, seed=1, draws=100)
    np.testing.assert_allclose(fit.rank_levels("arm")["p_best"], 1 / 3)


def test_number_needed_to_treat_inverts_the_risk_difference(logistic):
    ranking = logistic.rank_levels("arm", minimize=True)
    benefits = -logistic.effects("arm", draws=True)
    columns = ["nnt", "nnt_lower", "nnt_upper"]
    expected = 1 / benefits["arm[high - placebo]"].quantile([0.5, 0.975, 0.025])
    np.testing.assert_allclose(ranking.loc["high", columns], expected)
    assert benefits["arm[low - placebo]"].quantile(0.025) < 0 and ranking.loc["low", "nnt_upper"] == np.inf
    assert ranking.loc["placebo", columns].isna().all()
    assert "to ∞)" in ogive.explain(ranking) and "NNT (95% CrI)" in str(ogive.table(ranking))
    assert logistic.rank_levels("arm").loc["high", "nnt"] == np.inf


def test_ordinal_outcome_is_ranked_by_its_score_and_a_categorical_one_needs_scores():
    ordinal, _ = fit_simulated("ordinal", "logit", draws=400)
    np.testing.assert_allclose(ordinal.rank_levels("f")["mean"], ordinal.means("f", outcome="score")["mean"])
    categorical, table = fit_simulated("categorical", "logit", draws=400)
    with pytest.raises(ogive.OgiveError, match="outcome="):
        categorical.rank_levels("f")
    scores = {level: float(level == 0) for level in table.y.unique()}
    expected = categorical.means("f").xs("p[0]", level="outcome")["mean"]
    np.testing.assert_allclose(categorical.rank_levels("f", outcome=scores)["mean"], expected)


def test_computed_draws_are_summarised_like_the_table_of_effects(logistic):
    means = logistic.means("arm", draws=True)
    ratios = (means["high"] / means["placebo"]).rename("High dose")
    actual = ogive.summarise_draws(ratios, "risk ratio", ratio=True, rope=(0.8, 1.25))
    np.testing.assert_allclose(actual, logistic.effects("arm", scale="ratio", rope=(0.8, 1.25)).iloc[:1])
    assert ogive.explain(actual).startswith("For High dose, the risk ratio is 0.")
    # pandas keeps the scale of `means` through arithmetic that changes it.
    assert "probability" not in ogive.explain(special.logit(means))
    assert "placebo" in str(ogive.table(means))
    assert "log(age)" in ogive.explain(logistic.draws)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda fit: fit.summary(), "summaries, not draws"),
        (lambda fit: fit.predict(), "summaries, not draws"),
        (lambda fit: fit.means("arm", draws=True).T, "at least 40 draws"),
        (lambda fit: fit.means("arm", draws=True).assign(x="a"), "'x' must be numbers"),
        (lambda fit: fit.means("arm", draws=True).shift(), "missing or infinite in 1 draw"),
        (lambda fit: {"a": np.ones(50), "b": np.ones(60)}, "same number of draws"),
        (lambda fit: fit.means("arm", draws=True) > 0.5, "its probability"),
        (lambda fit: fit, "a row for each draw"),
    ],
)
def test_table_that_holds_no_draws_is_rejected(logistic, convert, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.summarise_draws(convert(logistic))
