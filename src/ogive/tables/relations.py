"""The forms in which users hold the relations between labels: a matrix, a pedigree or a tree."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from ogive.errors import OgiveError
from ogive.numerics import Array, Integers
from ogive.tables.cells import MISSING_NUMBER
from ogive.tables.columns import MAX_LABEL_COUNT, as_number, format_label
from ogive.tables.table import compose_text
from ogive.text import format_list, quote_value

_PARENT_NAMES = "sire|father|dad|parent.?1", "dam|mother|mum|mom|parent.?2"
_UNKNOWN_PARENTS = {*MISSING_NUMBER, "0", "-1", "*", "-9", "-99", "-999"}
_UNKNOWN_PARENTS |= {case(x) for x in ("unknown", "unk", "none") for case in (str, str.upper, str.title)}
_ROW_NUMBER_NAME = re.compile(r"|Unnamed: \d+|X(\.\d+)?|\.\.\.\d+")  # by pandas, R and readr, for no header
_INTEGER = re.compile(r"-?\d{1,30}|\d(\.\d{1,15})?e\+\d\d")  # R writes 100000 as 1e+05
_NEWICK_TOKEN = re.compile(
    r"\[[^\]]*\]?|'(?:[^']|'')*'|:(?:\[[^\]]*\]?)?[^(),;\[]*|[(),;]|[^(),;:\['\s][^(),;:\[]*"
)


class MatrixError(OgiveError):
    """Its message lacks a subject, which is the matrix's name."""


@dataclass(frozen=True)
class LabelledMatrix:
    labels: tuple[str, ...]
    values: Any  # a square NumPy or CSR array, whose rows and columns are in the order of `labels`
    is_pair_list: bool = False


@dataclass(frozen=True)
class Pedigree:
    labels: tuple[str, ...]
    parents: Integers  # (individual, 2): indices in `labels`, or -1 if unknown


@dataclass(frozen=True)
class Tree:
    """Its nodes are the labelled ones, followed by the internal ones."""

    labels: tuple[str, ...]
    parents: Integers  # -1 for a root
    lengths: Array  # of the branch to the parent


type Relation = LabelledMatrix | Pedigree | Tree


def format_labels(values: Iterable[object]) -> list[str]:
    """Return the canonical labels, with an empty one for a missing value."""
    return ["" if pd.isna(value) is True else compose_text(format_label(value)) for value in values]


def validate_labels(labels: Sequence[str]) -> tuple[str, ...]:
    if len(labels) > MAX_LABEL_COUNT:
        raise MatrixError(f"has {len(labels):,} labels; the limit is {MAX_LABEL_COUNT:,}.")
    if "" in labels:
        raise MatrixError(f"has an empty label, at position {labels.index('') + 1}.")
    if duplicates := [label for label, count in Counter(labels).items() if count > 1]:
        raise MatrixError(f"has a duplicate label: {format_list(map(quote_value, duplicates), max_items=5)}.")
    if len(labels) < 2:
        raise MatrixError("has fewer than two labels.")
    return tuple(labels)


def find_parent_columns(names: Sequence[str]) -> list[int]:
    """Return the indices of a pedigree's two columns of parents, or none if `names` lacks either."""
    patterns = [re.compile(rf"(?i)(id[ _.]?)?({name})([ _.]?id)?") for name in _PARENT_NAMES]
    indices = [[k for k, name in enumerate(names) if pattern.fullmatch(name)] for pattern in patterns]
    return [matches[0] for matches in indices] if all(indices) else []


def read_pedigree(frame: pd.DataFrame, names: Sequence[str]) -> Pedigree:
    """A parent that has no row is a founder."""
    sires, dams = (format_labels(frame.iloc[:, k]) for k in find_parent_columns(names))
    labels = validate_labels(_select_individuals(frame, names, {*sires, *dams} - _UNKNOWN_PARENTS))
    indices = {label: k for k, label in enumerate(labels)}
    aliases = dict.fromkeys(_UNKNOWN_PARENTS, -1) | {_normalise_integer(x): k for x, k in indices.items()}

    def find_parent(label: str) -> int:
        index = indices.get(label, aliases.get(_normalise_integer(label)))
        return indices.setdefault(label, len(indices)) if index is None else index

    codes = np.transpose([list(map(find_parent, column)) for column in (sires, dams)])
    if (is_placeholder := (codes[:, 0] == codes[:, 1]) & (codes[:, 0] >= len(labels))).any():
        row = int(is_placeholder.argmax())
        raise MatrixError(
            f"has {quote_value(sires[row])} as both parents of {quote_value(labels[row])}, but no row for "
            "it. Leave an unknown parent empty, or write 0. If it is a self-fertilised parent, add its row."
        )
    parents = np.full((len(indices), 2), -1)
    parents[: len(labels)] = codes
    return Pedigree(validate_labels(list(indices)), parents)


def _select_individuals(frame: pd.DataFrame, names: Sequence[str], parents: set[str]) -> list[str]:
    """Return the labels in the column of individuals. Of several candidates, it lists the most `parents`."""
    columns = [k for k in range(len(names)) if k not in find_parent_columns(names)]
    others = [k for k in columns if not _ROW_NUMBER_NAME.fullmatch(names[k])]
    named = [k for k in others if re.fullmatch(r"(?i)(animal|individual|label|i)?[ _.]?(id)?", names[k])]
    if candidates := named or others[:1] or columns[:1]:
        labels = (format_labels(frame.iloc[:, k]) for k in candidates)
        return max(labels, key=lambda x: len(parents.intersection(x)))
    if isinstance(frame.index, pd.RangeIndex):
        raise MatrixError("is a pedigree without a column 'id' that names each individual.")
    return format_labels(frame.index)


def _normalise_integer(label: str) -> str:
    """A column of parents with empty cells is often read as numbers, while that of individuals is text."""
    return str(int(Decimal(label))) if _INTEGER.fullmatch(label) else label


def read_pairs(frame: pd.DataFrame) -> LabelledMatrix:
    """Return the adjacency matrix. A pair counts in both directions. A label alone is an island."""
    first, second = ([x * (x not in ("NA", "NaN")) for x in format_labels(frame.iloc[:, k])] for k in (0, 1))
    pairs = set(zip(first, second, strict=True))
    # R's spdep lists every pair in both directions, and gives an island the neighbour 0.
    islands = {a for a, b in pairs if b == "0"}
    if islands and all(b == "0" or ((b, a) in pairs and a not in islands) for a, b in pairs):
        is_spdep = "0" not in first and len(islands) < len(pairs)
        second = ["" if is_spdep and x == "0" else x for x in second]
    labels = validate_labels(list(dict.fromkeys(filter(None, first + second))))
    header = tuple(x.strip() for x in frame.columns if isinstance(x, str))
    if set(header) & set(labels) and pairs.isdisjoint([header, header[::-1]]):
        raise MatrixError(
            f"has the header {format_list(map(quote_value, header))}, which may be a pair of neighbours. "
            "Give the two columns a header such as from,to."
        )
    rows, columns = (pd.Index(labels).get_indexer(pd.Index(side)) for side in (first, second))
    is_pair = (rows >= 0) & (columns >= 0)
    links = sparse.csr_array((np.ones(is_pair.sum()), (rows[is_pair], columns[is_pair])), (len(labels),) * 2)
    return LabelledMatrix(labels, (links + links.T).sign(), is_pair_list=True)


def read_newick(text: str) -> Tree:
    """Only the tips have labels, as those of internal nodes are usually support values."""
    parents, lengths, tips, node = [-1], [np.nan], dict[int, str](), 0
    tokens = [token for token in _NEWICK_TOKEN.findall(text) if token[0] != "["]
    if ";" in tokens[:-1]:
        raise MatrixError("holds several trees. Give one.")
    previous = ""
    for token in tokens:
        if token in (",", ")") and parents[node] < 0:
            raise MatrixError("is not a valid Newick tree: its parentheses do not match.")
        if token in ("(", ","):
            parents.append(node if token == "(" else parents[node])
            lengths.append(np.nan)
            tips.pop(parents[-1], None)
            tips[node := len(parents) - 1] = ""
        elif token == ")":
            node = parents[node]
        elif token[0] == ":":
            length = as_number(token[1:].rpartition("]")[2].strip())
            lengths[node] = np.nan if length is None else length
        elif token != ";" and previous != ")":
            tips[node] = token[1:-1].replace("''", "'") if token[0] == "'" else token
        previous = token
    if node:
        raise MatrixError("is not a valid Newick tree: its parentheses do not match.")
    lengths[0] = 0  # a branch above the root is shared by all tips, like the intercept
    if not all(0 <= length < np.inf for length in lengths):
        raise MatrixError("is a tree with a missing or negative branch length.")
    order = np.array([*tips, *(k for k in range(len(parents)) if k not in tips)])
    indices = np.append(np.argsort(order), -1)
    labels = validate_labels(format_labels(tips.values()))
    return Tree(labels, indices[np.array(parents)[order]], np.array(lengths)[order])
