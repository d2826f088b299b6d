"""The scores of rows from which absorbed intercepts were removed."""

import numpy as np

from ogive.design.design import Block
from ogive.model.panel import WithinBlock
from ogive.numerics import Array


def find_nested_factors(block: Block) -> list[bool]:
    """Return for the major and the minor factor whether each of its levels lies within one cluster."""
    assert isinstance(block, WithinBlock) and block.cases and block.cases.units
    clusters, is_nested = block.cases.units.clusters, []
    for codes in block.levels:
        by_level = np.empty(codes.max() + 1, clusters.dtype)
        by_level[codes] = clusters
        is_nested.append(bool((by_level[codes] == clusters).all()))
    return is_nested


def correct_scores(block: Block, by_eta: Array, by_log_sigma: Array) -> tuple[Array, Array]:
    """Return each row's two scores, corrected for the degrees of freedom that the intercepts take.

    An intercept that lies within one cluster cancels from that cluster's score, so only the others make the
    sandwich too small: Cameron and Miller (2015), "A practitioner's guide to cluster-robust inference".
    """
    assert isinstance(block, WithinBlock)
    is_nested = find_nested_factors(block)
    nested_counts = [codes.max() + 1 for codes, flag in zip(block.levels, is_nested, strict=True) if flag]
    lost_count = 0 if all(is_nested) else block.rank - max(nested_counts, default=1)
    degrees = block.counts.sum() - 1
    return by_eta * np.sqrt(degrees / (degrees - lost_count)), by_log_sigma + block.absorbed_fractions
