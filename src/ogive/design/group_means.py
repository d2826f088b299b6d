"""The columns that mean(x, by=g) adds to the rows of a table.

Each is added before any variable is set, so an effect of x is a change within a group, whose mean is fixed.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ogive.design.design import Design
from ogive.design.summary import ColumnSummary
from ogive.formula.expression import GroupMean, States, compute_group_labels
from ogive.formula.formula import Formula, list_variables
from ogive.formula.transforms import State, translate_transform_errors
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.tables.columns import Labels
from ogive.tables.partitioned import Data, read_partitions
from ogive.tables.table import fold_case
from ogive.text import format_count, format_list, quote_value

ROUNDING_TOLERANCE = 1e-12  # relative to the largest value: means that differ by less are equal


@dataclass(frozen=True)
class GroupMeans:
    """A definition's entry in `states` holds the `groups`, their `means`, and the `overall` mean.

    For a new table it also holds the `new_groups` and their `new_means`.
    """

    definitions: tuple[GroupMean, ...]
    states: States
    missing_columns: tuple[str, ...] = ()  # grouping columns that the table lacks

    @classmethod
    def from_cases(cls, formula: Formula, cases: Partitions[Cases], states: States) -> GroupMeans:
        """`states` are those of any transforms inside the means."""
        means = {each.label: compute_group_state(each, cases, states) for each in formula.group_means}
        return cls(formula.group_means, states | means)

    @classmethod
    def from_design(cls, design: Design) -> GroupMeans:
        return cls(design.formula.group_means, design.states)

    @classmethod
    def from_new_data(cls, design: Design, source: Data) -> GroupMeans:
        """A fitted group keeps its mean, and a new group gets the mean of its rows in `source`."""
        fitted, present = cls.from_design(design), set(map(fold_case, source.columns))
        states = dict(fitted.states)
        for definition in fitted.definitions:
            names = list_variables([definition.argument, *definition.by])
            if present.issuperset(map(fold_case, names)):
                tables = read_partitions(source, design.get_uses(names))
                cases = tables.map(lambda table, names=names: Cases.from_table(table, names))  # type: ignore[misc]
                states[definition.label] = compute_group_state(definition, cases, design.states)
        grouping_columns = list_variables(factor for each in fitted.definitions for factor in each.by)
        missing = tuple(name for name in grouping_columns if fold_case(name) not in present)
        return cls(fitted.definitions, states, missing)

    @property
    def notes(self) -> list[str]:
        missing = set(self.missing_columns)
        return [
            f"The table has no column {format_list(map(quote_value, self.missing_columns))}, so "
            f"{each.label} is set to its mean in the fitted rows."
            for each in self.definitions
            if missing.intersection(list_variables(each.by))
        ]

    def list_row_notes(self, cases: Cases) -> list[str]:
        """Return notes that count the rows whose group has no mean, either fitted or in the new table."""
        means_by_definition = {each: self._find_group_means(each, cases) for each in self.definitions}
        return [
            f"{each.label} is set to its mean in the fitted rows for {format_count(count, 'row')} whose "
            f"group is new and has no value of {format_list(map(quote_value, each.argument.variables))} in "
            "the table."
            for each, means in means_by_definition.items()
            if means is not None and (count := int(np.isnan(means).sum()))
        ]

    def exclude_labels(self, labels: Collection[str]) -> GroupMeans:
        return replace(self, definitions=tuple(x for x in self.definitions if x.label not in labels))

    def list_columns(self, variables: Iterable[str]) -> list[str]:
        """Return the table's columns for `variables`: a group mean needs only its grouping columns."""
        grouping_columns = {
            each.label: [name for name in list_variables(each.by) if name not in self.missing_columns]
            for each in self.definitions
        }
        return list(dict.fromkeys(x for name in variables for x in grouping_columns.get(name, [name])))

    def add_columns(self, cases: Cases) -> Cases:
        columns = {each.label: self._compute_column(each, cases) for each in self.definitions}
        return replace(cases, columns=cases.columns | columns)

    def add_to_partitions(self, cases: Partitions[Cases]) -> Partitions[Cases]:
        return cases.map(self.add_columns) if self.definitions else cases

    def _compute_column(self, definition: GroupMean, cases: Cases) -> Array:
        means = self._find_group_means(definition, cases)
        with translate_transform_errors(definition.label):  # the state may come from a damaged file
            overall = float(self.states[definition.label]["overall"])
        return np.full(len(cases), overall) if means is None else np.where(np.isnan(means), overall, means)

    def _find_group_means(self, definition: GroupMean, cases: Cases) -> Array | None:
        """Return each row's mean, or NaN if its group has none. Return None without a grouping column."""
        if not cases.columns.keys() - set(self.missing_columns) >= set(list_variables(definition.by)):
            return None
        state = self.states[definition.label]
        with translate_transform_errors(definition.label):
            labels = _match_groups(definition, cases, self.states)
            # New groups are matched separately, as they would change which fitted names count as yes and no.
            unfitted = _recode_names(labels.names[len(state["groups"]) :], state.get("new_groups", ()))
            new_means = np.array([*state.get("new_means", ()), np.nan]).take(unfitted.codes, mode="clip")
            return np.array([*state["means"], *new_means], float).take(labels.codes, mode="clip")


def _match_groups(definition: GroupMean, cases: Cases, states: States) -> Labels:
    """Return labels whose names start with any groups in `states`. They match as in a group term."""
    is_text = any(isinstance(cases.columns[name], Labels) for name in list_variables(definition.by))
    groups = states.get(definition.label, {}).get("groups", ())
    labels = compute_group_labels(definition.by, cases, states)
    return labels.recode(groups, by_value=not is_text) if groups else labels


def _recode_names(names: Collection[str], groups: Sequence[str]) -> Labels:
    return Labels(np.arange(len(names)), tuple(names)).recode(groups, by_value=False)


def compute_group_state(definition: GroupMean, cases: Partitions[Cases], states: States) -> State:
    """Return the means of the groups in `cases`. If `states` has fitted groups, the others are added."""
    fitted = states.get(definition.label)
    known = set(fitted["groups"] if fitted else ())

    def sum_groups(part: Cases) -> tuple[dict[str, float], dict[str, float], float]:
        labels, values = (
            _match_groups(definition, part, states),
            definition.argument.evaluate_finite_numbers(part, states),
        )
        return (
            labels.count_levels(part.weight),
            labels.count_levels(part.weight * values),
            np.abs(values).max(initial=0),
        )

    weights: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    parts = cases.collect(sum_groups)
    for part_weights, part_totals, _ in parts:
        weights.update(part_weights)
        totals.update(part_totals)
    counts: dict[str, float] = {name: x for name, x in weights.items() if x and name not in known}
    spellings = _recode_names(counts, ColumnSummary(counts, is_text=True).categories)
    group_totals, group_weights = (
        np.bincount(spellings.codes, [sums[name] for name in counts]) for sums in (totals, weights)
    )
    groups, means = list(spellings.names), (group_totals / group_weights).tolist()
    if fitted:
        return fitted | {"new_groups": groups, "new_means": means}
    overall, tolerance = (
        totals.total() / (weights.total() or 1),
        ROUNDING_TOLERANCE * max(x for *_, x in parts),
    )
    if all(abs(mean - overall) <= tolerance for mean in means):
        means = [overall] * len(means)
    return {"groups": groups, "means": means, "overall": overall}
