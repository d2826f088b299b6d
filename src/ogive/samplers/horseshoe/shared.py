"""Moves of the shared parameters: the global scale, the slab and the family's auxiliary parameters."""

import math
from typing import Any

from ogive.numerics import Array
from ogive.numerics.jit import compile_kernel, compile_routine
from ogive.samplers.horseshoe.state import (
    AUXILIARY_STEP,
    Chain,
    Lattice,
    Regression,
    Workspace,
    accept_trial,
    adapt_step,
    add_columns,
    compute_gain,
    copy_matrix,
)

TARGET_ACCEPTANCE = 0.44  # optimal for a random walk in one dimension
PROPORTIONAL_FACTOR = 0.15  # times `threshold`: below it, the likelihood barely moves a slope's mean


@compile_routine
def _scale_vector(source: Array, factor: float, out: Array) -> None:
    for i in range(len(out)):
        out[i] = factor * source[i]


@compile_kernel
def _compute_slab_term(local: Array, slopes: Array, slab: float) -> float:
    """Return the log ratio of the prior density of `slopes` with the slab to that without it."""
    product, squares, precision = 1.0, 0.0, 1 / slab**2
    for j in range(len(local)):
        product *= 1 + precision * local[j] ** 2
        squares += slopes[j] ** 2
    total = math.log(product)
    if total == math.inf:  # the product overflows only if hundreds of scales exceed the slab's
        total = 0.0
        for j in range(len(local)):
            total += math.log1p(precision * local[j] ** 2)
    return (total - precision * squares) / 2


@compile_routine
def _move_slope(slope: float, old: float, new: float, curvature: float, score: float) -> tuple[float, float]:
    """Keep `slope` at its quantile under the fixed quadratic, as its scale changes from `old` to `new`.

    Return the new slope, and the log of the Jacobian times the ratio of its priors without the slab.
    """
    old_var, new_var = old**2 / (1 + curvature * old**2), new**2 / (1 + curvature * new**2)
    jacobian = math.sqrt(new_var / old_var)
    new_slope = score * new_var + jacobian * (slope - score * old_var)
    return new_slope, math.log(jacobian * old / new) + ((slope / old) ** 2 - (new_slope / new) ** 2) / 2


@compile_routine
def move_global(
    regression: Regression,
    chain: Chain,
    work: Workspace,
    rng: Any,
    threshold: float,
    ratio: float,
    index: int,
    rate: float,
) -> None:
    """Scales below `threshold` change in proportion, and larger ones by a multiple of `threshold`.

    Conditioning on them all would make the global scale mix slowly. The slopes of the smallest scales also
    change in proportion, so their columns are not read.
    """
    tau, slab, step = chain.scales[0], chain.scales[1], chain.steps[index] * rng.standard_normal()
    factor, first = math.exp(step), regression.first_shrunk
    new_tau = tau * factor
    log_ratio = step + math.log(
        (regression.global_scale**2 + tau**2) / (regression.global_scale**2 + new_tau**2)
    )
    local, slopes = work.buffers[0], work.buffers[1]
    _scale_vector(chain.local, factor, local)
    _scale_vector(chain.coefficients, factor, slopes)
    for k in range(len(chain.eta)):
        _scale_vector(chain.eta[k], factor, work.trial[k])
    changes, count = work.buffers[2], 0
    for j in range(len(local)):
        old, new = chain.local[j], local[j]
        if max(old, new) < PROPORTIONAL_FACTOR * threshold:
            continue
        slope = chain.coefficients[j]
        if j >= first:
            if max(old, new) > threshold:
                position = step + (math.log(old / threshold) if old < threshold else old / threshold - 1)
                new = threshold * (math.exp(position) if position < 0 else position + 1)
                jacobian = min(new, threshold) / min(old, threshold)
                log_ratio += math.log(factor * jacobian * (tau**2 + old**2) / (new_tau**2 + new**2))
            slope, term = _move_slope(
                slope, old, new, ratio * regression.curvature[j], ratio * regression.scores[j]
            )
            log_ratio += term
        work.members[count], changes[count], local[j], slopes[j] = j, slope - slopes[j], new, slope
        count += 1
    add_columns(regression, work.members[:count], changes, work.trial)
    log_ratio += compute_gain(regression, work) + _compute_slab_term(local[first:], slopes[first:], slab)
    log_ratio -= _compute_slab_term(chain.local[first:], chain.coefficients[first:], slab)
    adapt_step(chain.steps, index, log_ratio, TARGET_ACCEPTANCE, rate)
    if log_ratio > -rng.standard_exponential():
        chain.scales[0] = new_tau
        _scale_vector(local, 1.0, chain.local)
        _scale_vector(slopes, 1.0, chain.coefficients)
        accept_trial(chain, work)


@compile_routine
def move_slab(regression: Regression, chain: Chain, rng: Any) -> None:
    local, slopes, slab = (
        chain.local[regression.first_shrunk :],
        chain.coefficients[regression.first_shrunk :],
        chain.scales[1],
    )
    new_slab = slab * math.exp(0.5 * rng.standard_normal())  # about twice the sd of its log
    change = regression.slab_scale**2 * (1 / new_slab**2 - 1 / slab**2)
    log_ratio = -regression.slab_df * (math.log(new_slab / slab) + change / 2)
    log_ratio += _compute_slab_term(local, slopes, new_slab) - _compute_slab_term(local, slopes, slab)
    if log_ratio > -rng.standard_exponential():
        chain.scales[1] = new_slab


@compile_routine
def move_auxiliary(
    regression: Regression, chain: Chain, work: Workspace, rng: Any, lattice: Lattice, index: int, rate: float
) -> int:
    """Update one auxiliary parameter, and return its new index in `lattice`."""
    step_index = AUXILIARY_STEP + lattice.axis
    stride, size = chain.steps[step_index] / lattice.spacing, len(lattice.log_prior)
    new_index = index + round(stride * rng.standard_normal())
    if not 0 <= new_index < size:
        if stride < size / 4:  # the lattice is too narrow, and a larger step widens the next one
            adapt_step(chain.steps, step_index, 0.0, TARGET_ACCEPTANCE, rate)
        return index
    copy_matrix(lattice.constants[new_index], work.constants)
    copy_matrix(chain.eta, work.trial)
    log_ratio = compute_gain(regression, work) + lattice.log_prior[new_index] - lattice.log_prior[index]
    adapt_step(chain.steps, step_index, log_ratio, TARGET_ACCEPTANCE, rate)
    if log_ratio > -rng.standard_exponential():
        accept_trial(chain, work)
        return new_index
    copy_matrix(lattice.constants[index], work.constants)
    return index
