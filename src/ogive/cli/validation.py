"""The sections and files of `ogive validate`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ogive.checking import classification
from ogive.checking.cross_validation import CrossValidation
from ogive.checking.loo import Loo
from ogive.checking.row_locations import RowLocations
from ogive.checking.validation import Validation
from ogive.cli.formats import Section, flatten_index, render_sections
from ogive.cli.screen import Screen
from ogive.cli.sections import TextColumns, build_captioned_section, build_statistics
from ogive.fitted import Fit
from ogive.fitted.classification import ClassificationMethods
from ogive.numerics.intervals import DEFAULT_INTERVAL
from ogive.output import IMAGE_SUFFIXES, validate_suffix, write_atomically
from ogive.tables.partitioned import Data, read_partitions
from ogive.tables.table import Use
from ogive.text import format_estimate, format_number

TABLE_SUFFIXES = (".csv", ".json", ".parquet")


def validate_suffixes(tables: Sequence[Path | None], figures: Sequence[Path | None]) -> None:
    for paths, suffixes in (tables, TABLE_SUFFIXES), (figures, IMAGE_SUFFIXES):
        for path in filter(None, paths):
            validate_suffix(path, suffixes)


def validate_classification(fit: Fit, threshold: float) -> None:
    """Raise before the refits, if the classification would."""
    classification.validate_classification(fit._result.family, threshold)


def build_scores(result: Validation) -> Section:
    values = {"elpd": result.elpd, "se": result.se}
    caption = "elpd is the log probability of the held-out outcomes, and se its standard error."
    if isinstance(result, Loo):
        values["p_eff"] = result.p_eff
        caption += " p_eff is the effective number of parameters."
    name = "cross_validation" if isinstance(result, CrossValidation) else "new_rows"
    return _build_score_section("loo" if isinstance(result, Loo) else name, result.scores, values, caption)


def build_classification(subject: ClassificationMethods, threshold: float) -> list[Section]:
    return [
        _build_score_section("classification", subject.score_classification(threshold), {}, ""),
        build_statistics("confusion", subject.compute_confusion_matrix(threshold), by_name=True),
    ]


def _build_score_section(name: str, scores: pd.Series, values: dict[str, float], suffix: str) -> Section:
    """`values` precede the `scores`, and have no intervals. `suffix` ends the caption."""
    values = values | {str(key): value for key, value in scores.items()}
    bounds = {bound: [scores.attrs[bound].get(key, np.nan) for key in values] for bound in ("lower", "upper")}
    table = pd.DataFrame({"value": values.values()} | bounds, pd.Index(list(values), name="measure"))
    table.attrs["caption"] = f"{scores.attrs['caption']} {suffix}".strip()

    def format_row(value: float, lower: float, upper: float) -> tuple[str, str]:
        if np.isnan(lower):
            return "undefined" if np.isnan(value) else format_number(value), ""
        centre, *limits = format_estimate(value, lower, upper)
        return centre, " to ".join(limits)

    def format_columns() -> TextColumns:
        centres, intervals = zip(*(format_row(*row) for row in table.to_numpy().tolist()), strict=True)
        return [("value", list(centres)), (f"{DEFAULT_INTERVAL.prefix} interval", list(intervals))]

    return build_captioned_section(name, table, format_columns, by_name=True)


def read_kept_columns(source: Data, names: Sequence[str]) -> pd.DataFrame | None:
    uses = dict.fromkeys(names, Use("verbatim"))
    return pd.concat(read_partitions(source, uses).collect(lambda table: table.frame)) if uses else None


def write_predictions(result: Validation, kept_columns: pd.DataFrame | None, path: Path) -> None:
    """Rows are identified by `kept_columns`, or else counted from 1."""
    positions = result._locations.predicted
    index = (
        pd.Index(positions + 1, name="row")
        if kept_columns is None
        else pd.MultiIndex.from_frame(kept_columns.iloc[positions])
    )
    _write_table("predictions", result.predictions.set_axis(index), path)


def write_log_likelihood(fit: Fit, new_data: Data | None, path: Path) -> None:
    """The file has a line for each draw, and a column for each row, named by its number counted from 1."""
    values = fit.compute_log_likelihood(new_data)
    positions = (
        RowLocations.from_result(fit._result).fitted if new_data is None else np.arange(values.shape[1])
    )
    table = pd.DataFrame(
        values, pd.RangeIndex(len(values), name="draw"), [f"row {k + 1}" for k in positions], copy=False
    )
    table.attrs["caption"] = "The log-likelihood of one observation of each row, in each draw."
    _write_table("log_likelihood", table, path)


def _write_table(name: str, table: pd.DataFrame, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        if (suffix := validate_suffix(path, TABLE_SUFFIXES)) == ".parquet":
            flatten_index(table).to_parquet(temporary_path, index=False)
            return
        section = build_captioned_section(name, table, list)
        text = render_sections(
            [section], "csv" if suffix == ".csv" else "json", table.attrs.get("notes", []), Screen()
        )
        temporary_path.write_bytes(text.encode())
