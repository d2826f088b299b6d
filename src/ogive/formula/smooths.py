"""Smooths among a formula's terms."""

from collections.abc import Collection, Iterable

from ogive.errors import OgiveError
from ogive.formula.expression import Smooth
from ogive.formula.terms import Term, format_term_label
from ogive.text import quote_value


def split_smooths(terms: Iterable[Term], groupings: Collection[Term]) -> tuple[tuple[Term, ...], ...]:
    """Return the ordinary terms, including each smooth's unpenalised part, and the penalised terms."""
    ordinary: dict[frozenset[object], Term] = {}
    penalised = []
    for term in terms:
        parts = [term]
        if len(term) == 1 and isinstance(smooth := term[0], Smooth):
            by = (smooth.by,) if smooth.by else ()
            penalised.append((smooth, *by))
            # Each level's curve averages about zero, so the level needs its own intercept.
            parts = [by] if by and by not in groupings else []
            parts += [(*factors, *by) for factors in smooth.unpenalised_terms]
        reject_nested_smooths(parts)
        for part in parts:
            ordinary.setdefault(frozenset(part), part)
    return tuple(sorted(ordinary.values(), key=len)), tuple(penalised)


def reject_nested_smooths(terms: Iterable[Term]) -> None:
    for term in terms:
        if any(isinstance(factor, Smooth) for factor in term):
            raise OgiveError(
                f"Cannot use {quote_value(format_term_label(term))} there: a smooth is a term of its own, "
                "outside interactions and group terms. For a curve in each level of g, write s(x, by=g)."
            )
