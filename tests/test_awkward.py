"""A small run of `awkward`, and similar edge cases that its generators do not produce."""

import numpy as np
import pandas as pd
import pytest
from awkward import DESIGN_KINDS, format_name, measure_errors
from scipy.special import expit
from support import simulate_dataset

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
RNG = np.random.default_rng(0)
X = RNG.normal(size=200)


@pytest.mark.parametrize("kind", DESIGN_KINDS, ids=format_name)
@pytest.mark.slow
def test_an_ill_conditioned_design_is_within_tolerance(kind):
    errors = measure_errors(kind, 1)
    assert len(errors) == 1 and errors.max() <= 1


def test_only_conflicting_default_priors_are_widened_and_the_widths_are_saved(tmp_path):
    dose, z = np.repeat([0, 0.3, 1, 3, 30, 300], 60), np.resize([-1.0, 1.0], 360)
    table = pd.DataFrame({"dose": dose, "z": z, "y": np.random.default_rng(1).random(360) < expit(dose - 1)})
    fit = ogive.fit("y ~ dose + z", table, seed=1)
    text = " ".join(str(fit).split())
    assert text.count("widened") == 2 and "and 2.50 for z" in text
    fit.save(tmp_path / "a.ogive")
    assert ogive.load(tmp_path / "a.ogive")._result.record.widths == fit._result.record.widths != {}
    explicit_fit = ogive.fit("y ~ dose + z", table, priors={"dose": "normal(0, 0.02)"}, seed=1)
    assert "dose ~ normal(0, 0.02)\n" in str(explicit_fit) and explicit_fit.draws["dose"].max() < 0.25


def test_a_group_sd_far_above_its_default_prior_is_recovered():
    rng, group = np.random.default_rng(0), np.repeat(np.arange(30), 4)
    effects = 12 * rng.normal(size=30)
    table = {"y": rng.gamma(50, np.exp(effects[group])), "g": group}
    draws = ogive.fit("y ~ 1 + (1 | g)", table, "gamma", seed=1).draws["sd(Intercept | g)"]
    assert np.median(draws) == pytest.approx(effects.std(ddof=1), abs=0.5 * draws.std())


def test_bad_leverage_points_beside_a_group_term():
    group, x = np.arange(200) % 10, np.where(np.arange(200) < 20, 8 + X / 2, X)
    y = np.where(x > 5, 0, 2 * x) + 5 * np.sin(group) + np.random.default_rng(1).normal(0, 0.5, 200)
    draws = ogive.fit("y ~ x + (1 | g)", {"x": x, "y": y, "g": group}, "student_t", seed=1).draws["x"]
    assert abs(draws.mean() - 2) < 0.2


@pytest.mark.parametrize(
    ("terms", "y"),
    [
        ("1", np.resize([1.0, 5, 5, 5, 9], 200)),
        ("x", 1 + 2 * X + np.resize([0, 0, 0, 1, -1], 200) * RNG.normal(3, 1, 200)),
        ("C(g)", np.arange(200) // 20 + np.resize([0, 0, 0, 1, -1], 200)),
        ("x + (1 | g)", np.arange(200) // 20 + np.resize([0, 0, 0, 1, -1], 200)),
    ],
)
def test_a_student_t_that_can_fit_most_rows_exactly_is_refused(terms, y):
    with pytest.raises(ogive.OgiveError, match="most of its rows"):
        ogive.fit(f"y ~ {terms}", {"x": X, "g": np.arange(200) // 20, "y": y}, "student_t", seed=1)


def test_a_minority_of_ties_is_fitted():
    fit = ogive.fit("y ~ 1", {"y": np.where(np.arange(200) < 70, 0, X)}, "student_t", seed=1)
    assert not fit.notes and abs(fit.draws["Intercept"].mean()) < 0.1


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_separation_at_one_cut_point_is_noted(link):
    table = {"x": X, "y": np.arange(200) % 5, "top": np.arange(200) % 5 > 2}
    assert "separation in top:" in ogive.fit("y ~ x + top", table, "ordinal", link, seed=1).notes[0]


@pytest.mark.parametrize("prior", ["gamma(0.001, 0.001)", "inverse_gamma(0.001, 0.001)", "normal(0, 1e6)"])
@pytest.mark.parametrize(("family", "link"), [("bernoulli", "logit"), ("poisson", "log")])
def test_vague_priors_on_a_group_sd_converge(family, link, prior):
    formula, table = simulate_dataset(family, link, rows=300, group_sd=0.4)
    assert not ogive.fit(formula, table, family, priors={"sd": prior}, seed=1).notes
