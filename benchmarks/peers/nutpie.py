"""nutpie's NUTS with its own warm-up, on a PyMC model compiled by Numba."""

from typing import Any

from threadpoolctl import threadpool_limits

from ..cases import Case
from ..harness import time_call
from . import CHAINS, DRAWS, Draws, Sampler, absent
from .model import Backend, log_likelihood
from .posterior import GROUP, Posterior


def settings(case: Case) -> tuple[str, ...]:
    return ("non-centred", "centred") if GROUP.search(case.formula) else ("low rank", "diagonal")


def missing() -> str:
    return absent("nutpie", "pymc")


def prepare(posterior: Posterior, setting: str) -> Sampler:
    import pymc as pm
    import pytensor.tensor as pt

    backend = Backend(
        pm.Normal,
        lambda name, means: pm.Exponential(name, scale=means),
        pm.Uniform,
        *(pt.exp, pt.log, pt.softplus, pt.gammaln, pm.math.invprobit, pt.logaddexp),
    )
    with pm.Model() as model:
        pm.Potential("y", log_likelihood(posterior, backend, setting == "centred"))
    return compiled_sampler(model, low_rank=setting == "low rank")


def compiled_sampler(model: Any, low_rank: bool = False) -> Sampler:
    import nutpie

    compiled = nutpie.compile_pymc_model(model)
    options = {"chains": CHAINS, "progress_bar": False, "save_warmup": False}
    options["adaptation"] = "low_rank" if low_rank else "diag"
    # Some compilation waits for the first call.
    nutpie.sample(compiled, draws=2, tune=2, maxdepth=1, **options)
    threadpool_limits(1)  # the chains already fill the cores

    def sample(seed: int) -> tuple[float, Draws]:
        # Converting the trace for ArviZ is not sampling, so the clock stops before it.
        def run() -> Any:
            sampler = nutpie.sample(compiled, draws=DRAWS, seed=seed, blocking=False, **options)
            sampler._sampler.wait(None)
            return sampler

        seconds, sampler = time_call(run)
        return seconds, {name: array.to_numpy() for name, array in sampler.wait().posterior.items()}

    return sample
