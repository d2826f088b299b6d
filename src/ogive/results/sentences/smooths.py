"""Describe the intervals in which a smooth increases or decreases with high posterior probability."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from ogive.design.smooths import SmoothColumns
from ogive.numerics import Array
from ogive.results.averaging import build_block_at, build_typical_rows, find_interacting_variables
from ogive.results.changes import Change
from ogive.results.labels import is_plain_variable
from ogive.results.predictor import Predictor
from ogive.results.quantities import MEAN
from ogive.results.result import Result
from ogive.results.sentences.averages import AverageEffects
from ogive.results.sentences.formatter import SentenceFormatter
from ogive.results.settings import build_observed_grid, build_round_grid, parse_value
from ogive.tables.columns import format_label
from ogive.text import format_list

MAX_SEGMENT_COUNT = 6  # more segments are clearer in a plot
SHAPE_ROW_COUNT = 64  # rows whose average curve locates the turns, where those differ between rows


def find_turning_points(curves: Array, level: float) -> list[int]:
    """Return indices between which (point, draw) `curves` alternate in direction, with probability `level`.

    Starting from the endpoints and turning points of the median curve, the least certain segment is dropped
    until that holds jointly. An outer segment is first trimmed to its most certain extent, as few rows
    constrain a curve at its ends.
    """
    median = np.median(curves, axis=1)
    nonzero_steps = np.flatnonzero(np.diff(median))
    points = [
        0,
        *nonzero_steps[1:][np.diff(np.sign(np.diff(median)[nonzero_steps])) != 0].tolist(),
        len(median) - 1,
    ]
    while len(points) > 1:
        has_same_sign = np.diff(curves[points], axis=0) * np.diff(median[points])[:, None] > 0
        # Either direction was possible, so the tail probability is halved, as in a central interval.
        if has_same_sign.all(axis=0).mean() >= (1 + level) / 2:
            return points
        k = int(np.argmin(has_same_sign.mean(axis=1)))
        start, end = points[k : k + 2]
        segment = curves[start : end + 1] * np.sign(median[end] - median[start])
        if k == len(points) - 2 and (trim_count := _find_most_certain(segment[:0:-1] - segment[0], level)):
            points[-1] -= trim_count
        elif k == 0 and (trim_count := _find_most_certain(segment[-1] - segment[:-1], level)):
            points[0] += trim_count
        elif k in (0, len(points) - 2):
            del points[0 if k == 0 else -1]
        else:
            del points[k : k + 2]
    return []


def _find_most_certain(increases: Array, level: float) -> int:
    """Return the row of (candidate, draw) `increases` with the highest positive lower bound, or 0."""
    bounds = np.quantile(increases, (1 - level) / 2, axis=1)
    return int(np.argmax(bounds)) if bounds.max() > 0 else 0


def find_smooths(result: Result, name: str) -> list[SmoothColumns]:
    """Return one smooth for each curve in `name`. The levels of a categorical outcome count once."""
    design = result.design
    if name not in design.profiles or design.profiles[name].low is None:
        return []
    curves = {
        (smooth.predictor, smooth.factor.label if smooth.level else "", smooth.level): smooth
        for smooth in design.smooths
        if name in smooth.factor.variables and (not (smooth.predictor and result.family.shares_formula))
    }
    # If each level has its own curve, the shared curve is a component of those.
    return [x for (k, by, _), x in curves.items() if by or not any(j == k and b for j, b, _ in curves)]


@dataclass(frozen=True)
class SmoothShape:
    """Describes a smooth's turning points. The changes between them equal those of `Fit.effects`."""

    averages: AverageEffects
    smooth: SmoothColumns
    name: str

    @property
    def formatter(self) -> SentenceFormatter:
        return self.averages.formatter

    def describe_shape(self) -> Iterator[str]:
        result, profile = self.formatter.result, self.formatter.result.design.profiles[self.name]
        if (setting := self._get_level_setting()) is None:
            yield f"For the curve {result.labeller.format_smooth(self.smooth)}, see plot_curve()."
            return
        # A stretch ends at a value that occurs in the data, but a peak can lie between two.
        observed = build_observed_grid(profile)
        grid = np.union1d(build_round_grid(profile), observed)
        candidates = np.searchsorted(grid, observed)

        def find_turns(curves: Array) -> list[int]:
            return candidates[find_turning_points(curves[candidates], self.formatter.interval.level)].tolist()

        conditions = [
            f"where {result.labeller.format_equality(name, value)}" for name, value in setting.items()
        ]
        has_others = len(result.predictors) > 1 + len(setting)
        if self.smooth.predictor:
            conditions += ["at typical values of the other predictors"] * has_others
            conditions += ["in a typical group"] * bool(result.design.groupings)
        prefix = ", ".join([f"Along its curve in {result.labeller(self.name)}", *conditions])
        values = list(map(profile.convert_number, grid.tolist()))
        if self.smooth.predictor:
            curves, subject = self._compute_parameter_curves(setting, grid)
            turns = find_turns(curves)
            changes = np.diff(curves[turns or [0, -1]], axis=0)
            yield from self._describe_segments(f"{prefix}, {subject}", curves, turns, changes, values)
            return
        by_curve = self._compute_outcome_curves(setting, grid)
        for index, subject in list(self.averages.curves.items())[:MAX_SEGMENT_COUNT]:
            turns = find_turns(by_curve[index])
            steps = [Change(self.name, values[a], values[b]) for a, b in pairwise(turns or [0, -1])]
            changes = self.averages.compute_effects(steps[:MAX_SEGMENT_COUNT], setting)[:, index]
            yield from self._describe_segments(
                f"{prefix}, {subject}", by_curve[index], turns, changes, values
            )

    def _describe_segments(
        self, prefix: str, curves: Array, turns: list[int], changes: Array, grid: list[float]
    ) -> Iterator[str]:
        """`changes` holds the draws of each segment, or of the whole range if `turns` is empty."""
        label, values = self.formatter.result.labeller(self.name), list(map(format_label, grid))
        format_change = (
            self.formatter.format_estimate if self.smooth.predictor else self.formatter.format_change
        )
        if not turns:
            total = format_change(changes[0])
            yield f"{prefix} shows no clear rise or fall: from end to end it changes by {total}."
            return
        if len(turns) > MAX_SEGMENT_COUNT + 1:
            yield f"{prefix} rises and falls in {len(turns) - 1} stretches: see plot_curve()."
            return
        segments = []
        for (start, end), change in zip(pairwise(turns), changes, strict=True):
            sign = np.sign(np.median(change))
            verb = "rises" if sign > 0 else "falls"
            segments.append(
                f"{verb} by {format_change(sign * change)} between {values[start]} and {values[end]}"
            )
        yield f"{prefix} {', then '.join(segments)}."
        extremes = []
        for start, turn, end in zip(turns, turns[1:], turns[2:], strict=False):
            sign = np.sign(np.median(curves[turn] - curves[start]))
            extremum_indices = start + np.argmax(sign * curves[start : end + 1], axis=0)
            low, high = self.formatter.interval.compute_bounds_from_quantiles(
                partial(np.quantile, extremum_indices[None], axis=1, method="nearest")
            )[:, 0]
            extremum = start + np.argmax(sign * np.median(curves[start : end + 1], axis=1))
            extremes.append(
                f"{'peaks' if sign > 0 else 'bottoms out'} near {label} = {values[extremum]} "
                f"({self.formatter.interval.name} {values[low]} to {values[high]})"
            )
        if extremes:
            yield f"It {format_list(extremes, MAX_SEGMENT_COUNT)}."

    def _get_level_setting(self) -> dict[str, object] | None:
        """Return the setting that selects the smooth's by= level, or None if by= is not a plain variable."""
        by, design = self.smooth.columns[0].parts[-1].factor, self.formatter.result.design
        if self.smooth.level is None:
            return {}
        if not is_plain_variable(by) or self.name in by.variables:
            return None
        return {by.variables[0]: parse_value(design, by.variables[0], self.smooth.level)}

    def _compute_parameter_curves(self, setting: dict[str, object], grid: Array) -> tuple[Array, str]:
        """Return the (point, draw) values of an auxiliary parameter in a typical row, and its description."""
        result, family = self.formatter.result, self.formatter.result.family
        rows, name = (
            build_typical_rows(result.design, len(grid)),
            family.predictor_names[self.smooth.predictor],
        )
        block = build_block_at(result.design, family, rows, setting | {self.name: grid}, False)
        parameter = next(each for each in family.auxiliary if each.name == name)
        values = parameter.constraint.forward(
            Predictor.from_result(result).compute_eta(block, predictor=self.smooth.predictor)
        )
        return values, parameter.scale if parameter.constraint.support == "unit" and parameter.scale else name

    def _compute_outcome_curves(self, setting: dict[str, object], grid: Array) -> Array:
        """Return unnormalised (curve, point, draw) values, of which only the turning points are used."""
        result, design, predictor = (
            self.formatter.result,
            self.formatter.result.design,
            Predictor.from_result(self.formatter.result),
        )
        modifiers = find_interacting_variables(design, [self.name], groups=False) - {self.name, *setting}
        rows = build_typical_rows(design, 1)
        if result.fitted_data is not None and (modifiers or not result.family.is_mean_function_of_eta):
            rows = result.data.sample_rows(SHAPE_ROW_COUNT)
        total, quantity = np.zeros(()), self.formatter.estimand.quantity or MEAN
        for index, weight in enumerate(rows.weight):
            repeated = rows.select_rows(np.full(len(grid), index))
            block = build_block_at(design, result.family, repeated, setting | {self.name: grid}, False)
            total = total + weight * np.array(quantity.evaluate(predictor.build_distribution(block)))
        return np.array(quantity.combine_curves(list(total)))
