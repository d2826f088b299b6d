import pytest

import ogive


def test_fit_adds_the_evidence(command, saved):
    arguments = "fit", "data.csv", "y ~ x + band", "--seed", 1, "--evidence"
    document = command(*arguments, "--format", "json").json
    assert document["evidence"]["log"] == pytest.approx(saved.evidence().log)
    assert list(document["by_width"]) == ["halved", "as fitted", "doubled"]
    assert "Log marginal likelihood" in command(*arguments).out
    assert command(*arguments, "--format", "csv").out.startswith("priors,log,se\n")


def test_compare_gives_the_bayes_factor_of_two_fits(command, saved):
    command("fit", "data.csv", "y ~ x", "--save", "small.ogive")
    arguments = "compare", "--data", "data.csv", "--evidence", "small.ogive"
    actual = command(*arguments, "fit.ogive", "--format", "json").json["bayes_factor"]
    assert actual["log"] == pytest.approx(
        ogive.bayes_factor(ogive.load("small.ogive", "data.csv"), saved).log
    )
    assert "exactly two fits" in command(*arguments).err
