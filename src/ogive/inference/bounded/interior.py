"""Find a point at which every probability is valid, and from there the mode, by a barrier method.

Boyd and Vandenberghe (2004), "Convex optimization", chapter 11. The log barrier of a row's probability is the
log-likelihood of a further outcome in that row, so it needs no kernel of its own.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse
lazy from scipy.optimize import linprog

from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.inference.posterior import Posterior
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.newton import maximize_by_newton
from ogive.numerics.partitions import Partitions
from ogive.samplers.reflection import Polytope

BARRIER_REDUCTION = 10.0  # between stages, each of which then takes a few Newton steps
MAX_MARGIN, MIN_MARGIN = 0.25, 1e-7  # of a start from the limits of eta; the second is the solver's tolerance
ROUNDING_TOLERANCE = 1e-12  # of a change of coordinates and back
ADDED_CONSTRAINT_COUNT = 200  # in each round of the linear program, which needs few of the rows


def build_polytope(model: Model, rows: Rows) -> Polytope:
    """Return the constraints on theta and the effects: one for each row, then for each of `bounded_rows`."""
    prior, effect_count = model.prior, model.layout.effect_count
    limits = [each.limits for each in prior.non_normal_priors if each.has_limits and not each.is_constant]
    lower, upper = np.vstack([model.family.link.domain - rows.offset[:, None], *limits]).T.copy()
    limited = sparse.csr_array(np.pad(prior.bounded_rows, ((0, 0), (0, effect_count))))
    return Polytope(sparse.vstack([rows.to_sparse(effect_count), limited], format="csr"), lower, upper)


def can_leave_domain(model: Model, blocks: Partitions[Block]) -> bool:
    """Whether the priors allow an invalid probability in some row. Beta priors on cell means do not."""
    prior, (low, high) = model.prior, model.family.link.domain
    if not model.family.link.is_bounded:
        return False
    if model.all_terms or prior.steps or not prior.size or len(prior.non_normal_rows) < prior.size:
        return True
    limits, inverse = (
        np.array([x.limits for x in prior.non_normal_priors]),
        np.linalg.inv(prior.non_normal_rows),
    )

    def has_invalid_row(block: Block) -> bool:
        factors = (model.coordinates.build_design(block.matrix) @ inverse)[:, :, None]
        ends = np.where(np.abs(factors) > ROUNDING_TOLERANCE, factors * limits, 0)
        lowest, highest = (block.offset + each.sum(axis=1) for each in (ends.min(axis=2), ends.max(axis=2)))
        return bool(lowest.min() < low - ROUNDING_TOLERANCE or highest.max() > high + ROUNDING_TOLERANCE)

    return any(blocks.collect(has_invalid_row))


def approach_mode(model: Model, likelihood: Likelihood, start: Array) -> tuple[Likelihood, Array]:
    """Return the likelihood with a barrier that weighs as much as one row, and a start near its mode.

    `start` need not be valid. Any effects are held at zero.
    """

    def add_barrier(weight: float) -> Likelihood:
        per_row = weight / likelihood.row_count
        return replace(likelihood, rows=likelihood.rows.map(partial(_add_barrier_rows, model, per_row)))

    if not np.isfinite(Posterior(add_barrier(1), model.prior).compute_log_density(start[None])[0]):
        start = _find_interior_point(model, likelihood.collect_rows())
    weight = likelihood.rows.sum_results(lambda rows: rows.weight.sum())
    while True:
        weight = max(weight / BARRIER_REDUCTION, 1)
        barrier = add_barrier(weight)
        if (optimum := maximize_by_newton(Posterior(barrier, model.prior).expand_quadratic, start)) is None:
            raise _create_infeasible_error(model)
        start = optimum.origin  # its `target` may be invalid
        if weight == 1:
            return barrier, start


def _add_barrier_rows(model: Model, weight: float, rows: Rows) -> Rows:
    """Append an event for a lower limit of eta, and a non-event for an upper one."""
    varying = rows.select_rows(rows.design.any(axis=1))  # any other may lie on a limit, as at x = 0 in 0 + x
    outcomes = [
        y for y, limit in zip((1.0, 0.0), model.family.link.domain, strict=True) if math.isfinite(limit)
    ]
    weights = np.full(len(varying.y), weight)
    copies = [varying._replace(response=np.full((1, len(weights)), y), weight=weights) for y in outcomes]
    return Rows.from_parts([rows, *copies])


def _find_interior_point(model: Model, rows: Rows) -> Array:
    """Maximise the smallest slack by linear programming, adding the constraints that a solution violates."""
    prior, polytope = model.prior, build_polytope(model, rows)
    if not prior.size:
        raise _create_infeasible_error(model)
    matrix = polytope.matrix[:, : prior.size].toarray()
    # A prior's limits are in the units of its coefficient. No slack is asked of a row that theta cannot move.
    scales = np.minimum(np.linalg.norm(matrix, axis=1), polytope.upper - polytope.lower)
    scales[: len(rows.y)] = scales[: len(rows.y)] > 0
    inequalities = np.column_stack([np.vstack([matrix, -matrix]), np.tile(scales, 2)])
    limits = np.append(polytope.upper, -polytope.lower)
    constants = prior.coefficients.constant_mask
    equalities = np.pad(prior.non_normal_rows[constants], ((0, 0), (0, 1)))
    values = np.array([each.limits[0] for each in prior.non_normal_priors])[constants]
    objective, bounds = (
        np.append(np.zeros(prior.size), -1),
        [(None, None)] * prior.size + [(None, MAX_MARGIN)],
    )
    is_used = np.zeros(len(limits), bool)
    while True:
        solution = linprog(objective, inequalities[is_used], limits[is_used], equalities, values, bounds)
        if not solution.success or solution.x[-1] < MIN_MARGIN:
            raise _create_infeasible_error(model)
        excess = np.where(is_used, 0, inequalities @ solution.x - limits)
        if not (excess > 0).any():
            return prior.unconstrain_theta(solution.x[None, :-1])[0]
        is_used[np.argsort(-excess)[: min(np.count_nonzero(excess > 0), ADDED_CONSTRAINT_COUNT)]] = True


def _create_infeasible_error(model: Model) -> OgiveError:
    return OgiveError(
        f"Under the {model.family.link_name} link, no values of the coefficients give every row a "
        "probability between 0 and 1. Check any offset, any missing intercept and any limits of the priors, "
        f"which are on the {model.family.link.scale} scale. Or use link='logit'."
    )
