"""A forest plot of the slopes."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ogive.errors import OgiveError, collect_notes, create_unknown_name_error
from ogive.formula.formula import list_variables
from ogive.numerics.intervals import DEFAULT_INTERVAL, CredibleInterval
from ogive.plots import labels
from ogive.plots.canvas import finalise_figure
from ogive.plots.forest import (
    MAX_FOREST_ROWS,
    create_forest_axes,
    draw_intervals,
    draw_rope,
    scale_axis,
    write_estimates,
)
from ogive.results import summary
from ogive.results.captions import describe_fixed_variables, describe_main_units, describe_units
from ogive.results.contrasts import describe_interactions
from ogive.results.counts import find_indicator_values
from ogive.results.point_estimates import format_estimate_rows
from ogive.results.ratios import (
    compute_ratios,
    describe_multiplicand,
    label_ratio,
)
from ogive.results.restrictions import describe_restrictions, list_constant_parameters
from ogive.results.result import Result
from ogive.results.selection import Names, TermSelection, describe_hidden_terms
from ogive.results.settings import as_list, validate_choices
from ogive.results.slopes import (
    find_smooth_linear_slopes,
    is_basis,
    is_risk_difference,
    sort_horseshoe_slopes,
)
from ogive.results.steps import label_slope, resolve_steps
from ogive.text import format_list

ESTIMATE_COLUMNS = ["median", "lower", "upper"]


def plot_coefficients(
    result: Result,
    parameters: str | Sequence[str] | None = None,
    ratios: bool | str | None = None,
    per: Mapping[str, float] | None = None,
    interval: CredibleInterval = DEFAULT_INTERVAL,
    ax: Axes | None = None,
    caption: bool = True,
    keep: Names = None,
    drop: Names = None,
) -> Figure:
    result.require_parameters("plot_coefficients")
    result = result.as_ratios(ratios)
    # With `per`, terms that have no ratio are left out, if the main slopes are ratios.
    prefers_ratios = bool(per and result.scales[0].ratio_of)
    linear_parts, steps = find_smooth_linear_slopes(result), resolve_steps([result], per)
    slope_columns = {
        name: column
        for name, (column, _) in result.coefficients_by_name.items()
        if not (is_basis(column) or name in linear_parts)
    }
    default_names = (
        [name for name, column in slope_columns.items() if column.parts]
        or list(slope_columns)
        or result.names.auxiliary
    )
    default_names = default_names or result.names.all
    names = validate_choices("parameter", parameters, result.names.all) or sort_horseshoe_slopes(
        result, default_names
    )
    selection = TermSelection.from_results([result], keep, drop if parameters is None else drop or [])
    shown = selection.select_parameters(result).union(set(names).intersection(result.baseline_names))
    if keep is not None and parameters is None:  # it can also name the intercept or another parameter
        kept = set(as_list(keep))
        names += [x for x in result.names.all if x not in names and x in kept and x not in linear_parts]
    if not (names := [name for name in names if name in shown]):
        raise OgiveError("keep= and drop= leave no slope to draw. For a curve, use plot_curve().")
    as_ratios, sentences = bool(ratios), [labels.describe_prior_only(result)]
    with collect_notes():  # the caption restates those that apply
        try:
            ratio_table = compute_ratios(result, per, replace(interval, rope=None))
        except OgiveError:
            if as_ratios:
                raise
        else:
            as_ratios = as_ratios or (
                ratios is None and (prefers_ratios or set(names) <= set(ratio_table.index))
            )
    if as_ratios:
        interval.check_ratio_rope()
        if parameters is not None and (
            missing_names := [name for name in names if name not in ratio_table.index]
        ):
            raise create_unknown_name_error("ratio for", missing_names[0], ratio_table.index)
        selected_names = names
        if not (names := [name for name in names if name in ratio_table.index]):
            raise OgiveError("None of the selected parameters has a ratio. Use ratios=False.")
        estimates = ratio_table.loc[names, ESTIMATE_COLUMNS].to_numpy()
        scale = f"{ratio_table.attrs['scale'].capitalize()} (log axis)"
        ratio_scales = dict.fromkeys(
            result.scales[result.coefficients_by_name[name][0].predictor] for name in names
        )
        fixed_clause = describe_fixed_variables(result, *["the group"] * bool(result.design.groupings))
        sentences.append(
            f"Ratios multiply {describe_multiplicand(result, list(ratio_scales))}{fixed_clause}."
        )
        if omitted := [name for name in selected_names if name not in names]:
            terms = format_list(map(result.parameter_labels.get, omitted), max_items=4)
            sentences.append(f"Not shown, for lack of a single ratio: {terms}.")
    else:
        estimates = summary.summarise_parameters(result, interval).loc[names, ESTIMATE_COLUMNS].to_numpy()
        predictors = {
            x: result.coefficients_by_name[x][0].predictor for x in names if x in result.coefficients_by_name
        }
        is_percentage = len(predictors) == len(names) and all(
            is_risk_difference(result, k) for k in predictors.values()
        )
        estimates = estimates * [[steps.get(name, 1)] for name in names]
        if is_percentage:
            estimates, interval = 100 * estimates, interval.to_percentage_points()
        estimates[:, 1:] = np.sort(estimates[:, 1:])  # a step can be negative
        scale = "Estimate"
        if len(predictors) == len(names):
            units = labels.format_link_units(*(result.scales[k] for k in predictors.values()))
            scale = f"Coefficient ({'percentage points' if is_percentage else units})"
        if len(predictors) < len(names) or any(predictors.values()):
            sentences.append(describe_units(result))
        elif not is_percentage:
            sentences.append(f"Coefficients are {describe_main_units(result)}.{result.caveat}")
        sentences += ["The other predictors are held fixed."] * (len(result.predictors) > 1)
    sentences += describe_interactions(result, as_ratios, names)
    columns = (slope_columns[name] for name in names if name in slope_columns and name not in steps)
    if any(
        part.weights is None and not find_indicator_values(result.design, part.factor)
        for x in columns
        for part in x.parts
    ):
        sentences.append("Slopes are per unit unless a step is stated.")
    sentences += [f"Medians, with {interval.name}s.", *describe_restrictions(result)]
    sentences += describe_hidden_terms(result, shown)
    omitted_columns = [
        column for name, (column, _) in result.coefficients_by_name.items() if name not in slope_columns
    ]
    omitted_columns += [smooth.columns[0] for smooth in result.design.smooths]
    if parameters is None and selection.is_complete and omitted_columns:
        nonlinear_variables = list_variables(
            part.factor for column in omitted_columns for part in column.parts if part.suffix
        )
        sentences.append(
            f"For the curve in {format_list(map(result.labeller, nonlinear_variables), 4)}, see plot_curve()."
        )
    if parameters is None and len(names) > MAX_FOREST_ROWS:
        sentences.append(f"Shows the first {MAX_FOREST_ROWS} of {len(names):,}.")
        names = names[:MAX_FOREST_ROWS]

    row_labels = [
        label_ratio(result, name, steps) if as_ratios else label_slope(result, name, steps) for name in names
    ]
    axes = create_forest_axes(ax, row_labels, sentences * caption)
    plotted_estimates = estimates[: len(row_labels)].tolist()
    draw_intervals(axes, range(len(row_labels)), plotted_estimates)
    texts = format_estimate_rows(plotted_estimates, as_ratios, bool(list_constant_parameters(result)))
    write_estimates(axes, range(len(row_labels)), texts)
    scale_axis(axes, as_ratios)
    sentences += draw_rope(axes, interval)
    labels.set_axis_labels(axes, scale)
    if caption:
        labels.add_caption(axes, sentences, whole_figure=ax is None)
    return finalise_figure(axes)
