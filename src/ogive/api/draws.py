"""Summarise draws that a user has computed."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from ogive.fitted import computation_context
from ogive.numerics.intervals import CredibleInterval
from ogive.results.user_draws import DEFAULT_SCALE, summarise_user_draws


@computation_context()
def summarise_draws(
    draws: Any,
    scale: str = DEFAULT_SCALE,
    *,
    ratio: bool = False,
    level: float = 0.95,
    interval: str = "central",
    rope: Sequence[float] | None = None,
) -> pd.DataFrame:
    """Return a table like that of [`effects`][ogive.Fit.effects], for `table`, `plot` and `explain`.

    Those also take the draws themselves, and then call their scale "value".

    Args:
        draws: A DataFrame with a row for each draw and a column for each quantity, a Series, or a dict of
            arrays by name.
        scale: What the draws measure, such as `"cost per patient"`.
        ratio: Whether they are ratios, to be shown as medians, compared with 1, and plotted on a log axis.
        level: The interval's probability.
        interval: `"central"`, or `"hdi"` for the shortest.
        rope: The limits of a region of practical equivalence, whose probability is `p_in_rope`.
    """
    return summarise_user_draws(draws, CredibleInterval(level, interval, rope), scale, ratio)
