"""The series and times of ar() and unstr()."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ogive.design.time_axis import TimeAxis
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.formula.expression import States, compute_group_labels
from ogive.formula.formula import Formula, list_variables
from ogive.formula.structures import StructureSpec
from ogive.formula.terms import format_term_label
from ogive.numerics import Integers
from ogive.structures.autoregression import Autoregression, LatentAutoregression
from ogive.structures.series import SeriesRows
from ogive.structures.unstructured import Unstructured
from ogive.tables.cases import Cases
from ogive.tables.columns import Labels, format_cell
from ogive.tables.incomplete import POOLING_ADVICE
from ogive.tables.table_list import find_differing_cells, split_tables
from ogive.text import quote_value
lazy from ogive.design.design import Design, match_group_labels

MAX_VISIT_COUNT = 20  # which have 190 correlations


@dataclass(frozen=True, kw_only=True)
class SeriesLabels(Labels):
    """The levels of a latent series. `new_levels` holds the series and times of the names that are new."""

    new_levels: SeriesRows


@dataclass(frozen=True)
class SeriesDesign:
    """One term, with its `state` from `learn_series`. `prefix` starts the names of its parameters."""

    spec: StructureSpec
    state: dict[str, Any]
    series_levels: tuple[str, ...]
    prefix: str = ""

    @cached_property
    def axis(self) -> TimeAxis:
        return TimeAxis(**self.state["axis"])

    @property
    def is_residual(self) -> bool:
        return self.state["is_residual"]

    @property
    def time_label(self) -> str:
        return self.spec.factors[-1].label

    @cached_property
    def covariance(self) -> Autoregression | Unstructured:
        if self.spec.kind == "unstr":
            return Unstructured(self.time_label, tuple(self.axis.levels), self.state["has_sds"])
        return Autoregression(self.spec.order, self.axis.is_regular, self.prefix)

    @property
    def scale_names(self) -> list[str]:
        """The names of its parameters, apart from the family's sigma."""
        if isinstance(covariance := self.covariance, Unstructured):
            return covariance.sd_names[1:] + covariance.correlation_names
        return [each.name for each in covariance.parameters]

    def check_options(self, has_horseshoe: bool, is_imputed: bool, has_design: bool) -> None:
        """Reject the options whose methods need independent rows, if this term correlates the residuals."""
        label = quote_value(self.spec.label)
        if has_design:
            raise OgiveError(
                f"A sampling design cannot have {label}, as a row then has no score of its own. Remove the "
                "term and name the series in clusters= (--clusters), which allows any correlation within one."
            )
        if is_imputed:
            raise OgiveError(
                f"impute= cannot have {label}. Rows that lack only the outcome need no imputation. "
                + POOLING_ADVICE
            )
        if has_horseshoe:
            raise OgiveError(
                f"The horseshoe cannot have the correlated residuals of {label}. Use ar() with latent=True, "
                "or a normal prior on the slopes."
            )

    def compute_series_labels(self, cases: Cases, states: States) -> Labels:
        if not self.spec.by:
            return Labels(np.zeros(len(cases), np.intp), ("",))
        return match_group_labels(self.spec.by, self.series_levels, cases, states)

    def compute_rows(self, cases: Cases, states: States, has_series: bool = True) -> SeriesRows:
        """A new series has a code beyond the fitted ones. Without `has_series`, each row is one."""
        columns = (cases.columns[name] for name in self.spec.factors[-1].variables)
        if any(isinstance(column, Labels) and column.names == ("",) for column in columns):
            # A typical row, whose text labels are blank.
            return SeriesRows(np.full(len(cases), -1), np.zeros(len(cases)))
        times = self.axis.compute_times(self.spec.factors[-1], cases, states)
        if has_series:
            return SeriesRows(self.compute_series_labels(cases, states).codes, times)
        return SeriesRows(np.full(len(times), -1), times)

    @cached_property
    def structure(self) -> LatentAutoregression:
        assert isinstance(self.covariance, Autoregression)
        items = SeriesRows(np.array(self.state["codes"], np.intp), np.array(self.state["times"], float))
        return LatentAutoregression.from_items(self.covariance, items, tuple(self.state["levels"]))

    def compute_labels(self, cases: Cases, states: States) -> SeriesLabels:
        """Return each row's level of the latent term."""
        rows, levels = self.compute_rows(cases, states), self.structure.labels
        codes = self.structure.series.find_items(rows)
        new = np.flatnonzero(codes < 0)
        _, first, inverse = np.unique(rows.keys[new], return_index=True, return_inverse=True)
        codes[new], new = len(levels) + inverse, new[first]
        names = _name_levels(self.spec, cases.select_rows(new), states)
        return SeriesLabels(codes, (*levels, *names), new_levels=rows.select_rows(new))


def _name_levels(spec: StructureSpec, cases: Cases, states: States) -> Sequence[str]:
    labels = compute_group_labels(spec.factors, cases, states)
    return [labels.names[code] for code in labels.codes.tolist()]


def can_correlate_residuals(family: Family) -> bool:
    """Whether every row has an observed normal residual, on the scale of the outcome or of its log."""
    return family.location_scale and not (
        family.heavy_tailed or family.has_log_location or any(family.limits)
    )


def learn_series(design: Design, family: Family, cases: Cases, spec: StructureSpec, is_main: bool) -> Design:
    """Return `design` with the state of `spec`. `is_main` is whether it is in the first formula."""
    is_residual = is_main and can_correlate_residuals(family) and not spec.is_latent
    time, states = spec.factors[-1], design.states
    series = SeriesDesign(spec, {}, design.get_series_levels(spec))
    codes = series.compute_series_labels(cases, states).codes
    if spec.kind == "unstr":
        axis = TimeAxis.from_levels(time, cases, states)
        _check_visits(spec, axis, is_residual)
        _check_unit_intercepts(spec, design.formula)
    else:
        axis = TimeAxis.from_cases(time, codes, cases, states, spec.step)
    has_sds = spec.kind == "unstr" and not family.predicted_parameters
    state = {"axis": asdict(axis), "is_residual": is_residual, "has_sds": has_sds}
    if not spec.is_latent:  # the check for repeated times applies to each table of a list
        cases = _select_first_table(spec, cases)
        codes = codes[: len(cases)]
    rows = SeriesRows(codes, axis.compute_times(time, cases, states))
    distinct = _find_distinct_times(replace(series, state=state), rows, cases, states)
    items = rows.select_rows(distinct)
    if np.diff(items.codes).all():
        raise OgiveError(
            f"{quote_value(spec.label)} needs a series with two or more times, but each has one. Check that "
            "gr= names the units that were measured repeatedly."
        )
    if spec.order > 1 and not axis.is_regular:
        raise OgiveError(
            f"With p above 1, {quote_value(spec.label)} needs times that are whole steps apart, but those of "
            f"{quote_value(time.label)} are irregular. Leave p= out, or number the times."
        )
    if not is_residual:
        levels = _name_levels(spec, cases.select_rows(distinct), states)
        state |= {"codes": items.codes.tolist(), "times": items.times.tolist(), "levels": levels}
        state["series_levels"] = series.series_levels  # a refit may drop some from the design's groups
    return replace(design, states=states | {spec.key: state})


def _select_first_table(spec: StructureSpec, cases: Cases) -> Cases:
    first, *others = tables = split_tables(cases)
    differing = find_differing_cells(tables) if others else {}
    if names := [name for name in list_variables(spec.factors) if name in differing]:
        raise OgiveError(
            f"{quote_value(spec.label)} needs the same series and times in every table of the list, but "
            f"{quote_value(names[0])} differs in {first.locate_row(int(np.argmax(differing[names[0]])))}."
        )
    return first


def _check_visits(spec: StructureSpec, axis: TimeAxis, is_residual: bool) -> None:
    visit, unit = spec.factors[-1].source, ":".join(factor.source for factor in spec.by)
    if not is_residual:
        raise OgiveError(
            f"{quote_value(spec.label)} correlates normal residuals, so it belongs in the first formula of a "
            "gaussian or lognormal model with no log link, censoring, truncation or se(). Elsewhere, write "
            f"ar({visit}, gr={unit}), or (0 + C({visit}) | {unit}) for correlated effects of the visits."
        )
    if len(axis.levels) > MAX_VISIT_COUNT:
        raise OgiveError(
            f"{quote_value(spec.label)} has {len(axis.levels):,} visits; the limit is {MAX_VISIT_COUNT}. "
            f"Give the scheduled visit in place of an exact time, or write ar({visit}, gr={unit})."
        )


def _check_unit_intercepts(spec: StructureSpec, formula: Formula) -> None:
    for group in formula.right_sides[""].groups:
        if () in group.terms and not (group.structure or group.is_absorbed) and set(group.by) == set(spec.by):
            raise OgiveError(
                f"{quote_value(spec.label)} allows any covariance between visits, including that of an "
                "intercept for each unit. Remove that group term."
            )


def _find_distinct_times(series: SeriesDesign, rows: SeriesRows, cases: Cases, states: States) -> Integers:
    """Return a row for each series and time, in order. Only an explicitly latent term may have several."""
    spec, order = series.spec, np.lexsort((rows.times, rows.codes))
    steps = np.diff(rows.keys[order], prepend=-1)
    is_repeat = (steps.real == 0) & (steps.imag < series.covariance.time_tolerance)
    if spec.is_latent or not (is_repeat.any() or (cases.weight > 1).any()):
        return order[~is_repeat]
    time, index = spec.factors[-1], int(np.argmax(is_repeat))
    row = int(order[index] if is_repeat.any() else np.argmax(cases.weight))
    value = format_cell(time.evaluate_column(cases, states), row)
    where = f"{cases.locate_row(order[index - 1])} and" if is_repeat.any() else "each of the repeats of"
    advice = "Correct the duplicate, or add to gr= what tells the series apart, as in gr=id:eye."
    if not spec.by:
        advice = f"If the table holds several series, name them, as in ar({time.source}, gr=id)."
    if spec.kind == "ar":
        advice += " If rows with one time should share an effect, add latent=True."
    within = f" within one {quote_value(format_term_label(spec.by))}" * bool(spec.by)
    raise OgiveError(
        f"A time is repeated in a series of {quote_value(spec.label)}: {quote_value(time.label)} is {value} "
        f"in {where} {cases.locate_row(row)}{within}. {advice}"
    )
