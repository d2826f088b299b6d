"""Text and number formatting shared by messages and printed output."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from html import escape
from statistics import median

BOOLEANS_BY_TEXT = {"false": False, "true": True}
BINARY_LABEL_PAIRS = (("0", "1"), tuple(BOOLEANS_BY_TEXT), ("no", "yes"), ("n", "y"))

# C0 and C1 controls move a terminal's cursor, and the bidirectional marks reorder what it shows. UTF-8 cannot
# encode a lone surrogate, and XML forbids U+FFFE and U+FFFF.
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Matches text that a spreadsheet would evaluate as a formula, except numbers such as -1.5.
_SPREADSHEET_FORMULA = re.compile(r"(?![+-](\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?$)\s*[=+@-]")


def escape_controls(text: object) -> str:
    """Escape control characters, so that `text` is valid in a terminal and in XML."""
    return _CONTROL_CHARACTERS.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def escape_surrogates(text: str) -> str:
    """Escape any lone surrogate, which pandas cannot store as a string."""
    return text.encode(errors="backslashreplace").decode()


def quote_value(value: object) -> str:
    """Quote a user-supplied `value` for a message, escaped and truncated to 80 characters."""
    text = escape_controls(value)
    return f"'{text if len(text) <= 80 else text[:77] + '...'}'"


def format_list(items: Iterable[object], max_items: int = 8) -> str:
    """Format `items` as 'a, b and c', truncated after `max_items` items."""
    names = [escape_controls(item) for item in items]
    if len(names) > max_items:
        names = [*names[:max_items], f"{len(names) - max_items:,} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]])) or "none"


def format_count(count: float, noun: str) -> str:
    """Format as '1 row' or '2,000 rows'."""
    return f"{count:,.0f} {noun}{'' if count == 1 else 's'}"


def format_percent(fraction: float) -> str:
    """Format 0.95 as '95%'."""
    return f"{100 * fraction:.6g}%"


def format_probability(probability: float) -> str:
    """Format a Monte Carlo `probability`, never as 0 or 1, which a finite sample cannot establish."""
    if probability > 0.999:
        return ">0.999"
    return "<0.001" if probability < 0.001 else f"{probability:.3f}"


def format_number(value: float, spread: float = math.inf) -> str:
    """Format with three significant digits, or enough to distinguish values that differ by `spread`."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    exponent = math.floor(math.log10(abs(value)))
    required_digits = exponent - math.floor(math.log10(spread)) + 2 if 0 < spread < math.inf else 0
    digits = min(max(3, required_digits), 15)
    if -5 < exponent < 9:
        return f"{value:,.{max(digits - 1 - exponent, 0)}f}"
    return f"{value:.{digits - 1}e}"


def format_value(value: float, digits: int = 10) -> str:
    """Format a finite value of a predictor. One of four digits has no comma, as it may be a year."""
    value = float(round(value) if abs(value) >= 10**digits else f"{value:.{digits}g}") + 0.0
    return f"{value:,.15g}" if abs(value) >= 10_000 else f"{value:.15g}"


def format_estimate(
    centre: float,
    lower: float,
    upper: float,
    ratio: bool = False,
    min_decimals: int = 0,
    typical_width: float = 0,
) -> tuple[str, str, str]:
    """Round all three values to the decimal place at which the interval's width has two significant digits.

    `typical_width`, that of the table's other rows, replaces a width that is within a factor of 3 of it.
    """
    values, width = (centre, lower, upper), upper - lower
    width = typical_width if typical_width / 3 < width < 3 * typical_width else width
    if not (1e-7 < width < 1e9 and max(map(abs, values)) < 1e12):
        return format_number(centre, width), format_number(lower, width), format_number(upper, width)
    decimals = max(1 - math.floor(math.log10(width)), 2 if ratio and centre < 10 else 0)
    if ratio and lower > 0.1 and width > 0.03:  # two decimals, as is usual for ratios, then lose little
        decimals = min(decimals, 2)
    decimals = max(decimals, min_decimals)

    def round_value(value: float, is_bound: bool) -> str:
        # A bound that would round to 0 keeps one significant digit, to show whether the interval excludes 0.
        rounds_to_zero = is_bound and value and not round(value, decimals)
        if rounds_to_zero or (ratio and 0 < value < 10.0**-decimals):
            return f"{value:.1g}" if abs(value) < 1e-6 else f"{Decimal(f'{value:.1g}'):f}"
        return f"{round(value, decimals) + 0.0:,.{decimals}f}"

    return round_value(centre, False), round_value(lower, True), round_value(upper, True)


def format_aligned_estimates(estimates: Sequence[Sequence[float]], ratio: bool) -> list[tuple[str, str, str]]:
    """Apply `format_estimate` to each (centre, lower, upper), with equal decimals where possible."""
    typical_width = median(upper - lower for _, lower, upper in estimates)

    def format_rows(min_decimals: Iterable[int]) -> list[tuple[str, str, str]]:
        return [
            format_estimate(a, b, c, ratio, k, typical_width)
            for (a, b, c), k in zip(estimates, min_decimals, strict=True)
        ]

    initial_texts = format_rows(2 if max(-lower, upper) < 10 else 0 for _, lower, upper in estimates)
    decimals = [len(upper.partition(".")[2].partition("e")[0]) for _, _, upper in initial_texts]
    # Add at most one decimal. A row that differs by more is on another scale, and keeps its precision.
    common_decimals = max(k for k in decimals if k <= median(decimals) + 1)
    return format_rows(common_decimals if k == common_decimals - 1 else k for k in decimals)


def join_estimate(centre: str, lower: str, upper: str) -> str:
    return f"{centre} ({lower} to {upper})"


def escape_spreadsheet_cell(cell: object) -> str:
    """Escape `cell` so that a spreadsheet does not evaluate it as a formula."""
    text = escape_controls(cell)
    return f"'{text}" if _SPREADSHEET_FORMULA.match(text) else text


class DisplayText(str):
    """Text with one paragraph per line, which a REPL or notebook displays without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return "".join(
            f'<p class="tex2jax_ignore mathjax_ignore">{escape(line)}</p>' for line in self.splitlines()
        )
