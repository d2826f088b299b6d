"""Stateful transforms, such as scale(x): the state is learnt from the whole table, and applied by row.

A state may come from a saved file, so `apply` validates every size in it before it allocates.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
lazy from formulaic.transforms import TRANSFORMS as SPLINES

from ogive.errors import OgiveError
from ogive.formula.smooth_basis import evaluate_splines, learn_basis, select_knots
from ogive.formula.weighted_values import WeightedValues
from ogive.numerics import Array
from ogive.text import escape_controls, quote_value
lazy from ogive.formula.process_basis import MAX_PROCESS_KNOT_COUNT, ProcessBasis, build_uniform_basis
lazy from ogive.formula.surface_basis import (
    evaluate_tensor,
    evaluate_thin_plate,
    learn_tensor,
    learn_thin_plate,
)

Basis = dict[str, Array]  # several columns, by the suffix of their names
State = dict[str, Any]  # a transform's learnt parameters, in JSON types
MAX_KNOT_COUNT = 200  # a basis is dense, with a column for each knot
MAX_SURFACE_SIZE = 300  # in basis functions, as many as all of a model's smooths may have
INITIAL_PROCESS_KNOT_COUNT = 10  # a fit replaces this basis with one that suits its posterior
THIN_PLATE = "s(x, y)"  # its key in `TRANSFORMS`, which no formula can name
MAX_POLYNOMIAL_DEGREE = 12  # higher powers are too nearly collinear to orthogonalise


class Transform(NamedTuple):
    learn: Callable[..., State]  # its parameters after the first are the settings that a formula may give
    apply: Callable[[Array, State], Array | Basis]
    output_kind: Literal["constant", "column", "basis"] = "column"
    spans_intercept: Callable[[dict[str, Any]], bool] = lambda settings: False


@contextmanager
def translate_transform_errors(label: str) -> Iterator[None]:
    """Raise the exception from an invalid setting or a corrupt state as an OgiveError."""
    try:
        with np.errstate(all="ignore"):
            yield
    except OgiveError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise OgiveError(
            f"Cannot compute {quote_value(label)}: {escape_controls(error)[:300].rstrip('.')}."
        ) from None


def _validate_integer(value: object, name: str, minimum: int, maximum: int) -> int:
    if not isinstance(value, int | float) or not minimum <= value <= maximum or value != int(value):
        raise ValueError(f"{name} must be a whole number from {minimum} to {maximum}")
    return int(value)


def _validate_degree(value: object) -> int:
    return _validate_integer(value, "the degree", 1, MAX_POLYNOMIAL_DEGREE)


def _validate_boolean(value: object, name: str) -> bool:
    if value not in (True, False):
        raise ValueError(f"{name} must be True or False")
    return bool(value)


def _learn_scale(data: WeightedValues, center: Any = True, scale: Any = True, ddof: float = 1) -> State:
    """`center` and `scale` are True, False, or the number to use."""
    count, mean = data.moments.count, data.moments.mean[0]
    shift = mean if center is True else float(center)
    if isinstance(scale, bool):
        sum_of_squares = (data.moments.root**2).sum() + count * (mean - shift) ** 2
        scale = np.sqrt(sum_of_squares / (count - ddof)) if scale else 1
    if not 0 < abs(float(scale)) < np.inf:
        raise ValueError(f"it would divide by {scale}")
    return {"shift": float(shift), "divisor": float(scale)}


def _apply_scale(x: Array, state: State) -> Array:
    return (x - float(state["shift"])) / float(state["divisor"])


def _compute_powers(x: Array, degree: int) -> Array:
    return np.vander(x, degree + 1, increasing=True).T[1:]


def _learn_poly(data: WeightedValues, degree: int = 1, raw: bool = False) -> State:
    degree = _validate_degree(degree)
    if _validate_boolean(raw, "raw"):
        return {"degree": degree}
    state = _learn_scale(data)
    moments = data.compute_moments(lambda x: _compute_powers(_apply_scale(x, state), degree))
    # A power that the lower ones already span leaves only rounding error on the diagonal.
    diagonal, column_norms = moments.root.diagonal(), np.linalg.norm(moments.root, axis=0)
    if (
        len(diagonal) < degree
        or not (np.abs(diagonal) > 1e-10 * np.maximum(column_norms, column_norms[0])).all()
    ):
        raise ValueError("the degree must be less than the number of distinct values")
    root = moments.root * np.sign(diagonal)[:, None]
    return state | {"degree": degree, "mean": moments.mean.tolist(), "root": root.tolist()}


def _apply_poly(x: Array, state: State) -> Basis:
    """Unless raw, the columns are orthonormal over the fitted rows, as in R and formulaic."""
    degree = _validate_degree(state["degree"])
    if "root" not in state:
        return {str(k): power for k, power in enumerate(_compute_powers(x, degree))}
    mean = np.array(state["mean"], dtype=float).reshape(degree, 1)
    root = np.array(state["root"], dtype=float).reshape(degree, degree)
    centred = _compute_powers(_apply_scale(x, state), degree) - mean
    columns = solve_triangular(root, centred, trans="T", check_finite=False) if len(x) else centred
    return {str(k): column for k, column in enumerate(columns, 1)}


def _resolve_bounds(data: WeightedValues, lower: float | None, upper: float | None) -> State:
    return {
        "lower_bound": data.low if lower is None else float(lower),
        "upper_bound": data.high if upper is None else float(upper),
    }


def _compute_knot_probabilities(count: int) -> Array:
    return np.linspace(0, 1, count + 2)[1:-1]


def _learn_bs(
    data: WeightedValues,
    df: int | None = None,
    knots: list[float] | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str = "extend",
) -> State:
    degree, include_intercept = (
        _validate_degree(degree),
        _validate_boolean(include_intercept, "include_intercept"),
    )
    if df is not None:
        if knots is not None:
            raise ValueError("give df or knots, not both")
        min_df = degree + 1 if include_intercept else degree
        inner_knot_count = _validate_integer(df, "df", min_df, MAX_KNOT_COUNT) - min_df
        knots = (
            data.compute_quantiles(_compute_knot_probabilities(inner_knot_count)) if inner_knot_count else []
        )
    settings = {"degree": degree, "include_intercept": include_intercept, "extrapolation": extrapolation}
    return {
        "knots": [] if knots is None else knots,
        **settings,
        **_resolve_bounds(data, lower_bound, upper_bound),
    }


def _apply_bs(x: Array, state: State) -> Basis:
    settings = {name: state[name] for name in ("include_intercept", "extrapolation")}
    return _evaluate_spline("bs", x, state, degree=_validate_degree(state["degree"]), **settings)


def _learn_cubic(
    name: str,
    data: WeightedValues,
    df: int | None = None,
    knots: list[float] | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: str | None = None,
) -> State:
    if (df is None) == (knots is None) or constraints not in (None, "center"):
        raise ValueError("give either df or knots, and constraints='center' or none")
    state = _resolve_bounds(data, lower_bound, upper_bound)
    if df is not None:
        # There is a column for each knot and bound, less one for centring and one for periodicity.
        constraint_count = [constraints == "center", name == "cc"].count(True)
        inner_knot_count = (
            _validate_integer(df, "df", 2, MAX_KNOT_COUNT - constraint_count) + constraint_count - 2
        )
        values = data.find_distinct_values()
        values = values[(values >= state["lower_bound"]) & (values <= state["upper_bound"])]
        knots = np.quantile(values, _compute_knot_probabilities(inner_knot_count)).tolist()
    state["knots"] = knots
    if constraints is None:
        return state
    unconstrained = data.compute_moments(lambda x: np.array(list(_apply_cubic(name, x, state).values())))
    return state | {"constraints": [unconstrained.mean.tolist()]}


def _apply_cubic(name: str, x: Array, state: State) -> Basis:
    if "constraints" not in state:
        return _evaluate_spline(name, x, state)
    return _evaluate_spline(
        name, x, state, constraints=np.array(state["constraints"], dtype=float).reshape(1, -1)
    )


def _evaluate_spline(name: str, x: Array, state: State, **settings: Any) -> Basis:
    low, high = float(state["lower_bound"]), float(state["upper_bound"])
    knots = np.sort(np.array(state["knots"], dtype=float).ravel())
    if len(knots) > MAX_KNOT_COUNT:
        raise ValueError(f"it is beyond the limit of {MAX_KNOT_COUNT} knots")
    if not (-np.inf < low < high < np.inf and ((low <= knots) & (knots <= high)).all()):
        raise ValueError(f"its knots must lie between its bounds, {low:g} and {high:g}")
    # formulaic cannot take an empty column, so one row is added and dropped.
    columns = SPLINES[name](np.append(x, low), knots=knots, lower_bound=low, upper_bound=high, **settings)
    return {str(key): column[:-1] for key, column in columns.items()}


def _create_cubic_transform(name: str) -> Transform:
    learn, apply = partial(_learn_cubic, name), partial(_apply_cubic, name)
    return Transform(learn, apply, "basis", lambda settings: not settings.get("constraints"))


def _learn_smooth(
    data: WeightedValues, k: int = 10, period: float | None = None, knots: list[float] | None = None
) -> State:
    knot_count, period = _validate_integer(k, "k", 3, MAX_KNOT_COUNT), _validate_period(period)
    # Requesting one extra knot shows whether the values could support a larger k.
    is_saturated = knots is None and len(select_knots(data, knot_count + 1, period)) <= knot_count
    selected_knots = (
        select_knots(data, knot_count, period) if knots is None else np.unique(np.array(knots, dtype=float))
    )
    if len(selected_knots) < 3:
        raise ValueError(f"a smooth needs at least 3 {'distinct values' if knots is None else 'knots'}")
    return learn_basis(data, _validate_smooth_knots(selected_knots, period), period) | {
        "saturated": is_saturated
    }


def _validate_period(value: object) -> float | None:
    if value is not None and not (isinstance(value, int | float) and 0 < value < np.inf):
        raise ValueError("the period must be a number above zero")
    return value and float(value)


def _validate_smooth_knots(values: Any, period: float | None) -> Array:
    knots = np.array(values, dtype=float).ravel()
    if not 3 <= len(knots) <= MAX_KNOT_COUNT or not (np.diff(knots) > 0).all():
        raise ValueError(f"it takes from 3 to {MAX_KNOT_COUNT} distinct knots")
    if not knots[-1] - knots[0] < (period or np.inf):
        raise ValueError("its knots must be finite, and span less than any period")
    return knots


def _apply_smooth(x: Array, state: State) -> Basis:
    knots = _validate_smooth_knots(state["knots"], period := _validate_period(state["period"]))
    values = np.array(state["values"], dtype=float).reshape(len(knots), len(knots) - (1 if period else 2))
    return _number_columns(evaluate_splines(x, knots, values, period))


def _number_columns(columns: Array) -> Basis:
    return {str(k): column for k, column in enumerate(columns, 1)}


def _learn_thin_plate(data: WeightedValues, k: int = 30) -> State:
    return learn_thin_plate(data.find_sites(), _validate_integer(k, "k", 4, MAX_SURFACE_SIZE))


def _apply_thin_plate(x: Array, state: State) -> Basis:
    _validate_integer(len(state["values"]), "k", 1, MAX_SURFACE_SIZE)
    _validate_integer(len(state["knots"][0]), "the number of knots", 1, 3 * MAX_SURFACE_SIZE)
    return _number_columns(evaluate_thin_plate(x.reshape(2, -1), state))


def _learn_tensor(data: WeightedValues, k: Any = 6, period: Any = None) -> State:
    sizes, periods = k if isinstance(k, list) else [k, k], [None, None] if period is None else period
    if len(sizes) != 2 or not isinstance(periods, list) or len(periods) != 2:
        raise ValueError("give a value for each variable, as in k=[5, 8] or period=[12, None]")
    sites = data.find_sites()
    margins = [
        _learn_smooth(WeightedValues.from_arrays(x, sites.weight), *settings)
        for x, *settings in zip(sites.points, sizes, periods, strict=True)
    ]
    _validate_margins(margins)
    return learn_tensor(sites, margins)


def _validate_margins(margins: list[State]) -> None:
    first, second = (len(_apply_smooth(np.empty(0), x)) + (1 if x["period"] else 2) for x in margins)
    if first * second > MAX_SURFACE_SIZE:
        raise ValueError(
            f"k is for each variable, and {first} times {second} is beyond the limit of {MAX_SURFACE_SIZE} "
            "basis functions"
        )


def _apply_tensor(x: Array, state: State) -> Basis:
    _validate_margins(state["margins"])
    _validate_integer(len(state["slopes"]), "k", 1, MAX_SURFACE_SIZE)
    return _number_columns(evaluate_tensor(x.reshape(2, -1), state))


def _learn_process(data: WeightedValues, k: int | None = None) -> State:
    max_count = MAX_PROCESS_KNOT_COUNT if k is None else _validate_integer(k, "k", 3, MAX_PROCESS_KNOT_COUNT)
    if len((sites := data.find_sites()).weight) < 3:
        raise ValueError("a Gaussian process needs at least 3 distinct points")
    basis = build_uniform_basis(sites, min(max_count, INITIAL_PROCESS_KNOT_COUNT))
    return basis.to_state(sites) | {
        "spacing": sites.spacing,
        "diameter": sites.diameter,
        "extent": sites.extent,
    }


def _apply_process(x: Array, state: State) -> Basis:
    basis = ProcessBasis.from_state(state)
    return _number_columns(basis.evaluate_columns(x.reshape(len(basis.knots), -1)))


def _create_statistic_transform(statistic: Callable[[WeightedValues], Any]) -> Transform:
    return Transform(
        lambda data: {"value": float(statistic(data))},
        lambda x, state: np.full(len(x), float(state["value"])),
        "constant",
    )


TRANSFORMS = {
    "scale": Transform(_learn_scale, _apply_scale),
    "standardize": Transform(lambda data, ddof=0: _learn_scale(data, ddof=ddof), _apply_scale),
    "center": Transform(lambda data: _learn_scale(data, scale=False), _apply_scale),
    "poly": Transform(_learn_poly, _apply_poly, "basis"),
    "bs": Transform(_learn_bs, _apply_bs, "basis", lambda settings: bool(settings.get("include_intercept"))),
    **{name: _create_cubic_transform(name) for name in ("cr", "cs", "cc")},
    "s": Transform(_learn_smooth, _apply_smooth, "basis"),
    THIN_PLATE: Transform(_learn_thin_plate, _apply_thin_plate, "basis"),
    "te": Transform(_learn_tensor, _apply_tensor, "basis"),
    "gp": Transform(_learn_process, _apply_process, "basis"),
    "mean": _create_statistic_transform(lambda data: data.moments.mean[0]),
    **dict.fromkeys(("sd", "std"), _create_statistic_transform(lambda data: data.moments.sd[0])),
    "median": _create_statistic_transform(lambda data: data.compute_quantiles(np.array([0.5]))[0]),
    "min": _create_statistic_transform(lambda data: data.low),
    "max": _create_statistic_transform(lambda data: data.high),
}
