"""The grid of predictor values for a curve plot, and the averaged predictions on it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from ogive.design.design import Design, Grouping
from ogive.errors import OgiveError, create_unknown_name_error, emit_warning
from ogive.families import Distribution
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.numerics.partitions import InMemoryPartition
from ogive.plots.canvas import COLOURS
from ogive.plots.labels import describe_prior_only, shorten_text, sort_axis_levels
from ogive.results.absorbed import list_margin_notes
from ogive.results.averaging import Averager, Scenario, build_typical_rows, get_typical_values
from ogive.results.changes import find_reference_level
from ogive.results.determined import list_determined_notes
from ogive.results.estimand import Estimand, OutcomeChoice
from ogive.results.group_scope import Groups, GroupScope, get_available_groups
from ogive.results.labels import Labeller
from ogive.results.point_estimates import Estimates, get_tail_index
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.settings import (
    as_list,
    choose_round_values,
    find_group_columns,
    find_moving_columns,
    find_nearest_value,
    list_moved_means,
    note_unseen_settings,
    parse_value,
    update_moved_means,
)
from ogive.results.shifting import shift_to_mean
from ogive.tables.columns import format_label, read_column
from ogive.tables.dates import Day
from ogive.text import format_list, format_value, quote_value
lazy from ogive.results.matched_sets import create_matching_error

GRID_SIZE = 101
MAX_AXIS_LEVELS = 30
PLOTTED_DRAW_COUNT = 40
# If several linear predictors determine the mean, each row needs a prediction at every grid point, so the
# grid is coarser. The smaller draw count also applies if each level of the outcome has a curve.
COARSE_GRID_SIZE, COARSE_DRAW_COUNT = 34, 1000
# Rows to average over, and the size of their subsample if each needs a prediction at every grid point.
MAX_AVERAGED_ROWS, MAX_PREDICTED_ROWS = 10_000, 200
MAX_CURVE_ERROR = 0.03  # of a plotted draw, in posterior sds: under 1% of the width of a 95% band


@dataclass(frozen=True)
class VariedValues:
    """The values that a variable takes in the plot."""

    name: str
    values: list[Any]
    is_categorical: bool
    total_level_count: int = 0  # the total number of levels if some are omitted, and otherwise 0

    def format_labels(self, label: Labeller) -> list[str]:
        return [
            label.format_level(self.name, x) if self.is_categorical or isinstance(x, Day) else format_value(x)
            for x in self.values
        ]

    @property
    def positions(self) -> Array:
        return np.arange(len(self.values), dtype=float) if self.is_categorical else np.array(self.values)


@dataclass(frozen=True)
class Curve:
    """Predictions at each x position. Successes are expressed as a proportion of their trials."""

    mean: Array
    band: Array  # (lower and upper, position)
    outcome_band: Array | None  # None where a new outcome is a level, which has no useful interval
    draws: Array  # (position, draw), thinned to at most PLOTTED_DRAW_COUNT
    median: Array
    lacks_mean: bool  # whether the mean is undefined at any position


@dataclass(frozen=True)
class CurveGrid:
    result: Result
    x: VariedValues
    by: VariedValues | None
    at: dict[str, Any]
    groups: Groups  # how to treat the groupings that are not in `x`, `by` or `at`
    estimand: Estimand
    reference: Any = None  # if each curve is a ratio, the value of `x` that it is relative to

    @classmethod
    def from_result(
        cls,
        result: Result,
        x: str | None,
        by: str | None,
        at: Mapping[str, Any] | None,
        groups: Groups,
        outcome: OutcomeChoice = "modelled",
        ratios: bool = False,
    ) -> CurveGrid:
        if ratios or (result.family.causes and not result.has_absolute_scale):
            _require_ratios(result, outcome)
        ratios |= not result.has_absolute_scale
        design, predictors, estimand = (
            result.design,
            result.compared_predictors or result.design.absorbed_variables,
            Estimand.from_result(result, "link" if ratios else outcome),
        )
        if x is None and len(predictors) != 1:
            raise OgiveError(
                f"Name the predictor to plot along: {format_list(predictors, max_items=40)}."
                if predictors
                else "The model has no predictors, so it has no curve."
            )
        if not isinstance(at, Mapping | None):
            raise OgiveError("at= takes a dict, such as {'age': 30}.")
        x, known_names = predictors[0] if x is None else x, list_variables(design.formula.list_inputs(False))
        known_names += find_group_columns(design)
        for name in [x, *([] if by is None else [by]), *(at or {})]:
            if not isinstance(name, str) or name not in known_names:
                raise create_unknown_name_error("predictor", name, known_names)
        if outcome != "modelled":
            result.require_absolute_scale()
        if ratios and x in list_variables(design.formula.strata) and result.family.has_baseline_hazard:
            raise OgiveError(f"{quote_value(x)} defines strata, so it has no hazard ratio.")
        if x in design.matching_variables:
            raise create_matching_error(design, [x])
        set_names = dict.fromkeys([x, by or "", *(at or {})])
        emit_warning([*list_margin_notes(design, [x, by or ""]), *list_determined_notes(result, set_names)])
        if x == by:
            raise OgiveError(f"{quote_value(x)} cannot be both the x axis and by=.")
        at_values = {name: _validate_at_values(design, name, values) for name, values in (at or {}).items()}
        settings = [{name: value} for name, values in at_values.items() for value in values]
        x_values = _select_varied_values(design, x, at_values.pop(x, None), MAX_AXIS_LEVELS, as_axis=True)
        if not (
            x_values.is_categorical or (result.family.is_mean_function_of_eta and estimand.is_modelled_mean)
        ):
            x_values = replace(
                x_values,
                values=np.linspace(x_values.values[0], x_values.values[-1], COARSE_GRID_SIZE).tolist(),
            )
        by_values = (
            _select_varied_values(design, by, at_values.pop(by, None), len(COLOURS), as_axis=False)
            if by
            else None
        )
        if multi_valued := [name for name, values in at_values.items() if len(values) > 1]:
            raise OgiveError(
                f"at= gives several values of {quote_value(multi_valued[0])}: pass it as by= too."
            )
        emit_warning(
            note_unseen_settings(
                design, [setting for setting in settings if setting.keys() <= set(predictors)]
            )
        )
        fixed_values = {name: values[0] for name, values in at_values.items()}
        groups = get_available_groups(result, groups)
        grid = cls(result, x_values, by_values, fixed_values, groups, estimand)
        return grid._add_reference() if ratios else grid

    def _add_reference(self) -> CurveGrid:
        """Choose the reference level, or else a round value near the mean, which joins the grid."""
        design, x = self.result.design, self.x
        if x.is_categorical:
            level = find_reference_level(design, x.name)
            return replace(self, reference=level if level in x.values else x.values[0])
        profile = design.profiles[x.name]
        nearest = min(choose_round_values(profile), key=lambda value: abs(value - float(profile.typical)))
        reference = profile.convert_number(min(max(nearest, x.values[0]), x.values[-1]))
        return replace(self, x=replace(x, values=sorted({*x.values, float(reference)})), reference=reference)

    @property
    def is_ratio(self) -> bool:
        return self.reference is not None

    @property
    def reference_label(self) -> str:
        label = self.result.labeller
        return f"{label(self.x.name)} = {_format_setting(label, self.x.name, self.reference)}"

    @property
    def varied_names(self) -> set[str]:
        return {self.x.name, *([self.by.name] if self.by else [])}

    @property
    def selected_group_columns(self) -> set[str]:
        """The grouping columns for which specific groups are plotted, instead of a typical group."""
        return {*self.varied_names, *self.at} & set(find_group_columns(self.result.design))

    @property
    def remaining_variables(self) -> list[str]:
        """The variables that are neither varied nor fixed, excluding trials, as curves are for one trial."""
        inputs = self.result.design.formula.drop_trials().list_inputs(groups=False)
        design, fixed = self.result.design, {*self.varied_names, *self.at}
        if self.is_ratio:  # which is the same in every stratum
            inputs = [*design.formula.factors, *design.formula.all_offsets]
        moving = find_moving_columns(design, fixed)
        fixed |= {x.label for x in list_moved_means(design, fixed) if moving.issuperset(list_variables(x.by))}
        return [name for name in list_variables(inputs) if name not in fixed]

    @property
    def typical_values(self) -> dict[str, Any]:
        """Each variable's commonest level or mean. A discrete one has the nearest value that it takes."""
        design = self.result.design
        typical = get_typical_values(design)
        numeric = [name for name in self.remaining_variables if design.profiles[name].low is not None]
        return typical | {name: find_nearest_value(design.profiles[name], typical[name]) for name in numeric}

    def is_selected(self, grouping: Grouping) -> bool:
        return set(list_variables(grouping.by)) <= self.selected_group_columns

    @property
    def scope(self) -> GroupScope:
        scope = GroupScope.from_option(
            self.result, self.groups, self.selected_group_columns, self.estimand.quantity
        )
        terms = zip(self.result.design.groupings, scope.sources, strict=True)
        return replace(
            scope, sources=tuple("own" if self.is_selected(term) else source for term, source in terms)
        )

    def list_settings(self) -> list[list[dict[str, Any]]]:
        """Return the variables' values at each grid point, indexed by series and then by x position."""
        series = [{self.by.name: value} for value in self.by.values] if self.by else [{}]
        return [[self.at | setting | {self.x.name: x} for x in self.x.values] for setting in series]

    def compute_averages(
        self, predictor: Predictor, settings: list[dict[str, Any]], max_row_count: int = MAX_PREDICTED_ROWS
    ) -> Array:
        """Return the (setting, curve, draw) averages over the fitted rows, or else for a typical row."""
        result, design = self.result, self.result.design
        averager = Averager(
            design,
            predictor.with_sources(self.scope.sources),
            quantity=self.estimand.quantity,
            max_row_count=max_row_count,
            max_error=MAX_CURVE_ERROR,
        )
        rows = (
            build_typical_rows(design, 1).assign_values(self.typical_values)
            if result.fitted_data is None
            else result.data.sample_rows(MAX_AVERAGED_ROWS)
        )
        [averages] = averager.compute_averages(
            InMemoryPartition(rows), [*map(Scenario, settings)], {}
        ).values()
        return averages

    def compute_curves(self, interval: CredibleInterval) -> list[list[Curve]]:
        """Return for each series one curve, or one curve per level of the outcome."""
        result, predictor = self.result, Predictor.from_result(self.result)
        if result.family.kind.by_level or not result.family.is_mean_function_of_eta:
            predictor = predictor.thin_draws(COARSE_DRAW_COUNT)
        averages = self.compute_averages(predictor, [x for series in self.list_settings() for x in series])
        by_series = averages.reshape(-1, len(self.x.values), *averages.shape[1:]).swapaxes(1, 2)
        if self.is_ratio:
            by_series = np.exp(by_series - by_series[:, :, [self.x.values.index(self.reference)]])
        return [
            [
                self._summarise_curve(
                    draws,
                    self._compute_outcome_band(predictor, settings[0], draws, interval),
                    interval,
                )
                for draws in series
            ]
            for settings, series in zip(self.list_settings(), by_series, strict=True)
        ]

    def _summarise_curve(self, draws: Array, outcome_band: Array | None, interval: CredibleInterval) -> Curve:
        estimates = Estimates.from_draws(
            draws,
            interval,
            get_tail_index(self.result.family.kind.is_probability or self.estimand.is_bounded),
        )
        band, thinned_draws = (
            np.array([estimates.lower, estimates.upper]),
            draws[:, :: -(-draws.shape[1] // PLOTTED_DRAW_COUNT)],
        )
        return Curve(
            estimates.mean,
            band,
            outcome_band,
            thinned_draws,
            estimates.median,
            bool(estimates.lacks_mean.any()),
        )

    def _compute_outcome_band(
        self, predictor: Predictor, setting: dict[str, Any], means: Array, interval: CredibleInterval
    ) -> Array | None:
        """Return the prediction band of a typical row with these `means`, which the adjusted points match."""
        design, family = self.result.design, self.result.family
        if family.levels or self.result.is_meta_analysis or not self.estimand.is_modelled_mean:
            return None
        rows = build_typical_rows(design, len(self.x.values)).assign_values(setting)
        rows = replace(rows, columns=rows.columns | {self.x.name: read_column(pd.Series(self.x.values))})
        block = design.build_predictor_block(update_moved_means(design, rows, setting), family, groups=False)
        if not block.response.trials.all():
            raise OgiveError("A share of successes needs at least one trial.")

        def compute_tile_quantiles(distribution: Distribution, rows: slice) -> Array:
            return interval.compute_bounds_from_quantiles(
                shift_to_mean(distribution, means[rows]).compute_quantiles
            )

        return np.hstack(predictor.map_tiles(block, compute_tile_quantiles)) / block.response.trials

    def list_caption_sentences(self, with_outcome_band: bool = True) -> list[str]:
        result, typical = self.result, self.typical_values
        averaged_names = self.remaining_variables if result.fitted_data is not None else []
        values = self.at | {
            name: typical[name] for name in self.remaining_variables if name not in averaged_names
        }
        trials = result.design.formula.trials.variables if result.design.formula.trials else ()
        values |= {
            name: typical[name]
            for name in trials
            if name not in {*self.varied_names, *self.at, *self.remaining_variables}
        }
        fixed_labels = [
            f"{shorten_text(result.labeller(name))} = {_format_setting(result.labeller, name, value)}"
            for name, value in values.items()
        ]
        max_listed = max(5, len(self.at))
        suffix = " (typical values)" if len(fixed_labels) > max_listed else ""
        groupings = [
            result.labeller.format_grouping(g) for g in result.design.groupings if not self.is_selected(g)
        ]
        averaged = dict.fromkeys(
            [
                *map(result.labeller, averaged_names),
                *groupings * (self.groups != "population" and bool(self.groups)),
            ]
        )
        population = self.scope.list_groupings("population")
        return [
            describe_prior_only(result),
            self.estimand.remark.lstrip() * (not self.is_ratio),
            f"Averaged over the observed {format_list(map(shorten_text, averaged), 4)}." if averaged else "",
            f"Averaged over the population of groups ({format_list(map(shorten_text, population))})."
            * bool(population),
            "The interval for a new outcome leaves out the variation between groups."
            * bool(
                population
                and with_outcome_band
                and self.estimand.is_modelled_mean
                and not (result.family.levels or result.is_meta_analysis)
            ),
            *self.scope.notes,
            f"Held at {format_list(fixed_labels, max_listed)}{suffix}." if fixed_labels else "",
            f"For a typical group ({format_list(map(shorten_text, dict.fromkeys(groupings)))})."
            if groupings and not (self.groups or result.is_meta_analysis)
            else "",
            *(
                f"Shows {len(v.values)} of the {v.total_level_count:,} levels of "
                f"{shorten_text(result.labeller(v.name))}."
                for v in (self.x, self.by)
                if v and v.total_level_count
            ),
        ]


def _require_ratios(result: Result, outcome: OutcomeChoice) -> None:
    if outcome != "modelled":
        raise OgiveError("ratios=True draws the linear predictor, so it takes no outcome=.")
    if result.family.shares_formula:
        raise OgiveError("A plot of ratios has one curve, but this model has one for each level or cause.")
    if not result.scales[0].ratio_of or result.family.has_linear_mean:
        raise OgiveError("ratios=True needs a model whose slopes are log odds, rate or hazard ratios.")


def _format_setting(label: Labeller, name: str, value: Any) -> str:
    if isinstance(value, str | Day):
        return shorten_text(label.format_level(name, value))
    return format_value(value, 10 if value == round(value) else 3)


def _validate_at_values(design: Design, name: str, requested: Any) -> list[Any]:
    values = as_list(requested)
    if not values:
        raise OgiveError(f"at= gives no value for {quote_value(name)}.")
    if groups := find_group_columns(design).get(name):
        if unknown_groups := [value for value in values if format_label(value) not in groups]:
            raise create_unknown_name_error(f"group of {quote_value(name)} called", unknown_groups[0], groups)
        return list(dict.fromkeys(map(format_label, values)))
    return list(dict.fromkeys(parse_value(design, name, value) for value in values))


def _select_varied_values(
    design: Design, name: str, requested: list[Any] | None, max_levels: int, as_axis: bool
) -> VariedValues:
    profile = design.profiles[name]
    levels = find_group_columns(design).get(name) or profile.levels
    if requested and len(requested) > max_levels:
        raise OgiveError(
            f"at= gives {len(requested)} values of {quote_value(name)}; at most {max_levels} can be told "
            "apart."
        )
    if levels:
        is_truncated = not requested and len(levels) > max_levels
        return VariedValues(
            name, requested or sort_axis_levels(levels)[:max_levels], True, len(levels) * is_truncated
        )
    assert profile.low is not None and profile.high is not None
    ends = [profile.low, profile.high]
    if profile.two_valued and set(requested or ends) <= set(ends):
        return VariedValues(name, requested or ends, True)
    if not as_axis:
        return VariedValues(name, sorted(requested or choose_round_values(profile)), False)
    if requested and len(requested) < 2:
        raise OgiveError(f"{quote_value(name)} is the x axis, so at= can only give its two ends.")
    return VariedValues(
        name, np.linspace(min(requested or ends), max(requested or ends), GRID_SIZE).tolist(), False
    )
