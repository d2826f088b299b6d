"""Time models of correlation in time, in space and between relatives.

    python -m benchmarks.dependence estimates      beside R's point estimates: about a minute
    python -m benchmarks.dependence samplers       against nutpie: about three minutes
    python -m benchmarks.dependence scale          time and peak memory at a large size, and at a tenth of it
    python -m benchmarks.dependence estimates --only huron milk

`estimates` needs `Rscript` on the PATH, with nlme, mmrm, mgcv and fixest (all on conda-forge). Both sides are
timed on a warm fit at default settings. Agreement is for one term: the distance between the posterior median
and R's estimate, in R's standard errors, and the ratio of the posterior sd to that error.

`samplers` compares a whole warm fit with nutpie's sampling alone, under the same priors, as `race` does. Give
`--peer-python` if nutpie and PyMC are in another environment. Its Gaussian process is a basis approximation.
"""

import argparse
import os
import statistics
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import pandas as pd

from . import dependence_data as simulated
from .contestants import score_draws
from .data import load_dataset
from .harness import (
    Row,
    append_result,
    compute_min_ess,
    create_parser,
    format_cell,
    log_message,
    measure_call,
    print_table,
    run_isolated,
    run_program,
    set_timeout,
    time_call,
)
from .mixed import print_speed_summary
from .standings import describe_disagreement

SCRIPT = Path(__file__).parent / "peers/dependence.R"
PACKAGES = {"gls": "nlme", "lme": "nlme", "mmrm": "mmrm", "gam": "mgcv", "feols": "fixest"}
MAX_SECONDS_PER_CASE = 2.0  # no further seed is started after this


def reshape_depression_trial(table: pd.DataFrame) -> pd.DataFrame:
    visits = table.rename(columns={"bdi.pre": "before"}).assign(id=table.index)
    return visits.melt(["id", "treatment", "drug", "before"], table.columns[-4:], "visit", "bdi").dropna()


def add_visits(time: str, table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(visit=table[time].rank(method="dense").astype(int))


PREPARATIONS: dict[str, Callable[[pd.DataFrame], pd.DataFrame]] = {
    "HSAUR/BtheB": reshape_depression_trial,
    "nlme/Orthodont": partial(add_visits, "age"),
    "MASS/Sitka": lambda table: add_visits("Time", table).assign(ozone=(table.treat == "ozone") * 1),
    "datasets/treering": lambda table: table.head(600),  # the time of gls is cubic in a series's length
    "causaldata/scorecard": lambda table: table[["unitid", "year", "earnings_med", "count_working"]].dropna(),
}


class Case(NamedTuple):
    source: str
    fixed: str  # the part of the formula that both sides share
    terms: str
    peer: str  # R code, in which the table is d and {} is `fixed`
    term: str
    family: str = "gaussian"
    clusters: str | None = None

    def load_table(self) -> pd.DataFrame:
        return PREPARATIONS.get(self.source, lambda table: table)(load_dataset(self.source))


def define_series_case(source: str, order: int) -> Case:
    correlation = "corAR1(form = ~time)" if order == 1 else f"corARMA(form = ~time, p = {order})"
    return Case(
        f"datasets/{source}", "value ~ time", f"ar(time, p={order})", f"gls({{}}, d, {correlation})", "time"
    )


def define_panel_case(source: str, fixed: str, time: str, unit: str, term: str) -> Case:
    peer = f"lme({{}}, d, ~1 | {unit}, corAR1(form = ~{time} | {unit}))"
    return Case(source, fixed, f"(1 | {unit}) + ar({time}, gr={unit})", peer, term)


def define_visits_case(source: str, fixed: str, visit: str, unit: str, term: str) -> Case:
    table = f"transform(d, visit = factor({visit}), unit = factor({unit}))"
    return Case(source, fixed, f"unstr({visit}, gr={unit})", f"mmrm({{}} + us(visit | unit), {table})", term)


def define_surface_case(source: str, fixed: str, surface: str, term: str, family: str = "gaussian") -> Case:
    smooth = f"s{surface[2:-1]}, bs = 'gp')" if surface.startswith("gp") else surface
    return Case(source, fixed, surface, f"gam({{}} + {smooth}, {family}, d, method = 'REML')", term, family)


def define_absorbed_case(
    source: str, fixed: str, factors: list[str], term: str, clusters: str | None
) -> Case:
    peer = f"feols({{}} | {' + '.join(factors)}, d, vcov = {f'~{clusters}' if clusters else '"iid"'})"
    return Case(
        source, fixed, " + ".join(f"absorb({name})" for name in factors), peer, term, clusters=clusters
    )


WAGES, PRICES = "lwage ~ exper + union + married", "log(Sale_Price) ~ log(Gr_Liv_Area)"
CASES = {
    "huron": define_series_case("LakeHuron", 1),
    "huron_ar2": define_series_case("LakeHuron", 2),
    "milk": define_panel_case("nlme/Milk", "protein ~ Time + Diet", "Time", "Cow", "Time"),
    "wages": define_panel_case("wooldridge/wagepan", WAGES, "year", "nr", "union"),
    "orthodont": Case(
        "nlme/Orthodont",
        "distance ~ age + Sex",
        "unstr(visit, gr=Subject)",
        "gls({}, d, corSymm(form = ~visit | Subject), varIdent(form = ~1 | visit))",
        "age",
    ),
    "depression": define_visits_case(
        "HSAUR/BtheB", "bdi ~ before + treatment * visit", "visit", "id", "before"
    ),
    "quakes": define_surface_case("datasets/quakes", "depth ~ mag", "s(long, lat)", "mag"),
    "ames": define_surface_case("modeldata/ames", PRICES, "te(Longitude, Latitude)", "log(Gr_Liv_Area)"),
    "ozone": define_surface_case("datasets/airquality", "log(Ozone) ~ Wind", "gp(Temp)", "Wind"),
    "wages_absorbed": define_absorbed_case("wooldridge/wagepan", WAGES, ["nr"], "union", None),
    "colleges": define_absorbed_case(
        "causaldata/scorecard",
        "log(earnings_med) ~ log(count_working)",
        ["unitid", "year"],
        "log(count_working)",
        "unitid",
    ),
}
# These guided no change to the samplers.
UNTUNED_CASES = {
    "treering": define_series_case("treering", 1),
    "cigarettes": define_panel_case(
        "plm/Cigar", "log(sales) ~ log(price / cpi) + year", "year", "state", "year"
    ),
    "spruce": define_visits_case("MASS/Sitka", "size ~ factor(visit) + ozone", "visit", "tree", "ozone"),
    "wages_visits": define_visits_case("wooldridge/wagepan", WAGES, "year", "nr", "union"),
    "stations": define_surface_case("datasets/quakes", "stations ~ mag", "s(long, lat)", "mag", "poisson"),
    "boston": define_surface_case("MASS/Boston", "log(medv) ~ nox", "gp(lstat, rm)", "nox"),
    "guns": define_absorbed_case(
        "AER/Guns", "log(violent) ~ log(income) + law", ["state", "year"], "log(income)", "state"
    ),
}
CASES |= UNTUNED_CASES


def repeat_fit[Fit](fit_model: Callable[..., Fit]) -> list[tuple[float, Fit]]:
    """Return the seconds and the result for up to five seeds, after a first fit that loads code."""
    fit_model(seed=0)
    runs: list[tuple[float, Fit]] = []
    while len(runs) < 5 and sum(seconds for seconds, _ in runs) < MAX_SECONDS_PER_CASE:
        runs.append(time_call(partial(fit_model, seed=len(runs) + 1)))
    return runs


def compare_estimates(name: str, _: argparse.Namespace) -> Iterator[Row]:
    import ogive

    case, table = CASES[name], CASES[name].load_table()
    runs = repeat_fit(
        partial(ogive.fit, f"{case.fixed} + {case.terms}", table, case.family, clusters=case.clusters)
    )
    seconds, draws = statistics.median(seconds for seconds, _ in runs), runs[-1][1].draws[case.term]
    function = case.peer.partition("(")[0]
    with TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "table.csv"), index=False)
        # On matrices this small, BLAS threads only slow R.
        env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
        output = run_program(
            "Rscript", SCRIPT, path, case.peer.format(case.fixed), case.term, PACKAGES[function], env=env
        )
    peer_seconds, estimate, error = map(float, output.split())
    yield {
        "Case": name,
        "Term": case.terms,
        "Rows": len(table),
        "ogive, s": seconds,
        "Smallest ESS": min(compute_min_ess(fit) for _, fit in runs),
        "R function": function,
        "R, s": peer_seconds,
        "Times as fast": peer_seconds / seconds,
        "Distance": f"{(np.median(draws) - estimate) / error:.2f}",
        "sd ratio": f"{draws.std() / error:.2f}",
    }


def run_ogive_sampler(name: str, timeout: float) -> Row:
    set_timeout(timeout)
    case = simulated.SAMPLER_CASES[name]
    problem = case.build_problem()
    names = simulated.list_parameters(problem, case.structure)
    priors = {target: simulated.PRIORS[key] for key, target in names.items()}
    runs = repeat_fit(partial(problem.fit_model, priors=priors))
    scores = [score_draws(seconds, {x: fit.draws[x] for x in names.values()}) for seconds, fit in runs]
    return sorted(scores, key=lambda score: score["rate"])[len(scores) // 2] | {"rows": len(problem.table)}


def compare_samplers(name: str, options: argparse.Namespace) -> Iterator[Row]:
    if "rate" not in (own := run_isolated(run_ogive_sampler, name, options.timeout)):
        yield {"Case": name} | own
        return
    for setting in simulated.SAMPLER_CASES[name].settings:
        with TemporaryDirectory() as directory:
            path = Path(directory, "draws.npz")
            run_program(options.peer_python, "-m", "benchmarks.peers.dependence", name, setting, path)
            draws = dict(np.load(path))
        peer = score_draws(float(draws.pop("seconds")), draws)
        yield {
            "Case": name,
            "Rows": own["rows"],
            "ogive, s": own["seconds"],
            "ogive, ESS/s": own["rate"],
            "nutpie's setting": setting,
            "nutpie, s": peer["seconds"],
            "nutpie, ESS/s": peer["rate"],
            "nutpie's R-hat": f"{peer['r_hat']:.3f}",
            "Times as fast": own["rate"] / peer["rate"],
            "Means": describe_disagreement(own["means"], peer["means"]) or "agree",
        }


SCALE_CASES: dict[str, tuple[Callable[[int], simulated.Problem], int]] = {
    "series": (simulated.simulate_series, 100_000),
    "latent_series": (partial(simulated.simulate_series, family="poisson"), 100_000),
    "map": (simulated.simulate_map, 10_000),
    "pedigree": (simulated.simulate_pedigree, 10_000),
    "panel": (partial(simulated.simulate_panel, terms="(1 | unit) + ar(time, gr=unit)"), 100_000),
    "absorbed_panel": (partial(simulated.simulate_panel, terms="absorb(unit)"), 100_000),
}


def measure_size(name: str, size: int, timeout: float) -> Row:
    set_timeout(timeout)
    simulate_problem = SCALE_CASES[name][0]
    simulate_problem(100).fit_model(seed=0)
    measurement, fit = measure_call(partial(simulate_problem(size).fit_model, seed=1))
    return measurement | {"Smallest ESS": compute_min_ess(fit)}


def measure_scale(name: str, options: argparse.Namespace) -> Iterator[Row]:
    largest = SCALE_CASES[name][1] // options.shrink
    for size in largest // 10, largest:
        yield {"Case": name, "Size": size} | run_isolated(measure_size, name, size, options.timeout)


SECTIONS = {
    "estimates": (compare_estimates, CASES, "The posterior against a point estimate"),
    "samplers": (compare_samplers, simulated.SAMPLER_CASES, "Effective draws per second"),
    "scale": (measure_scale, SCALE_CASES, "Time and memory in a fresh process"),
}


def print_estimate_summaries(rows: list[Row]) -> None:
    correlated = [row for row in rows if row["R function"] != "feols"]
    print_speed_summary("Tuned cases", [row for row in correlated if row["Case"] not in UNTUNED_CASES])
    print_speed_summary("Untuned cases", [row for row in correlated if row["Case"] in UNTUNED_CASES])
    print_speed_summary("Absorbed intercepts", [row for row in rows if row not in correlated])


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("section", choices=SECTIONS)
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has nutpie and PyMC")
    parser.add_argument(
        "--shrink", type=int, default=1, help="divide the sizes of `scale` by this, for a trial"
    )
    parser.add_argument(
        "--timeout", type=float, default=300, help="seconds for ogive in `samplers` and `scale`"
    )
    options, rows = parser.parse_args(), []
    run_case, cases, title = SECTIONS[options.section]
    if set(options.only or ()) - set(cases):
        parser.error(f"--only takes {', '.join(cases)}")
    warnings.simplefilter("ignore")
    for name in options.only or cases:
        for row in run_case(name, options):
            log_message("; ".join(f"{key}: {format_cell(value)}" for key, value in row.items()))
            rows.append(append_result(f"dependence_{options.section}", row))
    print_table(title, rows)
    if options.section == "estimates":
        print_estimate_summaries(rows)
    elif options.section == "samplers":
        raced = sorted((row for row in rows if "Means" in row), key=lambda row: row["nutpie, ESS/s"])
        by_case = {row["Case"]: row for row in raced}
        print_speed_summary("Against each case's fastest setting", list(by_case.values()))


if __name__ == "__main__":
    main()
