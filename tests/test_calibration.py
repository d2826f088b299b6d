"""A small run of the calibration, and tests of its power against incorrect samplers."""

from types import SimpleNamespace

import pandas as pd
import pytest
from calibration import CASES, Case, compute_moment_p_value, compute_ranks, compute_uniformity_p_value
from reference import BOUNDED_FAMILY_LINK_PAIRS
from support import fit_with_method

import ogive

# One case has too few replications to show an incorrect variance, so cases that share a kernel are pooled.
POOLS = {}
for _case in CASES:
    _is_linear = _case.sampler == "collapsed" and _case.family == "gaussian" and not _case.feature
    _suffix = "-linear" if _is_linear else "-groups" * bool(_case.groups)
    POOLS.setdefault(_case.sampler + _suffix, []).append(_case)
# Each significance level accounts for half of a total false positive rate of 1%.
CASE_LEVEL, POOL_LEVEL = 0.005 / len(CASES), 0.005 / len(POOLS)


def get_replication_count(case):
    """A case in a large pool needs few replications, as the power of the test comes from the pool's total."""
    if (case.family, case.link) in BOUNDED_FAMILY_LINK_PAIRS:  # whose fits are slower
        return 2 if case.groups else 6
    if case.sampler in ("direct", "nuts"):
        return 32
    return 12 if case.sampler == "collapsed" else 16


SLOW_POOLS = "gibbs", "hamiltonian", "nuts", "auto-groups"


@pytest.mark.parametrize(
    "pool", [pytest.param(x, marks=[pytest.mark.slow] * x.startswith(SLOW_POOLS)) for x in POOLS]
)
def test_ranks_are_uniform(pool):
    ranks = {case: compute_ranks(case, get_replication_count(case)) for case in POOLS[pool]}
    for case, case_ranks in ranks.items():
        assert (
            2 * min(compute_uniformity_p_value(case_ranks), compute_moment_p_value(case_ranks)) > CASE_LEVEL
        ), case
    assert compute_moment_p_value(pd.concat(ranks.values())) > POOL_LEVEL


def test_a_sampler_that_ignores_the_data_is_detected():
    def draw_from_prior(method, *arguments, **options):
        return ogive.prior_predictive(*arguments, **options)

    ranks = compute_ranks(Case("poisson", "log", "independence"), 40, draw_from_prior)
    assert 2 * compute_uniformity_p_value(ranks) < CASE_LEVEL


def test_a_doubled_posterior_sd_is_detected_in_the_smallest_pool_of_the_collapsed_sampler():
    def fit_with_doubled_sd(*arguments, **options):
        draws = fit_with_method(*arguments, **options).draws
        return SimpleNamespace(draws={name: 2 * values - values.mean() for name, values in draws.items()})

    cases = POOLS["collapsed-linear"]
    ranks = pd.concat(compute_ranks(case, get_replication_count(case), fit_with_doubled_sd) for case in cases)
    # A negative sigma makes the log-likelihood NaN, which would be detected for a different reason.
    assert compute_moment_p_value(ranks.drop(columns="log-likelihood")) < POOL_LEVEL / 10
