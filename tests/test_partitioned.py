"""A table in partitions gives the posterior of the whole table, in few passes."""

import json
import os
import pickle
import signal
import sys
import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import support
from distributed import Client, LocalCluster

import ogive
from ogive.cli.process import run_command
from ogive.tables import partitioned
from ogive.tables.directories import is_included

ROW_COUNT = 6000
MODELS = {
    "gaussian": "amount ~ x + g",
    "bernoulli": "event ~ x + g",
    "binomial": "successes | trials(n) ~ x + g",
    "poisson": "count ~ x + g + offset(log(n))",
    "negative_binomial": "spread ~ x + g",
    "student_t": "heavy ~ x + g",
    "gamma": "positive ~ x + g",
    "ordinal": "rating ~ x + g",
}
LAYOUTS = ["parquet", "parquet/*.parquet", "csv", "csv/*.csv", "hive", "row_groups"]


@pytest.fixture(scope="module")
def table():
    """Sorted, so that each partition lacks some levels."""
    rng = np.random.default_rng(0)
    x, g, n = (
        rng.normal(size=ROW_COUNT),
        np.repeat(["a", "b", "c"], ROW_COUNT // 3),
        rng.integers(1, 9, ROW_COUNT),
    )
    eta = 0.5 * x + 0.4 * (g == "b")
    columns = {
        "amount": eta + rng.normal(size=ROW_COUNT),
        "event": (eta + rng.logistic(size=ROW_COUNT) > 0).astype(int),
        "successes": rng.binomial(n, 1 / (1 + np.exp(-eta))),
        "count": rng.poisson(n * np.exp(eta)),
        "spread": rng.poisson(rng.gamma(2, np.exp(eta))),
        "heavy": eta + rng.standard_t(4, ROW_COUNT),
        "positive": rng.gamma(3, np.exp(eta)),
        "rating": np.digitize(eta + rng.logistic(size=ROW_COUNT), [-1, 1]),
    }
    return pd.DataFrame({"x": x, "g": g, "n": n, "site": np.arange(ROW_COUNT) % 10, **columns})


@pytest.fixture(scope="module")
def root(table, tmp_path_factory):
    root = tmp_path_factory.mktemp("tables")
    for name in "parquet", "csv", "row_groups":
        (root / name).mkdir()
    for index, rows in enumerate([slice(0), slice(1500), slice(1500, 4500), slice(0), slice(4500, None)]):
        table[rows].to_parquet(root / f"parquet/{index}.parquet")
        table[rows].to_csv(root / f"csv/{index}.csv", index=False)
    table.to_parquet(root / "hive", partition_cols=["g"])
    table.to_parquet(root / "row_groups/all.parquet", row_group_size=700)
    return root


@pytest.fixture(autouse=True)
def streaming(monkeypatch):
    """Small tables would otherwise be gathered into memory, and read as one partition."""
    monkeypatch.setattr("ogive.model.summary.SUBSAMPLE_ROW_COUNT", 1000)
    monkeypatch.setattr("ogive.tables.parquet.PARTITION_ROWS", 2000)
    monkeypatch.setattr(partitioned, "CHUNK_ROWS", 500)


@pytest.fixture
def passes(monkeypatch):
    """A list that records the number of partitions in each pass over the data."""
    partition_counts, compute_tasks = [], partitioned.compute_tasks
    monkeypatch.setattr(
        partitioned,
        "compute_tasks",
        lambda tasks: partition_counts.append(len(tasks)) or compute_tasks(tasks),
    )
    return partition_counts


def assert_same_posterior(fit, other):
    a, b = fit.summary(), other.summary()
    assert list(a.index) == list(b.index)
    for name in a.index[a["mean"].isna()]:
        support.assert_same_posterior(fit.draws[name], other.draws[name])
    a, b = a.dropna(), b.dropna()
    np.testing.assert_array_less(abs(a["mean"] - b["mean"]), 4.5 * np.hypot(a.mcse, b.mcse))
    np.testing.assert_array_less(abs(np.log(a.sd / b.sd)), 4.5 * np.sqrt(1 / a.ess_tail + 1 / b.ess_tail))


@pytest.mark.parametrize("family", MODELS)
@pytest.mark.parametrize("layout", ["parquet", "csv"])
@pytest.mark.slow
def test_every_family_in_few_passes(table, root, passes, family, layout):
    formula = MODELS[family]
    fit = ogive.fit(formula, root / layout, family, seed=1)
    assert len(passes) <= (2 if family == "gaussian" else 10)
    assert_same_posterior(fit, ogive.fit(formula, table, family, seed=2))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout(table, root, passes, layout):
    formula = "amount ~ poly(x, 2) + scale(n) + g"
    assert_same_posterior(ogive.fit(formula, root / layout, seed=1), ogive.fit(formula, table, seed=2))
    assert min(passes) >= 3


@pytest.mark.parametrize(
    ("write", "place"),
    [("to_csv", r"line 9 of .*second\.csv"), ("to_parquet", r"row 8 of .*second\.parquet")],
)
def test_a_bad_value_names_its_file(table, tmp_path, write, place):
    bad = table.assign(count=table["count"].mask(table.index == 7, -3))
    for name, part in ("first", table), ("second", bad):
        getattr(part, write)(tmp_path / f"{name}.{write[3:]}", index=False)
    with pytest.raises(ogive.OgiveError, match=place):
        ogive.fit("count ~ x", tmp_path, "poisson")


def test_a_bad_value_names_its_partition(table):
    bad = table.assign(count=table["count"].mask(table.index == 2500, -3))
    with pytest.raises(ogive.OgiveError, match="row 2500 of partition 1"):
        ogive.fit("count ~ x", dd.from_pandas(bad, npartitions=3), "poisson")


def test_a_transform_that_needs_quantiles_is_refused_by_name(root):
    with pytest.raises(ogive.OgiveError, match=r"bs\(x, df=5\).*partitioned"):
        ogive.fit("amount ~ bs(x, df=5)", root / "parquet")


def test_predict_is_lazy(table, root, monkeypatch):
    fit, opened, apply_steps = ogive.fit("event ~ x + g", table, draws=400), [], partitioned._apply_steps
    monkeypatch.setattr(
        partitioned, "_apply_steps", lambda *task: opened.append(task[1]) or apply_steps(*task)
    )
    monkeypatch.setattr(partitioned, "compute_tasks", pytest.fail)
    lazy = fit.predict(root / "row_groups")
    assert isinstance(lazy, dd.DataFrame) and not opened
    np.testing.assert_allclose(lazy.compute(), fit.predict(table))


@pytest.mark.parametrize("index", [None, "site", "g"])
def test_lazy_predictions_align_with_input_rows(table, tmp_path, index):
    for k in range(3):
        table[k::3].to_parquet(tmp_path / f"{k}.parquet", index=False)
    frame = dd.read_parquet(tmp_path)
    frame = frame.set_index(index) if index else frame
    fit = ogive.fit("amount ~ x", frame, draws=400)
    joined = frame.assign(p=fit.predict(frame)["mean"]).compute()
    np.testing.assert_allclose(joined["p"], fit.predict(joined)["mean"])


@pytest.mark.parametrize("opened", [str, dd.read_parquet])
def test_files_that_change_after_a_fit_are_noticed(table, tmp_path, opened):
    table.to_parquet(tmp_path / "0.parquet")
    fit = ogive.fit("amount ~ x", opened(tmp_path), draws=400)
    table.assign(x=table.x[::-1].to_numpy()).to_parquet(tmp_path / "0.parquet")
    with pytest.raises(ogive.OgiveError, match="has changed"):
        fit.effects()


def test_a_pickle_holds_only_the_columns_of_a_dask_table_that_were_used(table):
    frame = dd.from_pandas(table.assign(name="private"), npartitions=2)
    assert b"private" not in pickle.dumps(ogive.fit("amount ~ x", frame, draws=400))


@pytest.mark.parametrize("pattern", ["*/*.parquet", "**/*.parquet", "year=202?/*"])
def test_glob_keeps_hive_partition_columns(table, tmp_path, pattern):
    data = table.assign(year=2020 + table.site % 3)
    data.to_parquet(directory := tmp_path / "a [1]", partition_cols=["year"])
    fits = (ogive.fit("amount ~ x + year", source, seed=1) for source in (directory / pattern, data))
    assert_same_posterior(*fits)
    assert is_included(directory / "year=2020" / "new.parquet", directory / pattern)
    assert not is_included(tmp_path / "new.parquet", directory / pattern)


def test_effects_loo_and_check_stream(table, root, tmp_path, passes):
    ogive.fit("event ~ x + g", table, draws=1000, seed=1).save(tmp_path / "fit.ogive")
    in_memory, streamed = (ogive.load(tmp_path / "fit.ogive", data) for data in (table, root / "parquet"))
    passes.clear()
    pd.testing.assert_frame_equal(streamed.effects("x", by="g"), in_memory.effects("x", by="g"))
    np.testing.assert_allclose(streamed.loo().pointwise, in_memory.loo().pointwise)
    checks = streamed.check(), in_memory.check()
    assert checks[0].ok and list(checks[0].table.index) == list(checks[1].table.index)
    assert 3 <= len(passes) <= 8


def test_group_terms_warn_before_sampling(root, monkeypatch):
    monkeypatch.setattr("ogive.fitting.run_plan", pytest.fail)
    with pytest.raises(ogive.OgiveWarning, match="group terms"), warnings.catch_warnings(action="error"):
        ogive.fit("event ~ x + (1 | site)", root / "parquet")


@pytest.fixture(scope="module")
def cluster():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(**options) as cluster:
        yield cluster


def test_the_command_on_a_scheduler(root, cluster, capsys, monkeypatch):
    monkeypatch.chdir(root)  # which the workers do not share
    arguments = ["fit", "parquet", "amount ~ x", "--seed", "1", "--format", "json"]
    assert run_command([*arguments, "--scheduler", cluster.scheduler_address]) == 0
    assert cluster.scheduler.n_tasks > 0
    mean = json.loads(capsys.readouterr().out)["parameters"]["x"]["mean"]
    assert mean == pytest.approx(ogive.fit("amount ~ x", "parquet", seed=1).draws["x"].mean(), rel=1e-12)


def test_workers_without_ogive_are_an_error_rather_than_a_wait(root, cluster, capsys):
    with Client(cluster) as client:
        client.run(lambda: sys.modules.update({"ogive.api.fitting": None}))
        status = run_command(
            ["fit", str(root / "parquet"), "amount ~ x", "--scheduler", cluster.scheduler_address]
        )
        with client.as_current(), pytest.raises(ogive.OgiveError, match="cannot import ogive"):
            ogive.fit("amount ~ x", root / "parquet")
        client.run(lambda: sys.modules.pop("ogive.api.fitting"))
    assert status == 2 and "cannot import ogive" in capsys.readouterr().err


def test_a_worker_that_dies_changes_nothing(root, cluster, monkeypatch):
    fractions = []
    with Client(cluster) as client:
        expected = ogive.fit("event ~ x + g", root / "parquet", seed=1).draws
        worker_pid = min(client.run(os.getpid).values())

        def kill_worker(fraction):
            """Kill it in the third pass, while some of its results are still on the workers."""
            fractions.append(fraction)
            if len(fractions) == 13:
                os.kill(worker_pid, signal.SIGKILL)

        monkeypatch.setattr("ogive.progress.set_fraction", kill_worker)
        draws = ogive.fit("event ~ x + g", root / "parquet", seed=1).draws
        assert len(fractions) > 15 and worker_pid not in client.run(os.getpid).values()
    np.testing.assert_equal(draws, expected)
