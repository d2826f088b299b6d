"""Direct draws for a linear model with a Gaussian prior: sigma from its marginal, then the coefficients."""

import math
from collections.abc import Callable

import numpy as np

from ogive.numerics import Array, Integers
from ogive.samplers.base import CHAIN_COUNT, Sampler
from ogive.samplers.metropolis import count_accepted, select_states

MIN_CELL_COUNT = 100  # across the modes, at which about 98% of proposals are accepted
GRID_STEP = 0.02  # of the initial grid, which then has MIN_CELL_COUNT cells across a mode at `guess`
MAX_LOG_DENSITY_GAP = 16.0  # below the maximum, beyond which the grid may be coarse
ESCAPE_PROBABILITY = 1e-3  # of a Cauchy proposal, which can fall outside the grid


class DirectLinearSampler(Sampler):
    """`data` and `prior` are least-squares matrices whose last column is the response.

    The residual sd is sigma for `data`, which represents `count` observations, and 1 for `prior`.
    The last coordinate of a draw is log sigma.
    """

    name = "direct draws"
    evaluation_cost = 0.01  # it never reads the rows
    max_thin = 8

    def __init__(
        self,
        data: Array,
        count: float,
        prior: Array,
        log_prior: Callable[[Array], Array],
        guess: float,
        rng: np.random.Generator,
        min_cell_count: int = MIN_CELL_COUNT,
        escape_probability: float = ESCAPE_PROBABILITY,
    ) -> None:
        self.min_cell_count, self.escape_probability = min_cell_count, escape_probability
        self.count, self.log_prior, self.guess, self.rng = count, log_prior, guess, rng
        data, size = data / np.exp(guess), data.shape[1] - 1
        data = np.concatenate([data, np.zeros((max(size - len(data), 0), size + 1))])
        # Axes along which the data and the prior are both independent: a generalised SVD.
        orthogonal, r_factor = np.linalg.qr(np.concatenate([data[:, :-1], prior[:, :-1]]))
        left, self.data_root, right = np.linalg.svd(orthogonal[: len(data)])
        self.axes = np.linalg.solve(r_factor, right.T).T
        responses, prior_rows = data[:, -1] @ left, orthogonal[len(data) :] @ right.T
        self.data_response, self.residual = responses[:size], responses[size:] @ responses[size:]
        self.prior_root, self.prior_gradient = np.linalg.norm(prior_rows, axis=0), prior[:, -1] @ prior_rows
        prior_response = self.prior_gradient / np.maximum(self.prior_root, 1e-150)
        self.conflict = (self.data_response * self.prior_root - self.data_root * prior_response) ** 2
        self._build_grid()
        self.state = self._draw_proposals(CHAIN_COUNT, escape=0)

    def run_chains(self, length: int, thin: int) -> Array:
        """The grid only proposes log sigma. Metropolis corrects it, and accepts nearly all."""
        batch = self._draw_proposals(CHAIN_COUNT * (length * thin + 1), self.escape_probability).reshape(
            2, CHAIN_COUNT, -1
        )
        batch[:, :, 0] = self.state
        states = select_states(self.rng, batch[1], np.zeros(batch[1].shape))
        self.accepted_count, self.proposed_count = (
            self.accepted_count + count_accepted(states),
            self.proposed_count + states.size,
        )
        states = states[:, thin - 1 :: thin] + batch.shape[2] * np.arange(CHAIN_COUNT)[:, None]
        self.state, log_sigma = batch.reshape(2, -1)[:, states[:, -1]], batch[0].take(states.ravel())
        relative, precision = self._compute_precisions(log_sigma)
        components = self.rng.standard_normal(precision.shape) * np.sqrt(precision)
        components += (self.data_root * self.data_response)[:, None] * relative
        components += self.prior_gradient[:, None]
        components /= precision
        return np.concatenate([self.axes.T @ components, log_sigma[None]]).T.reshape(CHAIN_COUNT, length, -1)

    def draw_log_weights(self, count: int) -> Array:
        """Return log importance weights of log sigma. The mean weight is the marginal likelihood."""
        df = self.count - len(self.axes)
        constant = np.linalg.slogdet(self.axes)[1] - self.count * self.guess - df / 2 * np.log(2 * np.pi)
        return self._draw_proposals(count, self.escape_probability)[1] + constant

    def _compute_precisions(self, log_sigma: Array) -> tuple[Array, Array]:
        relative = np.exp(2 * (self.guess - log_sigma))
        return relative, self.data_root[:, None] ** 2 * relative + self.prior_root[:, None] ** 2

    def _compute_log_marginal(self, log_sigma: Array) -> Array:
        relative, precision = self._compute_precisions(log_sigma)
        misfit = relative * (self.residual + self.conflict @ (1 / precision))
        value = self.count * (self.guess - log_sigma) - 0.5 * (misfit + np.log(precision).sum(axis=0))
        return np.fmax(value + self.log_prior(log_sigma), -np.inf)

    def _build_grid(self) -> None:
        """Split every cell that could hold mass. A prior-data conflict can give several modes."""
        # Edges are densest near `guess`, where they seldom need splitting, and extend 40 to each side.
        unit = 3 / math.sqrt(self.count)
        step_count = math.ceil(math.asinh(40 / unit) / GRID_STEP)
        edges = self.guess + unit * np.sinh(GRID_STEP * np.arange(-step_count, step_count + 1))
        values = self._compute_log_marginal(edges)
        for _ in range(12):
            # At a mode the curvature is about 2 * `count`, which bounds the log density within a cell.
            widths, maxima = edges[1:] - edges[:-1], np.maximum(values[1:], values[:-1])
            has_mass = maxima + self.count * widths**2 > values.max() - MAX_LOG_DENSITY_GAP
            coarse = has_mass & ((self.count * widths**2 > 1) | (has_mass.sum() < self.min_cell_count))
            if not coarse.any():
                break
            part_count = int(np.clip(2 * self.min_cell_count // coarse.sum(), 2, 32))
            inner = (
                edges[:-1, None][coarse] + np.outer(widths[coarse], np.arange(1, part_count) / part_count)
            ).ravel()
            order = np.argsort(edges := np.append(edges, inner))
            edges, values = edges[order], np.append(values, self._compute_log_marginal(inner))[order]
        maxima = np.exp(values - values.max())
        self.edges, self.widths = edges, edges[1:] - edges[:-1]
        mass = (maxima[1:] + maxima[:-1]) * self.widths
        self.mass = mass / mass.sum()

    def _draw_proposals(self, count: int, escape: float) -> Array:
        """Return proposals of log sigma and their log weights, with shape (2, `count`)."""
        cells = np.arange(len(self.mass)).repeat(self.rng.multinomial(count, self.mass))
        self.rng.shuffle(cells)
        log_sigma = self.edges.take(cells) + self.rng.random(count) * self.widths.take(cells)
        escaped = (self.rng.random(count) < escape).nonzero()[0]
        log_sigma[escaped] = self.guess + self.rng.standard_cauchy(len(escaped))
        cells[escaped] = self.edges.searchsorted(log_sigma[escaped], "right") - 1
        return np.array(
            [log_sigma, self._compute_log_marginal(log_sigma) - self._compute_log_proposal(log_sigma, cells)]
        )

    def _compute_log_proposal(self, log_sigma: Array, cells: Integers) -> Array:
        on_grid = np.concatenate([self.mass / self.widths, [0]]).take(cells)  # the last is for off the grid
        escape = self.escape_probability
        return np.log((1 - escape) * on_grid + escape / np.pi / (1 + (log_sigma - self.guess) ** 2))
