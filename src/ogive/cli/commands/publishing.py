"""The subcommands that write tables and plots for publication."""

import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal

import ogive
from ogive.cli.files import apply_labels, check_outputs, open_fit, open_table
from ogive.cli.options import (
    DEFAULT_INTERVAL_OPTIONS,
    DEFAULT_READING_OPTIONS,
    EffectScale,
    GroupChoice,
    IntervalKind,
    IntervalOptions,
    OutcomeOption,
    ReadingOptions,
    StringOption,
    parse_at_options,
    parse_groups,
    parse_per_options,
    split_items,
    split_terms,
)
from ogive.cli.presentation import present_sections
from ogive.errors import OgiveError
from ogive.output import IMAGE_SUFFIXES, validate_suffix
lazy from ogive.plots.canvas import render_off_screen, save_figure
lazy from ogive.plots.check import STATISTICS

PlotKind = Literal[
    "curve",
    "coefficients",
    "check",
    "residuals",
    "prior",
    "groups",
    "trace",
    "survival",
    "studies",
    "surface",
]
Statistic = Literal["mean", "median", "sd", "min", "max", "zeros"]
# Maps each plot-specific option to the plots that accept it.
_PLOTS_BY_OPTION = {
    "by": ("curve", "survival", "studies"),
    **dict.fromkeys(["at", "groups", "fitted-groups", "no-points", "outcome"], ("curve", "surface")),
    "no-bands": ("curve",),
    **dict.fromkeys(["per", "hazard-ratios", "keep", "drop", "rope"], ("coefficients",)),
    "ratios": ("curve", "coefficients", "studies"),
    **dict.fromkeys(["study", "treatment"], ("studies",)),
    "stat": ("check",),
    "adjusted": ("survival",),
    "interval": ("curve", "coefficients", "groups", "survival", "studies", "surface"),
    "no-caption": ("curve", "coefficients", "check", "residuals", "groups", "survival", "studies", "surface"),
}
_MAX_NAME_COUNTS = {"curve": 1, "surface": 2, "residuals": 1, "check": 0, "survival": 0, "studies": 0}


def table(
    *fits: Path,
    names: list[str] | None = None,
    ratios: bool = False,
    hazard_ratios: bool = False,
    per: list[str] | None = None,
    effects: list[str] | None = None,
    test_terms: bool = False,
    scale: EffectScale | None = None,
    groups: GroupChoice | None = None,
    data: str | None = None,
    label: list[str] | None = None,
    keep: list[str] | None = None,
    drop: list[str] | None = None,
    output: Path | None = None,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Set fits side by side, as a table for a paper.

    For example: ogive table crude.ogive adjusted.ogive --ratios --output table.docx

    Args:
        fits: One or more files from ogive fit --save.
        names: What to put above each, such as Crude,Adjusted. If omitted, the files' names.
        ratios: Show odds or rate ratios in place of coefficients, or a meta-analysis as ratios.
        hazard_ratios: Show a Weibull model's hazard ratios.
        per: The change that a slope is for, such as distance=100.
        effects: Show these predictors' average effects in place of coefficients. It needs --data.
        test_terms: Show the joint tests of one fit's terms in place of coefficients. It needs --data.
        scale: Of those effects. If omitted, difference. For a risk ratio, ratio.
        groups: The groups that those effects describe. If omitted, population.
        data: The table that was fitted, for the counts by level, or the rows to average the effects over.
        label: Words for a column or level, such as "sbp=Blood pressure" or "arm[0]=Placebo". Repeat it for
            several.
        keep: Show only these predictors, terms or coefficients, such as arm,sex.
        drop: Leave out these. A footnote names what else the model is adjusted for.
        output: Write to this .docx, .tex, .html, .md or .csv file.
        intervals: Which credible intervals to show.
        reading: How to read the table.
    """
    stems = [path.stem for path in fits]
    headings = split_items(names) or (stems if len(set(stems)) == len(fits) else list(map(str, fits)))
    if not fits or not len(set(headings)) == len(headings) == len(fits):
        raise OgiveError("Give one or more different saved fits, and with --names a different name for each.")
    if (effects and not data) or ((scale or groups) and not effects):
        raise OgiveError("--effects needs --data, and --scale and --groups go with --effects.")
    if test_terms and (len(fits) > 1 or effects or not data):
        raise OgiveError("--test-terms takes one fit and --data, and no --effects.")
    with (
        present_sections("table", intervals.level),
        nullcontext() if data is None else open_table(data, reading) as rows,
    ):
        if data is not None and rows is not None:
            check_outputs([output], data, rows, *fits)
        columns: dict[str, Any] = dict(
            zip(headings, apply_labels([ogive.load(x, rows) for x in fits], label), strict=True)
        )
        options: dict[str, Any] = intervals.keywords | {"per": parse_per_options(per)}
        if effects:
            options |= {"scale": scale or "difference", "groups": parse_groups(groups)}
            columns = {name: fit.effects(split_items(effects), **options) for name, fit in columns.items()}
            options = {}
        subject = columns[headings[0]].test_terms() if test_terms else columns
        options = {} if test_terms else options
        ratio_kind = "hazard" if hazard_ratios else ratios
        model_table = ogive.table(
            subject, ratio_kind, keep=split_terms(keep), drop=split_terms(drop), **options
        )
        if output:
            model_table.save(output)
    if not output:
        sys.stdout.write(f"{model_table}\n")


def plot(
    fit: Path,
    picture: PlotKind,
    /,
    *names: str,
    output: Path,
    data: str | None = None,
    by: str | None = None,
    study: str | None = None,
    treatment: str | None = None,
    at: list[str] | None = None,
    per: list[str] | None = None,
    ratios: bool = False,
    hazard_ratios: bool = False,
    adjusted: bool = False,
    stat: Statistic | None = None,
    outcome: OutcomeOption | None = None,
    groups: GroupChoice | None = None,
    fitted_groups: bool = False,
    no_points: bool = False,
    no_bands: bool = False,
    no_caption: bool = False,
    label: list[str] | None = None,
    keep: list[str] | None = None,
    drop: list[str] | None = None,
    level: float | None = None,
    interval: IntervalKind | None = None,
    rope: StringOption = None,
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Draw a picture of a saved fit to a file.

    For example: ogive plot wells.ogive curve arsenic --data wells.csv --output curve.png

    Args:
        fit: A file from ogive fit --save.
        picture: Which to draw.
        names: The predictor of a curve or of residuals; the two of a surface; the parameters of coefficients,
            prior or trace; or the groupings of groups.
        output: A .png, .pdf or .svg file.
        data: The table that was fitted, which every picture needs that shows data or a prior.
        by: For a curve or survival, a column with a colour for each value. For studies, one of subgroups.
        study: For studies of counts, the column of the studies, if the formula leaves it open.
        treatment: For studies of counts, the column of the two arms, if the formula leaves it open.
        at: For a curve or surface, a value to hold a variable at, such as age=30. Repeat it for several.
        per: For coefficients, the change that a slope is for, such as distance=100.
        ratios: For studies or coefficients, show a meta-analysis of log ratios as ratios. For a curve, draw
            the odds, rate or hazard ratio against a typical value.
        hazard_ratios: For coefficients, show a Weibull model's hazard ratios.
        outcome: For a curve, observed draws the column itself, such as y for log(y), and score an ordinal
            outcome's expected score.
        adjusted: For survival, average each curve over all the rows, with --by set to one value.
        stat: For check, show this statistic of the outcomes among those of the simulations.
        groups: Average a curve or surface over the population or the fitted groups. If omitted, typical.
        fitted_groups: Short for --groups fitted.
        no_points: Draw a curve or surface without the data.
        no_bands: Draw a curve without its intervals.
        no_caption: Draw it without the words above it.
        label: Words for a column or level, such as "sbp=Blood pressure" or "arm[0]=Placebo". Repeat it for
            several.
        keep: For coefficients, show only these predictors, terms or coefficients, such as arm,sex.
        drop: For coefficients, leave out these.
        level: The probability of every interval. If omitted, 0.95.
        interval: central, with equal tails, or hdi for the shortest. If omitted, central.
        rope: For coefficients, shade a region of practical equivalence on the axis, such as 0.9,1.1.
        reading: How to read the table.
    """
    option_values: dict[str, Any] = {
        "by": by,
        "study": study,
        "treatment": treatment,
        "at": at,
        "per": per,
        "stat": stat,
        "adjusted": adjusted,
        "ratios": ratios,
        "hazard-ratios": hazard_ratios,
    }
    option_values |= {
        "groups": groups,
        "fitted-groups": fitted_groups,
        "no-points": no_points,
        "no-bands": no_bands,
        "no-caption": no_caption,
    }
    option_values |= {"keep": keep, "drop": drop, "interval": interval, "rope": rope, "outcome": outcome}
    for option, value in option_values.items():
        if value and picture not in _PLOTS_BY_OPTION[option]:
            raise OgiveError(
                f"--{option} belongs to the picture {' or '.join(_PLOTS_BY_OPTION[option])}, not {picture}."
            )
    if level is not None and picture in ("residuals", "prior", "trace"):
        raise OgiveError(f"The picture {picture} has no credible interval for --level to set.")
    if len(names) > (max_name_count := _MAX_NAME_COUNTS.get(picture, len(names))):
        raise OgiveError(
            f"The picture {picture} takes {('no names', 'one name', 'two names')[max_name_count]}."
        )
    with present_sections("table", level), open_fit(fit, data, reading, label, output) as fitted:
        validate_suffix(output, IMAGE_SUFFIXES)
        arguments: dict[str, Any] = {
            "by": by,
            "at": parse_at_options(at),
            "per": parse_per_options(per),
            "groups": parse_groups(groups, "fitted" if fitted_groups else None, "typical"),
        }
        arguments |= {"stat": stat and STATISTICS[stat], "ratios": "hazard" if hazard_ratios else ratios}
        arguments |= {"keep": split_terms(keep), "drop": split_terms(drop), "interval": interval}
        arguments |= {"outcome": outcome, "adjusted": adjusted, "study": study, "treatment": treatment}
        arguments["rope"] = IntervalOptions(rope=rope).keywords["rope"]
        omitted = {"points": no_points, "bands": no_bands, "caption": no_caption}
        arguments = {name: value for name, value in (arguments | {"level": level}).items() if value}
        arguments |= {name: False for name, is_omitted in omitted.items() if is_omitted}
        positional_arguments = names if len(names) < 2 or picture == "surface" else [names]
        with render_off_screen():
            save_figure(getattr(fitted, f"plot_{picture}")(*positional_arguments, **arguments), output)
