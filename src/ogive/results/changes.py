"""A change in one variable, and the draws of its average effect."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logit

from ogive.design.design import Design
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.results.averaging import Averager, Scenario, Subgroup
from ogive.results.planned_contrasts import Cell, PlannedContrast
from ogive.results.settings import as_list, parse_value
from ogive.tables.cases import Cases
from ogive.tables.columns import format_label
from ogive.text import format_list, quote_value

CANCELLATION_TOLERANCE = 1e-12  # relative to the terms of a sum of averages


@dataclass(frozen=True)
class Change:
    """A change in `variable` from `start` to `end`. If both are None, the slope at each row's own value."""

    variable: str
    start: Any = None
    end: Any = None

    def format_label(self, sign: str = "-") -> str:
        ends = "" if self.start is None else f"[{format_label(self.end)} {sign} {format_label(self.start)}]"
        return self.variable + ends

    @property
    def weights(self) -> dict[Cell, float]:
        """As for a `PlannedContrast`. The value None stands for the slope."""
        weights: dict[Cell, float] = {((self.variable, self.end),): 1}
        if self.start is not None:
            start = ((self.variable, self.start),)
            weights[start] = weights.get(start, 0) - 1
        return weights


def list_changes(design: Design, name: str, values: Sequence[Any] | None = None) -> list[Change]:
    """Return a slope for a numeric variable, or a contrast of each level with the reference."""
    formula = design.formula
    if not (
        factors := [factor for factor in (*formula.factors, *formula.strata) if name in factor.variables]
    ):
        raise create_unknown_name_error("predictor", name, list_variables(design.formula.factors))
    profile = design.profiles[name]
    if values is not None:
        start, *ends = [parse_value(design, name, value) for value in as_list(values)] or [None]
        if not ends:
            raise OgiveError("values= takes two or more values: the first is compared with each of the rest.")
        return [Change(name, start, end) for end in ends]
    if profile.levels is not None:
        reference = find_reference_level(design, name)
        return [Change(name, reference, level) for level in profile.levels if level != reference]
    step_functions = [factor.label for factor in factors if name in factor.step_variables]
    if profile.two_valued or (profile.date and step_functions):
        return [Change(name, profile.low, profile.high)]
    if step_functions:
        raise OgiveError(
            f"{quote_value(name)} enters through {format_list(step_functions)}, which moves in steps and "
            "has no slope. Compare two of its values with values=(low, high) (--values)."
        )
    return [Change(name)]


def find_reference_level(design: Design, name: str) -> str | None:
    """Return the level of `name` that the others are compared with, or None if it has no levels."""
    if not (levels := design.profiles[name].levels):
        return None
    parts = (part for column in design.columns for part in column.parts if name in part.factor.variables)
    return next((part.reference for part in parts if part.reference in levels), levels[0])


def list_pairwise_changes(design: Design, changes: list[Change], in_given_order: bool) -> list[Change]:
    """Expand one variable's `changes` from a reference to all pairs of its values: later minus earlier."""
    name, reference = changes[0].variable, changes[0].start
    if reference is None:
        return changes
    values = [reference, *(change.end for change in changes)]
    ordered = values if in_given_order else design.profiles[name].levels or values
    return [Change(name, start, end) for start, end in itertools.combinations(ordered, 2)]


def compute_effect_draws(
    averager: Averager,
    rows: Partitions[Cases],
    changes: Sequence[Change | PlannedContrast],
    settings: Sequence[dict[str, Any]],
    by: Mapping[str, Sequence[str]],
    scale: str = "difference",
) -> tuple[list[Subgroup], Array]:
    """Return the non-empty subgroups and the (change, setting, subgroup, curve, draw) effects.

    Ratios are on the log scale.
    """
    # Changes of one variable share endpoints, so each endpoint is averaged once.
    cells = list(dict.fromkeys(cell for change in changes for cell in change.weights))
    slopes = [k for k, cell in enumerate(cells) if cell[0][1] is None]
    if scale != "difference" and slopes:
        cells.append(())  # the mean that a slope is relative to
    scenarios = [
        Scenario(setting, slope_variable=cell[0][0]) if k in slopes else Scenario(setting | dict(cell))
        for (k, cell), setting in itertools.product(enumerate(cells), settings)
    ]
    if not (by_subgroup := averager.compute_averages(rows, scenarios, by)):
        raise OgiveError("There is no effect to show: by= is missing in every row.")
    averages = np.stack(list(by_subgroup.values()), axis=1)
    values = averages = averages.reshape(len(cells), len(settings), *averages.shape[1:])
    if scale != "difference":
        if not (np.delete(averages, slopes, axis=0) > 0).all():
            raise OgiveError("A ratio needs means above 0, but some draws of these are not. Use differences.")
        values, mean = np.log(averages) if scale == "ratio" else logit(averages), averages[-1]
        values[slopes] = averages[slopes] / (mean if scale == "ratio" else mean * (1 - mean))
    by_cell = dict(zip(cells, values, strict=True))

    def sum_cells(change: Change | PlannedContrast) -> Array:
        total = np.asarray(sum(weight * by_cell[cell] for cell, weight in change.weights.items()))
        if isinstance(change, PlannedContrast):  # the model may fix it at 0, which rounding would hide
            magnitude = sum(abs(weight * by_cell[cell]) for cell, weight in change.weights.items())
            total[
                (np.abs(total) <= CANCELLATION_TOLERANCE * (magnitude + (scale != "difference"))).all(axis=-1)
            ] = 0
        return total

    return list(by_subgroup), np.array(list(map(sum_cells, changes)))
