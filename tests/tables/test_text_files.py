"""Text files: their dialects, encodings and layout."""

import csv
import gzip
import io
import pickle
import re
import subprocess
import sys
from compression import zstd
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ogive.errors import OgiveError
from ogive.tables import ReadOptions, open_table

CLEAN = "y,x,town\n1,2.5,Zürich\n0,-0.75,Genève\n1,12,São Paulo\n0,3.25,Zürich\n"
EXPECTED = {
    "y": [1, 0, 1, 0],
    "x": [2.5, -0.75, 12, 3.25],
    "town": ["Zürich", "Genève", "São Paulo", "Zürich"],
}
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
LINES = CLEAN.splitlines()
seeded = settings(
    derandomize=True,
    deadline=None,
    max_examples=100,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def map_lines(transform):
    return "".join(transform(number, line) + "\n" for number, line in enumerate(LINES))


def quote_all(line, quote='"', delimiter=","):
    return delimiter.join(f"{quote}{cell}{quote}" for cell in line.split(","))


EQUIVALENT_FILES = {
    "clean": CLEAN,
    "semicolons and decimal commas": EUROPEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "zstd": zstd.compress(CLEAN.encode()),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "gzip": gzip.compress(CLEAN.encode()),
    "decomposed accents": CLEAN.replace("ü", "u\u0308", 1),
    "NUL after a word": CLEAN.replace("Genève", "Genève\0"),
    "title": "Wells of 2024\n\n" + CLEAN,
    "title with a comma": "Wells, 2024\n" + CLEAN,
    "title padded by Excel": "Wells;;\n;;\n" + EUROPEAN,
    "export details": "Exported,2024-01-31,12:00\nBy,Ann,Lab\n\n" + CLEAN,
    "comments": "# made by a script\n# version 2\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "group names": "Outcome,Predictors,\n" + CLEAN,
    "empty lines": CLEAN.replace("\n", "\n\n"),
    "line of spaces": CLEAN.replace("Genève\n", "Genève\n   \n"),
    "lines of separators": CLEAN.replace("Genève\n", "Genève\n,,\n") + ",,\n",
    "padding": CLEAN.replace(",", " , "),
    "quotes": map_lines(lambda _, line: quote_all(line)),
    "padded quotes": map_lines(lambda _, line: quote_all(line, delimiter=", ")),
    "single quotes": map_lines(lambda _, line: quote_all(line, "'")),
    "trailing separator": map_lines(lambda _, line: line + ","),
    "trailing separator in the data": map_lines(lambda number, line: line + "," * bool(number)),
    "trailing separator in the header": map_lines(lambda number, line: line + "," * (not number)),
    "pandas row names": map_lines(lambda number, line: f"{number or ''},{line}"),
    "R row names": map_lines(lambda number, line: quote_all(f"{number},{line}" if number else line)),
    "unnamed remarks": map_lines(lambda number, line: line + (",checked" if number else ",")),
}


@pytest.mark.parametrize("form", EQUIVALENT_FILES)
def test_gives_the_result_of_the_clean_file(read, values, form):
    table = read(EQUIVALENT_FILES[form])
    assert values(table) == EXPECTED
    assert table.notes == ()
    assert list(read(None, []).frame.index) == [0, 1, 2, 3]
    assert values(read(None, ["town", "y"])) == {name: EXPECTED[name] for name in ("town", "y")}


def test_the_default_of_r_write_table(read, values):
    table = read('"y" "g"\n"1" 1.5 "a b"\n"2" 2.5 "c"\n', name="data.txt")
    assert values(table) == {"y": [1.5, 2.5], "g": ["a b", "c"]}


@pytest.mark.parametrize("name", ["data.csv", "data.txt"])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1.5\n2.5\n", {"x": [1.5, 2.5]}),
        ("x\n1,5\n2,25\n3,5\n", {"x": [1.5, 2.25, 3.5]}),
        ("x\n1\n2,25\n3\n", {"x": [1, 2.25, 3]}),
        ("x\n1\n\nNA\n3\n", {"x": [1, None, 3]}),
        ("Prices\n\nx\n1\n3\n", {"x": [1, 3]}),
        ("sale price\n1\n2\n", {"sale price": [1, 2]}),
        ("town\nNew York\nSan Jose\nRome\n", {"town": ["New York", "San Jose", "Rome"]}),
        ("arm result\nold died\nnew lived\n", {"arm": ["old", "new"], "result": ["died", "lived"]}),
        ('k,g\n1,"a, b, c\nd\ne, f, g\nh"\n', {"k": [1], "g": ["a, b, c\nd\ne, f, g\nh"]}),
        ("# x y\n1.5 2\n2.5 3\n", {"x": [1.5, 2.5], "y": [2, 3]}),
        ('x,y\n="22",1\n="23.5",2\n', {"x": [22, 23.5], "y": [1, 2]}),
        ("x\n7\n", {"x": [7]}),
        (",x\n0,1.5\n1,2.5\n", {"x": [1.5, 2.5]}),
        ("a,b\nu,v\n\nw,z\n", {"a": ["u", "w"], "b": ["v", "z"]}),
        ("a,b\n", {"a": [], "b": []}),
        ("a;b\n1,5;2,5\n", {"a": [1.5], "b": [2.5]}),
        ("land,2019,2020\nA,1,2\nB,3,4\n", {"land": ["A", "B"], "2019": [1, 3], "2020": [2, 4]}),
        ("x,g\n1,'t Zand\n2,'s Hof\n3,Ede\n", {"x": [1, 2, 3], "g": ["'t Zand", "'s Hof", "Ede"]}),
        ('x,g\n1,5" pipe\n2,"a\nb"\n3,"c ""d"""\n', {"x": [1, 2, 3], "g": ['5" pipe', "a\nb", 'c "d"']}),
        ("x,g\n1,C:\\a\\\n2,\\N\n3,b\n", {"x": [1, 2, 3], "g": ["C:\\a\\", None, "b"]}),
        ("x,g\n1,a;b;c\n2,d;e;f\n", {"x": [1, 2], "g": ["a;b;c", "d;e;f"]}),
        ("Size, cm;Mass, kg\n" + "1,5;2,5\n" * 12, {"Size, cm": [1.5] * 12, "Mass, kg": [2.5] * 12}),
        ("Two words\nx\tg\n1\tNew York\n2\tSan Jose\n", {"x": [1, 2], "g": ["New York", "San Jose"]}),
        ("name\t\tage\nAlexandra\t31\nBo\t\t25\n", {"name": ["Alexandra", "Bo"], "age": [31, 25]}),
        ("a,b,c\n1,,\n,,3\n4,,\n", {"a": [1, None, 4], "b": [None] * 3, "c": [None, 3, None]}),
    ],
)
def test_small_and_narrow_files(read, values, text, expected, name):
    assert values(read(text, name=name)) == expected


@pytest.mark.parametrize("footer", ["Total,17,\n", "\nSource: the survey\n", "Source: the survey,,\n"])
def test_totals_and_remarks_are_left_out_with_a_note(read, values, footer):
    table = read(CLEAN + footer)
    assert values(table) == EXPECTED
    assert re.match("Left out 1 line of (totals|remarks)", table.notes[0])


def test_total_can_be_a_level(read, values):
    assert values(read("g,y\nTotal,1\nPartial,2\nTotal,3\n"))["y"] == [1, 2, 3]
    assert values(read("y,g\n1,Partial\n2,Total\n"))["y"] == [1, 2]


def test_a_location_is_the_line_in_the_file(read):
    table = read('Title\n\ny,g\n1,"a\nb"\n\n,\n2,c\n')
    assert [table.locate_row(0), table.locate_row(1)] == ["line 4 of data.csv", "line 8 of data.csv"]


@pytest.mark.parametrize(("town", "encoding"), [("Москва", "cp1251"), ("Wrocław", "cp1250"), ("北京", "gbk")])
def test_a_guessed_encoding_is_reported_with_the_option(read, values, town, encoding):
    content = f"town\n{town}\n".encode(encoding)
    [note] = read(content).notes
    assert "Windows-1252" in note and "encoding=" in note
    table = read(content, encoding=encoding)
    assert (values(table), table.notes) == ({"town": [town]}, ())


def test_western_european_text_gives_the_result_of_the_clean_file(read, values):
    assert values(read(EUROPEAN.encode("cp1252"))) == EXPECTED


def test_dialects_are_detected_concurrently(tmp_path):
    """clevercsv sets a global limit on the size of a field from the length of its sample."""
    paths = [tmp_path / f"{size}.csv" for size in (1, 400)]
    for path in paths:
        path.write_text(f"Title\nx;g\n1;{'a' * int(path.stem)}\n2;b\n")
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert {tuple(source.columns) for source in pool.map(open_table, paths * 30)} == {("x", "g")}
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize("name", ["Größe", "año", "°C", "µg", "m³", "preço", "£ spent"])
def test_a_few_western_letters_are_western(read, values, name):
    assert values(read(f"{name},y\n1,2\n".encode("cp1252"))) == {name: [1], "y": [2]}


def test_options_overrule_what_would_be_found(read, values):
    assert values(read("a,b\n0,1\n5,6\n", header=2)) == {"0": [5], "1": [6]}
    assert values(read("a:b\n1:2\n", delimiter=":")) == {"a": [1], "b": [2]}
    assert values(read("a\tb\n1\t2\n", delimiter="tab")) == {"a": [1], "b": [2]}
    assert values(read("g\nБ\n".encode("koi8-r"), encoding="koi8-r")) == {"g": ["Б"]}


@pytest.mark.parametrize(
    ("content", "options", "cause"),
    [
        (None, {}, "There is no file '.*data.csv'"),
        ("", {}, "data.csv is empty"),
        ("\n ,\n", {}, "data.csv is empty"),
        ("a,b\n1,2\n3,4,5\n6,7\n", {}, "Line 3 of data.csv has 3 cells, but the header in line 1 has 2"),
        ("a,b,c\n1,2,3\n4,5\n", {}, "Line 3 of data.csv has 2 cells"),
        ("y,x\n1,2,5\n2,3,5\n3,4,5\n", {}, "Line 2 of data.csv has 3 cells"),
        ('a,b\n1,"x\n2,y\n3,z\n', {}, "Line 2 of data.csv has a quote that is not closed"),
        ("a,a,b\n1,2,3\n", {}, "2 columns called 'a' in data.csv"),
        ("1,2\n3,4\n", {}, "no header.*header=1"),
        ("a,b\n1,2\n", {"header": 9}, "no column names in line 9"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], {}, "Cannot read data.csv"),
        (bytes(range(256)) * 4, {}, "data.csv"),
        ("g\né\n".encode("cp1252"), {"encoding": "utf-8"}, "'utf-8' codec.*name its encoding"),
        (CLEAN, {"encoding": "hex"}, "no encoding 'hex'"),
        (CLEAN, {"decimal": ";"}, "decimal mark must be"),
        (CLEAN, {"delimiter": ";;"}, "one ASCII character"),
        (CLEAN, {"header": 0}, "counted from 1"),
        (CLEAN, {"columns": ["twon"]}, "Did you mean 'town'"),
        (EQUIVALENT_FILES["pandas row names"], {"columns": [""]}, "no column ''"),
    ],
)
def test_faults_are_named(read, content, options, cause):
    with pytest.raises(OgiveError, match=cause):
        read(content, **options)


def test_a_repeated_name_is_harmless_if_it_is_not_read(read, values):
    assert values(read("a,a,b\n1,2,3\n", ["b"])) == {"b": [3]}


def test_irregular_cells_far_below_the_first_rows(read, values):
    body = "".join(f"{row}.5,{row},abcdefghij\n" for row in range(30_000))
    table = read(f'x,k,g\n{body}oops,01,"é, b"\n')
    assert [column[-1] for column in values(table).values()] == ["oops", "01", "é, b"]
    assert table.locate_row(30_000) == "line 30002 of data.csv"
    with pytest.raises(OgiveError, match="cp1252"):
        read(f"x,k,g\n{body}1,1,é\n".encode("cp1252"))


def test_enough_rows_for_threads(read):
    table = read("k;x;g\n" + "".join(f"{row};{row},5;{'ab'[row % 2]}\n" for row in range(100_000)))
    assert table.frame.iloc[-1].tolist() == [99_999, 99_999.5, "b"]
    assert (table.frame.x - table.frame.k == 0.5).all()


def test_standard_input_can_be_read_twice_and_pickled(monkeypatch, values):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(EUROPEAN.encode()))))
    source = open_table("-")
    assert values(source.read(["x"])) == {"x": EXPECTED["x"]}
    table = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(source)).read(["y"])))
    assert (values(table), table.locate_row(1)) == ({"y": EXPECTED["y"]}, "line 3 of standard input")
    assert open_table(source, ReadOptions(decimal=".")) is source


def test_a_table_in_memory_imports_no_file_reader():
    readers = {"pyarrow.csv", "clevercsv", "chardet", "python_calamine", "pyreadstat", "polars"}
    code = (
        "import sys, pandas; from ogive.tables import open_table;"
        "open_table(pandas.DataFrame({'x': [1]})).read(['x']); print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert readers.isdisjoint(loaded.split())


@seeded
@given(
    rows=st.lists(
        st.tuples(
            st.integers(-999, 999),
            st.floats(-1e6, 1e6),
            st.sampled_from(["a", "b c", "d, e", "f;g", 'h "i"', "j\nk", "l'm"]),
        ),
        min_size=1,
        max_size=8,
    ),
    delimiter=st.sampled_from(",;\t"),
    mark=st.sampled_from(".,"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_what_a_csv_writer_wrote_is_read_back(read, values, rows, delimiter, mark, line_end, quoting):
    rows = [*rows, (0, 0.5, "a")]
    stream = io.StringIO(newline="")
    writer = csv.writer(stream, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    writer.writerows([("k", "x", "g"), *((k, repr(x).replace(".", mark), g) for k, x, g in rows)])
    assert values(read(stream.getvalue())) == dict(
        zip("kxg", map(list, zip(*rows, strict=True)), strict=True)
    )


@seeded
@given(st.text("ab1.,;\t\n\r\"'\\ -%é\0", max_size=40).map(str.encode) | st.binary(max_size=40))
def test_any_file_gives_a_table_or_a_message(read, content):
    try:
        table = read(content)
    except OgiveError as error:
        assert "data.csv" in str(error)
    else:
        assert len(read(None, []).frame) == len(table.frame)
        assert all(table.locate_row(row).startswith("line") for row in range(len(table.frame)))
