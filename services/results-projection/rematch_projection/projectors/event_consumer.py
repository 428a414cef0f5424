"""Consumes events in sequence order, and requests missing ones from the coordinator."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import asyncpg

from rematch_contracts.commands import CatchUp
from rematch_contracts.envelope import DEFAULT_WORKSPACE, DeadLetter, Envelope, Topic, group_by_workspace
from rematch_contracts.events import LogContinues
from rematch_projection.projectors.projector import Projector
from rematch_projection.sql import SQL
from rematch_runtime.database.connections import open_transaction
from rematch_runtime.loops import WakeupSignal
from rematch_runtime.service import Service

T = TypeVar("T")
log = logging.getLogger(__name__)

_CATCH_UP_INTERVAL_SECONDS = 5


class EventConsumer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._catch_up_signal = WakeupSignal()
        self._advancing_workspaces: set[str] = set()
        self._requested_positions: dict[str, int] = {}
        """Each workspace's position at its last gap, so that a gap causes only one catch-up request."""
        self._waiters: dict[str, list[asyncio.Event]] = {}
        self.last_event_time = time.monotonic()
        self.summary_input_signal, self.interim_analysis_signal = WakeupSignal(), WakeupSignal()

    async def subscribe_to_events(self) -> None:
        await self._service.migrate("rematch_projection")
        await self._service.migrate("rematch_runtime", "migrations/sessions")
        self._service.subscribe(Topic.EVENTS, self._handle_events, self._ignore_dead_letter)
        self._service.schedule_periodic(
            "catch up with the log", self._request_catch_up, _CATCH_UP_INTERVAL_SECONDS, self._catch_up_signal
        )

    async def _ignore_dead_letter(self, letter: DeadLetter, _: bytes) -> None:
        """Events are never dead-lettered. An unreadable event leaves a gap, which a catch-up request fills."""

    async def _handle_events(self, messages: list[Envelope]) -> None:
        for workspace, batch in group_by_workspace(messages).items():
            async with open_transaction(self._service.pool) as db:
                start_position = position = await db.fetchval(SQL["lock_position"], workspace)
                projector, highest_number = Projector(db, workspace), 0
                for message in batch:
                    highest_number = max(highest_number, message.number or 0)
                    if message.number == position + 1:
                        await projector.apply_event(message)
                        position += 1
                await projector.flush()
                await db.execute("update positions set number = $2 where workspace = $1", workspace, position)
            if position > start_position:
                self._advancing_workspaces.add(workspace)
                self.last_event_time = time.monotonic()
            has_gap = highest_number > position or any(isinstance(message.data, LogContinues) for message in batch)
            if has_gap and self._requested_positions.get(workspace) != position:
                self._requested_positions[workspace] = position
                self._advancing_workspaces.discard(workspace)
                self._catch_up_signal.set()
            if projector.needs_summary_input:
                self.summary_input_signal.set()
            if projector.needs_interim_analysis:
                self.interim_analysis_signal.set()
            for subject_id in projector.completed_ids:
                for waiter in self._waiters.get(subject_id, ()):
                    waiter.set()

    async def _request_catch_up(self) -> None:
        try:
            positions = {row[0]: row[1] for row in await self._service.pool.fetch("select * from positions")}
        except asyncpg.UndefinedTableError:
            log.warning("The read tables are missing: rebuilding them from the log")
            await self._service.reapply_migrations()
            positions = {}
        advancing_workspaces, self._advancing_workspaces = self._advancing_workspaces & positions.keys(), set()
        request = CatchUp(positions=positions, up_to_date=list(advancing_workspaces))
        await self._service.publish([self._service.build_message(Topic.COMMANDS, DEFAULT_WORKSPACE, request)])

    async def wait_until(
        self, subject_id: str, fetch_value: Callable[[], Awaitable[T | None]], timeout_seconds: float
    ) -> T | None:
        """Poll `fetch_value` until it returns a truthy value or the timeout expires, and return its last value.

        Polls with backoff, and immediately when the command or Experiment `subject_id` completes.
        """
        waiter = asyncio.Event()
        self._waiters.setdefault(subject_id, []).append(waiter)
        deadline, poll_interval = time.monotonic() + timeout_seconds, 0.1
        try:
            while not (value := await fetch_value()) and (remaining_seconds := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):  # Another replica may apply the event, which sets no waiter here.
                    await asyncio.wait_for(waiter.wait(), min(poll_interval, remaining_seconds))
                waiter.clear()
                poll_interval = min(2 * poll_interval, 0.5)
            return value
        finally:
            self._waiters[subject_id].remove(waiter)
            if not self._waiters[subject_id]:
                del self._waiters[subject_id]
