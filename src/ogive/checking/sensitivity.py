"""The sensitivity of the posterior to raising the prior, or the likelihood, to a power near 1.

Kallioinen, Paananen, Bürkner and Vehtari (2024), "Detecting and diagnosing prior and likelihood sensitivity
with power-scaling".
"""

import numpy as np
import pandas as pd

from ogive import progress
from ogive.diagnostics.psis import compute_smoothed_weights
from ogive.numerics import Array
from ogive.results.absorbed import transform_result
from ogive.results.frames import add_caption
from ogive.results.predictor import Predictor
from ogive.results.restrictions import find_fixed_parameters
from ogive.results.result import Result

SCALING_POWER = 1.01
SENSITIVITY_THRESHOLD = 0.05


def compute_sensitivity(result: Result) -> pd.DataFrame:
    result.require_posterior("sensitivity")
    result.require_exact_posterior("sensitivity", "Fit again with wider priors, and compare the summaries.")
    result, blocks = transform_result(result.with_effects)
    progress.set_stage("Scaling the prior and the likelihood")
    table, is_fixed = pd.DataFrame(index=result.names.all), find_fixed_parameters(result)
    orders = np.argsort(result.parameter_draws, axis=1)
    predictor = Predictor.from_result(result).given_series(result, has_later=False)
    log_likelihood = blocks.sum_results(predictor.compute_log_likelihood)
    if result.design.is_within:  # integrating out an intercept multiplies the likelihood by sigma
        absorbed_count = sum(blocks.collect(lambda block: block.absorbed_count))
        log_likelihood += absorbed_count * np.log(result.auxiliary[0])
    log_densities = {"prior": result.sampled.log_prior, "likelihood": log_likelihood}
    for part, log_density in log_densities.items():
        weights = [
            compute_smoothed_weights((power - 1) * log_density)[0]
            for power in (1 / SCALING_POWER, SCALING_POWER)
        ]
        table[part] = [
            sum(
                max(
                    _compute_jensen_shannon_distance(x[order], w[order]),
                    _compute_jensen_shannon_distance(-x[order[::-1]], w[order[::-1]]),
                )
                for w in weights
            )
            / (2 * np.log2(SCALING_POWER))
            for x, order in zip(result.parameter_draws, orders, strict=True)
        ]
    table.loc[is_fixed] = 0.0
    conflict = np.where(
        table.likelihood >= SENSITIVITY_THRESHOLD, "prior and data conflict", "strong prior, weak data"
    )
    table["diagnosis"] = np.where(table["prior"] >= SENSITIVITY_THRESHOLD, conflict, "fine")
    table.loc[is_fixed, "diagnosis"] = "fixed"
    caption = f"A prior sensitivity of {SENSITIVITY_THRESHOLD} or more means that the prior matters."
    return add_caption(table.drop(result.baseline_names), "sensitivity", caption)


def _compute_jensen_shannon_distance(sorted_draws: Array, weights: Array) -> float:
    """Return the cumulative Jensen-Shannon distance between `sorted_draws` with and without `weights`."""
    cdf, weighted_cdf = np.arange(1, len(sorted_draws)) / len(sorted_draws), np.cumsum(weights)[:-1]
    mean_cdf, widths = (cdf + weighted_cdf) / 2, np.diff(sorted_draws)
    divergence = widths @ (
        cdf * np.log2(cdf / mean_cdf) + weighted_cdf * np.log2((weighted_cdf + 1e-300) / mean_cdf)
    )
    return float(np.sqrt(np.maximum(divergence, 0) / (2 * widths @ mean_cdf)))
