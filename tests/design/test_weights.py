"""Whole-number weights are taken for counts only where they cannot as well be survey weights."""

import itertools

import numpy as np
import pandas as pd
import pytest
from support import assert_same_posterior

import ogive

RNG = np.random.default_rng(0)
SURVEY = pd.DataFrame(
    {"x": RNG.normal(size=400), "f": RNG.choice(list("abc"), 400), "y": RNG.integers(0, 2, 400)}
)


@pytest.mark.parametrize("formula", ["y ~ x", "y ~ f", "y ~ 1", "x ~ f"])
@pytest.mark.parametrize("weights", [RNG.integers(5, 40, 400), RNG.integers(5000, 25_000, 400), 250])
def test_possible_survey_weights_are_refused(formula, weights):
    with pytest.raises(
        ogive.OgiveError, match=r"'w' could be counts or survey weights.*frequency_weights='w'"
    ):
        ogive.fit(formula, SURVEY.assign(w=weights), weights="w")


def test_frequency_weights_equal_repeated_rows():
    weighted = ogive.fit("x ~ f", SURVEY.assign(w=20), frequency_weights="w", seed=1)
    repeated = ogive.fit("x ~ f", SURVEY.loc[SURVEY.index.repeat(20)], seed=1)
    for name, draws in weighted.draws.items():
        assert_same_posterior(draws, repeated.draws[name])


def test_a_contingency_table_and_small_counts_are_accepted():
    cells = pd.DataFrame(itertools.product(range(30), "abcd", [0, 1]), columns=["x", "f", "y"])
    for table in cells.assign(w=RNG.integers(100, 900, 240)), SURVEY.assign(w=RNG.integers(1, 5, 400)):
        for formula in "y ~ x + f", "y ~ f":
            assert f"{table.w.sum():,}" in str(ogive.fit(formula, table, weights="w", draws=400, seed=1))


def test_both_kinds_of_weights_are_refused():
    with pytest.raises(ogive.OgiveError, match="not both"):
        ogive.fit("y ~ x", SURVEY.assign(w=1), weights="w", frequency_weights="w")
