"""The connection to Kafka: creates topics, sends messages and consumes batches."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from typing import Any

from aiokafka import AIOKafkaClient, ConsumerRecord, TopicPartition
from aiokafka.admin import NewTopic
from aiokafka.errors import KafkaError, TopicAlreadyExistsError
from faststream import AckPolicy
from faststream.kafka import KafkaBroker
from faststream.kafka import Topic as DeclaredTopic
from faststream.message import StreamMessage

from rematch_contracts.envelope import Topic
from rematch_runtime.messaging import kafka
from rematch_runtime.settings import Settings

log = logging.getLogger(__name__)

BATCH_BYTES = 2**18
"""Messages that are queued together within this size are appended to their partition atomically."""
# FastStream sleeps this long after an empty poll, so polls must never end empty.
_INFINITE_TIMEOUT_MS = 10**12


class Broker:
    def __init__(self, settings: Settings, service: str) -> None:
        self._settings = settings
        self._service = service
        self._client_id = f"{service}-{uuid.uuid4().hex[:8]}"
        self._consumed_topics: list[Topic] = []
        self._offset_committers: list[Callable[[], Awaitable[None]]] = []
        self.faststream = KafkaBroker(
            settings.kafka_servers.split(","),
            client_id=self._client_id,
            security=kafka.build_security(settings),
            acks="all",
            # Kafka permanently fences an idempotent producer whose id is reassigned, as after data loss. Duplicates
            # are harmless here, and the outbox relay preserves the order.
            enable_idempotence=False,
            max_request_size=kafka.MAX_RECORD_BYTES,
            max_batch_size=BATCH_BYTES,
            request_timeout_ms=10_000,
            # A consumer whose topic is missing finds it only at the next refresh.
            metadata_max_age_ms=10_000,
            graceful_timeout=5,
            apply_types=False,
            logger=logging.getLogger("faststream"),
            log_level=logging.DEBUG,
        )

    def _get_topic_name(self, topic: str) -> str:
        return self._settings.topic_prefix + topic

    async def connect(self) -> None:
        # A probe first: FastStream leaves a producer open each time that it fails to connect.
        probe = AIOKafkaClient(**kafka.build_client_options(self._settings))
        try:
            await probe.bootstrap()
        except KafkaError as error:
            raise ConnectionError(await kafka.diagnose_connection_failure(self._settings)) from error
        finally:
            await probe.close()
        await self.faststream.connect()

    async def create_topics(self) -> None:
        """Create only the missing topics: without the Create ACL, Kafka denies the request even for existing ones."""
        admin = self.faststream.config.admin_client
        existing = await admin.list_topics()
        if not (missing := [topic for topic in Topic if self._get_topic_name(topic) not in existing]):
            return
        replicas = self._settings.topic_replicas or min(3, len((await admin.describe_cluster())["brokers"]))
        topics = [
            NewTopic(
                self._get_topic_name(topic),
                self._settings.topic_partitions,
                replicas,
                topic_configs={
                    "max.message.bytes": str(kafka.MAX_RECORD_BYTES),
                    # Commands carry users' text, which must not outlive its erasure for long.
                    "retention.ms": str(kafka.DAY_MS if topic is Topic.COMMANDS else 7 * kafka.DAY_MS),
                    "segment.ms": str(kafka.DAY_MS),
                    "min.insync.replicas": str(max(1, replicas - 1)),
                },
            )
            for topic in missing
        ]
        response = await admin.create_topics(topics)
        for name, code, *detail in response.topic_errors:
            if code != TopicAlreadyExistsError.errno:
                kafka.check_error_code(code, f"creating {name}: {detail}")

    async def list_group_members(self, service: str, topic: Topic) -> list[str]:
        """Return the client ids of the replicas of `service` that consume `topic`."""
        admin = self.faststream.config.admin_client
        # aiokafka drops a dead connection only when a request times out, and callers have shorter timeouts.
        return await asyncio.shield(kafka.list_group_members(admin, kafka.get_group_id(self._settings, service, topic)))

    async def list_unconsumed_topics(self) -> list[str]:
        """Return the subscribed topics whose consumer group does not include this replica."""
        return [
            topic
            for topic in self._consumed_topics
            if self._client_id not in await self.list_group_members(self._service, topic)
        ]

    async def measure_lag(self) -> dict[str, int]:
        """Return the consumer lag of all replicas of the service, by topic."""
        admin = self.faststream.config.admin_client
        return await kafka.measure_lag(self._settings, admin, self._service, self._consumed_topics)

    async def send(self, topic: str, key: str, message: bytes, traceparent: str | None) -> Awaitable[Any]:
        """Queue `message`. The returned awaitable completes when Kafka has acknowledged it."""
        headers = {"content-type": "application/cloudevents+json"}
        if traceparent:
            headers["traceparent"] = traceparent
        return await self.faststream.publish(
            message,
            self._get_topic_name(topic),
            key=key.encode(),
            headers=headers,
            no_confirm=True,
        )

    def consume(self, topic: Topic, handler: Callable[[tuple[ConsumerRecord, ...]], Awaitable[None]]) -> None:
        """Pass batches to `handler`, from the earliest offset. `commit` covers those for which it has returned.

        `handler` must not raise, or its batch is skipped. A rebalance does not wait for it, so another replica may
        handle the same batch at the same time.
        """
        self._consumed_topics.append(topic)
        subscriber = self.faststream.subscriber(
            DeclaredTopic(self._get_topic_name(topic), declare=False),
            group_id=kafka.get_group_id(self._settings, self._service, topic),
            batch=True,
            max_records=500,
            batch_timeout_ms=_INFINITE_TIMEOUT_MS,
            ack_policy=AckPolicy.MANUAL,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            # While a handler works, only the idle partitions are polled, and the busy one waits this long.
            fetch_max_wait_ms=4000 if self._settings.topic_partitions == 1 else 100,
            consumer_timeout_ms=1000,
            session_timeout_ms=6000,
            heartbeat_interval_ms=2000,
            parser=_wrap_records,
            decoder=_unwrap_records,
            no_reply=True,
        )

        uncommitted_offsets: dict[TopicPartition, int] = {}

        @subscriber
        async def on_batch(records: tuple[ConsumerRecord, ...]) -> None:
            await handler(records)
            uncommitted_offsets.update(
                (TopicPartition(record.topic, record.partition), record.offset + 1) for record in records
            )

        async def commit_offsets() -> None:
            if uncommitted_offsets and (consumer := subscriber.consumer):
                offsets = {
                    partition: offset
                    for partition, offset in uncommitted_offsets.items()
                    if partition in consumer.assignment()
                }
                uncommitted_offsets.clear()
                if not offsets:  # A rebalance took all of these partitions, and aiokafka rejects an empty commit.
                    return
                try:
                    await consumer.commit(offsets)
                except (KafkaError, TimeoutError) as error:
                    log.info("A batch on %s may be delivered again: %r", topic, error)

        self._offset_committers.append(commit_offsets)

    async def commit(self) -> None:
        """Commit offsets. A commit after each batch would delay the next, and redelivery is harmless."""
        for commit_offsets in self._offset_committers:
            await commit_offsets()


async def _wrap_records(records: tuple[ConsumerRecord, ...]) -> StreamMessage[Any]:
    """Replace FastStream's parser, which drops a whole batch if one header is not UTF-8."""
    return StreamMessage(records, b"")


async def _unwrap_records(message: StreamMessage[Any]) -> Any:
    return message.raw_message
