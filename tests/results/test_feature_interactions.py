"""Results where hazards, matched sets, sampling designs and imputation meet."""

import re

import numpy as np
import pandas as pd
import pytest

import ogive


def create_tables(row_count=80):
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=row_count), np.arange(row_count)
    columns = {"y": x + rng.normal(size=row_count), "case": 1 * (rows % 4 == 0), "id": rows // 4, "s": 0.5}
    return [pd.DataFrame(columns | {"x": x + (rows < 30) * rng.normal(size=row_count)}) for _ in range(20)]


def test_imputation_conditions_on_the_entry_time():
    rng = np.random.default_rng(1)
    x = rng.normal(size=2000)
    entry = np.exp(-0.425 * x + 0.265 * rng.normal(size=2000))
    time = np.cbrt(entry**3 + rng.exponential(size=2000) * np.exp(-0.7 * x))
    table = pd.DataFrame({"x": np.where(rng.random(2000) < 0.5, np.nan, x), "entry": entry, "t": time})
    fit = ogive.fit("Surv(entry, t, e) ~ x", table.assign(e=1), "cox", impute=True, draws=400, seed=1)
    assert fit.draws["x"].mean() == pytest.approx(0.7, abs=0.15)


def test_pooled_effect_pairs_each_draw_with_its_table(tmp_path):
    fit = ogive.fit("y | se(s) ~ x", create_tables(), draws=400, seed=1)
    np.testing.assert_allclose(fit.pooled().iloc[0, :4], fit.means().iloc[0, :4])
    fit.save(tmp_path / "fit.ogive")
    with pytest.raises(ogive.OgiveError, match="moderators"):
        ogive.load(tmp_path / "fit.ogive").pooled()


def test_rows_split_at_a_time():
    time = np.random.default_rng(0).exponential(2, 200).clip(max=4)
    table = pd.DataFrame({"x": np.arange(200) % 2, "start": 0, "stop": time, "e": 1 * (time < 4)})
    early = table.assign(stop=time.clip(max=1), e=1 * (time <= 1))
    rows = pd.concat([early, table[time > 1].assign(start=1)])
    fit = ogive.fit("Surv(start, stop, e) ~ x + x:I(start >= 1)", rows, "cox", draws=400, seed=1)
    counts = {text.xy[0]: text.get_text() for text in fit.plot_survival().axes[0].texts if text.get_gid()}
    assert (counts[0], counts[1]) == ("200", str((time >= 1).sum()))
    with pytest.raises(ogive.OgiveError, match="through 'start'"):
        fit.means("x", survival_at=3)


def test_stratum_with_short_follow_up_has_a_note():
    time, g = 3 * np.random.default_rng(0).weibull(3, 600), np.arange(600) % 2
    end = np.where(g, 1.5, 6)
    table = pd.DataFrame({"t": np.minimum(time, end), "e": 1 * (time < end), "g": g})
    fit = ogive.fit("Surv(t, e) ~ strata(g)", table, "cox", draws=400, seed=1)
    fit.effects("g", survival_at=1.4)
    with pytest.warns(ogive.OgiveWarning, match="covers only '1' from 0 to 1.5"):
        fit.effects("g", survival_at=4)


def test_effects_of_pooled_tables_with_a_sampling_design():
    fit = ogive.fit("y ~ x", create_tables(), clusters="id", draws=400, seed=1)
    assert fit.effects().loc[:, "sd"].item() == pytest.approx(fit.draws["x"].std(), rel=0.01)


def test_loo_refuses_pooled_tables_of_matched_sets():
    fit = ogive.fit("case ~ x + strata(id)", create_tables(), draws=400, seed=1)
    with pytest.raises(ogive.OgiveError, match=r"on new rows\.$"):
        fit.loo()


def test_predict_omits_rows_whose_sampling_weight_is_zero():
    table = create_tables()[0].assign(f=np.resize(list("abc"), 80))
    fit = ogive.fit("y ~ x + f", table.assign(w=1.5 * (table.f != "c")), sampling_weights="w", seed=1)
    assert fit.predict().index.equals(table.index[table.f != "c"])


def test_scores_need_the_fitted_causes_and_period():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"t": rng.exponential(size=200), "cause": rng.integers(0, 3, 200)})
    formulas = "Surv(t, cause, censored=0) ~ 1", "Surv(t, cause > 0) ~ 1"
    with pytest.raises(ogive.OgiveError, match="same causes"):
        ogive.compare({x: ogive.fit(x, table, "cox", draws=400, seed=1) for x in formulas})
    late = ogive.fit("Surv(s, t, cause > 0) ~ 1", table.assign(s=0.3).query("t > s"), "cox", seed=1)
    with pytest.raises(ogive.OgiveError, match="earliest fitted entry"):
        late.validate(table.assign(s=0))
    assert len(late.survival(None, [1])) == (table.t > 0.3).sum()


def split_at_time_one(row_count=1500):
    """The log hazard ratio of x is 0.5 before time 1, and 0 after. Its mean is far from 0."""
    rng = np.random.default_rng(0)
    x, rate = rng.normal(size=row_count), 0.6
    early, late = (
        rng.exponential(size=row_count) / (rate * np.exp(0.5 * x)),
        1 + rng.exponential(size=row_count) / rate,
    )
    first = pd.DataFrame(
        {"x": x + 100, "start": 0, "stop": early.clip(max=1), "e": 1 * (early <= 1), "period": "a"}
    )
    second = first.assign(start=1, stop=late.clip(max=3), e=1 * (late <= 3), period="b")[early > 1]
    return pd.concat([first, second], ignore_index=True)


@pytest.mark.parametrize("terms", ["x + x:I(start >= 1)", "x + x:period", "x:period + strata(period)"])
def test_hazard_ratio_by_period_equals_those_of_separate_fits(terms, tmp_path):
    rows = split_at_time_one()
    ogive.fit(f"Surv(start, stop, e) ~ {terms}", rows, "cox", seed=1).save(tmp_path / "fit.ogive")
    fit = ogive.load(tmp_path / "fit.ogive", rows)
    effects = fit.effects("x", at={"start": [0, 1]} if "start" in terms else {"period": ["a", "b"]})
    for (_, effect), (_, part) in zip(effects.iterrows(), rows.groupby("start"), strict=True):
        expected = ogive.fit("Surv(start, stop, e) ~ x", part, "cox", seed=1).draws["x"]
        assert effect["mean"] == pytest.approx(expected.mean(), abs=0.25 * expected.std())
        assert effect["sd"] == pytest.approx(expected.std(), rel=0.1)
    assert "restricted mean" not in fit.explain()
    for method in fit.predict, fit.means, lambda: fit.survival(rows.head(1), [2]):
        with pytest.raises(ogive.OgiveError, match="period of follow-up"):
            method()


@pytest.mark.parametrize("prior", ["normal(0, 1)", pytest.param("horseshoe()", marks=pytest.mark.slow)])
def test_prior_on_slopes_does_not_shrink_the_jump_between_periods(prior):
    rows = split_at_time_one()
    rows, formula = rows.assign(x=rows.x - 90), "Surv(start, stop, e) ~ x + x:period"
    actual, expected = (
        ogive.fit(formula, rows, "cox", priors=priors, draws=1000, seed=1).draws["x:period[T.b]"]
        for priors in ({"slopes": prior}, dict.fromkeys(["x", "x:period"], prior))
    )
    assert actual.mean() == pytest.approx(expected.mean(), abs=0.25 * expected.std())


@pytest.mark.parametrize(
    ("terms", "message"),
    [("x + I(x * start)", r"Add I\(start >= 1\)"), ("x + x:log(stop)", "is the outcome")],
)
def test_wrong_forms_of_a_changing_hazard_ratio_are_refused(terms, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit(f"Surv(start, stop, e) ~ {terms}", split_at_time_one(200), "cox")


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("case ~ x", {"strata": "id"}, r"strata\(id\) in the formula"),
        ("case ~ x", {"clusters": "id"}, r"strata\(id\) in the formula"),
        ("Surv(exp(y), case + 1, censored=0) ~ x", {"family": "cox"}, "No row is censored"),
    ],
)
def test_likely_mistakes_have_a_note(formula, options, message):
    with pytest.warns(ogive.OgiveWarning, match=message):
        ogive.fit(formula, create_tables()[0], draws=400, seed=1, **options)


def test_stacked_imputations_have_a_note():
    stacked = pd.concat(dict(enumerate(create_tables())), names=[".imp"]).reset_index(level=0)
    with pytest.warns(ogive.OgiveWarning, match="several imputed tables"):
        ogive.fit("y ~ x", stacked, draws=400, seed=1)


def test_saved_range_of_pooled_tables_is_that_of_the_observed_values():
    tables = create_tables()
    profile = ogive.fit("y ~ x", tables, draws=400, seed=1)._result.design.profiles["x"]
    assert (profile.low, profile.high) == (tables[0].x[30:].min(), tables[0].x[30:].max())


@pytest.mark.parametrize("name", ["study", "clinic"])
def test_only_the_report_of_a_meta_analysis_omits_the_baselines(name, tmp_path):
    events = np.random.default_rng(0).binomial(100, 0.3, 18)
    table = pd.DataFrame({"y": events, "n": 100, "arm": [0, 1, 1] * 6, name: np.repeat(list("abcdef"), 3)})
    fit = ogive.fit(f"y | trials(n) ~ arm + C({name}) + (0 + arm | {name})", table, draws=400, seed=1)
    fit.report(tmp_path / "report.html")
    rows = re.findall(rf"<t[hd][^>]*>{name}: b vs a", (tmp_path / "report.html").read_text(encoding="utf-8"))
    assert len(rows) == (0 if name == "study" else 3)
