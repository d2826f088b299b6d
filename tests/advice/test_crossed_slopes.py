"""With several group terms, the comparison of slopes iterates, and agrees with an exact factorisation."""

import numpy as np
import pandas as pd
import pytest

from advice.advice_helpers import fit_model
from ogive.checking import linearised
from ogive.checking.replicates import load_all_rows
from ogive.checking.within_between import compare_slopes
from ogive.numerics import conjugate_gradients


def simulate_crossed(row_count=600):
    rng = np.random.default_rng(0)
    a, b, u = rng.integers(0, 40, row_count), rng.integers(0, 20, row_count), rng.normal(size=(3, 40))
    x, inner = rng.normal(size=row_count) + u[0, a] + 2, 4 * a + b % 4
    eta = x - 2 + 1.5 * u[0, a] + u[1, a] + 0.3 * u[2, a] * x + rng.normal(size=20)[b]
    outcomes = {"y": eta + rng.normal(size=row_count), "yes": 1 * (eta + rng.logistic(size=row_count) > 0)}
    return pd.DataFrame({"a": a, "b": b, "inner": inner, "x": x, **outcomes})


def compare_fitted_slopes(fit):
    [pair] = compare_slopes(fit._result, load_all_rows(fit._result)).pairs
    return np.array([pair.within, pair.between])


def assert_same_intervals(actual, expected):
    """The variance is estimated to 10%, so an end may differ by 5% of the margin."""
    np.testing.assert_array_less(
        np.abs(actual - expected).max(axis=1), 0.05 * (expected[:, 2] - expected[:, 0])
    )


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + (1 | a) + (1 | b)",
        "yes ~ x + (1 | a) + (1 | b)",
        "y ~ x + (1 + x | a) + (1 | b)",
        "y ~ x + (1 + x | a) + (1 + x | inner)",
    ],
)
@pytest.mark.slow
def test_iterative_intervals_equal_factorised_ones(formula, monkeypatch):
    fit, build_equations = fit_model(formula, simulate_crossed()), linearised.LinearisedModel.build_equations
    actual = compare_fitted_slopes(fit)
    monkeypatch.setattr(
        linearised.LinearisedModel,
        "build_equations",
        lambda model, columns: build_equations(model, columns)._replace(is_iterative=False),
    )
    assert_same_intervals(actual, compare_fitted_slopes(fit))


def test_crossed_terms_are_factorised_only_if_iteration_fails(monkeypatch):
    fit = fit_model("y ~ x + (1 | a) + (1 | b)", simulate_crossed())
    with monkeypatch.context() as patch:
        patch.delattr(linearised, "splu")
        expected = compare_fitted_slopes(fit)
    monkeypatch.setattr(conjugate_gradients, "MAX_ITERATIONS", 1)
    assert_same_intervals(compare_fitted_slopes(fit), expected)
