"""Run one sampler on one case, and score its draws with ArviZ. Call these through `run_isolated`."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from .cases import Case
from .harness import Row, set_timeout, time_call
from .peers import mcmcpack, numpyro, nutpie
from .peers.posterior import Posterior

PEERS = {"numpyro": numpyro, "nutpie": nutpie, "mcmcpack": mcmcpack}
SEEDS = (1, 2, 3, 4, 5)
MIN_TOTAL_SECONDS = 1.0  # short runs are noisy, so a peer runs more seeds until it exceeds this total


def run_ogive(case: Case) -> Row:
    import ogive

    formula, table = case.load_data()
    fit = partial(ogive.fit, formula, table, family=case.family, link=case.link)
    fit(seed=0)
    runs = [time_call(partial(fit, seed=seed)) for seed in SEEDS]
    scores = [
        score_draws(seconds, {name: f.draws[name] for name in f.summary().index}) for seconds, f in runs
    ]
    return _select_median_run(scores)


def run_peer(name: str, setting: str, case: Case, timeout: float) -> Row:
    posterior = Posterior(*case.load_data(), case.family, case.link)
    sample = PEERS[name].prepare(posterior, setting)
    runs = []
    for seed in SEEDS:
        set_timeout(timeout)
        runs.append(sample(seed))
        set_timeout(None)
        if sum(seconds for seconds, _ in runs) > MIN_TOTAL_SECONDS:
            break
    return _select_median_run([score_draws(seconds, posterior.reported(draws)) for seconds, draws in runs])


def score_draws(seconds: float, draws: Mapping[str, np.ndarray]) -> Row:
    from arviz_stats.base import array_stats

    values = np.stack(list(draws.values()))
    axes = {"chain_axis": 1, "draw_axis": 2}
    bulk = array_stats.ess(values, method="bulk", **axes)
    tail = array_stats.ess(values, method="tail", prob=(0.05, 0.95), **axes)
    ess = float(np.min([bulk, tail]))
    means = zip(values.mean(axis=(1, 2)), array_stats.mcse(values, method="mean", **axes), strict=True)
    return {
        "rate": ess / seconds,
        "seconds": seconds,
        "ess": ess,
        "r_hat": float(np.max(array_stats.rhat(values, **axes))),
        "means": dict(zip(draws, means, strict=True)),  # each with its Monte Carlo error
    }


def _select_median_run(scores: list[Row]) -> Row:
    median_run = sorted(scores, key=lambda run: run["rate"])[len(scores) // 2]
    return median_run | {"rates": [run["rate"] for run in scores]}
