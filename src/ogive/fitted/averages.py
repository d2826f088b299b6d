"""The methods of `Fit` that average predictions over rows, and compare the averages."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from ogive.fitted.base import FitBase, computation_context
from ogive.numerics.intervals import CredibleInterval
from ogive.results.settings import parse_column_names
lazy from ogive.results import comparisons, effects, means, ranking
lazy from ogive.results.group_scope import Groups
lazy from ogive.results.population import AveragingOptions


class AverageMethods(FitBase):
    @computation_context()
    def means(
        self,
        variable: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        weights: str | None = None,
        groups: Groups = "population",
        *,
        outcome: str | Mapping[Any, float] = "modelled",
        survival_at: float | Sequence[float] | None = None,
        restricted_to: float | Sequence[float] | None = None,
        incidence_at: float | Sequence[float] | None = None,
        level: float = 0.95,
        draws: bool = False,
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Return the mean outcome when every row is given each value of some variables.

        The columns are `mean`, `sd`, `lower` and `upper`.

        Args:
            variable: A predictor or grouping column, several, or none. A number takes its values from `at`,
                or else three round ones.
            by: Columns that define subgroups, each of which is averaged separately.
            at: Values to hold variables at, such as `{"age": [30, 60]}`.
            data: Rows to average over in place of the fitted ones, such as the cells of a census.
            weights: The column of `data` that holds each row's weight, such as its number of people.
            groups: Average over the `"population"` of groups, the rows' own (`True`), or a typical one
                (`False`).
            outcome: `"modelled"` is the formula's left side. `"observed"` is the column itself: `y` for
                `log(y)`, and with its censoring and truncation. `"score"` is an ordinal outcome's expected
                score, as is a dict of scores by level.
            survival_at: A time, or several. In place of the mean, give the probability of surviving it.
            restricted_to: A time, or several. In place of the mean, give the restricted mean up to it.
            incidence_at: A time, or several. In place of the mean, give each cause's cumulative incidence.
            level: The interval's probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            rope: The limits of a region of practical equivalence, whose probability is `p_in_rope`.
            draws: Give a row for each draw, with a column for each row of the table.
        """
        averaging = AveragingOptions(
            parse_column_names(by), data, weights, groups, survival_at, restricted_to, outcome, incidence_at
        )
        credible = CredibleInterval(level, interval, rope)
        averages = means.Means.from_result(self._result, variable, at, averaging)
        return averages.build_draws_table() if draws else averages.build_table(credible)

    @computation_context()
    def effects(
        self,
        variable: str | Sequence[str] | None = None,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        *,
        values: Sequence[Any] | None = None,
        groups: Groups = "population",
        scale: str = "difference",
        pairs: str = "reference",
        interaction: bool = False,
        contrasts: Mapping[str, Any] | None = None,
        per: Mapping[str, float] | None = None,
        data: Any = None,
        weights: str | None = None,
        outcome: str | Mapping[Any, float] = "modelled",
        survival_at: float | Sequence[float] | None = None,
        restricted_to: float | Sequence[float] | None = None,
        incidence_at: float | Sequence[float] | None = None,
        draws: bool = False,
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Return average marginal effects and contrasts between levels, on the scale of the outcome.

        Differences have the columns `mean`, `sd`, `lower`, `upper` and `p_positive`. Ratios have `median`,
        `lower`, `upper` and `p_above_one`.

        Args:
            variable: A predictor, or several. The default is all.
            by: Columns that define subgroups, each of which is averaged separately.
            at: Values to hold variables at, such as `{"age": [30, 60]}`.
            level: The interval's probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            rope: The limits of a region of practical equivalence, whose probability is `p_in_rope`.
            values: Compare these values of the variable with the first, in place of a slope.
            groups: As in [`means`][ogive.Fit.means].
            scale: `"difference"`, or the `"ratio"` or `"odds_ratio"` of the means. For an outcome such
                as `log(y)`, the ratio is that of the geometric means of `y`. `"link"` gives the difference
                in the linear predictor.
            pairs: `"reference"` compares each level with one; `"all"` every pair, later with earlier.
            interaction: Compare the effect between the subgroups of `by`, or else the values of `at`.
            contrasts: By name, weights for the means of the variable's levels, or of its `values`: a list in
                the order of `means`, or a dict by level. With several variables, they are for the cells.
            per: The change in a predictor that its slope is for, such as `{"distance": 100}`.
            data: Rows to average over in place of the fitted ones, such as the cells of a census.
            weights: The column of `data` that holds each row's weight, such as its number of people.
            outcome: As in [`means`][ogive.Fit.means].
            survival_at: A time, or several. In place of means, compare the probabilities of surviving it.
            restricted_to: A time, or several. In place of means, compare the restricted means up to it.
            incidence_at: A time, or several. In place of means, compare each cause's cumulative incidence.
            draws: Give a row for each draw, with a column for each row of the table.
        """
        options: dict[str, Any] = {"scale": scale, "pairs": pairs, "interaction": interaction, "draws": draws}
        options |= {"contrasts": contrasts, "steps": comparisons.validate_steps(self._result, per)}
        averaging = AveragingOptions(
            parse_column_names(by), data, weights, groups, survival_at, restricted_to, outcome, incidence_at
        )
        return effects.compute_effects(
            self._result,
            variable,
            at,
            averaging,
            CredibleInterval(level, interval, rope),
            values=values,
            **options,
        )

    @computation_context()
    def rank_levels(
        self,
        variable: str | Sequence[str],
        minimize: bool = False,
        *,
        by: str | Sequence[str] | None = None,
        at: Mapping[str, Any] | None = None,
        data: Any = None,
        weights: str | None = None,
        groups: Groups = "population",
        outcome: str | Mapping[Any, float] = "modelled",
        survival_at: float | Sequence[float] | None = None,
        restricted_to: float | Sequence[float] | None = None,
        incidence_at: float | Sequence[float] | None = None,
        level: float = 0.95,
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Return the table of [`means`][ogive.Fit.means], with columns for choosing between the levels.

        `p_best` is the probability that a level has the best mean, and `expected_loss` the posterior mean of
        its distance from the best. If the means are probabilities, `nnt`, `nnt_lower` and `nnt_upper` give
        the number needed to treat in place of the reference level. An ordinal outcome is ranked by its
        expected score. The other arguments are those of `means`.

        Args:
            variable: A predictor or grouping column, or several. Its levels are ranked within each subgroup
                of `by` and each value in `at`.
            minimize: Whether the lowest mean is the best, as for a risk of death.
        """
        averaging = AveragingOptions(
            parse_column_names(by), data, weights, groups, survival_at, restricted_to, outcome, incidence_at
        )
        credible = CredibleInterval(level, interval, rope)
        return ranking.rank_levels(self._result, variable, at, averaging, credible, minimize)
