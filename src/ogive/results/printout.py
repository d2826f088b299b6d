"""The summary that a fit prints, as format-independent fields and as plain text."""

import itertools
import math
import re
import textwrap
from dataclasses import dataclass

import pandas as pd

from ogive.design.status import is_coded_from_one
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.results.captions import describe_scale
from ogive.results.design_based.wording import DESIGN_BASED_LABEL, describe_degrees, describe_design
from ogive.results.imputation import INFORMATION_CAPTION, collect_imputation_facts, get_information_by_name
from ogive.results.labels import disambiguate_labels
from ogive.results.point_estimates import format_median_note
from ogive.results.restrictions import find_fixed_parameters
from ogive.results.result import Result
from ogive.results.selection import list_hidden_parameters
from ogive.results.summary import summarise_parameters
from ogive.samplers.base import CHAIN_COUNT
from ogive.text import (
    escape_controls,
    format_count,
    format_list,
    format_number,
    format_probability,
)
lazy from ogive.results.absorbed import describe_absorbed
lazy from ogive.results.matrix_wording import describe_matrices
lazy from ogive.results.series_wording import describe_series

LINE_WIDTH = 100
MAX_HORSESHOE_SLOPE_COUNT = 20  # horseshoe slopes to print: about one screen
NO_PARAMETERS_CAPTION = "The model has no parameters: its formula fixes the distribution of the outcome."
BASELINE_ONLY_CAPTION = "The model has only a baseline hazard: see plot_survival() and means(survival_at=)."


@dataclass(frozen=True)
class Printout:
    """Control characters in the text are escaped. No other escaping is applied."""

    title: str
    facts: dict[str, str]
    priors: dict[str, str]
    caption: str
    table: pd.DataFrame  # formatted strings
    notes: list[str]

    @classmethod
    def from_result(
        cls, result: Result, interval: CredibleInterval = DEFAULT_INTERVAL, worded: bool = False
    ) -> Printout:
        """If `worded`, parameters are shown by their labels instead of their names."""
        record, labels = result.record, disambiguate_labels(result.parameter_labels) if worded else {}
        labels |= _label_baseline_parameters(result)
        priors = {
            labels.get(name, name): _substitute_labels(text, labels) for name, text in record.priors.items()
        }
        caption, omitted = describe_scale(result), result.record.shrunk[MAX_HORSESHOE_SLOPE_COUNT:]
        if omitted:
            caption += (
                f" Of the horseshoe's slopes these are the {MAX_HORSESHOE_SLOPE_COUNT} largest; the summary "
                "has all."
            )
        if not result.names.all:
            caption = NO_PARAMETERS_CAPTION
        elif result.baseline_names == result.names.all:
            caption = BASELINE_ONLY_CAPTION
        hidden = list_hidden_parameters(result) if worded else result.baseline_names
        table = summarise_parameters(result, interval).drop([*omitted, *hidden])
        fixed_names = list(itertools.compress(result.names.all, find_fixed_parameters(result)))
        if fractions := get_information_by_name(result):
            table = table.assign(missing=table.index.map(fractions))
            caption += f" FMI, the fraction of missing information, is {INFORMATION_CAPTION}."
        table = table.assign(is_fixed=table.index.isin(fixed_names)).rename(
            index=lambda name: escape_controls(labels.get(name, name))
        )
        if len(without_mean := table.index[table["mean"].isna()]):
            caption += f" {format_median_note(format_list(without_mean, max_items=4))}"
        return cls(
            result.title
            + ": draws from the priors alone" * record.prior_only
            + f": {DESIGN_BASED_LABEL}" * bool(result.sampling_design),
            {label: escape_controls(text) for label, text in _collect_facts(result, worded).items() if text},
            {escape_controls(name): escape_controls(text) for name, text in _group_priors(priors).items()},
            escape_controls(caption),
            _format_summary(table, interval),
            list(map(escape_controls, record.notes)),
        )

    def __str__(self) -> str:
        width, priors = max(map(len, self.facts)), self.priors.items()
        lines = [
            self.title,
            *(_wrap_text(f"  {label:<{width}}  ", text) for label, text in self.facts.items()),
        ]
        if priors:
            lines += ["", "Priors", *(_wrap_text("  ", f"{name} ~ {text}", 4) for name, text in priors)]
        lines += ["", _wrap_text("", self.caption)]
        if len(self.table):
            lines += ["", self.table.to_string()]
        if self.notes:
            lines += ["", "Notes", *(_wrap_text("  - ", note) for note in self.notes)]
        return "\n".join(lines)


def _label_baseline_parameters(result: Result) -> dict[str, str]:
    """Return one label for all the parameters of a baseline hazard that have one key for their priors."""
    elements = result.family.scalar_parameters
    columns = {name: column for name, (column, _) in result.coefficients_by_name.items()}
    return {
        x: elements[x].name if x in elements else "level of the log hazard"
        for x in result.baseline_names
        if x in elements or not columns[x].parts
    }


def format_point_estimate(mean: float, median: float, width: float) -> str:
    return f"median {format_number(median)}" if math.isnan(mean) else format_number(mean, width)


def format_interval(lower: float, upper: float) -> str:
    return f"{format_number(lower, upper - lower)} to {format_number(upper, upper - lower)}"


def _collect_facts(result: Result, worded: bool) -> dict[str, str]:
    """Return the header lines by label. Those that do not apply are empty."""
    family, record, design = result.family, result.record, result.design
    reason = f" (chosen because {record.family_reason})" if record.family_reason else ""
    columns = [*design.columns, *(column for term in design.groupings for column in term.columns)]
    parts = [part for column in columns for part in column.parts if part.reference]
    smooth_labels = {x.name: result.labeller.format_smooth(x) for x in design.smooths if worded}
    return {
        "Formula": " ".join(design.formula.text.split()),
        "Family": f"{family.name}, {family.link_name} link{reason}",
        **{
            label: result.format_template(template) for label, template in family.kind.printout_fields.items()
        },
        "Reference": ", ".join(
            dict.fromkeys(result.labeller.format_equality(p.factor, p.reference) for p in parts)
        ),
        "Rows": f"{record.rows:,}" + (f", counted by {design.weights}" if design.weights else ""),
        "Events": format_list(f"{count:,} of {result.cause_labels[x]}" for x, count in record.causes.items())
        * bool(record.causes),
        "Sets": f"{design.set_count:,}, each given its number of cases" * bool(design.set_count),
        "Design": "; ".join(filter(None, [describe_design(result), describe_degrees(result)])),
        **collect_imputation_facts(result),
        **_collect_censoring_facts(result),
        "Groups": ", ".join(
            dict.fromkeys(
                f"{design.count_observed_groups(g):,} of {result.labeller.format_grouping(g)}"
                for g in design.pooled_groupings
                if not g.series
            )
        ),
        "Matrices": describe_matrices(design) if design.matrices else "",
        "Absorbed": describe_absorbed(result) if design.absorbed else "",
        "Series": "; ".join(describe_series(series, result.labeller) for series in design.all_series),
        "Smooths": "; ".join(
            f"{smooth_labels.get(name, name)} has {mean:.1f} effective degrees of freedom"
            + f" (95% credible interval {low:.1f} to {high:.1f})" * (round(low, 1) < round(high, 1))
            for name, (mean, low, high) in record.degrees.items()
        ),
        "Draws": (
            f"{result.draw_count:,} in {CHAIN_COUNT} chains, by {result.sampled.sampler} (seed {record.seed})"
        ),
    }


def _collect_censoring_facts(result: Result) -> dict[str, str]:
    left, counts = result.design.formula.left, result.record.censored
    bounds = {"at least": left.lower_bound, "at most": left.upper_bound}
    limits = " and ".join(f"{relation} {bound.label}" for relation, bound in bounds.items() if bound)
    censored = format_list(f"{format_count(count, 'row')} {kind}" for kind, count in counts.items() if count)
    return {
        **(
            {"Event": f"{left.event.label} = 2"}
            if left.event and is_coded_from_one(result.design.states)
            else {}
        ),
        "Censored": censored if counts else "",
        "At risk": f"after {left.start.label}, up to {left.outcome.label}" if left.start else "",
        "Truncated": limits and f"only seen where {left.outcome.label} is {limits}" * (not left.start),
        **result.family.describe_baseline(result.design.formula.strata_label),
        "Errors": f"known, from the standard errors in {left.error.label}" if left.error else "",
    }


def _format_summary(table: pd.DataFrame, interval: CredibleInterval) -> pd.DataFrame:
    rows = [
        [format_number(row.median), "", "fixed", "", "", ""]
        if row.is_fixed
        else [
            format_point_estimate(row.mean, row.median, row.upper - row.lower),
            "none" if math.isnan(row.sd) else format_number(row.sd),
            format_interval(row.lower, row.upper),
            format_probability(row.p_positive),
            f"{min(row.ess_bulk, row.ess_tail):,.0f}",
            f"{row.r_hat:.3f}",
        ]
        for row in table.itertuples()
    ]
    columns = ["mean", "sd", f"{interval.name}", "P(>0)", "ESS", "R-hat"]
    formatted = pd.DataFrame(rows, list(table.index), columns, dtype=object)
    if interval.rope:
        formatted.insert(4, "p_in_rope", list(map(format_probability, table["p_in_rope"])))
    if "missing" in table:
        formatted["FMI"] = ["" if math.isnan(x) else f"{x:.2f}" for x in table["missing"]]
    return formatted


def _substitute_labels(prior: str, labels: dict[str, str]) -> str:
    """Replace the slope names in a joint `prior`, each of which follows 'for', with their `labels`."""
    return re.sub(
        r"(?<=for )(.+?)(?=, [\d.]+\S* for | and \d|$)", lambda match: labels.get(match[1], match[1]), prior
    )


def _group_priors(priors: dict[str, str]) -> dict[str, str]:
    """Merge the parameters that share a prior into one entry."""
    by_prior: dict[str, list[str]] = {}
    for name, text in priors.items():
        by_prior.setdefault(text, []).append(name)
    return {format_list(names, max_items=6): text for text, names in by_prior.items()}


def _wrap_text(prefix: str, text: str, indent: int = 0) -> str:
    continuation = " " * (indent or len(prefix))
    wrapper = textwrap.TextWrapper(
        LINE_WIDTH, prefix, continuation, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(text)
