"""Plan a study by simulation."""

import re
from pathlib import Path

import ogive
from ogive.cli.files import check_outputs, open_table
from ogive.cli.options import (
    DEFAULT_READING_OPTIONS,
    IntervalKind,
    OutputFormat,
    ReadingOptions,
    StringListOption,
    StringOption,
    parse_assignments,
    parse_matrix_options,
    parse_numbers,
    parse_prior_options,
    parse_reference_options,
    split_items,
)
from ogive.cli.presentation import present_sections
from ogive.output import IMAGE_SUFFIXES, validate_suffix
lazy from ogive.cli import sections
lazy from ogive.plots.canvas import render_off_screen, save_figure
lazy from ogive.tables.columns import NUMERAL

# A name may contain "=", as in `age[T.>=65]`, and so may a prior, as in `lower=0`.
_NAMED_NUMBER_OR_PRIOR = re.compile(r"(.+?)=\s*([-+.\deE]+|[A-Za-z_]\w*\s*\(.*)", re.DOTALL)


def power(
    design: str,
    formula: str,
    hypothesis: str,
    /,
    *,
    parameter: StringListOption = None,
    rows: list[str] | None = None,
    threshold: float = 0.975,
    two_sided: bool = False,
    replications: int = 500,
    family: str | None = None,
    link: str | None = None,
    prior: list[str] | None = None,
    matrix: list[str] | None = None,
    order: StringListOption = None,
    reference: list[str] | None = None,
    frequency_weights: str | None = None,
    censor_below: StringOption = None,
    censor_above: StringOption = None,
    estimand: StringOption = None,
    level: float = 0.95,
    interval: IntervalKind = "central",
    seed: int | None = None,
    plot: Path | None = None,
    format: OutputFormat = "table",
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Estimate a study's power and interval width by simulation.

    For example: ogive power arms.csv "y ~ arm" "arm > 0" --parameter Intercept=0 --parameter arm=0.5
    --parameter sigma=1 --rows 64,128,256

    Args:
        design: A table of the predictors. It needs no outcome.
        formula: As for ogive fit.
        hypothesis: A comparison of parameters, such as "arm > 0".
        parameter: A true value such as arm=0.5, or for assurance a prior such as "arm=normal(0.5, 0.2)".
            Repeat it for every parameter of the summary.
        rows: The sizes to try, such as 50,100,200. With group terms, the number of groups changes.
        threshold: The posterior probability above which a study shows the hypothesis. If omitted, 0.975.
        two_sided: Also count a study that shows the opposite of the hypothesis.
        replications: The number of simulated studies of each size. If omitted, 500.
        family: As for ogive fit. If omitted, binomial with trials, else gaussian.
        link: As for ogive fit.
        prior: A prior of the analysis, such as "arm=normal(0, 1)". Repeat it for several.
        matrix: As for ogive fit.
        order: The levels of an ordinal or categorical outcome, such as low,mid,high.
        reference: The level that a factor's others are compared with, such as arm=placebo.
        frequency_weights: A column that gives the number of repeats of each row.
        censor_below: With cens(), a number or a column: the limit at which outcomes are left-censored.
        censor_above: With Surv() or cens(), the same on the right, such as the follow-up time.
        estimand: The expression whose interval is measured. If omitted, what the hypothesis compares.
        level: The probability of that interval. If omitted, 0.95.
        interval: central, with equal tails, or hdi for the shortest. If omitted, central.
        seed: Fixes the result.
        plot: Write the power curve to this .png, .pdf or .svg file.
        format: A table, CSV or JSON.
        reading: How to read the table.
    """
    parameters = parse_assignments("--parameter", parameter, _NAMED_NUMBER_OR_PRIOR, "arm=0.5")
    sizes = rows and parse_numbers("--rows", ",".join(rows), "50,100")
    matrices = parse_matrix_options(matrix)
    with present_sections(format, level) as page, open_table(design, reading) as source:
        check_outputs([plot], design, source, *map(Path, matrices.values()))
        if plot:
            validate_suffix(plot, IMAGE_SUFFIXES)
        table = ogive.simulate_power(
            formula,
            source,
            {name: _convert_numeral(text) for name, text in parameters.items()},
            hypothesis,
            threshold,
            replications,
            two_sided=two_sided,
            family=family,
            link=link,
            priors=parse_prior_options(prior),
            matrices=matrices,
            rows=[int(size) if size.is_integer() else size for size in sizes] if sizes else None,  # type: ignore[misc]
            order=split_items(order),
            reference=parse_reference_options(reference),
            frequency_weights=frequency_weights,
            censor_below=censor_below and _convert_numeral(censor_below),
            censor_above=censor_above and _convert_numeral(censor_above),
            estimand=estimand,
            level=level,
            interval=interval,
            seed=seed,
        )
        if plot:
            with render_off_screen():
                save_figure(ogive.plot_power(table), plot)
        section = sections.build_statistics("power", table)
        section.fields.update({key: table.attrs[key] for key in ("estimand", "replications", "seed")})
        page.append(section)


def _convert_numeral(text: str) -> str | float:
    return float(text) if NUMERAL.fullmatch(text) else text
