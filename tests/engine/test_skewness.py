"""Levels with few events or none, under priors that make each level's posterior one integral."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import cumulative_trapezoid
from scipy.special import log_expit, log_ndtr
from support import assert_distributed, assert_matches_grid, fit_with_method

import ogive

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
ROW_COUNT, EVENT_COUNTS = 60, [0, 0, 0, 1, 1, 2, 3, 20, 59, 60, 0, 1]
LOG_LIKELIHOODS = {
    ("bernoulli", "logit"): lambda eta, y: log_expit((2 * y - 1) * eta),
    ("bernoulli", "probit"): lambda eta, y: log_ndtr((2 * y - 1) * eta),
    ("poisson", "log"): lambda eta, y: y * eta - np.exp(eta),
}


@pytest.mark.parametrize("sampler", ["auto", "independence", "hamiltonian"])
@pytest.mark.parametrize(("family", "link"), LOG_LIKELIHOODS)
@pytest.mark.slow
def test_many_skewed_levels_match_quadrature(family, link, sampler):
    shift, y = (
        np.linspace(-0.5, 0.5, ROW_COUNT),
        (np.arange(ROW_COUNT) < np.array(EVENT_COUNTS)[:, None]).astype(int),
    )
    table = pd.DataFrame(
        {"y": y.ravel(), "g": np.repeat([*"abcdefghijkl"], ROW_COUNT), "shift": np.tile(shift, 12)}
    )
    priors = {"slopes": "normal(0, 8)"}
    fit = fit_with_method(sampler, "y ~ 0 + g + offset(shift)", table, family, link, priors=priors, seed=1)
    grid = np.linspace(-50, 50, 5001)
    for name, outcomes in zip(fit.summary().index, y, strict=True):
        log_density = LOG_LIKELIHOODS[family, link](grid[:, None] + shift, outcomes).sum(axis=1)
        log_density += stats.norm(0, 8).logpdf(grid)
        cdf = cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
        assert_distributed(fit.draws[name], lambda x, cdf=cdf: np.interp(x, grid, cdf / cdf[-1]))


@pytest.mark.parametrize(("family", "link"), LOG_LIKELIHOODS)
@pytest.mark.parametrize(("rows", "rare"), [(2000, 3), (20_000, 3), (300_000, 1)])
def test_a_rare_level_with_no_events_keeps_its_whole_tail_and_gets_a_note(family, link, rows, rare):
    table = pd.DataFrame({"y": [0, 1, 0], "rare": [0, 0, 1], "n": [rows // 2, rows // 2, rare]})
    fit = ogive.fit("y ~ rare", table, family, link, weights="n", seed=1)
    assert len(fit.notes) == 1 and "separation in rare" in fit.notes[0]
    sd = 2.5 * np.sqrt(rows / rare)
    grid = np.linspace(-6 * sd, 10, 200_001)
    log_density = rare * LOG_LIKELIHOODS[family, link](grid + fit.draws["Intercept"].mean(), 0)
    assert_matches_grid(fit.draws["rare"], grid, log_density + stats.norm(0, sd).logpdf(grid))
