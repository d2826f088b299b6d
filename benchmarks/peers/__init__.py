"""The peers in the race, one module each.

A module has `settings(case)`, the ways worth trying in which it can fit a case; `missing()`, which names
what is not installed; and `prepare(posterior, setting)`. That does all compilation, and returns a function
from a seed to the seconds of sampling and the draws.
"""

from collections.abc import Callable
from importlib.util import find_spec

import numpy as np

CHAINS, DRAWS, WARMUP = 4, 1000, 500

Draws = dict[str, np.ndarray]  # each (chain, draw, ...)
Sampler = Callable[[int], tuple[float, Draws]]


def absent(*packages: str) -> str:
    return ", ".join(package for package in packages if find_spec(package) is None)
