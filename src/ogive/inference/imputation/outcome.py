"""The outcome's likelihood in the incomplete rows, as a function of their missing values."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ogive.design.coding import build_design_matrix
from ogive.design.design import Block, Design
from ogive.design.imputed_columns import VaryingColumn, find_undefined_rows, list_varying_columns
from ogive.errors import OgiveError
from ogive.families import Distribution, Family
from ogive.families.distribution import invert_link
from ogive.formula.expression import Expression
from ogive.formula.formula import list_variables
from ogive.inference.imputation.intercepts import FreeIntercepts
from ogive.numerics import Array, Integers
from ogive.tables import Table
from ogive.tables.cases import Cases
from ogive.tables.columns import Column
from ogive.tables.incomplete import POOLING_ADVICE

MAX_VARYING_ENTRIES = 2_000_000  # incomplete rows times the columns that they change: 500 MB for 32 chains


class OutcomeDraws(NamedTuple):
    """The outcome model's parameters in each chain. Arrays start with the chain axis."""

    eta: Array  # (chain, predictor, row), without the varying columns
    slopes: list[Array]  # for each varying column: (chain, 1), or for a group's slope (chain, row)
    auxiliary: list[Array]
    free_intercepts: Sequence[FreeIntercepts] = ()  # an update of the missing values moves these, and `eta`


@dataclass(frozen=True)
class IncompleteRows:
    design: Design
    family: Family
    block: Block  # with zeros in the varying columns
    columns: list[VaryingColumn]
    values: Array  # (chain, varying column, row)

    @classmethod
    def from_block(
        cls, design: Design, family: Family, block: Block, names: Sequence[str], chain_count: int
    ) -> IncompleteRows:
        """`names` are the incomplete predictors. The matrices of `block` are overwritten."""
        columns = list_varying_columns(design, names)
        if len(columns) * len(block.weight) > MAX_VARYING_ENTRIES:
            raise OgiveError(
                f"{len(block.weight):,} incomplete rows times the {len(columns):,} columns that they change "
                f"are beyond the limit of {MAX_VARYING_ENTRIES:,} for impute=. {POOLING_ADVICE}"
            )
        values = np.tile([column.get_values(block) for column in columns], (chain_count, 1, 1))
        for column in columns:
            column.get_values(block)[:] = 0
        return cls(design, family, block, columns, values)

    def read_draws(self, parameters: Array, effects: Sequence[Array]) -> OutcomeDraws:
        """The arguments are as `Model.report_draws` returns them, with one draw for each chain."""
        design, family, block = self.design, self.family, self.block
        first, count = family.coefficient_columns.start, len(design.columns[family.coefficient_columns])
        smooths = [each[:, 0] for each in effects[len(design.groupings) :]]
        coefficients = np.vstack([np.zeros((first, parameters.shape[1])), parameters[:count], *smooths]).T
        predictors = np.array([column.predictor for column in design.all_columns])
        masks = predictors == np.arange(len(block.offsets))[:, None]
        eta = (coefficients[:, None] * masks) @ block.matrix + block.offsets
        by_row = [
            x.T.take(labels.codes, axis=2) for x, (labels, _) in zip(effects, block.groups, strict=False)
        ]
        for grouping, (_, matrix), values in zip(design.groupings, block.groups, by_row, strict=True):
            eta[:, grouping.predictor] += (values * matrix).sum(axis=1)
        slopes = [
            coefficients[:, [position]] if index is None else by_row[index][:, position]
            for _, index, position in self.columns
        ]
        return OutcomeDraws(eta, slopes, list(parameters[count:][: len(family.scalar_parameters)]))


class ConditionalOutcome:
    """The outcome's likelihood in some `rows`, as a function of the variable `name` in each chain."""

    def __init__(self, incomplete: IncompleteRows, name: str, rows: Integers) -> None:
        self.incomplete, self.name, self.rows = incomplete, name, rows
        self.indices = [k for k, column in enumerate(incomplete.columns) if column.depends_on([name])]
        self.columns = [incomplete.columns[k].column for k in self.indices]
        factors = dict.fromkeys(part.factor for column in self.columns for part in column.parts)
        self.own_factors = [factor for factor in factors if name in factor.variables]
        self.other_factors = [factor for factor in factors if name not in factor.variables]
        self.other_variables = [each for each in list_variables(factors) if each != name]
        self.response, self.shape = (
            incomplete.block.response.select_rows(rows),
            (len(incomplete.values), len(rows)),
        )
        count = len(incomplete.values) * len(rows)
        self.cases = Cases({}, np.ones(count), Table(pd.RangeIndex(count)))
        self.factor_values: dict = {}

    def set_other_variables(self, columns: Mapping[str, Column]) -> None:
        """Each column holds the rows of one chain after another."""
        design, self.cases = self.incomplete.design, replace(self.cases, columns=dict(columns))
        self.factor_values = {x: design.evaluate_factor(x, self.cases) for x in self.other_factors}

    def build_matrix(self, column: Column) -> Array:
        """Return the (varying column, chain, row) values, which are NaN where the formula is undefined."""
        cases = replace(self.cases, columns=self.cases.columns | {self.name: column})
        try:
            matrix = self._build_rows(cases, self.own_factors)
        except OgiveError:
            is_undefined = find_undefined_rows(self.own_factors, cases, self.incomplete.design)
            if not is_undefined.any():
                raise
            matrix = np.full((len(self.columns), len(cases)), np.nan)
            matrix[:, ~is_undefined] = self._build_rows(
                cases.select_rows(~is_undefined), self.own_factors + self.other_factors
            )
        return matrix.reshape(-1, *self.shape)

    def _build_rows(self, cases: Cases, factors: list[Expression]) -> Array:
        """Evaluate the `factors`, and reuse the values of the others."""
        values = {factor: self.incomplete.design.evaluate_factor(factor, cases) for factor in factors}
        return build_design_matrix(self.columns, self.factor_values | values, len(cases))

    def store_matrix(self, matrix: Array) -> None:
        for index, values in zip(self.indices, matrix, strict=True):
            self.incomplete.values[:, index, self.rows] = values

    def compute_contributions(self, draws: OutcomeDraws, matrix: Array) -> Array:
        """Return what the result of `build_matrix` adds to the (chain, predictor, row) linear predictors."""
        contributions = np.zeros((*draws.eta.shape[:2], len(self.rows)))
        for index, column, values in zip(self.indices, self.columns, matrix, strict=True):
            contributions[:, column.predictor] += self._select_slopes(draws, index) * values
        return contributions

    def _select_slopes(self, draws: OutcomeDraws, index: int) -> Array:
        slopes = draws.slopes[index]
        return slopes if slopes.shape[1] == 1 else slopes.take(self.rows, axis=1)

    def build_log_likelihood(self, draws: OutcomeDraws) -> Callable[[Array], Array]:
        """Return a function from the result of `compute_contributions` to the (chain, row) log-likelihood."""
        incomplete, family = self.incomplete, self.incomplete.family
        rest = draws.eta.take(self.rows, axis=2)
        for k, (column, _, _) in enumerate(incomplete.columns):
            if k not in self.indices:
                rest[:, column.predictor] += self._select_slopes(draws, k) * incomplete.values[:, k].take(
                    self.rows, axis=1
                )
        positions = np.flatnonzero(family.predictor_mask)

        def compute_log_likelihood(contributions: Array) -> Array:
            eta, auxiliary = rest + contributions, list(draws.auxiliary)
            for k, position in enumerate(positions, 1):
                constraint = family.auxiliary[position].constraint
                auxiliary.insert(position, invert_link(constraint, eta[:, k].T.copy()))
            distribution = Distribution(family, eta[:, 0].T, tuple(auxiliary), self.response)
            return family.evaluate_row_function(distribution).T

        return compute_log_likelihood
