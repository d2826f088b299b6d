"""Fit the curvature of the joint move of the scales, from how its proposals changed the gradient."""

import numpy as np

from ogive.numerics import Array
from ogive.samplers.adaptation import compute_geometric_mean_root
from ogive.samplers.collapsed.priors import HIGH, LOW
from ogive.samplers.collapsed.scale_move import IS_SD, POWER, SATURATION
from ogive.samplers.collapsed.state import CollapsedProblem

SD_POWER = 0.5  # of a log sd's transform: where the sd could be zero, the density then falls linearly
LINEAR_POWER = 1e-3  # makes a transform nearly linear
MAX_SCALE_SD, MAX_LOG_FACTOR_SD = 1.5, 0.5  # of a move, where the posterior is nearly flat
MAX_LIMIT_DISTANCE = 3.0  # posterior sds, within which a limit on a scale shortens its moves
RIDGE = 1e-3  # in secants, toward the previous curvature: one refit can change it about 300-fold


class ScaleProposal:
    """Its coordinates are the transformed scales, and last the log rescaling factor. Constants never move."""

    def __init__(self, problem: CollapsedProblem, scales: Array, points: Array, only_rescales: bool) -> None:
        blocks, priors = problem.blocks, problem.priors
        self.limits = priors.scales[:, [LOW, HIGH]].T
        is_free = self.limits[0] < self.limits[1]
        self.free_indices = np.flatnonzero(
            np.append(is_free & (not only_rescales), is_free[blocks.sd_indices].all())
        )
        self.transforms = np.zeros((len(is_free), 3))
        self.transforms[: blocks.first_scale[0], POWER] = np.where(
            priors.tail_powers, priors.tail_powers, LINEAR_POWER
        )
        self.transforms[blocks.first_scale[0] :, [POWER, SATURATION]] = (
            1  # linear in a correlation's half-angle
        )
        self.transforms[np.ix_(blocks.sd_indices, [POWER, SATURATION, IS_SD])] = SD_POWER, 0, 1
        # Each effect, or each row, contributes at most about 1 to the curvature.
        row_count = problem.rows.weight.sum()
        counts = np.repeat([row_count, *np.diff(blocks.first)], np.diff([0, *blocks.first_scale]))
        counts = np.append(counts, row_count * (1 + np.abs(points).max()) ** 2)
        self.curvature = np.diag((counts / self._compute_slopes(scales.T) ** 2)[self.free_indices])
        self._set_root(scales.T)

    def refit_curvature(self, scales: Array, secants: Array) -> None:
        """`scales` are the draws of a window, and `secants` the rows of its traces' secants."""
        moves, decreases = (half[:, self.free_indices] for half in np.hsplit(secants, 2))
        if not moves.size:
            return
        root = np.linalg.cholesky(self.curvature)
        pairs = np.hstack([moves @ root, decreases @ np.linalg.inv(root).T])
        pairs /= np.linalg.norm(pairs, axis=1, keepdims=True)  # so that no wild proposal dominates
        halves = np.hsplit(pairs[np.isfinite(pairs).all(axis=1)], 2)
        covariance, information = (x.T @ x + RIDGE * np.eye(len(root)) for x in halves)
        refitted = compute_geometric_mean_root(information, covariance) @ root.T
        self.curvature = refitted.T @ refitted
        self._set_root(scales)

    def _compute_slopes(self, scales: Array) -> Array:
        """Return each coordinate's derivative in its scale, at the median of the (draw, scale) `scales`."""
        power, saturation = self.transforms[:, POWER], self.transforms[:, SATURATION]
        exponentials = np.exp(power * np.median(scales, axis=0))
        return np.append(power * exponentials / (1 + saturation * exponentials) ** 2, 1)

    def _set_root(self, scales: Array) -> None:
        # Against a limit, the log density can have a steep slope and no curvature.
        sds, distances = scales.std(axis=0), np.abs(scales.mean(axis=0) - self.limits).min(axis=0)
        max_sds = np.where(distances < MAX_LIMIT_DISTANCE * sds, np.minimum(sds, MAX_SCALE_SD), MAX_SCALE_SD)
        floor = (np.append(max_sds, MAX_LOG_FACTOR_SD) * self._compute_slopes(scales)) ** -2
        factor = np.linalg.cholesky(self.curvature + np.diag(floor[self.free_indices]))
        self.root = np.zeros((len(floor), len(floor)))
        self.root[np.ix_(self.free_indices, self.free_indices)] = np.linalg.inv(factor).T
