"""scikit-learn estimators, with intervals beside their predictions."""

from collections.abc import Collection, Mapping, Sequence, Set
from itertools import compress
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from ogive.api.fitting import fit as fit_model
from ogive.errors import OgiveError, collect_notes
from ogive.families import get_family_class
from ogive.formula.formula import ROW_NAME_PATTERN
from ogive.formula.tokens import MAX_FORMULA_LENGTH
from ogive.numerics import Array
from ogive.numerics.resources import get_memory_limit
from ogive.priors import InverseGamma, Prior
from ogive.results.frames import get_point_estimates
from ogive.tables.table import compose_text, fold_case
from ogive.text import quote_value

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError(
        "ogive.sklearn needs scikit-learn 1.10 or later. In ogive's source directory, run: "
        'pip install ".[sklearn]"'
    ) from error

# Unlike the default exponential, its density vanishes at zero, so an exact fit has a proper posterior.
SIGMA_PRIOR = InverseGamma(0.1, 1e-4, autoscale=True)
SPARSE_FORMATS = ("coo", "csr", "csc")  # others convert to COO, whose size is independent of the shape
DENSE_COPY_COUNT = 4  # the array, its varying columns, the table and the design matrix


class _Estimator(BaseEstimator):
    priors: Mapping[str, Prior | str] | None
    draws: int
    random_state: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def predict_interval(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """The table of [`Fit.predict`][ogive.Fit.predict], with a row for each row of `X`.

        `mean_lower` to `mean_upper` is the fitted curve's credible interval, and `outcome_lower` to
        `outcome_upper` the interval for one new outcome. A classifier's mean is the probability of
        `classes_[1]`, and its outcomes are positions in `classes_`. With more than two classes, `p[k]` is
        the probability of `classes_[k]`.
        """
        check_is_fitted(self)
        values = _densify(validate_data(self, X, reset=False, dtype=float, accept_sparse=SPARSE_FORMATS))
        index = X.index if isinstance(X, pd.DataFrame) else None
        return self.fit_.predict(pd.DataFrame(values, index, self._column_names), level)

    def _predict_quietly(self, X: Any) -> pd.DataFrame:
        # Some held-out row lies outside the fitted range in nearly every fold of a search.
        with collect_notes():
            return self.predict_interval(X)

    def _fit_model(
        self, X: Array, y: Array, family: str, link: str | None, priors: Mapping[str, Any]
    ) -> tuple[Array, Array]:
        """Set `fit_`, and return the mean intercepts and (predictor, feature) slopes."""
        family_class = get_family_class(family)
        features = list(getattr(self, "feature_names_in_", [f"x{k}" for k in range(X.shape[1])]))
        # A categorical model prefixes its coefficients, so backticks cannot distinguish two intercepts.
        self._column_names = _assign_column_names(
            features, {"Intercept"} if family_class.kind.unordered else set()
        )
        # A constant feature, such as a rare level's dummy in some folds, is omitted and has a slope of 0.
        is_varying = np.ptp(X, axis=0) > 0
        columns = list(compress(self._column_names, is_varying))
        outcome = _make_unique("y", set(map(fold_case, self._column_names)))
        auxiliary = () if family_class.kind.by_level else family_class.auxiliary
        parameters = {"Intercept", *(parameter.name for parameter in auxiliary)}
        self.fit_ = fit_model(
            _build_formula(outcome, columns),
            pd.DataFrame(X[:, is_varying], columns=columns).assign(**{outcome: y}),
            family,
            link,
            priors=_translate_priors(priors, features, self._column_names, columns, parameters),
            draws=self.draws,
            seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
        )
        result, indices = self.fit_._result, {name: k for k, name in enumerate(self._column_names, 1)}
        means = np.zeros((len(result.family.predictor_names), 1 + X.shape[1]))
        for column, draws in result.coefficients_by_name.values():
            means[column.predictor, indices[column.parts[0].factor.label] if column.parts else 0] = (
                draws.mean()
            )
        return means[:, 0], means[:, 1:]


def _get_means(table: pd.DataFrame, columns: str | list[str] = "mean") -> Array:
    # scikit-learn cannot score NaN, so a row that has no posterior mean gets its median.
    return (get_point_estimates(table) if "median" in table else table[columns]).to_numpy(copy=True)


def _densify(X: Any) -> Array:
    if not sparse.issparse(X):
        return X
    row_count, column_count = X.shape
    required_bytes = 8.0 * DENSE_COPY_COUNT * row_count * column_count
    if required_bytes > (available_bytes := get_memory_limit()):
        raise OgiveError(
            f"X is sparse, but the model needs its dense form. {row_count:,} rows by {column_count:,} "
            f"features need about {required_bytes / 1e9:,.1f} GB of memory, and the limit is "
            f"{available_bytes / 1e9:,.1f} GB. Pass fewer rows, or reduce the features first, as with "
            "SelectKBest or TruncatedSVD."
        )
    return X.toarray()


def _assign_column_names(features: Sequence[str], reserved: Set[str]) -> list[str]:
    """Return a distinct name that a formula can quote for each feature: its own, where that is possible."""
    names = [compose_text(feature).replace("`", "'").strip() for feature in features]
    first_indices = {name: k for k, name in reversed(list(enumerate(features)))}
    is_kept = [
        bool(name) and name not in reserved and first_indices.get(name) == k for k, name in enumerate(names)
    ]
    used_names = set(map(fold_case, [*reserved, *compress(names, is_kept)]))
    for k, name in enumerate(names):
        if not is_kept[k]:
            names[k] = _make_unique(name or f"x{k}", used_names)
            used_names.add(fold_case(names[k]))
    return names


def _make_unique(name: str, caseless_names: Set[str]) -> str:
    while fold_case(name) in caseless_names:
        name += "_"
    return name


def _quote_name(name: str) -> str:
    return name if name.isidentifier() and name.isascii() else f"`{name}`"


def _build_formula(outcome: str, columns: Sequence[str]) -> str:
    """Name every column, as `.` may skip some. Beyond the length limit, name only those that it skips."""
    formula = f"{outcome} ~ {' + '.join(map(_quote_name, columns)) or 1}"
    if len(formula) <= MAX_FORMULA_LENGTH:
        return formula
    return " + ".join([f"{outcome} ~ .", *map(_quote_name, filter(ROW_NAME_PATTERN.fullmatch, columns))])


def _translate_priors(
    priors: Mapping[str, Any],
    features: Sequence[str],
    names: Sequence[str],
    fitted_names: Collection[str],
    parameters: Set[str],
) -> dict[str, Any]:
    """Key each feature's prior by its column name, and drop those of features that are not fitted.

    A key that is among the `parameters` refers to the parameter. In backticks, it refers to the feature.
    """
    translated, fitted = {}, set(fitted_names)
    names_by_key = {
        f"`{feature}`" if feature in parameters else feature: name
        for feature, name in zip(features, names, strict=True)
    }
    for key, prior in priors.items():
        if (name := names_by_key.get(key)) is None or key == "slopes":
            translated[key] = prior
        elif name in fitted:
            translated[key if name in parameters else name] = prior
    return translated


class BayesianRegressor(RegressorMixin, _Estimator):
    """Bayesian regression on every feature. It predicts the posterior mean.

    Args:
        family: Any of [`fit`][ogive.fit]'s for a measurement, a proportion or a count.
        priors: As for [`fit`][ogive.fit]. Features without names are `x0`, `x1` and so on. Unless given,
            a Gaussian's `sigma` is inverse gamma with shape 0.1 and scale sd(y) / 10,000.
        draws: How many draws to keep.
        random_state: Fixes the draws.

    Attributes:
        fit_: The [`Fit`][ogive.Fit], whose `summary()` has each coefficient's credible interval.
        coef_: The slopes' posterior means, on the link's scale; 0 for a constant feature.
        intercept_: The intercept's posterior mean.
    """

    def __init__(
        self,
        family: str = "gaussian",
        *,
        priors: Mapping[str, Prior | str] | None = None,
        draws: int = 4000,
        random_state: Any = None,
    ) -> None:
        self.family, self.priors, self.draws, self.random_state = family, priors, draws, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Draw from the posterior."""
        X, y = validate_data(
            self, X, y, dtype=float, y_numeric=True, ensure_min_samples=2, accept_sparse=SPARSE_FORMATS
        )
        if (family := get_family_class(self.family)).kind.by_level or family.has_baseline_hazard:
            raise OgiveError(f"The family {quote_value(self.family)} has no mean to predict. Use ogive.fit.")
        priors = ({"sigma": SIGMA_PRIOR} if family.uses_sums_of_squares else {}) | dict(self.priors or {})
        [self.intercept_], [self.coef_] = self._fit_model(
            _densify(X), y.astype(float), self.family, None, priors
        )
        return self

    def predict(self, X: Any, return_std: bool = False) -> Array | tuple[Array, Array]:
        """The posterior mean of the outcome, or its median if it has none. See also `predict_interval`.

        With `return_std`, also the sd of one new outcome, as in `BayesianRidge`. It includes the uncertainty
        of the fitted curve, and is infinite if the outcome's tails are too heavy for it to exist.
        """
        table = self._predict_quietly(X)
        means = _get_means(table)
        return (means, table["outcome_sd"].to_numpy(copy=True)) if return_std else means


class BayesianClassifier(ClassifierMixin, _Estimator):
    """Bayesian regression of up to 20 classes on every feature. Its probabilities average over the posterior.

    Args:
        link: `logit`, or for two classes also `probit` or `cloglog`.
        priors: As for [`fit`][ogive.fit]. Features without names are `x0`, `x1` and so on.
        draws: How many draws to keep.
        random_state: Fixes the draws.

    Attributes:
        classes_: The classes. The model is of the log-odds of each against the first.
        fit_: The [`Fit`][ogive.Fit], whose `summary()` has each coefficient's credible interval.
        coef_: The slopes' posterior means, on the link's scale; 0 for a constant feature. Two classes have
            one row. More have a row each, of which the first is 0.
        intercept_: The intercept's posterior mean, for each of those rows.
    """

    def __init__(
        self,
        link: str = "logit",
        *,
        priors: Mapping[str, Prior | str] | None = None,
        draws: int = 4000,
        random_state: Any = None,
    ) -> None:
        self.link, self.priors, self.draws, self.random_state = link, priors, draws, random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Draw from the posterior."""
        X, y = validate_data(self, X, y, dtype=float, accept_sparse=SPARSE_FORMATS)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) == 1:
            raise OgiveError("y has one class, and a classifier needs two.")
        family = "bernoulli" if len(self.classes_) == 2 else "categorical"
        self.intercept_, self.coef_ = self._fit_model(
            _densify(X), codes.astype(float), family, self.link, self.priors or {}
        )
        if len(self.classes_) > 2:
            self.coef_, self.intercept_ = np.pad(self.coef_, [(1, 0), (0, 0)]), np.append(0, self.intercept_)
        return self

    def predict_proba(self, X: Any) -> Array:
        """The posterior probability of each class. `predict_interval` adds the uncertainty."""
        check_is_fitted(self)
        if len(self.classes_) > 2:
            return _get_means(self._predict_quietly(X), [f"p[{k}]" for k in range(len(self.classes_))])
        positive_probability = _get_means(self._predict_quietly(X))
        return np.column_stack([1 - positive_probability, positive_probability])

    def predict(self, X: Any) -> np.ndarray:
        """The more probable class."""
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]
