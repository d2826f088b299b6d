"""Read the rows that a model is fitted to, with the special cases of a censored outcome."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ogive.design import status
from ogive.design.builder import DesignBuilder
from ogive.design.group_means import GroupMeans
from ogive.design.limits import find_uninformative_rows
from ogive.design.scan import TableScan, summarise_labels
from ogive.design.summary import ColumnSummary
from ogive.families import Family, get_family_class
from ogive.formula.expression import Expression, GroupMean, StatefulCall, States, Variable
from ogive.formula.formula import Formula
from ogive.formula.left_side import LeftSide
from ogive.results.data import FittedData
from ogive.results.design_based.reading import read_sample
from ogive.results.result import Result
from ogive.tables import Use
from ogive.tables.cases import Cases
from ogive.tables.partitioned import Data
from ogive.text import format_count, quote_value

type Reader = Callable[[Mapping[str, Use]], FittedData]


def read_model_rows(
    source: Data,
    formula: Formula,
    family_name: str | None,
    weights: str | None,
    complete: Sequence[str],
    uses: Mapping[str, Use],
) -> FittedData:
    """Return the complete rows, less the censored rows whose likelihood is 1 for all parameters.

    Those are dropped before the design is learnt, so they affect no transformation, level or default prior.
    """
    read, left = partial(FittedData.from_source, source, weights=weights, complete=complete), formula.left
    if (column := status.get_status(left)) is None:
        return read(uses)
    if any(isinstance(node, GroupMean) for root in left.observed_expressions for node in root.walk_nodes()):
        return read(uses)  # the outcome depends on which rows are kept
    family: type[Family] = get_family_class(family_name or "gaussian")
    if not family.has_tails():  # the error is raised when the family is adapted
        return read(uses)
    open_ended = {
        x: Use(uses[x].kind or "numbers", open_ended=True) for x in _find_open_ended_columns(formula)
    }
    data, levels = _read_status(read, {**uses, **open_ended}, formula, column)
    states = status.learn_coding(left, levels)
    for name in filter(open_ended.__contains__, left.outcome.variables):
        data = replace(data, cases=data.cases.map(partial(_resolve_blanks, name, left, states, levels)))
    if any(map(_is_stateful, left.observed_expressions)):
        states = DesignBuilder(formula, data.cases).scan.states

    def compute_mask(cases: Cases) -> np.ndarray:
        kinds = status.compute_kinds(left, cases, states, levels)
        return find_uninformative_rows(left, kinds, cases, states, family.get_support())

    if not (row_count := sum(data.cases.collect(lambda cases: int(compute_mask(cases).sum())))):
        return data
    note = (
        f"Left out {format_count(row_count, 'row')} whose censoring allows every value of "
        f"{quote_value(left.outcome.label)}, as at time 0. The likelihood of such a row is 1."
    )

    def drop_rows(cases: Cases) -> Cases:
        table = replace(cases.table, notes=(*cases.table.notes, note))
        return replace(cases.select_rows(~compute_mask(cases)), table=table)

    return replace(data, cases=data.cases.map(drop_rows))


def match_fitted_rows(
    result: Result, source: Data, uses: Mapping[str, Use]
) -> tuple[FittedData, Reader] | None:
    """Return the fitted rows of `source` and the function that read them, or None if it lacks those rows."""
    formula, weights, complete = result.design.formula, result.design.weights, result.record.complete
    readers: list[Callable[..., FittedData]] = [
        # A fit that was saved by an earlier release may have kept rows that `read_model_rows` drops.
        lambda source, uses: FittedData.from_source(source, uses, weights, complete),
        lambda source, uses: read_model_rows(source, formula, result.family.name, weights, complete, uses),
    ]

    def read_with_group_means(reader: Callable[..., FittedData], uses: Mapping[str, Use]) -> FittedData:
        read_table = partial(
            read_sample, partial(reader, uses=uses), design=result.sampling_design, validate=False
        )
        data = FittedData.from_tables(read_table, source)
        return replace(data, cases=GroupMeans.from_design(result.design).add_to_partitions(data.cases))

    for reader in readers[: 1 + result.family.limits.censored]:
        read = partial(read_with_group_means, reader)
        if (data := read(uses)).fingerprint.matches(result.fingerprint):
            return data, read
    return None


def _is_stateful(expression: Expression) -> bool:
    return any(isinstance(node, StatefulCall) for node in expression.walk_nodes())


def _count_roles(formula: Formula) -> Counter[str]:
    """Return the number of top-level expressions in which each column occurs."""
    return Counter(
        name
        for root in [*formula.left.observed_expressions, *formula.list_inputs()]
        for name in root.variables
    )


def _find_open_ended_columns(formula: Formula) -> list[str]:
    """Return the columns that give only the ends of intervals, in which a blank is an open end."""
    left, role_counts = formula.left, _count_roles(formula)
    if left.interval_end is None or left.censoring is None:
        return []
    # A blank outcome needs its row's kind of censoring, before any transformation is learnt.
    lower = () if _is_stateful(left.censoring) else left.outcome.variables
    return [name for name in (*lower, *left.interval_end.variables) if role_counts[name] == 1]


def _resolve_blanks(name: str, left: LeftSide, states: States, levels: Sequence[str], cases: Cases) -> Cases:
    """A blank in the outcome's column `name` is -inf in a row with an interval, and missing in any other."""
    is_blank = cases.table.columns[name].isna().to_numpy()[cases.table_positions]
    if not is_blank.any():
        return cases
    values = np.where(is_blank, -np.inf, cases.to_numbers(cases.columns[name], name))
    cases = replace(cases, columns=cases.columns | {name: values})
    is_missing = is_blank & (status.compute_kinds(left, cases, states, levels) != status.INTERVAL)
    if not (count := int(is_missing.sum())):
        return cases
    missing = cases.missing_counts | {name: count}
    return replace(
        cases.select_rows(~is_missing),
        missing_counts=missing,
        incomplete_count=cases.incomplete_count + count,
    )


def _read_status(
    read: Reader, uses: Mapping[str, Use], formula: Formula, column: Expression
) -> tuple[FittedData, Sequence[str]]:
    """Return the rows and the levels of their status.

    Stata and SPSS value labels take precedence if they are valid, as for 1 = yes and 2 = no. Otherwise the
    codes are used, unless they contradict the labels, as for 1 = dead and 2 = alive.
    """
    if _is_stateful(column):  # it is validated once it is learnt
        return read(uses), ()
    labelled = _summarise_status(data := read(uses), column)
    is_own_column = isinstance(column, Variable) and _count_roles(formula)[column.label] == 1
    if not (is_own_column and labelled.is_declared) or status.decode_levels(formula.left, labelled.levels):
        return data, labelled.levels
    codes = _summarise_status(coded := read({**uses, column.label: Use("numbers")}), column).levels
    # Both are in ascending order of the codes.
    kinds = status.decode_levels(formula.left, codes)
    if not kinds or len(kinds) != len(labelled.levels):
        return data, labelled.levels
    # Without a 0, the event is 2 in R's coding, but 1 in that of a questionnaire.
    is_certain = "0" in codes or any(map(status.confirms_label, kinds, labelled.levels, strict=True))
    if is_certain and not any(map(status.contradicts_label, kinds, labelled.levels, strict=True)):
        return coded, codes
    return data, labelled.levels


def _summarise_status(data: FittedData, column: Expression) -> ColumnSummary:
    scan = TableScan(data.cases, min_row_count=0)
    scan.compute_summaries([(summarise_labels, column)])
    return scan.summaries[summarise_labels, column]
