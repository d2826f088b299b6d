"""Build the direct sampler for a conjugate linear model."""

from typing import Any

import numpy as np

from ogive.model.model import Model
from ogive.model.summary import DataSummary
from ogive.numerics import Array
from ogive.samplers.linear import DirectLinearSampler


def is_conjugate(model: Model) -> bool:
    return model.is_linear_gaussian and not (model.terms or model.prior.auxiliary.is_restricted)


def build_direct_sampler(
    model: Model, summary: DataSummary, start: Array, rng: np.random.Generator, **options: Any
) -> DirectLinearSampler:
    def compute_log_prior(log_sigma: Array) -> Array:
        return model.prior.auxiliary.compute_log_density(log_sigma[:, None])

    data = model.coordinates.compress_design(summary.moments)
    prior = np.column_stack([model.prior.normal_rows, model.prior.normal_means])
    return DirectLinearSampler(
        data, summary.moments.free_count, prior, compute_log_prior, start[-1], rng, **options
    )
