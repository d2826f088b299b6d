"""Columns that a model could misinterpret, and the advice that their errors give."""

import re
from datetime import time, timedelta

import numpy as np
import openpyxl
import pandas as pd
import pytest
from design.design_helpers import build_design

import ogive
from ogive import OgiveError

RNG = np.random.default_rng(0)
HOURS = np.resize([0.5, 9.25, 13.0, 23.75], 40)
Y = 2 * HOURS + RNG.normal(size=40)
DURATIONS = [timedelta(hours=hours) for hours in HOURS]
TIMES = [time(int(hours), int(hours % 1 * 60)) for hours in HOURS]


def write_workbook(cells, directory):
    book = openpyxl.Workbook()
    for row in [("y", "t"), *zip(Y, cells, strict=True)]:
        book.active.append(row)
    book.save(directory / "a.xlsx")
    return directory / "a.xlsx"


def write_with(method):
    def write(cells, directory):
        getattr(pd.DataFrame({"y": Y, "t": cells}), method)(directory / "table")
        return directory / "table"

    return write


ROUTES = {
    "memory": lambda cells, _: pd.DataFrame({"y": Y, "t": cells}),
    "workbook": write_workbook,
    "csv": write_with("to_csv"),
    "parquet": write_with("to_parquet"),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([3 * duration for duration in DURATIONS], 3 * HOURS),
        (TIMES, HOURS),
        ([moment.strftime("%I:%M %p") for moment in TIMES], HOURS),
    ],
    ids=["durations", "times", "twelve-hour text"],
)
def test_durations_and_times_are_no_factor_and_hours_converts_them(tmp_path, route, cells, expected):
    data = ROUTES[route](cells, tmp_path)
    with pytest.raises(OgiveError, match=r"durations or times of day.*hours\(t\).*C\(t\)"):
        build_design("y ~ t", data)
    with pytest.raises(OgiveError, match=r"hours\(t\)"):
        build_design("y ~ log(t)", data)
    np.testing.assert_allclose(build_design("y ~ hours(t)", data).matrix[:, 1], expected)
    assert build_design("y ~ C(t)", data).matrix.shape[1] == 4


def test_hours_works_after_the_fit(tmp_path):
    data = pd.DataFrame({"y": Y, "t": DURATIONS})
    ogive.fit("y ~ hours(t)", data, seed=1, draws=400).save(tmp_path / "a.ogive")
    fit = ogive.load(tmp_path / "a.ogive", data)
    assert fit.effects("t")["mean"].item() == pytest.approx(2, abs=0.1)
    for new in ["10:30"], [timedelta(hours=10.5)], ["PT10H30M00S"]:
        assert fit.predict({"t": new})["mean"].item() == pytest.approx(21, abs=0.6)
    with pytest.raises(OgiveError, match=r"needs durations.*'0\.44' in row 0"):
        fit.predict({"t": [0.44]})


@pytest.mark.parametrize("levels", [["1:10", "1:20", "1:40"], ["3 days", "7 days", "14 days"]])
def test_dilutions_and_few_whole_days_are_factors(levels):
    assert build_design("y ~ t", {"y": Y, "t": np.resize(levels, 40)}).matrix.shape[1] == 3


WIDE = {"\uff21": "A", "\uff76\uff9e": "\u30ac", "no\u3000\uff11": "no 1"}


@pytest.mark.parametrize("formula", ["y ~ g", "y ~ C(g)", "y ~ I(g == 'A')", "y ~ (1 | g)", "y ~ (1 | g:h)"])
@pytest.mark.parametrize("dtype", ["str", "category"])
def test_levels_that_differ_in_width_are_one(formula, dtype):
    mixed = pd.DataFrame({"y": Y, "g": np.resize([*WIDE.values(), *WIDE], 40), "h": np.arange(40) // 20})
    clean = mixed.assign(g=mixed.g.replace(WIDE))
    expected, actual = (
        ogive.fit(formula, each.astype({"g": dtype}), seed=1, draws=400) for each in (clean, mixed)
    )
    pd.testing.assert_frame_equal(actual.summary(), expected.summary())
    pd.testing.assert_frame_equal(actual.predict(mixed), expected.predict(clean))


def test_other_compatibility_forms_stay_apart_and_wide_levels_keep_their_spelling():
    design = build_design("y ~ 0 + g", {"y": Y, "g": np.resize(["m2", "m\xb2", "\uff21"], 40)}).design
    assert [column.name for column in design.all_columns] == ["g[m2]", "g[m\xb2]", "g[\uff21]"]


@pytest.mark.parametrize("name", ["rownames", "row.names", "Unnamed: 0", "Unnamed: 0.1", "...1"])
def test_dot_skips_exported_row_names_unless_they_are_named(name):
    data = {name: np.arange(40), "x": HOURS, "y": Y}
    for formula, count in ("y ~ .", 3), (f"y ~ . + `{name}`", 4):
        assert len(ogive.fit(formula, data, seed=1, draws=40).draws) == count


def test_a_saved_dot_keeps_the_row_names_that_it_was_fitted_with(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("ogive.fitting.ROW_NAME_PATTERN", re.compile("(?!)"))  # as in 0.2.0
        ogive.fit("y ~ .", {"rownames": np.arange(40), "x": HOURS, "y": Y}, draws=40).save(
            tmp_path / "a.ogive"
        )
    assert "rownames" in ogive.load(tmp_path / "a.ogive").draws


def test_arguments_match_a_level_in_either_width():
    data = {"y": Y, "g": np.resize(["a", "b", "\uff42", "c"], 40)}
    assert "g[T.a]" in ogive.fit("y ~ g", data, reference={"g": "\uff42"}, draws=40).draws
    assert len(build_design("y ~ C(g, Treatment('\uff42'))", data).design.all_columns) == 3
    assert "b|a" in ogive.fit("g ~ 1", data, "ordinal", order=["c", "\uff42", "a"], draws=400).draws


@pytest.mark.parametrize("marker", ["<0.5", "\u2264 0.5", "<LOD", "not detected"])
@pytest.mark.parametrize(("formula", "row_count"), [("y ~ 1", 60), ("y ~ 1", 8), ("log(y) ~ 1", 60)])
def test_a_detection_limit_is_called_censored(marker, formula, row_count):
    cells = [marker if row % 3 == 0 else f"{0.5 + row / 7:.2f}" for row in range(row_count)]
    with pytest.raises(OgiveError, match=r"is censored.*y \| cens\(c\)"):
        ogive.fit(formula, {"y": cells}, "gaussian")


def test_a_titre_with_few_values_is_called_censored():
    with pytest.raises(OgiveError, match="is censored"):
        ogive.fit("y ~ 1", {"y": ["<0.5", "1", "2", "4"] * 10})


def test_the_advice_on_a_detection_limit_removes_the_bias():
    values = np.random.default_rng(1).normal(1, 1, 2000)
    data = {"y": values.clip(0.5), "c": np.where(values < 0.5, "left", "none")}
    assert ogive.fit("y | cens(c) ~ 1", data, seed=1).draws["Intercept"].mean() == pytest.approx(1, abs=0.06)
    predictor = {"x": np.where(values < 0.5, np.nan, values), "y": 2 * values + RNG.normal(size=2000)}
    with pytest.warns(ogive.OgiveWarning, match="missing"):
        assert ogive.fit("y ~ x", predictor, seed=1).draws["x"].mean() == pytest.approx(2, abs=0.1)


def test_an_error_repeats_the_choices_made_in_opening_the_file(tmp_path):
    (path := tmp_path / "a.csv").write_bytes("y,\u0440\u043e\u0441\u0442\n1,2\n3,5\n4,4\n".encode("cp1251"))
    with pytest.raises(OgiveError, match=r"(?s)no column.*encoding="):
        ogive.fit("y ~ \u0440\u043e\u0441\u0442", path)
