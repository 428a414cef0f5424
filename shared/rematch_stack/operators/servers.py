"""Connects to the PostgreSQL and Kafka servers named in the environment, or else to the embedded stack's."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
from aiokafka.admin import AIOKafkaAdminClient
from aiokafka.errors import KafkaConnectionError, KafkaError

from rematch_contracts.errors import RematchError
from rematch_runtime.messaging import kafka
from rematch_runtime.settings import Settings, read_settings
from rematch_stack.embedded import control
from rematch_stack.embedded.stack_directory import StackDirectory


def load_settings(*, start: bool = True) -> Settings:
    if control.is_embedded_stack_selected() and start:
        control.ensure_running(StackDirectory.from_environment(), implicit=True)
    os.environ.update(control.build_service_environment())
    try:
        return read_settings(Settings)
    except ValueError as error:
        raise RematchError(str(error)) from None


@asynccontextmanager
async def connect_database(settings: Settings) -> AsyncIterator["asyncpg.Connection[asyncpg.Record]"]:
    try:
        db = await asyncpg.connect(settings.database_url.get_secret_value(), timeout=10)
    except (OSError, ValueError, asyncpg.PostgresError) as error:
        raise RematchError(f"Cannot use PostgreSQL at REMATCH_DATABASE_URL: {error}") from None
    try:
        yield db
    finally:
        await db.close()


@asynccontextmanager
async def connect_kafka_admin(settings: Settings) -> AsyncIterator[Any]:
    client = AIOKafkaAdminClient(**kafka.build_client_options(settings), request_timeout_ms=10_000)
    try:
        await client.start()
        yield client
    except KafkaConnectionError:
        raise RematchError(await kafka.diagnose_connection_failure(settings)) from None
    except KafkaError as error:
        raise RematchError(f"Kafka at {settings.kafka_servers} answered with {error}") from None
    finally:
        await client.close()
