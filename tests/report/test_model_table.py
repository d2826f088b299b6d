"""Models side by side, labels, and rounding."""

import html
import re

import docx
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from plots.figure_helpers import PLOTTED_FAMILIES, fit_example
from support import simulate_dataset

import ogive
from ogive.text import format_estimate

SPECIAL_CHARACTER_LABEL = r"=A & <b> 100% $x_1$ | \end [β]"
TABLE = simulate_dataset("bernoulli", "logit", group_sd=1)[1].assign(k=np.resize([*"pqr"], 200))


@pytest.fixture(scope="module")
def crude():
    return ogive.fit("y ~ f", TABLE, labels={"f": SPECIAL_CHARACTER_LABEL, "y": "Death"}, draws=400, seed=1)


@pytest.fixture(scope="module")
def full():
    return ogive.fit("y ~ bs(x, df=4) + n + f * k + (1 | g)", TABLE, draws=400, seed=1)


@pytest.fixture(scope="module")
def both(crude, full):
    return ogive.table({"Crude": crude, "Full": full}, ratios=True, per={"n": 2})


def format_expected_cell(row, centre="median"):
    numbers = row[[centre, "lower", "upper"]]
    return "{} ({} to {})".format(
        *format_estimate(*numbers, centre == "median", 2 * bool(numbers.abs().max() < 10))
    )


@pytest.mark.filterwarnings("ignore:exp.slope")
def test_a_word_table_has_the_ratios_references_and_counts(crude, full, both, tmp_path):
    both.save(tmp_path / "t.docx")
    document = docx.Document(tmp_path / "t.docx")
    rows = [[each.text for each in row.cells] for row in document.tables[0].rows]
    counts, adjusted = [row.pop(1) for row in rows], full.ratios({"n": 2})
    assert counts[2:4] == [f"{y.sum():.0f}/{len(y)}" for _, y in TABLE.groupby("f")["y"]]
    assert rows[1:4] == [
        [SPECIAL_CHARACTER_LABEL, "", ""],
        ["a", "Reference", "Reference"],
        ["b", format_expected_cell(crude.ratios().iloc[0]), format_expected_cell(adjusted.loc["f[T.b]"])],
    ]
    assert ["x (curve)", "", "Included"] in rows and [
        "n, per 2",
        "",
        format_expected_cell(adjusted.loc["n"]),
    ] in rows
    assert ["b × r", "", format_expected_cell(adjusted.loc["f[T.b]:k[T.r]"])] in rows
    assert rows[-3] == ["Rows used", "200", "200"] and rows[-1] == ["Groups (g)", "", "12"]
    assert "odds of Death" in document.paragraphs[-1].text


def test_text_stays_text_in_every_format(crude, both, tmp_path):
    for suffix in "tex", "html", "md", "csv":
        both.save(tmp_path / f"t.{suffix}")
    tex, page, markdown = (
        (tmp_path / f"t.{extension}").read_text("utf-8") for extension in ("tex", "html", "md")
    )
    assert r"100\% \$x\_1\$" in tex and r"\end [" not in tex and "β" not in tex
    assert "<b>" not in page + both._repr_html_() and SPECIAL_CHARACTER_LABEL in html.unescape(page)
    assert {len(re.findall(r"(?<!\\)\|", line)) for line in markdown.splitlines() if line[:1] == "|"} == {5}
    sheet = pd.read_csv(tmp_path / "t.csv")
    assert sheet["Term"][1] == f"'{SPECIAL_CHARACTER_LABEL}"
    assert sheet["Crude: lower"][1] == pytest.approx(crude.ratios()["lower"].item(), abs=0.005)


@pytest.mark.parametrize("family", PLOTTED_FAMILIES)
def test_every_parameter_of_every_family_is_in_the_table(family):
    fit, _ = fit_example(family, 1.0)
    text = str(ogive.table(fit))
    summary = fit.summary().drop(fit._result.baseline_names)
    printed = np.array(re.findall(r"(\S+?)\W? +\((\S+) to (\S+)\)", text.replace(",", "")))
    half_units = 0.5 * 10.0 ** -np.strings.str_len(np.strings.partition(printed, ".")[2])
    for _, row in summary.iterrows():
        expected = row[["median" if np.isnan(row["mean"]) else "mean", "lower", "upper"]].to_numpy(float)
        assert (abs(printed.astype(float) - expected) <= half_units).all(axis=1).any()
    assert "[T." not in text and ("median" in text) == summary["mean"].isna().any()


def test_two_columns_with_one_label_keep_their_rows():
    fit = ogive.fit("y ~ x + n", TABLE, labels={"x": "Same", "n": "Same"}, draws=400, seed=1)
    assert str(ogive.table(fit)).count("Same") == 2


def test_each_predictor_s_slopes_keep_their_rows():
    fit = ogive.fit("x ~ n; sigma ~ n", TABLE, draws=400, seed=1)
    text = str(ogive.table(fit))
    assert (
        all(format_expected_cell(row, "mean") in text for _, row in fit.summary().iterrows())
        and "n (sigma)" in text
    )


def test_bad_requests_name_their_cause(crude, both, tmp_path):
    with pytest.raises(ogive.OgiveError, match="wrong extension"):
        both.save(tmp_path / "t.xlsx")
    with pytest.raises(ogive.OgiveError, match="In 'Linear', exp"):
        ogive.table({"Crude": crude, "Linear": fit_example("gaussian")[0]}, ratios=True)
    with pytest.raises(ogive.OgiveError, match="dict of fits"):
        ogive.table([crude])
    with pytest.raises(ogive.OgiveError, match="labels takes"):
        ogive.fit("y ~ f", TABLE, labels=["f"])
    with pytest.warns(ogive.OgiveWarning, match="no column or level to label called 'ff'"):
        ogive.fit("y ~ f", TABLE, labels={"ff": "a", "x": "b"}, draws=400, seed=1)
    assert not list(tmp_path.iterdir())


def test_stata_labels_are_overridden_and_saved(tmp_path):
    columns = TABLE[["y", "x", "n"]]
    pyreadstat.write_dta(columns, tmp_path / "d.dta", column_labels=["Death", "Dose", "Visits"])
    fit = ogive.fit("y ~ x + log(n)", tmp_path / "d.dta", labels={"x": "Dose (mg)"}, draws=400, seed=1)
    fit.save(tmp_path / "fit.ogive")
    loaded = ogive.load(tmp_path / "fit.ogive")
    assert "odds ratio of Death per unit of Dose (mg) is" in loaded.explain()
    assert loaded.explain().count("held fixed") == 1 and "log(Visits)" in str(ogive.table(loaded))


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((0.288, -3.47, 3.99), "0.3 -3.5 4.0"),
        ((-0.01, -3.47, 3.99), "0.0 -3.5 4.0"),
        ((1.9, 0.012, 3.99), "1.9 0.01 4.0"),
        ((5306.2, 5242.1, 5374.9), "5,306 5,242 5,375"),
        ((2.5, 1.31, 4.86, True), "2.50 1.31 4.86"),
        ((0.9912, 0.9891, 0.9933, True), "0.9912 0.9891 0.9933"),
        ((0.001, 0.00002, 0.4, True), "0.001 0.00002 0.40"),
    ],
)
def test_rounding_follows_interval_width(numbers, expected):
    assert " ".join(format_estimate(*numbers)) == expected


@settings(derandomize=True, deadline=None)
@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e6), st.floats(0, 1))
def test_rounding_moves_nothing_by_over_a_twentieth_of_the_interval(lower, width, fraction):
    values = lower + fraction * width, lower, lower + width
    actual = [float(text.replace(",", "")) for text in format_estimate(*values)]
    assert actual == pytest.approx(values, abs=0.0501 * width) and np.sign(actual[1]) == np.sign(lower)
