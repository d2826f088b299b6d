"""The subcommands that produce summaries, tables and plots from a saved fit."""

from pathlib import Path

import pytest

import ogive


def test_means_and_contrasts_are_those_of_python(command, saved, table):
    actual = command("means", "fit.ogive", "data.csv", "band", "--format", "json").json["means"]
    assert [row["lower"] for row in actual] == saved.means("band")["lower"].tolist()
    table[:20].assign(people=0.5 + table.site).to_csv("census.csv", index=False)
    [row] = command("means", "fit.ogive", "census.csv", "--weights", "people", "--format", "json").json[
        "means"
    ]
    assert row["mean"] == saved.means(data="census.csv", weights="people")["mean"].item()
    assert "not the data that were fitted" in command("means", "fit.ogive", "census.csv").err
    assert command("fit", "data.csv", "I(y + 10) ~ x + band", "--save", "positive.ogive").status == 0
    ratio = command("effects", "positive.ogive", "data.csv", "band", "--scale", "ratio")
    assert "band[>=65 / <65]" in ratio.out and "P(>1)" in ratio.out
    draws = command("effects", "fit.ogive", "data.csv", "x", "--by", "band", "--draws", "--format", "csv")
    assert draws.out.startswith('draw,"x, <65","x, >=65"\n') and draws.out.count("\n") == 4001


def test_show_prints_a_saved_fit_or_what_is_asked(command, saved):
    assert command("show", "fit.ogive").out == command("fit", "data.csv", "y ~ x + band", "--seed", 1).out
    options = ["--r2", "--loo", "--residuals", "--estimate", "2 * x", "--estimate", "x > 2", "--explain"]
    assert command("show", "fit.ogive", "data.csv", *options).status == 0
    actual = command("show", "fit.ogive", "data.csv", *options, "--format", "json").json
    assert actual["r2"][0]["mean"] == saved.r2()["mean"].item()
    assert actual["loo"]["rmse"]["value"] == saved.loo().scores["rmse"]
    assert actual["residuals"][0] == {"row": 1, "residual": saved.residuals().iloc[0]}
    assert actual["estimates"][1]["mean"] == saved.probability("x > 2")
    assert command("show", "fit.ogive", "--report", "r.html", "--label", "x=Dose").status == 0
    assert "unit of Dose" in Path("r.html").read_text("utf-8")


def test_a_table_prints_or_is_saved(command, saved):
    assert command("fit", "data.csv", "y ~ x", "--label", "x=Dose", "--save", "crude.ogive").status == 0
    expected = ogive.table({"crude": ogive.load("crude.ogive"), "fit": ogive.load("fit.ogive")})
    assert command("table", "crude.ogive", "fit.ogive").out == f"{expected}\n" and "Dose" in str(expected)
    assert command("table", "crude.ogive", "fit.ogive", "--names", "A,B", "--output", "t.md").status == 0
    assert "B: Coefficient" in Path("t.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("words", "name", "start"),
    [
        ("curve x --by band --no-points", "p.png", b"\x89PNG"),
        ("check --stat max", "p.pdf", b"%PDF"),
        ("residuals", "p.svg", b"<?xml"),
        ("prior x sigma", "p.svg", b"<?xml"),
        ("coefficients --level 0.8", "p.svg", b"<?xml"),
    ],
)
def test_plot_writes_file(command, saved, words, name, start):
    assert command("plot", "fit.ogive", *words.split(), "--data", "data.csv", "--output", name).status == 0
    assert Path(name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("fit data.csv y~x --save out.csv", "End it in .ogive"),
        ("fit data.csv y~x --report out.pdf", "End it in .html or .htm"),
        ("show fit.ogive --report out.docx", "wrong extension"),
        ("predict fit.ogive data.csv --format csv --output out.xlsx", "wrong extension"),
        ("table fit.ogive --output out.pdf", "wrong extension"),
        ("plot fit.ogive trace --output out.jpg", "wrong extension"),
        ("plot fit.ogive trace --output fit.ogive", "is an input"),
        ("plot fit.ogive trace --by band --output out.png", "--by belongs to"),
        ("plot fit.ogive check --output out.png", "give the command its table"),
        ("table fit.ogive --names A,B", "name for each"),
        ("table fit.ogive --label z=Z", "no variable to label"),
    ],
)
def test_a_wrong_request_writes_nothing(command, saved, words, message):
    result = command(*words.split())
    assert result.status == 2 and message in result.err and not list(Path().glob("out*"))


def test_risk_ratio_workflow(command, table, tmp_path):
    options = [
        "--event",
        "pass",
        "--reference",
        "band=>=65",
        "--label",
        "band[>=65]=Older",
        "--complete",
        "x",
    ]
    for name, formula in ("a", "passed ~ band"), ("b", "passed ~ band + x"):
        assert command("fit", "data.csv", formula, *options, "--draws", 400, "--save", name).status == 0
    result = command("table", "a", "b", "--effects", "band", "--scale", "ratio", "--data", "data.csv")
    assert "<65 vs Older" in result.out and result.out.count("Risk ratio") == 2
    assert (
        "the probability is" in command("means", "b", "data.csv", "band", "--explain", "--output", "m.md").out
    )
    assert "Older" in (tmp_path / "m.md").read_text()
    assert command("effects", "b", "data.csv", "--output", "e.svg").status == 0
    assert "is an input" in command("effects", "b", "data.csv", "--output", "data.csv").err


def test_a_meta_analysis_at_the_command_line(command, table, tmp_path):
    table.head(12).assign(s=0.5, study=range(12)).to_csv("studies.csv", index=False)
    assert command("fit", "studies.csv", "y | se(s) ~ (1 | study)", "--draws", 400, "--save", "m").status == 0
    actual = command("show", "m", "--pooled", "--heterogeneity", "--ratios", "--format", "json").json
    assert "p_above_one" in actual["pooled"][1] and actual["heterogeneity"][1]["quantity"] == "I²"
    assert (
        command("plot", "m", "studies", "--data", "studies.csv", "--ratios", "--output", "f.svg").status == 0
    )
    assert "Pooled effect" in (tmp_path / "f.svg").read_text()


def test_a_survival_trial_at_the_command_line(command, table):
    table.assign(t=table["y"].abs(), died=table["site"] > 1).to_csv("trial.csv", index=False)
    arguments = "trial.csv", "Surv(t, died) ~ band", "--family", "weibull", "--draws", 400, "--save", "w"
    assert command("fit", *arguments).status == 0
    assert "Hazard ratio" in command("table", "w", "--hazard-ratios").out
    assert "hazard ratio" in command("show", "w", "--hazard-ratios").out
    assert "survival at 2" in command("means", "w", "trial.csv", "band", "--survival-at", 2).out
    assert "restricted mean to 2" in command("effects", "w", "trial.csv", "--restricted-to", 2).out


def test_groups_takes_each_of_its_values(command, table):
    assert (
        command(
            "fit", "data.csv", "passed ~ x * band + (1 | site)", "--event", "pass", "--save", "g.ogive"
        ).status
        == 0
    )
    fit = ogive.load("g.ogive", "data.csv")
    for options, groups in [
        ([], "population"),
        (["--groups", "fitted"], True),
        (["--groups", "typical"], False),
        (["--typical-group"], False),
    ]:
        [row] = command("effects", "g.ogive", "data.csv", "x", *options, "--format", "json").json["effects"]
        assert row["sd"] == fit.effects("x", groups=groups)["sd"].item()
    sentences = command("show", "g.ogive", "data.csv", "--explain", "--groups", "fitted", "--format", "json")
    assert sentences.json["explanation"] == fit.explain(groups=True).splitlines()
    assert "conflicts" in command("means", "g.ogive", "data.csv", "--groups", "fitted", "--typical-group").err


def test_studies_are_pooled_and_drawn_by_subgroup(command, table):
    table[:16].assign(s=0.5, study=range(16)).to_csv("studies.csv", index=False)
    assert command("fit", "studies.csv", "y | se(s) ~ band + (1 | study)", "--save", "m.ogive").status == 0
    rows = command("show", "m.ogive", "studies.csv", "--by", "band", "--format", "json").json["pooled"]
    assert [row["lower"] for row in rows] == ogive.load("m.ogive", "studies.csv").pooled(by="band")[
        "lower"
    ].tolist()
    assert (
        command(
            "plot", "m.ogive", "studies", "--by", "band", "--data", "studies.csv", "--output", "m.svg"
        ).status
        == 0
    )
