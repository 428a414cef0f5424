"""Locks a workspace and opens a unit of work on its current state.

The state tables may lag the log. A conversation changes three times within about a second, and writing each change
costs more than deciding it. So workers' results are applied to an aggregate that is cached in memory, and a process
without that cache applies the events since the last snapshot.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import NamedTuple
from weakref import WeakValueDictionary

from rematch_contracts.events import ConversationsClaimed, ConversationsRecorded, ScoresAwaited, ScoresRecorded
from rematch_coordinator import monitoring
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.storage import score_redaction, state_recovery
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.unit_of_work import UnitOfWork
from rematch_runtime.loops import WakeupSignal
from rematch_runtime.service import Service

_MAX_CACHED_CONVERSATION_COUNT = 8192
_DEFERRABLE_EVENT_TYPES = (ConversationsClaimed, ConversationsRecorded, ScoresAwaited, ScoresRecorded)


class _CachedAggregate(NamedTuple):
    snapshot_number: int
    """The number of the last event that the state tables include."""
    applied_number: int
    """The number of the last event that `aggregate` includes."""
    aggregate: WorkspaceAggregate


class UnitOfWorkFactory:
    def __init__(self, service: Service) -> None:
        self.capacity_available = WakeupSignal()
        """Set when an Experiment can start more test cases."""
        self._service = service
        self._cache: dict[str, _CachedAggregate] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def open(self, workspace: str) -> AsyncIterator[UnitOfWork]:
        """Yield a unit of work whose state tables are up to date, so that its repositories can be queried."""
        async with self._lock_workspace(workspace, can_defer_save=False) as (uow, applied_number):
            await state_recovery.apply_events_since_snapshot(uow, applied_number)
            await uow.save_state()
            uow.aggregate.experiments.clear()
            yield uow

    @asynccontextmanager
    async def open_for_results(self, workspace: str) -> AsyncIterator[UnitOfWork]:
        """Yield a unit of work whose aggregate is up to date. Its state tables may lag."""
        async with self._lock_workspace(workspace, can_defer_save=True) as (uow, applied_number):
            await state_recovery.apply_events_since_snapshot(uow, applied_number)
            yield uow

    async def rebuild_state(self, workspace: str) -> None:
        """Rebuild the state tables from the log. Call this only at startup, while the cache is empty."""
        async with self._lock_workspace(workspace, can_defer_save=False) as (uow, _):
            await state_recovery.rebuild_state(uow)

    @asynccontextmanager
    async def _lock_workspace(self, workspace: str, *, can_defer_save: bool) -> AsyncIterator[tuple[UnitOfWork, int]]:
        """Yield a unit of work and the number of the last event in its aggregate, and then commit.

        The lock on the log's row makes event numbers gapless.
        """
        async with self._locks.setdefault(workspace, asyncio.Lock()):
            cached = self._cache.pop(workspace, None)  # Only a commit restores the entry.
            async with self._service.open_transaction() as db:
                [(last_number, snapshot_number, is_created)] = await db.fetch(SQL["lock_log"], workspace)
                if cached is None or cached.snapshot_number != snapshot_number:
                    cached = _CachedAggregate(snapshot_number, snapshot_number, WorkspaceAggregate(workspace))
                aggregate = cached.aggregate.copy_for_next_transaction()
                uow = UnitOfWork(self._service, db, aggregate, last_number, is_created)
                yield uow, cached.applied_number
                await score_redaction.redact_and_index_new_events(uow)
                await uow.prepare_commit()
                has_capacity = any(experiment.has_capacity for experiment in aggregate.experiments.values())
                # Free capacity, and the effects of other events, must be visible to queries on the tables.
                is_save_deferred = (
                    can_defer_save
                    and not has_capacity
                    and len(aggregate.conversations) < _MAX_CACHED_CONVERSATION_COUNT
                    and all(isinstance(event, _DEFERRABLE_EVENT_TYPES) for event in aggregate.uncommitted.events)
                )
                if not is_save_deferred:
                    await uow.save_state()
                    await db.execute(SQL["mark_log_saved"], workspace)
            if is_save_deferred and snapshot_number < uow.last_event_number:
                self._cache[workspace] = _CachedAggregate(
                    snapshot_number, uow.last_event_number, aggregate.copy_for_next_transaction()
                )
        monitoring.report_commit(aggregate)
        if has_capacity:
            self.capacity_available.set()
