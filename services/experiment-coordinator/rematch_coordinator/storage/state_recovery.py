"""Recovers a workspace's state from its event log."""

from rematch_contracts.events import Event, ExperimentEvent
from rematch_coordinator.domain.aggregate import list_conversation_ids
from rematch_coordinator.storage.unit_of_work import UnitOfWork

_EVENTS_PER_SAVE = 100


async def apply_events_since_snapshot(uow: UnitOfWork, snapshot_number: int) -> None:
    """Bring the aggregate up to date. The events after a snapshot change no table but the aggregate's."""
    async for envelope in uow.event_store.iter_events(snapshot_number, uow.last_event_number):
        await _apply_committed_event(uow, envelope.data)


async def rebuild_state(uow: UnitOfWork) -> None:
    """Replace the workspace's rows in the state tables with the result of applying its whole log."""
    await uow.delete_state()
    async for envelope in uow.event_store.iter_events(0, uow.last_event_number):
        await _apply_committed_event(uow, envelope.data)
        uow.now = envelope.time or uow.now
        await uow.apply_to_tables(envelope.data)
        if (envelope.number or 0) % _EVENTS_PER_SAVE == 0:
            await uow.save_state()
            uow.aggregate.experiments.clear()


async def _apply_committed_event(uow: UnitOfWork, event: Event) -> None:
    await uow.load_conversations(list_conversation_ids(event))
    if isinstance(event, ExperimentEvent):
        await uow.load_experiments([event.experiment])
    uow.aggregate.apply(event)
    uow.aggregate.uncommitted_cost = 0  # The spend metric counted this event when it was committed.
