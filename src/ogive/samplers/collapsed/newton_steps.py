"""The parts of a Metropolis move whose proposal is a damped Newton step with noise."""

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_routine
from ogive.numerics.simd import (
    Lanes,
    broadcast_scalar,
    draw_uniform,
    exp,
    load_lanes,
    select_if_positive,
    store_lanes,
)

MAX_DAMPING = 1.15  # `draw_damping` then averages a full step
NEWTON_ACCEPTANCE = 0.6  # below this, smaller steps mix faster (Roberts and Rosenthal, 1998)


@compile_routine
def draw_damping(stream: Integers, max_damping: Lanes) -> Lanes:
    """Draw the fraction d of a Newton step to take. Its noise must have variance d (2 - d)."""
    uniform = draw_uniform(stream)
    cube = uniform * uniform * uniform
    return max_damping * (
        1 - cube * cube
    )  # usually near the maximum, but only a small step escapes a steep drop


@compile_routine
def compute_hastings_term(
    noise: Array, before: Array, after: Array, damping: Lanes, start: int, stop: int
) -> Lanes:
    """Return the log ratio of the reverse proposal's density to the forward one's, from the Newton steps."""
    total = broadcast_scalar(0.0)
    for i in range(start, stop):
        both = load_lanes(before, i) + load_lanes(after, i)
        total -= both * (load_lanes(noise, i) + 0.5 * damping * both)
    return total / (2 - damping)


@compile_routine
def tune_damping(dampings: Array, index: int, acceptance: Lanes, rate: float) -> None:
    damping = load_lanes(dampings, index) * exp(rate * (acceptance - NEWTON_ACCEPTANCE))
    store_lanes(dampings, index, select_if_positive(damping - MAX_DAMPING, MAX_DAMPING, damping))
