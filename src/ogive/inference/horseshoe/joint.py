"""The horseshoe's sampler where its kernel can move every parameter: there is no other term, and no limit."""

from itertools import cycle

import numpy as np

from ogive.inference.horseshoe.mode_jumps import ModeJumps
from ogive.inference.horseshoe.sampler import HorseshoeSampler, build_starts
from ogive.inference.horseshoe.sparse_fits import ColumnSubset
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers
from ogive.numerics.newton import QuadraticExpansion
from ogive.samplers.horseshoe.state import AUXILIARY_STEP, Lattice
from ogive.samplers.horseshoe.sweep import build_schedule, run_sweeps
from ogive.terms.horseshoe import to_free_scales

LATTICE_SIZE, POINTS_PER_STEP = 256, 12  # about 50 sds in all


class JointSampler(HorseshoeSampler):
    """The `outer` coordinates are the auxiliary parameters, and the coefficients start with theta."""

    def __init__(
        self,
        model: Model,
        rows: Rows,
        pairs: Integers,
        start: Array,
        fits: list[Parameters],
        rng: np.random.Generator,
    ) -> None:
        size, (population, slopes) = model.prior.size, build_starts(start, fits, len(rows.effect_value))
        columns = np.ascontiguousarray(np.vstack([rows.design.T, rows.effect_value]))
        super().__init__(model, rows, pairs, columns, list(np.hstack([population[:, :size], slopes])), rng)
        self.outer, self.axes = population[:, size:], cycle(range(len(start) - size))
        if self.outer.shape[1] > 1:  # the auxiliary parameters take turns
            self.sweeps_per_update = 1
        elif model.prior.non_normal_priors:  # their precisions are drawn in Python
            self.sweeps_per_update = self.thin
        self._run_warmup()
        self._fork_chains()

    def to_parameters(self, points: Array) -> Parameters:
        auxiliary, scales, theta, slopes = self._split_points(points)
        return Parameters(np.hstack([theta, auxiliary]), to_free_scales(scales), slopes)

    def expand_subset(self, indices: Integers, point: Array) -> QuadraticExpansion:
        subset = ColumnSubset.from_rows(self.model.family, self.model.prior, self.rows, indices)
        return subset.expand_quadratic(point, np.full(len(indices), 1e-12))

    def _jump_chain(self, jumps: ModeJumps, k: int) -> None:
        def evaluate(points: Array, fixed: Array) -> Array:
            rows = self.rows._replace(offsets=self.rows.offsets + self._multiply_columns(fixed))
            subset = ColumnSubset.from_rows(self.model.family, self.model.prior, rows, jumps.indices)
            return subset.compute_log_density(points)

        jumps.update_chain(self.chains[k], self.outer[k], evaluate, self.rng)

    def _refit_proposals(self, window: int) -> None:
        self._set_curvature(self._estimate_row_curvature(self.eta, self.outer))

    def _advance_chains(self, draws: Array, thin: int, rate: float) -> None:
        prior, (values, lattices, indices) = self.model.prior, self._build_lattices(is_tuning=rate > 0)

        def sweep_chain(k: int) -> None:
            chain, rng = self.chains[k], self.rngs[k]
            normal = prior.draw_canonical_form(chain.coefficients[: prior.size], rng)
            state = self.regression, chain, rng, self.workspaces[k]
            visited = run_sweeps(
                *state, lattices[k], indices[k], *normal, build_schedule(thin), rate, draws[k]
            )
            draws[k, :, : values.shape[2]] = values[k, visited]

        self._sweep_chains(sweep_chain, thin * draws.shape[1])
        self.outer = draws[:, -1, : self.outer.shape[1]].copy()

    def _build_lattices(self, is_tuning: bool) -> tuple[Array, list[Lattice], Integers]:
        """For the next auxiliary parameter, return (chain, index, parameter) values, lattices and indices.

        The axis is divided into intervals, one centred on the typical value. A lattice spans the interval
        that contains its chain, so it is the same from any of its points, and sampling within it is exact.
        While tuning, it is centred on the chain.
        """
        chain_count, size, axis = len(self.chains), LATTICE_SIZE if self.outer.size else 1, next(self.axes, 0)
        values, indices = self.outer[:, None].repeat(size, axis=1), np.zeros(chain_count, int)
        free, log_prior = values.reshape(chain_count * size, -1), np.zeros(chain_count * size)
        spacings = self.rng.uniform(0.5, 1.5, chain_count) / POINTS_PER_STEP
        if self.outer.size:
            spacings *= [chain.steps[AUXILIARY_STEP + axis] for chain in self.chains]
            distances = np.where(is_tuning, 0, self.outer[:, axis] - self.typical_auxiliary[axis]) / spacings
            indices = (np.floor(distances + size / 2) % size).astype(int)
            values[:, :, axis] += (np.arange(size) - indices[:, None]) * spacings[:, None]
            log_prior += self.model.prior.auxiliary.compute_log_density(free)
        constants = self.model.family.row_constants(free).T.copy()[:, :, None].copy()
        growth = np.exp((free - self.typical_auxiliary) @ self.curvature_growth)
        parts = (each.reshape(chain_count, size, *each.shape[1:]) for each in (constants, log_prior, growth))
        return values, [Lattice(axis, *each) for each in zip(spacings, *parts, strict=True)], indices
