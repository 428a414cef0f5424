"""The event log of each workspace."""

from collections.abc import AsyncIterator, Iterable

import asyncpg

from rematch_contracts.commands import CatchUp
from rematch_contracts.envelope import Envelope, Topic, decode_message
from rematch_contracts.events import Event, LogContinues
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository
from rematch_runtime.database.connections import transpose_rows
from rematch_runtime.messaging.outbox import OutboxMessage
from rematch_runtime.service import Service
from rematch_runtime.store.content import compress, decompress

_READ_PAGE_EVENT_COUNT = 100
_REPUBLISH_PAGE_EVENT_COUNT = 500
_REPUBLISH_PAGE_BYTES = 8_000_000


def _decode_event(stored: bytes) -> Envelope:
    return decode_message(Topic.EVENTS, decompress(stored))


class EventStore(Repository):
    async def append(self, envelopes: list[Envelope]) -> list[OutboxMessage]:
        """Store `envelopes`, and return the messages that publish the same bytes."""
        messages = [
            OutboxMessage(Topic.EVENTS, self._workspace, envelope.encode(), envelope.traceparent)
            for envelope in envelopes
        ]
        if envelopes:
            rows = (
                (envelope.number, envelope.subject, compress(message.message))
                for envelope, message in zip(envelopes, messages, strict=True)
            )
            await self._db.execute(SQL["append_events"], self._workspace, *transpose_rows(rows))
        return messages

    async def load_event(self, number: int) -> Envelope:
        return _decode_event(await self._db.fetchval(SQL["select_event"], self._workspace, number))

    async def iter_pages(self, after_number: int, last_number: int) -> AsyncIterator[dict[int, Envelope]]:
        """Yield the events after `after_number`, by number. `last_number`, the end of the log, saves a query."""
        async for rows in self._iter_rows(after_number, last_number):
            yield {number: _decode_event(stored) for number, stored in rows}

    async def iter_events(self, after_number: int, last_number: int) -> AsyncIterator[Envelope]:
        """Like `iter_pages`, but decodes one event at a time, which needs less memory."""
        async for rows in self._iter_rows(after_number, last_number):
            for _, stored in rows:
                yield _decode_event(stored)

    async def _iter_rows(self, after_number: int, last_number: int) -> AsyncIterator[list[asyncpg.Record]]:
        while after_number < last_number:
            rows = await self._db.fetch(
                SQL["select_events_after"], self._workspace, after_number, _READ_PAGE_EVENT_COUNT
            )
            yield rows
            after_number = rows[-1]["number"]

    async def iter_experiment_events(self, experiment_id: str) -> AsyncIterator[Event]:
        after_number = 0
        while rows := await self._db.fetch(SQL["select_experiment_events"], experiment_id, after_number):
            for row in rows:
                yield _decode_event(row["message"]).data
            after_number = rows[-1]["number"]

    async def rewrite_redacted_events(self, envelopes: Iterable[Envelope]) -> None:
        """Replace the stored events that have these numbers. A trigger rejects any other change to the log."""
        rows = [(self._workspace, envelope.number, compress(envelope.encode())) for envelope in envelopes]
        await self._db.execute(SQL["allow_redaction"])
        await self._db.executemany(SQL["redact_event"], rows)
        await self._db.execute(SQL["forbid_redaction"])


async def republish_events(service: Service, request: CatchUp) -> None:
    """Publish the next page of each log that the projection lags behind. No work request is sent again."""
    for workspace, last_number in await service.pool.fetch(SQL["select_log_positions"]):
        position = request.positions.get(workspace, 0)
        if position >= last_number or workspace in request.up_to_date:
            continue
        page, page_bytes = [], 0
        rows = await service.pool.fetch(SQL["select_events_after"], workspace, position, _REPUBLISH_PAGE_EVENT_COUNT)
        for number, stored in rows:
            page.append(OutboxMessage(Topic.EVENTS, workspace, decompress(stored)))
            position = number
            page_bytes += len(page[-1].message)
            if page_bytes > _REPUBLISH_PAGE_BYTES:
                break
        if position < last_number:
            page.append(service.build_message(Topic.EVENTS, workspace, LogContinues()))
        await service.publish(page)
