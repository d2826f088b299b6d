"""The survival of a set of rows taken together: fitted, and estimated from their times alone."""

from itertools import pairwise

import numpy as np
from scipy.special import exprel

from ogive.design.design import Block
from ogive.families import Response
from ogive.numerics import Array
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.row_sampling import draw_systematic_sample

MAX_AVERAGED_ROW_COUNT = 300  # rows in a fitted curve; more make no visible difference in a plot


def compute_kaplan_meier(
    response: Response, weight: Array, entry: Array, cause_count: int = 0
) -> tuple[Array, Array]:
    """Return the distinct times, and the (curve, time) survival and each cause's incidence after each.

    A row is at risk after `entry`, up to its time. Kaplan and Meier (1958), "Nonparametric estimation from
    incomplete observations"; Aalen and Johansen (1978), "An empirical transition matrix for non-homogeneous
    Markov chains based on censored observations".
    """
    times, ends = np.unique(response.value, return_inverse=True)
    starts = np.minimum(np.searchsorted(times, entry, side="right"), ends)
    entered, exited = (np.bincount(each, weight, len(times)) for each in (starts, ends))
    at_risk = np.cumsum(entered - exited) + exited
    is_event = ~response.censored
    masks = [is_event & (response.cause == k) for k in range(cause_count)] or [is_event]
    fractions = np.array([np.bincount(ends, weight * mask) for mask in masks]) / at_risk
    return times, _accumulate_fractions(fractions)[:, 1:]


def get_entry_times(result: Result, block: Block) -> Array:
    """Return each row's left-truncation time, which it had to exceed to be observed."""
    if not len(bound := block.response.lower_bound):
        return np.full(len(block.weight), -np.inf)
    return np.ceil(bound) - 1 if result.family.kind.discrete else bound


def compute_average_survival(predictor: Predictor, block: Block, entry: Array, times: Array) -> Array:
    """Return (time, draw) survival: as in Kaplan-Meier, a product of the risk sets' surviving fractions."""
    weight, starts = block.weight, np.searchsorted(times, entry)
    if len(weight) > MAX_AVERAGED_ROW_COUNT:  # a sample, ordered by entry time and then by risk
        order = np.lexsort(
            [
                predictor.average_draws().build_distribution(block).compute_log_survival(times[-1])[:, 0],
                starts,
            ]
        )
        rows, counts = np.unique(
            draw_systematic_sample(order, weight, MAX_AVERAGED_ROW_COUNT), return_counts=True
        )
        block, entry, starts, weight = (
            block.select_rows(rows),
            entry[rows],
            starts[rows],
            counts.astype(float),
        )
    distribution = predictor.build_distribution(block)
    at_entry, starts = (
        distribution.compute_log_survival(entry),
        np.where(starts == starts.min(), 0, starts),
    )
    current = np.exp(distribution.compute_log_survival(times[0]) - at_entry)
    steps = [weight[starts == 0] @ np.minimum(current[starts == 0], 1) / weight[starts == 0].sum()]
    for k, time in enumerate(times[1:]):
        previous, current, at_risk = (
            current,
            np.exp(distribution.compute_log_survival(time) - at_entry),
            weight * (starts <= k),
        )
        steps.append(np.nan_to_num((at_risk @ np.minimum(current, 1)) / (at_risk @ np.minimum(previous, 1))))
    return np.cumprod(steps, axis=0)


def compute_risk_set_curves(predictor: Predictor, block: Block, entry: Array, times: Array) -> Array:
    """Return the (curve, time, draw) survival and each cause's incidence, from the rows that were at risk.

    Unlike `compute_average_survival`, it lets a row leave at its own time, as when a predictor changes then.
    """
    hazards, typical_eta = [], predictor.average_draws().compute_eta(block)[:, 0]
    for start, stop in pairwise(times):
        low, high = np.maximum(entry, start), np.minimum(block.response.value, stop)
        rows = np.flatnonzero(low < high)
        weight = block.weight[rows]
        if len(rows) > MAX_AVERAGED_ROW_COUNT:
            order = np.lexsort([typical_eta[rows], (high - low)[rows]])
            rows = rows[draw_systematic_sample(order, weight, MAX_AVERAGED_ROW_COUNT)]
            weight = np.ones(len(rows))
        distribution = predictor.build_distribution(block.select_rows(rows))
        before, after = (distribution.with_outcome(x[rows]).compute_cumulative_hazards() for x in (low, high))
        exposure = weight @ (high - low)[rows] / (stop - start)
        hazards.append(weight @ (after - before) / (exposure or 1))
    increments = np.stack(hazards, axis=1)
    totals = increments.sum(axis=0)
    return _accumulate_fractions(increments * exprel(-totals))


def _accumulate_fractions(fractions: Array) -> Array:
    """Return curves from the (cause, step, ...) fractions of those at risk who have an event."""
    fractions = np.insert(fractions, 0, 0, axis=1)
    survival = np.cumprod(1 - fractions.sum(axis=0), axis=0)
    return np.concatenate([survival[None], np.cumsum(fractions * np.roll(survival, 1, axis=0), axis=1)])
