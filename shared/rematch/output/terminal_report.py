"""Prints a results document to a terminal."""

from rich.console import Console
from rich.table import Table

from rematch.output.terminal import add_text_row, create_table, to_plain_text
from rematch_contracts.http.views import Results
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_reporting import results_table, summaries

_GATE_STYLES = {"pass": "bold green", "fail": "bold red", "inconclusive": "bold yellow"}


def print_results(results: Results, console: Console) -> None:
    console.print(to_plain_text(results.name, "bold") + to_plain_text(f"  {results_table.format_status(results)}"))
    for role, description in zip(results.get_sides(), results_table.format_sides(results).values(), strict=True):
        console.print(
            to_plain_text(f"{summaries.format_side_label(results.kind, role):<11}{description}"), soft_wrap=True
        )
    console.print()
    if results.baseline:
        console.print(_build_metrics_table(results, is_narrow=console.width < 120))
        console.print()
    for note in [*summaries.iter_warnings(results), *summaries.iter_notes(results)]:
        console.print(to_plain_text(note), soft_wrap=True)
    if stop := summaries.format_stop(results):
        console.print(to_plain_text(f"{stop} To continue: rematch continue {results.id}"), soft_wrap=True)
    if results.verdict:
        console.print()
        for gate in results.gates:
            outcome = to_plain_text(f"{gate.outcome.upper():<14}", _GATE_STYLES[gate.outcome])
            console.print(outcome + to_plain_text(f"{gate.name}\n{'':<14}{gate.reason}"), soft_wrap=True)
        console.print(
            to_plain_text(summaries.VERDICT_HEADLINES[results.verdict], _GATE_STYLES[results.verdict]), end="\n\n"
        )
    hint = (
        f"Test case by test case: rematch cases {results.id}"
        if results.baseline
        else f"The replays: rematch grid {results.id}"
    )
    console.print(to_plain_text(hint, "dim"))


def _build_metrics_table(results: Results, is_narrow: bool) -> Table:
    """If `is_narrow`, the interval and the significance are merged into the change column."""
    merged_columns = slice(4, 6) if is_narrow else slice(0)
    headings, rows = list(results_table.HEADINGS), list(results_table.iter_metric_rows(results))
    del headings[merged_columns]
    table = create_table(*headings)
    first_built_in = next((row for row in rows if row.built_in), None)
    for row in rows:
        if row is first_built_in:
            table.add_row()
            add_text_row(table, BUILT_IN, style="dim")
        if is_narrow and row.intervals:
            row.changes = ["\n  ".join(parts) for parts in zip(row.changes, row.intervals, row.p_values, strict=True)]
        cells = row.get_cells()
        del cells[merged_columns]
        add_text_row(table, *("\n".join(lines) for lines in cells), style="bold" if row.clear else "")
    return table
