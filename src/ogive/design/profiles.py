"""Each variable's saved profile, for plots, typical rows and notes on extrapolation."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ogive.design.design import Profile
from ogive.design.scan import TableScan, summarise_column, summarise_labels
from ogive.design.summary import MAX_DISCRETE_VALUES, ColumnSummary
from ogive.formula.expression import Categorical, Expression, Match, Variable
from ogive.formula.formula import Formula, list_variables
from ogive.formula.monotonic import Monotonic
from ogive.formula.terms import MAX_DESIGN_COLUMNS
from ogive.tables.columns import OTHER, as_number, is_yes_or_no
from ogive.tables.dates import parse_days

# A value that fewer rows share could identify one of them. Three is the usual minimum in disclosure control.
MIN_ROWS_PER_VALUE = 3
MIN_SHARED_FRACTION = 0.8  # of the rows; values that fewer rows have do not represent the variable
# At most this many dates are waves of a study, and this many values in rows of trials are its design points.
MAX_DESIGN_POINTS = 12


def build_profiles(
    formula: Formula, scan: TableScan, levels: Mapping[str, tuple[str, ...]]
) -> dict[str, Profile]:
    """Profile each variable that a prediction needs. `levels` holds the categorical factors' levels."""
    factors_by_column: dict[Expression, Expression] = {}
    for factor in sorted(formula.factors, key=lambda each: not isinstance(each, Monotonic)):
        if factor.label in levels:
            factors_by_column.setdefault(
                factor.parts[0] if isinstance(factor, Categorical) else factor, factor
            )
    strata_by_column = {x.parts[0] if isinstance(x, Categorical) else x: x for x in formula.strata}
    predictors, profiles = set(list_variables(formula.factors)), {}
    compared = _find_compared_values(formula.factors)
    for name in list_variables(formula.list_inputs()):
        summary, kind = scan.summaries[summarise_column, Variable(name)], formula.variable_uses[name].kind
        counts = summary.counts or {}
        if kind == "dates" and Variable(name) not in factors_by_column:
            profiles[name] = build_label_profile(counts, date=True)
        elif categorical := factors_by_column.get(Variable(name)):
            profile = _build_factor_profile(scan.summaries[summarise_column, categorical])
            profiles[name] = replace(profile, levels=levels[categorical.label][:MAX_DESIGN_COLUMNS])
        elif stratum := strata_by_column.get(Variable(name)):
            profiles[name] = _build_factor_profile(scan.summaries[summarise_labels, stratum])
        elif not summary.is_text:
            profiles[name] = _build_numeric_profile(summary, scan.total_weight, bool(formula.trials))
        elif name not in predictors:
            profiles[name] = Profile("")
        elif kind != "labels" and None not in map(as_number, summary.levels):
            profiles[name] = build_label_profile({level: counts[level] for level in summary.levels})
        elif name in compared and not is_yes_or_no(summary.levels):
            profiles[name] = Profile(OTHER, levels=(OTHER, *dict.fromkeys(compared[name])))
        else:
            profiles[name] = _build_factor_profile(summary)
    return profiles


def _find_compared_values(factors: Sequence[Expression]) -> dict[str, list[str]]:
    """Return the compared labels of each variable that occurs only in comparisons. No others are saved."""
    compared: dict[str, list[str]] = {}
    nodes, directly_used = list(factors), set[str]()
    for node in nodes:  # the loop appends each node's parts
        if isinstance(node, Match):
            for name in node.variables:
                compared.setdefault(name, []).extend(node.values)
        else:
            nodes += node.parts
            directly_used.update(node.variables if isinstance(node, Variable) else ())
    return {name: values for name, values in compared.items() if name not in directly_used}


def _build_numeric_profile(summary: ColumnSummary, total_weight: float, has_trials: bool) -> Profile:
    # The total leaves out any infinities.
    mean = min(max(summary.total / total_weight, summary.low), summary.high)
    profile = Profile(
        mean, summary.low, summary.high, two_valued=summary.has_only_extremes and summary.is_finite
    )
    counts = summary.value_counts or {}
    are_design_points = has_trials and len(counts) <= MAX_DESIGN_POINTS
    return _add_values(profile, counts, summary.is_integer, 0 if are_design_points else MIN_ROWS_PER_VALUE)


def _add_values(
    profile: Profile, counts: Mapping[float, float], is_integer: bool, min_row_count: int
) -> Profile:
    """Add the values of a discrete variable. `counts` holds the weight of each distinct value."""
    values = tuple(sorted(value for value, count in counts.items() if count >= min_row_count))
    if len(values) < 3 or sum(map(counts.__getitem__, values)) < MIN_SHARED_FRACTION * sum(counts.values()):
        values = ()
    return profile if profile.two_valued else replace(profile, values=values, is_integer=is_integer)


def _build_factor_profile(summary: ColumnSummary) -> Profile:
    counts = summary.counts or {}
    return Profile(
        max(summary.categories, key=counts.__getitem__), levels=summary.categories[:MAX_DESIGN_COLUMNS]
    )


def build_label_profile(counts: Mapping[str, float], date: bool = False) -> Profile:
    """Profile labels that are numerals or dates. Any other label is rejected later, with its row."""
    values = np.nan_to_num(np.array(list(map(parse_days if date else as_number, counts)), float))
    mean = float(np.average(values, weights=list(counts.values())))
    low, high = float(values.min()), float(values.max())
    typical = round(mean) if date and high - low > 2 else mean
    is_discrete = len(values) <= (MAX_DESIGN_POINTS if date else MAX_DISCRETE_VALUES)
    return _add_values(
        Profile(typical, low, high, None, len(values) == 2, date),
        dict(zip(values.tolist(), counts.values(), strict=True)) if is_discrete else {},
        not (values % 1).any(),
        MIN_ROWS_PER_VALUE,
    )
