"""Routes that read sessions, and the runs that score them."""

import math
import time
from collections import defaultdict
from typing import Annotated

import asyncpg
import numpy as np
from fastapi import APIRouter, Query
from pydantic import Field
from pydantic_core import to_json

from rematch_analysis.scorecards import ExecutionIndexes, build_scorecard
from rematch_contracts.base import Name, ProjectDirectory, Slug
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.http.views import Page, RunColumn, RunComparison, Scorecards, SessionDetail, SessionRow
from rematch_contracts.models.conversations import TestCase, extract_text
from rematch_contracts.models.evaluators import BUILT_IN
from rematch_contracts.models.sessions import SessionFilter
from rematch_projection.api.context import Context, ContextDependency, Workspace
from rematch_projection.api.experiments import open_experiment_snapshot
from rematch_projection.api.paging import MAX_EVENT_CURSOR, EventCursor, Limit
from rematch_projection.errors import build_not_found_error
from rematch_projection.queries import cases, experiments, results
from rematch_projection.queries.score_matrix import ScoreMatrix
from rematch_projection.sql import SQL
from rematch_runtime.catalogue import sessions
from rematch_runtime.database.connections import open_transaction
from rematch_runtime.messaging.outbox import iter_batches
from rematch_runtime.store import content

router = APIRouter(prefix="/workspaces/{workspace}", tags=["sessions"])

_MAX_COMPARED_RUNS = 8


class SessionQuery(SessionFilter):
    search: str | None = Field(default=None, min_length=1, max_length=1000)
    """Text in any message, whatever its letter case."""
    limit: Limit = 50
    cursor: EventCursor = None


def _build_session_row(session: sessions.SessionRecord, case: TestCase) -> SessionRow:
    entry, question = session.entry, extract_text(case.get_opening_messages()[-1].content)[:200]
    return SessionRow(
        key=entry.session,
        id=entry.id,
        at=session.started_at,
        source=entry.source,
        tags=entry.tags,
        turns=entry.turns,
        question=question,
    )


@router.get("/sessions")
async def list_sessions(
    workspace: Workspace, query: Annotated[SessionQuery, Query()], context: ContextDependency
) -> Page[SessionRow]:
    """Lists or searches sessions, the last recorded first."""
    return await search_sessions(context, workspace, query, math.inf)


async def search_sessions(
    context: Context, workspace: str, query: SessionQuery, timeout_seconds: float
) -> Page[SessionRow]:
    """Scan the stored conversations for `query.search`; their text is stored only once, and has no index.

    After `timeout_seconds`, return the matches so far with a cursor that resumes the scan.
    """
    rows: list[SessionRow] = []
    deadline = time.monotonic() + timeout_seconds
    search_text, last_match_number = (query.search or "").casefold(), None
    escaped_search_text = to_json(search_text).decode()[1:-1]
    async with open_transaction(context.service.pool, snapshot=True) as db:
        async for page, scan_cursor in sessions.iter_session_pages(
            db, workspace, query, query.cursor or MAX_EVENT_CURSOR
        ):
            for batch in iter_batches(page, 200 if search_text else query.limit + 1):
                contents = await content.load_content(db, workspace, [session.entry.content for session in batch])
                # Parsing dominates the cost, so only JSON that contains the search text is parsed.
                for session in batch:
                    case_json = contents.get(session.entry.content)
                    if case_json is None or escaped_search_text not in case_json.decode().casefold():
                        continue
                    case = TestCase.model_validate_json(case_json)
                    if any(search_text in extract_text(message.content).casefold() for message in case.messages):
                        if len(rows) == query.limit:
                            return Page(items=rows, next_cursor=last_match_number)
                        rows.append(_build_session_row(session, case))
                        last_match_number = session.number
            if time.monotonic() > deadline and scan_cursor > 1:
                return Page(items=rows, next_cursor=scan_cursor)
    return Page(items=rows)


@router.get("/sessions/{key}")
async def get_session(workspace: Workspace, key: Slug, context: ContextDependency) -> SessionDetail:
    """Returns a session, with its turns and spans."""
    async with context.service.pool.acquire() as db:
        for session in (await sessions.load_sessions_by_key(db, workspace, [key])).values():
            for case in await cases.load_cases(db, workspace, [session.entry], with_spans=True):
                return SessionDetail(
                    **dict(_build_session_row(session, case)), test_case=case, transcript=case.get_recording()
                )
    raise build_not_found_error("session", key)


@router.get("/experiments/{experiment}/scorecards")
async def get_scorecards(workspace: Workspace, experiment: Slug, context: ContextDependency) -> Scorecards:
    """Returns a run's scorecards: each Metric's distribution, and the sessions to review."""
    async with open_experiment_snapshot(context, workspace, experiment) as (db, progress, view):
        if view.kind != "run":
            raise build_not_found_error("run over sessions", experiment)
        dataset_version = progress.plan.ordered_dataset.version
        indexes_by_source = _group_indexes_by_source(
            await db.fetch(SQL["list_execution_indexes_by_source"], dataset_version), view.test_cases
        )
        metrics = (metric for _, metric in (await ScoreMatrix.load(db, progress)).iter_metrics())
        scorecards = [
            build_scorecard(metric, indexes_by_source)
            for metric in metrics
            if (metric.evaluator, metric.key) != (BUILT_IN, "replay_failed")
        ]
        findings = [finding for metric_scorecard in scorecards for finding in metric_scorecard.worth_a_look]
        query = "select rank::text, id from dataset_cases where dataset = $1 and rank = any($2)"
        rows = await db.fetch(
            query,
            dataset_version,
            [int(execution_index) for finding in findings for execution_index in finding.sessions],
        )
        case_ids = {row[0]: row[1] for row in rows}
        for finding in findings:
            finding.sessions = [case_ids[execution_index] for execution_index in finding.sessions]
        return Scorecards(run=view, metrics=scorecards)


def _group_indexes_by_source(groups: list[asyncpg.Record], session_count: int) -> dict[str, ExecutionIndexes]:
    """Return the execution indexes of each version, origin and tag, omitting those that cover all sessions."""
    sources: defaultdict[str, list[int]] = defaultdict(list)
    for group in groups:
        version = " ".join(filter(None, (group["pipeline"], group["version"])))
        tags = [("tag", tag) for tag in set(group["tags"])]
        for kind, name in [("version", version), ("origin", group["origin"]), *tags]:
            if name:
                sources[f"{kind} {name}"] += group["ranks"]
    # A file often has one version. Of several names for the same sessions, the version is the most informative.
    names = {np.sort(members).tobytes(): name for name, members in sorted(sources.items())}
    return {name: np.sort(sources[name]) for name in names.values() if len(sources[name]) < session_count}


@router.get("/runs")
async def get_runs(
    workspace: Workspace, name: Name, context: ContextDependency, project: ProjectDirectory | None = None
) -> RunComparison:
    """Returns the newest runs with this name, side by side. If `project` has any, other projects' are left out."""
    columns, questions = [], set()
    async with open_transaction(context.service.pool, snapshot=True) as db:
        query = "select * from experiments where workspace = $1 and kind = 'run' order by number desc"
        matching_runs = [
            (row, plan.project)
            for row in await db.fetch(query, workspace)
            if (plan := ExperimentProgress.model_validate_json(row["progress"]).plan).name == name
        ]
        if project and any(run_project == project for _, run_project in matching_runs):
            matching_runs = [(row, run_project) for row, run_project in matching_runs if run_project in (project, None)]
        for row, _ in matching_runs[:_MAX_COMPARED_RUNS]:
            progress, view = await experiments.load_experiment_view(db, row, context.outages)
            columns.append(RunColumn(run=view, metrics=await results.load_grid_rows(db, progress, "candidate")))
            questions.add(progress.plan.questions)
    if not columns:
        raise build_not_found_error("run named", name)
    return RunComparison(runs=columns, questions_differ=len(questions) > 1)
