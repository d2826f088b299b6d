"""Intervals with an open end, rows whose likelihood is 1, and status columns with value labels."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

import ogive
from ogive import OgiveError, OgiveWarning

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")

RNG = np.random.default_rng(0)
KIND = RNG.choice(["none", "left", "right", "interval"], 60)
TIME = np.ceil(RNG.gamma(3, 1, 60))
DATA = pd.DataFrame({"x": RNG.normal(size=60), "z": np.arange(60) % 2, "kind": KIND, "t": TIME})
DATA["upper"] = np.where(KIND == "interval", TIME + 1, np.nan)
DATA["event"] = KIND != "right"


def fit_censored(formula, table, family="weibull"):
    return ogive.fit(formula, table, family, draws=400, seed=1)


def assert_same_fit(actual, expected):
    np.testing.assert_array_equal(list(actual.draws.values()), list(expected.draws.values()))


def recode_as_intervals(lower_end, upper_end):
    """Return `DATA` with only intervals, after a row that has both ends open and an outlying x."""
    lower = np.where(KIND == "left", lower_end, TIME)
    upper = np.select([KIND == "right", KIND == "interval"], [upper_end, TIME + 1], TIME)
    open_row = pd.DataFrame({"x": [50.0], "z": 0, "t": lower_end, "upper": upper_end})
    return pd.concat([open_row, DATA.assign(t=lower, upper=upper)], ignore_index=True).assign(kind="interval")


@pytest.mark.parametrize(
    ("family", "truncation", "lower_end", "upper_end"),
    [
        ("weibull", "", 0, np.inf),
        ("weibull", "", np.nan, np.nan),
        ("weibull", "+ trunc(lower=0.5)", -np.inf, np.nan),
        ("gaussian", "", -np.inf, np.inf),
        ("poisson", "", 0, np.inf),
    ],
)
def test_open_interval_equals_one_sided_censoring(family, truncation, lower_end, upper_end):
    formula = f"t | cens(kind, upper) {truncation} ~ scale(x)"
    actual = fit_censored(formula, recode_as_intervals(lower_end, upper_end), family)
    assert_same_fit(actual, fit_censored(formula, DATA, family))


def test_open_ends_of_a_transformed_outcome():
    formula = "log(t) | cens(kind, log(upper)) ~ x"
    actual = fit_censored(formula, recode_as_intervals(0, np.nan), "gaussian")
    assert_same_fit(actual, fit_censored(formula, DATA.fillna(1), "gaussian"))


def test_blank_outcome_is_missing_outside_an_interval():
    table, formula = DATA.assign(t=DATA.t.mask(KIND == "none")), "t | cens(kind, upper) ~ x"
    with pytest.warns(OgiveWarning, match=f"missing values: {sum(KIND == 'none')} in 't'"):
        actual = fit_censored(formula, table)
    assert_same_fit(actual, fit_censored(formula, DATA[KIND != "none"]))


def test_row_censored_at_time_zero_is_left_out(tmp_path):
    table = pd.concat([DATA, DATA.head(1).assign(t=0, event=False, x=50)], ignore_index=True)
    with pytest.warns(OgiveWarning, match="Left out 1 row whose censoring allows every value"):
        fit_censored("Surv(t, event) ~ x", table).save(tmp_path / "fit.ogive")
    actual, expected = ogive.load(tmp_path / "fit.ogive", table), fit_censored("Surv(t, event) ~ x", DATA)
    assert_same_fit(actual, expected)
    pd.testing.assert_frame_equal(actual.means(by="z"), expected.means(by="z"))
    assert actual.loo().elpd == expected.loo().elpd
    assert len(actual.predict()) == len(table)


def write_labelled_file(path, event_code, labels):
    """Write `DATA` with a column `c` that is `event_code` for an event, and otherwise the other code."""
    [censored_code] = labels.keys() - {event_code}
    table = DATA[["t", "x", "z"]].assign(c=np.where(DATA.event, event_code, censored_code))
    write = pyreadstat.write_dta if path.suffix == ".dta" else pyreadstat.write_sav
    write(table, path, variable_value_labels={"c": labels})
    return path


@pytest.mark.parametrize(
    ("left", "suffix", "event_code", "labels"),
    [
        ("Surv(t, c)", "dta", 1, {0: "alive", 1: "dead"}),
        ("Surv(t, c)", "sav", 2, {1: "in remission", 2: "relapsed"}),
        ("Surv(t, c)", "sav", 1, {1: "yes", 2: "no"}),
        ("Surv(t, c == 'dead')", "dta", 1, {1: "dead", 2: "alive"}),
        ("t | cens(c)", "dta", 2, {1: "right", 2: "none"}),
        ("t | cens(c)", "dta", 0, {0: "not censored", 1: "censored"}),
    ],
)
def test_status_with_value_labels(left, suffix, event_code, labels, tmp_path):
    path = write_labelled_file(tmp_path / f"data.{suffix}", event_code, labels)
    fit_censored(f"{left} ~ x", path).save(tmp_path / "fit.ogive")
    actual = ogive.load(tmp_path / "fit.ogive", path)
    assert_same_fit(actual, fit_censored("Surv(t, event) ~ x", DATA))
    assert len(actual.means(by="z")) == 2


def test_codes_that_contradict_their_labels_are_refused(tmp_path):
    path = write_labelled_file(tmp_path / "data.dta", 1, {1: "dead", 2: "alive"})
    with pytest.raises(OgiveError, match=r"Surv\(t, c == 'dead'\)"):
        fit_censored("Surv(t, c) ~ x", path)


def test_codes_one_and_two_with_unknown_labels_are_refused(tmp_path):
    path = write_labelled_file(tmp_path / "data.sav", 1, {1: "Ja", 2: "Nein"})
    with pytest.raises(OgiveError, match=r"Surv\(t, c == 'Ja'\) or Surv\(t, c == 'Nein'\)"):
        fit_censored("Surv(t, c) ~ x", path)
    assert_same_fit(fit_censored("Surv(t, c == 'Ja') ~ x", path), fit_censored("Surv(t, event) ~ x", DATA))


def test_upper_end_in_place_of_a_status_suggests_an_interval():
    with pytest.raises(OgiveError, match="add type='interval2'"):
        fit_censored("Surv(t, upper) ~ x", DATA.assign(upper=TIME + 2))


@pytest.mark.parametrize(
    ("left", "note", "corrected"),
    [
        ("log(t) | cens(kind, upper)", "transform it too", "log(t) | cens(kind, log(upper))"),
        ("I(-log(t)) | cens(event)", "swap left and right", "log(t) | cens(event)"),
    ],
)
def test_censoring_of_a_transformed_outcome_gets_a_note_if_it_may_be_on_another_scale(left, note, corrected):
    assert note in " ".join(fit_censored(f"{left} ~ x", DATA, "gaussian").notes)
    assert note not in " ".join(fit_censored(f"{corrected} ~ x", DATA, "gaussian").notes)


@pytest.mark.parametrize(
    ("end", "convert", "reference_end"),
    [
        ("log({})", np.positive, "log({})"),
        ("I({} / 12)", np.positive, "I({} / 12)"),
        ("hours({})", lambda x: pd.to_timedelta(x, "h"), "{}"),
        ("days({})", lambda x: pd.to_datetime(x, unit="D").dt.strftime("%d %b %Y"), "{}"),
    ],
)
def test_a_blank_end_is_open_inside_an_expression(end, convert, reference_end):
    table = recode_as_intervals(np.nan, np.nan)
    table = table.assign(t=convert(table.t), upper=convert(table.upper))
    actual = fit_censored(
        f"Surv({end.format('t')}, {end.format('upper')}, type='interval2') ~ x", table, "gaussian"
    )
    formula = f"{reference_end.format('t')} | cens(kind, {reference_end.format('upper')}) ~ x"
    expected = fit_censored(formula, DATA.fillna(1), "gaussian")
    assert actual._result.record.rows == len(DATA)
    np.testing.assert_array_less(
        abs(actual.summary()["mean"] - expected.summary()["mean"]), 0.4 * expected.summary()["sd"]
    )


def test_a_blank_lower_end_is_no_negative_outcome():
    actual = fit_censored("Surv(t, upper, type='interval2') ~ x", recode_as_intervals(np.nan, np.nan))
    assert (actual.effects(scale="ratio")["lower"] > 0).all()


def test_a_transformed_interval_with_blank_ends_supports_every_method():
    table = recode_as_intervals(np.nan, np.nan)
    actual = fit_censored("Surv(log(t), log(upper), type='interval2') ~ x", table, "gaussian")
    assert np.isfinite(actual.loo().elpd) and np.isfinite(actual.residuals()).all()
    assert len(actual.check().table) and "log(t)" in actual.explain()
