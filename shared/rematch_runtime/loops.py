"""Retries during outages, and periodic background tasks."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from aiokafka.errors import KafkaError

from rematch_runtime.database.connections import is_outage, is_statement_timeout

T = TypeVar("T")
log = logging.getLogger(__name__)

_WARNING_DELAY_SECONDS = 5
"""A shorter outage is most likely a server starting, and is not logged."""
_WARNING_INTERVAL_SECONDS = 60
_MAX_STATEMENT_TIMEOUTS = 3
"""A statement may time out once while it waits for a lock. One that is too slow times out on every attempt."""


class WakeupSignal:
    """Wakes a periodic task early. The timeout is a fallback for work that another replica left."""

    def __init__(self) -> None:
        self._event = asyncio.Event()

    def set(self) -> None:
        self._event.set()

    async def wait(self, timeout_seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout_seconds):
                await self._event.wait()
        self._event.clear()


async def retry_on_outage(description: str, operation: Callable[[], Awaitable[T]]) -> T:
    """Await `operation` until it returns, or raises an error that is not an outage.

    `description` is a verb phrase for the log, such as "renew leases".
    """
    warn_at, delay = time.monotonic() + _WARNING_DELAY_SECONDS, 0.1
    timeout_count = 0
    while True:
        try:
            return await operation()
        except Exception as error:
            if is_statement_timeout(error):
                timeout_count += 1
                if timeout_count == _MAX_STATEMENT_TIMEOUTS:
                    raise
            elif not (is_outage(error) or isinstance(error, KafkaError)):
                raise
            if time.monotonic() > warn_at:
                log.warning("Waiting to %s: %s", description, str(error) or type(error).__name__)
                warn_at, delay = time.monotonic() + _WARNING_INTERVAL_SECONDS, 1
        await asyncio.sleep(delay * random.uniform(0.5, 1.5))  # Jitter, so that replicas do not retry together.


async def run_periodically(
    description: str, step: Callable[[], Awaitable[object]], signal: WakeupSignal, interval_seconds: float
) -> None:
    """Run `step` on `signal`, or after `interval_seconds`. If `step` returns a true value, it runs again at once."""
    while True:
        try:
            if await retry_on_outage(description, step):
                continue
        except Exception:
            log.exception("Could not %s", description)
            await asyncio.sleep(1)
        await signal.wait(interval_seconds)
