"""Sampling weights, clusters and strata: the draws, the averages, and everything after the fit."""

import pickle
import zipfile

import dask.dataframe
import numpy as np
import pandas as pd
import pytest
from design_coverage import MODELS, draw_sample
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit

import ogive
from ogive.cli.process import run_command
from ogive.numerics.moments import Moments
from ogive.results.design_based.leverage import Leverage, WorkingModel, draw_t_scales
from ogive.tables.sampling import SamplingUnits

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")

DESIGN = {"sampling_weights": "w", "clusters": "psu", "strata": "region", "seed": 1}
SD_TOLERANCE = 0.07  # four Monte Carlo errors of an sd, plus the corrections at 300 clusters


def simulate_survey(cluster_count=300, size=5, seed=0):
    """The labels of the clusters repeat in the three strata."""
    rng, cluster = np.random.default_rng(seed), np.repeat(np.arange(cluster_count), size)
    z, effect, centre = rng.normal(size=(3, cluster_count))[:, cluster]
    count, region = len(cluster), cluster % 3
    x, sex = centre + rng.normal(size=count), rng.choice(["f", "m"], count)
    eta = 0.5 * x + 0.3 * z + 0.4 * (sex == "m") + 0.8 * effect + 0.5 * region - 0.7
    times = rng.exponential(np.exp(-eta / 2))
    columns = {"psu": cluster // 3, "region": region, "cluster": cluster, "x": x, "z": z, "sex": sex}
    columns |= {"y": eta + rng.normal(size=count), "case": 1 * (rng.random(count) < expit(eta))}
    columns |= {"count": rng.poisson(np.exp(eta / 3)), "time": times.clip(0, 2), "event": 1 * (times < 2)}
    return pd.DataFrame(columns | {"w": 1000 * rng.uniform(1, 2, count) * (1 + region)})


SURVEY = simulate_survey()


def compute_standard_errors(influences, data=SURVEY):
    """Return the stratified standard errors of the totals of the (row, quantity) `influences`."""
    totals = pd.DataFrame(np.asarray(influences), data.index).groupby([data.region, data.psu]).sum()
    by_stratum = totals.groupby(level=0)
    return np.sqrt(by_stratum.var().mul(by_stratum.size(), axis=0).sum().to_numpy())


def fit_weighted_glm(matrix, y, weight, inverse_link, variance):
    """Return the estimates under a canonical link, and each row's influence on them."""
    estimates, y, weight = np.zeros(matrix.shape[1]), np.asarray(y), np.asarray(weight)
    for _ in range(30):
        mean = inverse_link(matrix @ estimates)
        bread = np.linalg.inv(matrix.T * (weight * variance(mean)) @ matrix)
        influences = matrix * (weight * (y - mean))[:, None] @ bread
        estimates += influences.sum(axis=0)
    return estimates, influences


MATRIX = np.column_stack([np.ones(len(SURVEY)), SURVEY.x, SURVEY.z])
LOGISTIC = expit, lambda mean: mean * (1 - mean)


@pytest.fixture(scope="module")
def logistic():
    return ogive.fit("case ~ x + sex", SURVEY, **DESIGN)


@pytest.mark.parametrize(
    ("outcome", "family", "functions"),
    [
        ("y", "gaussian", (np.positive, np.ones_like)),
        ("case", "bernoulli", LOGISTIC),
        ("count", "poisson", (np.exp, np.positive)),
    ],
)
def test_coefficients_match_the_stratified_sandwich(outcome, family, functions):
    estimates, influences = fit_weighted_glm(MATRIX, SURVEY[outcome], SURVEY.w, *functions)
    errors, summary = (
        compute_standard_errors(influences),
        ogive.fit(f"{outcome} ~ x + z", SURVEY, family, **DESIGN).summary(),
    )
    np.testing.assert_allclose((summary["mean"][:3] - estimates) / errors, 0, atol=0.15)
    np.testing.assert_allclose(summary["sd"][:3], errors, rtol=SD_TOLERANCE)


@pytest.mark.parametrize(
    ("formula", "family"),
    [
        ("y ~ s(x, k=5); sigma ~ z", "gaussian"),
        ("count ~ x", "negative_binomial"),
        ("count ~ x", "ordinal"),
        ("region ~ x", "categorical"),
        ("Surv(time, event) ~ x + strata(sex)", "cox"),
    ],
)
def test_repeated_rows_in_a_cluster_add_no_information(formula, family):
    data = SURVEY[::2].assign(count=SURVEY["count"].clip(0, 3), row=SURVEY.index[::2].to_series())
    single = ogive.fit(formula, data, family, clusters="row", seed=1, draws=2000)
    repeated = ogive.fit(
        formula, data.assign(n=4), family, frequency_weights="n", clusters="row", seed=1, draws=2000
    )
    name = next(name for name in single.draws if name.endswith("z" if ";" in formula else "x"))
    assert repeated.draws[name].std() == pytest.approx(single.draws[name].std(), rel=0.12)


def test_independent_rows_of_a_right_model_keep_their_posterior():
    rng = np.random.default_rng(0)
    data = {"x": (x := rng.normal(size=3000)), "y": rng.poisson(np.exp(x / 2)), "w": 7}
    plain, weighted = (
        ogive.fit("y ~ x", data, "negative_binomial", seed=1, sampling_weights=w) for w in (None, "w")
    )
    assert weighted.draws["x"].std() == pytest.approx(plain.draws["x"].std(), rel=0.1)
    assert np.log(weighted.draws["shape"]).std() == pytest.approx(
        np.log(plain.draws["shape"]).std(), rel=0.25
    )


def test_means_and_subgroups_match_the_weighted_means_of_the_outcome(logistic):
    rows = pd.concat([logistic.means(), logistic.means(by="sex")])
    for (_, row), mask in zip(rows.iterrows(), [True, SURVEY.sex == "f", SURVEY.sex == "m"], strict=True):
        weight = SURVEY.w * mask / (SURVEY.w * mask).sum()
        [error] = compute_standard_errors(weight * (SURVEY.case - (mean := weight @ SURVEY.case)))
        assert row["mean"] == pytest.approx(mean, abs=0.1 * error)
        assert row["sd"] == pytest.approx(error, rel=SD_TOLERANCE)


def test_subgroups_outside_the_model_get_a_note(logistic):
    assert "'region' is not in the model" in logistic.means(by="region").attrs["notes"][0]


def test_mean_includes_the_covariance_of_the_rows_with_the_coefficients():
    """A cluster's residuals nearly cancel its predictions, so a sum of two variances would be too large."""
    rng = np.random.default_rng(0)
    centre, noise = rng.normal(size=300).repeat(5), rng.normal(size=1500)
    data = SURVEY.assign(
        x=centre + 3 * noise,
        y=3 * (noise - noise.reshape(-1, 5).mean(axis=1).repeat(5)) + 0.3 * centre,
        w=1.0,
    )
    fit = ogive.fit("y ~ x", data, **DESIGN)
    [error] = compute_standard_errors((data.y - data.y.mean()) / len(data), data)
    assert fit.means(data=data)["sd"].item() > 3 * error
    assert fit.means()["sd"].item() < 1.3 * error


def test_average_effect_allows_for_the_sampling_of_its_modifier():
    data = SURVEY.assign(y=SURVEY.x * SURVEY.z + np.random.default_rng(0).normal(0, 0.01, len(SURVEY)))
    fit, weight = ogive.fit("y ~ x * z", data, **DESIGN), SURVEY.w / SURVEY.w.sum()
    [error] = compute_standard_errors(weight * (SURVEY.z - weight @ SURVEY.z))
    assert fit.effects("x")["sd"].item() == pytest.approx(error, rel=SD_TOLERANCE)
    assert fit.effects("x", data=data, weights="w")["sd"].item() < error / 20  # a census has no such error


def test_effects_that_the_model_fixes_gain_no_error():
    fit = ogive.fit("count ~ x + sex", SURVEY, "poisson", draws=400, **DESIGN)
    ratios = fit.effects("sex", scale="ratio", draws=True).to_numpy().ravel()
    np.testing.assert_allclose(ratios, np.exp(fit.draws["sex[T.m]"]).ravel())


def test_result_does_not_depend_on_the_scale_of_the_weights(logistic):
    scaled = ogive.fit("case ~ x + sex", SURVEY.assign(w=SURVEY.w * 1e-9), **DESIGN)
    pd.testing.assert_frame_equal(scaled.summary().iloc[:, :5], logistic.summary().iloc[:, :5], rtol=1e-4)


def test_moments_use_weights_whose_mean_is_one():
    moments = Moments.from_columns([np.array([[0.0, 1.0]])], np.array([0.5, 1.5]))
    assert np.square(moments.root).sum() == pytest.approx(0.375)


def test_dropped_rows_keep_their_clusters_in_the_design():
    """The subpopulation has a single cluster in one stratum, which is an error in a table of its own."""
    is_member = (SURVEY.psu < 60) & ((SURVEY.region > 0) | (SURVEY.psu == 0))
    weight = SURVEY.w * is_member / (SURVEY.w * is_member).sum()
    [error] = compute_standard_errors(weight * (SURVEY.y - weight @ SURVEY.y))
    for data in SURVEY.assign(w=SURVEY.w * is_member), SURVEY.assign(y=SURVEY.y.where(is_member)):
        fit = ogive.fit("y ~ 1", data, **DESIGN)
        assert fit.draws["Intercept"].std() == pytest.approx(error, rel=SD_TOLERANCE)
        assert "300 clusters" in str(fit) and "118 degrees of freedom" in " ".join(str(fit).split())
    with pytest.raises(ogive.OgiveError, match=r"stratum 0 of 'region' has only one cluster.*weight of 0"):
        ogive.fit("y ~ 1", SURVEY[is_member], **DESIGN)


def test_mean_of_few_equal_clusters_has_the_t_interval_of_their_means():
    data = simulate_survey(8, 40)
    means, draws = (
        data.groupby("cluster").y.mean(),
        ogive.fit("y ~ 1", data, clusters="cluster", draws=40_000, seed=1).draws,
    )
    expected = stats.t.interval(0.95, 7, means.mean(), stats.sem(means))
    np.testing.assert_allclose(
        np.quantile(draws["Intercept"], [0.025, 0.975]), expected, atol=0.1 * stats.sem(means)
    )


def test_cluster_level_predictor_has_fewer_degrees_of_freedom():
    data = simulate_survey(15, 30).assign(noise=np.random.default_rng(0).normal(size=450))
    fit = ogive.fit("y ~ z + noise", data, clusters="cluster", draws=400, seed=1)
    _, between, within = fit._result.sampling_design.coefficient_degrees
    assert between < 10 < within <= 14


@settings(max_examples=20)
@given(st.integers(0, 10_000), st.integers(1, 4))
def test_leverage_correction_is_unbiased_for_independent_errors(seed, stratum_count):
    rng = np.random.default_rng(seed)
    clusters = np.repeat(np.arange(12), rng.integers(1, 6, 12))
    units, count = SamplingUnits(clusters, np.full(stratum_count, 12 // stratum_count), None), len(clusters)
    columns = np.linalg.qr(
        np.column_stack([np.ones(count), rng.normal(size=12)[clusters], rng.normal(size=count)])
    ).Q
    leverage = Leverage.from_columns(columns, WorkingModel(units, np.ones(count), 1.0, 0.0))
    residuals = np.eye(count) - columns @ columns.T
    expected = [np.square(units.compute_deviations(residuals, x)).sum() for x in (columns @ leverage.axes).T]
    np.testing.assert_allclose(leverage.variance_factors * expected, 1)


@pytest.mark.parametrize("degrees", [2, 5, 30])
def test_scales_give_the_quantile_of_a_t_distribution(degrees):
    scales = draw_t_scales(np.array([float(degrees)]), 20_000, np.random.default_rng(0))
    scales *= np.sqrt(degrees / stats.chi2.median(degrees)) / np.median(scales)
    assert stats.norm.sf(stats.t.isf(0.025, degrees) / scales).mean() == pytest.approx(0.025, abs=0.001)


def test_informative_prior_is_weighed_against_the_design_based_error():
    estimate, error = ogive.fit("y ~ z", SURVEY, **DESIGN).summary().loc["z", ["mean", "sd"]]
    draws = ogive.fit(
        "y ~ z", SURVEY, priors={"z": ogive.Normal(estimate + 2 * error, error)}, **DESIGN
    ).draws
    assert draws["z"].mean() == pytest.approx(estimate + error, abs=0.15 * error)
    assert draws["z"].std() == pytest.approx(error / np.sqrt(2), rel=SD_TOLERANCE)
    draws = ogive.fit("y ~ z", SURVEY, priors={"z": ogive.Normal(0, 10, lower=estimate)}, **DESIGN).draws
    assert draws["z"].min() >= estimate
    assert np.quantile(draws["z"], 0.95) == pytest.approx(estimate + 1.96 * error, abs=0.25 * error)


def test_constant_prior_stays_constant():
    fit = ogive.fit("y ~ x + z", SURVEY, priors={"x": "constant(0.5)"}, draws=400, **DESIGN)
    assert (fit.draws["x"] == 0.5).all() and fit.draws["z"].std() > 0


def test_oversampled_cases_are_not_shrunk_as_if_they_were_few():
    rng = np.random.default_rng(0)
    case = np.arange(1000) % 2
    data = pd.DataFrame({"case": case, "x": rng.normal(0.7 * case), "w": np.where(case, 1, 500)})
    estimates, influences = fit_weighted_glm(
        np.column_stack([np.ones(1000), data.x]), case, data.w, *LOGISTIC
    )
    draws, error = (
        ogive.fit("case ~ x", data, sampling_weights="w", seed=1).draws["x"],
        np.linalg.norm(influences[:, 1]),
    )
    assert draws.mean() == pytest.approx(estimates[1], abs=0.4 * error)
    assert draws.std() == pytest.approx(error, rel=0.15)


def test_dominant_weight_gets_a_note():
    data = SURVEY.assign(w=np.where(SURVEY.index == 0, len(SURVEY) - 1, 1))
    assert "One row has 50% of the total of 'w'" in ogive.fit("y ~ x", data, draws=400, **DESIGN).notes[-1]


def test_separation_keeps_its_wide_interval():
    data = SURVEY.assign(case=SURVEY.case * (SURVEY.sex == "f"))
    plain, clustered = (
        ogive.fit("case ~ sex", data, clusters=x, seed=1).draws["sex[T.m]"] for x in (None, "cluster")
    )
    assert clustered.std() == pytest.approx(plain.std(), rel=0.15)


def test_dummies_for_the_clusters_fall_back_on_the_model():
    data = simulate_survey(30, 20)
    plain, clustered = (ogive.fit("y ~ x + C(cluster)", data, clusters=x, seed=1) for x in (None, "cluster"))
    name = "C(cluster)[T.7]"
    assert clustered.draws[name].std() == pytest.approx(plain.draws[name].std(), rel=0.1)
    assert (
        "The design gives no variance for" in clustered.notes[-1] and "x" not in clustered.notes[-1].split()
    )


def test_more_parameters_than_clusters():
    data = simulate_survey(6, 100)
    data["level"] = np.random.default_rng(0).choice(list("abcdefghij"), len(data))
    fit = ogive.fit("y ~ x + level", data, clusters="cluster", seed=1)
    assert fit.means()["sd"].item() == pytest.approx(
        stats.sem(data.groupby("cluster").y.mean()) * 1.24, rel=0.2
    )
    tests = fit.test_terms()
    assert 0 < tests.loc["x", "p_tail"] < 1 and np.isnan(tests.loc["level", "p_tail"])
    assert "too few df" in tests.attrs["notes"][0] and "log_bayes_factor" not in tests


def test_output_names_the_design_and_counts_rows(logistic, tmp_path):
    events = f"{SURVEY.case.sum():,}"
    assert "300 clusters (psu) in 3 strata (region), weighted by w; 297 degrees" in " ".join(
        str(logistic).split()
    )
    assert f"from 1,500 rows with {events} events" in logistic.explain()
    assert f"{SURVEY.case[SURVEY.sex == 'm'].sum()}/{(SURVEY.sex == 'm').sum()}" in str(ogive.table(logistic))
    small = ogive.fit("case ~ 1", SURVEY[:150], draws=200, **DESIGN)
    small.report(tmp_path / "report.html")
    exported = small.to_arviz()
    texts = [logistic, logistic.explain(), ogive.table(logistic), ogive.table(logistic.effects())]
    texts += [
        x.attrs["caption"] for x in (logistic.summary(), logistic.ratios(), logistic.means(), small.predict())
    ]
    texts += [(tmp_path / "report.html").read_text(), exported.posterior.attrs["sampling_design"]]
    assert all("pseudo-posterior" in str(text) for text in texts)
    assert "log_likelihood" not in exported and exported.observed_data["case"].size == 150


def test_saved_fit_holds_no_labels_and_gives_the_same_averages(tmp_path):
    data = SURVEY.assign(psu="secret" + SURVEY.psu.astype(str), x=SURVEY.x.where(SURVEY.psu > 3))
    fit, path = ogive.fit("case ~ x + sex", data, draws=400, **DESIGN), tmp_path / "fit.ogive"
    fit.save(path)
    assert b"secret" not in zipfile.ZipFile(path).read("fit.json") and str(ogive.load(path)) == str(fit)
    for restored in ogive.load(path, data), pickle.loads(pickle.dumps(fit)):
        pd.testing.assert_frame_equal(restored.effects(by="sex"), fit.effects(by="sex"))
    for changed in data.assign(w=data.w[::-1].to_numpy()), data.assign(psu=data.cluster):
        with pytest.raises(ogive.OgiveError, match="not the data that were fitted"):
            ogive.load(path, changed)


def test_partitioned_table_gives_the_same_result(logistic):
    shuffled = dask.dataframe.from_pandas(SURVEY.sample(frac=1, random_state=0, ignore_index=True), 3)
    summary = ogive.fit("case ~ x + sex", shuffled, **DESIGN).summary()
    np.testing.assert_allclose(summary["sd"], logistic.summary()["sd"], rtol=0.02)


def test_imputed_tables_add_their_variance_to_the_design():
    shifts, single = (-0.1, 0, 0.1), ogive.fit("y ~ x", SURVEY, **DESIGN)
    pooled = ogive.fit("y ~ x", [SURVEY.assign(y=SURVEY.y + shift) for shift in shifts], **DESIGN)
    expected = np.hypot(single.means()["sd"].item(), np.std(shifts))
    assert pooled.means()["sd"].item() == pytest.approx(expected, rel=SD_TOLERANCE)


def test_cross_validation_leaves_out_whole_clusters_and_weights_the_scores():
    data = simulate_survey(12, 20)
    fits = {formula: ogive.fit(formula, data, draws=400, **DESIGN) for formula in ("y ~ x", "y ~ 1")}
    validation, weight = fits["y ~ x"].cross_validate(3), data.w / data.w.mean()
    assert "of the 12 groups of 'psu'" in str(validation)
    assert validation.elpd == pytest.approx(weight @ validation.pointwise)
    errors = data.y - validation.predictions["mean"]
    assert validation.scores["rmse"] == pytest.approx(np.sqrt(np.mean(weight * errors**2)))
    test_errors = data.y - fits["y ~ x"].predict()["mean"]
    assert fits["y ~ x"].validate(data).scores["rmse"] == pytest.approx(
        np.sqrt(np.mean(weight * test_errors**2))
    )
    assert "10-fold cross-validation of the 12 groups" in ogive.compare(fits).verdict
    with pytest.raises(ogive.OgiveError, match="give each the same sampling_weights="):
        ogive.compare({"a": fits["y ~ x"], "b": ogive.fit("y ~ x", data)})


def test_check_finds_a_curve_but_not_the_clustering():
    assert ogive.fit("y ~ x + z", SURVEY, draws=400, **DESIGN).check().ok
    curved = ogive.fit("y ~ x + z", SURVEY.assign(y=SURVEY.y + 0.2 * SURVEY.x**2), draws=400, **DESIGN)
    assert not curved.check().table.loc["curve in x", "ok"]
    assert not ogive.fit(
        "count ~ x", SURVEY.assign(count=5 * SURVEY["count"]), "poisson", draws=400, **DESIGN
    ).notes


def test_check_finds_hazards_that_are_not_proportional():
    times = np.random.default_rng(0).weibull(np.where(SURVEY.sex == "m", 0.7, 1.5))
    fit = ogive.fit("Surv(time, event) ~ x + sex", SURVEY.assign(time=times), "cox", draws=400, **DESIGN)
    passed = fit.check().table["ok"]
    assert passed["proportional hazards in x"] and not passed["proportional hazards in sex"]


def test_note_on_dropped_rows_does_not_advise_the_refused_imputation():
    [note] = ogive.fit("y ~ x", SURVEY.assign(x=SURVEY.x.where(SURVEY.psu > 30)), draws=400, **DESIGN).notes
    assert "imputed tables" in note and "impute=" not in note


def test_residuals_have_a_value_for_each_fitted_row():
    data = SURVEY.assign(w=SURVEY.w * (SURVEY.sex == "f"))
    residuals = ogive.fit("y ~ x", data, draws=400, **DESIGN).residuals()
    assert residuals.index.equals(data.index[data.w > 0]) and residuals.std() == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("method", ["loo", "evidence", "sensitivity"])
def test_methods_that_need_a_true_posterior_refuse(logistic, method):
    with pytest.raises(ogive.OgiveError, match=r"pseudo-posterior.*(Use|Fit again)"):
        getattr(logistic, method)()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"w": SURVEY.w.mask(SURVEY.index == 7, -1)}, {}, "0 or more, but it is -1 in row 7"),
        ({"w": SURVEY.w.mask(SURVEY.index == 7, np.inf)}, {}, "'w'.*row 7"),
        ({"w": SURVEY.w.mask(SURVEY.index == 7)}, {}, "sampling_weights=, is missing in 1 row.*row 7"),
        ({"psu": SURVEY.psu.mask(SURVEY.index == 7)}, {}, "clusters=, is missing in 1 row"),
        ({"region": SURVEY.region.mask(SURVEY.index == 7)}, {}, "strata=, is missing in 1 row"),
        ({"w": 0}, {}, "is 0 in every complete row"),
        ({"psu": 1}, {"strata": None}, "all in one cluster"),
        ({"region": SURVEY.index}, {"clusters": None}, "has only one row"),
        ({"n": 2}, {"weights": "n"}, "not both"),
        ({"n": 2}, {"weights": "n", "sampling_weights": None, "clusters": None}, "cannot have a frequency"),
        ({}, {"clusters": "psv"}, "Did you mean 'psu'"),
        ({}, {"clusters": ["psu"]}, "clusters= takes the name of one column"),
        ({}, {"formula": "y ~ x + (1 | psu)"}, "group term for 'psu'.*clusters="),
        ({}, {"priors": {"slopes": "horseshoe()"}}, "cannot have the horseshoe"),
        ({}, {"formula": "case ~ x + strata(cluster)"}, "Matched sets cannot"),
        ({}, {"formula": "case ~ x", "link": "probit", "method": "gibbs"}, "takes no sampling_weights="),
    ],
)
def test_invalid_design_is_refused(changes, options, message):
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit(**{"formula": "y ~ x + z", "data": SURVEY.assign(**changes)} | DESIGN | options)


def test_command_takes_the_design(tmp_path, capsys):
    SURVEY.to_csv(path := tmp_path / "survey.csv", index=False)
    options = ["--sampling-weights", "w", "--clusters", "psu", "--strata", "region", "--draws", "400"]
    assert run_command(["fit", str(path), "y ~ x", *options, "--format", "json"]) == 0
    assert "300 clusters (psu) in 3 strata (region), weighted by w" in capsys.readouterr().out


@pytest.mark.rates
@pytest.mark.parametrize(("model", "cluster_count"), [("linear", 15), ("cox", 40)])
def test_check_and_joint_tests_seldom_raise_false_alarms(model, cluster_count):
    formula, family, _ = MODELS[model]
    rng, alarms = np.random.default_rng(0), []
    for seed in range(200):
        data = draw_sample(model, cluster_count, rng)
        data["level"] = rng.choice(list("abc"), len(data))
        design = {"sampling_weights": "weight", "clusters": "cluster", "strata": "stratum"}
        fit = ogive.fit(f"{formula} + level", data, family, draws=400, seed=seed, **design)
        alarms.append([not fit.check().ok, fit.test_terms().loc["level", "p_tail"] < 0.05])
    assert (np.sum(alarms, axis=0) <= stats.binom.isf(0.001, 200, 0.05)).all()
