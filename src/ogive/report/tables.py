"""The report's tables of ratios and effects, as text."""

from collections.abc import Mapping
from dataclasses import dataclass

import pandas as pd

from ogive.errors import OgiveError, collect_notes
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.changes import Change, list_changes
from ogive.results.effects import compute_effects, find_mean_variables
from ogive.results.group_scope import Groups
from ogive.results.labelled_table import LabelledTable
from ogive.results.point_estimates import join_bounds
from ogive.results.population import AveragingOptions
from ogive.results.ratios import compute_ratios
from ogive.results.result import Result
from ogive.results.selection import list_hidden_parameters
from ogive.results.slopes import find_non_ratio_slopes, has_interactions
from ogive.results.steps import resolve_variable_steps
from ogive.results.study_columns import list_shown_predictors
from ogive.text import escape_controls, format_list

MAX_EFFECT_ROW_COUNT = 100


@dataclass(frozen=True)
class TextTable:
    table: pd.DataFrame
    sentences: list[str]

    @classmethod
    def from_estimates(cls, estimates: pd.DataFrame, notes: list[str]) -> TextTable:
        labelled = LabelledTable.from_frame(estimates)
        texts = (row.marked_text for row in labelled.rows)
        cells = [[centre, join_bounds(lower, upper)] for centre, lower, upper in texts]
        table = pd.DataFrame(
            cells, [row.name for row in labelled.rows], [labelled.heading, labelled.interval.name]
        )
        return cls(table, [labelled.caption, *map(escape_controls, notes)])


def build_ratio_table(
    result: Result, interval: CredibleInterval, per: Mapping[str, float] | None
) -> TextTable | None:
    try:
        with collect_notes() as notes:
            ratios = compute_ratios(result, per, interval).drop(
                list_hidden_parameters(result), errors="ignore"
            )
            return TextTable.from_estimates(ratios, notes) if len(ratios) else None
    except OgiveError:  # no slope of this model is a ratio
        return None


def build_effect_table(
    result: Result,
    interval: CredibleInterval,
    per: Mapping[str, float] | None,
    groups: Groups,
    known_effects: dict[Change, Array],
) -> TextTable | None:
    """Return None unless a link, curve, interaction or step makes effects differ from the coefficients."""
    design, family, steps = result.design, result.family, resolve_variable_steps(result, per)
    if result.fitted_data is None or not (
        (family.link.scale and result.has_absolute_scale)
        or has_interactions(result)
        or find_non_ratio_slopes(result)
        or steps
    ):
        return None
    names, omitted, remaining_rows = [], [], MAX_EFFECT_ROW_COUNT
    for name in filter(find_mean_variables(result).__contains__, list_shown_predictors(result)):
        try:
            count = len(list_changes(design, name)) if remaining_rows else 0
        except OgiveError:  # a step function has no slope
            count = 0
        if 0 < count <= remaining_rows:
            names.append(name)
            remaining_rows -= count
        else:
            omitted.append(result.labeller(name))
    if not names:
        return None
    with collect_notes() as notes:
        table = compute_effects(
            result,
            names,
            None,
            AveragingOptions([], groups=groups),
            interval,
            steps=steps,
            known_effects=known_effects,
        )
    return TextTable.from_estimates(
        table, notes + [f"For {format_list(omitted)}, use effects()."] * bool(omitted)
    )
