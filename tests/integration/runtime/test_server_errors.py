"""Which PostgreSQL and Kafka client errors are retried as outages, and which are raised."""

import asyncio
import socket
import subprocess
import uuid
from contextlib import suppress
from urllib.parse import urlsplit

import asyncpg
import pytest
from aiokafka.admin import NewTopic
from aiokafka.errors import MessageSizeTooLargeError
from pydantic import SecretStr

from rematch.errors import RematchError
from rematch_contracts.envelope import Topic
from rematch_runtime.database import connections
from rematch_runtime.database.connections import is_outage, open_transaction
from rematch_runtime.database.migrations import apply_migrations
from rematch_runtime.jobs.queue import JobQueue
from rematch_runtime.loops import retry_on_outage
from rematch_runtime.messaging import outbox
from rematch_runtime.messaging.broker import BATCH_BYTES, Broker
from rematch_runtime.service import Service
from rematch_runtime.settings import Settings
from rematch_stack.operators import dead_letters
from tests.support.system import REMATCH_EXECUTABLE, allocate_port, build_clean_environment


@pytest.fixture
def name():
    """The name of the test's role and schema, and the prefix of its topics."""
    return f"test_{uuid.uuid4().hex[:8]}"


@pytest.fixture
async def admin(servers, name):
    db = await asyncpg.connect(servers["REMATCH_DATABASE_URL"])
    await db.execute(f"create role {name} login password '{name}'; create schema {name} authorization {name}")
    yield db
    await db.execute(f"drop schema {name} cascade; drop role {name}")
    await db.close()


@pytest.fixture
def settings(servers, name):
    url = urlsplit(servers["REMATCH_DATABASE_URL"])
    fields = {setting.removeprefix("REMATCH_").lower(): value for setting, value in servers.items()}
    fields["database_url"] = url._replace(netloc=f"{name}:{name}@{url.hostname}:{url.port}").geturl()
    return Settings(**fields, topic_prefix=f"{name}.")


@pytest.fixture
async def pool(admin, settings, name):
    pool, _ = await connections.create_pools(settings, name)
    await pool.execute("create table notes (text text)")
    yield pool
    pool.terminate()


async def add_note(pool, text="note"):
    async with open_transaction(pool) as db:
        return dict(await db.fetchrow("insert into notes values ($1) returning *", text))


async def capture_error(awaitable):
    [error] = await asyncio.gather(awaitable, return_exceptions=True)
    assert isinstance(error, Exception)
    return error


@pytest.mark.parametrize("change", ["password 'another'", "nologin", "connection limit 0"])
async def test_a_login_that_stops_working_is_an_outage(pool, admin, name, change):
    await admin.execute(f"alter role {name} {change}")
    await pool.expire_connections()
    assert is_outage(await capture_error(add_note(pool)))


def test_a_wrong_login_at_startup_exits_the_service(servers, settings):
    environment = (
        build_clean_environment() | servers | {"REMATCH_DATABASE_URL": settings.database_url.get_secret_value()}
    )
    process = subprocess.run(
        [REMATCH_EXECUTABLE, "service", "guide"], env=environment, capture_output=True, text=True, timeout=180
    )
    assert process.returncode == 1
    assert "Traceback" not in process.stderr
    assert "guide cannot use its database address: password authentication failed" in process.stderr


async def test_a_drain_completes_during_an_outage(pool, admin, settings, name):
    service = Service("test", name, settings, pool)
    queue = JobQueue(service, worker=None, results_topic=Topic.REPLAY_EVENTS)
    await service.migrate("rematch_runtime", "migrations/jobs")
    # A key's lease outlives its last job by a second, which is too short to hit reliably with a signal.
    async with open_transaction(pool) as db:
        assert await queue._key_leases.acquire(db, "lane", can_take_over=False)
    await admin.execute(f"alter role {name} nologin")
    await pool.expire_connections()

    await queue._drain()

    assert await admin.fetchval(f"select lane from {name}.lanes") == "lane"  # It remains until its lease expires.


async def test_both_ends_of_a_connection_use_tcp_keepalive(pool):
    """tests/chaos/test_lost_packets.py tests the effect."""
    async with pool.acquire() as db:
        assert db._transport.get_extra_info("socket").getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert await db.fetchval("show tcp_keepalives_idle") == "6"


async def test_a_host_that_is_down_is_skipped(admin, settings, name):
    url = settings.database_url.get_secret_value().replace("@", f"@127.0.0.1:{allocate_port()},")
    pool, _ = await connections.create_pools(settings.model_copy(update={"database_url": SecretStr(url)}), name)
    assert await pool.fetchval("select current_user") == name
    pool.terminate()


async def test_a_connection_lost_in_a_transaction_is_an_outage(pool, admin):
    async def run_transaction():
        async with open_transaction(pool) as db:
            await admin.execute("select pg_terminate_backend($1, 5000)", db.get_server_pid())
            await db.execute("select")

    assert is_outage(await capture_error(run_transaction()))
    assert await add_note(pool) == {"text": "note"}


async def test_a_statement_is_retried_after_another_replica_altered_its_table(pool, admin, name):
    await add_note(pool)
    await admin.execute(f"alter table {name}.notes add column size integer")
    assert await retry_on_outage("write", lambda: add_note(pool)) == {"text": "note", "size": None}


async def test_connections_to_a_server_that_became_read_only_are_replaced(pool):
    await pool.execute("set default_transaction_read_only = on")
    async with asyncio.timeout(30):
        assert await retry_on_outage("write", lambda: add_note(pool)) == {"text": "note"}


@pytest.mark.parametrize("text", ["a\0b", "\ud800", 5])
async def test_a_value_that_cannot_be_stored_is_not_an_outage(pool, text):
    assert not is_outage(await capture_error(add_note(pool, text)))


async def test_a_statement_in_a_failed_transaction_is_not_an_outage(pool):
    async with open_transaction(pool) as db:
        await capture_error(db.execute("select 1 / 0"))
        assert not is_outage(await capture_error(db.execute("select")))


async def test_a_cancelled_transaction_releases_its_locks(pool, admin, name):
    async def run_transaction():
        async with open_transaction(pool) as db:
            await db.execute("lock notes")
            await db.execute("select pg_sleep(60)")

    for delay in (0, 0.0002, 0.001, 0.05):
        with suppress(TimeoutError):
            await asyncio.wait_for(run_transaction(), delay)
        await admin.execute(f"select from {name}.notes", timeout=30)
        assert await add_note(pool) == {"text": "note"}


@pytest.mark.slow
async def test_a_paused_writer_loses_its_locks_and_a_reader_keeps_its_snapshot(pool):
    async def run_idle_transaction():
        async with open_transaction(pool) as db:
            await db.execute("lock notes")
            await asyncio.wait_for(add_note(pool), 70)

    async with open_transaction(pool, snapshot=True) as reader:
        await reader.execute("select")
        assert is_outage(await capture_error(run_idle_transaction()))
        assert await reader.fetchval("select count(*) from notes") == 0
    assert await pool.fetchval("select count(*) from notes") == 1


async def test_no_message_overtakes_one_that_kafka_rejects(pool, settings, name):
    await apply_migrations(pool, name, "rematch_runtime", "migrations/outbox")
    broker = Broker(settings, "test")
    await broker.connect()
    kafka_admin = broker.faststream.config.admin_client
    try:
        topic_config = {"max.message.bytes": str(BATCH_BYTES)}
        await kafka_admin.create_topics([NewTopic(f"{name}.{Topic.EVENTS}", 1, 1, topic_configs=topic_config)])
        async with pool.acquire() as db:
            await outbox.add_messages(
                db, [outbox.OutboxMessage(Topic.EVENTS, "key", body) for body in (b"x" * 300_000, b"next")]
            )

        with pytest.raises(MessageSizeTooLargeError):
            await outbox.relay_messages(pool, broker)

        assert (await (await broker.send(Topic.EVENTS, "key", b"first", None))).offset == 0
        assert await pool.fetchval("select count(*) from outbox") == 2
    finally:
        await kafka_admin.delete_topics([f"{name}.{topic}" for topic in Topic])
        await broker.faststream.stop()


async def test_an_unreadable_topic_is_not_reported_as_empty(settings):
    with pytest.raises(RematchError, match=r"Kafka at .* answered with"):
        await dead_letters.list_dead_letters(settings.model_copy(update={"topic_prefix": "not a name."}))
