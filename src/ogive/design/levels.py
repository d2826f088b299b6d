"""Decide whether a text column is a factor, and validate its levels."""

import re
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NoReturn
from unicodedata import normalize

from ogive.design.scan import TableScan
from ogive.design.summary import ColumnSummary
from ogive.errors import OgiveError
from ogive.formula.expression import Expression
from ogive.tables.cases import advise_on_words
from ogive.tables.columns import MAX_CODE_COUNT, NUMERAL, fold_label
from ogive.tables.dates import parse_hours
from ogive.tables.numbers import parse_number
from ogive.text import BOOLEANS_BY_TEXT, escape_controls, format_list, quote_value

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_DATE = re.compile(
    rf"(\d{{4}}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3\d\d(\d\d)?|(19|20)\d\d-(0\d|1[012])"
    rf"|\d\d?\.?[- ]?{_MONTH}[- ,]*\d\d(\d\d)?|{_MONTH}[- ](\d\d?,? )?\d\d(\d\d)?)([ T]|$)",
    re.IGNORECASE,
)
_UNUSUAL_SPACE = re.compile(r"[^\S ]|[\u00ad\u200b-\u200f\u2060\ufeff]")
_IGNORED_CHARACTERS = re.compile(r"\s|[.,;]+$|^0+(?=\d+$)")  # spaces, a stop at the end, and leading zeros
_SAMPLE_SIZE = 200  # levels sampled to detect dates and times
_MAX_INVALID_FRACTION = 0.02  # of rows: words this rare among numbers are errors
_PADDED_CODE = re.compile(r"0\d+")  # a postcode such as 02134


def is_numeric_column(summary: ColumnSummary) -> bool:
    """Whether a column is numeric, even if it is stored as text."""
    if not summary.is_text or summary.is_declared:
        return not summary.is_text
    if {level.lower() for level in summary.levels} == BOOLEANS_BY_TEXT.keys():
        return True
    if not all(map(NUMERAL.fullmatch, summary.levels)) or any(map(_PADDED_CODE.fullmatch, summary.levels)):
        return False
    return summary.is_mixed or len(summary.levels) > MAX_CODE_COUNT


def reject_false_factor(expression: Expression, summary: ColumnSummary, scan: TableScan) -> None:
    """Reject dates, times, mistyped numbers and duplicate levels, unless the column is declared a factor."""
    if summary.is_declared:
        return
    name, source = quote_value(expression.label), escape_controls(expression.source)
    words = [label for label in summary.levels if not NUMERAL.fullmatch(label)]
    dates = [word for word in words[:_SAMPLE_SIZE] if _DATE.match(word)]
    if len(dates) > 0.8 * len(words[:_SAMPLE_SIZE]):
        raise OgiveError(
            f"{name} holds dates, such as {quote_value(dates[0])} in "
            f"{scan.locate_first_row(expression, dates[0])}. Write days({source}) for a trend, "
            f"C(month({source})) for a season, or C({source}) for a level per value."
        )
    if times := _find_times(words):
        raise OgiveError(
            f"{name} holds durations or times of day, such as {quote_value(times[0])} in "
            f"{scan.locate_first_row(expression, times[0])}. Write hours({source}) for a number, or "
            f"C({source}) for a level per value. With one colon, hours() reads hours and minutes."
        )
    if words and _are_invalid_numbers(words, summary):
        advice = advise_on_words(words) or (
            " Correct it or leave it empty; in ogive.read, missing=[...] (--missing) names the words for a "
            "missing value."
        )
        raise OgiveError(
            f"{name} holds numbers, but {quote_value(words[0])} in "
            f"{scan.locate_first_row(expression, words[0])} is not a plain one.{advice} If the values are "
            f"categories, write C({source})."
        )
    reject_duplicate_levels(expression, summary.categories, scan)


def _find_times(words: Sequence[str]) -> list[str]:
    """Return the first `words` that are durations or times of day, if nearly all are."""
    times = [word for word in words[:_SAMPLE_SIZE] if parse_hours(word) is not None]
    is_dilution = all(re.fullmatch(r"1:\d\d", time) for time in times)  # such as 1:10 and 1:20
    is_treatment = len(words) <= MAX_CODE_COUNT and all(
        time.endswith(("day", "days")) for time in times
    )  # such as '7 days'
    return [] if is_dilution or is_treatment or len(times) <= 0.8 * len(words[:_SAMPLE_SIZE]) else times


def _are_invalid_numbers(words: Sequence[str], summary: ColumnSummary) -> bool:
    """Whether the other levels are measurements, among which these words are mistakes."""
    counts = summary.counts or {}
    numeral_count = len(summary.levels) - len(words)
    formatted_count = sum(
        1 for word in words if parse_number(word.lstrip("<>=≤≥ "))
    )  # such as $1,200 or <0.1
    if numeral_count + formatted_count > max(MAX_CODE_COUNT, len(words) - formatted_count):
        return True
    are_rare = sum(counts[word] for word in words) <= max(1, _MAX_INVALID_FRACTION * sum(counts.values()))
    are_codes = all(any(map(str.isdigit, word)) for word in words)  # such as 3+
    return numeral_count > 1 and are_rare and not are_codes


def _find_duplicate_levels(levels: Iterable[str], key: Callable[[str], str]) -> list[list[str]]:
    spellings: dict[str, list[str]] = {}
    for level in levels:
        spellings.setdefault(key(level), []).append(level)
    return [variants for variants in spellings.values() if len(variants) > 1]


def _format_duplicate_levels(duplicates: Iterable[list[str]]) -> str:
    """Format the levels with unusual or invisible spaces escaped, as they would otherwise look equal."""
    descriptions = (" / ".join(map(quote_value, variants[:4])) for variants in duplicates)
    return format_list(
        (_UNUSUAL_SPACE.sub(lambda space: ascii(space[0])[1:-1], text) for text in descriptions), max_items=4
    )


def list_similar_level_notes(
    name: str, levels: Iterable[str], relevant_levels: Collection[str] = ()
) -> list[str]:
    """Return a note on near-duplicate levels, restricted to `relevant_levels` if any are given."""

    def normalise_level(level: str) -> str:
        return _IGNORED_CHARACTERS.sub("", normalize("NFKC", _UNUSUAL_SPACE.sub("", level)).casefold())

    duplicates = [
        variants
        for variants in _find_duplicate_levels(levels, normalise_level)
        if not relevant_levels or set(variants).intersection(relevant_levels)
    ]
    if not duplicates:
        return []
    return [
        f"{quote_value(name)} keeps apart levels that are spelt nearly alike: "
        f"{_format_duplicate_levels(duplicates)}."
    ]


def reject_duplicate_levels(expression: Expression, levels: Iterable[str], scan: TableScan) -> None:
    if duplicates := _find_duplicate_levels(levels, fold_label):
        locations = format_list(
            f"{quote_value(level)} is in {scan.locate_first_row(expression, level)}"
            for level in duplicates[0][:2]
        )
        source = escape_controls(expression.source)
        raise OgiveError(
            f"{quote_value(expression.label)} has levels that differ only by case or spaces: "
            f"{_format_duplicate_levels(duplicates)}. {locations}. "
            f"Write lower({source}) to merge them, or C({source}) to keep them apart."
        )


def reject_identifier(name: str, levels: Sequence[str], scan: TableScan) -> None:
    """Reject a factor with a level for nearly every row, unless it has fewer than 10 levels."""
    if len(levels) >= 10 and len(levels) > 0.9 * scan.total_weight:
        error = OgiveError(
            f"{quote_value(name)} has {len(levels):,} levels in {scan.total_weight:,.0f} rows, such as "
            f"{quote_value(levels[0])}, so it is an identifier and not a factor. Remove it from the formula."
        )
        raise scan.append_missing_note(error)


def reject_rounded_identifiers(name: str, summary: ColumnSummary) -> None:
    if max(summary.high, -summary.low) >= 2**53:
        raise OgiveError(
            f"{quote_value(name)} holds identifiers as floats, which keep only 15 digits, so some may have "
            "merged. Give the file itself, or read the column as text."
        )


def reject_constant(expression: Expression, value: str, scan: TableScan) -> NoReturn:
    scan.reject_constant_from_missing(expression)
    error = OgiveError(
        f"{quote_value(expression.label)} is constant ({value} in every row that is used), so its effect "
        "cannot be estimated. Remove it from the formula."
    )
    raise scan.append_missing_note(error)
