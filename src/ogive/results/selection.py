"""The options `keep` and `drop`, which select terms by predictor, term or coefficient name."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from ogive.design.coding import DesignColumn
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula.formula import list_variables
from ogive.results.result import Result
from ogive.results.settings import as_list
from ogive.results.study_columns import has_pooled_summary
from ogive.text import format_list
lazy from ogive.results.labelled_table import LabelledRow, LabelledTable

type Names = str | Sequence[str] | None

_LEVEL_CONTRAST = re.compile(r"(.+)\[(.+) [-/] .+\]", re.DOTALL)  # as in arm[drug - placebo]


@dataclass(frozen=True)
class TermSelection:
    """An item is shown if `keep` is None or has one of its names, and `drop` has none of them."""

    keep: frozenset[str] | None = None
    drop: frozenset[str] = frozenset()

    @classmethod
    def from_options(cls, keep: Names, drop: Names, aliases: Iterable[Collection[str]]) -> TermSelection:
        """`aliases` holds the names of each item. It is read only if `keep` or `drop` is given."""
        if keep is None and drop is None:
            return cls()
        items = list(aliases)
        known = {_normalise_name(name): name for names in items for name in names}
        kept, dropped = ([] if names is None else as_list(names) for names in (keep, drop))
        for name in [*kept, *dropped]:
            if not isinstance(name, str) or _normalise_name(name) not in known:
                raise create_unknown_name_error("predictor, term or coefficient", name, known.values())
        selection = cls(
            None if keep is None else frozenset(map(_normalise_name, kept)),
            frozenset(map(_normalise_name, dropped)),
        )
        if not any(map(selection.includes, items)):
            raise OgiveError("keep= and drop= leave nothing to show.")
        return selection

    @classmethod
    def from_results(cls, results: Iterable[Result], keep: Names, drop: Names) -> TermSelection:
        """Each name must belong to at least one of `results`. By default, studies' baselines are hidden."""
        if keep is None and drop is None:
            keys = {":".join(x.record.study_columns or ()) * has_pooled_summary(x) for x in results}
            return cls(None, frozenset(map(_normalise_name, keys - {""} if len(keys) == 1 else ())))

        def iterate_aliases() -> Iterator[Collection[str]]:
            for result in results:
                yield from (list_aliases(result, name) for name in result.names.all)
                fixed = list_variables(part.factor for x in result.design.columns for part in x.parts)
                yield from ([name] for name in result.predictors if name not in fixed)

        return cls.from_options(keep, drop, iterate_aliases())

    @property
    def is_complete(self) -> bool:
        return self.keep is None and not self.drop

    def includes(self, aliases: Iterable[str]) -> bool:
        names = set(map(_normalise_name, aliases))
        return (self.keep is None or bool(names & self.keep)) and not names & self.drop

    def select_parameters(self, result: Result) -> set[str]:
        """Return the names of the parameters to show."""
        shown = {x for x in result.names.all if self.is_complete or self.includes(list_aliases(result, x))}
        return shown.difference(result.baseline_names if self.keep is None else ())


def _normalise_name(name: str) -> str:
    """Ignore spaces, backticks, the spelling of a power, and the order of an interaction's factors."""
    return ":".join(sorted(re.sub(r"[\s`]", "", name).replace("^", "**").split(":")))


def list_aliases(result: Result, name: str) -> list[str]:
    """Return the names that select the parameter `name`: its variables, factors, term and own name."""
    design = result.design
    if name in result.coefficients_by_name:
        column = result.coefficients_by_name[name][0]
        factors = [part.factor for part in column.parts]
        smooths = [x.factor.label for x in design.smooths if x.factor.linear_parts.intersection(factors)]
        return list(dict.fromkeys([*_list_column_aliases(column), *smooths, name]))
    for grouping in design.groupings:
        if name in grouping.scale_names:
            return [grouping.name, name]
    if design.residuals and name in design.residuals.scale_names:
        return [design.residuals.spec.label, re.split(r"[\[(]", name)[0], name]
    for smooth in design.smooths:
        if name in smooth.scale_names:
            return [*smooth.factor.variables, smooth.factor.label, name]
    parameter = result.family.scalar_parameters.get(name)
    return [parameter.name, name] if parameter else [name]


def _list_column_aliases(column: DesignColumn) -> list[str]:
    if not column.parts:
        return ["Intercept"]
    factors = [part.factor for part in column.parts]
    variables = list_variables(factors)
    joined = [variables, [factor.label for factor in factors], [part.name for part in column.parts]]
    return [*variables, *(factor.label for factor in factors), *map(":".join, joined), column.term]


def describe_hidden_terms(result: Result, shown: Collection[str]) -> list[str]:
    """Return sentences that name the terms whose slopes are not among the parameters `shown`."""
    is_shown_by_term: dict[tuple[str, ...], set[bool]] = {}
    for name, (column, _) in result.coefficients_by_name.items():
        if variables := list_variables(part.factor for part in column.parts):
            is_shown_by_term.setdefault(tuple(variables), set()).add(name in shown)
    hidden, partial = (
        [" × ".join(map(result.labeller, term)) for term, each in is_shown_by_term.items() if each == states]
        for states in ({False}, {False, True})
    )
    verb = "Also adjusted for" if any(True in each for each in is_shown_by_term.values()) else "Adjusted for"
    sentences = [f"{verb} {format_list(hidden, max_items=30)}."] * bool(hidden)
    return sentences + [f"Some coefficients of {format_list(partial)} are not shown."] * bool(partial)


def select_rows(
    tables: Mapping[str, LabelledTable], keep: Names, drop: Names, aliases: Mapping[str, Sequence[str]]
) -> dict[str, LabelledTable]:
    """Filter `tables`, and omit any left empty. `aliases` holds further names for their index values."""

    def list_row_aliases(row: LabelledRow) -> list[str]:
        names = []
        for level_name, value in row.key:
            names += [*aliases.get(value, ()), value, level_name]
            if match := _LEVEL_CONTRAST.fullmatch(value):
                names += [match[1], f"{match[1]}[T.{match[2]}]"]
            elif level_name == "effect":
                names.append(value.partition("[")[0])
        return list(filter(None, names))

    rows = (row for table in tables.values() for row in table.rows)
    selection = TermSelection.from_options(keep, drop, map(list_row_aliases, rows))
    return {
        name: replace(table, rows=selected)
        for name, table in tables.items()
        if (selected := [row for row in table.rows if selection.includes(list_row_aliases(row))])
    }


def list_hidden_parameters(result: Result) -> list[str]:
    """Return those that are not shown by default: a baseline hazard's, or the baselines of studies."""
    shown = TermSelection.from_results([result], None, None).select_parameters(result)
    return [name for name in result.names.all if name not in shown]
