"""A row's likelihood with its group effects integrated out, for leave-one-out in small groups.

A small group's effects depend strongly on each of its rows, so importance sampling cannot remove one. The
other parameters depend on it weakly. Vehtari, Mononen, Tolvanen, Sivula and Winther (2016), "Bayesian
leave-one-out cross-validation approximations for Gaussian latent variable models".

The integral is along one line through the effects of all the row's small groups. Any line gives a valid
importance sampler. This one is the direction in which the row moves the effects under a normal
approximation, so that the remaining coordinates are almost independent of the row. Where a structure
correlates the groups, an effect's prior is its distribution given those of the other groups.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from ogive.design.design import Block
from ogive.diagnostics.psis import log_sum_exp
from ogive.families import Distribution
from ogive.numerics import Array, Integers
from ogive.results.predictor import TILE_SIZE, GroupDraws, Predictor
lazy from ogive.structures.conditional import compute_conditionals

MAX_GROUP_ROWS = 50  # in a larger group, an influential row is an outlier, and needs a refit
# A pair is a left-out row and a row that shares a small group with it.
MAX_PAIRS = 400_000  # about a minute at MIN_DRAWS
PAIR_DRAW_BUDGET = 1_500_000  # pairs times draws: about a second
MIN_DRAWS = 100  # used only for many rows, which determine the other parameters well
# The nodes are evenly spaced in asinh(distance from the draw / (CORE_SDS conditional sds)), so they resolve
# both the narrow posterior with the row and the wide one without it.
NODE_SPACING, CORE_SDS = 0.25, 2.0
RANGE_SDS = 7.0  # prior sds that the nodes cover, beyond the prior mean
MAX_HALF_NODES = 60  # enough for a prior sd that is 500,000 times the conditional sd
# Relative difference between the sums over odd and even nodes. The error is about its fourth power over 8.
MAX_NODE_IMBALANCE = 0.5


@dataclass(frozen=True)
class GroupIntegrator:
    predictor: Predictor
    block: Block
    # By group term: a (group, row) indicator, empty for large groups.
    membership_matrices: dict[int, sparse.csr_array]
    # By group term: the effects less their prior means, and the (group, draw) factors of their covariance.
    priors: dict[int, tuple[Array, Array]]

    @staticmethod
    def can_integrate(predictor: Predictor) -> bool:
        """The effects must be in the main predictor, and those of different terms must be independent."""
        has_terms = any(term.grouping.predictor == 0 for term in predictor.groups)
        family = predictor.family  # a bounded link makes the integrand jump, which the quadrature would miss
        return has_terms and not (family.shares_formula or family.link.is_bounded)

    @classmethod
    def plan_batches(
        cls, predictor: Predictor, block: Block, rows: Integers
    ) -> tuple[GroupIntegrator, list[Integers]]:
        """Return an integrator, and batches of the first indices into `rows`, up to `MAX_PAIRS` pairs."""
        members, pair_counts = {}, np.zeros(len(rows), int)
        for k, term in enumerate(predictor.groups):
            if term.grouping.predictor == 0:
                codes = block.groups[k][0].codes
                sizes = np.bincount(codes)
                small_group_rows = np.flatnonzero(sizes[codes] <= MAX_GROUP_ROWS)
                shape = len(sizes), len(codes)
                members[k] = sparse.csr_array(
                    (np.ones(len(small_group_rows)), (codes[small_group_rows], small_group_rows)), shape
                )
                pair_counts += np.diff(members[k].indptr)[codes[rows]]
        selected = np.flatnonzero((pair_counts > 0) & (np.cumsum(pair_counts) <= MAX_PAIRS))
        if not len(selected):
            return cls(predictor, block, members, {}), []
        totals = np.cumsum(pair_counts[selected])
        predictor = predictor.thin_draws(max(PAIR_DRAW_BUDGET // totals[-1], MIN_DRAWS))
        # With about 32 nodes, a batch is 4 tiles.
        batch_numbers = totals * predictor.draw_count * 8 // TILE_SIZE
        integrator = cls(
            predictor, block, members, {k: _describe_prior(predictor.groups[k]) for k in members}
        )
        return integrator, np.split(selected, np.flatnonzero(np.diff(batch_numbers)) + 1)

    def integrate_effects(self, rows: Integers) -> tuple[Array, Distribution, Array]:
        """Return three results for `rows` at each draw, given the other rows of their small groups.

        They are the (row, draw) log-likelihood of one observation, which is NaN if the quadrature is
        inaccurate; the distribution at each node and draw; and the (row, node, draw) log weights.
        """
        block = self.block
        indicators = [
            matrix[block.groups[k][0].codes[rows]] for k, matrix in self.membership_matrices.items()
        ]
        pairs = sum(indicators[1:], indicators[0])
        starts, target_indices = pairs.indptr[:-1], np.repeat(np.arange(len(rows)), np.diff(pairs.indptr))
        is_target = pairs.indices == rows[target_indices]
        distribution, weight = (
            self.predictor.build_distribution(block.select_rows(pairs.indices)),
            block.weight[pairs.indices],
        )

        # The (pair, effect) design of the left-out row's effects, their values, and their prior covariance.
        columns, values, term_covariances = [], [], []
        for k, indicator in zip(self.membership_matrices, indicators, strict=True):
            (labels, matrix), term = block.groups[k], self.predictor.groups[k]
            columns.append((matrix[:, pairs.indices] * indicator[target_indices, pairs.indices]).T)
            deviations, factors = (each[labels.codes[rows]] for each in self.priors[k])
            values.append(deviations)
            term_covariances.append(
                factors[..., None, None] * (term.covariance_root @ term.covariance_root.mT)
            )
        design, effects = np.hstack(columns), np.concatenate(values, axis=1)
        covariance = _join_diagonal_blocks(term_covariances)

        # The line must not depend on the draw's position along it, so the curvature is a posterior mean.
        weighted = design * (weight * _estimate_curvature(distribution))[:, None]
        information = np.add.reduceat(weighted[:, :, None] * design[:, None], starts)
        system = np.eye(design.shape[1]) + information[:, None] @ covariance
        dual = np.linalg.solve(system, design[is_target][:, None, :, None])  # prior precision times direction
        direction, dual = (covariance @ dual)[..., 0], dual[..., 0]
        # Positions on the line are offsets from the draw, in conditional sds of the left-out row's eta.
        eta_sd = np.sqrt(np.einsum("rde,re->rd", direction, design[is_target]))
        prior_precision = np.einsum("rde,rde->rd", dual, direction) / eta_sd**2
        prior_mean = -np.einsum("rde,red->rd", dual, effects) / eta_sd / prior_precision
        eta_slope = np.einsum("pde,pe->pd", direction[target_indices], design) / eta_sd[target_indices]

        extent = np.arcsinh((np.abs(prior_mean) + RANGE_SDS / np.sqrt(prior_precision)) / CORE_SDS)
        # The few draws with the largest extent get a wider spacing.
        typical_extent = np.quantile(np.nan_to_num(extent), 0.9, axis=1).max()
        half_count = int(np.clip(np.ceil(typical_extent / NODE_SPACING), 8, MAX_HALF_NODES))
        grid = np.linspace(-1, 1, 2 * half_count + 1)[:, None] * extent[:, None]
        positions = CORE_SDS * np.sinh(grid)
        eta = distribution.eta[:, None] + eta_slope[:, None] * positions[target_indices]
        by_node = distribution.select_rows(np.arange(len(eta)).repeat(eta.shape[1]))
        by_node = replace(by_node, eta=eta.reshape(-1, eta.shape[2]))
        # A finite limit, so that a weight of zero cancels it.
        log_likelihood = np.fmax(by_node.compute_log_likelihood(), -1e200).reshape(eta.shape)

        without_row = np.add.reduceat((weight - is_target)[:, None, None] * log_likelihood, starts)
        without_row += np.log(np.cosh(grid))
        without_row -= 0.5 * prior_precision[:, None] * (positions - prior_mean[:, None]) ** 2
        without_row -= log_sum_exp(without_row)[:, None]
        with_row = without_row + log_likelihood[is_target]
        integrated = log_sum_exp(with_row)
        for log_mass in without_row, with_row - integrated[:, None]:
            imbalance = np.abs(2 * np.exp(log_mass[:, ::2]).sum(axis=1) - 1).mean(axis=1)
            integrated[~(imbalance < MAX_NODE_IMBALANCE)] = np.nan
        targets = distribution.select_rows(is_target)
        auxiliary = tuple(np.tile(draws, eta.shape[1]) for draws in targets.auxiliary)
        return (
            integrated,
            replace(targets, eta=eta[is_target].reshape(len(rows), -1), auxiliary=auxiliary),
            without_row,
        )


def _describe_prior(term: GroupDraws) -> tuple[Array, Array]:
    if (structure := term.grouping.structure) is None:
        return term.effects, np.ones((len(term.effects), 1))
    values = term.scales[len(term.scales) - len(structure.parameters) :].T
    deviations, variances = compute_conditionals(structure, values, term.effects)
    return deviations, variances / structure.variance


def _estimate_curvature(distribution: Distribution) -> Array:
    """Return each row's mean absolute second derivative of the log-likelihood in eta."""
    step = 0.1 * distribution.eta.std(axis=1, keepdims=True)
    low, middle, high = (
        replace(distribution, eta=distribution.eta + k * step).compute_log_likelihood() for k in (-1, 0, 1)
    )
    return np.nan_to_num(np.abs(low - 2 * middle + high) / step**2, posinf=0).mean(axis=1)


def _join_diagonal_blocks(blocks: list[Array]) -> Array:
    """Return a block-diagonal matrix for each row and draw, from (row, draw, column, column) blocks."""
    ends = np.cumsum([block.shape[-1] for block in blocks])
    joined = np.zeros((*blocks[0].shape[:2], ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        joined[..., end - block.shape[-1] : end, end - block.shape[-1] : end] = block
    return joined
