"""Each row's leave-one-out predictive distribution, from which all leave-one-out quantities are derived.

Importance sampling is tried first. Where it fails, the row's group effects are integrated out, and where that
fails too the model is refitted. Each method gives weighted draws of the row's `Distribution`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd

from ogive import progress
from ogive.checking.group_integration import GroupIntegrator
from ogive.checking.imputation import integrate_missing_values
from ogive.checking.refitting import Refitter
from ogive.checking.replicates import load_all_rows
from ogive.design.design import Block
from ogive.diagnostics.psis import compute_psis_loo, compute_truncated_log_weights
from ogive.errors import OgiveError
from ogive.families import Distribution
from ogive.numerics import Array, Integers
from ogive.numerics.pareto import MAX_RELIABLE_PARETO_K
from ogive.numerics.threads import map_parallel
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.text import format_count, format_list
lazy from ogive.checking.absorbed import LeftOutPanel
lazy from ogive.checking.set_loo import estimate_left_out_sets

MAX_K_WITHOUT_INTEGRATION = 0.5  # above it the weights' variance is infinite
MIN_DRAWS_FOR_TAIL_FIT = 1000  # with fewer, the standard error of Pareto k exceeds 0.15
MAX_K_PER_P_EFF = 4.0  # for a normal likelihood, k is at most about twice the row's contribution to p_eff
LEVERAGE_DRAWS = 400  # enough for a relative error of 7%
MAX_REFITS = 50
REFIT_BUDGET = 2_000_000  # rows times columns over all refits, with a group term counted as 100 columns

# From a distribution and its normalised (row, draw) log weights to (quantity, row) expectations.
type Expectation = Callable[[Distribution, Array], Array]


@dataclass(frozen=True)
class LeftOutRows:
    """The estimates for some rows. Arrays end with the row axis."""

    index: pd.Index
    weight: Array
    in_sample_log_density: Array
    log_density: Array
    pareto_k: Array
    expectations: Array
    refitted: Integers
    unreliable: Integers
    refit_blocker: str  # why raising `refits` would have no effect, if so
    unit: str = "row"  # what is left out. For a "set", only `expectations` has the row axis

    def describe_unreliable(self, problem: str) -> list[str]:
        """Return a note that starts with `problem`, if any row is unreliable."""
        if not len(self.unreliable):
            return []
        labels, count = self.index[self.unreliable], format_count(len(self.unreliable), self.unit)
        return [
            f"{problem} for {count} with a high Pareto k that were not refitted: "
            f"{format_list(labels, max_items=5)}. {self.refit_blocker or 'Raise refits= to refit more.'}"
        ]


def estimate_left_out(
    result: Result,
    predictor: Predictor,
    refits: int | None,
    expectation: Expectation | None = None,
    subset: tuple[Block, Integers] | None = None,
) -> LeftOutRows:
    """Estimate every fitted row, or only the indices of `subset` into its block.

    That block is the one from `load_all_rows`, if there is one. `predictor` may be thinned.
    """
    if not (refits is None or (isinstance(refits, Integral) and refits >= 0)):
        raise OgiveError(f"refits must be a whole number, 0 or more, not {refits!r}.")
    summarise_draws = partial(_summarise_draws, expectation=expectation)
    incomplete = integrate_missing_values(result, summarise_draws) if result.imputation else None
    if result.family.is_conditional:
        progress.set_stage("Leaving out each set")
        return estimate_left_out_sets(
            result, predictor, refits, expectation, subset[1] if subset else slice(None)
        )
    progress.set_stage("Leaving out each row")
    predictor = predictor.given_series(result)
    is_integrated = result.design.absorbed and not result.design.samples_absorbed
    panel = LeftOutPanel.from_result(result, predictor) if is_integrated else None

    def sample_block(block: Block, rows: Integers | None = None) -> tuple[Array, Array, pd.Index]:
        assert block.cases is not None
        index = block.cases.index
        if rows is not None:
            block, index = block.select_rows(rows), index[rows]
        if panel:
            estimate = partial(_run_importance_sampling, expectation=expectation)
            return panel.estimate_rows(block, estimate), block.weight, index
        merged, inverse_indices = block.merge_duplicates()
        tiles = predictor.map_tiles(
            merged, lambda distribution, _: _run_importance_sampling(distribution, expectation)
        )
        return np.hstack(tiles)[:, inverse_indices], block.weight, index

    parts = [sample_block(*subset)] if subset else result.build_blocks().collect(sample_block)
    tables, weights, indexes = zip(*parts, strict=True)
    table = np.hstack(tables)
    if incomplete:
        table[:, incomplete[0]] = incomplete[1]
    in_sample, estimates = table[0], table[1:]  # the estimates are the log density, k and the expectations
    block_rows = subset[1] if subset else np.arange(len(in_sample))
    max_k = np.full(len(in_sample), compute_max_k(predictor.draw_count))
    integrable = not (predictor.residuals or result.design.absorbed) and GroupIntegrator.can_integrate(
        predictor
    )
    pending = find_high_k_rows(
        estimates[1], np.minimum(max_k, MAX_K_WITHOUT_INTEGRATION if integrable else 1)
    )
    block, refitted, refit_blocker = (
        load_all_rows(result) if len(pending) and not incomplete else None,
        [],
        "",
    )

    if block is not None and integrable:
        progress.set_stage("Integrating out the effects of small groups")
        integrator, batches = GroupIntegrator.plan_batches(
            Predictor.from_result(result), block, block_rows[pending]
        )

        def integrate_batch(batch: Integers) -> None:
            log_likelihood, distribution, node_log_weights = integrator.integrate_effects(
                block_rows[pending[batch]]
            )
            values = _summarise_draws(log_likelihood, distribution, expectation, node_log_weights)[1:]
            converged = np.isfinite(values[0])
            rows = pending[batch][converged]
            estimates[:, rows], max_k[rows] = values[:, converged], compute_max_k(log_likelihood.shape[1])

        map_parallel(integrate_batch, batches)

    pending = find_high_k_rows(estimates[1], max_k)
    if incomplete:
        refit_blocker = "With imputed values, use cross_validate()."
    elif block is None:
        refit_blocker = "To refit them, pass a table that is in memory."
    elif len(pending):
        selected = select_refits(result, block, pending, refits)
        refitter = Refitter.from_result(result, block, limited=refits is None)
        for refit_number, row in enumerate(selected, 1):
            with progress.exclusive_stage(f"Refitting without row {refit_number} of {len(selected)}"):
                if refit := refitter.leave_out(block_rows[row]):
                    estimates[0, row], distribution, log_weights = refit
                    if expectation:
                        estimates[2:, row] = expectation(distribution, log_weights)[:, 0]
                    refitted.append(row)
        if refits is not None and len(selected) == len(pending):
            refit_blocker = "Their refits did not converge."
        elif subset:
            refit_blocker = "residuals() can refit more of them, with refits=."
    return LeftOutRows(
        indexes[0].append(list(indexes[1:])),
        np.concatenate(weights),
        in_sample,
        estimates[0],
        estimates[1],
        estimates[2:],
        np.sort(np.array(refitted, np.intp)),
        np.setdiff1d(pending, refitted),
        refit_blocker,
    )


def select_refits(result: Result, block: Block, pending: Integers, refits: int | None) -> Integers:
    """Return the first `refits` of `pending`, or by default as many as `REFIT_BUDGET` allows."""
    size = len(block.weight) * (len(result.design.all_columns) + 100 * len(result.design.groupings))
    return pending[: min(MAX_REFITS, max(REFIT_BUDGET // max(size, 1), 1)) if refits is None else refits]


def compute_max_k(draw_count: int) -> float:
    """Return the largest Pareto k at which importance sampling with `draw_count` draws is reliable."""
    return min(MAX_RELIABLE_PARETO_K, 1 - 1 / np.log10(draw_count))


def find_high_k_rows(pareto_k: Array, max_k: Array | float) -> Integers:
    """Return the indices at which `pareto_k` exceeds `max_k`, in descending order of k."""
    rows = np.flatnonzero(pareto_k > max_k)
    return rows[np.argsort(-pareto_k[rows], kind="stable")]


def _run_importance_sampling(distribution: Distribution, expectation: Expectation | None) -> Array:
    """As `_summarise_draws`, with the leverage as a lower bound on Pareto k.

    For a normal likelihood the two are equal. The estimated k is too noisy to use alone: it is below the
    threshold for a third of the rows that determine their own prediction.
    """
    table = _summarise_draws(distribution.compute_log_likelihood(), distribution, expectation)
    table[2] = np.fmax(table[2], _compute_leverage(distribution))
    return table


def _compute_leverage(distribution: Distribution) -> Array:
    """Return the log-likelihood's second difference in eta, with eta's posterior sd as the step."""
    eta = distribution.eta[:, :: max(distribution.eta.shape[1] // LEVERAGE_DRAWS, 1)]
    mean, sd = eta.mean(axis=1, keepdims=True), eta.std(axis=1, keepdims=True)
    # A few draws give a typical value of each auxiliary parameter.
    medians = (
        np.median(draws[..., :: 1 + draws.shape[-1] // 25], axis=-1) for draws in distribution.auxiliary
    )
    auxiliary = tuple(np.repeat(median[..., None], 3, axis=-1) for median in medians)
    log_likelihood = replace(
        distribution, eta=mean + sd * [-1, 0, 1], auxiliary=auxiliary
    ).compute_log_likelihood()
    return np.minimum(log_likelihood @ [-1, 2, -1], 1)


def _summarise_draws(
    log_likelihood: Array,
    distribution: Distribution,
    expectation: Expectation | None,
    node_log_weights: Array | None = None,
) -> Array:
    """Return, for each row: its log density in sample and left out, Pareto k, and the expectations.

    `log_likelihood` is (row, draw), and is overwritten. With (row, node, draw) `node_log_weights`,
    `distribution` has a column for each node and draw.
    """
    expectations = np.empty((0, len(log_likelihood)))
    if expectation:
        log_weights = compute_truncated_log_weights(log_likelihood)
        if node_log_weights is not None:
            log_weights = (log_weights[:, None] + node_log_weights).reshape(len(log_weights), -1)
        expectations = expectation(distribution, log_weights)
    return np.vstack([*estimate_by_psis(log_likelihood), expectations])


def estimate_by_psis(log_likelihood: Array) -> tuple[Array, Array, Array]:
    """Return the log densities in sample and left out, and Pareto k. `log_likelihood` is overwritten."""
    left_out, in_sample, pareto_k = compute_psis_loo(log_likelihood)
    if log_likelihood.shape[1] < MIN_DRAWS_FOR_TAIL_FIT:
        pareto_k = np.fmin(pareto_k, MAX_K_PER_P_EFF * (in_sample - left_out))
    return in_sample, left_out, pareto_k
