"""Validate the variable names and the values that the user holds variables at."""

import itertools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ogive.design.design import Design, Profile
from ogive.design.group_means import GroupMeans
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula.expression import GroupMean, Smooth
from ogive.formula.formula import list_variables
from ogive.formula.terms import format_term_label
from ogive.numerics import Array
from ogive.tables.cases import Cases
from ogive.tables.columns import OTHER, Labels, as_labels, format_label
from ogive.tables.dates import Day, convert_to_iso, parse_days
from ogive.text import BOOLEANS_BY_TEXT, format_count, format_list, format_value, quote_value

MAX_SETTING_COUNT = 200
MAX_LISTED_VALUES = 6  # as many as a figure has colours


def as_list(value: Any) -> list[Any]:
    """Return `value` as a list. A string or a scalar becomes a list of one element."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def validate_choices(kind: str, selection: object, choices: Sequence[str]) -> list[str]:
    """Return `selection` as a list of distinct names, each of which must be in `choices`. None is empty."""
    names = [] if selection is None else as_list(selection)
    if invalid := [name for name in names if name not in choices]:
        raise create_unknown_name_error(kind, invalid[0], choices)
    return list(dict.fromkeys(map(str, names)))


def parse_value(design: Design, name: str, value: Any) -> Any:
    """Convert `value` to the type of the variable `name`: a number, a date or one of its levels."""
    profile = design.profiles[name]
    if profile.low is None:
        label = Labels(np.zeros(1, int), (format_label(value),)).recode(profile.levels or (), rest=OTHER)
        if profile.levels is not None and label.codes[0] >= len(profile.levels):
            raise create_unknown_name_error(f"level of {quote_value(name)} called", value, profile.levels)
        return label.names[label.codes[0]]
    if profile.date:
        return value if isinstance(value, Day) else _parse_date(name, value)
    try:
        parsed = float(BOOLEANS_BY_TEXT.get(str(value).lower(), value))
    except TypeError, ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise OgiveError(
            f"{quote_value(name)} takes a finite number, so it cannot be set to {quote_value(value)}."
        )
    return parsed


def _parse_date(name: str, value: Any) -> Day:
    [text] = convert_to_iso([format_label(value)], name, None, [])
    if math.isnan(days := parse_days(str(text))):
        raise OgiveError(f"{quote_value(name)} takes a date such as '2024-01-31', not {quote_value(value)}.")
    return Day(days)


def get_numeric_values(design: Design, cases: Cases, name: str) -> Array:
    """Return the numeric values of the predictor `name`, or the indices of its levels."""
    if (levels := design.profiles[name].levels) is None:
        return cases.to_numbers(cases.columns[name], name)
    return as_labels(cases.columns[name]).recode(levels, rest=OTHER).codes.astype(float)


def find_grouping_predictors(design: Design) -> set[str]:
    """Return the columns that are both groupings and predictors. Setting one changes no row's group."""
    formula = design.formula
    grouping = list_variables(factor for group in formula.groups for factor in group.by)
    return set(grouping).intersection(list_variables(formula.list_inputs(groups=False)))


def find_moving_columns(design: Design, names: Iterable[str]) -> set[str]:
    """Return those of `names` that move a row to another group's mean when they are set.

    A numeric predictor does not, as most values along its range name no group.
    """
    columns = set(names).intersection(
        list_variables(x for mean in design.formula.group_means for x in mean.by)
    )
    if not columns:
        return columns
    profiles = {
        name: design.profiles[name] for name in list_variables(design.formula.list_inputs(groups=False))
    }
    numeric = {name for name, each in profiles.items() if each.levels is None and not each.two_valued}
    return columns - numeric - find_grouping_predictors(design)


def list_moved_means(design: Design, names: Collection[str]) -> tuple[GroupMean, ...]:
    """Return the group means that change when `names` are set, and are not among them."""
    moving = find_moving_columns(design, names)
    return tuple(
        mean
        for mean in design.formula.group_means
        if mean.label not in names and moving.intersection(list_variables(mean.by))
    )


def assign_setting(design: Design, cases: Cases, setting: dict[str, Any]) -> Cases:
    """Return `cases` with the values of `setting`, and with the means of any groups that it moves them to."""
    if moved := list_moved_means(design, setting):
        cases = cases.assign_values({name: setting[name] for name in find_moving_columns(design, setting)})
        cases = GroupMeans(moved, design.states).add_columns(cases)
    return cases.assign_values(setting)


def update_moved_means(design: Design, cases: Cases, names: Collection[str]) -> Cases:
    """As `assign_setting`, for `cases` in which `names` have their values already."""
    return GroupMeans(list_moved_means(design, names), design.states).add_columns(cases)


def find_group_columns(design: Design) -> dict[str, tuple[str, ...]]:
    """Return the levels of each column that is used only as a grouping."""
    others = list_variables(design.formula.list_inputs(False))
    return {
        name: grouping.levels
        for grouping in sorted(design.groupings, key=lambda x: x.has_matrix)  # a matrix has the most labels
        if list_variables(grouping.by)
        == [name := format_term_label(grouping.by) if grouping.has_matrix else grouping.name]
        and name not in others
    }


def build_settings_grid(design: Design, at: Mapping[str, Any] | None) -> list[dict[str, Any]]:
    """Return every combination of the values in `at`."""
    if not isinstance(at, Mapping | None):
        raise OgiveError("at= takes a dict, such as {'age': [30, 60]}.")
    choices, known = {}, list_variables(design.formula.list_inputs())
    for name, requested in (at or {}).items():
        if name not in known:
            raise create_unknown_name_error("variable", name, known)
        choices[name] = [parse_value(design, name, value) for value in as_list(requested)]
    if not 0 < np.prod([len(values) for values in choices.values()]) <= MAX_SETTING_COUNT:
        raise OgiveError(f"at= must give from 1 to {MAX_SETTING_COUNT} combinations of values.")
    return [dict(zip(choices, values, strict=True)) for values in itertools.product(*choices.values())]


def build_round_grid(profile: Profile) -> Array:
    """Return 50 to 500 round numbers that span the variable's range."""
    assert profile.low is not None and profile.high is not None
    digits = -math.floor(math.log10((profile.high - profile.low) / 50))
    ends = math.ceil(profile.low * 10.0**digits), math.floor(profile.high * 10.0**digits)
    return np.round(np.arange(ends[0], ends[1] + 1) / 10.0**digits, digits)


def build_observed_grid(profile: Profile) -> Array:
    """As `build_round_grid`, but of the values that a discrete variable takes."""
    if profile.values:
        return np.unique(np.array([profile.low, *profile.values, profile.high], float))
    return np.unique([find_nearest_value(profile, x) for x in build_round_grid(profile).tolist()])


def find_nearest_value(profile: Profile, number: float) -> float:
    """Return the value nearest to `number` that the variable is known to take, or `number` if continuous."""
    if profile.two_valued and profile.low is not None and profile.high is not None:
        number = min(profile.low, profile.high, key=lambda value: abs(value - number))
    elif profile.values or profile.is_integer:
        number = min(profile.values or [float(round(number))], key=lambda value: abs(value - number))
    return profile.convert_number(number)


def choose_round_values(profile: Profile) -> list[float]:
    """Return all the values of a variable that has few, or else one near the mean and one on each side of it.

    They are inside the range even if that is skewed. Those of a discrete variable are values that it takes.
    """
    assert profile.low is not None and profile.high is not None
    mean = float(profile.typical)
    half_width = 0.6 * min(mean - profile.low, profile.high - mean)
    if not half_width > 0:
        return [profile.convert_number(mean)]
    digits = -math.floor(math.log10(half_width / 2))
    digits = max(digits, 0) if profile.date else digits
    values = [round(value, digits) + 0.0 for value in (mean - half_width, mean, mean + half_width)]
    if profile.values or profile.is_integer:
        observed = np.array(profile.values)
        if not profile.values:
            nearby = np.round(values)[:, None] + np.arange(-2, 3)
            observed = np.unique(nearby.clip(profile.low, profile.high))
        elif len(observed) <= MAX_LISTED_VALUES:
            return list(map(profile.convert_number, profile.values))
        # Each takes the nearest value that leaves room for the others.
        low, middle, high = np.abs(observed - np.array(values)[:, None]).argmin(axis=1)
        middle = max(min(middle, len(observed) - 2), 1)
        indices = np.clip([min(low, middle - 1), middle, max(high, middle + 1)], 0, len(observed) - 1)
        values = np.unique(observed[indices]).tolist()
    return list(map(profile.convert_number, values))


def note_extrapolation(design: Design, name: str, values: Array, in_rows: bool = False) -> Iterator[str]:
    """Yield a note if any `values` are outside the fitted range: a count if `in_rows`, otherwise a list."""
    profile = design.profiles[name]
    low, high = profile.low, profile.high
    uses = [factor for factor in design.formula.list_inputs() if name in factor.variables]
    if uses and all(isinstance(x, Smooth) and name in list_variables(x.cyclic_parts) for x in uses):
        return
    if low is None or high is None or not len(outside := values[(values < low) | (values > high)]):
        return
    suffix = (
        ""
        if in_rows
        else f" = {format_list(Day(x) if profile.date else format_value(x) for x in np.unique(outside))}"
    )
    rows = f" in {format_count(len(outside), 'row')}" if in_rows else ""
    span = " to ".join(str(end) if profile.date else format_value(end, 7) for end in (low, high))
    yield (
        f"{quote_value(name)}{suffix} is outside the range of the fitted data ({span}){rows}, where the "
        "result is an extrapolation."
    )


def note_unseen_settings(design: Design, settings: list[dict[str, Any]]) -> Iterator[str]:
    """Yield notes on the values in `settings` that are outside the fitted range or are new groups."""
    predictors = list_variables(design.formula.list_inputs(groups=False))
    related = list_variables(factor for x in design.groupings if x.has_matrix for factor in x.by)
    for name in dict.fromkeys(name for setting in settings for name in setting):
        values = [setting[name] for setting in settings if name in setting]
        if name in predictors:
            yield from note_extrapolation(design, name, np.array(values))
            continue
        for label in dict.fromkeys(map(format_label, values)):
            if label not in design.group_levels.get(name, [label]) and name not in related:
                yield f"The fit has not seen {quote_value(name)} {quote_value(label)}: it is a new group."


def parse_column_names(selection: str | Sequence[str] | None) -> list[str]:
    names = [] if selection is None else as_list(selection)
    if isinstance(selection, pd.Series) or not all(isinstance(name, str) for name in names):
        raise OgiveError("Name predictors and by= columns with text, such as effects('age', by='sex').")
    return list(dict.fromkeys(names))
