"""Workbooks, Parquet, Stata, SPSS and SAS."""

import gzip
import pickle
import zipfile
from datetime import date, datetime

import openpyxl
import pandas as pd
import pyreadstat
import pytest

from ogive.errors import OgiveError
from ogive.tables import open_table

FRAME = pd.DataFrame({"y": [1, 0, 1], "x": [1.234, None, -2.5e-9], "g": ["a", "é", None]})
EXPECTED = {"y": [1, 0, 1], "x": [1.234, None, -2.5e-9], "g": ["a", "é", None]}
WRITERS = {
    "data.xlsx": lambda path: FRAME.to_excel(path),
    "data.parquet": lambda path: FRAME.set_axis([7, 3, 5]).to_parquet(path),
    "data.dta": lambda path: pyreadstat.write_dta(FRAME.fillna({"g": ""}), path),
    "data.sas7bdat": lambda path: pyreadstat.write_sas7bdat(FRAME.fillna({"g": ""}), path),
    "data.xpt": lambda path: pyreadstat.write_xport(FRAME.fillna({"g": ""}), path),
    "data.sav": lambda path: pyreadstat.write_sav(FRAME.fillna({"g": ""}), path),
}


@pytest.fixture
def book(tmp_path, read):
    """Write the sheets and read the workbook."""

    def book(sheets, **options):
        workbook = openpyxl.Workbook()  # Its own first sheet stays empty.
        for name, rows in sheets.items():
            sheet = workbook.create_sheet(name)
            for row in rows:
                sheet.append(row)
        workbook.save(tmp_path / "book.xlsx")
        return read(None, name="book.xlsx", **options)

    return book


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_table(tmp_path, read, values, name):
    WRITERS[name](tmp_path / name)
    source = pickle.loads(pickle.dumps(open_table(tmp_path / name)))
    table = source.read(source.columns)
    assert (values(table), table.notes, list(table.frame.index)) == (EXPECTED, (), [0, 1, 2])
    assert table.locate_row(1) == f"row {3 if name.endswith('xlsx') else 2} of {name}"
    assert list(source.read(["g", "y"]).frame) == ["g", "y"]
    assert source.read([]).frame.shape == (3, 0)
    assert values(read(None, ["y"], name, missing=0)) == {"y": [1, None, 1]}
    assert values(read((tmp_path / name).read_bytes(), name="misnamed.csv")) == EXPECTED


@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_is_named(tmp_path, read, name):
    WRITERS[name](tmp_path / name)
    content = (tmp_path / name).read_bytes()
    for damaged in (content[: len(content) // 2], b"not what it seems"):
        with pytest.raises(OgiveError, match=f"Cannot read {name}"):
            read(damaged, name=name)


def test_text_exported_as_xls(read, values):
    assert values(read("a\tb\n1\t2\n", name="export.xls")) == {"a": [1], "b": [2]}


def test_a_sheet_as_people_lay_it_out(book, values):
    rows = [
        ["Survey"],
        [],
        [None, " x ", 2020, "day", "ok", "odd"],
        [None, 1.234, 1, date(2024, 1, 31), True, 1.5],
        [],
        [None, "2,5", "n/a", "NA", False, "oops"],
        [None, 3, 2, datetime(2024, 2, 1, 12), None, 2],
        ["Total", 6.734],
    ]
    table = book({"Data": rows})
    assert values(table) == {
        "x": [1.234, 2.5, 3],
        "2020": [1, None, 2],
        "day": ["2024-01-31", None, "2024-02-01 12:00:00"],
        "ok": [True, False, None],
        "odd": ["1.5", "oops", "2"],
    }
    assert table.locate_row(1) == "row 6 of sheet 'Data' of book.xlsx"
    assert "'Total' in row 8" in table.notes[0]


def test_stored_numbers_say_nothing_about_typed_ones(book, values):
    sheets = {"Data": [["x", "z"], [1.234, "1,234"], [987, "5"], [0.5, "6"]]}
    with pytest.raises(OgiveError, match="'z' is ambiguous"):
        book(sheets)
    assert values(book(sheets, decimal=",")) == {"x": [1.234, 987, 0.5], "z": [1.234, 5, 6]}


def test_the_choice_of_sheet(book, values):
    sheets = {"Read me": [["About"]], "2023": [["x", "y"], [1, 2]], "2024": [["x", "y"], [3, 4]]}
    table = book(sheets)
    assert values(table)["x"] == [1]
    assert "Read sheet '2023' of book.xlsx, which also has 'Read me' and '2024'" in table.notes[0]
    for sheet in ("2024", 2024, 4, "4"):
        table = book(sheets, sheet=sheet)
        assert (values(table)["x"], table.notes) == ([3], ())
    with pytest.raises(OgiveError, match="Did you mean 'Read me'"):
        book(sheets, sheet="readme")
    with pytest.raises(OgiveError, match="is empty"):
        book({})


@pytest.mark.parametrize(
    ("name", "write"), [("a.dta", pyreadstat.write_dta), ("a.sav", pyreadstat.write_sav)]
)
def test_value_labels(tmp_path, read, values, name, write):
    frame = pd.DataFrame({"level": [3, 1, 2, None], "age": [30, 99, 41, 52], "twice": [1, 2, 3, 1]})
    labels = {
        "level": {1: "low", 2: "mid", 3: "high", 4: "unused"},
        "age": {99: "refused"},
        "twice": {1: "same", 2: "same", 3: "other"},
    }
    write(frame, tmp_path / name, variable_value_labels=labels)
    table = read(None, name=name)
    assert list(table.frame.level.cat.categories) == ["low", "mid", "high"]
    assert values(table) == {
        "level": ["high", "low", "mid", None],
        "age": [30, 99, 41, 52],
        "twice": ["same (1)", "same (2)", "other", "same (1)"],
    }
    assert "99 is 'refused'" in table.notes[0]
    table = read(None, name=name, missing=99)
    assert (values(table)["age"], table.notes) == ([30, None, 41, 52], ())


def test_values_that_spss_declares_missing(tmp_path, read, values):
    pyreadstat.write_sav(
        pd.DataFrame({"age": [30, 99], "day": [date(2024, 1, 31), None]}),
        tmp_path / "a.sav",
        variable_value_labels={"age": {99: "refused"}},
        missing_ranges={"age": [99]},
    )
    table = read(None, name="a.sav")
    assert (values(table), table.notes) == (
        {"age": [30, None], "day": [pd.Timestamp("2024-01-31"), None]},
        (),
    )


def test_spss_portable_file(tmp_path, read, values):
    pyreadstat.write_por(pd.DataFrame({"dose": [1.5, None], "arm": ["a", "b"]}), tmp_path / "a.por")
    for table in (
        read(None, ["dose", "arm"], "a.por"),
        read((tmp_path / "a.por").read_bytes(), ["dose", "arm"]),
    ):
        assert values(table) == {"dose": [1.5, None], "arm": ["a", "b"]}


SECONDS_SINCE_1582, DAYS_SINCE_1960 = 13_805_078_400, 22_006  # to 1 April 2020
TIME_FORMATS = [
    *[
        ("dta", each, DAYS_SINCE_1960, "2020-04-01")
        for each in ("%td", "%tdDD/NN/CCYY", "%-tdMon_dd", "%dM_d,_CY")
    ],
    *[("dta", each, DAYS_SINCE_1960 * 86_400_000, "2020-04-01") for each in ("%tc", "%tCCCYY.NN.DD_HH")],
    ("dta", "%tw", 60 * 52 + 13, "2020-04-01"),
    ("dta", "%tmMon_CCYY", 60 * 12 + 3, "2020-04-01"),
    ("dta", "%tq", 60 * 4 + 1, "2020-04-01"),
    ("dta", "%th", -1, "1959-07-01"),
    ("dta", "%ty", 2020, "2020.0"),
    ("dta", "%tcHH:MM", 37_800_000, "10:30:00"),
    *[
        ("sav", each, SECONDS_SINCE_1582, "2020-04-01")
        for each in ("MOYR8", "QYR6", "WKYR10", "DATETIME23.2")
    ],
    ("sav", "DTIME12", 108_000, "30:00:00"),
    ("sav", "MONTH3", 4, "4.0"),
    *[("xpt", each, DAYS_SINCE_1960, "2020-04-01") for each in ("MONYY7.", "DDMMYYS10.", "E8601DA10.")],
    ("xpt", "DATETIME20.", DAYS_SINCE_1960 * 86_400, "2020-04-01"),
    ("xpt", "HHMM5.", 37_800, "10:30:00"),
    ("xpt", "YEARGRP.", 3, "3.0"),
]


@pytest.mark.parametrize(("extension", "display_format", "stored", "expected"), TIME_FORMATS)
def test_dates_and_durations_in_any_display_format(
    tmp_path, read, extension, display_format, stored, expected
):
    write = getattr(pyreadstat, f"write_{extension.replace('xpt', 'xport')}")
    path, frame = tmp_path / f"a.{extension}", pd.DataFrame({"t": [float(stored), None], "k": [1, 2]})
    write(frame, path, variable_format={"t": display_format})
    value, missing = read(None, name=path.name).frame.t
    assert str(value).removesuffix(" 00:00:00") == expected and pd.isna(missing)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("use_dictionary", [True, False])
def test_parquet_levels_keep_their_order_or_report_its_loss(tmp_path, read, ordered, use_dictionary):
    grades = pd.Categorical(["mid", "high", None, "low"], ["low", "mid", "high"], ordered)
    pd.DataFrame({"g": grades}).to_parquet(
        tmp_path / "a.parquet", use_dictionary=use_dictionary, row_group_size=2
    )
    table = read(None, name="a.parquet")
    expected = (
        (["low", "mid", "high"], ordered, set()) if use_dictionary else (["high", "low", "mid"], False, {"g"})
    )
    assert (list(table.frame.g.cat.categories), table.frame.g.cat.ordered, table.lost_order) == expected


def test_workbook_whose_zip_headers_disagree(tmp_path, read, values):
    WRITERS["data.xlsx"](path := tmp_path / "data.xlsx")
    content = bytearray(path.read_bytes())
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            content[member.header_offset + 12] ^= 1  # a bit of the local header's modification date
    assert values(read(bytes(content), name="data.xlsx")) == EXPECTED


def create_encrypted_zip(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.csv", "x\n1\n")
    content = bytearray(path.read_bytes())
    content[content.index(b"PK\x01\x02") + 8] |= 1  # the central header's flag for encryption
    return bytes(content)


def test_a_password_is_named_as_the_cause(tmp_path, read):
    compound_file = bytes.fromhex("d0cf11e0a1b11ae1") + bytes(504) + "EncryptedPackage".encode("utf-16-le")
    spss_file = b"\x1c" + bytes(7) + b"ENCRYPTEDSAV" + bytes(99)
    for content in create_encrypted_zip(tmp_path / "a.zip"), compound_file, spss_file:
        with pytest.raises(OgiveError, match="encrypted with a password"):
            read(content)


@pytest.mark.parametrize(
    ("name", "content"),
    [("a", b"X\n\0\0\0\3\0\4\4\1"), ("a.csv", b"RDX3\nX\n\0\0\0\3"), ("a.RDS", b"A\n3\n263169\n")],
)
def test_the_formats_of_r_are_named_as_the_cause(read, name, content):
    with pytest.raises(OgiveError, match=r"R's own format.*write\.csv"):
        read(gzip.compress(content), name=name)
