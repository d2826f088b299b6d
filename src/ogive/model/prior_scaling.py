"""The same model with some of its priors narrower or wider."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ogive.model.model import Model
from ogive.priors import ScalarPrior

DEFAULT_SLOPES = "the slopes"  # those that share the joint default prior


def get_scalable_priors(model: Model) -> dict[str, object]:
    """Return the priors that have a width, by name, as values that can be compared between models.

    A prior on correlations has none, and nor has a uniform or a constant one.
    """
    choices = model.choices
    priors: dict[str, object] = {
        name: prior.to_text(".9g")
        for name, prior in choices.assigned.items()
        if isinstance(prior, ScalarPrior) and prior.has_width
    }
    levels = model.select_names(
        np.array([bool(x.monotonic_part) and not x.is_average_step for x in model.design.columns], bool)
    )
    others = {*choices.assigned, *levels}
    if slopes := [name for name in model.names.coefficients if name not in others]:
        descriptions = [text for key, text in choices.descriptions.items() if key not in choices.assigned]
        priors[DEFAULT_SLOPES] = slopes, descriptions
    return priors


def list_default_priors(model: Model) -> list[str]:
    """Return the names of the scalable priors that the user did not specify."""
    return [
        name
        for name in get_scalable_priors(model)
        if name == DEFAULT_SLOPES or _find_default_key(model, name)
    ]


def scale_priors(model: Model, names: Collection[str], factor: float) -> Model:
    """Multiply the spread of the scalable priors in `names` by `factor`. The coordinates are unchanged."""
    choices, others = model.choices, {*model.names.auxiliary, *model.names.groups}
    user_priors, widths = dict(choices.user_priors), dict(choices.widths)
    joint = factor if DEFAULT_SLOPES in names else 1.0  # for all the coefficients' defaults at once
    for name, assigned in choices.assigned.items():
        if name not in others and (key := _find_default_key(model, name)):  # an intercept: `joint` applies
            sharing = [each for each, prior in choices.assigned.items() if prior is assigned]
            requested = factor if any(each in names for each in sharing) else 1
            widths[key] = choices.widths.get(key, 1) * requested / joint
        elif name in names and isinstance(assigned, ScalarPrior):
            user_priors[name] = assigned.scale_spread(factor)
    scaled = replace(model, choices=replace(choices, user_priors=user_priors)).widen_defaults(
        widths, model.unbounded_directions
    )
    return replace(scaled, prior=scaled.prior.widen_defaults(joint))


def _find_default_key(model: Model, name: str) -> str | None:
    choices = model.choices
    return next((key for key, prior in choices.defaults.items() if prior is choices.assigned[name]), None)
