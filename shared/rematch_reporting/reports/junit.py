"""Renders a report as JUnit XML. An inconclusive gate is an error, and no test is ever skipped."""

from collections.abc import Iterator
from textwrap import indent
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from rematch_reporting import results_table
from rematch_reporting.escaping import escape_control_characters
from rematch_reporting.reports.content import Example, Report

_MAX_TRANSCRIPT_LENGTH = 8_000
_TAGS_BY_OUTCOME = {"fail": "failure", "inconclusive": "error", "error": "error"}


def render_report(report: Report) -> str:
    results, root = report.results, Element("testsuites")
    suite = SubElement(root, "testsuite", name=escape_control_characters(results.name))
    suite.set("timestamp", f"{results.created_at:%Y-%m-%dT%H:%M:%S}")

    def add_test_case(name: str, outcome: str, message: str, details: list[str]) -> None:
        case = SubElement(
            suite, "testcase", classname=escape_control_characters(results.name), name=escape_control_characters(name)
        )
        text = escape_control_characters("\n\n".join([message, *details]))
        if tag := _TAGS_BY_OUTCOME.get(outcome):
            SubElement(case, tag, type=outcome, message=escape_control_characters(message)).text = text
        else:
            SubElement(case, "system-out").text = text

    if report.outcome in ("error", "none"):  # No gate's test case reports these outcomes.
        add_test_case("The Experiment finishes", report.outcome, report.headline, report.alerts)
    for gate in results.gates:
        examples = [_format_example(example) for example in report.regressions if gate.name in example.gates]
        add_test_case(gate.name, gate.outcome, gate.reason, examples)
    count_paths = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    for element in (root, suite):
        element.attrib |= {name: str(len(suite.findall(path))) for name, path in count_paths.items()}
    SubElement(suite, "system-out").text = escape_control_characters("\n".join(_iter_summary_lines(report)))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def _iter_summary_lines(report: Report) -> Iterator[str]:
    yield f"{report.headline}\nExperiment {report.results.id}: {results_table.format_status(report.results)}"
    yield from (f"{role}: {description}" for role, description in results_table.format_sides(report.results).items())
    yield from report.alerts
    yield f"\n{' | '.join(results_table.HEADINGS)}"
    for row in results_table.iter_metric_rows(report.results):
        yield " | ".join("; ".join(map(str.strip, lines)) for lines in row.get_cells())
    yield from report.notes
    for heading, examples in report.examples.items():
        yield f"\n{heading}"
        yield from (f"\n{_format_example(example)}" for example in examples)


def _format_example(example: Example) -> str:
    sides = example.format_transcripts(_MAX_TRANSCRIPT_LENGTH).items()
    transcripts = (f"  {heading}\n{indent(text, '    ')}" for heading, text in sides)
    return "\n".join([f"{example.id} ({'; '.join(example.changes)})", *transcripts])
