"""Resized designs keep their balance, whatever the order of the rows."""

import itertools

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from ogive.design.without_outcome import remove_outcome
from ogive.formula.formula import parse_formula
from ogive.power.resizing import resize_design
from ogive.results.data import FittedData
from ogive.tables.columns import as_labels
from ogive.tables.partitioned import open_data


def resize_table(text, table, row_count):
    formula = remove_outcome(parse_formula(text, ["y", *table]))
    cases = FittedData.from_source(open_data(table), formula.variable_uses, None).cases.partition
    columns = resize_design(cases, formula, row_count).columns
    labels = {name: as_labels(column) for name, column in columns.items()}
    return pd.DataFrame({name: np.array(x.names)[x.codes] for name, x in labels.items()})


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=4), st.integers(4, 300), st.integers(0, 99))
def test_arms_keep_their_shares_in_any_order(sizes, row_count, seed):
    arms = np.random.default_rng(seed).permutation(np.repeat(np.arange(len(sizes)), sizes))
    resized = resize_table("y ~ arm", {"arm": arms}, row_count)
    counts = np.bincount(resized["arm"].astype(int), minlength=len(sizes))
    assert counts.sum() == row_count
    assert np.abs(counts - np.array(sizes) * row_count / sum(sizes)).max() < 1


def test_half_of_a_factorial_is_orthogonal():
    table = pd.DataFrame(itertools.product([-1, 1], repeat=3), columns=list("abc"))
    for row_count in 4, 12:
        matrix = resize_table("y ~ a + b + c", table, row_count).astype(float).assign(one=1).to_numpy()
        np.testing.assert_array_equal(matrix.T @ matrix, row_count * np.eye(4))


def test_arms_stay_equal_beside_a_factor_with_many_levels():
    table = pd.DataFrame(itertools.product(range(10), [0, 1]), columns=["site", "arm"])
    resized = resize_table("y ~ C(site) + arm", table, 30)
    assert set(resized["arm"].value_counts()) == {15} and set(resized["site"].value_counts()) == {3}


def test_a_continuous_predictor_keeps_its_spread_in_each_arm():
    table = {"x": np.tile(np.arange(64.0), 2), "arm": np.repeat([0, 1], 64)}
    by_arm = resize_table("y ~ x + arm", table, 50).astype(float).groupby("arm")["x"]
    np.testing.assert_allclose(by_arm.agg(["size", "mean", "std"]), [[25, 31.5, 18.8]] * 2, atol=0.3)


def test_groups_are_copied_whole_with_their_nested_groups():
    rows = np.arange(24)
    table = {"school": rows // 6, "room": rows // 3, "item": rows % 3, "arm": rows // 12}
    resized = resize_table("y ~ arm + (1 | school) + (1 | room) + (1 | item)", table, 61)
    assert resized[["school", "room", "item"]].nunique().tolist() == [10, 20, 3]
    assert set(resized["school"].value_counts()) == {6} and set(resized["arm"].value_counts()) == {30}
