import io
import socket
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ogive

READERS = {"csv": pd.read_csv, "parquet": pd.read_parquet}


@pytest.fixture
def folder(table, tmp_path):
    (tmp_path / "parts").mkdir()
    table_with_ids = table.assign(id=[f"{k:04d}" for k in range(200)])
    for index, rows in enumerate([slice(0), slice(120), slice(120, 200)]):
        table_with_ids[rows].to_csv(tmp_path / f"parts/{index}.csv", index=False)
    return table_with_ids


def test_predict_prints_the_librarys_table(command, saved):
    result = command("predict", "fit.ogive", "data.csv", "--level", 0.5, "--format", "csv")
    printed = pd.read_csv(io.StringIO(result.out), index_col="row")
    assert list(printed.index) == list(range(1, 201))
    np.testing.assert_allclose(printed, saved.predict(level=0.5))
    assert "50% interval for one new outcome" in result.err


def test_predict_names_both_uncertainties(command, saved):
    output = command("predict", "fit.ogive", "data.csv").out
    assert "95% for the curve" in output and "95% for a new outcome" in output and "_lower" not in output


def test_predict_preserves_ids_and_rows_with_missing_values(command, saved):
    Path("new.csv").write_text("mean,x,band\n007,1,<65\n1.50,,<65\n")
    rows = command("predict", "fit.ogive", "new.csv", "--keep", "mean", "--format", "json").json[
        "predictions"
    ]
    assert [row["mean_"] for row in rows] == ["007", "1.50"]
    assert rows[0]["mean"] == pytest.approx(3, abs=4 * rows[0]["mean_sd"]) and rows[1]["mean"] is None


@pytest.mark.parametrize("format", ["table", "csv", "json"])
def test_a_table_without_rows(command, saved, format):
    Path("new.csv").write_text("x,band\n")
    result = command("predict", "fit.ogive", "new.csv", "--format", format)
    assert result.status == 0 and "mean" in result.out


@pytest.mark.parametrize("suffix", READERS)
def test_output_takes_its_format_from_its_name(command, saved, suffix):
    assert command("predict", "fit.ogive", "data.csv", "--output", f"out.{suffix}")[:2] == (0, "")
    np.testing.assert_allclose(READERS[suffix](f"out.{suffix}").set_index("row"), saved.predict())


@pytest.mark.parametrize("data", ["parts", "parts/*.csv"])
def test_directory_or_glob_gives_parquet(command, saved, folder, data):
    assert command("predict", "fit.ogive", data, "--keep", "id", "--output", "out.parquet").status == 0
    written = pd.read_parquet("out.parquet")
    assert list(written.pop("id")) == list(folder.id)
    np.testing.assert_allclose(written, saved.predict())


def test_a_failure_half_way_leaves_the_old_output(command, saved, folder, tmp_path):
    folder.assign(band="unheard of").to_csv("parts/9.csv", index=False)
    Path("out.parquet").write_text("old")
    before = set(tmp_path.iterdir())
    result = command("predict", "fit.ogive", "parts", "--output", "out.parquet")
    assert result.status == 2 and "9.csv" in result.err
    assert Path("out.parquet").read_text() == "old" and set(tmp_path.iterdir()) == before


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["data.csv", "--output", "fit.ogive"], "is an input"),
        (["data.csv", "--output", "data.csv"], "is an input"),
        (["data.csv", "--output", "out.xlsx"], ".csv, .json or .parquet"),
        (["data.csv", "--keep", "id"], "no column 'id'"),
        (["parts"], "--output predictions.parquet"),
        (["parts", "--output", "parts/out.parquet"], "part of the input"),
        (["parts/*", "--output", "parts/out.parquet"], "part of the input"),
        (["parts/**/*", "--output", "parts/out.parquet"], "part of the input"),
    ],
)
def test_predict_refuses(command, saved, folder, words, message):
    result = command("predict", "fit.ogive", *words)
    assert result.status == 2 and message in result.err


def test_an_ordinal_prediction_shows_each_level(command, table):
    command(
        "fit", "data.csv", "grade ~ x", "--family", "ordinal", "--order", "low,mid,high", "--save", "o.ogive"
    )
    output = command("predict", "o.ogive", "data.csv").out
    assert all(f"p[{level}] (95% interval)" in output for level in ("low", "mid", "high"))


def test_effects(command, saved):
    arguments = "x", "--values", "-1,1", "--by", "site", "--at", "band=<65,>=65", "--format", "json"
    printed = pd.DataFrame(command("effects", "fit.ogive", "data.csv", *arguments).json["effects"])
    assert (
        list(printed) == ["effect", "site", "band", "mean", "sd", "lower", "upper", "p_positive"]
        and len(printed) == 16
    )
    np.testing.assert_allclose(printed["mean"], 2 * saved.draws["x"].mean())


def test_a_typical_group(command, table):
    command("fit", "data.csv", "y ~ x + (1 | site)", "--save", "g.ogive")
    Path("new.csv").write_text("x\n0\n")
    row = command("predict", "g.ogive", "new.csv", "--typical-group", "--format", "json").json["predictions"][
        0
    ]
    assert row["mean"] == pytest.approx(ogive.load("g.ogive").draws["Intercept"].mean())
    assert "in a typical group" in " ".join(
        command("effects", "g.ogive", "data.csv", "--typical-group").out.split()
    )


def test_a_failed_check_exits_with_0(command, table):
    table.assign(y=table.y + 3 * table.x**2).to_csv("curved.csv", index=False)
    command("fit", "curved.csv", "y ~ x", "--seed", 1, "--save", "c.ogive")
    printed = command("check", "c.ogive", "curved.csv", "--format", "json").json
    assert printed["ok"] is False and printed["checks"]["curve in x"]["ok"] is False
    assert "misses a curve in x" in command("check", "c.ogive", "curved.csv").out
    assert "not the data that were fitted" in command("check", "c.ogive", "data.csv").err


def test_compare_reads_standard_input_once(command, saved, monkeypatch):
    command("fit", "data.csv", "y ~ band", "--save", "poor.ogive")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("data.csv").read_bytes())))
    models = command("compare", "poor.ogive", "fit.ogive", "--data", "-", "--format", "json").json["models"]
    assert list(models) == ["fit.ogive", "poor.ogive"]
    assert models["fit.ogive"]["elpd"] == pytest.approx(saved.loo().elpd)


def test_an_unreachable_scheduler(command, folder, monkeypatch):
    monkeypatch.setattr("ogive.tables.cluster.CONNECT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening_socket.getsockname()[1]}"
        result = command("fit", "parts", "y ~ x", "--scheduler", address)
    assert result.status == 2 and f"Cannot reach a Dask scheduler at {address}" in result.err


def test_without_dask(command, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "dask", None)
    result = command("fit", "parts", "y ~ x")
    assert result.status == 2 and 'pip install ".[dask]"' in result.err
