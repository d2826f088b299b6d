"""Helpers that trigger a message, and compare the model that it advises with a known answer."""

import ast
import re

import numpy as np
import pytest

import ogive
from ogive.errors import collect_notes

MAX_Z = 4  # posterior sds between an estimate and the truth of a simulation


def fit_model(formula, data, family=None, **options):
    with collect_notes():
        return ogive.fit(formula, data, family, **{"draws": 400, "seed": 1} | options)


def get_error(formula, data, family=None, **options):
    with pytest.raises(ogive.OgiveError) as raised:
        fit_model(formula, data, family, **options)
    return str(raised.value)


def get_message(formula, data, family=None, **options):
    """Return the error or, if the fit succeeds, its notes."""
    try:
        return "\n".join(fit_model(formula, data, family, **options).notes)
    except ogive.OgiveError as error:
        return str(error)


def extract_formula(message):
    """Return the first formula that `message` gives as a string literal."""
    return ast.literal_eval(re.search(r"""(?<= )('[^' ][^']*~[^']*'|"[^"]*~[^"]*")""", message)[0])


def assert_recovers(fit, truths):
    """The posterior must also be narrow enough to tell each true value from zero."""
    summary = fit.summary().loc[list(truths)]
    np.testing.assert_array_less(np.abs(summary["mean"] - list(truths.values())), MAX_Z * summary["sd"])
    np.testing.assert_array_less(2 * summary["sd"], np.abs(list(truths.values())))


def assert_same_estimate(fit, name, mean, sd):
    """With an effective sample of 100, a mean errs by 0.1 sd and an sd by 7%."""
    row = fit.summary().loc[name]
    assert row["mean"] == pytest.approx(mean, abs=0.35 * sd)
    assert row["sd"] == pytest.approx(sd, rel=0.25)
