"""Plan a study by simulation."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure

from ogive.api.fitting import validate_column_mapping
from ogive.fitted import computation_context
from ogive.fitting import Request
from ogive.numerics.intervals import CredibleInterval
from ogive.power.simulation import PowerRequest, run_simulation
from ogive.power.true_values import parse_true_values
from ogive.priors import Prior
from ogive.results.settings import as_list
from ogive.tables.partitioned import open_data
lazy from ogive.plots.power import plot_power_curves


@computation_context()
def simulate_power(
    formula: str,
    design: Any,
    parameters: Mapping[str, float | Prior | str] | pd.Series,
    hypothesis: str,
    threshold: float = 0.975,
    replications: int = 500,
    *,
    two_sided: bool = False,
    family: str | None = None,
    link: str | None = None,
    priors: Mapping[str, Prior | str] | None = None,
    matrices: Mapping[str, Any] | None = None,
    rows: int | Sequence[int] | None = None,
    order: Sequence[object] | None = None,
    reference: Mapping[str, object] | None = None,
    frequency_weights: str | None = None,
    censor_below: str | float | None = None,
    censor_above: str | float | None = None,
    estimand: str | None = None,
    level: float = 0.95,
    interval: str = "central",
    seed: int | None = None,
) -> pd.DataFrame:
    """Simulate a study many times, fit each data set, and count how often it shows the hypothesis.

    The table has a row for each size. `power` has the Monte Carlo standard error `se` and the 95% interval
    `power_lower` to `power_upper`. `mean_interval_width` is that of the estimand's credible interval.
    `failed` counts the data sets that could not be fitted, which do not show the hypothesis, and
    `unconverged` those whose sampler did not converge well.

    Args:
        formula: As for [`fit`][ogive.fit].
        design: A table of the predictors, and of any trials, offsets, bounds and standard errors.
        parameters: The true value of every parameter, by its name in the summary. If one is a prior, each
            replication draws from it, and the result is assurance. Group effects are always drawn anew.
        hypothesis: A statement as for [`probability`][ogive.Fit.probability], such as `"arm > 0"`.
        threshold: A study shows the hypothesis if its posterior probability exceeds this.
        replications: The number of simulated studies of each size.
        two_sided: Whether a study that shows the opposite of the hypothesis counts too.
        family: As for [`fit`][ogive.fit]. If omitted: binomial with `trials`, and otherwise gaussian.
        link: As for [`fit`][ogive.fit].
        priors: Those of the analysis, as for [`fit`][ogive.fit].
        matrices: As for [`fit`][ogive.fit].
        rows: The sizes to try, in place of the design's own. Its balance is kept. With group terms, the
            number of groups in the first grouping changes, and not their size.
        order: The levels of an ordinal or categorical outcome, the lowest or the reference first.
        reference: By factor, the level that the others are compared with.
        frequency_weights: A column of the design that gives the number of repeats of each row.
        censor_below: With `cens()`, a number or a column: the limit at which outcomes are left-censored.
        censor_above: With `Surv()` or `cens()`, the same on the right, such as the follow-up time.
        estimand: The expression whose interval is measured, such as `"exp(arm)"`. If omitted, the side of the
            first comparison in `hypothesis` that has parameters, or the difference if both have.
        level: The probability of that interval.
        interval: `"central"`, or `"hdi"` for the shortest.
        seed: Makes the result reproducible, with any number of CPUs.
    """
    options = PowerRequest(
        parse_true_values(parameters),
        hypothesis,
        estimand,
        threshold,
        bool(two_sided),
        replications,
        None if rows is None else as_list(rows),
        censor_below,
        censor_above,
        CredibleInterval(level, interval),
    )
    reference = validate_column_mapping("reference", reference, "{'arm': 'placebo'}", object)
    request = Request(
        formula,
        family,
        link,
        priors,
        None,
        order,
        None,
        frequency_weights,
        options.draw_count,
        seed,
        reference=reference,
        matrices=matrices,
    )
    return run_simulation(request, options, open_data(design))


def plot_power(
    tables: Mapping[str, pd.DataFrame] | pd.DataFrame,
    target: float | None = 0.8,
    *,
    caption: bool = True,
    ax: Axes | None = None,
) -> Figure:
    """Plot power against the number of rows, with its Monte Carlo intervals.

    Args:
        tables: A table from [`simulate_power`][ogive.simulate_power], or by name several, with a colour each.
        target: The power to mark with a line, or `None`.
        caption: Whether to put an explanation above the figure.
        ax: Axes to draw on, in place of a new figure.
    """
    return plot_power_curves(tables if isinstance(tables, Mapping) else {"": tables}, target, caption, ax)
