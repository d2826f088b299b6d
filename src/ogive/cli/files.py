"""Open a subcommand's inputs, and validate its output paths."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ogive
from ogive import progress
from ogive.cli.options import ReadingOptions, parse_label_options, split_items
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.output import validate_output_path
from ogive.text import escape_controls
lazy from ogive.fitted import Fit
lazy from ogive.tables.cluster import connect_scheduler
lazy from ogive.tables.directories import is_included, list_files
lazy from ogive.tables.partitioned import Data, PartitionedSource, list_paths


@contextmanager
def open_table(data: str | list[str], reading: ReadingOptions) -> Iterator[Data]:
    """Yield the table, connected to the Dask scheduler if `reading` names one."""
    options: dict[str, Any] = asdict(reading)
    scheduler = options.pop("scheduler")
    if reading.arms:
        pairs = (text.partition("=") for text in reading.arms)
        options["arms"] = {name.strip(): split_items([columns]) for name, _, columns in pairs}
    progress.set_stage("Reading the data")
    paths: Any = data
    if options.pop("pool") and isinstance(data, str) and not (paths := list_files(data)):
        raise OgiveError("--pool needs a directory or quoted glob, with a file for each imputed table.")
    table = ogive.read(paths, **options)
    if scheduler and not isinstance(table, PartitionedSource):
        raise OgiveError("--scheduler needs a folder or glob of files, which its workers can share out.")
    with connect_scheduler(scheduler) if scheduler else nullcontext():
        yield table


def check_outputs(outputs: Sequence[Path | None], data: str, table: Data, *other_inputs: Path) -> None:
    """Raise, before any computation, if `outputs` coincide, overwrite an input or become part of one."""
    # Standard input may be redirected from an output path.
    inputs: list[str | Path] = [*list_paths(table), *other_inputs, *["/dev/stdin"] * (data == "-")]
    targets = [validate_output_path(path, inputs) for path in outputs if path]
    for target in targets:
        if targets.count(target) > 1:
            raise OgiveError(
                f"Two outputs would be written to {escape_controls(target.name)}. Choose another name."
            )
        if is_included(target, data):
            raise OgiveError(
                f"{escape_controls(target.name)} would become part of the input {escape_controls(data)}. "
                "Write it elsewhere."
            )


@contextmanager
def open_fit(
    fit: Path, data: str | None, reading: ReadingOptions, label: list[str] | None, output: Path | None
) -> Iterator[Fit]:
    """Yield the saved `fit`, with `data` if given. `output` must not overwrite either."""
    with nullcontext() if data is None else open_table(data, reading) as table:
        if data is not None and table is not None:
            check_outputs([output], data, table, fit)
        elif output:
            validate_output_path(output, [fit])
        yield apply_labels([ogive.load(fit, table)], label)[0]


def apply_labels(fits: list[Fit], label: list[str] | None) -> list[Fit]:
    labels = parse_label_options(label)
    if unknown_keys := [key for key in labels if not any(fit._result.resolve_label_key(key) for fit in fits)]:
        raise create_unknown_name_error(
            "variable to label called", unknown_keys[0], fits[0]._result.design.formula.variables
        )
    return [ogive.Fit(fit._result.with_labels(labels)) for fit in fits]
