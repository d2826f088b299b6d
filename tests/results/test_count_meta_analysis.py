"""Meta-analysis from counts, against quadrature, closed forms and the definitions of its quantities."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from plots.figure_helpers import find_artists, get_endpoints, get_figure_text
from scipy import special, stats
from support import Z_TOLERANCE

import ogive
from ogive.plots.canvas import render_off_screen

RECIPE = "events | trials(n) ~ arm + C(study) + (0 + arm | study)"
PAIRS = {"events": ("treated_events", "control_events"), "n": ("treated_n", "control_n")}


def simulate_studies(study_count=10, seed=0):
    """Return a table with a row for each study, whose log odds ratio depends on its zone."""
    rng = np.random.default_rng(seed)
    zone = np.where(np.arange(study_count) % 5 < 2, "cold", "warm")
    baseline, effect = rng.normal(-1.2, 0.4, study_count), rng.normal(-0.8 + 0.6 * (zone == "warm"), 0.4)
    treated_n, control_n = rng.integers(60, 200, (2, study_count))
    return pd.DataFrame(
        {
            "study": [f"S{index}" for index in range(study_count)],
            "zone": zone,
            "treated_events": rng.binomial(treated_n, special.expit(baseline + effect)),
            "control_events": rng.binomial(control_n, special.expit(baseline)),
            "treated_n": treated_n,
            "control_n": control_n,
        }
    )


def stack_arms(studies):
    arms = [
        studies.assign(arm=value, events=studies[f"{name}_events"], n=studies[f"{name}_n"], group=name)
        for value, name in enumerate(["control", "treated"])
    ]
    return pd.concat(arms, ignore_index=True).assign(half=lambda x: x.arm - 0.5, flag=lambda x: x.arm == 1)


STUDIES = simulate_studies()
ARMS = stack_arms(STUDIES)


def fit_quietly(formula, data=ARMS, **options):
    with warnings.catch_warnings(action="ignore", category=ogive.OgiveWarning):
        return ogive.fit(formula, data, **{"draws": 400, "seed": 1} | options)


def get_draws(fit):
    return {name: draws.ravel() for name, draws in fit.draws.items()}


def draw_studies(fit, **options):
    with render_off_screen():
        return fit.plot_studies(**options)


def compute_typical_variance(variances):
    weight = 1 / np.asarray(variances)
    return (len(weight) - 1) * weight.sum() / (weight.sum() ** 2 - (weight**2).sum())


@pytest.fixture(scope="module")
def fit():
    return fit_quietly(RECIPE, ogive.read(STUDIES, arms=PAIRS))


@pytest.fixture(scope="module")
def subgroup_fit():
    return fit_quietly("events | trials(n) ~ arm + arm:zone + C(study) + (0 + arm:zone || study)")


def integrate_posterior(successes, trials, offset):
    """Return grids of the mean and sd of binomial log-odds, and their posterior probabilities."""
    mean, sd = np.meshgrid(np.linspace(-3, 1, 81), np.arange(0.02, 2, 0.04))
    log_odds = np.arange(-6, 4, 0.02)
    likelihood = stats.binom.pmf(successes, trials, special.expit(log_odds[:, None] + offset))
    kernel = stats.norm.pdf(log_odds, mean[..., None], sd[..., None])
    density = (kernel @ likelihood).prod(axis=-1) * stats.norm.pdf(mean, 0, 2) * np.exp(-2 * sd)
    return mean, sd, density / density.sum()


def assert_has_mean(row, values, probabilities):
    # The effective sample size is above 400.
    assert row["mean"] == pytest.approx((values * probabilities).sum(), abs=Z_TOLERANCE * row["sd"] / 20)


def test_pooled_proportion_matches_quadrature():
    priors = {"Intercept": "normal(0, 2)", "sd": "exponential(2)"}
    fit = fit_quietly("treated_events | trials(treated_n) ~ (1 | study)", STUDIES, priors=priors, draws=4000)
    mean, sd, probabilities = integrate_posterior(STUDIES.treated_events, STUDIES.treated_n, 0)
    pooled = fit.pooled()
    assert pooled.attrs["scale"] == "proportion"
    assert_has_mean(pooled.loc["pooled effect"], special.expit(mean), probabilities)
    assert_has_mean(fit.heterogeneity().loc["tau"], sd, probabilities)
    covered = stats.norm.cdf(special.logit(pooled.loc["new study", "upper"]), mean, sd)
    assert (covered * probabilities).sum() == pytest.approx(0.975, abs=0.012)
    with pytest.raises(ogive.OgiveError, match="proportion is no ratio"):
        fit.pooled(ratios=True)


@pytest.mark.parametrize("arm", ["arm", "half"])
def test_rate_ratio_matches_the_conditional_likelihood_in_either_coding(arm):
    """Flat priors on the studies' log rates leave a binomial likelihood for the treated arm's events."""
    priors = {"Intercept": "flat()", "C(study)": "flat()", arm: "normal(0, 2)", "sd": "exponential(2)"}
    formula = f"events ~ {arm} + C(study) + (0 + {arm} | study) + offset(log(n))"
    fit = fit_quietly(formula, family="poisson", priors=priors, draws=4000)
    treated, offset = STUDIES.treated_events, np.log(STUDIES.treated_n / STUDIES.control_n).to_numpy()
    mean, sd, probabilities = integrate_posterior(treated, treated + STUDIES.control_events, offset)
    assert fit.pooled().attrs["scale"] == "log rate ratio"
    assert_has_mean(fit.pooled().loc["pooled effect"], mean, probabilities)
    assert_has_mean(fit.heterogeneity().loc["tau"], sd, probabilities)


def compute_contrast_sd(first, second, correlation):
    return np.sqrt(first**2 + second**2 - 2 * correlation * first * second)


@pytest.mark.parametrize(
    ("terms", "slope", "compute_tau"),
    [
        ("arm + (1 + arm | study)", "arm", lambda intercept, slope, correlation: slope),
        ("half + (1 | study) + (0 + half | study)", "half", lambda intercept, slope: slope),
        ("flag + (1 | study) + (1 | study:flag)", "flag", lambda study, arm: np.sqrt(2) * arm),
        ("group + (1 | study/group)", "group", lambda study, arm: np.sqrt(2) * arm),
        ("group + C(study) + (0 + group | study)", "group", compute_contrast_sd),
        ("I(arm - 0.5) + C(study) + (0 + I(arm - 0.5) | study)", "I(arm", lambda slope: slope),
        ("I(group == 'treated') + C(study) + (0 + I(group == 'treated') | study)", "I(", lambda slope: slope),
    ],
)
def test_every_coding_gives_the_contrast_of_the_arms(terms, slope, compute_tau, tmp_path):
    fit = fit_quietly(f"events | trials(n) ~ {terms}")
    draws = get_draws(fit)
    [effect] = [values for name, values in draws.items() if name.startswith(slope)]
    tau = compute_tau(*(values for name, values in draws.items() if name.startswith(("sd(", "cor("))))
    fit.save(tmp_path / "fit.ogive")
    for each in fit, ogive.load(tmp_path / "fit.ogive"), ogive.load(tmp_path / "fit.ogive", ARMS):
        assert each.pooled(ratios=True)["median"].iloc[0] == pytest.approx(np.median(np.exp(effect)))
        assert each.heterogeneity().loc["tau", "mean"] == pytest.approx(tau.mean())
    true_effects = np.log(find_artists(draw_studies(fit), "true")[0].get_xdata())
    log_odds = fit.predict_draws(ARMS, scale="link")
    assert_allclose(true_effects, np.log(np.median(np.exp(log_odds[:, 10:] - log_odds[:, :10]), axis=0)))


def test_reference_level_sets_the_direction():
    fit = fit_quietly("events | trials(n) ~ group + C(study)", reference={"group": "treated"})
    assert fit.pooled()["mean"].item() == pytest.approx(get_draws(fit)["group[T.control]"].mean())
    assert "(control vs treated)" in fit.pooled().attrs["caption"]
    with pytest.raises(ogive.OgiveError, match=r"no heterogeneity. Add \(1 \| study:group\)"):
        fit.heterogeneity()


def test_zero_cells_are_corrected_only_in_the_observed_effects():
    studies = STUDIES.copy()
    studies.loc[[0, 1], "treated_events"] = studies.loc[1, "control_events"] = 0
    fit = fit_quietly("events | trials(n) ~ arm + (1 + arm | study)", stack_arms(studies))
    events = studies[["treated_events", "control_events"]].to_numpy()
    cells = np.hstack([events, studies[["treated_n", "control_n"]] - events]).astype(float)
    cells[0] += 0.5
    cells = np.delete(cells, 1, axis=0)
    variances, tau = (1 / cells).sum(axis=1), get_draws(fit)["sd(arm | study)"]
    expected = np.mean(100 * tau**2 / (tau**2 + compute_typical_variance(variances)))
    assert fit.heterogeneity().loc["I²", "mean"] == pytest.approx(expected)
    figure = draw_studies(fit)
    upper = np.log(cells) @ [1, -1, -1, 1] + stats.norm.ppf(0.975) * np.sqrt(variances)
    assert_allclose(np.log(get_endpoints(find_artists(figure, "reported interval")[0], 0)[:, 1]), upper)
    assert len(find_artists(figure, "true")[0].get_xdata()) == len(studies)
    for text in "Not estimable", f"0/{studies.treated_n[1]}", "open square", "Odds ratio":
        assert text in get_figure_text(figure)


@pytest.mark.parametrize(
    ("link", "scale"), [("log", "Risk ratio"), ("identity", "Risk difference, percentage")]
)
def test_other_links_have_their_own_observed_effects(link, scale):
    fit = fit_quietly("events | trials(n) ~ arm + C(study)", link=link)
    figure, slope = draw_studies(fit), get_draws(fit)["arm"]
    treated, control = STUDIES.treated_events / STUDIES.treated_n, STUDIES.control_events / STUDIES.control_n
    observed, pooled = (
        (treated / control, np.median(np.exp(slope)))
        if link == "log"
        else (100 * (treated - control), 100 * slope.mean())
    )
    assert_allclose(find_artists(figure, "reported")[0].get_offsets()[:, 0], observed)
    assert find_artists(figure, "pooled")[0].get_xy()[1, 0] == pytest.approx(pooled)
    assert scale in get_figure_text(figure)


def test_pooled_rate_is_per_unit_of_exposure():
    studies = STUDIES.assign(events=STUDIES.treated_events * (STUDIES.index > 0))
    fit = fit_quietly("events ~ (1 | study) + offset(log(treated_n))", studies, family="poisson")
    pooled = fit.pooled()
    assert pooled["mean"].iloc[0] == pytest.approx(np.exp(get_draws(fit)["Intercept"]).mean())
    assert np.isnan(pooled.loc["new study", "mean"]) and "per unit of treated_n" in fit.explain()
    limits = get_endpoints(find_artists(draw_studies(fit), "reported interval")[0], 0)
    assert_allclose(limits[0], [0, -np.log(0.025) / studies.treated_n[0]], atol=1e-12)


def test_patients_give_the_counts_of_their_totals(fit):
    rows = pd.concat([ARMS.assign(y=1, count=ARMS.events), ARMS.assign(y=0, count=ARMS.n - ARMS.events)])
    patients = rows.iloc[np.repeat(np.arange(len(rows)), rows["count"])]
    patients = patients.assign(sex=np.random.default_rng(0).choice(["f", "m"], len(patients)))
    weighted = fit_quietly("y ~ arm + C(study) + (0 + arm | study)", rows, frequency_weights="count")
    adjusted = fit_quietly("y ~ arm * sex + C(study) + (0 + arm | study)", patients)
    for each in weighted, adjusted:
        assert each._result.record.sampling_variance == pytest.approx(fit._result.record.sampling_variance)
    draws, male_fraction = get_draws(adjusted), (patients.sex == "m").groupby(patients.study).mean().mean()
    slope, interaction = draws["arm"].mean(), draws["arm:sex[T.m]"].mean()
    assert adjusted.pooled()["mean"].iloc[0] == pytest.approx(slope + male_fraction * interaction)
    assert adjusted.pooled(by="sex").loc[("difference", "m - f"), "mean"] == pytest.approx(interaction)


def test_subgroups_have_their_own_effect_and_tau(subgroup_fit):
    draws, pooled = get_draws(subgroup_fit), subgroup_fit.pooled(ratios=True, by="zone")
    cold, difference = draws["arm"], draws["arm:zone[T.warm]"]
    assert_allclose(
        pooled.loc["pooled effect", "median"], np.median(np.exp([cold, cold + difference]), axis=1)
    )
    assert_allclose(
        pooled.loc[("ratio of ratios", "warm / cold"), ["lower", "upper"]],
        np.quantile(np.exp(difference), [0.025, 0.975]),
    )
    heterogeneity = subgroup_fit.heterogeneity(by="zone")
    for zone, arms in ARMS.groupby("zone"):
        tau = draws[f"sd(arm:zone[{zone}] | study)"]
        typical = compute_typical_variance(
            (1 / arms.events + 1 / (arms.n - arms.events)).groupby(arms.study).sum()
        )
        assert_allclose(
            heterogeneity.xs(zone, level="zone")["mean"], [tau.mean(), np.mean(100 / (1 + typical / tau**2))]
        )
    assert "For zone (warm vs cold), the ratio of the pooled odds ratios" in ogive.explain(pooled)
    figure = draw_studies(subgroup_fit, by="zone")
    assert len(find_artists(figure, "pooled")) == 3 and "warm vs cold" in get_figure_text(figure)


def test_reported_estimates_have_subgroups_too():
    studies = STUDIES.assign(y=np.log(STUDIES.treated_events / STUDIES.control_events), s=0.3)
    fit = fit_quietly("y | se(s) ~ zone + (0 + zone || study)", studies)
    _, difference, *sds = get_draws(fit).values()
    assert fit.pooled(by="zone").loc[("difference", "warm - cold"), "mean"] == pytest.approx(
        difference.mean()
    )
    assert_allclose(fit.heterogeneity(by="zone").loc["tau", "mean"], np.mean(sds, axis=1))
    with pytest.raises(ogive.OgiveError, match="are for counts"):
        fit.pooled(study="study")


def test_subgroups_outside_the_formula_get_advice(fit):
    with pytest.warns(ogive.OgiveWarning, match="interaction with 'arm'"):
        assert "difference" not in fit.pooled(by="zone").index
    with pytest.warns(ogive.OgiveWarning, match=r"\(0 \+ arm:C\(zone\) \|\| study\)"):
        fit.heterogeneity(by="zone")
    with pytest.raises(ogive.OgiveError, match="cannot be the treatment"):
        fit.pooled(by="arm")


def test_saved_fit_with_moderators_needs_its_data(subgroup_fit, tmp_path):
    subgroup_fit.save(tmp_path / "fit.ogive")
    loaded = ogive.load(tmp_path / "fit.ogive")
    assert "commonest levels" in loaded.explain()
    for method in loaded.pooled, loaded.heterogeneity:
        with pytest.raises(ogive.OgiveError, match="data="):
            method()


def test_sentences_and_table_show_the_pooled_effect_without_the_baselines(fit):
    pooled = "{:.2f} ({:.2f} to {:.2f})".format(*fit.pooled(ratios=True).iloc[0])
    text, table = fit.explain(), str(ogive.table(fit, ratios=True))
    assert f"The pooled odds ratio of events for arm (1 vs 0) is {pooled[:4]}" in text and "I²" in text
    assert pooled in next(line for line in table.splitlines() if line.startswith("Pooled effect"))
    assert "S1" not in text + table and "S1" in str(ogive.table(fit, drop=[]))
    assert pickle.loads(pickle.dumps(fit)).pooled().equals(fit.pooled())


def test_other_multilevel_models_keep_their_sentences():
    fit = fit_quietly(
        "events | trials(n) ~ arm + (1 + arm | clinic)", ARMS.rename(columns={"study": "clinic"})
    )
    assert "pooled" not in fit.explain() + str(ogive.table(fit)).lower()
    assert fit.pooled()["mean"].iloc[0] == pytest.approx(get_draws(fit)["arm"].mean())


def test_ambiguous_columns_must_be_named():
    rng = np.random.default_rng(0)
    rows = {
        name: rng.integers(size, size=300)
        for name, size in [("y", 2), ("a", 2), ("b", 2), ("g", 5), ("h", 4)]
    }
    fit = fit_quietly("y ~ a + b + C(g) + C(h)", rows)
    for options, message in [
        ({}, "with study="),
        ({"study": "g"}, "'a' and 'b', name their column with treatment="),
        ({"study": "g", "treatment": "h"}, "must have two values"),
        ({"study": "nowhere"}, "nowhere"),
    ]:
        with pytest.raises(ogive.OgiveError, match=message):
            fit.pooled(**options)
    assert fit.pooled(study="g", treatment="b")["mean"].item() == pytest.approx(get_draws(fit)["b"].mean())


@pytest.mark.parametrize(
    ("formula", "family", "message"),
    [
        ("events | trials(n) ~ arm + (0 + arm | study)", None, r"no baselines.*Add C\(study\)"),
        ("events | trials(n) ~ arm + C(study) + (1 | row)", None, r"\(1 \| study:arm\)"),
        ("events | trials(n) ~ row + (1 | study)", None, "has two values"),
        ("events | trials(n) ~ C(study)", None, "To pool one arm"),
        ("events ~ arm + C(study)", "negative_binomial", "binomial, bernoulli or poisson"),
        ("events ~ arm + C(study)", "gaussian", "This is for a meta-analysis"),
    ],
)
def test_other_models_are_refused(formula, family, message):
    with pytest.raises(ogive.OgiveError, match=message):
        fit_quietly(formula, ARMS.assign(row=ARMS.index), family=family).pooled()


def test_sampling_designs_and_matched_sets_are_refused():
    rng = np.random.default_rng(0)
    rows = {"y": rng.integers(2, size=200), "arm": rng.integers(2, size=200), "study": np.arange(200) % 5}
    weighted = fit_quietly("y ~ arm + C(study)", rows | {"w": rng.uniform(1, 2, 200)}, sampling_weights="w")
    for fit, message in (
        (weighted, "sampling design"),
        (fit_quietly("y ~ arm + strata(study)", rows), "matched"),
    ):
        assert "pooled" not in fit.explain()
        with pytest.raises(ogive.OgiveError, match=message):
            fit.pooled()


def test_heterogeneity_is_not_mistaken_for_overdispersion():
    arms = ARMS.assign(events=10 * ARMS.events, n=10 * ARMS.n)
    with pytest.warns(ogive.OgiveWarning, match=r"overdispersion.*add \(0 \+ arm \| study\)"):
        fit = ogive.fit("events | trials(n) ~ arm + C(study)", arms, draws=400, seed=1)
    assert "beta_binomial" not in fit.check().verdict


def test_shared_label_is_noted_and_a_study_without_an_arm_is_omitted():
    fit = fit_quietly(RECIPE, ARMS.replace({"study": {"S1": "S0"}}).drop(index=9))
    with pytest.warns(ogive.OgiveWarning, match="rows of 'S0' are summed"):
        assert len(find_artists(draw_studies(fit), "true")[0].get_xdata()) == 8


def test_priors_can_be_drawn_for_planned_studies():
    fit = ogive.prior_predictive(RECIPE, ARMS.drop(columns="events"), draws=400, seed=1)
    assert "from the priors alone" in fit.explain()
    with pytest.raises(ogive.OgiveError, match="outcome"):
        fit.pooled()


@pytest.mark.rates
def test_fixed_baselines_do_not_bias_tau():
    """Maximum likelihood underestimates τ in this model (Jackson and others, 2018)."""
    rng, medians, coverage = np.random.default_rng(0), [], []
    for seed in range(200):
        sizes, baseline, effect = (
            rng.integers(50, 500, 15),
            rng.normal(-1.4, 0.5, 15),
            rng.normal(-0.5, 0.5, 15),
        )
        study, arm = np.tile(np.arange(15), 2), np.repeat([0, 1], 15)
        events = rng.binomial(sizes[study], special.expit(baseline[study] + (arm - 0.5) * effect[study]))
        fit = fit_quietly(
            RECIPE, {"study": study, "arm": arm, "events": events, "n": sizes[study]}, seed=seed
        )
        medians.append(np.median(fit.draws["sd(arm | study)"]))
        coverage.append(fit.pooled().iloc[0][["lower", "upper"]].searchsorted(-0.5) == 1)
    assert 0.47 < np.mean(medians) < 0.55 and np.mean(coverage) > 0.9
