"""Notes on a zero-inflated or hurdle model whose data do not identify the probability of a zero."""

import numpy as np

from ogive.checking.remedies import qualify_families
from ogive.numerics import Array
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.text import format_estimate, format_list

EXCERPT_ROWS, MAX_DRAWS = 200, 400  # enough for an average probability and its 95% interval
MAX_INTERVAL_WIDTH = 0.35  # for the average probability; under the default prior it is 0.95
# Relative to the variance if each zero's source were known, so that a small sample alone gives no note.
MIN_VARIANCE_RATIO = 5.0
MAX_STANDARDISED_SD = 0.6  # of a slope in the log odds: its interval then spans a factor of 10 per sd
MAX_UNIDENTIFIED_Z = 2.0  # posterior sds from zero, beyond which the data at least show the slope's sign


def list_zero_part_notes(result: Result) -> list[str]:
    family = result.family
    if not family.base:
        return []
    parameter, block = family.auxiliary[-1], result.sample_block(EXCERPT_ROWS)
    name, bounds = parameter.name, block.response.lower_bound
    if len(bounds) and (bounds > 0).all():
        advice = qualify_families(result, f"Use family={family.base.name!r}")
        return [
            f"The truncation excludes zeros, so the data say nothing about {name}, {parameter.scale}. It "
            f"rests on the prior, as do all means and predictions. {advice}."
        ]
    draws = Predictor.from_result(result).thin_draws(MAX_DRAWS).build_distribution(block).auxiliary[-1]
    average = np.average(draws, axis=0, weights=block.weight) if draws.ndim > 1 else draws
    mean, (lower, upper) = average.mean(), np.quantile(average, [0.025, 0.975])
    variance_ratio = average.var() * result.record.rows / (mean * (1 - mean) + 1e-300)
    if upper - lower > MAX_INTERVAL_WIDTH and variance_ratio > MIN_VARIANCE_RATIO:
        mean_text, lower_text, upper_text = format_estimate(mean, lower, upper)
        return [
            f"The data hardly tell {parameter.subject} from a low value, so {name} and the intercept rest "
            f"largely on the prior: on average, {parameter.scale} is {mean_text} (95% credible interval "
            f"{lower_text} to {upper_text}). The results of means() and effects() depend on it much less."
        ]
    if name in family.predicted_parameters and (
        slopes := _find_weakly_identified_slopes(result, block.matrix)
    ):
        return [
            f"The data say little about {format_list(slopes, max_items=6)}, so the estimate depends on the "
            "prior. "
            f"There are too few rows with and without {parameter.subject}: simplify the formula for {name}."
        ]
    return []


def _find_weakly_identified_slopes(result: Result, matrix: Array) -> list[str]:
    """Return the names of the weakly identified slopes in the last predictor, which models the zeros."""
    last = len(result.family.predictor_names) - 1
    return [
        name
        for (name, (column, draws)), values in zip(result.coefficients_by_name.items(), matrix, strict=False)
        if column.predictor == last
        and draws.std() * values.std() > MAX_STANDARDISED_SD
        and abs(draws.mean()) < MAX_UNIDENTIFIED_Z * draws.std()
    ]
