"""The user's choice of each factor's reference level."""

from collections.abc import Mapping
from dataclasses import replace

from ogive.design.design import Design
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula.expression import Categorical, Variable
from ogive.formula.monotonic import Monotonic
from ogive.tables.columns import format_label
from ogive.tables.table import fold_case, match_level
from ogive.text import escape_controls, quote_value


def set_reference_levels(design: Design, references: Mapping[str, object]) -> Design:
    """Move each reference level first, as R's relevel does. Columns not in the model are ignored."""
    levels, profiles = dict(design.levels), dict(design.profiles)
    requested = {fold_case(name): format_label(level) for name, level in references.items()}
    unused = {fold_case(name): name for name in design.formula.variables if fold_case(name) in requested}
    for factor in design.formula.factors:
        column = factor.parts[0] if isinstance(factor, Categorical) else factor
        if not isinstance(column, Variable) or fold_case(name := column.variables[0]) not in requested:
            continue
        unused.pop(fold_case(name), None)
        if isinstance(factor, Monotonic):
            raise OgiveError(
                f"The reference level of {quote_value(factor.label)} is its lowest, so it takes no "
                "reference=. To compare with another level, use effects() or means()."
            )
        reference, fitted_levels = requested[fold_case(name)], profiles[name].levels
        if fitted_levels is None:
            factor_term = escape_controls(f"C({column.source})")
            raise OgiveError(
                f"{quote_value(name)} is a number, which has no reference level. Write {factor_term}."
            )
        if (reference := match_level(reference, fitted_levels)) not in fitted_levels:
            raise create_unknown_name_error(f"level of {quote_value(name)} called", reference, fitted_levels)
        if isinstance(factor, Categorical) and (
            factor.base not in (None, reference) or factor.contrast != "treatment"
        ):
            raise OgiveError(f"{quote_value(factor.label)} and reference= both choose its coding. Keep one.")
        order = (reference, *(level for level in fitted_levels if level != reference))
        profiles[name] = replace(profiles[name], levels=order)
        if factor.label in levels:
            levels[factor.label] = order
    if unused:
        raise OgiveError(
            f"{quote_value(unused.popitem()[1])} is not a factor among the predictors, so it has no "
            "reference level. For the outcome, use event= or order=."
        )
    return replace(design, levels=levels, profiles=profiles)
