"""K-fold and leave-one-group-out cross-validation, by refitting."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ogive import progress
from ogive.checking.fold_design import relearn_design
from ogive.checking.folds import Folds
from ogive.checking.log_density import estimate_log_density
from ogive.checking.refitting import refit_model
from ogive.checking.replicates import load_all_rows
from ogive.checking.validation import DirectHeldOutRows, Validation
from ogive.design.design import Block
from ogive.errors import OgiveError, emit_warning
from ogive.model.summary import SUBSAMPLE_ROW_COUNT
from ogive.numerics import Array, Integers
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.tables.columns import Labels
from ogive.text import format_count, format_list
lazy from ogive.results.completion import impute_without_outcome
lazy from ogive.results.design_based.adjustment import adjust_draws


@dataclass(frozen=True, repr=False, eq=False)
class CrossValidation(Validation):
    """How well a model predicts each fold, when it is refitted without it.

    Attributes:
        folds: The number of folds.
    """

    folds: int
    _title: str

    @classmethod
    def _from_folds(cls, result: Result, folds: Folds) -> Self:
        result.require_posterior("Cross-validation")
        result = impute_without_outcome(result, folds.groups) if result.imputation else result
        if (block := load_all_rows(result)) is None:
            raise OgiveError(
                f"Refitting needs the rows in memory, and a partitioned table of more than "
                f"{SUBSAMPLE_ROW_COUNT:,} rows is not loaded. Use loo, or fit a table that is in memory."
            )
        parts, log_density, notes = _refit_folds(result, block, folds)
        emit_warning(notes)
        return cls(notes, _FoldRows(result, block, folds, parts), log_density, len(parts), folds.title)

    def __repr__(self) -> str:
        return "\n".join(self._format_elpd(f"The elpd by {self._title}") + self.notes)


def _refit_folds(
    result: Result, block: Block, folds: Folds
) -> tuple[list[tuple[Predictor, Block]], Array, list[str]]:
    """Return each fold's predictor and held-out rows, their log predictive densities, and any notes."""
    seed, original_model = result.derive_seed(), None
    parts, log_densities, unconverged_count = [], [], 0
    undetermined: dict[str, None] = {}  # an ordered set
    for number, (rows, held_out_weight) in enumerate(zip(folds.rows, folds.weights, strict=True), 1):
        weight, rng = block.weight.copy(), np.random.default_rng([seed, number])
        weight[rows] -= held_out_weight
        with progress.exclusive_stage(f"Refitting without fold {number} of {len(folds.rows)}"):
            try:
                design, coded = relearn_design(
                    result, block, block.counts * np.sign(weight) if result.sampling_design else weight
                )
                # All the rows scale the default priors, as they did in the fit.
                if design is result.design:
                    model = original_model = (
                        original_model or result.rebuild_model(InMemoryPartition(block))[0]
                    )
                else:
                    model = replace(result, design=design).rebuild_model(InMemoryPartition(coded))[0]
                refit = refit_model(model, coded, weight, result.draw_count, rng)
            except OgiveError as error:
                raise OgiveError(f"The model cannot be refitted without fold {number}. {error}") from None
            fold_seed = int(rng.integers(2**63))
            refitted = replace(result, design=design, sampled=refit.sampled)
            if result.sampling_design and coded.cases:
                training = design.build_observed_block(coded.cases.select_rows(weight > 0), result.family)
                refitted = adjust_draws(refitted, model, training, refit.unbounded_directions, rng).result
            predictor = Predictor.from_result(refitted, fold_seed)
            held_out = coded.select_rows(rows)
            if design.residuals:  # the training rows need their groups' effects too
                parts.append(
                    (
                        predictor.given_series(refitted, block=coded.select_rows(np.flatnonzero(weight))),
                        held_out,
                    )
                )
            else:
                parts.append(_drop_unused_effects(predictor, held_out))
            log_densities.append(estimate_log_density(*parts[-1], fold_seed))
        unconverged_count += bool(refit.convergence_notes)
        undetermined |= dict.fromkeys(refit.undetermined_names)
    notes = []
    if unconverged_count:
        notes.append(
            f"The sampler did not converge well in {format_count(unconverged_count, 'refit')} of "
            f"{len(parts):,}, so treat the results as rough. Tighter priors or fewer terms usually help."
        )
    if undetermined:
        notes.append(
            f"Without some fold, the rows do not determine {format_list(undetermined, max_items=5)}, as when "
            "a factor's level occurs only in that fold. The predictions that need them rest on the prior."
        )
    return parts, np.concatenate(log_densities), notes


def _drop_unused_effects(predictor: Predictor, block: Block) -> tuple[Predictor, Block]:
    """Keep only the groups in `block`, so that memory does not grow with folds times groups."""
    terms, groups = [], []
    for term, (labels, matrix) in zip(predictor.groups, block.groups, strict=True):
        used, codes = np.unique(np.append(0, labels.codes), return_inverse=True)  # `effects` cannot be empty
        terms.append(replace(term, effects=term.effects[used[used < len(term.effects)]]))
        groups.append((Labels(codes[1:], tuple(labels.names[code] for code in used)), matrix))
    return replace(predictor, groups=terms), replace(block, groups=groups)


@dataclass(frozen=True)
class _FoldRows(DirectHeldOutRows):
    block: Block  # all the rows, with the fit's own design
    folds: Folds
    parts: list[tuple[Predictor, Block]]

    @property
    def caption(self) -> str:
        return f"Each row is predicted by a refit without it, in {self.folds.title}."

    @property
    def clusters(self) -> Integers | None:
        return self.folds.clusters

    @property
    def has_new_groups(self) -> bool:
        return any(predictor.has_new_groups(block) for predictor, block in self.parts)

    def map_blocks(self, function: Callable[[Predictor, Block], Array]) -> Array:
        progress.set_stage("Predicting the held-out rows")
        return np.hstack([function(*part) for part in self.parts])

    def collect_fitted_rows(self, function: Callable[[Block], Array]) -> Array:
        held_out = self.block.select_rows(np.concatenate(self.folds.rows))
        return function(replace(held_out, weight=np.concatenate(self.folds.weights)))

    def get_tie_predictor(self) -> Predictor:
        """A term whose held-out groups are all new does not distinguish the rows."""
        is_new = [
            [
                term.find_new_groups(labels).all()
                for term, (labels, _) in zip(predictor.groups, block.groups, strict=True)
            ]
            for predictor, block in self.parts
        ]
        return (
            super().get_tie_predictor().with_sources(["zero" if x else "own" for x in np.all(is_new, axis=0)])
        )

    def expand_rows(self, values: Array) -> Array:
        return values[np.concatenate(self.folds.rows)]

    def average_rows(self, values: Array) -> Array:
        rows = np.concatenate(self.folds.rows)
        return np.bincount(rows, values * (self.observations.weight / self.block.weight[rows]))
