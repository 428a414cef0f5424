"""Requests to remove erased text from Kafka's topics and PostgreSQL's files, which follows the erasure's commit."""

from enum import StrEnum, auto

from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository


class PurgeTarget(StrEnum):
    """Stored in `pending_purges.target`."""

    KAFKA = auto()
    POSTGRES = auto()


class PurgeRepository(Repository):
    async def request_all(self) -> None:
        await self._db.execute(SQL["request_purges"], self._workspace, list(PurgeTarget))
