"""Give a design another number of rows, with the same balance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ogive.errors import OgiveError
from ogive.formula.formula import Formula, list_variables
from ogive.numerics import Array, Integers
from ogive.tables.cases import Cases
from ogive.tables.columns import MAX_CODE_COUNT, Column, Labels, as_labels

MAX_CELL_COUNT = 1000  # balancing the cells takes time and memory in proportion to its square
ROUNDING_TOLERANCE = 1e-9  # of a sum of fractional quotas


def resize_design(cases: Cases, formula: Formula, row_count: int) -> Cases:
    """Return about `row_count` rows. Each matched set, or else each first group, is copied whole."""
    units_by_term = (group.structure.by if group.structure else group.by for group in formula.groups)
    groupings = [*filter(None, [formula.strata]), *units_by_term]
    if not all(groupings):
        raise OgiveError(
            "rows= copies whole series, but ar() without gr= has only one. Leave it out, and simulate each "
            "length with a design of its own."
        )
    unit_names = list_variables(groupings[0]) if groupings else []
    codes = {name: _rank_values(column) for name, column in cases.columns.items()}
    units = _combine_codes([codes[name] for name in unit_names]) if unit_names else np.arange(len(cases))
    sizes = np.bincount(units)
    grouping_names = list_variables(factor for by in groupings for factor in by)
    # Only a variable whose every label lies within one unit is nested in the units.
    renamed = [
        name
        for name in grouping_names
        if name not in list_variables(formula.factors)
        and (name in unit_names[-1:] or _combine_codes([codes[name], units]).max() == codes[name].max())
    ]
    for spec in (group.structure for group in formula.groups):
        if spec and spec.matrix and not set(renamed).isdisjoint(list_variables(spec.by)):
            raise OgiveError(
                f"rows= would add or remove groups of {spec.label}, whose relations only the matrix gives. "
                "Leave it out, and simulate each size with a design and a matrix of its own."
            )
    features = [np.bincount(units, x) / sizes for name, x in codes.items() if name not in renamed]
    unit_count = max(round(row_count * len(sizes) / len(cases)), 1)
    counts = _allocate_units([*features, sizes.astype(float)], unit_count)[units]
    copies = [np.flatnonzero(counts > copy) for copy in range(counts.max())]
    resized = cases.select_rows(np.concatenate(copies))
    copy_indices = np.repeat(np.arange(len(copies)), list(map(len, copies)))
    labels = {name: _number_copies(resized.columns[name], copy_indices) for name in renamed}
    return replace(resized, columns=resized.columns | labels)


def _rank_values(column: Column) -> Integers:
    """Return codes from 0 that depend on the values alone, and not on the order of the rows."""
    values = np.array(column.names)[column.codes] if isinstance(column, Labels) else column
    return np.unique(values, return_inverse=True)[1]


def _combine_codes(columns: Sequence[Integers]) -> Integers:
    combined = np.zeros_like(columns[0])
    for codes in columns:
        combined = _rank_values(combined * (codes.max() + 1) + codes)
    return combined


def _number_copies(column: Column, copy_indices: Integers) -> Labels:
    labels = as_labels(column)
    keys, codes = np.unique(labels.codes + len(labels.names) * copy_indices, return_inverse=True)
    pairs = (divmod(key, len(labels.names)) for key in keys.tolist())
    return Labels(codes, tuple(f"{labels.names[code]} (copy {copy + 1})" for copy, code in pairs))


def _allocate_units(features: Sequence[Array], unit_count: int) -> Integers:
    """Return each unit's number of copies, which sum to `unit_count`.

    Each cell of the discrete `features` gets its share. Within a cell, the copies are spread evenly over the
    sorted values of the others.
    """
    ranks = sorted(map(_rank_values, features), key=np.max)
    cells, discrete = np.zeros_like(ranks[0]), list[Integers]()
    for codes in ranks:
        if codes.max() < MAX_CODE_COUNT and (finer := _combine_codes([cells, codes])).max() < MAX_CELL_COUNT:
            cells, discrete = finer, [*discrete, codes]
    order, sizes = np.lexsort([*ranks[::-1], cells]), np.bincount(cells)
    starts = np.cumsum(sizes) - sizes
    levels = np.reshape([codes[order[starts]] for codes in discrete], (len(discrete), len(sizes)))
    quotas = _round_quotas(sizes * unit_count / len(cells), levels)
    positions = [
        start + (2 * np.arange(quota) + 1) * size // (2 * quota)
        for start, size, quota in zip(starts, sizes, quotas, strict=True)
        if quota
    ]
    return np.bincount(order[np.concatenate(positions)], minlength=len(cells))


def _round_quotas(quotas: Array, levels: Integers) -> Integers:
    """Round up one cell at a time, to keep the cross-products of the (feature, cell) `levels`' dummies."""
    rounded = np.floor(quotas).astype(int)
    # The squared inner products of the cells' rows, in a design of an intercept and standardised dummies.
    products = ((row[:, None] == row) * (row.max() + 1) - 1 for row in levels)
    similarity = sum(products, np.ones((len(quotas), len(quotas)))) ** 2
    deficits = similarity @ (quotas - rounded)
    for _ in range(round((quotas - rounded).sum())):
        is_candidate = rounded < quotas
        for row in levels:  # the totals of single levels take precedence
            shortfalls = np.bincount(row, quotas - rounded)[row]
            for minimum in ROUNDING_TOLERANCE, 1 - ROUNDING_TOLERANCE:
                if (preferred := is_candidate & (shortfalls > minimum)).any():
                    is_candidate = preferred
        cell = np.where(is_candidate, deficits, -np.inf).argmax()
        rounded[cell] += 1
        deficits -= similarity[cell]
    return rounded
