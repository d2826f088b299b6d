"""Starts for priors that disagree with the data. One mode follows the prior, and another the data."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ogive.bijectors.base import DirectionalBijector
from ogive.bijectors.tails import Sinh
from ogive.inference.modes.mode import Mode, ModeOptimiser
from ogive.inference.transformed import Reparameterisation
from ogive.model.layout import Parameters
from ogive.model.model import Model
from ogive.numerics import Array

TAIL_THRESHOLD = 2.5  # widths from a prior's centre; nearer in, its log density is concave or nearly so
TAIL_PROBE_FACTOR = 100.0  # times a slope's value at the mode: a Cauchy tail has 1% of the mass beyond
# In prior widths: a slope with a smaller standard error is not transformed. 0 or 5 can cost 25 times more.
MIN_STANDARD_ERROR = 0.5
MAX_Z_SCORE = 6.0  # nor is one with a larger z-score; without this limit a fit can cost 40% more
MAX_LOG_DENSITY_GAP = 15.0  # a start that is further below the mode leads to no significant one


def find_data_mode(model: Model, mode: Mode, optimise: ModeOptimiser) -> Mode:
    """Return the mode without the given priors. A weak ridge penalty fixes the unidentified directions."""
    prior, population = model.prior, model.prior.constrain_theta(mode.centre.population)
    theta = population[0, : prior.size]
    relaxed = prior.widen_user_priors(
        np.ones(len(prior.non_normal_priors) + len(prior.user_indices), bool), 1e9
    ).drop_non_normal()
    penalised = relaxed.add_ridge_penalty(model.metric / 30, theta)
    rows, _ = prior.build_user_rows()
    penalised = penalised.add_ridge_penalty(rows / 1e6, theta)
    return optimise(replace(model, prior=penalised), mode.centre._replace(population=population)) or mode


def generate_conflict_starts(
    model: Model, mode: Mode, data_mode: Mode, optimise: ModeOptimiser
) -> Iterator[Parameters]:
    """Relax each prior that shrinks its slope, and tighten each whose slope is in its tail."""
    prior, size = model.prior, model.prior.size
    rows, centres = prior.build_user_rows()
    points = prior.constrain_theta(mode.centre.population), data_mode.centre.population
    current, estimates = (rows @ point[0, :size] - centres for point in points)
    errors = np.linalg.norm(data_mode.top_level.covariance_root[:, :size] @ rows.T, axis=0)
    is_heavy = get_heavy_tail_mask(model)
    # The noise, or a group sd, can grow to absorb a misfit, whose cost then rises only as its log.
    count = min([model.summary.moments.count, *(term.group_count for term in model.terms)])
    cost = count / 2 * np.log1p((estimates / errors) ** 2 / count)
    gain = np.log1p(np.abs(estimates)) * np.append(
        [each.tail_index + 1 for each in prior.non_normal_priors], np.full(len(prior.user_indices), np.inf)
    )

    in_tail = np.abs(current) > TAIL_THRESHOLD
    # A third, as under a log link the cost is rough.
    can_tighten = in_tail & (cost / 3 < gain + MAX_LOG_DENSITY_GAP)
    # Under a heavy-tailed prior, a correlated column's slope could replace one that is in the tail.
    can_relax = np.where(
        is_heavy, ~in_tail & (np.abs(estimates) + in_tail.any() * errors > TAIL_THRESHOLD), False
    )
    can_relax |= ~is_heavy & (np.abs(estimates - current) > TAIL_THRESHOLD * errors)
    singles = np.eye(len(rows), dtype=bool)[np.argsort(cost)]
    for mask in [np.ones(len(rows), bool), *singles]:
        priors = []
        if (tightened := mask & can_tighten).any() and (mask.sum() == 1 or tightened.sum() > 1):
            priors.append(
                prior.add_ridge_penalty(
                    100 * rows[tightened], np.linalg.lstsq(rows[tightened], centres[tightened])[0]
                )
            )
        if (relaxed := mask & can_relax).any() and (mask.sum() == 1 or relaxed.sum() > 1):
            priors.append(prior.widen_user_priors(relaxed, 10 * (np.abs(estimates) + errors)[relaxed].max()))
        for each in priors:
            if optimum := optimise(replace(model, prior=each), mode.centre):
                yield optimum.centre


def build_sinh_transform(model: Model, mode: Mode, data_mode: Mode) -> Reparameterisation | None:
    """Return a sinh transform of the slopes that a heavy-tailed prior dominates at `mode`, or None.

    Such a prior can leave a very long tail, under separation, or a narrow mode beside the likelihood's.
    """
    size, (rows, centres) = model.prior.size, model.prior.build_user_rows()
    root, position = (
        data_mode.target.compute_conditional_root(data_mode.affine),
        rows @ mode.centre.population[0, :size] - centres,
    )
    loadings = root[:, :size] @ rows.T
    is_dominated = get_heavy_tail_mask(model) & (np.linalg.norm(loadings, axis=0) > MIN_STANDARD_ERROR)
    # Near its limit, a coefficient is already on a log scale.
    free = mode.centre.population[:, :size] @ model.prior.non_normal_rows.T
    derivatives = model.prior.coefficients.bijector.pull_back(free, np.ones(free.shape))[0]
    is_dominated[: len(derivatives)] &= derivatives > 0.5
    is_central = is_dominated & (np.abs(position) <= TAIL_THRESHOLD)
    # If the data fix a slope in its prior's tail, given the `is_central` ones, sinh only bends a ridge.
    unexplained = loadings - loadings[:, is_central] @ np.linalg.lstsq(loadings[:, is_central], loadings)[0]
    selected = is_central | (
        is_dominated & (np.abs(position) < MAX_Z_SCORE * np.linalg.norm(unexplained, axis=0))
    )
    if not selected.any():
        return None
    moves = np.linalg.lstsq(loadings[:, selected], root)[0]
    moves = _choose_directions(model, mode, selected, moves, position[selected])
    along = np.linalg.solve(
        mode.affine.covariance_root, mode.top_level.covariance_root[:, :size] @ rows[selected].T
    ).T
    return Reparameterisation(
        DirectionalBijector(Sinh(position[selected]), rows[selected], moves, centres[selected]), list(along)
    )


def _choose_directions(
    model: Model, mode: Mode, selected: np.ndarray, moves: Array, position: Array
) -> Array:
    """Return each slope's direction: its row of `moves`, or the slope alone if that has a higher density.

    Under separation, the prior of a parameter that moves with the slope would truncate the slope's tail.
    """
    prior, single_moves = model.prior, np.zeros(moves.shape)
    rows = np.vstack([prior.build_user_rows()[0][: len(prior.non_normal_priors)], prior.normal_rows])
    single_moves[:, : prior.size] = np.linalg.pinv(rows).T[np.flatnonzero(selected)]
    probes = TAIL_PROBE_FACTOR * np.vstack([np.diag(position), position])  # each slope, and then all together
    joint_values, single_values = (
        mode.target.evaluate_moves(mode.centre, probes @ each) for each in (moves, single_moves)
    )
    better = single_values > np.fmax(joint_values, -np.inf)
    return np.where((better[:-1] | better[-1])[:, None], single_moves, moves)


def get_heavy_tail_mask(model: Model) -> np.ndarray:
    """Return a mask of the given priors that have heavy tails, in the order of their rows."""
    prior = model.prior
    return np.array(
        [each.has_heavy_tail for each in prior.non_normal_priors] + [False] * len(prior.user_indices), bool
    )
