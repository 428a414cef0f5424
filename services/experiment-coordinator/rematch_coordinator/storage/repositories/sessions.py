"""Recorded sessions, the traces that they are built from, and the keys of erased ones."""

from collections.abc import AsyncIterator
from datetime import datetime, timedelta

from rematch_contracts.base import Hash
from rematch_contracts.events import ConversationErased, LeftoversExpired, SessionsRecorded, SpansRecorded
from rematch_contracts.models.catalogue import ManifestEntry
from rematch_contracts.models.sessions import SessionSelector
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository
from rematch_runtime.catalogue import sessions


class SessionRepository(Repository):
    async def find_by_key(self, session_keys: list[Hash]) -> dict[Hash, ManifestEntry]:
        records = await sessions.load_sessions_by_key(self._db, self._workspace, session_keys)
        return {session_key: record.entry for session_key, record in records.items()}

    async def find_by_content(self, content_hashes: list[Hash]) -> dict[Hash, list[ManifestEntry]]:
        """Return the sessions with each content hash, newest first."""
        return await sessions.load_sessions_by_content(self._db, self._workspace, content_hashes)

    async def iter_pages(self, selector: SessionSelector) -> AsyncIterator[list[ManifestEntry]]:
        """Yield the sessions that match the filters of `selector`, newest first."""
        async for page, _ in sessions.iter_session_pages(self._db, self._workspace, selector):
            yield [record.entry for record in page]

    async def find_session_ids(self, trace_keys: list[Hash]) -> dict[Hash, str | None]:
        """Return the session id of each stored trace, which is None if no span has named one."""
        rows = await self._db.fetch(SQL["select_trace_sessions"], self._workspace, trace_keys)
        return {row["trace"]: row["session"] for row in rows}

    async def find_traces(self, session_key: Hash) -> dict[Hash, list[Hash]]:
        """Return the content hashes of a session's spans, by trace key in ascending order."""
        rows = await self._db.fetch(SQL["select_session_traces"], self._workspace, session_key)
        return dict(sorted((row["trace"], row["parts"]) for row in rows))

    async def find_orphaned_traces(self, min_age: timedelta) -> dict[Hash, list[Hash]]:
        """Return one batch of traces older than `min_age` that are in no session, with their spans' content hashes."""
        rows = await self._db.fetch(SQL["select_orphaned_traces"], min_age, self._workspace)
        return {row["trace"]: row["parts"] for row in rows}

    async def load_erased_keys(self) -> set[Hash]:
        return {row["key"] for row in await self._db.fetch(SQL["select_erased_keys"], self._workspace)}

    async def apply(
        self, event: SessionsRecorded | SpansRecorded | LeftoversExpired | ConversationErased, time: datetime
    ) -> None:
        db, workspace = self._db, self._workspace
        match event:
            case SessionsRecorded():
                await sessions.apply_session_event(db, workspace, event, time)
            case SpansRecorded():
                rows = [(workspace, part.trace, part.session, part.key, part.spans, time) for part in event.parts]
                await db.executemany(SQL["upsert_trace"], rows)
            case LeftoversExpired():
                await db.execute(SQL["delete_orphans"], workspace, event.uploads, event.traces)
            case ConversationErased():
                await sessions.apply_session_event(db, workspace, event, time)
                await db.execute(SQL["delete_traces"], workspace, event.keys)
                await db.execute(SQL["insert_erased_keys"], workspace, event.keys)
