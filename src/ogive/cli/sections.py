"""Build a `Section` from each type of result."""

import math
import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from ogive.cli.formats import Section
from ogive.cli.options import IntervalOptions
from ogive.cli.screen import Screen
from ogive.fitted import Fit
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.frames import format_statistics, get_interval, get_point_estimates, remove_rope_remark
from ogive.results.labelled_table import format_extra_columns
from ogive.results.point_estimates import is_zero_width, join_bounds
from ogive.results.printout import Printout
from ogive.results.settings import as_list
from ogive.tables.columns import format_label
from ogive.text import format_estimate, format_number, format_probability
lazy from ogive.checking.checks import Check
lazy from ogive.checking.comparison import Comparison
lazy from ogive.checking.evidence import Evidence

TextColumns = list[tuple[str, list[str]]]


def build_summary(fit: Fit, options: IntervalOptions) -> Section:
    table, record = fit.summary(**options.keywords).rename_axis("parameter"), fit._result.record
    printout = Printout.from_result(fit._result, get_interval(table))

    def render(screen: Screen) -> None:
        width = max(map(len, printout.facts)) + 2
        screen.add_list(printout.title, {label.ljust(width): text for label, text in printout.facts.items()})
        if printout.priors:
            screen.add_list("Priors", {f"{name} ~ ": text for name, text in printout.priors.items()})
        screen.add_text(printout.caption)
        if len(printout.table):
            screen.add_table(printout.table.index, to_text_columns(printout.table))

    fields = {"formula": fit.formula, "family": fit.family, "link": fit.link, "scale": table.attrs["scale"]}
    fields |= {"rows": record.rows, "draws": fit._result.draw_count, "seed": record.seed}
    fields |= _get_interval_fields(table)
    fields |= {"prior_only": record.prior_only, "priors": record.priors, "about": printout.facts}
    return Section("parameters", table, table.attrs["caption"], render, fields, by_name=True)


def build_ratios(fit: Fit, per: dict[str, float], options: IntervalOptions, hazard: bool = False) -> Section:
    if fit._result.is_meta_analysis and not (fit._result.predictors or per or hazard):  # it has no slopes
        return build_estimates("pooled", fit.pooled(True, **options.keywords))
    table = fit.ratios(per, hazard=hazard, **options.keywords)
    return build_estimates("ratios", table.rename_axis("slope"), by_name=True)


def build_estimates(name: str, table: pd.DataFrame, by_name: bool = False) -> Section:
    """`table` has the columns `lower` and `upper`. Its centres are medians for ratios, otherwise means."""
    ratio = "p_above_one" in table

    def format_columns() -> TextColumns:
        intervals = np.column_stack([get_point_estimates(table), table["lower"], table["upper"]]).tolist()
        prefixes = np.where(
            table["median" if ratio else "mean"].isna() & get_point_estimates(table).notna(), "median ", ""
        )
        texts = [
            (format_number(centre), "", "")
            if table.attrs.get("has_constants") and is_zero_width(lower, upper)
            else format_estimate(centre, lower, upper, ratio)
            for centre, lower, upper in intervals
        ]
        probability_headings = {"p_above_one": "P(>1)", "p_positive": "P(>0)"}
        return [
            (
                table.attrs["scale"],
                [f"{prefix}{text[0]}" for prefix, text in zip(prefixes, texts, strict=True)],
            ),
            (
                get_interval(table).name,
                [join_bounds(lower, upper) for _, lower, upper in texts],
            ),
            *(
                (
                    heading,
                    [
                        format_probability(p) if text[1] else ""
                        for p, text in zip(table[key], texts, strict=True)
                    ],
                )
                for key, heading in probability_headings.items()
                if key in table
            ),
            *format_extra_columns(table, get_interval(table)).values(),
        ]

    caption = remove_rope_remark(table.attrs["caption"])
    return build_captioned_section(name, table, format_columns, by_name, caption)


def build_statistics(name: str, table: pd.DataFrame, by_name: bool = False) -> Section:
    return build_captioned_section(name, table, lambda: format_statistics(table), by_name)


def build_survival(table: pd.DataFrame, time_count: int) -> Section:
    _, *levels = map(table.index.get_level_values, table.index.names)
    cause_count = len(set(levels[1])) if levels[1:] else 1
    rows = [np.arange(len(table)) // (time_count * cause_count) + 1, *levels]
    return build_estimates(
        "survival", table.set_axis(pd.MultiIndex.from_arrays(rows, names=table.index.names))
    )


def build_expressions(rows: list[pd.DataFrame]) -> Section:
    table = pd.concat(rows)
    sentences = dict.fromkeys(part for row in rows for part in re.split(r"(?<=\.) ", row.attrs["caption"]))
    table.attrs = rows[0].attrs | {"caption": " ".join(sentences)}
    return build_estimates("estimates", table)


def build_draws(table: pd.DataFrame) -> Section:
    flat = table.set_axis([", ".join(map(format_label, as_list(key))) for key in table.columns], axis=1)
    return build_captioned_section("draws", flat, lambda: to_text_columns(flat.map(format_number)))


def build_residuals(fit: Fit) -> Section:
    """Rows are numbered from 1, as in predictions. For partitioned data, only fitted rows are counted."""
    values, cases = fit.residuals(), fit._result.data.cases
    rows = cases.partition.table_positions if isinstance(cases, InMemoryPartition) else np.arange(len(values))
    table = pd.DataFrame({"residual": values.to_numpy()}, pd.Index(rows + 1, name="row"))
    table.attrs["caption"] = "Quantile residuals, which are standard normal under a right model."
    return build_captioned_section("residuals", table, lambda: to_text_columns(table.map("{:.2f}".format)))


def build_sensitivity(table: pd.DataFrame) -> Section:
    formatted = table.map(lambda cell: cell if isinstance(cell, str) else f"{cell:.3f}")
    return build_captioned_section(
        "sensitivity", table.rename_axis("parameter"), lambda: to_text_columns(formatted), by_name=True
    )


def build_explanation(text: str) -> Section:
    return Section(
        "explanation", None, "", lambda screen: screen.add_text(text), {"explanation": text.splitlines()}
    )


def build_check(result: Check) -> Section:
    table = result.table.rename_axis("check")
    return _build_verdict_section(
        "checks", table, result.formatted, {"ok": result.ok, "verdict": result.verdict}
    )


def build_comparison(table: Comparison) -> Section:
    formatted = table.map("{:,.1f}".format).assign(weight=table["weight"].map("{:.2f}".format))
    return _build_verdict_section("models", table, formatted, {"verdict": table.verdict})


def build_evidence(name: str, value: Evidence) -> Section:
    fields = {"log": value.log, "se": value.se if math.isfinite(value.se) else None, "verdict": value.verdict}
    caption = " ".join(value.verdict.splitlines())
    return Section(
        "by_width",
        value.by_width,
        caption,
        lambda screen: screen.add_text(value.verdict),
        {name: fields},
        True,
    )


def _build_verdict_section(name: str, table: pd.DataFrame, formatted: pd.DataFrame, fields: dict) -> Section:
    def render(screen: Screen) -> None:
        screen.add_table(table.index, to_text_columns(formatted))
        screen.add_text(fields["verdict"])

    return Section(name, table, " ".join(fields["verdict"].splitlines()), render, fields, by_name=True)


def build_captioned_section(
    name: str,
    table: pd.DataFrame,
    format_columns: Callable[[], TextColumns],
    by_name: bool = False,
    screen_caption: str = "",
) -> Section:
    """`format_columns` is called only for text output, as formatting many numbers is slow."""

    def render(screen: Screen) -> None:
        screen.add_text(screen_caption or table.attrs["caption"])
        screen.add_table(table.index, format_columns())

    return Section(name, table, table.attrs["caption"], render, _get_interval_fields(table), by_name)


def _get_interval_fields(table: pd.DataFrame) -> dict[str, object]:
    return {name: table.attrs[name] for name in ("level", "interval") if name in table.attrs}


def to_text_columns(table: pd.DataFrame) -> TextColumns:
    return [(heading, column.tolist()) for heading, column in table.items()]
