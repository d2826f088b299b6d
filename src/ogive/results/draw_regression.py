"""Extend a costly function from a subset of the draws to all of them, by regression on the parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.numerics import Array
from ogive.results.predictor import Predictor

MIN_RESIDUAL_DEGREES = 32  # residual degrees of freedom; they estimate the residual sd to about 12%


@dataclass(frozen=True)
class DrawRegression:
    pilot: Predictor  # the subset of the draws
    pilot_regressors: Array  # (parameter, draw), standardised
    regressors: Array  # (parameter, draw) for all the draws, standardised in the same way

    @classmethod
    def from_predictor(cls, predictor: Predictor) -> DrawRegression | None:
        """Return None if the subset would hold more than a third of the draws, or a value overflows."""
        pilot_count = MIN_RESIDUAL_DEGREES + 2 * len(predictor.select_draws(slice(1)).stack_parameters())
        if 3 * pilot_count > predictor.draw_count:
            return None
        pilot = predictor.select_draws(slice(None, None, predictor.draw_count // pilot_count))
        values = pilot.stack_parameters()
        centre, scale = values.mean(axis=1, keepdims=True), values.std(axis=1, keepdims=True)
        scale[scale == 0] = 1
        regressors = (predictor.stack_parameters() - centre) / scale
        return cls(pilot, (values - centre) / scale, regressors) if np.isfinite(regressors).all() else None

    @cached_property
    def _pseudoinverse(self) -> Array:
        return np.linalg.pinv(self.pilot_regressors)

    @cached_property
    def _mean_leverage(self) -> float:
        """A prediction's variance in units of the residual variance, averaged over all the draws."""
        products = self._pseudoinverse.T @ self._pseudoinverse * (self.regressors @ self.regressors.T)
        return float(1 / self.pilot.draw_count + products.sum() / self.regressors.shape[1])

    def estimate_error(self, values: Array) -> Array:
        """Return the root mean square error of `predict_all_draws` for the pilot's (..., draw) `values`."""
        squares = np.square(values - self._predict_values(values, self.pilot_regressors)).sum(axis=-1)
        return np.sqrt(
            squares * (1 + self._mean_leverage) / (self.pilot.draw_count - len(self.regressors) - 1)
        )

    def predict_all_draws(self, values: Array) -> Array:
        """Predict (..., draw) values for all the draws from the pilot's `values`."""
        return self._predict_values(values, self.regressors)

    def _predict_values(self, values: Array, regressors: Array) -> Array:
        mean = values.mean(axis=-1, keepdims=True)
        flat = (values - mean).reshape(-1, values.shape[-1]) @ self._pseudoinverse @ regressors
        return mean + flat.reshape(*values.shape[:-1], -1)
