"""The likelihood, predictions and calibration of proportional hazards, against quadrature."""

from dataclasses import replace

import hazard_reference as reference
import numpy as np
import pandas as pd
import pytest
from calibration import compute_moment_p_value
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import cumulative_trapezoid

from ogive.families import Distribution, Limits, Response
from ogive.families.cox import Cox
from ogive.model.likelihood import Likelihood
from ogive.model.rows import Rows

STEP_COUNT = len(reference.KNOTS) - 1
STEPS = st.lists(st.floats(-2, 2), min_size=2 * STEP_COUNT, max_size=2 * STEP_COUNT)
ETA = np.array([[0.3, -1.0, 0.8, 0.0], [-0.5, 0.2, 0.1, -2.0]])  # (cause, row)
# An event; one in an interval; a late entry, censored after the last knot; and an event of the other cause.
RESPONSE = Response(
    np.array([0.4, 0.6, 5.5, 3.0]),
    np.ones(4),
    interval_lower=np.array([0.4, 0.6, 5.5, 3.0]),
    interval_upper=np.array([0.4, 2.5, np.inf, 3.0]),
    lower_bound=np.array([0, 0.1, 1.0, 2.5]),
    upper_bound=np.full(4, np.inf),
    cause=np.array([0.0, 0, 0, 1]),
)
FAMILY = Cox(
    "log", causes=("a", "b"), limits=Limits(True, True, True, True), baseline=reference.build_baseline(1, 2)
)


def build_distribution(steps, draw_count=1):
    eta, steps = (
        ETA[..., None].repeat(draw_count, axis=2),
        np.array(steps)[:, None].repeat(draw_count, axis=1),
    )
    return Distribution(FAMILY, eta[0], (eta[1], *steps), RESPONSE)


def compute_reference_hazards(steps):
    """Return the (cause, row, time) cumulative hazards on the reference's grid."""
    return np.exp(ETA)[..., None] * [[reference.compute_cumulative_hazard(steps[k::2])] for k in range(2)]


@given(STEPS)
def test_log_likelihood_matches_quadrature(steps):
    hazards = compute_reference_hazards(steps)

    def accumulate(row, start, stop):
        return np.array([np.ptp(np.interp([start, stop], reference.GRID, each[row])) for each in hazards])

    expected = -np.array([accumulate(k, RESPONSE.lower_bound[k], RESPONSE.value[k]).sum() for k in range(4)])
    for row, cause in (0, 0), (3, 1):
        expected[row] += ETA[cause, row] + reference.compute_log_hazard(steps[cause::2], RESPONSE.value[row])
    gaps = accumulate(1, 0.6, 2.5)
    expected[1] += np.log(-np.expm1(-gaps.sum()) * gaps[0] / gaps.sum())
    assert_allclose(build_distribution(steps).compute_log_likelihood()[:, 0], expected, rtol=1e-5, atol=1e-5)


@given(STEPS)
def test_gradient_and_curvature_match_finite_differences(steps):
    design, predictors = np.array([[1, 0.5, -1, 2], [0.3, 1, 0, -1]]).T.copy(), np.arange(2)
    rows = Rows.from_arrays(design, np.zeros(4), np.arange(1.0, 5))
    rows = rows._replace(offsets=ETA, response=FAMILY.build_observations(RESPONSE)[1], predictors=predictors)
    likelihood, point = Likelihood.from_rows(FAMILY, rows), np.array([0.2, -0.1, *steps])
    shifts = 1e-5 * np.eye(len(point))
    above, below = (likelihood.evaluate_points(point + sign * shifts, 1) for sign in (1, -1))
    expansion = likelihood.expand_quadratic(point[None])
    assert_allclose(expansion.gradient, (above.value - below.value) / 2e-5, rtol=1e-5, atol=1e-6)
    assert expansion.precision[0, 0] == pytest.approx((below.theta - above.theta)[0, 0] / 2e-5, rel=1e-5)


@given(STEPS)
def test_incidences_and_restricted_means_match_quadrature(steps):
    distribution, hazards, indices = (
        build_distribution(steps),
        compute_reference_hazards(steps),
        [3900, 500, 2000],
    )
    survival, times = np.exp(-hazards.sum(axis=0)), reference.GRID[indices].tolist()
    incidences = np.reshape(FAMILY.compute_incidences(distribution, times), (3, 2, 4))
    assert_allclose(
        incidences,
        cumulative_trapezoid([survival] * 2, hazards, initial=0)[..., indices].transpose(2, 0, 1),
        atol=4e-3,
    )
    assert_allclose(incidences.sum(axis=1) + np.squeeze(FAMILY.compute_survivals(distribution, times)), 1)
    areas = cumulative_trapezoid(survival, reference.GRID, initial=0)[:, indices].T
    assert_allclose(np.squeeze(FAMILY.compute_restricted_means(distribution, times)), areas, rtol=0.015)


def test_simulated_times_follow_the_survival_curve():
    steps, rng = [1.0, -1, -2, 0.5, 0.3, 1], np.random.default_rng(0)
    distribution, total = build_distribution(steps, 40_000), compute_reference_hazards(steps).sum(axis=0)
    for start, times in (
        (0, distribution.simulate_outcomes(rng)),
        (1, distribution.simulate_between(rng, np.ones(4), np.full(4, np.inf))),
    ):
        for row in range(4):
            first, last, *reached = np.interp(
                [start, reference.END, *times[row][times[row] < reference.END]], reference.GRID, total[row]
            )
            uniforms = np.expm1(first - np.array(reached)) / np.expm1(first - last)
            assert stats.kstest(uniforms, "uniform").pvalue > 1e-3
    capped = np.minimum(distribution.simulate_outcomes(rng), reference.END)
    assert_allclose(distribution.mean[:, 0], capped.mean(axis=1), rtol=0.02)
    assert_allclose(distribution.compute_variance()[:, 0], capped.var(axis=1), rtol=0.06)


def test_rows_with_their_own_draws_of_the_baseline_are_evaluated_separately():
    steps = np.random.default_rng(0).normal(size=(2 * STEP_COUNT, 4))
    distribution = build_distribution(steps[:, 0])
    by_row = replace(distribution, auxiliary=(distribution.auxiliary[0], *steps[..., None]))
    expected = [build_distribution(steps[:, row]).mean[row] for row in range(4)]
    assert_allclose(by_row.mean, expected)


def test_ranks_are_uniform():
    """`python tests/hazard_reference.py` runs every case, with many more replications."""
    ranks = [reference.compute_ranks(case, 12) for case in ("plain", "strata-entry")]
    assert compute_moment_p_value(pd.concat(ranks)) > 0.005
