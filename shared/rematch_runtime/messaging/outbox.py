"""The transactional outbox: each message is committed as a row, together with the change that caused it."""

import asyncio
import uuid
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from aiokafka.errors import KafkaError

from rematch_contracts.base import Model
from rematch_contracts.envelope import Envelope, Topic, TraceContext
from rematch_runtime.database.connections import Connection, Pool, open_transaction, transpose_rows
from rematch_runtime.messaging.broker import BATCH_BYTES, Broker
from rematch_runtime.store.content import compress, decompress

T = TypeVar("T")

_MAX_RELAY_ROWS = 500
_MAX_RELAY_BYTES = 8_000_000
_RECORD_OVERHEAD_BYTES = 400
"""An upper bound on the size of a record's key and headers."""

_DEQUEUE_MESSAGES = """
with oldest as (
    select id, sum(size) over (order by id) - size as bytes_before
    from (select id, size from outbox order by id limit $1) as head
)
delete from outbox where id = any(array(select id from oldest where bytes_before < $2))
returning id, topic, key, message, traceparent, size
"""
# One relay per service at a time, so that events are sent in order. Its commit can be asynchronous: a row that
# reappears after a crash is only sent again.
_LOCK_RELAY = """
select pg_advisory_xact_lock(hashtext('rematch outbox ' || current_schema)),
       set_config('synchronous_commit', 'off', true)
"""


class OutboxMessage(NamedTuple):
    topic: Topic
    key: str
    message: bytes
    traceparent: str | None = None


def build_message(
    topic: Topic, source: str, workspace: str, data: Model, message_id: str | None, trace_context: TraceContext
) -> OutboxMessage:
    envelope = Envelope(
        id=message_id or uuid.uuid4().hex,
        source=source,
        type=type(data).__name__,
        time=datetime.now(UTC),
        subject=trace_context.experiment,
        traceparent=trace_context.traceparent,
        workspace=workspace,
        data=data,
    )
    return OutboxMessage(topic, workspace, envelope.encode(), trace_context.traceparent)


def iter_batches(items: Sequence[T], size: int = 512) -> Iterator[list[T]]:
    for start in range(0, len(items), size):
        yield list(items[start : start + size])


async def add_messages(db: Connection, messages: Iterable[OutboxMessage]) -> None:
    if rows := [(topic, key, compress(body), traceparent, len(body)) for topic, key, body, traceparent in messages]:
        await db.execute(
            "insert into outbox (topic, key, message, traceparent, size)"
            " select * from unnest($1::text[], $2::text[], $3::bytea[], $4::text[], $5::integer[])",
            *transpose_rows(rows),
        )


async def relay_messages(pool: Pool, broker: Broker) -> bool:
    """Send the oldest rows, and delete them once Kafka has acknowledged all. Return True if more may remain."""
    try:
        async with open_transaction(pool) as db:
            await db.execute(_LOCK_RELAY)
            rows = sorted(
                await db.fetch(_DEQUEUE_MESSAGES, _MAX_RELAY_ROWS, _MAX_RELAY_BYTES), key=lambda row: row["id"]
            )
            await _send_in_order(broker, rows)
    except KafkaError:
        await broker.create_topics()  # The broker may have lost them with its data.
        raise
    return len(rows) == _MAX_RELAY_ROWS or sum(row["size"] for row in rows) >= _MAX_RELAY_BYTES


async def _send_in_order(broker: Broker, rows: list[Any]) -> None:
    """Await each producer batch before queueing the next: after a batch fails, the producer still sends later ones."""
    acknowledgements: list[Awaitable[Any]] = []
    queued_bytes = 0
    for _, topic, key, body, traceparent, size in rows:
        queued_bytes += size + _RECORD_OVERHEAD_BYTES
        if queued_bytes > BATCH_BYTES:
            await asyncio.gather(*acknowledgements)
            acknowledgements, queued_bytes = [], size + _RECORD_OVERHEAD_BYTES
        acknowledgements.append(await broker.send(topic, key, decompress(body), traceparent))
    await asyncio.gather(*acknowledgements)
