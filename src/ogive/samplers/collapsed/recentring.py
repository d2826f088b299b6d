"""Exact moves that add a constant to every group's effect and subtract it from the coefficients.

The likelihood identifies only the sum of crossed terms' means, so updating each term in turn would move
those means slowly. Along these directions only the priors change. Zanella and Roberts (2021), "Multilevel
linear models, Gibbs samplers and multigrid decompositions".
"""

import numpy as np

from ogive.numerics import Array, Integers
from ogive.numerics.jit import compile_routine
from ogive.numerics.simd import add_to_lanes, broadcast_scalar, load_lanes, select_if_positive, sqrt
from ogive.samplers.collapsed.algebra import sum_non_normal_priors
from ogive.samplers.collapsed.state import Blocks, ChainState, CollapsedProblem, Priors, Workspace
from ogive.samplers.collapsed.variates import draw_exponential, draw_normals

MAX_RELATIVE_RESIDUAL = 1e-10  # of a group column that theta's columns reproduce: only rounding error


def find_mean_shifts(problem: CollapsedProblem) -> Array:
    """Return, for each group column, the change in the last block that cancels a unit shift; or zeros.

    The first block needs none, since it follows the moves of the coefficients.
    """
    blocks, rows = problem.blocks, problem.rows
    shifts = np.zeros((blocks.first_column[-2], blocks.width[-1]))
    for predictor, start, stop in rows.spans:
        span = slice(max(start, problem.effect_count - blocks.first[-2]), stop)  # without the smooths
        columns = np.flatnonzero(rows.predictors[: len(shifts)] == predictor)
        columns = columns[columns >= blocks.width[0]]
        if len(columns) and span.start < stop:
            design, values = rows.design[:, span], rows.value[:, columns]
            solution = np.linalg.lstsq(design.T @ design, design.T @ values)[0]
            errors = np.abs(design @ solution - values).max(axis=0)
            shifts[columns, span] = -(
                solution * (errors < MAX_RELATIVE_RESIDUAL * np.abs(values).max(axis=0))
            ).T
    return shifts


@compile_routine
def recentre_blocks(
    stream: Integers, blocks: Blocks, priors: Priors, shifts: Array, chains: ChainState, work: Workspace
) -> None:
    """Draw each shift from the normal priors. Only a non-normal prior can cause a rejection."""
    point, theta = chains.point, blocks.first[-2]
    for block in range(1, len(blocks.width) - 1):
        width, first, stop = blocks.width[block], blocks.first[block], blocks.first[block + 1]
        for a in range(width):
            shift, row = shifts[blocks.first_column[block] + a], blocks.first_precision[block] + a * width
            precision, is_possible = blocks.group_count[block] * load_lanes(chains.precisions, row + a), False
            score = broadcast_scalar(0.0)
            for j in range(len(shift)):
                is_possible |= shift[j] != 0
                score += shift[j] * priors.precision_mean[j]
                for k in range(len(shift) if shift[j] else 0):
                    score -= shift[j] * priors.precision[j, k] * load_lanes(point, theta + k)
                    precision += shift[j] * priors.precision[j, k] * shift[k]
            if not is_possible:
                continue
            for b in range(width):
                for i in range(first + b, stop, width):
                    score -= load_lanes(chains.precisions, row + b) * load_lanes(point, i)
            draw_normals(stream, 1, 1 / sqrt(precision), work.variates)
            change = score / precision + load_lanes(work.variates, 0)
            margin = draw_exponential(stream) - sum_non_normal_priors(blocks, priors, point, work)
            for j in range(len(shift)):
                add_to_lanes(point, theta + j, shift[j] * change)
            margin += sum_non_normal_priors(blocks, priors, point, work)
            for j in range(len(shift)):
                add_to_lanes(point, theta + j, select_if_positive(margin, 0.0, -shift[j] * change))
            for i in range(first + a, stop, width):
                add_to_lanes(point, i, select_if_positive(margin, change, 0.0))
