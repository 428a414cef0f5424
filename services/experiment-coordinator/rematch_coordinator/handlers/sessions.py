"""Commands that import recorded sessions, and that add sessions to a Dataset."""

import heapq
from collections import Counter

from rematch_contracts import commands
from rematch_contracts.base import compute_fingerprint
from rematch_contracts.events import CommandResult, SessionsRecorded
from rematch_contracts.models.catalogue import ManifestEntry
from rematch_contracts.models.conversations import RecordingSource
from rematch_contracts.models.sessions import SessionSelector
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.handlers import datasets, manifests
from rematch_coordinator.storage.unit_of_work import UnitOfWork

_MAX_TAG_COUNT = 100


async def import_test_cases(uow: UnitOfWork, command: commands.ImportTestCases) -> CommandResult:
    manifest, erased_count = await manifests.validate_test_cases(uow, command)
    dataset_chunks, session_chunks, added_count = [], [], 0
    for chunk in manifest.chunks:
        entries = await uow.content.load_manifest(chunk)
        sessions_by_content = await uow.sessions.find_by_content([entry.content for entry in entries])
        dataset_entries, changed_sessions = [], []
        for entry in entries:
            existing = _match_session(entry, sessions_by_content.get(entry.content, []))
            if existing is None:
                added_count += 1
                changed_sessions.append(entry)
            elif (merged := _merge_session(entry, existing)) != existing:
                changed_sessions.append(merged)
            dataset_entries.append(entry._replace(session=existing.session) if existing else entry)
        dataset_chunks.append(chunk if dataset_entries == entries else await uow.content.save_manifest(dataset_entries))
        if changed_sessions == entries:
            session_chunks.append(chunk)
        elif changed_sessions:
            session_chunks.append(await uow.content.save_manifest(changed_sessions))
    if command.dataset:
        result = await datasets.add_test_cases(
            uow, command.dataset, dataset_chunks, replace=command.replace, cluster_by=command.cluster_by
        )
    else:
        result = CommandResult(counts={"added": added_count, "known": manifest.case_count - added_count})
    await uow.record_events(*(SessionsRecorded(chunk=chunk) for chunk in session_chunks))
    result.counts = (result.counts or {}) | {"erased": erased_count}
    return result


def _match_session(entry: ManifestEntry, sessions: list[ManifestEntry]) -> ManifestEntry | None:
    """Return the item of `sessions` with the pipeline and version of `entry`, or else one that does not conflict."""

    def pair_source_fields(session: ManifestEntry) -> list[tuple[str | None, str | None]]:
        return [(entry.source.pipeline, session.source.pipeline), (entry.source.version, session.source.version)]

    def is_compatible(session: ManifestEntry) -> bool:
        return all(new is None or old is None or new == old for new, old in pair_source_fields(session))

    def count_equal_fields(session: ManifestEntry) -> int:
        return sum(1 for new, old in pair_source_fields(session) if new == old)

    return max(filter(is_compatible, sessions), key=count_equal_fields, default=None)


def _merge_session(entry: ManifestEntry, existing: ManifestEntry) -> ManifestEntry:
    """Add the source fields, tags and spans of `entry` that `existing` lacks. Nothing is removed or overwritten."""
    source = RecordingSource(**dict(entry.source) | existing.source.model_dump(exclude_none=True))
    tags = list(dict.fromkeys(existing.tags + entry.tags))[:_MAX_TAG_COUNT]
    return existing._replace(source=source, tags=tags, spans=existing.spans or entry.spans)


async def select_sessions(uow: UnitOfWork, selector: SessionSelector) -> list[ManifestEntry]:
    """Return the matching sessions, oldest first, or reject the command if there is none.

    Sessions from different files can have the same id, so a duplicate id gets a suffix from its session key.
    """
    entries: list[ManifestEntry] = []
    async for page in uow.sessions.iter_pages(selector):
        entries += page
        if selector.sample:
            entries = heapq.nsmallest(
                selector.sample, entries, key=lambda entry: compute_fingerprint(selector.seed, entry.session)
            )
    if not entries:
        raise CommandRejectedError("no_sessions", "No session matches. Import some, or remove a filter.")
    entries.reverse()
    id_counts = Counter(entry.id for entry in entries)
    unique_ids = [f"{entry.id[:190]}-{entry.session[:6]}" if id_counts[entry.id] > 1 else entry.id for entry in entries]
    return await manifests.rename_test_cases(uow, entries, unique_ids)


async def add_sessions(uow: UnitOfWork, command: commands.AddSessions) -> CommandResult:
    selection = await manifests.build_dataset(uow, command.dataset, await select_sessions(uow, command.sessions))
    return await datasets.add_test_cases(uow, command.dataset, selection.chunks, replace=command.replace)
