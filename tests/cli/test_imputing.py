"""Missing predictors and imputed tables on the command line."""

import pytest


def test_impute_with_further_columns(command, table):
    table.assign(x=table.x.mask(table.index < 30)).to_csv("gaps.csv", index=False)
    assert "--impute" in command("fit", "gaps.csv", "y ~ x").err
    options = "--impute-with", "band", "--draws", 40, "--save", "fit.ogive", "--format", "json"
    fitted = command("fit", "gaps.csv", "y ~ x", *options).json
    assert fitted["rows"] == 200 and fitted["about"]["Auxiliary"] == "band (logistic)"
    shown = command("show", "fit.ogive", "--missing-information", "--format", "csv")
    assert shown.out.startswith('coefficient,fraction,sd_ratio\n"Intercept",')


def test_several_files_are_pooled(command, table):
    for index in range(2):
        table.assign(x=table.x + index * (table.index < 30)).to_csv(f"imp{index}.csv", index=False)
    listed = command("fit", "imp0.csv", "imp1.csv", "y ~ x", "--seed", 1, "--save", "fit.ogive")
    assert "2 tables are pooled" in listed.out
    assert command("fit", "imp*.csv", "y ~ x", "--seed", 1, "--pool").out == listed.out
    assert command("means", "fit.ogive", "imp*.csv", "--pool").status == 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["data.csv", "y", "~", "x"], "in quotes"),
        (["data.csv", "y ~ x", "--pool"], "directory or quoted glob"),
        (["data.csv", "y ~ x", "--impute", "--prior-only"], "takes no --impute"),
    ],
)
def test_invalid_arguments(command, table, arguments, message):
    result = command("fit", *arguments)
    assert result.status == 2 and message in result.err
