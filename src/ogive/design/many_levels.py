"""Advice for a factor with many levels, whose dummies and whose group term can each bias the other slopes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from ogive.design.absorbed import can_absorb
from ogive.design.coding import ColumnPart
from ogive.design.design import Block, Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.formula.absorbed import MAX_ABSORBED_COUNT
from ogive.formula.expression import Categorical, Expression, GroupMean, compute_group_labels
from ogive.formula.formula import list_variables
from ogive.formula.terms import MAX_DESIGN_COLUMNS, Term, format_term_label
from ogive.formula.tokens import format_column_name
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.tables.sampling import SamplingDesign
from ogive.text import escape_controls, format_count, quote_value

MIN_LEVELS = 10  # with fewer, equal case counts in all levels can occur by chance
MAX_SET_ROWS = 100  # per level; larger sets are rare, and fitting them unconditionally has little bias
MIN_MATCHED_FRACTION = 0.8  # of sets with the modal case count; missing values alter the others
MAX_MATCHED_P_VALUE = 1e-3  # binomial test of that fraction, at the largest possible probability, 0.5
MAX_BIASED_ROWS = 10  # per level. With n rows, dummies inflate a log odds ratio by at least 1 / n
MAX_MEAN_COLUMNS = 12  # per factor; more are usually periods, whose group means hardly differ
MIN_VARIANCE_FRACTION = 1e-6  # within groups and between them; less is rounding error
_STRATA_ADVICE = "For conditional logistic regression, replace"

type Rows = Partitions[Cases]


class Partitioning(NamedTuple):
    """A division of the rows by a factor's dummies, or by a group term."""

    by: Term
    levels: tuple[str, ...]
    is_group_term: bool

    @property
    def factors(self) -> list[Expression]:
        return [factor.parts[0] if isinstance(factor, Categorical) else factor for factor in self.by]

    @property
    def source(self) -> str:
        joined = ":".join(factor.source for factor in self.by)
        return f"(1 | {joined})" if self.is_group_term else joined

    def find_codes(self, cases: Cases, design: Design) -> np.ndarray:
        return compute_group_labels(self.by, cases, design.states).recode(self.levels, by_value=False).codes


def review_levels(design: Design, family: Family, rows: Rows, row_count: float) -> list[str]:
    """Return notes on matched sets, and on dummies that bias a model of a categorical outcome."""
    if (note := describe_matched_sets(design, family, rows, row_count)) is not None:
        return [note] if note else []
    for partitioning in _list_partitionings(design):
        is_sparse = row_count < MAX_BIASED_ROWS * len(partitioning.levels)
        if (
            is_sparse
            and family.levels
            and not partitioning.is_group_term
            and _has_other_slopes(design, partitioning)
        ):
            return [
                f"There are {row_count:,.0f} rows for the {len(partitioning.levels):,} levels of "
                f"{quote_value(partitioning.source)}. With so few for each dummy, the other slopes are "
                f"biased away from zero. {_suggest_group_term(design, rows, partitioning)}"
            ]
    return []


def describe_matched_sets(design: Design, family: Family, rows: Rows, row_count: float) -> str | None:
    """Return None unless the outcome is 0 or 1, with a fixed number of cases in each level of some term.

    The text is empty if the model is the Poisson equivalent of conditional logistic regression.
    """
    candidates = (x for x in _list_partitionings(design) if row_count <= MAX_SET_ROWS * len(x.levels))
    notes = (_describe_sets(design, family, rows, each) for each in candidates)
    return next((note for note in notes if note is not None), None)


def has_matched_sets_note(notes: Iterable[str]) -> bool:
    """Whether `review_levels` reported matched sets among `notes`."""
    return any(_STRATA_ADVICE in note for note in notes)


def suggest_fewer_columns(design: Design, family: Family, rows: Rows) -> str:
    """Return advice on replacing the dummies of the largest factor, if there is one."""
    factors = [each for each in _list_partitionings(design) if not each.is_group_term]
    if not factors:
        return ""
    largest = max(factors, key=lambda each: len(each.levels))
    matched = _describe_sets(design, family, rows, largest, allow_dummies=False)
    if can_absorb(family) and len(design.absorbed) < MAX_ABSORBED_COUNT:
        absorbed = f"absorb({largest.factors[0].source})"
        return escape_controls(f"Replace {largest.source} with {absorbed}, which gives the same slopes.")
    return matched or _suggest_group_term(design, rows, largest)


def reject_too_many_levels(design: Design, family: Family, rows: Rows) -> None:
    for partitioning in _list_partitionings(design):
        if not partitioning.is_group_term and len(partitioning.levels) > MAX_DESIGN_COLUMNS:
            raise OgiveError(
                f"With the {len(partitioning.levels):,} levels of {quote_value(partitioning.source)}, the "
                f"model is beyond the limit of {MAX_DESIGN_COLUMNS:,} columns. "
                f"{suggest_fewer_columns(design, family, rows)}"
            )


def varies_within_and_between(weights: Array, sums: Array, sum_of_squares: float) -> bool:
    """`weights` and `sums` are a column's totals in each group, and `sum_of_squares` is over all the rows."""
    explained, overall = np.sum(sums**2 / weights), sums.sum() ** 2 / weights.sum()
    within, between = sum_of_squares - explained, explained - overall
    return bool(min(within, between) > MIN_VARIANCE_FRACTION * (within + between))


def format_group_mean(part: ColumnPart, by: Term) -> str:
    """Return the term for a column's group mean. It is empty unless the column is a number or a dummy."""
    factor = part.factor.parts[0] if isinstance(part.factor, Categorical) else part.factor
    nodes = (node for root in (factor, *by) for node in root.walk_nodes())
    if any(isinstance(node, GroupMean) for node in nodes):
        return ""
    if part.suffix is not None or (part.weights is not None and part.level is None):
        return ""
    argument = factor.source if part.level is None else f"{factor.source} == {part.level!r}"
    groups = ", ".join(grouping_factor.source for grouping_factor in by)
    return f"mean({argument}, by={groups if len(by) == 1 else f'[{groups}]'})"


def _list_partitionings(design: Design) -> Iterator[Partitioning]:
    side = design.formula.right_sides[""]
    dummies = (Partitioning(t, design.levels.get(t[0].label, ()), False) for t in side.terms if len(t) == 1)
    groups = (
        Partitioning(x.by, design.group_levels[format_term_label(x.by)], True)
        for x in side.groups
        if not x.structure
    )
    return (each for each in (*dummies, *groups) if len(each.levels) >= MIN_LEVELS)


def _has_other_slopes(design: Design, partitioning: Partitioning) -> bool:
    return bool(design.formula.right_sides[""].factors - set(partitioning.by))


def _describe_sets(
    design: Design, family: Family, rows: Rows, sets: Partitioning, allow_dummies: bool = True
) -> str | None:
    """As `describe_matched_sets`, for one term."""
    outcome, level_count = design.formula.outcome, len(sets.levels)

    def count_rows(cases: Cases) -> Array:
        if family.levels:
            y = outcome.evaluate_labels(cases, design.states).recode(family.levels).codes.astype(float)
        else:
            y = outcome.evaluate_numbers(cases, design.states)
        codes = sets.find_codes(cases, design)
        return np.array(
            [np.bincount(codes, cases.weight * (y == k), level_count)[:level_count] for k in (0, 1, y)]
        )

    if len(family.levels) > 2 or not family.kind.discrete or design.formula.offsets or design.formula.strata:
        return None
    (controls, cases, totals), name = rows.sum_results(count_rows), format_term_label(sets.by)
    if (controls + cases < totals).any() or not (summary := _summarise_fixed_cases(controls, cases, name)):
        return None
    has_one_case = cases.max() == 1
    has_rates = family.link.is_multiplicative and not family.auxiliary
    if has_one_case and has_rates and not sets.is_group_term and allow_dummies:
        return ""
    strata = f"strata({', '.join(factor.source for factor in sets.factors)})"
    is_logistic = family.is_single_trial and family.link_name == "logit"
    return escape_controls(
        f"{summary} If the design fixed that number, a logistic regression with dummies or with a group term "
        f"gives biased odds ratios. {_STRATA_ADVICE} {sets.source} with {strata}"
        + ("." if is_logistic else ", and give family='bernoulli' with its logit link.")
    )


def _suggest_group_term(design: Design, rows: Rows, dummies: Partitioning) -> str:
    by = tuple(dummies.factors)
    parts = {
        term: part
        for part in _list_parts(design)
        if not set(part.factor.variables) <= set(list_variables(by)) and (term := format_group_mean(part, by))
    }

    def sum_columns(cases: Cases) -> Array:
        codes, level_count = dummies.find_codes(cases, design), len(dummies.levels)
        columns = [np.ones(len(cases)), *(_evaluate_part(part, cases, design) for part in parts.values())]
        return np.array(
            [[np.bincount(codes, cases.weight * x**k, level_count) for x in columns] for k in (1, 2)]
        )

    (weights, *sums), (_, *squares) = rows.sum_results(sum_columns)
    means = [
        term
        for term, total, square in zip(parts, sums, squares, strict=True)
        if varies_within_and_between(weights, total, square.sum())
    ]
    terms = " + ".join([*means, f"(1 | {by[0].source})"])
    reason = " The group means keep each slope a comparison within groups, as it is with dummies."
    return escape_controls(f"Replace {dummies.source} with {terms}.{reason * bool(means)}")


def _list_parts(design: Design) -> Iterator[ColumnPart]:
    """Yield the main effects' numbers and dummies, without coding the factors that have many levels."""
    levels = design.levels
    for factor, *others in filter(None, design.formula.right_sides[""].terms):
        if others or factor.label in design.bases:
            continue
        if factor.label not in levels:
            yield ColumnPart(factor, factor.label)
        elif len(levels[factor.label]) <= MAX_MEAN_COLUMNS + 1:
            yield from (ColumnPart(factor, factor.label, level=level) for level in levels[factor.label][1:])


def _evaluate_part(part: ColumnPart, cases: Cases, design: Design) -> Array:
    if part.level is None:
        return part.factor.evaluate_finite_numbers(cases, design.states)
    return 1.0 * (
        part.factor.evaluate_labels(cases, design.states).recode([part.level], by_value=False).codes == 0
    )


def review_sampling_units(block: Block, family: Family, sampling: SamplingDesign) -> list[str]:
    """Return a note if the clusters or strata of a sampling design look like matched sets."""
    assert block.cases is not None and block.cases.units is not None
    units = block.cases.units
    if len(family.levels) != 2 or sampling.weights is not None:
        return []
    for name, codes in (
        (sampling.clusters, units.clusters),
        (sampling.strata, units.cluster_strata[units.clusters]),
    ):
        controls, cases = (np.bincount(codes, block.weight * (block.response.value == y)) for y in (0, 1))
        if name and len(cases) >= MIN_LEVELS and (summary := _summarise_fixed_cases(controls, cases, name)):
            return [
                f"{summary} If the design fixed that number, these odds ratios ignore the matching. "
                f"{_STRATA_ADVICE} the option with strata({format_column_name(name)}) in the formula."
            ]
    return []


def _summarise_fixed_cases(controls: Array, cases: Array, name: str) -> str:
    """Return a sentence if too many levels have the same number of `cases` for that to be chance."""
    values, counts = np.unique(cases[(cases > 0) & (controls > 0)], return_counts=True)
    if counts.max(initial=0) < MIN_MATCHED_FRACTION * len(cases):
        return ""
    if bdtrc(counts.max() - 1, len(cases), 0.5) > MAX_MATCHED_P_VALUE:
        return ""
    return (
        f"The outcome has exactly {format_count(values[counts.argmax()], 'case')} in {counts.max():,} of the "
        f"{len(cases):,} levels of {quote_value(name)}, as in matched sets."
    )
