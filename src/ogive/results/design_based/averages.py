"""The error of an average that comes from which rows were sampled, jointly with that of the parameters."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
lazy from scipy import sparse

from ogive.numerics import Array, Integers
from ogive.results.design_based.coordinates import FreeCoordinates
from ogive.results.design_based.leverage import Leverage, WorkingModel, draw_t_scales
from ogive.results.design_based.sandwich import Sandwich
from ogive.results.result import Result
from ogive.tables.sampling import SamplingDesign, SamplingUnits

# More clusters share their multipliers, with random signs. That changes the sd from the sampling of rows by
# 2%, which is about the Monte Carlo error of an interval's width.
MAX_MULTIPLIER_COUNT = 1024
MAX_NOISE_DRAW_COUNT = 4000  # further draws reuse them, which keeps the multipliers within 33 MB
# Of each variance. With few clusters the draws lie in a subspace, and recomputed scores only near it.
COVARIANCE_RIDGE = 0.005
PREDICTOR_CORRELATION = 0.5  # within clusters, as assumed for the df. It matters only if their sizes differ


@dataclass(frozen=True)
class AverageError:
    """Each draw gives each cluster a multiplier of unit variance, which agrees with the draw's parameters.

    They depend only on the fit and its rows, so separate calls, and a loaded fit, have the same errors.
    """

    result: Result
    design: SamplingDesign

    @cached_property
    def _regression(self) -> tuple[Array, Array, Array]:
        """Uncorrelated (component, draw) parameters, the (cluster, component) loadings of the multipliers on
        them, and each component's fraction of variance that the multipliers explain."""
        if not self.result.names.all:
            return (
                np.empty((0, self.result.draw_count)),
                np.empty((self.design.cluster_count, 0)),
                np.empty(0),
            )
        sandwich = Sandwich.from_coordinates(FreeCoordinates.from_result(self.result))
        draws = sandwich.whiten_points(sandwich.coordinates.draws)
        draws -= draws.mean(axis=0)
        covariance = draws.T @ draws / len(draws)
        whitening = np.linalg.inv(
            np.linalg.cholesky(covariance + np.diag(COVARIANCE_RIDGE * covariance.diagonal() + 1e-12))
        ).T
        loadings = sandwich.influences @ whitening
        fractions, axes = np.linalg.eigh(loadings.T @ loadings)
        loadings = loadings @ (axes / np.sqrt(fractions.clip(1)))  # Monte Carlo error can exceed the limit
        return (draws @ whitening @ axes).T, loadings, fractions.clip(0, 1)

    @cached_property
    def _noise(self) -> tuple[sparse.csc_array, Array]:
        """A (multiplier, cluster) matrix of signs, and the (multiplier, draw) part that is independent."""
        rng = np.random.default_rng(self.result.derive_seed())
        draw_count = min(self.result.draw_count, MAX_NOISE_DRAW_COUNT)
        cluster_count = len(self._regression[1])
        count = min(cluster_count, MAX_MULTIPLIER_COUNT)
        signs, rows = rng.choice([-1.0, 1.0], cluster_count), rng.permutation(cluster_count) % count
        noise = rng.standard_normal((count, draw_count))
        noise *= draw_t_scales(np.array([float(self.design.degrees_of_freedom)]), draw_count, rng).T
        return sparse.csc_array((signs, rows, np.arange(cluster_count + 1)), (count, cluster_count)), noise

    def compute_contribution_factors(self, units: SamplingUnits, weight: Array) -> Array:
        """Return each row's factor in a mean with this `weight`, enlarged if it spans few clusters."""
        fractions = weight / weight.sum()
        working = WorkingModel(units, weight, 1.0, PREDICTOR_CORRELATION)
        return fractions * Leverage.from_columns(np.sqrt(fractions)[:, None], working).sd_factors

    def draw_errors(self, deviations: Array, draws: Integers) -> Array:
        """Return (quantity, draw) errors at the indices `draws`, from (cluster, quantity) `deviations`."""
        (parameters, loadings, fractions), (signs, noise) = self._regression, self._noise
        slopes = deviations.T @ loadings
        remainder = deviations - loadings @ (slopes / (1 + np.sqrt(1 - fractions))).T
        return (slopes @ parameters)[:, draws] + ((signs @ remainder).T @ noise)[:, draws % noise.shape[1]]


def add_errors(draws: Array, errors: Array, means: Array, is_probability: bool) -> Array:
    """Add (curve, draw) `errors` on the log or log-odds scale, which keeps `draws` of `means` in range."""
    widths = means * (1 - means) if is_probability else means
    factors = np.exp(errors / np.where(widths > 0, widths, np.inf)[:, None])
    return draws * factors / (1 + draws * (factors - 1) if is_probability else 1)
