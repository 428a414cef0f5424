"""The queries of startup and periodic tasks. They span workspaces and take no workspace lock."""

from datetime import datetime, timedelta

from rematch_contracts.base import Hash
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.purges import PurgeTarget
from rematch_runtime.database import file_purge
from rematch_runtime.service import Service
from rematch_runtime.store import content, restored_erasures


class MaintenanceRepository:
    def __init__(self, service: Service) -> None:
        self._service = service

    async def list_workspaces_without_state(self) -> list[str]:
        return await self._fetch_workspaces(SQL["select_logs_without_state"])

    async def list_unindexed_workspaces(self) -> list[str]:
        """Return the workspaces whose log predates the score index."""
        return await self._fetch_workspaces(SQL["select_unindexed_logs"])

    async def list_active_workspaces(self) -> list[str]:
        return await self._fetch_workspaces(SQL["select_active_workspaces"])

    async def find_workspaces_with_orphans(self, min_age: timedelta) -> set[str]:
        return {
            *await self._fetch_workspaces(SQL["select_orphaned_uploads"], min_age, None),
            *await self._fetch_workspaces(SQL["select_orphaned_traces"], min_age, None),
        }

    async def _fetch_workspaces(self, query: str, *arguments: object) -> list[str]:
        return [row["workspace"] for row in await self._service.pool.fetch(query, *arguments)]

    async def list_experiments_with_capacity(self) -> list[tuple[str, str]]:
        """Return pairs of a workspace and an Experiment id."""
        rows = await self._service.pool.fetch(SQL["select_experiments_with_capacity"])
        return [(row["workspace"], row["id"]) for row in rows]

    async def count_active_experiments(self) -> int:
        return int(await self._service.pool.fetchval(SQL["count_active_experiments"]))

    async def find_restored_erasures(self) -> dict[str, set[str]]:
        """Return the erased keys whose content a restore reintroduced, by workspace."""
        async with self._service.pool.acquire() as db:
            return await restored_erasures.list_pending_erasures(db)

    async def claim_purges(self, target: PurgeTarget, min_age: timedelta) -> dict[str, datetime]:
        """Return the time of the last erasure, by workspace, if it is older than `min_age` and not purged yet."""
        rows = await self._service.pool.fetch(SQL["claim_purges"], target, min_age)
        return {row["workspace"]: row["erased_at"] for row in rows}

    async def purge_database_files(self) -> None:
        await file_purge.rewrite_tables(self._service.pool)
        await file_purge.purge_wal(self._service.pool)

    async def complete_purges(self, target: PurgeTarget, erasure_times: dict[str, datetime]) -> None:
        await self._service.pool.execute(
            SQL["complete_purges"], target, list(erasure_times), list(erasure_times.values())
        )

    async def release_content(self, workspace: str, hash_sets: list[set[Hash]]) -> None:
        """For each of `hash_sets`, decrement the reference count of its content. Runs in its own transaction."""
        async with self._service.open_transaction() as db:
            for content_hashes in hash_sets:
                await content.release_content(db, workspace, content_hashes)
