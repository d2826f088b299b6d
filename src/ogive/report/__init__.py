"""Render a fit as HTML: a self-contained report, or a notebook display."""

from collections.abc import Mapping

from jinja2 import Environment, PackageLoader, StrictUndefined

from ogive.numerics.intervals import CredibleInterval
from ogive.output import HTML_SUFFIXES, PathLike, validate_output_path, validate_suffix, write_atomically
from ogive.results.group_scope import Groups
from ogive.results.printout import Printout
from ogive.results.result import Result
lazy from ogive.report.context import build_report_context

_templates = Environment(
    loader=PackageLoader(__name__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render_notebook_html(result: Result) -> str:
    return _templates.get_template("notebook.html").render(printout=Printout.from_result(result))


def write_report(
    result: Result,
    path: PathLike,
    interval: CredibleInterval,
    per: Mapping[str, float] | None,
    groups: Groups,
) -> None:
    validate_output_path(path, result.input_paths)  # fail before the computation
    validate_suffix(path, HTML_SUFFIXES)
    page = _templates.get_template("report.html").render(build_report_context(result, interval, per, groups))
    with write_atomically(path, result.input_paths) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8", errors="backslashreplace")
