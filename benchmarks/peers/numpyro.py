"""NumPyro's NUTS at its quickest: warm-up and sampling as one pmap over host devices, compiled ahead."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..cases import Case
from ..harness import time_call
from . import CHAINS, DRAWS, WARMUP, Draws, Sampler, absent
from .model import Backend, log_likelihood
from .posterior import GROUP, Posterior


def settings(case: Case) -> tuple[str, ...]:
    return ("non-centred", "centred") if GROUP.search(case.formula) else ("dense", "diagonal")


def missing() -> str:
    return absent("numpyro")


def prepare(posterior: Posterior, setting: str) -> Sampler:
    import jax.numpy as jnp
    import numpyro.distributions as dist
    from jax.nn import softplus
    from jax.scipy.special import gammaln, ndtr
    from numpyro import factor, sample

    backend = Backend(
        lambda name, means, sd: sample(name, dist.Normal(means, sd)),
        lambda name, means: sample(name, dist.Exponential(1 / means)),
        lambda name, low, high: sample(name, dist.Uniform(low, high)),
        *(jnp.exp, jnp.log, softplus, gammaln, ndtr, jnp.logaddexp),
    )

    def model() -> None:
        factor("y", log_likelihood(posterior, backend, setting == "centred"))

    return compiled_sampler(model, dense=setting == "dense")


def compiled_sampler(model: Callable[[], None], dense: bool = False) -> Sampler:
    import jax
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    numpyro.enable_x64()

    def chain(key: Any) -> Draws:
        kernel = numpyro.infer.NUTS(model, dense_mass=dense)
        state = kernel.init(key, WARMUP, model_args=(), model_kwargs={})

        def step(state: Any, _: None) -> tuple[Any, Draws]:
            state = kernel.sample(state, (), {})
            return state, state.z

        _, path = jax.lax.scan(step, state, length=WARMUP + DRAWS)
        return jax.vmap(kernel.postprocess_fn((), {}))(jax.tree.map(lambda z: z[WARMUP:], path))

    def keys(seed: int) -> Any:
        return jax.random.split(jax.random.PRNGKey(seed), CHAINS)

    compiled = jax.pmap(chain).lower(keys(0)).compile()

    def sample(seed: int) -> tuple[float, Draws]:
        start = keys(seed)
        seconds, draws = time_call(lambda: jax.block_until_ready(compiled(start)))
        return seconds, jax.tree.map(np.asarray, draws)

    return sample
