"""Which of a model's variables may be times, from their names and profiles alone."""

import re
from enum import IntEnum
from math import isclose

from ogive.design.design import Profile
from ogive.families import Family
from ogive.formula.formula import list_variables
from ogive.results.result import Result

CALENDAR_PATTERN = re.compile("time|date|datetime|timestamp|year|yr|quarter|month|week|day|period")
WORD_PATTERN = re.compile(
    f"{CALENDAR_PATTERN.pattern}|t|hour|minute|age|visit|wave|session|trial|occasion|timepoint"
)


class TimeEvidence(IntEnum):
    """What a column's name or type says about whether it is a time."""

    NONE = 0
    WORD = 1  # as in `Days` or `age`, which may also be a duration
    CALENDAR = 2

    @classmethod
    def from_name(cls, name: str, profile: Profile | None = None) -> TimeEvidence:
        if CALENDAR_PATTERN.fullmatch(name.lower()) or (profile and profile.date):
            return cls.CALENDAR
        return cls.WORD if any(map(WORD_PATTERN.fullmatch, split_words(name))) else cls.NONE


def can_check_series(family: Family) -> bool:
    """Matched sets cancel what their rows share, and in a Cox model one row says little about its effect."""
    return not (family.is_conditional or family.has_baseline_hazard)


def list_time_variables(result: Result, is_exhaustive: bool) -> list[str]:
    """Return the model's variables that may be times, the most probable first. It reads no rows.

    Unless `is_exhaustive`, one whose name says nothing must have its mean at the centre of its range.
    """
    evidence = {
        name: level
        for name, profile in result.design.profiles.items()
        if (level := TimeEvidence.from_name(name, profile)) or _may_be_evenly_spaced(profile, is_exhaustive)
    }
    if not evidence:
        return []
    formula = result.design.formula
    grouped = [name for group in formula.groups for name in list_variables(group.by) if evidence.get(name)]
    names = {*result.predictors, *grouped}.intersection(formula.table_variables)
    return sorted(filter(names.__contains__, evidence), key=lambda name: -evidence[name])


def _may_be_evenly_spaced(profile: Profile, is_exhaustive: bool) -> bool:
    if profile.low is None or profile.high is None or profile.two_valued:
        return False
    return is_exhaustive or isclose(
        profile.high - float(profile.typical), float(profile.typical) - profile.low
    )


def split_words(name: str) -> list[str]:
    """Return the words of a name such as `visitDays_2`, in lower case and in the singular."""
    return [word.lower().removesuffix("s") for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]
