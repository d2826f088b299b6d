"""The scale on which a column is modelled, and the features that it gives the regressions after it.

A cell's state is one number. Arrays of states are (chain, unit), and features are (chain, feature, unit).
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from ogive.errors import OgiveError
from ogive.families.links import LOG_MEAN
from ogive.numerics import Array, Integers
from ogive.tables.columns import MAX_CODE_COUNT, Column, Labels
from ogive.tables.incomplete import compute_sort_keys
from ogive.text import quote_value

MAX_UNORDERED_LEVELS = 30  # each has its own coefficients in the column's regression
MAX_BIN_COUNT, MIN_ROWS_PER_BIN = 20, 10  # of a numeric column that is modelled as ordered bins
MIN_POINT_MASS = 0.1  # the fraction of rows at one value, beyond which no density describes a column
MIN_LOG_LIKELIHOOD_GAIN = 2.0  # of a scale over the identity; chance seldom gives more


class Scale(NamedTuple):
    description: str
    forward: Callable[[Array], Array]
    inverse: Callable[[Array], Array]
    log_derivative: Callable[[Array], Array]


IDENTITY = Scale("normal", np.positive, np.positive, np.zeros_like)
LOG = Scale("lognormal", np.log, LOG_MEAN.apply_inverse, lambda x: -np.log(x))
LOGIT = Scale("logit-normal", logit, expit, lambda x: -np.log(x * (1 - x)))


def standardise_values(values: Array) -> Array:
    return (values - values.mean()) / (values.std() or 1)


def build_dummies(codes: Integers) -> Array:
    """Return the (level, row) centred indicators of all but the commonest level."""
    counts = np.bincount(codes)
    levels = np.argsort(-counts, kind="stable")[1 : min(np.count_nonzero(counts), MAX_UNORDERED_LEVELS)]
    return (codes == levels[:, None]) - counts[levels, None] / len(codes)


@dataclass(frozen=True)
class ContinuousEncoding:
    """A state is the standardised value on `scale`."""

    scale: Scale
    moments: tuple[float, float]  # the mean and sd on `scale`
    raw_moments: tuple[float, float]

    @classmethod
    def from_values(cls, observed: Array, covariates: Array, must_be_positive: bool) -> ContinuousEncoding:
        """Choose the scale by the likelihood of a regression on the (unit, feature) `covariates`."""

        def compute_log_likelihood(scale: Scale) -> float:
            values = scale.forward(observed)
            basis = covariates if len(values) > 2 * covariates.shape[1] else covariates[:, :1]
            residuals = values - basis @ np.linalg.lstsq(basis, values)[0]
            margin = MIN_LOG_LIKELIHOOD_GAIN * (scale is IDENTITY)
            return float(
                scale.log_derivative(observed).sum() - len(values) * np.log(residuals.std()) + margin
            )

        is_positive = bool(observed.min() > 0)
        scales = [IDENTITY] * (not (is_positive and must_be_positive)) + [LOG] * is_positive
        scales += [LOGIT] * bool(is_positive and observed.max() < 1)
        scale = max(scales, key=compute_log_likelihood)
        values = scale.forward(observed)
        return cls(scale, (values.mean(), values.std()), (observed.mean(), observed.std()))

    @property
    def description(self) -> str:
        return self.scale.description

    def to_states(self, column: Column) -> Array:
        return (self.scale.forward(np.asarray(column)) - self.moments[0]) / self.moments[1]

    def to_column(self, states: Array) -> Array:
        return self.scale.inverse(self.moments[0] + self.moments[1] * states)

    def compute_features(self, states: Array) -> Array:
        """Another column may be linear in this one either on its scale or as it is."""
        if self.scale is IDENTITY:
            return states[:, None]
        return np.stack(
            [states, (self.to_column(states) - self.raw_moments[0]) / self.raw_moments[1]], axis=1
        )


@dataclass(frozen=True)
class DiscreteEncoding:
    """A state's integer part is its level. The fraction selects one of the level's observed cells."""

    donors: (
        Column  # in ascending order: one cell for each level, or all the observed cells if levels are bins
    )
    bounds: Integers  # the first donor of each level, and then the donor count
    features: Array  # (feature, donor)
    is_ordered: bool

    @classmethod
    def from_values(cls, name: str, observed: Column) -> DiscreteEncoding:
        keys = compute_sort_keys(observed)
        order = np.argsort(keys, kind="stable")
        _, starts, codes, counts = np.unique(keys[order], True, True, True)
        is_ordered = len(starts) == 2 or not isinstance(observed, Labels) or observed.ordered
        if not is_ordered and len(starts) > MAX_UNORDERED_LEVELS:
            raise OgiveError(
                f"{quote_value(name)} has {len(starts):,} unordered levels; the limit for impute= is "
                f"{MAX_UNORDERED_LEVELS}. Merge some levels, or make the missing values a level of their own."
            )
        has_dummies = isinstance(observed, Labels) and len(starts) <= MAX_UNORDERED_LEVELS
        features = build_dummies(codes) if has_dummies else standardise_values(keys[order])[None]
        if not is_ordered or len(starts) <= MAX_CODE_COUNT:
            return cls(observed[order[starts]], np.arange(len(starts) + 1), features[:, starts], is_ordered)
        bin_count = np.clip(len(keys) // MIN_ROWS_PER_BIN, 3, MAX_BIN_COUNT)
        first_values = np.unique((starts + counts / 2) * bin_count // len(keys), return_index=True)[1]
        return cls(observed[order], np.append(starts[first_values], len(keys)), features, is_ordered)

    @property
    def level_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def description(self) -> str:
        return "logistic" if self.level_count == 2 else "ordinal" if self.is_ordered else "categorical"

    def to_states(self, column: Column) -> Array:
        """`column` has the levels of the donors."""
        donors = np.searchsorted(compute_sort_keys(self.donors), compute_sort_keys(column))
        levels = np.searchsorted(self.bounds, donors, "right") - 1
        return np.asarray(levels + (donors + 0.5 - self.bounds[levels]) / np.diff(self.bounds)[levels])

    def _find_donors(self, states: Array) -> Integers:
        levels = states.astype(np.intp)
        if self.bounds[-1] == self.level_count:
            return levels
        return self.bounds[levels] + ((states - levels) * np.diff(self.bounds)[levels]).astype(np.intp)

    def to_column(self, states: Array) -> Column:
        return self.donors[self._find_donors(states)]

    def compute_features(self, states: Array) -> Array:
        return self.features.take(self._find_donors(states), axis=1).swapaxes(0, 1)


type Encoding = ContinuousEncoding | DiscreteEncoding


def choose_encoding(name: str, observed: Column, covariates: Array, must_be_positive: bool) -> Encoding:
    """A column with few values, a point mass or a floor at zero keeps to its observed values."""
    values, counts = np.unique(compute_sort_keys(observed), return_counts=True)
    if len(values) < 2:
        raise OgiveError(f"{quote_value(name)} has one observed value, so impute= cannot model it.")
    if not np.isfinite(values).all():
        raise OgiveError(f"{quote_value(name)} has an infinite value, so impute= cannot model it.")
    has_few_values = len(values) == 2 or len(values) <= min(MAX_CODE_COUNT, counts.sum() / 2)
    has_point_mass = counts.max() >= max(MIN_POINT_MASS * counts.sum(), MIN_ROWS_PER_BIN)
    has_floor = values[0] == 0 and counts[0] > 1
    if isinstance(observed, Labels) or has_few_values or has_point_mass or has_floor:
        return DiscreteEncoding.from_values(name, observed)
    return ContinuousEncoding.from_values(observed, covariates, must_be_positive)
