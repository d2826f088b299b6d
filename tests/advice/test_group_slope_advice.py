"""The group term that `check` suggests for a missing slope."""

import numpy as np
import pandas as pd
import pytest

import ogive
from ogive.checking.remedies import format_group_term

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")


@pytest.mark.parametrize(
    ("term", "expected"), [("(0 + x | g)", "(0 + x + z | g)"), ("(1 + x || g)", "(1 + x + z || g)")]
)
def test_the_suggested_term_only_adds_a_slope(term, expected):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 3)), columns=["y", "x", "z"])
    result = ogive.fit(f"y ~ x + z + {term}", table.assign(g=table.index % 6), draws=400, seed=1)._result
    assert format_group_term(result, "z", result.design.groupings[0]) == expected
