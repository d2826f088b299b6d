"""The sequence of regressions for the incomplete predictors, and then for any auxiliary columns.

An auxiliary column is regressed on the predictors and the outcome. Were it a covariate of the predictors
instead, the joint model would assume that it is unrelated to the outcome given them.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ogive.design.design import Block, Design
from ogive.design.imputed_columns import find_undefined_rows, list_varying_columns
from ogive.errors import OgiveError
from ogive.formula.expression import Variable
from ogive.formula.formula import list_variables
from ogive.inference.imputation.encodings import (
    ContinuousEncoding,
    Encoding,
    build_dummies,
    choose_encoding,
    standardise_values,
)
from ogive.inference.imputation.regressions import (
    CategoricalRegression,
    Covariates,
    NormalRegression,
    OrdinalRegression,
    Regression,
)
from ogive.numerics import Array, Integers
from ogive.tables.cases import Cases
from ogive.tables.columns import Column, Labels, as_labels, as_number
from ogive.tables.incomplete import POOLING_ADVICE, compute_sort_keys, get_missing_masks

MAX_CHANCE_AGREEMENT = 1e-3  # the probability that a column is constant within every group by chance
MAX_DUMMY_VALUES = 5  # a complete numeric column with no more values enters the regressions as a factor
# Each sweep takes time in proportion to the square of the first limit, and to the cube of the second.
MAX_MODELLED_COLUMNS, MAX_FEATURE_COUNT = 50, 200
MAX_TOTAL_ENTRIES = 10_000_000  # rows times predictors over all the regressions: 2.5 GB for 32 chains


class ColumnData(NamedTuple):
    """A column by unit."""

    name: str
    values: Column
    is_missing: np.ndarray
    unit_codes: Integers  # of each row
    unit_rows: Integers  # the first row of each unit, in ascending order


@dataclass(frozen=True)
class ColumnModel:
    data: ColumnData
    encoding: Encoding
    regression: Regression
    fixed: Array  # as in `Covariates`
    parents: list[ColumnModel]  # the earlier columns among its covariates, whose features come last
    incomplete_unit_count: int
    # (chain, feature, incomplete row): its own features, as the later regressions read them.
    features: Array
    is_auxiliary: bool

    @property
    def missing_units(self) -> Integers:
        return np.flatnonzero(self.data.is_missing)

    @property
    def is_by_group(self) -> bool:
        return len(self.data.unit_rows) < len(self.data.unit_codes)

    @property
    def description(self) -> str:
        return self.encoding.description + ", by group" * self.is_by_group

    def build_covariates(self) -> Covariates:
        count, rows = self.incomplete_unit_count, self.data.unit_rows
        parts = [self.features[:, :0], *(parent.features for parent in self.parents)]
        varying = np.concatenate(parts, axis=1)
        return Covariates(self.fixed, varying if count == varying.shape[2] else varying[:, :, rows[:count]])

    def locate_parent(self, parent: ColumnModel) -> slice | None:
        """Return the features of `parent` among the covariates, or None if it is not one of them."""
        stop = self.fixed.shape[1]
        for each in reversed(self.parents):
            start = stop - each.features.shape[1]
            if each is parent:
                return slice(start, stop)
            stop = start
        return None


def build_sequence(
    design: Design, block: Block, incomplete_count: int, chain_count: int
) -> list[ColumnModel]:
    """The first `incomplete_count` rows of `block` are those with any missing value."""
    cases, variables = block.cases, design.formula.variables
    assert cases is not None
    masks = get_missing_masks(cases)
    names = [name for name in variables if name in masks and masks[name].any()]
    auxiliary = sorted(name for name in masks if name not in variables)
    if len(names + auxiliary) > MAX_MODELLED_COLUMNS:
        raise OgiveError(
            f"{len(names + auxiliary):,} incomplete and auxiliary columns are beyond the limit of "
            f"{MAX_MODELLED_COLUMNS} for impute=. {POOLING_ADVICE}"
        )
    by_name = {each.name: labels for each, (labels, _) in zip(design.groupings, block.groups, strict=True)}
    groupings = [pd.factorize(labels.codes)[0] for labels in by_name.values()]
    builder = _SequenceBuilder(design, cases, groupings, incomplete_count, chain_count, [], {})
    static = np.vstack([np.ones(len(cases)), *_list_static_features(design, block, names)])
    outcome_features = np.vstack(
        [static[:0], *_list_outcome_features(design, block)] if auxiliary else [static[:0]]
    )
    for group, features in (names, static), (auxiliary, np.vstack([static, outcome_features])):
        columns = [
            _find_units(name, _read_column(design, cases, name), masks[name], groupings) for name in group
        ]
        # A regression's covariates must be constant in its units, so the coarsest come first.
        for data in sorted(columns, key=lambda data: (len(data.unit_rows), masks[data.name].sum())):
            builder.append_column(data, features, data.name in auxiliary)
    return builder.columns


@dataclass(frozen=True)
class _SequenceBuilder:
    design: Design
    cases: Cases
    groupings: list[Integers]  # each row's group, numbered in order of appearance
    incomplete_count: int
    chain_count: int
    columns: list[ColumnModel]
    initial_features: dict[str, Array]  # (feature, row)

    def append_column(self, data: ColumnData, static: Array, is_auxiliary: bool) -> None:
        codes, rows, weight = data.unit_codes, data.unit_rows, self.cases.weight
        if len(rows) < len(codes):
            static = np.array([np.bincount(codes, weight * x) for x in static]) / np.bincount(codes, weight)
            weight = np.ones(len(rows))
        parents = [each for each in self.columns if _is_constant_within(each.data.unit_codes, data)]
        fixed = np.vstack([static, *(self.initial_features[x.data.name][:, rows] for x in parents)]).T.copy()
        observed = np.flatnonzero(~data.is_missing)
        encoding = choose_encoding(
            data.name, data.values[observed], fixed[observed], self._must_be_positive(data)
        )
        self._check_size(fixed, encoding)
        states, unit_count = encoding.to_states(data.values), int((rows < self.incomplete_count).sum())
        features = self.initial_features[data.name] = encoding.compute_features(states[None])[0][:, codes]
        fixed[:unit_count, len(static) :] = 0
        coarser = [
            x[rows] for x in self.groupings if _is_constant_within(x, data) and 0 < x.max() < len(rows) - 1
        ]
        arguments = np.tile(states, (self.chain_count, 1)), weight, coarser
        regression: Regression
        if isinstance(encoding, ContinuousEncoding):
            regression = NormalRegression(*arguments, fixed)
        else:
            is_ordinal = encoding.is_ordered and encoding.level_count > 2
            regression_class = OrdinalRegression if is_ordinal else CategoricalRegression
            regression = regression_class(*arguments, fixed.shape[1], encoding.level_count)
        by_chain = np.tile(features[:, : self.incomplete_count], (self.chain_count, 1, 1))
        self.columns.append(
            ColumnModel(data, encoding, regression, fixed, parents, unit_count, by_chain, is_auxiliary)
        )

    def _must_be_positive(self, data: ColumnData) -> bool:
        """Whether the formula is undefined for a negative value of the column, as in log(x)."""
        factors = [x for x in self.design.formula.factors if x.variables == (data.name,) and x.parts]
        if isinstance(data.values, Labels) or not factors:
            return False
        negative = self.cases.select_rows([0]).assign_values({data.name: -float(np.abs(data.values).max())})
        return bool(find_undefined_rows(factors, negative, self.design)[0])

    def _check_size(self, fixed: Array, encoding: Encoding) -> None:
        is_unordered = not (isinstance(encoding, ContinuousEncoding) or encoding.is_ordered)
        predictor_count = encoding.level_count - 1 if is_unordered else 1  # type: ignore[union-attr]
        predictor_count += sum(each.regression.coefficients.shape[1] for each in self.columns)
        if fixed.shape[1] > MAX_FEATURE_COUNT:
            raise OgiveError(
                f"A model for a missing value would have {fixed.shape[1]:,} covariates; the limit for "
                f"impute= is {MAX_FEATURE_COUNT}. Write a factor g with many levels as (1 | g). "
                f"{POOLING_ADVICE}"
            )
        if len(fixed) * predictor_count > MAX_TOTAL_ENTRIES:
            raise OgiveError(
                f"{len(fixed):,} rows times the incomplete and auxiliary columns are beyond the limit of "
                f"{MAX_TOTAL_ENTRIES:,} for impute=. {POOLING_ADVICE}"
            )


def _is_constant_within(values: Integers, data: ColumnData) -> bool:
    return bool((values[data.unit_rows][data.unit_codes] == values).all())


def _read_column(design: Design, cases: Cases, name: str) -> Column:
    """Return labels for a factor and otherwise numbers, whichever of the two the table was read as."""
    column, profile = cases.columns[name], design.profiles.get(name)
    if profile is not None and profile.levels is not None:
        return as_labels(column, name)
    is_numeric = not isinstance(column, Labels) or (
        None not in map(as_number, column.names) and (profile is not None or not column.declared)
    )
    return cases.to_numbers(column, name) if is_numeric else column


def _find_units(name: str, column: Column, is_missing: np.ndarray, groupings: list[Integers]) -> ColumnData:
    """Return the column by the largest groups within which its observed values are constant, or by row."""
    observed = np.flatnonzero(~is_missing)
    keys = compute_sort_keys(column)[observed]
    agreement = np.sum((np.unique(keys, return_counts=True)[1] / len(keys)) ** 2)
    for codes in sorted(groupings, key=np.max):
        groups, first, inverse = np.unique(codes[observed], return_index=True, return_inverse=True)
        if (keys[first][inverse] == keys).all() and agreement ** (
            len(keys) - len(groups)
        ) < MAX_CHANCE_AGREEMENT:
            rows = np.unique(codes, return_index=True)[1]
            donors, lacks_value = rows.copy(), np.ones(len(rows), bool)
            donors[groups], lacks_value[groups] = observed[first], False
            return ColumnData(name, column[donors], lacks_value, codes, rows)
    rows = np.arange(len(is_missing))
    return ColumnData(name, column, is_missing, rows, rows)


def _list_static_features(design: Design, block: Block, names: list[str]) -> Iterator[Array]:
    """Yield the design's complete columns, and features for the complete variables that they lack."""
    cases, seen, covered = block.cases, set[bytes](), set[str]()
    assert cases is not None
    for each in list_varying_columns(design, design.formula.variables):
        values = each.get_values(block)
        if each.depends_on(names) or (key := values.tobytes()) in seen:
            continue
        seen.add(key)
        covered.update(list_variables(part.factor for part in each.column.parts))
        # A smooth's columns keep their sizes, which make one prior on them a penalty on roughness.
        is_smooth = each.grouping_index is None and each.position >= len(design.columns)
        yield values if is_smooth else standardise_values(values)
    formula = design.formula
    variables = [Variable(name) for name in list_variables(formula.factors) if name not in {*covered, *names}]
    for expression in [*variables, *formula.all_offsets, *filter(None, [formula.trials])]:
        is_variable = expression in variables
        yield _encode_complete(
            _read_column(design, cases, expression.label)
            if is_variable
            else expression.evaluate_numbers(cases, design.states)
        )
    if len(block.response.stratum):
        yield build_dummies(block.response.stratum.astype(np.intp))
    # The outcome's likelihood is conditional on these, so the predictors' regressions must be too.
    for values in block.response.lower_bound, block.response.upper_bound, block.response.error:
        if len(values):
            yield _encode_complete(values)


def _list_outcome_features(design: Design, block: Block) -> Iterator[Array]:
    """Yield features of the outcome's value, and of any censoring status or cause."""
    response = block.response
    yield _encode_complete(response.value / np.maximum(response.trials, 1))
    yield _encode_complete(response.censored.astype(float))
    if len(response.cause):
        yield _encode_complete(response.cause)


def _encode_complete(column: Column) -> Array:
    """Return dummies, or else the standardised values and, in case those are skewed, their normal scores."""
    values, codes, counts = np.unique(compute_sort_keys(column), return_inverse=True, return_counts=True)
    if isinstance(column, Labels) or len(values) <= MAX_DUMMY_VALUES:
        return build_dummies(codes)
    finite = values[np.isfinite(values)]
    scores = ndtri((counts.cumsum() - counts / 2) / len(codes))
    return np.array([standardise_values(values.clip(finite[0], finite[-1])[codes]), scores[codes]])
