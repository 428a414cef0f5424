"""Handles a batch of records: validates each, retries during outages, and dead-letters those that fail."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

from aiokafka import ConsumerRecord
from prometheus_client import Counter

from rematch_contracts.envelope import (
    DeadLetter,
    Envelope,
    InvalidMessageError,
    Topic,
    decode_message,
    parse_traceparent,
)
from rematch_runtime.database.connections import is_statement_timeout
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.messaging.binary_mode import to_structured_message
from rematch_runtime.observability import logs, tracing

log = logging.getLogger(__name__)

Handler = Callable[[list[Envelope]], Awaitable[None]]
DeadLetterHandler = Callable[[DeadLetter, bytes], Awaitable[None]]

_MAX_DEAD_LETTER_BYTES = 2**20
_DEAD_LETTER_COUNTER = Counter("rematch_dead_letters", "Messages that were dead-lettered.", ["topic"])


def _format_internal_error(error: Exception) -> str:
    if is_statement_timeout(error):
        return "A database statement for this message exceeded PostgreSQL's statement_timeout on every attempt"
    return f"Rematch failed on this message ({type(error).__name__}); see its log"


def _decode_record(topic: Topic, record: ConsumerRecord) -> Envelope:
    try:
        message = decode_message(topic, to_structured_message(record))
    except InvalidMessageError:
        raise
    except Exception as error:  # FastStream would swallow it and skip the whole batch.
        log.exception("Could not decode a message")
        raise InvalidMessageError(_format_internal_error(error)) from error
    # Instrumented producers put their trace context in a header.
    if not message.traceparent and (header := dict(record.headers).get("traceparent")):
        message.traceparent = parse_traceparent(header.decode(errors="replace"))
    return message


@dataclass
class Subscriber:
    topic: Topic
    handler: Handler
    """Commits its work before it returns, and must be idempotent."""
    on_dead_letter: DeadLetterHandler

    def __post_init__(self) -> None:
        _DEAD_LETTER_COUNTER.labels(self.topic)  # Export 0, so that the first dead letter shows as an increase.

    async def __call__(self, records: tuple[ConsumerRecord, ...]) -> None:
        batch: list[tuple[ConsumerRecord, Envelope]] = []
        for record in records:
            try:
                batch.append((record, _decode_record(self.topic, record)))
            except InvalidMessageError as error:
                await self._handle_batch(batch)  # First, so that outcomes keep the order of their commands.
                batch = []
                await self._write_dead_letter(record, str(error))
        await self._handle_batch(batch)

    async def _handle_batch(self, batch: list[tuple[ConsumerRecord, Envelope]]) -> None:
        if not batch:
            return
        try:
            messages = [envelope for _, envelope in batch]
            with tracing.trace_messages(self.topic, messages):
                await retry_on_outage(f"handle {self.topic}", partial(self.handler, messages))
        except Exception as error:
            if len(batch) > 1:
                for item in batch:
                    await self._handle_batch([item])
                return
            record, envelope = batch[0]
            log.exception(
                "Could not handle %s %s",
                envelope.type,
                envelope.id,
                extra=logs.build_log_extra(envelope.workspace, envelope.trace_context),
            )
            await self._write_dead_letter(record, _format_internal_error(error))

    async def _write_dead_letter(self, record: ConsumerRecord, reason: str) -> None:
        log.warning("Invalid message at %s/%s/%s: %s", record.topic, record.partition, record.offset, reason)
        _DEAD_LETTER_COUNTER.labels(self.topic).inc()
        value = to_structured_message(record)
        dead_letter = DeadLetter(
            topic=record.topic,
            partition=record.partition,
            offset=record.offset,
            reason=reason,
            message=value[:_MAX_DEAD_LETTER_BYTES].decode(errors="backslashreplace"),
            truncated=len(value) > _MAX_DEAD_LETTER_BYTES,
        )
        while True:  # Continuing without the dead letter would lose the message.
            try:
                return await retry_on_outage("write a dead letter", partial(self.on_dead_letter, dead_letter, value))
            except Exception:
                log.exception("Could not write a dead letter")
                await asyncio.sleep(1)
