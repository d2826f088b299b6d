"""What a model with absorbed intercepts can hold, and the main effects that those intercepts replace."""

from collections.abc import Callable
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from ogive.design.design import MARGINS_KEY, Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.formula.terms import format_term_label
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.tables.incomplete import POOLING_ADVICE
from ogive.text import format_list, quote_value


def format_absorbed(design: Design) -> str:
    return f"absorb({', '.join(grouping.name for grouping in design.absorbed)})"


def can_absorb(family: Family) -> bool:
    return family.is_least_squares and family.has_one_predictor


def learn_absorbed(design: Design, family: Family, rows: Partitions[Cases]) -> tuple[Design, list[str]]:
    """Return the design without the absorbed main effects of its interactions, and a note on any."""
    _check_family(design, family)
    if design.samples_absorbed:
        _check_other_terms(design, rows)
    terms = design.formula.right_sides[""].terms
    if not (factors := list(dict.fromkeys(x for term in terms if len(term) > 1 for x in term))):
        return design, []

    def evaluate_factors(cases: Cases) -> list[Any]:
        values = (design.evaluate_factor(factor, cases) for factor in factors)
        # The columns of a basis are functions of one variable, so a mixture varies where any does.
        return [sum(k * x for k, x in enumerate(v.values(), 1)) if isinstance(v, dict) else v for v in values]

    # A term that is in no interaction keeps its columns, so that the fit refuses it.
    margins = {
        margin: None
        for is_constant in _find_constant_columns(design, rows, evaluate_factors)
        for term in terms
        if len(term) > 1
        and 0 < len(margin := tuple(x.label for x in term if is_constant[factors.index(x)])) < len(term)
    }
    design = replace(design, states={**design.states, MARGINS_KEY: {"labels": list(map(list, margins))}})
    names = [quote_value(format_term_label(term)) for term in terms if design.is_absorbed_margin(term)]
    if not names:
        return design, []
    return design, [
        f"The intercepts of {format_absorbed(design)} include the effect of {format_list(names)}, so the "
        "model keeps only the interactions."
    ]


def _find_constant_columns(
    design: Design, rows: Partitions[Cases], evaluate_columns: Callable[[Cases], list[Any]]
) -> list[np.ndarray]:
    """Return for each absorbed factor a mask of the columns that are constant within each of its levels."""

    def find_extremes(cases: Cases) -> list[Array]:
        columns = evaluate_columns(cases)
        extremes = [np.full((len(columns), 2, len(x.levels)), -np.inf) for x in design.absorbed]
        for grouping, by_column in zip(design.absorbed, extremes, strict=True):
            codes = grouping.compute_labels(cases, design.states).codes
            for (high, negative_low), column in zip(by_column, columns, strict=True):
                np.maximum.at(high, codes, 1.0 * column)
                np.maximum.at(negative_low, codes, -1.0 * column)
        return extremes

    by_factor = zip(*rows.collect(find_extremes), strict=True)
    return [~np.max(parts, axis=0).sum(axis=1).any(axis=1) for parts in by_factor]


def _check_other_terms(design: Design, rows: Partitions[Cases]) -> None:
    """Reject a term whose parameters the absorbed intercepts would leave to the prior."""
    groupings, series = [x for x in design.pooled_groupings if not x.columns[0].parts], design.residuals
    masks = _find_constant_columns(
        design, rows, lambda cases: [x.compute_labels(cases, design.states).codes for x in groupings]
    )
    for grouping in compress(groupings, np.any(masks, axis=0)):
        raise OgiveError(
            f"The intercepts of {format_absorbed(design)} include those of the term for "
            f"{quote_value(grouping.name)}. Remove that term, or give it slopes alone, as in (0 + x | g)."
        )
    if (
        series
        and series.spec.kind == "unstr"
        and any(set(x.by) <= set(series.spec.by) for x in design.absorbed)
    ):
        raise OgiveError(
            f"{quote_value(series.spec.label)} allows any covariance between visits, which the intercepts of "
            f"{format_absorbed(design)} leave unidentified. Write ar() in its place, or give clusters=."
        )


def check_absorbed_options(
    design: Design, is_prior_only: bool, is_imputed: bool, has_horseshoe: bool
) -> None:
    if has_horseshoe and design.samples_absorbed:
        raise OgiveError(
            f"The horseshoe cannot have both {format_absorbed(design)} and a group term. Remove the group "
            "term, or use a normal prior on the slopes."
        )
    if is_prior_only:
        raise OgiveError(
            f"The intercepts of {format_absorbed(design)} have a flat prior, which cannot be drawn from. For "
            "the priors of the other parameters, fit the model and use plot_prior()."
        )
    if is_imputed:
        raise OgiveError(
            f"impute= does not go with {format_absorbed(design)}, as the model of the missing values has no "
            f"intercepts for its levels. {POOLING_ADVICE}"
        )


def _check_family(design: Design, family: Family) -> None:
    names = " + ".join(":".join(f"C({factor.source})" for factor in x.by) for x in design.absorbed)
    by = ":".join(factor.source for factor in design.absorbed[0].by)
    if not can_absorb(family):
        raise OgiveError(
            f"{format_absorbed(design)} needs a linear model: the gaussian family with the identity link, or "
            f"the lognormal, with no censoring, truncation, se() or formula for sigma. "
            f"{_suggest_alternative(design, family, by, names)}"
        )


def _suggest_alternative(design: Design, family: Family, by: str, dummies: str) -> str:
    """Dummies bias the slopes of most other families, unless each level has many rows."""
    means = f"(1 | {by}), with mean(x, by={by}) for each predictor x"
    if family.is_single_trial:
        return (
            f"For odds ratios within levels, write strata({by}) with the logit link. For differences in "
            "probability, give family='gaussian' with clusters=."
        )
    if family.has_baseline_hazard:
        return f"For hazard ratios within levels, write strata({by})."
    if family.kind.discrete and not family.kind.is_probability:
        return f"Write {dummies} with family='poisson' and clusters=; or for thousands of levels, {means}."
    if family.predicted_parameters:
        return "To allow for unequal variances, remove that formula and give clusters= (--clusters)."
    return f"Write {means}; or if each level has dozens of rows, {dummies}."
