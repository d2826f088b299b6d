"""Check where a formula uses mo(x), and find the order of its levels."""

from ogive.design.design import Design
from ogive.design.scan import TableScan, summarise_column
from ogive.errors import OgiveError
from ogive.formula.formula import Formula
from ogive.formula.monotonic import Monotonic
from ogive.tables.columns import as_number, is_yes_or_no
from ogive.text import format_list, quote_value

MAX_MONOTONIC_LEVELS = 50  # with more, the prior on the steps keeps the curve close to a straight line


def check_monotonic_uses(formula: Formula) -> None:
    """Raise unless each mo() is a factor of a population-level term, with the same levels everywhere."""
    sides = formula.right_sides.values()
    factors = [factor for side in sides for term in side.terms for factor in term]
    elsewhere = [
        *(part for factor in factors for part in factor.parts),
        *(x for side in sides for term in (side.offsets, side.strata, *side.smooths) for x in term),
        *(x for group in formula.groups for term in (group.by, *group.terms) for x in term),
        *(x for mean in formula.group_means for x in (mean.argument, *mean.by)),
        *formula.left.observed_expressions,
    ]
    for node in (node for root in elsewhere for node in root.walk_nodes()):
        if isinstance(node, Monotonic):
            raise OgiveError(
                f"{quote_value(node.label)} can only be a term of its own, or part of an interaction. "
                f"Inside a group term or another function, write {quote_value(node.parts[0].source)} without "
                "mo()."
            )
    first_uses: dict[Monotonic, Monotonic] = {}
    for factor in factors:
        if isinstance(factor, Monotonic) and first_uses.setdefault(factor, factor).levels != factor.levels:
            raise OgiveError(f"Give {quote_value(factor.label)} the same levels= wherever it occurs.")


def check_monotonic_margins(design: Design) -> None:
    """Reject mo(x) * g if the main effect of x cancels."""
    for term in design.formula.right_sides[""].terms:
        for factor in (x for x in term if isinstance(x, Monotonic) and len(term) > 1):
            others = [x for x in term if x != factor]
            is_cancelled = design.is_absorbed_margin([factor]) or design.is_matched_on([factor])
            if is_cancelled and all(x.label in design.levels for x in others):
                raise OgiveError(
                    f"The effect of {quote_value(factor.parts[0].label)} itself is absorbed or matched on, "
                    "so the data determine only the differences between the curves of "
                    f"{quote_value(factor.label)}, which need not be monotonic. Write "
                    f"{quote_value(factor.unrestricted_source)} in its place."
                )


def find_monotonic_levels(factor: Monotonic, scan: TableScan) -> tuple[str, ...]:
    """Return the levels in order: all of those in `levels=`, or else those that occur."""
    summary, argument = scan.summaries[summarise_column, factor], factor.parts[0]
    levels, name = factor.levels or summary.categories, quote_value(argument.label)
    if len(levels) > MAX_MONOTONIC_LEVELS:
        raise OgiveError(
            f"{name} has {len(levels):,} levels; the limit for mo() is {MAX_MONOTONIC_LEVELS}. Group its "
            f"values into bands, or write {quote_value(f's({argument.source})')} for a smooth curve."
        )
    if summary.is_ordered or is_yes_or_no(levels):
        return levels
    numbers = {level: number for level in levels if (number := as_number(level)) is not None}
    if len(set(numbers.values())) == len(levels):
        return tuple(sorted(numbers, key=numbers.__getitem__))
    raise OgiveError(
        f"{quote_value(factor.label)} needs the order of the levels of {name}, which the table does not "
        f"declare. List {format_list(map(quote_value, levels), max_items=12)} from lowest to highest, as in "
        f"{quote_value(f'mo({argument.source}, levels=[...])')}, or make the column an ordered categorical."
    )
