"""The outcome's distribution in each draw, evaluated in tiles of rows."""

import itertools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np

from ogive.design.design import Block, Grouping
from ogive.families import Distribution, Family
from ogive.families.base import MIN_VARIANCE
from ogive.families.distribution import invert_link
from ogive.numerics import Array, Integers
from ogive.numerics.threads import map_parallel, split_range, sum_parallel
from ogive.results.marginal import Marginal
from ogive.results.result import Result
from ogive.tables.columns import Labels
lazy from ogive.design.series import SeriesLabels
lazy from ogive.families.matched import SetDistribution, align_tiles
lazy from ogive.results.processes import ProcessDraws
lazy from ogive.results.series import ResidualDraws, simulate_given_items

TILE_SIZE = 65_536  # rows times draws

# What a group term adds to a row. "own": its group's effects, which for a new group are simulated.
# "fitted": the same, but a new group's are integrated out. "population": they are integrated out for
# every group. "zero": nothing, as in a typical group.
EffectSource = Literal["own", "fitted", "population", "zero"]


@dataclass(frozen=True)
class GroupDraws:
    grouping: Grouping
    effects: Array  # (group, column, draw)
    scales: Array  # (parameter, draw): the sds, then the correlations
    seed: int | None  # if None, all new groups share one fixed set of effects
    source: EffectSource = "own"
    # The term of a categorical outcome's first level. Its effects have been subtracted from these.
    reference: GroupDraws | None = None
    is_reference: bool = False

    @property
    def uses_labels(self) -> bool:
        return self.source in ("own", "fitted")

    @cached_property
    def covariance_root(self) -> Array:
        """(draw, column, column): a square root of the covariance of a typical group's effects."""
        width = self.effects.shape[1]
        correlation = np.tile(np.eye(width), (self.effects.shape[2], 1, 1))
        for (a, b), values in zip(self.grouping.correlation_pairs, self.scales[width:], strict=False):
            correlation[:, a, b] = correlation[:, b, a] = values
        structure = self.grouping.structure
        values, vectors = np.linalg.eigh(correlation * structure.variance if structure else correlation)
        return self.scales[:width].T[:, :, None] * vectors * np.sqrt(np.maximum(values, 0))[:, None, :]

    @cached_property
    def loadings(self) -> dict[str, Array]:
        """The distribution of a new group's effects, for both simulation and integration.

        The effects are a sum over the keys: a (draw, column, component) matrix times a standard normal
        vector. Terms of one grouping that have the same key share that vector, and so are correlated.
        """
        key = ascii(self.grouping.sd_names or self.grouping.name)
        if self.reference is None:
            return {} if self.is_reference else {key: self.covariance_root}
        shared = self.reference.covariance_root
        values, vectors = np.linalg.eigh(self.covariance_root @ self.covariance_root.mT - shared @ shared.mT)
        own = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
        return {key: own, ascii(self.reference.grouping.sd_names): -shared}

    def map_draws(self, transform: Callable[[Array], Array]) -> GroupDraws:
        reference = self.reference and self.reference.map_draws(transform)
        return replace(
            self, effects=transform(self.effects), scales=transform(self.scales), reference=reference
        )

    def find_new_groups(self, labels: Labels) -> np.ndarray:
        """Return a mask of the rows whose group is independent of the fitted ones. A new time is not."""
        return (labels.codes >= len(self.effects)) & (self.grouping.series is None)

    def get_effects(self, labels: Labels) -> Array:
        """Return the (row, column, draw) effects of the groups in `labels`."""
        effects = self.effects.take(labels.codes, axis=0, mode="clip")
        if self.grouping.series and (is_new := labels.codes >= len(self.effects)).any():
            forecasts = self._forecast_effects(cast("SeriesLabels", labels))
            effects[is_new, 0] = forecasts[labels.codes[is_new] - len(self.effects)]
        for code in np.unique(labels.codes[self.find_new_groups(labels)]):
            effects[labels.codes == code] = (
                self._simulate_effects(labels.names[code]) if self.source == "own" else 0
            )
        return effects

    @cached_property
    def _forecasts(self) -> dict[bytes, Array]:
        return {}

    def _forecast_effects(self, labels: SeriesLabels) -> Array:
        """Return the joint (level, draw) effects at the new times of `labels`, which its tiles share."""
        assert self.grouping.series is not None
        if (key := labels.new_levels.keys.tobytes()) in self._forecasts:
            return self._forecasts[key]
        reference = self.reference
        sd = np.sqrt(
            np.maximum(self.scales[0] ** 2 - (reference.scales[0] ** 2 if reference else 0), MIN_VARIANCE)
        )
        forecasts = sd * simulate_given_items(
            self.grouping.series.structure.series,
            labels.new_levels,
            self.scales[1:].T,
            lambda items: (self.effects[items, 0] + (reference.effects[items, 0] if reference else 0)) / sd,
            np.random.default_rng([self.seed or 0, zlib.crc32(ascii(self.grouping.sd_names).encode())]),
        )
        forecasts -= reference._forecast_effects(labels) if reference else 0
        return self._forecasts.setdefault(key, forecasts)

    def _simulate_effects(self, group: str) -> Array:
        """Return the simulated (column, draw) effects of a new `group`."""
        effects = np.zeros(self.effects.shape[1:])
        for key, loading in self.loadings.items():
            term, name = zlib.crc32(key.encode()), zlib.crc32(ascii(group).encode())
            rng = np.random.default_rng(term if self.seed is None else [self.seed, term, name])
            effects += np.einsum("dij,dj->id", loading, rng.standard_normal(loading.shape[::2]))
        return effects


@dataclass(frozen=True)
class Predictor:
    """The draws that predictions need, small enough to send to a worker."""

    family: Family
    coefficients: Array  # (column, draw), the smooths' included
    auxiliary: Array  # (parameter, draw)
    groups: list[GroupDraws]
    column_predictors: Integers  # the linear predictor of each coefficient
    # Each draw's index in the fit, which selects its imputed values. None selects the first imputation.
    draw_indices: Integers | None = None
    residuals: ResidualDraws | None = None  # if they are correlated
    processes: Sequence[ProcessDraws] = ()  # with all the fit's draws, of which `draw_indices` are used

    @classmethod
    def from_result(cls, result: Result, seed: int | None = None) -> Predictor:
        """`seed` is used to simulate the effects of new groups."""
        if seed is None and result.family.is_conditional:  # shared effects would cancel within a set
            seed = result.derive_seed()
        processes, result = result.process_draws, result.with_effects
        groups, start = [], len(result.names.coefficients) + len(result.names.auxiliary)
        for grouping, effects in zip(result.design.groupings, result.sampled.effects, strict=False):
            scales = result.parameter_draws[start : (start := start + len(grouping.scale_names))]
            if grouping.is_absorbed:  # a new level takes the spread of the fitted ones
                scales = np.sqrt(np.einsum("gcd,gcd->cd", effects, effects) / len(effects))
            groups.append(GroupDraws(grouping, effects, scales, seed))
        for index, reference_index in result.design.reference_terms.items():
            if index < len(groups):
                reference = groups[reference_index] = replace(groups[reference_index], is_reference=True)
                effects = reference.effects if reference.grouping.series else reference.effects[:0]
                groups[index] = replace(groups[index], reference=replace(reference, effects=effects))
        smooths = [effects[:, 0] for effects in result.sampled.effects[len(groups) :]]
        series = result.design.residuals
        return cls(
            result.family,
            np.vstack([result.coefficients, *smooths]) if smooths else result.coefficients,
            result.auxiliary,
            groups,
            np.array([column.predictor for column in result.design.all_columns])[
                result.family.coefficient_columns
            ],
            np.arange(result.draw_count),
            ResidualDraws(series, result.parameter_draws[-len(series.scale_names) :]) if series else None,
            processes,
        )

    def given_series(self, result: Result, has_later: bool = True, block: Block | None = None) -> Predictor:
        """Condition any correlated residuals on the other times of their series, or only on the earlier ones.

        Those are the rows of `block`, or else the fitted ones.
        """
        if not self.residuals or result.record.prior_only:
            return self
        if block is None and result.fitted_data is None:
            return replace(self, residuals=replace(self.residuals, lacks_data=True))
        [block] = [block] if block else result.build_blocks().collect(lambda block: block)
        residuals = replace(self.residuals, draw_indices=self.draw_indices)
        return replace(self, residuals=residuals.with_known_rows(result, block, has_later))

    def simulate_residuals(self, block: Block, rng: np.random.Generator) -> Predictor:
        """Return a predictor for `block` alone, in which any correlated residuals are drawn already."""
        if not (self.residuals and block.series and len(block.weight)):
            return self
        return replace(
            self, residuals=self.residuals.simulate_rows(block.series, self._build_unconditional, rng)
        )

    @property
    def draw_count(self) -> int:
        return self.coefficients.shape[1]

    def with_sources(self, sources: Sequence[EffectSource]) -> Predictor:
        """Return a copy whose group terms use `sources`, one for each term."""
        terms = zip(self.groups, sources, strict=True)
        return replace(self, groups=[replace(term, source=source) for term, source in terms])

    def integrate_new_groups(self) -> Predictor:
        if self.family.is_conditional:  # a row's probability depends on the effects of its whole set
            return self
        return self.with_sources(["fitted" if term.source == "own" else term.source for term in self.groups])

    def has_new_groups(self, block: Block) -> bool:
        terms = zip(block.groups, self.groups, strict=False)
        return any(term.uses_labels and term.find_new_groups(labels).any() for (labels, _), term in terms)

    def stack_parameters(self) -> Array:
        """Return the (parameter, draw) values of every parameter that the predictions depend on."""
        effects = [term.effects.reshape(-1, self.draw_count) for term in self.groups if term.uses_labels]
        scales = [term.scales for term in self.groups if term.source in ("fitted", "population")]
        scales += [self.residuals.scales] if self.residuals else []
        return np.vstack([self.coefficients, self.auxiliary, *effects, *scales])

    def thin_draws(self, max_draw_count: int) -> Predictor:
        return self.select_draws(slice(None, None, -(-self.draw_count // max_draw_count)))

    def select_draws(self, draws: slice | Integers) -> Predictor:
        return self._map_draws(lambda values: np.ascontiguousarray(values[..., draws]))

    def average_draws(self) -> Predictor:
        return replace(self, draw_indices=None)._map_draws(lambda draws: draws.mean(axis=-1, keepdims=True))

    def _map_draws(self, transform: Callable[[Array], Array]) -> Predictor:
        groups = [term.map_draws(transform) for term in self.groups]
        indices: Any = None if self.draw_indices is None else transform(self.draw_indices)  # type: ignore[arg-type]
        return Predictor(
            self.family,
            transform(self.coefficients),
            transform(self.auxiliary),
            groups,
            self.column_predictors,
            indices,
            self.residuals
            and replace(self.residuals, scales=transform(self.residuals.scales), draw_indices=indices),
            self.processes,
        )

    def compute_eta(self, block: Block, rows: slice = slice(None), predictor: int = 0) -> Array:
        """Return the (row, draw) linear predictor with its offset. Effects absent from `block` are 0."""
        used = slice(None) if self.family.has_one_predictor else self.column_predictors == predictor
        eta = block.matrix[self.family.coefficient_columns][used, rows].T @ self.coefficients[used]
        if (offset := block.offsets[predictor, rows]).any():
            eta += offset[:, None]
        for (labels, matrix), term in zip(block.groups, self.groups, strict=False):
            if term.grouping.predictor == predictor and term.uses_labels:
                eta += np.einsum("cr,rcd->rd", matrix[:, rows], term.get_effects(labels[rows]))
        if block.imputed and self.draw_indices is not None:
            changes = block.imputed.compute_differences(block, rows, self.draw_indices, predictor)
            for (_, index, position), incomplete, differences in changes:
                if index is None:
                    slopes = self.coefficients[position - self.family.coefficient_columns.start]
                elif self.groups[index].uses_labels:
                    slopes = self.groups[index].get_effects(block.groups[index][0][rows][incomplete])[
                        :, position
                    ]
                else:
                    continue
                eta[incomplete] += differences * slopes
        for sites, process in zip(block.sites, self.processes, strict=False):
            if (
                self.draw_indices is not None
                and (sign := process.signs[predictor])
                and sites.share[rows].any()
            ):
                eta += sign * process.compute_corrections(sites.select_rows(rows), self.draw_indices)
        return eta

    def sum_eta(self, block: Block, weight: Array) -> Array:
        """Return `weight @ compute_eta(block)` in O(rows + draws) time.

        The offset of a zero exposure counts as 0, so that differences between such sums are finite.
        """
        used = slice(None) if self.family.has_one_predictor else self.column_predictors == 0
        columns = block.matrix[self.family.coefficient_columns][used]
        offset = np.where(block.offset == -np.inf, 0, block.offset)
        total = (columns @ weight) @ self.coefficients[used] + offset @ weight
        for (labels, matrix), term in zip(block.groups, self.groups, strict=False):
            if term.grouping.predictor or not term.uses_labels:
                continue
            codes, indices = np.unique(labels.codes, return_inverse=True)
            sums = np.array([np.bincount(indices, weight * column) for column in matrix])
            for batch in split_range(len(codes), TILE_SIZE // self.draw_count):
                total += np.einsum(
                    "cg,gcd->d", sums[:, batch], term.get_effects(replace(labels, codes=codes[batch]))
                )
        for sites, process in zip(block.sites, self.processes, strict=False):
            if self.draw_indices is not None and (sign := process.signs[0]) and sites.share.any():
                total += sign * process.compute_corrections(sites, self.draw_indices, weight)
        return total

    def build_distribution(self, block: Block, rows: slice = slice(None)) -> Distribution:
        distribution = self._build_unconditional(block, rows)
        if not (self.residuals and block.series and len(distribution.eta)):
            return distribution
        targets = block.series.select_rows(rows)
        return self.residuals.condition_rows(distribution, targets, rows, self._build_unconditional)

    def _build_unconditional(self, block: Block, rows: slice = slice(None)) -> Distribution:
        family, auxiliary = self.family, list(self.auxiliary)
        for k, position in enumerate(np.flatnonzero(family.predictor_mask), 1):
            auxiliary.insert(
                position, invert_link(family.auxiliary[position].constraint, self.compute_eta(block, rows, k))
            )
        distribution = Distribution(
            family, self.compute_eta(block, rows), tuple(auxiliary), block.response.select_rows(rows)
        )
        if self._has_sets(block):
            return SetDistribution.from_rows(distribution, block.weight[rows])
        if self.residuals:
            return self.residuals.apply_visit_sds(
                distribution, block.series and block.series.select_rows(rows)
            )
        return distribution

    def _has_sets(self, block: Block) -> bool:
        """Whether `block` holds whole matched sets. Without outcomes, its rows have only predictors."""
        return self.family.is_conditional and len(block.response.value) > 0

    def build_marginal(self, block: Block, rows: slice = slice(None)) -> Marginal:
        return Marginal(self.build_distribution(block, rows), self.compute_covariance(block, rows))

    def compute_covariance(self, block: Block, rows: slice = slice(None)) -> Array | None:
        """Return the (predictor, predictor, row, draw) covariance of the effects that are integrated out.

        The row axis has length 1 if all rows agree. Return None if no effects are integrated out.
        """
        columns = {}
        for index, ((labels, matrix), term) in enumerate(zip(block.groups, self.groups, strict=False)):
            if term.source == "population":
                columns[index] = matrix[:, rows]
            elif term.source == "fitted" and (is_new := term.find_new_groups(labels[rows])).any():
                columns[index] = matrix[:, rows] * is_new
        if not columns:
            return None
        if all((matrix == matrix[:, :1]).all() for matrix in columns.values()):
            columns = {index: matrix[:, :1] for index, matrix in columns.items()}
        size, row_count = len(self.family.predictor_names), next(iter(columns.values())).shape[1]
        covariance = np.zeros((size, size, row_count, self.draw_count))
        for (a, b), moments in self._effect_covariances.items():
            if a in columns and b in columns:
                products = (columns[a][:, None] * columns[b]).reshape(-1, row_count)
                covariance[self.groups[a].grouping.predictor, self.groups[b].grouping.predictor] += (
                    products.T @ moments
                )
        for index in range(size):  # rounding can make a variance negative where a correlation is near 1
            np.maximum(covariance[index, index], 0, out=covariance[index, index])
        return covariance

    @cached_property
    def _effect_covariances(self) -> dict[tuple[int, int], Array]:
        """For each pair of dependent terms: the (pair of columns, draw) covariances of their effects."""
        return {
            (a, b): np.sum(
                [np.einsum("dik,djk->ijd", first.loadings[key], second.loadings[key]) for key in keys], axis=0
            ).reshape(-1, self.draw_count)
            for (a, first), (b, second) in itertools.product(enumerate(self.groups), repeat=2)
            if (keys := [key for key in first.loadings if key in second.loadings])
        }

    def split_tiles(self, block: Block) -> list[slice]:
        tiles = split_range(len(block.offset), TILE_SIZE // self.draw_count)
        return align_tiles(block.sets, tiles, self.draw_count) if self._has_sets(block) else tiles

    def map_tiles[Value](self, block: Block, function: Callable[[Distribution, slice], Value]) -> list[Value]:
        return map_parallel(
            lambda rows: function(self.build_distribution(block, rows), rows), self.split_tiles(block)
        )

    def sum_marginals(self, block: Block, function: Callable[[Marginal, slice], Any]) -> Any:
        return sum_parallel(
            lambda rows: function(self.build_marginal(block, rows), rows), self.split_tiles(block)
        )

    def compute_log_likelihood(self, unmerged: Block) -> Array:
        """Return the total log likelihood of the rows in each draw."""
        block = unmerged.merge_duplicates()[0]
        return self.sum_tiles(
            block, lambda distribution, rows: block.weight[rows] @ distribution.compute_log_likelihood()
        )

    def sum_tiles(self, block: Block, function: Callable[[Distribution, slice], Any]) -> Any:
        return sum_parallel(
            lambda rows: function(self.build_distribution(block, rows), rows), self.split_tiles(block)
        )
