"""Describe a predictor by its average effect: for a curve, an interaction, or a link with no ratio."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ogive.formula.expression import Call, Variable
from ogive.formula.formula import list_variables
from ogive.formula.functions import FUNCTIONS
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.results.averaging import Averager, build_block_at, build_typical_rows, find_interacting_variables
from ogive.results.changes import Change, compute_effect_draws, list_changes
from ogive.results.estimand import describe_curves
from ogive.results.population import describe_fitted_rows, find_subgroup_levels
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.sentences.coefficients import list_measures
from ogive.results.sentences.formatter import (
    MAX_LISTED_ESTIMATES,
    Measure,
    SentenceFormatter,
    build_sentence,
    describe_effect,
    list_column_variables,
)
from ogive.results.settings import build_observed_grid
from ogive.tables.cases import Cases
from ogive.tables.columns import format_label
from ogive.text import format_list

MAX_AVERAGED_LEVELS = 50  # of one factor; each level is a pass over the rows


@dataclass
class AverageEffects:
    formatter: SentenceFormatter
    names: Sequence[str]  # the predictors that may be described
    known_effects: dict[Change, Array]  # (curve, draw) effects with no setting; more are added as needed
    is_used: bool = False  # whether any effect has been computed, so that the text must describe the average

    @cached_property
    def _averager(self) -> Averager:
        return replace(self.formatter.scope, quantity=self.formatter.estimand.quantity).build_averager()

    @cached_property
    def _population(self) -> tuple[Partitions[Cases], str]:
        """The rows to average over, and their description."""
        result, scope = self.formatter.result, self.formatter.scope
        if result.fitted_data is not None:
            return result.data.cases, scope.describe_average(describe_fitted_rows(result))
        context = ", ".join(filter(None, ["at typical values of the predictors", scope.describe_groups()]))
        return InMemoryPartition(build_typical_rows(result.design, 1)), context

    @property
    def curves(self) -> dict[int, str]:
        """The subject of each curve to describe, by its index."""
        estimand = self.formatter.estimand
        if estimand.by_level:
            return describe_curves(self.formatter.result)
        return {0: f"the {estimand.name} of {estimand.subject}"}

    def describe_average(self) -> str:
        """Return a sentence with a leading space on the rows and groups that the effects are for, if any."""
        estimand = self.formatter.estimand
        if not self.is_used:
            return ""
        scores = "" if estimand.is_modelled_mean else estimand.remark
        return f" Changes in the {estimand.name} are {self._population[1]}.{scores}"

    def compute_effects(self, changes: list[Change], setting: dict[str, object]) -> Array:
        """Return the (change, curve, draw) effects, equal to those of `Fit.effects`."""
        self.is_used = True
        return compute_effect_draws(self._averager, self._population[0], changes, [setting], {})[1][:, 0, 0]

    def is_linear(self, name: str) -> bool:
        factors = self.formatter.result.design.formula.factors
        return all(isinstance(factor, Variable) for factor in factors if name in factor.variables)

    def is_curved(self, name: str) -> bool:
        """Whether one slope cannot describe `name`, as it can for x or log(x)."""
        result = self.formatter.result
        is_smooth = any(name in smooth.factor.variables for smooth in result.design.smooths)
        return is_smooth or (not self.is_linear(name) and bool(_split_into_segments(result, name)))

    def find_ratio_measure(self, change: Change) -> Measure | None:
        """Return the ratio that a difference in a logged outcome amounts to, unless `change` is a rate."""
        result = self.formatter.result
        is_difference = change.start is not None or self.is_linear(change.variable)
        is_linear = result.family.has_linear_mean or not result.has_absolute_scale
        if is_difference and is_linear and result.scales[0].ratio_of:
            return list_measures(self.formatter, 0)[0]
        return None

    def _compute_overall_effects(self, changes: list[Change]) -> Array:
        """As `compute_effects`. The slopes of all untransformed predictors share one pass over the rows."""
        design, missing = self.formatter.result.design, [x for x in changes if x not in self.known_effects]
        self.is_used = True
        if missing and missing[0].start is None:
            in_offsets = list_variables(design.formula.all_offsets)
            names = [name for name in self.names if name not in in_offsets and self.is_linear(name)]
            slopes = (x for name in names for x in list_changes(design, name) if x.start is None)
            missing = list(dict.fromkeys(x for x in [*missing, *slopes] if x not in self.known_effects))
        if missing:
            self.known_effects |= zip(missing, self.compute_effects(missing, {}), strict=True)
        return np.array([self.known_effects[change] for change in changes])

    def describe_predictor(self, name: str) -> Iterator[str]:
        """Describe the effect of `name`, averaged over any variables that it interacts with."""
        formatter, result = self.formatter, self.formatter.result
        label, context = result.labeller(name), self._describe_modifiers(name)
        segments = [] if self.is_linear(name) else _split_into_segments(result, name)
        hidden_levels = {
            column.parts[0].level
            for key, (column, _) in result.coefficients_by_name.items()
            if list_column_variables(column) == [name] and key not in formatter.shown_parameters
        } - {None}
        changes = segments or [x for x in list_changes(result.design, name) if x.end not in hidden_levels]
        changes = [_match_season(result, change) for change in changes]
        if len(segments) > MAX_LISTED_ESTIMATES:
            yield f"The curve in {label} rises and falls in {len(segments)} stretches: see plot_curve()."
            return
        if not 0 < len(changes) <= MAX_AVERAGED_LEVELS:
            yield f"For the contrasts between the levels of {label}, use effects()."
            return
        averages, ratio = self._compute_overall_effects(changes), self.find_ratio_measure(changes[0])
        for curve, subject in self.curves.items():
            draws = averages[:, curve]
            if segments:
                texts = formatter.abbreviate_estimates(map(formatter.format_change, draws))
                ends = ((result.labeller.format_level(name, x) for x in (s.start, s.end)) for s in segments)
                stretches = (f"by {x} between {a} and {b}" for x, (a, b) in zip(texts, ends, strict=True))
                prefix = ", ".join(filter(None, [f"along its curve in {label}", context]))
                yield build_sentence(prefix, f"{subject} changes {', then '.join(stretches)}")
            elif changes[0].start is None:
                phrase, size = formatter.describe_step(name, formatter.variable_steps.get(name, 1))
                if ratio:
                    yield describe_effect(context, [ratio], phrase, size * draws[0])
                else:
                    rate = formatter.format_change(size * draws[0])
                    yield build_sentence(context, f"{subject} changes at a rate of {rate} {phrase}")
            else:
                measure = ratio or Measure(f"the difference in {subject}", formatter.format_change)
                effects = {change.end: each for change, each in zip(changes, draws, strict=True)}
                yield from formatter.describe_levels(context, [measure], name, changes[0].start, effects)

    def _describe_modifiers(self, name: str) -> str:
        """Return a phrase on how the overall effect of `name` treats the variables that it interacts with."""
        result, label = self.formatter.result, self.formatter.result.labeller
        interacting = find_interacting_variables(result.design, [name], groups=False) - {name}
        if not (modifiers := [x for x in result.predictors if x in interacting]):
            return ""
        if result.fitted_data is not None:
            return f"averaged over {format_list(map(label, modifiers), max_items=4)}"
        profiles = {x: result.design.profiles[x] for x in modifiers}
        conditions = (
            label.format_equality(x, each.typical) if each.levels else f"{label(x)} is at its mean"
            for x, each in profiles.items()
        )
        return f"where {format_list(conditions, max_items=4)}"

    def compute_cell_effects(self, changes: list[Change], values: Mapping[str, Sequence[object]]) -> Array:
        """Return the effects at each combination of `values`: (change, *variables, curve, draw).

        The levels of a single variable are subgroups of the fitted rows, as under `by=`, if each occurs.
        """
        result, rows = self.formatter.result, self._population[0]
        self.is_used = True
        (first, *others), shape = values, list(map(len, values.values()))
        profile = result.design.profiles[first]
        if not others and (profile.levels or profile.two_valued) and result.fitted_data is not None:
            by = find_subgroup_levels(result, rows, [first])
            if by[first] == tuple(map(format_label, values[first])):
                subgroups, draws = compute_effect_draws(self._averager, rows, changes, [{}], by)
                if subgroups == [(level,) for level in by[first]]:
                    return draws[:, 0]
        settings = [dict(zip(values, each, strict=True)) for each in itertools.product(*values.values())]
        draws = compute_effect_draws(self._averager, rows, changes, settings, {})[1][:, :, 0]
        return draws.reshape(len(changes), *shape, *draws.shape[2:])


def _match_season(result: Result, change: Change) -> Change:
    """If a date has both a trend and a season, end `change` at the last date in the season of its start."""
    name, profile = change.variable, result.design.profiles[change.variable]
    if not profile.date or profile.two_valued or change.start is None:
        return change
    nodes = (node for factor in result.design.formula.factors for node in factor.walk_nodes())
    calls = (x.function for x in nodes if isinstance(x, Call) and name in x.variables)
    functions = {x for x in calls if x and x.input_kind == "dates"}
    seasonal = functions & {FUNCTIONS["month"], FUNCTIONS["weekday"]}
    if not seasonal or seasonal == functions:
        return change
    days = np.arange(change.start, change.end + 1e-6)
    is_match = np.all([(values := x.compute(days)) == values[0] for x in seasonal], axis=0)
    if seasonal == {FUNCTIONS["month"]}:  # whole years
        dates = np.floor(days).astype(np.int64).astype("datetime64[D]")
        is_match &= (offsets := dates - dates.astype("datetime64[M]")) == offsets[0]
    end = days[is_match][-1]
    return replace(change, end=profile.convert_number(float(end))) if end > change.start else change


def _split_into_segments(result: Result, name: str) -> list[Change]:
    """Split the curve in `name` at its turning points, or else in half. Return [] if one slope suffices."""
    design, profile = result.design, result.design.profiles[name]
    if profile.levels is not None or profile.two_valued or profile.low is None or profile.high is None:
        return []
    if profile.date and any(name in factor.step_variables for factor in design.formula.factors):
        return []
    grid = build_observed_grid(profile)
    block = build_block_at(design, result.family, build_typical_rows(design, len(grid)), {name: grid}, False)
    curve = Predictor.from_result(result).average_draws().build_distribution(block).location[:, 0]
    nonzero_steps = np.flatnonzero(np.abs(np.diff(curve)) > 1e-9 * np.ptp(curve))
    turns = nonzero_steps[1:][np.diff(np.sign(np.diff(curve)[nonzero_steps])) != 0].tolist()
    part_names = {part.name for c in design.columns for part in c.parts if name in part.factor.variables}
    is_linear = np.ptp(np.diff(curve) / np.diff(grid)) * np.diff(grid).min() <= 1e-9 * np.ptp(curve)
    if is_linear or (not turns and len(part_names) <= 1):
        return []
    points = map(profile.convert_number, grid[[0, *(turns or [len(grid) // 2]), -1]].tolist())
    return [Change(name, start, end) for start, end in itertools.pairwise(points)]
