"""A stationary autoregression, observed at times that may have gaps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ogive.bijectors.constraints import Correlation, UnitInterval
from ogive.numerics import Array, Integers
from ogive.structures.base import Structure, StructureParameter
from ogive.structures.series import TIME_TOLERANCE, SeriesCovariance, SeriesRows, SortedSeries, Windows

INITIAL_CORRELATION = 0.5  # at zero, the likelihood is flat unless some times are one step apart
MIN_IRREGULAR_GAP = 1e-8  # in steps: a shorter gap is rounding error
LAG_DIGITS = 10  # so that rounding error does not make equal lags distinct


@dataclass(frozen=True)
class Autoregression(SeriesCovariance):
    """Its priors are on the partial autocorrelations, which are stationary wherever they lie in (-1, 1).

    Barndorff-Nielsen and Schou (1973), "On the parametrization of autoregressive models by partial
    autocorrelations". Unless the times are whole steps apart (`is_regular`), the order is 1 and the
    correlation is positive.
    """

    order: int
    is_regular: bool
    prefix: str = ""  # of its parameters' names
    invalidity = "do not give a stationary process"

    @cached_property
    def parameters(self) -> tuple[StructureParameter, ...]:
        constraint = Correlation() if self.is_regular else UnitInterval()
        return tuple(
            StructureParameter(
                f"{self.prefix}ar[{lag}]",
                f"{'Autocorrelation' if self.order == 1 else 'Autoregressive coefficient'} at lag {lag}",
                constraint,
                f"uniform({constraint.lower}, 1)",
                "ar",
                INITIAL_CORRELATION * (lag == 1),
                ", for the partial autocorrelation at its lag" * (self.order > 1),
            )
            for lag in range(1, self.order + 1)
        )

    @property
    def time_tolerance(self) -> float:
        return TIME_TOLERANCE if self.is_regular else MIN_IRREGULAR_GAP

    def report_values(self, partials: Array) -> Array:
        """Return the coefficients, by the Durbin-Levinson recursion."""
        coefficients = partials.copy()
        for k in range(1, self.order):
            coefficients[:, :k] -= partials[:, k, None] * coefficients[:, :k][:, ::-1]
        return coefficients

    def find_invalid_values(self, values: Array) -> np.ndarray:
        return np.abs(np.linalg.eigvals(_build_companion(values))).max(axis=1) >= 1

    def find_window_starts(self, is_first: np.ndarray, gaps: Array) -> Integers:
        """A run of `order` consecutive items makes the earlier ones irrelevant."""
        indices = np.arange(len(gaps))
        run_starts = np.maximum.accumulate(indices * (is_first | (gaps > 1.5)))
        candidates = indices - self.order + 1
        return np.maximum.accumulate(np.where(candidates >= run_starts, candidates, indices * is_first))

    def compute_pair_keys(self, first: Array, second: Array) -> Array:
        lags = np.abs(first - second)
        tolerance = 1 if self.order > 1 else 2 * TIME_TOLERANCE * self.is_regular
        return np.where(np.abs(lags - np.rint(lags)) < tolerance, np.rint(lags), lags.round(LAG_DIGITS))

    def compute_covariances(self, values: Array, sigma: Array, keys: Array) -> Array:
        if self.order > 1:
            return _compute_autocorrelations(values, keys.astype(np.int64)) * sigma**2
        # The cosine extends a negative correlation to lags that are not whole.
        signs = np.where(values[:, 0] < 0, np.cos(np.pi * keys)[:, None], 1)
        return np.abs(values[:, 0]) ** keys[:, None] * signs * sigma**2


def _build_companion(coefficients: Array) -> Array:
    """Return for each point the matrix that advances a row of consecutive autocorrelations by one lag."""
    companion = np.tile(np.eye(coefficients.shape[1], k=-1), (len(coefficients), 1, 1))
    companion[:, :, -1] = coefficients[:, ::-1]
    return companion


def _compute_autocorrelations(coefficients: Array, lags: Integers) -> Array:
    """Return the (lag, point) values. Repeated squaring of the companion matrix crosses long gaps."""
    order, by_order = coefficients.shape[1], [coefficients]
    while (current := by_order[0]).shape[1] > 1:
        partial = current[:, -1:]
        by_order.insert(0, (current[:, :-1] + partial * current[:, -2::-1]) / (1 - partial**2))
    first = np.ones(coefficients.shape)
    for lag in range(1, order):
        first[:, lag] = np.vecdot(by_order[lag - 1], first[:, :lag][:, ::-1])
    companion = _build_companion(coefficients)
    states = np.repeat(first[:, None], len(lags), axis=1)
    for bit in range(int(lags.max()).bit_length()):
        is_set = (lags >> bit) % 2 == 1
        states[:, is_set] = states[:, is_set] @ companion
        companion = companion @ companion
    return states[:, :, 0].T


@dataclass(frozen=True, eq=False)
class LatentAutoregression(Structure):
    """An effect for each series and time that was fitted."""

    process: Autoregression
    series: SortedSeries
    windows: Windows

    @classmethod
    def from_items(
        cls, process: Autoregression, items: SeriesRows, labels: tuple[str, ...]
    ) -> LatentAutoregression:
        series = SortedSeries(process, items)
        windows = series.build_windows(items, has_later=False)
        return cls(labels, windows.precision, process.parameters, process, series, windows)

    def compute_weights(self, values: Array) -> tuple[Array, Array]:
        return self.windows.compute_weights(self.windows.compute_covariances(values))

    def report_values(self, values: Array) -> Array:
        return self.process.report_values(values)
