"""The parts of a check's remedies that depend on the data and the formula."""

import re

from ogive.checking.discrepancies import Discrepancies
from ogive.design.design import Grouping
from ogive.families import FAMILIES
from ogive.formula.formula import list_variables
from ogive.formula.tokens import format_column_name
from ogive.formula.transforms import MAX_POLYNOMIAL_DEGREE
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.result import Result
from ogive.text import escape_controls, format_list

MISSING_PREDICTOR = "look for a missing predictor or interaction"
# The ratio of a predictor's extremes above which a smooth in it may be too coarse for its lowest values.
MIN_RANGE_FOR_LOG = 10
MAX_SHOWN_FORMULA = 300  # characters; a longer formula is not repeated in a remedy
_BRMS_CALL = re.compile(r"\s*(brms::)?bf\s*\(")


def format_sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def qualify_families(result: Result, remedy: str) -> str:
    """Return `remedy`, with what else must change for each family that it names to accept the model."""
    family, conditions = result.family, []
    quoted_words = re.findall(r"'(\w+)'", remedy.partition("family=")[2])
    for name in dict.fromkeys(word for word in quoted_words if word in FAMILIES):
        other_family = FAMILIES[name](FAMILIES[name].links[0].name)
        parameters = (
            set()
            if other_family.has_exchangeable_predictors
            else {parameter.name for parameter in other_family.auxiliary}
        )
        conflicts = [
            f"the formula for {parameter}"
            for parameter in family.predicted_parameters
            if parameter not in parameters
        ]
        if family.link is not family.links[0] and family.link_name not in (
            x.name for x in other_family.links
        ):
            conflicts.append(f"link={family.link_name!r}")
        if result.design.formula.offsets and other_family.link_name != family.links[0].name:
            conflicts.append("the offset")
        if conflicts:
            conditions.append(f"for {name}, remove {format_list(conflicts)}")
    return remedy + f" ({'; '.join(conditions)})" * bool(conditions)


def suggest_terms(result: Result, terms: list[str]) -> str:
    """Return the instruction to add `terms` to the main formula."""
    text, added = result.design.formula.text.strip(), " + ".join(terms)
    if len(text) > MAX_SHOWN_FORMULA:
        return escape_controls(f"add {added} to the formula")
    if ";" in text or _BRMS_CALL.match(text):  # further formulas may follow the main one
        tilde = next(
            match for match in re.finditer(r"""`[^`]*`|'[^']*'|"[^"]*"|~""", text) if match[0] == "~"
        )
        return f"fit {f'{text[: tilde.end()]} {added} + {text[tilde.end() :].lstrip()}'!r}"
    return f"fit {f'{text} + {added}'!r}"


def suggest_families(result: Result, discrepancies: Discrepancies) -> dict[str, str]:
    """Return the text for each template field. A family is named only if it can take these outcomes."""
    family, minimum, maximum = result.family, discrepancies.minimum[0].min(), discrepancies.maximum[0].max()
    advice = "try family='gamma' or 'lognormal', or model the outcome's log"
    if minimum == 0:
        advice = "try family='hurdle_gamma' or 'hurdle_lognormal', or for counts family='negative_binomial'"
    if is_proportion := 0 < minimum < maximum < 1 and not any(family.limits):
        advice = "for a proportion, try family='beta'"
    # Under another link the spread already rises with the mean, and those families are the ones named here.
    spread_advice = f", or {advice}" * (family.has_linear_mean or family.has_log_location)
    is_right_skewed = minimum >= 0 and discrepancies.skew[0].mean() > 0
    bound_advice = f"{MISSING_PREDICTOR}, or for a bound on the outcome, which cens() or trunc() can model"
    left = result.design.formula.left
    zero_advice = (
        f"if zeros go unrecorded, add '{'+' if left.censoring else '|'} trunc(lower=1)' to the outcome"
    )
    if family.base:  # whose probability of a zero no row would then inform
        zero_advice += f", and use family={family.base.name!r}"
    if minimum <= 0:
        hurdle = "hurdle_" + family.name.removeprefix("zero_inflated_")
        zero_advice = f"try family={hurdle!r}" if hurdle in FAMILIES else MISSING_PREDICTOR
    return {
        "for_rising_spread": spread_advice if minimum >= 0 else "",
        "for_any_spread": spread_advice if is_proportion else "",
        "for_skew": advice if is_right_skewed or is_proportion else bound_advice,
        "for_few_zeros": zero_advice,
    }


def format_term(result: Result, name: str) -> str:
    if any(mean.label == name for mean in result.design.formula.group_means):
        return name
    return (
        f"days({format_column_name(name)})" if result.design.profiles[name].date else format_column_name(name)
    )


def format_curve(result: Result, name: str, parameter: str, has_few_values: bool) -> str:
    """Return a term that is more flexible than what the formula for `parameter` has in `name`."""
    term, design = format_term(result, name), result.design
    if has_few_values:
        return f"C({term})"
    factors = side.factors if (side := design.formula.right_sides.get(parameter)) else ()
    width = sum(
        len(design.bases.get(factor.label, [factor])) for factor in factors if name in factor.variables
    )
    # A partitioned table has no quantiles for its knots.
    if not isinstance(result.data.cases, InMemoryPartition):
        return f"poly({term}, {min(width + 1, MAX_POLYNOMIAL_DEGREE)})"
    # A smooth has 10 columns by default. After a wide basis fails, ask for about twice as many.
    curve = f"s({term})" if width <= 5 else f"s({term}, k={2 * width + 2})"
    if parameter:
        return curve
    profile = design.profiles[name]
    is_wide = not profile.date and 0 < MIN_RANGE_FOR_LOG * (profile.low or 0) < (profile.high or 0)
    return curve + f" or poly({term}, 2)" * (width == 1) + f", or s(log({term}))" * is_wide


def format_time_remedy(result: Result, name: str) -> str:
    """Return how to let the hazard ratio of `name` change with time."""
    profile = result.design.profiles[name]
    if profile.levels or profile.two_valued:
        return (
            f"write strata({format_column_name(name)}) in its place, and compare its levels with "
            "effects(survival_at=) or effects(restricted_to=)"
        )
    return (
        "split each row at a time t, as the manual's page on survival shows, and add "
        f"{format_term(result, name)}:I(start >= t)"
    )


def suggest_formula(result: Result, parameter: str, terms: list[str]) -> str:
    """Return the instruction to add `terms` to the formula for an auxiliary `parameter`."""
    if not terms:
        return MISSING_PREDICTOR
    if parameter in result.design.formula.right_sides:
        return f"add {' + '.join(terms)} to the formula for {parameter}"
    if _BRMS_CALL.match(result.design.formula.text):
        return f"add ', {parameter} ~ {' + '.join(terms)}' inside bf()"
    return f"add '; {parameter} ~ {' + '.join(terms)}' to the formula"


def is_in_formula(result: Result, name: str, parameter: str) -> bool:
    side = result.design.formula.right_sides.get(parameter)
    return side is not None and name in list_variables(side.factors)


def format_group_term(result: Result, name: str, grouping: Grouping) -> str:
    """Return `grouping`'s term with a slope for `name`, transformed as in the formula."""
    design = result.design
    main_effects = [
        term[0] for term in design.formula.right_sides[""].terms if list_variables(term) == [name]
    ]
    added = (
        main_effects[0].source
        if main_effects and main_effects[0].label not in design.bases
        else format_term(result, name)
    )
    existing_terms = [
        ":".join(part.factor.source for part in column.parts) or "1" for column in grouping.columns
    ]
    existing_terms = existing_terms if "1" in existing_terms else ["0", *existing_terms]
    bar = "|" if grouping.is_correlated else "||"
    groups = ":".join(factor.source for factor in grouping.by)
    if grouping.structure:  # which must stay
        return f"adding (0 + {added} | {groups})"
    return f"({' + '.join(dict.fromkeys([*existing_terms, added]))} {bar} {groups})"
