"""Routes that read Experiments and their results."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Literal

from fastapi import APIRouter, Query

from rematch_contracts.base import Name, Slug
from rematch_contracts.experiment_progress import ExperimentProgress
from rematch_contracts.http.views import (
    CaseDetail,
    CaseRow,
    ExperimentView,
    Page,
    ReplayDetail,
    Results,
    ScoringGrid,
    SummaryView,
)
from rematch_contracts.models.catalogue import has_recorded_reply
from rematch_contracts.models.experiments import ExperimentKind, Role
from rematch_projection.api.context import Context, ContextDependency, WaitSeconds, Workspace
from rematch_projection.api.paging import MAX_EVENT_CURSOR, Cursor, EventCursor, Limit, build_page
from rematch_projection.errors import build_not_found_error
from rematch_projection.queries import cases, experiments, replays, results
from rematch_projection.sql import SQL
from rematch_runtime.database.connections import Connection, open_transaction
from rematch_runtime.store import content

router = APIRouter(prefix="/workspaces/{workspace}/experiments", tags=["experiments"])


@asynccontextmanager
async def open_experiment_snapshot(
    context: Context, workspace: str, experiment: str
) -> AsyncIterator[tuple[Connection, ExperimentProgress, ExperimentView]]:
    """Yield a connection, the progress and the view from one snapshot, so that status and results are consistent."""
    async with open_transaction(context.service.pool, snapshot=True) as db:
        row = await db.fetchrow("select * from experiments where id = $1", experiment)
        if row is None or row["workspace"] != workspace:
            raise build_not_found_error("Experiment", experiment)
        yield db, *await experiments.load_experiment_view(db, row, context.outages)


async def _wait_for_end(context: Context, workspace: str, experiment: str, timeout_seconds: float) -> None:
    if timeout_seconds:
        query = "select not exists (select from experiments where id = $1 and workspace = $2 and not ended)"
        pool = context.service.pool
        await context.event_consumer.wait_until(
            experiment, lambda: pool.fetchval(query, experiment, workspace), timeout_seconds
        )


@router.get("")
async def list_experiments(
    workspace: Workspace,
    context: ContextDependency,
    kind: ExperimentKind = "experiment",
    limit: Limit = 100,
    cursor: EventCursor = None,
) -> Page[ExperimentView]:
    """Lists Experiments, newest first. Replay Suites, single replays, trials and runs are other kinds."""
    async with context.service.pool.acquire() as db:
        query = (
            "select * from experiments where workspace = $1 and kind = $4 and number < $2 order by number desc limit $3"
        )
        rows = await db.fetch(query, workspace, cursor or MAX_EVENT_CURSOR, limit + 1, kind)
        views = {
            row["id"]: (await experiments.load_experiment_view(db, row, context.outages))[1] for row in rows[:limit]
        }
    return build_page(rows, limit, lambda row: views[row["id"]])


@router.get("/{experiment}")
async def get_experiment(
    workspace: Workspace, experiment: Slug, context: ContextDependency, wait: WaitSeconds = 0
) -> ExperimentView:
    """Returns an Experiment's status and each side's progress."""
    await _wait_for_end(context, workspace, experiment, wait)
    async with open_experiment_snapshot(context, workspace, experiment) as (_, _, view):
        return view


@router.get("/{experiment}/results")
async def get_results(workspace: Workspace, experiment: Slug, context: ContextDependency) -> Results:
    """Returns the results document, which is partial while the Experiment runs."""
    async with open_experiment_snapshot(context, workspace, experiment) as (db, progress, view):
        return await results.load_results(db, workspace, progress, view)


class CaseQuery(cases.CaseFilter):
    limit: Limit = 50
    cursor: Cursor = None


@router.get("/{experiment}/test-cases")
async def list_case_results(
    workspace: Workspace, experiment: Slug, query: Annotated[CaseQuery, Query()], context: ContextDependency
) -> Page[CaseRow]:
    """Lists the test cases with each side's values, filtered and sorted."""
    async with open_experiment_snapshot(context, workspace, experiment) as (db, progress, _):
        return await cases.load_case_page(db, progress, query, query.cursor or 0, query.limit)


@router.get("/{experiment}/test-cases/{test_case:path}")
async def get_case_result(
    workspace: Workspace, experiment: Slug, test_case: Name, context: ContextDependency
) -> CaseDetail:
    """Returns both sides' conversations for a test case, with their scores, rationales and errors."""
    async with open_experiment_snapshot(context, workspace, experiment) as (db, progress, _):
        return await cases.load_case_detail(db, workspace, progress, test_case)


@router.get("/{experiment}/grids/{role}")
async def get_scoring_grid(
    workspace: Workspace,
    experiment: Slug,
    role: Role,
    context: ContextDependency,
    pipeline: Name | None = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> ScoringGrid:
    """Returns one side: a row for each Metric, and a page of its replays with their script logs."""
    async with open_experiment_snapshot(context, workspace, experiment) as (db, progress, view):
        if role not in progress.sides:
            raise build_not_found_error("side", role)
        query = "select * from slots where experiment = $1 and role = $2 and slot >= $3 order by slot limit $4"
        result_rows = []
        if progress.plan.sides[role].pipeline:
            result_rows = await db.fetch(query, experiment, role, cursor or 0, limit + 1)
        replays_by_id = await replays.load_replays_by_id(
            db, workspace, [row["conversation"] for row in result_rows[:limit]]
        )
        page = Page[ReplayDetail](
            items=[replays_by_id[row["conversation"]] for row in result_rows[:limit]],
            next_cursor=result_rows[limit]["slot"] if result_rows[limit:] else None,
        )
        indexes_by_pipeline = (
            {} if progress.plan.sides[role].pipeline else await _load_indexes_by_pipeline(db, progress)
        )
        if pipeline is not None and pipeline not in indexes_by_pipeline:
            raise build_not_found_error("source pipeline", pipeline)
        rows = await results.load_grid_rows(db, progress, role, indexes_by_pipeline.get(pipeline or ""))
        return ScoringGrid(
            side=view.get_sides()[role], metrics=rows, replays=page, source_pipelines=sorted(indexes_by_pipeline)
        )


async def _load_indexes_by_pipeline(db: Connection, progress: ExperimentProgress) -> dict[str, list[int]]:
    execution_indexes: dict[str, list[int]] = {}
    for row in await db.fetch(SQL["list_execution_indexes_by_source"], progress.plan.ordered_dataset.version):
        if row["pipeline"] and has_recorded_reply(row["first_reply"], progress.plan.mode):
            execution_indexes.setdefault(row["pipeline"], []).extend(row["ranks"])
    return execution_indexes


@router.get("/{experiment}/summary")
async def get_summary(
    workspace: Workspace, experiment: Slug, context: ContextDependency, wait: WaitSeconds = 0
) -> SummaryView:
    """Returns the AI Summary, and whether it is stale."""
    await _wait_for_end(context, workspace, experiment, wait)
    async with open_experiment_snapshot(context, workspace, experiment) as (db, progress, _):
        if (summary := progress.summary) is None:
            raise build_not_found_error("summary of the Experiment", experiment)
        result = summary.result
        state: Literal["writing", "failed", "written"] = "writing"
        if result is not None:
            state = "failed" if result.failed else "written"
        return SummaryView(
            state=state,
            text=await content.load_text(db, workspace, result.text) if result else None,
            stale=summary.revision != progress.revision,
            model=f"{summary.model.name} {summary.model.version}",
            cost=result.cost if result else None,
        )
