"""Renders a report as Markdown within the size limit of a GitHub pull-request comment."""

import html
import re
from collections.abc import Iterable

from rematch_reporting import results_table
from rematch_reporting.escaping import escape_control_characters, truncate_middle
from rematch_reporting.reports.content import Example, Report

# GitHub's limit is 65,536 characters. The UTF-8 byte count is an upper bound for any way of counting them.
_MAX_REPORT_BYTES = 65_000
_MAX_TABLE_BYTES = 12_000
_MAX_LIST_BYTES = 6_000
_MAX_TRANSCRIPT_LENGTH = 1_600
_MAX_CELL_LINES = 8
_OUTCOME_ICONS = {"pass": "✅", "fail": "❌", "inconclusive": "⚠️", "error": "❌", "none": "⚪"}

# GitHub expands mentions, references, links, emoji and formulas after unescaping, except in code spans.
_GITHUB_SYNTAX = re.compile(r"[@#$]|:.|www\.|gh-\d", re.IGNORECASE)
_TOKEN = re.compile(r"[^ `|\\]+|[`|\\]")
_MARKUP = re.compile(r"[`|\\<>&*~\[\]]|(?<![^\W_])_|_(?![^\W_])")


def render_report(report: Report) -> str:
    results = report.results
    parts = [
        f"## {_OUTCOME_ICONS[report.outcome]} {report.headline}",
        f"<b>{escape_inline(results.name)}</b> · {results_table.format_status(results)}",
        "\n".join(
            f"- {role}: {escape_inline(description)}"
            for role, description in results_table.format_sides(results).items()
        ),
        _format_list(report.alerts),
    ]
    if report.gates:
        rows = (
            [[f"{_OUTCOME_ICONS[gate.outcome]}\xa0{gate.outcome}"], [gate.name], [gate.reason]] for gate in report.gates
        )
        parts += ["### Gates", _format_table(("Outcome", "Gate", "Why"), rows)]
    changes = _format_table(
        results_table.HEADINGS, (row.get_cells() for row in results_table.iter_metric_rows(results))
    )
    parts += ["### Changes", changes, _format_list(report.notes)]
    for heading, examples in report.examples.items():
        remaining_bytes = _MAX_REPORT_BYTES - len("\n\n".join(parts).encode())
        parts += [
            f"### {heading}",
            _join_within_limit([_format_example(example) for example in examples], remaining_bytes),
        ]
    parts.append(f"<sub>Rematch · Experiment {escape_inline(results.id)}</sub>")
    return "\n\n".join(filter(None, parts)) + "\n"


def escape_inline(text: str) -> str:
    """Return `text` on one line, escaped so that neither Markdown nor GitHub interprets it."""

    def escape_token(match: re.Match[str]) -> str:
        if not _GITHUB_SYNTAX.search(token := match[0]):
            return _MARKUP.sub(lambda character: f"&#{ord(character[0])};", token)
        code = token.rstrip(").,;")
        return f"`{code}`{token[len(code) :]}"

    return _TOKEN.sub(escape_token, _collapse_to_line(text))


def _collapse_to_line(text: str) -> str:
    return truncate_middle(re.sub(r"[^\S\xa0]+", " ", escape_control_characters(text)).strip(), 400)


def _join_within_limit(blocks: list[str], remaining_bytes: int) -> str:
    """Join the leading `blocks` that fit in `remaining_bytes`, and state how many were omitted."""
    for count, block in enumerate(blocks):
        remaining_bytes -= len(block.encode()) + 1
        if remaining_bytes < 0:
            return "\n".join([*blocks[:count], f"\n{len(blocks) - count:,} more did not fit. The HTML report has all."])
    return "\n".join(blocks)


def _format_list(items: list[str]) -> str:
    # The tag keeps an item that starts with `1.` or `-` from opening a list of its own.
    return _join_within_limit([f"* <span>{escape_inline(item)}</span>" for item in items], _MAX_LIST_BYTES)


def _format_table(headings: tuple[str, ...], rows: Iterable[list[list[str]]]) -> str:
    def format_cell(lines: list[str]) -> str:
        text = "<br>".join(map(escape_inline, lines[:_MAX_CELL_LINES]))
        return f"{text}<br>…" if len(lines) > _MAX_CELL_LINES else text

    body = _join_within_limit([f"| {' | '.join(map(format_cell, row))} |" for row in rows], _MAX_TABLE_BYTES)
    return f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}\n{body}"


def _format_example(example: Example) -> str:
    name, changes = (html.escape(_collapse_to_line(text)) for text in (example.id, "; ".join(example.changes)))
    parts = [f"<details><summary><code>{name}</code> <code>{changes}</code></summary>"]
    for heading, transcript in example.format_transcripts(_MAX_TRANSCRIPT_LENGTH).items():
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", transcript))])
        parts += [f"**{heading}**", f"{fence}text\n{transcript}\n{fence}"]
    return "\n\n".join([*parts, "</details>\n"])
