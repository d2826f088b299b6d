"""Fast checks for more dispersion than the model allows, which makes its intervals unreliable."""

import numpy as np

from ogive.checking.remedies import qualify_families
from ogive.design.design import Block
from ogive.families import Distribution
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.results.predictor import Predictor
from ogive.results.restrictions import list_constant_parameters
from ogive.results.result import Result
lazy from ogive.checking.residuals import compute_normal_score, compute_randomised_tails
lazy from ogive.results.meta_analysis import suggest_random_effects

MIN_DISPERSION_RATIO, MIN_DISPERSION_Z = 1.2, 4.5
# Fractions of a count's probability mass, instead of a uniform draw.
MASS_FRACTIONS = (np.arange(8)[None] + 0.5) / 8
MAX_SQUARED_RESIDUAL = 25.0  # cap on a squared quantile residual, so that one outlier cannot dominate the sum
LOWER_BOUND_FACTOR = 1.2  # a median below this multiple of a lower bound means a posterior concentrated at it


def list_limit_notes(result: Result) -> list[str]:
    constants = zip(result.family.scalar_parameters.items(), result.auxiliary, strict=True)
    return [
        f"{name} is close to {lower:g}, the least that its prior allows, so the outliers may be more extreme "
        "than the model can describe. Look for errors in the data, or transform the outcome."
        for (name, parameter), draws in constants
        if (lower := parameter.constraint.lower) and np.median(draws) < LOWER_BOUND_FACTOR * lower
        if name not in list_constant_parameters(result)
    ]


def list_overdispersion_notes(result: Result, blocks: Partitions[Block]) -> list[str]:
    """Test the residuals at the posterior mean, if the family has no dispersion parameter."""
    family = result.family
    remedy = (family.kind.check_messages | family.remedies).get("overdispersion")
    if result.sampling_design:  # its intervals allow for any dispersion
        return []
    if not remedy or any(parameter.constraint.support != "unit" for parameter in family.auxiliary):
        return []
    predictor, is_plain = (
        Predictor.from_result(result).average_draws(),
        family.is_basic_glm and not family.auxiliary,
    )
    compute_squares = _compute_pearson_squares if is_plain else _compute_quantile_squares
    observed, expected, variance = blocks.sum_results(
        lambda block: compute_squares(predictor.build_distribution(block)) @ block.weight
    )
    if not (
        observed > MIN_DISPERSION_RATIO * expected
        and observed - expected > MIN_DISPERSION_Z * np.sqrt(variance) + 10
    ):
        return []
    # The mean then fixes the variance.
    if not blocks.sum_results(lambda block: (block.response.value > 1).sum()):
        return []
    excess = f"about {observed / expected:,.1f} times what" if is_plain else "larger than"
    advice = suggest_random_effects(result) or qualify_families(
        result, remedy.format(family=family.noun_phrase)
    )
    return [
        f"The variance is {excess} the model assumes (overdispersion), so its intervals are too narrow; "
        f"{advice}."
    ]


def _compute_pearson_squares(distribution: Distribution) -> Array:
    """Return each row's squared Pearson residual, with its mean and variance under the model."""
    residual, variance = (
        distribution.response.value - distribution.mean[:, 0],
        distribution.compute_variance()[:, 0],
    )
    # The added constant prevents one event in a row with a mean near zero from dominating the sum.
    padded_variance = variance + 0.5
    return np.array(
        [
            residual**2 / padded_variance,
            variance / padded_variance,
            (2 * variance**2 + variance) / padded_variance**2,
        ]
    )


def _compute_quantile_squares(distribution: Distribution) -> Array:
    """As `_compute_pearson_squares`, with quantile residuals for extra zeros, censoring and truncation."""
    squares = np.fmin(
        compute_normal_score(*compute_randomised_tails(distribution, MASS_FRACTIONS)) ** 2,
        MAX_SQUARED_RESIDUAL,
    ).mean(axis=1)
    return np.array([squares, np.ones(len(squares)), np.full(len(squares), 2)])
