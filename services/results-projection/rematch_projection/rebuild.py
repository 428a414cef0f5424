"""Rebuilds the read tables from the log in a second schema, and swaps the schemas once it has caught up."""

import asyncio
import logging
import signal

from rematch_projection.projectors.event_consumer import EventConsumer
from rematch_runtime.database.connections import open_transaction
from rematch_runtime.service import Service, run_service
from rematch_runtime.settings import Settings

log = logging.getLogger(__name__)

_MAX_SWAP_LAG_EVENTS = 200
_LAG_QUERY = """
select coalesce(sum(greatest(0, live.number - coalesce(next.number, 0))), 0)
from projection.positions as live left join projection_next.positions as next using (workspace)
"""


async def configure_service(service: Service, _: Settings) -> None:
    lock_connection = await service.pool.acquire()  # Never released: it holds the advisory lock until exit.
    if not await lock_connection.fetchval("select pg_try_advisory_lock(hashtext('rematch rebuild'))"):
        raise SystemExit("Another rebuild is running.")
    await lock_connection.execute("drop schema if exists projection_next, projection_old cascade")
    await service.reapply_migrations()
    await EventConsumer(service).subscribe_to_events()
    swapped = asyncio.Event()

    async def swap_if_caught_up() -> None:
        if swapped.is_set():
            return
        lag = await service.pool.fetchval(_LAG_QUERY)
        log.debug("%d events remain to be applied", lag)
        if lag <= _MAX_SWAP_LAG_EVENTS and await _swap_schemas(service):
            swapped.set()
            log.info("The rebuilt tables are in use")
            signal.raise_signal(signal.SIGTERM)

    async def drop_unused_schemas() -> None:
        await lock_connection.execute("drop schema if exists projection_old, projection_next cascade")
        if not swapped.is_set():
            log.warning("Interrupted: the live read tables are unchanged")

    service.schedule_periodic("swap the read tables", swap_if_caught_up, 0.2)
    service.on_stop.append(drop_unused_schemas)


async def _swap_schemas(service: Service) -> bool:
    """Swap the schemas if the lag reaches zero within about two seconds, and return whether it did.

    The lock blocks the service's projector but not its reads, so no reader sees an older state after a newer one.
    """
    async with open_transaction(service.pool) as db:
        await db.execute("lock projection.positions in exclusive mode")
        for _ in range(40):
            if not await db.fetchval(_LAG_QUERY):
                await db.execute(
                    "lock projection_next.positions in exclusive mode;"
                    " alter schema projection rename to projection_old;"
                    " alter schema projection_next rename to projection"
                )
                return True
            await asyncio.sleep(0.05)
    return False


if __name__ == "__main__":
    run_service("results-projection-rebuild", "projection_next", Settings, configure_service)
