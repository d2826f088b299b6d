"""Dates as people write them, and as a quantity."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pytest
from design.design_helpers import build_design

import ogive
from ogive import OgiveError

DAYS = pd.Series(pd.date_range("2023-01-02 15:30", periods=60, freq="7D"))
Y = 0.1 * np.arange(60) + np.random.default_rng(0).normal(0, 0.3, 60)


def read_days(cells, **options):
    return build_design("y ~ days(d)", ogive.read({"d": cells, "y": Y[: len(cells)]}, **options)).matrix[:, 1]


@pytest.mark.parametrize("time", ["", " %H:%M", " %I:%M:%S %p", "T%H:%M:%S.000+02:00"])
@pytest.mark.parametrize(
    "form",
    [
        *("%Y-%m-%d", "%Y/%m/%d", "%Y%m%d", "%d.%m.%Y", "%m/%d/%Y", "%d-%m-%y"),
        *("%d-%b-%y", "%d%b%Y", "%B %d, %Y", "%a, %d %b %Y"),
    ],
)
def test_a_date_that_can_be_read_one_way(form, time):
    expected = read_days(DAYS)
    np.testing.assert_allclose(
        read_days(DAYS.dt.strftime(form + time)), expected if time else expected // 1, rtol=1e-13
    )


def test_dates_that_can_be_read_two_ways_need_dayfirst():
    cells = ["01/02/2024", "01/03/2024"]
    with pytest.raises(OgiveError, match="'01/02/2024', which could have the day or the month first"):
        read_days(cells)
    assert [np.ptp(read_days(cells, dayfirst=first)) for first in (True, False)] == [29, 1]
    with pytest.raises(OgiveError, match=r"must be a date.*'01/31/2024' in row 2"):
        read_days(["30/01/2024", "29/01/2024", "01/31/2024"])


def test_each_time_keeps_the_day_of_its_own_clock():
    times = [datetime(2024, 1, 1 + k, 1, tzinfo=timezone(timedelta(hours=9 + k % 2))) for k in range(7)]
    assert build_design("y ~ weekday(d)", {"d": times, "y": Y[:7]}).matrix[:, 1].tolist() == [
        1,
        2,
        3,
        4,
        5,
        6,
        7,
    ]


def test_a_date_has_a_slope_a_range_and_an_axis(tmp_path):
    table = {"d": DAYS.dt.date, "y": Y}
    ogive.fit("y ~ days(d)", table, draws=400, seed=1).save(tmp_path / "a.ogive")
    fit = ogive.load(tmp_path / "a.ogive", table)
    slope = fit.draws["days(d)"].mean()
    assert fit.effects()["mean"].to_dict() == {"d": pytest.approx(slope)}
    change = fit.effects("d", values=["2023-03-01", datetime(2023, 3, 31)])["mean"]
    assert change.to_dict() == {"d[2023-03-31 - 2023-03-01]": pytest.approx(30 * slope)}
    with pytest.warns(ogive.OgiveWarning, match=r"\(2023-01-02 to 2024-02-19\) in 1 row"):
        fit.predict({"d": ["31 Jan 2030"]})
    assert "curve in d" in fit.check().table.index
    assert "Date" in type(fit.plot_curve().axes[0].xaxis.get_major_formatter()).__name__


def test_the_advice_for_a_missed_curve_in_a_date_can_be_followed():
    fit = ogive.fit("y ~ days(d)", {"d": DAYS, "y": (Y - 3) ** 2}, draws=400, seed=1)
    assert "poly(days(d), 2)" in fit.check().verdict


def test_dates_centuries_away():
    assert (
        read_days(["15/01/1650", "31/12/9999"]).tolist() == read_days(["1650-01-15", "9999-12-31"]).tolist()
    )


def test_a_year_with_one_decimal_is_no_month():
    assert np.ptp(read_days([2024.01, 2024.02])) == 31
    with pytest.raises(OgiveError, match=r"must be a date.*'2024\.1' in row 1"):
        read_days([2024.09, 2024.10, 2024.11])
