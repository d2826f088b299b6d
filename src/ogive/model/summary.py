"""The one pass over the design that precedes any fit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.numerics import Array
from ogive.numerics.moments import Moments
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.numerics.threads import sum_parts

SUBSAMPLE_ROW_COUNT = 200_000  # of a partitioned table: fits in memory, and gives a start near the mode
# From a tall table in memory, the subsample is 1/16, so that its Newton steps cost about one pass.
TALL_ROW_THRESHOLD, TALL_STRIDE = 100_000, 16
OVERFLOW_MESSAGE = "The likelihood overflows even at a plain starting point. Does an offset lack its log()?"


@dataclass(frozen=True)
class DataSummary:
    """The moments are of the design's columns, the columns that vary by group, and outcome less offset."""

    moments: Moments
    scaling_moments: Moments  # of the rows that scale the default priors, which are usually all
    baseline: float  # the centre of the intercept's default prior
    offsets: list[float]  # the mean offset of each predictor after the first
    row_count: int
    unexposed_count: int  # rows excluded because their exposure was zero
    subsample: list[Block]
    stride: int  # between the rows of the subsample; 0 if there is none
    checksums: Array  # of the data that the moments omit, to distinguish data sets
    outcome_moments: Sequence[float] = ()  # [mean, sd] for the priors, if not from `scaling_moments`

    def replace_outcome_moments(self, moments: Sequence[float], family: Family) -> DataSummary:
        baseline = moments[0] if moments and not family.has_log_location else self.baseline
        return replace(self, outcome_moments=moments, baseline=baseline) if moments else self

    @classmethod
    def from_blocks(cls, blocks: Partitions[Block], family: Family, row_count: float) -> DataSummary:
        """Keep a strided subsample of a tall table, or of a partitioned one of about `row_count` rows."""
        if isinstance(blocks, InMemoryPartition):
            is_tall = len(blocks.partition.weight) > TALL_ROW_THRESHOLD
            stride = TALL_STRIDE * (is_tall and not (family.is_least_squares or family.row_kernel.by_set))
        else:
            stride = math.ceil(row_count / SUBSAMPLE_ROW_COUNT)

        def summarise_block(block: Block) -> tuple[Moments, Moments | None, Array, list[Block], Array]:
            weight, y, offset = block.weight, block.response.value, block.offset
            # A zero that has no log, such as the start of an interval, is uninformative about the scale.
            outcome = family.transform_outcome(y) - family.get_location_offset(offset)
            usable = np.isfinite(outcome) & family.get_scaling_mask(y)
            varying = [matrix for _, matrix in block.groups]
            columns = [block.matrix, *varying, np.where(usable, outcome, 0)[None]]
            selection = slice(None) if usable.all() else usable
            part = (
                None
                if usable.all()
                else Moments.from_columns([x[:, usable] for x in columns], weight[usable])
            )
            terms = [
                (weight[selection] * term).sum()
                for term in family.compute_baseline_terms(
                    y[selection], block.response.trials[selection], offset[selection]
                )
            ]
            subsample = [block.select_rows(np.arange(0, len(weight), stride))] if stride else []
            counts = len(weight), block.unexposed_count, block.absorbed_count
            sums = np.array([*terms, *counts, *block.offsets[1:] @ weight])
            return Moments.from_columns(columns, weight), part, sums, subsample, _compute_checksums(block)

        totals, parts, sums, subsamples, checksums = zip(*blocks.collect(summarise_block), strict=True)
        numerator, denominator, row_count, unexposed, absorbed, *offsets = sum_parts(sums).tolist()
        moments = defaults = replace(Moments.from_parts(totals), absorbed_count=absorbed)
        if any(parts):
            defaults = Moments.from_parts(
                [part or block_total for part, block_total in zip(parts, totals, strict=True)]
            )
        if not row_count:
            raise OgiveError("Every row has zero exposure, so there is nothing to fit.")
        if not defaults.count:
            raise OgiveError("The outcome is zero in every row, so there is nothing to say about its size.")
        if not (math.isfinite(numerator) and 0 < denominator < math.inf):
            raise OgiveError(OVERFLOW_MESSAGE)
        baseline = family.compute_baseline(numerator, denominator)
        offsets = [total / moments.count for total in offsets]
        return cls(
            moments,
            defaults,
            baseline,
            offsets,
            int(row_count),
            int(unexposed),
            [*chain(*subsamples)],
            stride,
            sum_parts(checksums),
        )


def _compute_checksums(block: Block) -> Array:
    """Sum the trials, limits, standard errors and offsets, and the outcomes weighted by group index."""
    parts = [*block.response[1:-2], *block.offsets]
    parts += [codes * block.response.value for codes in block.response[-2:] if len(codes)]
    parts += [(labels.codes + 1) * block.response.value for labels, _ in block.groups]
    return np.array([block.weight @ np.where(np.isfinite(x), x, 0) if len(x) else 0 for x in parts])
