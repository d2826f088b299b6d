"""Race a whole warm `ogive.fit` against each peer's sampling alone, and draw the chart.

    python -m benchmarks.race                      every case, on an idle machine: about an hour
    python -m benchmarks.race --only hmda email
    python -m benchmarks.race --only               race nothing: print and draw the stored results

The rate is the smallest bulk or tail ESS over the reported parameters, by ArviZ, per second of wall time.
ogive's is the median of five seeds. Every peer that can fit a case runs four chains on the same posterior,
in each of its settings, with the design built and whitened and its code compiled beforehand. The tables and
chart show the last stored result of each case.
"""

from pathlib import Path

from .cases import CASES, Case
from .contestants import PEERS, run_ogive, run_peer
from .harness import Row, append_result, create_parser, log_message, run_isolated
from .standings import (
    DISPLAY_NAMES,
    MAX_CREDITED_ESS,
    compute_rate,
    format_rate,
    group_by_category,
    list_problems,
    print_results,
    read_latest_results,
)

CHART_PATH = Path(__file__).parents[1] / "docs/img/race.png"
TIMEOUT_MARGIN = 1.05  # keeps the rate credited to a timed-out peer below the best rate
MIN_TIMEOUT_SECONDS = 10.0  # allows for R's start-up time


def run_case(case: Case, peers: list[str], timeout: float) -> Row:
    """Keep each peer's fastest setting. `timeout` decreases to stop runs that cannot be the fastest."""
    runs = {"ogive": run_isolated(run_ogive, case)}
    log_message(f"{case.name}: ogive {format_rate(runs['ogive'])}")
    for name in peers:
        for setting in PEERS[name].settings(case):
            run = run_isolated(run_peer, name, setting, case, timeout) | {"setting": setting}
            log_message(f"{case.name}: {DISPLAY_NAMES[name]}, {setting}, {format_rate(run)}")
            runs[name] = max(runs.get(name, run), run, key=lambda candidate: compute_rate(candidate) or 0)
            if run_rate := compute_rate(run):
                timeout = min(timeout, max(TIMEOUT_MARGIN * MAX_CREDITED_ESS / run_rate, MIN_TIMEOUT_SECONDS))
    return {"case": case.name, "rows": len(case.load_data()[1]), "runs": runs}


def find_installed_peers() -> list[str]:
    missing_dependencies = {name: peer.missing() for name, peer in PEERS.items()}
    for name, dependency in missing_dependencies.items():
        if dependency:
            log_message(f"Skipping {DISPLAY_NAMES[name]}: {dependency} is not installed.")
    return [name for name, dependency in missing_dependencies.items() if not dependency]


def main() -> None:
    options = create_parser(__doc__)
    options.add_argument("--only", nargs="*", choices=CASES, default=CASES, metavar="NAME")
    options.add_argument("--time-limit", type=float, default=100, help="a peer's seconds of sampling (100)")
    options.add_argument("--chart", type=Path, default=CHART_PATH, help="default: docs/img/race.png")
    args = options.parse_args()
    peers = find_installed_peers()
    for name in args.only:
        for text in list_problems(append_result("race", run_case(CASES[name], peers, args.time_limit))):
            log_message(text)

    results = read_latest_results()
    print_results(results)
    if categories := group_by_category(results):
        from .chart import draw_chart

        draw_chart(categories, args.chart)
        log_message(f"Drew {args.chart}")


if __name__ == "__main__":
    main()
