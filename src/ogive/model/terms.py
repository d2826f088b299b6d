"""Build a design's group terms and smooths, with their priors."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ogive.bijectors.constraints import Positive
from ogive.design.design import PANEL_KEY, Design
from ogive.errors import OgiveError
from ogive.model.choices import AT_MEANS, PriorChoices, bound_flat_prior
from ogive.model.layout import build_slices
from ogive.model.smooths import get_term_constructor
from ogive.numerics import Array
from ogive.numerics.moments import Moments
from ogive.priors import LKJ, Constant, Exponential, Prior, to_prior
from ogive.priors.block import ParameterBlock
from ogive.terms import GaussianTerm, GroupTerm
from ogive.terms.group import build_correlation_block
from ogive.text import format_list, quote_value
lazy from ogive.structures.base import StructureParameter
lazy from ogive.structures.unstructured import Unstructured
lazy from ogive.terms.absorbed import AbsorbedTerm
lazy from ogive.terms.residual import ResidualTerm
lazy from ogive.terms.structured import StructuredTerm

PER_LEVEL = ", for each level's own part"
SMOOTH_SD = 2.5  # the default mean of a smooth's sd, in units of c: curvature may matter as much as a slope


def build_terms(
    design: Design, moments: Moments, predictor_scales: list[float], choices: PriorChoices, noise_scale: float
) -> list[GaussianTerm]:
    """`moments` are those of a `DataSummary`, and `predictor_scales` is the c of each linear predictor."""
    is_per_level = design.has_reference_predictor
    scales, remark = predictor_scales + predictor_scales[:is_per_level], PER_LEVEL * is_per_level
    terms: list[GaussianTerm] = []

    def choose_sds(names: Sequence[str], key: str, units: Array, mean: float, first: str) -> ParameterBlock:
        priors = []
        for k, (name, unit) in enumerate(zip(names, units, strict=True)):
            # If each level of the outcome has its own effects, a difference of two gets about this mean.
            default = Exponential((2**0.5 if is_per_level else 1) / (mean * unit))
            prior = choices.get_user_prior(name, [key], unit) or choices.register_default(name, default)
            if not (prior := bound_flat_prior(prior, Positive())).is_proper:
                raise OgiveError(
                    f"A flat prior on {quote_value(name)} can make the posterior improper. Give it a scale."
                )
            priors.append(choices.assign_prior(name, prior, Positive(), ("" if k else first) + remark))
        return ParameterBlock.from_priors(names, priors, Positive())

    def locate_next_term() -> tuple[int, int]:
        return (terms[-1].scale_slice.stop, terms[-1].effect_slice.stop) if terms else (0, 0)

    _, *spans = build_slices([len(design.all_columns), *(len(each.columns) for each in design.groupings)])
    for index, (grouping, span) in enumerate(zip(design.groupings, spans, strict=True)):
        columns, (first_scale, first_effect) = moments.select_columns(span), locate_next_term()
        units = scales[grouping.predictor] / np.where(columns.sd > 0, columns.sd, 1)
        if structure := grouping.structure:
            units /= np.sqrt(structure.variance)
        # Correlated effects are for centred columns, so that the prior does not depend on their origins.
        is_centred = bool(grouping.correlation_pairs) and not grouping.columns[0].parts
        sds = choose_sds(grouping.sd_names, "sd", units[: len(grouping.sd_names)], 1, AT_MEANS * is_centred)
        names, pairs = grouping.correlation_names, grouping.correlation_pairs
        prior = _choose_correlation_prior(names, choices, AT_MEANS * is_centred + remark)
        create_term: Callable[..., GroupTerm] = GroupTerm
        if grouping.is_absorbed:
            create_term = partial(AbsorbedTerm, fixed_levels=design.states[PANEL_KEY][grouping.name])
        if structure:
            parameters = _choose_structure_priors(structure.parameters, choices)
            create_term = partial(StructuredTerm, structure=structure, parameters=parameters)
        terms.append(
            create_term(
                name=grouping.name,
                group_count=grouping.item_count,
                width=len(units),
                sds=sds,
                first_scale=first_scale,
                first_effect=first_effect,
                predictor=grouping.predictor,
                units=units,
                grouping_index=index,
                pairs=pairs,
                correlations=build_correlation_block(names, pairs, len(units), prior),
                centre=np.append(0, columns.mean[1:]) * is_centred,
                eta=prior.arguments.get("eta", 1),
            )
        )
    for smooth in design.smooths:
        units = np.full(len(smooth.sd_names), scales[smooth.predictor])
        sds = choose_sds(smooth.sd_names, "smooths", units, SMOOTH_SD, "")
        first_scale, first_effect = locate_next_term()
        terms.append(
            get_term_constructor(smooth, design.states[smooth.factor.label], choices)(
                name=smooth.name,
                group_count=len(smooth.columns),
                width=1,
                sds=sds,
                first_scale=first_scale,
                first_effect=first_effect,
                predictor=smooth.predictor,
                units=units,
                basis=smooth,
            )
        )
    if design.residuals:
        covariance, (first_scale, first_effect) = design.residuals.covariance, locate_next_term()
        if isinstance(covariance, Unstructured):
            sd_names, names = covariance.sd_names[1:], covariance.correlation_names
            prior = _choose_correlation_prior(names, choices, "")
            correlations = build_correlation_block(names, covariance.pairs, len(covariance.visits), prior)
        else:
            sd_names, prior, correlations = (
                [],
                LKJ(1),
                _choose_structure_priors(covariance.parameters, choices),
            )
        units = np.full(len(sd_names), noise_scale)
        terms.append(
            ResidualTerm(
                name=design.residuals.spec.label,
                sds=choose_sds(sd_names, "sigma", units, 1, ""),
                first_scale=first_scale,
                first_effect=first_effect,
                units=units,
                covariance=covariance,
                correlations=correlations,
                eta=prior.arguments.get("eta", 1),
            )
        )
    return terms


def _choose_structure_priors(
    parameters: Sequence[StructureParameter], choices: PriorChoices
) -> ParameterBlock:
    """The `parameters` of one structure share a constraint."""
    priors, constraint = [], parameters[0].constraint if parameters else Positive()
    for each in parameters:
        prior = choices.get_user_prior(each.name, [each.prior_key], 1) or to_prior(each.prior)
        priors.append(
            choices.assign_prior(
                each.name, bound_flat_prior(prior, constraint), constraint, each.prior_remark
            )
        )
    return ParameterBlock.from_priors([each.name for each in parameters], priors, constraint)


def _choose_correlation_prior(names: Sequence[str], choices: PriorChoices, remark: str) -> Prior:
    given = {prior for name in names if (prior := choices.get_user_prior(name, ["cor"], 1))}
    if len(given) > 1:
        raise OgiveError(f"The correlations {format_list(names)} share one prior.")
    prior = given.pop() if given else LKJ(1)
    for name in names:
        if not isinstance(prior, LKJ | Constant):
            raise OgiveError(
                f"{prior} does not suit {quote_value(name)}, which takes lkj(eta) or constant(value)."
            )
        choices.assigned[name], choices.descriptions[name] = prior, f"{prior}{remark}"
    return prior
