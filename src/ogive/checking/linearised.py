"""A normal approximation to a multilevel model, in which columns can be added without sampling again.

It is the working linear mixed model of Breslow and Clayton (1993), "Approximate inference in generalized
linear mixed models", except that each row's score is averaged over the uncertainty of its linear predictor.
That removes most of their bias for small groups of binary outcomes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
lazy from scipy.optimize import minimize_scalar
lazy from scipy.sparse.linalg import SuperLU, splu

from ogive.checking.directions import Direction, list_location_directions
from ogive.design.design import Block
from ogive.families import Distribution
from ogive.numerics import Array
from ogive.numerics.conjugate_gradients import solve_conjugate_gradients
from ogive.results.predictor import GroupDraws, Predictor
lazy from ogive.structures.series import Windows

SD_DRAWS = 25  # they give the sd of a row's linear predictor to about 15%
MAX_CROSSED_EFFECTS = 1000  # excluding the largest term's; if iteration fails, factorising takes 0.5 s
LOG_VARIANCE_BOUNDS = (-12.0, 2.0)  # for the factor on a term's variance, which added columns seldom raise
LOG_VARIANCE_TOLERANCE = 0.1  # such an error changes a standard error by at most 5%
MAX_LOG_VARIANCE_INCREASE = 0.5  # in one approximate update; below log(2), the precision stays positive
RIDGE = 1e-11  # relative to a column's information, so that collinear columns can be solved for
MIN_RELATIVE_VARIANCE = 1e-9  # added to a covariance's diagonal, in case a correlation is 1 after rounding


def build_typical_predictor(predictor: Predictor) -> Predictor:
    """Return the posterior mean, with the median of each auxiliary parameter, which may have no mean."""
    medians = np.median(predictor.auxiliary[:, :: predictor.draw_count // 100 + 1], axis=1, keepdims=True)
    return replace(predictor.average_draws(), auxiliary=medians)


class Solution(NamedTuple):
    """The normal equations for the coefficients' changes, with the group effects integrated out."""

    precision: Array
    gradient: Array
    effects: Array  # (effect, 1 + column): the effects are the first column less the rest times the changes
    log_variance_factor: float  # multiplies the variance of the selected term's intercepts
    log_determinant: float  # of the effects' precision matrix; NaN if it was not factorised

    @property
    def changes(self) -> Array:
        return np.linalg.solve(self.precision, self.gradient)

    def select_columns(self, indices: list[int]) -> Solution:
        return self._replace(
            precision=self.precision[np.ix_(indices, indices)],
            gradient=self.gradient[indices],
            effects=self.effects[:, _prepend_response(indices)],
        )


@dataclass(frozen=True)
class QuadraticExpansion:
    """The likelihood of each row as a quadratic in its linear predictor. All group terms share it."""

    distribution: Distribution  # with two draws, one sd of the linear predictor to each side of its mean
    direction: Direction
    weight: Array
    inverse_correlation: sparse.csr_array | None = None  # of the rows, if their residuals are correlated

    @classmethod
    def from_predictor(cls, predictor: Predictor, typical: Predictor, block: Block) -> QuadraticExpansion:
        distribution = typical.build_distribution(block)
        [direction] = list_location_directions(distribution)
        # A linear score equals its average, so it needs one draw.
        if not distribution.family.is_least_squares:
            thinned = predictor.thin_draws(SD_DRAWS)
            sds = np.concatenate(
                [thinned.compute_eta(block, rows).std(axis=1) for rows in thinned.split_tiles(block)]
            )
            auxiliary = tuple(np.repeat(values, 2, axis=-1) for values in distribution.auxiliary)
            distribution = replace(
                distribution, eta=distribution.eta + sds[:, None] * [-1, 1], auxiliary=auxiliary
            )
        if not (typical.residuals and block.series):
            return cls(distribution, direction, block.weight)
        windows = Windows.from_items(typical.residuals.series.covariance, block.series)
        [weights], _ = windows.compute_weights(windows.compute_covariances(typical.residuals.correlations))
        return cls(distribution, direction, block.weight, windows.precision.to_sparse(weights))

    @cached_property
    def derivatives(self) -> tuple[Array, Array]:
        """Each row's weighted score and information."""
        score, curvature = self.direction.compute_derivatives(
            self.distribution, self.distribution.compute_log_likelihood()
        )
        unit, average = self.direction.eta_slope, np.full(score.shape[1], 1 / score.shape[1])
        return self.weight * (score @ average) / unit, self.weight * (curvature @ average).clip(0) / unit**2


@dataclass(frozen=True)
class LinearisedModel:
    expansion: QuadraticExpansion
    effect_matrix: sparse.csr_array  # (row, effect), for effects that are standard normal
    effect_sums: Array  # what those effects add to each row's linear predictor
    effect_counts: list[int]  # for each column of each term. The last is the selected term's intercept
    term_count: int

    @classmethod
    def from_expansion(
        cls, expansion: QuadraticExpansion, typical: Predictor, block: Block, term_index: int
    ) -> LinearisedModel:
        """Terms with correlated levels, or beyond `MAX_CROSSED_EFFECTS`, are fixed at their means.

        That makes tests conservative.
        """
        selected, counts = _select_terms(typical.groups, term_index), []
        indices, values, sums, start = [], [], np.zeros(len(block.weight)), 0
        for k in selected:
            term, (labels, matrix) = typical.groups[k], block.groups[k]
            sums += np.einsum("cr,rc->r", matrix, term.effects[labels.codes, :, 0])
            # In reverse order the intercept is last, so its effect is independent of the slopes'.
            covariance = (term.covariance_root[0] @ term.covariance_root[0].T)[::-1, ::-1]
            covariance += MIN_RELATIVE_VARIANCE * np.diag(covariance.diagonal())
            for column in np.linalg.cholesky(covariance).T @ matrix[::-1]:
                indices.append(start + labels.codes)
                values.append(column)
                counts.append(len(term.effects))
                start += counts[-1]
        row_starts = np.arange(len(sums) + 1) * len(values)
        effect_matrix = sparse.csr_array(
            (np.ravel(values, "F"), np.ravel(indices, "F"), row_starts), (len(sums), start)
        )
        return cls(expansion, effect_matrix, sums, counts, len(selected))

    def build_equations(self, columns: Array) -> NormalEquations:
        """`columns` is (row, column), and their coefficients have flat priors."""
        (score, information), effects = self.expansion.derivatives, self.effect_matrix
        weighted = np.empty((len(score), 1 + columns.shape[1]))
        weighted[:, 0] = score + information * self.effect_sums
        np.multiply(information[:, None], columns, out=weighted[:, 1:])
        values = effects.data * np.repeat(information, effects.indptr[1])
        weighted_effects = sparse.csr_array((values, effects.indices, effects.indptr), effects.shape)
        if (inverse := self.expansion.inverse_correlation) is not None:
            roots = np.sqrt(information.clip(1e-300))[:, None]
            mixing = sparse.csr_array(inverse * roots / roots.T)
            weighted, weighted_effects = mixing @ weighted, mixing @ weighted_effects
        products = columns.T @ weighted, effects.T @ weighted, effects.T @ weighted_effects
        is_linked = inverse is not None and products[2].nnz > np.count_nonzero(products[2].diagonal())
        return NormalEquations(*products, self.effect_counts, self.term_count > 1, is_linked)

    def apply_newton_step(
        self, columns: Array, solution: Solution, max_step: float
    ) -> tuple[LinearisedModel, Array]:
        """Return the model expanded about `solution`, and the changes in the coefficients.

        The step is shortened so that no row's linear predictor changes by more than `max_step`.
        """
        changes = solution.changes
        effect_change = self.effect_matrix @ (solution.effects @ np.append(1, -changes)) - self.effect_sums
        step = columns @ changes + effect_change
        fraction = min(max_step / max(np.abs(step).max(), 1e-300), 1)
        expansion = replace(
            self.expansion,
            distribution=self.expansion.distribution.shift_predictor(0, fraction * step[:, None]),
        )
        moved = replace(self, expansion=expansion, effect_sums=self.effect_sums + fraction * effect_change)
        return moved, fraction * changes


class NormalEquations(NamedTuple):
    """Weighted products. In the first two, the first column is for the working response."""

    column_products: Array
    cross_products: Array
    effect_products: sparse.csc_array
    effect_counts: list[int]
    is_iterative: bool  # for several terms, whose factorisation is dense if they are crossed
    has_linked_groups: bool = False  # by residuals that are correlated between them

    def select_columns(self, indices: list[int]) -> NormalEquations:
        with_response = _prepend_response(indices)
        return self._replace(
            column_products=self.column_products[np.ix_(indices, with_response)],
            cross_products=self.cross_products[:, with_response],
        )

    def solve(self, log_variance_factor: float = 0.0, start: Array | None = None) -> Solution:
        """`start` is an estimate of the solution's `effects`."""
        prior = np.ones(len(self.cross_products))
        prior[-self.effect_counts[-1] :] = np.exp(-log_variance_factor)
        # The matrix is then diagonal, which is ten times faster to solve.
        if len(self.effect_counts) == 1 and not self.has_linked_groups:
            pivots = self.effect_products.diagonal() + prior
            return self._build_solution(self.cross_products / pivots[:, None], log_variance_factor, pivots)
        positions = np.arange(len(prior) + 1)
        matrix = self.effect_products + sparse.csc_array((prior, positions[:-1], positions))
        # The matrix is symmetric, so its transpose is the same matrix in CSR format, with faster products.
        effects = (
            solve_conjugate_gradients(matrix.T, self.cross_products, start) if self.is_iterative else None
        )
        if effects is not None:
            return self._build_solution(
                effects, log_variance_factor, residuals=self.cross_products - matrix.T @ effects
            )
        factor = _factorise_matrix(matrix)
        pivots = np.abs(factor.U.diagonal())
        return self._build_solution(factor.solve(self.cross_products), log_variance_factor, pivots)

    def _build_solution(
        self,
        effects: Array,
        log_variance_factor: float,
        pivots: Array | None = None,
        residuals: Array | None = None,
    ) -> Solution:
        reduced = self.column_products - self.cross_products[:, 1:].T @ effects
        if residuals is not None:  # this cancels the error of first order in the effects
            reduced -= effects[:, 1:].T @ residuals
        precision = reduced[:, 1:] + np.diag(RIDGE * self.column_products.diagonal(1) + 1e-300)
        log_determinant = np.nan if pivots is None else float(np.log(pivots).sum())
        return Solution(precision, reduced[:, 0], effects, log_variance_factor, log_determinant)

    def estimate_log_variance_factor(self, current: Solution) -> float:
        """Return the posterior mode on the log scale, under a flat prior for the sd.

        If `is_iterative`, return an update of the factor in `current`, to be repeated until it converges.
        """
        count, (lower, upper) = self.effect_counts[-1], LOG_VARIANCE_BOUNDS
        if self.is_iterative:
            upper = min(upper, current.log_variance_factor + MAX_LOG_VARIANCE_INCREASE)
            information, intercepts = self._estimate_intercept_information(), current.effects[-count:]
            current_pivots = information + np.exp(-current.log_variance_factor)

        def compute_exact_terms(log_factor: float) -> tuple[Array, Array, float]:
            solution = self.solve(log_factor)
            explained = float(self.cross_products[:, 0] @ solution.effects[:, 0])
            return solution.precision, solution.gradient, solution.log_determinant - explained

        def compute_approximate_terms(log_factor: float) -> tuple[Array, Array, float]:
            """Woodbury's identity, with the intercepts taken to be independent given the data."""
            pivots = information + np.exp(-log_factor)
            change = (intercepts.T * (current_pivots * (current_pivots / pivots - 1))) @ intercepts
            return (
                current.precision - change[1:, 1:],
                current.gradient - change[1:, 0],
                np.log(pivots).sum() - change[0, 0],
            )

        def compute_loss(log_factor: float) -> float:
            """Return -2 times the log posterior density."""
            compute_terms = compute_approximate_terms if self.is_iterative else compute_exact_terms
            precision, gradient, loss = compute_terms(log_factor)
            loss += np.linalg.slogdet(precision)[1] - gradient @ np.linalg.solve(precision, gradient)
            return float(loss + (count - 1) * log_factor)

        options = {"xatol": LOG_VARIANCE_TOLERANCE}
        return float(minimize_scalar(compute_loss, bounds=(lower, upper), options=options).x)

    def _estimate_intercept_information(self) -> Array:
        """Return the information on each selected intercept that remains when the other effects are unknown.

        That is exact for the effects within one of the selected groups, such as its slopes. Each other column
        of effects removes a fraction of the information, as if it were the only one.
        """
        count, diagonal = self.effect_counts[-1], self.effect_products.diagonal()
        coupling = self.effect_products[:-count, -count:].tocsr()  # (other effect, intercept)
        is_local = np.diff(coupling.indptr) == 1
        owners = np.repeat(np.arange(len(self.effect_counts) - 1), self.effect_counts[:-1])
        variances = (owners[:, None] == np.unique(owners)) * (~is_local / (diagonal[:-count] + 1))[:, None]
        information = diagonal[-count:]
        fractions = (coupling.power(2).T @ variances) / information.clip(1e-300)[:, None]
        if len(local := np.flatnonzero(is_local)):  # their matrix has a block for each group
            matrix = self.effect_products[:, local][local] + sparse.eye_array(len(local), format="csc")
            local_coupling = coupling[local]
            information = information - local_coupling.T @ _factorise_matrix(matrix).solve(
                local_coupling.data
            )
        return information.clip(0) * (1 - fractions).clip(0).prod(axis=1)


def _factorise_matrix(matrix: sparse.csc_array) -> SuperLU:
    return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


def _prepend_response(indices: list[int]) -> list[int]:
    return [0, *(index + 1 for index in indices)]


def _select_terms(terms: list[GroupDraws], term_index: int) -> list[int]:
    """Return the indices of the main predictor's terms within `MAX_CROSSED_EFFECTS`, `term_index` last."""
    sizes = {
        k: x.effects.size for k, x in enumerate(terms) if not (x.grouping.predictor or x.grouping.structure)
    }
    selected = [term_index]
    for k in sorted(sizes.keys() - {term_index}, key=sizes.__getitem__):
        if sum(sorted(sizes[index] for index in [k, *selected])[:-1]) <= MAX_CROSSED_EFFECTS:
            selected.insert(0, k)
    return selected
