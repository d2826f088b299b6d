"""The `Fit` class."""

from ogive.fitted.averages import AverageMethods
from ogive.fitted.checks import CheckMethods
from ogive.fitted.estimates import EstimateMethods
from ogive.fitted.figures import FigureMethods
from ogive.fitted.outputs import OutputMethods
from ogive.fitted.predictions import PredictionMethods
from ogive.numerics import Array


class Fit(EstimateMethods, PredictionMethods, AverageMethods, CheckMethods, FigureMethods, OutputMethods):
    """A posterior, from [`fit`][ogive.fit] or [`load`][ogive.load].

    Every credible interval holds `level` of the probability. It has equal tails, or with `interval="hdi"` it
    is the shortest. `rope=(low, high)` adds the column `p_in_rope`, the probability of that region of
    practical equivalence, on the table's scale. Each table's `attrs["caption"]` says how to read it. A mean
    or sd that does not exist is NaN, and the table then has a column `median`.

    In a multilevel model, `groups="population"` integrates over the distribution of group effects, except
    for a grouping that the call names or that its `data` holds. `groups=True` gives each row its own
    group's effects. `groups=False` describes a typical group, whose effects are zero.
    """

    @property
    def draws(self) -> dict[str, Array]:
        """The draws of each parameter, as a read-only array with a row for each chain."""
        values = self._result.sampled.parameters.view()
        values.flags.writeable = False
        return dict(zip(self._result.names.all, values, strict=True))

    @property
    def notes(self) -> list[str]:
        """Warnings about the data or the fit. The list is empty if there are none."""
        return list(self._result.record.notes)

    @property
    def formula(self) -> str:
        """The formula, as it was given."""
        return self._result.design.formula.text

    @property
    def family(self) -> str:
        """The family's name."""
        return self._result.family.name

    @property
    def link(self) -> str:
        """The link's name."""
        return self._result.family.link_name
