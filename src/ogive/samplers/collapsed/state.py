"""The arrays that the kernels work on.

A point is the group effects by block, group and column. The last block follows: the smooths' coefficients,
theta, and any cut points. The scales are the family's constant parameters, then each block's.
"""

from typing import NamedTuple

import numpy as np

from ogive.numerics import Array, Integers


class Blocks(NamedTuple):
    """Arrays indexed by block. Each `first*` array has an extra element: the end of the last block."""

    group_count: Integers
    width: Integers
    first: Integers  # in a point
    first_scale: Integers
    first_precision: Integers  # in `ChainState.precisions`
    first_column: Integers  # of `Observations.effect`
    # A row for each diagonal part of a block's prior precision that depends on the scales: the block, the
    # part's first column and width, and its first and end scale. Its first `width` scales are log sds.
    covariances: Integers

    @classmethod
    def from_sizes(
        cls, groups: list[int], widths: list[int], first_scale: list[int], covariances: list[list[int]]
    ) -> Blocks:
        count, width = np.array(groups), np.array(widths)
        return cls(
            count,
            width,
            np.cumsum([0, *count * width]),
            np.array(first_scale),
            np.cumsum([1, *width**2]),
            np.cumsum([0, *width]),
            np.array(covariances),
        )

    def get_slice(self, block: int) -> slice:
        return slice(self.first[block], self.first[block + 1])

    @property
    def sd_indices(self) -> Integers:
        """The scales that are log sds."""
        return np.unique([first + k for _, _, width, first, _ in self.covariances for k in range(width)])


class Observations(NamedTuple):
    """Rows, padded to a multiple of `rows.ROW_BLOCK_SIZE`. A row's two cut points count as predictors."""

    design: Array  # (row, leading column of the last block)
    spans: Integers  # a row for each run of columns in `design`: its predictor, first column and end column
    offsets: Array  # (predictor, row)
    response: Array  # (part, row)
    weight: Array
    effect: Integers  # (row, indexed column): an index in a point
    value: Array  # (row, indexed column): the covariate that it multiplies
    predictors: Integers  # of each indexed column
    address: int  # of the family's compiled loop


class Priors(NamedTuple):
    """Priors are rows from `priors.encode_prior`."""

    scales: Array
    tail_powers: Array  # for each constant parameter, a Box-Cox power that shortens its tail; or 0
    precision: Array  # of the last block's normal prior, without the smooths'
    precision_mean: Array  # `precision` times the prior mean
    contrasts: Array  # linear functions of the last block whose priors are not normal
    non_normal: Array  # the priors of `contrasts`


class CollapsedProblem(NamedTuple):
    """The posterior, in the form that the kernels read."""

    blocks: Blocks
    priors: Priors
    rows: Observations
    # The terms of the log-likelihood that are free of the predictors, for each distinct response.
    outcomes: Observations
    effect_count: int  # of the group effects and the smooths' coefficients
    is_linear: bool  # whether the outcome is Gaussian; its sd is the first scale, or else 1
    is_concave: bool  # whether the log-likelihood is, in the predictors


class SparseStack(NamedTuple):
    """Vertically stacked matrices in compressed sparse row format."""

    first_row: Integers  # of each matrix, and then the end
    starts: Integers
    columns: Integers
    values: Array


class Directions(NamedTuple):
    """When a group moves, each unknown with that parent shifts by its loadings times the move."""

    parents: Integers  # (block, effect); -1 for none
    loadings: Array  # for each block, (earlier effect, column)
    first_loading: Integers
    curvatures: SparseStack  # per block: maps `ChainState.precisions` to each group's lower triangle
    gradient_maps: SparseStack  # per block: maps its move to the decrease in `ChainState.gradient`


class Quadratic(NamedTuple):
    """The log-likelihood's quadratic: about a typical point for a Gaussian outcome, otherwise about zero."""

    point: Array
    gradient: Array
    squares: float = 0.0  # of the residuals, for a Gaussian outcome
    observation_count: float = 0.0  # likewise


class ChainState(NamedTuple):
    """Each array is (row, lane)."""

    point: Array
    gradient: Array  # of the log-likelihood's quadratic; for a Gaussian outcome, if sigma is 1
    scales: Array
    precisions: Array  # the noise's, or 1; then each block's prior precision matrix
    # Per scale, the step size of its random walk. Then per block, and last for the joint move of the scales,
    # the fraction of a Newton step that a proposal takes.
    steps: Array


class SweepOptions(NamedTuple):
    mean_shifts: Array  # from `recentring.find_mean_shifts`
    scale_root: Array = np.empty((0, 0))  # of the covariance of the joint move in `scale_move`
    transforms: Array = np.empty((0, 0))  # of the scales in that move
    has_uncoupled_move: bool = False  # whether the last block also moves with no followers
    has_weak_scales: bool = False  # whether `surrogate_move` applies
    adaptation_rate: float = 0.0  # of `ChainState.steps`; zero for any draw that is kept
    is_optimising: bool = False  # true early in the warm-up


class Trace(NamedTuple):
    """The output buffers of one batch of chains."""

    thin: float  # sweeps per draw, on average
    monitored: Integers  # indices in a point
    draws: Array  # (draw, monitored unknown and then scale, lane)
    stride: int  # one draw in this many keeps all its effects
    effects: Array  # (effect, batch, kept draw, lane)
    batch_index: int
    secants: Array  # (draw, joint move of the scales and then the decrease in its gradient, lane)


class Workspace(NamedTuple):
    """Buffers for a block's conditional. Each array is (row, lane)."""

    trial: Array  # a point
    curvature: Array  # this and the following fields are for one block
    gradient: Array
    newton: Array
    noise: Array
    move: Array
    log_priors: Array
    penalties: Array
    factor: Array  # this and the following fields are for one group
    precision: Array
    variates: Array


class Evaluation(NamedTuple):
    """The exact log-likelihood at a point, and buffers for the moves that use it. Each is (row, lane)."""

    gradient: Array  # in the point, and then in the family's constant parameters
    values: Array  # the total; then for one block, each group's at the index of its first effect
    tile: Array
    backup: Array
    saved: Array  # for one block
    scale_vectors: Array
