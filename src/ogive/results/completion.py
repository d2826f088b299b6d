"""Completed tables for the fitted rows, and the table that belongs with each draw.

A fit stores no imputed values. Those of `impute=` are drawn again from the draws, the data and the seed.
"""

import math
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from ogive import progress
from ogive.design.imputed_columns import ImputedColumns, prepare_incomplete_rows
from ogive.errors import OgiveError
from ogive.inference.imputation.imputer import CompletedTables, Imputer
from ogive.inference.imputation.sampler import ImputationSampler
from ogive.numerics import Array, Integers
from ogive.numerics.partitions import InMemoryPartition
from ogive.numerics.threads import configure_numerics
from ogive.results.data import FittedData
from ogive.results.imputation import ImputationRecord
from ogive.results.pooling import complete_pooled_rows
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.samplers.base import Sampler
from ogive.tables.cases import Cases
from ogive.tables.columns import Labels
from ogive.tables.incomplete import CompletedCases, Imputations, find_incomplete_rows, get_missing_masks
from ogive.tables.table_list import TableVersions
from ogive.text import quote_value

# Matching evaluates each incomplete row in each table under each draw: the limit takes about a second.
MIN_TABLE_COUNT, MAX_TABLE_COUNT, MAX_MATCHING_EVALUATIONS = 32, 96, 400_000_000
# A sweep removes at least this multiple of the observed fraction from the error of a start.
CONVERGENCE_RATE, MAX_START_ERROR, MIN_SWEEP_COUNT, MAX_SWEEP_COUNT = 0.6, 0.005, 15, 200
SWEEPS_PER_REFIT = 5
SINKHORN_ITERATIONS = 100
# Tables without the outcome are the points of an integral. The limit on their entries is 400 MB.
PREDICTIVE_ROUNDS, MAX_PREDICTIVE_ENTRIES, PREDICTIVE_BURN_IN = 5, 50_000_000, 6


def record_imputation(result: Result, sampler: Sampler) -> Result:
    """Return `result` with its record of the imputation, and with one completed table as its data."""
    assert isinstance(sampler, ImputationSampler)
    imputer = sampler.imputer
    record = ImputationRecord(
        {name: int(imputer.is_missing[name].sum()) for name in imputer.predictors},
        len(find_incomplete_rows(imputer.cases, list(imputer.predictors))),
        sampler.estimate_missing_information().tolist(),
        models={each.data.name: each.description for each in imputer.columns},
        auxiliary=[each.data.name for each in imputer.columns if each.is_auxiliary],
    )
    assert result.fitted_data
    data = replace(result.fitted_data, cases=InMemoryPartition(imputer.copy_tables().build_table(0)))
    return replace(result, record=replace(result.record, imputation=asdict(record)), fitted_data=data)


def complete_data(result: Result, data: FittedData) -> FittedData:
    """Return `data` as completed rows. It holds some of the fitted rows, perhaps with further columns."""
    assert isinstance(data.cases, InMemoryPartition)
    cases = data.cases.partition
    completed: Cases
    if isinstance(data.cases, TableVersions):
        completed = complete_pooled_rows(result, data.cases.versions)
    elif data is result.fitted_data:
        with configure_numerics():
            completed = _impute_given_draws(result.with_effects, cases)
    else:
        [fitted] = result.data.cases.collect(lambda fitted: fitted)
        completed = fitted.select_rows(np.isin(fitted.table_positions, cases.table_positions))
        completed = replace(completed, columns=cases.columns | completed.columns)
    return replace(data, cases=InMemoryPartition(completed))


def complete_frame(result: Result, frame: pd.DataFrame) -> tuple[pd.DataFrame, ImputedColumns]:
    """Return the fitted table with the first imputation in its missing cells, and the other imputations."""
    [cases] = result.data.cases.collect(lambda cases: cases)
    assert isinstance(cases, CompletedCases)
    positions, filled = cases.table_positions, {}
    for name, mask in get_missing_masks(cases).items():
        if name in frame and name in result.design.formula.variables and (cells := frame[name]).hasnans:
            if isinstance(column := cases.columns[name], Labels) or cells.dtype.kind not in "iuf":
                # Any level will do, as a prediction replaces it with each imputed one.
                is_imputed = np.isin(np.arange(len(frame)), positions[mask])
                filled[name] = cells.mask(is_imputed, cells.iloc[positions[~mask][0]])
            else:
                filled[name] = cells.to_numpy(float, copy=True, na_value=np.nan)
                # Within the observed range, so that there is no note on extrapolation.
                filled[name][positions[mask]] = column[mask].clip(column[~mask].min(), column[~mask].max())
    imputed, value_indices = (
        ImputedColumns.from_cases(result.design, result.family, cases, has_outcome=False),
        np.full(len(frame), -1),
    )
    value_indices[positions] = imputed.value_indices
    completed = frame.copy()
    for name, values in filled.items():
        completed[name] = getattr(values, "array", values)
    return completed, replace(imputed, value_indices=value_indices)


def _run_imputer(result: Result, cases: Cases) -> Imputer:
    """Return chains whose missing values are drawn given one draw each, evenly spaced among all."""
    progress.set_stage("Imputing the missing values")
    cases, rng = (
        prepare_incomplete_rows(result.design.formula, cases),
        np.random.default_rng(result.derive_seed()),
    )
    evaluations = len(find_incomplete_rows(cases)) * result.draw_count
    count = int(np.clip(MAX_MATCHING_EVALUATIONS // evaluations, MIN_TABLE_COUNT, MAX_TABLE_COUNT))
    imputer = Imputer(result.design, result.family, cases, count, rng)
    indices = np.arange(count) * result.draw_count // count
    draws = imputer.incomplete.read_draws(
        result.parameter_draws[:, indices], [each[:, :, indices] for each in result.sampled.effects]
    )
    missing_fraction = max(each.data.is_missing.mean() for each in imputer.columns)
    sweep_count = math.log(MAX_START_ERROR) / math.log1p(-CONVERGENCE_RATE * (1 - missing_fraction))
    sweep_count = int(np.clip(sweep_count, MIN_SWEEP_COUNT, MAX_SWEEP_COUNT))
    for sweep in range(sweep_count):
        is_tuning = sweep < sweep_count - SWEEPS_PER_REFIT
        if is_tuning and sweep % SWEEPS_PER_REFIT == SWEEPS_PER_REFIT - 1:
            imputer.refit_proposals()
        imputer.update_regressions(is_tuning)
        imputer.update_values(draws, is_tuning)
    return imputer


def _build_completed_cases(result: Result, cases: Cases, imputations: Imputations) -> CompletedCases:
    masks = {k: x for k, x in get_missing_masks(cases).items() if k in result.design.formula.variables}
    auxiliary = {k: x for k, x in get_missing_masks(cases).items() if k not in masks}
    return CompletedCases.from_imputations(
        imputations, {k: x for k, x in masks.items() if x.any()} | auxiliary
    )


def _impute_given_draws(result: Result, cases: Cases) -> CompletedCases:
    imputer, predictor = _run_imputer(result, cases), Predictor.from_result(result)
    tables, log_likelihoods = imputer.copy_tables(), []
    for index in range(imputer.chain_count):
        block = result.design.build_observed_block(
            tables.build_table(index).select_rows(tables.rows), result.family
        )
        log_likelihoods.append(predictor.compute_log_likelihood(block))
    draw_tables = _match_draws(np.array(log_likelihoods), imputer.rng)
    return _build_completed_cases(
        result, cases, Imputations(imputer.chain_count, tables.build_table, draw_tables)
    )


def _match_draws(log_likelihoods: Array, rng: np.random.Generator) -> Integers:
    """Return a table for each draw, by importance resampling with the (table, draw) `log_likelihoods`.

    The tables come from the posterior. Given a draw, a table's weight is thus its likelihood over its own
    evidence, and the evidences are the constants that make all the tables equally frequent. Sinkhorn (1964),
    "A relationship between arbitrary positive matrices and doubly stochastic matrices".
    """
    centred = np.fmax(log_likelihoods - np.median(log_likelihoods, axis=1, keepdims=True), -1e100)
    weights, factors = np.exp(centred - centred.max(axis=0)) + 1e-100, np.ones(len(centred))
    for _ in range(SINKHORN_ITERATIONS):
        factors = 1 / (weights @ (1 / (factors @ weights)))
    totals = (weights * factors[:, None]).cumsum(axis=0)
    return np.asarray((totals[:-1] < totals[-1] * rng.random(totals.shape[1])).sum(axis=0))


def impute_without_outcome(result: Result, clusters: Integers | None = None) -> Result:
    """Return `result` with tables whose values are drawn given each row's observed predictors alone.

    `clusters` numbers the sets of rows that are left out together, by default single rows.
    """
    assert result.imputation and result.fitted_data
    if result.imputation.table_count:
        can_impute = not (result.sampling_design or result.family.is_conditional)
        raise OgiveError(
            "The tables were imputed with every outcome known, so no row can be left out, and the result "
            "would favour larger models. Use validate() on new rows"
            f"{', or fit the incomplete table with impute=True' * can_impute}."
        )
    [cases] = result.fitted_data.cases.collect(lambda cases: cases)
    imputer = _run_imputer(result.with_effects, cases)
    if name := imputer.find_shared_column(clusters):
        raise OgiveError(
            f"{quote_value(name)} is missing for whole groups, so its imputed values tie the rows of a group "
            "together. Leave out whole groups, with cross_validate(by=...) (--by)."
        )
    parts = []
    for _ in range(
        int(np.clip(MAX_PREDICTIVE_ENTRIES // imputer.incomplete.values.size, 1, PREDICTIVE_ROUNDS))
    ):
        for _ in range(PREDICTIVE_BURN_IN):
            imputer.update_values(None, is_tuning=False)
        parts.append(imputer.copy_tables())
    count = len(parts) * imputer.chain_count
    draw_tables = imputer.rng.permutation(max(result.draw_count, count)) % count
    imputations = Imputations(count, CompletedTables.from_parts(parts).build_table, draw_tables)
    completed = InMemoryPartition(_build_completed_cases(result, cases, imputations))
    return replace(result, fitted_data=replace(result.fitted_data, cases=completed))
