"""Predictors that are functions of time, in a Cox model whose rows were split at fixed times.

A period is a span of time beyond which none of its rows is at risk. A variable that is constant within every
period is the same for a whole risk set, so the baseline hazard absorbs its own effect.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from ogive.design.design import TIME_VARIABLES_KEY, Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.formula.expression import Expression, Smooth, Variable
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.text import escape_controls, format_list, quote_value

# A predictor that is constant in one period can have a mean this many sds away in the next. Beyond that, the
# jump that it needs in the baseline would shrink its slope by over a quarter.
MAX_JUMP_IN_SDS = 1.5
MIN_PERIOD_ROWS = 20  # with fewer, a predictor can be constant by chance


def learn_time_variables(design: Design, family: Family, rows: Partitions[Cases]) -> tuple[Design, list[str]]:
    """Return `design` with its time variables, and a note if the formula asks for their own effects."""
    formula = design.formula
    # A smooth has a straight part among the other factors.
    factors = [x for x in dict.fromkeys([*formula.factors, *formula.strata]) if not isinstance(x, Smooth)]
    _reject_outcome_as_predictor(design, factors)
    if not (formula.left.lower_bound and factors):
        return design, []
    parts = rows.collect(lambda cases: _merge_intervals(_find_times_at_risk(design, family, cases)))
    if len(starts := _merge_intervals(np.hstack(parts))[0]) < 2:
        return design, []
    summaries = np.array(rows.collect(partial(_summarise_periods, design, family, factors, starts)))
    is_constant = summaries[:, 0].min(axis=0) == summaries[:, 1].max(axis=0)  # (factor, period)
    varying = list_variables(x for x, mask in zip(factors, is_constant, strict=True) if not mask.all())
    if not (names := [name for name in list_variables(factors) if name not in varying]):
        _reject_jumps(design, factors, starts, is_constant, summaries[:, 2:].sum(axis=0))
        return design, []
    own_terms = [term for term in formula.terms if term and set(list_variables(term)) <= set(names)]
    note = (
        f"The baseline hazard absorbs the effect of {format_list(map(quote_value, names))}, which is the "
        "same for all who are at risk at one time. Only interactions with it are shown."
    )
    states = design.states | {TIME_VARIABLES_KEY: {"names": names}}
    return replace(design, states=states), [note] * bool(own_terms)


def _reject_outcome_as_predictor(design: Design, factors: list[Expression]) -> None:
    outcome = design.formula.outcome
    if isinstance(outcome, Variable) and set(outcome.variables) & set(list_variables(factors)):
        raise OgiveError(
            f"{quote_value(outcome.label)} is the outcome, so no predictor can depend on it. To let a hazard "
            "ratio change with time, split the rows as the manual's page on survival shows, and use their "
            "start, as in x:I(start >= t)."
        )


def _find_times_at_risk(design: Design, family: Family, cases: Cases) -> Array:
    response = design.add_outcome(design.build_blank_response(cases, family), cases, family)
    upper = response.interval_upper if len(response.interval_upper) else response.value
    return np.array([np.maximum(response.lower_bound, 0), np.where(upper < np.inf, upper, response.value)])


def _merge_intervals(intervals: Array) -> Array:
    """Return the (start and end, interval) unions of those that overlap."""
    starts, ends = intervals[:, np.argsort(intervals[0])]
    ends = np.maximum.accumulate(ends)
    is_first = starts >= np.append(-np.inf, ends)[:-1]
    return np.array([starts[is_first], ends[np.roll(is_first, -1)]])


def _summarise_periods(
    design: Design, family: Family, factors: list[Expression], starts: Array, cases: Cases
) -> Array:
    """Return the (statistic, factor, period) minimum, maximum, count, sum and sum of squares."""
    periods = np.searchsorted(starts, _find_times_at_risk(design, family, cases)[0], "right") - 1
    summary = np.zeros((5, len(factors), len(starts)))
    summary[0], summary[1] = np.inf, -np.inf
    for index, factor in enumerate(factors):
        values = _encode_factor(design, factor, cases)
        np.minimum.at(summary[0, index], periods, values)
        np.maximum.at(summary[1, index], periods, values)
        summary[2:, index] = [np.bincount(periods, values**power, len(starts)) for power in range(3)]
    return summary


def _encode_factor(design: Design, factor: Expression, cases: Cases) -> Array:
    """Return a number for each row, which is equal where the factor is."""
    if factor not in design.formula.factors:
        labels = factor.evaluate_labels(cases, design.states)
        return pd.util.hash_array(np.array(labels.names, object)).astype(float)[labels.codes]
    values = np.asarray(design.evaluate_factor(factor, cases), float)
    return values if values.ndim == 1 else (values * np.arange(1, values.shape[1] + 1)).sum(axis=1)


def _reject_jumps(
    design: Design, factors: list[Expression], starts: Array, is_constant: np.ndarray, moments: Array
) -> None:
    """Raise an error for a numeric column that looks like the product of a predictor and a period's dummy."""
    count, means = moments[0], moments[1] / moments[0]
    variances = moments[2] / count - means**2
    is_jump = np.diff(means) ** 2 > MAX_JUMP_IN_SDS**2 * np.maximum(variances[:, 1:], variances[:, :-1])
    is_jump &= np.diff(is_constant) & (np.minimum(count[:, 1:], count[:, :-1]) >= MIN_PERIOD_ROWS)
    start = design.formula.left.lower_bound
    assert start is not None
    for index, period in np.argwhere(is_jump):
        if (factor := factors[index]) in design.formula.factors and factor.label not in design.levels:
            time = f"{starts[period + 1]:.15g}"
            raise OgiveError(
                f"{quote_value(factor.label)} changes for nearly all rows at once, at time {time}, so the "
                f"baseline hazard needs a jump there. Add I({escape_controls(start.source)} >= {time})."
            )
