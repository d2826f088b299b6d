"""Matched sets: the rows and the variables that a conditional likelihood has information about."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ogive.design.design import Block, Design
from ogive.design.without_outcome import DesignWithoutOutcome
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.formula.formula import list_variables
from ogive.numerics import Integers
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.tables.cases import Cases
from ogive.tables.columns import get_column_values
from ogive.text import escape_controls, format_count, format_list, quote_value

PARTITIONED_SETS_MESSAGE = (
    "Matched sets need the table in memory, as a set could span partitions. Pass one file, or a pandas "
    "DataFrame."
)


def require_in_memory(cases: Partitions[Cases]) -> Cases:
    if not isinstance(cases, InMemoryPartition):
        raise OgiveError(PARTITIONED_SETS_MESSAGE)
    return cases.partition


def sort_by_set(block: Block, mask: np.ndarray) -> Block:
    """Return the rows in `mask`, with their `cases`. Each set is contiguous, in order of its first row."""
    assert block.cases is not None
    rows: Integers = np.flatnonzero(mask)
    rows = rows[np.argsort(pd.factorize(block.response.stratum[rows])[0], kind="stable")]
    return replace(block.select_rows(rows), cases=block.cases.select_rows(rows))


def _find_informative_rows(block: Block) -> np.ndarray:
    codes, y = block.response.stratum.astype(np.intp), block.response.value
    case_counts, control_counts = (np.bincount(codes, block.weight * each) for each in (y, 1 - y))
    return (np.minimum(case_counts, control_counts) > 0.5)[codes]


def select_informative_sets(block: Block) -> Block:
    """Return the sets that have both a case and a control, as `sort_by_set` does."""
    if not (is_informative := _find_informative_rows(block)).any():
        raise OgiveError(
            "No set of strata() has both a case and a control, so no rows can be compared. The rows of one "
            "matched set must share its label."
        )
    return sort_by_set(block, is_informative)


def assign_one_case(block: Block) -> Block:
    """Return `block` with placeholder outcomes whose weighted sum is 1 in each set."""
    codes = block.response.stratum.astype(np.intp)
    return replace(block, response=block.response._replace(value=1 / np.bincount(codes, block.weight)[codes]))


def learn_matched_sets(design: Design, family: Family, rows: Partitions[Cases]) -> tuple[Design, list[str]]:
    """Return the design without the terms that are constant within every set, and notes on the sets."""
    cases, formula = require_in_memory(rows), design.formula
    if isinstance(design, DesignWithoutOutcome):
        block = design.build_placeholder_block(cases, family)
    else:
        block = design.build_observed_block(cases, family)
    names = list_variables([*formula.factors, *(x for group in formula.groups for x in group.by)])
    constant_names = [name for name in names if not _find_varying_sets(block, name).any()]
    state = {"set_count": len(block.sets.sizes), "matching_variables": constant_names}
    design = replace(design, states={**design.states, formula.strata_label: state})
    return design, _review_terms(design) + _review_sets(design, block, cases)


def require_matching(design: Design, block: Block) -> Block:
    """Return `block`, unless a matching variable differs within a set that has a case and a control."""
    assert block.cases is not None
    for name in filter(block.cases.columns.__contains__, design.matching_variables):
        is_invalid = block.sets.repeat_values(_find_varying_sets(block, name)) & _find_informative_rows(block)
        requirement = "has no effect of its own in the fit, so it must be constant within each set"
        block.cases.reject_rows(is_invalid, name, block.cases.columns[name], requirement)
    return block


def _find_varying_sets(block: Block, name: str) -> np.ndarray:
    assert block.cases is not None
    return block.sets.find_varying(get_column_values(block.cases.columns[name]))


def describe_matching_variables(names: list[str], unit: str = "set") -> str:
    """Return a clause that says why `names` have no effect of their own."""
    listed = format_list(map(quote_value, names), max_items=6)
    if len(names) == 1:
        return f"{listed} is constant within every {unit}, so its own effect is not identified"
    return f"{listed} are constant within every {unit}, so their own effects are not identified"


def _review_terms(design: Design) -> list[str]:
    side = design.formula.right_sides[""]
    omitted = [term for term in (*side.terms, *side.smooths) if term and design.is_matched_on(term)]
    if not omitted:
        return []
    cause = describe_matching_variables(list_variables(factor for term in omitted for factor in term))
    if len(design.all_columns) == 1 and not design.groupings:
        raise OgiveError(f"{cause}. A model of matched sets needs a predictor that differs within a set.")
    return [f"{cause}. The model keeps only interactions with predictors that differ within a set."]


def _review_sets(design: Design, block: Block, cases: Cases) -> list[str]:
    notes, level_count = [], len(design.strata_levels)
    if dropped_count := level_count - design.set_count:
        notes.append(
            f"Left out {dropped_count:,} of the {level_count:,} sets of "
            f"{escape_controls(design.formula.strata_label)}, with "
            f"{format_count(int(cases.weight.sum() - block.weight.sum()), 'row')}. A set with no case or no "
            "control carries no information."
        )
    if block.weight.max() > 1 and not block.sets.find_varying(block.weight).any():
        notes.append(
            f"Each weight in {quote_value(design.weights)} repeats a row within its set, which makes the set "
            "larger. If the weights count identical sets instead, give each copy its own rows and label."
        )
    return notes
