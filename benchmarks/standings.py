"""Summarise the stored results of `race` as ratios, means, warnings and tables."""

import math
from dataclasses import dataclass
from statistics import geometric_mean

from .cases import CASES, CATEGORIES
from .harness import Row, format_cell, print_table, read_results
from .peers import CHAINS, DRAWS

DISPLAY_NAMES = {"ogive": "ogive", "numpyro": "NumPyro", "nutpie": "nutpie", "mcmcpack": "MCMCpack"}
CATEGORY_BY_CASE = {case.name: category for category, cases in CATEGORIES.items() for case in cases}
MAX_CREDITED_ESS = CHAINS * DRAWS  # credited to a peer that timed out
MAX_R_HAT = 1.05
MAX_Z_SCORE = 4.5  # Monte Carlo standard errors

LEGEND = f"""
Rates are effective draws per second: the smallest bulk or tail ESS over the whole of a warm fit for ogive,
and over sampling alone for a peer.
≤ marks a peer that was stopped. Its rate is an upper bound, {MAX_CREDITED_ESS:,} effective draws
divided by the limit, and a ratio that rests on it (≥) is a lower bound.
\\* marks R-hat of {MAX_R_HAT} or more. Such a run gives no ratio.
† marks a case that guided no tuning."""


@dataclass
class PeerComparison:
    """One case's result: ogive's rate over that of the fastest peer that converged."""

    case: str
    peer: str
    ratio: float
    is_lower_bound: bool


def read_latest_results() -> list[Row]:
    """Return the last stored result of each case, in the order of the cases."""
    results = {result["case"]: result for result in read_results("race")}
    return [results[name] for name in CASES if name in results]


def compute_rate(run: Row) -> float | None:
    """Return effective draws per second: an upper bound after a timeout, and None without convergence."""
    if "stopped_after" in run:
        return MAX_CREDITED_ESS / run["stopped_after"]
    return run["rate"] if run.get("r_hat", math.inf) < MAX_R_HAT else None


def compare_with_fastest_peer(result: Row) -> PeerComparison | None:
    runs = result["runs"]
    rates = {name: value for name, run in runs.items() if (value := compute_rate(run))}
    ogive_rate = rates.pop("ogive", None)
    if not ogive_rate or not rates:
        return None
    peer = max(rates, key=rates.__getitem__)
    stopped = "stopped_after" in runs[peer]
    return PeerComparison(result["case"], DISPLAY_NAMES[peer], ogive_rate / rates[peer], stopped)


def group_by_category(results: list[Row]) -> dict[str, list[PeerComparison]]:
    categories: dict[str, list[PeerComparison]] = {}
    for comparison in filter(None, map(compare_with_fastest_peer, results)):
        categories.setdefault(CATEGORY_BY_CASE[comparison.case], []).append(comparison)
    return categories


def format_mean_ratio(standings: list[PeerComparison]) -> str:
    """Format the geometric mean ratio, marked as a lower bound if any of the ratios is one."""
    return "≥ " * any(s.is_lower_bound for s in standings) + format_cell(
        geometric_mean(s.ratio for s in standings)
    )


def format_rate(run: Row) -> str:
    if "error" in run:
        return "failed"
    if "stopped_after" in run:
        return f"≤ {format_cell(compute_rate(run))}"
    return format_cell(run["rate"]) + ("" if compute_rate(run) else r"\*")


def describe_disagreement(means: Row, other_means: Row) -> str:
    """Describe the largest difference between the posterior means, if it exceeds `MAX_Z_SCORE`."""
    if unmatched_names := means.keys() ^ other_means.keys():
        return f"only one has {', '.join(sorted(unmatched_names)[:5])}"
    z_scores = {
        name: abs(mean - other_means[name][0]) / math.hypot(error, other_means[name][1])
        for name, (mean, error) in means.items()
    }
    worst = max(z_scores, key=z_scores.__getitem__)
    return (
        f"{worst} differs by {z_scores[worst]:.1f} standard errors" if z_scores[worst] > MAX_Z_SCORE else ""
    )


def list_problems(result: Row) -> list[str]:
    runs = result["runs"]
    messages = [
        f"{DISPLAY_NAMES[name]} failed: {run['error']}" for name, run in runs.items() if "error" in run
    ]
    for name, run in runs.items() if "means" in runs["ogive"] else ():
        if (
            "means" in run
            and compute_rate(run)
            and (text := describe_disagreement(run["means"], runs["ogive"]["means"]))
        ):
            messages.append(f"{DISPLAY_NAMES[name]} DISAGREES with ogive: {text}")
    return [f"{result['case']}: {text}" for text in messages]


def print_results(results: list[Row]) -> None:
    for category in dict.fromkeys(CATEGORY_BY_CASE[result["case"]] for result in results):
        print_table(
            category,
            [_format_row(result) for result in results if CATEGORY_BY_CASE[result["case"]] == category],
        )
    means = []
    for category, standings in group_by_category(results).items():
        untuned = [comparison for comparison in standings if CASES[comparison.case].untuned]
        for label, subset in (category, standings), (f"{category}, untuned only", untuned):
            if subset:
                min_ratio = format_mean_ratio([min(subset, key=lambda comparison: comparison.ratio)])
                means.append(
                    {
                        "Cases": label,
                        "Number": len(subset),
                        "Geometric mean": format_mean_ratio(subset),
                        "Least": min_ratio,
                    }
                )
    print_table("Times the fastest peer", means)
    print(LEGEND, end="\n\n")
    comparison = [f"- {text}" for result in results for text in list_problems(result)]
    print(
        "\n".join(comparison)
        or f"All converged runs agree on every mean within {MAX_Z_SCORE} standard errors."
    )


def _format_row(result: Row) -> Row:
    runs, comparison = result["runs"], compare_with_fastest_peer(result)
    ogive_result = runs["ogive"]
    return {
        "Case": result["case"] + " †" * CASES[result["case"]].untuned,
        "Rows": result["rows"],
        "ogive, s": ogive_result.get("seconds"),
        **{label: format_rate(runs[name]) if name in runs else None for name, label in DISPLAY_NAMES.items()},
        "Ratio": format_mean_ratio([comparison]) if comparison else None,
    }
