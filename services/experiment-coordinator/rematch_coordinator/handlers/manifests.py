"""Stores test cases, and the manifests that list them. A manifest is stored in chunks, each under its content hash."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic_core import to_json

from rematch_contracts import commands
from rematch_contracts.base import Hash, compute_content_hash, compute_fingerprint
from rematch_contracts.models.catalogue import SPANS_ADAPTER, Dataset, ManifestEntry
from rematch_contracts.models.conversations import (
    RecordingSource,
    TestCase,
    UsageMetrics,
    compute_usage_metrics,
    extract_text,
)
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.messaging.outbox import iter_batches

_CASES_PER_CHUNK = 2000


class Manifest(NamedTuple):
    chunks: list[Hash]
    case_count: int


def _strip_id(body: bytes) -> bytes:
    """Return the part of a test case's canonical JSON that follows its `id` field."""
    return body[body.index(b',"messages":') :]


def compute_deduplication_hash(body: bytes) -> Hash:
    """Hash a test case's canonical JSON without its id."""
    return compute_content_hash(_strip_id(body))[:20]


def _compute_session_key(body: bytes, source: RecordingSource) -> Hash:
    """Identical recordings of two pipeline versions are two sessions."""
    content_hash = compute_content_hash(body)
    if source.pipeline or source.version:
        return compute_fingerprint(content_hash, source.pipeline, source.version)
    return content_hash


def _compute_recorded_usage(case: TestCase) -> tuple[UsageMetrics, UsageMetrics] | None:
    """Return the usage of the recording's first turn and of all its turns, or None if none was recorded."""
    if not case.turn_facts:
        return None
    from rematch_providers.pricing import apply_price  # Its price list is large, and most Datasets do not need it.

    turns = [turn for turn in case.get_recording().model_copy(deep=True).turns if turn.reply is not None]
    for call in (call for turn in turns for call in turn.llm_calls if call and call.cost is None):
        apply_price(call)
    return UsageMetrics(**compute_usage_metrics(turns[:1])), UsageMetrics(**compute_usage_metrics(turns))


def _store_body(uow: UnitOfWork, body: bytes, session_key: Hash, deduplication_hash: Hash) -> Hash:
    content_hash = compute_content_hash(body)  # Without the owner keys, so that it is the same on every stack.
    uow.content.add_with_hash(content_hash, body, f"{session_key} {deduplication_hash}")
    return content_hash


def store_test_case(uow: UnitOfWork, case: TestCase, session_key: Hash | None = None) -> ManifestEntry:
    """Buffer `case` in the content store. Pass `session_key` if it belongs to an existing session."""
    body = case.to_canonical_json()
    session_key = session_key or _compute_session_key(body, case.source)
    deduplication_hash = compute_deduplication_hash(body)
    content_hash = _store_body(uow, body, session_key, deduplication_hash)
    span_hashes = []
    if case.spans:
        span_hashes.append(uow.content.add(SPANS_ADAPTER.dump_json(case.spans, exclude_defaults=True), session_key))
    question_hash = compute_content_hash(extract_text(case.get_opening_messages()[-1].content).encode())[:12]
    return ManifestEntry(
        case.id,
        content_hash,
        case.tags,
        *case.summarize_turns(),
        case.has_scripts,
        question_hash,
        session_key,
        case.source,
        _compute_recorded_usage(case),
        span_hashes,
        deduplication_hash,
    )


async def store_chunk(uow: UnitOfWork, cases: list[TestCase]) -> Hash:
    """Store `cases` and a chunk that lists them. An erased test case is listed, but its content is not stored."""
    entries = [store_test_case(uow, case) for case in cases]
    erased_keys = await uow.sessions.load_erased_keys()
    for entry in entries:
        if is_erased(entry, erased_keys):
            uow.content.discard([entry.content, *entry.spans])
    return await uow.content.save_manifest(entries)


async def rename_test_cases(uow: UnitOfWork, entries: list[ManifestEntry], new_ids: list[str]) -> list[ManifestEntry]:
    """The id changes in the content too, since a side can reference a content hash's conversation only once."""
    renamed_entries = []
    for batch in iter_batches(list(zip(entries, new_ids, strict=True)), _CASES_PER_CHUNK):
        bodies = await uow.content.load([entry.content for entry, new_id in batch if new_id != entry.id])
        for entry, new_id in batch:
            content_hash = entry.content
            if new_id != entry.id:
                body = b'{"id":' + to_json(new_id) + _strip_id(bodies[content_hash])
                content_hash = _store_body(uow, body, entry.session, entry.deduplication_hash)
            renamed_entries.append(entry._replace(id=new_id, content=content_hash))
        await uow.content.flush()
    return renamed_entries


def is_erased(entry: ManifestEntry, erased_keys: set[Hash]) -> bool:
    return entry.deduplication_hash in erased_keys or entry.session in erased_keys


async def check_not_erased(uow: UnitOfWork, entries: list[ManifestEntry]) -> None:
    erased_keys = await uow.sessions.load_erased_keys() if entries else set()
    if any(is_erased(entry, erased_keys) for entry in entries):
        # The message names no id, since it is stored in the log and an id may be personal data.
        raise CommandRejectedError("invalid", "This test case was erased and cannot be imported again.")


def check_case_count(case_count: int) -> None:
    if case_count > commands.MAX_TEST_CASES:
        raise CommandRejectedError(
            "too_large", f"A Dataset holds up to {commands.MAX_TEST_CASES:,} test cases. Split this one."
        )


async def build_dataset(uow: UnitOfWork, name: str, entries: list[ManifestEntry]) -> Dataset:
    """Store a manifest of `entries`, and return a Dataset that is not added to the catalogue."""
    check_case_count(len(entries))
    await check_not_erased(uow, [entry for entry in entries if uow.content.is_buffered(entry.content)])
    chunks = [await uow.content.save_manifest(batch) for batch in iter_batches(entries, _CASES_PER_CHUNK)]
    version = compute_fingerprint(uow.workspace, chunks)
    return Dataset(name=name, version=version, chunks=chunks, test_cases=len(entries))


async def transform_manifest(
    uow: UnitOfWork, chunks: list[Hash], transform: Callable[[ManifestEntry], ManifestEntry | None]
) -> Manifest:
    """Apply `transform` to each entry, and drop those for which it returns None. Unchanged chunks are reused."""
    new_chunks, case_count = [], 0
    for chunk in chunks:
        entries = await uow.content.load_manifest(chunk)
        if new_entries := [entry for entry in map(transform, entries) if entry]:
            new_chunks.append(chunk if new_entries == entries else await uow.content.save_manifest(new_entries))
            case_count += len(new_entries)
    check_case_count(case_count)
    return Manifest(new_chunks, case_count)


async def _collect_chunks(uow: UnitOfWork, command: commands.CaseListCommand) -> list[Hash]:
    chunks = []
    for upload_id in command.chunks:
        if not (chunk := await uow.outcomes.find_uploaded_chunk(upload_id)):
            raise CommandRejectedError(
                "unknown_name",
                f"No UploadTestCases command with the id {upload_id!r} was accepted, or it has expired. Send it first.",
            )
        chunks.append(chunk)
    if command.test_cases:
        chunks.append(await store_chunk(uow, command.test_cases))
    return chunks


async def validate_test_cases(
    uow: UnitOfWork, command: commands.CaseListCommand, *, retain_uploads: bool = True
) -> tuple[Manifest, int]:
    """Return a manifest of the command's test cases that are not erased, and the number that are.

    Reject a duplicate id. Without `retain_uploads`, the command's uploads still expire.
    """
    if retain_uploads:
        await uow.uploads.remove(command.chunks)
    erased_keys = await uow.sessions.load_erased_keys()
    # Hashes of the ids, which need less memory.
    accepted_ids: set[int] = set()
    erased_ids: set[int] = set()

    def validate_entry(entry: ManifestEntry) -> ManifestEntry | None:
        id_hash = hash(entry.id)
        if id_hash in accepted_ids:
            raise CommandRejectedError("invalid", f"Two test cases have the id {entry.id!r}. Give each a unique id.")
        if is_erased(entry, erased_keys):
            erased_ids.add(id_hash)
            return None
        accepted_ids.add(id_hash)
        return entry

    manifest = await transform_manifest(uow, await _collect_chunks(uow, command), validate_entry)
    return manifest, len(erased_ids)
