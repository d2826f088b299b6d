"""Draws from the priors, as the link restricts them."""

import numpy as np

from ogive.design.design import Block
from ogive.inference.bounded.interior import can_leave_domain
from ogive.inference.bounded.planning import sample_bounded_prior
from ogive.inference.runner import PosteriorSample
from ogive.model.model import Model
from ogive.model.prior_draws import draw_from_priors
from ogive.numerics.partitions import Partitions
from ogive.samplers.base import RunStatistics


def sample_prior(
    model: Model, blocks: Partitions[Block], draws: int, rng: np.random.Generator
) -> tuple[PosteriorSample, list[str]]:
    """Return the draws, and any notes on their convergence."""
    if can_leave_domain(model, blocks):
        return sample_bounded_prior(model, blocks, draws, rng)
    values = draw_from_priors(model, draws, rng)
    return PosteriorSample.from_parameters(model, values, "direct draws from the priors", RunStatistics()), []
