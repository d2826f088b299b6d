"""nutpie on the cases of benchmarks/dependence.py, which runs this module with the peer's own Python.

Its arguments are a case, a setting, and the .npz file for the seconds and the draws.
"""

import sys
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ..dependence_data import (
    INTERCEPT_SD,
    LOG_LENGTH_MEAN,
    LOG_LENGTH_SD,
    SAMPLER_CASES,
    Problem,
    list_parameters,
)
from .nutpie import compiled_sampler

# For the basis of Riutort-Mayol and others (2023): the least that they advise for lengths from 0.2 to 1.3.
BASIS_SIZE, BOUNDARY_FACTOR = 40, 2.5


def build_phylogeny(problem: Problem, sd: Any) -> tuple[np.ndarray, Any]:
    """Return the eigenvectors of the correlation matrix, and the sd of each one's coefficient."""
    assert problem.matrices
    values, vectors = np.linalg.eigh(problem.matrices["A"].to_numpy())
    return vectors, sd * np.sqrt(values)


def build_process(problem: Problem, sd: Any) -> tuple[np.ndarray, Any]:
    """Return the sine basis of a Hilbert space approximation, and the sd of each coefficient."""
    t, length = problem.table.t.to_numpy(), pm.LogNormal("length", LOG_LENGTH_MEAN, LOG_LENGTH_SD)
    limit = BOUNDARY_FACTOR * np.ptp(t) / 2
    frequencies = np.pi * np.arange(1, BASIS_SIZE + 1) / (2 * limit)
    basis = np.sin(np.outer(t - (t.min() + t.max()) / 2 + limit, frequencies)) / np.sqrt(limit)
    return basis, sd * pt.sqrt(np.sqrt(2 * np.pi) * length) * pt.exp(-((length * frequencies) ** 2) / 4)


def build_map_effects(problem: Problem, sd: Any) -> Any:
    """BYM2 by pairwise differences (Morris and others, 2019), with an exact sum-to-zero transform."""
    assert problem.matrices
    (first, second), size = problem.matrices["W"].to_numpy().T, len(problem.table)
    adjacency = np.zeros((size, size))
    adjacency[first, second] = adjacency[second, first] = 1
    variances = np.linalg.pinv(np.diag(adjacency.sum(axis=1)) - adjacency, hermitian=True).diagonal()
    spatial = pm.Flat("spatial", shape=size, transform=pm.distributions.transforms.ZeroSumTransform([-1]))
    pm.Potential("differences", -pt.sum((spatial[first] - spatial[second]) ** 2) / 2)
    rho, scale = pm.Uniform("rho"), np.exp(np.log(variances).mean())
    return sd * (pt.sqrt(1 - rho) * pm.Normal("noise", shape=size) + pt.sqrt(rho / scale) * spatial)


def add_marginal_likelihood(columns: np.ndarray, coefficients: Any, basis: np.ndarray, sds: Any) -> None:
    """Integrate out the effects of an orthogonal `basis`. `columns @ coefficients` are the residuals."""
    variance = pm.Exponential("sigma", 1) ** 2
    projections = pt.dot(basis.T @ columns, coefficients)
    variances = sds**2 + variance
    pm.Potential("y", -pt.sum(pt.log(variances) + projections**2 / variances) / 2)


def build_model(problem: Problem, structure: str, setting: str) -> Any:
    table = problem.table
    y, design = table.y.to_numpy(float), table.assign(one=1.0).filter(["one", "x"]).to_numpy()
    with pm.Model() as model:
        slopes = [pm.Normal("x")] if "x" in table else []
        coefficients, sd = (
            pt.stack([pm.Normal("Intercept", 0, INTERCEPT_SD), *slopes]),
            pm.Exponential("sd", 1),
        )
        if structure == "map":
            effects = build_map_effects(problem, sd)
        else:
            basis, sds = (build_phylogeny if structure == "phylogeny" else build_process)(problem, sd)
            if setting == "marginal":
                add_marginal_likelihood(
                    np.column_stack([y, -design]), pt.join(0, [1.0], coefficients), basis, sds
                )
                return model
            effects = pt.dot(basis, sds * pm.Normal("z", shape=basis.shape[1]))
        eta = pt.dot(design, coefficients) + effects
        if problem.family == "gaussian":
            pm.Normal("y", eta, pm.Exponential("sigma", 1), observed=y)
        else:
            pm.Potential("y", pt.sum(y * eta - pt.exp(eta)))
    return model


def main() -> None:
    name, setting, path = sys.argv[1:]
    case = SAMPLER_CASES[name]
    problem = case.build_problem()
    model = build_model(problem, case.structure, setting)
    seconds, draws = compiled_sampler(model, low_rank=setting == "low rank")(1)
    reported = {target: draws[key] for key, target in list_parameters(problem, case.structure).items()}
    np.savez(path, seconds=seconds, **reported)


if __name__ == "__main__":
    main()
