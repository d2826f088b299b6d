"""The report's plots, embedded as SVG data URIs."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from ogive.errors import OgiveError
from ogive.formula.formula import list_variables
from ogive.numerics.intervals import CredibleInterval
from ogive.plots.canvas import COLOURS, render_off_screen
from ogive.plots.check import plot_check
from ogive.plots.coefficients import plot_coefficients
from ogive.plots.curve import plot_curve
from ogive.plots.groups import plot_groups
from ogive.plots.studies import plot_studies
from ogive.plots.surface import list_surfaces, plot_surface
from ogive.plots.survival import plot_survival
from ogive.plots.svg import render_svg
from ogive.plots.trace import plot_trace
from ogive.results.labels import disambiguate_labels
from ogive.results.result import Result
from ogive.results.study_columns import has_pooled_summary, list_shown_predictors
from ogive.text import escape_controls

MAX_REPORT_CURVE_COUNT = 4
MAX_REPORT_SURFACE_COUNT = 2
MAX_REPORT_TRACE_COUNT = 6


@dataclass(frozen=True)
class Image:
    description: str
    source: str  # a data URI, or empty if plotting failed, in which case `description` gives the reason


def render_images(
    result: Result, interval: CredibleInterval, per: Mapping[str, float] | None
) -> dict[str, list[Image]]:
    """Return the images, keyed by report section."""
    predictors = list_shown_predictors(result)
    predictors.sort(key=lambda name: name not in result.record.randomised)
    curve_labels = disambiguate_labels(
        {name: result.labeller(name) for name in predictors[:MAX_REPORT_CURVE_COUNT]}
    )
    plotters: dict[str, dict[str, Callable[[], Figure]]] = {
        "curves": {
            f"The fit along {label}": partial(
                plot_curve, result, name, _find_effect_modifier(result, name), interval=interval
            )
            for name, label in curve_labels.items()
        },
        "coefficients": {"The coefficients": partial(plot_coefficients, result, per=per, interval=interval)},
        "groups": {},
        "check": {},
        "trace": {"The draws of each chain": partial(plot_trace, result, max_traces=MAX_REPORT_TRACE_COUNT)},
    }
    for pair in list_surfaces(result)[:MAX_REPORT_SURFACE_COUNT]:
        description = f"The fit over {' and '.join(map(result.labeller, pair))}"
        plotters["curves"][description] = partial(plot_surface, result, *pair, interval=interval)
    if result.fitted_data is not None and _is_survival_model(result):
        profiles = {name: result.design.profiles[name] for name in predictors}
        discrete_predictors = (
            name for name, x in profiles.items() if x.two_valued or 0 < len(x.levels or ()) <= len(COLOURS)
        )
        survival = partial(plot_survival, result, next(discrete_predictors, None), interval)
        plotters["curves"] = {"Survival curves": survival, **plotters["curves"]}
    if has_pooled_summary(result) and result.fitted_data is not None:
        plotters["curves"] = {
            "The studies": partial(plot_studies, result, interval=interval),
            **plotters["curves"],
        }
        plotters["coefficients"] = plotters["coefficients"] if predictors else {}
    elif result.design.groupings:
        plotters["groups"]["The effect of each group"] = partial(plot_groups, result, interval=interval)
    if result.fitted_data is not None:
        plotters["check"]["The data beside simulations"] = partial(plot_check, result, interval)
    with render_off_screen():
        images = {
            section: [_render_image(*pair) for pair in plots.items()] for section, plots in plotters.items()
        }
    if len(predictors) > MAX_REPORT_CURVE_COUNT:
        omission_note = (
            f"Shown: the first {MAX_REPORT_CURVE_COUNT} of {len(predictors)} predictors. plot_curve() draws "
            "any."
        )
        images["curves"].append(Image(omission_note, ""))
    return images


def _is_survival_model(result: Result) -> bool:
    return bool(result.design.formula.left.event) or result.scales[0].link == "log time"


def _find_effect_modifier(result: Result, name: str) -> str | None:
    """Return a variable that interacts with `name`, if any. The curve then depends on its value."""
    terms = (list_variables(term) for term in result.design.formula.terms)
    return next((other for term in terms if name in term for other in term if other != name), None)


def _render_image(description: str, draw: Callable[[], Figure]) -> Image:
    try:
        figure = draw()
    except OgiveError as error:
        return Image(escape_controls(f"{description} could not be drawn. {error}"), "")
    encoded = base64.b64encode(render_svg(figure).encode()).decode()
    return Image(escape_controls(description), f"data:image/svg+xml;base64,{encoded}")
