"""A case as the peers get it: whitened designs under ogive's default priors, built without ogive.

On centred columns with unit covariance, the default prior of the slopes is independent Normal(0, 2.5 c).
"""

import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import model_matrix
from scipy import stats

from . import Draws

GROUP = re.compile(r"\+\s*\(([^()|]+)\|([^()|]+)\)")
SURV, ADDITION = re.compile(r"Surv\((\w+), *(\w+)\)"), re.compile(r"(\w+) *\| *(\w+)\((\w+)\)")


@dataclass
class Whitened:
    """Columns of which the first is constant. `back @ coefficients` are those of the original columns."""

    names: list[str]
    matrix: np.ndarray
    back: np.ndarray


def whiten(terms: str, table: pd.DataFrame, among: Any = slice(None)) -> Whitened:
    """By the moments of the rows `among`."""
    design = model_matrix(terms, table, na_action="raise")
    if design.columns[0] != "Intercept":
        raise ValueError("the peers are written for models with an intercept")
    x = design.to_numpy(float)
    back, slopes = np.eye(x.shape[1]), x[among, 1:]
    if x.shape[1] > 1:
        means = slopes.mean(axis=0)
        back[1:, 1:] = np.linalg.inv(np.linalg.qr(slopes - means, mode="r")) * np.sqrt(len(slopes) - 1)
        back[0, 1:] = -means @ back[1:, 1:]
    return Whitened(list(design.columns), x @ back, back)


class Predictor(NamedTuple):
    design: Whitened
    centre: float  # of the intercept's prior
    scale: float  # c


@dataclass
class Group:
    name: str
    codes: np.ndarray
    design: Whitened

    def reported(self, draws: Draws) -> Draws:
        """The sds and correlation for a predictor at zero, from those for it at its mean."""
        sd, names = draws[f"sd_{self.name}"], self.design.names
        cov = sd[..., :, None] * sd[..., None, :]
        if len(names) == 2:
            cov *= np.where(np.eye(2), 1, draws[f"cor_{self.name}"][..., None, None])
        cov = self.design.back @ cov @ self.design.back.T
        sds = {f"sd({name} | {self.name})": np.sqrt(cov[..., j, j]) for j, name in enumerate(names)}
        if len(names) == 1:
            return sds
        cor = cov[..., 0, 1] / np.sqrt(cov[..., 0, 0] * cov[..., 1, 1])
        return sds | {f"cor({', '.join(names)} | {self.name})": cor}


class Posterior:
    """The data and priors of one case. `predictors` are named by the prefix of their coefficients."""

    def __init__(self, formula: str, table: pd.DataFrame, family: str, link: str) -> None:
        (outcome, terms), *further = (map(str.strip, each.split("~")) for each in formula.split(";"))
        self.family, self.link = family, link
        self._read_outcome(outcome, table)
        self.groups = [
            Group(name.strip(), pd.factorize(table[name.strip()])[0], whiten(varying, table))
            for varying, name in GROUP.findall(terms)
        ]
        if any(len(group.design.names) > 2 for group in self.groups):
            raise ValueError("the peers are written for at most one slope in a group term")
        design = whiten(GROUP.sub("", terms), table, self.y > 0 if family == "hurdle_lognormal" else ...)
        self.main = Predictor(design, *self._centre_and_scale())
        prefixes = [f"{level}_" for level in self.levels[1:]] if family == "categorical" else [""]
        self.predictors = dict.fromkeys(prefixes, self.main)
        for name, right in further:
            centre = np.log(self.main.scale) if name == "sigma" else 0.0
            self.predictors[f"{name}_"] = Predictor(whiten(right, table), centre, 1.0)

    def _read_outcome(self, outcome: str, table: pd.DataFrame) -> None:
        """`side` is -1 for a left-censored row, and 1 for a right-censored one."""
        additions = {}
        if found := SURV.fullmatch(outcome):
            outcome, additions["cens"] = found[1], 1.0 - table[found[2]].to_numpy(float)
        elif found := ADDITION.fullmatch(outcome):
            outcome, additions[found[2]] = found[1], table[found[3]].to_numpy(float)
        self.side = additions.get("cens", np.zeros(len(table)))
        self.error, self.trials = additions.get("se"), additions.get("trials")
        if self.family in ("bernoulli", "ordinal", "categorical"):
            # Sorting puts the event last in 0/1, no/yes and N/Y.
            self.y, self.levels = pd.factorize(table[outcome], sort=True)
        else:
            self.y = table.eval(outcome).to_numpy(float)

    def _centre_and_scale(self) -> tuple[float, float]:
        if self.link == "identity" or self.family.endswith("lognormal"):
            values = self.y if self.link == "identity" else np.log(self.y[self.y > 0])
            if self.side.any():
                uncensored, left, right = (values[self.side == side] for side in (0, -1, 1))
                return stats.norm.fit(stats.CensoredData(uncensored, left=left, right=right))
            error_variance = 0 if self.error is None else np.mean(self.error**2)
            return values.mean(), np.sqrt(values.var(ddof=1) + error_variance)
        if self.family in ("gamma", "weibull"):
            return np.log(self.y.mean()), 1.0
        return np.log((self.y.sum() + 0.5) / len(self.y)) if self.link == "log" else 0.0, 1.0

    def coefficients(self, sampled: Any, k: int) -> Any:
        """Those of predictor k. A categorical outcome's are differences from the first level's."""
        if self.family != "categorical":
            return sampled[f"beta{k}"]
        root = np.linalg.cholesky((np.eye(len(self.predictors)) + 1) / 2)
        return sum(root[k, j] * sampled[f"beta{j}"] for j in range(k + 1))

    def reported(self, draws: Draws) -> Draws:
        """A peer's draws as the parameters that ogive reports, under the same names."""
        named = {}
        for k, (prefix, predictor) in enumerate(self.predictors.items()):
            beta = self.coefficients(draws, k) @ predictor.design.back.T
            named |= {prefix + name: beta[..., j] for j, name in enumerate(predictor.design.names)}
        if self.family == "ordinal":  # the intercept is minus the first cut point
            cuts = np.insert(draws["gaps"].cumsum(axis=-1), 0, 0, axis=-1) - named.pop("Intercept")[..., None]
            named |= {f"{low}|{high}": cuts[..., j] for j, (low, high) in enumerate(pairwise(self.levels))}
        named |= {name: draws[name] for name in ["sigma"] if name in draws}
        named |= {name: draws[f"root_{name}"] ** -2 for name in ("shape", "phi") if f"root_{name}" in draws}
        if "df_above_one" in draws:
            named["df"] = draws["df_above_one"] + 1
        for group in self.groups:
            named |= group.reported(draws)
        return named
