"""A formula and the state learnt from a table, which together code any rows as the same columns."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from ogive.design.coding import DesignColumn, build_design_matrix, code_terms
from ogive.design.imputed_columns import ImputedColumns
from ogive.design.limits import apply_limits
from ogive.design.smooths import SmoothColumns, reject_too_many_smooths, split_by_level
from ogive.errors import OgiveError
from ogive.families import Family, Limits, Response, adapt_family
from ogive.formula.expression import Expression, States, compute_group_labels
from ogive.formula.formula import Formula, GroupTermSpec, RightSide, list_variables
from ogive.formula.monotonic import Monotonic
from ogive.formula.structures import StructureSpec
from ogive.formula.terms import MAX_HORSESHOE_COLUMNS, Term, create_term_limit_error, format_term_label
from ogive.numerics import Array, Integers
from ogive.numerics.duplicates import find_unique_rows
from ogive.numerics.sets import RowSets
from ogive.priors.correlation import list_index_pairs
from ogive.tables.cases import Cases, find_non_counts
from ogive.tables.columns import Labels, as_number, format_label
from ogive.tables.dates import Day
from ogive.tables.incomplete import CompletedCases
from ogive.tables.table import Use
from ogive.text import format_list, quote_value
lazy from ogive.design.matched_sets import require_matching, select_informative_sets
lazy from ogive.design.matrices import Matrix, build_matrix_structure, match_matrix_labels
lazy from ogive.design.processes import RemoteSites
lazy from ogive.design.series import SeriesDesign
lazy from ogive.structures.base import Structure
lazy from ogive.structures.series import SeriesRows

BASELINE_KEY, TIME_VARIABLES_KEY = "Surv baseline", "Surv periods"  # in `states`, whose other keys are calls
MARGINS_KEY, PANEL_KEY = "absorb margins", "absorb levels"  # likewise
MAX_VARYING_COLUMNS = 50  # per group term; the correlation count is quadratic in it


@dataclass(frozen=True)
class Profile:
    """A variable in the fitted rows: its range, or its levels, and a typical value."""

    typical: float | str
    low: float | None = None
    high: float | None = None
    levels: tuple[str, ...] | None = None
    two_valued: bool = False
    date: bool = False  # whether the numbers are days since 1970
    values: tuple[float, ...] = ()  # if most rows have a few numbers, those that several share, in order
    is_integer: bool = False

    def __post_init__(self) -> None:
        for name in ("typical", "low", "high") if self.date else ():
            object.__setattr__(self, name, Day(getattr(self, name)))

    def convert_number(self, number: float) -> float:
        """Return `number`, as a `Day` if the variable is a date."""
        return Day(number) if self.date else number


@dataclass(frozen=True)
class Grouping:
    """A group term: the columns whose coefficients vary, and the groups."""

    name: str
    by: Term
    columns: list[DesignColumn]
    levels: tuple[str, ...]
    is_correlated: bool
    structure: Structure | None = None  # if the levels are correlated
    series: SeriesDesign | None = None  # if they are the times of series
    has_own_name: bool = False  # whether `name` is a term's, as in sd(car(area)), and not the groups'
    is_absorbed: bool = False  # if so, its intercepts have a flat prior, and it has no parameters
    spec: StructureSpec | None = None

    @property
    def predictor(self) -> int:
        return self.columns[0].predictor

    @property
    def has_matrix(self) -> bool:
        return bool(self.spec and self.spec.matrix)

    def compute_labels(self, cases: Cases, states: States) -> Labels:
        if self.series:
            return self.series.compute_labels(cases, states)
        labels = match_group_labels(self.by, self.levels, cases, states)
        return match_matrix_labels(labels, self.levels, self.spec) if self.spec else labels

    @property
    def correlation_pairs(self) -> list[tuple[int, int]]:
        """The index pairs of the columns that have a correlation parameter."""
        return list_index_pairs(len(self.columns) * self.is_correlated)

    @property
    def scale_names(self) -> list[str]:
        parameters = self.structure.parameters if self.structure else ()
        return [*self.sd_names, *self.correlation_names, *(each.name for each in parameters)]

    @property
    def item_count(self) -> int:
        """The number of levels, and of any hidden items that the structure adds."""
        return self.structure.precision.size if self.structure else len(self.levels)

    @property
    def sd_names(self) -> list[str]:
        if self.has_own_name:
            return [f"sd({self.name})"]
        return [f"sd({column.name} | {self.name})" for column in self.columns if not self.is_absorbed]

    @property
    def correlation_names(self) -> list[str]:
        return [
            f"cor({self.columns[a].name}, {self.columns[b].name} | {self.name})"
            for a, b in self.correlation_pairs
        ]


@dataclass(frozen=True)
class Block:
    """The numeric arrays for a set of rows. Matrices have shape (column, row)."""

    cases: Cases | None
    weight: Array
    matrix: Array  # of `Design.all_columns`
    offsets: Array  # (predictor, row)
    response: Response
    groups: list[tuple[Labels, Array]]  # labels whose names start with the fitted groups
    unexposed_count: int = 0  # rows left out because their exposure was zero
    imputed: ImputedColumns | None = None  # other values of the columns, each for some of the draws
    series: SeriesRows | None = None  # if the residuals are correlated
    sites: Sequence[RemoteSites] = ()  # for each of `Design.processes`; empty if the columns suffice

    @property
    def offset(self) -> Array:
        return self.offsets[0]

    @property
    def absorbed_count(self) -> float:
        """The degrees of freedom that were projected out of the rows."""
        return 0.0

    @cached_property
    def sets(self) -> RowSets:
        """The matched sets, if the family `is_conditional` and the block has outcomes."""
        return RowSets.from_codes(self.response.stratum)

    @property
    def counts(self) -> Array:
        """Each row's number of observations: its `weight`, unless that is a sampling weight."""
        return np.ones(len(self.weight)) if self.cases and self.cases.has_sampling_weights else self.weight

    def select_rows(self, rows: Integers | slice) -> Block:
        """Return the selected `rows`, without their `cases`."""
        groups = [(labels[rows], matrix[:, rows]) for labels, matrix in self.groups]
        weight, response = self.weight[rows], self.response.select_rows(rows)
        matrix, offsets, imputed = self.matrix[:, rows], self.offsets[:, rows], self.imputed
        series = self.series and self.series.select_rows(rows)
        imputed, sites = imputed and imputed[rows], [each.select_rows(rows) for each in self.sites]
        return Block(None, weight, matrix, offsets, response, groups, 0, imputed, series, sites)

    def merge_duplicates(self) -> tuple[Block, Integers | slice]:
        """Return a block with duplicate rows merged, and the index that restores the original rows."""
        grouped = [part for labels, matrix in self.groups for part in (labels.codes[None], matrix)]
        flat = (part[None] for part in self.response if len(part))
        grouped += [self.imputed.value_indices[None]] if self.imputed else []
        grouped += [part[None] for part in self.series or ()]
        grouped += [np.vstack(each) for each in self.sites]
        distinct = find_unique_rows([self.matrix, self.offsets, *flat, *grouped])
        return replace(
            self.select_rows(distinct.unique_indices), weight=distinct.sum_weights(self.weight)
        ), distinct.inverse_indices


@dataclass(frozen=True)
class Design:
    formula: Formula
    weights: str | None
    states: States
    levels: dict[str, tuple[str, ...]]  # of categorical factors, by label
    bases: dict[str, tuple[str, ...]]
    group_levels: dict[str, tuple[str, ...]]
    profiles: dict[str, Profile]
    predictor_names: tuple[str, ...] = ("",)  # a predictor without a formula uses the main one
    omitted_columns: frozenset[int] = frozenset()  # indices of the columns that the horseshoe handles
    # Whether the last predictor is that of a categorical outcome's first level. It has group terms and
    # smooths but no coefficients, and is subtracted from each of the others.
    has_reference_predictor: bool = False
    is_within: bool = False  # whether it is for rows from which the absorbed intercepts were removed
    matrices: dict[str, Matrix] = field(default_factory=dict)  # of gr(cov=) and car(), by name

    def add_reference_predictor(self, family: Family) -> Design:
        """Give every level the same terms, where the choice of the first would otherwise affect the fit."""
        if not (family.has_exchangeable_predictors and len(family.levels) > 2 and self.effect_shapes):
            return self
        names = (*self.predictor_names, family.levels[0])
        return replace(self, predictor_names=names, has_reference_predictor=True)

    @property
    def strata_levels(self) -> tuple[str, ...]:
        return self.group_levels[self.formula.strata_label] if self.formula.strata else ()

    @property
    def set_count(self) -> int:
        """The number of matched sets that have both a case and a control; 0 in any other model."""
        return int(self.states.get(self.formula.strata_label, {}).get("set_count", 0))

    @property
    def matching_variables(self) -> Sequence[str]:
        """The variables that are constant within every matched set, or within every risk set."""
        if TIME_VARIABLES_KEY in self.states:
            return self.states[TIME_VARIABLES_KEY]["names"]
        return self.states.get(self.formula.strata_label, {}).get("matching_variables", ())

    def has_only_matching_variables(self, factors: Iterable[Expression]) -> bool:
        return set(list_variables(factors)) <= set(self.matching_variables)

    def is_baseline_column(self, column: DesignColumn) -> bool:
        """Whether `column` is an intercept, or is constant within every set."""
        return self.has_only_matching_variables(part.factor for part in column.parts)

    def is_matched_on(self, factors: Iterable[Expression]) -> bool:
        """Whether the product of `factors` is constant within every matched set, which cancels it."""
        return bool(self.set_count) and self.has_only_matching_variables(factors)

    def adapt_family(self, family: Family) -> Family:
        """Return `family` with what the design has learnt from the table."""
        family = family.with_strata(self.strata_levels) if self.formula.strata else family
        if self.residuals and self.residuals.state["has_sds"]:
            family = replace(family, sigma_name=f"sigma[{self.residuals.axis.levels[0]}]")
        return family.with_baseline(self.states[BASELINE_KEY]) if BASELINE_KEY in self.states else family

    def __getstate__(self) -> dict[str, Any]:
        # The cached columns hold functions, which cannot be pickled; the formula is parsed afresh.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def columns(self) -> list[DesignColumn]:
        sides = self.right_sides[: len(self.right_sides) - self.has_reference_predictor]
        columns = [
            column
            for k, side in enumerate(sides)
            for column in self._code_columns(self._add_margins(side.terms), k)
        ]
        columns = [columns[0], *self._omit_matched(columns)] if self.set_count else columns
        if self._absorbed_margins:
            columns = [x for x in columns if not self.is_absorbed_margin([part.factor for part in x.parts])]
        if len(columns) > MAX_HORSESHOE_COLUMNS + len(self.right_sides):
            raise create_term_limit_error()
        return [column for k, column in enumerate(columns) if k not in self.omitted_columns]

    @cached_property
    def column_predictors(self) -> Integers:
        return np.array([column.predictor for column in self.columns], int)

    @cached_property
    def right_sides(self) -> list[RightSide]:
        return [
            self.formula.right_sides.get(name, self.formula.right_sides[""]) for name in self.predictor_names
        ]

    @cached_property
    def groupings(self) -> list[Grouping]:
        groups = ((group, k) for k, side in enumerate(self.right_sides) for group in side.groups)
        residual_spec = self.residuals and self.residuals.spec
        return [
            self._build_grouping(x, k) for x, k in groups if not x.structure or x.structure != residual_spec
        ][: -len(self.absorbed) if self.is_within and not self.samples_absorbed else None]

    @property
    def pooled_groupings(self) -> list[Grouping]:
        return [grouping for grouping in self.groupings if not grouping.is_absorbed]

    @cached_property
    def absorbed(self) -> list[Grouping]:
        """They are the last of `groupings`, unless the within transformation has removed them."""
        return [self._build_grouping(group, 0) for group in self.formula.groups if group.is_absorbed]

    @property
    def has_absorbed_effects(self) -> bool:
        return bool(self.absorbed) and not self.is_within

    @property
    def samples_absorbed(self) -> bool:
        """Whether group terms or correlated residuals make the absorbed intercepts effects of the sampler."""
        return 0 < len(self.absorbed) < len(self.formula.groups)

    @cached_property
    def _absorbed_margins(self) -> list[Term]:
        """The parts of interactions that are constant within each level of an absorbed factor."""
        factors = {factor.label: factor for factor in self.formula.factors}
        return [
            tuple(map(factors.__getitem__, x)) for x in self.states.get(MARGINS_KEY, {}).get("labels", ())
        ]

    @property
    def absorbed_variables(self) -> list[str]:
        """The predictors whose main effects are absorbed, so that only their interactions have columns."""
        return list_variables(factor for margin in self._absorbed_margins for factor in margin)

    def is_absorbed_margin(self, factors: Sequence[Expression]) -> bool:
        return bool(factors) and any(set(factors) <= set(margin) for margin in self._absorbed_margins)

    @cached_property
    def residuals(self) -> SeriesDesign | None:
        """The term that correlates the residuals, if there is one."""
        specs = (spec for spec in self.formula.right_sides[""].structures if spec.time)
        return next(
            (self.build_series(x) for x in specs if self.states.get(x.key, {}).get("is_residual")), None
        )

    @property
    def all_series(self) -> list[SeriesDesign]:
        """The terms for `residuals` and for any latent series."""
        return list(filter(None, [self.residuals, *(grouping.series for grouping in self.groupings)]))

    def count_observed_groups(self, grouping: Grouping) -> int:
        """A matrix can have labels that no row has."""
        return len(
            self.group_levels[format_term_label(grouping.by)] if grouping.has_matrix else grouping.levels
        )

    def get_series_levels(self, spec: StructureSpec) -> tuple[str, ...]:
        return self.group_levels[format_term_label(spec.by)] if spec.by else ("",)

    def build_series(self, spec: StructureSpec, prefix: str = "") -> SeriesDesign:
        state = self.states[spec.key]
        return SeriesDesign(
            spec, state, tuple(state.get("series_levels") or self.get_series_levels(spec)), prefix
        )

    @cached_property
    def smooths(self) -> list[SmoothColumns]:
        smooths = [
            x
            for k, side in enumerate(self.right_sides)
            for term in side.smooths
            if not self.is_matched_on(term)
            for x in self._build_smooths(term, k)
        ]
        reject_too_many_smooths(
            [x for x in smooths if x.predictor < len(self.right_sides) - self.has_reference_predictor]
        )
        return smooths

    @cached_property
    def processes(self) -> list[SmoothColumns]:
        return [smooth for smooth in self.smooths if smooth.factor.is_process]

    @cached_property
    def all_columns(self) -> list[DesignColumn]:
        """The `columns`, whose coefficients have names, and then the smooths'."""
        return self.columns + [column for smooth in self.smooths for column in smooth.columns]

    @cached_property
    def effect_shapes(self) -> list[tuple[int, int]]:
        """The (group count, column count) of each group term, and then of each smooth."""
        grouped = [(len(grouping.levels), len(grouping.columns)) for grouping in self.groupings]
        return grouped + [(len(smooth.columns), 1) for smooth in self.smooths]

    @cached_property
    def reference_terms(self) -> dict[int, int]:
        """Maps a term's index in `effect_shapes` to that of the reference term subtracted from it."""
        if not self.has_reference_predictor:
            return {}
        indices: dict[int, int] = {}
        first = 0
        for count in len(self.groupings), len(self.smooths):
            per_level = count // len(self.right_sides)
            indices |= {
                first + k: first + count - per_level + k % per_level for k in range(count - per_level)
            }
            first += count
        return indices

    def get_uses(self, names: Iterable[str]) -> dict[str, Use]:
        """Return the type to read each variable as, so that new rows are parsed like the fitted ones."""
        return {name: self._get_use(name) for name in names}

    def _get_use(self, name: str) -> Use:
        use, profile = self.formula.variable_uses[name], self.profiles.get(name)
        if profile is None or use.kind in ("dates", "hours"):
            return use
        if profile.low is not None:  # labels that were numbers match as numbers, unless they come as text
            return Use(None if use.kind == "labels" else "numbers")
        if profile.levels is not None:
            return infer_label_use(profile.levels)
        text_levels = frozenset(level for level in self.group_levels.get(name, ()) if not level.isdigit())
        return use if use.kind == "numbers" else Use("labels", text_levels)

    def build_predictor_block(self, cases: Cases, family: Family, groups: bool = True) -> Block:
        values = {factor: self.evaluate_factor(factor, cases) for factor in self.formula.factors}
        offsets, response = self._evaluate_offsets(cases, family), self.build_blank_response(cases, family)
        grouped = [
            (
                grouping.compute_labels(cases, self.states),
                build_design_matrix(grouping.columns, values, len(cases)),
            )
            for grouping in (self.groupings if groups else ())
        ]
        matrix = build_design_matrix(self.all_columns, values, len(cases))
        series = self._evaluate_series(cases, groups)
        sites = [RemoteSites.from_cases(smooth, cases, self.states, values) for smooth in self.processes]
        sites = sites if any(each.share.any() for each in sites) else []
        return Block(cases, cases.weight, matrix, offsets, response, grouped, series=series, sites=sites)

    def _evaluate_series(self, cases: Cases, groups: bool) -> SeriesRows | None:
        """Rows for an average or a figure may lack the series, or the time too."""
        if not (residuals := self.residuals):
            return None
        has_variables = [set(x.variables) <= cases.columns.keys() for x in residuals.spec.factors]
        return (
            residuals.compute_rows(cases, self.states, groups and all(has_variables))
            if has_variables[-1]
            else None
        )

    def build_blank_response(self, cases: Cases, family: Family) -> Response:
        return Response(
            np.empty(0), self._evaluate_trials(cases), stratum=self._evaluate_strata(cases, family)
        )

    def add_outcome(self, response: Response, cases: Cases, family: Family) -> Response:
        """Return `response` with the validated outcome and its limits."""
        outcome = self.formula.outcome
        if family.levels:
            labels = cases.encode_labels(
                outcome.evaluate_labels(cases, self.states), outcome.label, family.levels, "levels"
            )
            y = labels.codes.astype(float)
        else:
            y = np.ascontiguousarray(outcome.evaluate_numbers(cases, self.states))
        response = apply_limits(self.formula.left, response._replace(value=y), cases, self.states, family)
        y = response.value
        for is_invalid, requirement, remedy in family.evaluate_rules(response):
            cases.reject_rows(is_invalid, outcome.label, y, f"{requirement} in a {family.name} model", remedy)
        return response

    def build_observed_block(self, cases: Cases, family: Family) -> Block:
        """Return a block with the outcome. Rows with zero exposure, and uninformative sets, are dropped."""
        block = self.build_predictor_block(cases, family)
        if isinstance(cases, CompletedCases):
            block = replace(block, imputed=ImputedColumns.from_cases(self, family, cases))
        response = self.add_outcome(block.response, cases, family)
        if family.is_conditional:
            return require_matching(self, select_informative_sets(replace(block, response=response)))
        outcome, y = self.formula.outcome, response.value
        if not self.formula.offsets or not (is_unexposed := block.offset == -np.inf).any():
            return replace(block, response=response)
        exposure = format_list(offset.label for offset in self.formula.offsets)
        requirement = f"must be 0 where the exposure in {exposure} is zero"
        cases.reject_rows(is_unexposed & (y > 0), outcome.label, y, requirement)
        return replace(
            self.build_observed_block(cases.select_rows(~is_unexposed), family),
            unexposed_count=int(is_unexposed.sum()),
        )

    def _add_margins(self, terms: Sequence[Term]) -> Sequence[Term]:
        """Prepend each term's part that is constant within sets, so that it is coded as contrasts with that.

        Matched sets or absorbed intercepts then cancel that part. In a Cox model it lets the baseline hazard
        jump between periods.
        """
        if not (self.set_count or self.matching_variables or self._absorbed_margins):
            return terms
        margins = self._absorbed_margins or [
            tuple(x for x in term if self.has_only_matching_variables([x])) for term in terms
        ]
        # A monotonic factor is coded alike with and without its main effect.
        margins = [margin for margin in margins if not any(isinstance(x, Monotonic) for x in margin)]
        return list(dict.fromkeys([(), *sorted(margins, key=len), *terms]))

    def _omit_matched(self, columns: list[DesignColumn]) -> list[DesignColumn]:
        return [column for column in columns if not self.is_matched_on(x.factor for x in column.parts)]

    def _code_columns(self, terms: Sequence[Term], predictor: int) -> list[DesignColumn]:
        columns, name = code_terms(terms, self.levels, self.bases), self.predictor_names[predictor]
        if not name:
            return columns
        # Levels that share the main formula share its terms' labels, and so their keys for priors.
        prefix = f"{name}_" if name in self.formula.right_sides else ""
        return [DesignColumn(f"{name}_{x.name}", prefix + x.term, x.parts, predictor) for x in columns]

    def _build_grouping(self, group: GroupTermSpec, predictor: int) -> Grouping:
        name, columns = format_term_label(group.by), self._code_columns(group.terms, predictor)
        if self.is_matched_on(group.by) and not (
            columns := self._omit_matched(self._code_columns(self._add_margins(group.terms), predictor))
        ):
            raise OgiveError(
                f"The effects of {quote_value(name)} are constant within every set, so they are not "
                "identified. Remove the group term, or give it the slope of a predictor that differs within "
                "a set, as in (0 + x | g)."
            )
        if len(columns) > MAX_VARYING_COLUMNS:
            raise OgiveError(
                f"{len(columns):,} coefficients vary by {quote_value(name)}; the limit is "
                f"{MAX_VARYING_COLUMNS}."
            )
        if (spec := group.structure) is None:
            return Grouping(
                name,
                group.by,
                columns,
                self.group_levels[name],
                group.is_correlated,
                is_absorbed=group.is_absorbed,
            )
        prefix = f"{self.predictor_names[predictor]}_" * bool(self.predictor_names[predictor])
        series = self.build_series(spec, prefix) if spec.time else None
        structure = series.structure if series else build_matrix_structure(self, spec, prefix)
        if has_own_name := spec.kind != "gr":
            name = prefix + spec.label
        elif any(other.by == group.by and other.structure != spec for other in self.formula.groups):
            name = spec.label
        return Grouping(
            name,
            group.by,
            columns,
            structure.labels,
            group.is_correlated,
            structure,
            series,
            has_own_name,
            spec=spec,
        )

    def _build_smooths(self, term: Term, predictor: int) -> list[SmoothColumns]:
        if term[1:] and (by := term[1].label) not in self.levels:
            raise OgiveError(
                f"In {quote_value(term[0].label)}, by= takes a factor, but {quote_value(by)} holds numbers. "
                f"For a curve at each of its values, write by=C({term[1].source})."
            )
        return split_by_level(self._code_columns([term], predictor))

    def evaluate_factor(self, factor: Expression, cases: Cases) -> Any:
        """Return the factor's numbers, basis or level codes."""
        if levels := self.levels.get(factor.label):
            return cases.encode_labels(
                factor.evaluate_labels(cases, self.states), factor.label, levels, "fitted levels"
            ).codes
        if factor.label not in self.bases:
            return factor.evaluate_finite_numbers(cases, self.states)
        basis = factor.evaluate(cases, self.states)
        if not isinstance(basis, dict) or tuple(basis) != self.bases[factor.label]:
            raise OgiveError(
                f"The saved fit is damaged: {quote_value(factor.label)} does not give its columns."
            )
        return {suffix: factor.check_finite(cases, column) for suffix, column in basis.items()}

    def _evaluate_offsets(self, cases: Cases, family: Family) -> Array:
        offsets = np.zeros((len(self.right_sides), len(cases)))
        for k, side in enumerate(self.right_sides):
            allows_zero_exposure = family.zero_exposure_is_empty and k == 0
            for expression in side.offsets:
                part = expression.evaluate_numbers(cases, self.states)
                expression.check_finite(
                    cases, np.where(part == -np.inf, 0, part) if allows_zero_exposure else part
                )
                offsets[k] += part
        return offsets

    def compute_strata_labels(self, cases: Cases) -> Labels:
        return match_group_labels(self.formula.strata, self.strata_levels, cases, self.states)

    def _evaluate_strata(self, cases: Cases, family: Family) -> Array:
        if not (factors := self.formula.strata):
            return np.empty(0)
        labels = self.compute_strata_labels(cases)
        if not family.accepts_new_strata:
            name = format_term_label(factors)
            labels = cases.encode_labels(labels, name, self.strata_levels, "fitted strata")
        return labels.codes.astype(float)

    def _evaluate_trials(self, cases: Cases) -> Array:
        if (expression := self.formula.trials) is None:
            return np.ones(len(cases))
        trials = np.ascontiguousarray(expression.evaluate_finite_numbers(cases, self.states))
        requirement = "must be a whole number of trials, 0 or more"
        cases.reject_rows(find_non_counts(trials), expression.label, trials, requirement)
        return trials


def match_group_labels(by: Term, levels: Sequence[str], cases: Cases, states: States) -> Labels:
    """Return labels with the fitted `levels` first. Text matches as text, so 1.1 and 1.10 differ."""
    is_text = any(isinstance(cases.columns[name], Labels) for name in list_variables(by))
    return compute_group_labels(by, cases, states).recode(levels, by_value=not is_text)


def infer_label_use(levels: Sequence[str]) -> Use:
    """Return a `Use` that matches `levels` by value if all are plain numbers, and otherwise as text."""
    are_numbers = all((x := as_number(level)) is not None and format_label(x) == level for level in levels)
    return Use() if are_numbers else Use("labels", frozenset(levels))


def adapt_family_to_formula(family: Family, formula: Formula) -> Family:
    """Return `family` with the predictors and limits that `formula` specifies."""
    left = formula.left
    if family.has_exchangeable_predictors and formula.offsets:
        raise OgiveError(f"An offset has no meaning in a {family.name} model, as the levels have no order.")
    is_censored = bool(left.censoring or left.event)
    bound_count = bool(left.lower_bound) + bool(left.upper_bound)
    limits = Limits(
        is_censored,
        bound_count > 0,
        bool(left.interval_end) or is_censored + bound_count > 1,
        bool(left.censoring),
    )
    return adapt_family(family, list(formula.right_sides)[1:], limits, left.error is not None)
