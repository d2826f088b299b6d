"""Exact, fast Bayesian regression from a table and a formula.

Names are imported lazily, so that `ogive --help` does not import NumPy.
"""

# pandas needs this module, which cannot be imported for the first time once the main thread has ended.
import concurrent.futures.thread  # noqa: F401

from ogive.errors import OgiveError, OgiveWarning
lazy from ogive.api.comparison import bayes_factor, compare
lazy from ogive.api.draws import summarise_draws
lazy from ogive.api.fitting import fit, load, prior_predictive, read
lazy from ogive.api.power import plot_power, simulate_power
lazy from ogive.api.presentation import explain, plot, table
lazy from ogive.fitted import Fit
lazy from ogive.priors import (
    LKJ,
    Beta,
    Cauchy,
    Constant,
    Exponential,
    Flat,
    Gamma,
    Horseshoe,
    InverseGamma,
    InverseRootExponential,
    Laplace,
    Logistic,
    LogNormal,
    Normal,
    StudentT,
    Uniform,
)

__version__ = "0.3.0.dev0"
__all__ = [
    "LKJ",
    "Beta",
    "Cauchy",
    "Constant",
    "Exponential",
    "Fit",
    "Flat",
    "Gamma",
    "Horseshoe",
    "InverseGamma",
    "InverseRootExponential",
    "Laplace",
    "LogNormal",
    "Logistic",
    "Normal",
    "OgiveError",
    "OgiveWarning",
    "StudentT",
    "Uniform",
    "bayes_factor",
    "compare",
    "explain",
    "fit",
    "load",
    "plot",
    "plot_power",
    "prior_predictive",
    "read",
    "simulate_power",
    "summarise_draws",
    "table",
]
