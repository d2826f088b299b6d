"""gr(cov=) and car(), from the fit to what follows it, against dense calculations."""

import pickle

import numpy as np
import pandas as pd
import pytest
from relatives import (
    build_matrix,
)
from scipy import special, stats
from support import Z_TOLERANCE, compute_ess

import ogive
from ogive import OgiveError
from ogive.cli.process import run_command
from ogive.inference.diagonalised import diagonalise_problem
from ogive.inference.imputation.intercepts import list_absorbing_terms
from ogive.inference.planning import Problem
from ogive.model.likelihood import Likelihood
from ogive.model.rows import Rows

KNOWN, SPATIAL = "y ~ x + (1 | gr(g, cov=A))", "y ~ x + car(A, gr=g)"
PRIORS = {"Intercept": "flat()", "slopes": "flat()", "sigma": "exponential(1)", "sd": "exponential(1)"}


def simulate_table(covariance, row_count):
    """The last two labels have no rows."""
    rng = np.random.default_rng(1)
    codes, x = np.arange(row_count) % (len(covariance) - 2), rng.normal(size=row_count)
    effects = rng.multivariate_normal(np.zeros(len(covariance)), covariance / np.diag(covariance).mean())
    y = x + effects[codes] + 0.5 * rng.normal(size=row_count)
    return pd.DataFrame({"g": covariance.index[codes], "x": x, "y": y})


def assert_mean(draws, expected):
    assert abs(draws.mean() - expected) < Z_TOLERANCE * draws.std() / np.sqrt(compute_ess(draws))


@pytest.fixture(scope="module")
def tree_fit():
    value, covariance = build_matrix("tree")
    table = simulate_table(covariance, 132)
    return ogive.fit(KNOWN, table, matrices={"A": value}, draws=1000, seed=1), table


@pytest.mark.parametrize(
    "kind", ["genomic", "map", *(pytest.param(x, marks=pytest.mark.slow) for x in ("pedigree", "tree"))]
)
def test_posterior_and_the_effect_of_a_label_without_rows_match_quadrature(kind):
    value, covariance = build_matrix(kind, 45 if kind == "genomic" else 24)
    table = simulate_table(covariance, 77)
    codes, design = covariance.index.get_indexer(table.g), np.column_stack([np.ones(77), table.x])
    rhos = (np.arange(10) + 0.5) / 10 if kind == "map" else [1]
    sds, sigmas, parts = np.geomspace(0.1, 3, 24)[:, None, None], np.geomspace(0.25, 0.9, 16)[:, None], []
    for rho in rhos:
        matrix = rho * covariance.to_numpy() + (1 - rho) * np.eye(len(covariance))
        values, vectors = np.linalg.eigh(matrix[np.ix_(codes, codes)])
        weights, columns, y = 1 / (sds**2 * values + sigmas**2), vectors.T @ design, vectors.T @ table.y
        precision = (columns.T * weights[..., None, :]) @ columns
        slopes = np.linalg.solve(precision, ((weights * y) @ columns)[..., None])[..., 0]
        residuals, (sd, sigma) = y - slopes @ columns.T, np.broadcast_arrays(sds[..., 0], sigmas[..., 0])
        log_mass = (np.log(weights) - weights * residuals**2).sum(axis=-1) - np.linalg.slogdet(precision)[1]
        unobserved = slopes[..., 0] + sd**2 * ((weights * residuals) @ (matrix[-1, codes] @ vectors))
        parts.append(
            [
                log_mass / 2 + np.log(sd * sigma) - sd - sigma,
                slopes[..., 1],
                sigma,
                sd,
                rho + 0 * sd,
                unobserved,
            ]
        )
    log_mass, *quantities = np.swapaxes(parts, 0, 1)
    *expected, unobserved = (np.sum(special.softmax(log_mass) * each) for each in quantities)
    formula = SPATIAL if kind == "map" else KNOWN
    fit = ogive.fit(formula, table, matrices={"A": value}, priors=PRIORS, draws=2000, seed=1)
    for draws, mean in zip(list(fit.draws.values())[1:], expected, strict=False):
        assert_mean(draws, mean)
    assert_mean(fit.predict_draws({"x": 0, "g": covariance.index[-1:]}, "mean").reshape(4, -1), unobserved)


@pytest.mark.filterwarnings("ignore:The estimate is unreliable")
@pytest.mark.parametrize(
    "kind", ["tree", *(pytest.param(x, marks=pytest.mark.slow) for x in ("pedigree", "map"))]
)
def test_loo_with_one_row_for_each_label_matches_the_closed_form(kind):
    value, covariance = build_matrix(kind)
    table, formula = simulate_table(covariance, 22), SPATIAL if kind == "map" else KNOWN
    rho = 0.9 if kind == "map" else 1
    priors = {
        "Intercept": "normal(0, 1)",
        "x": "constant(1)",
        "sigma": "constant(0.1)",
        "sd": "constant(0.8)",
    }
    priors |= {"rho": f"constant({rho})"} if kind == "map" else {}
    table.x -= table.x.mean()
    draws = 20_000 if kind == "map" else 4000  # its outliers have the largest Monte Carlo error
    loo = ogive.fit(formula, table, matrices={"A": value}, priors=priors, draws=draws, seed=1).loo(refits=0)
    precision = np.linalg.inv(
        1 + 0.64 * (rho * covariance.iloc[:22, :22] + (1 - rho) * np.eye(22)) + 0.01 * np.eye(22)
    )
    sds = precision.diagonal() ** -0.5
    expected = stats.norm.logpdf(precision @ (table.y - table.x) * sds**2, 0, sds)
    is_reliable = loo.pareto_k < 0.5  # without integration, no row would be
    assert is_reliable.mean() > 0.7
    np.testing.assert_allclose(loo.pointwise[is_reliable], expected[is_reliable], atol=0.1)


def test_icc_and_population_variance_allow_for_the_scale_of_the_matrix(tree_fit):
    fit = tree_fit[0]
    between = 4 * fit.draws["sd(Intercept | g)"] ** 2
    assert fit.icc()["mean"].item() == pytest.approx((between / (between + fit.draws["sigma"] ** 2)).mean())
    assert "phylogenetic signal" in fit.icc().attrs["caption"]
    assert "2.00 times as large" in fit.explain()
    assert "22 of g" in repr(fit) and "A relates 24 labels, with a mean variance of 4.00" in repr(fit)


@pytest.mark.parametrize("kind", ["pedigree", "map"])
def test_saved_fit_keeps_its_matrix(kind, tmp_path):
    value, covariance = build_matrix(kind, 12)
    table, formula = simulate_table(covariance, 100), SPATIAL if kind == "map" else KNOWN
    fit = ogive.fit(formula, table, matrices={"A": value}, draws=400, seed=1)
    fit.save(tmp_path / "fit.ogive")
    rows = {"x": 0, "g": covariance.index}
    for restored in ogive.load(tmp_path / "fit.ogive", table), pickle.loads(pickle.dumps(fit)):
        assert repr(restored) == repr(fit)
        pd.testing.assert_frame_equal(restored.predict(rows), fit.predict(rows))
        assert restored.evidence().log == pytest.approx(fit.evidence().log)
    assert ("heritability" in fit.icc().attrs["caption"]) == (kind == "pedigree")
    assert list(fit.means("g", at={"g": covariance.index[-1:]}).index) == [covariance.index[-1]]


def test_label_outside_the_matrix_is_rejected_in_the_fit_and_in_a_prediction(tree_fit):
    fit, table = tree_fit
    with pytest.raises(OgiveError, match="matrix 'A' lacks 1 label of 'g': 'other'"):
        fit.predict({"x": 0, "g": ["s1", "other"]})
    with pytest.raises(OgiveError, match="matrix 'A' lacks 1 label of 'g': 's3'"):
        ogive.fit(KNOWN, table, matrices={"A": build_matrix("tree")[0].drop(index="s3", columns="s3")})


@pytest.mark.parametrize(
    ("formula", "matrices", "message"),
    [
        (KNOWN, None, "needs a matrix 'A' in matrices="),
        (KNOWN, {"B": 1}, "needs a matrix 'A' .* It has 'B'"),
        ("y ~ x + (1 | g)", {"A": 1}, "does not use the matrix 'A'"),
        (KNOWN, pd.DataFrame(), "matrices must be a dict"),
        (KNOWN, {"A": np.eye(3)}, "The matrix 'A' has no labels"),
        (SPATIAL, {"A": "(a:1,b:1);"}, "The matrix 'A' is a pedigree or a tree"),
    ],
)
def test_invalid_matrices_argument_is_rejected(formula, matrices, message, tree_fit):
    with pytest.raises(OgiveError, match=message):
        ogive.fit(formula, tree_fit[1], matrices=matrices)


@pytest.mark.parametrize(
    ("in_data", "in_matrix"),
    [
        ([1.0, 2.0, 3.0], ["1", "2", "3"]),
        (["01", "02", "03"], [1, 2, 3]),
        (["a b", "c-d", "7e"], ["a_b", "c.d", "X7e"]),
    ],
)
def test_prior_draws_have_the_covariance_of_labels_that_are_spelt_differently(in_data, in_matrix):
    covariance, table = (
        np.array([[1, 0.8, -0.3], [0.8, 2, 0], [-0.3, 0, 1]]),
        {"g": in_data[::-1], "y": [0, 1, 3]},
    )
    priors, matrices = {"sd": "constant(1)"}, {"A": (covariance, in_matrix)}
    fit = ogive.prior_predictive("y ~ (1 | gr(g, cov=A))", table, matrices=matrices, priors=priors, seed=1)
    effects = fit.predict_draws({"g": in_data}, "mean") - fit.draws["Intercept"].reshape(-1, 1)
    np.testing.assert_allclose(np.cov(effects.T), covariance, atol=0.2)


def test_power_rejects_a_size_that_the_matrix_does_not_have(tree_fit):
    parameters = {"Intercept": 0, "x": 1, "sigma": 1, "sd(Intercept | g)": 1}
    with pytest.raises(OgiveError, match="rows= would add or remove groups"):
        ogive.simulate_power(
            KNOWN, tree_fit[1], parameters, "x > 0", rows=50, matrices={"A": build_matrix("tree")[0]}
        )


def test_rotated_rows_have_the_likelihood_and_prior_of_a_dense_matrix():
    covariance, rng = 3 * build_matrix("genomic", 45)[0], np.random.default_rng(0)
    table = simulate_table(covariance, 60).assign(z=rng.normal(size=60), w=rng.integers(1, 4, 60))
    table.loc[[0, 30], "z"] = 0
    formula = "y ~ s(x) + offset(z) + (0 + z | gr(g, cov=A))"
    options = {"matrices": {"A": covariance}, "frequency_weights": "w", "draws": 40}
    result = ogive.prior_predictive(formula, table, "gaussian", **options)._result
    model, summary = result.rebuild_model(blocks := result.build_blocks())
    rotated = diagonalise_problem(Problem(model, blocks, summary, rng))
    basis = rotated.model.design.matrices["A"].basis
    np.testing.assert_allclose(3.03 * basis @ basis.T, covariance, atol=1e-9)
    points, effects = (
        rng.normal(size=(3, model.prior.size + 1)),
        rng.normal(size=(3, model.layout.effect_count)),
    )
    original = Likelihood.from_rows(model.family, Rows.from_block(blocks.partition, model))
    expected = original.evaluate_points(points, 0, np.hstack([effects[:, :45] @ basis.T, effects[:, 45:]]))
    np.testing.assert_allclose(rotated.likelihood.evaluate_points(points, 0, effects).value, expected.value)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
def test_spatial_share_of_a_category_is_described_as_that_of_its_own_part():
    adjacency, covariance = build_matrix("map")
    table = {"g": np.repeat(covariance.index, 5), "y": np.random.default_rng(0).choice(list("abc"), 120)}
    fit = ogive.fit("y ~ car(A, gr=g)", table, "categorical", matrices={"A": adjacency}, draws=400, seed=1)
    assert fit.explain().count("that level's own part") == 2


def test_phylogenetic_meta_analysis_scales_tau_by_the_matrix(tree_fit):
    table, matrices = tree_fit[1].assign(error=1.0), {"A": build_matrix("tree")[0]}
    fit = ogive.fit("y | se(error) ~ (1 | gr(g, cov=A))", table, matrices=matrices, draws=400, seed=1)
    tau = fit.heterogeneity()["mean"].iloc[0]
    assert tau == pytest.approx(2 * fit.draws["sd(Intercept | g)"].mean())
    assert "pooled" in fit.explain()


def test_command_reads_a_matrix_file_and_does_not_overwrite_it(tree_fit, tmp_path, capsys):
    tree_fit[1].to_csv(table := tmp_path / "table.csv", index=False)
    build_matrix("tree")[0].round(3).to_csv(matrix := tmp_path / "matrix")
    arguments = ["fit", str(table), KNOWN, "--matrix", f"A={matrix}", "--draws", "400", "--seed", "1"]
    assert not run_command(arguments)
    assert "A relates 24 labels" in capsys.readouterr().out
    assert run_command([*arguments, "--save", str(matrix)])
    assert matrix.read_text().startswith(",s0,s1")


def test_imputation_does_not_move_correlated_intercepts_one_at_a_time(tree_fit):
    result = tree_fit[0]._result
    model, summary = result.rebuild_model(blocks := result.build_blocks())
    mode = Problem(model, blocks, summary, np.random.default_rng(0)).search.modes[0]
    assert list_absorbing_terms(mode.target, mode.centre) == []
