"""Messages that explain why a likelihood has no maximum."""

import numpy as np

from ogive.model.model import Model
from ogive.numerics import Array
from ogive.text import format_list, quote_value

CURVE_SEPARATION_NOTE = (
    "There is separation by a curve: it predicts every row perfectly, so the data set no limit on its "
    "steepness, which rests on the prior."
)


def describe_ridge(model: Model) -> str:
    return (
        f"The values of {quote_value(model.design.formula.outcome.label)} that are not truncated look like "
        "the far tail of this distribution, so the likelihood keeps rising as its mean and "
        f"{model.family.auxiliary[0].name} change together."
    )


def describe_separation(model: Model, direction: Array) -> str:
    columns, outcome = model.design.columns, quote_value(model.design.formula.outcome.label)
    change = model.coordinates.basis @ direction
    units = np.concatenate([each.axes.scale / each.scale for each in model.predictors])
    size = np.abs(change * units) * [bool(column.parts) for column in columns]
    moving = size > 2e-3 * max(size.max(), np.linalg.norm(model.metric @ direction))
    has_zeros = any(each.constraint.support == "unit" for each in model.family.auxiliary)
    if note := _describe_redundant_parameter(model, direction, moving):
        return note
    if model.family.has_log_location and not any(model.family.limits):
        where = f" in {format_list(model.select_names(moving), max_items=6)}" * bool(moving.any())
        return (
            f"There is separation{where or ' in an intercept'}: the mean of {outcome} is zero or negative in "
            "some or all rows, but the log link allows only a positive mean."
        )
    if not moving.any():
        return _describe_unbounded_intercept(model, direction, has_zeros)
    references = ""
    for term in dict.fromkeys(column.term for column in columns):
        members = [k for k, column in enumerate(columns) if column.term == term]
        parts = columns[members[0]].parts
        # If the reference level is separated, the intercept and all other levels move oppositely.
        if (
            len(parts) == 1
            and parts[0].reference
            and moving[members].all()
            and np.allclose(
                change[members],
                -change[model.predictors[columns[members[0]].predictor].column_slice.start],
                0.01,
            )
        ):
            references += f" (against the reference level {quote_value(parts[0].reference)})"
    extreme = "only zeros, or none" if has_zeros else "no events"
    return (
        f"There is separation in {format_list(model.select_names(moving), max_items=6)}{references}: "
        f"some rows of {outcome} are predicted perfectly, as when a level has {extreme}."
    )


def _describe_unbounded_intercept(model: Model, direction: Array, has_zeros: bool) -> str:
    """The outcome need not be constant, unless it has no limits and no separate zeros."""
    outcome, limits = quote_value(model.design.formula.outcome.label), model.family.limits
    moves_main_predictor = np.abs(direction).argmax() < model.theta_slices[0].stop
    if (limits.truncated or limits.censored) and moves_main_predictor:
        cause = "a bound of the truncation" if limits.truncated else "a limit of the censoring"
        return (
            f"The values of {outcome} are concentrated at {cause}, so the likelihood keeps rising as the "
            "mean of the whole distribution moves beyond it."
        )
    if has_zeros:
        return (
            f"There is separation in an intercept: {outcome} has only zeros, or no zeros, or its values "
            "above zero are all 1."
        )
    return f"The outcome {outcome} is the same in every row, an extreme case of separation."


def _describe_redundant_parameter(model: Model, direction: Array, moving: np.ndarray) -> str:
    """Return a note if only an auxiliary parameter diverges, toward a limit that is a simpler model."""
    auxiliary = {each.name: each for each in model.family.auxiliary}
    sizes = np.array([np.abs(direction[span]).max(initial=0) for span in model.theta_slices])
    each = auxiliary.get(model.family.predictor_names[k := int(sizes.argmax())])
    if each is None or np.count_nonzero(sizes > 2e-3 * sizes[k]) > 1:
        return ""
    if each.is_flat_at_infinity:
        return f"In {'some rows' if moving.any() else 'every row'}, {each.name} could as well be infinite."
    if each.is_flat_at_zero and not moving.any():
        return f"There is no sign of {each.subject} in any row, so {each.name} could as well be zero."
    return ""
