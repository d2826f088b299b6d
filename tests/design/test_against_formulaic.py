"""The columns are formulaic's: the same names, order and values."""

import formulaic
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from design.design_helpers import build_design, make_table

DATA = make_table().astype({"a": object, "b": object})
FACTORS = [
    *("x", "z", "a", "b", "flag", "C(k)", "np.log(x)", "I(x * z + 1)", "{z / 2}", "scale(z)", "center(x)"),
    *("standardize(x)", "C(a, contr.sum)", "C(k, contr.helmert)", "C(k, contr.poly)", "C(a, contr.diff)"),
    *("C(a, contr.SAS)", "C(a, contr.treatment(base='q'))", "C(b, levels=['v', 'u'])"),
    *("poly(x, 3)", "poly(z, 2, raw=True)", "bs(x, df=5)", "bs(z, knots=[0], degree=2)"),
    *("bs(x, df=4, include_intercept=True)", "cr(x, df=3, constraints='center')"),
    "cc(z, df=3, constraints='center')",
]


def combine_operands(operands):
    pairs = st.tuples(operands, st.sampled_from(["+", "+", "*", ":", "/"]), operands).map(" ".join)
    return pairs | pairs.map("({})".format)


def assert_matches(right_side):
    expected, built = formulaic.model_matrix(right_side, DATA), build_design(f"y ~ {right_side}", DATA)
    assert built.names == list(expected.columns)
    np.testing.assert_allclose(built.matrix, expected.to_numpy(float), rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("factor", FACTORS)
@pytest.mark.parametrize("intercept", ["1", "0"])
def test_each_factor(factor, intercept):
    assert_matches(f"{intercept} + {factor}")


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.recursive(st.sampled_from(FACTORS), combine_operands, max_leaves=4),
    st.sampled_from(["{}", "0 + {}", "{} - 1"]),
)
def test_random_transforms(terms, form):
    assert_matches(form.format(terms))


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.lists(st.sampled_from(["a", "b", "C(k)", "x", "z"]), min_size=1, max_size=4),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from(["1", "0"]),
)
def test_random_interactions_with_any_margins_missing(terms, intercept):
    assert_matches(" + ".join([intercept, *map(":".join, terms)]))


@pytest.mark.parametrize(
    "right_side",
    [
        *("(a + b + x)^2", "(z + a + b + x)**3 - a:b", "(a + b) / x", "a / b / x", "a * b - a", "x + -1"),
        *("-1 + a", "0 + x + 1", "x - 0", "a + b %in% a", "b:a + a:b", "(a * b)^2:x", "x * x", "1"),
    ],
)
def test_operators(right_side):
    assert_matches(right_side)


@pytest.mark.parametrize("spline", ["cr(x, df=4)", "cc(x, df=4)"])
def test_a_cubic_spline_drops_a_column_beside_an_intercept(spline):
    assert_matches(f"0 + {spline}")
    built = build_design(f"y ~ {spline}")
    assert built.names == ["Intercept", *(f"{spline}[{k}]" for k in (2, 3, 4))]
    both = np.hstack([built.matrix, build_design(f"y ~ 0 + {spline}").matrix])
    assert np.linalg.matrix_rank(built.matrix) == np.linalg.matrix_rank(both) == 4
