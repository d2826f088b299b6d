import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from ogive.cli.process import run_command


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    """Run the command in this process, in an empty directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    return lambda *arguments: CommandResult(run_command(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture
def table(tmp_path):
    """Also written as data.csv."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(size=200).round(4), "band": rng.choice(["<65", ">=65"], 200)})
    table["y"] = (1 + 2 * table.x + rng.normal(size=200)).round(4)
    table["passed"] = np.where(table.x + rng.logistic(size=200) > 0, "pass", "fail")
    table["grade"] = pd.cut(table.x + rng.logistic(size=200), [-99, -1, 1, 99], labels=["low", "mid", "high"])
    table["site"] = np.arange(200) % 8
    table.to_csv(tmp_path / "data.csv", index=False)
    return table


@pytest.fixture
def saved(command, table):
    """The fit of `y ~ x + band`, also saved as fit.ogive."""
    import ogive

    assert command("fit", "data.csv", "y ~ x + band", "--seed", 1, "--save", "fit.ogive").status == 0
    return ogive.load("fit.ogive", "data.csv")
