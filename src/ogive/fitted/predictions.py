"""The methods of `Fit` that predict rows."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ogive.fitted.base import FitBase, computation_context
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
lazy from ogive.results import prediction, survival


class PredictionMethods(FitBase):
    @cached_property
    def _seed_generator(self) -> np.random.Generator:
        """The generator of default seeds for `predict_draws`."""
        return np.random.default_rng(self._result.derive_seed())

    @computation_context()
    def predict(
        self,
        new: Any = None,
        level: float = 0.95,
        *,
        groups: bool = True,
        outcome: str | Mapping[Any, float] = "modelled",
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> Any:
        """Predict each row of `new`, or of the fitted data, keeping its index.

        The columns `mean`, `mean_sd`, `mean_lower` and `mean_upper` describe the fitted curve, and
        `outcome_sd`, `outcome_lower` and `outcome_upper` describe one new outcome. Each level of an ordinal
        or categorical outcome has `p[level]`, `p[level]_lower` and `p[level]_upper`.

        A row with a missing value gives NaN, and partitioned data give a lazy Dask table. For a new
        group, `mean` is integrated over the group effects, and the intervals include their variation.

        Args:
            new: The rows, or `None` for the fitted ones.
            level: The probability of both intervals.
            groups: Whether each row is in its own group, or in a typical one.
            outcome: As in [`means`][ogive.Fit.means]. Both intervals are on its scale.
            interval: `"central"`, or `"hdi"` for the shortest.
            rope: The limits of a region of practical equivalence. The probability that the fitted curve lies
                in it is `p_in_rope`, or for each level `p_in_rope[level]`.
        """
        return prediction.compute_predictions(
            self._result, new, CredibleInterval(level, interval, rope), groups, outcome
        )

    @computation_context()
    def predict_draws(
        self,
        new: Any = None,
        scale: str = "mean",
        *,
        groups: bool = True,
        outcome: str | Mapping[Any, float] = "modelled",
        seed: int | None = None,
    ) -> Array:
        """Return an array of predictions, with a row for each draw and a column for each row of `new`.

        `scale` is `"link"`, `"mean"`, `"outcome"`, or the name of a parameter such as `"zi"`. For an
        ordinal or categorical model, the means are probabilities, with a third axis for the levels, and the
        outcomes are positions among the levels, counted from 0. A categorical model's link scale is the log
        odds of each level against the first. `outcome` is as in [`means`][ogive.Fit.means], and applies to
        the means and the outcomes.

        Unless `seed` is given, each call simulates new outcomes and new effects for unseen groups. The same
        sequence of calls on a fit with the same seed gives the same draws.
        """
        if seed is None:
            seed = int(self._seed_generator.integers(2**63))
        return prediction.predict_draws(self._result, new, scale, groups, seed, outcome)

    @computation_context()
    def survival(
        self,
        new: Any,
        times: Any,
        level: float = 0.95,
        *,
        groups: bool = True,
        incidence: bool = False,
        interval: str = "central",
        rope: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """Return the probability that each row of `new` survives beyond each time.

        The columns are `mean`, `lower` and `upper`.

        Args:
            new: The rows, or `None` for the fitted ones.
            times: One or more, in the outcome's units.
            level: The interval's probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            rope: The limits of a region of practical equivalence, whose probability is `p_in_rope`.
            groups: Whether each row is in its own group, or in a typical one.
            incidence: Give the probability of an event by each time instead, for each competing cause.
        """
        return survival.predict_survival(
            self._result, new, times, CredibleInterval(level, interval, rope), groups, incidence
        )
