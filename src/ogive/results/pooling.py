"""Fit each of a list of imputed tables, and pool the draws.

Gelman and others (2013), "Bayesian data analysis", section 18.2.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from ogive import progress
from ogive.design.design import Design
from ogive.design.group_means import GroupMeans
from ogive.errors import OgiveError
from ogive.inference.imputation.information import estimate_missing_information
from ogive.inference.runner import PosteriorSample, compute_convergence
from ogive.model.model import Model
from ogive.numerics import Integers
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.data import FittedData
from ogive.results.imputation import ImputationRecord
from ogive.results.result import Result
from ogive.samplers.base import CHAIN_COUNT
from ogive.samplers.collapsed.sampler import compute_effect_stride
from ogive.tables.cases import Cases
from ogive.tables.incomplete import CompletedCases, Imputations
from ogive.tables.table_list import TableVersions, find_differing_cells, locate_table_errors

MIN_DRAWS_PER_TABLE = 400  # with fewer, its convergence cannot be judged
MAX_SD_DEFICIT = 0.03  # against Rubin's rules, beyond which a note asks for more tables

# From one table, a draw count, a seed and a model with the priors to use. That is None for the first table.
type TableFitter = Callable[[FittedData, int, int | None, Model | None], Result]


def assign_tables(table_count: int, chain_length: int) -> Integers:
    """Return the table of each draw in a chain. The order is scrambled, so any thinning covers them all."""
    return np.argsort(pd.util.hash_array(np.arange(chain_length, dtype=np.uint64))) % table_count


def _add_own_means(design: Design, cases: Cases) -> Cases:
    """Give a table the group means of its own values, in place of the design's."""
    labels = {mean.label for mean in design.formula.group_means}
    states = {label: state for label, state in design.states.items() if label not in labels}
    unweighted = InMemoryPartition(cases.remove_sampling_weights())
    return GroupMeans.from_cases(design.formula, unweighted, states).add_columns(cases)


def restrict_to_observed_ranges(design: Design, versions: Sequence[Cases]) -> Design:
    """Return `design` with no imputed value as the minimum or maximum of a variable, as those are saved."""
    profiles = dict(design.profiles)
    for name, is_imputed in find_differing_cells(versions).items():
        column, profile = versions[0].columns[name], profiles.get(name)
        is_continuous = profile and profile.low is not None and not profile.values
        if (
            profile
            and is_continuous
            and isinstance(column, np.ndarray)
            and len(observed := np.unique(column[~is_imputed])) > 1
        ):
            profiles[name] = replace(profile, low=float(observed[0]), high=float(observed[-1]))
    return replace(design, profiles=profiles)


def complete_pooled_rows(result: Result, versions: Sequence[Cases]) -> CompletedCases:
    tables = [_add_own_means(result.design, cases) for cases in versions]
    assert result.imputation
    length = result.imputation.chain_length
    stride = CHAIN_COUNT * length // result.with_effects.draw_count
    draw_tables = np.tile(assign_tables(len(tables), length)[::stride], CHAIN_COUNT)
    imputations = Imputations(len(tables), tables.__getitem__, draw_tables)
    return CompletedCases.from_imputations(imputations, find_differing_cells(tables))


def pool_tables(
    fit_table: TableFitter, design: Design, data: FittedData, draw_count: int, seed: int | None
) -> Result:
    """Every table is fitted with the priors that the first one sets."""
    assert isinstance(data.cases, TableVersions)
    versions, length = data.cases.versions, draw_count // CHAIN_COUNT
    if length < len(versions):
        raise OgiveError(f"{len(versions):,} tables need draws={CHAIN_COUNT * len(versions)} or more.")
    assignment, results, model = assign_tables(len(versions), length), list[Result](), None
    requested = max(CHAIN_COUNT * int(np.bincount(assignment).max()), MIN_DRAWS_PER_TABLE)
    for index, cases in enumerate(versions):
        seed = results[0].record.seed + (index << 32) if results else seed
        table = replace(data, cases=InMemoryPartition(_add_own_means(design, cases)))
        with (
            progress.exclusive_stage(f"Fitting table {index + 1} of {len(versions)}"),
            locate_table_errors(index),
        ):
            results.append(fit_table(table, requested, seed, model))
        model = model or results[0].rebuild_model(results[0].build_blocks())[0]
    first = results[0]
    coefficients = np.stack([result.coefficients for result in results], axis=1)
    masks = find_differing_cells(versions)
    masks = {name: masks[name] for name in design.formula.table_variables if name in masks}
    weight = versions[0].weight if design.weights else np.ones(len(versions[0]))
    record = ImputationRecord(
        {name: int(weight @ mask) for name, mask in masks.items()},
        int(weight[np.any(list(masks.values()), axis=0)].sum()) if masks else 0,
        estimate_missing_information(coefficients).tolist(),
        len(versions),
        chain_length=length,
    )
    # Notes that differ only in their numbers say the same thing.
    notes = {re.sub(r"[\d.,]+", "", x): x for result in results[::-1] for x in result.record.notes}
    ordered = [*first.record.notes, *notes.values(), *_list_few_table_notes(record)]
    pooled = replace(first.record, notes=list(dict.fromkeys(ordered)), imputation=asdict(record))
    sampled = _pool_samples([result.sampled for result in results], assignment)
    return replace(first, sampled=sampled, record=pooled, fitted_data=data)


def _pool_samples(samples: Sequence[PosteriorSample], assignment: Integers) -> PosteriorSample:
    """Each chain takes evenly spaced draws from the same chain of each table, so the chains agree."""
    first, length = samples[0], len(assignment)
    effect_count = sum(each[..., 0].size for each in first.effects)
    stride = next(
        k
        for k in (10, 5, 2, 1)
        if k <= compute_effect_stride(CHAIN_COUNT * length, effect_count) and not length % k
    )
    parameters, log_prior = (
        np.empty((len(first.parameters), CHAIN_COUNT, length)),
        np.empty((CHAIN_COUNT, length)),
    )
    effects = [np.empty((*each.shape[:2], CHAIN_COUNT, length // stride)) for each in first.effects]
    for index, sample in enumerate(samples):
        positions = np.flatnonzero(assignment == index)
        kept = positions[positions % stride == 0]
        # The draws that keep their effects must come from those that have them.
        for source, targets in (sample, positions), (sample.with_effects, kept if stride > 1 else positions):
            selected = np.arange(len(targets)) * source.parameters.shape[2] // max(len(targets), 1)
            parameters[:, :, targets] = source.parameters[:, :, selected]
            log_prior[:, targets] = source.log_prior.reshape(CHAIN_COUNT, -1)[:, selected]
        for pooled, own in zip(effects, sample.effects, strict=True):
            pooled[..., kept // stride] = own.reshape(*own.shape[:2], CHAIN_COUNT, -1)[..., selected]
    return replace(
        first,
        parameters=parameters,
        effects=[each.reshape(*each.shape[:2], -1) for each in effects],
        log_prior=log_prior.ravel(),
        convergence=compute_convergence(parameters),
    )


def _list_few_table_notes(record: ImputationRecord) -> list[str]:
    """The mixture has (m - 1) / m of the variance between m tables, where Rubin's rules have (m + 1) / m."""
    fraction = max(record.missing_information, default=0)
    if (deficit := 1 - np.sqrt(1 - 2 * fraction / (record.table_count + 1))) < MAX_SD_DEFICIT:
        return []
    return [
        f"With only {record.table_count} imputed tables, and up to {fraction:.0%} of the information "
        f"missing, intervals are too narrow by {deficit:.0%} or more. Impute "
        f"{max(20, 10 * round(10 * fraction))} tables."
    ]
