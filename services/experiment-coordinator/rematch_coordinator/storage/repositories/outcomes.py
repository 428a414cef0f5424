"""The commands that were decided, by id, so that a redelivered command is not decided again."""

from rematch_contracts.base import Hash
from rematch_contracts.events import CommandAccepted, CommandOutcome
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository


class OutcomeRepository(Repository):
    async def has_outcome(self, command_id: str) -> bool:
        return await self._db.fetchrow(SQL["select_outcome"], self._workspace, command_id) is not None

    async def find_uploaded_chunk(self, command_id: str) -> Hash | None:
        """Return None unless `command_id` is an accepted upload that has not expired."""
        chunk: Hash | None = await self._db.fetchval(SQL["select_outcome"], self._workspace, command_id)
        return chunk

    async def apply(self, event: CommandOutcome) -> None:
        chunk = event.result.chunk if isinstance(event, CommandAccepted) else None
        await self._db.execute(SQL["insert_outcome"], self._workspace, event.command, chunk)
