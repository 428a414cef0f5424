"""One service's process: its database schema, its broker connection and its background loops."""

import asyncio
import gc
import logging
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import uvloop
from faststream import FastStream

from rematch_contracts.base import Model
from rematch_contracts.envelope import DEFAULT_WORKSPACE, EMPTY_TRACE_CONTEXT, DeadLetter, Topic, TraceContext
from rematch_runtime.database import connections
from rematch_runtime.database.connections import Connection, Pool
from rematch_runtime.database.migrations import apply_migrations
from rematch_runtime.loops import WakeupSignal, retry_on_outage, run_periodically
from rematch_runtime.messaging import outbox
from rematch_runtime.messaging.broker import Broker
from rematch_runtime.messaging.outbox import OutboxMessage
from rematch_runtime.messaging.subscriber import DeadLetterHandler, Handler, Subscriber
from rematch_runtime.observability import logs, tracing
from rematch_runtime.observability.probes import Probes
from rematch_runtime.settings import S, Settings, read_settings

log = logging.getLogger(__name__)


class Service:
    def __init__(self, name: str, schema: str, settings: Settings, pool: Pool, store_pool: Pool | None = None) -> None:
        self.name = name
        self.schema = schema
        self.settings = settings
        self.pool = pool
        self.store_pool = store_pool or pool
        self.broker = Broker(settings, name)
        self.probes = Probes(pool, self.broker)
        self.on_start: list[Callable[[], Awaitable[None]]] = []
        self.on_stop: list[Callable[[], Awaitable[None]]] = []
        self._migrations: list[tuple[str, str]] = []
        self._outbox_pending = WakeupSignal()
        self._loops: list[Callable[[], Coroutine[Any, Any, None]]] = []

    @asynccontextmanager
    async def open_transaction(self) -> AsyncIterator[Connection]:
        """Open a transaction, and wake the outbox relay after it commits."""
        async with connections.open_transaction(self.pool) as db:
            yield db
        self.wake_relay()

    def wake_relay(self) -> None:
        self._outbox_pending.set()

    def build_message(
        self,
        topic: Topic,
        workspace: str,
        data: Model,
        message_id: str | None = None,
        trace_context: TraceContext = EMPTY_TRACE_CONTEXT,
    ) -> OutboxMessage:
        return outbox.build_message(topic, self.name, workspace, data, message_id, trace_context)

    async def publish(self, messages: Iterable[OutboxMessage]) -> None:
        async with self.pool.acquire() as db:
            await outbox.add_messages(db, messages)
        self.wake_relay()

    async def publish_dead_letter(self, dead_letter: DeadLetter, _: bytes) -> None:
        await self.publish([self.build_message(Topic.DEAD_LETTERS, DEFAULT_WORKSPACE, dead_letter)])

    def subscribe(self, topic: Topic, handler: Handler, on_dead_letter: DeadLetterHandler | None = None) -> None:
        self.broker.consume(topic, Subscriber(topic, handler, on_dead_letter or self.publish_dead_letter))

    def schedule_periodic(
        self,
        description: str,
        step: Callable[[], Awaitable[object]],
        interval_seconds: float,
        wakeup: WakeupSignal | None = None,
    ) -> None:
        self._loops.append(lambda: run_periodically(description, step, wakeup or WakeupSignal(), interval_seconds))

    async def migrate(self, package: str, directory: str = "migrations") -> None:
        self._migrations.append((package, directory))
        await retry_on_outage("migrate", lambda: apply_migrations(self.pool, self.schema, package, directory))

    async def reapply_migrations(self) -> None:
        """Recreate the schema after it was dropped while the service was running."""
        for package, directory in self._migrations:
            await apply_migrations(self.pool, self.schema, package, directory)

    async def serve(self) -> None:
        """Run until SIGTERM or SIGINT, then drain."""
        self.schedule_periodic("publish", self._relay_outbox, 5, self._outbox_pending)
        self.schedule_periodic("commit offsets", self.broker.commit, 1)
        tasks = [asyncio.create_task(loop()) for loop in self._loops]

        async def drain_service() -> None:
            self.probes.phase = "draining"
            for callback in self.on_stop:
                await callback()
            for task in tasks:
                task.cancel()
            with suppress(Exception):  # Messages left in the outbox are sent at the next start.
                await asyncio.wait_for(asyncio.gather(self._relay_outbox(), self.broker.commit()), 3)

        async def mark_ready() -> None:
            gc.freeze()
            # Batches make many short-lived objects and few cycles.
            gc.set_threshold(50_000, 20, 100)
            self.probes.phase = None
            log.info("%s is running", self.name)

        await FastStream(
            self.broker.faststream, logger=None, after_startup=[*self.on_start, mark_ready], on_shutdown=[drain_service]
        ).run(sleep_time=0.3)  # How often it checks for a signal.

    async def _relay_outbox(self) -> bool:
        return await outbox.relay_messages(self.pool, self.broker)


def run_service(name: str, schema: str, settings_type: type[S], setup: Callable[[Service, S], Awaitable[None]]) -> None:
    """Run a service until it is stopped. `setup` registers its migrations, subscribers and loops."""
    try:
        settings = read_settings(settings_type)
    except ValueError as error:
        logging.error("%s cannot start: %s", name, error)
        raise SystemExit(2) from None
    logs.configure_logging(name, settings)
    tracing.configure_tracing(name)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Until FastStream takes the signals over.
    with suppress(KeyboardInterrupt):
        uvloop.run(_start_service(name, schema, settings, setup))


async def _start_service(name: str, schema: str, settings: S, setup: Callable[[Service, S], Awaitable[None]]) -> None:
    pool, store_pool = await connections.create_pools(settings, schema)
    service = Service(name, schema, settings, pool, store_pool)
    if settings.probe_port:
        await service.probes.listen(settings.probe_host, settings.probe_port)

    async def check_database_connections() -> None:
        try:
            for database_pool in {pool, store_pool}:
                await database_pool.execute("select 1")
        except connections.ConnectionRejectedError as error:
            raise SystemExit(f"{name} cannot use its database address: {error}") from None

    try:
        await retry_on_outage("reach PostgreSQL", check_database_connections)
        await retry_on_outage(
            "migrate", lambda: apply_migrations(store_pool, "store", "rematch_runtime", "migrations/store")
        )
        await service.migrate("rematch_runtime", "migrations/outbox")
        await setup(service, settings)
        await retry_on_outage("reach Kafka", service.broker.connect)
        await retry_on_outage("create the topics", service.broker.create_topics)
        await service.serve()
    finally:
        pool.terminate()
        store_pool.terminate()
