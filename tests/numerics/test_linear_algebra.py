import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from relatives import build_grid, simulate_pedigree, tabulate_relationships
from scipy import sparse

from ogive.numerics.moments import Moments
from ogive.numerics.newton import (
    FINITE_DIFFERENCE_STEP,
    QuadraticExpansion,
    build_difference_points,
    expand_by_finite_differences,
    maximize_by_newton,
)
from ogive.numerics.ordering import order_by_minimum_degree, order_by_pruning
from ogive.numerics.quantiles import compute_row_quantiles
from ogive.numerics.sparse import CholeskyFactors, SparsityPattern, Summands
from ogive.numerics.threads import map_parallel, split_range

seeds = st.integers(0, 10**6)


@given(seeds, st.integers(0, 40))
def test_moments_of_parts_merge_into_those_of_the_whole(seed, cut):
    rng = np.random.default_rng(seed)
    columns, weight = (
        rng.normal(size=(3, 40)) * [[1e-9], [1], [1e9]] + [[0], [1e6], [0]],
        rng.integers(1, 5, 40),
    )
    parts = [
        Moments.from_columns([columns[:, rows]], weight[rows].astype(float))
        for rows in (slice(cut), slice(cut, None))
    ]
    merged, repeated = Moments.from_parts(parts), np.repeat(columns, weight, axis=1)
    scale = np.outer(repeated.std(axis=1), repeated.std(axis=1))
    np.testing.assert_allclose(merged.mean, repeated.mean(axis=1), rtol=1e-9)
    np.testing.assert_allclose(
        merged.root.T @ merged.root / (merged.count - 1) / scale, np.cov(repeated) / scale, atol=1e-8
    )


@given(seeds, st.integers(0, 40), st.integers(1, 9))
def test_sparse_factors_equal_dense_ones(seed, size, dense):
    rng = np.random.default_rng(seed)
    linked = np.tril(rng.random((size, size)) < 0.2)
    pattern, total = SparsityPattern.from_entries(*np.nonzero(linked), size, dense, np.inf), size + dense
    lower = np.tril(rng.normal(size=(total, total)))
    lower[:size, :size] *= linked
    matrix = lower + lower.T + 60 * np.eye(total)
    entries, vectors = np.arange(len(pattern.rows)), rng.normal(size=(2, total))
    summands = Summands(entries, 0 * entries, matrix[pattern.rows, pattern.columns])
    factors = CholeskyFactors.from_weights(pattern, summands, np.array([[1.0], [4.0]]))
    assert factors.log_determinant[0] == pytest.approx(np.linalg.slogdet(matrix)[1] / 2)
    solved = factors.solve_triangular(factors.solve_triangular(vectors), transposed=True)
    np.testing.assert_allclose(solved.T, np.linalg.solve(matrix, vectors.T) / [1, 4], atol=1e-12)


@pytest.mark.parametrize("allowance", [np.inf, -np.inf])
@pytest.mark.parametrize("diagonal", [9, -9])
def test_a_factor_is_differentiated_even_if_incomplete_or_indefinite(allowance, diagonal):
    rng = np.random.default_rng(1)
    pattern = SparsityPattern.from_entries(*np.nonzero(np.tril(rng.random((10, 10)) < 0.3)), 10, 2, allowance)
    entries, (a, b, c, d) = np.arange(len(pattern.rows)), rng.normal(size=(4, 1, 12))
    summands = Summands(entries, entries, np.where(pattern.rows == pattern.columns, diagonal, 1.0))
    weights = build_difference_points(rng.uniform(0.5, 1, len(entries)))
    factors = CholeskyFactors.from_weights(pattern, summands, weights)
    values = factors.values.transpose(0, 2, 1).reshape(-1, len(entries))[: len(weights)]
    objective = values @ (a.T @ b + c.T @ d)[pattern.rows, pattern.columns] + factors.log_determinant
    actual = CholeskyFactors.from_weights(pattern, summands, weights[:1]).pull_back(a, b, c, d)[0]
    np.testing.assert_allclose(actual, (objective[1:] - objective[0]) / FINITE_DIFFERENCE_STEP, atol=1e-4)


def test_fill_in_beyond_the_operation_limit_is_omitted():
    rows, columns = np.arange(1, 200), np.zeros(199, int)
    assert len(SparsityPattern.from_entries(rows, columns, 200, 0, np.inf).rows) == 200 * 201 / 2
    assert len(SparsityPattern.from_entries(rows, columns, 200, 0, 0).rows) == 399


def build_pattern(entries, positions, operation_limit):
    low, high = np.sort(positions[np.array(entries)], axis=0)
    return SparsityPattern.from_entries(high, low, len(positions), 0, operation_limit)


def test_minimum_degree_reduces_the_fill_in_of_a_grid_with_a_hub():
    links = np.array(np.pad(build_grid(30, 30), (1, 0), constant_values=1).nonzero())
    positions = order_by_minimum_degree(links, 901)
    assert sorted(positions) == list(range(901)) and positions[0] == 900
    banded, ordered = (build_pattern(links, x, np.inf) for x in (np.arange(901)[::-1], positions))
    assert ordered.operation_count < banded.operation_count / 3


@given(seeds)
def test_a_pruned_pedigree_has_an_exact_factor_without_fill_in(seed):
    matrix = tabulate_relationships(simulate_pedigree(40, np.random.default_rng(seed))).to_numpy()
    precision = sparse.coo_array(np.linalg.inv(matrix).round(12))
    positions, links = order_by_pruning(precision.tocsr())
    pattern, order = (
        build_pattern(np.hstack([precision.coords, links]), positions, -np.inf),
        np.argsort(positions),
    )
    entries = np.arange(len(pattern.rows))
    summands = Summands(
        entries, 0 * entries, precision.toarray()[order[pattern.rows], order[pattern.columns]]
    )
    root = CholeskyFactors.from_weights(pattern, summands, np.ones((40, 1))).solve_triangular(np.eye(40))
    np.testing.assert_allclose(root @ root.T, matrix[np.ix_(order, order)], atol=1e-8)
    assert links.shape[1] <= 80


def test_a_grid_cannot_be_pruned():
    assert order_by_pruning(sparse.csr_array(5 * np.eye(36) - build_grid(6, 6))) is None


def test_newton_recovers_from_an_overflowing_step():
    def expand(x):
        return QuadraticExpansion(1000 * x[0] - np.exp(x[0]), 1000 - np.exp(x), np.exp(x)[None])

    with np.errstate(all="ignore"):
        assert maximize_by_newton(expand, np.array([-3.0]), 1e-12).target == pytest.approx(np.log(1000))


def test_differences_recover_a_quadratic():
    precision, point = np.array([[2, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 4]]), np.array([1.0, -2, 0.5])
    actual = expand_by_finite_differences(
        lambda x: -0.5 * ((x @ precision) * x).sum(axis=1), point, np.array([0.1, 0.01, 1])
    )
    np.testing.assert_allclose(actual.precision, precision, atol=1e-9)
    np.testing.assert_allclose(actual.gradient, -precision @ point)


@given(seeds, st.integers(1, 50), st.floats(0, 1))
def test_row_quantiles_are_numpys(seed, count, probability):
    draws = np.random.default_rng(seed).normal(size=(3, count))
    np.testing.assert_allclose(
        compute_row_quantiles(draws, np.array([probability])),
        np.quantile(draws, [probability], axis=1),
        atol=1e-12,
    )


@given(st.integers(0, 500), st.integers(1, 60))
def test_slices_cover_every_item_once(count, size):
    parts = [range(count)[span] for span in split_range(count, size)]
    assert [item for part in parts for item in part] == list(range(count))
    assert max(map(len, parts)) <= size


def test_an_error_in_one_task_stops_the_rest():
    started = []

    def task(number):
        started.append(number)
        return 1 / (number - 3)

    with pytest.raises(ZeroDivisionError):
        map_parallel(task, range(10**6))
    assert len(started) < 10**6
