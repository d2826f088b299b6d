"""The order, length and values of `Fit.explain`, and the steps that it shares with figures."""

import html
import json
import re
import zipfile

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from plots.figure_helpers import get_figure_text

import ogive
from ogive.design.design import Profile
from ogive.results.sentences.interactions import select_contrast
from ogive.results.settings import choose_round_values

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")

ROW_COUNT = 360
ESTIMATE = re.compile(r"(-?[\d.]+)(?: percentage points?)? \((?:95% [a-z -]+ )?(-?[\d.]+) to (-?[\d.]+)\)")


def simulate_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "a": np.resize([*"pqr"], ROW_COUNT),
            "b": np.resize(np.repeat([*"uvwxyz"], 3), ROW_COUNT),
            "arm": rng.choice(["control", "drug"], ROW_COUNT),
            "month": rng.choice([2, 4, 6, 8], ROW_COUNT),
            "year": rng.choice(np.arange(1950, 2011, 5), ROW_COUNT),
            "income": rng.uniform(100, 5000, ROW_COUNT),
            "site": [f"site {k}" for k in np.arange(ROW_COUNT) % 10],
            "noise": rng.normal(size=ROW_COUNT),
        }
    )
    table["y"] = (
        table.noise + 3 * ((table.a == "r") & (table.b == "y")) + 0.3 * table.month * (table.arm == "drug")
    )
    return table.assign(event=table.y > 1, rating=np.digitize(table.y, [0, 1, 2]) + 1)


TABLE = simulate_table()


def fit_model(formula, table=TABLE, **options):
    return ogive.fit(formula, table, draws=400, seed=1, **options)


def assert_has_estimate(text, draws):
    expected = [np.mean(draws), *np.quantile(draws, [0.025, 0.975])]
    actual = np.array(ESTIMATE.findall(text), float)
    assert (np.abs(actual - expected).max(axis=1) < 0.06 * (expected[2] - expected[1])).any()


def test_factorial_design_describes_planted_interaction_once():
    fit = fit_model("y ~ a * b")
    text = fit.explain()
    [line] = [line for line in text.splitlines() if "interaction" in line]
    assert len(ESTIMATE.findall(text)) == 2 + 5 + 3 + 1  # the main effects, the interaction and sigma
    assert "45 contrasts" in line and "is clearly different" in line and "selection overstates" in line
    other, first, second = re.search(r"\(r vs (\w)\).*b = (\w).*b = (\w)", line).groups()
    means = fit.means(["a", "b"], draws=True)
    assert "y" in (first, second) and "effects()" in text
    assert_has_estimate(
        line, means["r", second] - means[other, second] - means["r", first] + means[other, first]
    )
    assert "is not clearly different" in fit_model("noise ~ a * b").explain()


def test_selection_is_allowed_for_at_the_stated_level():
    """Without any interaction, 5% of designs have a clear contrast, although most have one beyond 2 sds."""
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(3, 6, 1, 1000))
    contrasts = [select_contrast(draws + rng.normal(size=(3, 6, 1, 1)), 0.95) for _ in range(400)]
    assert np.mean([x.is_clear for x in contrasts]) == pytest.approx(0.05, abs=0.03)
    assert np.mean([abs(x.draws.mean()) > 1.96 * x.draws.std() for x in contrasts]) > 0.4


def test_three_way_interaction_is_a_difference_of_interactions():
    fit = fit_model("y ~ arm * month * c", TABLE.assign(c=TABLE.a == "p"))
    lines = [line for line in fit.explain().splitlines() if "interaction" in line]
    assert len(lines) == 4
    assert_has_estimate(lines[-1], fit.draws[fit.summary().index[-2]])


def test_factor_of_many_levels_is_described_by_its_extremes():
    fit = fit_model("y ~ site")
    means = fit.means("site", draws=True)
    [line] = [line for line in fit.explain().splitlines() if "site" in line]
    highest, lowest = means.median().idxmax(), means.median().idxmin()
    assert f"({highest} vs {lowest})" in line and "extremes of 10 levels" in line
    assert_has_estimate(line, means[highest] - means[lowest])


def test_randomised_predictor_leads_and_has_no_caveat():
    fit = fit_model("event ~ income + arm", randomised="arm")
    _, ratio, difference, *_, caveat = fit.explain().splitlines()
    assert "odds ratio of event for arm" in ratio and "percentage points" in difference
    assert_has_estimate(difference, 100 * fit.effects("arm", draws=True).iloc[:, 0])
    assert "arm was randomised. The results for income are associations" in caveat
    assert "association" not in fit.explain(keep="arm")


@pytest.mark.parametrize("formula", ["rating ~ arm * month", "rating ~ arm + s(income)"])
def test_rating_is_described_by_its_expected_score(formula):
    fit = fit_model(formula, family="ordinal", randomised="arm")
    text = fit.explain()
    assert "expected score of rating" in text and "rating = 4" not in text and "percentage" not in text
    assert_has_estimate(text, fit.effects("arm", draws=True).to_numpy() @ [1, 2, 3, 4])


@pytest.mark.parametrize("partition_count", [0, 3])
def test_chosen_values_occur_in_data_and_survive_saving(partition_count, tmp_path):
    table = (
        dd.from_pandas(TABLE.sort_values("month", ignore_index=True), partition_count)
        if partition_count
        else TABLE
    )
    fit = fit_model("y ~ arm * month + poly(year, 2)", table, randomised="arm")
    fit.save(tmp_path / "fit.ogive")
    assert list(fit.means("month").index) == [2, 4, 6, 8]
    assert set(fit.means("year").index) < set(TABLE.year)
    loaded = ogive.load(tmp_path / "fit.ogive")
    for each in fit, loaded:
        text = each.explain()
        assert re.findall(r"month = ([\d.]+)", text) == ["2", "8"]
        assert set(map(int, sum(re.findall(r"between (\d+) and (\d+)", text), ()))) < set(TABLE.year)
    assert re.search(r"year = 1980\b", get_figure_text(loaded.plot_curve("arm", ax=Figure().add_subplot())))
    assert "year = 1980" in get_figure_text(fit.plot_curve("arm", by="year", ax=Figure().add_subplot()))
    with pytest.warns(ogive.OgiveWarning, match=r"= 2030 is outside.*\(1950 to 2010\)"):
        fit.means(at={"year": 2030})


def test_saved_fit_lists_no_value_of_fewer_than_three_rows(tmp_path):
    table = TABLE.assign(month=np.r_[5, 5, 7, TABLE.month[3:]], code=np.arange(ROW_COUNT) % 200)
    fit_model("y ~ month + income + code", table).save(tmp_path / "fit.ogive")
    variables = json.loads(zipfile.ZipFile(tmp_path / "fit.ogive").read("fit.json"))["variables"]
    assert {name: x.get("values") for name, x in variables.items()} == {
        "month": [2, 4, 6, 8],
        "income": [],
        "code": [],
    }


@settings(derandomize=True, deadline=None)
@given(
    st.lists(st.integers(-50, 3000), min_size=3, max_size=30, unique=True),
    st.floats(0.01, 0.99),
    st.booleans(),
)
def test_discrete_predictor_gets_distinct_possible_values(numbers, fraction, is_listed):
    low, high = float(min(numbers)), float(max(numbers))
    values = tuple(sorted(map(float, numbers))) * is_listed
    chosen = choose_round_values(
        Profile(low + fraction * (high - low), low, high, values=values, is_integer=True)
    )
    assert len(chosen) >= 3 and chosen == sorted(set(chosen))
    assert all(x in values if is_listed else x % 1 == 0 and low <= x <= high for x in chosen)


@pytest.mark.parametrize(
    ("formula", "per", "phrase", "label"),
    [
        ("event ~ income", None, "per unit of income", "income"),
        ("event ~ log(income)", None, "per unit of log(income)", "log(income)"),
        (
            "y ~ center(income)",
            {"center(income)": 1000},
            "per increase of 1,000 in income",
            "income (centred), per 1,000",
        ),
        ("y ~ month; sigma ~ month", {"month": 2}, "per increase of 2 in month", "month, per 2"),
    ],
)
def test_sentence_and_figure_use_same_step(formula, per, phrase, label):
    fit = fit_model(formula)
    quoted = float(fit.explain(per=per).partition(f"{phrase} is ")[2].split()[0])
    [axes, *_] = fit.plot_coefficients(per=per, ax=Figure().add_subplot()).axes
    [(lower, _), (upper, _)] = axes.collections[0].get_segments()[0]
    assert " ".join(axes.get_yticklabels()[0].get_text().split()) == label
    assert axes.lines[0].get_xdata()[0] == pytest.approx(quoted, abs=0.1 * (upper - lower))


def test_step_does_not_turn_meta_analysis_into_ratios():
    fit = fit_model("y | se(s) ~ year", TABLE.assign(s=1.0))
    assert "Coefficient" in get_figure_text(fit.plot_coefficients(per={"year": 5}, ax=Figure().add_subplot()))


def test_report_uses_steps_and_shortest_intervals(monkeypatch, tmp_path):
    monkeypatch.setattr("ogive.report.images.render_svg", get_figure_text)
    fit = fit_model("event ~ income + poly(year, 2) + C(a, Sum)")
    fit.report(tmp_path / "report.html", interval="hdi", per={"income": 1000})
    page = html.unescape((tmp_path / "report.html").read_text("utf-8")).partition("What the fit says")[2]
    assert page.count(">income, per 1,000<") == 2 and "per increase of 1,000 in income" in page
    assert "95% credible" not in page and not re.search(r"poly\(|\[S\.", page)
    row = fit.ratios({"income": 1000}, interval="hdi").loc["income"]
    assert f"highest-density credible interval {row.lower:.2f} to {row.upper:.2f}" in fit.explain(
        per={"income": 1000}, interval="hdi"
    )


def test_interaction_in_logged_outcome_is_a_ratio_of_ratios():
    fit = fit_model("log10(size) ~ arm * month", TABLE.assign(size=np.exp(TABLE.y)))
    text = fit.explain()
    expected = np.median(10 ** fit.draws["arm[T.drug]:month"])
    assert "ratio of geometric means of size per unit of month" in text and "difference" not in text
    assert float(text.partition("a ratio of ratios of ")[2].split()[0]) == pytest.approx(expected, abs=0.006)
