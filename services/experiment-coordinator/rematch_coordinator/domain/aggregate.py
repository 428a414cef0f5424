"""The loaded state of a workspace, and how each event changes it."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from rematch_contracts.envelope import TraceContext
from rematch_contracts.events import (
    CancelledWorkCharged,
    ConversationErased,
    ConversationsClaimed,
    ConversationsImported,
    ConversationsRecorded,
    Event,
    ExperimentDeleted,
    ExperimentEvent,
    ExperimentStarted,
    ScoresAwaited,
    ScoresRecorded,
    SideStopped,
    StatusChanged,
    UnclaimedWorkRecorded,
)
from rematch_contracts.work import REPLAY_ATTEMPT, sum_replay_costs, sum_score_costs
from rematch_coordinator.domain.conversation_state import (
    NOT_REQUESTED,
    ConversationReference,
    ConversationState,
    split_conversation_id,
)
from rematch_coordinator.domain.decision import Decision
from rematch_coordinator.domain.experiment_state import MAX_CANARY_COUNT, ExperimentState
from rematch_coordinator.domain.planning import format_cost_subject


class Savepoint(NamedTuple):
    uncommitted: Decision
    uncommitted_cost: float
    experiment_ids: list[str]


@dataclass
class WorkspaceAggregate:
    """The part of a workspace's state that is in memory. Rules read it, and handlers record what the rules return."""

    workspace: str
    experiments: dict[str, ExperimentState] = field(default_factory=dict)
    conversations: dict[str, ConversationState] = field(default_factory=dict)
    conversations_by_reuse_key: dict[str, list[ConversationState]] = field(default_factory=dict)
    dirty_conversation_ids: set[str] = field(default_factory=set)
    unsaved_costs: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """The costs of calls that the `spend` table does not include yet, by cost subject."""
    uncommitted: Decision = field(default_factory=Decision)
    """Everything recorded in the current transaction."""
    uncommitted_cost: float = 0
    """The cost in USD of the calls that the uncommitted events record. A call that sides share counts once."""

    def record(self, decision: Decision) -> None:
        """Apply the events of `decision`, and add it to what the transaction commits."""
        self.uncommitted.extend(decision)
        for event in decision.events:
            self.apply(event)

    def copy_for_next_transaction(self) -> Self:
        """Return an aggregate that shares this state and has nothing uncommitted."""
        return replace(self, uncommitted=Decision(), uncommitted_cost=0)

    def create_savepoint(self) -> Savepoint:
        uncommitted = Decision()
        uncommitted.extend(self.uncommitted)
        return Savepoint(uncommitted, self.uncommitted_cost, list(self.experiments))

    def rollback(self, savepoint: Savepoint) -> None:
        """Discard everything recorded since `savepoint`, and evict all state, which the caller must load again."""
        self.uncommitted, self.uncommitted_cost = savepoint.uncommitted, savepoint.uncommitted_cost
        self.experiments.clear()
        self.evict_conversations()

    def evict_conversations(self) -> None:
        """Drop the conversations and their costs from memory, including unsaved changes."""
        self.conversations.clear()
        self.conversations_by_reuse_key.clear()
        self.dirty_conversation_ids.clear()
        self.unsaved_costs.clear()

    def add_conversation(self, conversation: ConversationState) -> ConversationState:
        """Add and return `conversation`. If its id is loaded already, return the loaded state, which is newer."""
        loaded = self.conversations.setdefault(conversation.id, conversation)
        if loaded is conversation:
            self.conversations_by_reuse_key.setdefault(split_conversation_id(conversation.id)[0], []).append(loaded)
        return loaded

    def get_trace_context(self, experiment_id: str) -> TraceContext:
        experiment = self.experiments.get(experiment_id)
        return TraceContext(experiment_id, experiment.traceparent if experiment else None)

    def apply(self, event: Event) -> None:
        """Change the state by `event`. Its Experiment and its `list_conversation_ids` must be loaded."""
        match event:
            case ExperimentStarted():
                self.experiments[event.experiment] = ExperimentState.from_event(event)
            case StatusChanged():
                self.experiments[event.experiment].published_status = event.status
            case ConversationsClaimed():
                self._add_references(event)
            case ConversationsRecorded():
                self._apply_replay_results(event)
            case ScoresAwaited():
                self._add_pending_scores(event)
            case ScoresRecorded():
                self._apply_scores(event)
            case SideStopped():
                self._cancel_references(event)
            case CancelledWorkCharged():
                for charge in event.charges:
                    work = self._get_for_update(charge.conversation).get_cancelled_work(charge.attempt)
                    assert work
                    work.charged_cost += charge.cost
                    self.uncommitted_cost += charge.cost
            case ConversationErased(replay=str(replay_id)):
                self._get_for_update(replay_id).is_erased = True
            case ConversationsImported():
                for item in event.conversations:
                    self.add_conversation(ConversationState(id=item.result.id, result=item.result))
                    self._get_for_update(item.result.id).scores |= item.scores
            case UnclaimedWorkRecorded():
                self._apply_unclaimed_results(event)
        if isinstance(event, ExperimentDeleted):
            del self.experiments[event.experiment]
        elif isinstance(event, ExperimentEvent):
            self.experiments[event.experiment].apply(event)

    def _get_for_update(self, conversation_id: str) -> ConversationState:
        self.dirty_conversation_ids.add(conversation_id)
        return self.conversations[conversation_id]

    def _add_uncharged_cost(self, conversation: ConversationState, attempt: int, cost: float) -> None:
        self.uncommitted_cost += max(0, cost - conversation.get_charged_cost(attempt))

    def _cancel_references(self, event: SideStopped) -> None:
        plan = self.experiments[event.experiment].plan
        judge_versions = {evaluator.version for evaluator in plan.evaluators if evaluator.kind == "judge"}
        for conversation in map(self._get_for_update, event.conversations):
            reference = conversation.get_reference(event)
            self._release_reference(conversation, reference)
            if conversation.result is None and not conversation.references:
                conversation.add_cancelled_work(REPLAY_ATTEMPT, event.experiment)
            for version, attempt in reference.pending_scores.items():
                is_shared = any(other.pending_scores.get(version) == attempt for other in conversation.references)
                if version in judge_versions and attempt != NOT_REQUESTED and not is_shared:
                    conversation.add_cancelled_work(attempt, event.experiment, version)

    def _apply_unclaimed_results(self, event: UnclaimedWorkRecorded) -> None:
        for replay in event.replays:
            conversation = self._get_for_update(replay.id)
            conversation.result = replay
            self._add_uncharged_cost(conversation, REPLAY_ATTEMPT, sum_replay_costs(replay))
        for result in event.scores:
            conversation = self._get_for_update(result.conversation)
            if conversation.complete_attempt(result.attempt, result.scores):
                self._add_uncharged_cost(conversation, result.attempt, sum_score_costs(result.scores))

    def _release_reference(self, conversation: ConversationState, reference: ConversationReference) -> None:
        conversation.references = [other for other in conversation.references if other is not reference]
        experiment = self.experiments[reference.experiment]
        cursor = experiment.cursors[reference.role]
        cursor.in_flight_count -= 1
        # A failed or cancelled replay does not predict the cost of the others.
        if experiment.spend.max_cost_by_subject and conversation.result and not conversation.result.error:
            cursor.cost_sample_count += 1

    def _add_references(self, event: ConversationsClaimed) -> None:
        experiment = self.experiments[event.experiment]
        cursor, needs_replay_sample = experiment.cursors[event.role], experiment.needs_replay_sample(event.role)
        cursor.next_execution_index, cursor.is_throttled = event.next_rank, event.is_throttled
        cursor.queued_count -= event.from_queue
        cursor.in_flight_count += len(event.conversations)
        ids_with_scripts = set(event.with_scripts)
        for result_index, conversation_id in event.conversations.items():
            if conversation_id not in self.conversations:
                self.add_conversation(ConversationState(conversation_id, conversation_id in ids_with_scripts))
            conversation = self._get_for_update(conversation_id)
            conversation.references.append(ConversationReference(event.experiment, event.role, result_index))
            if needs_replay_sample and conversation.result is None:
                cursor.pending_sample_ids.append(conversation_id)
            if conversation.result is None and cursor.canary_count < MAX_CANARY_COUNT:
                cursor.canary_count += 1
                cursor.pending_canary_ids.append(conversation_id)

    def _apply_replay_results(self, event: ConversationsRecorded) -> None:
        experiment = self.experiments[event.experiment]
        plan, cursor = experiment.plan, experiment.cursors[event.role]
        versions, pipeline = plan.get_evaluators_by_version(), plan.sides[event.role].pipeline
        for item in event.conversations:
            conversation = self._get_for_update(item.result.id)
            if pipeline and conversation.result is None and item.result.cost is not None:
                self.unsaved_costs[format_cost_subject(pipeline, plan.mode)].append(item.result.cost)
            if conversation.result is None and not item.reused:
                self._add_uncharged_cost(conversation, REPLAY_ATTEMPT, sum_replay_costs(item.result))
                conversation.remove_cancelled_work(REPLAY_ATTEMPT)
            conversation.result = item.result
            if conversation.id in cursor.pending_sample_ids:
                cursor.pending_sample_ids.remove(conversation.id)
            if item.result.misconfigured:
                cursor.pending_canary_ids = [other for other in cursor.pending_canary_ids if other != conversation.id]
            reference = conversation.get_reference(event)
            if item.result.error or not versions:
                self._release_reference(conversation, reference)
            else:
                reference.pending_scores = dict.fromkeys(versions, NOT_REQUESTED)

    def _add_pending_scores(self, event: ScoresAwaited) -> None:
        for item in event.awaited:
            pending_scores = dict.fromkeys(item.evaluators, item.attempt)
            for conversation in map(self._get_for_update, item.conversations):
                if item.attempt > conversation.attempt_count:
                    conversation.attempt_count = item.attempt
                    conversation.pending_attempts.append(item.attempt)
                conversation.get_reference(event).pending_scores |= pending_scores

    def _apply_scores(self, event: ScoresRecorded) -> None:
        for item in event.results:
            conversation = self._get_for_update(item.conversation)
            is_new = conversation.complete_attempt(item.attempt, item.scores)
            if is_new and item.attempt:
                self._add_uncharged_cost(conversation, item.attempt, sum_score_costs(item.scores))
                conversation.remove_cancelled_work(item.attempt)
            reference = conversation.get_reference(event)
            for version, score in item.scores.items():
                reference.pending_scores.pop(version, None)
                if is_new and score.cost is not None:
                    self.unsaved_costs[version].append(score.cost)
            if not reference.pending_scores:
                self._release_reference(conversation, reference)


def list_conversation_ids(event: Event) -> list[str]:
    """Return the conversations that must be loaded before `event` is applied."""
    match event:
        case ConversationsClaimed():
            return list(event.conversations.values())
        case ConversationsRecorded() | ConversationsImported():
            return [item.result.id for item in event.conversations]
        case ScoresAwaited():
            return [conversation_id for item in event.awaited for conversation_id in item.conversations]
        case ScoresRecorded():
            return [item.conversation for item in event.results]
        case SideStopped():
            return event.conversations
        case CancelledWorkCharged():
            return [charge.conversation for charge in event.charges]
        case ConversationErased(replay=str(replay_id)):
            return [replay_id]
        case UnclaimedWorkRecorded():
            return [replay.id for replay in event.replays] + [result.conversation for result in event.scores]
    return []
