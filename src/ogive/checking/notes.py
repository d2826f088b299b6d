"""The checks that are fast enough to run after every fit."""

from ogive.checking.dispersion import list_limit_notes, list_overdispersion_notes
from ogive.checking.offsets import find_suspect_offsets
from ogive.checking.remedies import format_sentence
from ogive.checking.time_names import can_check_series, list_time_variables
from ogive.checking.within_between import compare_slopes
from ogive.checking.zero_part import list_zero_part_notes
from ogive.design.design import Block
from ogive.design.many_levels import has_matched_sets_note
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.results.result import Result
lazy from ogive.checking.serial import list_serial_notes
lazy from ogive.numerics.indicators import MAX_DIRECT_LEVELS
lazy from ogive.results.absorbed import thin_deferred_effects

MAX_SLOPE_P_VALUE = 0.005  # strict, as the test runs on every fit and a correct model should seldom fail it
MIN_RELATIVE_DIFFERENCE = 0.1  # between two slopes; on large data a smaller one is significant but harmless
ABSORBED_DRAW_COUNT = 64  # as many as any of these checks uses
MAX_SLOPE_TEST_ENTRIES = 10_000_000  # of the design, of which the test holds about six copies: 500 MB


def list_posterior_notes(result: Result, blocks: Partitions[Block]) -> list[str]:
    if result.design.absorbed:  # drawing its effects in full would take far longer than the fit
        result = thin_deferred_effects(result, ABSORBED_DRAW_COUNT)
    offsets = list(find_suspect_offsets(result))
    notes = [format_sentence(offset.format_advice()) for offset in offsets]
    if any(offset.is_fault for offset in offsets):  # a wrong offset could cause any of the other notes
        return notes
    notes += list_limit_notes(result) + list_overdispersion_notes(result, blocks)
    notes += list_zero_part_notes(result) + _list_slope_notes(result, blocks)
    return notes + _list_serial_notes(result, blocks)


def _list_serial_notes(result: Result, blocks: Partitions[Block]) -> list[str]:
    if not (names := list_time_variables(result, is_exhaustive=False)) or not can_check_series(result.family):
        return []
    # Imputed values would need a refit to one table, as in `check`.
    if not isinstance(blocks, InMemoryPartition) or result.imputation:
        return []
    if sum(len(x.levels) > MAX_DIRECT_LEVELS for x in result.design.absorbed) > 1:  # even few draws are slow
        return []
    return list_serial_notes(result, blocks.partition, names)


def _list_slope_notes(result: Result, blocks: Partitions[Block]) -> list[str]:
    if not result.design.pooled_groupings or not isinstance(blocks, InMemoryPartition):
        return []
    if blocks.partition.matrix.size > MAX_SLOPE_TEST_ENTRIES:
        return []
    if result.family.is_conditional or has_matched_sets_note(result.record.notes):  # group means are no help
        return []
    comparison = compare_slopes(result, blocks.partition)
    if comparison is None or comparison.test.p_value > MAX_SLOPE_P_VALUE:
        return []
    if max(pair.relative_difference for pair in comparison.pairs) < MIN_RELATIVE_DIFFERENCE:
        return []
    return [format_sentence(comparison.format_advice(result))]
