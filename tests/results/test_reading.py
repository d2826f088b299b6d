"""The printout, summaries, ratios, statements, effects and sentences."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from support import fit_simulated, simulate_dataset

import ogive
from ogive.text import format_number

FORMULA, TABLE = simulate_dataset("bernoulli", "logit", rows=400)
TABLE = TABLE.assign(
    z=np.exp(TABLE["x"] / 2), size=np.exp(TABLE["x"] / 3 + TABLE["n"] / 9), w=1 + TABLE["n"] % 3
)


@pytest.fixture(scope="module")
def fit():
    return ogive.fit(FORMULA, TABLE, seed=0)


@pytest.fixture(scope="module")
def draws(fit):
    return {name: values.ravel() for name, values in fit.draws.items()}


def approximate_summary(draws):
    return pytest.approx(
        [draws.mean(), draws.std(ddof=1), *np.quantile(draws, [0.025, 0.975]), (draws > 0).mean()],
        rel=1e-5,
        abs=1e-9,
    )


def fit_and_explain(formula, family=None, link=None):
    fit = ogive.fit(formula, TABLE, family, link, seed=1)
    return fit, fit.explain()


def test_the_printout_names_what_was_chosen_and_every_scale():
    text = " ".join(
        str(ogive.fit("y ~ x + f", TABLE, priors={"x": "normal(0, 1, autoscale=True)"}, seed=1)).split()
    )
    for part in [
        *(
            "Logistic regression",
            "chosen because the outcome has two values",
            "Event y = 1",
            "Reference f = a",
            "Rows 400",
        ),
        *(
            f"x ~ normal(0, {1 / TABLE['x'].std():.4g})",
            "log-odds scale",
            "held fixed",
            "95% credible interval",
        ),
    ]:
        assert part in text


def test_control_characters_in_a_level_stay_text():
    fit = ogive.fit("y ~ f", TABLE.replace({"f": {"b": "b\x1b[2J"}}), seed=1)
    assert all("\x1b" not in text and "b\\x1b[2J" in text for text in (str(fit), fit.explain()))


def test_the_summary_is_of_the_draws_which_cannot_be_changed(fit, draws):
    row, x = fit.summary(level=0.8).loc["x"], draws["x"]
    expected = [x.mean(), x.std(ddof=1), *np.quantile(x, [0.5, 0.1, 0.9]), (x > 0).mean()]
    assert list(row[:6]) == pytest.approx(expected) and list(row.index[6:]) == [
        "mcse",
        "ess_bulk",
        "ess_tail",
        "r_hat",
    ]
    with pytest.raises(ValueError, match="read-only"):
        fit.draws["x"][0, 0] = 0


@given(st.floats(-1e12, 1e12), st.floats(1e-12, 1e12))
def test_numbers_show_enough_digits(value, spread):
    displayed = float(format_number(value, spread).replace(",", ""))
    assert abs(displayed - value) <= max(min(0.0051 * abs(value), 0.051 * spread), 1e-14 * abs(value))


def test_ratios_come_from_the_transformed_draws(fit, draws):
    row, ratio = fit.ratios(per={"x": 2}).loc["x"], np.exp(2 * draws["x"])
    assert list(row) == pytest.approx([*np.quantile(ratio, [0.5, 0.025, 0.975]), (ratio > 1).mean()])
    assert fit.ratios().columns.name == "(odds ratio)" and list(fit.ratios().index) == ["x", "f[T.b]"]


@pytest.mark.parametrize(
    ("formula", "link"),
    [("y ~ x", "probit"), ("y ~ poly(x, 2)", "logit"), ("y ~ 0 + f", "logit"), ("z ~ x", None)],
)
def test_what_is_no_ratio_points_to_effects(formula, link):
    with pytest.raises(ogive.OgiveError, match="effects"):
        ogive.fit(formula, TABLE, link=link, seed=1).ratios()


@pytest.mark.parametrize(
    ("statement", "holds"),
    [
        ("x > 0.6", lambda intercept, x, b: x > 0.6),
        (
            "f[T.b] < -x / 2 and not Intercept < 0.3",
            lambda intercept, x, b: (b < -x / 2) & (intercept >= 0.3),
        ),
        ("1.5 < exp(x) < 2", lambda intercept, x, b: (np.exp(x) > 1.5) & (np.exp(x) < 2)),
        ("abs(`f[T.b]`) < 0.5", lambda intercept, x, b: np.abs(b) < 0.5),
    ],
)
def test_the_probability_of_a_statement(fit, draws, statement, holds):
    assert 0 < fit.probability(statement) == holds(*draws.values()).mean() < 1


@pytest.mark.parametrize(
    ("statement", "message"),
    [("xx > 0", "Did you mean 'x'"), ("x + 1", "comparison"), ("open('f') > 0", "open")],
)
def test_bad_statements_are_named(fit, statement, message):
    with pytest.raises(ogive.OgiveError, match=message):
        fit.probability(statement)


def test_effects_are_averages_of_slopes_and_contrasts(fit, draws):
    base = draws["Intercept"] + np.outer(TABLE["x"], draws["x"])
    p, actual = expit(base + np.outer(TABLE["f"] == "b", draws["f[T.b]"])), fit.effects()
    assert list(actual.loc["x"]) == approximate_summary((p * (1 - p) * draws["x"]).mean(axis=0))
    assert list(actual.loc["f[b - a]"]) == approximate_summary(
        (expit(base + draws["f[T.b]"]) - expit(base)).mean(axis=0)
    )
    in_b = (p * (1 - p) * draws["x"])[TABLE["f"] == "b"].mean(axis=0)
    with pytest.warns(ogive.OgiveWarning, match="no interaction of 'x' with 'f'"):
        assert list(fit.effects("x", by="f").loc[("x", "b")]) == approximate_summary(in_b)


def test_a_slope_moves_a_probability_most_near_a_half(fit, draws):
    with pytest.warns(ogive.OgiveWarning, match="'x' = 8 is outside"):
        actual = fit.effects("x", at={"x": [-0.5, 8], "f": "a"})
    p = expit(draws["Intercept"] - 0.5 * draws["x"])
    assert (
        list(actual.iloc[0]) == approximate_summary(p * (1 - p) * draws["x"])
        and actual["mean"].iloc[0] > 5 * actual["mean"].iloc[1]
    )


def test_effects_follow_transforms_interactions_and_weights():
    fit = ogive.fit("size ~ log(z) * f", TABLE, weights="w", seed=1)
    slope = fit.draws["log(z)"].ravel() + np.outer(TABLE["f"] == "b", fit.draws["log(z):f[T.b]"])
    assert list(fit.effects("z").iloc[0]) == approximate_summary(
        np.average(slope / TABLE[["z"]].to_numpy(), 0, TABLE["w"])
    )


def test_a_step_function_needs_two_values():
    fit = ogive.fit("size ~ I(n > 4)", TABLE, seed=1)
    with pytest.raises(ogive.OgiveError, match="values="):
        fit.effects("n")
    assert list(fit.effects("n", values=(2, 7)).loc["n[7 - 2]"]) == approximate_summary(
        fit.draws["I(n > 4)"].ravel()
    )


def test_subgroups_may_come_from_another_column_in_any_spelling():
    table = TABLE.assign(s=np.resize(["Yes", "no", "yes"], 400))
    with pytest.warns(ogive.OgiveWarning, match="no interaction of 'x' with 's'"):
        assert len(ogive.fit("y ~ x", table, seed=1).effects("x", by="s")) == 2


def test_effects_say_whether_they_average_over_groups():
    fit, _ = fit_simulated("bernoulli", "logit", rows=600, group_sd=2.5)
    average, typical = fit.effects("x", groups=True), fit.effects("x", groups=False)
    assert "and their groups" in average.attrs["caption"] and "typical group" in typical.attrs["caption"]
    assert typical["mean"].item() > average["mean"].item() and "In a typical group" in fit.explain()


def test_ordinal_effects_on_the_levels_sum_to_zero():
    actual = fit_simulated("ordinal", "logit")[0].effects("x")["mean"]["x"]
    assert actual["p[0]"] < 0 < actual["p[2]"] and actual.sum() == pytest.approx(0, abs=1e-8)


def test_a_sentence_quotes_the_ratio(fit, draws):
    lower, median, upper = (f"{value:.2f}" for value in np.quantile(np.exp(draws["x"]), [0.025, 0.5, 0.975]))
    assert (
        f"The odds ratio of y per unit of x is {median} (95% credible interval {lower} to {upper})."
    ) in fit.explain().splitlines()


@pytest.mark.parametrize(
    ("formula", "name", "factor", "words"),
    [
        ("y ~ log(z)", "log(z)", np.log(2), "The odds ratio of y per doubling of z is"),
        (
            "y ~ scale(x)",
            "scale(x)",
            1 / TABLE["x"].std(),
            "The odds ratio of y per unit of x is",
        ),
        ("log(size) ~ x", "x", 1, "ratio of geometric means of size per unit of x is"),
    ],
)
def test_sentences_undo_simple_transforms(formula, name, factor, words):
    fit, text = fit_and_explain(formula)
    quoted = float(text.partition(words)[2].split()[0])
    assert quoted == pytest.approx(np.median(np.exp(factor * fit.draws[name])), rel=0.005)


@pytest.mark.parametrize(("formula", "link"), [("y ~ x * f", "logit"), ("y ~ x", "probit")])
def test_where_no_single_ratio_applies_sentences_give_an_average(formula, link):
    fit, text = fit_and_explain(formula, link=link)
    quoted = float(text.partition("changes at a rate of ")[2].split()[0])
    assert quoted == pytest.approx(100 * fit.effects("x")["mean"].item(), rel=0.03)
    assert "percentage points" in text and not any(word in text for word in ("ratio", "confidence", "cause"))


def test_an_offset_variable_gets_no_ratio_of_its_own():
    formula, table = simulate_dataset("poisson", "log")
    text = ogive.fit(f"{formula} + offset(x / 2)", table, "poisson", seed=1).explain()
    assert "ratio of y per unit of x" not in text and "rate ratio of y for f (b vs a)" in text


def test_a_later_change_to_the_table_does_not_change_the_fit():
    table = pd.DataFrame(TABLE[["y", "x", "f"]], copy=True)
    fit = ogive.fit("y ~ x", table, seed=1)
    before = fit.effects(), fit.predict(), fit.loo().elpd
    table.loc[:, "x"] = 0.0
    assert fit.effects().equals(before[0]) and fit.predict().equals(before[1]) and fit.loo().elpd == before[2]
    with pytest.raises(ogive.OgiveError, match="has changed"):
        fit.effects(by="f")


def test_a_slope_at_zero_is_exact_or_refused():
    table = TABLE.assign(income=np.where(TABLE["n"] == 1, 0, np.exp(8 + 3 * TABLE["x"])))
    fit = ogive.fit("size ~ log1p(income)", table, seed=1)
    expected = (1 / (1 + table["income"])).mean() * fit.draws["log1p(income)"].mean()
    assert fit.effects()["mean"].item() == pytest.approx(expected, rel=2e-3)
    with pytest.raises(ogive.OgiveError, match="no finite slope in 'income' at 0"):
        ogive.fit("size ~ sqrt(income)", table, seed=1).effects()


@pytest.mark.parametrize(("link", "words"), [("logit", "odds ratio of y"), ("probit", "The difference")])
def test_an_indicator_is_explained_as_true_against_false(link, words):
    text = fit_and_explain("y ~ I(n > 3 & n < 6)", link=link)[1]
    assert re.search(rf"{words}.* for n > 3 and n < 6 \(yes vs no\)", text) and "0 to 0" not in text


def test_a_ratio_under_an_interaction_says_where_it_holds():
    with pytest.warns(ogive.OgiveWarning, match=r"(?s)no ratio for n, n² and x × n.*the other is 0"):
        assert list(ogive.fit("y ~ x * n + I(n^2)", TABLE, seed=1).ratios().index) == ["x"]


@pytest.mark.parametrize(
    "call",
    [
        lambda fit: fit.ratios(0.9),
        lambda fit: fit.ratios(per={"f[T.b]": 10}),
        lambda fit: fit.ratios(per={"x": 0}),
        lambda fit: fit.effects("x", values=1),
        lambda fit: fit.effects("x", by=TABLE["f"]),
        lambda fit: fit.effects("f", at={"f": "a"}),
        lambda fit: fit.effects("x", at={"x": "many"}),
        lambda fit: fit.predict_draws(scale="outcome", seed=-1),
        lambda fit: fit.probability("log(f[T.b]) > 0"),
        lambda fit: fit.save(None),
    ],
)
def test_misuse_gets_a_message(fit, call):
    with pytest.raises(ogive.OgiveError, match=r"\w+ \w+ \w+"):
        call(fit)


def test_the_printout_gives_the_median_of_a_parameter_with_no_mean(fit):
    counts = ogive.fit("y ~ 1", {"y": [2, 3, 3, 4] * 10}, "negative_binomial", seed=1)
    median = format_number(np.median(counts.draws["shape"]))
    assert f"shape median {median} none" in " ".join(str(counts).split())
    assert "median" not in str(fit)
