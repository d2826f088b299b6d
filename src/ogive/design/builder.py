"""Learn a design from a whole table, in as few passes as its formula allows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ogive.design.censoring import find_causes, learn_censoring, list_transformation_notes
from ogive.design.design import Design
from ogive.design.group_means import GroupMeans
from ogive.design.imputed_columns import list_imputable_variables
from ogive.design.levels import (
    is_numeric_column,
    list_similar_level_notes,
    reject_constant,
    reject_duplicate_levels,
    reject_false_factor,
    reject_identifier,
    reject_rounded_identifiers,
)
from ogive.design.monotonic import check_monotonic_uses, find_monotonic_levels
from ogive.design.outcome import describe_outcome
from ogive.design.profiles import build_profiles
from ogive.design.scan import (
    Query,
    TableScan,
    summarise_column,
    summarise_labels,
    summarise_outcome,
    summarise_with_moments,
)
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.families import Outcome
from ogive.formula.expression import Categorical, Combination, Expression, Match, StatefulCall, Variable
from ogive.formula.formula import Formula
from ogive.formula.functions import MATCHED_SET_ADVICE
from ogive.formula.monotonic import Monotonic
from ogive.formula.terms import MAX_DESIGN_COLUMNS, Term, create_term_limit_error, format_term_label
from ogive.formula.transforms import TRANSFORMS, translate_transform_errors
from ogive.formula.weighted_values import WeightedValues
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.tables.cases import Cases
from ogive.tables.columns import MAX_LABEL_COUNT, as_number, fold_label, format_label, is_yes_or_no
from ogive.text import quote_value


class DesignBuilder:
    """The constructor scans the table and learns the transforms, so the methods need no further pass."""

    def __init__(self, formula: Formula, cases: Partitions[Cases]) -> None:
        check_monotonic_uses(formula)
        self.formula = formula
        self.scan = TableScan(cases, min_row_count=1 if formula.trials or formula.left.error else 2)
        self.scan.imputable = list_imputable_variables(formula)
        self._bases: dict[str, tuple[str, ...]] = {}
        inner = [
            node for mean in formula.group_means for x in (mean.argument, *mean.by) for node in x.walk_nodes()
        ]
        self._learn_transforms(inner, [])
        group_means = GroupMeans.from_cases(formula, cases, self.scan.states)
        self.scan.cases, self.scan.states = group_means.add_to_partitions(cases), dict(group_means.states)

        nodes = [
            node
            for root in [*formula.left.observed_expressions, *formula.list_inputs()]
            for node in root.walk_nodes()
        ]
        matches = [node for node in [*inner, *nodes] if isinstance(node, Match)]
        self._learn_transforms(nodes, self._list_queries(matches))
        self.notes = self.scan.notes + learn_censoring(formula.left, self.scan)
        self.notes += list_transformation_notes(formula.left, self.scan)
        for match in matches:
            self._check_match(match)

    def build_outcome(self, event: object, order: Sequence[object] | None) -> Outcome:
        if (
            self.formula.left.event
            and self.scan.summaries[summarise_outcome, self.formula.outcome].is_single_valued
        ):
            raise OgiveError(
                f"The time {quote_value(self.formula.outcome.label)} in Surv() is the same in every row, as "
                f"when a Cox model is used for matched sets. {MATCHED_SET_ADVICE}"
            )
        outcome, notes = describe_outcome(self.formula, self.scan, event, order)
        self.notes += notes
        return replace(outcome, causes=find_causes(self.formula.left, self.scan))

    def build_design(self, weights: str | None, predictors: tuple[str, ...] = ("",)) -> Design:
        levels = {}
        for factor in self.formula.factors:
            if not _is_varying_transform(factor) and (factor_levels := self._find_levels(factor)):
                levels[factor.label] = factor_levels
        groups = {
            format_term_label(by): self._find_combinations(by) if is_series else self._find_group_levels(by)
            for by, is_series in self._list_groupings()
        }
        if strata := self.formula.strata:
            groups[self.formula.strata_label] = self._find_combinations(strata)
        profiles = build_profiles(self.formula, self.scan, levels)
        if trials := self.formula.trials:
            weighted_profiles = build_profiles(self.formula, self._scan_by_trials(trials), levels)
            for name in profiles.keys() - set(trials.variables):
                profiles[name] = replace(profiles[name], typical=weighted_profiles[name].typical)
        return Design(
            self.formula, weights, self.scan.states, levels, self._bases, groups, profiles, predictors
        )

    def _list_groupings(self) -> Iterator[tuple[Term, bool]]:
        """Yield the factors of each grouping, and whether they identify series. A time has no levels."""
        for group in self.formula.groups:
            if not (group.structure and group.structure.time):
                yield group.by, False
            elif group.structure.by:
                yield group.structure.by, True

    def _learn_transforms(self, nodes: list[Expression], queries: list[Query]) -> None:
        """Learn the transforms among `nodes`, and compute `queries` in the same passes."""
        pending = list(dict.fromkeys(node for node in nodes if isinstance(node, StatefulCall)))
        queries = [*queries, *((summarise_with_moments, part) for node in pending for part in node.parts)]
        # Each pass computes every query whose inputs are ready, so only a nested transform needs another.
        while pending := [node for node in pending if node.label not in self.scan.states]:
            pending_set = set(pending)
            self.scan.compute_summaries(
                query for query in queries if pending_set.isdisjoint(query[1].walk_nodes())
            )
            for node in pending:
                if all((summarise_with_moments, part) in self.scan.summaries for part in node.parts):
                    self._learn_transform(node)
        self.scan.compute_summaries(queries)

    def _list_queries(self, matches: list[Match]) -> list[Query]:
        formula = self.formula
        return [
            *((summarise_column, Variable(name)) for name in formula.variables),
            (summarise_outcome, formula.outcome),
            *(
                (summarise_labels, status)
                for status in (formula.left.censoring, formula.left.event, formula.left.cause)
                if status
            ),
            *((summarise_column, factor) for factor in formula.factors if not _is_varying_transform(factor)),
            *((summarise_column, node.parts[0]) for node in matches),
            *((summarise_labels, _combine_factors(by)) for by, _ in self._list_groupings()),
            *((summarise_labels, factor) for factor in formula.strata),
            *([(summarise_labels, _combine_factors(formula.strata))] if formula.strata else []),
        ]

    def _learn_transform(self, node: StatefulCall) -> None:
        states, transform = self.scan.states, TRANSFORMS[node.transform]
        for argument in reversed(node.parts):  # so that `summary` is left as the first one's
            summary = self.scan.summaries[summarise_with_moments, argument]
            if summary.is_constant and transform.output_kind != "constant":
                reject_constant(argument, format_label(summary.low), self.scan)

        def evaluate_argument(part: Cases) -> tuple[Array, Array]:
            return node.evaluate_arguments(part, states), part.weight

        assert summary.moments is not None
        data = WeightedValues(
            self.scan.cases.map(evaluate_argument), summary.moments, summary.low, summary.high
        )
        with translate_transform_errors(node.label):
            self.scan.states[node.label] = transform.learn(data, **node.settings)
        if transform.output_kind == "basis":
            self._bases[node.label] = tuple(node.apply_transform(np.empty(0), self.scan.states))
            if sum(map(len, self._bases.values())) > MAX_DESIGN_COLUMNS:
                raise create_term_limit_error()

    def _check_match(self, match: Match) -> None:
        """Detect a misspelt value, or a variant of it in the data, which would silently compare as false."""
        operand = match.parts[0]
        summary = self.scan.summaries[summarise_column, operand]
        if summary.is_text and is_yes_or_no([*summary.levels, *match.values]):
            return
        for value in match.values:
            must_occur = (match.is_textual and summary.is_text) or as_number(value) is None
            if must_occur and value not in (summary.counts or ()):
                choices = summary.levels if summary.is_text else ["its numbers"]
                error = create_unknown_name_error(
                    f"value of {quote_value(operand.label)} called", value, choices
                )
                raise self.scan.append_missing_note(error)
        if not summary.is_declared and not isinstance(operand, Categorical):
            folded_values = set(map(fold_label, match.values))
            similar = [level for level in summary.levels if fold_label(level) in folded_values]
            if not set(similar) <= set(match.values):
                reject_duplicate_levels(operand, similar, self.scan)
            self.notes += list_similar_level_notes(operand.label, summary.categories, match.values)

    def _find_levels(self, factor: Expression) -> tuple[str, ...]:
        """Return the factor's levels, or an empty tuple if it is numeric."""
        summary = self.scan.summaries[summarise_column, factor]
        if summary.is_constant:
            reject_constant(factor, f"{summary.low:.15g}", self.scan)
        if isinstance(factor, Monotonic) and not summary.is_single_valued:
            return find_monotonic_levels(factor, self.scan)
        if not isinstance(factor, Categorical):
            if is_numeric_column(summary):
                return ()
            reject_false_factor(factor, summary, self.scan)
        elif absent := [level for level in factor.levels or () if level not in summary.levels]:
            error = create_unknown_name_error(
                f"level of {quote_value(factor.parts[0].label)} called", absent[0], summary.levels
            )
            raise self.scan.append_missing_note(error)
        levels = summary.categories
        if len(levels) < 2:
            reject_constant(factor, quote_value(levels[0]), self.scan)
        if self.formula.trials is None:  # otherwise one row can be many observations of its level
            reject_identifier(factor.label, levels, self.scan)
        self.notes += list_similar_level_notes(factor.label, levels)
        if factor.label in self.scan.lost_order:
            self.notes.append(
                f"The file lost the order of the levels of {quote_value(factor.label)}, so they are sorted."
            )
        return levels

    def _find_group_levels(self, by: Term) -> tuple[str, ...]:
        name, grouping = quote_value(format_term_label(by)), _combine_factors(by)
        levels = self.scan.summaries[summarise_labels, grouping].categories
        if len(levels) < 2:
            self.scan.reject_constant_from_missing(grouping)
            raise OgiveError(
                f"The group term {name} has one level, {quote_value(levels[0])}. How groups differ cannot be "
                "estimated from one group, whose effect is the intercept itself. Remove the term."
            )
        return self._find_combinations(by)

    def _find_combinations(self, by: Term) -> tuple[str, ...]:
        """Return the combinations of the factors `by` that occur."""
        name = quote_value(format_term_label(by))
        levels = self.scan.summaries[summarise_labels, _combine_factors(by)].categories
        if len(levels) > MAX_LABEL_COUNT:
            raise OgiveError(f"{name} has {len(levels):,} groups; the limit is {MAX_LABEL_COUNT:,}.")
        for factor in by:
            if isinstance(factor, Variable):
                summary = self.scan.summaries[summarise_column, factor]
                reject_rounded_identifiers(factor.label, summary)
                self.notes += list_similar_level_notes(factor.label, summary.categories)
                # Within a combination even yes and no keep their spellings.
                reject_duplicate_levels(factor, summary.levels if by[1:] else summary.categories, self.scan)
        return levels

    def _scan_by_trials(self, trials: Expression) -> TableScan:
        """Scan with weights multiplied by `trials`. A row with zero trials still contributes its level."""
        states = self.scan.states

        def weight_by_trials(cases: Cases) -> Cases:
            return replace(
                cases, weight=cases.weight * np.fmax(trials.evaluate_finite_numbers(cases, states), 1e-9)
            )

        scan = TableScan(self.scan.cases.map(weight_by_trials), states, min_row_count=0)
        scan.compute_summaries(
            query
            for query in self._list_queries([])
            if query[0] is summarise_column or query[1] in self.formula.strata
        )
        return scan


def _is_varying_transform(factor: Expression) -> bool:
    """Whether `factor` is a transform that varies whenever its argument does, and so needs no summary."""
    return isinstance(factor, StatefulCall) and TRANSFORMS[factor.transform].output_kind != "constant"


def _combine_factors(by: Term) -> Expression:
    return by[0] if len(by) == 1 else Combination(format_term_label(by), by)
