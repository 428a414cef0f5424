"""The state of conversations, and the mean cost of the calls that produce and score them."""

from collections.abc import Iterable, Mapping
from datetime import timedelta

from rematch_contracts.models.catalogue import Dataset
from rematch_coordinator.domain.conversation_state import (
    ConversationState,
    parse_conversation,
    serialize_conversation,
    split_conversation_id,
)
from rematch_coordinator.domain.planning import ReusableGroup
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.base import Repository
from rematch_runtime.database.connections import transpose_rows


class ConversationRepository(Repository):
    """Returns states as last saved. `UnitOfWork.add_conversations` merges them with the newer ones in memory."""

    async def list_by_id(self, conversation_ids: Iterable[str]) -> list[ConversationState]:
        """`conversation_ids` must not be empty."""
        columns = transpose_rows(map(split_conversation_id, conversation_ids))
        return await self._fetch_states(SQL["select_conversations_by_id"], self._workspace, *columns)

    async def list_by_reuse_key(self, reuse_keys: list[str], limit: int) -> list[ConversationState]:
        """Return up to `limit` reusable conversations for each reuse key, and the one with the last ordinal."""
        return await self._fetch_states(SQL["select_conversations_by_reuse_key"], reuse_keys, limit)

    async def list_referenced(self) -> list[ConversationState]:
        return await self._fetch_states(SQL["select_referenced_conversations"], self._workspace)

    async def renew_overdue(self, timeout: timedelta) -> list[ConversationState]:
        """Return the conversations that have been referenced for longer than `timeout`, and restart their timeout."""
        return await self._fetch_states(SQL["renew_overdue_conversations"], self._workspace, timeout)

    async def _fetch_states(self, query: str, *arguments: object) -> list[ConversationState]:
        return [parse_conversation(row["state"]) for row in await self._db.fetch(query, *arguments)]

    async def list_reusable_groups(
        self, dataset: Dataset, replay_config_hash: str, repetitions: int, *, is_recorded: bool
    ) -> list[ReusableGroup]:
        rows = await self._db.fetch(
            SQL["select_reusable_groups"], dataset.version, replay_config_hash, repetitions, is_recorded
        )
        return [ReusableGroup(*row) for row in rows]

    async def save(self, conversations: list[ConversationState]) -> None:
        if conversations:
            columns = transpose_rows(map(_build_row, conversations))
            await self._db.execute(SQL["upsert_conversations"], self._workspace, *columns)

    async def load_mean_costs(self, subjects: list[str]) -> dict[str, float]:
        """Return the mean cost in USD of one call, for each of `subjects` that has had a priced call."""
        return {row[0]: row[1] for row in await self._db.fetch(SQL["select_mean_costs"], self._workspace, subjects)}

    async def add_costs(self, costs_by_subject: Mapping[str, list[float]]) -> None:
        if costs_by_subject:
            rows = ((subject, sum(costs), len(costs)) for subject, costs in costs_by_subject.items())
            await self._db.execute(SQL["add_costs"], self._workspace, *transpose_rows(rows))


def _build_row(conversation: ConversationState) -> tuple[object, ...]:
    return (
        *split_conversation_id(conversation.id),
        bool(conversation.references),
        conversation.is_reusable,
        conversation.result.finished_at if conversation.result else None,
        " ".join(conversation.scores),
        serialize_conversation(conversation),
    )
