"""One Metropolis move of all the scales, for a non-Gaussian outcome, at the cost of one pass over the rows.

Each block's effects keep their standardised values under its conditional Gaussian approximation. If that were
exact, the effects would be integrated out. The point and every sd are also multiplied by a common factor:
with few binary outcomes per group, a larger sd attenuates the other effects, which must grow with it.

The proposal is a Newton step with noise, whose curvature is fitted in the warm-up.
"""

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_routine
from ogive.numerics.simd import (
    Lanes,
    absolute,
    add_to_lanes,
    broadcast_scalar,
    exp,
    load_lanes,
    log,
    select_if_positive,
    sqrt,
    store_lanes,
)
from ogive.samplers.collapsed.algebra import (
    DRAW,
    factorise_block,
    project_gradient,
    sum_non_normal_priors,
)
from ogive.samplers.collapsed.chain_state import (
    apply_move,
    copy_lanes,
    restore_state,
    save_state,
    set_precision,
    standardise_block,
)
from ogive.samplers.collapsed.newton_steps import (
    compute_hastings_term,
    draw_damping,
    tune_damping,
)
from ogive.samplers.collapsed.priors import compute_log_prior
from ogive.samplers.collapsed.rows import evaluate_rows
from ogive.samplers.collapsed.state import (
    Blocks,
    ChainState,
    CollapsedProblem,
    Directions,
    Evaluation,
    Priors,
    Quadratic,
    SweepOptions,
    Workspace,
)
from ogive.samplers.collapsed.variates import draw_event, draw_exponential, draw_normals

FINITE_DIFFERENCE_STEP = 1e-6  # in a scale, for gradients that affect only proposals
# The columns of `SweepOptions.transforms`. A scale x moves as e / (1 + saturation * e), where e is
# exp(power * x). That shortens the exponential tail of a log sd, or of a correlation's inverse tanh.
POWER, SATURATION, IS_SD = range(3)


@compile_routine
def _compute_log_joint(
    blocks: Blocks, priors: Priors, chains: ChainState, work: Workspace, exact: Evaluation
) -> Lanes:
    """Return the log posterior density. This also sets `chains.precisions` from the scales."""
    point, total = (
        chains.point,
        load_lanes(exact.values, 0) + sum_non_normal_priors(blocks, priors, chains.point, work),
    )
    for scale in range(len(chains.scales)):
        total += compute_log_prior(priors.scales, scale, load_lanes(chains.scales, scale), work.variates)
    for block in range(len(blocks.width)):
        width, precision = blocks.width[block], chains.precisions[blocks.first_precision[block] :]
        total += set_precision(blocks, priors, chains.scales, work.factor, block, precision)
        for a in range(width):
            for b in range(a + 1):
                products = broadcast_scalar(0.0)
                for offset in range(blocks.first[block], blocks.first[block + 1], width):
                    products += load_lanes(point, offset + a) * load_lanes(point, offset + b)
                total -= products * load_lanes(precision, a * width + b) * (0.5 if a == b else 1.0)
    for a in range(blocks.width[-1]):
        total += priors.precision_mean[a] * load_lanes(point, blocks.first[-2] + a)
    return total


@compile_routine
def _compute_gradient(
    problem: CollapsedProblem,
    directions: Directions,
    chains: ChainState,
    work: Workspace,
    exact: Evaluation,
    transforms: Array,
    out: Array,
) -> None:
    """Write the log density's derivative in each transformed scale, and last in the log factor."""
    blocks, priors, point, scales = problem.blocks, problem.priors, chains.point, chains.scales
    one, first = broadcast_scalar(1.0), blocks.first[-2]
    by_factor = broadcast_scalar(len(point) - problem.effect_count)
    for scale in range(len(scales)):
        x = load_lanes(scales, scale)
        change = compute_log_prior(priors.scales, scale, x + FINITE_DIFFERENCE_STEP, work.variates)
        change -= compute_log_prior(priors.scales, scale, x, work.variates)
        # The change is infinite at a limit.
        store_lanes(out, scale, select_if_positive(change + 1, change / FINITE_DIFFERENCE_STEP, 0.0))
        by_factor += load_lanes(out, scale) * transforms[scale, IS_SD]
        if scale < blocks.first_scale[0]:
            add_to_lanes(out, scale, load_lanes(exact.gradient, len(point) + scale))
    for i in range(len(point)):
        by_factor += load_lanes(point, i) * load_lanes(exact.gradient, i)
    for a in range(problem.effect_count - first, blocks.width[-1]):
        score = broadcast_scalar(priors.precision_mean[a])
        for b in range(blocks.width[-1]):
            score -= priors.precision[a, b] * load_lanes(point, first + b)
        by_factor += score * load_lanes(point, first + a)
    store_lanes(out, len(scales), by_factor)

    # The density is the quadratic's marginal, times the ratio of the likelihood to the quadratic.
    for block in range(len(blocks.width)):
        start, stop = blocks.first_scale[block], blocks.first_scale[block + 1]
        if start == stop:
            continue
        size = blocks.first[block + 1] - blocks.first[block]
        project_gradient(blocks, priors, directions, block, point, exact.gradient, chains, work)
        copy_lanes(work.gradient[:size], exact.saved, 0)
        gain, penalty, log_root = standardise_block(blocks, priors, directions, chains, work, block)
        base = (
            set_precision(blocks, priors, scales, work.factor, block, work.precision)
            + gain
            - penalty
            - log_root
        )
        for scale in range(start, stop):
            old = load_lanes(scales, scale)
            store_lanes(scales, scale, old + FINITE_DIFFERENCE_STEP)
            change = set_precision(blocks, priors, scales, work.factor, block, work.precision) - base
            store_lanes(scales, scale, old)
            gain, penalty, log_root = factorise_block(
                blocks, block, point, work.precision, one, one, DRAW, work
            )
            change += gain - penalty - log_root
            for i in range(size):
                excess = load_lanes(exact.saved, i) - load_lanes(work.gradient, i)
                change += excess * load_lanes(work.move, i)
            add_to_lanes(out, scale, change / FINITE_DIFFERENCE_STEP)
    for scale in range(len(scales)):
        power, saturation = transforms[scale, POWER], transforms[scale, SATURATION]
        exponential = exp(power * load_lanes(scales, scale))
        divisor = 1 + saturation * exponential
        by_scale = load_lanes(out, scale) - power * (2 - divisor) / divisor
        store_lanes(out, scale, by_scale * divisor * divisor / (power * exponential))


@compile_routine
def _move_scale(scales: Array, transforms: Array, scale: int, change: Lanes) -> Lanes:
    """Add `change` to the transformed scale. Return the log Jacobian."""
    power, saturation, old = (
        transforms[scale, POWER],
        transforms[scale, SATURATION],
        load_lanes(scales, scale),
    )
    exponential = exp(power * old)
    divisor = 1 + saturation * exponential
    value = exponential / divisor + change
    remainder = 1 - saturation * value
    new = select_if_positive(absolute(change), log(value / remainder) / power, old)
    store_lanes(scales, scale, new)
    return power * (old - new) - 2 * log(divisor * remainder)


@compile_routine
def _apply_change(
    problem: CollapsedProblem,
    directions: Directions,
    quadratic: Quadratic,
    chains: ChainState,
    work: Workspace,
    transforms: Array,
    change: Array,
    is_reversed: bool,
) -> Lanes:
    """Move the blocks in turn, and rescale. Return the log Jacobian.

    The inverse is the negative `change`, applied in the reverse order.
    """
    blocks, priors, point, scales = problem.blocks, problem.priors, chains.point, chains.scales
    count, one, log_factor = len(blocks.width), broadcast_scalar(1.0), load_lanes(change, len(scales))
    log_jacobian, factor = len(point) * log_factor, exp(log_factor)
    for scale in range(blocks.first_scale[0]):
        log_jacobian += _move_scale(scales, transforms, scale, load_lanes(change, scale))
    for step in range(count + 1):
        block = count - step if is_reversed else step
        if block == count:
            for i in range(len(point)):
                origin = quadratic.gradient[i]
                store_lanes(point, i, factor * load_lanes(point, i))
                store_lanes(chains.gradient, i, origin + factor * (load_lanes(chains.gradient, i) - origin))
            for scale in range(len(scales)):
                add_to_lanes(scales, scale, log_factor * transforms[scale, IS_SD])
            for k in range(count):
                set_precision(
                    blocks, priors, scales, work.factor, k, chains.precisions[blocks.first_precision[k] :]
                )
        elif blocks.first_scale[block] < blocks.first_scale[block + 1]:
            precision = chains.precisions[blocks.first_precision[block] :]
            log_jacobian += standardise_block(blocks, priors, directions, chains, work, block)[2]
            for scale in range(blocks.first_scale[block], blocks.first_scale[block + 1]):
                log_jacobian += _move_scale(scales, transforms, scale, load_lanes(change, scale))
            set_precision(blocks, priors, scales, work.factor, block, precision)
            log_jacobian -= factorise_block(blocks, block, point, precision, one, one, DRAW, work)[2]
            apply_move(blocks, directions, chains, block, work.move)
    return log_jacobian


@compile_routine
def update_scales(
    stream: Integers,
    problem: CollapsedProblem,
    directions: Directions,
    quadratic: Quadratic,
    chains: ChainState,
    work: Workspace,
    exact: Evaluation,
    options: SweepOptions,
    secant: Array,
) -> None:
    """`exact` must be evaluated for the last block, and stays so. `secant` receives a row of the trace's."""
    blocks, root, size = problem.blocks, options.scale_root, len(options.scale_root)
    vectors, last = exact.scale_vectors, len(blocks.width) - 1
    noise, gradient, before, after = vectors, vectors[size:], vectors[2 * size :], vectors[3 * size :]
    damping = draw_damping(stream, load_lanes(chains.steps, size + last))
    draw_normals(stream, size, sqrt(damping * (2 - damping)), noise)
    is_reversed = draw_event(stream, work.variates, 0.5)
    gain = broadcast_scalar(0.0)
    save_state(chains, exact)
    for is_proposed in range(2):
        sign, whitened = (1.0, after) if is_proposed else (-1.0, before)
        if is_proposed:
            for a in range(size):
                total = broadcast_scalar(0.0)
                for b in range(size):
                    total += root[a, b] * (damping * load_lanes(before, b) + load_lanes(noise, b))
                store_lanes(secant, a, total)
            gain += _apply_change(
                problem,
                directions,
                quadratic,
                chains,
                work,
                options.transforms,
                secant,
                is_reversed,
            )
            evaluate_rows(problem, chains.scales, chains.point, last, exact)
        gain += sign * _compute_log_joint(blocks, problem.priors, chains, work, exact)
        _compute_gradient(problem, directions, chains, work, exact, options.transforms, gradient)
        for b in range(size):
            total = broadcast_scalar(0.0)
            for a in range(size):
                total += root[a, b] * load_lanes(gradient, a)
            store_lanes(whitened, b, total)
            previous = load_lanes(secant, size + b) if is_proposed else broadcast_scalar(0.0)
            store_lanes(secant, size + b, previous - sign * load_lanes(gradient, b))
    margin = gain + compute_hastings_term(noise, before, after, damping, 0, size) + draw_exponential(stream)
    if options.is_optimising:
        margin = select_if_positive(gain - (size + 2), 1.0, margin)
    restore_state(margin, chains, exact)
    tune_damping(chains.steps, size + last, select_if_positive(margin, 1.0, 0.0), options.adaptation_rate)
