"""Routes that read replayed conversations, from any run."""

from fastapi import APIRouter

from rematch_contracts.base import Name, Slug
from rematch_contracts.http.views import Page, ReplayDetail, ReplayRow
from rematch_projection.api.context import ContextDependency, Workspace
from rematch_projection.api.paging import MAX_EVENT_CURSOR, EventCursor, Limit, build_page
from rematch_projection.errors import build_not_found_error
from rematch_projection.queries import replays
from rematch_projection.sql import SQL

router = APIRouter(prefix="/workspaces/{workspace}/replays", tags=["replays"])


@router.get("")
async def list_replays(
    workspace: Workspace,
    context: ContextDependency,
    pipeline: Name | None = None,
    version: Name | None = None,
    limit: Limit = 50,
    cursor: EventCursor = None,
) -> Page[ReplayRow]:
    """Lists replayed conversations, newest first."""
    async with context.service.pool.acquire() as db:
        records = await db.fetch(
            SQL["list_replays"], workspace, cursor or MAX_EVENT_CURSOR, pipeline, version, limit + 1
        )
        rows = await replays.load_replay_rows(db, workspace, records[:limit])
    return build_page(records, limit, lambda row: rows[row["id"]])


@router.get("/{replay}")
async def get_replay(workspace: Workspace, replay: Slug, context: ContextDependency) -> ReplayDetail:
    """Returns a replayed conversation, with its script logs."""
    async with context.service.pool.acquire() as db:
        if replays_by_id := await replays.load_replays_by_id(db, workspace, [replay]):
            return replays_by_id[replay]
    raise build_not_found_error("replay", replay)
