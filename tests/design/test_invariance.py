"""The design does not depend on how the same rows are stored, split, counted or passed on."""

import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import ogive
from design.design_helpers import build_design, make_table
from ogive import OgiveError

STREAMABLE = [
    "y ~ x * a + flag + C(k)",
    "y ~ scale(x) + poly(z, 3):b + I(x - mean(x)):I(z / sd(z))",
    "y ~ bs(x, knots=[2, 3]) + cr(z, knots=[0], constraints='center') + I(max(x) - x):a",
    "scale(y) ~ scale(log(x - min(x) + 1)) + I(a == 'q') + C(a, contr.sum):z + (1 + x | b/k)",
]
FORMULAS = [*STREAMABLE, "y ~ bs(x, df=6) + cr(z, df=4) + I(x > median(x))"]


def assert_same_design(built, expected):
    assert built.names == expected.names
    assert built.design.group_levels == expected.design.group_levels
    for name, profile in expected.design.profiles.items():
        assert built.design.profiles[name] == replace(profile, typical=pytest.approx(profile.typical))


@pytest.mark.parametrize("formula", FORMULAS)
def test_weights_equal_repeated_rows(formula):
    data = make_table().assign(w=np.resize([1, 0, 3, 2, 7], 60))
    weighted, repeated = (
        build_design(formula, data, weights="w"),
        build_design(formula, data.loc[data.index.repeat(data.w)]),
    )
    assert_same_design(weighted, repeated)
    np.testing.assert_allclose(
        weighted.matrix.repeat(data.w[data.w > 0], axis=0), repeated.matrix, atol=1e-11
    )


@pytest.mark.parametrize("weight", [-1, 0.5, np.inf])
def test_weights_are_counts(weight):
    with pytest.raises(OgiveError, match=f"'w' .*whole number.* is {weight} in row 4"):
        build_design("y ~ x", make_table().assign(w=np.where(np.arange(60) == 4, weight, 1)), weights="w")


TYPES = {
    "nullable": pd.DataFrame.convert_dtypes,
    "arrow-backed": lambda data: data.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda data: data.astype(object),
    "categorical": lambda data: data.astype({"a": "category", "b": "category"}),
    "odd index": lambda data: data.set_axis(["same"] * len(data)),
    "arrow": pa.Table.from_pandas,
    "polars": pl.from_pandas,
    "dict": lambda data: data.to_dict("list"),
}


@pytest.mark.parametrize("convert", TYPES.values(), ids=TYPES)
def test_every_type_of_table(convert):
    data = make_table().astype({"flag": object})
    for row, name in enumerate(["x", "a", "flag", "k"]):
        data[name] = data[name].where(data.index != row, None)
    formula = "y ~ scale(x) * a + flag + C(k) + (1 | b)"
    built, expected = build_design(formula, convert(data)), build_design(formula, make_table()[4:])
    assert_same_design(built, expected)
    np.testing.assert_array_equal(built.matrix, expected.matrix)
    assert built.notes == [
        "Left out 4 rows with missing values: 1 in 'x', 1 in 'a', 1 in 'flag' and 1 in 'k'. "
        "That is 7% of the rows."
    ]


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize("rows", [60, 12_000])
def test_the_callers_table_is_unchanged(rows):
    data = make_table(rows).assign(a=lambda d: d.a + " ", n=2.0)
    before = data.copy(deep=True)
    fit = ogive.fit(
        "y ~ x:z + scale(x) + a + offset(z)", data, family="gaussian", weights="n", draws=40, seed=1
    )
    fit.predict(data[:5])
    pd.testing.assert_frame_equal(data, before, check_exact=True)


@pytest.mark.parametrize("formula", FORMULAS)
def test_a_row_codes_the_same_alone_and_after_pickling(formula):
    data, built = make_table(), build_design(formula)
    copy = replace(built, design=pickle.loads(pickle.dumps(built.design)))
    for row in range(0, 60, 7):
        np.testing.assert_allclose(
            copy.code_rows(data[row : row + 1]), built.matrix[[row]], rtol=0, atol=1e-13
        )
    assert built.code_rows(data[:0]).shape == (0, len(built.names))


@pytest.mark.parametrize(
    ("formula", "values"),
    [
        ("y ~ I(s == 'Yes')", ["yes", "Yes", "NO", "no"]),
        ("y ~ s", ["YES", "no", "yes"]),
        ("y ~ C(s)", [*"Yyz"]),
    ],
)
def test_the_case_of_a_label_is_read_the_same_in_any_batch(formula, values):
    data = make_table().assign(s=np.resize(values, 60))
    built = build_design(formula, data)
    for rows in ([0], [1], [2], [0, 1]):
        np.testing.assert_array_equal(built.code_rows(data.iloc[rows]), built.matrix[rows])


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize("formula", [*FORMULAS, "y ~ . - z", "y ~ . + log(w)"])
def test_a_loaded_fit_predicts_as_before(formula, tmp_path):
    data = make_table().assign(w=np.resize([1, 2, 3], 60))
    fit = ogive.fit(formula, data, weights="w", draws=40, seed=1)
    fit.save(tmp_path / "fit.ogive")
    np.testing.assert_array_equal(
        ogive.load(tmp_path / "fit.ogive").predict_draws(data), fit.predict_draws(data)
    )


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize(
    "damage", [None, "text", 1e300, 10**400, [], [[1.0] * 3] * 300, {"df": 10**9}], ids=type
)
def test_a_damaged_transform_gives_a_message_or_finite_numbers(damage):
    built = build_design("y ~ scale(x) + poly(z, 2) + bs(x, df=5) + cr(z, df=3, constraints='center')")
    states = built.design.states
    for label, state in states.items():
        for damaged in [damage, *(state | {key: damage} for key in [*state, "df", "_state"])]:
            design = replace(built.design, states=states | {label: damaged})
            try:
                matrix = replace(built, design=design).code_rows(make_table())
            except OgiveError as error:
                assert label in str(error)
            else:
                assert matrix.shape == built.matrix.shape
                assert np.isfinite(matrix).all()


def test_a_saved_formula_cannot_run_code(tmp_path):
    ogive.fit("y ~ x", make_table(), seed=1).save(tmp_path / "fit.ogive")
    with zipfile.ZipFile(tmp_path / "fit.ogive") as old, zipfile.ZipFile(tmp_path / "bad.ogive", "w") as new:
        saved = json.loads(old.read("fit.json")) | {"formula": f"y ~ I(open('{tmp_path}/made', 'w'))"}
        for name in old.namelist():
            new.writestr(name, json.dumps(saved) if name == "fit.json" else old.read(name))
    with pytest.raises(OgiveError, match="no formula function 'open'"):
        ogive.load(tmp_path / "bad.ogive")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize("formula", STREAMABLE)
def test_partitions_that_are_sorted_empty_or_differently_typed(formula):
    data = make_table().sort_values(["a", "k"], ascending=False)
    parts = [
        data[:0].astype(object),
        data[:7].astype({"k": float}),
        data[7:30].astype({"k": str, "flag": "boolean"}),
        data[:3].assign(y=np.nan, a=np.nan),
        data[30:].astype({"a": "category"}),
    ]
    built, expected = build_design(formula, parts), build_design(formula, data)
    assert built.names == expected.names
    assert built.design.group_levels == expected.design.group_levels
    np.testing.assert_allclose(built.matrix, expected.matrix, atol=1e-11)
    np.testing.assert_allclose(built.y, expected.y, atol=1e-11)


def test_numbers_that_are_text_in_one_partition_stay_numbers():
    data = make_table()
    built = build_design("y ~ k", [data[:30], data[30:].astype({"k": str})])
    assert_same_design(built, build_design("y ~ k"))
    np.testing.assert_array_equal(built.matrix[:, 1], data.k)


def test_a_stray_word_in_one_partition_is_found():
    data = make_table()
    with pytest.raises(OgiveError, match="'x' holds numbers, but 'lost' in row 59"):
        build_design("y ~ x", [data[:59], data[59:].assign(x="lost")])


def test_categories_that_differ_between_partitions_stay_categories():
    data = make_table().assign(k=np.arange(60) // 3)
    parts = [part.astype({"k": "category"}) for part in (data[30:], data[:30])]
    assert build_design("y ~ k", parts).names == ["Intercept", *(f"k[T.{k}]" for k in range(1, 20))]


@pytest.mark.parametrize(
    ("formula", "passes"),
    [
        ("log(y + 9) ~ log(x) * a + C(k) + I(b == 'u') + (1 | a/b)", 1),
        ("y ~ scale(x) + center(z) + bs(k, knots=[3])", 1),
        ("y ~ I(x - mean(x)) + I(z / max(z))", 2),
        ("y ~ poly(x, 2)", 2),
    ],
)
def test_passes_over_a_partitioned_table(formula, passes):
    assert build_design(formula, [make_table(), make_table()]).pass_count == passes


@pytest.mark.parametrize("term", ["bs(x, df=5)", "cr(x, df=4)", "median(x)"])
def test_quantiles_of_partitions_are_refused_by_name(term):
    with pytest.raises(OgiveError, match="quantiles") as error:
        build_design(f"y ~ {term}", [make_table(), make_table()])
    assert term in str(error.value)
