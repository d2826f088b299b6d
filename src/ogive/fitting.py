"""One fit, from formula to result."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral
from typing import Any

from ogive import progress
from ogive.checking.censoring import count_causes, count_censored_rows
from ogive.checking.notes import list_posterior_notes
from ogive.checking.offsets import explain_errors_by_offsets
from ogive.design.builder import DesignBuilder
from ogive.design.design import Block, Design, adapt_family_to_formula
from ogive.design.group_means import GroupMeans
from ogive.design.imputed_columns import list_auxiliary_columns, mark_imputed_uses, prepare_incomplete_rows
from ogive.design.many_levels import (
    reject_too_many_levels,
    review_levels,
    review_sampling_units,
    suggest_fewer_columns,
)
from ogive.design.monotonic import check_monotonic_margins
from ogive.design.profiles import MIN_ROWS_PER_VALUE
from ogive.design.references import set_reference_levels
from ogive.design.weights import check_sampling_model, check_sampling_options, reject_possible_survey_weights
from ogive.design.without_outcome import (
    DesignWithoutOutcome,
    describe_planned_outcome,
    is_outcome_absent,
    list_absent_columns,
    remove_outcome,
)
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.families import Family, Outcome, choose_default_family, get_family_class, get_zero_parameter
from ogive.families.kinds import ORDERED, UNORDERED
from ogive.formula.formula import ROW_NAME_PATTERN, Formula, parse_formula
from ogive.formula.terms import MAX_DESIGN_COLUMNS, create_term_limit_error
from ogive.inference.planning import Problem, Tuning
from ogive.inference.prior_sampling import sample_prior
from ogive.inference.runner import check_storage_limit, run_plan
from ogive.inference.smoothness import Smoothness
from ogive.inference.strategies import METHODS, choose_plan
from ogive.inference.validation import identifiability
from ogive.model.layout import Layout
from ogive.model.model import Model
from ogive.model.random_stream import create_generator
from ogive.model.shrinkage import find_horseshoe_columns, list_overfitting_notes, rank_shrunk_slopes
from ogive.model.specification import specify_model
from ogive.model.summary import DataSummary
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.numerics.resources import get_memory_limit
from ogive.priors import Prior, to_prior
from ogive.results.data import FittedData
from ogive.results.design_based.reading import read_sample
from ogive.results.model_rows import read_model_rows
from ogive.results.observed import find_common_limits
from ogive.results.result import MAX_DRAW_COUNT, Record, Result, check_seed
from ogive.samplers.base import CHAIN_COUNT
from ogive.samplers.collapsed.sampler import compute_effect_stride
from ogive.tables import Use
from ogive.tables.cases import Cases
from ogive.tables.incomplete import POOLING_ADVICE, find_incomplete_rows
from ogive.tables.partitioned import Data, PartitionedSource, list_paths, open_data
from ogive.tables.sampling import SamplingDesign
from ogive.tables.table_list import TableList, TableVersions, list_stacked_table_notes, stack_tables
from ogive.text import format_list, quote_value
lazy from ogive.checking.process_accuracy import (
    PRELIMINARY_DRAW_COUNT,
    draw_from_modes,
    fit_processes,
    reject_unsupported_options,
)
lazy from ogive.design.absorbed import check_absorbed_options, learn_absorbed
lazy from ogive.design.baseline_knots import learn_baseline
lazy from ogive.design.matched_sets import learn_matched_sets
lazy from ogive.design.matrices import attach_matrices, list_matrix_paths
lazy from ogive.design.structures import learn_structures
lazy from ogive.design.time_variables import learn_time_variables
lazy from ogive.model.panel import Panel
lazy from ogive.results.absorbed import from_within
lazy from ogive.results.completion import record_imputation
lazy from ogive.results.design_based.adjustment import adjust_draws
lazy from ogive.results.meta_analysis import compute_typical_sampling_variance
lazy from ogive.results.pooling import pool_tables, restrict_to_observed_ranges

MIN_DRAW_COUNT = 40
MEMORY_CHECK_THRESHOLD_BYTES = 1e7  # querying the memory limit takes 5% of a small fit's time
HORSESHOE_COPIES = 4.5  # further ones of its columns, at the measured peak
PLACEHOLDER_SCALES = (0.1, 0.4)  # their outcomes lie between 0 and 1, which every link can transform
WEIGHT_SAMPLE_ROWS = 20_000  # enough to show every value of a contingency table's variables


@dataclass(frozen=True)
class Request:
    """The user's choices, as `ogive.fit` documents them."""

    formula: str
    family: str | None
    link: str | None
    priors: Mapping[str, Any] | None
    event: object
    order: Sequence[object] | None
    weights: str | None
    frequency_weights: str | None
    draws: int
    seed: int | None
    method: str = "auto"
    prior_only: bool = False
    reference: Mapping[str, object] = field(default_factory=dict)
    complete: Sequence[str] = ()
    tuning: Tuning = field(default_factory=Tuning)
    impute: Sequence[str] | None = None  # the auxiliary columns; None if incomplete rows are left out
    sampling: SamplingDesign | None = None
    matrices: Mapping[str, Any] | None = None
    is_preliminary: bool = False  # whether the draws may be approximate, as they only choose a basis for gp()

    def __post_init__(self) -> None:
        if not isinstance(self.draws, Integral) or not MIN_DRAW_COUNT <= self.draws <= MAX_DRAW_COUNT:
            raise OgiveError(
                f"draws must be a whole number from {MIN_DRAW_COUNT} to {MAX_DRAW_COUNT:,}, not "
                f"{self.draws!r}."
            )
        check_seed(self.seed)
        if self.method not in METHODS:
            raise create_unknown_name_error("method", self.method, METHODS)
        if not isinstance(self.priors, Mapping | None):
            raise OgiveError("priors must be a dict, such as {'slopes': 'normal(0, 1)'}.")
        if not isinstance(self.matrices, Mapping | None):
            raise OgiveError("matrices must be a dict of tables or files by name, such as {'A': frame}.")
        if self.weights is not None and self.frequency_weights is not None:
            raise OgiveError("Give weights= or frequency_weights=, not both.")
        if not isinstance(self.weight_column, str | None):
            raise OgiveError("weights must be the name of a column of whole-number counts.")
        if self.sampling:
            check_sampling_options(self.sampling, self.weight_column, self.method)

    @property
    def weight_column(self) -> str | None:
        return self.frequency_weights if self.weights is None else self.weights


def run_fit(request: Request, table: Any) -> Result:
    progress.set_stage("Reading the data")
    source = open_data(table)
    formula, priors = parse_request(request, source, allow_absent_outcome=request.prior_only)
    has_outcome = not is_outcome_absent(formula, source.columns)
    present = formula if has_outcome else remove_outcome(formula)
    data = _read_rows(request, present, source)
    # Levels, knots and the counts in messages do not depend on sampling weights.
    rows = data.cases.map(Cases.remove_sampling_weights)
    rows = InMemoryPartition(stack_tables(rows.versions)) if isinstance(rows, TableVersions) else rows
    builder, design, family, reason = build_design(request, formula, rows, has_outcome)
    builder.notes += list_stacked_table_notes(source)
    if isinstance(data.cases, TableVersions):
        design = restrict_to_observed_ranges(design, data.cases.versions)
        data = replace(data, cases=GroupMeans.from_design(design).add_to_partitions(data.cases))
    else:
        data = replace(data, cases=builder.scan.cases.map(Cases.apply_sampling_weights))  # with group means
    if request.weights is not None:
        reject_possible_survey_weights(data.sample_rows(WEIGHT_SAMPLE_ROWS), data.row_count, request.weights)

    if design.processes:
        reject_unsupported_options(design, data, bool(request.sampling))
        # A fixed seed for preliminary fits, and one for the refits, make the recorded seed repeat the fit.
        seed = secrets.randbits(32) if request.seed is None else request.seed
        preliminary, final = (
            replace(request, draws=PRELIMINARY_DRAW_COUNT, seed=0, is_preliminary=True),
            replace(request, seed=seed),
        )
        run_preliminary, run_final = (
            partial(_fit_tables, x, priors, builder, family, data) for x in (preliminary, final)
        )
        result = fit_processes(design, data, None if request.prior_only else run_preliminary, run_final)
    else:
        result = _fit_tables(request, priors, builder, family, data, design)
    record = replace(result.record, family_reason=reason)
    paths = list_paths(source) + (list_matrix_paths(request.matrices) if request.matrices else ())
    return replace(result, record=record, fitted_data=data, input_paths=paths)


def _fit_tables(
    request: Request,
    priors: Mapping[str, Prior],
    builder: DesignBuilder,
    family: Family,
    data: FittedData,
    design: Design,
) -> Result:
    def fit_table(table: FittedData, draws: int, seed: int | None, model: Model | None = None) -> Result:
        with explain_errors_by_offsets(design, family, table.cases):
            own_request = replace(request, draws=draws, seed=seed)
            return _fit_design(own_request, priors, builder, design, family, table, model)

    if not isinstance(data.cases, TableVersions):
        return fit_table(data, request.draws, request.seed)
    if request.is_preliminary:
        return fit_table(replace(data, cases=InMemoryPartition(data.cases.partition)), request.draws, 0)
    draws = choose_draw_count(request.draws, Layout.from_design(design, family), is_thinned=True)
    return replace(pool_tables(fit_table, design, data, draws, request.seed), fitted_data=data)


def _read_rows(request: Request, formula: Formula, source: Data) -> FittedData:
    """Return the rows to fit. They include the incomplete ones only if a predictor is to be imputed."""

    def read_tables(uses: Mapping[str, Use]) -> FittedData:
        options = formula, request.family, request.weight_column, request.complete, uses
        read_table = partial(
            read_sample, lambda table: read_model_rows(table, *options), design=request.sampling
        )
        return FittedData.from_tables(read_table, source)

    uses = {name: formula.variable_uses[name] for name in formula.table_variables}
    if request.impute is None:
        return read_tables(uses)
    if isinstance(source, TableList):
        raise OgiveError("A list holds tables that are imputed already, so it takes no impute=.")
    if request.sampling:
        raise OgiveError(
            "impute= does not go with a sampling design, whose intervals would ignore the uncertainty of the "
            f"imputation model. {POOLING_ADVICE}"
        )
    if isinstance(source, PartitionedSource):
        raise OgiveError("impute= needs the table in memory, but this one is partitioned.")
    auxiliary = list_auxiliary_columns(request.impute, formula, source.columns)
    data = read_tables(mark_imputed_uses(uses, formula, auxiliary))
    [cases] = data.cases.collect(partial(prepare_incomplete_rows, formula))
    if not len(find_incomplete_rows(cases, formula.variables)):
        return read_tables(uses)
    return replace(data, cases=InMemoryPartition(cases))


def parse_request(
    request: Request, source: Data, allow_absent_outcome: bool
) -> tuple[Formula, dict[str, Prior]]:
    """Return the formula, and the priors by the names that the model uses."""
    priors = {str(name): to_prior(prior) for name, prior in (request.priors or {}).items()}
    absent = list_absent_columns(request.formula, source.columns) if allow_absent_outcome else []
    reserved = [request.weight_column or "", *filter(ROW_NAME_PATTERN.fullmatch, source.columns)]
    reserved += request.sampling.columns.values() if request.sampling else []
    formula = parse_formula(
        request.formula, [*source.columns, *absent], reserved, get_zero_parameter(request.family)
    )
    return formula, {formula.normalise_labels(name): prior for name, prior in priors.items()}


def build_design(
    request: Request, formula: Formula, cases: Partitions[Cases], has_outcome: bool
) -> tuple[DesignBuilder, Design, Family, str]:
    """The last item is the reason for the family, if the request names none."""
    builder = DesignBuilder(formula if has_outcome else remove_outcome(formula), cases)
    if request.family is None and formula.offsets:
        raise OgiveError("A formula with an offset must name its family, such as family='poisson'.")
    if request.family is None and formula.left.event:
        raise OgiveError("A formula with Surv() must name its family, such as family='cox' or 'weibull'.")
    outcome = (
        builder.build_outcome(request.event, request.order)
        if has_outcome
        else describe_planned_outcome(formula, request.family, request.event, request.order)
    )
    family, reason = _choose_family(request, formula, outcome)
    design = builder.build_design(request.weight_column, family.predictor_names)
    if request.matrices or any(group.structure and group.structure.matrix for group in formula.groups):
        design = attach_matrices(design, request.matrices or {})
    design = set_reference_levels(design, request.reference)
    if not has_outcome:
        design = DesignWithoutOutcome.from_design(design, formula)
        if reason and not (formula.trials or request.event is not None):
            reason = "the table has no outcome"
    if family.has_baseline_hazard:
        if not has_outcome:
            raise OgiveError("family='cox' needs observed times, for its baseline hazard. Use 'weibull'.")
        design, time_notes = learn_time_variables(design, family, builder.scan.cases)
        design = learn_baseline(design, family, builder.scan.cases)
        builder.notes += time_notes
    if any(group.structure for group in formula.groups):
        design = learn_structures(design, family, builder.scan.cases)
    family = design.adapt_family(family)
    if family.is_conditional:
        design, set_notes = learn_matched_sets(design, family, builder.scan.cases)
        builder.notes += set_notes
    if design.absorbed:
        design, absorbed_notes = learn_absorbed(design, family, builder.scan.cases)
        builder.notes += absorbed_notes
    check_monotonic_margins(design)
    reject_too_many_levels(design, family, builder.scan.cases)
    return builder, design.add_reference_predictor(family), family, reason


def _fit_design(
    request: Request,
    priors: Mapping[str, Prior],
    builder: DesignBuilder,
    design: Design,
    family: Family,
    data: FittedData,
    shared_model: Model | None,
) -> Result:
    """`shared_model` has the priors of another table's fit, which this one then uses."""
    seed = secrets.randbits(32) if request.seed is None else int(request.seed)
    shrunk_count = len(find_horseshoe_columns(design, family, priors))
    if len(design.columns) - shrunk_count > MAX_DESIGN_COLUMNS:
        raise create_term_limit_error()
    if request.sampling:
        check_sampling_model(design, family, has_horseshoe=bool(shrunk_count))
    if design.residuals:
        design.residuals.check_options(bool(shrunk_count), data.is_incomplete, bool(request.sampling))
    draws = choose_draw_count(
        request.draws, Layout.from_design(design, family), is_thinned=not (request.prior_only or shrunk_count)
    )
    if design.effect_shapes or request.method == "gibbs" or isinstance(data.cases, InMemoryPartition):
        check_memory_limit(data, design, family, shrunk_count)

    if design.absorbed:
        check_absorbed_options(design, request.prior_only, data.is_incomplete, bool(shrunk_count))

    progress.set_stage("Building the design")
    panel = None
    if not isinstance(design, DesignWithoutOutcome):
        blocks = data.cases.map(partial(design.build_observed_block, family=family))
        if design.absorbed:
            panel, original_blocks = Panel.from_blocks(design, family, blocks), blocks
            design, blocks = panel.within_design, blocks.map(panel.transform_block)
            panel.check_variation(blocks)
        model, summary = specify_model(design, family, blocks, priors, builder.scan.total_weight)
    else:
        blocks, model, summary = _specify_without_outcome(design, family, data, priors)
    rng, model = create_generator(seed, model), shared_model or model
    notes = list(builder.notes)
    if has_outcome := not isinstance(design, DesignWithoutOutcome):
        notes += review_levels(design, family, builder.scan.cases, builder.scan.total_weight)
        notes += identifiability.build_design_notes(model)
        notes += list_overfitting_notes(model, isinstance(blocks, InMemoryPartition))
    smoothness, reasons = Smoothness({}, []), {}
    if request.prior_only:
        sampled, prior_notes = sample_prior(model, blocks, draws, rng)
        notes += prior_notes
    else:
        identifiability.check_identifiability(model)
        identifiability.check_strata(model, blocks)
        problem = Problem(model, blocks, summary, rng, request.method, shared_model is None, request.tuning)
        if request.is_preliminary and not (
            shrunk_count or panel or family.link.is_bounded or data.is_incomplete
        ):
            return Result(
                design, family, draw_from_modes(problem), Record(0, seed, {}, {}, "", False, []), data
            )
        plan, sampled, problem_notes = run_plan(choose_plan(problem), draws, request.tuning)
        model, reasons = plan.model, plan.reasons
        if model.smooths and plan.mode:
            smoothness = Smoothness.from_draws(model, plan.mode, sampled.parameters)
        notes += plan.notes + problem_notes + smoothness.notes

    prior_texts = {name: prior.to_text() for name, prior in priors.items()}
    censored = count_censored_rows(blocks) if family.limits.censored and has_outcome else {}
    limits = find_common_limits(blocks) if censored else {}
    record = Record(
        summary.row_count if request.sampling and request.sampling.weights else int(summary.moments.count),
        seed,
        prior_texts,
        model.prior_descriptions,
        "",  # the reason for the family, which `run_fit` sets
        request.prior_only,
        notes,
        dict(model.choices.widths),
        shrunk=rank_shrunk_slopes(model, sampled.parameters),
        sampler_reasons=reasons,
        degrees=smoothness.degrees,
        censored=censored,
        censoring_limits={side: x for side, x in limits.items() if censored[side] >= MIN_ROWS_PER_VALUE},
        complete=list(request.complete),
        causes=count_causes(blocks, family.causes),
        events=_count_events(request, design, family, summary, blocks) if has_outcome else None,
        sampling_variance=compute_typical_sampling_variance(blocks) if design.formula.left.error else None,
        outcome_moments=list(summary.outcome_moments),
        unbounded_directions=[list(direction) for direction in model.unbounded_directions],
    )
    result = Result(design, family, sampled, record, data)
    if request.prior_only:
        return result
    if data.is_incomplete:
        result = record_imputation(result, plan.sampler)
        blocks = result.build_blocks()
    if request.sampling:
        [block], result = blocks.collect(lambda block: block), result.with_sampling_design(request.sampling)
        result, design_notes = adjust_draws(result, model, block, problem.unbounded_directions, rng)
        notes += design_notes + review_sampling_units(block, family, request.sampling)
    if panel:
        result, blocks = from_within(result, panel, rng), original_blocks
    return replace(result, record=replace(result.record, notes=notes + list_posterior_notes(result, blocks)))


def _specify_without_outcome(
    design: DesignWithoutOutcome, family: Family, data: FittedData, priors: Mapping[str, Prior]
) -> tuple[Partitions[Block], Model, DataSummary]:
    """Raise if a prior differs between two sets of placeholder outcomes, and so depends on the outcome."""
    texts = []
    for scale in PLACEHOLDER_SCALES:
        blocks = data.cases.map(partial(design.build_placeholder_block, family=family, scale=scale))
        model, summary = specify_model(design, family, blocks, priors, data.row_count, outcome_moments=[])
        texts.append(model.prior_descriptions)
        if model.horseshoe:
            texts[-1][model.horseshoe.name] = str(model.horseshoe.units)
    if names := [quote_value(name) for name, text in texts[0].items() if text != texts[1][name]]:
        raise OgiveError(
            f"The table has no outcome {quote_value(design.formula.outcome.label)}, from which these priors "
            f"would take their centre or scale: {format_list(names, max_items=40)}. Give each a prior in the "
            "outcome's units, without autoscale, in priors= (--prior)."
        )
    return blocks, model, summary


def _choose_family(request: Request, formula: Formula, outcome: Outcome) -> tuple[Family, str]:
    if request.family is None:
        family_class, reason = choose_default_family(
            outcome, has_limits_or_errors=len(formula.left.observed_expressions) > 1
        )
    else:
        family_class, reason = get_family_class(request.family), ""
    if request.order is not None and family_class.kind not in (ORDERED, UNORDERED):
        raise OgiveError(
            f"order= belongs to family='ordinal' or 'categorical', not {quote_value(family_class.name)}."
        )
    return adapt_family_to_formula(family_class.from_outcome(outcome, request.link), formula), reason


def _count_events(
    request: Request, design: Design, family: Family, summary: DataSummary, blocks: Partitions[Block]
) -> int | None:
    """Return the number of events or successes, or None if the outcome has neither."""
    if not (family.kind.is_probability and family.kind.discrete) or family.kind.by_level:
        return None
    if design.formula.offsets or request.sampling:  # `summary` subtracts the first, and is weighted
        return int(blocks.sum_results(lambda block: block.counts @ block.response.value))
    return round(float(summary.moments.mean[-1] * summary.moments.count))


def choose_draw_count(requested: int, layout: Layout, is_thinned: bool) -> int:
    """Round `requested` up to a multiple of the chain count, times the effect stride if `is_thinned`."""
    draws, thinned_count = -(-int(requested) // CHAIN_COUNT) * CHAIN_COUNT, layout.effect_count * is_thinned
    while draws % (CHAIN_COUNT * (stride := compute_effect_stride(draws, thinned_count))):
        draws += CHAIN_COUNT
    check_storage_limit(draws, len(layout.names.all) + layout.effect_count // stride)
    return draws


def check_memory_limit(data: FittedData, design: Design, family: Family, shrunk_count: int) -> None:
    rows = data.row_count
    columns = len(design.all_columns) + sum(len(term.columns) for term in design.groupings)
    copies = 1.4 if family.is_least_squares else 2.3  # of the design, at the measured peak of a fit
    effect_count = sum(groups * width for groups, width in design.effect_shapes)
    size = 8 * (rows * columns * copies + HORSESHOE_COPIES * shrunk_count * (rows + effect_count))
    if size > MEMORY_CHECK_THRESHOLD_BYTES and size > (limit := get_memory_limit()):
        advice = suggest_fewer_columns(design, family, data.cases)
        raise OgiveError(
            f"{rows:,} rows by {columns:,} columns need about {size / 1e9:,.1f} GB of memory, but there "
            f"are {limit / 1e9:,.1f} GB. A model without group terms or smooths can read a folder of files a "
            f"part at a time. {advice}".strip()
        )
