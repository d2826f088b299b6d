"""Planned contrasts: weighted sums of the means of a variable's levels, or of the cells of several."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import pandas as pd

from ogive.design.design import Design
from ogive.errors import OgiveError
from ogive.results.result import Result
from ogive.results.settings import as_list, parse_value
from ogive.tables.columns import format_label
from ogive.text import format_count, format_list, quote_value

Cell = tuple[tuple[str, Any], ...]  # (variable, value) pairs
ZERO_SUM_TOLERANCE = 1e-9  # relative to the weights' absolute sum; it allows only for floating-point error
MAX_DESCRIBED_WEIGHTS = 40  # in all the contrasts of one caption


@dataclass(frozen=True, eq=False)
class PlannedContrast:
    name: str
    weights: dict[Cell, float]  # none is zero

    @property
    def sums_to_zero(self) -> bool:
        weights = self.weights.values()
        return abs(math.fsum(weights)) <= ZERO_SUM_TOLERANCE * math.fsum(map(abs, weights))

    @property
    def is_interaction(self) -> bool:
        """Whether the weights sum to 0 at each value of each of several variables."""
        totals: dict[tuple[str, Any], float] = {}
        for cell, weight in self.weights.items():
            for pair in cell:
                totals[pair] = totals.get(pair, 0) + weight
        return max(map(abs, totals.values())) <= ZERO_SUM_TOLERANCE * max(map(abs, self.weights.values()))

    def format_label(self, sign: str = "-") -> str:
        return self.name

    def describe_weights(self, result: Result) -> str:
        """Return text such as '-1 for ctrl and 1 for trt1'."""
        return format_list(
            (
                f"{weight:.4g} for {' with '.join(itertools.starmap(result.labeller.format_level, cell))}"
                for cell, weight in self.weights.items()
            ),
            MAX_DESCRIBED_WEIGHTS,
        )


def parse_contrasts(
    design: Design, values: Mapping[str, Sequence[Any]], contrasts: object
) -> list[PlannedContrast]:
    """A list of weights is in the order of the product of `values`, as the rows of `means` are."""
    if not (isinstance(contrasts, Mapping) and contrasts):
        raise OgiveError(
            "contrasts= takes a dict of weights by name, such as {'treated vs control': [-1, 0.5, 0.5]}."
        )
    cells = [tuple(zip(values, each, strict=True)) for each in itertools.product(*values.values())]
    return [_parse_contrast(design, cells, str(name), weights) for name, weights in contrasts.items()]


def _parse_contrast(design: Design, cells: list[Cell], name: str, weights: Any) -> PlannedContrast:
    subject, variables = f"The contrast {quote_value(name)}", [variable for variable, _ in cells[0]]
    cell_names = format_list((":".join(format_label(x) for _, x in cell) for cell in cells), max_items=12)
    if isinstance(weights, Mapping) or (
        isinstance(weights, pd.Series) and not isinstance(weights.index, pd.RangeIndex)
    ):
        if any(len(as_list(key)) != len(variables) for key, _ in weights.items()):
            raise OgiveError(f"{subject} needs keys that give a value for each of {format_list(variables)}.")
        pairs = [
            (
                tuple((x, parse_value(design, x, y)) for x, y in zip(variables, as_list(key), strict=True)),
                weight,
            )
            for key, weight in weights.items()
        ]
        if len(dict(pairs)) < len(pairs):
            raise OgiveError(f"{subject} gives two weights for one level.")
    elif len(weights := as_list(weights)) == len(cells):
        pairs = list(zip(cells, weights, strict=True))
    else:
        raise OgiveError(
            f"{subject} has {format_count(len(weights), 'weight')}, but needs {len(cells):,}: one for each "
            f"of {cell_names}, in that order."
        )
    for _, weight in pairs:
        if not (isinstance(weight, Real) and math.isfinite(weight)):
            raise OgiveError(f"{subject} has the weight {quote_value(weight)}, which is not a finite number.")
    if not (nonzero := {cell: float(weight) for cell, weight in pairs if weight}):
        raise OgiveError(f"{subject} needs a weight other than 0.")
    return PlannedContrast(name, nonzero)


def describe_contrasts(result: Result, contrasts: Sequence[PlannedContrast], is_ratio: bool) -> str:
    """Return sentences, each with a leading space, that show which level has which weight."""
    is_short = sum(len(each.weights) for each in contrasts) <= MAX_DESCRIBED_WEIGHTS
    text = "".join(
        f" The weights of {quote_value(each.name)} are {each.describe_weights(result)}."
        for each in contrasts
        if is_short
    )
    if sums := [quote_value(each.name) for each in contrasts if not each.sums_to_zero]:
        text += f" The weights of {format_list(sums)} do not sum to 0, so the result is not a difference."
    if is_ratio:
        text += " They apply on the log scale."
        totals = {x.name: sum(map(abs, x.weights.values())) / 2 for x in contrasts if not x.is_interaction}
        if products := [quote_value(name) for name, total in totals.items() if not math.isclose(total, 1)]:
            text += (
                f" The positive weights of {format_list(products)} do not sum to 1, so the result is a power "
                "of the ratio."
            )
    return text
