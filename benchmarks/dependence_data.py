"""The simulated tables and matrices for dependence.py, and the cases that it races samplers on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.spatial import Delaunay

from .data import OUTCOME_SAMPLERS, load_dataset

LINKS = {"gaussian": "identity", "poisson": "log"}


class Problem(NamedTuple):
    formula: str
    table: pd.DataFrame
    family: str = "gaussian"
    matrices: dict[str, pd.DataFrame] | None = None

    def fit_model(self, **options: Any) -> Any:
        import ogive

        return ogive.fit(self.formula, self.table, self.family, matrices=self.matrices, **options)


def build_table(rng: np.random.Generator, family: str, effects: np.ndarray, **columns: Any) -> pd.DataFrame:
    """`x` is centred, so that the intercept's prior applies at zero."""
    x = rng.normal(size=len(effects))
    x -= x.mean()
    return pd.DataFrame(
        columns | {"x": x, "y": OUTCOME_SAMPLERS[LINKS[family]](rng, 1.5 + 0.3 * x + effects)}
    )


def simulate_autoregression(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Return flattened series along the last axis, with unit variance and a correlation of 0.8."""
    noise = rng.normal(size=shape)
    noise[..., 1:] *= 0.6
    return lfilter([1], [1, -0.8], noise).ravel()


def simulate_series(size: int, family: str = "gaussian") -> Problem:
    rng = np.random.default_rng(0)
    process = simulate_autoregression(rng, size)
    table = build_table(rng, family, 0.5 * process, time=np.arange(size))
    if family == "gaussian":
        table["y"] = 0.3 * table.x + process
    return Problem("y ~ x + ar(time)", table, family)


def simulate_panel(size: int, terms: str) -> Problem:
    """Each of `size` units has five times."""
    rng, (unit, time) = np.random.default_rng(0), np.divmod(np.arange(5 * size), 5)
    table = build_table(rng, "gaussian", rng.normal(size=size)[unit], unit=unit, time=time)
    table["y"] += simulate_autoregression(rng, size, 5)
    return Problem(f"y ~ x + {terms}", table)


def simulate_map(size: int) -> Problem:
    """The neighbours are those of a Delaunay triangulation, six on average, as in most maps."""
    rng = np.random.default_rng(0)
    points = rng.uniform(0, np.sqrt(size), (size, 2))
    starts, neighbours = Delaunay(points).vertex_neighbor_vertices
    pairs = pd.DataFrame({"area": np.repeat(np.arange(size), np.diff(starts)), "neighbour": neighbours})
    waves = np.cos(points @ rng.normal(0, 0.3, (2, 50)) + rng.uniform(0, 2 * np.pi, 50))
    effects = 0.1 * waves.sum(axis=1) + 0.3 * rng.normal(size=size)
    table = build_table(rng, "poisson", effects, area=np.arange(size))
    return Problem("y ~ x + car(W, gr=area)", table, "poisson", {"W": pairs[pairs.area < pairs.neighbour]})


def simulate_pedigree(size: int) -> Problem:
    """Ten generations, in which a twentieth of the animals are sires."""
    rng, count = np.random.default_rng(0), size // 10
    parents, values = np.full((size, 2), -1), rng.normal(size=size)
    for start in range(count, size, count):
        rows = slice(start, start + count)
        parents[rows] = (
            start - count + rng.integers([0, count // 2], [max(count // 20, 1), count], (count, 2))
        )
        values[rows] = values[parents[rows]].mean(axis=1) + np.sqrt(0.5) * values[rows]
    pedigree = pd.DataFrame({"id": np.arange(size), "sire": parents[:, 0], "dam": parents[:, 1]}) + 1
    table = build_table(rng, "gaussian", 0.8 * values, animal=pedigree.id)
    return Problem("y ~ x + (1 | gr(animal, cov=A))", table, "gaussian", {"A": pedigree})


def simulate_phylogeny(size: int, family: str) -> Problem:
    """The correlations are those of Brownian motion on a tree whose lineages split at a constant rate."""
    rng, shared = np.random.default_rng(0), np.zeros((1, 1))
    for count in range(1, size):
        order = np.append(np.arange(count), rng.integers(count))
        shared = shared[np.ix_(order, order)] + rng.exponential(1 / (count + 1)) * np.eye(count + 1)
    shared, labels = shared / shared[0, 0], [f"species{k}" for k in range(size)]
    effects = (1.0 if family == "gaussian" else 0.6) * np.linalg.cholesky(shared) @ rng.normal(size=size)
    table = build_table(rng, family, effects, species=labels)
    return Problem(
        "y ~ x + (1 | gr(species, cov=A))", table, family, {"A": pd.DataFrame(shared, labels, labels)}
    )


def load_process(source: str, x: str, y: str, family: str) -> Problem:
    """The predictor, and a continuous outcome, are standardised to suit `PRIORS`."""
    table = load_dataset(source).rename(columns={x: "t", y: "y"})[["t", "y"]]
    standardised = (table - table.mean()) / table.std()
    return Problem(
        "y ~ gp(t)", standardised if family == "gaussian" else table.assign(t=standardised.t), family
    )


class SamplerCase(NamedTuple):
    build_problem: Callable[[], Problem]
    structure: str
    settings: tuple[str, ...]  # of the peer; "low rank" is non-centred, with that mass matrix


SAMPLER_CASES = {
    "phylogeny": SamplerCase(
        lambda: simulate_phylogeny(300, "gaussian"), "phylogeny", ("non-centred", "marginal")
    ),
    "phylogeny_counts": SamplerCase(
        lambda: simulate_phylogeny(200, "poisson"), "phylogeny", ("non-centred",)
    ),
    "map": SamplerCase(lambda: simulate_map(500), "map", ("non-centred",)),
    "process": SamplerCase(
        lambda: load_process("MASS/mcycle", "times", "accel", "gaussian"),
        "process",
        ("non-centred", "low rank"),
    ),
    "process_counts": SamplerCase(
        lambda: load_process("datasets/discoveries", "time", "value", "poisson"),
        "process",
        ("non-centred", "low rank"),
    ),
}
INTERCEPT_SD, LOG_LENGTH_MEAN, LOG_LENGTH_SD = 2.5, -0.7, 0.5
PRIORS = {
    "Intercept": f"normal(0, {INTERCEPT_SD})",
    "x": "normal(0, 1)",
    "sigma": "exponential(1)",
    "sd": "exponential(1)",
    "rho": "uniform(0, 1)",
    "length": f"lognormal({LOG_LENGTH_MEAN}, {LOG_LENGTH_SD})",
}
# By structure, ogive's name for each parameter of the peer that has another.
PARAMETER_NAMES = {
    "phylogeny": {"sd": "sd(Intercept | species)"},
    "map": {"sd": "sd(car(area))", "rho": "rho(car(area))"},
    "process": {"sd": "sd(gp(t))", "length": "length(gp(t))"},
}


def list_parameters(problem: Problem, structure: str) -> dict[str, str]:
    """Map the peer's name for each reported parameter to ogive's."""
    names = ["Intercept", *["x"] * ("x" in problem.table), *["sigma"] * (problem.family == "gaussian")]
    return dict(zip(names, names, strict=True)) | PARAMETER_NAMES[structure]
