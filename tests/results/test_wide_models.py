"""The time and memory of post-fit results scale with the number of predictors."""

import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest

import ogive
from ogive.checking import omitted_terms
from ogive.design.design import Design

pytestmark = pytest.mark.filterwarnings("ignore:With 60 slopes")


@pytest.fixture(scope="module")
def fit():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 61))).add_prefix("x")
    return ogive.fit("x0 ~ .", table, draws=400, seed=1)


def test_scores_need_memory_for_one_batch_of_predictors(fit):
    peak_bytes, p_values = [], []
    for batch_size in 60, 6:
        with mock.patch.object(omitted_terms, "PREDICTORS_PER_PASS", batch_size):
            tracemalloc.start()
            location, _ = omitted_terms.compute_binned_scores(fit._result)
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
        p_values.append([scores.test_contrasts(2).p_value for scores in location.by_predictor.values()])
    assert peak_bytes[1] < 0.7 * peak_bytes[0] and p_values[1] == pytest.approx(p_values[0])


def test_effects_build_no_design_matrix_for_each_slope(fit):
    with mock.patch.object(
        Design, "build_predictor_block", autospec=True, side_effect=Design.build_predictor_block
    ) as build:
        effects = fit.effects()
    assert build.call_count < 5
    np.testing.assert_allclose(effects["mean"], fit.summary().loc[effects.index, "mean"])


def test_means_build_no_design_matrix_for_each_value(fit):
    values = np.linspace(-1, 1, 15)
    with mock.patch.object(
        Design, "build_predictor_block", autospec=True, side_effect=Design.build_predictor_block
    ) as build:
        means = fit.means("x1", at={"x1": values})["mean"]
    assert build.call_count < 5
    np.testing.assert_allclose(np.diff(means) / np.diff(values), fit.draws["x1"].mean())
