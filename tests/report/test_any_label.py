"""Any text gives valid output in every format, and stays text."""

import base64
import csv
import io
import re
import shutil
import subprocess
from dataclasses import replace
from functools import cache
from xml.etree import ElementTree

import docx
import pandas as pd
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from lxml import html
from markdown_it import MarkdownIt
from support import simulate_dataset

import ogive
from ogive.plots.canvas import render_off_screen
from ogive.plots.svg import render_svg
from ogive.publication import formats
from ogive.publication.layout import Cell, Entry, ModelColumn, TableLayout, TableSection
from ogive.text import escape_controls

FRAGMENTS = [
    *[
        "1. ",
        "2) ",
        "# ",
        "- ",
        "+ ",
        "> ",
        "---",
        "    ",
        "[a](b)",
        "![",
        "*a*",
        "`",
        "www.a.org",
        "http://a.org",
    ],
    *["|", "\\", "\\|", "$", "$x^$", "%", "&", "&amp;", "<b>", "]]>", "{", "}", "~", "_", "=A1", '"', ",,"],
    *["\n", "\r", "\0", "\uffff", "\ufffe", "\udce9", "\u202e", "e\u0301"],
    *["Возраст", "Ηλικία", "Miesiąc", "Înălțime", "年齢", "🙂", "גיל", "العمر"],
]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.characters(), min_size=1, max_size=5).map("".join)
EVERY_FRAGMENT = "".join(FRAGMENTS)


def build_layout(text):
    """Return a table that has `text` as a model's name, a heading, a row's label and a footnote."""
    entries = [Entry(TableSection.SLOPES, "g", "a", text, text, Cell("-1.0", "-2.0", "0.0"))]
    return TableLayout.from_columns({text: ModelColumn("Ratio", entries, [])}, [text])


@cache
def fit_model():
    return ogive.fit(*simulate_dataset("bernoulli", "logit", rows=40), draws=400, seed=1)


def label_model(text):
    labels = dict.fromkeys(["y", "x", "f", "f[a]", "f[b]"], text)
    return ogive.Fit(fit_model()._result.with_labels(labels))


@settings(max_examples=15)
@given(TEXTS)
@example(EVERY_FRAGMENT)
def test_word_table_holds_text(text):
    document = docx.Document(io.BytesIO(formats.render_word(build_layout(text))))
    assert document.tables[0].cell(2, 0).text == document.paragraphs[-1].text == escape_controls(text)


@given(TEXTS)
@example("1. Crude")
@example("    code")
@example("---")
def test_markdown_holds_text_without_markup(text):
    source = formats.render_markdown(build_layout(text)).encode().decode()
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(source)
    assert {token.tag for token in tokens} <= {"", "table", "thead", "tbody", "tr", "th", "td", "p"}
    inlines = [token.children for token in tokens if token.type == "inline"]
    assert {child.type for children in inlines for child in children} == {"text"}
    contents = ["".join(child.content for child in children).strip() for children in inlines]
    expected = escape_controls(text).strip()
    assert contents[2:6] == [expected, "", expected, "-1.0 (-2.0 to 0.0)"]
    assert "".join(contents[6:]) == expected


@given(TEXTS)
def test_html_and_csv_hold_text(text):
    layout, expected = build_layout(text), escape_controls(text)
    page = html.fromstring(formats.render_html(layout).encode())
    assert [cell.text for cell in page.xpath("//th[@scope='row']")] == [expected] * 2
    _, row, _ = csv.reader(io.StringIO(formats.render_csv(layout).decode("utf-8-sig")))
    assert row[1] in (expected, f"'{expected}") and row[1].lstrip()[:1] not in set("=@")
    assert row[2:] == ["-1.0", "-2.0", "0.0"]


@pytest.mark.filterwarnings("ignore:Glyph", "ignore:constrained_layout")
@settings(max_examples=5)
@given(TEXTS)
@example(EVERY_FRAGMENT)
def test_svg_is_well_formed(text):
    with render_off_screen():
        figure = ogive.plot(dict.fromkeys([text, f"_{text}"], label_model(text).ratios()))
    root = ElementTree.fromstring(render_svg(figure).encode())
    assert "Odds ratio (log axis)" in [element.text for element in root.findall(".//{*}text")]


def test_report_is_valid_for_any_label(tmp_path):
    label_model(EVERY_FRAGMENT).report(path := tmp_path / "report.html")
    page = html.fromstring(path.read_bytes())
    assert escape_controls(EVERY_FRAGMENT) in page.text_content() and not page.xpath("//b")
    images = [base64.b64decode(source.partition(",")[2]) for source in page.xpath("//img/@src")]
    assert [ElementTree.fromstring(image).tag.endswith("svg") for image in images] == [True] * 5


@pytest.mark.parametrize(
    ("text", "expected"), [("τ² ≤ 1", []), ("Miesiąc", ["T1"]), ("Возраст", ["T2A,T1"]), ("年齢", [])]
)
def test_latex_header_names_font_encodings(text, expected):
    source = formats.render_latex(build_layout(text))
    assert re.findall(r"\[(.*)\]\{fontenc\}", source) == expected
    assert ("LuaLaTeX" in source) == (text == "年齢")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
@pytest.mark.parametrize("encoding", ["", "T1", "T2A"])
def test_latex_compiles_with_preamble_in_its_header(encoding, tmp_path):
    """With every character up to U+2BFF that needs at most this encoding."""
    if encoding == "T2A" and subprocess.run(["kpsewhich", "t2aenc.def"], capture_output=True).returncode:
        pytest.skip("needs TeX's Cyrillic support")
    escaper = formats.create_latex_escaper()
    allowed = {"default", "unicode", encoding}
    characters = escape_controls("".join(map(chr, [*range(0x20, 0x600), *range(0x1E00, 0x2C00)])))
    text = "".join(x for x in characters if escaper.find_encoding(x) in allowed)
    source = formats.render_latex(replace(build_layout("[*!`--"), footnotes=re.findall(".{1,40}", text)))
    preamble = "".join(re.findall(r"\\usepackage\S*\}", source.partition("\n")[0]))
    document = rf"\documentclass{{article}}{preamble}\begin{{document}}{source}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "paper.tex"]
    completed = subprocess.run(command, cwd=tmp_path, capture_output=True, stdin=subprocess.DEVNULL)
    assert completed.returncode == 0, completed.stdout[-500:]


def test_lone_surrogates_in_names_and_levels_are_spelt_out():
    table = simulate_dataset("bernoulli", "logit", rows=40)[1]
    data = {"y": table["y"], "f\udce9": pd.Series([f"{level}\udce9" for level in table["f"]], dtype=object)}
    fit = ogive.fit("y ~ `f\udce9`", data, draws=400, seed=1)
    assert r"f\udce9: b\udce9 vs a\udce9" in str(ogive.table(fit.ratios()))
    assert fit.predict(data).equals(fit.predict())
