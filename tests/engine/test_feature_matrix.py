"""A subset of `feature_matrix`, in which every family meets every kind of term, prior and response."""

from collections import Counter

import pytest
from feature_matrix import (
    DEPENDENCE_TERMS,
    FACTORS,
    FAST_METHODS,
    METHOD_RULES,
    METHODS,
    MODEL_RULES,
    PRIORS,
    SLOW_METHODS,
    Cell,
    assert_finite,
    build_covering_subset,
    find_rules,
    get_factor_levels,
    list_cells,
    run_cell,
    select_methods,
)

from ogive.plots.canvas import render_off_screen

CELLS, USAGE = build_covering_subset(), Counter()
FITTED_CELLS = [cell for cell in CELLS if not find_rules(MODEL_RULES, cell)]


def count_slow_methods(index, cell):
    """Only the few cells with known errors can run `plot_studies`, so those run more."""
    return 4 if cell.response == "known_errors" else int(index % 3 == 0)


# Each fast method runs in every second cell, so in several of each family.
METHODS_BY_CELL = {
    cell: [
        x
        for x in select_methods(cell, count_slow_methods(index, cell), USAGE)
        if x not in FAST_METHODS[index % 2 :: 2]
    ]
    for index, cell in enumerate(FITTED_CELLS)
}


def mark_slow_cell(cell):
    """Limits make a family compile all its kernels again."""
    is_slow = (
        cell in FITTED_CELLS and cell.has_limits and cell.family not in ("gaussian", "weibull", "poisson")
    )
    return pytest.param(cell, marks=[pytest.mark.slow] * is_slow, id=str(cell))


@pytest.mark.parametrize("cell", list(map(mark_slow_cell, CELLS)))
def test_cell_is_fitted_or_rejected_by_rule(cell):
    with render_off_screen():
        assert run_cell(cell, METHODS_BY_CELL.get(cell, [])) == (cell in FITTED_CELLS)


@pytest.mark.parametrize("term", DEPENDENCE_TERMS)
@pytest.mark.parametrize(
    "methods", [FAST_METHODS, pytest.param(SLOW_METHODS, marks=pytest.mark.slow)], ids=["fast", "slow"]
)
def test_every_method_works_with_a_dependence_term(term, methods):
    with render_off_screen():
        assert run_cell(Cell("gaussian", term, "default", "plain"), methods)


@pytest.mark.parametrize("rule", MODEL_RULES, ids=lambda rule: rule.pattern)
def test_each_rule_alone_rejects_a_cell(rule):
    assert not run_cell(next(cell for cell in list_cells() if find_rules(MODEL_RULES, cell) == [rule]), [])


def test_subset_covers_every_level_and_method():
    expected = set().union(*(get_factor_levels(cell) for cell in list_cells() if cell.family == "gaussian"))
    expected -= {("term", term) for term in DEPENDENCE_TERMS}
    for family in FACTORS["family"]:
        assert set().union(*(get_factor_levels(cell) for cell in CELLS if cell.family == family)) == expected
    assert {cell.prior for cell in FITTED_CELLS} == set(PRIORS)
    assert set(USAGE) == set(SLOW_METHODS) - {"plot_surface"}  # which needs a dependence term
    assert set(METHOD_RULES) <= set(METHODS)


@pytest.mark.parametrize("value", [float("nan"), "sd inf", "0.70 (0.70 to 0.70)", {"x": [float("inf")]}])
def test_invalid_result_is_detected(value):
    with pytest.raises(AssertionError):
        assert_finite(value)
