"""Maximum likelihood without ogive: SciPy's distributions and optimiser, and statsmodels' mixed models."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy import optimize, stats
from scipy.special import expit, log_softmax, ndtr
from statsmodels.regression.mixed_linear_model import MixedLM
from statsmodels.tools.numdiff import approx_hess

from .sweep_models import Case

Array = np.ndarray
INVERSE_LINKS = {"logit": expit, "probit": ndtr, "cloglog": lambda eta: -np.expm1(-np.exp(eta))}

# From the linear predictor, the positive parameters and the trials: a SciPy distribution and its arguments.
DISTRIBUTIONS: dict[str, tuple[tuple[str, ...], Callable[..., tuple]]] = {
    "gaussian": (("sigma",), lambda eta, sigma, n: (stats.norm, eta, sigma)),
    "student_t": (("sigma", "df"), lambda eta, sigma, df, n: (stats.t, 1 + df, eta, sigma)),
    "lognormal": (("sigma",), lambda eta, sigma, n: (stats.lognorm, sigma, 0, np.exp(eta))),
    "gamma": (("shape",), lambda eta, shape, n: (stats.gamma, shape, 0, np.exp(eta) / shape)),
    "weibull": (("shape",), lambda eta, shape, n: (stats.weibull_min, shape, 0, np.exp(eta))),
    "poisson": ((), lambda eta, n: (stats.poisson, np.exp(eta))),
    "negative_binomial": (
        ("shape",),
        lambda eta, shape, n: (stats.nbinom, shape, expit(np.log(shape) - eta)),
    ),
    "beta": (("phi",), lambda eta, phi, n: (stats.beta, phi * expit(eta), phi * expit(-eta))),
    "beta_binomial": (
        ("phi",),
        lambda eta, phi, n: (stats.betabinom, n, phi * expit(eta), phi * expit(-eta)),
    ),
}


class Agreement(NamedTuple):
    """The largest discrepancies over the main predictor's coefficients."""

    distance: float  # from the posterior mean to the estimate, in the larger of the sd and the standard error
    ratio: float  # of those two, the larger over the smaller


def compare_with_mle(case: Case, fit: Any) -> Agreement | None:
    """Return None if this module does not implement the model, or its likelihood has no interior maximum."""
    mixed = case.family == "gaussian" and len(case.group_terms) == 1 and len(case.features) == 1
    penalised = case.smooth or case.priors or "further smooth" in case.features
    if penalised or (case.group and not (mixed or case.error)):
        return None
    table = case.complete_rows.reset_index(drop=True)
    table = table.loc[table.index.repeat(table[case.weights] if case.weights else 1)].reset_index(drop=True)
    x = _compute_basis(" + ".join(case.terms), table)
    rows = np.linspace(0, len(table) - 1, min(len(table), 1000)).astype(int)
    rows = rows if np.linalg.matrix_rank(x[rows]) == x.shape[1] else np.arange(len(table))
    link = fit.predict_draws(table.iloc[rows], "link", groups=False)[::4]
    link = link.reshape(len(link), len(rows), -1)[..., 1 if case.family == "categorical" else 0 :]
    link = link - (np.log(table[case.offset].to_numpy())[rows, None] if case.offset else 0)
    draws = np.einsum("cr,drl->dlc", np.linalg.pinv(x[rows]), link)
    if case.family == "ordinal":  # the cut points replace the intercept
        x, draws = x[:, 1:], draws[..., 1:]
    draws = draws.reshape(len(draws), -1)
    mle = (
        _fit_mixed_model(case, table, x)
        if case.group and not case.error
        else _maximise_likelihood(case, table, x, draws.mean(axis=0))
    )
    if mle is None:
        return None
    (estimate, error), sd = mle, draws.std(axis=0)
    distance = np.abs(draws.mean(axis=0) - estimate) / np.maximum(sd, error)
    return Agreement(float(distance.max()), float(np.maximum(sd / error, error / sd).max()))


def _compute_basis(terms: str, table: pd.DataFrame) -> Array:
    """Return orthogonal columns of unit root mean square that span `terms`, the constant first."""
    x, basis = model_matrix(terms, table).to_numpy(float), np.ones((len(table), 1))
    for column in x.T:
        residual = column - basis @ np.linalg.lstsq(basis, column)[0]
        if residual.std() > 1e-7 * np.abs(column).max():
            basis = np.column_stack([basis, residual / residual.std()])
    return basis


def _fit_mixed_model(case: Case, table: pd.DataFrame, x: Array) -> tuple[Array, Array] | None:
    varying = _compute_basis(case.variable if "group slopes" in case.features else "1", table)
    result = MixedLM(table[case.outcome].to_numpy(float), x, table[case.group].to_numpy(), varying).fit()
    return (
        (result.fe_params, result.bse_fe) if result.converged and np.isfinite(result.bse_fe).all() else None
    )


def _maximise_likelihood(
    case: Case, table: pd.DataFrame, x: Array, initial_coefficients: Array
) -> tuple[Array, Array] | None:
    """Return estimates and standard errors: the better of a default start and `initial_coefficients`."""
    has_levels = case.family in ("bernoulli", "ordinal", "categorical")
    log_likelihood, default_start = (
        _build_categorical_likelihood if has_levels else _build_numeric_likelihood
    )(case, table, x)
    unit = table[case.outcome].std() if case.family in ("gaussian", "student_t") else 1.0
    units = np.where(np.arange(len(default_start)) < len(initial_coefficients), unit, 1.0)

    def loss(scaled: Array) -> float:
        return float(np.nan_to_num(-log_likelihood(scaled * units).mean(), nan=1e10, posinf=1e10))

    starts = [
        default_start,
        np.concatenate([initial_coefficients, default_start[len(initial_coefficients) :]]),
    ]
    best = min((optimize.minimize(loss, start / units) for start in starts), key=lambda result: result.fun)
    hessian = approx_hess(best.x, loss) * len(table)
    # Curvature below 0.01 indicates a divergent estimate, or a parameter on the boundary of its range.
    if (
        best.fun >= 1e10
        or np.linalg.eigvalsh(hessian[: len(initial_coefficients), : len(initial_coefficients)]).min() < 0.01
    ):
        return None
    is_identified = np.diag(hessian) > 0.01
    covariance = np.linalg.inv(hessian[np.ix_(is_identified, is_identified)])
    if (
        np.linalg.eigvalsh(covariance).min() <= 0
        or best.jac[is_identified] @ covariance @ best.jac[is_identified] > 0.1 / len(x) ** 2
    ):
        return None
    return best.x[: len(initial_coefficients)] * unit, np.sqrt(np.diag(covariance))[
        : len(initial_coefficients)
    ] * unit


def _build_categorical_likelihood(
    case: Case, table: pd.DataFrame, x: Array
) -> tuple[Callable[[Array], Array], Array]:
    """Return the pointwise log-likelihood as a function of the parameters, and default initial values."""
    y = np.unique(table[case.outcome], return_inverse=True)[1]
    rows, size, cutpoint_count = np.arange(len(y)), x.shape[1], y.max()

    def categorical(theta: Array) -> Array:
        return log_softmax(np.pad(x @ theta.reshape(cutpoint_count, size).T, ((0, 0), (1, 0))), axis=1)[
            rows, y
        ]

    def bernoulli(theta: Array) -> Array:
        return stats.bernoulli.logpmf(y, INVERSE_LINKS[case.link](x @ theta))

    def ordinal(theta: Array) -> Array:
        cutpoints = np.concatenate([[-np.inf], theta[size:], [np.inf]])
        cdf = INVERSE_LINKS[case.link](cutpoints[[y, y + 1]] - x @ theta[:size])
        return np.log(cdf[1] - cdf[0])

    return {
        "categorical": (categorical, np.zeros(cutpoint_count * size)),
        "bernoulli": (bernoulli, np.zeros(size)),
        "ordinal": (ordinal, np.concatenate([np.zeros(size), np.linspace(-1, 1, cutpoint_count)])),
    }[case.family]


def _build_numeric_likelihood(
    case: Case, table: pd.DataFrame, x: Array
) -> tuple[Callable[[Array], Array], Array]:
    base = case.family.removeprefix("hurdle_").removeprefix("zero_inflated_")
    zero_parameter = {"hurdle": "hu", "zero": "zi"}.get(case.family.split("_")[0])
    binomial = ((), lambda eta, n: (stats.binom, n, INVERSE_LINKS[case.link](eta)))
    positive, distribution = DISTRIBUTIONS.get(base, binomial)
    designs = [
        x,
        *(_compute_basis(case.further.get(name, "1"), table) for name in (*positive, zero_parameter) if name),
    ]
    ends = np.cumsum([design.shape[1] for design in designs])
    y, trials = table[case.outcome].to_numpy(float), case.trials and table[case.trials].to_numpy()
    offset = np.log(table[case.offset].to_numpy()) if case.offset else 0.0

    def log_likelihood(theta: Array) -> Array:
        eta, *others = (design @ part for design, part in zip(designs, np.split(theta, ends), strict=False))
        scipy_distribution, *arguments = distribution(eta + offset, *np.exp(others[: len(positive)]), trials)
        if case.error:  # with a group for each row, sigma stands for the sd between them
            arguments[1] = np.hypot(table[case.error].to_numpy(), arguments[1] * bool(case.group))
        is_discrete = isinstance(scipy_distribution, stats.rv_discrete)
        values = (
            scipy_distribution.logpmf(y, *arguments)
            if is_discrete
            else scipy_distribution.logpdf(y, *arguments)
        )
        if case.censored:
            values = np.where(
                table[case.censored], scipy_distribution.logsf(y - is_discrete, *arguments), values
            )
        if case.lower is not None:
            values -= scipy_distribution.logsf(case.lower - is_discrete, *arguments)
        if zero_parameter:
            log_p_zero, log_p_other = -np.logaddexp(0, -others[-1]), values - np.logaddexp(0, others[-1])
            if zero_parameter == "zi":
                return np.where(y == 0, np.logaddexp(log_p_zero, log_p_other), log_p_other)
            return np.where(y == 0, log_p_zero, log_p_other - scipy_distribution.logsf(0, *arguments))
        return values

    start = np.zeros(ends[-1])
    if base in ("gaussian", "student_t"):
        start[0], start[ends[0]] = y.mean(), np.log(y.std())
    elif not base.startswith(("beta", "binomial")):
        start[0] = np.log(y.mean()) - np.mean(offset)
    return log_likelihood, start
