from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import ogive


def test_folds_predictions_and_log_likelihood(command, saved, table):
    options = [
        "--predictions",
        "p.csv",
        "--keep",
        "site",
        "--log-likelihood",
        "l.parquet",
        "--format",
        "json",
    ]
    actual = command("validate", "fit.ogive", "data.csv", "--by", "site", *options).json["cross_validation"]
    expected, predictions = saved.cross_validate(by="site"), pd.read_csv("p.csv")
    assert actual["elpd"]["value"] == expected.elpd
    assert actual["rmse"]["upper"] == expected.scores.attrs["upper"]["rmse"]
    assert_allclose(predictions, np.column_stack([table.site, expected.predictions]))
    assert_allclose(pd.read_parquet("l.parquet").iloc[:, 1:], saved.compute_log_likelihood())
    assert "p_eff" in command("validate", "fit.ogive", "data.csv").out


def test_classification_and_figure(command, table):
    assert command("fit", "data.csv", "passed ~ x", "--event", "pass", "--save", "fit.ogive").status == 0
    fit, arguments = ogive.load("fit.ogive", "data.csv"), ["validate", "fit.ogive", "data.csv"]
    actual = command(*arguments, "--threshold", 0.3, "--roc", "roc.svg", "--format", "json").json
    assert actual["confusion"]["pass"]["fail"] == fit.loo().compute_confusion_matrix(0.3).loc["pass", "fail"]
    assert "AUC" in Path("roc.svg").read_text("utf-8")
    text = command(*arguments, "--fitted").out
    assert "optimistic" in text and "predicted pass" in text and "elpd" not in text


def test_comparison_by_folds(command, saved):
    assert command("fit", "data.csv", "y ~ 1", "--save", "null.ogive").status == 0
    arguments = ["compare", "fit.ogive", "null.ogive", "--data", "data.csv", "--folds", 3, "--by", "site"]
    actual = command(*arguments, "--format", "json").json["models"]
    assert actual["fit.ogive"]["elpd"] == pytest.approx(saved.cross_validate(3, "site").elpd)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--confusion"], "Classification needs"),
        (["--predictions", "data.csv"], "is an input"),
        (["--calibration", "c.txt"], "wrong extension"),
        (["--folds", 3, "--refits", 2], "belongs to leave-one-out"),
        (["--fitted", "--by", "site"], "leaves nothing out"),
        (["--seed", 1], "needs --folds"),
    ],
)
def test_invalid_options_are_rejected(command, saved, options, message):
    result = command("validate", "fit.ogive", "data.csv", *options)
    assert result.status and message in result.err
