"""A hierarchical posterior as a target of the blocked sampler, which reuses each factorisation."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse
lazy from scipy.sparse.linalg import LinearOperator, eigsh

from ogive.bijectors.base import Bijector
from ogive.inference.laplace.approximation import refine_approximation, refit_conditional
from ogive.inference.laplace.hierarchical import HierarchicalPosterior
from ogive.inference.modes.mode import Mode
from ogive.inference.transformed import build_box_cox
from ogive.model.layout import Parameters
from ogive.numerics import Array, Integers, sparse_kernels
from ogive.numerics.simd import LANE_COUNT, allocate_lanes
from ogive.numerics.sparse import pack_vectors, unpack_vectors
from ogive.samplers.adaptation import draw_starts
from ogive.samplers.base import AffineTransform
from ogive.samplers.blocked import BlockedSampler, BlockedTarget, Conditional, Values
from ogive.samplers.collapsed.sampler import MAX_MONITORED_EFFECTS

MAX_BATCH_CHAIN_COUNT = 128  # more would lengthen the warm-up, and barely reduce Python's share of the time
MIN_SINGLE_BATCH_CHAIN_COUNT = 32  # so small a model spends its time in Python, where threads cannot overlap
MAX_CORRECTED_AXIS_COUNT, EIGENVALUE_TOLERANCE = 12, 0.05  # half of the axes at each end of the spectrum
MIN_CORRECTED_LOG_RATIO = 0.3  # in a variance: a trajectory hardly notices less


def tune_blocked(
    mode: Mode, rng: np.random.Generator, **options: Any
) -> tuple[BlockedPosterior, BlockedSampler]:
    """A small model has one batch of many chains, and a large one has two, for as many threads."""
    posterior = refine_approximation(mode, rng).target
    size = int(np.clip(2 ** int(np.log2(posterior.batch_size / 2)), LANE_COUNT, MAX_BATCH_CHAIN_COUNT))
    count = posterior.hyper_count
    affine = AffineTransform(mode.affine.centre[:count], mode.affine.covariance_root[:count, :count])
    powers = posterior.describe_geometry(mode.affine).powers[:count]
    target = BlockedPosterior(posterior, build_box_cox(powers, affine, is_for_proposals=True))
    starts = [
        target.split_points(draw_starts(posterior, mode.affine, size, rng))
        for _ in range(1 if size >= MIN_SINGLE_BATCH_CHAIN_COUNT else 2)
    ]
    return target, BlockedSampler(target, affine, starts, rng, **options)


class _Correction(NamedTuple):
    """An incomplete factor misjudges the scale of a few directions, such as a shift of all the effects."""

    axes: Array  # (axis, unknown), orthonormal
    sds: Array  # of z along them

    @classmethod
    def from_posterior(cls, posterior: HierarchicalPosterior, hyper: Array) -> _Correction:
        """Find the extreme eigenvalues of the precision of z."""
        weights = posterior.compute_weights(hyper[None])[0]
        factors = posterior.conditional.compute_factors(weights)
        pattern, (entries, indices, values) = factors.pattern, factors.summands
        lower = sparse.csr_array(
            (values * weights[0, indices], (pattern.rows[entries], pattern.columns[entries]))
        )
        precision = lower + sparse.tril(lower, -1).T

        def multiply_vector(z: Array) -> Array:
            return factors.solve_triangular(factors.solve_triangular(z[None], transposed=True) @ precision)[0]

        start, count = np.ones(lower.shape[0]), min(MAX_CORRECTED_AXIS_COUNT, lower.shape[0] - 1)
        operator = LinearOperator(lower.shape, multiply_vector, dtype=float)
        eigenvalues, axes = eigsh(operator, count, which="BE", v0=start, tol=EIGENVALUE_TOLERANCE)
        is_kept = np.abs(np.log(eigenvalues)) > MIN_CORRECTED_LOG_RATIO
        return cls(axes.T[is_kept], eigenvalues[is_kept] ** -0.5)

    def scale_vectors(self, vectors: Array, power: float = 1) -> Array:
        if not len(self.sds):
            return vectors
        return vectors + (vectors @ self.axes.T * (self.sds**power - 1)) @ self.axes


_NO_CORRECTION = _Correction(np.empty((0, 0)), np.empty(0))


class _Conditional(Conditional):
    """Between the two solves, the unknowns stay in the factor's order and layout."""

    def __init__(self, target: BlockedPosterior, hypers: Array) -> None:
        self.target, self.posterior, conditional = target, target.posterior, target.posterior.conditional
        hypers, log_jacobian = target.box_cox.transform(hypers) if target.box_cox else (hypers, 0.0)
        self.weights, _, constant = self.posterior.compute_weights(hypers)
        self.factors = conditional.compute_factors(self.weights)
        self.whitened = self.factors.solve_in_place(pack_vectors(conditional.compute_gradients(self.weights)))
        self.constant = constant + log_jacobian - self.factors.log_determinant
        self.auxiliary, self.scales = (np.array(part) for part in self.posterior.split_hypers(hypers))

    def copy_chains(self, source: Self, mask: np.ndarray) -> None:
        masks = mask.reshape(-1, LANE_COUNT).astype(float)
        sparse_kernels.copy_lanes(masks, source.factors.values, self.factors.values)
        sparse_kernels.copy_lanes(masks, source.whitened, self.whitened)
        for name in "weights", "constant", "auxiliary", "scales":
            getattr(self, name)[mask] = getattr(source, name)[mask]

    def compute_values(self, z: Array) -> Values:
        values, unknowns = self._transform_to_parameters(z)
        log_density = self.posterior.evaluate_likelihood(values, self.weights, 0)[0].value + self.constant
        log_density += self.posterior.model.prior.compute_log_density(values.population)
        log_density += self._add_effect_priors(unknowns, allocate_lanes(*unknowns.shape[:2]))
        return Values(log_density, values.top_level, values.effects)

    def compute_gradient(self, z: Array) -> Array:
        (values, unknowns), prior = self._transform_to_parameters(z), self.posterior.model.prior
        data, gradient = (
            self.posterior.evaluate_likelihood(values, self.weights, 1)[0],
            allocate_lanes(*unknowns.shape[:2]),
        )
        by_theta = prior.pull_back(values.population[:, : prior.size], data.theta)
        by_theta = by_theta + prior.compute_gradient(values.population)[1][:, : prior.size]
        pack_vectors(data.effects, self.posterior.conditional.sparsity.position, gradient)
        gradient[:, values.effects.shape[1] :] = pack_vectors(by_theta)
        self._add_effect_priors(unknowns, gradient)
        return self.target.correction.scale_vectors(unpack_vectors(self.factors.solve_in_place(gradient)))

    def _add_effect_priors(self, unknowns: Array, gradient: Array) -> Array:
        """Add the gradient of the effects' log prior to `gradient`, and return its quadratic part."""
        forms, weights = np.empty((len(unknowns), LANE_COUNT)), pack_vectors(self.weights)
        sparse_kernels.subtract_products(*self.target.priors, weights, unknowns, gradient, forms)
        return -forms.ravel() / 2

    def _transform_to_parameters(self, z: Array) -> tuple[Parameters, Array]:
        """Also return the unknowns, with the effects' values and the change in theta."""
        conditional, unknowns = (
            self.posterior.conditional,
            pack_vectors(self.target.correction.scale_vectors(z)),
        )
        unknowns += self.whitened
        self.factors.solve_in_place(unknowns, transposed=True)
        if conditional.origin is not None:
            unknowns += conditional.origin[:, None]
        effects = unpack_vectors(unknowns, conditional.sparsity.position)
        theta = unknowns[:, effects.shape[1] :].mT.reshape(len(z), len(conditional.theta)) + conditional.theta
        return Parameters(np.hstack([theta, self.auxiliary]), self.scales, effects), unknowns


@dataclass(frozen=True)
class BlockedPosterior(BlockedTarget):
    """z is in the order of the factor. The `posterior` must have no `change`."""

    posterior: HierarchicalPosterior
    box_cox: Bijector | None  # of the hyperparameters, which shortens the tail of an sd toward zero
    correction: _Correction = _NO_CORRECTION

    @property
    def is_normal(self) -> bool:
        model, sparsity = self.posterior.model, self.posterior.conditional.sparsity
        # The approximation follows sigma only where that is the exponential of its coordinate.
        has_exact_scale = sparsity.residuals is not None or not model.prior.auxiliary.is_restricted
        return model.is_linear_gaussian and has_exact_scale and sparsity.pattern.is_complete

    @cached_property
    def priors(self) -> tuple[Integers, Integers, Integers, Array]:
        """The row, column, weight and value of each summand of the effects' prior precision."""
        conditional = self.posterior.conditional
        (entries, weights, values), pattern = conditional.prior_summands, conditional.sparsity.pattern
        return pattern.rows[entries], pattern.columns[entries], weights, values

    @cached_property
    def _monitored(self) -> Integers:
        indices = [np.empty(0, int)]
        for term in self.posterior.model.terms:
            groups = np.arange(0, term.group_count, -(-term.group_count // MAX_MONITORED_EFFECTS))
            indices += (
                [term.first_effect + groups * term.width + np.arange(len(groups)) % term.width]
                if term.width
                else []
            )
        return np.concatenate(indices)

    def condition_on(self, hypers: Array) -> Conditional:
        return _Conditional(self, hypers)

    def to_parameters(self, draws: Array) -> Parameters:
        """Convert the sampler's draws, without the monitored effects that may end them."""
        model = self.posterior.model
        size = model.prior.size + len(model.names.auxiliary)
        return Parameters(
            draws[:, :size],
            draws[:, size : size + len(model.names.groups)],
            np.empty((0, model.layout.effect_count)),
        )

    def refit_approximation(self, values: Values) -> Self:
        posterior, (population, scales, _) = self.posterior, self.to_parameters(values.parameters)
        theta, auxiliary = np.hsplit(population, [posterior.model.prior.size])
        if inflation := posterior.inflation:
            posterior = replace(posterior, inflation=replace(inflation, reference=np.median(scales, axis=0)))
        hyper = np.median(posterior.pack_hypers(auxiliary, scales), axis=0)
        posterior = refit_conditional(posterior, theta, values.effects, hyper)
        if posterior.conditional.sparsity.pattern.is_complete:
            return replace(self, posterior=posterior)
        return replace(self, posterior=posterior, correction=_Correction.from_posterior(posterior, hyper))

    def standardise_values(self, values: Values) -> Array:
        points = self.posterior.to_points(self._join_values(values))
        return self.correction.scale_vectors(self.split_points(points)[1], power=-1)

    def split_points(self, points: Array) -> tuple[Array, Array]:
        """Convert points of `posterior` to the hyperparameters and z."""
        hypers, z = np.hsplit(points, [self.posterior.hyper_count])
        hypers = self.box_cox.inverse(hypers) if self.box_cox else hypers
        return hypers, np.ascontiguousarray(np.roll(z, -self.posterior.model.prior.size, axis=1))

    def select_monitored(self, effects: Array) -> Array:
        return effects[:, self._monitored]

    def report_effects(self, values: Values) -> list[Array]:
        return self.posterior.model.report_draws(self._join_values(values))[1]

    def _join_values(self, values: Values) -> Parameters:
        return self.to_parameters(values.parameters)._replace(effects=values.effects)
