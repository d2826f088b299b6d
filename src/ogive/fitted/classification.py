"""The methods that a fit shares with its cross-validations."""

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ogive.fitted.base import computation_context
lazy from ogive.checking import classification
lazy from ogive.checking.predicted_rows import PredictedRows
lazy from ogive.plots.validation import plot_calibration, plot_roc


class ClassificationMethods:
    def _get_predicted_rows(self) -> PredictedRows:
        raise NotImplementedError

    @computation_context()
    def compute_confusion_matrix(self, threshold: float = 0.5) -> pd.DataFrame:
        """Count the observations by observed level (rows) and predicted level (columns).

        On a fit it uses the fitted rows, and so is optimistic. A binomial outcome's trials are counted.

        Args:
            threshold: The probability from which the event is predicted. With more than two levels, the most
                probable one is predicted instead.
        """
        return classification.compute_confusion_matrix(self._get_predicted_rows(), threshold)

    @computation_context()
    def score_classification(self, threshold: float = 0.5) -> pd.Series:
        """Return the `accuracy`, `sensitivity`, `specificity` and `precision` of the confusion matrix.

        Their 95% intervals are in `attrs["lower"]` and `attrs["upper"]`. With more than two levels, the last
        three compare each level with the rest, and are averaged over the levels.

        Args:
            threshold: As for `compute_confusion_matrix`.
        """
        return classification.score_classification(self._get_predicted_rows(), threshold)

    @computation_context()
    def plot_roc(self, *, caption: bool = True, ax: Axes | None = None) -> Figure:
        """The ROC curve and the area under it. With more than two levels, each is compared with the rest.

        Args:
            caption: Whether to put an explanation above the figure.
            ax: Axes to draw on, in place of a new figure.
        """
        return plot_roc(self._get_predicted_rows(), ax, caption)

    @computation_context()
    def plot_calibration(self, *, caption: bool = True, ax: Axes | None = None) -> Figure:
        """Observed proportions against predicted probabilities, or else the coverage of prediction intervals.

        Args:
            caption: Whether to put an explanation above the figure.
            ax: Axes to draw on, in place of a new figure.
        """
        return plot_calibration(self._get_predicted_rows(), ax, caption)
