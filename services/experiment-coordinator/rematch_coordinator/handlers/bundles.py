"""Imports the conversations and scores of a bundle, so that they can be reused."""

from rematch_contracts.commands import ImportConversations
from rematch_contracts.events import CommandResult, ConversationsImported, ImportedConversation
from rematch_contracts.models.catalogue import VersionedReference
from rematch_contracts.work import ReplayResult
from rematch_coordinator.domain.conversation_state import compute_replay_config_hash, split_conversation_id
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.handlers import manifests
from rematch_coordinator.handlers.catalogue_lookup import resolve_pipeline_version
from rematch_coordinator.handlers.scoring_versions import import_file_digests
from rematch_coordinator.storage.unit_of_work import UnitOfWork

_MAX_CONVERSATIONS_PER_REUSE_KEY = 1000

_ResultsByOrdinal = dict[int, ReplayResult | None]


async def import_conversations(uow: UnitOfWork, command: ImportConversations) -> CommandResult:
    pipeline = await resolve_pipeline_version(uow, command.pipeline or "recorded")
    if any(bool(pipeline) != bool(item.transcript and item.facts.finished_at) for item in command.conversations):
        raise CommandRejectedError(
            "invalid", "A pipeline's conversations each need a transcript and finished_at, and recordings neither."
        )
    replay_config_hash = compute_replay_config_hash(uow.workspace, pipeline, command.mode, command.guide)
    erased_keys = await uow.sessions.load_erased_keys()
    items = [
        item
        for item in command.conversations
        if manifests.compute_deduplication_hash(item.test_case.to_canonical_json()) not in erased_keys
    ]
    reuse_keys = [f"{replay_config_hash}-{manifests.store_test_case(uow, item.test_case).content}" for item in items]
    results_by_reuse_key = await _load_results(uow, reuse_keys)
    conflicting_versions = await import_file_digests(uow, command.evaluator_files)
    imported, added_count = [], 0
    for item, reuse_key in zip(items, reuse_keys, strict=True):
        results = results_by_reuse_key[reuse_key]
        ordinal = _choose_ordinal(results, item.facts) if pipeline else 0
        if ordinal not in results:
            added_count += 1
        conversation_id = f"{reuse_key}-{ordinal}"
        result = item.facts.model_copy(update={"id": conversation_id, "transcript": None, "error": None})
        if item.transcript:
            result.transcript = uow.content.add(item.transcript.to_canonical_json(), conversation_id)
            result.ending = item.transcript.ending or result.ending
        results[ordinal] = result
        scores = {
            version: score
            for version, score in item.scores.items()
            if not (score.failed or score.skipped or version in conflicting_versions)
        }
        for version, score in scores.items():
            details = item.notes.get(version)
            score.notes = uow.content.add(details.to_canonical_json(), conversation_id) if details else None
        imported.append(ImportedConversation(result=result, scores=scores))
    reference = VersionedReference(name=pipeline.name, version=pipeline.version) if pipeline else None
    await uow.record_events(
        ConversationsImported(source=replay_config_hash, pipeline=reference, mode=command.mode, conversations=imported)
    )
    erased_count = len(command.conversations) - len(items)
    return CommandResult(counts={"added": added_count, "known": len(items) - added_count, "erased": erased_count})


async def _load_results(uow: UnitOfWork, reuse_keys: list[str]) -> dict[str, _ResultsByOrdinal]:
    results: dict[str, _ResultsByOrdinal] = {reuse_key: {} for reuse_key in reuse_keys}
    stored = await uow.conversations.list_by_reuse_key(reuse_keys, _MAX_CONVERSATIONS_PER_REUSE_KEY)
    for conversation in await uow.add_conversations(stored):
        reuse_key, ordinal = split_conversation_id(conversation.id)
        results[reuse_key][ordinal] = conversation.result
    return results


def _choose_ordinal(results: _ResultsByOrdinal, imported: ReplayResult) -> int:
    """Return the ordinal of the same replay, which `finished_at` identifies, or else the next unused ordinal."""
    for ordinal, result in results.items():
        if result and result.finished_at == imported.finished_at:
            return ordinal
    return max(results, default=0) + 1
