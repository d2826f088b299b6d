"""Race the whole posterior of grouped models against R's point estimates.

    python -m benchmarks.mixed                     about five minutes
    python -m benchmarks.mixed --only ohio

It needs `Rscript` on the PATH, with lme4, glmmTMB and ordinal (all on conda-forge).
Both sides are timed on a warm fit at default settings, as the median of three; a peer that takes over four
seconds runs once. Every peer that can fit a model is tried, until it is slower than another.
Agreement is the correlation of the fitted values, group effects included. Laplace's
approximation is biased for yes/no outcomes in small groups, so there it is lower.
"""

import re
import statistics
from contextlib import suppress
from pathlib import Path
from subprocess import TimeoutExpired
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from .data import load_dataset, simulate_maximal_design
from .harness import (
    Row,
    append_result,
    compute_min_ess,
    create_parser,
    log_message,
    print_table,
    run_isolated,
    run_program,
    time_call,
)

MAX_COMPARED_ROW_COUNT = 2000
R_STARTUP_SECONDS = 4.0  # seconds, for R and its packages
MIN_CORRELATION = 0.99
MIN_BERNOULLI_CORRELATION = 0.9  # on guimmun, Laplace's approximation halves the sd among mothers
PEERS = {"gaussian": ["lmer", "glmmTMB"], "bernoulli": ["glmmTMB", "glmer"]}  # usually the fastest first
PEERS |= {"negative_binomial": ["glmmTMB", "glmer.nb"], "ordinal": ["clmm"]}


class Case(NamedTuple):
    source: str
    formula: str
    family: str = "gaussian"

    @property
    def outcome(self) -> str:
        return self.formula.split()[0]

    def load_table(self) -> pd.DataFrame:
        table = load_dataset(self.source) if self.source else simulate_maximal_design()
        used = [name for name in table if name in re.findall(r"\w+", self.formula)]
        return table[used].dropna().reset_index(drop=True)


CASES = {
    "scotssec": Case("mlmRev/ScotsSec", "attain ~ verbal * sex + (1 | primary) + (1 | second)"),
    "egsingle": Case(
        "mlmRev/egsingle", "math ~ year + lowinc + (1 + year | childid) + (1 + year | schoolid)"
    ),
    "chem97": Case("mlmRev/Chem97", "score ~ gcsecnt + gender + (1 | lea/school)"),
    "maximal": Case("", "rt ~ a * b + (1 + a * b | subject) + (1 + a * b | item)"),
    "star": Case("mlmRev/star", "math ~ gr + sx + cltype + (1 + yrs | id) + (1 | tch) + (1 | sch)"),
    "insteval": Case("lme4/InstEval", "y ~ service + (1 | s) + (1 | d) + (1 | dept)"),
    "movielens": Case("dslabs/movielens", "rating ~ 1 + (1 | userId) + (1 | movieId)"),
    "ohio": Case("geepack/ohio", "resp ~ age + smoke + (1 | id)", "bernoulli"),
    "guimmun": Case(
        "mlmRev/guImmun",
        "immun ~ kid2p + mom25p + ord + ethn + momEd + rural + pcInd81 + (1 | comm/mom)",
        "bernoulli",
    ),
    "verbagg_slopes": Case(
        "lme4/VerbAgg", "r2 ~ Anger + Gender + btype + situ + (1 + btype | id) + (1 | item)", "bernoulli"
    ),
    "epilepsy": Case("MASS/epil", "y ~ lbase * trt + lage + V4 + (1 | subject)", "negative_binomial"),
    "rwm5yr": Case("COUNT/rwm5yr", "docvis ~ age + female + outwork + educ + (1 | id)", "negative_binomial"),
    "soup": Case("ordinal/soup", "SURENESS ~ PROD + SOUPTYPE + (1 + PROD | RESP)", "ordinal"),
}
# These guided no change to the samplers.
UNTUNED_CASES = {
    "hsb": Case("mlmRev/Hsb82", "mAch ~ meanses + sector * cses + (1 + cses | school)"),
    "bdf": Case("mlmRev/bdf", "langPOST ~ langPRET + ses + sex + (1 | schoolNR)"),
    "gcse": Case("mlmRev/Gcsemv", "course ~ written + gender + (1 + written | school)"),
    "males": Case("plm/Males", "wage ~ exper + union + married + (1 + exper | nr) + (1 | year)"),
    "union": Case("wooldridge/wagepan", "union ~ educ + exper + married + black + (1 | nr)", "bernoulli"),
    "muscatine": Case("geepack/muscatine", "obese ~ age + gender + (1 | id)", "bernoulli"),
    "guns": Case("AER/Guns", "violent ~ law + income + (1 | state) + (1 | year)"),
    "medpar": Case("COUNT/medpar", "los ~ hmo + white + died + (1 | provnum)", "negative_binomial"),
}
CASES |= UNTUNED_CASES


def select_compared_rows(table: pd.DataFrame) -> slice:
    return slice(None, None, -(-len(table) // MAX_COMPARED_ROW_COUNT))


def run_ogive(case: Case) -> Row:
    import ogive

    table, runs = case.load_table(), []
    for seed in range(4):
        fit = None  # release the previous fit's draws
        seconds, fit = time_call(lambda seed=seed: ogive.fit(case.formula, table, case.family, seed=seed))
        runs.append((seconds, compute_min_ess(fit), fit.summary()["r_hat"].max()))
    times, ess_values, r_hats = zip(*runs[1:], strict=True)
    predicted = fit.predict(rows := table[select_compared_rows(table)])
    if case.family == "ordinal":  # the probability of the observed level, as clmm gives
        fitted = [predicted.at[row, f"p[{level}]"] for row, level in rows[case.outcome].items()]
    else:
        fitted = list(predicted["mean"])
    return {
        "seconds": statistics.median(times),
        "ess": min(ess_values),
        "r_hat": max(r_hats),
        "fitted": fitted,
    }


def run_peer(case: Case, table: pd.DataFrame, peer: str, timeout: float | None) -> tuple[float, np.ndarray]:
    factors = re.findall(r"\w+", " ".join(re.findall(r"\|([^)]*)\)", case.formula)))
    factors += [case.outcome] * (case.family == "ordinal")
    with TemporaryDirectory() as directory:
        table.to_csv(Path(directory, "table.csv"), index=False)
        script = Path(__file__).parent / "peers/mixed.R"
        seconds = float(
            run_program(
                "Rscript", script, directory, peer, case.formula, case.family, *factors, timeout=timeout
            )
        )
        return seconds, np.loadtxt(Path(directory, "fitted.csv"))[select_compared_rows(table)]


def run_case(name: str) -> Row:
    case, table = CASES[name], CASES[name].load_table()
    if "error" in (run := run_isolated(run_ogive, case)):
        raise SystemExit(f"{name}: {run['error']}")
    runs, timeout = {}, None
    for peer in PEERS[case.family]:
        with suppress(TimeoutExpired):
            runs[peer] = run_peer(case, table, peer, timeout)
            best_seconds = min(seconds for seconds, _ in runs.values())
            timeout = R_STARTUP_SECONDS + (best_seconds if best_seconds > 4 else 4 * best_seconds)
    peer = min(runs, key=lambda candidate: runs[candidate][0])
    seconds, fitted = runs[peer]
    log_message(f"{name}: ogive {run['seconds']:.3g} s, {peer} {seconds:.3g} s")
    return {
        "Case": name,
        "Rows": len(table),
        "ogive, s": run["seconds"],
        "Smallest ESS": run["ess"],
        "Largest R-hat": f"{run['r_hat']:.4f}",
        "Peer": peer,
        "Peer, s": seconds,
        "Times as fast": seconds / run["seconds"],
        "Agreement": f"{np.corrcoef(run['fitted'], fitted)[0, 1]:.4f}",
    }


def print_speed_summary(title: str, rows: list[Row]) -> None:
    if ratios := [row["Times as fast"] for row in rows]:
        print(f"\n{title}: {statistics.geometric_mean(ratios):.2f} times as fast; least {min(ratios):.2f}.")


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--only", nargs="+", choices=CASES, default=list(CASES), metavar="NAME")
    args = options.parse_args()
    rows = [append_result("mixed", run_case(name)) for name in args.only]
    print_table("The posterior against a point estimate", rows)
    print_speed_summary("Tuned cases", [row for row in rows if row["Case"] not in UNTUNED_CASES])
    print_speed_summary("Untuned cases", [row for row in rows if row["Case"] in UNTUNED_CASES])
    min_correlations = {
        name: MIN_BERNOULLI_CORRELATION for name, case in CASES.items() if case.family == "bernoulli"
    }
    if disagreeing_cases := [
        row["Case"]
        for row in rows
        if float(row["Agreement"]) < min_correlations.get(row["Case"], MIN_CORRELATION)
    ]:
        raise SystemExit(f"The fitted values disagree in {', '.join(disagreeing_cases)}.")


if __name__ == "__main__":
    main()
