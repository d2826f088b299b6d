"""Several times and competing risks at the command line."""

from hazard_reference import simulate_times

import ogive


def test_commands_give_several_times_and_incidences(command):
    simulate_times(200).to_csv("times.csv", index=False)
    formula = "Surv(time, cause, censored='none') ~ arm"
    assert command("fit", "times.csv", formula, "--family", "cox", "--draws", 200, "--save", "m").status == 0
    actual = command("means", "m", "times.csv", "--incidence-at", "0.5,1", "--format", "json").json["means"]
    expected = ogive.load("m", "times.csv").means(incidence_at=[0.5, 1])["mean"]
    assert [row["mean"] for row in actual] == expected.tolist()
    rows = command("survival", "m", "times.csv", "--times", "1", "--incidence", "--format", "json").json[
        "survival"
    ]
    assert [(row["row"], row["cause"]) for row in rows[1:3]] == [(1, "relapse"), (2, "death")]
