"""The unconstrained coordinates in which draws are rescaled, and the derivatives of each row in them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ogive.design.design import Block
from ogive.families import Distribution
from ogive.inference.runner import PosteriorSample, compute_convergence
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers
from ogive.numerics.newton import QuadraticExpansion
from ogive.numerics.threads import map_parallel, split_range
from ogive.results.absorbed import transform_result
from ogive.results.predictor import TILE_SIZE, Predictor
from ogive.results.result import Result
from ogive.tables.sampling import SamplingUnits
lazy from ogive.results.design_based.absorbed import correct_scores

DIFFERENCE_STEP = 0.02  # in posterior sds. A second difference is then well above rounding for 1e7 rows
MIN_FLAT_SD = 0.5  # of a log or log odds; a parameter that the data bound on both sides has less


class RowScores(NamedTuple):
    """The unweighted derivatives of each row's log-likelihood."""

    design: Array  # (row, coordinate): the derivatives of the linear predictors
    by_eta: Array  # (predictor, row)
    curvatures: Array  # (predictor, row), not negative
    by_auxiliary: Array  # (row, parameter)

    def build_gradients(self, predictors: Integers) -> Array:
        """Return the (row, coordinate) scores, given the linear predictor of each column of `design`."""
        return np.hstack([self.design * self.by_eta[predictors].T, self.by_auxiliary])


@dataclass(frozen=True)
class FreeCoordinates:
    """A point is the unconstrained theta, the smooths' effects, and the unconstrained auxiliary parameters.

    The effects are as reported, so those of a categorical outcome's first level are already subtracted.
    """

    result: Result
    model: Model
    block: Block

    @classmethod
    def from_result(cls, result: Result) -> FreeCoordinates:
        result, blocks = transform_result(result)
        [block] = blocks.collect(lambda block: block)
        return cls(result, result.rebuild_model(blocks)[0], block)

    @property
    def units(self) -> SamplingUnits:
        assert self.block.cases is not None and self.block.cases.units is not None
        return self.block.cases.units

    @cached_property
    def _smooth_count(self) -> int:
        return sum(term.predictor < len(self.model.predictors) for term in self.model.smooths)

    @cached_property
    def predictors(self) -> Integers:
        """The linear predictor of each coordinate before the auxiliary parameters."""
        sizes = [each.size for each in self.model.predictors]
        smooths = (term.column_predictors for term in self.model.smooths[: self._smooth_count])
        return np.concatenate([np.repeat(np.arange(len(sizes)), sizes), *smooths])

    def _split_points(self, points: Array) -> tuple[Array, Array]:
        """Return the `points` as the prior takes them, and their effects."""
        theta, effects, free = np.hsplit(points, [self.model.prior.size, len(self.predictors)])
        return np.hstack([theta, free]), effects

    @cached_property
    def draws(self) -> Array:
        """The (draw, coordinate) points of `result`."""
        result, prior, coordinates = self.result, self.model.prior, self.model.coordinates
        basis = coordinates.basis[result.family.coefficient_columns]
        theta, auxiliary = np.linalg.solve(basis, result.coefficients).T, result.auxiliary.T
        if not result.family.has_intercept:
            auxiliary = auxiliary + theta @ coordinates.basis[:1].T
        effects = (each[:, 0].T for each in result.sampled.effects[: self._smooth_count])
        return np.hstack(
            [prior.unconstrain_theta(theta), *effects, prior.auxiliary.bijector.inverse(auxiliary)]
        )

    def find_flat_parameters(self) -> Integers:
        """Return the coordinates of the auxiliary parameters whose draws reach a flat likelihood."""
        can_be_flat = [
            x.is_flat_at_zero or x.is_flat_at_infinity for x in self.model.family.scalar_parameters.values()
        ]
        is_wide = self.draws[:, len(self.predictors) :].std(axis=0) > MIN_FLAT_SD
        return len(self.predictors) + np.flatnonzero(is_wide & np.array(can_be_flat, bool))

    def _report_points(self, points: Array) -> tuple[Array, Array]:
        """Return the (parameter, point) coefficients and auxiliary parameters, and the effects."""
        population, effects = self._split_points(points)
        _, *unused = (x.repeat(len(points), axis=0) for x in self.model.build_initial_values(population[0]))
        return self.model.report_draws(Parameters(population, *unused))[0][: population.shape[1]], effects.T

    def build_sample(self, points: Array) -> PosteriorSample:
        """Return the sample of `result` with `points` in place of its draws. The smooths' sds are kept."""
        sampled, (reported, effects) = self.result.sampled, self._report_points(points)
        parameters = sampled.parameters.copy()
        parameters[: len(reported)] = reported.reshape(-1, *parameters.shape[1:])
        terms = self.model.smooths[: self._smooth_count]
        smooths = [effects[term.effect_slice, None] for term in terms] + sampled.effects[len(terms) :]
        return replace(
            sampled, parameters=parameters, effects=smooths, convergence=compute_convergence(parameters)
        )

    def _build_predictor(self, points: Array) -> Predictor:
        (reported, effects), predictor = self._report_points(points), Predictor.from_result(self.result)
        coefficients, auxiliary = np.split(reported, [len(self.result.names.coefficients)])
        unused = np.zeros((len(predictor.coefficients) - len(coefficients) - len(effects), len(points)))
        coefficients = np.vstack([coefficients, effects, unused])
        # The points are no draws of the fit, so they all use the first of any imputed tables.
        return replace(predictor, coefficients=coefficients, auxiliary=auxiliary, draw_indices=None)

    @cached_property
    def _likelihood(self) -> tuple[Likelihood, Integers]:
        """The likelihood, and the index in its points of each coordinate."""
        rows = Rows.from_block(self.block, self.model)
        order: Integers = np.arange(rows.design.shape[1])
        if rows.smooth_size:
            rows, order = rows.move_smooths_to_design().sort_columns()
        auxiliary = len(order) + np.arange(len(self.model.prior.auxiliary))
        indices = np.append(np.argsort(order)[: len(self.predictors)], auxiliary)
        return Likelihood.from_rows(self.model.family, rows), indices

    def _expand_constrained(self, point: Array) -> QuadraticExpansion:
        (likelihood, indices), prior = self._likelihood, self.model.prior
        padded = np.zeros((1, likelihood.size + len(prior.auxiliary)))
        padded[:, indices] = prior.constrain_theta(point[None])
        value, gradient, precision = likelihood.expand_quadratic(padded)
        return QuadraticExpansion(value, gradient[indices], precision[np.ix_(indices, indices)])

    def expand_likelihood(self, point: Array) -> QuadraticExpansion:
        """The curvature of the bijector of any bounded coefficients is left to `expand_priors`."""
        value, gradient, precision = self._expand_constrained(point)
        if self.model.prior.bounds:
            jacobian = self.model.prior.compute_jacobian(point)
            gradient, precision = jacobian @ gradient, jacobian @ precision @ jacobian.T
        return QuadraticExpansion(value, gradient, precision)

    def expand_priors(self) -> tuple[Array, Array]:
        """Return the gradient and precision of a normal approximation to the prior, at the draws' mean."""
        prior, (population, effects) = self.model.prior, self._split_points(self.draws)
        size, count = prior.size, self.draws.shape[1]
        data_gradient = self._expand_constrained(self.draws.mean(axis=0)).gradient if prior.bounds else None
        expansion = prior.expand_quadratic(population, data_gradient)
        indices = np.r_[:size, len(self.predictors) : count]
        gradient, precision = np.zeros(count), np.zeros((count, count))
        gradient[indices], precision[np.ix_(indices, indices)] = expansion.gradient, expansion.precision
        sds = self.result.parameter_draws[population.shape[1] :]
        for term in self.model.smooths[: self._smooth_count]:
            indices, squared_sds = (
                size + np.r_[term.effect_slice],
                np.mean(sds[term.scale_slice] ** 2, axis=1),
            )
            variance = term.basis.compute_variances(squared_sds, self.model.design.states)
            gradient[indices] = -effects[:, term.effect_slice].mean(axis=0) / variance
            precision[indices, indices] = 1 / variance
        return gradient, precision

    def differentiate_rows(self, point: Array, covariance: Array) -> RowScores:
        """Use central differences, whose steps come from the approximate posterior `covariance`."""
        model, size = self.model, len(self.predictors)
        block, inverse_indices = self.block.merge_duplicates()
        columns, smooths = np.split(block.matrix, [len(model.design.columns)])
        design = np.hstack([model.coordinates.build_design(columns), smooths[: size - model.prior.size].T])
        if model.prior.bounds:
            design = design @ model.prior.compute_jacobian(point[:size]).T
        steps = DIFFERENCE_STEP * np.sqrt(covariance.diagonal())
        offsets = np.diag(steps)[size:]
        predictor = self._build_predictor(point + np.vstack([0 * steps, offsets, -offsets]))
        centre, shifted = predictor.select_draws(slice(1)), predictor.select_draws(slice(1, None))
        masks = self.predictors == np.arange(len(model.predictors))[:, None]

        def differentiate_tile(rows: slice) -> Array:
            distribution, derivatives = centre.build_distribution(block, rows), []
            for index, mask in enumerate(masks):
                x = design[rows] * mask
                sds = np.sqrt(np.einsum("rc,rc->r", x @ covariance[:size, :size], x).clip(1e-300))
                derivatives += _differentiate_predictor(distribution, index, DIFFERENCE_STEP * sds)
            if len(offsets):
                high, low = np.hsplit(shifted.build_distribution(block, rows).compute_log_likelihood(), 2)
                derivatives += list(((high - low) / (2 * steps[size:])).T)
            return np.nan_to_num(np.array(derivatives), posinf=0, neginf=0)

        tiles = split_range(len(design), TILE_SIZE // (1 + len(offsets)))
        derivatives = np.hstack(map_parallel(differentiate_tile, tiles))[:, inverse_indices]
        by_eta, by_auxiliary = np.split(derivatives, [2 * len(masks)])
        if self.model.design.absorbed:
            by_eta[0], by_auxiliary[0] = correct_scores(self.block, by_eta[0], by_auxiliary[0])
        return RowScores(design[inverse_indices], by_eta[::2], by_eta[1::2].clip(0), by_auxiliary.T)


def _differentiate_predictor(distribution: Distribution, index: int, steps: Array) -> list[Array]:
    """Return each row's score and curvature in the linear predictor at `index`, for a single draw."""
    low, middle, high = (
        distribution.shift_predictor(index, sign * steps[:, None]).compute_log_likelihood()[:, 0]
        for sign in (-1, 0, 1)
    )
    return [(high - low) / (2 * steps), (2 * middle - low - high) / steps**2]
