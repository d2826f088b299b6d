"""Adjusted means, the effects that compare them, and summaries of draws."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from cyclopts import Parameter
lazy import pandas as pd

import ogive
from ogive.cli.files import check_outputs, open_table
from ogive.cli.options import (
    DEFAULT_INTERVAL_OPTIONS,
    DEFAULT_READING_OPTIONS,
    EffectScale,
    GroupChoice,
    IntervalOptions,
    OutcomeOption,
    OutputFormat,
    ReadingOptions,
    StringListOption,
    parse_at_options,
    parse_contrast_options,
    parse_groups,
    parse_per_options,
    parse_score_options,
    parse_times,
    split_items,
    validate_csv_output,
)
from ogive.cli.presentation import present_sections
from ogive.errors import OgiveError
from ogive.output import IMAGE_SUFFIXES, TABLE_SUFFIXES, validate_suffix
lazy from ogive.cli import sections
lazy from ogive.cli.formats import Section
lazy from ogive.plots.canvas import render_off_screen, save_figure
lazy from ogive.tables import Source, Use


@Parameter(name="*", group="What to average")
@dataclass(frozen=True, kw_only=True)
class AverageOptions:
    """What to average, and over which rows.

    Args:
        by: Columns within whose values to average.
        at: Values to hold a variable at, such as age=30,60. Repeat it for several variables.
        weights: The column that holds each row's weight, such as a census cell's number of people.
        new_rows: The table is not the one that was fitted.
        outcome: modelled is the formula's left side. observed is the column itself: y for log(y), and with
            its censoring and truncation. score is an ordinal outcome's expected score.
        score: A level's score, such as poor=0, for the expected score. Repeat it for each level.
        survival_at: Times, such as 365,730. In place of the mean, take the probability of outlasting each.
        restricted_to: Times. In place of the mean, take the restricted mean survival time up to each.
        incidence_at: Times. In place of the mean, take each cause's cumulative incidence at each.
        groups: Average over the population of groups, or over the fitted ones, or describe a typical one. If
            omitted, population. A grouping that is named, or that new rows hold, keeps its own effects.
        typical_group: Short for --groups typical: a group whose effects are zero.
    """

    by: list[str] | None = None
    at: list[str] | None = None
    weights: str | None = None
    new_rows: bool = False
    outcome: OutcomeOption | None = None
    score: StringListOption = None
    survival_at: list[str] | None = None
    restricted_to: list[str] | None = None
    incidence_at: list[str] | None = None
    groups: GroupChoice | None = None
    typical_group: bool = False

    @property
    def keywords(self) -> dict[str, Any]:
        if self.score and self.outcome not in (None, "score"):
            raise OgiveError(f"--score asks for the expected score, so it takes no --outcome {self.outcome}.")
        return {
            "by": split_items(self.by),
            "at": parse_at_options(self.at),
            "weights": self.weights,
            "outcome": parse_score_options(self.score) or self.outcome or "modelled",
            "survival_at": parse_times(self.survival_at),
            "restricted_to": parse_times(self.restricted_to),
            "incidence_at": parse_times(self.incidence_at),
            "groups": parse_groups(self.groups, "typical" if self.typical_group else None),
        }


@Parameter(name="*", group="Output")
@dataclass(frozen=True, kw_only=True)
class OutputOptions:
    """How to present a table of estimates.

    Args:
        explain: Add the result in plain sentences.
        output: Write a table for a paper (.docx, .tex, .html, .md or .csv), or a forest plot (.png, .pdf or
            .svg).
        format: How to print the result.
    """

    explain: bool = False
    output: Path | None = None
    format: OutputFormat = "table"

    def validate(self, draws: bool = False) -> None:
        if draws and (self.explain or self.output):
            raise OgiveError("--draws prints every draw, so it takes no --explain or --output.")
        validate_csv_output(self.format, 1, self.explain)
        if self.output:
            validate_suffix(self.output, [*TABLE_SUFFIXES, *IMAGE_SUFFIXES])

    def present_estimates(self, page: list[Section], name: str, estimates: pd.DataFrame) -> None:
        page.append(sections.build_estimates(name, estimates))
        if self.explain:
            page.append(sections.build_explanation(ogive.explain(estimates)))
        if self.output and self.output.suffix.lower() in TABLE_SUFFIXES:
            ogive.table(estimates).save(self.output)
        elif self.output:
            with render_off_screen():
                save_figure(ogive.plot(estimates), self.output)


DEFAULT_AVERAGE_OPTIONS, DEFAULT_OUTPUT_OPTIONS = AverageOptions(), OutputOptions()


def means(
    fit: Path,
    data: str,
    /,
    *variables: str,
    draws: bool = False,
    averaging: AverageOptions = DEFAULT_AVERAGE_OPTIONS,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    outputs: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Show the mean outcome with every row set to each value of some variables.

    For example: ogive means trial.ogive trial.csv arm --by sex

    Args:
        fit: A file from ogive fit --save.
        data: The rows to average over: the table that was fitted, or with --new-rows or --weights any other.
        variables: Predictors or grouping columns. If omitted, the rows stay as they are.
        draws: Print every draw, in place of their summary.
    """
    _run_method("means", fit, data, reading, averaging, intervals, outputs, variable=variables, draws=draws)


def effects(
    fit: Path,
    data: str,
    /,
    *variables: str,
    values: StringListOption = None,
    contrast: StringListOption = None,
    per: list[str] | None = None,
    scale: EffectScale = "difference",
    pairs: Literal["reference", "all"] = "reference",
    interaction: bool = False,
    draws: bool = False,
    averaging: AverageOptions = DEFAULT_AVERAGE_OPTIONS,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    outputs: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Show how the outcome changes with a predictor, on its own scale, with the others held fixed.

    For example: ogive effects wells.ogive wells.csv arsenic --at distance=10,100

    Args:
        fit: A file from ogive fit --save.
        data: The rows to average over: the table that was fitted, or with --new-rows or --weights any other.
        variables: Predictors. If omitted, all.
        values: Compare these values of the predictor with the first, such as 1,2,3, in place of a slope.
        contrast: A name, and a weight for each level in the order of ogive means, such as
            "treated vs control=-1,1/2,1/2". Repeat it for several.
        per: The change that a slope is for, such as distance=100. Repeat it for several variables.
        scale: Compare the means by their difference, their ratio or the ratio of their odds, or compare the
            linear predictor (link).
        pairs: Compare each level with the reference, or every pair.
        interaction: Compare the effect between the subgroups of --by, or else the values of --at.
        draws: Print every draw, in place of their summary.
    """
    options: dict[str, Any] = {"variable": variables, "values": split_items(values), "scale": scale}
    options |= {"contrasts": parse_contrast_options(contrast) or None, "per": parse_per_options(per)}
    options |= {"pairs": pairs, "interaction": interaction, "draws": draws}
    _run_method("effects", fit, data, reading, averaging, intervals, outputs, **options)


def rank(
    fit: Path,
    data: str,
    /,
    *variables: str,
    minimize: bool = False,
    averaging: AverageOptions = DEFAULT_AVERAGE_OPTIONS,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    outputs: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Show each level's probability of being the best, its expected loss, and the number needed to treat.

    For example: ogive rank trial.ogive trial.csv arm --minimize

    Args:
        fit: A file from ogive fit --save.
        data: The rows to average over: the table that was fitted, or with --new-rows or --weights any other.
        variables: A predictor or grouping column, or several.
        minimize: The lowest mean is the best, as for a risk of death.
    """
    options = {"variable": variables, "minimize": minimize}
    _run_method("rank_levels", fit, data, reading, averaging, intervals, outputs, **options)


def summarise(
    draws: str,
    /,
    *columns: str,
    scale: str = "value",
    ratio: bool = False,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    outputs: OutputOptions = DEFAULT_OUTPUT_OPTIONS,
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Summarise draws that you have computed, as a table, a forest plot or sentences.

    For example: ogive summarise costs.csv --scale "cost per patient" --explain

    Args:
        draws: A file with a row for each draw and a column for each quantity, or - for standard input.
        columns: Which to summarise. If omitted, all but one called draw.
        scale: What the draws measure, such as "risk ratio".
        ratio: They are ratios, to be shown as medians and compared with 1.
    """
    outputs.validate()
    with present_sections(outputs.format, intervals.level) as page, open_table(draws, reading) as table:
        check_outputs([outputs.output], draws, table)
        if not isinstance(table, Source):
            raise OgiveError("Give the draws as one file, not a folder or glob.")
        names = columns or [name for name in table.columns if name != "draw"]
        frame = table.read(dict.fromkeys(names, Use("numbers"))).frame
        estimates = ogive.summarise_draws(frame, scale, ratio=ratio, **intervals.keywords)
        outputs.present_estimates(page, "estimates", estimates)


def _run_method(
    method: str,
    fit: Path,
    data: str,
    reading: ReadingOptions,
    averaging: AverageOptions,
    intervals: IntervalOptions,
    outputs: OutputOptions,
    **options: Any,
) -> None:
    outputs.validate(draws := options.get("draws", False))
    options |= averaging.keywords | intervals.keywords
    with present_sections(outputs.format, intervals.level) as page, open_table(data, reading) as table:
        check_outputs([outputs.output], data, table, fit)
        has_new_rows = averaging.new_rows or averaging.weights is not None
        fitted, rows = (ogive.load(fit), table) if has_new_rows else (ogive.load(fit, table), None)
        estimates = getattr(fitted, method)(data=rows, **options)
        if draws:
            page.append(sections.build_draws(estimates))
        else:
            outputs.present_estimates(page, method, estimates)
