"""Deletes uploads and spans that belong to no conversation, since no key exists by which a user could erase them."""

from datetime import timedelta

from rematch_contracts.base import Hash
from rematch_contracts.events import LeftoversExpired
from rematch_coordinator.storage.maintenance import MaintenanceRepository
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_coordinator.storage.unit_of_work_factory import UnitOfWorkFactory


async def delete_orphans(
    uow_factory: UnitOfWorkFactory, maintenance: MaintenanceRepository, min_age: timedelta
) -> bool:
    """Delete one batch of orphans older than `min_age`. Return True if there were any."""
    workspaces = await maintenance.find_workspaces_with_orphans(min_age)
    for workspace in workspaces:
        async with uow_factory.open(workspace) as uow:
            upload_hash_sets = await _delete_workspace_orphans(uow, min_age)
        # After the commit: a separate store database commits on its own, and a release that a retry repeated would
        # delete another import's content.
        await maintenance.release_content(workspace, upload_hash_sets)
    return bool(workspaces)


async def _delete_workspace_orphans(uow: UnitOfWork, min_age: timedelta) -> list[set[Hash]]:
    """Return the content hashes of each deleted upload, which the caller must release."""
    uploads = await uow.uploads.find_orphans(min_age)
    upload_hash_sets = []
    for chunk in uploads.values():
        content_hashes = {chunk}
        for entry in await uow.content.load_manifest(chunk):
            content_hashes.update([entry.content, *entry.spans])
        upload_hash_sets.append(content_hashes)
    await uow.uploads.remove(uploads)
    traces = await uow.sessions.find_orphaned_traces(min_age)
    await uow.content.delete([content_hash for span_hashes in traces.values() for content_hash in span_hashes])
    if uploads or traces:
        await uow.record_events(LeftoversExpired(uploads=list(uploads), traces=list(traces)))
    return upload_hash_sets
