"""The horseshoe's posterior, against quadrature and by calibration, and through the public API."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from calibration import compute_uniformity_p_value
from scipy import special, stats
from support import assert_distributed, assert_same_posterior

import ogive
from ogive import OgiveError
from ogive.inference.horseshoe import sampler, surrogate
from ogive.inference.laplace import hierarchical

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
HORSESHOE = {"slopes": "horseshoe()"}
SLAB_SQUARED = stats.invgamma(4, scale=4)


def standardise_columns(x):
    return (x - x.mean(axis=0)) / x.std(axis=0, ddof=1)


def compute_prior_mass(edges, global_scale):
    """Return the prior probability of each grid cell of two standardised slopes."""
    logs = np.linspace(-11, 11, 56)
    cauchy, local = special.softmax(-np.log(np.cosh(logs))), np.exp(logs)
    total = 0
    for slab in np.sqrt(SLAB_SQUARED.ppf((np.arange(8) + 0.5) / 8)):
        sds = 1 / np.hypot(1 / np.outer(global_scale * local, local), 1 / slab)
        cells = cauchy @ np.diff(special.ndtr(edges / sds[..., None]))
        total += (cells.T * cauchy) @ cells / 8
    return total


def force_surrogate(monkeypatch):
    """Use the surrogate on a short table, and make it too wide, so that its correction matters."""
    fit_surrogate = surrogate.SurrogateSampler._fit_surrogate

    def fit_wide_surrogate(self, coefficients):
        fit_surrogate(self, coefficients)
        self.regression.columns[:] *= 0.75
        self.rows.y[:] *= 0.75

    monkeypatch.setattr(surrogate.SurrogateSampler, "_fit_surrogate", fit_wide_surrogate)
    monkeypatch.setattr(surrogate, "MIN_ROW_COUNT", 0)
    monkeypatch.setattr(surrogate.SurrogateSampler, "_check_accuracy", lambda *_: True)


@pytest.fixture
def forked_samplers(monkeypatch):
    """The samplers that finish tuning, in order."""
    samplers, fork_chains = [], sampler.HorseshoeSampler._fork_chains

    def record_sampler(self):
        fork_chains(self)
        samplers.append(self)

    monkeypatch.setattr(sampler.HorseshoeSampler, "_fork_chains", record_sampler)
    return samplers


@pytest.mark.parametrize(
    ("family", "gap", "uses_surrogate"),
    [("gaussian", 0.1, False), ("gaussian", 2, False), ("bernoulli", 0.2, False), ("bernoulli", 0.2, True)],
)
def test_two_slopes_match_quadrature_and_correlated_columns_keep_both_modes(
    family, gap, uses_surrogate, monkeypatch
):
    if gap > 1:
        monkeypatch.setattr(sampler, "MIN_FORKING_COST", 0)
    if uses_surrogate:
        force_surrogate(monkeypatch)
    rng = np.random.default_rng(1)
    x = standardise_columns(rng.normal(size=(60, 1)) * [1, -1] + gap * rng.normal(size=(60, 2)))
    edges = 1e-3 * np.sinh(np.linspace(-9.4, 9.4, 501))
    midpoints = (edges[1:] + edges[:-1]) / 2
    priors = HORSESHOE | {"Intercept": "normal(0, 0.001)"}
    if family == "gaussian":
        y, priors["sigma"] = standardise_columns(x[:, 0] + rng.normal(size=60)), "exponential(1)"
        squares = sum(
            (v - a * midpoints[:, None] - b * midpoints) ** 2 for (a, b), v in zip(x, y, strict=True)
        )
        sigmas = np.linspace(0.35, 1.3, 96)
        mass = np.array([np.exp(-squares / (2 * s**2) - 60 * np.log(s) - s) for s in sigmas])
    else:
        y = rng.random(60) < special.expit(1.5 * x[:, 0])
        signed = x * (2 * y - 1)[:, None]
        mass = np.exp(sum(special.log_expit(a * midpoints[:, None] + b * midpoints) for a, b in signed))[None]
    mass *= compute_prior_mass(edges, (1 if family == "gaussian" else 2) / np.sqrt(60))
    mass /= mass.sum()
    fit = ogive.fit("y ~ a + b", {"a": x[:, 0], "b": x[:, 1], "y": y}, family, priors=priors, seed=1)
    for name, cells in ("a", mass.sum(axis=(0, 2))), ("b", mass.sum(axis=(0, 1))):
        assert_distributed(fit.draws[name], lambda q, cells=cells: np.interp(q, edges[1:], cells.cumsum()))
    if family == "gaussian":
        cdf = mass.sum(axis=(1, 2)).cumsum()
        assert_distributed(fit.draws["sigma"], lambda q: np.interp(q, sigmas + 0.005, cdf))
    assert not fit.notes


@pytest.mark.parametrize(("rare_count", "expected"), [(1000, "SurrogateSampler"), (6, "JointSampler")])
def test_a_long_table_gets_the_surrogate_unless_a_slope_has_a_flat_tail(
    rare_count, expected, forked_samplers
):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=2000), "rare": 1 * (np.arange(2000) < rare_count)})
    table["y"] = (rng.random(2000) < special.expit(table.x)) & (table.index >= 6)
    ogive.fit("y ~ x + rare", table, priors=HORSESHOE, draws=40, seed=1)
    assert [type(each).__name__ for each in forked_samplers] == [expected]


def compute_ranks(replications):
    """Return calibration ranks for more columns than rows. One column has a Student-t prior."""
    rng, rank_rows = np.random.default_rng(2), []
    x = standardise_columns(rng.normal(size=(25, 31)) + rng.normal(size=(25, 1)))
    table = pd.DataFrame(x).add_prefix("x")
    priors = {"slopes": "horseshoe(expected=10)", "x30": "student_t(4, 0.5, 1)", "Intercept": "normal(0, 1)"}
    for seed in range(replications):
        local = 10 / 20 * 2 / 5 * rng.standard_cauchy() * rng.standard_cauchy(30)
        slopes = rng.normal(size=30) / np.sqrt(1 / local**2 + 1 / SLAB_SQUARED.rvs(random_state=rng))
        truth = np.concatenate([[rng.normal()], slopes, [0.5 + rng.standard_t(4)]])
        y = rng.random(25) < special.expit(truth[0] + x @ truth[1:])
        if np.ptp(1 * y):  # a filter that depends only on the data leaves the ranks uniform
            fit = ogive.fit("y ~ .", table.assign(y=y), priors=priors, draws=200, seed=seed)
            values = np.column_stack([truth, np.reshape(list(fit.draws.values()), (32, -1))])
            magnitudes = np.abs(values[1:-1])
            log_likelihoods = special.log_expit((2 * y - 1)[:, None] * (values[0] + x @ values[1:])).sum(
                axis=0
            )
            quantities = [
                *values[[0, 1, -1]],
                magnitudes.max(axis=0),
                np.median(magnitudes, axis=0),
                log_likelihoods,
            ]
            rank_rows.append([(each[1:] < each[0]).mean() for each in quantities])
    return pd.DataFrame(rank_rows)


@pytest.mark.slow
def test_ranks_are_uniform():
    assert compute_uniformity_p_value(compute_ranks(30)) > 0.002


def test_near_separation_does_not_double_the_slopes_and_a_large_one_stays_large():
    rng, norm_ratios = np.random.default_rng(4), []
    for rows, slopes in [(100, [1] * 5)] * 4 + [(400, [5, 1])]:
        x = pd.DataFrame(rng.normal(size=(rows, 80))).add_prefix("x")
        y = rng.random(rows) < special.expit(x.iloc[:, : len(slopes)] @ slopes)
        fit = ogive.fit("y ~ .", x.assign(y=y), priors=HORSESHOE, draws=200, seed=1)
        norm_ratios.append(np.sqrt(sum(fit.draws[name].mean() ** 2 for name in x) / np.dot(slopes, slopes)))
    assert max(norm_ratios[:-1]) < 2 and norm_ratios[-1] == pytest.approx(1, abs=0.25)


def test_sigma_converges_from_hundreds_of_sds_away():
    rng = np.random.default_rng(5)
    x = pd.DataFrame(rng.normal(size=(20_000, 10))).add_prefix("x")
    fit = ogive.fit("y ~ .", x.assign(y=x.x0 + 0.01 * rng.normal(size=20_000)), priors=HORSESHOE, seed=1)
    assert not fit.notes and fit.draws["sigma"].mean() == pytest.approx(0.01, rel=0.02)


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(3)
    x = pd.DataFrame(rng.normal(size=(100, 30))).add_prefix("x")
    return x.assign(y=2 + x.x25 - 0.6 * x.x9 + 0.5 * rng.normal(size=100), x25=500 + 100 * x.x25)


def test_the_largest_slopes_are_listed_first_in_their_original_units(table, tmp_path):
    fit = ogive.fit("y ~ .", table, priors={"slopes": ogive.Horseshoe(expected=3)}, draws=1000, seed=1)
    leading = fit.summary()["mean"][:3]
    assert leading.to_dict() == pytest.approx({"Intercept": -3, "x25": 0.01, "x9": -0.6}, rel=0.25)
    assert (fit.predict(table)["mean"] - table.y).mean() == pytest.approx(0, abs=0.02)
    assert fit.plot_coefficients().axes[0].get_yticklabels()[0].get_text() == "x25"
    assert "no clear slope for 28 predictors" in fit.explain() and "20 largest" in str(fit)
    assert ", for predictors at their means" in str(fit)
    fit.save(tmp_path / "fit.ogive")
    assert str(ogive.load(tmp_path / "fit.ogive")) == str(fit)
    assert len(fit.plot_prior("x25").axes) and fit.loo().elpd > -100
    with pytest.raises(OgiveError, match="horseshoe"):
        fit.evidence()


def test_cut_points_are_for_the_columns_at_zero(table):
    ordinal_table = table.assign(y=np.digitize(table.y, [1.5, 2.5]))
    fit = ogive.fit("y ~ x25 + x9 + x1", ordinal_table, "ordinal", priors=HORSESHOE, draws=400, seed=1)
    probabilities = [fit.predict(ordinal_table)[f"p[{k}]"].mean() for k in range(3)]
    np.testing.assert_allclose(probabilities, np.bincount(ordinal_table.y) / 100, atol=0.03)


def test_the_horseshoe_can_apply_to_one_outcome_level(table):
    categorical_table = table.assign(y=np.array(["A", "B", "C"])[np.digitize(table.y, [1.5, 2.5])])
    priors = {"B_slopes": "horseshoe()"}
    fit = ogive.prior_predictive("y ~ x1 + x2", categorical_table, "categorical", priors=priors, draws=40)
    assert np.median(np.abs(fit.draws["B_x1"])) < np.median(np.abs(fit.draws["C_x1"])) / 2


def test_only_the_horseshoe_takes_more_than_two_thousand_columns():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(10, 2002))).add_prefix("x")
    assert len(ogive.prior_predictive("x0 ~ .", wide, priors=HORSESHOE, draws=40).draws) == 2003
    with pytest.raises(OgiveError, match="2,000 columns, or 10,000 with the horseshoe"):
        ogive.fit("x0 ~ .", wide)


def test_many_slopes_under_the_default_prior_get_a_note(table):
    with pytest.warns(ogive.OgiveWarning, match="horseshoe"):
        ogive.fit("y ~ .", table, draws=40, seed=1)


@pytest.mark.parametrize(
    ("formula", "priors", "message"),
    [
        ("y ~ x1 + x2", {"sigma": "horseshoe()"}, "a prior for slopes"),
        ("y ~ x1 + x2", {"slopes": "horseshoe(expected=2)"}, "less than"),
        ("y ~ x1 + x2", {"x1": "horseshoe(1)", "x2": "horseshoe()"}, "share one horseshoe"),
    ],
)
def test_an_invalid_horseshoe_prior_is_refused(table, formula, priors, message):
    with pytest.raises(OgiveError, match=message):
        ogive.fit(formula, table, priors=priors)


def simulate_grouped(seed=1):
    """Column b varies only between groups, so its slope is confounded with their effects."""
    rng, g = np.random.default_rng(seed), np.arange(48) % 8
    x = standardise_columns(np.column_stack([rng.normal(size=48), rng.normal(size=8)[g]]))
    y = standardise_columns(0.3 * x[:, 0] + 0.7 * x[:, 1] + 0.5 * rng.normal(size=8)[g] + rng.normal(size=48))
    return pd.DataFrame({"a": x[:, 0], "b": x[:, 1], "g": g, "y": y})


def test_slopes_beside_a_group_term_match_quadrature(forked_samplers, monkeypatch):
    monkeypatch.setattr(hierarchical, "MAX_BATCH_ELEMENTS", 0)  # as in a large model, whose chains are copied
    table, edges = simulate_grouped(), 1e-3 * np.sinh(np.linspace(-9, 9, 301))
    slopes = np.stack(np.meshgrid(*2 * [(edges[1:] + edges[:-1]) / 2], indexing="ij"), axis=-1)
    x, same_group = table[["a", "b"]].to_numpy(), np.equal.outer(*2 * [table.g.to_numpy()])
    sd_edges, masses = np.linspace(0, 3, 151), []
    for sd in sd_edges[1:] - 0.01:
        precision = np.linalg.inv(0.64 * np.eye(48) + sd**2 * same_group + 1)
        exponent = (
            slopes @ (x.T @ precision @ table.y) - np.vecdot(slopes @ (x.T @ precision @ x), slopes) / 2
        )
        constant = np.linalg.slogdet(precision)[1] / 2 - table.y @ precision @ table.y / 2
        masses.append(np.exp(exponent + constant - 2 * sd))
    mass = np.array(masses) * compute_prior_mass(edges, 1 / np.sqrt(48))
    priors = HORSESHOE | {"Intercept": "normal(0, 1)", "sigma": "constant(0.8)", "sd": "exponential(2)"}
    fit = ogive.fit("y ~ a + b + (1 | g)", table, priors=priors, seed=1)
    assert "Hamiltonian" in fit._result.sampled.sampler and not fit.notes
    assert len({chain.scales[0] for chain in forked_samplers[0].chains}) == 16
    for name, grid, axes in (
        ("sd(Intercept | g)", sd_edges, (1, 2)),
        ("a", edges, (0, 2)),
        ("b", edges, (0, 1)),
    ):
        cdf = mass.sum(axis=axes).cumsum() / mass.sum()
        assert_distributed(fit.draws[name], partial(np.interp, xp=grid, fp=np.append(0, cdf)))


@pytest.mark.parametrize("term", ["s(z)", "(1 + z | g)"])
@pytest.mark.slow
def test_terms_with_no_variance_leave_the_horseshoe_unchanged(term):
    """The two fits use different samplers. The linear part of a smooth has the horseshoe."""
    table = simulate_grouped().assign(z=np.linspace(-1, 1, 48), y=lambda t: t.y > 0)
    near_zero_prior = {"smooths" if term == "s(z)" else "sd": "lognormal(-9, 0.5)"}
    base_fit = ogive.fit("y ~ a + b + z", table, priors=HORSESHOE, draws=2000, seed=1)
    formula = f"y ~ a + b + {term}" + " + z" * (term != "s(z)")
    extended_fit = ogive.fit(formula, table, priors=HORSESHOE | near_zero_prior, draws=2000, seed=1)
    for name in "Intercept", "a", "b":
        assert_same_posterior(base_fit.draws[name], extended_fit.draws[name])


@pytest.mark.slow
def test_a_pair_that_matters_only_together_is_found_beside_groups():
    rng, g = np.random.default_rng(0), np.arange(120) % 10
    table = pd.DataFrame(rng.normal(size=(120, 20))).add_prefix("x")
    table["x1"] = table.x0 + 0.05 * rng.normal(size=120)
    y = 20 * (table.x1 - table.x0) + 2 * rng.normal(size=10)[g] + 0.3 * rng.normal(size=120)
    formula = " + ".join(["y ~ (1 | g)", *table.columns])
    fit = ogive.fit(formula, table.assign(y=y, g=g), priors=HORSESHOE, draws=400, seed=1)
    assert fit.draws["x1"].mean() == pytest.approx(20, abs=2) and not fit.notes


def test_a_default_beside_the_horseshoe_is_widened():
    rng, g = np.random.default_rng(0), np.arange(200) % 20
    table = pd.DataFrame(rng.normal(size=(200, 4))).add_prefix("x").assign(g=g)
    table["y"] = rng.gamma(5, np.exp(0.3 * table.x0 + 15 * rng.normal(size=20)[g]))
    fit = ogive.fit("y ~ x0 + x1 + x2 + x3 + (1 | g)", table, "gamma", priors=HORSESHOE, draws=400, seed=1)
    assert fit._result.record.widths and fit.draws["x0"].mean() == pytest.approx(0.3, abs=0.12)


@pytest.mark.slow
def test_loo_refits_an_outlier():
    table, edges = simulate_grouped(), 1e-3 * np.sinh(np.linspace(-9, 9, 301))
    table["y"] = standardise_columns(table.y + 12 * (table.index == 0))
    a, b = np.meshgrid(*2 * [(edges[1:] + edges[:-1]) / 2], indexing="ij")
    terms = np.array([stats.norm.logpdf(row.y, a * row.a + b * row.b, 0.2) for row in table.itertuples()])
    others = terms[1:].sum(axis=0) + np.log(compute_prior_mass(edges, 1 / np.sqrt(48)))
    priors = HORSESHOE | {"sigma": "constant(0.2)", "Intercept": "constant(0)"}
    loo = ogive.fit("y ~ a + b", table, priors=priors, draws=1000, seed=1).loo(refits=1)
    assert list(loo.refitted) == [0]
    expected = special.logsumexp(others + terms[0]) - special.logsumexp(others)
    assert loo.pointwise[0] == pytest.approx(expected, abs=0.45)  # bridge sampling error is about 0.1


def test_a_bounded_slope_beside_it_needs_no_scale_parameter(table):
    priors = HORSESHOE | {"x9": "normal(0, 1, lower=0)"}
    fit = ogive.fit("I(y > 2) ~ x25 + x1 + x9", table, priors=priors, draws=200, seed=1)
    assert fit.draws["x9"].min() > 0 and fit.draws["x9"].mean() < 0.2


@pytest.mark.slow
def test_modes_of_another_slope_are_weighed_or_noted():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 5)), columns=["z", "e", "a", "b", "c"])
    table = table.assign(y=table.z + table.e, g=np.arange(120) % 6)
    priors = {"z": "student_t(8, 0, 0.004)"}
    shrunk, plain = (
        ogive.fit("y ~ z + a + b + c", table, priors=priors | {"slopes": slopes}, draws=1000, seed=1).draws[
            "z"
        ]
        > 0.3
        for slopes in ("horseshoe()", "normal(0, 0.05)")
    )
    assert 0.05 < plain.mean() < 0.95 and shrunk.mean() == pytest.approx(plain.mean(), abs=0.15)
    tuned = ogive.fit("y ~ z + a + b + c + (1 | g)", table, priors=priors | HORSESHOE, draws=40, seed=1)
    assert any("may not be the exact posterior" in note for note in tuned.notes)


def test_defects_of_the_data_are_reported_beside_it(table):
    rare = table.assign(yes=table.y > 2, rare=(table.y > 3.5) * 1, g=(table.y > 2) + 2 * (table.index % 5))
    fit = ogive.fit(
        "yes ~ rare + x25 + x9", rare, priors=HORSESHOE | {"rare": "normal(0, 5)"}, draws=40, seed=1
    )
    assert any(note.startswith("There is separation in rare") for note in fit.notes)
    with pytest.raises(OgiveError, match="never varies within a group"):
        ogive.fit("yes ~ x25 + x9 + (1 | g)", rare, priors=HORSESHOE)


def test_too_many_effects_are_refused_before_any_work():
    wide = pd.DataFrame(np.random.default_rng(0).normal(size=(140_000, 3)), columns=["y", "a", "b"])
    with pytest.raises(OgiveError, match="beyond the limit"):
        ogive.fit("y ~ a + b + (1 | g)", wide.assign(g=wide.index // 2), priors=HORSESHOE)
