"""Routes that read workspaces and their catalogues."""

import time

import orjson
from fastapi import APIRouter

from rematch_contracts.base import Name, ProjectDirectory
from rematch_contracts.http.views import EntryView, Page, WorkspaceView
from rematch_contracts.models.catalogue import CatalogueEntry, Dataset, Evaluator, MetricGroup, PipelineVersion
from rematch_contracts.models.conversations import TestCase
from rematch_projection.api.context import Context, ContextDependency, Workspace
from rematch_projection.api.grants import GrantDependency
from rematch_projection.api.paging import MAX_EVENT_CURSOR, Cursor, EventCursor, Limit, build_page
from rematch_projection.errors import ApiError, build_not_found_error
from rematch_projection.queries.cases import load_cases
from rematch_projection.queries.dataset_pages import load_page
from rematch_projection.sql import SQL
from rematch_runtime.catalogue.project_scope import AmbiguousNameError, ProjectScope
from rematch_runtime.database.connections import Connection

router = APIRouter(tags=["catalogue"])


@router.get("/workspaces")
async def list_workspaces(
    context: ContextDependency, grant: GrantDependency, limit: Limit = 100, cursor: Cursor = None
) -> Page[WorkspaceView]:
    """Lists the workspaces that the API key can access."""
    query = (
        "select *, $1::integer + $2::integer - 1 as number from workspaces where name = coalesce($3, name)"
        " order by created_at, name offset $1 limit $2"
    )
    rows = await context.service.pool.fetch(query, cursor or 0, limit + 1, grant.workspace)
    return build_page(rows, limit, lambda row: WorkspaceView.model_validate(dict(row)))


@router.get("/activity")
async def get_activity(context: ContextDependency) -> dict[str, float]:
    """Returns the seconds since anything ran (`quiet_seconds`), and since anything ran or was read (`idle_seconds`)."""
    is_running = await context.service.pool.fetchval("select true from experiments where not ended limit 1")
    quiet_seconds = 0 if is_running else time.monotonic() - context.event_consumer.last_event_time
    return {
        "quiet_seconds": quiet_seconds,
        "idle_seconds": min(quiet_seconds, time.monotonic() - context.last_request_time),
    }


async def load_entry_page(
    context: Context,
    workspace: str,
    entry_type: type[CatalogueEntry],
    name: str | None,
    limit: int,
    cursor: int | None,
    *,
    only_current: bool = False,
    version: str | None = None,
) -> Page[EntryView]:
    rows = await context.service.pool.fetch(
        SQL["list_entries"],
        workspace,
        entry_type.catalogue_kind,
        name,
        cursor or MAX_EVENT_CURSOR,
        limit + 1,
        only_current,
        version,
    )
    return build_page(
        rows, limit, lambda row: EntryView.model_validate({"description": ""} | orjson.loads(row["entry"]) | dict(row))
    )


def _add_list_route(path: str, entry_type: type[CatalogueEntry]) -> None:
    @router.get(
        f"/workspaces/{{workspace}}/{path}", name=f"list_{path.replace('-', '_')}", response_model_exclude_unset=True
    )
    async def list_entries(
        workspace: Workspace,
        context: ContextDependency,
        name: Name | None = None,
        version: Name | None = None,
        limit: Limit = 100,
        cursor: EventCursor = None,
    ) -> Page[EntryView]:
        """Lists every version, newest first."""
        return await load_entry_page(context, workspace, entry_type, name, limit, cursor, version=version)


_add_list_route("pipeline-versions", PipelineVersion)
_add_list_route("datasets", Dataset)
_add_list_route("evaluators", Evaluator)
_add_list_route("metric-groups", MetricGroup)


async def load_current_dataset(db: Connection, workspace: str, name: str, project: str | None) -> Dataset:
    query = "select entry from catalogue where workspace = $1 and kind = $2 and name = $3 and current"
    rows = await db.fetch(query, workspace, Dataset.catalogue_kind, name)
    datasets = [Dataset.model_validate_json(row["entry"]) for row in rows]
    try:
        dataset = ProjectScope(project).select_entry(datasets)
    except AmbiguousNameError as error:
        raise ApiError(422, "ambiguous_name", str(error)) from None
    if dataset is None:
        raise build_not_found_error("Dataset", name)
    return dataset


@router.get("/workspaces/{workspace}/datasets/{name:path}/test-cases")
async def list_test_cases(
    workspace: Workspace,
    name: Name,
    context: ContextDependency,
    limit: Limit = 100,
    cursor: Cursor = None,
    project: ProjectDirectory | None = None,
) -> Page[TestCase]:
    """Lists the test cases of the Dataset's current version."""
    async with context.service.pool.acquire() as db:
        dataset, offset = await load_current_dataset(db, workspace, name, project), cursor or 0
        cases = await load_cases(db, workspace, await load_page(db, workspace, dataset, offset, limit))
    return Page(
        items=cases,
        total=dataset.test_cases,
        next_cursor=offset + limit if offset + limit < dataset.test_cases else None,
    )
