"""Captions that give the units of the parameters and the interpretation of a slope."""

from ogive.results.absorbed import list_absorbed_sentences
from ogive.results.restrictions import describe_restrictions
from ogive.results.result import Result
from ogive.results.slopes import find_non_ratio_slopes, get_slope_draws, has_interactions
from ogive.text import format_list
lazy from ogive.results.matrix_wording import list_sd_scale_sentences
lazy from ogive.results.series_wording import describe_series_parameters


def describe_units(result: Result) -> str:
    """Return sentences that give the units of the parameters."""
    family, others = result.family, result.scales[1:]
    auxiliary = [each for each in family.auxiliary if each.name not in family.predictor_names]
    names = ["Coefficients", *(each.name for each in auxiliary if each.scale is None)]
    names += ["group sds"] * bool(result.design.pooled_groupings) + ["smooths' sds"] * bool(
        result.design.smooths
    )
    clauses = [f"{format_list(names)} are {describe_main_units(result)}"]
    clauses += [
        f"those of {name} are {x.units}" for name, x in zip(family.predicted_parameters, others, strict=False)
    ]
    sentences = ["; ".join(clauses), *(f"{each.name} is {each.scale}" for each in auxiliary if each.scale)]
    sentences += ["A length is in the units of its variables"] * bool(result.design.processes)
    scales = list_sd_scale_sentences(result.design, result.names.all) if result.design.matrices else ()
    return " ".join([". ".join(sentences) + ".", *scales]) + result.caveat


def describe_main_units(result: Result) -> str:
    """Return the units of the main linear predictor, such as 'on the log-odds scale of death'."""
    main = result.scales[0]
    return (
        main._replace(subject=result.outcome).units
        if result.family.has_exchangeable_predictors
        else main._replace(subject="each cause").units
        if result.family.causes
        else main.units
    )


def describe_fixed_variables(result: Result, *extra_names: str) -> str:
    """Return a clause that names what is held fixed, or an empty string."""
    names = ["the other predictors"] * (len(result.predictors) > 1) + list(extra_names)
    names += ["the matched set"] * result.family.is_conditional
    return f", with {format_list(names)} held fixed" if names else ""


def describe_scale(result: Result) -> str:
    caption = describe_units(result)
    if get_slope_draws(result):
        caption += f" A slope is the change per unit of its column{describe_fixed_variables(result)}."
        if any(smooth.factor.linear_parts for smooth in result.design.smooths):
            caption += " A smooth's variable has the slope of its straight part only: see plot_curve()."
        elif find_non_ratio_slopes(result) or has_interactions(result):
            caption += " Columns that share a variable move together, so read those through the effects."
    series = (describe_series_parameters(each, result.labeller) for each in result.design.all_series)
    return " ".join([caption, *list_absorbed_sentences(result), *series, *describe_restrictions(result)])
