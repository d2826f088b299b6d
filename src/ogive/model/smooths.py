"""Choose the kind of term for a smooth, and the prior of a Gaussian process's length."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtri

from ogive.bijectors.constraints import Positive
from ogive.design.smooths import SmoothColumns
from ogive.errors import OgiveError
from ogive.formula.transforms import State
from ogive.model.choices import PriorChoices, bound_flat_prior
from ogive.priors import LogNormal
from ogive.priors.block import ParameterBlock
from ogive.terms import SmoothTerm
from ogive.text import quote_value
lazy from ogive.formula.process_basis import ProcessBasis
lazy from ogive.terms.surfaces import ProcessTerm, TensorTerm

LENGTH_TAIL_PROBABILITY = 0.01  # of the default prior, below the sites' spacing and above their diameter
# By dimension, the range of that spacing as fractions of the extent and the diameter. Where the sites are
# denser, a process without signal would otherwise have most of its mass on lengths that no basis resolves.
SPACING_LIMITS = {1: (1 / 100, 1 / 4), 2: (1 / 25, 1 / 4)}


def get_term_constructor(
    smooth: SmoothColumns, state: State, choices: PriorChoices
) -> Callable[..., SmoothTerm]:
    """Return a function that takes the fields of a `SmoothTerm`."""
    if smooth.factor.is_tensor:
        return partial(TensorTerm, roughness=np.array(state["roughness"], dtype=float))
    if not smooth.factor.is_process:
        return SmoothTerm
    [name], diameter = smooth.length_names, float(state["diameter"])
    min_fraction, max_fraction = SPACING_LIMITS[len(smooth.factor.parts)]
    low = min(max(state["spacing"], min_fraction * state["extent"]) / diameter, max_fraction)
    default = LogNormal(
        np.log(diameter * low**0.5).item(), (np.log(low) / 2 / ndtri(LENGTH_TAIL_PROBABILITY)).item()
    )
    prior = bound_flat_prior(choices.get_user_prior(name, ["length"], diameter) or default, Positive())
    if not prior.is_proper:
        raise OgiveError(
            f"A flat prior on {quote_value(name)} makes the posterior improper. Give it a scale."
        )
    lengths = ParameterBlock.from_priors([name], [choices.assign_prior(name, prior, Positive())], Positive())
    basis = ProcessBasis.from_state(state)
    return partial(ProcessTerm, lengths=lengths, interpolation=basis, diameter=diameter)
