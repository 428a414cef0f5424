"""Commands that create and change Datasets. Every change is a new version, so past Experiments keep theirs."""

from typing import NamedTuple, Self

from pydantic import ValidationError

from rematch_contracts import commands
from rematch_contracts.base import Hash, compute_fingerprint, format_validation_errors
from rematch_contracts.events import CommandResult, DatasetSaved
from rematch_contracts.models.catalogue import Dataset, ManifestEntry
from rematch_contracts.models.conversations import TestCase
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.handlers import catalogue, manifests
from rematch_coordinator.handlers.catalogue_lookup import find_entry, require_entry
from rematch_coordinator.handlers.manifests import Manifest
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.catalogue.project_scope import ProjectScope


async def upload_test_cases(uow: UnitOfWork, command: commands.UploadTestCases, command_id: str) -> CommandResult:
    chunk = await manifests.store_chunk(uow, command.test_cases)
    await uow.uploads.add(command_id, chunk)
    return CommandResult(chunk=chunk)


async def save_version(
    uow: UnitOfWork, dataset: Dataset, manifest: Manifest, *, for_all_projects: bool = False
) -> CommandResult:
    """Make `manifest` the current content of `dataset`."""
    version = compute_fingerprint(uow.workspace, manifest.chunks)
    entry = dataset.model_copy(
        update={"version": version, "chunks": manifest.chunks, "test_cases": manifest.case_count}
    )
    return await catalogue.save_entry(uow, DatasetSaved(entry=entry, for_all_projects=for_all_projects))


def _build_empty_dataset(uow: UnitOfWork, name: str) -> Dataset:
    return Dataset(name=name, version="", chunks=[], test_cases=0, project=uow.scope.project or None)


async def save_dataset(uow: UnitOfWork, command: commands.SaveDataset, *, retain_uploads: bool = True) -> CommandResult:
    manifest, _ = await manifests.validate_test_cases(uow, command, retain_uploads=retain_uploads)
    dataset = _build_empty_dataset(uow, command.name)
    dataset.description = command.description
    dataset.sequential = command.sequential
    dataset.cluster_by = command.cluster_by
    return await save_version(uow, dataset, manifest, for_all_projects=not dataset.project)


class _CaseDigest(NamedTuple):
    """What is needed to compare two test cases, in little memory."""

    id: str
    recording_hash: int
    full_hash: int
    """Also covers the source, the tags and the spans."""

    @classmethod
    def from_entry(cls, entry: ManifestEntry) -> Self:
        recording_hash = hash((entry.deduplication_hash, entry.source.pipeline, entry.source.version))
        full_hash = hash((recording_hash, entry.source.to_canonical_json(), *entry.tags, *entry.spans))
        return cls(entry.id, recording_hash, full_hash)


async def add_test_cases(
    uow: UnitOfWork, name: str, new_chunks: list[Hash], *, replace: bool, cluster_by: str | None = None
) -> CommandResult:
    """Add to the Dataset `name`, creating it if needed.

    A session that the Dataset already has, under any id, keeps its edits unless `replace` is set.
    """
    scope = ProjectScope(uow.scope.project, is_strict=True)
    dataset = await find_entry(uow, Dataset, name, None, scope, for_update=True) or _build_empty_dataset(uow, name)
    dataset.cluster_by = cluster_by or dataset.cluster_by
    digests_by_id: dict[str, _CaseDigest] = {}
    digests_by_session: dict[int, _CaseDigest] = {}
    async for entries in uow.content.iter_manifests(dataset):
        for entry in entries:
            digests_by_id[entry.id] = digests_by_session[hash(entry.session)] = _CaseDigest.from_entry(entry)
    replacements: dict[str, ManifestEntry] = {}
    counts = {"added": 0, "replaced": 0, "known": 0}

    def classify_test_case(entry: ManifestEntry) -> ManifestEntry | None:
        """Return `entry` if it is new. Otherwise count it as replaced or known."""
        same_session = digests_by_session.get(hash(entry.session))
        existing = same_session or digests_by_id.get(entry.id)
        if existing is None:
            return entry
        digest = _CaseDigest.from_entry(entry)
        if not (same_session or existing.recording_hash == digest.recording_hash or replace):
            raise CommandRejectedError(
                "id_taken",
                f"The Dataset {name!r} has another test case with the id {entry.id!r}."
                " Use another Dataset, or ask to replace it.",
            )
        if replace and existing.full_hash != digest.full_hash:
            replacements[existing.id] = entry
            counts["replaced"] += 1
        else:
            counts["known"] += 1
        return None

    added = await manifests.transform_manifest(uow, new_chunks, classify_test_case)
    counts["added"] = added.case_count
    case_count = dataset.test_cases + added.case_count
    manifests.check_case_count(case_count)
    existing_chunks = dataset.chunks
    if replacements:
        renamed_entries = await manifests.rename_test_cases(uow, list(replacements.values()), list(replacements))
        entries_by_id = {entry.id: entry for entry in renamed_entries}
        existing_chunks, _ = await manifests.transform_manifest(
            uow, existing_chunks, lambda entry: entries_by_id.get(entry.id, entry)
        )
    result = await save_version(uow, dataset, Manifest(existing_chunks + added.chunks, case_count))
    result.counts = counts
    return result


async def require_test_case(uow: UnitOfWork, dataset: Dataset, case_id: str) -> ManifestEntry:
    async for entries in uow.content.iter_manifests(dataset):
        for entry in entries:
            if entry.id == case_id:
                return entry
    raise _build_unknown_case_error(dataset, case_id)


def _build_unknown_case_error(dataset: Dataset, case_id: str) -> CommandRejectedError:
    return CommandRejectedError("unknown_name", f"The Dataset {dataset.name!r} has no test case {case_id!r}.")


async def edit_test_case(uow: UnitOfWork, command: commands.EditTestCase) -> CommandResult:
    dataset = await require_entry(uow, Dataset, command.dataset, None, for_update=True)
    old_entry = await require_test_case(uow, dataset, command.id)
    fields = dict(TestCase.model_validate_json(await uow.content.load_body(old_entry.content)))
    fields |= {"tags": old_entry.tags, "source": old_entry.source}
    if "messages" in command.changes:
        fields["turn_facts"] = None  # The recorded usage describes the old messages.
    fields |= {str(name): value for name, value in command.changes.items()}
    try:
        case = TestCase.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        raise CommandRejectedError("invalid", format_validation_errors(error.errors())) from None
    new_entry = manifests.store_test_case(uow, case, old_entry.session)._replace(spans=old_entry.spans)
    await manifests.check_not_erased(uow, [new_entry])
    manifest = await manifests.transform_manifest(
        uow, dataset.chunks, lambda entry: new_entry if entry.id == old_entry.id else entry
    )
    return await save_version(uow, dataset, manifest)


async def remove_test_cases(uow: UnitOfWork, command: commands.RemoveTestCases) -> CommandResult:
    dataset = await require_entry(uow, Dataset, command.dataset, None, for_update=True)
    unmatched_ids = set(command.ids)

    def filter_entry(entry: ManifestEntry) -> ManifestEntry | None:
        if entry.id not in unmatched_ids:
            return entry
        unmatched_ids.remove(entry.id)
        return None

    manifest = await manifests.transform_manifest(uow, dataset.chunks, filter_entry)
    if unmatched_ids:
        raise _build_unknown_case_error(dataset, min(unmatched_ids))
    return await save_version(uow, dataset, manifest)
