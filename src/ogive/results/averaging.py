"""Average predictions over rows with some variables set, for means, effects, sentences and curves."""

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ogive.design.coding import ColumnPart
from ogive.design.design import Block, Design
from ogive.errors import OgiveError, collect_notes, emit_warning
from ogive.families import Family
from ogive.formula.expression import Variable
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.duplicates import UniqueRows, find_unique_rows
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.numerics.threads import map_parallel, split_range, sum_parts
from ogive.results import row_sampling
from ogive.results.clipping import MAX_CLIPPED_FRACTION, compute_clipped_fractions, format_clipping_note
from ogive.results.draw_regression import DrawRegression
from ogive.results.marginal import Marginal
from ogive.results.predictor import Predictor
from ogive.results.quantities import MEAN, Quantity
from ogive.results.settings import (
    assign_setting,
    find_grouping_predictors,
    find_moving_columns,
    list_moved_means,
)
from ogive.results.shifting import compute_shifted_sums
from ogive.tables import Table
from ogive.tables.cases import Cases
from ogive.tables.columns import get_column_values
from ogive.tables.incomplete import CompletedCases
from ogive.text import quote_value
lazy from ogive.results.design_based.averages import AverageError, add_errors

CLIPPING_ROW_COUNT = 300  # of each partition, to estimate the fraction of clipped probabilities
FINITE_DIFFERENCE_STEP = 1e-6  # for slopes, as a fraction of the variable's range
CHUNK_ROW_COUNT = 50_000  # rows whose design matrices are in memory at once
# Scenarios of few rows share a design matrix up to these sizes, as each of its columns has a fixed cost.
MAX_STACKED_ROWS, MAX_STACKED_ENTRIES = 4096, 2_000_000
# Binning rows on a grid costs about four passes, and each scenario then costs as much as about 100 rows.
MIN_SHIFT_COUNT, MIN_SHIFTED_ROW_COUNT = 5, 200
MAX_EXACT_EVALUATIONS = 50_000_000  # of the curves, for using every row in every draw: about 0.2 s
TYPICAL_NODE_COUNT = 20  # of a quadrature rule, for estimating those evaluations
# Above that limit, the maximum error of a sample of rows in each draw, in posterior sds. A posterior mean is
# then within about 0.002, where the Monte Carlo error of 4,000 independent draws is 0.016.
MAX_SAMPLE_ERROR = 0.01

Subgroup = tuple[str, ...]  # one level of each by= column


@dataclass(frozen=True)
class Scenario:
    """Values assigned to every row. If `slope_variable` is set, the result is the slope in that variable."""

    setting: dict[str, Any]
    slope_variable: str | None = None


def get_typical_values(design: Design) -> dict[str, Any]:
    """Return the mean of each numeric variable and the mode of each factor."""
    typical = {name: profile.typical for name, profile in design.profiles.items()}
    counts = design.formula.trials.variables if design.formula.trials else []
    return typical | {name: float(math.ceil(v)) for name in counts if isinstance(v := typical[name], float)}


def build_typical_rows(design: Design, count: int) -> Cases:
    return Cases({}, np.ones(count), Table(pd.RangeIndex(count))).assign_values(get_typical_values(design))


def build_block_at(
    design: Design, family: Family, cases: Cases, setting: dict[str, Any], groups: bool
) -> Block:
    """Return the block of `cases` with `setting` applied. Setting a predictor never changes a row's group."""
    block = design.build_predictor_block(assign_setting(design, cases, setting), family, groups)
    if not (groups and setting.keys() & find_grouping_predictors(design)):
        return block
    predictors = list_variables(design.formula.list_inputs(groups=False))
    regrouped = cases.assign_values(
        {name: value for name, value in setting.items() if name not in predictors}
    )
    group_terms = [
        (grouping.compute_labels(regrouped, design.states), matrix)
        for grouping, (_, matrix) in zip(design.groupings, block.groups, strict=True)
    ]
    return replace(block, groups=group_terms)


def split_by_subgroup(cases: Cases, by: Mapping[str, Sequence[str]]) -> Iterator[tuple[Subgroup, Cases]]:
    """Yield the rows of each combination of levels. `by` maps each column to its levels."""
    cell = np.zeros(len(cases), int)
    for name, levels in by.items():
        cell = cell * len(levels) + Variable(name).evaluate_labels(cases, {}).recode(levels).codes
    for index, subgroup in enumerate(itertools.product(*by.values())):
        yield subgroup, cases.select_rows(cell == index) if by else cases


def find_interacting_variables(design: Design, names: Iterable[str], groups: bool) -> set[str]:
    """Return `names` and the variables that share a term with any of them."""
    formula, variables = design.formula, set(names)
    terms = [*formula.terms, *((offset,) for offset in formula.all_offsets)]
    if groups:
        terms += [(*term, *group.by) for group in formula.groups for term in group.terms]
        for mean in formula.group_means:  # a term with a group mean differs between its groups
            terms += [(*term, *mean.by) for term in terms if mean.label in list_variables(term)]
    return variables.union(*(each for each in map(list_variables, terms) if variables.intersection(each)))


@dataclass(frozen=True)
class Averager:
    """Averages the fitted curves over rows in each draw. `predictor` determines the group effects."""

    design: Design
    predictor: Predictor
    by_trials: bool = True  # whether a row is weighted by its number of trials
    max_row_count: int | None = None  # the sample size, if the shifted sums do not apply
    quantity: Quantity | None = None  # None for the mean
    max_error: float = MAX_SAMPLE_ERROR
    sample_error: AverageError | None = None  # it is added if the rows have a sampling design

    @property
    def uses_groups(self) -> bool:
        """Whether any group term affects the result."""
        return any(term.source != "zero" for term in self.predictor.groups)

    @property
    def _quantity(self) -> Quantity:
        return self.quantity or MEAN

    @property
    def _integrates_groups(self) -> bool:
        is_integrated = any(term.source in ("fitted", "population") for term in self.predictor.groups)
        return is_integrated and not self._quantity.ignores_group_variance

    @property
    def _input_variables(self) -> list[str]:
        """The variables that a row's result depends on."""
        labels = [factor for term in self.predictor.groups if term.uses_labels for factor in term.grouping.by]
        return list_variables([*self.design.formula.list_inputs(groups=False), *labels])

    @property
    def _depends_only_on_eta(self) -> bool:
        """Whether the result depends only on the main linear predictor."""
        family = self.predictor.family
        return not any(self._quantity.depends_on(family, name) for name in family.predictor_names[1:])

    @property
    def _predictor_count(self) -> int:
        """The number of linear predictors that the result may depend on, counted from the main one."""
        return 1 if self._depends_only_on_eta else len(self.predictor.family.predictor_names)

    @cached_property
    def _linear_slope_indices(self) -> dict[str, list[int]]:
        """For each variable that enters only as columns of its own: those of the coefficients that matter.

        Such a slope needs no design matrix. Building one for each would take quadratic time in a wide model.
        """
        formula, indices = self.design.formula, dict[str, list[int]]()
        others = [*formula.all_offsets, *filter(None, [formula.trials])]
        others += [x for group in formula.groups for term in (group.by, *group.terms) for x in term]
        for index, column in enumerate(self.design.all_columns[self.predictor.family.coefficient_columns]):
            match column.parts:
                case [ColumnPart(factor=Variable(variables=[name]), weights=None)]:
                    indices.setdefault(name, []).extend([index] * (column.predictor < self._predictor_count))
                case parts:
                    others += [part.factor for part in parts]
        excluded = set(list_variables(others))
        return {name: each for name, each in indices.items() if name not in excluded}

    def has_new_groups(self, rows: Partitions[Cases], settings: Iterable[Mapping[str, Any]]) -> bool:
        """Whether any of the `settings` leaves a row in a group whose effects are simulated."""
        terms = [term for term in self.predictor.groups if term.source == "own"]
        columns = set(list_variables(factor for term in terms for factor in term.grouping.by))
        movable = columns - find_grouping_predictors(self.design)
        moves = {tuple((name, each[name]) for name in movable.intersection(each)) for each in settings}

        def check_part(cases: Cases) -> bool:
            distinct = _merge_duplicates(cases, columns)
            return any(
                term.find_new_groups(
                    term.grouping.compute_labels(distinct.assign_values(dict(move)), self.design.states)
                ).any()
                for move, term in itertools.product(moves, terms)
            )

        return bool(terms) and any(rows.collect(lambda cases: len(cases) > 0 and check_part(cases)))

    def compute_averages(
        self, rows: Partitions[Cases], scenarios: Sequence[Scenario], by: Mapping[str, Sequence[str]]
    ) -> dict[Subgroup, Array]:
        """Return (scenario, curve, draw) averages by non-empty subgroup. `by` maps columns to levels."""
        if isinstance(rows, InMemoryPartition) and isinstance(rows.partition, CompletedCases):
            return self._pool_averages(rows.partition, scenarios, by)
        parts, averages = rows.collect(partial(self._sum_by_subgroup, scenarios, by)), {}
        for subgroup in itertools.product(*by.values()):
            if partial_sums := [part[subgroup] for part in parts if subgroup in part]:
                sums, weight = sum_parts(partial_sums)
                averages[subgroup] = np.array(
                    [
                        self._quantity.combine_curves(curves, bool(scenario.slope_variable))
                        for scenario, curves in zip(scenarios, sums / weight, strict=True)
                    ]
                )
        if self.predictor.family.link.is_bounded and self._quantity.uses_family_curves:
            *clipped, weight = rows.sum_results(partial(self._sum_clipped, scenarios))
            if max(clipped, default=0) > MAX_CLIPPED_FRACTION * weight:
                emit_warning([format_clipping_note(self.predictor, "the rows that are averaged")])
        return averages

    def _pool_averages(
        self, cases: CompletedCases, scenarios: Sequence[Scenario], by: Mapping[str, Sequence[str]]
    ) -> dict[Subgroup, Array]:
        """Average each draw over its own completed table. A subgroup must have rows in every table."""
        assert self.predictor.draw_indices is not None
        tables, parts, order = cases.imputations.draw_tables[self.predictor.draw_indices], [], []
        with collect_notes() as notes:
            for table in np.unique(tables):
                order.append(np.flatnonzero(tables == table))
                averager = replace(self, predictor=self.predictor.select_draws(order[-1]))
                parts.append(
                    averager.compute_averages(InMemoryPartition(cases.select_table(table)), scenarios, by)
                )
        emit_warning(notes[:1])
        restored = np.argsort(np.concatenate(order))
        return {
            subgroup: np.concatenate([part[subgroup] for part in parts], axis=-1)[..., restored]
            for subgroup in parts[0]
            if all(subgroup in part for part in parts)
        }

    def _sum_clipped(self, scenarios: Sequence[Scenario], cases: Cases) -> Array:
        """Return each scenario's weighted sum of clipped fractions in a sample of rows, then their weight."""
        if not len(cases):
            return np.zeros(len(scenarios) + 1)
        sample = cases.select_rows(np.arange(0, len(cases), -(-len(cases) // CLIPPING_ROW_COUNT)))
        fractions = self._map_blocks(partial(compute_clipped_fractions, self.predictor), sample, scenarios)
        return np.append(fractions @ sample.weight, sample.weight.sum())

    def _sum_by_subgroup(
        self, scenarios: Sequence[Scenario], by: Mapping[str, Sequence[str]], cases: Cases
    ) -> dict[Subgroup, tuple[Array, float]]:
        if self.by_trials and (trials := self.design.formula.trials):
            cases = replace(cases, weight=cases.weight * trials.evaluate_numbers(cases, self.design.states))
        sums = {}
        for subgroup, members in split_by_subgroup(cases, by):
            if weight := float(members.weight.sum()):
                totals = self._sum_scenarios(members, scenarios)
                if self.sample_error and members.units:
                    totals = weight * self._add_sample_errors(members, scenarios, totals / weight)
                sums[subgroup] = totals, weight
        return sums

    def _add_sample_errors(self, cases: Cases, scenarios: Sequence[Scenario], averages: Array) -> Array:
        """Return the (scenario, curve, draw) `averages`, with the error from the sampling of `cases`."""
        assert self.sample_error and cases.units and self.predictor.draw_indices is not None
        family, quantity = self.predictor.family, self._quantity
        factors = self.sample_error.compute_contribution_factors(cases.units, cases.weight)
        variables = {*self._input_variables, *quantity.list_variables(self.design)}
        distinct = _find_distinct_cases(cases, variables)
        typical = replace(self, predictor=self.predictor.average_draws())
        by_scenario = typical._evaluate_rows(cases.select_rows(distinct.unique_indices), scenarios)
        for scenario, draws, values in zip(scenarios, averages, by_scenario, strict=True):
            # A zero exposure makes a linear predictor -inf, which `Predictor.sum_eta` takes for 0.
            values = np.nan_to_num(values.T[distinct.inverse_indices], neginf=0)
            values = np.broadcast_to(values, (len(cases), len(draws)))
            means = np.average(values, axis=0, weights=cases.weight)
            deviations = cases.units.compute_deviations(values - means, factors)
            errors = self.sample_error.draw_errors(deviations, self.predictor.draw_indices)
            if scenario.slope_variable or quantity.is_linear_predictor(family) or values.min() < 0:
                draws += errors
                continue
            is_mean = quantity.uses_family_curves and not family.kind.is_probability
            draws[:] = add_errors(
                draws, errors, means, is_probability=bool(not is_mean and values.max() <= 1)
            )
            if family.kind.by_level and quantity.uses_family_curves:
                draws /= draws.sum(axis=0)
        return averages

    def _evaluate_rows(self, cases: Cases, scenarios: Sequence[Scenario]) -> Iterator[Array]:
        """Yield the (curve, row) values that each scenario averages, for a predictor with one draw."""
        predictor = self.predictor

        def evaluate_block(block: Block) -> Array:
            return np.array(self._quantity.evaluate(predictor.build_distribution(block)))[..., 0]

        for setting, run in itertools.groupby(scenarios, lambda scenario: scenario.setting):
            block = self._build_block(cases, Scenario(setting))
            values = evaluate_block(block)
            for scenario in run:
                if (name := scenario.slope_variable) is None:
                    yield values
                elif (indices := self._linear_slope_indices.get(name)) is None:
                    below, above, distance = self._build_difference_blocks(cases, scenario)
                    yield (evaluate_block(above) - evaluate_block(below)) / distance
                else:  # a step in the variable only shifts the linear predictors
                    profile, offsets = self.design.profiles[name], block.offsets.copy()
                    step = FINITE_DIFFERENCE_STEP * ((profile.high or 0) - (profile.low or 0))
                    offsets[predictor.column_predictors[indices]] += step * predictor.coefficients[indices]
                    yield (evaluate_block(replace(block, offsets=offsets)) - values) / step

    def _sum_scenarios(self, cases: Cases, scenarios: Sequence[Scenario]) -> Array:
        """Return the weighted (scenario, curve, draw) sums. Duplicate rows are evaluated once."""
        linear, sums = self._quantity.is_linear_predictor(self.predictor.family), []

        def get_batch_key(scenario: Scenario) -> tuple[Any, ...]:
            if linear or not scenario.slope_variable:
                return set(scenario.setting), scenario.slope_variable
            return (scenario.setting,)

        for _, run in itertools.groupby(scenarios, get_batch_key):
            first, *_ = batch = list(run)
            if not linear:
                free = self._find_free_variables(self._input_variables, first)
                distinct = _merge_duplicates(cases, free.union(self._quantity.list_variables(self.design)))
                sums.append(_sum_by_chunk(self._estimate_sums, distinct, batch))
                continue
            if first.slope_variable in self._linear_slope_indices:
                slope = self.predictor.coefficients[self._linear_slope_indices[first.slope_variable]].sum(
                    axis=0
                )
                sums.append(np.tile(cases.weight.sum() * slope, (len(batch), 1, 1)))
                continue
            # Terms without a changed variable contribute equally to each scenario.
            changed = self._find_interacting(
                [first.slope_variable] if first.slope_variable else first.setting
            )
            totals = _sum_by_chunk(
                self._compute_linear_sums,
                _merge_duplicates(cases, self._find_free_variables(changed, first)),
                batch,
            )
            if not first.slope_variable:
                totals += _sum_by_chunk(self._compute_linear_sums, cases, [first]) - totals[0]
            sums.append(totals)
        return np.concatenate(sums)

    def _find_free_variables(self, names: Iterable[str], scenario: Scenario) -> set[str]:
        """Return the `names` that vary between rows in `scenario`, as a grouping predictor always does."""
        fixed = set(scenario.setting) - find_grouping_predictors(self.design)
        free = set(names).intersection(self._input_variables) - fixed
        moving = find_moving_columns(self.design, scenario.setting)
        for mean in list_moved_means(self.design, scenario.setting):
            if mean.label in free:  # it is computed again, from the grouping columns
                free = (free - {mean.label}) | (set(list_variables(mean.by)) - moving)
        return free

    def _find_interacting(self, names: Collection[str]) -> set[str]:
        """Return the variables of the terms that change with `names`, directly or through a group mean."""
        moved = [mean.label for mean in list_moved_means(self.design, names)]
        return find_interacting_variables(self.design, [*names, *moved], self.uses_groups)

    def _build_block(self, cases: Cases, scenario: Scenario) -> Block:
        """A row keeps its own truncation bounds, even if `scenario` sets one of their variables."""
        block = build_block_at(self.design, self.predictor.family, cases, scenario.setting, self.uses_groups)
        return self._quantity.add_bounds(self.design, cases, block)

    def _build_stacked_blocks(self, cases: Cases, scenarios: Sequence[Scenario]) -> Iterator[Block]:
        """Yield blocks that hold `cases` under each scenario in turn, if those differ only in numbers."""
        count = len(cases)
        batch_size = (
            min(MAX_STACKED_ROWS, MAX_STACKED_ENTRIES // max(len(self.design.all_columns), 1)) // count
        )

        def get_labels(setting: dict[str, Any]) -> dict[str, Any]:
            return {name: None if isinstance(value, float) else value for name, value in setting.items()}

        for labels, run in itertools.groupby((each.setting for each in scenarios), get_labels):
            for batch in itertools.batched(run, max(batch_size, 1), strict=False):
                setting = {
                    name: np.repeat([each[name] for each in batch], count) if label is None else label
                    for name, label in labels.items()
                }
                stacked = cases.select_rows(np.tile(np.arange(count), len(batch))) if batch[1:] else cases
                yield self._build_block(stacked, Scenario(setting))

    def _map_blocks(
        self, function: Callable[[Block], Array], cases: Cases, scenarios: Sequence[Scenario]
    ) -> Array:
        """Return `function` of each scenario's block."""
        values = []
        for stacked in self._build_stacked_blocks(cases, scenarios):
            blocks = [stacked.select_rows(rows) for rows in split_range(len(stacked.weight), len(cases))]
            values += map_parallel(function, blocks)
        return np.array(values)

    def _compute_linear_sums(self, cases: Cases, scenarios: Sequence[Scenario]) -> Array:
        def sum_block(block: Block) -> Array:
            return self.predictor.sum_eta(block, cases.weight)[None]

        def sum_slopes(scenario: Scenario) -> Array:
            slopes = self._differentiate_columns(cases, scenario)
            if not slopes.sites:
                return sum_block(slopes)
            below, above, distance = self._build_difference_blocks(cases, scenario)
            low, high = (self.predictor.sum_eta(end, cases.weight / distance) for end in (below, above))
            return (high - low)[None]

        if scenarios[0].slope_variable:
            return np.array(list(map(sum_slopes, scenarios)))
        return self._map_blocks(sum_block, cases, scenarios)

    def _compute_sums(self, cases: Cases, scenarios: Sequence[Scenario]) -> Array:
        return (self._compute_slope_sums if scenarios[0].slope_variable else self._compute_curve_sums)(
            cases, scenarios
        )

    def _estimate_sums(self, cases: Cases, scenarios: Sequence[Scenario]) -> Array:
        """Return `_compute_sums`, or an estimate from a sample of the rows if that is expensive."""
        row_count, pass_count = len(cases), len(scenarios)
        if scenarios[0].slope_variable:
            pass_count = 1 + self._predictor_count
        elif self._find_shift_cells(cases, scenarios):
            pass_count = MIN_SHIFT_COUNT - 1
        else:
            row_count = min(row_count, self.max_row_count or row_count)
        is_costly = row_count * pass_count * self._evaluations_per_row > MAX_EXACT_EVALUATIONS
        max_size = min(row_count // 2, row_sampling.MAX_SAMPLE_SIZE)
        can_sample = is_costly and max_size >= row_sampling.MIN_SAMPLE_SIZE

        def sum_sample(predictor: Predictor, sample: Cases) -> Array:
            return replace(self, predictor=predictor, max_row_count=None)._compute_sums(sample, scenarios)

        if can_sample and (regression := DrawRegression.from_predictor(self.predictor)):
            pilot_sums = replace(self, predictor=regression.pilot)._compute_sums(cases, scenarios)
            block = self._build_block(cases, scenarios[0])
            draw_sample = row_sampling.build_sampler(
                regression.pilot, self._quantity, self._predictor_count, cases, block
            )
            sums = row_sampling.estimate_sums(
                self.predictor, regression, pilot_sums, draw_sample, sum_sample, max_size, self.max_error
            )
            if sums is not None:
                return sums
        return self._compute_sums(cases, scenarios)

    @property
    def _evaluations_per_row(self) -> int:
        """The approximate number of times that a pass evaluates a linear predictor of one row."""
        has_closed_form = self._depends_only_on_eta and self._quantity.has_closed_form(self.predictor.family)
        node_count = TYPICAL_NODE_COUNT if self._integrates_groups and not has_closed_form else 1
        return self.predictor.draw_count * node_count * self._predictor_count * self._quantity.relative_cost

    def _compute_curve_sums(self, cases: Cases, scenarios: Sequence[Scenario]) -> Array:
        if (sums := self._interpolate_sums(cases, scenarios)) is not None:
            return sums
        if self.max_row_count and len(cases) > self.max_row_count:
            order = row_sampling.sort_rows(self.predictor, self._build_block(cases, scenarios[0]))
            cases = row_sampling.sample_rows(cases, order, np.ones(len(cases)), self.max_row_count)

        def sum_tile(marginal: Marginal, rows: slice) -> Array:
            return np.array([cases.weight[rows] @ curve for curve in marginal.compute_curves(self._quantity)])

        return self._map_blocks(lambda block: self.predictor.sum_marginals(block, sum_tile), cases, scenarios)

    def _find_shift_cells(self, cases: Cases, scenarios: Sequence[Scenario]) -> UniqueRows | None:
        """Return the sets of rows whose eta each scenario shifts equally, or None if that is of no use.

        The rows of a set agree in the variables that the scenarios interact with.
        """
        first = scenarios[0]
        is_shiftable = self._quantity.uses_family_curves and self._depends_only_on_eta
        is_shiftable &= not self.predictor.family.link.is_bounded  # a clipped curve is not smooth
        if len(scenarios) < MIN_SHIFT_COUNT or not is_shiftable or self._integrates_groups:
            return None
        varied = {
            name for each in scenarios for name, value in each.setting.items() if value != first.setting[name]
        }
        cells = _find_distinct_cases(cases, self._find_free_variables(self._find_interacting(varied), first))
        cell_count = len(cases.weight[cells.unique_indices])
        return cells if len(cases) >= MIN_SHIFTED_ROW_COUNT * cell_count else None

    def _interpolate_sums(self, cases: Cases, scenarios: Sequence[Scenario]) -> Array | None:
        """Return the sums by interpolation, or None if that is invalid or slower."""
        if not (cells := self._find_shift_cells(cases, scenarios)):
            return None
        predictor, block = self.predictor, self._build_block(cases, scenarios[0])
        if predictor.has_new_groups(block) or not np.isfinite(block.offset).all():
            return None
        representatives = cases.select_rows(cells.unique_indices)
        eta = np.vstack(
            list(map(predictor.compute_eta, self._build_stacked_blocks(representatives, scenarios)))
        )
        eta = eta.reshape(len(scenarios), len(representatives), -1)
        total: Any = 0
        for k in range(len(representatives)):
            members = block.select_rows(np.flatnonzero(cells.inverse_indices == k))
            total += compute_shifted_sums(predictor, members, eta[:, k] - eta[0, k])
        return total

    def _compute_slope_sums(self, cases: Cases, scenarios: Sequence[Scenario]) -> Array:
        """The `scenarios` must share one setting. By the chain rule, their slopes need only one pass.

        A slope is a sum of terms. Each is a coefficient times the sum over the rows of a factor, which is the
        derivative of its column, times the derivative of the curve in its linear predictor.
        """
        predictor, predictor_count = self.predictor, self._predictor_count
        factors = [[np.ones(len(cases))] for _ in range(predictor_count)]  # linear slopes share the first
        terms: dict[int, list[tuple[int, int, Array | float]]] = {}  # (predictor, factor, coefficient)
        for position, scenario in enumerate(scenarios):
            if (indices := self._linear_slope_indices.get(scenario.slope_variable or "")) is not None:
                terms[position] = [
                    (predictor.column_predictors[j], 0, predictor.coefficients[j]) for j in indices
                ]
                continue
            slopes = self._differentiate_columns(cases, scenario)
            if slopes.sites or any(matrix.any() for _, matrix in slopes.groups):
                continue
            columns = slopes.matrix[predictor.family.coefficient_columns]
            terms[position] = []
            for k, factor, coefficient in itertools.chain(
                zip(predictor.column_predictors, columns, predictor.coefficients, strict=True),
                zip(itertools.count(), slopes.offsets, itertools.repeat(1.0)),
            ):
                if k < predictor_count and factor.any():
                    terms[position].append((k, len(factors[k]), coefficient))
                    factors[k].append(factor.copy())
        factor_sums = self._sum_derivatives(cases, scenarios[0], factors) if terms else ()
        sums = []
        for position, scenario in enumerate(scenarios):
            if position in terms:
                products = (factor_sums[k][:, j] * coefficient for k, j, coefficient in terms[position])
                sums.append(sum(products, np.zeros(factor_sums[0][:, 0].shape)))
            else:  # the variable has a group slope, or a row is far from the knots of a gp()
                sums.append(self._compute_slope_sum(cases, scenario))
        return np.array(sums)

    def _sum_derivatives(
        self, cases: Cases, scenario: Scenario, factors: list[list[Array]]
    ) -> tuple[Array, ...]:
        """Return for each linear predictor the (curve, factor, draw) sums of derivatives times `factors`."""
        weighted = [np.array(each) * cases.weight for each in factors]

        def sum_tile(marginal: Marginal, rows: slice) -> tuple[Array, ...]:
            lows, sums = marginal.compute_curves(self._quantity), []
            for k, factor in enumerate(weighted):
                step = FINITE_DIFFERENCE_STEP
                if k == 0 and self.predictor.family.has_linear_mean:  # eta has the outcome's units
                    step *= float(np.median(self._quantity.compute_width(marginal.conditional)))
                highs = marginal.shift_predictor(k, step).compute_curves(self._quantity, marginal)
                pairs = zip(lows, highs, strict=True)
                changes = [factor[:, rows] @ np.subtract(high, low, out=high) for low, high in pairs]
                sums.append(np.array(changes) / step)
            return tuple(sums)

        return self.predictor.sum_marginals(self._build_block(cases, scenario), sum_tile)

    def _compute_slope_sum(self, cases: Cases, scenario: Scenario) -> Array:
        below, above, distance = self._build_difference_blocks(cases, scenario)
        weight = cases.weight / distance

        def sum_tile(marginal: Marginal, rows: slice) -> Array:
            highs = self.predictor.build_marginal(above, rows).compute_curves(self._quantity, marginal)
            pairs = zip(marginal.compute_curves(self._quantity), highs, strict=True)
            return np.array([weight[rows] @ np.subtract(high, low, out=high) for low, high in pairs])

        return self.predictor.sum_marginals(below, sum_tile)

    def _differentiate_columns(self, cases: Cases, scenario: Scenario) -> Block:
        """Return a block of the design columns' derivatives with respect to `scenario.slope_variable`.

        If it has `sites`, the linear predictor's derivative has a further part.
        """
        below, above, distance = self._build_difference_blocks(cases, scenario)
        groups = [(g, (b - a) / distance) for (g, a), (_, b) in zip(below.groups, above.groups, strict=True)]
        matrix, offset = (above.matrix - below.matrix) / distance, (above.offsets - below.offsets) / distance
        return replace(
            above,
            matrix=matrix,
            offsets=np.nan_to_num(offset),
            groups=groups,
            sites=above.sites or below.sites,
        )

    def _build_difference_blocks(self, cases: Cases, scenario: Scenario) -> tuple[Block, Block, Array]:
        """Return the lower and upper blocks of a converged finite difference, and its step in each row."""
        design, name = self.design, scenario.slope_variable
        assert name is not None
        x = cases.to_numbers(cases.assign_values(scenario.setting).columns[name], name)
        minimum, maximum = design.profiles[name].low, design.profiles[name].high
        assert minimum is not None and maximum is not None
        is_varying = [
            any(name in part.factor.variables for part in column.parts) for column in design.all_columns
        ]

        # The columns of a Gaussian process solve an ill-conditioned system, so they have more rounding error.
        noise = {
            id(c): 1e-14 / design.states[x.factor.label]["jitter"]
            for x in design.processes
            for c in x.columns
        }
        errors = [noise.get(id(c), 1e-13) for c in itertools.compress(design.all_columns, is_varying)]

        def compute_difference(step: Array) -> tuple[tuple[Block, Block, Array], Array, Array]:
            step = np.maximum(step, 4 * np.spacing(np.abs(x)))
            # The difference is one-sided at the edge of the data: sqrt(x) is undefined below 0.
            low = np.where((x >= minimum) & (x - step < minimum), x, x - step)
            high = np.where((x <= maximum) & (x + step > maximum), x, x + step)
            below, above = (
                self._build_block(cases, Scenario(scenario.setting | {name: end})) for end in (low, high)
            )
            a, b = (np.vstack([block.matrix[is_varying], block.offset]) for block in (below, above))
            rounding = np.append(errors, 1e-13)[:, None] * np.abs(b).max(axis=1, keepdims=True) / (high - low)
            return (below, above, high - low), (b - a) / (high - low), rounding

        step = np.full(len(x), FINITE_DIFFERENCE_STEP * (maximum - minimum))
        for _ in range(8):
            (blocks, slopes, _), (_, finer_slopes, rounding) = (
                compute_difference(step),
                compute_difference(step / 30),
            )
            tolerance = (
                1e-3 * (np.abs(finer_slopes) + 1e-2 * np.abs(finer_slopes).mean(axis=1, keepdims=True))
                + rounding
            )
            inexact = (np.abs(slopes - finer_slopes) > tolerance).any(axis=0)
            if not inexact.any():
                return blocks
            step[inexact] /= 30
        raise OgiveError(
            f"The model has no finite slope in {quote_value(name)} at {x[inexact][0]:g}, so its slopes have "
            "no average. Compare two of its values with values=(low, high) (--values)."
        )


def _sum_by_chunk(
    function: Callable[[Cases, Sequence[Scenario]], Array], cases: Cases, scenarios: Sequence[Scenario]
) -> Array:
    return sum_parts(
        [function(cases.select_rows(rows), scenarios) for rows in split_range(len(cases), CHUNK_ROW_COUNT)]
    )


def _find_distinct_cases(cases: Cases, names: set[str]) -> UniqueRows:
    names = names & cases.columns.keys()  # a new table may lack a grouping column of a group mean
    if not names:
        return UniqueRows(np.zeros(1, int), np.zeros(len(cases), int))
    columns = (cases.columns[name] for name in sorted(names))
    return find_unique_rows([np.array(list(map(get_column_values, columns)), float)])


def _merge_duplicates(cases: Cases, names: set[str]) -> Cases:
    """Merge the rows that agree in the columns `names`, and sum their weights."""
    distinct = _find_distinct_cases(cases, names)
    return replace(cases.select_rows(distinct.unique_indices), weight=distinct.sum_weights(cases.weight))
