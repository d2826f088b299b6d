"""Exception and warning types, and helpers that create them."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from difflib import get_close_matches

from ogive.text import format_list, quote_value

_collected_notes: ContextVar[list[str] | None] = ContextVar("collected", default=None)


class OgiveError(ValueError):
    """Something in the user's input is wrong. The message names the cause."""


class OgiveWarning(UserWarning):
    """Something that the user should know about a result that was computed."""


def create_unknown_name_error(kind: str, name: object, choices: Iterable[str]) -> OgiveError:
    """Return the error for a `name` that is not in `choices`. It lists them, and the closest match."""
    choices = list(choices)
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = get_close_matches(str(name).casefold(), choices_by_casefold, n=1, cutoff=0.6)
    hint = f" Did you mean {quote_value(choices_by_casefold[matches[0]])}?" if matches else ""
    return OgiveError(
        f"There is no {kind} {quote_value(name)}.{hint} Choose from: {format_list(choices, max_items=40)}."
    )


def create_unsupported_error(feature: str, user_input: object, suggestion: str = "") -> OgiveError:
    """Return the error for a `feature` of other packages, for which a spelling hint would mislead."""
    return OgiveError(
        f"ogive does not have {feature}, which {quote_value(user_input)} asks for. {suggestion}".strip()
    )


@contextmanager
def collect_notes() -> Iterator[list[str]]:
    """Make `emit_warning` append to the yielded list instead of warning. Other threads are not affected."""
    notes: list[str] = []
    token = _collected_notes.set(notes)
    try:
        yield notes
    finally:
        _collected_notes.reset(token)


def emit_warning(notes: Iterable[str]) -> None:
    """Emit `notes` as one `OgiveWarning`, attributed to the first stack frame outside ogive."""
    if (collected := _collected_notes.get()) is not None:
        collected.extend(notes)
    elif message := "\n".join(notes):
        stack_level, frame = 1, inspect.currentframe()
        while frame and frame.f_globals.get("__name__", "").partition(".")[0] in ("ogive", "contextlib"):
            stack_level, frame = stack_level + 1, frame.f_back
        warnings.warn(message, OgiveWarning, stacklevel=stack_level)
