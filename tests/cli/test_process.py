"""Behaviour that requires a subprocess: imports, signals, pipes and locales."""

import os
import resource
import signal
import subprocess
import sys
from subprocess import PIPE

import numba
import pandas as pd

import ogive
from ogive.numerics.jit import compile_kernel

OGIVE = [sys.executable, "-m", "ogive"]


def test_help_imports_nothing_heavy():
    completed = subprocess.run(
        [sys.executable, "-X", "importtime", *OGIVE[1:], "fit", "--help"], capture_output=True
    )
    imported = {line.split(b"|")[-1].strip() for line in completed.stderr.splitlines()}
    assert b"--prior" in completed.stdout and b"cyclopts" in imported
    assert imported.isdisjoint([b"numpy", b"pandas", b"numba", b"pyarrow"])


def test_plain_fit_imports_no_optional_library(command, table):
    script = "import sys, ogive.cli; ogive.cli.main(); print(*sys.modules)"
    completed = subprocess.run(
        [sys.executable, "-c", script, "fit", "data.csv", "y ~ x"], capture_output=True
    )
    imported = set(completed.stdout.decode().splitlines()[-1].split())
    assert "numba" in imported
    assert imported.isdisjoint(["clevercsv", "formulaic", "scipy.optimize", "scipy.stats"])


def test_version(command):
    assert command("--version")[:2] == (0, f"{ogive.__version__}\n")


def test_broken_pipe_prints_no_error(saved):
    with subprocess.Popen([*OGIVE, "predict", "fit.ogive", "data.csv"], stdout=PIPE, stderr=PIPE) as process:
        process.stdout.close()
        error_lines = [line for line in process.stderr if not line.rstrip().endswith(b"...")]
    assert (process.returncode, error_lines) == (141, [])


def test_an_ascii_locale(command, table):
    table.assign(town=["Genève", "Zürich"] * 100).to_csv("data.csv", index=False)
    ascii_env = os.environ | {"PYTHONIOENCODING": "ascii"}
    completed = subprocess.run([*OGIVE, "fit", "data.csv", "y ~ town"], capture_output=True, env=ascii_env)
    assert completed.returncode == 0 and rb"town[T.Z\xfcrich]" in completed.stdout


def test_redirected_input_is_not_replaced(command, table, tmp_path):
    with (tmp_path / "data.csv").open() as data:
        completed = subprocess.run(
            [*OGIVE, "fit", "-", "y ~ x", "--save", "data.csv"], stdin=data, stderr=PIPE
        )
    assert completed.returncode == 2 and len(pd.read_csv("data.csv")) == 200


def test_ctrl_c_stops_the_first_compilation(command, table, tmp_path):
    arguments = [
        *OGIVE,
        "fit",
        "data.csv",
        "y ~ x + (1 | site)",
        "--family",
        "student_t",
        "--draws",
        "400000",
    ]
    empty_cache_env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    with subprocess.Popen(arguments, stdout=PIPE, stderr=PIPE, env=empty_cache_env) as process:
        assert any(b"Compiling" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        out, err = process.communicate()
    assert (process.returncode, out) == (130, b"") and b"Traceback" not in err


def test_sigterm_leaves_no_temporary_file(saved, tmp_path):
    blocking_script = (
        "import sys, time, numpy; from ogive.cli import main;"
        "numpy.lib.format.write_array = lambda *a, **k: (print('writing', flush=True), time.sleep(60));"
        "sys.exit(main())"
    )
    before = set(tmp_path.iterdir())
    arguments = [sys.executable, "-c", blocking_script, "fit", "data.csv", "y ~ x", "--save", "new.ogive"]
    with subprocess.Popen(arguments, stdout=PIPE, stderr=PIPE) as process:
        assert process.stdout.readline() and set(tmp_path.iterdir()) > before
        process.terminate()
    assert (process.returncode, set(tmp_path.iterdir())) == (143, before)


def test_unbuffered_output_that_is_cut_short_is_an_error(saved, tmp_path):
    with (tmp_path / "out.txt").open("wb") as out:
        completed = subprocess.run(
            [*OGIVE, "predict", "fit.ogive", "data.csv"],
            stdout=out,
            stderr=PIPE,
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000)),
        )
    assert completed.returncode == 2 and b"Error" in completed.stderr


def test_corrupt_or_unwritable_compile_cache_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert compile_kernel(double)(2) == 4
    for pattern in "*.nbc", "*.nbi":
        [file] = tmp_path.rglob(pattern)
        file.write_bytes(b"damaged")
        assert compile_kernel(double)(2) == 4 and file.read_bytes() != b"damaged"
    file.unlink()
    file.mkdir()
    assert compile_kernel(double)(2) == 4


def double(x):
    return 2 * x
