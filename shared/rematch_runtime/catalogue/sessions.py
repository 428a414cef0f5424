"""The `sessions` table, built from the event log. The coordinator and the projection each have a copy."""

from collections.abc import AsyncIterator
from datetime import datetime
from typing import NamedTuple

from rematch_contracts.events import ConversationErased, SessionsRecorded
from rematch_contracts.models.catalogue import MANIFEST_ENTRY_ADAPTER, ManifestEntry
from rematch_contracts.models.sessions import SessionFilter
from rematch_runtime.database.connections import Connection, transpose_rows
from rematch_runtime.store import content

_PAGE_SIZE = 1000

_UPSERT_SESSIONS = """
insert into sessions
select $1, key, (select coalesce(max(number), 0) from sessions where workspace = $1) + ordinal, at, content, listed
from unnest($2::text[], $3::timestamptz[], $4::text[], $5::bytea[])
    with ordinality as new (key, at, content, listed, ordinal)
on conflict (workspace, key) do update
set number = excluded.number, at = excluded.at, content = excluded.content, listed = excluded.listed
"""


class SessionRecord(NamedTuple):
    number: int
    started_at: datetime
    entry: ManifestEntry


async def apply_session_event(
    db: Connection, workspace: str, event: SessionsRecorded | ConversationErased, time: datetime
) -> None:
    deleted_keys = event.keys if isinstance(event, ConversationErased) else event.merged
    await db.execute("delete from sessions where workspace = $1 and key = any($2)", workspace, deleted_keys)
    if isinstance(event, SessionsRecorded):
        entries = await content.load_manifest(db, workspace, event.chunk)
        rows = (
            (
                entry.session,
                entry.source.started_at or time,
                entry.content,
                MANIFEST_ENTRY_ADAPTER.dump_json(entry, exclude_defaults=True),
            )
            for entry in entries
        )
        await db.execute(_UPSERT_SESSIONS, workspace, *transpose_rows(rows))


async def load_sessions_by_key(db: Connection, workspace: str, keys: list[str]) -> dict[str, SessionRecord]:
    rows = await db.fetch("select * from sessions where workspace = $1 and key = any($2)", workspace, keys)
    return {
        row["key"]: SessionRecord(row["number"], row["at"], MANIFEST_ENTRY_ADAPTER.validate_json(row["listed"]))
        for row in rows
    }


async def load_sessions_by_content(db: Connection, workspace: str, hashes: list[str]) -> dict[str, list[ManifestEntry]]:
    """Return the sessions by content hash, newest first. Several pipeline versions can record equal content."""
    # The `|| ''` keeps the planner from scanning the whole workspace by another index.
    query = "select content, listed from sessions where workspace || '' = $1 and content = any($2) order by number desc"
    sessions: dict[str, list[ManifestEntry]] = {}
    for content_hash, entry_json in await db.fetch(query, workspace, hashes):
        sessions.setdefault(content_hash, []).append(MANIFEST_ENTRY_ADAPTER.validate_json(entry_json))
    return sessions


async def iter_session_pages(
    db: Connection, workspace: str, session_filter: SessionFilter, before: int = 2**62
) -> AsyncIterator[tuple[list[SessionRecord], int]]:
    """Yield each page of matching sessions, newest first, with the number of the last row scanned."""
    query = "select number, at, listed from sessions where workspace = $1 and number < $2 order by number desc limit $3"
    while rows := await db.fetch(query, workspace, before, _PAGE_SIZE):
        sessions = (
            SessionRecord(number, started_at, MANIFEST_ENTRY_ADAPTER.validate_json(entry_json))
            for number, started_at, entry_json in rows
        )
        before = rows[-1]["number"]
        yield [session for session in sessions if session_filter.matches(session.entry, session.started_at)], before
