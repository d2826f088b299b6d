"""Tables in memory."""

from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from ogive.errors import OgiveError
from ogive.tables import ReadOptions, open_table
from ogive.tables.columns import format_label

DATA = {
    "k": [1, 2, None],
    "x": [0.5, None, 1.5],
    "g": [" b", "NA", None],
    "ok": [True, None, False],
    "day": [date(2024, 1, 31), None, date(2024, 2, 1)],
    "price": [Decimal("0.10"), None, Decimal("2.30")],
}
EXPECTED = DATA | {
    "day": ["2024-01-31", None, "2024-02-01"],
    "price": [0.1, None, 2.3],
}
FORMS = {
    "dict": lambda: DATA,
    "dict of polars series": lambda: pl.DataFrame(DATA).to_dict(),
    "pandas": lambda: pd.DataFrame(DATA),
    "objects": lambda: pd.DataFrame(DATA, dtype=object),
    "nullable": lambda: pd.DataFrame(DATA).convert_dtypes(),
    "Arrow types": lambda: pa.table(DATA).to_pandas(types_mapper=pd.ArrowDtype),
    "repeated index": lambda: pd.DataFrame(DATA, index=["a", "a", "b"]),
    "Arrow": lambda: pa.table(DATA),
    "record batch": lambda: pa.record_batch(DATA),
    "polars": lambda: pl.DataFrame(DATA),
    "lazy polars": lambda: pl.LazyFrame(DATA),
}


@pytest.mark.parametrize("options", [ReadOptions(), ReadOptions(missing="unused")])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_table(values, form, options):
    source = open_table(FORMS[form](), options)
    table = source.read(source.columns)
    found = values(table)
    assert found | {"day": [day and format_label(day) for day in found["day"]]} == EXPECTED
    assert table.frame.price.dtype == float and table.frame.ok.dtype.kind == "b"
    assert source.read([]).frame.shape == (3, 0)
    with pytest.raises(OgiveError, match="Did you mean 'price'"):
        source.read(["prize"])


@pytest.mark.parametrize(
    "data",
    [
        pd.DataFrame({"g": pd.Categorical(["a", "z"], ["z", "a"])}),
        pl.DataFrame({"g": ["a", "z"]}, schema={"g": pl.Enum(["z", "a"])}),
        pa.table({"g": pa.DictionaryArray.from_arrays([1, 0], ["z", "a"])}),
    ],
)
def test_a_declared_order_of_levels_is_kept(data):
    column = open_table(data).read(["g"]).frame.g
    assert (list(column), list(column.cat.categories)) == (["a", "z"], ["z", "a"])


def test_a_polars_categorical_has_no_order():
    column = open_table(pl.DataFrame({"g": ["z", "a"]}, schema={"g": pl.Categorical})).read(["g"]).frame.g
    assert list(column.astype("category").cat.categories) == ["a", "z"]


def test_odd_names_and_the_index(values):
    source = open_table(pd.DataFrame([[1, 2, 3, 4]], columns=[0, "a", "a", ("b", "c")], index=["Ann"]))
    table = source.read(["b_c", "0"])
    assert (values(table), table.locate_row(0)) == ({"b_c": [4], "0": [1]}, "row Ann")
    with pytest.raises(OgiveError, match="2 columns called 'a'"):
        source.read(["a"])


def test_rarer_pandas_types(values):
    data = {
        "sparse": pd.arrays.SparseArray([0.0, 2.0]),
        "month": pd.period_range("2024-01", periods=2, freq="M"),
        "mixed": [1.5, "oops"],
        "one": 7,
    }
    assert values(open_table(data).read(list(data))) == {
        "sparse": [0, 2],
        "month": [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-01")],
        "mixed": ["1.5", "oops"],
        "one": [7, 7],
    }


@pytest.mark.parametrize("rows", [3, 20_000])
def test_a_pandas_table_and_what_was_read_stay_apart(rows):
    data = pd.DataFrame({"x": np.zeros(rows), 5: pd.array([1] * rows, "Int64")})
    before = data.copy()
    frame = open_table(data).read(["x", "5"]).frame
    frame.loc[1, ["x", "5"]] = 8
    pd.testing.assert_frame_equal(data, before)
    data.loc[0, ["x", 5]] = 9
    assert frame.loc[0].tolist() == [0, 1]


@pytest.mark.parametrize("wrap", [dict, pa.table, pl.DataFrame])
def test_a_later_change_to_an_array_is_not_seen(wrap):
    array = np.zeros(3)
    frame = open_table(wrap({"x": array})).read(["x"]).frame
    array[0] = 1
    assert frame.x.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"x": [1, 2], "z": [1]}, "'x' has 2 values and 'z' has 1 value"),
        ({"x": pd.Series([1], [0]), "z": pd.Series([1], [1])}, "different indexes"),
        ({"x": np.zeros((2, 2))}, "Cannot read column 'x'"),
        ({"x": [[1], [2]]}, "'x' holds lists"),
        ({"x": [1j]}, "'x' holds complex numbers"),
        ([1, 2], "not list"),
        (None, "not NoneType"),
    ],
)
def test_faults_are_named(data, cause):
    with pytest.raises(OgiveError, match=cause):
        open_table(data).read(["x"])
