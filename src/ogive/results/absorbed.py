"""The effects of absorbed factors, which are drawn when they are first needed, and the words for them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from ogive.design.design import PANEL_KEY, Block, Design
from ogive.formula.formula import list_variables
from ogive.inference.runner import PosteriorSample, compute_convergence
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.results.result import Result
from ogive.samplers.base import CHAIN_COUNT
from ogive.samplers.collapsed.sampler import compute_effect_stride
from ogive.text import format_count, quote_value
lazy from ogive.design.absorbed import format_absorbed
lazy from ogive.model.panel import Panel, sort_absorbed, transform_rows

NEW_LEVEL_RULE = (
    "A flat prior says nothing about a new level, so its intercept is drawn from the spread of the fitted "
    "ones, whatever its predictors."
)


@dataclass(frozen=True)
class DeferredEffects(Sequence[Array]):
    """The `effects` of a `PosteriorSample`. Drawing them takes far longer than the rest of a fit."""

    panel: Panel
    within: PosteriorSample
    seed: int

    @cached_property
    def _arrays(self) -> list[Array]:
        design, parameters = self.panel.design, self.within.parameters
        effect_count = sum(groups * width for groups, width in design.effect_shapes)
        stride = compute_effect_stride(parameters[0].size, effect_count)
        stride = max(k for k in range(1, stride + 1) if not parameters.shape[2] % k)
        draws = parameters.reshape(len(parameters), -1)[:, ::stride]
        smooths = [np.ascontiguousarray(effects[..., ::stride]) for effects in self.within.effects]
        coefficients, rng = _stack_coefficients(design, draws, smooths), np.random.default_rng(self.seed)
        return [*self.panel.draw_effects(coefficients, draws[len(design.columns)], rng), *smooths]

    def __getitem__(self, index: Any) -> Any:
        return self._arrays[index]

    def __len__(self) -> int:
        return len(self.panel.design.effect_shapes)

    def __reduce__(self) -> tuple[Any, ...]:
        return DeferredEffects, (self.panel, self.within, self.seed)


def add_absorbed_effects(sampled: PosteriorSample, panel: Panel, rng: np.random.Generator) -> PosteriorSample:
    """`sampled` is for the transformed rows of `panel`."""
    design = panel.design
    if not design.samples_absorbed:
        return replace(sampled, effects=DeferredEffects(panel, sampled, int(rng.integers(2**63))))  # type: ignore[arg-type]
    # The intercept is known only in the draws that have effects.
    sampled, first, stop = sampled.with_effects, len(design.pooled_groupings), len(design.groupings)
    parameters, smooths = sampled.parameters.copy(), sampled.effects[stop:]
    draws = [sampled.effects[first + k][:, 0] for k in sort_absorbed(design)]
    draws = [*draws, np.zeros((1, draws[0].shape[1]))][:2]
    parameters[0] += panel.system.centre_effects(*draws).reshape(parameters.shape[1:])
    absorbed = panel.restore_effects(draws, _stack_coefficients(design, parameters, smooths))
    effects = [*sampled.effects[:first], *absorbed, *smooths]
    return replace(
        sampled, parameters=parameters, effects=effects, convergence=compute_convergence(parameters)
    )


def _stack_coefficients(design: Design, parameters: Array, smooths: list[Array]) -> Array:
    named = parameters.reshape(len(parameters), -1)[: len(design.columns)]
    return np.vstack([named, *(effects[:, 0] for effects in smooths)])


def thin_deferred_effects(result: Result, draw_count: int) -> Result:
    """Return a copy with about `draw_count` draws, if its effects are deferred."""
    if not isinstance(effects := cast("object", result.sampled.effects), DeferredEffects):
        return result
    within = effects.within
    indices = np.arange(result.draw_count).reshape(CHAIN_COUNT, -1)[
        :, :: max(result.draw_count // draw_count, 1)
    ]
    within = replace(
        within,
        parameters=result.parameter_draws[:, indices],
        effects=[each[..., indices.ravel()] for each in within.effects],
        log_prior=within.log_prior[indices.ravel()],
    )
    return replace(
        result, sampled=add_absorbed_effects(within, effects.panel, np.random.default_rng(effects.seed))
    )


def from_within(result: Result, panel: Panel, rng: np.random.Generator) -> Result:
    """Convert a `result` for the transformed rows of `panel` to one for the rows themselves."""
    system, order = panel.system, sort_absorbed(panel.design)
    has_components = system.components[1].any()
    state = {
        "singleton_counts": [int((system.totals[k] == 1).sum()) for k in order],
        "components": [system.components[k].tolist() for k in order if has_components],
    }
    design = replace(panel.design, states={**panel.design.states, PANEL_KEY: state})
    return replace(result, design=design, sampled=add_absorbed_effects(result.sampled, panel, rng))


def to_within(result: Result) -> Result:
    """The inverse of `from_within`, for the draws that have effects."""
    sampled = result.sampled.with_effects
    sampled = replace(sampled, effects=sampled.effects[len(result.design.groupings) :])
    return replace(result, design=replace(result.design, is_within=True), sampled=sampled)


def transform_result(result: Result) -> tuple[Result, Partitions[Block]]:
    """Return `result` and its rows, both without any absorbed intercepts that can be integrated out."""
    design, blocks = result.design, result.build_blocks()
    if not design.has_absorbed_effects or design.samples_absorbed:
        return result, blocks
    return to_within(result), transform_rows(design, result.family, blocks)[1]


def list_absorbed_columns(design: Design) -> list[str]:
    return list_variables(factor for grouping in design.absorbed for factor in grouping.by)


def describe_absorbed(result: Result) -> str:
    """Return a phrase such as '545 of firm (3 with one row), 8 of year', or an empty string."""
    state = result.design.states.get(PANEL_KEY, {})
    counts = [0, 0] if result.sampling_design and result.sampling_design.weights else None
    text = ", ".join(
        f"{len(x.levels):,} of {result.labeller.format_grouping(x)}"
        + f" ({count:,} with one row)" * bool(count)
        for x, count in zip(result.design.absorbed, counts or state.get("singleton_counts", ()), strict=False)
    )
    if components := state.get("components"):
        text += f", in {max(components[0]) + 1:,} disconnected sets"
    return text


def list_absorbed_sentences(result: Result) -> list[str]:
    if not (names := list(map(result.labeller.format_grouping, result.design.absorbed))):
        return []
    return [
        f"Each level of {' and of '.join(names)} has its own intercept, so slopes compare rows within "
        "levels. Intercept is their mean over the rows."
    ]


def list_margin_notes(design: Design, names: Iterable[str]) -> Iterator[str]:
    """Yield a note for each of the predictors `names` whose main effect is absorbed."""
    for name in filter(design.absorbed_variables.__contains__, names):
        yield (
            f"The effect of {quote_value(name)} itself is part of {format_absorbed(design)}, so these "
            "results hold only its interactions. They are relative to its effect where the other "
            "predictors are at zero or at their reference levels."
        )


def list_disconnected_notes(design: Design, block: Block) -> list[str]:
    """Return a note if any row combines two fitted levels that no chain of fitted rows connects."""
    if not (block.groups and (components := design.states.get(PANEL_KEY, {}).get("components"))):
        return []
    first, second = (
        np.append(each, -1).take(labels.codes, mode="clip")
        for each, (labels, _) in zip(components, block.groups[-2:], strict=True)
    )
    if not (count := int(((first != second) & (first >= 0) & (second >= 0)).sum())):
        return []
    return [
        f"In {format_count(count, 'row')}, the levels of {format_absorbed(design)} are from disconnected "
        "sets, so the data do not determine the sum of their intercepts. Do not use those predictions: they "
        "assume that the factor with fewer levels has the same mean in each set."
    ]
