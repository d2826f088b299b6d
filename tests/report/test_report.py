import base64
import html
import re
import subprocess
import sys
import warnings

import pytest
from matplotlib import pyplot, rcParams
from matplotlib.figure import Figure
from plots.figure_helpers import PLOTTED_FAMILIES, fit_example
from support import simulate_dataset

import ogive


def render_report(fit, directory):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fit.report(directory / "report.html")
    return (directory / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("family", PLOTTED_FAMILIES)
@pytest.mark.slow
def test_the_page_holds_the_sentences_the_verdict_and_the_pictures(family, tmp_path):
    fit, _ = fit_example(family)
    page = render_report(fit, tmp_path)
    for line in [*fit.explain().splitlines(), *fit.check().verdict.splitlines()]:
        assert line.removeprefix("Note: ") in html.unescape(page)
    assert page.count("<img") == 5 + (family == "weibull")  # which adds its survival curves
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert not pyplot.get_fignums()


def test_ratios_and_effects_are_those_of_the_fit(tmp_path):
    fit, _ = fit_example("bernoulli", 1.0)
    page = render_report(fit, tmp_path)
    for table, centre, name in (fit.ratios(), "median", "x"), (100 * fit.effects(), "mean", "x, per unit"):
        row = table.loc["x"]
        printed = re.search(f">{name}</th><td>([-.\\d]+)</td><td>[^<]* to ", page)[1]
        assert printed == f"{row[centre]:.{len(printed.partition('.')[2])}f}"
    assert "SD of Intercept by g" in page and "[T." not in page and "The effect of each group" in page


def test_report_includes_notes_without_warning(tmp_path):
    _, table = simulate_dataset("bernoulli", "logit")
    table.loc[0, "x"] = None
    with pytest.warns(ogive.OgiveWarning):
        fit = ogive.fit("y ~ x * f", table, draws=400, seed=1)
    page = html.unescape(render_report(fit, tmp_path))
    assert "ratio of ratios" in page and page.count(fit.notes[0]) == 1


def test_fits_with_nothing_to_check_say_why(tmp_path):
    prior = ogive.prior_predictive(*simulate_dataset("gaussian", "identity"), draws=400, seed=1)
    assert "no fit to check" in render_report(prior, tmp_path)
    fit_example("bernoulli", 1.0)[0].save(tmp_path / "fit.ogive")
    assert "checks need the fitted data" in render_report(ogive.load(tmp_path / "fit.ogive"), tmp_path)


def test_markup_stays_text(tmp_path):
    _, table = simulate_dataset("gaussian", "identity")
    fit = ogive.fit('y ~ `"><u>`', table.assign(**{'"><u>': table["f"] + "<u>雨"}), draws=400, seed=1)
    for page in render_report(fit, tmp_path), fit._repr_html_():
        assert "<u>" not in page and "b&lt;u&gt;雨" in page


def test_the_report_never_replaces_the_data(tmp_path):
    formula, table = simulate_dataset("gaussian", "identity")
    table.to_csv(path := tmp_path / "data.csv", index=False)
    before = path.read_bytes()
    with pytest.raises(ogive.OgiveError, match="is an input"):
        ogive.fit(formula, path, draws=400, seed=1).report(path)
    assert path.read_bytes() == before


def test_the_notebook_display_needs_no_matplotlib(tmp_path):
    fit_example("gaussian")[0].save(tmp_path / "fit.ogive")
    code = "import sys, ogive; ogive.load('fit.ogive')._repr_html_(); assert 'matplotlib' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


def test_a_report_changes_no_settings_that_other_threads_share(tmp_path, monkeypatch):
    states, draw = [], Figure.draw

    def record_state(figure, renderer):
        states.append((dict(rcParams), list(warnings.filters)))
        draw(figure, renderer)

    fit, _ = fit_example("bernoulli")
    fit.report(tmp_path / "first.html")  # imports add filters of their own
    monkeypatch.setattr(Figure, "draw", record_state)
    before = dict(rcParams), list(warnings.filters)
    fit.report(tmp_path / "second.html")
    assert states and all(state == before for state in states)
    page = (tmp_path / "second.html").read_text("utf-8")
    assert page == (tmp_path / "first.html").read_text("utf-8")
    assert b"</text>" in base64.b64decode(re.findall(r'svg\+xml;base64,([^"]*)', page)[0])
