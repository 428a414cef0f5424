"""An index of the test cases of each Dataset version that has run, in execution order."""

from collections.abc import Iterable
from typing import NamedTuple

from pydantic_core import to_json

from rematch_contracts.base import Hash
from rematch_contracts.models.catalogue import Dataset
from rematch_coordinator.domain.planning import RecordingGroup
from rematch_coordinator.domain.scheduler import ScheduledCase
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository
from rematch_runtime.store import content


class TurnCounts(NamedTuple):
    turn_count: int
    multi_turn_case_count: int


class DatasetCaseRepository(Repository):
    async def ensure_indexed(self, dataset: Dataset, cluster_ids: Hash | None = None) -> None:
        """Index `dataset` unless it is indexed already. The other methods need this."""
        if await self._db.fetchval(SQL["select_dataset_is_indexed"], dataset.version):
            return
        async for entries in content.iter_manifests_with_execution_indexes(
            self._db, self._workspace, dataset.chunks, cluster_ids
        ):
            rows = (
                (
                    dataset.version,
                    execution_index,
                    entry.content,
                    entry.turns,
                    entry.first_reply,
                    entry.has_scripts,
                    to_json(entry.measures, exclude_none=True) if entry.measures else None,
                )
                for _, execution_index, entry in entries
            )
            await self._db.copy_records_to_table("dataset_cases", records=rows)

    async def list_range(self, dataset: Dataset, start_index: int, case_count: int) -> list[ScheduledCase]:
        rows = await self._db.fetch(SQL["select_case_range"], dataset.version, start_index, case_count)
        return [ScheduledCase(*row) for row in rows]

    async def list_by_index(self, dataset: Dataset, execution_indexes: Iterable[int]) -> list[ScheduledCase]:
        rows = await self._db.fetch(SQL["select_cases_by_index"], dataset.version, list(execution_indexes))
        return [ScheduledCase(*row) for row in rows]

    async def list_recording_groups(self, dataset: Dataset) -> list[RecordingGroup]:
        return [RecordingGroup(*row) for row in await self._db.fetch(SQL["select_recording_groups"], dataset.version)]

    async def count_turns(self, dataset: Dataset) -> TurnCounts:
        [row] = await self._db.fetch(SQL["select_turn_counts"], dataset.version)
        return TurnCounts(*row)

    async def has_scripts(self, dataset: Dataset) -> bool:
        return bool(await self._db.fetchval(SQL["select_dataset_has_scripts"], dataset.version))

    async def contains_any(self, dataset: Dataset, content_hashes: list[Hash]) -> bool:
        return bool(await self._db.fetchval(SQL["select_dataset_contains"], dataset.version, content_hashes))
