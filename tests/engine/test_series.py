"""ar() and unstr(), against dense covariance matrices."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from series_reference import build_ar_matrix, build_visit_matrix, simulate_panel
from support import Z_TOLERANCE, assert_distributed, assert_matches_grid, assert_same_posterior

import ogive
from ogive.checking.fold_design import relearn_design
from ogive.inference.laplace.marginal import MarginalPosterior
from ogive.inference.laplace.precision_root import PrecisionRoot
from ogive.inference.planning import Problem
from ogive.results.pooling import assign_tables
from ogive.structures.autoregression import Autoregression
from ogive.structures.series import SeriesRows, SortedSeries, Windows
from ogive.structures.unstructured import Unstructured

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
FLAT = {"Intercept": "flat()", "slopes": "flat()"}


def draw_covariance(rng, order):
    """Return a covariance of AR(`order`), or an unstructured one for 0; its values; and a dense builder."""
    if order:
        process = Autoregression(order, is_regular=True)
        values = process.report_values(rng.uniform(-0.8, 0.8, (1, order)))
        return process, values, lambda rows: build_ar_matrix(values[0], *rows)
    covariance, factor = Unstructured("t", tuple("abcdefgh"), has_sds=True), rng.normal(size=(8, 12))
    matrix = factor @ factor.T / (factor[0] @ factor[0])
    sds = np.sqrt(matrix.diagonal())
    values = np.array([[*sds[1:], *(matrix[a, b] / sds[a] / sds[b] for a, b in covariance.pairs)]])
    return covariance, values, lambda rows: build_visit_matrix(matrix, rows.codes, rows.times.astype(int))


def to_series_rows(table):
    return SeriesRows(table.id.to_numpy(), table.t.to_numpy(float))


def simulate_table(seed=0, series_count=6, length=8, correlation=0.6):
    rng = np.random.default_rng(seed)
    table = simulate_panel(rng, series_count, length)
    matrix = build_ar_matrix([correlation], table.id, table.t)
    return table.assign(y=rng.multivariate_normal(1 + 0.5 * table.x, matrix))


def condition_normal(matrix, residuals, known, targets):
    slopes = np.linalg.solve(matrix[np.ix_(known, known)], matrix[np.ix_(known, targets)]).T
    return slopes @ residuals, matrix[np.ix_(targets, targets)] - slopes @ matrix[np.ix_(known, targets)]


def compute_log_marginal(table, matrix):
    """With a flat prior on the intercept and the slope of x."""
    root = np.linalg.cholesky(matrix)
    triangle = np.linalg.qr(np.linalg.solve(root, np.c_[np.ones(len(table)), table.x, table.y]), "r")
    return (
        -np.log(root.diagonal()).sum()
        - np.log(abs(triangle[0, 0] * triangle[1, 1]))
        - triangle[2, 2] ** 2 / 2
    )


@given(st.integers(0, 10_000), st.integers(0, 4), st.floats(0.3, 1))
def test_windows_give_the_dense_precision_and_conditionals(seed, order, kept_fraction):
    rng = np.random.default_rng(seed)
    covariance, values, build_matrix = draw_covariance(rng, order)
    everything = to_series_rows(simulate_panel(rng, 3, 8, 1))
    matrix, count = build_matrix(everything), round(24 * kept_fraction)
    items, noise = everything.select_rows(slice(count)), rng.normal(size=count)
    windows = Windows.from_items(covariance, items)
    weights, log_determinant = windows.compute_weights(windows.compute_covariances(values))
    precision = windows.precision.to_sparse(weights[0]).toarray()
    np.testing.assert_allclose(precision @ matrix[:count, :count], np.eye(count), atol=1e-6)
    assert 2 * log_determinant[0] == pytest.approx(np.linalg.slogdet(precision)[1])

    windows = SortedSeries(covariance, items).build_windows(everything, has_later=True)
    means, variances = windows.predict_targets(
        windows.compute_covariances(values), noise[windows.neighbours, None]
    )
    for target in range(24):
        others = np.setdiff1d(range(count), target)
        mean, variance = condition_normal(matrix, noise[others], others, [target])
        assert (means[target, 0], variances[target, 0]) == pytest.approx((mean[0], variance[0, 0]), abs=1e-6)


def find_mode(terms, priors):
    table = simulate_table(series_count=12, length=3)
    result = ogive.prior_predictive(f"y ~ x + {terms}", table, priors=priors, draws=40, seed=1)._result
    model, summary = result.rebuild_model(blocks := result.build_blocks())
    with np.errstate(all="ignore"):
        return Problem(model, blocks, summary, np.random.default_rng(0)).search.modes[0]


@pytest.mark.parametrize("terms", ["ar(t, gr=id, p=2) + (1 + x | id)", "unstr(t, gr=id) + s(x, k=4)"])
def test_the_marginal_is_the_joint_density_at_the_conditional_mean(terms):
    mode = find_mode(terms, {"x": "normal(1, 0.3)"})
    joint, marginal = (
        mode.target,
        MarginalPosterior(mode, root := PrecisionRoot.from_model(mode.target.model)),
    )
    hypers = mode.affine.centre[: joint.hyper_count] + np.random.default_rng(0).normal(
        0, 0.3, (5, joint.hyper_count)
    )
    points, expected = hypers, joint.compute_log_density(joint.build_centres(hypers))
    assert bool(root) == terms.startswith("unstr")
    if root:
        points, steps = root.from_hypers(hypers), 1e-7 * np.eye(joint.hyper_count)
        jacobians = [(root.from_hypers(x + steps) - y) / 1e-7 for x, y in zip(hypers, points, strict=True)]
        expected -= np.linalg.slogdet(jacobians)[1]
    assert marginal.compute_log_density(points) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("terms", "priors"),
    [
        ("ar(t, gr=id, p=2) + (1 + x | id)", {"x": "normal(0, 1, lower=0)"}),
        ("unstr(t, gr=id) + s(x, k=4)", {}),
        ("ar(t, gr=id); sigma ~ x + (1 | id)", {}),
        ("ar(t, gr=id, p=2, latent=True)", {}),
    ],
)
def test_the_gradient_is_that_of_the_log_density(terms, priors):
    mode, rng = find_mode(terms, priors), np.random.default_rng(0)
    point, direction = (
        mode.affine.to_points(rng.normal(0, 0.5, (1, size := len(mode.affine.centre)))),
        rng.normal(size=size),
    )
    value, gradient = mode.target.compute_gradient(point)
    low, middle, high = mode.target.compute_log_density(point + 1e-5 * np.outer([-1, 0, 1], direction))
    assert value[0] == pytest.approx(middle)
    assert gradient[0] @ direction == pytest.approx((high - low) / 2e-5, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize("term", ["ar(t, gr=id) + (1 | id)", "ar(t, gr=id, latent=True)"])
def test_the_correlation_matches_quadrature(term):
    table, is_latent = simulate_table(), "latent" in term
    fixed = {"sigma": "constant(0.5)" if is_latent else "constant(1)", "sd": "constant(0.7)"}
    fit = ogive.fit(f"y ~ x + {term}", table, priors=FLAT | fixed | {"ar": "normal(0, 0.3)"}, seed=1)
    grid = np.linspace(-0.99, 0.999, 200)
    other = 0.25 * np.eye(len(table)) if is_latent else 0.49 * build_ar_matrix([1], table.id, table.t)
    matrices = ((0.49 if is_latent else 1) * build_ar_matrix([x], table.id, table.t) + other for x in grid)
    log_density = np.array([compute_log_marginal(table, each) for each in matrices]) - grid**2 / 0.18
    log_density[[0, -1]] = -np.inf
    assert_matches_grid(fit.draws["ar[1]"], grid, log_density)


def test_a_series_without_coefficients_matches_quadrature():
    table, grid = simulate_table(), np.linspace(-0.99, 0.99, 200)
    fit = ogive.fit("y ~ 0 + ar(t, gr=id)", table, priors={"sigma": "constant(2)"}, seed=1)
    matrices = (4 * build_ar_matrix([x], table.id, table.t) for x in grid)
    log_density = np.array([stats.multivariate_normal.logpdf(table.y, cov=each) for each in matrices])
    assert_matches_grid(fit.draws["ar[1]"], grid, log_density)


def test_two_visits_match_quadrature_with_dropout():
    table = simulate_table(series_count=16, length=2)
    priors = FLAT | {"sigma": "lognormal(0, 0.3)", "sigma[0]": "constant(0.9)", "cor": "lkj(3)"}
    draws = ogive.fit("y ~ x + unstr(t, gr=id)", table, priors=priors, seed=1).draws
    correlations, sds = np.linspace(-0.98, 0.995, 60), np.linspace(0.3, 3, 60)
    log_density = stats.lognorm(0.3).logpdf(sds) + 2 * np.log(1 - correlations[:, None] ** 2)
    for (i, j), _ in np.ndenumerate(log_density):
        product = 0.9 * correlations[i] * sds[j]
        covariance = np.array([[0.81, product], [product, sds[j] ** 2]])
        log_density[i, j] += compute_log_marginal(table, build_visit_matrix(covariance, table.id, table.t))
    assert_matches_grid(draws["cor(0, 1 | t)"], correlations, log_density)
    assert_matches_grid(draws["sigma[1]"], sds, log_density.T)


def test_a_formula_for_sigma_matches_quadrature():
    table = simulate_table()
    priors = FLAT | {"ar": "constant(0.6)", "sigma_Intercept": "constant(0)", "sigma_x": "normal(0, 0.5)"}
    fit, grid = (
        ogive.fit("y ~ x + ar(t, gr=id); sigma ~ x", table, priors=priors, seed=1),
        np.linspace(-1, 1, 101),
    )
    matrix, x = build_ar_matrix([0.6], table.id, table.t), table.x.to_numpy()
    log_likelihood = [compute_log_marginal(table, matrix * np.exp(k * np.add.outer(x, x))) for k in grid]
    assert_matches_grid(fit.draws["sigma_x"], grid, log_likelihood - 2 * grid**2)


def test_both_signs_are_found_where_most_gaps_are_even():
    rng = np.random.default_rng(3)
    table = pd.DataFrame({"id": 0, "t": np.append(np.arange(0, 160, 2), 165), "x": rng.normal(size=81)})
    table["y"] = rng.multivariate_normal(np.zeros(81), build_ar_matrix([0.85], table.id, table.t))
    fit, grid = (
        ogive.fit("y ~ x + ar(t)", table, priors=FLAT | {"sigma": "constant(1)"}, seed=1),
        np.linspace(-0.99, 0.99, 199),
    )
    log_density = np.array(
        [compute_log_marginal(table, build_ar_matrix([x], table.id, table.t)) for x in grid]
    )
    assert 0.1 < np.mean(fit.draws["ar[1]"] > 0) < 0.9
    assert_matches_grid(fit.draws["ar[1]"], grid, log_density)


def test_the_evidence_is_the_dense_normal_density():
    table = simulate_table()
    priors = {
        "Intercept": "normal(0, 2)",
        "x": "normal(0, 1)",
        "sigma": "constant(1.2)",
        "ar": "constant(0.5)",
    }
    evidence = ogive.fit("y ~ x + ar(t, gr=id)", table, priors=priors, seed=1).evidence()
    matrix = 1.44 * build_ar_matrix([0.5], table.id, table.t) + 4 + np.outer(table.x, table.x)
    expected = stats.multivariate_normal(cov=matrix).logpdf(table.y)
    assert evidence.log == pytest.approx(expected, abs=Z_TOLERANCE * evidence.se + 1e-6)


@pytest.mark.parametrize("is_latent", [False, True])
def test_forecasts_are_the_joint_normal_conditional(is_latent):
    table = simulate_table()
    new = pd.DataFrame({"id": [0, 0, 0, 99, 99], "t": [9, 8, -2, 0, 1], "x": [1, 0, 0, 0, 1]})
    priors = {"Intercept": "normal(0, 2)", "x": "normal(0, 1)", "ar": "constant(0.8)", "sigma": "constant(1)"}
    priors |= {"sd": "constant(1)"} if is_latent else {}
    fit = ogive.fit(f"y ~ x + ar(t, gr=id, latent={is_latent})", table, priors=priors, seed=1)
    both, count = pd.concat([table, new]), len(table)
    matrix = (
        build_ar_matrix([0.8], both.id, both.t) + 4 + np.outer(both.x, both.x) + is_latent * np.eye(len(both))
    )
    mean, covariance = condition_normal(matrix, table.y, range(count), range(count, len(both)))
    draws = fit.predict_draws(new, "outcome")
    for contrast in [*np.eye(5), [1, -1, 0, 0, 0], [0, 0, 0, 1, -1]]:
        expected = stats.norm(contrast @ mean, np.sqrt(contrast @ covariance @ contrast))
        assert_distributed((draws @ contrast).reshape(4, -1), expected.cdf)
    predictions = fit.predict(new)
    np.testing.assert_allclose(predictions["mean"], mean, atol=0.1)
    np.testing.assert_allclose(predictions["outcome_sd"], np.sqrt(covariance.diagonal()), rtol=0.05)


def test_left_out_rows_are_conditional_on_the_rest_of_their_series():
    table = simulate_table()
    priors = {"Intercept": "normal(0, 2)", "x": "normal(0, 1)", "ar": "constant(0.6)", "sigma": "constant(1)"}
    fit = ogive.fit("y ~ x + ar(t, gr=id)", table, priors=priors, seed=1)
    matrix = build_ar_matrix([0.6], table.id, table.t) + 4 + np.outer(table.x, table.x)
    precision = np.linalg.inv(matrix)
    sds = precision.diagonal() ** -0.5
    scores = precision @ table.y * sds
    np.testing.assert_allclose(fit.residuals(), scores, atol=0.05)
    assert fit.loo().elpd == pytest.approx((stats.norm.logpdf(scores) - np.log(sds)).sum(), abs=0.2)
    expected = 0
    for rows in table.groupby("id").indices.values():
        others = np.setdiff1d(range(len(table)), rows)
        mean, covariance = condition_normal(matrix, table.y.iloc[others], others, rows)
        expected += stats.norm(mean, np.sqrt(covariance.diagonal())).logpdf(table.y.iloc[rows]).sum()
    assert fit.cross_validate(by="id").elpd == pytest.approx(expected, abs=0.5)


@pytest.mark.parametrize(
    ("convert", "step"),
    [
        (lambda t: 8 + 2 * t, "2 units"),
        (lambda t: (1949 + t / 12).round(3), "0.083"),
        (lambda t: [f"{2020 + k // 12}-{k % 12 + 1:02}-01" for k in t + 7], "1 month"),
        (lambda t: pd.Timestamp("2020-01-01") + pd.to_timedelta(7 * t, "D"), "7 days"),
        (lambda t: [f"visit {k + 5}" for k in t], "1 level"),
    ],
)
def test_times_in_any_unit_and_order_give_one_posterior(convert, step):
    table = simulate_table()
    expected = ogive.fit("y ~ x + ar(t, gr=id)", table, seed=1)
    fit = ogive.fit("y ~ x + ar(t, gr=id)", table.assign(t=convert(table.t)).sort_values("y"), seed=2)
    assert_same_posterior(fit.draws["ar[1]"], expected.draws["ar[1]"])
    assert f"in steps of {step}" in " ".join(repr(fit).split())


@pytest.mark.parametrize(
    ("convert", "step"),
    [
        (lambda t: 202001 + (t + 7) // 12 * 100 + (t + 7) % 12, "1 month"),
        (lambda t: np.where(t < 3, 20241229 + t, 20250098 + t), "1 day"),
        (lambda t: pd.to_timedelta(6 * t, "h"), "6 hours"),
        (lambda t: pd.Timestamp("2020-01-01") + pd.to_timedelta(250 * t, "ms"), "0.25 seconds"),
        (lambda t: pd.date_range("2020-10-24 22:00", periods=8, freq="h", tz="Europe/London")[t], "1 hour"),
        (lambda t: pd.date_range("2020-03-28 22:00", periods=8, freq="h", tz="Europe/London")[t], "1 hour"),
        (lambda t: pd.date_range("2020-03-26 09:00", periods=8, freq="D", tz="Europe/London")[t], "1 day"),
    ],
)
def test_calendar_and_clock_times_keep_their_gaps(convert, step):
    table = simulate_table()
    fit = ogive.fit("y ~ x + ar(t, gr=id)", table.assign(t=convert(table.t)), draws=400, seed=1)
    [block] = fit._result.build_blocks().collect(lambda block: block)
    assert block.series.times == pytest.approx(table.t, abs=1e-4)
    assert f"in steps of {step}" in " ".join(repr(fit).split())


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ ar(t)", {}, r"time is repeated.*ar\(t, gr=id\)"),
        ("y ~ ar(I(t > 3), gr=id)", {}, "time is repeated.*within one 'id'"),
        ("y ~ ar(t, gr=id)", {"frequency_weights": "w"}, "each of the repeats"),
        ("y ~ ar(t, gr=x)", {}, "two or more times"),
        ("y ~ ar(x, p=2)", {}, "irregular"),
        ("y ~ ar(word, gr=id)", {}, "order is unknown"),
        ("y ~ ar(date, gr=id)", {}, r"days\(date\) for dates"),
        ("y ~ ar(quarter, gr=id)", {}, r"4 \* floor\(quarter / 10\) \+ quarter % 10"),
        ("y ~ (1 | id) + unstr(t, gr=id)", {}, "Remove that group term"),
        ("y ~ ar(t, gr=id, p=0)", {}, "p must be"),
        ("y ~ ar(t, group=id)", {}, "Write it like"),
        ("y ~ x:ar(t)", {}, "term of its own"),
        ("y ~ ar(t, gr=id) + unstr(t, gr=id)", {}, "only one"),
        ("y ~ unstr(x, gr=id)", {}, "the limit is 20"),
        ("w ~ unstr(t, gr=id)", {"family": "poisson"}, r"\(0 \+ C\(t\) \| id\)"),
        ("y ~ x + ar(t, gr=id)", {"clusters": "id"}, "sampling design"),
        ("y ~ x + ar(t, gr=id)", {"priors": {"slopes": "horseshoe()"}}, "latent=True"),
        ("y ~ x + ar(t, gr=id)", {"priors": {"ar": "uniform(0, 2)"}}, "between -1 and 1"),
    ],
)
def test_bad_input_names_its_cause(formula, options, message):
    table = simulate_table()
    table = table.assign(w=1 + table.t % 2, word=np.array(["low", "mid", "high", *"abcde"])[table.t])
    table["quarter"] = 20241 + table.t // 4 * 10 + table.t % 4
    table["date"] = [f"{10 + 2 * k}/01/2020" for k in table.t]
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.fit(formula, table, **options)


@pytest.mark.parametrize("term", ["ar(date, gr=id)", "unstr(visit, gr=id)", "ar(date, gr=id, latent=True)"])
def test_a_series_with_text_times_and_no_predictors_is_explained(term):
    table = simulate_table(series_count=20, length=3)
    table = table.assign(date=[f"2020-0{k + 1}-01" for k in table.t], visit=[f"v{k}" for k in table.t])
    assert "The mean of y is" in str(ogive.fit(f"y ~ {term}", table, draws=200, seed=1).explain())


@pytest.mark.parametrize("term", ["ar(t, gr=id)", "unstr(t, gr=id)", "ar(t, gr=id, latent=True)"])
def test_a_saved_fit_predicts_as_the_original(term, tmp_path):
    table = simulate_table(series_count=30, length=3)
    fit, new = ogive.fit(f"y ~ x + {term}", table, draws=200, seed=1), {"id": [0, 77], "t": 2, "x": 0}
    fit.save(path := tmp_path / "fit.ogive")
    for restored in ogive.load(path, table), pickle.loads(pickle.dumps(fit)):
        pd.testing.assert_frame_equal(restored.predict(new), fit.predict(new))
    loaded = ogive.load(path)
    assert repr(loaded) == repr(fit)
    pd.testing.assert_frame_equal(loaded.predict(new, groups=False), fit.predict(new, groups=False))
    if "latent" not in term:
        with pytest.raises(ogive.OgiveError, match="saved fit does not hold"):
            loaded.predict(new)


@pytest.mark.parametrize(
    ("term", "values"),
    [
        ("ar(t, gr=id)", {"sigma": 1, "ar[1]": 0.8}),
        ("unstr(t, gr=id)", {"sigma[0]": 1, "sigma[1]": 1, "cor(0, 1 | t)": 0.8}),
    ],
)
def test_a_simulated_study_has_correlated_residuals(term, values):
    design = {"id": np.repeat(range(10), 2), "t": [0, 1] * 10}
    options = {"parameters": {"Intercept": 0, "t": 0} | values, "hypothesis": "t > 0", "replications": 4}
    table = ogive.simulate_power(f"y ~ t + {term}", design, rows=800, seed=1, **options)
    assert table["groups"].iloc[0] == 400
    assert table["mean_interval_width"].iloc[0] == pytest.approx(3.92 * np.sqrt(0.4 / 400), rel=0.1)
    options["parameters"][list(values)[-1]] = 1
    with pytest.raises(ogive.OgiveError, match=r"stationary|covariance matrix"):
        ogive.simulate_power(f"y ~ t + {term}", design, **options)


@pytest.mark.parametrize("name", ["x", "y"])
def test_each_draw_from_a_list_of_tables_continues_its_own_table(name):
    table = simulate_table(correlation=0.8)
    last = table.loc[[table.t.idxmax()]]
    tables = [
        table.assign(**{name: table[name] + shift * (table.index == last.index[0])}) for shift in (-3, 3)
    ]
    fit = ogive.fit("y ~ x + ar(t, gr=id)", tables, draws=400, seed=1)
    forecasts, draws = fit.predict_draws(last.assign(t=last.t + 1), "mean")[:, 0].reshape(4, -1), fit.draws
    curve = draws["Intercept"] + draws["x"] * last.x.item()
    is_match = []
    for row in (each.loc[last.index[0]] for each in tables):
        residuals = row.y - draws["Intercept"] - draws["x"] * row.x
        is_match.append(np.isclose(forecasts, curve + draws["ar[1]"] * residuals))
    assert np.array_equal(is_match[1], np.tile(assign_tables(2, 100), (4, 1)) == 1)
    assert np.array_equal(is_match[0], ~is_match[1])
    with pytest.raises(ogive.OgiveError, match="same series and times in every table"):
        ogive.fit("y ~ x + ar(t, gr=id)", [table, table.assign(t=table.t + 1)])


def test_a_refit_without_whole_series_keeps_the_levels_of_a_latent_term():
    table = simulate_table()
    result = ogive.fit("y ~ (1 | id) + ar(t, gr=id, latent=True)", table, draws=400, seed=1)._result
    [block] = result.build_blocks().collect(lambda block: block)
    _, coded = relearn_design(result, block, 1.0 * (table.id > 1).to_numpy())
    assert np.array_equal(coded.groups[1][0].codes, block.groups[1][0].codes)


def test_results_for_a_typical_group_use_the_sd_of_each_visit():
    table = simulate_table(series_count=30, length=2)
    table = table.assign(y=table.y * (1 + 4 * table.t), site=table.id % 5)
    fit = ogive.fit("y ~ (1 | site) + unstr(t, gr=id)", table, draws=400, seed=1)
    between, *within = (fit.draws[name] ** 2 for name in ("sd(Intercept | site)", "sigma[0]", "sigma[1]"))
    assert fit.icc()["mean"].item() == pytest.approx(np.mean(between / (between + np.mean(within, axis=0))))
    sds = fit.predict_draws({"t": [0, 1]}, "sigma", groups=False)
    assert np.allclose(sds.T**2, np.reshape(within, (2, -1)))


def test_check_names_a_column_of_numbered_months_as_ar_reads_it():
    table = simulate_table(series_count=1, length=100, correlation=0.8)
    table = table.assign(date=200001 + table.t // 12 * 100 + table.t % 12).drop(columns=["t", "id"])
    assert "add ar(date)" in ogive.fit("y ~ x", table, draws=400, seed=1).check().verdict


def test_the_times_of_a_latent_series_are_not_pooled_as_studies():
    table = simulate_table()
    fit = ogive.fit("I(y > 1) ~ x + ar(t, gr=id)", table, draws=400, seed=1)
    with pytest.raises(ogive.OgiveError, match="for a meta-analysis"):
        fit.pooled()
