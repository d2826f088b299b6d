"""Hamiltonian Monte Carlo, split around the Gaussian part, on many synchronous chains.

Shahbaba, Lan, Johnson and Neal (2014), "Split Hamiltonian Monte Carlo". The Gaussian part is integrated
exactly, as a rotation, and the remainder updates the momentum. Any stiff part uses cheap inner steps.
"""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ogive import progress
from ogive.numerics import Array, compute_squared_norms
from ogive.numerics.jit import compile_kernel
from ogive.samplers.adaptation import StepSize, draw_starts, refit_affine
from ogive.samplers.base import CHAIN_COUNT, AffineTransform, Force, RunStatistics, Sampler, Target
from ogive.samplers.metropolis import draw_rejections

PARALLEL_CHAIN_COUNT = 32  # fills the SIMD vectors; each reported chain concatenates several of these
WARMUP_WINDOWS = (5, 7, 12, 16)  # transitions between refits of the transform: few while it is inaccurate
FINAL_WINDOW = 8  # transitions in which only the step sizes adapt
MIN_TRANSITION_COUNT = 125  # after the warm-up of a default fit, for the progress estimate
DIVERGENCE_THRESHOLD = 1000.0  # the energy error that Stan counts as a divergence
RETRY_THRESHOLD = 100.0  # only an unstable step has such an energy error; it is always rejected
RETRY_FACTOR = 4  # multiplies the step count of a retry: enough for 16 times the usual curvature
MIN_STEP_SIZE = 0.1  # below this, the No-U-Turn sampler is as fast and more reliable
MAX_STEPS, MAX_INNER_STEPS = 48, 64  # bound the time of a fit that cannot converge

ADD_FORCE: Any = None


class _State(NamedTuple):
    position: Array  # in standardised coordinates, as is the gradient
    value: Array
    error_bound: Array  # of the value
    gradient: Array

    def select_chains(self, mask: np.ndarray) -> _State:
        return _State(*(field[mask] for field in self))


class _Schedule(NamedTuple):
    step_count: int
    step_size: float
    inner_step_count: int  # per outer step


class HamiltonianSampler(Sampler):
    name = "split Hamiltonian Monte Carlo"
    max_thin = 16
    state: _State

    def __init__(
        self,
        target: Target,
        affine: AffineTransform,
        rng: np.random.Generator,
        retries_failures: bool = True,
        divergence_threshold: float = DIVERGENCE_THRESHOLD,
    ) -> None:
        self.target, self.affine, self.rng = target, affine, rng
        self.retries_failures, self.is_retuned = retries_failures, False
        self.divergence_threshold = divergence_threshold
        self.outer, self.inner = StepSize(0.6, 0.8), StepSize(0.1, 0.97)
        self.stiff: Force | None = None
        self.divergences = self.step_count = 0

    @classmethod
    def create_tuned(
        cls, target: Target, affine: AffineTransform, rng: np.random.Generator, **options: Any
    ) -> HamiltonianSampler:
        sampler = cls(target, affine, rng, **options)
        sampler.set_points(draw_starts(target, affine, PARALLEL_CHAIN_COUNT, rng))
        sampler._run_warmup(WARMUP_WINDOWS)
        return sampler

    @property
    def statistics(self) -> RunStatistics:
        return RunStatistics(self.accepted_count / self.proposed_count, self.outer.size, self.divergences)

    @property
    def evaluation_cost(self) -> float:
        """The mean per transition since tuning, including retries. A gradient counts for two."""
        return 2 * len(self.state.value) * self.step_count / self.proposed_count

    def run_chains(self, length: int, thin: int) -> Array:
        draw_count = -(-length * CHAIN_COUNT // PARALLEL_CHAIN_COUNT)
        draws = np.empty((PARALLEL_CHAIN_COUNT, draw_count, len(self.affine.centre)))
        for index in progress.track_steps(range(draw_count)):
            for _ in range(thin):
                self._run_transition(is_tuning=False)
            draws[:, index] = self.affine.to_points(self.state.position)
        return draws.reshape(CHAIN_COUNT, -1, draws.shape[2])[:, :length]

    def retune_proposals(self, draws: Array) -> bool:
        if self.is_retuned:  # a second failure is left to a sampler with dynamic trajectories
            return False
        self.is_retuned = True
        if self.divergences:
            self.outer.reduce_step_size()
            self.inner.reduce_step_size()
        points = draws.reshape(-1, draws.shape[2])
        self._adapt_dynamics(
            self._evaluate_state(self.affine.to_standard(points[:: max(len(points) // 1500, 1)]))
        )
        self._run_warmup(())
        return True

    @property
    def is_too_steep(self) -> bool:
        """Whether the adapted step sizes are too small for a trajectory with a bounded step count."""
        return self.outer.size < MIN_STEP_SIZE or bool(
            self.stiff and self.inner.size * MAX_INNER_STEPS < self.outer.size
        )

    def set_points(self, points: Array) -> None:
        self._split_target(points, points)

    def advance_after_change(self, is_tuning: bool) -> _State:
        """Make one transition, as a step of a Gibbs sampler that has changed the target since the last."""
        self.state = self._evaluate_state(self.state.position)
        return self._run_transition(is_tuning)

    def adapt_affine(self, states: list[_State]) -> None:
        self._adapt_dynamics(_State(*map(np.concatenate, zip(*states, strict=True))))

    def reset_statistics(self) -> None:
        self.accepted_count = self.proposed_count = self.divergences = self.step_count = 0

    def _evaluate_state(self, position: Array) -> _State:
        value, error_bound, gradient = self.target.estimate_with_gradient(self.affine.to_points(position))
        return _State(position, value, error_bound, self.affine.pull_back(gradient))

    def _run_warmup(self, windows: tuple[int, ...]) -> None:
        for length in windows:
            states = [
                self._run_transition(is_tuning=True)
                for _ in progress.track_steps(range(length), MIN_TRANSITION_COUNT)
            ]
            self.adapt_affine(states[1:])
        for _ in range(FINAL_WINDOW):
            self._run_transition(is_tuning=True)
        self.reset_statistics()

    def _adapt_dynamics(self, sample: _State) -> None:
        """Fit the affine transform and the Gaussian part to `sample`."""
        previous, points = self.affine, self.affine.to_points(sample.position)
        self.affine = refit_affine(previous, sample.position, sample.gradient)
        self._split_target(points, previous.to_points(self.state.position))
        # The Gaussian part is centred so that the remainder's gradient averages zero.
        position, gradient = self.affine.to_standard(points), sample.gradient.mean(axis=0)
        change = AffineTransform(np.zeros(previous.dense_count), previous.covariance_root).to_standard(
            self.affine.covariance_root
        )
        gradient[: previous.dense_count] = change @ gradient[: previous.dense_count]
        if self.stiff:
            gradient -= self.stiff(position)[1].mean(axis=0)
        self.mean = position.mean(axis=0) + gradient / self.frequency**2

    def _split_target(self, typical: Array, current: Array) -> None:
        """Rotate `affine` to the Gaussian part's principal axes, and set the chains to `current`."""
        self.frequency, self.mean = np.ones(current.shape[1]), np.zeros(current.shape[1])
        if split := self.target.split_dynamics(typical[:: max(len(typical) // 64, 1) | 1], self.affine):
            values, vectors = np.linalg.eigh(
                self.affine.covariance_root @ split.precision @ self.affine.covariance_root.T
            )
            self.affine = AffineTransform(self.affine.centre, vectors.T @ self.affine.covariance_root)
            self.frequency = np.sqrt(np.maximum(values, 1e-4))
            self.stiff = split.build_stiff and split.build_stiff(self.affine)
        self.state = self._evaluate_state(self.affine.to_standard(current))

    def _run_transition(self, is_tuning: bool) -> _State:
        schedule, momentum = self._draw_schedule(), self.rng.standard_normal(self.state.position.shape)
        end, _, error, inner_error = self._run_trajectory(self.state, momentum, schedule, is_tuning)
        diverged = error > self.divergence_threshold
        if is_tuning:
            self.inner.adapt_size(inner_error)
            self.outer.adapt_size(error - inner_error, mask=np.abs(inner_error) < 2)
        elif self.retries_failures and (failed := error > RETRY_THRESHOLD).any() and not self.divergences:
            retried, error[failed], diverged[failed] = self._retry_trajectory(
                self.state.select_chains(failed), momentum[failed], schedule
            )
            for field, part in zip(end, retried, strict=True):
                field[failed] = part

        def compute_exact_error(mask: np.ndarray) -> Array:
            return error[mask] + self._refine_values(self.state, mask) - self._refine_values(end, mask)

        rejected = draw_rejections(
            self.rng, error, self.state.error_bound + end.error_bound, compute_exact_error
        )
        for new, old in zip(end, self.state, strict=True):
            new[rejected] = old[rejected]
        self.accepted_count, self.proposed_count = (
            self.accepted_count + int((~rejected).sum()),
            self.proposed_count + len(rejected),
        )
        self.state, self.divergences = end, self.divergences + int(diverged.sum())
        return end

    def _retry_trajectory(
        self, start: _State, momentum: Array, schedule: _Schedule
    ) -> tuple[_State, Array, np.ndarray]:
        """Retry with smaller steps. Return the end states, energy errors and a divergence mask.

        A move is rejected unless its reverse would be retried too. Modi, Barnett and Carpenter (2024),
        "Delayed rejection Hamiltonian Monte Carlo for sampling multiscale distributions".
        """
        finer = schedule._replace(
            step_count=RETRY_FACTOR * schedule.step_count, step_size=schedule.step_size / RETRY_FACTOR
        )
        end, momentum, error, _ = self._run_trajectory(start, momentum, finer)
        reverse_error = self._run_trajectory(end, -momentum, schedule)[2]
        return (
            end,
            np.where(reverse_error > RETRY_THRESHOLD, error, np.inf),
            error > self.divergence_threshold,
        )

    def _refine_values(self, state: _State, mask: np.ndarray) -> Array:
        """Make the log densities of the chains in `mask` exact, and return the change in each."""
        previous, inexact = state.value[mask], mask & (state.error_bound > 0)
        if inexact.any():
            state.value[inexact] = self.target.compute_log_density(
                self.affine.to_points(state.position[inexact])
            )
            state.error_bound[inexact] = 0
        return state.value[mask] - previous

    def _draw_schedule(self) -> _Schedule:
        # A quarter period makes a Gaussian's draws independent, and jitter avoids resonance.
        time = math.pi / 2 * self.rng.uniform(0.7, 1.3)
        steps = min(self.outer.draw_step_count(time, self.rng), MAX_STEPS)
        step = min(time / steps, 2 * self.outer.size)
        return _Schedule(
            steps, step, min(self.inner.draw_step_count(step, self.rng), MAX_INNER_STEPS) if self.stiff else 1
        )

    def _run_trajectory(
        self, start: _State, momentum: Array, schedule: _Schedule, is_tuning: bool = False
    ) -> tuple[_State, Array, Array, Array]:
        """Return the end state, its momentum, the energy error and, if `is_tuning`, the inner steps' part."""
        end, momentum, (steps, step, inner_steps) = start, momentum.copy(), schedule
        self.step_count += steps
        energy, inner_error = 0.5 * compute_squared_norms(momentum) - start.value, np.zeros(len(momentum))
        stiff = (
            self.stiff(start.position) if self.stiff else (np.zeros(len(momentum)), np.zeros(momentum.shape))
        )
        for k in range(steps + 1):
            duration = step / 2 if k in (0, steps) else step
            _update_momentum(
                momentum, end.position, end.gradient, stiff[1], self.mean, self.frequency, duration
            )
            if k < steps:
                position = end.position.copy()
                inner_error -= self._compute_inner_energy(position, momentum, stiff[0]) if is_tuning else 0.0
                self._integrate_inner(position, momentum, stiff, step / inner_steps, inner_steps)
                inner_error += self._compute_inner_energy(position, momentum, stiff[0]) if is_tuning else 0.0
                end = self._evaluate_state(position)
        error = np.fmin(0.5 * compute_squared_norms(momentum) - end.value - energy, np.inf)
        error[np.isinf(error)] = np.inf  # an end with NaN or infinite density is rejected
        return end, momentum, error, inner_error

    def _integrate_inner(
        self, position: Array, momentum: Array, stiff: tuple, step: float, count: int
    ) -> None:
        """Integrate the Gaussian and stiff parts in place, updating the value and gradient in `stiff`."""
        cosine, sine = np.cos(self.frequency * step), np.sin(self.frequency * step)
        rotation = np.array([self.mean, cosine, sine / self.frequency, sine * self.frequency])
        if self.stiff:
            _compile_inner_steps(self.stiff.kernel)(
                self.stiff.data, position, momentum, *stiff, step, count, rotation
            )
            momentum += step / 2 * stiff[1]
        else:
            _rotate_state(position, momentum, stiff[1], 0.0, rotation)

    def _compute_inner_energy(self, position: Array, momentum: Array, stiff_value: Array) -> Array | float:
        if not self.stiff:
            return 0.0
        return (
            0.5
            * (
                compute_squared_norms(momentum)
                + compute_squared_norms((position - self.mean) * self.frequency)
            )
            - stiff_value
        )


@compile_kernel
def _update_momentum(
    momentum: Array, position: Array, total: Array, stiff: Array, mean: Array, frequency: Array, time: float
) -> None:
    """Update `momentum` with the gradient that remains without the Gaussian and stiff parts."""
    for k in range(len(momentum)):
        for j in range(len(mean)):
            momentum[k, j] += time * (
                total[k, j] - stiff[k, j] + frequency[j] ** 2 * (position[k, j] - mean[j])
            )


@compile_kernel
def _rotate_state(position: Array, momentum: Array, force: Array, time: float, rotation: Array) -> None:
    """Update `momentum` with the stiff `force`, then rotate about the Gaussian part's mean."""
    for k in range(len(momentum)):
        for j in range(rotation.shape[1]):
            x, p = position[k, j] - rotation[0, j], momentum[k, j] + time * force[k, j]
            position[k, j] = rotation[0, j] + rotation[1, j] * x + rotation[2, j] * p
            momentum[k, j] = rotation[1, j] * p - rotation[3, j] * x


def _run_inner_steps(
    data: tuple,
    position: Array,
    momentum: Array,
    value: Array,
    force: Array,
    step: float,
    count: int,
    rotation: Array,
) -> None:
    for k in range(count):
        _rotate_state(position, momentum, force, step if k else step / 2, rotation)
        value.fill(0)
        force.fill(0)
        ADD_FORCE(data, position, value, force)


@cache
def _compile_inner_steps(add_force: Any) -> Any:
    return compile_kernel(_run_inner_steps, ADD_FORCE=add_force)
