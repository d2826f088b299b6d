"""Test for each predictor whether its hazard ratio is constant over time.

This is the score test for the product of its columns with the rank of time, within the sets of rows at risk:
Grambsch and Therneau (1994), "Proportional hazards tests and diagnostics based on weighted residuals". It
does not depend on the fitted baseline.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtrc

from ogive.checking.score_statistics import NO_EVIDENCE, ScoreTest
from ogive.design.design import Block
from ogive.formula.formula import list_variables
from ogive.numerics import Array, Integers
from ogive.results.predictor import Predictor
from ogive.results.result import Result

MAX_ENTRY_COUNT = 10_000_000  # rows times columns; a longer table is sampled, which costs only power
MAX_COLUMN_COUNT = 200  # beyond it, as with the horseshoe, only the largest slopes are tested
# Fitted frailties depend on their own rows' times, but a posterior draw of them is like the true ones.
FRAILTY_DRAW_COUNT = 8
TIE_ITERATION_COUNT = 4  # each cuts the error to about a tenth
MIN_HAZARD = 1e-4  # of a tied event in its interval; a smaller one changes nothing but the rounding error
MIN_INFORMATION_FRACTION = 1e-6  # of the largest; a smaller eigenvalue is rounding error


class ProportionalityTest(NamedTuple):
    test: ScoreTest
    trend: float  # for a predictor of one column, positive if its hazard ratio rises with time; otherwise 0


def run_proportionality_tests(result: Result) -> dict[tuple[str, int], ProportionalityTest]:
    """Return a test for each predictor that has a term of its own, and the index of each cause."""
    family, design = result.family, result.design
    if not family.has_baseline_hazard or not (columns := _select_columns(result)):
        return {}
    if result.record.censored.get("on the left") or result.record.censored.get("to an interval"):
        return {}
    block, predictor = (
        result.sample_block(MAX_ENTRY_COUNT // len(design.all_columns)),
        Predictor.from_result(result),
    )
    predictor = predictor.thin_draws(FRAILTY_DRAW_COUNT) if design.groupings else predictor.average_draws()
    tests = {}
    for cause in range(len(family.predictor_names)):
        indices = [k for k in columns if design.columns[k].predictor == cause]
        risk_sets, matrix = _RiskSets.from_block(block, cause), block.matrix[indices].T
        if not (indices and len(risk_sets.counts)):
            continue
        matrix = (matrix - matrix.mean(axis=0)) / np.where(np.ptp(matrix, axis=0), matrix.std(axis=0), np.inf)
        parts = [
            risk_sets.compute_scores(matrix, eta) for eta in predictor.compute_eta(block, predictor=cause).T
        ]
        score, information = (np.mean(each, axis=0) for each in zip(*parts, strict=True))
        variables = [list_variables(part.factor for part in design.columns[k].parts) for k in indices]
        for name in result.compared_predictors:
            if own := [j for j, names in enumerate(variables) if names == [name]]:
                tests[name, cause] = _test_columns(score, information, own)
    return tests


def _select_columns(result: Result) -> list[int]:
    """Return the indices of the columns with slopes."""
    omitted = set(result.record.shrunk[MAX_COLUMN_COUNT:])
    pairs = enumerate(result.coefficients_by_name.items())
    return [k for k, (name, (column, _)) in pairs if column.parts and name not in omitted]


def _test_columns(score: Array, information: Array, columns: list[int]) -> ProportionalityTest:
    """Test these `columns`' trends. The slopes' scores, which a prior moves from 0, are regressed out."""
    size = len(score) // 2
    trends = size + np.array(columns)
    regression = information[trends, :size] @ np.linalg.pinv(information[:size, :size], 1e-10, hermitian=True)
    adjusted = score[trends] - regression @ score[:size]
    values, vectors = np.linalg.eigh(
        information[np.ix_(trends, trends)] - regression @ information[:size, trends]
    )
    if not (usable := values > MIN_INFORMATION_FRACTION * information.diagonal().max()).any():
        return ProportionalityTest(NO_EVIDENCE, 0.0)
    statistic, degrees = (
        float(((adjusted @ vectors[:, usable]) ** 2 / values[usable]).sum()),
        int(usable.sum()),
    )
    test = ScoreTest(statistic, degrees, float(chdtrc(degrees, statistic)))
    return ProportionalityTest(test, float(adjusted[0]) * (len(columns) == 1))


class _RiskSets(NamedTuple):
    """One for each stratum and time of an event. A row is in the sets from `starts` up to `stops`."""

    starts: Integers
    stops: Integers
    weight: Array
    event_weight: Array  # of each row; 0 unless it has an event of this cause
    counts: Array  # of the events in each set
    ranks: Array  # of each set's time among all events, centred and between -0.5 and 0.5

    @classmethod
    def from_block(cls, block: Block, cause: int) -> _RiskSets:
        response = block.response
        is_event = ~response.censored & (response.cause == cause if len(response.cause) else True)
        times, indices = np.unique(response.value[is_event], return_inverse=True)
        by_time = np.bincount(indices, block.weight[is_event])
        ranks = (by_time.cumsum() - by_time / 2) / by_time.sum() - 0.5
        # A key orders the sets by stratum, and then by time.
        origins = (
            len(times) * response.stratum.astype(int)
            if len(response.stratum)
            else np.zeros(len(is_event), int)
        )
        keys, set_indices = np.unique(origins[is_event] + indices, return_inverse=True)
        entry = response.lower_bound if len(response.lower_bound) else np.full(len(is_event), -np.inf)
        starts, stops = (
            keys.searchsorted(origins + times.searchsorted(x, "right")) for x in (entry, response.value)
        )
        counts = np.bincount(set_indices, block.weight[is_event])
        starts = np.minimum(starts, stops - is_event)  # an event at its entry is in its own set
        return cls(
            starts, stops, block.weight, block.weight * is_event, counts, ranks[keys % max(len(times), 1)]
        )

    def compute_scores(self, matrix: Array, eta: Array) -> tuple[Array, Array]:
        """Return the score and information of the (row, column) `matrix`, then of its product with time."""
        rates, set_count = self.weight * np.exp(eta - eta.max()), len(self.counts)
        rows, last = np.tile(np.arange(len(rates)), 3), self.stops - 1
        sets, is_event = np.concatenate([self.starts, np.maximum(last, 0), self.stops]), self.event_weight > 0

        def build_changes(discount: Array) -> sparse.csr_array:
            """Return each row's change in each set's total. `discount` applies to its last set."""
            entries = np.concatenate([rates, -rates * discount, rates * (discount - 1)])
            return sparse.csr_array((entries, (sets, rows)), (set_count + 1, len(rates)))

        # A tied event was at risk for only part of its interval. This is EM for the mean of that part.
        tied_fraction = is_event * np.maximum(1 - 1 / self.counts, 0)[last]
        changes = build_changes(tied_fraction / 2)
        for _ in range(TIE_ITERATION_COUNT * bool(tied_fraction.any())):
            hazards = rates / self.weight * (self.counts / _sum_sets(changes.sum(axis=1)))[last]
            hazards = hazards.clip(MIN_HAZARD, 1 / MIN_HAZARD)
            changes = build_changes(tied_fraction * (1 / -np.expm1(-hazards) - 1 / hazards))
        sums = _sum_sets(changes @ np.column_stack([np.ones(len(rates)), matrix]))
        totals = np.maximum(sums[:, 0], 1e-300)
        means, scores, blocks = sums[:, 1:] / totals[:, None], [], []
        for power in range(3):
            counts = self.counts * self.ranks**power
            expected = -(changes.T @ np.append(0, np.cumsum(counts / totals)))
            scores.append((self.event_weight * self.ranks[last] ** power - expected) @ matrix)
            blocks.append((matrix.T * expected) @ matrix - (means.T * counts) @ means)
        return np.concatenate(scores[:2]), np.block([blocks[:2], blocks[1:]])


def _sum_sets(changes: Array) -> Array:
    """Accumulate from the end, which keeps the last and smallest sets accurate."""
    return -changes[:0:-1].cumsum(axis=0)[::-1]
