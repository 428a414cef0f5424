"""Builds the input of the AI Summary's model. Only the projection has the results that it needs."""

import json
from collections.abc import Iterator
from itertools import zip_longest
from urllib.parse import quote

import asyncpg

from rematch_contracts.commands import SupplySummaryBrief
from rematch_contracts.envelope import Topic
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.http.views import CaseDetail, CaseMetric, MetricResult, Results
from rematch_contracts.models.erasure import format_summary_id
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.work import SummaryInput
from rematch_projection.queries import cases, experiments, results
from rematch_reporting import formatting, summaries
from rematch_runtime.database.connections import Connection
from rematch_runtime.messaging import outbox
from rematch_runtime.service import Service
from rematch_runtime.store import content

_MAX_METRICS_WITH_EXAMPLES = 4
_EXCERPT_LENGTH = 400


async def supply_summary_inputs(service: Service, outages: experiments.OutageMonitor) -> None:
    """Send each pending summary input until its event is projected. The command id makes a resend idempotent."""
    for row in await service.pool.fetch("select * from experiments where not ended"):
        summary = ExperimentProgress.model_validate_json(row["progress"]).summary
        if summary and not summary.brief:
            async with service.open_transaction() as db:
                batch = content.ContentBatch(owner_keys=format_summary_id(row["id"], summary.number))
                input_hash = batch.add((await _build_summary_input(db, row, outages)).to_canonical_json())
                await batch.save(db, row["workspace"])
                command = SupplySummaryBrief(experiment=row["id"], summary=summary.number, brief=input_hash)
                command_id = f"brief-{row['id']}-{summary.number}"
                await outbox.add_messages(
                    db, [service.build_message(Topic.COMMANDS, row["workspace"], command, command_id)]
                )


async def _build_summary_input(db: Connection, row: asyncpg.Record, outages: experiments.OutageMonitor) -> SummaryInput:
    workspace = row["workspace"]
    progress, view = await experiments.load_experiment_view(db, row, outages)
    document = await results.load_results(db, workspace, progress, view)
    changed_metrics = [metric for metric in document.metrics if metric.evaluator != BUILT_IN and metric.change]
    example_ids: dict[str, None] = {}
    for metric in changed_metrics[:_MAX_METRICS_WITH_EXAMPLES]:
        for order in ("change", "-change"):
            page = await cases.load_case_page(db, progress, cases.CaseFilter(metric=metric.name, sort=order), 0, 2)
            example_ids |= {case.id: None for case in page.items if any(_iter_case_changes(case.metrics))}
    details = [await cases.load_case_detail(db, workspace, progress, case) for case in example_ids]
    lines = [
        *_iter_figure_lines(document),
        *(f"[[{case.id}]]: {'; '.join(_iter_case_changes(case.metrics))}" for case in details),
    ]
    path = f"/api/v1/workspaces/{workspace}/experiments/{progress.id}/test-cases"
    return SummaryInput(
        figures="\n".join(lines),
        excerpts="\n".join(map(_format_excerpt, details)),
        links={case: f"{path}/{quote(case, safe='')}" for case in example_ids},
    )


def _iter_figure_lines(document: Results) -> Iterator[str]:
    yield f"Status: {document.status}. Test cases: {document.test_cases:,}."
    for role, side in document.get_sides().items():
        yield f"{role.title()}: {side.failed:,} failed replays, {side.failed_evaluations:,} failed evaluations."
        if turn_counts := summaries.format_turn_counts(side, document.mode):
            yield f"{role.title()}: {', '.join(turn_counts)}."
    yield from (_format_metric_line(metric) for metric in document.metrics if metric.type)
    yield from (f"Gate {gate.name}: {gate.outcome}. {gate.reason}" for gate in document.gates)
    yield from filter(None, [summaries.format_stop(document)])
    yield "Test cases that changed most, Baseline → Candidate:"


def _format_metric_line(metric: MetricResult) -> str:
    candidate, baseline = (
        ", ".join(formatting.format_side_value(metric, side)) for side in (metric.candidate, metric.baseline)
    )
    significance = [
        f"95% interval {interval}, {verdict}" for interval, verdict in formatting.format_significance(metric)
    ]
    changes = "; ".join(
        ", ".join(filter(None, parts)) for parts in zip_longest(formatting.format_change(metric), significance)
    )
    missing_text = "".join(
        f" Only the {role.title()} lost {count:,} test cases." for role, count in metric.lost.items()
    )
    values = f"Candidate {candidate}; Baseline {baseline}"
    return f"{metric.name}: {values}; change {changes}; {metric.paired:,} paired.{missing_text}"


def _iter_case_changes(metrics: list[CaseMetric]) -> Iterator[str]:
    for metric in metrics:
        if metric.evaluator != BUILT_IN and formatting.has_case_changed(metric):
            yield f"{metric.name} {formatting.format_case_change(metric)}"


def _format_excerpt(case: CaseDetail) -> str:
    excerpts = {}
    if case.test_case:
        excerpts["request"] = case.test_case.get_recording().turns[0].request[:_EXCERPT_LENGTH]
    for role, conversations in case.conversations.items():
        for transcript in (conversation.transcript for conversation in conversations[:1] if conversation.transcript):
            excerpts[role] = (transcript.turns[-1].reply or "")[:_EXCERPT_LENGTH]
    return f"[[{case.id}]]: {json.dumps(excerpts, ensure_ascii=False)}"
