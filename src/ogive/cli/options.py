"""The options that subcommands share, and parsers for their values."""

import csv
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal
lazy from fractions import Fraction

from cyclopts import Parameter

from ogive.errors import OgiveError
from ogive.text import quote_value

OutputFormat = Literal["table", "csv", "json"]
EffectScale = Literal["difference", "ratio", "odds_ratio", "link"]
OutcomeOption = Literal["modelled", "observed", "score"]
IntervalKind = Literal["central", "hdi"]
GroupChoice = Literal["population", "fitted", "typical"]
StringOption = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
StringListOption = Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)]

# A name may contain "=", as in `age[T.>=65]`, and so may a prior, as in `autoscale=True`.
_NAMED_PRIOR = re.compile(r"(.+)=\s*([A-Za-z_]\w*\s*\(.*)", re.DOTALL)
_NAMED_LABEL = re.compile(r"([^=]+\[.+?\]\s*|.+?)=(.+)", re.DOTALL)
_NAMED_NUMBER = re.compile(r"(.+)=\s*([+-]?\d*\.?\d+(?:[eE][+-]?\d+)?)")
_NAMED_NUMBERS = re.compile(r"(.+)=(.+)", re.DOTALL)
_NAMED_VALUE = re.compile(r"(.+?)=(.+)", re.DOTALL)


@Parameter(name="*", group="Reading the table")
@dataclass(frozen=True, kw_only=True)
class ReadingOptions:
    """How to read a table. Whatever is left out is found from the file.

    Args:
        sheet: A sheet's name, or its number counted from 1.
        decimal: The decimal mark, "." or ",".
        delimiter: The character between cells, or "tab" or "space".
        encoding: Such as cp1252.
        header: The line that holds the column names, counted from 1.
        missing: A spelling of a missing value, in place of the usual ones. Repeat it for several.
        dayfirst: Whether a date such as 01/02/2024 has the day first, where the others leave it open.
        arms: For a table with a row for each study: a new column, and those of the treated and the control
            arm, such as events=tpos,cpos. Repeat it for several. Each row becomes two, with arm 1 and 0.
        pool: Take the files of a directory or glob as imputed versions of one table, and pool their fits.
        scheduler: The address of a Dask scheduler, whose workers then read a folder or glob.
    """

    sheet: str | None = None
    decimal: str | None = None
    delimiter: str | None = None
    encoding: str | None = None
    header: int | None = None
    missing: StringListOption = None
    dayfirst: Annotated[bool | None, Parameter(negative="--no-dayfirst")] = None
    arms: list[str] | None = None
    pool: bool = False
    scheduler: str | None = None


@Parameter(name="*", group="Intervals")
@dataclass(frozen=True, kw_only=True)
class IntervalOptions:
    """Which credible intervals to show.

    Args:
        level: The probability of every interval. If omitted, 0.95.
        interval: central, with equal tails, or hdi for the shortest. If omitted, central.
        rope: Add the probability of a region of practical equivalence on the table's scale, such as -0.1,0.1.
    """

    level: float = 0.95
    interval: IntervalKind = "central"
    rope: StringOption = None

    @property
    def keywords(self) -> dict[str, Any]:
        """The arguments of a method that returns a table."""
        rope = None if self.rope is None else parse_numbers("--rope", self.rope, "-0.1,0.1")
        return {"level": self.level, "interval": self.interval, "rope": rope}


DEFAULT_READING_OPTIONS, DEFAULT_INTERVAL_OPTIONS = ReadingOptions(), IntervalOptions()


def parse_numbers(option: str, text: str, example: str) -> list[float]:
    """Parse comma-separated numbers. Each may be a fraction, such as 1/3."""
    try:
        return [float(Fraction(item) if "/" in item else item) for item in text.split(",")]
    except ValueError, ArithmeticError:
        raise OgiveError(
            f"Cannot read {option} {quote_value(text)}. Write it like {option} {example}."
        ) from None


def split_items(arguments: Iterable[str] | None) -> list[str] | None:
    """Split a repeated or comma-separated option into items. Double quotes escape a comma."""
    if arguments is None:
        return None
    lines = (line for text in arguments for line in text.splitlines())
    return [item.strip() for row in csv.reader(lines, skipinitialspace=True) for item in row]


def split_terms(arguments: list[str] | None) -> list[str] | None:
    """As `split_items`, but a comma inside brackets, as in poly(x, 2), is part of a name."""
    if arguments is None:
        return None
    names: list[str] = []
    for item in split_items(arguments) or ():
        if names and sum(map(names[-1].count, "([")) > sum(map(names[-1].count, ")]")):
            names[-1] += f", {item}"
        else:
            names.append(item)
    return names


def parse_groups(
    choice: GroupChoice | None, shorthand: GroupChoice | None = None, default: GroupChoice = "population"
) -> bool | Literal["population"]:
    """Return the value of `groups=`. `shorthand` is the choice implied by a flag such as --typical-group."""
    if choice and shorthand and choice != shorthand:
        raise OgiveError(f"--groups {choice} conflicts with the flag that stands for --groups {shorthand}.")
    choice = choice or shorthand or default
    return choice if choice == "population" else choice == "fitted"


def validate_csv_output(format: OutputFormat, table_count: int, has_sentences: bool) -> None:
    if format == "csv" and (has_sentences or table_count > 1):
        raise OgiveError("--format csv holds one table and no sentences. Use --format json for more.")


def parse_prior_options(arguments: Sequence[str] | None) -> dict[str, str]:
    return parse_assignments("--prior", arguments, _NAMED_PRIOR, "age=normal(0, 1)")


def parse_at_options(arguments: Sequence[str] | None) -> dict[str, list[str] | None]:
    return {
        name: split_items([text])
        for name, text in parse_assignments("--at", arguments, _NAMED_VALUE, "age=30,60").items()
    }


def parse_label_options(arguments: Sequence[str] | None) -> dict[str, str]:
    return parse_assignments("--label", arguments, _NAMED_LABEL, "sbp=Blood pressure")


def parse_reference_options(arguments: Sequence[str] | None) -> dict[str, str]:
    return parse_assignments("--reference", arguments, _NAMED_VALUE, "arm=placebo")


def parse_matrix_options(arguments: Sequence[str] | None) -> dict[str, str]:
    return parse_assignments("--matrix", arguments, _NAMED_VALUE, "A=pedigree.csv")


def parse_per_options(arguments: Sequence[str] | None) -> dict[str, float]:
    steps = parse_assignments("--per", arguments, _NAMED_NUMBER, "distance=100")
    return {name: float(text) for name, text in steps.items()}


def parse_contrast_options(arguments: Sequence[str] | None) -> dict[str, list[float]]:
    example = "treated vs control=-1,1/2,1/2"
    texts = parse_assignments("--contrast", arguments, _NAMED_NUMBERS, example)
    return {name: parse_numbers("--contrast", text, f'"{example}"') for name, text in texts.items()}


def parse_score_options(arguments: Sequence[str] | None) -> dict[str, float]:
    texts = parse_assignments("--score", arguments, _NAMED_NUMBER, "poor=0")
    return {name: float(text) for name, text in texts.items()}


def parse_assignments(
    option: str, arguments: Sequence[str] | None, pattern: re.Pattern[str], example: str
) -> dict[str, str]:
    values_by_name: dict[str, str] = {}
    for text in arguments or ():
        if not (match := pattern.fullmatch(text.strip())):
            raise OgiveError(f'Cannot read {option} {quote_value(text)}. Write it like {option} "{example}".')
        if (name := match[1].strip()) in values_by_name:
            raise OgiveError(f"{option} is given twice for {quote_value(name)}.")
        values_by_name[name] = match[2]
    return values_by_name


def parse_times(options: list[str] | None) -> float | list[float] | None:
    """Return one number, or a list if there are several."""
    if (items := split_items(options)) is None:
        return None
    try:
        times = list(map(float, items))
    except ValueError:
        raise OgiveError(f"Times are numbers, such as 365,730, not {quote_value(','.join(items))}.") from None
    return times[0] if len(times) == 1 else times
