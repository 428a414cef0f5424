"""A leased job, and the interface that a service implements to run jobs."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from rematch_contracts.base import Model
from rematch_contracts.envelope import EMPTY_TRACE_CONTEXT, TraceContext
from rematch_runtime.database.connections import Connection
from rematch_runtime.store.content import ContentBatch

MAX_CRASH_COUNT = 5
"""After this many worker crashes, a job runs once more, only to clean up."""


class CancellationShield:
    """A context in which `Job.stop` does not cancel the task, such as a paid call whose response must be stored."""

    depth = 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, *_: object) -> None:
        self.depth -= 1


@dataclass(slots=True, eq=False)
class Job:
    id: str
    workspace: str
    concurrency_key: str
    request: bytes
    fencing_token: int
    on_throttled: Callable[["Job", str, float], None]
    """Reports that the job is throttled, with the reason and the delay in seconds."""
    save_checkpoint: Callable[["Job", bytes], Awaitable[None]]
    """Commits a checkpoint, from which the job resumes after a crash."""
    checkpoint: bytes | None = None
    crash_count: int = 0
    trace_context: TraceContext = EMPTY_TRACE_CONTEXT
    priority: int = 0
    before_call: Callable[[], Awaitable[None]] | None = None
    """Runs just before a non-idempotent request is sent."""
    leased_until: float = math.inf
    """The lease's expiry on the monotonic clock. After it, another worker may have claimed the job."""
    is_cancelled: bool = False
    """The requester cancelled the job."""
    content: ContentBatch = field(init=False)
    """Stored together with the result."""
    task: asyncio.Task[Model] | None = None
    is_stopped: bool = False
    """The job must end, because it was cancelled, its lease was lost or the service is draining."""
    cancellation_shield: CancellationShield = field(default_factory=CancellationShield)

    def __post_init__(self) -> None:
        self.content = ContentBatch(owner_keys=self.id)

    def stop(self, *, is_cancelled: bool = False) -> None:
        self.is_cancelled |= is_cancelled
        if not self.is_stopped and self.task and not self.cancellation_shield.depth:
            self.task.cancel()
        self.is_stopped = True

    def abort(self) -> None:
        """Cancel the task even inside the shield. As after a crash, the job resumes from its last checkpoint."""
        self.is_stopped = self.is_cancelled = False
        if self.task:
            self.task.cancel()

    def raise_if_stopped(self) -> None:
        if self.is_stopped:
            raise asyncio.CancelledError

    async def wait_for_lease(self) -> None:
        """Block while the lease is expired, as after an outage. The next renewal extends it or stops the job."""
        while time.monotonic() > self.leased_until:
            self.raise_if_stopped()
            await asyncio.sleep(0.05)


JobFunction = Callable[[], Coroutine[Any, Any, Model]]
"""Returns the result, or a `CostReport` to suspend a cancelled job at its checkpoint until it is requested again."""


class Worker(Protocol):
    """The service-specific part of a job queue."""

    def get_capacity(self, concurrency_key: str, /) -> int:
        """Return the maximum number of leased jobs with `concurrency_key`."""

    def is_shared(self, concurrency_key: str, /) -> bool:
        """Return True if several replicas may run jobs with `concurrency_key` at once."""

    async def prepare(self, db: Connection, workspace: str, jobs: list[Job]) -> Mapping[Job, JobFunction]:
        """Load the inputs of `jobs` in one batch, and return the function that runs each."""

    def build_failure_result(self, job: Job, reason: str) -> Model:
        """Return the result of a job that failed permanently."""

    def build_result_messages(self, results: list[Any]) -> list[Model]:
        """Return the messages that publish `results`, which are models or their parsed JSON."""
