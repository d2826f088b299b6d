"""Rescale the draws of a pseudo-posterior to the design-based covariance.

Williams and Savitsky (2021), "Uncertainty estimation for pseudo-Bayesian inference under complex sampling".
All the algebra is in coordinates where the precision of the pseudo-posterior is the identity.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import orth, solve_triangular

from ogive.numerics import Array, Integers
from ogive.numerics.newton import QuadraticExpansion, maximize_by_newton
from ogive.results.design_based.coordinates import FreeCoordinates, RowScores
from ogive.results.design_based.leverage import Leverage, WorkingModel, draw_t_scales
from ogive.tables.sampling import SamplingUnits
lazy from ogive.results.design_based.absorbed import find_nested_factors

NEWTON_TOLERANCE = 1e-2  # in squared posterior sds; the last step is taken too
SHIFT_TOLERANCE = 0.01  # of the largest score, and far above the error of a finite difference
RIDGE = 1e-10  # on variances of order 1, against directions that only rounding informs


@dataclass(frozen=True)
class Sandwich:
    """A point's whitened coordinates are `(point - centre) @ root`."""

    coordinates: FreeCoordinates
    centre: Array
    root: Array
    inverse_root: Array
    prior_precision: Array  # of the coefficients
    conflict: Array  # how far the likelihood and that prior pull apart
    deviations: Array  # (cluster, coordinate): the scores, scaled to the variance of their t distribution
    axes: Array  # (coordinate, axis), each of which has its own df
    degrees: Array
    missing_covariance: Array  # of the scores, where they cannot estimate it
    penalty_covariance: Array  # the precision of the other priors, and the information where it is flat
    weight_effect: float  # the design effect of the weights alone, up to 1

    @classmethod
    def from_coordinates(
        cls, coordinates: FreeCoordinates, unbounded_directions: Sequence[Sequence[float]] = ()
    ) -> Sandwich:
        model, block, units = coordinates.model, coordinates.block, coordinates.units
        centre, likelihood, prior_gradient, prior = _expand_posterior(coordinates)
        scale = np.sqrt(np.abs(likelihood.precision.diagonal()) + np.abs(prior.diagonal()) + 1e-300)
        information, prior = (
            _apply_to_eigenvalues(x / scale / scale[:, None], _clip_negative) * scale * scale[:, None]
            for x in (likelihood.precision, prior)
        )
        precision = information + prior + np.diag(1e-13 * scale**2)
        scores = coordinates.differentiate_rows(centre, np.linalg.inv(precision))
        owners, columns = _assign_predictors(coordinates.predictors, scores)

        # In this order, a later parameter's correction moves the earlier ones that are correlated with it.
        order = np.argsort(owners, kind="stable")
        lower, unsorted = np.linalg.cholesky(precision[np.ix_(order, order)]), np.argsort(order)
        root = lower[unsorted]
        inverse_root = solve_triangular(lower, np.eye(len(order)), lower=True)[:, unsorted]
        information = inverse_root @ information @ inverse_root.T
        deviations = units.compute_deviations(scores.build_gradients(coordinates.predictors), block.weight)
        deviations = deviations @ inverse_root.T
        (axes, missing), degrees = np.zeros((2, *root.shape)), np.empty(len(order))
        for members, leverage in _measure_leverages(coordinates, scores, owners, columns, prior):
            indices, rotation = np.ix_(span := unsorted[members], span), leverage.axes
            axes[indices], degrees[span] = rotation, leverage.degrees
            deviations[:, span] = deviations[:, span] @ (rotation * leverage.sd_factors @ rotation.T)
            # The column of an auxiliary parameter has unit length, whatever its prior.
            fraction = information[span, span] if owners[members[0]] >= len(scores.by_eta) else 1
            missing[indices] = rotation * leverage.missing_variances * fraction @ rotation.T

        is_theta = np.arange(len(order)) < model.prior.size
        prior_precision, penalty = (
            inverse_root @ (prior * np.outer(mask, mask)) @ inverse_root.T for mask in (is_theta, ~is_theta)
        )
        # The scores vanish where the likelihood is flat, so there the pseudo-posterior keeps its width. So
        # does the intercept's, if absorbed intercepts make each cluster's residuals sum to zero.
        if model.design.absorbed and any(find_nested_factors(block)):
            unbounded_directions = np.eye(1, len(model.design.columns)).tolist()
        if len(unbounded_directions):
            span = orth((model.coordinates.solve_theta(np.array(unbounded_directions)) @ root[is_theta]).T)
            penalty += span @ (span.T @ information @ span) @ span.T
        flat = unsorted[coordinates.find_flat_parameters()]
        deviations[:, flat] = 0
        penalty[flat, flat] += information[flat, flat]
        pull = inverse_root @ (prior_gradient * is_theta)
        conflict = prior_precision @ inverse_root @ (likelihood.gradient + prior_gradient) - pull
        return cls(
            coordinates,
            centre,
            root,
            inverse_root,
            prior_precision,
            conflict,
            deviations,
            axes,
            degrees,
            missing,
            penalty,
            _estimate_weight_effect(units, block.weight, scores),
        )

    @cached_property
    def _score_covariance(self) -> Array:
        return self.deviations.T @ self.deviations + self.missing_covariance + self.penalty_covariance

    @cached_property
    def _gain(self) -> Array:
        """The regression of the estimate's error on `conflict`.

        The pseudo-posterior weighs the coefficients' prior against the likelihood's curvature. Conditioning
        on their conflict weighs it against the design-based variance instead, as in Müller (2013), "Risk of
        Bayesian inference in misspecified models, and the sandwich covariance matrix". That variance gets a
        floor here, since with few clusters it is 0 in some directions, which would override any prior.
        """
        prior = self.prior_precision
        information = np.eye(len(prior)) - prior
        floor = self.weight_effect * information
        scores = floor + _apply_to_eigenvalues(self._score_covariance - floor, _clip_negative)
        variance = prior @ scores @ prior + information @ prior @ information + RIDGE * np.eye(len(prior))
        return np.linalg.solve(variance, prior @ scores - information @ prior).T

    @cached_property
    def _score_loadings(self) -> Array:
        return np.eye(len(self.root)) - self._gain @ self.prior_precision

    @cached_property
    def influences(self) -> Array:
        """The (cluster, coordinate) contribution of each cluster to the error of the whitened estimate."""
        return self.deviations @ self._score_loadings.T

    @cached_property
    def _sampling_covariance(self) -> Array:
        return self.influences.T @ self.influences

    @cached_property
    def _covariance(self) -> Array:
        """The variance from the scores, plus that of the priors' bias over the priors."""
        scores, prior = self._score_loadings, self._score_loadings + self._gain
        return scores @ self._score_covariance @ scores.T + prior @ self.prior_precision @ prior.T

    def whiten_points(self, points: Array) -> Array:
        return (points - self.centre) @ self.root

    def rescale_draws(self, rng: np.random.Generator) -> Array:
        """Return the design-based points. A symmetric root moves each draw least, and so keeps any skew."""
        draws, (variances, vectors) = (
            self.whiten_points(self.coordinates.draws),
            np.linalg.eigh(self._covariance),
        )
        sds = np.sqrt(variances.clip(RIDGE**2))
        # Only the part of a draw that the clusters' scores account for has Student-t tails.
        loadings = vectors * (sds / (sds**2 + RIDGE * sds[-1] ** 2)) @ vectors.T @ self._sampling_covariance
        remainder = _apply_to_eigenvalues(
            self._sampling_covariance - loadings.T @ loadings, lambda x: np.sqrt(x.clip(0))
        )
        sampling_error = draws @ loadings + rng.standard_normal(draws.shape) @ remainder
        tails = (
            sampling_error @ self.axes * (draw_t_scales(self.degrees, len(draws), rng) - 1)
        ) @ self.axes.T
        rescaled = draws @ (vectors * sds @ vectors.T) + tails - self._gain @ self.conflict
        return self.centre + rescaled @ self.inverse_root

    def compute_design_effects(self, rows: Array) -> Array:
        """Return the likelihood's ratio of design-based to nominal variance, for each `rows @ theta`."""
        whitened = rows @ self.inverse_root.T[: rows.shape[1]]
        information = (1 + RIDGE) * np.eye(len(self.root)) - self.prior_precision
        solved = np.linalg.solve(information, whitened.T).T
        return (np.vecdot(solved @ self._score_covariance, solved) / np.vecdot(solved, whitened)).clip(RIDGE)

    def summarise_coefficients(self) -> tuple[Array, np.ndarray]:
        """Return each coefficient's effective df, and whether most of its variance is model-based."""
        model = self.coordinates.model
        rows = (
            model.coordinates.basis[model.family.coefficient_columns]
            @ self.inverse_root.T[: model.prior.size]
        )
        totals = np.vecdot(rows @ self._covariance, rows).clip(1e-300)
        parts = (rows @ self.axes) ** 2 * np.vecdot(self.axes.T @ self._sampling_covariance, self.axes.T)
        loadings = rows @ self._score_loadings
        missing = np.vecdot(loadings @ self.missing_covariance, loadings)
        fractions = np.vecdot(rows @ self._sampling_covariance, rows) / totals
        inverse_degrees = parts @ (1 / self.degrees) / parts.sum(axis=1).clip(1e-300) * fractions
        return 1 / inverse_degrees.clip(1e-300), missing > totals / 2


def _expand_posterior(coordinates: FreeCoordinates) -> tuple[Array, QuadraticExpansion, Array, Array]:
    """Return a centre, the likelihood's expansion there, and the prior's gradient and precision.

    The coefficients are at their mode, as skew displaces their mean by much of a design-based sd where the
    weights are small. The auxiliary parameters are at their mean, as their mode ignores the fitted df.
    """
    mean, size, model = coordinates.draws.mean(axis=0), len(coordinates.predictors), coordinates.model
    gradient, precision = coordinates.expand_priors()
    last: list[Any] = []  # the latest change from `mean`, and the likelihood's expansion there

    def expand_conditional(values: Array) -> QuadraticExpansion:
        change = np.append(values, mean[size:]) - mean
        last[:] = change, (data := coordinates.expand_likelihood(mean + change))
        slopes = gradient - precision @ change
        return QuadraticExpansion(
            data.value + float((gradient + slopes) @ change) / 2,
            (data.gradient + slopes)[:size],
            (data.precision + precision)[:size, :size],
        )

    has_limits = model.prior.bounds or model.family.link.is_bounded  # the mode may lie on one
    step = None if has_limits else maximize_by_newton(expand_conditional, mean[:size], NEWTON_TOLERANCE)
    centre = mean if step is None else np.append(step.target, mean[size:])
    if step is None or not step.displacement.any():
        return (
            centre,
            coordinates.expand_likelihood(centre),
            gradient - precision @ (centre - mean),
            precision,
        )
    change, data = last
    data = data._replace(gradient=data.gradient - data.precision @ (centre - mean - change))
    return centre, data, gradient - precision @ (centre - mean), precision


def _assign_predictors(predictors: Integers, scores: RowScores) -> tuple[Integers, Array]:
    """Return each coordinate's linear predictor, and its (row, coordinate) column there.

    An auxiliary parameter belongs to a predictor that it only shifts, as the mean of the cut points does. Any
    other has an index of its own, and a column that marks the rows that it affects.
    """
    owners, columns = list(predictors), [scores.design]
    for index, values in enumerate(scores.by_auxiliary.T):
        owner, column = len(scores.by_eta) + index, 1.0 * (values != 0)
        for predictor, by_eta in enumerate(scores.by_eta):
            shifts = np.sign(values * by_eta)
            if np.abs(values - shifts * by_eta).max() < SHIFT_TOLERANCE * np.abs(values).max():
                owner, column = predictor, shifts
        owners.append(owner)
        columns.append(column[:, None])
    return np.array(owners), np.hstack(columns)


def _measure_leverages(
    coordinates: FreeCoordinates, scores: RowScores, owners: Integers, columns: Array, prior: Array
) -> Iterator[tuple[Integers, Leverage]]:
    """Yield the coordinates of each predictor, or of each other parameter, with their leverage."""
    model, weight = coordinates.model, coordinates.block.weight
    pairs = zip(scores.by_eta, scores.curvatures, strict=True)
    working = [WorkingModel.from_scores(coordinates.units, weight, *pair) for pair in pairs]
    from_coefficients, theta = np.eye(len(owners)), slice(model.prior.size)
    from_coefficients[theta, theta] = np.linalg.inv(model.coordinates.basis[model.family.coefficient_columns])
    by_support: dict[bytes, Leverage] = {}
    for owner in np.unique(owners):
        indices = np.ix_(members := np.flatnonzero(owners == owner), members)
        if owner >= len(working):
            if (key := np.packbits(columns[:, members] > 0).tobytes()) not in by_support:
                matrix = columns[:, members] * np.sqrt(weight)[:, None]
                by_support[key] = Leverage.from_columns(matrix / (np.linalg.norm(matrix) or 1), working[0])
            yield members, by_support[key]
            continue
        matrix = columns[:, members] * np.sqrt(weight * scores.curvatures[owner])[:, None]
        precision = matrix.T @ matrix + prior[indices]
        upper = np.linalg.cholesky(precision + np.diag(RIDGE * precision.diagonal() + 1e-300), upper=True)
        rotation = np.linalg.qr(upper @ from_coefficients[indices]).Q  # to the formula's columns, in turn
        leverage = Leverage.from_columns(matrix @ np.linalg.solve(upper, rotation), working[owner])
        yield members, replace(leverage, axes=rotation @ leverage.axes)


def _estimate_weight_effect(units: SamplingUnits, weight: Array, scores: RowScores) -> float:
    """It is far below 1 if the informative rows, such as rare cases, were oversampled."""
    working = WorkingModel.from_scores(units, weight, scores.by_eta[0], scores.curvatures[0])
    information = weight * scores.curvatures[0]
    typical_weight = 1 if units.weights is None else information @ units.weights / (information.sum() or 1)
    return min(working.dispersion * typical_weight, 1.0)


def _clip_negative(values: Array) -> Array:
    return values.clip(0)


def _apply_to_eigenvalues(matrix: Array, function: Callable[[Array], Array]) -> Array:
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return vectors * function(values) @ vectors.T
