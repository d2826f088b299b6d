"""Sample a linear model through the marginal posterior of its hyperparameters.

The coefficients are exactly normal given those, so one factorisation gives a proposal's density and its draw.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from ogive import progress
from ogive.inference.laplace.hierarchical import HierarchicalPosterior
from ogive.inference.laplace.precision_root import PrecisionRoot
from ogive.inference.modes.mode import Mode
from ogive.inference.planning import Plan, Problem
from ogive.inference.reparameterisation import MAX_STEPS_PER_DRAW, run_first_pilot
from ogive.inference.transformed import TransformedTarget
from ogive.model.layout import Parameters
from ogive.numerics import Array, compute_squared_norms
from ogive.numerics.newton import compute_inverse_root, expand_by_finite_differences, maximize_by_newton
from ogive.numerics.threads import map_parallel, split_range
from ogive.samplers.base import AffineTransform, Geometry, Target
from ogive.samplers.pilot import Pilot
from ogive.samplers.tilted import MAX_TILTED_DIMENSION, TiltedProposal, TiltedSampler

MAX_UNTHINNED_STEPS = 2.5  # per draw: the convergence target allows 4, and thinning doubles the cost
MAX_TILTED_STEPS = 4.0  # per draw: beyond it, the pilot has covered the posterior too poorly to trust
MAX_BATCH_WEIGHTS = 200_000  # points times weights, in one vectorised evaluation of the priors
# Where a proposal misses a tail, as toward an sd of zero. The tilt then thins the excess near the centre.
MAX_WIDENING_COUNT, WIDENING_FACTOR, WIDENED_DF = 2, 1.6, 3.5
DIFFERENCE_STEP = 0.05  # in sds, as the log density is nearly quadratic


@dataclass(frozen=True)
class MarginalPosterior(Target):
    """A point is the hyperparameters of `mode`, in the coordinates of `root` if there is one."""

    mode: Mode
    root: PrecisionRoot | None

    @property
    def joint(self) -> HierarchicalPosterior:
        return self.mode.target

    def compute_log_density(self, points: Array) -> Array:
        return self.evaluate_points(points, None)[0]

    def compute_gradient(self, points: Array) -> tuple[Array, Array]:
        raise NotImplementedError("Only independent proposals use the marginal posterior.")

    def evaluate_points(self, points: Array, rng: np.random.Generator | None) -> tuple[Array, Array]:
        """Return the log density, and if there is an `rng`, a draw of all the parameters at each point."""
        joint, (hypers, log_jacobian) = self.joint, self.root.to_hypers(points) if self.root else (points, 0)
        shape = len(points), len(joint.conditional.gradients)
        noise = rng.standard_normal(shape) if rng else np.broadcast_to(0.0, shape)
        if self._origin_forms is None:
            log_density, values = joint.evaluate_with_parameters(np.hstack([hypers, noise]))
            return log_density + log_jacobian + compute_squared_norms(noise) / 2, np.hstack(values)
        batches = split_range(len(points), max(MAX_BATCH_WEIGHTS // self._origin_forms.size, 1))
        parts = [self._complete_square(hypers[x], noise[x] if rng else None) for x in batches]
        return np.concatenate([x for x, _ in parts]) + log_jacobian, np.vstack([x for _, x in parts])

    @cached_property
    def _origin_forms(self) -> Array | None:
        """The log-likelihood's factors on the residuals' weights, at the conditional's theta."""
        conditional = self.joint.conditional
        if not (conditional.residual_forms and conditional.sparsity.pattern.is_complete):
            return None
        forms, last = conditional.residual_forms, conditional.residual_forms.size - 1
        return -forms.compute_forms(np.eye(1, last + 1, last))[0, :-1] / 2

    def _complete_square(self, hypers: Array, noise: Array | None) -> tuple[Array, Array]:
        """The log joint density is quadratic, so the marginal needs no evaluation of it at the mean."""
        joint, conditional, forms = self.joint, self.joint.conditional, self._origin_forms
        assert forms is not None
        (weights, _, constant), (auxiliary, scales) = (
            joint.compute_weights(hypers),
            joint.split_hypers(hypers),
        )
        origin = np.hstack([np.tile(conditional.theta, (len(hypers), 1)), auxiliary])
        constant += joint.model.prior.compute_log_density(origin) + weights[:, -len(forms) :] @ forms
        size, effect_count = len(conditional.theta), joint.model.layout.effect_count
        draws = np.empty((len(hypers), 0 if noise is None else size + hypers.shape[1] + effect_count))

        def evaluate_batch(batch: slice) -> None:
            if noise is None:
                factors = conditional.compute_factors(weights[batch])
                whitened = factors.solve_triangular(conditional.compute_gradients(weights[batch]))
            else:
                theta, effects, _, factors, whitened, _ = conditional.from_standard(
                    weights[batch], noise[batch]
                )
                np.concatenate([theta, auxiliary[batch], scales[batch], effects], axis=1, out=draws[batch])
            constant[batch] += compute_squared_norms(whitened) / 2 - factors.log_determinant

        map_parallel(evaluate_batch, split_range(len(hypers), joint.compute_batch_size(0)))
        return constant, draws

    def describe_geometry(self, affine: AffineTransform) -> Geometry:
        geometry, count = self.joint.describe_geometry(self.mode.affine), affine.dense_count
        long_tails, powers = geometry.long_tails[:, :count], geometry.powers[:count].copy()
        if self.root:
            long_tails, powers[self.root.indices] = (
                long_tails[~long_tails[:, self.root.indices].any(axis=1)],
                0,
            )
        return Geometry(count, long_tails, powers)

    def fit_affine(self) -> AffineTransform | None:
        """Return a Gaussian approximation in this target's coordinates."""
        joint, count = self.joint, self.joint.hyper_count
        centre, root = self.mode.affine.centre[:count], self.mode.affine.covariance_root[:count, :count]
        if not self.root:
            return AffineTransform(centre, root)
        # The mode's approximation omits the mixed derivatives of many hyperparameters.
        hypers = centre + DIFFERENCE_STEP * np.vstack([np.zeros(count), root, -root])
        forward, backward = np.split(joint.compute_gradient(joint.build_centres(hypers[1:]))[1][:, :count], 2)
        precision, points = (
            (backward - forward) @ root.T / (2 * DIFFERENCE_STEP),
            self.root.from_hypers(hypers),
        )
        axes = np.subtract(*np.split(points[1:], 2)) / (2 * DIFFERENCE_STEP)
        affine = AffineTransform(points[0], compute_inverse_root((precision + precision.T) / 2) @ axes)
        expand = partial(
            expand_by_finite_differences,
            lambda z: self.compute_log_density(affine.to_points(z)),
            steps=np.full(count, DIFFERENCE_STEP),
        )
        peak = maximize_by_newton(expand, np.zeros(count), tolerance=1.0)
        return peak and affine.compose_with(peak.target, peak.covariance_root)


def plan_marginal(problem: Problem) -> Plan | str:
    """Return an empty reason if it does not apply, as the general independence sampler still may."""
    search, rng = problem.search, problem.rng
    if len(search.significant_modes) > 1 or search.build_reparameterisation(mode := search.modes[0]):
        return ""
    marginal = MarginalPosterior(mode, root := PrecisionRoot.from_model(search.model))
    if (count := mode.target.hyper_count) - (len(root.indices) if root else 0) > MAX_TILTED_DIMENSION:
        return ""
    progress.set_stage("Running a pilot")
    if not (affine := marginal.fit_affine()):
        return ""
    pilot = run_first_pilot(marginal, affine, rng).tune_proposal(rng, MAX_TILTED_STEPS)
    for widening_count in itertools.count():
        if pilot.steps_per_draw <= MAX_STEPS_PER_DRAW and not pilot.has_missed_tail(rng):
            break
        if widening_count == MAX_WIDENING_COUNT:
            return ""
        wider = pilot.trial.affine.compose_with(np.zeros(count), WIDENING_FACTOR * np.eye(count))
        pilot = Pilot.from_proposal(pilot.target, replace(pilot.trial, affine=wider, df=WIDENED_DF), rng)
    proposal, target = TiltedProposal.from_pilot(pilot), pilot.target
    if (steps := proposal.estimate_steps(pilot)) > MAX_TILTED_STEPS:
        return ""

    def evaluate_proposals(points: Array) -> tuple[Array, Array]:
        points, log_jacobian = (
            target.change.bijector.transform(points) if isinstance(target, TransformedTarget) else (points, 0)
        )
        log_density, draws = marginal.evaluate_points(points, rng)
        return log_density + log_jacobian, draws

    sampler = TiltedSampler(proposal, evaluate_proposals, rng, MAX_STEPS_PER_DRAW)
    sampler.thin = math.ceil(steps / MAX_UNTHINNED_STEPS)
    ends = np.cumsum([field.shape[1] for field in mode.centre[:-1]])
    return Plan(
        search.model, sampler, lambda x: Parameters(*np.hsplit(x, ends)), mode=mode, can_fall_back=True
    )
