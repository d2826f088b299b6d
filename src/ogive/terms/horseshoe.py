"""The slopes that have the horseshoe.

Whitening would mix that prior's axes, so these columns are only standardised, and are not part of theta.
"""

from dataclasses import dataclass, replace

import numpy as np

from ogive.bijectors.constraints import Positive
from ogive.design.design import Block, Design
from ogive.numerics import Array, Integers
from ogive.numerics.threads import split_range
from ogive.priors import Cauchy, InverseGamma
from ogive.priors.block import ParameterBlock
from ogive.terms.base import Term

# Of the Student-t that the largest slopes follow. Under rstanarm's 4 and 2.5, slopes grow to twice their size
# when a few columns can separate a binary outcome. Under a normal, one that is truly large is shrunk.
SLAB_DF, SLAB_SCALE = 8.0, 1.0


def build_scale_block(global_scale: float) -> ParameterBlock:
    priors = [Cauchy(0, global_scale), InverseGamma(SLAB_DF / 2, SLAB_DF / 2 * SLAB_SCALE**2)]
    return ParameterBlock.from_priors(["global scale", "slab variance"], priors, Positive())


def to_free_scales(scales: Array) -> Array:
    """Convert (point, 2) values of the global scale and the slab's to their unconstrained coordinates."""
    return np.log(scales) * [1, 2]


@dataclass(frozen=True, kw_only=True)
class HorseshoeTerm(Term):
    """Its effects are the standardised slopes. Their local scales exist only inside the sampler."""

    design: Design  # with all its columns
    indices: Integers  # of the shrunk columns
    centres: Array
    units: Array  # a slope is its standardised value times this
    description: str  # of the prior, for the summary

    @property
    def global_scale(self) -> float:
        return self.sds.priors[0].width

    @property
    def column_predictors(self) -> Integers:
        return self.design.column_predictors[self.indices]

    def move_columns_last(self, block: Block) -> Block:
        """Return the block with its shrunk columns standardised, after all the others."""
        standardised = (block.matrix[self.indices] - self.centres[:, None]) * self.units[:, None]
        return replace(block, matrix=np.vstack([np.delete(block.matrix, self.indices, axis=0), standardised]))

    def draw_effects(self, free: Array, rng: np.random.Generator) -> Array:
        overall, slab_variance = np.exp(free).T[:, :, None]
        local = overall * rng.standard_cauchy((len(free), self.group_count))
        return rng.standard_normal(local.shape) / np.sqrt(local**-2 + 1 / slab_variance)

    def insert_slopes(self, coefficients: Array, slopes: Array) -> Array:
        """Return all the (column, draw) coefficients, from the others and the (draw, slope) effects."""
        draws = np.empty((len(coefficients) + self.group_count, len(slopes)))
        draws[np.delete(np.arange(len(draws)), self.indices)] = coefficients
        for columns in split_range(self.group_count, 64):  # which fit the cache, as they are transposed
            draws[self.indices[columns]] = (slopes[:, columns] * self.units[columns]).T
        for k in np.unique(self.column_predictors):
            centres = self.centres * self.units * (self.column_predictors == k)
            draws[np.searchsorted(self.design.column_predictors, k)] -= slopes @ centres
        return draws
