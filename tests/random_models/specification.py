"""A model and its data, in a form from which both ogive's arguments and the reference can be built."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

import ogive

SMOOTH = "s(x, k=4)"  # two penalised columns, which keeps the reference's dimension low


@dataclass(frozen=True)
class GroupTerm:
    grouping: str
    columns: tuple[str, ...] = ("Intercept",)
    correlated: bool = False

    def __str__(self):
        slopes = [name for name in self.columns if name != "Intercept"]
        terms = " + ".join([str(int("Intercept" in self.columns)), *slopes])
        return f"({terms} {'||' if len(self.columns) > 1 and not self.correlated else '|'} {self.grouping})"


@dataclass
class RightSide:
    """The terms of one formula, which always has an intercept. A smooth replaces the variable x."""

    variables: list[str] = field(default_factory=list)
    group_terms: list[GroupTerm] = field(default_factory=list)
    has_smooth: bool = False
    has_offset: bool = False

    def __str__(self):
        terms = [SMOOTH if self.has_smooth and name == "x" else name for name in self.variables]
        return " + ".join(["1", *terms, *map(str, self.group_terms), *["offset(o)"] * self.has_offset])


@dataclass
class Specification:
    """The optional columns of `table` are n (trials), s (standard errors), w (weights), o (offset), and
    c and u (the kind of censoring, and the upper end of an interval).
    """

    pattern: str
    family: str
    link: str
    table: pd.DataFrame
    main: RightSide
    auxiliary: dict[str, RightSide] = field(default_factory=dict)
    priors: dict[str, str] = field(default_factory=dict)
    truncation: dict[str, float] = field(default_factory=dict)  # "lower" and "upper", both inclusive
    true_values: dict[str, float] = field(default_factory=dict)  # by parameter name, where they are known

    @property
    def formula(self):
        additions = [text for name, text in {"n": "trials(n)", "s": "se(s)"}.items() if name in self.table]
        if "c" in self.table:
            additions.append("cens(c, u)" if "u" in self.table else "cens(c)")
        if self.truncation:
            additions.append(f"trunc({', '.join(f'{k}={v!r}' for k, v in self.truncation.items())})")
        left = f"y | {' + '.join(additions)}" if additions else "y"
        return "; ".join(f"{name} ~ {side}" for name, side in {left: self.main, **self.auxiliary}.items())

    @property
    def weights(self):
        return self.table["w"].to_numpy(float) if "w" in self.table else np.ones(len(self.table))

    @property
    def levels(self):
        """The outcome's levels, for an ordinal or categorical model."""
        return sorted(set(self.table["y"])) if self.family in ("ordinal", "categorical") else []

    @property
    def outcome(self):
        """y as numbers, with a level as its index."""
        return (
            np.searchsorted(self.levels, self.table["y"]) if self.levels else self.table["y"].to_numpy(float)
        )

    @property
    def predictors(self):
        """Each linear predictor's terms, by the prefix of its parameters' names."""
        if self.family == "categorical":
            return {f"{level}_": self.main for level in self.levels[1:]}
        return {"": self.main} | {f"{name}_": side for name, side in self.auxiliary.items()}

    def build_columns(self, side, table):
        """Return the columns of the slopes of `side` in the rows of `table`, by name."""
        columns = {}
        for name in side.variables:
            if pd.api.types.is_numeric_dtype(self.table[name]):
                columns[name] = table[name].to_numpy(float)
            else:
                for level in sorted(set(self.table[name]))[1:]:
                    columns[f"{name}[T.{level}]"] = (table[name] == level).to_numpy(float)
        return columns

    def fit_model(self, seed):
        weights = "w" if "w" in self.table else None
        return ogive.fit(
            self.formula, self.table, self.family, self.link, priors=self.priors, weights=weights, seed=seed
        )

    def __str__(self):
        weighted = " weighted" * ("w" in self.table)
        rows = f"{len(self.table)}{weighted} rows"
        priors = self.priors or "default priors"
        return f"{self.pattern}, {self.family}/{self.link}, {rows}, {self.formula!r}, {priors}"


def build_group_columns(term, table):
    """Return the (row, column) values that the effects of `term` multiply."""
    return np.column_stack(
        [np.ones(len(table)) if name == "Intercept" else table[name] for name in term.columns]
    )
