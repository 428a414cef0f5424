"""Pipeline versions, Datasets, Evaluators and Metric Groups."""

from collections.abc import Iterable
from typing import TypeVar

from rematch_contracts.events import CatalogueEvent
from rematch_contracts.models.catalogue import SHARED_PROJECT, CatalogueEntry
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository

EntryT = TypeVar("EntryT", bound=CatalogueEntry)


class CatalogueRepository(Repository):
    async def list_entries(
        self, entry_type: type[EntryT], name: str, version: str | None, *, workspace: str | None = None
    ) -> list[EntryT]:
        """Return the shared entry and each project's entry. A `version` of None selects the current ones."""
        rows = await self._db.fetch(
            SQL["select_entries"], workspace or self._workspace, entry_type.catalogue_kind, name, version
        )
        return [entry_type.model_validate_json(row["entry"]) for row in rows]

    async def list_current_entries(self, entry_type: type[EntryT]) -> list[EntryT]:
        rows = await self._db.fetch(SQL["select_current_entries"], self._workspace, entry_type.catalogue_kind)
        return [entry_type.model_validate_json(row["entry"]) for row in rows]

    async def list_entries_by_version(self, entry_type: type[EntryT], versions: Iterable[str]) -> list[EntryT]:
        rows = await self._db.fetch(
            SQL["select_entries_by_version"], self._workspace, entry_type.catalogue_kind, list(versions)
        )
        return [entry_type.model_validate_json(row["entry"]) for row in rows]

    async def list_names(self, entry_type: type[CatalogueEntry]) -> list[str]:
        rows = await self._db.fetch(SQL["select_entry_names"], self._workspace, entry_type.catalogue_kind)
        return [row["name"] for row in rows]

    async def list_versions(self, entry_type: type[CatalogueEntry], name: str) -> list[str]:
        rows = await self._db.fetch(SQL["select_entry_versions"], self._workspace, entry_type.catalogue_kind, name)
        return [row["version"] for row in rows]

    async def apply(self, event: CatalogueEvent) -> None:
        entry = event.entry
        await self._db.execute(
            SQL["upsert_entry"],
            self._workspace,
            entry.catalogue_kind,
            entry.name,
            entry.version,
            event.current,
            entry.to_canonical_json(),
            entry.project or SHARED_PROJECT,
            event.for_all_projects,
        )
