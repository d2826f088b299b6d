"""Unidentified parameters: notes if the prior determines them, and errors if nothing does."""

from itertools import compress

import numpy as np

from ogive.design.design import Block
from ogive.errors import OgiveError
from ogive.families.baseline_hazard import split_by_stratum
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.text import format_count, format_list, quote_value

# The log of the factor by which sigma falls below the outcome's sd, or a shape rises above 1, approaching
# an exact fit, before rounding stops it. The sparse factor of a grouped model loses precision sooner.
MAX_LOG_SHRINKAGE, MAX_GROUPED_LOG_SHRINKAGE = 28.0, 16.0
MAX_LOG_SHAPE = 25.0  # a shape multiplies the rounding error of the log-likelihood, and can stall at 27
MIN_DIFFERING_ROWS = 20  # rows expected to differ from their group's first, for none to be significant


def build_design_notes(model: Model) -> list[str]:
    notes, columns, count = [], model.design.columns, model.summary.moments.count
    if unexposed := model.summary.unexposed_count:
        exposure = format_list(offset.label for offset in model.design.formula.offsets)
        notes.append(
            f"Left out {format_count(unexposed, 'row')} with zero exposure in {exposure} and no events."
        )
    constant = (np.concatenate([each.moments.sd for each in model.predictors]) == 0) & model.collinear_mask
    collinear = model.collinear_mask & ~constant
    size = sum(not column.is_average_step for column in columns)
    if count < size or (count == size and model.family.location_scale):
        notes.append(
            f"There are {format_count(size, 'coefficient')} for {format_count(count, 'row')}, too "
            f"few to determine {format_list(['them', *model.names.auxiliary])}: the results rest on the "
            "prior."
        )
    elif names := model.select_names(collinear):
        crossed = any(len(column.parts) > 1 for column, flag in zip(columns, collinear, strict=True) if flag)
        cause = "an interaction has an empty cell, or one" if crossed else "one"
        notes.append(
            f"The columns {format_list(names, max_items=6)} are collinear: {cause} is a duplicate or a "
            "combination of others. The data determine only their joint effect, so each one's own "
            "coefficient rests on the prior."
        )
    if names := model.select_names(constant):
        notes.append(
            f"No row informs {format_list(names, max_items=6)} (an empty cell, or a column that never "
            "varies), "
            "so the estimate, and any prediction that needs it, rests on the prior."
        )
    return notes


def check_identifiability(model: Model) -> None:
    """Raise an error if the row and group counts alone leave the model unidentified."""
    count = model.summary.moments.count
    for term in model.group_terms:
        is_fixed = term.sds.constant_mask.all() or model.prior.auxiliary.constant_mask[:1].any()
        if (
            term.group_count >= count
            and model.family.location_scale
            and term.is_exchangeable
            and not is_fixed
        ):
            raise OgiveError(
                f"The group term {quote_value(term.name)} has a level for each of the {count:,.0f} rows. "
                "Its effects cannot be told from the residuals, so their sd cannot be estimated. Remove the "
                "term."
            )
    flat_coefficients = model.prior.size - len(model.prior.normal_rows) - len(model.prior.non_normal_rows)
    for name in model.names.auxiliary:
        if (
            not (model.choices.assigned[name].is_proper or not model.family.has_intercept)
            and count - flat_coefficients < 2
        ):
            raise OgiveError(
                f"With a flat prior on {name}, {format_count(count, 'row')} leave the posterior improper. "
                "Use a proper prior."
            )


def check_strata(model: Model, blocks: Partitions[Block]) -> None:
    """Each stratum has its own baseline hazard, which absorbs any column that is constant within them all."""
    if not (model.family.has_baseline_hazard and model.family.strata):
        return
    design = model.horseshoe.design if model.horseshoe else model.design

    def find_extremes(block: Block) -> Array:
        extremes = np.full((2, len(model.family.strata), len(design.columns)), -np.inf)
        for code, rows in split_by_stratum(block.response.stratum.astype(int)):
            matrix = block.matrix[: len(design.columns), rows]
            extremes[:, code] = matrix.max(axis=1), -matrix.min(axis=1)
        return extremes

    high, negative_low = np.max(blocks.collect(find_extremes), axis=0)
    is_absorbed = (high == -negative_low).all(axis=0) & (np.ptp(high, axis=0) > 0)
    is_absorbed &= [not design.is_baseline_column(column) for column in design.columns]
    if terms := dict.fromkeys(quote_value(column.term) for column in compress(design.columns, is_absorbed)):
        raise OgiveError(
            f"The term {format_list(terms)} is constant within each level of "
            f"{quote_value(design.formula.strata_label)}, whose baseline hazards absorb it. Remove it, or "
            "the strata. An interaction needs no such term: write x + x:g + strata(g)."
        )


def check_constant_groups(model: Model, rows: Rows) -> None:
    """If an outcome never varies within a group, the likelihood keeps rising with the groups' sd, or as
    the noise vanishes. Counts have noise of their own, so they are exempt."""
    family, count = model.family, rows.weight.sum()
    has_noise = family.has_dispersion and not family.limits.censored
    if not (family.levels or has_noise) or family.is_conditional or rows.offset.any():
        return
    differing = (
        1 - np.sum((np.bincount(rows.y.astype(int), rows.weight) / count) ** 2) if family.levels else 1
    )
    columns = np.cumsum([0, *(term.width for term in model.group_terms)])
    for term, column in zip(model.group_terms, columns, strict=False):
        index, outcomes = rows.effect_index[column], np.empty(model.layout.effect_count)
        outcomes[index] = rows.y
        if (count - term.group_count) * differing < MIN_DIFFERING_ROWS or (outcomes[index] != rows.y).any():
            continue
        if has_noise:
            reject_exact_fit(model)
        elif (name := term.scale_names[0]) in model.choices.defaults:
            raise OgiveError(
                f"The outcome {quote_value(model.design.formula.outcome.label)} never varies within a group "
                f"of {quote_value(term.name)}. That is separation by the groups, and the data set no upper "
                f"limit on {name}. Fit one row for each group, without the group term."
            )


def has_collapsed(model: Model, mode: Parameters) -> bool:
    """Whether the optimisation that ended at `mode` drove the noise to zero."""
    family = model.family
    if not family.has_dispersion or family.predictor_mask[0]:
        return False
    change = mode.population[0, model.prior.size] - family.get_initial_values(model.scale)[0]
    return not abs(change) < (
        MAX_GROUPED_LOG_SHRINKAGE if model.terms else MAX_LOG_SHAPE if change > 0 else MAX_LOG_SHRINKAGE
    )


def check_noise_collapse(model: Model, mode: Parameters) -> None:
    if has_collapsed(model, mode):
        reject_exact_fit(model)


def check_dispersion_bounded(model: Model, likelihood: Likelihood, mode: Parameters) -> None:
    """Under a formula, the dispersion of rows that have their own coefficient can tend to zero."""
    family = model.family
    if not (family.has_dispersion and family.predictor_mask[0]):
        return
    theta, initial = model.theta_slices[1], family.get_initial_values(model.scale)[0]
    gram = likelihood.rows.sum_results(
        lambda rows: (rows.design[:, theta].T * rows.weight) @ rows.design[:, theta]
    )
    inverse = np.linalg.pinv(gram, 1e-12, hermitian=True)

    def find_degenerate_row(rows: Rows) -> Array:
        design = rows.design[:, theta]
        is_singleton = ((design @ inverse) * design).sum(axis=1) > 1 - 1e-6
        vanished = (
            np.abs(design @ mode.population[0, theta] + rows.offsets[1] - initial) > MAX_GROUPED_LOG_SHRINKAGE
        )
        return design[is_singleton | vanished][:1]

    if len(degenerate_rows := np.concatenate(likelihood.rows.collect(find_degenerate_row))):
        predictor, name = model.predictors[1], family.auxiliary[0].name
        change = np.abs(predictor.coordinates.basis @ inverse @ degenerate_rows[0]) * predictor.axes.scale
        terms = dict.fromkeys(
            c.name for c, x in zip(predictor.columns, change, strict=True) if x > 0.3 * change.max()
        )
        raise OgiveError(
            f"The data cannot give {format_list(terms)}: a level with one row, or whose outcomes are all "
            f"fitted exactly, has no spread to measure. Merge that level with another, or write '{name} ~ "
            "(1 | g)', which pools the levels."
        )


def reject_exact_fit(model: Model) -> None:
    """Call this when the residuals vanish. Raise an error unless the noise's prior excludes zero."""
    name = model.family.auxiliary[0].name
    if name not in model.choices.assigned or not model.prior.auxiliary.priors[0].excludes_zero:
        outcome = quote_value(model.design.formula.outcome.label)
        raise OgiveError(
            f"The model fits {outcome} exactly, or most of its rows, which leaves no noise to estimate: the "
            f"posterior of {name} is improper. Check whether {outcome} is constant or computed from a "
            "predictor."
        )
