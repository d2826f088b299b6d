"""What a prior fixes or bounds is not presented as a finding."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.text import Text

import ogive
from advice.advice_helpers import fit_model
from ogive.cli.process import run_command
from ogive.results.tails import compute_tail_indices

SIGN_REMARK = "The prior allows only a positive slope for z, so that sign is assumed, not found."
PRIORS = {"x": "constant(0.3)", "z": "normal(0, 1, lower=0)"}


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, 120))
    g = np.arange(120) % 8
    columns = {"x": x + 1, "z": z, "g": g, "y": 0.3 * x + noise, "count": rng.poisson(np.exp(0.3 * x))}
    columns |= {"curved": z**2 + 0.3 * noise, "sloped": x * (-1) ** g + 0.3 * noise}
    return pd.DataFrame(columns | {"level": rng.choice(list("abc"), 120)})


@pytest.fixture(scope="module")
def fit(table):
    return fit_model("count ~ x + z", table, "poisson", priors=PRIORS)


def extract_text(figure):
    pyplot.close(figure)
    return " ".join(" ".join(text.get_text() for text in figure.findobj(Text)).split())


def test_constant_is_shown_as_fixed(fit):
    assert re.search(r"\nx +0\.300 +fixed *\n", repr(fit))
    assert fit.summary().loc["x", ["mean", "sd"]].tolist() == [0.3, 0]
    assert "per unit of x is 1.35 (fixed by the model)" in fit.explain()
    assert "1.35 (fixed by the model)" in ogive.explain(fit.ratios())
    assert "0.300 (fixed)" in str(ogive.table(fit))
    assert "1.35 (fixed)" in str(ogive.table(fit.ratios()))
    assert "1.35 (fixed)" in extract_text(fit.plot_coefficients())
    assert "x Fixed by the prior" in extract_text(fit.plot_trace())
    assert fit.sensitivity().loc["x"].tolist() == [0, 0, "fixed"]


def test_comparison_that_holds_in_every_draw_is_not_fixed(fit):
    assert "fixed by the model" not in ogive.explain(fit.estimate("z < 5"))


def test_constant_has_no_density_to_plot(fit):
    assert [axes.get_title("left") for axes in fit.plot_prior().axes] == ["Intercept", "z"]
    pyplot.close("all")
    with pytest.raises(ogive.OgiveError, match="The prior fixes x"):
        fit.plot_prior("x")


def test_command_shows_fixed_ratio(table, tmp_path, capsys):
    table.to_csv(path := tmp_path / "table.csv", index=False)
    options = ["--family", "poisson", "--prior", "x=constant(0.3)", "--ratios", "--seed", "1"]
    assert run_command(["fit", str(path), "count ~ x", *options]) == 0
    assert re.search(r"x +1\.35 +fixed *\n", capsys.readouterr().out)


def test_forced_sign_is_stated(fit):
    captions = [each.attrs["caption"] for each in (fit.summary(), fit.ratios(), fit.effects())]
    for text in [*captions, repr(fit), fit.explain(), str(ogive.table(fit))]:
        assert SIGN_REMARK in " ".join(text.split())


def test_limits_that_allow_both_signs_are_not_remarked_on(table):
    assert "sign" not in fit_model("y ~ z", table, priors={"z": "normal(0, 1, lower=-1)"}).explain()


def test_correlation_fixed_at_predictor_means_is_no_finding(table):
    summary = fit_model("y ~ x + (1 + x | g)", table, priors={"cor": "constant(0)"}).summary()
    assert summary.loc["cor(Intercept, x | g)", "upper"] < 0
    assert "the interval is no finding: Correlation" in summary.attrs["caption"]


def test_smooth_with_constant_sd_has_no_interval_for_degrees_of_freedom(table):
    fit = fit_model("curved ~ s(z)", table, priors={"smooths": "constant(1)", "sigma": "constant(0.3)"})
    assert "effective degrees of freedom\n" in repr(fit)


def test_constant_df_gets_no_note_on_its_lower_limit(table):
    assert not fit_model("y ~ x", table, "student_t", priors={"df": "constant(1.1)"}).notes


@pytest.mark.parametrize(
    ("formula", "expected"),
    [("curved ~ x + s(z)", "curve in z"), ("sloped ~ x + z + (0 + x | g)", "unit of x")],
)
def test_horseshoe_does_not_dismiss_predictor_of_term(table, formula, expected):
    text = fit_model(formula, table, priors={"slopes": "horseshoe()"}, draws=200).explain()
    assert "no clear slope for 1 predictor" in text and expected in text


def test_categorical_model_with_group_slopes_is_explained(table):
    assert "per unit of x" in fit_model("level ~ x + (0 + x | g)", table, "categorical", draws=100).explain()


def test_column_name_does_not_signal_separation(table):
    data = table.assign(x=(-1) ** table.g, yes=table.g % 2 == 0)
    result = fit_model("yes ~ x", data, priors={"x": "cauchy(0, 1)"}, draws=4000)._result
    assert compute_tail_indices(result)[1] == 1
    record = replace(result.record, notes=["Dropped 3 rows with a missing 'separation'."])
    assert np.isnan(compute_tail_indices(replace(result, record=record))[1])


def test_report_gives_sampler_reasons(fit, tmp_path):
    fit.report(path := tmp_path / "report.html")
    page, reasons = path.read_text(encoding="utf-8"), fit._result.record.sampler_reasons
    assert reasons and all(f"Why not method=&#39;{method}&#39;" in page for method in reasons)
    assert re.search(r"<td>1\.35</td><td>fixed</td>", page)


def test_effect_that_formula_excludes_is_shown_as_fixed(table):
    assert "0 (fixed)" in str(ogive.table(fit_model("y ~ x; sigma ~ z", table).effects()))


def test_model_of_constants_has_no_rounding_noise(table):
    priors = {"Intercept": "constant(0.5)", "x": "constant(0.4)", "sigma": "constant(1)"}
    fit = fit_model("y ~ x", table, priors=priors)
    assert len(re.findall(r"\d +fixed", repr(fit))) == 3
    assert set(fit.sensitivity()["diagnosis"]) == {"fixed"}
    assert fit.loo().p_eff == pytest.approx(0, abs=1e-9)
