"""The multinomial No-U-Turn sampler (Hoffman and Gelman, 2014; Betancourt, 2017), on asynchronous chains.

Each batched gradient call advances every chain by one leapfrog step, and a chain whose trajectory has ended
starts its next one at once. Trees are built iteratively, as in Phan, Pradhan and Jankowiak (2019).
"""

from collections.abc import Iterator

import numpy as np

from ogive import progress
from ogive.numerics import Array, Integers, compute_squared_norms
from ogive.samplers.adaptation import StepSize, refit_affine
from ogive.samplers.base import CHAIN_COUNT, AffineTransform, RunStatistics, Sampler, Target

MAX_ENERGY_ERROR = 50.0  # a weight of exp(-50) is below rounding error, so stopping there adds no bias
MIN_PREDICTED_GAIN = 10.0  # in log density; typical of a step across a ridge that loses MAX_ENERGY_ERROR
MAX_DIVERGENCE_RATE = 0.0025  # per transition: two intersecting steep drops cause half this, and no bias
MIN_RATED_COUNT = 2000  # transitions: in a shorter run, chance alone would exceed that rate
MAX_RETUNED_ACCEPTANCE = 0.85  # above it, still shorter steps reach the maximum depth and gain little


class NoUTurnSampler(Sampler):
    """The constructor runs the warm-up, from `affine.centre`, where the log density must be finite."""

    name = "the No-U-Turn sampler"
    max_thin = 16  # as for split HMC

    def __init__(
        self,
        target: Target,
        affine: AffineTransform,
        rng: np.random.Generator,
        *,
        chain_count: int = 32,  # a multiple of CHAINS; it amortises the overhead of a gradient call
        # Transitions between refits of `affine`: few at first, so that a narrow one widens quickly.
        windows: tuple[int, ...] = (2,) * 8 + (4, 8, 16),
        final_window: int = 8,  # transitions in which only the step size adapts
        target_acceptance: float = 0.6,  # below Stan's 0.8, as a step over a steep drop counts as 0
        max_depth: int = 8,  # bounds a transition at 255 gradients
        # One is drawn per trajectory. The small ones enter regions where the adapted step is unstable.
        step_factors: tuple[float, ...] = (1,) * 12 + (1 / 2, 1 / 4, 1 / 8, 1 / 16),
        max_impulse: float = 2.0,  # per half step, times dimension ** 0.25: over twice a normal target's
    ) -> None:
        self.target, self.affine, self.rng = target, affine, rng
        self.windows, self.final_window, self.max_depth = windows, final_window, max_depth
        self.step_size, self.step_factors = StepSize(0.5, target_acceptance), np.array(step_factors)
        self.max_squared_impulse = max_impulse**2 * np.sqrt(len(affine.centre))
        self.points = np.tile(affine.centre, (chain_count, 1))
        self.divergences = self.gradient_count = 0
        self.acceptance_sum = 0.0
        self._run_warmup(windows)

    @property
    def statistics(self) -> RunStatistics:
        acceptance_rate = self.acceptance_sum / self.proposed_count if self.proposed_count else None
        return RunStatistics(acceptance_rate, self.step_size.size, self.divergences)

    @property
    def evaluation_cost(self) -> float:
        """The mean per transition since the warm-up. A gradient counts for two."""
        return 2 * self.gradient_count / max(self.proposed_count, 1)

    @property
    def harmful_divergences(self) -> int:
        return (
            self.divergences
            if self.divergences > MAX_DIVERGENCE_RATE * max(self.proposed_count, MIN_RATED_COUNT)
            else 0
        )

    def run_chains(self, length: int, thin: int) -> Array:
        chain_count, size = self.points.shape
        draws = np.empty((chain_count, -(-length * CHAIN_COUNT // chain_count), size))
        counts, total = np.zeros(chain_count, int), draws.shape[1] * thin
        transitions = self._generate_transitions(counts, total)
        for index in progress.track_steps(range(draws.shape[1])):
            while counts.min() < (index + 1) * thin:
                chains, _, _ = next(transitions)
                draws[chains, (counts[chains] - 1) // thin] = self.points[chains]
        return draws.reshape(CHAIN_COUNT, -1, size)[:, :length]

    def retune_proposals(self, draws: Array) -> bool:
        """Reduce the step size after frequent divergences. Otherwise a longer run is the better remedy."""
        if not self.harmful_divergences or self.acceptance_sum > MAX_RETUNED_ACCEPTANCE * self.proposed_count:
            return False
        self.step_size.reduce_step_size()
        self._run_warmup(self.windows[-1:])
        return True

    def _run_warmup(self, windows: tuple[int, ...]) -> None:
        for index, length in enumerate(progress.track_steps((*windows, self.final_window))):
            transitions, states = self._generate_transitions(np.zeros(len(self.points), int), np.inf), []
            for _ in range(length):
                rates: list[float] = []
                while len(rates) < len(self.points):
                    _, state, acceptance = next(transitions)
                    states.append(state)
                    rates.extend(acceptance)
                # `update` expects energy errors: this is the one that corresponds to the mean rate.
                self.step_size.adapt_size(np.log(2 / np.maximum([np.mean(rates)], 1e-3) - 1))
            if index < len(windows):
                positions, gradients = np.concatenate(states).transpose(1, 0, 2)
                forces = self._compute_impulse(gradients, self.step_size.size) / self.step_size.size
                self.affine = refit_affine(self.affine, positions, forces)
        self.proposed_count = self.divergences = self.gradient_count = 0
        self.acceptance_sum = 0.0

    def _evaluate_density(self, positions: Array) -> tuple[Array, Array]:
        values, gradients = self.target.compute_gradient(self.affine.to_points(positions))
        self.gradient_count += len(positions)
        return np.where(np.isfinite(values), values, -np.inf), self.affine.pull_back(gradients)

    def _compute_impulse(self, gradients: Array, step: Array | float) -> Array:
        """Return `step * gradients`, with zero for a row that is too large to integrate, or not finite.

        Leapfrog is exact for any force that depends only on position. Chains can thus enter stiff regions.
        """
        impulse = step * gradients
        impulse[~(compute_squared_norms(impulse) < self.max_squared_impulse)] = 0
        return impulse

    def _generate_transitions(
        self, counts: Integers, total: float
    ) -> Iterator[tuple[Integers, Array, Array]]:
        """Advance each chain until its entry in `counts` reaches `total`, updating `counts` and `points`.

        Yield the chains that end a transition, their (position, gradient), and their acceptance rates.
        A chain's draws are selected by its own count: selecting by time would favour long trajectories.
        """
        rng, (chain_count, size) = self.rng, self.points.shape
        # A state is (position, gradient, momentum). At both ends of a trajectory the momentum points outward.
        head, tail, selected, candidate = np.zeros((4, chain_count, 3, size))
        position, gradient, momentum = head.transpose(1, 0, 2)
        selected[:, 0] = self.affine.to_standard(self.points)
        selected_value, selected[:, 1] = self._evaluate_density(selected[:, 0])
        value, candidate_value, initial_energy, acceptance = np.zeros((4, chain_count))
        tree_weight, subtree_weight = np.zeros((2, chain_count))  # logs, as is `weight`
        step, step_count = np.zeros((chain_count, 1)), np.zeros(chain_count, int)
        block_sizes = 2 ** np.arange(1, self.max_depth)
        checkpoints = np.empty((chain_count, len(block_sizes), 3, size))
        ended, active = np.arange(chain_count), np.arange(chain_count)
        while True:
            if len(ended):
                active = np.flatnonzero(counts < total)
                head[ended] = tail[ended] = selected[ended]
                momentum[ended] = rng.standard_normal((len(ended), size))
                tail[ended, 2] = -momentum[ended]
                initial_energy[ended] = compute_squared_norms(momentum[ended]) / 2 - selected_value[ended]
                factors = self.step_factors[rng.integers(len(self.step_factors), size=len(ended))]
                step[ended, 0] = self.step_size.size * factors
                tree_weight[ended] = acceptance[ended] = step_count[ended] = 0
                subtree_weight[ended] = -np.inf

            momentum += self._compute_impulse(gradient, step / 2)
            position += step * momentum
            predicted_gain = step[:, 0] * np.vecdot(gradient, momentum)
            value[active], gradient[active] = self._evaluate_density(position[active])
            momentum += self._compute_impulse(gradient, step / 2)
            step_count += 1
            weight = _compute_log_weight(initial_energy, value, momentum)
            acceptance += np.exp(np.minimum(weight, 0))
            invalid = ~(weight > -MAX_ENERGY_ERROR)
            # A divergence overshoots a narrow ridge of the density. A steep drop predicts no gain.
            diverged = invalid & (predicted_gain > MIN_PREDICTED_GAIN)

            subtree_weight = np.logaddexp(subtree_weight, weight)
            log_uniform = -rng.standard_exponential((2, chain_count))
            accepted = log_uniform[0] < weight - subtree_weight
            candidate[accepted], candidate_value[accepted] = head[accepted], value[accepted]

            # Steps 2^d to 2^(d+1) - 1 form the subtree of depth d, so its blocks align with `step_count`.
            remainder = step_count[:, None] % block_sizes
            chains, levels = np.nonzero(remainder == 0)
            checkpoints[chains, levels] = head[chains]
            chains, levels = np.nonzero((remainder == block_sizes - 1) & (step_count[:, None] > block_sizes))
            invalid[chains[_is_u_turn(checkpoints[chains, levels], head[chains], 1)]] = True

            # A complete subtree replaces the selection with probability min(1, its weight / the tree's).
            complete = ~invalid & (step_count & (step_count + 1) == 0)
            accepted = complete & (log_uniform[1] < subtree_weight - tree_weight)
            selected[accepted], selected_value[accepted] = candidate[accepted], candidate_value[accepted]
            tree_weight[complete] = np.logaddexp(tree_weight, subtree_weight)[complete]
            subtree_weight[complete] = -np.inf
            is_max_depth = step_count == 2**self.max_depth - 1
            stopped = invalid | is_max_depth | (complete & _is_u_turn(tail, head, -1))
            swapped = complete & (rng.random(chain_count) < 0.5)  # the direction of the next doubling
            head[swapped], tail[swapped] = tail[swapped], head[swapped]

            if len(ended := active[stopped[active]]):
                counts[ended] += 1
                self.points[ended] = self.affine.to_points(selected[ended, 0])
                rates = acceptance[ended] / step_count[ended]
                self.proposed_count += len(ended)
                self.acceptance_sum += float(rates.sum())
                self.divergences += int(diverged[ended].sum())
                yield ended, selected[ended, :2], rates


def _compute_log_weight(initial_energy: Array, value: Array, momentum: Array) -> Array:
    return initial_energy + value - compute_squared_norms(momentum) / 2


def _is_u_turn(first: Array, last: Array, first_sign: int) -> np.ndarray:
    """`first_sign` is -1 if the momentum in `first` is stored reversed, and otherwise 1."""
    span = last[:, 0] - first[:, 0]
    return (first_sign * np.vecdot(span, first[:, 2]) < 0) | (np.vecdot(span, last[:, 2]) < 0)
