"""Match `matrices=` to a formula and to the labels of the data, and store them in a saved fit."""

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from ogive.errors import OgiveError
from ogive.formula.formula import Formula
from ogive.formula.structures import StructureSpec
from ogive.formula.terms import format_term_label
from ogive.numerics import Array
from ogive.output import expand_user
from ogive.structures.base import Structure
from ogive.structures.car import Adjacency, Bym2
from ogive.structures.known import KnownCovariance, Relatedness
from ogive.tables import Source
from ogive.tables.columns import Labels
from ogive.tables.matrices import mangle_label, read_relation
from ogive.tables.relations import MatrixError
from ogive.text import format_count, format_list, quote_value
lazy from ogive.design.design import Design

type Matrix = Relatedness | Adjacency


def attach_matrices(design: Design, values: Mapping[str, Any]) -> Design:
    """Return `design` with the matrices that its formula names, whose labels are spelt as in the data."""
    specs, matrices = _list_specs(design.formula), dict[str, Matrix]()
    if missing := [spec.matrix for spec in specs if spec.matrix not in values]:
        given = f" It has {format_list(map(quote_value, values))}." * bool(values)
        raise OgiveError(
            f"The formula needs a matrix {quote_value(missing[0])} in matrices= (--matrix NAME=FILE).{given}"
        )
    if unused := [quote_value(name) for name in values if all(name != spec.matrix for spec in specs)]:
        raise OgiveError(
            f"The formula does not use the matrix {format_list(unused)}. Name it in a term such as "
            "(1 | gr(species, cov=A)) or car(W, gr=area)."
        )
    for spec in specs:
        name, matrix_class = spec.matrix, Adjacency if spec.kind == "car" else Relatedness
        if not isinstance(matrix := matrices.get(name), matrix_class):
            try:
                matrix = matrix_class.from_relation(read_relation(values[name]))
            except MatrixError as error:
                raise OgiveError(f"The matrix {quote_value(name)} {error}") from None
        observed = design.group_levels[format_term_label(spec.by)]
        labels = Labels(np.arange(len(observed)), observed).recode(matrix.labels, by_value=False)
        spellings = dict(zip(match_matrix_labels(labels, matrix.labels, spec).codes, observed, strict=True))
        matrices[name] = replace(matrix, labels=tuple(spellings.get(*x) for x in enumerate(matrix.labels)))
    return replace(design, matrices=matrices)


def build_matrix_structure(design: Design, spec: StructureSpec, prefix: str) -> Structure:
    matrix = design.matrices[spec.matrix]
    if isinstance(matrix, Adjacency):
        return Bym2.from_adjacency(matrix, prefix + spec.label)
    return KnownCovariance.from_relatedness(matrix)


def match_matrix_labels(labels: Labels, levels: Sequence[str], spec: StructureSpec) -> Labels:
    """Return `labels`, whose names start with the matrix's `levels`, with every row coded as one of those.

    The empty label of a typical row stays a new group, which is unrelated to the others.
    """
    used, codes = np.unique(labels.codes), np.arange(len(labels.names))
    if unlisted := [code for code in used[used >= len(levels)] if labels.names[code]]:
        keys = list(map(mangle_label, labels.names))
        counts = Counter(keys[: len(levels)]) | Counter(keys[code] for code in used)
        indices = {key: k for k, key in enumerate(keys[: len(levels)]) if counts[key] == 1}
        if absent := [quote_value(labels.names[code]) for code in unlisted if keys[code] not in indices]:
            raise OgiveError(
                f"The matrix {quote_value(spec.matrix)} lacks {format_count(len(absent), 'label')} of "
                f"{quote_value(format_term_label(spec.by))}: {format_list(absent, max_items=5)}. It has "
                f"{format_list(map(quote_value, levels), max_items=3)}. Fit with a matrix that has every "
                "label to be fitted or predicted; a label needs no rows in the data."
                + " In a list of pairs, pair an island with itself."
                * (spec.kind == "car")
            )
        codes[unlisted] = [indices[keys[code]] for code in unlisted]
    return replace(labels, codes=codes[labels.codes])


def list_matrix_paths(values: Mapping[str, Any]) -> tuple[str, ...]:
    locations = (value.path if isinstance(value, Source) else value for value in values.values())
    paths = (expand_user(x).absolute() for x in locations if isinstance(x, str | os.PathLike))
    return tuple(str(path) for path in paths if path.is_file())


def serialise_matrices(matrices: Mapping[str, Matrix]) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return the JSON fields of each matrix, and the arrays of a saved fit by name."""
    fields, arrays = {}, {}
    for k, (name, matrix) in enumerate(matrices.items()):
        lower = sparse.tril(matrix.weights if isinstance(matrix, Adjacency) else matrix.inverse, format="coo")
        fields[name] = {"labels": matrix.labels, "size": lower.shape[0], "entries": lower.nnz}
        arrays[f"matrix_{k}"] = np.array([*lower.coords, lower.data])
        if isinstance(matrix, Relatedness):
            fields[name] |= {"log_determinant": matrix.log_determinant, "is_pedigree": matrix.is_pedigree}
            arrays[f"variances_{k}"] = matrix.diagonal
    return fields, arrays


def restore_matrices(
    fields: Mapping[str, Any], read_array: Callable[[str, tuple[int, ...]], Array]
) -> dict[str, Matrix]:
    matrices: dict[str, Matrix] = {}
    for k, (name, saved) in enumerate(fields.items()):
        labels, size = tuple(map(str, saved["labels"])), saved["size"]
        entries = read_array(f"matrix_{k}", (3, saved["entries"]))
        hidden_limit = entries.shape[1] * ("log_determinant" in saved)
        if not (len(set(labels)) == len(labels) <= size <= len(labels) + hidden_limit):
            raise ValueError("a matrix does not match its labels")
        lower = sparse.csr_array((entries[2], tuple(entries[:2].astype(int))), (size, size))
        values = lower + sparse.tril(lower, -1).T
        if "log_determinant" in saved:
            variances, log_determinant = (
                read_array(f"variances_{k}", (len(labels),)),
                float(saved["log_determinant"]),
            )
            is_valid = np.isfinite(variances.sum() + log_determinant) and variances.min() > 0
            matrices[name] = Relatedness(
                labels, values, variances, log_determinant, bool(saved["is_pedigree"])
            )
        else:
            matrices[name], is_valid = Adjacency(labels, values), entries[2].min() > 0
        if not (is_valid and np.isfinite(entries).all()):
            raise ValueError(f"matrix_{k} has a non-finite entry, or a variance or weight below zero")
    return matrices


def _list_specs(formula: Formula) -> list[StructureSpec]:
    return [spec for side in formula.right_sides.values() for spec in side.structures if spec.matrix]
