"""Learn how a table codes its censoring, and detect a reversed coding."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain

import numpy as np

from ogive.design import status
from ogive.design.levels import reject_duplicate_levels
from ogive.design.limits import compute_intervals
from ogive.design.scan import TableScan, summarise_labels
from ogive.design.status import INTERVAL, LEFT, MAX_CAUSE_COUNT, NONE, RIGHT
from ogive.errors import OgiveError
from ogive.formula.expression import Expression, States, Variable
from ogive.formula.left_side import LeftSide
from ogive.numerics import Array
from ogive.tables.cases import Cases
from ogive.text import format_count, quote_value

MIN_TIED_EVENTS = 5  # at the largest value; fewer can tie by chance
MAX_TIE_PROBABILITY = 0.01  # that every row at the largest value is an event, if the coding is correct


def learn_censoring(left: LeftSide, scan: TableScan) -> list[str]:
    """Record the coding in `scan.states`, and return a note if it appears to be reversed."""
    if (column := status.get_status(left)) is None:
        return []
    levels = scan.summaries[summarise_labels, column].levels
    scan.states |= status.learn_coding(left, levels)
    parts = scan.cases.collect(partial(_count_kinds, left, scan.states, levels))
    counts, largest = np.sum([part[0] for part in parts], axis=0), max(part[1] for part in parts)
    ties = np.sum([tie_counts for _, maximum, tie_counts, _ in parts if maximum == largest], axis=0)
    meaning = (
        f"In Surv(), {quote_value(column.label)} marks the events"
        if left.event
        else f"In cens(), {quote_value(column.label)} marks the censored rows"
    )
    can_be_reversed = bool(column.variables) and left.interval_end is None
    if max(counts[LEFT], counts[RIGHT]) == counts.sum():
        question = f" {meaning}: is it reversed?" * can_be_reversed
        raise OgiveError(f"Every row is censored on the same side, so nothing limits the estimate.{question}")
    coding = status.get_coding(left, scan.states)
    levels_by_kind = {coding[level.casefold()]: level for level in levels}
    if left.cause and not counts[RIGHT]:
        return [
            f"No row is censored, so every value of {quote_value(left.cause.label)} is a cause of events."
        ]
    if levels_by_kind.keys() != {NONE, RIGHT} or left.cause:
        return []
    if left.censoring and levels_by_kind[RIGHT].casefold() != "right":
        _reject_right_censored_floor(left, levels_by_kind[RIGHT], counts[RIGHT], [part[3] for part in parts])
    reversed_form = status.format_event_test(left, levels_by_kind[RIGHT])
    # The end of a study censors all remaining rows at one time, so many events at that time are improbable.
    is_improbable = ties[NONE] * math.log(counts[NONE] / counts.sum()) < math.log(MAX_TIE_PROBABILITY)
    if ties[NONE] >= MIN_TIED_EVENTS and not ties[RIGHT] and is_improbable:
        reason = (
            f"all {format_count(ties[NONE], 'row')} at the largest {quote_value(left.outcome.label)} count "
            "as uncensored"
        )
        if ties[NONE] == counts[NONE]:
            raise OgiveError(
                f"The censoring looks reversed. {meaning}, but {reason}, and no others do. To reverse it, "
                f"write {reversed_form}."
            )
    elif _has_opposite_name(left, column):
        reason = "its name suggests the opposite"
    else:
        return []
    return [
        f"The censoring may be reversed. {meaning}, but {reason}. As it is read, {counts[RIGHT]:,.0f} of "
        f"{counts.sum():,.0f} rows are censored. If that is wrong, write {reversed_form}."
    ]


def find_causes(left: LeftSide, scan: TableScan) -> tuple[str, ...]:
    """Return the levels of the cause in Surv() that are events, if there are several."""
    if (cause := left.cause) is None:
        return ()
    states = scan.states

    def list_event_levels(cases: Cases) -> list[str]:
        labels = cause.evaluate_labels(cases, states)
        is_event = status.compute_kinds(left, cases, states) == NONE
        return [labels.names[code] for code in np.unique(labels.codes[is_event])]

    present = set(chain(*scan.cases.collect(list_event_levels)))
    causes = tuple(level for level in scan.summaries[summarise_labels, cause].categories if level in present)
    reject_duplicate_levels(cause, causes, scan)
    if level := next(
        (x for x in causes if x.casefold() == "none" or x.casefold().startswith("censor")), None
    ):
        raise OgiveError(
            f"{quote_value(level)} in {quote_value(cause.label)} would be a cause of events. If it marks the "
            f"censored rows, write censored={quote_value(level)}."
        )
    if len(causes) > MAX_CAUSE_COUNT:
        raise OgiveError(
            f"{quote_value(cause.label)} has {len(causes):,} causes of events; the limit is "
            f"{MAX_CAUSE_COUNT}. Merge the rarer ones."
        )
    return causes if causes[1:] else ()


def _reject_right_censored_floor(
    left: LeftSide, level: str, censored_count: float, extremes: Sequence[Array]
) -> None:
    """`extremes` holds each partition's least uncensored outcome, and its least and greatest censored one."""
    uncensored, lowest, highest = np.transpose(extremes)
    if censored_count >= MIN_TIED_EVENTS and lowest.min() == highest.max() < uncensored.min():
        raise OgiveError(
            f"In cens(), {quote_value(level)} marks right-censoring, but all {censored_count:,.0f} such rows "
            f"are at the smallest {quote_value(left.outcome.label)}. For a floor, as in a Tobit model, write "
            f"{status.format_left_censoring(left, level)}. If they are right-censored, code them as 'right' "
            "and the others as 'none'."
        )


def list_transformation_notes(left: LeftSide, scan: TableScan) -> list[str]:
    """Return notes on censoring that may describe a variable, though it applies to its transformation."""
    outcome, end = left.outcome, left.interval_end
    if not (status.get_status(left) and outcome.parts and len(outcome.variables) == 1):
        return []
    [name] = outcome.variables
    if isinstance(end, Variable):
        return [
            f"{quote_value(end.label)} must be on the scale of {quote_value(outcome.label)}. If not, "
            "transform it too."
        ]

    def compute_trend(cases: Cases) -> float:
        x, y = cases.to_numbers(cases.columns[name], name), outcome.evaluate_numbers(cases, scan.states)
        return float(np.sign(y[x.argmax()] - y[x.argmin()])) if len(x) else 0

    if end is not None or not sum(scan.cases.collect(compute_trend)) < 0:
        return []
    return [
        f"{quote_value(outcome.label)} falls as {quote_value(name)} rises, and the censoring applies to the "
        f"former. If the status describes {quote_value(name)}, swap left and right in a column for cens()."
    ]


def _has_opposite_name(left: LeftSide, column: Expression) -> bool:
    prefixes = ("censor",) if left.event else ("status", *status.EVENT_PREFIXES)
    return not column.parts and column.label.casefold().startswith(prefixes)


def _count_kinds(
    left: LeftSide, states: States, levels: Sequence[str], cases: Cases
) -> tuple[np.ndarray, float, np.ndarray, Array]:
    """Return the row count of each kind, the largest outcome, the count of each kind at that outcome, and the
    extremes for `_reject_right_censored_floor`."""
    kinds, y = status.compute_kinds(left, cases, states, levels), left.outcome.evaluate_numbers(cases, states)
    lower, upper = compute_intervals(left, y, kinds, cases, states)
    kinds = np.select([upper == np.inf, lower == -np.inf, lower < upper], [RIGHT, LEFT, INTERVAL], NONE)
    maximum = y.max(initial=-np.inf)
    uncensored, censored = y[kinds == NONE], y[kinds == RIGHT]
    extremes = [uncensored.min(initial=np.inf), censored.min(initial=np.inf), censored.max(initial=-np.inf)]
    return (
        np.bincount(kinds, cases.weight, 4),
        maximum,
        np.bincount(kinds, cases.weight * (y == maximum), 4),
        np.array(extremes),
    )
