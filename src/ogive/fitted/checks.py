"""The methods of `Fit` that check and validate the model."""

from typing import Any

import pandas as pd

from ogive.fitted.base import FitBase, computation_context
from ogive.fitted.classification import ClassificationMethods
from ogive.numerics import Array
lazy from ogive.checking import checks, evidence, log_density, residuals, sensitivity
lazy from ogive.checking.evidence import Evidence
lazy from ogive.checking.folds import Folds
lazy from ogive.checking.predicted_rows import DirectPredictions, PredictedRows
lazy from ogive.fitted.validation import CrossValidation, Loo, NewDataValidation


class CheckMethods(FitBase, ClassificationMethods):
    def _get_predicted_rows(self) -> PredictedRows:
        self._result.require_posterior("Scoring predictions")
        return DirectPredictions(self._result)

    @computation_context()
    def residuals(self, refits: int | None = None) -> pd.Series:
        """Return each fitted row's quantile residual, which is standard normal if the model is right.

        Args:
            refits: As for `loo`, since each residual is computed with its row left out.
        """
        return residuals.compute_residuals(self._result, refits)

    @computation_context()
    def check(self) -> checks.Check:
        """Run the posterior predictive checks that suit the family, and suggest remedies for any faults."""
        return checks.run_checks(self._result)

    @computation_context()
    def loo(self, refits: int | None = None) -> Loo:
        """Leave-one-out cross-validation, by Pareto smoothed importance sampling.

        Args:
            refits: The most rows with a high Pareto k to refit exactly. By default 50, or fewer on
                a large table.
        """
        return Loo._from_result(self._result, refits)

    @computation_context()
    def cross_validate(self, folds: int = 10, by: str | None = None, *, seed: int = 0) -> CrossValidation:
        """Refit the model without each fold in turn, and predict that fold.

        The refits keep this fit's priors, and learn transformations from their own rows.

        Args:
            folds: The number of folds. If there are no more rows or groups than that, each is one fold.
            by: A column of the table, in the model or not, whose groups are left out whole.
            seed: It determines the folds, which are the same for every model of the same rows.
        """
        return CrossValidation._from_folds(self._result, Folds.from_options(self._result, folds, by, seed))

    @computation_context()
    def validate(self, new: Any) -> NewDataValidation:
        """Score the predictions of a test set, which has the outcome and the predictors.

        The result has the scores, predictions and methods of a cross-validation. The fit's frequency weights
        apply if `new` has their column.
        """
        return NewDataValidation._from_new_data(self._result, new)

    @computation_context()
    def compute_log_likelihood(self, new: Any = None) -> Array:
        """Return the log-likelihood, with a row for each draw and a column for each row of `new`.

        `new` has the outcome and the predictors, and is by default the rows that were fitted. Normalising
        constants are included, and frequency weights are not. A row with a missing value gives NaN. A new
        group's effects are simulated in each draw.
        """
        return log_density.compute_log_likelihood(self._result, new)

    @computation_context()
    def evidence(self) -> Evidence:
        """Estimate the log marginal likelihood, its Monte Carlo error and its sensitivity to the priors."""
        return evidence.compute_evidence(self._result)

    @computation_context()
    def sensitivity(self) -> pd.DataFrame:
        """Measure how sensitive each parameter is to the prior and to the likelihood.

        The columns are `prior`, `likelihood` and `diagnosis`.
        """
        return sensitivity.compute_sensitivity(self._result)
