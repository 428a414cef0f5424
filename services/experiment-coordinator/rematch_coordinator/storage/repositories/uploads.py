"""Uploaded chunks of test cases that no accepted command uses yet. They expire."""

from collections.abc import Iterable
from datetime import timedelta

from rematch_contracts.base import Hash
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository


class UploadRepository(Repository):
    async def add(self, command_id: str, chunk: Hash) -> None:
        await self._db.execute(SQL["insert_upload"], self._workspace, command_id, chunk)

    async def remove(self, command_ids: Iterable[str]) -> None:
        await self._db.execute(SQL["delete_uploads"], self._workspace, list(command_ids))

    async def find_orphans(self, min_age: timedelta) -> dict[str, Hash]:
        """Return one batch of chunks older than `min_age`, by command id."""
        rows = await self._db.fetch(SQL["select_orphaned_uploads"], min_age, self._workspace)
        return {row["command"]: row["chunk"] for row in rows}
