"""Power by simulation: `ogive power` beside a plain R loop of lm, glm or lmer, start-up included.

    python -m benchmarks.power

It needs `Rscript` on the PATH, with lme4. Each design has 128 rows in two arms.
"""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from .harness import OGIVE_EXECUTABLE, Row, parse_shrink_option, report_results, run_program, time_call

R_SCRIPT = Path(__file__).parent / "peers" / "power.R"
GROUP_SD = "sd(Intercept | g)"
CASES = {
    "Continuous": ("y ~ arm", "gaussian", {"Intercept": 0, "arm": 0.5, "sigma": 1}),
    "Binary": ("y ~ arm", "bernoulli", {"Intercept": -0.85, "arm": 0.85}),
    "Count": ("y ~ arm", "poisson", {"Intercept": 1, "arm": 0.25}),
    "16 clusters": ("y ~ arm + (1 | g)", "gaussian", {"Intercept": 0, "arm": 0.7, "sigma": 1, GROUP_SD: 0.3}),
}


def run_measurements(directory: Path, replication_count: int) -> Iterator[Row]:
    path = directory / "design.csv"
    pd.DataFrame({"arm": np.repeat([0, 1], 64), "g": 1 + np.arange(128) // 8}).to_csv(path, index=False)
    for name, (formula, family, parameters) in CASES.items():
        options = [f"--parameter={key}={value}" for key, value in parameters.items()]
        options += ["--family", family, "--seed", "1", "--format", "json", "--replications"]
        command = partial(run_program, OGIVE_EXECUTABLE, "power", path, formula, "arm > 0", *options)
        command(1)  # compiles the kernels
        seconds, output = time_call(partial(command, replication_count))
        values = parameters["Intercept"], parameters["arm"], parameters.get(GROUP_SD, 0)
        r_seconds, r_output = time_call(
            partial(run_program, "Rscript", R_SCRIPT, path, family, replication_count, *values)
        )
        yield {
            "Design": name,
            "Seconds": seconds,
            "One replication, s": time_call(partial(command, 1))[0],
            "R, s": r_seconds,
            "Power": json.loads(output)["power"][0]["power"],
            "R's power": float(r_output),
        }


def main() -> None:
    replication_count = parse_shrink_option(__doc__)(500)
    with TemporaryDirectory() as directory:
        title = f"{replication_count} replications"
        report_results("power", title, run_measurements(Path(directory), replication_count))


if __name__ == "__main__":
    main()
