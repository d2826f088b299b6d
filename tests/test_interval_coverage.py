"""A small run of the coverage study. It detects a gross failure; the script measures the coverage."""

import pytest
from interval_coverage import CASES, MIN_COVERAGE, count_covering_intervals
from scipy import stats
from support import Z_TOLERANCE

REPLICATIONS = 30


@pytest.mark.parametrize("name", CASES)
@pytest.mark.rates
def test_default_intervals_cover_the_truth(name):
    min_count = stats.binom.ppf(stats.norm.sf(Z_TOLERANCE), REPLICATIONS, MIN_COVERAGE)
    assert count_covering_intervals(CASES[name], REPLICATIONS) >= min_count
