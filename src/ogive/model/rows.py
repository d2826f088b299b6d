"""Rows in the form that the kernels take."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ogive.design.design import Block
from ogive.model.layout import build_slices
from ogive.model.model import Model
from ogive.numerics import Array, Integers
from ogive.numerics.duplicates import find_unique_rows
from ogive.numerics.moments import Moments
from ogive.numerics.sets import RowSets
lazy from ogive.model.sets import condense_matched_sets, merge_sets
lazy from ogive.structures.series import SeriesRows


class Rows(NamedTuple):
    """The last axis indexes the rows, except in `design`.

    If the family's kernel is `by_set`, a selection must keep whole sets, and a weight counts identical sets.
    """

    design: Array  # (row, coordinate)
    offsets: Array  # (predictor, row)
    response: Array  # (part, row), as the family's row function takes it
    weight: Array
    effect_index: Integers  # (group term's column, row): which effect applies
    effect_value: Array  # and what it multiplies; then the smooths' columns, one for each of their effects
    predictors: Integers  # the linear predictor that each coordinate, and then each term's column, adds to

    @classmethod
    def from_arrays(cls, design: Array, y: Array, weight: Array) -> Rows:
        """Build rows with one predictor, and no offset or effects."""
        empty, predictors = np.empty((0, len(y))), np.zeros(design.shape[1], int)
        return cls(design, np.zeros((1, len(y))), y[None], weight, empty.astype(np.int32), empty, predictors)

    @classmethod
    def from_moments(cls, model: Model, moments: Moments) -> Rows:
        """Build a few rows with the cross-products of `moments`. A zero row has the remaining weight."""
        matrix, smooths = model.coordinates.compress_design(moments), slice(len(model.design.columns), -1)
        bases = np.vstack([np.sqrt(moments.count) * moments.mean[smooths], moments.root[:, smooths]])
        weight = np.append(np.ones(len(matrix)), moments.free_count - len(matrix))
        matrix, bases = (np.vstack([each, np.zeros(each.shape[1])]) for each in (matrix, bases))
        rows = cls.from_arrays(matrix[:, :-1].copy(), matrix[:, -1].copy(), weight)
        return rows._replace(
            effect_value=bases.T.copy(), predictors=np.zeros(rows.design.shape[1] + bases.shape[1], int)
        )

    @classmethod
    def from_block(cls, block: Block, model: Model) -> Rows:
        """Convert the rows of `block`, and merge duplicates."""
        block = condense_matched_sets(block) if model.family.is_conditional else block
        index: list[Integers] = [np.empty((0, len(block.weight)), np.int32)]
        value = [np.empty((0, len(block.weight)))]
        for term in model.group_terms:
            labels, matrix = block.groups[term.grouping_index]
            indices, values = term.build_columns(labels.codes, matrix)
            index, value = [*index, indices], [*value, values]
        column_count = len(model.design.columns)
        source, response, repeats = model.family.build_observations(block.response)
        parts: list[np.ndarray] = [
            block.matrix[:column_count],
            block.offsets,
            np.concatenate(index),
            np.concatenate([*value, block.matrix[column_count:]]),
        ]
        columns = [*(part[:, source] for part in parts), response]
        if model.residuals and block.series:
            matrix, offsets, indices, values = map(np.ascontiguousarray, parts)
            response, weight = np.vstack([response, *block.series]), block.weight
        elif model.family.row_kernel.by_set:
            columns[-1] = np.vstack([response, block.sets.countdown])
            (matrix, offsets, indices, values, response), weight = merge_sets(block.sets, columns)
        else:
            (matrix, offsets, indices, values, response), weight = _merge_rows(
                columns, block.weight[source] * repeats, model
            )
        theta_predictors = np.repeat(range(len(model.predictors)), [each.size for each in model.predictors])
        predictors = np.concatenate([theta_predictors, *(term.column_predictors for term in model.all_terms)])
        design = model.coordinates.build_design(matrix)
        return cls(design, offsets, np.array(response), weight, indices, values, predictors)

    @classmethod
    def from_parts(cls, parts: Sequence[Rows]) -> Rows:
        design, *others, predictors = zip(*parts, strict=True)
        offsets, response, weight, index, value = (np.concatenate(field, axis=-1) for field in others)
        return cls(np.concatenate(design), offsets, response, weight, index, value, predictors[0])

    def select_rows(self, rows: Any) -> Rows:
        others: list[Any] = [np.ascontiguousarray(field[..., rows]) for field in self[1:-1]]
        offsets, response, weight, index, value = others
        return Rows(self.design[rows], offsets, response, weight, index, value, self.predictors)

    @property
    def sets(self) -> RowSets:
        return RowSets.from_countdown(self.response[-1])

    @property
    def series(self) -> SeriesRows:
        """If the residuals are correlated, the last two parts of `response`, which the kernels ignore."""
        return SeriesRows(self.response[-2].astype(np.intp), self.response[-1])

    def align_to_sets(self, rows: slice) -> slice:
        """Move both ends of `rows` forward to the end of a set."""
        return slice(*(end and end + int(self.response[-1, end - 1]) - 1 for end in (rows.start, rows.stop)))

    @property
    def y(self) -> Array:
        return self.response[0]

    @property
    def offset(self) -> Array:
        return self.offsets[0]

    @property
    def masks(self) -> np.ndarray:
        """(predictor, coordinate): which coordinates belong to each."""
        return self.predictors[: self.design.shape[1]] == np.arange(len(self.offsets))[:, None]

    @property
    def bases(self) -> list[Array]:
        """For each predictor, its smooths' (column, row) values. Their effects are the last of all."""
        first = len(self.effect_index)
        sizes = np.bincount(self.predictors[self.design.shape[1] + first :], minlength=len(self.offsets))
        return [self.effect_value[first:][span] for span in build_slices(sizes.tolist())]

    @property
    def smooth_size(self) -> int:
        return len(self.effect_value) - len(self.effect_index)

    def move_smooths_to_design(self) -> Rows:
        """Append the smooths' columns to `design`, so that their effects follow theta."""
        size, indexed = self.design.shape[1], len(self.effect_index)
        coefficients, groups, smooths = np.split(self.predictors, [size, size + indexed])
        return self._replace(
            design=np.ascontiguousarray(np.hstack([self.design, self.effect_value[indexed:].T])),
            effect_value=self.effect_value[:indexed],
            predictors=np.concatenate([coefficients, smooths, groups]),
        )

    def sort_columns(self) -> tuple[Rows, Integers]:
        """Return rows without effects with each predictor's columns together, and the columns' order."""
        order = np.argsort(self.predictors, kind="stable")
        return self._replace(design=self.design.take(order, axis=1), predictors=self.predictors[order]), order

    def move_effects_to_design(self, effects: Array, free_indices: Integers) -> Rows:
        """Give the effects at `free_indices` columns after theta's, and add the others to the offsets."""
        size, fixed = self.design.shape[1], effects.copy()
        fixed[free_indices] = 0
        offsets = (
            self.offsets + self.compute_eta(np.zeros((1, size)), fixed[None])[0]
            if fixed.any()
            else self.offsets
        )
        smooth_indices = np.arange(len(effects) - self.smooth_size, len(effects))[:, None]
        columns, effect_predictors = (
            np.zeros((len(self.weight), len(free_indices))),
            np.zeros(len(effects), int),
        )
        for k, indices in enumerate([*self.effect_index, *smooth_indices]):
            columns += (indices[:, None] == free_indices) * self.effect_value[k, :, None]
            effect_predictors[indices] = self.predictors[size + k]
        predictors = np.append(self.predictors[:size], effect_predictors[free_indices])
        no_effects = self.effect_index[:0], self.effect_value[:0]
        return Rows(
            np.hstack([self.design, columns]), offsets, self.response, self.weight, *no_effects, predictors
        )

    def to_sparse(self, effect_count: int) -> sparse.csr_array:
        """Return the (predictor and row, theta and effects) matrix of `compute_eta`."""
        (count, size), first_dense = self.design.shape, effect_count - self.smooth_size
        dense = np.append(np.arange(size), size + np.arange(first_dense, effect_count))[:, None].repeat(
            count, 1
        )
        columns = np.vstack([dense[:size], size + self.effect_index, dense[size:]])
        entries = (count * self.predictors[:, None] + np.arange(count)).ravel(), columns.ravel()
        values = np.vstack([self.design.T, self.effect_value]).ravel()
        return sparse.csr_array((values, entries), (self.offsets.size, size + effect_count))

    def pull_back(self, by_eta: Array) -> Array:
        """Convert a (point, predictor, row) gradient in eta to a gradient in theta."""
        if len(self.offsets) == 1:
            return by_eta[:, 0] @ self.design
        by_column = by_eta.reshape(by_eta.shape[0] * by_eta.shape[1], -1) @ self.design
        return (by_column.reshape(len(by_eta), *self.masks.shape) * self.masks).sum(axis=1)

    def compute_eta(self, theta: Array, effects: Array | None = None) -> Array:
        """Return the (point, predictor, row) linear predictors, without the offsets."""
        coefficients = theta if len(self.offsets) == 1 else np.concatenate(theta[:, None] * self.masks)
        eta = (coefficients @ self.design.T).reshape(len(theta), len(self.offsets), len(self.weight))
        if effects is not None:
            for k, predictor in enumerate(self.predictors[self.design.shape[1] :][: len(self.effect_index)]):
                eta[:, predictor] += self.effect_value[k] * effects.take(self.effect_index[k], axis=1)
            start = effects.shape[1] - self.smooth_size
            for predictor, basis in enumerate(self.bases if self.smooth_size else []):
                eta[:, predictor] += effects[:, start : start + len(basis)] @ basis
                start += len(basis)
        return eta


def _merge_rows(columns: list[np.ndarray], weights: Array, model: Model) -> tuple[list[np.ndarray], Array]:
    """Return the distinct rows of the (column, row) arrays, and their weights. The last is the response."""
    family, response = model.family, columns[-1]
    averaged = family.linear_in_outcome and family.is_basic_glm and not model.group_terms
    distinct = find_unique_rows(columns[:-1] if averaged else columns)
    unique, weight = distinct.unique_indices, distinct.sum_weights(weights)
    if index_count := family.row_kernel.index_count:  # the kernels are fastest on runs of equal indices
        order = np.lexsort(response[:index_count, unique])
        unique, weight = np.arange(response.shape[1])[unique][order], weight[order]
    merged = [np.ascontiguousarray(part[:, unique]) for part in columns]
    if averaged and len(weight) < len(weights):
        merged[-1] = distinct.sum_weights(weights * response[0])[None] / weight
    return merged, weight
