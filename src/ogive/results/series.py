"""Predictions within series: of correlated residuals, and of a latent autoregression at new times."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from ogive.design.design import Block
from ogive.design.imputed_columns import ImputedColumns
from ogive.design.series import SeriesDesign
from ogive.errors import OgiveError
from ogive.families import Distribution
from ogive.formula.formula import list_variables
from ogive.inference.runner import MAX_STORED_VALUES
from ogive.numerics import Array, Integers
from ogive.results.result import Result
from ogive.structures.autoregression import Autoregression
from ogive.structures.series import SeriesRows, SortedSeries, Windows
from ogive.structures.unstructured import Unstructured
from ogive.tables.incomplete import CompletedCases, find_incomplete_rows
from ogive.text import quote_value

MAX_STEP_ERROR = 0.1  # in steps: a time that is further from a whole step is not that step, rounded

type DistributionBuilder = Callable[[Block], Distribution]


def simulate_given_items(
    known: SortedSeries,
    targets: SeriesRows,
    values: Array,
    get_known: Callable[[Integers], Array],
    rng: np.random.Generator,
) -> Array:
    """Return joint (target, draw) values with unit variance, at distinct times that are not among `known`.

    An unconditional draw is corrected by regression, as in Wilson and others (2021), "Pathwise conditioning
    of Gaussian processes". `get_known` gives the (item, draw) values of items of `known`.
    """
    if len(targets.codes) * len(values) > MAX_STORED_VALUES / 4:
        raise OgiveError(
            f"{len(values):,} draws for {len(targets.codes):,} new times are beyond the limit of "
            f"{MAX_STORED_VALUES // 4:,} numbers. Pass fewer rows at a time."
        )
    windows = _build_windows(known, targets, has_later=True)
    codes, times = known.items.select_rows(windows.neighbours)
    items = SeriesRows(np.append(codes, targets.codes), np.append(times, targets.times))
    joint = Windows.from_items(known.covariance, items)
    simulated = joint.simulate_items(joint.compute_covariances(values), np.argsort(items.keys), rng)
    count = len(windows.neighbours)
    differences = get_known(windows.neighbours) - simulated[:count] if count else simulated[:0]
    return simulated[count:] + windows.predict_targets(windows.compute_covariances(values), differences)[0]


def _build_windows(known: SortedSeries, targets: SeriesRows, has_later: bool) -> Windows:
    windows = known.build_windows(targets, has_later)
    if isinstance(known.covariance, Autoregression) and known.covariance.order > 1:
        steps = windows.compute_distances(known.items, targets)
        if (np.abs(steps - np.rint(steps)) > MAX_STEP_ERROR).any():
            raise OgiveError(
                "With p above 1, ar() predicts only at whole steps from the fitted times of a series. Round "
                "the times, or give groups=False (--typical-group) for the curve without the series."
            )
    return windows


@dataclass(frozen=True)
class ResidualDraws:
    """The draws of a term that correlates the residuals. Without `known` rows, a row's are marginal."""

    series: SeriesDesign
    scales: Array  # (parameter, draw)
    known: tuple[Block, SortedSeries] | None = None
    has_later: bool = True  # whether a row is conditional on the later `known` rows, as well as the earlier
    lacks_data: bool = False  # whether the `known` rows are needed, but a saved fit does not have them
    simulated: Array | None = None  # the (row, draw) standardised residuals of one block
    outcomes: Array | None = None  # (known row, table), if a list of tables imputes some
    draw_indices: Integers | None = None  # as in `Predictor`

    def with_known_rows(self, result: Result, block: Block, has_later: bool) -> ResidualDraws:
        assert block.series is not None
        series, outcomes = SortedSeries(self.series.covariance, block.series), None
        design, family, cases = result.design, result.family, block.cases
        if isinstance(cases, CompletedCases) and len(
            find_incomplete_rows(cases, list_variables(design.formula.left.observed_expressions))
        ):  # each draw is conditional on its own table
            block = replace(
                block, imputed=ImputedColumns.from_cases(design, family, cases, has_outcome=False)
            )
            tables = map(cases.select_table, range(cases.imputations.table_count))
            outcomes = np.column_stack([design.add_outcome(block.response, x, family).value for x in tables])
        return replace(
            self, known=(replace(block, cases=None), series), has_later=has_later, outcomes=outcomes
        )

    def apply_visit_sds(self, distribution: Distribution, rows: SeriesRows | None) -> Distribution:
        """Rows with no visit get the root mean square of the visits' sds."""
        covariance = self.series.covariance
        if not (isinstance(covariance, Unstructured) and covariance.has_sds):
            return distribution
        sds = covariance.stack_sds(self.scales.T, distribution.auxiliary[0])
        sigma = sds[rows.times.astype(np.intp)] if rows else np.sqrt((sds**2).mean(axis=0))
        return replace(distribution, auxiliary=(sigma,))

    @property
    def correlations(self) -> Array:
        """The (draw, parameter) values that give a variance of 1."""
        values = self.scales.T.copy()
        if isinstance(covariance := self.series.covariance, Unstructured):
            values[:, : len(covariance.sd_names[1:])] = 1
        return values

    def condition_rows(
        self, marginal: Distribution, targets: SeriesRows, rows: slice, build_marginal: DistributionBuilder
    ) -> Distribution:
        """Return the distribution of `targets`, given the `known` rows at the other times of their series."""
        if self.simulated is not None:
            means, variances = self.simulated[rows], np.zeros(1)
        elif self.known:
            means, variances = self._predict_residuals(targets, build_marginal)
        else:
            self._require_data(targets)
            return marginal
        sigma = marginal.auxiliary[0]
        conditional_sigma = np.broadcast_to(sigma * np.sqrt(variances), means.shape)
        return replace(marginal, eta=marginal.eta + sigma * means, auxiliary=(conditional_sigma,))

    def _require_data(self, targets: SeriesRows) -> None:
        if self.lacks_data and np.isin(targets.codes, np.arange(len(self.series.series_levels))).any():
            raise OgiveError(
                f"Under {quote_value(self.series.spec.label)}, a prediction depends on the fitted rows of "
                "its series, which a saved fit does not hold. Use ogive.load(path, data=...) (--fitted), or "
                "groups=False (--typical-group) for a new series."
            )

    def _predict_residuals(
        self, targets: SeriesRows, build_marginal: DistributionBuilder
    ) -> tuple[Array, Array]:
        assert self.known is not None
        windows = _build_windows(self.known[1], targets, self.has_later)
        residuals = self._standardise_known(windows.neighbours, build_marginal)
        return windows.predict_targets(windows.compute_covariances(self.correlations), residuals)

    def _standardise_known(self, indices: Integers, build_marginal: DistributionBuilder) -> Array:
        if not (self.known and len(indices)):
            return self.scales[:0]
        distribution = build_marginal(self.known[0].select_rows(indices))
        y, imputed = distribution.response.value[:, None], self.known[0].imputed
        if imputed and self.outcomes is not None and self.draw_indices is not None:
            y = self.outcomes[indices][:, imputed.draw_tables.take(self.draw_indices, mode="wrap")]
        return (distribution.family.transform_outcome(y) - distribution.eta) / distribution.auxiliary[0]

    def simulate_rows(
        self, rows: SeriesRows, build_marginal: DistributionBuilder, rng: np.random.Generator
    ) -> ResidualDraws:
        """Draw the residuals of `rows` jointly, but those at `known` times each given all the others."""
        self._require_data(rows)
        rows = rows._replace(codes=np.where(rows.codes < 0, -1 - np.arange(len(rows.codes)), rows.codes))
        _, first, inverse = np.unique(rows.keys, return_index=True, return_inverse=True)
        targets = rows.select_rows(first)
        known = self.known[1] if self.known else SortedSeries(self.series.covariance, rows.select_rows([]))
        is_known, simulated = known.find_items(targets) >= 0, np.empty((len(first), self.scales.shape[1]))
        if is_known.any():
            means, variances = self._predict_residuals(targets.select_rows(is_known), build_marginal)
            simulated[is_known] = rng.normal(means, np.sqrt(variances))
        if not is_known.all():
            simulated[~is_known] = simulate_given_items(
                known,
                targets.select_rows(~is_known),
                self.correlations,
                lambda indices: self._standardise_known(indices, build_marginal),
                rng,
            )
        return replace(self, simulated=simulated[inverse])
