"""Compare fits."""

from collections.abc import Mapping
from typing import Any

from ogive.errors import OgiveError
from ogive.fitted import Fit, computation_context
from ogive.results.result import Result
lazy from ogive.checking import comparison, evidence


@computation_context()
def bayes_factor(a: Fit, b: Fit) -> evidence.Evidence:
    """Return the Bayes factor in favour of `a` over `b`.

    Both need proper priors, and the same rows and outcome, which either may transform, as in `log(y)`. The
    result shows how it moves when the priors that differ are halved and doubled in width.
    """
    if not (isinstance(a, Fit) and isinstance(b, Fit)):
        raise OgiveError("bayes_factor takes two fits, as in bayes_factor(fit_a, fit_b).")
    return evidence.compute_bayes_factor(a._result, b._result)


@computation_context()
def compare(
    fits: Mapping[str, Fit],
    refits: int | None = None,
    *,
    folds: int | None = None,
    by: str | None = None,
    seed: int = 0,
) -> comparison.Comparison:
    """Compare models of the same rows and outcome by cross-validation, best first.

    The columns are `elpd se p_eff elpd_diff se_diff weight`, the last from stacking. The table's `verdict`
    says it in a sentence. Models of `y` and of a transformation such as `log(y)` are compared on the scale
    of `y`.

    Args:
        fits: A dict of the models, by name.
        refits: As for [`Fit.loo`][ogive.Fit.loo].
        folds: Refit every model on the same folds, as [`Fit.cross_validate`][ogive.Fit.cross_validate]
            does, in place of leave-one-out. There is then no `p_eff`.
        by: Likewise, with whole groups of this column left out. `folds` is then 10 unless it is given.
        seed: It determines the folds.
    """
    return comparison.compare_models(get_results("compare", fits), refits, folds, by, seed)


def get_results(function_name: str, fits: Any) -> dict[str, Result]:
    is_valid = isinstance(fits, Mapping) and all(
        isinstance(k, str) and isinstance(v, Fit) for k, v in fits.items()
    )
    if not (is_valid and fits):
        raise OgiveError(f"{function_name} takes a dict of fits by name, such as {{'small': a, 'large': b}}.")
    return {name: model._result for name, model in fits.items()}
