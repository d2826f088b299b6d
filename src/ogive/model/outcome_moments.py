"""The outcome's mean and sd for the default priors, where its recorded values understate the noise."""

import math
from functools import partial

import numpy as np

from ogive.design.design import Block
from ogive.families import Family, Limits
from ogive.families.gaussian import Gaussian
from ogive.model.likelihood import Likelihood
from ogive.model.rows import Rows
from ogive.model.summary import DataSummary
from ogive.numerics.newton import maximize_by_newton
from ogive.numerics.partitions import Partitions

# A Newton step with this squared length, in standard errors, ends within a thousandth of one of the maximum.
GAIN_TOLERANCE = 1e-4
# Of log(sd). If the likelihood has no maximum, the last step has a standard error of about 1 / sqrt(gain).
MAX_STANDARD_ERROR = 20.0


def estimate_outcome_moments(blocks: Partitions[Block], family: Family, summary: DataSummary) -> list[float]:
    """Return [mean, sd] of the transformed outcome less its offset, or [] to use the recorded values."""
    recorded = summary.scaling_moments.select_columns([-1])
    mean, sd = float(recorded.mean[0]), float(recorded.sd[0])
    if family.has_known_errors:
        error_variance = (
            blocks.sum_results(lambda block: block.weight @ block.response.error**2) / recorded.count
        )
        return [mean, math.sqrt(sd**2 + error_variance)]
    if family.scaled_by_outcome and family.limits.censored:
        return _fit_censored_normal(blocks, family, mean, sd or 1.0, summary.row_count)
    return []


def _fit_censored_normal(
    blocks: Partitions[Block], family: Family, mean: float, sd: float, row_count: int
) -> list[float]:
    """Return the maximum likelihood [mean, sd] from a start at `mean` and `sd`, or [] if there is none."""
    normal = Gaussian("identity", limits=Limits(censored=True, two_sided=family.limits.two_sided))
    rows = blocks.map(partial(_build_intercept_rows, family, mean, sd))
    likelihood = Likelihood(normal, rows, 1, row_count)
    start = np.array([0, math.log(sd)])
    peak = maximize_by_newton(lambda point: likelihood.expand_quadratic(point[None]), start, GAIN_TOLERANCE)
    if peak is None or not (
        peak.squared_decrement < GAIN_TOLERANCE and np.hypot(*peak.covariance_root[:, 1]) < MAX_STANDARD_ERROR
    ):
        return []
    return [float(mean + sd * peak.target[0]), math.exp(peak.target[1])]


def _build_intercept_rows(family: Family, mean: float, sd: float, block: Block) -> Rows:
    """The intercept's coordinate is its distance from `mean`, in units of `sd`."""
    used = np.broadcast_to(family.get_scaling_mask(block.response.value), block.weight.shape)
    untruncated = block.response._replace(lower_bound=np.empty(0), upper_bound=np.empty(0))
    response = family.build_observations(untruncated.select_rows(used))[1]
    rows = Rows.from_arrays(np.full((used.sum(), 1), sd), response[0], block.weight[used])
    return rows._replace(
        offsets=family.get_location_offset(block.offset)[None, used] + mean, response=response
    )
