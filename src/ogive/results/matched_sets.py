"""What a model of matched sets can predict and compare."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ogive.design.design import Block, Design, infer_label_use
from ogive.design.matched_sets import (
    PARTITIONED_SETS_MESSAGE,
    assign_one_case,
    describe_matching_variables,
    require_matching,
    sort_by_set,
)
from ogive.errors import OgiveError
from ogive.families import Family, Response
from ogive.formula.terms import format_term_label
from ogive.results.planned_contrasts import Cell
from ogive.tables import Use
from ogive.tables.cases import Cases
from ogive.tables.partitioned import Data, PartitionedSource
from ogive.tables.table import fold_case


def get_set_uses(design: Design, family: Family, source: Data) -> dict[str, Use]:
    """Return how to read the outcome and the weights, if `source` has them."""
    if isinstance(source, PartitionedSource):
        raise OgiveError(PARTITIONED_SETS_MESSAGE)
    outcome, present = design.formula.outcome, set(map(fold_case, source.columns))
    uses = design.get_uses(outcome.variables)
    if outcome.label in uses:
        uses[outcome.label] = infer_label_use(family.levels)
    uses |= {design.weights: Use("numbers")} if design.weights else {}
    return {name: use for name, use in uses.items() if fold_case(name) in present}


def add_case_counts(design: Design, family: Family, block: Block) -> Block:
    """Return the rows to predict, sorted by set, with outcomes that sum to each set's number of cases.

    That is the number in the table of `block.cases`, or 1 if the set has no outcome there.
    """
    assert block.cases is not None
    table, positions, names = block.cases.table, block.cases.table_positions, design.formula.outcome.variables
    weight, y = np.ones(len(table.index)), np.full(len(table.index), np.nan)
    if design.weights and design.weights in table.columns:
        weighted, weight[:] = Cases.from_table(table, [design.weights], design.weights), 0
        weight[weighted.table_positions] = weighted.weight
    if all(name in table.columns for name in names) and len(observed := Cases.from_table(table, names)):
        blank = Response(np.empty(0), np.ones(len(observed)))
        y[observed.table_positions] = design.add_outcome(blank, observed, family).value
    weight, y, codes = weight[positions], y[positions], block.response.stratum.astype(np.intp)
    counts = np.where(np.bincount(codes, ~np.isnan(y)), np.bincount(codes, weight * np.nan_to_num(y)), 1)
    block = assign_one_case(replace(block, weight=weight))
    response = block.response._replace(value=counts[codes] * block.response.value)
    return require_matching(design, sort_by_set(replace(block, response=response), weight > 0))


def build_set_index(design: Design, block: Block) -> pd.Index:
    """Return the label of each set in `block`."""
    assert block.cases is not None
    labels = design.compute_strata_labels(block.cases.select_rows(block.sets.starts))
    return pd.Index(
        [labels.names[code] for code in labels.codes], name=format_term_label(design.formula.strata)
    )


def require_identified(design: Design, contrasts: Iterable[Mapping[Cell, float]]) -> None:
    """Each contrast's weights must sum to 0 at each value of the matching variables. None is a slope."""
    for weights in contrasts:
        totals: dict[Cell, float] = {}
        for cell, weight in weights.items():
            matched = tuple(pair for pair in cell if pair[0] in design.matching_variables)
            if matched or cell[0][1] is not None:
                totals[matched] = totals.get(matched, 0) + weight
        for matched, total in totals.items():
            if abs(total) > 1e-9 * max(map(abs, weights.values())):
                raise create_matching_error(design, [name for name, _ in matched])


def create_matching_error(design: Design, names: list[str]) -> OgiveError:
    if not names:
        return OgiveError("The model gives only comparisons, so the weights of a contrast must sum to 0.")
    unit, ratio = ("set", "odds") if design.set_count else ("risk set", "hazard")
    return OgiveError(
        f"{describe_matching_variables(names, unit)}. To see how it changes the {ratio} ratio of another "
        "predictor, put their interaction in the formula, and name it in by= or at=."
    )
