"""The scheduling rules together, driven in memory by workers that respond in any order, twice or late."""

import random
from collections import Counter

import pytest

from rematch_contracts.events import ConversationsRecorded, ScoresRecorded, Status, StatusChanged
from rematch_contracts.work import ReplayRequest, ReplayResult, Score, ScoreResult
from rematch_coordinator.domain import result_recording, scheduler, stopping, work_requests
from rematch_coordinator.domain.aggregate import WorkspaceAggregate
from rematch_coordinator.domain.decision import Decision
from rematch_coordinator.domain.experiment_state import MAX_IN_FLIGHT_PER_SIDE
from rematch_coordinator.handlers.scheduling import record_and_request_scores, record_status_changes
from tests.unit.coordinator.support import EVALUATORS, build_replay_result, build_start_event


def start_experiment(aggregate, experiment_id, versions, evaluators=EVALUATORS, **options):
    aggregate.record(Decision([build_start_event(experiment_id, versions, evaluators, **options)]))
    advance_experiments(aggregate)
    return aggregate.experiments[experiment_id]


def advance_experiments(aggregate):
    for experiment in aggregate.experiments.values():
        for role, capacity in experiment.get_capacity_by_side().items():
            indexes = range(experiment.cursors[role].next_execution_index, experiment.plan.dataset.test_cases)
            cases = [scheduler.ScheduledCase(index, f"case{index}", 1, None) for index in indexes[:capacity]]
            limit = experiment.get_dispatch_limit(role)
            decision = scheduler.decide_conversations(aggregate, experiment, role, cases, limit)
            record_and_request_scores(aggregate, decision)
    record_status_changes(aggregate)


def cancel_side(aggregate, experiment, role):
    stop = stopping.plan_cancellation(experiment, [role])
    if stop.roles:
        aggregate.record(stopping.decide_side_stop(aggregate, experiment, role, stop))


def complete_request(aggregate, request, is_failure=False):
    if isinstance(request, ReplayRequest):
        result = ReplayResult(id=request.id, error="e") if is_failure else build_replay_result(request.id)
        record_and_request_scores(aggregate, result_recording.decide_replay_results(aggregate, [result]))
    else:
        scores = {
            version: Score(error="temporary") if is_failure else Score(values={"value": 1})
            for version in request.evaluators
        }
        result = ScoreResult(conversation=request.conversation, attempt=request.attempt, scores=scores)
        aggregate.record(result_recording.decide_score_results(aggregate, [result]))
    advance_experiments(aggregate)


def list_requests(aggregate):
    return [request for _, request in aggregate.uncommitted.requests]


def run_simulation(seed):
    rng, aggregate, completed_requests = random.Random(seed), WorkspaceAggregate("w"), []
    uncommitted = aggregate.uncommitted
    experiment_ids = ["one", "two", "three", "four"]
    while experiment_ids or uncommitted.requests:
        sample = rng.random()
        if experiment_ids and (sample < 0.06 or not uncommitted.requests):
            evaluators, versions = rng.sample(EVALUATORS, rng.randint(1, 3)), rng.sample("xyz", 2)
            options = {"case_count": 6, "repetitions": rng.randint(1, 3), "fresh": rng.random() < 0.2}
            start_experiment(aggregate, experiment_ids.pop(), versions, evaluators, **options)
        elif sample < 0.07:
            experiment = rng.choice([*aggregate.experiments.values()])
            cancel_side(aggregate, experiment, rng.choice(["candidate", "baseline"]))
        elif sample < 0.09:  # The broker loses all messages, and the overdue requests are sent again.
            overdue = [conversation for conversation in aggregate.conversations.values() if conversation.references]
            uncommitted.requests = work_requests.decide_resend(aggregate, overdue).requests
        elif sample < 0.2 and completed_requests:
            complete_request(aggregate, rng.choice(completed_requests))
        else:
            _, request = uncommitted.requests.pop(rng.randrange(len(uncommitted.requests)))
            completed_requests.append(request)
            complete_request(aggregate, request, is_failure=rng.random() < 0.15)
    advance_experiments(aggregate)
    return aggregate


@pytest.mark.parametrize("seed", range(60))
def test_every_experiment_ends_with_each_result_recorded_once(seed):
    aggregate = run_simulation(seed)

    events = aggregate.uncommitted.events
    assert all(experiment.get_status().is_terminal for experiment in aggregate.experiments.values())
    assert not any(conversation.references for conversation in aggregate.conversations.values())
    record_counts = Counter()
    for event in events:
        if isinstance(event, ConversationsRecorded):
            record_counts.update((event.experiment, event.role, item.slot) for item in event.conversations)
            record_counts.update((event.experiment, event.role, item.result.id) for item in event.conversations)
        elif isinstance(event, ScoresRecorded):
            record_counts.update(
                (event.experiment, event.role, item.slot, version) for item in event.results for version in item.scores
            )
    assert set(record_counts.values()) == {1}
    status_events = [event for event in events if isinstance(event, StatusChanged)]
    for experiment_id in aggregate.experiments:
        statuses = [event.status for event in status_events if event.experiment == experiment_id]
        assert statuses == sorted(set(statuses), key=list(Status).index)
    rebuilt = WorkspaceAggregate("w")
    for event in events:
        rebuilt.apply(event)
    assert rebuilt.experiments == aggregate.experiments
    assert rebuilt.conversations == aggregate.conversations


def test_a_side_has_bounded_work_in_flight_and_waits_for_the_other_side():
    aggregate = WorkspaceAggregate("w")
    start_experiment(aggregate, "large", "xy", [], case_count=100_000)
    request_counts = Counter(request.pipeline for request in list_requests(aggregate))
    assert request_counts == {"x": MAX_IN_FLIGHT_PER_SIDE, "y": MAX_IN_FLIGHT_PER_SIDE}

    for request in list_requests(aggregate):
        if request.pipeline == "x":
            complete_request(aggregate, request)

    assert len(list_requests(aggregate)) == 2 * MAX_IN_FLIGHT_PER_SIDE


def test_a_replay_is_cancelled_with_its_last_reference_and_is_reused_if_it_still_finishes():
    aggregate = WorkspaceAggregate("w")
    first, second = start_experiment(aggregate, "first", "xy"), start_experiment(aggregate, "second", "zy")
    [shared_request] = [request for request in list_requests(aggregate) if request.pipeline == "y"]

    cancel_side(aggregate, first, "baseline")
    assert aggregate.uncommitted.cancelled_replay_ids == []
    cancel_side(aggregate, second, "baseline")
    assert aggregate.uncommitted.cancelled_replay_ids == [shared_request.id]
    assert shared_request not in list_requests(aggregate)

    complete_request(aggregate, shared_request)
    assert start_experiment(aggregate, "third", "xy").sides["baseline"].reused == 1


def test_the_status_is_replaying_until_the_last_replay_ends():
    aggregate = WorkspaceAggregate("w")
    experiment = start_experiment(aggregate, "e", "xy", EVALUATORS[:1])
    statuses = []
    for index in (0, 2, 1, 3):
        complete_request(aggregate, list_requests(aggregate)[index])
        statuses.append(experiment.get_status())

    assert statuses == [Status.REPLAYING, Status.REPLAYING, Status.SCORING, Status.FINISHED]
