"""Moves of the horseshoe's chains between modes that its sweeps do not connect.

Each chain's tuning draws give one component of a proposal for theta, the auxiliary parameters, the scales,
and the large slopes. The next state is resampled from several proposals and the current state, by their
importance weights, which is exact: Andrieu, Doucet and Holenstein (2010), "Particle Markov
chain Monte Carlo methods".
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.newton import QuadraticExpansion, compute_inverse_root
from ogive.samplers.horseshoe.state import Chain, Regression

MIN_MODE_DISTANCE = 3.0  # between two chains' means, in sds of their difference, to count as separate modes
MIN_ACTIVE_Z = 2.5  # a slope's mean over its sd, above which its local scale is proposed near its size
MAX_COMPONENT_COUNT = 4  # the most distant chains: a jump costs this many factorisations for each proposal
MAX_MOVED_SLOPES = 40  # each proposal costs their cube
PROPOSAL_COUNT = 24  # vectorised, so they cost little more than one
FLIP_PROBABILITY = 0.1  # that a local scale is proposed small, or large, against its component
LOG_SLAB_WIDTH = 0.25  # a little more than the sd of the slab's log, given the slopes
PROPOSAL_DF = 10.0  # so that the proposal has heavier tails than the posterior


class _LogScales(NamedTuple):
    """Each has a row for each candidate. The first candidate is the current state."""

    global_scale: Array
    slab: Array
    local: Array  # of the slopes that move


@dataclass(frozen=True)
class ModeJumps:
    """A point is theta, the slopes at `indices`, and the auxiliary parameters. Axis 0 is the component."""

    regression: Regression
    indices: Integers
    is_rescaled: np.ndarray  # for each of those slopes, whether its local scale is proposed too
    is_active: np.ndarray  # (component, rescaled slope)
    log_sizes: Array  # (component, rescaled slope): where an active one's log scale is proposed
    log_scales: Array  # (component, 2): the means of the logs of the global scale and the slab's
    precisions: Array  # of the log density without the horseshoe
    shifts: Array  # each precision times its mean

    @classmethod
    def from_draws(
        cls,
        regression: Regression,
        population: Array,
        scales: Array,
        slopes: Array,
        expand: Callable[[Integers, Array], QuadraticExpansion],
        min_distance: float,
    ) -> ModeJumps | None:
        """From (chain, draw, value) arrays. None if no two chains' means differ by `min_distance` sds."""
        size, draws = regression.first_shrunk, np.concatenate([slopes, population], axis=2)
        means, variances = draws.mean(axis=1), draws.var(axis=1) + 1e-300
        by_pair = np.abs(means - means[:, None]) / np.sqrt(variances + variances[:, None])
        if not (distances := by_pair.max(axis=(0, 1))).max() > min_distance:
            return None
        kept = list(range(len(draws))) if len(draws) <= MAX_COMPONENT_COUNT else [0]
        while len(kept) < min(len(draws), MAX_COMPONENT_COUNT):
            kept.append(int(by_pair[kept].max(axis=2).min(axis=0).argmax()))
        means, variances, scales = means[kept], variances[kept], scales[kept]
        slopes, populations = np.hsplit(means, [slopes.shape[-1]])
        z = np.abs(slopes) / np.sqrt(variances[:, : slopes.shape[-1]])
        differs = distances[: slopes.shape[-1]] > MIN_MODE_DISTANCE / 2
        largest = np.argsort(-z.max(axis=0) * (1 + 1e3 * differs))[:MAX_MOVED_SLOPES]
        indices = np.sort(largest[z.max(axis=0)[largest] > MIN_ACTIVE_Z])
        precisions, shifts = [], []
        for population, point in zip(populations, slopes[:, indices], strict=True):
            point = np.insert(population, size, point)
            _, gradient, precision = expand(indices, point)
            root = np.linalg.inv(compute_inverse_root(precision))
            precisions.append(root @ root.T)
            shifts.append(precisions[-1] @ point + gradient)
        rescaled = indices[differs[indices]]
        is_active, sizes = z[:, rescaled] > MIN_ACTIVE_Z, np.abs(slopes[:, rescaled])
        log_sizes = np.log(np.where(is_active, sizes, sizes.max(axis=0, initial=0)))
        log_scales = np.log(scales).mean(axis=1)
        arrays = is_active, log_sizes, log_scales, np.array(precisions), np.array(shifts)
        return cls(regression, indices, differs[indices], *arrays)

    @property
    def _slope_slice(self) -> slice:
        return slice(self.regression.first_shrunk, self.regression.first_shrunk + len(self.indices))

    def update_chain(
        self,
        chain: Chain,
        auxiliary: Array,
        evaluate: Callable[[Array, Array], Array],
        rng: np.random.Generator,
    ) -> None:
        """Update `chain` and its `auxiliary` parameters in place.

        `evaluate` gives the log density without the horseshoe, from points and the fixed coefficients.
        """
        size, slopes, moved = (
            self.regression.first_shrunk,
            self._slope_slice,
            self.regression.first_shrunk + self.indices,
        )
        fixed = chain.coefficients.copy()
        fixed[:size] = fixed[moved] = 0
        components = rng.integers(len(self.shifts), size=PROPOSAL_COUNT)
        # Many other local scales fix the global one, and a proposal that changes it then fails.
        moves_global = rng.random() < 0.5
        scales = self._propose_scales(chain, components, moves_global, rng)
        current = np.concatenate([chain.coefficients[:size], chain.coefficients[moved], auxiliary])
        points, log_proposal = self._propose_points(current, scales, components, rng)
        log_proposal += self._compute_log_scale_proposal(scales, moves_global)
        log_weights = evaluate(points, fixed) + self._compute_log_prior(chain, points, scales)
        log_weights -= np.logaddexp.reduce(log_proposal, axis=1)
        if k := np.argmax(np.fmax(log_weights, -np.inf) + rng.gumbel(size=len(points))):
            chain.coefficients[:size], chain.coefficients[moved] = points[k, :size], points[k, slopes]
            chain.local[moved] = np.exp(scales.local[k])
            chain.scales[:] = np.exp([scales.global_scale[k], scales.slab[k]])
            auxiliary[:] = points[k, slopes.stop :]

    def _propose_scales(
        self, chain: Chain, components: Integers, moves_global: bool, rng: np.random.Generator
    ) -> _LogScales:
        def draw_noise(*shape: int) -> Array:
            return np.log(np.abs(rng.standard_cauchy((len(components), *shape))))

        count, rescaled_count = len(components) + 1, self.is_active.shape[1]
        log_global, slab = np.log(chain.scales)[:, None].repeat(count, axis=1)
        local = np.tile(np.log(chain.local[self.regression.first_shrunk + self.indices]), (count, 1))
        if moves_global:
            log_global[1:] = self.log_scales[components, 0] + draw_noise()
        slab[1:] = self.log_scales[components, 1] + LOG_SLAB_WIDTH * draw_noise()
        is_large = self.is_active[components] ^ (rng.random((count - 1, rescaled_count)) < FLIP_PROBABILITY)
        centres = np.where(is_large, self.log_sizes[components], log_global[1:, None])
        local[1:, self.is_rescaled] = centres + draw_noise(rescaled_count)
        return _LogScales(log_global, slab, local)

    def _compute_log_scale_proposal(self, scales: _LogScales, moves_global: bool) -> Array:
        """Return the (candidate, component) log density, up to a constant."""
        local, log_global = scales.local[:, None, self.is_rescaled], scales.global_scale[:, None]
        large_probability = np.where(self.is_active, 1 - FLIP_PROBABILITY, FLIP_PROBABILITY)
        total = np.logaddexp(
            np.log(large_probability) + _compute_log_sech(local - self.log_sizes),
            np.log1p(-large_probability) + _compute_log_sech(local - log_global[..., None]),
        ).sum(axis=2)
        total += moves_global * _compute_log_sech(log_global - self.log_scales[:, 0])
        return total + _compute_log_sech((scales.slab[:, None] - self.log_scales[:, 1]) / LOG_SLAB_WIDTH)

    def _propose_points(
        self, current: Array, scales: _LogScales, components: Integers, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Draw from a Student-t approximation given the scales. Return the candidates, of which `current` is
        the first, and their (candidate, component) log density."""
        identity, penalties = np.eye(len(current)), np.zeros((len(scales.slab), len(current)))
        penalties[:, self._slope_slice] = np.exp(-2 * scales.local) + np.exp(-2 * scales.slab)[:, None]
        precisions = self.precisions + penalties[:, None, :, None] * identity
        precisions *= 1 + 1e-10 * identity  # so that rounding leaves them positive definite
        roots = np.linalg.cholesky(precisions, upper=True)
        centres = np.linalg.solve(precisions, self.shifts[..., None])[..., 0]
        noise = rng.standard_normal((len(components), len(current), 1))
        noise /= np.sqrt(rng.chisquare(PROPOSAL_DF, (len(components), 1, 1)) / PROPOSAL_DF)
        selected = np.arange(1, len(penalties)), components
        points = np.vstack([current, centres[selected] + np.linalg.solve(roots[selected], noise)[..., 0]])
        distances = ((roots @ (points[:, None] - centres)[..., None]) ** 2).sum(axis=(2, 3))
        log_kernel = -(PROPOSAL_DF + len(current)) / 2 * np.log1p(distances / PROPOSAL_DF)
        return points, np.log(roots.diagonal(0, 2, 3)).sum(axis=2) + log_kernel

    def _compute_log_prior(self, chain: Chain, points: Array, scales: _LogScales) -> Array:
        """Return the horseshoe's log density by candidate, with the chain's other slopes and local scales."""
        regression, size, slopes = self.regression, self.regression.first_shrunk, self._slope_slice
        others = chain.coefficients[size:]
        all_slopes, local = (np.tile(x, (len(points), 1)) for x in (others, np.log(chain.local[size:])))
        all_slopes[:, self.indices], local[:, self.indices] = points[:, slopes], scales.local
        precisions = np.exp(-2 * local) + np.exp(-2 * scales.slab)[:, None]
        total = (np.log(precisions) - precisions * all_slopes**2).sum(axis=1) / 2
        total += _compute_log_sech(local - scales.global_scale[:, None]).sum(axis=1)
        total += _compute_log_sech(scales.global_scale - np.log(regression.global_scale))
        return total - regression.slab_df * (
            scales.slab + regression.slab_scale**2 * np.exp(-2 * scales.slab) / 2
        )


def _compute_log_sech(x: Array) -> Array:
    """The log density of the log of a standard half-Cauchy variable, up to a constant."""
    return -np.logaddexp(x, -x)
