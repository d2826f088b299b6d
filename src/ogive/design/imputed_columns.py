"""The variables of a formula that can be imputed, and the columns of a design that depend on them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ogive.design.coding import DesignColumn
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula.expression import MAX_MAGNITUDE, Call, Categorical, Expression, StatefulCall
from ogive.formula.formula import Formula, list_variables
from ogive.numerics import Array, Integers
from ogive.tables.cases import Cases
from ogive.tables.columns import Labels
from ogive.tables.incomplete import (
    POOLING_ADVICE,
    CompletedCases,
    find_incomplete_rows,
    get_missing_masks,
    overwrite_rows,
)
from ogive.tables.table import Use, fold_case
from ogive.text import format_list, quote_value
lazy from ogive.design.design import Block, Design
lazy from ogive.families import Family

MAX_DONOR_ROUNDS = 100  # a row in which 1 donor of 10 is valid then fails with probability 3e-5


def list_imputable_variables(formula: Formula) -> list[str]:
    """Return the columns that are only predictors. Dates are not imputed."""
    inputs = [*formula.all_offsets, *formula.strata, *filter(None, formula.left)]
    inputs += [factor for group in formula.groups for factor in group.by]
    inputs += [factor for mean in formula.group_means for factor in mean.by]
    predictors = list_variables([*formula.factors, *(mean.argument for mean in formula.group_means)])
    candidates = set(predictors) - set(list_variables(inputs))
    uses = formula.variable_uses
    return [name for name in formula.table_variables if name in candidates and uses[name].kind != "dates"]


def mark_imputed_uses(uses: Mapping[str, Use], formula: Formula, auxiliary: Sequence[str]) -> dict[str, Use]:
    """Return `uses` with the predictors marked as imputed, and the `auxiliary` columns added."""
    marked = {name: uses[name]._replace(imputed=True) for name in list_imputable_variables(formula)}
    return {**uses, **marked, **dict.fromkeys(auxiliary, Use(imputed=True))}


def list_auxiliary_columns(names: Sequence[object], formula: Formula, columns: Sequence[str]) -> list[str]:
    """Return the `names` that are not in `formula`, which the imputation model has in any case."""
    spellings = {fold_case(name): name for name in columns}
    for name in names:
        if not isinstance(name, str) or fold_case(name) not in spellings:
            raise create_unknown_name_error("column", name, columns)
    known = set(map(fold_case, formula.variables))
    keys = dict.fromkeys(fold_case(str(name)) for name in names)
    return [spellings[key] for key in keys if key not in known]


def find_undefined_rows(factors: Iterable[Expression], cases: Cases, design: Design | None) -> np.ndarray:
    """Return a mask of the rows in which a factor is not finite, or is a level that `design` lacks.

    Without a `design`, whatever depends on a learnt transformation is taken to be defined.
    """
    states, levels = (design.states, design.levels) if design else ({}, {})
    rows = np.arange(len(cases))
    for node in dict.fromkeys(node for factor in factors for node in factor.walk_nodes()):
        if not design and any(isinstance(part, StatefulCall) for part in node.walk_nodes()):
            continue
        if isinstance(node, Categorical) and node.label in levels:
            labels = node.parts[0].evaluate_labels(cases.select_rows(rows), states)
            rows = rows[labels.recode(levels[node.label]).codes < len(levels[node.label])]
        elif isinstance(node, Call) or not node.parts:
            values = node.evaluate(cases.select_rows(rows), states)
            rows = rows if isinstance(values, Labels) else rows[np.abs(values) < MAX_MAGNITUDE]
    return np.bincount(rows, minlength=len(cases)) == 0


def prepare_incomplete_rows(formula: Formula, cases: Cases) -> Cases:
    """Change the donors of the missing cells wherever they make a term undefined, as in log(x - z)."""
    masks = {name: mask for name, mask in get_missing_masks(cases).items() if mask.any()}
    for mean in formula.group_means:
        if names := [quote_value(name) for name in mean.argument.variables if name in masks]:
            raise OgiveError(
                f"{format_list(names)} cannot be imputed in {quote_value(mean.label)}, where one row's value "
                f"changes the predictors of its whole group. {POOLING_ADVICE}"
            )
    factors = [factor for factor in formula.factors if factor.parts and masks.keys() & factor.variables]
    factors = [factor for factor in factors if cases.columns.keys() >= set(factor.variables)]
    rows, rng = find_incomplete_rows(cases), np.random.default_rng(0)
    for _ in range(MAX_DONOR_ROUNDS):
        if not len(rows := rows[find_undefined_rows(factors, cases.select_rows(rows), None)]):
            break
        columns = dict(cases.columns)
        for name, mask in masks.items():
            cells = rows[mask[rows]]
            donors = rng.choice(np.flatnonzero(~mask), len(cells))
            columns[name] = overwrite_rows(columns[name], cells, columns[name][donors])
        cases = replace(cases, columns=columns)
    return cases


class VaryingColumn(NamedTuple):
    """A column of a design that depends on an imputed variable."""

    column: DesignColumn
    grouping_index: int | None  # None for one of `Design.all_columns`
    position: int  # in that list, or among the grouping's columns

    def get_values(self, block: Block) -> Array:
        """Return a view of the column in `block`."""
        return (block.matrix if self.grouping_index is None else block.groups[self.grouping_index][1])[
            self.position
        ]

    def depends_on(self, names: Collection[str]) -> bool:
        return any(name in names for part in self.column.parts for name in part.factor.variables)


def list_varying_columns(design: Design, names: Collection[str]) -> list[VaryingColumn]:
    """Return the columns that depend on the variables `names`, those of group terms last."""
    columns = [VaryingColumn(column, None, k) for k, column in enumerate(design.all_columns)]
    for index, grouping in enumerate(design.groupings):
        columns += [VaryingColumn(column, index, k) for k, column in enumerate(grouping.columns)]
    return [column for column in columns if column.depends_on(names)]


@dataclass(frozen=True)
class ImputedColumns:
    """The values of a block's varying columns in each completed table."""

    columns: list[VaryingColumn]
    values: Array  # (column, incomplete row, table)
    value_indices: Integers  # each row's index among the incomplete ones, or -1
    draw_tables: Integers

    @classmethod
    def from_cases(
        cls, design: Design, family: Family, cases: CompletedCases, has_outcome: bool = True
    ) -> ImputedColumns:
        """A row keeps the first table's values if more than its predictors differ between the tables."""
        formula = design.formula
        names = {*list_imputable_variables(formula), *(mean.label for mean in formula.group_means)}
        variables = formula.variables if has_outcome else list_variables(formula.list_inputs())
        others = [name for name in variables if name not in names]
        rows = np.setdiff1d(find_incomplete_rows(cases, list(names)), find_incomplete_rows(cases, others))
        columns = list_varying_columns(design, names.intersection(get_missing_masks(cases)))
        incomplete, imputations = cases.select_rows(rows), cases.imputations
        assert isinstance(incomplete, CompletedCases)
        values = np.empty((len(columns), len(rows), imputations.table_count))
        for table in range(imputations.table_count if len(rows) else 0):
            block = design.build_predictor_block(incomplete.select_table(table), family)
            values[:, :, table] = [column.get_values(block) for column in columns]
        value_indices = np.full(len(cases), -1)
        value_indices[rows] = np.arange(len(rows))
        return cls(columns, values, value_indices, imputations.draw_tables)

    def compute_differences(
        self, block: Block, rows: slice, draw_indices: Integers, predictor: int
    ) -> Iterator[tuple[VaryingColumn, Integers, Array]]:
        """Yield each column of a `predictor`, the incomplete ones among `rows`, and by how much the (row,
        draw) imputed values differ from those in `block`. The indices of the draws wrap around."""
        indices = self.value_indices[rows]
        if len(incomplete := np.flatnonzero(indices >= 0)):
            tables = self.draw_tables.take(draw_indices, mode="wrap")
            for column, values in zip(self.columns, self.values, strict=True):
                if column.column.predictor == predictor and (block.groups or column.grouping_index is None):
                    differences = (
                        values[indices[incomplete]] - column.get_values(block)[rows][incomplete, None]
                    )
                    yield column, incomplete, differences.take(tables, axis=1)

    def __getitem__(self, rows: Integers | slice) -> ImputedColumns:
        return replace(self, value_indices=self.value_indices[rows])
