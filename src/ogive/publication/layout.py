"""The rows, cells and footnotes of a table for a paper, for any format."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from ogive.results.counts import LevelCount
from ogive.text import escape_controls, join_estimate


class TableSection(IntEnum):
    """A table's sections, in order."""

    INTERCEPT = 0
    SLOPES = 1
    NAMED_PREDICTORS = 2  # the coefficients of zi, of sigma, or of a level of the outcome
    AUXILIARY = 3
    GROUPS = 4
    COUNTS = 5


# The coefficients, the other parameters and the counts are separated by rules.
_OTHER_PARAMETERS = (TableSection.AUXILIARY, TableSection.GROUPS)
_RULED_SECTIONS = (TableSection.AUXILIARY, TableSection.COUNTS)


class Cell(NamedTuple):
    """An estimate with its interval, or plain `text` if `lower` and `upper` are empty."""

    text: str = ""
    lower: str = ""
    upper: str = ""

    @classmethod
    def from_estimate(cls, centre: str, lower: str, upper: str) -> Cell:
        """Convert a row of `format_estimate_rows`."""
        return cls(centre, lower, upper) if lower else cls(f"{centre} (fixed)")

    def __str__(self) -> str:
        return join_estimate(*self) if self.lower else self.text


class Row(NamedTuple):
    label: str
    cells: list[Cell]
    heading: str = ""  # the heading that it is indented under, such as its factor
    has_top_rule: bool = False  # whether a horizontal rule is drawn above it
    is_heading: bool = False  # whether its cells replace the columns' headings, down to the next rule
    entries: Sequence[Entry | None] = ()  # by model; empty in a heading


class Entry(NamedTuple):
    """A cell and its row. Entries of several models share a row if `section`, `term` and `key` are equal."""

    section: TableSection
    term: Hashable
    key: Hashable  # its row within the term
    heading: str
    label: str
    cell: Cell
    counts: Sequence[LevelCount] = ()  # of its level, or of the two values that it compares
    extras: Sequence[str] = ()  # a text for each of its column's `extra_headings`

    @classmethod
    def from_cell(cls, section: TableSection, name: Hashable, label: str, cell: Cell) -> Entry:
        """Return the entry of a term that has one row."""
        return cls(section, (name, label), None, "", label, cell)

    @classmethod
    def from_count(cls, label: str, count: int, name: Hashable = None) -> Entry:
        return cls.from_cell(TableSection.COUNTS, name, label, Cell(f"{count:,}"))


class ModelColumn(NamedTuple):
    scale: str
    entries: list[Entry]
    footnotes: list[str]
    other_scale: str = ""  # the heading of the parameters other than coefficients, if `scale` is not theirs
    count_heading: str = ""  # that of the entries' `counts`
    extra_headings: Sequence[str] = ()  # of further columns, such as the probability of a region


class CountColumn(NamedTuple):
    model_index: int | None  # None if the models share it
    heading: str
    counts: list[Sequence[LevelCount]]  # by row


class ExtraColumn(NamedTuple):
    model_index: int
    heading: str
    texts: list[str]  # by row


@dataclass(frozen=True)
class TableLayout:
    """All text is free of control characters, and is otherwise as the user gave it."""

    models: list[str]
    scales: list[str]  # of each model's column
    rows: list[Row]
    footnotes: list[str]
    count_columns: Sequence[CountColumn] = ()
    extra_columns: Sequence[ExtraColumn] = ()

    @classmethod
    def from_columns(cls, columns: Mapping[str, ModelColumn], footnotes: list[str]) -> TableLayout:
        """The `footnotes` are about the whole table."""
        scales = [escape_controls(column.scale) for column in columns.values()]
        rows = list(_build_rows(list(columns.values())))
        common, model_specific = _merge_footnotes(columns)
        footnotes = [*common, *footnotes, *model_specific]
        extras = [
            ExtraColumn(
                k,
                escape_controls(heading),
                [x.extras[position] if x and x.extras else "" for x in _get_entries(rows, k)],
            )
            for k, column in enumerate(columns.values())
            for position, heading in enumerate(column.extra_headings)
        ]
        names, footnotes = list(map(escape_controls, columns)), list(map(escape_controls, footnotes))
        return cls(names, scales, rows, footnotes, _build_count_columns(list(columns.values()), rows), extras)

    def expand_columns(self) -> TableLayout:
        """Return the layout with the counts before each model's estimates, and the extra columns after."""
        columns: list[tuple[str, str, list[Cell]]] = []
        for index, (model, scale) in enumerate(zip(self.models, self.scales, strict=True)):
            columns += [
                (
                    model * (x.model_index is not None),
                    x.heading,
                    [Cell(" vs ".join(map(str, c))) for c in x.counts],
                )
                for x in self.count_columns
                if (x.model_index or 0) == index
            ]
            columns.append((model, scale, [row.cells[index] for row in self.rows]))
            columns += [
                (model * (len(self.models) > 1), x.heading, list(map(Cell, x.texts)))
                for x in self.extra_columns
                if x.model_index == index
            ]
        models, scales, cells = zip(*columns, strict=True)
        rows = [row._replace(cells=[each[k] for each in cells]) for k, row in enumerate(self.rows)]
        return TableLayout(list(models), list(scales), rows, self.footnotes)


def _get_entries(rows: list[Row], model_index: int) -> list[Entry | None]:
    return [row.entries[model_index] if row.entries else None for row in rows]


def _build_count_columns(columns: list[ModelColumn], rows: list[Row]) -> list[CountColumn]:
    """Return one column if the models have the same rows and agree on every count, or else one for each."""
    separate = [
        CountColumn(
            k, escape_controls(x.count_heading), [e.counts if e else () for e in _get_entries(rows, k)]
        )
        for k, x in enumerate(columns)
    ]
    separate = [x for x in separate if any(x.counts)]
    distinct = [{tuple(entry.counts) for entry in row.entries if entry and entry.counts} for row in rows]
    totals = [{str(x.cell) for x in row.entries if x and x.section == TableSection.COUNTS} for row in rows]
    is_shared = (
        len({x.count_heading for x in columns}) == 1
        and max([*map(len, distinct), *map(len, totals)], default=0) < 2
    )
    if not (separate and is_shared):
        return separate
    return [CountColumn(None, separate[0].heading, [next(iter(each), ()) for each in distinct])]


def _build_rows(columns: list[ModelColumn]) -> Iterator[Row]:
    """Each term's rows stay together, in the order in which the models first have them."""
    terms: dict[tuple[TableSection, Hashable], dict[Hashable, list[Entry | None]]] = {}
    for index, column in enumerate(columns):
        for entry in column.entries:
            by_key = terms.setdefault((entry.section, entry.term), {})
            by_key.setdefault(entry.key, [None] * len(columns))[index] = entry
    other_scales = [
        Cell(column.other_scale * any(entry.section in _OTHER_PARAMETERS for entry in column.entries))
        for column in columns
    ]
    previous, is_first = TableSection.INTERCEPT, True
    for section, term in sorted(terms, key=lambda key: key[0]):
        rows = []
        if section in _OTHER_PARAMETERS and previous not in _OTHER_PARAMETERS and any(map(str, other_scales)):
            rows.append(Row("Other parameters", other_scales, is_heading=True))
        for parent_heading, group in groupby(
            map(_build_row, terms[section, term].values()), lambda row: row.heading
        ):
            rows += [Row(parent_heading, [Cell()] * len(columns))] * bool(parent_heading) + list(group)
        starts_section = any(previous < start <= section for start in _RULED_SECTIONS)
        yield rows[0]._replace(has_top_rule=starts_section and not is_first)
        yield from rows[1:]
        previous, is_first = section, False


def _build_row(entries: list[Entry | None]) -> Row:
    first, cells = next(filter(None, entries)), [entry.cell if entry else Cell() for entry in entries]
    return Row(escape_controls(first.label), cells, escape_controls(first.heading), entries=entries)


def _merge_footnotes(columns: Mapping[str, ModelColumn]) -> tuple[list[str], list[str]]:
    """Return the footnotes that all the models share, and the others after their models' names."""
    names_by_note: dict[str, dict[str, None]] = {}
    for name, column in columns.items():
        for note in column.footnotes:
            names_by_note.setdefault(note, {})[name] = None
    notes_by_models: dict[tuple[str, ...], list[str]] = {}
    for note, names in names_by_note.items():
        notes_by_models.setdefault(tuple(names), []).append(note)
    common = [" ".join(notes)] if (notes := notes_by_models.pop(tuple(columns), [])) else []
    return common, [f"{'; '.join(models)}: {' '.join(notes)}" for models, notes in notes_by_models.items()]
