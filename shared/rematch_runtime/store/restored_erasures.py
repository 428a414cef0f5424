"""Erasures that a restore carried over. No service uses the restored data before they are applied again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection

from rematch_runtime.database.connections import Connection, Pool, get_store_connection
from rematch_runtime.loops import retry_on_outage

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_REQUIRED_POSITIONS = """
select workspace, case when every(event_number is not null) then max(event_number) end as event_number
from store.restored_erasures group by workspace
"""

PositionGetter = Callable[[Connection, str], Awaitable[int]]


async def list_pending_erasures(db: Connection) -> dict[str, set[str]]:
    """Return the keys and replay ids that the coordinator has yet to erase, by workspace."""
    query = "select workspace, array_agg(key) from store.restored_erasures where event_number is null group by 1"
    return {workspace: set(keys) for workspace, keys in await get_store_connection(db).fetch(query)}


async def mark_erasures_applied(db: Connection, workspace: str, keys: Collection[str], event_number: int) -> None:
    """Record that the event log contains the erasures of `keys` as of `event_number`."""
    query = "update store.restored_erasures set event_number = $3 where workspace = $1 and key = any($2)"
    await get_store_connection(db).execute(query, workspace, list(keys), event_number)


async def wait_for_restored_erasures(pool: Pool, get_position: PositionGetter | None = None) -> None:
    """Block until the coordinator has applied all restored erasures, and `get_position` has reached their events."""

    async def has_pending_erasures() -> bool:
        async with pool.acquire() as db:
            for workspace, event_number in await get_store_connection(db).fetch(_REQUIRED_POSITIONS):
                if event_number is None or (get_position and await get_position(db, workspace) < event_number):
                    return True
        return False

    is_logged = False
    while await retry_on_outage("read the restored erasures", has_pending_erasures):
        if not is_logged:
            log.info("Waiting for the experiment-coordinator to apply erasures to the restored data")
            is_logged = True
        await asyncio.sleep(_POLL_SECONDS)
