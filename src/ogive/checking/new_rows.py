"""Validation on new rows whose outcomes are known."""

from dataclasses import dataclass, replace
from typing import Any, Self

from ogive.checking.log_density import estimate_log_density, read_observed_rows
from ogive.checking.validation import DirectHeldOutRows, Validation
from ogive.errors import OgiveError, emit_warning
from ogive.results.clipping import list_clipping_notes
from ogive.results.design_based.reading import read_sample
from ogive.results.prediction import list_prediction_notes
from ogive.results.result import Result
from ogive.tables.partitioned import open_data
from ogive.tables.sampling import SamplingDesign
from ogive.tables.table import fold_case


@dataclass(frozen=True, repr=False, eq=False)
class NewDataValidation(Validation):
    """How well a model predicts the rows of another table."""

    @classmethod
    def _from_new_data(cls, result: Result, new_data: Any) -> Self:
        result.require_posterior("Validation")
        source = open_data(new_data)
        data, weights = read_observed_rows(result, source, use_weights=True)
        if sampling := result.sampling_design:  # those of its columns that the new table has
            present = set(map(fold_case, source.columns))
            names = sampling.weights, sampling.clusters, sampling.strata
            sampling = SamplingDesign.from_options(
                *(x if fold_case(x or "") in present else None for x in names)
            )
            data = read_sample(lambda _: data, source, sampling, validate=False)
            result = result.with_sampling_design(sampling)
        if not data.row_count:
            raise OgiveError("The new data have no row with the outcome and every predictor.")
        # The new rows take the place of the fitted ones.
        rows = _NewRows(replace(result, design=replace(result.design, weights=weights), fitted_data=data))
        [cases] = data.cases.collect(lambda cases: cases)
        block = result.design.build_observed_block(cases, result.family)
        notes = list_prediction_notes(result.design, cases, block) + list_clipping_notes(
            rows.predictor, block
        )
        emit_warning(notes)
        return cls(notes, rows, estimate_log_density(rows.predictor, block, result.derive_seed()))

    def __repr__(self) -> str:
        return "\n".join(self._format_elpd("The elpd of the new rows") + self.notes)


class _NewRows(DirectHeldOutRows):
    @property
    def caption(self) -> str:
        return "The rows are those of a separate table."

    @property
    def has_new_groups(self) -> bool:
        return any(self.result.build_blocks().collect(self.predictor.has_new_groups))
