"""Completes erasures at startup: those in a log that predates the score index, and those that a restore undid."""

from rematch_contracts.base import Hash
from rematch_contracts.events import ConversationErased, ExperimentDeleted
from rematch_coordinator.handlers import erasure
from rematch_coordinator.storage.maintenance import MaintenanceRepository
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_coordinator.storage.unit_of_work_factory import UnitOfWorkFactory


async def complete_erasures(uow_factory: UnitOfWorkFactory, maintenance: MaintenanceRepository) -> None:
    for workspace in await maintenance.list_unindexed_workspaces():
        async with uow_factory.open(workspace) as uow:
            await _index_log(uow)
    for workspace, erased_keys in (await maintenance.find_restored_erasures()).items():
        async with uow_factory.open(workspace) as uow:
            await _apply_restored_erasures(uow, erased_keys)


async def _index_log(uow: UnitOfWork) -> None:
    """Also delete what this log's erasures missed: late results, labels, and deleted Experiments' summaries."""
    erased_keys: set[Hash] = set()
    replay_ids: set[str] = set()
    deleted_experiment_ids = []
    async for page in uow.event_store.iter_pages(0, uow.last_event_number):
        await uow.score_index.add_events((number, envelope.data) for number, envelope in page.items())
        for envelope in page.values():
            match envelope.data:
                case ConversationErased() as event:
                    erased_keys.update(event.keys)
                    if event.replay:
                        replay_ids.add(event.replay)
                case ExperimentDeleted(experiment=experiment_id):
                    deleted_experiment_ids.append(experiment_id)
    await uow.content.delete_owned(deleted_experiment_ids)
    await erasure.delete_text(uow, erased_keys, replay_ids)
    await uow.score_index.mark_complete()


async def _apply_restored_erasures(uow: UnitOfWork, erased_keys: set[str]) -> None:
    replay_ids = set(filter(erasure.is_replay_id, erased_keys))
    if session_keys := erased_keys - replay_ids - await uow.sessions.load_erased_keys():
        await erasure.erase_linked_content(uow, session_keys, reject_if_running=False)
    await uow.load_conversations(replay_ids)
    for replay_id in sorted(replay_ids & uow.aggregate.conversations.keys()):
        if not uow.aggregate.conversations[replay_id].is_erased:
            await erasure.erase_replay(uow, replay_id, reject_if_running=False)
    final_event_number = uow.last_event_number + len(uow.aggregate.uncommitted.events)
    await uow.content.mark_restored_erasures_applied(erased_keys, final_event_number)
