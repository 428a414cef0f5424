"""Queries an Experiment's results per test case, including turns and rationales."""

from collections.abc import AsyncIterator, Iterable
from typing import Literal

import asyncpg
import numpy as np
from pydantic import BaseModel

from rematch_analysis.gates.decision import find_metric
from rematch_analysis.metrics import Mask, Metric
from rematch_analysis.score_pages import ScoreStatus
from rematch_analysis.statistics.paired_tests import Values
from rematch_contracts.base import Name
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.http.views import CaseDetail, CaseMetric, CaseRow, ConversationView, Page, ScoreView
from rematch_contracts.models.catalogue import MANIFEST_ENTRY_ADAPTER, Dataset, ManifestEntry
from rematch_contracts.models.conversations import TestCase
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.experiments import Role
from rematch_contracts.work import ScoreDetails
from rematch_projection.errors import ApiError, build_not_found_error
from rematch_projection.queries import replays
from rematch_projection.queries.results import parse_score_details
from rematch_projection.queries.score_matrix import ScoreMatrix
from rematch_projection.sql import SQL
from rematch_runtime.database.connections import Connection
from rematch_runtime.store import content

_BATCH_SIZE = 200


class CaseFilter(BaseModel):
    tag: Name | None = None
    metric: str | None = None
    """Named as in a gate. Sorting needs one, and so do labels that several Metrics have."""
    sort: Literal["dataset", "change", "-change"] = "dataset"
    """`change` puts the largest drop first, and `-change` the largest rise."""
    from_label: str | None = None
    to_label: str | None = None
    errors: bool = False
    """Only test cases with a failed replay or evaluation."""


async def load_case_page(
    db: Connection, progress: ExperimentProgress, case_filter: CaseFilter, offset: int, limit: int
) -> Page[CaseRow]:
    dataset_version = progress.plan.ordered_dataset.version
    metrics = [metric for _, metric in (await ScoreMatrix.load(db, progress)).iter_metrics()]
    index_row = await db.fetchrow(SQL["list_execution_indexes"], dataset_version, case_filter.tag)
    assert index_row
    positions, execution_indexes = np.array(index_row["positions"], np.intp), np.array(index_row["ranks"], np.intp)
    selected_metric = _select_metric(metrics, case_filter)
    matching_indexes = np.flatnonzero(
        _build_filter_mask(metrics, selected_metric, case_filter, progress.plan.dataset.test_cases)[execution_indexes]
    )
    if selected_metric and case_filter.sort != "dataset":
        change = _compute_case_changes(selected_metric)[execution_indexes[matching_indexes]]
        matching_indexes = matching_indexes[
            np.argsort(change if case_filter.sort == "change" else -change, kind="stable")
        ]
    page_positions = positions[matching_indexes[offset : offset + limit]].tolist()
    query = "select * from dataset_cases where dataset = $1 and position = any($2)"
    rows = {row["position"]: row for row in await db.fetch(query, dataset_version, page_positions)}
    items = [build_case_row(rows[position], metrics) for position in page_positions]
    return Page(
        items=items,
        total=len(matching_indexes),
        next_cursor=offset + limit if offset + limit < len(matching_indexes) else None,
    )


def _select_metric(metrics: list[Metric], case_filter: CaseFilter) -> Metric | None:
    labels = {case_filter.from_label, case_filter.to_label} - {None}
    if case_filter.metric is None and case_filter.sort == "dataset" and not labels:
        return None
    if case_filter.metric is not None and (named_metric := find_metric(case_filter.metric, metrics)):
        return named_metric
    metrics_with_label = [
        metric for metric in metrics if metric.type == "label" and labels & {*metric.get_distinct_values(*metric.sides)}
    ]
    if case_filter.metric is None and len(metrics_with_label) == 1:
        return metrics_with_label[0]
    raise ApiError(422, "unknown_name", f"metric: choose one of {', '.join(repr(metric.name) for metric in metrics)}")


def _build_filter_mask(
    metrics: list[Metric], selected_metric: Metric | None, case_filter: CaseFilter, test_case_count: int
) -> Mask:
    matches = np.full(test_case_count, not case_filter.errors)
    if case_filter.errors:
        for metric in [selected_metric] if selected_metric else metrics:
            for role in metric.sides:
                matches |= metric.get_failure_mask(role).any(axis=1)
    labels: dict[Role, str | None] = {"baseline": case_filter.from_label, "candidate": case_filter.to_label}
    for role, label in labels.items():
        if selected_metric and label is not None:
            matches &= (
                label in selected_metric.labels
                and selected_metric.compute_case_means(role, selected_metric.labels.index(label)) > 0
            )
    if selected_metric and None not in labels.values() and case_filter.from_label != case_filter.to_label:
        # With repetitions, both sides may have the same mix of the two labels.
        matches &= _compute_case_changes(selected_metric) > 0
    return matches


def _compute_case_changes(metric: Metric) -> Values:
    """Return the change per test case. For a label Metric, the share of repetitions whose label changed."""
    if metric.type != "label":
        return metric.compute_case_means("candidate") - metric.compute_case_means("baseline")
    unchanged_share = np.zeros(len(metric.scored["candidate"]))
    candidate_values, baseline_values = (
        np.where(metric.scored[role], side.values, np.nan) for role, side in metric.sides.items()
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        for repetition in candidate_values.T:
            match_counts = [(side == repetition[:, None]).sum(axis=1) for side in (candidate_values, baseline_values)]
            shares = [
                count / scored.sum(axis=1) for count, scored in zip(match_counts, metric.scored.values(), strict=True)
            ]
            unchanged_share += np.minimum(*shares) / np.maximum(match_counts[0], 1)
    return np.round(1 - unchanged_share, 9)


def build_case_row(case: asyncpg.Record, metrics: list[Metric]) -> CaseRow:
    case_metrics = []
    for metric in metrics:
        candidate, baseline = (metric.count_case_scores(role, case["rank"]) for role in metric.sides)
        change = None if candidate.mean is None or baseline.mean is None else candidate.mean - baseline.mean
        names = {"evaluator": metric.evaluator, "key": metric.key, "name": metric.name}
        case_metrics.append(CaseMetric(**names, candidate=candidate, baseline=baseline, change=change))
    return CaseRow(id=case["id"], tags=case["tags"], metrics=case_metrics)


async def load_case_detail(db: Connection, workspace: str, progress: ExperimentProgress, case_id: str) -> CaseDetail:
    plan = progress.plan
    row = await db.fetchrow(
        "select * from dataset_cases where dataset = $1 and id = $2", plan.ordered_dataset.version, case_id
    )
    if row is None:
        raise build_not_found_error("test case", case_id)
    manifest_entry = MANIFEST_ENTRY_ADAPTER.validate_json(row["listed"])
    case = next(iter(await load_cases(db, workspace, [manifest_entry], with_spans=True)), None)
    metrics = list((await ScoreMatrix.load(db, progress)).iter_metrics())
    conversations: dict[Role, list[ConversationView]] = {}
    for role, side in plan.sides.items():
        result_rows, score_details = await load_result_rows(db, workspace, progress, role, [row["rank"]])
        replays_by_id = await replays.load_replays_by_id(
            db, workspace, [result_row["conversation"] for result_row in result_rows]
        )
        conversations[role] = []
        for result_row in result_rows:
            if side.pipeline:
                replay = replays_by_id[result_row["conversation"]]
                transcript, error = replay.transcript, replay.error
            else:
                transcript = case.get_recording(plan.mode) if case else None
                error = None
            conversations[role].append(
                ConversationView(
                    id=result_row["conversation"],
                    reused=result_row["reused"],
                    transcript=transcript,
                    error=error,
                    scores=_build_score_views(metrics, role, result_row["slot"], score_details),
                )
            )
    return CaseDetail(
        **dict(build_case_row(row, [metric for _, metric in metrics])),
        session=manifest_entry.session,
        test_case=case,
        conversations=conversations,
    )


async def load_result_rows(
    db: Connection, workspace: str, progress: ExperimentProgress, role: Role, execution_indexes: Iterable[int]
) -> tuple[list[asyncpg.Record], dict[tuple[int, str], ScoreDetails]]:
    """Return a side's result rows for these test cases, and score details by (result index, Evaluator version)."""
    repetitions = progress.plan.sides[role].repetitions
    result_indexes = [
        execution_index * repetitions + repetition
        for execution_index in execution_indexes
        for repetition in range(repetitions)
    ]
    where = "where experiment = $1 and role = $2 and slot = any($3) order by slot"
    result_rows = await db.fetch(f"select * from slots {where}", progress.id, role, result_indexes)
    detail_rows = await db.fetch(f"select * from notes {where}", progress.id, role, result_indexes)
    contents = await content.load_content(db, workspace, [row["content"] for row in detail_rows])
    return result_rows, {
        (row["slot"], row["evaluator"]): parse_score_details(contents, row["content"]) for row in detail_rows
    }


async def load_cases(
    db: Connection, workspace: str, manifest: list[ManifestEntry], *, with_spans: bool = False
) -> list[TestCase]:
    """Load the test cases of `manifest`, omitting erased ones."""
    contents = await content.load_content(db, workspace, [entry.content for entry in manifest])
    cases = []
    for entry in (entry for entry in manifest if entry.content in contents):
        spans = await content.load_spans(db, workspace, entry.spans) if with_spans else []
        manifest_fields = {"id": entry.id, "tags": entry.tags, "source": entry.source, "spans": spans}
        cases.append(TestCase.model_validate_json(contents[entry.content]).model_copy(update=manifest_fields))
    return cases


async def iter_case_batches(db: Connection, dataset: Dataset) -> AsyncIterator[list[asyncpg.Record]]:
    for start in range(0, dataset.test_cases, _BATCH_SIZE):
        yield await db.fetch(SQL["list_cases_from_position"], dataset.version, start, _BATCH_SIZE)


def _build_score_views(
    metrics: list[tuple[str, Metric]], role: Role, result_index: int, score_details: dict[tuple[int, str], ScoreDetails]
) -> list[ScoreView]:
    scores: dict[str, ScoreView] = {}
    for version, metric in metrics:
        cell = metric.sides[role].cells.flat[result_index]
        if version == BUILT_IN or cell in (ScoreStatus.NOT_SCORED, ScoreStatus.INCOMPLETE, ScoreStatus.ERASED):
            continue
        details = score_details.get((result_index, version), ScoreDetails())
        score = scores.setdefault(metric.evaluator, ScoreView(evaluator=metric.evaluator, values={}, **dict(details)))
        if (value := metric.get_value(role, result_index)) is not None:
            score.values[metric.key] = value
    return list(scores.values())
