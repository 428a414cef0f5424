"""Liveness, readiness and Prometheus metrics, on a separate port. Each is computed on request."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from rematch_runtime.database.connections import Pool
from rematch_runtime.messaging.broker import Broker

_PROBE_TIMEOUT_SECONDS = 2
_REJOIN_TIMEOUT_SECONDS = 120

_READY_GAUGE = Gauge("rematch_ready", "1 while the database answers and every consumer is in its group.")
_LAG_GAUGE = Gauge("rematch_consumer_lag_messages", "Messages that the service has yet to handle.", ["topic"])
_OUTBOX_SIZE_GAUGE = Gauge("rematch_outbox_messages", "Messages in the outbox, not yet sent to Kafka.")
_OUTBOX_AGE_GAUGE = Gauge("rematch_outbox_age_seconds", "The age of the oldest message in the outbox.")


class Probes:
    def __init__(self, pool: Pool, broker: Broker) -> None:
        self._pool, self._broker = pool, broker
        self.phase: str | None = "starting"
        """`starting` or `draining`. None while the service is running."""
        self.collectors: list[Callable[[], Awaitable[None]]] = [self._measure_outbox, self._measure_lag]
        """Callbacks that update gauges before each scrape."""
        self._unassigned_since: float | None = None

    async def listen(self, host: str, port: int) -> None:
        app = web.Application()
        app.add_routes(
            [
                web.get("/live", self._handle_live),
                web.get("/ready", self._handle_ready),
                web.get("/metrics", self._handle_metrics),
            ]
        )
        runner = web.AppRunner(app, access_log=None)
        await runner.setup()
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise SystemExit(f"Cannot listen on REMATCH_PROBE_PORT: {error}") from None

    async def _check_readiness(self) -> str | None:
        """Return why the service is not ready, or None if it is."""
        if self.phase:
            return self.phase
        unassigned_since, self._unassigned_since = self._unassigned_since, None
        dependency = "PostgreSQL"
        try:
            async with asyncio.timeout(_PROBE_TIMEOUT_SECONDS):
                await self._pool.execute("select 1")
                dependency = "Kafka"
                unconsumed_topics = await self._broker.list_unconsumed_topics()
        except Exception:
            return f"{dependency} does not answer"
        if unconsumed_topics:
            self._unassigned_since = unassigned_since or time.monotonic()
            return f"not consuming {', '.join(unconsumed_topics)}"
        return None

    async def _handle_ready(self, _: web.Request) -> web.Response:
        problem = await self._check_readiness()
        return web.Response(text=problem or "ready", status=503 if problem else 200)

    async def _handle_live(self, _: web.Request) -> web.Response:
        """Fail only if a consumer stays out of its group while both servers respond: a restart cannot fix an outage."""
        problem = await self._check_readiness()
        has_rejoin_timed_out = (
            self._unassigned_since and time.monotonic() - self._unassigned_since > _REJOIN_TIMEOUT_SECONDS
        )
        return web.Response(text=problem, status=503) if has_rejoin_timed_out else web.Response(text="live")

    async def _handle_metrics(self, _: web.Request) -> web.Response:
        async def run_collector(collector: Callable[[], Awaitable[None]]) -> None:
            with suppress(Exception):  # During an outage, gauges keep their last value and rematch_ready is 0.
                await asyncio.wait_for(collector(), _PROBE_TIMEOUT_SECONDS)

        problem, *_results = await asyncio.gather(self._check_readiness(), *map(run_collector, self.collectors))
        _READY_GAUGE.set(not problem)
        return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def _measure_outbox(self) -> None:
        query = "select count(*), coalesce(extract(epoch from now() - min(added_at)), 0) from outbox"
        [(count, age)] = await self._pool.fetch(query)
        _OUTBOX_SIZE_GAUGE.set(count)
        _OUTBOX_AGE_GAUGE.set(age)

    async def _measure_lag(self) -> None:
        for topic, lag in (await self._broker.measure_lag()).items():
            _LAG_GAUGE.labels(topic).set(lag)
