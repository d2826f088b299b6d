"""Slopes as odds, rate, time or hazard ratios."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from ogive.errors import OgiveError, emit_warning
from ogive.families.scales import Scale
from ogive.numerics.intervals import CredibleInterval
from ogive.results.captions import describe_fixed_variables
from ogive.results.contrasts import describe_interactions, is_ratio_of_ratios
from ogive.results.frames import add_caption, add_publication_attrs, build_ratios_table
from ogive.results.result import Result
from ogive.results.selection import list_aliases
from ogive.results.slopes import find_non_ratio_slopes, get_slope_draws
from ogive.results.steps import is_doubling, label_slope, resolve_steps
from ogive.text import format_list


def get_ratio_name(scales: Iterable[Scale]) -> str:
    names = {scale.ratio_name for scale in scales}
    return names.pop() if len(names) == 1 else "ratio"


def describe_multiplicand(result: Result, scales: Sequence[Scale]) -> str:
    """Describe the quantity that the ratios on `scales` multiply."""
    if result.family.has_exchangeable_predictors:
        return f"the odds of {result.outcome}"
    if result.family.causes:
        return "the hazard of its cause, among those who have had no event"
    first, *others = (scale.ratio_subject for scale in scales)
    return f"{first} (or where marked, {' or '.join(others)})" if others else first


def label_ratio(result: Result, name: str, steps: Mapping[str, float]) -> str:
    """An interaction is marked as a ratio of ratios, as the table's heading does not apply to it."""
    suffix = " (ratio of ratios)" * is_ratio_of_ratios(result.coefficients_by_name[name][0])
    return label_slope(result, name, steps) + suffix


def compute_ratios(
    result: Result, per: Mapping[str, float] | None, interval: CredibleInterval
) -> pd.DataFrame:
    columns = {name: column for name, (column, _) in result.coefficients_by_name.items()}
    draws = {
        name: x
        for name, x in get_slope_draws(result).items()
        if result.scales[columns[name].predictor].ratio_of
    }
    if result.scales[0].ratio_of is None and not draws:
        raise OgiveError(
            f"Under the {result.family.link_name} link, exp(slope) is not an odds or rate ratio. "
            "Use effects() for changes on the outcome's scale."
        )
    steps, excluded, notes = (
        resolve_steps([result], per),
        find_non_ratio_slopes(result).intersection(draws),
        [],
    )
    names = [name for name in draws if name not in excluded]
    if excluded:
        excluded_columns = (columns[name] for name in draws if name in excluded)
        terms = dict.fromkeys(
            " × ".join(result.labeller.format_factor(p.factor) for p in c.parts) for c in excluded_columns
        )
        notes.append(
            f"exp(slope) is no ratio for {format_list(terms, max_items=5)}: the columns "
            "of a curve or a contrast cannot change one at a time, and a level needs a reference. Use "
            "effects()."
        )
    if not names:
        raise OgiveError(notes[0] if notes else "The model has no slopes, so it has no ratios.")
    if interactions := " ".join(describe_interactions(result, ratios=True)):
        notes.append(f"{interactions} See effects().")
    emit_warning(notes)

    log_ratios = np.array(
        [result.to_log_ratio(draws[name], columns[name].predictor) * steps.get(name, 1) for name in names]
    )
    step_descriptions = dict.fromkeys(
        f"a doubling for {result.labeller(columns[x].parts[0].factor.variables[0])}"
        if is_doubling(columns[x], steps[x])
        else f"{steps[x]:,.12g} for {result.labeller.format_term(columns[x])}"
        for x in names
        if steps.get(x, 1) != 1
    )
    change = "one more unit"
    if all(part.level for name in names for part in columns[name].parts):
        change = "each level, against its reference,"
    scales = list(dict.fromkeys(result.scales[columns[name].predictor] for name in names))
    fixed_clause = describe_fixed_variables(result, *["the group"] * bool(result.design.groupings))
    caption = (
        f"The factor by which {change} multiplies {describe_multiplicand(result, scales)}{fixed_clause}, "
        f"and its {interval.name}."
    ) + f" The unit is {format_list(step_descriptions)}." * bool(step_descriptions)
    labels = {name: ("", label_ratio(result, name, steps)) for name in names}
    table = add_caption(
        build_ratios_table(log_ratios, pd.Index(names), interval), get_ratio_name(scales), caption, interval
    )
    table.attrs |= {"notes": notes, "aliases": {name: list_aliases(result, name) for name in names}}
    return add_publication_attrs(table, result, {"": labels})
