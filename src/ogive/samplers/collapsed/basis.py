"""The directions in which each block moves.

The earlier effects follow a move as their conditional means would, at one typical value of the scales. Any
directions leave the sampler exact; these make the blocks nearly independent.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_kernel
from ogive.samplers.collapsed.curvature import Curvature
from ogive.samplers.collapsed.state import Blocks, Directions, Observations, SparseStack

MAX_ITERATIONS = 100  # of conjugate gradients. Nested terms need one, and crossed ones about ten.
CURVATURE_TOLERANCE = 0.1  # approximate bound on the relative curvature added by stopping early
REFIT_THRESHOLD = 0.4  # the change in a log precision at which the directions are recomputed


def find_parents(blocks: Blocks, rows: Observations) -> Integers:
    """Return, per block and earlier effect, the group that contains all the effect's rows, or -1.

    Only such effects can follow a group and leave it independent of the block's other groups.
    """
    terms = len(blocks.group_count) - 1
    codes = [
        (rows.effect[:, blocks.first_column[k]] - blocks.first[k]) // blocks.width[k] for k in range(terms)
    ]
    parents = np.full((terms + 1, blocks.first[terms]), -1, np.int32)
    parents[terms] = 0
    for block in range(terms):
        for term in range(block):
            parent = np.full(blocks.group_count[term], -1)
            parent[codes[term]] = codes[block]
            parent[codes[term][parent[codes[term]] != codes[block]]] = -1
            parents[block, blocks.get_slice(term)] = np.repeat(parent, blocks.width[term])
    return parents


class _Term(NamedTuple):
    directions: sparse.csr_array  # (effect, the term's own effect)
    inverses: np.ndarray  # of each group's precision along `directions`


class Basis:
    """`precisions` has the layout of `ChainState.precisions`. A `previous` basis warm-starts the solves."""

    def __init__(
        self,
        blocks: Blocks,
        parents: Integers,
        curvature: Curvature,
        precisions: Array,
        previous: Basis | None = None,
        iterations: int = MAX_ITERATIONS,
    ) -> None:
        self.blocks, self.parents, self.curvature, self.precisions = blocks, parents, curvature, precisions
        self.iterations = iterations
        self.terms: list[_Term] = []
        self.loadings: list[Array] = []  # for each block: (earlier effect, column)
        self.conditionals: list[Array] = []  # for each block, each group's precision without its own prior
        self._curvatures: list[Array] = []
        self._gradient_maps: list[list[Array | sparse.csr_array]] = []
        self._shrinkage = 1.0  # the minimum fraction of a term's precision due to its prior
        for block in range(len(blocks.group_count)):
            self._add_block(block, previous.loadings[block] if previous else None)

    @property
    def directions(self) -> Directions:
        flat = [loadings.ravel() for loadings in self.loadings]
        return Directions(
            self.parents,
            np.concatenate(flat),
            np.cumsum([0, *map(len, flat)]),
            _stack_matrices([[matrix] for matrix in self._curvatures]),
            _stack_matrices(self._gradient_maps),
        )

    def get_prior_precision(self, block: int) -> Array:
        first, width = self.blocks.first_precision[block], self.blocks.width[block]
        return self.precisions[first : first + width**2].reshape(width, width)

    def is_stale(self, curvature: Curvature, precisions: Array) -> bool:
        """Whether the directions for `curvature` and `precisions` would differ much from these."""
        if curvature is not self.curvature:
            return True
        for block, (first, width) in enumerate(
            zip(self.blocks.first_precision[:-2], self.blocks.width, strict=False)
        ):
            new = precisions[first : first + width**2].reshape(width, width) * (
                self.precisions[0] / precisions[0]
            )
            ratios = np.linalg.eigvals(np.linalg.solve(self.get_prior_precision(block), new)).real
            if not np.abs(np.log(ratios)).max() < REFIT_THRESHOLD:
                return True
        return False

    def multiply_prior(self, effects: Array) -> Array:
        """Return the prior precision times `effects`, with shape (effect, column)."""
        out = np.zeros(effects.shape)
        for term in range(len(self.terms)):
            span = self.blocks.get_slice(term)
            out[span] = _multiply_by_group(self.get_prior_precision(term)[None], effects[span])
        return out

    def _add_block(self, block: int, guess: Array | None) -> None:
        blocks, (inner, border) = self.blocks, (self.curvature.inner, self.curvature.border)
        groups, width, first, effects = (
            blocks.group_count[block],
            blocks.width[block],
            blocks.first[block],
            inner.shape[0],
        )
        is_dense, parents = first == effects, self.parents[block].copy()
        # Groups share no followers, so one column can hold a direction of every group.
        moves = np.zeros((effects, width))
        if not is_dense:
            parents[blocks.get_slice(block)] = np.arange(groups * width) // width
            moves[blocks.get_slice(block)] = np.tile(np.eye(width), (groups, 1))
        images = border[:effects] if is_dense else inner @ moves
        if (following := self.parents[block] >= 0).any():
            precision = border[effects:] if is_dense else moves.T @ images
            precision = self.precisions[0] * precision + groups * self.get_prior_precision(block)
            moves += (
                shifts := self._solve_loadings(following, self.precisions[0] * images, precision, guess)
            )
            images = images + inner @ shifts
        self.loadings.append(moves[:first])

        parts = [_sum_outer_products(parents, moves, images, groups)[..., None]]
        if is_dense:
            corner = border[effects:] + border[:effects].T @ moves
            parts[0][0, ..., 0] += corner
            self._gradient_maps.append([images, corner])
        for term in range(block if following.any() else 0):
            size, span = blocks.width[term], blocks.get_slice(term)
            loadings = moves[span].reshape(-1, size * width)
            products = _sum_outer_products(parents[span][::size].copy(), loadings, loadings, groups)
            by_entry = products.reshape(groups, size, width, size, width).transpose(0, 2, 4, 1, 3)
            parts.append(by_entry.reshape(groups, width, width, -1))
        by_precision = np.concatenate(parts, axis=3)
        self._curvatures.append(by_precision[:, np.tri(width, dtype=bool)].reshape(-1, by_precision.shape[3]))
        self.conditionals.append(by_precision @ self.precisions[: by_precision.shape[3]])
        if is_dense:
            return
        effect, column = np.nonzero(moves)
        starts = np.searchsorted(effect, np.arange(effects + 1)).astype(np.int32)
        columns = (parents[effect] * width + column).astype(np.int32)
        directions = sparse.csr_array((moves[effect, column], columns, starts), (effects, groups * width))
        self._gradient_maps.append([inner @ directions, (directions.T @ border[:effects]).T])
        total = self.conditionals[block] + self.get_prior_precision(block)
        self.terms.append(_Term(directions, 1 / total if width == 1 else np.linalg.inv(total)))
        fractions = self.get_prior_precision(block).diagonal() / total.mean(axis=0).diagonal()
        self._shrinkage = min(self._shrinkage, fractions.min())

    def _solve_loadings(
        self, following: np.ndarray, images: Array, precision: Array, guess: Array | None
    ) -> Array:
        """Solve each column by conjugate gradients, preconditioned by the earlier terms' directions."""
        mask, rhs = following[:, None], -images * following[:, None]

        def multiply_precision(vectors: Array) -> Array:
            return mask * (
                self.precisions[0] * (self.curvature.inner @ vectors) + self.multiply_prior(vectors)
            )

        solution, residual = np.zeros(images.shape), rhs.copy()
        if guess is not None:
            solution[: len(guess)] = guess
            residual -= multiply_precision(solution)
        direction, previous_norms = np.zeros(images.shape), np.ones(images.shape[1])
        for _ in range(self.iterations):
            step = mask * sum(
                term.directions @ _multiply_by_group(term.inverses, term.directions.T @ residual)
                for term in self.terms
            )
            sizes, curvature = residual.T @ step, precision - solution.T @ (rhs + residual)
            # The slowest error shifts one term's mean against another's, which only the priors identify.
            if (
                not np.abs(np.trace(np.linalg.solve(curvature, sizes)))
                > CURVATURE_TOLERANCE * self._shrinkage
            ):
                break
            direction = step + direction * (sizes.diagonal() / previous_norms)
            previous_norms, change = np.maximum(sizes.diagonal(), 1e-300), multiply_precision(direction)
            length = sizes.diagonal() / np.maximum(np.einsum("ij,ij->j", direction, change), 1e-300)
            solution += direction * length
            residual -= change * length
        return solution


def build_uncoupled_directions(parents: Integers, curvature: Curvature) -> Directions:
    """Return the last block's directions without followers, which prevent its moves if an sd is near zero."""
    border, empty = curvature.border, [[np.empty((0, 0))]] * (len(parents) - 1)
    corner = border[-border.shape[1] :][np.tri(border.shape[1], dtype=bool)]
    curvatures, responses = _stack_matrices([*empty, [corner[:, None]]]), _stack_matrices([*empty, [border]])
    return Directions(
        np.full_like(parents, -1), np.empty(0), np.zeros(len(parents), int), curvatures, responses
    )


def _multiply_by_group(matrices: Array, vectors: Array) -> Array:
    """Multiply (effect, column) `vectors` by `matrices`: one per group, or one for all."""
    if matrices.shape[1] == 1:
        return matrices[:, 0] * vectors
    return (matrices @ vectors.reshape(-1, matrices.shape[1], vectors.shape[1])).reshape(vectors.shape)


@compile_kernel
def _sum_outer_products(parents: Integers, left: Array, right: Array, groups: int) -> Array:
    """Return, for each parent, the sum of the outer products of its rows of `left` and `right`."""
    out = np.zeros((groups, left.shape[1], right.shape[1]))
    for i in range(len(parents)):
        for a in range(left.shape[1] if parents[i] >= 0 else 0):
            total, factor = out[parents[i], a], left[i, a]
            for b in range(right.shape[1]):
                total[b] += factor * right[i, b]
    return out


def _stack_matrices(matrices: list[list[Array | sparse.csr_array]]) -> SparseStack:
    """Stack `matrices`, each of which is a list of row blocks."""
    lengths, columns, values = [np.zeros(1, int)], [], []
    for piece in (piece for pieces in matrices for piece in pieces):
        if isinstance(piece, np.ndarray):
            nonzero = piece != 0
            lengths.append(nonzero.sum(axis=1))
            columns.append(np.broadcast_to(np.arange(piece.shape[1], dtype=np.int32), piece.shape)[nonzero])
            values.append(piece[nonzero])
        else:
            lengths.append(np.diff(piece.indptr))
            columns.append(piece.indices)
            values.append(piece.data)
    return SparseStack(
        np.cumsum([0, *(sum(piece.shape[0] for piece in pieces) for pieces in matrices)]),
        np.cumsum(np.concatenate(lengths)).astype(np.uintp),  # unsigned indices need no test for wraparound
        np.concatenate(columns, dtype=np.int32),
        np.concatenate(values),
    )
