"""Bridge sampling."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from ogive.numerics import Array


def estimate_bridge_log_ratio(first_ratios: Array, second_ratios: Array) -> tuple[float, float]:
    """Estimate the log ratio of two normalising constants, from log density ratios at each density's draws.

    Also return the overlap, which is 0.5 for equal densities. Meng and Wong (1996), "Simulating ratios of
    normalizing constants via a simple identity".
    """
    finite = np.clip(np.concatenate([first_ratios, second_ratios]), -1e15, 1e15)
    low, high = finite.min(), finite.max()
    for _ in range(70):
        middle = (low + high) / 2
        overlap = expit(first_ratios - middle).mean()
        low, high = (middle, high) if overlap > expit(middle - second_ratios).mean() else (low, middle)
    return float(middle), float(overlap)


def estimate_chained_log_ratio(log_ratios: Sequence[Array]) -> tuple[float, list[Array]]:
    """Estimate log(Z_p / Z_q), from log(p / q) at draws of q, of intermediate densities and of p.

    Those are proportional to p^t q^(1 - t), at equal steps of t. Also return the draws' influences, whose
    means sum to the estimate's error, up to a constant: Frühwirth-Schnatter (2004), "Estimating marginal
    likelihoods for mixture and Markov switching models using bridge sampling techniques".
    """
    steps = [each / (len(log_ratios) - 1) for each in log_ratios]
    total, influences = 0.0, [np.zeros(each.shape) for each in steps]
    for k in range(len(steps) - 1):
        log_ratio = estimate_bridge_log_ratio(steps[k].ravel(), steps[k + 1].ravel())[0]
        forward, backward = expit(steps[k] - log_ratio), expit(log_ratio - steps[k + 1])
        influences[k] += forward / forward.mean()
        influences[k + 1] -= backward / backward.mean()
        total += log_ratio
    return total, influences
