"""Contrasts, joint tests, decisions and summaries of draws at the command line."""

from pathlib import Path

import pytest

import ogive


def test_contrasts_steps_and_regions_are_those_of_python(command, saved):
    arguments = ["--contrast", "a=b=-1/2,1/2", "--rope", "-0.1,0.1", "--interval", "hdi"]
    [row] = command("effects", "fit.ogive", "data.csv", "band", *arguments, "--format", "json").json[
        "effects"
    ]
    expected = saved.effects("band", contrasts={"a=b": [-0.5, 0.5]}, rope=(-0.1, 0.1), interval="hdi")
    assert row == {"effect": "a=b", **expected.iloc[0]}
    assert "P(between -0.1 and 0.1)" in command("effects", "fit.ogive", "data.csv", "band", *arguments).out
    assert "per 10 units of x" in command("effects", "fit.ogive", "data.csv", "x", "--per", "x=10").out
    assert "Cannot read --rope" in command("show", "fit.ogive", "--rope", "small").err


def test_terms_are_tested(command, saved):
    actual = command("show", "fit.ogive", "data.csv", "--test-terms", "--format", "json").json["terms"]
    assert actual == saved.test_terms().to_dict("index")
    assert "<0.001" in command("show", "fit.ogive", "data.csv", "--test-terms").out


def test_levels_are_ranked(command, table):
    assert (
        command(
            "fit",
            "data.csv",
            "grade ~ band",
            "--family",
            "ordinal",
            "--order",
            "low,mid,high",
            "--save",
            "fit.ogive",
        ).status
        == 0
    )
    scores = ["--score", "low=0", "--score", "mid=1", "--score", "high=5"]
    rows = command("rank", "fit.ogive", "data.csv", "band", "--minimize", *scores, "--format", "json").json
    expected = ogive.load("fit.ogive", table).rank_levels(
        "band", True, outcome={"low": 0, "mid": 1, "high": 5}
    )
    assert [row["p_best"] for row in rows["rank_levels"]] == expected["p_best"].tolist()


def test_printed_draws_are_summarised(command, saved):
    Path("draws.csv").write_text(
        command("effects", "fit.ogive", "data.csv", "--draws", "--format", "csv").out
    )
    actual = command("summarise", "draws.csv", "--format", "json", "--output", "table.md").json["estimates"]
    assert [row["upper"] for row in actual] == pytest.approx(saved.effects()["upper"].tolist())
    assert "Value (95% CrI)" in Path("table.md").read_text()


def test_test_set_is_scored_and_tests_are_tabulated(command, saved, table):
    table[:30].to_csv("test.csv", index=False)
    arguments = ["--new", "test.csv", "--predictions", "out.csv", "--keep", "site", "--format", "json"]
    actual = command("validate", "fit.ogive", "data.csv", *arguments).json["new_rows"]
    assert actual["rmse"]["value"] == saved.validate("test.csv").scores["rmse"]
    assert Path("out.csv").read_text().count("\n") == 31
    assert "<0.001" in command("table", "fit.ogive", "--test-terms", "--data", "data.csv").out
