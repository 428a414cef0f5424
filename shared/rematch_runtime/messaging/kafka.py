"""Kafka client options, consumer group names and admin queries."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Iterable
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.conn import collect_hosts
from aiokafka.errors import for_code
from faststream.kafka.security import parse_security
from faststream.security import BaseSecurity, SASLPlaintext, SASLScram256, SASLScram512

from rematch_contracts.envelope import MAX_MESSAGE_BYTES
from rematch_runtime.settings import Settings

DAY_MS = 86_400_000
MAX_RECORD_BYTES = MAX_MESSAGE_BYTES + 2**20
_SASL_MECHANISMS = {"PLAIN": SASLPlaintext, "SCRAM-SHA-256": SASLScram256, "SCRAM-SHA-512": SASLScram512}


def build_security(settings: Settings) -> BaseSecurity:
    """Return the TLS and SASL options. A certificate file implies TLS, so the password is not sent in plain text."""
    context = None
    if settings.kafka_tls or settings.kafka_ca_file or settings.kafka_client_cert_file:
        context = ssl.create_default_context(cafile=settings.kafka_ca_file)
        if settings.kafka_client_cert_file:
            context.load_cert_chain(settings.kafka_client_cert_file, settings.kafka_client_key_file)
    if settings.kafka_username is None:
        return BaseSecurity(context, use_ssl=bool(context))
    sasl_security: BaseSecurity = _SASL_MECHANISMS[settings.kafka_sasl_mechanism](
        settings.kafka_username, settings.kafka_password.get_secret_value(), ssl_context=context, use_ssl=bool(context)
    )
    return sasl_security


def build_client_options(settings: Settings) -> dict[str, Any]:
    return {"bootstrap_servers": settings.kafka_servers.split(","), **parse_security(build_security(settings))}


def get_group_id(settings: Settings, service: str, topic: str) -> str:
    return f"{settings.topic_prefix}{service}.{topic}"


def check_error_code(code: int, context_message: str) -> None:
    """Raise the Kafka error for a nonzero `code`. The admin client returns most errors as codes in its responses."""
    if code:
        raise for_code(code)(context_message)


async def list_group_members(admin: Any, group: str) -> list[str]:
    """Return the client ids of the members of `group`."""
    [response] = await admin.describe_consumer_groups([group])
    [description] = response.to_object()["groups"]
    check_error_code(description["error_code"], group)
    return [member["client_id"] for member in description["members"]]


async def list_partitions(settings: Settings, admin: Any, topic: str) -> list[TopicPartition]:
    [description] = await admin.describe_topics([settings.topic_prefix + topic])
    check_error_code(description["error_code"], description["topic"])
    return [TopicPartition(description["topic"], partition["partition"]) for partition in description["partitions"]]


async def read_partition(settings: Settings, partition: TopicPartition, offset: int = 0) -> AsyncIterator[Any]:
    """Yield the records from `offset` up to the end that the partition has now."""
    async with AIOKafkaConsumer(**build_client_options(settings), auto_offset_reset="earliest") as consumer:
        consumer.assign([partition])
        consumer.seek(partition, max(offset, (await consumer.beginning_offsets([partition]))[partition]))
        end_offset = (await consumer.end_offsets([partition]))[partition]
        while await consumer.position(partition) < end_offset:
            for record in (await consumer.getmany(timeout_ms=1000)).get(partition, []):
                if record.offset < end_offset:
                    yield record


async def measure_lag(settings: Settings, admin: Any, service: str, topics: Iterable[str]) -> dict[str, int]:
    """Return the number of messages that `service` has yet to handle, by topic."""
    lags = {}
    async with AIOKafkaConsumer(**build_client_options(settings)) as consumer:
        for topic in topics:
            partitions = await list_partitions(settings, admin, topic)
            committed = await admin.list_consumer_group_offsets(get_group_id(settings, service, topic))
            start_offsets = await consumer.beginning_offsets(partitions)
            end_offsets = await consumer.end_offsets(partitions)
            lag = 0
            for partition in partitions:
                committed_offset = committed[partition].offset if partition in committed else 0
                lag += end_offsets[partition] - max(start_offsets[partition], committed_offset)
            lags[str(topic)] = lag
    return lags


async def diagnose_connection_failure(settings: Settings) -> str:
    """Return an error message. The Kafka client reports no cause, so this attempts a TLS handshake to find one."""
    context = build_security(settings).ssl_context
    for host, port, _ in collect_hosts(settings.kafka_servers, randomize=False) if context else ():
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(host, port, ssl=context), 5)
            writer.close()
        except ssl.SSLError as error:
            return f"TLS with Kafka at {host}:{port} failed: {error}"
        except OSError:
            continue
    return f"Kafka at {settings.kafka_servers} is down, or refuses the user, password or TLS settings"
