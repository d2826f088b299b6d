"""What a coefficient compares, under each coding of the factors and in the presence of interactions."""

from collections.abc import Collection, Iterable, Iterator

from ogive.design.coding import ColumnPart, DesignColumn
from ogive.formula.expression import Categorical
from ogive.results.result import Result
from ogive.text import format_list

_CONTRAST_MEANINGS = {
    "sum": "sum contrasts: each is a level's difference from the unweighted mean of all the levels",
    "helmert": "Helmert contrasts: that of level k is its difference from the unweighted mean of the earlier "
    "levels, divided by k",
    "diff": "difference contrasts: each is a level's difference from the one before it",
    "poly": "polynomial contrasts: trends over equally spaced levels",
}


def _get_contrast(part: ColumnPart) -> str | None:
    """Return the name of the part's coding, unless it is a number or a dummy."""
    is_weighted = part.weights is not None and part.level is None and not part.is_average_step
    return part.factor.contrast if is_weighted and isinstance(part.factor, Categorical) else None


def selects_level(part: ColumnPart) -> bool:
    """Whether the part restricts its column to one level, without comparing that with any other."""
    return part.level is not None and part.reference is None


def is_ratio_of_ratios(column: DesignColumn) -> bool:
    """In `g + g:x`, each level of g has its own slope, whose exponential is a plain ratio."""
    return sum(not selects_level(part) for part in column.parts) > 1


def describe_codings(result: Result, columns: Iterable[DesignColumn]) -> list[str]:
    """Return a sentence for each factor whose coefficients are not differences from a reference level."""
    sentences = []
    for column in columns:
        names = [result.labeller.format_factor(part.factor) for part in column.parts]
        for name, contrast in zip(names, map(_get_contrast, column.parts), strict=True):
            if contrast:
                sentences.append(f"The coefficients of {name} are {_CONTRAST_MEANINGS[contrast]}.")
        if names and all(map(selects_level, column.parts)):
            sentences.append(f"Each row of {' × '.join(names)} is that level's own intercept.")
    return list(dict.fromkeys(sentences))


def describe_interactions(
    result: Result, ratios: bool, shown: Collection[str] | None = None
) -> Iterator[str]:
    """Yield sentences on where the lower-order terms of interactions hold, and on ratios of ratios.

    They concern the coefficients `shown`, or all if that is None.
    """
    visible = [
        x
        for name, (x, _) in result.coefficients_by_name.items()
        if x.parts and (shown is None or name in shown)
    ]
    columns = [column for column, _ in result.coefficients_by_name.values() if column.parts]
    columns += [column for smooth in result.design.smooths for column in smooth.columns[:1]]
    interactions = {(x.predictor, x.term, *map(_get_coding, x.parts)): x for x in columns if x.parts[1:]}
    terms = {(x.predictor, frozenset(part.factor for part in x.parts)) for x in visible}
    origins: dict[str, dict[str, None]] = {}
    for column in interactions.values():
        factors = {part.factor for part in column.parts}
        lower_terms = [term for index, term in terms if index == column.predictor and term < factors]
        for part in column.parts:
            if not selects_level(part) and any(part.factor not in term for term in lower_terms):
                origin, name = _describe_origin(result, part)
                origins.setdefault(origin, {})[name] = None
    if origins:
        where = ", or ".join(f"{origin} ({format_list(names)})" for origin, names in origins.items())
        yield f"The main effect of a variable in an interaction applies where the other is {where}."
    if ratios and any(map(is_ratio_of_ratios, visible)):
        yield "An interaction between two comparisons or slopes is a ratio of ratios."


def _get_coding(part: ColumnPart) -> tuple[str, bool]:
    return part.factor.label, selects_level(part)


def _describe_origin(result: Result, part: ColumnPart) -> tuple[str, str]:
    """Return where all the columns of the part's factor are 0 or average to 0, and the factor's name."""
    name = result.labeller.format_factor(part.factor)
    if part.reference is not None:
        return "at its reference level", result.labeller.format_equality(part.factor, part.reference)
    if part.weights is not None:  # every other coding sums to 0 over the levels
        return "averaged equally over its levels", name
    profile = result.design.profiles.get(part.factor.label)
    if profile and profile.two_valued and profile.low:  # its row may name two levels, neither of which is 0
        name += f", coded {profile.low:g} and {profile.high:g}"
    return "0", name if part.suffix is None else f"every term of {name}"
