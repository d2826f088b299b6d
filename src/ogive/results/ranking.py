"""Decisions between levels: the probability of being best, expected loss and number needed to treat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ogive.errors import OgiveError
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.changes import find_reference_level
from ogive.results.means import Means
from ogive.results.population import AveragingOptions
from ogive.results.result import Result
from ogive.results.settings import parse_column_names
from ogive.text import format_list


def rank_levels(
    result: Result,
    variables: str | Sequence[str] | None,
    at: Mapping[str, Any] | None,
    options: AveragingOptions,
    interval: CredibleInterval,
    minimize: bool,
) -> pd.DataFrame:
    if not (names := parse_column_names(variables)):
        raise OgiveError("Name the variable whose levels to rank, as in rank_levels('arm').")
    if not isinstance(minimize, bool | np.bool_):
        raise OgiveError(f"minimize must be True or False, not {minimize!r}.")
    if result.family.kind.by_level and options.outcome in ("modelled", "observed"):
        if result.family.kind.unordered:
            raise OgiveError(
                "Unordered levels have no best value. Give each a score with outcome=, such as "
                f"{ {level: int(k == 0) for k, level in enumerate(result.family.levels[:4])} }."
            )
        options = replace(options, outcome="score")
    means = Means.from_result(result, names, at, options)
    if means.population.estimand.by_level:
        raise OgiveError("Ranking needs one number for each level. Give outcome= a score for each category.")
    # The ranked variables come first in the index, so the other settings and the subgroups vary fastest.
    level_count = int(np.prod([len(means.values[name]) for name in names]))
    if level_count < 2:
        raise OgiveError(f"Ranking needs two or more values of {format_list(names)}.")
    utilities = (-1 if minimize else 1) * means.draws.reshape(level_count, -1, means.draws.shape[1])
    losses = utilities.max(axis=0) - utilities
    is_best = losses == 0
    columns = {"p_best": (is_best / is_best.sum(axis=0)).mean(axis=2), "expected_loss": losses.mean(axis=2)}
    extreme, estimand = "lowest" if minimize else "highest", means.population.estimand
    remark = (
        f" The best level has the {extreme} {estimand.name}. A level's expected loss is the average amount "
        "by which it falls short of the best."
    )
    if estimand.is_probability and len(names) == 1:
        [name], levels = names, list(means.values[names[0]])
        reference = find_reference_level(result.design, name)
        position = levels.index(reference) if reference in levels else 0
        columns |= _compute_numbers_needed(utilities - utilities[position], position, interval)
        remark += (
            " The number needed to treat (NNT) is the number who must be given a level in place of "
            f"{result.labeller.format_level(name, levels[position])} to {'prevent' if minimize else 'gain'} "
            "one event. It is infinite where there is no benefit."
        )
    table = means.build_table(interval, {name: column.ravel() for name, column in columns.items()}, remark)
    if (depth := table.index.nlevels) == len(names):
        return table
    # Levels that compete are put in adjacent rows.
    table = table.iloc[np.arange(len(table)).reshape(level_count, -1).T.ravel()]
    return table.reorder_levels([*range(len(names), depth), *range(len(names))])


def _compute_numbers_needed(benefits: Array, reference: int, interval: CredibleInterval) -> dict[str, Array]:
    """Invert the median and limits of the (level, cell, draw) risk differences, as the inverse has no mean.

    Altman (1998), "Confidence intervals for the number needed to treat".
    """
    draws = benefits.reshape(-1, benefits.shape[2])
    lower, upper = interval.compute_bounds(draws)
    limits = np.reshape([np.median(draws, axis=1), upper, lower], (3, *benefits.shape[:2]))
    numbers = np.divide(1, limits, out=np.full(limits.shape, np.inf), where=limits > 0)
    numbers[:, reference] = np.nan
    return dict(zip(["nnt", "nnt_lower", "nnt_upper"], numbers, strict=True))
