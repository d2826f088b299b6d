"""Every example in the manual and README runs, and says what its page shows."""

import re
import runpy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from scipy import stats

EXAMPLES = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "examples.py"))
NUMBER_PATTERN = re.compile(r"-?\d[\d,]*(?:\.(\d+))?(?:e[-+]?\d+)?")
RERUN_COUNT = 10
CHANGED_MESSAGE = "the output has changed: run `make pictures`"


def extract_words(text):
    return re.findall(r"[A-Za-z_]{2,}", text)


def extract_numbers(text):
    """Return each number in `text`, and the unit of its last digit."""
    return np.array(
        [(float(x[0].replace(",", "")), 0.1 ** len(x[1] or "")) for x in NUMBER_PATTERN.finditer(text)]
    ).T


def assert_within_monte_carlo_error(page, expected_text, actual_text):
    """Another processor may give other draws. Other seeds show how far those can move each number."""
    (expected, unit), (values, _) = extract_numbers(expected_text), extract_numbers(actual_text)
    if (np.abs(values - expected) <= 1.01 * unit).all():
        return
    reruns, generator = [], np.random.SFC64
    for shift in range(1, RERUN_COUNT + 1):
        with mock.patch("numpy.random.SFC64", lambda seed, shift=shift: generator([*seed, shift])):
            reruns.append(extract_numbers(EXAMPLES["run_page"](page)[0])[0])
    reruns = np.array([values, *(rerun for rerun in reruns if len(rerun) == len(values))])
    tolerance = stats.t.isf(1e-5, max(len(reruns) - 1, 1)) * reruns.std(axis=0, ddof=1) + 1.01 * unit
    is_outside_tolerance = ~(np.abs(reruns.mean(axis=0) - expected) <= tolerance)
    assert not is_outside_tolerance.any(), (
        f"{CHANGED_MESSAGE}: it shows {expected[is_outside_tolerance]}, but gives "
        f"{values[is_outside_tolerance]}"
    )


@pytest.mark.parametrize("page", EXAMPLES["PAGES"], ids=lambda page: page.name)
def test_the_examples_say_what_the_page_shows(page):
    (text, figures), expected_text = EXAMPLES["run_page"](page), page.read_text("utf-8")
    assert extract_words(text) == extract_words(expected_text), CHANGED_MESSAGE
    assert all(path.exists() for path in figures), "a picture is missing: run `make pictures`"
    if text != expected_text:
        assert_within_monte_carlo_error(page, expected_text, text)


def test_a_wrong_number_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    fit = "ogive.fit('y ~ 1', {'y': [1.0, 2, 4, 5, 3, 3]}, seed=1)"
    code = f"import ogive\nprint(round({fit}.draws['Intercept'].mean(), 3))"
    page.write_text(f"```python\n{code}\n```\n\n```text\n3.004\n```\n")
    assert_within_monte_carlo_error(page, page.read_text(), actual_text := EXAMPLES["run_page"](page)[0])
    with pytest.raises(AssertionError, match=r"3\.2"):
        assert_within_monte_carlo_error(page, page.read_text().replace("3.004", "3.200"), actual_text)
