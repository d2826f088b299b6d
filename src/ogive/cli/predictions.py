"""Predictions with row identifiers, for printing or for an output file."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from pathlib import Path

import pandas as pd
import pyarrow as pa
lazy from pyarrow.parquet import ParquetWriter

from ogive.cli.formats import Section, flatten_index, render_sections
from ogive.cli.options import IntervalOptions, OutcomeOption, OutputFormat
from ogive.cli.screen import Screen
from ogive.cli.sections import TextColumns, build_captioned_section
from ogive.errors import OgiveError
from ogive.fitted import Fit
from ogive.output import validate_suffix, write_atomically
from ogive.results.frames import get_interval
from ogive.results.printout import format_interval, format_point_estimate
from ogive.tables.cluster import stream_results
from ogive.tables.directories import PARQUET_SUFFIXES
from ogive.tables.partitioned import Data, PartitionedSource
from ogive.tables.table import Use
from ogive.text import escape_controls, format_probability, quote_value

_FORMATS_BY_SUFFIX: dict[str, OutputFormat] = {".csv": "csv", ".json": "json", ".txt": "table"}


@dataclass(frozen=True)
class Predictions:
    fit: Fit
    source: Data
    keep: Sequence[str]
    intervals: IntervalOptions
    groups: bool
    outcome: OutcomeOption = "modelled"

    def build_section(self) -> Section:
        if isinstance(self.source, PartitionedSource):
            raise OgiveError(
                "Predictions for a folder or glob go to Parquet: add --output predictions.parquet."
            )
        return _build_section(next(self._predict_partitions()))

    def write_file(self, path: Path, format: OutputFormat | None) -> None:
        suffix = path.suffix.lower()
        if format:
            validate_suffix(
                path,
                [
                    *(
                        extension
                        for extension, extension_format in _FORMATS_BY_SUFFIX.items()
                        if extension_format in (format, "table")
                    ),
                    "",
                ],
            )
        if suffix in PARQUET_SUFFIXES:
            self._write_parquet(path)
        elif format := format or _FORMATS_BY_SUFFIX.get(suffix):
            section = self.build_section()
            text = render_sections([section], format, section.table.attrs["notes"], Screen())  # type: ignore[union-attr]
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(text.encode())
        else:
            raise OgiveError(f"End {escape_controls(path)} in .csv, .json or .parquet, or give --format.")

    def _predict_partitions(self) -> Iterator[pd.DataFrame]:
        """Yield each partition's predictions in order, indexed by the `keep` columns or by row number."""
        uses = dict.fromkeys(self.keep, Use("verbatim"))
        predict = partial(
            self.fit.predict, self.source, groups=self.groups, outcome=self.outcome, **self.intervals.keywords
        )
        if isinstance(self.source, PartitionedSource):
            kept_partitions = self.source.read(uses).to_delayed() if uses else repeat(None)
            parts = stream_results(list(zip(predict().to_delayed(), kept_partitions, strict=False)))
        else:
            table = self.source.read(uses) if uses else None
            parts = iter([(predict(), table)])
        row_count = 0
        for part, table in parts:
            row_numbers = pd.RangeIndex(row_count + 1, (row_count := row_count + len(part)) + 1, name="row")
            yield part.set_axis(pd.MultiIndex.from_frame(table.frame) if table else row_numbers)

    def _write_parquet(self, path: Path) -> None:
        with write_atomically(path) as temporary_path, ExitStack() as stack:
            writer = None
            for part in self._predict_partitions():
                table = pa.Table.from_pandas(flatten_index(part), preserve_index=False)
                if len(table):
                    writer = writer or stack.enter_context(ParquetWriter(temporary_path, table.schema))
                    try:
                        writer.write_table(table.cast(writer.schema))
                    except pa.ArrowException as error:
                        names = ", ".join(map(quote_value, self.keep))
                        raise OgiveError(f"The files differ in the type of {names}.") from error
            if writer is None:
                raise OgiveError("There are no rows to predict.")


def _build_section(table: pd.DataFrame) -> Section:
    def format_columns() -> TextColumns:
        percentage, columns = get_interval(table).prefix, []
        if "mean" in table:
            mean, curve = _format_estimates(table, "mean", "mean_lower", "mean_upper")
            outcome = _format_intervals(table["outcome_lower"], table["outcome_upper"])
            columns = [
                ("mean", mean),
                (f"{percentage} for the curve", curve),
                (f"{percentage} for a new outcome", outcome),
            ]
        for name in table.columns:
            if name.startswith("p_in_rope"):
                columns.append((name, ["" if math.isnan(p) else format_probability(p) for p in table[name]]))
            elif name.endswith("]"):
                texts = zip(*_format_estimates(table, name, f"{name}_lower", f"{name}_upper"), strict=True)
                columns.append(
                    (f"{name} ({percentage} interval)", [f"{a} ({b})" if b else a for a, b in texts])
                )
        return columns

    # Text output joins each pair of bounds into one column.
    screen_caption = table.attrs["caption"].replace("mean_lower to mean_upper", "The first range")
    screen_caption = screen_caption.replace("outcome_lower to outcome_upper", "the second")
    return build_captioned_section("predictions", table, format_columns, screen_caption=screen_caption)


def _format_estimates(
    table: pd.DataFrame, centre: str, lower: str, upper: str
) -> tuple[list[str], list[str]]:
    """Return the formatted centres and intervals. Each centre's precision depends on its interval."""
    medians = table["median"] if "median" in table else table[centre]
    rows = zip(table[centre].tolist(), medians.tolist(), (table[upper] - table[lower]).tolist(), strict=True)
    centres = [
        "missing" if math.isnan(median) else format_point_estimate(mean, median, width)
        for mean, median, width in rows
    ]
    return centres, _format_intervals(table[lower], table[upper])


def _format_intervals(lower: pd.Series, upper: pd.Series) -> list[str]:
    are_integers = not (pd.concat([lower, upper]) % 1).any()
    format_bounds: Callable[[float, float], str] = (
        "{:,.0f} to {:,.0f}".format if are_integers else format_interval
    )
    return [
        "" if math.isnan(a) else format_bounds(a, b)
        for a, b in zip(lower.tolist(), upper.tolist(), strict=True)
    ]
