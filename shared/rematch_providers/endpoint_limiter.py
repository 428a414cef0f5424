"""Queues the calls of one concurrency key, and admits them within its adaptive limit."""

import asyncio
import time
from collections import deque

from rematch_providers.adaptive_limit import AdaptiveLimit, Permit


class EndpointLimiter:
    def __init__(self) -> None:
        self.limit = AdaptiveLimit()
        self.configured_limit: int | None = None
        """The `concurrency` setting of the latest call."""
        self.last_success_at = float("-inf")
        self.rate_limited_since: float | None = None
        self.last_used_at = time.monotonic()
        self.caller_count = 0
        """Calls that are queued, in flight or waiting to retry."""
        self._waiters: deque[tuple[asyncio.Future[Permit], int | None]] = deque()
        self._resume_timer: asyncio.TimerHandle | None = None

    async def acquire_permit(self, configured_limit: int | None, *, is_retry: bool) -> Permit:
        """Block until the call may start. A retry goes to the front of the queue."""
        self.configured_limit = configured_limit
        future: asyncio.Future[Permit] = asyncio.get_running_loop().create_future()
        if is_retry:
            self._waiters.appendleft((future, configured_limit))
        else:
            self._waiters.append((future, configured_limit))
        self._admit_waiters()
        try:
            return await future
        except asyncio.CancelledError:
            if future.done() and not future.cancelled():
                self.release_permit()
            raise

    def release_permit(self) -> None:
        self.limit.finish_call()
        self._admit_waiters()

    def _admit_waiters(self) -> None:
        now = self.last_used_at = time.monotonic()
        if self.limit.paused_until > now:
            if self._resume_timer:
                self._resume_timer.cancel()
            pause_seconds = self.limit.paused_until - now
            self._resume_timer = asyncio.get_running_loop().call_later(pause_seconds, self._admit_waiters)
            return
        while self._waiters:
            future, configured_limit = self._waiters[0]
            if self.limit.in_flight_count >= self.limit.get_concurrency(configured_limit):
                return
            self._waiters.popleft()
            if not future.cancelled():
                future.set_result(self.limit.start_call(now))
