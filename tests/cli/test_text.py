import csv
import io

import pandas as pd
import pytest
from rich.cells import cell_len

from ogive.cli.screen import Screen

NAMES = ["[bold]a[/bold]", "\x1b[2Jb", "=1+1", "+c", "-d", "@e", "-1.5", "東京"]


@pytest.fixture
def predict(command, saved):
    pd.DataFrame({"=id": NAMES, "x": -2, "band": "<65"}).to_csv("new.csv", index=False)
    return lambda *arguments: command("predict", "fit.ogive", "new.csv", "--keep", "=id", *arguments).out


def test_markup_and_control_characters_stay_text(predict):
    output = predict()
    assert "[bold]a[/bold]" in output and "\\x1b[2Jb" in output and "\x1b" not in output
    assert len({cell_len(line) for line in output.splitlines()[-len(NAMES) :]}) == 1


def test_csv_holds_no_formulas_and_numbers_stay_numbers(predict):
    rows = list(csv.reader(io.StringIO(predict("--format", "csv"))))
    expected = ["'=id", "[bold]a[/bold]", "\\x1b[2Jb", "'=1+1", "'+c", "'-d", "'@e", "-1.5", "東京"]
    assert [row[0] for row in rows] == expected
    assert float(rows[1][1]) == pytest.approx(-3, abs=4 * float(rows[1][2]))


def test_errors_hold_no_control_characters(command, table):
    for arguments in ["fit", "data.csv", "y ~ x", "--family", "\x1b[2J"], ["\x1b[2J"]:
        result = command(*arguments)
        assert result.status == 2 and "\x1b" not in result.err


@pytest.mark.parametrize("length", [3, 35, 60, 79])
def test_a_table_loses_nothing_at_80_columns(length):
    names = ["short", "n" * length]
    columns = [(f"column{k}", [f"-{k}23,456.789 to {k}.001", f"{k}.5"]) for k in range(7)]
    screen = Screen(80)
    screen.add_table(pd.Index(names), columns)
    lines = str(screen).splitlines()
    assert max(map(len, lines)) <= 80
    for text in [*names, *(cell for heading, cells in columns for cell in [heading, *cells])]:
        assert any(text in line for line in lines)
