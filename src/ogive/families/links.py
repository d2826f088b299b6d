"""Link functions: the map from the linear predictor to the mean, and the names of their scales."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy.special import log_ndtr, ndtr

from ogive.families.kernels import apply_function
from ogive.numerics import Array, float32_math
from ogive.numerics.jit import compile_kernel, compile_scalar
from ogive.numerics.special import (
    LOG_ROOT_TWO_PI,
    exp,
    log,
    log_with_excess,
    normal_cdf,
    one_minus_exp,
    scaled_normal_tail,
)

INVERSE_LINK: Any = None  # `compile_kernel` replaces it
Derivatives = tuple[float, float, float]  # a log probability, its gradient and its curvature


@dataclass(frozen=True)
class Link:
    name: str
    inverse_function: Any = None
    scale: str = ""  # of the coefficients; empty if it is the outcome's scale
    ratio_of: str | None = None  # the quantity that exp(slope) multiplies, if any
    model_name: str = ""  # the name of a regression with this link
    # For a probability p: log(p) if y is 1, or else log(1 - p), computed without cancellation;
    # and the terms of its Taylor expansion (see `Family.higher_derivatives`).
    log_tail: Any = None
    higher_derivatives: Callable[..., tuple[Array, Array]] | None = None
    single_precision_inverse: Any = None  # only for a symmetric link; from `numerics.float32_math`
    # The interval of eta that gives a probability. A fitted row has zero likelihood outside it, and
    # `inverse_function` clips the probability of any other row.
    domain: tuple[float, float] = (-math.inf, math.inf)
    # With a `domain`: (eta, sd) -> the mean of the inverse link at eta plus normal noise.
    compute_clipped_mean: Callable[[Array, Array], Array] | None = None
    unit: float = 1.0  # the c of the default priors, unless the outcome sets it

    @property
    def is_bounded(self) -> bool:
        return self.domain != (-math.inf, math.inf)

    @property
    def is_multiplicative(self) -> bool:
        """Whether adding to the predictor multiplies the mean."""
        return self.inverse_function is exp

    def apply_inverse(self, eta: Array) -> Array:
        return eta if self.inverse_function is None else apply_function(self.inverse_function, eta)

    def integrate_inverse(self, eta: Array, sd: Array, nodes: Array, weights: Array) -> Array:
        """Return the weighted sum over `nodes` of the inverse link at `eta` + `sd` * node."""
        out = np.zeros(eta.shape)
        arguments = (np.array(each).ravel() for each in (eta, np.broadcast_to(sd, eta.shape), nodes, weights))
        _get_quadrature_kernel(self.inverse_function)(*arguments, out.reshape(-1))
        return out


def _sum_over_nodes(eta: Array, sd: Array, nodes: Array, weights: Array, out: Array) -> None:
    for k in range(len(nodes)):
        node, weight = nodes[k], weights[k]
        for i in range(len(out)):
            out[i] += weight * INVERSE_LINK(eta[i] + sd[i] * node)


@cache
def _get_quadrature_kernel(inverse_function: Any) -> Any:
    return compile_kernel(_sum_over_nodes, INVERSE_LINK=inverse_function)


@compile_scalar
def _invert_logit(eta: float) -> float:
    return 1 / (1 + exp(-eta))


@compile_scalar
def _evaluate_logit_tail(eta: float, y: float) -> Derivatives:
    sign = 2 * y - 1
    margin = sign * eta
    small = exp(-abs(eta))
    larger = 1 / (1 + small)
    value = (0.0 if margin > 0 else margin) - log_with_excess(1 + small, small)
    return value, sign * larger * (small if margin > 0 else 1.0), small * larger * larger


def _compute_logit_higher_derivatives(
    eta: Array, y: Array, gradient: Array, curvature: Array, radius: Array
) -> tuple[Array, Array]:
    third = -curvature * (1 - 2 * (y - gradient))
    return third, np.minimum(1 / 8, np.exp(radius - np.abs(eta)))


@compile_scalar
def evaluate_probit_tail(eta: float, y: float) -> Derivatives:
    sign = 2 * y - 1
    margin, exponent = sign * eta, -0.5 * eta * eta
    scaled, gaussian = scaled_normal_tail(abs(eta)), exp(exponent)
    is_positive = margin > 0
    mass = 1 - scaled * gaussian if is_positive else scaled
    value = log_with_excess(mass, -scaled * gaussian if is_positive else scaled - 1) + (
        0.0 if is_positive else exponent
    )
    hazard = math.exp(-LOG_ROOT_TWO_PI) * (gaussian if is_positive else 1.0) / mass
    curvature = 1.0 if margin < -1e4 else hazard * (hazard + margin)
    return value, sign * hazard, curvature


def _compute_probit_higher_derivatives(
    eta: Array, y: Array, gradient: Array, curvature: Array, radius: Array
) -> tuple[Array, Array]:
    nearest = np.maximum((2 * y - 1) * eta - radius, 2.0)
    bound = np.minimum(0.21, 0.4 * nearest**3 * np.exp(-0.5 * nearest**2))
    return curvature * (2 * gradient + eta) - gradient, bound


@compile_scalar
def _invert_cloglog(eta: float) -> float:
    return one_minus_exp(exp(eta))


@compile_scalar
def _evaluate_cloglog_tail(eta: float, y: float) -> Derivatives:
    hazard = exp(700.0 if eta > 700 else eta)
    probability, survival = one_minus_exp(hazard), exp(-hazard)
    rare = eta < -40
    value = (
        eta if rare else (log(probability) if probability < 0.5 else log_with_excess(probability, -survival))
    )
    gradient = 1.0 if rare else hazard * survival / probability
    curvature = 0.5 * hazard if eta < -18 else gradient * (hazard + gradient - 1)
    event = y > 0
    return value if event else -hazard, gradient if event else -hazard, curvature if event else hazard


def _compute_cloglog_higher_derivatives(
    eta: Array, y: Array, gradient: Array, curvature: Array, radius: Array
) -> tuple[Array, Array]:
    hazard, largest = np.exp(np.minimum(eta, 700)), np.exp(eta + radius)
    third = np.where(y > 0, curvature * (hazard + 2 * gradient - 1) - gradient * hazard, -hazard)
    return third, np.where(y > 0, np.minimum(1.2, largest), largest)


@compile_scalar
def _clip_probability(eta: float) -> float:
    return 0.0 if eta < 0 else 1.0 if eta > 1 else eta


@compile_scalar
def _evaluate_identity_tail(eta: float, y: float) -> Derivatives:
    probability = eta if y > 0 else 1 - eta
    value = -math.inf if eta < 0 or eta > 1 else log(probability)
    return value, (2 * y - 1) / probability, 1 / (probability * probability)


def _compute_clipped_normal_mean(eta: Array, sd: Array) -> Array:
    def compute_excess(limit: float) -> Array:
        z = (eta - limit) / sd
        return (eta - limit) * ndtr(z) + sd * np.exp(-0.5 * z * z - LOG_ROOT_TWO_PI)

    return np.clip(compute_excess(0) - compute_excess(1), 0, 1)


@compile_scalar
def _clip_exponential(eta: float) -> float:
    return 1.0 if eta > 0 else exp(eta)


@compile_scalar
def _evaluate_log_tail(eta: float, y: float) -> Derivatives:
    probability, complement, is_event = exp(eta), one_minus_exp(abs(eta)), y > 0
    log_complement = log(complement) if complement < 0.5 else log_with_excess(complement, -probability)
    odds = probability / complement
    value = -math.inf if eta > 0 else eta if is_event else log_complement
    return value, 1.0 if is_event else -odds, 0.0 if is_event else odds / complement


def _compute_clipped_lognormal_mean(eta: Array, sd: Array) -> Array:
    return np.minimum(np.exp(eta + sd**2 / 2 + log_ndtr(-eta / sd - sd)) + ndtr(eta / sd), 1)


IDENTITY = Link("identity", model_name="Linear")
LOG_MEAN = Link("log", exp, "log mean", "mean", "Log-link")
LOG_RATE = Link("log", exp, "log rate", "rate")
LOGIT = Link(
    "logit",
    _invert_logit,
    "log-odds",
    "odds",
    "Logistic",
    _evaluate_logit_tail,
    _compute_logit_higher_derivatives,
    float32_math.factor_logistic,
)
PROBIT = Link(
    "probit",
    normal_cdf,
    "probit (z-score)",
    None,
    "Probit",
    evaluate_probit_tail,
    _compute_probit_higher_derivatives,
    float32_math.factor_normal_cdf,
)
CLOGLOG = Link(
    "cloglog",
    _invert_cloglog,
    "complementary log-log",
    None,
    "Cloglog",
    _evaluate_cloglog_tail,
    _compute_cloglog_higher_derivatives,
)
RISK = Link(
    "identity",
    _clip_probability,
    "probability",
    None,
    "Risk difference",
    _evaluate_identity_tail,
    domain=(0.0, 1.0),
    compute_clipped_mean=_compute_clipped_normal_mean,
    unit=0.25,  # what one unit of log-odds adds to a probability of one half
)
LOG_RISK = Link(
    "log",
    _clip_exponential,
    "log risk",
    "risk",
    "Log-binomial",
    _evaluate_log_tail,
    domain=(-math.inf, 0.0),
    compute_clipped_mean=_compute_clipped_lognormal_mean,
)
