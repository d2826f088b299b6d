"""Build a model from a design, its rows and the user's priors."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ogive.design.design import Block, Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.model.model import Model
from ogive.model.outcome_moments import estimate_outcome_moments
from ogive.model.shrinkage import add_horseshoe, find_horseshoe_columns
from ogive.model.summary import DataSummary
from ogive.numerics.partitions import InMemoryPartition, Partitions
lazy from ogive.model.panel import flatten_intercept, transform_rows
lazy from ogive.model.sets import build_scaling_block


def specify_model(
    design: Design,
    family: Family,
    blocks: Partitions[Block],
    priors: Mapping[str, object],
    row_count: float,
    outcome_moments: Sequence[float] | None = None,
    allow_unused_priors: bool = False,
) -> tuple[Model, DataSummary]:
    """`row_count` may be approximate. The `outcome_moments` for the default priors are estimated if None."""
    if design.absorbed:
        design, blocks = transform_rows(design, family, blocks)
        priors = flatten_intercept(design, priors) if design.samples_absorbed else priors
    keys = find_horseshoe_columns(design, family, priors)
    if keys and not isinstance(blocks, InMemoryPartition):
        raise OgiveError("The horseshoe needs the table in memory, but this one is partitioned.")
    if family.is_conditional:
        blocks = blocks.map(partial(build_scaling_block, design=design))
    summary = summarise_blocks(blocks, family, keys, row_count)
    if outcome_moments is None:
        outcome_moments = estimate_outcome_moments(blocks, family, summary)
    summary = summary.replace_outcome_moments(outcome_moments, family)
    other_priors = {key: prior for key, prior in priors.items() if key not in keys.values()}
    other_design = replace(design, omitted_columns=frozenset(keys)) if keys else design
    model = Model.from_design(other_design, family, summary, other_priors)
    if not allow_unused_priors:
        model.choices.reject_unused_keys()
    if keys:
        model = add_horseshoe(model, design, blocks.collect(lambda block: block)[0], keys, priors)
    return model, summary


def summarise_blocks(
    blocks: Partitions[Block], family: Family, omitted: Collection[int], row_count: float = 0
) -> DataSummary:
    """Exclude the `omitted` columns, which are the horseshoe's, and may be too many to factorise."""
    if omitted:
        blocks = blocks.map(
            lambda block: replace(block, matrix=np.delete(block.matrix, list(omitted), axis=0))
        )
    return DataSummary.from_blocks(blocks, family, row_count)
