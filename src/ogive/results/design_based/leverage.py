"""The bias and the degrees of freedom of a sandwich variance, where few clusters inform an estimate.

Both are computed under a working model with one correlation within clusters, after Bell and McCaffrey (2002),
"Bias reduction in standard errors for linear regression with multi-stage samples", and Imbens and Kolesár
(2016), "Robust standard errors in small samples: some practical advice". If A is a cluster's part of the
information, the sandwich loses the sum of the squared deviations of A within strata. The eigenvectors of that
loss separate the predictors that vary between clusters from those that vary within them.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtr, ndtri

from ogive.numerics import Array, Integers
from ogive.tables.sampling import SamplingUnits

MAX_BIAS = 0.95  # of a variance. Beyond it one cluster determines the estimate, and leaves no residual
# The highest 1% of a t distribution's scales are clipped, so that means and sds exist for any df. That
# changes the probability of a 95% interval by less than 0.003.
MIN_SCALE_PROBABILITY = 0.01
# Satterthwaite's df match the variance of a sum of unequal chi-squares, but overstate its lower tail, which
# sets the coverage. In simulations, the first power of the clusters' variances evens them enough to match
# it. The second gives a count that ignores all but negligible variances.
VARIANCE_POWERS = 0.75, 0.25
MAX_DEGREES = 1e6  # as good as infinite
# Normal scores of the scales' quantiles, between which their logs are interpolated to within 0.1%.
SCALE_GRID = np.linspace(ndtri(MIN_SCALE_PROBABILITY), 4, 40)
SCALE_NODE_COUNT = 400  # for the mean square of the scales


@dataclass(frozen=True)
class WorkingModel:
    """The variance of a cluster's weighted scores, relative to its information."""

    units: SamplingUnits
    weight: Array  # of each row in the likelihood
    dispersion: float
    correlation: float

    @classmethod
    def from_scores(
        cls, units: SamplingUnits, weight: Array, scores: Array, curvatures: Array
    ) -> WorkingModel:
        """Estimate it by moments, from each row's unweighted derivatives in one linear predictor."""
        squared_weight = weight if units.weights is None else weight * units.weights
        squares, independent = squared_weight @ scores**2, squared_weight @ curvatures
        shared = np.square(np.bincount(units.clusters, weight * np.sqrt(curvatures))).sum()
        if not (squares > 0 and independent > 0):
            return cls(units, weight, 1.0, 0.0)
        excess = np.square(units.compute_deviations(scores[:, None], weight)).sum() / squares - 1
        correlation = excess / max(shared / independent - 1, 1e-9)
        return cls(units, weight, float(squares / independent), float(np.clip(correlation, 0, 1)))

    def compute_variances(self, columns: Array) -> Array:
        """Return (cluster, column) variances at unit dispersion. `columns.T @ columns` is the information."""
        independent = self.units.sum_by_cluster(columns**2, self.units.weights)
        shared = self.units.sum_by_cluster(columns, np.sqrt(self.weight)) ** 2
        return (1 - self.correlation) * independent + self.correlation * shared


@dataclass(frozen=True)
class Leverage:
    """Arrays have an element for each column of `axes`, an orthonormal basis of whitened coordinates."""

    axes: Array
    variance_factors: Array  # they remove the bias
    degrees: Array
    missing_variances: Array  # the working model's, where the sandwich has none

    @classmethod
    def from_columns(cls, columns: Array, working: WorkingModel) -> Leverage:
        """`columns.T @ columns` is the whitened information: the identity, less the prior's part."""
        units, sizes = working.units, working.units.stratum_sizes
        strata = units.cluster_strata[units.clusters]
        changes = _multiply_by_information(columns, units.clusters)
        changes -= _multiply_by_information(columns, strata) / sizes[strata, None]
        changes *= units.variance_factors[strata, None]
        axes = np.linalg.eigh(columns.T @ changes)[1]
        variance_factors, degrees, missing = _measure_directions(columns @ axes, changes @ axes, working)
        if len(axes) > 1:
            # Draws cannot give every direction its own df: the means of two groups have half as many as their
            # difference. So the axes, which have the fewest, share their df with the columns.
            column_degrees = _measure_directions(columns, changes, working)[1]
            degrees = 2 / (1 / degrees + (1 / column_degrees) @ axes**2)
        return cls(axes, variance_factors, degrees, missing)

    @property
    def sd_factors(self) -> Array:
        """The sd of each t distribution, relative to the uncorrected standard error."""
        return np.sqrt(self.variance_factors * compute_t_variances(self.degrees))


def _measure_directions(columns: Array, changes: Array, working: WorkingModel) -> tuple[Array, Array, Array]:
    """Return the fields of `Leverage` for each column. `columns.T @ changes` is the loss of variance."""
    units, variances = working.units, working.compute_variances(columns)
    information, losses = units.sum_by_cluster(columns**2), units.sum_by_cluster(columns * changes)
    total, total_information = variances.sum(axis=0), information.sum(axis=0)
    # A cluster's residual shrinks with its own variance, and gains from the error of the estimate.
    remainders = variances - losses * (
        2 * variances / information.clip(1e-300) - total - 1 + total_information
    )
    has_rows = total > 1e-12
    bias = np.where(has_rows, 1 - remainders.sum(axis=0) / total.clip(1e-300), 0).clip(0)
    # The fitted coefficients use up a fraction of the df, spread over all the clusters that take part.
    counts, spread = (_count_effective_clusters(units, remainders.clip(0) ** x) for x in VARIANCE_POWERS)
    fraction = (losses.sum(axis=0) / total_information.clip(1e-300)).clip(0, MAX_BIAS)
    degrees = 1 / (1 / counts + fraction / (1 - fraction) / spread)
    is_estimable = has_rows & (bias < MAX_BIAS)
    degrees = np.where(is_estimable, degrees.clip(1, MAX_DEGREES), MAX_DEGREES)
    return (
        1 / (1 - bias * is_estimable),
        degrees,
        np.where(is_estimable, 0, total * max(working.dispersion, 1)),
    )


def _multiply_by_information(columns: Array, groups: Integers) -> Array:
    """Return each row of `columns` times the cross-product of the rows in its group."""
    sizes = np.bincount(groups)
    if len(sizes) == 1:
        return columns @ (columns.T @ columns)
    if sizes.max() == 1:
        return columns * np.einsum("rc,rc->r", columns, columns)[:, None]
    order, products = np.argsort(sizes[groups] * len(sizes) + groups, kind="stable"), np.empty(columns.shape)
    distinct_sizes, counts = np.unique(sizes[sizes > 0], return_counts=True)
    for size, rows in zip(distinct_sizes, np.split(order, np.cumsum(distinct_sizes * counts)), strict=False):
        batch = columns[rows].reshape(-1, size, columns.shape[1])  # all the groups of one size
        product = batch @ batch.mT @ batch if size < columns.shape[1] else batch @ (batch.mT @ batch)
        products[rows] = product.reshape(len(rows), -1)
    return products


def _count_effective_clusters(units: SamplingUnits, variances: Array) -> Array:
    """Return Satterthwaite's df for a stratified variance, from the (cluster, column) `variances`."""
    sizes, fractions = units.stratum_sizes[:, None], variances / np.maximum(variances.sum(axis=0), 1e-300)
    squares = (1 - 2 / sizes) * units.sum_by_stratum(fractions**2)
    squares += (units.sum_by_stratum(fractions) / sizes) ** 2
    return 1 / np.maximum(units.variance_factors**2 @ squares, 1 / MAX_DEGREES)


def _compute_scales(degrees: Array, count: int) -> Array:
    """Return (df, quantile) factors that turn a normal variable into a t variable, at `count` quantiles."""
    log_scales = np.log(degrees[:, None] / chdtri(degrees[:, None], ndtr(-SCALE_GRID))) / 2
    scores = ndtri((np.arange(count) + 0.5) / count)
    return np.exp([np.interp(scores, SCALE_GRID, each) for each in log_scales])


def compute_t_variances(degrees: Array) -> Array:
    """Return the variance of a t distribution with clipped scales, for each of `degrees`."""
    return np.mean(_compute_scales(degrees, SCALE_NODE_COUNT) ** 2, axis=1)


def draw_t_scales(degrees: Array, draw_count: int, rng: np.random.Generator) -> Array:
    """Return (draw, df) scales with a mean square of 1. The scales of one draw are at the same quantile."""
    scales = _compute_scales(degrees, draw_count).T
    return scales[rng.permutation(draw_count)] / np.sqrt(np.mean(scales**2, axis=0))
