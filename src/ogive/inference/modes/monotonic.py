"""Starts and proposals for monotonic effects, from a normal approximation with unrestricted steps.

Three shapes compete in a curve's posterior, and each can have a mode: rising, falling and flat.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
lazy from scipy.optimize import nnls

from ogive.bijectors.monotonic import Ramps
from ogive.inference.modes.mode import Mode
from ogive.model.layout import Parameters, build_slices
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.numerics import Array
from ogive.numerics.newton import compute_inverse_root
from ogive.priors import Normal

MAX_ERROR_MISMATCH = 2.5  # a bijector whose standard errors are within this factor costs little more
MAX_ERROR_RATIO = 1e4  # between standard errors in theta, so that a direction without data stays finite
MIN_GAIN = 3.0  # in log-likelihood over a flat curve: with less, no barrier separates a curve from that one
MAX_LOG_MASS_GAP = 12.0  # below the best shape, so that all the draws together would expect under 0.03
# Of the factor that the prior of the fractions adds, in units of the likelihood's curvature in the average
# step. With more, that factor gives the posterior a tail toward zero that a normal proposal lacks.
MAX_PRIOR_CURVATURE = 0.2
PROPAGATION_ITERATIONS = 30  # of half steps, which leave an error that no proposal would show
MIN_LIMIT_SCORE = -300.0  # sds beyond a limit; further out, the digits of a truncated variance cancel
# Against its limit a step has an exponential tail, which a proposal with the matching variance would miss.
LIMIT_PRECISION_FRACTION = 0.6


class StepFactors(NamedTuple):
    """The sizes of one curve's steps are `rows @ theta`, and the `factors` approximate their prior."""

    rows: Array
    factors: list[Normal]


class CurveFits(NamedTuple):
    """One curve's likelihood, and the shapes that may have mass."""

    span: slice  # among all the steps
    whitening: Array
    estimates: Array  # whitened
    shapes: list[Array]  # the steps of each

    def compute_loss(self, steps: Array) -> float:
        return float(np.sum((self.whitening @ steps - self.estimates) ** 2) / 2)


def rescale_steps(model: Model, likelihood: Likelihood, mode: Mode) -> tuple[Model, Array] | None:
    """Return the same model with a bijector that suits the curvature at `mode`, and that mode's point.

    None if the bijector suits it already. It does not where the rows differ much in precision, as counts can.
    """
    if not (prior := model.prior).steps or model.family.is_least_squares:
        return None
    links = model.to_links(mode.centre.population[0])
    point = prior.constrain_theta(mode.centre.population)
    data = (mode.target.expansion or likelihood).expand_quadratic(point)
    precision = data.precision + prior.drop_non_normal().expand_quadratic(point).precision
    if not np.isfinite(precision).all():
        return None
    predictors = list(model.predictors)
    for k, (predictor, span) in enumerate(zip(model.predictors, model.theta_slices, strict=True)):
        if predictor.curves:
            values, vectors = np.linalg.eigh(precision[span, span])
            sds = np.maximum(np.abs(values), np.abs(values).max() / MAX_ERROR_RATIO**2) ** -0.5
            if np.abs(np.log(sds / np.linalg.norm(predictor.covariance_root, 2))).max() > np.log(
                MAX_ERROR_MISMATCH
            ):
                predictors[k] = replace(predictor, error_root=(vectors * sds).T)
    if all(each.error_root is None for each in predictors):
        return None
    model = replace(model, predictors=predictors).widen_defaults(
        model.choices.widths, model.unbounded_directions
    )
    return model, model.from_links(links)


def fit_curves(model: Model, data_mode: Mode) -> Iterator[CurveFits]:
    """`data_mode` has unrestricted steps. Where it is degenerate, the only shape is the flat one."""
    steps, size = model.prior.steps, model.prior.size
    assert steps
    for span, width in zip(build_slices(steps.bijector.sizes), steps.bijector.widths, strict=True):
        rows = steps.rows[span]
        loadings = data_mode.top_level.covariance_root[:, :size] @ rows.T
        whitening = compute_inverse_root(loadings.T @ loadings)
        estimates = whitening @ rows @ data_mode.centre.population[0, :size]
        fits = CurveFits(span, whitening, estimates, [flat := np.zeros(len(rows))])
        if np.isfinite(estimates).all():
            fitted = (sign * nnls(whitening, sign * estimates)[0] for sign in (1, -1))
            shapes = [x for x in fitted if fits.compute_loss(x) < fits.compute_loss(flat) - MIN_GAIN] + [flat]
            best = min(shapes, key=fits.compute_loss)
            # A larger curve determines its fractions more closely, so less of their prior supports it.
            max_gap = MAX_LOG_MASS_GAP + (len(rows) - 1) * np.log1p(abs(best.sum()) / width)
            fits.shapes[:] = [x for x in shapes if fits.compute_loss(x) < fits.compute_loss(best) + max_gap]
        yield fits


def generate_step_starts(model: Model, mode: Mode, data_mode: Mode) -> Iterator[Parameters]:
    """Replace each curve of `mode` by each of its other shapes."""
    bijector, links = model.prior.step_bijector, model.to_links(mode.centre.population[0])
    assert bijector
    for fits in fit_curves(model, data_mode):
        current = bijector.project_points(links[None])[0, fits.span]
        for shape in fits.shapes if any(each.any() for each in fits.shapes) else ():
            if not (shape @ current > 0 and fits.compute_loss(current) < fits.compute_loss(shape) + MIN_GAIN):
                move = (shape - current) @ bijector.directions[fits.span]
                population = model.from_links(links + np.pad(move, (0, len(links) - len(move))))
                yield mode.centre._replace(population=population[None])


def approximate_step_priors(model: Model, mode: Mode, data_mode: Mode) -> list[StepFactors] | None:
    """Return None unless every curve's posterior lies on one side of zero, and far from it."""
    assert model.prior.steps
    approximations, theta = [], model.to_links(mode.centre.population[0])[: model.prior.size]
    for fits in fit_curves(model, data_mode):
        span, whitening, estimates, shapes = fits
        total, step_count = shapes[0].sum(), len(estimates)
        total_variance = np.sum(np.linalg.pinv(whitening).sum(axis=0) ** 2)
        if len(shapes) > 1 or not (step_count - 1) * total_variance < MAX_PRIOR_CURVATURE * total**2:
            return None
        # Each limit costs the mode up to 1. If it has lost more, a prior has moved it, perhaps to zero.
        current = model.prior.steps.rows[span] @ theta
        if fits.compute_loss(current) > fits.compute_loss(shapes[0]) + MIN_GAIN + step_count:
            return None
        tilt = (1 - step_count) / abs(total)  # the slope of the fractions' log prior
        precisions, shifts = _fit_limit_factors(
            whitening.T @ whitening, np.sign(total) * estimates @ whitening + tilt, total**-2
        )
        factors = list(map(Normal, (shifts + tilt) / precisions, precisions**-0.5, strict=True))
        approximations.append(StepFactors(np.sign(total) * model.prior.steps.rows[span], factors))
    return approximations


def _fit_limit_factors(precision: Array, shift: Array, min_precision: float) -> tuple[Array, Array]:
    """Return the canonical form of normal factors that act like a limit of 0 on each normal coordinate.

    This is Minka's (2001) "Expectation propagation for approximate Bayesian inference".
    """
    precisions, shifts = np.zeros((2, len(shift)))
    for _ in range(PROPAGATION_ITERATIONS):
        covariance = np.linalg.inv(precision + np.diag(precisions))
        means, variances = covariance @ (shift + shifts), covariance.diagonal()
        other_precisions, other_shifts = 1 / variances - precisions, means / variances - shifts
        ramps = Ramps.from_positions(np.fmax(other_shifts / np.sqrt(other_precisions), MIN_LIMIT_SCORE))
        truncated = other_precisions / (1 - ramps.hazards * ramps.ratios)
        # Half steps, as the factors are updated together.
        precisions += (truncated - other_precisions - precisions) / 2
        shifts += (truncated * ramps.ratios / np.sqrt(other_precisions) - other_shifts - shifts) / 2
    widened = LIMIT_PRECISION_FRACTION * precisions + min_precision
    return widened, shifts + (widened - precisions) * means
