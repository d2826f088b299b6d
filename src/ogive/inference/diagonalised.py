"""A linear model whose one group term has a dense matrix, in a basis where its effects are independent.

Rotating the rows by the matrix's eigenvectors leaves their noise independent too, so a draw needs no dense
factorisation. Kang et al. (2008), "Efficient control of population structure in model organism association
mapping".
"""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse

from ogive.errors import OgiveError
from ogive.inference.planning import Problem
from ogive.inference.validation.identifiability import check_constant_groups
from ogive.model.likelihood import Likelihood
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.structures.known import MAX_INVERTED_LABELS, Relatedness
from ogive.text import quote_value

MIN_DENSE_ENTRIES = 40  # in a typical row of the precision; with fewer, factorising it is cheap
MAX_FACTORISED_ENTRIES = 1000  # likewise, where the rows cannot be rotated: the fit then takes minutes


def diagonalise_problem(problem: Problem) -> Problem:
    """Return a problem with the same posterior, in which a dense precision is diagonal if possible."""
    model, design = problem.model, problem.model.design
    matrices = {name: x for name, x in design.matrices.items() if isinstance(x, Relatedness)}
    entry_counts = {name: np.median(np.diff(x.inverse.indptr)) for name, x in matrices.items()}
    if not (names := [name for name, count in entry_counts.items() if count >= MIN_DENSE_ENTRIES]):
        return problem
    (term, *others), matrix = model.group_terms, matrices[names[0]]
    is_linear = model.family.is_least_squares and not (model.residuals or model.horseshoe)
    is_single = not others and term.width == 1 and term.group_count <= MAX_INVERTED_LABELS
    if not (is_linear and is_single and problem.incomplete_cases is None):
        if entry_counts[name := max(names, key=entry_counts.__getitem__)] > MAX_FACTORISED_ENTRIES:
            raise OgiveError(
                f"The matrix {quote_value(name)} relates {entry_counts[name]:,.0f} labels to one another, "
                "and is not that of a tree or of a whole pedigree. The limit is then "
                f"{MAX_FACTORISED_ENTRIES:,}, or {MAX_INVERTED_LABELS:,} in a plain linear model with no "
                "other group effects. Give the pedigree or tree that it comes from, or keep only the labels "
                "that are in the data."
            )
        return problem
    rows = Rows.from_parts(problem.blocks.collect(lambda block: Rows.from_block(block, model)))
    check_constant_groups(model, rows)
    variance, size = matrix.reference_variance, term.group_count
    rows, basis = _rotate_rows(rows, variance * matrix.inverse.toarray())
    inverse, log_determinant = sparse.eye_array(size, format="csr") / variance, -size * np.log(variance)
    independent = replace(matrix, inverse=inverse, log_determinant=log_determinant, basis=basis)
    design = replace(design, matrices={names[0]: independent})
    term = replace(term, structure=design.groupings[0].structure)  # type: ignore[call-arg]
    model = replace(model, design=design, terms=[term, *model.terms[1:]])
    return replace(problem, model=model, likelihood=Likelihood.from_rows(model.family, rows))


def _rotate_rows(rows: Rows, precision: Array) -> tuple[Rows, Array]:
    """Return rows with the same likelihood for effects v, and the basis B that gives the original effects Bv.

    B'(precision)B is the identity. There is a row for each group's mean, and then the deviations from those.
    """
    codes, column, roots = rows.effect_index[0], rows.effect_value[0], np.sqrt(rows.weight)
    information = np.bincount(codes, rows.weight * column**2, len(precision))
    eigenvalues, basis = linalg.eigh(np.diag(information), precision)
    effects = np.arange(np.count_nonzero(information == 0), len(precision))  # those that the data inform
    loadings = np.sqrt(eigenvalues[effects])
    dense = roots[:, None] * np.column_stack([rows.y - rows.offset, rows.design, rows.effect_value[1:].T])
    sums = (
        sparse.csr_array((roots * column, (codes, np.arange(len(codes)))), (len(precision), len(codes)))
        @ dense
    )
    deviations = dense - (roots * column)[:, None] * (sums / information.clip(1e-300)[:, None])[codes]
    deviations = deviations[(np.bincount(codes)[codes] > 1) | (column == 0)]  # the others are zero
    dense = np.vstack([basis[:, effects].T @ sums / loadings[:, None], deviations])
    weight = rows.weight.sum() / len(dense)  # which keeps the number of observations
    y, design, smooths = np.hsplit(dense / np.sqrt(weight), [1, 1 + rows.design.shape[1]])
    padding = 0, len(deviations)
    rotated = Rows.from_arrays(design.copy(), y[:, 0].copy(), np.full(len(y), weight))._replace(
        effect_index=np.pad(effects, padding)[None].astype(np.int32),
        effect_value=np.vstack([np.pad(loadings / np.sqrt(weight), padding), smooths.T]),
        predictors=rows.predictors,
    )
    return rotated, basis
