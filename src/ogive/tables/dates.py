"""Dates and durations as people write them, and as days since 1970 or hours."""

import math
import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.text import quote_value

# Fractions of a second and the time zone are left aside: a date is what the local clock showed.
_ISO = re.compile(r"(\d{4}-\d\d(?:-\d\d(?:[ T]\d\d:\d\d(?::\d\d)?)?)?)(?:(?<=:\d\d)[.Z+-].*)?")
_TIME = re.compile(
    r"[ T,]+(\d\d?:\d\d(?::\d\d)?)(?:\.\d+)?( ?[AP]M)? ?(?:Z|UTC|GMT|[+-][\d:]+)?$", re.IGNORECASE
)
_FILLER = re.compile(
    r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)|(?<=sep)t\b|[-/., ]", re.IGNORECASE
)
_FIXED_ORDER = ["%Y %m %d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d%b%Y", "%b %Y", "%B %Y"]
_SHORT_YEAR_FORMATS = ["%d %b %y", "%b %d %y", "%b %y"]
_DURATION = re.compile(
    r"(?i)(?:(-?\d+) days?,? ?\+?)?(?:(-?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?(?:([AP])M)?)?"
)


class Day(float):
    """Days since 1970, shown as a date."""

    def __str__(self) -> str:
        timestamp = np.datetime64(round(self * 86400), "s")
        return str(timestamp).removesuffix("T00:00:00").replace("T", " ")


def parse_days(label: str) -> float:
    """Return days since 1970, or NaN if `label` is not an ISO date."""
    try:
        match = _ISO.fullmatch(label)
        return int(np.datetime64(match[1], "s").astype(np.int64)) / 86400 if match else math.nan
    except ValueError:
        return math.nan


def parse_time_suffix(label: str) -> tuple[float, float]:
    """Return in days what `parse_days` ignores: the fraction of a second, and the UTC offset or NaN."""
    try:
        value = datetime.fromisoformat(label)
    except ValueError:
        return 0.0, math.nan
    offset = value.utcoffset()
    return value.microsecond / 86400e6, math.nan if offset is None else offset.total_seconds() / 86400


def parse_hours(label: str) -> float | None:
    """Return the hours in a duration or time of day, such as '1 day, 6:00:00' or '3:30 PM', if it is one."""
    label = re.sub(r"^(-?)PT(\d+)H(\d\d)M([\d.]+)S$", r"\1\2:\3:\4", label)  # as in an .ods file
    if not label or not (match := _DURATION.fullmatch(label)):
        return None
    days, sign, hours, minutes, seconds, half = match.groups("0")
    hour = int(hours) if half == "0" else int(hours) % 12 + 12 * (half in "Pp")
    return 24 * int(days) + (hour + int(minutes) / 60 + float(seconds) / 3600) * (-1 if sign == "-" else 1)


def convert_to_iso(
    cells: Sequence[str | None], name: str, dayfirst: bool | None, notes: list[str]
) -> list[str | None]:
    """Return the dates in ISO format. Other cells are unchanged."""
    if not (text := [cell for cell in dict.fromkeys(cells) if cell and not _ISO.fullmatch(cell)]):
        return list(cells)
    candidates = [_parse_dates(text, first) for first in (True, False) if dayfirst in (None, first)]
    dates, *others = sorted(candidates, key=lambda dates: dates.isna().sum())
    if others and others[0].count() == dates.count() and not others[0].equals(dates):
        raise OgiveError(
            f"Column {quote_value(name)} has dates such as "
            f"{quote_value(dates.compare(others[0]).index[0])}, which could have the day or the month "
            "first. Say which with dayfirst=True (--dayfirst) or dayfirst=False (--no-dayfirst), in "
            "ogive.read."
        )
    converted = {cell: str(date).removesuffix(" 00:00:00") for cell, date in dates.dropna().items()}
    if any(date[:4] not in cell for cell, date in converted.items()):
        notes.append(f"Column {quote_value(name)} has years of two digits, read as 1969 to 2068.")
    return [cell and converted.get(cell, cell) for cell in cells]


def _parse_dates(cells: Sequence[str], dayfirst: bool) -> pd.Series:
    """Return dates indexed by cell. The formats are strict, or pandas would silently swap day and month."""
    parts = [[*_TIME.split(cell), "0:00", ""] for cell in cells]
    days = pd.Series([" ".join(_FILLER.sub(" ", part[0]).split()) for part in parts], cells)
    days = days.mask(days.index.str.fullmatch(r"\d{4}\.\d"))  # 2024.1 may be January, October or a fraction
    days = days.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3", regex=True)
    order, dates = "%d %m" if dayfirst else "%m %d", pd.Series(pd.NaT, cells, "datetime64[s]")
    for date_format in [f"{order} %Y", *_FIXED_ORDER, "%Y %m", f"{order} %y", *_SHORT_YEAR_FORMATS]:
        if dates.hasnans:
            dates = dates.fillna(pd.to_datetime(days, format=date_format, errors="coerce"))
    times = [f"1970-01-01 {part[1]}{part[2] or ''}" for part in parts]
    # In nanoseconds, the years before 1678 and after 2261 would overflow.
    return dates + (pd.to_datetime(times, format="mixed", errors="coerce") - pd.Timestamp(0)).as_unit("s")
