"""Which coefficients are slopes, and which of those can be interpreted individually."""

from collections import Counter
from collections.abc import Sequence

from ogive.design.coding import DesignColumn
from ogive.formula.expression import Expression
from ogive.numerics import Array
from ogive.results.result import Result


def sort_horseshoe_slopes(result: Result, names: Sequence[str]) -> list[str]:
    """Return `names` with the horseshoe slopes sorted by decreasing size. Other names keep their indices."""
    shrunk = set(result.record.shrunk).intersection(names)
    ranked = (name for name in result.record.shrunk if name in shrunk)
    return [next(ranked) if name in shrunk else name for name in names]


def get_slope_draws(result: Result) -> dict[str, Array]:
    """Return the draws of every coefficient except the intercept, and others of a baseline hazard."""
    pairs = result.coefficients_by_name.items()
    return {name: draws for name, (column, draws) in pairs if not result.design.is_baseline_column(column)}


def is_basis(column: DesignColumn) -> bool:
    """Whether `column` is part of a spline or polynomial basis, whose coefficients are uninterpretable."""
    return any(part.suffix is not None for part in column.parts)


def find_smooth_linear_slopes(result: Result) -> set[str]:
    """Return the names of the slopes that are the linear component of a smooth."""
    smoothed = {(x.predictor, part) for x in result.design.smooths for part in x.factor.linear_parts}
    return {
        name
        for name, (column, _) in result.coefficients_by_name.items()
        if any((column.predictor, part.factor) in smoothed for part in column.parts)
    }


def find_nonlinear_factors(result: Result) -> set[tuple[int, Expression]]:
    """Return the (linear predictor, factor) pairs whose variable has other numeric columns there too."""
    design, nonlinear = result.design, set()
    for k, side in enumerate(design.right_sides):
        numeric = [factor for factor in side.factors if factor.label not in design.levels]
        uses = Counter(name for f in numeric for name in f.variables for _ in design.bases.get(f.label, [f]))
        nonlinear |= {(k, factor) for factor in numeric if any(uses[name] > 1 for name in factor.variables)}
    return nonlinear


def find_non_ratio_slopes(result: Result) -> set[str]:
    """Return the names of the slopes whose exponential is not a ratio.

    The columns of a polynomial, a spline or contrasts other than dummies cannot change one at a time. Without
    an intercept, a level's coefficient is its own log-odds or log rate, and not a comparison.
    """
    nonlinear = find_nonlinear_factors(result)
    return {
        name
        for name, (column, _) in result.coefficients_by_name.items()
        if any((column.predictor, part.factor) in nonlinear for part in column.parts)
        or any(
            part.weights is not None and part.level is None and not part.is_average_step
            for part in column.parts
        )
        or (column.parts and all(part.level and not part.reference for part in column.parts))
    }


def is_risk_difference(result: Result, predictor: int) -> bool:
    """Whether the linear `predictor` is a probability, whose slopes are shown in percentage points."""
    return not predictor and result.family.kind.is_probability and result.family.link_name == "identity"


def has_interactions(result: Result) -> bool:
    return any(len(column.parts) > 1 for column in result.design.columns)
