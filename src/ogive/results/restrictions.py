"""What the priors fix or bound, which the output must not present as a finding."""

import re
from contextlib import suppress

import numpy as np

from ogive.errors import OgiveError
from ogive.priors import Prior, to_prior
from ogive.results.result import Result
from ogive.text import format_list

MAX_LISTED_NAMES = 4
ROUNDING_TOLERANCE = 1e-10  # relative; an intercept is a difference of constants, which loses digits


def parse_recorded_prior(result: Result, name: str) -> Prior | None:
    """Parse the printed prior of the parameter `name`. Return None if it has a joint prior."""
    if match := re.match(r"\w+\([^)]*\)", result.record.priors.get(name, "")):
        with suppress(OgiveError):
            return to_prior(match[0])
    return None


def list_constant_parameters(result: Result) -> list[str]:
    """Return the parameters that have a `constant` prior."""
    return [name for name, text in result.record.priors.items() if text.startswith("constant(")]


def find_fixed_parameters(result: Result) -> np.ndarray:
    """Return a mask of `result.names.all`: those with a `constant` prior whose reported draws are equal.

    The draws differ if the prior applies with the predictors at their means, as an intercept's does.
    """
    mask = np.isin(result.names.all, list_constant_parameters(result))
    draws = result.parameter_draws[mask]
    mask[mask] = np.ptp(draws, axis=1) <= ROUNDING_TOLERANCE * np.abs(draws[:, 0])
    return mask


def describe_restrictions(result: Result, slopes_only: bool = False) -> list[str]:
    """Return sentences on the parameters whose value, and the slopes whose sign, is set by the prior."""
    factors = (part.factor for column in result.design.columns if (part := column.monotonic_part))
    sentences = [
        f"The effect of {name} is assumed monotonic, so all its steps have the sign of the average step."
        for name in dict.fromkeys(map(result.labeller.format_factor, factors))
    ]
    if not result.record.priors_given:
        return sentences
    slopes = [name for name, (column, _) in result.coefficients_by_name.items() if column.parts]
    is_fixed = dict(zip(result.names.all, find_fixed_parameters(result), strict=True))
    names_by_template: dict[str, list[str]] = {}
    for name in slopes if slopes_only else result.names.all:
        if (prior := parse_recorded_prior(result, name)) is None:
            continue
        if is_fixed[name]:
            template = "Fixed by the prior, and not estimated: {}."
        elif prior.is_constant:
            template = (
                "Fixed by the prior, but reported in a form that varies with other parameters, so that the "
                "interval is no finding: {}."
            )
        elif name in slopes and (prior.limits[0] >= 0 or prior.limits[1] <= 0):
            sign = "positive" if prior.limits[0] >= 0 else "negative"
            template = f"The prior allows only a {sign} slope for {{}}, so that sign is assumed, not found."
        else:
            continue
        names_by_template.setdefault(template, []).append(result.parameter_labels[name])
    return sentences + [key.format(format_list(x, MAX_LISTED_NAMES)) for key, x in names_by_template.items()]
