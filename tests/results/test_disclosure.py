"""Pickles and exports hold nothing but the fitted rows of the model's columns."""

import copy
import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")

ROW_COUNT = 40
SECRET_NUMBER = 987654.321
OPTIONS = {"complete": "diagnosis", "frequency_weights": "count", "draws": 400, "seed": 1}
ARROW_DICTIONARY = pd.ArrowDtype(pa.dictionary(pa.int32(), pa.string()))


def build_table():
    """Rows 0, 1 and 2 are dropped for a missing outcome, a zero weight and a missing diagnosis."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(ROW_COUNT, 2)), columns=["x", "y"])
    table = table.assign(g=np.resize(["a", "b"], ROW_COUNT), count=1, diagnosis="SECRET", unused="SECRET")
    table["id"] = [f"row {k}" for k in range(ROW_COUNT)]
    table.loc[:2, ["g", "id"]], table.loc[:2, "x"] = "SECRET", SECRET_NUMBER
    table.loc[0, "y"], table.loc[1, "count"], table.loc[2, "diagnosis"] = np.nan, 0, None
    table.attrs["comment"] = "SECRET"
    return table


def assert_no_secret(content):
    assert b"SECRET" not in content and np.float64(SECRET_NUMBER).tobytes() not in content


CONVERSIONS = {
    "strings": lambda table: table.set_index("id"),
    "objects": lambda table: table.astype({"g": object, "id": object}).set_index("id"),
    "categories": lambda table: table.astype({"g": "category", "id": "category"}).set_index("id"),
    "multi-index": lambda table: table.astype({"id": "category"}).set_index(["id", "x"], drop=False),
    "slice": lambda table: table.astype({"g": "category"}).set_index("id").iloc[3:],
    "repeated labels": lambda table: table.set_axis(np.arange(ROW_COUNT) // 3),
    "arrow dictionary": lambda table: table.astype(dict.fromkeys(["g", "id"], ARROW_DICTIONARY)).set_index(
        "id"
    ),
    "arrow slice": lambda table: pa.table(table).slice(3),
    "dask": lambda table: dd.from_pandas(table, npartitions=2),
}


@pytest.mark.parametrize("kind", CONVERSIONS)
def test_pickle_holds_only_fitted_rows_and_gives_same_results(kind):
    fit = ogive.fit("y ~ x + g", CONVERSIONS[kind](build_table()), **OPTIONS)
    assert_no_secret(content := pickle.dumps(fit))
    restored = copy.deepcopy(pickle.loads(content))
    pd.testing.assert_frame_equal(restored.effects(), fit.effects())
    assert restored.residuals().to_dict() == fit.residuals().to_dict()
    assert ogive.compare({"original": fit, "restored": restored})["elpd_diff"].tolist() == [0, 0]


def test_restored_fit_predicts_fitted_rows():
    fit = ogive.fit("y ~ x + g", table := build_table().set_index("id"), **OPTIONS)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).predict(), fit.predict(table.iloc[3:]))


def test_no_output_quotes_column_named_only_in_complete(tmp_path):
    table = build_table().assign(diagnosis=[f"${k + 7000:,}" for k in range(ROW_COUNT)]).drop(index=2)
    pyreadstat.write_dta(table, tmp_path / "table.dta", column_labels={"diagnosis": "SECRET"})
    fit = ogive.fit("y ~ x + g", tmp_path / "table.dta", **OPTIONS)
    fit.save(path := tmp_path / "fit.ogive")
    for content in pickle.dumps(fit), path.read_bytes(), pickle.dumps(fit.to_arviz()):
        assert_no_secret(content)
        assert b"$7,0" not in content


@pytest.mark.parametrize(
    ("outcome", "expected"),
    [("sigma", "sigma"), ("draw", "draw_"), ("g level", "g level"), ("(a/b)", "_(a÷b)")],
)
def test_to_arviz_gives_every_variable_a_distinct_valid_name(outcome, expected):
    predictors = ["chain", "chain_", "a/b", "a÷b", "Intercept | g"]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(ROW_COUNT, 6)), columns=[outcome, *predictors])
    fit = ogive.fit(f"`{outcome}` ~ . + (1 | g)", table.assign(g=np.arange(ROW_COUNT) % 5), draws=400, seed=1)
    exported = fit.to_arviz()
    for name, exported_name in zip(
        predictors, ["chain__", "chain_", "a÷b_", "a÷b", "Intercept | g"], strict=True
    ):
        np.testing.assert_array_equal(exported.posterior[exported_name], fit.draws[name])
    assert exported.posterior["Intercept | g_"].dims == ("chain", "draw", "g level")
    assert exported.log_likelihood[expected].dims == ("chain", "draw", "observation")
    np.testing.assert_array_equal(exported.observed_data[expected], table[outcome])
