import asyncio
import re
import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from pydantic import Field, SecretStr

from rematch_projection import summary_inputs
from rematch_projection.api import app
from rematch_projection.api.context import Context
from rematch_projection.projectors.event_consumer import EventConsumer
from rematch_projection.queries import gate_evaluation
from rematch_projection.queries.experiments import OutageMonitor
from rematch_runtime.database.connections import Connection
from rematch_runtime.secrets.maintenance import open_secret_store
from rematch_runtime.service import Service, run_service
from rematch_runtime.settings import Settings
from rematch_runtime.store.restored_erasures import wait_for_restored_erasures


class ProjectionSettings(Settings):
    api_key: SecretStr = Field(min_length=16)
    """The operator's key, of at least 16 characters."""
    http_host: str = "127.0.0.1"
    """Where the API and the pages listen."""
    otlp_redact: list[re.Pattern[str]] = Field(default_factory=list)
    """A JSON list of regular expressions. What they match in live spans is replaced before it is stored."""


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # The service handles signals, and stops the server during its graceful shutdown.


async def _get_position(db: Connection, workspace: str) -> int:
    return await db.fetchval("select number from positions where workspace = $1", workspace) or 0


async def configure_service(service: Service, settings: ProjectionSettings) -> None:
    event_consumer = EventConsumer(service)
    await event_consumer.subscribe_to_events()
    outages = OutageMonitor(service.broker)
    service.schedule_periodic(
        "supply summary inputs",
        lambda: summary_inputs.supply_summary_inputs(service, outages),
        10,
        event_consumer.summary_input_signal,
    )
    service.schedule_periodic(
        "run interim analyses",
        lambda: gate_evaluation.run_interim_analyses(service),
        3,
        event_consumer.interim_analysis_signal,
    )
    secrets = await open_secret_store(service)
    api = app.create_app(
        Context(service, event_consumer, outages, secrets, [regex.pattern for regex in settings.otlp_redact]),
        settings.api_key.get_secret_value(),
    )
    try:
        listener = socket.create_server((settings.http_host, settings.http_port), backlog=1024)
    except OSError as error:
        raise SystemExit(f"results-projection cannot listen: {error}") from None
    server = _Server(
        uvicorn.Config(api, log_config=None, access_log=False, lifespan="off", timeout_graceful_shutdown=2)
    )
    server_tasks: list[asyncio.Task[None]] = []

    async def run_server() -> None:
        await wait_for_restored_erasures(service.pool, _get_position)
        await server.serve([listener])

    async def start_server() -> None:
        server_tasks.append(asyncio.create_task(run_server()))

    async def stop_server() -> None:
        server.should_exit = True
        for task in server_tasks:
            if server.started:
                await task
            else:
                task.cancel()

    service.on_start.append(start_server)
    service.on_stop.append(stop_server)


if __name__ == "__main__":
    run_service("results-projection", "projection", ProjectionSettings, configure_service)
