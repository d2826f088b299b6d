"""Outcome distributions. Every module here is imported, which registers each `Family` that has a `name`."""

import importlib
import pkgutil
import re
from collections.abc import Sequence
from dataclasses import replace

from ogive.errors import OgiveError, create_unknown_name_error, create_unsupported_error
from ogive.families.base import FAMILIES, Family
from ogive.families.distribution import Distribution
from ogive.families.known_error import KnownError
from ogive.families.outcome import Limits, Outcome, Response
from ogive.text import format_list, quote_value

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

__all__ = [
    "FAMILIES",
    "Distribution",
    "Family",
    "Limits",
    "Outcome",
    "Response",
    "adapt_family",
    "choose_default_family",
    "get_family_class",
    "get_zero_parameter",
]

_ALIAS_ADVICE = {
    **dict.fromkeys(["normal", "linear"], "family='gaussian'"),
    **dict.fromkeys(["logistic", "logit", "binary"], "family='bernoulli'"),
    **dict.fromkeys(["t", "student"], "family='student_t'"),
    **dict.fromkeys(["nb", "negbin", "neg_binomial_2"], "family='negative_binomial'"),
    **dict.fromkeys(["zip", "zeroinfl"], "family='zero_inflated_poisson'"),
    **dict.fromkeys(["zinb", "zero_inflated_negbinomial"], "family='zero_inflated_negative_binomial'"),
    "hurdle_negbinomial": "family='hurdle_negative_binomial'",
    **dict.fromkeys(["multinomial", "softmax"], "family='categorical'"),
    **dict.fromkeys(["coxph", "ph"], "family='cox'"),
    "quasibinomial": "family='bernoulli' or 'binomial', with clusters= or sampling_weights=",
    "betabinomial": "family='beta_binomial'",
    "probit": "family='bernoulli', link='probit'",
    "tobit": "family='gaussian', with y | cens(where(y == 0, -1, 0)) on the left of the formula",
    **dict.fromkeys(
        ["clogit", "clogistic", "conditional_logit", "conditional_logistic"],
        "family='bernoulli', with strata(set) in the formula",
    ),
    "cumulative": "family='ordinal'",
}
# Families of other packages, by a pattern for their names without punctuation.
_UNSUPPORTED_FAMILIES = {
    "zero.*(beta|binomial)": "zero-inflated beta or binomial models",
    "dirichlet": "Dirichlet models",
    "exponential|frechet|loglogistic": "that survival model",
    "shiftedlognormal": "a shifted lognormal",
    "[sc]ratio|acat": "sequential or adjacent-category models",
    "quasi.*": "quasi-likelihoods",
    "mixture.*": "mixture models",
    "tweedie|inversegaussian|wald|skewnormal|exgaussian|vonmises|(asym.*)?laplace|geometric|wiener": (
        "the distribution"
    ),
}


def get_family_class(name: object) -> type[Family]:
    if not isinstance(name, str) or name.lower() not in FAMILIES:
        if advice := _ALIAS_ADVICE.get(str(name).lower()):
            raise OgiveError(f"There is no family {quote_value(name)}. Write {advice}.")
        for pattern, feature in _UNSUPPORTED_FAMILIES.items():
            if re.fullmatch(pattern, re.sub("[^a-z]", "", str(name).lower())):
                raise create_unsupported_error(
                    feature, name, f"Its families are {format_list(sorted(FAMILIES), max_items=40)}."
                )
        raise create_unknown_name_error("family", name, sorted(FAMILIES))
    return FAMILIES[name.lower()]


def get_zero_parameter(name: object) -> str:
    """Return the parameter for the probability of a zero in the family called `name`, if there is one."""
    family = FAMILIES.get(str(name).lower())
    return family.auxiliary[-1].name if family and family.main_part_label else ""


def adapt_family(family: Family, predicted: Sequence[str], limits: Limits, known_error: bool) -> Family:
    """Return `family` with the outcome's `limits`, and a linear predictor for each name in `predicted`."""
    if known_error:
        if family.name != "gaussian" or any(limits) or predicted:
            raise OgiveError(
                "se() goes with family='gaussian', which then has no sigma, censoring or truncation."
            )
        return KnownError(family.link_name)
    if any(limits) and not family.has_tails():
        raise OgiveError(
            f"Censoring and truncation are for continuous outcomes and counts, not family={family.name!r}."
        )
    names = (
        [] if family.shares_formula else [each.name for each in family.auxiliary if not each.element_names]
    )
    for name in predicted:
        if name not in names:
            raise _build_unknown_parameter_error(family, name, names)
    return replace(
        family, predicted_parameters=tuple(name for name in names if name in predicted), limits=limits
    )


def _build_unknown_parameter_error(family: Family, name: str, choices: Sequence[str]) -> OgiveError:
    instances = (kind(kind.links[0].name) for _, kind in sorted(FAMILIES.items()))
    owners = [other.name for other in instances if any(each.name == name for each in other.auxiliary)]
    hint = f"It belongs to {format_list(owners)}." if owners else "ogive lacks models of several outcomes."
    return OgiveError(
        f"The {family.name} family has no parameter {quote_value(name)} to give a formula. {hint} This one "
        f"has {format_list(choices)}."
    )


def choose_default_family(outcome: Outcome, has_limits_or_errors: bool = False) -> tuple[type[Family], str]:
    """Return the default family and the reason. A `has_limits_or_errors` outcome has limits or standard
    errors.
    """
    if outcome.has_trials:
        return FAMILIES["binomial"], "the outcome has trials"
    if (
        (len(outcome.values or ()) == 2 and not has_limits_or_errors)
        or outcome.event is not None
        or not outcome.numeric
    ):
        return FAMILIES["bernoulli"], "the outcome has two values"
    return FAMILIES["gaussian"], "the outcome is a number"
