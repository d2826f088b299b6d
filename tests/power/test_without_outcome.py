"""Prior predictive fits to a table that has no outcome."""

import numpy as np
import pandas as pd
import pytest

import ogive

TABLE = pd.DataFrame({"x": np.linspace(-1, 1, 12), "g": np.arange(12) % 3})
PRIORS = {"Intercept": "normal(10, 2)", "x": "normal(0, 1)", "sigma": "exponential(1)"}


def test_predictions_follow_the_priors_after_saving(tmp_path):
    fit = ogive.prior_predictive("y ~ x", TABLE, priors=PRIORS, seed=1)
    np.testing.assert_allclose(fit.predict()["mean_sd"], np.hypot(2, TABLE["x"]), rtol=0.06)
    assert "the table has no outcome" in repr(fit)
    fit.save(tmp_path / "prior.ogive")
    loaded = ogive.load(tmp_path / "prior.ogive", TABLE)
    pd.testing.assert_frame_equal(loaded.effects("x"), fit.effects("x"))
    with pytest.raises(ogive.OgiveError, match="has no outcome 'y'"):
        loaded.plot_check()


@pytest.mark.parametrize(
    ("formula", "family", "priors", "names"),
    [
        ("y ~ x", None, {}, "'Intercept', 'slopes' and 'sigma'"),
        ("y ~ x + (1 | g)", None, PRIORS, r"'sd\(Intercept \| g\)'"),
        ("y ~ x", None, PRIORS | {"x": "normal(0, 1, autoscale=True)"}, "'x'"),
        ("y ~ x", "poisson", {}, "'Intercept'"),
    ],
)
def test_error_names_the_priors_that_need_the_outcome(formula, family, priors, names):
    with pytest.raises(ogive.OgiveError, match=f"no outcome 'y'.*scale: {names}\\. Give"):
        ogive.prior_predictive(formula, TABLE, family, priors=priors)


@pytest.mark.parametrize(("family", "order"), [("bernoulli", None), ("ordinal", [0, 1, 2])])
def test_defaults_that_ignore_the_outcome_are_unchanged(family, order):
    observed = TABLE.assign(y=np.arange(12) % (3 if order else 2))
    first, second = (
        ogive.prior_predictive("y ~ x", x, family, order=order, draws=40) for x in (TABLE, observed)
    )
    assert first._result.record.priors == second._result.record.priors
