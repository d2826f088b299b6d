"""Tables and designs for the tests, made the way a fit makes them but without sampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ogive.design.builder import DesignBuilder
from ogive.design.design import Block, Design
from ogive.families import Family, get_family_class
from ogive.formula.formula import parse_formula
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.results.data import FittedData
from ogive.tables import Use
from ogive.tables.cases import Cases
from ogive.tables.partitioned import open_data


def make_table(row_count: int = 60) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.normal(size=row_count),
            "x": rng.uniform(1, 5, row_count),
            "z": rng.normal(size=row_count),
            "a": rng.permutation(np.resize(["p", "q", "r"], row_count)),
            "b": rng.permutation(np.resize(["u", "v"], row_count)),
            "k": rng.permutation(np.resize([1, 2, 3, 10], row_count)),
            "flag": rng.permutation(np.resize([True, False], row_count)),
        }
    )


@dataclass
class CountingPartitions(Partitions):
    """Partitions that count their passes."""

    pieces: list[Any]
    passes: list[None]

    def map(self, function):
        return CountingPartitions([function(piece) for piece in self.pieces], self.passes)

    def collect(self, function):
        self.passes.append(None)
        return [function(piece) for piece in self.pieces]


def read_cases(data: Any, uses: dict[str, Use], weights: str | None = None) -> Cases:
    return FittedData.from_source(open_data(data), uses, weights).cases.partition


@dataclass
class BuiltDesign:
    design: Design
    family: Family
    blocks: list[Block]
    notes: list[str]
    pass_count: int

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.design.columns]

    @property
    def matrix(self) -> np.ndarray:
        """The design matrix, with shape (row, column)."""
        return np.hstack([block.matrix for block in self.blocks]).T

    @property
    def y(self) -> np.ndarray:
        return np.concatenate([block.response.value for block in self.blocks])

    def code_rows(self, new_data: Any) -> np.ndarray:
        names = [name for name in self.design.formula.variables if name in open_data(new_data).columns]
        return self.design.build_predictor_block(
            read_cases(new_data, self.design.get_uses(names)), self.family
        ).matrix.T


def build_design(text, data=None, family="gaussian", weights=None, event=None, order=None) -> BuiltDesign:
    """`data` is a table, or a list of tables for its partitions."""
    data = make_table() if data is None else data
    tables = data if isinstance(data, list) else [data]
    formula = parse_formula(text, open_data(tables[0]).columns, [weights] if weights else [])
    parts, passes = [read_cases(partition, formula.variable_uses, weights) for partition in tables], []
    builder = DesignBuilder(
        formula, CountingPartitions(parts, passes) if isinstance(data, list) else InMemoryPartition(parts[0])
    )
    bound_family = get_family_class(family).from_outcome(builder.build_outcome(event, order), None)
    design = builder.build_design(weights)
    return BuiltDesign(
        design,
        bound_family,
        [design.build_observed_block(part, bound_family) for part in parts],
        builder.notes,
        len(passes),
    )
