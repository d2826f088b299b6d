"""What follows a fit with `impute=` or with a list of tables, and the errors of both."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ogive
from ogive import OgiveError
from ogive.results.pooling import assign_tables

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
FORMULA = "y ~ x * z + kind"


def simulate_tables(row_count=200, seed=0):
    """Return a complete table, and a copy that lacks values where the outcome is high."""
    rng = np.random.default_rng(seed)
    z, kind = rng.normal(size=row_count), rng.choice(["a", "b"], row_count)
    x = 0.5 * z + rng.normal(size=row_count)
    y = 1 + x + z + 0.5 * x * z + (kind == "b") + rng.normal(size=row_count)
    full = pd.DataFrame({"y": y, "x": x, "z": z, "kind": kind, "site": rng.choice(["u", "v"], row_count)})
    masks = rng.random((2, row_count)) < special.expit([y - 3, y - 4])
    return full, full.assign(x=full.x.mask(masks[0]), kind=full.kind.mask(masks[1]))


FULL, TABLE = simulate_tables()
IS_INCOMPLETE = TABLE.isna().any(axis=1).to_numpy()
# Improper imputations, which differ enough to show whether each draw has its own table.
TABLES = [FULL.assign(x=FULL.x + shift * TABLE.x.isna()) for shift in (-2, 0, 2)]


@pytest.fixture(scope="module")
def fit():
    return ogive.fit(FORMULA, TABLE, impute=True, draws=1000, seed=1)


@pytest.fixture(scope="module")
def pooled():
    return ogive.fit(FORMULA, TABLES, draws=1200, seed=1)


def test_counts_and_missing_information_are_reported(fit):
    counts, information = fit.count_imputed_values(), fit.get_missing_information()
    assert counts["count"].to_dict() == TABLE[["x", "kind"]].isna().sum().to_dict()
    assert list(information.index) == list(fit.draws)[:-1]
    assert 0.1 < information.loc["x", "fraction"] < 0.5
    assert f"{TABLE.x.isna().sum()} of x (normal)" in str(fit) and "FMI" in str(fit)
    for text in fit.explain(), str(ogive.table(fit)), str(ogive.table(fit.means("kind"))):
        assert "assuming that they are missing at random" in " ".join(text.split())


def test_mean_is_over_all_rows_with_matching_imputations(fit):
    """Given any completed table, the mean fitted value is normal about the mean outcome."""
    row = fit.means().iloc[0]
    expected_sd = np.sqrt(np.mean(fit.draws["sigma"] ** 2) / len(TABLE))
    assert abs(TABLE.y[~IS_INCOMPLETE].mean() - TABLE.y.mean()) > 5 * expected_sd
    assert row["mean"] == pytest.approx(TABLE.y.mean(), abs=0.2 * expected_sd)
    assert row["sd"] == pytest.approx(expected_sd, rel=0.12)
    assert fit.predict_draws().mean(axis=1).std() == pytest.approx(row["sd"], rel=1e-3)
    by_site = fit.means(by="site")["mean"]
    np.testing.assert_allclose(by_site, fit.predict()["mean"].groupby(TABLE.site).mean())


def test_new_rows_with_missing_values_are_not_predicted(fit):
    predictions = fit.predict(TABLE)["mean"]
    np.testing.assert_array_equal(predictions.isna(), IS_INCOMPLETE)
    np.testing.assert_allclose(predictions[~IS_INCOMPLETE], fit.predict()["mean"][~IS_INCOMPLETE])


def test_saved_fit_has_no_imputed_values_and_gives_the_same_results(fit, tmp_path):
    fit.save(path := tmp_path / "fit.ogive")
    assert zipfile.ZipFile(path).namelist() == ["fit.json", "parameters.npy", "log_prior.npy"]
    assert ogive.load(path, data=TABLE).explain() == fit.explain()
    assert str(ogive.load(path)) == str(fit)
    for other in FULL, TABLE.assign(x=TABLE.x.fillna(TABLE.x.min())):
        with pytest.raises(OgiveError, match="not the data"):
            ogive.load(path, data=other)


def test_left_out_rows_do_not_see_their_own_outcome(fit):
    """A row that lacks only `x` has a closed form under the true model, which is near the fitted one."""
    loo, rows = fit.loo(), TABLE.x.isna() & TABLE.kind.notna()
    z, slope = FULL.z[rows], 1 + 0.5 * FULL.z[rows]
    mean = 1 + z + (FULL.kind[rows] == "b") + 0.5 * z * slope
    expected = stats.norm.logpdf(FULL.y[rows], mean, np.hypot(1, slope))
    assert loo.pointwise[rows].mean() == pytest.approx(expected.mean(), abs=0.12)
    assert fit.cross_validate(2).elpd == pytest.approx(loo.elpd, abs=0.5 * loo.se)


def test_checks_use_all_rows(fit):
    residuals = fit.residuals()
    assert len(residuals) == len(TABLE) and stats.kstest(residuals, "norm").pvalue > 0.001
    assert "one imputation" in fit.check().verdict
    with pytest.raises(OgiveError, match="has imputed values"):
        fit.evidence()


def test_frequency_weights_give_each_repeat_its_own_value():
    table = TABLE[:40].assign(n=np.arange(40) % 3)
    fit = ogive.fit("y ~ x", table, frequency_weights="n", impute=True, draws=40, seed=1)
    cases = fit._result.data.cases.partition
    assert fit.count_imputed_values().loc["x", "count"] == table.n[table.x.isna()].sum()
    assert len(np.unique(cases.columns["x"])) == (table.n.where(table.x.isna(), table.n > 0)).sum()
    assert fit.predict()["mean"].notna().sum() == (table.n > 0).sum()


def test_imputed_values_keep_to_the_column_and_the_formula():
    rng = np.random.default_rng(0)
    low, g = rng.lognormal(size=60), np.arange(60) % 12
    table = pd.DataFrame({"low": low, "high": low + rng.lognormal(size=60), "sex": rng.choice([1, 2], 60)})
    table = table.assign(w=rng.normal(size=12)[g]).mask(rng.random((60, 4)) < 0.25)
    table = table.assign(w=table.w.mask(g < 2), g=g, y=rng.normal(size=60))
    fit = ogive.fit("y ~ log(high - low) + sex + w + (1 | g)", table, impute=True, draws=40, seed=1)
    completed = pd.DataFrame(fit._result.data.cases.partition.select_table(5).columns).drop(columns="g")
    assert (completed.low > 0).all() and (completed.high > completed.low).all()
    assert set(completed.sex) == {1, 2} and (completed.w.groupby(g).std() < 1e-12).all()
    pd.testing.assert_frame_equal(completed[table.columns[:4]].where(table.notna()), table.iloc[:, :4])
    with pytest.raises(OgiveError, match="'w' is missing for whole groups"):
        fit.loo()


def test_nothing_to_impute_gives_the_ordinary_fit():
    table = FULL.assign(y=FULL.y.mask(FULL.index < 3), other=TABLE.x)
    expected = ogive.fit(FORMULA, table, draws=40, seed=1)
    assert str(ogive.fit(FORMULA, table, impute="other", draws=40, seed=1)) == str(expected)


@pytest.mark.parametrize(
    ("column", "count", "has_advice"), [("x", 40, True), ("x", 4, False), ("y", 40, False)]
)
def test_note_on_dropped_rows_names_imputation_where_it_helps(column, count, has_advice):
    [note] = ogive.fit(
        FORMULA, FULL.assign(**{column: FULL[column].mask(FULL.index < count)}), draws=40
    ).notes
    assert f"{count / len(FULL):.0%} of the rows" in note and ("impute=True" in note) == has_advice


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        ("y ~ x", FULL.assign(x=np.nan), {}, "'x' has no observed value"),
        ("y ~ x", FULL.assign(x=None), {}, "'x' has no observed value"),
        ("y ~ x", TABLE, {"impute": ["sight"]}, "Did you mean 'site'"),
        (
            "y ~ x",
            TABLE.assign(name=list(map("n{}".format, range(200)))),
            {"impute": "name"},
            "200 unordered",
        ),
        ("y ~ x", TABLE.assign(n=10_000), {"frequency_weights": "n"}, "beyond the limit of 200,000"),
        ("y ~ x + mean(x, by=site)", TABLE, {}, "cannot be imputed in"),
        ("y ~ x + z", TABLE, {"priors": {"slopes": "horseshoe()"}}, "horseshoe.*list"),
        ("I(y > 1) ~ x", TABLE, {"family": "bernoulli", "link": "log"}, "log link.*list"),
        ("I(y > 1) ~ x + strata(g)", TABLE.assign(g=np.arange(200) % 20), {}, "matched sets.*list"),
        ("y ~ x", TABLE, {"clusters": "site"}, "sampling design.*list"),
        ("y ~ x", TABLE, {"method": "nuts"}, "Leave the method out"),
        ("y ~ x", TABLES, {}, "imputed already"),
    ],
)
def test_impute_rejects(formula, data, options, message):
    with pytest.raises(OgiveError, match=message):
        ogive.fit(formula, data, **{"impute": True} | options)


def test_pooled_draws_are_the_mixture_of_the_tables(pooled):
    separate = np.array([ogive.fit(FORMULA, table, seed=1).draws["x"].ravel() for table in TABLES])
    assert pooled.draws["x"].shape == (4, 300)
    assert stats.ks_2samp(pooled.draws["x"].ravel(), separate.ravel()).pvalue > 0.001
    assert pooled.summary()["r_hat"].max() < 1.02 and pooled.summary()["ess_bulk"].min() > 600
    between = (1 + 1 / 3) * separate.mean(axis=1).var(ddof=1)
    expected = between / (between + separate.var(axis=1).mean())
    assert pooled.get_missing_information().loc["x", "fraction"] == pytest.approx(expected, abs=0.03)
    assert any("only 3 imputed tables" in note for note in pooled.notes)


def test_each_pooled_draw_is_averaged_over_its_own_table(pooled):
    tables, predictions = np.tile(assign_tables(3, 300), 4), pooled.predict_draws()
    for index, table in enumerate(TABLES):
        np.testing.assert_allclose(predictions[tables == index], pooled.predict_draws(table)[tables == index])
    slopes = (
        pooled.draws["z"].ravel()
        + pooled.draws["x:z"].ravel() * np.array([t.x.mean() for t in TABLES])[tables]
    )
    assert pooled.effects("z").iloc[0][["mean", "sd"]].tolist() == pytest.approx(
        [slopes.mean(), slopes.std()], 1e-3
    )


def test_pooled_fit_is_saved_and_pickled(pooled, tmp_path):
    pooled.save(path := tmp_path / "fit.ogive")
    assert ogive.load(path, data=TABLES).explain() == pooled.explain()
    assert pickle.loads(pickle.dumps(pooled)).effects().equals(pooled.effects())
    for other in TABLES[0], TABLES[:2], TABLES[::-1]:
        with pytest.raises(OgiveError, match="not the data"):
            ogive.load(path, data=other)
    with pytest.raises(OgiveError, match="no row can be left out"):
        pooled.loo()


def test_tables_share_levels_and_transformations():
    tables = [FULL, FULL.assign(kind=FULL.kind.mask(FULL.index < 20, "c"), x=FULL.x + 2)]
    fit = ogive.fit("y ~ center(x) + kind", tables, draws=40, seed=1)
    assert "kind[T.c]" in fit.draws
    assert fit._result.design.states["center(x)"]["shift"] == pytest.approx(FULL.x.mean() + 1)


def test_equal_tables_keep_design_based_intervals():
    table = FULL.assign(cluster=np.arange(200) % 40, w=1 + (FULL.z > 0))
    single, pooled = (
        ogive.fit("y ~ x", data, sampling_weights="w", clusters="cluster", seed=1)
        for data in (table, [table] * 3)
    )
    assert pooled.draws["x"].std() == pytest.approx(single.draws["x"].std(), rel=0.1)
    assert pooled.means()["sd"].item() == pytest.approx(single.means()["sd"].item(), rel=0.1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([FULL, FULL[1:]], "table 1 has 200 and table 2 has 199"),
        ([FULL, FULL.drop(columns="site")], "only one of tables 1 and 2 has 'site'"),
        ([FULL, TABLE], "still missing"),
        ([FULL, 3], "In table 2 of the list"),
        (FULL.to_dict("records"), r"pd.DataFrame\(rows\)"),
    ],
)
def test_list_of_tables_rejects(data, message):
    with pytest.raises(OgiveError, match=message):
        ogive.fit(FORMULA, data)
