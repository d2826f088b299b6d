"""Expected scores and linear predictors, as estimands of means, effects and predictions."""

from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import simulate_dataset

import ogive
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.averaging import Scenario
from ogive.results.estimand import Estimand
from ogive.results.group_scope import GroupScope

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


@cache
def fit_family(family, link="logit", group_sd=0.0):
    formula, table = simulate_dataset(family, link, group_sd=group_sd)
    return ogive.fit(formula, table, family, link=link, draws=400, seed=1), table


def compute_averages(fit, outcome, scenarios):
    result = fit._result
    quantity = Estimand.from_result(result, outcome=outcome).quantity
    averager = GroupScope.from_option(result, "population", (), quantity).build_averager()
    return averager.compute_averages(InMemoryPartition(result.data.sample_rows(1000)), scenarios, {})[()]


@pytest.mark.parametrize(("family", "group_sd"), [("ordinal", 0.0), ("ordinal", 0.7), ("categorical", 0.0)])
def test_a_score_is_the_weighted_sum_of_the_probabilities(family, group_sd):
    fit, _ = fit_family(family, group_sd=group_sd)
    levels = fit._result.family.levels
    scores = np.arange(len(levels)) ** 2 - 1.5
    scenarios = [*(Scenario({"x": x}) for x in np.linspace(-1, 1, 6)), Scenario({}, "x")]
    actual = compute_averages(fit, dict(zip(levels, scores, strict=True)), scenarios)
    assert_allclose(actual[:, 0], scores @ compute_averages(fit, "modelled", scenarios), atol=1e-9)


def test_scores_of_a_binary_outcome_shift_its_means_but_not_its_slopes():
    fit, _ = fit_family("bernoulli")
    scenarios = [Scenario({}), Scenario({}, "x")]
    mean, slope = compute_averages(fit, "modelled", scenarios)
    scores = dict(zip(fit._result.family.levels, [10, 7], strict=True))
    assert_allclose(compute_averages(fit, scores, scenarios), [10 - 3 * mean, -3 * slope])


@pytest.mark.parametrize(
    ("levels", "expected"), [([0, 2.5, 10], (0, 2.5, 10)), (["low", "5", "high"], (1, 2, 3))]
)
def test_default_scores_are_the_levels_if_all_are_numbers(levels, expected):
    result = ogive.fit("y ~ 1", {"y": levels * 5}, "ordinal", order=levels, draws=400, seed=1)._result
    estimand = Estimand.from_result(result, outcome="score")
    assert estimand.quantity.scores == expected
    assert not (estimand.by_level or estimand.is_probability or estimand.is_modelled_mean)
    top_two = Estimand.from_result(result, outcome=dict(zip(levels, [False, True, True], strict=True)))
    assert top_two.is_probability and top_two.subject == f"y = {levels[1]} or {levels[2]}"


def test_invalid_scores_are_rejected():
    fit, _ = fit_family("ordinal")
    scores = {level: k for k, level in enumerate(fit._result.family.levels)}
    first = next(iter(scores))
    for outcome, message in [
        ({first: 1}, "needs a score for every level"),
        (scores | {"other": 1}, "no level of 'y'"),
        (scores | {first: np.nan}, "finite number"),
        (dict.fromkeys(scores, 1), "same score"),
        (["score"], "choice of outcome"),
    ]:
        with pytest.raises(ogive.OgiveError, match=message):
            fit.means(outcome=outcome)
    with pytest.raises(ogive.OgiveError, match="has no levels"):
        fit_family("poisson", "log")[0].means(outcome="score")
    with pytest.raises(ogive.OgiveError, match="have no order"):
        ogive.fit("y ~ 1", {"y": list("abc") * 5}, "categorical", draws=400, seed=1).means(outcome="score")


@pytest.mark.parametrize(
    ("family", "link", "group_sd"),
    [("ordinal", "logit", 0.7), ("categorical", "logit", 0.0), ("poisson", "log", 0.0)],
)
def test_the_link_estimand_is_the_linear_predictor(family, link, group_sd):
    fit, table = fit_family(family, link, group_sd)
    low, high = (
        np.atleast_2d(fit.predict_draws(table.assign(x=x), "link", groups=False).mean(axis=1).T)
        for x in (0, 1)
    )
    actual = compute_averages(fit, "link", [Scenario({"x": 0.0}), Scenario({"x": 1.0}), Scenario({}, "x")])
    assert_allclose(actual, [low, high, high - low], atol=1e-7)
    assert Estimand.from_result(fit._result, outcome="link").by_level == (family == "categorical")


def test_a_zero_exposure_leaves_link_effects_finite():
    table = {"y": [0, 3, 1, 4, 9, 6], "t": [0, 1, 1, 2, 2, 2], "f": list("aaabbb")}
    fit = ogive.fit("y ~ f + offset(log(t))", table, "poisson", draws=400, seed=1)
    [[first], [second]] = compute_averages(fit, "link", [Scenario({"f": "a"}), Scenario({"f": "b"})])
    assert_allclose(second - first, np.ravel(fit.draws["f[T.b]"]), atol=1e-12)


def test_a_predicted_score_has_both_intervals():
    fit, table = fit_family("ordinal", group_sd=0.7)
    new, scores = table[:6].assign(g=[0, 1, 2, 3, 4, 99]), np.array([5.0, -1.0, 2.0])
    outcome = dict(zip(fit._result.family.levels, scores, strict=True))
    predictions, probabilities = (
        fit.predict(new, 0.5, outcome=outcome),
        fit.predict(new).iloc[:, ::3].to_numpy(),
    )
    assert_allclose(predictions["mean"], probabilities @ scores)
    assert_allclose(fit.predict_draws(new, outcome=outcome, seed=1), fit.predict_draws(new, seed=1) @ scores)
    assert_allclose(
        predictions.outcome_sd[:5] ** 2, (probabilities @ scores**2 - predictions["mean"] ** 2)[:5]
    )
    expected = [
        np.quantile(scores, [0.25, 0.75], weights=p, method="inverted_cdf") for p in probabilities[:5]
    ]
    assert_allclose(predictions[["outcome_lower", "outcome_upper"]][:5], expected)
    codes = fit.predict_draws(new, "outcome", seed=1).astype(int)
    assert_allclose(fit.predict_draws(new, "outcome", outcome=outcome, seed=1), scores[codes])
    assert "The scores are 5 for" in predictions.attrs["caption"]
    with pytest.raises(ogive.OgiveError, match="applies to the scales"):
        fit.predict_draws(new, "link", outcome="score")
