"""The latent-variable Gibbs sampler for probit regression.

Albert and Chib (1993), "Bayesian analysis of binary and polychotomous response data".

Each row has a latent z ~ N(x'β + offset, 1), and y = 1 when z > 0. With a prior β ~ N(P⁻¹h, P⁻¹),
the sampler alternates two draws:

    z | β, y   is normal, truncated to the side of zero that y shows;
    β | z      is N(V (X'(z - offset) + h), V) with V = (X'X + P)⁻¹, as in a linear regression.

Between them it rescales z, which moves along the direction in which the two draws are slowest:
Liu and Wu (1999), "Parameter expansion for data augmentation".

An ordinal outcome puts z between two cut points in place of on one side of zero. A Student-t prior is
a normal one whose precision is drawn too. The caller's `update` draws both.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ogive import progress
from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel
from ogive.numerics.newton import compute_inverse_root
from ogive.numerics.threads import DEFAULT_TASK_COUNT, map_parallel
from ogive.numerics.truncated_normal import compute_truncated_normal_quantiles
from ogive.samplers.base import CHAIN_COUNT, Sampler

MAX_BATCH_ELEMENTS = 100_000
WARMUP_SWEEPS = 100
SWEEPS_PER_UPDATE = 4
# From this many rows, the sweeps outweigh Python's part, and the starts are nearly draws from the posterior.
MIN_PARALLEL_ROW_COUNT = 10_000


def choose_chain_count(row_count: int) -> int:
    """Each reported chain concatenates an equal number of these. Their warm-ups add 14% to a large fit."""
    return DEFAULT_TASK_COUNT if row_count >= MIN_PARALLEL_ROW_COUNT else CHAIN_COUNT


class ConditioningValues(NamedTuple):
    """The values that both draws are conditional on."""

    precision: Array  # P
    weighted_mean: Array  # h
    limits: Array  # level y has its z between limits[y] and limits[y + 1]


class AlbertChibSampler(Sampler):
    """`update` returns the conditioning values at a point, and may redraw the coordinates after β in place.

    Unless `is_fixed`, it is called every few sweeps. There is one chain for each of `starts`.
    """

    name = "Albert and Chib's Gibbs sampler"
    thin = 2
    max_thin = 256

    def __init__(
        self,
        design: Array,
        offset: Array,
        y: Integers,
        update: Callable[[np.random.Generator, Array], ConditioningValues],
        is_fixed: bool,
        starts: Array,
        rng: np.random.Generator,
    ) -> None:
        self.x, self.offset, self.y = np.ascontiguousarray(design.T), offset, y
        self.update, self.is_fixed, self.points, self.rngs = update, is_fixed, starts, rng.spawn(len(starts))
        self.gram = self.x @ design
        self._advance_chains(WARMUP_SWEEPS, 1)

    def run_chains(self, length: int, thin: int) -> Array:
        draws = self._advance_chains(-(-length * CHAIN_COUNT // len(self.points)), thin)
        return draws.reshape(CHAIN_COUNT, -1, draws.shape[2])[:, :length]

    def _advance_chains(self, length: int, thin: int) -> Array:
        total, is_parallel = length * thin, self.is_fixed or len(self.y) >= MIN_PARALLEL_ROW_COUNT
        draws = np.empty((len(self.points), length, self.points.shape[1]))
        batch_size = max(MAX_BATCH_ELEMENTS // len(self.y), 1) if self.is_fixed else SWEEPS_PER_UPDATE
        stride = batch_size * (16 if self.is_fixed else 4)  # short enough for Ctrl-C to be prompt

        def advance_chain(task: tuple[int, int]) -> None:
            chain, start = task
            for offset in range(start, min(start + stride, total), batch_size):
                trace = self._run_sweeps(
                    self.rngs[chain], self.points[chain], min(batch_size, total - offset)
                )
                kept = trace[(thin - 1 - offset) % thin :: thin]
                draws[chain, offset // thin :][: len(kept)] = kept

        for start in progress.track_steps(range(0, total, stride)):
            tasks = [(chain, start) for chain in range(len(self.points))]
            map_parallel(advance_chain, tasks) if is_parallel else list(map(advance_chain, tasks))
        return draws

    def _run_sweeps(self, rng: np.random.Generator, point: Array, count: int) -> Array:
        size, row_count = self.x.shape
        precision, weighted_mean, limits = self.update(rng, point)
        root = np.ascontiguousarray(compute_inverse_root(self.gram + precision))  # root' root = V
        trace = np.tile(point, (count, 1))
        randoms = rng.random((count, row_count)), rng.chisquare(row_count, count), rng.random(count)
        noise, weighted_mean = (
            rng.standard_normal((count, size)),
            root @ (weighted_mean - self.x @ self.offset),
        )
        bounds = limits[self.y], limits[self.y + 1], len(limits) == 3 and limits[1] == 0
        _run_gibbs(self.x, self.offset, *bounds, root, weighted_mean, *randoms, noise, point[:size], trace)
        return trace


@compile_kernel
def _run_gibbs(
    x: Array,
    offset: Array,
    lower: Array,
    upper: Array,
    split_at_zero: bool,
    root: Array,
    weighted_mean: Array,
    uniforms: Array,
    chi_squares: Array,
    test_uniforms: Array,
    noise: Array,
    beta: Array,
    trace: Array,
) -> None:
    size, n = x.shape
    mean, side, low, high, z = (np.empty(n), np.empty(n), np.empty(n), np.empty(n), np.empty(n))
    x_z, fitted = np.empty(size), np.empty(size)
    for sweep in range(len(trace)):
        # z | β, y. An interval above the mean is mirrored, so that the lower tail serves both sides.
        np.dot(beta, x, mean)
        for i in range(n):
            mean[i] += offset[i]
            below, above = lower[i] - mean[i], upper[i] - mean[i]
            mirrored = below + above > 0
            side[i] = -1.0 if mirrored else 1.0
            low[i], high[i] = -above if mirrored else below, -below if mirrored else above
        compute_truncated_normal_quantiles(low, high, uniforms[sweep], not split_at_zero, z)
        squares = cross = 0.0
        for i in range(n):
            z[i] = mean[i] + side[i] * z[i]
            squares += z[i] * z[i]
            cross += z[i] * offset[i]

        # With β integrated out, a factor g on z has density g^(n-1) exp(-squares g²/2 + cross g).
        # Propose it as if cross were 0, which it is with no offset and a prior centred at zero.
        np.dot(x, z, x_z)
        np.dot(root, x_z, fitted)
        for j in range(size):
            squares -= fitted[j] * fitted[j]
            cross += fitted[j] * weighted_mean[j]
        factor = math.sqrt(chi_squares[sweep] / squares)
        if not (split_at_zero and math.log(test_uniforms[sweep]) < cross * (factor - 1)):
            factor = 1.0

        # β | z.
        for j in range(size):
            fitted[j] = factor * fitted[j] + weighted_mean[j] + noise[sweep, j]
        np.dot(fitted, root, beta)
        for j in range(size):
            trace[sweep, j] = beta[j]
