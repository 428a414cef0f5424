"""Lists and redrives dead-lettered messages."""

from typing import NamedTuple

import orjson
from aiokafka import AIOKafkaProducer, TopicPartition

from rematch_contracts.base import compute_fingerprint
from rematch_contracts.envelope import DeadLetter, InvalidMessageError, Topic, decode_message
from rematch_contracts.errors import RematchError
from rematch_runtime.messaging import kafka
from rematch_runtime.messaging.binary_mode import to_structured_message
from rematch_runtime.settings import Settings
from rematch_stack.operators import servers


class DeadLetterEntry(NamedTuple):
    id: str
    time: str
    letter: DeadLetter


async def list_dead_letters(settings: Settings) -> list[DeadLetterEntry]:
    """Return the dead letters, oldest first, without duplicate deliveries."""
    async with servers.connect_kafka_admin(settings) as admin:
        partitions = await kafka.list_partitions(settings, admin, Topic.DEAD_LETTERS)
    entries: dict[str, DeadLetterEntry] = {}
    for partition in partitions:
        async for record in kafka.read_partition(settings, partition):
            message = decode_message(Topic.DEAD_LETTERS, record.value)
            letter: DeadLetter = message.data
            entry_id = compute_fingerprint(letter.topic, letter.partition, letter.offset, letter.message)[:10]
            entries.setdefault(entry_id, DeadLetterEntry(entry_id, f"{message.time:%Y-%m-%dT%H:%M:%SZ}", letter))
    return sorted(entries.values(), key=lambda entry: entry.time)


async def _load_original_message(settings: Settings, letter: DeadLetter) -> bytes:
    if not letter.truncated:
        return letter.message.encode()
    async for record in kafka.read_partition(settings, TopicPartition(letter.topic, letter.partition), letter.offset):
        message = to_structured_message(record)
        if record.offset == letter.offset and message.startswith(letter.message[:100].encode()):
            return message
        break
    raise RematchError(f"The dead letter is truncated, and {letter.topic} no longer has offset {letter.offset}.")


async def redrive(settings: Settings, entry: DeadLetterEntry, corrected_message: bytes | None) -> str:
    """Republish `corrected_message`, or else the original, and return its message id. Idempotent."""
    topic = Topic(entry.letter.topic.removeprefix(settings.topic_prefix))
    body = corrected_message or await _load_original_message(settings, entry.letter)
    try:
        message = decode_message(topic, body)
    except InvalidMessageError as error:
        raise RematchError(f"It would be dead-lettered again ({error}). Pass a corrected message in --file.") from None
    if topic is Topic.COMMANDS:  # The original command id is permanently rejected.
        message.id = f"redriven-{entry.id}"
        body = orjson.dumps(orjson.loads(body) | {"id": message.id})
    producer = AIOKafkaProducer(
        **kafka.build_client_options(settings), acks="all", max_request_size=kafka.MAX_RECORD_BYTES
    )
    async with producer:
        await producer.send_and_wait(entry.letter.topic, body, key=message.workspace.encode())
    return message.id
