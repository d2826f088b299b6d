"""The methods of `Fit` that write sentences, pages and files."""

from collections.abc import Mapping, Sequence
from typing import Any

from ogive.fitted.base import FitBase, computation_context
from ogive.numerics.intervals import CredibleInterval
from ogive.output import PathLike
from ogive.results.printout import Printout
lazy from ogive import storage
lazy from ogive.report import render_notebook_html, write_report
lazy from ogive.results import export, sentences
lazy from ogive.results.group_scope import Groups


class OutputMethods(FitBase):
    def __repr__(self) -> str:
        return str(Printout.from_result(self._result))

    def _repr_html_(self) -> str:
        return render_notebook_html(self._result)

    @computation_context()
    def explain(
        self,
        level: float = 0.95,
        *,
        per: Mapping[str, float] | None = None,
        ratios: bool | str = False,
        groups: Groups = "population",
        interval: str = "central",
        keep: str | Sequence[str] | None = None,
        drop: str | Sequence[str] | None = None,
    ) -> str:
        """The result in plain sentences: any randomised predictor, the others, and then each interaction.

        Args:
            level: The intervals' probability.
            interval: `"central"`, or `"hdi"` for the shortest.
            per: The change in a predictor to describe, such as `{"age": 10}`. The default is one unit.
            ratios: Whether a meta-analysis is of log ratios, to be described as ratios. `"hazard"` gives
                only the hazard ratios of a Weibull model.
            groups: As in [`means`][ogive.Fit.means].
            keep: The predictors, terms or coefficients to describe. The default is all.
            drop: Those to leave out.
        """
        return sentences.explain_result(
            self._result.as_ratios(ratios),
            CredibleInterval(level, interval),
            per,
            groups,
            keep=keep,
            drop=drop,
        )

    @computation_context()
    def report(
        self,
        path: PathLike,
        level: float = 0.95,
        *,
        per: Mapping[str, float] | None = None,
        ratios: bool | str = False,
        groups: Groups = "population",
        interval: str = "central",
    ) -> None:
        """Write one self-contained HTML page: model, sentences, tables, pictures, checks, priors and notes.

        Unlike a saved fit, the page shows rows of the data, as points in its pictures. `per`, `ratios`
        and `groups` are as in [`explain`][ogive.Fit.explain].
        """
        write_report(self._result.as_ratios(ratios), path, CredibleInterval(level, interval), per, groups)

    @computation_context()
    def save(self, path: PathLike) -> None:
        """Write a `.ogive` file. It holds the draws and the design, but no rows of the data."""
        storage.save_result(self._result, path)

    @computation_context()
    def to_arviz(self, pointwise: bool = True) -> Any:
        """The fit as an xarray DataTree, which is ArviZ's data structure.

        Args:
            pointwise: Whether to add the log-likelihood, posterior predictive and observed data.
        """
        return export.to_arviz(self._result, pointwise)
