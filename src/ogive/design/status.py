"""The status column of Surv() or cens(): the kind of censoring that each of its values denotes."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from ogive.formula.expression import Expression, States
from ogive.formula.left_side import CENSORING_CODES, LeftSide
from ogive.numerics import Integers
from ogive.tables.cases import Cases
from ogive.tables.columns import NUMERAL, is_boolean
from ogive.text import BINARY_LABEL_PAIRS, escape_controls, format_list

NONE, LEFT, RIGHT, INTERVAL = range(4)
_NO, _YES = zip(*BINARY_LABEL_PAIRS, strict=True)
_CENS_KINDS = {
    spelling: kind
    for kind, name, synonyms in [
        (NONE, "none", _NO),
        (LEFT, "left", ()),
        (RIGHT, "right", _YES),
        (INTERVAL, "interval", ()),
    ]
    for spelling in (name, str(CENSORING_CODES[name]), *synonyms)
}
_SURV_KINDS = dict.fromkeys(_NO, RIGHT) | dict.fromkeys(_YES, NONE)
_SURV_KINDS_FROM_ONE = {"1": RIGHT, "2": NONE}
_SURV_STATE_KEY = "Surv"
# Words in names and labels. They select advice and detect mistakes, and never determine the coding.
EVENT_PREFIXES = ("event", "dead", "death", "died", "deceased", "observed", "fail", "relaps", "recur")
MAX_CAUSE_COUNT = 8  # each has a copy of every coefficient and of the baseline hazard
MAX_SUGGESTED_EVENTS = 3  # a status seldom has more values
_CENSORED_PREFIXES = ("censor", "alive", "living", "surviv", "lost")
_NEGATION = re.compile(r"^(?:(?:did )?not?[ _-]|non[ _-]?|un(?=censor|observ))|[ _-]free$")


def get_status(left: LeftSide) -> Expression | None:
    return left.censoring or left.event


def learn_coding(left: LeftSide, levels: Sequence[str]) -> States:
    """Return the state that records R's coding of Surv(), in which 2 is the event if it occurs."""
    return {_SURV_STATE_KEY: {"event": 2}} if left.event and "2" in levels else {}


def is_coded_from_one(states: States) -> bool:
    return _SURV_STATE_KEY in states


def get_coding(left: LeftSide, states: States) -> Mapping[str, int]:
    """Return the kind of censoring for each valid status, in lower case."""
    if left.censoring:
        return _CENS_KINDS
    return _SURV_KINDS_FROM_ONE if is_coded_from_one(states) else _SURV_KINDS


def decode_levels(left: LeftSide, levels: Sequence[str]) -> list[int] | None:
    """Return the kind of each of the status column's levels, or None if any is invalid."""
    coding = get_coding(left, learn_coding(left, levels))
    kinds = [coding.get(level.casefold(), -1) for level in levels]
    return None if -1 in kinds else kinds


def compute_kinds(left: LeftSide, cases: Cases, states: States, levels: Sequence[str] = ()) -> Integers:
    """Return each row's kind. `levels` are those of the whole table, for the advice in an error."""
    status, coding = get_status(left), get_coding(left, states)
    assert status is not None
    labels = status.evaluate_labels(cases, states)
    kinds = np.array([coding.get(name.casefold(), -1) for name in labels.names], int)[labels.codes]
    if (is_invalid := kinds < 0).any():
        requirement = f"must be {format_list(coding, max_items=12)}".replace(" and ", " or ")
        cases.reject_rows(
            is_invalid, status.label, labels, requirement, _advise_on_event(left, levels or labels.names)
        )
    return kinds


def _format_comparison(left: LeftSide, operator: str, level: str) -> str:
    status = get_status(left)
    assert status is not None
    operand = f"({status.source})" if status.parts else status.source
    return escape_controls(f"{operand} {operator} {_format_literal(level)}")


def _format_literal(level: str) -> str:
    quote = "" if NUMERAL.fullmatch(level) or is_boolean(level) else "\"'"["'" not in level]
    return f"{quote}{level}{quote}"


def format_event_test(left: LeftSide, event_level: str) -> str:
    """Return Surv() or cens() as it is written when this status is the event and the others are censored."""
    if left.event:
        return f"Surv({escape_controls(left.outcome.source)}, {_format_comparison(left, '==', event_level)})"
    return f"cens({_format_comparison(left, '!=', event_level)})"


def format_left_censoring(left: LeftSide, level: str) -> str:
    """Return cens() as it is written when this status means left-censoring."""
    return f"cens(where({_format_comparison(left, '==', level)}, -1, 0))"


def contradicts_label(kind: int, label: str) -> bool:
    """Whether the value label suggests an event for a censored `kind`, or the reverse."""
    stem, negation_count = _NEGATION.subn("", label.casefold())
    if negation_count:  # such as 'no relapse' and 'not censored'
        return stem.startswith(_CENSORED_PREFIXES) != (kind == NONE)
    return stem.startswith(_CENSORED_PREFIXES if kind == NONE else EVENT_PREFIXES)


def confirms_label(kind: int, label: str) -> bool:
    """Whether the value label is a word that is known to mean this `kind`."""
    return contradicts_label(RIGHT if kind == NONE else NONE, label)


def _advise_on_event(left: LeftSide, levels: Sequence[str]) -> str:
    """Suggest the levels that name an event or, if there are none, all that do not name censoring."""
    events = [level for level in levels if confirms_label(NONE, level)]
    events = events or [x for x in levels if x != "0" and not confirms_label(RIGHT, x)] or list(levels)
    examples = " or ".join(format_event_test(left, level) for level in events[:MAX_SUGGESTED_EVENTS])
    advice = f" Say which value is the event, as in {examples}."
    if left.event and 2 < len(levels) <= MAX_CAUSE_COUNT + 1:
        censored = next((x for x in levels if x.casefold() in ("0", "none") or confirms_label(RIGHT, x)), "")
        value = _format_literal(censored) if censored else "<the value for censoring>"
        call = escape_controls(f"Surv({left.outcome.source}, {left.event.source}, censored={value})")
        advice += f" For competing risks, write {call} with family='cox'."
    if left.event and len(levels) > MAX_SUGGESTED_EVENTS and all(map(NUMERAL.fullmatch, levels)):
        return f"{advice} If it is the upper end of an interval, add type='interval2'."
    return advice
