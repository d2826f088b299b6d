"""The rows that means and effects average over: the fitted rows, or another table such as a census."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ogive.design.group_means import GroupMeans
from ogive.design.summary import ColumnSummary
from ogive.errors import OgiveError, create_unknown_name_error, emit_warning
from ogive.formula.expression import Variable
from ogive.formula.formula import list_variables
from ogive.numerics.partitions import Partitions
from ogive.results.absorbed import list_absorbed_columns
from ogive.results.averaging import Averager, build_block_at, get_typical_values
from ogive.results.data import FittedData
from ogive.results.estimand import Estimand, OutcomeChoice, Times
from ogive.results.group_scope import Groups, GroupScope
from ogive.results.model_rows import match_fitted_rows
from ogive.results.prediction import list_prediction_notes
from ogive.results.result import Result
from ogive.results.settings import find_grouping_predictors, find_moving_columns, list_moved_means
from ogive.tables import Use
from ogive.tables.cases import Cases
from ogive.tables.partitioned import Data, open_data
from ogive.tables.table import fold_case
from ogive.text import format_count, format_list, quote_value
lazy from ogive.results.completion import complete_data

MAX_SUBGROUP_COUNT = 200


@dataclass(frozen=True)
class AveragingOptions:
    """The averaging options that `Fit.means` documents."""

    by: list[str]
    data: Any = None
    weights: str | None = None
    groups: Groups = "population"
    survival_at: Times = None
    restricted_to: Times = None
    outcome: OutcomeChoice = "modelled"
    incidence_at: Times = None


@dataclass(frozen=True)
class Population:
    cases: Partitions[Cases]
    subgroups: dict[str, tuple[str, ...]]  # the levels of each column of by=
    estimand: Estimand
    averager: Averager
    description: str  # such as 'averaged over the fitted rows'
    footnotes: list[str]  # `description`, as sentences
    notes: list[str]

    @classmethod
    def from_result(cls, result: Result, options: AveragingOptions, setting: dict[str, Any]) -> Population:
        """`options.data` need not have the columns that `setting` assigns."""
        by, weights, design = options.by, options.weights, result.design
        estimand = Estimand.from_result(
            result,
            options.outcome,
            survival_at=options.survival_at,
            restricted_to=options.restricted_to,
            incidence_at=options.incidence_at,
        )
        source = None if options.data is None else open_data(options.data)
        present = set() if source is None else set(map(fold_case, source.columns))
        # Setting a predictor that is also a grouping column moves no row to another group.
        named_columns = [*by, *(setting.keys() - find_grouping_predictors(design))]
        named_columns += [name for name in design.formula.variables if fold_case(name) in present]
        named_columns += list_absorbed_columns(design) if source is None else []  # they have no population
        scope = GroupScope.from_option(result, options.groups, named_columns, estimand.quantity)
        averager = scope.build_averager(weights is None)
        if source is not None:
            averager = replace(averager, sample_error=None)  # these rows are the population itself
            group_means = GroupMeans.from_new_data(design, source)
            cases, notes = _read_population_rows(scope, source, group_means, weights, by, setting)
            if list_moved_means(design, setting):  # the target group may be only in the new table
                averager = replace(averager, design=replace(design, states=group_means.states))
            rows = "the given rows" + f" (weighted by {weights})" * bool(weights)
        elif weights is None:
            cases, notes, rows = read_fitted_rows(result, by).cases, [], describe_fitted_rows(result)
        else:
            raise OgiveError(
                "weights= names a column of data=, the table to average over. Give that table too."
            )
        footnotes = [f"Predictions are averaged over {rows}."]
        if design.groupings:
            footnotes.append(f"They are {scope.describe_groups()}.")
        levels = find_subgroup_levels(result, cases, by)
        description = scope.describe_average(rows)
        return cls(
            cases, levels, estimand, averager, description, footnotes + scope.notes, notes + scope.notes
        )

    def build_mean_averager(self, settings: Sequence[Mapping[str, Any]]) -> Averager | None:
        """Return an averager that integrates out new groups' effects, or None if there is no new group."""
        if not self.averager.has_new_groups(self.cases, settings):
            return None
        return replace(self.averager, predictor=self.averager.predictor.integrate_new_groups())


def describe_fitted_rows(result: Result) -> str:
    rows = "the fitted rows" + "' trials" * bool(result.design.formula.trials)
    if not (design := result.sampling_design):
        return rows
    return rows + f" (weighted by {design.weights})" * bool(design.weights) + " as a sample of a population"


def read_fitted_rows(result: Result, by: Sequence[str]) -> FittedData:
    """Return the fitted rows with the columns `by`, which are read again if the model lacks them."""
    data, variables = result.data, result.design.formula.variables
    if extra := [name for name in by if name not in variables]:
        if data.source is None:
            raise create_unknown_name_error("variable", extra[0], variables)
        if (match := match_fitted_rows(result, data.source, data.uses)) is None:
            raise OgiveError(
                f"The table has changed since it was fitted, so {format_list(extra)} cannot be read from it."
            )
        _, read = match
        data = read({**data.uses, **dict.fromkeys(extra, Use("labels"))})
        data = complete_data(result, data) if result.imputation else data
        if dropped_count := result.data.row_count - data.row_count:
            emit_warning(
                [
                    f"Left out {dropped_count:,} of the fitted rows, which have no value of "
                    f"{format_list(extra)}."
                ]
            )
    return data


def find_subgroup_levels(
    result: Result, cases: Partitions[Cases], by: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    def count_levels(name: str, part: Cases) -> ColumnSummary:
        return ColumnSummary.from_column(Variable(name).evaluate_labels(part, {}), part.weight)

    levels = {
        name: ColumnSummary.from_partitions(cases.collect(partial(count_levels, name))).categories
        for name in by
    }
    if (count := np.prod([len(each) for each in levels.values()])) > MAX_SUBGROUP_COUNT:
        raise OgiveError(
            f"by={format_list(by)} makes {count:,} subgroups; the limit is {MAX_SUBGROUP_COUNT}. For a "
            "numeric predictor, use at=."
        )
    for name in levels.keys() & result.design.profiles.keys():  # in the model's order, the reference first
        indices = {level: k for k, level in enumerate(result.design.profiles[name].levels or ())}
        levels[name] = tuple(sorted(levels[name], key=lambda level: indices.get(level, len(indices))))
    return levels


def _read_population_rows(
    scope: GroupScope,
    source: Data,
    group_means: GroupMeans,
    weights: str | None,
    by: list[str],
    setting: dict[str, Any],
) -> tuple[Partitions[Cases], list[str]]:
    """Return the rows of `source` and notes on them. Trials and the columns in `setting` are optional."""
    result, design = scope.result, scope.result.design
    if not isinstance(weights, str | None):
        raise OgiveError("weights= takes the name of a column of data=.")
    formula, present = design.formula, set(map(fold_case, source.columns))
    grouping_columns = find_grouping_predictors(design).intersection(scope.columns)
    inputs = dict.fromkeys([*list_variables(formula.drop_trials().list_inputs(groups=False)), *scope.columns])
    if result.family.is_conditional:  # a row's set has no part in an odds ratio
        needed = list_variables([*formula.factors, *formula.all_offsets]) + scope.columns
        inputs = dict.fromkeys(name for name in inputs if name in needed)
    moving, moved = find_moving_columns(design, setting), list_moved_means(design, setting)
    required = group_means.list_columns(
        name for name in inputs if name not in setting or name in grouping_columns
    )
    required = [name for name in required if name not in moving]
    missing_columns = tuple(name for name in group_means.missing_columns if name not in moving)
    table_notes = replace(group_means.exclude_labels(setting), missing_columns=missing_columns).notes
    unmoved_means = group_means.exclude_labels([*setting, *(mean.label for mean in moved)])
    required += scope.quantity.list_variables(design) if scope.quantity else []
    if formula.trials and weights is None:
        required += [name for name in formula.trials.variables if fold_case(name) in present]
    uses = dict.fromkeys(by, Use("labels")) | design.get_uses(
        [*required, *(name for name in by if name in design.profiles)]
    )
    uses |= {} if weights is None else {weights: Use("numbers")}
    for name in uses:
        if fold_case(name) not in present:
            raise OgiveError(
                "data= lacks a column that is needed. "
                f"{create_unknown_name_error('column', name, source.columns)}"
            )
    defaults = {name: value for name, value in get_typical_values(design).items() if name not in uses}

    def complete_cases(cases: Cases) -> Cases:
        if weights is not None:
            weight = cases.to_numbers(cases.columns[weights], weights)
            cases.reject_rows(
                ~np.isfinite(weight) | (weight < 0), weights, weight, "must be a weight, 0 or more"
            )
            cases = replace(cases, weight=weight)
        return group_means.add_columns(cases.assign_values(defaults))

    def list_notes(cases: Cases) -> list[str]:
        rows, missing_names = (
            format_count(cases.incomplete_count, "row"),
            format_list(map(quote_value, cases.missing_counts)),
        )
        dropped_notes = [f"Left out {rows} of data= with a missing value in {missing_names}."] * bool(
            cases.incomplete_count
        )
        block = build_block_at(design, result.family, cases, setting, bool(scope.columns))
        ignored = [index for index, each in enumerate(scope.sources) if each != "own"]
        return (
            dropped_notes
            + unmoved_means.list_row_notes(cases)
            + list_prediction_notes(design, replace(cases, incomplete_count=0), block, ignored)
        )

    rows = FittedData.from_source(source, uses, None).cases.map(complete_cases)
    return rows, list(dict.fromkeys(itertools.chain(table_notes, *rows.collect(list_notes))))
