import io
import sys

import pandas as pd
import pytest

import ogive
from ogive.cli.options import parse_prior_options, split_items

JSON_OPTIONS = ("--seed", 1, "--format", "json")


def assert_same_table(printed, table):
    pd.testing.assert_frame_equal(pd.DataFrame(printed).T, table, check_names=False, rtol=1e-6)


@pytest.mark.parametrize(
    ("formula", "words", "options"),
    [
        ("y ~ x", ["--draws", 400], {"draws": 400}),
        ("y ~ band", ["--prior", "band[T.>=65]=normal(3, 0.1)"], {"priors": {"band": "normal(3, 0.1)"}}),
        ("y ~ x", ["--weights", "site"], {"weights": "site"}),
        (
            "passed ~ x",
            ["--event", "fail", "--link", "probit", "--method", "gibbs"],
            {"event": "fail", "link": "probit", "method": "gibbs"},
        ),
        (
            "grade ~ x",
            ["--family", "ordinal", "--order", "low,mid,high"],
            {"family": "ordinal", "order": ["low", "mid", "high"]},
        ),
    ],
)
def test_options_give_the_librarys_fit(command, table, formula, words, options):
    printed = command("fit", "data.csv", formula, *words, "--level", 0.8, *JSON_OPTIONS).json
    assert_same_table(printed["parameters"], ogive.fit(formula, "data.csv", seed=1, **options).summary(0.8))


def test_prior_only(command, table):
    printed = command(
        "fit", "data.csv", "y ~ x", "--prior-only", "--prior", "x=normal(7, 1)", *JSON_OPTIONS
    ).json
    slope = printed["parameters"]["x"]
    assert slope["mean"] == pytest.approx(7, abs=4 * slope["mcse"])


def test_ratios_and_sentences(command, table):
    arguments = "fit", "data.csv", "passed ~ x", "--event", "pass", "--per", "x=2", "--explain"
    fit, printed = (
        ogive.fit("passed ~ x", table, event="pass", seed=1),
        command(*arguments, *JSON_OPTIONS).json,
    )
    assert_same_table(printed["ratios"], fit.ratios({"x": 2}))
    assert printed["explanation"] == fit.explain(per={"x": 2}).splitlines()
    output = " ".join(command(*arguments).out.split())
    for phrase in "log-odds scale of passed = pass", "odds ratio 95% credible interval":
        assert phrase in output


def test_group_effects_replace_the_summary_in_csv(command, table):
    result = command("fit", "data.csv", "y ~ x + (1 | site)", "--group-effects", "--format", "csv")
    printed = pd.read_csv(io.StringIO(result.out))
    assert list(printed) == ["grouping", "group", "term", "mean", "sd", "lower", "upper"]
    assert list(printed.group) == list(range(8))


def test_report(command, table, tmp_path):
    assert command("fit", "data.csv", "y ~ x", "--report", "page.html", "--level", 0.8).status == 0
    assert "80% credible interval" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_each_note_is_printed_once_to_standard_error(command, table):
    table.assign(x=table.x.mask(table.index < 3)).to_csv("gaps.csv", index=False)
    result = command("fit", "gaps.csv", "y ~ x")
    assert result.err.count("Left out 3 rows") == 1 and "Left out" not in result.out


def test_reading_options_and_standard_input(command, table, monkeypatch):
    text = table.assign(x=table.x.mask(table.index < 3, -999)).to_csv(sep=":", decimal=",", index=False)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(f"a:b\n{text}".encode("utf-16-le"))))
    reading = (
        "--delimiter",
        ":",
        "--decimal",
        ",",
        "--encoding",
        "utf-16-le",
        "--header",
        2,
        "--missing",
        -999,
    )
    printed = command("fit", "-", "y ~ x", *reading, *JSON_OPTIONS).json
    assert_same_table(printed["parameters"], ogive.fit("y ~ x", table[3:], seed=1).summary())


def test_sheet(command, table):
    with pd.ExcelWriter("book.xlsx") as book:
        table.to_excel(book, sheet_name="all", index=False)
        table[:50].to_excel(book, sheet_name="some", index=False)
    assert command("fit", "book.xlsx", "y ~ x", "--sheet", 2, *JSON_OPTIONS).json["rows"] == 50


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["data.csv"], "FORMULA"),
        (["absent.csv", "y ~ x"], "no file 'absent.csv'"),
        (["data.csv", "y ~ bend"], "Did you mean 'band'?"),
        (["data.csv", "y ~ x", "--family", "poisson"], "line 2 of data.csv"),
        (["data.csv", "y ~ x", "--draws", "many"], "--draws"),
        (["data.csv", "y ~ x", "--level", 95], "level"),
        (["data.csv", "y ~ x", "--colour"], "--colour"),
        (["data.csv", "y ~ x", "--prior", "normal(0, 1)"], 'like --prior "age=normal(0, 1)"'),
        (["data.csv", "y ~ x", "--prior", "x=flat()", "--prior", "x=flat()"], "twice"),
        (["data.csv", "y ~ x", "--format", "csv", "--explain"], "one table"),
        (["data.csv", "y ~ x", "--scheduler", "127.0.0.1:0"], "needs a folder or glob"),
        # The formula is wrong too, which shows that paths are checked first.
        (["data.csv", "y ~ z", "--save", "./data.csv"], "is an input"),
        (["data.csv", "y ~ z", "--report", "absent/page.html"], "folder does not exist"),
        (["data.csv", "y ~ z", "--save", "a", "--report", "./a"], "Two outputs"),
        (["data.csv", "y ~ z", "--save", "a" * 300], "too long"),
    ],
)
def test_bad_input_exits_with_2(command, table, words, message):
    result = command("fit", *words)
    assert (result.status, result.out) == (2, "") and message in result.err


def test_names_and_priors_may_both_hold_an_equals_sign():
    arguments = ["C(g, levels=f(1))[T.a=b] = normal(0, 1, autoscale=True)"]
    assert parse_prior_options(arguments) == {"C(g, levels=f(1))[T.a=b]": "normal(0, 1, autoscale=True)"}


def test_lists_are_repeated_or_hold_commas():
    assert split_items(['a, "b, c"', "d"]) == ["a", "b, c", "d"]
