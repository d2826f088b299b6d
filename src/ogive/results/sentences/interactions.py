"""Describe each interaction once, by the clearest of its contrasts."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ogive.design.design import Design
from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.results.changes import Change, list_changes
from ogive.results.effects import find_mean_variables
from ogive.results.sentences.averages import AverageEffects
from ogive.results.sentences.formatter import Measure, build_sentence, list_column_variables
from ogive.results.settings import build_observed_grid, choose_round_values
from ogive.text import format_list

type Interaction = tuple[str, ...]  # its variables; the effect of the first is compared across the others

MAX_DESCRIBED_INTERACTIONS = 6
MAX_DETAILED_INTERACTIONS = 2  # with more, the text gives no effects within subgroups
MAX_CONTRAST_VALUES = 20_000_000  # an interaction's contrasts times their draws: 160 MB
MAX_CELL_COUNT = 200  # combinations of levels, each of which is a pass over the rows


class SelectedContrast(NamedTuple):
    pairs: list[tuple[int, int]]  # the indices of the two values of each variable
    curve: int
    draws: Array
    candidate_count: int
    is_clear: bool  # whether it differs from 0 after allowing for its selection


def list_interactions(averages: AverageEffects) -> list[Interaction]:
    """Return the selected sets of variables that share a term, those with a randomised variable first."""
    formatter, result = averages.formatter, averages.formatter.result
    described = find_mean_variables(result).intersection(averages.names)
    is_shown: dict[frozenset[str], bool] = {}
    for name, (column, _) in result.coefficients_by_name.items():
        if not column.predictor or result.family.affects_mean(
            result.family.predictor_names[column.predictor]
        ):
            variables = frozenset(list_column_variables(column))
            is_shown[variables] = is_shown.get(variables, False) or name in formatter.shown_parameters
    for smooth in result.design.smooths:  # whose linear part may be common to the levels
        if not smooth.predictor:
            variables = frozenset(list_column_variables(smooth.columns[0]))
            is_shown.setdefault(variables, formatter.selection.includes(variables))

    def rank_variable(name: str) -> tuple[bool, bool, bool, int, int]:
        """A randomised variable is the subject if there is one, then a slope, then the fewest levels."""
        profile = result.design.profiles[name]
        level_count = 2 if profile.two_valued else len(profile.levels or ())
        is_curved = not level_count and not averages.is_linear(name)
        is_matched, is_observed = (
            name in result.design.matching_variables,
            name not in result.record.randomised,
        )
        return is_matched, is_observed, is_curved, level_count, result.predictors.index(name)

    interactions = [
        tuple(sorted(variables, key=rank_variable))
        for variables in itertools.compress(is_shown, is_shown.values())
        if len(variables) > 1 and variables <= described
    ]
    return sorted(interactions, key=lambda each: (each[0] not in result.record.randomised, len(each)))


def describe_interactions(averages: AverageEffects, interactions: Sequence[Interaction]) -> Iterator[str]:
    label, omitted = averages.formatter.result.labeller, list(interactions[MAX_DESCRIBED_INTERACTIONS:])
    has_other_contrasts = False
    for interaction in interactions[:MAX_DESCRIBED_INTERACTIONS]:
        try:
            text, is_selected = _describe_interaction(
                averages, interaction, len(interactions) <= MAX_DETAILED_INTERACTIONS
            )
        except OgiveError:  # too many contrasts, a step function or an infinite slope
            omitted.append(interaction)
        else:
            has_other_contrasts |= is_selected
            yield text
    subjects = ["the other contrasts"] * has_other_contrasts
    subjects += [" × ".join(map(label, interaction)) for interaction in omitted]
    if subjects:
        yield f"For {format_list(subjects, max_items=6)}, use effects() with by= or at=."


def _describe_interaction(
    averages: AverageEffects, interaction: Interaction, is_detailed: bool
) -> tuple[str, bool]:
    """Return the text, and whether its contrast was selected from several."""
    formatter, result = averages.formatter, averages.formatter.result
    (name, *modifiers), label = interaction, result.labeller
    changes = list_changes(result.design, name)
    if changes[0].start is None and averages.is_curved(name):  # its slopes can cancel in their average
        changes = list_changes(result.design, name, _choose_values(averages, name))
    values = {modifier: _choose_values(averages, modifier) for modifier in modifiers}
    sizes = [len(changes) + 1, *map(len, values.values())]
    contrast_count = math.prod(math.comb(size, 2) for size in sizes) * len(averages.curves)
    if math.prod(sizes) > MAX_CELL_COUNT or not 0 < contrast_count * result.draw_count <= MAX_CONTRAST_VALUES:
        raise OgiveError("The interaction has too many contrasts to search.")
    effects = averages.compute_cell_effects(changes, values)[..., list(averages.curves), :]
    cells = np.concatenate([np.zeros_like(effects[:1]), effects])  # the reference has no effect
    contrast = select_contrast(cells, formatter.interval.level)
    (start, end), *pairs = contrast.pairs
    phrase, size = _describe_change(averages, changes, start, end)
    subject = list(averages.curves.values())[contrast.curve]
    ends = [[values[modifier][k] for k in pair] for modifier, pair in zip(modifiers, pairs, strict=True)]
    noun = "change" if changes[0].start is None else "difference"
    ratio = averages.find_ratio_measure(changes[0])
    measure = ratio or Measure(f"the {noun} in {subject}", formatter.format_change)
    if is_detailed and len(modifiers) == 1:
        within = (cells[end] - cells[start])[list(pairs[0]), contrast.curve]
        first, second, difference = formatter.abbreviate_estimates(
            measure.format_draws(size * draws) for draws in (*within, contrast.draws)
        )
        where = [label.format_equality(modifiers[0], value) for value in ends[0]]
        statement = (
            f"{measure.subject} {phrase} is {first} where {where[0]} and {second} where {where[1]}, "
            f"{'a ratio of ratios' if ratio else 'an interaction'} of {difference}"
        )
    else:
        focal = f"{label(name)} ({phrase})" if changes[0].start is None else phrase.removeprefix("for ")
        others = (
            formatter.describe_contrast(modifier, *pair).removeprefix("for ")
            for modifier, pair in zip(modifiers, ends, strict=True)
        )
        predicate = f"multiplies {ratio.subject} by" if ratio else f"in {subject} is"
        estimate = measure.format_draws(size * contrast.draws)
        statement = f"the interaction of {format_list([focal, *others])} {predicate} {estimate}"
    if contrast.candidate_count == 1:
        return build_sentence("", statement), False
    term = " × ".join(map(label, interaction))
    verdict = (
        f"Over its {contrast.candidate_count:,} contrasts together, the {term} "
        f"interaction is {'not ' * (not contrast.is_clear)}clearly different from {'1' if ratio else 'zero'}."
    )
    return (
        f"{verdict} {build_sentence('in the clearest contrast, which selection overstates', statement)}",
        True,
    )


def _describe_change(
    averages: AverageEffects, changes: list[Change], start: int, end: int
) -> tuple[str, float]:
    """Return the phrase and size of a slope's step, or of the contrast of two levels. 0 is the reference."""
    formatter, name = averages.formatter, changes[0].variable
    if changes[0].start is None:
        return formatter.describe_step(name, formatter.variable_steps.get(name, 1))
    levels = [changes[0].start, *(change.end for change in changes)]
    return formatter.describe_contrast(name, levels[start], levels[end]), 1.0


def _choose_values(averages: AverageEffects, name: str) -> Sequence[object]:
    """Return the levels of `name`, or values of a number: a low and a high one, and more along a curve."""
    design = averages.formatter.result.design
    profile = design.profiles[name]
    if profile.levels or profile.two_valued or _is_step_variable(design, name):
        return profile.levels or [profile.low, profile.high]
    values = choose_round_values(profile)
    if not averages.is_curved(name):
        return [values[0], values[-1]]
    return sorted({*values, *map(profile.convert_number, build_observed_grid(profile)[[0, -1]].tolist())})


def _is_step_variable(design: Design, name: str) -> bool:
    return any(name in factor.step_variables for factor in design.formula.factors)


def select_contrast(cells: Array, level: float) -> SelectedContrast:
    """Return the contrast of the (*variables, curve, draw) `cells` that is the most sds from 0.

    A contrast takes the difference between two values of each variable. It is clear if 0 is outside the
    band that holds all the contrasts at once with probability `level`, each within the same number of sds.
    """
    pairs = [list(itertools.combinations(range(size), 2)) for size in cells.shape[:-2]]
    contrasts: np.ndarray = cells
    for axis, axis_pairs in enumerate(pairs):
        earlier, later = np.transpose(axis_pairs)
        contrasts = contrasts.take(later, axis) - contrasts.take(earlier, axis)
    draws = contrasts.reshape(-1, cells.shape[-1])
    mean, sd = draws.mean(axis=1), draws.std(axis=1)
    # A contrast that the model fixes at 0 varies only by rounding.
    sd[sd <= 1e-9 * np.abs(np.median(cells, axis=-1)).max()] = np.inf
    best = int(np.argmax(np.abs(mean) / sd))
    threshold = np.quantile((np.abs(draws - mean[:, None]) / sd[:, None]).max(axis=0), level)
    *indices, curve = map(int, np.unravel_index(best, contrasts.shape[:-1]))
    selected = [axis_pairs[index] for axis_pairs, index in zip(pairs, indices, strict=True)]
    return SelectedContrast(selected, curve, draws[best], len(draws), abs(mean[best]) > threshold * sd[best])
