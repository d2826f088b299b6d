"""Display labels for columns and parameters."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ogive.design.coding import ColumnPart, DesignColumn
from ogive.design.design import Design, Grouping, Profile
from ogive.design.smooths import SmoothColumns
from ogive.formula.expression import Call, Categorical, Expression, StatefulCall, Variable
from ogive.formula.functions import FUNCTIONS
from ogive.formula.tokens import format_column_name
from ogive.formula.transforms import THIN_PLATE
from ogive.results.transformations import find_logarithm
from ogive.tables.columns import format_label
from ogive.tables.table import fold_case
from ogive.text import BOOLEANS_BY_TEXT

_LEVEL_KEY = re.compile(r"(.+?)\[(.+)\]", re.DOTALL)  # as in arm[placebo]
_GROUP_MEAN = re.compile(r"^mean\((.+), by=(.+)\)$")
# A quoted name or text, a small power, an operator with a symbol, a module's prefix, or a column's name.
_TOKEN = re.compile(
    r"""`[^`]*`|'[^']*'|"[^"]*"| \*\* [23](?![\d.])| (?:\*\*?|[<>=!]=) |, by=|\bI(?=\()|\bnp\.(?=\w+\()"""
    r"""|[\w.]+(?![\w.(=]|\s*=[^=])"""
)
_SYMBOLS = {" ** 2": "²", " ** 3": "³", " ** ": "^", " * ": " × ", " <= ": " ≤ ", " >= ": " ≥ "}
_SYMBOLS |= {" == ": " = ", " != ": " ≠ ", ", by=": " by "}
_TRANSFORM_NAMES = {"center": "centred", "poly": "polynomial", "s": "smooth", THIN_PLATE: "smooth"}
_TRANSFORM_NAMES |= {"te": "tensor product smooth", "gp": "Gaussian process"}
_TRANSFORM_NAMES |= dict.fromkeys(["bs", "cr", "cs", "cc"], "spline")
_DEGREE_NAMES = {"1": "linear", "2": "quadratic", "3": "cubic"}
_CONTRAST_BASELINES = {"sum": "mean", "helmert": "earlier levels", "diff": "previous level"}


def has_variable_argument(factor: Expression) -> bool:
    return len(factor.parts) == 1 and isinstance(factor.parts[0], Variable)


def is_plain_variable(factor: Expression) -> bool:
    """Whether `factor` is an untransformed variable, or one converted to categories."""
    return isinstance(factor, Variable) or (isinstance(factor, Categorical) and has_variable_argument(factor))


def is_shifted_variable(factor: Expression) -> bool:
    """Whether `factor` is a variable in its own units with another origin: center(x), or days(date)."""
    is_centred = isinstance(factor, StatefulCall) and factor.transform == "center"
    return (is_centred or _is_day_count(factor)) and has_variable_argument(factor)


def _is_day_count(factor: Expression) -> bool:
    return isinstance(factor, Call) and factor.function is FUNCTIONS["days"]


def is_standardised(factor: Expression) -> bool:
    """Whether one unit of `factor` is one standard deviation of its argument."""
    return (
        isinstance(factor, StatefulCall)
        and factor.transform in ("scale", "standardize")
        and factor.settings.get("scale", True) is True
        and factor.settings.get("center", True) is True
    )


def get_contrast_level(part: ColumnPart) -> str | None:
    """Return the level that a dummy marks or a contrast such as g[S.a] compares. A trend has none."""
    field = _get_field(part)
    if part.level is not None or part.weights is None or field.startswith((".", "^")):
        return part.level
    return field.partition(".")[2]


def _get_field(part: ColumnPart) -> str:
    """Return the text in the brackets of the part's name."""
    return part.name.removeprefix(part.factor.label)[1:-1]


def _name_degree(degree: str) -> str:
    return _DEGREE_NAMES.get(degree, f"degree {degree}")


def get_log_base(factor: Expression) -> float | None:
    """Return the base if `factor` is the log of a variable, otherwise None."""
    log = find_logarithm(factor)
    return log.base if log and isinstance(log.argument, Variable) and not log.adds_one else None


@dataclass(frozen=True)
class Labeller:
    labels: Mapping[str, str]  # by column, by an expression such as log(x), or by a level such as arm[1]
    headings: Sequence[str] = ()  # of the linear predictors, if there are several
    profiles: Mapping[str, Profile] = field(default_factory=dict)

    def __call__(self, name: str) -> str:
        return self.labels.get(name) or _GROUP_MEAN.sub(r"mean \1 by \2", name)

    def format_level(self, key: str | Expression, value: object) -> str:
        name = key if isinstance(key, str) else key.variables[0] if is_plain_variable(key) else key.label
        return self.labels.get(f"{name}[{format_label(value)}]", format_label(value))

    def format_equality(self, key: str | Expression, value: object) -> str:
        """Return text such as 'Treatment = Placebo'."""
        return (
            f"{self(key) if isinstance(key, str) else self.format_factor(key)} = "
            f"{self.format_level(key, value)}"
        )

    @cached_property
    def _labels_by_token(self) -> dict[str, str]:
        return {format_column_name(name): label for name, label in self.labels.items()}

    def format_factor(self, factor: Expression) -> str:
        """log(sbp) becomes log(Blood pressure), I(x ** 2) becomes x², and C(arm) the label of arm."""
        if factor.label in self.labels or isinstance(factor, Variable):
            return self(factor.label)
        if isinstance(factor, Categorical) or _is_identity_call(factor):
            return self.format_factor(factor.parts[0])
        if _is_day_count(factor):
            return self._qualify_argument(factor, "days")
        if isinstance(factor, StatefulCall):
            if factor.transform in ("scale", "standardize"):
                return self._qualify_argument(factor, "standardised" if is_standardised(factor) else "scaled")
            if factor.transform in _TRANSFORM_NAMES:
                return self._qualify_argument(factor, _TRANSFORM_NAMES[factor.transform])
        return _TOKEN.sub(self._format_token, factor.label)

    def _qualify_argument(self, factor: Expression, qualifier: str) -> str:
        return f"{' and '.join(map(self.format_factor, factor.parts))} ({qualifier})"

    def _format_token(self, match: re.Match[str]) -> str:
        token = match[0]
        if token in ("I", "np.") and re.match(r"\w*\(", match.string[match.end() :]):
            return ""
        unquoted = token[1:-1] if token[0] in "`'\"" else token
        return self._labels_by_token.get(token) or _SYMBOLS.get(token, unquoted)

    def format_part(self, part: ColumnPart) -> str:
        factor, name = part.factor, self.format_factor(part.factor)
        if get_log_base(factor) == 2 and factor.label not in self.labels:
            return f"{self(factor.variables[0])}, per doubling"
        if isinstance(factor, Variable) and (pair := self._format_indicator(factor.variables[0])):
            return f"{name}: {pair}"
        if part.suffix is not None:
            is_polynomial = isinstance(factor, StatefulCall) and factor.transform == "poly"
            column = _name_degree(part.suffix) if is_polynomial else f"spline term {part.suffix}"
            return (
                f"{name} ({column})"
                if factor.label in self.labels
                else self._qualify_argument(factor, column)
            )
        if part.weights is None:
            return name
        reference = f" vs {self.format_level(factor, part.reference)}" if part.reference else ""
        return f"{name}: {self.format_contrast(part)}{reference}"

    def format_contrast(self, part: ColumnPart) -> str:
        """Return a dummy's level, or text such as 'a vs previous level' or 'linear trend'."""
        if part.is_average_step:
            return "average step"
        if (level := get_contrast_level(part)) is None:
            field = _get_field(part)
            return f"{_name_degree({'.L': '1', '.Q': '2', '.C': '3'}.get(field, field[1:]))} trend"
        label = self.format_level(part.factor, level)
        if part.level is None and isinstance(part.factor, Categorical):
            return f"{label} vs {_CONTRAST_BASELINES[part.factor.contrast]}"
        return label

    def _format_indicator(self, name: str) -> str:
        """Return text such as 'quit vs continued' if `name` has two labelled values one unit apart."""
        profile = self.profiles.get(name)
        if not (
            profile and profile.two_valued and profile.low is not None and profile.high == profile.low + 1
        ):
            return ""
        labels = [self.format_level(name, value) for value in (profile.high, profile.low)]
        return (
            " vs ".join(labels) if labels != [format_label(profile.high), format_label(profile.low)] else ""
        )

    def format_column(self, column: DesignColumn) -> str:
        return self.format_term(column) + self.format_heading(column)

    def format_term(self, column: DesignColumn) -> str:
        return join_factors(column.parts, list(map(self.format_part, column.parts))) or "Intercept"

    def format_heading(self, column: DesignColumn) -> str:
        heading = self.headings[column.predictor] if self.headings else ""
        return heading and f" ({heading})"

    def format_grouping(self, grouping: Grouping) -> str:
        return ":".join(map(self.format_factor, grouping.by))

    def format_group_term(self, grouping: Grouping) -> str:
        """As `format_grouping`, with any matrix, as one grouping can have terms with and without one."""
        matrix = grouping.spec and grouping.spec.matrix
        return self.format_grouping(grouping) + f" (correlated by {matrix})" * bool(matrix)

    def format_smooth(self, smooth: SmoothColumns) -> str:
        column = smooth.columns[0]
        level = f", {self.format_equality(column.parts[-1].factor, smooth.level)}" if smooth.level else ""
        return self.format_factor(smooth.factor) + level + self.format_heading(column)

    def format_smooth_scales(self, smooth: SmoothColumns) -> dict[str, str]:
        """Return the label of each sd and any length of `smooth`, by parameter name."""
        label, factor = self.format_smooth(smooth), smooth.factor
        margins = [f" along {self.format_factor(x)}" for x in factor.parts] if factor.is_tensor else [""]
        labels = {name: f"SD of {label}{x}" for name, x in zip(smooth.sd_names, margins, strict=True)}
        return labels | dict.fromkeys(smooth.length_names, f"Length scale of {label}")

    def format_group_scales(self, grouping: Grouping) -> dict[str, str]:
        """Return the label of each sd and correlation of `grouping`, by parameter name."""
        columns, by = (
            [self.format_column(column) for column in grouping.columns],
            self.format_group_term(grouping),
        )
        labels = [f"SD of {column} by {by}" for column in columns]
        labels += [
            f"Correlation of {columns[a]} and {columns[b]} by {by}" for a, b in grouping.correlation_pairs
        ]
        labels += [each.label for each in grouping.structure.parameters] if grouping.structure else []
        return dict(zip(grouping.scale_names, labels, strict=True))


def join_factors(parts: Sequence[ColumnPart], labels: Sequence[str]) -> str:
    """Join the `labels` of an interaction's `parts`, with parentheses around one such as 'a + b'."""
    return " × ".join(
        f"({label})" if len(parts) > 1 and _is_identity_call(part.factor) and " " in label else label
        for part, label in zip(parts, labels, strict=True)
    )


def _is_identity_call(factor: Expression) -> bool:
    return isinstance(factor, Call) and factor.function is None


def disambiguate_labels(labels: Mapping[str, str]) -> dict[str, str]:
    """Return `labels`, by name, with the name appended to each label that several share."""
    counts = Counter(labels.values())
    return {name: f"{label} ({name})" if counts[label] > 1 else label for name, label in labels.items()}


def resolve_label_key(design: Design, outcome_levels: Sequence[str], key: str) -> list[str]:
    """Return the model's spellings of the column, expression or level that a `key` of labels= names."""
    formula = design.formula
    outcome = formula.left.cause or formula.outcome  # whose levels `outcome_levels` are
    names = [*formula.variables, *(each.label for each in (formula.outcome, *formula.factors))]
    if exact_matches := [name for name in names if fold_case(name) == fold_case(key)]:
        return exact_matches
    if not (match := _LEVEL_KEY.fullmatch(key)):
        return []

    def iterate_levels(name: str) -> Iterator[object]:
        yield from (*design.levels.get(name, ()), *design.group_levels.get(name, ()))
        if name in (outcome.label, *outcome.variables):
            yield from outcome_levels
        if profile := design.profiles.get(name):
            yield from profile.levels or [profile.low, profile.high] * profile.two_valued

    columns, level = resolve_label_key(design, outcome_levels, match[1]), format_label(match[2])
    # True is 1
    spellings = {
        level,
        str(int(BOOLEANS_BY_TEXT[level.lower()])) if level.lower() in BOOLEANS_BY_TEXT else level,
    }
    return [
        f"{name}[{x}]"
        for name in columns
        for x in spellings.intersection(map(format_label, iterate_levels(name)))
    ]
