"""A Gaussian outcome with a known standard error in each row, as in a meta-analysis."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import log_ndtr

from ogive.families.distribution import Distribution
from ogive.families.gaussian import Gaussian
from ogive.families.kernels import FloatTuple, RowValues
from ogive.families.outcome import Response
from ogive.numerics import Array
from ogive.numerics.jit import compile_scalar
from ogive.numerics.special import LOG_ROOT_TWO_PI


@compile_scalar
def _evaluate_row(parameters: FloatTuple, response: FloatTuple) -> RowValues:
    y, precision = response
    residual = y - parameters[0]
    return -0.5 * precision * residual**2, (precision * residual,), precision


class KnownError(Gaussian):
    """New rows have no standard error, so their outcome is the true effect."""

    title_template = "{link} regression (known errors)"
    row_function = staticmethod(_evaluate_row)
    response_size = 2
    auxiliary: ClassVar[Any] = ()
    uses_sums_of_squares = location_scale = False
    has_known_errors = True
    remedies: ClassVar = {
        "spread": "the standard errors do not explain how the spread changes with {where}: "
        "fit the studies in subgroups, or let the true values differ, as with (1 | study)",
        "skew": "the residuals are skewed: look for a missing predictor, or for results that went unreported",
        "heavy tails": "some rows lie too far out for their standard errors: look for errors in the data, "
        "or let the true values differ, as with (1 | study)",
    }

    def build_row_response(self, response: Response) -> Array:
        return np.array([response.value, response.error**-2])

    def compute_log_constant(self, response: Response) -> Array:
        return -np.log(response.error) - LOG_ROOT_TWO_PI

    def get_initial_values(self, residual_sd: float) -> Array:
        return np.empty(0)

    def get_sigma(self, distribution: Distribution) -> Array:
        error = distribution.response.error
        return error[:, None] if len(error) else np.zeros((len(distribution.eta), 1))

    def compute_log_tails(self, distribution: Distribution) -> tuple[Array, Array]:
        z = (distribution.response.value[:, None] - distribution.mean) / self.get_sigma(distribution)
        return log_ndtr(z), log_ndtr(-z)
