"""Fit a model with Gaussian processes on bases that are fine enough for its posterior.

Preliminary fits, by Laplace's approximation, choose each basis. The final draws then check it against the
exact covariance, and the model is refitted while a larger basis would be more accurate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.special import softmax

from ogive.design.design import Block, Design
from ogive.design.smooths import MAX_SMOOTH_COLUMNS, SmoothColumns
from ogive.errors import OgiveError
from ogive.families.matched import SetDistribution
from ogive.formula.expression import Smooth
from ogive.formula.process_basis import MIN_JITTER, MixtureKernel, ProcessBasis, build_uniform_basis
from ogive.formula.sites import Sites
from ogive.formula.weighted_values import collect_sites
from ogive.inference.planning import Problem
from ogive.inference.runner import PosteriorSample
from ogive.model.layout import Parameters
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.data import FittedData
from ogive.results.predictor import Predictor
from ogive.results.result import Result
from ogive.samplers.base import RunStatistics
from ogive.tables.incomplete import get_missing_masks
from ogive.tables.table_list import TableVersions, stack_tables
from ogive.text import format_value, quote_value

PRELIMINARY_DRAW_COUNT = 200
MAX_PRELIMINARY_DEVIATION = 2.5  # in sds: the tails of Laplace's approximation to a log sd are too heavy
KNOTS_PER_DIMENSION = 24  # in the first fit, which then resolves lengths of a tenth of the range or more
# The omitted variance, summed over the rows in units of their noise. It bounds the divergence from the exact
# posterior. A basis is built for the first value, so that the final draws seldom exceed the second.
TARGET_ERROR, MAX_ERROR = 0.08, 0.3
MAX_RESIDUAL_VARIANCE = 0.01  # as a fraction of the process's, however weak the data
LENGTH_PROBABILITIES = (0.01, 0.05, 0.2, 0.5, 0.8)  # the bins of the lengths; short ones matter most
# By bin, the factor that allows for a lower tail that a preliminary fit or a coarse basis understates.
LENGTH_MARGINS = np.array([0.75, 0.85, 0.95, 1, 1, 1])
MAX_SCORED_ROW_COUNT, MAX_SCORED_DRAW_COUNT = 20_000, 50  # these give the information to a few percent
# The z-scores of a pattern in the residuals that is worth another fit, and that is worth a note.
PRELIMINARY_PATTERN_SCORE, NOTE_PATTERN_SCORE = 3.0, 4.0
MIN_WINDOW_COUNT = 16  # the first fit's basis explains any pattern in fewer, wider windows
DIFFERENCE_STEP = 1e-3  # in a linear predictor, relative to its sd over the draws


def reject_unsupported_options(design: Design, data: FittedData, has_sampling_design: bool) -> None:
    """Raise for the options under which the accuracy of a basis cannot be checked."""
    masks = data.cases.collect(get_missing_masks)
    missing = {name for part in masks for name, mask in part.items() if mask.any()}
    for factor in (smooth.factor for smooth in design.processes):
        if has_sampling_design:
            raise OgiveError(
                f"A sampling design cannot have {quote_value(factor.label)}: its rescaled draws would no "
                "longer be those of a Gaussian process with their length. Write s() in its place."
            )
        if names := missing.intersection(factor.variables):
            raise OgiveError(
                f"impute= cannot fill in {quote_value(min(names))}, as the basis of "
                f"{quote_value(factor.label)} is accurate only near the observed values. Write s() in its "
                "place."
            )


def draw_from_modes(problem: Problem) -> PosteriorSample:
    """Return draws from Laplace's approximation, which serve only to choose a basis."""
    search = problem.search
    modes, parts = search.significant_modes, []
    probabilities = softmax([mode.log_mass for mode in modes])
    for mode, count in zip(
        modes, problem.rng.multinomial(PRELIMINARY_DRAW_COUNT, probabilities), strict=True
    ):
        if count:
            noise = problem.rng.standard_normal((count, len(mode.affine.centre)))
            parts.append(
                mode.to_parameters(noise.clip(-MAX_PRELIMINARY_DEVIATION, MAX_PRELIMINARY_DEVIATION))
            )
    values = Parameters(*map(np.concatenate, zip(*parts, strict=True)))
    return PosteriorSample.from_parameters(search.model, values, "", RunStatistics())


def fit_processes(
    design: Design,
    data: FittedData,
    run_preliminary: Callable[[Design], Result] | None,
    fit: Callable[[Design], Result],
) -> Result:
    """Without `run_preliminary`, the fit is of the priors, and every prediction uses the exact covariance."""
    sites = {x.factor: _find_sites(x.factor, design, data) for x in design.processes}
    limits = _compute_knot_limits(design, sites)
    counts = {x: min(KNOTS_PER_DIMENSION * len(x.parts), limits[x]) for x in sites}

    def replace_bases(design: Design, bases: dict[Smooth, ProcessBasis]) -> Design:
        states, suffixes = dict(design.states), dict(design.bases)
        for factor, basis in bases.items():
            states[factor.label] = states[factor.label] | basis.to_state(sites[factor])
            states[factor.label] |= {} if run_preliminary else {"threshold": basis.jitter / 10}
            suffixes[factor.label] = tuple(factor.apply_transform(np.empty(0), states))
        return replace(design, states=states, bases=suffixes)

    def review_bases(result: Result) -> dict[Smooth, _Review]:
        block = result.sample_block(MAX_SCORED_ROW_COUNT)
        return {factor: _Review(result, block, factor, sites[factor]) for factor in sites}

    design = replace_bases(design, {x: build_uniform_basis(sites[x], counts[x]) for x in sites})
    if run_preliminary is None:
        return fit(design)
    while True:
        reviews, doubled = (
            review_bases(run_preliminary(design)),
            {x: min(2 * counts[x], limits[x]) for x in sites},
        )
        bases = {x: reviews[x].build_basis(doubled[x]) for x in sites}
        coarse = [
            x
            for x in sites
            if counts[x] < limits[x]
            and (len(bases[x]) == doubled[x] or reviews[x].pattern_score > PRELIMINARY_PATTERN_SCORE)
        ]
        if not coarse:
            break
        counts |= {x: doubled[x] for x in coarse}
        design = replace_bases(design, {x: build_uniform_basis(sites[x], counts[x]) for x in coarse})
    while bases:
        result = fit(design := replace_bases(design, bases))
        reviews = review_bases(result)
        bases = {
            x: review.build_basis(limits[x]) for x, review in reviews.items() if review.error > MAX_ERROR
        }
        bases = {x: basis for x, basis in bases.items() if len(basis) > len(design.bases[x.label])}
    notes = [note for x in sites if (note := reviews[x].describe_error(counts[x] == limits[x]))]
    return replace(result, record=replace(result.record, notes=result.record.notes + notes))


def _find_sites(factor: Smooth, design: Design, data: FittedData) -> Sites:
    states, cases = design.states, data.cases
    cases = InMemoryPartition(stack_tables(cases.versions)) if isinstance(cases, TableVersions) else cases
    return collect_sites(cases.map(lambda part: (factor.evaluate_arguments(part, states), part.weight)))


def _compute_knot_limits(design: Design, sites: dict[Smooth, Sites]) -> dict[Smooth, int]:
    """The processes share the columns that the other smooths leave. One that needs few leaves the rest."""
    counted = [
        x for x in design.smooths if x.predictor < len(design.right_sides) - design.has_reference_predictor
    ]
    available = MAX_SMOOTH_COLUMNS - sum(len(x.columns) for x in counted if not x.factor.is_process)
    copies = [x.factor for x in counted if x.factor.is_process]
    limits = {x: min(len(sites[x].weight), int(x.settings.get("k") or available)) for x in sites}
    for factor in sorted(limits, key=limits.__getitem__):
        limits[factor] = min(limits[factor], available // len(copies))
        available -= limits[factor] * copies.count(factor)
        copies = [x for x in copies if x != factor]
    return limits


@dataclass(frozen=True)
class _Review:
    """What a fit requires of the basis of `factor`. `block` holds some or all of the fitted rows."""

    result: Result
    block: Block
    factor: Smooth
    sites: Sites

    @cached_property
    def _smooths(self) -> list[SmoothColumns]:
        return [smooth for smooth in self.result.design.processes if smooth.factor == self.factor]

    @cached_property
    def _derivatives(self) -> list[tuple[Array, Array]]:
        """For each smooth, one observation's (row, draw) score, and its mean information in each row."""
        result, block, derivatives = self.result, self.block, []
        predictor = Predictor.from_result(result).thin_draws(MAX_SCORED_DRAW_COUNT)
        distribution = predictor.given_series(result, block=block).build_distribution(block)
        for smooth in self._smooths:
            index = min(smooth.predictor, len(result.family.predictor_names) - 1)  # a first level has none
            if isinstance(distribution, SetDistribution):
                scores, curvatures = distribution.evaluate_sets(2)[1:] / block.weight[:, None]
            else:
                eta = predictor.compute_eta(block, slice(100), index)
                step = DIFFERENCE_STEP * np.median(np.nan_to_num(eta.std(axis=1)))
                low, middle, high = (
                    distribution.shift_predictor(index, x).compute_log_likelihood() for x in (-step, 0, step)
                )
                scores, curvatures = (high - low) / (2 * step), (2 * middle - low - high) / step**2
            own = [column is smooth.columns[0] for column in result.design.all_columns]
            is_used = (block.matrix[own][0] != 0) & np.isfinite(scores + curvatures).all(axis=1)
            derivatives.append((scores, np.where(is_used, np.abs(curvatures).mean(axis=1), 0)))
        return derivatives

    @cached_property
    def _kernel(self) -> tuple[MixtureKernel, float]:
        """The posterior mean of the covariance function, times the information in all the rows."""
        draws = dict(zip(self.result.names.all, self.result.parameter_draws, strict=True))
        weight, parts = self.block.weight * self.sites.weight.sum() / self.block.weight.sum(), []
        for smooth, (_, information) in zip(self._smooths, self._derivatives, strict=True):
            sds, lengths = (draws[name] for name in smooth.scale_names)
            parts.append([lengths, sds**2 * (information @ weight) / len(sds) + 1e-300])
        lengths, loads = np.hstack(parts)
        bins = np.unique(
            np.quantile(lengths, LENGTH_PROBABILITIES).searchsorted(lengths), return_inverse=True
        )[1]
        # A load falls on the short end of its bin, in effect, as the error grows steeply there.
        nodes, totals = np.bincount(bins, lengths**-4 * loads), np.bincount(bins, loads)
        return MixtureKernel((nodes / totals) ** -0.25, totals / totals.sum()), float(totals.sum())

    def build_basis(self, max_count: int) -> ProcessBasis:
        kernel, load = self._kernel
        kernel = kernel._replace(lengths=kernel.lengths * LENGTH_MARGINS[: len(kernel.lengths)])
        tolerance = min(TARGET_ERROR / load, MAX_RESIDUAL_VARIANCE)
        return ProcessBasis.from_sites(self.sites, kernel, tolerance, max_count)

    @cached_property
    def error(self) -> float:
        kernel, load = self._kernel
        basis = ProcessBasis.from_state(self.result.design.states[self.factor.label])
        return load * basis.compute_error(self.sites, kernel)

    @cached_property
    def pattern_score(self) -> float:
        """The largest z-score of the correlation between nearby rows' scores, over windows of every size.

        A length too short for the basis could explain a correlation, yet have no mass under that basis.
        """
        block, best = self.block, 0.0
        assert block.cases is not None
        points = np.atleast_2d(self.factor.evaluate_arguments(block.cases, self.result.design.states))
        order = np.argsort(Sites(points, block.weight).compute_morton_codes(), kind="stable")
        for draws, information in self._derivatives:
            rows = order[information[order] > 0]
            scores = (weighted := draws[rows] * block.weight[rows, None]).mean(axis=1)
            # The fit removes from the scores a covariance that equals theirs over the draws.
            values = np.column_stack([scores, scores**2, weighted - scores[:, None]])
            totals = values.cumsum(axis=0)
            for window in 2 ** np.arange((len(rows) // MIN_WINDOW_COUNT).bit_length()):
                ends = np.minimum(np.arange(len(rows)) + window, len(rows) - 1)
                statistic, variance, *biases = np.einsum("rc,rc->c", values, totals[ends] - totals)
                best = max(best, (statistic + np.mean(biases)) / np.sqrt(max(variance, 1e-300)))
        return float(best)

    def describe_error(self, is_at_limit: bool) -> str:
        """Return a note if the basis is too coarse. `is_at_limit` if the basis cannot grow."""
        count = len(self.result.design.bases[self.factor.label])
        if self.error > MAX_ERROR:
            percent = format_value(100 * self.error / self._kernel[1], 2)
            cause = f"omit {percent}% of its variance, which is not negligible beside the noise"
        elif is_at_limit and count < len(self.sites.weight) and self.pattern_score > NOTE_PATTERN_SCORE:
            cause = "leave a pattern in the residuals, which a shorter length might explain"
        else:
            return ""
        if count == self.factor.settings.get("k"):
            advice = "Leave k= out."
        elif self._kernel[1] * MIN_JITTER > TARGET_ERROR:
            advice = (
                "The noise is too small for floating point to do better, so sigma is only an upper bound."
            )
        else:
            advice = (
                f"All the smooths together may have {MAX_SMOOTH_COLUMNS}. For finer variation, add ar() for "
                "times, car() for areas, or a group term for repeated sites."
            )
        return (
            f"{self.factor.label} is only an approximation to a Gaussian process: its {count} basis "
            f"functions {cause}. {advice}"
        )
