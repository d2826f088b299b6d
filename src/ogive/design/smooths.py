"""A smooth's penalised columns, and the names of their scales."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from ogive.design.coding import DesignColumn
from ogive.errors import OgiveError
from ogive.formula.expression import Smooth, States
from ogive.numerics import Array

# Every proposal factorises a matrix of all the smooths' columns, which may be dense.
MAX_SMOOTH_COUNT, MAX_SMOOTH_COLUMNS = 30, 300
MIN_VARIANCE = 1e-250  # effectively zero, yet a roughness over it does not overflow


@dataclass(frozen=True)
class SmoothColumns:
    """The columns of a smooth such as s(x), or of one level of s(x, by=g)."""

    columns: list[DesignColumn]

    @property
    def predictor(self) -> int:
        return self.columns[0].predictor

    @property
    def factor(self) -> Smooth:
        factor = self.columns[0].parts[0].factor
        assert isinstance(factor, Smooth)
        return factor

    @property
    def level(self) -> str | None:
        return self.columns[0].parts[-1].level

    @property
    def name(self) -> str:
        first = self.columns[0]
        prefix = first.name[: first.name.index(first.parts[0].name)]
        return prefix + self.factor.label + ("" if self.level is None else f"[{self.level}]")

    @property
    def sd_names(self) -> list[str]:
        """A tensor product has an sd for the curvature along each variable."""
        if self.factor.is_tensor:
            return [f"sd({part.label} | {self.name})" for part in self.factor.parts]
        return [f"sd({self.name})"]

    @property
    def length_names(self) -> list[str]:
        return [f"length({self.name})"] * self.factor.is_process

    @property
    def scale_names(self) -> list[str]:
        return self.sd_names + self.length_names

    def compute_variances(self, squared_sds: Array, states: States) -> Array:
        """Return the prior variance of each coefficient, unless the smooth is a Gaussian process."""
        roughness = np.array(states[self.factor.label].get("roughness", [[1.0]]))
        return 1 / (1 / np.maximum(squared_sds, MIN_VARIANCE) @ roughness)


def split_by_level(columns: Sequence[DesignColumn]) -> list[SmoothColumns]:
    return [SmoothColumns(list(run)) for _, run in groupby(columns, lambda column: column.parts[-1].level)]


def reject_too_many_smooths(smooths: Sequence[SmoothColumns]) -> None:
    column_count = sum(len(smooth.columns) for smooth in smooths)
    if len(smooths) > MAX_SMOOTH_COUNT or column_count > MAX_SMOOTH_COLUMNS:
        raise OgiveError(
            f"The model has {len(smooths):,} smooths, counting each level of a by=, with {column_count:,} "
            f"columns in all; the limits are {MAX_SMOOTH_COUNT} and {MAX_SMOOTH_COLUMNS}. For many levels, "
            "write s(x) + (1 + x | g). For surfaces, give a smaller k=."
        )
