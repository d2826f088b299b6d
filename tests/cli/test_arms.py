"""From a table with a row for each study to a meta-analysis."""

import pandas as pd
import pytest

import ogive

PAIRS = {"events": ("ai", "ci"), "n": ("n1", "n2")}
STUDIES = pd.DataFrame(
    {
        "zone": ["cold", "warm"] * 3,
        "ai": [4, 6, 3, 20, 9, 12],
        "n1": [120, 100, 90, 200, 150, 80],
        "ci": [11, 9, 12, 22, 21, 10],
        "n2": [130, 110, 95, 190, 140, 85],
    }
)


def test_each_row_becomes_a_treated_and_a_control_row():
    table = ogive.read(STUDIES[:2], arms=PAIRS).read(["study", "arm", "EVENTS", "n", "zone"]).frame
    expected = [
        [1, 1, 4, 120, "cold"],
        [1, 0, 11, 130, "cold"],
        [2, 1, 6, 100, "warm"],
        [2, 0, 9, 110, "warm"],
    ]
    assert table.to_numpy().tolist() == expected
    assert ogive.read(STUDIES, arms=PAIRS).read(["arm"]).frame["arm"].tolist() == [1, 0] * 6


@pytest.mark.parametrize(
    ("arms", "message"),
    [
        ({"events": "ai"}, "treated and the control arm"),
        ({}, "treated and the control arm"),
        ({"events": ("ai", "absent")}, "absent"),
        ({"events": ("ai", "AI")}, "same column"),
        ({"Zone": ("ai", "ci")}, "second column called 'Zone'"),
    ],
)
def test_invalid_pairs_are_refused(arms, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.read(STUDIES, arms=arms)


def test_an_error_names_the_line_of_the_file(tmp_path):
    STUDIES.assign(ci=[11, 9, 500, 22, 21, 10]).to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(ogive.OgiveError, match="line 4 of"):
        ogive.fit("events | trials(n) ~ arm + C(study)", ogive.read(tmp_path / "trials.csv", arms=PAIRS))


def test_commands_pool_raw_counts_by_subgroup(command, tmp_path):
    STUDIES.to_csv("trials.csv", index=False)
    arms = ["--arms", "events=ai,ci", "--arms", "n=n1,n2"]
    formula = "events | trials(n) ~ arm + arm:zone + C(study) + (0 + arm:zone || study)"
    assert (
        command("fit", "trials.csv", formula, *arms, "--draws", 400, "--seed", 1, "--save", "m").status == 0
    )
    options = ["--pooled", "--heterogeneity", "--by", "zone", "--ratios", "--treatment", "arm"]
    actual = command("show", "m", "trials.csv", *arms, *options, "--format", "json").json
    expected = ogive.load("m", ogive.read("trials.csv", arms=PAIRS)).pooled(ratios=True, by="zone")
    assert [row["median"] for row in actual["pooled"]] == expected["median"].tolist()
    assert [row["zone"] for row in actual["heterogeneity"]] == ["cold", "warm"] * 2
    plot_options = ["--by", "zone", "--study", "study", "--output", "m.svg"]
    assert command("plot", "m", "studies", "--data", "trials.csv", *arms, *plot_options).status == 0
    assert "4/120" in (tmp_path / "m.svg").read_text()
