"""Rules that assign work to a side: which conversations and scores it reuses, waits for or requests."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pydantic_core import from_json

from rematch_contracts.base import Hash
from rematch_contracts.events import (
    ConversationsClaimed,
    ConversationsRecorded,
    PendingScores,
    QueuedEvaluation,
    QueuedReplay,
    RecordedConversation,
    RecordedScores,
    ScoresAwaited,
)
from rematch_contracts.models.catalogue import has_recorded_reply
from rematch_contracts.models.conversations import ReplayMode
from rematch_contracts.models.experiments import Plan, Role, SidePlan
from rematch_contracts.work import ReplayResult, Score
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.call_sharing import can_share_replay, find_shareable_attempts
from rematch_coordinator.domain.conversation_state import ConversationState, split_conversation_id
from rematch_coordinator.domain.decision import Decision
from rematch_coordinator.domain.experiment_state import ExperimentState
from rematch_coordinator.domain.result_recording import build_scores_event, copy_metric_keys
from rematch_coordinator.domain.work_requests import build_replay_request, build_score_request


class ScheduledCase(NamedTuple):
    """The properties of a test case that scheduling needs."""

    execution_index: int
    content_hash: Hash
    turn_count: int
    first_reply: int | None
    """The first turn that has a recorded reply."""
    has_scripts: bool = False
    usage_metrics: bytes | None = None
    """A JSON pair: the usage of the recording's first turn, and of all its turns."""


def list_reuse_keys(side: SidePlan, cases: Iterable[ScheduledCase]) -> list[str]:
    return [f"{side.source}-{case.content_hash}" for case in cases]


def decide_conversations(
    aggregate: WorkspaceAggregate,
    experiment: ExperimentState,
    role: Role,
    cases: list[ScheduledCase],
    dispatch_limit: int,
    queued_replays: dict[int, QueuedReplay] | None = None,
) -> Decision:
    """Assign conversations for `cases` to the side, record those that exist, and request the new ones.

    Stop before the first test case that needs a paid call and whose execution index is `dispatch_limit` or more. With
    `queued_replays`, keyed by execution index, assign only their result indexes. The conversations with the reuse keys
    of `cases`, and the cancelled ones of `queued_replays`, must be loaded.
    """
    plan, side, cursor = experiment.plan, experiment.plan.sides[role], experiment.cursors[role]
    decision = Decision()
    conversation_ids: dict[int, str] = {}
    ids_with_scripts: list[str] = []
    reused: list[RecordedConversation] = []
    throttled_index = None
    needs_replay_sample = experiment.needs_replay_sample(role)
    for case, reuse_key in zip(cases, list_reuse_keys(side, cases), strict=True):
        execution_index = case.execution_index
        is_beyond_limit = execution_index >= dispatch_limit
        recorded_turns = case.turn_count if case.turn_count > 1 else None
        if side.pipeline is None:
            if has_recorded_reply(case.first_reply, plan.mode):
                recording_id = f"{reuse_key}-0"
                if is_beyond_limit and _needs_paid_call(aggregate, experiment, role, recording_id):
                    throttled_index = execution_index
                    break
                conversation_ids[execution_index] = recording_id
                result = _build_recording_result(recording_id, case, plan.mode, recorded_turns)
                reused.append(RecordedConversation(slot=execution_index, reused=True, result=result))
            continue
        resumed_ids: dict[int, str] = {}
        if queued_replays:
            resumed_ids = _select_resumed_conversations(aggregate, plan, role, queued_replays[execution_index])
            result_indexes = queued_replays[execution_index].slots
            excluded_ids = list(queued_replays[execution_index].excluded_conversations)
        else:
            result_indexes = list(range(execution_index * side.repetitions, (execution_index + 1) * side.repetitions))
            excluded_ids = []
        cached = aggregate.conversations_by_reuse_key.get(reuse_key, [])
        excluded_ids += (other.id for other in cached if not can_share_replay(aggregate, plan, role, other))
        excluded_ids += resumed_ids.values()
        other_count = len(result_indexes) - len(resumed_ids)
        selected_ids = _select_conversations(reuse_key, cached, other_count, excluded_ids, cursor.fresh)
        if resumed_ids:
            selected_ids = [resumed_ids.get(index) or selected_ids.pop(0) for index in result_indexes]
        if is_beyond_limit and any(_needs_paid_call(aggregate, experiment, role, id) for id in selected_ids):
            throttled_index = execution_index
            break
        if case.has_scripts:
            ids_with_scripts += selected_ids
        for result_index, conversation_id in zip(result_indexes, selected_ids, strict=True):
            conversation_ids[result_index] = conversation_id
            conversation = aggregate.conversations.get(conversation_id)
            if needs_replay_sample and not queued_replays and not (conversation and conversation.result):
                dispatch_limit = execution_index + 1
            if conversation is None or conversation.is_resumable:
                request = build_replay_request(
                    aggregate.workspace, plan, role, result_index, conversation_id, case.has_scripts
                )
                decision.requests.append((experiment.id, request))
            elif conversation.result:
                result = conversation.result
                if result.recorded_turns != recorded_turns:  # Results that release 0.1 stored lack this field.
                    result = result.model_copy(update={"recorded_turns": recorded_turns})
                reused.append(RecordedConversation(slot=result_index, reused=True, result=result))
    if queued_replays:
        next_index = cursor.next_execution_index
    elif throttled_index is not None:
        next_index = throttled_index
    else:
        next_index = cases[-1].execution_index + 1
    decision.events.append(
        ConversationsClaimed(
            experiment=experiment.id,
            role=role,
            conversations=conversation_ids,
            with_scripts=ids_with_scripts,
            next_rank=next_index,
            from_queue=len(queued_replays or ()),
            is_throttled=throttled_index is not None,
        )
    )
    if reused:
        decision.events.append(ConversationsRecorded(experiment=experiment.id, role=role, conversations=reused))
    return decision


def _select_resumed_conversations(
    aggregate: WorkspaceAggregate, plan: Plan, role: Role, item: QueuedReplay
) -> dict[int, str]:
    """Return the cancelled conversations of `item` that can resume or have succeeded since, by result index."""
    return {
        result_index: conversation_id
        for result_index, conversation_id in (item.cancelled_conversations or {}).items()
        if (conversation := aggregate.conversations[conversation_id]).is_resumable
        or (conversation.is_reusable and can_share_replay(aggregate, plan, role, conversation))
    }


def _build_recording_result(
    recording_id: str, case: ScheduledCase, mode: ReplayMode, recorded_turns: int | None
) -> ReplayResult:
    turn_count = mode.get_compared_turn_count(case.turn_count)
    usage = {}
    if case.usage_metrics:
        first_turn_usage, total_usage = from_json(case.usage_metrics)
        usage = total_usage if turn_count > 1 else first_turn_usage
    return ReplayResult(id=recording_id, turns=turn_count, recorded_turns=recorded_turns, **usage)


def _needs_paid_call(
    aggregate: WorkspaceAggregate, experiment: ExperimentState, role: Role, conversation_id: str
) -> bool:
    """Return True if the conversation needs a replay or a judge's score."""
    is_replayed = experiment.plan.sides[role].pipeline is not None
    judges = [evaluator for evaluator in experiment.plan.evaluators if evaluator.kind == "judge"]
    conversation = None if experiment.cursors[role].fresh else aggregate.conversations.get(conversation_id)
    if conversation is None:
        return is_replayed or bool(judges)
    if is_replayed and conversation.result is None:
        return True
    return any(
        judge.version not in conversation.scores
        for judge in judges
        if judge.score_incomplete or not conversation.has_diverged
    )


def _select_conversations(
    reuse_key: str, cached: list[ConversationState], count: int, excluded_ids: list[str], fresh: bool
) -> list[str]:
    """Return `count` ids: the newest successful conversations in `cached`, then those in flight, then new ones."""
    if not cached:
        return [f"{reuse_key}-{ordinal}" for ordinal in range(1, count + 1)]
    newest_first = sorted(cached, key=lambda conversation: -split_conversation_id(conversation.id)[1])
    reusable = [] if fresh else [other for other in newest_first if other.is_reusable and other.id not in excluded_ids]
    reusable.sort(key=lambda conversation: conversation.result is None)
    reused_ids = [conversation.id for conversation in reusable[:count]]
    next_ordinal = split_conversation_id(newest_first[0].id)[1] + 1
    return reused_ids + [f"{reuse_key}-{next_ordinal + offset}" for offset in range(count - len(reused_ids))]


def decide_queued_references(experiment: ExperimentState, role: Role, items: list[QueuedEvaluation]) -> Decision:
    """Take `items` from the side's retry queue, and reference their conversations."""
    event = ConversationsClaimed(
        experiment=experiment.id,
        role=role,
        conversations={item.slot: item.conversation for item in items},
        next_rank=experiment.cursors[role].next_execution_index,
        from_queue=len(items),
    )
    return Decision([event])


def decide_queued_scoring(
    aggregate: WorkspaceAggregate, experiment: ExperimentState, role: Role, items: list[QueuedEvaluation]
) -> Decision:
    """Score `items`. The result of `decide_queued_references` for them must be applied."""
    evaluations = [(item.slot, item.conversation, item.evaluators) for item in items]
    return _decide_scores(aggregate, experiment, role, evaluations, experiment.cursors[role].fresh_queue)


def decide_scoring(aggregate: WorkspaceAggregate, event: ConversationsRecorded) -> Decision:
    """Score the successful conversations of `event`, which must be applied, with every Evaluator."""
    experiment = aggregate.experiments[event.experiment]
    versions = list(experiment.plan.get_evaluators_by_version())
    evaluations = [(item.slot, item.result.id, versions) for item in event.conversations if not item.result.error]
    # The purpose of a trial is to run the Evaluator, so it reuses no score.
    fresh = experiment.cursors[event.role].fresh or experiment.plan.kind == "trial"
    return _decide_scores(aggregate, experiment, event.role, evaluations, fresh)


def _decide_scores(
    aggregate: WorkspaceAggregate,
    experiment: ExperimentState,
    role: Role,
    evaluations: list[tuple[int, str, list[Hash]]],
    fresh: bool,
) -> Decision:
    """Skip, reuse, await or request each of `evaluations`: a result index, a conversation id and Evaluator versions."""
    plan, evaluators = experiment.plan, experiment.plan.get_evaluators_by_version()
    # Code Evaluators with the same concurrency key share a request. Each judge has a separate one.
    request_keys = {
        version: evaluator.lane if evaluator.kind == "code" else version for version, evaluator in evaluators.items()
    }
    decision = Decision()
    reused: list[RecordedScores] = []
    ids_by_attempt: defaultdict[tuple[int, tuple[Hash, ...]], list[str]] = defaultdict(list)
    for result_index, conversation_id, due_versions in evaluations:
        conversation = aggregate.conversations[conversation_id]
        shareable_attempts = find_shareable_attempts(aggregate, plan, evaluators, conversation)
        scored_versions = due_versions
        if conversation.has_diverged:
            scored_versions = [version for version in due_versions if evaluators[version].score_incomplete]
        scores, shared_attempts, missing_groups = _partition_versions(
            conversation, scored_versions, shareable_attempts, request_keys, fresh
        )
        if scored_versions is not due_versions:
            scores |= {version: Score(skipped="diverged") for version in due_versions if version not in scored_versions}
        if scores:
            reused.append(RecordedScores(slot=result_index, conversation=conversation_id, scores=scores))
        new_attempts: dict[int, list[Hash]] = {}
        if conversation.cancelled_work and not fresh:  # A judge's group has one version.
            resumable_attempts = conversation.find_resumable_attempts(experiment.id)
            new_attempts = {
                resumable_attempts[group[0]]: group for group in missing_groups if group[0] in resumable_attempts
            }
            missing_groups = [group for group in missing_groups if group[0] not in resumable_attempts]
        new_attempts.update(enumerate(missing_groups, start=conversation.attempt_count + 1))
        for attempt, versions in (shared_attempts | new_attempts).items():
            ids_by_attempt[attempt, tuple(versions)].append(conversation_id)
        for attempt, versions in new_attempts.items():
            requested_evaluators = [evaluators[version] for version in versions]
            request = build_score_request(plan, role, result_index, conversation, attempt, requested_evaluators)
            decision.requests.append((experiment.id, request))
    if ids_by_attempt:
        pending_scores = [
            PendingScores(conversations=conversation_ids, attempt=attempt, evaluators=list(versions))
            for (attempt, versions), conversation_ids in sorted(ids_by_attempt.items())
        ]
        decision.events.append(ScoresAwaited(experiment=experiment.id, role=role, awaited=pending_scores))
    if reused:
        decision.events.append(build_scores_event(experiment.id, role, reused, copy_metric_keys(experiment)))
    return decision


def _partition_versions(
    conversation: ConversationState,
    versions: list[Hash],
    shareable_attempts: dict[Hash, int],
    request_keys: dict[Hash, Hash],
    fresh: bool,
) -> tuple[dict[Hash, Score], dict[int, list[Hash]], list[list[Hash]]]:
    """Return the reusable scores, the versions in flight by attempt, and the other versions grouped by request."""
    scores: dict[Hash, Score] = {}
    shared_attempts: dict[int, list[Hash]] = {}
    missing_groups: dict[Hash, list[Hash]] = {}
    for version in versions:
        if version in conversation.scores and not fresh:
            scores[version] = conversation.scores[version]
        elif version in shareable_attempts and not fresh:
            shared_attempts.setdefault(shareable_attempts[version], []).append(version)
        else:
            missing_groups.setdefault(request_keys[version], []).append(version)
    return scores, shared_attempts, list(missing_groups.values())
