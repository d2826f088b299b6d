import pandas as pd
import pytest

from ogive.tables import ReadOptions, open_table


@pytest.fixture
def read(tmp_path):
    """Write a file and read the given columns, or all of them."""

    def read(content, columns=None, name="data.csv", **options):
        path = tmp_path / name
        if content is not None:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        source = open_table(path, ReadOptions(**options))
        return source.read(source.columns if columns is None else columns)

    return read


@pytest.fixture
def values():
    """A table as a dict of lists, with None for every missing value."""

    def values(table):
        return {name: [None if pd.isna(v) else v for v in column] for name, column in table.frame.items()}

    return values
