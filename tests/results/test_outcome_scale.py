"""Comparisons of models whose outcomes are different transformations of one column."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ogive
from ogive.checking.outcome_scale import compute_log_jacobian

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.normal(size=60), "n": RNG.uniform(1, 2, 60), "w": RNG.integers(1, 4, 60)})
TABLE["y"] = Y = np.exp(0.4 * TABLE.x + RNG.normal(-2, 0.5, 60)).to_numpy()


@pytest.mark.parametrize(
    ("outcome", "derivative"),
    [
        ("log10(y)", 1 / Y / np.log(10)),
        ("log(y, 3)", 1 / Y / np.log(3)),
        ("log1p(y / n)", 1 / (TABLE.n + Y)),
        ("sqrt(y)", 0.5 * Y**-0.5),
        ("cbrt(y)", Y ** (-2 / 3) / 3),
        ("I(1 / y)", Y**-2),
        ("log(y / (1 - y))", 1 / Y / (1 - Y)),
        ("asin(sqrt(y))", 0.5 / np.sqrt(Y * (1 - Y))),
        ("scale(y)", 1 / Y.std(ddof=1)),
    ],
)
def test_jacobian_matches_its_closed_form(outcome, derivative):
    result = ogive.fit(f"{outcome} ~ x", TABLE, draws=40, seed=1)._result
    assert_allclose(compute_log_jacobian(result, "y"), np.log(derivative), atol=1e-9)


@pytest.mark.parametrize("addition", ["", "| cens(c) + trunc(upper={limit})"])
def test_model_of_the_logarithm_equals_the_lognormal_model(addition):
    table = TABLE.assign(c=Y > 0.2, y=np.minimum(Y, 0.2)) if addition else TABLE
    options = {"frequency_weights": "w", "seed": 1}
    fits = {
        "log": ogive.fit(f"log(y) {addition.format(limit='log(2)')} ~ x", table, **options),
        "lognormal": ogive.fit(f"y {addition.format(limit=2)} ~ x", table, "lognormal", **options),
    }
    for comparison in ogive.compare(fits), ogive.compare(fits, folds=3):
        assert comparison["elpd_diff"].min() > -0.4 and "scale of 'y'" in comparison.verdict
    bayes_factor = ogive.bayes_factor(*fits.values())
    assert bayes_factor.log == pytest.approx(0, abs=0.05) and "Jacobian" in bayes_factor.verdict


@pytest.mark.parametrize(
    ("formula", "table", "message"),
    [
        ("sqrt(y) ~ x", TABLE.assign(y=np.append(Y[1:], 0)), "finite, nonzero derivative"),
        ("square(y - 0.15) ~ x", TABLE, "one-to-one"),
        ("minimum(y, 0.2) ~ x", TABLE, "one-to-one"),
        ("I(y - mean(y, by=w)) ~ x", TABLE, "one-to-one"),
        ("log(n) ~ x", TABLE, "different outcomes"),
    ],
)
def test_outcome_without_a_jacobian_is_rejected(formula, table, message):
    fits = {each: ogive.fit(each, table, draws=40, seed=1) for each in ("y ~ x", formula)}
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.compare(fits)


def test_density_of_a_logarithm_does_not_compare_with_probabilities():
    fits = {
        "log": ogive.fit("log(w) ~ x", TABLE, seed=1),
        "count": ogive.fit("w ~ x", TABLE, "poisson", seed=1),
    }
    with pytest.raises(ogive.OgiveError, match="probabilities of whole numbers and the other a density"):
        ogive.compare(fits)
