"""Hamiltonian transitions of everything but the horseshoe's slopes, which give each chain its own offsets."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ogive.inference.conditional import ConditionalSampler
from ogive.inference.modes.mode import Mode
from ogive.model.layout import Parameters
from ogive.model.likelihood import Evaluation, Likelihood, compute_row_derivatives
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition
from ogive.numerics.threads import DEFAULT_TASK_COUNT, map_parallel, split_range

MIN_TASK_ENTRIES = 100_000  # of the design, times the chains: enough work to amortise waking a thread


@dataclass(frozen=True)
class _ChainLikelihood(Likelihood):
    """The likelihood of one point for each chain, with that chain's (predictor, row) `offsets` added."""

    matrix: sparse.csr_array
    transposed: sparse.csr_array
    offsets: Array

    def evaluate_points(self, points: Array, derivatives: int, effects: Array | None = None) -> Evaluation:
        unknowns = np.hstack([points[:, : self.size], points[:, :0] if effects is None else effects])
        rows = self.collect_rows()

        def evaluate_chains(chains: slice) -> tuple[Array, Array, Array]:
            eta = self.offsets[chains] + (self.matrix @ unknowns[chains].T).T.reshape(-1, *rows.offsets.shape)
            terms = compute_row_derivatives(self.family, rows, eta, points[chains, self.size :])
            return terms.value, (self.transposed @ terms.gradient.reshape(len(eta), -1).T).T, terms.auxiliary

        batch_size = max(MIN_TASK_ENTRIES // max(self.matrix.nnz, 1), len(points) // DEFAULT_TASK_COUNT)
        parts = map_parallel(evaluate_chains, split_range(len(points), batch_size))
        value, gradient, auxiliary = map(np.concatenate, zip(*parts, strict=True))
        return Evaluation(value, gradient[:, : self.size], gradient[:, self.size :], auxiliary)


class OffsetSampler(ConditionalSampler):
    """Its data are (chain, predictor, row) offsets."""

    def __init__(self, rows: Rows, mode: Mode, rng: np.random.Generator) -> None:
        """`mode` is of a `HierarchicalPosterior`."""
        super().__init__(mode.target.model, mode, rng)
        self.rows, self.matrix = rows, rows.to_sparse(self.model.layout.effect_count)
        self.transposed = self.matrix.T.tocsr()

    def compute_eta(self, values: Parameters) -> Array:
        theta = self.model.prior.constrain_theta(values.population[:, : self.model.prior.size])
        return self.rows.compute_eta(theta, values.effects)

    def build_likelihood(self, data: Array) -> Likelihood:
        rows, size = InMemoryPartition(self.rows), self.model.prior.size
        return _ChainLikelihood(
            self.model.family, rows, size, len(self.rows.weight), self.matrix, self.transposed, data
        )

    def build_typical_rows(self, data: Array) -> tuple[Array, Rows]:
        mean = data.mean(axis=0, keepdims=True)
        return mean, self.rows._replace(offsets=self.rows.offsets + mean[0])
