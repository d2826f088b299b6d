"""The numbers of rows, trials, events and groups in the fitted data, overall and by level."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ogive.design.design import Block, Design, Grouping
from ogive.formula.expression import Expression, Variable
from ogive.numerics import Array
from ogive.results.averaging import build_typical_rows
from ogive.results.result import Result
from ogive.tables.cases import Cases
from ogive.tables.incomplete import find_incomplete_rows


class LevelCount(NamedTuple):
    total: int  # trials if the outcome has them, and otherwise rows times their frequency weights
    events: int | None = None
    groups: int | None = None  # if every group is within one level of the factor

    def __str__(self) -> str:
        events = "" if self.events is None else f"{self.events:,}/"
        return f"{events}{self.total:,}" + ("" if self.groups is None else f" ({self.groups:,})")


@dataclass(frozen=True)
class LevelCounts:
    overall: LevelCount
    by_factor: dict[Expression, list[LevelCount]]  # in the order of the levels; an indicator's are low, high
    grouping: Grouping | None  # the groups that are counted

    @classmethod
    def from_result(cls, result: Result, factors: Sequence[Expression] = ()) -> LevelCounts | None:
        """Count those `factors` that have levels or two values, in one pass. It needs the fitted data."""
        if result.fitted_data is None or result.record.prior_only:
            return None
        design, has_events = result.design, result.event_count is not None
        factors = [x for x in factors if x.label in design.levels or find_indicator_values(design, x)]
        factors *= not result.family.causes  # beside one cause's slope, a count of all events would mislead
        sizes = [len(design.levels.get(factor.label, "01")) for factor in factors]
        # The smallest groups with several rows, which are the people in a longitudinal study.
        repeated = [x for x in design.groupings if design.count_observed_groups(x) < result.data.row_count]
        grouping = max(repeated, key=design.count_observed_groups, default=None)
        group_index = [x is grouping for x in design.groupings].index(True) if grouping else None
        is_survival = bool(design.formula.left.event)

        def count_block(block: Block) -> tuple[list[Array], list[np.ndarray]]:
            assert block.cases is not None
            response, cases = block.response, block.cases
            events = ~response.censored if is_survival else response.value if has_events else 0
            weights = block.counts * response.trials, block.counts * events
            sums, pairs = [np.sum(weights, axis=1)[:, None]], []
            for factor, size in zip(factors, sizes, strict=True):
                codes = _compute_codes(design, factor, cases)
                observed = np.delete(np.arange(len(cases)), find_incomplete_rows(cases, factor.variables))
                sums.append(np.array([np.bincount(codes[observed], x[observed], size) for x in weights]))
                if group_index is not None:
                    cells = block.groups[group_index][0].codes.astype(int) * size + codes
                    pairs.append(np.unique(cells[observed]))
            return sums, pairs

        parts = result.build_blocks().collect(count_block)

        def list_counts(index: int) -> list[LevelCount]:
            totals, events = np.rint(np.sum([sums[index] for sums, _ in parts], axis=0)).astype(int).tolist()
            groups: Sequence[int | None] = [None] * len(totals)
            if grouping and index:
                pairs = np.unique(np.concatenate([each[index - 1] for _, each in parts]))
                if len(np.unique(pairs // len(totals))) == len(pairs):
                    groups = np.bincount(pairs % len(totals), minlength=len(totals)).tolist()
            return list(
                map(LevelCount, totals, events if has_events else [None] * len(totals), groups, strict=True)
            )

        return cls(list_counts(0)[0], {x: list_counts(k) for k, x in enumerate(factors, 1)}, grouping)


def find_indicator_values(design: Design, factor: Expression) -> tuple[object, object] | None:
    """Return the lower and higher value of a numeric variable with two, or of a comparison."""
    if factor.label in design.levels or factor.label in design.bases:
        return None
    if isinstance(factor, Variable) and (profile := design.profiles[factor.label]).low is not None:
        return (profile.low, profile.high) if profile.two_valued else None
    value = factor.evaluate(build_typical_rows(design, 1), design.states)
    return (False, True) if getattr(value, "dtype", None) == np.bool_ else None


def _compute_codes(design: Design, factor: Expression, cases: Cases) -> np.ndarray:
    if levels := design.levels.get(factor.label):
        labels = factor.evaluate_labels(cases, design.states)
        return cases.encode_labels(labels, factor.label, levels, "fitted levels").codes
    values = find_indicator_values(design, factor)
    assert values is not None
    return (factor.evaluate_numbers(cases, design.states) != values[0]).astype(int)
