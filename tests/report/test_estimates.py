"""Means and effects as tables, pictures and sentences, and the options that prepare a fit for a paper."""

import numpy as np
import pandas as pd
import pytest
from plots.figure_helpers import find_artists, get_endpoints, get_figure_text

import ogive
from ogive.plots.canvas import render_off_screen
from ogive.text import format_aligned_estimates

pytestmark = pytest.mark.filterwarnings("ignore:Left out")
LABELS = {"y": "Relapse", "y[1_yes]": "yes", "arm": "Treatment", "arm[b]": "Placebo", "arm[a]": "Drug"}


@pytest.fixture(scope="module")
def trial():
    rng = np.random.default_rng(0)
    trial = pd.DataFrame({"arm": rng.choice(["a", "b"], 300), "age": rng.normal(50, 10, 300).round()})
    trial["y"] = np.where(rng.logistic(size=300) > (trial["arm"] == "a"), "1_yes", "0_no")
    trial.loc[:9, "age"] = np.nan
    return trial


@pytest.fixture(scope="module")
def fits(trial):
    options = {"event": "1_yes", "labels": LABELS, "reference": {"arm": "b"}, "complete": "age"}
    formulas = {"Crude": "y ~ arm", "Adjusted": "y ~ arm + age"}
    return {name: ogive.fit(text, trial, draws=400, seed=1, **options) for name, text in formulas.items()}


def test_models_share_their_rows_and_reference_and_keep_them_when_saved(fits, trial, tmp_path):
    fits["Crude"].save(tmp_path / "crude.ogive")
    crude = ogive.load(tmp_path / "crude.ogive", trial)
    assert list(crude.summary().index) == ["Intercept", "arm[T.a]"]
    assert len(ogive.compare(fits | {"Crude": crude})) == 2
    assert list(crude.means(by="arm").index) == ["b", "a"]
    rows = {row.label: list(map(str, row.cells)) for row in ogive.table(fits).layout.rows}
    assert rows["Rows used"] == ["290"] * 2 and rows["Placebo"] == ["Reference"] * 2
    assert rows["Events"] == [str((trial.dropna()["y"] == "1_yes").sum())] * 2


def test_levels_use_their_labels(fits):
    fit = fits["Adjusted"]
    assert "The odds ratio of Relapse for Treatment (Drug vs Placebo) is" in fit.explain()
    with render_off_screen():
        assert "Treatment = Placebo" in get_figure_text(fit.plot_curve("age", by="arm"))


def test_risk_ratios_in_table_plot_and_explanation(fits):
    tables = {name: fit.effects("arm", scale="ratio") for name, fit in fits.items()}
    expected = "{:.2f} ({:.2f} to {:.2f})".format(*tables["Adjusted"].iloc[0])
    layout = ogive.table(tables).layout
    assert layout.scales == ["Risk ratio (95% CrI)"] * 2
    assert layout.footnotes[2:] == ["Adjusted: The other predictors are held fixed."]
    assert (layout.rows[1].label, str(layout.rows[1].cells[1])) == ("Drug vs Placebo", expected)
    assert f"For Treatment (Drug vs Placebo), the risk ratio is {expected[:4]}" in ogive.explain(
        tables["Adjusted"]
    )
    with render_off_screen():
        figure = ogive.plot(tables, caption=False)
    assert get_endpoints(find_artists(figure, "interval")[1], 0) == pytest.approx(
        tables["Adjusted"][["lower", "upper"]].values
    )
    assert expected in get_figure_text(figure) and "credible" not in get_figure_text(figure)


def test_a_sorted_table_keeps_its_labels(fits):
    means = fits["Adjusted"].means("arm", level=0.9).sort_values("mean")
    layout = ogive.table(means).layout
    assert [row.label for row in layout.rows[:3]] == [
        "Treatment",
        "Drug",
        "Placebo",
    ] and "90%" in layout.scales[0]


def test_levels_that_share_a_label_keep_their_rows(trial):
    fit = ogive.fit("y ~ arm", trial, event="1_yes", labels={"arm[a]": "Same", "arm[b]": "Same"}, draws=400)
    assert [row.label for row in ogive.table(fit.means("arm")).layout.rows].count("Same") == 2


def test_a_boolean_takes_labels_and_an_outcome_keeps_its_case(trial):
    data, labels = trial.assign(drug=trial["arm"] == "a"), {"drug[True]": "Drug", "age": "pH"}
    fit = ogive.fit("age ~ drug", data, labels=labels | {"drug[False]": "None"}, draws=400)
    assert "drug: Drug vs None" in str(ogive.table(fit))
    layout = ogive.table(fit.means("drug")).layout
    assert layout.rows[2].label == "Drug" and layout.scales == ["pH (95% CrI)"]


def test_effects_are_post_stratified_as_means_are(fits):
    fit, census = fits["Adjusted"], {"age": [35, 65], "people": [0.5, 4]}
    means = fit.means("arm", data=census, weights="people", draws=True)
    effects = fit.effects("arm", data=census, weights="people", draws=True)
    assert effects.iloc[:, 0].to_numpy() == pytest.approx((means["a"] - means["b"]).to_numpy())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reference": {"arm": "c"}}, "no level of 'arm' called 'c'"),
        ({"reference": {"age": 50}}, "is a number"),
        ({"reference": {"y": "0_no"}}, "use event= or order="),
        ({"reference": {"arms": "a"}}, "no column 'arms'"),
        ({"complete": ["weight"]}, "no column 'weight'"),
    ],
)
def test_wrong_options_are_refused(trial, options, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit("y ~ arm + age", trial, event="1_yes", **options)


def test_rows_of_several_variables_name_each(fits):
    means = fits["Adjusted"].means(["arm", "age"], at={"age": 50})
    assert "For Treatment (Placebo) and age (50), the probability is" in ogive.explain(means)
    with render_off_screen():
        assert "Treatment: Placebo,\nage: 50" in ogive.plot(means).axes[0].get_yticklabels()[0].get_text()


def test_table_accepts_r2(fits):
    assert ogive.table(fits["Crude"].r2()).layout.scales == ["R² (95% CrI)"]


def test_two_valued_slope_and_factor_have_separate_rows(trial):
    data = trial.assign(dose=np.where(trial["arm"] == "a", 8, 1))
    fits = {x: ogive.fit(f"y ~ {x}", data, event="1_yes", draws=400, seed=1) for x in ("dose", "C(dose)")}
    labels = [row.label for row in ogive.table(fits, ratios=True).layout.rows]
    assert labels[:4] == ["dose, per unit", "dose", "1", "8"]


@pytest.mark.parametrize(
    ("estimates", "expected"),
    [
        ([(1.4, 1.1, 1.8), (1.19, 1.16, 1.23)], ["1.40", "1.19"]),
        ([(1.4, 1.1, 1.8), (2, 1, 3), (1.015, 1.005, 1.025)], ["1.400", "2.000", "1.015"]),
        ([(1.4, 1.1, 1.8), (2, 1, 3), (1.0002, 1.0001, 1.0003)], ["1.40", "2.00", "1.00020"]),
    ],
)
def test_rows_have_equal_decimals(estimates, expected):
    assert [centre for centre, _, _ in format_aligned_estimates(estimates, ratio=True)] == expected


def test_wrong_tables_are_refused(fits):
    fit = fits["Crude"]
    for call, message in [
        (lambda: ogive.plot({"a": fit.means("arm"), "b": fit.effects("arm")}), "One axis"),
        (lambda: ogive.table(fit.summary()), "Give a table from means"),
        (lambda: ogive.table(fit.means("arm"), ratios=True), "go with fits"),
        (lambda: ogive.table(fit, "hazard"), "proportional hazards"),
        (fit.pooled, "for a meta-analysis"),
    ]:
        with pytest.raises(ogive.OgiveError, match=message):
            call()


def test_per_applies_to_every_formula(trial):
    data = trial.dropna().assign(z=np.random.default_rng(1).normal(size=290))
    fit = ogive.fit("z ~ age; sigma ~ age", data, draws=400, seed=1)
    assert fit.ratios({"age": 10})["median"].iloc[0] == pytest.approx(
        fit.ratios()["median"].iloc[0] ** 10, 1e-3
    )
    assert fit.explain(per={"age": 10}).count("per increase of 10 in age") == 2


def test_the_means_at_two_dates_are_named_by_date():
    days = ["2020-01-01", "2021-01-01"]
    fit = ogive.fit("y ~ days(d)", {"d": days * 10, "y": np.arange(20.0)}, draws=400, seed=1)
    assert list(fit.means("d").index) == days
    assert list(fit.effects("d").index) == [f"d[{days[1]} - {days[0]}]"]
