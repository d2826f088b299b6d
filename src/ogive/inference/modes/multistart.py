"""Find the local maxima of a likelihood that may have several, by many optimisations on a sample of rows.

Half of the runs start at random, as widely spread as the default priors. The others start from a fit to a
random neighbourhood of rows. The default priors are left out, so that they cannot hide a maximum.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle

import numpy as np
from scipy.linalg import block_diag

from ogive.families.kernels import get_tile_address
from ogive.model.default_slopes import DEFAULT_PRIOR_SD
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.rows import Rows
from ogive.numerics import Array, Integers, compute_squared_norms
from ogive.numerics.bfgs import Objective, evaluate_objective, maximize_objective
from ogive.numerics.threads import map_parallel, split_range

MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_COEFFICIENT = 256, 8  # a start need only be in the right basin
START_COUNT = 24  # a basin that attracts a quarter of the starts is missed once in 1,000
EXTRA_START_COUNT = 72  # where those disagree, as there may then be many small basins
MIN_START_COUNT = 4
MAX_OPERATION_COUNT = 2e7  # starts times rows times coefficients; above it, the search has fewer starts
NEIGHBOURHOOD_FRACTIONS = (1 / 4, 1 / 8, 1 / 24)  # of the rows, in turn: a mode can rest on one small level
AUXILIARY_START_SD = 2.0  # on the unconstrained scale
WIDE_PRIOR_FACTOR = 1e6  # a missing-value code can make a default prior too narrow by about this much
# An auxiliary parameter's prior is kept if it is this precise, and is otherwise replaced by a wide one.
MIN_KEPT_PRECISION, WIDE_PRECISION = 4.0, 0.05
CONSTANT_PRECISION = 1e8  # holds a parameter that has a constant prior to within 1e-4
MAX_FREE_EFFECTS = 100  # more group effects are held fixed, as they would make the optimisation slow
MIN_ROWS_PER_FREE_EFFECT = 4  # with fewer, effects can fit their rows exactly, and the noise collapses
MIN_ITERATIONS = 15  # of one BFGS run, which has one more for each coordinate
MAX_RESTARTS = 6  # a run that needs more is following a likelihood without a maximum
GAIN_TOLERANCE = 0.003  # in the log density, per row that a sampled row represents
MAX_LOG_DENSITY_GAP = 25.0  # below the known mode; a maximum that is lower has no mass, however wide it is


def find_likelihood_maxima(model: Model, likelihood: Likelihood, known: Parameters) -> list[Parameters]:
    """Return the maxima that may have mass, the highest first. `known` is a mode of the posterior."""
    search = _Multistart.from_mode(model, likelihood, known)
    points, values = search.run_first_starts()
    if len(indices := search.select_distinct(points, values)) > 1:
        more_points, more_values = search.run_random_starts(EXTRA_START_COUNT)
        points, values = np.vstack([points, more_points]), np.append(values, more_values)
        indices = search.select_distinct(points, values)
    # The first run began at `known`, and ends within sampling error of it unless a prior shrank it.
    has_moved = values[0] - search.known_value > search.thinning * (len(search.known_point) / 2 + 2)
    return [search.build_parameters(points[k]) for k in indices if k or has_moved]


def compute_sample_fraction(likelihood: Likelihood, coefficient_count: int) -> float:
    return max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_COEFFICIENT * coefficient_count) / likelihood.row_count


def sample_rows(fraction: float, rows: Rows) -> Rows:
    """Sample about this fraction, with inverse probability weights. Outlying rows are favoured."""
    if fraction >= 1 or not len(rows.y):
        return rows
    outcome = np.where(np.isfinite(rows.y), rows.y, 0)
    sizes = rows.weight * np.array(
        [np.ones(len(outcome)), compute_squared_norms(rows.design), (outcome - outcome.mean()) ** 2]
    )
    expected = (1 / np.maximum(sizes.sum(axis=1), 1e-300)) @ sizes
    expected *= np.ceil(fraction * len(outcome)) / expected.sum()
    # Thresholds that step by the golden ratio cannot coincide with a cycle in the order of the rows.
    thresholds = np.arange(len(outcome)) * ((5**0.5 - 1) / 2)
    indices = np.flatnonzero(thresholds - np.floor(thresholds) < expected)
    sample = rows.select_rows(indices)
    return sample._replace(weight=sample.weight / np.minimum(expected[indices], 1))


@dataclass(frozen=True)
class _Multistart:
    """A point is theta, the effects at `free_indices`, and then the auxiliary parameters."""

    model: Model
    known: Parameters
    objective: Objective
    free_indices: Integers
    thinning: float  # total rows per sampled row
    rng: np.random.Generator

    @classmethod
    def from_mode(cls, model: Model, likelihood: Likelihood, known: Parameters) -> _Multistart:
        size = model.prior.size
        group_effect_count = sum(term.group_count * term.width for term in model.group_terms)
        is_free = group_effect_count <= min(MAX_FREE_EFFECTS, likelihood.row_count / MIN_ROWS_PER_FREE_EFFECT)
        free_indices = np.arange(0 if is_free else group_effect_count, known.effects.shape[1])
        fraction = compute_sample_fraction(likelihood, size + len(free_indices))
        rows = Rows.from_parts(likelihood.rows.collect(partial(sample_rows, fraction)))
        rows = rows.move_effects_to_design(known.effects[0], free_indices)

        # Wider than at the known mode, where the noise may have absorbed the effects.
        sds = [
            np.tile(x.units[: x.width] + (np.exp(free[0, : x.width]) if x.sds else 0), x.group_count)
            for x, free, _ in model.split_by_term(known)
        ]
        if sds:
            effect_sds = effect_scales = np.concatenate(sds)[free_indices]
        else:  # any effects are the horseshoe's slopes, which are not to be shrunk
            effect_sds = np.full(len(free_indices), WIDE_PRIOR_FACTOR)
            effect_scales = np.full(len(free_indices), DEFAULT_PRIOR_SD / np.sqrt(len(free_indices) + 1))
        prior = model.prior.widen_defaults(WIDE_PRIOR_FACTOR)
        auxiliary = np.abs(prior.expand_quadratic(known.population).precision.diagonal()[size:])
        auxiliary = np.where(auxiliary > MIN_KEPT_PRECISION, auxiliary, WIDE_PRECISION)
        auxiliary[prior.auxiliary.constant_mask] = CONSTANT_PRECISION
        widths = WIDE_PRIOR_FACTOR * np.array([x.width for x in prior.non_normal_priors])
        fixed = prior.coefficients.constant_mask * CONSTANT_PRECISION / prior.clip_widths**2
        known = known._replace(population=model.to_links(known.population[0])[None])
        precision, shift = prior.compute_canonical_form(widths**-2 + fixed)
        theta_scales = [
            np.full(x.size, x.scale * DEFAULT_PRIOR_SD / np.sqrt(max(x.size, 1))) for x in model.predictors
        ]
        objective = Objective(
            get_tile_address(model.family.row_kernel, 1),
            np.ascontiguousarray(rows.design.T),
            rows.predictors,
            rows.offsets,
            rows.response,
            rows.weight,
            block_diag(precision, np.diag(np.append(effect_sds**-2, auxiliary))),
            np.concatenate([shift, np.zeros(len(free_indices)), auxiliary * known.population[0, size:]]),
            np.concatenate([*theta_scales, effect_scales, np.minimum(auxiliary**-0.5, AUXILIARY_START_SD)]),
        )
        # The seed is fixed, so that the modes found are a property of the model and the data.
        return cls(model, known, objective, free_indices, max(1 / fraction, 1), np.random.default_rng(0))

    @cached_property
    def known_point(self) -> Array:
        theta, auxiliary = np.split(self.known.population[0], [self.model.prior.size])
        return np.concatenate([theta, self.known.effects[0, self.free_indices], auxiliary])

    @cached_property
    def known_value(self) -> float:
        return self._evaluate(self.known_point)

    def build_parameters(self, point: Array) -> Parameters:
        model, size = self.model, self.model.prior.size
        theta, free, auxiliary = np.split(point, [size, size + len(self.free_indices)])
        population = model.from_links(np.append(theta, auxiliary))
        values = Parameters(population[None], self.known.scales.copy(), self.known.effects.copy())
        values.effects[0, self.free_indices] = free
        for term, scales, effects in model.split_by_term(values):
            if term.first_effect in self.free_indices:
                sds = np.sqrt((effects**2).mean(axis=1)) + 1e-3 * term.units
                scales[:, term.sd_indices - term.first_scale] = term.sds.bijector.inverse(sds)
        return values

    def run_first_starts(self) -> tuple[Array, Array]:
        """Return the (run, coordinate) maxima and their values. The first run starts at the known mode."""
        family, first = self.model.family, self.known_point[None].copy()
        if family.concave_in_predictor and family.is_basic_glm and len(family.scalar_parameters) == 1:
            # Given the one auxiliary parameter there is one maximum, so only that needs other starts.
            points = first + np.outer(
                [0, -2, 2], np.eye(len(self.objective.scales))[-1] * self.objective.scales
            )
            return points, np.array([self._maximize(point) for point in points])
        value = self._maximize(first[0])
        points, values = self.run_random_starts(START_COUNT)
        return np.vstack([first, points]), np.append(value, values)

    def run_random_starts(self, count: int) -> tuple[Array, Array]:
        size, row_count = self.objective.columns.shape
        count = int(np.clip(MAX_OPERATION_COUNT // (max(size, 1) * row_count), MIN_START_COUNT, count))
        points = np.tile(self.known_point, (count, 1))
        points[::2] += self.objective.scales * self.rng.standard_normal(points[::2].shape)
        neighbourhoods = self._draw_neighbourhoods(count // 2)

        def run_starts(batch: slice) -> list[float]:
            return [
                self._maximize_from_rows(neighbourhoods[k // 2], points[k])
                if k % 2
                else self._maximize(points[k])
                for k in range(batch.start, batch.stop)
            ]

        return points, np.concatenate(map_parallel(run_starts, split_range(count, START_COUNT // 2)))

    def select_distinct(self, points: Array, values: Array) -> list[int]:
        """Return one index for each maximum that may have mass, the highest first. Index 0 is preferred."""
        tolerance, indices = self.thinning / 2, [0]
        sampling_error = (self.thinning - 1) * np.sqrt(len(self.objective.weight))
        for k in np.argsort(-values):
            if not values[k] > self.known_value - MAX_LOG_DENSITY_GAP - 3 * sampling_error:
                break
            if not any(
                abs(values[k] - values[j]) < tolerance
                and self._evaluate((points[k] + points[j]) / 2) > values[k] - tolerance
                for j in indices
            ):
                indices.append(int(k))
        return sorted(indices, key=lambda k: -values[k])

    def _draw_neighbourhoods(self, count: int) -> list[Integers]:
        """Return `count` index arrays, each of the rows that are nearest in rank to a random row."""
        columns, outcome = self.objective.columns, self.objective.response[:1]
        size, row_count = columns.shape
        # Ties keep their rank. The outcome counts as much as all the columns in every other neighbourhood.
        ranks = np.array([np.searchsorted(np.sort(x), x) for x in np.vstack([columns, outcome])], float)
        weights = np.ones((count, size + 1))
        weights[:, -1] = size * (np.arange(count) % 2) + 1e-3
        distances = (
            weights @ ranks**2 - 2 * (weights * ranks.T[self.rng.integers(row_count, size=count)]) @ ranks
        )
        min_count = np.count_nonzero(self.objective.predictor_indices == 0) + 3
        pairs = zip(np.argsort(distances, axis=1), cycle(NEIGHBOURHOOD_FRACTIONS))
        return [nearest[: max(int(fraction * row_count), min_count)] for nearest, fraction in pairs]

    def _maximize_from_rows(self, indices: Integers, point: Array) -> float:
        names = ("columns", "offsets", "response", "weight")
        full = self._regularised_objective
        subset = full._replace(**{name: getattr(full, name).take(indices, axis=-1) for name in names})
        inverse_hessian, iteration_count = self._estimate_inverse_hessian(subset), MIN_ITERATIONS + len(point)
        maximize_objective(subset, point, inverse_hessian, 10 * self._tolerance, iteration_count)
        # The neighbourhood's curvature suits a fit that ignores outlying rows, unlike that of all rows.
        inverse_hessian *= len(indices) / len(full.weight)
        maximize_objective(self.objective, point, inverse_hessian, self._tolerance, iteration_count)
        return self._maximize(point)

    def _maximize(self, point: Array) -> float:
        """Restart until converged: the BFGS Hessian is slow to adapt after a steep region."""
        value, iteration_count = -np.inf, 2 * (MIN_ITERATIONS + len(point))
        for _ in range(MAX_RESTARTS):
            before = value
            value = maximize_objective(
                self.objective, point, self._inverse_hessian, self._tolerance, iteration_count
            )
            if not value > before + self.thinning / 10:
                break
        return value

    @property
    def _tolerance(self) -> float:
        return GAIN_TOLERANCE * self.thinning

    @cached_property
    def _regularised_objective(self) -> Objective:
        """The objective with a ridge penalty on the auxiliary predictors, which few rows cannot determine."""
        full = self.objective
        is_auxiliary = np.pad(full.predictor_indices > 0, (0, len(full.scales) - len(full.columns)))
        precision = is_auxiliary * self.thinning / full.scales**2
        return full._replace(
            prior_precision=full.prior_precision + np.diag(precision),
            prior_shift=full.prior_shift + precision * self.known_point,
        )

    def _evaluate(self, point: Array) -> float:
        return evaluate_objective(self.objective, point, np.empty(len(point)))

    @cached_property
    def _inverse_hessian(self) -> Array:
        return self._estimate_inverse_hessian(self.objective)

    def _estimate_inverse_hessian(self, objective: Objective) -> Array:
        """Assume that a row has information 1 / scale² about each predictor, and 1 about each scalar."""
        size, indices = len(objective.columns), objective.predictor_indices
        weighted = objective.columns * objective.weight / self._predictor_scales[:, None] ** 2
        information = np.diag(np.full(len(self.objective.scales), objective.weight.sum()))
        information[:size, :size] = (weighted @ objective.columns.T) * (indices[:, None] == indices)
        information += objective.prior_precision + np.diag((WIDE_PRIOR_FACTOR * self.objective.scales) ** -2)
        information[np.diag_indices(len(information))] *= 1 + 1e-13  # so that rounding leaves it invertible
        return np.linalg.inv(information)

    @cached_property
    def _predictor_scales(self) -> Array:
        scales = np.array([each.scale for each in self.model.predictors])
        return scales[self.objective.predictor_indices]
