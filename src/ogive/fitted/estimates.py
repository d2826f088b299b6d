"""The methods of `Fit` that summarise the parameters, and functions of them."""

from collections.abc import Mapping, Sequence

import pandas as pd

from ogive.fitted.base import FitBase, computation_context
from ogive.numerics.intervals import CredibleInterval
from ogive.results import imputation
from ogive.results.settings import parse_column_names
lazy from ogive.checking import term_tests, variance_decomposition
lazy from ogive.results import meta_analysis, statement, summary
lazy from ogive.results.ratios import compute_ratios as ratios_of


class EstimateMethods(FitBase):
    @computation_context()
    def summary(
        self, level: float = 0.95, *, interval: str = "central", rope: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """Summarise the posterior, with a row for each parameter.

        The columns are `mean`, `sd`, `median`, `lower`, `upper`, `p_positive`, `mcse`, `ess_bulk`,
        `ess_tail` and `r_hat`. A mean or sd that does not exist is NaN, as for the `shape` of a negative
        binomial under its default prior.
        """
        return summary.summarise_parameters(self._result, CredibleInterval(level, interval, rope))

    @computation_context()
    def ratios(
        self,
        per: Mapping[str, float] | None = None,
        level: float = 0.95,
        *,
        hazard: bool = False,
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Return the odds, rate or time ratio of each slope, or for `log(y)` the ratio of geometric means.

        The columns are `median`, `lower`, `upper` and `p_above_one`.

        Args:
            per: The change that a slope's ratio is for, such as `{"distance": 100}`. The default is one unit.
            level: The interval's probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            rope: The limits of a region of practical equivalence, whose probability is `p_in_rope`.
            hazard: Whether to give a Weibull model's hazard ratios, in place of its time ratios.
        """
        return ratios_of(
            self._result.as_ratios("hazard" if hazard else True), per, CredibleInterval(level, interval, rope)
        )

    @computation_context()
    def pooled(
        self,
        ratios: bool = False,
        level: float = 0.95,
        *,
        by: str | Sequence[str] | None = None,
        study: str | None = None,
        treatment: str | None = None,
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Return the pooled effect of a meta-analysis, and the prediction for a new study.

        Both are averaged over the studies' moderators. The columns are those of
        [`effects`][ogive.Fit.effects].

        Args:
            ratios: Whether to show a ratio in place of its natural log. With `se()`, it says that the outcome
                is such a log.
            level: The interval's probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            rope: The limits of a region of practical equivalence, whose probability is `p_in_rope`.
            by: Columns that define subgroups of the studies, each of which is pooled separately.
                Further rows compare them.
            study: For counts, the column of the studies, if the formula leaves it open.
            treatment: For counts, the column of the two arms, if the formula leaves it open.
        """
        result = meta_analysis.identify_studies(self._result.as_ratios(ratios), study, treatment)
        return meta_analysis.compute_pooled_effect(
            result, CredibleInterval(level, interval, rope), parse_column_names(by), ratios
        )

    @computation_context()
    def heterogeneity(
        self,
        level: float = 0.95,
        *,
        by: str | Sequence[str] | None = None,
        study: str | None = None,
        treatment: str | None = None,
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Return a meta-analysis's between-study standard deviation `tau`, and `I²` as a percentage.

        The columns are `mean`, `sd`, `lower` and `upper`. `by`, `study` and `treatment` are as in
        [`pooled`][ogive.Fit.pooled].
        """
        result = meta_analysis.identify_studies(self._result, study, treatment)
        return meta_analysis.compute_heterogeneity(
            result, CredibleInterval(level, interval, rope), parse_column_names(by)
        )

    def get_missing_information(self) -> pd.DataFrame:
        """Return each coefficient's fraction of missing information, if values were imputed.

        The columns are `fraction`, and `sd_ratio`: the posterior sd over that with no value missing.
        """
        return imputation.tabulate_missing_information(self._result)

    def count_imputed_values(self) -> pd.DataFrame:
        """Return the `count` of imputed values in each column, and their `fraction` of the rows."""
        return imputation.tabulate_imputed_counts(self._result)

    @computation_context()
    def probability(self, statement_: str, /) -> float:
        """Return the posterior probability of a statement such as `"a > 0 and a > 2 * b"`."""
        return statement.compute_probability(self._result, statement_)

    @computation_context()
    def estimate(
        self,
        expression: str,
        /,
        level: float = 0.95,
        *,
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Summarise the posterior of an expression in the parameters, such as `"exp(a + b)"`.

        The columns are `mean`, `sd`, `median`, `lower`, `upper` and `p_positive`.
        """
        return statement.estimate_expression(
            self._result, expression, CredibleInterval(level, interval, rope)
        )

    @computation_context()
    def test_terms(self, *, bayes_factors: bool = True) -> pd.DataFrame:
        """Test all the coefficients of each term together, as an analysis of variance does.

        `p_tail` is the posterior probability outside the smallest joint credible region that holds zero, and
        `log_bayes_factor` is for keeping the term. `df` is the region's dimension. A term is tested
        without the interactions that contain it.

        Args:
            bayes_factors: Whether to compute them. Each takes about as long as a fit.
        """
        return term_tests.compute_term_tests(self._result, bayes_factors)

    @computation_context()
    def group_effects(
        self, level: float = 0.95, *, interval: str = "central", rope: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """Return each group's deviation from the overall coefficients.

        There is a row for each grouping, group and term. The columns are `mean`, `sd`, `lower` and `upper`.
        """
        return summary.summarise_group_effects(self._result, CredibleInterval(level, interval, rope))

    @computation_context()
    def r2(
        self, level: float = 0.95, *, interval: str = "central", rope: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """Return the Bayesian R².

        The rows are `all` and, in a multilevel model, `without groups`. The columns are `mean`, `lower` and
        `upper`.
        """
        return variance_decomposition.compute_r2(self._result, CredibleInterval(level, interval, rope))

    @computation_context()
    def icc(
        self, level: float = 0.95, *, interval: str = "central", rope: Sequence[float] | None = None
    ) -> pd.DataFrame:
        """Return each grouping's share of the variance that the other terms do not explain.

        The columns are `mean`, `lower` and `upper`.
        """
        return variance_decomposition.compute_icc(self._result, CredibleInterval(level, interval, rope))
