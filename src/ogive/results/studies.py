"""Each study's true effect in a meta-analysis, as a linear function of the model's parameters."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from ogive.formula.expression import Variable
from ogive.numerics import Array, Integers
from ogive.numerics.duplicates import find_unique_rows
from ogive.numerics.quantiles import get_stratified_uniforms
from ogive.numerics.threads import split_range
from ogive.results.averaging import build_typical_rows, find_interacting_variables
from ogive.results.changes import list_changes
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.results.row_sampling import draw_systematic_sample
from ogive.results.study_columns import compute_study_labels, list_effect_groupings
from ogive.results.study_counts import ArmCounts, ObservedEffects
from ogive.tables.cases import Cases
from ogive.tables.columns import OTHER, Column, Labels, format_label, get_column_values
from ogive.tables.incomplete import CompletedCases

CHUNK_VALUE_COUNT = 5_000_000  # entries of the design that are built at once for counting: 40 MB


@dataclass(frozen=True)
class StudyEffects:
    """A true effect is a weighted sum of linear predictors: a row's own, or one arm's minus the other's."""

    weight: Array  # of each study in the pooled effect
    matrices: Array  # (table, study, coefficient), with several tables only if values are imputed
    offset: Array
    # By the index of a group term, for each of its columns: the (study, group) multipliers of its effects.
    loadings: dict[int, list[sparse.csr_array]]
    draw_tables: Integers | None = None

    @classmethod
    def from_rows(
        cls, result: Result, cases: Cases, combination: sparse.csr_array, weight: Array
    ) -> StudyEffects:
        """`combination` is the (study, row) matrix of the weights in each sum."""
        block = result.design.build_predictor_block(cases, result.family)

        def build_loading(labels: Labels, column: Array) -> sparse.csr_array:
            shape = len(cases), len(labels.names)
            return combination @ sparse.csr_array((column, (np.arange(len(cases)), labels.codes)), shape)

        loadings = {
            index: [build_loading(labels, column) for column in matrix]
            for index, (labels, matrix) in enumerate(block.groups)
            if index in list_effect_groupings(result)
        }
        # The offset of a count is an exposure, and no part of an effect.
        offset = combination @ block.offset if result.is_meta_analysis else np.zeros(len(weight))
        return cls(weight / weight.sum(), (combination @ block.matrix.T)[None], offset, loadings)

    @classmethod
    def from_studies(cls, studies: Studies) -> StudyEffects:
        """Pair each draw with the moderators of its own completed table, if any are imputed."""
        effects = studies.build_effects()
        if not isinstance(cases := studies.cases, CompletedCases):
            return effects
        tables = map(cases.select_table, range(cases.imputations.table_count))
        matrices = np.concatenate([replace(studies, cases=each).build_effects().matrices for each in tables])
        return replace(effects, matrices=matrices, draw_tables=cases.imputations.draw_tables)

    @classmethod
    def from_typical_study(cls, result: Result) -> StudyEffects:
        if not (treatment := result.record.treatment):
            return cls.from_rows(
                result, build_typical_rows(result.design, 1), sparse.eye_array(1), np.ones(1)
            )
        [change] = list_changes(result.design, treatment)
        values = change.start, change.end
        arms = Labels(np.arange(2), values) if isinstance(change.end, str) else np.array(values)
        rows = _assign_arms(build_typical_rows(result.design, 1), treatment, arms)
        return cls.from_rows(result, rows, sparse.csr_array([[-1.0, 1.0]]), np.ones(1))

    def _get_tables(self, predictor: Predictor) -> Integers:
        if self.draw_tables is None:
            return np.zeros(predictor.draw_count, int)
        return self.draw_tables[predictor.draw_indices]

    def compute_true_effects(self, predictor: Predictor) -> Array:
        """Return the (study, draw) effects of the fitted studies."""
        tables, draws = self._get_tables(predictor), self.offset[:, None].repeat(predictor.draw_count, axis=1)
        for table, matrix in enumerate(self.matrices):
            draws[:, tables == table] += matrix @ predictor.coefficients[:, tables == table]
        for index, columns in self.loadings.items():
            effects = predictor.groups[index].effects
            for column, loading in enumerate(columns):
                draws += loading[:, : len(effects)] @ effects[:, column]
        return draws

    def compute_population(self, predictor: Predictor) -> tuple[Array, Array, Array]:
        """Return draws of the studies' mean effect, the variance about the model, and a new study's effect.

        A new study has the moderators of a random one of these, and is new in every grouping.
        """
        draw_count, tables = predictor.draw_count, self._get_tables(predictor)
        sampled = draw_systematic_sample(np.arange(len(self.weight)), self.weight, draw_count)
        variance, sampled_variance = np.zeros(draw_count), np.zeros(draw_count)
        for index, columns in self.loadings.items():
            root = predictor.groups[index].covariance_root
            covariance = root @ root.mT
            for a, b in np.ndindex(covariance.shape[1:]):
                products = columns[a].multiply(columns[b]).sum(axis=1)
                variance += self.weight @ products * covariance[:, a, b]
                sampled_variance += products[sampled] * covariance[:, a, b]
        new_study = np.vecdot(self.matrices[tables, sampled], predictor.coefficients.T) + self.offset[sampled]
        # Rounding can make a variance negative where a correlation is near 1.
        new_study += np.sqrt(np.maximum(sampled_variance, 0)) * ndtri(get_stratified_uniforms(draw_count))
        mean = np.vecdot((self.weight @ self.matrices)[tables], predictor.coefficients.T)
        return mean + self.weight @ self.offset, np.maximum(variance, 0), new_study


@dataclass(frozen=True)
class ReportedStudies:
    """Studies that each have a row, with an estimate and its standard error."""

    result: Result
    cases: Cases

    @property
    def weight(self) -> Array:
        return self.cases.weight

    def build_effects(self) -> StudyEffects:
        return StudyEffects.from_rows(self.result, self.cases, sparse.eye_array(len(self.cases)), self.weight)

    def compute_observed(self) -> ObservedEffects:
        response = self.result.design.build_observed_block(self.cases, self.result.family).response
        return ObservedEffects(response.value, response.error**2, np.zeros(len(self.cases), bool))

    def list_names(self) -> list[str]:
        """Return the labels of the grouping with the most groups, or the table's index if there is none."""
        design = self.result.design
        if not design.groupings:
            return list(map(format_label, self.cases.index))
        grouping = max(design.groupings, key=lambda each: len(each.levels))
        labels = grouping.compute_labels(self.cases, design.states)
        return [self.result.labeller.format_level(grouping.name, labels.names[code]) for code in labels.codes]


@dataclass(frozen=True)
class CountedStudies:
    """Studies with one or two arms of counts, in any number of rows. Those that lack an arm are left out."""

    result: Result
    cases: Cases
    labels: Labels  # each row's study
    arms: Integers  # each row's arm; the control is 0
    sizes: Array  # each row's weight among its study's participants
    counts: ArmCounts

    @classmethod
    def from_rows(cls, result: Result, cases: Cases) -> CountedStudies:
        labels, arms = (
            compute_study_labels(result.record.study_columns or (), cases),
            _find_arms(result, cases),
        )
        sizes, values = _count_rows(result, cases)
        shape = 2 if result.record.treatment else 1, len(labels.names)
        cells = np.ravel_multi_index((arms, labels.codes), shape)
        events, totals, offsets = (np.bincount(cells, x, shape[0] * shape[1]).reshape(shape) for x in values)
        is_complete = (totals > 0).all(axis=0)
        events, totals, offsets = (each[:, is_complete] for each in (events, totals, offsets))
        rows = is_complete[labels.codes]
        names = tuple(labels.names[code] for code in np.flatnonzero(is_complete))
        labels = Labels((np.cumsum(is_complete) - 1)[labels.codes[rows]], names)
        counts = ArmCounts(result.family, events, totals, offsets / totals)
        return cls(result, cases.select_rows(rows), labels, arms[rows], sizes[rows], counts)

    @property
    def weight(self) -> Array:
        return np.ones(len(self.labels.names))

    def build_effects(self) -> StudyEffects:
        """A study's effect is the mean over its participants of the change from control to treatment."""
        design, treatment, codes = self.result.design, self.result.record.treatment, self.labels.codes
        names = find_interacting_variables(design, [treatment], groups=True) - {treatment}
        if not treatment:
            names = {name for grouping in design.groupings for each in grouping.by for name in each.variables}
        columns = [codes, *(get_column_values(self.cases.columns[name]) for name in sorted(names))]
        distinct = find_unique_rows([np.array(columns, float)])
        rows, codes = self.cases.select_rows(distinct.unique_indices), codes[distinct.unique_indices]
        fractions = distinct.sum_weights(self.sizes) / np.bincount(self.labels.codes, self.sizes)[codes]
        combination = sparse.csr_array((fractions, (codes, np.arange(len(codes)))))
        if treatment:
            arms = self.cases.columns[treatment][np.array([self.arms.argmin(), self.arms.argmax()])]
            rows = _assign_arms(rows, treatment, arms)
            combination = sparse.hstack([-combination, combination], "csr")
        return StudyEffects.from_rows(self.result, rows, combination, self.weight)

    def compute_observed(self) -> ObservedEffects:
        return self.counts.compute_effects()

    def list_names(self) -> list[str]:
        key = ":".join(self.result.record.study_columns or ())
        return [self.result.labeller.format_level(key, name) for name in self.labels.names]

    def list_merged_names(self) -> list[str]:
        """Return the studies with several rows for an arm, if most have one. Two may share a label."""
        is_merged = np.bincount(self.labels.codes) > len(self.counts.events)
        return [self.labels.names[code] for code in np.flatnonzero(is_merged & (is_merged.mean() < 0.5))]


type Studies = ReportedStudies | CountedStudies


def _assign_arms(cases: Cases, treatment: str, arms: Column) -> Cases:
    """Return all the rows with the first of the two `arms`, and then all with the second."""
    rows = cases.select_rows(np.tile(np.arange(len(cases)), 2))
    return replace(rows, columns=rows.columns | {treatment: arms[np.repeat([0, 1], len(cases))]})


def _find_arms(result: Result, cases: Cases) -> Integers:
    if not (treatment := result.record.treatment):
        return np.zeros(len(cases), int)
    [change], variable = list_changes(result.design, treatment), Variable(treatment)
    if isinstance(change.end, str):
        labels = variable.evaluate_labels(cases, {}).recode([change.start, change.end], rest=OTHER)
        return (labels.codes == 1).astype(int)
    return (variable.evaluate_numbers(cases, {}) == change.end).astype(int)


def _count_rows(result: Result, cases: Cases) -> tuple[Array, Array]:
    """Return each row's participants, and the (3, row) sums that give the arrays of `ArmCounts`."""
    design, counts = result.design, np.zeros((4, len(cases)))
    numbered = replace(cases, positions=np.arange(len(cases)))  # a block omits the rows without exposure
    for rows in split_range(len(cases), CHUNK_VALUE_COUNT // max(len(design.all_columns), 1)):
        block = design.build_observed_block(numbered.select_rows(rows), result.family)
        assert block.cases is not None
        trials, offset = block.response.trials, block.offset
        totals = (
            [trials, trials * offset] if result.family.kind.is_probability else [np.exp(offset), 0 * offset]
        )
        counts[:, block.cases.table_positions] = block.weight * np.array(
            [trials, block.response.value, *totals]
        )
    return counts[0], counts[1:]
