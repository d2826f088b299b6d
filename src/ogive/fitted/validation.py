"""The results of validation, with the methods that need the layers above `checking`."""

from ogive.checking import cross_validation, loo, new_rows
from ogive.checking.predicted_rows import PredictedRows
from ogive.checking.validation import Validation
from ogive.fitted.classification import ClassificationMethods


class HeldOutMethods(Validation, ClassificationMethods):
    def _get_predicted_rows(self) -> PredictedRows:
        return self._rows


class Loo(loo.Loo, HeldOutMethods):
    """The result of [`Fit.loo`][ogive.Fit.loo]."""


class CrossValidation(cross_validation.CrossValidation, HeldOutMethods):
    """The result of [`Fit.cross_validate`][ogive.Fit.cross_validate]."""


class NewDataValidation(new_rows.NewDataValidation, HeldOutMethods):
    """The result of [`Fit.validate`][ogive.Fit.validate]."""
