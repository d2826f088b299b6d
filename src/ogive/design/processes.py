"""The rows that lie outside the region in which a Gaussian process's columns represent it."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ogive.design.smooths import SmoothColumns
from ogive.formula.expression import Expression, States
from ogive.formula.process_basis import ProcessBasis
from ogive.numerics import Array, Integers
from ogive.tables.cases import Cases

# The share reaches 1 at this multiple of the threshold on the residual variance: a narrower ramp puts kinks
# in the draws. It must do so below the variance of 1 that a point far from every knot has.
RAMP_RATIO, MAX_RAMP_END = 8.0, 0.5


class RemoteSites(NamedTuple):
    points: Array  # (coordinate, row)
    # How much of the exact process replaces the columns. It rises from 0 to 1, so that curves are continuous.
    share: Array

    @classmethod
    def from_cases(
        cls, smooth: SmoothColumns, cases: Cases, states: States, values: Mapping[Expression, Any]
    ) -> RemoteSites:
        """`values` holds each factor's basis or level codes."""
        state, by = states[smooth.factor.label], smooth.columns[0].parts[-1]
        rows = slice(None) if by.weights is None else np.flatnonzero(by.weights[values[by.factor]])
        columns = np.array([column[rows] for column in values[smooth.factor].values()])
        residuals, share = (
            ProcessBasis.from_state(state).compute_residual_variances(columns),
            np.zeros(len(cases)),
        )
        threshold = float(state["threshold"])
        share[rows] = np.interp(residuals, [threshold, min(RAMP_RATIO * threshold, MAX_RAMP_END)], [0, 1])
        return cls(np.atleast_2d(smooth.factor.evaluate_arguments(cases, states)), share)

    def select_rows(self, rows: Integers | slice) -> RemoteSites:
        return RemoteSites(self.points[:, rows], self.share[rows])
