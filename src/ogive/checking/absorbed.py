"""Leave-one-out distributions, R² and checks for a model with absorbed intercepts.

Given the other parameters, a row with leverage h and within residual r is predicted without it by a normal
with mean y - r / (1 - h) and variance sigma² / (1 - h). Importance sampling then reweights only those
parameters, which all the rows inform.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from ogive.design.absorbed import format_absorbed
from ogive.design.design import Block
from ogive.diagnostics.psis import log_sum_exp
from ogive.errors import OgiveError
from ogive.families import Distribution
from ogive.model.panel import Panel, transform_rows
from ogive.numerics import Array
from ogive.numerics.indicators import MAX_DENSE_LEVELS
from ogive.numerics.moments import Moments
from ogive.numerics.quantiles import call_cached, get_stratified_uniforms
from ogive.results.predictor import Predictor
from ogive.results.result import Result

MAX_LEVERAGE = 1 - 1e-8  # above it, only rounding separates a leverage from 1


@dataclass(frozen=True)
class LeftOutDistribution(Distribution):
    """Its sigma includes the uncertainty of the row's intercepts, and `noise_sd` does not."""

    noise_sd: Array
    in_sample: Distribution  # given all the rows
    is_new: np.ndarray  # whether no other row informs its intercepts

    def simulate_effects(self) -> Distribution:
        """Return the distribution given draws of the intercepts, as an interval for the curve needs."""
        sds = np.sqrt((self.auxiliary[0] ** 2 - self.noise_sd**2).clip(0))
        eta = self.eta + sds * call_cached(ndtri, get_stratified_uniforms(len(self.noise_sd)))
        return Distribution(self.family, eta, (self.noise_sd,), self.response)


@dataclass(frozen=True)
class LeftOutPanel:
    panel: Panel
    predictor: Predictor  # without the absorbed effects
    leverages: sparse.csr_array  # by major and minor level
    effect_variance: float  # of the sum of a row's intercepts, for a row that alone informs them

    @classmethod
    def from_result(cls, result: Result, predictor: Predictor) -> LeftOutPanel:
        if (
            len(counts := [len(x.levels) for x in result.design.absorbed]) > 1
            and min(counts) > MAX_DENSE_LEVELS
        ):
            raise OgiveError(
                f"Leaving out single rows needs their leverages, which are not computed when both factors of "
                f"{format_absorbed(result.design)} have more than {MAX_DENSE_LEVELS:,} levels. Use "
                "cross_validate()."
            )
        panel = Panel.from_blocks(result.design, result.family, result.build_blocks())
        variance = sum(float(np.mean(term.scales**2)) for term in predictor.groups)
        return cls(panel, replace(predictor, groups=[]), panel.system.compute_leverages(), variance)

    def map_tiles(self, block: Block, function: Callable[[LeftOutDistribution, slice], Array]) -> Array:
        """Return `function` of each tile's left-out distribution, joined along the rows."""
        within = self.panel.transform_block(block)
        leverages = self.leverages[tuple(within.levels)] * block.weight / block.counts
        is_new = leverages > MAX_LEVERAGE
        # The draws of the intercept hold the rows' mean, and with it this part of each leverage.
        leverages = (leverages - block.weight / block.counts / self.panel.system.totals[0].sum()).clip(0)[
            :, None
        ]
        gains = np.where(is_new[:, None], 0, leverages / (1 - leverages))

        def evaluate_tile(fitted: Distribution, rows: slice) -> Array:
            [sigma], new, family = fitted.auxiliary, is_new[rows], fitted.family
            residuals = family.transform_outcome(fitted.response.value)[:, None] - fitted.eta
            eta, variances = fitted.eta - gains[rows] * residuals, gains[rows] * sigma**2
            if new.any():
                eta[new], variances[new] = self.predictor.compute_eta(block, rows)[new], self.effect_variance
            in_sample = replace(fitted, auxiliary=(sigma * np.sqrt(1 + leverages[rows]),))
            sigmas = (np.sqrt(sigma**2 + variances),)
            return function(
                LeftOutDistribution(family, eta, sigmas, fitted.response, sigma, in_sample, new), rows
            )

        return np.hstack(self.predictor.map_tiles(within, evaluate_tile))

    def estimate_rows(self, block: Block, run_importance_sampling: Callable[[Distribution], Array]) -> Array:
        """That function's first three rows are the log densities in sample and left out, and Pareto k."""

        def estimate_tile(left_out: LeftOutDistribution, _: slice) -> Array:
            table, new = run_importance_sampling(left_out), left_out.is_new
            table[1, new], table[2, new] = table[0, new], 0  # such a row does not affect the draws
            table[0] = log_sum_exp(left_out.in_sample.compute_log_likelihood()) - np.log(
                len(left_out.noise_sd)
            )
            return table

        return self.map_tiles(block, estimate_tile)


def compute_absorbed_r2(result: Result) -> dict[str, Array]:
    """Return draws of the overall and the within R², on the scale of the linear predictor.

    Neither uses the variance of the intercepts' draws, which their flat prior inflates.
    """

    def compute_moments(block: Block) -> Moments:
        outcome = result.family.transform_outcome(block.response.value)
        return Moments.from_columns([block.matrix, outcome[None]], block.weight)

    blocks = transform_rows(result.design, result.family, result.build_blocks())[1]
    moments, predictor = Moments.from_parts(blocks.collect(compute_moments)), Predictor.from_result(result)
    degrees = moments.count - 1 - sum(blocks.collect(lambda block: block.absorbed_count))
    explained = np.square(moments.root[:, :-1] @ predictor.coefficients).sum(axis=0) / degrees
    [residual] = predictor.auxiliary**2
    draws = {"all": (1 - residual / moments.sd[-1] ** 2).clip(0)}
    return draws if result.design.pooled_groupings else draws | {"within": explained / (explained + residual)}


def adapt_check_messages(templates: dict[str, str]) -> dict[str, str]:
    """Return the checks that apply, with remedies that keep the model linear.

    Under a flat prior the intercepts' draws spread further than their values, and so do replicated extremes.
    """
    robust = "give clusters= (--clusters), which keeps the slopes' intervals valid, or transform the outcome"
    problems = {
        "spread": "the spread changes with {where}",
        "heavy tails": "the tails are too heavy for {family}",
        "skew": "the residuals are skewed",
    }
    kept = {name: text for name, text in templates.items() if name not in ("maximum", "minimum")}
    return kept | {name: f"{problem}: {robust}" for name, problem in problems.items()}
