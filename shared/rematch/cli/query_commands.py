"""`experiments`, `list`, `results`, `report`, `cases`, `grid` and `replays`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rematch.cli import run_monitor, transcripts
from rematch.client import Client, build_experiment_path
from rematch.output.terminal import (
    add_text_row,
    create_console,
    create_table,
    format_local_time,
    format_next_page_hint,
    print_page,
)
from rematch.result import Result
from rematch_contracts.events import Status
from rematch_contracts.http.views import (
    CaseMetric,
    CaseRow,
    EntryView,
    ExperimentView,
    Page,
    ReplayDetail,
    ReplayRow,
    ScoringGrid,
)
from rematch_contracts.models.evaluators import BUILT_IN, matches_metric_name
from rematch_contracts.models.experiments import Role
from rematch_reporting import formatting, reports, results_table, summaries
from rematch_reporting.escaping import escape_control_characters


def list_experiments(*, as_json: bool, workspace: str | None, **query: Any) -> None:
    page = Client.connect(workspace).get(Page[ExperimentView], "experiments", **query)
    if as_json:
        return print(page.model_dump_json(indent=2))
    if not page.items:
        return print("There are no Experiments yet. `rematch demo` runs one.")
    table = create_table(
        "Id", "Name", "Candidate", "Baseline", "Dataset", "Metric Group", "Status", "Commit", "Created"
    )
    for experiment in page.items:
        status = str(experiment.status)
        if experiment.has_failures and experiment.status is not Status.FAILED:
            status += ", with failures"
        side_names = [
            results_table.format_side_name(side) if side else formatting.NO_VALUE
            for side in (experiment.candidate, experiment.baseline)
        ]
        add_text_row(
            table,
            experiment.id,
            experiment.name,
            *side_names,
            experiment.dataset,
            experiment.metric_group or formatting.NO_VALUE,
            status,
            summaries.format_revision(experiment.revision),
            format_local_time(experiment.created_at),
        )
    table.columns[0].no_wrap = True
    return print_page(table, page.next_cursor)


def list_entries(*, collection: str, as_json: bool, workspace: str | None, **query: Any) -> None:
    page = Client.connect(workspace).get(Page[EntryView], collection, **query)
    if as_json:
        return print(page.model_dump_json(indent=2))
    if not page.items:
        return print("There are none.")
    table = create_table("Name", "Version", "About", "Created")
    for entry in page.items:
        size = None if entry.test_cases is None else formatting.pluralize(entry.test_cases, "test case")
        members = ", ".join(member.name for member in entry.evaluators or ())
        details = "; ".join(filter(None, (size, entry.kind, members, entry.description, entry.project)))
        version = f"{entry.version} (default)" if entry.current else entry.version
        add_text_row(table, entry.name, version, details, format_local_time(entry.created_at))
    return print_page(table, page.next_cursor)


def show_results(*, experiment_id: str, as_json: bool, workspace: str | None) -> None:
    run_monitor.print_result(Result.of(experiment_id, Client.connect(workspace)), as_json)


def write_reports(*, experiment_id: str, report_files: Sequence[Path], workspace: str | None) -> None:
    for report_file in report_files:
        reports.check_report_path(report_file)
    Result.of(experiment_id, Client.connect(workspace)).write(*report_files)


def show_cases(
    *,
    experiment_id: str,
    case_id: str | None,
    metric: str | None,
    is_descending: bool,
    as_json: bool,
    workspace: str | None,
    **query: Any,
) -> None:
    client = Client.connect(workspace)
    if case_id is not None:
        detail = client.get_test_case(experiment_id, case_id)
        return print(detail.model_dump_json(indent=2)) if as_json else transcripts.print_case(detail)
    if is_descending:
        query["sort"] = "-change"
    elif metric:
        query["sort"] = "change"
    page = client.get(Page[CaseRow], build_experiment_path(experiment_id, "test-cases"), metric=metric, **query)
    if as_json:
        return print(page.model_dump_json(indent=2))
    if not page.items:
        return print("No test case matches.")
    table = create_table("Test case", *(column.name for column in _select_columns(page.items[0], metric)))
    for row in page.items:
        add_text_row(table, row.id, *map(formatting.format_case_change, _select_columns(row, metric)))
    create_console().print(table)
    footer = f"\nBaseline → Candidate, {len(page.items):,} of {page.total:,}."
    if page.next_cursor:
        footer += f" {format_next_page_hint(page.next_cursor)}."
    return print(f"{footer} Add a test case's id to open it.")


def _select_columns(row: CaseRow, sort_metric: str | None) -> list[CaseMetric]:
    """Return the Metrics of `row` without the built-in ones, except for `sort_metric`."""
    return [
        metric
        for metric in row.metrics
        if metric.evaluator != BUILT_IN or matches_metric_name(sort_metric or "", BUILT_IN, metric.key)
    ]


def show_replays(*, replay_id: str | None, as_json: bool, workspace: str | None, **query: Any) -> None:
    client = Client.connect(workspace)
    if replay_id:
        return transcripts.print_replay(client.get(ReplayDetail, f"replays/{quote(replay_id, safe='')}"), as_json)
    page = client.get(Page[ReplayRow], "replays", **query)
    if as_json:
        return print(page.model_dump_json(indent=2))
    for row in page.items:
        outcome = summaries.format_replay_outcome(row)
        print(escape_control_characters(f"{row.id}  {row.test_case} on {row.pipeline} {row.version}: {outcome}"))
    return print(format_next_page_hint(page.next_cursor))


def show_grid(*, experiment_id: str, role: Role, as_json: bool, workspace: str | None, **query: Any) -> None:
    grid = Client.connect(workspace).get(ScoringGrid, build_experiment_path(experiment_id, "grids", role), **query)
    if as_json:
        return print(grid.model_dump_json(indent=2))
    table = create_table("Metric", "Value", "Scored", "Not applicable", "Errored", "Not scored")
    for metric in grid.metrics:
        side = metric.result
        counts = (f"{count:,}" for count in (side.scored, side.not_applicable, side.errored, side.not_scored))
        add_text_row(table, metric.name, "\n".join(formatting.format_side_value(metric, side)), *counts)
    create_console().print(table)
    if grid.source_pipelines:
        pipelines = ", ".join(grid.source_pipelines)
        print(escape_control_characters(f"\n--pipeline gives the grid of one source: {pipelines}"))
    for replay in grid.replays.items:
        transcripts.print_replay(replay)
    return print(f"\n{format_next_page_hint(grid.replays.next_cursor)}" if grid.replays.next_cursor else "")
