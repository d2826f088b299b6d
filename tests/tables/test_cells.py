"""What the cells of a file's column become."""

import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ogive.errors import OgiveError
from ogive.tables.numbers import parse_number


@pytest.fixture
def column(read, values):
    """The values and notes of a column x with these cells, separated by bars."""

    def column(cells, delimiter=";", other="1", **options):
        rows = [("other", "x"), *((other, cell) for cell in cells.split("|"))]
        table = read("".join(f'"{first}"{delimiter}"{x}"\n' for first, x in rows), ["x"], **options)
        return values(table)["x"], " ".join(table.notes)

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1,5|2|-0,25", [1.5, 2, -0.25]),
        ("1,234|0,5", [1.234, 0.5]),
        ("1,234|2,345.5", [1234, 2345.5]),
        ("1,234|1,234,567", [1234, 1234567]),
        ("1.234|2.345,5", [1234, 2345.5]),
        ("1\u00a0234,5|1 000", [1234.5, 1000]),
        ("1'234.5|12,34,567", [1234.5, 1234567]),
        ("1,5E-3|+2", [0.0015, 2]),
        ("−1.5|(2.5)|3.5-|\uff14.5", [-1.5, -2.5, -3.5, 4.5]),
        ("inf|-Inf|1.5", [math.inf, -math.inf, 1.5]),
        ("1|NA|n/a|.|-|#DIV/0!|None|| NaN ", [1, *[None] * 8]),
        ("007|012|7.5", [7, 12, 7.5]),
        ("007|012", [7, 12]),
        ("01|1|001", ["01", "1", "001"]),
        (
            "12345678901234567890123|12345678901234567890124",
            ["12345678901234567890123", "12345678901234567890124"],
        ),
        ("1|0x10|2", ["1", "0x10", "2"]),
        ("1,5|unknown|NA|2,5", ["1.5", "unknown", None, "2.5"]),
        ("0|1|2|3+", ["0", "1", "2", "3+"]),
        ("None|Some||-", ["None", "Some", None, "-"]),
        ("None", ["None"]),
        ("a|b|1,5", ["a", "b", "1,5"]),
        ("yes|No|NA", ["yes", "No", None]),
        ("TRUE|false|NA", [True, False, None]),
        ("31.01.2024|01.02.2024", ["31.01.2024", "01.02.2024"]),
        ("NA|", [None, None]),
    ],
)
def test_read_without_a_note(column, cells, expected):
    assert column(cells) == (expected, "")


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        ("5%|12,5 %|0", [0.05, 0.125, 0], "5% is 0.05"),
        ("$1,200.50|-$3|4", [1200.5, -3, 4], "without its $ sign"),
        ("red|NA|blue|NA", ["red", None, "blue", None], "'x' has 'NA' in 2 rows, read as missing"),
        ("red|#N/A", ["red", None], "missing=\"\" (--missing '')"),
        ("EU|NA|AS|", ["EU", "NA", "AS", None], "'NA' in column 'x' is kept as a level"),
    ],
)
def test_read_with_a_note(column, cells, expected, note):
    found, notes = column(cells)
    assert found == expected
    assert note in notes


@pytest.mark.parametrize(
    ("cells", "options", "cause"),
    [
        ("987|1,234", {}, r"'x' is ambiguous: '1,234' in line 3 of data.csv.*decimal=\",\" \(--decimal ,\)"),
        ("1,234", {"delimiter": ","}, "ambiguous"),
        ("1.234|2.345", {}, "ambiguous"),
        ("1.234|987", {"delimiter": "\t"}, "ambiguous"),
        ("1.5|2,5", {}, "mixes decimal marks: '1.5' in line 2 of data.csv and '2,5' in line 3"),
        ("1.5", {"decimal": ","}, "'1.5' in line 2 of data.csv, which is not a number with decimal"),
        ("5%|7", {}, "mixes units"),
        ("$5|€7", {}, "mixes units"),
    ],
)
def test_invalid_cells_are_rejected(column, cells, options, cause):
    with pytest.raises(OgiveError, match=cause):
        column(cells, **options)


@pytest.mark.parametrize(
    ("cell", "options", "expected"),
    [
        ("1,234", {"decimal": ","}, 1.234),
        ("1,234", {"decimal": "."}, 1234),
        ("1,234", {"other": "2,5"}, 1.234),
        ("1,234", {"other": "2.5"}, 1234),
        ("1.234", {"other": "2,5"}, 1234),
        ("1.234", {"other": "2,5", "delimiter": ","}, 1234),
        ("1.234", {"delimiter": ","}, 1.234),
        ("1.234", {"delimiter": "\t"}, 1.234),
    ],
)
def test_what_settles_an_ambiguous_number(column, cell, options, expected):
    assert column(cell, **options) == ([expected], "")


def test_a_cell_far_down_another_column_settles_the_mark(read):
    assert set(read("x;z\n" + "1,234;1\n" * 300 + "1,234;0,5\n", ["x"]).frame.x) == {1.234}


def test_a_comma_among_points_is_noted(column):
    assert "decimal comma, though other columns have a point" in column("1,2|3", other="0.5")[1]


def test_own_spellings_replace_the_usual_ones(column):
    assert column("red|NA|", missing="") == (["red", "NA", None], "")
    assert column("EU|NA|AS", missing="NA") == (["EU", None, "AS"], "")
    assert column("1.5|-999.0|refused", missing=[-999, "refused"]) == ([1.5, None, None], "")


@settings(derandomize=True, max_examples=200)
@given(st.integers(-(10**12), 10**12), st.sampled_from([".,", ",.", ", ", ".'"]))
def test_a_formatted_number_is_read_back(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert {mark: float(reading) for mark, reading in parse_number(text).readings.items()} == {
        marks[0]: cents / 100
    }


@pytest.mark.parametrize("negative", ["(587)", "587-"])
def test_an_accountants_negative_integer_among_measurements(read, negative):
    cells = [negative, *(f"{k}.5" for k in range(20))]
    assert read("x\n" + "\n".join(cells)).frame.x[0] == -587
