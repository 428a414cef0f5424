"""Renders a report as a self-contained HTML file without scripts or external resources."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rematch_reporting import results_table
from rematch_reporting.escaping import escape_control_characters, truncate_middle
from rematch_reporting.reports.content import Report

_templates = Environment(
    loader=PackageLoader("rematch_reporting.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"results_table": results_table, "truncate_middle": truncate_middle}


def render_report(report: Report) -> str:
    return _render_template("page.html", report)


def render_fragment(report: Report) -> str:
    """Render the report for embedding in a notebook, with styles scoped to its root element."""
    return _render_template("report.html", report)


def _render_template(template_name: str, report: Report) -> str:
    template = _templates.get_template(template_name)
    return escape_control_characters(template.render(report=report, results=report.results))
