"""The log posterior of a model with group terms.

The coefficients and effects are standardised by their conditional Gaussian approximation. That removes
the funnel between effects and their sd, however informative the data are about each group, and for a
Gaussian outcome it integrates them out. It is only a change of variables, so the posterior stays exact.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from ogive.bijectors.tails import LowerCompression
from ogive.inference.laplace.conditional_gaussian import ConditionalGaussian, ConditionalValues
from ogive.inference.posterior import compute_auxiliary_powers
from ogive.inference.surrogates.likelihood_surrogates import (
    LikelihoodSurrogate,
    Surrogate,
    build_shape_surrogate,
    has_surrogate,
)
from ogive.inference.transformed import Reparameterisation
from ogive.model.layout import Parameters, build_slices
from ogive.model.likelihood import Evaluation, Likelihood
from ogive.model.model import Model
from ogive.numerics import Array
from ogive.numerics.newton import FINITE_DIFFERENCE_STEP, build_difference_points, compute_inverse_root
from ogive.numerics.simd import LANE_COUNT
from ogive.numerics.threads import map_parallel, split_range
from ogive.samplers.base import AffineTransform, Geometry, Target
from ogive.terms import SmoothTerm

MAX_BATCH_ELEMENTS = 300_000  # in the factors of a batch of points, which then stay in the cache
PRIOR_WEIGHT_STEP = 1e-3  # in a log: the error is under 1/2000 of the degrees of freedom
MAX_SIMD_GROUPS = 256  # in a batch, so that small models are also split among threads


@dataclass(frozen=True)
class ScaleInflation:
    """How much larger than at `reference` the coefficients and effects are at other scales.

    Where a group has few binary outcomes, a larger sd attenuates the predictor, so the rest scale up.
    """

    loadings: Array  # of each scale's square on the variance of the predictor, in units of a row's noise
    reference: Array
    power: float

    def compute_factors(self, scales: Array) -> Array:
        variance, reference = (1 + np.exp(2 * x) @ self.loadings for x in (scales, self.reference))
        return (variance / reference) ** (self.power / 2)


@dataclass(frozen=True)
class HierarchicalPosterior(Target):
    """A point is the hyperparameters (auxiliary ones, then scales), then standard normals for all else."""

    model: Model
    likelihood: Likelihood
    conditional: ConditionalGaussian
    compression: LowerCompression  # of the scales
    inflation: ScaleInflation | None = None
    change: Reparameterisation | None = None  # of theta, then the effects
    surrogate_centre: Parameters | None = None  # about which any surrogate is built, lazily

    @classmethod
    def from_conditional(
        cls, model: Model, likelihood: Likelihood, conditional: ConditionalGaussian
    ) -> HierarchicalPosterior:
        """A prior that is vague about a log sd puts mass on a flat tail, where the sd is effectively zero.

        Compression turns that tail into an ordinary mode.
        """
        thresholds = np.full(len(model.names.groups), -np.inf)
        target = cls(model, likelihood, conditional, LowerCompression(thresholds))
        for term in model.terms:
            for k in term.sd_indices[term.vague_mask]:
                thresholds[k] = np.log(target.group_errors[k] / 10)
        return target

    @cached_property
    def loadings(self) -> Array:
        """What each scale's square adds to the variance of the predictor."""
        loadings, columns = (
            np.zeros(len(self.model.names.groups)),
            self.likelihood.collect_rows().effect_value,
        )
        spans = build_slices(len(term.column_predictors) for term in self.model.terms)
        for term, span in zip(self.model.terms, spans, strict=True):
            loadings[term.sd_indices] = term.compute_loadings(columns[span])
        return loadings

    @cached_property
    def group_errors(self) -> Array:
        """For each sd, the standard error of a typical group's effect, from its own rows alone."""
        terms, count = self.model.terms, self.likelihood.collect_rows().weight.sum()
        rows = np.repeat(
            [count / term.group_count for term in terms], [len(term.scale_names) for term in terms]
        )
        return (self.conditional.mean_curvature * rows * self.loadings) ** -0.5

    def pack_hypers(self, auxiliary: Array, scales: Array) -> Array:
        return np.concatenate([auxiliary, self.compression.inverse(scales)], axis=-1)

    def build_centres(self, hypers: Array) -> Array:
        """The points with these hyperparameters, and with all else at the centre of its approximation."""
        return np.column_stack([hypers, np.zeros((len(hypers), len(self.conditional.gradients)))])

    def compute_conditional_root(self, affine: AffineTransform) -> Array:
        """Return theta's rows of the covariance root of (theta, effects), at the centre of `affine`."""
        size = self.model.prior.size
        steps = np.vstack([np.zeros(len(affine.centre)), np.eye(size, len(affine.centre), self.hyper_count)])
        moved = self.to_parameters(affine.centre + steps)
        values = np.hstack([moved.population[:, :size], moved.effects])
        return values[1:] - values[0]

    @property
    def hyper_count(self) -> int:
        return len(self.conditional.auxiliary) + len(self.compression.thresholds)

    def to_parameters(self, points: Array) -> Parameters:
        def transform_batch(batch: Array) -> Parameters:
            return self._build_parameters(
                batch, self._apply_bijector(self._from_standard(batch, self.compute_weights(batch)[0]))
            )

        return Parameters(*self._map_batches(transform_batch, points, reads_rows=False))

    def to_points(self, values: Parameters) -> Array:
        """The inverse of `to_parameters`, if `change` is None."""
        theta, auxiliary = np.hsplit(values.population, [self.model.prior.size])
        hypers = self.pack_hypers(auxiliary, values.scales)
        standardised = self.conditional.to_standard(self.compute_weights(hypers)[0], theta, values.effects)
        return np.hstack([hypers, np.roll(standardised, theta.shape[1], axis=1)])

    def compute_log_density(self, points: Array) -> Array:
        return self._map_batches(lambda batch: (self._evaluate_batch(batch),), points)[0]

    def evaluate_with_parameters(self, points: Array) -> tuple[Array, Parameters]:
        """Return `compute_log_density` and `to_parameters`, for the cost of the first."""

        def evaluate_batch(batch: Array) -> tuple[Array, ...]:
            parameters, log_prior, weights = self._evaluate_without_data(batch)
            return self.evaluate_likelihood(parameters, weights, 0)[0].value + log_prior, *parameters

        log_density, *fields = self._map_batches(evaluate_batch, points)
        return log_density, Parameters(*fields)

    def estimate_log_density(self, points: Array, is_refinement: bool = False) -> tuple[Array, Array]:
        if self._surrogate is None:
            return super().estimate_log_density(points)

        def transform_batch(batch: Array) -> tuple[Array, Array]:
            parameters, log_prior, _ = self._evaluate_without_data(batch)
            return self._to_design_points(parameters), log_prior

        design_points, log_prior = self._map_batches(transform_batch, points, reads_rows=False)
        values, error_bound = self._surrogate.estimate_log_likelihood(design_points, is_refinement)
        return values + log_prior, error_bound

    @cached_property
    def _surrogate(self) -> Surrogate | None:
        """Without group terms, the likelihood is that of a regression on the smooths' columns too."""
        if (
            self.surrogate_centre is None
            or self.model.group_terms
            or self.model.residuals
            or not has_surrogate(self.model.family)
        ):
            return None
        if (likelihood := self.likelihood.with_smooths_in_design) is None:
            return None
        centre = self._to_design_points(self.surrogate_centre)
        # Without the smooths' priors, the coordinates suit every sd. A unit ridge covers collinear columns.
        precision = likelihood.expand_quadratic(centre).precision + np.eye(centre.size)
        if not np.isfinite(precision).all():
            return None
        affine = AffineTransform(centre[0], compute_inverse_root(precision))
        return build_shape_surrogate(likelihood, affine) or LikelihoodSurrogate.from_likelihood(
            likelihood, affine
        )

    def _to_design_points(self, values: Parameters) -> Array:
        population, size = self.model.prior.constrain_theta(values.population), self.model.prior.size
        return np.hstack([population[:, :size], values.effects, population[:, size:]])

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        return self._map_batches(self._differentiate_batch, points)

    def describe_geometry(self, affine: AffineTransform) -> Geometry:
        model, powers, first = self.model, np.zeros(affine.dense_count), len(self.conditional.auxiliary)
        powers[:first] = compute_auxiliary_powers(model.family, model.prior.auxiliary.priors)
        for term in model.terms:
            reaches_zero = np.array([prior.limits[0] <= 0 for prior in term.sds.priors], bool)
            powers[first + term.sd_indices] = (reaches_zero[: term.width] & ~term.vague_mask) / 3
        axes = np.eye(affine.dense_count)
        long_tails = [axes[0 if model.family.has_intercept else first : self.hyper_count]]
        if len(rows := model.prior.bounded_rows):
            bounded = rows @ self.compute_conditional_root(affine)[:, : model.prior.size].T
            long_tails.append(bounded @ axes[self.hyper_count : self.hyper_count + model.prior.size])
        # `affine` may have more dense coordinates than the mode that `change` was built at.
        long_tails += [row @ axes[: len(row)] for row in (self.change.long_tails if self.change else ())]
        dimension = self.hyper_count if model.is_linear_gaussian else len(affine.centre)
        return Geometry(dimension, np.vstack(long_tails), powers)

    def compute_penalised_df(self, hypers: Array) -> list[Array]:
        """For each smooth and point, return the summed fractions of prior variance that the data remove.

        The remainder is the derivative of the precision's log determinant in the log of the smooth's weights.
        """
        weights, degrees = self.compute_weights(hypers)[0], []
        log_determinant = self.conditional.compute_factors(weights).log_determinant
        for term, span in zip(self.model.terms, pairwise(self.conditional.first_weights), strict=True):
            if isinstance(term, SmoothTerm):
                scaled = weights.copy()
                scaled[:, slice(*span)] *= np.exp(PRIOR_WEIGHT_STEP)
                change = self.conditional.compute_factors(scaled).log_determinant - log_determinant
                degrees.append(np.maximum(term.group_count - 2 * change / PRIOR_WEIGHT_STEP, 0))
        return degrees

    def compute_log_joint(self, parameters: Parameters) -> Array:
        """Return the log joint density of `parameters`, without the Jacobian of the change of variables."""
        log_prior = self._compute_log_prior(parameters, *self._evaluate_scales(parameters.scales))
        if not (residuals := self.conditional.sparsity.residuals):
            return self.evaluate_likelihood(parameters, np.empty(0), 0)[0].value + log_prior
        auxiliary = parameters.population[:, self.model.prior.size :]
        weights, constant = residuals.compute_weights(auxiliary, parameters.scales)
        return self.evaluate_likelihood(parameters, weights, 0)[0].value + log_prior + constant

    def evaluate_moves(self, start: Parameters, moves: Array) -> Array:
        """Return the log joint density at `start` plus each row of `moves`: theta, then the effects."""
        points, scales, effects = (np.tile(field, (len(moves), 1)) for field in start)
        points[:, : self.model.prior.size] += moves[:, : self.model.prior.size]
        return self.compute_log_joint(Parameters(points, scales, effects + moves[:, self.model.prior.size :]))

    def expand_scales(self, points: Array) -> tuple[Array, Array]:
        """The scales, and the log Jacobian of their compression."""
        return self.compression.transform(points[:, len(self.conditional.auxiliary) : self.hyper_count])

    def evaluate_likelihood(
        self, parameters: Parameters, weights: Array, derivatives: int
    ) -> tuple[Evaluation, Array]:
        """Also return the gradient in the weights of any correlated residuals, which end `weights`."""
        if residuals := self.conditional.sparsity.residuals:
            return residuals.evaluate_points(
                parameters, weights[:, -residuals.matrix.weight_count :], derivatives
            )
        constrained = self.model.prior.constrain_theta(parameters.population)
        return self.likelihood.evaluate_points(constrained, derivatives, parameters.effects), np.empty(0)

    def _compute_log_prior(self, parameters: Parameters, precisions: list[Array], constant: Array) -> Array:
        log_prior = self.model.prior.compute_log_density(parameters.population)
        return log_prior + constant - self._compute_penalty(parameters, precisions)

    @property
    def batch_size(self) -> int:
        """The maximum number of points that are evaluated together."""
        residuals = self.conditional.sparsity.residuals
        return self.compute_batch_size(
            8 * len(residuals.matrix.values) if residuals else self.likelihood.row_count
        )

    def compute_batch_size(self, row_count: int) -> int:
        point_size = max(len(self.conditional.curvature) + row_count // 8, 1)
        return LANE_COUNT * min(max(MAX_BATCH_ELEMENTS // point_size // LANE_COUNT, 1), MAX_SIMD_GROUPS)

    def _map_batches(
        self, function: Callable[[Array], tuple[Array, ...]], points: Array, reads_rows: bool = True
    ) -> Any:
        size = self.batch_size if reads_rows else self.compute_batch_size(0)
        batches = split_range(-(-len(points) // LANE_COUNT), size // LANE_COUNT)
        parts = map_parallel(
            lambda batch: function(points[LANE_COUNT * batch.start : LANE_COUNT * batch.stop]), batches
        )
        return parts[0] if len(parts) == 1 else tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _evaluate_scales(self, scales: Array) -> tuple[list[Array], Array]:
        """Each term's precision weights; and the log prior of the scales and of effects of zero."""
        precisions, total = [], np.zeros(len(scales))
        for term in self.model.terms:
            free = scales[:, term.scale_slice]
            precision, constant = term.compute_precision_weights(free)
            precisions.append(precision)
            total += constant + term.compute_log_prior(free)
        return precisions, total

    def compute_weights(self, points: Array) -> tuple[Array, list[Array], Array]:
        """Return the conditional's weights, the precisions, and the log density's part that is free of both
        theta and the effects."""
        weights, precisions, constant = self._compute_term_weights(points)
        if not (residuals := self.conditional.sparsity.residuals):
            return weights, precisions, constant
        own, own_constant = residuals.compute_weights(*self.split_hypers(points))
        return np.hstack([weights, own]), precisions, constant + own_constant

    def split_hypers(self, points: Array) -> tuple[Array, Array]:
        return points[:, : len(self.conditional.auxiliary)], self.expand_scales(points)[0]

    def _compute_term_weights(self, points: Array) -> tuple[Array, list[Array], Array]:
        scales, log_jacobian = self.expand_scales(points)
        precisions, constant = self._evaluate_scales(scales)
        inflation = self.inflation.compute_factors(scales) if self.inflation else np.ones(len(points))
        weights = self.conditional.compute_weights(
            points[:, : len(self.conditional.auxiliary)], inflation, precisions
        )
        return weights, precisions, constant + log_jacobian

    def _from_standard(self, points: Array, weights: Array) -> ConditionalValues:
        """Return theta and the effects before `change` is applied."""
        split = self.hyper_count + self.model.prior.size
        return self.conditional.from_standard(
            weights, np.hstack([points[:, split:], points[:, self.hyper_count : split]])
        )

    def _apply_bijector(self, placed: ConditionalValues) -> ConditionalValues:
        if self.change is None:
            return placed
        values, log_jacobian = self.change.bijector.transform(np.hstack([placed.theta, placed.effects]))
        theta, effects = map(np.ascontiguousarray, np.hsplit(values, [self.model.prior.size]))
        return placed._replace(theta=theta, effects=effects, log_jacobian=placed.log_jacobian + log_jacobian)

    def _build_parameters(self, points: Array, values: ConditionalValues) -> Parameters:
        population = np.hstack([values.theta, points[:, : len(self.conditional.auxiliary)]])
        return Parameters(population, self.expand_scales(points)[0], values.effects)

    def _compute_penalty(self, parameters: Parameters, precisions: list[Array]) -> Array:
        """Return half the effects' quadratic form. `precisions` may stack several copies of the points."""
        total = np.zeros(len(precisions[0]) if precisions else 1)
        for (term, _, effects), weights in zip(self.model.split_by_term(parameters), precisions, strict=True):
            forms = term.compute_quadratic_forms(effects)
            total += np.vecdot(weights.reshape(len(weights) // len(forms), *forms.shape), forms).ravel()
        return 0.5 * total

    def _evaluate_without_data(self, points: Array) -> tuple[Parameters, Array, Array]:
        """Return the parameters, the log prior with the Jacobian, and the weights."""
        weights, precisions, constant = self.compute_weights(points)
        values = self._apply_bijector(self._from_standard(points, weights))
        parameters = self._build_parameters(points, values)
        return (
            parameters,
            self._compute_log_prior(parameters, precisions, constant) + values.log_jacobian,
            weights,
        )

    def _evaluate_batch(self, points: Array) -> Array:
        parameters, log_prior, weights = self._evaluate_without_data(points)
        return self.evaluate_likelihood(parameters, weights, 0)[0].value + log_prior

    def _differentiate_batch(self, points: Array) -> tuple[Array, Array]:
        """The hyperparameters' part is from differences of the weights and priors, which cost little."""
        count, hyper, size = len(points), self.hyper_count, self.model.prior.size
        copies = points[:, :hyper] + build_difference_points(np.zeros(hyper))[:, None]
        copies = copies.reshape((hyper + 1) * count, hyper)
        weights, precisions, constant = self._compute_term_weights(copies)
        weights, residuals = weights.reshape(hyper + 1, count, -1), self.conditional.sparsity.residuals
        all_weights, _, all_constant = (
            self.compute_weights(points) if residuals else (weights[0], [], constant[:count])
        )
        base = self._from_standard(points, all_weights)
        values = self._apply_bijector(base)
        parameters = self._build_parameters(points, values)
        data, by_residual_weights = self.evaluate_likelihood(parameters, all_weights, 1)
        prior, prior_gradient = self.model.prior.compute_gradient(parameters.population)
        theta_gradient = self.model.prior.pull_back(values.theta, data.theta) + prior_gradient[:, :size]
        effect_gradient = data.effects
        by_term = self.model.split_by_term(parameters._replace(effects=effect_gradient))
        for (term, _, effects), (_, _, gradient), precision in zip(
            self.model.split_by_term(parameters), by_term, precisions, strict=True
        ):
            gradient -= term.multiply_precision(precision[:count], effects)
        if self.change:
            before = np.hstack([base.theta, base.effects])
            both = self.change.bijector.pull_back(before, np.hstack([theta_gradient, effect_gradient]), True)
            theta_gradient, effect_gradient = np.hsplit(both, [size])
        by_weights, by_standard = self.conditional.pull_back(base, theta_gradient, effect_gradient)

        rest = (constant - self._compute_penalty(parameters, precisions)).reshape(hyper + 1, count)
        by_weights, by_others = np.hsplit(by_weights, [weights.shape[2]])
        change = rest[1:] - rest[0] + np.einsum("hkj,kj->hk", weights[1:] - weights[0], by_weights)
        if residuals:  # their weights are too costly to difference, unlike their covariances
            covariances = residuals.compute_covariances(*self.split_hypers(copies)).reshape(
                -1, hyper + 1, count
            )
            gradient = residuals.windows.pull_back(covariances[:, 0], by_others + by_residual_weights)
            change += np.einsum("jhk,jk->hk", covariances[:, 1:] - covariances[:, :1], gradient)
        by_hyper = change.T / FINITE_DIFFERENCE_STEP
        by_hyper[:, : data.auxiliary.shape[1]] += data.auxiliary
        by_hyper[:, : len(self.conditional.auxiliary)] += prior_gradient[:, size:]
        split = by_standard.shape[1] - size
        gradients = np.hstack([by_hyper, by_standard[:, split:], by_standard[:, :split]])
        return data.value + prior + rest[0] - constant[:count] + all_constant + values.log_jacobian, gradients
