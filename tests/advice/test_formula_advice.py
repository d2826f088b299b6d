"""Errors about a formula or a family, whose advice must give the model that was meant."""

import re

import numpy as np
import pandas as pd
import pytest
from design.design_helpers import build_design, make_table
from scipy.special import expit

from advice.advice_helpers import assert_recovers, extract_formula, fit_model, get_error
from ogive.families import _ALIAS_ADVICE, get_family_class

DATA = make_table().assign(**{"w (kg)": lambda rows: rows.x, "g": lambda rows: rows.a})
x, z, k = (DATA[name].to_numpy(float) for name in "xzk")


def simulate_zeros(row_count=500):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, row_count))
    y = rng.poisson(np.exp(2 + 0.4 * x)) * (rng.random(row_count) > expit(z))
    return pd.DataFrame({"y": y, "x": x, "z": z})


@pytest.mark.parametrize(
    ("family", "advised_family", "slope"),
    [
        ("zero_inflated_poisson", "zero_inflated_poisson", "zi_z"),
        ("hurdle_poisson", "hurdle_poisson", "hu_z"),
        ("poisson", "zero_inflated_poisson", "zi_z"),
    ],
)
def test_second_part_becomes_formula_for_zeros(family, advised_family, slope):
    data = simulate_zeros()
    advised = extract_formula(get_error("y ~ x | z", data, family))
    assert_recovers(fit_model(advised, data, advised_family), {"x": 0.4, slope: 1})


@pytest.mark.parametrize("formula", ["y ~ x | a", "y ~ x | a | z ~ k"])
def test_second_part_of_linear_model_lists_its_meanings(formula):
    assert re.search(r"fixed effects.*absorb\(g\).*instruments, ogive cannot", get_error(formula, DATA))


def test_group_term_without_brackets_is_advised_brackets():
    message = get_error("y ~ x + 1 | a", DATA, "zero_inflated_poisson")
    assert "(1 | group)" in message and "zi" not in message


def compute_projection(matrix):
    return matrix @ np.linalg.pinv(matrix)


DUMMIES = pd.get_dummies(DATA.a).to_numpy(float)


@pytest.mark.parametrize(
    ("term", "advice", "advised_term", "expected_columns"),
    [
        ("x^2", "I(x^2)", "I(x^2)", [x**2]),
        ("`w (kg)`^2", "I(`w (kg)`^2)", "I(`w (kg)`^2)", [x**2]),
        ("x / 100", "I(x / 100)", "I(x / 100)", [x]),
        ("ln(x)", "log(x)", "log(x)", [np.log(x)]),
        ("k %% 2", "I(x % 2)", "I(k % 2)", [k % 2]),
        ("k %/% 2", "floor(x / 2)", "floor(k / 2)", [k // 2]),
        ("max(x, k)", "pmax(a, b)", "pmax(x, k)", [np.maximum(x, k)]),
        ("as.numeric(flag)", "I(1 * x)", "I(1 * flag)", [DATA.flag]),
        ("as.integer(x)", "floor(x)", "floor(x)", [np.trunc(x)]),
        ("as.character(a)", "C(x)", "C(a)", DUMMIES.T),
        ("ordered(a)", "C(g, contr.poly)", "C(g, contr.poly)", DUMMIES.T),
        ("interaction(a, b)", "a:b", "a:b", pd.get_dummies(DATA.a + DATA.b).to_numpy(float).T),
        ("cut(x, 2)", "I(x > 10)", "I(x > 3)", [x > 3]),
        ("I(z / np.std(z))", "sd(...)", "I(z / sd(z))", [z]),
    ],
)
def test_advised_term_spans_intended_columns(term, advice, advised_term, expected_columns):
    assert advice in get_error(f"y ~ {term}", DATA)
    expected = np.column_stack([np.ones(len(DATA)), *expected_columns])
    actual = build_design(f"y ~ {advised_term}", DATA).matrix
    np.testing.assert_allclose(compute_projection(actual), compute_projection(expected), atol=1e-8)


@pytest.mark.parametrize(
    ("term", "pattern", "function"),
    [
        ("ns(x, 4)", r"write (cr.*)\.", x),
        ("t2(x, z)", r"write (te.*)\.", x * z),
    ],
)
def test_advised_spline_has_full_rank_and_spans_polynomial(term, pattern, function):
    matrix = build_design(f"y ~ {re.search(pattern, get_error(f'y ~ {term}', DATA))[1]}", DATA).matrix
    assert np.linalg.matrix_rank(matrix) == matrix.shape[1]
    np.testing.assert_allclose(compute_projection(matrix) @ function, function, atol=1e-6)


@pytest.mark.parametrize(("term", "parameter"), [("s(a, bs='re')", "Intercept"), ("s(x, a, bs='re')", "x")])
def test_random_effect_smooth_becomes_group_term(term, parameter):
    advised = re.search(r"Write '(.*?)'", get_error(f"y ~ {term}", DATA))[1]
    [grouping] = build_design(f"y ~ {advised}", DATA).design.groupings
    assert grouping.sd_names == [f"sd({parameter} | a)"]


def test_reference_for_number_is_advised_factor_in_backticks():
    data, reference = DATA.rename(columns={"k": "dose (mg)"}), {"dose (mg)": 3}
    term = re.search(r"Write (.*)\.", get_error("y ~ `dose (mg)`", data, reference=reference))[1]
    names = fit_model(f"y ~ {term}", data, reference=reference).summary().index
    assert [name.rpartition("T.")[2] for name in names[1:4]] == ["1]", "2]", "10]"]


@pytest.mark.parametrize("name", _ALIAS_ADVICE)
def test_other_name_of_family_is_advised_existing_family_and_link(name):
    advice = dict(re.findall(r"(family|link)='(\w+)'", get_error("y ~ x", DATA, name)))
    links = [link.name for link in get_family_class(advice["family"]).links]
    assert advice.get("link", links[0]) in links
