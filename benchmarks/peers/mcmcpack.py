"""R's MCMCpack, through `mcmcpack.R`."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ..cases import Case
from ..harness import run_program
from . import CHAINS, DRAWS, WARMUP, Draws, Sampler
from .posterior import Posterior

STICKY_STEPS = 5000  # for all but the linear model, whose draws are nearly independent
FUNCTIONS = {
    ("gaussian", "identity"): "MCMCregress",
    ("bernoulli", "logit"): "MCMClogit",
    ("bernoulli", "probit"): "MCMCprobit",
    ("poisson", "log"): "MCMCpoisson",
}


def settings(case: Case) -> tuple[str, ...]:
    """Its other samplers cannot take these priors."""
    plain = "|" not in case.formula and ";" not in case.formula
    return ("tuned",) if plain and (case.family, case.link) in FUNCTIONS else ()


def missing() -> str:
    if not shutil.which("Rscript"):
        return "Rscript"
    found = subprocess.run(["Rscript", "-e", 'find.package("MCMCpack")'], capture_output=True)
    return "MCMCpack" if found.returncode else ""


def prepare(p: Posterior, setting: str) -> Sampler:
    x, centre, scale = p.main.design.matrix, p.main.centre, p.main.scale
    steps = DRAWS if p.family == "gaussian" else STICKY_STEPS

    def sample(seed: int) -> tuple[float, Draws]:
        with TemporaryDirectory() as folder:
            np.column_stack([p.y, x]).tofile(Path(folder, "data"))
            script, function = Path(__file__).with_suffix(".R"), FUNCTIONS[p.family, p.link]
            numbers = *x.shape, centre, 2.5 * scale, scale, CHAINS, WARMUP, steps, seed
            seconds = float(run_program("Rscript", script, folder, function, *numbers))
            draws = np.fromfile(Path(folder, "draws")).reshape(CHAINS, -1, steps).transpose(0, 2, 1)
        if p.family == "gaussian":
            return seconds, {"beta0": draws[..., :-1], "sigma": np.sqrt(draws[..., -1])}
        return seconds, {"beta0": draws}

    return sample
