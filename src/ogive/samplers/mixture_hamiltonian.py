"""Hamiltonian Monte Carlo around a Gaussian mixture, for curved ridges, funnels, flat regions and modes.

Such a posterior departs from normality in a few directions. Write its density as r(x) q(x), where q is a
mixture in those directions and standard normal in the rest, and label each chain with a component of q.
Given the label, the density is r(x) times that Gaussian, so a split trajectory has the local scale and
orientation. Between trajectories, an independent proposal from the mixture moves a chain to a distant region.
The labels are as in Pompe, Holmes and Łatuszyński (2020), "A framework for adaptive MCMC targeting
multimodal distributions".
"""

import math
from typing import NamedTuple

import numpy as np

from ogive import progress
from ogive.numerics import Array, compute_squared_norms
from ogive.samplers.adaptation import StepSize, refit_affine
from ogive.samplers.base import CHAIN_COUNT, AffineTransform, RunStatistics, Sampler, Target
from ogive.samplers.gaussian_mixture import GaussianMixture

# Transitions between refits. The first windows have no jumps, so that the fit around each start can widen.
LOCAL_WINDOWS, JUMP_WINDOWS = (4,) * 6, (8, 12, 16, 16, 16, 24)
MIN_JUMP_WINDOW_COUNT = 2
MAX_AUTOCORRELATION_TIME = 3.0  # in a window, to end the warm-up. Unthinned draws need under 4
FINAL_WINDOW = 4  # transitions in which only the step size adapts
HISTORY_FRACTION = 0.6  # of the transitions with jumps so far, that a refit uses
MAX_MIXTURE_DIMENSION = 8  # with 5, an effective draw costs a third more
MAX_COMPONENT_COUNT, POINTS_PER_COMPONENT = 10, 150  # with 5 components, it costs a fifth more
JUMP_DF = 5.0  # with normal proposals, it costs twice as much
MIN_STEPS, MAX_STEPS = 2, 6  # a posterior that needs shorter steps is left to the other samplers
STEP_FACTORS = np.array((1,) * 12 + (1 / 2, 1 / 2, 1 / 4, 1 / 8))  # the small ones enter stiff regions
MAX_IMPULSE = 2.0  # per half step, times dimension ** 0.25, as in the No-U-Turn sampler
# A few gradients at a steep drop would otherwise determine a refit. A normal target's are well within these.
MAX_GRADIENT_RATIO, MAX_RESIDUAL_NORM = 3.0, 5.0
DIVERGENCE_THRESHOLD, MAX_DIVERGENCE_FACTOR = 1000.0, 1 / 4  # an energy error, despite so small a step factor
MAX_DIVERGENCE_RATE = 0.0025  # per transition, as in the No-U-Turn sampler


class _State(NamedTuple):
    position: Array  # in standardised coordinates, as is the gradient
    value: Array
    gradient: Array


class MixtureHamiltonianSampler(Sampler):
    """The constructor runs the warm-up, with one chain for each of `starts`. `affine` must be dense."""

    name = "Hamiltonian Monte Carlo around a mixture"
    max_thin = 32  # twice that of split HMC, which seldom does better where this sampler is slow

    def __init__(
        self, target: Target, affine: AffineTransform, starts: Array, rng: np.random.Generator
    ) -> None:
        self.target, self.affine, self.rng = target, affine, rng
        self.step_size = StepSize(0.5, 0.6)  # a low target rate, as no step size avoids a steep drop
        self.mixture = GaussianMixture(np.ones(1), np.zeros((1, 1)), np.ones((1, 1, 1)))
        self.divergences = self.gradient_count = 0
        self.state = self._evaluate_state(affine.to_standard(starts))
        self._run_warmup()

    @property
    def statistics(self) -> RunStatistics:
        return RunStatistics(self.accepted_count / self.proposed_count, self.step_size.size, self.divergences)

    @property
    def evaluation_cost(self) -> float:
        """The mean per transition since the warm-up. A gradient counts for two."""
        return 2 * self.gradient_count / self.proposed_count

    @property
    def harmful_divergences(self) -> int:
        return self.divergences * (self.divergences > MAX_DIVERGENCE_RATE * self.proposed_count)

    def run_chains(self, length: int, thin: int) -> Array:
        chain_count, size = self.state.position.shape
        draws = np.empty((chain_count, -(-length * CHAIN_COUNT // chain_count), size))
        for index in progress.track_steps(range(draws.shape[1])):
            for _ in range(thin):
                self._run_transition()
            draws[:, index] = self.affine.to_points(self.state.position)
        return draws.reshape(CHAIN_COUNT, -1, size)[:, :length]

    def retune_proposals(self, draws: Array) -> bool:
        """Refit to the run, in which chains stayed longest where the mixture was poorest."""
        if self.harmful_divergences:
            return False
        points = draws.reshape(-1, draws.shape[2])
        points = points[:: max(len(points) // (2 * POINTS_PER_COMPONENT * MAX_COMPONENT_COUNT), 1)]
        self._refit_mixture(points, self.target.compute_gradient(points)[1])
        self._finish_warmup()
        return True

    def _run_warmup(self) -> None:
        for length in LOCAL_WINDOWS:
            self._refit_mixture(*np.concatenate(self._run_window(length, with_jumps=False)[1:], axis=1))
        history: list[Array] = []
        for count, length in enumerate(progress.track_steps(JUMP_WINDOWS), 1):
            history += (window := self._run_window(length, with_jumps=True))
            points = np.array(window)[:, 0]
            times = length * points.mean(axis=0).var(axis=0) / points.var(axis=(0, 1))
            recent = history[-max(length - 1, int(HISTORY_FRACTION * len(history))) :]
            self._refit_mixture(*np.concatenate(recent, axis=1))
            if count >= MIN_JUMP_WINDOW_COUNT and times.max() < MAX_AUTOCORRELATION_TIME:
                break
        self._finish_warmup()

    def _run_window(self, length: int, with_jumps: bool) -> list[Array]:
        """Adapt the step size. After each transition, stack the unstandardised points and gradients."""
        states = []
        for _ in range(length):
            self.step_size.adapt_size(self._run_transition(with_jumps))
            position, gradient = self.state.position, self.state.gradient
            states.append(np.array([self.affine.to_points(position), gradient @ self.affine.inverse_root.T]))
        return states

    def _finish_warmup(self) -> None:
        self._run_window(FINAL_WINDOW, with_jumps=True)
        self.accepted_count = self.proposed_count = self.divergences = self.gradient_count = 0

    def _evaluate_state(self, position: Array) -> _State:
        self.gradient_count += len(position)
        value, gradient = self.target.compute_gradient(self.affine.to_points(position))
        return _State(position, np.where(np.isfinite(value), value, -np.inf), self.affine.pull_back(gradient))

    def _refit_mixture(self, points: Array, gradients: Array) -> None:
        """Whiten the sample, and fit the mixture along the axes where its gradients are least normal."""
        current = self.affine.to_points(self.state.position)
        forces = _clip_norms(
            self.affine.pull_back(gradients), MAX_GRADIENT_RATIO * math.sqrt(points.shape[1])
        )
        affine = refit_affine(self.affine, self.affine.to_standard(points), forces)
        residuals = _clip_norms(affine.pull_back(gradients) + affine.to_standard(points), MAX_RESIDUAL_NORM)
        axes = np.linalg.eigh(residuals.T @ residuals).eigenvectors.T[::-1]
        self.affine = AffineTransform(affine.centre, axes @ affine.covariance_root)
        leading = self.affine.to_standard(points)[:, :MAX_MIXTURE_DIMENSION]
        component_count = min(len(points) // POINTS_PER_COMPONENT + 1, MAX_COMPONENT_COUNT)
        self.mixture = GaussianMixture.from_sample(leading, component_count, self.rng)
        self.state = self._evaluate_state(self.affine.to_standard(current))

    def _run_transition(self, with_jump: bool = True) -> Array:
        """Return the energy errors of the trajectories that had the full step size."""
        if with_jump:
            self._accept_moves(*self._propose_jumps())
        factors = self.rng.choice(STEP_FACTORS, len(self.state.value))
        end, error = self._run_trajectory(factors)
        self.accepted_count += self._accept_moves(end, error)
        self.proposed_count += len(error)
        self.divergences += int((~(error < DIVERGENCE_THRESHOLD) & (factors <= MAX_DIVERGENCE_FACTOR)).sum())
        return error[factors == 1]

    def _accept_moves(self, end: _State, losses: Array) -> int:
        """`losses` are negative log acceptance ratios. Return the number of accepted moves."""
        accepted = losses < self.rng.standard_exponential(len(losses))
        for old, new in zip(self.state, end, strict=True):
            old[accepted] = new[accepted]
        return int(accepted.sum())

    def _propose_jumps(self) -> tuple[_State, Array]:
        """Redraw the mixture's coordinates. Return the proposals and their negative log acceptance ratios."""
        mixture, position = self.mixture, self.state.position.copy()
        position[:, : mixture.dimension] = mixture.draw_t_points(len(position), JUMP_DF, self.rng)
        end = self._evaluate_state(position)
        before, after = (
            state.value - mixture.compute_t_log_density(state.position[:, : mixture.dimension], JUMP_DF)
            for state in (self.state, end)
        )
        return end, before - after

    def _run_trajectory(self, step_factors: Array) -> tuple[_State, Array]:
        """Return the end states and energy errors. In z, a chain's component is standard normal."""
        rng, mixture, end, size = self.rng, self.mixture, self.state, self.mixture.dimension
        labels = mixture.draw_labels(end.position[:, :size], rng)
        means, roots = mixture.means[labels], mixture.roots[labels]
        z, momentum = end.position.copy(), rng.standard_normal(end.position.shape)
        z[:, :size] = np.matvec(mixture.inverse_roots[labels], z[:, :size] - means)
        # A quarter period makes a Gaussian's draws independent, and jitter avoids resonance.
        step_count = int(np.clip(math.ceil(math.pi / 2 / self.step_size.size), MIN_STEPS, MAX_STEPS))
        step = (
            min(math.pi / 2 / step_count, self.step_size.size) * step_factors * rng.uniform(0.7, 1.3, len(z))
        )
        cosine, sine = np.cos(step)[:, None], np.sin(step)[:, None]

        def evaluate_remainder(state: _State) -> tuple[Array, Array]:
            """Return log r, and its impulse in z. Any force that depends only on position is exact."""
            log_mixture, slope = mixture.compute_gradient(state.position[:, :size])
            force = state.gradient + state.position
            force[:, :size] = np.vecmat(state.gradient[:, :size] - slope, roots)
            impulse = _clip_norms(step[:, None] / 2 * force, MAX_IMPULSE * force.shape[1] ** 0.25)
            return state.value - log_mixture + compute_squared_norms(state.position[:, size:]) / 2, impulse

        remainder, impulse = evaluate_remainder(end)
        initial_energy = (compute_squared_norms(z) + compute_squared_norms(momentum)) / 2 - remainder
        for _ in range(step_count):
            momentum += impulse
            z, momentum = cosine * z + sine * momentum, cosine * momentum - sine * z
            end = self._evaluate_state(np.hstack([means + np.matvec(roots, z[:, :size]), z[:, size:]]))
            remainder, impulse = evaluate_remainder(end)
            momentum += impulse
        return end, (
            compute_squared_norms(z) + compute_squared_norms(momentum)
        ) / 2 - remainder - initial_energy


def _clip_norms(vectors: Array, max_norm: float) -> Array:
    """Scale each row to at most `max_norm`, or to zero if it is not finite."""
    ratios = np.maximum(np.sqrt(compute_squared_norms(vectors)) / max_norm, 1)[:, None]
    return np.where(np.isfinite(ratios), vectors / ratios, 0)
