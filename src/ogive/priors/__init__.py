"""Prior distributions for single parameters, as objects or as text."""

from ogive.priors.base import Prior, ScalarPrior
from ogive.priors.correlation import LKJ
from ogive.priors.horseshoe import Horseshoe
from ogive.priors.interval import Beta, Constant, Uniform
from ogive.priors.parsing import to_prior
from ogive.priors.positive import Exponential, Gamma, InverseGamma, InverseRootExponential, LogNormal
from ogive.priors.real import Cauchy, Flat, Laplace, Logistic, Normal, StudentT

__all__ = [
    "LKJ",
    "Beta",
    "Cauchy",
    "Constant",
    "Exponential",
    "Flat",
    "Gamma",
    "Horseshoe",
    "InverseGamma",
    "InverseRootExponential",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Normal",
    "Prior",
    "ScalarPrior",
    "StudentT",
    "Uniform",
    "to_prior",
]
