"""Convert a model with group terms to the collapsed Gibbs sampler's layout, and run its warm-up."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from ogive.diagnostics.convergence import diagnose_convergence
from ogive.inference.modes.monotonic import StepFactors
from ogive.inference.posterior import compute_auxiliary_powers
from ogive.model.layout import Parameters, build_slices
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers
from ogive.numerics.newton import FINITE_DIFFERENCE_STEP
from ogive.numerics.threads import map_parallel, split_range
from ogive.priors import Flat, Gamma, Normal, ScalarPrior
from ogive.samplers.collapsed import state
from ogive.samplers.collapsed.priors import ROW_SIZE, encode_prior
from ogive.samplers.collapsed.rows import OUTER_CUT, ROW_BLOCK_SIZE, compile_row_function
from ogive.samplers.collapsed.sampler import STEPS_PER_SWEEP, CollapsedSampler
from ogive.terms import GaussianTerm, GroupTerm

FIRST_PILOT_LENGTH = 32  # sweeps
MIN_PILOT_TIMES = 4.5  # pilot length, in autocorrelation times; with the sweeps before it, over twice that
MAX_THINNED_TIME = 5.0  # the ESS target allows 4, but the estimate is biased up, and a run can be extended
MAX_LOG_NOISE_RATIO = 11.0  # noise that is further below the outcome's scale may be only rounding
MAX_LOG_SD_ERROR = 0.3  # the posterior sd of a log sd, below which the data keep it far from zero
# Fraction of the curvature that a limit adds at the mode. More would make the proposals' tail too light.
LIMIT_CURVATURE_FRACTION = 0.25
NEGLIGIBLE_RATE = 1e-99  # leaves only the power in a gamma density


def explain_unsupported(model: Model) -> str:
    """Return why the sampler does not support `model`, or an empty string if it does."""
    if not model.group_terms:
        return "it needs group terms"
    if correlated := [term.name for term in model.terms if not term.is_exchangeable]:
        return f"it takes no term like {correlated[0]}"
    if model.family.row_kernel.by_set:
        return "it needs independent rows"
    if not model.design.columns:
        return "it needs at least one coefficient"
    if model.family.has_baseline_hazard:
        return "it takes no baseline hazard"
    has_limited_cuts = not model.family.has_intercept and model.prior.auxiliary.is_restricted
    return "it takes no limits on cut points" if has_limited_cuts else ""


@dataclass(frozen=True)
class CollapsedLayout:
    """The sampler's parameter order. Its coordinates are the model's links, without the priors' limits."""

    model: Model
    rows: Rows
    mode: Parameters
    step_factors: Sequence[StepFactors] = ()  # for each monotonic curve, whose sign the sampler keeps

    @cached_property
    def _column_slices(self) -> list[slice]:
        """For each group term, its columns in `rows.effect_index`."""
        return build_slices(term.width for term in self.model.group_terms)

    @cached_property
    def term_indices(self) -> list[list[int]]:
        """The terms of each block: those with the same groups, most groups first; and last the smooths."""
        terms, by_groups = self.model.terms, dict[bytes, list[int]]()
        for k, columns in enumerate(self._column_slices):
            codes = (self.rows.effect_index[columns.start] - terms[k].first_effect) // terms[k].width
            by_groups.setdefault(np.append(codes, terms[k].group_count).tobytes(), []).append(k)
        grouped = sorted(by_groups.values(), key=lambda indices: -terms[indices[0]].group_count)
        return [*grouped, list(range(len(self._column_slices), len(terms)))]

    @cached_property
    def terms(self) -> list[GaussianTerm]:
        """The model's terms, in the order of the sampler's scales."""
        return [self.model.terms[k] for indices in self.term_indices for k in indices]

    @cached_property
    def cut_count(self) -> int:
        return len(self.model.names.auxiliary) * (not self.model.family.has_intercept)

    @cached_property
    def blocks(self) -> state.Blocks:
        scale = len(self.model.names.auxiliary) - self.cut_count
        first_scales, widths, covariances = [scale], [], []
        for block, indices in enumerate(self.term_indices):
            width = 0
            for term in (self.model.terms[k] for k in indices):
                for _ in range(1 if isinstance(term, GroupTerm) else term.group_count):
                    covariances.append([block, width, term.width, scale, scale + len(term.scale_names)])
                    width += term.width
                scale += len(term.scale_names)
            first_scales.append(scale)
            widths.append(width)
        widths[-1] += self.model.prior.size + self.cut_count
        groups = [self.model.terms[indices[0]].group_count for indices in self.term_indices[:-1]]
        return state.Blocks.from_sizes([*groups, 1], widths, first_scales, covariances)

    def _split_effects(self, effects: np.ndarray) -> list[np.ndarray]:
        """Return a (group, column, ...) view of the sampler's `effects` for each of the model's terms."""
        views, terms = dict[int, np.ndarray](), self.model.terms
        for block, indices in enumerate(self.term_indices[:-1]):
            shape = self.blocks.group_count[block], self.blocks.width[block], *effects.shape[1:]
            values = effects[self.blocks.get_slice(block)].reshape(shape)
            spans = build_slices(terms[k].width for k in indices)
            views |= {k: values[:, span] for k, span in zip(indices, spans, strict=True)}
        return [views[k] if k in views else effects[term.effect_slice, None] for k, term in enumerate(terms)]

    @cached_property
    def _effect_positions(self) -> Integers:
        """The index in the sampler's point of each of the model's effects."""
        views = self._split_effects(np.arange(self.model.layout.effect_count, dtype=np.int32))
        return np.concatenate([view.ravel() for view in views])

    def build_problem(self, rows: Rows) -> state.CollapsedProblem:
        model, family, kernel = self.model, self.model.family, self.model.family.row_kernel
        # A smooth's sd is updated with the last block integrated out, which needs normal priors.
        is_linear = family.is_least_squares and (model.is_linear_gaussian or not model.smooths)
        reduced, mask = (
            family.reduced_row_kernel,
            tuple(x or bool(self.cut_count) for x in kernel.predictor_mask),
        )
        compile_loop = partial(compile_row_function, mask, kernel.response_size)
        observations = self._build_observations(
            rows, 0 if is_linear else compile_loop((reduced or kernel).row_function)
        )
        outcomes = _sum_by_response(observations, observations.weight * bool(reduced))
        if reduced:
            outcomes = outcomes._replace(address=compile_loop(kernel.row_function, reduced.row_function))
        return state.CollapsedProblem(
            self.blocks,
            self._build_priors(),
            observations,
            outcomes,
            model.layout.effect_count,
            is_linear,
            family.has_unimodal_likelihood,
        )

    def _build_observations(self, rows: Rows, address: int) -> state.Observations:
        size, indexed = self.model.prior.size, len(rows.effect_index)
        columns = np.r_[*(self._column_slices[k] for indices in self.term_indices[:-1] for k in indices)]
        index, value = self._effect_positions[rows.effect_index[columns]], rows.effect_value[columns]
        predictors, offsets = rows.predictors[size + columns], rows.offsets.copy()
        design, shifts = self._fix_constants(rows.design)
        if shifts.size:
            offsets += rows.masks @ (rows.design * shifts).T
        if self.cut_count:
            cuts = rows.y.astype(np.int32) + np.array([[-1], [0]], np.int32)
            is_inner = (cuts >= 0) & (cuts < self.cut_count)
            first_cut = self.model.layout.effect_count + size
            index, value = np.vstack([index, first_cut + cuts * is_inner]), np.vstack([value, is_inner])
            offsets = np.vstack([offsets, ~is_inner * np.array([[-OUTER_CUT], [OUTER_CUT]])])
            predictors = np.append(predictors, [1, 2])
        if rows.smooth_size:
            design = np.hstack([rows.effect_value[indexed:].T, design])
        runs = groupby(np.append(rows.predictors[size + indexed :], rows.predictors[:size]))
        run_predictors, lengths = np.array([(k, len(list(run))) for k, run in runs]).T
        spans = np.column_stack([run_predictors, lengths.cumsum() - lengths, lengths.cumsum()])
        # Sorting lets the largest block be read sequentially.
        order, weight = _pad_rows(np.argsort(index[0], kind="stable"), rows.weight)
        return state.Observations(
            design.take(order, axis=0),
            spans,
            offsets.take(order, axis=1),
            rows.response.take(order, axis=1),
            weight,
            index.T.take(order, axis=0),
            value.T.take(order, axis=0),
            predictors,
            address,
        )

    def _fix_constants(self, matrix: Array) -> tuple[Array, Array]:
        """Return a matrix and a shift in theta that give `matrix @ theta` with any constants fixed."""
        prior = self.model.prior
        if prior.limit_bijector is None or not (mask := prior.coefficients.constant_mask).any():
            return matrix, np.empty(0)
        directions = prior.limit_bijector.directions[mask]
        values = np.array([each.centre for each in prior.non_normal_priors])[mask]
        return matrix - matrix @ directions.T @ prior.non_normal_rows[mask], values @ directions

    def _build_priors(self) -> state.Priors:
        model, prior, size = self.model, self.model.prior, self.blocks.width[-1]
        pairs = zip(prior.auxiliary.priors, model.family.scalar_parameters.values(), strict=True)
        scales = [] if self.cut_count else [encode_prior(each, x.constraint) for each, x in pairs]
        for block in (block for term in self.terms for block in term.blocks):
            scales += [encode_prior(each, block.constraint) for each in block.priors]
        normal, shifts = self._fix_constants(prior.normal_rows)
        padding = (0, 0), (self.rows.smooth_size, self.cut_count)
        rows, means = (
            list(np.pad(normal, padding)),
            list(prior.normal_means - (prior.normal_rows @ shifts if shifts.size else 0)),
        )
        contrasts: list[Array] = []
        corrections: list[list[float]] = []
        # A factor of each prior is normal, and enters the proposals. The rest enters the acceptance ratio.
        factors = [*self._approximate_bounded_priors(), *prior.auxiliary.priors[: self.cut_count]]
        priors = [*prior.non_normal_priors, *prior.auxiliary.priors[: self.cut_count]]
        functions = [*np.pad(prior.non_normal_rows, padding), *np.eye(size)[size - self.cut_count :]]
        for steps, step_factors in self.step_factors:
            functions += list(steps := np.pad(steps, padding))
            priors += [Flat(lower=0)] * len(steps)
            factors += step_factors
            # Dirichlet(1) fractions give positive steps the density total ** (1 - count).
            contrasts.append(steps.sum(axis=0))
            corrections.append(encode_prior(Gamma(len(steps), NEGLIGIBLE_RATE), sign=-1))
        for row, each, factor in zip(functions, priors, factors, strict=True):
            if isinstance(factor, Normal):
                rows, means = [*rows, row / factor.sd], [*means, factor.mean / factor.sd]
                if factor is each or each.is_constant:
                    continue
                contrasts, corrections = [*contrasts, row], [*corrections, encode_prior(factor, sign=-1)]
            contrasts, corrections = [*contrasts, row], [*corrections, encode_prior(each)]
        root = np.reshape(rows, (-1, size))
        return state.Priors(
            np.array(scales),
            np.array(
                [] if self.cut_count else compute_auxiliary_powers(model.family, prior.auxiliary.priors),
                float,
            ),
            root.T @ root,
            np.array(means) @ root,
            np.reshape(contrasts, (-1, size)),
            np.reshape(corrections, (-1, ROW_SIZE)),
        )

    def _approximate_bounded_priors(self) -> Iterator[ScalarPrior | None]:
        """For each coefficient with limits, yield a normal density with its prior's slope at the mode."""
        prior = self.model.prior
        free, bijector = (
            self.mode.population[:, : prior.size] @ prior.non_normal_rows.T,
            prior.coefficients.bijector,
        )
        derivatives = bijector.pull_back(free, np.ones(free.shape))
        jacobian_slopes = bijector.pull_back(free, np.zeros(free.shape), True) / derivatives
        columns = bijector.forward(free)[0], jacobian_slopes[0], derivatives[0], prior.clip_widths
        for each, x, jacobian_slope, derivative, width in zip(prior.non_normal_priors, *columns, strict=True):
            if each.is_constant or not each.has_limits:
                yield Normal(x, width) if each.is_constant else None
                continue
            step = FINITE_DIFFERENCE_STEP * width * derivative
            slope, next_slope = each.compute_log_density(np.array([x, x + step]))[1]
            precision = (
                max((slope - next_slope) / step, FINITE_DIFFERENCE_STEP / width**2)
                + LIMIT_CURVATURE_FRACTION * jacobian_slope**2
            )
            yield Normal(x + (slope + jacobian_slope) / precision, precision**-0.5)

    def build_start(self) -> tuple[Array, Array]:
        """Return the mode as the sampler's point and scales."""
        model = self.model
        theta, auxiliary = np.split(model.to_links(self.mode.population[0]), [model.prior.size])
        cuts = model.family.constraint.forward(auxiliary[None])[0, : self.cut_count]
        parts = (part for x in self.terms for part in x.split_scales(self.mode.scales[:, x.scale_slice]))
        return (
            np.concatenate([self.mode.effects[0, np.argsort(self._effect_positions)], theta, cuts]),
            np.concatenate(
                [auxiliary[self.cut_count :], *(block.to_links(free)[0] for block, free in parts)]
            ),
        )

    def to_parameters(self, points: Array) -> Parameters:
        """Convert the sampler's `points` to the model's parameters, with an empty array of effects."""
        model, block = self.model, self.model.prior.auxiliary
        theta, auxiliary, scales, _ = np.hsplit(
            points, np.cumsum([model.prior.size, len(block), len(model.names.groups)])
        )
        auxiliary = block.bijector.inverse(auxiliary) if self.cut_count else block.from_links(auxiliary)
        scales = scales[:, np.argsort(np.r_[*(term.scale_slice for term in self.terms)])]
        parts = (part for term in model.terms for part in term.split_scales(scales[:, term.scale_slice]))
        return Parameters(
            np.hstack([model.prior.unconstrain_theta(theta), auxiliary]),
            np.hstack([block.from_links(links) for block, links in parts]),
            np.empty((0, model.layout.effect_count)),
        )

    def convert_effects(self, effects: Array) -> list[Array]:
        """Convert the sampler's `effects` in place to each term's reported (group, column, draw) array."""
        by_term = self._split_effects(effects)
        for k, reference in self.model.design.reference_terms.items():
            by_term[k] -= by_term[reference]
        for term, values in zip(self.model.group_terms, by_term, strict=False):

            def uncentre_groups(groups: slice, term: GroupTerm = term, values: Array = values) -> None:
                values[groups] = term.uncentring_matrix @ values[groups]

            map_parallel(
                uncentre_groups,
                split_range(term.group_count, 30_000 // values[0].size) if term.centre.any() else [],
            )
        return by_term


def _pad_rows(indices: Integers, weight: Array) -> tuple[Integers, Array]:
    """Return `indices` and their weights, with weightless copies of the last row to fill a block of rows."""
    padding = 0, -len(indices) % ROW_BLOCK_SIZE
    return np.append(indices, indices[-1:].repeat(padding[1])), np.pad(weight[indices], padding)


def _sum_by_response(rows: state.Observations, weight: Array) -> state.Observations:
    """Return a row with predictors of zero for each distinct response that has a `weight`."""
    responses, inverse = np.unique(rows.response[0, weight > 0], return_inverse=True)
    order, totals = _pad_rows(
        np.arange(len(responses)), np.bincount(inverse, weight[weight > 0]).astype(float)
    )
    empty = np.empty((len(order), 0))
    return state.Observations(
        empty,
        rows.spans[:0],
        np.zeros((len(rows.offsets), len(order))),
        responses[None, order],
        totals,
        empty.astype(np.int32),
        empty,
        rows.predictors[:0],
        rows.address,
    )


def run_warmup(sampler: CollapsedSampler, max_time: float) -> tuple[Array, bool]:
    """Run pilots until one is long relative to the autocorrelation time, and set `sampler.thin` from it.

    Return the last pilot's points, and False if that time exceeds `max_time` sweeps.
    """
    problem, sweeps = sampler.problem, FIRST_PILOT_LENGTH
    parameter_count = problem.blocks.first[-1] - problem.effect_count + problem.blocks.first_scale[-1]
    while True:
        pilot = sampler.run_pilot(sweeps)
        times = (
            len(pilot)
            * sweeps
            / diagnose_convergence(np.ascontiguousarray(pilot.transpose(2, 0, 1))).ess_bulk
        )
        # The maximum of many noisy estimates is biased upward, so the effects contribute their median.
        time = np.append(times[:parameter_count], np.median(times[parameter_count:])).max()
        if not MIN_PILOT_TIMES * time > sweeps or sweeps > MIN_PILOT_TIMES * max_time:
            thin = np.fmin(STEPS_PER_SWEEP * time / MAX_THINNED_TIME, sampler.max_thin)
            sampler.thin = max(sampler.thin, math.ceil(thin))
            return pilot.reshape(-1, pilot.shape[2]), bool(MIN_PILOT_TIMES * time <= sweeps)
        sampler.retune_proposals(pilot)
        sweeps *= 2


def is_out_of_range(model: Model, pilot: Parameters) -> bool:
    """Whether the noise is too small for cross-products, or an sd may enter a vague prior's flat tail."""
    family, auxiliary = model.family, pilot.population[:, model.layout.auxiliary]
    has_noise = auxiliary.size and not (
        family.kind.discrete or family.predictor_mask[0] or model.prior.auxiliary.priors[0].excludes_zero
    )
    if (
        has_noise
        and not np.abs(auxiliary[:, 0] - family.get_initial_values(model.scale)[0]).max()
        < MAX_LOG_NOISE_RATIO
    ):
        return True
    log_sd_sds = (
        scales[:, : term.width].std(axis=0)[term.vague_mask] for term, scales, _ in model.split_by_term(pilot)
    )
    return any((sds > MAX_LOG_SD_ERROR).any() for sds in log_sd_sds)
