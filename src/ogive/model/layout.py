"""The names and order of the parameters."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ogive.design.coding import make_unique_names
from ogive.design.design import Design
from ogive.families import Family
from ogive.numerics import Array


class ParameterNames(NamedTuple):
    """The reported parameters, in the order of their draws."""

    coefficients: list[str]
    auxiliary: list[str]
    groups: list[str]  # each group term's scales, each smooth's, and any of the residuals

    @property
    def all(self) -> list[str]:
        return self.coefficients + self.auxiliary + self.groups


class Parameters(NamedTuple):
    """Values of all the parameters, unconstrained, with a row for each point."""

    population: Array  # theta, which is the coefficients in the model's coordinates; then the auxiliary ones
    scales: Array
    effects: Array  # by term, group and column

    @classmethod
    def from_population(cls, population: Array) -> Parameters:
        return cls(population, population[:, :0], population[:, :0])

    @property
    def top_level(self) -> Array:
        """All parameters except the effects, in the order of their names."""
        return np.hstack([self.population, self.scales])


@dataclass(frozen=True)
class Layout:
    """The index range of each block in `Parameters`."""

    names: ParameterNames
    effect_count: int
    theta: slice

    @classmethod
    def from_design(cls, design: Design, family: Family) -> Layout:
        by_term = [grouping.scale_names for grouping in design.groupings]
        by_term += [smooth.scale_names for smooth in design.smooths]
        by_term += [design.residuals.scale_names] if design.residuals else []
        scales, auxiliary = [name for names in by_term for name in names], list(family.scalar_parameters)
        coefficients = make_unique_names(design.columns, [*auxiliary, *scales])[family.coefficient_columns]
        effect_count = sum(groups * width for groups, width in design.effect_shapes)
        effect_count += sum((x.item_count - len(x.levels)) * len(x.columns) for x in design.groupings)
        theta = slice(len(coefficients) - sum(column.is_average_step for column in design.columns))
        return cls(ParameterNames(coefficients, auxiliary, scales), effect_count, theta)

    @cached_property
    def auxiliary(self) -> slice:
        return slice(self.theta.stop, self.theta.stop + len(self.names.auxiliary))


def build_slices(sizes: Iterable[int]) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(sizes, initial=0))]
