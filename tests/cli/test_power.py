"""`ogive power`, and `ogive fit --prior-only` without an outcome."""

import ogive

PARAMETERS = ["Intercept=0", "band[T.>=65]=normal(1, 0.1, lower=0)", "sigma=1"]


def test_power_matches_python_and_writes_a_figure(command, table, tmp_path):
    arguments = ["power", "data.csv", "score ~ band", "band[T.>=65] > 0", "--rows", "20,40", "--seed", 1]
    arguments += ["--replications", 10, *(word for text in PARAMETERS for word in ("--parameter", text))]
    rows = command(*arguments, "--format", "json", "--plot", "power.svg").json["power"]
    parameters = {"Intercept": 0, "band[T.>=65]": "normal(1, 0.1, lower=0)", "sigma": 1}
    expected = ogive.simulate_power(
        "score ~ band", table, parameters, "band[T.>=65] > 0", replications=10, rows=[20, 40], seed=1
    )
    assert rows == expected.reset_index().to_dict("records")
    assert "Assurance" in (tmp_path / "power.svg").read_text()
    assert "mean_interval_width" in command(*arguments).out


def test_prior_only_needs_no_outcome(command, table):
    arguments = ["fit", "data.csv", "cured ~ x", "--family", "bernoulli", "--prior-only", "--format", "json"]
    assert list(command(*arguments).json["parameters"]) == ["Intercept", "x"]
