"""Which prior each parameter gets: the user's, or the default."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from ogive.bijectors.constraints import Constraint
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.families import Family
from ogive.priors import Horseshoe, Prior, ScalarPrior, Uniform, to_prior
from ogive.priors.block import ParameterBlock
from ogive.text import quote_value

AT_MEANS = ", for predictors at their means"
AT_ZERO = ", for predictors at zero"
WIDENED = " (widened, as the data contradict the default)"
PARTLY_WIDENED = " (widened, as the data contradict the default, except in the direction of separation)"
_SUPPORT_DESCRIPTIONS = {
    "real": "is a number",
    "positive": "is positive",
    "unit": "lies between 0 and 1",
    "correlation": "lies between -1 and 1",
}
_TRUNCATION_REMARKS = {
    "positive": ", cut off at zero",
    "unit": ", between 0 and 1",
    "correlation": ", between -1 and 1",
}


def create_improper_error(name: str) -> OgiveError:
    return OgiveError(f"A flat prior on {quote_value(name)} makes the posterior improper: no data bound it.")


def reject_spikes(block: ParameterBlock) -> None:
    """Reject a prior spike on a real parameter, which has no log scale on which to resolve it."""
    for name, prior in zip(block.names, block.priors, strict=True):
        if prior.has_spike and np.min(block.constraint.lower) == -math.inf:
            raise OgiveError(
                f"{prior} has a spike at its limit, which would act as a point mass for {quote_value(name)}. "
                "Use shapes of 0.5 or more, or the horseshoe if the slope may be zero."
            )


def bound_flat_prior(prior: Prior, constraint: Constraint) -> Prior:
    """Convert a flat `prior` to a uniform one if it and the `constraint` give two finite limits."""
    low, high = max(prior.lower, constraint.lower), min(prior.upper, constraint.upper)
    return Uniform(low, high) if not prior.is_proper and -math.inf < low < high < math.inf else prior


@dataclass
class PriorChoices:
    """Assigns a prior to each parameter, and records its description. `scale` is the c of the defaults.

    `widths` holds the factor by which each default that the data contradict is widened.
    """

    user_priors: Mapping[str, object]
    parameters: Collection[str]
    scale: float
    widths: Mapping[str, float]
    defaults: dict[str, ScalarPrior] = field(default_factory=dict)  # as widened, by their key in `widths`
    descriptions: dict[str, str] = field(default_factory=dict)  # the text for the summary
    assigned: dict[str, Prior] = field(default_factory=dict)  # by parameter
    valid_keys: dict[str, None] = field(default_factory=dict)  # an ordered set of the accepted keys

    def get_user_prior(self, name: str, fallbacks: Sequence[str], factor: float) -> Prior | None:
        """Return the user's prior for `name`, or else for the first of `fallbacks` that is no parameter."""
        keys = [name, *(key for key in fallbacks if key not in self.parameters)]
        self.valid_keys |= dict.fromkeys(keys)
        return next(
            (
                to_prior(self.user_priors[key]).apply_autoscale(factor)
                for key in keys
                if key in self.user_priors
            ),
            None,
        )

    def register_default(self, key: str, prior: ScalarPrior) -> ScalarPrior:
        return self.defaults.setdefault(key, prior.widen_scale(self.widths.get(key, 1)))

    def assign_prior(self, name: str, prior: Prior, constraint: Constraint, remark: str = "") -> ScalarPrior:
        """Validate, record and return `prior`. It is truncated to the range of the `constraint`."""
        if isinstance(prior, Horseshoe):
            raise OgiveError(f"The horseshoe is a prior for slopes, not for {quote_value(name)}.")
        (low, high), lower, requirement = (
            prior.limits,
            constraint.lower,
            _SUPPORT_DESCRIPTIONS[constraint.support],
        )
        if not isinstance(prior, ScalarPrior):
            raise OgiveError(f"{prior} does not suit {quote_value(name)}, which is not a correlation.")
        if isinstance(prior, Uniform) and (low < min(lower, 0) or high > constraint.upper):
            raise OgiveError(
                f"{prior} reaches beyond the values of {quote_value(name)}, which {requirement}."
            )
        if high <= lower or low >= constraint.upper:
            requirement = f"is above {lower:g}" if lower > 0 else requirement
            raise OgiveError(f"{prior} does not suit {quote_value(name)}, which {requirement}.")
        if self.user_priors and not prior.compute_log_mass(lower, constraint.upper) > -math.inf:
            raise OgiveError(f"{prior} has almost no mass on the values that {quote_value(name)} can take.")
        if low < lower or high > constraint.upper:
            remark += f", above {lower:g}" if lower > 0 else _TRUNCATION_REMARKS[constraint.support]
        if any(prior is self.defaults.get(key) for key in self.widths):
            remark += WIDENED
        self.assigned[name], self.descriptions[name] = prior, f"{prior}{remark}"
        return prior

    def reject_unused_keys(self) -> None:
        for key in self.user_priors:
            if key not in self.valid_keys:
                raise create_unknown_name_error("parameter or term for the prior on", key, self.valid_keys)

    def build_auxiliary_block(self, family: Family, baseline: float) -> ParameterBlock:
        priors = []
        for name, parameter in family.scalar_parameters.items():
            key, default = (
                parameter.prior_key or name,
                to_prior(parameter.prior.format(baseline=baseline)).apply_autoscale(self.scale),
            )
            assert isinstance(default, ScalarPrior)
            prior = self.get_user_prior(name, [key], self.scale) or self.register_default(key, default)
            prior = bound_flat_prior(prior, parameter.constraint)
            if parameter.is_flat_at_infinity and not prior.is_proper:
                raise create_improper_error(name)
            priors.append(
                self.assign_prior(name, prior, parameter.constraint, "" if family.has_intercept else AT_MEANS)
            )
        if family.constraint.is_ordered:
            for (a, first), (b, second) in combinations(
                zip(family.scalar_parameters, priors, strict=True), 2
            ):
                if first.limits[0] >= second.limits[1]:
                    raise OgiveError(
                        f"The cut point {quote_value(a)} is below {quote_value(b)}, but their priors, "
                        f"{first} and {second}, rule that out."
                    )
        return ParameterBlock.from_priors(list(family.scalar_parameters), priors, family.constraint)
