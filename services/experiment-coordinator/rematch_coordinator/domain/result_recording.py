"""Rules that deliver workers' results to the sides that wait for them. Repeated and unknown results are ignored."""

from collections import defaultdict

from rematch_contracts.base import Hash
from rematch_contracts.events import (
    ConversationsRecorded,
    RecordedConversation,
    RecordedScores,
    ScoresRecorded,
    UnclaimedWorkRecorded,
)
from rematch_contracts.models.evaluators import MAX_METRIC_KEYS
from rematch_contracts.models.experiments import Role
from rematch_contracts.work import (
    REPLAY_ATTEMPT,
    CostReport,
    ReplayResult,
    Score,
    ScoreResult,
    sum_replay_costs,
    sum_score_costs,
)
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.charging import decide_charges
from rematch_coordinator.domain.decision import Decision
from rematch_coordinator.domain.experiment_state import ExperimentState

MetricKeys = defaultdict[Hash, set[str]]
"""An Experiment's Metric keys, by Evaluator version."""


def decide_replay_results(aggregate: WorkspaceAggregate, results: list[ReplayResult]) -> Decision:
    """The conversations of `results` must be loaded. A result that no side references is recorded for reuse."""
    items_by_side: defaultdict[tuple[str, Role], list[RecordedConversation]] = defaultdict(list)
    unreferenced = []
    for result in {result.id: result for result in results}.values():
        conversation = aggregate.conversations.get(result.id)
        if conversation is None or conversation.result:
            continue
        charged_costs: dict[str, float] = {}
        for reference in conversation.references:
            charged_cost = charged_costs.get(reference.experiment, conversation.get_charged_cost(REPLAY_ATTEMPT))
            charged_costs[reference.experiment] = sum_replay_costs(result)  # Its other side does not pay again.
            item = RecordedConversation(slot=reference.result_index, result=result, charged_cost=charged_cost or None)
            items_by_side[reference.experiment, reference.role].append(item)
        if not conversation.references:
            unreferenced.append(result)
    reports = (CostReport(conversation=result.id, cost=sum_replay_costs(result)) for result in unreferenced)
    decision = decide_charges(aggregate, reports)
    for (experiment_id, role), items in items_by_side.items():
        decision.events.append(ConversationsRecorded(experiment=experiment_id, role=role, conversations=items))
    if unreferenced:
        decision.events.append(UnclaimedWorkRecorded(replays=unreferenced, scores=[]))
    return decision


def decide_score_results(aggregate: WorkspaceAggregate, results: list[ScoreResult]) -> Decision:
    """The conversations of `results` must be loaded. A score that no side waits for is recorded for reuse."""
    items_by_side: defaultdict[tuple[str, Role], list[RecordedScores]] = defaultdict(list)
    unreferenced = []
    for result in {(result.conversation, result.attempt): result for result in results}.values():
        conversation = aggregate.conversations.get(result.conversation)
        if conversation is None or result.attempt not in conversation.pending_attempts:
            continue
        undelivered_versions = set(result.scores)
        charged_costs: dict[str, float] = {}
        for reference in conversation.references:
            scores = {
                version: score
                for version, score in result.scores.items()
                if reference.pending_scores.get(version) == result.attempt
            }
            if scores:
                item = RecordedScores(
                    slot=reference.result_index,
                    conversation=conversation.id,
                    attempt=result.attempt,
                    scores=scores,
                    charged_cost=charged_costs.get(reference.experiment, conversation.get_charged_cost(result.attempt))
                    or None,
                )
                charged_costs[reference.experiment] = sum_score_costs(scores)
                items_by_side[reference.experiment, reference.role].append(item)
                undelivered_versions.difference_update(scores)
        if undelivered_versions:
            unreferenced.append(result)
    reports = (
        CostReport(conversation=result.conversation, attempt=result.attempt, cost=sum_score_costs(result.scores))
        for result in unreferenced
    )
    decision = decide_charges(aggregate, reports)
    if unreferenced:
        decision.events.append(UnclaimedWorkRecorded(replays=[], scores=unreferenced))
    # Both sides of an Experiment count towards one limit.
    metric_keys = {id: copy_metric_keys(aggregate.experiments[id]) for id, _ in items_by_side}
    for (experiment_id, role), items in items_by_side.items():
        decision.events.append(build_scores_event(experiment_id, role, items, metric_keys[experiment_id]))
    return decision


def copy_metric_keys(experiment: ExperimentState) -> MetricKeys:
    return defaultdict(set, {version: set(metric_keys) for version, metric_keys in experiment.keys.items()})


def build_scores_event(
    experiment_id: str, role: Role, items: list[RecordedScores], metric_keys: MetricKeys
) -> ScoresRecorded:
    """Add the keys in `items` to `metric_keys`. In `items`, replace a score with too many keys by an error."""
    for item in items:
        for version, score in item.scores.items():
            if score.values.keys() <= metric_keys[version] and not score.invalid:
                continue
            new_keys = {*score.values, *(score.invalid or ())} - metric_keys[version]
            if len(metric_keys[version]) + len(new_keys) > MAX_METRIC_KEYS:
                item.scores[version] = Score(error="keys")
            else:
                metric_keys[version] |= new_keys
    return ScoresRecorded(experiment=experiment_id, role=role, results=items)
