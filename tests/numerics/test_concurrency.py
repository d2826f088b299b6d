"""Worker threads, BLAS limits, and the resources that a container allows."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import ogive
from ogive.numerics import resources
from ogive.numerics.threads import configure_numerics, map_parallel


def get_blas_thread_counts():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def call_in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


@pytest.fixture
def two_blas_threads():
    limiter = call_in_thread(lambda: threadpool_limits(2, "blas"))  # a finished thread owns no limit
    yield
    call_in_thread(limiter.restore_original_limits)


def test_blas_is_limited_until_the_last_overlapping_context_exits(two_blas_threads):
    entered, may_exit = threading.Event(), threading.Event()

    def hold_limit():
        with configure_numerics():
            entered.set()
            may_exit.wait()
            return get_blas_thread_counts()

    with ThreadPoolExecutor(1) as pool:
        with configure_numerics():
            future = pool.submit(hold_limit)
            entered.wait()
        may_exit.set()
        assert future.result() == {1}
        assert get_blas_thread_counts() == {2}


def test_other_threads_can_set_limits_afterwards(two_blas_threads):
    with configure_numerics():
        pass
    for context in configure_numerics, lambda: threadpool_limits(1):

        def get_limited_counts(context=context):
            with context():
                return get_blas_thread_counts()

        assert call_in_thread(get_limited_counts) == {1}
    assert get_blas_thread_counts() == {2}


def test_first_fit_runs_in_a_thread_that_outlives_the_main_thread(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("y,g\n" + "".join(f"{row % 7},{row % 10}\n" for row in range(200)))
    script = f"""if True:
        import threading, ogive
        def fit():
            threading.main_thread().join()
            print(len(ogive.fit("y ~ (1 | g)", {str(path)!r}, seed=1, draws=400).group_effects()))
        threading.Thread(target=fit).start()
    """
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"}
    completed = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert completed.stdout.strip() == "10", completed.stderr


def test_methods_of_one_fit_give_the_same_results_concurrently():
    rng = np.random.default_rng(0)
    table = {"x": rng.normal(size=200), "y": rng.poisson(2, 200), "g": np.arange(200) % 10}
    methods = ["summary", "predict", "effects", "check", "explain"]
    serial, shared = (ogive.fit("y ~ x + (1 | g)", table, "poisson", seed=1, draws=1000) for _ in range(2))
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda name: str(getattr(shared, name)()), methods * 2))
    assert actual == [str(getattr(serial, name)()) for name in methods] * 2


def test_error_in_a_worker_reaches_the_caller(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "2")
    barrier = threading.Barrier(2, timeout=60)

    def fail_in_worker(_):
        barrier.wait()
        return 1 / (threading.current_thread().name != "ogive")

    with pytest.raises(ZeroDivisionError):
        map_parallel(fail_in_worker, [0, 1])


def test_few_tasks_share_the_idle_threads_among_their_own_tasks(monkeypatch):
    monkeypatch.setenv("NUMBA_NUM_THREADS", "6")
    barrier = threading.Barrier(4, timeout=60)
    results = map_parallel(lambda _: map_parallel(lambda _: barrier.wait(), range(2)), range(2))
    assert sorted(results[0] + results[1]) == [0, 1, 2, 3]


CGROUPS = {
    "version 2, in a container": ("0::/\n", {"cpu.max": "250000 100000", "memory.max": "123456"}),
    "version 2, limited by an ancestor": (
        "0::/job/step\n",
        {
            "job/cpu.max": "300000 100000",
            "job/memory.max": "123456",
            "job/step/cpu.max": "max 100000",
            "job/step/memory.max": "max",
        },
    ),
    "version 1, with the host's path not mounted": (
        "4:memory:/docker/a:b\n3:cpu,cpuacct:/docker/a:b\n2:cpuset:/\n0::/\n",
        {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}
        | {"memory/memory.limit_in_bytes": "123456"},
    ),
}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows reports no memory limit")
@pytest.mark.parametrize("layout", CGROUPS)
def test_control_group_limits_and_affinity_are_respected(tmp_path, monkeypatch, layout):
    membership, files = CGROUPS[layout]
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "_read_cpu_quota", resources._read_cpu_quota.__wrapped__)
    monkeypatch.delenv("NUMBA_NUM_THREADS", raising=False)
    for affinity_count, expected in (64, 3), (2, 2):
        monkeypatch.setattr(os, "process_cpu_count", lambda count=affinity_count: count)
        assert resources.get_thread_count() == expected
    assert resources.get_memory_limit() == 123456
