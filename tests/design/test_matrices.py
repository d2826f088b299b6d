"""Reading `matrices=`, and the sparse precision that each form gives."""

import numpy as np
import pandas as pd
import pytest
from relatives import (
    build_grid,
    build_matrix,
    compute_spatial_covariance,
    simulate_genomic_matrix,
    simulate_pedigree,
    simulate_tree,
    tabulate_relationships,
)
from scipy import linalg, sparse

from ogive import OgiveError
from ogive.design.matrices import restore_matrices, serialise_matrices
from ogive.structures.car import Adjacency, Bym2
from ogive.structures.conditional import compute_conditionals
from ogive.structures.known import KnownCovariance, Relatedness
from ogive.tables.matrices import read_relation

LABELS = ["1", "b c", "d-e", "4x"]
VALUES = np.array([[2, 0.5, 0.25, 0], [0.5, 3, 0.1, 0.7], [0.25, 0.1, 4, 0], [0, 0.7, 0, 5]])
FRAME = pd.DataFrame(VALUES, LABELS, LABELS)


def compute_covariance(structure, values=()):
    weights, half_log_determinant = structure.compute_weights(np.array([values]))
    precision = structure.precision.to_sparse(weights[0]).toarray()
    assert half_log_determinant[0] == pytest.approx(np.linalg.slogdet(precision)[1] / 2, abs=1e-6)
    labels = list(structure.labels)
    return pd.DataFrame(np.linalg.inv(precision)[: len(labels), : len(labels)], labels, labels)


def build_known(value):
    return KnownCovariance.from_relatedness(Relatedness.from_relation(read_relation(value)))


def assert_covariance(value, expected, tolerance=1e-9):
    structure = build_known(value)
    expected = expected.loc[list(structure.labels), list(structure.labels)]
    np.testing.assert_allclose(compute_covariance(structure), expected, atol=tolerance, rtol=0)
    np.testing.assert_allclose(structure.relatedness.diagonal, np.diag(expected), atol=tolerance, rtol=0)
    return structure.relatedness


@pytest.mark.parametrize(
    "value",
    [
        FRAME.iloc[[2, 0, 3, 1]],
        FRAME.rename(index={"1": 1.0}),
        FRAME.reset_index(),
        FRAME.reset_index(drop=True),
        FRAME.set_axis(range(4), axis=1),
        FRAME.set_axis(["X1", "b.c", "d.e", "X4x"], axis=1).iloc[::-1],
        FRAME.reset_index().to_dict("list"),
        (VALUES, LABELS),
        (sparse.coo_matrix(VALUES), pd.Index(LABELS)),
        pd.DataFrame.sparse.from_spmatrix(sparse.csr_array(VALUES), LABELS, LABELS).iloc[:, ::-1],
    ],
)
def test_matrix_in_memory_is_matched_by_its_labels(value):
    assert_covariance(value, FRAME)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"index": False},
        {"index_label": "species", "encoding": "utf-8-sig"},
        {"index_label": False, "sep": " ", "quoting": 2},
        {"sep": ";", "decimal": ","},
        {"sep": "\t", "encoding": "utf-16"},
        {"header": ["V1", "V2", "V3", "V4"], "compression": "gzip"},
    ],
)
def test_text_file_is_read(options, tmp_path):
    FRAME.to_csv(tmp_path / "a.csv", **options)
    assert_covariance(tmp_path / "a.csv", FRAME)


@pytest.mark.parametrize("labels", [LABELS, [11, 12, 13, 14]])
def test_workbook_and_parquet_are_read(labels, tmp_path):
    frame, expected = (pd.DataFrame(VALUES, x, x) for x in (labels, list(map(str, labels))))
    frame.to_excel(tmp_path / "a.xlsx")
    expected.to_parquet(tmp_path / "a.parquet")
    for name in "a.xlsx", "a.parquet":
        assert_covariance(tmp_path / name, expected)


@pytest.mark.parametrize("seed", range(3))
def test_pedigree_is_sparse_as_a_table_or_as_a_shuffled_and_rounded_matrix(seed):
    pedigree = simulate_pedigree(70, np.random.default_rng(seed))
    expected = tabulate_relationships(pedigree)
    shuffled = expected.sample(frac=1, random_state=seed)
    forms = (
        pedigree.iloc[::-1].fillna("0"),
        shuffled,
        shuffled.round(3),
        (sparse.csr_array(expected), expected.index),
    )
    for value in forms:
        relatedness = assert_covariance(value, expected)
        assert relatedness.is_pedigree and relatedness.inverse.nnz < 7 * 70
    assert assert_covariance(shuffled / 2, expected / 2).is_pedigree


def test_parents_without_a_row_are_founders(tmp_path):
    (tmp_path / "p.csv").write_text("Animal,Dam,Sire,sex\n3,1,2,F\n4,3,2,M\n5,NA,4,F\n")
    structure = build_known(tmp_path / "p.csv")
    assert dict(zip(structure.labels, structure.relatedness.diagonal, strict=True)) == {
        "3": 1,
        "4": 1.25,
        "5": 1,
        "1": 1,
        "2": 1,
    }


@pytest.mark.parametrize("seed", range(3))
def test_tree_is_sparse_as_newick_or_as_a_rounded_matrix(seed):
    newick, expected = simulate_tree(60, np.random.default_rng(seed), is_ultrametric=seed % 2)
    noise = np.random.default_rng(seed).normal(0, 1e-15, expected.shape)
    for value, tolerance in (newick, 1e-9), (expected + noise, 1e-9), (expected.round(2), 0.008):
        assert assert_covariance(value, expected, tolerance).inverse.nnz < 6 * 60


def test_newick_accepts_quotes_comments_support_values_and_zero_branches():
    labels = ["a, 'b'", "c_d", "e"]
    expected = pd.DataFrame([[3, 2, 0], [2, 2, 0], [0, 0, 0.1]], labels, labels)
    assert_covariance("((('a, ''b''':1, c_d:0)95:0):[&x=1]2 [note],e:1e-1)root;", expected)


def test_small_matrix_that_is_nearly_a_tree_is_used_as_given():
    frame = pd.DataFrame([[1, 0.8, 0.3], [0.8, 1, 0.31], [0.3, 0.31, 1]], list("abc"), list("abc"))
    assert_covariance(frame, frame)


@pytest.mark.parametrize("decimals", [2, 15])
def test_one_large_round_variance_does_not_hide_the_other_covariances(decimals):
    matrix = (0.2 * simulate_genomic_matrix(50, np.random.default_rng(0)) + 0.1 * np.eye(50)).round(decimals)
    matrix.iloc[0, 0] = 123
    assert_covariance(matrix, matrix)


def test_small_covariances_beside_round_numbers_are_used_as_given():
    values = 1.25 * np.eye(50) + 0.002 * (simulate_genomic_matrix(50, np.random.default_rng(0)) + 1)
    matrix = values.mask(np.eye(50, dtype=bool), 1.25)
    assert_covariance(matrix, matrix)


@pytest.mark.parametrize(
    "columns",
    [
        {"id": ["001", "100000", "003", "004"], "sire": ["000", "0", 1.0, "1"]},
        {"Unnamed: 0": [100000, 1, 4, 3], "calf": ["001", "100000", "003", "004"]},
        {"id": [7, 8, 9, 10], "animal": ["001", "100000", "003", "004"]},
    ],
)
def test_parents_match_the_column_of_individuals_despite_their_format(columns):
    parents = {"sire": [None, None, "001", "001"], "dam": ["00", None, "1e+05", "100000"]}
    pedigree = read_relation(pd.DataFrame(parents | columns))
    assert pedigree.labels == ("001", "100000", "003", "004")
    assert pedigree.parents.tolist() == [[-1, -1], [-1, -1], [0, 1], [0, 1]]


@pytest.mark.parametrize("kind", ["pedigree", "tree"])
def test_inverse_of_a_covariance_is_rejected(kind):
    covariance = build_matrix(kind)[1]
    with pytest.raises(OgiveError, match=f"inverse of the matrix of a {kind}"):
        build_known((np.linalg.inv(covariance), covariance.index))


def test_covariance_of_proportions_is_not_taken_for_an_inverse():
    shares = np.arange(1, 13) / 100
    matrix = pd.DataFrame(np.diag(shares) - np.outer(shares, shares)).rename(index=str, columns=str)
    assert_covariance(matrix, matrix)


def test_pairs_without_a_header_are_rejected(tmp_path):
    (path := tmp_path / "pairs.csv").write_text("1,2\n1,3\n2,3\n3,4\n")
    for value in path, pd.read_csv(path):
        with pytest.raises(OgiveError, match="may be a pair of neighbours"):
            read_relation(value)
    assert read_relation(pd.read_csv(path, header=None)).values.nnz == 8


def test_neighbour_zero_marks_an_island_only_in_the_format_of_spdep():
    assert read_relation([(1, 2), (2, 1), (3, 0), (4, 0)]).labels == ("1", "2", "3", "4")
    for pairs in [(1, 0), (2, 0)], [(1, 0), (2, 1)], [(0, 1), (1, 0), (2, 0)], [(1, 2), (2, 1), (1, 0)]:
        assert "0" in read_relation(pairs).labels


def test_distances_are_rejected_as_weights_but_their_reciprocals_are_not():
    points = np.random.default_rng(0).random((30, 2))
    distances = np.linalg.norm(points[:, None] - points, axis=2)
    with pytest.raises(OgiveError, match="appears to hold distances"):
        Adjacency.from_relation(read_relation((distances, range(30))))
    reciprocals = (1 - np.eye(30)) / (distances + np.eye(30))
    assert Adjacency.from_relation(read_relation((reciprocals, range(30)))).weights.nnz == 30 * 29
    with pytest.raises(OgiveError, match="1,001 neighbours on average"):
        Adjacency.from_relation(read_relation((1 - np.eye(1002), range(1002))))


@pytest.mark.parametrize(("name", "value"), [("matrix_0", np.nan), ("variances_0", -1), ("matrix_1", -1)])
def test_damaged_saved_matrix_is_rejected(name, value):
    adjacency = Adjacency.from_relation(read_relation([(1, 2), (2, 3)]))
    fields, arrays = serialise_matrices({"A": build_known(FRAME).relatedness, "W": adjacency})
    arrays[name].flat[-1] = value
    with pytest.raises(ValueError, match="non-finite entry"):
        restore_matrices(fields, lambda key, _: arrays[key])


def test_other_matrices_are_inverted_by_component():
    rng, lags = np.random.default_rng(0), abs(np.subtract.outer(range(30), range(30)))
    blocks = [simulate_genomic_matrix(12, rng), 0.6**lags, simulate_tree(20, rng)[1], [[2]]]
    labels = list(map(str, range(63)))
    expected = pd.DataFrame(linalg.block_diag(*blocks), labels, labels)
    relatedness = assert_covariance(expected.sample(frac=1, random_state=0), expected)
    assert relatedness.inverse.nnz < 12**2 + 3 * 30 + 6 * 20


@pytest.mark.parametrize("rho", [0.01, 0.6, 0.999])
def test_bym2_has_the_scaled_pseudo_inverse_of_each_component(rho):
    star = np.zeros((9, 9))
    star[0, 1:] = star[1:, 0] = range(1, 9)
    order = np.random.default_rng(0).permutation(54)
    weights = linalg.block_diag(build_grid(6, 7), [[0]], star, build_grid(1, 2))[np.ix_(order, order)]
    structure = Bym2.from_adjacency(
        Adjacency.from_relation(read_relation(pd.DataFrame(weights))), "car(area)"
    )
    expected = rho * compute_spatial_covariance(weights) + (1 - rho) * np.eye(54)
    np.testing.assert_allclose(compute_covariance(structure, [rho]), expected, atol=2e-6, rtol=0)


def test_pairs_count_once_in_both_directions(tmp_path):
    (tmp_path / "w.csv").write_text('"","from","to"\n1,a,b\n2,b,a\n3,b,c\n4,d,NA\n')
    for value in tmp_path / "w.csv", [("a", "b"), ("b", "c"), ("c", "b"), ("d", "d")]:
        adjacency = Adjacency.from_relation(read_relation(value))
        frame = pd.DataFrame(adjacency.weights.toarray(), adjacency.labels, adjacency.labels)
        expected = linalg.block_diag(build_grid(1, 3), [[0]])
        np.testing.assert_array_equal(frame.loc[list("abcd"), list("abcd")], expected)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (VALUES, "has no labels"),
        ((VALUES, LABELS[:3]), "4 rows, but 3 labels"),
        (FRAME.iloc[:3], "not square: it has 3 rows and 4 columns"),
        (FRAME.rename(index={"4x": "1"}), "duplicate label: '1'"),
        (FRAME.rename(index={"4x": "f"}), "'f' only in the rows, and '4x' only in the columns"),
        (FRAME.replace(0.7, np.nan), "missing, .* value in row 'b c', column '4x'"),
        (FRAME + np.eye(4, k=3), "not symmetric: it has 1 in row '1', column '4x', but 0"),
        (FRAME / 5 + 0.01 * np.eye(4, k=1), "not symmetric"),
        (FRAME.replace(0.7, 7), "not positive definite: its smallest eigenvalue is -3"),
        (FRAME * 0 + 1, "not positive definite"),
        (FRAME * 0 + np.eye(4) - 0.25, "not positive definite: .* is 0. It is singular"),
        (FRAME * (1 - np.eye(4)), "not positive definite: its diagonal has 0"),
        ({"id": [1, 2, 3], "sire": [2, 3, 2], "dam": [0, 0, 0]}, "makes '[23]' its own ancestor"),
        ({"id": [1, 2], "sire": [-7, -7], "dam": [-7, 1]}, "'-7' as both parents of '1'"),
        ({"id": range(1, 71), "sire": range(70), "dam": range(70)}, "completely inbred"),
        ({"id": range(1, 3002), "sire": range(3001), "dam": [0] * 3001}, "limit of 3,000 generations"),
        ((VALUES, None), "has no labels"),
        ("(a:1,b);", "missing or negative branch length"),
        ("((a:1,b:1):1;", "parentheses do not match"),
        ("((a:0,b:0):1,c:1);", "'b' is identical to 'a'"),
    ],
)
def test_invalid_covariance_is_rejected(value, message):
    with pytest.raises(OgiveError, match=message):
        build_known(value)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (VALUES, "not an adjacency matrix"),
        (build_grid(1, 4) / [[1], [2], [2], [1]], "not symmetric.*rows were scaled"),
        (np.zeros((4, 4)), "no pair of neighbours"),
    ],
)
def test_invalid_adjacency_is_rejected(values, message):
    with pytest.raises(OgiveError, match=message):
        Adjacency.from_relation(read_relation((values, LABELS)))


@pytest.mark.parametrize("kind", ["pedigree", "tree", "map"])
def test_conditionals_match_the_dense_covariance(kind):
    rng = np.random.default_rng(0)
    if kind == "map":
        structure = Bym2.from_adjacency(
            Adjacency.from_relation(read_relation(pd.DataFrame(build_grid(4, 5)))), "car(area)"
        )
    else:
        value = simulate_pedigree(20, rng) if kind == "pedigree" else "(((a:1,b:2):1,c:0,(d:1,e:1):2):1,f:3);"
        structure = build_known(value)
    values, effects = (
        rng.random((3, len(structure.parameters))),
        rng.normal(size=(len(structure.labels), 2, 3)),
    )
    deviations, variances = compute_conditionals(structure, values, effects)
    for draw in range(3):
        precision = np.linalg.inv(compute_covariance(structure, values[draw]))
        np.testing.assert_allclose(variances[:, draw], 1 / precision.diagonal())
        np.testing.assert_allclose(
            deviations[..., draw], variances[:, [draw]] * (precision @ effects[..., draw])
        )


def test_simulated_items_have_the_structures_covariance():
    structure = Bym2.from_adjacency(
        Adjacency.from_relation(read_relation(pd.DataFrame(build_grid(4, 5)))), ""
    )
    root = structure.draw_items(np.array([0.7]), np.eye(structure.precision.size))[:20]
    np.testing.assert_allclose(root @ root.T, compute_covariance(structure, [0.7]), atol=1e-9)


@pytest.mark.parametrize("code", ["unknown", "UNK", "-999"])
def test_a_code_for_an_unknown_parent_is_no_individual(code):
    pedigree = {"id": ["a", "b", "c"], "sire": ["0", code, code], "dam": ["0", "a", "a"]}
    assert build_known(pedigree).labels == ("a", "b", "c")
