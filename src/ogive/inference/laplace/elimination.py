"""The order in which a factorisation eliminates the effects."""

import numpy as np

from ogive.errors import OgiveError
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Integers
from ogive.numerics.sparse import SparsityPattern
from ogive.text import format_list
lazy from ogive.numerics.ordering import order_by_minimum_degree, order_by_pruning

# Multiplications in one factorisation, in all and for each effect, beyond which an incomplete one is faster.
CHEAP_OPERATION_COUNT, CHEAP_OPERATIONS_PER_EFFECT = 5e6, 600
MAX_OPERATION_COUNT = 5e9  # a dense matrix of order 3,000 takes nine tenths of it


def order_effects(model: Model, rows: Rows, links: Integers, size: int) -> tuple[Integers, SparsityPattern]:
    """Return the position of each of the first `size` effects, and the factor's pattern.

    `links` is a (2, entry) array of those effects. The other effects and theta follow them, in full rows.
    """

    def build_pattern(position: Integers, entries: Integers, limit: float) -> SparsityPattern:
        first, second = position[entries]
        dense_count = model.layout.effect_count + model.prior.size - size
        return SparsityPattern.from_entries(
            np.maximum(first, second), np.minimum(first, second), size, dense_count, limit
        )

    if all(term.is_exchangeable for term in model.group_terms):  # those with most groups come first
        priorities = np.zeros(size)
        for term in model.group_terms:
            priorities[term.effect_slice] = term.group_count
        position: Integers = np.argsort(np.argsort(-priorities, kind="stable"))
        return position, build_pattern(
            position, links, 1e6 + 30 * len(rows.y) if model.group_terms else np.inf
        )
    position = order_by_minimum_degree(links, size)
    pattern = build_pattern(position, links, CHEAP_OPERATION_COUNT + CHEAP_OPERATIONS_PER_EFFECT * size)
    if pattern.is_complete:
        return position, pattern
    if pruned := _prune_structures(model, rows, size):
        return pruned[0], build_pattern(pruned[0], np.hstack([links, pruned[1]]), -np.inf)
    pattern = build_pattern(position, links, MAX_OPERATION_COUNT)
    if not pattern.is_complete or pattern.operation_count > MAX_OPERATION_COUNT:
        raise OgiveError(
            f"The effects of {format_list([term.name for term in model.group_terms])} are too densely "
            f"linked: factorising their precision matrix would take over {MAX_OPERATION_COUNT:,.0f} "
            "multiplications for each draw. Use fewer levels, or a matrix with fewer neighbours."
        )
    return position, pattern


def _prune_structures(model: Model, rows: Rows, size: int) -> tuple[Integers, Integers] | None:
    """Return positions and entries with which every prior's factor is exact, if they need little fill-in.

    The data then cause only small errors. Terms with more observed groups come first, as they may be nested.
    """
    is_observed = np.bincount(rows.effect_index.ravel(), minlength=size) > 0
    keys, entries = np.zeros((3, size)), []
    for term in model.group_terms:
        keys[2, term.effect_slice] = -is_observed[term.effect_slice].sum() / term.width
        if structure := model.design.groupings[term.grouping_index].structure:
            values = np.array([[each.initial_value for each in structure.parameters]])
            weights = structure.compute_weights(structure.report_values(values))[0][0]
            if (pruned := order_by_pruning(structure.precision.to_sparse(weights))) is None:
                return None
            keys[0, term.effect_slice], keys[1, term.effect_slice] = pruned[0].repeat(term.width), 1
            columns = np.indices((term.width, term.width)).reshape(2, -1, 1)
            entries.append((term.first_effect + term.width * pruned[1][:, None] + columns).reshape(2, -1))
    return np.argsort(np.lexsort(keys)), np.hstack(entries)
