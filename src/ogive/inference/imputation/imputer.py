"""Transitions of the missing values and their regressions, given the outcome model's parameters."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from ogive.design.design import Design
from ogive.families import Family
from ogive.inference.imputation.intercepts import FreeIntercepts
from ogive.inference.imputation.outcome import ConditionalOutcome, IncompleteRows, OutcomeDraws
from ogive.inference.imputation.sequence import ColumnModel, build_sequence
from ogive.numerics import Array, Integers
from ogive.tables.cases import Cases
from ogive.tables.columns import Column, Labels, as_labels, as_number
from ogive.tables.incomplete import (
    concatenate_columns,
    find_incomplete_rows,
    get_missing_masks,
    overwrite_rows,
    remove_missing_masks,
)

# A slice update stops after the number of steps in which this fraction of the cells moved during tuning.
MIN_MOVED_FRACTION = 0.75
MAX_SLICE_STEPS = 30  # each shrinks the interval by about a third
# Some sweeps take more steps, for the few cells whose outcome is far from what their covariates predict.
LONG_SWEEP_PROBABILITY, LONG_SWEEP_STEPS = 0.1, 5


class Imputer:
    """It holds the rows in an order of its own, with the incomplete ones first."""

    def __init__(
        self, design: Design, family: Family, cases: Cases, chain_count: int, rng: np.random.Generator
    ) -> None:
        self.original, self.rng, self.fitted = remove_missing_masks(cases), rng, np.arange(len(cases))
        if design.formula.offsets:  # a row with zero exposure is not fitted, and keeps its donors
            self.fitted = np.flatnonzero(design.build_predictor_block(cases, family).offset > -np.inf)
        self.rows = np.intersect1d(find_incomplete_rows(cases), self.fitted)
        count, masks = len(self.rows), get_missing_masks(cases)
        self.cases = cases.select_rows(np.append(self.rows, np.setdiff1d(self.fitted, self.rows)))
        block = design.build_observed_block(self.cases, family)
        self.columns = build_sequence(design, block, count, chain_count)
        self.group_codes = [labels.codes for labels, _ in block.groups]
        self.complete_block = block.select_rows(slice(count, None))
        self.predictors = {each.data.name: each for each in self.columns if not each.is_auxiliary}
        self.incomplete = IncompleteRows.from_block(
            design, family, block.select_rows(np.arange(count)), list(self.predictors), chain_count
        )
        self.is_missing = {name: masks[name][self.rows] for name in self.predictors}
        self.updates = [_CellUpdate(self, each) for each in self.columns if each.data.is_missing.any()]
        # A cell whose group has an observed value takes that value, in place of its donor's.
        for name, column in self.predictors.items():
            if column.is_by_group:
                outcome = ConditionalOutcome(self.incomplete, name, np.arange(count))
                outcome.set_other_variables(self.read_columns(outcome.other_variables, outcome.rows))
                outcome.store_matrix(outcome.build_matrix(self.read_columns([name], outcome.rows)[name]))

    @property
    def chain_count(self) -> int:
        return len(self.incomplete.values)

    def update_regressions(self, is_tuning: bool) -> None:
        for column in self.columns:
            column.regression.update_parameters(column.build_covariates(), self.rng, is_tuning)

    def refit_proposals(self) -> None:
        for column in self.columns:
            column.regression.refit_proposal()

    def update_values(self, draws: OutcomeDraws | None, is_tuning: bool) -> None:
        """Without `draws`, ignore the outcome, and the auxiliary columns that are modelled given it."""
        for update in self.updates:
            if draws is not None or not update.column.is_auxiliary:
                update.run_transition(draws, is_tuning)

    def find_shared_column(self, clusters: Integers | None) -> str | None:
        """Return a predictor with a missing value that rows share across the fitted rows' `clusters`."""
        own = self.rows if clusters is None else clusters[np.searchsorted(self.fitted, self.rows)]
        for name, column in self.predictors.items():
            units = column.data.unit_codes[: len(own)]
            if (column.data.is_missing[units] & (own != own[column.data.unit_rows[units]])).any():
                return name
        return None

    def read_columns(self, names: list[str], rows: Integers) -> dict[str, Column]:
        """Return the values in the incomplete `rows`, one chain after another."""
        columns, tiled = {}, np.tile(rows, self.chain_count)
        for name in names:
            columns[name] = self.cases.columns[name][tiled]
            if (column := self.predictors.get(name)) is not None:
                cells = np.flatnonzero(self.is_missing[name][tiled])
                units = column.data.unit_codes[rows[self.is_missing[name][rows]]]
                values = column.encoding.to_column(column.regression.states.take(units, axis=1).ravel())
                columns[name] = overwrite_rows(_convert_like(columns[name], values), cells, values)
        return columns

    def copy_tables(self) -> CompletedTables:
        """Return the rows that each chain has now."""
        columns = self.read_columns(list(self.predictors), np.arange(len(self.rows)))
        original = {name: _convert_like(self.original.columns[name], x) for name, x in columns.items()}
        cases = replace(self.original, columns=self.original.columns | original)
        return CompletedTables(cases, self.rows, columns)


class CompletedTables:
    """`columns` hold the values in the incomplete `rows` of `cases`, one table after another."""

    def __init__(self, cases: Cases, rows: Integers, columns: dict[str, Column]) -> None:
        self.cases, self.rows, self.columns = cases, rows, columns

    @classmethod
    def from_parts(cls, parts: list[CompletedTables]) -> CompletedTables:
        columns = {name: concatenate_columns([x.columns[name] for x in parts]) for name in parts[0].columns}
        return cls(parts[0].cases, parts[0].rows, columns)

    def build_table(self, index: int) -> Cases:
        cells, cases = slice(index * len(self.rows), (index + 1) * len(self.rows)), self.cases
        imputed = {k: overwrite_rows(cases.columns[k], self.rows, x[cells]) for k, x in self.columns.items()}
        return replace(cases, columns=cases.columns | imputed)


def _convert_like(column: Column, model: Column) -> Column:
    """Return `column` as labels or as numbers, whichever `model` holds."""
    if isinstance(model, Labels):
        return as_labels(column)
    return (
        np.array(list(map(as_number, column.names)), float)[column.codes]
        if isinstance(column, Labels)
        else column
    )


class _Link:
    """The units of a likelihood that depend on a column's missing cells, and the cell of each unit."""

    def __init__(self, column: ColumnModel, unit_rows: Integers) -> None:
        data, count = column.data, len(column.missing_units)
        self.units = np.flatnonzero(data.is_missing[data.unit_codes[unit_rows]])
        self.cells = np.searchsorted(column.missing_units, data.unit_codes[unit_rows[self.units]])
        entries = np.ones(len(self.cells)), (self.cells, np.arange(len(self.cells)))
        self.summation = None if len(self.cells) == count else sparse.csr_array(entries)

    def expand_cells(self, values: Array) -> Array:
        return values if self.summation is None else values.take(self.cells, axis=-1)

    def sum_units(self, values: Array) -> Array:
        return values if self.summation is None else (self.summation @ values.T).T


class _CellUpdate:
    """Updates all the missing cells of one column at once, as they are conditionally independent.

    Heiner, Johnson, Christensen and Dahl (2024), "Quantile slice sampling". A cell that has not moved after a
    number of steps that is chosen beforehand keeps its state, which leaves the update reversible.
    """

    def __init__(self, imputer: Imputer, column: ColumnModel) -> None:
        self.imputer, self.column, self.units, self.step_count = imputer, column, column.missing_units, 1
        self.row_link = _Link(column, np.arange(len(imputer.rows)))
        self.children = [
            (child, span, _Link(column, child.data.unit_rows))
            for child in imputer.columns
            if (span := child.locate_parent(column))
        ]
        name, rows = column.data.name, self.row_link.units
        self.outcome = None if column.is_auxiliary else ConditionalOutcome(imputer.incomplete, name, rows)
        # For each grouping whose groups are the column's units: the group of each missing cell.
        self.cell_groups = {
            index: codes[column.data.unit_rows[self.units]]
            for index, codes in enumerate(imputer.group_codes)
            if column.is_by_group and np.array_equal(pd.factorize(codes)[0], column.data.unit_codes)
        }

    def run_transition(self, draws: OutcomeDraws | None, is_tuning: bool) -> None:
        rng, regression = self.imputer.rng, self.column.regression
        states = regression.states.take(self.units, axis=1)
        features = self.column.encoding.compute_features(states)
        outcome = _OutcomeTerm(self, self.outcome, draws, states) if self.outcome else None
        compute_rest = self._build_log_likelihood(draws, features, outcome)
        quantile_map = regression.build_quantile_map(self.units)
        threshold = quantile_map.log_ratios + compute_rest(states) - rng.standard_exponential(states.shape)
        threshold = np.fmax(threshold, -np.inf)  # a start may be undefined
        low, high, is_pending = np.zeros(states.shape), np.ones(states.shape), np.ones(states.shape, bool)
        step_count = self.step_count + LONG_SWEEP_STEPS * (rng.random() < LONG_SWEEP_PROBABILITY)
        for step in range(1, 1 + (MAX_SLICE_STEPS if is_tuning else step_count)):
            probabilities = low + (high - low) * rng.random(states.shape)
            candidates, log_ratios = quantile_map.invert(probabilities)
            is_accepted = is_pending & (log_ratios + compute_rest(candidates) > threshold)
            states, is_pending = np.where(is_accepted, candidates, states), is_pending ^ is_accepted
            if is_tuning:
                self.step_count = step
            if is_pending.mean() <= (1 - MIN_MOVED_FRACTION) * is_tuning:
                break
            is_below = probabilities < quantile_map.probabilities
            low, high = np.where(is_below, probabilities, low), np.where(is_below, high, probabilities)
        self._store_states(states, features)
        if outcome:
            outcome.store_states(states)

    def _build_log_likelihood(
        self, draws: OutcomeDraws | None, features: Array, outcome: _OutcomeTerm | None
    ) -> Callable[[Array], Array]:
        """Return the cells' log-likelihood in the later regressions and the outcome, given their states."""
        terms = []
        for child, span, link in self.children:
            if draws is not None or not child.is_auxiliary:
                regression = child.regression
                eta, states = (
                    regression.eta.take(link.units, axis=2),
                    regression.states.take(link.units, axis=1),
                )
                terms.append((regression, link, regression.coefficients[:, :, span], eta, states))

        def compute_log_likelihood(candidates: Array) -> Array:
            total = outcome.compute_log_density(candidates) if outcome else np.zeros(candidates.shape)
            changes = self.column.encoding.compute_features(candidates) - features if terms else features
            for regression, link, slopes, eta, states in terms:
                shifted = eta + _multiply_features(slopes, link.expand_cells(changes))
                total += link.sum_units(regression.compute_log_likelihood(shifted, states))
            return total

        return compute_log_likelihood

    def _store_states(self, states: Array, previous_features: Array) -> None:
        column = self.column
        features = column.encoding.compute_features(states)
        column.regression.states[:, self.units] = states
        column.features[:, :, self.row_link.units] = self.row_link.expand_cells(features)
        for child, span, link in self.children:
            slopes, changes = child.regression.coefficients[:, :, span], features - previous_features
            child.regression.eta[:, :, link.units] += _multiply_features(slopes, link.expand_cells(changes))


class _OutcomeTerm:
    """The outcome model's part of one update. A free intercept moves so as to keep its group's mean eta."""

    def __init__(
        self, update: _CellUpdate, outcome: ConditionalOutcome, draws: OutcomeDraws | None, states: Array
    ) -> None:
        self.outcome, self.draws, self.link = outcome, draws, update.row_link
        self.encoding = update.column.encoding
        outcome.set_other_variables(update.imputer.read_columns(outcome.other_variables, outcome.rows))
        self.intercepts: dict[int, tuple[FreeIntercepts, Integers]] = {}  # one for each linear predictor
        if draws is None:
            return
        self.evaluate_rows = outcome.build_log_likelihood(draws)
        for free in draws.free_intercepts:
            if (groups := update.cell_groups.get(free.term.grouping_index)) is not None:
                self.intercepts[free.term.predictor] = free, groups
        if self.intercepts:
            self.initial = outcome.compute_contributions(draws, self._build_matrix(states))

    def _build_matrix(self, states: Array) -> Array:
        return self.outcome.build_matrix(self.encoding.to_column(self.link.expand_cells(states).ravel()))

    def _compute_shifts(self, contributions: Array, predictor: int) -> Array:
        return self.link.sum_units(self.initial[:, predictor] - contributions[:, predictor]) / np.bincount(
            self.link.cells
        )

    def compute_log_density(self, states: Array) -> Array:
        """It is NaN where the formula is undefined. Without draws, it is otherwise 0."""
        matrix = self._build_matrix(states)
        total = self.link.sum_units(0 * matrix[0])
        if self.draws is None:
            return total
        contributions = self.outcome.compute_contributions(self.draws, matrix)
        for predictor, (free, groups) in self.intercepts.items():
            shifts = self._compute_shifts(contributions, predictor)
            contributions[:, predictor] += self.link.expand_cells(shifts)
            total += free.compute_log_prior_ratio(groups, shifts)
        return total + self.link.sum_units(self.evaluate_rows(contributions))

    def store_states(self, states: Array) -> None:
        self.outcome.store_matrix(matrix := self._build_matrix(states))
        for predictor, (free, groups) in self.intercepts.items():
            assert self.draws
            shifts = self._compute_shifts(self.outcome.compute_contributions(self.draws, matrix), predictor)
            free.effects[:, groups, 0] += shifts
            self.draws.eta[:, predictor, self.outcome.rows] += self.link.expand_cells(shifts)


def _multiply_features(slopes: Array, features: Array) -> Array:
    """Return `slopes @ features`. With one feature, a broadcast product is five times as fast."""
    return slopes * features if features.shape[1] == 1 else slopes @ features
