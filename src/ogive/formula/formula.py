"""A formula's parts: the outcome, and each predictor's offsets, terms and group terms."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

from ogive.errors import OgiveError
from ogive.formula.absorbed import parse_absorbed_factors, select_absorbed_factors
from ogive.formula.expression import Expression, GroupMean, Variable
from ogive.formula.foreign_syntax import reject_conditional_logit, reject_two_part_formula
from ogive.formula.functions import reject_unsupported_function
from ogive.formula.left_side import LeftSide, parse_left_side
from ogive.formula.parser import ExpressionParser
from ogive.formula.smooths import reject_nested_smooths, split_smooths
from ogive.formula.structures import StructureSpec, parse_structure
from ogive.formula.terms import (
    MAX_HORSESHOE_COLUMNS,
    Term,
    TermParser,
    create_term_limit_error,
    split_summands,
)
from ogive.formula.tokens import (
    R_PACKAGE_PATTERN,
    Token,
    Tokens,
    format_tokens,
    parse_call_arguments,
    split_tokens,
    tokenize_formula,
    walk_tokens,
)
from ogive.tables.table import ReadAs, Use, fold_case
from ogive.text import escape_surrogates, quote_value

# What R, the tidyverse and pandas call row names, or a column without a name.
ROW_NAME_PATTERN = re.compile(r"(?i:row[._ ]?names?)|\.\.\.\d+|Unnamed: [\d.]+")
MAX_GROUP_TERM_COUNT, MAX_FORMULA_COUNT = 50, 10  # these bound the cost of parsing


@dataclass(frozen=True)
class GroupTermSpec:
    """A group term as it is written: (terms | by)."""

    terms: tuple[Term, ...]
    by: Term
    is_correlated: bool
    structure: StructureSpec | None = None  # of ar(), unstr(), car() or gr(cov=)
    is_absorbed: bool = False  # absorb(by): an intercept for each group, with a flat prior


@dataclass(frozen=True)
class RightSide:
    offsets: tuple[Expression, ...]
    terms: tuple[Term, ...]
    groups: tuple[GroupTermSpec, ...]
    smooths: tuple[Term, ...]  # each holds a `Smooth`, followed by its `by` factor if it has one
    is_centred: bool  # False for 0 + Intercept
    strata: Term = ()  # the arguments of strata()

    @property
    def structures(self) -> list[StructureSpec]:
        return [group.structure for group in self.groups if group.structure]

    @property
    def factors(self) -> set[Expression]:
        terms = [*self.terms, *self.smooths, *(term for group in self.groups for term in group.terms)]
        return {factor for term in terms for factor in term}


@dataclass(frozen=True)
class Formula:
    text: str
    columns: tuple[str, ...]  # the table's columns that are needed to parse `text` again
    left: LeftSide
    # By the parameter that each predicts; the main one is ""
    right_sides: dict[str, RightSide] = field(hash=False)
    labels_by_source: dict[str, str] = field(compare=False)  # each expression's label, by its source text

    @property
    def outcome(self) -> Expression:
        return self.left.outcome

    @property
    def trials(self) -> Expression | None:
        return self.left.trials

    @property
    def offsets(self) -> tuple[Expression, ...]:
        """The offsets of the main predictor."""
        return self.right_sides[""].offsets

    @property
    def strata(self) -> Term:
        """The factors whose combinations are the strata."""
        return self.right_sides[""].strata

    @property
    def strata_label(self) -> str:
        return f"strata({', '.join(factor.label for factor in self.strata)})"

    @cached_property
    def all_offsets(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(offset for side in self.right_sides.values() for offset in side.offsets))

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        """The terms of all predictors, including smooths."""
        return tuple(
            dict.fromkeys(x for side in self.right_sides.values() for x in (*side.terms, *side.smooths))
        )

    @cached_property
    def groups(self) -> tuple[GroupTermSpec, ...]:
        """The group terms of all predictors."""
        return tuple(dict.fromkeys(group for side in self.right_sides.values() for group in side.groups))

    @cached_property
    def factors(self) -> tuple[Expression, ...]:
        """The factors of the terms, and of the terms that vary by group."""
        terms = [*self.terms, *(term for group in self.groups for term in group.terms)]
        return tuple(dict.fromkeys(factor for term in terms for factor in term))

    def list_inputs(self, groups: bool = True) -> list[Expression]:
        """Return the expressions that a prediction needs, including grouping factors if `groups`."""
        inputs = [*self.factors, *self.all_offsets, *self.strata]
        if self.trials:
            inputs.append(self.trials)
        if groups:
            inputs += [factor for group in self.groups for factor in group.by]
        return inputs

    @cached_property
    def group_means(self) -> tuple[GroupMean, ...]:
        nodes = (
            node
            for root in [*self.left.observed_expressions, *self.list_inputs()]
            for node in root.walk_nodes()
        )
        return tuple(dict.fromkeys(node for node in nodes if isinstance(node, GroupMean)))

    @cached_property
    def variables(self) -> list[str]:
        mean_inputs = (root for mean in self.group_means for root in (mean.argument, *mean.by))
        return list_variables([*self.left.observed_expressions, *self.list_inputs(), *mean_inputs])

    @cached_property
    def table_variables(self) -> list[str]:
        """The `variables` that are read from the table, and not computed from it."""
        computed = {mean.label for mean in self.group_means}
        return [name for name in self.variables if name not in computed]

    @cached_property
    def variable_uses(self) -> dict[str, Use]:
        """The type to read each variable as, if all its occurrences in the formula agree."""
        left = self.left
        untyped_roots = [left.outcome, left.censoring, left.event, left.cause]
        numeric_roots = [*self.all_offsets, *(root for root in left if root not in untyped_roots)]
        occurrences: list[tuple[Expression, ReadAs]] = [
            (root, None) for root in [*untyped_roots, *self.factors] if root
        ]
        occurrences += [(root, "numbers") for root in numeric_roots if root]
        for group in self.groups:
            time = group.structure and group.structure.time
            occurrences += [(root, None if root is time else "labels") for root in group.by]
        occurrences += [(root, "labels") for root in self.strata]
        occurrences += [(root, "labels") for mean in self.group_means for root in mean.by]
        occurrences += [(mean.argument, "numbers") for mean in self.group_means]
        kinds: dict[str, set[ReadAs]] = {name: set() for name in self.variables}
        for node, kind in occurrences:  # the loop appends each node's parts
            if isinstance(node, Variable):
                kinds[node.label].add(kind)
            occurrences += [(part, node.input_kind or kind) for part in node.parts]
        uses = {name: _resolve_use(variable_kinds) for name, variable_kinds in kinds.items()}
        if (
            (end := left.interval_end)
            and sum(node == end for node, _ in occurrences) == 1
            and end.label in uses
        ):
            uses[end.label] = Use("numbers", open_ended=True)
        return uses

    def drop_trials(self) -> Formula:
        return replace(self, left=self.left._replace(trials=None))

    def normalise_labels(self, text: str) -> str:
        """Replace the source text of each expression in `text` with its label, as in parameter names."""
        text = re.sub(R_PACKAGE_PATTERN, "", text)
        for spelling, label in self.labels_by_source.items():
            symbols = r"\s*".join(map(re.escape, spelling.replace(" ", "")))
            text = re.sub(rf"(?<![\w.]){symbols}", label.replace("\\", r"\\"), text)
        return text

    def __reduce__(self) -> tuple[Any, ...]:
        return parse_formula, (self.text, self.columns)


def _resolve_use(kinds: set[ReadAs]) -> Use:
    for kind in "dates", "hours":
        if kind in kinds:
            return Use(kind)
    return Use(next(iter(kinds))) if len(kinds) == 1 else Use()


def list_variables(expressions: Iterable[Expression]) -> list[str]:
    return list(dict.fromkeys(name for expression in expressions for name in expression.variables))


def parse_formula(
    text: object, columns: Sequence[str], reserved: Sequence[str] = (), zero_parameter: str = ""
) -> Formula:
    """A `.` stands for every column that is not `reserved` and has no other role.

    `zero_parameter` names the family's probability of a zero, if it has one, for error messages.
    """
    if not isinstance(text, str):
        raise OgiveError(
            f"The formula comes first, as text such as 'y ~ x', but this is a {type(text).__name__}."
        )
    text = escape_surrogates(text)  # as in the names of the columns
    tokens, parser = tokenize_formula(text), ExpressionParser(columns)
    # Brms writes bf(y ~ x, sigma ~ x)
    formulas = parse_call_arguments(tokens, "bf") or split_tokens(tokens, ";")
    reject_conditional_logit(tokens)
    reject_two_part_formula(formulas[0], zero_parameter)
    main, *additional = [split_tokens(part, "~") for part in formulas if part] or [[]]
    for sides in main, *additional:
        if len(sides) == 1 and len(sides[0]) == 2:
            reject_unsupported_function(sides[0][0].text, text)
        if len(sides) != 2 or not all(sides):
            raise OgiveError(
                "A formula is an outcome, one ~ and the predictors, as in 'y ~ x', unlike "
                f"{quote_value(text)}."
            )
    left = parse_left_side(main[0], parser)

    # A reserved column that the formula names is saved with it, so `.` must expand alike after loading.
    referenced_names = {
        fold_case(token.text) for _, right in (main, *additional) for token in walk_tokens(right)
    }
    excluded_columns = {
        _resolve_column_name(name, columns) for name in reserved if fold_case(name) not in referenced_names
    }
    excluded_columns.update(list_variables(filter(None, left)))
    right_sides = {"": _parse_right_side(main[1], parser, excluded_columns)}
    for parameter, right in additional:
        if format_tokens(parameter) in right_sides:
            raise OgiveError(
                f"{quote_value(format_tokens(parameter))} has two formulas. Join their terms with +."
            )
        right_sides[format_tokens(parameter)] = _parse_right_side(
            right, parser, excluded_columns, format_tokens(parameter)
        )
        if right_sides[format_tokens(parameter)].strata:
            raise OgiveError(
                f"strata() belongs in the first formula, not in {quote_value(format_tokens(parameter))}'s."
            )
        if len(right_sides) > MAX_FORMULA_COUNT:
            raise OgiveError(
                f"The formula is beyond the limit of {MAX_FORMULA_COUNT} parts between semicolons."
            )

    used_columns = tuple(parser.used_columns[column] for column in columns if column in parser.used_columns)
    formula = Formula(text, used_columns, left, right_sides, parser.labels_by_source)
    if left.outcome in formula.factors:
        raise OgiveError(f"The outcome {quote_value(left.outcome.label)} is also among the predictors.")
    return formula


def _parse_right_side(
    right: Tokens, parser: ExpressionParser, excluded_columns: set[str], name: str = ""
) -> RightSide:
    """`name` is the parameter that it predicts."""
    term_parser, offsets, strata, groups, fixed = TermParser(parser), [], [], [], []
    absorbed: list[Term] = []
    for is_added, tokens in split_summands(right):
        if is_added and len(arguments := parse_call_arguments(tokens, "offset")) == 1:
            offsets.append(parser.parse_expression(arguments[0]))
        elif is_added and (arguments := parse_call_arguments(tokens, "strata")):
            strata += [parser.parse_expression(argument) for argument in arguments]
        elif is_added and (structure := parse_structure(tokens, parser, ("ar", "unstr", "car"))):
            groups.append(GroupTermSpec(((),), structure.factors, True, replace(structure, formula=name)))
        elif is_added and (arguments := parse_call_arguments(tokens, "absorb")):
            absorbed += parse_absorbed_factors(arguments, term_parser)
        elif is_added and _is_group_term(tokens):
            groups += _parse_group_terms(tokens[0], term_parser)
            if len(groups) > MAX_GROUP_TERM_COUNT:
                raise OgiveError(f"The formula is beyond the limit of {MAX_GROUP_TERM_COUNT} group terms.")
        else:
            fixed.append((is_added, tokens))
    if len({group.structure for group in groups if group.structure and group.structure.time}) > 1:
        raise OgiveError("A formula can have only one ar() or unstr() term.")
    if absorbed:  # they span the constant, so the formula cannot drop it
        groups += [
            GroupTermSpec(((),), by, False, is_absorbed=True) for by in select_absorbed_factors(absorbed)
        ]
        if not any(term_parser.is_intercept_name(tokens) for _, tokens in fixed):
            fixed = [x for x in fixed if format_tokens(x[1]) not in ("0", "1")]
    excluded_columns = excluded_columns.union(
        list_variables(
            [*offsets, *strata, *chain(*absorbed), *(factor for group in groups for factor in group.by)]
        )
    )
    term_parser.dot_columns = [
        column
        for column in parser.columns
        if column and parser.used_columns.get(column, column) not in excluded_columns
    ]
    terms, smooths = split_smooths(
        term_parser.parse_with_intercept(fixed), [group.by for group in groups if not group.structure]
    )
    if sum(map(bool, terms)) > MAX_HORSESHOE_COLUMNS:
        raise create_term_limit_error()
    is_centred = not any(is_added and term_parser.is_intercept_name(tokens) for is_added, tokens in fixed)
    return RightSide(
        tuple(dict.fromkeys(offsets)),
        terms,
        tuple(dict.fromkeys(groups)),
        smooths,
        is_centred,
        tuple(dict.fromkeys(strata)),
    )


def _resolve_column_name(name: str, columns: Sequence[str]) -> str:
    return name if name in columns else next((c for c in columns if fold_case(c) == fold_case(name)), name)


def _is_group_term(tokens: Tokens) -> bool:
    return (
        len(tokens) == 1
        and tokens[0].is_symbol("(")
        and len(split_tokens(tokens[0].children, "|", "||")) == 2
    )


def _parse_group_terms(bracket: Token, term_parser: TermParser) -> list[GroupTermSpec]:
    """Return one term for each grouping: (1 | a/b) is (1 | a) + (1 | a:b)."""
    varying, by = split_tokens(bracket.children, "|", "||")
    terms = term_parser.parse_with_intercept(split_summands(varying)) if varying else ()
    structure = parse_structure(by, term_parser.parser, ("gr",))
    groupings = (structure.by,) if structure else term_parser.parse_terms(split_summands(by)) if by else ()
    if not terms or not groupings:
        raise OgiveError(f"Write a group term like (1 + x | group), not {quote_value(bracket)}.")
    reject_nested_smooths([*terms, *groupings])
    is_correlated = not any(token.is_symbol("||") for token in bracket.children)
    return [GroupTermSpec(terms, grouping, is_correlated, structure) for grouping in groupings]
