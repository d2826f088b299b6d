"""Predictions, with the uncertainty of the fitted curve and that of a new outcome."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd

from ogive import progress
from ogive.design.design import Block, Design
from ogive.design.group_means import GroupMeans
from ogive.design.imputed_columns import ImputedColumns
from ogive.errors import OgiveError, create_unknown_name_error, emit_warning
from ogive.families import Distribution
from ogive.families.kinds import CONTINUOUS
from ogive.formula.formula import list_variables
from ogive.inference.runner import MAX_STORED_VALUES
from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.absorbed import NEW_LEVEL_RULE, list_disconnected_notes
from ogive.results.clipping import list_clipping_notes
from ogive.results.design_based.wording import list_design_sentences
from ogive.results.estimand import Estimand, OutcomeChoice
from ogive.results.frames import NEW_GROUP_REMARK, add_caption
from ogive.results.group_scope import check_groups
from ogive.results.imputation import IMPUTED_GROUP_REMARK, IMPUTED_ROW_REMARK
from ogive.results.marginal import Marginal
from ogive.results.observed import ObservedMedian
from ogive.results.point_estimates import Estimates, format_median_note, get_tail_index
from ogive.results.predictor import Predictor
from ogive.results.quantities import MEAN, LinearPredictor, Quantity
from ogive.results.result import Result, check_seed
from ogive.results.settings import note_extrapolation
from ogive.tables import Table
from ogive.tables.cases import Cases
from ogive.tables.partitioned import PartitionedSource, open_data
from ogive.tables.table import fold_case
from ogive.text import format_count, format_list, quote_value
lazy from ogive.results.completion import complete_frame
lazy from ogive.results.matched_sets import add_case_counts, get_set_uses

SCALES = ("link", "mean", "outcome")


@dataclass(frozen=True)
class TablePredictor:
    """Computes predictions for tables. If `groups` is false, they are for a typical group."""

    design: Design
    predictor: Predictor
    interval: CredibleInterval
    groups: bool
    has_moments: bool = False  # whether the curve is known to have a posterior mean and sd
    group_means: GroupMeans = field(default_factory=lambda: GroupMeans((), {}))  # set by `open_new_data`
    quantity: Quantity = MEAN
    imputed: ImputedColumns | None = None  # of each row of the fitted table; set by `open_new_data`
    visit_variables: tuple[str, ...] = ()  # which select a row's sd under unstr(); set by `open_new_data`

    def __post_init__(self) -> None:
        check_groups(self.groups, allow_population=False)

    @property
    def variables(self) -> list[str]:
        inputs = list_variables(self.design.formula.list_inputs(self.groups))
        return self.group_means.list_columns(
            dict.fromkeys([*inputs, *self.visit_variables, *self.quantity.list_variables(self.design)])
        )

    @property
    def by_level(self) -> bool:
        """Whether each level of the outcome has a curve."""
        return self.predictor.family.kind.by_level and self.quantity is MEAN

    @property
    def columns(self) -> list[str]:
        family = self.predictor.family
        columns = (family.kind if self.by_level else CONTINUOUS).get_prediction_columns(family.levels)
        if self.interval.rope is None:
            return columns
        return columns + (
            [f"p_in_rope[{level}]" for level in family.levels] if self.by_level else ["p_in_rope"]
        )

    def read_columns(self, source: Any) -> Any:
        """Read the columns that predictions need, as a table or its partitions."""
        family, uses = self.predictor.family, self.design.get_uses(self.variables)
        if family.is_conditional:
            uses = get_set_uses(self.design, family, source) | uses
        return source.read(uses)

    def build_block(self, table: Table) -> tuple[Cases, Block]:
        cases = self.group_means.add_columns(Cases.from_table(table, self.variables))
        block = self.design.build_predictor_block(cases, self.predictor.family, self.groups)
        block = replace(block, imputed=self.imputed and self.imputed[cases.table_positions])
        if self.predictor.family.is_conditional:
            block = add_case_counts(self.design, self.predictor.family, block)
            cases = cases if block.cases is None else block.cases
        return cases, self.quantity.add_bounds(self.design, cases, block)

    def predict_table(self, table: Table) -> tuple[pd.DataFrame, list[str], list[str]]:
        """Return the predictions, notes on them, and sentences for the caption.

        If a row has no posterior mean, the table gains the column `median`.
        """
        cases, block = self.build_block(table)
        values = np.full((len(self.columns) + 1, len(table.index)), np.nan)
        if len(cases):
            merged, restored = block.merge_duplicates()
            values[:, cases.table_positions] = self.summarise_block(merged)[:, restored]
        predictions, notes = (
            pd.DataFrame(values[:-1].T, table.index, self.columns),
            list_prediction_notes(self.design, cases, block) + self.group_means.list_row_notes(cases),
        )
        notes += list_clipping_notes(self.predictor, block)
        remarks = [NEW_GROUP_REMARK] * self.predictor.has_new_groups(block)
        remarks += [IMPUTED_ROW_REMARK] * bool(self.imputed)
        remarks += [IMPUTED_GROUP_REMARK] * bool(self.imputed and block.groups)
        means, sds, medians = values[[0, 1, -1]][:, cases.table_positions]
        if len(rows := np.flatnonzero(np.isnan(means) | (np.isnan(sds) & (means == medians)))):
            names = [*map(cases.locate_row, rows[:5]), *rows[5:]]  # the rest are only counted
            predictions["median"] = values[-1]
            remarks.append(
                format_median_note("every row" if len(rows) == len(cases) else format_list(names, 5))
            )
            notes.append(remarks[-1])
        return predictions, notes, remarks

    @cached_property
    def _mean_predictor(self) -> Predictor:
        return self.predictor.integrate_new_groups()

    def build_marginal(self, block: Block, rows: slice) -> Marginal | None:
        """Return the distribution with new groups' effects integrated out, or None if `rows` have none."""
        covariance = self._mean_predictor.compute_covariance(block, rows)
        return (
            None
            if covariance is None
            else Marginal(self._mean_predictor.build_distribution(block, rows), covariance)
        )

    def summarise_block(self, block: Block) -> Array:
        """Return (column, row) summaries: those in `columns`, followed by the curve's median."""
        quantity, tail_index = self.quantity, get_tail_index(self.has_moments)

        def summarise_tile(distribution: Distribution, rows: slice) -> Array:
            marginal = self.build_marginal(block, rows)
            if self.by_level:
                curves = distribution.compute_curves()
                pairs = zip(marginal.compute_curves() if marginal else curves, curves, strict=True)
                by_level = ([means.mean(axis=1), *self.interval.compute_bounds(p)] for means, p in pairs)
                in_rope = (each for p in curves for each in self.interval.compute_rope_columns(p).values())
                return np.vstack([*by_level, *in_rope, np.zeros(len(distribution.eta))])
            curve = quantity.compute_mean(distribution)
            estimates = Estimates.from_draws(curve, self.interval, tail_index)
            if marginal:
                [expected] = quantity.combine_curves(marginal.compute_curves(quantity))
                expected = distribution.response.trials[:, None] * expected
                estimates = estimates.replace_mean(expected, tail_index)
                # With few groups, the expected outcome has no posterior mean, so its median is used.
                median = np.median(expected, axis=1)
                is_replaced = estimates.lacks_mean & marginal.has_variance & np.isfinite(median)
                median = np.where(is_replaced, median, estimates.median)
                estimates = estimates._replace(
                    mean=np.where(is_replaced, median, estimates.mean), median=median
                )
            mean, sd, median, lower, upper = estimates
            outcome_sd = np.sqrt(
                sd**2 * (1 - 1 / self.predictor.draw_count)
                + quantity.compute_variance(distribution).mean(axis=-1)
            )
            return np.array(
                [
                    mean,
                    sd,
                    lower,
                    upper,
                    outcome_sd,
                    *self.interval.compute_bounds_from_quantiles(
                        partial(quantity.compute_quantiles, distribution)
                    ),
                    *self.interval.compute_rope_columns(curve).values(),
                    median,
                ]
            )

        return np.hstack(self.predictor.map_tiles(block, summarise_tile))


def list_prediction_notes(
    design: Design, cases: Cases, block: Block, ignored_terms: Collection[int] = ()
) -> list[str]:
    """`ignored_terms` are the indices of the group terms whose labels do not affect the result."""
    notes = list(cases.table.notes)
    for name in list_variables(design.formula.factors):
        if design.profiles[name].low is not None:
            values = cases.to_numbers(cases.columns[name], name)
            notes += note_extrapolation(design, name, values, in_rows=True)
    if cases.incomplete_count:
        rows, missing_names = (
            format_count(cases.incomplete_count, "row"),
            format_list(map(quote_value, cases.missing_counts)),
        )
        notes.append(f"There is no prediction for {rows} with a missing value in {missing_names}.")
    for index, ((labels, _), grouping) in enumerate(zip(block.groups, design.groupings, strict=False)):
        new = np.unique(labels.codes[labels.codes >= len(grouping.levels)])
        if len(new) and index not in ignored_terms and not grouping.series:
            names = format_list((quote_value(labels.names[code]) for code in new), max_items=5)
            rule = (
                "A new group's effects are drawn from the population of groups, so its intervals are wider."
            )
            notes.append(
                f"The fit has not seen {quote_value(grouping.name)} {names}. "
                f"{NEW_LEVEL_RULE if grouping.is_absorbed else rule}"
            )
    return list(dict.fromkeys(notes + list_disconnected_notes(design, block)))


def compute_predictions(
    result: Result,
    new_data: Any,
    interval: CredibleInterval,
    groups: bool,
    outcome: OutcomeChoice = "modelled",
) -> Any:
    estimand = _choose_estimand(result, outcome)
    table_predictor = TablePredictor(
        result.design,
        Predictor.from_result(result).given_series(result),
        interval,
        groups,
        estimand.has_moments(result),
        quantity=estimand.quantity or MEAN,
    )
    source, table_predictor = open_new_data(result, new_data, table_predictor)
    scale, caption = estimand.heading, build_prediction_caption(result, estimand, interval, groups)
    if estimand.is_modelled_mean:  # a binomial's prediction is a count, where its average is a probability
        scale = result.format_template(result.family.kind.prediction_heading)
    progress.set_stage("Predicting")

    def predict_rows(rows: Table) -> pd.DataFrame:
        table, notes, remarks = table_predictor.predict_table(rows)
        if isinstance(source, PartitionedSource):  # all partitions must have the same columns
            table = table[table_predictor.columns]
        table.attrs["notes"] = notes
        emit_warning(notes)
        return add_caption(table, scale, " ".join([caption, *remarks]), interval)

    if isinstance(source, PartitionedSource):
        empty = add_caption(
            pd.DataFrame(columns=table_predictor.columns, dtype=float), scale, caption, interval
        )
        return source.build_lazy_frame(table_predictor.read_columns(source).map(predict_rows), empty)
    return predict_rows(table_predictor.read_columns(source))


def _choose_estimand(result: Result, outcome: OutcomeChoice) -> Estimand:
    if isinstance(outcome, str) and outcome == "link":
        raise OgiveError("For the linear predictor, use predict_draws(scale='link').")
    return Estimand.from_result(result, outcome=outcome)


def build_prediction_caption(
    result: Result, estimand: Estimand, interval: CredibleInterval, groups: bool
) -> str:
    subject, coverage = f"{estimand.name} of {estimand.subject}", interval.prefix
    if estimand.is_modelled_mean:
        subject = result.format_template(result.family.kind.prediction_label)
        subject += " (zeros included)" * bool(result.family.main_part_label)
    typical = " in a typical group" if result.design.groupings and not groups else ""
    if (series := result.design.residuals) and not result.record.prior_only:
        given = f"given the fitted rows of its series at other values of {result.labeller(series.time_label)}"
        typical += f", {given if groups else 'for a new series'}"
    design = "".join(f" {sentence}" for sentence in list_design_sentences(result))
    if estimand.by_level:
        return (
            f"p[level] is the {subject}{typical}, with the fitted curve's {coverage} "
            f"credible interval. The probabilities themselves are the uncertainty of a new outcome.{design}"
        ) + f" p_in_rope[level] is the probability that p[level] is {interval.describe_rope()}." * bool(
            interval.rope
        )
    column = "The column mean" if estimand.name == "median" else "mean"
    return (
        f"{column} is the {subject}{typical}. mean_lower to mean_upper is the fitted curve's {coverage} "
        f"credible interval; outcome_lower to outcome_upper is the {coverage} interval for one new outcome."
        f"{estimand.remark}{estimand.hint}{design}"
    ) + " The region of practical equivalence applies to the fitted curve." * bool(interval.rope)


def predict_draws(
    result: Result, new_data: Any, scale: str, groups: bool, seed: int, outcome: OutcomeChoice = "modelled"
) -> Array:
    has_scalars = not (result.family.kind.by_level or result.family.has_baseline_hazard)
    auxiliary_names = [each.name for each in result.family.auxiliary if has_scalars]
    if scale not in (*SCALES, *auxiliary_names):
        raise create_unknown_name_error("scale", scale, [*SCALES, *auxiliary_names])
    estimand = _choose_estimand(result, outcome)
    quantity = estimand.quantity or MEAN
    if quantity is not MEAN and outcome != "modelled" and scale not in ("mean", "outcome"):
        raise OgiveError(f"outcome= applies to the scales 'mean' and 'outcome', not {quote_value(scale)}.")
    if isinstance(quantity, ObservedMedian) and scale == "mean":
        emit_warning([estimand.remark.strip()])
    check_seed(seed)
    seed = result.derive_seed(seed)
    predictor, family = Predictor.from_result(result, seed), result.family
    table_predictor = TablePredictor(result.design, predictor, DEFAULT_INTERVAL, groups, quantity=quantity)
    source, table_predictor = open_new_data(result, new_data, table_predictor)
    if isinstance(source, PartitionedSource):
        raise OgiveError("predict_draws needs a table in memory. Use predict, or pass a part of the table.")
    table = table_predictor.read_columns(source)
    has_levels = {"mean": estimand.by_level, "link": family.shares_formula}.get(scale)
    by_level = (len(family.levels or family.causes),) if has_levels else ()
    if np.prod(shape := (predictor.draw_count, len(table.index), *by_level)) > MAX_STORED_VALUES:
        raise OgiveError(
            f"{predictor.draw_count:,} draws for {len(table.index):,} rows are beyond the limit of "
            f"{MAX_STORED_VALUES:,} numbers. Use predict, or pass fewer rows at a time."
        )
    cases, block = table_predictor.build_block(table)
    predictor = predictor.given_series(result) if scale in ("mean", "outcome") else predictor
    if scale == "outcome":
        predictor = predictor.simulate_residuals(block, np.random.default_rng(seed))
    draws, positions = np.full(shape, np.nan), cases.table_positions

    def fill_tile(distribution: Distribution, rows: slice) -> None:
        if scale == "outcome":
            values = quantity.simulate_outcomes(distribution, np.random.default_rng([seed, rows.start]))
        elif scale == "mean":
            values = (
                np.array(distribution.compute_curves()) if by_level else quantity.compute_mean(distribution)
            )
        elif scale == "link":
            curves = LinearPredictor().evaluate(distribution)
            values = np.array(curves) if by_level else curves[0]
        else:
            values = np.broadcast_to(
                distribution.auxiliary[auxiliary_names.index(scale)], distribution.eta.shape
            )
        draws[:, positions[rows]] = values.T

    predictor.map_tiles(block, fill_tile)
    emit_warning([] if scale == "link" else list_clipping_notes(predictor, block))
    emit_warning(
        list_prediction_notes(result.design, cases, block) + table_predictor.group_means.list_row_notes(cases)
    )
    return draws


def open_new_data(
    result: Result, new_data: Any, table_predictor: TablePredictor
) -> tuple[Any, TablePredictor]:
    """Return the new table (by default the fitted one), and `table_predictor` with its group means."""
    if new_data is None and isinstance(cases := result.data.cases, InMemoryPartition):
        new_data = cases.partition.table.frame  # a snapshot, unaffected by later changes to the user's table
        imputed = None
        if result.imputation:
            new_data, imputed = complete_frame(result, new_data)
        if weights := result.design.weights or (result.sampling_design and result.sampling_design.weights):
            rows = np.flatnonzero((new_data[weights] != 0).fillna(False))
            new_data, imputed = new_data.iloc[rows], imputed and imputed[rows]
        table_predictor = replace(table_predictor, imputed=imputed)
    source = open_data(new_data) if new_data is not None else result.data.source
    if source is None:
        raise OgiveError("Pass the rows to predict: this fit no longer has its table.")
    table_predictor = replace(table_predictor, group_means=GroupMeans.from_new_data(result.design, source))
    if (series := result.design.residuals) and series.state["has_sds"]:
        names = tuple(series.spec.factors[-1].variables)
        if set(map(fold_case, names)) <= set(map(fold_case, source.columns)):
            table_predictor = replace(table_predictor, visit_variables=names)
    for name in table_predictor.variables:
        if fold_case(name) not in map(fold_case, source.columns):
            raise OgiveError(
                "The new data lack a column that the model needs. "
                f"{create_unknown_name_error('column', name, source.columns)}"
            )
    emit_warning(table_predictor.group_means.notes)
    return source, table_predictor
