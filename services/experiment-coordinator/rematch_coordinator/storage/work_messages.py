"""Converts the requests and cancellations of a transaction to outbox messages."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from rematch_contracts.envelope import Topic
from rematch_contracts.work import (
    ReplayRequest,
    RunReplays,
    RunScores,
    ScoreRequest,
    SummaryRequest,
    Withdraw,
    WorkRequest,
    WriteSummaries,
)
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_runtime.messaging.outbox import OutboxMessage, iter_batches
from rematch_runtime.service import Service

_ROUTES: dict[type[WorkRequest], tuple[Topic, type[RunReplays | RunScores | WriteSummaries]]] = {
    ReplayRequest: (Topic.REPLAY_REQUESTS, RunReplays),
    ScoreRequest: (Topic.SCORING_REQUESTS, RunScores),
    SummaryRequest: (Topic.SCORING_REQUESTS, WriteSummaries),
}


def build_work_messages(service: Service, aggregate: WorkspaceAggregate) -> Iterator[OutboxMessage]:
    workspace, decision = aggregate.workspace, aggregate.uncommitted
    # Cancellations come first, since a request that `Decision.extend` has not dropped resumes the cancelled work.
    cancelled_ids_by_topic = {
        Topic.REPLAY_REQUESTS: decision.cancelled_replay_ids,
        Topic.SCORING_REQUESTS: decision.cancelled_score_ids,
    }
    for topic, cancelled_ids in cancelled_ids_by_topic.items():
        for id_batch in iter_batches(cancelled_ids):
            yield service.build_message(topic, workspace, Withdraw(ids=id_batch))
    groups: defaultdict[tuple[str, type[WorkRequest]], list[Any]] = defaultdict(list)
    # Sorting by execution index interleaves the sides.
    for experiment_id, request in sorted(decision.requests, key=lambda entry: entry[1].rank):
        groups[experiment_id, type(request)].append(request)
    for (experiment_id, request_type), requests in groups.items():
        topic, message_type = _ROUTES[request_type]
        trace_context = aggregate.get_trace_context(experiment_id)
        for batch in iter_batches(requests):
            yield service.build_message(topic, workspace, message_type(requests=batch), trace_context=trace_context)
