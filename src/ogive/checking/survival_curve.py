"""A goodness-of-fit test for the event times of a right-censored survival model.

Imputing the censored times hides much of a wrong curve. Instead, this is the score test for a factor on the
hazard in each period, which compares its events with the hazard accumulated by the rows at risk: Hjort
(1990), "Goodness of fit tests in models for life history data based on cumulative hazard rates".
"""

from functools import partial

import numpy as np

from ogive.checking.omitted_terms import EXCERPT_ROWS, thin_for_scores
from ogive.checking.score_statistics import ScoreMoments, ScoreTest, run_score_test
from ogive.design.design import Block
from ogive.families import Distribution
from ogive.numerics import Array
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.row_sampling import draw_systematic_sample

MAX_PERIODS = 6  # enough to show a hazard that rises and then falls
MIN_PERIOD_EVENTS = 10  # for the chi-square distribution to hold


def run_survival_test(result: Result) -> ScoreTest | None:
    """Return None unless continuous outcomes are censored only on the right, with enough events."""
    family, censored = result.family, result.record.censored
    if (
        not family.limits.censored
        or family.kind.discrete
        or family.main_part_label
        or family.has_baseline_hazard
    ):
        return None
    if censored.get("on the left") or censored.get("to an interval"):
        return None
    times, weight = np.hstack(result.build_blocks().collect(_sample_event_times))
    if (
        np.isnan(times).any()
        or (period_count := min(MAX_PERIODS, int(weight.sum()) // MIN_PERIOD_EVENTS)) < 2
    ):
        return None
    order = np.argsort(times)
    ranks = np.searchsorted(
        np.cumsum(weight[order]), weight.sum() * np.arange(1, period_count) / period_count
    )
    # Each edge is midway between two recorded times, so that rounded times fall in the correct period.
    distinct = np.unique(times)
    next_indices = np.unique(np.searchsorted(distinct, times[order[ranks]], side="right"))
    next_indices = next_indices[next_indices < len(distinct)]
    edges = np.array([-np.inf, *(distinct[next_indices - 1] + distinct[next_indices]) / 2, np.inf])
    counts, hazards = result.build_blocks().sum_results(partial(_sum_periods, thin_for_scores(result), edges))
    # Square roots give the scores a variance of 1 that does not depend on the draw.
    scores = ScoreMoments.from_draws(2 * (np.sqrt(counts)[:, None] - np.sqrt(hazards)))
    return run_score_test(scores, np.eye(len(counts)))


def _sample_event_times(block: Block) -> Array:
    """Return event times and their weights. A time is NaN if the outcomes are truncated above."""
    response = block.response
    if (response.upper_bound < np.inf).any():
        return np.array([[np.nan], [1]])
    times, weight = response.value[~response.censored], block.weight[~response.censored]
    if len(times) <= EXCERPT_ROWS:
        return np.array([times, weight])
    sample = draw_systematic_sample(np.argsort(times), weight, EXCERPT_ROWS)
    return np.array([times[sample], np.full(EXCERPT_ROWS, weight.sum() / EXCERPT_ROWS)])


def _sum_periods(predictor: Predictor, edges: Array, block: Block) -> tuple[Array, Array]:
    """Return each period's events, and its (period, draw) accumulated hazard."""

    def sum_tile(distribution: Distribution, rows: slice) -> Array:
        response = distribution.response
        entry = response.lower_bound if len(response.lower_bound) else -np.inf
        ends = (np.clip(edge, entry, response.value) for edge in edges)
        return -np.diff([block.weight[rows] @ distribution.compute_log_survival(end) for end in ends], axis=0)

    is_event = ~block.response.censored
    periods = np.searchsorted(edges[1:], block.response.value[is_event])
    return np.bincount(periods, block.weight[is_event], len(edges) - 1), predictor.sum_tiles(block, sum_tile)
