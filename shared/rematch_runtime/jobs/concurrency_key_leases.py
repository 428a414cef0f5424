"""Leases each concurrency key to one replica at a time, so that an endpoint's limit holds across replicas."""

import time
from collections.abc import Collection

from rematch_runtime.database.connections import Connection, Pool
from rematch_runtime.jobs import SQL
from rematch_runtime.jobs.leases import LEASE_DURATION, compute_lease_deadline


class ConcurrencyKeyLeases:
    def __init__(self, pool: Pool, replica_id: str) -> None:
        self._pool = pool
        self._replica_id = replica_id
        self._deadlines: dict[str, float] = {}

    async def acquire(self, db: Connection, concurrency_key: str, can_take_over: bool) -> bool:
        """Return True if this replica has the lease. With `can_take_over`, it may take another's expired lease."""
        if time.monotonic() < self._deadlines.get(concurrency_key, 0):
            return True
        rows = await db.fetch(
            SQL["lease_concurrency_keys"], [concurrency_key], self._replica_id, LEASE_DURATION, can_take_over
        )
        if rows:
            # Unconfirmed until the next renewal, since this transaction may still roll back.
            self._deadlines[concurrency_key] = 0
        return bool(rows)

    async def renew(self, active_keys: Collection[str]) -> None:
        """Renew the leases of `active_keys`, and release all others."""
        if idle_keys := [key for key in self._deadlines if key not in active_keys]:
            self._deadlines = {key: deadline for key, deadline in self._deadlines.items() if key in active_keys}
            await self._pool.execute(SQL["release_concurrency_keys"], self._replica_id, idle_keys)
        if self._deadlines:
            deadline = compute_lease_deadline()
            rows = await self._pool.fetch(
                SQL["lease_concurrency_keys"], list(self._deadlines), self._replica_id, LEASE_DURATION, False
            )
            self._deadlines.update((row["lane"], deadline) for row in rows)
