"""The step of a fit that turns its pseudo-posterior into design-based draws."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from ogive import progress
from ogive.design.design import Block
from ogive.inference.planning import Problem
from ogive.inference.runner import run_plan
from ogive.inference.strategies import choose_plan
from ogive.model.model import Model
from ogive.model.specification import summarise_blocks
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.design_based.coordinates import FreeCoordinates
from ogive.results.design_based.sandwich import Sandwich
from ogive.results.result import Result
from ogive.text import format_list, quote_value
lazy from ogive.model.panel import Panel
lazy from ogive.results.absorbed import from_within, to_within

MIN_TEMPERED_ROWS_PER_PARAMETER = 5  # with fewer, the other parameters would be far from normal
MAX_WEIGHT_FACTOR = 1e5  # enough for a case-control study of a disease with one case in a million
MIN_WEIGHT_EFFECT = 0.25  # above it, the linear correction for the priors' weight is accurate
# A row that exceeds both this fraction of the total and this multiple of the mean weight gets a note.
MAX_WEIGHT_FRACTION, MIN_EXTREME_WEIGHT = 0.25, 10.0


class Adjustment(NamedTuple):
    result: Result
    notes: list[str]


def adjust_draws(
    result: Result,
    model: Model,
    block: Block,
    unbounded_directions: Sequence[Sequence[float]],
    rng: np.random.Generator,
) -> Adjustment:
    """Return `result`, which holds draws of `model` given the weighted `block`, with design-based draws."""
    assert result.sampling_design is not None
    if result.design.has_absorbed_effects:
        panel = Panel.from_blocks(result.design, result.family, InMemoryPartition(block))
        within, notes = adjust_draws(to_within(result), model, panel.transform_block(block), (), rng)
        return Adjustment(from_within(within, panel, rng), notes)
    progress.set_stage("Allowing for the sampling design")
    units = (coordinates := FreeCoordinates(result, model, block)).units
    strata = units.cluster_strata[np.bincount(units.clusters, minlength=units.cluster_count) > 0]
    design = replace(
        result.sampling_design,
        cluster_count=units.cluster_count,
        stratum_count=len(units.stratum_sizes),
        degrees_of_freedom=max(len(strata) - len(np.unique(strata)), 1),
    )
    if not result.names.all:
        return Adjustment(result.with_sampling_design(design), [])
    sandwich, notes = Sandwich.from_coordinates(coordinates, unbounded_directions), []
    if (factor := _choose_weight_factor(sandwich, bool(len(unbounded_directions)))) != 1:
        coordinates, notes = _sample_tempered(coordinates, factor, rng)
        sandwich = Sandwich.from_coordinates(coordinates, unbounded_directions)
    degrees, is_model_based = sandwich.summarise_coefficients()
    design = replace(design, coefficient_degrees=degrees.clip(1, design.degrees_of_freedom).round(2).tolist())
    if names := list(compress(result.names.coefficients, is_model_based)):
        notes.append(
            f"The design gives no variance for {format_list(names, max_items=4)}, as a single "
            f"{'cluster' if design.clusters else 'row'} determines the estimate. That part of the interval "
            "comes from the model."
        )
    notes += _list_weight_notes(units.weights, design.weights)
    sampled = coordinates.build_sample(sandwich.rescale_draws(rng))
    return Adjustment(replace(result, sampled=sampled).with_sampling_design(design), notes)


def _list_weight_notes(weights: Array | None, name: str | None) -> list[str]:
    if weights is None or weights.max() < max(MAX_WEIGHT_FRACTION * weights.sum(), MIN_EXTREME_WEIGHT):
        return []
    return [
        f"One row has {weights.max() / weights.sum():.0%} of the total of {quote_value(name)}, so the "
        "results rest largely on it, and the intervals may be too narrow. Check its weight, or trim the "
        "largest weights."
    ]


def _choose_weight_factor(sandwich: Sandwich, has_separation: bool) -> float:
    """Return a factor that gives the likelihood its design-based width, or 1 if a linear map can do that.

    None can where a coefficient has a limit, which cuts a wide likelihood differently from a narrow one. Nor
    can one where oversampled cases weigh as if they were very few, and so leave the estimate to the prior.
    """
    coordinates, design_effect = sandwich.coordinates, 1.0
    if len(rows := coordinates.model.prior.bounded_rows):
        design_effect = np.exp(np.log(sandwich.compute_design_effects(rows)).mean())
    elif coordinates.units.weights is not None and sandwich.weight_effect < MIN_WEIGHT_EFFECT:
        design_effect = 1 if has_separation else max(sandwich.weight_effect, 1 / MAX_WEIGHT_FACTOR)
    min_factor = MIN_TEMPERED_ROWS_PER_PARAMETER * len(sandwich.centre) / coordinates.block.weight.sum()
    return float(np.clip(1 / design_effect, min(min_factor, 1), MAX_WEIGHT_FACTOR))


def _sample_tempered(
    coordinates: FreeCoordinates, factor: float, rng: np.random.Generator
) -> tuple[FreeCoordinates, list[str]]:
    """Sample again with every weight times `factor`, and return any notes on convergence too."""
    result, model, block, units = coordinates.result, coordinates.model, coordinates.block, coordinates.units
    assert block.cases is not None
    weights = factor * (np.ones(len(block.weight)) if units.weights is None else units.weights)
    cases = replace(block.cases, units=replace(units, weights=weights))
    rows = InMemoryPartition(replace(block, weight=factor * block.weight, cases=cases))
    problem = Problem(model, rows, summarise_blocks(rows, model.family, ()), rng, may_widen=False)
    _, sampled, notes = run_plan(choose_plan(problem), result.draw_count, problem.tuning)
    return FreeCoordinates(replace(result, sampled=sampled), model, rows.partition), notes
