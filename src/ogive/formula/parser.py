"""Parse tokens into an expression tree. Syntax that is not on the allow-list is rejected."""

import ast
import keyword
from collections.abc import Sequence
from functools import cached_property

from ogive.errors import OgiveError, create_unknown_name_error
from ogive.formula import arguments
from ogive.formula.expression import (
    Call,
    Categorical,
    Constant,
    Expression,
    GroupMean,
    Match,
    Smooth,
    StatefulCall,
    Variable,
)
from ogive.formula.functions import (
    COMPARISONS,
    FUNCTION_REPLACEMENTS,
    FUNCTIONS,
    OPERATORS,
    create_comparison,
    reject_unsupported_function,
)
from ogive.formula.monotonic import Monotonic
from ogive.formula.tokens import BACKTICK_HINT, Token, Tokens, format_tokens, walk_tokens
from ogive.formula.transforms import THIN_PLATE, TRANSFORMS
from ogive.tables.table import compose_text, fold_case
from ogive.text import quote_value

# Per expression and per formula: far above any real model, and still parsed within a second.
MAX_EXPRESSION_TOKENS, MAX_FORMULA_TOKENS = 500, 10_000
MAX_EXPRESSION_DEPTH = 120  # nested operations; evaluation recurses to this depth
_FACTOR_FUNCTIONS = ("C", "factor", "as.factor")
_SMOOTH_VARIABLE_COUNTS = {"s": (1, 2), "te": (2,), "gp": (1, 2)}
_STATISTIC_METHODS = ("mean", "std", "median", "min", "max")
_KEYWORD_OPERATORS = ("and", "or", "not", "in")
# & and | become `and` and `or`, which have lower precedence than comparisons, as in R.
_PYTHON_OPERATORS = {"^": "**", "&": "and", "|": "or", "!": "not", "~": "not", "%in%": "in"}


class ExpressionParser:
    """Parses expressions over `columns`. If `noun` is not "column", the names must denote numbers."""

    def __init__(self, columns: Sequence[str], noun: str = "column") -> None:
        self.columns, self.noun = columns, noun
        self.used_columns: dict[str, str] = {}  # the formula's spelling of each column that it names
        self.labels_by_source: dict[str, str] = {}  # each expression's label, by its source text
        self._column_set = set(columns)
        self._token_count = 0

    def resolve_variable(self, name: str) -> Variable:
        """Return the variable for `name`, ignoring case if exactly one column then matches."""
        candidates = (
            [name] if name in self._column_set else self._columns_by_folded_name.get(fold_case(name), [])
        )
        if len(candidates) != 1 or (
            self.noun != "column" and compose_text(candidates[0]) != compose_text(name)
        ):
            raise create_unknown_name_error(self.noun, name, filter(None, self.columns))
        column = candidates[0]
        spelling = column if compose_text(column) == compose_text(name) else name
        return Variable(self.used_columns.setdefault(column, spelling))

    def has_column(self, name: str) -> bool:
        return fold_case(name) in self._columns_by_folded_name

    def parse_expression(self, tokens: Tokens) -> Expression:
        if len(tokens) == 1 and tokens[0].kind in ("name", "backticked"):
            return self.resolve_variable(tokens[0].text)
        expression = self._convert_node(self._parse_syntax_tree(tokens))
        self.labels_by_source[format_tokens(tokens)] = expression.label
        if self.noun != "column" and any(
            node.input_kind in ("labels", "dates") for node in expression.walk_nodes()
        ):
            raise OgiveError(
                f"{quote_value(expression.label)} needs text or dates, but a {self.noun} is a number."
            )
        return expression

    @cached_property
    def _columns_by_folded_name(self) -> dict[str, list[str]]:
        candidates: dict[str, list[str]] = {}
        for column in filter(None, dict.fromkeys(self.columns)):
            candidates.setdefault(fold_case(column), []).append(column)
        return candidates

    def _parse_syntax_tree(self, tokens: Tokens) -> ast.expr:
        """Use Python's parser for precedence, with an alias for each name. Nothing is compiled."""
        token_count = sum(1 for _ in walk_tokens(tokens))
        self._token_count += token_count
        if token_count > MAX_EXPRESSION_TOKENS:
            raise _create_length_error(tokens, f"{MAX_EXPRESSION_TOKENS} words and symbols")
        if self._token_count > MAX_FORMULA_TOKENS:
            raise _create_length_error(
                tokens, f"{MAX_FORMULA_TOKENS:,} words and symbols in all calls together"
            )
        names_by_alias: dict[str, str] = {}
        try:
            tree = ast.parse(self._to_python_source(tokens, names_by_alias), mode="eval").body
        except SyntaxError, ValueError, MemoryError, RecursionError:
            raise OgiveError(f"Cannot read {quote_value(format_tokens(tokens))}. {BACKTICK_HINT}") from None
        layer: list[ast.AST] = [tree]
        for _ in range(MAX_EXPRESSION_DEPTH):
            for node in layer:
                if isinstance(node, ast.Name):
                    node.id = names_by_alias[node.id]
                elif isinstance(node, ast.keyword) and node.arg:
                    node.arg = names_by_alias[node.arg]
            layer = [child for node in layer for child in ast.iter_child_nodes(node)]
            if not layer:
                return tree
        raise _create_length_error(tokens, f"{MAX_EXPRESSION_DEPTH} steps")

    def _to_python_source(self, tokens: Tokens, names_by_alias: dict[str, str]) -> str:
        fragments = []
        for token in tokens:
            if token.kind == "bracket":
                inner_source = self._to_python_source(token.children, names_by_alias)
                fragments.append(f"[{inner_source}]" if token.text == "[" else f"({inner_source})")
            elif token.kind == "string":
                fragments.append(repr(token.text[1:-1]))
            elif token.kind in ("symbol", "number"):
                fragments.append(_PYTHON_OPERATORS.get(token.text, token.text))
            elif str(token) in _KEYWORD_OPERATORS and token.text not in self._column_set:
                fragments.append(token.text)
            else:
                fragments.append(f"_{len(names_by_alias)}")
                names_by_alias[fragments[-1]] = _format_name(token)
        return " ".join(fragments)

    def _convert_node(self, node: ast.expr, label: str = "") -> Expression:
        label = label or ast.unparse(node)
        match node:
            case ast.Name(id=name) if name in self._column_set or name not in arguments.CONSTANTS:
                return self.resolve_variable(name.strip("`"))
            case ast.Name() | ast.Constant(int() | float()):
                return Constant(label, value=float(arguments.parse_literal(node)))
            case (
                ast.Compare(left, [ast.In() | ast.NotIn() as test], [right])
                | ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [ast.Constant(str()) as right])
                | ast.Compare(ast.Constant(str()) as right, [ast.Eq() | ast.NotEq() as test], [left])
            ):
                values, expected = arguments.parse_literal_labels(right), isinstance(test, ast.Eq | ast.In)
                is_textual = any(isinstance(getattr(child, "value", None), str) for child in ast.walk(right))
                return Match(
                    label,
                    (self._convert_node(left),),
                    values=values,
                    expected=expected,
                    is_textual=is_textual,
                )
            case ast.Compare(left, tests, rights) if all(type(test) in COMPARISONS for test in tests):
                function = create_comparison([COMPARISONS[type(test)] for test in tests])
                return Call(label, tuple(map(self._convert_node, [left, *rights])), function=function)
            case ast.BoolOp(operator, operands):
                return self._convert_operation(label, operator, operands)
            case ast.BinOp(left, operator, right):
                return self._convert_operation(label, operator, [left, right])
            case ast.UnaryOp(operator, operand):
                return self._convert_operation(label, operator, [operand])
            case ast.Call(ast.Name(id=name), given, keywords):
                return self._convert_call(label, name, given, {str(k.arg): k.value for k in keywords})
            case ast.Subscript():
                raise OgiveError(
                    f"A formula cannot hold {quote_value(label)}. To choose the value that counts as 1, use "
                    "event=."
                )
        raise OgiveError(f"A formula cannot hold {quote_value(label)} there.")

    def _convert_operation(self, label: str, operator: ast.AST, operands: Sequence[ast.expr]) -> Expression:
        if type(operator) not in OPERATORS:
            raise OgiveError(f"A formula cannot compute {quote_value(label)}.")
        # Unparsing each subexpression of a long sum would take quadratic time, so they share `label`.
        parts = [
            self._convert_node(x, label if isinstance(x, ast.BinOp | ast.UnaryOp) else "") for x in operands
        ]
        return Call(label, tuple(parts), function=OPERATORS[type(operator)])

    def _convert_call(
        self, label: str, name: str, positional: list[ast.expr], keywords: dict[str, ast.expr]
    ) -> Expression:
        owner, _, method = name.rpartition(".")
        if owner in ("np", "numpy") and positional:
            name = method
            if name == "std":
                raise OgiveError(f"{quote_value(label)} divides by n, and R by n - 1. Write sd(...) for R's.")
        elif owner and method in _STATISTIC_METHODS and not positional:
            name, positional = method, [ast.Name(owner)]

        if name in FUNCTIONS:
            return self._convert_function(label, name, positional, keywords)
        if name == "I":
            arguments.bind_arguments(label, name, [], positional, keywords)
            return Call(label, (self._convert_node(positional[0]),))
        if name in _FACTOR_FUNCTIONS:
            parameters = ["contrasts", "levels"] if name == "C" else ["levels"]
            settings = arguments.parse_factor_settings(
                **arguments.bind_arguments(label, name, parameters, positional, keywords)
            )
            return Categorical(label, (self._convert_node(positional[0]),), **settings)
        if name == "mo":
            return Monotonic.from_call(label, positional, keywords, self._convert_node)
        if name in _SMOOTH_VARIABLE_COUNTS:
            return self._convert_smooth(label, name, positional, keywords)
        if name == "mean" and "by" in keywords and self.noun == "column":
            return self._convert_group_mean(label, positional, keywords)
        if name in TRANSFORMS:
            bound = arguments.bind_arguments(
                label, name, arguments.list_transform_parameters(name), positional, keywords
            )
            settings = {parameter: arguments.parse_literal(value) for parameter, value in bound.items()}
            return StatefulCall(
                label, (self._convert_node(positional[0]),), transform=name, settings=settings
            )
        if name in FUNCTION_REPLACEMENTS:
            raise OgiveError(f"In place of {quote_value(label)}, write {FUNCTION_REPLACEMENTS[name]}.")
        reject_unsupported_function(name, label)
        error = create_unknown_name_error(
            "formula function",
            name,
            ["I", *_FACTOR_FUNCTIONS, *filter(str.isidentifier, TRANSFORMS), *FUNCTIONS],
        )
        if any(column.startswith(name) for column in self.columns):
            raise OgiveError(f"{error} {BACKTICK_HINT}")
        raise error

    def _convert_smooth(
        self, label: str, name: str, positional: list[ast.expr], keywords: dict[str, ast.expr]
    ) -> Expression:
        basis = arguments.parse_literal(keywords["bs"]) if "bs" in keywords else None
        if positional and basis == "re":
            *slopes, group = map(ast.unparse, positional)
            varying = f"0 + {':'.join(slopes)}" if slopes else "1"
            raise OgiveError(
                f"{quote_value(label)} is a group term. Write {quote_value(f'({varying} | {group})')}, where "
                f"{quote_value(group)} must be the factor."
            )
        if basis in ("fs", "sz"):
            raise OgiveError(
                f"In place of {quote_value(label)}, write s(x, by=g) + g, for a curve in each level."
            )
        if "bs" in keywords:
            raise OgiveError(
                f"Leave bs= out of {quote_value(label)}: a smooth is a cubic spline, and cyclic if given "
                "period=. s(x, y) is a thin-plate spline, and gp(x) a Gaussian process."
            )
        others = [node for node in positional[1:] if isinstance(node, ast.Constant)]
        parts = tuple(map(self._convert_node, positional[: len(positional) - len(others)]))
        if parts and (len(parts) not in _SMOOTH_VARIABLE_COUNTS[name] or len(set(parts)) < len(parts)):
            raise OgiveError(
                f"Cannot use {quote_value(label)}: te() takes two different variables, and s() and gp() take "
                "one or two. For a surface in each level of a factor, add by=."
            )
        transform = THIN_PLATE if name == "s" and parts[1:] else name
        parameters = [*arguments.list_transform_parameters(transform), "by"]
        if parts[1:] and not set(keywords) <= set(parameters):
            raise arguments.create_signature_error(label, name, ["x", "y", *parameters])
        bound = arguments.bind_arguments(label, name, parameters, [*positional[:1], *others], keywords)
        by = self._convert_node(bound.pop("by")) if "by" in bound else None
        settings = {parameter: arguments.parse_literal(value) for parameter, value in bound.items()}
        return Smooth(label, parts, transform=transform, settings=settings, by=by)

    def _convert_group_mean(
        self, label: str, positional: list[ast.expr], keywords: dict[str, ast.expr]
    ) -> GroupMean:
        match arguments.bind_arguments(label, "mean", ["by"], positional, keywords)["by"]:
            case ast.List([_, *_] as factors) | ast.Call(ast.Name(id="c"), [_, *_] as factors, []):
                by = tuple(map(self._convert_node, factors))
            case factor:
                by = (self._convert_node(factor),)
        argument = self._convert_node(positional[0])
        for node in (node for root in (argument, *by) for node in root.walk_nodes()):
            if isinstance(node, GroupMean):
                raise OgiveError(
                    f"{quote_value(label)} cannot contain another group mean, {quote_value(node.label)}."
                )
        return GroupMean(label, argument=argument, by=by)

    def _convert_function(
        self, label: str, name: str, positional: list[ast.expr], keywords: dict[str, ast.expr]
    ) -> Expression:
        function = FUNCTIONS[name]
        if function.optional_parameter:
            positional = [
                *positional[:1],
                *arguments.bind_arguments(
                    label, name, [function.optional_parameter], positional, keywords
                ).values(),
            ]
        elif keywords or len(positional) != function.argument_count:
            raise arguments.create_signature_error(label, name, "xyz"[: function.argument_count])
        return Call(label, tuple(map(self._convert_node, positional)), function=function)


def _format_name(name: Token) -> str:
    """Return the name, in backticks only if they are needed."""
    text = name.text
    is_identifier = text.isidentifier() and not keyword.iskeyword(text) and text not in arguments.CONSTANTS
    return text if is_identifier else str(name)


def _create_length_error(tokens: Tokens, limit: str) -> OgiveError:
    return OgiveError(
        f"{quote_value(format_tokens(tokens))} is beyond the limit of {limit}. Make it a column."
    )
