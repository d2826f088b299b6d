"""A table's counts by level, its labels for coded terms, and the options `keep`, `drop` and `rope`."""

import re

import dask.dataframe as dd
import docx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from plots.figure_helpers import find_artists, get_figure_text

import ogive
from ogive.cli.commands import publishing
from ogive.cli.options import IntervalOptions, split_terms

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


def simulate_table(row_count=240):
    rng, person = np.random.default_rng(0), np.arange(row_count) // 4
    table = pd.DataFrame({"person": person, "arm": np.array(["a", "b", "c"])[person % 3]})
    table = table.assign(x=rng.normal(size=row_count), z=rng.uniform(1, 9, row_count))
    table = table.assign(male=rng.integers(2, size=row_count), w=rng.integers(1, 4, row_count))
    table = table.assign(y=rng.integers(2, size=row_count), time=rng.exponential(size=row_count))
    return table.assign(
        successes=rng.binomial(table.w + 2, 0.3), trials=table.w + 2, k=np.resize([*"pqrst"], row_count)
    )


TABLE = simulate_table()


def fit_model(formula, table=TABLE, **options):
    return ogive.fit(formula, table, draws=400, seed=1, **options)


@pytest.fixture(scope="module")
def fit():
    return fit_model("y ~ arm * x + male + log(z)")


def get_cells(table):
    return {row.label: list(map(str, row.cells)) for row in table.layout.expand_columns().rows}


@pytest.mark.parametrize(
    ("left", "options", "events", "totals"),
    [
        ("y", {}, TABLE.y, 1),
        ("y", {"frequency_weights": "w"}, TABLE.y * TABLE.w, TABLE.w),
        ("y", {"table": dd.from_pandas(TABLE.sort_values("arm", ignore_index=True), 3)}, TABLE.y, 1),
        ("successes | trials(trials)", {}, TABLE.successes, TABLE.trials),
        ("Surv(time, y)", {"family": "weibull"}, TABLE.y, 1),
    ],
)
def test_events_and_totals_match_data(left, options, events, totals):
    cells = get_cells(ogive.table(fit_model(f"{left} ~ arm + male", **options)))
    data = TABLE.assign(events=events, totals=totals)
    by_arm, by_sex = (
        data.groupby(x)[["events", "totals"]].sum().astype(str).agg("/".join, axis=1) for x in ("arm", "male")
    )
    assert [cells[level][0] for level in "abc"] == by_arm.tolist()
    assert cells["male"][0] == f"{by_sex[1]} vs {by_sex[0]}"
    assert cells.get("Trials", cells["Rows used"])[1] == f"{data.totals.sum():,}"
    assert cells.get("Rows before weighting", cells["Rows used"])[1] == "240"


def test_groups_are_counted_for_factor_that_is_constant_within_them():
    fit = fit_model("x ~ arm + male + (1 | person)")
    cells = get_cells(ogive.table(fit))
    assert cells["a"][0] == "80 (20)" and "(" not in cells["male"][0]
    assert "240 rows in 60 groups (person)" in fit.explain()


def test_models_share_counts_only_if_their_rows_agree(fit):
    assert ogive.table({"A": fit, "B": fit_model("y ~ arm")}).layout.expand_columns().models == ["", "A", "B"]
    table = ogive.table({"A": fit, "B": fit_model("y ~ arm", TABLE.iloc[12:])})
    assert [cell.partition("/")[2] for cell in get_cells(table)["a"][::2]] == ["80", "76"]


def test_every_format_has_counts_and_probabilities(fit, tmp_path):
    table, events = ogive.table(fit, True, rope=(0.8, 1.25)), TABLE.y[TABLE.arm == "b"].sum()
    probability = fit.probability("0.8 < exp(arm[T.b]) < 1.25")
    for suffix in "docx", "tex", "html", "md", "csv":
        table.save(tmp_path / f"t.{suffix}")
    rows = docx.Document(tmp_path / "t.docx").tables[0].rows
    texts = [str(table), " ".join(cell.text for row in rows for cell in row.cells)]
    for text in texts + [(tmp_path / f"t.{x}").read_text("utf-8") for x in ("tex", "html", "md")]:
        assert f"{events}/80" in text and f"{probability:.3f}" in text and "Events/total" in text
    sheet = pd.read_csv(tmp_path / "t.csv")
    assert list(sheet)[:5] == ["Term", "Level", "Model: Odds ratio (95% CrI)", "Model: lower", "Model: upper"]
    actual = sheet.loc[1, ["Events", "Total", "Model: P(between 0.8 and 1.25)"]].astype(float).tolist()
    assert actual == pytest.approx([events, 80, probability], abs=0.0006)


def test_command_counts_only_with_data_and_selects_terms(fit, tmp_path, capsys):
    fit.save(path := tmp_path / "fit.ogive")
    TABLE.to_csv(tmp_path / "data.csv", index=False)
    publishing.table(path)
    assert "Events/total" not in capsys.readouterr().out
    options = IntervalOptions(interval="hdi", rope="-0.1,0.1")
    publishing.table(
        path, names=["Model"], data=str(tmp_path / "data.csv"), keep=["male,log(z)"], intervals=options
    )
    expected = ogive.table(fit, keep=["male", "log(z)"], interval="hdi", rope=(-0.1, 0.1))
    assert capsys.readouterr().out == f"{expected}\n" and "95% HDI" in str(expected)
    publishing.plot(
        path, "coefficients", output=tmp_path / "a.svg", drop=["x"], interval="hdi", rope="0.9,1.1"
    )
    assert "practical equivalence" in (tmp_path / "a.svg").read_text("utf-8")
    assert split_terms(["poly(x, 2),z"]) == ["poly(x, 2)", "z"]


def test_no_formula_code_is_shown():
    fit = fit_model(
        "time ~ C(arm, Sum) * C(k, Poly) + x + I(x**2) + poly(z, 2) + bs(person, df=4) + I(w >= 2)"
    )
    figure = fit.plot_coefficients(list(fit.summary().index), ax=Figure().add_subplot())
    labels = [" ".join(label.get_text().split()) for label in figure.axes[0].get_yticklabels()]
    for text in str(ogive.table(fit)), fit.explain(), " ".join(labels):
        assert not re.search(r"[\[^*]|contr\.|\b(C|I|bs|poly)\(", text)
    expected = {
        "x²",
        "z (quadratic)",
        "person (spline term 3)",
        "w ≥ 2",
        "arm: a vs mean × k: degree 4 trend",
    }
    assert expected <= set(labels)


@pytest.mark.parametrize(
    ("options", "expected", "footnote"),
    [
        ({"keep": "male"}, ["male"], "Also adjusted for arm, x, z and arm × x."),
        ({"keep": "x:arm"}, ["arm[T.b]:x", "arm[T.c]:x"], "Also adjusted for arm, x, male and z."),
        ({"keep": ["arm[T.c]", "z"]}, ["arm[T.c]", "log(z)"], "Some coefficients of arm are not shown."),
        ({"drop": ["arm", "log(z)"]}, ["x", "male"], "Also adjusted for arm, z and arm × x."),
        ({"keep": "x", "drop": "arm:x"}, ["x"], "Also adjusted for arm, male, z and arm × x."),
    ],
)
def test_keep_and_drop_select_same_terms_everywhere(fit, options, expected, footnote):
    ratios = fit.ratios()
    for table in ogive.table(fit, True, **options), ogive.table(ratios, **options):
        assert sum(bool(row.cells[0].lower) for row in table.layout.rows) == len(expected)
    figure = fit.plot_coefficients(ax=Figure().add_subplot(), **options)
    assert list(find_artists(figure, "median")[0].get_xdata()) == ratios.loc[expected, "median"].tolist()
    text = fit.explain(**options)
    assert footnote in " ".join(ogive.table(fit, **options).layout.footnotes) and footnote in text
    assert ("for male" in text) == ("male" in expected) and ("interaction" in text) == (
        "arm[T.b]:x" in expected
    )


def test_rows_of_effects_are_selected_by_predictor_or_coefficient(fit):
    effects = fit.effects()
    assert ogive.explain(effects, keep="arm").count("interval") == 2
    assert "c vs a" not in (text := ogive.explain(effects, drop="arm[T.c]")) and "b vs a" in text


def test_bad_selection_or_region_is_named(fit):
    for call, message in [
        (lambda: ogive.table(fit, keep="mael"), "Did you mean 'male'"),
        (lambda: fit.explain(drop=[3]), "no predictor, term or coefficient '3'"),
        (lambda: ogive.explain(fit.effects(), keep="age"), "no predictor, term or coefficient 'age'"),
        (lambda: fit.plot_coefficients(keep="x", drop="x"), "nothing to show"),
        (lambda: fit.plot_coefficients(rope=(-0.1, 0.1)), "never negative"),
    ]:
        with pytest.raises(ogive.OgiveError, match=message):
            call()


def test_coefficient_plot_shades_region_and_draws_shortest_intervals(fit):
    figure = fit.plot_coefficients("male", rope=(0.9, 1.1), interval="hdi", ax=Figure().add_subplot())
    [band], [lines] = find_artists(figure, "rope"), find_artists(figure, "interval")
    assert [band.get_x(), band.get_x() + band.get_width()] == pytest.approx([0.9, 1.1])
    assert (
        list(lines.get_segments()[0][:, 0])
        == fit.ratios(interval="hdi").loc["male", ["lower", "upper"]].tolist()
    )
    assert "highest-density" in get_figure_text(figure)


def test_risk_differences_are_in_percentage_points():
    fit = fit_model("y ~ male", link="identity")
    table, expected = ogive.table(fit, rope=(-0.05, 0.05)), 100 * fit.draws["male"]
    _, estimate, probability = get_cells(table)["male"]
    assert float(estimate.split()[0]) == pytest.approx(expected.mean(), abs=0.5)
    assert float(probability) == pytest.approx(np.mean(np.abs(expected) < 5), abs=0.0006)
    assert "percentage points" in table.layout.scales[0] and "P(between -5 and 5)" in str(table)
    figure = fit.plot_coefficients(ax=Figure().add_subplot())
    assert find_artists(figure, "median")[0].get_xdata()[0] == pytest.approx(np.median(expected))
    assert "percentage point" in get_figure_text(figure) and "percentage point" in fit.explain()
