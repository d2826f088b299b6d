"""A formula's left side and additional parts, and their error messages."""

import re

import numpy as np
import pandas as pd
import pytest

import ogive
from ogive import OgiveError, OgiveWarning

RNG = np.random.default_rng(0)
TIME = RNG.weibull(1.5, 80)
DATA = pd.DataFrame(
    {"t": np.fmin(TIME, 1.2), "event": TIME < 1.2, "x": RNG.normal(size=80), "k": RNG.poisson(2, 80)}
)


def fit_slope_draws(formula, table=DATA, family="weibull"):
    return ogive.fit(formula, table, family, draws=400, seed=1).draws["x"]


@pytest.mark.parametrize(
    ("left", "column"),
    [
        ("Surv(t, c)", DATA.event + 0),
        ("Surv(t, c)", DATA.event + 1),
        ("Surv(time=t, event=c)", DATA.event.map({True: "Yes", False: "No"})),
        ("Surv(t, c == 'died')", DATA.event.map({True: "died", False: "left"})),
        ("t | cens(c)", ~DATA.event),
        ("Surv(t, c, type='right')", DATA.event),
        ("t | cens(1 - c)", DATA.event + 0),
        ("t | cens(c)", DATA.event.map({True: "none", False: "Right"})),
    ],
)
def test_every_spelling_of_right_censoring_is_one_model(left, column):
    np.testing.assert_array_equal(
        fit_slope_draws(f"{left} ~ x", DATA.assign(c=column)), fit_slope_draws("Surv(t, event) ~ x")
    )


def test_only_an_interval_needs_its_upper_end(tmp_path):
    kind = np.where(DATA.event, np.where(DATA.x > 0, "interval", "none"), "right")
    table = DATA.assign(kind=kind, end=DATA.t + 0.5)
    table.assign(end=table.end.where(kind == "interval")).to_csv(tmp_path / "blanks.csv", index=False)
    formula = "t | cens(kind, end) ~ x"
    np.testing.assert_allclose(
        fit_slope_draws(formula, tmp_path / "blanks.csv"), fit_slope_draws(formula, table), atol=1e-4
    )


def test_a_dot_leaves_out_what_describes_the_outcome():
    fit = ogive.fit("Surv(t, event) ~ .; shape ~ . - k", DATA, "weibull", draws=400)
    assert list(fit.draws) == ["Intercept", "x", "k", "shape_Intercept", "shape_x"]


def test_brms_spelling_of_further_formulas():
    np.testing.assert_array_equal(
        fit_slope_draws("bf(t ~ x, shape ~ x)"), fit_slope_draws("t ~ x; shape ~ x;")
    )


@pytest.mark.parametrize("left", ["t | cens(event)", "Surv(t, c)"])
def test_a_reversed_column_is_noted(left):
    with pytest.raises(OgiveError, match="looks reversed"):
        fit_slope_draws(f"{left} ~ x", DATA.assign(c=~DATA.event))
    event = DATA.event & (DATA.x < 1)  # some drop out before the end
    with pytest.warns(OgiveWarning, match="may be reversed"):
        fit_slope_draws(f"{left} ~ x", DATA.assign(event=event, c=~event))


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("Surv(t, k) ~ x", "weibull", "'k' must be 1 or 2.*which value is the event"),
        ("Surv(t, t, t, event) ~ x", "weibull", r"Write Surv\(time, event\)"),
        ("Surv(t, event) ~ x", None, "must name its family"),
        ("Surv(k, event) ~ x", "weibull", "'k' must be above zero"),
        ("t | cens(k) ~ x", "weibull", "'k' must be none"),
        ("t | cens(t > 0) ~ x", "weibull", "Every row is censored"),
        ("t | cens(2 * event) ~ x", "weibull", "need its upper end"),
        ("t | cens(2 * event, x) ~ k", "weibull", "'x' must be a number of at least 't'"),
        ("t | trunc(lower=0.5) ~ x", "gaussian", "within the bounds"),
        ("t | trunc(least=0.5) ~ x", "gaussian", "may follow the outcome"),
        ("t | se(x) ~ 1", "gaussian", "'x' is a standard error"),
        ("t | se(t) + se(t) ~ 1", "gaussian", "repeats"),
        ("k | se(t) ~ 1", "poisson", "goes with family='gaussian'"),
        ("event | cens(x > 0) ~ k", "bernoulli", "continuous outcomes and counts"),
        ("k ~ x; zi ~ x", "poisson", "belongs to zero_inflated"),
        ("t ~ x; k ~ x", "gaussian", "several outcomes"),
        ("t ~ x; sigma ~ x; sigma ~ k", "gaussian", "two formulas"),
        ("t ~ x; sigma", "gaussian", "one ~"),
        ("k ~ 0", "ordinal", "cut points are its intercepts"),
        ("t | cens('right') ~ x", "weibull", r"Every row is censored on the same side[^.]*\.$"),
        ("t | cens('event') ~ x", "weibull", "without quotes"),
        ("t | se(t, sigma=x) ~ 1", "gaussian", "TRUE or FALSE"),
        ("t | se(sigma=FALSE) ~ 1", "gaussian", "may follow the outcome"),
        ("log(k) ~ x", "gaussian", "must be a finite number"),
        ("log(k) | cens(0, t) ~ x", "gaussian", "must be a finite number"),
        ("k | cens(-(k == 0)) ~ x", "weibull", "holds its upper limit"),
        ("x ~ t", "gamma", r"above zero.* more\)\.$"),
        ("k ~ offset(x)", "categorical", "offset has no meaning"),
        ("I(0 * k) ~ x", "hurdle_gamma", "zero in every row"),
    ],
)
def test_the_cause_is_named(formula, family, message):
    with pytest.raises(OgiveError, match=message):
        ogive.fit(formula, DATA, family)


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"x": "lkj(1)"}, "does not suit 'x'"),
        ({"zi_Intercept": "flat()"}, "improper"),
        ({"zi": "constant(1)"}, "lies between 0 and 1"),
        ({"zi": "uniform(0, 2)"}, "reaches beyond"),
        ({"zi": "uniform(0.5, 0.1)"}, "lower limit"),
        ({"Intercept": "beta(0.1, 1)"}, "has a spike"),
    ],
)
def test_a_prior_that_does_not_suit(priors, message):
    with pytest.raises(OgiveError, match=message):
        ogive.fit(
            "k ~ x" + "; zi ~ x" * ("zi_Intercept" in priors), DATA, "zero_inflated_poisson", priors=priors
        )


@pytest.mark.parametrize(
    ("left", "equivalent"),
    [
        ("t | cens('interval', t + 1)", "t | cens(2 + 0 * t, t + 1)"),
        ('t | cens("None")', "t | cens(0 * t)"),
        ("Surv(t, TRUE)", "t | cens(0)"),
        ("Surv(t, t + 1, type='interval2')", "t | cens(2, t + 1)"),
        *((f"k | se(t, {argument})", "k | se(t)") for argument in ("sigma=FALSE", "sigma = False", "F")),
    ],
)
def test_constant_arguments(left, equivalent):
    family = "gaussian" if "se(" in left else "weibull"
    actual, expected = (fit_slope_draws(f"{each} ~ x", family=family) for each in (left, equivalent))
    np.testing.assert_array_equal(actual, expected)


def test_advice_for_sigma_true_gives_the_residual_sd():
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"s": rng.uniform(0.5, 1, 300), "study": np.arange(300)})
    table["y"] = rng.normal(1, np.hypot(table.s, 2))
    with pytest.raises(OgiveError, match=r"write se\(s\) and add .* \(1 \| study\)"):
        ogive.fit("y | se(s, sigma=TRUE) ~ 1", table)
    sd = ogive.fit("y | se(s) ~ 1 + (1 | study)", table, draws=400, seed=1).draws["sd(Intercept | study)"]
    assert sd.mean() == pytest.approx(2, abs=4 * sd.std())


def get_advised_formula(formula, table):
    """Return the formula with the Surv() or cens() that its error message recommends."""
    with pytest.raises(OgiveError) as raised:
        fit_slope_draws(formula, table)
    advice = re.search(r"(?:as in|write) ((Surv|cens)\(.*\))\.$", str(raised.value))
    return f"{'t | ' * (advice[2] == 'cens')}{advice[1]} ~ x"


@pytest.mark.parametrize(
    ("left", "event", "censored"),
    [
        ("Surv(t, `the status`)", "Dead", "Alive"),
        ("Surv(t, `the status`)", "Died", "Withdrew"),
        ("Surv(t, `the status`)", "Crohn's flare", "lost"),
        ("Surv(t, `the status`)", "Relapse", "Event-free"),
        ("Surv(t, `the status`)", "Uncensored", "Withdrew"),
        ("Surv(t, `the status`)", 5, 0),
        ("t | cens(`the status`)", "failure", "running"),
        # These codings are valid, but reversed.
        ("Surv(t, `the status`)", 1, 2),
        ("Surv(t, `the status`)", False, True),
        ("Surv(t, `the status`)", "no", "yes"),
        ("Surv(t, `the status` == 'b')", "a", "b"),
        ("t | cens(`the status`)", "right", "none"),
        ("t | cens(`the status`)", 1, 0),
    ],
)
def test_advice_on_the_status_gives_the_intended_model(left, event, censored):
    table = DATA.assign(**{"the status": np.where(DATA.event, event, censored)})
    advised = get_advised_formula(f"{left} ~ x", table)
    np.testing.assert_array_equal(fit_slope_draws(advised, table), fit_slope_draws("Surv(t, event) ~ x"))


def test_floor_that_is_coded_as_right_censoring_gets_advice_that_fits_a_tobit_model():
    y = np.maximum(np.random.default_rng(0).normal(size=60), 0)
    table = pd.DataFrame({"y": y, "c": y == 0, "side": np.where(y == 0, "left", "none")})
    with pytest.raises(ogive.OgiveError, match="Tobit") as error:
        ogive.fit("y | cens(c) ~ 1", table)
    advice = str(error.value).partition("write ")[2].partition(". If")[0]
    actual, expected = (ogive.fit(f"y | {x} ~ 1", table, seed=1, draws=400) for x in (advice, "cens(side)"))
    assert actual.draws["Intercept"].mean() == pytest.approx(expected.draws["Intercept"].mean(), abs=0.05)
    assert "censored on the left" in actual.explain()
