import pytest

import ogive


def test_predict_gives_the_observed_outcome_and_a_rope(command, table):
    fit = ogive.fit("log(y + 10) ~ x", table, draws=400, seed=1)
    fit.save("fit.ogive")
    arguments = "predict", "fit.ogive", "data.csv", "--outcome", "observed", "--rope", "-1,1"
    expected = fit.predict(outcome="observed", rope=(-1, 1))
    for name in "mean", "outcome_upper", "p_in_rope":
        actual = [row[name] for row in command(*arguments, "--format", "json").json["predictions"]]
        assert actual == pytest.approx(expected[name].tolist())
    assert "p_in_rope" in command(*arguments).out.partition("\n1 ")[0]


def test_predict_shows_a_rope_for_each_level_or_a_score(command, table):
    ogive.fit("grade ~ x", table, "ordinal", draws=400, seed=1).save("fit.ogive")
    assert "p_in_rope[high]" in command("predict", "fit.ogive", "data.csv", "--rope", "0,0.5").out
    assert "expected score" in command("predict", "fit.ogive", "data.csv", "--outcome", "score").out
