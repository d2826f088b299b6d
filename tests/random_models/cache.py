"""A disk cache of the reference's particles."""

import ast
import hashlib
import inspect
import os
from pathlib import Path

import numpy as np

from random_models import sampler


def compute_cache_key(posterior, *arguments):
    """Hash the data, the sampler's source, `arguments`, and the prior and likelihood at some fixed points.

    The values at those points change with any change to the model, its priors or the code for its density.
    """
    probes = np.random.default_rng(0).normal(0, 0.3, (posterior.dimension, 64))
    natural = posterior.transform(probes)[0]
    values = [*posterior.compute_parameters(natural).values(), posterior.compute_log_likelihood(natural)]
    digest = hashlib.sha256(ast.unparse(ast.parse(inspect.getsource(sampler))).encode())  # without comments
    digest.update(f"{posterior.model.table.to_csv()}{posterior.model.formula}{arguments}".encode())
    digest.update(np.vstack([natural, *values]).astype(np.float32).tobytes())  # single, to ignore rounding
    return digest.hexdigest()[:32]


def load_or_compute(directory, key, compute):
    """Return the array that `compute` returns, using the cache in `directory` unless that is None."""
    if directory is None:
        return compute()
    path = Path(directory, f"{key}.npy")
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}.npy")  # a worker that times out leaves no truncated entry
        np.save(partial, compute())
        partial.replace(path)
    return np.load(path)
