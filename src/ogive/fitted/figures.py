"""The methods of `Fit` that draw figures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ogive.fitted.base import FitBase, computation_context
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.results.settings import parse_column_names
lazy from ogive.plots.check import plot_check
lazy from ogive.plots.coefficients import plot_coefficients
lazy from ogive.plots.curve import plot_curve
lazy from ogive.plots.groups import plot_groups
lazy from ogive.plots.prior import plot_prior
lazy from ogive.plots.residuals import plot_residuals
lazy from ogive.plots.studies import plot_studies
lazy from ogive.plots.surface import plot_surface
lazy from ogive.plots.survival import plot_survival
lazy from ogive.plots.trace import plot_trace
lazy from ogive.results.group_scope import Groups
lazy from ogive.results.meta_analysis import identify_studies


class FigureMethods(FitBase):
    @computation_context()
    def plot_curve(
        self,
        x: str | None = None,
        by: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        groups: Groups = False,
        outcome: str | Mapping[Any, float] = "modelled",
        ratios: bool = False,
        points: bool = True,
        bands: bool = True,
        caption: bool = True,
        ax: Axes | None = None,
        interval: str = "central",
    ) -> Figure:
        """The data, some plausible curves, and the intervals of the fitted curve and of a new outcome.

        The curve is averaged over the fitted rows, as in [`means`][ogive.Fit.means], and the data are
        adjusted to match. A yes/no or ordinal outcome is drawn as probabilities, beside the observed shares.
        A saved fit without its data holds the other predictors at typical values, which the caption names.

        Args:
            x: The predictor along the axis. Not needed if there is only one.
            by: A predictor or grouping column, with a colour for each of up to six levels or values, or
                else three values of a number. For an ordinal outcome, each has a panel.
            at: Values to hold variables at, such as `{"age": 30}`. For `by` or `x`, a list of the values or
                levels to show; for a numeric `x`, the two ends of the axis.
            level: The intervals' probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            groups: Draw a typical group (`False`), or average over the fitted groups (`True`) or over their
                `"population"`, as [`means`][ogive.Fit.means] does by default.
            outcome: As in [`means`][ogive.Fit.means]. Only the modelled outcome is drawn with its data.
            ratios: Draw the odds, rate or hazard ratio against a typical value of `x`, or its reference.
            points: Whether to draw the data.
            bands: Whether to draw the intervals and the plausible curves.
            caption: Whether to put an explanation above the figure.
            ax: Axes to draw on, in place of a new figure.
        """
        return plot_curve(
            self._result,
            x,
            by,
            at,
            CredibleInterval(level, interval),
            ax,
            groups=groups,
            outcome=outcome,
            ratios=ratios,
            with_points=points,
            with_bands=bands,
            with_caption=caption,
        )

    @computation_context()
    def plot_surface(
        self,
        x: str | None = None,
        y: str | None = None,
        *,
        at: Mapping[str, Any] | None = None,
        level: float = 0.95,
        groups: Groups = False,
        outcome: str | Mapping[Any, float] = "modelled",
        points: bool = True,
        caption: bool = True,
        ax: Sequence[Axes] | None = None,
        interval: str = "central",
    ) -> Figure:
        """The fitted surface over two numeric predictors, beside the width of its credible interval.

        It is averaged over the fitted rows, as in [`plot_curve`][ogive.Fit.plot_curve]. Regions far from
        the data are left blank. An outcome with levels has a pair of panels for each.

        Args:
            x: The predictor along the horizontal axis. Not needed if the model has one surface.
            y: The predictor along the vertical axis.
            at: Values to hold other variables at, such as the level of a `by=`; or the two ends of an axis.
            level: The intervals' probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            groups: As in [`plot_curve`][ogive.Fit.plot_curve].
            outcome: As in [`means`][ogive.Fit.means].
            points: Whether to mark the fitted rows.
            caption: Whether to put an explanation above the figure.
            ax: A pair of Axes to draw on, in place of a new figure with a caption.
        """
        return plot_surface(
            self._result,
            x,
            y,
            at,
            CredibleInterval(level, interval),
            ax,
            groups=groups,
            outcome=outcome,
            with_points=points,
            with_caption=caption,
        )

    @computation_context()
    def plot_survival(
        self,
        by: str | None = None,
        *,
        adjusted: bool = False,
        level: float = 0.95,
        caption: bool = True,
        ax: Axes | None = None,
        interval: str = "central",
    ) -> Figure:
        """The fitted survival curve, with the rows' Kaplan-Meier estimate and numbers at risk.

        With competing risks, each cause has a panel with its cumulative incidence.

        Args:
            by: A column, with a curve for the rows of each of up to six levels, or each third of a number.
            adjusted: Average each curve over all the rows, with `by` set to one value, as `means` does.
            level: The intervals' probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            caption: Whether to put an explanation above the figure.
            ax: Axes to draw on, in place of a new figure.
        """
        return plot_survival(self._result, by, CredibleInterval(level, interval), ax, caption, adjusted)

    @computation_context()
    def plot_studies(
        self,
        ratios: bool | None = None,
        *,
        by: str | Sequence[str] | None = None,
        study: str | None = None,
        treatment: str | None = None,
        level: float = 0.95,
        caption: bool = True,
        ax: Axes | None = None,
        interval: str = "central",
    ) -> Figure:
        """A meta-analysis's forest plot: each study, the pooled effect, and the prediction for a new study.

        Args:
            ratios: As in [`pooled`][ogive.Fit.pooled]. By default, counts are shown as ratios if they can be.
            by: Columns that define subgroups of the studies, each with a pooled effect of its own.
            study: For counts, the column of the studies, if the formula leaves it open.
            treatment: For counts, the column of the two arms, if the formula leaves it open.
            level: The intervals' probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            caption: Whether to put an explanation above the figure.
            ax: Axes to draw on, in place of a new figure.
        """
        return plot_studies(
            identify_studies(self._result.as_ratios(ratios), study, treatment),
            CredibleInterval(level, interval),
            ax,
            caption,
            parse_column_names(by),
            ratios,
        )

    @computation_context()
    def plot_coefficients(
        self,
        parameters: str | Sequence[str] | None = None,
        *,
        ratios: bool | str | None = None,
        per: Mapping[str, float] | None = None,
        level: float = 0.95,
        caption: bool = True,
        ax: Axes | None = None,
        interval: str = "central",
        rope: Sequence[float] | None = None,
        keep: str | Sequence[str] | None = None,
        drop: str | Sequence[str] | None = None,
    ) -> Figure:
        """A forest plot of medians and credible intervals.

        Args:
            parameters: Which to show, in order. By default, up to 80 slopes, except those of splines.
            ratios: Whether to show odds or rate ratios, on a log axis. By default, if possible.
                `"hazard"` gives a Weibull model's hazard ratios.
            per: The change that a slope is for, with the same default as in [`explain`][ogive.Fit.explain].
            rope: A region of practical equivalence to shade, on the scale of the axis.
            keep: The predictors, terms or coefficients to show.
            drop: Those to leave out.
            level: The intervals' probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            caption: Whether to put an explanation above the figure.
            ax: Axes to draw on, in place of a new figure.
        """
        return plot_coefficients(
            self._result,
            parameters,
            ratios,
            per,
            CredibleInterval(level, interval, rope),
            ax,
            caption,
            keep,
            drop,
        )

    @computation_context()
    def plot_trace(self, parameters: str | Sequence[str] | None = None, *, ax: Axes | None = None) -> Figure:
        """Each chain's draws in order, with the ESS and R-hat.

        Args:
            parameters: Which to show. The default is all, or the 12 with the lowest ESS.
            ax: Axes to draw one parameter on, in place of a new figure.
        """
        return plot_trace(self._result, parameters, ax)

    @computation_context()
    def plot_check(
        self,
        *,
        stat: Callable[[Array], float] | None = None,
        level: float = 0.95,
        caption: bool = True,
        ax: Axes | None = None,
    ) -> Figure:
        """The data beside data simulated from the fit, on a sample of about 10,000 rows if there are more.

        Counts get a rootogram, yes/no outcomes and successes a calibration curve, ordered levels a bar
        each, survival times their curves, and other outcomes a density overlay. With `stat`, a function
        such as `np.max`, it shows that statistic of the outcomes among those of the simulations.
        """
        return plot_check(self._result, CredibleInterval(level), ax, stat, caption)

    @computation_context()
    def plot_residuals(self, x: str | None = None, *, caption: bool = True, ax: Axes | None = None) -> Figure:
        """Plot the quantile residuals against normal quantiles, and against the fitted mean.

        Args:
            x: A predictor to take the place of the fitted mean.
            caption: Whether to put an explanation above the figure.
            ax: Axes to draw one panel on: that along `x` if it is given, and otherwise the first.
        """
        return plot_residuals(self._result, x, ax, caption)

    @computation_context()
    def plot_prior(self, parameters: str | Sequence[str] | None = None, *, ax: Axes | None = None) -> Figure:
        """Each parameter's prior beside its posterior.

        Args:
            parameters: Which to show. The default is the first 12, without those of splines.
            ax: Axes to draw one parameter on, in place of a new figure.
        """
        return plot_prior(self._result, parameters, ax)

    @computation_context()
    def plot_groups(
        self,
        grouping: str | Sequence[str] | None = None,
        term: str | Sequence[str] | None = None,
        *,
        level: float = 0.95,
        caption: bool = True,
        ax: Axes | None = None,
        interval: str = "central",
    ) -> Figure:
        """A caterpillar plot of [`group_effects`][ogive.Fit.group_effects]. Up to 55 groups are named.

        Args:
            grouping: Such as `"school"`. The default is all.
            term: Such as `"Intercept"`. The default is all, each in a panel.
            level: The intervals' probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            caption: Whether to put an explanation above the figure.
            ax: Axes to draw one panel on, in place of a new figure.
        """
        return plot_groups(self._result, grouping, term, CredibleInterval(level, interval), ax, caption)
