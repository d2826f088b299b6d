"""Shared benchmark utilities: process isolation, timing, peak memory, stored results and tables."""

import argparse
import ctypes
import gc
import json
import multiprocessing
import re
import statistics
import subprocess
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterable
from contextlib import redirect_stdout, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import psutil

OUTPUT_DIRECTORY = Path(__file__).parent / "out"
OGIVE_EXECUTABLE = Path(sys.executable).with_name("ogive")

Row = dict[str, Any]

_parent_connection: Connection | None = None


def time_call[T](call: Callable[[], T]) -> tuple[float, T]:
    start = time.perf_counter()
    value = call()
    return time.perf_counter() - start, value


def measure_median_seconds(call: Callable[[], object], repeat: int = 3) -> float:
    """Return the median time of `call`, excluding a first call, which may compile or import."""
    call()
    return statistics.median(time_call(call)[0] for _ in range(repeat))


def measure_call[T](call: Callable[[], T], repeat: int = 1) -> tuple[Row, T]:
    """Return the median time, and the last call's memory and value. Use in `run_isolated`, after warm-up."""
    times = []
    for _ in range(repeat):
        value = None
        gc.collect()
        # Freed memory that the allocator kept would hide part of what the call needs.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
        before = _read_peak_mb()
        seconds, value = time_call(call)
        times.append(seconds)
    peak = _read_peak_mb()
    return {"Seconds": statistics.median(times), "Peak, MB": peak, "Added, MB": peak - before}, value


def _read_peak_mb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6


def compare_times(peer: str, ogive_result: Row, peer_result: Row) -> Row:
    """Return the columns that compare the time of `peer` with ogive's."""
    columns = {f"{peer}, s": peer_result.get("Seconds", peer_result.get("error"))}
    if "Seconds" in ogive_result and "Seconds" in peer_result:
        columns["Times as fast"] = peer_result["Seconds"] / ogive_result["Seconds"]
    return columns


def compute_min_ess(fit: Any) -> float:
    return float(fit.summary()[["ess_bulk", "ess_tail"]].min(axis=None))


def run_program(*arguments: object, env: dict[str, str] | None = None, timeout: float | None = None) -> str:
    """Run a program to completion, and return its standard output."""
    completed = subprocess.run(
        [str(argument) for argument in arguments], env=env, capture_output=True, text=True, timeout=timeout
    )
    if completed.returncode:
        raise RuntimeError(
            f"{arguments[0]} exited with {completed.returncode}: {completed.stderr.strip()[-500:]}"
        )
    return completed.stdout


def run_isolated(function: Callable[..., Row], *args: object) -> Row:
    """Call `function` in a fresh process, so that no threads, caches or memory carry over.

    A failure returns `{"error": message}`, so that the other rows still run. A process that exceeds the
    limit from `set_timeout` is killed, and the result is `{"stopped_after": seconds}`.
    """
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_run_child, args=(sender, function, args))
    process.start()
    sender.close()
    timeout = None
    try:
        while receiver.poll(timeout):
            message = receiver.recv()
            if isinstance(message, dict):
                process.join(10)
                return message
            timeout = message
        return {"stopped_after": timeout}
    except EOFError:
        process.join()
        return {"error": f"the process died with status {process.exitcode}"}
    finally:
        if process.is_alive():
            for member in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    member.kill()
        process.join()


def set_timeout(seconds: float | None) -> None:
    """Within `run_isolated`, have the parent kill this process after `seconds`. None clears the timeout."""
    if _parent_connection is not None:
        _parent_connection.send(seconds)


def _run_child(parent: Connection, function: Callable[..., Row], args: tuple) -> None:
    global _parent_connection
    _parent_connection = parent
    warnings.simplefilter("ignore")
    try:
        with redirect_stdout(sys.stderr):  # standard output is for the tables
            parent.send(function(*args))
    except Exception as error:
        traceback.print_exc()
        parent.send({"error": f"{type(error).__name__}: {error}"})


def create_parser(doc: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(description=doc, formatter_class=argparse.RawDescriptionHelpFormatter)


def parse_shrink_option(doc: str | None) -> Callable[[int], int]:
    """Parse a command line whose one option is `--shrink`, and return a function that scales a size."""
    options = create_parser(doc)
    options.add_argument("--shrink", type=int, default=1, help="divide sizes by this, for a quick trial")
    shrink = options.parse_args().shrink
    return lambda size: max(size // shrink, 2)


def log_message(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def append_result(benchmark: str, row: Row) -> Row:
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with (OUTPUT_DIRECTORY / f"{benchmark}.jsonl").open("a") as file:
        print(json.dumps({"at": time.strftime("%Y-%m-%d %H:%M:%S"), **row}), file=file)
    return row


def read_results(benchmark: str) -> list[Row]:
    path = OUTPUT_DIRECTORY / f"{benchmark}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def format_cell(value: object) -> str:
    """Format a Markdown cell. Numbers have about three significant digits, and large ones no exponent."""
    if isinstance(value, int | float):
        return f"{value:,.0f}" if isinstance(value, int) or abs(value) >= 100 else f"{value:.3g}"
    return "" if value is None else " ".join(str(value).split()).replace("|", r"\|")


def print_table(title: str, rows: list[Row]) -> None:
    columns = list(dict.fromkeys(key for row in rows for key in row))
    numeric = [any(isinstance(row.get(key), int | float) for row in rows) for key in columns]
    lines = [columns, ["---:" if is_numeric else "---" for is_numeric in numeric]]
    lines += [[format_cell(row.get(key)) for key in columns] for row in rows]
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def report_results(benchmark: str, title: str, rows: Iterable[Row]) -> None:
    """Store each row as it arrives, then print them all."""
    log_message(f"{title} ...")
    print_table(title, [append_result(benchmark, row) for row in rows])
