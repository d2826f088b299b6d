"""Notes on probabilities that are clipped, as they can be under a link that bounds only the fitted rows."""

import numpy as np
from scipy.special import ndtr

from ogive.design.design import Block
from ogive.families.base import MIN_VARIANCE
from ogive.numerics import Array
from ogive.results.predictor import Predictor
from ogive.text import format_count

MAX_CLIPPED_FRACTION = 0.01  # a smaller one leaves a 95% interval as it would be without clipping
CLIPPING_DRAW_COUNT = 400  # enough to estimate that fraction
ROUNDING_TOLERANCE = 1e-12  # a row can lie on a limit, as at x = 0 in 0 + x
CLIPPING_NOTE = (
    "The {link} link gives a probability outside 0 to 1 in over {fraction:.0%} of the draws for {rows}. "
    "Those probabilities are set to 0 or 1. With link='logit' none would need to be."
)


def compute_clipped_fractions(predictor: Predictor, block: Block) -> Array:
    """Return each row's probability of a predictor outside the link's domain, over the draws and groups."""
    thinned, (low, high) = predictor.thin_draws(CLIPPING_DRAW_COUNT), predictor.family.link.domain
    fractions = np.empty(len(block.weight))
    for rows in thinned.split_tiles(block):
        eta, covariance = thinned.compute_eta(block, rows), thinned.compute_covariance(block, rows)
        sd = np.sqrt(MIN_VARIANCE + (0 if covariance is None else covariance[0, 0]))
        fractions[rows] = (
            ndtr((np.array([low - eta, eta - high]) - ROUNDING_TOLERANCE) / sd).sum(axis=0).mean(axis=1)
        )
    return fractions


def format_clipping_note(predictor: Predictor, rows: str) -> str:
    return CLIPPING_NOTE.format(link=predictor.family.link_name, fraction=MAX_CLIPPED_FRACTION, rows=rows)


def list_clipping_notes(predictor: Predictor, block: Block) -> list[str]:
    if not (predictor.family.link.is_bounded and len(block.weight)):
        return []
    count = int((compute_clipped_fractions(predictor, block) > MAX_CLIPPED_FRACTION).sum())
    return [format_clipping_note(predictor, format_count(count, "row"))] if count else []
