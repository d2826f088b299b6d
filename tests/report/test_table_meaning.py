"""A table's rows, headings and footnotes are true of every model, and agree with its sentences."""

import html
import re

import docx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from plots.figure_helpers import fit_example, get_figure_text
from support import simulate_dataset

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")

TABLE = simulate_dataset("bernoulli", "logit")[1].assign(
    k=np.resize([*"pqr"], 200),
    z=np.random.default_rng(1).normal(size=200),
    income=np.random.default_rng(2).lognormal(7, 0.5, 200),
    dose=np.resize([0, 0, 5, 5], 200),
)


def fit_model(formula, table=TABLE, **options):
    return ogive.fit(formula, table, draws=400, seed=1, **options)


def get_rows(table):
    """Return each row's heading and label, and a digit for each model: 1 where it has a cell."""
    rows = [
        (row.heading, row.label, "".join(str(int(bool(x.text))) for x in row.cells))
        for row in table.layout.rows
    ]
    return [row for row in rows if "1" in row[2]]


def test_rows_merge_only_if_labels_agree():
    months = TABLE.assign(x=12 * TABLE["x"])
    fits = {
        "A": fit_model("z ~ x + f", labels={"x": "Years", "f[b]": "Drug"}),
        "B": fit_model("z ~ x + f", months, labels={"x": "Months", "f[b]": "Surgery"}),
        "C": fit_model("z ~ x", TABLE.assign(x=365 * TABLE["x"])),
        "D": fit_model("z ~ x"),
    }
    expected = {("", "Years", "1001"), ("", "Months", "0100"), ("", "x", "0010")}
    assert expected | {("f", "Drug", "1000"), ("f", "Surgery", "0100")} <= set(get_rows(ogive.table(fits)))
    effects = {name: fits[name].effects("x") for name in "AB"}
    assert get_rows(ogive.table(effects))[:2] == [
        ("", "Years, per unit", "10"),
        ("", "Months, per unit", "01"),
    ]
    text = get_figure_text(ogive.plot(effects, ax=Figure().add_subplot()))
    assert "Years" in text and "Months" in text


def test_rows_merge_only_if_references_and_steps_agree():
    fits = {
        "A": fit_model("y ~ k + x"),
        "B": fit_model("y ~ k + x", reference={"k": "r"}),
        "C": fit_model("y ~ 0 + k"),
    }
    assert [marks for _, label, marks in get_rows(ogive.table(fits)) if label == "q"] == ["100", "010", "001"]
    rows = get_rows(ogive.table({"A": fits["A"].ratios(), "B": fits["A"].ratios({"x": 2})}))
    assert {("", "x", "10"), ("", "x, per 2", "01"), ("", "k: q vs p", "11")} <= set(rows)


def test_parameters_that_are_not_ratios_have_their_own_heading(tmp_path):
    table = ogive.table(fit_example("weibull", 1.0)[0], "hazard")
    for suffix in "docx", "tex", "html", "md", "csv":
        table.save(tmp_path / f"table.{suffix}")
    texts = [
        str(table),
        *((tmp_path / f"table.{suffix}").read_text("utf-8") for suffix in ("tex", "html", "md")),
    ]
    texts.append(
        " ".join(x.text for row in docx.Document(tmp_path / "table.docx").tables[0].rows for x in row.cells)
    )
    for text in texts:
        assert re.search(r"(?s)Hazard ratio \(.*Reference.*Estimate \(95.*shape.*SD of Intercept", text)
    sheet = pd.read_csv(tmp_path / "table.csv", index_col="Term").loc[
        ["x", "shape", "SD of Intercept by g", "Rows used"]
    ]
    assert sheet["Model: Hazard ratio (95% CrI)"].notna().tolist() == [True, False, False, True]
    assert sheet["Model: Estimate (95% CrI)"].notna().tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("factor", "phrase", "weights"),
    [
        ("C(k, contr.treatment('q'))", "at its reference level (k = q)", [0, 1, 0]),
        *(
            (f"C(k, contr.{name})", "averaged equally over its levels (k)", [1 / 3] * 3)
            for name in ("sum", "poly", "helmert", "diff")
        ),
    ],
)
def test_interaction_footnote_says_where_slope_holds(factor, phrase, weights):
    fit = fit_model(f"z ~ x * {factor}")
    footnotes = " ".join(ogive.table(fit).layout.footnotes)
    assert phrase in footnotes and ("reference" in footnotes) == ("treatment" in factor)
    slopes = fit.effects("x", at={"k": [*"pqr"]})["mean"]
    assert slopes @ weights == pytest.approx(fit.draws["x"].mean())


@pytest.mark.parametrize(
    ("contrast", "phrase", "weights"),
    [
        ("sum", "from the unweighted mean of all the levels", [-1 / 3, 2 / 3, -1 / 3]),
        ("helmert", "mean of the earlier levels, divided by k", [-1 / 6, -1 / 6, 1 / 3]),
        ("diff", "from the one before it", [0, -1, 1]),
    ],
)
def test_coding_footnote_says_what_coefficient_compares(contrast, phrase, weights):
    fit = fit_model(f"z ~ C(k, contr.{contrast})")
    assert phrase in " ".join(ogive.table(fit).layout.footnotes)
    assert fit.means("k")["mean"] @ weights == pytest.approx(fit.summary()["mean"].iloc[2])


def test_slope_within_level_is_no_ratio_of_ratios():
    fit = fit_model("y ~ 0 + f + f:x")
    text = " ".join(f"{ogive.table(fit)} {ogive.table(fit, True)} {ogive.table(fit.ratios())}".split())
    assert "own intercept" in text and "ratio of ratios" not in text and "reference" not in text.lower()


@pytest.mark.parametrize(
    ("term", "per", "phrase", "label"),
    [
        ("income", None, "per unit of income", "income"),
        ("income", {"income": 500}, "per increase of 500 in income", "income, per 500"),
        ("dose", None, "per unit of dose", "dose, per unit"),
        ("scale(income)", None, "per SD of income", "income (standardised)"),
        ("log(income)", {"log(income)": 2}, "per increase of 2 in log(income)", "log(income), per 2"),
    ],
)
def test_sentence_and_table_use_same_step(term, per, phrase, label):
    fit = fit_model(f"y ~ {term}")
    text, row = (
        fit.explain(per=per).splitlines()[1].partition(f"{phrase} is ")[2].split()[0],
        ogive.table(fit, True, per=per).layout.rows[0],
    )
    assert (row.label, row.cells[0].text) == (label, text)
    assert text == f"{fit.ratios(per)['median'].item():.{len(text.partition('.')[2])}f}"


def test_step_applies_to_interaction_and_to_report(tmp_path):
    fit, per = fit_model("z ~ x * f"), {"x": 100}
    cell = next(row.cells[0] for row in ogive.table(fit, per=per).layout.rows if row.label == "b, per 100")
    assert f"an interaction of {cell.text} " in fit.explain(per=per)
    assert "x, per 100" in get_figure_text(fit.plot_coefficients(per=per, ax=Figure().add_subplot()))
    fit.report(tmp_path / "report.html", per=per)
    page = html.unescape((tmp_path / "report.html").read_text("utf-8")).replace("−", "-")
    assert re.search(r">x, per 100</th><td>(.*?)<", page)[1] == re.search(r"at a rate of (\S+)", page)[1]
