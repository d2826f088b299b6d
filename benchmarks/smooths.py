"""Race the whole posterior of models with smooths against mgcv's `gam` by REML.

    python -m benchmarks.smooths                   about a minute

It needs `Rscript` on the PATH, with mgcv. Both sides are timed on a warm fit at default settings, as the
median of five. Their default bases differ. The gap is the root mean square difference between the two
linear predictors, in mgcv's standard errors.
"""

import os
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from .harness import (
    Row,
    append_result,
    compute_min_ess,
    create_parser,
    print_table,
    run_isolated,
    run_program,
    time_call,
)
from .mixed import Case, print_speed_summary, select_compared_rows

CASES = {
    "mcycle": Case("MASS/mcycle", "accel ~ s(times, k=20)"),
    "wage": Case("ISLR/Wage", "logwage ~ s(age) + s(year, k=5) + education"),
    "wells": Case("carData/Wells", "switch ~ s(arsenic) + s(distance) + s(education)", "bernoulli"),
    "nmes": Case(
        "AER/NMES1988", "visits ~ s(age) + s(income) + s(school) + chronic + insurance", "negative_binomial"
    ),
    "cps": Case("AER/CPS1988", "wage ~ s(experience) + s(education) + region + parttime", "gamma"),
}
# These guided no change to the samplers.
UNTUNED_CASES = {
    "boston": Case("MASS/Boston", "medv ~ s(lstat) + s(rm) + chas"),
    "swiss_labour": Case("AER/SwissLabor", "participation ~ s(age) + s(income) + foreign", "bernoulli"),
    "computers": Case("Ecdat/Computers", "price ~ s(hd) + s(trend) + premium", "gamma"),
}
CASES |= UNTUNED_CASES


def run_ogive(case: Case) -> Row:
    import ogive

    table, runs = case.load_table(), []
    for seed in range(6):
        seconds, fit = time_call(lambda seed=seed: ogive.fit(case.formula, table, case.family, seed=seed))
        runs.append((seconds, compute_min_ess(fit)))
    times, ess_values = zip(*runs[1:], strict=True)
    fitted = fit.predict_draws(table[select_compared_rows(table)], "link").mean(axis=0)
    return {"seconds": statistics.median(times), "ess": min(ess_values), "fitted": fitted.tolist()}


def run_case(name: str) -> Row:
    case, table = CASES[name], CASES[name].load_table()
    if "error" in (run := run_isolated(run_ogive, case)):
        raise SystemExit(f"{name}: {run['error']}")
    with TemporaryDirectory() as directory:
        table.to_csv(Path(directory, "table.csv"), index=False)
        # On matrices this small, BLAS threads only slow mgcv, and on a busy machine many times over.
        script, env = (
            Path(__file__).parent / "peers/gam.R",
            os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
        )
        seconds = float(run_program("Rscript", script, directory, *case[1:], env=env))
        gam_fit = pd.read_csv(Path(directory, "fitted.csv"))[select_compared_rows(table)]
    return {
        "Case": name,
        "Rows": len(table),
        "ogive, s": run["seconds"],
        "Smallest ESS": run["ess"],
        "gam, s": seconds,
        "Times as fast": seconds / run["seconds"],
        "Correlation": f"{np.corrcoef(run['fitted'], gam_fit['fit'])[0, 1]:.4f}",
        "Gap": float(np.sqrt((((run["fitted"] - gam_fit["fit"]) / gam_fit["se.fit"]) ** 2).mean())),
    }


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    rows = [append_result("smooths", run_case(name)) for name in options.parse_args().only]
    print_table("The posterior of smooths against a point estimate", rows)
    print_speed_summary("Tuned cases", [row for row in rows if row["Case"] not in UNTUNED_CASES])
    print_speed_summary("Untuned cases", [row for row in rows if row["Case"] in UNTUNED_CASES])


if __name__ == "__main__":
    main()
