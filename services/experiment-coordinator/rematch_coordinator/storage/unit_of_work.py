"""One transaction on one workspace. Its events, state changes and outgoing messages commit together."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from datetime import UTC, datetime

from rematch_contracts.envelope import EMPTY_TRACE_CONTEXT, DeadLetter, Envelope, Topic
from rematch_contracts.events import (
    CatalogueEvent,
    CommandAccepted,
    CommandOutcome,
    CommandRejected,
    CommandResult,
    ConversationErased,
    Event,
    ExperimentDeleted,
    ExperimentEvent,
    ExperimentStarted,
    LeftoversExpired,
    SessionsRecorded,
    SideChanged,
    SideReopened,
    SpansRecorded,
    WorkQueued,
    WorkspaceCreated,
)
from rematch_contracts.models.catalogue import CatalogueEntry
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.conversation_state import ConversationState
from rematch_coordinator.domain.decision import Decision
from rematch_coordinator.domain.errors import CommandRejectedError
from rematch_coordinator.storage.event_store import EventStore
from rematch_coordinator.storage.queries import SQL
from rematch_coordinator.storage.repositories.catalogue import CatalogueRepository
from rematch_coordinator.storage.repositories.content import (
    ContentRepository,
    EvaluatorFileRepository,
    SecretRepository,
)
from rematch_coordinator.storage.repositories.conversations import ConversationRepository
from rematch_coordinator.storage.repositories.dataset_cases import DatasetCaseRepository
from rematch_coordinator.storage.repositories.experiments import ExperimentRepository
from rematch_coordinator.storage.repositories.outcomes import OutcomeRepository
from rematch_coordinator.storage.repositories.purges import PurgeRepository
from rematch_coordinator.storage.repositories.sessions import SessionRepository
from rematch_coordinator.storage.repositories.uploads import UploadRepository
from rematch_coordinator.storage.score_index import ScoreIndex
from rematch_coordinator.storage.work_messages import build_work_messages
from rematch_runtime.catalogue.project_scope import ProjectScope
from rematch_runtime.database.connections import Connection, open_savepoint
from rematch_runtime.messaging import outbox
from rematch_runtime.service import Service

_STATE_TABLES = (
    "outcomes",
    "catalogue",
    "experiments",
    "queues",
    "conversations",
    "spend",
    "sessions",
    "traces",
    "erased",
)


class UnitOfWork:
    def __init__(
        self,
        service: Service,
        db: Connection,
        aggregate: WorkspaceAggregate,
        last_event_number: int,
        is_workspace_created: bool,
    ) -> None:
        self._service = service
        self._db = db
        self._traceparents: dict[str, str | None] = {}
        """By command id, for the outcome events."""
        self.workspace = workspace = aggregate.workspace
        self.aggregate = aggregate
        self.last_event_number = last_event_number
        self.is_workspace_created = is_workspace_created
        self.now = datetime.now(UTC)

        self.scope = ProjectScope()
        """The scope in which the current command's names are resolved."""
        self.inline_entries: dict[tuple[type[CatalogueEntry], str, str | None], CatalogueEntry] | None = None
        """The current command's inline definitions, by type, name and version. While set, no entry is saved."""

        self.catalogue = CatalogueRepository(db, workspace)
        self.content = ContentRepository(db, workspace)
        self.conversations = ConversationRepository(db, workspace)
        self.dataset_cases = DatasetCaseRepository(db, workspace)
        self.evaluator_files = EvaluatorFileRepository(db, workspace)
        self.event_store = EventStore(db, workspace)
        self.experiments = ExperimentRepository(db, workspace)
        self.outcomes = OutcomeRepository(db, workspace)
        self.purges = PurgeRepository(db, workspace)
        self.score_index = ScoreIndex(db, workspace)
        self.secrets = SecretRepository(db, workspace)
        self.sessions = SessionRepository(db, workspace)
        self.uploads = UploadRepository(db, workspace)

    async def load_experiments(self, experiment_ids: Iterable[str]) -> None:
        """Add the Experiments to the aggregate. Unknown ids are ignored."""
        if missing_ids := set(experiment_ids) - self.aggregate.experiments.keys():
            for experiment in await self.experiments.list_by_id(missing_ids):
                self.aggregate.experiments[experiment.id] = experiment

    async def load_conversations(self, conversation_ids: Iterable[str]) -> None:
        """Add the conversations to the aggregate. Unknown ids are ignored."""
        if missing_ids := set(conversation_ids) - self.aggregate.conversations.keys():
            await self.add_conversations(await self.conversations.list_by_id(missing_ids))

    async def add_conversations(self, stored: list[ConversationState]) -> list[ConversationState]:
        """Add `stored` to the aggregate, with the Experiments that reference them. Return their current states."""
        conversations = [self.aggregate.add_conversation(conversation) for conversation in stored]
        await self.load_experiments(
            {reference.experiment for conversation in conversations for reference in conversation.references}
        )
        return conversations

    async def iter_experiment_events(self, experiment_id: str) -> AsyncIterator[Event]:
        """Yield the Experiment's committed events, and then those of this transaction."""
        async for event in self.event_store.iter_experiment_events(experiment_id):
            yield event
        for event in self.aggregate.uncommitted.events:
            if isinstance(event, ExperimentEvent) and event.experiment == experiment_id:
                yield event

    async def record_events(self, *events: Event) -> None:
        """Record `events` in the aggregate, and apply them to the other tables.

        The events of a scheduling `Decision` change no other table, so `aggregate.record` suffices for those.
        """
        for event in events:
            self.aggregate.record(Decision([event]))
            await self.apply_to_tables(event)

    async def execute_command(
        self, command_id: str, traceparent: str | None, handler: Callable[[], Awaitable[CommandResult]]
    ) -> None:
        """Run `handler` and record its outcome, unless `command_id` has an outcome already.

        If `handler` raises `CommandRejectedError`, its events, requests, state changes and content are rolled back.
        Content must not remain, since no key would exist by which to erase it. The aggregate must have no unsaved
        change before the call, and has none after it.
        """
        if await self.outcomes.has_outcome(command_id):
            return
        self._traceparents[command_id] = traceparent
        savepoint, was_workspace_created = self.aggregate.create_savepoint(), self.is_workspace_created
        outcome: CommandOutcome
        try:
            async with open_savepoint(self._db):
                outcome = CommandAccepted(command=command_id, result=await handler())
                await self.content.flush()
        except CommandRejectedError as error:
            outcome = CommandRejected(command=command_id, code=error.code, reason=str(error))
            self.content.clear_buffer()
            self.is_workspace_created = was_workspace_created
            self.aggregate.rollback(savepoint)
            await self.load_experiments(savepoint.experiment_ids)
        self.inline_entries = None
        await self.record_events(outcome)
        await self.save_state()

    async def add_dead_letter(self, dead_letter: DeadLetter) -> None:
        message = self._service.build_message(Topic.DEAD_LETTERS, self.workspace, dead_letter)
        await outbox.add_messages(self._db, [message])

    async def apply_to_tables(self, event: Event) -> None:
        """Update the tables that `save_state` does not write. `event` must be applied to the aggregate already."""
        match event:
            case WorkspaceCreated():
                self.is_workspace_created = True
                await self._db.execute(SQL["mark_workspace_created"], self.workspace)
            case CommandAccepted() | CommandRejected():
                await self.outcomes.apply(event)
            case CatalogueEvent():
                await self.catalogue.apply(event)
            case SessionsRecorded() | SpansRecorded() | LeftoversExpired() | ConversationErased():
                await self.sessions.apply(event, self.now)
            case ExperimentStarted(plan=plan):
                await self.dataset_cases.ensure_indexed(plan.dataset)
                await self.dataset_cases.ensure_indexed(plan.ordered_dataset, plan.cluster_ids)
            case SideReopened() | SideChanged():
                await self.experiments.clear_queue(event)
            case WorkQueued():
                await self.experiments.append_queue_items(self.aggregate.experiments[event.experiment], event)
            case ExperimentDeleted():
                await self.experiments.delete(event)

    async def save_state(self) -> None:
        """Write the aggregate's changes, so that later queries see them, and evict its conversations."""
        aggregate = self.aggregate
        await self.conversations.save([aggregate.conversations[id] for id in aggregate.dirty_conversation_ids])
        await self.experiments.save(aggregate.experiments.values())
        await self.conversations.add_costs(aggregate.unsaved_costs)
        aggregate.evict_conversations()

    async def delete_state(self) -> None:
        """Delete the workspace's rows from every table that is derived from the log."""
        await self._db.execute(SQL["delete_dataset_cases"], self.workspace)
        for table in _STATE_TABLES:
            await self._db.execute(f"delete from {table} where workspace = $1", self.workspace)

    async def prepare_commit(self) -> None:
        """Append the uncommitted events to the log, and add them and the work requests to the outbox."""
        await self.content.flush()
        envelopes = [self._build_next_envelope(event) for event in self.aggregate.uncommitted.events]
        event_messages = await self.event_store.append(envelopes)
        await outbox.add_messages(self._db, [*build_work_messages(self._service, self.aggregate), *event_messages])

    def _build_next_envelope(self, event: Event) -> Envelope:
        self.last_event_number += 1
        context = EMPTY_TRACE_CONTEXT
        if isinstance(event, ExperimentEvent):
            context = self.aggregate.get_trace_context(event.experiment)
        traceparent = context.traceparent
        if isinstance(event, CommandOutcome):
            traceparent = self._traceparents.get(event.command)
        return Envelope(
            id=str(self.last_event_number),
            source=f"{self._service.name}/{self.workspace}",
            type=type(event).__name__,
            time=self.now,
            subject=context.experiment,
            traceparent=traceparent,
            workspace=self.workspace,
            number=self.last_event_number,
            data=event,
        )
