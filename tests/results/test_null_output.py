"""Text and figures for models with no coefficients."""

import numpy as np
import pandas as pd
import pytest

import ogive

DATA = pd.DataFrame({"b": np.arange(40) % 3 == 0, "g": np.arange(40) % 8})


def test_output_without_parameters(tmp_path):
    fit = ogive.fit("b ~ 0", DATA, draws=400, seed=1)
    assert repr(fit).endswith("has no parameters: its formula fixes the distribution of the outcome.")
    for plot in fit.plot_coefficients, fit.plot_prior, fit.plot_trace:
        with pytest.raises(ogive.OgiveError, match="at least one parameter"):
            plot()
    fit.report(tmp_path / "report.html")
    assert "has no parameters" in (tmp_path / "report.html").read_text()


def test_output_with_only_a_group_term():
    fit = ogive.fit("b ~ 0 + (1 | g)", DATA, draws=400, seed=1)
    assert "is 0.500 (fixed by the model)" in fit.explain()
    assert len(fit.plot_coefficients().axes[0].get_yticks()) == 1
