"""What leave-one-out and K-fold cross-validation have in common."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ogive import progress
from ogive.checking.predicted_rows import DirectPredictions, PredictedRows
from ogive.checking.prediction_scores import compute_scores
from ogive.checking.row_locations import RowLocations
from ogive.checking.score_intervals import compute_standard_error
from ogive.design.design import Block
from ogive.numerics import Array
from ogive.numerics.intervals import DEFAULT_INTERVAL
from ogive.numerics.threads import configure_numerics
from ogive.results.estimand import Estimand
from ogive.results.frames import NEW_GROUP_REMARK, add_caption
from ogive.results.point_estimates import format_median_note
from ogive.results.prediction import TablePredictor, build_prediction_caption
from ogive.results.predictor import Predictor
from ogive.results.tails import has_light_tailed_mean
from ogive.text import format_count
lazy from ogive.results.matched_sets import build_set_index


class HeldOutRows(PredictedRows):
    @abstractmethod
    def summarise_predictions(self) -> Array:
        """Return the (column, fitted row) values of the columns of `predict`, followed by the median."""

    @property
    def has_new_groups(self) -> bool:
        return False

    def expand_rows(self, values: Array) -> Array:
        """Map `values` from the fitted rows to the held-out rows."""
        return values

    def average_rows(self, values: Array) -> Array:
        """Map `values` from the held-out rows to the fitted rows, averaging over a row's observations."""
        return values


class DirectHeldOutRows(DirectPredictions, HeldOutRows):
    def summarise_predictions(self) -> Array:
        has_moments = has_light_tailed_mean(self.result)

        def summarise_block(predictor: Predictor, block: Block) -> Array:
            if not predictor.family.is_conditional:  # which needs each set's number of cases
                block = replace(block, response=block.response.drop_outcome())
            merged, inverse_indices = block.merge_duplicates()
            table_predictor = TablePredictor(
                self.result.design, predictor, DEFAULT_INTERVAL, True, has_moments
            )
            return table_predictor.summarise_block(merged)[:, inverse_indices]

        return np.array([self.average_rows(column) for column in self.map_blocks(summarise_block)])


@dataclass(frozen=True, repr=False, eq=False)
class Validation:
    """How well a model predicts rows that it has not seen.

    Attributes:
        notes: Any reasons not to trust the result.
    """

    notes: list[str]
    _rows: HeldOutRows
    _log_density: Array  # of one observation from each of `_rows`

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over the observations. Higher is better."""
        return float(self._rows.observations.weight @ self._log_density)

    @property
    def se(self) -> float:
        """The standard error of `elpd`. If groups were left out, only they are taken to be independent."""
        return compute_standard_error(self._log_density, self._rows.observations.weight, self._rows.clusters)

    @cached_property
    def pointwise(self) -> pd.Series:
        """The elpd of one observation from each fitted row, or of each matched set."""
        if (result := self._rows.result).family.is_conditional:
            [block] = result.build_blocks().collect(lambda block: block)
            totals = block.sets.sum_rows(block.weight * self._rows.average_rows(self._log_density))
            return pd.Series(totals, build_set_index(result.design, block), name="elpd")
        index = self._locations.index[self._locations.fitted]
        return pd.Series(self._rows.average_rows(self._log_density), index, name="elpd")

    @cached_property
    def scores(self) -> pd.Series:
        """The scores of the held-out predictions, with 95% intervals in `attrs["lower"]` and `["upper"]`.

        They are `rmse` and `mae`; or for a yes/no outcome or successes, `auc` and `brier`; or for unordered
        levels, `accuracy` and `brier`. A censored or truncated outcome has none of those. Every outcome has
        `coverage_50` and `coverage_95`.
        """
        with progress.show_progress(), configure_numerics():
            return compute_scores(self._rows)

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """Each row's prediction without it, as from `predict`. A row that was not fitted has NaN."""
        result, (index, fitted, predicted) = self._rows.result, self._locations
        columns = [*result.family.kind.get_prediction_columns(result.family.levels), "median"]
        values = np.full((len(index), len(columns)), np.nan)
        with progress.show_progress(), configure_numerics():
            values[fitted] = self._rows.summarise_predictions().T
        table = pd.DataFrame(values[predicted], index[predicted], columns)
        estimand = replace(Estimand.from_result(result), hint="")  # the hint names an option of `predict`
        sentences = [build_prediction_caption(result, estimand, DEFAULT_INTERVAL, True), self._rows.caption]
        sentences += [NEW_GROUP_REMARK] * self._rows.has_new_groups
        means, sds, medians = values[fitted][:, [0, 1, -1]].T
        if count := int((np.isnan(means) | (np.isnan(sds) & (means == medians))).sum()):
            sentences.append(format_median_note(format_count(count, "row")))
        else:
            del table["median"]
        table.attrs["notes"] = list(self.notes)
        scale = result.format_template(result.family.kind.prediction_heading)
        return add_caption(
            table,
            scale if estimand.is_modelled_mean else estimand.heading,
            " ".join(sentences),
            DEFAULT_INTERVAL,
        )

    @cached_property
    def _locations(self) -> RowLocations:
        return RowLocations.from_result(self._rows.result)

    def _format_elpd(self, heading: str) -> list[str]:
        return [
            f"{heading}: {self.elpd:,.1f} (standard error {self.se:,.1f}).",
            "It is a log probability, and higher is better.",
        ]
