"""The state of Experiments, and their retry queues."""

from collections.abc import Collection, Iterable

from pydantic import TypeAdapter

from rematch_contracts.events import (
    ExperimentDeleted,
    QueuedEvaluation,
    QueuedReplay,
    SideChanged,
    SideReopened,
    WorkQueued,
)
from rematch_contracts.models.experiments import Role
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository
from rematch_runtime.database.connections import transpose_rows

QueueItem = QueuedReplay | QueuedEvaluation
_QUEUE_ITEM_ADAPTER: TypeAdapter[QueueItem] = TypeAdapter(QueueItem)


class ExperimentRepository(Repository):
    """Returns states as last saved. An Experiment is active while it runs, or while its summary is being written."""

    async def list_by_id(self, experiment_ids: Iterable[str]) -> list[ExperimentState]:
        rows = await self._db.fetch(SQL["select_experiments_by_id"], list(experiment_ids))
        return [ExperimentState.model_validate_json(state) for state, workspace in rows if workspace == self._workspace]

    async def list_all(self) -> list[ExperimentState]:
        return await self._fetch_states(SQL["select_experiments"])

    async def list_active(self) -> list[ExperimentState]:
        return await self._fetch_states(SQL["select_active_experiments"])

    async def list_active_by_attach_key(self, attach_key: str) -> list[ExperimentState]:
        return await self._fetch_states(SQL["select_active_experiments_by_attach_key"], attach_key)

    async def list_active_ids(self) -> list[str]:
        return [row["id"] for row in await self._db.fetch(SQL["select_active_experiment_ids"], self._workspace)]

    async def _fetch_states(self, query: str, *arguments: object) -> list[ExperimentState]:
        rows = await self._db.fetch(query, self._workspace, *arguments)
        return [ExperimentState.model_validate_json(row["state"]) for row in rows]

    async def save(self, experiments: Collection[ExperimentState]) -> None:
        if experiments:
            rows = (
                (state.id, state.attach_key, state.is_idle, state.has_capacity, state.to_canonical_json())
                for state in experiments
            )
            await self._db.execute(SQL["upsert_experiments"], self._workspace, *transpose_rows(rows))

    async def delete(self, event: ExperimentDeleted) -> None:
        await self._db.execute(SQL["delete_experiment_queues"], event.experiment)
        await self._db.execute(SQL["delete_experiment"], event.experiment)

    async def list_queue_items(self, experiment: ExperimentState, role: Role, item_count: int) -> list[QueueItem]:
        """Return the next items of a side's retry queue. Its replays precede its evaluations."""
        cursor = experiment.cursors[role]
        start_index = cursor.queue_end - cursor.queued_count
        rows = await self._db.fetch(SQL["select_queue_items"], experiment.id, role, start_index, item_count)
        return [_QUEUE_ITEM_ADAPTER.validate_json(row["item"]) for row in rows]

    async def append_queue_items(self, experiment: ExperimentState, event: WorkQueued) -> None:
        """`event` must be applied to `experiment` already."""
        items = [item.to_canonical_json() for item in (*event.replays, *event.scores)]
        start_index = experiment.cursors[event.role].queue_end - len(items)
        rows = (
            (self._workspace, experiment.id, event.role, index, item) for index, item in enumerate(items, start_index)
        )
        await self._db.copy_records_to_table("queues", records=rows)

    async def clear_queue(self, event: SideReopened | SideChanged) -> None:
        await self._db.execute(SQL["delete_side_queue"], event.experiment, event.role)
