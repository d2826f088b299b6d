"""Plot the results of `race`: the ratio of ogive's rate to the fastest peer's, for each case."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator, StrMethodFormatter

from .standings import PeerComparison, format_mean_ratio

# Okabe and Ito's colours, each with its own marker so that colour is never the only cue.
STYLES = {"NumPyro": ("#0072B2", "o"), "nutpie": ("#D55E00", "s"), "MCMCpack": ("#009E73", "D")}


def draw_chart(categories: dict[str, list[PeerComparison]], path: Path) -> None:
    all_standings = [s for standings in categories.values() for s in standings]
    figure = Figure(figsize=(8, 1.7 + 0.2 * len(all_standings) + 0.3 * len(categories)), layout="constrained")
    axes = figure.subplots()
    y, ticks = 0.0, {}
    for category, standings in categories.items():
        heading = f"{category}: geometric mean {format_mean_ratio(standings)}×"
        axes.annotate(heading, (1, y), (6, 0), textcoords="offset points", va="center", weight="bold")
        for s in sorted(standings, key=lambda s: -s.ratio):
            y += 1
            ticks[y] = s.case.replace("_", " ")
            colour, marker = STYLES[s.peer]
            axes.plot([1, s.ratio], [y, y], color=colour, alpha=0.45, linewidth=2)
            axes.plot(
                s.ratio, y, marker, color=colour, markerfacecolor="white" if s.is_lower_bound else colour
            )
            label, end = f"{format_mean_ratio([s])}×", (max(s.ratio, 1), y)
            axes.annotate(label, end, (8, 0), textcoords="offset points", va="center", size=9)
        y += 1.5
    ratios = [1, *(s.ratio for s in all_standings)]
    axes.axvline(1, color="0.3", linewidth=1)
    axes.set(xscale="log", xlim=(min(ratios) * 0.9, max(*ratios, 10) * 2.2), ylim=(y - 0.7, -0.8))
    axes.set_yticks(list(ticks), list(ticks.values()), size=9)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}×"))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.tick_params(length=0)
    axes.grid(axis="x", color="0.9")
    axes.spines[:].set_visible(False)
    axes.set_xlabel("Effective draws per second, relative to the fastest peer (log scale)")
    figure.suptitle("ogive's whole fit against the fastest peer's sampling alone", weight="bold")
    legend_handles = [
        Line2D([], [], color=colour, marker=marker, linestyle="", label=f"against {peer}")
        for peer, (colour, marker) in STYLES.items()
        if any(s.peer == peer for s in all_standings)
    ]
    if any(s.is_lower_bound for s in all_standings):
        label = "peer stopped at the time limit"
        legend_handles.append(Line2D([], [], color="0.3", marker="o", mfc="white", linestyle="", label=label))
    figure.legend(handles=legend_handles, loc="outside lower center", ncols=4, frameon=False, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150)
