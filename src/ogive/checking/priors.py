"""Draws from the priors that a fit used."""

import numpy as np

from ogive.inference.prior_sampling import sample_prior
from ogive.numerics import Array
from ogive.results.result import Result


def draw_prior_values(result: Result) -> Array:
    """Return (parameter, draw) values. This reads the data, which set the default priors' scales."""
    blocks, rng = result.build_blocks(), np.random.default_rng(result.derive_seed())
    parameters = sample_prior(result.rebuild_model(blocks)[0], blocks, result.draw_count, rng)[0].parameters
    return parameters.reshape(len(parameters), result.draw_count)
