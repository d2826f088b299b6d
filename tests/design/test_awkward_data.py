"""Common data errors give the correct design, or a message with the column, value and row."""

import numpy as np
import pandas as pd
import pytest

from design.design_helpers import build_design, make_table
from ogive import OgiveError

DATA = make_table()
DAYS = pd.Series(pd.date_range("2024-01-29", periods=6).repeat(10))


def replace_cell(name, value, data=DATA):
    return data.assign(**{name: data[name].astype(object).mask(data.index == 7, value)})


def assign_repeated(**columns):
    return DATA.assign(**{name: np.resize(np.array(values, object), 60) for name, values in columns.items()})


@pytest.mark.parametrize(
    ("formula", "data", "message"),
    [
        ("y ~ x", replace_cell("x", "unknown"), "'x' holds numbers, but 'unknown' in row 7"),
        ("y ~ k", replace_cell("k", "x"), r"'k' holds numbers, but 'x' in row 7"),
        ("y ~ x", replace_cell("x", "<0.1"), "'x' holds numbers, but '<0.1' in row 7"),
        ("y ~ log(x)", replace_cell("x", "n/k"), "'x' must be a number, but it is 'n/k' in row 7"),
        ("y ~ x", replace_cell("y", "lost"), "'y' holds numbers, but 'lost' in row 7"),
        ("y ~ x", DATA.assign(x=DAYS), r"'x' holds dates.*'2024-01-29' in row 0.*days\(x\)"),
        ("y ~ x", assign_repeated(x=["31/01/2024", "01/02/2024"]), "'x' holds dates"),
        ("y ~ `x 1`", assign_repeated(**{"x 1": ["Jan 2024", "Feb 2024"]}), r"days\(`x 1`\)"),
        ("y ~ days(x)", replace_cell("x", "2024-02-30", DATA.assign(x=DAYS)), "'x' .* '2024-02-30' in row 7"),
        ("y ~ days(k)", DATA, "'k' must be a date"),
        ("y ~ a", replace_cell("a", "P"), r"'a' has levels .* 'P' is in row 7.*lower\(a\)"),
        ("y ~ a", assign_repeated(a=["New York", "New  York", "Rome"]), "only by case or spaces"),
        ("y ~ I(a == 'p')", replace_cell("a", "P"), "'P' is in row 7"),
        ("y ~ (1 | b:a)", replace_cell("a", "P"), r"'P' is in row 7.*lower\(a\)"),
        (
            "y ~ a",
            assign_repeated(a=[f"id{k}" for k in range(60)]),
            "'a' has 60 levels in 60 rows.*identifier",
        ),
        ("y ~ C(x)", DATA, "identifier"),
        ("y ~ x + z", DATA.assign(z=3), r"'z' is constant \(3 "),
        ("y ~ x:z", DATA.assign(z=3), "'z' is constant"),
        ("y ~ x:a", DATA.assign(a="p"), r"'a' is constant \('p' "),
        ("y ~ (z | a)", DATA.assign(z=3), "'z' is constant"),
        ("y ~ scale(z)", DATA.assign(z=3), "'z' is constant"),
        ("y ~ flag", replace_cell("flag", None, DATA.assign(flag=True)), "'flag' is constant"),
        ("y ~ I(x > 9)", DATA, r"'I\(x > 9\)' is constant"),
        ("y ~ I(sin(x)^2 + cos(x)^2)", DATA, "is constant"),
        ("y ~ poly(sign(x), 2)", DATA, r"'sign\(x\)' is constant"),
        ("y ~ z:mean(x)", DATA, r"'mean\(x\)' is constant"),
        ("y ~ I(2)", DATA, "is constant"),
        ("y ~ x", replace_cell("x", np.inf), "'x' must be a finite number, but it is inf in row 7"),
        ("y ~ scale(x)", replace_cell("x", -np.inf), "'x' must be a finite number, but it is -inf in row 7"),
        ("y ~ x", replace_cell("y", np.inf), "'y' must be a finite number, but it is inf in row 7"),
        ("y ~ x", replace_cell("x", 1e200), r"'x' must be below .* 1e\+200 in row 7"),
        ("y ~ log(x)", replace_cell("x", 0), r"'log\(x\)' .* -inf in row 7. There 'x' is 0"),
        ("y ~ I(log(x) > 1)", replace_cell("x", -2), "nan in row 7. There 'x' is -2"),
        ("log(k) ~ x", replace_cell("k", -2), "nan in row 7. There 'k' is -2"),
        ("y ~ offset(log(x))", replace_cell("x", 0), "-inf in row 7"),
        ("y ~ x", DATA.assign(x=np.nan), "at least 2 rows, but has 0.* 60 in 'x'"),
        ("y ~ a", DATA.assign(a=" "), "at least 2 rows, but has 0.* 60 in 'a'"),
        ("y ~ poly(x, 2) + a + (1 | a:b)", DATA[:0], "at least 2 rows, but has 0"),
        ("y ~ x", DATA[:1], "at least 2 rows, but has 1"),
    ],
)
def test_invalid_data_is_rejected(formula, data, message):
    with pytest.raises(OgiveError, match=message):
        build_design(formula, data)


@pytest.mark.parametrize(
    ("formula", "values", "levels"),
    [
        ("y ~ s", ["0", "1", "2", "3+"], ("0", "1", "2", "3+")),
        ("y ~ s", ["10", "9", "1"], ("1", "9", "10")),
        ("y ~ s", ["NA", "None", "EU"], ("EU", "NA", "None")),
        ("y ~ s", [" p", "p ", "q"], ("p", "q")),
        ("y ~ s", ["Yes", "no", "YES", "No"], ("no", "Yes")),
        ("y ~ s", [f"{k:05}" for k in range(2130, 2145)], tuple(f"{k:05}" for k in range(2130, 2145))),
        ("y ~ lower(s)", ["A  b", "a B", "c"], ("a b", "c")),
        ("y ~ C(s)", pd.to_datetime(["2024-02-01", "2024-01-31"]), ("2024-01-31", "2024-02-01")),
    ],
)
def test_levels(formula, values, levels):
    built = build_design(formula, assign_repeated(s=values))
    assert list(built.design.levels.values()) == [levels]
    assert built.notes == []


def test_single_precision_numbers_are_labelled_as_they_were_typed():
    built = build_design("y ~ C(dose)", DATA.assign(dose=(DATA.k / 10).astype("float32")))
    assert built.design.levels == {"C(dose)": ("0.1", "0.2", "0.3", "1")}
    assert built.code_rows({"dose": [0.2]}).tolist() == [[1, 1, 0, 0]]


def test_a_code_in_a_count_is_the_value_that_is_named():
    with pytest.raises(OgiveError, match=r"'3\+' is in row 1"):
        build_design("y ~ x", assign_repeated(y=["0", "3+", "4"]), "poisson")


def test_a_categorical_keeps_its_order_and_loses_unused_levels():
    data = DATA.assign(a=pd.Categorical(DATA.a, ["none", "r", "p", "q"]))
    assert build_design("y ~ a", data).names == ["Intercept", "a[T.p]", "a[T.q]"]


def test_levels_kept_apart_on_request_get_a_note():
    built = build_design("y ~ C(a)", replace_cell("a", "P"))
    assert built.design.levels == {"C(a)": ("P", "p", "q", "r")}
    assert "'P' / 'p'" in built.notes[0]


def test_measurements_stored_as_text_are_numbers():
    built = build_design("y ~ x", DATA.assign(x=DATA.x.map(repr)))
    np.testing.assert_array_equal(built.matrix[:, 1], DATA.x)
    assert built.design.profiles["x"].high == DATA.x.max()


@pytest.mark.parametrize("dates", [DAYS, DAYS.dt.date, DAYS.astype(str), DAYS.dt.tz_localize("UTC-05:00")])
def test_parts_of_dates(dates):
    built = build_design("y ~ 0 + days(d) + month(d) + weekday(d) + I(x * year(d))", DATA.assign(d=dates))
    np.testing.assert_allclose(built.matrix[[0, -1], :3], [[19751, 1, 1], [19756, 2, 6]])
    np.testing.assert_allclose(built.matrix[:, 3], 2024 * DATA.x)


def test_a_row_that_is_left_out_cannot_be_at_fault():
    data = replace_cell("x", "soon", replace_cell("y", None, DATA.assign(x=DAYS.astype(str))))
    assert len(build_design("y ~ days(x)", data).y) == 59


def test_an_infinity_that_a_function_removes_is_no_fault():
    built = build_design("y ~ pmin(x, 4)", replace_cell("x", np.inf))
    assert built.matrix[7, 1] == 4
    assert built.design.profiles["x"].high < 5


def test_missing_rows_are_dropped_before_transforms():
    built = build_design("y ~ scale(x)", replace_cell("y", None))
    np.testing.assert_array_equal(built.matrix, build_design("y ~ scale(x)", DATA.drop(7)).matrix)
    [note] = built.notes
    assert note.startswith("Left out 1 row with missing values: 1 in 'y'. That is") and "impute" not in note


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_units_do_not_change_a_polynomial(unit):
    scaled = build_design("y ~ poly(x, 4)", DATA.assign(x=(DATA.x + 2000) * unit))
    np.testing.assert_allclose(scaled.matrix, build_design("y ~ poly(x, 4)").matrix, atol=1e-10)


@pytest.mark.parametrize(("name", "value"), [("a", "new"), ("a", "P"), ("k", 4)])
def test_an_unseen_level_is_an_error(name, value):
    with pytest.raises(OgiveError, match=f"fitted levels .* it is '{value}' in row 7"):
        build_design("y ~ a + C(k)").code_rows(replace_cell(name, value))


def test_zero_exposure():
    formula, data = "k ~ z + offset(log(x))", replace_cell("x", 0)
    with pytest.raises(OgiveError, match=r"'k' must be 0 where the exposure in log\(x\) is zero.* row 7"):
        build_design(formula, data, "poisson")
    (block,) = build_design(formula, replace_cell("k", 0, data), "poisson").blocks
    assert (len(block.weight), block.unexposed_count) == (59, 1)


@pytest.mark.parametrize(
    ("values", "event"),
    [
        ([0, 1], None),
        ([False, True], None),
        (["0.0", " 1"], None),
        (["no", "Yes ", "NO", "yes"], None),
        (["N", "y"], None),
        (["FALSE", "true"], None),
        (["yes", "no"], "NO"),
        ([1, 2], 2.0),
        ([0, 1], True),
        (["lived", "died"], "died"),
    ],
)
def test_spellings_of_a_yes_or_no_outcome(values, event):
    assert (
        build_design("y ~ x", assign_repeated(y=values), "bernoulli", event=event).y.tolist() == [0, 1] * 30
    )


@pytest.mark.parametrize(
    ("values", "event", "message"),
    [
        ([1, 2], None, "event="),
        (["lived", "died"], "dead", "'dead' is not among"),
        (["Died", "died"], "died", "only by case"),
        (["low", "mid", "high"], None, r"'mid' \(row 1\)"),
    ],
)
def test_an_outcome_is_never_guessed(values, event, message):
    with pytest.raises(OgiveError, match=message):
        build_design("y ~ x", assign_repeated(y=values), "bernoulli", event=event)


@pytest.mark.parametrize(
    ("outcome", "data", "order"),
    [
        ("y", assign_repeated(y=["low", "mid", "high"]), ["low", "mid", "high"]),
        ("y", assign_repeated(y=[2, 9, 10]), None),
        ("y", assign_repeated(y=[3, 2, 1]), np.array([3.0, 2.0, 1.0])),
        ("y", DATA.assign(y=pd.Categorical([*"cab"] * 20, [*"cab"], ordered=True)), None),
        ("factor(y, levels=c(3, 2, 1))", assign_repeated(y=[3, 2, 1]), None),
    ],
)
def test_the_order_of_an_ordinal_outcome(outcome, data, order):
    built = build_design(f"{outcome} ~ x", data, "ordinal", order=order)
    assert built.y.tolist() == [0, 1, 2] * 20
    assert built.notes == []


@pytest.mark.parametrize(
    ("order", "message"),
    [
        (None, "not known"),
        (["p", "q"], r"'a' is 'r' in row \d+, which order= lacks"),
        *((order, "takes a list") for order in ("pqr", 3, {"p", "q", "r"}, [*"pqrp"])),
    ],
)
def test_a_wrong_order(order, message):
    with pytest.raises(OgiveError, match=message):
        build_design("a ~ x", DATA, "ordinal", order=order)


def test_an_unused_level_of_the_order_gets_a_note():
    built = build_design("a ~ x", DATA, "ordinal", order=[*"poqr"])
    assert built.family.levels == ("p", "q", "r")
    assert built.notes == ["No row of 'a' is 'o', so the model lacks that level."]


def test_one_term_may_fill_the_limit_on_columns():
    data = pd.DataFrame({"y": np.arange(200.0), "a": np.arange(200) % 40, "b": np.arange(200) % 50})
    assert len(build_design("y ~ 0 + C(a):C(b)", data).names) == 2000
