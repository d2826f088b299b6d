"""The template context of the report."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from ogive import progress
from ogive.checking.checks import run_checks
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.report import images, tables
from ogive.results.changes import Change
from ogive.results.group_scope import Groups
from ogive.results.printout import Printout
from ogive.results.result import Result
from ogive.results.sentences import explain_result


def build_report_context(
    result: Result, interval: CredibleInterval, per: Mapping[str, float] | None, groups: Groups
) -> dict[str, Any]:
    printout, diagnostics = Printout.from_result(result, interval, worded=True), result.sampled.convergence
    can_check = result.fitted_data is not None and not result.record.prior_only
    with progress.exclusive_stage("Writing the report"):
        known_effects: dict[Change, Array] = {}  # the sentences reuse the table's
        effects = tables.build_effect_table(result, interval, per, groups, known_effects)
        lines = explain_result(result, interval, per, groups, known_effects).splitlines()
        return {
            "printout": printout,
            "sentences": [line for line in lines if not line.startswith("Note: ")],  # shown separately
            "ratios": tables.build_ratio_table(result, interval, per),
            "effects": effects,
            "check": run_checks(result) if can_check else None,
            "prior_only": result.record.prior_only,
            "diagnostics": {}
            if not result.names.all
            else {
                "Smallest bulk ESS": f"{diagnostics.ess_bulk.min():,.0f}",
                "Smallest tail ESS": f"{diagnostics.ess_tail.min():,.0f}",
                "Largest R-hat": f"{diagnostics.r_hat.max():.3f}",
                **{
                    name.replace("_", " ").capitalize(): f"{x:.3g}"
                    for name, x in result.sampled.statistics.available_values.items()
                },
                **{f"Why not method={key!r}": x for key, x in result.record.sampler_reasons.items()},
            },
            "pictures": images.render_images(result, interval, per),
            "version": version("ogive"),
        }
