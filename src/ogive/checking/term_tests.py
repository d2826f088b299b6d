"""Joint tests of a model's terms. A term is tested in the model that lacks the interactions containing it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import harmonic_mean

import numpy as np
import pandas as pd
from scipy.linalg import lstsq

from ogive import progress
from ogive.checking.evidence import MAX_RELIABLE_ERROR, RebuiltModel
from ogive.checking.tail_probability import RANK_TOLERANCE, compute_joint_tail_probability, condition_on_zero
from ogive.design.coding import DesignColumn
from ogive.design.design import Block
from ogive.errors import OgiveError, emit_warning
from ogive.formula.expression import Expression, Smooth
from ogive.formula.formula import list_variables
from ogive.numerics import Array
from ogive.numerics.moments import Moments
from ogive.results.absorbed import transform_result
from ogive.results.frames import add_caption, add_column_formats
from ogive.results.restrictions import parse_recorded_prior
from ogive.results.result import Result
from ogive.tables.sampling import SamplingDesign
from ogive.text import format_list, quote_value
lazy from ogive.checking.design_tests import compute_wald_probability

MIN_DRAWS_PER_DIMENSION = 20  # with fewer, the estimated covariance overstates the distance to zero by 5%


@dataclass(frozen=True)
class _Term:
    """A term of one formula, in all the linear predictors that share that formula."""

    name: str
    label: str
    formula: str  # its key in `Formula.right_sides`
    factors: frozenset[Expression]  # a smooth is represented by its variable
    columns: tuple[int, ...]  # in `Design.all_columns`
    smooth: Expression | None
    average_steps: tuple[int, ...]  # among `columns`, if it is monotonic

    def is_contained_in(self, other: _Term) -> bool:
        """The curves of a monotonic interaction include their main effect, so they are never removed."""
        return self.formula == other.formula and self.factors < other.factors and not other.average_steps


def compute_term_tests(result: Result, bayes_factors: bool) -> pd.DataFrame:
    result.require_posterior("test_terms")
    if not (terms := _list_terms(result)):
        raise OgiveError("The model has no predictors, so it has no term to test.")
    tester, notes = _TermTester(result, terms), list[str]()
    index = pd.Index([term.name for term in terms], name="term")
    table = pd.DataFrame([tester.test_term(term, notes) for term in terms], index, ["df", "p_tail"])
    caption = (
        "p_tail is the posterior probability outside the smallest joint credible region that holds zero for "
        "a term, and df is that region's dimension."
    )
    if result.sampling_design:
        caption = (
            "p_tail is from a design-based Wald test that a term is zero, and df is the term's dimension. A "
            "pseudo-posterior has no Bayes factors."
        )
    elif bayes_factors:
        table["log_bayes_factor"] = tester.compute_log_bayes_factors(notes)
        caption += (
            " log_bayes_factor is the natural log of the Bayes factor for keeping the term. It falls as the "
            "term's prior widens, and the default priors are wide."
        )
    if any(term.is_contained_in(other) for term in terms for other in terms):
        caption += " A term is tested without the interactions that contain it, as in a type II ANOVA."
    if any(term.average_steps for term in terms):
        caption += " A monotonic term is zero if its average steps are."
    if any(term.average_steps and len(term.factors) > 1 for term in terms):
        caption += (
            " So a monotonic interaction's row tests whether all its curves are flat, not whether they "
            "differ, and its other predictors are tested at its lowest level."
        )
    table.attrs |= {"notes": notes, "row_labels": {term.name: term.label for term in terms}}
    emit_warning(notes)
    formats = {"df": "count", "p_tail": "probability", "log_bayes_factor": "log"}
    return add_column_formats(add_caption(table, "joint test", caption), formats)


def _list_terms(result: Result) -> list[_Term]:
    """A smooth forms one term with its straight part."""
    design, by_label = result.design, dict[tuple[str, str], list[int]]()
    for index, column in enumerate(design.all_columns):
        if not design.is_baseline_column(column):
            name = design.predictor_names[column.predictor]
            by_label.setdefault((name * (name in design.formula.right_sides), column.term), []).append(index)
    members: dict[tuple[str, frozenset[Expression]], list[int]] = {}
    keys = {
        (formula, frozenset([*part, *by])): _find_key([smooth, *by])
        for formula, side in design.formula.right_sides.items()
        for smooth, *by in sorted(side.smooths, key=lambda term: -len(term[0].parts))
        if isinstance(smooth, Smooth)
        for part in smooth.unpenalised_terms
    }
    for (formula, _), indices in by_label.items():  # a column may lack some of its term's factors
        key = _find_key(part.factor for k in indices for part in design.all_columns[k].parts)
        members.setdefault((formula, keys.get((formula, key), key)), []).extend(indices)
    terms = []
    for (formula, key), indices in members.items():
        last = design.all_columns[indices[-1]]
        smooth = last.parts[0].factor if isinstance(last.parts[0].factor, Smooth) else None
        name = f"{formula}_" * bool(formula) + smooth.label if smooth else last.term
        ordered = {part.factor: None for k in reversed(indices) for part in design.all_columns[k].parts}
        factors = list(ordered)[: len(last.parts)] if smooth else list(ordered)
        label = " × ".join(map(result.labeller.format_factor, factors))
        terms.append(
            _Term(
                name,
                label + result.labeller.format_heading(last) * bool(formula),
                formula,
                key,
                tuple(indices),
                smooth,
                tuple(k for k in indices if design.all_columns[k].is_average_step),
            )
        )
    return terms


def _find_key(factors: Iterable[Expression]) -> frozenset[Expression]:
    """Return `factors` with a smooth replaced by the variables of its straight part, if it has one."""
    return frozenset(y for x in factors for y in (isinstance(x, Smooth) and x.linear_parts) or [x])


@dataclass(frozen=True)
class _TermTester:
    result: Result
    terms: list[_Term]

    @cached_property
    def _draws(self) -> Array:
        """The (column, draw) values for `Design.all_columns`. An ordinal model's intercept is zero."""
        design = self.result.design
        result = self.result.with_effects if design.smooths else self.result
        coefficients = np.zeros((len(design.columns), result.draw_count))
        coefficients[result.family.coefficient_columns] = result.coefficients
        return np.vstack([coefficients, *(x[:, 0] for x in result.sampled.effects[len(design.groupings) :])])

    @cached_property
    def _matrix(self) -> Array:
        """A few rows that have the cross-products of the whole design matrix."""

        def compute_moments(block: Block) -> Moments:
            return Moments.from_columns([block.matrix], block.weight * block.response.trials)

        moments = Moments.from_parts(transform_result(self.result)[1].collect(compute_moments))
        return np.vstack([math.sqrt(moments.count) * moments.mean, moments.root])

    def _list_containing_terms(self, term: _Term) -> list[_Term]:
        return [other for other in self.terms if term.is_contained_in(other)]

    def test_term(self, term: _Term, notes: list[str]) -> tuple[int, float]:
        """Return the dimension of the term's joint region, and the tail probability."""
        columns, name = self.result.design.all_columns, quote_value(term.name)
        higher = [k for other in self._list_containing_terms(term) for k in other.columns]
        # The first level of a categorical outcome has smooths, which the other levels' draws already include.
        predictors = sorted({columns[k].predictor for k in term.columns} & {*range(len(self.result.scales))})
        draws = np.vstack([self._compute_contribution(term, higher, index) for index in predictors])
        priors = [parse_recorded_prior(self.result, columns[k].name) for k in term.columns]
        if not len(draws):
            notes.append(f"{name} has no p_tail, as the data cannot separate it from the other terms.")
        elif any(prior and not prior.limits[0] < 0 < prior.limits[1] for prior in priors):
            notes.append(f"{name} has no p_tail, as its prior fixes its sign or its value.")
        elif (required_count := MIN_DRAWS_PER_DIMENSION * len(draws)) > draws.shape[1]:
            notes.append(f"p_tail of {name} needs a fit with draws={required_count} or more.")
        elif sampling := self.result.sampling_design:
            if math.isnan(p_tail := self._test_by_design(sampling, term, draws)):
                notes.append(
                    f"{name} has no p_tail, as the design has too few df for its {len(draws)} dimensions."
                )
            return len(draws), p_tail
        else:
            # Where rows differ in precision, as with rare events, a count of them is the wrong weight.
            draws = condition_on_zero(draws, self._draws[higher]) if higher else draws
            return len(draws), compute_joint_tail_probability(draws)
        return len(draws), math.nan

    def _test_by_design(self, sampling: SamplingDesign, term: _Term, draws: Array) -> float:
        """The draws are not conditioned on any interactions, as that regression needs many clusters."""
        if len(draws) == 1:
            return compute_joint_tail_probability(draws)
        first, degrees = self.result.family.coefficient_columns.start, sampling.coefficient_degrees
        own = [degrees[k - first] for k in term.columns if k - first < len(degrees)] or degrees or [1.0]
        return compute_wald_probability(draws, harmonic_mean(own), max(degrees, default=1.0))

    def _compute_contribution(self, term: _Term, higher: Sequence[int], predictor: int) -> Array:
        """Return the draws of the part of a linear predictor that only `term` spans, in an orthonormal basis.

        It includes the projection of the interactions `higher`, so it does not depend on the factors' coding.
        """
        design, excluded = self.result.design, {*term.columns, *higher}
        used = [k for k, column in enumerate(design.all_columns) if column.predictor == predictor]
        if term.average_steps:
            return self._draws[[k for k in used if k in term.average_steps]]
        own, included = [k for k in used if k in term.columns], [k for k in used if k in excluded]
        others = [k for k in used if k < len(design.columns) and k not in excluded]
        if len(others) >= self.result.record.rows:  # only the horseshoe separates so many columns
            return self._draws[own]
        basis = _find_added_basis(self._matrix[:, own], self._matrix[:, others])
        draws = basis.T @ self._matrix[:, included] @ self._draws[included]
        if term.smooth is None:
            return draws
        # Most directions are shrunk to zero. The data inform those that vary most, as in Wood (2013),
        # "On p-values for smooth components of an extended generalized additive model".
        smooths = [x for x in design.smooths if (x.predictor, x.factor) == (predictor, term.smooth)]
        degrees = sum(self.result.record.degrees.get(x.name, [len(x.columns)])[0] for x in smooths)
        return np.linalg.eigh(np.atleast_2d(np.cov(draws)))[1][:, -math.ceil(degrees) :].T @ draws

    def compute_log_bayes_factors(self, notes: list[str]) -> list[float]:
        estimates: dict[frozenset[_Term], Array] = {}
        rows = []
        try:
            for k, term in enumerate(self.terms):
                higher = frozenset(self._list_containing_terms(term))
                with progress.exclusive_stage(f"Testing term {k + 1} of {len(self.terms)}"):
                    for dropped in {higher, higher | {term}} - estimates.keys():
                        model = RebuiltModel.from_result(self._drop_terms(list(dropped)), "This fit")
                        estimates[dropped] = model.estimate_by_width(()).loc["as fitted"].to_numpy()
                (with_term, first_error), (without, second_error) = (
                    estimates[higher],
                    estimates[higher | {term}],
                )
                rows.append((with_term - without, math.hypot(first_error, second_error)))
        except OgiveError as error:
            notes.append(f"There are no Bayes factors. {error}")
            return [math.nan] * len(self.terms)
        if noisy := [
            x.name for x, (_, se) in zip(self.terms, rows, strict=True) if not se < MAX_RELIABLE_ERROR
        ]:
            notes.append(
                f"The Monte Carlo error of the Bayes factor for {format_list(map(quote_value, noisy))} is "
                "too large to trust. Fit with more draws, or compare models by leave-one-out."
            )
        if impossible := [
            x.name for x, (log, _) in zip(self.terms, rows, strict=True) if not math.isfinite(log)
        ]:
            notes.append(f"Without {format_list(map(quote_value, impossible))}, the data are impossible.")
        return [log for log, _ in rows]

    def _drop_terms(self, terms: Sequence[_Term]) -> Result:
        """Return the fit's description without `terms`. Its draws serve only as a source of seeds."""
        result, design = self.result, self.result.design
        omitted = {k for term in terms for k in term.columns if k < len(design.columns)}
        formula, smooths = design.formula, {(term.formula, term.smooth) for term in terms}
        if any(term.smooth for term in terms):
            sides = {
                name: replace(side, smooths=tuple(x for x in side.smooths if (name, x[0]) not in smooths))
                for name, side in formula.right_sides.items()
            }
            formula = replace(formula, right_sides=sides)
        directions = np.reshape(result.record.unbounded_directions, (-1, len(design.columns)))
        directions = np.delete(directions[~directions[:, list(omitted)].any(axis=1)], list(omitted), axis=1)
        record = replace(
            result.record,
            widths=dict(_spread_widths(result.record.widths, design.columns)),
            unbounded_directions=directions.tolist(),
        )
        return replace(
            result, design=replace(design, formula=formula, omitted_columns=frozenset(omitted)), record=record
        )


def _find_added_basis(columns: Array, others: Array) -> Array:
    """Return an orthonormal basis of what `columns` add to the span of `others`."""

    def normalise_columns(matrix: Array) -> Array:
        return matrix / np.maximum(np.linalg.norm(matrix, axis=0), np.finfo(float).tiny)

    columns, others = normalise_columns(columns), normalise_columns(others)
    residuals = (
        columns - others @ lstsq(others, columns, RANK_TOLERANCE, lapack_driver="gelsy")[0]
        if others.size
        else columns
    )
    axes, lengths, _ = np.linalg.svd(residuals, full_matrices=False)
    return axes[:, lengths > RANK_TOLERANCE]


def _spread_widths(widths: dict[str, float], columns: Sequence[DesignColumn]) -> Iterator[tuple[str, float]]:
    """Yield `widths`, and each for the related terms too: one of those names a smaller model's block."""
    variables = {f"slopes of {x.term}": set(list_variables(part.factor for part in x.parts)) for x in columns}
    for key, width in widths.items():
        related = set[str]().union(*(each for each in variables.values() if each & variables.get(key, set())))
        yield from ((other, width) for other, each in variables.items() if each & related)
    yield from widths.items()
