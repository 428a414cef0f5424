"""The dependencies that routes share: the application context and the workspace."""

import asyncio
import time
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Query, Request

from rematch_contracts.base import Slug
from rematch_projection.errors import build_not_found_error
from rematch_projection.projectors.event_consumer import EventConsumer
from rematch_projection.queries.experiments import OutageMonitor
from rematch_runtime.secrets.store import SecretStore
from rematch_runtime.service import Service


@dataclass
class Context:
    service: Service
    event_consumer: EventConsumer
    outages: OutageMonitor
    secrets: SecretStore
    otlp_redact: list[str]
    last_request_time: float = field(default_factory=time.monotonic)
    export_semaphore: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(2))
    """Limits concurrent exports. Each holds a pool connection, so too many would starve the projector and the pages."""


async def _get_context(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


ContextDependency = Annotated[Context, Depends(_get_context)]


async def _require_workspace(workspace: Slug, context: ContextDependency) -> str:
    context.last_request_time = time.monotonic()
    if not await context.service.pool.fetchval("select true from workspaces where name = $1", workspace):
        raise build_not_found_error("workspace", workspace)
    return workspace


Workspace = Annotated[str, Depends(_require_workspace)]
WaitSeconds = Annotated[float, Query(ge=0, le=60, description="Seconds to wait for the end before answering.")]
