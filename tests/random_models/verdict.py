"""Fit one model, and run every check on it."""

import traceback
import warnings
from contextlib import contextmanager

import numpy as np

import ogive
from random_models.generator import generate_model
from random_models.prior_check import check_default_priors
from random_models.sampling_check import build_posterior, check_draws, collect_draws
from random_models.summary_check import check_summaries
from random_models.worker import limit_cpu_time

FAULTS = ["wrong sampling", "wrong default prior", "wrong summary", "unconverged", "exception", "timeout"]
CATEGORIES = ["correct", *FAULTS, "refused", "undecided"]


@contextmanager
def record_exception(findings):
    try:
        yield
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        findings["exception"] = f"{error!r} at {frame.filename}:{frame.lineno}"


def check_seed(seed, cache_directory=None, timeout=0):
    """Return the findings by category. The dict is empty if the fit and its summaries are correct."""
    model, findings = generate_model(seed), {}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), record_exception(findings):
        try:
            with limit_cpu_time(timeout):
                fit = model.fit_model(seed)
        except ogive.OgiveError as error:
            return {"refused": str(error)}
        if note := next((note for note in fit.notes if "converge" in note), None):
            return {"unconverged": note}
        with record_exception(findings), limit_cpu_time(timeout):
            if faults := check_summaries(model, fit):
                findings["wrong summary"] = "; ".join(faults)
        if fit._result.record.unbounded_directions:
            return findings | {
                "undecided": "the reference lacks priors that are widened in some directions only"
            }
        category, evidence = check_draws(
            build_posterior(model, fit), collect_draws(model, fit), seed, cache_directory
        )
        if category != "correct":
            findings[category] = evidence
        # Draws that are wrong say nothing about the prior.
        if category != "wrong sampling" and (faults := check_default_priors(model, fit.draws)):
            findings["wrong default prior"] = "; ".join(faults)
    return findings
