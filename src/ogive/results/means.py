"""Adjusted means, over the fitted rows or over those of another table."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ogive import progress
from ogive.design.design import Design
from ogive.errors import OgiveError, create_unknown_name_error, emit_warning
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.absorbed import list_margin_notes
from ogive.results.averaging import Scenario, Subgroup
from ogive.results.determined import list_determined_notes
from ogive.results.frames import (
    RowLabels,
    add_caption,
    add_publication_attrs,
    build_draws_table,
    build_estimates_table,
)
from ogive.results.population import AveragingOptions, Population
from ogive.results.result import Result
from ogive.results.settings import (
    build_settings_grid,
    choose_round_values,
    find_group_columns,
    note_unseen_settings,
    parse_column_names,
)
from ogive.results.table_rows import (
    build_level_labels,
    build_outcome_labels,
    build_table_index,
    check_table_size,
)
from ogive.text import format_list, quote_value


@dataclass(frozen=True)
class Means:
    """The draws of each mean. The first variable of `values` varies slowest, and the subgroups fastest."""

    result: Result
    population: Population
    values: dict[str, Sequence[Any]]
    index: pd.Index
    labels: RowLabels
    draws: Array  # (row, draw)
    integrated_draws: Array | None  # with the effects of new groups integrated out, if there are any
    notes: list[str]

    @classmethod
    def from_result(
        cls,
        result: Result,
        variables: str | Sequence[str] | None,
        at: Mapping[str, Any] | None,
        options: AveragingOptions,
    ) -> Means:
        result.require_absolute_scale()
        design, grid = result.design, build_settings_grid(result.design, at)
        values = {
            name: choose_values(design, name, grid, bool(options.groups))
            for name in [*parse_column_names(variables), *grid[0]]
        }
        population = Population.from_result(result, options, {name: each[0] for name, each in values.items()})
        subgroups, estimand = population.subgroups, population.estimand
        check_table_size(result, math.prod(map(len, [*values.values(), *subgroups.values()])), estimand)

        progress.set_stage("Averaging")
        settings = [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]
        scenarios = list(map(Scenario, settings))
        averages = population.averager.compute_averages(population.cases, scenarios, subgroups)
        if not averages:
            raise OgiveError("There is no row to average over: each lacks a value, or has no weight.")
        labels = {name: build_level_labels(result, name, each) for name, each in values.items()}
        for name, each in subgroups.items():
            observed = " (observed)" * (name in values)
            labels[name + observed] = {
                k: (a + observed, b) for k, (a, b) in build_level_labels(result, name, each).items()
            }
        keys = [(*setting.values(), *subgroup) for setting in settings for subgroup in averages]
        index = build_table_index(result, list(labels), keys, estimand)

        def stack_rows(by_subgroup: dict[Subgroup, Array]) -> Array:
            return np.stack(list(by_subgroup.values()), axis=1).reshape(len(index), -1)

        notes = [*note_unseen_settings(design, settings), *population.notes]
        notes += list_margin_notes(design, [name for name, each in values.items() if len(each) > 1])
        notes += list_determined_notes(result, values, subgroups)
        if result.sampling_design and options.data is None:
            notes += [
                f"{quote_value(name)} is not in the model, so its subgroups differ only through the "
                "predictors. For each subgroup's own weighted mean, add it to the formula as a factor."
                for name in subgroups
                if name not in design.formula.variables
            ]
        emit_warning(notes)
        averager = population.build_mean_averager(settings)
        integrated = (
            stack_rows(averager.compute_averages(population.cases, scenarios, subgroups))
            if averager
            else None
        )
        all_labels = {**build_outcome_labels(estimand), **labels}
        return cls(result, population, values, index, all_labels, stack_rows(averages), integrated, notes)

    @property
    def description(self) -> str:
        estimand, subgroups, label = self.population.estimand, self.population.subgroups, self.result.labeller
        return (
            f"The {estimand.name} of {estimand.subject}"
            + f" by {format_list(map(label, subgroups))}" * bool(subgroups)
            + f" with every row set to each value of {format_list(map(label, self.values))}"
            * bool(self.values)
        )

    def build_draws_table(self) -> pd.DataFrame:
        caption = f"{self.description}, {self.population.description}"
        return build_draws_table(self.draws, self.index, self.population.estimand.name, caption, self.notes)

    def build_table(
        self, interval: CredibleInterval, columns: Mapping[str, Array] | None = None, remark: str = ""
    ) -> pd.DataFrame:
        """`remark` explains the further `columns`."""
        population, estimand = self.population, self.population.estimand
        if estimand.is_probability:
            interval.check_probability_rope()
        table, mean_remark = build_estimates_table(
            self.draws, self.index, interval, estimand.has_moments(self.result), self.integrated_draws
        )
        table = table.assign(**columns or {})
        table.attrs |= {"notes": self.notes, "is_probability": estimand.is_probability}
        table.attrs["column_remark"] = remark
        remarks = [estimand.remark, mean_remark, remark]
        caption = f"{self.description}, {population.description}, and its {interval.name}.{''.join(remarks)}"
        caption += estimand.hint
        footnotes = [f"{self.description}.", *population.footnotes, *remarks]
        return add_publication_attrs(
            add_caption(table, estimand.heading, caption, interval), self.result, self.labels, footnotes
        )


def choose_values(design: Design, name: str, grid: list[dict[str, Any]], groups: bool) -> Sequence[Any]:
    """Return the values of `name`: those in at=, or else all its levels, or three round numbers."""
    if name not in (known := list_variables(design.formula.list_inputs(groups))):
        raise create_unknown_name_error("predictor", name, known)
    profile = design.profiles[name]
    if name in grid[0]:
        return list(dict.fromkeys(setting[name] for setting in grid))
    if levels := find_group_columns(design).get(name) or profile.levels:
        return levels
    if profile.low is None or name not in list_variables(design.formula.list_inputs(groups=False)):
        raise OgiveError(f"Give the values of {quote_value(name)} with at=, or use by= for its subgroups.")
    if not profile.two_valued:
        return choose_round_values(profile)
    # A whole number prints without decimals.
    return [
        profile.convert_number(x if x % 1 else int(x)) for x in (profile.low, profile.high) if x is not None
    ]
