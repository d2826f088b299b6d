"""Transitions of the outcome model's parameters, given each chain's imputations."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from ogive.design.design import Block
from ogive.inference.conditional import ConditionalSampler
from ogive.inference.imputation.intercepts import InterceptShear, list_absorbing_terms
from ogive.inference.imputation.outcome import IncompleteRows
from ogive.inference.modes.mode import Mode
from ogive.model.layout import Parameters
from ogive.model.likelihood import Evaluation, Likelihood, compute_row_derivatives
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.model.summary import DataSummary
from ogive.numerics import Array, Integers
from ogive.numerics.partitions import InMemoryPartition
from ogive.terms import GroupTerm


@dataclass(frozen=True)
class _VaryingTerms:
    """What the varying columns multiply, among the unknowns: theta, and then the effects."""

    matrix: sparse.csr_array  # `Rows.to_sparse`, of the incomplete rows without those columns
    transposed: sparse.csr_array
    loadings: Array  # (column, unknown), for the columns that are not in group terms
    masks: np.ndarray  # (predictor, column), likewise
    # For each of the others: its predictor, each row's unknown, and the (unknown, row) indicator of that.
    group_slopes: list[tuple[int, Integers, sparse.csr_array]]


@dataclass(frozen=True)
class _ImputedLikelihood(Likelihood):
    """The likelihood of one point for each chain. `rows` are the incomplete ones."""

    complete: Likelihood | None
    terms: _VaryingTerms
    values: Array  # (chain, varying column, row)

    def evaluate_points(self, points: Array, derivatives: int, effects: Array | None = None) -> Evaluation:
        terms, rows, count = self.terms, self.collect_rows(), len(self.terms.loadings)
        unknowns = np.hstack([points[:, : self.size], points[:, :0] if effects is None else effects])
        eta = ((unknowns @ terms.loadings.T)[:, None] * terms.masks) @ self.values[:, :count]
        eta += (terms.matrix @ unknowns.T).T.reshape(eta.shape)
        for k, (predictor, indices, _) in enumerate(terms.group_slopes, count):
            eta[:, predictor] += unknowns.take(indices, axis=1) * self.values[:, k]
        value, auxiliary, by_eta, _ = compute_row_derivatives(self.family, rows, eta, points[:, self.size :])
        gradient = (by_eta @ self.values[:, :count].mT * terms.masks).sum(axis=1) @ terms.loadings
        gradient += (terms.transposed @ by_eta.reshape(len(eta), -1).T).T
        for k, (predictor, _, indicator) in enumerate(terms.group_slopes, count):
            gradient += (indicator @ (by_eta[:, predictor] * self.values[:, k]).T).T
        total = Evaluation(value, gradient[:, : self.size], gradient[:, self.size :], auxiliary)
        if self.complete is None:
            return total
        return Evaluation(*map(np.add, total, self.complete.evaluate_points(points, 1, effects), strict=True))


class ParameterSampler(ConditionalSampler):
    """Its data are the values of the varying columns, as in `IncompleteRows`."""

    def __init__(
        self, model: Model, mode: Mode, complete: Block, incomplete: IncompleteRows, rng: np.random.Generator
    ) -> None:
        super().__init__(model, mode, rng)
        self.complete_block, self.incomplete = complete, incomplete
        self.complete = _build_complete_likelihood(model, complete)
        # `Rows` merges and sorts the rows, and may split them. An offset that numbers them undoes that.
        block, numbers = incomplete.block, np.indices(incomplete.block.offsets.shape, float)[1]
        rows = Rows.from_block(replace(block, offsets=numbers), model)
        self.sources = rows.offset.astype(np.intp)
        self.rows = rows._replace(offsets=block.offsets.take(self.sources, axis=1))
        self.terms = self._build_terms()
        self.absorbing_terms: list[GroupTerm] = []

    def _build_terms(self) -> _VaryingTerms:
        model, rows, size = self.model, self.rows, self.model.prior.size
        unknown_count, column_count = size + model.layout.effect_count, len(model.design.columns)
        first_indices = np.cumsum([0, *(term.width for term in model.group_terms)])
        loadings, predictors, group_slopes = [], [], []
        for column, grouping_index, position in self.incomplete.columns:
            if grouping_index is not None:
                indices = size + rows.effect_index[first_indices[grouping_index] + position]
                entries = np.ones(len(indices)), (indices, np.arange(len(indices)))
                indicator = sparse.csr_array(entries, (unknown_count, len(indices)))
                group_slopes.append((column.predictor, indices, indicator))
                continue
            loading = np.zeros(unknown_count)
            if position < column_count:
                loading[:size] = model.coordinates.slopes[position]
            else:  # the smooths' effects are the last unknowns
                loading[position - len(model.design.all_columns)] = 1
            loadings.append(loading)
            predictors.append(column.predictor)
        matrix, masks = rows.to_sparse(model.layout.effect_count), np.arange(len(rows.offsets))[:, None]
        matrix.eliminate_zeros()
        stacked = np.reshape(loadings, (-1, unknown_count))
        return _VaryingTerms(matrix, matrix.T.tocsr(), stacked, masks == np.array(predictors), group_slopes)

    def build_likelihood(self, data: Array) -> Likelihood:
        rows, size = InMemoryPartition(self.rows), self.model.prior.size
        values = data.take(self.sources, axis=2)
        return _ImputedLikelihood(
            self.model.family, rows, size, len(self.sources), self.complete, self.terms, values
        )

    def refit_approximation(self, values: Parameters, data: Array) -> None:
        self.absorbing_terms, self.typical = list_absorbing_terms(self.target, values), data[:1].copy()
        super().refit_approximation(values, data)

    def build_shear(self, data: Array) -> InterceptShear | None:
        """Each term takes the group means of what the coarser terms have left."""
        if not (self.absorbing_terms and (count := len(self.terms.loadings))):
            return None
        differences, indices, parts = data[:, :count] - self.typical[:, :count], [], []
        for term in self.absorbing_terms:
            codes, averaging = self._averaging_matrices[term.grouping_index]
            means = (averaging @ differences.reshape(-1, len(codes)).T).T.reshape(len(data), count, -1)
            parts.append(means * self.terms.masks[term.predictor, :, None])
            indices.append(
                self.model.prior.size + term.first_effect + term.width * np.arange(term.group_count)
            )
            differences -= parts[-1].take(codes, axis=2)
        return InterceptShear(self.terms.loadings, np.concatenate(indices), np.concatenate(parts, axis=2))

    @cached_property
    def _averaging_matrices(self) -> list[tuple[Integers, sparse.csr_array]]:
        """For each grouping: the incomplete rows' groups, and their (group, row) weights in its mean."""
        matrices, blocks = [], (self.incomplete.block, self.complete_block)
        for index, grouping in enumerate(self.model.design.groupings):
            codes, count = blocks[0].groups[index][0].codes, len(grouping.levels)
            sizes = sum(np.bincount(each.groups[index][0].codes, each.weight, count) for each in blocks)
            entries = 1 / np.take(sizes, codes), (codes, np.arange(len(codes)))
            matrices.append((codes, sparse.csr_array(entries, (count, len(codes)))))
        return matrices

    def build_typical_rows(self, data: Array) -> tuple[Array, Rows]:
        """They are the first chain's, since the mean of the imputations has too little variance."""
        block = self.incomplete.block.select_rows(np.arange(data.shape[2]))
        for column, values in zip(self.incomplete.columns, data[0], strict=True):
            column.get_values(block)[:] = values
        blocks = [block, self.complete_block] if self.complete else [block]
        return data[:1], Rows.from_parts([Rows.from_block(each, self.model) for each in blocks])


def _build_complete_likelihood(model: Model, block: Block) -> Likelihood | None:
    if not len(block.weight):
        return None
    family = model.family
    if family.is_least_squares and not model.group_terms and len(block.weight) > len(block.matrix) + 3:
        moments = DataSummary.from_blocks(InMemoryPartition(block), family, 0).moments
        return Likelihood.from_rows(family, Rows.from_moments(model, moments))
    return Likelihood.from_rows(family, Rows.from_block(block, model))
