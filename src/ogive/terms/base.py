"""The interface of a term. `free` is its unconstrained scales, and arrays have one row for each point."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import ClassVar

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.threads import sum_parts
from ogive.numerics.weighted_matrix import WeightedMatrix
from ogive.priors.block import ParameterBlock

MIN_SD = 1e-60  # in `units`: effectively zero, yet its inverse square does not overflow


@dataclass(frozen=True, kw_only=True)
class Term(ABC):
    """`group_count` vectors of `width` effects, whose prior depends on the scales in `blocks`."""

    name: str
    group_count: int
    width: int
    sds: ParameterBlock
    first_scale: int  # in `Parameters.scales`
    first_effect: int  # in `Parameters.effects`

    @property
    def blocks(self) -> list[ParameterBlock]:
        return [self.sds]

    @cached_property
    def scale_names(self) -> list[str]:
        return [name for block in self.blocks for name in block.names]

    @cached_property
    def scale_slice(self) -> slice:
        return slice(self.first_scale, self.first_scale + len(self.scale_names))

    @cached_property
    def effect_slice(self) -> slice:
        return slice(self.first_effect, self.first_effect + self.group_count * self.width)

    @property
    @abstractmethod
    def column_predictors(self) -> Integers:
        """The linear predictor that each of its columns adds to."""

    @abstractmethod
    def draw_effects(self, free: Array, rng: np.random.Generator) -> Array:
        """Return (point, effect) draws from the prior, given the scales."""

    def split_scales(self, free: Array) -> list[tuple[ParameterBlock, Array]]:
        starts = accumulate(map(len, self.blocks), initial=0)
        return [(block, free[:, k : k + len(block)]) for block, k in zip(self.blocks, starts, strict=False)]

    def compute_log_prior(self, free: Array) -> Array:
        return sum_parts([block.compute_log_density(part) for block, part in self.split_scales(free)])

    def compute_reported_log_prior(self, free: Array) -> Array:
        """Return the log prior of the scales' values, which has no Jacobian."""
        return self.sds.compute_value_log_density(free[:, : len(self.sds)])

    def draw_scales(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([block.draw_free(count, rng) for block in self.blocks])


@dataclass(frozen=True, kw_only=True)
class GaussianTerm(Term):
    """Given the scales, the effects are normal, with the sparse precision matrix sum(weights[k] * Q[k]).

    The general samplers use only `precision` and the three methods that apply it. As written here, the
    groups are independent.
    """

    predictor: int
    units: Array  # for each sd, one that would move the predictor by the outcome's scale
    # Whether its groups are independent and share one covariance, as the collapsed sampler assumes.
    is_exchangeable: ClassVar[bool] = True

    @property
    def sd_indices(self) -> Integers:
        """The indices of its sds in `Parameters.scales`."""
        return self.first_scale + np.arange(self.width)

    @abstractmethod
    def compute_loadings(self, columns: Array) -> Array:
        """Return what each sd's square adds to the predictor's variance, given its (column, row) values."""

    @cached_property
    def precision(self) -> WeightedMatrix:
        row, column = np.tril_indices(self.width)
        first = self.width * np.arange(self.group_count)[:, None]
        indices = np.tile(row * self.width + column, self.group_count)
        entries = (first + row).ravel(), (first + column).ravel(), indices, np.ones(len(indices))
        return WeightedMatrix(self.group_count * self.width, self.width**2, *entries)

    def compute_precision_weights(self, free: Array) -> tuple[Array, Array]:
        """Return the (point, k) weights, and half the log determinant of the precision."""
        root = self.compute_root(free)
        if self.width == 1:  # NumPy's stacked products are slow for scalars
            return 1 / root[:, 0] ** 2, -self.group_count * np.log(root[:, 0, 0])
        inverse = np.zeros(root.shape)
        for row in range(self.width):
            inverse[:, row, row] = 1
            for column in range(row):
                inverse[:, row] -= root[:, row, column, None] * inverse[:, column]
            inverse[:, row] /= root[:, row, row, None]
        weights = (inverse.mT @ inverse).reshape(len(free), self.width**2)
        return weights, -self.group_count * np.log(root.diagonal(0, 1, 2)).sum(axis=1)

    def compute_quadratic_forms(self, effects: Array) -> Array:
        """Return the (point, k) forms of the Q[k] in the (point, group, column) `effects`."""
        return (effects.mT @ effects).reshape(len(effects), self.width**2)

    def multiply_precision(self, weights: Array, effects: Array) -> Array:
        return effects @ weights.reshape(len(weights), self.width, self.width)

    def compute_root(self, free: Array) -> Array:
        """Return the lower Cholesky factor of the covariance of one group's effects."""
        sds = np.maximum(self.sds.bijector.forward(free[:, : self.width]), MIN_SD * self.units)
        return sds[:, :, None] * np.eye(self.width)

    def draw_effects(self, free: Array, rng: np.random.Generator) -> Array:
        noise = rng.standard_normal((len(free), self.group_count, self.width))
        return (noise @ self.compute_root(free).mT).reshape(len(free), noise[0].size)

    @property
    def log_constant(self) -> float:
        """The log normalising constant of the prior of the scales and effects."""
        effects = -0.5 * self.group_count * self.width * np.log(2 * np.pi)
        return float(effects + sum(block.log_constant for block in self.blocks))

    @property
    def initial_scales(self) -> Array:
        """The initial values for optimisation: small sds, and no correlation."""
        # The 0.7 quantile is above zero even for a prior that is truncated there.
        typical = [abs(prior.compute_quantiles(np.array([0.7]))[0]) / 3 for prior in self.sds.priors]
        sds = np.clip(typical, self.units / 20, self.units)  # a vague prior's may be 0 or infinite
        links = np.append(np.log(sds), np.zeros(len(self.scale_names) - self.width))[None]
        return np.concatenate([block.from_links(part)[0] for block, part in self.split_scales(links)])

    @property
    def vague_mask(self) -> np.ndarray:
        """For each sd, whether its prior has mass on a long range of log(sd) where the sd is negligible."""
        low = [
            x.compute_quantiles(np.array([0.02]))[0] if x.support[0] == x.limits[0] == 0 else np.inf
            for x in self.sds.priors
        ]
        return np.array(low) < 1e-5 * self.units.min()

    def report_parameters(self, free: Array) -> Array:
        """Return the (point, parameter) values of its last scales: those that `report_draws` omits."""
        return free[:, :0]

    def report_draws(self, root: Array, effects: Array) -> tuple[Array, Array]:
        """Return the (scale, draw) values of `scale_names`, and the (group, column, draw) effects.

        `root` is any square root of the covariance of one group's effects.
        """
        return np.linalg.norm(root, axis=2).T, effects.transpose(1, 2, 0)
