"""Labels, captions and sentences for ar() and unstr()."""

from collections.abc import Callable, Collection, Iterator

from ogive.design.series import SeriesDesign
from ogive.results.labels import Labeller
from ogive.structures.unstructured import Unstructured
from ogive.text import format_list


def describe_series(series: SeriesDesign, labeller: Labeller) -> str:
    """Return text such as 'autoregressive residuals in 79 series (cow), in steps of 1 unit of week'."""
    spec, axis, time = series.spec, series.axis, labeller.format_factor(series.spec.factors[-1])
    units = ":".join(map(labeller.format_factor, spec.by))
    within = f" in {len(series.series_levels):,} series ({units})" * bool(spec.by)
    if spec.kind == "unstr":
        return f"an unstructured covariance of residuals between {len(axis.levels)} levels of {time}{within}"
    kind = "autoregressive residuals" if series.is_residual else "a latent autoregression"
    subject = f" for {series.prefix.removesuffix('_')}" * bool(series.prefix)
    steps = f"in steps of {axis.describe_step(time)}" + " (the times are irregular)" * (not axis.is_regular)
    order = f": {format_list(axis.levels, max_items=6)}" * bool(axis.levels)
    return f"{kind}{f' of order {spec.order}' * (spec.order > 1)}{subject}{within}, {steps}{order}"


def describe_series_parameters(series: SeriesDesign, labeller: Labeller) -> str:
    """Return a sentence on the meaning of its parameters."""
    time, subject = (
        labeller.format_factor(series.spec.factors[-1]),
        "residuals" if series.is_residual else "effects",
    )
    if series.spec.kind == "unstr":
        return f"Each cor is the correlation between a series' residuals at two levels of {time}."
    first, step = series.scale_names[0], series.axis.describe_step(time)
    marginal = f"{'sigma' if series.is_residual else 'the sd'} is their marginal sd"
    if series.spec.order == 1:
        return f"{first} is the correlation between {subject} {step} apart, and {marginal}."
    return f"{series.prefix}ar[k] is the slope of {subject} on those k steps earlier, and {marginal}."


def label_series_parameters(series: SeriesDesign, labeller: Labeller) -> dict[str, str]:
    covariance, time = series.covariance, series.spec.factors[-1]
    if not isinstance(covariance, Unstructured):
        subject = f" ({series.prefix.removesuffix('_')})" * bool(series.prefix)
        labels = {each.name: each.label + subject for each in covariance.parameters}
        sd_label = f"SD of autoregression in {labeller.format_factor(time)}{subject}"
        return (
            labels if series.is_residual else labels | {f"sd({series.prefix}{series.spec.label})": sd_label}
        )
    visits = [labeller.format_level(time, visit) for visit in covariance.visits]
    texts = [f"Residual SD at {visit}" for visit in visits if covariance.has_sds]
    texts += [f"Residual correlation of {visits[a]} and {visits[b]}" for a, b in covariance.pairs]
    return dict(zip(covariance.sd_names + covariance.correlation_names, texts, strict=True))


def list_series_sentences(
    series: SeriesDesign, labeller: Labeller, shown: Collection[str], format_parameter: Callable[[str], str]
) -> Iterator[str]:
    covariance, time = series.covariance, series.spec.factors[-1]
    if isinstance(covariance, Unstructured):
        pairs = zip(covariance.sd_names, covariance.visits, strict=False)
        if sds := [
            f"{format_parameter(x)} at {labeller.format_level(time, v)}" for x, v in pairs if x in shown
        ]:
            yield f"The residual SD is {format_list(sds, max_items=len(sds))}."
    elif names := [name for name in series.scale_names if name in shown]:
        subject = "Residuals" if series.is_residual else f"The {series.prefix.replace('_', ' ')}effects"
        step, estimates = (
            series.axis.describe_step(labeller.format_factor(time)),
            list(map(format_parameter, names)),
        )
        if covariance.order == 1:
            yield f"{subject} {step} apart have a correlation of {estimates[0]}."
        else:
            slopes = format_list(estimates, max_items=len(estimates))
            yield f"{subject} follow those at earlier steps of {step}, with slopes of {slopes}."
