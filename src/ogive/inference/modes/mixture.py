"""Superimpose several modes, so that any sampler has a unimodal target.

Smooth windows partition the posterior into one component per mode. The components are standardised
separately and summed. Given a point of that sum, choosing a component in proportion to its density
gives an exact draw. Wang, Jones and Meng (2022), "Warp bridge sampling: the next generation".
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import log_softmax, logsumexp, softmax

from ogive.inference.modes.mode import Mode
from ogive.model.layout import Parameters
from ogive.numerics import Array, compute_squared_norms
from ogive.samplers.base import AffineTransform, Geometry, Target

WINDOW_DF = 8.0  # polynomial tails keep the windows' edges smooth


@dataclass(frozen=True)
class ModeMixture(Target):
    modes: Sequence[Mode]
    rng: np.random.Generator

    @property
    def affine(self) -> AffineTransform:
        first = self.modes[0].affine
        return AffineTransform(np.zeros(len(first.centre)), np.eye(first.dense_count))

    def load_into_memory(self) -> ModeMixture:
        return replace(
            self, modes=[replace(mode, target=mode.target.load_into_memory()) for mode in self.modes]
        )

    def describe_geometry(self, affine: AffineTransform) -> Geometry:
        first = self.modes[0]
        geometry = first.target.describe_geometry(first.affine)
        return Geometry(
            geometry.dimension,
            geometry.long_tails @ first.affine.covariance_root.T,
            np.zeros(affine.dense_count),
        )

    def to_parameters(self, points: Array) -> Parameters:
        components = self._evaluate_components(points)
        labels = np.argmax(components + self.rng.gumbel(size=components.shape), axis=0)
        indices = [np.flatnonzero(labels == k) for k in range(len(self.modes))]
        parts = [
            mode.to_parameters(points[rows])
            for mode, rows in zip(self.modes, indices, strict=True)
            if len(rows)
        ]
        order = np.argsort(np.concatenate(indices))
        return Parameters(*(np.concatenate(field)[order] for field in zip(*parts, strict=True)))

    def compute_log_density(self, points: Array) -> Array:
        return logsumexp(self._evaluate_components(points), axis=0)

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        """The gradient omits the windows, which are constant except between the modes."""
        values, gradients = np.empty((len(self.modes), len(points))), []
        for k, mode in enumerate(self.modes):
            value, gradient = mode.target.compute_gradient(mode.affine.to_points(points))
            values[k] = np.fmax(value + self._compute_log_factor(k, points), -np.inf)
            gradients.append(np.nan_to_num(mode.affine.pull_back(gradient)))
        return logsumexp(values, axis=0), np.einsum("kp,kpc->pc", softmax(values, axis=0), gradients)

    def _evaluate_components(self, points: Array) -> Array:
        """Return the log densities, with shape (component, point)."""
        values = [
            mode.target.compute_log_density(mode.affine.to_points(points))
            + self._compute_log_factor(k, points)
            for k, mode in enumerate(self.modes)
        ]
        return np.fmax(values, -np.inf)

    def _compute_log_factor(self, k: int, points: Array) -> Array:
        """Return the log window of component `k` plus the log Jacobian of its affine transform."""
        top_level = self.modes[k].to_parameters(points).top_level
        log_windows = [_compute_log_window(mode, top_level) for mode in self.modes]
        return log_softmax(log_windows, axis=0)[k] + self.modes[k].affine.log_volume


def _compute_log_window(mode: Mode, top_level: Array) -> Array:
    """The mode's own approximation to the posterior, with a Student-t in place of its Gaussian."""
    position, log_jacobian = top_level, np.zeros(1)
    if mode.change:  # which moves theta, and then coordinates that `top_level` may lack
        bijector: Any = mode.change.bijector
        bijector = replace(bijector, directions=bijector.directions[:, : bijector.rows.shape[1]])
        log_jacobian = bijector.transform(position := bijector.inverse(top_level))[1]
    drop = (
        (WINDOW_DF + position.shape[1])
        / 2
        * np.log1p(compute_squared_norms(mode.top_level.to_standard(position)) / WINDOW_DF)
    )
    return mode.log_mass - mode.top_level.log_volume - log_jacobian - drop
