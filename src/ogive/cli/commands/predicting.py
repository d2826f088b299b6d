"""Predict new rows from a saved fit."""

from pathlib import Path

from ogive.cli.files import check_outputs, open_fit, open_table
from ogive.cli.options import (
    DEFAULT_INTERVAL_OPTIONS,
    DEFAULT_READING_OPTIONS,
    IntervalOptions,
    OutcomeOption,
    OutputFormat,
    ReadingOptions,
    split_items,
)
from ogive.cli.presentation import present_sections
lazy from ogive.cli import sections
lazy from ogive.cli.predictions import Predictions


def predict(
    fit: Path,
    data: str,
    /,
    *,
    keep: list[str] | None = None,
    outcome: OutcomeOption = "modelled",
    typical_group: bool = False,
    fitted: str | None = None,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    output: Path | None = None,
    format: OutputFormat | None = None,
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Predict each row, with one interval for the fitted curve and one for a new outcome.

    For example: ogive predict wells.ogive new.csv --keep id --output out.csv

    Args:
        fit: A file from ogive fit --save.
        data: The rows to predict. A file, - for standard input, or with --output a folder or quoted glob.
        keep: Columns to copy beside the predictions, such as an id. Otherwise rows are counted from 1.
        outcome: observed for the column as recorded, such as y for log(y), or score for an expected score.
        typical_group: Predict for a group whose effects are zero, which needs no group column.
        fitted: The table that was fitted, which continuing a series of ar() or unstr() needs.
        intervals: Which credible intervals to show.
        output: Write to this .csv, .json or .parquet file. A folder or glob gives Parquet, a part at a time.
        format: table, unless the name of the output says otherwise.
        reading: How to read the table.
    """
    with (
        present_sections(format or "table", intervals.level) as page,
        open_table(data, reading) as table,
        open_fit(fit, fitted, reading, None, output) as loaded,
    ):
        check_outputs([output], data, table, fit)
        predictions = Predictions(
            loaded, table, split_items(keep) or [], intervals, not typical_group, outcome
        )
        if output:
            predictions.write_file(output, format)
        else:
            page.append(predictions.build_section())


def survival(
    fit: Path,
    data: str,
    /,
    *,
    times: list[str],
    incidence: bool = False,
    typical_group: bool = False,
    fitted: str | None = None,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    format: OutputFormat = "table",
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Show each row's probability of outlasting some times.

    For example: ogive survival trial.ogive patients.csv --times 365,1825

    Args:
        fit: A file from ogive fit --save.
        data: The rows to predict, which are counted from 1.
        times: In the outcome's units, such as 365,1825.
        incidence: Show the probability of an event by each time instead, for each competing cause.
        typical_group: Predict for a group whose effects are zero, which needs no group column.
        fitted: The table that was fitted, which continuing a series of ar() or unstr() needs.
        intervals: Which credible intervals to show.
        format: How to print the result.
        reading: How to read the table.
    """
    time_values = split_items(times) or []
    with (
        present_sections(format, intervals.level) as page,
        open_table(data, reading) as table,
        open_fit(fit, fitted, reading, None, None) as loaded,
    ):
        estimates = loaded.survival(
            table, time_values, groups=not typical_group, incidence=incidence, **intervals.keywords
        )
        page.append(sections.build_survival(estimates, len(time_values)))
