"""Tables from memory and from files, behind one interface."""

from ogive.tables.opening import open_table
from ogive.tables.options import ReadOptions
from ogive.tables.source import Source
from ogive.tables.table import Table, Use

__all__ = ["ReadOptions", "Source", "Table", "Use", "open_table"]
