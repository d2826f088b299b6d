"""Present fits and tables of estimates as tables, figures and sentences."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ogive.api.comparison import get_results
from ogive.errors import OgiveError
from ogive.fitted import Fit, computation_context
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
lazy from ogive.plots.forest import plot_tables
lazy from ogive.publication import ModelTable
lazy from ogive.publication.estimates import build_estimates_layout
lazy from ogive.publication.models import build_models_layout
lazy from ogive.publication.statistics import build_statistics_layout, is_statistics_table
lazy from ogive.results.labelled_table import LabelledTable
lazy from ogive.results.selection import Names, select_rows
lazy from ogive.results.sentences.tables import explain_table

type Estimates = pd.DataFrame | pd.Series | Mapping[str, Any]


@computation_context()
def table(
    fits: Mapping[str, Fit] | Fit | Estimates,
    ratios: bool | str = False,
    *,
    per: Mapping[str, float] | None = None,
    level: float | None = None,
    interval: str | None = None,
    rope: Sequence[float] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
) -> ModelTable:
    """A table for a paper: models side by side, with reference levels, intervals, counts and a footnote.

    Args:
        fits: By the name to put above each, or one fit. In place of fits, it takes tables from `means`,
            `effects` and the like, as for adjusted risk ratios; a DataFrame, Series or dict of draws that
            you have computed, with a row for each draw; or one table of joint tests, scores, classifications
            or power.
        ratios: Whether to show odds, rate or time ratios in place of coefficients, or a meta-analysis of log
            ratios as ratios. `"hazard"` gives a Weibull model's hazard ratios.
        per: The change that a slope is for, such as `{"distance": 100}`. The default is one unit.
        level: The intervals' probability, for fits or draws. If omitted, 0.95.
        interval: `"central"`, the default, or `"hdi"` for the shortest.
        rope: The limits of a region of practical equivalence, on the table's scale. Its probability is
            shown beside each slope.
        keep: The predictors, terms or coefficients to show. A footnote names the model's other terms.
        drop: Those to leave out.
    """
    credible_interval = _build_interval(level, interval, rope)
    if isinstance(fits, pd.DataFrame | pd.Series) and is_statistics_table(fits):
        if ratios or per or credible_interval or keep or drop:
            raise OgiveError("A table of tests, scores or power is shown as it is, so it takes no options.")
        return ModelTable(build_statistics_layout(fits), ())
    items = list(fits.values()) if isinstance(fits, Mapping) else fits
    items = items if isinstance(items, list | tuple) else [items]
    if items and not any(isinstance(item, Fit) for item in items):
        if ratios or per:
            raise OgiveError("ratios= and per= go with fits. A table of estimates is shown as it is.")
        tables = _get_labelled_tables(fits, credible_interval, keep, drop)
        return ModelTable(
            build_estimates_layout(tables), tuple(path for x in tables.values() for path in x.input_paths)
        )
    results = get_results("table", {"Model": fits} if isinstance(fits, Fit) else fits)
    layout = build_models_layout(results, ratios, per, credible_interval or DEFAULT_INTERVAL, keep, drop)
    return ModelTable(layout, tuple(path for result in results.values() for path in result.input_paths))


@computation_context()
def plot(
    estimates: Estimates,
    *,
    caption: bool = True,
    ax: Axes | None = None,
    level: float | None = None,
    interval: str | None = None,
    rope: Sequence[float] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
) -> Figure:
    """A forest plot of a table from `means`, `effects` and the like, in the order of its rows.

    `level`, `interval`, `rope`, `keep` and `drop` are as in [`table`][ogive.table].

    Args:
        estimates: One table, or by name several on one scale, with a colour for each; or a DataFrame, Series
            or dict of draws that you have computed, with a row for each draw.
        caption: Whether to put an explanation above the figure.
        ax: Axes to draw on, in place of a new figure.
    """
    tables = _get_labelled_tables(estimates, _build_interval(level, interval, rope), keep, drop)
    return plot_tables(tables, ax, caption)


@computation_context()
def explain(
    estimates: pd.DataFrame | pd.Series | Mapping[str, Any],
    *,
    level: float | None = None,
    interval: str | None = None,
    rope: Sequence[float] | None = None,
    keep: str | Sequence[str] | None = None,
    drop: str | Sequence[str] | None = None,
) -> str:
    """A table from `means`, `effects` and the like in sentences, one to a line.

    It also takes a DataFrame, Series or dict of draws that you have computed, with a row for each draw. The
    other arguments are as in [`table`][ogive.table].
    """
    labelled, *others = _get_labelled_tables(
        estimates, _build_interval(level, interval, rope), keep, drop
    ).values()
    if others:
        raise OgiveError("explain takes one table of estimates. Call it for each.")
    return explain_table(labelled)


def _build_interval(
    level: float | None, interval: str | None, rope: Sequence[float] | None
) -> CredibleInterval | None:
    """Return None if no argument is given, as a table of estimates requires."""
    if level is None and interval is None and rope is None:
        return None
    return CredibleInterval(DEFAULT_INTERVAL.level if level is None else level, interval or "central", rope)


def _get_labelled_tables(
    estimates: Any, interval: CredibleInterval | None, keep: Names, drop: Names
) -> dict[str, LabelledTable]:
    """A dict of DataFrames is several tables, and any other dict is one table of draws."""
    is_several = isinstance(estimates, Mapping) and any(
        isinstance(x, pd.DataFrame) for x in estimates.values()
    )
    frames = estimates if is_several else {"Estimate": estimates}
    tables = {str(name): LabelledTable.from_frame(frame, interval) for name, frame in frames.items()}
    attrs = (getattr(frame, "attrs", {}) for frame in frames.values())
    aliases = {name: names for each in attrs for name, names in each.get("aliases", {}).items()}
    return select_rows(tables, keep, drop, aliases)
