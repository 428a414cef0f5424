"""`sessions`, `score`, `scorecards` and `runs`."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from rematch.cli import run_monitor, transcripts
from rematch.cli.parameters import drop_unset_options
from rematch.client import Client, build_experiment_path
from rematch.config.experiment_file import MetricsFile
from rematch.errors import ExitStatus
from rematch.output.terminal import (
    add_text_row,
    create_console,
    create_table,
    format_local_time,
    format_next_page_hint,
    to_plain_text,
)
from rematch.submission import ExperimentSubmitter
from rematch_contracts.http.views import Page, RunComparison, Scorecards, SessionDetail, SessionRow
from rematch_contracts.models.sessions import SessionSelector
from rematch_reporting import formatting, summaries

_BAR_WIDTH = 30


def show_sessions(*, session_key: str | None, as_json: bool, workspace: str | None, **query: Any) -> None:
    client = Client.connect(workspace)
    if session_key:
        detail = client.get(SessionDetail, f"sessions/{quote(session_key, safe='')}")
        return print(detail.model_dump_json(indent=2)) if as_json else transcripts.print_session(detail)
    page = client.get(Page[SessionRow], "sessions", **drop_unset_options(query))
    if as_json:
        return print(page.model_dump_json(indent=2))
    table = create_table("Key", "Id", "When", "Pipeline", "Turns", "Question")
    for row in page.items:
        pipeline = " ".join(filter(None, (row.source.pipeline, row.source.version))) or formatting.NO_VALUE
        question = " ".join(row.question.split())[:60]
        add_text_row(table, row.key, row.id, format_local_time(row.at), pipeline, str(row.turns), question)
    table.columns[0].no_wrap = True
    create_console().print(table)
    return print(format_next_page_hint(page.next_cursor))


def score_sessions(
    *,
    file: Path,
    is_preview: bool,
    is_fresh: bool,
    max_cost: float | None,
    as_json: bool,
    workspace: str | None,
    **selector_options: Any,
) -> ExitStatus:
    selector = SessionSelector(**drop_unset_options(selector_options))
    submitter = ExperimentSubmitter.from_file(file, MetricsFile, max_cost)
    client = Client.connect(workspace)
    command_result = submitter.start_session_scoring(client, selector, fresh=is_fresh, preview=is_preview)
    run_monitor.print_plan(command_result, as_json)
    if (run_id := command_result.experiment) is None:
        return ExitStatus.FINISHED
    status = run_monitor.wait_for_run(client, run_id)
    _print_scorecards(client, run_id, as_json)
    return status


def show_scorecards(*, experiment_id: str, as_json: bool, workspace: str | None) -> None:
    _print_scorecards(Client.connect(workspace), experiment_id, as_json)


def _print_scorecards(client: Client, run_id: str, as_json: bool) -> None:
    scorecards = client.get(Scorecards, build_experiment_path(run_id, "scorecards"))
    if as_json:
        return print(scorecards.model_dump_json(indent=2))
    console, run = create_console(), scorecards.run
    subtitle = f"{run.status}, {formatting.pluralize(run.test_cases, 'session')}"
    if run.judged:
        subtitle += f" of {', '.join(run.judged)}"
    console.print(to_plain_text(f"\n{run.name}", "bold") + to_plain_text(f"  {subtitle}"))
    for scorecard in scorecards.metrics:
        value = "" if scorecard.result.labels else formatting.format_side_value(scorecard, scorecard.result)[0]
        missing_counts = ", ".join(summaries.format_missing_counts(scorecard, scorecard.result))
        summary = "; ".join(filter(None, (value, missing_counts)))
        console.print(to_plain_text(f"\n{scorecard.name}", "bold") + to_plain_text(f"  {summary}"))
        name_width = max((len(bar.name) for bar in scorecard.distribution), default=0)
        max_session_count = max((bar.sessions for bar in scorecard.distribution), default=0)
        for bar in scorecard.distribution:
            length = round(_BAR_WIDTH * bar.sessions / max_session_count)
            console.print(to_plain_text(f"  {bar.name:>{name_width}} {'▇' * length} {bar.sessions:,}"))
        for finding in scorecard.worth_a_look:
            console.print(to_plain_text(f"  Worth a look: {finding.text} See {', '.join(finding.sessions)}"))
    return console.print(to_plain_text(f"\nTo open a session, add its id to: rematch cases {run.id}", "dim"))


def compare_runs(*, name: str, as_json: bool, workspace: str | None) -> None:
    client = Client.connect(workspace)
    comparison = client.get(RunComparison, "runs", name=name, project=client.project)
    if as_json:
        return print(comparison.model_dump_json(indent=2))
    runs = [column.run for column in comparison.runs]
    table = create_table("Metric", *(f"{run.id}\n{format_local_time(run.created_at)}" for run in runs))
    add_text_row(table, "Pipelines", *("\n".join(run.judged) or formatting.NO_VALUE for run in runs))
    add_text_row(table, "Sessions", *(f"{run.test_cases:,}" for run in runs))
    for metric_name, cells in summaries.format_run_comparison(comparison).items():
        add_text_row(table, metric_name, *("\n".join(lines) for lines in cells))
    create_console().print(table)
    note = "\nThese runs had different questions, which may explain a difference."
    return print(note if comparison.questions_differ else "")
