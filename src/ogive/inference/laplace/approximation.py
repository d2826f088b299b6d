"""Fit the conditional Gaussian approximation that a hierarchical posterior is standardised by."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ogive.inference.laplace.conditional_gaussian import ConditionalGaussian, Sparsity
from ogive.inference.laplace.hierarchical import HierarchicalPosterior, ScaleInflation
from ogive.inference.modes.mode import Mode
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.numerics import Array, compute_squared_norms
from ogive.numerics.newton import QuadraticExpansion, expand_by_finite_differences, maximize_by_newton
from ogive.samplers.base import AffineTransform

MAX_LOG_SCALE_SD = 1.5  # in the first approximation: a flat marginal's curvature is uninformative
MAX_STEP_LENGTH = 1.5  # in a log scale: a longer step could skip a mode
# The squared length, in sds, of the last Newton step. A draw is further from the mode by 1 per coordinate.
MIN_HYPER_GAIN, GAIN_PER_HYPERPARAMETER = 0.3, 0.1
OVERSHOOT_FACTOR = 1000  # times `min_gain`: so large a loss comes from rows with no curvature
MIN_DAMPING = 0.1  # below which it changes little
MAX_REFIT_ROW_EVALUATIONS = 150_000  # in antithetic pairs; the cost is serial
_STEP_LENGTHS = np.array([[0], [1], [1 / 2], [1 / 5], [1 / 50]])


def optimise_hierarchical(
    likelihood: Likelihood, sparsity: Sparsity, model: Model, start: Parameters
) -> Mode | None:
    """Alternate between the hyperparameters, and theta and the effects given those."""
    search = _AlternatingOptimiser(model, likelihood, sparsity, start)
    is_exact = model.is_linear_gaussian and not sparsity.needs_origin
    for _ in range(15):
        search.optimise_effects(1 if is_exact else 20)
        if search.optimise_hypers() < 1 or (is_exact and search.has_converged):
            break
    root = np.eye(len(search.hyper) + model.prior.size)
    root[: len(search.hyper), : len(search.hyper)] = search.covariance_root
    mode = Mode(search.target, AffineTransform(search.target.build_centres(search.hyper[None])[0], root))
    return mode if np.isfinite(mode.log_mass) else None


def generate_scale_starts(mode: Mode) -> Iterator[Parameters]:
    """The pooled fit and the fit within groups, where they differ from the mode; and any sd near zero.

    If a slope differs within and between groups, a small sd favours the one and a large sd the other.
    """
    target, centre = mode.target, mode.centre
    model, size = target.model, target.model.prior.size
    errors, loadings = target.group_errors, target.loadings
    extremes, group_sds = [], []
    for sds in (term.sd_indices for term in model.terms):
        pooled, within = centre.scales[0].copy(), centre.scales[0].copy()
        pooled[sds] = np.log(errors[sds] / 3)
        within[sds] = np.log(30 * np.hypot(np.exp(within[sds]), errors[sds]))
        extremes += [pooled, within]
        group_sds += 2 * [np.sqrt(loadings[sds] @ (np.exp(2 * centre.scales[0, sds]) + errors[sds] ** 2))]
    hypers = [target.pack_hypers(centre.population[0, size:], scales) for scales in extremes]
    # Without its prior, a slope that varies only between groups is unchanged as their sd grows.
    conditional = target.conditional
    relaxed = replace(
        conditional,
        prior_precision=1e-4 * conditional.prior_precision,
        prior_gradient=1e-4 * conditional.prior_gradient,
    )
    fits = replace(target, conditional=relaxed).to_parameters(target.build_centres(np.array(hypers)))
    changes = (fits.population - centre.population)[:, :size]
    shifts = np.zeros(len(changes))
    for j, term in enumerate(model.group_terms):
        index = min(term.predictor, len(model.predictors) - 1)  # a reference predictor has no theta
        change, coordinates = (
            changes[2 * j : 2 * j + 2, model.theta_slices[index]],
            model.predictors[index].coordinates,
        )
        shifts[2 * j : 2 * j + 2] = np.sqrt(
            np.abs(compute_squared_norms(change @ coordinates.metric.T) - (change @ coordinates.anchor) ** 2)
        )
    # A change in the fitted values that is small relative to the groups' sd cannot alter that sd.
    for k in np.flatnonzero(shifts > 0.5 * np.array(group_sds)):
        yield _reestimate_scales(target, Parameters(*(field[[k]] for field in fits)), is_within=k % 2 == 1)
    for k in np.flatnonzero(np.isfinite(thresholds := target.compression.thresholds)):
        scales = centre.scales.copy()
        scales[0, k] = thresholds[k] - 30 if scales[0, k] > thresholds[k] else np.log(3 * errors[k])
        yield centre._replace(scales=scales)


def _reestimate_scales(target: HierarchicalPosterior, fit: Parameters, is_within: bool) -> Parameters:
    """Set the noise of `fit` from its residuals and, if `is_within`, its sds from its effects."""
    model, rows, size = target.model, target.likelihood.collect_rows(), target.model.prior.size
    if is_within:
        for term, scales, effects in model.split_by_term(fit):
            sds = np.sqrt((effects**2).mean(axis=1))
            scales[:, term.sd_indices - term.first_scale] = term.sds.bijector.inverse(sds)
    if model.family.location_scale:
        theta = model.prior.constrain_theta(fit.population[:, :size])
        eta = rows.offset + rows.compute_eta(theta, fit.effects)[0, 0]
        residuals = rows.y - model.family.compute_location(eta)
        auxiliary = model.family.get_initial_values(
            np.sqrt(np.average(np.nan_to_num(residuals, neginf=0) ** 2, weights=rows.weight))
        )
        fit.population[0] = model.build_population(theta[0, model.theta_slices[0]], auxiliary)
    return fit


def refine_approximation(mode: Mode, rng: np.random.Generator) -> Mode:
    """Refit the approximation to its own draws, which moves it from the mode toward the mean."""
    target, hyper = mode.target, mode.affine.centre[: mode.target.hyper_count]
    model, size = target.model, target.model.prior.size

    def draw_points(hypers: Array | None = None) -> Array:
        # Enough draws to average over, but few with many rows, where each is nearer the mean.
        count = int(np.clip(MAX_REFIT_ROW_EVALUATIONS // target.likelihood.row_count, 2, 24))
        noise = rng.standard_normal((count, len(mode.affine.centre)))
        noise[:, : len(hyper)] *= hypers is not None
        mirrored = -noise
        if (
            hypers is not None
        ):  # a pair that shares its effects' noise cancels the part that is linear in `hypers`
            mirrored[:, len(hyper) :] = noise[:, len(hyper) :]
        return mode.affine.to_points(np.vstack([noise, mirrored]))

    for _ in range(0 if model.is_linear_gaussian else 2):
        draws = target.to_parameters(draw_points())
        candidate = refit_conditional(target, draws.population[:, :size], draws.effects, hyper)
        if not _is_plausible(candidate, hyper, mode.log_mass - mode.affine.log_volume):
            break
        target = candidate
    if model.terms and not model.family.location_scale:
        loadings, points = target.loadings * target.conditional.mean_curvature, draw_points(hyper)
        # Many rows fix a smooth whatever its sd, unless it separates them.
        group_loadings = loadings.copy()
        group_loadings[[k for term in model.smooths for k in term.sd_indices]] = 0
        loading_sets = [group_loadings] * bool(model.group_terms) + [loadings] * bool(model.smooths)
        choices = [target] + [
            replace(target, inflation=ScaleInflation(each, mode.centre.scales[0], power))
            for each in loading_sets
            for power in (0.4, 0.8, 1.2)
        ]
        scores = np.array([choice.compute_log_density(points) for choice in choices])
        target = choices[int(np.argmax(scores[:, np.isfinite(scores).all(axis=0)].sum(axis=1)))]
    return Mode(replace(target, surrogate_centre=mode.centre), mode.affine)


def _is_plausible(target: HierarchicalPosterior, hyper: Array, expected: float) -> bool:
    """Whether the centre's log density is near `expected`. One outlying draw can distort a refit."""
    centre = target.build_centres(hyper[None])
    return bool(target.compute_log_density(centre)[0] > expected - centre.size)


def refit_conditional(
    target: HierarchicalPosterior, theta: Array, effects: Array, hyper: Array, damping: float = 0.0
) -> HierarchicalPosterior:
    rows, sparsity = target.likelihood.collect_rows(), target.conditional.sparsity
    auxiliary, scales = hyper[: len(target.conditional.auxiliary)], target.expand_scales(hyper[None])[0][0]
    conditional = ConditionalGaussian.from_points(
        target.model, sparsity, rows, theta, effects, auxiliary, damping, scales
    )
    usable = np.isfinite(conditional.gradients.sum() + conditional.curvature.sum())
    return replace(target, conditional=conditional) if usable else target


class _AlternatingOptimiser:
    def __init__(self, model: Model, likelihood: Likelihood, sparsity: Sparsity, start: Parameters) -> None:
        self.size = model.prior.size
        self.theta, self.effects, auxiliary = (
            start.population[:, : self.size],
            start.effects,
            start.population[0, self.size :],
        )
        conditional = ConditionalGaussian.from_points(
            model,
            sparsity,
            likelihood.collect_rows(),
            self.theta,
            self.effects,
            auxiliary,
            scales=start.scales[0],
        )
        self.target = HierarchicalPosterior.from_conditional(model, likelihood, conditional)
        self.hyper = self.target.pack_hypers(auxiliary, start.scales[0])
        self.covariance_root, self.has_converged = 0.3 * np.eye(len(self.hyper)), False
        self.noise = np.zeros((1, len(self.hyper) + self.size + self.effects.shape[1]))
        # Effects can fit some rows exactly, and a spread with a predictor would then shrink without end.
        # So the optimisation averages over an antithetic pair of the effects' draws.
        if model.group_terms and len(model.predictors) > 1 and not model.family.kind.discrete:
            draw = np.random.default_rng(0).choice([-1, 1], self.effects.shape[1])
            self.noise = np.pad([draw, -draw], [(0, 0), (len(self.hyper) + self.size, 0)])

    def optimise_effects(self, max_iterations: int) -> None:
        """Newton's method, with the best of several step lengths, and damped once a step overshoots far."""
        damping = 0.0
        for _ in range(max_iterations):
            draws = self.target.to_parameters(self.target.build_centres(self.hyper[None]) + self.noise)
            proposal = Parameters(*(field.mean(axis=0) for field in draws))
            points, scales, _ = (np.tile(field, (len(_STEP_LENGTHS), 1)) for field in proposal)
            points[:, : self.size] = self.theta + _STEP_LENGTHS * (
                proposal.population[: self.size] - self.theta
            )
            effects = self.effects + _STEP_LENGTHS * (proposal.effects - self.effects)
            deviations = draws.effects - proposal.effects
            values = [
                self.target.compute_log_joint(Parameters(points, scales, effects + each))
                for each in deviations
            ]
            log_densities = np.fmax(np.mean(values, axis=0), -np.inf)
            best = int(np.argmax(log_densities))
            self.theta, self.effects = points[None, best, : self.size], effects[None, best]
            min_gain = 0.5 + (self.size + effects.shape[1]) / 100
            overshot = log_densities[1] < log_densities[0] - OVERSHOOT_FACTOR * min_gain
            damping = max(4 * damping, 1) if overshot else damping / 4 * (damping > MIN_DAMPING)
            theta, effects = (
                self.theta.repeat(len(deviations), axis=0),
                self.effects + np.nan_to_num(deviations),
            )
            self.target = refit_conditional(self.target, theta, effects, self.hyper, damping)
            if not (damping or log_densities[best] - log_densities[0] > min_gain):
                return

    def optimise_hypers(self) -> float:
        """Maximise Laplace's approximation to their marginal. Return the distance moved, in sds."""
        target, steps = self.target, np.minimum(np.linalg.norm(self.covariance_root, axis=0) / 10, 0.05)

        def expand(hyper: Array) -> QuadraticExpansion:
            return expand_by_finite_differences(
                lambda hypers: target.compute_log_density(target.build_centres(hypers)),
                hyper,
                steps,
                target.batch_size,
            )

        tolerance = max(MIN_HYPER_GAIN, GAIN_PER_HYPERPARAMETER * len(self.hyper))
        if (
            not len(steps)
            or (peak := maximize_by_newton(expand, self.hyper, tolerance, MAX_STEP_LENGTH)) is None
        ):
            return 0.0
        before, self.hyper = self.hyper, peak.origin + np.clip(peak.displacement, -1, 1)
        self.covariance_root = peak.covariance_root / np.maximum(
            np.linalg.norm(peak.covariance_root, axis=0) / MAX_LOG_SCALE_SD, 1
        )
        self.has_converged = bool(peak.displacement.any())
        return float(np.linalg.norm(np.linalg.lstsq(self.covariance_root.T, self.hyper - before)[0]))
