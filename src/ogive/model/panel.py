"""The within transformation, which integrates out absorbed intercepts.

The posterior of the other parameters is that of a linear model for the transformed rows, with one degree of
freedom fewer for each identified intercept. The rows keep their overall means, so the model's `Intercept` is
the mean of the absorbed intercepts over the rows.

Group terms and correlated residuals are not transformed. With those, the transformation only changes the
origin of the intercepts and the scale of the default priors, and the sampler draws the intercepts as effects.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import compress

import numpy as np
from scipy import sparse

from ogive.design.absorbed import format_absorbed
from ogive.design.design import PANEL_KEY, Block, Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.model.model import Model
from ogive.numerics import Array, Integers
from ogive.numerics.indicators import BATCH_ELEMENT_COUNT, MIN_TOTAL, IndicatorSystem, sum_by_level
from ogive.numerics.partitions import Partitions
from ogive.numerics.threads import split_range
from ogive.priors import to_prior
from ogive.terms.absorbed import AbsorbedTerm
from ogive.text import format_list, quote_value

# Of a column's root mean square: far above the error of the transformation, and below any real variation.
MIN_WITHIN_SD = 1e-11


@dataclass(frozen=True)
class WithinBlock(Block):
    """Its offset includes the absorbed part of the outcome."""

    # The fraction of each observation's degree of freedom that the intercepts take, besides their mean.
    absorbed_fractions: Array = field(kw_only=True)
    levels: list[Integers] = field(kw_only=True)  # each row's major level, and its minor level
    rank: int = field(kw_only=True)

    @property
    def absorbed_count(self) -> float:
        return float(self.weight @ self.absorbed_fractions)


@dataclass(frozen=True)
class Panel:
    """The regression of each column of a design, and last of the outcome, on the absorbed levels.

    Lists have an item for the major factor of `system`, and then for the minor one.
    """

    design: Design
    family: Family
    system: IndicatorSystem
    effects: list[Array]  # (level, column)
    mean_weights: list[Array]  # each level's weighted mean of its sampling weights; otherwise 1

    @classmethod
    def from_blocks(cls, design: Design, family: Family, blocks: Partitions[Block]) -> Panel:
        table, *sums = blocks.sum_results(partial(_sum_block, design, family))
        system = IndicatorSystem(table)
        mean_weights = [x[:, -1] / total for x, total in zip(sums, system.totals, strict=True)]
        effects = system.solve_effects(*(x[:, :-1] for x in sums))
        return cls(replace(design, is_within=False), family, system, effects, mean_weights)

    @cached_property
    def within_design(self) -> Design:
        """Its state holds the fixed levels of each `AbsorbedTerm`."""
        levels = {
            x.name: self.system.fixed_levels[k]
            for x, k in zip(self.design.absorbed, sort_absorbed(self.design), strict=True)
        }
        return replace(self.design, is_within=True, states={**self.design.states, PANEL_KEY: levels})

    def adapt_model(self, model: Model) -> Model:
        """Return `model`, which was built for more rows, with the fixed levels that these rows need."""
        if min(totals.min() for totals in self.system.totals) <= MIN_TOTAL:
            raise OgiveError("The remaining rows do not determine every absorbed intercept.")
        levels = self.within_design.states[PANEL_KEY]
        terms = [
            replace(x, fixed_levels=levels[x.name]) if isinstance(x, AbsorbedTerm) else x for x in model.terms
        ]
        return replace(model, terms=terms)

    def transform_block(self, block: Block) -> WithinBlock:
        system, levels = self.system, _get_levels(self.design, block)
        matrix, offsets = block.matrix.copy(), block.offsets.copy()
        for codes, effects in zip(levels[: len(self.design.absorbed)], self.effects, strict=False):
            for column, by_level in zip(matrix, effects.T, strict=False):
                column -= by_level[codes]
            offsets[0] += effects[:, -1][codes]
        # The minor levels share their leverage equally, which leaves the sum exact.
        major, minor = system.totals
        major_count, minor_count = (np.count_nonzero(x > MIN_TOTAL) for x in system.totals)
        leverages = (1 / major)[levels[0]] + ((system.rank - major_count) / minor_count / minor)[levels[1]]
        return WithinBlock(
            block.cases,
            block.weight,
            matrix,
            offsets,
            block.response,
            block.groups * self.design.samples_absorbed,
            series=block.series,
            absorbed_fractions=leverages * block.weight / block.counts * (1 - 1 / system.rank),
            levels=levels,
            rank=system.rank,
        )

    def check_variation(self, blocks: Partitions[Block]) -> None:
        """Raise an error if the outcome or a column is constant in the transformed `blocks`."""

        def sum_powers(block: Block) -> tuple[Array, Array]:
            columns = [*block.matrix, compute_linear_outcome(self.family, block)]
            return np.array([x @ block.weight for x in columns]), np.array([block.counts.sum()])

        def sum_squares(block: Block) -> Array:
            pairs = zip([*block.matrix, compute_linear_outcome(self.family, block)], means, strict=True)
            return np.array([(column - mean) ** 2 @ block.weight for column, mean in pairs])

        (sums, [row_count]), totals = blocks.sum_results(sum_powers), self.system.totals
        means, absorbed = sums / totals[0].sum(), format_absorbed(self.design)
        if row_count <= self.system.rank:
            raise OgiveError(
                f"{absorbed} has an intercept for each of the {row_count:,.0f} rows, which leaves nothing to "
                "compare. Absorb a factor whose levels have several rows."
            )
        squares = means**2 * totals[0].sum() + sum(
            w @ x**2 for w, x in zip(totals, self.effects, strict=True)
        )
        *is_constant, is_fitted = blocks.sum_results(sum_squares) <= MIN_WITHIN_SD**2 * squares
        if is_fitted:
            raise OgiveError(
                f"The outcome {quote_value(self.design.formula.outcome.label)} does not vary once "
                f"{absorbed} is removed, which leaves nothing to explain. Fit one row for each level."
            )
        # An empty cell of an interaction is zero in every row, which is no fault of the absorbed factors.
        columns = compress(self.design.columns, np.array(is_constant) & (squares[:-1] > 0))
        if names := [quote_value(column.name) for column in columns if column.parts]:
            raise OgiveError(
                f"{absorbed} leaves no variation in {format_list(names, max_items=5)}: a predictor that is "
                "constant within each level has no slope apart from the intercepts. Remove it, as the other "
                "slopes are adjusted for it already. To estimate its slope, use a group term such as (1 | g) "
                "in place of absorb(g), with mean(x, by=g) for each other predictor x."
            )

    def draw_effects(self, coefficients: Array, sigmas: Array, rng: np.random.Generator) -> list[Array]:
        """Return the (level, 1, draw) effects of `design.absorbed`, given (column, draw) `coefficients`."""
        errors = self.system.draw_errors(len(sigmas), rng)
        for each, mean_weights in zip(errors, self.mean_weights, strict=True):
            each *= sigmas
            each *= np.sqrt(mean_weights[:, None])
        return self.restore_effects(errors, coefficients)

    def restore_effects(self, draws: list[Array], coefficients: Array) -> list[Array]:
        """As `draw_effects`, from (level, draw) effects on the transformed rows, which are overwritten."""
        loadings = np.vstack([-coefficients, np.ones(coefficients.shape[1])])
        for each, effects in zip(draws, self.effects, strict=True):
            for levels in split_range(len(each), BATCH_ELEMENT_COUNT // each.shape[1]):
                each[levels] += effects[levels] @ loadings
        return [draws[k][:, None] for k in sort_absorbed(self.design)]


def transform_rows(
    design: Design, family: Family, blocks: Partitions[Block]
) -> tuple[Design, Partitions[Block]]:
    """Return `design` and its `blocks` after the within transformation, if they need it."""
    if not design.has_absorbed_effects:
        return design, blocks
    panel = Panel.from_blocks(design, family, blocks)
    return panel.within_design, blocks.map(panel.transform_block)


def flatten_intercept(design: Design, priors: Mapping[str, object]) -> dict[str, object]:
    """The sampler's intercept is that of the fixed levels, so any other prior would be on the wrong value."""
    if (prior := to_prior(priors.get("Intercept", "flat()"))).is_proper or prior.has_limits:
        raise OgiveError(
            f"With {format_absorbed(design)} and a group term or correlated residuals, Intercept has a flat "
            "prior, like the absorbed intercepts. Remove its prior."
        )
    return {**priors, "Intercept": prior}


def compute_linear_outcome(family: Family, block: Block) -> Array:
    return family.transform_outcome(block.response.value) - block.offset


def sort_absorbed(design: Design) -> list[int]:
    """Return the indices in `design.absorbed` of the major factor and any minor one, or the reverse map."""
    return sorted(range(len(design.absorbed)), key=lambda k: -len(design.absorbed[k].levels))


def _get_levels(design: Design, block: Block) -> list[Integers]:
    groups = block.groups[-len(design.absorbed) :]
    return [*(groups[k][0].codes for k in sort_absorbed(design)), np.zeros(len(block.weight), np.int32)][:2]


def _sum_block(design: Design, family: Family, block: Block) -> tuple[sparse.csr_array, Array, Array]:
    """Return the table of weights, and each factor's sums of the columns, outcome and sampling weight."""
    levels, counts = (
        _get_levels(design, block),
        [len(design.absorbed[k].levels) for k in sort_absorbed(design)],
    )
    # The rows that scale a refit's priors include the levels that it leaves out.
    shape = [max(count, codes.max(initial=0) + 1) for codes, count in zip(levels, [*counts, 1], strict=False)]
    columns = [*block.matrix, compute_linear_outcome(family, block), block.weight / block.counts]
    major, minor = (
        sum_by_level(codes, block.weight, columns, n) for codes, n in zip(levels, shape, strict=True)
    )
    return sparse.csr_array((block.weight, tuple(levels)), tuple(shape)), major, minor
