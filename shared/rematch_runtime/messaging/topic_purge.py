"""Deletes erased text from the topics that carry conversations: `commands` and `dead-letters`.

Kafka can only delete a prefix of a partition, and it removes a segment's file only if the prefix covers all of it.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from datetime import datetime
from functools import partial
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, RecordsToDelete
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import PolicyViolationError, TopicAuthorizationFailedError

from rematch_contracts.envelope import DEFAULT_WORKSPACE, DeadLetter, InvalidMessageError, Topic, decode_message
from rematch_runtime.messaging import kafka
from rematch_runtime.settings import Settings
from rematch_runtime.store.content import ERASED_TEXT

log = logging.getLogger(__name__)

_ROLL_SEGMENT_MS = 1000
_WAIT_TIMEOUT_SECONDS = 30
_POLL_SECONDS = 0.5
_TOPIC_CONFIG_SOURCE = 1
"""`DYNAMIC_TOPIC_CONFIG` in Kafka's protocol."""


async def purge_topics(settings: Settings, service: str, erasure_times: Mapping[str, datetime]) -> None:
    """Delete the commands so far, once `service` has handled them, and the text of some dead letters.

    Those are the dead-lettered commands of each workspace in `erasure_times`, from before that time.
    """
    options = kafka.build_client_options(settings)
    admin = AIOKafkaAdminClient(**options)
    try:
        await admin.start()
        async with AIOKafkaConsumer(**options) as consumer:
            await _purge_commands(settings, admin, consumer, kafka.get_group_id(settings, service, Topic.COMMANDS))
        for partition in await kafka.list_partitions(settings, admin, Topic.DEAD_LETTERS):
            await _purge_dead_letters(settings, admin, partition, erasure_times)
    except (TopicAuthorizationFailedError, PolicyViolationError) as error:
        log.warning("Kafka keeps erased text until its retention ends, since it denies deleting records: %r", error)
    finally:
        await admin.close()


async def _purge_commands(settings: Settings, admin: Any, consumer: AIOKafkaConsumer, group_id: str) -> None:
    partitions = await kafka.list_partitions(settings, admin, Topic.COMMANDS)
    async with _roll_segments(admin, settings.topic_prefix + Topic.COMMANDS):
        initial_offsets = end_offsets = await consumer.end_offsets(partitions)
        with suppress(TimeoutError):  # The projection sends a command every five seconds, unless it is down.
            async with asyncio.timeout(_WAIT_TIMEOUT_SECONDS):
                while (end_offsets := await consumer.end_offsets(partitions)) == initial_offsets:
                    await asyncio.sleep(_POLL_SECONDS)
    start_offsets = await consumer.beginning_offsets(partitions)
    for partition in (partition for partition in partitions if start_offsets[partition] < end_offsets[partition]):
        # The offset of a transaction marker is never committed. Any committed offset by now is past the erasure.
        deadline = time.monotonic() + _WAIT_TIMEOUT_SECONDS
        while (offset := await _get_committed_offset(admin, group_id, partition)) < end_offsets[partition]:
            if time.monotonic() > deadline:
                break
            await asyncio.sleep(_POLL_SECONDS)
        await admin.delete_records({partition: RecordsToDelete(max(offset, 0))})


async def _get_committed_offset(admin: Any, group_id: str, partition: TopicPartition) -> int:
    offsets = await admin.list_consumer_group_offsets(group_id)
    return int(offsets[partition].offset) if partition in offsets else 0


async def _purge_dead_letters(
    settings: Settings, admin: Any, partition: TopicPartition, erasure_times: Mapping[str, datetime]
) -> None:
    """Republish all dead letters, the affected ones without their text, and then delete the originals."""
    redact = partial(_redact_dead_letter, settings, erasure_times)
    if not [record.offset async for record in kafka.read_partition(settings, partition) if redact(record.value)]:
        return
    end_offset = 0
    options = kafka.build_client_options(settings) | {"acks": "all", "max_request_size": kafka.MAX_RECORD_BYTES}
    async with _roll_segments(admin, partition.topic), AIOKafkaProducer(**options) as producer:
        async for record in kafka.read_partition(settings, partition):
            value = redact(record.value) or record.value
            await producer.send_and_wait(
                record.topic, value, record.key, record.partition, headers=list(record.headers)
            )
            end_offset = record.offset + 1
    await admin.delete_records({partition: RecordsToDelete(end_offset)})


def _redact_dead_letter(settings: Settings, erasure_times: Mapping[str, datetime], value: bytes) -> bytes | None:
    """Return the record `value` without its message if that can contain erased text, and otherwise None."""
    try:
        envelope = decode_message(Topic.DEAD_LETTERS, value)
    except InvalidMessageError:
        return None
    letter: DeadLetter = envelope.data
    if letter.topic != settings.topic_prefix + Topic.COMMANDS or letter.message == ERASED_TEXT.decode():
        return None
    for workspace, erased_at in erasure_times.items():
        # A message whose header cannot be parsed is dead-lettered under the default workspace.
        is_named = envelope.workspace == DEFAULT_WORKSPACE and f'"{workspace}"' in letter.message
        if (envelope.workspace == workspace or is_named) and envelope.time and envelope.time <= erased_at:
            letter.message, letter.truncated = ERASED_TEXT.decode(), True
            return envelope.encode()
    return None


@asynccontextmanager
async def _roll_segments(admin: Any, topic: str) -> AsyncIterator[None]:
    """Make the next record of `topic` start a new segment, if the broker permits changing its configuration."""
    [response] = await admin.describe_configs([ConfigResource(ConfigResourceType.TOPIC, topic)])
    [description] = response.to_object()["resources"]
    if description["error_code"]:
        yield
        return
    # AlterConfigs replaces all of a topic's settings.
    configs = {
        entry["config_names"]: entry["config_value"]
        for entry in description["config_entries"]
        if entry["config_source"] == _TOPIC_CONFIG_SOURCE
    }
    rolling_configs = configs | {"segment.ms": str(_ROLL_SEGMENT_MS)}
    if configs == rolling_configs:  # An earlier purge was interrupted.
        configs["segment.ms"] = str(kafka.DAY_MS)
    await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, rolling_configs)])
    try:
        await asyncio.sleep(2 * _ROLL_SEGMENT_MS / 1000)
        yield
    finally:
        await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, configs)])
