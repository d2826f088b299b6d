"""Code terms as the columns of a design matrix, with formulaic's contrasts, names and order."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
lazy from formulaic.transforms import ContrastsRegistry

from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula.expression import Categorical, Expression, StatefulCall, Variable
from ogive.formula.monotonic import Monotonic, merge_monotonic_terms
from ogive.formula.terms import MAX_DESIGN_COLUMNS, MAX_HORSESHOE_COLUMNS, Term, format_term_label
from ogive.numerics import Array
from ogive.tables.table import match_level
from ogive.text import quote_value

MAX_POLYNOMIAL_LEVELS = 20  # contr.poly loses its accuracy beyond that
_Product = dict[Expression, bool]  # factors, and whether each leaves out one of its columns


@dataclass(frozen=True)
class ColumnPart:
    """One factor of a column: a numeric variable, one column of a basis, or one contrast of levels."""

    factor: Expression
    name: str
    suffix: str | None = None
    weights: Array | None = None  # by level
    level: str | None = None  # the level that a dummy marks
    reference: str | None = None  # the level that it is compared with

    @property
    def is_average_step(self) -> bool:
        """Whether it is the column of zeros whose coefficient reports a monotonic effect's average step."""
        return isinstance(self.factor, Monotonic) and self.level is None


@dataclass(frozen=True)
class DesignColumn:
    name: str
    term: str
    parts: tuple[ColumnPart, ...]
    predictor: int = 0  # the index among the family's linear predictors

    @property
    def monotonic_part(self) -> ColumnPart | None:
        return next((part for part in self.parts if isinstance(part.factor, Monotonic)), None)

    @property
    def is_average_step(self) -> bool:
        return any(part.is_average_step for part in self.parts)


def code_terms(
    terms: Sequence[Term], levels: Mapping[str, Sequence[str]], bases: Mapping[str, Sequence[str]]
) -> list[DesignColumn]:
    """`levels` and `bases` hold, by label, the levels of categorical factors and the suffixes of bases."""

    @cache
    def code_factor(factor: Expression, reduced: bool) -> list[ColumnPart]:
        if isinstance(factor, Monotonic):
            average = ColumnPart(factor, factor.label, weights=np.zeros(len(levels[factor.label])))
            return [average, *_code_contrasts(factor, levels[factor.label], reduced=True)]
        if factor.label in levels:
            return _code_contrasts(factor, levels[factor.label], reduced)
        if factor.label not in bases:
            return [ColumnPart(factor, factor.label)]
        suffixes = bases[factor.label][1:] if reduced else bases[factor.label]
        return [ColumnPart(factor, f"{factor.label}[{suffix}]", suffix) for suffix in suffixes]

    widths = {label: len(names) for label, names in [*bases.items(), *levels.items()]}
    columns: list[DesignColumn] = []
    for term, product in _generate_full_rank_products(merge_monotonic_terms(terms, levels), levels):
        sizes = [widths.get(factor.label, 1) - int(reduced) for factor, reduced in product.items()]
        if min(sizes, default=1) < 1:
            raise OgiveError(f"{quote_value(format_term_label(term))} has no columns.")
        column_count = math.prod(sizes)
        if (
            column_count + bool(columns) > MAX_DESIGN_COLUMNS
            or column_count + len(columns) > MAX_HORSESHOE_COLUMNS + 1
        ):
            raise OgiveError(
                f"With the {column_count:,} columns of {quote_value(format_term_label(term))}, the model is "
                f"beyond the limit of {MAX_DESIGN_COLUMNS:,} columns."
            )
        # The first factor varies fastest.
        for reversed_parts in itertools.product(*(code_factor(*item) for item in reversed(product.items()))):
            name = ":".join(part.name for part in reversed(reversed_parts)) or "Intercept"
            columns.append(DesignColumn(name, format_term_label(term), reversed_parts[::-1]))
    return columns


def make_unique_names(columns: Sequence[DesignColumn], reserved_names: Sequence[str]) -> list[str]:
    """Return the columns' names, with backticks around a data column whose name collides with another."""
    name_counts = Counter([*reserved_names, *(column.name for column in columns)])
    names = []
    for column in columns:
        is_data_column = [part.factor for part in column.parts] == [Variable(column.name)]
        names.append(f"`{column.name}`" if is_data_column and name_counts[column.name] > 1 else column.name)
    if duplicates := [name for name, count in Counter([*reserved_names, *names]).items() if count > 1]:
        raise OgiveError(
            f"Two parameters would be called {quote_value(duplicates[0])}. Remove or rename one."
        )
    return names


def build_design_matrix(
    columns: Sequence[DesignColumn], values: Mapping[Expression, Any], row_count: int
) -> Array:
    """Return the (column, row) matrix. `values` holds each factor's numbers, basis or level codes."""
    matrix = np.empty((len(columns), row_count))
    for out, column in zip(matrix, columns, strict=True):
        first, *others = [_get_part_values(part, values) for part in column.parts] or [1.0]
        out[:] = first
        for other in others:
            out *= other
    return matrix


def _get_part_values(part: ColumnPart, values: Mapping[Expression, Any]) -> Any:
    value = values[part.factor]
    if part.suffix is not None:
        return value[part.suffix]
    return value if part.weights is None else part.weights.take(value)


def _generate_full_rank_products(
    terms: Sequence[Term], levels: Mapping[str, Sequence[str]]
) -> Iterator[tuple[Term, _Product]]:
    """Yield, for each term, the products that span the subspace that earlier terms do not."""
    spanned: set[frozenset[Expression]] = set()
    for term in terms:
        # A factor whose columns sum to 1 spans both the constant and its contrasts.
        reducible = {
            f
            for f in term
            if (f.label in levels and not isinstance(f, Monotonic))
            or (isinstance(f, StatefulCall) and f.spans_intercept)
        }
        choices = [[(f,), ()] if f in reducible else [(f,)] for f in term]
        margins = [sum(choice, ()) for choice in itertools.product(*choices)]
        new = [{f: f in reducible for f in margin} for margin in margins if frozenset(margin) not in spanned]
        spanned.update(map(frozenset, margins))
        for product in _simplify_products(new):
            yield term, product


def _simplify_products(products: list[_Product]) -> list[_Product]:
    """Merge products, keeping their span: x and x times g's contrasts become x times all g's levels."""
    kept: list[_Product] = []
    for product in sorted(products, key=len):
        for smaller in kept:
            extra = product.items() - smaller.items()
            if len(extra) == 1 == len(product) - len(smaller) and product[factor := extra.pop()[0]]:
                kept.remove(smaller)
                kept = _simplify_products([*kept, product | {factor: False}])
                break
        else:
            kept.append(product)
    return kept


def _code_contrasts(factor: Expression, levels: Sequence[str], reduced: bool) -> list[ColumnPart]:
    label, contrast, base = factor.label, "treatment", None
    if isinstance(factor, Categorical):
        contrast, base = factor.contrast, factor.base and match_level(factor.base, levels)
    if base is not None and base not in levels:
        raise create_unknown_name_error(f"level of {quote_value(label)} called", base, levels)
    if reduced and contrast not in ("treatment", "sas"):
        return _code_weighted_contrasts(factor, list(levels), contrast)
    reference, prefix = None, ""
    if reduced:
        reference, prefix = base or levels[-1 if contrast == "sas" else 0], "T."
    return [
        ColumnPart(factor, f"{label}[{prefix}{level}]", weights=dummy, level=level, reference=reference)
        for level, dummy in zip(levels, np.eye(len(levels)), strict=True)
        if level != reference
    ]


def _code_weighted_contrasts(factor: Expression, levels: list[str], contrast: str) -> list[ColumnPart]:
    if contrast == "poly" and len(levels) > MAX_POLYNOMIAL_LEVELS:
        raise OgiveError(
            f"{quote_value(factor.label)} has {len(levels):,} levels; the limit for contr.poly is "
            f"{MAX_POLYNOMIAL_LEVELS}."
        )
    scheme = getattr(ContrastsRegistry, contrast)()
    matrix, template = scheme.get_coding_matrix(levels), scheme.get_factor_format(levels)
    return [
        ColumnPart(factor, template.format(name=factor.label, field=field), weights=weights)
        for field, weights in zip(matrix.columns, matrix.to_numpy(float).T, strict=True)
    ]
