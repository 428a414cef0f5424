"""Erases a conversation: its content, the text in its scores, and the summaries that may quote it."""

import re
from collections.abc import Collection

from rematch_contracts.base import Hash
from rematch_contracts.commands import EraseConversation
from rematch_contracts.events import CommandResult, ConversationErased
from rematch_contracts.models.catalogue import MANIFEST_ADAPTER, Dataset
from rematch_contracts.models.erasure import format_summary_id
from rematch_contracts.work import get_test_case_hash
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.handlers import datasets, manifests
from rematch_coordinator.storage import score_redaction
from rematch_coordinator.storage.unit_of_work import UnitOfWork

_REPLAY_ID = re.compile(r"[0-9a-f]+-[0-9a-f]+-[1-9]\d{0,8}")
_MAX_SEARCHED_KEY_COUNT = 50
"""With more keys, parsing a manifest chunk is faster than searching its bytes for each key."""


def is_replay_id(identifier: str) -> bool:
    return bool(_REPLAY_ID.fullmatch(identifier))


async def erase_conversation(uow: UnitOfWork, command: EraseConversation) -> CommandResult:
    identifier = command.conversation
    if is_replay_id(identifier):
        await uow.load_conversations([identifier])
        if identifier not in uow.aggregate.conversations:
            raise CommandRejectedError("not_found", f"There is no replay {identifier!r}.")
        await erase_replay(uow, identifier)
    else:
        bodies = await uow.content.load(list(await uow.content.find_linked([identifier])))
        # Only a test case can be erased: other content, such as a manifest, is needed to read the log.
        if not any(body.startswith(b'{"id":') for body in bodies.values()):
            raise CommandRejectedError("not_found", f"There is no session or test case with the key {identifier!r}.")
        await erase_linked_content(uow, {identifier})
    return CommandResult()


async def erase_replay(uow: UnitOfWork, replay_id: str, *, reject_if_running: bool = True) -> None:
    """The replay's conversation must be loaded."""
    await _delete_affected_summaries(uow, [get_test_case_hash(replay_id)], reject_if_running)
    await uow.record_events(ConversationErased(replay=replay_id))
    await delete_text(uow, [], [replay_id])


async def erase_linked_content(uow: UnitOfWork, initial_keys: set[Hash], *, reject_if_running: bool = True) -> None:
    """Erase sessions, traces or test cases with everything linked to them, and remove them from current Datasets."""
    linked_keys = await _find_linked_keys(uow, initial_keys)
    await _delete_affected_summaries(uow, list(linked_keys), reject_if_running)
    await uow.record_events(ConversationErased(keys=sorted(linked_keys)))
    await delete_text(uow, linked_keys, [])
    for dataset in await uow.catalogue.list_current_entries(Dataset):
        await _remove_from_dataset(uow, dataset, linked_keys)


async def _find_linked_keys(uow: UnitOfWork, initial_keys: set[Hash]) -> set[Hash]:
    """Return the transitive closure of `initial_keys` over edits, copies, sessions, traces and spans."""
    linked_keys: set[Hash] = set()
    new_keys = initial_keys
    while new_keys:
        linked_keys |= new_keys
        owner_keys_by_hash = await uow.content.find_linked(list(new_keys))
        new_keys = set(owner_keys_by_hash).union(*owner_keys_by_hash.values()) - linked_keys
    return linked_keys


async def delete_text(uow: UnitOfWork, owner_keys: Collection[Hash], replay_ids: Collection[str]) -> None:
    """Delete the content and redact the scores of `owner_keys` and `replay_ids`, including any that arrive later."""
    await uow.content.add_tombstones([*owner_keys, *replay_ids])
    await uow.content.delete_owned(owner_keys)
    for replay_id in replay_ids:
        await uow.content.delete_replay(replay_id)
    await score_redaction.redact_scores(uow, [*owner_keys, *map(get_test_case_hash, replay_ids)])
    if owner_keys or replay_ids:
        await uow.purges.request_all()


async def delete_summaries(uow: UnitOfWork, experiments: Collection[ExperimentState]) -> None:
    """Delete the summaries of `experiments` and their inputs, including any in progress. A new one can be requested."""
    summary_ids = [
        format_summary_id(experiment.id, number)
        for experiment in experiments
        if experiment.summary
        for number in range(1, experiment.summary.number + 1)
    ]
    if summary_ids:
        await uow.content.add_tombstones(summary_ids)
        await uow.content.delete_owned([experiment.id for experiment in experiments])


async def _delete_affected_summaries(uow: UnitOfWork, test_case_hashes: list[Hash], reject_if_running: bool) -> None:
    """Delete the summaries that may quote these test cases. A running Experiment that uses one would fail on it."""
    affected_experiments = []
    is_affected_by_dataset: dict[Hash, bool] = {}
    for experiment in await uow.experiments.list_all():
        if experiment.is_idle and not experiment.summary:
            continue
        dataset = experiment.plan.ordered_dataset
        if dataset.version not in is_affected_by_dataset:
            is_affected_by_dataset[dataset.version] = await uow.dataset_cases.contains_any(dataset, test_case_hashes)
        if is_affected_by_dataset[dataset.version]:
            if reject_if_running and not experiment.is_idle:
                raise CommandRejectedError(
                    "still_running", f"The Experiment {experiment.id} is using it. Wait for its end, or cancel it."
                )
            affected_experiments.append(experiment)
    await delete_summaries(uow, affected_experiments)


async def _remove_from_dataset(uow: UnitOfWork, dataset: Dataset, erased_keys: set[Hash]) -> None:
    chunks, case_count = [], dataset.test_cases
    for chunk in dataset.chunks:
        body = await uow.content.load_body(chunk)
        if len(erased_keys) <= _MAX_SEARCHED_KEY_COUNT and not any(key.encode() in body for key in erased_keys):
            chunks.append(chunk)
            continue
        entries = MANIFEST_ADAPTER.validate_json(body)
        remaining = [entry for entry in entries if not manifests.is_erased(entry, erased_keys)]
        case_count -= len(entries) - len(remaining)
        if remaining:
            chunks.append(chunk if remaining == entries else await uow.content.save_manifest(remaining))
    await datasets.save_version(uow, dataset, manifests.Manifest(chunks, case_count))
