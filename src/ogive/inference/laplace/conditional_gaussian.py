"""A Gaussian approximation to the coefficients and group effects, given the scales and auxiliary parameters.

The likelihood is replaced by a quadratic that is fitted once, so the approximation follows the scales
at the cost of a sparse factorisation, with no pass over the rows. For a Gaussian outcome it is exact.
"""

import itertools
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ogive.inference.laplace.elimination import order_effects
from ogive.model.layout import Parameters
from ogive.model.likelihood import compute_row_curvatures, compute_row_derivatives
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers
from ogive.numerics.newton import FINITE_DIFFERENCE_STEP, build_difference_points, make_semidefinite
from ogive.numerics.sparse import CholeskyFactors, SparsityPattern, Summands, unpack_vectors
from ogive.numerics.weighted_matrix import WeightedMatrix
lazy from ogive.inference.laplace.residuals import ResidualLikelihood

MAX_DENSE_ELEMENTS = 20_000  # up to which a dense product is faster than the overhead of a sparse one
MAX_DENSE_WEIGHT_COUNT = 30  # likewise, for vectors of any length
MIN_SATURATION_RATE = 0.05  # so that the curvature can grow by a factor of 20 at most
# A matched set links all its effects. With more than this, the links are weak, and too costly to factorise.
MAX_LINKED_EFFECTS = 100


@dataclass(frozen=True)
class Sparsity:
    """Unknowns are the effects, in an order in which little fills in, then theta.

    The smooths' effects are the last of them. Groups link them all, but without groups two that share no
    row, as in the levels of s(x, by=g), are not linked.
    """

    pattern: SparsityPattern
    position: Integers  # of each effect
    incidence: sparse.csr_array  # (unknown group effect, predictor and row)
    products: list[
        tuple[Any, Integers, Array]
    ]  # by pair of group columns: their predictors, entries and products
    border: Integers  # the entries of (unknown, smooth's effect or theta); arbitrary for unlinked pairs
    priors: list[tuple[Integers, WeightedMatrix]]  # for each term: its precision's entries, and that matrix
    set_links: sparse.csr_array | None  # (row, set): an indicator of the matched sets that link their effects
    residuals: ResidualLikelihood | None
    needs_origin: bool  # whether correlated effects have an incomplete factor, whose solves are rough

    @classmethod
    def from_rows(cls, model: Model, rows: Rows) -> Sparsity:
        terms, count = model.terms, len(rows.y)
        index, size = rows.effect_index, model.layout.effect_count - rows.smooth_size
        dense = rows.smooth_size + model.prior.size
        pairs = list(itertools.combinations_with_replacement(range(len(index)), 2))
        priors = [(x.first_effect + x.precision.rows, x.first_effect + x.precision.columns) for x in terms]
        sparse_count = 0 if model.group_terms or model.residuals else rows.smooth_size
        linked = [(index[a], index[b]) for a, b in pairs if a != b]
        linked += [(a[a < size + sparse_count], b[a < size + sparse_count]) for a, b in priors]
        used = (rows.effect_value[:sparse_count] != 0).astype(np.float32)
        linked.append(np.nonzero(used @ used.T))
        predictors = rows.predictors[model.prior.size :][: len(index)]
        indices = (index.ravel(), (count * predictors[:, None] + np.arange(count)).ravel())
        incidence = sparse.csr_array(
            (rows.effect_value[: len(index)].ravel(), indices), shape=(size, count * len(rows.offsets))
        )
        set_links = None
        if model.family.is_conditional and model.group_terms:
            membership = sparse.csr_array((np.ones(count), (np.arange(count), rows.sets.codes)))
            is_linked = ((abs(incidence) @ membership) > 0).sum(axis=0) <= MAX_LINKED_EFFECTS
            set_links = sparse.csr_array(membership * is_linked)
            by_set = abs(incidence) @ set_links
            linked.append((by_set @ by_set.T).nonzero())
        residuals = ResidualLikelihood.from_rows(model, model.residuals, rows) if model.residuals else None
        if residuals and size:
            by_row = abs(incidence) @ sparse.vstack([sparse.eye_array(count)] * len(rows.offsets))
            neighbours = residuals.windows.precision
            linked.append(
                (by_row @ neighbours.to_sparse(np.ones(neighbours.weight_count)) @ by_row.T).nonzero()
            )
        links = np.array([np.concatenate([pair[k].ravel() for pair in linked]) for k in (0, 1)])
        position, pattern = order_effects(model, rows, links, size + sparse_count)
        position = np.append(position, np.arange(len(position), model.layout.effect_count))
        index = position[index]
        return cls(
            pattern,
            position,
            incidence[np.argsort(position[:size])],
            [
                (
                    (predictors[a], predictors[b]),
                    pattern.find_entry_indices(index[a], index[b]),
                    rows.effect_value[a] * rows.effect_value[b],
                )
                for a, b in pairs
            ],
            pattern.find_entry_indices(*np.meshgrid(np.arange(size, size + dense), np.arange(size + dense))),
            [
                (pattern.find_entry_indices(position[a], position[b]), x.precision)
                for (a, b), x in zip(priors, terms, strict=True)
            ],
            set_links,
            residuals,
            not (pattern.is_complete or all(term.is_exchangeable for term in terms)),
        )

    def build_origin(self, effects: Array) -> Array | None:
        """Return the mean of the (point, effect) `effects` as unknowns, if `needs_origin`."""
        return (
            np.bincount(self.position, effects.mean(axis=0), len(self.border)) if self.needs_origin else None
        )

    def sum_set_products(self, weight: Array) -> Array:
        """Return, by entry, the curvature that centring the effects' columns within matched sets removes."""
        assert self.set_links is not None
        totals = np.maximum(weight @ self.set_links, 1e-300)
        by_set = (self.incidence * weight) @ (self.set_links * totals**-0.5)
        products = sparse.tril(by_set @ by_set.T)
        entries = self.pattern.find_entry_indices(*products.coords)
        return np.bincount(entries, products.data, len(self.pattern.rows))


class ConditionalValues(NamedTuple):
    theta: Array  # (point, coordinate), as are the effects
    effects: Array
    log_jacobian: Array
    factors: CholeskyFactors
    whitened: Array  # L⁻¹ times the gradient: (point, unknown)
    change: (
        Array  # (point, unknown): the displacement from the fit's theta, and from `origin` or zero effects
    )


@dataclass(frozen=True)
class ConditionalGaussian:
    """A `change` in `auxiliary` scales the likelihood by exp(growth @ change) and shifts its gradient."""

    sparsity: Sparsity
    theta: Array
    auxiliary: Array
    curvature: Array  # by entry
    gradients: (
        Array  # (unknown, 1 + auxiliary): the gradient at zero effects and `theta`, and its derivatives
    )
    growth: Array
    saturation_mask: np.ndarray  # for each auxiliary parameter
    curvature_shift: Array  # the curvature times `theta`
    mean_curvature: float  # of one observation
    prior_precision: Array
    prior_gradient: Array
    added_gradients: Array | None = None  # (point, unknown), where each point has its own offsets
    # If the residuals are correlated, this replaces `curvature` and `gradients`. It is in the unknowns and 1.
    residual_forms: WeightedMatrix | None = None
    origin: Array | None = None  # unknowns near the mean, so that a rough solve need only find a short step

    @classmethod
    def from_points(
        cls,
        model: Model,
        sparsity: Sparsity,
        rows: Rows,
        theta: Array,
        effects: Array,
        auxiliary: Array,
        damping: float = 0.0,
        scales: Array | None = None,
    ) -> ConditionalGaussian:
        """Fit to the rows' gradients and curvatures, averaged over the points in `theta` and `effects`.

        `damping` adds that fraction of each squared gradient to the curvature, which shortens Newton's step.
        Only correlated residuals need the `scales`.
        """
        if sparsity.residuals and scales is not None:
            return cls._from_residuals(sparsity, sparsity.residuals, theta, effects, auxiliary, scales)
        count, family = len(theta), model.family
        points, centre = np.column_stack([theta, np.tile(auxiliary, (count, 1))]), theta.mean(axis=0)
        eta = rows.compute_eta(model.prior.constrain_theta(theta), effects)
        mean_eta = eta.mean(axis=0)
        by_group = mean_eta - rows.compute_eta(model.prior.constrain_theta(centre[None]))[0]
        derivs = compute_row_derivatives(family, rows, eta, points[:, theta.shape[1] :])
        weight = make_semidefinite(
            compute_row_curvatures(family, rows, model.prior.constrain_theta(points), derivs, effects)
        )
        design, data_gradient = rows.design, None
        if model.prior.bounds:  # the predictors are linearised in theta
            design = rows.design @ model.prior.compute_jacobian(centre).T
            data_gradient = rows.pull_back(derivs.gradient).mean(axis=0)
        if damping:
            diagonal = np.diag_indices(len(weight))
            weight[diagonal] += damping * derivs.gradient.mean(axis=0) ** 2 / np.maximum(rows.weight, 1e-300)
        bases = [basis.T for basis in rows.bases]
        if family.is_conditional:
            centre_columns = partial(rows.sets.subtract_means, weight=weight[0, 0])
            design, bases, by_group = (
                centre_columns(design),
                [centre_columns(bases[0])],
                centre_columns(by_group.T).T,
            )
        gradient, growth = (
            (derivs.gradient.mean(axis=0) + (weight * by_group).sum(axis=1))[None],
            np.empty(0),
        )
        if len(auxiliary):
            near = compute_row_derivatives(
                family,
                rows,
                np.tile(mean_eta, (len(auxiliary) + 1, 1, 1)),
                build_difference_points(auxiliary),
            )
            sizes = np.abs(near.curvature).sum(axis=1)
            growth, relative = (
                np.log(sizes[1:] / sizes[0]) / FINITE_DIFFERENCE_STEP,
                near.gradient * (sizes[0] / sizes)[:, None, None],
            )
            gradient = np.vstack([gradient, (relative[1:] - relative[0]) / FINITE_DIFFERENCE_STEP])

        # The dense unknowns' (row, column) values, in blocks that each belong to one predictor.
        blocks = [(k, basis) for k, basis in enumerate(bases) if basis.shape[1]]
        blocks += [(k, design[:, span]) for k, span in enumerate(model.theta_slices)]

        def to_unknowns(by_row: Array) -> Array:
            """Convert shape (predictor, row, column) to (unknown, column)."""
            by_block = [columns.T @ by_row[k] for k, columns in blocks]
            if not sparsity.incidence.shape[0]:  # the product would still copy `by_row`
                return np.concatenate(by_block)
            by_group = sparsity.incidence @ by_row.reshape(sparsity.incidence.shape[1], -1)
            return np.concatenate([by_group, *by_block])

        dense = theta.shape[1]
        curvature = np.zeros(len(sparsity.pattern.rows))
        for pair, entries, product in sparsity.products:
            curvature += np.bincount(entries, product * weight[pair], len(curvature))
        if sparsity.set_links is not None:
            curvature -= sparsity.sum_set_products(weight[0, 0])
        border = np.hstack([to_unknowns(columns * weight[k, :, :, None]) for k, columns in blocks])
        upper = np.triu(border, border.shape[1] - len(border))
        curvature += np.bincount(sparsity.border.ravel(), upper.ravel(), len(curvature))
        _, prior_gradient, precision = model.prior.expand_quadratic(points, data_gradient)
        return cls(
            sparsity,
            centre,
            auxiliary,
            curvature,
            to_unknowns(gradient.transpose(1, 2, 0)),
            growth,
            np.array([each.is_flat_at_infinity for each in family.scalar_parameters.values()], bool),
            border[:, rows.smooth_size :] @ centre,
            weight[0, 0].sum() / rows.weight.sum(),
            precision[:dense, :dense],
            prior_gradient[:dense],
            origin=sparsity.build_origin(effects),
        )

    @classmethod
    def _from_residuals(
        cls,
        sparsity: Sparsity,
        residuals: ResidualLikelihood,
        theta: Array,
        effects: Array,
        auxiliary: Array,
        scales: Array,
    ) -> ConditionalGaussian:
        prior, centre, (count, size) = residuals.model.prior, theta.mean(axis=0), theta.shape
        points, data_gradient = np.column_stack([theta, np.tile(auxiliary, (count, 1))]), None
        weights = residuals.compute_weights(auxiliary[None], scales[None])[0]
        if prior.bounds:
            values = Parameters(points, np.tile(scales, (count, 1)), effects)
            data_gradient = residuals.evaluate_points(values, weights.repeat(count, 0), 1)[0].theta.mean(
                axis=0
            )
        _, prior_gradient, precision = prior.expand_quadratic(points, data_gradient)
        effect_count = effects.shape[1]
        rows, columns = np.indices((size, size)).reshape(2, -1)
        entries = (
            np.append(rows, size + np.arange(effect_count)),
            np.append(effect_count + columns, sparsity.position),
        )
        derivatives = np.append(prior.compute_jacobian(centre).T, np.ones(effect_count))
        jacobian = sparse.csr_array(
            (derivatives[derivatives != 0], [x[derivatives != 0] for x in entries]),
            2 * (size + effect_count,),
        )
        forms = residuals.expand_quadratic(
            np.hstack([prior.constrain_theta(theta), effects]),
            np.pad(prior.constrain_theta(centre[None])[0], (0, effect_count)),
            jacobian,
        )
        sigma = np.sqrt(residuals.compute_covariances(auxiliary[None], scales[None]).max())
        return cls(
            sparsity,
            centre,
            auxiliary,
            np.zeros(len(sparsity.pattern.rows)),
            np.zeros((size + effect_count, 1 + len(auxiliary))),
            np.zeros(len(auxiliary)),
            np.zeros(len(auxiliary), bool),
            np.zeros(size + effect_count),
            sigma**-2 if len(auxiliary) else residuals.model.scale**-2,
            precision[:size, :size],
            prior_gradient[:size],
            residual_forms=forms,
            origin=sparsity.build_origin(effects),
        )

    def compute_weights(self, auxiliary: Array, inflation: Array, precisions: list[Array]) -> Array:
        """Return, for each point, the weights in which its gradient and precision matrix are linear.

        Any weights of the residuals follow these.
        """
        change, ones = auxiliary - self.auxiliary, np.ones(len(auxiliary))
        if self.saturation_mask.any():
            # As a shape rises without limit, the curvature approaches a limit, as a negative binomial's does.
            rate = self.growth.clip(MIN_SATURATION_RATE, 1 - MIN_SATURATION_RATE)
            saturated = -np.log1p(rate * np.expm1(-np.maximum(change, 0))) / rate
            change = np.where(self.saturation_mask & (change > 0), saturated, change)
        scale = np.exp(change @ self.growth) / inflation**2
        by_gradient = np.column_stack([ones, change]) * (scale * inflation)[:, None]
        return np.column_stack([ones, scale, scale * (inflation - 1), by_gradient, *precisions])

    @cached_property
    def _vectors(self) -> Any:
        """The (weight, unknown) vectors that the leading weights multiply to form the gradient."""
        if self.origin is None:
            return self._build_vectors()
        (entries, indices, values), vectors = self._summands, sparse.coo_array(self._build_vectors())
        rows, columns = self._pattern.rows[entries], self._pattern.columns[entries]
        data = vectors.data, -values * self.origin[columns], -values * self.origin[rows] * (rows != columns)
        coordinates = np.hstack([vectors.coords, [indices, rows], [indices, columns]])
        total = sparse.csr_array((np.concatenate(data), tuple(coordinates)))
        return total.toarray() if total.shape[0] <= MAX_DENSE_WEIGHT_COUNT else total

    def _build_vectors(self) -> Any:
        prior = np.append(np.zeros(len(self.sparsity.position)), self.prior_gradient)
        vectors = np.vstack([prior, np.zeros(len(prior)), self.curvature_shift, self.gradients.T])
        if (forms := self.residual_forms) is None:
            return vectors
        mask = (forms.rows == len(prior)) & (forms.columns < len(prior))
        entries = self._residual_weight_indices[mask], forms.columns[mask]
        shape = self.first_weights[-1] + forms.weight_count - 1, len(prior)
        by_residuals = sparse.csr_array((-forms.values[mask], entries), shape)
        by_residuals = by_residuals.toarray() if shape[0] * shape[1] < MAX_DENSE_ELEMENTS else by_residuals
        return by_residuals + sparse.csr_array(
            (prior, np.arange(len(prior)), np.append(0, np.full(shape[0], len(prior)))), shape
        )

    @cached_property
    def first_weights(self) -> list[int]:
        """The index of the first weight of each term, and then that of the residuals."""
        counts = (matrix.weight_count for _, matrix in self.sparsity.priors)
        return list(itertools.accumulate(counts, initial=3 + self.gradients.shape[1]))

    @property
    def _residual_weight_indices(self) -> Integers:
        """The forms' last weight is the constant 1."""
        forms = self.residual_forms
        assert forms is not None
        return (self.first_weights[-1] + forms.weight_indices) * (
            forms.weight_indices < forms.weight_count - 1
        )

    @cached_property
    def _summands(self) -> Summands:
        sparsity, lower = self.sparsity, np.tril_indices(len(self.theta))
        theta = sparsity.border[len(sparsity.position) :, sparsity.border.shape[1] - len(self.theta) :]
        parts: list[Any] = [(theta[lower], 0, self.prior_precision[lower])]
        parts += [
            (nonzero := np.flatnonzero(self.curvature), 1, self.curvature[nonzero]),
            self.prior_summands,
        ]
        if forms := self.residual_forms:
            mask = forms.rows < forms.size - 1
            entries = sparsity.pattern.find_entry_indices(forms.rows[mask], forms.columns[mask])
            parts.append((entries, self._residual_weight_indices[mask], forms.values[mask]))
        return Summands.from_parts(parts)

    @property
    def prior_summands(self) -> Summands:
        """The precision of the effects' prior."""
        pairs = zip(self.sparsity.priors, self.first_weights, strict=False)
        return Summands.from_parts(
            [(entries, first + x.weight_indices, x.values) for (entries, x), first in pairs]
        )

    @cached_property
    def _pattern(self) -> SparsityPattern:
        return self.sparsity.pattern

    def compute_factors(self, weights: Array) -> CholeskyFactors:
        return CholeskyFactors.from_weights(self._pattern, self._summands, weights)

    def add_gradients(self, theta_gradients: Array, effect_gradients: Array) -> ConditionalGaussian:
        """Return a copy with a term for each point added to the likelihood's gradient."""
        conditional = replace(self, added_gradients=self._to_unknowns(theta_gradients, effect_gradients))
        vars(conditional).update(_vectors=self._vectors, _summands=self._summands)  # which stay valid
        return conditional

    def compute_gradients(self, weights: Array) -> Array:
        gradients = weights[:, : self._vectors.shape[0]] @ self._vectors
        return (
            gradients if self.added_gradients is None else gradients + weights[:, [1]] * self.added_gradients
        )

    def _to_unknowns(self, theta: Array, effects: Array) -> Array:
        unknowns = np.hstack([effects, theta])
        unknowns[:, self.sparsity.position] = effects
        return unknowns

    def _from_unknowns(self, unknowns: Array) -> tuple[Array, Array]:
        return unknowns[:, len(self.sparsity.position) :], unknowns.take(self.sparsity.position, axis=1)

    def to_standard(self, weights: Array, theta: Array, effects: Array) -> Array:
        """The inverse of `from_standard`."""
        factors, pattern = self.compute_factors(weights), self._pattern
        change = self._to_unknowns(theta - self.theta, effects) - (0 if self.origin is None else self.origin)
        products = unpack_vectors(factors.values)[: len(weights)] * change[:, pattern.rows]
        whitened = factors.solve_triangular(self.compute_gradients(weights))
        return np.add.reduceat(products, pattern.starts[:-1], axis=1) - whitened

    def from_standard(self, weights: Array, standardised: Array) -> ConditionalValues:
        """Transform (point, unknown) standard normals to theta and the effects."""
        factors = self.compute_factors(weights)
        whitened = factors.solve_triangular(self.compute_gradients(weights))
        change = factors.solve_triangular(whitened + standardised, transposed=True)
        theta, effects = self._from_unknowns(change if self.origin is None else change + self.origin)
        return ConditionalValues(
            theta + self.theta, effects, -factors.log_determinant, factors, whitened, change
        )

    def pull_back(
        self, values: ConditionalValues, theta_gradient: Array, effect_gradient: Array
    ) -> tuple[Array, Array]:
        """Return the gradients in the weights, including the log Jacobian's, and in the standard normals."""
        gradient = self._to_unknowns(theta_gradient, effect_gradient)
        by_standard = values.factors.solve_triangular(gradient)
        by_vector = values.factors.solve_triangular(by_standard, transposed=True)
        by_weights = -values.factors.pull_back(values.change, by_standard, by_vector, values.whitened)
        by_weights[:, : self._vectors.shape[0]] += by_vector @ self._vectors.T
        if self.added_gradients is not None:
            by_weights[:, 1] += np.vecdot(by_vector, self.added_gradients)
        return by_weights, by_standard


class ThetaFirstGaussian(ConditionalGaussian):
    """The same Gaussian, with a dense factor that standardises theta given the effects, not the reverse.

    The likelihood can be flat along theta, as where zero inflation vanishes. In the usual order, that
    direction rotates with the smooths' sds, so that chains cannot travel along it. In this order it is fixed.
    """

    @classmethod
    def from_conditional(cls, conditional: ConditionalGaussian) -> ThetaFirstGaussian:
        return cls(*(getattr(conditional, field.name) for field in fields(conditional)))

    @cached_property
    def _order(self) -> Integers:
        """Each unknown's index in the usual order."""
        return np.roll(np.arange(len(self.gradients)), len(self.theta))

    @cached_property
    def _pattern(self) -> SparsityPattern:
        return SparsityPattern.from_entries(np.empty(0, int), np.empty(0, int), 0, len(self._order), np.inf)

    @cached_property
    def _vectors(self) -> Any:
        return super()._vectors[:, self._order]

    @cached_property
    def _summands(self) -> Summands:
        summands, usual, index = super()._summands, self.sparsity.pattern, np.argsort(self._order)
        entries = self._pattern.find_entry_indices(index[usual.rows], index[usual.columns])
        return summands._replace(entry=entries[summands.entry])

    def _to_unknowns(self, theta: Array, effects: Array) -> Array:
        return super()._to_unknowns(theta, effects)[:, self._order]

    def _from_unknowns(self, unknowns: Array) -> tuple[Array, Array]:
        size = len(self.theta)
        return unknowns[:, :size], unknowns.take(size + self.sparsity.position, axis=1)
