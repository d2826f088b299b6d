"""Tables of means, effects and the like, as the columns of one table."""

from collections.abc import Mapping

from ogive.publication.layout import Cell, Entry, ModelColumn, TableLayout, TableSection
from ogive.results.labelled_table import LabelledRow, LabelledTable
from ogive.text import format_percent


def build_estimates_layout(tables: Mapping[str, LabelledTable]) -> TableLayout:
    columns = {}
    for name, table in tables.items():
        entries = list(map(_build_entry, table.rows))
        if table.observation_count is not None:
            entries.append(Entry.from_count("Rows used", table.observation_count))
        entries += [Entry.from_count(label, count, key) for key, label, count in table.group_counts]
        heading = f"{table.heading} ({format_percent(table.interval.level)} {table.interval.abbreviation})"
        columns[name] = ModelColumn(
            heading, entries, table.footnotes, extra_headings=list(table.extra_headings.values())
        )
    centres = "Estimates are posterior means"
    if any(ratios := [table.is_ratio for table in tables.values()]):
        centres = "Ratios are posterior medians" + " and other estimates are means" * (not all(ratios))
    if any(row.lacks_mean for table in tables.values() for row in table.rows):
        centres += ", except where marked"
    kinds = dict.fromkeys(
        f"{x.interval.abbreviation}, {x.interval.name.partition(' ')[2]}." for x in tables.values()
    )
    return TableLayout.from_columns(columns, [" ".join([f"{centres}.", *kinds])])


def _build_entry(row: LabelledRow) -> Entry:
    term, cell = row.heading or row.identity, Cell.from_estimate(*row.marked_text)
    return Entry(
        TableSection.SLOPES,
        term,
        row.identity,
        row.heading,
        row.label,
        cell,
        extras=list(row.extras.values()),
    )
