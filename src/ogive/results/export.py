"""A fit as ArviZ's data structure."""

import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from ogive.errors import OgiveError
from ogive.inference.runner import MAX_STORED_VALUES
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.design_based.wording import list_design_sentences
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.samplers.base import CHAIN_COUNT
from ogive.text import escape_controls

SAMPLE_DIMENSIONS = ["chain", "draw"]
ROW_DIMENSION, SET_DIMENSION = "observation", "matched set"
STACKED_DIMENSION = "sample"  # `arviz.extract` creates it
MAX_NAME_BYTES = 200  # netCDF allows 255, which leaves room for suffixes

type Variables = dict[str, tuple[list[str], Any]]  # by name: the dimensions and the values


def to_arviz(result: Result, pointwise: bool) -> Any:
    try:
        import arviz
        import xarray
    except ImportError:
        raise OgiveError('to_arviz needs ArviZ. In ogive\'s folder, run: pip install ".[arviz]"') from None

    result = result.with_effects
    parameters, coordinates = _collect_parameters(result)
    groups = {"prior" if result.record.prior_only else "posterior": parameters}
    groups["sample_stats"] = _collect_statistics(result)
    if pointwise:
        groups |= _collect_pointwise_groups(result)

    # Each group has its own dimensions, as the outcome can have the name of a parameter.
    datasets = {
        group: arviz.dict_to_dataset(
            {name: values for name, (_, values) in variables.items()},
            coords=coordinates,
            dims={name: dimensions for name, (dimensions, _) in variables.items()},
            sample_dims=[],
        ).assign_attrs(sample_dims=[] if group.endswith("_data") else SAMPLE_DIMENSIONS)
        for group, variables in groups.items()
        if variables
    }
    for sentence in list_design_sentences(result) if parameters else ():
        datasets["posterior"].attrs["sampling_design"] = escape_controls(sentence)
    return xarray.DataTree.from_dict(datasets)


def _collect_parameters(result: Result) -> tuple[Variables, dict[str, list[str]]]:
    """Return the parameters and group effects, and the levels along each grouping's dimension."""
    levels = {f"{grouping.name} level": grouping.levels for grouping in result.design.groupings}
    dimensions = dict(zip(levels, _assign_names(levels), strict=True))
    names = list(result.names.all)
    variables = [(SAMPLE_DIMENSIONS, draws) for draws in result.sampled.parameters]
    for grouping, effects in zip(result.design.groupings, result.sampled.effects, strict=False):
        for index, column in enumerate(grouping.columns):
            names.append(f"{column.name} | {grouping.name}")
            dimension = dimensions[f"{grouping.name} level"]
            variables.append(([*SAMPLE_DIMENSIONS, dimension], _split_chains(effects[:, index])))
    coordinates = {dimensions[name]: list(map(escape_controls, values)) for name, values in levels.items()}
    return dict(zip(_assign_names(names, coordinates), variables, strict=True)), coordinates


def _collect_statistics(result: Result) -> Variables:
    """Return the sampler's statistics. They describe the whole run, so they are equal in every draw."""
    statistics: dict[str, Any] = dict(result.sampled.statistics.available_values)
    if statistics.get("divergences") == 0:
        statistics["diverging"] = False
    shape = result.sampled.parameters.shape[1:]
    return {name: (SAMPLE_DIMENSIONS, np.full(shape, value)) for name, value in statistics.items()}


def _collect_pointwise_groups(result: Result) -> dict[str, Variables]:
    blocks, dimensions = result.build_blocks(), [*SAMPLE_DIMENSIONS, ROW_DIMENSION]
    if (
        not isinstance(blocks, InMemoryPartition)
        or 2 * result.record.rows * result.draw_count > MAX_STORED_VALUES
    ):
        raise OgiveError(
            "The table is partitioned, or too large to hold a draw for each row. Use "
            "to_arviz(pointwise=False), and fit.loo()."
        )
    # ArviZ has no weights, so each row is repeated.
    counts = blocks.partition.counts.astype(int)
    repeated = blocks.partition.select_rows(np.arange(len(counts)).repeat(counts))
    repeated, predictor = replace(repeated, weight=np.ones(counts.sum())), Predictor.from_result(result)
    rng = np.random.default_rng(result.derive_seed())
    simulated = _split_chains(
        predictor.simulate_residuals(repeated, rng).build_distribution(repeated).simulate_truncated(rng)
    )
    distribution = predictor.given_series(result).build_distribution(repeated)
    [outcome] = _assign_names([result.design.formula.outcome.label])
    stage = "prior" if result.record.prior_only else "posterior"
    groups: dict[str, Variables] = {
        f"{stage}_predictive": {outcome: (dimensions, simulated)},
        "observed_data": {outcome: ([ROW_DIMENSION], distribution.response.value)},
    }
    # Importance sampling, for which ArviZ would use the log-likelihood, fails for rescaled draws.
    if not (result.record.prior_only or result.sampling_design):
        values = distribution.compute_log_likelihood()
        if result.family.is_conditional:  # only whole sets are independent
            values, dimensions = repeated.sets.sum_rows(values), [*SAMPLE_DIMENSIONS, SET_DIMENSION]
        groups["log_likelihood"] = {outcome: (dimensions, _split_chains(values))}
    groups["constant_data"] = {
        f"{outcome} {field}": ([ROW_DIMENSION], values)
        for field in ("interval_lower", "interval_upper", "lower_bound", "upper_bound", "error")
        if len(values := getattr(distribution.response, field))
    }
    if (sampling := result.sampling_design) and sampling.weights is not None:
        groups["constant_data"]["sampling weight"] = [ROW_DIMENSION], blocks.partition.weight
    return groups


def _split_chains(draws: Array) -> Array:
    """Reshape (..., draw) to (chain, draw, ...)."""
    return np.moveaxis(draws, -1, 0).reshape(CHAIN_COUNT, -1, *draws.shape[:-1])


def _assign_names(names: Collection[str], dimensions: Iterable[str] = ()) -> list[str]:
    """Return valid names that differ from one another and from every dimension."""
    taken, assigned = {*SAMPLE_DIMENSIONS, ROW_DIMENSION, SET_DIMENSION, STACKED_DIMENSION, *dimensions}, []
    original_names = set(names)  # a changed name must not collide with one of these
    for original in names:
        name = _sanitise_name(original)
        while name in taken or (name != original and name in original_names):
            name += "_"
        taken.add(name)
        assigned.append(name)
    return assigned


def _sanitise_name(name: str) -> str:
    """netCDF forbids slashes, control characters, leading ASCII punctuation and trailing spaces."""
    name = unicodedata.normalize("NFC", escape_controls(name)).replace("/", "÷")
    name = name.encode()[:MAX_NAME_BYTES].decode(errors="ignore").rstrip()
    return name if re.match(r"\w|[^\x00-\x7f]", name) else f"_{name}"
