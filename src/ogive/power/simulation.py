"""Run the replications of a study at each size, and tabulate them."""

import math
import secrets
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from ogive import progress
from ogive.design.design import Block, Design
from ogive.design.without_outcome import DesignWithoutOutcome, remove_outcome
from ogive.errors import OgiveError, collect_notes, emit_warning
from ogive.families import Family
from ogive.fitting import Request, build_design, check_memory_limit, parse_request
from ogive.formula.expression import GroupMean, StatefulCall
from ogive.formula.formula import Formula
from ogive.formula.terms import format_term_label
from ogive.inference.validation.identifiability import build_design_notes
from ogive.model.specification import specify_model
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval, compute_wilson_bounds
from ogive.numerics.partitions import InMemoryPartition
from ogive.numerics.processes import map_in_processes
from ogive.power.hypothesis import Hypothesis
from ogive.power.resizing import resize_design
from ogive.power.study import Replication, Study
from ogive.power.true_values import TrueValues
from ogive.priors import Prior
from ogive.results.data import FittedData
from ogive.results.frames import add_caption, add_column_formats
from ogive.tables import Use
from ogive.tables.cases import Cases
from ogive.tables.partitioned import Data
from ogive.text import format_count, format_percent, quote_value

MAX_REPLICATION_COUNT = 1_000_000  # its standard error is below 0.0005
MAX_ROW_COUNT = 10_000_000  # of a design, which is held in memory
MAX_THRESHOLD = 0.9998  # a higher one would need more draws than a fit allows
# A first run has this many draws, and at least that many on the less probable side of the threshold.
MIN_DRAW_COUNT, MIN_TAIL_DRAW_COUNT = 1000, 25
MAX_FORKED_VALUES = 1_000_000  # in the design matrix; with more, one fit's own threads occupy the CPUs
MONTE_CARLO_LEVEL = 0.95


@dataclass(frozen=True)
class PowerRequest:
    """The user's choices, as `ogive.simulate_power` documents them."""

    parameters: Mapping[str, float | Prior]
    hypothesis: str
    estimand: str | None
    threshold: float
    two_sided: bool
    replications: int
    row_counts: Sequence[int] | None
    censor_below: str | float | None
    censor_above: str | float | None
    interval: CredibleInterval

    def __post_init__(self) -> None:
        if not (isinstance(self.threshold, Real) and 0.5 <= self.threshold <= MAX_THRESHOLD):
            raise OgiveError(
                f"threshold must be a probability from 0.5 to {MAX_THRESHOLD}, not {self.threshold!r}. "
                "A one-sided test at 2.5%, or with two_sided=True a two-sided one at 5%, "
                "corresponds to 0.975."
            )
        _validate_count("replications", self.replications, MAX_REPLICATION_COUNT)
        if self.row_counts is not None:
            for row_count in self.row_counts or [None]:
                _validate_count("rows", row_count, MAX_ROW_COUNT)

    @property
    def draw_count(self) -> int:
        return max(MIN_DRAW_COUNT, round(MIN_TAIL_DRAW_COUNT / (1 - self.threshold)))


def _validate_count(name: str, count: object, maximum: int) -> None:
    if not (isinstance(count, Integral) and 1 <= int(count) <= maximum):
        raise OgiveError(f"{name} must be a whole number from 1 to {maximum:,}, not {count!r}.")


def run_simulation(request: Request, options: PowerRequest, source: Data) -> pd.DataFrame:
    seed = secrets.randbits(32) if request.seed is None else int(request.seed)
    studies, notes = build_studies(request, options, source)
    records = []
    with progress.count_steps("Simulating studies", len(studies) * options.replications) as count_step:
        for study in studies:
            replications = _run_replications(study, options.replications, seed, count_step)
            records.append(_summarise_replications(study, replications))
            notes += _describe_failures(replications, len(study.block.weight))
    table = pd.DataFrame(records).set_index("rows")
    if table["failed"].sum() == len(studies) * options.replications:
        raise OgiveError(f"No replication could be fitted. {replications[0].error}")
    emit_warning(notes := list(dict.fromkeys(notes)))
    is_assurance = any(isinstance(value, Prior) for value in options.parameters.values())
    table.attrs |= {"seed": seed, "notes": notes, "measure": "assurance" if is_assurance else "power"}
    table.attrs |= {"replications": options.replications, "estimand": studies[0].hypothesis.estimand}
    table.attrs["criterion"] = f"P({options.hypothesis.strip()}) exceeds {options.threshold:g}"
    table.attrs["criterion"] += f" or is below {1 - options.threshold:.4g}" * options.two_sided
    formats = dict.fromkeys(["power", "se", "power_lower", "power_upper"], "proportion")
    add_column_formats(table, formats | dict.fromkeys(["groups", "failed", "unconverged"], "count"))
    return add_caption(table, "simulated studies", _write_caption(table, studies[0]), options.interval)


def build_studies(request: Request, options: PowerRequest, source: Data) -> tuple[list[Study], list[str]]:
    """Return a study for each size, and the notes on their designs."""
    formula, priors = parse_request(request, source, allow_absent_outcome=True)
    data, cases = _read_design(request, options, formula, source)
    parameters = {formula.normalise_labels(name): value for name, value in options.parameters.items()}
    request = replace(request, frequency_weights=None)  # the rows have been repeated
    studies, notes = {}, []
    for row_count in options.row_counts or [len(cases)]:
        resized = cases if row_count == len(cases) else resize_design(cases, formula, row_count)
        sized_data = replace(data, cases=InMemoryPartition(resized))
        builder, design, family, _ = build_design(request, formula, sized_data.cases, has_outcome=False)
        assert isinstance(design, DesignWithoutOutcome)
        check_memory_limit(sized_data, design, family, 0)
        [block] = builder.scan.cases.collect(partial(design.build_placeholder_block, family=family))
        truth = TrueValues(design, family, parameters)
        truth.validate_parameters()
        model = specify_model(design, family, InMemoryPartition(block), priors, len(resized), [])[0]
        notes += builder.notes + build_design_notes(model)
        hypothesis = Hypothesis.from_text(options.hypothesis, options.estimand, truth.names.all)
        limits = _get_censoring_limits(options, block, family)
        studies[len(block.weight)] = Study(
            request,
            priors,
            truth,
            block,
            limits,
            hypothesis,
            options.threshold,
            options.two_sided,
            options.interval,
        )
    return list(studies.values()), notes


def _read_design(
    request: Request, options: PowerRequest, formula: Formula, source: Data
) -> tuple[FittedData, Cases]:
    """Return the design's rows in memory, each repeated as often as its frequency weight."""
    limits = [limit for limit in (options.censor_below, options.censor_above) if limit is not None]
    if formula.left.interval_end:
        raise OgiveError("Interval censoring cannot be simulated. Write y | cens(kind) or Surv(time, event).")
    if formula.left.event and options.censor_below is not None:
        raise OgiveError("Surv() is censored only on the right. For censor_below=, write y | cens(kind).")
    if bool(limits) != bool(formula.left.event or formula.left.censoring):
        raise OgiveError(
            "A censored outcome needs both Surv() or cens() in the formula, and the limits: a number or a "
            "column of the design, such as the follow-up times, in censor_above= (--censor-above) or "
            "censor_below=."
        )
    if any(isinstance(node, StatefulCall | GroupMean) for node in formula.outcome.walk_nodes()):
        raise OgiveError(
            f"{quote_value(formula.outcome.label)} depends on all the outcomes of a study, so it cannot be "
            "simulated. Use the outcome itself, and give the parameters in its units."
        )
    reduced = remove_outcome(formula)
    uses = {name: reduced.variable_uses[name] for name in reduced.table_variables}
    uses |= {limit: Use("numbers") for limit in limits if isinstance(limit, str) and limit not in uses}
    data = FittedData.from_source(source, uses, request.weight_column)
    if not 0 < (row_count := sum(data.cases.collect(lambda part: part.weight.sum()))) <= MAX_ROW_COUNT:
        raise OgiveError(f"A design needs from 1 to {MAX_ROW_COUNT:,} complete rows, not {row_count:,.0f}.")
    cases = (
        data.cases.partition if isinstance(data.cases, InMemoryPartition) else data.sample_rows(MAX_ROW_COUNT)
    )
    cases = cases.select_rows(np.repeat(np.arange(len(cases)), cases.weight.astype(int)))
    return data, replace(cases, weight=np.ones(len(cases)))


def _get_censoring_limits(options: PowerRequest, block: Block, family: Family) -> tuple[Array, Array]:
    cases, response = block.cases, block.response
    assert cases is not None

    def get_limit(limit: object, default: float) -> Array:
        if isinstance(limit, str):
            return cases.to_numbers(cases.columns[limit], limit, dates=False)
        if not isinstance(limit, Real | None):
            raise OgiveError(
                f"A censoring limit is a number or the name of a column, not {quote_value(limit)}."
            )
        return np.full(len(cases), default if limit is None else limit, float)

    lower, upper = get_limit(options.censor_below, -np.inf), get_limit(options.censor_above, np.inf)
    if family.limits.censored:
        low, high = (
            (response.lower_bound, response.upper_bound) if family.limits.truncated else (-np.inf, np.inf)
        )
        low, high = np.maximum(low, family.get_support()[0]), np.minimum(high, family.get_support()[1])
        cases.reject_rows(
            ~(lower < high), "censor_below", lower, "must be below the largest possible outcome"
        )
        requirement = "must be above the smallest possible outcome and any censor_below"
        cases.reject_rows(~(upper > np.maximum(low, lower)), "censor_above", upper, requirement)
    return lower, upper


def _run_replications(
    study: Study, count: int, seed: int, count_step: Callable[[], None]
) -> list[Replication]:
    """Each replication has its own random stream, so the results do not depend on the number of processes."""
    parameters = study.truth.draw_parameters(count, np.random.default_rng(seed))

    def run_replication(index: int) -> Replication:
        rng = np.random.Generator(np.random.SFC64([seed, len(study.block.weight), index]))
        return study.run_replication(parameters[:, index], rng)

    replications = []
    max_process_count = math.inf if study.block.matrix.size <= MAX_FORKED_VALUES else 1
    with collect_notes(), closing(map_in_processes(run_replication, count, max_process_count)) as results:
        for replication in results:
            replications.append(replication)
            count_step()
    return replications


def _summarise_replications(study: Study, replications: Sequence[Replication]) -> dict[str, Any]:
    count, z = len(replications), ndtri((1 + MONTE_CARLO_LEVEL) / 2)
    power = sum(each.is_success for each in replications) / count
    se = math.sqrt(power * (1 - power) / count)
    limits = compute_wilson_bounds(power, count, z)
    groups = _get_first_groups(study.truth.design)
    widths = [each.interval_width for each in replications if not each.error]
    return {
        "rows": len(study.block.weight),
        "power": power,
        "se": se,
        "power_lower": float(np.clip(limits[0], 0, power)),
        "power_upper": float(np.clip(limits[1], power, 1)),
        "mean_interval_width": np.mean(widths) if widths else math.nan,
        **({"groups": len(groups[1])} if groups else {}),
        "failed": count - len(widths),
        "unconverged": sum(each.is_unconverged for each in replications),
    }


def _get_first_groups(design: Design) -> tuple[str, tuple[str, ...]] | None:
    """Return the name and the levels of the first grouping or series, whose number `rows=` changes."""
    terms = (group.structure.by if group.structure else group.by for group in design.formula.groups)
    return next(((name := format_term_label(by), design.group_levels[name]) for by in terms if by), None)


def _describe_failures(replications: Sequence[Replication], row_count: int) -> list[str]:
    notes, total = (
        [],
        f"of {format_count(len(replications), 'replication')} with {format_count(row_count, 'row')}",
    )
    if errors := [each.error for each in replications if each.error]:
        notes.append(
            f"{len(errors):,} {total} could not be fitted. Each counts as a study that did not show the "
            f"hypothesis. The first error was: {errors[0]}"
        )
    if unconverged_count := sum(each.is_unconverged for each in replications):
        notes.append(
            f"In {unconverged_count:,} {total}, the sampler did not converge well. Their draws were used."
        )
    return notes


def _write_caption(table: pd.DataFrame, study: Study) -> str:
    attrs = table.attrs
    sentences = [
        f"power is the share of {attrs['replications']:,} simulated studies in which {attrs['criterion']}.",
        "Each study draws its parameters from the given priors, so this is assurance."
        * (attrs["measure"] == "assurance"),
        f"se is its Monte Carlo standard error, and power_lower to power_upper its "
        f"{format_percent(MONTE_CARLO_LEVEL)} Monte Carlo interval.",
        f"mean_interval_width is the mean width of the {study.interval.name} of {attrs['estimand']}.",
        f"Coefficients are on the scale of the {study.truth.family.link_name} link."
        * (not study.truth.family.has_linear_mean),
        *(
            f"groups counts the levels of {name}."
            for name, _ in filter(None, [_get_first_groups(study.truth.design)])
        ),
    ]
    return " ".join(filter(None, sentences))
