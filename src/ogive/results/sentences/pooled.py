"""A meta-analysis's pooled effect and heterogeneity in plain sentences."""

from collections.abc import Iterator

import numpy as np

from ogive.results import meta_analysis
from ogive.results.sentences.formatter import PERCENTAGE_POINTS, SentenceFormatter, build_sentence
from ogive.results.slopes import is_risk_difference


def describe_pooled_effect(formatter: SentenceFormatter) -> Iterator[str]:
    result = formatter.result
    analysis, scale = (
        meta_analysis.MetaAnalysis.from_result(result),
        meta_analysis.EffectScale.from_result(result, ratios=True),
    )

    def format_effect(name: str, kind: str) -> str:
        draws = scale.convert(analysis.effects[name])
        if scale.is_ratio:
            return formatter.format_ratio(np.exp(draws), kind)
        if scale.is_signed and is_risk_difference(result, 0):
            return formatter.format_estimate(100 * draws, PERCENTAGE_POINTS, kind=kind)
        return formatter.format_draws(draws, scale.get_tail_index(name), "", kind)

    name = "effect" if result.is_meta_analysis and not scale.is_ratio else scale.name
    subject = name if result.is_meta_analysis else f"{name} {meta_analysis.describe_subject(result)}"
    moderators = meta_analysis.describe_moderators(result)
    yield build_sentence(
        moderators, f"the pooled {subject} is {format_effect(meta_analysis.POOLED, 'credible')}"
    )
    if not analysis.heterogeneity:
        return
    kind = " of that kind" if result.fitted_data is None else " with moderators like these studies'"
    study, predicted = "a new study" + kind * bool(moderators), meta_analysis.NEW_STUDY
    yield f"In {study}, the true {name} is predicted to be {format_effect(predicted, 'prediction')}."
    tau = formatter.format_estimate(analysis.heterogeneity[meta_analysis.TAU], has_moments=True)
    statement = f"the between-study SD (τ) is {tau} {scale.link_units}"
    if (i_squared := analysis.heterogeneity.get(meta_analysis.I_SQUARED)) is not None:
        statement += f", and I² is {formatter.format_estimate(i_squared, '%', has_moments=True)}"
    yield build_sentence("after the moderators" * bool(moderators), statement)
