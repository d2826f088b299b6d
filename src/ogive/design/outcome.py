"""Describe the outcome from the table and the `event` and `order` options."""

from collections.abc import Iterable, Set
from functools import partial

from ogive.design.levels import reject_false_factor
from ogive.design.scan import TableScan, summarise_outcome
from ogive.design.summary import MAX_OUTCOME_LEVELS, sort_labels
from ogive.errors import OgiveError
from ogive.families import Outcome
from ogive.formula.formula import Formula
from ogive.tables.cases import advise_on_words
from ogive.tables.columns import as_number, format_label, is_yes_or_no
from ogive.tables.table import match_level
from ogive.text import escape_controls, format_list, quote_value


def describe_outcome(
    formula: Formula, scan: TableScan, event: object, order: object
) -> tuple[Outcome, list[str]]:
    """Return the outcome's description and any notes on it."""
    expression = formula.outcome
    name, summary = expression.label, scan.summaries[summarise_outcome, expression]
    if not summary.is_finite and formula.left.interval_end is None:  # raises, naming the first -inf
        scan.cases.collect(partial(expression.evaluate_finite_numbers, states=scan.states))
    if summary.is_single_valued and formula.trials is None and not formula.offsets:
        scan.reject_constant_from_missing(expression)
    locate_value = partial(scan.locate_first_row, expression)
    values = summary.categories
    is_numeric = not summary.is_text or all(as_number(value) is not None for value in values)

    if order is not None:
        ranking = parse_level_order(order, values)
        ranked = set(ranking)
        if unranked := [value for value in values if value not in ranked]:
            raise OgiveError(
                f"{quote_value(name)} is {quote_value(unranked[0])} in {locate_value(unranked[0])}, which "
                "order= lacks."
            )
    elif summary.is_ordered:
        ranking = parse_level_order(list(summary.counts or ()), values)
    elif is_numeric:
        ranking = sort_labels(values)
    else:
        reject_false_factor(expression, summary, scan)
        # Non-numeric values come last, where a numeric family finds one for its error message.
        ranking = tuple(sorted(values, key=lambda value: as_number(value) is None))

    present, notes = set(values), []
    unused = [quote_value(level) for level in ranking if level not in present]
    if unused and values:
        notes.append(
            f"No row of {quote_value(name)} is {format_list(unused)}, so the model lacks that level."
        )
    has_levels = summary.counts is not None and (len(values) <= MAX_OUTCOME_LEVELS or not is_numeric)
    outcome = Outcome(
        name=name,
        source=escape_controls(expression.source),
        values=tuple(level for level in ranking if level in present) if has_levels else None,
        numeric=is_numeric,
        ordered=order is not None or summary.is_ordered or (is_numeric and name not in scan.lost_order),
        has_trials=formula.trials is not None,
        event=None if event is None else format_label(event),
        locate_value=locate_value,
        advice="" if is_numeric else advise_on_words(ranking[::-1]),
    )
    return outcome, notes


def parse_level_order(order: object, values: tuple[str, ...]) -> tuple[str, ...]:
    """Return the levels in `order`, lowest first, with yes and no spelt as in `values`."""
    if isinstance(order, Iterable) and not isinstance(order, str | Set):
        levels = [match_level(format_label(level), values) for level in order]
        if len(set(levels)) == len(levels):
            spelling = {value.casefold(): value for value in values} if is_yes_or_no(values) else {}
            return tuple(dict.fromkeys(spelling.get(level.casefold(), level) for level in levels))
    raise OgiveError("order= takes a list of the outcome's levels, each once, from lowest to highest.")
