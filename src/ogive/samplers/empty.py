"""Draws for a model that has no parameters."""

import numpy as np

from ogive.numerics import Array
from ogive.samplers.base import CHAIN_COUNT, Sampler


class EmptySampler(Sampler):
    """Each draw has zero coordinates. Predictions and checks still simulate one outcome per draw."""

    name = "direct draws"

    def run_chains(self, length: int, thin: int) -> Array:
        return np.empty((CHAIN_COUNT, length, 0))
