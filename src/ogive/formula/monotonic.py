"""mo(x) in a formula: how it is parsed, and where it may occur."""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from ogive.errors import OgiveError
from ogive.formula import arguments
from ogive.formula.expression import Categorical, Expression
from ogive.text import quote_value


@dataclass(frozen=True, eq=False, kw_only=True)
class Monotonic(Categorical):
    """A factor whose effects are in order. Its label omits `levels`, to keep parameter names short."""

    text: str  # the whole call

    @classmethod
    def from_call(
        cls,
        text: str,
        positional: Sequence[ast.expr],
        keywords: Mapping[str, ast.expr],
        convert_node: Callable[[ast.expr], Expression],
    ) -> Monotonic:
        bound = arguments.bind_arguments(text, "mo", ["levels"], positional, keywords)
        label, argument = f"mo({ast.unparse(positional[0])})", convert_node(positional[0])
        return cls(label, (argument,), text=text, **arguments.parse_factor_settings(**bound))

    @property
    def source(self) -> str:
        return self.text

    @property
    def unrestricted_source(self) -> str:
        """The same factor with a free effect at each level, as the user would write it."""
        return f"C({self.parts[0].source})"


def merge_monotonic_terms(
    terms: Sequence[tuple[Expression, ...]], factor_labels: Collection[str]
) -> list[tuple[Expression, ...]]:
    """Omit mo(x) beside mo(x):g, so that each level of g has a curve. A sum of two need not be monotonic."""
    omitted = set()
    for factor in dict.fromkeys(x for term in terms for x in term if isinstance(x, Monotonic)):
        *margins, largest = sorted((term for term in terms if factor in term), key=len)
        name = quote_value(factor.label)
        for other in (x for x in largest if x != factor):
            if isinstance(other, Monotonic):
                raise OgiveError(
                    f"{name} cannot interact with another monotonic effect. For a curve at each level of the "
                    f"other, write {quote_value(f'{factor.source} * {other.unrestricted_source}')}."
                )
            if other.label not in factor_labels and any(other not in term for term in margins):
                raise OgiveError(
                    f"With a slope of {quote_value(other.label)} added to it, {name} would not be monotonic "
                    "at every value. For a curve at each of a few values, write "
                    f"{quote_value(f'{factor.source} * C({other.source})')}. For an unrestricted "
                    f"interaction, write {quote_value(f'{factor.unrestricted_source} * {other.source}')}."
                )
        if any(not set(term) <= set(largest) for term in margins):
            raise OgiveError(
                f"{name} is in two interactions, whose sum would not be monotonic. Keep one, or write "
                "mo(x) * g * h for a curve at each combination of levels."
            )
        omitted.update(margins)
    return [term for term in terms if term not in omitted]
