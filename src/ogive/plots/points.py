"""The data points of a curve plot, adjusted to its values of the other predictors."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ogive.checking.residuals import compute_normal_score, compute_randomised_tails
from ogive.design.without_outcome import DesignWithoutOutcome
from ogive.families import Distribution
from ogive.numerics import Array, Integers
from ogive.numerics.intervals import compute_wilson_bounds
from ogive.plots.binning import assign_quantile_bins
from ogive.plots.grid import Curve, CurveGrid, VariedValues
from ogive.results.averaging import build_typical_rows
from ogive.results.predictor import Predictor
from ogive.results.settings import update_moved_means
from ogive.results.shifting import shift_to_mean
from ogive.tables.cases import Cases
from ogive.tables.columns import OTHER, as_labels, format_label
from ogive.tables.incomplete import select_first_table

MAX_POINT_COUNT = 2000
MAX_EXCERPT_ROWS = 100_000  # rows read for the observed proportions, and to find the plotted groups
MAX_DESIGN_ENTRIES = 5_000_000  # entries in the design matrix of those rows
MAX_BIN_COUNT = 10
MIN_BIN_OBSERVATIONS = 20  # observations; a proportion's standard error is then at most about 0.1
ADJUSTMENT_DRAW_COUNT = 100


@dataclass(frozen=True)
class Points:
    """Rows are in random order, so any prefix is a random sample."""

    x: Array
    y: Array  # the outcome divided by its trials
    weight: Array  # observations per row: the frequency weight times the trials
    series: Integers
    observed: Array  # (row, curve): the outcome per trial, or an indicator of each level
    adjustment: Array  # (row, curve): the curve's value at x minus the row's fitted value
    censored: np.ndarray
    sentences: list[str]

    @classmethod
    def create_empty(cls, *sentences: str) -> Points:
        empty = np.empty(0)
        return cls(empty, empty, empty, np.empty(0, int), empty, empty, np.empty(0, bool), list(sentences))

    @classmethod
    def from_grid(cls, grid: CurveGrid, curves: list[list[Curve]]) -> Points:
        result, kind, levels = grid.result, grid.result.family.kind, grid.result.family.levels
        if result.fitted_data is None:
            return cls.create_empty("A saved fit holds no data to show.")
        if isinstance(result.design, DesignWithoutOutcome):
            return cls.create_empty()
        excerpt = select_first_table(result.data.sample_rows(MAX_EXCERPT_ROWS))
        row_indices = np.random.default_rng(0).permutation(np.flatnonzero(_find_plotted_rows(grid, excerpt)))
        # Only the binned proportions use more rows than are plotted.
        max_rows = (
            MAX_DESIGN_ENTRIES // len(result.design.all_columns) if kind.is_probability else MAX_POINT_COUNT
        )
        block = result.design.build_observed_block(excerpt.select_rows(row_indices[:max_rows]), result.family)
        assert block.cases is not None
        if not (has_trials := block.response.trials > 0).any():
            return cls.create_empty()
        cases, block = block.cases.select_rows(has_trials), block.select_rows(np.flatnonzero(has_trials))
        if result.is_meta_analysis:  # keep each study's effect in its deviation from the curve
            block = replace(block, groups=[], weight=block.weight / block.response.error**2)
        x = (_compute_codes(grid.x, cases) if grid.x.is_categorical else _read_numbers(grid.x, cases)).astype(
            float
        )
        series = _compute_codes(grid.by, cases) if grid.by else np.zeros(len(x), int)
        y, trials = block.response.value, block.response.trials
        observed = y[:, None] == np.arange(len(levels)) if kind.by_level else (y / trials)[:, None]

        adjustment, is_adjusted = np.zeros(observed.shape), _needs_adjustment(grid)
        if is_adjusted:
            target, predictor = (
                np.zeros(observed.shape),
                Predictor.from_result(result).thin_draws(ADJUSTMENT_DRAW_COUNT),
            )
            for k, series_curves in enumerate(curves):
                target[series == k] = np.transpose(
                    [np.interp(x[series == k], grid.x.positions, c.mean) for c in series_curves]
                )
            if kind.is_probability:
                fitted = predictor.map_tiles(
                    block, lambda distribution, _: np.mean(distribution.compute_curves(), axis=2).T
                )
                adjustment = target - np.vstack(fitted)
            if not levels:
                row_slice = slice(MAX_POINT_COUNT)
                distribution = (
                    predictor.average_draws().build_distribution(block, row_slice).with_outcome(y[row_slice])
                )
                typical = _substitute_typical_auxiliaries(
                    grid, predictor, cases.select_rows(row_slice), distribution
                )
                y = np.append(_adjust_outcomes(distribution, typical, target[row_slice]), y[MAX_POINT_COUNT:])

        point_count = len(y) if kind.by_level else min(len(y), MAX_POINT_COUNT)
        is_subsample = (
            point_count < len(y) or len(row_indices) > max_rows or len(excerpt) < result.data.row_count
        )
        sentences = [
            f"{'Proportions' if levels else 'Points'} are adjusted to match." if is_adjusted else "",
            "The data shown include one imputation of the missing values." if result.imputation else "",
            f"Points are a random sample of {point_count:,} of the {result.data.row_count:,} rows."
            if is_subsample
            else "",
        ]
        if (sampling := result.sampling_design) and sampling.weights is not None:  # Kish's effective count
            block = replace(block, weight=block.weight * block.weight.sum() / (block.weight @ block.weight))
        if sampling and sampling.clusters is not None and kind.is_probability:
            sentences.append("The intervals of the proportions ignore the clusters.")
        censored = block.response.censored
        return cls(x, y / trials, block.weight * trials, series, observed, adjustment, censored, sentences)

    def __len__(self) -> int:
        return len(self.x)

    def select_rows(self, rows: Any) -> Points:
        parts = self.x, self.y, self.weight, self.series, self.observed, self.adjustment
        x, y, weight, series, observed, adjustment = (part[rows] for part in parts)
        return Points(x, y, weight, series, observed, adjustment, self.censored[rows], self.sentences)

    def compute_binned_proportions(
        self, grid: CurveGrid, curves: list[Curve], k: int, z: float
    ) -> tuple[Array, Array, Array]:
        """Return each bin's mean x, adjusted proportion and Wilson interval at `z`, for `curves[k]`."""
        bin_count = int(np.clip(self.weight.sum() // MIN_BIN_OBSERVATIONS, 3, MAX_BIN_COUNT))
        bins = assign_quantile_bins(
            self.x,
            self.weight,
            *((len(self), 0) if grid.x.is_categorical else (bin_count, MIN_BIN_OBSERVATIONS)),
        )
        curve = partial(np.interp, xp=grid.x.positions, fp=curves[k].mean)
        n, parts = (
            np.bincount(bins, self.weight),
            (self.x, self.observed[:, k], self.adjustment[:, k], curve(self.x)),
        )
        x, proportion, shift, average = (np.bincount(bins, self.weight * part) / n for part in parts)
        # In a wide bin, the curve's average differs from its value at the mean x.
        if not grid.result.record.prior_only:
            shift += curve(x) - average
        bounds = compute_wilson_bounds(proportion, n, z)
        return x, np.clip(proportion + shift, 0, 1), np.clip(bounds + shift, 0, 1)


def _needs_adjustment(grid: CurveGrid) -> bool:
    """Return whether rows differ systematically from the curve. A prior-only fit is never adjusted."""
    result, trials = grid.result, grid.result.design.formula.trials
    fixed_names = set(grid.at) - grid.selected_group_columns - set(trials.variables if trials else ())
    has_unselected_groups = not (
        all(map(grid.is_selected, result.design.groupings)) or result.is_meta_analysis
    )
    has_numeric_by = grid.by is not None and not grid.by.is_categorical
    return (
        bool(grid.remaining_variables or fixed_names or has_unselected_groups or has_numeric_by)
        and not result.record.prior_only
    )


def _substitute_typical_auxiliaries(
    grid: CurveGrid, predictor: Predictor, cases: Cases, distribution: Distribution
) -> Distribution:
    """Substitute the auxiliary parameters of a typical row with the same `x` and `by`, as in the band."""
    if distribution.family.has_one_predictor:
        return distribution
    rows = build_typical_rows(grid.result.design, len(cases)).assign_values(grid.at)
    rows = replace(rows, columns=rows.columns | {name: cases.columns[name] for name in grid.varied_names})
    rows = update_moved_means(grid.result.design, rows, {*grid.at, *grid.varied_names})
    block = grid.result.design.build_predictor_block(rows, distribution.family, groups=False)
    return replace(distribution, auxiliary=predictor.average_draws().build_distribution(block).auxiliary)


def _adjust_outcomes(distribution: Distribution, typical: Distribution, mean: Array) -> Array:
    """Map each outcome to the same quantile of `typical`, with its mean per trial set to `mean`."""
    y, family = distribution.response.value, distribution.family
    if family.has_one_predictor and (family.has_linear_mean or family.has_log_location):
        return y + (mean - distribution.mean)[:, 0]
    if family.has_one_predictor and family.link.is_multiplicative and not family.kind.discrete:
        return y * (mean / distribution.mean)[:, 0]
    uniform, target = np.random.default_rng(0).random((len(y), 1)), shift_to_mean(typical, mean)
    below, above = compute_randomised_tails(distribution, uniform)
    if not family.kind.discrete:
        return family.compute_inverse_cdf(target, np.exp(below).clip(1e-15, 1 - 1e-15))[:, 0]
    score = compute_normal_score(below, above)
    # Bisect for the smallest count whose normal score is at least `score`. Almost none exceed 100 sds.
    low, high = (
        np.full(len(y), -1.0),
        np.ceil(target.mean + 100 * np.sqrt(target.compute_variance()))[:, 0] + y,
    )
    for _ in range(int(np.log2(np.fmin(high.max() + 1, 2.0**53))) + 1):
        middle = np.ceil((low + high) / 2)
        reached = (compute_normal_score(*target.with_outcome(middle).compute_log_tails()) >= score)[:, 0]
        low, high = np.where(reached, low, middle), np.where(reached, middle, high)
    return high


def _find_plotted_rows(grid: CurveGrid, cases: Cases) -> Array:
    """Return a mask of the rows in the plotted levels and groups, and within the range of x."""
    fixed = [
        VariedValues(name, [value], True)
        for name, value in grid.at.items()
        if name in grid.selected_group_columns
    ]
    masks = [
        _compute_codes(varied, cases) >= 0
        for varied in (grid.x, grid.by, *fixed)
        if varied and varied.is_categorical
    ]
    if not grid.x.is_categorical:
        x = _read_numbers(grid.x, cases)
        masks.append((x >= grid.x.values[0]) & (x <= grid.x.values[-1]))
    return np.logical_and.reduce(masks)


def _read_numbers(varied: VariedValues, cases: Cases) -> Array:
    return cases.to_numbers(cases.columns[varied.name], varied.name)


def _compute_codes(varied: VariedValues, cases: Cases) -> Integers:
    """Return each row's index in `varied.values`, or -1. A numeric variable takes the nearest value."""
    if not varied.is_categorical:
        return np.abs(_read_numbers(varied, cases)[:, None] - varied.positions).argmin(axis=1)
    column = cases.columns[varied.name] if isinstance(varied.values[0], str) else _read_numbers(varied, cases)
    plotted_labels = [format_label(x if isinstance(x, str) else float(x)) for x in varied.values]
    codes = as_labels(column).recode(plotted_labels, rest=OTHER).codes
    return np.where(codes < len(varied.values), codes, -1)
